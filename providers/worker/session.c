/* The worker's side of the conversation with its mount, over any number of connections. */
#include "providers/worker/worker.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- The launches that the mount has described ---- */

static struct worker_job *job_find(const struct worker_process *worker, uint64_t id)
{
    struct worker_job *job;
    HASH_FIND(hh, worker->jobs, &id, sizeof id, job);
    return job;
}

static void job_learn(struct worker_process *worker, uint64_t id, struct bytes packed)
{
    struct launch *launch = job_find(worker, id) ? NULL : launch_unpack(packed);
    if (!launch)
        return;
    struct worker_job *job = xmalloc(sizeof *job);
    *job = (struct worker_job){ .id = id, .users = 1, .launch = launch };
    HASH_ADD(hh, worker->jobs, id, sizeof id, job);
}

struct worker_job *job_hold(struct worker_process *worker, uint64_t id)
{
    struct worker_job *job = job_find(worker, id);
    if (job)
        job->users++;
    return job;
}

void job_release(struct worker_job *job)
{
    if (!job || --job->users)
        return;
    if (job->script_path)
        unlink(job->script_path);
    free(job->script_path);
    strings_free(&job->needed);
    buf_free(&job->limits);
    free(job->env.items);
    strings_free(&job->own_env);
    launch_free(job->launch);
    free(job);
}

static void job_forget(struct worker_process *worker, uint64_t id)
{
    struct worker_job *job = job_find(worker, id);
    if (job)
        HASH_DEL(worker->jobs, job);
    job_release(job);
}

static void jobs_forget(struct worker_process *worker)
{
    while (worker->jobs)
        job_forget(worker, worker->jobs->id);
}

/* ---- Messages ---- */

void worker_log(struct worker_process *worker, const char *format, ...)
{
    char text[2000];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, WORKER_NAME " on %s: %s\n", worker->node.host, text);
    if (worker->is_joined)
        uplink_send(worker->uplink, &(struct message){ .kind = MESSAGE_LOG, .text = text });
}

struct message session_hello(const struct worker_process *worker)
{
    const char *script_host = getenv("PILOTFS_SCRIPT_HOST"); /* only where a block can shrink */
    VEC(struct attempt_id) attempts = { 0 };
    for (const struct worker_task *task = worker->tasks; task; task = task->hh.next)
        if (!task->is_dropped)
            *VEC_PUSH(&attempts) = task->id;
    return (struct message){
        .kind = MESSAGE_HELLO,
        .hello = { .token = worker->token,
                   .block = worker->options.block,
                   .site = worker->site.site,
                   .host = worker->node.host,
                   .arch = worker->node.arch,
                   .pid = getpid(),
                   .size = worker->node.size,
                   .is_denied_gpus = worker->node.gpus.is_denied,
                   .is_returnable = script_host && !text_equal(script_host, worker->node.host),
                   .time_left_ms = leave_time_left_ms(worker),
                   .attempts = attempts.items,
                   .attempt_count = attempts.count },
    };
}

static void on_connected(void *context)
{
    struct worker_process *worker = context;
    struct message message = session_hello(worker);
    uplink_send(worker->uplink, &message);
    free((void *)message.hello.attempts);
}

static void site_free(struct welcome *site)
{
    free((void *)site->site);
    free((void *)site->work_directory);
    free((void *)site->queue);
    free((void *)site->env.data);
}

static void site_keep(struct welcome *site, const struct welcome *welcome)
{
    struct buf env = { 0 };
    buf_add(&env, welcome->env.data, welcome->env.len);
    site_free(site);
    *site = *welcome;
    site->site = xstrdup(welcome->site ? welcome->site : "");
    site->work_directory = xstrdup(welcome->work_directory);
    site->queue = xstrdup(welcome->queue);
    site->env.data = buf_take(&env);
}

static void on_welcome(struct worker_process *worker, const struct welcome *welcome)
{
    struct error error;
    bool is_first = !worker->site.worker;
    site_keep(&worker->site, welcome);
    worker->is_joined = true;
    worker->is_mount_stopping = false;
    if (is_first)
        worker_log(worker, "joined site %s as worker %u with %d cpu%s, %s of memory and %d GPU%s",
                   worker->site.site, welcome->worker, welcome->size.cpus,
                   plural(welcome->size.cpus), size_word(welcome->size.memory_bytes).text,
                   welcome->size.gpus, plural(welcome->size.gpus));
    else
        worker_log(worker, "rejoined with %u task%s", HASH_COUNT(worker->tasks),
                   plural(HASH_COUNT(worker->tasks)));
    string_replace(&worker->last_failure, NULL);
    leave_on_joined(worker);
    if (!worker->scratch && scratch_create(worker, &error) < 0) {
        worker_log(worker, "%s", error.text);
        leave_at_once(worker);
        return;
    }
    if (is_first)
        guests_open(worker);
    credentials_renew(worker);
    struct message begun;
    for (const struct worker_task *task = worker->tasks; task; task = task->hh.next)
        if (task_needs_begun(task, &begun))
            uplink_send(worker->uplink, &begun);
    residents_on_joined(worker);
    outbox_resend(worker);
    captures_resume(worker, false);
}

