/* The core at a glance, and whether anything can still run. Nothing here walks the jobs. */
#include "sched/core/explain.h"

static void summary_count_worker(struct summary *summary, const struct worker *worker)
{
    summary->workers[worker_state(worker)]++;
    if (worker->lost_ms)
        return;
    summary->cpus += worker->size.cpus;
    summary->cpus_busy += worker->size.cpus - worker->free.size.cpus;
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
    ENTRY_FOREACH(worker, worker, &core->workers)
        summary_count_worker(summary, worker);
    ENTRY_FOREACH(block, block, &core->blocks)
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
        count = ids_insert(jobs, count, max, attempt->job->entry.id);
    return count;
}

static bool site_may_run(const struct site *site, const struct shape *shape, int64_t now_ms)
{
    if (!site_is_usable(site))
        return false;
    struct prospect prospect = prospect_of(site, shape->first, now_ms);
    bool awaits_worker = prospect.worker && !prospect.worker->is_connected;
    if (site->is_learning || awaits_worker || prospect.pending || prospect_has_worker(&prospect))
        return true;
    if (prospect.miss.cause)
        return false;
    enum hindrance hindrance = target_hindrance(&prospect.target, shape, now_ms);
    bool is_exhausted = hindrance == HINDRANCE_BUDGET || hindrance == HINDRANCE_MAX_BLOCKS;
    return !is_exhausted || !TAILQ_EMPTY(&site->live); /* an idle block makes way */
}

static bool queue_may_run(const struct core *core, int64_t now_ms)
{
    QUEUE_FOREACH(shape, core)
        ENTRY_FOREACH(site, site, &core->sites)
            if (site_may_run(site, shape, now_ms))
                return true;
    return false;
}

enum outlook core_outlook(const struct core *core, int64_t now_ms)
{
    const uint64_t *jobs = core->job_counts;
    if (jobs[STATE_RUNNING] || core->jobs_being_written || queue_may_run(core, now_ms))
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
