/* Jobs, tasks and attempts, as inspect.h shows them. */
#include "sched/core/parts.h"

static uint32_t job_first_failed(const struct job *job)
{
    uint32_t task = tasks_find(job, 0, STATE_FAILED);
    return task != ALL_TASKS ? task : tasks_find(job, 0, STATE_CANCELLED);
}

static void job_describe_end(const struct job *job, struct job_info *info)
{
    if (info->first_failed == ALL_TASKS) {
        info->exit = job->state != STATE_DONE;
        if (job->state == STATE_STALE)
            info->reason = REASON_DEPENDENCY;
        else if (!job->array && job->state == STATE_DONE)
            info->reason = job->only.reason;
        return;
    }
    info->exit = task_get(job, info->first_failed).exit;
    /* A job that was cancelled after some tasks had failed ended because it was cancelled. */
    info->reason = task_get(job, tasks_find(job, 0, job->state)).reason;
}

/* A file that was only being written, was held or was not valid does not push out a real run. */
static bool job_is_worth_keeping(const struct job *job)
{
    return job->started_ms || (state_is_ended(job->state) && job->state != STATE_INVALID);
}

static bool job_describe(const struct job *job, struct job_info *info)
{
    if (!job)
        return false;
    const struct job *previous = job->extras ? job->extras->previous : NULL;
    const struct shape *shape = job->lane.shape;
    *info = (struct job_info){
        .id = job->entry.id,
        .run = job->run,
        .previous = previous ? previous->run : 0,
        .name = job->name,
        .suffix = job->suffix,
        .file = job->file,
        .state = job->state,
        .exit = -1,
        .is_array = job->array != NULL,
        .is_being_written = job->phase == PHASE_WRITING,
        .version = job->version,
        .epoch = job->epoch,
        .submitted_ms = job->submitted_ms,
        .started_ms = job->started_ms,

        .ended_ms = job->ended_ms,
        .task_count = tasks_size(job),
        .dropped = tasks_count(job, STATE_DROPPED),
        .first_failed = job_first_failed(job),
        .attempts = tasks_attempts(job),
        .preemptions = job->array ? job->array->preemptions : job->only.preemptions,
        .usage = job->usage,
        .needs = shape ? &shape->needs : NULL,
        .policy = shape ? &shape->policy : NULL,
        .indexes = tasks_indexes(job),
        .problem = job->extras && job->state == STATE_INVALID ? job->extras->problem : NULL,
    };
    info->next_previous = job_is_worth_keeping(job) ? job->run : info->previous;
    info->is_replaceable = state_is_ended(job->state) ||
                           (job->state == STATE_HELD && (!info->attempts || list_holds(job))) ||
                           (job->extras && job->extras->makes_way);
    for (enum state state = 0; state < STATE_COUNT; state++)
        info->tasks[state] = tasks_count(job, state);
    if (state_is_ended(job->state))
        job_describe_end(job, info);
    return true;
}

bool core_job(const struct core *core, uint32_t id, struct job_info *info)
{
    return job_describe(entry_find(&core->jobs, id), info);
}

bool core_job_named(const struct core *core, const char *name, struct job_info *info)
{
    return job_describe(job_named(core, name), info);
}

bool core_job_after(const struct core *core, uint32_t id, struct job_info *info)
{
    return job_describe(entry_after(&core->jobs, id), info);
}

bool core_run(const struct core *core, uint64_t run, struct job_info *info)
{
    return job_describe(job_of_run(core, run), info);
}

bool core_task(const struct core *core, uint64_t run, uint32_t position, struct task_info *info)
{
    const struct job *job = job_of_run(core, run);
    if (!job || position >= tasks_size(job))
        return false;
    struct task task = task_get(job, position);
    if (task.state == STATE_DROPPED)
        return false;
    *info = (struct task_info){
        .index = indexes_at(tasks_indexes(job), position),
        .state = task.state,
        .reason = task.state == STATE_RUNNING ? REASON_NONE : task.reason,
        .attempts = task.attempts,
        .preemptions = task.preemptions,
    };
    return true;
}

struct attempt_id core_next_attempt(const struct core *core, uint64_t run, uint32_t task)
{
    return (struct attempt_id){ run, task, task_get(job_of_run(core, run), task).attempts + 1 };
}

uint32_t core_first_unended_task(const struct core *core, uint64_t run)
{
    const struct job *job = job_of_run(core, run);
    return job ? tasks_first_unended(job) : 0;
}

static struct attempt_info attempt_info_of(const struct attempt *attempt)
{
    return (struct attempt_info){
        .id = attempt->id,
        .started_ms = attempt->started_ms,
        .worker = attempt->holds[0].worker->entry.id,
        .cpus = attempt->shape->needs.size.cpus,
        .nodes = attempt->shape->needs.nodes,
    };
}

static const struct attempt *job_oldest_attempt(const struct job *job)
{
    const struct attempt *attempt, *oldest = NULL;
    LIST_FOREACH(attempt, &job->attempts, link)
        if (!oldest || attempt->started_ms <= oldest->started_ms)
            oldest = attempt;
    return oldest;
}

bool core_attempt(const struct core *core, uint64_t run, uint32_t task, struct attempt_info *info)
{
    const struct job *job = job_of_run(core, run);
    if (!job)
        return false;
    const struct attempt *attempt =
        task == ALL_TASKS ? job_oldest_attempt(job) : attempt_find(core, run, task);
    if (attempt)
        *info = attempt_info_of(attempt);
    return attempt != NULL;
}

bool core_worker_has_attempt(const struct core *core, uint32_t worker, struct attempt_id id)
{
    return attempt_on_worker(core, worker, id) != NULL;
}

void core_worker_attempts(const struct core *core, uint32_t id, attempt_fn *each, void *context)
{
    const struct worker *worker = entry_find(&core->workers, id);
    if (!worker)
        return;
    const struct hold *hold;
    TAILQ_FOREACH(hold, &worker->holds, link) {
        struct attempt_info info = attempt_info_of(hold->attempt);
        each(context, &info);
    }
}
