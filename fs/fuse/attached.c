/*
 * An attached mount: a process that passes the kernel's requests to the scheduler over the link.
 * While that is away, a reader with an open file waits for it as `pilotfs wait` does. Other
 * requests wait for a moment, as a restart takes. Then they fail with ENOTCONN until it is back.
 */
#include "fs/fuse/attached.h"
#include "pilotfs/system.h"
#include "pilotfs/wire.h"
#include "schema/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define AWAY_PATIENCE_MS (5 * SECOND_MS)
#define MIN_REDIAL_MS 20
#define MAX_REDIAL_MS SECOND_MS
#define SILENCE_CHECK_MS (10 * SECOND_MS)

/* ---- The line ---- */

static void attachment_note_away(struct attachment *attachment)
{
    attachment->away_since_ms = attachment->away_since_ms ?: clock_read_ms(CLOCK_MONOTONIC);
}

/* Others may have been carried out, so their callers must hear of the loss. */
static bool call_may_be_repeated(const struct call *call)
{
    return call->kind == CALL_LOOKUP || call->kind == CALL_GET_ATTRIBUTES ||
           call->kind == CALL_READ_LINK || call->kind == CALL_LIST || call->kind == CALL_OPEN ||
           call->kind == CALL_CREATE || call->kind == CALL_READ;
}

static void attachment_hang_up(struct attachment *attachment)
{
    line_close(attachment->line);
    attachment->line = NULL;
    attachment->dials++;
    attachment->is_refused = false;
    attachment_note_away(attachment);
    struct forwarded *request, *next;
    TAILQ_FOREACH_SAFE(request, &attachment->requests, in_attachment, next) {
        if (request->is_sent && !call_may_be_repeated(&request->call))
            request_fail(request, -ECONNABORTED);
        else
            request->is_sent = false;
    }
}

/* A line that has failed is readable, and is given up when it is read. */
static void frame_send(struct attachment *attachment, struct buf *frame)
{
    struct error unused;
    if (attachment->line && line_send(attachment->line, buf_bytes(frame), &unused) < 0)
        shutdown(line_descriptor(attachment->line), SHUT_RDWR);
    buf_free(frame);
}

static void call_send_unanswered(struct attachment *attachment, const struct call *call)
{
    struct buf frame = { 0 };
    call_encode(call, &frame);
    frame_send(attachment, &frame);
}

void handle_release(struct attachment *attachment, uint64_t handle)
{
    call_send_unanswered(attachment, &(struct call){ .kind = CALL_RELEASE, .handle = handle });
}

/* ---- Requests ---- */

static void request_send(struct forwarded *request)
{
    struct attachment *attachment = request->attachment;
    struct buf frame = { 0 };
    int status;
    request->call.id = ++attachment->calls;
    if (!request_encode(request, &frame, &status)) {
        request_fail(request, status);
    } else if (attachment->line && !attachment->is_refused) {
        request->is_sent = true;
        frame_send(attachment, &frame);
    } else if (fuse_req_interrupted(request->req)) {
        request_fail(request, -EINTR);
    }
    buf_free(&frame);
}

/* libfuse holds a lock here, so the request is answered later, when it is next looked at. */
static void on_interrupt(fuse_req_t req, void *context)
{
    const struct forwarded *request = context;
    if (request->is_sent)
        call_send_unanswered(request->attachment,
                             &(struct call){ .id = request->call.id, .kind = CALL_INTERRUPT });
}

void request_forward(struct forwarded *request)
{
    TAILQ_INSERT_TAIL(&request->attachment->requests, request, in_attachment);
    fuse_req_interrupt_func(request->req, on_interrupt, request);
}

static void reply_take(struct attachment *attachment, const struct reply *reply)
{
    struct forwarded *request;
    TAILQ_FOREACH(request, &attachment->requests, in_attachment)
        if (request->is_sent && request->call.id == reply->id)
            break;
    if (request && reply->failure == ENOTCONN) {
        request->is_sent = false;
        attachment->is_refused = true;
        attachment_note_away(attachment);
    } else if (request) {
        attachment->away_since_ms = attachment->is_refused ? attachment->away_since_ms : 0;
        request_answer(request, reply);
    }
}

static void replies_take(struct attachment *attachment)
{
    struct bytes frame;
    struct error unused;
    int got;
    while ((got = line_receive(attachment->line, 0, &frame, &unused)) > 0) {
        struct reply reply = { 0 };
        struct arena arena;
        arena_init(&arena);
        bool is_sound = reply_decode(frame, &reply, &arena);
        if (is_sound)
            reply_take(attachment, &reply);
        reply_free(&reply);
        arena_free(&arena);
        if (!is_sound)
            break;
    }
    if (got)
        attachment_hang_up(attachment);
}

