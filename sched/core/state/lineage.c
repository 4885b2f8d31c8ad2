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
    bool is_lone;    /* the writer has no job that could be downstream */
    VEC(struct reached) reached;
    struct met_task *met;
};

/* A process that has written jobs with dependencies. */
struct job_writer {
    UT_hash_handle hh;
    uint64_t process;
    uint32_t jobs;
};

static struct job_writer *writer_find(const struct core *core, uint64_t process)
{
    struct job_writer *writer;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes by bytes */
    HASH_FIND(hh, core->writers, &process, sizeof process, writer);
    return writer;
}

void lineage_count_writer(struct core *core, const struct job *job, int change)
{
    struct job_writer *writer = writer_find(core, job->writer);
    if (!writer) {
        writer = xcalloc(1, sizeof *writer);
        writer->process = job->writer;
        HASH_ADD(hh, core->writers, process, sizeof writer->process, writer);
    }
    writer->jobs += change;
    if (!writer->jobs) {
        HASH_DEL(core->writers, writer);
        free(writer);
    }
}

/* As in a shell's loop, which has a process for each file. */
static bool writer_is_lone(const struct core *core, const struct job *job)
{
    const struct job_writer *writer = writer_find(core, job->writer);
    return !writer || writer->jobs == (job->extras && job->extras->named_count);
}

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
        (extras->is_outdated && (!walk->writer || extras->outdated_by == walk->writer ||
                                 (walk->is_lone && extras->is_overtaken))))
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
        bool restarts = (is_own || walk->writer == EVERY_WRITER) && !job->was_cancelled;
        if (task == ALL_TASKS)
            edit_extras(core, job)->predates_rerun = !restarts;
        if (restarts)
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
}

/*
 * Whether a walk of its writer would have marked it, had it come sooner. It can then bear that mark
 * and leave those upstream, which a copy in the order of names would clear and set over and over.
 */
static bool job_is_below_own_marks(const struct core *core, const struct job *job)
{
    bool is_below = false;
    EDGE_FOREACH(edge, job) {
        const struct job *target = edge_target(core, edge);
        if (!target || !target->extras || !target->extras->is_outdated)
            continue;
        if (target->extras->outdated_by != job->writer)
            return false;
        is_below = true;
    }
    return is_below;
}

/*
 * The job has taken its name. A mount may die between storing a run and storing what that did to
 * its dependents, so each edge keeps the run that it knew, and the next mount makes up for it.
 */
void lineage_note_run(struct core *core, struct job *job)
{
    struct lineage_walk walk = walk_begin(core, job, job->writer);
    walk.is_lone = job->is_awaited && writer_is_lone(core, job);
    bool is_new = job->writer && !job->started_ms && !state_is_ended(job->state);
    DEPENDENT_FOREACH(edge, core, job) {
        bool has_run_elsewhere = edge->attempts && edge->attempts != tasks_attempts(job);
        edge->attempts = 0;
        if (edge->run == job->run && !has_run_elsewhere) {
            is_new = false;
            continue;
        }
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
    if (is_new && job_is_below_own_marks(core, job)) {
        job->extras->is_outdated = true;
        job->extras->outdated_by = job->writer;
    } else {
        lineage_renew(core, job); /* a cycle, too, may have led upstream of it */
    }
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
        lineage_renew(core, job); /* a cycle may have led upstream of it */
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

/* ---- Searching upstream ---- */

struct upstream_step {
    const struct job *job;
    size_t from;
};

static struct job *witness_that_holds(const struct core *core, const struct job *job,
                                      job_test_fn *test, void *argument)
{
    const struct extras *extras = job->extras;
    struct job *witness = extras && extras->witness && extras->witness_at == core->graph_version
                              ? object_find(&core->jobs, extras->witness)
                              : NULL;
    return witness && test(witness, argument) ? witness : NULL;
}

/*
 * It passes over jobs that bear the mark of the latest visit. With has_witnesses, what it finds is
 * left with the jobs on the way there, for their own searches to try first.
 */
static bool upstream_search(struct core *core, const struct job *job, job_test_fn *test,
                            void *argument, bool has_witnesses)
{
    VEC(struct upstream_step) steps = { 0 };
    const struct job *found = NULL;
    size_t at = 0;
    *VEC_PUSH(&steps) = (struct upstream_step){ job, SIZE_MAX };
    for (; at < steps.count && !found; at++) {
        const struct job *from = steps.items[at].job;
        found = has_witnesses ? witness_that_holds(core, from, test, argument) : NULL;
        EDGE_FOREACH(edge, from) {
            struct job *target = found ? NULL : edge_target(core, edge);
            if (!target || (target->extras && target->extras->visit == core->visit))
                continue;
            found = test(target, argument) ? target : NULL;
            if (target->extras && job_has_edges(target)) {
                target->extras->visit = core->visit;
                *VEC_PUSH(&steps) = (struct upstream_step){ target, at };
            }
        }
    }
    for (at--; found && has_witnesses && at != SIZE_MAX; at = steps.items[at].from) {
        steps.items[at].job->extras->witness = found->base.id;
        steps.items[at].job->extras->witness_at = core->graph_version;
    }
    free(steps.items);
    return found;
}

/* Whether the test holds for some job that this one depends on, directly or not. */
bool upstream_any(struct core *core, const struct job *job, job_test_fn *test, void *argument)
{
    core->visit++;
    return upstream_search(core, job, test, argument, false);
}

static bool job_ends_way_search(const struct job *job, void *argument)
{
    const struct way_search *search = argument;
    return (search->writer && job->writer == search->writer) ||
           (search->stale_tasks && tasks_count(job, STATE_STALE));
}

/*
 * Whether a job that has not ended may be replaced all the same: the writer has rewritten something
 * upstream of it, or it waits behind what is stale. A search that found nothing has marked where it
 * went, so the next goes on from there if nothing has been written or outdated since.
 */
bool job_makes_way(struct core *core, const struct job *job, uint64_t writer)
{
    struct way_search search = {
        .visit = core->visit,
        .writer = job->extras->is_overtaken ? writer : 0,
        .stale_tasks = job->state == STATE_WAITING ? core->task_counts[STATE_STALE] : 0,
    };
    if (!search.writer && !search.stale_tasks)
        return false;
    if (memcmp(&search, &core->vain_search, sizeof search) != 0)
        search.visit = ++core->visit;
    bool is_found = upstream_search(core, job, job_ends_way_search, &search, true);
    core->vain_search = is_found ? (struct way_search){ 0 } : search;
    return is_found;
}
