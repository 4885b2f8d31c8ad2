/*
 * What users wrote: the text of each run, its list, its writer's environment, and keys changed
 * since. A command list or each_line file is kept once, as it was written. The table items cuts it
 * into pages, so that finding a task's line reads a few kilobytes however long the list is.
 */
#include "sched/store/journal.h"

#include "schema/store.h"

#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define PAGE_ITEMS 128
#define PAGE_BYTES (16 * KIB)

#define SELECT_SOURCES                     \
    "SELECT sources.*, pairs FROM sources" \
    " LEFT JOIN changes ON changes.run = sources.run AND task = ?1"

/* ---- Writing lists ---- */

struct chunk_sequence list_sequence(uint64_t run)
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

/* Gives what the source's own row keeps of its text. */
static struct bytes list_put(struct journal *journal, const struct source *source)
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

static void list_replace(struct journal *journal, const struct store_write *write,
                         struct bytes text)
{
    uint64_t run = write->id.run;
    if (!journal_has_run(journal, run))
        return;
    const struct cell *cells = CELLS(NUMBER(run), NUMBER(STREAM_LIST), NUMBER(write->item_count));
    db_run(&journal->db, "DELETE FROM chunks WHERE run = ? AND stream = ?", cells);
    db_run(&journal->db, "DELETE FROM items WHERE run = ?", cells);
    journal->page.run = 0;
    db_run(&journal->db, "UPDATE sources SET item_count = ?3 WHERE run = ?1", cells);
    db_run(&journal->db, RESUM_SOURCES " WHERE run = ?", cells);
    list_put(journal, &(struct source){ .run = run,
                                        .suffix = SUFFIX_JOB,
                                        .each_line = text,
                                        .item_count = write->item_count });
    journal->is_untidy = true;
}

void writes_put_list(struct writes *writes, uint64_t run, struct bytes text, uint32_t item_count)
{
    buf_add(&writes->bytes, text.data, text.len);
    writes_add(writes,
               (struct store_write){ list_replace, .id.run = run, .item_count = item_count });
}

/* ---- Writing the rest ---- */

bool journal_has_run(struct journal *journal, uint64_t run)
{
    if (run && run == journal->live_run)
        return true;
    if (!db_number(&journal->db, "SELECT 1 FROM sources WHERE run = ?", CELLS(NUMBER(run))))
        return false;
    journal->live_run = run;
    return true;
}

/* Gives its id. One writer's files come in a row, so the last one is remembered. */
static int64_t environment_put(struct journal *journal, struct bytes data)
{
    struct db *db = &journal->db;
    struct buf *last = &journal->environment;
    if (!data.len)
        return 0;
    if (journal->environment_id && data.len == last->len &&
        !memcmp(data.data, last->data, data.len))
        return journal->environment_id;

    unsigned char digest[crypto_generichash_BYTES];
    crypto_generichash(digest, sizeof digest, (const unsigned char *)data.data, data.len, NULL, 0);
    struct bytes hash = { (const char *)digest, sizeof digest };
    journal->environment_id =
        db_number(db, "SELECT id FROM environments WHERE hash = ?", CELLS(BLOB(hash)));
    if (!journal->environment_id) {
        journal->environment_id = db_number(db, "SELECT max(id) FROM environments", NULL) + 1;
        db_put(db, "environments", CELLS(NUMBER(journal->environment_id), BLOB(hash), BLOB(data)));
    }
    buf_clear(last);
    buf_add(last, data.data, data.len);
    return journal->environment_id;
}

static void heir_renew(struct db *db, struct heir heir, int64_t environment)
{
    const struct cell *cells = CELLS(NUMBER(heir.run), NUMBER(heir.origin), NUMBER(environment));
    if (db_run(db,
               "UPDATE sources SET environment = ?3 WHERE run = ?1"
               " AND environment = (SELECT environment FROM sources WHERE run = ?2)",
               cells))
        db_run(db, RESUM_SOURCES " WHERE run = ?", CELLS(NUMBER(heir.run)));
}

