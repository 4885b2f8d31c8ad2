/*
 * Dependencies. Jobs wait for names, so they may arrive in any order. A change only notes which
 * jobs to review; the reviews run from a list, so a long chain needs no deep recursion.
 */
#include "sched/core/parts.h"

struct watch *watch_find(const struct core *core, const char *name)
{
    struct watch *watch;
    HASH_FIND_STR(core->watches, name, watch);
    return watch;
}

static struct watch *watch_get(struct core *core, const char *name)
{
    struct watch *watch = watch_find(core, name);
    if (!watch) {
        size_t len = strlen(name);
        watch = xcalloc(1, sizeof *watch + len + 1);
        memcpy(watch->name, name, len + 1);
        HASH_ADD_KEYPTR(hh, core->watches, watch->name, len, watch);
    }
    return watch;
}

struct job *edge_target(const struct core *core, const struct edge *edge)
{
    return job_named(core, edge->watch->name);
}

/* Whether some job waits for a name that no job has. */
bool edges_have_missing_job(const struct core *core)
{
    for (const struct watch *watch = core->watches; watch; watch = watch->hh.next) {
        const struct edge *edge = job_named(core, watch->name) ? NULL : LIST_FIRST(&watch->edges);
        for (; edge; edge = LIST_NEXT(edge, link))
            if (edge->verdict == VERDICT_PENDING && edge->job->state == STATE_WAITING)
                return true;
    }
    return false;
}

static enum verdict verdict_on_state(enum edge_kind kind, enum state state)
{
    if (!state_is_ended(state) || (state == STATE_STALE && kind != EDGE_AFTER_ANY))
        return VERDICT_PENDING;
    return state == STATE_DONE || kind == EDGE_AFTER_ANY ? VERDICT_MET : VERDICT_BROKEN;
}

static enum verdict verdict_on(enum edge_kind kind, const struct job *target)
{
    /* Nothing of a job that has not begun is settled, not even which indexes it has. */
    if (target->phase != PHASE_CLOSED || (target->state == STATE_HELD && !target->started_ms))
        return VERDICT_PENDING;
    /* It may have succeeded, so its dependents wait until it is written again. */
    if (target->extras && target->extras->lacks_state && tasks_count(target, STATE_INVALID))
        return VERDICT_PENDING;
    return kind == EDGE_AFTER_EACH ? VERDICT_BY_TASK : verdict_on_state(kind, target->state);
}

static void edges_attach(struct core *core, struct job *job, enum edge_kind kind,
                         const struct strings *names)
{
    VEC_FOREACH(name, names) {
        struct edge *edge = &job->extras->edges[job->extras->edge_count++];
        struct job *target = job_named(core, *name);
        edge->job = job;
        edge->watch = watch_get(core, *name);
        edge->kind = kind;
        edit_edge(core, edge)->verdict = target ? verdict_on(kind, target) : VERDICT_PENDING;
        LIST_INSERT_HEAD(&edge->watch->edges, edge, link);
        if (target) {
            target->is_watched = true;
            edit_edge(core, edge)->run = target->run;
        }
    }
}

void depend_attach(struct core *core, struct job *job, const struct job_spec *spec)
{
    size_t count = spec->after.count + spec->after_any.count + spec->after_each.count;
    if (!count)
        return;
    job_extras(job)->edges = xcalloc(count, sizeof(struct edge));
    edges_attach(core, job, EDGE_AFTER, &spec->after);
    edges_attach(core, job, EDGE_AFTER_ANY, &spec->after_any);
    edges_attach(core, job, EDGE_AFTER_EACH, &spec->after_each);
}

void depend_detach(struct core *core, struct job *job)
{
    struct extras *extras = job->extras;
    if (!extras)
        return;
    for (size_t i = 0; i < extras->edge_count; i++) {
        struct watch *watch = extras->edges[i].watch;
        LIST_REMOVE(&extras->edges[i], link);
        pairing_free(&extras->edges[i]);
        if (LIST_EMPTY(&watch->edges)) {
            /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table holds watch */
            HASH_DEL(core->watches, watch);
            free(watch);
        }
    }
    free(extras->edges);
    extras->edges = NULL;
    extras->edge_count = 0;
}

/* A member that a user has cancelled is not invalid, but the cycle still runs through it. */
static bool job_was_on_cycle(const struct job *job)
{
    return job->state == STATE_INVALID || (job->extras && job->extras->problem);
}

void depend_review_later(struct core *core, struct job *job, uint32_t task)
{
    if (!job_has_edges(job) || job->needs_review || core->is_restoring)
        return;
    job->needs_review = task == ALL_TASKS;
    *VEC_PUSH(&core->reviews) = (struct review){ job->entry.id, task };
}

