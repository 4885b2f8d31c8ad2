/* Why a task may not run on a node, if it may not. First comes the arithmetic of a node's room. */
#include "sched/core/match/match.h"

static int64_t room_named(const struct room *room, const struct queue_spec *queue, const char *name)
{
    for (size_t i = 0; i < queue->resources.count; i++)
        if (strcmp(queue->resources.items[i].name, name) == 0)
            return room->named[i];
    return 0;
}

struct room_capacity {
    int64_t tasks;
    struct veto veto; /* the last resource of which there is not enough for one */
};

static void fit_narrow(struct room_capacity *fit, const char *name, int64_t need, int64_t have)
{
    if (!need)
        return;
    have = MAX(have, 0);
    fit->tasks = MIN(fit->tasks, have / need);
    if (have < need)
        fit->veto = (struct veto){ VETO_TAKEN, name, need, have };
}

static struct room_capacity room_fit(const struct room *room, const struct queue_spec *queue,
                                     const struct shape *shape)
{
    const struct needs *needs = &shape->needs;
    struct room_capacity fit = { .tasks = INT64_MAX };
    fit_narrow(&fit, "cpus", room_cpus_for(room, needs), room->size.cpus);
    fit_narrow(&fit, "memory", needs->size.memory_bytes, room->size.memory_bytes);
    fit_narrow(&fit, "gpus", needs->size.gpus,
               needs->gpu_parts ? room_shares_left(room, needs->gpu_parts) : room->size.gpus);
    VEC_FOREACH(named, &needs->resources)
        fit_narrow(&fit, named->name, named->value, room_named(room, queue, named->name));
    return fit;
}

int64_t room_fits(const struct room *room, const struct queue_spec *queue,
                  const struct shape *shape)
{
    return room_fit(room, queue, shape).tasks;
}

struct veto veto_room(const struct room *room, const struct queue_spec *queue,
                      const struct shape *shape)
{
    return room_fit(room, queue, shape).veto;
}

#define KILL_AND_REPORT_MS (2 * SECOND_MS) /* what a worker needs once a task's grace is over */

static const struct veto none = { .cause = VETO_NONE };

static int64_t time_for_tasks_ms(int64_t ends_ms, const struct queue_spec *queue, int64_t now_ms)
{
    return ends_ms == NEVER_MS ? NEVER_MS : ends_ms - now_ms - queue->reserve_ms;
}

/* Without a walltime, the only length that is no guess is the most that can be had. */
bool shape_allows_no_guess(const struct shape *shape)
{
    return !shape->needs.walltime_ms && !shape->policy.rerun;
}

int64_t fresh_time_ms(int64_t holds_ms)
{
    return holds_ms - holds_ms / 10;
}

/* Its size, host and arch are left for the caller, who knows them better. */
struct offer offer_of_block(const struct block *block, int64_t now_ms)
{
    struct offer offer = {
        .site = block->site,
        .queue = block->queue,
        .queue_name = block->queue_name,
        .is_slice = block->node_share > 0,
        .nodes = block->nodes - block->nodes_listed,
        .span = block->span,
        .time_ms = time_for_tasks_ms(block->ends_ms, block->queue, now_ms),
    };
    if (!block->walltime_ms)
        return offer;
    int64_t startup_ms = MAX(block->queue->startup_time_ms, block->site->startup_ms);
    int64_t holds_ms = block->walltime_ms - startup_ms - block->queue->reserve_ms;
    if (!block->joined)
        offer.time_ms = MAX(holds_ms, block->meant_ms);
    if (block_is_paid_for(block))
        offer.fresh_ms = fresh_time_ms(block->is_open_ended ? holds_ms : block->span.open_holds_ms);
    return offer;
}

struct offer offer_of_worker(const struct worker *worker, int64_t now_ms)
{
    struct offer offer = offer_of_block(worker->block, now_ms);
    offer.host = worker->host->name;
    offer.arch = worker->arch;
    offer.size = worker->size;
    offer.time_ms = time_for_tasks_ms(worker->ends_ms, offer.queue, now_ms);
    return offer;
}

/* "" for one that the node lacks, and NULL for one that is not known yet. */
const char *offer_attribute(const struct offer *offer, const char *name)
{
    const char *value = pairs_get(&offer->queue->attributes, name);
    if (value)
        return value;
    if (strcmp(name, "host") == 0)
        return offer->host;
    if (strcmp(name, "arch") == 0)
        return offer->arch;
    return strcmp(name, "site") == 0 ? offer->site->name : "";
}

/* The value must be none of the "!" choices, and one of the others if there are any. */
bool require_accepts(const char *choices, const char *value)
{
    bool has_wanted = false, is_wanted = false;
    while (*choices) {
        bool is_negated = *choices == '!';
        choices += is_negated;
        size_t len = strcspn(choices, ",");
        bool is_same = strncmp(choices, value, len) == 0 && !value[len];
        if (is_same && is_negated)
            return false;
        has_wanted |= !is_negated;
        is_wanted |= is_same;
        choices += len + (choices[len] == ',');
    }
    return is_wanted || !has_wanted;
}

