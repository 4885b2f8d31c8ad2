/* The `wait` files: a read is parked until its job, its task or the whole queue has ended. */
#include "fs/inbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct wait_file {
    struct handle handle;
    struct place place;
    struct word answer; /* empty until it is known, and then kept for short reads */
};

struct waiter {
    struct wait_file *file;
    fuse_req_t req;
    size_t offset, len;
    LIST_ENTRY(waiter) link;
};

static const char *outlook_word(enum outlook outlook)
{
    switch (outlook) {
    case OUTLOOK_BUSY:
        break;
    case OUTLOOK_DONE:
        return "done";
    case OUTLOOK_STUCK:
        return "stuck";
    case OUTLOOK_FAILED:
        return "failed";
    case OUTLOOK_STALE:
        return "stale";
    }
    return NULL;
}

/* Gives NULL while there is more to wait for. The place must exist. */
static const char *ending_word(struct filesystem *fs, const struct place *place, uint64_t run)
{
    if (place->object.kind == OBJECT_ROOT)
        return outlook_word(service_outlook(fs->service));
    struct job_info job;
    core_run(fs->core, run, &job);
    if (job.is_being_written || (!place->is_previous && job_is_being_replaced(fs, &job)))
        return NULL;
    struct task_info task = { .state = job.state };
    if (place->object.kind == OBJECT_TASK)
        core_task(fs->core, run, place->object.task, &task);
    return state_is_ended(task.state) ? state_name(task.state) : NULL;
}

static void waiter_free(struct waiter *waiter)
{
    LIST_REMOVE(waiter, link);
    free(waiter);
}

static void waiter_fail(struct waiter *waiter, int code)
{
    fuse_reply_err(waiter->req, code);
    waiter_free(waiter);
}

static void waiter_check(struct waiter *waiter)
{
    struct wait_file *file = waiter->file;
    if (!file->answer.text[0]) {
        struct standing standing;
        if (!place_resolve(file->handle.fs->service, &file->place, &standing)) {
            waiter_fail(waiter, ENOENT);
            return;
        }
        const char *word = ending_word(file->handle.fs, &file->place, standing.subject.run);
        if (!word)
            return;
        snprintf(file->answer.text, sizeof file->answer.text, "%s\n", word);
    }
    reply_part(waiter->req, bytes_of(file->answer.text), waiter->offset, waiter->len);
    waiter_free(waiter);
}

static void on_interrupt(fuse_req_t req, void *waiter)
{
    waiter_fail(waiter, EINTR);
}

static void wait_read(struct handle *handle, fuse_req_t req, size_t offset, size_t len)
{
    /* libfuse would call on_interrupt at once, and then use the request that it had freed. */
    if (fuse_req_interrupted(req)) {
        fuse_reply_err(req, EINTR);
        return;
    }
    struct waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct waiter){
        .file = CONTAINER_OF(handle, struct wait_file, handle),
        .req = req,
        .offset = offset,
        .len = len,
    };
    LIST_INSERT_HEAD(&handle->fs->waiters, waiter, link);
    fuse_req_interrupt_func(req, on_interrupt, waiter);
    waiter_check(waiter);
}

static void wait_release(struct handle *handle)
{
    free(CONTAINER_OF(handle, struct wait_file, handle));
}

static const struct handle_ops wait_ops = { .read = wait_read, .release = wait_release };

void wait_open(fuse_req_t req, fuse_ino_t inode)
{
    struct place place = request_place(req, inode);
    struct standing standing;
    if (!place_resolve(filesystem_of(req)->service, &place, &standing)) {
        fuse_reply_err(req, ESTALE);
        return;
    }
    struct wait_file *file = xcalloc(1, sizeof *file);
    file->place = place;
    handle_reply(&file->handle, &wait_ops, req, inode, NULL);
}

void waiters_job_changed(struct filesystem *fs, uint32_t job)
{
    struct waiter *waiter, *next;
    LIST_FOREACH_SAFE(waiter, &fs->waiters, link, next)
        if (waiter->file->place.object.id == job)
            waiter_check(waiter);
}

/* A task can end with no change in the state of its job. */
void waiters_settled(struct filesystem *fs)
{
    struct waiter *waiter, *next;
    LIST_FOREACH_SAFE(waiter, &fs->waiters, link, next)
        if (waiter->file->place.object.kind != OBJECT_JOB)
            waiter_check(waiter);
}

void waiters_fail(struct filesystem *fs)
{
    struct waiter *waiter, *next;
    LIST_FOREACH_SAFE(waiter, &fs->waiters, link, next)
        waiter_fail(waiter, ENOTCONN);
}
