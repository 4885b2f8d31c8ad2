/*
 * Lets go of a batch system's idle nodes before idle_timeout, unless the work ahead has a use for
 * them. The last block stays a little, and so do all while a user goes on submitting.
 */
#include "sched/core/plan/plan.h"

#define LEAST_LINGER_MS (10 * SECOND_MS)   /* enough for a script to submit what comes next */
#define LAST_BLOCK_CPU_MS (30 * SECOND_MS) /* that the last block may cost while it lingers */
#define LINGER_SHARE 10                    /* a block lingers for one part in so many of its life */
#define SOON_AFTER_MS (10 * MINUTE_MS)

/* Jobs that come while blocks run, or soon after, show that not all of the work is known. */
void site_note_submissions(const struct core *core, struct site *site)
{
    if (core->submitted_ms <= site->fed_ms)
        return;
    bool is_fed = site->released_ms && core->submitted_ms >= site->released_ms &&
                  core->submitted_ms < site->released_ms + SOON_AFTER_MS;
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        is_fed |= block->joined && block->joined_ms <= core->submitted_ms;
    if (is_fed)
        site->fed_ms = core->submitted_ms;
}

bool site_was_fed_before(const struct site *site, int64_t when_ms)
{
    return site->fed_ms && when_ms < site->fed_ms + SOON_AFTER_MS;
}

static int64_t block_cpus_held(const struct block *block)
{
    int64_t cpus = 0;
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        cpus += worker->is_draining ? 0 : worker->size.cpus;
    return cpus;
}

int64_t site_cpus_held(const struct site *site)
{
    int64_t cpus = 0;
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        cpus += block_cpus_held(block);
    return cpus;
}

static bool block_is_last(const struct block *block)
{
    const struct block *other;
    TAILQ_FOREACH(other, &block->site->live, link)
        if (other != block && other->state == BLOCK_RUNNING && other->joined &&
            other->queue == block->queue &&
            (other->tasks_running || (COMPARE(block_cpus_held(other), block_cpus_held(block))
                                          ?: COMPARE(other->base.id, block->base.id)) < 0))
            return false;
    return true;
}

/* How long a node that has no known use is kept. */
static int64_t linger_ms(const struct block *block, int64_t idle_since_ms, bool is_last)
{
    const struct queue_spec *queue = block->queue;
    bool is_fed = site_was_fed_before(block->site, block->requested_ms);
    if (queue->sets_idle_timeout || (is_fed && is_last))
        return queue->idle_timeout_ms;
    int64_t ms = 0;
    if (is_fed)
        ms = MAX((idle_since_ms - block->joined_ms) / LINGER_SHARE, LEAST_LINGER_MS);
    else if (is_last)
        ms = MAX(LAST_BLOCK_CPU_MS / MAX(block_cpus_held(block), 1), LEAST_LINGER_MS);
    return MIN((int64_t)((double)ms * queue_haste(queue)), queue->idle_timeout_ms);
}

/* The idle cpus of the block that the work ahead will use. */
static int64_t block_cpus_kept(const struct plan *plan, const struct block *block, int64_t now_ms)
{
    struct offer offer = offer_of_worker(TAILQ_FIRST(&block->workers), now_ms);
    LOAD_FOREACH(load, &plan->work)
    {
        bool is_unplanned = load->upcoming.tasks > 0 && !(load->lead && plan->is_rehearsed);
        bool is_held_up = load->shape->eligible;
        if ((is_unplanned || is_held_up) && block_is_kept_for(block, load->shape) &&
            !veto_offer(&offer, load->shape).cause)
            return INT64_MAX;
    }
    VEC_FOREACH(keep, &plan->keeps)
        if (keep->block == block)
            return keep->cpus;
    return 0;
}

static bool is_due(struct core *core, int64_t when_ms)
{
    if (when_ms > core->now_ms)
        due_by(&core->due.replan_ms, when_ms);
    return when_ms <= core->now_ms;
}

/* Whether it may outlast idle_timeout for tasks that are on their way. */
static bool block_waits_for_work(const struct block *block)
{
    return block->node_share && !block->queue->sets_idle_timeout;
}

static void block_give_back_nodes(struct core *core, struct block *block, int64_t kept)
{
    int64_t free = 0, nodes = 0;
    struct worker *worker, *next;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        free += worker->is_draining ? 0 : worker->free.size.cpus;
        nodes += !worker->is_draining;
    }
    TAILQ_FOREACH_SAFE(worker, &block->workers, block_link, next) {
        if (worker->tasks_running || worker->is_draining || worker->reservation ||
            !worker->is_connected || !worker_may_be_given_back(worker, core->now_ms) ||
            nodes <= block->queue->node_granularity)
            continue;
        bool is_unneeded = free - worker->size.cpus >= kept;
        if (!is_unneeded &&
            (kept == INT64_MAX ? block->meant_nodes > 1 : block_waits_for_work(block)))
            continue;
        int64_t idle_ms = is_unneeded ? linger_ms(block, worker->idle_since_ms, false)
                                      : block->queue->idle_timeout_ms;
        if (!is_due(core, worker->idle_since_ms + idle_ms))
            continue;
        free -= worker->size.cpus;
        nodes--;
        worker_drain(core, worker);
    }
}

static void block_release(struct core *core, const struct plan *plan, struct block *block)
{
    int64_t kept = block_cpus_kept(plan, block, core->now_ms);
    if (kept && kept != INT64_MAX && block_waits_for_work(block) && !block->tasks_running) {
        block->idle_since_ms = core->now_ms;
        due_by(&core->due.replan_ms, core->now_ms + block->queue->idle_timeout_ms / 2);
    }
    int64_t idle_ms = block->tasks_running || kept
                          ? NEVER_MS
                          : linger_ms(block, block->idle_since_ms, block_is_last(block));
    block->release_ms =
        idle_ms < block->queue->idle_timeout_ms ? block->idle_since_ms + idle_ms : 0;
    if (block->release_ms && is_due(core, block->release_ms))
        block_drain(core, block, "it was idle, and the work ahead had no use for it");
    else if (block->nodes > 1 && block->queue->node_granularity == 1)
        block_give_back_nodes(core, block, kept);
}

void site_release(struct core *core, const struct plan *plan, struct site *site)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        const struct worker *first = TAILQ_FIRST(&block->workers);
        if (block->state == BLOCK_RUNNING && first && first->is_connected && !block->is_probe &&
            block_is_paid_for(block) && !block_awaits_nodes(block, core->now_ms) &&
            block_is_spare(block))
            block_release(core, plan, block);
    }
}
