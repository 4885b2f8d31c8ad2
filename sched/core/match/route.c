/*
 * Which queues a script may use, by what its #SBATCH lines name. Where a batch site's own queue is
 * not what they name, the site is given a routed queue: one like its own, whose blocks are asked
 * for as the script says. That has limits and refusals of its own, and takes no other script's
 * tasks.
 */
#include "sched/core/match/match.h"

#include <strings.h>

#define MAX_QUEUES 1000

static const char *queue_own_value(const struct queue_spec *queue, enum route_part part)
{
    return part == ROUTE_ACCOUNT      ? queue->account
           : part == ROUTE_QOS        ? queue->qos
           : part == ROUTE_CONSTRAINT ? queue->constraint
           : part == ROUTE_GPU_TYPE   ? queue->gpu_type
                                      : NULL;
}

/* By its keys, or by an attribute that says what its directives or its nodes give. */
static bool queue_has_part(const struct queue_spec *queue, const struct needs *needs,
                           enum route_part part)
{
    const char *wanted = needs->route.parts[part], *own = queue_own_value(queue, part);
    /* What is not asked for is then vetoed as a missing resource, or only tunes a block. */
    if (!wanted || (part >= ROUTE_GRES && !queue_can_ask(queue, route_part_name(part))))
        return true;
    if (part == ROUTE_GRES) {
        VEC_FOREACH(named, &needs->resources)
            if (!amounts_get(&queue->resources, named->name))
                return false;
        return true;
    }
    const char *attribute = pairs_get(&queue->attributes, route_part_name(part));
    return (own && strcasecmp(own, wanted) == 0) || text_equal(attribute, wanted);
}

static bool queue_has_route(const struct queue_spec *queue, const struct needs *needs)
{
    for (enum route_part part = 0; part < ROUTE_PARTS; part++)
        if (!queue_has_part(queue, needs, part))
            return false;
    return true;
}

static bool queue_has_partition(const struct queue_spec *queue, const char *name,
                                const char *partitions)
{
    const char *attribute = pairs_get(&queue->attributes, "partition");
    return !partitions || require_accepts(partitions, name ?: "") ||
           (attribute && require_accepts(partitions, attribute));
}

/* A task may fill a gap on a node that is more special than it needs, if the same project pays. */
static bool routed_takes(const struct offer *offer, const struct needs *needs)
{
    const struct queue_spec *queue = offer->queue;
    const struct queue_route *routed = queue->routed;
    bool is_spare = offer->host && !routed->cpus && !queue->directives;
    for (enum route_part part = 0; part < ROUTE_PARTS; part++) {
        const char *wanted = needs->route.parts[part];
        bool may_differ =
            is_spare && part >= ROUTE_CONSTRAINT && !wanted && !queue_own_value(queue, part);
        if (!may_differ && !text_equal(wanted, routed->route.parts[part]))
            return false;
    }
    return !routed->cpus || routed->cpus == needs->size.cpus;
}

struct veto veto_route(const struct offer *offer, const struct shape *shape)
{
    const struct needs *needs = &shape->needs;
    const struct queue_spec *queue = offer->queue;
    bool is_foreign = queue->routed && queue->routed->partition;
    bool is_queue_right;
    if (needs->queues.count)
        is_queue_right = !is_foreign && strings_has(&needs->queues, offer->queue_name ?: "");
    else if (!needs->partition)
        is_queue_right = !is_foreign;
    else
        is_queue_right = (!shape->has_partition && !queue->asks) ||
                         queue_has_partition(queue, offer->queue_name, needs->partition);
    if (!is_queue_right)
        return (struct veto){ .cause = VETO_QUEUE };
    bool is_route_right = queue->routed ? routed_takes(offer, needs)
                                        : !queue->asks || route_is_empty(&needs->route) ||
                                              queue_has_route(queue, needs);
    /* Another script's queue is the farthest miss of all: it says nothing of this one. */
    return (struct veto){ .cause = is_route_right  ? VETO_NONE
                                   : queue->routed ? VETO_QUEUE
                                                   : VETO_ROUTE };
}

/* ---- Giving sites their routed queues ---- */

static const char *own_queue_name(const struct site *site, const struct queue_spec *queue)
{
    const struct queue_memory *memory = queue->name ? NULL : queue_memory_find(site, NULL);
    return memory ? memory->real_name : queue->name;
}

/* Whether one of the sites' own queues is of these partitions, and has what needs, if given, name.
 */
static bool sites_have_own(const struct core *core, const char *partitions,
                           const struct needs *needs)
{
    OBJECT_FOREACH(site, site, &core->sites) {
        if (!site_is_in_force(site))
            continue;
        VEC_FOREACH(queue, &site->settings->spec.queues)
            if (!queue->routed &&
                queue_has_partition(queue, own_queue_name(site, queue), partitions) &&
                (!needs || (queue->asks && queue_has_route(queue, needs))))
                return true;
    }
    return false;
}

