/* What the journal and the store do with a list of writes. */
#ifndef SCHED_STORE_WRITES_H
#define SCHED_STORE_WRITES_H

#include "pilotfs/store.h"

/* Proposals are kept beside the other writes, so that refusing them leaves those as they are. */
struct proposal {
    size_t at; /* its place among the packed writes */
    bool is_source;
    struct source source; /* owns its strings; only run is set if it is not a source */
    uint32_t task;
    struct buf changes;
    store_done_fn *done;
    void *context;
};

static inline bool writes_are_empty(const struct writes *writes)
{
    return !writes->packed.len && !writes->proposals.count;
}

void writes_move(struct writes *to, struct writes *from); /* to the end; from is left empty */
void writes_drop_proposals(struct writes *writes);
void writes_apply(const struct writes *writes, struct journal *journal);
void writes_each_removal(const struct writes *writes, void (*each)(void *context, uint32_t job),
                         void *context);
void writes_void_output(struct writes *writes, uint32_t job);
bool writes_have_output(const struct writes *writes, uint64_t run);

#endif
