/* SQLite with kept statements, and its failures as errnos and sentences. */
#include "sched/store/db.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

struct statement {
    const char *sql;
    sqlite3_stmt *prepared;
    UT_hash_handle hh;
};

struct cell text_cell(const char *text)
{
    return text ? (struct cell){ .type = CELL_TEXT, .bytes = bytes_of(text) } : (struct cell){ 0 };
}

void db_fail(struct db *db, int code, const char *doing)
{
    if (!db->status)
        db->status = error_set(&db->error, code, "cannot %s the state directory %s: %s", doing,
                               db->directory, strerror(code));
}

void db_damaged(struct db *db, const char *what)
{
    if (!db->status)
        db->status = error_set(&db->error, EBADMSG,
                               "the state directory %s is damaged (%s); it is left as it is",
                               db->directory, what);
}

/* SQLite does not note the errno of a failed commit, so callers clear errno and this reads it. */
static void db_check(struct db *db, int result)
{
    int system = errno == ENOENT ? sqlite3_system_errno(db->handle) : errno;
    switch (result & 0xff) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        break;
    case SQLITE_FULL:
        db_fail(db, ENOSPC, "write to");
        break;
    case SQLITE_READONLY:
        db_fail(db, EROFS, "write to");
        break;
    case SQLITE_TOOBIG:
        db_fail(db, EFBIG, "write to");
        break;
    case SQLITE_NOMEM:
        db_fail(db, ENOMEM, "use");
        break;
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        db_fail(db, system ? system : EIO, result == SQLITE_IOERR_READ ? "read" : "write to");
        break;
    default:
        db_damaged(db, sqlite3_errmsg(db->handle));
    }
}

int db_status(struct db *db)
{
    int status = db->status;
    db->status = 0;
    return status;
}

void db_script(struct db *db, const char *sql)
{
    errno = 0;
    if (!db->status)
        db_check(db, sqlite3_exec(db->handle, sql, NULL, NULL, NULL));
}

void db_open(struct db *db, const char *directory, const char *name)
{
    *db = (struct db){ .directory = directory };
    char *path = xasprintf("%s/%s", directory, name);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
    db_check(db, sqlite3_open_v2(path, &db->handle, flags, "unix-none"));
    free(path);
    sqlite3_extended_result_codes(db->handle, true);
    /* Exclusive mode keeps the log's index on the heap, since NFS has no shared memory. */
    db_script(db, "PRAGMA locking_mode = EXCLUSIVE");
}

void db_close(struct db *db, bool checkpoint)
{
    struct statement *statement = db->statements;
    HASH_CLEAR(hh, db->statements);
    while (statement) {
        struct statement *next = statement->hh.next;
        sqlite3_finalize(statement->prepared);
        free(statement);
        statement = next;
    }
    if (db->handle)
        sqlite3_db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !checkpoint, NULL);
    sqlite3_close(db->handle);
    db->handle = NULL;
}

static sqlite3_file *db_log(struct db *db)
{
    sqlite3_file *log = NULL;
    if (!db->status)
        sqlite3_file_control(db->handle, "main", SQLITE_FCNTL_JOURNAL_POINTER, (void *)&log);
    return log && log->pMethods ? log : NULL;
}

bool db_log_is_empty(struct db *db)
{
    sqlite3_file *log = db_log(db);
    sqlite3_int64 size;
    return log && log->pMethods->xFileSize(log, &size) == SQLITE_OK && !size;
}

/* Commits only write the log, so syncing that file is all that they lack. */
void db_sync(struct db *db)
{
    sqlite3_file *log = db_log(db);
    errno = 0;
    if (log && log->pMethods->xSync(log, SQLITE_SYNC_NORMAL) != SQLITE_OK)
        db_fail(db, errno ? errno : EIO, "sync");
}

void db_end_transaction(struct db *db)
{
    db_run(db, "COMMIT", NULL);
    if (!sqlite3_get_autocommit(db->handle))
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
}

static sqlite3_stmt *db_prepare(struct db *db, const char *sql)
{
    struct statement *kept;
    HASH_FIND_PTR(db->statements, &sql, kept);
    if (kept)
        return kept->prepared;
    sqlite3_stmt *prepared;
    errno = 0;
    db_check(db,
             sqlite3_prepare_v3(db->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL));
    if (prepared) {
        kept = xmalloc(sizeof *kept);
        *kept = (struct statement){ .sql = sql, .prepared = prepared };
        HASH_ADD_PTR(db->statements, sql, kept);
    }
    return prepared;
}

static int cell_bind(const struct cell *cell, sqlite3_stmt *statement, int at)
{
    const char *data = cell->bytes.len ? cell->bytes.data : "";
    switch (cell->type) {
    case CELL_NUMBER:
        return sqlite3_bind_int64(statement, at, cell->number);
    case CELL_TEXT:
        return sqlite3_bind_text64(statement, at, data, cell->bytes.len, NULL, SQLITE_UTF8);
    case CELL_BLOB:
        return sqlite3_bind_blob64(statement, at, data, cell->bytes.len, NULL);
    case CELL_NULL:
        break;
    }
    return sqlite3_bind_null(statement, at);
}

struct rows db_select(struct db *db, const char *sql, const struct cell *cells)
{
    struct rows rows = { db, db->status ? NULL : db_prepare(db, sql) };
    int count = cells ? sqlite3_bind_parameter_count(rows.statement) : 0;
    for (int i = 0; i < count; i++) {
        int result = cell_bind(&cells[i], rows.statement, i + 1);
        if (result != SQLITE_OK)
            db_check(db, result);
    }
    return rows;
}

bool rows_next(struct rows *rows)
{
    if (rows->db->status)
        return false;
    errno = 0;
    int result = sqlite3_step(rows->statement);
    db_check(rows->db, result);
    return result == SQLITE_ROW;
}

int64_t rows_number(const struct rows *rows, int column)
{
    return sqlite3_column_int64(rows->statement, column);
}

const char *rows_text(const struct rows *rows, int column)
{
    return (const char *)sqlite3_column_text(rows->statement, column);
}

struct bytes rows_bytes(const struct rows *rows, int column)
{
    const char *data = sqlite3_column_blob(rows->statement, column);
    size_t len = (size_t)sqlite3_column_bytes(rows->statement, column);
    return data ? (struct bytes){ data, len } : bytes_of("");
}

void rows_end(struct rows *rows)
{
    sqlite3_reset(rows->statement);
}

int rows_finish(struct rows *rows, int result)
{
    rows_end(rows);
    return rows->db->status ? db_status(rows->db) : result;
}

int db_run(struct db *db, const char *sql, const struct cell *cells)
{
    struct rows rows = db_select(db, sql, cells);
    rows_next(&rows);
    rows_end(&rows);
    return db->status ? 0 : sqlite3_changes(db->handle);
}

int64_t db_number(struct db *db, const char *sql, const struct cell *cells)
{
    struct rows rows = db_select(db, sql, cells);
    int64_t number = rows_next(&rows) ? rows_number(&rows, 0) : 0;
    rows_end(&rows);
    return number;
}
