/* Each kind of veto in words. A clause that starts with a verb has the task as its subject. */
#include "sched/core/explain/explain.h"

static void target_clause(struct buf *out, const struct target *target)
{
    const struct site_spec *spec = target->spec;
    bool has_several =
        spec->queues.count > 1 && (target->queue->routed || !spec->queues.items[1].routed);
    if (has_several && target->offer.queue_name)
        buf_printf(out, "queue %s of ", target->offer.queue_name);
    buf_printf(out, "site %s", target->site->name);
}

static void queues_wanted_clause(struct buf *out, const struct needs *needs)
{
    buf_puts(out, "asks for queue ");
    if (needs->queues.count)
        names_clause(out, &needs->queues, "or");
    else
        buf_puts(out, needs->partition ?: "");
}

static void queues_offered_clause(struct buf *out, const struct site *site)
{
    const struct site_spec *spec = &site->settings->spec;
    buf_printf(out, "site %s has ", site->name);
    size_t count = 0;
    VEC_FOREACH(queue, &spec->queues)
        count += !queue->routed;
    for (size_t i = 0; i < count; i++) {
        const char *name = target_of(site, site->settings, &spec->queues.items[i]).offer.queue_name;
        series_separate(out, i, count, "and");
        buf_puts(out, name ? name : "no named queue");
    }
}

static void required_clause(struct buf *out, const struct shape *shape, const char *attribute)
{
    buf_printf(out, "requires %s = %s; ", attribute, pairs_get(&shape->needs.require, attribute));
}

static void attribute_clause(struct buf *out, const struct offer *offer, const char *attribute)
{
    const char *value = offer_attribute(offer, attribute);
    if (!value)
        buf_printf(out, " has no such %s", attribute);
    else if (*value)
        buf_printf(out, " has %s = %s", attribute, value);
    else
        buf_printf(out, " has no attribute %s", attribute);
}

/* Follows what is said of the time that is kept from tasks. */
void margin_clause(struct buf *out, const struct shape *shape, const struct offer *offer)
{
    int64_t margin_ms = shape_margin_ms(shape, offer);
    if (margin_ms)
        buf_printf(out, ", with %s more than the reserve kept for its grace of %s",
                   duration_word(margin_ms).text, duration_word(shape->grace_ms).text);
}

static void time_miss_clause(struct buf *out, const struct target *target,
                             const struct shape *shape, struct veto veto)
{
    int64_t limit_ms = target->offer.span.limit_ms;
    bool is_past_limit = limit_ms && veto.need > limit_ms;
    if (veto.have)
        buf_printf(out, "needs %s; ", duration_word(veto.need).text);
    else
        buf_puts(out, "needs time to run; ");
    target_clause(out, target);
    if (target->provider->is_own_job) {
        buf_printf(out, " has %s left for tasks until its batch job ends",
                   duration_word(veto.have).text);
        return;
    }
    buf_printf(out, " allows %s", duration_word(is_past_limit ? limit_ms : veto.have).text);
    struct bound time = bound_of(&target->memory, LIMIT_TIME);
    if (is_past_limit && limit_ms == time.limit)
        source_clause(out, &target->memory, time);
    if (is_past_limit)
        return;
    buf_printf(out, " (%s of %s, less %s for startup_time and reserve)",
               limit_ms ? "blocks" : "a block_walltime", duration_word(target->longest_ms).text,
               duration_word(target->overhead_ms).text);
    margin_clause(out, shape, &target->offer);
}

void needed_clause(struct buf *out, struct veto veto)
{
    buf_puts(out, "needs ");
    amount_clause(out, veto.name, veto.need);
    buf_puts(out, "; ");
}

