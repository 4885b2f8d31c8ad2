/*
 * Pack files are only appended to; the table chunks says which of their bytes are in use. Unused
 * stretches become holes where the file system has them, and an unused pack is removed.
 */
#include "sched/store/journal.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define PACK_BYTES (64 * MIB)

static int pack_open(const struct packs *packs, uint64_t pack, int flags)
{
    return openat(packs->directory, numbered_file_name("", pack).text, flags | O_CLOEXEC, 0600);
}

/* Where the last chunk that starts at or before place ends, or 0. */
static uint64_t used_until(struct db *db, struct pack_place place)
{
    return (uint64_t)db_number(db,
                               "SELECT at + length FROM chunks WHERE pack = ? AND at <= ?"
                               " ORDER BY at DESC LIMIT 1",
                               CELLS(NUMBER(place.pack), NUMBER(place.at)));
}

/* Drops what was never committed. What a power cut took is found missing by its checksum. */
void packs_recover(struct packs *packs)
{
    struct db *db = packs->db;
    uint64_t last = (uint64_t)db_number(
        db, "SELECT pack FROM chunks WHERE pack IS NOT NULL ORDER BY pack DESC LIMIT 1", NULL);
    packs->end =
        (struct pack_place){ MAX(last, 1), used_until(db, (struct pack_place){ last, INT64_MAX }) };
    packs->committed_at = packs->end.at;
    if (db->status)
        return;
    db_fail(db, -numbered_files_keep(packs->directory, "", 1, last), "read");
    if (!last)
        return;
    int fd = packs->last.fd = pack_open(packs, last, O_RDWR);
    packs->is_unsynced = fd >= 0;
    if (fd < 0 && errno == ENOENT)
        packs->end = (struct pack_place){ last + 1, packs->committed_at = 0 };
    else if (fd < 0 ||
             (lseek(fd, 0, SEEK_END) > (off_t)packs->end.at && ftruncate(fd, (off_t)packs->end.at)))
        db_fail(db, errno, "write to");
}

void packs_open(struct packs *packs, struct db *db, int state_directory)
{
    *packs = (struct packs){ .db = db, .directory = -1, .last.fd = -1 };
    if (db->status)
        return;
    if (!mkdirat(state_directory, "packs", 0700) || errno == EEXIST)
        packs->directory = openat(state_directory, "packs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (packs->directory < 0)
        db_fail(db, errno, "write to");
}

void packs_close(struct packs *packs)
{
    kept_file_close(&packs->last);
    if (packs->directory >= 0)
        close(packs->directory);
}

void packs_sync(struct packs *packs)
{
    if (packs->db->status)
        return;
    int status = packs->is_unsynced && packs->last.fd >= 0 ? kept_file_sync(&packs->last) : 0;
    /* EINVAL is from file systems whose folders need no syncing. */
    if (!status && packs->names_synced < packs->names_made && fsync(packs->directory) &&
        errno != EINVAL)
        status = -errno;
    db_fail(packs->db, -status, "sync");
    /*
     * A log that stayed on the disk without the output that it speaks of would show the next mount
     * tasks that are done, and their workers would be told to drop the only copy.
     */
    struct db_files *files = &packs->db->files;
    if (!status) {
        packs->is_unsynced = false;
        packs->names_synced = packs->names_made;
        files->log_mark = NO_MARK;
    } else if (files->log && files->log_mark < MARK_NEXT_WRITE) {
        kept_file_withdraw(files->log, files->log_mark);
    }
}

struct pack_place packs_append(struct packs *packs, struct bytes data)
{
    /* A transaction stays within one pack, so that taking it back is one truncation. */
    bool is_full = packs->end.at >= PACK_BYTES && packs->end.at == packs->committed_at;
    if (is_full)
        packs_sync(packs);
    if (packs->db->status)
        return packs->end;
    if (is_full) {
        kept_file_close(&packs->last);
        packs->end = (struct pack_place){ packs->end.pack + 1, packs->committed_at = 0 };
    }
    struct pack_place place = packs->end;
    if (packs->last.fd < 0) {
        packs->last.fd = pack_open(packs, place.pack, O_RDWR | O_CREAT);
        packs->names_made++;
    }
    if (packs->last.fd < 0)
        db_fail(packs->db, errno, "write to");
    else
        kept_file_add(&packs->last, data, place.at);
    if (packs->db->files.log_mark == NO_MARK)
        packs->db->files.log_mark = MARK_NEXT_WRITE;
    packs->end.at += data.len;
    packs->is_unsynced = true;
    return place;
}

void packs_flush(struct packs *packs)
{
    if (!packs->db->status)
        db_fail(packs->db, -kept_file_flush(&packs->last), "write to");
}

void packs_end_transaction(struct packs *packs)
{
    assert(packs->end.at >= packs->committed_at);
    if (!packs->db->status)
        packs->committed_at = packs->end.at;
    if (packs->end.at == packs->committed_at)
        return;
    packs->end.at = packs->committed_at;
    if (packs->last.fd >= 0)
        packs_free_range(packs, packs->end.pack, packs->end.at, TO_THE_END);
}

/* The last pack has one descriptor, since a second might be the one to hear of a failed write. */
static struct kept_file *pack_get(struct packs *packs, uint64_t pack, int flags,
                                  struct kept_file *other)
{
    bool is_open = pack == packs->end.pack && packs->last.fd >= 0;
    *other = (struct kept_file){ .fd = is_open ? -1 : pack_open(packs, pack, flags) };
    return is_open ? &packs->last : other;
}

bool packs_read(struct packs *packs, struct pack_place place, size_t len, struct buf *out)
{
    struct kept_file other, *file = pack_get(packs, place.pack, O_RDONLY, &other);
    int64_t got =
        file->fd < 0 ? -errno : kept_file_read(file, buf_reserve(out, len), len, place.at);
    kept_file_close(&other);
    if (got >= 0)
        buf_grew(out, (size_t)got);
    else if (got != -ENOENT)
        db_fail(packs->db, (int)-got, "read");
    return got == (int64_t)len;
}

static void pack_remove(struct packs *packs, uint64_t pack)
{
    if (pack == packs->end.pack)
        kept_file_close(&packs->last);
    if (unlinkat(packs->directory, numbered_file_name("", pack).text, 0) && errno != ENOENT)
        db_fail(packs->db, errno, "write to");
}

void packs_free_range(struct packs *packs, uint64_t pack, uint64_t from, uint64_t to)
{
    struct kept_file other, *file = pack_get(packs, pack, O_WRONLY, &other);
    int status = file->fd < 0 ? -errno : kept_file_free(file, from, to);
    kept_file_close(&other);
    if (status != -ENOENT)
        db_fail(packs->db, -status, "write to");
}

void packs_free_around(struct packs *packs, struct pack_place place)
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
    else if (from < to || !to)
        packs_free_range(packs, place.pack, from, to ?: TO_THE_END);
    db_run(db, "DELETE FROM holes WHERE pack = ? AND at >= ? AND at < ?",
           CELLS(NUMBER(place.pack), NUMBER(MIN(from, place.at)), NUMBER(to ? to : INT64_MAX)));
}
