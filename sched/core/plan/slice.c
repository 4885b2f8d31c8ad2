/*
 * Where a queue shares its nodes, an order is packed and allowed as whole nodes, and then cut down
 * to what its tasks take and divided among blocks. A cpu can be let go only with its node's other
 * cpus, so the smaller the slices, the less stands idle while the last tasks end.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

#define MOST_THIN_NODES 64
#define FEW_SLICES 4
#define MOST_SINGLY 48 /* slices of one request that get a block each */
#define LONG_TASK_MS (5 * MINUTE_MS)
#define TAIL_SHARE 0.02 /* of a slice's time, that its cpus may spend waiting for each other */

bool queue_is_sliced(const struct target *target)
{
    const struct queue_spec *queue = target->queue;
    return target->provider->is_batch && !target->provider->sizes_node_to_ask &&
           queue_told(&target->memory)->sharing == SHARING_BY_CPU && target->memory.reported.cpus &&
           !target->memory.gives_whole_nodes && queue->node_granularity == 1 &&
           size_equal(queue->node, (struct node_size){ 0 });
}

static struct node_size size_times(struct node_size size, int64_t count)
{
    return (struct node_size){ (int)(size.cpus * count), (int)(size.gpus * count),
                               size.memory_bytes * count };
}

/* Tasks that share a GPU come in grains of as many as it holds. */
static int shape_grain_tasks(const struct target *target, const struct shape *shape)
{
    if (!shape->needs.gpu_parts)
        return 1;
    struct room room = room_of(target_node_size(target, shape->needs.size), target->queue);
    room.size.gpus = 1;
    return (int)MAX(room_fits(&room, target->queue, shape), 1);
}

static struct node_size shape_grain(const struct target *target, const struct shape *shape)
{
    struct node_size grain = size_times(shape->needs.size, shape_grain_tasks(target, shape));
    grain.gpus = shape->needs.size.gpus;
    return grain;
}

/* The least that is asked for a task: what it needs, and its cpus' share of the memory. */
struct node_size slice_size(const struct target *target, const struct shape *shape)
{
    struct node_size size = shape_grain(target, shape), node = target_node_size(target, size);
    size.memory_bytes = MAX(size.memory_bytes, node.memory_bytes / node.cpus * size.cpus);
    return size;
}

/* The target for blocks that have `size` of each node, and hold a task of need_ms. */
static struct target target_cut(const struct target *whole, struct node_size size, int nodes,
                                int64_t need_ms)
{
    if (size.cpus >= whole->known.cpus)
        return *whole;
    struct shape trial = { .needs = {
                               .walltime_ms = MAX(need_ms, 1), .size = size, .nodes = nodes } };
    struct target target = target_of(whole->site, whole->site->settings, whole->queue);
    target.ask = (struct node_size){ .cpus = size.cpus, .gpus = size.gpus };
    if (target_fit(&target, &trial).cause)
        return *whole;
    target.node_share = (whole->node_share ?: 1) * target.charge.cpus / whole->charge.cpus;
    return target;
}

/* For what is left of a cap that another whole node would pass. False if it cannot be halved. */
bool demand_halve(struct demand *demand)
{
    struct target *target = &demand->target;
    const struct shape *shape = demand->shape;
    struct room room = room_of(target_node_size(target, shape->needs.size), target->queue);
    int64_t grains = room_fits(&room, target->queue, shape) / shape_grain_tasks(target, shape) / 2;
    if (!grains)
        return false;
    int before = target->known.cpus;
    *target = target_cut(target, size_times(shape_grain(target, shape), grains), shape->needs.nodes,
                         shape_need_ms(shape, &target->offer));
    return target->known.cpus < before;
}

bool order_has_grain_for(const struct order *order, const struct demand *demand)
{
    struct node_size ours = order->slice, theirs = slice_size(&demand->target, demand->shape);
    return ours.cpus == theirs.cpus && ours.gpus == theirs.gpus &&
           ours.memory_bytes / 2 <= theirs.memory_bytes &&
           theirs.memory_bytes / 2 <= ours.memory_bytes;
}

void order_note_slots(struct order *order, const struct demand *demand, int64_t slots)
{
    const struct shape *shape = demand->shape;
    struct node_size grain = shape_grain(&demand->target, shape);
    double grains =
        (double)(slots * shape->needs.nodes) / shape_grain_tasks(&demand->target, shape);
    order->rounds =
        order->grain.cpus ? fmin(order->rounds, demand->load->rounds) : demand->load->rounds;
    order->grain = size_greater(order->grain, grain);
    order->slice = size_greater(order->slice, slice_size(&demand->target, shape));
    order->cpus += grains * grain.cpus;
    order->gpus += grains * grain.gpus;
    order->memory_bytes += grains * (double)grain.memory_bytes;
    order->is_by_node |= shape->needs.resources.count || shape->needs.limit.count;
}

static int64_t order_grains(const struct order *order)
{
    double grains = order->cpus / order->grain.cpus;
    if (order->grain.gpus)
        grains = fmax(grains, order->gpus / order->grain.gpus);
    if (order->grain.memory_bytes)
        grains = fmax(grains, order->memory_bytes / (double)order->grain.memory_bytes);
    return MAX((int64_t)ceil(grains - 1e-6), 1);
}

