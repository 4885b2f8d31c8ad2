/* Whether matching would go on giving a shape to a worker, so that it may be sent ahead. */
#include "sched/core/match/ahead.h"

#define RIVALS_SEEN_A_MS 1000

static struct room room_after_one(const struct worker *worker, const struct shape *shape)
{
    struct room room = worker->free;
    room_take(&room, worker->block->queue, shape, shape->needs.gpu_parts ? 0 : -1);
    return room;
}

static bool rival_starves(const struct worker *worker, const struct shape *rival,
                          const struct room *room, int64_t now_ms)
{
    const struct queue_spec *queue = worker->block->queue;
    return now_ms - MAX(rival->first->since_ms, rival->last_start_ms) >= queue->preempt_after_ms &&
           LIST_EMPTY(&rival->reservations) &&
           (rival->needs.nodes > 1 || !room_fits(room, queue, rival));
}

bool rival_is_shut_out(const struct worker *worker, const struct shape *rival, int64_t now_ms)
{
    struct offer offer = offer_of_worker(worker, now_ms);
    return veto_worker(worker, rival, now_ms).cause ||
           (!entry_next(rival->first) && veto_job_limit(&offer, rival->first).cause);
}

/* The other shapes that the worker could run, and that are not to wait for all of this one. */
const struct rivals *rivals_of(struct core *core, struct worker *worker, const struct shape *shape)
{
    struct rivals *rivals = &worker->pace.rivals;
    if (rivals->shape == shape && rivals->sequence == core->sequence &&
        core->now_ms < rivals->until_ms)
        return rivals;
    *rivals = (struct rivals){ shape, core->sequence, .submitted_ms = NEVER_MS };
    struct room room = room_after_one(worker, shape);
    struct search search = search_for_rivals(core, worker, shape);
    int64_t seen = 0;
    SEARCH_FOREACH(rival, &search)
    {
        if (rivals->come_first || rival->policy.priority < shape->policy.priority)
            break;
        seen++;
        if (rival == shape || rival_is_shut_out(worker, rival, core->now_ms))
            continue;
        bool shares = shapes_share_lane(rival, shape);
        rivals->may_share_lane |= shares;
        if (shares && entry_is_all_ahead(rival->first))
            continue;
        int rank = shape_compare_rank(rival, shape);
        rivals->come_first = rank < 0;
        if (!rank && !shares && rivals->submitted_ms == NEVER_MS) {
            rivals->submitted_ms = rival->first->job->submitted_ms;
            rivals->run = rival->first->job->run;
        }
        if (rank >= 0)
            break;
    }
    search = search_for_starving(core, worker, shape, &room);
    for (struct shape *rival = NULL; !rivals->come_first && (rival = search_next(&search, rival)) &&
                                     rival->policy.priority >= shape->policy.priority;
         seen++)
        rivals->come_first = rival != shape && rival_starves(worker, rival, &room, core->now_ms) &&
                             !rival_is_shut_out(worker, rival, core->now_ms);
    rivals->until_ms = core->now_ms + REVIEW_MS + seen * core->worker_count / RIVALS_SEEN_A_MS;
    return rivals;
}

bool job_is_before(const struct job *job, const struct rivals *rivals)
{
    return (COMPARE(job->submitted_ms, rivals->submitted_ms) ?: COMPARE(job->run, rivals->run)) < 0;
}

/* Each task must get all of its walltime, however late in the lease it begins. */
bool worker_has_time(const struct worker *worker, const struct shape *shape, int64_t when_ms)
{
    struct offer offer = offer_of_worker(worker, when_ms);
    return !veto_worker(worker, shape, when_ms).cause &&
           shape_limit_ms(shape, &offer) == shape->needs.walltime_ms;
}

/* Room that is lent, kept for another or no longer allowed must go back to matching. */
static bool worker_may_pass_room_on(const struct worker *worker, const struct shape *shape,
                                    int64_t now_ms)
{
    const struct site *site = worker->block->site;
    struct room room = room_after_one(worker, shape);
    return !worker->reservation && !worker->lenders && !worker->shortage.until_ms &&
           !worker->is_draining && !veto_worker(worker, shape, now_ms).cause &&
           size_holds(worker->free.size, (struct node_size){ 0 }) &&
           (shape->needs.gpu_parts || room_fits(&room, worker->block->queue, shape)) &&
           (!site_task_limit(site) || site->tasks_running <= site_task_limit(site));
}

bool worker_suits(struct core *core, struct worker *worker, const struct shape *shape)
{
    return !core->is_stopping && worker_may_pass_room_on(worker, shape, core->now_ms) &&
           !rivals_of(core, worker, shape)->come_first;
}

bool worker_fails_job(const struct worker *worker, const struct job *job)
{
    return worker->core->groups &&
           streak_find(group_find(worker->core, job->group), worker->base.id);
}