int journal_renew_environment(struct journal *journal, const struct heir *heirs, size_t count,
                              struct bytes environment)
{
    journal_begin(journal);
    int64_t id = environment_put(journal, environment);
    for (int is_origin = false; is_origin <= true; is_origin++)
        for (size_t i = 0; i < count; i++)
            if ((heirs[i].run == heirs[i].origin) == is_origin)
                heir_renew(&journal->db, heirs[i], id);
    db_run(&journal->db,
           "DELETE FROM environments"
           " WHERE NOT EXISTS (SELECT 1 FROM sources WHERE environment = environments.id)",
           NULL);
    journal->environment_id = 0;
    return journal_end(journal);
}

void journal_put_source_row(struct journal *journal, const struct source *source,
                            int64_t environment, struct bytes text, struct bytes facts)
{
    db_put(&journal->db, "sources",
           CELLS(NUMBER(source->run), NUMBER(source->previous), text_cell(source->name),
                 NUMBER(source->suffix), NUMBER(source->file.mtime_ns), NUMBER(source->file.size),
                 NUMBER(source->file.mode), NUMBER(source->item_count), NUMBER(environment),
                 NUMBER(source->losses), BLOB(facts), BLOB(text)));
}

static void source_put(struct journal *journal, const struct store_write *write, struct bytes facts)
{
    const struct source *source = write->source;
    journal_remove_job(journal, run_job(source->run), source->previous);
    journal_finish_removal(journal, source->run);
    struct bytes text = list_put(journal, source);
    journal_put_source_row(journal, source, environment_put(journal, source->environment), text,
                           facts);
    journal->live_run = source->run;
    journal->measured_run = 0;
}

void writes_put_source(struct writes *writes, const struct source *source, store_done_fn *done,
                       void *context)
{
    struct source *copy = xmalloc(sizeof *copy);
    *copy = *source;
    copy->name = xstrdup(source->name);
    source_facts_encode(source, &writes->bytes); /* its other strings */
    writes_add(writes, (struct store_write){ source_put, .source = copy });
    if (source->changes.count)
        writes_put_changes(writes, source->run, ALL_TASKS, &source->changes, done, context);
    else
        *VEC_PUSH(&writes->proposals) = (struct proposal){ done, context };
}

static void changes_put(struct journal *journal, const struct store_write *write,
                        struct bytes changes)
{
    if (journal_has_run(journal, write->id.run))
        db_put(&journal->db, "changes",
               CELLS(NUMBER(write->id.run), NUMBER(write->id.task), BLOB(changes)));
}

void writes_put_changes(struct writes *writes, uint64_t run, uint32_t task,
                        const struct pairs *changes, store_done_fn *done, void *context)
{
    changed_keys_encode(&(struct source){ .changes = *changes }, &writes->bytes);
    writes_add(writes, (struct store_write){ changes_put, .id = { run, task, 0 } });
    *VEC_PUSH(&writes->proposals) = (struct proposal){ done, context };
}

static void imposed_source_put(struct journal *journal, const struct store_write *write,
                               struct bytes facts)
{
    source_put(journal, write, facts);
    if (!write->source->changes.count)
        return;
    struct buf changes = { 0 };
    changed_keys_encode(write->source, &changes);
    changes_put(journal, &(struct store_write){ .id = { write->source->run, ALL_TASKS, 0 } },
                buf_bytes(&changes));
    buf_free(&changes);
}

void writes_impose_source(struct writes *writes, struct source *source)
{
    source_facts_encode(source, &writes->bytes);
    writes_add(writes, (struct store_write){ imposed_source_put, .source = source });
}

void writes_drop_proposals(struct writes *writes)
{
    if (!writes->proposals.count)
        return;
    VEC_FOREACH(write, &writes->list) {
        if (write->apply == source_put) {
            free((char *)write->source->name);
            free(write->source);
        }
        if (write->apply == source_put || write->apply == changes_put)
            write->apply = NULL;
    }
    /* Or else a full disk would gather one for each refusal, and never have an empty list. */
    while (writes->list.count && !writes->list.items[writes->list.count - 1].apply)
        writes->list.count--;
    writes->bytes.len = writes->list.count ? writes->list.items[writes->list.count - 1].end : 0;
    writes->proposals.count = 0;
}

