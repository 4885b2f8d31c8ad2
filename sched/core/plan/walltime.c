/*
 * How long a block is asked for. Time that goes unused costs nothing, since idle blocks leave, but
 * a shorter block fits more gaps in the batch system's schedule.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

#define MAX_FOLLOWERS_VISITED 200

/* A far longer task gets a block of its own, so that those before it need not wait for one. */
int64_t follower_most_ms(int64_t need_ms)
{
    return 4 * need_ms + HOUR_MS;
}

/* visits_left bounds the depth of the recursion. */
static int64_t chain_ms(const struct core *core, const struct job *job, const struct offer *offer,
                        int *visits_left)
{
    int64_t longest_ms = 0;
    const struct edge *edge = job_first_dependent(core, job);
    for (; edge && --*visits_left > 0; edge = LIST_NEXT(edge, link)) {
        const struct shape *shape = edge->job->entry.shape;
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
    const struct target *target = &demand->target;
    struct offer offer = target->offer;
    if (!demand->load->job || demand->veto.cause)
        return 0;
    if (target->is_sliced) {
        offer.size = slice_size(target, demand->shape);
        offer.time_ms = MIN(offer.time_ms, follower_most_ms(shape_need_ms(demand->shape, &offer)));
    }
    int visits_left = MAX_FOLLOWERS_VISITED;
    return chain_ms(core, demand->load->job, &offer, &visits_left);
}

/* With `%N`, the tasks that are held back will follow on the same cpus. */
static int64_t rounds_behind_max_running(const struct shape *shape)
{
    int most = shape->policy.max_running;
    return most && shape->first ? howmany(tasks_count(shape->first->job, STATE_QUEUED), most) : 1;
}

/* How many tasks each cpu must run, where limits cap the width; else 1. */
int64_t demand_rounds(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    const struct queue_backlog *backlog =
        &plan->backlogs[target->queue - target->spec->queues.items];
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t rounds = rounds_behind_max_running(demand->shape);
    if (backlog->width > 1)
        rounds = MAX(rounds, (int64_t)ceil(backlog->ms / (double)need_ms - 1e-9));
    return MIN(rounds, target->offer.span.open_holds_ms / need_ms + 1);
}

bool demand_goes_by_work(const struct demand *demand)
{
    return demand->target.is_sliced && demand->target.offer.span.takes_guesses &&
           demand->load->lead;
}

/* A whole node costs too much to risk a rerun of tasks of unknown length, but for a site in haste.
 */
bool demand_is_open_ended(const struct demand *demand)
{
    const struct shape *shape = demand->shape;
    if (!shape || shape_allows_no_guess(shape))
        return true;
    if (shape->needs.walltime_ms || demand_goes_by_work(demand))
        return false;
    const struct queue_spec *queue = demand->target.queue;
    return !demand->load->lead || queue->sets_overallocation ||
           !(demand->load->is_bounded || queue_haste(queue) > 1);
}

#define WHOLE_NODE_FACTOR 8 /* over the time that a task without a walltime is taken to need */
#define SPAN_FACTOR 2
#define SPARE_MS (2 * MINUTE_MS) /* for tasks that were not foreseen */

/* For tasks that have no walltime. */
#define SCOUT_MS HOUR_MS
#define LONG_SCOUT_MS (3 * HOUR_MS)
#define FEW_SCOUTS 8
#define BEHIND_SCOUTS_MS (8 * HOUR_MS) /* for an array, which no later stage hurries */
#define SCOUTED_MS (20 * SECOND_MS)    /* the feared length, up to which the cpus are scouts */
#define AFTER_CUT_MS (16 * HOUR_MS)

/* The longer that tasks show themselves to be, the less a longer wait matters beside a rerun. */
static int64_t unbounded_time_ms(const struct demand *demand, int64_t need_ms)
{
    const struct load *load = demand->load;
    bool is_few = load->loose.unlearned > 0 && load->loose.tasks <= FEW_SCOUTS;
    bool is_feared = load->feared_ms > need_ms / 5 || (load->feared_ms && demand->shape->guess_ms);
    int64_t least_ms = load->was_cut         ? AFTER_CUT_MS
                       : is_few || is_feared ? LONG_SCOUT_MS
                                             : SCOUT_MS;
    if (load->loose.tasks > FEW_SCOUTS && load->feared_ms > SCOUTED_MS &&
        demand->shape->unlearned.at_ms)
        least_ms = MAX(least_ms, BEHIND_SCOUTS_MS);
    return MAX((load->feared_ms ? 4 : 2) * need_ms, least_ms);
}

/* The last task must have its time, even if those before it take twice as long as expected. */
static int64_t work_time_ms(const struct site_plan *plan, const struct demand *demand,
                            int64_t need_ms, int64_t formula_ms)
{
    int64_t spare_ms = formula_ms - need_ms;
    if (!site_was_fed_before(plan->site, plan->now_ms))
        spare_ms = MIN(spare_ms, MAX(SPARE_MS, need_ms / 2));
    int64_t before_ms =
        MAX(SPAN_FACTOR * demand->load->span_ms, MAX(demand->followers_ms / 2, spare_ms));
    int64_t time_ms = before_ms + need_ms;
    /* A shorter block might overtake those that are to show whether it is needed. */
    if (demand->load->feared_ms)
        time_ms = MAX(time_ms, demand->shape->unlearned.walltime_ms - demand->target.overhead_ms -
                                   shape_margin_ms(demand->shape, &demand->target.offer));
    if (!demand->shape->needs.walltime_ms)
        time_ms = MAX(time_ms, unbounded_time_ms(demand, need_ms));
    return MAX(MIN(time_ms, demand->target.offer.span.open_holds_ms), need_ms);
}

static int64_t demand_wanted_ms(const struct site_plan *plan, const struct demand *demand)
{
    const struct target *target = &demand->target;
    if (!target->provider->is_batch || target->queue->block_walltime_ms)
        return target->longest_ms;
    if (demand_is_open_ended(demand))
        return target->open_ms;
    int64_t need_ms = shape_need_ms(demand->shape, &target->offer);
    int64_t formula_ms = overallocation(target->queue, need_ms) * need_ms;
    int64_t overhead_ms = target->overhead_ms + shape_margin_ms(demand->shape, &target->offer) +
                          demand->shape->needs.startup_ms;
    if (demand_goes_by_work(demand))
        return target_round_walltime_ms(target, work_time_ms(plan, demand, need_ms, formula_ms) +
                                                    overhead_ms);
    int64_t work_ms = demand_rounds(plan, demand) * need_ms + demand->followers_ms;
    if (!target->queue->sets_overallocation)
        work_ms = MAX(work_ms, SPAN_FACTOR * demand->load->span_ms + need_ms);
    if (!demand->shape->needs.walltime_ms)
        work_ms =
            MAX(work_ms, MAX(WHOLE_NODE_FACTOR * need_ms, unbounded_time_ms(demand, need_ms)));
    work_ms = MIN(work_ms, target->offer.span.open_holds_ms);
    if (!demand->shape->needs.walltime_ms)
        formula_ms = need_ms;
    return target_round_walltime_ms(target, MAX(formula_ms, work_ms) + overhead_ms);
}

int64_t before_closure_ms(const struct site_plan *plan, const struct demand *demand,
                          int64_t walltime_ms)
{
    int64_t window_ms = queue_window_ms(&demand->target.memory, plan->now_ms);
    bool tasks_fit =
        window_ms != NEVER_MS && target_need_ms(&demand->target, demand->shape) <= window_ms;
    return tasks_fit ? MIN(walltime_ms, window_ms) : walltime_ms;
}

int64_t demand_walltime_ms(const struct site_plan *plan, const struct demand *demand)
{
    return before_closure_ms(plan, demand,
                             MIN(demand_wanted_ms(plan, demand), demand->target.best_ms));
}
