/* Narrows a target to the blocks that its batch system would grant for tasks of one shape. */
#include "sched/core/plan/plan.h"

#define OPEN_ENDED_MS HOUR_MS /* under a cap on cpu-minutes, cpus give way to this much time */

/* The kinds of node that hold a task. All is zero where no kind has been told. */
struct choice {
    struct node_size usual, greatest;
    int64_t count;
};

/* What the site file sets of a node is believed. */
static bool kind_holds(const struct target *target, const struct node_kind *kind,
                       struct node_size need)
{
    struct node_size set = target->queue->node, size = kind->size;
    return (set.cpus || size.cpus >= need.cpus) && (set.gpus || size.gpus >= need.gpus) &&
           (set.memory_bytes || !size.memory_bytes || size.memory_bytes >= need.memory_bytes);
}

static struct choice choice_of(const struct target *target, struct node_size need)
{
    const struct queue_facts *told = queue_told(&target->memory);
    const struct node_kind *usual = NULL, *end = told->kinds + told->kind_count;
    struct choice choice = { 0 };
    for (const struct node_kind *kind = told->kinds; kind < end; kind++) {
        if (!kind_holds(target, kind, need))
            continue;
        choice.count += kind->count ? kind->count : INT32_MAX;
        choice.greatest = size_greater(choice.greatest, kind->size);
        bool is_alike = usual && !usual->size.gpus == !kind->size.gpus;
        if (!usual || (is_alike ? kind->count > usual->count : !kind->size.gpus))
            usual = kind;
    }
    if (usual)
        choice.usual = usual->size;
    return choice;
}

/* Where nodes differ, a block is taken to get the commonest that holds its tasks. */
static void target_expect_kind(struct target *target, const struct choice *choice)
{
    struct node_size set = target->queue->node;
    const struct queue_facts *told = queue_told(&target->memory);
    if (told->kind_count < 2 || target->provider->sizes_node_to_ask || !choice->count)
        return;
    int seen = target->memory.seen.cpus;
    bool is_overstated = seen > 0; /* workers have offered less than any kind is said to have */
    for (size_t i = 0; i < told->kind_count; i++)
        is_overstated &= seen < told->kinds[i].size.cpus;
    target->known.cpus = set.cpus ?: is_overstated ? seen : choice->usual.cpus;
    target->known.gpus = set.gpus ?: choice->usual.gpus;
    target->known.memory_bytes = set.memory_bytes ?: choice->usual.memory_bytes;
}

static void target_expect_ask(struct target *target)
{
    target->known.cpus = target->ask.cpus ?: target->known.cpus;
    target->known.gpus = target->ask.gpus ?: target->known.gpus;
    target->known.memory_bytes = target->ask.memory_bytes ?: target->known.memory_bytes;
}

struct target target_of_block(const struct block *block)
{
    struct target target = target_of(block->site, block->settings, block->queue);
    struct choice choice = choice_of(&target, block->least);
    target_expect_kind(&target, &choice);
    target.ask = block->ask;
    target_expect_ask(&target);
    return target;
}

/* One fitting, as it goes. */
struct fitting {
    struct target *target;
    struct choice choice;
    struct node_size need, whole; /* whole: the most that a whole node may count as, or 0 */
    int nodes;
    int64_t need_ms, want_ms; /* the shortest block that is of use, and one that is of good use */
    bool is_shared;           /* part of a node counts as only that */
    struct veto veto;
};

static struct bound fitting_bound(const struct fitting *fitting, enum limit_kind kind)
{
    return bound_of(&fitting->target->memory, kind);
}

static struct bound fitting_total(const struct fitting *fitting, enum limit_kind of_block,
                                  enum limit_kind of_user)
{
    return bound_tighter(fitting_bound(fitting, of_block), fitting_bound(fitting, of_user));
}

static struct bound fitting_share(const struct fitting *fitting, enum limit_kind of_node,
                                  enum limit_kind of_block, enum limit_kind of_user)
{
    struct bound total = fitting_total(fitting, of_block, of_user);
    return bound_tighter(fitting_bound(fitting, of_node), bound_divided(total, fitting->nodes));
}

