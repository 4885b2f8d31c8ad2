/*
 * Dependencies. Jobs wait for names, so they may arrive in any order. A change only notes which
 * jobs to review; the reviews run from a list, so a long chain needs no deep recursion.
 */
#include "sched/core/state/state.h"

static struct awaited_name *awaited_find(const struct core *core, const char *name)
{
    struct awaited_name *awaited;
    HASH_FIND_STR(core->awaited_names, name, awaited);
    return awaited;
}

static struct awaited_name *awaited_get(struct core *core, const char *name)
{
    struct awaited_name *awaited = awaited_find(core, name);
    if (!awaited) {
        size_t len = strlen(name);
        awaited = xcalloc(1, sizeof *awaited + len + 1);
        memcpy(awaited->name, name, len + 1);
        HASH_ADD_KEYPTR(hh, core->awaited_names, awaited->name, len, awaited);
    }
    return awaited;
}

struct edge *job_first_dependent(const struct core *core, const struct job *job)
{
    const struct awaited_name *awaited = job->is_awaited ? awaited_find(core, job->name) : NULL;
    return awaited ? LIST_FIRST(&awaited->edges) : NULL;
}

struct job *edge_target(const struct core *core, const struct edge *edge)
{
    return job_named(core, edge->awaited->name);
}

