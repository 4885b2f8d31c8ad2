/* Shapes: one shared copy of each distinct set of needs and policy, found by its packed form. */
#include "sched/core/target.h"

#define UNSTATED_GRACE_MS (10 * SECOND_MS) /* that of a key which ends before its grace */

static void pack_strings(struct buf *out, const struct strings *list)
{
    pack_uint(out, list->count);
    VEC_FOREACH(item, list)
        pack_string(out, *item);
}

static void pack_amounts(struct buf *out, const struct amounts *list)
{
    pack_uint(out, list->count);
    VEC_FOREACH(amount, list) {
        pack_string(out, amount->name);
        pack_uint(out, amount->value);
    }
}

static void shape_pack(struct buf *out, const struct needs *needs, const struct policy *policy,
                       int64_t grace_ms, int64_t estimate_ms)
{
    pack_uint(out, needs->walltime_ms);
    pack_uint(out, estimate_ms);
    node_size_pack(out, needs->size);
    pack_uint(out, needs->nodes);
    pack_strings(out, &needs->sites);
    pack_strings(out, &needs->queues);
    pack_string(out, needs->partition);
    pack_amounts(out, &needs->resources);
    pack_amounts(out, &needs->limit);
    pack_uint(out, needs->require.count);
    VEC_FOREACH(pair, &needs->require) {
        pack_string(out, pair->name);
        pack_string(out, pair->value);
    }
    pack_int(out, policy->priority);
    pack_uint(out, policy->retries);
    pack_uint(out, policy->max_failures);
    pack_uint(out, policy->max_running);
    pack_uint(out, policy->rerun);
    pack_uint(out, policy->preemptible);
    if (!needs->ranks.count && grace_ms == UNSTATED_GRACE_MS)
        return;
    pack_uint(out, needs->ranks.count);
    pack_uint(out, needs->ranks.cpus);
    pack_uint(out, needs->ranks.memory_bytes);
    pack_uint(out, needs->ranks.gpus);
    if (grace_ms != UNSTATED_GRACE_MS)
        pack_uint(out, grace_ms);
}

static const char *unpack_name(struct unpack *in)
{
    const char *name = unpack_string(in);
    return name ? name : "";
}

static void unpack_strings(struct unpack *in, struct strings *list)
{
    for (size_t count = unpack_below(in, in->rest.len); count; count--)
        strings_add(list, unpack_name(in));
}

static void unpack_amounts(struct unpack *in, struct amounts *list)
{
    for (size_t count = unpack_below(in, in->rest.len); count; count--) {
        const char *name = unpack_name(in);
        amounts_set(list, name, (int64_t)unpack_below(in, INT64_MAX));
    }
}

static void shape_unpack(struct unpack *in, struct shape *shape)
{
    struct needs *needs = &shape->needs;
    needs->walltime_ms = (int64_t)unpack_below(in, INT64_MAX);
    shape->estimate_ms = (int64_t)unpack_below(in, INT64_MAX);
    needs->size = node_size_unpack(in);
    needs->nodes = (int)unpack_uint(in);
    unpack_strings(in, &needs->sites);
    unpack_strings(in, &needs->queues);
    needs->partition = xstrdup(unpack_string(in));
    unpack_amounts(in, &needs->resources);
    unpack_amounts(in, &needs->limit);
    for (size_t count = unpack_below(in, in->rest.len); count; count--) {
        const char *name = unpack_name(in);
        pairs_set(&needs->require, name, unpack_name(in));
    }
    shape->policy.priority = (int)unpack_int(in);
    shape->policy.retries = (int)unpack_uint(in);
    shape->policy.max_failures = (int)unpack_uint(in);
    shape->policy.max_running = (int)unpack_uint(in);
    shape->policy.rerun = unpack_uint(in);
    shape->policy.preemptible = unpack_uint(in);
    shape->grace_ms = UNSTATED_GRACE_MS;
    if (!in->rest.len)
        return;
    needs->ranks.count = (int)unpack_below(in, INT32_MAX);
    needs->ranks.cpus = (int)unpack_below(in, INT32_MAX);
    needs->ranks.memory_bytes = (int64_t)unpack_below(in, INT64_MAX);
    needs->ranks.gpus = (int)unpack_below(in, MAX_GPUS + 1);
    in->bad |= needs->ranks.count && !needs->ranks.cpus;
    if (in->rest.len)
        shape->grace_ms = (int64_t)unpack_below(in, INT64_MAX / 2);
}

static bool site_counts(const struct site *site)
{
    return site_is_in_force(site) && !site->was_displaced;
}

static struct needs needs_on(const struct needs *needs, int nodes)
{
    struct needs laid = *needs;
    laid.nodes = nodes;
    laid.size = needs_size_on(needs, nodes);
    return laid;
}

