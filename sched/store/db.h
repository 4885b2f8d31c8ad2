/*
 * SQLite with kept statements and one sticky failure. After a failure every call does nothing and
 * finds nothing, so a sequence of them needs one check, db_status, at its end.
 */
#ifndef SCHED_STORE_DB_H
#define SCHED_STORE_DB_H

#include "pilotfs/system.h"

#include <sqlite3.h>
#include <uv.h>

/* ---- background.c: call these from one thread ---- */

struct background {
    uv_thread_t thread;
    uv_sem_t asked, finished;
    bool is_busy;
    void (*work)(void *argument), (*tell)(void *context);
    void *argument, *context;
};

/* tell is called on the new thread, each time that it has ceased to be busy. */
bool background_start(struct background *background, void (*tell)(void *context), void *context);
void background_run(struct background *background, void (*work)(void *argument), void *argument);
bool background_is_busy(struct background *background);
void background_await(struct background *background);
void background_stop(struct background *background);

/* ---- kept_file.c ---- */

/* The part of a background's work that is one file's. */
struct file_sync {
    struct background *background;
    int fd;
    size_t stretches; /* that it covers */
    enum {
        SYNC_UNTRIED,
        SYNC_WORKED,
        SYNC_FAILED
    } outcome;
};

/*
 * A file that keeps what was written to it until a sync has worked. NFS and the local file systems
 * drop what they could not write, report that once, and let the next sync succeed. So after any
 * failure all that is kept is written again before a sync counts, and reads never depend on it.
 * Each function that can fail returns 0 or a negative errno.
 */
struct kept_file {
    int fd;                        /* -1 if it is closed */
    VEC(struct stretch) stretches; /* oldest first */
    struct buf spare;              /* the memory of the last sync's, for the next */
    size_t unwritten;              /* the last bytes of the last stretch */
    struct file_sync *sync;        /* that is under way, or NULL */
    bool may_have_lost;            /* the disk may lack some of them */
    bool has_lost;                 /* it does */
};

/* What is added goes to the disk at the next flush, in one write, or is dropped if that fails. */
void kept_file_add(struct kept_file *file, struct bytes data, uint64_t at);
int kept_file_flush(struct kept_file *file);
int kept_file_sync(struct kept_file *file);

/*
 * The file may be added to and read while the background syncs it. All else first settles it, which
 * waits for the outcome: of two syncs at once, only one would hear of a failure.
 */
void kept_file_begin_sync(struct kept_file *file, struct file_sync *sync,
                          struct background *background);
void kept_file_settle(struct kept_file *file);

/* Where the oldest bytes are that have not been synced. */
uint64_t kept_file_start(const struct kept_file *file, uint64_t if_none);

/* Gives back the memory that a flood of writes has left for the next one. */
void kept_file_shrink(struct kept_file *file);
void kept_file_close(struct kept_file *file);

/* Gives how many bytes there were, or a negative errno. The rest of out is zeroed. */
int64_t kept_file_read(const struct kept_file *file, char *out, size_t len, uint64_t at);

/* Gives back the space between from and to, or with TO_THE_END cuts the file at from. */
#define TO_THE_END UINT64_MAX
int kept_file_free(struct kept_file *file, uint64_t from, uint64_t to);

/* Takes the bytes from there on off the disk, until the next sync. */
void kept_file_withdraw(struct kept_file *file, uint64_t from);

/* ---- db_files.c: the files under SQLite ---- */

struct db;

#define DB_PAGE_BYTES 4096
#define DB_PAGE_SUM_BYTES 8

enum page_checking {
    PAGES_CHECKED,   /* reading a damaged page fails */
    PAGES_READ_ONLY, /* the same, and no file can be written */
    PAGES_TOLERATED, /* it is given as it is, so that its sound rows can be saved */
    PAGES_UNCHECKED, /* they have no checksums, as in format 1 */
};

#define NO_MARK UINT64_MAX
#define MARK_NEXT_WRITE (NO_MARK - 1)

struct db_files {
    sqlite3_vfs vfs;
    struct word name;
    enum page_checking checking;
    int pages_mended, pages_damaged;
    uint64_t last_damaged_end; /* of the page that last could not be mended */
    struct kept_file *log;     /* NULL until SQLite opens it */
    bool is_log_named;         /* its folder has been synced since */
    uint64_t log_mark;         /* where the commits begin that speak of unsynced bytes of a pack */
};

int db_files_create(int directory, const char *name); /* an empty database with room for sums */
void db_files_register(struct db_files *files, enum page_checking checking);
void db_sync(struct db *db);
void db_shrink(struct db *db);

/* ---- db.c ---- */

struct db {
    sqlite3 *handle;
    struct db_files files;
    const char *directory; /* borrowed, for messages */
    struct db_statement *statements;
    int status;
    struct error error;
};

/* A value for a statement's parameter. Text and blobs are borrowed until the statement ends. */
struct cell {
    enum {
        CELL_NULL,
        CELL_NUMBER,
        CELL_TEXT,
        CELL_BLOB,
    } type;
    int64_t number;
    struct bytes bytes;
};

#define CELLS(...) ((const struct cell[]){ __VA_ARGS__ })
#define NUMBER(value) ((struct cell){ .type = CELL_NUMBER, .number = (int64_t)(value) })
#define BLOB(value) ((struct cell){ .type = CELL_BLOB, .bytes = (value) })
struct cell text_cell(const char *text); /* NULL gives SQL's NULL */

/* The checksum of a row. SQL has it as checksum(...). */
int64_t cells_sum(const struct cell *cells, int count);

/* Opens or makes a file of the directory, for this process alone and without locks. */
void db_open(struct db *db, const char *directory, const char *name, enum page_checking checking);

/* Without checkpoint, the files are left exactly as they are. */
void db_close(struct db *db, bool checkpoint);

/* Each records a failure, unless there is one already or code is 0. doing is "read" or the like. */
void db_fail(struct db *db, int code, const char *doing);
void db_damaged(struct db *db, const char *what);

/* Returns 0 or the failure's negative errno, and lets calls work again. db->error stays. */
int db_status(struct db *db);

void db_script(struct db *db, const char *sql);

/*
 * Whether the structure of one table, or with NULL of all, is in order. Damage is no failure.
 * Before 3.33, SQLite checks all either way.
 */
bool db_is_sound(struct db *db, const char *table);

/* Commits, or rolls back if anything has failed since BEGIN. */
void db_end_transaction(struct db *db);

/*
 * sql must be a literal, as its address finds the kept statement. db_run gives the number of rows
 * that it changed; db_number the first column of the first row, or 0.
 */
int db_run(struct db *db, const char *sql, const struct cell *cells);
int64_t db_number(struct db *db, const char *sql, const struct cell *cells);

void db_forget_statements(struct db *db); /* after which their sql may be freed */

/* Inserts or replaces a row, and adds its checksum as the last column. table must be a literal. */
void db_put(struct db *db, const char *table, const struct cell *cells);

struct rows {
    struct db *db;
    sqlite3_stmt *statement;
};

struct rows db_select(struct db *db, const char *sql, const struct cell *cells);
bool rows_next(struct rows *rows);
int64_t rows_number(const struct rows *rows, int column);
const char *rows_text(const struct rows *rows, int column);
struct bytes rows_bytes(const struct rows *rows, int column);
int rows_cells(const struct rows *rows, struct cell *cells); /* gives how many */
void rows_end(struct rows *rows);

/* Ends a reader's walk, and gives the database's failure or else the callback's result. */
int rows_finish(struct rows *rows, int result);

#endif
