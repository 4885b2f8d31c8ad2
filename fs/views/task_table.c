/*
 * tasks.tsv, which may have ten million rows. Taking it makes each page once, to learn its size;
 * reading makes it again. So only one page is held as text, and the loop and the store's commits
 * get a turn between any two pages.
 */
#include "fs/views/takers.h"
#include "fs/views/task_page.h"

#include <errno.h>
#include <stdlib.h>

struct placed_page {
    struct task_page page;
    uint64_t offset;
    size_t size;
};

struct table {
    VEC(struct placed_page) pages;
    uint32_t next_task, end_task;
    size_t held_page;
    struct buf held_text;
};

/* One page on its way through the store's thread. */
struct rendering {
    struct snapshot *snapshot;
    struct reading *reading;
    size_t position;
    struct task_page page;
    struct buf text;
    int rows;
};

static void table_free(void *own)
{
    struct table *table = own;
    VEC_FOREACH(placed, &table->pages)
        buf_free(&placed->page.frozen);
    free(table->pages.items);
    buf_free(&table->held_text);
    free(table);
}

static int page_render(void *context, struct journal *journal)
{
    struct rendering *rendering = context;
    rendering->rows = task_page_render(&rendering->page, journal, &rendering->text);
    return MIN(rendering->rows, 0);
}

static void rendering_start(struct snapshot *snapshot, struct reading *reading, size_t position,
                            store_done_fn *done)
{
    struct table *table = snapshot->own;
    struct rendering *rendering = xmalloc(sizeof *rendering);
    *rendering = (struct rendering){ .snapshot = snapshot,
                                     .reading = reading,
                                     .position = position,
                                     .page = table->pages.items[position].page };
    views_fetch(snapshot->views, page_render, done, rendering);
}

/* Frees the rendering. If it is good, its text becomes the one that the table holds. */
static void rendering_end(struct rendering *rendering, bool is_good)
{
    struct table *table = rendering->snapshot->own;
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
    const struct placed_page *placed = element;
    return offset < placed->offset ? -1 : offset >= placed->offset + placed->size;
}

static void table_read(struct reading *reading);

static void page_reread(void *context, int status, const struct error *error)
{
    struct rendering *rendering = context;
    struct reading *reading = rendering->reading;
    struct table *table = rendering->snapshot->own;
    /* The job was removed or replaced under the reader. */
    if (status == 0 && rendering->text.len != table->pages.items[rendering->position].size)
        status = -ESTALE;
    rendering_end(rendering, status == 0);
    if (status == 0)
        table_read(reading);
    else
        reading_finish(reading, status);
}

static void table_read(struct reading *reading)
{
    struct table *table = reading->snapshot->own;
    while (reading->data.len < reading->len) {
        uint64_t offset = reading->offset + reading->data.len;
        const struct placed_page *placed = bsearch(&offset, table->pages.items, table->pages.count,
                                                   sizeof *placed, page_compare_offset);
        size_t position = placed - table->pages.items, skip = offset - placed->offset;
        if (position != table->held_page) {
            rendering_start(reading->snapshot, reading, position, page_reread);
            return;
        }
        buf_add(&reading->data, table->held_text.data + skip,
                MIN(placed->size - skip, reading->len - reading->data.len));
    }
    reading_finish(reading, 0);
}

/* ---- Taking ---- */

static void table_grow(const struct scene *scene, struct snapshot *snapshot);

static void page_measured(void *context, int status, const struct error *error)
{
    struct rendering *rendering = context;
    struct snapshot *snapshot = rendering->snapshot;
    struct table *table = snapshot->own;
    table->pages.items[rendering->position].size = rendering->text.len;
    snapshot->size += rendering->text.len;
    bool is_last = rendering->rows <= 0 || table->next_task + rendering->rows >= table->end_task;
    table->next_task += MAX(rendering->rows, 0);
    rendering_end(rendering, status == 0);
    struct scene scene;
    if (is_last)
        snapshot_finish(snapshot, status);
    else if (scene_find(snapshot->views, snapshot->subject, &scene))
        table_grow(&scene, snapshot);
    else
        snapshot_finish(snapshot, -ENOENT);
}

static void table_grow(const struct scene *scene, struct snapshot *snapshot)
{
    struct table *table = snapshot->own;
    struct placed_page *placed = VEC_PUSH(&table->pages);
    placed->page = task_page_freeze(scene, table->next_task, table->end_task);
    placed->page.has_header = table->pages.count == 1;
    placed->offset = snapshot->size;
    rendering_start(snapshot, NULL, table->pages.count - 1, page_measured);
}

void task_table_take(const struct scene *scene, struct snapshot *snapshot)
{
    static const struct snapshot_ops ops = { .read = table_read, .free = table_free };
    struct table *table = xcalloc(1, sizeof *table);
    bool is_task = scene->subject.kind == OBJECT_TASK;
    table->next_task = is_task ? scene->subject.task : 0;
    table->end_task = is_task ? scene->subject.task + 1 : scene->job.task_count;
    snapshot->ops = &ops;
    snapshot->own = table;
    table_grow(scene, snapshot);
}
