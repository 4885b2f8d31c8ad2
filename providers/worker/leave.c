/*
 * When and how a worker leaves. It ends its tasks, and then either sees every result acknowledged
 * and says BYE, or writes a spool that says the same to the next mount.
 */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <stdlib.h>

#define FIRST_JOIN_MS MINUTE_MS
#define SPOOL_AGAIN_MS SECOND_MS
#define FLUSH_PATIENCE_MS (3 * SECOND_MS)
#define INTERIM_PATIENCE_MS 500

/* Some batch systems kill without warning, so the worker starts to leave just before its end. */
#define DEADLINE_MARGIN_MS (5 * SECOND_MS)
#define DEADLINE_MARGIN_PARTS 50

/* A grace ends this long before the deadline: within the 2 s that the mount leaves for it. */
#define GRACE_MARGIN_MS 1750
#define KILL_MARGIN_MS 1250

/* ---- The last steps ---- */

static void tasks_drop(struct worker_process *worker)
{
    struct worker_task *task, *next;
    HASH_ITER(hh, worker->tasks, task, next)
        task_drop(task);
}

static void worker_close(struct worker_process *worker)
{
    struct leave *leave = &worker->leave;
    leave->phase = LEAVE_OVER;
    tasks_drop(worker);
    session_close(worker);
    slots_close(worker);
    residents_close(worker);
    uv_timer_t *const timers[] = { &leave->away_timer,          &leave->deadline_timer,
                                   &leave->flush_timer,         &worker->delay_timer,
                                   &worker->meter.timer,        &worker->watcher.timer,
                                   &worker->outbox.stall_timer, &worker->outbox.gather_timer,
                                   &leave->grace_timer,         &leave->interim_timer };
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        uv_timer_stop(timers[i]);
}

static struct message bye_message(const struct worker_process *worker)
{
    return (struct message){ .kind = MESSAGE_BYE, .departure = worker->leave.how };
}

/* Whether it has a result other than that it was lost with the worker. */
static bool task_holds_result(const struct worker_task *task)
{
    bool is_result = task->phase == TASK_ENDED || task->phase == TASK_STAGING_OUT;
    return is_result && !task->is_dropped && !task_is_lost_with_worker(task);
}

static void bye_send(struct worker_process *worker)
{
    struct message message;
    if (worker->leave.was_signalled && grant_is_preempted()) {
        worker_log(worker, "Slurm has preempted its block");
        worker->leave.how = DEPARTURE_PREEMPTED;
    }
    for (const struct worker_task *task = worker->tasks; task; task = task->hh.next) {
        message = task_result(task);
        uplink_send(worker->uplink, &message);
    }
    message = bye_message(worker);
    uplink_send(worker->uplink, &message);
}

static const char *spool_folder(const struct worker_process *worker)
{
    return worker->options.spool_dir ? worker->options.spool_dir : uplink_spool_dir(worker->uplink);
}

/* An interim spool leaves out the tasks that still run, and does not say BYE. */
static int spool_write(struct worker_process *worker, bool is_interim, struct error *error)
{
    struct spool *spool = spool_create(spool_folder(worker), worker->token, is_interim);
    struct message message = session_hello(worker);
    spool_add(spool, &message);
    free((void *)message.hello.attempts);
    for (struct worker_task *task = worker->tasks; task; task = task->hh.next) {
        if (task_needs_begun(task, &message))
            spool_add(spool, &message);
        if (!is_interim || task_holds_result(task))
            outbox_spool(task, spool);
    }
    message = is_interim ? (struct message){ .kind = MESSAGE_STOPPING } : bye_message(worker);
    spool_add(spool, &message);
    return spool_commit(spool, error);
}

static void interim_remove(const struct worker_process *worker)
{
    if (worker->leave.has_interim_spool)
        spool_remove_interim(spool_folder(worker), worker->token);
}

/* The disk may get room again, or a mount come back. */
static bool spool_may_wait(struct worker_process *worker, const struct error *error)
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
static bool spool_leave(struct worker_process *worker)
{
    const char *folder = spool_folder(worker);
    unsigned count = HASH_COUNT(worker->tasks);
    struct error error = { .text = "the join file names no folder for spools" };
    bool is_kept = folder && spool_write(worker, false, &error) == 0;
    if (is_kept)
        interim_remove(worker);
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
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, leave.flush_timer);
    if (!worker->site.worker || worker->leave.is_refused || spool_leave(worker)) {
        worker_close(worker);
        return;
    }
    outbox_resend(worker);
    uv_timer_start(timer, on_flush_timeout, SPOOL_AGAIN_MS, 0);
}

