/*
 * A job's run. Its state follows from its tasks' (job_derive_state). Its file has a phase:
 *
 *   writing -> closed                                  at the last close, or on `cancel`
 *   writing -> writer killed or mount died -> closed   on `release` or `cancel`
 *
 * All tasks are held until it is closed. A run that is replaced may be kept as the previous one.
 */
#include "sched/core/state/state.h"

struct job *job_named(const struct core *core, const char *name)
{
    struct job *job;
    HASH_FIND_STR(core->jobs_by_name, name, job);
    return job;
}

struct job *job_of_run(const struct core *core, uint64_t run)
{
    struct job *job = object_find(&core->jobs, run_job(run));
    if (job && job->run != run)
        job = job->extras ? job->extras->previous : NULL;
    return job && job->run == run ? job : NULL;
}

/* NULL unless the run is its job's current one, and has that task. */
struct job *job_of_task(const struct core *core, uint64_t run, uint32_t task)
{
    struct job *job = object_find(&core->jobs, run_job(run));
    return job && job->run == run && (task == ALL_TASKS || task < tasks_size(job)) ? job : NULL;
}

struct extras *job_extras(struct job *job)
{
    if (!job->extras)
        job->extras = xcalloc(1, sizeof *job->extras);
    return job->extras;
}

bool job_has_edges(const struct job *job)
{
    return job->extras && (job->extras->edge_count || job->extras->gate);
}

/* A job is in the first of these states that any of its tasks is in. */
enum state job_derive_state(const struct job *job)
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
    *VEC_PUSH(&core->announcements) = job->base.id;
}

/* Brings all that follows from a job's tasks up to date. */
void job_refresh(struct core *core, struct job *job)
{
    enum state old = job->state;
    job->state = job_derive_state(job);
    job->version++;
    if (job->is_previous)
        return;
    queue_refresh_job(core, job);
    if (job->extras)
        gates_notify(core, job, job->state != old);
    if (job->state == old)
        return;
    core->job_counts[old]--;
    core->job_counts[job->state]++;
    if (job->extras && job->extras->on_cycle_at)
        cycle_note_state(core, job);
    if (!core->is_restoring && state_is_ended(job->state) != state_is_ended(old))
        edit_job(core, job)->ended_ms = state_is_ended(job->state) ? core->now_ms : 0;
    if (state_is_ended(job->state))
        list_leave_readers(core, job);
    job_announce_later(core, job);
    if (job->is_awaited)
        depend_notify(core, job->name, job);
}

static void run_announce(struct core *core, uint64_t run)
{
    if (!core->is_restoring)
        effect_add(core, EFFECT_JOB_CHANGED)->attempt.run = run;
}

