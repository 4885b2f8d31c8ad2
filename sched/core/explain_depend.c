/* Which dependencies a task waits for, or was cancelled by. */
#include "sched/core/explain.h"

#define MAX_EDGES_SHOWN 10

static const char *edge_key(enum edge_kind kind)
{
    return kind == EDGE_AFTER ? "after" : kind == EDGE_AFTER_ANY ? "after_any" : "after_each";
}

static const char *state_phrase(enum state state)
{
    return state == STATE_FAILED ? "has" : state == STATE_CANCELLED ? "was" : "is";
}

static void awaited_task_clause(struct buf *out, const struct job *target, int64_t index)
{
    uint32_t theirs;
    buf_printf(out, "task %" PRId64 " of job %s, which ", index, target->name);
    if (!indexes_find(tasks_indexes(target), index, &theirs)) {
        buf_puts(out, "that job does not have");
        return;
    }
    enum state state = task_get(target, theirs).state;
    buf_printf(out, "%s %s", state_phrase(state), state_name(state));
}

static void explain_edge(const struct core *core, const struct edge *edge, uint32_t task,
                         enum verdict verdict, struct buf *out)
{
    const struct job *target = job_named(core, edge->watch->name);
    size_t start = out->len;
    buf_printf(out, "it %s (%s) ", verdict == VERDICT_PENDING ? "waits" : "depends",
               edge_key(edge->kind));
    buf_puts(out, verdict == VERDICT_PENDING ? "for " : "on ");
    if (!target)
        buf_printf(out, "job %s, which %s", edge->watch->name,
                   verdict == VERDICT_PENDING ? "has not been submitted"
                                              : "did not succeed and has been removed");
    else if (edge->verdict == VERDICT_BY_TASK)
        awaited_task_clause(out, target, indexes_at(tasks_indexes(edge->job), task));
    else
        buf_printf(out, "job %s, which %s %s", target->name, state_phrase(target->state),
                   state_name(target->state));
    sentence_end(out, start);
}

/* One sentence for each dependency that has that verdict. */
void explain_dependencies(const struct core *core, const struct job *job, uint32_t task,
                          enum verdict verdict, struct buf *out)
{
    size_t count = 0;
    for (size_t i = 0; job->extras && i < job->extras->edge_count; i++) {
        const struct edge *edge = &job->extras->edges[i];
        if (edge_verdict(core, edge, task) == verdict && ++count <= MAX_EDGES_SHOWN)
            explain_edge(core, edge, task, verdict, out);
    }
    if (count > MAX_EDGES_SHOWN)
        say(out, "the same goes for %zu more", count - MAX_EDGES_SHOWN);
}