/* ---- Deciding ---- */

static bool any_task_runs(const struct worker_process *worker)
{
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (task->phase == TASK_RUNNING || task->phase == TASK_CLOSING ||
            task->phase == TASK_DELAYED)
            return true;
    return worker->leave.phase == LEAVE_ENDING && !LIST_EMPTY(&worker->residents.all);
}

/* Whether it holds anything that a BYE would not replace. */
static bool has_results(const struct worker_process *worker)
{
    for (const struct worker_task *task = worker->tasks; task; task = task->hh.next)
        if (task->is_in_outbox || task_holds_result(task))
            return true;
    return false;
}

/* SIGKILL may come before the tasks' grace is over, and would take the results held here. */
static void on_interim_timeout(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, leave.interim_timer);
    struct error error;
    if (!any_task_runs(worker) || !has_results(worker) || !spool_folder(worker))
        return;
    worker->leave.has_interim_spool = spool_write(worker, true, &error) == 0;
    if (worker->leave.has_interim_spool)
        worker_log(worker, "kept its results in %s while its tasks end", spool_folder(worker));
    else
        worker_log(worker, "%s", error.text);
    outbox_resend(worker);
}

static void tasks_end(struct worker_process *worker, enum order_kind how)
{
    struct worker_task *task, *next;
    TAILQ_FOREACH_SAFE(task, &worker->active, active_link, next) {
        /* The mount takes a task with no result, from a worker that finished, as never begun. */
        if (task->phase == TASK_STAGING_IN && worker->leave.how == DEPARTURE_FINISHED)
            task_drop(task);
        else if (task->phase != TASK_STAGING_OUT)
            task_stop(task, how, REASON_LOST);
    }
    residents_end(worker, how);
}

static void on_review(uv_idle_t *idle)
{
    struct worker_process *worker = CONTAINER_OF(idle, struct worker_process, leave.review);
    struct leave *leave = &worker->leave;
    uv_idle_stop(idle);
    if (leave->phase == LEAVE_OVER || any_task_runs(worker))
        return;
    if (leave->phase == LEAVE_NOT_YET) {
        if (!leave->is_mount_gone)
            return;
        worker_log(worker, "leaving: there is no mount, and no task runs");
        leave_begin(worker, DEPARTURE_FINISHED);
    } else if (worker->is_joined && !has_results(worker)) {
        bye_send(worker);
        interim_remove(worker);
        worker_close(worker);
    } else {
        uv_timer_start(&leave->flush_timer, on_flush_timeout,
                       worker->is_joined ? FLUSH_PATIENCE_MS : 0, 0);
    }
}

/* Put off to the next turn of the loop, so that no caller has the worker closed under it. */
void leave_review(struct worker_process *worker)
{
    struct leave *leave = &worker->leave;
    if (leave->phase == LEAVE_ENDING || (leave->phase == LEAVE_NOT_YET && leave->is_mount_gone))
        uv_idle_start(&leave->review, on_review);
}

static bool any_task_may_checkpoint(const struct worker_process *worker)
{
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (task->job->launch->spec->process.checkpoint.signal)
            return true;
    return false;
}

void leave_begin(struct worker_process *worker, enum departure how)
{
    struct leave *leave = &worker->leave;
    leave->is_forced |= how == DEPARTURE_KILLED;
    if (leave->phase != LEAVE_NOT_YET)
        return;
    leave->phase = LEAVE_ENDING;
    leave->how = how;
    lane_forget(worker);
    if (worker->is_joined && any_task_may_checkpoint(worker))
        uplink_send(worker->uplink, &(struct message){ .kind = MESSAGE_LEAVING });
    tasks_end(worker, how == DEPARTURE_KILLED ? ORDER_CHECKPOINT : ORDER_STOP);
    if (!leave->is_refused)
        uv_timer_start(&leave->interim_timer, on_interim_timeout,
                       worker->is_joined ? INTERIM_PATIENCE_MS : 0, 0);
    leave_review(worker);
}

void leave_at_once(struct worker_process *worker)
{
    worker->leave.exit_status = 1;
    worker->leave.is_refused = true;
    tasks_drop(worker);
    leave_begin(worker, DEPARTURE_KILLED);
}

/* ---- Causes ---- */

