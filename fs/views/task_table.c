/*
 * A table of tasks, which may have ten million rows. Taking it makes each page once, to learn its
 * size; reading makes it again. So only one page is held as text, and the loop and the store's
 * commits get a turn between any two pages.
 */
#include "fs/views/task_table.h"

#include <errno.h>
#include <stdlib.h>

#define PAGE_TASKS 2048
#define PAGE_BYTES MIB
#define PAGE_FULL 1
#define NO_ROW STATE_COUNT /* the state of a task that `update` has dropped */

/* ---- Freezing a page, on the loop ---- */

/* Consecutive tasks that differ only in their indexes. Most pages are one group and one range. */
struct like_tasks {
    uint32_t attempts;
    uint16_t count;
    uint8_t state, reason;
};

struct running_task {
    int64_t elapsed_ms;
    char *host; /* NULL if it is not known */
};

/* What the core knew of some tasks. The rest of a row comes from history, which never changes. */
struct task_page {
    uint64_t run;
    uint32_t first, count;
    uint32_t used;   /* long rows can cut it short; 0 until it has been made once */
    uint64_t offset; /* from the end of the header */
    size_t size, rows, cells;
    VEC(struct like_tasks) groups;
    struct indexes ranges; /* of the tasks that have a row */
    VEC(struct running_task) running;
};

static void page_add_state(struct task_page *page, const struct task_info *task)
{
    struct like_tasks *last = page->count ? &page->groups.items[page->groups.count - 1] : NULL;
    if (last && last->state == task->state && last->reason == task->reason &&
        last->attempts == task->attempts)
        last->count++;
    else
        *VEC_PUSH(&page->groups) =
            (struct like_tasks){ task->attempts, 1, task->state, task->reason };
}

static void page_add_index(struct task_page *page, int64_t index)
{
    struct index_span *last =
        page->ranges.count ? &page->ranges.items[page->ranges.count - 1] : NULL;
    if (last && last->count == 1)
        last->step = index - last->first;
    if (last && index - last->step == last->first + (last->count - 1) * last->step)
        last->count++;
    else
        *VEC_PUSH(&page->ranges) = (struct index_span){ .first = index, .count = 1 };
}

static struct running_task running_task_of(const struct view_context *ctx, uint32_t task)
{
    struct attempt_info attempt;
    struct worker_info worker;
    if (!core_attempt(ctx->core, ctx->job.run, task, &attempt) ||
        !core_worker(ctx->core, attempt.worker, &worker))
        return (struct running_task){ 0 };
    return (struct running_task){ ctx->now_ms - attempt.started_ms, xstrdup(worker.host) };
}

static struct task_page page_freeze(const struct view_context *ctx, uint32_t first, uint32_t end)
{
    struct task_page page = { .run = ctx->job.run, .first = first };
    struct task_info info;
    for (uint32_t task = first; task < end && page.count < PAGE_TASKS; task++, page.count++) {
        if (core_task(ctx->core, page.run, task, &info))
            page_add_index(&page, info.index);
        else
            info = (struct task_info){ .state = NO_ROW };
        page_add_state(&page, &info);
        if (info.state == STATE_RUNNING)
            *VEC_PUSH(&page.running) = running_task_of(ctx, task);
    }
    return page;
}

/* ---- Making its rows, on the store's thread ---- */

struct task_table {
    const struct table_format *format;
    void *own; /* the format's */
    VEC(struct task_page) pages;
    uint32_t next_task, end_task;
    struct buf header;
    size_t held_page;
    struct buf held_text;
};

/* One page on its way through the store's thread. */
struct rendering {
    struct snapshot *snapshot;
    struct range_read *reading; /* NULL while the page is made for the first time */
    size_t position;
    struct task_page page;
    struct buf text;
};

struct page_rows {
    struct rendering *rendering;
    struct task_page *page;
    const struct task_table *table;
    struct task_row *items;
    size_t *texts_at; /* where each one's host and results are in texts */
    struct buf texts;
    struct buf results; /* of the attempts of one task that ended in a checkpoint */
    uint32_t written, wanted;
};

static void row_set_attempt(struct page_rows *rows, struct task_row *row, int64_t elapsed_ms,
                            const char *host, const char *results)
{
    row->has_attempt = true;
    row->elapsed_ms = MAX(elapsed_ms, 0);
    row->host = bytes_of(host ?: "");
    row->results = bytes_of(results ?: "");
    rows->texts_at[row - rows->items] = rows->texts.len;
    buf_puts(&rows->texts, row->host.data);
    buf_puts(&rows->texts, row->results.data);
}

static void rows_thaw(struct page_rows *rows)
{
    const struct running_task *running = rows->page->running.items;
    struct task_row *row = rows->items;
    VEC_FOREACH(group, &rows->page->groups) {
        for (uint32_t i = 0; i < group->count; i++, row++) {
            row->task = (struct task_info){ .state = group->state,
                                            .reason = group->reason,
                                            .attempts = group->attempts };
            if (group->state != STATE_RUNNING)
                continue;
            if (running->host)
                row_set_attempt(rows, row, running->elapsed_ms, running->host, NULL);
            running++;
        }
    }
    row = rows->items;
    VEC_FOREACH(range, &rows->page->ranges) {
        for (uint32_t i = 0; i < range->count; i++, row++) {
            while (row->task.state == NO_ROW)
                row++;
            row->task.index = range->first + i * range->step;
        }
    }
}

