/*
 * Shares out the process's descriptors, so that no one use can leave the others without. What no
 * share covers is kept for the store, /proc, lists, staging and spools, which each need a few at a
 * time. Only the loop's thread may call these.
 */
#ifndef SCHED_BASE_DESCRIPTORS_H
#define SCHED_BASE_DESCRIPTORS_H

#include "pilotfs/base.h"

#define LEAST_DESCRIPTORS 64

enum descriptor_use {
    USE_DRAFT,   /* a long text that is being written */
    USE_COMMAND, /* the pipes of a batch command */
    USE_WATCH,   /* for the end of a block on this machine */
    USE_CALLER,  /* a connection that is not a worker's yet, or no longer */
    USE_LINK,    /* a worker's connection, or a relay's pipes */
    USE_COUNT
};

/* Raises the soft limit, which children inherit, and gives what it was before the first call. */
int64_t descriptors_raise_limit(void);
int64_t descriptors_limit(void);

int64_t descriptors_share(enum descriptor_use use);
int64_t descriptors_left(enum descriptor_use use);           /* of its share; may be negative */
void descriptors_count(enum descriptor_use use, int opened); /* negative for those closed */

#endif
