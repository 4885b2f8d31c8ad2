/* Saves the core as records and restores it. include/schema/records.proto lists their fields. */
#ifndef CORE_RECORDS_H
#define CORE_RECORDS_H

#include "sched/core/plan/plan.h"

struct settings_record {
    struct bytes text;
    VEC(struct queue_route) routed;
};

struct site_record {
    uint32_t settings; /* 0: none */
    struct site_fields site;
    VEC(struct host_fields) hosts; /* those that have been set aside */
};

struct folder_record {
    const char *name;
};

struct run_record {
    struct job_fields job;
    int64_t estimate_ms;
    VEC(struct edge_fields) edges;
    VEC(struct kept_edge) kept;
    struct extras_fields *extras;
    struct list_fields *list;
};

/* Tasks in a row that are alike. */
struct task_range {
    uint32_t count;
    struct task task;
};

struct grown_task {
    uint32_t task; /* within its page */
    struct grown grown;
};

struct page_record {
    struct task_range *ranges;
    size_t count;
    VEC(struct grown_task) grown;
    struct bytes
        picks; /* if any: four bits for each task, the number of the range that it is like */
};

/* An attempt carries its shape, because its job's may have been changed since it started. */
struct saved_attempt {
    struct attempt_fields attempt;
    struct bytes shape_key; /* empty: that of the attempt before it in the record */
    VEC(uint32_t) peers;    /* the workers of its other nodes; 0 for one that has gone */
};

struct range_steps {
    int64_t *items;
    size_t count, cap;
};

/* Those that have one worker as their first node. */
struct attempts_record {
    struct saved_attempt *attempts;
    size_t count;
    struct bytes lane_shape_key;
    struct range_steps lane_steps;
    int64_t lane_until_ms;
};

/* ranges.c. The caller frees the items of what each gives. */
struct range_steps steps_of_ranges(const struct attempt_ranges *ranges);
bool ranges_from_steps(const struct range_steps *steps, struct attempt_ranges *ranges);

/* save.c */
bool *record_encode(struct core *core, struct record_key key, struct buf *out);

/* load.c */
void records_finish_restoring(struct core *core);

#endif
