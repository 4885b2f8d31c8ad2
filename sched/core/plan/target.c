/* What a queue's blocks could be, from its settings and from what has been learned of it. */
#include "sched/core/plan/plan.h"

#include <limits.h>
#include <math.h>

#define UNKNOWN_COUNT (INT_MAX / 2)
#define UNKNOWN_BYTES (INT64_MAX / 2)

static int64_t or_else(int64_t value, int64_t fallback)
{
    return value ? value : fallback;
}

static int64_t less_overhead_ms(const struct target *target, int64_t walltime_ms)
{
    return walltime_ms == NEVER_MS ? NEVER_MS : walltime_ms - target->overhead_ms;
}

/* Batch systems count in minutes. */
int64_t target_walltime_step_ms(const struct target *target)
{
    return target->provider->is_batch ? MINUTE_MS : SECOND_MS;
}

int64_t target_round_walltime_ms(const struct target *target, int64_t walltime_ms)
{
    int64_t step_ms = target_walltime_step_ms(target);
    return MIN(roundup(MAX(walltime_ms, target->shortest_ms), step_ms), target->longest_ms);
}

/* The shortest block that holds a task of the shape, or with NULL a probe. */
int64_t target_need_ms(const struct target *target, const struct shape *shape)
{
    int64_t need_ms =
        shape ? shape_need_ms(shape, &target->offer) + shape_margin_ms(shape, &target->offer)
              : MINUTE_MS;
    return target_round_walltime_ms(target, need_ms + target->overhead_ms);
}

static void target_set_times(struct target *target)
{
    const struct queue_spec *queue = target->queue;
    bool is_batch = target->provider->is_batch;
    struct bound time = bound_of(&target->memory, LIMIT_TIME);
    int64_t limit_ms = MIN(or_else(queue->max_time_ms, NEVER_MS), time.limit);
    target->shortest_ms = bound_of(&target->memory, LIMIT_LEAST_TIME).guess;
    target->overhead_ms = MAX(queue->startup_time_ms, target->site->startup_ms) + queue->reserve_ms;
    target->longest_ms = limit_ms;
    if (is_batch && limit_ms != NEVER_MS && limit_ms > MINUTE_MS)
        target->longest_ms -= limit_ms % MINUTE_MS;
    bool is_fixed = queue->block_walltime_ms && queue->block_walltime_ms < target->longest_ms;
    if (is_fixed)
        target->longest_ms = target_round_walltime_ms(target, queue->block_walltime_ms);
    target->best_ms = target->longest_ms;
    target->open_ms = MIN(target->longest_ms, bound_usual_time_ms(time));
    if (is_batch && !queue->max_time_ms && !queue->block_walltime_ms)
        target->open_ms = MIN(target->open_ms, MAX(DAY_MS, target->shortest_ms));
    target->offer.span = (struct time_limits){
        .limit_ms = is_fixed ? 0 : limit_ms,
        .holds_ms = less_overhead_ms(target, target->longest_ms),
        .open_holds_ms = less_overhead_ms(target, target->open_ms),
    };
    target->offer.time_ms = target->offer.span.holds_ms;
}

static bool target_has_untried_host(const struct target *target)
{
    const struct site *site = target->site;
    const struct block *last = TAILQ_LAST(&site->live, block_list);
    size_t hosts = target->spec->hosts.count;
    return site->next_host < hosts || (site->next_host == hosts && last && block_is_pending(last));
}

/* Asking again for what a block was not given would fail for ever. */
static void size_heed_grants(struct node_size *size, const struct queue_memory *memory)
{
    VEC_FOREACH(lesson, &memory->lessons) {
        if (!lesson_is_of_node(lesson))
            continue;
        if (lesson->kind == LIMIT_NODE_CPUS)
            size->cpus = (int)MIN(size->cpus, lesson->amount);
        else if (lesson->kind == LIMIT_NODE_GPUS)
            size->gpus = (int)MIN(size->gpus, lesson->amount);
        else
            size->memory_bytes = MIN(size->memory_bytes, lesson->amount);
    }
}

