/*
 * Gives queued tasks to workers. A worker is looked at when its room has grown, or when a shape
 * that it could fit has been offered since it last found nothing. Otherwise nothing here runs.
 *
 * A task starts only where there is room for it. Short ones may also be sent ahead: see ahead.c.
 */
#include "sched/core/match/match.h"

static void attempt_start(struct core *core, struct queue_entry *entry,
                          struct worker *const *workers, uint64_t gpus)
{
    struct job *job = entry->job;
    struct shape *shape = entry->shape;
    uint32_t position = entry_task_for(entry, workers[0], core->now_ms);
    struct task task = task_get(job, position);
    assert(task.state == STATE_QUEUED && !attempt_find(core, job->run, position));

    struct attempt_id id = { job->run, position, task.attempts + 1 };
    struct offer offer = offer_of_worker(workers[0], core->now_ms);
    struct attempt_fields fields = { .id = id, .gpus = gpus, .started_ms = core->now_ms };
    /* One that starts on a guess is not timed out by its block's end, but runs again. */
    fields.walltime_ms = MAX(MIN(shape->needs.walltime_ms, offer_time_ms(&offer, shape)),
                             shape_limit_ms(shape, &offer));
    fields.expected_end_ms = core->now_ms + (fields.walltime_ms ?: shape_need_ms(shape, &offer));
    /* Its worker asks it to save its work in time, so it has all that is left of its walltime. */
    if (shape->needs.checkpoint_ms && shape->needs.walltime_ms) {
        fields.walltime_ms = MAX(shape->needs.walltime_ms - progress_of(job, position).used_ms, 1);
        fields.expected_end_ms =
            core->now_ms + MIN(fields.walltime_ms, offer_time_ms(&offer, shape));
    }
    struct attempt *attempt = attempt_open(core, job, &fields, shape, workers);
    attempt->was_sent = true;
    attempt_send(core, attempt);
    fault_note_start(core, attempt);
    reservation_use(core, workers[0], shape);
    job_refresh(core, job);
    preempt_soon(core);
}

struct placement {
    struct queue_entry *entry;
    VEC(struct worker *) workers;
    uint64_t gpus;
};

/* Shared GPUs fill up first, which keeps the others whole. */
static uint64_t worker_free_gpus(const struct worker *worker, const struct needs *needs)
{
    int shared = needs->gpu_parts ? room_fullest_gpu(&worker->free, needs->gpu_parts) : -1;
    if (shared >= 0)
        return UINT64_C(1) << shared;
    uint64_t all =
        worker->size.gpus >= MAX_GPUS ? UINT64_MAX : (UINT64_C(1) << worker->size.gpus) - 1;
    uint64_t free_gpus = all & ~worker->gpus_taken;
    return worker->lenders && __builtin_popcountll(free_gpus) < needs->size.gpus ? all : free_gpus;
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
    uint64_t gpus = placement->gpus & worker_free_gpus(worker, &placement->entry->shape->needs);
    if (__builtin_popcountll(gpus) < placement->entry->shape->needs.size.gpus)
        return;
    placement->gpus = gpus;
    *VEC_PUSH(&placement->workers) = worker;
}

static int worker_host_compare(const void *left, const void *right)
{
    const struct worker *a = *(struct worker *const *)left, *b = *(struct worker *const *)right;
    return strverscmp(a->host->name, b->host->name);
}

/* Slurm starts rank 0 on the lowest of a step's nodes, and scripts expect that on their first. */
static void placement_sort(struct placement *placement, int64_t now_ms)
{
    struct worker **workers = placement->workers.items;
    size_t count = placement->workers.count, fixed = 0;
    for (size_t node = 1; node < count; node++)
        fixed |= veto_start(workers[node], placement->entry, now_ms).cause != VETO_NONE;
    qsort(workers + fixed, count - fixed, sizeof(struct worker *), worker_host_compare);
}

