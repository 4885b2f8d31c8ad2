/*
 * Removing runs and giving their space back. A removal deletes at once only what a restart reads,
 * and lists the run in the table removed. Its history and output, which may be millions of rows,
 * go later in slices between commits.
 */
#include "sched/store/journal.h"

#include <fcntl.h>
#include <unistd.h>

#define SLICE_ROWS 2000
#define SLICE_BATCHES 200 /* as many pages as that, which the reserve must hold */
#define SLICE_HOLES 64
#define RESERVE_FILE "reserve"
#define RESERVE_BYTES (512 * KIB)

#define DELETE_SOME(table, key)                                                         \
    "DELETE FROM " table " WHERE run = ?1 AND (" key ") IN (SELECT " key " FROM " table \
    " WHERE run = ?1 LIMIT ?2)"

static const struct {
    const char *sql;
    int weight; /* of a row, in small ones */
} slice_deletions[] = {
    { DELETE_SOME("chunks", "stream, task, attempt, start"), 1 },
    { DELETE_SOME("heads", "task, number"), SLICE_ROWS / SLICE_BATCHES },
    { DELETE_SOME("attempts", "task, number"), SLICE_ROWS / SLICE_BATCHES },
    { DELETE_SOME("totals", "stream, task"), 1 },
    { DELETE_SOME("retries", "task"), 1 },
    { DELETE_SOME("items", "task"), 1 },
};

static void run_remove(struct journal *journal, uint64_t run)
{
    struct db *db = &journal->db;
    const struct cell *key = CELLS(NUMBER(run), NUMBER(RECORD_RUN), NUMBER(RECORD_PAGE));
    int64_t environment = db_number(db, "SELECT environment FROM sources WHERE run = ?", key);
    db_run(db, "DELETE FROM sources WHERE run = ?", key);
    db_run(db, "DELETE FROM changes WHERE run = ?", key);
    db_run(db, "DELETE FROM records WHERE key = ? AND kind IN (?, ?)", key);
    db_run(db, "INSERT OR IGNORE INTO removed VALUES (?)", key);
    if (db_run(db,
               "DELETE FROM environments WHERE id = ?1"
               " AND NOT EXISTS (SELECT 1 FROM sources WHERE environment = ?1)",
               CELLS(NUMBER(environment))))
        journal->environment_id = 0;
    journal_forget_runs(journal);
    journal->is_untidy = true;
}

void journal_remove_job(struct journal *journal, uint32_t job, uint64_t but_run)
{
    const struct cell *runs = CELLS(JOB_RUNS(job), NUMBER(but_run));
    journal_apply_task_writes(journal);
    for (int64_t run;
         (run =
              db_number(&journal->db,
                        "SELECT run FROM sources WHERE run >= ? AND run < ? AND run != ?", runs));)
        run_remove(journal, (uint64_t)run);
}

static void job_remove(struct journal *journal, const struct store_write *write, struct bytes none)
{
    journal_remove_job(journal, write->job, 0);
}

void writes_remove_job(struct writes *writes, uint32_t job)
{
    writes_add(writes, (struct store_write){ job_remove, .job = job });
}

/* Deletes up to most rows of a removed run, and returns how many; fewer mean that it is gone. */
static int64_t run_purge(struct journal *journal, uint64_t run, int64_t most)
{
    struct db *db = &journal->db;
    int64_t deleted = 0;
    journal_forget_runs(journal);
    for (size_t i = 0; i < COUNT_OF(slice_deletions) && deleted < most; i++) {
        int weight = slice_deletions[i].weight;
        deleted +=
            weight * (int64_t)db_run(db, slice_deletions[i].sql,
                                     CELLS(NUMBER(run), NUMBER(howmany(most - deleted, weight))));
    }
    if (deleted < most)
        db_run(db, "DELETE FROM removed WHERE run = ?", CELLS(NUMBER(run)));
    return deleted;
}

void journal_finish_removal(struct journal *journal, uint64_t run)
{
    if (db_number(&journal->db, "SELECT 1 FROM removed WHERE run = ?", CELLS(NUMBER(run))))
        run_purge(journal, run, INT64_MAX / 2);
}

/* ---- Tidying: each step returns whether it found anything to do ---- */

/* Steps to the next row, which starts with a pack and an offset. After the last, pack is 0. */
static struct pack_place place_next(struct rows *rows)
{
    if (!rows_next(rows))
        return (struct pack_place){ 0 };
    return (struct pack_place){ (uint64_t)rows_number(rows, 0), (uint64_t)rows_number(rows, 1) };
}

static bool tidy_holes(struct journal *journal)
{
    int freed = 0;
    for (; freed < SLICE_HOLES; freed++) {
        struct rows rows = db_select(&journal->db, "SELECT pack, at FROM holes LIMIT 1", NULL);
        struct pack_place hole = place_next(&rows);
        rows_end(&rows);
        if (!hole.pack)
            break;
        if (!freed && journal->is_unsynced)
            journal_sync_files(journal);
        packs_free_around(&journal->packs, hole);
    }
    return freed;
}

