/* The stored format: its version, its tables, and the checks before a directory is trusted. */
#include "sched/base/disk.h"
#include "sched/store/files.h"
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FORMAT_FILE "format"
#define FORMAT_WORDS "pilotfs state format "
#define DATABASE "journal.db"

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE sources (run INTEGER PRIMARY KEY, previous INT, name TEXT, suffix INT,"
    " mtime_ns INT, size INT, mode INT, submitted_ms INT, problem TEXT, cwd TEXT,"
    " is_whole INT, item_count INT, environment INT, text BLOB, writer INT, program TEXT,"
    " is_shell INT, submitted_as TEXT, is_list_cut INT);"
    "CREATE INDEX sources_by_environment ON sources (environment);"
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, hash BLOB UNIQUE, data BLOB);"
    "CREATE TABLE changes (run INT, task INT, pairs BLOB, PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE items (run INT, task INT, start INT, length INT, line INT,"
    " PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE records (kind INT, key INT, part INT, value BLOB,"
    " PRIMARY KEY (kind, key, part)) WITHOUT ROWID;"
    "CREATE TABLE attempts (run INT, task INT, number INT, state INT, preempted INT, reason INT,"
    " exit INT, elapsed_ms INT, cpu_ms INT, max_rss_bytes INT, detail TEXT, started_ms INT,"
    " ended_ms INT, worker INT, block INT, cpus INT, nodes INT, site TEXT, host TEXT,"
    " is_shortage INT, is_output_cut INT, PRIMARY KEY (run, task, number)) WITHOUT ROWID;"
    "CREATE TABLE chunks (run INT, stream INT, task INT, attempt INT, start INT, length INT,"
    " pack INT, at INT, data BLOB, PRIMARY KEY (run, stream, task, attempt, start)) WITHOUT ROWID;"
    "CREATE INDEX chunks_by_place ON chunks (pack, at) WHERE pack IS NOT NULL;"
    "CREATE TABLE retries (run INT, task INT, number INT, PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE totals (run INT, stream INT, task INT, bytes INT,"
    " PRIMARY KEY (run, stream, task)) WITHOUT ROWID;"
    "CREATE TABLE logs (log INT, position INT, piece BLOB, UNIQUE (log, position));"
    "CREATE TABLE removed (run INTEGER PRIMARY KEY);"
    "CREATE TABLE holes (pack INT, at INT, PRIMARY KEY (pack, at)) WITHOUT ROWID;"
    "CREATE TRIGGER chunk_leaves_hole AFTER DELETE ON chunks WHEN old.pack IS NOT NULL"
    " BEGIN INSERT OR IGNORE INTO holes VALUES (old.pack, old.at); END;"
    "COMMIT";

static const char settings[] = "PRAGMA synchronous = NORMAL;"
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA secure_delete = OFF;"
                               "PRAGMA journal_size_limit = 16777216";

int format_check(int directory, const char *path, struct error *error)
{
    struct buf text = { 0 };
    int status = note_read(directory, FORMAT_FILE, &text);
    size_t len = strlen(FORMAT_WORDS);
    long format =
        strncmp(buf_text(&text), FORMAT_WORDS, len) ? 0 : strtol(text.data + len, NULL, 10);
    buf_free(&text);
    if (status == -ENOENT)
        return error_set(error, ENOENT, "%s is not a state directory", path);
    if (status)
        return error_set(error, -status, "cannot read %s/" FORMAT_FILE ": %s", path,
                         strerror(-status));
    if (format > STATE_FORMAT)
        return error_set(error, EPROTO,
                         "the state directory %s has format %ld, and pilotfs " PILOTFS_VERSION
                         " reads formats up to %d: use a newer pilotfs, or another --state",
                         path, format, STATE_FORMAT);
    if (format < 1)
        return error_set(error, EBADMSG,
                         "the state directory %s is damaged (the file " FORMAT_FILE
                         " names no format); it is left as it is",
                         path);
    return 0;
}

static void database_verify(struct db *db)
{
    struct rows rows = db_select(db, "PRAGMA quick_check(1)", NULL);
    const char *verdict = rows_next(&rows) ? rows_text(&rows, 0) : NULL;
    if (verdict && strcmp(verdict, "ok") != 0) {
        const char *last_line = strrchr(verdict, '\n');
        char *what = xasprintf(DATABASE ": %s", last_line ? last_line + 1 : verdict);
        db_damaged(db, what);
        free(what);
    }
    rows_end(&rows);
}

/* Safe to repeat after a crash at any point: the format file is what says that it is complete. */
static void database_create(struct journal *journal)
{
    struct db *db = &journal->db;
    if (!db_number(db, "SELECT count(*) FROM sqlite_master", NULL)) {
        db_script(db, "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL");
        db_script(db, schema);
    }
    migrate_from_format_1(journal);
    db_sync(db);
    if (db->status)
        return;
    char *text = xasprintf(FORMAT_WORDS "%d\n", STATE_FORMAT);
    char *path = xasprintf("%s/" FORMAT_FILE, journal->path);
    int status = disk_replace_file(path, bytes_of(text));
    free(path);
    free(text);
    if (status)
        db_fail(db, -status, "write to");
}

void format_open_database(struct journal *journal, bool has_format)
{
    struct db *db = &journal->db;
    struct stat file;
    db->directory = journal->path;
    if (!has_format) {
        /* SQLite would make it readable by all. Its log gets the same mode. */
        int status = note_create(journal->directory, DATABASE, bytes_of(""));
        if (status && status != -EEXIST)
            db_fail(db, -status, "write to");
    } else if (fstatat(journal->directory, DATABASE, &file, 0) ? errno == ENOENT : !file.st_size) {
        /* SQLite would take it for a new database, and delete its log. */
        db_damaged(db, DATABASE " is missing or empty");
    }
    if (db->status)
        return;
    db_open(db, journal->path, DATABASE);
    db_script(db, settings);
    database_verify(db);
    generation_load(journal);
    if (!has_format ||
        !db_number(db, "SELECT 1 FROM pragma_table_info('sources') WHERE name = 'writer'", NULL))
        database_create(journal);
}
