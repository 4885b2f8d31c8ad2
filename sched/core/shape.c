/* Shapes: one shared copy of each distinct set of needs and policy, found by its packed form. */
#include "sched/core/target.h"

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
                       int64_t estimate_ms)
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
}

/* Works out what depends on the sites as a whole. */
static void shape_assess(const struct core *core, struct shape *shape)
{
    shape->has_partition = shape->needs.partition && sites_have_queue(core, shape->needs.partition);
    shape->is_trimmed = false;
    bool is_held_whole = false;
    ENTRY_FOREACH(site, site, &core->sites) {
        struct target target;
        if (site->settings && !site->is_removed && !site->was_displaced)
            is_held_whole |= !target_choose(site, shape, &target).cause;
    }
    shape->is_trimmed = !is_held_whole;
}

void shapes_assess(struct core *core)
{
    for (struct shape *shape = core->shapes; shape; shape = shape->hh.next)
        shape_assess(core, shape);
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

struct shape *shape_get(struct core *core, const struct needs *needs, const struct policy *policy,
                        int64_t estimate_ms)
{
    buf_clear(&core->scratch);
    shape_pack(&core->scratch, needs, policy, needs->walltime_ms ? 0 : estimate_ms);
    return shape_from_key(core, buf_bytes(&core->scratch));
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
