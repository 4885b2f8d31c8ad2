/* A task that waits for a job waits for all that is upstream, which so gets the same loans. */
#include "sched/core/state/state.h"

static uint32_t job_depth(const struct job *job)
{
    return job->entry.shape ? job->entry.shape->needs.depth : 0;
}

void depth_pass_on(struct core *core, struct job *job)
{
    uint32_t depth = job_depth(job);
    if (!depth)
        return;
    VEC(struct job *) reached = { 0 };
    *VEC_PUSH(&reached) = job;
    while (reached.count) {
        job = reached.items[--reached.count];
        EDGE_FOREACH(edge, job) {
            struct job *target = edge->verdict == VERDICT_MET ? NULL : edge_target(core, edge);
            if (target && job_deepen(core, target, depth))
                *VEC_PUSH(&reached) = target;
        }
        const struct gate *gate = job_gate(job);
        for (size_t i = 0; gate && i < gate->count; i++)
            if (gate->terms[i].target && job_deepen(core, gate->terms[i].target, depth))
                *VEC_PUSH(&reached) = gate->terms[i].target;
    }
    free(reached.items);
}

/* For one that it waits for, which is new to it or has changed its state. */
void depth_note_target(struct job *waiting, const struct job *target)
{
    waiting->extras->has_shallower_target |=
        !state_is_ended(target->state) && job_depth(target) < job_depth(waiting);
}

void depth_review(struct core *core, struct job *job)
{
    if (job->extras->has_shallower_target || job_gate(job))
        depth_pass_on(core, job);
    job->extras->has_shallower_target = false;
}
