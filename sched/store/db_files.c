/*
 * A VFS for one database and its log. It takes no locks, since the lease keeps others out. The log
 * is a kept file. Each page of the database ends with a checksum, which covers what no row's can:
 * the schema, and where the rows are.
 */
#include "sched/store/journal.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define BASE_VFS "unix-none"
#define BODY_BYTES (DB_PAGE_BYTES - DB_PAGE_SUM_BYTES)
#define FRAME_HEADER_BYTES 24
#define MAX_GATHERED_BYTES (256 * KIB)
#define MAX_FAILED_MENDS 100 /* each takes some milliseconds */

struct db_file {
    sqlite3_file base;
    struct db_files *files;
    const char *path;
    struct kept_file kept;
    bool is_log;
    bool is_commit_open; /* the log's last frame header says that more frames follow */
    struct buf gathered; /* neighbouring pages of a checkpoint */
    uint64_t gathered_at;
};

static int file_result(int status, int failure)
{
    if (status)
        errno = -status;
    return status ? failure : SQLITE_OK;
}

/* ---- Pages ---- */

/* The place is part of the sum, so that a page which was written elsewhere does not pass. */
static uint64_t page_sum(const char *page, uint64_t at)
{
    return htole64(XXH3_64bits(page, BODY_BYTES) ^ at);
}

static bool page_is_sound(const char *page, uint64_t at)
{
    uint64_t sum = page_sum(page, at);
    return !memcmp(page + BODY_BYTES, &sum, sizeof sum);
}

static void bit_flip(char *bytes, size_t bit)
{
    bytes[bit / CHAR_BIT] = (char)(bytes[bit / CHAR_BIT] ^ 1 << bit % CHAR_BIT);
}

/* If one bit has changed, trying each finds it. */
static bool page_mend(char *page, uint64_t at)
{
    for (size_t bit = 0; bit < (size_t)DB_PAGE_BYTES * CHAR_BIT; bit++) {
        bit_flip(page, bit);
        if (page_is_sound(page, at))
            return true;
        bit_flip(page, bit);
    }
    return false;
}

static int page_check(struct db_file *file, char *page, uint64_t at)
{
    struct db_files *files = file->files;
    if (page_is_sound(page, at))
        return SQLITE_OK;
    bool is_hopeless =
        files->pages_damaged >= MAX_FAILED_MENDS || files->last_damaged_end == at + DB_PAGE_BYTES;
    if (!is_hopeless && page_mend(page, at)) {
        /* If this write fails, the page is mended again at its next reading. */
        disk_write_at(file->kept.fd, (struct bytes){ page, DB_PAGE_BYTES }, (int64_t)at);
        files->pages_mended++;
        return SQLITE_OK;
    }
    files->pages_damaged++;
    files->last_damaged_end = at + DB_PAGE_BYTES;
    return files->checking == PAGES_TOLERATED ? SQLITE_OK : SQLITE_CORRUPT;
}

/* Before 3.33, SQLite cannot be asked to keep bytes free. It does so if its header says that. */
int db_files_create(int directory, const char *name)
{
    char page[DB_PAGE_BYTES] = "SQLite format 3";
    page[16] = DB_PAGE_BYTES >> CHAR_BIT;
    page[18] = page[19] = 1; /* versions */
    page[20] = DB_PAGE_SUM_BYTES;
    page[21] = 64; /* fractions of a page, which are fixed */
    page[22] = page[23] = 32;
    page[55] = page[67] = 1; /* auto_vacuum = INCREMENTAL */
    page[100] = 13;          /* the schema is an empty leaf, whose cells would end at: */
    memcpy(page + 105, &(uint16_t){ htobe16(BODY_BYTES) }, sizeof(uint16_t));
    uint64_t sum = page_sum(page, 0);
    memcpy(page + BODY_BYTES, &sum, sizeof sum);
    return small_file_create(directory, name, (struct bytes){ page, sizeof page });
}

