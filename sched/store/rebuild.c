/* Copies every sound row of an old database into a new one, and notes whose rows are missing. */
#include "sched/store/rebuild.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How far past the last job that is known one is still looked for. */
#define PROBED_JOBS 20000
#define RECORD_KINDS 16 /* at most */

/* What a job lacks without its rows of a table, and how they are found. */
static const struct {
    enum loss loss;
    const char *key, *last_first;
} traits[TABLE_COUNT] = {
    [TABLE_SOURCES] = { 0, "run", "run DESC" },
    [TABLE_ENVIRONMENTS] = { 0, "id", "id DESC" },
    [TABLE_CHANGES] = { LOSS_KEYS, "run", "run DESC, task DESC" },
    [TABLE_ITEMS] = { LOSS_LIST, "run", "run DESC, task DESC" },
    [TABLE_RECORDS] = { LOSS_STATE, "kind = ?3 AND key", "key DESC, part DESC" },
    [TABLE_ATTEMPTS] = { LOSS_HISTORY, "run", "run DESC, task DESC, number DESC" },
    [TABLE_CHUNKS] = { LOSS_OUTPUT, "run",
                       "run DESC, stream DESC, task DESC, attempt DESC, start DESC" },
    [TABLE_RETRIES] = { LOSS_HISTORY, "run", "run DESC, task DESC" },
    [TABLE_TOTALS] = { 0, "run", "run DESC, stream DESC, task DESC" },
    [TABLE_LOGS] = { 0, "rowid", "rowid DESC" },
};

struct scan {
    struct rebuild *rebuild;
    enum table_id table;
    int64_t last_owner;  /* of the last sound row */
    VEC(int64_t) spoilt; /* the owners that the damaged rows since then name */
    uint64_t rows;
};

/* ---- Rows ---- */

/* The run that lacks something without the row. It never falls in the order of a table. */
static int64_t row_owner(enum table_id table, const struct cell *row)
{
    if (table != TABLE_RECORDS)
        return row[0].number;
    if (row[0].number == RECORD_PAGE)
        return row[1].number;
    return row[0].number < RECORD_PAGE ? 0 : INT64_MAX;
}

static bool name_is_valid(struct cell name, struct cell suffix, char **file_name)
{
    if (name.type != CELL_TEXT || (uint64_t)suffix.number >= SUFFIX_COUNT)
        return false;
    *file_name = xasprintf("%s%s", name.bytes.data, suffix_text((enum suffix)suffix.number));
    enum suffix parsed;
    struct error error;
    return !strchr(*file_name, '/') && job_file_name_parse(*file_name, &parsed, &error) >= 0;
}

/* For format 1, which has no checksums: whatever the readers would refuse. */
static bool row_makes_sense(enum table_id table, const struct cell *row)
{
    if (table == TABLE_SOURCES)
        return row[2].type == CELL_TEXT && (uint64_t)row[3].number < SUFFIX_COUNT &&
               (uint64_t)row[11].number <= MAX_TASKS;
    if (table == TABLE_ATTEMPTS)
        return (uint64_t)row[3].number < STATE_COUNT && (uint64_t)row[5].number < REASON_COUNT;
    if (table == TABLE_CHUNKS)
        return (uint64_t)row[5].number <= UINT32_MAX;
    return table != TABLE_CHANGES || changes_unpack(row[2].bytes, NULL);
}

/* A damaged row belongs to the run that it names, if its neighbours agree; else to any between. */
static void scan_blame(struct scan *scan, int64_t next_owner)
{
    VEC_FOREACH(owner, &scan->spoilt) {
        bool fits = scan->last_owner <= *owner && *owner <= next_owner &&
                    journal_has_run(scan->rebuild->journal, (uint64_t)*owner);
        losses_mark(&scan->rebuild->journal->db, fits ? *owner : scan->last_owner,
                    fits ? *owner : next_owner, traits[scan->table].loss);
    }
    scan->spoilt.count = 0;
    scan->last_owner = next_owner;
}

static void scan_note_spoilt(struct scan *scan, const struct cell *row)
{
    struct rebuild *rebuild = scan->rebuild;
    int64_t owner = row_owner(scan->table, row);
    rebuild->flaws++;
    /* A run's own record is missed by its absence, and those of other kinds are no job's. */
    bool is_of_no_job = scan->table == TABLE_RECORDS && owner == scan->last_owner &&
                        row[0].number != RECORD_PAGE && (uint64_t)row[0].number < RECORD_KINDS &&
                        !(row[0].number != RECORD_RUN && run_job((uint64_t)row[1].number));
    if (!is_of_no_job)
        *VEC_PUSH(&scan->spoilt) = owner;
    char *file_name = NULL;
    if (scan->table == TABLE_SOURCES && name_is_valid(row[2], row[3], &file_name))
        *VEC_PUSH(&rebuild->remnants) = (struct remnant){ (uint64_t)owner, file_name };
    else
        free(file_name);
}

