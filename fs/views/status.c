/* `status` and `status.json` of all that the core holds whole: workers, blocks, sites, the root. */
#include "fs/views/internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int64_t time_left_ms(const struct view_context *ctx, int64_t ends_ms)
{
    return ctx->is_ended || ends_ms == NEVER_MS ? UNKNOWN : MAX(ends_ms - ctx->now_ms, 0);
}

/* Small amounts get the decimals that they need. */
int hours_decimals(double hours)
{
    return hours < 1 ? 4 : hours < 1000 ? 2 : 0;
}

void cost_describe(struct cost cost, struct buf *out)
{
    int decimals = hours_decimals(cost.paid);
    buf_printf(out, "%.*f paid, %.*f used (%.0f%%), %.*f with plain sbatch", decimals, cost.paid,
               decimals, cost.used, cost.paid > 0 ? 100 * cost.used / cost.paid : 0, decimals,
               cost.sbatch);
}

static void cost_facts(struct cost cost, struct facts *facts)
{
    fact_real(facts, "cpu_hours_paid", cost.paid);
    fact_real(facts, "cpu_hours_used", cost.used);
    fact_real(facts, "cpu_hours_sbatch", cost.sbatch);
}

void worker_facts(const struct view_context *ctx, struct facts *facts)
{
    const struct worker_info *worker = &ctx->worker;
    fact_count(facts, "id", worker->id);
    fact_text(facts, "state", ctx->state);
    fact_flag(facts, "connected", worker->is_connected);
    fact_text(facts, "site", worker->site_name);
    fact_count(facts, "block", nonzero(worker->block));
    fact_text(facts, "host", worker->host);
    fact_text(facts, "arch", worker->arch);
    fact_count(facts, "pid", nonzero(worker->pid));
    fact_count(facts, "cpus", worker->size.cpus);
    fact_count(facts, "cpus_free", worker->free.cpus);
    fact_size(facts, "memory", worker->size.memory_bytes);
    fact_size(facts, "memory_free", worker->free.memory_bytes);
    fact_count(facts, "gpus", worker->size.gpus);
    fact_count(facts, "gpus_free", worker->free.gpus);
    fact_time(facts, "joined", service_wall_ms(ctx->service, worker->joined_ms));
    fact_duration(facts, "time_left", time_left_ms(ctx, worker->ends_ms));
    fact_count(facts, "tasks_running", worker->tasks_running);
    fact_count(facts, "tasks_run", (int64_t)worker->tasks_run);
    fact_count(facts, "wakeups", (int64_t)worker->wakeups);
}

void block_facts(const struct view_context *ctx, struct facts *facts)
{
    const struct block_info *block = &ctx->block;
    fact_count(facts, "id", block->id);
    fact_text(facts, "state", ctx->state);
    fact_text(facts, "site", block->site_name);
    fact_text(facts, "queue", block->queue);
    fact_text(facts, "batch_id", block->batch_id);
    fact_count(facts, "nodes", block->nodes);
    fact_count(facts, "nodes_given_back", block->nodes_returned);
    fact_count(facts, "cpus", nonzero(block->cpus));
    fact_duration(facts, "walltime", nonzero(block->walltime_ms));
    fact_duration(facts, "time_left", time_left_ms(ctx, block->ends_ms));
    fact_time(facts, "submitted", service_wall_ms(ctx->service, block->requested_ms));
    fact_time(facts, "started", service_wall_ms(ctx->service, block->started_ms));
    fact_time(facts, "ended", service_wall_ms(ctx->service, block->ended_ms));
    fact_count(facts, "workers", block->workers);
    fact_count(facts, "tasks_running", block->tasks_running);
    fact_count(facts, "tasks_run", (int64_t)block->tasks_run);
    cost_facts(core_block_cost(ctx->core, ctx->now_ms, block->id), facts);
}

void site_facts(const struct view_context *ctx, struct facts *facts)
{
    const struct site_info *site = &ctx->site;
    fact_text(facts, "name", site->name);
    fact_text(facts, "state", ctx->state);
    fact_text(facts, "provider", site->spec ? provider_traits(site->spec->provider)->name : NULL);
    fact_real(facts, "score", site->score);
    fact_count(facts, "task_limit", nonzero(site->task_limit));
    fact_count(facts, "blocks", (int64_t)site->blocks_queued + site->blocks_running);
    fact_count(facts, "blocks_queued", site->blocks_queued);
    fact_count(facts, "blocks_running", site->blocks_running);
    fact_count(facts, "workers", site->workers);
    fact_count(facts, "cpus", site->cpus);
    fact_count(facts, "cpus_busy", site->cpus_busy);
    fact_count(facts, "tasks_running", site->tasks_running);
    fact_count(facts, "tasks_run", (int64_t)site->tasks_run);
    fact_real(facts, "node_hours", site->node_hours);
    fact_real(facts, "idle_node_hours", site->idle_node_hours);
    cost_facts(site->cost, facts);
}

/* The facts that the dashboard opens with. */
void summary_facts(const struct view_context *ctx, struct facts *facts)
{
    const char *states[STATE_COUNT], *workers[WORKER_STATE_COUNT], *blocks[BLOCK_STATE_COUNT];
    for (int state = 0; state < STATE_COUNT; state++)
        states[state] = state_name(state);
    for (int state = 0; state < WORKER_STATE_COUNT; state++)
        workers[state] = worker_state_name(state);
    for (int state = 0; state < BLOCK_STATE_COUNT; state++)
        blocks[state] = block_state_name(state);
    fact_count(facts, "pid", service_only_reads(ctx->service) ? UNKNOWN : getpid());
    fact_counts(facts, "jobs", states, ctx->summary.jobs, STATE_COUNT);
    fact_counts(facts, "tasks", states, ctx->summary.tasks, STATE_COUNT);
    fact_counts(facts, "workers", workers, ctx->summary.workers, WORKER_STATE_COUNT);
    fact_counts(facts, "blocks", blocks, ctx->summary.blocks, BLOCK_STATE_COUNT);
}

void root_facts(const struct view_context *ctx, struct facts *facts)
{
    summary_facts(ctx, facts);
    fact_text(facts, "state_directory", service_state_directory(ctx->service));
    fact_time(facts, "mounted", service_wall_ms(ctx->service, ctx->views->mounted_ms));
    fact_count(facts, "cpus", ctx->summary.cpus);
    fact_count(facts, "cpus_busy", ctx->summary.cpus_busy);
    cost_facts(core_batch_cost(ctx->core, ctx->now_ms), facts);
    struct pace pace = core_pace(ctx->core, ctx->now_ms);
    fact_real(facts, "tasks_per_second", pace.tasks_per_second);
    fact_duration(facts, "time_to_finish", pace.to_finish_ms);
    fact_text(facts, "trouble", service_trouble(ctx->service));
    struct buf bottleneck = { 0 };
    core_explain_bottleneck(ctx->core, ctx->now_ms, &bottleneck);
    char *sentence = buf_take(&bottleneck);
    sentence[strcspn(sentence, "\n")] = '\0';
    fact_text(facts, "bottleneck", sentence);
    free(sentence);
}