static bool file_has_sums(const struct db_file *file)
{
    return !file->is_log && file->files->checking != PAGES_UNCHECKED;
}

/* ---- Files ---- */

static int file_read(sqlite3_file *base, void *out, int len, sqlite3_int64 at)
{
    struct db_file *file = (struct db_file *)base;
    /* SQLite looks at the header before it looks at the log, which may hold a newer one. */
    char first[DB_PAGE_BYTES];
    if (file_has_sums(file) && at + len < DB_PAGE_BYTES &&
        kept_file_read(&file->kept, first, sizeof first, 0) == sizeof first)
        page_check(file, first, 0);

    int64_t got = kept_file_read(&file->kept, out, (size_t)len, (uint64_t)at);
    if (got < 0)
        return file_result((int)got, SQLITE_IOERR_READ);
    if (file_has_sums(file) && len == DB_PAGE_BYTES && (got || at))
        return page_check(file, out, (uint64_t)at);
    return got < len ? SQLITE_IOERR_SHORT_READ : SQLITE_OK;
}

/*
 * SQLite writes a header and then a page for each frame of a commit, and with cache_spill off does
 * nothing in between. So they go to the disk together, at the frame whose header ends the commit.
 */
static int log_write(struct db_file *file, struct bytes data, uint64_t at)
{
    if (file->files->log_mark == MARK_NEXT_WRITE)
        file->files->log_mark = at;
    kept_file_add(&file->kept, data, at);
    if (data.len == FRAME_HEADER_BYTES)
        file->is_commit_open = !memcmp(data.data + 4, "\0\0\0", 4);
    return data.len == FRAME_HEADER_BYTES || file->is_commit_open ? 0
                                                                  : kept_file_flush(&file->kept);
}

static int pages_flush(struct db_file *file)
{
    int status =
        disk_write_at(file->kept.fd, buf_bytes(&file->gathered), (int64_t)file->gathered_at);
    buf_clear(&file->gathered);
    return status;
}

/*
 * The database keeps nothing: if its sync fails, the next checkpoint writes every page again. One
 * writes them in order, reads none, and ends with a sync, so neighbours can go together.
 */
static int page_write(struct db_file *file, struct bytes page, uint64_t at)
{
    struct buf *all = &file->gathered;
    bool is_apart = at != file->gathered_at + all->len || all->len >= MAX_GATHERED_BYTES;
    int status = is_apart ? pages_flush(file) : 0;
    if (status)
        return status;
    file->gathered_at = at - all->len;
    buf_add(all, page.data, page.len);
    if (file_has_sums(file) && page.len == DB_PAGE_BYTES) {
        uint64_t sum = page_sum(page.data, at);
        memcpy(all->data + all->len - sizeof sum, &sum, sizeof sum);
    }
    return file->files->log ? 0 : pages_flush(file);
}

static int file_write(sqlite3_file *base, const void *data, int len, sqlite3_int64 at)
{
    struct db_file *file = (struct db_file *)base;
    struct bytes bytes = { data, (size_t)len };
    return file_result((file->is_log ? log_write : page_write)(file, bytes, (uint64_t)at),
                       SQLITE_IOERR_WRITE);
}

static int file_truncate(sqlite3_file *base, sqlite3_int64 size)
{
    struct db_file *file = (struct db_file *)base;
    return file_result(pages_flush(file) ?: kept_file_free(&file->kept, (uint64_t)size, TO_THE_END),
                       SQLITE_IOERR_TRUNCATE);
}

static int file_sync(sqlite3_file *base, int flags)
{
    struct db_file *file = (struct db_file *)base;
    struct db_files *files = file->files;
    int status = pages_flush(file) ?: kept_file_sync(&file->kept);
    buf_free(&file->gathered);
    if (!status && file->is_log && !files->is_log_named)
        status = disk_sync_parent(file->path);
    files->is_log_named |= !status && file->is_log;
    /* Only the log's header is synced before the packs, and it is no longer kept. */
    if (!status && file->is_log && files->log_mark != NO_MARK)
        files->log_mark = MARK_NEXT_WRITE;
    return file_result(status, SQLITE_IOERR_FSYNC);
}

