/* Commit, then act: a batch is all that waits for the writes of one handover to be safe. */
#include "sched/service/private.h"

/* Acknowledgements of output, which its worker must keep until the next sync. */
struct receipts {
    struct service *service;
    VEC(struct action) actions;
};

struct batch {
    struct service *service;
    VEC(struct action) actions;
    struct receipts *receipts; /* or NULL */
    bool needs_sync, has_starts;
    uint64_t ack_mark;
    STAILQ_ENTRY(batch) next;
};

struct waiter {
    uint64_t batch; /* its number, from 1 */
    bool is_patient;
    service_done_fn *done;
    void *context;
    STAILQ_ENTRY(waiter) next;
};

/* ---- Results ---- */

static uint64_t acks_mark(const struct result_acks *acks)
{
    return acks->sent_mark + acks->due.count;
}

static void acks_send_up_to(struct service *service, uint64_t mark)
{
    struct result_acks *acks = &service->acks;
    if (mark <= acks->sent_mark)
        return;
    size_t count = mark - acks->sent_mark;
    for (size_t i = 0; i < count; i++) {
        struct message ack = { .kind = MESSAGE_RESULT_ACK, .attempt = acks->due.items[i].attempt };
        service->link_ops->send(service->link, acks->due.items[i].worker, &ack);
    }
    acks->due.count -= count;
    memmove(acks->due.items, acks->due.items + count, acks->due.count * sizeof *acks->due.items);
    acks->sent_mark = mark;
}

static void acks_synced(void *context, int status, const struct error *error)
{
    struct service *service = context;
    service->acks.is_asking = false;
    if (status || service->phase == PHASE_CLOSED)
        return;
    acks_send_up_to(service, service->acks.asked_mark);
    if (service->acks.due.count)
        service_wake(service);
}

/* Results ride on the sync that comes anyway, so no task waits for the disk on their account. */
static void acks_ask_for_sync(struct service *service)
{
    struct result_acks *acks = &service->acks;
    if (acks->is_asking || !acks->due.count)
        return;
    acks->is_asking = true;
    acks->asked_mark = acks_mark(acks);
    store_then(service->store, STORE_SYNCED_LATER, NULL, acks_synced, service);
}

void batch_add_result_ack(struct service *service, uint32_t worker, struct attempt_id attempt)
{
    *VEC_PUSH(&service->acks.due) = (struct result_ack){ worker, attempt };
}

/* ---- Gathering ---- */

void batch_expect_commit(struct service *service)
{
    if (service->batch)
        return;
    service->batch = xcalloc(1, sizeof *service->batch);
    service->batch->service = service;
}

void batch_add_effect(struct service *service, const struct effect *effect)
{
    batch_expect_commit(service);
    struct batch *batch = service->batch;
    /* A dismissed worker leaves at once, so it must first hear that its results are safe. */
    batch->needs_sync |= effect->needs_sync || effect->kind == EFFECT_DISMISS;
    batch->has_starts |= effect->kind == EFFECT_START;
    action_init(service, VEC_PUSH(&batch->actions), effect);
}

void batch_add_message(struct service *service, uint32_t worker, const struct message *message)
{
    batch_expect_commit(service);
    struct batch *batch = service->batch;
    if (!batch->receipts) {
        batch->receipts = xcalloc(1, sizeof *batch->receipts);
        batch->receipts->service = service;
    }
    *VEC_PUSH(&batch->receipts->actions) =
        (struct action){ .is_message = true, .worker = worker, .message = *message };
}

/* ---- Waiters ---- */

static void waiter_add(struct service *service, bool sync, struct waiter like)
{
    batch_expect_commit(service);
    service->batch->needs_sync |= sync;
    struct waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = like;
    waiter->batch = service->batches_handed + 1;
    STAILQ_INSERT_TAIL(&service->waiters, waiter, next);
    service_wake(service);
}

