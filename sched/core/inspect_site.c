/* Workers, blocks and sites, as inspect.h shows them. */
#include "sched/core/parts.h"

static bool worker_describe(const struct worker *worker, struct worker_info *info)
{
    if (!worker)
        return false;
    const struct block *block = worker->block;
    *info = (struct worker_info){
        .id = worker->entry.id,
        .block = block->entry.id,
        .site = block->site->entry.id,
        .token = worker->token,
        .state = worker_state(worker),
        .is_connected = worker->is_connected,
        .site_name = block->site->name,
        .host = worker->host->name,
        .arch = worker->arch,
        .pid = worker->pid,
        .size = worker->size,
        .free = worker->free.size,
        .joined_ms = worker->joined_ms,
        .lost_ms = worker->lost_ms,
        .ends_ms = worker->ends_ms,
        .tasks_running = worker->tasks_running,
        .tasks_run = worker->tasks_run,
        .wakeups = worker->wakeups,
        .site_spec = &block->settings->spec,
        .queue_spec = block->queue,
    };
    return true;
}

bool core_worker(const struct core *core, uint32_t id, struct worker_info *info)
{
    return worker_describe(entry_find(&core->workers, id), info);
}

bool core_worker_after(const struct core *core, uint32_t id, struct worker_info *info)
{
    return worker_describe(entry_after(&core->workers, id), info);
}

/* Nodes that have not joined yet are taken to be like those that have. */
static int block_cpus(const struct block *block)
{
    if (!block->joined)
        return block->ask.cpus * block->nodes;
    return block->cpus + MAX(block->nodes - block->joined, 0) * (block->cpus / block->joined);
}

static bool block_describe(const struct block *block, struct block_info *info)
{
    if (!block)
        return false;
    *info = (struct block_info){
        .id = block->entry.id,
        .site = block->site->entry.id,
        .state = block->state,
        .is_at_provider = block->is_at_provider,
        .is_probe = block->is_probe,
        .is_by_hand = block->is_by_hand,
        .site_name = block->site->name,
        .queue = block->queue_name,
        .batch_id = block->batch_id,
        .words = block->words,
        .host = block->host,
        .nodes = block->nodes,
        .cpus = block_cpus(block),
        .ask = block->ask,
        .least = block->least,
        .walltime_ms = block->walltime_ms,
        .requested_ms = block->requested_ms,
        .queued_ms = block->queued_ms,
        .started_ms = block->started_ms,
        .ended_ms = block->ended_ms,
        .ends_ms = block->ends_ms,
        .tasks_running = block->tasks_running,
        .tasks_run = block->tasks_run,
        .busy_cpu_ms = block->busy_cpu_ms,
        .site_spec = &block->settings->spec,
        .queue_spec = block->queue,
    };
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        info->workers++;
    return true;
}

bool core_block(const struct core *core, uint32_t id, struct block_info *info)
{
    return block_describe(entry_find(&core->blocks, id), info);
}

bool core_block_after(const struct core *core, uint32_t id, struct block_info *info)
{
    return block_describe(entry_after(&core->blocks, id), info);
}

static double hours_of(int64_t ms)
{
    return (double)ms / HOUR_MS;
}

static void site_count_block(const struct block *block, int64_t now_ms, struct site_info *info)
{
    info->blocks_queued += block->state < BLOCK_RUNNING;
    info->blocks_running += block->state >= BLOCK_RUNNING;
    info->node_hours += hours_of(block_node_ms(block, now_ms));
    info->idle_node_hours += hours_of(block_idle_node_ms(block, now_ms));
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        info->workers++;
        info->cpus += worker->size.cpus;
        info->cpus_busy += worker->size.cpus - worker->free.size.cpus;
    }
}

static bool site_describe(const struct site *site, int64_t now_ms, struct site_info *info)
{
    if (!site)
        return false;
    *info = (struct site_info){
        .id = site->entry.id,
        .name = site->name,
        .is_removed = site->is_removed,
        .state = site_state(site, now_ms),
        .text = buf_bytes(&site->text),
        .file = site->file,
        .spec = site->settings ? &site->settings->spec : NULL,
        .problem = site->problem,
        .score = site->score,
        .task_limit = site_task_limit(site),
        .retry_ms = site->retry_ms,
        .tasks_running = site->tasks_running,
        .tasks_run = site->tasks_run,
        .node_hours = hours_of(site->used_node_ms),
        .idle_node_hours = hours_of(site->idle_node_ms),
    };
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        if (!block_state_is_ended(block->state))
            site_count_block(block, now_ms, info);
    return true;
}

bool core_site(const struct core *core, int64_t now_ms, uint32_t id, struct site_info *info)
{
    return site_describe(entry_find(&core->sites, id), now_ms, info);
}

bool core_site_named(const struct core *core, int64_t now_ms, const char *name,
                     struct site_info *info)
{
    return site_describe(site_named(core, name), now_ms, info);
}

bool core_site_after(const struct core *core, int64_t now_ms, uint32_t id, struct site_info *info)
{
    const struct site *site = entry_after(&core->sites, id);
    while (site && site->is_removed)
        site = entry_next(&site->entry);
    return site_describe(site, now_ms, info);
}
