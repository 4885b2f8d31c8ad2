/* SQLite with kept statements, and its failures as errnos and sentences. */
#include "sched/store/db.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>
#include <xxhash.h>

struct db_statement {
    const void *origin; /* its sql, or its table */
    sqlite3_stmt *prepared;
    UT_hash_handle hh;
};

struct cell text_cell(const char *text)
{
    return text ? (struct cell){ .type = CELL_TEXT, .bytes = bytes_of(text) } : (struct cell){ 0 };
}

int64_t cells_sum(const struct cell *cells, int count)
{
    uint64_t sum = 0;
    for (int i = 0; i < count; i++) {
        uint64_t number = htole64((uint64_t)cells[i].number);
        struct bytes bytes = cells[i].type == CELL_NUMBER
                                 ? (struct bytes){ (const char *)&number, sizeof number }
                                 : cells[i].bytes;
        sum = XXH3_64bits_withSeed(bytes.data, bytes.len, sum + cells[i].type);
    }
    return (int64_t)(sum >> 17); /* SQLite stores that in six bytes */
}

static struct cell cell_of_value(sqlite3_value *value)
{
    int type = sqlite3_value_type(value);
    if (type == SQLITE_INTEGER)
        return NUMBER(sqlite3_value_int64(value));
    if (type != SQLITE_TEXT && type != SQLITE_BLOB)
        return (struct cell){ 0 };
    const void *data = type == SQLITE_TEXT ? sqlite3_value_text(value) : sqlite3_value_blob(value);
    struct bytes bytes = { data ?: "", data ? (size_t)sqlite3_value_bytes(value) : 0 };
    return (struct cell){ .type = type == SQLITE_TEXT ? CELL_TEXT : CELL_BLOB, .bytes = bytes };
}

static void sql_checksum(sqlite3_context *context, int count, sqlite3_value **values)
{
    struct cell *cells = xcalloc((size_t)count, sizeof *cells);
    for (int i = 0; i < count; i++)
        cells[i] = cell_of_value(values[i]);
    sqlite3_result_int64(context, cells_sum(cells, count));
    free(cells);
}

void db_fail(struct db *db, int code, const char *doing)
{
    if (code && !db->status)
        db->status = error_set(&db->error, code, "cannot %s the state directory %s: %s", doing,
                               db->directory, strerror(code));
}

void db_damaged(struct db *db, const char *what)
{
    if (!db->status)
        db->status = error_set(&db->error, EBADMSG, "the state directory %s is damaged (%s)",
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
        /* Old releases say this of a damaged page number. An unchecked database is only read. */
        if (db->files.checking == PAGES_CHECKED)
            db_fail(db, ENOSPC, "write to");
        else
            db_damaged(db, "a page number is out of range");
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

void db_open(struct db *db, const char *directory, const char *name, enum page_checking checking)
{
    *db = (struct db){ .directory = directory };
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, false); /* or each malloc takes a lock */
    db_files_register(&db->files, checking);
    char *path = xasprintf("%s/%s", directory, name);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    db_check(db, sqlite3_open_v2(path, &db->handle, flags, db->files.name.text));
    free(path);
    sqlite3_extended_result_codes(db->handle, true);
    sqlite3_create_function(db->handle, "checksum", -1, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL,
                            sql_checksum, NULL, NULL);
    /* Exclusive mode keeps the log's index on the heap, since NFS has no shared memory. */
    db_script(db, "PRAGMA locking_mode = EXCLUSIVE");
}

void db_forget_statements(struct db *db)
{
    struct db_statement *statement = db->statements;
    HASH_CLEAR(hh, db->statements);
    while (statement) {
        struct db_statement *next = statement->hh.next;
        sqlite3_finalize(statement->prepared);
        free(statement);
        statement = next;
    }
}

void db_close(struct db *db, bool checkpoint)
{
    db_forget_statements(db);
    if (db->handle)
        sqlite3_db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !checkpoint, NULL);
    sqlite3_close(db->handle);
    db->handle = NULL;
    if (db->files.vfs.zName)
        sqlite3_vfs_unregister(&db->files.vfs);
}

