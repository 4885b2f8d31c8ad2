/*
 * Lists of writes: made on the caller's thread, and applied on the journal's. Each kind of write is
 * in the file of its table, as a function that adds it and one that applies it.
 */
#include "sched/store/journal.h"

#include <stdlib.h>

/* A list that has grown past this gives its memory back when it is cleared. */
#define KEPT_BYTES (4 * MIB)
#define KEPT_IN_FLOOD_BYTES (20 * MIB) /* as more is about to come */

void writes_add(struct writes *writes, struct store_write write)
{
    write.end = writes->bytes.len;
    *VEC_PUSH(&writes->list) = write;
}

void writes_clear(struct writes *writes)
{
    writes_drop_proposals(writes);
    size_t most = writes->bytes.len < MAX_CHUNK_BYTES ? KEPT_BYTES : KEPT_IN_FLOOD_BYTES;
    if (writes->bytes.cap + writes->list.count * sizeof *writes->list.items > most)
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

/* ---- Applying. What is of tasks is put off and sorted, so that neighbours share their rows. ----
 */

struct task_write {
    const struct store_write *write;
    struct bytes bytes;
};

static int task_write_compare(const void *one, const void *other)
{
    const struct store_write *a = ((const struct task_write *)one)->write,
                             *b = ((const struct task_write *)other)->write;
    return COMPARE(a->id.run, b->id.run) ?: COMPARE(a->id.task, b->id.task) ?: COMPARE(a, b);
}

void journal_apply_task_writes(struct journal *journal)
{
    if (!journal->task_writes.count)
        return;
    qsort(journal->task_writes.items, journal->task_writes.count, sizeof(struct task_write),
          task_write_compare);
    VEC_FOREACH(each, &journal->task_writes)
        if (!journal->db.status)
            each->write->apply(journal, each->write, each->bytes);
    journal->task_writes.count = 0;
    batch_flush(&journal->db, &journal->reports);
    output_flush(journal);
}

void writes_apply(const struct writes *writes, struct journal *journal)
{
    size_t at = 0;
    VEC_FOREACH(write, &writes->list) {
        struct bytes bytes = { buf_text(&writes->bytes) + at, write->end - at };
        at = write->end;
        if (!write->apply || journal->db.status)
            continue;
        if (write->is_of_task)
            *VEC_PUSH(&journal->task_writes) = (struct task_write){ write, bytes };
        else
            write->apply(journal, write, bytes);
    }
    journal_apply_task_writes(journal);
}
