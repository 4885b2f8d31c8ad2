/* The faults of the virtual batch systems: they hide limits, kill blocks, and tell the mount late.
 */
#include "tests/sim/sim.h"

#include <stdio.h>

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
    queue.sharing = site->shares_nodes ? SHARING_BY_CPU : SHARING_UNKNOWN;
    if (!site->hides_limits) {
        queue.limits[LIMIT_TIME].value = site->max_time_ms;
        queue.limits[LIMIT_NODES].value = site->max_nodes;
        queue.limits[LIMIT_CPUS].value = site->block_cpus;
        queue.closures[0] = site->closure;
        queue.closure_count = site->closure.end_ms > cluster->now_ms;
    }
    cluster->provider_events->site_learned(cluster->service, id, &queue, site->is_queue_limited);
}

static enum batch_cause limit_broken(const struct sim_block *block)
{
    const struct sim_site *site = block->site;
    if (site->demands_key)
        return CAUSE_NEEDS_KEY;
    if (block->walltime_ms > site->max_time_ms)
        return CAUSE_TOO_LONG;
    if (block->nodes > site->max_nodes)
        return CAUSE_TOO_MANY_NODES;
    bool is_too_large = site->block_cpus && block->nodes * block->node.cpus > site->block_cpus;
    return is_too_large ? CAUSE_TOO_MANY_CPUS : CAUSE_NONE;
}

static void block_meet_rules(struct sim *sim, struct sim_block *block,
                             struct virtual_block *planned, const struct block_info *request)
{
    const struct sim_site *site = block->site;
    int64_t starts_ms = sim_now(sim) + planned->wait_ms;
    block->cause = limit_broken(block);
    if (block->cause) {
        /* A cap on cpus may be one on all of a user's jobs, so the driver cannot call it final. */
        bool has_spare_cpus = request->least.cpus < block->node.cpus && block->nodes == 1;
        block->is_final =
            !(site->refuses_late && has_spare_cpus && block->cause == CAUSE_TOO_MANY_CPUS);
        planned->state = site->refuses_late ? BATCH_QUEUED : BATCH_REFUSED;
        planned->wait_ms = NEVER_MS;
        sim->tally->refusals++;
        check_refusal(sim, block);
    } else if (starts_ms < site->closure.end_ms &&
               starts_ms + block->walltime_ms > site->closure.start_ms) {
        block->cause = CAUSE_RESERVATION;
        planned->wait_ms = site->closure.end_ms - sim_now(sim);
    }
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
        .meant_nodes = request->meant_nodes,
        .walltime_ms = request->walltime_ms,
        .tell_ms = NEVER_MS,
        .is_watched = true,
        .is_counted = sim->is_settled,
    };
    snprintf(block->route.text, sizeof block->route.text, "%s", request->queue_spec->name ?: "");
    block->node = block->site->node;
    block->node.cpus = request->ask.cpus ?: block->node.cpus;
    block->node.memory_bytes = request->ask.memory_bytes ?: block->node.memory_bytes;
    check_request(sim, block);
    sim->tally->blocks++;
    planned->wait_ms = sim_below(sim, sim_chance(sim, 15) ? 10 * MINUTE_MS : 10 * SECOND_MS);
    if (sim_fault(sim, 6))
        planned->state = BATCH_REFUSED;
    else
        block_meet_rules(sim, block, planned, request);
    block->state = planned->state;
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
        workers_kill(sim, block);
    if (changed->state == BATCH_RUNNING)
        block->cause = CAUSE_NONE;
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
    mount_carries_out(sim, request->id, 0, 0, (struct attempt_id){ 0 });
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
    the_sim->plain_providers.adopt(providers, adopted);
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
    if (block->state != BATCH_GONE || block->cause == CAUSE_PREEMPTED)
        news.cause = block->cause;
    if (block->is_final && block->state != BATCH_GONE) {
        news.state = BATCH_REFUSED;
        news.is_final = true;
        news.key = block->cause == CAUSE_NEEDS_KEY ? "constraint" : NULL;
    }
    sim->cluster.provider_events->block_updated(sim->service, block->id, &news);
    check_core(sim);
    check_preemption(sim, block);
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

/* A recent block is preempted, or an administrator cancels it. */
void batch_break(struct sim *sim)
{
    size_t back = (size_t)sim_below(sim, 4);
    if (back >= sim->blocks.count)
        return;
    struct sim_block *block = &sim->blocks.items[sim->blocks.count - 1 - back];
    if (block->state == BATCH_RUNNING && sim_chance(sim, 60)) {
        block->cause = CAUSE_PREEMPTED;
        sim->tally->preemptions++;
    }
    cluster_end_block(&sim->cluster, block->id);
}