static void job_rename(struct journal *journal, const struct store_write *write, struct bytes name)
{
    const struct cell *cells = CELLS(JOB_RUNS(write->job), text_cell(name.data));
    db_run(&journal->db, "UPDATE sources SET name = ?3 WHERE run >= ?1 AND run < ?2", cells);
    db_run(&journal->db, RESUM_SOURCES " WHERE run >= ? AND run < ?", cells);
}

void writes_rename_job(struct writes *writes, uint32_t job, const char *name)
{
    buf_add(&writes->bytes, name, strlen(name) + 1);
    writes_add(writes, (struct store_write){ job_rename, .job = job });
}

static void file_set(struct journal *journal, const struct store_write *write, struct bytes none)
{
    db_run(&journal->db, "UPDATE sources SET mtime_ns = ?, size = ?, mode = ? WHERE run = ?",
           CELLS(NUMBER(write->file.mtime_ns), NUMBER(write->file.size), NUMBER(write->file.mode),
                 NUMBER(write->id.run)));
    db_run(&journal->db, RESUM_SOURCES " WHERE run = ?", CELLS(NUMBER(write->id.run)));
}

void writes_set_file(struct writes *writes, uint64_t run, struct file_facts file)
{
    writes_add(writes, (struct store_write){ file_set, .id.run = run, .file = file });
}

void journal_clear_uncertainty(struct journal *journal)
{
    db_run(&journal->db, "UPDATE sources SET losses = losses & ~?", CELLS(NUMBER(LOSS_CERTAINTY)));
    db_run(&journal->db, RESUM_SOURCES, NULL);
}

/* ---- Reading ---- */

void losses_describe(unsigned losses, struct buf *out)
{
    static const struct {
        enum loss loss;
        const char *words;
    } parts[] = {
        { LOSS_FILE, "its file" },
        { LOSS_KEYS, "keys that were set for it" },
        { LOSS_STATE, "the state of its tasks" },
        { LOSS_ENVIRONMENT, "its environment" },
        { LOSS_LIST, "part of its list" },
        { LOSS_OUTPUT, "part of its output or list" },
        { LOSS_HISTORY, "part of its history" },
    };
    const char *before = "the state directory was damaged where it kept ";
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (losses & parts[i].loss) {
            buf_printf(out, "%s%s", before, parts[i].words);
            before = ", and ";
        }
    }
}

static void changes_load(struct db *db, struct bytes encoded, struct pairs *changes)
{
    if (!encoded.len)
        return;
    struct source decoded = { 0 };
    struct arena arena;
    arena_init(&arena);
    if (!changed_keys_decode(encoded, &decoded, &arena))
        db_damaged(db, "the changed keys of a job cannot be read");
    VEC_FOREACH(change, &decoded.changes)
        if (!db->status)
            pairs_set(changes, change->name, change->value);
    pairs_free(&decoded.changes);
    arena_free(&arena);
}

static int source_give(struct journal *journal, const struct rows *row, source_fn *take,
                       void *context)
{
    struct source source = {
        .run = (uint64_t)rows_number(row, 0),
        .previous = (uint64_t)rows_number(row, 1),
        .name = rows_text(row, 2),
        .suffix = (enum suffix)rows_number(row, 3),
        .file = { rows_number(row, 4), (uint32_t)rows_number(row, 5),
                  (uint16_t)rows_number(row, 6) },
        .item_count = (uint32_t)rows_number(row, 7),
        .losses = (unsigned)rows_number(row, 9),
        .text = rows_bytes(row, 11),
    };
    struct arena arena;
    arena_init(&arena);
    if (!source_facts_decode(rows_bytes(row, 10), &source, &arena) || !source.name ||
        (unsigned)source.suffix >= SUFFIX_COUNT || source.item_count > MAX_TASKS)
        db_damaged(row->db, "the file of a job cannot be read");
    changes_load(row->db, rows_bytes(row, 13), &source.changes);
    struct buf problem = { 0 };
    losses_describe(source.losses & (LOSS_FILE | LOSS_KEYS), &problem);
    if (problem.len)
        source.problem = problem.data;
    journal->has_uncertain_runs |= (bool)(source.losses & LOSS_CERTAINTY);
    int result = row->db->status ? 0 : take(context, &source);
    buf_free(&problem);
    arena_free(&arena);
    pairs_free(&source.changes);
    return result;
}