/* What makes a block larger than its task. */
static void excess_clause(struct buf *out, const struct target *target, const struct shape *shape)
{
    const struct queue_memory *memory = &target->memory;
    const struct needs *needs = &shape->needs;
    for (enum limit_kind kind = LIMIT_LEAST_TIME; kind <= LIMIT_CPU_MEMORY; kind++) {
        int64_t amount = limit_amount(kind, needs->nodes, needs->size, needs->walltime_ms);
        if ((limit_is_least(kind) || kind == LIMIT_CPU_MEMORY) &&
            limit_is_beyond(kind, amount, bound_of(memory, kind).limit)) {
            buf_puts(out, ", and its block would be larger, to have ");
            limit_clause(out, memory, kind);
        }
    }
    if (queue_told(memory)->sharing == SHARING_NEVER)
        buf_puts(out, ", and its nodes count whole");
}

/* Of the node that has most, if its cores have more than one each; else 0. */
static int queue_threads(const struct target *target)
{
    const struct queue_facts *told = queue_told(&target->memory);
    int threads = 0;
    for (size_t i = 0; i < told->kind_count; i++)
        threads = MAX(threads, told->kinds[i].size.cpus * told->kinds[i].threads);
    return threads > target->memory.reported.cpus ? threads : 0;
}

static void threads_clause(struct buf *out, const struct target *target)
{
    buf_printf(out,
               "; a cpu is a core with all its threads, unless `cpus_per_node = %d` counts threads",
               queue_threads(target));
}

static void limit_miss_clause(struct buf *out, const struct target *target,
                              const struct shape *shape, struct veto veto)
{
    buf_puts(out, "needs ");
    needs_clause(out, &shape->needs);
    buf_puts(out, "; ");
    target_clause(out, target);
    buf_puts(out, limit_is_least(target->broken) ? " must ask for " : " may have ");
    limit_clause(out, &target->memory, target->broken);
    if (limit_is_least(target->broken)) {
        buf_printf(out, ", but %s %" PRId64 " node%s a block",
                   veto.have == target->queue->max_nodes ? "its `max_nodes` allows"
                                                         : "can have only",
                   veto.have, plural(veto.have));
        return;
    }
    excess_clause(out, target, shape);
    if (strcmp(veto.name, "cpus") == 0 && queue_threads(target))
        threads_clause(out, target);
    if (strcmp(veto.name, "cpu-minutes") == 0)
        buf_printf(out, "; its block would last %s%s",
                   duration_word(target_need_ms(target, shape)).text,
                   shape->needs.walltime_ms ? "" : ", unless a `walltime` says that it needs less");
}

static void nodes_miss_clause(struct buf *out, const struct target *target,
                              const struct shape *shape, struct veto veto)
{
    struct bound nodes = target_nodes_bound(target);
    needed_clause(out, veto);
    target_clause(out, target);
    if (target->provider->is_own_job) {
        if (veto.have)
            buf_printf(out, " has %" PRId64 " that would do", veto.have);
        else
            buf_puts(out, " has none, since the scheduler runs in no batch job of Slurm, Grid "
                          "Engine, PBS or LSF");
        return;
    }
    if (veto.have < target_of(target->site, target->site->settings, target->queue).offer.nodes) {
        buf_printf(out, " has only %" PRId64 " with ", veto.have);
        size_clause(out, shape->needs.size);
        return;
    }
    if (veto.have)
        buf_printf(out, " allows %" PRId64 " a block", veto.have);
    else
        buf_printf(out,
                   " has a node_granularity of %d, and its batch system allows %" PRId64 " a block",
                   target->queue->node_granularity, nodes.limit);
    if (!veto.have || veto.have == nodes.limit)
        source_clause(out, &target->memory, nodes);
}

static void refusal_miss_clause(struct buf *out, const struct target *target)
{
    buf_printf(out, "needs a block like block %" PRIu32 ", which the batch system of ",
               target->bar->block);
    target_clause(out, target);
    buf_puts(out, " refused");
    if (target->queue->routed)
        routed_refusal_clause(out, target);
    else if (target->bar->key)
        buf_printf(out, ": set `%s` in sites/%s.site", target->bar->key, target->site->name);
}

