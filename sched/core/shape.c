/* Shapes: one shared copy of each distinct set of needs and policy, found by its packed form. */
#include "sched/core/target.h"
#include "schema/records.h"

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
            bool has_nodes = target.provider->is_batch;
            int nodes = has_nodes ? ranks_nodes(&shape->needs.ranks, target.offer.size) : 1;
            trial.stored.needs = needs_on(&shape->needs, nodes);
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

static bool amounts_have_names(const struct amounts *amounts)
{
    VEC_FOREACH(amount, amounts)
        if (!amount->name)
            return false;
    return true;
}

static bool needs_are_sound(const struct needs *needs)
{
    VEC_FOREACH(rule, &needs->require)
        if (!rule->name || !rule->value)
            return false;
    return needs->nodes > 0 && needs->size.cpus > 0 && (!needs->ranks.count || needs->ranks.cpus) &&
           amounts_have_names(&needs->resources) && amounts_have_names(&needs->limit);
}

/* NULL if the key is damaged. */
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
    struct arena arena;
    arena_init(&arena);
    bool is_sound = shape_key_decode(key, &shape->stored, &arena);
    arena_free(&arena);
    if (!is_sound || !needs_are_sound(&shape->needs)) {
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
    struct shape_key key = { *needs, *policy, grace_ms, needs->walltime_ms ? 0 : estimate_ms };
    shape_key_encode(&key, &core->scratch);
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
    strings_free(&shape->stored.needs.sites);
    strings_free(&shape->stored.needs.queues);
    free(shape->needs.partition);
    amounts_free(&shape->stored.needs.resources);
    amounts_free(&shape->stored.needs.limit);
    pairs_free(&shape->stored.needs.require);
    free(shape->key);
    free(shape);
}
