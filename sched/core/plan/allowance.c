/* The limits of a site and of its queues, and how much of each is left. */
#include "sched/core/plan/plan.h"

#include <math.h>

/* Live blocks and orders. */
struct spending {
    int blocks, ordered, standing, coming, unused;
    int64_t nodes, node_ms;
    double worth; /* blocks, where one that has less than a node counts as that share */
};

#define SMALL_BLOCKS_EACH 10 /* that may stand in for one of the default max_blocks */

static double block_worth(double node_share, int nodes)
{
    return node_share ? fmin(node_share * nodes, 1) : 1;
}

static void spending_add_block(struct spending *spending, const struct block *block, int64_t now_ms)
{
    spending->blocks += !block->is_by_hand;
    spending->worth +=
        block->is_by_hand ? 0 : block_worth(block->node_share, block_nodes_held(block));
    if (block_state_is_ended(block->state))
        return;
    spending->node_ms +=
        block->walltime_ms ? block->nodes * block->walltime_ms : block_node_ms(block, now_ms);
    if (block->state == BLOCK_DRAINING)
        return;
    spending->nodes += block->nodes;
    spending->standing += !block->is_probe;
    spending->coming += !block->joined;
    spending->unused += !block->tasks_running;
}

static void spending_add_order(struct spending *spending, const struct order *order)
{
    spending->blocks += order->blocks;
    spending->worth +=
        order->blocks * block_worth(order->target.node_share, order->nodes / MAX(order->blocks, 1));
    spending->ordered += order->blocks;
    spending->standing += order->is_probe ? 0 : order->blocks;
    spending->coming += order->blocks;
    spending->unused += order->blocks;
    spending->nodes += order->nodes;
    if (order->walltime_ms != NEVER_MS)
        spending->node_ms += order->nodes * order->walltime_ms;
}

static bool queues_are_one(const struct queue_spec *a, const struct queue_spec *b)
{
    return text_equal(a->name, b->name);
}

/* A routed queue spends from the one that it is like. */
static bool queues_share_limits(const struct queue_spec *a, const struct queue_spec *b)
{
    return text_equal(queue_batch_name(a), queue_batch_name(b));
}

static struct spending spending_among(const struct site_plan *plan, const struct queue_spec *queue,
                                      bool (*alike)(const struct queue_spec *,
                                                    const struct queue_spec *))
{
    struct spending spending = { 0 };
    const struct block *block;
    TAILQ_FOREACH(block, &plan->site->live, link)
        if (!queue || alike(block->queue, queue))
            spending_add_block(&spending, block, plan->now_ms);
    VEC_FOREACH(order, &plan->orders)
        if (!queue || alike(order->target.queue, queue))
            spending_add_order(&spending, order);
    return spending;
}

/* Of one queue, or with NULL of the whole site. */
static struct spending spending_of(const struct site_plan *plan, const struct queue_spec *queue)
{
    return spending_among(plan, queue, queues_are_one);
}

int blocks_standing(const struct site_plan *plan, const struct queue_spec *queue)
{
    return spending_of(plan, queue).standing;
}

struct site_plan site_plan_of(const struct site *site, int64_t now_ms)
{
    int64_t task_limit = site_task_limit(site);
    return (struct site_plan){
        .site = site,
        .now_ms = now_ms,
        .slots_left = task_limit ? MAX(task_limit - site->tasks_running, 0) : INT64_MAX,
        .next_host = site->next_host,
    };
}

static bool host_is_taken(const struct site_plan *plan, const char *name)
{
    const struct host *host = host_find(plan->site, name);
    if (host && host->aside_until_ms)
        return true;
    const struct block *block;
    TAILQ_FOREACH(block, &plan->site->live, link)
        if (text_equal(block->host, name))
            return true;
    VEC_FOREACH(order, &plan->orders)
        if (text_equal(order->host, name))
            return true;
    return false;
}

static char *host_pick_required(const struct site_plan *plan, const char *choices)
{
    char *list = xstrdup(choices), *rest = list, *name;
    while ((name = strsep(&rest, ",")))
        if (require_accepts(choices, name) && !host_is_taken(plan, name))
            break;
    name = xstrdup(name);
    free(list);
    return name;
}

/*
 * Where target_names_host: the next block's host, to be freed, or NULL. An ssh site's hosts take
 * turns. position counts on past the last, so it tells if all had one.
 */
char *host_pick(const struct site_plan *plan, const struct shape *shape, size_t *position)
{
    const struct strings *hosts = &plan->site->settings->spec.hosts;
    const char *choices = shape ? pairs_get(&shape->needs.require, "host") : NULL;
    *position = plan->next_host;
    if (!hosts->count)
        return host_pick_required(plan, choices);
    for (; *position < plan->next_host + hosts->count; ++*position) {
        const char *name = hosts->items[*position % hosts->count];
        if ((!choices || require_accepts(choices, name)) && !host_is_taken(plan, name))
            return xstrdup(name);
    }
    return NULL;
}

