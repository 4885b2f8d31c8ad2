/* What the three files of report.html share. */
#ifndef FS_VIEWS_REPORT_H
#define FS_VIEWS_REPORT_H

#include "fs/views/internal.h"

/* ---- report_data.c ---- */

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
double span_fraction(struct time_span span, int64_t ms);

/* Gives each point's mean, and returns the highest. */
double series_means(const struct series *series, double means[SERIES_POINTS]);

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
    VEC(struct charted_attempt) attempts; /* the first SURVEY_BLOCK_TASKS */
};

/* The attempts that failed with one reason and exit code, and the first of them. */
struct failure_cause {
    enum reason reason;
    int exit;
    uint64_t count;
    struct attempt_id example;
    char *host, *detail;
    struct buf stderr_tail;
};

/* All that has run, summed up to a size that does not depend on the number of tasks. */
struct report_data {
    struct time_span span;
    struct series unstarted_tasks, busy_cpus, offered_cpus;
    VEC(struct block_activity) blocks; /* by id */
    uint64_t blocks_left_out;
    VEC(struct failure_cause) causes;
};

/* Works in slices, on the loop and the store's thread in turn. The data lasts for the call. */
typedef void report_data_fn(void *context, int status, struct report_data *data);
void report_data_gather(struct views *views, report_data_fn *done, void *context);

/* When a block held its nodes; empty if it never did. */
struct time_span block_running_span(const struct block_info *block, int64_t now_ms);

/* ---- report_charts.c ---- */

void task_name_add(const struct view_context *ctx, struct attempt_id id, struct buf *out);

/* Each is one SVG element, and all share one axis of time. The first reorders data's lists. */
void timeline_add(const struct view_context *ctx, struct report_data *data, struct buf *out);
void queue_chart_add(const struct report_data *data, struct buf *out);
void utilisation_chart_add(const struct report_data *data, struct buf *out);

#endif
