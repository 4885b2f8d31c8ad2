/* What blocks cost, how much of that tasks had, and what one batch job a task would have cost. */
#include "sched/core/state/state.h"

int64_t block_running_ms(const struct block *block, int64_t now_ms)
{
    if (!block->started_ms)
        return 0;
    int64_t ms = (block->ended_ms ? block->ended_ms : now_ms) - block->started_ms;
    return block->walltime_ms ? MIN(ms, block->walltime_ms) : ms;
}

int64_t block_node_ms(const struct block *block, int64_t now_ms)
{
    return block_nodes_held(block) * block_running_ms(block, now_ms) + block->returned_node_ms;
}

/* The time that attempts have had of a block, with those that still run. */
struct busy_time {
    int64_t cpu_ms, node_ms;
};

static struct busy_time block_busy_time(const struct block *block, int64_t now_ms)
{
    struct busy_time busy = { block->busy_cpu_ms, block->task_node_ms };
    const struct worker *worker;
    const struct worker_share *share;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        TAILQ_FOREACH(share, &worker->shares, link) {
            int64_t ms = now_ms - share->attempt->started_ms;
            busy.cpu_ms += ms * attempt_cpus(share->attempt);
            busy.node_ms += ms;
        }
    }
    return busy;
}

/* The share of its node time that its cpus had no task. */
int64_t block_idle_node_ms(const struct block *block, int64_t now_ms)
{
    int64_t busy_cpu_ms = block_busy_time(block, now_ms).cpu_ms;
    int64_t busy_node_ms = block->cpus ? busy_cpu_ms / block->cpus * block->joined : 0;
    return MAX(block_node_ms(block, now_ms) - busy_node_ms, 0);
}

/* An attempt that pilotfs or a block's end cut short would not have been in a job of its own. */
void block_tally_attempt(struct block_record *tally, const struct attempt_report *report)
{
    int64_t node_ms = (report->ended_ms - report->started_ms) * report->nodes;
    tally->busy_cpu_ms += node_ms * report->cpus;
    if (report->preempted || report->outcome.reason == REASON_LOST)
        tally->wasted_cpu_ms += node_ms * report->cpus;
    else
        tally->task_node_ms += node_ms;
}

/* Where nodes are given whole, all their cpus are paid for, though workers may offer fewer. */
static double block_paid_node_cpus(const struct block *block)
{
    double offered = block->joined ? (double)block->cpus / block->joined : 0;
    return block->ask.cpus || !block->joined ? MAX(offered, block->charge.cpus) : offered;
}

struct cost block_cost(const struct block *block, int64_t now_ms)
{
    const struct queue_memory *memory = queue_memory_find(block->site, block->queue->name);
    bool is_whole = memory && memory->told && memory->told->sharing == SHARING_NEVER;
    struct busy_time busy = block_busy_time(block, now_ms);
    double node_cpus = block_paid_node_cpus(block);
    double used_ms = (double)(busy.cpu_ms - block->wasted_cpu_ms);
    return (struct cost){
        .paid = node_cpus * (double)block_node_ms(block, now_ms) / HOUR_MS,
        .used = used_ms / HOUR_MS,
        .sbatch = MAX(used_ms, is_whole ? node_cpus * (double)busy.node_ms : 0) / HOUR_MS,
    };
}

void cost_add(struct cost *total, struct cost more)
{
    total->paid += more.paid;
    total->used += more.used;
    total->sbatch += more.sbatch;
}

struct cost site_cost(const struct site *site, int64_t now_ms)
{
    struct cost cost = site->cost;
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        if (!block_state_is_ended(block->state))
            cost_add(&cost, block_cost(block, now_ms));
    return cost;
}
