/*
 * Turns and timers. Whatever tells the core of an event calls service_wake. Once the loop has no
 * more events, one turn lets the core settle, and hands what it has decided to commit.c.
 *
 * On a real clock, the loop runs both. On a virtual one, its owner calls service_step.
 */
#include "sched/service/private.h"

/* ---- Timers ---- */

static int timer_compare(const struct timer *a, const struct timer *b)
{
    return COMPARE(a->due_ms, b->due_ms) ?: COMPARE(a->serial, b->serial);
}

RB_GENERATE_INTERNAL(timers, timer, node, timer_compare, __attribute__((unused)) static)

/* The loop's clock stands still while the host sleeps, so that no timeout passes unseen. */
static int64_t timers_now_ms(struct service *service)
{
    if (service->virtual_now_ms)
        return *service->virtual_now_ms;
    uv_update_time(service->loop);
    return (int64_t)uv_now(service->loop);
}

static int64_t timers_next_ms(struct service *service)
{
    const struct timer *first = RB_MIN(timers, &service->timers);
    return first ? first->due_ms : NEVER_MS;
}

static void timers_ring(struct service *service)
{
    int64_t now_ms = timers_now_ms(service);
    for (struct timer *due; (due = RB_MIN(timers, &service->timers)) && due->due_ms <= now_ms;) {
        timer_stop(service, due);
        due->ring(service, due);
    }
}

static void loop_timer_ring(uv_timer_t *handle);

static void loop_timer_set(struct service *service)
{
    if (service->virtual_now_ms)
        return;
    int64_t next_ms = timers_next_ms(service), now_ms = (int64_t)uv_now(service->loop);
    if (next_ms == NEVER_MS)
        uv_timer_stop(&service->loop_timer);
    else
        uv_timer_start(&service->loop_timer, loop_timer_ring, (uint64_t)MAX(next_ms - now_ms, 1),
                       0);
}

static void loop_timer_ring(uv_timer_t *handle)
{
    struct service *service = CONTAINER_OF(handle, struct service, loop_timer);
    timers_ring(service);
    loop_timer_set(service);
}

void timer_start(struct service *service, struct timer *timer, timer_fn *ring, int64_t in_ms)
{
    if (timer->serial)
        RB_REMOVE(timers, &service->timers, timer);
    *timer = (struct timer){ ring, timers_now_ms(service) + MAX(in_ms, 0),
                             .serial = ++service->timers_started };
    RB_INSERT(timers, &service->timers, timer);
    loop_timer_set(service);
}

void timer_stop(struct service *service, struct timer *timer)
{
    if (!timer->serial)
        return;
    RB_REMOVE(timers, &service->timers, timer);
    timer->serial = 0;
    loop_timer_set(service);
}

/* ---- Turns ---- */

bool service_is_at_rest(const struct service *service)
{
    return !service->needs_turn && STAILQ_EMPTY(&service->commits);
}

enum outlook service_outlook(const struct service *service)
{
    if (!service_is_at_rest(service) || service->requests_open)
        return OUTLOOK_BUSY;
    return core_outlook(service->core, service_now_ms(service));
}

static void settle_timer_ring(struct service *service, struct timer *timer)
{
    service->settle_ms = NEVER_MS;
    service_wake(service);
}

static void turn_run(struct service *service)
{
    service->needs_turn = false;
    int64_t now_ms = service_now_ms(service), settle_ms = core_settle(service->core, now_ms);
    if (settle_ms == NEVER_MS)
        timer_stop(service, &service->settle_timer);
    else if (settle_ms != service->settle_ms)
        timer_start(service, &service->settle_timer, settle_timer_ring, settle_ms - now_ms);
    service->settle_ms = settle_ms;
    blocks_follow_cancels(service);
    residents_review(service);
    commit_hand_over(service);
    /* Otherwise the end of the commit does this; but on a failing disk no commit ends. */
    if (service_is_at_rest(service) || service->trouble)
        service_tell_settled(service);
}

static void loop_idle_run(uv_idle_t *handle)
{
    uv_idle_stop(handle);
    turn_run(CONTAINER_OF(handle, struct service, loop_idle));
}

/* An idle handle runs before the loop next sleeps, so a turn costs no system call. */
void service_wake(struct service *service)
{
    if (service->state == SERVICE_CLOSED)
        return;
    service->needs_turn = service->needs_handover = true;
    if (!service->virtual_now_ms)
        uv_idle_start(&service->loop_idle, loop_idle_run);
}

int64_t service_step(struct service *service)
{
    timers_ring(service);
    if (service->needs_turn)
        turn_run(service);
    return service->needs_turn ? *service->virtual_now_ms : timers_next_ms(service);
}

void turns_begin(struct service *service)
{
    service->settle_ms = NEVER_MS;
    if (service->virtual_now_ms)
        return;
    uv_idle_init(service->loop, &service->loop_idle);
    uv_timer_init(service->loop, &service->loop_timer);
}

void turns_end(struct service *service)
{
    RB_INIT(&service->timers);
    service->needs_handover = false;
    if (service->virtual_now_ms)
        return;
    uv_close((uv_handle_t *)&service->loop_idle, NULL);
    uv_close((uv_handle_t *)&service->loop_timer, NULL);
}
