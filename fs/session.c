/* Serves the kernel's requests from the loop, and stops in order whatever the cause. */
#include "fs/session.h"

#include "fs/filesystem.h"
#include "fs/ioctls.h"
#include "fs/mountpoint.h"
#include "fs/tether.h"
#include "sched/base/clock.h"
#include "sched/base/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Workers and commits get their turn after this many requests. */
#define REQUESTS_A_TURN 64

/* Requests come in runs, and to sleep and be woken between two costs more than to wait awake. */
#define LINGER_NS 100000

/* How long a stop waits for the requests under way, and then for its blocks. */
#define DRAIN_PATIENCE_MS (10 * SECOND_MS)
#define WIND_DOWN_PATIENCE_MS (50 * SECOND_MS) /* the service gives up by itself before this */
#define STOP_CHECK_MS SECOND_MS
#define IDLE_CHECKS 5

static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };

struct session {
    const struct session_options *options;
    uv_loop_t loop;
    struct fuse_session *fuse;
    struct fuse_buf request;
    struct filesystem fs;
    dev_t device; /* 0 if it is not known */
    struct tether tether;
    uv_poll_t poll;
    uv_idle_t linger;
    uint64_t linger_until_ns;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_prepare_t drain;
    uv_timer_t stall;
    uint64_t stop_began_ms;
    int idle_checks;
    bool is_abandoned; /* work that hangs is left behind, so nothing can be freed */

    bool is_stopping, are_files_closed, cancel;
    fuse_req_t stop_request; /* of `pilotfs unmount` */
    int status;
    struct error *error;
};

static void session_fail(struct session *session, int status, const struct error *error)
{
    if (status == 0 || session->status < 0)
        return;
    session->status = status;
    *session->error = *error;
}

/* ---- Stopping ---- */

static void on_threads_hung(uv_timer_t *stall)
{
    struct session *session = CONTAINER_OF(stall, struct session, stall);
    session->is_abandoned = true;
    uv_stop(&session->loop);
}

static void on_service_stopped(void *context, int status, const struct error *error)
{
    struct session *session = context;
    session_fail(session, status, error);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        uv_close((uv_handle_t *)&session->signals[i], NULL);
    /* All is on disk, but staging on a file system that hangs would keep the loop going. */
    uv_timer_start(&session->stall, on_threads_hung, DRAIN_PATIENCE_MS, 0);
    uv_unref((uv_handle_t *)&session->stall);
}

static void on_wound_down(void *context, int status, const struct error *error)
{
    struct session *session = context;
    if (status == -ESHUTDOWN) /* the service is closing by itself, and will call again */
        return;
    session_fail(session, status, error);
    uv_stop(&session->loop);
}

/*
 * Work may wait for ever, as for a list on a file system that hangs. Nothing has been promised of
 * it, so once all else has long been stopped, that is synced and the process ends without it.
 */
static void on_stop_check(uv_timer_t *stall)
{
    struct session *session = CONTAINER_OF(stall, struct session, stall);
    uint64_t now_ms = uv_now(&session->loop);
    bool is_wound_down = core_is_stopped(session->fs.core);
    bool is_overdue = now_ms >= session->stop_began_ms + WIND_DOWN_PATIENCE_MS;
    session->idle_checks = is_wound_down ? session->idle_checks + 1 : 0;
    if (session->idle_checks < IDLE_CHECKS && !is_overdue)
        return;
    if (!is_wound_down)
        session_fail(session, -ETIMEDOUT,
                     &(struct error){ .text = "not every block was confirmed as cancelled: mount "
                                              "again to finish that" });
    session->is_abandoned = true;
    uv_timer_stop(stall);
    service_flush(session->fs.service, true, on_wound_down, session);
}

static void service_stop_watched(struct session *session, service_done_fn *done)
{
    session->stop_began_ms = uv_now(&session->loop);
    uv_timer_start(&session->stall, on_stop_check, STOP_CHECK_MS, STOP_CHECK_MS);
    service_stop(session->fs.service, session->cancel, done, session);
}

