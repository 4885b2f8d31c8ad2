/* One pass over the queue: what blocks cover already, and which sites are asked for the rest. */
#include "sched/core/order.h"

#include <math.h>

static int site_plan_compare(const void *first, const void *second)
{
    const struct site *a = ((const struct site_plan *)first)->site;
    const struct site *b = ((const struct site_plan *)second)->site;
    return a->score != b->score ? COMPARE(b->score, a->score) : COMPARE(a->entry.id, b->entry.id);
}

static void site_plan_gather_cover(struct site_plan *plan)
{
    const struct block *block;
    TAILQ_FOREACH(block, &plan->site->live, link) {
        bool is_stale = block->is_stale && block_is_pending(block);
        cover_add_block(is_stale ? &plan->stale : &plan->fresh, block, plan->now_ms);
        if (is_stale)
            cover_add_block(&plan->stale_alone, block, plan->now_ms);
    }
    cover_sort(&plan->fresh);
    cover_sort(&plan->stale);
    cover_sort(&plan->stale_alone);
}

static void site_plan_gather_demands(struct site_plan *plan, const struct core *core)
{
    QUEUE_FOREACH(shape, core) {
        struct demand *demand = VEC_PUSH(&plan->demands);
        demand->shape = shape;
        demand->veto = target_choose(plan->site, shape, &demand->target);
        demand->slots_left = slots_within_limit(&demand->target.offer, shape);
        demand->followers_ms = demand_followers_ms(core, demand);
    }
}

static bool site_plan_takes_tasks(const struct site_plan *plan)
{
    return site_is_usable(plan->site) || plan->is_supposed;
}

static void plan_add_site(struct plan *plan, const struct core *core, struct site_plan site)
{
    const struct block *failed = entry_find(&core->blocks, site.site->last_failed_block);
    site.refused = site.site->failures && failed && !failed->joined ? failed : NULL;
    site.backlogs = xcalloc(site.site->settings->spec.queues.count, sizeof *site.backlogs);
    site_plan_gather_demands(&site, core);
    if (site.demands.count && site_plan_takes_tasks(&site))
        site_plan_gather_cover(&site);
    *VEC_PUSH(plan) = site;
}

static void plan_weigh_backlog(struct plan *plan, size_t at, const struct shape *shape)
{
    double slots = 0;
    VEC_FOREACH(site, plan)
        if (site_plan_takes_tasks(site))
            slots += (double)demand_most_slots(site, &site->demands.items[at]);
    VEC_FOREACH(site, plan) {
        const struct target *target = &site->demands.items[at].target;
        if (!slots || site->demands.items[at].veto.cause)
            continue;
        struct backlog *backlog = &site->backlogs[target->queue - target->spec->queues.items];
        double tasks = (double)shape->eligible;
        backlog->width += (double)slots_for(&target->offer, shape, tasks) / slots;
        backlog->ms += tasks * (double)shape_need_ms(shape, &target->offer) / slots;
    }
}

static double site_plan_cover(struct site_plan *site, struct cover *cover, size_t at, double tasks)
{
    struct demand *demand = &site->demands.items[at];
    int64_t before = demand->slots_left = MIN(demand->slots_left, site->slots_left);
    double taken = cover ? cover_take(cover, demand, tasks) : order_for(site, demand, tasks);
    site->slots_left -= before - demand->slots_left;
    demand->covered += cover ? taken : 0;
    return taken;
}

/* A block that waits too long keeps its place for as long as it alone would be of use. */
static void site_plan_keep_stale(struct site_plan *site, size_t at)
{
    struct demand alone = site->demands.items[at];
    alone.slots_left = MIN(alone.slots_left, site_plan_of(site->site, site->now_ms).slots_left);
    cover_take(&site->stale_alone, &alone, (double)alone.shape->eligible);
}

