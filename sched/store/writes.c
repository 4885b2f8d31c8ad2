/*
 * Lists of writes: packing each kind on the caller's thread, and unpacking it on the journal's.
 * A write is its fixed fields as they lie in memory, followed by its bytes.
 */
#include "sched/store/writes.h"

#include "sched/store/journal.h"

#include <stdlib.h>
#include <string.h>

/* A list that has grown past this gives its memory back when it is cleared. */
#define KEPT_BYTES (4 * MIB)

struct write {
    enum {
        WRITE_VOID,
        WRITE_RECORD,
        WRITE_REPORT,
        WRITE_BEGIN,
        WRITE_OUTPUT,
        WRITE_RENAME,
        WRITE_FILE,
        WRITE_REMOVE,
        WRITE_LOG,
        WRITE_LIST,
    } kind;
    union {
        struct record record;
        struct attempt_report report;
        struct {
            struct attempt_id id;
            enum stream stream;
            uint64_t offset;
        } output;
        struct {
            uint64_t run;
            struct file_facts facts;
        } file;
        struct {
            enum log_kind kind;
            uint64_t position, keep_from;
        } log;
        struct {
            uint64_t run;
            uint32_t item_count;
        } list;
        uint32_t job;
    };
};

/* ---- Packing ---- */

static void writes_add(struct writes *writes, const struct write *write, struct bytes bytes)
{
    buf_add(&writes->packed, write, sizeof *write);
    pack_bytes(&writes->packed, bytes);
}

void writes_put_record(struct writes *writes, const struct record *record)
{
    writes_add(writes, &(struct write){ WRITE_RECORD, .record = *record }, record->value);
}

void writes_put_report(struct writes *writes, const struct attempt_report *report)
{
    struct buf strings = { 0 };
    pack_string(&strings, report->outcome.detail);
    pack_string(&strings, report->site);
    pack_string(&strings, report->host);
    writes_add(writes, &(struct write){ WRITE_REPORT, .report = *report }, buf_bytes(&strings));
    buf_free(&strings);
}

void writes_begin_attempt(struct writes *writes, struct attempt_id id)
{
    if (id.number > 1)
        writes_add(writes, &(struct write){ WRITE_BEGIN, .output.id = id }, bytes_of(""));
}

void writes_put_output(struct writes *writes, struct attempt_id id, enum stream stream,
                       uint64_t offset, struct bytes data)
{
    writes_add(writes, &(struct write){ WRITE_OUTPUT, .output = { id, stream, offset } }, data);
}

void writes_put_list(struct writes *writes, uint64_t run, struct bytes text, uint32_t item_count)
{
    writes_add(writes, &(struct write){ WRITE_LIST, .list = { run, item_count } }, text);
}

void writes_rename_job(struct writes *writes, uint32_t job, const char *name)
{
    struct bytes with_nul = { name, strlen(name) + 1 };
    writes_add(writes, &(struct write){ WRITE_RENAME, .job = job }, with_nul);
}

void writes_set_file(struct writes *writes, uint64_t run, struct file_facts file)
{
    writes_add(writes, &(struct write){ WRITE_FILE, .file = { run, file } }, bytes_of(""));
}

void writes_remove_job(struct writes *writes, uint32_t job)
{
    writes_add(writes, &(struct write){ WRITE_REMOVE, .job = job }, bytes_of(""));
}

void writes_put_log(struct writes *writes, enum log_kind log, uint64_t position, struct bytes piece,
                    uint64_t keep_from)
{
    writes_add(writes, &(struct write){ WRITE_LOG, .log = { log, position, keep_from } }, piece);
}

void writes_put_changes(struct writes *writes, uint64_t run, uint32_t task,
                        const struct pairs *changes, store_done_fn *done, void *context)
{
    struct proposal *proposal = VEC_PUSH(&writes->proposals);
    *proposal = (struct proposal){
        .at = writes->packed.len,
        .source.run = run,
        .task = task,
        .done = done,
        .context = context,
    };
    changes_pack(&proposal->changes, changes);
}

void writes_put_source(struct writes *writes, const struct source *source, store_done_fn *done,
                       void *context)
{
    writes_put_changes(writes, source->run, ALL_TASKS, &source->changes, done, context);
    struct proposal *proposal = &writes->proposals.items[writes->proposals.count - 1];
    proposal->is_source = true;
    proposal->source = *source;
    proposal->source.name = xstrdup(source->name);
    proposal->source.problem = xstrdup(source->problem);
    proposal->source.cwd = xstrdup(source->cwd);
    proposal->source.writer.program = xstrdup(source->writer.program);
    proposal->source.submitted_as = xstrdup(source->submitted_as);
    proposal->source.changes = (struct pairs){ 0 };
}

/* ---- Whole lists ---- */

void writes_drop_proposals(struct writes *writes)
{
    VEC_FOREACH(proposal, &writes->proposals) {
        free((char *)proposal->source.name);
        free((char *)proposal->source.problem);
        free((char *)proposal->source.cwd);
        free((char *)proposal->source.writer.program);
        free((char *)proposal->source.submitted_as);
        buf_free(&proposal->changes);
    }
    writes->proposals.count = 0;
}

