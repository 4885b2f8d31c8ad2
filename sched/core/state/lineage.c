/*
 * Which runs a result came from. When a task that had ended is to run again, or another run takes a
 * job's name, all that depends on it is outdated: what is done turns stale, and what is running
 * will. A job whose writer has now rewritten something upstream of it starts again instead, so one
 * cp of a pipeline ends on the new results in whatever order it goes.
 *
 * A job stays marked as outdated until it, or something downstream of it, has anything new to lose.
 * A walk stops at that mark, so writing a long chain again takes linear time.
 */
#include "sched/core/state/state.h"

/* One task of a job, or ALL_TASKS. */
struct reached {
    struct job *job;
    uint32_t task;
};

/* A task that was reached after another of its job, as those of a grid are. */
struct met_task {
    uint64_t key;
    UT_hash_handle hh;
};

struct lineage_walk {
    struct job *origin;
    uint64_t writer; /* whose jobs start again: none for 0, or EVERY_WRITER */
    VEC(struct reached) reached;
    struct met_task *met;
};

static struct task task_outdated(const struct job *job, struct task task, const void *unused)
{
    if (task.state == STATE_RUNNING)
        task.reason = REASON_DEPENDENCY;
    return task.state == STATE_DONE ? task_ended(task, STATE_STALE, REASON_DEPENDENCY, 0) : task;
}

static struct task task_restarted(const struct job *job, struct task task, const void *unused)
{
    bool has_result = state_is_ended(task.state) && task.state != STATE_DROPPED &&
                      task.state != STATE_INVALID && !task_may_return(task);
    return has_result ? task_anew(job, task) : task_outdated(job, task, NULL);
}

/* Follow it with job_refresh. */
static void job_restart(struct core *core, struct job *job, uint32_t task)
{
    tasks_map(core, job, task, task_restarted, NULL);
    struct attempt *attempt = task == ALL_TASKS ? NULL : attempt_find(core, job->run, task);
    if (attempt)
        attempt_stop(core, attempt, STOP_RESTART);
    if (task == ALL_TASKS) {
        LIST_FOREACH(attempt, &job->attempts, link)
            attempt_stop(core, attempt, STOP_RESTART);
        job_note_anew(core, job);
    }
    depend_review_later(core, job, task);
}

static bool walk_meets_anew(struct lineage_walk *walk, const struct job *job, uint32_t task)
{
    uint64_t key = (uint64_t)job->base.id << 32 | task;
    struct met_task *met;
    HASH_FIND(hh, walk->met, &key, sizeof key, met);
    if (met)
        return false;
    met = xmalloc(sizeof *met);
    met->key = key;
    HASH_ADD(hh, walk->met, key, sizeof key, met);
    return true;
}

/* Whether that task is new to the walk. */
static bool walk_enters(struct core *core, struct lineage_walk *walk, struct job *job,
                        uint32_t *task)
{
    struct extras *extras = job->extras;
    bool is_met_again = extras->visit == core->visit;
    if (!job->array)
        *task = ALL_TASKS;
    if (job == walk->origin ||
        (is_met_again && (extras->visit_task == *task || extras->visit_task == ALL_TASKS)) ||
        (extras->is_outdated && (!walk->writer || extras->outdated_by == walk->writer)))
        return false;
    if (is_met_again && *task != ALL_TASKS)
        return walk_meets_anew(walk, job, *task);
    extras->visit = core->visit;
    extras->visit_task = *task;
    return true;
}

static void edge_outdate(struct core *core, struct lineage_walk *walk, const struct edge *edge,
                         uint32_t task)
{
    struct job *job = edge->job;
    struct extras *extras = job->extras;
    if (!walk_enters(core, walk, job, &task))
        return;
    bool is_own = walk->writer && walk->writer == job->writer;
    bool has_begun = job->started_ms || state_is_ended(job->state);
    extras->is_overtaken |= has_begun || !is_own;
    if (task == ALL_TASKS) {
        extras->is_outdated = true;
        extras->outdated_by = walk->writer;
        list_unsettle(core, job);
    }
    if (has_begun) {
        progress_forget(core, job, task, 1);
        if ((is_own || walk->writer == EVERY_WRITER) && !job->was_cancelled)
            job_restart(core, job, task);
        else
            tasks_map(core, job, task, task_outdated, NULL);
        string_replace(&edit_extras(core, job)->rerun_job, walk->origin->name);
        string_replace(&edit_extras(core, job)->rerun_through, edge->awaited->name);
        job_refresh(core, job);
    }
    *VEC_PUSH(&walk->reached) = (struct reached){ job, task };
}

