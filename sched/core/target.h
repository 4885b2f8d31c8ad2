/* A target is one queue of one site: what its blocks could be, and how they are sized. */
#ifndef CORE_TARGET_H
#define CORE_TARGET_H

#include "sched/core/veto.h"

struct target {
    const struct site *site;
    const struct site_spec *spec;
    const struct provider_traits *provider;
    const struct queue_spec *queue;
    struct queue_memory memory; /* borrowed */
    struct offer offer;         /* the most that a block could offer; what is unknown is huge */
    struct node_size known;     /* of a node; 0 where unknown */
    int64_t overhead_ms;        /* start-up and reserve */
    int64_t longest_ms;         /* a block's walltime at most, or NEVER_MS */
    int64_t open_ms;            /* that of a block for tasks without a walltime, or NEVER_MS */
};

struct target target_of(const struct site *site, const struct settings *settings,
                        const struct queue_spec *queue);

/* The shortest of a site's queues that holds the shape; else the nearest miss and its queue. */
struct veto target_choose(const struct site *site, const struct shape *shape,
                          struct target *target);
bool veto_is_nearer(struct veto a, struct veto b);

/* What a block would have on a node, as far as can be told, for tasks that need at least least. */
struct node_size target_node_size(const struct target *target, struct node_size least);
struct node_size target_least_size(const struct target *target, const struct shape *shape);
bool target_names_host(const struct target *target, const struct shape *shape);
int target_unit_nodes(const struct target *target, const struct shape *shape);
int target_block_nodes(const struct target *target, int unit_nodes);
bool target_has_block(const struct target *target, const struct block *block);
void block_set_host_aside(struct core *core, const struct block *block, int64_t first_ms);
bool block_is_kept_for(const struct block *block, const struct shape *shape);
bool block_asked_no_more_than(const struct block *block, const struct queue_spec *queue, int nodes,
                              struct node_size least, int64_t walltime_ms);
int64_t target_walltime_step_ms(const struct target *target);
int64_t target_round_walltime_ms(const struct target *target, int64_t walltime_ms);

int64_t overallocation(const struct queue_spec *queue, int64_t task_ms);

bool sites_have_queue(const struct core *core, const char *names); /* "a,b": any of them */
struct queue_memory *edit_queue(struct core *core, struct site *site, const char *name);

#endif