/* Whether it takes luck for a node of this offer to meet [require]. */
bool offer_attribute_is_unknown(const struct offer *offer, const struct shape *shape)
{
    VEC_FOREACH(rule, &shape->needs.require)
        if (!offer_attribute(offer, rule->name) && !require_accepts(rule->value, ""))
            return true;
    return false;
}

int64_t grace_margin_ms(int64_t grace_ms, const struct queue_spec *queue)
{
    return grace_ms + KILL_AND_REPORT_MS - queue->reserve_ms;
}

/* A grace that no block could hold must not keep the task from running at all. */
int64_t shape_margin_ms(const struct shape *shape, const struct offer *offer)
{
    int64_t margin_ms = grace_margin_ms(shape->grace_ms, offer->queue);
    bool is_open = !shape->needs.walltime_ms || shape->needs.checkpoint_ms;
    int64_t holds_ms = is_open ? offer->span.open_holds_ms : offer->span.holds_ms;
    return MAX(margin_ms < holds_ms ? margin_ms : holds_ms / 2, 0);
}

int64_t offer_time_ms(const struct offer *offer, const struct shape *shape)
{
    return offer->time_ms == NEVER_MS ? NEVER_MS : offer->time_ms - shape_margin_ms(shape, offer);
}

int64_t shape_limit_ms(const struct shape *shape, const struct offer *offer)
{
    const struct time_limits *span = &offer->span;
    int64_t walltime_ms = shape->needs.walltime_ms;
    /* One that can go on elsewhere need not find out just how long a block may be. */
    if (walltime_ms && shape->needs.checkpoint_ms && span->open_holds_ms > 0)
        return MIN(walltime_ms, span->open_holds_ms - shape_margin_ms(shape, offer));
    if (walltime_ms && shape->is_trimmed && walltime_ms <= span->limit_ms && span->holds_ms > 0)
        return MIN(walltime_ms, span->holds_ms - shape_margin_ms(shape, offer));
    return walltime_ms;
}

int64_t shape_need_ms(const struct shape *shape, const struct offer *offer)
{
    int64_t walltime_ms = shape_limit_ms(shape, offer);
    if (!walltime_ms && site_is_own_job(offer->site))
        return 1; /* no longer block will come, and this one is paid for */
    if (walltime_ms) {
        bool goes_by_guess = shape->guess_ms && shape->policy.rerun && offer->span.takes_guesses;
        return goes_by_guess ? MIN(shape->guess_ms, walltime_ms) : walltime_ms;
    }
    int64_t margin_ms = shape_margin_ms(shape, offer);
    int64_t guess_ms =
        MAX(shape->estimate_ms, shape->guess_ms) ?: offer->queue->default_walltime_ms;
    guess_ms = MAX(guess_ms, 2 * shape->needs.checkpoint_ms);
    if (shape_allows_no_guess(shape))
        guess_ms = MAX(guess_ms, offer->fresh_ms - margin_ms);
    return MAX(MIN(guess_ms, offer->span.open_holds_ms - margin_ms), 1);
}

static struct veto veto_constraints(const struct offer *offer, const struct shape *shape)
{
    const struct needs *needs = &shape->needs;

    if (needs->sites.count ? !strings_has(&needs->sites, offer->site->name)
                           : site_is_only_named(offer->site))
        return (struct veto){ .cause = VETO_SITE };
    struct veto veto = veto_route(offer, shape);
    if (veto.cause)
        return veto;
    VEC_FOREACH(rule, &needs->require) {
        const char *value = offer_attribute(offer, rule->name);
        if (value && !require_accepts(rule->value, value))
            return (struct veto){ .cause = VETO_REQUIRE, .name = rule->name };
    }
    return none;
}

/* What no task's ending would change. */
struct veto veto_offer(const struct offer *offer, const struct shape *shape)
{
    struct veto veto = veto_constraints(offer, shape);
    if (veto.cause)
        return veto;
    if (shape->needs.is_whole_node && offer->is_slice)
        return (struct veto){ .cause = VETO_UNAVAILABLE, .name = "only a part of a node" };
    if (shape->needs.nodes > offer->nodes)
        return (struct veto){ VETO_NODES, "nodes", shape->needs.nodes, offer->nodes };
    struct room empty = room_of(offer->size, offer->queue);
    veto = veto_room(&empty, offer->queue, shape);
    if (veto.cause)
        return (struct veto){ VETO_TOO_SMALL, veto.name, veto.need, veto.have };
    int64_t need_ms = shape_need_ms(shape, offer), time_ms = offer_time_ms(offer, shape);
    /* What a worker has left is not wasted on a task that can go on elsewhere. */
    if (shape->needs.checkpoint_ms && offer->host)
        need_ms = MIN(need_ms, MAX(need_ms / 4, 2 * shape->needs.checkpoint_ms));
    if (need_ms > time_ms)
        return (struct veto){ VETO_TIME, "time", need_ms, MAX(time_ms, 0) };
    return none;
}