/* Why no block of that target could hold the shape. */
void miss_clause(struct buf *out, const struct target *target, const struct shape *shape,
                 struct veto veto)
{
    switch (veto.cause) {
    case VETO_SITE:
        if (!shape->needs.sites.count) {
            buf_puts(out, "names no site, and ");
            only_named_clause(out, target->site);
            break;
        }
        buf_puts(out, "asks for site ");
        names_clause(out, &shape->needs.sites, "or");
        buf_puts(out, "; no valid site has that name");
        break;
    case VETO_QUEUE:
        queues_wanted_clause(out, &shape->needs);
        buf_puts(out, "; ");
        queues_offered_clause(out, target->site);
        break;
    case VETO_ROUTE:
        route_miss_clause(out, target, shape);
        break;
    case VETO_GPUS_ONLY:
        buf_puts(out, "needs no GPU; ");
        target_clause(out, target);
        buf_puts(out, " is asked only for tasks that need GPUs or name it");
        break;
    case VETO_REQUIRE:
        required_clause(out, shape, veto.name);
        target_clause(out, target);
        attribute_clause(out, &target->offer, veto.name);
        break;
    case VETO_NODES:
        nodes_miss_clause(out, target, shape, veto);
        break;
    case VETO_TOO_SMALL:
        needed_clause(out, veto);
        target_clause(out, target);
        buf_puts(out, " offers ");
        amount_clause(out, veto.name, veto.have);
        buf_puts(out, veto.have ? " a node" : "");
        if (strcmp(veto.name, "cpus") == 0 && veto.have == target->memory.reported.cpus &&
            veto.need <= queue_threads(target))
            threads_clause(out, target);
        break;
    case VETO_NO_KIND:
        buf_puts(out, "needs ");
        size_clause(out, shape->needs.size);
        buf_puts(out, " on one node; a node of ");
        target_clause(out, target);
        buf_puts(out, " has ");
        kinds_clause(out, queue_told(&target->memory));
        break;
    case VETO_LIMIT:
        limit_miss_clause(out, target, shape, veto);
        break;
    case VETO_REFUSED:
        refusal_miss_clause(out, target);
        break;
    case VETO_TIME:
        time_miss_clause(out, target, shape, veto);
        break;
    case VETO_NONE:
    case VETO_UNAVAILABLE:
    case VETO_JOB_LIMIT:
    case VETO_THROTTLE:
    case VETO_FAILED_HERE:
    case VETO_SHORTAGE:
    case VETO_RESERVED:
    case VETO_TAKEN:
        break; /* only a worker has these */
    }
}

void throttle_clause(struct buf *out, const struct site *site)
{
    int64_t limit = site_task_limit(site);
    buf_printf(out,
               "site %s runs at most %" PRId64 " task%s at once (job_throttle = %g, score %.4g); "
               "to lift that, raise job_throttle or initial_score, or remove job_throttle",
               site->name, limit, plural(limit), site->settings->spec.job_throttle, site->score);
}

static void worker_clause(struct buf *out, const struct worker *worker)
{
    buf_printf(out, "worker %" PRIu32 " of site %s", worker->base.id, worker->block->site->name);
}

static void taken_clause(struct buf *out, const struct worker *worker, struct veto veto)
{
    needed_clause(out, veto);
    if (strcmp(veto.name, "nodes") == 0) {
        buf_printf(out, "block %" PRIu32 " of site %s has room on %" PRId64, worker->block->base.id,
                   worker->block->site->name, veto.have);
        return;
    }
    if (!veto.have) {
        buf_printf(out, "none is free on site %s", worker->block->site->name);
        return;
    }
    worker_clause(out, worker);
    buf_puts(out, " comes nearest, with ");
    amount_clause(out, veto.name, veto.have);
    buf_puts(out, " free");
}

static void time_left_clause(struct buf *out, const struct worker *worker,
                             const struct shape *shape, struct veto veto)
{
    struct offer offer = offer_of_worker(worker, 0);
    buf_printf(out, "%s %s; ", shape->needs.walltime_ms ? "needs" : "is taken to need",
               duration_word(veto.need).text);
    worker_clause(out, worker);
    buf_printf(out, " has %s left for tasks", duration_word(veto.have).text);
    margin_clause(out, shape, &offer);
}