size_t journal_count_sources(struct journal *journal)
{
    return (size_t)db_number(&journal->db, "SELECT count(*) FROM sources", NULL);
}

int journal_each_source(struct journal *journal, source_fn *each, void *context)
{
    struct rows rows =
        db_select(&journal->db, SELECT_SOURCES " ORDER BY sources.run", CELLS(NUMBER(ALL_TASKS)));
    int result = 0;
    while (!result && rows_next(&rows))
        result = source_give(journal, &rows, each, context);
    return rows_finish(&rows, result);
}

static int run_is_missing(struct journal *journal, uint64_t run)
{
    if (journal->db.status)
        return journal->db.status;
    return error_set(&journal->db.error, ENOENT, "job %" PRIu32 " has been removed or replaced",
                     run_job(run));
}

int journal_source(struct journal *journal, uint64_t run, source_fn *take, void *context)
{
    struct rows rows = db_select(&journal->db, SELECT_SOURCES " WHERE sources.run = ?2",
                                 CELLS(NUMBER(ALL_TASKS), NUMBER(run)));
    bool found = rows_next(&rows);
    return rows_finish(&rows, found ? source_give(journal, &rows, take, context)
                                    : run_is_missing(journal, run));
}

int journal_environment(struct journal *journal, uint64_t run, struct buf *out)
{
    struct rows rows = db_select(&journal->db,
                                 "SELECT data, environment FROM sources"
                                 " LEFT JOIN environments ON id = environment WHERE run = ?",
                                 CELLS(NUMBER(run)));
    if (!rows_next(&rows))
        return rows_finish(&rows, run_is_missing(journal, run));
    struct bytes data = rows_bytes(&rows, 0);
    if (rows_number(&rows, 1) && !data.len)
        journal_lacks(journal, "the job's environment");
    buf_add(out, data.data, data.len);
    return rows_finish(&rows, 0);
}

int journal_read_text(struct journal *journal, uint64_t run, uint64_t offset, size_t len,
                      struct buf *out)
{
    struct rows rows = db_select(
        &journal->db, "SELECT suffix, text, losses FROM sources WHERE run = ?", CELLS(NUMBER(run)));
    if (!rows_next(&rows))
        return rows_finish(&rows, run_is_missing(journal, run));
    struct bytes text = rows_bytes(&rows, 1);
    if (rows_number(&rows, 2) & LOSS_FILE)
        journal_lacks(journal, "the job's file");
    else if (rows_number(&rows, 0) == SUFFIX_CMDS)
        chunks_read(journal, list_sequence(run), offset, len, out);
    else if (offset < text.len)
        buf_add(out, text.data + offset, MIN(len, text.len - offset));
    return rows_finish(&rows, 0);
}

int journal_changes(struct journal *journal, uint64_t run, uint32_t task, struct pairs *changes)
{
    struct rows rows =
        db_select(&journal->db, "SELECT pairs FROM changes WHERE run = ? AND task = ?",
                  CELLS(NUMBER(run), NUMBER(task)));
    if (rows_next(&rows))
        changes_load(&journal->db, rows_bytes(&rows, 0), changes);
    return rows_finish(&rows, 0);
}

int journal_each_task_change(struct journal *journal, changes_fn *each, void *context)
{
    struct rows rows = db_select(
        &journal->db, "SELECT run, task, pairs FROM changes WHERE task != ? ORDER BY run, task",
        CELLS(NUMBER(ALL_TASKS)));
    int result = 0;
    while (!result && rows_next(&rows)) {
        struct pairs changes = { 0 };
        changes_load(&journal->db, rows_bytes(&rows, 2), &changes);
        if (!journal->db.status)
            result = each(context, (uint64_t)rows_number(&rows, 0), (uint32_t)rows_number(&rows, 1),
                          &changes);
        pairs_free(&changes);
    }
    return rows_finish(&rows, result);
}
