/* The faults of the virtual batch systems: they refuse and kill blocks, and tell the mount late. */
#include "tests/sim/sim.h"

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
    int64_t poll_ms = sim_now(sim) + sim_below(sim, POLL_MS);
    block->tell_ms = MIN(block->tell_ms, poll_ms);
}

/* ---- The cluster's hooks ---- */

static void describe_site(struct cluster *cluster, uint32_t id)
{
    const struct sim_site *site = cluster->service ? site_with_id(the_sim, id) : NULL;
    if (!site)
        return;
    struct queue_facts queue = { .name = "batch", .is_default = true, .node = site->node };
    queue.limits[LIMIT_TIME].value = site->max_time_ms;
    queue.limits[LIMIT_NODES].value = site->max_nodes;
    cluster->provider_events->site_learned(cluster->service, id, &queue, site->is_queue_limited);
}

static void plan_block(struct cluster *cluster, struct virtual_block *planned,
                       const struct block_info *request)
{
    struct sim *sim = the_sim;
    struct sim_block *block = VEC_PUSH(&sim->blocks);
    *block = (struct sim_block){
        .id = request->id,
        .site = site_with_id(sim, request->site),
        .site_id = request->site,
        .nodes = request->nodes,
        .walltime_ms = request->walltime_ms,
        .tell_ms = NEVER_MS,
        .is_watched = true,
    };
    check_request(sim, block);
    sim->tally->blocks++;
    planned->wait_ms = sim_below(sim, sim_chance(sim, 15) ? 10 * MINUTE_MS : 10 * SECOND_MS);
    block->state = planned->state = sim_fault(sim, 6) ? BATCH_REFUSED : BATCH_QUEUED;
}

static void block_changed(struct cluster *cluster, const struct virtual_block *changed)
{
    static const char *const words[] = { "queues", "runs", "refuses", "ends" };
    struct sim *sim = the_sim;
    struct sim_block *block = block_with_id(sim, changed->id);
    if (block->state == BATCH_GONE)
        return;
    sim_trace(sim, "the batch system %s block %u", words[changed->state], block->id);
    if (changed->state == BATCH_GONE)
        workers_kill(sim, block->id);
    block->state = changed->state;
    block_tell_later(sim, block);
}

static void start_workers(struct cluster *cluster, const struct virtual_block *started)
{
    struct sim_block *block = block_with_id(the_sim, started->id);
    block->starts_ms = cluster->now_ms;
    workers_launch(the_sim, block, started->ends_ms);
}

/* ---- What the mount asks for ---- */

static void block_watch(struct sim *sim, struct sim_block *block)
{
    block->is_watched = true;
    block_tell_later(sim, block);
}

static void block_submit(struct providers *providers, const struct block_info *request,
                         bool repeated)
{
    struct sim *sim = the_sim;
    struct sim_block *block = block_with_id(sim, request->id);
    mount_carries_out(sim, request->id, 0, (struct attempt_id){ 0 });
    if (!mount_is_heard(sim))
        return;
    if (block && !repeated)
        sim_fail(sim, "block %u is submitted twice", block->id);
    if (block)
        block_watch(sim, block);
    else
        sim->plain_providers.submit(providers, request, repeated);
}

static void block_cancel(struct providers *providers, const struct block_info *cancelled)
{
    struct sim *sim = the_sim;
    struct sim_block *block = block_with_id(sim, cancelled->id);
    if (!mount_is_heard(sim))
        return;
    if (!block) { /* a provider calls a block gone if it cannot find it */
        block = VEC_PUSH(&sim->blocks);
        *block =
            (struct sim_block){ .id = cancelled->id, .state = BATCH_GONE, .tell_ms = NEVER_MS };
    }
    block_watch(sim, block);
    block->is_cancelled = true;
    sim->plain_providers.cancel(providers, cancelled);
}

static void block_adopt(struct providers *providers, const struct block_info *adopted)
{
    struct sim_block *block = block_with_id(the_sim, adopted->id);
    if (block)
        block_watch(the_sim, block);
}

void batch_forget_mount(struct sim *sim)
{
    VEC_FOREACH(block, &sim->blocks)
        block->is_watched = false;
}

WRAPPED(void, core_block_update, struct core *core, int64_t now_ms, uint32_t block,
        const struct block_news *news)
{
    VEC_FOREACH(worker, &the_sim->workers)
        if (news->state == BATCH_GONE && worker->block == block)
            check_spool_collected(the_sim, worker);
    __real_core_block_update(core, now_ms, block, news);
}

void batch_begin(struct sim *sim, int64_t now_ms)
{
    static const struct cluster_hooks hooks = { describe_site, plan_block, block_changed,
                                                .start_workers = start_workers };
    cluster_init(&sim->cluster, now_ms, &hooks);
    sim->plain_providers = sim->cluster.provider_ops;
    sim->cluster.provider_ops.submit = block_submit;
    sim->cluster.provider_ops.cancel = block_cancel;
    sim->cluster.provider_ops.adopt = block_adopt;
}

/* ---- Running ---- */

static void block_tell(struct sim *sim, struct sim_block *block)
{
    block->tell_ms = NEVER_MS;
    if (!block->is_watched)
        return;
    sim_trace(sim, "the mount hears that block %u is in state %d", block->id, block->state);
    struct block_news news = { .state = block->state, .batch_id = "42", .words = "its words" };
    sim->cluster.provider_events->block_updated(sim->service, block->id, &news);
    check_core(sim);
    if (sim_fault(sim, 10))
        block_tell_later(sim, block);
}

void batch_step(struct sim *sim, int64_t *next_ms)
{
    while (cluster_step(&sim->cluster))
        check_core(sim);
    VEC_FOREACH(block, &sim->blocks) {
        if (block->state == BATCH_RUNNING && !workers_remain(sim, block->id))
            cluster_end_block(&sim->cluster, block->id);
        if (sim_is_due(sim, block->tell_ms, next_ms))
            block_tell(sim, block);
    }
}

/* An administrator cancels a recent block. */
void batch_break(struct sim *sim)
{
    size_t back = (size_t)sim_below(sim, 4);
    if (back < sim->blocks.count)
        cluster_end_block(&sim->cluster, sim->blocks.items[sim->blocks.count - 1 - back].id);
}
