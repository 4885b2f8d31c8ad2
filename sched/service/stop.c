/* A clean stop: let the core wind down, sync, and close one part after another. */
#include "sched/service/private.h"

/* Long enough for a batch command to fail while its controller is down, and be tried again. */
#define STOP_DEADLINE_MS (45 * SECOND_MS)

static void stop_end(void *context, int status, const struct error *error)
{
    struct service *service = context;
    struct error late;
    if (!status && service->is_stop_overdue) {
        status = error_set(&late, ETIMEDOUT,
                           "after %s, not every block was confirmed as cancelled: "
                           "mount again to finish that",
                           duration_word(STOP_DEADLINE_MS).text);
        error = &late;
    }
    service->store = NULL;
    service->stop_done(service->stop_context, status, error);
}

static void stop_close(void *context, int status, const struct error *error)
{
    struct service *service = context;
    /* The first takes the last events, and the second hands over the log that holds them. */
    service_hand_over(service);
    logs_save(service);
    service_hand_over(service);

    service->phase = PHASE_CLOSED;
    service->provider_ops->close(service->providers);
    service->link_ops->close(service->link);
    blocks_close(service);
    watches_close(service);
    uv_close((uv_handle_t *)&service->turn, NULL);
    uv_close((uv_handle_t *)&service->alarm, NULL);
    uv_close((uv_handle_t *)&service->logs_timer, NULL);
    uv_close((uv_handle_t *)&service->stop_timer, NULL);
    service->needs_handover = false;
    store_stop(service->store, stop_end, service);
}

void stop_advance(struct service *service)
{
    if (service->phase != PHASE_STOPPING || service->requests_open)
        return;
    if (core_is_stopped(service->core))
        service->is_stop_overdue = false;
    else if (!service->is_stop_overdue && !service->trouble)
        return;
    service->phase = PHASE_SYNCING;
    uv_timer_stop(&service->stop_timer);
    service_flush(service, true, stop_close, service);
}

static void stop_overdue(uv_timer_t *timer)
{
    struct service *service = CONTAINER_OF(timer, struct service, stop_timer);
    service->is_stop_overdue = true;
    service_wake(service);
}

void service_stop(struct service *service, bool cancel, service_done_fn *done, void *context)
{
    if (service->phase == PHASE_RUNNING) {
        service->phase = PHASE_STOPPING;
        service->stop_done = done;
        service->stop_context = context;
        uv_timer_start(&service->stop_timer, stop_overdue, STOP_DEADLINE_MS, 0);
    }
    if (service->phase != PHASE_STOPPING)
        return;
    core_stop(service->core, service_now_ms(service), cancel);
    service_wake(service);
}