static enum verdict verdict_on_task(const struct edge *edge, const struct job *target,
                                    uint32_t task)
{
    if (!target) /* removed: the task stays as that job left it */
        return task_may_return(task_get(edge->job, task)) ? VERDICT_BROKEN : VERDICT_MET;
    uint32_t theirs;
    if (!edge_their_task(edge, target, task, &theirs))
        return VERDICT_BROKEN;
    return verdict_on_state(EDGE_AFTER, task_get(target, theirs).state);
}

/* What is left of a verdict by task, when the job that it is about has gone. */
static enum verdict verdict_to_keep(struct core *core, struct edge *edge, const struct job *target)
{
    if (list_is_unsettled(edge->job) || !pairing_is_ready(core, edge, target))
        return VERDICT_PENDING;
    enum verdict kept = VERDICT_MET;
    for (uint32_t task = 0; task < tasks_size(edge->job); task++) {
        if (task_get(edge->job, task).state == STATE_DROPPED)
            continue;
        enum verdict verdict = verdict_on_task(edge, target, task);
        if (verdict == VERDICT_PENDING)
            return VERDICT_PENDING;
        if (verdict == VERDICT_BROKEN)
            kept = VERDICT_BY_TASK;
    }
    return kept;
}

/* Before a job loses its name: what it did for its dependents is settled while it is known. */
void depend_conclude(struct core *core, const struct job *job)
{
    depend_review(core);
    const struct watch *watch = watch_find(core, job->name);
    if (!watch)
        return;
    struct edge *edge;
    LIST_FOREACH(edge, &watch->edges, link) {
        if (edge->verdict == VERDICT_BY_TASK)
            edit_edge(core, edge)->verdict = verdict_to_keep(core, edge, job);
        edge->attempts = tasks_attempts(job);
        if (edge->verdict == VERDICT_PENDING)
            depend_review_later(core, edge->job, ALL_TASKS);
        pairing_free(edge);
    }
}

/* The job of that name has changed or, if job is NULL, has gone, leaving its verdicts as they are.
 */
void depend_notify(struct core *core, const char *name, struct job *job)
{
    struct watch *watch = watch_find(core, name);
    if (job)
        job->is_watched = watch;
    if (!watch)
        return;
    struct edge *edge;
    LIST_FOREACH(edge, &watch->edges, link) {
        enum verdict verdict = job ? verdict_on(edge->kind, job) : edge->verdict;
        if (verdict != edge->verdict || job_was_on_cycle(edge->job) ||
            list_is_unsettled(edge->job) || list_is_provisional(edge->job))
            depend_review_later(core, edge->job, ALL_TASKS);
        if (verdict != edge->verdict || !job)
            edit_edge(core, edge)->verdict = verdict;
    }
}

void depend_notify_task(struct core *core, const struct job *job, uint32_t task)
{
    const struct watch *watch = job->is_watched ? watch_find(core, job->name) : NULL;
    if (!watch)
        return;
    const struct edge *edge;
    LIST_FOREACH(edge, &watch->edges, link) {
        uint32_t own = ALL_TASKS;
        if (edge->kind == EDGE_AFTER_EACH && (task == ALL_TASKS || list_is_unsettled(edge->job) ||
                                              edge_own_task(edge, job, task, &own)))
            depend_review_later(core, edge->job, own);
    }
}

enum verdict edge_verdict(const struct core *core, const struct edge *edge, uint32_t task)
{
    if (edge->verdict != VERDICT_BY_TASK)
        return edge->verdict;
    const struct job *target = edge_target(core, edge);
    if (target && (list_is_unsettled(target) || list_is_unsettled(edge->job)))
        return VERDICT_PENDING;
    return verdict_on_task(edge, target, task);
}

static struct task task_judge(const struct job *job, struct task task, const void *argument)
{
    enum verdict verdict = *(const enum verdict *)argument;
    if (task.state == STATE_RUNNING || (state_is_ended(task.state) && !task_may_return(task)))
        return task;
    if (verdict == VERDICT_BROKEN)
        return task_ended(task, STATE_CANCELLED, REASON_DEPENDENCY, 0);
    if (state_is_ended(task.state))
        task = task_pending(job, task);
    if (task.state != STATE_HELD)
        task.state = verdict == VERDICT_MET ? STATE_QUEUED : STATE_WAITING;
    return task;
}

/* An after_each whose verdict differs from task to task. */
struct followed {
    const struct edge *edge;
    const struct job *target;
};

