/*
 * The one queue that all sites pull from: shapes in the order that workers try them, each with its
 * lanes from the oldest on. A match walks shapes, so its cost does not grow with the tasks.
 */
#include "sched/core/parts.h"

/* Tasks without a walltime rank alike whatever is learned of them, so they start in order of age.
 */
#define UNKNOWN_LENGTH_MS (10 * MINUTE_MS)

static int lane_compare(const struct lane *a, const struct lane *b)
{
    if (a->job->submitted_ms != b->job->submitted_ms)
        return COMPARE(a->job->submitted_ms, b->job->submitted_ms);
    return a->job != b->job ? COMPARE(a->job->run, b->job->run) : COMPARE(a->task, b->task);
}

static int64_t shape_length_ms(const struct shape *shape)
{
    return shape->needs.walltime_ms ? shape->needs.walltime_ms : UNKNOWN_LENGTH_MS;
}

/* Of two queued shapes, the lesser is tried first. */
int shape_compare(const struct shape *a, const struct shape *b)
{
    if (a->policy.priority != b->policy.priority)
        return COMPARE(b->policy.priority, a->policy.priority);
    if (shape_length_ms(a) != shape_length_ms(b))
        return COMPARE(shape_length_ms(b), shape_length_ms(a));
    return lane_compare(a->first, b->first);
}

RB_GENERATE(lanes, lane, node, lane_compare)
RB_GENERATE(queue, shape, node, shape_compare)

struct shape *queue_first(const struct core *core)
{
    return RB_MIN(queue, (struct queue *)&core->queue);
}

struct shape *queue_next(const struct shape *shape)
{
    return RB_NEXT(queue, NULL, (struct shape *)shape);
}

struct lane *lane_next(const struct lane *lane)
{
    return RB_NEXT(lanes, NULL, (struct lane *)lane);
}

/* Moves the queue's number, so that sleeping workers which this shape could fit are looked at. */
void queue_offer(struct core *core, struct shape *shape)
{
    shape->sequence = ++core->sequence;
}

void queue_offer_all(struct core *core)
{
    QUEUE_FOREACH(shape, core)
        queue_offer(core, shape);
}

static void shape_set_first(struct core *core, struct shape *shape, struct lane *first)
{
    if (shape->first)
        RB_REMOVE(queue, &core->queue, shape);
    shape->first = first;
    if (first)
        RB_INSERT(queue, &core->queue, shape);
}

static void lane_enter(struct core *core, struct lane *lane)
{
    struct shape *shape = lane->shape;
    /* If the shape was queued already, no sleeper fits it, unless [limit] tells its jobs apart. */
    if (!shape->first || shape->needs.limit.count)
        queue_offer(core, shape);
    lane->since_ms = core->now_ms;
    RB_INSERT(lanes, &shape->lanes, lane);
    if (lane_stands_out(core, lane))
        queue_offer(core, shape);
    if (!shape->first || lane_compare(lane, shape->first) < 0)
        shape_set_first(core, shape, lane);
}

static void lane_leave(struct core *core, struct lane *lane)
{
    if (lane == lane->shape->first)
        shape_set_first(core, lane->shape, lane_next(lane));
    RB_REMOVE(lanes, &lane->shape->lanes, lane);
}

static void lane_set_eligible(struct core *core, struct lane *lane, uint32_t eligible)
{
    uint32_t old = lane->eligible;
    if (eligible == old)
        return;
    lane->eligible = eligible;
    lane->shape->eligible += (int64_t)eligible - old;
    if (!old)
        lane_enter(core, lane);
    else if (!eligible)
        lane_leave(core, lane);
    if (eligible > old) {
        plan_soon(core);
    } else {
        reservations_trim(core, lane->shape);
        plan_later(core);
    }
    preempt_soon(core);
}

/* Takes over the reference to shape, which may be NULL. Follow it with lanes_refresh. */
void lane_set_shape(struct core *core, struct lane *lane, struct shape *shape)
{
    if (shape != lane->shape)
        lane_set_eligible(core, lane, 0);
    if (shape && lane->shape && shape->estimate_ms != lane->shape->estimate_ms)
        edit_job(core, lane->job); /* the run's record has its shape's estimate */
    shape_release(core, lane->shape);
    lane->shape = shape;
}

/* Ranks are laid out anew as the sites change. An attempt keeps the shape that it began with. */
static void lane_refresh(struct core *core, struct lane *lane, uint32_t eligible)
{
    if (lane->shape->best_nodes != lane->shape->needs.nodes)
        lane_set_shape(core, lane, shape_on_best_nodes(core, lane->shape));
    lane_set_eligible(core, lane, eligible);
}

void lanes_refresh(struct core *core, struct job *job)
{
    if (!job->lane.shape)
        return;
    uint32_t queued = tasks_count(job, STATE_QUEUED), allowed = queued;
    uint32_t most = job->lane.shape->policy.max_running, running = tasks_count(job, STATE_RUNNING);
    if (most)
        allowed = most - MIN(most, running);
    if (job->array) {
        VEC_FOREACH(own, &job->array->own_lanes) {
            uint32_t is_queued = task_get(job, (*own)->task).state == STATE_QUEUED;
            queued -= is_queued;
            lane_refresh(core, *own, MIN(is_queued, allowed));
        }
    }
    lane_refresh(core, &job->lane, MIN(queued, allowed));
}

/* Takes a run out of the queue for good. It keeps its shape, which views still show. */
void lanes_close(struct core *core, struct job *job)
{
    lane_set_eligible(core, &job->lane, 0);
    if (!job->array)
        return;
    VEC_FOREACH(own, &job->array->own_lanes) {
        lane_set_shape(core, *own, NULL);
        free(*own);
    }
    job->array->own_lanes.count = 0;
}

struct lane *lane_of_task(const struct job *job, uint32_t task)
{
    if (job->array)
        VEC_FOREACH(own, &job->array->own_lanes)
            if ((*own)->task == task)
                return *own;
    return (struct lane *)&job->lane;
}

/* The lane must have an eligible task. */
uint32_t lane_next_task(const struct lane *lane)
{
    const struct job *job = lane->job;
    if (!job->array)
        return 0;
    if (lane->task != ALL_TASKS)
        return lane->task;
    uint32_t task = tasks_find(job, job->array->queued_from, STATE_QUEUED);
    job->array->queued_from = task;
    while (lane_of_task(job, task) != lane)
        task = tasks_find(job, task + 1, STATE_QUEUED);
    return task;
}
