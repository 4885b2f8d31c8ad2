/* What the scheduler keeps: the core's records, the history of attempts, and the logs. */
#include "sched/store/journal.h"

#include "schema/store.h"

#define HELD_RESULT_BYTES 400

static void record_put(struct journal *journal, const struct store_write *write, struct bytes value)
{
    const struct record *record = &write->record;
    const struct cell *cells =
        CELLS(NUMBER(record->kind), NUMBER(record->key), NUMBER(record->part), BLOB(value));
    bool is_of_run = record->kind == RECORD_RUN || record->kind == RECORD_PAGE;
    if (!value.len)
        db_run(&journal->db, "DELETE FROM records WHERE kind = ? AND key = ? AND part = ?", cells);
    else if (!is_of_run || journal_has_run(journal, record->key))
        db_put(&journal->db, "records", cells);
}

void writes_put_record(struct writes *writes, const struct record *record)
{
    buf_add(&writes->bytes, record->value.data, record->value.len);
    writes_add(writes, (struct store_write){ record_put, .record = *record });
}

int journal_each_record(struct journal *journal, stored_record_fn *each, void *context)
{
    struct rows rows = db_select(
        &journal->db, "SELECT kind, key, part, value FROM records ORDER BY kind, key, part", NULL);
    int result = 0;
    while (!result && rows_next(&rows)) {
        struct record record = {
            .kind = (enum record_kind)rows_number(&rows, 0),
            .key = (uint64_t)rows_number(&rows, 1),
            .part = (uint32_t)rows_number(&rows, 2),
            .value = rows_bytes(&rows, 3),
        };
        result = each(context, &record);
    }
    return rows_finish(&rows, result);
}

/* One worker stands for all: thousands that each hold a few results gain nothing by a sync. */
static void report_put(struct journal *journal, const struct store_write *write,
                       struct bytes report)
{
    if (!journal->held_bytes)
        journal->watched_worker = write->worker;
    if (write->worker == journal->watched_worker)
        journal->held_bytes += HELD_RESULT_BYTES + report.len;
    if (journal_has_run(journal, write->id.run))
        batch_put(&journal->db, &journal->reports, write->id, report);
}

void writes_put_report(struct writes *writes, const struct attempt_report *report)
{
    attempt_report_encode(report, &writes->bytes);
    writes_add(writes, (struct store_write){ report_put, report->id, .is_of_task = true,
                                             .worker = report->worker });
}

struct report_walk {
    struct journal *journal;
    report_fn *each;
    void *context;
};

static int report_give(void *context, struct attempt_id id, struct bytes value)
{
    const struct report_walk *walk = context;
    struct attempt_report report = { .id = id };
    struct arena arena;
    arena_init(&arena);
    int result = 0;
    if (!attempt_report_decode(value, &report, &arena))
        db_damaged(&walk->journal->db, "the history of a task cannot be read");
    else if (journal_has_run(walk->journal, id.run))
        result = walk->each(walk->context, &report);
    arena_free(&arena);
    return walk->journal->db.status ?: result;
}

int journal_reports(struct journal *journal, struct attempt_id first, struct attempt_id last,
                    report_fn *each, void *context)
{
    int result = batches_walk(&journal->db, BATCHES_OF_REPORTS, first, last, report_give,
                              &(struct report_walk){ journal, each, context });
    return db_status(&journal->db) ?: result;
}

static void log_put(struct journal *journal, const struct store_write *write, struct bytes piece)
{
    db_run(&journal->db, "DELETE FROM logs WHERE log = ? AND position < ?",
           CELLS(NUMBER(write->log.kind), NUMBER(write->log.keep_from)));
    db_put(&journal->db, "logs",
           CELLS(NUMBER(write->log.kind), NUMBER(write->log.position), BLOB(piece)));
}

void writes_put_log(struct writes *writes, enum log_kind log, uint64_t position, struct bytes piece,
                    uint64_t keep_from)
{
    buf_add(&writes->bytes, piece.data, piece.len);
    writes_add(writes, (struct store_write){ log_put, .log = { log, position, keep_from } });
}

int journal_each_log(struct journal *journal, enum log_kind log, log_fn *each, void *context)
{
    struct rows rows =
        db_select(&journal->db, "SELECT position, piece FROM logs WHERE log = ? ORDER BY position",
                  CELLS(NUMBER(log)));
    int result = 0;
    while (!result && rows_next(&rows))
        result = each(context, (uint64_t)rows_number(&rows, 0), rows_bytes(&rows, 1));
    return rows_finish(&rows, result);
}
