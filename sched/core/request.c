/* When the planner runs, and what is done with its plan: blocks are requested and let go. */
#include "sched/core/order.h"

/* A batch system's blocks are sized once for a burst of submissions, not once for each file. */
#define QUIET_MS 200
#define LONGEST_BURST_MS (2 * SECOND_MS)
#define BETWEEN_PASSES_MS (5 * SECOND_MS)

static bool sites_have_batch(const struct core *core)
{
    ENTRY_FOREACH(site, site, &core->sites)
        if (site_is_usable(site) && provider_traits(site->settings->spec.provider)->is_batch)
            return true;
    return false;
}

/* A pass walks shapes and workers, so the more there are, the longer the rest after it. */
static int64_t plan_earliest_ms(const struct core *core)
{
    return core->planned_ms + 20 + (HASH_COUNT(core->shapes) + core->worker_count) / 10;
}

/* Something has happened that may call for a block. */
void plan_soon(struct core *core)
{
    if (core->due.plan_ms == NEVER_MS)
        core->plan_by_ms = core->now_ms + LONGEST_BURST_MS;
    int64_t quiet_ms = core->now_ms + (sites_have_batch(core) ? QUIET_MS : 0);
    core->due.plan_ms = MAX(MIN(quiet_ms, core->plan_by_ms), plan_earliest_ms(core));
}

/* Something has happened that may leave a block unneeded. */
void plan_later(struct core *core)
{
    due_by(&core->due.replan_ms, MAX(core->now_ms + SECOND_MS, plan_earliest_ms(core)));
}

static void order_request(struct core *core, struct site *site, const struct order *order)
{
    for (int blocks = order->blocks, nodes = order->nodes; blocks; blocks--) {
        struct block *block = block_new(core, &order->target);
        edit_block(core, block)->nodes = order_block_nodes(order, blocks, nodes);
        edit_block(core, block)->host = xstrdup(order->host);
        edit_block(core, block)->least = order->least;
        edit_block(core, block)->walltime_ms =
            order->walltime_ms == NEVER_MS ? 0 : order->walltime_ms;
        edit_block(core, block)->meant_ms = order->meant_ms;
        edit_block(core, block)->is_probe = order->is_probe;
        block_submit(core, block);
        nodes -= block->nodes;
        if (order->is_probe) {
            edit_site(core, site)->probe = block->entry.id;
            site->wants_probe = false;
        }
    }
    if (order->target.queue->allocation_step_size < 1)
        site->next_pass_ms = core->now_ms + BETWEEN_PASSES_MS;
}

static void cover_note_needed(struct core *core, const struct cover *cover)
{
    VEC_FOREACH(bin, cover)
        if (bin->is_used)
            ((struct block *)entry_find(&core->blocks, bin->block->entry.id))->unneeded_since_ms =
                0;
}

static void site_note_needed(struct core *core, struct site *site, const struct site_plan *plan)
{
    struct block *block;
    TAILQ_FOREACH(block, &site->live, link) {
        if (block->is_probe || !block_awaits_nodes(block, core->now_ms))
            continue;
        if (!block->unneeded_since_ms)
            block->unneeded_since_ms = core->now_ms;
        if (block->joined)
            due_by(&core->due.replan_ms, block->joined_ms + block->queue->worker_timeout_ms);
        due_by(&core->due.tick_ms, core->now_ms);
    }
    cover_note_needed(core, &plan->fresh);
    cover_note_needed(core, &plan->stale);
    cover_note_needed(core, &plan->stale_alone);
}

/* The first tasks that lack a block only because of those that the site has, or NULL. */
static const struct shape *shape_kept_out(const struct site_plan *plan)
{
    VEC_FOREACH(demand, &plan->demands) {
        if (demand->veto.cause ||
            demand->covered + demand->ordered >= (double)demand->shape->eligible)
            continue;
        enum hindrance hindrance = target_hindrance(&demand->target, demand->shape, plan->now_ms);
        if (hindrance == HINDRANCE_MAX_BLOCKS || hindrance == HINDRANCE_NO_HOST ||
            hindrance == HINDRANCE_BUDGET)
            return demand->shape;
    }
    return NULL;
}

/* When an idle block should go for one that could run what is queued, whatever min_blocks says. */
static int64_t block_makes_way_ms(const struct block *block, const struct shape *shape,
                                  int64_t now_ms)
{
    bool is_spent = offer_of_block(block, now_ms).time_ms < block->meant_ms;
    bool is_outdated = block->settings != block->site->settings;
    if (is_spent || is_outdated || block->nodes < shape->needs.nodes)
        return now_ms;
    return block->idle_since_ms + block->queue->idle_timeout_ms;
}

static bool block_is_idle(const struct block *block, int64_t now_ms)
{
    return block->state == BLOCK_RUNNING && !block->tasks_running && !block->is_by_hand &&
           block->joined && !block_awaits_nodes(block, now_ms);
}

static void site_make_way(struct core *core, struct site *site, const struct site_plan *plan)
{
    const struct shape *shape = shape_kept_out(plan);
    if (!shape)
        return;
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        if (!block_is_idle(block, core->now_ms))
            continue;
        int64_t when_ms = block_makes_way_ms(block, shape, core->now_ms);
        if (when_ms > core->now_ms)
            due_by(&core->due.replan_ms, when_ms);
        else
            block_drain(core, block, "it could run no queued task, and made way for a new block");
    }
}

static void site_make_way_for_probe(struct core *core, const struct site_plan *plan)
{
    const struct site *site = plan->site;
    if (!site->wants_probe || site->is_learning)
        return;
    struct target target = target_of(site, site->settings, site->settings->spec.queues.items);
    enum hindrance hindrance = allowance_of(plan, &target, NULL).hindrance;
    struct block *block, *idle = NULL;
    TAILQ_FOREACH(block, &site->live, link) {
        if (block->state >= BLOCK_DRAINING)
            return; /* this one is about to leave room */
        if (block_is_idle(block, core->now_ms))
            idle = block;
    }
    if (idle && (hindrance == HINDRANCE_MAX_BLOCKS || hindrance == HINDRANCE_NO_HOST))
        block_drain(core, idle, "it was idle, and made way for a probe");
}

static void site_carry_out(struct core *core, const struct site_plan *plan)
{
    struct site *site = entry_find(&core->sites, plan->site->entry.id);
    site_note_needed(core, site, plan);
    site->next_host = plan->next_host;
    VEC_FOREACH(order, &plan->orders)
        order_request(core, site, order);
    site_make_way(core, site, plan);
    site_make_way_for_probe(core, plan);
    if (site->retry_ms > core->now_ms)
        due_by(&core->due.replan_ms, site->retry_ms);
    if (site->next_pass_ms > core->now_ms)
        due_by(&core->due.replan_ms, site->next_pass_ms);
}

void plan_and_request(struct core *core)
{
    core->due.plan_ms = core->due.replan_ms = NEVER_MS;
    core->planned_ms = core->now_ms;
    struct plan plan = plan_make(core, core->now_ms, NULL);
    VEC_FOREACH(site, &plan)
        site_carry_out(core, site);
    plan_free(&plan);
}
