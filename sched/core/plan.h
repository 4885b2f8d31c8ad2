/* Whether a queue may be asked for another block, and if not, why. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "sched/core/target.h"

enum hindrance {
    HINDRANCE_NONE,
    HINDRANCE_PASSIVE,      /* its workers are started by hand */
    HINDRANCE_PAUSED,       /* or removed */
    HINDRANCE_BACKOFF,      /* until site->retry_ms */
    HINDRANCE_LEARNING,     /* the batch system has yet to tell its limits */
    HINDRANCE_THROTTLE,     /* task_limit could use no more cpus */
    HINDRANCE_JOB_LIMIT,    /* nor could [limit] */
    HINDRANCE_BUDGET,       /* max_node_hours, counting live blocks at their whole walltime */
    HINDRANCE_MAX_BLOCKS,   /* the site's or the queue's, which may be 0 */
    HINDRANCE_NO_HOST,      /* every host that would do is in use or set aside */
    HINDRANCE_UNKNOWN_SIZE, /* one block at a time until a worker shows what a node has */
    HINDRANCE_TRIAL,        /* one block at a time after blocks have failed */
    HINDRANCE_GAMBLE,       /* one block at a time, since it takes luck to meet [require] */
    HINDRANCE_STEP,         /* allocation_step_size: more come with the next pass */
};

/* The target must be the one that target_choose gave for the shape, with no veto. */
enum hindrance target_hindrance(const struct target *target, const struct shape *shape,
                                int64_t now_ms);

#endif
