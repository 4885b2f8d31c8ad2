/*
 * A task's output, from its pipe until the mount has committed it, and then its result.
 *
 * Memory is bounded. At the bound, a task waits for a mount that is taking output, as it would for
 * a disk; with no such mount, output goes to a file.
 */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* ---- Backlogs: lists of chunks, each in memory or on disk ---- */

struct output_chunk {
    TAILQ_ENTRY(output_chunk) link;
    uint64_t offset, len;
    bool is_on_disk;
    char data[];
};

void backlog_init(struct output_backlog *backlog, struct backlog_totals *totals, uint64_t from)
{
    *backlog = (struct output_backlog){ .totals = totals, .file = -1 };
    TAILQ_INIT(&backlog->chunks);
    backlog->acked = backlog->sent = backlog->end = from;
}

static int64_t chunk_memory_bytes(const struct output_chunk *chunk)
{
    return (int64_t)(sizeof *chunk + (chunk->is_on_disk ? 0 : chunk->len));
}

static void chunk_append(struct output_backlog *backlog, struct output_chunk *chunk)
{
    TAILQ_INSERT_TAIL(&backlog->chunks, chunk, link);
    backlog->totals->memory_bytes += chunk_memory_bytes(chunk);
    if (!backlog->unsent)
        backlog->unsent = chunk;
}

static void chunk_remove(struct output_backlog *backlog, struct output_chunk *chunk)
{
    if (backlog->unsent == chunk)
        backlog->unsent = TAILQ_NEXT(chunk, link);
    TAILQ_REMOVE(&backlog->chunks, chunk, link);
    backlog->totals->memory_bytes -= chunk_memory_bytes(chunk);
    free(chunk);
}

/* Takes a chunk in memory whose data has been filled in. */
static void backlog_extend(struct output_backlog *backlog, struct output_chunk *chunk, size_t len)
{
    chunk->offset = backlog->end;
    chunk->len = len;
    chunk->is_on_disk = false;
    backlog->end += len;
    chunk_append(backlog, chunk);
}

/* Reads bytes that are known to be waiting in fd, into memory. */
static void backlog_read(struct output_backlog *backlog, int fd, size_t len)
{
    struct output_chunk *chunk = xmalloc(sizeof *chunk + len);
    ssize_t got = read(fd, chunk->data, len);
    if (got > 0)
        backlog_extend(backlog, chunk, (size_t)got);
    else
        free(chunk);
}

/* Moves what was last read to a file in folder. If that fails, it stays in memory. */
static int backlog_spill(struct output_backlog *backlog, const char *folder)
{
    struct output_chunk *last = TAILQ_LAST(&backlog->chunks, chunk_list);
    if (!last || last->is_on_disk || last->offset < backlog->sent)
        return 0;
    if (backlog->file < 0)
        backlog->file = disk_open_unnamed(folder);
    if (backlog->file < 0)
        return backlog->file;
    int failure = disk_write_at(backlog->file, (struct bytes){ last->data, last->len },
                                (int64_t)last->offset);
    if (failure)
        return failure;

    struct output_chunk *extent = TAILQ_PREV(last, chunk_list, link);
    struct output_chunk spilled = { .offset = last->offset, .len = last->len, .is_on_disk = true };
    chunk_remove(backlog, last);
    if (extent && extent->is_on_disk && backlog->unsent) {
        extent->len += spilled.len;
        return 0;
    }
    extent = xmalloc(sizeof *extent);
    *extent = spilled;
    chunk_append(backlog, extent);
    return 0;
}

static void cursors_move(struct output_backlog *backlog, uint64_t acked, uint64_t sent)
{
    assert(acked <= sent && sent <= backlog->end);
    backlog->totals->in_flight_bytes -= (int64_t)(backlog->sent - backlog->acked);
    backlog->totals->in_flight_bytes += (int64_t)(sent - acked);
    backlog->acked = acked;
    backlog->sent = sent;
}

/* Takes the next piece to send, which lasts until the backlog or spare is next used. */
static int backlog_next(struct output_backlog *backlog, struct buf *spare, struct output *piece)
{
    struct output_chunk *chunk = backlog->unsent;
    uint64_t left = chunk->offset + chunk->len - backlog->sent;
    piece->offset = backlog->sent;
    piece->data.len = MIN(left, WIRE_MAX_OUTPUT_BYTES);
    if (chunk->is_on_disk) {
        char *room = buf_reserve(spare, piece->data.len);
        ssize_t got = pread(backlog->file, room, piece->data.len, (off_t)piece->offset);
        if (got <= 0)
            return got ? -errno : -EIO;
        piece->data = (struct bytes){ room, (size_t)got };
    } else {
        piece->data.data = chunk->data + (piece->offset - chunk->offset);
    }
    if (piece->data.len == left)
        backlog->unsent = TAILQ_NEXT(chunk, link);
    cursors_move(backlog, backlog->acked, backlog->sent + piece->data.len);
    return 0;
}