static void on_drain(uv_prepare_t *drain)
{
    struct session *session = drain->data;
    if (session->fs.errands > 0)
        return;
    uv_close((uv_handle_t *)drain, NULL);
    filesystem_close(&session->fs, session->are_files_closed);
    service_stop_watched(session, on_service_stopped);
}

static void on_stalled(uv_timer_t *stall)
{
    struct session *session = CONTAINER_OF(stall, struct session, stall);
    session->is_abandoned = true;
    uv_prepare_stop(&session->drain);
    service_stop_watched(session, on_wound_down);
}

static void session_stop(struct session *session)
{
    if (session->is_stopping)
        return;
    session->is_stopping = true;
    uv_close((uv_handle_t *)&session->poll, NULL);
    uv_close((uv_handle_t *)&session->linger, NULL);
    tether_close(&session->tether);
    uv_prepare_init(&session->loop, &session->drain);
    session->drain.data = session;
    uv_prepare_start(&session->drain, on_drain);
    uv_timer_init(&session->loop, &session->stall);
    uv_timer_start(&session->stall, on_stalled, DRAIN_PATIENCE_MS, 0);
}

static void on_must_stop(struct filesystem *fs, fuse_req_t req, bool cancel)
{
    struct session *session = CONTAINER_OF(fs, struct session, fs);
    if (req) {
        session->stop_request = req;
        session->cancel = cancel;
    } else {
        session_fail(session, -ESTALE,
                     &(struct error){ .text = "another mount has taken the state directory over" });
    }
    session_stop(session);
}

/* ---- Serving ---- */

/* A plain unmount needs every file closed, but it drops the RELEASEs that were still queued. */
static void on_disconnected(struct session *session)
{
    session->are_files_closed = mountpoint_count(session->device) == 0;
    session_stop(session);
}

static void serve(struct session *session, int most)
{
    for (int served = 0; served < most && !session->is_stopping; served++) {
        int got = fuse_session_receive_buf(session->fuse, &session->request);
        if (got == -EAGAIN || got == -EINTR)
            return;
        if (got > 0)
            fuse_session_process_buf(session->fuse, &session->request);
        else
            on_disconnected(session);
    }
}

static void on_linger(uv_idle_t *linger)
{
    if (uv_hrtime() > CONTAINER_OF(linger, struct session, linger)->linger_until_ns)
        uv_idle_stop(linger);
    else
        sched_yield();
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct session *session = poll->data;
    if (status < 0) {
        on_disconnected(session);
        return;
    }
    uv_idle_start(&session->linger, on_linger);
    serve(session, REQUESTS_A_TURN);
    session->linger_until_ns = uv_hrtime() + LINGER_NS;
}

/* A file that was closed a moment ago may have its RELEASE in the queue still. */
static void serve_last(struct session *session)
{
    serve(session, REQUESTS_A_TURN * REQUESTS_A_TURN);
    session_stop(session);
}

static void on_stop_signal(uv_signal_t *signal, int number)
{
    serve_last(signal->data);
}

static void on_detached(struct tether *tether)
{
    serve_last(CONTAINER_OF(tether, struct session, tether));
}

static void on_sites_saved(void *context, int status, const struct error *error)
{
    struct session *session = context;
    session_fail(session, status, error);
    if (session->status < 0)
        session_stop(session);
    if (session->is_stopping)
        return;
    session->options->ready(session->options->context);
    uv_poll_start(&session->poll, UV_READABLE, on_readable);
}

static void put_site(struct session *session, const struct pair *site)
{
    char *file_name = xasprintf("%s.site", site->name);
    struct site_source source = {
        .file_name = file_name,
        .text = bytes_of(site->value),
        .file = { clock_read_ns(CLOCK_REALTIME), strlen(site->value), S_IRUSR | S_IWUSR },
    };
    struct error error;
    session_fail(session, service_site_put(session->fs.service, &source, &error), &error);
    free(file_name);
}

