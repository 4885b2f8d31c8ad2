/* The driver's answers about lists, and what a new list does to a job's tasks. */
#include "sched/core/needs.h"

/* A file server's clock may be a little ahead of ours. */
#define CLOCK_SKEW_MS SECOND_MS
#define MAX_RIVALS_SEEN 32 /* so that thousands of jobs may wait for one list */

static bool list_edit_changes(const struct job *job, const struct list_edit *edit)
{
    return edit->size > tasks_size(job) || edit->changed.count || edit->dropped.count;
}

static void task_relist(struct core *core, struct job *job, uint32_t position,
                        enum stop_reason stop_reason)
{
    struct attempt *attempt = attempt_find(core, job->run, position);
    struct task task = task_get(job, position);
    progress_forget(core, job, position, 1);
    if (attempt) {
        attempt_stop(core, attempt, stop_reason);
        edit_attempt(core, attempt)->stop_reason =
            stop_reason; /* a task that was being dropped may be back */
        task.reason = REASON_DEPENDENCY;
    } else if (stop_reason == STOP_DROP) {
        task = task_ended(task, STATE_DROPPED, REASON_NONE, 0);
    } else if (state_is_ended(task.state)) {
        task = task_anew(job, task);
    }
    if (task.ahead)
        task.ahead = AHEAD_OUTDATED;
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
    if (!list_edit_changes(job, edit))
        return;
    edit_job(core, job)->is_held &= !state_is_ended(job->state);
    edit_job(core, job)->was_cancelled = false;
    job->epoch++;
    VEC_FOREACH(task, &edit->changed)
        task_relist(core, job, *task, STOP_RESTART);
    VEC_FOREACH(task, &edit->dropped)
        task_relist(core, job, *task, STOP_DROP);
    if (edit->size > old_size) {
        tasks_grow(core, job, edit->size);
        struct task new = task_pending(job, (struct task){ 0 });
        for (uint32_t task = old_size; task < edit->size; task++)
            task_put(core, job, task, new);
        lineage_note_rerun(core, job, old_size, edit->size - old_size);
    } else if (edit->dropped.count) {
        lineage_note_rerun(core, job, edit->dropped.items[0], 1); /* even if it had not ended */
    }
    job_set_classes(core, job, &reading->classes);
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

static bool job_is_run(const struct job *job, void *run)
{
    return job->run == *(const uint64_t *)run && job->state == STATE_DONE;
}

/* Its worker has seen the file change, which no clock and no other reader can put in doubt. */
static bool list_was_created_upstream(struct core *core, const struct job *job,
                                      const struct list_reading *reading)
{
    uint64_t creator = reading->creator;
    return creator && upstream_any(core, job, job_is_run, &creator);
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
    struct job *job = object_find(&core->jobs, run_job(reading->run));
    struct list *list = job ? job_list(job) : NULL;
    if (!list || list->ticket != reading->ticket || !list->is_checking)
        return false;
    bool is_created = list_was_created_upstream(core, job, reading);
    if (reading->problem) {
        if (list->state == LIST_PROVISIONAL)
            list_settle(core, job);
        else if (!list->digest || is_created || list_changed_during_dependency(core, job, reading))
            list_refuse(core, job, reading->problem);
        else
            list_set_state(core, job, LIST_CHANGED);
        return false;
    }
    bool differs =
        list->digest ? list->digest != reading->digest : list_edit_changes(job, &reading->edit);
    if (!is_created &&
        (list->is_contested || (differs && list_has_rival_writer(core, list, reading)))) {
        list_set_state(core, job, LIST_CONTESTED);
        return false;
    }
    if (differs && !is_created && !reading->edit.was_missing &&
        !list_changed_during_dependency(core, job, reading)) {
        list_set_state(core, job, LIST_CHANGED);
        return false;
    }
    if (differs)
        list_take(core, job, reading);
    bool may_be_cut = reading->may_be_cut && !is_created;
    if (may_be_cut)
        list_set_state(core, job, LIST_CUT);
    else
        list_settle(core, job);
    if (!may_be_cut && job_follows_unended(core, job, true))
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

/* Whether the other job numbered its tasks by their lines after this one had ceased to. */
static bool list_is_out_of_step(const struct job *job, const struct job *other)
{
    int64_t reordered_ms = job_list(job)->reordered_ms;
    return reordered_ms && !job_list(other)->reordered_ms && other->submitted_ms >= reordered_ms;
}

bool core_lists_pair(struct core *core, int64_t now_ms, uint64_t run, uint64_t ticket,
                     struct task_pairs pairs, const char *mismatch)
{
    core_begin_event(core, now_ms);
    lineage_spread(core, 0);
    struct job *job = object_find(&core->jobs, run_job(run));
    for (size_t i = 0; job && job->extras && i < job->extras->edge_count; i++) {
        struct pairing *pairing = job->extras->edges[i].pairing;
        if (!pairing || pairing->ticket != ticket)
            continue;
        const struct job *target = edge_target(core, &job->extras->edges[i]);
        if (!mismatch && !pairs.lines.count &&
            (list_is_out_of_step(job, target) || list_is_out_of_step(target, job)))
            mismatch =
                "after_each: the lists share no item, so they pair by index, but `update` has "
                "left the indexes of one out of step with its lines; write both jobs again";
        if (mismatch) { /* the old pairs still tell where results came from */
            task_pairs_free(&pairs);
        } else {
            pairing_clear(pairing);
            *pairing = (struct pairing){ pairs, .is_made = true };
        }
        string_replace(&pairing->mismatch, mismatch);
        pairing->is_current = true;
        pairing->is_restored = false;
        pairing->ticket = 0;
        depend_review_later(core, job, ALL_TASKS);
        return true;
    }
    task_pairs_free(&pairs);
    return false;
}

/* ---- What the driver needs to read one ---- */

bool core_list(const struct core *core, uint64_t run, struct list_info *info)
{
    const struct job *job = job_of_task(core, run, ALL_TASKS);
    const struct list *list = job ? job_list(job) : NULL;
    if (!list || !list->path || job->phase != PHASE_CLOSED)
        return false;
    uint32_t without_result = tasks_count_pending(job) + tasks_count(job, STATE_DROPPED);
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        without_result += attempt->stop_reason == STOP_RESTART || attempt->stop_reason == STOP_DROP;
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
        DEPENDENT_FOREACH(edge, core, job) {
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