bool sites_have_queue(const struct core *core, const char *names)
{
    return sites_have_own(core, names, NULL);
}

/* Batch systems differ in how they quote, and none has names that need it. */
static bool name_is_plain(const char *name)
{
    return !strpbrk(name, " \"'\\#$`;");
}

/* The first part that the queue neither has nor can be asked for, or NULL. */
const char *route_lack(const struct queue_spec *queue, const struct needs *needs)
{
    for (enum route_part part = 0; part < ROUTE_OPTIONS; part++)
        if (!queue_has_part(queue, needs, part) && !(queue_can_ask(queue, route_part_name(part)) &&
                                                     name_is_plain(needs->route.parts[part])))
            return route_part_name(part);
    return NULL;
}

/* Whether the site's file gives the queue another account, or the like, than is named. */
static bool queue_is_for_others(const struct queue_spec *queue, const struct needs *needs)
{
    for (enum route_part part = 0; part < ROUTE_PARTS; part++)
        if ((queue_own_value(queue, part) ||
             pairs_get(&queue->attributes, route_part_name(part))) &&
            !queue_has_part(queue, needs, part))
            return true;
    return false;
}

static void site_provide(struct core *core, struct site *site, uint32_t base, const char *partition,
                         const struct needs *needs)
{
    struct settings *settings = site->settings;
    const struct queue_spec *like = &settings->spec.queues.items[base ? base - 1 : 0];
    bool lacks_gres = !queue_has_part(like, needs, ROUTE_GRES);
    bool is_unshared = lacks_gres || (needs->route.is_unshared && queue_can_ask(like, "options"));
    int cpus = is_unshared && !needs->ranks.cpus && !needs->is_whole_node ? needs->size.cpus : 0;
    if (route_lack(like, needs) || settings->spec.queues.count >= MAX_QUEUES)
        return;
    VEC_FOREACH(queue, &settings->spec.queues)
        if (queue->routed && queue->routed->base == base && queue->routed->cpus == cpus &&
            text_equal(queue->routed->partition, partition) &&
            routed_takes(&(struct offer){ .queue = queue }, needs))
            return;
    struct queue_route routed = { .base = base,
                                  .partition = xstrdup(partition),
                                  .route = route_copy(&needs->route),
                                  .cpus = cpus };
    if (lacks_gres)
        VEC_FOREACH(named, &needs->resources)
            amounts_set(&routed.resources, named->name, named->value);
    site_spec_add_routed(buf_bytes(&settings->text), &settings->spec, routed);
    record_renew(core, RECORD_SETTINGS, settings->base.id, 0);
    OBJECT_FOREACH(block, block, &core->blocks)
        if (block->settings == settings)
            block->queue = &settings->spec.queues.items[block->queue_number];
    site_ask_provider(core, site);
}

static void site_provide_partitions(struct core *core, struct site *site, const struct needs *needs)
{
    char *names = xstrdup(needs->partition), *rest = names;
    for (const char *name; (name = strsep(&rest, ","));)
        if (*name && name_is_plain(name) &&
            queue_can_ask(site->settings->spec.queues.items, "partition"))
            site_provide(core, site, 0, name, needs);
    free(names);
}

static void site_provide_like_own(struct core *core, struct site *site, const struct needs *needs,
                                  bool has_home)
{
    const struct site_spec *spec = &site->settings->spec;
    for (uint32_t i = 0; i < spec->queues.count && !spec->queues.items[i].routed; i++) {
        const struct queue_spec *queue = &spec->queues.items[i];
        const char *name = own_queue_name(site, queue);
        bool is_named = needs->queues.count ? !name || strings_has(&needs->queues, name)
                                            : queue_has_partition(queue, name, needs->partition);
        if (is_named && !queue_has_route(queue, needs) &&
            !(has_home && queue_is_for_others(queue, needs)))
            site_provide(core, site, i + 1, NULL, needs);
    }
}

/* Any queue_spec of a site may move. */
void routes_provide(struct core *core, const struct shape *shape)
{
    const struct needs *needs = &shape->needs;
    if (core->is_restoring || (!needs->partition && route_is_empty(&needs->route)))
        return;
    bool is_foreign = needs->partition && !sites_have_queue(core, needs->partition);
    bool has_home = !needs->sites.count && !needs->queues.count &&
                    sites_have_own(core, needs->partition, needs);
    OBJECT_FOREACH(site, site, &core->sites) {
        if (!site_is_in_force(site) || !site->settings->spec.queues.items->asks ||
            (needs->sites.count ? !strings_has(&needs->sites, site->name)
                                : site_is_only_named(site)))
            continue;
        if (is_foreign)
            site_provide_partitions(core, site, needs);
        else
            site_provide_like_own(core, site, needs, has_home);
    }
}

void routes_provide_all(struct core *core)
{
    for (const struct shape *shape = core->shapes; shape; shape = shape->hh.next)
        routes_provide(core, shape);
}
