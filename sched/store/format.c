/* The stored format: its tables, its version, and the opening and checking of a database. */
#include "sched/store/journal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_FILE "format"
#define FORMAT_WORDS "pilotfs state format "
#define READY DATABASE ".ready"

/*
 * Any change here is a change of STATE_FORMAT. It must fit in the first page, which lets a salvage
 * put a fresh one in place of a damaged one. The column sum is the checksum of the rest of its row.
 */
const char database_schema[] =
    "CREATE TABLE sources (run INTEGER PRIMARY KEY, previous INT, name TEXT, suffix INT,"
    " mtime_ns INT, size INT, mode INT, item_count INT, environment INT, losses INT, facts BLOB,"
    " text BLOB, sum INT);"
    "CREATE INDEX sources_by_environment ON sources (environment);"
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, hash BLOB UNIQUE, data BLOB, sum INT);"
    "CREATE TABLE changes (run INT, task INT, pairs BLOB, sum INT,"
    " PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE items (run INT, task INT, start INT, length INT, line INT, sum INT,"
    " PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE records (kind INT, key INT, part INT, value BLOB, sum INT,"
    " PRIMARY KEY (kind, key, part)) WITHOUT ROWID;"
    "CREATE TABLE attempts (run INT, task INT, number INT, entries BLOB, sum INT,"
    " PRIMARY KEY (run, task, number)) WITHOUT ROWID;"
    "CREATE TABLE heads (run INT, task INT, number INT, entries BLOB, sum INT,"
    " PRIMARY KEY (run, task, number)) WITHOUT ROWID;"
    "CREATE TABLE chunks (run INT, stream INT, task INT, attempt INT, start INT, length INT,"
    " pack INT, at INT, data BLOB, pack_sum INT, sum INT,"
    " PRIMARY KEY (run, stream, task, attempt, start)) WITHOUT ROWID;"
    "CREATE INDEX chunks_by_place ON chunks (pack, at) WHERE pack IS NOT NULL;"
    "CREATE TABLE retries (run INT, task INT, number INT, sum INT,"
    " PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE totals (run INT, stream INT, task INT, bytes INT, sum INT,"
    " PRIMARY KEY (run, stream, task)) WITHOUT ROWID;"
    "CREATE TABLE logs (log INT, position INT, piece BLOB, sum INT, UNIQUE (log, position));"
    "CREATE TABLE removed (run INTEGER PRIMARY KEY);"
    "CREATE TABLE holes (pack INT, at INT, PRIMARY KEY (pack, at)) WITHOUT ROWID;"
    "CREATE TRIGGER chunk_leaves_hole AFTER DELETE ON chunks WHEN old.pack IS NOT NULL"
    " BEGIN INSERT OR IGNORE INTO holes VALUES (old.pack, old.at); END";

static const char settings[] = "PRAGMA synchronous = NORMAL;"
                               "PRAGMA cache_spill = OFF;" /* log_write depends on this */
                               "PRAGMA temp_store = MEMORY;"
                               "PRAGMA secure_delete = OFF;"
                               "PRAGMA journal_size_limit = 33554432";

int format_read(int directory, const char *path, struct error *error)
{
    struct buf text = { 0 };
    int status = small_file_read(directory, FORMAT_FILE, &text);
    bool is_named = text_starts(buf_text(&text), FORMAT_WORDS);
    long format = is_named ? strtol(text.data + strlen(FORMAT_WORDS), NULL, 10) : 0;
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
        return error_set(
            error, EBADMSG,
            "the state directory %s is damaged (the file " FORMAT_FILE " names no format)", path);
    return (int)format;
}

static void format_write(struct journal *journal)
{
    if (journal->db.status)
        return;
    char *text = xasprintf(FORMAT_WORDS "%d\n", STATE_FORMAT);
    char *path = xasprintf("%s/" FORMAT_FILE, journal->path);
    db_fail(&journal->db, -disk_replace_file(path, bytes_of(text)), "write to");
    free(path);
    free(text);
}

/* A file that is not there has been moved already. Without a new name, it is removed. */
static void file_move(struct journal *journal, const char *name, const char *new_name)
{
    int directory = journal->directory;
    if (journal->db.status)
        return;
    if (new_name ? renameat(directory, name, directory, new_name) : unlinkat(directory, name, 0)) {
        if (errno != ENOENT)
            db_fail(&journal->db, errno, "write to");
    } else if (fsync(directory) && errno != EINVAL) {
        db_fail(&journal->db, errno, "sync");
    }
}

/* Safe to repeat after a crash at any point, since the new database moves last. */
static void database_take_ready(struct journal *journal, bool keep_old)
{
    format_write(journal);
    file_move(journal, DATABASE "-wal", keep_old ? DATABASE ".damaged-wal" : NULL);
    file_move(journal, DATABASE, keep_old ? DATABASE ".damaged" : NULL);
    file_move(journal, READY, DATABASE);
}

void format_replace_database(struct journal *journal, int format, bool is_salvage)
{
    bool was_damaged = database_rebuild(journal, format, is_salvage);
    file_move(journal, DRAFT, READY);
    database_take_ready(journal, was_damaged && !is_salvage);
}

static bool file_has_bytes(const struct journal *journal, const char *name)
{
    struct stat file;
    return fstatat(journal->directory, name, &file, 0) ? errno != ENOENT : file.st_size > 0;
}

/* This reads every page that is in use, and so checks its sum. Returns whether all are sound. */
static bool database_open(struct journal *journal)
{
    struct db *db = &journal->db;
    if (db->status)
        return true;
    db_open(db, journal->path, DATABASE, PAGES_CHECKED);
    db_script(db, settings);
    journal->generation = db_number(db, "PRAGMA user_version", NULL);
    journal->synced_generation = journal->generation; /* opening syncs */
    generation_check(journal, db, journal->generation);
    bool is_sound = db->status || db_is_sound(db, NULL);
    journal->pages_mended += db->files.pages_mended;
    return is_sound;
}

void format_open_database(struct journal *journal, int format)
{
    struct db *db = &journal->db;
    db->directory = journal->path;
    /* Until the format file has changed, an older pilotfs may have gone on with the old one. */
    if (format == STATE_FORMAT && file_has_bytes(journal, READY))
        database_take_ready(journal, true);
    else
        file_move(journal, READY, NULL);

    if (file_has_bytes(journal, DATABASE))
        format = format ?: format_of_database(journal);
    else if (format) /* SQLite would take it for a new database, and delete its log. */
        db_damaged(db, DATABASE " is missing or empty");
    if (!db->status && format != STATE_FORMAT)
        format_replace_database(journal, format, false);

    if (!database_open(journal)) {
        db_close(db, false);
        format_replace_database(journal, STATE_FORMAT, false);
        if (!database_open(journal))
            db_damaged(db, DATABASE " is unsound even when it is written anew");
    }
    format_write(journal);
}