/* It dials only when a request needs it to, so a mount that nobody uses costs nothing. */
static bool attachment_dial(struct attachment *attachment)
{
    struct error unused;
    if (attachment->line || clock_read_ms(CLOCK_MONOTONIC) < attachment->redial_ms)
        return false;
    line_dial_queue(attachment->state_directory, &attachment->line, &unused);
    attachment_note_away(attachment);
    int64_t now_ms = clock_read_ms(CLOCK_MONOTONIC), away_ms = now_ms - attachment->away_since_ms;
    attachment->redial_ms = now_ms + MIN(MAX(away_ms / 4, MIN_REDIAL_MS), MAX_REDIAL_MS);
    return true;
}

/* Sends what has not been sent, or fails it. Returns whether some must wait. */
static bool requests_advance(struct attachment *attachment)
{
    bool has_dialled = false, has_waiting = false;
    struct forwarded *request, *next;
    TAILQ_FOREACH(request, &attachment->requests, in_attachment)
        has_dialled |= !request->is_sent && !has_dialled && attachment_dial(attachment);
    /* Nothing fails for a scheduler that has come back since the last try. */
    bool is_away = attachment->is_refused || (has_dialled && !attachment->line);
    int64_t away_ms = is_away ? clock_read_ms(CLOCK_MONOTONIC) - attachment->away_since_ms : 0;
    TAILQ_FOREACH_SAFE(request, &attachment->requests, in_attachment, next) {
        if (!request->is_sent &&
            away_ms >= (request_is_of_reader(request) ? RESTART_PATIENCE_MS : AWAY_PATIENCE_MS))
            request_fail(request, -ENOTCONN);
        else if (!request->is_sent)
            request_send(request);
    }
    TAILQ_FOREACH(request, &attachment->requests, in_attachment)
        has_waiting |= !request->is_sent;
    return has_waiting;
}

/* ---- The process ---- */

static int signals_open(void)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    if (!signal_is_under_nohup(SIGHUP))
        sigaddset(&stops, SIGHUP);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    return signalfd(-1, &stops, SFD_CLOEXEC);
}

static void kernel_serve(struct attachment *attachment)
{
    struct kernel_link *kernel = &attachment->kernel;
    int got = fuse_session_receive_buf(kernel->fuse, &kernel->request);
    if (got > 0)
        fuse_session_process_buf(kernel->fuse, &kernel->request);
    else if (got != -EAGAIN && got != -EINTR)
        attachment->is_stopping = true;
    if (!attachment->line)
        attachment->redial_ms =
            MIN(attachment->redial_ms, clock_read_ms(CLOCK_MONOTONIC) + MIN_REDIAL_MS);
}

static void attachment_serve(struct attachment *attachment, int signals)
{
    int fuse = fuse_session_fd(attachment->kernel.fuse);
    fcntl(fuse, F_SETFL, fcntl(fuse, F_GETFL) | O_NONBLOCK);
    while (!attachment->is_stopping) {
        bool has_waiting = requests_advance(attachment);
        int64_t timeout_ms = attachment->line ? SILENCE_CHECK_MS : -1;
        if (has_waiting)
            timeout_ms = MAX(attachment->redial_ms - clock_read_ms(CLOCK_MONOTONIC), MIN_REDIAL_MS);
        /* A long write may have taken in replies while it waited for room. */
        if (attachment->line && line_has_input(attachment->line))
            timeout_ms = 0;
        struct pollfd watches[] = {
            { attachment->line ? line_descriptor(attachment->line) : -1, POLLIN, 0 },
            { fuse, POLLIN, 0 },
            { signals, POLLIN, 0 },
        };
        int ready = poll(watches, COUNT_OF(watches), (int)timeout_ms);
        if (attachment->line && (watches[0].revents || ready == 0))
            replies_take(attachment);
        if (watches[1].revents)
            kernel_serve(attachment);
        attachment->is_stopping |= watches[2].revents != 0;
    }
}

int attached_run(const struct session_options *options, struct error *error)
{
    struct attachment attachment = { .state_directory = options->service.state_directory,
                                     .dials = 1 };
    TAILQ_INIT(&attachment.requests);
    int status = kernel_mount(&attachment.kernel, options->service.mount_path,
                              attachment.state_directory, &attached_ops, &attachment, error);
    if (status < 0)
        return status;
    int signals = signals_open();
    options->ready(options->context);
    attachment_serve(&attachment, signals);
    for (struct forwarded *request; (request = TAILQ_FIRST(&attachment.requests));)
        request_fail(request, -ENOTCONN);
    attachment_forget_all(&attachment);
    line_close(attachment.line);
    if (attachment.stop_request)
        reply_stopped(attachment.stop_request, 0, NULL);
    kernel_unmount(&attachment.kernel);
    kernel_free(&attachment.kernel);
    close(signals);
    return 0;
}