void service_flush(struct service *service, bool sync, service_done_fn *done, void *context)
{
    struct error error;
    int status = service->phase == PHASE_CLOSED ? service_check_intake(service, &error)
                                                : store_trouble(service->store, &error);
    if (status)
        done(context, status, &error);
    else
        waiter_add(service, sync, (struct waiter){ .done = done, .context = context });
}

void batch_await_sync(struct service *service, service_done_fn *done, void *context)
{
    waiter_add(service, true,
               (struct waiter){ .is_patient = true, .done = done, .context = context });
}

static void waiters_release(struct service *service, int status, const struct error *error)
{
    struct waiter *waiter;
    while ((waiter = STAILQ_FIRST(&service->waiters)) && waiter->batch <= service->batches_done) {
        STAILQ_REMOVE_HEAD(&service->waiters, next);
        waiter->done(waiter->context, status, error);
        free(waiter);
    }
}

static void waiters_fail(struct service *service, int status, const struct error *error)
{
    struct waiter *waiter = STAILQ_FIRST(&service->waiters), *later;
    STAILQ_INIT(&service->waiters);
    for (; waiter; waiter = later) {
        later = STAILQ_NEXT(waiter, next);
        if (waiter->is_patient) {
            STAILQ_INSERT_TAIL(&service->waiters, waiter, next);
            continue;
        }
        waiter->done(waiter->context, status, error);
        free(waiter);
    }
}

/* ---- Acting ---- */

static int batch_read(void *context, struct journal *journal)
{
    struct batch *batch = context;
    VEC_FOREACH(action, &batch->actions)
        action_read(action, journal);
    return 0;
}

/* What is left undone here because the service has closed, the next mount's core asks for again. */
static void batch_done(void *context, int status, const struct error *error)
{
    struct batch *batch = context;
    struct service *service = batch->service;
    STAILQ_REMOVE(&service->batches, batch, batch, next);
    bool may_act = !status && service->phase != PHASE_CLOSED;
    if (may_act && batch->needs_sync)
        acks_send_up_to(service, batch->ack_mark);
    VEC_FOREACH(action, &batch->actions) {
        if (may_act)
            action_run(service, action);
        action_free(action);
    }
    free(batch->actions.items);
    free(batch);
    service->batches_done++;
    waiters_release(service, status, error);
    if (service->phase != PHASE_CLOSED)
        service_rest(service);
}

static void receipts_synced(void *context, int status, const struct error *error)
{
    struct receipts *receipts = context;
    VEC_FOREACH(action, &receipts->actions) {
        if (!status && receipts->service->phase != PHASE_CLOSED)
            action_run(receipts->service, action);
        action_free(action);
    }
    free(receipts->actions.items);
    free(receipts);
}

/* A task may be the very one that fills the disk, so its cancel cannot wait for room. */
static void batch_send_stops(struct batch *batch)
{
    VEC_FOREACH(action, &batch->actions)
        if (!action->is_message && action->effect.kind == EFFECT_STOP)
            action_run(batch->service, action);
}

void batches_face_trouble(struct service *service, int status, const struct error *error)
{
    struct batch *batch;
    STAILQ_FOREACH(batch, &service->batches, next)
        batch_send_stops(batch);
    waiters_fail(service, status, error);
}

void batch_hand_over(struct service *service)
{
    acks_ask_for_sync(service);
    struct batch *batch = service->batch;
    if (!batch)
        return;
    service->batch = NULL;
    service->batches_handed++;
    batch->ack_mark = acks_mark(&service->acks);
    STAILQ_INSERT_TAIL(&service->batches, batch, next);
    if (service->trouble)
        batch_send_stops(batch);
    if (batch->receipts)
        store_then(service->store, STORE_SYNCED_LATER, NULL, receipts_synced, batch->receipts);
    store_then(service->store, batch->needs_sync ? STORE_SYNCED : STORE_COMMITTED,
               batch->has_starts ? batch_read : NULL, batch_done, batch);
}
