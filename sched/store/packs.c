/*
 * Pack files are only appended to; the table chunks says which of their bytes are in use. Unused
 * stretches become holes where the file system has them, and an unused pack is removed.
 */
#include "sched/store/packs.h"

#include "sched/base/disk.h"
#include "sched/store/files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define PACK_BYTES (64 * MIB)

static int pack_open(const struct packs *packs, uint64_t pack, int flags)
{
    return openat(packs->directory, numbered_file_name("", pack).text, flags | O_CLOEXEC, 0600);
}

static void packs_close_last(struct packs *packs)
{
    if (packs->fd >= 0)
        close(packs->fd);
    packs->fd = -1;
}

/* Where the last chunk that starts at or before place ends, or 0. */
static uint64_t used_until(struct db *db, struct place place)
{
    return (uint64_t)db_number(db,
                               "SELECT at + length FROM chunks WHERE pack = ? AND at <= ?"
                               " ORDER BY at DESC LIMIT 1",
                               CELLS(NUMBER(place.pack), NUMBER(place.at)));
}

/* Drops what was never committed, and puts NULs for what a power cut took. Damage is left. */
static void packs_recover(struct packs *packs, bool was_synced)
{
    struct db *db = packs->db;
    uint64_t last = (uint64_t)db_number(
        db, "SELECT pack FROM chunks WHERE pack IS NOT NULL ORDER BY pack DESC LIMIT 1", NULL);
    packs->end = (struct place){ MAX(last, 1), used_until(db, (struct place){ last, INT64_MAX }) };
    packs->committed_at = packs->end.at;
    if (db->status)
        return;
    int status = numbered_files_keep(packs->directory, "", 1, last);
    if (status)
        db_fail(db, -status, "read");
    if (!last)
        return;
    packs->fd = pack_open(packs, last, O_RDWR);
    packs->is_unsynced = packs->fd >= 0;
    if (packs->fd < 0 ? errno == ENOENT
                      : was_synced && lseek(packs->fd, 0, SEEK_END) < (off_t)packs->end.at) {
        packs_close_last(packs);
        packs->end = (struct place){ last + 1, packs->committed_at = 0 };
    } else if (packs->fd < 0 || ftruncate(packs->fd, (off_t)packs->end.at)) {
        db_fail(db, errno, "write to");
    }
}

void packs_open(struct packs *packs, struct db *db, int state_directory)
{
    *packs = (struct packs){ .db = db, .directory = -1, .fd = -1 };
    if (db->status)
        return;
    if (!mkdirat(state_directory, "packs", 0700) || errno == EEXIST)
        packs->directory = openat(state_directory, "packs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (packs->directory < 0)
        db_fail(db, errno, "write to");
    /* Packs are synced before the log is folded into the database. */
    packs_recover(packs, db_log_is_empty(db));
}

void packs_close(struct packs *packs)
{
    packs_close_last(packs);
    if (packs->directory >= 0)
        close(packs->directory);
}

void packs_sync(struct packs *packs)
{
    if (packs->db->status)
        return;
    if ((packs->is_unsynced && packs->fd >= 0 && fdatasync(packs->fd)) ||
        (packs->has_new_name && fsync(packs->directory)))
        db_fail(packs->db, errno, "sync");
    else
        packs->is_unsynced = packs->has_new_name = false;
}

/* A transaction stays within one pack, so that taking it back is one truncation. */
static void packs_start_next_if_full(struct packs *packs)
{
    if (packs->end.at < PACK_BYTES || packs->end.at != packs->committed_at)
        return;
    packs_sync(packs);
    if (packs->db->status)
        return;
    packs_close_last(packs);
    packs->end = (struct place){ packs->end.pack + 1, packs->committed_at = 0 };
}

struct place packs_append(struct packs *packs, struct bytes data)
{
    packs_start_next_if_full(packs);
    struct place place = packs->end;
    if (packs->db->status)
        return place;
    if (packs->fd < 0) {
        packs->fd = pack_open(packs, place.pack, O_RDWR | O_CREAT);
        packs->has_new_name = true;
    }
    int status = packs->fd < 0 ? -errno : disk_write_at(packs->fd, data, (int64_t)place.at);
    if (status)
        db_fail(packs->db, -status, "write to");
    packs->end.at += data.len;
    packs->is_unsynced = true;
    return place;
}

void packs_end_transaction(struct packs *packs)
{
    if (!packs->db->status)
        packs->committed_at = packs->end.at;
    if (packs->end.at == packs->committed_at)
        return;
    packs->end.at = packs->committed_at;
    if (packs->fd >= 0 && ftruncate(packs->fd, (off_t)packs->end.at))
        db_fail(packs->db, errno, "write to");
}

void packs_read(struct packs *packs, struct place place, size_t len, struct buf *out)
{
    bool is_open = place.pack == packs->end.pack && packs->fd >= 0;
    int fd = is_open ? packs->fd : pack_open(packs, place.pack, O_RDONLY);
    size_t goal = out->len + len;
    int status = fd < 0 ? -errno : disk_read_at(fd, len, (int64_t)place.at, out);
    if (fd >= 0 && !is_open)
        close(fd);
    if (status == -ENOENT || (!status && out->len < goal))
        db_damaged(packs->db, "a file in packs/ is missing or too short");
    else if (status)
        db_fail(packs->db, -status, "read");
}

static void pack_remove(struct packs *packs, uint64_t pack)
{
    if (pack == packs->end.pack)
        packs_close_last(packs);
    if (unlinkat(packs->directory, numbered_file_name("", pack).text, 0) && errno != ENOENT)
        db_fail(packs->db, errno, "write to");
}

/* to is 0 for the end of the file. */
static void pack_free_range(struct packs *packs, uint64_t pack, off_t from, off_t to)
{
    int fd = pack_open(packs, pack, O_WRONLY);
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    bool failed = fd < 0 || (to ? fallocate(fd, mode, from, to - from) : ftruncate(fd, from));
    if (failed && errno != EOPNOTSUPP && errno != ENOENT)
        db_fail(packs->db, errno, "write to");
    if (fd >= 0)
        close(fd);
}

void packs_free_around(struct packs *packs, struct place place)
{
    struct db *db = packs->db;
    uint64_t from = used_until(db, place);
    uint64_t to = (uint64_t)db_number(db, "SELECT min(at) FROM chunks WHERE pack = ? AND at > ?",
                                      CELLS(NUMBER(place.pack), NUMBER(place.at)));
    if (db->status)
        return;
    if (!to && place.pack == packs->end.pack)
        packs->end.at = packs->committed_at = from;
    if (!from && !to)
        pack_remove(packs, place.pack);
    else if (from != to)
        pack_free_range(packs, place.pack, (off_t)from, (off_t)to);
    db_run(db, "DELETE FROM holes WHERE pack = ? AND at >= ? AND at < ?",
           CELLS(NUMBER(place.pack), NUMBER(MIN(from, place.at)), NUMBER(to ? to : INT64_MAX)));
}
