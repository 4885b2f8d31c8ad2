/* A verb returns only once no task that it has stopped from running can still begin. */
#include "sched/service/private.h"

#define LOOK_AGAIN_MS 1

struct recall_waiter {
    struct service *service;
    uint64_t ticket;
    service_done_fn *done;
    void *context;
    STAILQ_ENTRY(recall_waiter) next;
};

static bool waiter_must_wait(const struct recall_waiter *waiter)
{
    const struct service *service = waiter->service;
    return service->state != SERVICE_CLOSED &&
           core_lanes_may_begin(service->core, service_now_ms(service), waiter->ticket);
}

static void waiters_look(struct service *service, struct timer *timer)
{
    struct recall_waiter *waiter;
    while ((waiter = STAILQ_FIRST(&service->recall_waiters)) && !waiter_must_wait(waiter)) {
        STAILQ_REMOVE_HEAD(&service->recall_waiters, next);
        waiter->done(waiter->context, 0, NULL);
        free(waiter);
    }
    if (waiter)
        timer_start(service, timer, waiters_look, LOOK_AGAIN_MS);
}

static void waiter_flushed(void *context, int status, const struct error *error)
{
    struct recall_waiter *waiter = context;
    struct service *service = waiter->service;
    if (status || !waiter_must_wait(waiter)) {
        waiter->done(waiter->context, status, error);
        free(waiter);
        return;
    }
    if (STAILQ_EMPTY(&service->recall_waiters))
        STAILQ_INIT(&service->recall_waiters);
    STAILQ_INSERT_TAIL(&service->recall_waiters, waiter, next);
    timer_start(service, &service->recall_timer, waiters_look, LOOK_AGAIN_MS);
}

void recalls_flush(struct service *service, service_done_fn *done, void *context)
{
    struct recall_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct recall_waiter){ .service = service, .done = done, .context = context };
    if (service->state != SERVICE_CLOSED)
        waiter->ticket = core_lanes_review(service_edit_core(service), service_now_ms(service));
    service_flush(service, false, waiter_flushed, waiter);
}

void recalls_close(struct service *service)
{
    timer_stop(service, &service->recall_timer);
    waiters_look(service, &service->recall_timer);
}