/* Frees all that comes before offset. */
static void backlog_ack(struct output_backlog *backlog, uint64_t offset)
{
    /* After a rejoin, the mount may have more than has been sent again. */
    offset = MAX(MIN(offset, backlog->end), backlog->acked);
    cursors_move(backlog, offset, MAX(backlog->sent, offset));
    struct output_chunk *chunk, *next;
    TAILQ_FOREACH_SAFE(chunk, &backlog->chunks, link, next) {
        if (chunk->offset + chunk->len > offset)
            return;
        chunk_remove(backlog, chunk);
    }
    if (backlog->file >= 0)
        close(backlog->file);
    backlog->file = -1;
}

/* All that is not acknowledged becomes unsent again. */
static void backlog_rewind(struct output_backlog *backlog)
{
    cursors_move(backlog, backlog->acked, backlog->acked);
    backlog->unsent = TAILQ_FIRST(&backlog->chunks);
}

/* ---- Reading pipes ---- */

#define MEMORY_BYTES (2 * WIRE_OUTPUT_WINDOW_BYTES)
#define STALL_MS 2000
#define DEFAULT_PIPE_BYTES (64 * KIB)

struct capture {
    uv_poll_t poll;
    LIST_ENTRY(capture) paused_link;
    struct worker_task *task;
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

static void spill(struct worker_process *worker, struct output_backlog *backlog)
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
    struct worker_task *task = capture->task;
    ssize_t got = read(capture->pipe, buf_reserve(&task->worker->outbox.spare, len), len);
    task->output_cut_bytes[capture->stream] += MAX(got, 0);
}

