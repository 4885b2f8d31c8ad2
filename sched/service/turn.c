/* A turn: after the loop's events, the core settles and its changes are handed over. */
#include "sched/service/private.h"

static void record_take(void *context, const struct record *record)
{
    struct service *service = context;
    writes_put_record(store_writes(service->store), record);
    batch_expect_commit(service);
}

static void census_update(struct service *service)
{
    struct summary summary;
    core_summary(service->core, &summary);
    store_set_census(service->store, summary.jobs);
    service->needs_census = false;
}

void service_hand_over(struct service *service)
{
    service->needs_handover = false;
    service_sync_clock(service);
    core_take_records(service->core, record_take, service);
    core_take_effects(service->core, effect_take, service);
    batch_hand_over(service);
    if (service->needs_census)
        census_update(service);
    store_flush(service->store);
}

struct store *service_store(struct service *service)
{
    if (service->needs_handover)
        service_hand_over(service);
    return service->store;
}

static bool service_is_at_rest(const struct service *service)
{
    return !service->needs_turn && STAILQ_EMPTY(&service->batches);
}

enum outlook service_outlook(const struct service *service)
{
    if (!service_is_at_rest(service) || service->requests_open)
        return OUTLOOK_BUSY;
    return core_outlook(service->core, service_now_ms(service));
}

void service_rest(struct service *service)
{
    if (service->observer.settled)
        service->observer.settled(service->observer.context);
    stop_advance(service);
}

static void alarm_ring(uv_timer_t *alarm)
{
    struct service *service = CONTAINER_OF(alarm, struct service, alarm);
    service->alarm_ms = NEVER_MS;
    service_wake(service);
}

static void alarm_set(struct service *service, int64_t now_ms, int64_t at_ms)
{
    if (at_ms == service->alarm_ms)
        return;
    service->alarm_ms = at_ms;
    if (at_ms == NEVER_MS) {
        uv_timer_stop(&service->alarm);
        return;
    }
    uv_update_time(service->loop);
    uv_timer_start(&service->alarm, alarm_ring, (uint64_t)MAX(at_ms - now_ms, 1), 0);
}

static void turn_run(uv_idle_t *turn)
{
    struct service *service = CONTAINER_OF(turn, struct service, turn);
    uv_idle_stop(turn);
    service->needs_turn = false;
    int64_t now_ms = service_now_ms(service);
    alarm_set(service, now_ms, core_settle(service->core, now_ms));
    service_hand_over(service);
    /* Otherwise the end of the batch does this; but on a failing disk no batch ends. */
    if (service_is_at_rest(service) || service->trouble)
        service_rest(service);
}

/* An idle handle runs before the loop next sleeps, so a turn costs no system call. */
void service_wake(struct service *service)
{
    if (service->phase == PHASE_CLOSED)
        return;
    service->needs_turn = service->needs_handover = true;
    uv_idle_start(&service->turn, turn_run);
}

void turn_init(struct service *service)
{
    uv_idle_init(service->loop, &service->turn);
    uv_timer_init(service->loop, &service->alarm);
    service->alarm_ms = NEVER_MS;
}