/* Whether some job waits for a name that no job has. */
bool edges_have_missing_job(const struct core *core)
{
    for (const struct awaited_name *awaited = core->awaited_names; awaited;
         awaited = awaited->hh.next) {
        const struct edge *edge =
            job_named(core, awaited->name) ? NULL : LIST_FIRST(&awaited->edges);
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

enum verdict verdict_on(enum edge_kind kind, const struct job *target)
{
    /* Nothing of a job that has not begun is settled, not even which indexes it has. */
    if (target->phase != PHASE_CLOSED || (target->state == STATE_HELD && !target->started_ms))
        return VERDICT_PENDING;
    /* It may have succeeded, so its dependents wait until it is written again. */
    if (target->extras && target->extras->lacks_state && tasks_count(target, STATE_INVALID))
        return VERDICT_PENDING;
    return kind == EDGE_AFTER_EACH ? VERDICT_BY_TASK : verdict_on_state(kind, target->state);
}

/*
 * A new run whose own dependency is broken will be cancelled at its first review. Until then those
 * that it had cancelled stay so, or all of a chain would wait, and be cancelled, for each file.
 */
enum verdict edge_judge(const struct edge *edge, const struct job *target)
{
    enum verdict verdict = verdict_on(edge->kind, target);
    bool is_doomed = target->extras && target->extras->is_doomed;
    return verdict == VERDICT_PENDING && edge->verdict == VERDICT_BROKEN && is_doomed
               ? VERDICT_BROKEN
               : verdict;
}

/* One that a glob has taken, and that the next mount would take again. */
bool edge_is_derived(const struct edge *edge)
{
    return edge->is_taken && !edge->is_kept;
}

void edge_restore_verdict(struct edge *edge, enum verdict verdict)
{
    struct extras *extras = edge->job->extras;
    if (edge->is_taken)
        extras->pending_taken += (verdict == VERDICT_PENDING) - (edge->verdict == VERDICT_PENDING);
    extras->verdict_counts[edge->verdict]--;
    extras->verdict_counts[verdict]++;
    edge->stored.verdict = verdict;
}

void edge_set_verdict(struct core *core, struct edge *edge, enum verdict verdict)
{
    if (!edge_is_derived(edge))
        edit_edge(core, edge);
    edge_restore_verdict(edge, verdict);
}

static void edge_move(struct edge *to, struct edge *from)
{
    memcpy(to, from, sizeof *to);
    LIST_INSERT_AFTER(from, to, link);
    LIST_REMOVE(from, link);
}

static void edges_reserve(struct extras *extras, size_t room)
{
    struct edge *edges = xcalloc(room, sizeof *edges);
    for (size_t i = 0; i < extras->edge_count; i++)
        edge_move(&edges[i], &extras->edges[i]);
    free(extras->edges);
    extras->edges = edges;
    extras->edge_room = (uint32_t)room;
}

/* It may move the job's other edges, as may edge_remove. */
struct edge *edge_add(struct core *core, struct job *job, enum edge_kind kind, const char *name,
                      bool is_taken)
{
    struct extras *extras = job->extras;
    if (extras->edge_count == extras->edge_room)
        edges_reserve(extras, 2 * extras->edge_count);
    struct edge *edge = memset(&extras->edges[extras->edge_count++], 0, sizeof *edge);
    struct job *target = job_named(core, name);
    edge->job = job;
    edge->awaited = awaited_get(core, name);
    edge->kind = kind;
    edge->is_taken = is_taken;
    edge->stored.run = target ? target->run : 0;
    edge->awaited->followers += kind == EDGE_AFTER_EACH;
    extras->verdict_counts[VERDICT_MET]++;
    core->graph_version += is_taken;
    edge_set_verdict(core, edge, target ? verdict_on(kind, target) : VERDICT_PENDING);
    LIST_INSERT_HEAD(&edge->awaited->edges, edge, link);
    if (target) {
        target->is_awaited = true;
        depth_note_target(job, target);
    }
    return edge;
}

static void edge_unlink(struct core *core, struct edge *edge)
{
    struct awaited_name *awaited = edge->awaited;
    LIST_REMOVE(edge, link);
    awaited->followers -= edge->kind == EDGE_AFTER_EACH;
    edge->job->extras->verdict_counts[edge->verdict]--;
    pairing_free(edge);
    if (LIST_EMPTY(&awaited->edges)) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table has it */
        HASH_DEL(core->awaited_names, awaited);
        free(awaited);
    }
}

/* For one that a glob has taken. */
void edge_remove(struct core *core, struct edge *edge)
{
    struct extras *extras = edge->job->extras;
    core->graph_version++;
    edge_set_verdict(core, edge, VERDICT_MET);
    edge_unlink(core, edge);
    if (edge != &extras->edges[--extras->edge_count])
        edge_move(edge, &extras->edges[extras->edge_count]);
}

/* Whether a new run names just the dependencies that the old one does. */
bool depend_is_unchanged(const struct job *old, const struct job_spec *spec)
{
    const struct strings *lists[] = { &spec->after, &spec->after_any, &spec->after_each };
    size_t at = 0, count = old->extras ? old->extras->named_count : 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        VEC_FOREACH(name, lists[i])
            if (at == count || strcmp(*name, old->extras->edges[at++].awaited->name) != 0)
                return false;
    return at == count;
}

void depend_attach(struct core *core, struct job *job, const struct job_spec *spec)
{
    size_t count = spec->after.count + spec->after_any.count + spec->after_each.count;
    if (!count)
        return;
    edges_reserve(job_extras(job), count);
    job->extras->named_count = (uint32_t)count;
    lineage_count_writer(core, job, 1);
    VEC_FOREACH(name, &spec->after)
        edge_add(core, job, EDGE_AFTER, *name, false);
    VEC_FOREACH(name, &spec->after_any)
        edge_add(core, job, EDGE_AFTER_ANY, *name, false);
    VEC_FOREACH(name, &spec->after_each)
        edge_add(core, job, EDGE_AFTER_EACH, *name, false);
    job->extras->is_doomed = !core->is_restoring && job->extras->verdict_counts[VERDICT_BROKEN];
}

void depend_detach(struct core *core, struct job *job)
{
    struct extras *extras = job->extras;
    if (!extras)
        return;
    if (extras->named_count)
        lineage_count_writer(core, job, -1);
    globs_forget(core, job);
    EDGE_FOREACH(edge, job)
        edge_unlink(core, edge);
    free(extras->edges);
    extras->edges = NULL;
    extras->edge_count = extras->named_count = 0;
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
    *VEC_PUSH(&core->reviews) = (struct pending_review){ job->base.id, task };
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
    DEPENDENT_FOREACH(edge, core, job) {
        if (edge->verdict == VERDICT_BY_TASK)
            edge_set_verdict(core, edge, verdict_to_keep(core, edge, job));
        edge->attempts = tasks_attempts(job);
        if (edge->verdict == VERDICT_PENDING)
            depend_review_later(core, edge->job, ALL_TASKS);
        pairing_free(edge);
    }
    globs_note_leaving(core, job);
}

/* A review may judge every task, and a glob may have very many edges that end one by one. */
static bool edge_change_is_hidden(const struct edge *edge, enum verdict verdict)
{
    return edge->is_taken && edge->verdict <= VERDICT_PENDING && verdict <= VERDICT_PENDING &&
           edge->job->extras->pending_taken > (edge->verdict == VERDICT_PENDING);
}

/* The job of that name has changed. If job is NULL it has gone, and its verdicts are kept. */
void depend_notify(struct core *core, const char *name, struct job *job)
{
    struct awaited_name *awaited = awaited_find(core, name);
    if (job)
        job->is_awaited = awaited;
    if (!awaited)
        return;
    struct edge *edge;
    LIST_FOREACH(edge, &awaited->edges, link) {
        enum verdict verdict = job ? edge_judge(edge, job) : edge->verdict;
        bool may_matter = verdict != edge->verdict || list_is_unsettled(edge->job) ||
                          list_is_provisional(edge->job);
        if (job && verdict != VERDICT_MET)
            depth_note_target(edge->job, job);
        if ((may_matter && !edge_change_is_hidden(edge, verdict)) || job_was_on_cycle(edge->job) ||
            edge->job->extras->has_shallower_target)
            depend_review_later(core, edge->job, ALL_TASKS);
        if (verdict != edge->verdict || !job)
            edge_set_verdict(core, edge, verdict);
    }
}

void depend_notify_task(struct core *core, const struct job *job, uint32_t task)
{
    if (job->extras)
        gates_notify_task(core, job, task);
    const struct edge *first = job_first_dependent(core, job);
    if (!first || !first->awaited->followers)
        return;
    DEPENDENT_FOREACH(edge, core, job) {
        if (edge->kind != EDGE_AFTER_EACH)
            continue;
        if (task == ALL_TASKS || list_is_unsettled(edge->job))
            depend_review_later(core, edge->job, ALL_TASKS);
        else
            for (uint32_t nth = 0, own; edge_own_task(edge, job, task, nth, &own); nth++)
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
struct dependency_result {
    enum verdict whole;
    VEC(struct followed) followed;
    bool is_gated_by_task;
    const char *problem;
    bool is_restoring; /* a pairing is awaited that will only confirm what the tasks are */
};

static void tasks_judge_each(struct core *core, struct job *job, uint32_t only,
                             const struct dependency_result *result)
{
    uint32_t first = only == ALL_TASKS ? 0 : only;
    uint32_t end = only == ALL_TASKS ? tasks_size(job) : only + 1;
    bool has_changed = false;
    for (uint32_t task = first; task < end; task++) {
        enum verdict verdict = result->whole;
        if (result->is_gated_by_task)
            verdict = MAX(verdict, gate_verdict(core, job, task));
        VEC_FOREACH(followed, &result->followed)
            verdict = MAX(verdict, verdict_on_task(followed->edge, followed->target, task));
        struct task old = task_get(job, task), new = task_judge(job, old, &verdict);
        has_changed |= new.state != old.state;
        task_put(core, job, task, new);
    }
    if (has_changed)
        depend_notify_task(core, job, only);
}

/* Tasks can be paired only once both jobs know their lists. */
static void result_add_followed(struct core *core, struct dependency_result *result,
                                struct edge *edge)
{
    const struct job *target = edge_target(core, edge);
    if (target && (list_is_unsettled(target) || !pairing_is_ready(core, edge, target))) {
        result->whole = MAX(result->whole, VERDICT_PENDING);
        result->is_restoring |= edge->pairing && edge->pairing->is_restored;
    } else if (edge->pairing && edge->pairing->mismatch) {
        result->problem = edge->pairing->mismatch;
    } else {
        *VEC_PUSH(&result->followed) = (struct followed){ edge, target };
    }
}

static struct dependency_result job_dependency_result(struct core *core, struct job *job)
{
    struct dependency_result result = { .whole = VERDICT_MET };
    result.is_gated_by_task = gate_review(core, job);
    if (!result.is_gated_by_task)
        result.whole = gate_verdict(core, job, 0);
    const uint32_t *counts = job->extras->verdict_counts;
    for (enum verdict verdict = VERDICT_MET; verdict < VERDICT_BY_TASK; verdict++)
        result.whole = counts[verdict] ? MAX(result.whole, verdict) : result.whole;
    const struct list *list = job_list(job);
    list_review(core, job);
    if (list && list->state > LIST_PROVISIONAL) {
        result.whole = list_verdict(core, job, result.whole);
        result.problem = result.whole == VERDICT_BROKEN ? NULL : list->problem;
        return result;
    }
    if (counts[VERDICT_BY_TASK])
        EDGE_FOREACH(edge, job)
            if (edge->verdict == VERDICT_BY_TASK)
                result_add_followed(core, &result, edge);
    return result;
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
    globs_reopen(core, job);
    struct dependency_result result = job_dependency_result(core, job);
    if (result.problem) {
        free(job->extras->problem);
        job->extras->problem =
            xasprintf("%s%s: %s", job->name, suffix_text(job->suffix), result.problem);
        tasks_map(core, job, ALL_TASKS, task_invalid, NULL);
    } else if (result.is_restoring) {
        tasks_map(core, job, task, task_unqueued, NULL);
    } else if (result.followed.count || result.is_gated_by_task) {
        tasks_judge_each(core, job, task, &result);
    } else {
        tasks_map(core, job, task, task_judge, &result.whole);
    }
    free(result.followed.items);
    job_refresh(core, job);
    if (task == ALL_TASKS)
        depth_review(core, job);
}

/*
 * When a cycle breaks, the next member may still be on another and so not change. The members
 * behind it would then never be reviewed.
 */
static void reviews_spread_over_cycles(struct core *core)
{
    for (size_t i = 0; i < core->reviews.count; i++) {
        struct job *job = object_find(&core->jobs, core->reviews.items[i].job);
        if (job && job_was_on_cycle(job))
            depend_notify(core, job->name, job);
    }
}

void depend_review(struct core *core)
{
    lineage_spread(core, 0);
    reviews_spread_over_cycles(core);
    for (size_t i = 0; i < core->reviews.count; i++) {
        struct pending_review review = core->reviews.items[i];
        struct job *job = object_find(&core->jobs, review.job);
        if (!job || !job_has_edges(job))
            continue;
        if (review.task == ALL_TASKS)
            job->needs_review = false;
        if (review.task == ALL_TASKS || review.task < tasks_size(job))
            job_review(core, job, review.task);
        if (job->extras->is_doomed && job->phase != PHASE_WRITING && review.task == ALL_TASKS) {
            job->extras->is_doomed = false;
            depend_notify(core, job->name, job);
        }
        lineage_spread(core, 0);
    }
    core->reviews.count = 0;
}
