/* Lists of writes: made on the caller's thread, and applied on the journal's. */
#include "sched/store/journal.h"

#include "schema/store.h"

#include <stdlib.h>
#include <string.h>

/* A list that has grown past this gives its memory back when it is cleared. */
#define KEPT_BYTES (4 * MIB)

struct store_write {
    enum {
        WRITE_DROPPED,
        WRITE_SOURCE,
        WRITE_CHANGES,
        WRITE_RECORD,
        WRITE_REPORT,
        WRITE_BEGIN,
        WRITE_OUTPUT,
        WRITE_LIST,
        WRITE_RENAME,
        WRITE_FILE,
        WRITE_REMOVE,
        WRITE_LOG,
    } kind;
    struct attempt_id id; /* as much of it as the kind needs */
    size_t end;           /* of its bytes, which follow those of the write before */
    union {
        struct source *source; /* owned, with its name; its other strings are in the bytes */
        struct record record;
        struct file_facts file;
        uint32_t job, item_count;
        struct {
            enum stream stream;
            uint64_t offset;
        } output;
        struct {
            enum log_kind kind;
            uint64_t position, keep_from;
        } log;
    };
};

/* ---- Adding: first a write's bytes, and then the write ---- */

static void writes_add(struct writes *writes, struct store_write write)
{
    write.end = writes->bytes.len;
    *VEC_PUSH(&writes->list) = write;
}

void writes_put_record(struct writes *writes, const struct record *record)
{
    buf_add(&writes->bytes, record->value.data, record->value.len);
    writes_add(writes, (struct store_write){ WRITE_RECORD, .record = *record });
}

void writes_put_report(struct writes *writes, const struct attempt_report *report)
{
    attempt_report_encode(report, &writes->bytes);
    writes_add(writes, (struct store_write){ WRITE_REPORT, .id = report->id });
}

void writes_begin_attempt(struct writes *writes, struct attempt_id id)
{
    if (id.number > 1)
        writes_add(writes, (struct store_write){ WRITE_BEGIN, .id = id });
}

void writes_put_output(struct writes *writes, struct attempt_id id, enum stream stream,
                       uint64_t offset, struct bytes data)
{
    buf_add(&writes->bytes, data.data, data.len);
    writes_add(writes, (struct store_write){ WRITE_OUTPUT, id, .output = { stream, offset } });
}

void writes_put_list(struct writes *writes, uint64_t run, struct bytes text, uint32_t item_count)
{
    buf_add(&writes->bytes, text.data, text.len);
    writes_add(writes, (struct store_write){ WRITE_LIST, .id.run = run, .item_count = item_count });
}

void writes_rename_job(struct writes *writes, uint32_t job, const char *name)
{
    buf_add(&writes->bytes, name, strlen(name) + 1);
    writes_add(writes, (struct store_write){ WRITE_RENAME, .job = job });
}

void writes_set_file(struct writes *writes, uint64_t run, struct file_facts file)
{
    writes_add(writes, (struct store_write){ WRITE_FILE, .id.run = run, .file = file });
}

void writes_remove_job(struct writes *writes, uint32_t job)
{
    writes_add(writes, (struct store_write){ WRITE_REMOVE, .job = job });
}

void writes_put_log(struct writes *writes, enum log_kind log, uint64_t position, struct bytes piece,
                    uint64_t keep_from)
{
    buf_add(&writes->bytes, piece.data, piece.len);
    writes_add(writes, (struct store_write){ WRITE_LOG, .log = { log, position, keep_from } });
}

void writes_put_changes(struct writes *writes, uint64_t run, uint32_t task,
                        const struct pairs *changes, store_done_fn *done, void *context)
{
    changed_keys_encode(&(struct source){ .changes = *changes }, &writes->bytes);
    writes_add(writes, (struct store_write){ WRITE_CHANGES, .id = { run, task, 0 } });
    *VEC_PUSH(&writes->proposals) = (struct proposal){ done, context };
}

void writes_put_source(struct writes *writes, const struct source *source, store_done_fn *done,
                       void *context)
{
    struct source *copy = xmalloc(sizeof *copy);
    *copy = *source;
    copy->name = xstrdup(source->name);
    source_facts_encode(source, &writes->bytes);
    writes_add(writes, (struct store_write){ WRITE_SOURCE, .source = copy });
    if (source->changes.count)
        writes_put_changes(writes, source->run, ALL_TASKS, &source->changes, done, context);
    else
        *VEC_PUSH(&writes->proposals) = (struct proposal){ done, context };
}