static struct bound fitting_cpu_minutes(const struct fitting *fitting)
{
    struct bound budget = fitting_bound(fitting, LIMIT_BUDGET);
    if (budget.guess != UNBOUNDED)
        budget.guess -= budget.guess / 10; /* some more may be spent before the block starts */
    return bound_tighter(fitting_total(fitting, LIMIT_CPU_MINUTES, LIMIT_USER_CPU_MINUTES), budget);
}

static void fitting_require(struct fitting *fitting, const char *name, int64_t need,
                            struct bound bound)
{
    if (need <= bound.limit || fitting->veto.cause)
        return;
    fitting->veto = (struct veto){ VETO_LIMIT, name, need, bound.limit };
    fitting->target->broken = bound.kind;
}

/* As much as is wanted, but no more than the guess unless the tasks need it. */
static int64_t within(int64_t need, int64_t wanted, struct bound bound)
{
    return MAX(need, MIN(wanted, bound.guess));
}

/* The block must not be smaller than the queue's least. */
static void fit_least(struct fitting *fitting, int task_nodes)
{
    struct target *target = fitting->target;
    struct bound nodes = fitting_bound(fitting, LIMIT_LEAST_NODES);
    int64_t cpus = fitting_bound(fitting, LIMIT_LEAST_CPUS).guess;
    int64_t gpus = fitting_bound(fitting, LIMIT_LEAST_GPUS).guess;
    int64_t least = MAX(MAX(task_nodes, nodes.limit), MIN(nodes.guess, target->offer.nodes));
    target->broken = LIMIT_LEAST_NODES;
    if (fitting->choice.usual.cpus && howmany(cpus, fitting->choice.usual.cpus) > least) {
        least = howmany(cpus, fitting->choice.usual.cpus);
        target->broken = LIMIT_LEAST_CPUS;
    }
    if (fitting->whole.gpus && howmany(gpus, fitting->whole.gpus) > least) {
        least = howmany(gpus, fitting->whole.gpus);
        target->broken = LIMIT_LEAST_GPUS;
    }
    least = roundup(MIN(least, INT32_MAX / 4), target->queue->node_granularity);
    fitting->nodes = target->least_nodes = (int)least;
    if (least > target->offer.nodes)
        fitting->veto = (struct veto){ VETO_LIMIT, "nodes", least, target->offer.nodes };
    target->least_gpus = (int)MIN(howmany(gpus, least), MAX_GPUS);
    fitting->need.gpus = MAX(fitting->need.gpus, target->least_gpus);
    int node_cpus = (int)MIN(howmany(cpus, least), INT32_MAX / 4);
    fitting->need.cpus = MAX(fitting->need.cpus, node_cpus);
    if (node_cpus > 1 && !fitting->whole.cpus)
        target->ask.cpus = MAX(target->ask.cpus, fitting->need.cpus);
}

/* A whole node comes with all its GPUs, so with fewer of them go fewer of its cpus. */
static void fit_gpus(struct fitting *fitting)
{
    struct node_size *ask = &fitting->target->ask, need = fitting->need, whole = fitting->whole;
    struct bound bound = fitting_share(fitting, LIMIT_NODE_GPUS, LIMIT_GPUS, LIMIT_USER_GPUS);
    fitting_require(fitting, "gpus", need.gpus, bound);
    if (ask->gpus)
        ask->gpus = (int)within(need.gpus, ask->gpus, bound);
    if (!need.gpus || ask->cpus || bound.guess >= whole.gpus)
        return;
    int gpus = ask->gpus ?: (int)within(need.gpus, whole.gpus, bound);
    if (gpus > need.gpus)
        ask->gpus = gpus;
    ask->cpus = MAX(fitting->choice.usual.cpus * gpus / whole.gpus, need.cpus);
}

