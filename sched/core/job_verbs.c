/* The verbs of a job, or of one of its tasks. */
#include "sched/core/parts.h"

#include <errno.h>

static bool attempt_is_of(const struct attempt *attempt, uint32_t task)
{
    return task == ALL_TASKS || attempt->id.task == task;
}

/* What was cancelled for a dependency would come back with it, so that is cancelled as well. */
static struct task task_cancel(const struct job *job, struct task task, const void *unused)
{
    bool may_return = task.state == STATE_CANCELLED && task_may_return(task);
    if (task.state == STATE_RUNNING || (state_is_ended(task.state) && !may_return))
        return task;
    return task_ended(task, STATE_CANCELLED, REASON_USER, 0);
}

static void tasks_cancel(struct core *core, struct job *job, uint32_t task)
{
    tasks_map(core, job, task, task_cancel, NULL);
    struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        if (attempt_is_of(attempt, task))
            attempt_stop(core, attempt, FATE_CANCEL);
    job_refresh(core, job);
}

void job_cancel(struct core *core, struct job *job, uint32_t task)
{
    if (task == ALL_TASKS && !state_is_ended(job->state)) {
        edit_job(core, job)->was_cancelled = true;
        job_set_phase(core, job, PHASE_CLOSED);
    }
    tasks_cancel(core, job, task);
}

/* For max_failures: the rest is cancelled, but the job has failed. */
void job_give_up(struct core *core, struct job *job)
{
    tasks_cancel(core, job, ALL_TASKS);
}

static bool state_allows_retry(enum state state)
{
    return state == STATE_FAILED || state == STATE_CANCELLED;
}

/* What was cancelled for a dependency comes back only with that. */
static struct task task_retry(const struct job *job, struct task task, const void *unused)
{
    if (!state_allows_retry(task.state) || task.reason == REASON_DEPENDENCY)
        return task;
    return task_anew(job, task);
}

static int job_hold(struct core *core, struct job *job, uint32_t task, struct error *error)
{
    enum state state = task == ALL_TASKS ? job->state : task_get(job, task).state;
    if (state_is_ended(state) || (state == STATE_RUNNING && (task != ALL_TASKS || !job->array)))
        return error_set(error, EINVAL, "nothing is left to hold: it is %s", state_name(state));
    edit_job(core, job)->is_held |= task == ALL_TASKS;
    tasks_map(core, job, task, task_held, NULL);
    return 0;
}

static int job_release(struct core *core, struct job *job, uint32_t task, struct error *error)
{
    if (list_holds(job) && task != ALL_TASKS)
        return error_set(error, EINVAL, "it is held for its list: release the whole job");
    if (list_holds(job) && job_list(job)->state == LIST_CONTESTED && !job_list(job)->digest)
        return error_set(error, EINVAL, "it has read no list yet: `update` reads it");
    bool was_held = (job->is_held || list_holds(job)) && task == ALL_TASKS;
    if (list_holds(job))
        list_settle(core, job);
    if (task == ALL_TASKS)
        edit_job(core, job)->is_held = false;
    if (job->phase != PHASE_CLOSED) {
        job_submit(core, job);
    } else if (!tasks_map(core, job, task, task_released, NULL) && !was_held) {
        return error_set(error, EINVAL, "nothing is held");
    }
    return 0;
}

/* Returns how many tasks it changed. */
static uint32_t job_run_again(struct core *core, struct job *job, uint32_t task, task_fn *change)
{
    bool was_held = job->is_held;
    edit_job(core, job)->is_held &= !state_is_ended(job->state);
    uint32_t count = tasks_map(core, job, task, change, NULL);
    if (!count) {
        edit_job(core, job)->is_held = was_held;
        return 0;
    }
    if (job->extras)
        job->extras->is_overtaken = job->extras->makes_way = false;
    lineage_renew(core, job);
    return count;
}

static int job_retry(struct core *core, struct job *job, uint32_t task, struct error *error)
{
    if (!job->lane.shape)
        return error_set(error, EINVAL, "its file is not valid: write it again");
    if (task == ALL_TASKS ? !tasks_count(job, STATE_FAILED) && !tasks_count(job, STATE_CANCELLED)
                          : !state_allows_retry(task_get(job, task).state))
        return error_set(error, EINVAL, "nothing has failed or been cancelled");
    job_run_again(core, job, task, task_retry);
    edit_job(core, job)->was_cancelled = false;
    job_refresh(core, job);
    cycle_check(core, job);
    return 0;
}

static struct task task_redo_stale(const struct job *job, struct task task, const void *unused)
{
    return task.state == STATE_STALE ? task_anew(job, task) : task;
}

static struct task task_redo(const struct job *job, struct task task, const void *unused)
{
    return task.state == STATE_DONE ? task_anew(job, task) : task_redo_stale(job, task, NULL);
}

