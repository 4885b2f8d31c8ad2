/*
 * When a job's list may be trusted, and what a new one does to its tasks.
 *
 * A list is read at submission. With dependencies it is then unchecked, and its file is looked at
 * again when they are done:
 *
 *   as it was                                  settled
 *   was missing, or changed while one ran      read anew, and settled; or refused, if it is no good
 *   changed at another time                    changed: held
 *   read by waiting jobs with other contents   contested: held
 *
 * One that may be cut is held as well. `release` and `update` settle it, and it is unchecked again
 * when something upstream is run anew. For after_each, "done" is first when the other job has
 * begun; the list is then provisional until that has ended.
 */
#include "sched/core/parts.h"

#include <inttypes.h>

/* A file server's clock may be a little ahead of ours. */
#define CLOCK_SKEW_MS SECOND_MS
#define MAX_RIVALS_SEEN 32 /* so that thousands of jobs may wait for one list */

struct list *job_list(const struct job *job)
{
    return job->extras ? job->extras->list : NULL;
}

/* These change no list between two of their files. */
static bool program_only_copies(const char *program)
{
    static const char *const copiers[] = { "cp", "mv", "install", "rsync", "tar", "pilotfs" };
    for (size_t i = 0; i < COUNT_OF(copiers); i++)
        if (text_equal(program, copiers[i]))
            return true;
    return false;
}

static struct readers *readers_find(const struct core *core, const struct list *list)
{
    struct readers *readers;
    HASH_FIND(hh, core->readers, &list->file, sizeof list->file, readers);
    return readers;
}

/*
 * A script that writes the same file anew for each job that it submits means each to keep its own
 * list, and nothing tells that from a dependency writing it. Returns whether that may be so here.
 */
static bool readers_contest(struct core *core, const struct readers *readers,
                            const struct list *list)
{
    struct list *other = readers && list->digest ? LIST_FIRST(&readers->lists) : NULL;
    while (other && !other->digest)
        other = LIST_NEXT(other, link);
    bool is_same_copy = other && list->was_copied && other->job->writer == list->job->writer;
    if (!other || (!other->is_contested && (other->digest == list->digest || is_same_copy)))
        return false;
    for (; other && !other->is_contested; other = LIST_NEXT(other, link)) {
        edit_list(core, other)->is_contested = other->digest;
    }
    return true;
}

void list_attach(struct core *core, struct job *job, const struct submission *submission)
{
    if (!submission->list.exists)
        return;
    struct list *list = job_extras(job)->list = xcalloc(1, sizeof *list);
    list->job = job;
    list->path = xstrdup(submission->list.path);
    list->ticket = ++core->tickets;
    list->was_copied = program_only_copies(submission->writer.program);
    edit_list(core, list)->digest = submission->list.digest;
    edit_list(core, list)->file = submission->list.file;
    if (list->path && job_has_edges(job))
        edit_list(core, list)->state = LIST_UNCHECKED;
    else if (submission->list.may_be_cut)
        edit_list(core, list)->state = LIST_CUT;
    if (list->path && !job_has_edges(job))
        readers_contest(core, readers_find(core, list), list);
}

void list_free(struct job *job)
{
    struct list *list = job_list(job);
    if (!list)
        return;
    free(list->path);
    free(list->problem);
    free(list);
}

bool list_is_provisional(const struct job *job)
{
    return job_list(job) && job_list(job)->state == LIST_PROVISIONAL;
}

static bool lists_share_file(const struct job *job, const struct job *other)
{
    const struct list *a = job_list(job), *b = job_list(other);
    return a && b && a->path && (text_equal(a->path, b->path) || (a->file && a->file == b->file));
}

bool list_holds(const struct job *job)
{
    return job_list(job) && job_list(job)->state >= LIST_CHANGED;
}

/* Whether the tasks that it has yet to run may still turn out to be others. */
bool list_is_unsettled(const struct job *job)
{
    return job_list(job) && job_list(job)->state > LIST_PROVISIONAL && !state_is_ended(job->state);
}

/* ---- Jobs that read one file ---- */

static void list_join_readers(struct core *core, struct list *list)
{
    if (list->has_been_reader || !list->file || list->job->started_ms)
        return;
    list->has_been_reader = true;
    list->readers = readers_find(core, list);
    if (!list->readers) {
        list->readers = xcalloc(1, sizeof *list->readers);
        list->readers->file = list->file;
        HASH_ADD(hh, core->readers, file, sizeof list->file, list->readers);
    }
    edit_list(core, list)->is_contested |= readers_contest(core, list->readers, list);
    LIST_INSERT_HEAD(&list->readers->lists, list, link);
}

