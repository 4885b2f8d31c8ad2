/* Requests for one job run one at a time, since each reads what the one before it wrote. */
#include "sched/service/private.h"

struct lane {
    uint32_t job;
    STAILQ_HEAD(, request) requests; /* never empty */
    UT_hash_handle hh;
};

static struct lane *lane_find(const struct service *service, uint32_t job)
{
    struct lane *lane;
    HASH_FIND(hh, service->lanes, &job, sizeof job, lane);
    return lane;
}

bool lane_is_busy(const struct service *service, uint32_t job)
{
    return lane_find(service, job) != NULL;
}

static void lane_advance(struct service *service, uint32_t job)
{
    struct lane *lane = lane_find(service, job);
    struct request *first = lane ? STAILQ_FIRST(&lane->requests) : NULL;
    if (!first || first->is_started)
        return;
    first->is_started = true;
    first->start(first);
}

void request_queue(struct request *request)
{
    struct service *service = request->service;
    struct lane *lane = lane_find(service, request->job);
    if (!lane) {
        lane = xmalloc(sizeof *lane);
        lane->job = request->job;
        STAILQ_INIT(&lane->requests);
        HASH_ADD(hh, service->lanes, job, sizeof lane->job, lane);
    }
    STAILQ_INSERT_TAIL(&lane->requests, request, in_lane);
    service->requests_open++;
    lane_advance(service, request->job);
}

void request_end(struct request *request, int status, const struct error *error)
{
    struct service *service = request->service;
    struct lane *lane = lane_find(service, request->job);
    STAILQ_REMOVE_HEAD(&lane->requests, in_lane);
    if (STAILQ_EMPTY(&lane->requests)) {
        HASH_DEL(service->lanes, lane);
        free(lane);
    }
    service->requests_open--;
    service_wake(service);
    if (request->done)
        request->done(request->context, status, error);
    lane_advance(service, request->job);
}
