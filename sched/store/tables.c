/* The tables of format 2. Any change here is a change of STATE_FORMAT. */
#include "sched/store/tables.h"

const struct table tables[TABLE_COUNT] = {
    [TABLE_SOURCES] = { "sources", SOURCE_COLUMNS },
    [TABLE_ENVIRONMENTS] = { "environments", "id, hash, data" },
    [TABLE_CHANGES] = { "changes", "run, task, pairs" },
    [TABLE_ITEMS] = { "items", "run, task, start, length, line" },
    [TABLE_RECORDS] = { "records", "kind, key, part, value" },
    [TABLE_ATTEMPTS] = { "attempts",
                         "run, task, number, state, preempted, reason, exit, elapsed_ms, cpu_ms,"
                         " max_rss_bytes, detail, started_ms, ended_ms, worker, block, cpus, nodes,"
                         " site, host, is_shortage, is_output_cut" },
    [TABLE_CHUNKS] = { "chunks",
                       "run, stream, task, attempt, start, length, pack, at, data, pack_sum" },
    [TABLE_RETRIES] = { "retries", "run, task, number" },
    [TABLE_TOTALS] = { "totals", "run, stream, task, bytes" },
    [TABLE_LOGS] = { "logs", "log, position, piece" },
};

/* It fits in the first page, which lets a salvage put a fresh one in place of a damaged one. */
static const char schema[] =
    "CREATE TABLE sources (run INTEGER PRIMARY KEY, previous INT, name TEXT, suffix INT,"
    " mtime_ns INT, size INT, mode INT, submitted_ms INT, problem TEXT, cwd TEXT,"
    " is_whole INT, item_count INT, environment INT, text BLOB, writer INT, program TEXT,"
    " is_shell INT, submitted_as TEXT, is_list_cut INT, losses INT, sum INT);"
    "CREATE INDEX sources_by_environment ON sources (environment);"
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, hash BLOB UNIQUE, data BLOB, sum INT);"
    "CREATE TABLE changes (run INT, task INT, pairs BLOB, sum INT,"
    " PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE items (run INT, task INT, start INT, length INT, line INT, sum INT,"
    " PRIMARY KEY (run, task)) WITHOUT ROWID;"
    "CREATE TABLE records (kind INT, key INT, part INT, value BLOB, sum INT,"
    " PRIMARY KEY (kind, key, part)) WITHOUT ROWID;"
    "CREATE TABLE attempts (run INT, task INT, number INT, state INT, preempted INT, reason INT,"
    " exit INT, elapsed_ms INT, cpu_ms INT, max_rss_bytes INT, detail TEXT, started_ms INT,"
    " ended_ms INT, worker INT, block INT, cpus INT, nodes INT, site TEXT, host TEXT,"
    " is_shortage INT, is_output_cut INT, sum INT, PRIMARY KEY (run, task, number)) WITHOUT ROWID;"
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

void tables_create(struct db *db)
{
    db_script(db, schema);
}
