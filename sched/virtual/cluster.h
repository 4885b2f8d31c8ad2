/*
 * A virtual cluster: the clock, the providers and the link of a real service. Batch systems queue,
 * start and end blocks, and workers join, run what they are sent, and leave.
 *
 * A forecast runs it as it is. Tests add faults, or step parts by hand, by changing its tables.
 */
#ifndef SCHED_VIRTUAL_CLUSTER_H
#define SCHED_VIRTUAL_CLUSTER_H

#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "pilotfs/service.h"

struct cluster;

struct virtual_block {
    uint32_t id; /* 0 until it is submitted or cancelled */
    enum batch_state state;
    int nodes;
    int64_t walltime_ms, ends_ms;
    bool can_shrink;
    int nodes_listed; /* that it has been told to give back */

    /* Chosen by plan_block. A wait of NEVER_MS never ends. */
    int64_t wait_ms, startup_ms;
    struct node_size node;
};

/* What a site is like, and who hears what. The cluster is part of a struct of the caller's. */
struct cluster_hooks {
    void (*describe_site)(struct cluster *cluster, uint32_t site); /* by site_learned */
    void (*plan_block)(struct cluster *cluster, struct virtual_block *block,
                       const struct block_info *request);
    void (*block_changed)(struct cluster *cluster, const struct virtual_block *block);
    void (*start_workers)(struct cluster *cluster, const struct virtual_block *block);

    /* How long a task runs if nothing ends it, or NEVER_MS. */
    int64_t (*task_ms)(struct cluster *cluster, uint32_t worker, const struct message *start);
};

struct cluster {
    int64_t now_ms;
    struct cluster_hooks hooks;
    struct link_ops link_ops;         /* whose link is the cluster */
    struct provider_ops provider_ops; /* likewise */

    struct service *service; /* the context of these events; NULL while there is none */
    const struct link_events *link_events;
    const struct provider_events *provider_events;

    VEC(struct cluster_event) agenda; /* a heap, soonest first */
    VEC(struct virtual_block) blocks; /* by id */
    uint64_t last_token;
};

void cluster_init(struct cluster *cluster, int64_t now_ms, const struct cluster_hooks *hooks);
void cluster_free(struct cluster *cluster);

/* Opens a service on it. The state directory may be NULL. */
int cluster_open_service(struct cluster *cluster, const char *state_directory, struct error *error);

int64_t cluster_next_ms(const struct cluster *cluster); /* NEVER_MS if no event is planned */
bool cluster_step(struct cluster *cluster);             /* one event; false if none is due */

/* Runs it and the service until both have finished this instant, and gives the next. */
int64_t cluster_settle(struct cluster *cluster);

struct virtual_block *cluster_block(struct cluster *cluster,
                                    uint32_t id); /* valid until the next */
void cluster_end_block(struct cluster *cluster, uint32_t id);
void cluster_join_workers(struct cluster *cluster, const struct virtual_block *block);

/* What a worker says. The first gives its id, or 0 if it is refused. */
uint32_t cluster_say_hello(struct cluster *cluster, struct worker_hello hello);
void cluster_say_result(struct cluster *cluster, uint32_t worker, struct attempt_id attempt,
                        struct outcome outcome);
void cluster_say_bye(struct cluster *cluster, uint32_t worker, enum departure how);

#endif