static void on_away_timeout(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, leave.away_timer);
    if (!worker->site.worker) {
        worker_log(worker, "gave up after %s: %s", duration_word(FIRST_JOIN_MS).text,
                   worker->last_failure ? worker->last_failure : "the mount does not answer");
        worker->leave.exit_status = 1;
    }
    leave_on_parted(worker, true);
}

void leave_on_joined(struct worker_process *worker)
{
    worker->leave.is_mount_gone = false;
    uv_timer_stop(&worker->leave.away_timer);
    leave_review(worker);
}

void leave_on_parted(struct worker_process *worker, bool is_for_good)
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
    struct worker_process *worker = handle->data;
    worker->leave.was_signalled |= worker->leave.phase == LEAVE_NOT_YET;
    if (worker->leave.phase == LEAVE_NOT_YET)
        worker_log(worker, "leaving: it got signal %d (%s)", signal, strsignal(signal));
    leave_begin(worker, DEPARTURE_KILLED);
}

int64_t leave_time_left_ms(const struct worker_process *worker)
{
    int64_t deadline_ms = worker->options.deadline_ms;
    return deadline_ms == NEVER_MS ? NEVER_MS : MAX(deadline_ms - clock_read_ms(CLOCK_BOOTTIME), 0);
}

static void on_grace_due(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, leave.grace_timer);
    int64_t now_ms = clock_read_ms(CLOCK_BOOTTIME), next_ms = NEVER_MS;
    struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link) {
        if (task->phase != TASK_RUNNING || !task->stop_at_ms)
            continue;
        if (task->stop_at_ms <= now_ms)
            task_stop(task, ORDER_STOP, REASON_LOST);
        else
            next_ms = MIN(next_ms, task->stop_at_ms);
    }
    if (next_ms != NEVER_MS)
        uv_timer_start(timer, on_grace_due, (uint64_t)(next_ms - now_ms), 0);
}

/* A grace that the block cannot hold gets half of the block's time, as the mount reckons too. */
int64_t leave_task_time_ms(const struct worker_task *task)
{
    int64_t before_ms = task->job->launch->spec->process.grace_ms + GRACE_MARGIN_MS;
    int64_t left_ms = leave_time_left_ms(task->worker);
    if (left_ms <= before_ms)
        before_ms = MIN(before_ms, task->worker->leave.lifetime_ms / 2);
    return left_ms == NEVER_MS || left_ms <= before_ms ? NEVER_MS : left_ms - before_ms;
}

void leave_watch(struct worker_task *task)
{
    uv_timer_t *timer = &task->worker->leave.grace_timer;
    int64_t time_ms = leave_task_time_ms(task);
    if (time_ms == NEVER_MS)
        return;
    task->stop_at_ms = clock_read_ms(CLOCK_BOOTTIME) + time_ms;
    uint64_t delay_ms = (uint64_t)time_ms;
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > delay_ms)
        uv_timer_start(timer, on_grace_due, delay_ms, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    tasks_end(CONTAINER_OF(timer, struct worker_process, leave.deadline_timer), ORDER_KILL);
}

static void on_deadline_near(uv_timer_t *timer)
{
    struct worker_process *worker =
        CONTAINER_OF(timer, struct worker_process, leave.deadline_timer);
    int64_t left_ms = leave_time_left_ms(worker);
    worker_log(worker, "leaving: its block has reached its walltime");
    leave_begin(worker, DEPARTURE_KILLED);
    uv_timer_start(timer, on_deadline, (uint64_t)(left_ms - MIN(left_ms / 2, KILL_MARGIN_MS)), 0);
}

void leave_open(struct worker_process *worker)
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
    uv_timer_init(worker->loop, &leave->interim_timer);
    uv_timer_init(worker->loop, &leave->grace_timer);
    uv_timer_init(worker->loop, &leave->away_timer);
    uv_timer_init(worker->loop, &leave->deadline_timer);
    uv_timer_start(&leave->away_timer, on_away_timeout, FIRST_JOIN_MS, 0);
    int64_t left_ms = leave_time_left_ms(worker);
    leave->lifetime_ms = left_ms;
    if (worker->options.deadline_ms != NEVER_MS)
        uv_timer_start(
            &leave->deadline_timer, on_deadline_near,
            (uint64_t)(left_ms - MIN(left_ms / DEADLINE_MARGIN_PARTS, DEADLINE_MARGIN_MS)), 0);
}