/* Why a worker that is there does not start a task of the shape. */
void worker_veto_clause(struct buf *out, const struct worker *worker, const struct shape *shape,
                        struct veto veto)
{
    struct offer offer = offer_of_worker(worker, 0);
    switch (veto.cause) {
    case VETO_NONE:
        buf_puts(out, "is about to start on ");
        worker_clause(out, worker);
        break;
    case VETO_SITE:
    case VETO_GPUS_ONLY:
    case VETO_ROUTE:
    case VETO_QUEUE:
    case VETO_NO_KIND:
    case VETO_LIMIT:
    case VETO_REFUSED:
        buf_puts(out, "asks for another site or queue than that of ");
        worker_clause(out, worker);
        break;
    case VETO_REQUIRE:
        required_clause(out, shape, veto.name);
        worker_clause(out, worker);
        attribute_clause(out, &offer, veto.name);
        break;
    case VETO_UNAVAILABLE:
        buf_puts(out, "cannot use ");
        worker_clause(out, worker);
        buf_printf(out, ", which is %s", veto.name);
        break;
    case VETO_NODES:
        buf_printf(out, "needs %" PRId64 " nodes; block %" PRIu32 " of site %s has %" PRId64,
                   veto.need, worker->block->base.id, offer.site->name, veto.have);
        break;
    case VETO_TOO_SMALL:
        needed_clause(out, veto);
        worker_clause(out, worker);
        buf_puts(out, " has ");
        amount_clause(out, veto.name, veto.have);
        break;
    case VETO_TIME:
        time_left_clause(out, worker, shape, veto);
        break;
    case VETO_JOB_LIMIT:
        buf_printf(out, "has reached its [limit] of %" PRId64 " running task%s a %s; ", veto.have,
                   plural(veto.have), veto.name);
        worker_clause(out, worker);
        attribute_clause(out, &offer, veto.name);
        break;
    case VETO_THROTTLE:
        buf_puts(out, "is held back because ");
        throttle_clause(out, offer.site);
        break;
    case VETO_FAILED_HERE:
        buf_puts(out, "is kept from ");
        worker_clause(out, worker);
        buf_puts(out, ", where it or its like has failed");
        break;
    case VETO_SHORTAGE:
        buf_puts(out, "waits out a shortage of processes, descriptors or memory on ");
        worker_clause(out, worker);
        break;
    case VETO_RESERVED:
        buf_printf(out, "would delay job %s, for which ",
                   worker->reservation->shape->first->job->name);
        worker_clause(out, worker);
        buf_puts(out, " is reserved");
        break;
    case VETO_TAKEN:
        taken_clause(out, worker, veto);
        break;
    }
}

/* For a best fit that is not open. */
void no_site_clause(struct buf *out, const struct site_fit *best, const struct shape *shape)
{
    if (!best->site) {
        buf_puts(out, "there is no valid site; `echo 'provider = local' > sites/local.site` "
                      "adds this machine");
        return;
    }
    buf_puts(out, "it ");
    miss_clause(out, &best->target, shape, best->miss);
}

/*
 * ---- Supply ----
 * Whether more blocks are coming from a site, and if not, what would change that.
 */

void only_named_clause(struct buf *out, const struct site *site)
{
    buf_printf(out, "site %s is kept for tasks that name it", site->name);
    if (site->settings->spec.only_named)
        buf_puts(out, ", by only_named in its file");
    else
        buf_printf(out,
                   " since another site was added, so that cluster work does not land on "
                   "this machine; `resume` in sites/%s/ctl lets it run any",
                   site->name);
}

static void pause_clause(struct buf *out, const struct site *site)
{
    buf_printf(out, "site %s is paused; `resume` in sites/%s/ctl lets it run tasks", site->name,
               site->name);
}

void explain_pause(const struct site *site, struct buf *out)
{
    size_t start = out->len;
    pause_clause(out, site);
    sentence_end(out, start);
}