void db_end_transaction(struct db *db)
{
    db_run(db, "COMMIT", NULL);
    if (!sqlite3_get_autocommit(db->handle))
        sqlite3_exec(db->handle, "ROLLBACK", NULL, NULL, NULL);
}

static sqlite3_stmt *db_kept(const struct db *db, const void *origin)
{
    struct db_statement *kept;
    HASH_FIND_PTR(db->statements, &origin, kept);
    return kept ? kept->prepared : NULL;
}

static sqlite3_stmt *db_prepare(struct db *db, const char *sql, const void *origin)
{
    sqlite3_stmt *prepared;
    errno = 0;
    db_check(db,
             sqlite3_prepare_v3(db->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL));
    if (prepared) {
        struct db_statement *kept = xmalloc(sizeof *kept);
        *kept = (struct db_statement){ .origin = origin, .prepared = prepared };
        HASH_ADD_PTR(db->statements, origin, kept);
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

static void rows_bind(struct rows *rows, const struct cell *cells, int count)
{
    for (int i = 0; i < count; i++) {
        int result = cell_bind(&cells[i], rows->statement, i + 1);
        if (result != SQLITE_OK)
            db_check(rows->db, result);
    }
}

struct rows db_select(struct db *db, const char *sql, const struct cell *cells)
{
    struct rows rows = { db, db->status ? NULL : db_kept(db, sql) ?: db_prepare(db, sql, sql) };
    rows_bind(&rows, cells, cells ? sqlite3_bind_parameter_count(rows.statement) : 0);
    return rows;
}

bool rows_next(struct rows *rows)
{
    if (rows->db->status)
        return false;
    errno = 0;
    int result = sqlite3_step(rows->statement);
    /* A query meets these only in a length or a page's number that is far too great. */
    if ((result == SQLITE_TOOBIG || result == SQLITE_FULL) && sqlite3_column_count(rows->statement))
        result = SQLITE_CORRUPT;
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

int rows_cells(const struct rows *rows, struct cell *cells)
{
    int count = sqlite3_column_count(rows->statement);
    for (int i = 0; i < count; i++)
        cells[i] = cell_of_value(sqlite3_column_value(rows->statement, i));
    return count;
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

static sqlite3_stmt *db_prepare_put(struct db *db, const char *table)
{
    int64_t columns =
        db_number(db, "SELECT count(*) FROM pragma_table_info(?)", CELLS(text_cell(table)));
    struct buf sql = { 0 };
    buf_printf(&sql, "INSERT OR REPLACE INTO %s VALUES (?", table);
    for (int64_t column = 1; column < columns; column++)
        buf_puts(&sql, ", ?");
    buf_puts(&sql, ")");
    sqlite3_stmt *statement = db_prepare(db, sql.data, table);
    buf_free(&sql);
    return statement;
}

void db_put(struct db *db, const char *table, const struct cell *cells)
{
    struct rows rows = { db, db->status ? NULL : db_kept(db, table) ?: db_prepare_put(db, table) };
    if (!rows.statement)
        return;
    int count = sqlite3_bind_parameter_count(rows.statement) - 1;
    rows_bind(&rows, cells, count);
    sqlite3_bind_int64(rows.statement, count + 1, cells_sum(cells, count));
    rows_next(&rows);
    rows_end(&rows);
}

bool db_is_sound(struct db *db, const char *table)
{
    if (db->status)
        return true;
    char *sql = xasprintf("PRAGMA quick_check(%s)", table ?: "1");
    struct rows rows = db_select(db, sql, NULL);
    bool is_sound = rows_next(&rows) && text_equal(rows_text(&rows, 0), "ok");
    db_forget_statements(db);
    free(sql);
    if (db->status == -EBADMSG)
        db->status = 0;
    return is_sound || db->status;
}

int64_t db_number(struct db *db, const char *sql, const struct cell *cells)
{
    struct rows rows = db_select(db, sql, cells);
    int64_t number = rows_next(&rows) ? rows_number(&rows, 0) : 0;
    rows_end(&rows);
    return number;
}
