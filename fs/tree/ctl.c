/* Writing verbs to a `ctl` file. A write returns when they are committed, or with their refusal. */
#include "fs/tree/internal.h"

#include <stdlib.h>
#include <string.h>

/*
 * `printf cancel` must act at once, but a full stdio buffer can end within a line, and half a glob
 * must never act. So the last line of a write this long waits for its newline, or for the close.
 */
#define LEAST_STDIO_BUFFER 1024

struct ctl_file {
    struct handle handle;
    struct buf unfinished;
    int64_t writer; /* the process that left it unfinished, and whose close alone ends it */
};

static struct ctl_file *file_of(struct handle *handle)
{
    return CONTAINER_OF(handle, struct ctl_file, handle);
}

static void on_written(void *context, int status, const struct error *error)
{
    struct tree_request *req = context;
    kept_drop(req->tree, req->path.object);
    if (status < 0) {
        buf_clear(&file_of(req->handle)->unfinished);
        answer_status(req, status);
    } else {
        answer_written(req);
    }
}

static void on_flushed(void *context, int status, const struct error *error)
{
    struct tree_request *req = context;
    kept_drop(req->tree, req->path.object);
    answer_status(req, status);
}

static void run_lines(struct tree_request *req, size_t len, service_done_fn *done)
{
    struct ctl_file *file = file_of(req->handle);
    struct buf lines = file->unfinished;
    file->unfinished = (struct buf){ 0 };
    buf_add(&file->unfinished, lines.data + len, lines.len - len);
    service_ctl(req->tree->service, req->path.object, (struct bytes){ lines.data, len }, done, req);
    buf_free(&lines);
}

static void ctl_write(struct tree_request *req, struct bytes data)
{
    struct ctl_file *file = file_of(req->handle);
    struct buf *text = &file->unfinished;
    buf_add(text, data.data, data.len);
    size_t len = text->len;
    if (data.len >= LEAST_STDIO_BUFFER && len <= MAX_SPEC_BYTES) {
        const char *newline = memrchr(text->data, '\n', len);
        len = newline ? newline + 1 - text->data : 0;
        file->writer = request_process(req);
    }
    if (len == 0)
        answer_written(req);
    else
        run_lines(req, len, on_written);
}

static void ctl_flush(struct tree_request *req)
{
    struct ctl_file *file = file_of(req->handle);
    if (file->unfinished.len && request_process(req) == file->writer &&
        !req->transport->is_killed(req->call))
        run_lines(req, file->unfinished.len, on_flushed);
    else
        answer_status(req, 0);
}

static void ctl_read(struct tree_request *req)
{
    struct buf verbs = { 0 };
    verbs_describe(req->path.object.kind, &verbs);
    answer_part(req, buf_bytes(&verbs));
    buf_free(&verbs);
}

static void ctl_release(struct handle *handle)
{
    buf_free(&file_of(handle)->unfinished);
    free(file_of(handle));
}

static const struct handle_ops ctl_ops = {
    .read = ctl_read,
    .write = ctl_write,
    .flush = ctl_flush,
    .release = ctl_release,
};

void ctl_open(struct tree_request *req)
{
    struct ctl_file *file = xcalloc(1, sizeof *file);
    answer_opened(req, &file->handle, &ctl_ops, NULL);
}
