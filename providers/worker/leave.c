/*
 * When and how a worker leaves. It ends its tasks, and then either sees every result acknowledged
 * and says BYE, or writes a spool that says the same to the next mount.
 */
#include "providers/worker/worker.h"
#include "sched/base/clock.h"
#include "sched/base/proc.h"

#include <stdlib.h>

#define FIRST_JOIN_MS MINUTE_MS
#define SPOOL_AGAIN_MS SECOND_MS
#define FLUSH_PATIENCE_MS (3 * SECOND_MS)

/* Some batch systems kill without warning, so the worker starts to leave just before its end. */
#define DEADLINE_MARGIN_MS (5 * SECOND_MS)
#define DEADLINE_MARGIN_PARTS 50

/* ---- The last steps ---- */

static void tasks_drop(struct worker *worker)
{
    struct task *task, *next;
    HASH_ITER(hh, worker->tasks, task, next)
        task_drop(task);
}

static void worker_close(struct worker *worker)
{
    struct leave *leave = &worker->leave;
    leave->stay = STAY_OVER;
    tasks_drop(worker);
    session_close(worker);
    slots_close(worker);
    uv_timer_t *const timers[] = { &leave->away_timer,          &leave->deadline_timer,
                                   &leave->flush_timer,         &worker->doubt_timer,
                                   &worker->meter.timer,        &worker->outbox.stall_timer,
                                   &worker->outbox.gather_timer };
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        uv_timer_stop(timers[i]);
}

static struct message bye_message(const struct worker *worker)
{
    return (struct message){ .kind = MESSAGE_BYE, .departure = worker->leave.how };
}

static void bye_send(struct worker *worker)
{
    struct message message;
    for (const struct task *task = worker->tasks; task; task = task->hh.next) {
        message = task_result(task);
        uplink_send(worker->uplink, &message);
    }
    message = bye_message(worker);
    uplink_send(worker->uplink, &message);
}

static int spool_write(struct worker *worker, const char *folder, struct error *error)
{
    struct spool *spool = spool_create(folder, worker->token);
    struct message message = session_hello(worker);
    spool_add(spool, &message);
    free((void *)message.hello.attempts);
    for (struct task *task = worker->tasks; task; task = task->hh.next)
        outbox_spool(task, spool);
    message = bye_message(worker);
    spool_add(spool, &message);
    return spool_commit(spool, error);
}

/* The disk may get room again, or a mount come back. */
static bool spool_may_wait(struct worker *worker, const struct error *error)
{
    struct leave *leave = &worker->leave;
    int64_t now_ms = (int64_t)uv_now(worker->loop), patience_ms = worker->site.worker_timeout_ms;
    if (!leave->give_up_ms && !leave->is_forced) {
        leave->give_up_ms = now_ms + patience_ms;
        worker_log(worker, "%s; holding its results for up to %s more", error->text,
                   duration_word(patience_ms).text);
    }
    return !leave->is_forced && now_ms < leave->give_up_ms;
}

/* Returns whether to go now. Even with no results, a spool saves the next mount from waiting. */
static bool spool_leave(struct worker *worker)
{
    const char *folder = worker->options.spool_dir;
    unsigned count = HASH_COUNT(worker->tasks);
    struct error error = { .text = "the join file names no folder for spools" };
    if (!folder)
        folder = uplink_spool_dir(worker->uplink);
    bool is_kept = folder && spool_write(worker, folder, &error) == 0;
    if (count && !is_kept && spool_may_wait(worker, &error))
        return false;
    worker->is_joined = false;
    if (count && is_kept) {
        worker_log(worker, "left %u result%s in %s for the next mount", count, plural(count),
                   folder);
    } else if (count) {
        worker_log(worker, "%u result%s cannot be kept: %s", count, plural(count), error.text);
        worker->leave.exit_status = 1;
    }
    return true;
}

static void on_flush_timeout(uv_timer_t *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, leave.flush_timer);
    if (!worker->site.worker || worker->leave.is_refused || spool_leave(worker)) {
        worker_close(worker);
        return;
    }
    outbox_resend(worker);
    uv_timer_start(timer, on_flush_timeout, SPOOL_AGAIN_MS, 0);
}

/* ---- Deciding ---- */

static bool any_task_runs(const struct worker *worker)
{
    const struct task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (task->phase == TASK_RUNNING || task->phase == TASK_IN_DOUBT)
            return true;
    return false;
}

/* Whether it holds anything that a BYE would not replace. */
static bool has_results(const struct worker *worker)
{
    for (const struct task *task = worker->tasks; task; task = task->hh.next) {
        bool is_result = task->phase == TASK_ENDED || task->phase == TASK_STAGING_OUT;
        if (task->is_in_outbox || (is_result && !task_is_lost_with_worker(task)))
            return true;
    }
    return false;
}

static void tasks_end(struct worker *worker, enum order_kind how)
{
    struct task *task, *next;
    TAILQ_FOREACH_SAFE(task, &worker->active, active_link, next) {
        /* The mount takes a task with no result, from a worker that finished, as never begun. */
        if (task->phase == TASK_STAGING_IN && worker->leave.how == DEPARTURE_FINISHED)
            task_drop(task);
        else if (task->phase != TASK_STAGING_OUT)
            task_stop(task, how, REASON_LOST);
    }
}

