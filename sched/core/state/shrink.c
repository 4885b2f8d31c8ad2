/*
 * A block of several nodes gives back those that it no longer needs, and runs on with the rest.
 *
 *   worker_drain -> dismissed -> gone, and its host is listed -> the batch system takes the node
 *
 * The worker goes first, since the batch system kills what runs on a node that it takes. The list
 * only grows, and the provider is shown all of it, so a restart at any point loses nothing.
 */
#include "sched/core/state/state.h"

#define REFUSAL_LIFE_MS DAY_MS /* unless a later try works */

int block_nodes_held(const struct block *block)
{
    return block->nodes - block->nodes_returned;
}

/* A site's own launcher may end all workers when one leaves. */
static bool queue_allows_shrinking(const struct site *site, const struct settings *settings,
                                   const struct queue_spec *queue)
{
    const struct queue_memory *memory = queue_memory_find(site, queue->name);
    return provider_traits(settings->spec.provider)->can_shrink && !queue->launcher &&
           !(memory && memory->told && memory->told->forbids_shrinking);
}

bool queue_can_shrink(const struct site *site, const struct settings *settings,
                      const struct queue_spec *queue, int64_t now_ms)
{
    return now_ms >= site->keeps_nodes_until_ms && queue_allows_shrinking(site, settings, queue);
}

bool worker_may_be_given_back(const struct worker *worker, int64_t now_ms)
{
    const struct block *block = worker->block;
    return worker->is_returnable &&
           queue_can_shrink(block->site, block->settings, block->queue, now_ms);
}

static bool block_goes_on_without(const struct worker *leaving)
{
    const struct block *block = leaving->block;
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        if (worker != leaving && !worker->is_dismissed)
            return !block->is_cancelling;
    return false;
}

/* As it departs. One that was killed or fell silent unbidden may be back, or have lost its node. */
void worker_return_node(struct core *core, const struct worker *worker, enum departure how)
{
    struct block *block = worker->block;
    bool is_for_good = worker->is_dismissed || how == DEPARTURE_FINISHED;
    if (!worker->is_returnable || !is_for_good || !block_goes_on_without(worker) ||
        block->nodes_listed + 1 >= block->nodes ||
        !queue_allows_shrinking(block->site, block->settings, block->queue))
        return;
    struct block_record *record = edit_block(core, block);
    char *earlier = record->returned_hosts;
    record->returned_hosts =
        xasprintf("%s%s%s", earlier ?: "", earlier ? "," : "", worker->host->name);
    record->nodes_listed++;
    free(earlier);
}

void block_note_shrink(struct core *core, struct block *block, int nodes, const char *refusal)
{
    int more = MIN(nodes, block->nodes_listed) - block->nodes_returned;
    if (more <= 0 || block_state_is_ended(block->state))
        return;
    block->site->keeps_nodes_until_ms = refusal ? core->now_ms + REFUSAL_LIFE_MS : 0;
    plan_soon(core);
    struct block_record *record = edit_block(core, block);
    string_replace(&record->shrink_refusal, refusal);
    if (refusal)
        return;
    record->returned_node_ms += more * block_running_ms(block, core->now_ms);
    record->nodes_returned += more;
    log_id(core, OBJECT_BLOCK, block->base.id, "shrunk nodes=%d", block_nodes_held(block));
}
