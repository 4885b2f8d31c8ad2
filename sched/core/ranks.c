/*
 * Ranks that a task of several nodes may have left behind. Only its first worker knows of them and
 * can end them, so a node where they may still run takes no task.
 */
#include "sched/core/parts.h"

/* Whether the worker may be one of the attempt's nodes that was lost, and has come back. */
static bool attempt_may_miss(const struct attempt *attempt, const struct worker *worker)
{
    if (MAX(worker->joined_ms, worker->lost_ms) < attempt->started_ms)
        return false;
    bool has_gap = false;
    for (int node = 0; node < attempt->shape->needs.nodes; node++) {
        if (attempt->holds[node].worker == worker)
            return false;
        has_gap |= !attempt->holds[node].worker;
    }
    return has_gap;
}

bool worker_may_have_ranks(const struct worker *worker)
{
    if (!worker->block->has_gaps)
        return false;
    const struct worker *other;
    const struct hold *hold;
    TAILQ_FOREACH(other, &worker->block->workers, block_link)
        TAILQ_FOREACH(hold, &other->holds, link)
            if (hold == hold->attempt->holds && attempt_may_miss(hold->attempt, worker))
                return true;
    return false;
}

/* A lost worker that is marked so drains if it comes back. */
void worker_abandon(struct core *core, struct worker *worker)
{
    if (!worker->lost_ms && !core->is_restoring) {
        worker_drain(core, worker);
        return;
    }
    edit_worker(core, worker)->is_draining = worker->block->has_draining_worker = true;
    if (core->is_restoring)
        record_renew(core, RECORD_WORKER, worker->entry.id, 0);
}

/* For an attempt that is forgotten with no word that it has ended: none will ever come. */
void ranks_abandon(struct core *core, const struct attempt *attempt)
{
    if (attempt->shape->needs.nodes == 1)
        return;
    for (int node = 1; node < attempt->shape->needs.nodes; node++)
        if (attempt->holds[node].worker)
            worker_abandon(core, attempt->holds[node].worker);
    ENTRY_FOREACH(worker, worker, &core->workers)
        if (worker->block == attempt->holds[0].worker->block && attempt_may_miss(attempt, worker))
            worker_abandon(core, worker);
}
