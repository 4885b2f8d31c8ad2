/* Virtual batch systems: each block waits its turn, starts, and is ended at its walltime. */
#include "sched/virtual/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void schedule(struct world *world, enum happening_kind kind, uint32_t block, int64_t in_ms)
{
    agenda_add(&world->agenda,
               (struct happening){ .at_ms = world->now_ms + in_ms, .kind = kind, .id = block });
}

static struct node_size node_of(const struct world *world, const struct site_spec *site)
{
    const struct assumptions *assumed = world->assumptions;
    return site->provider == PROVIDER_LOCAL ? assumed->local_node : assumed->node;
}

/* As with real sites, the hosts of ssh and passive tell their size only by joining. */
void cluster_answer(struct world *world, uint32_t id)
{
    struct site_info site;
    if (!core_site(world->core, world->now_ms, id, &site))
        return;
    VEC(struct queue_facts) facts = { 0 };
    if (provider_is_batch(site.spec->provider) || site.spec->provider == PROVIDER_LOCAL) {
        VEC_FOREACH(queue, &site.spec->queues) {
            *VEC_PUSH(&facts) = (struct queue_facts){
                .name = queue->name,
                .is_default = !queue->name,
                .node = node_of(world, site.spec),
            };
        }
    }
    core_site_learn(world->core, world->now_ms, id, facts.items, facts.count);
    free(facts.items);
}

static bool block_is_wanted(const struct world *world, uint32_t id, struct block_info *block)
{
    return core_block(world->core, id, block) && !block_state_is_ended(block->state);
}

static int64_t queue_wait_ms(const struct assumptions *assumed, const struct block_info *block)
{
    if (!provider_is_batch(block->site_spec->provider))
        return 0;
    double hours = (double)block->walltime_ms / HOUR_MS;
    return assumed->queue_wait_ms + (int64_t)(hours * (double)assumed->wait_per_hour_ms);
}

void cluster_queue_block(struct world *world, uint32_t id)
{
    struct block_info block;
    if (!block_is_wanted(world, id, &block))
        return;
    schedule(world, BLOCK_STARTS, id, queue_wait_ms(world->assumptions, &block));
    core_block_update(world->core, world->now_ms, id, BATCH_QUEUED, NULL, NULL);
}

void cluster_start_block(struct world *world, uint32_t id)
{
    struct block_info block;
    if (!block_is_wanted(world, id, &block))
        return;
    bool is_batch = provider_is_batch(block.site_spec->provider);
    schedule(world, WORKERS_JOIN, id, is_batch ? world->assumptions->startup_ms : 0);
    if (block.walltime_ms)
        schedule(world, BLOCK_GOES, id, block.walltime_ms);
    core_block_update(world->core, world->now_ms, id, BATCH_RUNNING, NULL, NULL);
}

/* A batch system grants the GPUs that were asked for, and no others. */
static struct node_size node_granted(const struct world *world, const struct block_info *block)
{
    struct node_size node = node_of(world, block->site_spec);
    if (provider_is_batch(block->site_spec->provider) && (block->ask.gpus || !block->least.gpus))
        node.gpus = block->ask.gpus;
    return node;
}

void cluster_join_workers(struct world *world, uint32_t id)
{
    struct block_info block;
    if (!block_is_wanted(world, id, &block))
        return;
    char host[32];
    struct worker_hello hello = {
        .block = id,
        .host = host,
        .arch = "x86_64",
        .size = node_granted(world, &block),
        .time_left_ms =
            block.walltime_ms ? block.started_ms + block.walltime_ms - world->now_ms : NEVER_MS,
    };
    for (int node = 0; node < block.nodes; node++) {
        uint32_t worker;
        struct error refusal;
        hello.token = ++world->last_token;
        snprintf(host, sizeof host, "n%" PRIu64, hello.token);
        if (core_worker_join(world->core, world->now_ms, &hello, &worker, &refusal) < 0)
            return; /* the core has ended the block, and will say why */
    }
}

void cluster_end_block(struct world *world, uint32_t id)
{
    struct block_info block;
    if (!core_block(world->core, id, &block) || !block.is_at_provider)
        return;
    core_block_update(world->core, world->now_ms, id, BATCH_GONE, NULL, NULL);
    forecast_note_block(world, id);
}