static void on_disconnected(void *context, const char *why, bool is_final)
{
    struct worker_process *worker = context;
    worker->is_joined = false;
    if (!text_equal(worker->last_failure, why))
        worker_log(worker, "%s", why);
    string_replace(&worker->last_failure, why);
    lane_forget(worker);
    for (struct worker_task *task = worker->tasks; task; task = task->hh.next)
        task->turn.lane = 0; /* another mount numbers its lanes anew */
    jobs_forget(worker);
    captures_resume(worker, true);
    if (is_final)
        worker->leave.exit_status = 1;
    leave_on_parted(worker, is_final || worker->is_mount_stopping);
}

/* The mount waits for the result of what it stops, even if the START never came. */
static void unknown_task_stop(struct worker_process *worker, struct attempt_id id)
{
    struct outcome outcome = { .reason = REASON_USER, .exit = EXIT_SIGNAL_BASE + SIGTERM };
    uplink_send(worker->uplink,
                &(struct message){ .kind = MESSAGE_RESULT, .attempt = id, .outcome = outcome });
}

/*
 * A mount that lost a start in a power cut has the attempt dropped, and may start one with the same
 * id before the first has died. So that one goes on under an id that no attempt has.
 */
static void on_start(struct worker_process *worker, struct worker_task *same_id,
                     const struct message *message)
{
    if (!worker->is_joined || worker->leave.phase != LEAVE_NOT_YET ||
        (same_id && !same_id->is_dropped))
        return;
    if (same_id) {
        HASH_DEL(worker->tasks, same_id);
        same_id->id = (struct attempt_id){ 0 };
        HASH_ADD(hh, worker->tasks, id, sizeof same_id->id, same_id);
    }
    task_begin(task_new(worker, message->attempt, job_hold(worker, message->start.launch),
                        &message->start));
}

static void on_stop(struct worker_process *worker, struct worker_task *task,
                    const struct message *message)
{
    if (task && message->cuts_output)
        task_cut_output(task);
    if (task)
        task_stop(task, message->lets_checkpoint ? ORDER_CHECKPOINT : ORDER_STOP, REASON_USER);
    else
        unknown_task_stop(worker, message->attempt);
}

static void room_grew(struct worker_process *worker)
{
    outbox_flush(worker);
    captures_resume(worker, false);
    leave_review(worker);
}

static void on_message(void *context, const struct message *message)
{
    struct worker_process *worker = context;
    struct worker_task *task = task_find(worker, message->attempt);
    switch (message->kind) {
    case MESSAGE_WELCOME:
        on_welcome(worker, &message->welcome);
        break;
    case MESSAGE_REFUSAL:
        worker->is_joined = false;
        worker_log(worker, "the mount refused this worker: %s", message->text);
        leave_at_once(worker);
        break;
    case MESSAGE_LAUNCH:
        job_learn(worker, message->launch.id, message->launch.packed);
        break;
    case MESSAGE_FORGET:
        job_forget(worker, message->launch.id);
        break;
    case MESSAGE_START:
        on_start(worker, task, message);
        break;
    case MESSAGE_STOP:
        on_stop(worker, task, message);
        break;
    case MESSAGE_SIGNAL:
        if (task && task->slot)
            slot_order(task->slot, ORDER_SIGNAL,
                       (uint32_t)message->signal + message->scope * SIGNAL_SCOPE_STEP);
        break;
    case MESSAGE_WATCH:
        if (task)
            task_watch(task);
        break;
    case MESSAGE_AHEAD:
        lane_take(worker, message);
        break;
    case MESSAGE_LEAD:
        if (task)
            task->turn.lane = message->lane;
        break;
    case MESSAGE_RECALL:
        lane_give_back(worker, message->lane);
        break;
    case MESSAGE_RETIRE:
        residents_retire(worker, message->attempt.run);
        break;
    case MESSAGE_DROP:
    case MESSAGE_RESULT_ACK:
        if (task && message->kind == MESSAGE_DROP)
            lane_note_drop(task);
        if (task)
            task_drop(task);
        room_grew(worker);
        break;
    case MESSAGE_OUTPUT_ACK:
        if (task)
            outbox_acknowledge(task, &message->output);
        room_grew(worker);
        break;
    case MESSAGE_DISMISS:
        if (worker->leave.phase == LEAVE_NOT_YET)
            worker_log(worker, "leaving, as the mount asks");
        leave_begin(worker, DEPARTURE_FINISHED);
        break;
    case MESSAGE_STOPPING:
        worker->is_mount_stopping = true;
        break;
    default: /* only a worker sends it, or staging has taken it */
        break;
    }
}

void session_open(struct worker_process *worker)
{
    static const struct uplink_events events = { on_connected, on_message, on_disconnected };
    worker->uplink = uplink_open(worker->loop, worker->options.join_path, &events, worker);
}

void session_close(struct worker_process *worker)
{
    worker->is_joined = false;
    uplink_close(worker->uplink);
    lane_forget(worker);
    jobs_forget(worker);
    site_free(&worker->site);
    free(worker->last_failure);
}
