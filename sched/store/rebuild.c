/*
 * Writing a database anew from the sound rows of an old one, which is only read, and noting what
 * each run then lacks. That is how one is migrated, repaired and salvaged, and with no old one how
 * it is made.
 */
#include "sched/store/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How far past the last job that is known one is still looked for. */
#define PROBED_JOBS 20000
#define RECORD_KINDS 16 /* at most */

#define MAX_COLUMNS 24

enum table_id {
    TABLE_SOURCES,
    TABLE_ENVIRONMENTS,
    TABLE_CHANGES,
    TABLE_ITEMS,
    TABLE_RECORDS,
    TABLE_ATTEMPTS,
    TABLE_HEADS,
    TABLE_CHUNKS,
    TABLE_RETRIES,
    TABLE_TOTALS,
    TABLE_LOGS,
};

/* What a job lacks without its rows of a table, and how they are found from either end. */
static const struct {
    const char *name;
    enum loss loss;
    const char *key, *last_first;
} tables[] = {
    [TABLE_SOURCES] = { "sources", 0, "run", "run DESC" },
    [TABLE_ENVIRONMENTS] = { "environments", 0, "id", "id DESC" },
    [TABLE_CHANGES] = { "changes", LOSS_KEYS, "run", "run DESC, task DESC" },
    [TABLE_ITEMS] = { "items", LOSS_LIST, "run", "run DESC, task DESC" },
    [TABLE_RECORDS] = { "records", LOSS_STATE, "kind = ?3 AND key", "key DESC, part DESC" },
    [TABLE_ATTEMPTS] = { "attempts", LOSS_HISTORY, "run", "run DESC, task DESC, number DESC" },
    [TABLE_HEADS] = { "heads", LOSS_OUTPUT, "run", "run DESC, task DESC, number DESC" },
    [TABLE_CHUNKS] = { "chunks", LOSS_OUTPUT, "run",
                       "run DESC, stream DESC, task DESC, attempt DESC, start DESC" },
    [TABLE_RETRIES] = { "retries", LOSS_HISTORY, "run", "run DESC, task DESC" },
    [TABLE_TOTALS] = { "totals", 0, "run", "run DESC, stream DESC, task DESC" },
    [TABLE_LOGS] = { "logs", 0, "rowid", "rowid DESC" },
};

/* What a damaged row of sources says, which may be all that is left of a job's name. */
struct remnant {
    uint64_t run;
    char *name;
    enum suffix suffix;
};

struct rebuild {
    struct journal *journal; /* whose db is the new one */
    struct db old;
    int format; /* of the old one */
    bool is_salvage;
    uint64_t flaws; /* rows that were damaged, and stretches that could not be read */
    VEC(struct remnant) remnants;
};

struct table_scan {
    struct rebuild *rebuild;
    enum table_id table;
    int64_t last_owner;   /* of the last sound row */
    VEC(int64_t) damaged; /* the owners that the damaged rows since then name */
    uint64_t rows;
};

/* ---- Rows ---- */

static void losses_mark(struct db *db, int64_t first_run, int64_t last_run, enum loss loss)
{
    const struct cell *cells = CELLS(NUMBER(first_run), NUMBER(last_run), NUMBER(loss));
    if (loss &&
        db_run(db, "UPDATE sources SET losses = losses | ?3 WHERE run BETWEEN ?1 AND ?2", cells))
        db_run(db, RESUM_SOURCES " WHERE run BETWEEN ? AND ?", cells);
}

/* The run that lacks something without the row. It never falls in the order of a table. */
static int64_t row_owner(enum table_id table, const struct cell *row)
{
    if (table != TABLE_RECORDS)
        return row[0].number;
    if (row[0].number == RECORD_PAGE)
        return row[1].number;
    return row[0].number < RECORD_PAGE ? 0 : INT64_MAX;
}

static bool name_is_valid(struct cell name, struct cell suffix)
{
    if (name.type != CELL_TEXT || (uint64_t)suffix.number >= SUFFIX_COUNT)
        return false;
    char *file_name = xasprintf("%s%s", name.bytes.data, suffix_text((enum suffix)suffix.number));
    enum suffix parsed;
    struct error error;
    bool is_valid = !strchr(file_name, '/') && job_file_name_parse(file_name, &parsed, &error) >= 0;
    free(file_name);
    return is_valid;
}

