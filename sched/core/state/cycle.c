/*
 * Jobs that wait for each other in a circle, which makes them invalid. A job is checked whenever it
 * comes to wait, so the checks of a long chain must not each walk all of it.
 */
#include "sched/core/state/state.h"

#define MAX_NAMES_SHOWN 8

struct cycle_step {
    struct job *job;
    size_t next_edge;
};

struct cycle_path {
    struct cycle_step *items;
    size_t count, cap;
};

/* A job that has run to its end waits for nothing, so no cycle goes through it. */
static bool job_may_wait(const struct job *job)
{
    return job && job_has_edges(job) && job->phase == PHASE_CLOSED && job->state != STATE_DONE &&
           job->state != STATE_FAILED && job->state != STATE_STALE;
}

/* Leaves the cycle in path, or leaves path empty. */
static void cycle_find(struct core *core, struct job *start, struct cycle_path *path)
{
    core->visit++;
    VEC_PUSH(path)->job = start;
    while (path->count) {
        struct cycle_step *step = &path->items[path->count - 1];
        if (step->next_edge == step->job->extras->edge_count) {
            path->count--;
            continue;
        }
        struct job *next =
            job_named(core, step->job->extras->edges[step->next_edge++].awaited->name);
        if (next == start)
            return;
        if (job_may_wait(next) && next->extras->visit != core->visit) {
            next->extras->visit = core->visit;
            VEC_PUSH(path)->job = next;
        }
    }
}

static char *cycle_describe(const struct cycle_path *path, size_t from)
{
    struct buf text = { 0 };
    const struct job *job = path->items[from].job;
    buf_printf(&text, "%s%s: its dependencies form a cycle: ", job->name, suffix_text(job->suffix));
    for (size_t i = 0; i < MIN(path->count, MAX_NAMES_SHOWN); i++)
        buf_printf(&text, "%s -> ", path->items[(from + i) % path->count].job->name);
    buf_printf(&text, "%s%s", path->count > MAX_NAMES_SHOWN ? "... -> " : "", job->name);
    return buf_take(&text);
}

/* A lone glob passes over all that could lead back to it. */
static bool edge_may_close_cycle(const struct core *core, const struct edge *edge)
{
    return edge->job->is_awaited && (!edge->is_taken || LIST_FIRST(&core->glob_jobs) != edge->job ||
                                     LIST_NEXT(edge->job, extras->glob_link));
}

static bool job_is_known_acyclic(const struct core *core, const struct job *job)
{
    return job->extras->acyclic_at && job->extras->acyclic_at == core->graph_version;
}

/* One of the two ways to go round a cycle. A step follows one edge. */
struct cycle_walk {
    VEC(struct job *) reached;
    uint64_t mark;
    const struct edge *next, *end; /* of the job that it is at; end is only for the way up */
};

/* Whether the walk has come to start, or to a job that the other has reached. */
static bool walk_meets(const struct core *core, struct cycle_walk *walk,
                       const struct cycle_walk *other, const struct job *start, struct job *job)
{
    if (!job_may_wait(job) || job->extras->visit == walk->mark || job_is_known_acyclic(core, job))
        return false;
    if (job == start || job->extras->visit == other->mark)
        return true;
    job->extras->visit = walk->mark;
    *VEC_PUSH(&walk->reached) = job;
    return false;
}

/* It goes up and down in turn, and so costs only as much as the smaller side. */
static bool job_may_be_on_cycle(struct core *core, struct job *start)
{
    struct cycle_walk up = { .mark = ++core->visit }, down = { .mark = ++core->visit };
    *VEC_PUSH(&up.reached) = *VEC_PUSH(&down.reached) = start;
    bool has_met = false;
    while (!has_met && (up.next != up.end || up.reached.count) &&
           (down.next || down.reached.count)) {
        if (up.next != up.end) {
            has_met = walk_meets(core, &up, &down, start, edge_target(core, up.next++));
        } else {
            const struct extras *extras = up.reached.items[--up.reached.count]->extras;
            up.next = extras->edges;
            up.end = extras->edge_count ? extras->edges + extras->edge_count : extras->edges;
        }
        if (down.next) {
            has_met |= edge_may_close_cycle(core, down.next) &&
                       walk_meets(core, &down, &up, start, down.next->job);
            down.next = LIST_NEXT(down.next, link);
        } else {
            down.next = job_first_dependent(core, down.reached.items[--down.reached.count]);
        }
    }
    free(up.reached.items);
    free(down.reached.items);
    return has_met;
}

static bool names_lead_nowhere_new(const struct core *core, const struct strings *names)
{
    VEC_FOREACH(name, names) {
        const struct job *target = job_named(core, *name);
        if (target ? job_has_edges(target) && target->extras->visit != core->visit
                   : strpbrk(*name, "*?[") != NULL)
            return false;
    }
    return true;
}

/* Whether the run that replaces old can close no cycle, since old would have been on it. */
bool cycle_is_ruled_out(struct core *core, const struct job *old, const struct job_spec *spec)
{
    if (!job_may_wait(old) || old->state == STATE_INVALID || old->extras->problem ||
        job_has_globs(old))
        return false;
    core->visit++;
    EDGE_FOREACH(edge, old) {
        struct job *target = edge_target(core, edge);
        if (target && target->extras)
            target->extras->visit = core->visit;
    }
    return names_lead_nowhere_new(core, &spec->after) &&
           names_lead_nowhere_new(core, &spec->after_any) &&
           names_lead_nowhere_new(core, &spec->after_each);
}

/* For a job that was found on a cycle. */
void cycle_note_state(struct core *core, struct job *job)
{
    if (job_may_wait(job))
        return;
    job->extras->on_cycle_at = 0;
    core->graph_version++;
}

/* Whether the job is on a cycle. */
bool cycle_check(struct core *core, struct job *job)
{
    if (!job_may_wait(job))
        return false;
    struct extras *extras = job->extras;
    if (extras->problem && extras->on_cycle_at && extras->on_cycle_at == core->graph_version &&
        tasks_count(job, STATE_INVALID) && state_is_ended(job->state))
        return true;

    string_replace(&extras->problem, NULL);
    if (job_is_known_acyclic(core, job))
        return false;
    /* It has newly come to wait, unless it was on a cycle. */
    core->graph_version += !extras->on_cycle_at;
    extras->on_cycle_at = 0;
    struct cycle_path path = { 0 };
    if (job_may_be_on_cycle(core, job))
        cycle_find(core, job, &path);
    extras->acyclic_at = path.count ? 0 : core->graph_version;
    for (size_t i = 0; i < path.count; i++) {
        struct job *member = path.items[i].job;
        member->extras->on_cycle_at = core->graph_version;
        if (!member->extras->problem)
            member->extras->problem = cycle_describe(&path, i);
        if (tasks_map(core, member, ALL_TASKS, task_invalid, NULL))
            job_refresh(core, member);
    }
    free(path.items);
    return path.count;
}
