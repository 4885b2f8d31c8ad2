/* The table of FUSE operations, and the life of the state that they share. */
#include "fs/inbox.h"
#include "fs/ioctls.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* RELEASE waits behind this limit, and a writer's next open must not overtake it. */
#define MAX_BACKGROUND_REQUESTS 65535

static void op_init(void *context, struct fuse_conn_info *connection)
{
    connection->want = connection->capable &
                       (FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_IOCTL_DIR | FUSE_CAP_PARALLEL_DIROPS);
    connection->max_background = MAX_BACKGROUND_REQUESTS;
    connection->congestion_threshold = MAX_BACKGROUND_REQUESTS;
}

static void op_ioctl(fuse_req_t req, fuse_ino_t inode, unsigned command, void *address,
                     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_len,
                     size_t out_len)
{
    struct filesystem *fs = filesystem_of(req);
    if (command == IOCTL_GET_PID && inode == FUSE_ROOT_ID) {
        int32_t pid = getpid();
        fuse_reply_ioctl(req, 0, &pid, sizeof pid);
    } else if (command == IOCTL_STOP && inode == FUSE_ROOT_ID) {
        const struct stop_order *stop = in;
        fs->must_stop(fs, req, stop->cancel);
    } else if (command == IOCTL_ADD_CHANGES && handle_of(info)) {
        const struct changes_piece *piece = in;
        struct bytes data = { piece->data, MIN(piece->len, sizeof piece->data) };
        fuse_reply_ioctl(req, source_add_changes(handle_of(info), data), NULL, 0);
    } else {
        fuse_reply_err(req, ENOTTY);
    }
}

/* There is no access operation: with one, rm -r would ask about each file of an ended job. */
const struct fuse_lowlevel_ops filesystem_ops = {
    .init = op_init,
    .lookup = op_lookup,
    .forget = op_forget,
    .getattr = op_getattr,
    .setattr = op_setattr,
    .readlink = op_readlink,
    .readdir = op_readdir,
    .create = op_create,
    .open = op_open,
    .read = op_read,
    .write = op_write,
    .flush = op_flush,
    .fsync = op_fsync,
    .fsyncdir = op_fsync,
    .release = op_release,
    .unlink = op_unlink,
    .rmdir = op_unlink,
    .rename = op_rename,
    .mkdir = op_mkdir,
    .mknod = op_mknod,
    .symlink = op_symlink,
    .link = op_link,
    .ioctl = op_ioctl,
};

void request_finish(void *req, int status, const struct error *error)
{
    fuse_reply_err(req, -status);
}

int filesystem_refuse(struct filesystem *fs, const char *folder, const char *name, int status,
                      const struct error *error)
{
    char *path = xasprintf("%s%s%s", folder, *folder ? "/" : "", name);
    service_refuse(fs->service, path, error);
    free(path);
    return status;
}

static void on_job_changed(void *context, uint32_t job)
{
    waiters_job_changed(context, job);
}

static void on_settled(void *context)
{
    struct filesystem *fs = context;
    fs->changed_ms = service_now_ms(fs->service);
    waiters_settled(fs);
}

static void on_task_restarted(void *context, struct attempt_id attempt)
{
    struct filesystem *fs = context;
    views_task_restarted(fs->views, attempt);
}

static void on_displaced(void *context)
{
    struct filesystem *fs = context;
    fs->must_stop(fs, NULL, false);
}

void filesystem_init(struct filesystem *fs, uv_loop_t *loop, struct service *service)
{
    fs->service = service;
    fs->core = service_core(service);
    fs->views = views_new(service);
    fs->uid = getuid();
    fs->gid = getgid();
    fs->changed_ms = service_now_ms(service);
    fs->jobs = (struct inbox){ .ops = &job_inbox_ops, .fs = fs };
    fs->sites = (struct inbox){ .ops = &site_inbox_ops, .fs = fs };
    fs->text_space = (struct text_space){ loop, service_state_directory(service) };
    uv_timer_init(loop, &fs->glimpse_timer);
    service_observe(service, &(struct service_observer){ .job_changed = on_job_changed,
                                                         .settled = on_settled,
                                                         .displaced = on_displaced,
                                                         .task_restarted = on_task_restarted,
                                                         .context = fs });
}

void filesystem_close(struct filesystem *fs, bool are_files_closed)
{
    fs->is_cut_off = !are_files_closed;
    waiters_fail(fs);
    uv_close((uv_handle_t *)&fs->glimpse_timer, NULL);
    struct handle *handle, *next;
    LIST_FOREACH_SAFE(handle, &fs->handles, link, next)
        if (handle_upload(handle))
            handle_release(handle);
}

void filesystem_free(struct filesystem *fs)
{
    struct handle *handle, *next;
    LIST_FOREACH_SAFE(handle, &fs->handles, link, next)
        handle_release(handle);
    glimpses_drop(fs);
    inbox_clear(&fs->jobs);
    inbox_clear(&fs->sites);
    inodes_free(&fs->inodes);
    views_free(fs->views);
}
