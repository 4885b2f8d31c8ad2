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

void writes_apply(const struct writes *writes, struct journal *journal)
{
    size_t at = 0;
    VEC_FOREACH(write, &writes->list) {
        if (write->apply && !journal->db.status)
            write->apply(journal, write,
                         (struct bytes){ buf_text(&writes->bytes) + at, write->end - at });
        at = write->end;
    }
}
