/* Nodes that tasks can count on, and the packing of queued tasks into them. */
#ifndef CORE_COVER_H
#define CORE_COVER_H

#include "sched/core/target.h"

/* Nodes of one block, or of one order, that all have the same room. */
struct bin {
    struct offer offer;
    struct room room;
    int nodes;
    const struct block *block; /* NULL if it has not been requested yet */
    bool is_busy;              /* each cpu has a task already, which counts towards its share */
    bool is_used;
    double spare_cpus; /* what was rounded up for the tasks before */
};

struct cover {
    struct bin *items;
    size_t count, cap;
};

/* Tasks of one shape as one site sees them. A slot is the room for one task at a time. */
struct demand {
    const struct shape *shape;
    struct target target;
    struct veto veto;
    int64_t slots_left;   /* that job_throttle and [limit] could still use */
    int64_t followers_ms; /* of the jobs that wait for these tasks */
    double covered, ordered;
    double put_off; /* ordered after all others, since the like was refused */
};

void cover_add_block(struct cover *cover, const struct block *block, int64_t now_ms);
void cover_add(struct cover *cover, struct offer offer, int nodes);
void cover_sort(struct cover *cover);

/* Packs up to that many tasks, and returns how many went in. A cpu may cover part of a task. */
double cover_take(struct cover *cover, struct demand *demand, double tasks);

int64_t tasks_in_a_row(const struct offer *offer, const struct shape *shape);
int64_t slots_for(const struct offer *offer, const struct shape *shape, double tasks);
int64_t slots_per_node(const struct offer *offer, const struct room *room,
                       const struct shape *shape);
int64_t slots_within_limit(const struct offer *offer, const struct shape *shape);

#endif
