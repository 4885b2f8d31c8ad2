/* Reading the lines of a run's list, through the pages that sources.c cuts it into. */
#include "sched/store/journal.h"

#include "schema/store.h"

static bool page_has(const struct list_page *page, uint64_t run, uint32_t line)
{
    return page->run == run && line >= page->first && line - page->first < page->lines.count;
}

/* Tasks start in a row, so the last page is remembered. Returns whether the list has that line. */
static bool page_load(struct journal *journal, uint64_t run, uint32_t line)
{
    struct list_page *page = &journal->page;
    if (page_has(page, run, line))
        return true;
    struct rows rows = db_select(
        &journal->db,
        "SELECT task, start, length, line, suffix FROM sources CROSS JOIN items USING (run)"
        " WHERE run = ? AND task <= ? ORDER BY task DESC LIMIT 1",
        CELLS(NUMBER(run), NUMBER(line)));
    if (rows_next(&rows)) {
        size_t len = (size_t)rows_number(&rows, 2);
        buf_clear(&page->text);
        chunks_read(journal, list_sequence(run), (uint64_t)rows_number(&rows, 1), len, &page->text);
        if (page->text.len != len)
            journal_lacks(journal, "a piece of a list");
        page->run = journal->db.status ? 0 : run;
        page->first = (uint32_t)rows_number(&rows, 0);
        page->lines.count = 0;
        struct item_reader reader = { buf_bytes(&page->text), rows_number(&rows, 4) == SUFFIX_CMDS,
                                      (int)rows_number(&rows, 3) };
        for (struct bytes item; item_reader_next(&reader, &item);)
            *VEC_PUSH(&page->lines) = item;
    }
    rows_end(&rows);
    return page_has(page, run, line);
}

/* The first line of the next page, which after damage need not follow the last; or end. */
static uint32_t page_after(struct journal *journal, uint64_t run, uint32_t line, uint32_t end)
{
    return (uint32_t)db_number(
        &journal->db, "SELECT ifnull(min(task), ?3) FROM items WHERE run = ?1 AND task > ?2",
        CELLS(NUMBER(run), NUMBER(line), NUMBER(end)));
}

static int lines_walk(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
                      item_fn *each, void *context)
{
    const struct list_page *page = &journal->page;
    int result = 0;
    for (uint32_t at = first; !result && !journal->db.status && at < end;) {
        if (page_load(journal, run, at)) {
            result = each(context, at, page->lines.items[at - page->first]);
            at++;
        } else {
            at = page_after(journal, run, at, end);
        }
    }
    return db_status(&journal->db) ?: result;
}

static int line_add(void *out, uint32_t position, struct bytes line)
{
    buf_add(out, line.data, line.len);
    buf_puts(out, "\n");
    return 0;
}

int journal_list(struct journal *journal, uint64_t run, struct buf *out)
{
    return lines_walk(journal, run, 0, MAX_TASKS, line_add, out);
}

/* ---- By task: with a grid, a line has several ---- */

struct task_walk {
    uint32_t first, end, width;
    bool gives_items;
    struct buf item;
    item_fn *each;
    void *context;
};

/* It never changes, and one run's tasks start in a row, so the last one is remembered. */
static int run_find_width(struct journal *journal, uint64_t run)
{
    if (run == journal->measured_run)
        return 0;
    struct rows rows =
        db_select(&journal->db, "SELECT facts FROM sources WHERE run = ?", CELLS(NUMBER(run)));
    struct source source = { 0 };
    struct arena arena;
    arena_init(&arena);
    bool is_known = rows_next(&rows) && source_facts_decode(rows_bytes(&rows, 0), &source, &arena);
    journal->measured_run = is_known ? run : 0;
    journal->tasks_per_item = MAX(source.tasks_per_item, 1);
    arena_free(&arena);
    return rows_finish(&rows, 0);
}

static int line_give(void *context, uint32_t position, struct bytes line)
{
    struct task_walk *walk = context;
    if (walk->gives_items)
        line = line_item(line, &walk->item);
    uint32_t end = MIN(walk->end, (position + 1) * walk->width);
    int result = 0;
    for (uint32_t task = MAX(walk->first, position * walk->width); task < end && !result; task++)
        result = walk->each(walk->context, task, line);
    return result;
}

static int tasks_walk(struct journal *journal, uint64_t run, struct task_walk walk)
{
    int result = run_find_width(journal, run);
    walk.width = journal->tasks_per_item;
    if (!result && walk.first < walk.end)
        result = lines_walk(journal, run, walk.first / walk.width, (walk.end - 1) / walk.width + 1,
                            line_give, &walk);
    buf_free(&walk.item);
    return result;
}

int journal_items(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
                  item_fn *each, void *context)
{
    return tasks_walk(
        journal, run,
        (struct task_walk){ first, end, .gives_items = true, .each = each, .context = context });
}

int journal_lines(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
                  item_fn *each, void *context)
{
    return tasks_walk(journal, run,
                      (struct task_walk){ first, end, .each = each, .context = context });
}
