/* Writing verbs to a `ctl` file. A write returns when they are committed, or with their refusal. */
#include "fs/filesystem.h"
#include "fs/process.h"

#include <stdlib.h>
#include <string.h>

/*
 * `printf cancel` must act at once, but a full stdio buffer can end within a line, and half a glob
 * must never act. So the last line of a write this long waits for its newline, or for the close.
 */
#define LEAST_STDIO_BUFFER 1024

struct ctl_file {
    struct handle handle;
    struct object object;
    struct buf unfinished;
    pid_t writer; /* the process that left it unfinished, and whose close alone ends it */
};

struct ctl_write {
    struct ctl_file *file;
    fuse_req_t req;
    size_t len;
};

static void on_written(void *context, int status, const struct error *error)
{
    struct ctl_write *write = context;
    if (status < 0) {
        buf_clear(&write->file->unfinished);
        fuse_reply_err(write->req, -status);
    } else {
        fuse_reply_write(write->req, write->len);
    }
    free(write);
}

static void run_lines(struct ctl_file *file, size_t len, service_done_fn *done, void *context)
{
    struct buf lines = file->unfinished;
    file->unfinished = (struct buf){ 0 };
    buf_add(&file->unfinished, lines.data + len, lines.len - len);
    service_ctl(file->handle.fs->service, file->object, (struct bytes){ lines.data, len }, done,
                context);
    buf_free(&lines);
}

static void ctl_write(struct handle *handle, fuse_req_t req, size_t offset, struct bytes data)
{
    struct ctl_file *file = CONTAINER_OF(handle, struct ctl_file, handle);
    struct buf *text = &file->unfinished;
    buf_add(text, data.data, data.len);
    size_t len = text->len;
    if (data.len >= LEAST_STDIO_BUFFER && len <= MAX_SPEC_BYTES) {
        const char *newline = memrchr(text->data, '\n', len);
        len = newline ? newline + 1 - text->data : 0;
        file->writer = process_of_thread(request_thread(req));
    }
    if (len == 0) {
        fuse_reply_write(req, data.len);
        return;
    }
    struct ctl_write *write = xmalloc(sizeof *write);
    *write = (struct ctl_write){ file, req, data.len };
    run_lines(file, len, on_written, write);
}

static void ctl_flush(struct handle *handle, fuse_req_t req)
{
    struct ctl_file *file = CONTAINER_OF(handle, struct ctl_file, handle);
    pid_t thread = request_thread(req);
    if (file->unfinished.len && process_of_thread(thread) == file->writer &&
        !thread_is_killed(thread))
        run_lines(file, file->unfinished.len, request_finish, req);
    else
        fuse_reply_err(req, 0);
}

static void ctl_read(struct handle *handle, fuse_req_t req, size_t offset, size_t len)
{
    struct buf verbs = { 0 };
    verbs_describe(CONTAINER_OF(handle, struct ctl_file, handle)->object.kind, &verbs);
    reply_part(req, buf_bytes(&verbs), offset, len);
    buf_free(&verbs);
}

static void ctl_release(struct handle *handle)
{
    struct ctl_file *file = CONTAINER_OF(handle, struct ctl_file, handle);
    buf_free(&file->unfinished);
    free(file);
}

static const struct handle_ops ctl_ops = {
    .read = ctl_read,
    .write = ctl_write,
    .flush = ctl_flush,
    .release = ctl_release,
};

void ctl_open(fuse_req_t req, fuse_ino_t inode)
{
    struct place place = request_place(req, inode);
    struct ctl_file *file = xcalloc(1, sizeof *file);
    file->object = place.object;
    handle_reply(&file->handle, &ctl_ops, req, inode, NULL);
}
