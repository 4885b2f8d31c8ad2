/* Reading the lines of a run's list, through the pages that sources.c cuts it into. */
#include "sched/store/journal.h"

#include "schema/store.h"

static int lines_walk(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
                      item_fn *each, void *context)
{
    struct rows pages = db_select(
        &journal->db,
        "SELECT task, start, length, line, suffix FROM sources CROSS JOIN items USING (run)"
        " WHERE run = ?1 AND task < ?3"
        " AND task >= (SELECT max(task) FROM items WHERE run = ?1 AND task <= ?2) ORDER BY task",
        CELLS(NUMBER(run), NUMBER(first), NUMBER(end)));
    struct buf text = { 0 };
    int result = 0;
    while (!result && rows_next(&pages)) {
        buf_clear(&text);
        chunks_read(journal, list_sequence(run), (uint64_t)rows_number(&pages, 1),
                    (size_t)rows_number(&pages, 2), &text);
        if (text.len != (size_t)rows_number(&pages, 2))
            journal_lacks(journal, "a piece of a list");
        struct item_reader reader = { buf_bytes(&text), rows_number(&pages, 4) == SUFFIX_CMDS,
                                      (int)rows_number(&pages, 3) };
        struct bytes line;
        for (uint32_t at = (uint32_t)rows_number(&pages, 0);
             !result && !journal->db.status && at < end && item_reader_next(&reader, &line); at++)
            result = at < first ? 0 : each(context, at, line);
    }
    buf_free(&text);
    return rows_finish(&pages, result);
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