/* A damaged row belongs to the run that it names, if its neighbours agree; else to any between. */
static void scan_blame(struct table_scan *scan, int64_t next_owner)
{
    VEC_FOREACH(owner, &scan->damaged) {
        bool fits = scan->last_owner <= *owner && *owner <= next_owner &&
                    journal_has_run(scan->rebuild->journal, (uint64_t)*owner);
        losses_mark(&scan->rebuild->journal->db, fits ? *owner : scan->last_owner,
                    fits ? *owner : next_owner, tables[scan->table].loss);
    }
    scan->damaged.count = 0;
    scan->last_owner = next_owner;
}

static void scan_note_damaged(struct table_scan *scan, const struct cell *row)
{
    struct rebuild *rebuild = scan->rebuild;
    int64_t owner = row_owner(scan->table, row);
    rebuild->flaws++;
    /* A run's own record is missed by its absence, and those of other kinds are no job's. */
    bool is_of_no_job = scan->table == TABLE_RECORDS && owner == scan->last_owner &&
                        row[0].number != RECORD_PAGE && (uint64_t)row[0].number < RECORD_KINDS &&
                        !(row[0].number != RECORD_RUN && run_job((uint64_t)row[1].number));
    if (!is_of_no_job)
        *VEC_PUSH(&scan->damaged) = owner;
    if (scan->table == TABLE_SOURCES && name_is_valid(row[2], row[3]))
        *VEC_PUSH(&rebuild->remnants) =
            (struct remnant){ (uint64_t)owner, xstrdup(row[2].bytes.data),
                              (enum suffix)row[3].number };
}

/* Returns whether the row is sound, and so was copied. */
static bool row_copy(struct rebuild *rebuild, const char *table, const struct cell *row, int count)
{
    if (rebuild->format == 1)
        return migration_put(rebuild->journal, table, row);
    bool is_sound = row[count - 1].number == cells_sum(row, count - 1);
    if (is_sound)
        db_put(&rebuild->journal->db, table, row);
    return is_sound;
}

/* ---- Tables ---- */

/* Returns whether the old database could be read that far. Other failures end the rebuild. */
static bool old_was_readable(struct rebuild *rebuild)
{
    int status = db_status(&rebuild->old);
    struct db *db = &rebuild->journal->db;
    if (status && status != -EBADMSG && !db->status) {
        db->status = status;
        db->error = rebuild->old.error;
    }
    return !status;
}

static bool scan_rows(struct table_scan *scan, const char *sql, const struct cell *cells)
{
    struct rebuild *rebuild = scan->rebuild;
    struct rows rows = db_select(&rebuild->old, sql, cells);
    for (; !rebuild->journal->db.status && rows_next(&rows); scan->rows++) {
        struct cell row[MAX_COLUMNS] = { 0 };
        if (!row_copy(rebuild, tables[scan->table].name, row, rows_cells(&rows, row)))
            scan_note_damaged(scan, row);
        else if (!cells) /* only a scan of the whole table is in order */
            scan_blame(scan, row_owner(scan->table, row));
    }
    rows_end(&rows);
    return old_was_readable(rebuild);
}

/* Copies one job's rows from both ends. Returns whether they are sure to be all. */
static bool scan_seek(struct table_scan *scan, const char *forward, const char *backward,
                      const struct cell *cells)
{
    struct db *old = &scan->rebuild->old;
    int damaged = old->files.pages_damaged;
    if (tables[scan->table].loss) /* so that each page on the way is checked anew */
        sqlite3_db_release_memory(old->handle);
    bool is_whole = scan_rows(scan, forward, cells);
    if (!is_whole)
        scan_rows(scan, backward, cells);
    scan->damaged.count = 0;
    return is_whole && old->files.pages_damaged == damaged;
}