/* open has, for each site, the most that it may still be asked for. Returns what is left. */
static double plan_split_once(struct plan *plan, size_t at, double *open, double tasks)
{
    double weights = 0, left = tasks;
    for (size_t i = 0; i < plan->count; i++)
        weights += open[i] > 0 ? site_weight(plan->items[i].site) : 0;
    for (size_t i = 0; i < plan->count && left > 0; i++) {
        if (open[i] <= 0)
            continue;
        double share = ceil(tasks * site_weight(plan->items[i].site) / weights);
        share = fmin(share, fmin(left, open[i]));
        double taken = site_plan_cover(&plan->items[i], NULL, at, share);
        open[i] = taken < share ? 0 : open[i] - taken;
        left -= taken;
    }
    return left;
}

static bool demand_is_like_refused(const struct site_plan *site, const struct demand *demand)
{
    const struct target *target = &demand->target;
    int nodes = target_block_nodes(target, target_unit_nodes(target, demand->shape));
    return site->refused && block_asked_no_more_than(site->refused, target->queue, nodes,
                                                     target_least_size(target, demand->shape),
                                                     demand_walltime_ms(site, demand));
}

/* A site on trial gets one block, which a request that it will never grant must not always take. */
static void site_plan_order_put_off(struct site_plan *site)
{
    for (size_t at = 0; at < site->demands.count; at++)
        if (site->demands.items[at].put_off > 0)
            site_plan_cover(site, NULL, at, site->demands.items[at].put_off);
}

static void plan_shape(struct plan *plan, size_t at, const struct shape *shape, double *open)
{
    double tasks = (double)shape->eligible;
    VEC_FOREACH(site, plan) {
        site_plan_keep_stale(site, at);
        tasks -= site_plan_cover(site, &site->fresh, at, tasks);
    }
    for (size_t i = 0; i < plan->count; i++) {
        struct site_plan *site = &plan->items[i];
        struct demand *demand = &site->demands.items[at];
        open[i] = tasks - site_plan_cover(site, &site->stale, at, tasks);
        if (demand->veto.cause || demand_hindrance(site, demand))
            open[i] = 0;
        if (open[i] > 0 && demand_is_like_refused(site, demand)) {
            demand->put_off = open[i];
            open[i] = 0;
        }
    }
    for (double before = INFINITY; tasks > 0 && tasks < before;) {
        before = tasks;
        tasks = plan_split_once(plan, at, open, tasks);
    }
    VEC_FOREACH(site, plan)
        site->demands.items[at].put_off = fmin(site->demands.items[at].put_off, tasks);
}

struct plan plan_make(const struct core *core, int64_t now_ms, const struct site *supposed)
{
    struct plan plan = { 0 };
    ENTRY_FOREACH(site, site, &core->sites) {
        struct site_plan site_plan = site_plan_of(site, now_ms);
        site_plan.is_supposed = site == supposed;
        if (site_is_in_force(site))
            plan_add_site(&plan, core, site_plan);
    }
    if (!plan.count)
        return plan;
    qsort(plan.items, plan.count, sizeof *plan.items, site_plan_compare);
    size_t at = 0;
    QUEUE_FOREACH(shape, core)
        plan_weigh_backlog(&plan, at++, shape);
    double *open = xcalloc(plan.count, sizeof *open);
    at = 0;
    QUEUE_FOREACH(shape, core)
        plan_shape(&plan, at++, shape, open);
    free(open);
    VEC_FOREACH(site, &plan) {
        site_plan_order_put_off(site);
        order_without_tasks(site);
        orders_spread(site);
    }
    return plan;
}

void plan_free(struct plan *plan)
{
    VEC_FOREACH(site, plan) {
        VEC_FOREACH(order, &site->orders)
            free(order->host);
        free(site->fresh.items);
        free(site->stale.items);
        free(site->stale_alone.items);
        free(site->ordered.items);
        free(site->demands.items);
        free(site->orders.items);
        free(site->backlogs);
    }
    free(plan->items);
}