static void fit_cpus(struct fitting *fitting)
{
    struct node_size *ask = &fitting->target->ask;
    int64_t need = fitting->need.cpus;
    int64_t cpu_bytes = fitting_bound(fitting, LIMIT_CPU_MEMORY).limit;
    if (cpu_bytes != UNBOUNDED)
        need = MAX(need, howmany(fitting->need.memory_bytes, cpu_bytes));
    if (!fitting->is_shared)
        need = MAX(need, fitting->choice.usual.cpus);
    struct bound bound = fitting_share(fitting, LIMIT_NODE_CPUS, LIMIT_CPUS, LIMIT_USER_CPUS);
    fitting_require(fitting, "cpus", need, bound);
    struct bound minutes = bound_divided(fitting_cpu_minutes(fitting), fitting->nodes);
    fitting_require(fitting, "cpu-minutes", need * howmany(fitting->need_ms, MINUTE_MS), minutes);
    bound = bound_tighter(bound, bound_divided(minutes, howmany(fitting->want_ms, MINUTE_MS)));
    if (!fitting->is_shared || fitting->veto.cause)
        return;
    int64_t wanted = ask->cpus ?: fitting->whole.cpus;
    if (!wanted && fitting_bound(fitting, LIMIT_NODE_CPUS).guess != UNBOUNDED)
        ask->cpus = (int)within(need, INT32_MAX / 4, bound);
    int64_t cpus = within(need, wanted, bound);
    if (wanted && (ask->cpus || cpus < wanted))
        ask->cpus = (int)cpus;
}

static int fitting_cpus(const struct fitting *fitting)
{
    int cpus = fitting->target->ask.cpus;
    if (!cpus || (!fitting->is_shared && fitting->whole.cpus))
        return fitting->whole.cpus ?: fitting->need.cpus;
    return cpus;
}

/* Part of a node that the site did not ask for comes with its share of the memory. */
static void fit_memory(struct fitting *fitting)
{
    struct target *target = fitting->target;
    struct node_size *ask = &target->ask, usual = fitting->choice.usual;
    int64_t need = fitting->need.memory_bytes, cpus = fitting_cpus(fitting);
    struct bound bound = fitting_share(fitting, LIMIT_NODE_MEMORY, LIMIT_MEMORY, LIMIT_USER_MEMORY);
    fitting_require(fitting, "memory", need, bound);
    int64_t cpu_bytes = fitting_bound(fitting, LIMIT_CPU_MEMORY).limit;
    if (cpu_bytes != UNBOUNDED && ask->cpus)
        bound.guess = MIN(bound.guess, cpu_bytes * cpus);
    if (bound.guess != UNBOUNDED)
        bound.guess = MAX(bound.guess / MIB, 1) * MIB;
    int64_t wanted = ask->memory_bytes;
    if (!wanted && ask->cpus && !target->queue->node.cpus && usual.cpus)
        wanted = usual.memory_bytes * MIN(cpus, usual.cpus) / usual.cpus / MIB * MIB;
    else if (!wanted && !ask->cpus && bound.guess < fitting->whole.memory_bytes / MIB * MIB)
        wanted = usual.memory_bytes;
    if (wanted)
        ask->memory_bytes = within(need, wanted, bound);
    else if (target->known.memory_bytes)
        target->known.memory_bytes = within(need, target->known.memory_bytes, bound);
}

