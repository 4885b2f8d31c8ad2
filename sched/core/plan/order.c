/* Turns tasks that nothing covers into orders for nodes, and those into blocks. */
#include "sched/core/plan/plan.h"

#include <math.h>

static int order_most_nodes(const struct order *order)
{
    int64_t nodes = order->host ? 0 : target_block_nodes(&order->target, order->unit_nodes);
    if (order->target.most_node_ms != NEVER_MS)
        nodes = MIN(nodes, order->target.most_node_ms / order->walltime_ms);
    return (int)MAX(nodes - nodes % order->unit_nodes, order->unit_nodes);
}

static struct offer order_offer(const struct order *order)
{
    const struct target *target = &order->target;
    struct offer offer = target->offer;
    offer.size = target_node_size(target, order->least);
    offer.nodes = order_most_nodes(order);
    if (order->host)
        offer.host = order->host;
    if (order->walltime_ms != NEVER_MS)
        offer.time_ms = order->walltime_ms - target->overhead_ms;
    return offer;
}

/* The allowance must have a block. The order has no nodes yet. */
static struct order *order_add(struct site_plan *plan, const struct demand *demand,
                               int64_t walltime_ms, struct allowance allowance)
{
    const struct target *target = &demand->target;
    struct order order = {
        .target = *target,
        .unit_nodes = target_unit_nodes(target, demand->shape),
        .walltime_ms = walltime_ms,
    };
    int64_t affordable_ms = allowance.node_ms / order.unit_nodes;
    if (allowance.node_ms != NEVER_MS && affordable_ms < walltime_ms)
        order.walltime_ms = affordable_ms - affordable_ms % target_walltime_step_ms(target);
    if (target_names_host(target, demand->shape)) {
        size_t position;
        order.host = host_pick(plan, demand->shape, &position);
        plan->next_host = position + 1;
    }
    *VEC_PUSH(&plan->orders) = order;
    return &plan->orders.items[plan->orders.count - 1];
}

/* Whether a block for both kinds of task would be granted, as one for either would. */
static bool order_is_granted_with(const struct order *order, const struct demand *demand)
{
    const struct target *ours = &order->target, *theirs = &demand->target;
    if (ours->memory.lessons.count)
        return size_equal(order->least, target_least_size(theirs, demand->shape)) &&
               size_equal(ours->ask, theirs->ask);
    const struct queue_facts *told = queue_told(&ours->memory);
    bool has_caps = false;
    for (enum limit_kind kind = LIMIT_CPUS; kind < LIMIT_KINDS; kind++)
        has_caps |= told->limits[kind].value > 0;
    if (has_caps &&
        !(size_equal(ours->ask, theirs->ask) && size_holds(ours->charge, theirs->charge)))
        return false;
    return told->kind_count < 2 ||
           size_holds(target_node_size(ours, order->least), demand->shape->needs.size);
}

/* Tasks of about the same length share blocks; any that fit do, once no other block is allowed. */
static bool order_suits(const struct order *order, const struct demand *demand, int64_t walltime_ms,
                        bool is_last_resort)
{
    const struct shape *shape = demand->shape;
    if (order->is_probe || order->host || target_names_host(&demand->target, shape) ||
        order->target.queue != demand->target.queue ||
        order->unit_nodes != target_unit_nodes(&demand->target, shape) ||
        !order->least.gpus != !shape->needs.size.gpus ||
        order->walltime_ms < least_walltime_ms(&demand->target, shape) ||
        !order_is_granted_with(order, demand))
        return false;
    if (is_last_resort)
        return order->nodes % order_most_nodes(order);
    return order->walltime_ms / 2 <= walltime_ms && walltime_ms / 2 <= order->walltime_ms;
}

static struct order *order_find(struct site_plan *plan, const struct demand *demand,
                                struct allowance allowance)
{
    int64_t walltime_ms = demand_walltime_ms(plan, demand);
    VEC_FOREACH(order, &plan->orders)
        if (order_suits(order, demand, walltime_ms, !allowance.blocks) &&
            allowance.node_ms / order->unit_nodes >= order->walltime_ms)
            return order;
    return allowance.blocks ? order_add(plan, demand, walltime_ms, allowance) : NULL;
}

static void order_note_shape(struct order *order, const struct shape *shape)
{
    struct node_size need = target_least_size(&order->target, shape);
    order->least.cpus = MAX(order->least.cpus, need.cpus);
    order->least.gpus = MAX(order->least.gpus, need.gpus);
    order->least.memory_bytes = MAX(order->least.memory_bytes, need.memory_bytes);
    const struct offer *offer = &order->target.offer;
    order->meant_ms =
        MAX(order->meant_ms, shape_need_ms(shape, offer) + shape_margin_ms(shape, offer));
}