static bool host_is_left(const struct site_plan *plan, const struct shape *shape)
{
    size_t position;
    char *name = host_pick(plan, shape, &position);
    bool is_left = name;
    free(name);
    return is_left;
}

/* The shortest block that is of use. */
int64_t least_walltime_ms(const struct target *target, const struct shape *shape)
{
    return target->queue->block_walltime_ms ? target->best_ms : target_need_ms(target, shape);
}

static int64_t budget_left_ms(double node_hours, int64_t used_ms)
{
    return node_hours > 0 ? (int64_t)fmin(node_hours * HOUR_MS, 1e18) - used_ms : NEVER_MS;
}

static void allow_at_most(struct allowance *allowance, int blocks, enum hindrance hindrance)
{
    if (MAX(blocks, 0) >= allowance->blocks)
        return;
    allowance->blocks = MAX(blocks, 0);
    allowance->hindrance = hindrance;
}

/* What the queue's live blocks and orders take of a cap. A running block has paid for its past. */
static int64_t cap_taken(const struct site_plan *plan, const struct target *target,
                         enum limit_kind kind)
{
    bool counts_jobs = kind == LIMIT_USER_RUNNING || kind == LIMIT_USER_SUBMITTED;
    int64_t taken = 0;
    const struct block *block;
    TAILQ_FOREACH(block, &plan->site->live, link) {
        int64_t left_ms = MIN(block->walltime_ms, block->ends_ms - plan->now_ms);
        if (target_has_block(target, block) && !block->is_by_hand)
            taken += limit_amount(kind, block_nodes_held(block), block->charge, MAX(left_ms, 0));
    }
    VEC_FOREACH(order, &plan->orders)
        if (order->target.queue == target->queue)
            taken += counts_jobs ? order->blocks
                                 : limit_amount(kind, order->nodes, order->target.charge,
                                                order->walltime_ms);
    return taken;
}

/* target_fit has seen to it that one block fits each cap, if nothing else takes from it. */
static void allow_within_cap(struct allowance *allowance, const struct site_plan *plan,
                             const struct target *target, const struct shape *shape,
                             enum limit_kind kind)
{
    int64_t limit = bound_of(&target->memory, kind).limit;
    int64_t each = limit_amount(kind, 1, target->charge, MINUTE_MS);
    if (limit == UNBOUNDED || !each)
        return;
    int64_t taken = cap_taken(plan, target, kind), left = MAX(limit - taken, 0) / each;
    int unit_nodes = target_unit_nodes(target, shape);
    int64_t blocks = left;
    if (kind == LIMIT_USER_CPU_MINUTES || kind == LIMIT_BUDGET) {
        int64_t least_ms = least_walltime_ms(target, shape);
        int64_t node_ms = MIN(left, INT32_MAX) * MINUTE_MS;
        node_ms = MAX(node_ms, taken ? 0 : unit_nodes * least_ms);
        allowance->node_ms = MIN(allowance->node_ms, node_ms);
        blocks = node_ms / unit_nodes / least_ms;
    } else if (kind != LIMIT_USER_RUNNING && kind != LIMIT_USER_SUBMITTED) {
        left = MAX(left, taken ? 0 : unit_nodes);
        allowance->nodes = MIN(allowance->nodes, left);
        blocks = left / unit_nodes ? INT32_MAX : 0;
    }
    if (blocks < allowance->blocks)
        allowance->cap = kind;
    allow_at_most(allowance, (int)MIN(blocks, INT32_MAX), HINDRANCE_CAP);
}

static bool target_size_is_unknown(const struct target *target, const struct shape *shape)
{
    struct room room = room_of(target_node_size(target, (struct node_size){ 0 }), target->queue);
    if (target->provider->is_batch || !shape)
        return !target->known.cpus;
    return veto_room(&room, target->queue, shape).cause;
}

/* The limits that lift by themselves, as workers join or passes go by. */
static void allow_with_caution(struct allowance *allowance, const struct site_plan *plan,
                               const struct target *target, const struct shape *shape,
                               const struct spending *site, const struct spending *queue)
{
    int free_before = allowance->blocks + site->ordered;
    if (target_size_is_unknown(target, shape))
        allow_at_most(allowance, 1 - queue->coming, HINDRANCE_UNKNOWN_SIZE);
    if (plan->site->failures)
        allow_at_most(allowance, 1 - site->coming, HINDRANCE_AFTER_FAILURE);
    if (target->memory.is_on_trial)
        allow_at_most(allowance, 1 - queue->coming, HINDRANCE_TRIAL);
    if (shape && !target_names_host(target, shape) &&
        offer_attribute_is_unknown(&target->offer, shape))
        allow_at_most(allowance, 1 - queue->unused, HINDRANCE_UNKNOWN_ATTRIBUTE);
    int step = MAX((int)(target->queue->allocation_step_size * free_before), 1);
    bool is_between_passes = plan->site->next_pass_ms > plan->now_ms && !plan->is_supposed;
    allow_at_most(allowance, is_between_passes ? 0 : step - site->ordered, HINDRANCE_STEP);
}

/* Unless the site sets max_blocks, small blocks do not keep it from the nodes that it would have.
 */