void list_leave_readers(struct core *core, const struct job *job)
{
    struct list *list = job_list(job);
    if (!list || !list->readers)
        return;
    LIST_REMOVE(list, link);
    if (LIST_EMPTY(&list->readers->lists)) {
        HASH_DEL(core->readers, list->readers);
        free(list->readers);
    }
    list->readers = NULL;
}

/* ---- Its state ---- */

static void list_set_state(struct core *core, struct job *job, enum list_state state)
{
    struct list *list = job_list(job);
    bool held = list_holds(job);
    edit_list(core, list)->state = state;
    list->is_checking = false;
    list->ticket = ++core->tickets;
    string_replace(&edit_list(core, list)->problem, NULL);
    if (list_holds(job))
        tasks_map(core, job, ALL_TASKS, task_held, NULL);
    else if (held && !job->is_held && job->phase == PHASE_CLOSED)
        tasks_map(core, job, ALL_TASKS, task_released, NULL);
    depend_review_later(core, job, ALL_TASKS);
    depend_notify_task(core, job, ALL_TASKS);
    job_refresh(core, job);
}

void list_settle(struct core *core, struct job *job)
{
    list_leave_readers(core, job);
    edit_list(core, job_list(job))->is_contested = false;
    lineage_renew(core, job);
    list_set_state(core, job, LIST_SETTLED);
}

/* Something upstream runs anew, and may write another list. */
void list_unsettle(struct core *core, struct job *job)
{
    if (job_list(job) && job_list(job)->path)
        list_set_state(core, job, LIST_UNCHECKED);
}

/* Whether a dependency has yet to end; with may_write, one that does not itself read the list. */
static bool job_follows_unended(const struct core *core, const struct job *job, bool may_write)
{
    EDGE_FOREACH(edge, job) {
        const struct job *target = edge_target(core, edge);
        if (target && !state_is_ended(target->state) &&
            !(may_write && lists_share_file(job, target)))
            return true;
    }
    return false;
}

static void list_ask_check(struct core *core, const struct job *job)
{
    if (!job_list(job)->is_checking)
        effect_add(core, EFFECT_CHECK_LIST)->attempt.run = job->run;
    job_list(job)->is_checking = true;
}

void list_review(struct core *core, const struct job *job)
{
    if (list_is_provisional(job) && !job->was_cancelled && !job_follows_unended(core, job, true))
        list_ask_check(core, job);
}

/* What a job that is followed by after_each means for a list that is not settled. */
static enum verdict followed_verdict(const struct list *list, const struct job *target)
{
    if (!target)
        return VERDICT_MET;
    bool has_begun = tasks_count(target, STATE_QUEUED) || tasks_count(target, STATE_DONE);
    for (const struct attempt *attempt = LIST_FIRST(&target->attempts); attempt && !has_begun;
         attempt = LIST_NEXT(attempt, link))
        has_begun = task_get(target, attempt->id.task).reason != REASON_DEPENDENCY;
    if (state_is_ended(target->state) && !has_begun)
        return tasks_count(target, STATE_STALE) ? VERDICT_PENDING : VERDICT_BROKEN;
    if (!has_begun || list_is_unsettled(target))
        return VERDICT_PENDING;
    return list->state == LIST_AWAITS_END && !state_is_ended(target->state) ? VERDICT_PENDING
                                                                            : VERDICT_MET;
}

/* For all tasks of a job whose list is not settled, given that of its after and after_any. */
enum verdict list_verdict(struct core *core, struct job *job, enum verdict whole)
{
    struct list *list = job_list(job);
    EDGE_FOREACH(edge, job)
        if (edge->verdict == VERDICT_BY_TASK)
            whole = MAX(whole, followed_verdict(list, edge_target(core, edge)));
    list->is_checking &= whole == VERDICT_MET;
    if (list->state > LIST_AWAITS_END || whole == VERDICT_BROKEN)
        return MAX(whole, VERDICT_PENDING);
    bool may_run = tasks_count_pending(job) || tasks_count(job, STATE_CANCELLED) ||
                   tasks_count(job, STATE_INVALID);
    if (whole == VERDICT_PENDING && tasks_count_pending(job)) {
        list_join_readers(core, list);
    } else if (whole == VERDICT_MET && may_run && !job->was_cancelled) {
        list_ask_check(core, job);
    }
    return VERDICT_PENDING;
}

