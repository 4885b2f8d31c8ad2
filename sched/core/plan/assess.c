/* What the sites can do for a shape: whether one holds it, on how many nodes, and how soon. */
#include "sched/core/plan/plan.h"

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
    int64_t per_node = ranks->cpus ? node.cpus / ranks->cpus : ranks->count;
    if (ranks->memory_bytes)
        per_node = MIN(per_node, node.memory_bytes / ranks->memory_bytes);
    if (ranks->gpus_each)
        per_node = MIN(per_node, node.gpus / ranks->gpus_each);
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
    OBJECT_FOREACH(site, site, &core->sites) {
        if (!site_is_in_force(site))
            continue;
        VEC_FOREACH(queue, &site->settings->spec.queues) {
            struct target target = target_of(site, site->settings, queue);
            bool has_nodes = target.provider->is_batch || target.provider->is_own_job;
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

#define EVERY_SITE UINT64_MAX

static uint64_t site_bit(const struct site *site)
{
    return UINT64_C(1) << site->base.id % 64;
}

/* Those of the sites that hold it, with its walltime trimmed if it is_trimmed. */
static uint64_t sites_holding(const struct core *core, const struct shape *shape, uint64_t sites)
{
    const struct strings *named = &shape->needs.sites;
    uint64_t holding = 0;
    OBJECT_FOREACH(site, site, &core->sites) {
        struct target target;
        if (sites & ~holding & site_bit(site) && site_is_in_force(site) &&
            (!named->count || strings_has(named, site->name)) &&
            !target_choose(site, shape, &target).cause)
            holding |= site_bit(site);
    }
    return holding;
}

/* Works out what depends on the sites as a whole, of which those are new to it. */
static struct holders shape_assess(const struct core *core, struct shape *shape, uint64_t sites)
{
    bool had_partition = shape->has_partition;
    shape->has_partition = shape->needs.partition && sites_have_queue(core, shape->needs.partition);
    if (shape->has_partition != had_partition)
        sites = EVERY_SITE;
    struct holders before = shape->holders, holders = { 0 };
    shape->is_trimmed = false;
    holders.whole = (before.whole & ~sites) | sites_holding(core, shape, sites);
    shape->is_trimmed = !holders.whole;
    if (shape->is_trimmed && shape->needs.walltime_ms)
        holders.trimmed = (before.trimmed & ~sites) |
                          sites_holding(core, shape, before.whole ? EVERY_SITE : sites);
    shape->best_nodes =
        shape->needs.ranks.count ? shape_fewest_nodes(core, shape) : shape->needs.nodes;
    return holders;
}

/* A block for the greatest memory and the longest time of a band may be more than a site gives. */
void envelope_fit(const struct core *core, struct shape *envelope)
{
    uint64_t holders = envelope->holders.whole | envelope->holders.trimmed;
    if (sites_holding(core, envelope, holders) != holders)
        envelope_shrink(envelope);
}

/* Passes on a shape that has just been got, having assessed it if it is new. */
struct shape *shape_assessed(const struct core *core, struct shape *shape)
{
    if (shape && shape->references == 1)
        shape->holders = shape_assess(core, shape, EVERY_SITE);
    return shape;
}

/* Takes over the reference, and gives one to the shape that has its ranks on the best nodes. */
static struct shape *shape_lay_out(struct core *core, struct shape *shape)
{
    if (shape->best_nodes == shape->needs.nodes)
        return shape;
    struct shape_key key = shape->stored;
    key.needs = needs_on(&shape->needs, shape->best_nodes);
    struct shape *laid = shape_assessed(core, shape_get(core, key));
    shape_release(core, shape);
    return laid;
}

struct shape *shape_of_key(struct core *core, struct shape_key key)
{
    struct shape *shape = shape_get(core, key);
    if (shape->references == 1)
        routes_provide(core, shape);
    return shape_lay_out(core, shape_assessed(core, shape));
}

struct shape *shape_of_spec(struct core *core, const struct job_spec *spec, int64_t estimate_ms)
{
    struct shape_key key;
    memset(&key, 0, sizeof key); /* its padding too, for shape_get */
    key.needs = spec->needs;
    key.policy = spec->policy;
    key.grace_ms = spec->process.grace_ms;
    key.estimate_ms = estimate_ms;
    return shape_of_key(core, key);
}

/* Ranks are laid out anew as the sites change. An attempt keeps the shape that it began with. */
static void job_lay_out(struct core *core, struct job *job)
{
    if (job->array)
        VEC_FOREACH(own, &job->array->own_entries)
            entry_set_shape(core, *own, shape_lay_out(core, shape_keep((*own)->shape)));
    if (job->entry.shape)
        entry_set_shape(core, &job->entry, shape_lay_out(core, shape_keep(job->entry.shape)));
    queue_refresh_job(core, job);
}

static void shapes_assess(struct core *core, uint64_t sites)
{
    bool must_move = false;
    for (struct shape *shape = core->shapes; shape; shape = shape->hh.next) {
        shape_set_holders(core, shape, shape_assess(core, shape, sites));
        must_move |= shape->best_nodes != shape->needs.nodes;
    }
    if (must_move)
        OBJECT_FOREACH(job, job, &core->jobs)
            job_lay_out(core, job);
}

/* Any veto may have lifted, and any task may have a new place to go. NULL stands for every site. */
void sites_changed(struct core *core, const struct site *changed)
{
    uint64_t sites = changed ? site_bit(changed) : EVERY_SITE;
    OBJECT_FOREACH(site, site, &core->sites)
        sites |= site->was_displaced ? site_bit(site) : 0; /* by this one, perhaps */
    routes_provide_all(core);
    misfits_forget(core);
    shapes_assess(core, sites);
    queue_offer_all(core);
    plan_soon(core);
    due_by(&core->due.tick_ms, core->now_ms);
}

/* ---- How near each site comes to starting a task ---- */

static void site_fit_consider(struct site_fit *fit, const struct worker *worker, struct veto veto)
{
    bool is_nearer = fit->veto.cause && (!veto.cause || veto_is_nearer(veto, fit->veto));
    if (fit->worker && !is_nearer)
        return;
    fit->worker = worker;
    fit->veto = veto;
}

/* A task of several nodes needs that many workers of one block to have room at once. */
static void site_fit_visit_workers(struct site_fit *fit, const struct block *block,
                                   const struct queue_entry *entry, int64_t now_ms)
{
    const struct worker *worker, *ready = NULL;
    int ready_count = 0, nodes = entry->shape->needs.nodes;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        struct veto veto = veto_start(worker, entry, now_ms);
        if (veto.cause) {
            site_fit_consider(fit, worker, veto);
        } else {
            ready = worker;
            ready_count++;
        }
    }
    if (!ready)
        return;
    fit->worker = ready;
    fit->veto = ready_count < nodes ? (struct veto){ VETO_TAKEN, "nodes", nodes, ready_count }
                                    : (struct veto){ .cause = VETO_NONE };
}

static bool pending_block_may_hold(const struct block *block, const struct site_fit *fit,
                                   const struct shape *shape, int64_t now_ms)
{
    struct offer offer = offer_of_block(block, now_ms);
    offer.size = fit->target.offer.size;
    if (fit->miss.cause >= VETO_NO_KIND)
        return false;
    return block_is_pending(block) && !block->is_probe && !veto_offer(&offer, shape).cause;
}

/* The site must be valid. */
struct site_fit site_fit_of(const struct site *site, const struct queue_entry *entry,
                            int64_t now_ms)
{
    struct site_fit fit = { .site = site };
    fit.miss = target_choose(site, entry->shape, &fit.target);
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link) {
        site_fit_visit_workers(&fit, block, entry, now_ms);
        if (pending_block_may_hold(block, &fit, entry->shape, now_ms) && !fit.pending_count++)
            fit.pending = block;
    }
    return fit;
}