/* Without sites to save, even a full disk does not keep the mount from answering. */
static void session_start(struct session *session, struct service *service)
{
    filesystem_init(&session->fs, &session->loop, service);
    session->fs.must_stop = on_must_stop;
    uv_poll_init(&session->loop, &session->poll, fuse_session_fd(session->fuse));
    session->poll.data = session;
    uv_idle_init(&session->loop, &session->linger);
    tether_open(&session->tether, &session->loop, session->device, on_detached);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&session->loop, &session->signals[i]);
        session->signals[i].data = session;
        if (!signal_is_under_nohup(stop_signals[i]))
            uv_signal_start(&session->signals[i], on_stop_signal, stop_signals[i]);
    }
    VEC_FOREACH(site, &session->options->sites)
        put_site(session, site);
    if (session->options->sites.count)
        service_flush(service, false, on_sites_saved, session);
    else
        on_sites_saved(session, 0, NULL);
}

static void session_serve(struct session *session)
{
    struct service_options options = session->options->service;
    options.loop = &session->loop;
    struct service *service = NULL;
    session->status = service_open(&options, &service, session->error);
    if (session->status < 0) {
        uv_run(&session->loop, UV_RUN_DEFAULT);
        return;
    }
    session_start(session, service);
    uv_run(&session->loop, UV_RUN_DEFAULT);
    if (session->is_abandoned)
        return;
    uv_close((uv_handle_t *)&session->stall, NULL);
    filesystem_free(&session->fs);
    uv_run(&session->loop, UV_RUN_DEFAULT);
    service_free(service);
}

static void answer_stop_request(struct session *session)
{
    struct stop_order answer = { .status = session->status };
    if (session->status < 0)
        answer.error = *session->error;
    fuse_reply_ioctl(session->stop_request, 0, &answer, sizeof answer);
}

/*
 * libfuse unmounts by path, where there may be another mount by now. It leaves the path alone if
 * its descriptor reports an error, as that of a pipe with no reader does.
 */
static void session_unmount(struct session *session)
{
    dev_t on_top;
    int ends[2];
    bool is_elsewhere = mountpoint_find(session->options->service.mount_path, &on_top) >= 0 &&
                        session->device && on_top != session->device;
    if (is_elsewhere && pipe2(ends, O_CLOEXEC) == 0) {
        dup2(ends[1], fuse_session_fd(session->fuse));
        close(ends[0]);
        close(ends[1]);
    }
    fuse_session_unmount(session->fuse);
}

int session_run(const struct session_options *options, struct error *error)
{
    struct session session = { .options = options, .error = error };
    char *words[] = { "pilotfs", "-o", ("fsname=pilotfs,subtype=" MOUNT_SUBTYPE) };
    struct fuse_args args = FUSE_ARGS_INIT(COUNT_OF(words), words);
    session.fuse = fuse_session_new(&args, &filesystem_ops, sizeof filesystem_ops, &session.fs);
    fuse_opt_free_args(&args);
    if (!session.fuse)
        return error_set(error, EIO, "libfuse cannot start a session");
    if (fuse_session_mount(session.fuse, options->service.mount_path) != 0) {
        fuse_session_destroy(session.fuse);
        return mountpoint_explain_failure(options->service.mount_path, error);
    }
    fcntl(fuse_session_fd(session.fuse), F_SETFD, FD_CLOEXEC);
    mountpoint_find(options->service.mount_path, &session.device);
    uv_loop_init(&session.loop);
    session_serve(&session);
    uv_loop_close(&session.loop);
    if (session.stop_request)
        answer_stop_request(&session);
    session_unmount(&session);
    if (session.is_abandoned) { /* exit would wait for the thread that hangs */
        if (session.status < 0)
            fprintf(stderr, "pilotfs: %s\n", error->text);
        _exit(session.status < 0);
    }
    fuse_session_destroy(session.fuse);
    free(session.request.mem);
    return session.status;
}
