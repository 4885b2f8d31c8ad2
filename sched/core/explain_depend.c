/* Which dependencies a task waits for, or was cancelled by. */
#include "sched/core/explain.h"

#define MAX_EDGES_SHOWN 10
#define MAX_CHAIN_FOLLOWED 10000

static const char *edge_key(enum edge_kind kind)
{
    return kind == EDGE_AFTER ? "after" : kind == EDGE_AFTER_ANY ? "after_any" : "after_each";
}

static const char *state_phrase(enum state state)
{
    return state == STATE_FAILED ? "has" : state == STATE_CANCELLED ? "was" : "is";
}

/* One dependency of one task. */
struct tie {
    const struct edge *edge;
    uint32_t task;
};

static void awaited_task_clause(struct buf *out, const struct job *target, struct tie tie)
{
    const struct pairing *pairing = tie.edge->pairing;
    uint32_t theirs;
    if (list_is_unsettled(target) || list_is_unsettled(tie.edge->job) ||
        (pairing && !pairing->is_current)) {
        buf_printf(out, "job %s, which %s %s", target->name, state_phrase(target->state),
                   state_name(target->state));
    } else if (edge_their_task(tie.edge, target, tie.task, &theirs)) {
        enum state state = task_get(target, theirs).state;
        buf_printf(out, "task %" PRId64 " of job %s, which %s%s %s",
                   indexes_at(tasks_indexes(target), theirs), target->name,
                   edge_pairs_by_item(tie.edge) ? "has the same item and " : "",
                   state_phrase(state), state_name(state));
    } else {
        buf_printf(out, "task %" PRId64 " of job %s, which that job does not have",
                   indexes_at(tasks_indexes(tie.edge->job), tie.task), target->name);
    }
}

/* Any name may come later, so a likely slip can only be pointed out. */
static const char *name_hint(const char *name)
{
    enum suffix suffix;
    struct error unused;
    if (job_file_name_parse(name, &suffix, &unused) > 0)
        return " (a job's name is its file's, without the suffix)";
    if (strpbrk(name, "*?"))
        return " (a dependency is one name, not a glob)";
    return strchr(name, ' ') ? " (commas separate names, and blanks do not)" : "";
}

static void awaited_clause(struct buf *out, const struct core *core, struct tie tie)
{
    const char *name = tie.edge->watch->name;
    const struct job *target = job_named(core, name);
    if (!target && tie.edge->verdict == VERDICT_PENDING)
        buf_printf(out, "job %s, which has not been submitted%s", name, name_hint(name));
    else if (!target)
        buf_printf(out, "job %s, which did not succeed and has been removed", name);
    else if (tie.edge->verdict == VERDICT_BY_TASK)
        awaited_task_clause(out, target, tie);
    else
        buf_printf(out, "job %s, which %s %s", name, state_phrase(target->state),
                   state_name(target->state));
}

/* Steps to the awaited task's own dependency, if that task is stuck in the same way. */
static bool tie_follow(const struct core *core, struct tie *tie, enum verdict verdict)
{
    const struct job *target = job_named(core, tie->edge->watch->name);
    enum state stuck = verdict == VERDICT_PENDING ? STATE_WAITING : STATE_CANCELLED;
    if (!target || !target->extras)
        return false;
    uint32_t task = ALL_TASKS;
    if (tie->edge->verdict == VERDICT_BY_TASK) {
        if (!edge_their_task(tie->edge, target, tie->task, &task))
            return false;
    } else if (target->state == stuck) {
        task = tasks_find(target, 0, stuck);
    }
    if (task == ALL_TASKS || task_get(target, task).state != stuck ||
        task_get(target, task).reason == REASON_USER)
        return false;
    for (size_t i = 0; i < target->extras->edge_count; i++) {
        if (edge_verdict(core, &target->extras->edges[i], task) == verdict) {
            *tie = (struct tie){ &target->extras->edges[i], task };
            return true;
        }
    }
    return false;
}

static void explain_tie(const struct core *core, struct tie tie, enum verdict verdict,
                        struct buf *out)
{
    size_t start = out->len;
    buf_printf(out, verdict == VERDICT_PENDING ? "it waits (%s) for " : "it depends (%s) on ",
               edge_key(tie.edge->kind));
    awaited_clause(out, core, tie);
    int steps = 0;
    while (steps < MAX_CHAIN_FOLLOWED && tie_follow(core, &tie, verdict))
        steps++;
    if (steps) {
        buf_puts(out, "; that goes back to ");
        awaited_clause(out, core, tie);
    }
    sentence_end(out, start);
    const struct job *cause = edge_target(core, tie.edge);
    if (cause && verdict == VERDICT_PENDING && tasks_count(cause, STATE_STALE))
        say(out, "`redo` or `accept` in the ctl of job %s lets it go ahead", cause->name);
    if (cause && verdict == VERDICT_PENDING && cause->extras && cause->extras->lacks_state)
        say(out, "how job %s ended is no longer known, as its `why` explains; write it again",
            cause->name);
}

/* One sentence for each dependency that has that verdict, followed back to its first cause. */
void explain_dependencies(const struct core *core, const struct job *job, uint32_t task,
                          enum verdict verdict, struct buf *out)
{
    size_t count = 0;
    for (size_t i = 0; job->extras && i < job->extras->edge_count; i++) {
        const struct edge *edge = &job->extras->edges[i];
        if (edge_verdict(core, edge, task) == verdict && ++count <= MAX_EDGES_SHOWN)
            explain_tie(core, (struct tie){ edge, task }, verdict, out);
    }
    if (count > MAX_EDGES_SHOWN)
        say(out, "the same goes for %zu more", count - MAX_EDGES_SHOWN);
}