static int blocks_left(const struct target *target, int most, const struct spending *spending,
                       bool are_small)
{
    if (target->queue->sets_max_blocks)
        return most - spending->blocks;
    int small = most * SMALL_BLOCKS_EACH - spending->blocks;
    return are_small ? small : MIN((int)floor(most - spending->worth + 1e-9), small);
}

static struct allowance allowance_for(const struct site_plan *plan, const struct target *target,
                                      const struct shape *shape, bool are_small)
{
    struct spending site = spending_of(plan, NULL), queue = spending_of(plan, target->queue);
    int64_t site_ms = plan->site->used_node_ms + site.node_ms;
    struct spending shared = spending_among(plan, target->queue, queues_share_limits);
    const struct queue_memory *spent =
        queue_memory_find(plan->site, queue_batch_name(target->queue));
    int64_t queue_ms = (spent ? spent->used_node_ms : 0) + shared.node_ms;
    struct allowance allowance = {
        .blocks = INT32_MAX,
        .nodes = INT32_MAX,
        .node_ms = MIN(budget_left_ms(target->spec->max_node_hours, site_ms),
                       budget_left_ms(target->queue->max_node_hours, queue_ms)),
    };
    if (allowance.node_ms / target_unit_nodes(target, shape) < least_walltime_ms(target, shape))
        allow_at_most(&allowance, 0, HINDRANCE_BUDGET);
    allow_at_most(&allowance, blocks_left(target, target->spec->max_blocks, &site, are_small),
                  HINDRANCE_MAX_BLOCKS);
    allow_at_most(&allowance, blocks_left(target, target->queue->max_blocks, &shared, are_small),
                  HINDRANCE_MAX_BLOCKS);
    for (enum limit_kind kind = LIMIT_USER_CPUS; target->provider->is_batch && kind < LIMIT_KINDS;
         kind++)
        allow_within_cap(&allowance, plan, target, shape, kind);
    if (allowance.blocks && target_names_host(target, shape) && !host_is_left(plan, shape))
        allow_at_most(&allowance, 0, HINDRANCE_NO_HOST);
    allow_with_caution(&allowance, plan, target, shape, &site, &queue);
    return allowance;
}

struct allowance allowance_of(const struct site_plan *plan, const struct target *target,
                              const struct shape *shape)
{
    return allowance_for(plan, target, shape, false);
}

/* How many more blocks there may be, if they only divide what has been ordered. */
int small_blocks_allowed(const struct site_plan *plan, const struct target *target)
{
    return allowance_for(plan, target, NULL, true).blocks;
}

/* The most tasks of a shape that the site's limits would ever let run at once; 0 if not known. */
int64_t demand_most_slots(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    if (demand->veto.cause || !target->known.cpus || target->provider->starts_no_blocks)
        return 0;
    const struct shape *shape = demand->shape;
    struct spending queue = spending_of(plan, target->queue);
    int blocks = MIN(target->spec->max_blocks, target->queue->max_blocks);
    if (target->provider->has_host_list)
        blocks = MIN(blocks, (int)target->spec->hosts.count);
    int64_t block_nodes = target_block_nodes(target, target_unit_nodes(target, shape));
    int64_t nodes = target->is_sliced ? blocks * block_nodes
                                      : queue.nodes + MAX(blocks - queue.standing, 0) * block_nodes;
    struct room room = room_of(target_node_size(target, shape->needs.size), target->queue);
    int64_t slots = nodes / shape->needs.nodes * slots_per_node(&target->offer, &room, shape);
    int64_t task_limit = site_task_limit(plan->site);
    return task_limit ? MIN(slots, task_limit) : slots;
}

/* What holds however many blocks the site has. demand->shape may be NULL. */
enum hindrance demand_hindrance(const struct site_plan *plan, const struct demand *demand)
{
    const struct site *site = plan->site;
    if (demand->target.provider->starts_no_blocks)
        return HINDRANCE_PASSIVE;
    if (!site_is_usable(site) && !plan->is_supposed)
        return HINDRANCE_PAUSED;
    if (site->retry_ms > plan->now_ms && !plan->is_supposed)
        return HINDRANCE_BACKOFF;
    if (site->is_learning)
        return HINDRANCE_LEARNING;
    if (demand->shape && !plan->slots_left)
        return HINDRANCE_THROTTLE;
    return demand->shape && !demand->slots_left ? HINDRANCE_JOB_LIMIT : HINDRANCE_NONE;
}

enum hindrance target_hindrance(const struct target *target, const struct shape *shape,
                                int64_t now_ms)
{
    struct site_plan plan = site_plan_of(target->site, now_ms);
    struct demand demand = {
        .shape = shape,
        .target = *target,
        .slots_left = shape->first ? slots_within_limit(&target->offer, shape) : INT64_MAX,
    };
    enum hindrance hindrance = demand_hindrance(&plan, &demand);
    if (hindrance)
        return hindrance;
    struct allowance allowance = allowance_of(&plan, target, shape);
    return allowance.blocks ? HINDRANCE_NONE : allowance.hindrance;
}
