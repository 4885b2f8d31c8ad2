/* The core at a glance: its counts, whether anything can still run, and what limits throughput. */
#include "sched/core/explain/explain.h"

static void summary_count_worker(struct summary *summary, const struct worker *worker)
{
    summary->workers[worker_state(worker)]++;
    if (worker->lost_ms)
        return;
    summary->cpus += worker->size.cpus;
    summary->cpus_busy += worker_cpus_busy(worker);
}

void core_summary(const struct core *core, struct summary *summary)
{
    *summary = (struct summary){
        .version = core->version,
        .failure_count = core->failure_count,
        .victims_examined = core->victims_examined,
    };
    memcpy(summary->jobs, core->job_counts, sizeof summary->jobs);
    memcpy(summary->tasks, core->task_counts, sizeof summary->tasks);
    memcpy(summary->failures, core->failures, sizeof summary->failures);
    OBJECT_FOREACH(worker, worker, &core->workers)
        summary_count_worker(summary, worker);
    OBJECT_FOREACH(block, block, &core->blocks)
        summary->blocks[block->state]++;
}

/* Keeps the least max ids in order, each once. Returns the new count. */
static size_t ids_insert(uint32_t *ids, size_t count, size_t max, uint32_t id)
{
    size_t at = 0;
    while (at < count && ids[at] < id)
        at++;
    if (at == max || (at < count && ids[at] == id))
        return count;
    count = MIN(count + 1, max);
    memmove(ids + at + 1, ids + at, (count - at - 1) * sizeof *ids);
    ids[at] = id;
    return count;
}

size_t core_running_jobs(const struct core *core, uint32_t *jobs, size_t max)
{
    size_t count = 0;
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        count = ids_insert(jobs, count, max, attempt->job->base.id);
    return count;
}

/* Its nodes are paid for meanwhile, so whoever waits should hear that its workers do not start. */
#define MOST_OWN_JOB_FAILURES 2

static bool site_may_run(const struct site *site, const struct shape *shape, int64_t now_ms)
{
    if (!site_is_usable(site))
        return false;
    struct site_fit fit = site_fit_of(site, shape->first, now_ms);
    bool awaits_worker = fit.worker && !fit.worker->is_connected;
    if (site->is_learning || awaits_worker || site_fit_has_worker(&fit))
        return true;
    if (site_is_own_job(site) && site->failures >= MOST_OWN_JOB_FAILURES)
        return false;
    if (fit.pending)
        return fit.pending->batch_cause != CAUSE_HELD || fit.pending_count > 1;
    if (fit.miss.cause)
        return false;
    enum hindrance hindrance = target_hindrance(&fit.target, shape, now_ms);
    bool is_exhausted = hindrance == HINDRANCE_BUDGET || hindrance == HINDRANCE_MAX_BLOCKS;
    return !is_exhausted || !TAILQ_EMPTY(&site->live); /* an idle block makes way */
}

bool shape_may_run(const struct core *core, const struct shape *shape, int64_t now_ms)
{
    OBJECT_FOREACH(site, site, &core->sites)
        if (site_may_run(site, shape, now_ms))
            return true;
    return false;
}

static bool queue_may_run(const struct core *core, int64_t now_ms)
{
    struct shapes outline = queue_outline(core);
    bool may_run = false;
    VEC_FOREACH(shape, &outline)
        may_run = may_run || shape_may_run(core, (*shape)->first->shape, now_ms);
    free(outline.items);
    return may_run;
}

enum outlook core_outlook(const struct core *core, int64_t now_ms)
{
    const uint64_t *jobs = core->job_counts;
    if (jobs[STATE_RUNNING] || core->jobs_being_written || gates_await_time(core) ||
        !LIST_EMPTY(&core->hiding) || queue_may_run(core, now_ms))
        return OUTLOOK_BUSY;
    bool has_stale = core->task_counts[STATE_STALE];
    if (jobs[STATE_HELD] || jobs[STATE_QUEUED] ||
        (jobs[STATE_WAITING] && (!has_stale || edges_have_missing_job(core))))
        return OUTLOOK_STUCK;
    if (core->task_counts[STATE_FAILED] || jobs[STATE_CANCELLED] || jobs[STATE_INVALID])
        return OUTLOOK_FAILED;
    if (has_stale)
        return OUTLOOK_STALE;
    return OUTLOOK_DONE;
}