static int64_t order_grains_a_node(const struct order *order)
{
    struct node_size grain = order->grain, node = target_node_size(&order->target, grain);
    int64_t grains = node.cpus / grain.cpus;
    if (grain.gpus)
        grains = MIN(grains, node.gpus / grain.gpus);
    return grain.memory_bytes ? MIN(grains, node.memory_bytes / grain.memory_bytes) : grains;
}

static void order_cut(struct order *order, int64_t grains_a_node)
{
    struct node_size size = size_times(order->grain, grains_a_node);
    order->target = target_cut(&order->target, size, order->unit_nodes, order->meant_ms);
}

/* More blocks mean more nodes, so not where nodes are what counts, or limits may be hidden. */
static bool order_may_be_divided(const struct order *order)
{
    const struct target *target = &order->target;
    const struct queue_memory *memory = &target->memory;
    return order->unit_nodes == 1 && !order->host && !order->is_by_node &&
           !target->queue->sets_spread && !target->queue->max_node_hours &&
           !target->spec->max_node_hours && !memory->lessons.count &&
           !queue_told_limit(memory, LIMIT_USER_NODES) &&
           !queue_told_limit(memory, LIMIT_LEAST_CPUS) && !target->least_gpus;
}

/* How many nodes a block may lie on, so as to give each back by itself. Half leaves a choice. */
static int64_t order_thin_nodes(const struct site_plan *plan, const struct order *order)
{
    const struct target *target = &order->target;
    if (!queue_can_shrink(target->site, target->site->settings, target->queue, plan->now_ms) ||
        target->queue->sets_idle_timeout)
        return 1;
    int nodes = target->queue->max_nodes ? target->most_nodes : target->most_nodes / 2;
    return MIN(MAX(nodes, 1), MOST_THIN_NODES);
}

/*
 * A first request gets a block for each slice if there are blocks enough. Otherwise blocks are
 * thin, and alike; or where nodes cannot be given back, of graded sizes, so that the large ones can
 * go first.
 */
static void order_divide(struct site_plan *plan, const struct order *whole, int64_t spare_blocks)
{
    int64_t a_node = order_grains_a_node(whole), thin_nodes = order_thin_nodes(plan, whole);
    int64_t most = a_node * order_most_nodes(whole);
    int64_t left = MIN(order_grains(whole), a_node * whole->nodes);
    int64_t a_slice = (int64_t)fmin(exp(TAIL_SHARE * whole->rounds), (double)a_node);
    int64_t slices = howmany(left, a_slice), blocks = whole->blocks + spare_blocks;
    bool is_graded = slices > blocks && thin_nodes == 1;
    bool is_singly =
        slices <= MIN(blocks, TAILQ_EMPTY(&plan->site->live) ? MOST_SINGLY : FEW_SLICES);
    blocks = MIN(blocks, is_singly ? slices : howmany(slices, thin_nodes));
    for (blocks = MAX(blocks, howmany(left, most)); blocks && left; blocks--) {
        int64_t grains = howmany(left, blocks);
        if (is_graded)
            grains = MAX(MIN(2 * left / (blocks + 1), left - (blocks - 1)), grains);
        grains = MIN(grains, most);
        int64_t nodes = MAX(MIN(howmany(grains, a_slice), thin_nodes), howmany(grains, a_node));
        int64_t each = howmany(grains, nodes);
        struct order *order = VEC_PUSH(&plan->orders);
        *order = *whole;
        order->blocks = 1;
        order->nodes = (int)MIN(howmany(grains, each), MIN(left, most) / each);
        order_cut(order, each);
        left -= order->nodes * each;
    }
}

/*
 * Some blocks are left for what comes later. Short tasks gain little by many small ones. Nor may
 * the parts of blocks of several nodes count as more blocks than are allowed.
 */
static int64_t order_spare_blocks(const struct site_plan *plan, const struct order *order)
{
    const struct target *target = &order->target;
    int free = allowance_of(plan, target, NULL).blocks;
    if (order->meant_ms >= LONG_TASK_MS && order->nodes - order->blocks <= free)
        free = small_blocks_allowed(plan, target);
    else
        free = MIN(free, target->queue->max_blocks - blocks_standing(plan, target->queue));
    return MAX(free, 0) * 2 / 3;
}

void orders_slice(struct site_plan *plan)
{
    size_t count = plan->orders.count, kept = 0;
    for (size_t at = 0; at < count; at++) {
        struct order *order = &plan->orders.items[at], whole = *order;
        if (!order->grain.cpus)
            continue;
        if (!order_may_be_divided(order)) {
            int64_t each = howmany(order_grains(order), order->nodes);
            order_cut(order, MIN(each, order_grains_a_node(order)));
            continue;
        }
        int64_t spare = order_spare_blocks(plan, order) / (int64_t)(count - at);
        order->blocks = order->nodes = 0;
        order_divide(plan, &whole, spare);
    }
    VEC_FOREACH(order, &plan->orders)
        if (order->blocks)
            plan->orders.items[kept++] = *order;
    plan->orders.count = kept;
}
