/* A job's life: written, closed, changed, replaced, renamed and removed. */
#include "sched/core/parts.h"

#include <inttypes.h>

struct job *job_named(const struct core *core, const char *name)
{
    struct job *job;
    HASH_FIND_STR(core->jobs_by_name, name, job);
    return job;
}

struct job *job_of_run(const struct core *core, uint64_t run)
{
    struct job *job = entry_find(&core->jobs, run_job(run));
    if (job && job->run != run)
        job = job->extras ? job->extras->previous : NULL;
    return job && job->run == run ? job : NULL;
}

static struct job *job_of_current_run(const struct core *core, uint64_t run)
{
    struct job *job = job_of_run(core, run);
    return job && !job->is_previous ? job : NULL;
}

struct extras *job_extras(struct job *job)
{
    if (!job->extras)
        job->extras = xcalloc(1, sizeof *job->extras);
    return job->extras;
}

bool job_has_edges(const struct job *job)
{
    return job->extras && job->extras->edge_count;
}

uint32_t core_new_job_id(struct core *core)
{
    return ++edit_counters(core)->last_job;
}

/* A job is in the first of these states that any of its tasks is in. */
static enum state job_derive_state(const struct job *job)
{
    static const enum state precedence[] = { STATE_RUNNING,   STATE_QUEUED,  STATE_WAITING,
                                             STATE_HELD,      STATE_INVALID, STATE_FAILED,
                                             STATE_CANCELLED, STATE_STALE };
    for (size_t i = 0; i < COUNT_OF(precedence); i++) {
        if (!tasks_count(job, precedence[i]))
            continue;
        bool was_cut_short = job->was_cancelled && tasks_count(job, STATE_CANCELLED);
        return precedence[i] == STATE_FAILED && was_cut_short ? STATE_CANCELLED : precedence[i];
    }
    return STATE_DONE;
}

static void job_announce_later(struct core *core, struct job *job)
{
    if (job->needs_announcing || core->is_restoring)
        return;
    job->needs_announcing = true;
    *VEC_PUSH(&core->announcements) = job->entry.id;
}

/* Brings all that follows from a job's tasks up to date. */
void job_refresh(struct core *core, struct job *job)
{
    enum state old = job->state;
    job->state = job_derive_state(job);
    job->version++;
    if (job->is_previous)
        return;
    lanes_refresh(core, job);
    if (job->state == old)
        return;
    core->job_counts[old]--;
    core->job_counts[job->state]++;
    if (!core->is_restoring && state_is_ended(job->state) != state_is_ended(old))
        edit_job(core, job)->ended_ms = state_is_ended(job->state) ? core->now_ms : 0;
    if (state_is_ended(job->state))
        list_leave_readers(core, job);
    job_announce_later(core, job);
    if (job->is_watched)
        depend_notify(core, job->name, job);
}

static void run_announce(struct core *core, uint64_t run)
{
    if (!core->is_restoring)
        effect_add(core, EFFECT_JOB_CHANGED)->attempt.run = run;
}

/* Comes once matching is over, so a state that lasted no time, as between two tasks, is not told.
 */
void jobs_announce(struct core *core)
{
    VEC_FOREACH(id, &core->announcements) {
        struct job *job = entry_find(&core->jobs, *id);
        if (!job || !job->needs_announcing)
            continue;
        job->needs_announcing = false;
        if (job->announced == job->state)
            continue;
        job->announced = job->state;
        run_announce(core, job->run);
        log_job(core, job, ALL_TASKS, "%s", state_name(job->state));
    }
    core->announcements.count = 0;
}

/* Every task is to run again, so the job's times and the files that its tasks share start over. */
void job_note_anew(struct core *core, struct job *job)
{
    edit_extras(core, job)->starts_anew = true;
    edit_extras(core, job)->cut_attempts = 0;
}

void job_note_start(struct core *core, struct job *job)
{
    struct extras *extras = job->extras;
    if (!job->started_ms || (extras && extras->starts_anew))
        edit_job(core, job)->started_ms = core->now_ms;
    if (!extras)
        return;
    if (extras->starts_anew) {
        edit_extras(core, job)->has_started_anew = true;
        edit_extras(core, job)->starts_anew = false;
    }
    if (extras->is_outdated)
        lineage_renew(core, job);
}