/* ---- A new list ---- */

static bool edit_changes(const struct job *job, const struct list_edit *edit)
{
    return edit->size > tasks_size(job) || edit->changed.count || edit->dropped.count;
}

static void task_relist(struct core *core, struct job *job, uint32_t position, enum fate fate)
{
    struct attempt *attempt = attempt_find(core, job->run, position);
    struct task task = task_get(job, position);
    if (attempt) {
        attempt_stop(core, attempt, fate);
        edit_attempt(core, attempt)->fate = fate; /* a task that was being dropped may be back */
        task.reason = REASON_DEPENDENCY;
    } else if (fate == FATE_DROP) {
        task = task_ended(task, STATE_DROPPED, REASON_NONE, 0);
    } else if (state_is_ended(task.state)) {
        task = task_anew(job, task);
    }
    task_put(core, job, position, task);
}

static void list_take(struct core *core, struct job *job, const struct list_reading *reading)
{
    const struct list_edit *edit = &reading->edit;
    uint32_t old_size = tasks_size(job);
    edit_list(core, job_list(job))->digest = reading->digest;
    edit_list(core, job_list(job))->file = reading->file;
    edit_list(core, job_list(job))->reordered_ms =
        edit->is_reordered ? job_list(job)->reordered_ms ?: core->now_ms : 0;
    if (!edit_changes(job, edit))
        return;
    edit_job(core, job)->is_held &= !state_is_ended(job->state);
    edit_job(core, job)->was_cancelled = false;
    job->epoch++;
    VEC_FOREACH(task, &edit->changed)
        task_relist(core, job, *task, FATE_RESTART);
    VEC_FOREACH(task, &edit->dropped)
        task_relist(core, job, *task, FATE_DROP);
    if (edit->size > old_size) {
        tasks_grow(core, job, edit->size);
        struct task new = task_pending(job, (struct task){ 0 });
        for (uint32_t task = old_size; task < edit->size; task++)
            task_put(core, job, task, new);
        lineage_note_rerun(core, job, old_size, edit->size - old_size);
    } else if (edit->dropped.count) {
        lineage_note_rerun(core, job, edit->dropped.items[0], 1); /* even if it had not ended */
    }
    log_job(core, job, ALL_TASKS, "updated new=%" PRIu32 " changed=%zu dropped=%zu",
            edit->size - old_size, edit->changed.count, edit->dropped.count);
    pairings_outdate(core, job);
}

struct change_search {
    const struct list_reading *reading;
    int64_t last_ended_ms;
    VEC(const struct job *) writers; /* those that may have made the change */
};

static bool job_ran_during_change(const struct job *job, void *argument)
{
    struct change_search *search = argument;
    const struct list_reading *reading = search->reading;
    for (; job; job = job->extras ? job->extras->previous : NULL) {
        if (!job->started_ms || reading->changed_ms + reading->precision_ms < job->started_ms)
            continue;
        if (!job->ended_ms || reading->changed_ms <= job->ended_ms)
            return true;
        search->last_ended_ms = MAX(search->last_ended_ms, job->ended_ms);
    }
    return false;
}

static bool list_changed_during_dependency(struct core *core, const struct job *job,
                                           const struct list_reading *reading)
{
    struct change_search search = { .reading = reading };
    if (upstream_any(core, job, job_ran_during_change, &search))
        return true;
    bool is_in_future = reading->changed_ms > core->now_ms;
    return is_in_future && core->now_ms - search.last_ended_ms <= CLOCK_SKEW_MS;
}

static bool job_is_among(const struct job *job, void *argument)
{
    VEC_FOREACH(writer, &((struct change_search *)argument)->writers)
        if (*writer == job)
            return true;
    return false;
}

static bool job_note_writer(const struct job *job, void *argument)
{
    struct change_search *search = argument;
    if (job_ran_during_change(job, search))
        *VEC_PUSH(&search->writers) = job;
    return false;
}

/* Two runs of a pipeline in one folder each write the list, and mean it for their own readers. */
static bool list_has_rival_writer(struct core *core, const struct list *list,
                                  const struct list_reading *reading)
{
    struct change_search search = { .reading = reading };
    upstream_any(core, list->job, job_note_writer, &search);
    struct list *other = list->readers ? LIST_FIRST(&list->readers->lists) : NULL;
    bool has_rival = false;
    for (int seen = 0; other && seen < MAX_RIVALS_SEEN; seen++, other = LIST_NEXT(other, link)) {
        if (other == list || !upstream_any(core, other->job, job_ran_during_change, &search) ||
            upstream_any(core, other->job, job_is_among, &search))
            continue;
        has_rival = true;
        edit_list(core, other)->is_contested |= search.writers.count > 0;
    }
    free(search.writers.items);
    return has_rival;
}

