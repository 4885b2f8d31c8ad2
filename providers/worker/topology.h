/* Which of a node's cpus are near each other and near its GPUs, and which a task is to have. */
#ifndef WORKER_TOPOLOGY_H
#define WORKER_TOPOLOGY_H

#include "providers/worker/step/srun.h"

/* What cpus may have in common, from the nearest out. */
enum nearness {
    NEAR_CORE,
    NEAR_CACHE,
    NEAR_MEMORY,
    NEAR_SOCKET,
    NEAR_NODE,
    NEARNESS_COUNT
};

/* One of the cpus that a worker offers: a whole core if there are enough, and else a thread. */
struct offered_cpu {
    struct numbers threads;
    int groups[NEARNESS_COUNT]; /* each goes by the position of its first cpu */
    uint64_t near_gpus;
    bool is_taken;
};

struct topology {
    struct offered_cpu *items;
    size_t count, cap;
};

/*
 * root stands before /sys and /proc. gpus has the node's own number, or the UUID, of each of the
 * worker's. It is left empty if the threads are fewer than cpus.
 */
void topology_read(struct topology *topology, const char *root, const struct numbers *threads,
                   int cpus, const struct strings *gpus);
void topology_free(struct topology *topology);

/* Adds positions to taken, in the order of the GPUs that they are for. None if too few are free. */
void topology_take(struct topology *topology, int cpus, uint64_t gpus, struct numbers *taken);
void topology_give_back(struct topology *topology, struct numbers *taken); /* and frees it */

#endif
