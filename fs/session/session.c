/*
 * Runs the scheduler, and stops it in order whatever the cause. Its states:
 *
 *   starting   until the sites of the command line are saved.
 *   serving    until an unmount, a signal, `pilotfs unmount`, or another mount taking the state.
 *   draining   no request is taken, and those under way end. Then the tree is closed.
 *   stopping   until the service has stopped. Then all is freed.
 *   abandoned  one of the last two took too long: the state is synced, and the process exits.
 */
#include "fs/session/session.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long a stop waits for the requests under way, and then for its blocks. */
#define DRAIN_PATIENCE_MS (10 * SECOND_MS)
#define WIND_DOWN_PATIENCE_MS (50 * SECOND_MS) /* the service gives up by itself before this */
#define STOP_CHECK_MS SECOND_MS
#define IDLE_CHECKS 5

static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };

struct session {
    const struct session_options *options;
    uv_loop_t loop;
    struct service *service;
    struct tree *tree;
    struct server *server;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_prepare_t drain;
    uv_timer_t stall;
    uint64_t stop_began_ms;
    int idle_checks;
    bool is_abandoned; /* work that hangs is left behind, so nothing can be freed */

    bool is_stopping, are_files_closed, cancel;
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
    server_answer_stop(session->server, session->status, session->error);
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
    server_answer_stop(session->server, session->status, session->error);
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
    if (server_is_busy(session->server) || tree_is_busy(session->tree))
        return;
    uv_close((uv_handle_t *)drain, NULL);
    server_close(session->server);
    tree_close(session->tree, session->are_files_closed);
    service_stop_watched(session, on_service_stopped);
}

static void on_stalled(uv_timer_t *stall)
{
    struct session *session = CONTAINER_OF(stall, struct session, stall);
    session->is_abandoned = true;
    uv_prepare_stop(&session->drain);
    service_stop_watched(session, on_wound_down);
}

void session_stop(struct session *session, bool are_files_closed, bool cancel)
{
    struct session_mount *mount = session->options->mount;
    session->cancel |= cancel;
    if (session->is_stopping)
        return;
    session->is_stopping = true;
    session->are_files_closed = are_files_closed;
    if (mount)
        mount->close(mount);
    server_drain(session->server);
    uv_prepare_init(&session->loop, &session->drain);
    session->drain.data = session;
    uv_prepare_start(&session->drain, on_drain);
    uv_timer_init(&session->loop, &session->stall);
    uv_timer_start(&session->stall, on_stalled, DRAIN_PATIENCE_MS, 0);
}

static void on_stop_order(void *context, bool cancel)
{
    struct session *session = context;
    struct session_mount *mount = session->options->mount;
    session->cancel |= cancel;
    if (mount && !session->is_stopping)
        mount->serve_last(mount);
    session_stop(session, false, cancel);
}

static void on_stop_signal(uv_signal_t *signal, int number)
{
    on_stop_order(signal->data, false);
}

static void on_displaced(void *session)
{
    session_fail(session, -ESTALE,
                 &(struct error){ .text = "another mount has taken the state directory over" });
    session_stop(session, false, false);
}

/* ---- Starting ---- */

static void on_sites_saved(void *context, int status, const struct error *error)
{
    struct session *session = context;
    session_fail(session, status, error);
    if (session->status < 0)
        session_stop(session, false, false);
    if (session->is_stopping)
        return;
    session->options->ready(session->options->context);
    if (session->options->mount)
        session->options->mount->start(session->options->mount);
}

/* Without sites to save, even a full disk does not keep the mount from answering. */
static void session_start(struct session *session)
{
    session->tree = tree_new(&session->loop, session->service, on_displaced, session);
    session->server =
        server_new(&session->loop, session->service, session->tree, on_stop_order, session);
    server_listen(session->server);
    if (session->options->mount)
        session->options->mount->open(session->options->mount, session, &session->loop,
                                      session->tree, session->server);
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
    tree_free(session->tree);
    uv_run(&session->loop, UV_RUN_DEFAULT);
    server_free(session->server);
    service_free(session->service);
}

int session_run(const struct session_options *options, struct error *error)
{
    struct session session = { .options = options, .error = error };
    uv_loop_init(&session.loop);
    session_serve(&session);
    uv_loop_close(&session.loop);
    if (options->mount)
        options->mount->end(options->mount, session.status, error);
    if (session.is_abandoned) { /* exit would wait for the thread that hangs */
        if (session.status < 0)
            fprintf(stderr, "pilotfs: %s\n", error->text);
        _exit(session.status < 0);
    }
    return session.status;
}