static const char *worker_unavailability(const struct worker *worker, const struct shape *shape,
                                         int64_t now_ms)
{
    if (!worker->is_connected)
        return "not connected";
    /* Its tasks can end only once what they wait for has run. */
    if (worker->is_draining && (worker->is_dismissed || !worker_loan(worker, shape)))
        return "draining";
    if (worker_may_have_ranks(worker))
        return "back after being lost, and may still run ranks of a task that is being stopped";
    if (worker->block->is_probe)
        return "only a probe";
    if (worker->block->site->is_paused)
        return "on a paused site";
    return worker->host->aside_until_ms > now_ms ? "on a host that is set aside" : NULL;
}

struct veto veto_worker(const struct worker *worker, const struct shape *shape, int64_t now_ms)
{
    struct offer offer = offer_of_worker(worker, now_ms);
    struct veto veto = veto_offer(&offer, shape);
    const char *condition = worker_unavailability(worker, shape, now_ms);
    if (condition && (!veto.cause || veto.cause > VETO_UNAVAILABLE))
        return (struct veto){ .cause = VETO_UNAVAILABLE, .name = condition };
    return veto;
}

int64_t limit_left(const struct offer *offer, const struct job *job, const struct amount *limit)
{
    const char *value = offer_attribute(offer, limit->name);
    int64_t left = limit->value;
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        bool is_there = false;
        for (int node = 0; value && node < attempt->shape->needs.nodes && !is_there; node++) {
            if (!attempt->shares[node].worker)
                continue;
            struct offer theirs = offer_of_worker(attempt->shares[node].worker, 0);
            is_there = strcmp(offer_attribute(&theirs, limit->name), value) == 0;
        }
        left -= is_there;
    }
    return MAX(left, 0);
}

struct veto veto_job_limit(const struct offer *offer, const struct queue_entry *entry)
{
    VEC_FOREACH(limit, &entry->shape->needs.limit)
        if (!limit_left(offer, entry->job, limit))
            return (struct veto){ VETO_JOB_LIMIT, limit->name, 1, limit->value };
    return none;
}

struct veto veto_share(const struct worker *worker, const struct queue_entry *entry, int64_t now_ms)
{
    const struct site *site = worker->block->site;
    struct veto veto = veto_worker(worker, entry->shape, now_ms);
    if (!veto.cause && entry->shape->needs.limit.count) {
        struct offer offer = offer_of_worker(worker, now_ms);
        veto = veto_job_limit(&offer, entry);
    }
    if (veto.cause)
        return veto;
    enum loan loan = worker_loan(worker, entry->shape);
    int64_t task_limit = site_task_limit(site);
    if (task_limit && site->tasks_running >= task_limit && loan != LOAN_ALL)
        return (struct veto){ VETO_THROTTLE, "tasks", 1, task_limit };
    if (!loan)
        veto = veto_room(&worker->free, worker->block->queue, entry->shape);
    if (!loan && !veto.cause && !reservation_allows(worker, entry->shape, now_ms))
        veto.cause = VETO_RESERVED;
    if (!veto.cause && worker->lane) {
        int64_t need = entry->shape->needs.size.memory_bytes, kept = lane_kept_bytes(worker->lane);
        if (kept && need > worker->free.size.memory_bytes - kept)
            veto =
                (struct veto){ VETO_TAKEN, "memory", need, worker->free.size.memory_bytes - kept };
    }
    if (!veto.cause && worker->lane && worker->lane->recall) /* its tasks may have begun */
        veto = (struct veto){ VETO_TAKEN, "cpus", entry->shape->needs.size.cpus, 0 };
    if (!veto.cause && worker->shortage.until_ms &&
        worker->tasks_running >= worker->shortage.most_tasks)
        veto.cause = VETO_SHORTAGE;
    return veto;
}

struct veto veto_start(const struct worker *worker, const struct queue_entry *entry, int64_t now_ms)
{
    struct veto veto = veto_share(worker, entry, now_ms);
    if (!veto.cause && worker->core->groups && entry->eligible &&
        entry_task_for(entry, worker, now_ms) == ALL_TASKS)
        veto.cause = VETO_FAILED_HERE;
    return veto;
}

bool worker_avoids(const struct worker *worker, const struct queue_entry *entry, int64_t now_ms)
{
    return worker->core->groups && entry->shape->needs.nodes == 1 && entry->eligible &&
           entry_task_for(entry, worker, now_ms) == ALL_TASKS;
}

bool worker_may_serve(const struct worker *worker, const struct shape *shape, int64_t now_ms)
{
    struct offer offer = offer_of_worker(worker, now_ms);
    return !worker->lost_ms && !worker->is_draining && !worker->block->is_probe &&
           !worker->block->site->is_paused && worker->host->aside_until_ms <= now_ms &&
           !veto_offer(&offer, shape).cause;
}

bool veto_is_nearer(struct veto a, struct veto b)
{
    return a.cause != b.cause ? a.cause > b.cause : a.need - a.have < b.need - b.have;
}
