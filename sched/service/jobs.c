/* Requests about a job, and the small ones: its last close, a rename, removal, times and mode. */
#include "sched/service/private.h"

/* ---- Requests for one job run one at a time, since each reads what the last wrote ---- */

struct request_queue {
    uint32_t job;
    STAILQ_HEAD(, job_request) requests; /* never empty */
    UT_hash_handle hh;
};

static struct request_queue *queue_find(const struct service *service, uint32_t job)
{
    struct request_queue *queue;
    HASH_FIND(hh, service->requests, &job, sizeof job, queue);
    return queue;
}

static void queue_advance(struct service *service, uint32_t job)
{
    struct request_queue *queue = queue_find(service, job);
    struct job_request *first = queue ? STAILQ_FIRST(&queue->requests) : NULL;
    if (!first || first->is_started)
        return;
    first->is_started = true;
    first->start(first);
}

void request_add(struct job_request *request)
{
    struct service *service = request->service;
    struct request_queue *queue = queue_find(service, request->job);
    if (!queue) {
        queue = xmalloc(sizeof *queue);
        queue->job = request->job;
        STAILQ_INIT(&queue->requests);
        HASH_ADD(hh, service->requests, job, sizeof queue->job, queue);
    }
    STAILQ_INSERT_TAIL(&queue->requests, request, next);
    service->requests_open++;
    queue_advance(service, request->job);
}

void request_add_copy(struct job_request request)
{
    struct job_request *copy = xmalloc(sizeof *copy);
    *copy = request;
    request_add(copy);
}

void request_end(struct job_request *request, int status, const struct error *error)
{
    struct service *service = request->service;
    struct request_queue *queue = queue_find(service, request->job);
    STAILQ_REMOVE_HEAD(&queue->requests, next);
    if (STAILQ_EMPTY(&queue->requests)) {
        HASH_DEL(service->requests, queue);
        free(queue);
    }
    service->requests_open--;
    service_wake(service);
    if (request->done)
        request->done(request->context, status, error);
    queue_advance(service, request->job);
}

/* ---- What requests share ---- */

uint32_t service_new_job_id(struct service *service)
{
    return core_new_job_id(service->core);
}

void job_refuse(struct service *service, const char *name, enum suffix suffix,
                const struct error *error)
{
    char *path = xasprintf("jobs/%s%s", name, suffix_text(suffix));
    service_refuse(service, path, error);
    free(path);
}

void job_report_problem(struct service *service, uint32_t id)
{
    struct job_info job;
    if (core_job(service->core, id, &job) && job.problem)
        logs_add_error(service, "jobs/%s", job.problem);
}

void service_job_make_way(struct service *service, uint32_t job, uint64_t writer)
{
    core_job_make_way(service->core, job, writer);
}

int job_check_replaceable(const struct job_info *job, struct error *error)
{
    if (job->is_replaceable)
        return 0;
    return error_set(error, EBUSY, "%s is %s: cancel it, or wait until it has ended", job->name,
                     state_name(job->state));
}

int job_check_name_free(const struct service *service, const char *name, struct error *error)
{
    struct job_info other;
    if (core_job_named(service->core, name, &other) || save_has_name(service, name))
        return error_set(error, EEXIST, "there is a job named %s already", name);
    struct folder_info folder;
    if (core_folder_named(service->core, name, &folder))
        return error_set(error, EEXIST, "there is a folder named %s already", name);
    return job_name_check(name, error);
}

int job_find(const struct service *service, uint32_t id, struct job_info *job, struct error *error)
{
    if (core_job(service->core, id, job))
        return 0;
    return error_set(error, ENOENT, "the job has been removed");
}

/* ---- The last close ---- */

static void closing_start(struct job_request *request)
{
    struct service *service = request->service;
    struct job_info job;
    if (core_job(service->core, request->job, &job) && job.is_being_written) {
        core_job_close(service->core, service_now_ms(service), job.run, request->writer_was_killed);
        job_report_problem(service, request->job);
    }
    request_end(request, 0, NULL);
    free(request);
}

void service_job_close(struct service *service, uint32_t job, bool writer_was_killed)
{
    request_add_copy((struct job_request){ service, job, closing_start,
                                           .writer_was_killed = writer_was_killed });
}

/* ---- Changes that take effect at once ---- */

/* A failing disk does not stand in their way: removing jobs is how a user makes room. */
static int job_check_movable(const struct service *service, const struct job_info *job,
                             struct error *error)
{
    if (service->state != SERVICE_RUNNING)
        return service_check_intake(service, error);
    if (queue_find(service, job->id))
        return error_set(error, EBUSY, "%s is being saved", job->name);
    return job_check_replaceable(job, error);
}

int service_job_rename(struct service *service, uint32_t id, const char *name)
{
    struct job_info job;
    struct error error;
    if (!core_job(service->core, id, &job))
        return -ENOENT;
    int status = job_check_movable(service, &job, &error);
    if (!status)
        status = job_check_name_free(service, name, &error);
    if (status) {
        job_refuse(service, job.name, job.suffix, &error);
        return status;
    }
    writes_rename_job(store_writes(service->store), id, name);
    core_job_rename(service->core, service_now_ms(service), id, name);
    launches_forget_job(service, id);
    service_wake(service);
    return 0;
}

int job_remove(struct service *service, const struct job_info *job, struct error *error)
{
    int status = job_check_movable(service, job, error);
    if (status)
        return status;
    writes_remove_job(store_writes(service->store), job->id);
    core_job_remove(service->core, service_now_ms(service), job->id);
    launches_forget_job(service, job->id);
    changed_tasks_forget_job(service, job->id);
    resubmissions_forget_job(service, job->id);
    labels_forget_job(service, job->id);
    creators_forget_job(service, job->id);
    service_wake(service);
    return 0;
}

int service_job_remove(struct service *service, uint32_t id)
{
    struct job_info job;
    struct error error;
    if (!core_job(service->core, id, &job))
        return -ENOENT;
    int status = job_remove(service, &job, &error);
    if (status)
        job_refuse(service, job.name, job.suffix, &error);
    return status;
}

/* ---- Times and mode ---- */

/* It waits in the queue, or a save under way would overwrite the new times and mode. */
static void touch_start(struct job_request *request)
{
    struct service *service = request->service;
    struct job_info job;
    if (service->state != SERVICE_CLOSED && core_job(service->core, request->job, &job)) {
        request->file.size = job.file.size;
        writes_set_file(store_writes(service->store), job.run, request->file);
        core_job_set_file(service->core, job.id, request->file);
    }
    request_end(request, 0, NULL);
    free(request);
}

void service_job_set_file(struct service *service, uint32_t job, struct file_facts file)
{
    request_add_copy((struct job_request){ service, job, touch_start, .file = file });
}
