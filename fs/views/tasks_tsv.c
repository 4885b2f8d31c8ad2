/* The text of tasks.tsv. */
#include "fs/views/task_table.h"

#include <inttypes.h>

#define COLUMNS 10

static size_t header_write(void *own, struct buf *out)
{
    buf_puts(out, "index\tstate\texit\treason\tattempts\tseconds\thost\titem\tcpu_seconds\t"
                  "max_rss_bytes\n");
    return COLUMNS;
}

static void seconds_add(struct buf *out, int64_t ms)
{
    buf_printf(out, "%" PRId64 ".%03d", ms / SECOND_MS, (int)(ms % SECOND_MS));
}

static size_t row_write(void *own, const struct task_row *row, struct buf *out)
{
    const char *reason = reason_name(row->task.reason);
    buf_printf(out, "%" PRId64 "\t%s\t", row->task.index, state_name(row->task.state));
    if (state_is_ended(row->task.state))
        buf_printf(out, "%d", task_exit(row->task.state, row->exit));
    buf_printf(out, "\t%s\t%" PRIu32 "\t", reason ? reason : "", row->task.attempts);
    if (row->has_attempt)
        seconds_add(out, row->elapsed_ms);
    buf_puts(out, "\t");
    table_add_cell(out, row->host, CELL_ESCAPED);
    buf_puts(out, "\t");
    if (row->line.len) {
        struct buf room = { 0 };
        table_add_cell(out, line_item(row->line, &room), CELL_ESCAPED);
        buf_free(&room);
    }
    buf_puts(out, "\t");
    if (row->has_ended) {
        seconds_add(out, row->usage.cpu_ms);
        buf_printf(out, "\t%" PRId64 "\n", row->usage.max_rss_bytes);
    } else {
        buf_puts(out, "\t\n");
    }
    return COLUMNS;
}

void task_table_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    static const struct table_format format = { .row = row_write, .header = header_write };
    table_take(ctx, snapshot, &format, NULL);
}