/* What a job's edges say: `whole` for every task, and `followed` for each in turn. */
struct hearing {
    enum verdict whole;
    VEC(struct followed) followed;
    const char *problem;
    bool is_restoring; /* a pairing is awaited that will only confirm what the tasks are */
};

static void tasks_judge_each(struct core *core, struct job *job, uint32_t only,
                             const struct hearing *hearing)
{
    uint32_t first = only == ALL_TASKS ? 0 : only;
    uint32_t end = only == ALL_TASKS ? tasks_size(job) : only + 1;
    bool has_changed = false;
    for (uint32_t task = first; task < end; task++) {
        enum verdict verdict = hearing->whole;
        VEC_FOREACH(followed, &hearing->followed)
            verdict = MAX(verdict, verdict_on_task(followed->edge, followed->target, task));
        struct task old = task_get(job, task), new = task_judge(job, old, &verdict);
        has_changed |= new.state != old.state;
        task_put(core, job, task, new);
    }
    if (has_changed)
        depend_notify_task(core, job, only);
}

/* Tasks can be paired only once both jobs know their lists. */
static void hearing_follow(struct core *core, struct hearing *hearing, struct edge *edge)
{
    const struct job *target = edge_target(core, edge);
    if (target && (list_is_unsettled(target) || !pairing_is_ready(core, edge, target))) {
        hearing->whole = MAX(hearing->whole, VERDICT_PENDING);
        hearing->is_restoring |= edge->pairing && edge->pairing->is_restored;
    } else if (edge->pairing && edge->pairing->mismatch) {
        hearing->problem = edge->pairing->mismatch;
    } else {
        *VEC_PUSH(&hearing->followed) = (struct followed){ edge, target };
    }
}

static struct hearing job_hear(struct core *core, struct job *job)
{
    struct hearing hearing = { .whole = VERDICT_MET };
    EDGE_FOREACH(edge, job)
        if (edge->verdict != VERDICT_BY_TASK)
            hearing.whole = MAX(hearing.whole, edge->verdict);
    const struct list *list = job_list(job);
    list_review(core, job);
    if (list && list->state > LIST_PROVISIONAL) {
        hearing.whole = list_verdict(core, job, hearing.whole);
        hearing.problem = hearing.whole == VERDICT_BROKEN ? NULL : list->problem;
        return hearing;
    }
    EDGE_FOREACH(edge, job)
        if (edge->verdict == VERDICT_BY_TASK)
            hearing_follow(core, &hearing, edge);
    return hearing;
}

static struct task task_unqueued(const struct job *job, struct task task, const void *unused)
{
    if (task.state == STATE_QUEUED)
        task.state = STATE_WAITING;
    return task;
}

static void job_review(struct core *core, struct job *job, uint32_t task)
{
    if (job->phase != PHASE_CLOSED || (tasks_count(job, STATE_INVALID) && cycle_check(core, job)))
        return;
    struct hearing hearing = job_hear(core, job);
    if (hearing.problem) {
        free(job->extras->problem);
        job->extras->problem =
            xasprintf("%s%s: %s", job->name, suffix_text(job->suffix), hearing.problem);
        tasks_map(core, job, ALL_TASKS, task_invalid, NULL);
    } else if (hearing.is_restoring) {
        tasks_map(core, job, task, task_unqueued, NULL);
    } else if (hearing.followed.count) {
        tasks_judge_each(core, job, task, &hearing);
    } else {
        tasks_map(core, job, task, task_judge, &hearing.whole);
    }
    free(hearing.followed.items);
    job_refresh(core, job);
}

/* A change that breaks a cycle may leave the next member on another, which tells the rest nothing.
 */
static void reviews_spread_over_cycles(struct core *core)
{
    for (size_t i = 0; i < core->reviews.count; i++) {
        struct job *job = entry_find(&core->jobs, core->reviews.items[i].job);
        if (job && job_was_on_cycle(job))
            depend_notify(core, job->name, job);
    }
}

void depend_review(struct core *core)
{
    lineage_spread(core, 0);
    reviews_spread_over_cycles(core);
    for (size_t i = 0; i < core->reviews.count; i++) {
        struct review review = core->reviews.items[i];
        struct job *job = entry_find(&core->jobs, review.job);
        if (!job || !job_has_edges(job))
            continue;
        if (review.task == ALL_TASKS)
            job->needs_review = false;
        if (review.task == ALL_TASKS || review.task < tasks_size(job))
            job_review(core, job, review.task);
        lineage_spread(core, 0);
    }
    core->reviews.count = 0;
}