static void on_review(uv_idle_t *idle)
{
    struct worker *worker = CONTAINER_OF(idle, struct worker, leave.review);
    struct leave *leave = &worker->leave;
    uv_idle_stop(idle);
    if (leave->stay == STAY_OVER || any_task_runs(worker))
        return;
    if (leave->stay == STAY_ON) {
        if (!leave->is_mount_gone)
            return;
        worker_log(worker, "leaving: there is no mount, and no task runs");
        leave_begin(worker, DEPARTURE_FINISHED);
    } else if (worker->is_joined && !has_results(worker)) {
        bye_send(worker);
        worker_close(worker);
    } else {
        uv_timer_start(&leave->flush_timer, on_flush_timeout,
                       worker->is_joined ? FLUSH_PATIENCE_MS : 0, 0);
    }
}

/* Put off to the next turn of the loop, so that no caller has the worker closed under it. */
void leave_review(struct worker *worker)
{
    struct leave *leave = &worker->leave;
    if (leave->stay == STAY_ENDING || (leave->stay == STAY_ON && leave->is_mount_gone))
        uv_idle_start(&leave->review, on_review);
}

void leave_begin(struct worker *worker, enum departure how)
{
    struct leave *leave = &worker->leave;
    leave->is_forced |= how == DEPARTURE_KILLED;
    if (leave->stay != STAY_ON)
        return;
    leave->stay = STAY_ENDING;
    leave->how = how;
    /* SIGKILL may come before a task's grace is over, and would take the results held here. */
    tasks_end(worker, !worker->is_joined && has_results(worker) ? ORDER_KILL : ORDER_STOP);
    leave_review(worker);
}

void leave_at_once(struct worker *worker)
{
    worker->leave.exit_status = 1;
    worker->leave.is_refused = true;
    tasks_drop(worker);
    leave_begin(worker, DEPARTURE_KILLED);
}

/* ---- Causes ---- */

static void on_away_timeout(uv_timer_t *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, leave.away_timer);
    if (!worker->site.worker) {
        worker_log(worker, "gave up after %s: %s", duration_word(FIRST_JOIN_MS).text,
                   worker->trouble ? worker->trouble : "the mount does not answer");
        worker->leave.exit_status = 1;
    }
    leave_on_parted(worker, true);
}

void leave_on_joined(struct worker *worker)
{
    worker->leave.is_mount_gone = false;
    uv_timer_stop(&worker->leave.away_timer);
    leave_review(worker);
}

void leave_on_parted(struct worker *worker, bool is_for_good)
{
    struct leave *leave = &worker->leave;
    leave->is_mount_gone |= is_for_good;
    if (!leave->is_mount_gone && !uv_is_active((uv_handle_t *)&leave->away_timer))
        uv_timer_start(&leave->away_timer, on_away_timeout,
                       (uint64_t)worker->site.worker_timeout_ms, 0);
    leave_review(worker);
}

static void on_signal(uv_signal_t *handle, int signal)
{
    struct worker *worker = handle->data;
    if (worker->leave.stay == STAY_ON)
        worker_log(worker, "leaving: it got signal %d (%s)", signal, strsignal(signal));
    leave_begin(worker, DEPARTURE_KILLED);
}

static uint64_t time_left_ms(const struct worker *worker)
{
    int64_t left_ms = worker->options.deadline_ms - clock_read_ms(CLOCK_REALTIME);
    return (uint64_t)MAX(left_ms, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    tasks_end(CONTAINER_OF(timer, struct worker, leave.deadline_timer), ORDER_KILL);
}

static void on_deadline_near(uv_timer_t *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, leave.deadline_timer);
    worker_log(worker, "leaving: its block has reached its walltime");
    leave_begin(worker, DEPARTURE_KILLED);
    uv_timer_start(timer, on_deadline, time_left_ms(worker) / 2, 0);
}

void leave_open(struct worker *worker)
{
    static const int signals[LEAVE_SIGNAL_COUNT] = { SIGTERM, SIGINT,  SIGHUP,
                                                     SIGXCPU, SIGUSR1, SIGUSR2 };
    struct leave *leave = &worker->leave;
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        uv_signal_init(worker->loop, &leave->signals[i]);
        leave->signals[i].data = worker;
        if (!signal_is_under_nohup(signals[i]))
            uv_signal_start(&leave->signals[i], on_signal, signals[i]);
        /* They last until the exit, so that a second SIGTERM does not cut short the last write. */
        uv_unref((uv_handle_t *)&leave->signals[i]);
    }
    uv_idle_init(worker->loop, &leave->review);
    uv_timer_init(worker->loop, &leave->flush_timer);
    uv_timer_init(worker->loop, &leave->away_timer);
    uv_timer_init(worker->loop, &leave->deadline_timer);
    uv_timer_start(&leave->away_timer, on_away_timeout, FIRST_JOIN_MS, 0);
    uint64_t left_ms = time_left_ms(worker);
    if (worker->options.deadline_ms != NEVER_MS)
        uv_timer_start(&leave->deadline_timer, on_deadline_near,
                       left_ms - MIN(left_ms / DEADLINE_MARGIN_PARTS, DEADLINE_MARGIN_MS), 0);
}