/* A task that is to run again, or was cancelled before it could, may have other parameters now. */
static bool report_has_results_of(const struct attempt_report *report, const struct task_info *task)
{
    if (task->state == STATE_CANCELLED)
        return report->state == STATE_CANCELLED && report->outcome.reason == task->reason &&
               task->reason == REASON_USER;
    return state_is_ended(task->state) && task->state != STATE_INVALID;
}

/* A task's attempts come in order. One that goes on from a checkpoint keeps the results up to it.
 */
static void results_gather(struct page_rows *rows, const struct attempt_report *report,
                           bool is_shown)
{
    if (!report->continues)
        buf_clear(&rows->results);
    if (!report->outcome.results || (!is_shown && report->outcome.reason != REASON_CHECKPOINT))
        return;
    bool has_earlier = rows->results.len;
    buf_puts(&rows->results, report->outcome.results);
    if (!has_earlier)
        return;
    struct buf latest = { 0 };
    struct error unused; /* both are tidy already */
    results_tidy(buf_bytes(&rows->results), &latest, &unused);
    buf_free(&rows->results);
    rows->results = latest;
}

/* Attempts that have ended since the page was frozen are passed over. */
static int report_note(void *context, const struct attempt_report *report)
{
    struct page_rows *rows = context;
    uint32_t number = report->id.task - rows->page->first;
    struct task_row *row = &rows->items[number];
    if (rows->table->format->wants_results)
        results_gather(rows, report, report->id.number == row->task.attempts);
    if (report->id.number != row->task.attempts || row->task.state == STATE_RUNNING)
        return 0;
    bool has_results =
        rows->table->format->wants_results && report_has_results_of(report, &row->task);
    row->has_ended = true;
    row->exit = report->outcome.exit;
    row->usage = report->outcome.usage;
    row_set_attempt(rows, row, report->outcome.elapsed_ms, report->host,
                    has_results ? buf_text(&rows->results) : NULL);
    if (rows->texts.len < PAGE_BYTES || rows->rendering->reading)
        return 0;
    rows->wanted = number + 1;
    return PAGE_FULL;
}

static int row_write(void *context, uint32_t task, struct bytes line)
{
    struct page_rows *rows = context;
    struct task_row *row = &rows->items[rows->written];
    struct buf *out = &rows->rendering->text;
    row->host.data = buf_text(&rows->texts) + rows->texts_at[rows->written++];
    if (row->task.state == NO_ROW)
        return 0;
    row->results.data = row->host.data + row->host.len;
    row->position = task;
    row->line = line.len && *line.data ? line : bytes_of("");
    rows->page->cells += rows->table->format->row(rows->table->own, row, out);
    rows->page->rows++;
    return out->len >= PAGE_BYTES && !rows->rendering->reading ? PAGE_FULL : 0;
}

static int rows_write(struct page_rows *rows, struct journal *journal)
{
    const struct task_page *page = rows->page;
    struct attempt_id first = { page->run, page->first, 0 };
    struct attempt_id last = { page->run, page->first + rows->wanted - 1, UINT32_MAX };
    int status = MIN(journal_reports(journal, first, last, report_note, rows), 0);
    if (status == 0)
        status = journal_lines(journal, page->run, page->first, page->first + rows->wanted,
                               row_write, rows);
    while (status == 0 && rows->written < rows->wanted)
        status = row_write(rows, page->first + rows->written, bytes_of(""));
    return MIN(status, 0);
}

static int page_render(void *context, struct journal *journal)
{
    struct rendering *rendering = context;
    struct task_page *page = &rendering->page;
    const struct task_table *table = rendering->snapshot->own;
    bool is_first = !rendering->position && !rendering->reading;
    int status =
        is_first && table->format->begin ? table->format->begin(table->own, journal, page->run) : 0;
    if (status || !page->count)
        return status;
    struct page_rows rows = { .rendering = rendering,
                              .page = page,
                              .table = table,
                              .items = xcalloc(page->count, sizeof *rows.items),
                              .texts_at = xcalloc(page->count, sizeof *rows.texts_at),
                              .wanted = page->used ?: page->count };
    rows_thaw(&rows);
    status = rows_write(&rows, journal);
    page->used = status ? 0 : rows.written;
    buf_free(&rows.texts);
    buf_free(&rows.results);
    free(rows.texts_at);
    free(rows.items);
    return status;
}

/* ---- The table of pages ---- */

static void table_free(void *own)
{
    struct task_table *table = own;
    VEC_FOREACH(page, &table->pages) {
        VEC_FOREACH(running, &page->running)
            free(running->host);
        free(page->running.items);
        free(page->ranges.items);
        free(page->groups.items);
    }
    if (table->format->free)
        table->format->free(table->own);
    free(table->pages.items);
    buf_free(&table->header);
    buf_free(&table->held_text);
    free(table);
}

