/*
 * Which task a task follows by after_each. Between two lists the driver finds that out from their
 * items, and is asked again whenever one changes. Anything else pairs by index.
 */
#include "sched/core/state/state.h"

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

void pairing_clear(struct pairing *pairing)
{
    task_pairs_free(&pairing->pairs);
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
    DEPENDENT_FOREACH(edge, core, job)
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

bool edge_pairs_by_item(const struct edge *edge)
{
    return edge->pairing && edge->pairing->pairs.lines.count;
}

/* False if the target has no such task. */
bool edge_their_task(const struct edge *edge, const struct job *target, uint32_t own,
                     uint32_t *theirs)
{
    bool is_found = edge_pairs_by_item(edge)
                        ? task_pairs_theirs(&edge->pairing->pairs, own, theirs)
                        : indexes_find(tasks_indexes(target),
                                       indexes_at(tasks_indexes(edge->job), own), theirs);
    return is_found && task_get(target, *theirs).state != STATE_DROPPED;
}

/* The nth task that follows theirs. While that is not known, any may, so it gives ALL_TASKS. */
bool edge_own_task(const struct edge *edge, const struct job *target, uint32_t theirs, uint32_t nth,
                   uint32_t *own)
{
    if (edge_joins_lists(edge, target) && !(edge->pairing && edge->pairing->is_made)) {
        *own = ALL_TASKS;
        return !nth;
    }
    if (edge_pairs_by_item(edge))
        return task_pairs_own(&edge->pairing->pairs, theirs, nth, own);
    return !nth &&
           indexes_find(tasks_indexes(edge->job), indexes_at(tasks_indexes(target), theirs), own);
}
