/* What the scheduler keeps: the core's records, the history of attempts, and the logs. */
#include "sched/store/journal.h"

void journal_put_record(struct journal *journal, const struct record *record)
{
    const struct cell *cells =
        CELLS(NUMBER(record->kind), NUMBER(record->key), NUMBER(record->part), BLOB(record->value));
    bool is_of_run = record->kind == RECORD_RUN || record->kind == RECORD_PAGE;
    if (!record->value.len)
        db_run(&journal->db, "DELETE FROM records WHERE kind = ? AND key = ? AND part = ?", cells);
    else if (!is_of_run || journal_has_run(journal, record->key))
        db_put(&journal->db, &tables[TABLE_RECORDS], cells);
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

void journal_put_report(struct journal *journal, const struct attempt_report *report)
{
    const struct outcome *outcome = &report->outcome;
    if (!journal_has_run(journal, report->id.run))
        return;
    db_put(&journal->db, &tables[TABLE_ATTEMPTS],
           CELLS(NUMBER(report->id.run), NUMBER(report->id.task), NUMBER(report->id.number),
                 NUMBER(report->state), NUMBER(report->preempted), NUMBER(outcome->reason),
                 NUMBER(outcome->exit), NUMBER(outcome->elapsed_ms), NUMBER(outcome->usage.cpu_ms),
                 NUMBER(outcome->usage.max_rss_bytes), text_cell(outcome->detail),
                 NUMBER(report->started_ms), NUMBER(report->ended_ms), NUMBER(report->worker),
                 NUMBER(report->block), NUMBER(report->cpus), NUMBER(report->nodes),
                 text_cell(report->site), text_cell(report->host), NUMBER(outcome->is_shortage),
                 NUMBER(outcome->is_output_cut)));
}

static struct attempt_report report_of_row(const struct rows *row)
{
    return (struct attempt_report){
        .id.run = (uint64_t)rows_number(row, 0),
        .id.task = (uint32_t)rows_number(row, 1),
        .id.number = (uint32_t)rows_number(row, 2),
        .state = (enum state)rows_number(row, 3),
        .preempted = rows_number(row, 4),
        .outcome.reason = (enum reason)rows_number(row, 5),
        .outcome.exit = (int)rows_number(row, 6),
        .outcome.elapsed_ms = rows_number(row, 7),
        .outcome.usage.cpu_ms = rows_number(row, 8),
        .outcome.usage.max_rss_bytes = rows_number(row, 9),
        .outcome.detail = rows_text(row, 10),
        .started_ms = rows_number(row, 11),
        .ended_ms = rows_number(row, 12),
        .worker = (uint32_t)rows_number(row, 13),
        .block = (uint32_t)rows_number(row, 14),
        .cpus = (int)rows_number(row, 15),
        .nodes = (int)rows_number(row, 16),
        .site = rows_text(row, 17),
        .host = rows_text(row, 18),
        .outcome.is_shortage = rows_number(row, 19),
        .outcome.is_output_cut = rows_number(row, 20),
    };
}

int journal_reports(struct journal *journal, struct attempt_id first, struct attempt_id last,
                    report_fn *each, void *context)
{
    /* SQLite's numbers are signed. */
    struct rows rows =
        db_select(&journal->db,
                  "SELECT * FROM attempts WHERE (run, task, number) >= (?, ?, ?)"
                  " AND (run, task, number) <= (?, ?, ?) ORDER BY run, task, number",
                  CELLS(NUMBER(MIN(first.run, INT64_MAX)), NUMBER(first.task), NUMBER(first.number),
                        NUMBER(MIN(last.run, INT64_MAX)), NUMBER(last.task), NUMBER(last.number)));
    int result = 0;
    while (!result && rows_next(&rows)) {
        struct attempt_report report = report_of_row(&rows);
        if ((unsigned)report.state >= STATE_COUNT ||
            (unsigned)report.outcome.reason >= REASON_COUNT)
            db_damaged(&journal->db, "the history of a task cannot be read");
        else if (journal_has_run(journal, report.id.run))
            result = each(context, &report);
    }
    return rows_finish(&rows, result);
}

void journal_put_log(struct journal *journal, enum log_kind log, uint64_t position,
                     struct bytes piece, uint64_t keep_from)
{
    db_run(&journal->db, "DELETE FROM logs WHERE log = ? AND position < ?",
           CELLS(NUMBER(log), NUMBER(keep_from)));
    db_put(&journal->db, &tables[TABLE_LOGS], CELLS(NUMBER(log), NUMBER(position), BLOB(piece)));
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
