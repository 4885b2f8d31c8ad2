/* What users do to jobs: writing, changing, renaming and removing them, and their verbs. */
#include "sched/core/needs.h"

#include <errno.h>

uint32_t core_new_job_id(struct core *core)
{
    return ++edit_counters(core)->last_job;
}

uint32_t core_new_slurm_ids(struct core *core, uint32_t tasks)
{
    return slurm_ids_take(core, tasks);
}

static void job_take_name(struct core *core, struct job *job, const char *name)
{
    char *taken = text_equal(name, job->first_name) ? job->first_name : xstrdup(name);
    job_free_name(job);
    job->name = taken;
    HASH_ADD_KEYPTR(hh, core->jobs_by_name, job->name, strlen(job->name), job);
    job_enter_folder(core, job);
    depend_notify(core, job->name, job);
    lineage_note_run(core, job);
}

static struct job *job_create(struct core *core, const struct submission *submission)
{
    const struct job_spec *spec = submission->spec;
    size_t name_size = strlen(submission->name) + 1;
    struct job *job = xcalloc(1, sizeof *job + name_size);
    memcpy(job->first_name, submission->name, name_size);
    job->base.id = run_job(submission->run);
    job->run = submission->run;
    job->suffix = submission->suffix;
    job->stored.file = submission->file;
    job->stored.slurm_id = submission->slurm_id;
    job->submitted_ms = submission->submitted_ms;
    job->writer = submission->writer.process;
    job->entry = (struct queue_entry){ .job = job, .task = ALL_TASKS };
    if (submission->parent.run)
        job_extras(job)->parent = submission->parent;
    tasks_create(core, job, spec && spec->is_array ? &spec->indexes : NULL);
    if (spec) {
        job->group = group_of(submission);
        job->program = program_of(submission);
        job->stored.is_held = spec->hold;
        job_set_shape(core, job, ALL_TASKS, shape_of_spec(core, spec, 0),
                      job_spec_varied_needs(spec));
        job_set_classes(core, job, &spec->classes);
        depend_attach(core, job, spec);
        list_attach(core, job, submission);
    } else {
        job_extras(job)->problem = xstrdup(submission->problem);
    }
    return job;
}

void core_job_put(struct core *core, int64_t now_ms, const struct submission *submission)
{
    core_begin_event(core, now_ms);
    lineage_spread(core, 0);
    uint32_t id = run_job(submission->run);
    struct job *old = id <= core->last_job ? object_find(&core->jobs, id) : NULL;
    bool keeps_name =
        old && !core->is_restoring && submission->spec && strcmp(old->name, submission->name) == 0;
    bool keeps_edges = keeps_name && depend_is_unchanged(old, submission->spec);
    bool is_acyclic = keeps_name && cycle_is_ruled_out(core, old, submission->spec);
    bool was_on_cycle = old && old->extras && old->extras->problem;
    bool had_edges = old && job_has_edges(old), had_globs = old && job_has_globs(old);
    core->graph_version += !keeps_edges || had_globs || was_on_cycle;
    struct job *previous = old ? job_displace(core, old, submission->previous) : NULL;
    struct job *job = job_create(core, submission);
    if (is_acyclic)
        job_extras(job)->acyclic_at = core->graph_version;
    if (previous)
        job_extras(job)->previous = previous;
    if (job->base.id > core->last_job)
        edit_counters(core)->last_job = job->base.id;
    core->job_counts[STATE_HELD]++;
    core->jobs_being_written++;
    object_add(core, &core->jobs, &job->base);
    job_take_name(core, job, submission->name);
    if (!keeps_edges || had_globs || job_has_globs(job))
        globs_note_job(core, job, had_edges && !keeps_edges);
    job_watch_parent(core, job);
    if (!core->is_restoring)
        slurm_ids_attach(core, job);
    gate_attach(core, job, submission);
    job->is_whole = submission->is_whole;
    if (job->is_whole && !core->is_restoring)
        core_job_close(core, now_ms, job->run, false);
}

void core_job_close(struct core *core, int64_t now_ms, uint64_t run, bool writer_was_killed)
{
    core_begin_event(core, now_ms);
    struct job *job = job_of_task(core, run, ALL_TASKS);
    if (!job || job->phase != PHASE_WRITING)
        return;
    log_job(core, job, ALL_TASKS, "submitted tasks=%" PRIu32 "%s", tasks_size(job),
            writer_was_killed ? " writer=killed" : "");
    if (writer_was_killed) {
        job_set_phase(core, job, PHASE_WRITER_KILLED);
        depend_review_later(core, job, ALL_TASKS);
        job_refresh(core, job);
    } else {
        job_submit(core, job);
    }
}

void core_job_change(struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                     const struct job_spec *spec)
{
    core_begin_event(core, now_ms);
    struct job *job = job_of_task(core, run, task);
    if (!job || !job->entry.shape)
        return;
    struct shape *shape = shape_of_spec(core, spec, job->entry.shape->estimate_ms);
    if (shape->policy.priority == entry_of_task(job, task)->shape->policy.priority)
        log_job(core, job, task, "changed");
    else
        log_job(core, job, task, "changed priority=%d", shape->policy.priority);
    lanes_recall_job(core, job);
    job_set_shape(core, job, task, shape, job_spec_varied_needs(spec));
    job_refresh(core, job);
}

void core_job_set_file(struct core *core, uint32_t id, struct file_facts file)
{
    struct job *job = object_find(&core->jobs, id);
    if (job)
        edit_job(core, job)->file = file;
}