/* Called after matching, so a state that lasted no time, as between two tasks, is not logged. */
void jobs_announce(struct core *core)
{
    VEC_FOREACH(id, &core->announcements) {
        struct job *job = object_find(&core->jobs, *id);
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

void job_note_start(struct core *core, struct job *job, int64_t started_ms)
{
    struct extras *extras = job->extras;
    if (!job->started_ms || (extras && extras->starts_anew))
        edit_job(core, job)->started_ms = started_ms;
    if (!extras)
        return;
    if (extras->starts_anew) {
        edit_extras(core, job)->has_started_anew = true;
        edit_extras(core, job)->starts_anew = false;
    }
    if (extras->has_globs)
        globs_close(core, job);
    if (extras->predates_rerun)
        edit_extras(core, job)->predates_rerun = false;
    if (extras->is_outdated)
        lineage_renew(core, job);
}

void job_set_phase(struct core *core, struct job *job, enum phase phase)
{
    assert(phase >= job->phase || core->is_restoring);
    if (!job->is_previous)
        core->jobs_being_written += (phase == PHASE_WRITING) - (job->phase == PHASE_WRITING);
    if (job->phase != phase)
        edit_job(core, job)->phase = phase;
}

void job_free_name(struct job *job)
{
    if (job->name != job->first_name)
        free(job->name);
}

void job_free(struct core *core, struct job *job)
{
    while (job) {
        struct job *previous = job->extras ? job->extras->previous : NULL;
        shape_release(core, job->entry.shape);
        tasks_free(job);
        list_free(job);
        if (job->extras) {
            free(job->extras->problem);
            free(job->extras->damage);
            free(job->extras->rerun_job);
            free(job->extras->rerun_through);
            free(job->extras->id_spans.items);
            free(job->extras->progress.items);
            buf_free(&job->extras->stored.term_verdicts);
            buf_free(&job->extras->stored.late_jobs);
        }
        free(job->extras);
        job_free_name(job);
        free(job);
        job = previous;
    }
}

/* Takes a run out of every table and count, but does not free it. */
void job_unlist(struct core *core, struct job *job)
{
    lanes_forget_job(core, job);
    struct attempt *attempt, *next;
    LIST_FOREACH_SAFE(attempt, &job->attempts, link, next) {
        struct block *block = attempt->shares[0].worker->block;
        effect_add_for_attempt(core, EFFECT_DROP, attempt);
        ranks_abandon(core, attempt);
        attempt_remove(core, attempt);
        block_dismiss_idle(core, block);
    }
    queue_remove_job(core, job);
    list_leave_readers(core, job);
    depend_detach(core, job);
    gate_detach(core, job);
    tasks_uncount(core, job);
    job_set_phase(core, job, PHASE_CLOSED);
    core->job_counts[job->state]--;
    object_remove(core, &core->jobs, &job->base);
    job_leave_folder(core, job);
    HASH_DEL(core->jobs_by_name, job);
    job->is_previous = true;
    job->is_awaited = false;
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

/* A run that was replaced before it had ended is kept as an ended one. */
void job_retire(struct core *core, struct job *job)
{
    if (!tasks_map(core, job, ALL_TASKS, task_retired, NULL))
        return;
    edit_job(core, job)->ended_ms = core->now_ms;
    job_refresh(core, job);
}

/* Unlists old. Returns the run `keep`, which is old or the one before it, and frees any other. */
struct job *job_displace(struct core *core, struct job *old, uint64_t keep)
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

static struct task task_submit(const struct job *job, struct task task, const void *unused)
{
    if (task.state != STATE_HELD)
        return task;
    return job->entry.shape ? task_pending(job, task)
                            : task_ended(task, STATE_INVALID, REASON_NONE, 0);
}

/* The file is whole: from here on the job is what it says. */
void job_submit(struct core *core, struct job *job)
{
    core->submitted_ms = core->now_ms;
    job_set_phase(core, job, PHASE_CLOSED);
    tasks_map(core, job, ALL_TASKS, task_submit, NULL);
    job_refresh(core, job);
    cycle_check(core, job);
    depend_review_later(core, job, ALL_TASKS);
}

/* The shape of a key that the sites would judge as they do this one. */
struct shape *shape_like(struct core *core, const struct shape *shape, struct shape_key key)
{
    struct shape *other = shape_get(core, key);
    other->has_partition = shape->has_partition; /* lengths change none of these */
    other->is_trimmed = shape->is_trimmed;
    other->best_nodes = shape->best_nodes;
    if (other->references == 1)
        other->holders = shape->holders;
    if (!other->unlearned.at_ms)
        shape_set_unlearned(core, other, shape->unlearned);
    return other;
}

static void entry_reshape(struct core *core, struct queue_entry *entry, struct shape_key key)
{
    entry_set_shape(core, entry, shape_like(core, entry->shape, key));
}

/* The key differs from its own only in lengths or depth. Follow it with queue_refresh_job. */
void job_reshape(struct core *core, struct job *job, struct shape_key key)
{
    entry_reshape(core, &job->entry, key);
}

static bool entry_set_estimate(struct core *core, struct queue_entry *entry, int64_t estimate_ms)
{
    const struct shape *shape = entry->shape;
    if (!shape || shape->needs.walltime_ms || estimate_ms <= shape->estimate_ms)
        return false;
    struct shape_key key = shape->stored;
    key.estimate_ms = estimate_ms;
    entry_reshape(core, entry, key);
    return true;
}

void job_set_estimate(struct core *core, struct job *job, int64_t estimate_ms)
{
    if (entry_set_estimate(core, &job->entry, estimate_ms) && job->array)
        VEC_FOREACH(own, &job->array->own_entries)
            entry_set_estimate(core, *own, estimate_ms);
}

static void entry_set_depth(struct core *core, struct queue_entry *entry, uint32_t depth)
{
    struct shape_key key = entry->shape->stored;
    key.needs.depth = depth;
    entry_reshape(core, entry, key);
}

/* Whether it was less deep, and has tasks still to end. */
bool job_deepen(struct core *core, struct job *job, uint32_t depth)
{
    if (!job->entry.shape || job->entry.shape->needs.depth >= depth || state_is_ended(job->state))
        return false;
    entry_set_depth(core, &job->entry, depth);
    if (job->array)
        VEC_FOREACH(own, &job->array->own_entries)
            entry_set_depth(core, *own, depth);
    queue_refresh_job(core, job);
    return true;
}

bool attempt_is_of(const struct attempt *attempt, uint32_t task)
{
    return task == ALL_TASKS || attempt->id.task == task;
}

/* What was cancelled for a dependency would come back with it, so that is cancelled as well. */
static struct task task_cancel(const struct job *job, struct task task, const void *unused)
{
    bool may_return = task.state == STATE_CANCELLED && task_may_return(task);
    if (task.state == STATE_RUNNING || (state_is_ended(task.state) && !may_return))
        return task;
    if (!task.ahead)
        return task_ended(task, STATE_CANCELLED, REASON_USER, 0);
    task.ahead = AHEAD_CANCELLED;
    return task;
}

static void tasks_cancel(struct core *core, struct job *job, uint32_t task)
{
    tasks_map(core, job, task, task_cancel, NULL);
    struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        if (attempt_is_of(attempt, task))
            attempt_stop(core, attempt, STOP_CANCEL);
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
void job_cancel_rest(struct core *core, struct job *job)
{
    tasks_cancel(core, job, ALL_TASKS);
}
