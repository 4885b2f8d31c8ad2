/* The `wait` files: a read is parked until its job, its task or the whole queue has ended. */
#include "fs/tree/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct wait_file {
    struct handle handle;
    struct word answer; /* empty until it is known, and then kept for short reads */
    struct folder_watch watch;
};

static const char *const outlook_words[] = {
    [OUTLOOK_BUSY] = NULL,       [OUTLOOK_DONE] = "done",   [OUTLOOK_STUCK] = "stuck",
    [OUTLOOK_FAILED] = "failed", [OUTLOOK_STALE] = "stale",
};

/* Gives NULL while there is more to wait for. The path must exist. */
static const char *ending_word(struct tree *tree, const struct tree_path *path, uint64_t run,
                               struct folder_watch *watch)
{
    if (path->object.kind == OBJECT_ROOT)
        return outlook_words[service_outlook(tree->service)];
    if (path->object.kind == OBJECT_FOLDER)
        return outlook_words[service_folder_outlook(tree->service, path->object.id, watch)];
    struct job_info job;
    core_run(tree->core, run, &job);
    if (job.is_being_written || (!path->is_previous && job_is_being_replaced(tree, &job)))
        return NULL;
    struct task_info task = { .state = job.state };
    if (path->object.kind == OBJECT_TASK)
        core_task(tree->core, run, path->object.task, &task);
    return state_is_ended(task.state) ? state_name(task.state) : NULL;
}

static void waiter_fail(struct tree_request *req, int status)
{
    LIST_REMOVE(req, in_waiters);
    answer_status_now(req, status);
}

static void give_word(struct tree_request *req)
{
    answer_part(req, bytes_of(CONTAINER_OF(req->handle, struct wait_file, handle)->answer.text));
}

static void waiter_check(struct tree_request *req)
{
    struct wait_file *file = CONTAINER_OF(req->handle, struct wait_file, handle);
    if (!file->answer.text[0]) {
        struct path_info info;
        if (!path_describe(req->tree->service, &req->path, &info)) {
            waiter_fail(req, -ENOENT);
            return;
        }
        const char *word = ending_word(req->tree, &req->path, info.subject.run, &file->watch);
        if (!word)
            return;
        snprintf(file->answer.text, sizeof file->answer.text, "%s\n", word);
    }
    LIST_REMOVE(req, in_waiters);
    answer_when_shown(req, give_word);
}

void tree_interrupt(struct tree_request *req)
{
    waiter_fail(req, -EINTR);
}

static void wait_read(struct tree_request *req)
{
    LIST_INSERT_HEAD(&req->tree->waiters, req, in_waiters);
    if (req->transport->watch_interrupt(req->call, req))
        waiter_check(req);
    else
        tree_interrupt(req);
}

static void wait_release(struct handle *handle)
{
    free(CONTAINER_OF(handle, struct wait_file, handle));
}

void wait_open(struct tree_request *req)
{
    static const struct handle_ops ops = { .read = wait_read, .release = wait_release };
    struct path_info info;
    if (!path_describe(req->tree->service, &req->path, &info)) {
        answer_status(req, -ESTALE);
        return;
    }
    struct wait_file *file = xcalloc(1, sizeof *file);
    answer_opened(req, &file->handle, &ops, NULL);
}

void waiters_job_changed(void *context, uint32_t job)
{
    struct tree *tree = context;
    struct tree_request *req, *next;
    LIST_FOREACH_SAFE(req, &tree->waiters, in_waiters, next)
        if (req->path.object.id == job)
            waiter_check(req);
}

/* A task can end with no change in the state of its job. */
void waiters_settled(struct tree *tree)
{
    struct tree_request *req, *next;
    LIST_FOREACH_SAFE(req, &tree->waiters, in_waiters, next)
        if (req->path.object.kind != OBJECT_JOB)
            waiter_check(req);
}

void waiters_fail(struct tree *tree)
{
    struct tree_request *req, *next;
    LIST_FOREACH_SAFE(req, &tree->waiters, in_waiters, next)
        waiter_fail(req, -ENOTCONN);
}
