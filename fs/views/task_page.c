/* Freezing a page of tasks.tsv, and making its rows. */
#include "fs/views/task_page.h"

#include "fs/views/history.h"
#include "fs/views/text.h"

#include <inttypes.h>
#include <stdlib.h>

#define PAGE_TASKS 2048
#define PAGE_BYTES MIB
#define PAGE_FULL 1
#define NO_ROW STATE_COUNT /* the state of a task that `update` has dropped */

/* Tasks with evenly spaced indexes and nothing else to tell them apart. Most pages are one. */
struct stretch {
    uint32_t count;
    struct task_info first;
    int64_t step;
    int64_t running_ms;
    const char *running_on;
};

static void stretch_pack(const struct stretch *stretch, struct buf *out)
{
    pack_uint(out, stretch->count);
    pack_int(out, stretch->first.index);
    pack_int(out, stretch->step);
    pack_uint(out, stretch->first.state);
    pack_uint(out, stretch->first.reason);
    pack_uint(out, stretch->first.attempts);
    pack_int(out, stretch->running_ms);
    pack_string(out, stretch->running_on);
}

static struct stretch stretch_unpack(struct unpack *in)
{
    struct stretch stretch = { .count = unpack_uint(in) };
    stretch.first.index = unpack_int(in);
    stretch.step = unpack_int(in);
    stretch.first.state = unpack_uint(in);
    stretch.first.reason = unpack_uint(in);
    stretch.first.attempts = unpack_uint(in);
    stretch.running_ms = unpack_int(in);
    stretch.running_on = unpack_string(in);
    return stretch;
}

static bool stretch_extend(struct stretch *stretch, const struct task_info *task)
{
    const struct task_info *first = &stretch->first;
    if (!stretch->count || task->state == STATE_RUNNING || task->state != first->state ||
        task->reason != first->reason || task->attempts != first->attempts)
        return false;
    if (stretch->count == 1)
        stretch->step = task->index - first->index;
    else if (task->index - stretch->step != first->index + (stretch->count - 1) * stretch->step)
        return false;
    stretch->count++;
    return true;
}

static struct stretch stretch_begin(const struct scene *scene, uint32_t task,
                                    const struct task_info *info)
{
    struct stretch stretch = { .count = 1, .first = *info };
    struct attempt_info attempt;
    struct worker_info worker;
    if (info->state == STATE_RUNNING && core_attempt(scene->core, scene->job.run, task, &attempt) &&
        core_worker(scene->core, attempt.worker, &worker)) {
        stretch.running_ms = scene->now_ms - attempt.started_ms;
        stretch.running_on = worker.host;
    }
    return stretch;
}

struct task_page task_page_freeze(const struct scene *scene, uint32_t first, uint32_t end)
{
    struct task_page page = { .run = scene->job.run, .first = first };
    struct stretch stretch = { 0 };
    struct task_info info;
    for (uint32_t task = first; task < end && page.count < PAGE_TASKS; task++, page.count++) {
        if (!core_task(scene->core, page.run, task, &info))
            info = (struct task_info){ .state = NO_ROW };
        if (stretch_extend(&stretch, &info))
            continue;
        if (stretch.count)
            stretch_pack(&stretch, &page.frozen);
        stretch = stretch_begin(scene, task, &info);
    }
    stretch_pack(&stretch, &page.frozen);
    return page;
}

struct row {
    struct task_info task;
    int exit;
    bool has_attempt;
    int64_t elapsed_ms;
    size_t host_at, host_len; /* in the table's hosts */
};

struct rows {
    const struct task_page *page;
    struct row items[PAGE_TASKS];
    struct buf hosts;
    uint32_t written;
    struct buf *out;
};

static void row_set_attempt(struct rows *rows, struct row *row, int64_t elapsed_ms,
                            const char *host)
{
    row->has_attempt = true;
    row->elapsed_ms = MAX(elapsed_ms, 0);
    row->host_at = rows->hosts.len;
    buf_add_escaped(&rows->hosts, bytes_of(host ? host : ""));
    row->host_len = rows->hosts.len - row->host_at;
}

static void rows_thaw(struct rows *rows)
{
    struct unpack in = { .rest = buf_bytes(&rows->page->frozen) };
    struct row *row = rows->items;
    while (in.rest.len) {
        struct stretch stretch = stretch_unpack(&in);
        for (uint32_t i = 0; i < stretch.count; i++, row++) {
            row->task = stretch.first;
            row->task.index += i * stretch.step;
            if (stretch.running_on)
                row_set_attempt(rows, row, stretch.running_ms, stretch.running_on);
        }
    }
}

/* Attempts that have ended since the page was frozen are passed over. */
static int report_note(void *context, const struct attempt_report *report)
{
    struct rows *rows = context;
    struct row *row = &rows->items[report->id.task - rows->page->first];
    if (report->id.number == row->task.attempts && row->task.state != STATE_RUNNING) {
        row->exit = report->outcome.exit;
        row_set_attempt(rows, row, report->outcome.elapsed_ms, report->host);
    }
    return 0;
}

static int row_write(void *context, uint32_t task, struct bytes item)
{
    struct rows *rows = context;
    const struct row *row = &rows->items[rows->written++];
    struct buf *out = rows->out;
    if (row->task.state == NO_ROW)
        return 0;
    const char *reason = reason_name(row->task.reason);
    buf_printf(out, "%" PRId64 "\t%s\t", row->task.index, state_name(row->task.state));
    if (state_is_ended(row->task.state))
        buf_printf(out, "%d", task_exit(row->task.state, row->exit));
    buf_printf(out, "\t%s\t%" PRIu32 "\t", reason ? reason : "", row->task.attempts);
    if (row->has_attempt)
        buf_printf(out, "%" PRId64 ".%03d", row->elapsed_ms / SECOND_MS,
                   (int)(row->elapsed_ms % SECOND_MS));
    buf_puts(out, "\t");
    buf_add(out, buf_text(&rows->hosts) + row->host_at, row->host_len);
    buf_puts(out, "\t");
    if (item.len && *item.data)
        text_add_escaped(out, item);
    buf_puts(out, "\n");
    return out->len >= PAGE_BYTES ? PAGE_FULL : 0;
}

static int rows_write(struct rows *rows, struct journal *journal)
{
    const struct task_page *page = rows->page;
    uint32_t end = page->first + page->count;
    struct attempt_id first = { page->run, page->first, 0 };
    struct attempt_id last = { page->run, end - 1, UINT32_MAX };
    int status = journal_reports(journal, first, last, report_note, rows);
    if (status == 0)
        status = journal_items(journal, page->run, page->first, end, row_write, rows);
    while (status == 0 && rows->written < page->count)
        status = row_write(rows, page->first + rows->written, bytes_of(""));
    return status < 0 ? status : (int)rows->written;
}

int task_page_render(const struct task_page *page, struct journal *journal, struct buf *out)
{
    if (page->has_header)
        buf_puts(out, TASK_PAGE_HEADER);
    if (!page->count)
        return 0;
    struct rows *rows = xcalloc(1, sizeof *rows);
    rows->page = page;
    rows->out = out;
    rows_thaw(rows);
    int written = rows_write(rows, journal);
    buf_free(&rows->hosts);
    free(rows);
    return written;
}
