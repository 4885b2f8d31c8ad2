/* The store's thread, and the mailbox through which alone it meets the loop. */
#ifndef SCHED_STORE_THREAD_H
#define SCHED_STORE_THREAD_H

#include "pilotfs/store.h"

#include <bsd/sys/queue.h>
#include <uv.h>

struct request {
    STAILQ_ENTRY(request) next;
    enum store_wait wait;
    bool is_proposal;
    store_read_fn *read;
    store_done_fn *done;
    void *context;
    int status;
    struct error *error; /* NULL unless it failed */
};

STAILQ_HEAD(requests, request);

struct mailbox {
    uv_mutex_t mutex;
    uv_cond_t has_orders;
    uv_async_t has_answers;

    /* For the thread. */
    struct writes writes;
    struct requests waiters, reads;
    uint64_t census[STATE_COUNT];
    bool has_census;
    bool is_stopping;

    /* For the loop. */
    struct requests answers;
    int trouble; /* once it has stopped: the result of closing */
    struct error trouble_error;
    bool has_stopped;
};

/* Serves the mailbox until it says to stop, and then closes the journal. */
void store_thread_run(struct mailbox *mailbox, struct journal *journal);

#endif
