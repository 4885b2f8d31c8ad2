/* What the clock does to a block: idle release, its end, and the node time that it uses. */
#include "sched/core/target.h"

/* A block that stopped being needed is not cancelled at once, since demand often comes back. */
#define UNNEEDED_GRACE_MS (5 * SECOND_MS)

void block_begin_idle(struct core *core, struct block *block)
{
    block->idle_since_ms = core->now_ms;
    if (!RB_EMPTY(&core->queue) || block->site->wants_probe)
        plan_later(core); /* it may be in the way */
    due_by(&core->due.tick_ms, MIN(core->now_ms + block->queue->idle_timeout_ms, block->ends_ms));
}

/* Whether min_blocks lets it go. */
bool block_is_spare(const struct block *block)
{
    const struct site *site = block->site;
    if (block->settings != site->settings || site->is_paused || site->is_removed)
        return true;
    int others = 0;
    const struct block *other;
    TAILQ_FOREACH(other, &site->live, link) {
        if (others >= block->queue->min_blocks)
            break;
        others += other != block && other->state < BLOCK_DRAINING && other->queue == block->queue;
    }
    return others >= block->queue->min_blocks;
}

static bool has_come(struct core *core, int64_t when_ms)
{
    if (when_ms > core->now_ms)
        due_by(&core->due.tick_ms, when_ms);
    return when_ms <= core->now_ms;
}

static void block_tick_pending(struct core *core, struct block *block)
{
    const struct queue_spec *queue = block->queue;
    int64_t grace_ms = MIN(queue->idle_timeout_ms, UNNEEDED_GRACE_MS);
    if (block->unneeded_since_ms && has_come(core, block->unneeded_since_ms + grace_ms) &&
        block_is_spare(block)) {
        block_drain(core, block, "no queued task needed it any more");
    } else if (!block->is_stale &&
               has_come(core, block->requested_ms + queue->replicate_after_ms)) {
        block->is_stale = true;
        plan_soon(core);
    }
}

static void block_tick_running(struct core *core, struct block *block)
{
    bool awaits_nodes = block->joined < block->nodes && !block->unneeded_since_ms;
    int64_t patience_ms = awaits_nodes ? block->queue->worker_timeout_ms : 0;
    patience_ms = MAX(patience_ms, block->queue->idle_timeout_ms);
    if (block->keepers_running || !has_come(core, block->idle_since_ms + patience_ms) ||
        !block_is_spare(block))
        return;
    char *cause = xasprintf("it had no task%s for %s (idle_timeout)",
                            block->tasks_running ? " that needs its GPUs" : "",
                            duration_word(block->queue->idle_timeout_ms).text);
    block_drain(core, block, cause);
    free(cause);
}

/* No batch system ends a worker that was started by hand. */
static void block_tick_by_hand(struct core *core, struct block *block)
{
    if (block->is_by_hand && block->walltime_ms && has_come(core, block->ends_ms))
        worker_dismiss(core, TAILQ_FIRST(&block->workers));
}

void blocks_tick(struct core *core, struct site *site)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        if (block_state_is_ended(block->state))
            continue;
        block_tick_by_hand(core, block);
        if (block_is_pending(block))
            block_tick_pending(core, block);
        else if (block->state == BLOCK_RUNNING)
            block_tick_running(core, block);
    }
}

int64_t block_node_ms(const struct block *block, int64_t now_ms)
{
    if (!block->started_ms)
        return 0;
    int64_t used_ms = (block->ended_ms ? block->ended_ms : now_ms) - block->started_ms;
    return block->nodes * (block->walltime_ms ? MIN(used_ms, block->walltime_ms) : used_ms);
}

/* The share of its node time that its cpus had no task. */
int64_t block_idle_node_ms(const struct block *block, int64_t now_ms)
{
    int64_t busy_cpu_ms = block->busy_cpu_ms;
    const struct worker *worker;
    const struct hold *hold;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        TAILQ_FOREACH(hold, &worker->holds, link)
            busy_cpu_ms +=
                (now_ms - hold->attempt->started_ms) * hold->attempt->shape->needs.size.cpus;
    int64_t busy_node_ms = block->cpus ? busy_cpu_ms / block->cpus * block->joined : 0;
    return MAX(block_node_ms(block, now_ms) - busy_node_ms, 0);
}
