/*
 * A site that is the scheduler's own batch job. There is nothing to plan: its one block has all the
 * nodes and lasts as long as the job, so what its workers cannot run, nothing there ever will.
 */
#include "sched/core/plan/plan.h"

/* Of the batch job's length, for the start of the workers and of a task that asks for all of it. */
#define MOST_STARTUP_MS (30 * SECOND_MS)

/* Only its workers tell what the nodes have, and an earlier batch job's may have had more. */
void allocation_fill_target(struct target *target)
{
    target->offer.nodes = target->most_nodes = target->memory.max_nodes;
    target->offer.size = (struct node_size){ INT32_MAX / 2, MAX_GPUS, INT64_MAX / 2 };
}

/* NULL until all of its workers have had their time to join. */
static const struct worker *allocation_first_worker(const struct site *site)
{
    const struct block *block = TAILQ_LAST(&site->live, block_list);
    const struct worker *worker = block ? TAILQ_FIRST(&block->workers) : NULL;
    return worker && worker->is_connected && !block_awaits_nodes(block, worker->core->now_ms)
               ? worker
               : NULL;
}

struct veto allocation_veto(struct target *target, const struct shape *shape)
{
    struct veto nearest = { .cause = VETO_NONE };
    int able = 0;
    for (const struct worker *worker = allocation_first_worker(target->site); worker;
         worker = TAILQ_NEXT(worker, block_link)) {
        struct offer offer = offer_of_worker(worker, worker->core->now_ms);
        struct veto veto = veto_offer(&offer, shape);
        if (!veto.cause && ++able == shape->needs.nodes)
            return veto;
        if (veto.cause && (!nearest.cause || veto_is_nearer(veto, nearest))) {
            nearest = veto;
            target->offer.host = offer.host;
        }
    }
    return able ? (struct veto){ VETO_NODES, "nodes", shape->needs.nodes, able } : nearest;
}

/* A task may ask for the batch job's whole time, and is then trimmed as for a queue's limit. */
void allocation_note_join(struct core *core, struct block *block)
{
    if (block->joined == 1 && block->ends_ms != NEVER_MS) {
        int64_t left_ms = block->ends_ms - core->now_ms;
        int64_t holds_ms = left_ms - block->queue->reserve_ms - MIN(left_ms / 10, MOST_STARTUP_MS);
        edit_block(core, block)->span =
            (struct time_limits){ roundup(left_ms, MINUTE_MS), holds_ms, holds_ms, false };
    }
    if (block->joined == block->nodes)
        sites_changed(core, block->site);
}
