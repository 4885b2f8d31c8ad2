/* Saves what can be read of a state directory into a new one. The old one is only ever read. */
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_COUNT_AT 28 /* in SQLite's header; 0 means that the file's size decides */

/* What cannot be read becomes a hole, as do zeros. Checksums then tell what is missing. */
static int file_copy(const char *from, const char *to, const struct stat *facts)
{
    static const char zeros[DB_PAGE_BYTES];
    int in = open(from, O_RDONLY | O_CLOEXEC);
    int out =
        in < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, facts->st_mode & S_IRWXU);
    int status = out < 0 || ftruncate(out, facts->st_size) ? -errno : 0;
    for (off_t at = 0; !status && at < facts->st_size; at += DB_PAGE_BYTES) {
        char block[DB_PAGE_BYTES];
        ssize_t got = pread(in, block, sizeof block, at);
        if (got > 0 && memcmp(block, zeros, (size_t)got) != 0)
            status = disk_write_at(out, (struct bytes){ block, (size_t)got }, at);
    }
    if (!status && fsync(out))
        status = -errno;
    if (in >= 0)
        close(in);
    if (out >= 0)
        close(out);
    return status;
}

static bool entry_is_wanted(const FTSENT *entry)
{
    static const char *const wanted[] = { DATABASE, (DATABASE "-wal"), "packs",
                                          "link",   "blocks",          "clock" };
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        if (!strcmp(entry->fts_name, wanted[i]))
            return true;
    return entry->fts_level != 1;
}

static int tree_copy(char *from, const char *to, struct error *error)
{
    FTS *walk = fts_open((char *[]){ from, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    int status = walk ? 0 : error_set(error, errno, "cannot read %s: %s", from, strerror(errno));
    for (FTSENT *entry; !status && (entry = fts_read(walk));) {
        char *path = xasprintf("%s%s", to, entry->fts_path + strlen(from));
        if (!entry_is_wanted(entry))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_D)
            status = disk_make_dirs(path, S_IRWXU);
        else if (entry->fts_info == FTS_F)
            status = file_copy(entry->fts_path, path, entry->fts_statp);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS)
            status = -entry->fts_errno;
        if (status)
            error_set(error, -status, "cannot copy %s to %s: %s", entry->fts_path, path,
                      strerror(-status));
        free(path);
    }
    if (walk)
        fts_close(walk);
    return status;
}

static bool first_page_is_sound(struct journal *journal)
{
    struct db db;
    db_open(&db, journal->path, DATABASE, PAGES_CHECKED);
    db_script(&db, "PRAGMA writable_schema = ON");
    db_number(&db, "SELECT 1 FROM sources WHERE 0", NULL);
    db_close(&db, false);
    return !db.status;
}

/* It holds only the schema and where each table begins, which are the same in every database. */
static void first_page_renew(struct journal *journal)
{
    struct buf page = { 0 };
    database_rebuild(journal, 0, true);
    int status = journal->db.status ?: small_file_read(journal->directory, DRAFT, &page);
    int fd = openat(journal->directory, DATABASE, O_WRONLY | O_CLOEXEC);
    if (!status) {
        memset(page.data + PAGE_COUNT_AT, 0, sizeof(uint32_t));
        status = disk_write_at(fd, (struct bytes){ page.data, DB_PAGE_BYTES }, 0);
    }
    db_fail(&journal->db, -status, "write to");
    if (fd >= 0)
        close(fd);
    buf_free(&page);
}

static int copy_rebuild(const char *path, struct salvage *salvage, struct error *error)
{
    struct journal journal = journal_blank();
    journal.db.directory = journal.path = xstrdup(path);
    journal.directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int format = format_of_database(&journal);
    if (format == STATE_FORMAT && !first_page_is_sound(&journal))
        first_page_renew(&journal);
    if (!journal.db.status)
        format_replace_database(&journal, format, true);
    salvage->flaws = journal.flaws;
    *error = journal.db.error;
    close(journal.directory);
    free(journal.path);
    return journal.db.status;
}

static int old_check(const char *old, struct salvage *salvage, struct error *error)
{
    struct state_glance glance;
    struct stat file;
    int directory = open(old, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = 0;
    if (directory < 0)
        return error_set(error, errno, "cannot open %s: %s", old, strerror(errno));
    if (format_read(directory, old, error) == -EPROTO)
        status = -EPROTO;
    else if (fstatat(directory, DATABASE, &file, 0) || !file.st_size)
        status = error_set(error, ENOENT,
                           "%s has no " DATABASE ", or an empty one, so no job can be saved", old);
    else if (!lease_glance(directory, memset(&glance, 0, sizeof glance)) && glance.is_mounted)
        status = error_set(error, EBUSY, "%s is in use by the mount at %s; unmount that first", old,
                           glance.mount_path);
    uint64_t jobs[STATE_COUNT];
    census_read(directory, jobs);
    for (enum state state = 0; state < STATE_COUNT; state++)
        salvage->jobs_before += jobs[state];
    close(directory);
    return status;
}

int state_salvage(const char *old, const char *new, struct salvage *salvage, struct error *error)
{
    *salvage = (struct salvage){ 0 };
    int status = old_check(old, salvage, error);
    if (status)
        return status;
    char *from = realpath(old, NULL);
    if (!from)
        return error_set(error, errno, "cannot open %s: %s", old, strerror(errno));
    char *copy = xstrdup(new), *parent = realpath(dirname(copy), NULL);
    if (parent && path_in_mount(parent, from))
        status = error_set(error, EINVAL, "%s must lie outside %s", new, old);
    else if (mkdir(new, S_IRWXU))
        status =
            error_set(error, errno, "cannot make the new directory %s: %s", new, strerror(errno));
    status = status ?: tree_copy(from, new, error);
    status = status ?: copy_rebuild(new, salvage, error);
    free(parent);
    free(copy);
    free(from);
    return status;
}
