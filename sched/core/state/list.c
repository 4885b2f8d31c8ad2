/*
 * When a job's list may be trusted.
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
#include "sched/core/state/state.h"

struct list *job_list(const struct job *job)
{
    return job->extras ? job->extras->list : NULL;
}

bool program_only_copies(const char *program)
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

bool lists_share_file(const struct job *job, const struct job *other)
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

void list_set_state(struct core *core, struct job *job, enum list_state state)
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
bool job_follows_unended(const struct core *core, const struct job *job, bool may_write)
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
