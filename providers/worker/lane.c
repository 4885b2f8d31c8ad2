/*
 * The tasks that the mount has sent ahead of need. The first of them begins when a leader has
 * succeeded, in the same room, so the worker keeps no account of room. After a failure the room
 * goes back to the mount, which judges whose fault that was.
 *
 * The mount learns that a task began from the result of the one before it.
 */
#include "providers/worker/worker.h"

#include <stdlib.h>

struct waiting_batch {
    STAILQ_ENTRY(waiting_batch) link;
    struct attempt_id id; /* of the first that is left */
    struct start start;   /* likewise; owns its strings */
    struct worker_job *job;
};

int64_t lane_clock_ms(void)
{
    return (int64_t)(uv_hrtime() / 1000000);
}

bool lane_has_tasks(const struct worker_process *worker)
{
    return !STAILQ_EMPTY(&worker->lane.batches);
}

static void lane_drop_first(struct worker_lane *lane)
{
    struct waiting_batch *batch = STAILQ_FIRST(&lane->batches);
    STAILQ_REMOVE_HEAD(&lane->batches, link);
    start_free(&batch->start);
    job_release(batch->job);
    free(batch);
}

void lane_forget(struct worker_process *worker)
{
    while (lane_has_tasks(worker))
        lane_drop_first(&worker->lane);
    STAILQ_INIT(&worker->lane.batches);
}

void lane_take(struct worker_process *worker, const struct message *ahead)
{
    struct worker_lane *lane = &worker->lane;
    if (ahead->lane != lane->number || !lane_has_tasks(worker))
        lane_forget(worker);
    lane->number = ahead->lane;
    lane->until_ms = ahead->start.ahead.until_ms;
    if (!ahead->start.ahead.count)
        return;
    struct waiting_batch *batch = xmalloc(sizeof *batch);
    *batch = (struct waiting_batch){ .id = ahead->attempt,
                                     .start = start_copy(&ahead->start),
                                     .job = job_hold(worker, ahead->start.launch) };
    STAILQ_INSERT_TAIL(&lane->batches, batch, link);
}

/* Every task that is still untold after that follows one whose output waits for the window. */
void lane_give_back(struct worker_process *worker, uint32_t number)
{
    lane_forget(worker);
    outbox_flush(worker);
    VEC(struct attempt_id) untold = { 0 };
    const struct worker_task *waiting;
    TAILQ_FOREACH(waiting, &worker->outbox.tasks, outbox_link)
        for (const struct worker_task *task = waiting; task->turn.next && !task->is_result_sent;
             task = task->turn.next)
            *VEC_PUSH(&untold) = task->turn.next->id;
    uplink_send(worker->uplink, &(struct message){ .kind = MESSAGE_RETURNED,
                                                   .lane = number,
                                                   .untold = untold.items,
                                                   .untold_count = untold.count });
    free(untold.items);
}

/* ---- Beginning ---- */

/* The mount holds a result with files back while it reads them, and what follows would overtake. */
static bool task_leads(const struct worker_task *task)
{
    const struct worker_process *worker = task->worker;
    return lane_has_tasks(worker) && task->turn.lane == worker->lane.number &&
           task->outcome.reason == REASON_NONE && !task->is_dropped && !task->left.count &&
           !task->watch.is_on && worker->leave.phase == LEAVE_NOT_YET &&
           lane_clock_ms() + 1 < worker->lane.until_ms;
}

void lane_pass_room_on(struct worker_task *ended)
{
    struct worker_process *worker = ended->worker;
    struct waiting_batch *batch = STAILQ_FIRST(&worker->lane.batches);
    /* After a power cut, a dropped attempt may be sent again before it has died. */
    if (!task_leads(ended) || (worker->dying_count && task_find(worker, batch->id)))
        return;
    if (batch->job)
        batch->job->users++;
    batch->start.gpus = ended->turn.gpus;
    struct worker_task *task = task_new(worker, batch->id, batch->job, &batch->start);
    batch_advance(&batch->id, &batch->start);
    if (!batch->start.ahead.count)
        lane_drop_first(&worker->lane);
    task->turn.lane = ended->turn.lane;
    task->turn.before = ended;
    ended->turn.next = task;
    task_begin(task);
}

/* ---- Telling ---- */

bool task_is_untold(const struct worker_task *task)
{
    return task->turn.before && !task->turn.before->is_result_sent;
}

struct begun task_begun(const struct worker_task *task)
{
    if (!task)
        return (struct begun){ 0 };
    return (struct begun){ task->id, (int64_t)(uv_hrtime() - task->turn.began_ns) / 1000000,
                           task->turn.gpus };
}

bool task_needs_begun(const struct worker_task *task, struct message *begun)
{
    if (!task->turn.is_orphan || task->is_dropped)
        return false;
    *begun = (struct message){ .kind = MESSAGE_BEGUN, .next = task_begun(task) };
    return true;
}

void lane_unlink(struct worker_task *task)
{
    if (task->turn.before)
        task->turn.before->turn.next = NULL;
    if (task->turn.next)
        task->turn.next->turn.before = NULL;
    task->turn.before = task->turn.next = NULL;
}

/* Its result will not be sent again, or not at all. */
void lane_note_drop(struct worker_task *task)
{
    struct worker_task *next = task->turn.next;
    struct message begun;
    if (!next)
        return;
    lane_unlink(task);
    next->turn.is_orphan = true;
    if (task_needs_begun(next, &begun))
        uplink_send(task->worker->uplink, &begun);
    outbox_post(next);
}
