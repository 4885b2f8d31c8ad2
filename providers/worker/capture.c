/*
 * Reads tasks' pipes into their backlogs, in bounded memory. At the bound, a task waits for a mount
 * that is taking output, as it would for a disk; with no such mount, output goes to a file.
 */
#include "providers/worker/worker.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MEMORY_BYTES (2 * WIRE_OUTPUT_WINDOW_BYTES)
#define STALL_MS 2000
#define DEFAULT_PIPE_BYTES (64 * KIB)

struct capture {
    uv_poll_t poll;
    LIST_ENTRY(capture) paused_link;
    struct task *task;
    int stream, pipe;
    bool is_paused, is_wide;
};

static bool memory_is_full(const struct outbox *outbox)
{
    return outbox->totals.memory_bytes >= MEMORY_BYTES;
}

static bool may_spill(const struct outbox *outbox)
{
    return outbox->is_stalled && !outbox->is_disk_bad;
}

static void spill(struct worker *worker, struct backlog *backlog)
{
    int failure = backlog_spill(backlog, worker->scratch);
    if (!failure)
        return;
    worker->outbox.is_disk_bad = true;
    worker_log(worker, "cannot keep output in %s: %s; tasks that write will wait for the mount",
               worker->scratch, strerror(-failure));
}

static void excess_discard(struct capture *capture, size_t len)
{
    struct task *task = capture->task;
    ssize_t got = read(capture->pipe, buf_reserve(&task->worker->outbox.spare, len), len);
    task->output_cut_bytes[capture->stream] += MAX(got, 0);
}

/* Takes all that is in the pipe now, and returns how much that was. */
static int capture_read(struct capture *capture)
{
    struct task *task = capture->task;
    struct outbox *outbox = &task->worker->outbox;
    struct backlog *backlog = &task->backlogs[capture->stream];
    int waiting = 0;
    ioctl(capture->pipe, FIONREAD, &waiting);
    int64_t kept = MIN(waiting, task->output_room_bytes[capture->stream]);
    if (kept) {
        bool is_over = memory_is_full(outbox);
        task->output_room_bytes[capture->stream] -= kept;
        backlog_read(backlog, capture->pipe, (size_t)kept);
        if (is_over && may_spill(outbox))
            spill(task->worker, backlog);
        outbox_post(task);
    }
    if (waiting > kept)
        excess_discard(capture, (size_t)(waiting - kept));
    return waiting;
}

static void on_stall(uv_timer_t *timer)
{
    captures_resume(CONTAINER_OF(timer, struct worker, outbox.stall_timer), true);
}

static void capture_pause(struct capture *capture)
{
    struct outbox *outbox = &capture->task->worker->outbox;
    uv_poll_stop(&capture->poll);
    capture->is_paused = true;
    LIST_INSERT_HEAD(&outbox->paused, capture, paused_link);
    if (!outbox->is_stalled && !uv_is_active((uv_handle_t *)&outbox->stall_timer))
        uv_timer_start(&outbox->stall_timer, on_stall, STALL_MS, 0);
}

static void on_capture_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct capture, poll));
}

static void capture_close(struct capture *capture)
{
    capture->task->captures[capture->stream] = NULL;
    if (capture->is_paused)
        LIST_REMOVE(capture, paused_link);
    uv_close((uv_handle_t *)&capture->poll, on_capture_closed);
    close(capture->pipe);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct capture *capture = CONTAINER_OF(poll, struct capture, poll);
    const struct outbox *outbox = &capture->task->worker->outbox;
    if (memory_is_full(outbox) && !may_spill(outbox) &&
        capture->task->output_room_bytes[capture->stream]) {
        capture_pause(capture);
        return;
    }
    int len = capture_read(capture);
    if (!len) {
        capture_close(capture);
    } else if (len >= DEFAULT_PIPE_BYTES && !capture->is_wide) {
        /* Only for a task that fills its pipe, since the kernel limits a user's total. */
        fcntl(capture->pipe, F_SETPIPE_SZ, (int)WIRE_MAX_OUTPUT_BYTES);
        capture->is_wide = true;
    }
}

void capture_begin(struct task *task, int stream, int pipe)
{
    struct capture *capture = xmalloc(sizeof *capture);
    *capture = (struct capture){ .task = task, .stream = stream, .pipe = pipe };
    int failure = uv_poll_init(task->worker->loop, &capture->poll, pipe);
    if (failure) {
        worker_log(task->worker, "cannot read a task's output: it has run out of descriptors");
        task_lose_output(task);
        close(pipe);
        free(capture);
        return;
    }
    task->captures[stream] = capture;
    uv_poll_start(&capture->poll, UV_READABLE, on_readable);
}

void captures_finish(struct task *task)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct capture *capture = task->captures[stream];
        if (capture) {
            capture_read(capture);
            capture_close(capture);
        }
    }
}

void captures_resume(struct worker *worker, bool is_stalled)
{
    struct outbox *outbox = &worker->outbox;
    outbox->is_stalled = is_stalled;
    outbox->is_disk_bad &= is_stalled;
    uv_timer_stop(&outbox->stall_timer);
    for (struct capture *capture; (capture = LIST_FIRST(&outbox->paused));) {
        LIST_REMOVE(capture, paused_link);
        capture->is_paused = false;
        uv_poll_start(&capture->poll, UV_READABLE, on_readable);
    }
}