static bool placement_complete(struct placement *placement, struct worker *first, int64_t now_ms)
{
    const struct needs *needs = &placement->entry->shape->needs;
    placement->workers.count = 0;
    placement->gpus = UINT64_MAX;
    placement_add(placement, first);
    struct worker *peer;
    TAILQ_FOREACH(peer, &first->block->workers, block_link) {
        if (placement->workers.count == (size_t)needs->nodes)
            break;
        if (peer != first && !veto_share(peer, placement->entry, now_ms).cause)
            placement_add(placement, peer);
    }
    if (placement->workers.count > 1)
        placement_sort(placement, now_ms);
    placement->gpus = lowest_bits(placement->gpus, needs->size.gpus);
    return placement->workers.count == (size_t)needs->nodes;
}

/* Only [limit] and failures can let a later job of a shape in where the first is kept out. */
static bool placement_find(struct placement *placement, struct worker *worker,
                           const struct shape *shape, int64_t now_ms)
{
    for (struct queue_entry *entry = shape->first; entry; entry = entry_next(entry)) {
        if (entry_is_all_ahead(entry))
            continue;
        enum veto_cause cause = veto_start(worker, entry, now_ms).cause;
        while (cause == VETO_FAILED_HERE && !shape->needs.limit.count) { /* all else is the same */
            if (!(entry = entry_next(entry)))
                return false;
            if (entry_task_for(entry, worker, now_ms) != ALL_TASKS)
                cause = VETO_NONE;
        }
        if (cause == VETO_JOB_LIMIT || cause == VETO_FAILED_HERE)
            continue;
        placement->entry = entry;
        return !cause && placement_complete(placement, worker, now_ms);
    }
    return false;
}

/* The shape that room is kept for goes ahead of all that have no higher priority. */
static bool placement_find_reserved(struct placement *placement, struct worker *worker,
                                    const struct shape *next, int64_t now_ms)
{
    const struct shape *owner = worker->reservation ? worker->reservation->shape : NULL;
    return owner && (!next || next->policy.priority <= owner->policy.priority) &&
           placement_find(placement, worker, owner, now_ms);
}

static bool worker_choose(struct core *core, struct worker *worker, struct placement *placement)
{
    struct search search = search_for_start(core, worker);
    SEARCH_FOREACH(shape, &search)
    {
        if (placement_find_reserved(placement, worker, shape, core->now_ms))
            return true;
        if (!placement_find(placement, worker, shape, core->now_ms))
            continue;
        if (!reserve_for_starving(core, worker, shape) ||
            placement_find(placement, worker, shape, core->now_ms))
            return true;
    }
    return placement_find_reserved(placement, worker, NULL, core->now_ms);
}

static bool worker_has_cpus(const struct worker *worker)
{
    return worker->free.size.cpus > 0 || worker->lenders;
}

/* Tasks go to the nodes that will be kept longest, so that the large ones empty and can go. */
static bool worker_is_kept_longer(const struct worker *a, const struct worker *b)
{
    if (a->size.cpus != b->size.cpus)
        return a->size.cpus < b->size.cpus;
    if (!a->tasks_running != !b->tasks_running)
        return a->tasks_running;
    return b->is_returnable && !a->is_returnable;
}

#define SLEEPERS_COMPARED 32

static void placement_improve(struct core *core, struct placement *placement)
{
    struct worker *found = placement->workers.items[0], *best = found;
    struct worker *other = TAILQ_FIRST(&core->asleep);
    const struct shape *shape = placement->entry->shape;
    if (!other || shape->needs.nodes > 1 || found->reservation || !block_is_paid_for(found->block))
        return;
    for (int left = SLEEPERS_COMPARED; other && left; other = TAILQ_NEXT(other, list_link), left--)
        if (other->block->site == found->block->site && worker_is_kept_longer(other, best) &&
            !other->reservation && block_is_kept_for(other->block, shape) &&
            !veto_start(other, placement->entry, core->now_ms).cause)
            best = other;
    if (best == found)
        return;
    if (placement_complete(placement, best, core->now_ms))
        worker_wake(core, best);
    else
        placement_complete(placement, found, core->now_ms);
}

static void worker_note_idle(struct core *core, struct worker *worker)
{
    if (worker->tasks_running || worker->idle_since_ms)
        return;
    worker->idle_since_ms = core->now_ms;
    if (block_is_paid_for(worker->block))
        plan_soon(core);
}

