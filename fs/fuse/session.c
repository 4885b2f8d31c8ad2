/*
 * Serves the kernel's requests from the loop, and stops in order whatever the cause. Its states:
 *
 *   starting   until the sites of the command line are saved.
 *   serving    until an unmount, a signal, `pilotfs unmount`, or another mount taking the state.
 *   draining   no request is read, and those under way end. Then the tree is closed.
 *   stopping   until the service has stopped. Then all is freed.
 *   abandoned  one of the last two took too long: the state is synced, and the process exits.
 */
#include "fs/fuse/internal.h"
#include "pilotfs/system.h"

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

#define TABLE_SETTLE_MS 20 /* an automounter makes its changes in runs */
#define TABLE_RETRY_MS SECOND_MS
#define MISSES_TO_BE_SURE 3 /* a table that changes while it is read may lack a row */

static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };

struct session {
    const struct session_options *options;
    uv_loop_t loop;
    struct fuse_session *fuse;
    struct fuse_buf request;
    struct service *service;
    struct mounted_tree mounted;
    dev_t device; /* 0 if it is not known */
    int table_fd; /* the kernel's table of mounts, or -1 if that is not watched */
    uv_poll_t table_poll;
    uv_timer_t table_timer;
    int table_misses;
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
    bool is_wound_down = core_is_stopped(service_core(session->service));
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
    service_flush(session->service, true, on_wound_down, session);
}

static void service_stop_watched(struct session *session, service_done_fn *done)
{
    session->stop_began_ms = uv_now(&session->loop);
    uv_timer_start(&session->stall, on_stop_check, STOP_CHECK_MS, STOP_CHECK_MS);
    service_stop(session->service, session->cancel, done, session);
}

static void on_drain(uv_prepare_t *drain)
{
    struct session *session = drain->data;
    if (tree_is_busy(session->mounted.tree))
        return;
    uv_close((uv_handle_t *)drain, NULL);
    tree_close(session->mounted.tree, session->are_files_closed);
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
    uv_close((uv_handle_t *)&session->table_timer, NULL);
    if (session->table_fd >= 0) {
        uv_close((uv_handle_t *)&session->table_poll, NULL);
        close(session->table_fd);
    }
    uv_prepare_init(&session->loop, &session->drain);
    session->drain.data = session;
    uv_prepare_start(&session->drain, on_drain);
    uv_timer_init(&session->loop, &session->stall);
    uv_timer_start(&session->stall, on_stalled, DRAIN_PATIENCE_MS, 0);
}

static void on_stop_order(struct mounted_tree *mounted, fuse_req_t req, bool cancel)
{
    struct session *session = CONTAINER_OF(mounted, struct session, mounted);
    session->stop_request = req;
    session->cancel = cancel;
    session_stop(session);
}

static void on_displaced(void *session)
{
    session_fail(session, -ESTALE,
                 &(struct error){ .text = "another mount has taken the state directory over" });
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

/*
 * After a lazy unmount the kernel keeps a mount going while anything inside it is held, and does
 * not say that no path leads to it any more. Only its table of mounts shows that.
 */
static void on_table_due(uv_timer_t *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, table_timer);
    int count = mountpoint_count(session->device);
    session->table_misses = count == 0 ? session->table_misses + 1 : 0;
    if (session->table_misses == MISSES_TO_BE_SURE)
        serve_last(session);
    else if (count <= 0)
        uv_timer_start(timer, on_table_due, count < 0 ? TABLE_RETRY_MS : TABLE_SETTLE_MS, 0);
}

static void on_table_changed(uv_poll_t *poll, int status, int events)
{
    uv_timer_t *timer = &CONTAINER_OF(poll, struct session, table_poll)->table_timer;
    if (!uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, on_table_due, TABLE_SETTLE_MS, 0);
}

static void watch_mount_table(struct session *session)
{
    uv_timer_init(&session->loop, &session->table_timer);
    int fd = session->device ? open(MOUNT_TABLE, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0 && uv_poll_init(&session->loop, &session->table_poll, fd) < 0) {
        close(fd);
        fd = -1;
    }
    session->table_fd = fd;
    if (fd < 0)
        return;
    uv_poll_start(&session->table_poll, UV_PRIORITIZED, on_table_changed);
    uv_timer_start(&session->table_timer, on_table_due, TABLE_SETTLE_MS, 0);
}

/* ---- Starting ---- */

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

/* Without sites to save, even a full disk does not keep the mount from answering. */
static void session_start(struct session *session)
{
    session->mounted.tree = tree_new(&session->loop, session->service, on_displaced, session);
    session->mounted.on_stop_order = on_stop_order;
    uv_poll_init(&session->loop, &session->poll, fuse_session_fd(session->fuse));
    session->poll.data = session;
    uv_idle_init(&session->loop, &session->linger);
    watch_mount_table(session);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&session->loop, &session->signals[i]);
        session->signals[i].data = session;
        if (!signal_is_under_nohup(stop_signals[i]))
            uv_signal_start(&session->signals[i], on_stop_signal, stop_signals[i]);
    }
    VEC_FOREACH(site, &session->options->sites) {
        char *file_name = xasprintf("%s.site", site->name);
        struct site_source source = {
            .file_name = file_name,
            .text = bytes_of(site->value),
            .file = { clock_read_ns(CLOCK_REALTIME), strlen(site->value), S_IRUSR | S_IWUSR },
        };
        struct error error;
        session_fail(session, service_site_put(session->service, &source, &error), &error);
        free(file_name);
    }
    if (session->options->sites.count)
        service_flush(session->service, false, on_sites_saved, session);
    else
        on_sites_saved(session, 0, NULL);
}

static void session_serve(struct session *session)
{
    struct service_options options = session->options->service;
    options.loop = &session->loop;
    session->status = service_open(&options, &session->service, session->error);
    if (session->status < 0) {
        uv_run(&session->loop, UV_RUN_DEFAULT);
        return;
    }
    session_start(session);
    uv_run(&session->loop, UV_RUN_DEFAULT);
    if (session->is_abandoned)
        return;
    uv_close((uv_handle_t *)&session->stall, NULL);
    tree_free(session->mounted.tree);
    uv_run(&session->loop, UV_RUN_DEFAULT);
    service_free(session->service);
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
    session.fuse = fuse_session_new(&args, &kernel_ops, sizeof kernel_ops, &session.mounted);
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
    if (session.stop_request) {
        struct stop_order answer = { .status = session.status };
        if (session.status < 0)
            answer.error = *error;
        fuse_reply_ioctl(session.stop_request, 0, &answer, sizeof answer);
    }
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