static void target_set_size(struct target *target)
{
    struct node_size set = target->queue->node, seen = target->memory.seen;
    struct node_size reported = target->memory.reported;
    const struct provider_traits *provider = target->provider;
    struct node_size known = {
        .cpus = (int)or_else(set.cpus, MAX(seen.cpus, reported.cpus)),
        .gpus = (int)or_else(set.gpus, MAX(seen.gpus, reported.gpus)),
        /* A node may have more than the batch system gives out. */
        .memory_bytes =
            or_else(set.memory_bytes, or_else(reported.memory_bytes, seen.memory_bytes)),
    };
    target->known = known;
    /* Blocks are packed by what workers have offered, though more may be had by asking for it. */
    if (provider->is_batch && !set.cpus && (seen.cpus || provider->sizes_node_to_ask))
        target->known.cpus = seen.cpus;
    bool has_new_host = provider->has_host_list && target_has_untried_host(target);
    /* The next worker may be anything; in HTCondor it is whatever its block asks for. */
    if (provider->starts_no_blocks || has_new_host)
        known = set;
    if (provider->sizes_node_to_ask) {
        known = (struct node_size){ set.cpus ?: reported.cpus, set.gpus ?: reported.gpus,
                                    set.memory_bytes ?: reported.memory_bytes };
        target->known.gpus = set.gpus ?: seen.gpus;
        target->known.memory_bytes = set.memory_bytes ?: seen.memory_bytes;
    }
    /* A batch system grants only the GPUs that are asked for; elsewhere the first worker tells. */
    bool may_have_gpus =
        provider->starts_no_blocks || has_new_host || (provider->runs_here && !seen.cpus);
    target->offer.size = (struct node_size){
        .cpus = (int)or_else(known.cpus, UNKNOWN_COUNT),
        .gpus = (int)or_else(known.gpus, may_have_gpus ? MAX_GPUS : 0),
        .memory_bytes = or_else(known.memory_bytes, UNKNOWN_BYTES),
    };
    size_heed_grants(&target->offer.size, &target->memory);
    size_heed_grants(&target->known, &target->memory);
}

struct bound target_nodes_bound(const struct target *target)
{
    return bound_tighter(bound_of(&target->memory, LIMIT_NODES),
                         bound_of(&target->memory, LIMIT_USER_NODES));
}

static int target_most_nodes(const struct target *target)
{
    if (!target->provider->is_batch)
        return 1;
    int most = (int)MIN(or_else(target->queue->max_nodes, UNKNOWN_COUNT),
                        target_nodes_bound(target).limit);
    return most - most % target->queue->node_granularity;
}

struct target target_of(const struct site *site, const struct settings *settings,
                        const struct queue_spec *queue)
{
    const struct queue_memory *memory = queue_memory_find(site, queue->name);
    struct target target = { .site = site, .spec = &settings->spec, .queue = queue };
    target.provider = provider_traits(settings->spec.provider);
    if (memory)
        target.memory = *memory;
    bool is_one_host = target.provider->runs_here;
    target.offer = (struct offer){
        .site = site,
        .queue = queue,
        .queue_name = queue_batch_name(queue) ?: target.memory.real_name,
        .host = is_one_host ? target.memory.host : NULL,
        .arch = !target.provider->starts_no_blocks ? target.memory.arch : NULL,
        .nodes = target_most_nodes(&target),
    };
    target_set_times(&target);
    target_set_size(&target);
    target.ask = queue->node;
    target.most_nodes = target.offer.nodes;
    target.most_node_ms = NEVER_MS;
    target.is_sliced = queue_is_sliced(&target);
    target.offer.span.takes_guesses =
        target.is_sliced && !queue->sets_overallocation && !queue->sets_parallelism;
    if (target.provider->is_own_job)
        allocation_fill_target(&target);
    return target;
}

/* A probe is sent even if it is likely to be refused: it is there to find out. */
struct target target_of_probe(const struct site *site)
{
    struct target target = target_of(site, site->settings, site->settings->spec.queues.items);
    target_fit(&target, NULL);
    return target;
}

