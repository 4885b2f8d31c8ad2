/*
 * Which task a task follows by after_each. Between two lists the driver finds that out from their
 * items, and is asked again whenever one changes. Anything else pairs by index.
 */
#include "sched/core/parts.h"

static void pairing_clear(struct pairing *pairing)
{
    free(pairing->to_theirs.items);
    free(pairing->to_own.items);
    free(pairing->mismatch);
    *pairing = (struct pairing){ 0 };
}

void pairing_free(struct edge *edge)
{
    if (edge->pairing)
        pairing_clear(edge->pairing);
    free(edge->pairing);
    edge->pairing = NULL;
}

static bool edge_joins_lists(const struct edge *edge, const struct job *target)
{
    return job_list(edge->job) && job_list(target);
}

/* If it is not, it is asked for, and the job is reviewed when it comes. */
bool pairing_is_ready(struct core *core, struct edge *edge, const struct job *target)
{
    if (!edge_joins_lists(edge, target))
        return true;
    if (!edge->pairing)
        edge->pairing = xcalloc(1, sizeof *edge->pairing);
    struct pairing *pairing = edge->pairing;
    if (!pairing->is_current && !pairing->ticket) {
        struct effect *effect = effect_add(core, EFFECT_PAIR_LISTS);
        effect->attempt.run = edge->job->run;
        effect->pairing.followed_run = target->run;
        effect->pairing.ticket = pairing->ticket = ++core->tickets;
    }
    return pairing->is_current;
}

static void pairing_outdate(struct core *core, const struct edge *edge)
{
    if (edge->pairing) {
        edge->pairing->is_current = edge->pairing->is_restored = false;
        edge->pairing->ticket = 0;
    }
    depend_review_later(core, edge->job, ALL_TASKS);
}

/* The job's list has changed. */
void pairings_outdate(struct core *core, const struct job *job)
{
    EDGE_FOREACH(edge, job)
        pairing_outdate(core, edge);
    const struct watch *watch = watch_find(core, job->name);
    for (const struct edge *edge = watch ? LIST_FIRST(&watch->edges) : NULL; edge;
         edge = LIST_NEXT(edge, link))
        pairing_outdate(core, edge);
}

/* Pairings are not stored. */
void pairings_restore(struct core *core, const struct job *job)
{
    EDGE_FOREACH(edge, job) {
        const struct job *target = edge->kind == EDGE_AFTER_EACH ? edge_target(core, edge) : NULL;
        if (target && edge_joins_lists(edge, target) && edge->run == target->run) {
            edge->pairing = xcalloc(1, sizeof *edge->pairing);
            edge->pairing->is_restored = true;
        }
    }
}

/* Whether the other job numbered its tasks by their lines after this one had ceased to. */
static bool list_is_out_of_step(const struct job *job, const struct job *other)
{
    int64_t reordered_ms = job_list(job)->reordered_ms;
    return reordered_ms && !job_list(other)->reordered_ms && other->submitted_ms >= reordered_ms;
}

bool core_lists_pair(struct core *core, int64_t now_ms, uint64_t run, uint64_t ticket,
                     struct task_map map, const char *mismatch)
{
    core_begin_event(core, now_ms);
    lineage_spread(core, 0);
    struct job *job = entry_find(&core->jobs, run_job(run));
    for (size_t i = 0; job && job->extras && i < job->extras->edge_count; i++) {
        struct pairing *pairing = job->extras->edges[i].pairing;
        if (!pairing || pairing->ticket != ticket)
            continue;
        const struct job *target = edge_target(core, &job->extras->edges[i]);
        if (!mismatch && !map.count &&
            (list_is_out_of_step(job, target) || list_is_out_of_step(target, job)))
            mismatch =
                "after_each: the lists share no item, so they pair by index, but `update` has "
                "left the indexes of one out of step with its lines; write both jobs again";
        if (!mismatch) { /* otherwise the old pairs still tell where results came from */
            pairing_clear(pairing);
            *pairing = (struct pairing){ map, task_map_invert(&map), .is_made = true };
        }
        string_replace(&pairing->mismatch, mismatch);
        pairing->is_current = true;
        pairing->is_restored = false;
        pairing->ticket = 0;
        depend_review_later(core, job, ALL_TASKS);
        return true;
    }
    free(map.items);
    return false;
}

bool edge_pairs_by_item(const struct edge *edge)
{
    return edge->pairing && edge->pairing->to_theirs.count;
}

/* False if the target has no such task. */
bool edge_their_task(const struct edge *edge, const struct job *target, uint32_t own,
                     uint32_t *theirs)
{
    bool is_found = edge_pairs_by_item(edge)
                        ? task_map_find(&edge->pairing->to_theirs, own, theirs)
                        : indexes_find(tasks_indexes(target),
                                       indexes_at(tasks_indexes(edge->job), own), theirs);
    return is_found && task_get(target, *theirs).state != STATE_DROPPED;
}

/* False if no task follows theirs. While that is not known, any may, so it gives ALL_TASKS. */
bool edge_own_task(const struct edge *edge, const struct job *target, uint32_t theirs,
                   uint32_t *own)
{
    if (edge_joins_lists(edge, target) && !(edge->pairing && edge->pairing->is_made)) {
        *own = ALL_TASKS;
        return true;
    }
    if (edge_pairs_by_item(edge))
        return task_map_find(&edge->pairing->to_own, theirs, own);
    return indexes_find(tasks_indexes(edge->job), indexes_at(tasks_indexes(target), theirs), own);
}