static int file_size(sqlite3_file *base, sqlite3_int64 *size)
{
    struct stat facts;
    if (fstat(((struct db_file *)base)->kept.fd, &facts))
        return SQLITE_IOERR_FSTAT;
    *size = facts.st_size;
    return SQLITE_OK;
}

static int file_close(sqlite3_file *base)
{
    struct db_file *file = (struct db_file *)base;
    if (file->is_log) {
        file->files->log = NULL;
        file->files->is_log_named = false;
    }
    kept_file_close(&file->kept);
    buf_free(&file->gathered);
    return SQLITE_OK;
}

static int file_lock(sqlite3_file *base, int level)
{
    return SQLITE_OK;
}

static int file_is_reserved(sqlite3_file *base, int *is_reserved)
{
    *is_reserved = false;
    return SQLITE_OK;
}

static int file_control(sqlite3_file *base, int operation, void *argument)
{
    return SQLITE_NOTFOUND;
}

static int file_traits(sqlite3_file *base)
{
    return SQLITE_IOCAP_POWERSAFE_OVERWRITE;
}

static const sqlite3_io_methods file_methods = {
    .iVersion = 1,
    .xClose = file_close,
    .xRead = file_read,
    .xWrite = file_write,
    .xTruncate = file_truncate,
    .xSync = file_sync,
    .xFileSize = file_size,
    .xLock = file_lock,
    .xUnlock = file_lock,
    .xCheckReservedLock = file_is_reserved,
    .xFileControl = file_control,
    .xDeviceCharacteristics = file_traits,
};

/* A clean stop leaves no log, and a reader may not make one. */
static int file_open(const struct db_files *files, const char *path, bool is_log)
{
    if (files->checking != PAGES_READ_ONLY)
        return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 && errno == ENOENT && is_log ? open("/dev/null", O_RDONLY | O_CLOEXEC) : fd;
}

static int files_open(sqlite3_vfs *vfs, const char *path, sqlite3_file *base, int flags,
                      int *granted)
{
    if (!(flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL))) {
        sqlite3_vfs *plain = sqlite3_vfs_find(BASE_VFS);
        return plain->xOpen(plain, path, base, flags, granted);
    }
    struct db_file *file = (struct db_file *)base;
    *file = (struct db_file){
        .files = CONTAINER_OF(vfs, struct db_files, vfs),
        .path = path,
        .kept.fd =
            file_open(CONTAINER_OF(vfs, struct db_files, vfs), path, flags & SQLITE_OPEN_WAL),
        .is_log = flags & SQLITE_OPEN_WAL,
    };
    if (file->kept.fd < 0)
        return SQLITE_CANTOPEN;
    if (file->is_log)
        file->files->log = &file->kept;
    if (granted)
        *granted = flags;
    base->pMethods = &file_methods;
    return SQLITE_OK;
}

void db_files_register(struct db_files *files, enum page_checking checking)
{
    *files = (struct db_files){ .vfs = *sqlite3_vfs_find(BASE_VFS),
                                .checking = checking,
                                .log_mark = NO_MARK };
    snprintf(files->name.text, sizeof files->name.text, "%p", (void *)files);
    files->vfs.zName = files->name.text;
    files->vfs.szOsFile = MAX(files->vfs.szOsFile, (int)sizeof(struct db_file));
    files->vfs.xOpen = files_open;
    sqlite3_vfs_register(&files->vfs, false);
}

/* Commits only write the log, so syncing that file is all that they lack. */
void db_sync(struct db *db)
{
    struct kept_file *log = db->status ? NULL : db->files.log;
    if (log && file_sync(&CONTAINER_OF(log, struct db_file, kept)->base, 0) != SQLITE_OK)
        db_fail(db, errno, "sync");
}

void db_shrink(struct db *db)
{
    if (db->files.log)
        kept_file_shrink(db->files.log);
}