static void rendering_start(struct snapshot *snapshot, struct range_read *reading, size_t position,
                            store_done_fn *done)
{
    struct task_table *table = snapshot->own;
    struct rendering *rendering = xmalloc(sizeof *rendering);
    *rendering = (struct rendering){ .snapshot = snapshot,
                                     .reading = reading,
                                     .position = position,
                                     .page = table->pages.items[position] };
    views_fetch(snapshot->views, page_render, done, rendering);
}

/* Frees the rendering. If it is good, its text becomes the one that the table holds. */
static void rendering_end(struct rendering *rendering, bool is_good)
{
    struct task_table *table = rendering->snapshot->own;
    if (is_good) {
        buf_free(&table->held_text);
        table->held_text = rendering->text;
        table->held_page = rendering->position;
    } else {
        buf_free(&rendering->text);
    }
    free(rendering);
}

/* ---- Reading ---- */

static int page_compare_offset(const void *key, const void *element)
{
    uint64_t offset = *(const uint64_t *)key;
    const struct task_page *page = element;
    return offset < page->offset ? -1 : offset >= page->offset + page->size;
}

static void table_read(struct range_read *reading);

static void page_reread(void *context, int status, const struct error *error)
{
    struct rendering *rendering = context;
    struct range_read *reading = rendering->reading;
    struct task_table *table = rendering->snapshot->own;
    /* The job was removed or replaced under the reader. */
    if (status == 0 && rendering->text.len != table->pages.items[rendering->position].size)
        status = -ESTALE;
    rendering_end(rendering, status == 0);
    if (status == 0)
        table_read(reading);
    else
        reading_finish(reading, status);
}

static void table_read(struct range_read *reading)
{
    struct task_table *table = reading->snapshot->own;
    if (!reading->data.len && reading->offset < table->header.len)
        buf_add(&reading->data, table->header.data + reading->offset,
                MIN(table->header.len - reading->offset, reading->len));
    while (reading->data.len < reading->len) {
        uint64_t offset = reading->offset + reading->data.len - table->header.len;
        const struct task_page *page = bsearch(&offset, table->pages.items, table->pages.count,
                                               sizeof *page, page_compare_offset);
        size_t position = page - table->pages.items, skip = offset - page->offset;
        if (position != table->held_page) {
            rendering_start(reading->snapshot, reading, position, page_reread);
            return;
        }
        buf_add(&reading->data, table->held_text.data + skip,
                MIN(page->size - skip, reading->len - reading->data.len));
    }
    reading_finish(reading, 0);
}

/* ---- Taking ---- */

static void table_grow(const struct view_context *ctx, struct snapshot *snapshot);

/* Only now are all columns known, and so the size of each page. */
static void table_finish(struct snapshot *snapshot, int status)
{
    struct task_table *table = snapshot->own;
    size_t columns = table->format->header(table->own, &table->header);
    snapshot->size = table->header.len;
    VEC_FOREACH(page, &table->pages) {
        page->offset = snapshot->size - table->header.len;
        page->size += page->rows * columns - page->cells;
        snapshot->size += page->size;
    }
    if (table->held_text.len != table->pages.items[table->held_page].size)
        table->held_page = SIZE_MAX;
    snapshot_finish(snapshot, status);
}

static void page_measured(void *context, int status, const struct error *error)
{
    struct rendering *rendering = context;
    struct snapshot *snapshot = rendering->snapshot;
    struct task_table *table = snapshot->own;
    struct task_page *page = &table->pages.items[rendering->position];
    *page = rendering->page;
    page->size = rendering->text.len;
    table->next_task += page->used;
    bool is_last = !page->used || table->next_task >= table->end_task;
    rendering_end(rendering, status == 0);
    struct view_context ctx;
    if (is_last)
        table_finish(snapshot, status);
    else if (view_context_find(snapshot->views, snapshot->subject, &ctx))
        table_grow(&ctx, snapshot);
    else
        snapshot_finish(snapshot, -ENOENT);
}

static void table_grow(const struct view_context *ctx, struct snapshot *snapshot)
{
    struct task_table *table = snapshot->own;
    struct task_page *page = VEC_PUSH(&table->pages);
    *page = page_freeze(ctx, table->next_task, table->end_task);
    rendering_start(snapshot, NULL, table->pages.count - 1, page_measured);
}

void table_take(const struct view_context *ctx, struct snapshot *snapshot,
                const struct table_format *format, void *own)
{
    static const struct snapshot_ops ops = { .read = table_read, .free = table_free };
    struct task_table *table = xcalloc(1, sizeof *table);
    table->format = format;
    table->own = own;
    bool is_task = ctx->subject.kind == OBJECT_TASK;
    table->next_task = is_task ? ctx->subject.task : 0;
    table->end_task = is_task ? ctx->subject.task + 1 : ctx->job.task_count;
    snapshot->ops = &ops;
    snapshot->own = table;
    table_grow(ctx, snapshot);
}