/* ---- Whole lists ---- */

void writes_drop_proposals(struct writes *writes)
{
    if (!writes->proposals.count)
        return;
    VEC_FOREACH(write, &writes->list) {
        if (write->kind == WRITE_SOURCE) {
            free((char *)write->source->name);
            free(write->source);
        }
        if (write->kind == WRITE_SOURCE || write->kind == WRITE_CHANGES)
            write->kind = WRITE_DROPPED;
    }
    /* Or else a full disk would gather one for each refusal, and never have an empty list. */
    while (writes->list.count && writes->list.items[writes->list.count - 1].kind == WRITE_DROPPED)
        writes->list.count--;
    writes->bytes.len = writes->list.count ? writes->list.items[writes->list.count - 1].end : 0;
    writes->proposals.count = 0;
}

void writes_clear(struct writes *writes)
{
    writes_drop_proposals(writes);
    if (writes->bytes.cap + writes->list.count * sizeof *writes->list.items > KEPT_BYTES)
        writes_free(writes);
    buf_clear(&writes->bytes);
    writes->list.count = 0;
}

void writes_free(struct writes *writes)
{
    writes_drop_proposals(writes);
    free(writes->proposals.items);
    free(writes->list.items);
    buf_free(&writes->bytes);
    *writes = (struct writes){ 0 };
}

void writes_move(struct writes *to, struct writes *from)
{
    if (!to->list.count) {
        struct writes spare = *to;
        *to = *from;
        *from = spare;
        return;
    }
    VEC_FOREACH(write, &from->list) {
        write->end += to->bytes.len;
        *VEC_PUSH(&to->list) = *write;
    }
    VEC_FOREACH(proposal, &from->proposals)
        *VEC_PUSH(&to->proposals) = *proposal;
    from->proposals.count = 0;
    buf_add(&to->bytes, from->bytes.data, from->bytes.len);
    writes_clear(from);
}

bool writes_have_output(const struct writes *writes, uint64_t run)
{
    VEC_FOREACH(write, &writes->list)
        if (write->kind == WRITE_OUTPUT && write->id.run == run)
            return true;
    return false;
}

/* ---- Applying ---- */

static void write_apply(const struct store_write *write, struct bytes bytes,
                        struct journal *journal)
{
    switch (write->kind) {
    case WRITE_DROPPED:
        break;
    case WRITE_SOURCE:
        journal_put_source(journal, write->source, bytes);
        break;
    case WRITE_CHANGES:
        journal_put_changes(journal, write->id.run, write->id.task, bytes);
        break;
    case WRITE_RECORD:
        journal_put_record(journal, &write->record, bytes);
        break;
    case WRITE_REPORT:
        journal_put_report(journal, write->id, bytes);
        break;
    case WRITE_BEGIN:
        journal_begin_attempt(journal, write->id);
        break;
    case WRITE_OUTPUT:
        journal_put_output(journal, write->id, write->output.stream, write->output.offset, bytes);
        break;
    case WRITE_LIST:
        journal_replace_list(journal, write->id.run, bytes, write->item_count);
        break;
    case WRITE_RENAME:
        journal_rename_job(journal, write->job, bytes.data);
        break;
    case WRITE_FILE:
        journal_set_file(journal, write->id.run, write->file);
        break;
    case WRITE_REMOVE:
        journal_remove_job(journal, write->job, 0);
        break;
    case WRITE_LOG:
        journal_put_log(journal, write->log.kind, write->log.position, bytes, write->log.keep_from);
        break;
    }
}

void writes_apply(const struct writes *writes, struct journal *journal)
{
    size_t at = 0;
    VEC_FOREACH(write, &writes->list) {
        if (!journal->db.status)
            write_apply(write, (struct bytes){ buf_text(&writes->bytes) + at, write->end - at },
                        journal);
        at = write->end;
    }
}

void writes_free_removed_output(struct writes *writes, struct journal *journal)
{
    VEC_FOREACH(removal, &writes->list) {
        if (removal->kind != WRITE_REMOVE)
            continue;
        /* Output that waits ahead of its job's removal might never fit. */
        VEC_FOREACH(write, &writes->list)
            if (write->kind == WRITE_OUTPUT && run_job(write->id.run) == removal->job)
                write->kind = WRITE_DROPPED;
        journal_free_output(journal, removal->job);
    }
}