static void walk_on(struct core *core, struct lineage_walk *walk)
{
    while (walk->reached.count) {
        struct reached from = walk->reached.items[--walk->reached.count];
        DEPENDENT_FOREACH(edge, core, from.job) {
            if (from.task == ALL_TASKS || edge->kind != EDGE_AFTER_EACH)
                edge_outdate(core, walk, edge, ALL_TASKS);
            else
                for (uint32_t nth = 0, own; edge_own_task(edge, from.job, from.task, nth, &own);
                     nth++)
                    edge_outdate(core, walk, edge, own);
        }
    }
    struct met_task *met = walk->met;
    HASH_CLEAR(hh, walk->met);
    for (struct met_task *next; met; met = next) {
        next = met->hh.next;
        free(met);
    }
}

static struct lineage_walk walk_begin(struct core *core, struct job *origin, uint64_t writer)
{
    core->is_outdating = true;
    core->visit++;
    return (struct lineage_walk){ .origin = origin, .writer = writer };
}

static void walk_end(struct core *core, struct lineage_walk *walk)
{
    free(walk->reached.items);
    core->is_outdating = false;
    lineage_renew(core, walk->origin); /* a cycle may have led upstream of it */
}

/*
 * The job has taken its name. A mount may die between storing a run and storing what that did to
 * its dependents, so each edge keeps the run that it knew, and the next mount makes up for it.
 */
void lineage_note_run(struct core *core, struct job *job)
{
    struct lineage_walk walk = walk_begin(core, job, job->writer);
    DEPENDENT_FOREACH(edge, core, job) {
        bool has_run_elsewhere = edge->attempts && edge->attempts != tasks_attempts(job);
        edge->attempts = 0;
        if (edge->run == job->run && !has_run_elsewhere)
            continue;
        edit_edge(core, edge)->run = job->run;
        if (edge->is_taken && job->submitted_ms > edge->job->extras->last_taken_ms)
            edit_extras(core, edge->job)->last_taken_ms = job->submitted_ms;
        pairing_free(edge);
        depend_review_later(core, edge->job, ALL_TASKS);
        if (!core->is_restoring)
            edge_outdate(core, &walk, edge, ALL_TASKS);
    }
    walk_on(core, &walk);
    walk_end(core, &walk);
}

void lineage_note_rerun(struct core *core, const struct job *job, uint32_t first, uint32_t count)
{
    if (!job->is_awaited || core->is_restoring || core->is_outdating)
        return;
    struct rerun *last = core->reruns.count ? &core->reruns.items[core->reruns.count - 1] : NULL;
    if (last && last->job == job->base.id && last->first + last->count == first)
        last->count += count;
    else
        *VEC_PUSH(&core->reruns) = (struct rerun){ job->base.id, first, count };
}

/* Outdates what depends on the tasks that have been noted. */
void lineage_spread(struct core *core, uint64_t writer)
{
    VEC_FOREACH(rerun, &core->reruns) {
        struct job *job = object_find(&core->jobs, rerun->job);
        if (!job)
            continue;
        struct lineage_walk walk = walk_begin(core, job, writer);
        bool is_whole = rerun->count == tasks_size(job);
        for (uint32_t i = 0; i < (is_whole ? 1 : rerun->count); i++, core->visit++) {
            *VEC_PUSH(&walk.reached) =
                (struct reached){ job, is_whole ? ALL_TASKS : rerun->first + i };
            walk_on(core, &walk);
        }
        walk_end(core, &walk);
    }
    core->reruns.count = 0;
}

/* The job may have a new result, so the next walk from upstream must not stop short of it. */
void lineage_renew(struct core *core, struct job *job)
{
    VEC(struct job *) renewed = { 0 };
    for (; job && job_has_edges(job); job = renewed.count ? renewed.items[--renewed.count] : NULL) {
        job->extras->is_outdated = false;
        EDGE_FOREACH(edge, job) {
            struct job *target = edge_target(core, edge);
            if (target && target->extras && target->extras->is_outdated) {
                target->extras->is_outdated = false;
                *VEC_PUSH(&renewed) = target;
            }
        }
    }
    free(renewed.items);
}

/* Whether the test holds for some job that this one depends on, directly or not. */
bool upstream_any(struct core *core, const struct job *job, job_test_fn *test, void *argument)
{
    VEC(const struct job *) reached = { 0 };
    bool is_found = false;
    core->visit++;
    *VEC_PUSH(&reached) = job;
    for (size_t i = 0; i < reached.count && !is_found; i++) {
        EDGE_FOREACH(edge, reached.items[i]) {
            struct job *target = edge_target(core, edge);
            if (!target || is_found || (target->extras && target->extras->visit == core->visit))
                continue;
            is_found = test(target, argument);
            if (job_has_edges(target)) {
                target->extras->visit = core->visit;
                *VEC_PUSH(&reached) = target;
            }
        }
    }
    free(reached.items);
    return is_found;
}