void job_set_phase(struct core *core, struct job *job, enum phase phase)
{
    if (!job->is_previous)
        core->jobs_being_written += (phase == PHASE_WRITING) - (job->phase == PHASE_WRITING);
    if (job->phase != phase)
        edit_job(core, job)->phase = phase;
}

static void job_free(struct core *core, struct job *job)
{
    while (job) {
        struct job *previous = job->extras ? job->extras->previous : NULL;
        shape_release(core, job->lane.shape);
        tasks_free(job);
        list_free(job);
        if (job->extras) {
            free(job->extras->problem);
            free(job->extras->damage);
            free(job->extras->rerun_job);
            free(job->extras->rerun_through);
        }
        free(job->extras);
        free(job->name);
        free(job);
        job = previous;
    }
}

/* Takes a run out of everything but memory. */
static void job_unlist(struct core *core, struct job *job)
{
    struct attempt *attempt, *next;
    LIST_FOREACH_SAFE(attempt, &job->attempts, link, next) {
        struct block *block = attempt->holds[0].worker->block;
        effect_add_for_attempt(core, EFFECT_DROP, attempt);
        ranks_abandon(core, attempt);
        attempt_remove(core, attempt);
        block_dismiss_idle(core, block);
    }
    lanes_close(core, job);
    list_leave_readers(core, job);
    depend_detach(core, job);
    tasks_uncount(core, job);
    job_set_phase(core, job, PHASE_CLOSED);
    core->job_counts[job->state]--;
    entry_remove(core, &core->jobs, &job->entry);
    HASH_DEL(core->jobs_by_name, job);
    job->is_previous = true;
    job->is_watched = false;
    run_announce(core, job->run);
}

void job_discard(struct core *core, struct job *job)
{
    job_unlist(core, job);
    job_free(core, job);
}

static struct task task_retired(const struct job *job, struct task task, const void *unused)
{
    if (state_is_ended(task.state))
        return task;
    bool had_succeeded = task.state != STATE_RUNNING && task.attempts && !task.exit &&
                         !task.failures && !task.losses;
    return task_ended(task, had_succeeded ? STATE_STALE : STATE_CANCELLED, REASON_DEPENDENCY, 0);
}

/* A run that made way before it had ended is kept as one that has. */
void job_retire(struct core *core, struct job *job)
{
    if (!tasks_map(core, job, ALL_TASKS, task_retired, NULL))
        return;
    edit_job(core, job)->ended_ms = core->now_ms;
    job_refresh(core, job);
}

/* Ends old's time as the job's run, and gives back the run that is to be kept as previous. */
static struct job *job_displace(struct core *core, struct job *old, uint64_t keep)
{
    job_unlist(core, old);
    struct job *older = job_extras(old)->previous;
    old->extras->previous = NULL;
    struct job *kept = old->run == keep ? old : older && older->run == keep ? older : NULL;
    job_free(core, kept == old ? NULL : old);
    job_free(core, kept == older ? NULL : older);
    if (kept && !core->is_restoring)
        job_retire(core, kept);
    return kept;
}

static void job_take_name(struct core *core, struct job *job, const char *name)
{
    string_replace(&job->name, name);
    HASH_ADD_KEYPTR(hh, core->jobs_by_name, job->name, strlen(job->name), job);
    depend_notify(core, job->name, job);
    lineage_note_run(core, job);
}

