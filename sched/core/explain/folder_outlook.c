/* What a folder's `wait` says: as the root's, of its own jobs and of what they wait for. */
#include "sched/core/explain/explain.h"

struct activity_test {
    const struct core *core;
    int64_t now_ms;
};

static bool entry_may_run(const struct activity_test *test, const struct queue_entry *entry)
{
    return entry->eligible && shape_may_run(test->core, entry->shape, test->now_ms);
}

/* Whether it will get further with no help, but for that of its dependencies. */
static bool job_is_active(const struct job *job, void *argument)
{
    const struct activity_test *test = argument;
    if (job->state == STATE_RUNNING || job->phase == PHASE_WRITING)
        return true;
    if (job->state == STATE_WAITING) /* a script may wait for a time, or for any job by its id */
        return (job_gate(job) && core_outlook(test->core, test->now_ms) == OUTLOOK_BUSY) ||
               (job_list(job) && job_list(job)->is_checking);
    if (job->state != STATE_QUEUED)
        return false;
    if (job->array && job->array->classes && job->array->classes->hiding_since_ms)
        return true;
    if (job->array)
        VEC_FOREACH(own, &job->array->own_entries)
            if (entry_may_run(test, *own))
                return true;
    return entry_may_run(test, &job->entry);
}

bool core_job_is_stuck(const struct core *core, int64_t now_ms, uint32_t id)
{
    const struct job *job = object_find(&core->jobs, id);
    struct activity_test test = { core, now_ms };
    return job && !state_is_ended(job->state) && !job_is_active(job, &test) &&
           !upstream_any((struct core *)core, job, job_is_active, &test);
}

/* What it awaits in its own folder is looked at in its own turn. */
static bool job_awaits_active_outsider(const struct job *job, struct activity_test *test)
{
    const struct core *core = test->core;
    EDGE_FOREACH(edge, job) {
        const struct job *target = edge_target(core, edge);
        if (!target || state_is_ended(target->state) ||
            folder_of_job(core, target) == folder_of_job(core, job))
            continue;
        if (job_is_active(target, test) ||
            upstream_any((struct core *)core, target, job_is_active, test))
            return true;
    }
    return false;
}

/* One that waits for a stale job is no worse off than that job. */
static enum outlook job_outlook(const struct core *core, const struct job *job, bool has_stale)
{
    bool awaits_missing = false;
    EDGE_FOREACH(edge, job)
        awaits_missing |= edge->verdict == VERDICT_PENDING && !edge_target(core, edge);
    if (!state_is_ended(job->state))
        return job->state == STATE_WAITING && has_stale && !awaits_missing ? OUTLOOK_STALE
                                                                           : OUTLOOK_STUCK;
    if (tasks_count(job, STATE_FAILED) || (job->state != STATE_DONE && job->state != STATE_STALE))
        return OUTLOOK_FAILED;
    return job->state == STATE_STALE ? OUTLOOK_STALE : OUTLOOK_DONE;
}

static enum outlook outlook_worse(enum outlook a, enum outlook b)
{
    static const enum outlook worst_first[] = { OUTLOOK_STUCK, OUTLOOK_FAILED, OUTLOOK_STALE };
    for (size_t i = 0; i < COUNT_OF(worst_first); i++)
        if (a == worst_first[i] || b == worst_first[i])
            return worst_first[i];
    return OUTLOOK_DONE;
}

static bool pairing_is_awaited(const struct job *job)
{
    EDGE_FOREACH(edge, job)
        if (edge->pairing && edge->pairing->ticket)
            return true;
    return false;
}

/* It goes round from the job that was busy last time, so that a busy folder answers at once. */
enum outlook core_folder_outlook(const struct core *core, int64_t now_ms, uint32_t id,
                                 uint32_t *busy_job)
{
    const struct folder *folder = object_find(&core->folders, id);
    if (!folder || core->reviews.count || core->reruns.count)
        return OUTLOOK_BUSY;
    struct activity_test test = { core, now_ms };
    uint32_t start = *busy_job ? *busy_job - 1 : 0;
    bool has_stale = false;
    for (int lap = 0; lap < 2; lap++) {
        for (const struct job *job = folder_job_after(core, folder, lap ? 0 : start);
             job && (!lap || job->base.id <= start);
             job = folder_job_after(core, folder, job->base.id)) {
            *busy_job = job->base.id;
            has_stale |= tasks_count(job, STATE_STALE);
            if (job_is_active(job, &test) ||
                (tasks_count(job, STATE_WAITING) &&
                 (pairing_is_awaited(job) || job_awaits_active_outsider(job, &test))))
                return OUTLOOK_BUSY;
        }
    }
    enum outlook outlook = OUTLOOK_DONE;
    for (const struct job *job = folder_job_after(core, folder, 0); job;
         job = folder_job_after(core, folder, job->base.id))
        outlook = outlook_worse(outlook, job_outlook(core, job, has_stale));
    return outlook;
}
