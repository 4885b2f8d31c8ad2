/* The inside of a virtual world. */
#ifndef SCHED_VIRTUAL_WORLD_H
#define SCHED_VIRTUAL_WORLD_H

#include "pilotfs/virtual.h"
#include "sched/virtual/agenda.h"

/* The core reads a time of 0 as "not yet", so the clock cannot start there. */
#define DAWN_MS DAY_MS

struct world {
    const struct assumptions *assumptions;
    struct core *core;
    struct agenda agenda;
    struct forecast *forecast;
    int64_t now_ms;
    int64_t last_result_ms;
    int64_t longest_idle_timeout_ms;
    uint64_t last_token;
    uint64_t attempts_running;
};

/* cluster.c: the batch systems. */
void cluster_answer(struct world *world, uint32_t site);
void cluster_queue_block(struct world *world, uint32_t block);
void cluster_start_block(struct world *world, uint32_t block);
void cluster_join_workers(struct world *world, uint32_t block);
void cluster_end_block(struct world *world, uint32_t block);

/* attempts.c: what the workers run. */
void attempts_start(struct world *world, const struct effect *effect);
void attempts_finish(struct world *world, const struct happening *end);
void attempts_count(struct world *world, const struct attempt_report *report);

/* forecast.c */
void forecast_note_block(struct world *world, uint32_t block);
void forecast_note_jobs(struct world *world);
void forecast_note_sites(struct world *world);

#endif