/* How many nodes of that size the ranks fill. */
static int ranks_nodes(const struct ranks *ranks, struct node_size node)
{
    int64_t per_node = node.cpus / ranks->cpus;
    if (ranks->memory_bytes)
        per_node = MIN(per_node, node.memory_bytes / ranks->memory_bytes);
    int nodes = (int)howmany(ranks->count, MAX(per_node, 1));
    return MIN(MAX(nodes, howmany(ranks->gpus, MAX(node.gpus, 1))), ranks->count);
}

/* The fewest nodes on which some site can run the ranks; if none can, those of the nearest miss. */
static int shape_fewest_nodes(const struct core *core, const struct shape *shape)
{
    struct shape trial = { .grace_ms = shape->grace_ms,
                           .has_partition = shape->has_partition,
                           .is_trimmed = true };
    struct veto nearest = { .cause = VETO_SITE };
    int fewest = 1;
    ENTRY_FOREACH(site, site, &core->sites) {
        if (!site_counts(site))
            continue;
        VEC_FOREACH(queue, &site->settings->spec.queues) {
            struct target target = target_of(site, site->settings, queue);
            bool has_nodes = provider_is_batch(target.spec->provider);
            int nodes = has_nodes ? ranks_nodes(&shape->needs.ranks, target.offer.size) : 1;
            trial.needs = needs_on(&shape->needs, nodes);
            struct veto veto = target_choose(site, &trial, &target);
            if (veto.cause ? nearest.cause && veto_is_nearer(veto, nearest)
                           : nearest.cause || nodes < fewest) {
                nearest = veto;
                fewest = nodes;
            }
        }
    }
    return fewest;
}

/* Works out what depends on the sites as a whole. */
static void shape_assess(const struct core *core, struct shape *shape)
{
    shape->has_partition = shape->needs.partition && sites_have_queue(core, shape->needs.partition);
    shape->is_trimmed = false;
    bool is_held_whole = false;
    ENTRY_FOREACH(site, site, &core->sites) {
        struct target target;
        if (site_counts(site))
            is_held_whole |= !target_choose(site, shape, &target).cause;
    }
    shape->is_trimmed = !is_held_whole;
    shape->best_nodes =
        shape->needs.ranks.count ? shape_fewest_nodes(core, shape) : shape->needs.nodes;
}

void shapes_assess(struct core *core)
{
    bool must_move = false;
    for (struct shape *shape = core->shapes; shape; shape = shape->hh.next) {
        shape_assess(core, shape);
        must_move |= shape->best_nodes != shape->needs.nodes;
    }
    if (!must_move)
        return;
    ENTRY_FOREACH(job, job, &core->jobs)
        lanes_refresh(core, job);
}

struct shape *shape_keep(struct shape *shape)
{
    shape->references++;
    return shape;
}

struct shape *shape_from_key(struct core *core, struct bytes key)
{
    struct shape *shape;
    HASH_FIND(hh, core->shapes, key.data, key.len, shape);
    if (shape)
        return shape_keep(shape);
    shape = shape_keep(xcalloc(1, sizeof *shape));
    shape->key = memcpy(xmalloc(key.len), key.data, key.len);
    shape->key_len = key.len;
    HASH_ADD_KEYPTR(hh, core->shapes, shape->key, key.len, shape);
    struct unpack in = { .rest = key };
    shape_unpack(&in, shape);
    if (in.bad || shape->needs.nodes < 1 || shape->needs.size.cpus < 1) {
        shape_release(core, shape);
        return NULL;
    }
    shape_assess(core, shape);
    return shape;
}

static struct shape *shape_get(struct core *core, const struct needs *needs,
                               const struct policy *policy, int64_t grace_ms, int64_t estimate_ms)
{
    buf_clear(&core->scratch);
    shape_pack(&core->scratch, needs, policy, grace_ms, needs->walltime_ms ? 0 : estimate_ms);
    return shape_from_key(core, buf_bytes(&core->scratch));
}

struct shape *shape_of_spec(struct core *core, const struct job_spec *spec, int64_t estimate_ms)
{
    return shape_get(core, &spec->needs, &spec->policy, spec->grace_ms, estimate_ms);
}

struct shape *shape_with_estimate(struct core *core, const struct shape *shape, int64_t estimate_ms)
{
    return shape_get(core, &shape->needs, &shape->policy, shape->grace_ms, estimate_ms);
}

struct shape *shape_on_best_nodes(struct core *core, const struct shape *shape)
{
    struct needs needs = needs_on(&shape->needs, shape->best_nodes);
    return shape_get(core, &needs, &shape->policy, shape->grace_ms, shape->estimate_ms);
}

void shape_release(struct core *core, struct shape *shape)
{
    if (!shape || --shape->references)
        return;
    HASH_DEL(core->shapes, shape);
    strings_free(&shape->needs.sites);
    strings_free(&shape->needs.queues);
    free(shape->needs.partition);
    amounts_free(&shape->needs.resources);
    amounts_free(&shape->needs.limit);
    pairs_free(&shape->needs.require);
    free(shape->key);
    free(shape);
}
