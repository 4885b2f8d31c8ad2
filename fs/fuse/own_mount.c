/* The mount of a scheduler: serves the kernel's requests from its loop, and sees an unmount. */
#include "fs/fuse/internal.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* Workers and commits get their turn after this many requests. */
#define REQUESTS_A_TURN 64

/* Requests come in runs, and to sleep and be woken between two costs more than to wait awake. */
#define LINGER_NS 100000

#define TABLE_SETTLE_MS 20 /* an automounter makes its changes in runs */
#define TABLE_RETRY_MS SECOND_MS
#define MISSES_TO_BE_SURE 3 /* a table that changes while it is read may lack a row */

struct own_mount {
    struct session_mount hooks;
    struct session *session;
    struct kernel_link kernel;
    struct mounted_tree mounted;
    int table_fd; /* the kernel's table of mounts, or -1 if that is not watched */
    uv_poll_t table_poll;
    uv_timer_t table_timer;
    int table_misses;
    uv_poll_t poll;
    uv_idle_t linger;
    uint64_t linger_until_ns;
    bool is_closed;
    fuse_req_t stop_request; /* of `pilotfs unmount` */
};

static struct own_mount *mount_of(struct session_mount *hooks)
{
    return CONTAINER_OF(hooks, struct own_mount, hooks);
}

static void on_stop_order(struct mounted_tree *mounted, fuse_req_t req, bool cancel)
{
    struct own_mount *mount = CONTAINER_OF(mounted, struct own_mount, mounted);
    mount->stop_request = req;
    session_stop(mount->session, false, cancel);
}

/* ---- Serving ---- */

/* A plain unmount needs every file closed, but it drops the RELEASEs that were still queued. */
static void on_disconnected(struct own_mount *mount)
{
    session_stop(mount->session, mountpoint_count(mount->kernel.device) == 0, false);
}

static void serve(struct own_mount *mount, int most)
{
    for (int served = 0; served < most && !mount->is_closed; served++) {
        int got = fuse_session_receive_buf(mount->kernel.fuse, &mount->kernel.request);
        if (got == -EAGAIN || got == -EINTR)
            return;
        if (got > 0)
            fuse_session_process_buf(mount->kernel.fuse, &mount->kernel.request);
        else
            on_disconnected(mount);
    }
}

static void on_linger(uv_idle_t *linger)
{
    if (uv_hrtime() > CONTAINER_OF(linger, struct own_mount, linger)->linger_until_ns)
        uv_idle_stop(linger);
    else
        sched_yield();
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct own_mount *mount = poll->data;
    if (status < 0) {
        on_disconnected(mount);
        return;
    }
    uv_idle_start(&mount->linger, on_linger);
    serve(mount, REQUESTS_A_TURN);
    mount->linger_until_ns = uv_hrtime() + LINGER_NS;
}

/* A file that was closed a moment ago may have its RELEASE in the queue still. */
static void mount_serve_last(struct session_mount *hooks)
{
    serve(mount_of(hooks), REQUESTS_A_TURN * REQUESTS_A_TURN);
}

/*
 * After a lazy unmount the kernel keeps a mount going while anything inside it is held, and does
 * not say that no path leads to it any more. Only its table of mounts shows that.
 */
static void on_table_due(uv_timer_t *timer)
{
    struct own_mount *mount = CONTAINER_OF(timer, struct own_mount, table_timer);
    int count = mountpoint_count(mount->kernel.device);
    mount->table_misses = count == 0 ? mount->table_misses + 1 : 0;
    if (mount->table_misses == MISSES_TO_BE_SURE) {
        mount_serve_last(&mount->hooks);
        session_stop(mount->session, false, false);
    } else if (count <= 0) {
        uv_timer_start(timer, on_table_due, count < 0 ? TABLE_RETRY_MS : TABLE_SETTLE_MS, 0);
    }
}

static void on_table_changed(uv_poll_t *poll, int status, int events)
{
    uv_timer_t *timer = &CONTAINER_OF(poll, struct own_mount, table_poll)->table_timer;
    if (!uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, on_table_due, TABLE_SETTLE_MS, 0);
}

static void watch_mount_table(struct own_mount *mount, uv_loop_t *loop)
{
    uv_timer_init(loop, &mount->table_timer);
    int fd = mount->kernel.device ? open(MOUNT_TABLE, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0 && uv_poll_init(loop, &mount->table_poll, fd) < 0) {
        close(fd);
        fd = -1;
    }
    mount->table_fd = fd;
    if (fd < 0)
        return;
    uv_poll_start(&mount->table_poll, UV_PRIORITIZED, on_table_changed);
    uv_timer_start(&mount->table_timer, on_table_due, TABLE_SETTLE_MS, 0);
}

/* ---- Its part in the session ---- */

static void mount_open(struct session_mount *hooks, struct session *session, uv_loop_t *loop,
                       struct tree *tree, struct server *server)
{
    struct own_mount *mount = mount_of(hooks);
    mount->session = session;
    mount->mounted =
        (struct mounted_tree){ tree, on_stop_order, server, .fuse = mount->kernel.fuse };
    uv_poll_init(loop, &mount->poll, fuse_session_fd(mount->kernel.fuse));
    mount->poll.data = mount;
    uv_idle_init(loop, &mount->linger);
    watch_mount_table(mount, loop);
}

static void mount_start(struct session_mount *hooks)
{
    uv_poll_start(&mount_of(hooks)->poll, UV_READABLE, on_readable);
}

static void mount_close(struct session_mount *hooks)
{
    struct own_mount *mount = mount_of(hooks);
    mount->is_closed = true;
    exchanges_end(&mount->mounted, NULL);
    uv_close((uv_handle_t *)&mount->poll, NULL);
    uv_close((uv_handle_t *)&mount->linger, NULL);
    uv_close((uv_handle_t *)&mount->table_timer, NULL);
    if (mount->table_fd >= 0) {
        uv_close((uv_handle_t *)&mount->table_poll, NULL);
        close(mount->table_fd);
    }
}

static void mount_end(struct session_mount *hooks, int status, const struct error *error)
{
    struct own_mount *mount = mount_of(hooks);
    if (mount->stop_request)
        reply_stopped(mount->stop_request, status, error);
    kernel_unmount(&mount->kernel);
}

int mount_run(struct session_options *options, struct error *error)
{
    struct own_mount mount = {
        .hooks = { mount_open, mount_start, mount_serve_last, mount_close, mount_end },
    };
    int status = kernel_mount(&mount.kernel, options->service.mount_path,
                              options->service.state_directory, &kernel_ops, &mount.mounted, error);
    if (status < 0)
        return status;
    options->mount = &mount.hooks;
    status = session_run(options, error);
    options->mount = NULL;
    kernel_free(&mount.kernel);
    return status;
}
