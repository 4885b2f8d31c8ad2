/* Evicts preemptible tasks for a more urgent one, where that helps and no more than it takes. */
#include "sched/core/match/match.h"

#include <limits.h>

/* What making room on one worker would take. */
struct eviction {
    struct worker *worker;
    VEC(struct attempt *) victims;
    int priority; /* the highest among the victims */
    int64_t lost_cpu_ms;
};

struct evictions {
    struct eviction *items;
    size_t count, cap;
};

static int64_t attempt_work_cpu_ms(const struct attempt *attempt, int64_t now_ms)
{
    const struct needs *needs = &attempt->shape->needs;
    return (now_ms - attempt->started_ms) * attempt_cpus(attempt) * needs->nodes;
}

/* Its job's priority may have been changed since it started. */
static int attempt_priority(const struct attempt *attempt)
{
    return entry_of_task(attempt->job, attempt->id.task)->shape->policy.priority;
}

static int victim_compare(const void *left, const void *right, void *now_ms)
{
    const struct attempt *a = *(struct attempt *const *)left, *b = *(struct attempt *const *)right;
    if (attempt_priority(a) != attempt_priority(b))
        return COMPARE(attempt_priority(a), attempt_priority(b));
    int64_t more =
        attempt_work_cpu_ms(a, *(int64_t *)now_ms) - attempt_work_cpu_ms(b, *(int64_t *)now_ms);
    return COMPARE(more, 0);
}

static int eviction_compare(const void *left, const void *right)
{
    const struct eviction *a = left, *b = right;
    if (a->priority != b->priority)
        return COMPARE(a->priority, b->priority);
    return COMPARE(a->lost_cpu_ms, b->lost_cpu_ms);
}

static bool reservation_is_shared(const struct reservation *reservation, const struct shape *shape)
{
    return reservation && reservation->is_preemption && reservation->shape == shape &&
           shape->needs.nodes == 1;
}

/* Whether eviction could help at all. It looks at no victim. */
static bool worker_is_candidate(const struct worker *worker, const struct queue_entry *entry,
                                int64_t now_ms)
{
    const struct reservation *reservation = worker->reservation;
    const struct shape *shape = entry->shape;
    if (reservation && !reservation_is_shared(reservation, shape) &&
        (reservation->is_preemption ||
         reservation->shape->policy.priority > shape->policy.priority))
        return false;
    struct offer offer = offer_of_worker(worker, now_ms);
    return !veto_worker(worker, shape, now_ms).cause && !veto_job_limit(&offer, entry).cause &&
           !worker_avoids(worker, entry, now_ms);
}

/* Lists all who could be evicted, and gives the room that there would be without them. */
static struct room victims_list(struct core *core, struct eviction *eviction,
                                const struct shape *shape)
{
    const struct worker *worker = eviction->worker;
    struct room room = worker->free;
    if (reservation_is_shared(worker->reservation, shape))
        room_take(&room, worker->block->queue, shape, worker->reservation->tasks);
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        struct attempt *attempt = share->attempt;
        core->victims_examined++;
        bool is_victim = !attempt->stop_reason && !attempt->leads &&
                         attempt->shape->policy.preemptible &&
                         attempt_priority(attempt) < shape->policy.priority;
        if (is_victim)
            *VEC_PUSH(&eviction->victims) = attempt;
        if (is_victim || attempt->stop_reason)
            room_hold(&room, worker->block->queue, attempt, -1);
    }
    return room;
}