static void list_refuse(struct core *core, struct job *job, const char *problem)
{
    bool may_come = job_follows_unended(core, job, false);
    list_set_state(core, job, may_come ? LIST_AWAITS_END : LIST_REFUSED);
    if (!may_come)
        edit_list(core, job_list(job))->problem = xstrdup(problem);
}

bool core_list_check(struct core *core, int64_t now_ms, const struct list_reading *reading)
{
    core_begin_event(core, now_ms);
    depend_review(core);
    struct job *job = entry_find(&core->jobs, run_job(reading->run));
    struct list *list = job ? job_list(job) : NULL;
    if (!list || list->ticket != reading->ticket || !list->is_checking)
        return false;
    if (reading->problem) {
        if (list->state == LIST_PROVISIONAL)
            list_settle(core, job);
        else if (!list->digest || list_changed_during_dependency(core, job, reading))
            list_refuse(core, job, reading->problem);
        else
            list_set_state(core, job, LIST_CHANGED);
        return false;
    }
    bool differs =
        list->digest ? list->digest != reading->digest : edit_changes(job, &reading->edit);
    if (list->is_contested || (differs && list_has_rival_writer(core, list, reading))) {
        list_set_state(core, job, LIST_CONTESTED);
        return false;
    }
    if (differs && !reading->edit.was_missing &&
        !list_changed_during_dependency(core, job, reading)) {
        list_set_state(core, job, LIST_CHANGED);
        return false;
    }
    if (differs)
        list_take(core, job, reading);
    if (reading->may_be_cut)
        list_set_state(core, job, LIST_CUT);
    else
        list_settle(core, job);
    if (!reading->may_be_cut && job_follows_unended(core, job, true))
        list_set_state(core, job, LIST_PROVISIONAL);
    lineage_spread(core, 0);
    return differs;
}

void core_lists_update(struct core *core, int64_t now_ms, const struct list_reading *readings,
                       size_t count)
{
    core_begin_event(core, now_ms);
    for (size_t i = 0; i < count; i++) {
        struct job *job = job_of_run(core, readings[i].run);
        enum list_state state = job_list(job)->state;
        list_take(core, job, &readings[i]);
        list_settle(core, job);
        if ((state == LIST_UNCHECKED && !tasks_count(job, STATE_DONE)) || state == LIST_PROVISIONAL)
            list_set_state(core, job, state); /* a dependency may still write it */
    }
    lineage_spread(core, 0);
}

/* ---- What the driver needs to read one ---- */

bool core_list(const struct core *core, uint64_t run, struct list_info *info)
{
    const struct job *job = job_of_run(core, run);
    const struct list *list = job && !job->is_previous ? job_list(job) : NULL;
    if (!list || !list->path || job->phase != PHASE_CLOSED)
        return false;
    uint32_t without_result = tasks_count_pending(job) + tasks_count(job, STATE_DROPPED);
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        without_result += attempt->fate == FATE_RESTART || attempt->fate == FATE_DROP;
    *info = (struct list_info){
        .run = run,
        .ticket = list->ticket,
        .path = list->path,
        .may_renumber = without_result == tasks_size(job),
        .is_cut = list->state == LIST_CUT,
    };
    return true;
}

void core_list_followers(const struct core *core, uint64_t run, list_fn *each, void *context)
{
    VEC(const struct job *) found = { 0 };
    struct list_info info;
    if (core_list(core, run, &info))
        *VEC_PUSH(&found) = job_of_run(core, run);
    for (size_t i = 0; i < found.count; i++) {
        const struct job *job = found.items[i];
        core_list(core, job->run, &info);
        each(context, &info);
        const struct watch *watch = watch_find(core, job->name);
        for (const struct edge *edge = watch ? LIST_FIRST(&watch->edges) : NULL; edge;
             edge = LIST_NEXT(edge, link)) {
            bool is_new = edge->kind == EDGE_AFTER_EACH && core_list(core, edge->job->run, &info) &&
                          lists_share_file(job, edge->job);
            VEC_FOREACH(known, &found)
                is_new &= *known != edge->job;
            if (is_new)
                *VEC_PUSH(&found) = edge->job;
        }
    }
    free(found.items);
}
