/*
 * Command lists and each_line files. A list is kept once, as it was written. The table items cuts
 * it into pages, so that finding a task's line reads a few kilobytes however long the list is.
 */
#include "sched/store/journal.h"

#define PAGE_ITEMS 128
#define PAGE_BYTES (16 * KIB)

static struct chunk_sequence list_sequence(uint64_t run)
{
    return (struct chunk_sequence){ { .run = run }, STREAM_LIST };
}

/* Reads on to the end of a page, and returns how many items that has. */
static uint32_t page_skip(struct item_reader *reader)
{
    size_t left = reader->rest.len;
    uint32_t count = 0;
    struct bytes item;
    while (count < PAGE_ITEMS && left - reader->rest.len < PAGE_BYTES &&
           item_reader_next(reader, &item))
        count++;
    return count;
}

static void list_index(struct journal *journal, uint64_t run, struct item_reader reader)
{
    size_t size = reader.rest.len;
    for (uint32_t task = 0, count; !journal->db.status; task += count) {
        struct item_reader page = reader;
        count = page_skip(&reader);
        if (!count)
            return;
        db_put(&journal->db, "items",
               CELLS(NUMBER(run), NUMBER(task), NUMBER(size - page.rest.len),
                     NUMBER(page.rest.len - reader.rest.len), NUMBER(page.line)));
    }
}

struct bytes journal_put_list(struct journal *journal, const struct source *source)
{
    bool is_commands = source->suffix == SUFFIX_CMDS;
    struct item_reader reader = { .rest = is_commands ? source->text : source->each_line,
                                  .is_command_list = is_commands };
    if (!reader.rest.len)
        return source->text;
    uint64_t pack_end = journal->packs.end.at;
    chunks_append(journal, list_sequence(source->run), 0, reader.rest);
    /* A power cut may take the whole job, but must not leave it with holes in its commands. */
    if (journal->packs.end.at != pack_end)
        packs_sync(&journal->packs);
    if (source->item_count)
        list_index(journal, source->run, reader);
    if (!is_commands)
        return source->text;
    struct bytes first;
    if (source->item_count)
        item_reader_next(&reader, &first);
    return (struct bytes){ source->text.data, source->text.len - reader.rest.len };
}

void journal_replace_list(struct journal *journal, uint64_t run, struct bytes text,
                          uint32_t item_count)
{
    if (!journal_has_run(journal, run))
        return;
    const struct cell *cells = CELLS(NUMBER(run), NUMBER(STREAM_LIST), NUMBER(item_count));
    db_run(&journal->db, "DELETE FROM chunks WHERE run = ? AND stream = ?", cells);
    db_run(&journal->db, "DELETE FROM items WHERE run = ?", cells);
    db_run(&journal->db, "UPDATE sources SET item_count = ?3 WHERE run = ?1", cells);
    db_run(&journal->db, RESUM_SOURCES " WHERE run = ?", cells);
    journal_put_list(journal, &(struct source){ .run = run,
                                                .suffix = SUFFIX_JOB,
                                                .each_line = text,
                                                .item_count = item_count });
    journal->is_untidy = true;
}

void journal_read_list(struct journal *journal, uint64_t run, uint64_t offset, size_t len,
                       struct buf *out)
{
    chunks_read(journal, list_sequence(run), offset, len, out);
}

int journal_items(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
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
        journal_read_list(journal, run, (uint64_t)rows_number(&pages, 1),
                          (size_t)rows_number(&pages, 2), &text);
        if (text.len != (size_t)rows_number(&pages, 2))
            journal_lacks(journal, "a piece of a list");
        struct item_reader reader = { buf_bytes(&text), rows_number(&pages, 4) == SUFFIX_CMDS,
                                      (int)rows_number(&pages, 3) };
        struct bytes item;
        for (uint32_t task = (uint32_t)rows_number(&pages, 0);
             !result && !journal->db.status && task < end && item_reader_next(&reader, &item);
             task++)
            result = task < first ? 0 : each(context, task, item);
    }
    buf_free(&text);
    return rows_finish(&pages, result);
}
