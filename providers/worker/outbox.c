/* Delivers each task's output within the window, and then its result. */
#include "providers/worker/system.h"
#include "providers/worker/worker.h"

#include <stdio.h>
#include <unistd.h>

#define BRIEF_TASK_MS 50
#define GATHER_MS 5

struct message task_result(const struct task *task)
{
    return (struct message){
        .kind = MESSAGE_RESULT,
        .attempt = task->id,
        .outcome = task->outcome,
    };
}

/* Sent alone, such a result would make the mount start the task again on this same worker. */
bool task_is_lost_with_worker(const struct task *task)
{
    return task->worker->leave.stay != STAY_ON && task->outcome.reason == REASON_LOST;
}

static bool has_unsent(const struct task *task)
{
    return task->backlogs[0].unsent || task->backlogs[1].unsent;
}

static bool window_is_open(const struct worker *worker)
{
    return worker->is_joined && worker->outbox.totals.in_flight_bytes + WIRE_MAX_OUTPUT_BYTES <=
                                    WIRE_OUTPUT_WINDOW_BYTES;
}

/* stderr goes first, so that a flood on stdout does not hold it up. */
static bool piece_take(struct task *task, struct message *message)
{
    int stream = task->backlogs[1].unsent ? 1 : 0;
    struct backlog *backlog = &task->backlogs[stream];
    *message = (struct message){ .kind = MESSAGE_OUTPUT,
                                 .attempt = task->id,
                                 .output.stream = STDOUT_FILENO + stream };
    int failure = backlog_next(backlog, &task->worker->outbox.spare, &message->output);
    if (failure) {
        worker_log(task->worker, "output that was kept in %s is lost: %s", task->worker->scratch,
                   strerror(-failure));
        task->output_room_bytes[stream] = 0;
        task_lose_output(task);
        backlog_free(backlog);
    }
    return !failure;
}

static void piece_send(struct task *task)
{
    struct message message;
    if (piece_take(task, &message))
        uplink_send(task->worker->uplink, &message);
}

static void queue_leave(struct task *task)
{
    if (task->is_in_outbox)
        TAILQ_REMOVE(&task->worker->outbox.tasks, task, outbox_link);
    task->is_in_outbox = false;
}

static void queue_enter(struct task *task)
{
    if (!task->is_in_outbox)
        TAILQ_INSERT_TAIL(&task->worker->outbox.tasks, task, outbox_link);
    task->is_in_outbox = true;
}

/* Puts it in line if it has output to send, and otherwise sends its result if that is due. */
static void task_route(struct task *task)
{
    struct worker *worker = task->worker;
    if (has_unsent(task)) {
        queue_enter(task);
        return;
    }
    queue_leave(task);
    if (task->phase != TASK_ENDED || task->is_result_sent || !worker->is_joined ||
        task_is_lost_with_worker(task))
        return;
    struct message result = task_result(task);
    uplink_send(worker->uplink, &result);
    task->is_result_sent = true;
}

void outbox_flush(struct worker *worker)
{
    for (struct task *task;
         window_is_open(worker) && (task = TAILQ_FIRST(&worker->outbox.tasks));) {
        queue_leave(task);
        if (has_unsent(task))
            piece_send(task);
        task_route(task);
    }
}

/* Whether this worker's other tasks keep every cpu busy, so that a new one would only wait. */
static bool cpus_are_taken(const struct worker *worker)
{
    unsigned cpus = worker->node.cpus_online, tasks = 0, runnable = 0;
    const struct task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        tasks++;
    char load[64];
    return tasks > 2 * cpus && file_head_read("/proc/loadavg", load, sizeof load) > 0 &&
           sscanf(load, "%*s %*s %*s %u", &runnable) == 1 && runnable > cpus;
}

static void on_gathered(uv_timer_t *timer)
{
    outbox_flush(CONTAINER_OF(timer, struct worker, outbox.gather_timer));
}

/*
 * Results that go together cost the mount one commit. They wait only while no cpu goes idle, and
 * not behind other tasks' output that the window holds back.
 */
static bool result_gather(struct task *task)
{
    struct worker *worker = task->worker;
    if (task->phase != TASK_ENDED || task->outcome.elapsed_ms > BRIEF_TASK_MS ||
        worker->leave.stay != STAY_ON || !window_is_open(worker) || !cpus_are_taken(worker))
        return false;
    if (TAILQ_EMPTY(&worker->outbox.tasks))
        uv_timer_start(&worker->outbox.gather_timer, on_gathered, GATHER_MS, 0);
    queue_enter(task);
    return true;
}

void outbox_post(struct task *task)
{
    if (result_gather(task))
        return;
    task_route(task);
    outbox_flush(task->worker);
}

void outbox_withdraw(struct task *task)
{
    queue_leave(task);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        backlog_free(&task->backlogs[stream]);
}

static void task_rewind(struct task *task)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        backlog_rewind(&task->backlogs[stream]);
    task->is_result_sent = false;
}

void outbox_resend(struct worker *worker)
{
    for (struct task *task = worker->tasks; task; task = task->hh.next) {
        task_rewind(task);
        task_route(task);
    }
    outbox_flush(worker);
}

void outbox_spool(struct task *task, struct spool *spool)
{
    struct message message;
    task_rewind(task);
    while (has_unsent(task))
        if (piece_take(task, &message))
            spool_add(spool, &message);
    struct error error;
    message = task_result(task);
    if (task_spool_files(task, spool, &error) < 0) {
        message.outcome.reason = REASON_STAGE;
        message.outcome.exit = 1;
        message.outcome.detail = error.text;
    }
    spool_add(spool, &message);
}
