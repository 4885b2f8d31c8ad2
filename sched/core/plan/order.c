/* Turns tasks that nothing covers into orders for nodes, and those into blocks. */
#include "sched/core/plan/plan.h"

#include <math.h>

int order_most_nodes(const struct order *order)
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
    offer.is_slice = target->node_share > 0;
    if (order->host)
        offer.host = order->host;
    if (order->walltime_ms != NEVER_MS)
        offer.time_ms = order->walltime_ms - target->overhead_ms;
    if (target->provider->is_batch)
        offer.fresh_ms =
            fresh_time_ms(order->is_open_ended ? offer.time_ms : offer.span.open_holds_ms);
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
        .is_open_ended = demand_is_open_ended(demand),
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
        order->target.is_sliced != demand->target.is_sliced ||
        (shape_allows_no_guess(shape) && !order->is_open_ended) ||
        !order_is_granted_with(order, demand))
        return false;
    if (order->target.is_sliced && is_last_resort)
        return order->cpus < order->blocks * order_most_nodes(order) * order->target.known.cpus;
    if (order->target.is_sliced && order->grain.cpus && !order_has_grain_for(order, demand))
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

/* Returns whether the tasks have more room to go to: new nodes, or an order that is yet to be
 * sliced. */
static bool order_more(struct site_plan *plan, struct demand *demand, double tasks)
{
    struct allowance allowance = allowance_of(plan, &demand->target, demand->shape);
    struct order *order = order_find(plan, demand, allowance);
    if (!order)
        return false;
    order_note_shape(order, demand->shape);
    size_t before = demand->order;
    demand->order = order->target.is_sliced ? (size_t)(order - plan->orders.items) + 1 : 0;
    /* Its slices must hold these tasks, even if it has no room for one at first. */
    if (demand->order && order->nodes)
        order_note_slots(order, demand, 0);
    if (order->nodes && demand->order && demand->order != before)
        return true;
    int nodes =
        (int)MIN(order_nodes_wanted(order, demand, tasks), order_nodes_allowed(order, allowance));
    order->nodes += nodes;
    order->blocks = howmany(order->nodes, order_most_nodes(order));
    if (nodes)
        cover_add(&plan->ordered, order_offer(order), nodes, demand->order);
    else if (!order->nodes)
        free(plan->orders.items[--plan->orders.count].host);
    return nodes;
}

static bool order_less(const struct site_plan *plan, struct demand *demand)
{
    struct allowance allowance = allowance_of(plan, &demand->target, demand->shape);
    return demand->target.is_sliced && !allowance.blocks && allowance.hindrance == HINDRANCE_CAP &&
           demand_halve(demand);
}

/* Returns how many of the tasks it has covered. */
double order_for(struct site_plan *plan, struct demand *demand, double tasks)
{
    double taken = 0;
    do {
        taken += cover_take(&plan->ordered, demand, tasks - taken);
        if (demand->sliced_slots)
            order_note_slots(&plan->orders.items[demand->order - 1], demand, demand->sliced_slots);
        demand->sliced_slots = 0;
    } while (taken < tasks && demand->slots_left &&
             (order_more(plan, demand, tasks - taken) || order_less(plan, demand)));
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
 * ---- Spread ----
 * Divides an order's nodes among blocks of varied size, so that small ones can backfill.
 */

/* Each order has the fewest blocks that hold it; `spread` adds up to one for each halving. */
void orders_spread(struct site_plan *plan)
{
    VEC_FOREACH(order, &plan->orders) {
        int units = order->nodes / order->unit_nodes, widest = howmany(units, order->blocks);
        int more = MIN((int)(order->target.queue->spread * log2(widest)), units - order->blocks);
        if (more > 0 && (!order->target.is_sliced || order->target.queue->sets_spread))
            order->blocks += MIN(more, allowance_of(plan, &order->target, NULL).blocks);
    }
}

/* The nodes of the largest block still to make: each is 1 + spread times the next, where it can. */
int order_block_nodes(const struct order *order, int blocks_left, int nodes_left)
{
    if (blocks_left == 1)
        return nodes_left;
    int units = nodes_left / order->unit_nodes, others = blocks_left - 1;
    int most = order_most_nodes(order) / order->unit_nodes;
    double shrink = 1 / (1 + order->target.queue->spread);
    double shares = shrink < 1 ? (1 - pow(shrink, blocks_left)) / (1 - shrink) : blocks_left;
    int size = MAX((int)lround(units / shares), howmany(units, blocks_left));
    return MIN(size, MIN(most, units - others)) * order->unit_nodes;
}
