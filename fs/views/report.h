/* What report_data.c gathers, and report.c makes report.html from. */
#ifndef FS_VIEWS_REPORT_H
#define FS_VIEWS_REPORT_H

#include "fs/views/triage.h"

#define SERIES_POINTS 240

struct time_span {
    int64_t from_ms, to_ms;
};

/* A quantity over time, in a fixed number of points. Start with whole set, and the rest zero. */
struct series {
    struct time_span whole;
    double parts[SERIES_POINTS]; /* what covers only a part of that point's time */
    double steps[SERIES_POINTS]; /* what is added to that point and to all after it */
};

/* Where a time lies in the span, from 0 to 1. */
static inline double span_fraction(struct time_span span, int64_t ms)
{
    double fraction = (double)(ms - span.from_ms) / (double)MAX(span.to_ms - span.from_ms, 1);
    return MIN(MAX(fraction, 0), 1);
}

#define REPORT_BLOCKS 48       /* the latest that many */
#define REPORT_BLOCK_TASKS 300 /* a block that ran more has only its load kept */

struct charted_attempt {
    struct attempt_id id;
    enum state state;
    struct time_span span;
    int cpus;
};

struct block_activity {
    uint32_t id;
    struct series busy_cpus, failed_cpus; /* the second is a part of the first */
    uint64_t attempt_count;
    VEC(struct charted_attempt) attempts; /* the first REPORT_BLOCK_TASKS */
};

#define REPORT_JOBS 50

struct costly_job {
    uint32_t id;
    int64_t reserved_cpu_ms;
};

/* All that has run, summed up to a size that does not depend on the number of tasks. */
struct report_data {
    struct time_span span;
    struct series unstarted_tasks, busy_cpus, offered_cpus;
    VEC(struct block_activity) blocks; /* by id */
    uint64_t blocks_left_out;
    struct costly_job jobs[REPORT_JOBS]; /* the costliest first */
    uint64_t job_count;                  /* of all */
    struct triage triage;
};

/* When a block held its nodes; empty if it never did. */
static inline struct time_span block_running_span(const struct block_info *block, int64_t now_ms)
{
    int64_t until_ms = block->ended_ms ? block->ended_ms : now_ms;
    return (struct time_span){ block->started_ms ? block->started_ms : until_ms, until_ms };
}

/* It reorders data's lists. */
void report_page_add(const struct view_context *ctx, struct report_data *data, struct buf *out);

#endif