void core_job_rename(struct core *core, int64_t now_ms, uint32_t id, const char *name)
{
    core_begin_event(core, now_ms);
    struct job *job = object_find(&core->jobs, id);
    if (!job)
        return;
    depend_conclude(core, job);
    core->graph_version++;
    lanes_recall_job(core, job);
    job_leave_folder(core, job);
    HASH_DEL(core->jobs_by_name, job);
    depend_notify(core, job->name, NULL);
    job_take_name(core, job, name);
    globs_note_job(core, job, false);
    globs_note_gap(core, globs_above(core, job));
    log_job(core, job, ALL_TASKS, "renamed");
    job->version++;
    cycle_check(core, job);
}

void core_job_remove(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct job *job = object_find(&core->jobs, id);
    if (!job)
        return;
    depend_conclude(core, job);
    core->graph_version++;
    log_job(core, job, ALL_TASKS, "removed");
    struct positions above =
        job_first_dependent(core, job) ? globs_above(core, job) : (struct positions){ 0 };
    job_unlist(core, job);
    depend_notify(core, job->name, NULL);
    globs_note_gap(core, above);
    job_free(core, job);
}

void core_job_make_way(struct core *core, uint32_t id, uint64_t writer)
{
    struct job *job = object_find(&core->jobs, id);
    if (!job || !job_has_edges(job) || state_is_ended(job->state))
        return;
    job->extras->makes_way = job_makes_way(core, job, writer);
}

/* ---- Verbs ---- */

static bool state_allows_retry(enum state state)
{
    return state == STATE_FAILED || state == STATE_CANCELLED;
}

/* A task that was cancelled for a dependency returns only when that dependency does. */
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

/* For those that `requeue hold` is still stopping. Whether there are any. */
static bool attempts_release(struct core *core, struct job *job, uint32_t task)
{
    bool has_any = false;
    struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        if (attempt_is_of(attempt, task) && attempt->stop_reason == STOP_REQUEUE_HELD) {
            attempt_stop(core, attempt, STOP_REQUEUE);
            has_any = true;
        }
    }
    return has_any;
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
    if (was_held)
        edit_job(core, job)->is_held = false;
    was_held |= attempts_release(core, job, task);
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
    bool ends_hold = job->is_held && state_is_ended(job->state);
    if (ends_hold)
        edit_job(core, job)->is_held = false;
    uint32_t count = tasks_map(core, job, task, change, NULL);
    if (ends_hold && !count)
        edit_job(core, job)->is_held = true;
    if (!count)
        return 0;
    if (job->extras)
        job->extras->is_overtaken = job->extras->makes_way = false;
    if (job->extras && job->extras->predates_rerun)
        edit_extras(core, job)->predates_rerun = false;
    lineage_renew(core, job);
    return count;
}

static int job_retry(struct core *core, struct job *job, uint32_t task, struct error *error)
{
    if (!job->entry.shape)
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
        if (attempt_is_of(attempt, task) && !attempt->stop_reason &&
            task_get(job, attempt->id.task).reason == REASON_DEPENDENCY) {
            attempt_stop(core, attempt, STOP_RESTART);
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

int core_redo_stale(struct core *core, int64_t now_ms, uint32_t folder_id, struct error *error)
{
    core_begin_event(core, now_ms);
    lineage_spread(core, 0);
    const struct folder *folder = object_find(&core->folders, folder_id);
    uint64_t count = 0, before;
    /* What had been accepted, or had followed a stale job by after_any, turns stale only now. */
    do {
        before = count;
        OBJECT_FOREACH(job, job, &core->jobs)
            if (job_has_edges(job) &&
                (!folder_id || (folder && folder_of_job(core, job) == folder)))
                count += tasks_redo(core, job, ALL_TASKS, task_redo_stale);
        lineage_spread(core, 0);
    } while (core->task_counts[STATE_STALE] && count > before);
    return count ? 0 : error_set(error, EINVAL, "nothing is stale; to redo what is done, name it");
}

static struct task task_requeue(const struct job *job, struct task task, const void *unused)
{
    return task_redo(job, task_retry(job, task, NULL), NULL);
}

static int job_requeue(struct core *core, struct job *job, uint32_t task, bool holds,
                       struct error *error)
{
    if (!job->entry.shape)
        return error_set(error, EINVAL, "its file is not valid: write it again");
    if (!entry_of_task(job, task)->shape->policy.rerun)
        return error_set(error, EPERM, "--no-requeue or `rerun = no` forbids that");
    uint32_t count = job_run_again(core, job, task, task_requeue);
    struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        if (attempt_is_of(attempt, task) && attempt->stop_reason != STOP_CANCEL) {
            attempt_stop(core, attempt, holds ? STOP_REQUEUE_HELD : STOP_REQUEUE);
            count++;
        }
    }
    if (!count)
        return error_set(error, EINVAL, "nothing is running or has ended");
    if (holds)
        tasks_map(core, job, task, task_held, NULL);
    edit_job(core, job)->was_cancelled = false;
    log_job(core, job, task, "requeued");
    job_refresh(core, job);
    cycle_check(core, job);
    return 0;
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

static int job_signal(struct core *core, struct job *job, uint32_t task, const struct verb *verb,
                      struct error *error)
{
    bool was_sent = false;
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        if (attempt_is_of(attempt, task) && attempt->shares[0].worker->is_connected) {
            struct effect *effect = effect_add_for_attempt(core, EFFECT_SIGNAL, attempt);
            effect->signal = verb->signal;
            effect->scope = verb->scope;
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
    case VERB_REQUEUE:
        return job_requeue(core, job, task, verb->holds, error);
    case VERB_SIGNAL:
        return job_signal(core, job, task, verb, error);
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
    struct job *job = object_find(&core->jobs, id);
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

void core_repeat_cancels(struct core *core, int64_t now_ms)
{
    core_begin_event(core, now_ms);
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        if (attempt->stop_reason == STOP_CANCEL)
            effect_add_for_attempt(core, EFFECT_STOP, attempt);
}