/* Gets past pages whose structure is damaged by seeking each job. */
static void scan_probe(struct table_scan *scan, const char *forward, const char *backward)
{
    struct db *db = &scan->rebuild->journal->db;
    int64_t last_job = run_job((uint64_t)db_number(db, "SELECT max(run) FROM sources", NULL));
    int64_t beyond = scan->table == TABLE_SOURCES ? PROBED_JOBS : 1;
    int kinds = scan->table == TABLE_RECORDS ? RECORD_KINDS : 1;
    for (int64_t job = 0; job <= last_job + beyond && !db->status; job++) {
        int64_t from = (int64_t)job_runs_from(job), to = (int64_t)job_runs_from(job + 1) - 1;
        uint64_t rows = scan->rows;
        for (int kind = 0; kind < kinds; kind++) {
            if (job && kinds > 1 && kind != RECORD_RUN && kind != RECORD_PAGE)
                continue;
            bool is_whole =
                scan_seek(scan, forward, backward, CELLS(NUMBER(from), NUMBER(to), NUMBER(kind)));
            if (!is_whole && (kinds == 1 || kind == RECORD_PAGE))
                losses_mark(db, from, to, tables[scan->table].loss);
        }
        if (scan->rows != rows)
            last_job = MAX(last_job, job);
    }
}

static void table_copy(struct rebuild *rebuild, enum table_id id)
{
    struct table_scan scan = { .rebuild = rebuild, .table = id };
    char *all = xasprintf("SELECT * FROM %s", tables[id].name);
    char *forward = xasprintf("%s WHERE %s BETWEEN ?1 AND ?2", all, tables[id].key);
    char *backward = xasprintf("%s ORDER BY %s", forward, tables[id].last_first);
    bool is_read = scan_rows(&scan, all, NULL);
    if (is_read)
        scan_blame(&scan, INT64_MAX);
    /* A page that has lost count of its rows can be read without a sign of that. */
    if (!is_read || !db_is_sound(&rebuild->old, tables[id].name)) {
        rebuild->flaws++;
        scan_probe(&scan, forward, backward);
        if (rebuild->format == 1 && is_read) /* no checksum says which page it is */
            losses_mark(&rebuild->journal->db, 0, INT64_MAX, tables[id].loss);
    }
    old_was_readable(rebuild);
    db_forget_statements(&rebuild->old);
    free(scan.damaged.items);
    free(all);
    free(forward);
    free(backward);
}

/* A hole is only a hint where to look, so a wrong one is harmless. */
static void garbage_copy(struct rebuild *rebuild)
{
    struct db *db = &rebuild->journal->db;
    struct rows rows =
        db_select(&rebuild->old, "SELECT pack, at FROM holes WHERE pack > 0 AND at >= 0", NULL);
    while (rows_next(&rows))
        db_run(db, "INSERT OR IGNORE INTO holes VALUES (?, ?)",
               CELLS(NUMBER(rows_number(&rows, 0) & INT32_MAX),
                     NUMBER(rows_number(&rows, 1) & INT64_MAX / 2)));
    rows_end(&rows);
    old_was_readable(rebuild);
    db_script(db, "DELETE FROM holes WHERE pack = 0;"
                  "INSERT INTO removed SELECT run FROM chunks UNION SELECT run FROM attempts"
                  " UNION SELECT run FROM totals UNION SELECT run FROM retries"
                  " UNION SELECT run FROM heads UNION SELECT run FROM items"
                  " EXCEPT SELECT run FROM sources");
}

/* ---- Making the tables agree, so that no missing row can pass for one never written ---- */

/* The other run of the job knows its name best; a damaged row may still; else it gets a new one. */
static char *placeholder_name(struct rebuild *rebuild, uint64_t run, enum suffix *suffix)
{
    struct db *db = &rebuild->journal->db;
    char *name = NULL;
    VEC_FOREACH(remnant, &rebuild->remnants) {
        if (remnant->run == run && !name) {
            name = xstrdup(remnant->name);
            *suffix = remnant->suffix;
        }
    }
    const struct cell *cells = CELLS(JOB_RUNS(run_job(run)), text_cell(name));
    struct rows rows = db_select(db, "SELECT name FROM sources WHERE run >= ? AND run < ?", cells);
    if (rows_next(&rows))
        string_replace(&name, rows_text(&rows, 0));
    else if (db_number(db, "SELECT 1 FROM sources WHERE name = ?3", cells))
        string_replace(&name, NULL);
    rows_end(&rows);
    return name ?: xasprintf("damaged-%" PRIu32 "-%" PRIx64, run_job(run), run);
}