static void scan_take(struct scan *scan, const struct rows *rows, bool is_in_order)
{
    struct rebuild *rebuild = scan->rebuild;
    struct cell row[MAX_COLUMNS] = { 0 };
    int count = rows_cells(rows, row);
    bool is_sound = rebuild->format == 1 ? row_makes_sense(scan->table, row)
                                         : row[count - 1].number == cells_sum(row, count - 1);
    scan->rows++;
    if (!is_sound) {
        scan_note_spoilt(scan, row);
        return;
    }
    if (is_in_order)
        scan_blame(scan, row_owner(scan->table, row));
    if (rebuild->format == 1)
        migration_put(rebuild, scan->table, row);
    else
        db_put(&rebuild->journal->db, &tables[scan->table], row);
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

static bool scan_rows(struct scan *scan, const char *sql, const struct cell *cells)
{
    struct rebuild *rebuild = scan->rebuild;
    struct rows rows = db_select(&rebuild->old, sql, cells);
    while (!rebuild->journal->db.status && rows_next(&rows))
        scan_take(scan, &rows, !cells);
    rows_end(&rows);
    return old_was_readable(rebuild);
}

/* Copies one job's rows from both ends. Returns whether they are sure to be all. */
static bool scan_seek(struct scan *scan, const char *forward, const char *backward,
                      const struct cell *cells)
{
    struct db *old = &scan->rebuild->old;
    int damaged = old->files.pages_damaged;
    if (traits[scan->table].loss) /* so that each page on the way is checked anew */
        sqlite3_db_release_memory(old->handle);
    bool is_whole = scan_rows(scan, forward, cells);
    if (!is_whole)
        scan_rows(scan, backward, cells);
    scan->spoilt.count = 0;
    return is_whole && old->files.pages_damaged == damaged;
}

/* Gets past pages whose structure is damaged by seeking each job. */
static void scan_probe(struct scan *scan, const char *forward, const char *backward)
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
                losses_mark(db, from, to, traits[scan->table].loss);
        }
        if (scan->rows != rows)
            last_job = MAX(last_job, job);
    }
}

static void table_copy(struct rebuild *rebuild, enum table_id id)
{
    const struct table *table = &tables[id];
    struct scan scan = { .rebuild = rebuild, .table = id };
    char *all = rebuild->format == 1
                    ? xasprintf("SELECT %s FROM %s", migration_columns(id), table->name)
                    : xasprintf("SELECT %s, sum FROM %s", table->columns, table->name);
    char *forward = xasprintf("%s WHERE %s BETWEEN ?1 AND ?2", all, traits[id].key);
    char *backward = xasprintf("%s ORDER BY %s", forward, traits[id].last_first);
    bool is_read = scan_rows(&scan, all, NULL);
    if (is_read)
        scan_blame(&scan, INT64_MAX);
    /* A page that has lost count of its rows can be read without a sign of that. */
    if (!is_read || !db_is_sound(&rebuild->old, table->name)) {
        rebuild->flaws++;
        scan_probe(&scan, forward, backward);
        if (rebuild->format == 1 && is_read) /* no checksum says which page it is */
            losses_mark(&rebuild->journal->db, 0, INT64_MAX, traits[id].loss);
    }
    old_was_readable(rebuild);
    db_forget_statements(&rebuild->old);
    free(scan.spoilt.items);
    free(all);
    free(forward);
    free(backward);
}

/* A hole is only a hint where to look, so a wrong one is harmless. */
static void litter_copy(struct rebuild *rebuild)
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
                  " UNION SELECT run FROM items EXCEPT SELECT run FROM sources");
}

/* ---- Databases ---- */

/* A mount goes on only from a database that is whole but for some rows. A salvage takes any. */
static int64_t old_open(struct rebuild *rebuild)
{
    struct journal *journal = rebuild->journal;
    struct db *old = &rebuild->old;
    db_open(old, journal->path, DATABASE, rebuild->format == 1 ? PAGES_UNCHECKED : PAGES_FORGIVEN);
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
    int status = db_files_create(journal->directory, DRAFT);
    if (status) {
        db_fail(db, -status, "write to");
        return;
    }
    db_open(db, journal->path, DRAFT, PAGES_CHECKED);
    db_script(db, "PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY; BEGIN");
    tables_create(db);
    generation_put(db, generation);
}

static void old_copy(struct rebuild *rebuild)
{
    struct journal *journal = rebuild->journal;
    for (enum table_id table = 0; table < TABLE_COUNT && !journal->db.status; table++)
        table_copy(rebuild, table);
    if (rebuild->flaws)
        losses_settle(rebuild);
    if (rebuild->is_salvage)
        losses_mark(&journal->db, 0, INT64_MAX, LOSS_CERTAINTY);
    litter_copy(rebuild);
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
        free(remnant->file_name);
    free(rebuild.remnants.items);
    journal->live_run = 0;
    journal->flaws += rebuild.flaws;
    journal->was_repaired = rebuild.flaws || format == STATE_FORMAT;
    return journal->was_repaired;
}