/* With each node counted as target->charge, how wide and how long a block may be. */
static void fit_extent(struct fitting *fitting)
{
    struct target *target = fitting->target;
    static const enum limit_kind totals[] = {
        LIMIT_NODES,      LIMIT_CPUS,      LIMIT_GPUS,      LIMIT_MEMORY,
        LIMIT_USER_NODES, LIMIT_USER_CPUS, LIMIT_USER_GPUS, LIMIT_USER_MEMORY,
    };
    int64_t nodes = target->offer.nodes;
    for (size_t i = 0; i < COUNT_OF(totals); i++) {
        int64_t each = limit_amount(totals[i], 1, target->charge, 0);
        nodes = MIN(nodes, bound_divided(fitting_bound(fitting, totals[i]), each).guess);
    }
    target->most_nodes = (int)MAX(nodes, fitting->nodes);
    int64_t minutes = bound_divided(fitting_cpu_minutes(fitting), target->charge.cpus).guess;
    target->most_node_ms = minutes < NEVER_MS / MINUTE_MS ? minutes * MINUTE_MS : NEVER_MS;
    int64_t time_ms = MIN(target->longest_ms, fitting_bound(fitting, LIMIT_TIME).guess);
    if (target->most_node_ms != NEVER_MS)
        time_ms = MIN(time_ms, minutes / fitting->nodes * MINUTE_MS);
    target->best_ms = MAX(time_ms, fitting->need_ms);
}

static struct node_size fitting_charge(const struct fitting *fitting, const struct shape *shape)
{
    const struct target *target = fitting->target;
    struct node_size ask = target->ask, need = fitting->need, whole = fitting->whole;
    int64_t memory_bytes = shape ? target_least_size(target, shape).memory_bytes : 0;
    return (struct node_size){
        .cpus = fitting_cpus(fitting),
        .gpus = MAX(ask.gpus ?: need.gpus, need.gpus && !ask.cpus ? whole.gpus : 0),
        .memory_bytes = ask.memory_bytes ?: MAX(memory_bytes, ask.cpus ? 0 : whole.memory_bytes),
    };
}

static void fit_bars(struct fitting *fitting, const struct shape *shape)
{
    struct target *target = fitting->target;
    struct node_size least = shape ? target_least_size(target, shape) : (struct node_size){ 0 };
    VEC_FOREACH(lesson, &target->memory.lessons) {
        if (lesson_bars(lesson, fitting->nodes, least)) {
            fitting->veto = (struct veto){ .cause = VETO_REFUSED };
            target->bar = lesson;
        }
    }
}

bool lesson_bars(const struct lesson *lesson, int nodes, struct node_size least)
{
    return lesson->kind == LIMIT_KINDS && nodes >= lesson->amount &&
           size_holds(least, lesson->least);
}

struct veto target_fit(struct target *target, const struct shape *shape)
{
    if (!target->provider->is_batch)
        return (struct veto){ 0 };
    const struct queue_facts *told = queue_told(&target->memory);
    target->is_sliced &= shape && !shape->needs.is_whole_node;
    int task_nodes = shape ? shape->needs.nodes : 1;
    struct fitting fitting = {
        .target = target,
        .need = shape ? shape->needs.size : (struct node_size){ .cpus = 1 },
        .need_ms = target_need_ms(target, shape),
        .is_shared = told->sharing != SHARING_NEVER,
    };
    fitting.choice = choice_of(target, fitting.need);
    if (told->kind_count && !fitting.choice.count)
        return (struct veto){ .cause = VETO_NO_KIND };
    if (!told->kind_count)
        fitting.choice.usual = fitting.choice.greatest = target->memory.reported;
    else if (!target->provider->sizes_node_to_ask)
        target->offer.nodes = (int)MIN(target->offer.nodes, fitting.choice.count);
    if (task_nodes > target->offer.nodes)
        return (struct veto){ VETO_NODES, "nodes", task_nodes, target->offer.nodes };
    if (target->provider->sizes_node_to_ask)
        fitting.choice.usual = fitting.choice.greatest = (struct node_size){ 0 };
    fitting.whole = fitting.choice.greatest;
    bool is_open_ended = !shape || !shape->needs.walltime_ms;
    fitting.want_ms = MAX(fitting.need_ms, is_open_ended ? OPEN_ENDED_MS : 0);
    target_expect_kind(target, &fitting.choice);
    fit_least(&fitting, task_nodes);
    fit_gpus(&fitting);
    fit_cpus(&fitting);
    fit_memory(&fitting);
    target_expect_ask(target);
    target->charge = fitting_charge(&fitting, shape);
    fit_extent(&fitting);
    fit_bars(&fitting, shape);
    return fitting.veto;
}