/* Spares every victim that can be spared, from the dearest down. */
static bool eviction_plan(struct core *core, struct eviction *eviction, const struct shape *shape)
{
    const struct queue_spec *queue = eviction->worker->block->queue;
    struct room room = victims_list(core, eviction, shape);
    if (!room_fits(&room, queue, shape))
        return false;
    struct attempt **victims = eviction->victims.items;
    if (victims)
        qsort_r(victims, eviction->victims.count, sizeof(struct attempt *), victim_compare,
                &core->now_ms);
    for (size_t i = eviction->victims.count; victims && i--;) {
        struct room spared = room;
        room_hold(&spared, queue, victims[i], 1);
        if (room_fits(&spared, queue, shape)) {
            room = spared;
            victims[i] = victims[--eviction->victims.count];
        } else {
            eviction->priority = MAX(eviction->priority, attempt_priority(victims[i]));
            eviction->lost_cpu_ms += attempt_work_cpu_ms(victims[i], core->now_ms);
        }
    }
    return true;
}

static void evictions_free(struct evictions *evictions)
{
    VEC_FOREACH(eviction, evictions)
        free(eviction->victims.items);
    free(evictions->items);
}

/* The workers of a block on which room could be made, cheapest first. */
static struct evictions evictions_in_block(struct core *core, const struct block *block,
                                           const struct queue_entry *entry)
{
    struct evictions found = { 0 };
    struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        struct eviction eviction = { .worker = worker, .priority = INT_MIN };
        if (worker_is_candidate(worker, entry, core->now_ms) &&
            eviction_plan(core, &eviction, entry->shape))
            *VEC_PUSH(&found) = eviction;
        else
            free(eviction.victims.items);
    }
    if (found.count)
        qsort(found.items, found.count, sizeof *found.items, eviction_compare);
    return found;
}

static void evictions_carry_out(struct core *core, const struct evictions *evictions,
                                struct shape *shape)
{
    VEC(struct worker *) workers = { 0 };
    for (int node = 0; node < shape->needs.nodes; node++) {
        *VEC_PUSH(&workers) = evictions->items[node].worker;
        VEC_FOREACH(victim, &evictions->items[node].victims)
            attempt_stop(core, *victim, STOP_PREEMPT);
    }
    struct reservation *reservation = evictions->items[0].worker->reservation;
    if (reservation_is_shared(reservation, shape))
        reservation->tasks++;
    else
        reservation_add(core, shape, workers.items)->is_preemption = true;
    reservations_trim(core, shape);
    free(workers.items);
}

/* Makes room for one task of the entry in the block where that costs least. */
static bool entry_preempt(struct core *core, const struct queue_entry *entry)
{
    size_t last = entry->shape->needs.nodes - 1;
    struct evictions best = { 0 };
    OBJECT_FOREACH(block, block, &core->blocks) {
        if (block->state != BLOCK_RUNNING || !block->tasks_running)
            continue;
        int64_t allowed_ms = entry->since_ms + block->queue->preempt_after_ms;
        if (allowed_ms > core->now_ms) {
            due_by(&core->due.preempt_ms, allowed_ms);
            continue;
        }
        struct evictions found = evictions_in_block(core, block, entry);
        bool is_best = found.count > last &&
                       (!best.count || eviction_compare(&found.items[last], &best.items[last]) < 0);
        evictions_free(is_best ? &best : &found);
        if (is_best)
            best = found;
    }
    if (best.count)
        evictions_carry_out(core, &best, entry->shape);
    evictions_free(&best);
    return best.count;
}

static void shape_preempt(struct core *core, const struct shape *shape)
{
    uint64_t waiting = 0;
    for (const struct queue_entry *entry = shape->first; entry; entry = entry_next(entry)) {
        waiting += entry->eligible;
        while (reservations_count(shape, true) < waiting)
            if (!entry_preempt(core, entry))
                return;
    }
}

void preempt(struct core *core)
{
    int lowest = INT_MAX;
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        if (attempt->shape->policy.preemptible && !attempt->stop_reason)
            lowest = MIN(lowest, attempt_priority(attempt));
    int64_t tried = 0;
    QUEUE_FOREACH(shape, core) {
        if (shape->policy.priority <= lowest)
            break;
        shape_preempt(core, shape);
        tried++;
    }
    core->preempt_rest_ms = tried / 20; /* so that it takes a small share of the time */
}