static bool tidy_runs(struct journal *journal)
{
    const int run_cost_rows = 10;
    int64_t left = SLICE_ROWS;
    for (int64_t run; left > 0 && (run = db_number(&journal->db, "SELECT run FROM removed", NULL));)
        left -= run_cost_rows + run_purge(journal, (uint64_t)run, left);
    return left < SLICE_ROWS;
}

/* The database file shrinks only when the log is folded into it. */
static void journal_shrink(struct journal *journal)
{
    packs_sync(&journal->packs);
    db_script(&journal->db, "PRAGMA wal_checkpoint(TRUNCATE)");
}

static bool has_garbage(struct db *db)
{
    return db_number(db,
                     "SELECT EXISTS (SELECT 1 FROM holes) OR EXISTS (SELECT 1 FROM removed)"
                     " OR (SELECT freelist_count FROM pragma_freelist_count)",
                     NULL);
}

int journal_tidy(struct journal *journal)
{
    if (!journal->is_untidy)
        return 0;
    struct db *db = &journal->db;
    if (has_garbage(db)) {
        journal->has_tidied = true;
        journal_begin(journal);
        if (!tidy_holes(journal) && !tidy_runs(journal))
            db_script(db, "PRAGMA incremental_vacuum(1000)");
        int status = journal_end(journal);
        return status ? status : 1;
    }
    if (journal->has_tidied && !journal->fatal)
        journal_shrink(journal);
    int status = db_status(db);
    journal->is_untidy = status != 0;
    journal->has_tidied &= status != 0;
    return status;
}

/* ---- A full disk ---- */

void journal_keep_reserve(struct journal *journal)
{
    if (journal->has_reserve || journal->fatal)
        return;
    int fd = openat(journal->directory, RESERVE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    journal->has_reserve = !posix_fallocate(fd, 0, RESERVE_BYTES);
    close(fd);
    if (!journal->has_reserve)
        journal_spend_reserve(journal);
}

void journal_spend_reserve(struct journal *journal)
{
    unlinkat(journal->directory, RESERVE_FILE, 0);
    journal->has_reserve = false;
}

/* Gets room for the next slice: from the reserve the first time, and then from the log. */
static void journal_find_room(struct journal *journal)
{
    journal_spend_reserve(journal);
    journal_shrink(journal);
    db_status(&journal->db);
}

/* Nothing commits until what is in memory fits on the disk, so the space must come first. */
static void job_punch_output(struct journal *journal, const struct cell *runs)
{
    struct rows rows =
        db_select(&journal->db,
                  "SELECT pack, at, at + length FROM chunks WHERE run >= ? AND run < ?"
                  " AND stream != ? AND pack ORDER BY pack, at",
                  runs);
    for (struct pack_place next = place_next(&rows); next.pack;) {
        struct pack_place from = next;
        uint64_t to = from.at;
        for (; next.pack == from.pack && next.at == to; next = place_next(&rows))
            to = (uint64_t)rows_number(&rows, 2);
        packs_free_range(&journal->packs, from.pack, from.at, to);
    }
    rows_finish(&rows, 0);
}

static void job_free_output(struct journal *journal, uint32_t job)
{
    const struct cell *runs = CELLS(JOB_RUNS(job), NUMBER(STREAM_LIST), NUMBER(SLICE_ROWS));
    if (journal_needs_rewrite(journal) && !journal_renew_lease(journal))
        job_punch_output(journal, runs);
    for (int deleted = SLICE_ROWS; deleted >= SLICE_BATCHES;) {
        journal_find_room(journal);
        journal_begin(journal);
        db_run(&journal->db, "DELETE FROM totals WHERE run >= ? AND run < ?", runs);
        deleted = db_run(&journal->db,
                         "DELETE FROM chunks WHERE (run, stream, task, attempt, start) IN"
                         " (SELECT run, stream, task, attempt, start FROM chunks"
                         " WHERE run >= ? AND run < ? AND stream != ? LIMIT ?)",
                         runs);
        deleted += db_run(&journal->db,
                          "DELETE FROM heads WHERE (run, task, number) IN (SELECT run, task, number"
                          " FROM heads WHERE run >= ? AND run < ? LIMIT ?)",
                          CELLS(JOB_RUNS(job), NUMBER(MIN(SLICE_ROWS - deleted, SLICE_BATCHES))));
        journal_forget_runs(journal);
        journal->is_untidy = journal->has_tidied = true;
        if (journal_end(journal))
            return;
    }
}

void journal_free_removed_output(struct journal *journal, struct writes *writes)
{
    VEC_FOREACH(write, &writes->list) {
        if (write->apply != job_remove)
            continue;
        /* Output that waits ahead of its job's removal might never fit. */
        writes_drop_output(writes, write->job);
        job_free_output(journal, write->job);
    }
}

void journal_make_room(struct journal *journal)
{
    while (journal->is_untidy) {
        if (has_garbage(&journal->db)) /* else other writes would eat the reserve, for nothing */
            journal_find_room(journal);
        if (journal_tidy(journal) < 0)
            return;
    }
}