static int64_t order_nodes_allowed(const struct order *order, struct allowance allowance)
{
    int64_t blocks = order->host ? 1 : (int64_t)order->blocks + allowance.blocks;
    int64_t nodes = MIN(blocks * order_most_nodes(order) - order->nodes, allowance.nodes);
    if (allowance.node_ms != NEVER_MS)
        nodes = MIN(nodes, allowance.node_ms / order->walltime_ms);
    /* Until a node's size is known, there is no telling how many are wanted. */
    if (!order->target.known.cpus)
        nodes = MIN(nodes, order->unit_nodes - order->nodes);
    return nodes - nodes % order->unit_nodes;
}

static int64_t order_nodes_wanted(const struct order *order, const struct demand *demand,
                                  double tasks)
{
    const struct shape *shape = demand->shape;
    struct offer offer = order_offer(order);
    struct room room = room_of(offer.size, offer.queue);
    int64_t slots = MIN(slots_for(&offer, shape, tasks), demand->slots_left);
    int64_t per_node = slots_per_node(&offer, &room, shape);
    int64_t per_unit = per_node * (order->unit_nodes / shape->needs.nodes);
    return per_unit ? howmany(slots, per_unit) * order->unit_nodes : 0;
}

/* Returns whether the site could add any nodes. */
static bool order_more(struct site_plan *plan, const struct demand *demand, double tasks)
{
    struct allowance allowance = allowance_of(plan, &demand->target, demand->shape);
    struct order *order = order_find(plan, demand, allowance);
    if (!order)
        return false;
    order_note_shape(order, demand->shape);
    int nodes =
        (int)MIN(order_nodes_wanted(order, demand, tasks), order_nodes_allowed(order, allowance));
    order->nodes += nodes;
    order->blocks = howmany(order->nodes, order_most_nodes(order));
    if (nodes)
        cover_add(&plan->ordered, order_offer(order), nodes);
    else if (!order->nodes)
        free(plan->orders.items[--plan->orders.count].host);
    return nodes;
}

/* Returns how many of the tasks it has covered. */
double order_for(struct site_plan *plan, struct demand *demand, double tasks)
{
    double taken = 0;
    do
        taken += cover_take(&plan->ordered, demand, tasks - taken);
    while (taken < tasks && demand->slots_left && order_more(plan, demand, tasks - taken));
    demand->ordered += taken;
    return taken;
}

static struct order *order_one_block(struct site_plan *plan, const struct demand *demand,
                                     int64_t walltime_ms)
{
    struct allowance allowance = allowance_of(plan, &demand->target, NULL);
    if (!allowance.blocks)
        return NULL;
    struct order *order = order_add(plan, demand, walltime_ms, allowance);
    order->nodes = order->unit_nodes;
    order->blocks = 1;
    return order;
}

static int64_t before_closure_ms(const struct site_plan *plan, const struct demand *demand,
                                 int64_t walltime_ms)
{
    int64_t window_ms = queue_window_ms(&demand->target.memory, plan->now_ms);
    bool tasks_fit =
        window_ms != NEVER_MS && target_need_ms(&demand->target, demand->shape) <= window_ms;
    return tasks_fit ? MIN(walltime_ms, window_ms) : walltime_ms;
}

static void order_probe(struct site_plan *plan)
{
    const struct site *site = plan->site;
    struct demand demand = { .target = target_of_probe(site) };
    int64_t walltime_ms = demand.target.provider->is_batch ? least_walltime_ms(&demand.target, NULL)
                                                           : demand.target.longest_ms;
    struct order *order =
        order_one_block(plan, &demand, before_closure_ms(plan, &demand, walltime_ms));
    if (order)
        order->is_probe = true;
}

/* A probe, and the blocks that min_blocks keeps. */
void order_without_tasks(struct site_plan *plan)
{
    const struct site *site = plan->site;
    if (site->wants_probe && !site->is_learning)
        order_probe(plan);
    VEC_FOREACH(queue, &site->settings->spec.queues) {
        if (!queue->min_blocks)
            continue;
        struct demand demand = { .target = target_of(site, site->settings, queue) };
        if (target_fit(&demand.target, NULL).cause)
            continue;
        int missing = queue->min_blocks - blocks_standing(plan, queue);
        for (; missing > 0 && !demand_hindrance(plan, &demand); missing--)
            if (!order_one_block(plan, &demand, demand_walltime_ms(plan, &demand)))
                break;
    }
}

