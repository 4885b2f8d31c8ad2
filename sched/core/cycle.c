/* Finds dependencies that lead back to their own job, and makes the jobs on that path invalid. */
#include "sched/core/parts.h"

#define MAX_NAMES_SHOWN 8

struct step {
    struct job *job;
    size_t next_edge;
};

struct path {
    struct step *items;
    size_t count, cap;
};

/* A job that has run to its end waits for nothing, so no cycle goes through it. */
static bool job_may_wait(const struct job *job)
{
    return job && job_has_edges(job) && job->phase == PHASE_CLOSED && job->state != STATE_DONE &&
           job->state != STATE_FAILED && job->state != STATE_STALE;
}

/* Leaves the cycle in path, or leaves path empty. */
static void cycle_find(struct core *core, struct job *start, struct path *path)
{
    core->visit++;
    VEC_PUSH(path)->job = start;
    while (path->count) {
        struct step *step = &path->items[path->count - 1];
        if (step->next_edge == step->job->extras->edge_count) {
            path->count--;
            continue;
        }
        struct job *next = job_named(core, step->job->extras->edges[step->next_edge++].watch->name);
        if (next == start)
            return;
        if (job_may_wait(next) && next->extras->visit != core->visit) {
            next->extras->visit = core->visit;
            VEC_PUSH(path)->job = next;
        }
    }
}

static char *cycle_describe(const struct path *path, size_t from)
{
    struct buf text = { 0 };
    const struct job *job = path->items[from].job;
    buf_printf(&text, "%s%s: its dependencies form a cycle: ", job->name, suffix_text(job->suffix));
    for (size_t i = 0; i < MIN(path->count, MAX_NAMES_SHOWN); i++)
        buf_printf(&text, "%s -> ", path->items[(from + i) % path->count].job->name);
    buf_printf(&text, "%s%s", path->count > MAX_NAMES_SHOWN ? "... -> " : "", job->name);
    return buf_take(&text);
}

/* Whether the job is on a cycle. */
bool cycle_check(struct core *core, struct job *job)
{
    if (!job_may_wait(job))
        return false;
    string_replace(&job->extras->problem, NULL);
    struct path path = { 0 };
    if (job->is_watched)
        cycle_find(core, job, &path);
    for (size_t i = 0; i < path.count; i++) {
        struct job *member = path.items[i].job;
        if (!member->extras->problem)
            member->extras->problem = cycle_describe(&path, i);
        if (tasks_map(core, member, ALL_TASKS, task_invalid, NULL))
            job_refresh(core, member);
    }
    free(path.items);
    return path.count;
}