/* What runs on a replaced result would only end stale, so that starts again too. */
static uint32_t tasks_redo(struct core *core, struct job *job, uint32_t task, task_fn *redo)
{
    uint32_t restarts = 0;
    struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        if (attempt_is_of(attempt, task) && !attempt->fate &&
            task_get(job, attempt->id.task).reason == REASON_DEPENDENCY) {
            attempt_stop(core, attempt, FATE_RESTART);
            restarts++;
        }
    }
    uint32_t count = restarts + job_run_again(core, job, task, redo);
    if (count) {
        if (!tasks_count(job, STATE_DONE) && !tasks_count(job, STATE_STALE) &&
            restarts == tasks_count(job, STATE_RUNNING))
            job_note_anew(core, job);
        job_refresh(core, job);
        cycle_check(core, job);
        depend_review_later(core, job, task);
    }
    return count;
}

static int job_redo(struct core *core, struct job *job, uint32_t task, bool goes_downstream,
                    struct error *error)
{
    if (!tasks_redo(core, job, task, task_redo))
        return error_set(error, EINVAL, "nothing is done or stale");
    lineage_spread(core, goes_downstream ? EVERY_WRITER : 0);
    return 0;
}

int core_redo_stale(struct core *core, int64_t now_ms, struct error *error)
{
    core_begin_event(core, now_ms);
    lineage_spread(core, 0);
    uint64_t count = 0;
    /* What had been accepted, or had followed a stale job by after_any, turns stale only now. */
    do {
        ENTRY_FOREACH(job, job, &core->jobs)
            if (job_has_edges(job))
                count += tasks_redo(core, job, ALL_TASKS, task_redo_stale);
        lineage_spread(core, 0);
    } while (core->task_counts[STATE_STALE]);
    return count ? 0 : error_set(error, EINVAL, "nothing is stale; to redo what is done, name it");
}

static struct task task_accept(const struct job *job, struct task task, const void *unused)
{
    if (task.state != STATE_STALE && task.state != STATE_FAILED)
        return task;
    return task_ended(task, STATE_DONE, REASON_ACCEPTED, 0);
}

static int job_accept(struct core *core, struct job *job, uint32_t task, struct error *error)
{
    if (!tasks_map(core, job, task, task_accept, NULL))
        return error_set(error, EINVAL, "nothing is stale or has failed");
    lineage_renew(core, job);
    log_job(core, job, task, "accepted");
    job_refresh(core, job);
    depend_notify(core, job->name, job);
    return 0;
}

static int job_signal(struct core *core, struct job *job, uint32_t task, int signal,
                      struct error *error)
{
    bool was_sent = false;
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        if (attempt_is_of(attempt, task) && attempt->holds[0].worker->is_connected) {
            effect_add_for_attempt(core, EFFECT_SIGNAL, attempt)->signal = signal;
            was_sent = true;
        }
    }
    return was_sent ? 0 : error_set(error, ESRCH, "nothing is running on a connected worker");
}

static int job_apply(struct core *core, struct job *job, uint32_t task, const struct verb *verb,
                     struct error *error)
{
    switch (verb->kind) {
    case VERB_CANCEL:
        job_cancel(core, job, task);
        return 0;
    case VERB_HOLD:
        return job_hold(core, job, task, error);
    case VERB_RELEASE:
        return job_release(core, job, task, error);
    case VERB_RETRY:
        return job_retry(core, job, task, error);
    case VERB_REDO:
        return job_redo(core, job, task, verb->goes_downstream, error);
    case VERB_ACCEPT:
        return job_accept(core, job, task, error);
    case VERB_SIGNAL:
        return job_signal(core, job, task, verb->signal, error);
    case VERB_SET:
    case VERB_UPDATE:
    case VERB_REMOVE:
    case VERB_DRAIN:
    case VERB_STOP:
    case VERB_PAUSE:
    case VERB_RESUME:
    case VERB_PROBE:
        break;
    }
    return error_set(error, EINVAL, "that is not a verb of a job");
}

int core_job_verb(struct core *core, int64_t now_ms, uint32_t id, uint32_t task,
                  const struct verb *verb, struct error *error)
{
    core_begin_event(core, now_ms);
    struct job *job = entry_find(&core->jobs, id);
    if (!job || (task != ALL_TASKS &&
                 (task >= tasks_size(job) || task_get(job, task).state == STATE_DROPPED)))
        return error_set(error, ENOENT, "there is no such job or task");
    if (!job->array)
        task = ALL_TASKS;
    if (job->phase == PHASE_WRITING && (verb->kind != VERB_CANCEL || task != ALL_TASKS))
        return error_set(error, EBUSY, "its file is still being written");
    if (job->phase != PHASE_CLOSED && task != ALL_TASKS)
        return error_set(error, EINVAL,
                         "its file may be incomplete: release or cancel the whole job");
    lineage_spread(core, 0);
    int status = job_apply(core, job, task, verb, error);
    if (status < 0)
        return status;
    depend_review_later(core, job, task);
    job_refresh(core, job);
    lineage_spread(core, 0);
    return 0;
}
