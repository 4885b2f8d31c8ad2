/* What batch systems tell of their queues and of blocks, as providers pass it on to the core. */
#ifndef PILOTFS_BATCH_H
#define PILOTFS_BATCH_H

#include "pilotfs/life.h"

/* What a batch system tells of one of its queues; 0 where it tells nothing or has no limit. */
struct queue_facts {
    const char *name; /* may be NULL if is_default */
    bool is_default;
    int64_t max_time_ms;
    int max_nodes;
    struct node_size node; /* of its largest node */
};

enum batch_state {
    BATCH_QUEUED,
    BATCH_RUNNING,
    BATCH_REFUSED, /* rejected, or accepted but never able to start; the core cancels it */
    BATCH_GONE,    /* collect its workers' spools first: those still here are lost at once */
};

#endif