/* Whether one of its workers will do once other tasks have ended. */
bool site_fit_has_worker(const struct site_fit *fit)
{
    return fit->worker && (!fit->veto.cause || fit->veto.cause >= VETO_JOB_LIMIT);
}

/* Whether its worker's veto also tells why the site asks for no more blocks. */
bool site_fit_is_at_limit(const struct site_fit *fit)
{
    return !fit->pending && (fit->veto.cause == VETO_THROTTLE || fit->veto.cause == VETO_JOB_LIMIT);
}

/* Whether the site could ever run it. */
bool site_fit_is_open(const struct site_fit *fit)
{
    return fit->site && (!fit->miss.cause || site_fit_has_worker(fit));
}

static int site_fit_rank(const struct site_fit *fit)
{
    if (!site_fit_is_open(fit))
        return 0;
    if (fit->site->is_paused)
        return 1;
    return site_fit_has_worker(fit) ? 4 : fit->pending ? 3 : 2;
}

/* Of the site that is likeliest to run it, or else the nearest miss. Without a site it is zero. */
struct site_fit site_fit_best(const struct core *core, const struct queue_entry *entry,
                              int64_t now_ms)
{
    struct site_fit best = { 0 };
    OBJECT_FOREACH(site, site, &core->sites) {
        if (!site_is_in_force(site))
            continue;
        struct site_fit fit = site_fit_of(site, entry, now_ms);
        int rank = site_fit_rank(&fit), best_rank = site_fit_rank(&best);
        if (!best.site || rank > best_rank ||
            (!rank && !best_rank && veto_is_nearer(fit.miss, best.miss)))
            best = fit;
    }
    return best;
}