static bool target_has_host_for(const struct target *target, const struct shape *shape)
{
    const char *choices = pairs_get(&shape->needs.require, "host");
    if (!choices || !target->provider->has_host_list)
        return true;
    VEC_FOREACH(host, &target->spec->hosts)
        if (require_accepts(choices, *host))
            return true;
    return false;
}

static struct veto veto_target(struct target *target, const struct shape *shape)
{
    struct veto veto = veto_offer(&target->offer, shape);
    if (!veto.cause && target->provider->is_own_job)
        return allocation_veto(target, shape);
    if (veto.cause)
        return veto;
    if (!target_has_host_for(target, shape))
        return (struct veto){ .cause = VETO_REQUIRE, .name = "host" };
    if (target->queue->node.gpus && !shape_wants_gpu_site(shape) &&
        !target->provider->starts_no_blocks)
        return (struct veto){ .cause = VETO_GPUS_ONLY };
    return target_fit(target, shape);
}

struct veto target_choose(const struct site *site, const struct shape *shape, struct target *best)
{
    struct veto best_veto = { 0 };
    VEC_FOREACH(queue, &site->settings->spec.queues) {
        struct target target = target_of(site, site->settings, queue);
        struct veto veto = veto_target(&target, shape);
        bool is_better = queue == site->settings->spec.queues.items ||
                         (veto.cause ? best_veto.cause && veto_is_nearer(veto, best_veto)
                                     : best_veto.cause || target.longest_ms < best->longest_ms);
        if (is_better) {
            *best = target;
            best_veto = veto;
        }
    }
    return best_veto;
}

struct node_size target_node_size(const struct target *target, struct node_size least)
{
    struct node_size set = target->ask;
    bool gets_all_gpus = set.gpus || (least.gpus && !set.cpus) || !target->provider->is_batch;
    return (struct node_size){
        .cpus = MAX(target->known.cpus, least.cpus),
        .gpus = MAX(gets_all_gpus ? target->known.gpus : 0, least.gpus),
        .memory_bytes = MAX(or_else(target->known.memory_bytes, UNKNOWN_BYTES), least.memory_bytes),
    };
}

/* A block that asks for some of a node's cpus must also ask for the memory to keep them busy. */
struct node_size target_least_size(const struct target *target, const struct shape *shape)
{
    struct node_size least = shape->needs.size;
    struct room room = room_of(target_node_size(target, least), target->queue);
    if (target->ask.cpus && target->known.memory_bytes)
        least.memory_bytes *= MAX(room_fits(&room, target->queue, shape), 1);
    return least;
}

/* Whether each block is for one named host: one of `hosts`, or one that [require] asks for. */
bool target_names_host(const struct target *target, const struct shape *shape)
{
    if (!target->provider->is_batch)
        return target->provider->has_host_list;
    const char *choices = shape ? pairs_get(&shape->needs.require, "host") : NULL;
    return choices && !require_accepts(choices, "") && !offer_attribute(&target->offer, "host");
}

/* The fewest nodes that a block for this shape, or for no task, can have. */
int target_unit_nodes(const struct target *target, const struct shape *shape)
{
    if (!target->provider->is_batch)
        return 1;
    return roundup(MAX(shape ? shape->needs.nodes : 1, target->least_nodes),
                   target->queue->node_granularity);
}

int target_block_nodes(const struct target *target, int unit_nodes)
{
    if (!target->queue->max_nodes)
        return unit_nodes;
    return MAX(target->most_nodes - target->most_nodes % unit_nodes, unit_nodes);
}

bool target_has_block(const struct target *target, const struct block *block)
{
    return block->site == target->site && text_equal(block->queue->name, target->queue->name);
}

/* How many tasks of that length a block is to run in a row on one cpu. */
int64_t overallocation(const struct queue_spec *queue, int64_t task_ms)
{
    double low = queue->low_overallocation, high = queue->high_overallocation;
    double decay = exp(-queue->overallocation_decay_factor * (double)task_ms / SECOND_MS);
    return (int64_t)fmin(fmax(floor((low - high) * decay + high), 1), MAX_TASKS);
}