/* A record outlives its source only through damage, so it shows that there was such a run. */
static void placeholders_add(struct rebuild *rebuild)
{
    struct journal *journal = rebuild->journal;
    struct db *db = &journal->db;
    for (int64_t run = 0;
         (run = db_number(db,
                          "SELECT min(key) FROM records WHERE kind IN (?, ?) AND"
                          " key > ? AND key NOT IN (SELECT run FROM sources)",
                          CELLS(NUMBER(RECORD_RUN), NUMBER(RECORD_PAGE), NUMBER(run))));) {
        struct source source = { .run = (uint64_t)run, .losses = LOSS_FILE };
        source.file = (struct file_facts){ .size = 1, .mode = 0644 }; /* so that reading it fails */
        char *name = placeholder_name(rebuild, source.run, &source.suffix);
        source.name = name;
        source.previous =
            (uint64_t)db_number(db, "SELECT max(run) FROM sources WHERE run >= ? AND run < ?",
                                CELLS(NUMBER(job_runs_from(run_job(source.run))), NUMBER(run)));
        journal_put_source_row(journal, &source, 0, bytes_of(""), bytes_of(""));
        free(name);
    }
}

static void sources_settle(struct db *db)
{
    const struct cell *cells =
        CELLS(NUMBER(LOSS_STATE), NUMBER(RECORD_RUN), NUMBER(LOSS_ENVIRONMENT));
    db_run(db,
           "UPDATE sources SET losses = losses | ?1"
           " WHERE run NOT IN (SELECT key FROM records WHERE kind = ?2)",
           cells);
    /* Its number must not be left for another environment to take. */
    db_run(db,
           "UPDATE sources SET losses = losses | ?3, environment = -1"
           " WHERE environment AND environment NOT IN (SELECT id FROM environments)",
           cells);
    db_run(db, RESUM_SOURCES " WHERE losses", NULL);
}

#define TOUCHED "(SELECT run FROM sources WHERE losses & ?1)"
#define LATEST_ATTEMPT \
    "ifnull((SELECT number FROM retries r WHERE r.run = t.run AND r.task = t.task), 1)"

/* For each group of tasks, what the table totals should say. */
#define TRUE_TOTALS                                                                           \
    "SELECT run, stream, task - task % ?2 AS first, sum(size) AS bytes FROM"                  \
    " (SELECT run, stream, task, max(start + length) AS size FROM chunks t WHERE stream >= 0" \
    " AND attempt = " LATEST_ATTEMPT " GROUP BY run, stream, task) GROUP BY run, stream, first"

/*
 * A missing chunk in the middle shows by itself. Where one may be missing at the end, a chunk with
 * no bytes is put there, which fails the read that reaches it. totals tells where none is missing.
 */
static const char mark_uncertain_ends[] =
    "WITH short AS (SELECT run, stream, task AS first, bytes FROM totals"
    "  WHERE bytes AND run IN " TOUCHED " EXCEPT " TRUE_TOTALS "),"
    " tried AS (SELECT run, task, number FROM ended WHERE run IN " TOUCHED
    "  UNION SELECT run, task, attempt FROM chunks WHERE stream >= 0 AND run IN " TOUCHED "),"
    " uncertain AS (SELECT run, column1 AS stream, task, number FROM tried t, (VALUES (0), (1))"
    "  WHERE number != " LATEST_ATTEMPT
    "  OR (run, column1, task - task % ?2) IN (SELECT run, stream, first FROM short)"
    "  UNION SELECT run, ?3, 0, 0 FROM items i WHERE run IN " TOUCHED " AND start + length >"
    "  (SELECT ifnull(max(c.start + c.length), 0) FROM chunks c WHERE c.run = i.run AND stream = "
    "?3)),"
    " ends AS (SELECT *, (SELECT ifnull(max(start + length), 0) FROM chunks c"
    "  WHERE (c.run, c.stream, c.task, c.attempt) = (d.run, d.stream, d.task, d.number)) AS size"
    "  FROM uncertain d)"
    " INSERT OR REPLACE INTO chunks SELECT run, stream, task, number, size, 1, NULL, NULL, NULL, "
    "NULL,"
    "  checksum(run, stream, task, number, size, 1, NULL, NULL, NULL, NULL) FROM ends";

static int ended_note(void *db, struct attempt_id id, struct bytes report)
{
    db_run(db, "INSERT INTO ended SELECT ?1, ?2, ?3 FROM sources WHERE run = ?1 AND losses",
           CELLS(NUMBER(id.run), NUMBER(id.task), NUMBER(id.number)));
    return 0;
}