/*
 * ---- The bottleneck ----
 * The one sentence on what limits throughput now. It walks shapes and workers, never jobs.
 */

#define MAX_SHAPES_TRIED 100

static void cpus_clause(struct buf *out, const struct summary *summary)
{
    int64_t cpus = summary->cpus, idle = cpus - summary->cpus_busy;
    if (!cpus)
        buf_puts(out, "no worker is up");
    else if (idle)
        buf_printf(out, "%" PRId64 " of %" PRId64 " cpu%s %s idle", idle, cpus, plural(cpus),
                   is_are(idle));
    else if (cpus == 1)
        buf_puts(out, "the one cpu is busy");
    else
        buf_printf(out, "all %" PRId64 " cpus are busy", cpus);
}

static void tasks_clause(struct buf *out, const char *before, uint64_t count, const char *after)
{
    if (count)
        buf_printf(out, "%s%" PRIu64 " task%s %s %s", before, count, plural((int64_t)count),
                   is_are(count), after);
}

static void no_demand_clause(struct buf *out, const struct summary *summary)
{
    cpus_clause(out, summary);
    buf_puts(out, summary->cpus && summary->cpus == summary->cpus_busy ? ", and " : " because ");
    if (summary->tasks[STATE_QUEUED])
        tasks_clause(out, "", summary->tasks[STATE_QUEUED], "kept back by an array's %N");
    else
        buf_puts(out, "nothing is queued");
    tasks_clause(out, "; ", summary->tasks[STATE_WAITING], "waiting for dependencies");
    tasks_clause(out, "; ", summary->tasks[STATE_HELD], "held");
}

static void obstacle_clause(struct buf *out, const struct site_fit *fit, const struct shape *shape,
                            int64_t now_ms)
{
    const struct worker *worker = fit->worker;
    if (fit->veto.cause == VETO_THROTTLE) {
        throttle_clause(out, fit->site);
        return;
    }
    bool has_supply = fit->site->is_paused || (!fit->miss.cause && !site_fit_is_at_limit(fit));
    bool has_idle_cpus = worker && worker->free.size.cpus > 0 && !fit->site->is_paused;
    if (has_idle_cpus || !has_supply) {
        buf_printf(out, "job %s ", shape->first->job->name);
        worker_veto_clause(out, worker, shape, fit->veto);
        buf_puts(out, has_supply ? ", and " : "");
    }
    if (has_supply)
        supply_clause(out, fit, shape, now_ms);
}

/* The first queued task that some site could run speaks for the rest. */
static void demand_clause(struct buf *out, const struct core *core, int64_t now_ms)
{
    struct shapes outline = queue_outline(core);
    bool is_open = false;
    for (size_t i = 0; i < MIN(outline.count, MAX_SHAPES_TRIED) && !is_open; i++) {
        const struct queue_entry *entry = outline.items[i]->first;
        struct site_fit best = site_fit_best(core, entry, now_ms);
        is_open = site_fit_is_open(&best);
        if (is_open)
            obstacle_clause(out, &best, entry->shape, now_ms);
    }
    free(outline.items);
    if (is_open)
        return;
    const struct queue_entry *first = queue_first(core)->first;
    struct site_fit best = site_fit_best(core, first, now_ms);
    buf_printf(out, "no site can run job %s, because ", first->job->name);
    no_site_clause(out, &best, first->shape);
}

void core_explain_bottleneck(const struct core *core, int64_t now_ms, struct buf *out)
{
    struct summary summary;
    core_summary(core, &summary);
    size_t start = out->len;
    if (core->is_stopping) {
        buf_puts(out, "the mount is stopping, so no task starts");
    } else if (!queue_first(core)) {
        no_demand_clause(out, &summary);
    } else {
        cpus_clause(out, &summary);
        tasks_clause(out, " and ", summary.tasks[STATE_QUEUED], "queued: ");
        demand_clause(out, core, now_ms);
    }
    sentence_end(out, start);
}
