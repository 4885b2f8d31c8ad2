/* All that has run, boiled down for report.html to a size that the number of tasks does not set. */
#ifndef PILOTFS_FS_VIEWS_SURVEY_H
#define PILOTFS_FS_VIEWS_SURVEY_H

#include "fs/views/series.h"
#include "fs/views/snapshot.h"

#define SURVEY_BLOCKS 48       /* the latest that many */
#define SURVEY_BLOCK_TASKS 300 /* a block that ran more has only its load kept */

struct placed_attempt {
    struct attempt_id id;
    enum state state;
    struct span span;
    int cpus;
};

struct block_survey {
    uint32_t id;
    struct series busy_cpus, failed_cpus; /* the second is a part of the first */
    uint64_t attempt_count;
    VEC(struct placed_attempt) attempts; /* the first SURVEY_BLOCK_TASKS */
};

/* The attempts that failed with one reason and exit code, and the first of them. */
struct cause {
    enum reason reason;
    int exit;
    uint64_t count;
    struct attempt_id example;
    char *host, *detail;
    struct buf stderr_tail;
};

struct survey {
    struct span span;
    struct series unstarted_tasks, busy_cpus, offered_cpus;
    VEC(struct block_survey) blocks; /* by id */
    uint64_t blocks_left_out;
    VEC(struct cause) causes;
};

/* Works in slices, on the loop and the store's thread in turn. The survey lasts for the call. */
typedef void survey_fn(void *context, int status, struct survey *survey);
void survey_start(struct views *views, survey_fn *done, void *context);

/* When a block held its nodes; empty if it never did. */
struct span block_running_span(const struct block_info *block, int64_t now_ms);

#endif
