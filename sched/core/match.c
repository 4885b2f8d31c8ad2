/*
 * Gives queued tasks to workers. A worker is looked at when its room has grown, or when a shape
 * that it could fit has been offered since it last found nothing. Otherwise nothing here runs.
 */
#include "sched/core/veto.h"

struct placement {
    struct lane *lane;
    VEC(struct worker *) workers;
    uint64_t gpus;
};

void worker_rest(struct worker *worker, struct worker_list *list)
{
    if (worker->rest)
        TAILQ_REMOVE(worker->rest, worker, rest_link);
    worker->rest = list;
    if (list)
        TAILQ_INSERT_TAIL(list, worker, rest_link);
}

void worker_wake(struct core *core, struct worker *worker)
{
    if (worker->is_connected && worker->rest != &core->awake)
        worker_rest(worker, &core->awake);
}

static uint64_t worker_free_gpus(const struct worker *worker)
{
    uint64_t all =
        worker->size.gpus >= MAX_GPUS ? UINT64_MAX : (UINT64_C(1) << worker->size.gpus) - 1;
    return all & ~worker->gpus_taken;
}

static uint64_t lowest_bits(uint64_t bits, int count)
{
    uint64_t rest = bits;
    for (; count; count--)
        rest &= rest - 1;
    return bits & ~rest;
}

/* Adds a node if it has GPUs free that the others have too: one mask serves them all. */
static void placement_add(struct placement *placement, struct worker *worker)
{
    uint64_t gpus = placement->gpus & worker_free_gpus(worker);
    if (__builtin_popcountll(gpus) < placement->lane->shape->needs.size.gpus)
        return;
    placement->gpus = gpus;
    *VEC_PUSH(&placement->workers) = worker;
}

static bool placement_complete(struct placement *placement, struct worker *first, int64_t now_ms)
{
    const struct needs *needs = &placement->lane->shape->needs;
    placement->workers.count = 0;
    placement->gpus = UINT64_MAX;
    placement_add(placement, first);
    struct worker *peer;
    TAILQ_FOREACH(peer, &first->block->workers, block_link) {
        if (placement->workers.count == (size_t)needs->nodes)
            break;
        if (peer != first && !veto_share(peer, placement->lane, now_ms).cause)
            placement_add(placement, peer);
    }
    placement->gpus = lowest_bits(placement->gpus, needs->size.gpus);
    return placement->workers.count == (size_t)needs->nodes;
}

/* Only [limit] and failures can let a later job of a shape in where the first is kept out. */
static bool placement_find(struct placement *placement, struct worker *worker,
                           const struct shape *shape, int64_t now_ms)
{
    for (struct lane *lane = shape->first; lane; lane = lane_next(lane)) {
        enum veto_cause cause = veto_start(worker, lane, now_ms).cause;
        while (cause == VETO_FAILED_HERE && !shape->needs.limit.count) { /* all else is the same */
            if (!(lane = lane_next(lane)))
                return false;
            if (lane_task_for(lane, worker, now_ms) != ALL_TASKS)
                cause = VETO_NONE;
        }
        if (cause == VETO_JOB_LIMIT || cause == VETO_FAILED_HERE)
            continue;
        placement->lane = lane;
        return !cause && placement_complete(placement, worker, now_ms);
    }
    return false;
}

static bool worker_choose(struct core *core, struct worker *worker, struct placement *placement)
{
    QUEUE_FOREACH(shape, core) {
        const struct reservation *reservation = worker->reservation;
        if (reservation && shape->policy.priority <= reservation->shape->policy.priority &&
            placement_find(placement, worker, reservation->shape, core->now_ms))
            return true;
        if (!placement_find(placement, worker, shape, core->now_ms))
            continue;
        if (!reserve_for_starving(core, worker, shape) ||
            placement_find(placement, worker, shape, core->now_ms))
            return true;
    }
    return false;
}

static void worker_fill(struct core *core, struct worker *worker, struct placement *placement)
{
    worker->wakeups++;
    reservation_review(core, worker);
    while (worker->free.size.cpus > 0 && worker_choose(core, worker, placement))
        attempt_start(core, placement->lane, placement->workers.items, placement->gpus);
    worker->sequence = core->sequence;
    worker_rest(worker, worker->free.size.cpus > 0 ? &core->asleep : NULL);
}

/* Wakes the sleepers that fit it until it is placed. A woken one goes to the list's end. */
static void shape_offer_to_sleepers(struct core *core, struct shape *shape,
                                    struct placement *placement)
{
    struct worker *worker = TAILQ_FIRST(&core->asleep);
    while (worker && shape->first && worker->sequence < shape->sequence) {
        struct worker *next = TAILQ_NEXT(worker, rest_link);
        if (placement_find(placement, worker, shape, core->now_ms))
            worker_fill(core, worker, placement);
        worker = next && next->rest != &core->asleep ? TAILQ_FIRST(&core->asleep) : next;
    }
}

static void offer_to_sleepers(struct core *core, struct placement *placement)
{
    VEC(struct shape *) offered = { 0 };
    if (!TAILQ_EMPTY(&core->asleep))
        QUEUE_FOREACH(shape, core)
            if (shape->sequence > core->offered)
                *VEC_PUSH(&offered) = shape; /* starting tasks reorders the queue */
    core->offered = core->sequence;
    VEC_FOREACH(shape, &offered)
        shape_offer_to_sleepers(core, *shape, placement);
    free(offered.items);
}

void match(struct core *core)
{
    struct placement placement = { 0 };
    while (!TAILQ_EMPTY(&core->awake) || core->offered != core->sequence) {
        if (TAILQ_EMPTY(&core->awake))
            offer_to_sleepers(core, &placement);
        else
            worker_fill(core, TAILQ_FIRST(&core->awake), &placement);
    }
    free(placement.workers.items);
}