static struct job *job_create(struct core *core, const struct submission *submission)
{
    const struct job_spec *spec = submission->spec;
    struct job *job = xcalloc(1, sizeof *job);
    job->entry.id = run_job(submission->run);
    job->run = submission->run;
    job->suffix = submission->suffix;
    job->stored.file = submission->file;
    job->submitted_ms = submission->submitted_ms;
    job->writer = submission->writer.process;
    job->lane = (struct lane){ .job = job, .task = ALL_TASKS };
    tasks_create(core, job, spec && spec->is_array ? &spec->indexes : NULL);
    if (spec) {
        job->kin = kin_of(submission);
        job->stored.is_held = spec->hold;
        job->lane.shape = shape_of_spec(core, spec, 0);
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
    struct job *old = entry_find(&core->jobs, run_job(submission->run));
    struct job *previous = old ? job_displace(core, old, submission->previous) : NULL;
    struct job *job = job_create(core, submission);
    if (previous)
        job_extras(job)->previous = previous;
    if (job->entry.id > core->last_job)
        edit_counters(core)->last_job = job->entry.id;
    core->job_counts[STATE_HELD]++;
    core->jobs_being_written++;
    entry_add(core, &core->jobs, &job->entry);
    job_take_name(core, job, submission->name);
    job->is_whole = submission->is_whole;
    if (job->is_whole && !core->is_restoring)
        core_job_close(core, now_ms, job->run, false);
}

static struct task task_submit(const struct job *job, struct task task, const void *unused)
{
    if (task.state != STATE_HELD)
        return task;
    return job->lane.shape ? task_pending(job, task)
                           : task_ended(task, STATE_INVALID, REASON_NONE, 0);
}

/* The file is whole: from here on the job is what it says. */
void job_submit(struct core *core, struct job *job)
{
    job_set_phase(core, job, PHASE_CLOSED);

    tasks_map(core, job, ALL_TASKS, task_submit, NULL);
    job_refresh(core, job);
    if (!cycle_check(core, job))
        depend_review_later(core, job, ALL_TASKS);
}

void core_job_close(struct core *core, int64_t now_ms, uint64_t run, bool writer_was_killed)
{
    core_begin_event(core, now_ms);
    struct job *job = job_of_current_run(core, run);
    if (!job || job->phase != PHASE_WRITING)
        return;
    log_job(core, job, ALL_TASKS, "submitted tasks=%" PRIu32 "%s", tasks_size(job),
            writer_was_killed ? " writer=killed" : "");
    if (writer_was_killed) {
        job_set_phase(core, job, PHASE_WRITER_KILLED);
        job_refresh(core, job);
    } else {
        job_submit(core, job);
    }
}

void job_set_estimate(struct core *core, struct job *job, int64_t estimate_ms)
{
    const struct shape *shape = job->lane.shape;
    if (!shape || shape->needs.walltime_ms || estimate_ms <= shape->estimate_ms)
        return;
    lane_set_shape(core, &job->lane, shape_with_estimate(core, shape, estimate_ms));
}

static struct lane *job_own_lane(struct job *job, uint32_t task)
{
    struct lane *lane = lane_of_task(job, task);
    if (job->array && task != ALL_TASKS && lane == &job->lane) {
        lane = *VEC_PUSH(&job->array->own_lanes) = xmalloc(sizeof *lane);
        *lane = (struct lane){ .job = job, .task = task };
    }
    return lane;
}

void core_job_change(struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                     const struct job_spec *spec)
{
    core_begin_event(core, now_ms);
    struct job *job = job_of_current_run(core, run);
    if (!job || !job->lane.shape || (task != ALL_TASKS && task >= tasks_size(job)))
        return;
    struct shape *shape = shape_of_spec(core, spec, job->lane.shape->estimate_ms);
    if (shape->policy.priority == lane_of_task(job, task)->shape->policy.priority)
        log_job(core, job, task, "changed");
    else
        log_job(core, job, task, "changed priority=%d", shape->policy.priority);
    lane_set_shape(core, job_own_lane(job, task), shape);
    job_refresh(core, job);
}

void core_job_set_file(struct core *core, uint32_t id, struct file_facts file)
{
    struct job *job = entry_find(&core->jobs, id);
    if (!job)
        return;
    edit_job(core, job)->file = file;
}

void core_job_rename(struct core *core, int64_t now_ms, uint32_t id, const char *name)
{
    core_begin_event(core, now_ms);
    struct job *job = entry_find(&core->jobs, id);
    if (!job)
        return;
    depend_conclude(core, job);
    HASH_DEL(core->jobs_by_name, job);
    depend_notify(core, job->name, NULL);
    job_take_name(core, job, name);
    log_job(core, job, ALL_TASKS, "renamed");
    job->version++;
    cycle_check(core, job);
}

void core_job_remove(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct job *job = entry_find(&core->jobs, id);
    if (!job)
        return;
    depend_conclude(core, job);
    log_job(core, job, ALL_TASKS, "removed");
    job_unlist(core, job);
    depend_notify(core, job->name, NULL);
    job_free(core, job);
}
