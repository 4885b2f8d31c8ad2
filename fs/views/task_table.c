/*
 * tasks.tsv, which may have ten million rows. Taking it makes each page once, to learn its size;
 * reading makes it again. So only one page is held as text, and the loop and the store's commits
 * get a turn between any two pages.
 */
#include "fs/views/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define HEADER "index\tstate\texit\treason\tattempts\tseconds\thost\titem\n"
#define PAGE_TASKS 2048
#define PAGE_BYTES MIB
#define PAGE_FULL 1
#define NO_ROW STATE_COUNT /* the state of a task that `update` has dropped */

/* ---- Freezing a page, on the loop ---- */

/* Consecutive tasks that differ only in their indexes. Most pages are one group and one range. */
struct task_group {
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
    uint64_t offset; /* in the file */
    size_t size;
    VEC(struct task_group) groups;
    struct indexes ranges; /* of the tasks that have a row */
    VEC(struct running_task) running;
};

static void page_add_state(struct task_page *page, const struct task_info *task)
{
    struct task_group *last = page->count ? &page->groups.items[page->groups.count - 1] : NULL;
    if (last && last->state == task->state && last->reason == task->reason &&
        last->attempts == task->attempts)
        last->count++;
    else
        *VEC_PUSH(&page->groups) =
            (struct task_group){ task->attempts, 1, task->state, task->reason };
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

struct task_row {
    struct task_info task;
    int exit;
    bool has_attempt;
    int64_t elapsed_ms;
    size_t host_at, host_len; /* in the table's hosts */
};

struct page_rows {
    const struct task_page *page;
    struct task_row items[PAGE_TASKS];
    struct buf hosts;
    uint32_t written;
    struct buf *out;
};

static void row_set_attempt(struct page_rows *rows, struct task_row *row, int64_t elapsed_ms,
                            const char *host)
{
    row->has_attempt = true;
    row->elapsed_ms = MAX(elapsed_ms, 0);
    row->host_at = rows->hosts.len;
    table_add_cell(&rows->hosts, bytes_of(host ? host : ""), CELL_ESCAPED);
    row->host_len = rows->hosts.len - row->host_at;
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
                row_set_attempt(rows, row, running->elapsed_ms, running->host);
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

/* Attempts that have ended since the page was frozen are passed over. */
static int report_note(void *context, const struct attempt_report *report)
{
    struct page_rows *rows = context;
    struct task_row *row = &rows->items[report->id.task - rows->page->first];
    if (report->id.number == row->task.attempts && row->task.state != STATE_RUNNING) {
        row->exit = report->outcome.exit;
        row_set_attempt(rows, row, report->outcome.elapsed_ms, report->host);
    }
    return 0;
}

static int row_write(void *context, uint32_t task, struct bytes item)
{
    struct page_rows *rows = context;
    const struct task_row *row = &rows->items[rows->written++];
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
        table_add_cell(out, item, CELL_ESCAPED);
    buf_puts(out, "\n");
    return out->len >= PAGE_BYTES ? PAGE_FULL : 0;
}

/* One page on its way through the store's thread. */
struct rendering {
    struct snapshot *snapshot;
    struct range_read *reading;
    size_t position;
    struct task_page page;
    struct buf text;
    int rows; /* long items can cut a page short, always at the same row */
};

static int page_render(void *context, struct journal *journal)
{
    struct rendering *rendering = context;
    const struct task_page *page = &rendering->page;
    if (page->offset == 0)
        buf_puts(&rendering->text, HEADER);
    if (!page->count)
        return 0;
    struct page_rows *rows = xcalloc(1, sizeof *rows);
    rows->page = page;
    rows->out = &rendering->text;
    rows_thaw(rows);
    uint32_t end = page->first + page->count;
    struct attempt_id first = { page->run, page->first, 0 };
    struct attempt_id last = { page->run, end - 1, UINT32_MAX };
    int status = journal_reports(journal, first, last, report_note, rows);
    if (status == 0)
        status = journal_items(journal, page->run, page->first, end, row_write, rows);
    while (status == 0 && rows->written < page->count)
        status = row_write(rows, page->first + rows->written, bytes_of(""));
    rendering->rows = status < 0 ? 0 : (int)rows->written;
    buf_free(&rows->hosts);
    free(rows);
    return MIN(status, 0);
}

/* ---- The table of pages ---- */

struct task_table {
    VEC(struct task_page) pages;
    uint32_t next_task, end_task;
    size_t held_page;
    struct buf held_text;
};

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
    free(table->pages.items);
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
    while (reading->data.len < reading->len) {
        uint64_t offset = reading->offset + reading->data.len;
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

static void page_measured(void *context, int status, const struct error *error)
{
    struct rendering *rendering = context;
    struct snapshot *snapshot = rendering->snapshot;
    struct task_table *table = snapshot->own;
    table->pages.items[rendering->position].size = rendering->text.len;
    snapshot->size += rendering->text.len;
    bool is_last = !rendering->rows || table->next_task + rendering->rows >= table->end_task;
    table->next_task += rendering->rows;
    rendering_end(rendering, status == 0);
    struct view_context ctx;
    if (is_last)
        snapshot_finish(snapshot, status);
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
    page->offset = snapshot->size;
    rendering_start(snapshot, NULL, table->pages.count - 1, page_measured);
}

void task_table_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    static const struct snapshot_ops ops = { .read = table_read, .free = table_free };
    struct task_table *table = xcalloc(1, sizeof *table);
    bool is_task = ctx->subject.kind == OBJECT_TASK;
    table->next_task = is_task ? ctx->subject.task : 0;
    table->end_task = is_task ? ctx->subject.task + 1 : ctx->job.task_count;
    snapshot->ops = &ops;
    snapshot->own = table;
    table_grow(ctx, snapshot);
}
