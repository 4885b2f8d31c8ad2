/* How long a block is asked for. Time that goes unused costs nothing, since idle blocks leave. */
#include "sched/core/order.h"

#include <math.h>

#define MAX_FOLLOWERS_VISITED 200

/* visits_left bounds the depth of the recursion. */
static int64_t chain_ms(const struct core *core, const struct job *job, const struct offer *offer,
                        int *visits_left)
{
    int64_t longest_ms = 0;
    const struct watch *watch = job->is_watched ? watch_find(core, job->name) : NULL;
    const struct edge *edge = watch ? LIST_FIRST(&watch->edges) : NULL;
    for (; edge && --*visits_left > 0; edge = LIST_NEXT(edge, link)) {
        const struct shape *shape = edge->job->lane.shape;
        if (!tasks_count(edge->job, STATE_WAITING) || veto_offer(offer, shape).cause)
            continue;
        int64_t own_ms =
            shape_need_ms(shape, offer) + chain_ms(core, edge->job, offer, visits_left);
        longest_ms = MAX(longest_ms, own_ms + shape_margin_ms(shape, offer));
    }
    return longest_ms;
}

/* The longest chain of jobs that wait for the shape's first, and could follow it in its blocks. */
int64_t demand_followers_ms(const struct core *core, const struct demand *demand)
{
    int visits_left = MAX_FOLLOWERS_VISITED;
    return chain_ms(core, demand->shape->first->job, &demand->target.offer, &visits_left);
}

/* With `%N`, the tasks that are held back will follow on the same cpus. */
static int64_t rounds_behind_max_running(const struct shape *shape)
{
    int most = shape->policy.max_running;
    return most ? howmany(tasks_count(shape->first->job, STATE_QUEUED), most) : 1;
}

/* How many tasks each cpu must run, where limits cap the width; else 1. */
int64_t demand_rounds(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    const struct backlog *backlog = &plan->backlogs[target->queue - target->spec->queues.items];
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t rounds = rounds_behind_max_running(demand->shape);
    if (backlog->width > 1)
        rounds = MAX(rounds, (int64_t)ceil(backlog->ms / (double)need_ms - 1e-9));
    return MIN(rounds, target->offer.span.open_holds_ms / need_ms + 1);
}

int64_t demand_walltime_ms(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    if (!target->provider->is_batch || target->queue->block_walltime_ms)
        return target->longest_ms;
    if (!demand->shape || !demand->shape->needs.walltime_ms)
        return target->open_ms;
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t formula_ms = overallocation(target->queue, need_ms) * need_ms;
    int64_t work_ms = demand_rounds(plan, demand) * need_ms + demand->followers_ms;
    work_ms = MIN(work_ms, target->offer.span.open_holds_ms);
    int64_t overhead_ms = target->overhead_ms + shape_margin_ms(demand->shape, &target->offer);
    return target_round_walltime_ms(target, MAX(formula_ms, work_ms) + overhead_ms);
}