void backoff_clause(struct buf *out, const struct site *site, int64_t now_ms)
{
    buf_printf(out, "site %s is backing off because its blocks failed, and tries again in %s",
               site->name, duration_word(site->retry_ms - now_ms).text);
}

static void max_blocks_clause(struct buf *out, const struct target *target)
{
    int own = 0;
    const struct block *block;
    TAILQ_FOREACH(block, &target->site->live, link)
        own += target_has_block(target, block);
    bool is_queues = own >= target->queue->max_blocks;
    if (is_queues)
        target_clause(out, target);
    else
        buf_printf(out, "site %s", target->site->name);
    buf_printf(out, " has reached its max_blocks of %d",
               is_queues ? target->queue->max_blocks : target->spec->max_blocks);
}

static void budget_clause(struct buf *out, const struct target *target)
{
    double hours = target->queue->max_node_hours;
    buf_printf(out, " has too little left of its max_node_hours of %g for another block",
               hours > 0 ? hours : target->spec->max_node_hours);
}

/* These follow the target's name. */
static const char *hindrance_phrase(enum hindrance hindrance)
{
    static const char *const phrases[] = {
        [HINDRANCE_NONE] = "is asked for blocks as queued tasks need them: see its `plan`",
        [HINDRANCE_PASSIVE] = "is passive: `pilotfs-worker --join` with its `join` adds a worker",
        [HINDRANCE_LEARNING] = "is being asked for its limits, before any block is requested",
        [HINDRANCE_JOB_LIMIT] = "requests no block that the job's [limit] would leave unused",
        [HINDRANCE_NO_HOST] = "has no host left that would do: each is in use or set aside",
        [HINDRANCE_UNKNOWN_SIZE] = "requests one block until a worker shows what a node has",
        [HINDRANCE_AFTER_FAILURE] = "requests one block at a time until one works again",
        [HINDRANCE_TRIAL] = "requests one block until it is seen to be within the limits",
        [HINDRANCE_UNKNOWN_ATTRIBUTE] =
            "requests one block at a time, as its node may not meet [require]",
        [HINDRANCE_STEP] = "requests more blocks with its next pass (allocation_step_size)",
    };
    return phrases[hindrance];
}

void hindrance_clause(struct buf *out, const struct site_plan *plan, const struct target *target,
                      const struct shape *shape, enum hindrance hindrance)
{
    if (hindrance == HINDRANCE_PAUSED) {
        pause_clause(out, target->site);
    } else if (hindrance == HINDRANCE_BACKOFF) {
        backoff_clause(out, target->site, plan->now_ms);
    } else if (hindrance == HINDRANCE_THROTTLE) {
        throttle_clause(out, target->site);
    } else if (hindrance == HINDRANCE_MAX_BLOCKS) {
        max_blocks_clause(out, target);
    } else if (hindrance == HINDRANCE_CAP) {
        target_clause(out, target);
        buf_puts(out, " has all that its batch system allows: ");
        limit_clause(out, &target->memory, allowance_of(plan, target, shape).cap);
    } else {
        target_clause(out, target);
        if (hindrance == HINDRANCE_BUDGET)
            budget_clause(out, target);
        else
            buf_printf(out, " %s", hindrance_phrase(hindrance));
    }
}

/* The site must be paused, or have a target that could hold the shape. */
void supply_clause(struct buf *out, const struct site_fit *fit, const struct shape *shape,
                   int64_t now_ms)
{
    if (fit->site->is_paused) {
        pause_clause(out, fit->site);
    } else if (fit->pending) {
        block_clause(out, fit->pending, now_ms);
        if (fit->pending_count > 1)
            buf_printf(out, ", and %" PRIu32 " more %s yet to start", fit->pending_count - 1,
                       is_are(fit->pending_count - 1));
    } else {
        struct site_plan plan = site_plan_of(fit->site, now_ms);
        hindrance_clause(out, &plan, &fit->target, shape,
                         target_hindrance(&fit->target, shape, now_ms));
    }
}