static void worker_fill(struct core *core, struct worker *worker, struct placement *placement)
{
    worker->wakeups++;
    lane_close_if_unled(core, worker->lane);
    reservation_review(core, worker);
    while (worker_has_cpus(worker) && worker_choose(core, worker, placement)) {
        placement_improve(core, placement);
        attempt_start(core, placement->entry, placement->workers.items, placement->gpus);
    }
    worker_note_idle(core, worker);
    ahead_note_filled(core, worker);
    worker->sequence = core->sequence;
    worker_move_to(worker, worker_has_cpus(worker) ? &core->asleep : NULL);
}

/* Wakes the sleepers that fit it until it is placed. A woken one goes to the list's end. */
static void shape_offer_to_sleepers(struct core *core, struct shape *shape,
                                    struct placement *placement)
{
    struct worker *worker = TAILQ_FIRST(&core->asleep);
    while (worker && shape->first && worker->sequence < MAX(shape->sequence, core->all_offered)) {
        struct worker *next = TAILQ_NEXT(worker, list_link);
        if (placement_find(placement, worker, shape, core->now_ms))
            worker_fill(core, worker, placement);
        worker = next && next->list != &core->asleep ? TAILQ_FIRST(&core->asleep) : next;
    }
}

/* The first shape that could start on the worker, or NULL. */
static const struct shape *worker_first_fit(struct core *core, struct worker *worker,
                                            struct placement *placement)
{
    struct search search = search_for_start(core, worker);
    SEARCH_FOREACH(shape, &search)
    if (placement_find(placement, worker, shape, core->now_ms))
        return shape;
    return placement_find_reserved(placement, worker, NULL, core->now_ms) ? placement->entry->shape
                                                                          : NULL;
}

struct taker {
    struct worker *worker;
    const struct shape *shape;
    size_t position;
};

static int taker_compare(const void *left, const void *right)
{
    const struct taker *a = left, *b = right;
    return shape_compare(a->shape, b->shape) ?: COMPARE(a->position, b->position);
}

/* Each sleeper looks for itself, and those that fit the front of the queue go first. */
static void sleepers_search(struct core *core, struct placement *placement)
{
    VEC(struct taker) takers = { 0 };
    struct worker *worker;
    TAILQ_FOREACH(worker, &core->asleep, list_link) {
        struct taker taker = { worker, worker_first_fit(core, worker, placement), takers.count };
        if (taker.shape)
            *VEC_PUSH(&takers) = taker;
    }
    if (takers.count)
        qsort(takers.items, takers.count, sizeof *takers.items, taker_compare);
    VEC_FOREACH(taker, &takers)
        if (worker_first_fit(core, taker->worker, placement))
            worker_fill(core, taker->worker, placement);
    free(takers.items);
}

#define MOST_SHAPES_OFFERED 64 /* one by one, each to all sleepers */

static void offer_to_sleepers(struct core *core, struct placement *placement)
{
    struct shapes offered = { 0 };
    struct search search = search_for_offered(core);
    struct shape *shape = NULL;
    while (!TAILQ_EMPTY(&core->asleep) && offered.count <= MOST_SHAPES_OFFERED &&
           (shape = search_next(&search, shape)))
        if (MAX(shape->sequence, core->all_offered) > core->offered)
            *VEC_PUSH(&offered) = shape; /* starting tasks reorders the queue */
    core->offered = core->sequence;
    if (offered.count > MOST_SHAPES_OFFERED)
        sleepers_search(core, placement);
    else
        VEC_FOREACH(each, &offered)
            shape_offer_to_sleepers(core, *each, placement);
    free(offered.items);
}

void match(struct core *core)
{
    struct placement placement = { 0 };
    while (!TAILQ_EMPTY(&core->awake) || core->offered != core->sequence || windows_widen(core)) {
        if (TAILQ_EMPTY(&core->awake))
            offer_to_sleepers(core, &placement);
        else
            worker_fill(core, TAILQ_FIRST(&core->awake), &placement);
    }
    free(placement.workers.items);
}
