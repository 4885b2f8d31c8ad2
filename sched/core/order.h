/* One pass of the planner: what it finds for each site, and the blocks that it would request. */
#ifndef CORE_ORDER_H
#define CORE_ORDER_H

#include "sched/core/cover.h"
#include "sched/core/plan.h"

/* Nodes to ask of one queue, with one walltime, in one or more blocks. */
struct order {
    struct target target;
    char *host; /* see target_names_host */
    struct node_size least;
    int nodes, unit_nodes, blocks;
    int64_t walltime_ms; /* or NEVER_MS */
    int64_t meant_ms;
    bool is_probe;
};

/* How a queue's work compares with the most cpus that its tasks are allowed, over all sites. */
struct backlog {
    double width; /* above 1, limits cap the width */
    double ms;
};

struct site_plan {
    const struct site *site;
    int64_t now_ms;
    bool is_supposed;   /* planned as if it were not paused or backing off */
    int64_t slots_left; /* that job_throttle could still use */
    size_t next_host;
    const struct block *refused; /* the last that failed without a worker, while on trial */
    struct cover fresh, stale, stale_alone, ordered;
    VEC(struct demand) demands; /* one a shape, in the queue's order */
    VEC(struct order) orders;
    struct backlog *backlogs; /* one a queue */
};

struct plan {
    struct site_plan *items; /* heaviest first */
    size_t count, cap;
};

/* plan.c. supposed may be NULL. */
struct plan plan_make(const struct core *core, int64_t now_ms, const struct site *supposed);
void plan_free(struct plan *plan);

/*
 * allowance.c: what limits leave of a queue, after its live blocks and the orders so far. A shape
 * of NULL stands for a block that is for no task.
 */
struct allowance {
    int blocks;
    enum hindrance hindrance; /* what bounds blocks */
    int64_t node_ms;
};

struct site_plan site_plan_of(const struct site *site, int64_t now_ms);
struct allowance allowance_of(const struct site_plan *plan, const struct target *target,
                              const struct shape *shape);
enum hindrance demand_hindrance(const struct site_plan *plan, const struct demand *demand);
int64_t demand_most_slots(const struct site_plan *plan, const struct demand *demand);
int blocks_standing(const struct site_plan *plan, const struct queue_spec *queue);
char *host_pick(const struct site_plan *plan, const struct shape *shape, size_t *position);
int64_t least_walltime_ms(const struct target *target, const struct shape *shape);

/* order.c */
double order_for(struct site_plan *plan, struct demand *demand, double tasks);
void order_without_tasks(struct site_plan *plan);

/* walltime.c */
int64_t demand_followers_ms(const struct core *core, const struct demand *demand);
int64_t demand_rounds(const struct site_plan *plan, const struct demand *demand);
int64_t demand_walltime_ms(const struct site_plan *plan, const struct demand *demand);

/* spread.c */
void orders_spread(struct site_plan *plan);
int order_block_nodes(const struct order *order, int blocks_left, int nodes_left);

#endif