/*
 * ---- Walltimes ----
 * How long a block is asked for. Time that goes unused costs nothing, since idle blocks leave.
 */

#define MAX_FOLLOWERS_VISITED 200

/* visits_left bounds the depth of the recursion. */
static int64_t chain_ms(const struct core *core, const struct job *job, const struct offer *offer,
                        int *visits_left)
{
    int64_t longest_ms = 0;
    const struct edge *edge = job_first_dependent(core, job);
    for (; edge && --*visits_left > 0; edge = LIST_NEXT(edge, link)) {
        const struct shape *shape = edge->job->entry.shape;
        if (!tasks_count(edge->job, STATE_WAITING) || veto_offer(offer, shape).cause)
            continue;
        int64_t own_ms =
            shape_need_ms(shape, offer) + chain_ms(core, edge->job, offer, visits_left);
        longest_ms = MAX(longest_ms, own_ms + shape_margin_ms(shape, offer));
    }
    return longest_ms;
}

/* The longest chain of jobs that wait for the shape's first, and could follow it in its blocks. */
int64_t demand_followers_ms(const struct core *core, const struct demand *demand)
{
    int visits_left = MAX_FOLLOWERS_VISITED;
    return chain_ms(core, demand->shape->first->job, &demand->target.offer, &visits_left);
}

/* With `%N`, the tasks that are held back will follow on the same cpus. */
static int64_t rounds_behind_max_running(const struct shape *shape)
{
    int most = shape->policy.max_running;
    return most ? howmany(tasks_count(shape->first->job, STATE_QUEUED), most) : 1;
}

/* How many tasks each cpu must run, where limits cap the width; else 1. */
int64_t demand_rounds(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    const struct queue_backlog *backlog =
        &plan->backlogs[target->queue - target->spec->queues.items];
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t rounds = rounds_behind_max_running(demand->shape);
    if (backlog->width > 1)
        rounds = MAX(rounds, (int64_t)ceil(backlog->ms / (double)need_ms - 1e-9));
    return MIN(rounds, target->offer.span.open_holds_ms / need_ms + 1);
}

static int64_t demand_wanted_ms(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    if (!target->provider->is_batch || target->queue->block_walltime_ms)
        return target->longest_ms;
    if (!demand->shape || !demand->shape->needs.walltime_ms)
        return target->open_ms;
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t formula_ms = overallocation(target->queue, need_ms) * need_ms;
    int64_t work_ms = demand_rounds(plan, demand) * need_ms + demand->followers_ms;
    work_ms = MIN(work_ms, target->offer.span.open_holds_ms);
    int64_t overhead_ms = target->overhead_ms + shape_margin_ms(demand->shape, &target->offer);
    return target_round_walltime_ms(target, MAX(formula_ms, work_ms) + overhead_ms);
}

int64_t demand_walltime_ms(const struct site_plan *plan, const struct demand *demand)
{
    return before_closure_ms(plan, demand,
                             MIN(demand_wanted_ms(plan, demand), demand->target.best_ms));
}

/*
 * ---- Spread ----
 * Divides an order's nodes among blocks of varied size, so that small ones can backfill.
 */

/* Each order has the fewest blocks that hold it; `spread` adds up to one for each halving. */
void orders_spread(struct site_plan *plan)
{
    VEC_FOREACH(order, &plan->orders) {
        int units = order->nodes / order->unit_nodes, widest = howmany(units, order->blocks);
        int more = MIN((int)(order->target.queue->spread * log2(widest)), units - order->blocks);
        if (more > 0)
            order->blocks += MIN(more, allowance_of(plan, &order->target, NULL).blocks);
    }
}

/* The nodes of the largest block still to make: each is 1 + spread times the next, where it can. */
int order_block_nodes(const struct order *order, int blocks_left, int nodes_left)
{
    int units = nodes_left / order->unit_nodes, others = blocks_left - 1;
    int most = order_most_nodes(order) / order->unit_nodes;
    double shrink = 1 / (1 + order->target.queue->spread);
    double shares = shrink < 1 ? (1 - pow(shrink, blocks_left)) / (1 - shrink) : blocks_left;
    int size = MAX((int)lround(units / shares), howmany(units, blocks_left));
    return MIN(size, MIN(most, units - others)) * order->unit_nodes;
}
