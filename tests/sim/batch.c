/* Batch systems: they queue, refuse, run and kill blocks, and tell the mount late. */
#include "tests/sim/sim.h"

#include <string.h>

#define POLL_MS (20 * SECOND_MS)

struct sim_block *block_with_id(struct sim *sim, uint32_t id)
{
    VEC_FOREACH(block, &sim->blocks) {
        if (block->id == id)
            return block;
    }
    return NULL;
}

static void block_tell_later(struct sim *sim, struct sim_block *block)
{
    int64_t poll_ms = sim->now_ms + sim_below(sim, POLL_MS);
    block->tell_ms = MIN(block->tell_ms, poll_ms);
}

static void block_enter(struct sim *sim, struct sim_block *block, enum batch_state state)
{
    static const char *const words[] = { "queues", "runs", "refuses", "ends" };
    sim_trace(sim, "the batch system %s block %u", words[state], block->id);
    block->state = state;
    block_tell_later(sim, block);
}

/* What a provider says of a block that it cannot find. */
static struct sim_block *block_unknown(struct sim *sim, uint32_t id)
{
    struct sim_block *block = VEC_PUSH(&sim->blocks);
    *block = (struct sim_block){ .id = id, .state = BATCH_GONE, .tell_ms = NEVER_MS };
    return block;
}

void batch_describe_site(struct sim *sim, uint32_t id)
{
    const struct sim_site *site = site_with_id(sim, id);
    if (!site)
        return;
    struct queue_facts queue = { "batch", true, site->max_time_ms, site->max_nodes, site->node };
    core_site_learn(mount_core(sim), sim->now_ms, id, &queue, site->is_queue_limited);
}

void batch_submit(struct sim *sim, const struct effect *effect)
{
    struct block_info info;
    struct sim_block *block = block_with_id(sim, effect->block);
    if (!core_block(sim->core, effect->block, &info))
        return;
    if (block && !effect->repeated)
        sim_fail(sim, "block %u is submitted twice", block->id);
    if (block) {
        block_tell_later(sim, block);
        return;
    }
    block = VEC_PUSH(&sim->blocks);
    *block = (struct sim_block){
        .id = info.id,
        .site = site_with_id(sim, info.site),
        .site_id = info.site,
        .nodes = info.nodes,
        .walltime_ms = info.walltime_ms,
        .starts_ms =
            sim->now_ms + sim_below(sim, sim_chance(sim, 15) ? 10 * MINUTE_MS : 10 * SECOND_MS),
        .tell_ms = NEVER_MS,
    };
    check_request(sim, block);
    sim->tally->blocks++;
    block_enter(sim, block, sim_fault(sim, 6) ? BATCH_REFUSED : BATCH_QUEUED);
}

void batch_cancel(struct sim *sim, uint32_t id)
{
    struct sim_block *block = block_with_id(sim, id) ?: block_unknown(sim, id);
    if (block->state != BATCH_GONE) {
        workers_kill(sim, id);
        block_enter(sim, block, BATCH_GONE);
    }
    block_tell_later(sim, block);
}

void batch_adopt(struct sim *sim)
{
    struct block_info info = { 0 };
    while (core_block_after(sim->core, info.id, &info)) {
        struct sim_block *block = block_with_id(sim, info.id);
        if (block && info.is_at_provider)
            block_tell_later(sim, block);
    }
}

static void block_tell(struct sim *sim, struct sim_block *block)
{
    block->tell_ms = NEVER_MS;
    if (!sim->core)
        return;
    if (block->state == BATCH_GONE)
        mount_collect_spools(sim);
    sim_trace(sim, "the mount hears that block %u is in state %d", block->id, block->state);
    core_block_update(mount_core(sim), sim->now_ms, block->id, block->state, "42", "its words");
    if (sim_fault(sim, 10))
        block_tell_later(sim, block);
}

static void block_step(struct sim *sim, struct sim_block *block, int64_t *next_ms)
{
    if (block->state == BATCH_QUEUED && sim_is_due(sim, block->starts_ms, next_ms)) {
        block->ends_ms = sim->now_ms + block->walltime_ms;
        block_enter(sim, block, BATCH_RUNNING);
        workers_launch(sim, block);
    }
    if (block->state == BATCH_RUNNING &&
        sim_is_due(sim, workers_remain(sim, block->id) ? block->ends_ms : 0, next_ms)) {
        workers_kill(sim, block->id);
        block_enter(sim, block, BATCH_GONE);
    }
    if (sim_is_due(sim, block->tell_ms, next_ms))
        block_tell(sim, block);
}

void batch_step(struct sim *sim, int64_t *next_ms)
{
    VEC_FOREACH(block, &sim->blocks)
        block_step(sim, block, next_ms);
}

/* An administrator cancels a recent block. */
void batch_break(struct sim *sim)
{
    size_t back = (size_t)sim_below(sim, 4);
    if (back < sim->blocks.count)
        batch_cancel(sim, sim->blocks.items[sim->blocks.count - 1 - back].id);
}
