/*
 * Blocks are sized once a burst of submissions is over. But once its tasks would fill all the
 * blocks that a site allows, later ones cannot make the request any wider. The first block then
 * goes ahead, and what it shows of the tasks' lengths may spare the others.
 */
#include "sched/core/plan/plan.h"

#define LEAST_BLOCKS 4 /* so that most are still sized for all of the burst */
#define MOST_SHAPES 64 /* with more, a look costs too much to be repeated */

/* The block is shorter than the whole burst would make it. Longer tasks gain too little for that.
 */
#define LONGEST_TASK_MS (10 * MINUTE_MS)

static bool site_may_go_ahead(const struct site *site)
{
    return site_is_usable(site) && provider_traits(site->settings->spec.provider)->is_batch &&
           TAILQ_EMPTY(&site->live) && !site->failures;
}

static bool site_plan_is_full(const struct site_plan *plan)
{
    int blocks = 0;
    VEC_FOREACH(order, &plan->orders)
        blocks += order->blocks;
    VEC_FOREACH(demand, &plan->demands) {
        int64_t most = blocks < LEAST_BLOCKS ? 0 : demand_most_slots(plan, demand);
        if (most && demand->ordered >= (double)most &&
            demand->shape->needs.walltime_ms <= LONGEST_TASK_MS)
            return true;
    }
    return false;
}

void plan_head_start(struct core *core)
{
    bool is_worth_a_look = false;
    OBJECT_FOREACH(site, site, &core->sites)
        is_worth_a_look |= site_may_go_ahead(site);
    /* Where jobs depend on each other, a later one may change what is best. */
    if (!is_worth_a_look || core->awaited_names || HASH_COUNT(core->shapes) > MOST_SHAPES)
        return;
    struct plan plan = plan_make(core, core->now_ms, NULL);
    VEC_FOREACH(site, &plan) {
        if (!site_may_go_ahead(site->site) || !site_plan_is_full(site))
            continue;
        struct order first = site->orders.items[0];
        first.nodes = order_block_nodes(&first, first.blocks, first.nodes);
        first.blocks = 1;
        order_request(core, object_find(&core->sites, site->site->base.id), &first);
    }
    plan_free(&plan);
}