static void outputs_settle(struct journal *journal)
{
    struct db *db = &journal->db;
    heads_dissolve(journal);
    db_script(db, "CREATE TEMP TABLE ended (run INT, task INT, number INT)");
    batches_walk(db, BATCHES_OF_REPORTS, (struct attempt_id){ 0 }, LAST_ATTEMPT, ended_note, db);
    const struct cell *cells = CELLS(NUMBER(LOSS_OUTPUT), NUMBER(GROUP_TASKS), NUMBER(STREAM_LIST));
    db_run(db,
           "INSERT OR REPLACE INTO retries SELECT run, task, max(number),"
           " checksum(run, task, max(number)) FROM (SELECT run, task, number FROM ended"
           " UNION ALL SELECT run, task, attempt FROM chunks UNION ALL SELECT run, task, number"
           " FROM retries) WHERE number > 1 AND run IN " TOUCHED " GROUP BY run, task",
           CELLS(NUMBER(LOSS_HISTORY)));
    db_run(db, mark_uncertain_ends, cells);
    db_run(db, "DELETE FROM totals", NULL);
    db_run(db,
           "INSERT INTO totals SELECT *, checksum(run, stream, first, bytes) FROM (" TRUE_TOTALS
           ")",
           cells);
}

/* ---- Databases ---- */

/* A mount goes on only from a database that is whole but for some rows. A salvage takes any. */
static int64_t old_open(struct rebuild *rebuild)
{
    struct journal *journal = rebuild->journal;
    struct db *old = &rebuild->old;
    db_open(old, journal->path, DATABASE, rebuild->format == 1 ? PAGES_UNCHECKED : PAGES_TOLERATED);
    db_script(old, "PRAGMA cell_size_check = ON");
    if (rebuild->is_salvage) /* this lets SQLite open a file that has been cut short */
        db_script(old, "PRAGMA writable_schema = ON");
    int64_t generation = db_number(old, "PRAGMA user_version", NULL);
    db_number(old, "SELECT 1 FROM sources, records, chunks WHERE 0", NULL);
    if (!rebuild->is_salvage)
        generation_check(journal, old, generation);
    if (old->status) {
        journal->db.status = old->status;
        journal->db.error = old->error;
    }
    return generation;
}

static void draft_begin(struct journal *journal, int64_t generation)
{
    struct db *db = &journal->db;
    unlinkat(journal->directory, DRAFT, 0);
    db_fail(db, -db_files_create(journal->directory, DRAFT), "write to");
    if (db->status)
        return;
    db_open(db, journal->path, DRAFT, PAGES_CHECKED);
    db_script(db, "PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY; BEGIN");
    db_script(db, database_schema);
    generation_put(db, generation);
}

static void old_copy(struct rebuild *rebuild)
{
    struct journal *journal = rebuild->journal;
    for (enum table_id table = 0; table < COUNT_OF(tables) && !journal->db.status; table++)
        if (table != TABLE_HEADS || rebuild->format > 1)
            table_copy(rebuild, table);
    batch_flush(&journal->db, &journal->reports);
    if (rebuild->flaws) {
        placeholders_add(rebuild);
        sources_settle(&journal->db);
        outputs_settle(journal);
    }
    if (rebuild->is_salvage)
        losses_mark(&journal->db, 0, INT64_MAX, LOSS_CERTAINTY);
    garbage_copy(rebuild);
}

bool database_rebuild(struct journal *journal, int format, bool is_salvage)
{
    struct rebuild rebuild = { journal, .format = format, .is_salvage = is_salvage };
    struct db *db = &journal->db;
    int64_t generation = format ? old_open(&rebuild) : 0;
    if (!db->status)
        draft_begin(journal, generation);
    if (format && !db->status)
        old_copy(&rebuild);
    db_script(db, "COMMIT; PRAGMA journal_mode = WAL");
    db_close(db, true);
    if (db->status)
        unlinkat(journal->directory, DRAFT, 0);
    db_close(&rebuild.old, false);
    VEC_FOREACH(remnant, &rebuild.remnants)
        free(remnant->name);
    free(rebuild.remnants.items);
    journal_forget_runs(journal);
    journal->flaws += rebuild.flaws;
    journal->was_repaired = rebuild.flaws || format == STATE_FORMAT;
    return journal->was_repaired;
}
