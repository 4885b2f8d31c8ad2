/* Requests for one job run one at a time, since each reads what the one before it wrote. */
#include "sched/service/private.h"

struct job_requests {
    uint32_t job;
    STAILQ_HEAD(, request) requests; /* never empty */
    UT_hash_handle hh;
};

static struct job_requests *queue_find(const struct service *service, uint32_t job)
{
    struct job_requests *queue;
    HASH_FIND(hh, service->requests, &job, sizeof job, queue);
    return queue;
}

bool job_has_requests(const struct service *service, uint32_t job)
{
    return queue_find(service, job) != NULL;
}

static void queue_advance(struct service *service, uint32_t job)
{
    struct job_requests *queue = queue_find(service, job);
    struct request *first = queue ? STAILQ_FIRST(&queue->requests) : NULL;
    if (!first || first->is_started)
        return;
    first->is_started = true;
    first->start(first);
}

void request_queue(struct request *request)
{
    struct service *service = request->service;
    struct job_requests *queue = queue_find(service, request->job);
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

void request_end(struct request *request, int status, const struct error *error)
{
    struct service *service = request->service;
    struct job_requests *queue = queue_find(service, request->job);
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