void writes_clear(struct writes *writes)
{
    writes_drop_proposals(writes);
    if (writes->packed.cap > KEPT_BYTES)
        buf_free(&writes->packed);
    buf_clear(&writes->packed);
}

void writes_free(struct writes *writes)
{
    writes_drop_proposals(writes);
    free(writes->proposals.items);
    buf_free(&writes->packed);
    *writes = (struct writes){ 0 };
}

void writes_move(struct writes *to, struct writes *from)
{
    if (writes_are_empty(to)) {
        struct writes spare = *to;
        *to = *from;
        *from = spare;
        return;
    }
    VEC_FOREACH(proposal, &from->proposals) {
        proposal->at += to->packed.len;
        *VEC_PUSH(&to->proposals) = *proposal;
    }
    from->proposals.count = 0;
    buf_add(&to->packed, from->packed.data, from->packed.len);
    writes_clear(from);
}

/* ---- Unpacking ---- */

static bool write_next(struct unpack *in, struct write *write, struct bytes *bytes)
{
    if (!in->rest.len)
        return false;
    memcpy(write, in->rest.data, sizeof *write);
    in->rest.data += sizeof *write;
    in->rest.len -= sizeof *write;
    *bytes = unpack_bytes(in);
    return true;
}

static void report_apply(struct attempt_report *report, struct bytes strings,
                         struct journal *journal)
{
    struct unpack in = { .rest = strings };
    report->outcome.detail = unpack_string(&in);
    report->site = unpack_string(&in);
    report->host = unpack_string(&in);
    journal_put_report(journal, report);
}

static void write_apply(struct write *write, struct bytes bytes, struct journal *journal)
{
    switch (write->kind) {
    case WRITE_VOID:
        break;
    case WRITE_RECORD:
        write->record.value = bytes;
        journal_put_record(journal, &write->record);
        break;
    case WRITE_REPORT:
        report_apply(&write->report, bytes, journal);
        break;
    case WRITE_BEGIN:
        journal_begin_attempt(journal, write->output.id);
        break;
    case WRITE_OUTPUT:
        journal_put_output(journal, write->output.id, write->output.stream, write->output.offset,
                           bytes);
        break;
    case WRITE_LIST:
        journal_replace_list(journal, write->list.run, bytes, write->list.item_count);
        break;
    case WRITE_RENAME:
        journal_rename_job(journal, write->job, bytes.data);
        break;
    case WRITE_FILE:
        journal_set_file(journal, write->file.run, write->file.facts);
        break;
    case WRITE_REMOVE:
        journal_remove_job(journal, write->job, 0);
        break;
    case WRITE_LOG:
        journal_put_log(journal, write->log.kind, write->log.position, bytes, write->log.keep_from);
        break;
    }
}

static void writes_apply_between(const struct writes *writes, size_t from, size_t to,
                                 struct journal *journal)
{
    struct unpack in = { .rest = { buf_text(&writes->packed) + from, to - from } };
    struct write write;
    struct bytes bytes;
    while (!journal->db.status && write_next(&in, &write, &bytes))
        write_apply(&write, bytes, journal);
}

void writes_apply(const struct writes *writes, struct journal *journal)
{
    size_t applied = 0;
    VEC_FOREACH(proposal, &writes->proposals) {
        writes_apply_between(writes, applied, proposal->at, journal);
        applied = proposal->at;
        struct bytes changes = buf_bytes(&proposal->changes);
        if (proposal->is_source)
            journal_put_source(journal, &proposal->source, changes);
        else
            journal_put_changes(journal, proposal->source.run, proposal->task, changes);
    }
    writes_apply_between(writes, applied, writes->packed.len, journal);
}

void writes_each_removal(const struct writes *writes, void (*each)(void *context, uint32_t job),
                         void *context)
{
    struct unpack in = { .rest = buf_bytes(&writes->packed) };
    struct write write;
    struct bytes bytes;
    while (write_next(&in, &write, &bytes)) {
        if (write.kind == WRITE_REMOVE)
            each(context, write.job);
    }
}

/* In place, since proposals know their places by offset. */
void writes_void_output(struct writes *writes, uint32_t job)
{
    struct unpack in = { .rest = buf_bytes(&writes->packed) };
    struct write write;
    struct bytes bytes;
    for (size_t at = 0; write_next(&in, &write, &bytes); at = writes->packed.len - in.rest.len) {
        if (write.kind == WRITE_OUTPUT && run_job(write.output.id.run) == job)
            memcpy(writes->packed.data + at, &(struct write){ .kind = WRITE_VOID }, sizeof write);
    }
}

bool writes_have_output(const struct writes *writes, uint64_t run)
{
    struct unpack in = { .rest = buf_bytes(&writes->packed) };
    struct write write;
    struct bytes bytes;
    while (write_next(&in, &write, &bytes)) {
        if (write.kind == WRITE_OUTPUT && write.output.id.run == run)
            return true;
    }
    return false;
}
