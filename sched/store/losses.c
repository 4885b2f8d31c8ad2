/* What damage has cost each run: finding that in a rebuilt database, and saying it. */
#include "sched/store/rebuild.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void losses_mark(struct db *db, int64_t first_run, int64_t last_run, enum loss loss)
{
    const struct cell *cells = CELLS(NUMBER(first_run), NUMBER(last_run), NUMBER(loss));
    if (loss &&
        db_run(db, "UPDATE sources SET losses = losses | ?3 WHERE run BETWEEN ?1 AND ?2", cells))
        db_run(db, RESUM_SOURCES " WHERE run BETWEEN ? AND ?", cells);
}

void losses_describe(unsigned losses, struct buf *out)
{
    static const struct {
        enum loss loss;
        const char *words;
    } parts[] = {
        { LOSS_FILE, "its file" },
        { LOSS_KEYS, "keys that were set for it" },
        { LOSS_STATE, "the state of its tasks" },
        { LOSS_ENVIRONMENT, "its environment" },
        { LOSS_LIST, "part of its list" },
        { LOSS_OUTPUT, "part of its output or list" },
        { LOSS_HISTORY, "part of its history" },
    };
    const char *before = "the state directory was damaged where it kept ";
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (losses & parts[i].loss) {
            buf_printf(out, "%s%s", before, parts[i].words);
            before = ", and ";
        }
    }
}

/* ---- Sources ---- */

/* The other run of the job knows its name best; a damaged row may still; else it gets a new one. */
static char *stand_in_name(struct rebuild *rebuild, uint64_t run, enum suffix *suffix)
{
    struct db *db = &rebuild->journal->db;
    char *name = NULL;
    struct error error;
    VEC_FOREACH(remnant, &rebuild->remnants)
        if (remnant->run == run && !name &&
            job_file_name_parse(remnant->file_name, suffix, &error) >= 0)
            name = xstrndup(remnant->file_name,
                            strlen(remnant->file_name) - strlen(suffix_text(*suffix)));
    const struct cell *cells = CELLS(NUMBER(job_runs_from(run_job(run))),
                                     NUMBER(job_runs_from(run_job(run) + 1ULL)), text_cell(name));
    struct rows rows = db_select(db, "SELECT name FROM sources WHERE run >= ? AND run < ?", cells);
    if (rows_next(&rows))
        string_replace(&name, rows_text(&rows, 0));
    else if (db_number(db, "SELECT 1 FROM sources WHERE name = ?3", cells))
        string_replace(&name, NULL);
    rows_end(&rows);
    return name ?: xasprintf("damaged-%" PRIu32 "-%" PRIx64, run_job(run), run);
}

/* A record outlives its source only through damage, so it shows that there was such a run. */
static void stand_ins_add(struct rebuild *rebuild)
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
        char *name = stand_in_name(rebuild, source.run, &source.suffix);
        source.name = name;
        source.previous =
            (uint64_t)db_number(db, "SELECT max(run) FROM sources WHERE run >= ? AND run < ?",
                                CELLS(NUMBER(job_runs_from(run_job(source.run))), NUMBER(run)));
        journal_put_source_row(journal, &source, 0, bytes_of(""));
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

/* ---- Output ---- */

#define TOUCHED "(SELECT run FROM sources WHERE losses & ?1)"
#define LATEST(table)                                                                      \
    "ifnull((SELECT number FROM retries r WHERE r.run = " table ".run AND r.task = " table \
    ".task), 1)"

/* For each group of tasks, what the table totals should say. */
#define TRUE_TOTALS                                                                           \
    "SELECT run, stream, task - task % ?2 AS first, sum(size) AS bytes FROM"                  \
    " (SELECT run, stream, task, max(start + length) AS size FROM chunks c WHERE stream >= 0" \
    " AND attempt = " LATEST("c") " GROUP BY run, stream, task) GROUP BY run, stream, first"

/*
 * A missing chunk in the middle shows by itself. Where one may be missing at the end, a chunk with
 * no bytes is put there, which fails the read that reaches it. totals tells where none is missing.
 */
static void outputs_settle(struct db *db)
{
    const struct cell *cells = CELLS(NUMBER(LOSS_OUTPUT), NUMBER(GROUP_TASKS), NUMBER(STREAM_LIST));
    db_run(db,
           "INSERT OR REPLACE INTO retries SELECT run, task, max(number),"
           " checksum(run, task, max(number)) FROM (SELECT run, task, number FROM attempts"
           " UNION ALL SELECT run, task, attempt FROM chunks UNION ALL SELECT run, task, number"
           " FROM retries) WHERE number > 1 AND run IN " TOUCHED " GROUP BY run, task",
           CELLS(NUMBER(LOSS_HISTORY)));
    db_run(
        db,
        "WITH short AS (SELECT run, stream, task AS first, bytes FROM totals WHERE bytes"
        " AND run IN " TOUCHED " EXCEPT " TRUE_TOTALS "),"
        " tried AS (SELECT run, task, number FROM attempts WHERE run IN " TOUCHED
        " UNION SELECT run, task, attempt FROM chunks WHERE stream >= 0 AND run IN " TOUCHED "),"
        " doubted AS (SELECT run, column1 AS stream, task, number FROM tried t, (VALUES (0), (1))"
        " WHERE number != " LATEST(
            "t") " OR (run, column1, task - task % ?2)"
                 " IN (SELECT run, stream, first FROM short)"
                 " UNION SELECT run, ?3, 0, 0 FROM items i WHERE run IN " TOUCHED
                 " AND start + length >"
                 " (SELECT ifnull(max(c.start + c.length), 0) FROM chunks c"
                 " WHERE c.run = i.run AND stream = ?3)),"
                 " ends AS (SELECT *, (SELECT ifnull(max(start + length), 0) FROM chunks c WHERE"
                 " (c.run, c.stream, c.task, c.attempt) = (d.run, d.stream, d.task, d.number)) AS "
                 "size"
                 " FROM doubted d)"
                 " INSERT OR REPLACE INTO chunks SELECT run, stream, task, number, size, 1, NULL, "
                 "NULL, NULL, NULL,"
                 " checksum(run, stream, task, number, size, 1, NULL, NULL, NULL, NULL) FROM ends",
        cells);
    db_run(db, "DELETE FROM totals", NULL);
    db_run(db,
           "INSERT INTO totals SELECT *, checksum(run, stream, first, bytes) FROM (" TRUE_TOTALS
           ")",
           cells);
}

void losses_settle(struct rebuild *rebuild)
{
    stand_ins_add(rebuild);
    sources_settle(&rebuild->journal->db);
    outputs_settle(&rebuild->journal->db);
}