/* Takes all that is in the pipe now, and returns how much that was. */
static int capture_read(struct capture *capture)
{
    struct worker_task *task = capture->task;
    struct outbox *outbox = &task->worker->outbox;
    struct output_backlog *backlog = &task->backlogs[capture->stream];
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

void capture_take(struct worker_task *task, int stream, struct bytes text)
{
    struct outbox *outbox = &task->worker->outbox;
    size_t kept = (size_t)MIN((int64_t)text.len, task->output_room_bytes[stream]);
    task->output_room_bytes[stream] -= (int64_t)kept;
    task->output_cut_bytes[stream] += (int64_t)(text.len - kept);
    if (!kept)
        return;
    bool is_over = memory_is_full(outbox);
    struct output_chunk *chunk = xmalloc(sizeof *chunk + kept);
    memcpy(chunk->data, text.data, kept);
    backlog_extend(&task->backlogs[stream], chunk, kept);
    if (is_over && may_spill(outbox))
        spill(task->worker, &task->backlogs[stream]);
}

static void on_stall(uv_timer_t *timer)
{
    captures_resume(CONTAINER_OF(timer, struct worker_process, outbox.stall_timer), true);
}

bool captures_must_wait(struct worker_process *worker)
{
    struct outbox *outbox = &worker->outbox;
    if (!memory_is_full(outbox) || may_spill(outbox))
        return false;
    if (!outbox->is_stalled && !uv_is_active((uv_handle_t *)&outbox->stall_timer))
        uv_timer_start(&outbox->stall_timer, on_stall, STALL_MS, 0);
    return true;
}

static void capture_pause(struct capture *capture)
{
    uv_poll_stop(&capture->poll);
    capture->is_paused = true;
    LIST_INSERT_HEAD(&capture->task->worker->outbox.paused, capture, paused_link);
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
    if (capture->task->output_room_bytes[capture->stream] &&
        captures_must_wait(capture->task->worker)) {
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

void capture_begin(struct worker_task *task, int stream, int pipe)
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

void captures_finish(struct worker_task *task)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct capture *capture = task->captures[stream];
        if (capture) {
            capture_read(capture);
            capture_close(capture);
        }
    }
}

void captures_resume(struct worker_process *worker, bool is_stalled)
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

/* ---- Sending, within the window ---- */

#define BRIEF_TASK_MS 50
#define GATHER_MS 5

struct message task_result(const struct worker_task *task)
{
    return (struct message){
        .kind = MESSAGE_RESULT,
        .attempt = task->id,
        .outcome = task->outcome,
        .left = task->left,
        .times = { task->turn.held_us, lane_clock_ms() },
        .next = task_begun(task->turn.next),
    };
}

/* Sent alone, such a result would make the mount start the task again on this same worker. */
bool task_is_lost_with_worker(const struct worker_task *task)
{
    return task->worker->leave.phase != LEAVE_NOT_YET && task->outcome.reason == REASON_LOST;
}

static bool has_unsent(const struct worker_task *task)
{
    return task->backlogs[0].unsent || task->backlogs[1].unsent;
}

static bool window_is_open(const struct worker_process *worker)
{
    return worker->is_joined && worker->outbox.totals.in_flight_bytes + WIRE_MAX_OUTPUT_BYTES <=
                                    WIRE_OUTPUT_WINDOW_BYTES;
}

/* stderr goes first, so that a flood on stdout does not hold it up. */
static bool piece_take(struct worker_task *task, struct message *message)
{
    int stream = task->backlogs[1].unsent ? 1 : 0;
    struct output_backlog *backlog = &task->backlogs[stream];
    *message = (struct message){ .kind = MESSAGE_OUTPUT,
                                 .attempt = task->id,
                                 .output.stream = STDOUT_FILENO + stream };
    int failure = backlog_next(backlog, &task->worker->outbox.spare, &message->output);
    if (failure) {
        worker_log(task->worker, "output that was kept in %s is lost: %s", task->worker->scratch,
                   strerror(-failure));
        task->output_room_bytes[stream] = 0;
        task_lose_output(task);
        backlog_ack(backlog, backlog->end);
    }
    return !failure;
}

static void piece_send(struct worker_task *task)
{
    struct message message;
    if (piece_take(task, &message))
        uplink_send(task->worker->uplink, &message);
}

static void queue_leave(struct worker_task *task)
{
    if (task->is_in_outbox)
        TAILQ_REMOVE(&task->worker->outbox.tasks, task, outbox_link);
    task->is_in_outbox = false;
}

static void queue_enter(struct worker_task *task)
{
    if (!task->is_in_outbox)
        TAILQ_INSERT_TAIL(&task->worker->outbox.tasks, task, outbox_link);
    task->is_in_outbox = true;
}

/* Puts it in line if it has output to send, and otherwise sends its result if that is due. */
static void task_route(struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    if (task_is_untold(task))
        return;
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
    if (task->turn.next)
        queue_enter(task->turn.next);
}

void outbox_flush(struct worker_process *worker)
{
    for (struct worker_task *task;
         window_is_open(worker) && (task = TAILQ_FIRST(&worker->outbox.tasks));) {
        queue_leave(task);
        if (has_unsent(task))
            piece_send(task);
        task_route(task);
    }
}

/* Whether this worker's other tasks keep every cpu busy, so that a new one would only wait. */
static bool cpus_are_taken(const struct worker_process *worker)
{
    unsigned cpus = worker->node.cpus_online, tasks = 0, runnable = 0;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        tasks++;
    char load[64];
    /* With fewer tasks for each cpu, some cpu goes idle while a result waits. */
    return tasks > 2 * cpus && file_head_read("/proc/loadavg", load, sizeof load) > 0 &&
           sscanf(load, "%*s %*s %*s %u", &runnable) == 1 && runnable > cpus;
}

static void on_gathered(uv_timer_t *timer)
{
    outbox_flush(CONTAINER_OF(timer, struct worker_process, outbox.gather_timer));
}

/*
 * Results that go together cost the mount one commit. They wait only while no cpu goes idle, and
 * not behind other tasks' output that the window holds back.
 */
static bool result_gather(struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    if (task->phase != TASK_ENDED || worker->leave.phase != LEAVE_NOT_YET ||
        !window_is_open(worker))
        return false;
    bool has_successor = task->turn.next && lane_has_tasks(worker);
    if (!has_successor && (lane_has_tasks(worker) || task->outcome.elapsed_ms > BRIEF_TASK_MS ||
                           !cpus_are_taken(worker)))
        return false;
    if (TAILQ_EMPTY(&worker->outbox.tasks))
        uv_timer_start(&worker->outbox.gather_timer, on_gathered,
                       has_successor ? RESULTS_GATHER_MS : GATHER_MS, 0);
    if (!task_is_untold(task))
        queue_enter(task);
    return true;
}

void outbox_post(struct worker_task *task)
{
    if (result_gather(task) || (task_is_untold(task) && task->phase != TASK_ENDED))
        return;
    task_route(task);
    outbox_flush(task->worker);
}

void outbox_acknowledge(struct worker_task *task, const struct output *ack)
{
    backlog_ack(&task->backlogs[ack->stream == STDERR_FILENO], ack->offset);
    outbox_post(task);
}

void outbox_withdraw(struct worker_task *task)
{
    queue_leave(task);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        backlog_ack(&task->backlogs[stream], task->backlogs[stream].end);
}

static void task_rewind(struct worker_task *task)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        backlog_rewind(&task->backlogs[stream]);
    task->is_result_sent = false;
}

void outbox_resend(struct worker_process *worker)
{
    for (struct worker_task *task = worker->tasks; task; task = task->hh.next) {
        queue_leave(task);
        task_rewind(task);
    }
    for (struct worker_task *task = worker->tasks; task; task = task->hh.next)
        task_route(task);
    outbox_flush(worker);
}

void outbox_spool(struct worker_task *task, struct spool *spool)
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
