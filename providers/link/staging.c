/*
 * Staging calls take turns on one thread, so no two tasks can both find a name free. Results that
 * were on their way when their attempt or the last mount ended are swept up.
 */
#include <stdlib.h>
#include <uthash.h>

#include "providers/link/hub.h"
#include "schema/wire.h"

#define MAX_HELD_BYTES (64 * MIB) /* of calls that wait, and of replies that have not left */
#define SWEEP_MS 500

struct staging_call {
    struct work_item item;
    struct staging *staging;
    uint32_t worker;
    uint64_t number;
    stage_reply_fn *reply;
    struct buf body, answer;
    struct arena arena;
    struct stage_order order; /* points into body and arena */
    char *mount_path, *ledger;
    UT_hash_handle hh; /* while it waits to be a sweep */
};

struct staging {
    uv_timer_t timer;
    struct link *link;
    struct work_queue *queue;
    char *mount_path;
    uint64_t epoch;
    size_t queued_bytes;
    struct staging_call *sweeps; /* one for each ticket that has written a result, by its id */
};

static void call_free(struct work_item *item)
{
    struct staging_call *pending = CONTAINER_OF(item, struct staging_call, item);
    ticket_free(&pending->order.ticket);
    arena_free(&pending->arena);
    buf_free(&pending->body);
    buf_free(&pending->answer);
    free(pending->mount_path);
    free(pending->ledger);
    free(pending);
}

static struct staging_call *call_blank(struct staging *staging)
{
    struct staging_call *pending = xmalloc(sizeof *pending);
    *pending = (struct staging_call){
        .item.free = call_free,
        .staging = staging,
        .order = { .secret = staging->link->keys.secret, .epoch = staging->epoch },
    };
    pending->order.mount_path = pending->mount_path = xstrdup(staging->mount_path);
    pending->order.ledger = pending->ledger = xasprintf("%s/gatherings", staging->link->dir);
    return pending;
}

/* NULL if the call is malformed or its ticket is not this mount's. */
static struct staging_call *call_new(struct staging *staging, uint32_t worker, struct bytes body)
{
    struct staging_call *pending = call_blank(staging);
    struct stage_order *order = &pending->order;
    pending->worker = worker;
    buf_add(&pending->body, body.data, body.len);
    if (stage_call_unpack(buf_bytes(&pending->body), &order->call, &pending->arena) &&
        ticket_open(order->call.ticket, &order->secret, &order->ticket))
        return pending;
    call_free(&pending->item);
    return NULL;
}

static bool call_is_current(const struct staging_call *pending)
{
    const struct link *link = pending->staging->link;
    return link->events->is_current(link->context, pending->worker, pending->order.ticket.attempt);
}

static void sweep_work(struct work_item *item)
{
    stage_sweep_attempt(&CONTAINER_OF(item, struct staging_call, item)->order);
}

static void first_sweep_work(struct work_item *item)
{
    stage_sweep_all(&CONTAINER_OF(item, struct staging_call, item)->order);
}

static void on_sweep(uv_timer_t *timer)
{
    struct staging *staging = timer->data;
    struct staging_call *sweep, *next;
    HASH_ITER(hh, staging->sweeps, sweep, next) {
        if (call_is_current(sweep))
            continue;
        HASH_DEL(staging->sweeps, sweep);
        work_queue_add(staging->queue, &sweep->item);
    }
    if (staging->sweeps)
        uv_timer_start(timer, on_sweep, SWEEP_MS, 0);
}

static void sweep_plan(struct staging *staging, const struct staging_call *write)
{
    struct staging_call *sweep;
    HASH_FIND(hh, staging->sweeps, &write->order.ticket.id, sizeof(uint64_t), sweep);
    if (sweep)
        return;
    sweep = call_blank(staging);
    sweep->item.work = sweep_work;
    sweep->worker = write->worker;
    ticket_open(write->order.call.ticket, NULL, &sweep->order.ticket);
    if (!staging->sweeps)
        uv_timer_start(&staging->timer, on_sweep, SWEEP_MS, 0);
    HASH_ADD(hh, staging->sweeps, order.ticket.id, sizeof(uint64_t), sweep);
}

static void serve_work(struct work_item *item)
{
    struct staging_call *pending = CONTAINER_OF(item, struct staging_call, item);
    stage_serve(&pending->order, &pending->answer);
}

/* A read counts as its reply from the start, or any number of reads would be let in. */
static size_t call_weight(const struct staging_call *pending)
{
    const struct stage_call *call = &pending->order.call;
    size_t most_read = call->files.count > 1 ? STAGE_BATCH_BYTES : STAGE_CHUNK_BYTES;
    return pending->body.len + (call->verb == STAGE_READ ? most_read : 0);
}

static void serve_done(struct work_item *item)
{
    struct staging_call *pending = CONTAINER_OF(item, struct staging_call, item);
    pending->staging->queued_bytes -= call_weight(pending);
    pending->reply(pending->staging->link, pending->worker, pending->number,
                   buf_bytes(&pending->answer));
}

void staging_decline(struct link *link, uint32_t worker, const struct message *call,
                     enum stage_answer answer, const char *why, stage_reply_fn *reply)
{
    struct buf packed = { 0 };
    stage_reply_encode(&(struct stage_reply){ .answer = answer, .data = bytes_of(why) }, &packed);
    reply(link, worker, call->stage.call, buf_bytes(&packed));
    buf_free(&packed);
}

void staging_serve(struct staging *staging, uint32_t worker, const struct message *call,
                   stage_reply_fn *reply)
{
    struct staging_call *pending = call_new(staging, worker, call->stage.body);
    if (!pending || !call_is_current(pending)) {
        const char *why = pending ? "its files were not staged, since the attempt has been given up"
                                  : "its files were not staged, since the mount's key has changed";
        if (pending)
            call_free(&pending->item);
        staging_decline(staging->link, worker, call, STAGE_FAILED, why, reply);
        return;
    }
    if (pending->order.call.verb == STAGE_WRITE)
        sweep_plan(staging, pending);
    pending->item.work = serve_work;
    pending->item.done = serve_done;
    pending->number = call->stage.call;
    pending->reply = reply;
    staging->queued_bytes += call_weight(pending);
    work_queue_add(staging->queue, &pending->item);
}

bool staging_is_full(const struct staging *staging)
{
    return staging->queued_bytes + peers_backlog(staging->link) + relays_backlog(staging->link) >
           MAX_HELD_BYTES;
}

struct staging *staging_open(struct link *link, const char *mount_path)
{
    struct staging *staging = xmalloc(sizeof *staging);
    *staging = (struct staging){ .link = link,
                                 .queue = work_queue_open(link->loop),
                                 .mount_path = xstrdup(mount_path) };
    randombytes_buf(&staging->epoch, sizeof staging->epoch);
    uv_timer_init(link->loop, &staging->timer);
    staging->timer.data = staging;
    struct staging_call *sweep = call_blank(staging);
    sweep->item.work = first_sweep_work;
    work_queue_add(staging->queue, &sweep->item);
    return staging;
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void staging_close(struct staging *staging)
{
    struct staging_call *sweep = staging->sweeps;
    HASH_CLEAR(hh, staging->sweeps);
    for (struct staging_call *next; sweep; sweep = next) {
        next = sweep->hh.next;
        call_free(&sweep->item);
    }
    work_queue_close(staging->queue);
    free(staging->mount_path);
    uv_close((uv_handle_t *)&staging->timer, on_closed);
}
