/*
 * Staging calls take turns on one thread, so no two tasks can both find a name free. Results that
 * were on their way when their attempt or the last mount ended are swept up.
 */
#include <stdlib.h>
#include <uthash.h>

#include "providers/link/hub.h"
#include "providers/stage/gathering.h"
#include "providers/stage/receipt.h"

#define MAX_HELD_BYTES (64 * MIB) /* of calls that wait, and of replies that have not left */
#define SWEEP_MS 500

struct errand {
    struct chore chore;
    struct stager *stager;
    uint32_t worker;
    uint64_t call;
    stage_reply_fn *reply;
    struct buf body, answer;
    struct stage_order order; /* points into body */
    char *mount_path, *ledger;
    UT_hash_handle hh; /* while it waits to be a sweep */
};

struct stager {
    uv_timer_t timer;
    struct link *link;
    struct lane *lane;
    char *mount_path;
    uint64_t epoch;
    size_t queued_bytes;
    struct errand *sweeps; /* by the seal of the ticket */
};

static void errand_free(struct chore *chore)
{
    struct errand *errand = CONTAINER_OF(chore, struct errand, chore);
    ticket_free(&errand->order.ticket);
    free(errand->order.call.entries.items);
    buf_free(&errand->body);
    buf_free(&errand->answer);
    free(errand->mount_path);
    free(errand->ledger);
    free(errand);
}

static struct errand *errand_blank(struct stager *stager)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = (struct errand){
        .chore.free = errand_free,
        .stager = stager,
        .order = { .secret = stager->link->keys.secret, .epoch = stager->epoch },
    };
    errand->order.mount_path = errand->mount_path = xstrdup(stager->mount_path);
    errand->order.ledger = errand->ledger = xasprintf("%s/gatherings", stager->link->dir);
    return errand;
}

/* NULL if the call is malformed or its ticket is not this mount's. */
static struct errand *errand_new(struct stager *stager, uint32_t worker, struct bytes body)
{
    struct errand *errand = errand_blank(stager);
    struct stage_order *order = &errand->order;
    errand->worker = worker;
    buf_add(&errand->body, body.data, body.len);
    if (stage_call_unpack(buf_bytes(&errand->body), &order->call) &&
        ticket_open(order->call.ticket, &order->secret, &order->ticket))
        return errand;
    errand_free(&errand->chore);
    return NULL;
}

static bool errand_is_current(const struct errand *errand)
{
    const struct link *link = errand->stager->link;
    return link->events->is_current(link->context, errand->worker, errand->order.ticket.attempt);
}

static void sweep_work(struct chore *chore)
{
    const struct stage_order *order = &CONTAINER_OF(chore, struct errand, chore)->order;
    gathering_discard(order);
    receipt_discard(order);
}

static void first_sweep_work(struct chore *chore)
{
    const struct stage_order *order = &CONTAINER_OF(chore, struct errand, chore)->order;
    gatherings_discard_all(order);
    receipts_discard_old(order);
}

static void on_sweep(uv_timer_t *timer)
{
    struct stager *stager = timer->data;
    struct errand *sweep, *next;
    HASH_ITER(hh, stager->sweeps, sweep, next) {
        if (errand_is_current(sweep))
            continue;
        HASH_DEL(stager->sweeps, sweep);
        lane_add(stager->lane, &sweep->chore);
    }
    if (stager->sweeps)
        uv_timer_start(timer, on_sweep, SWEEP_MS, 0);
}

static void sweep_plan(struct stager *stager, const struct errand *write)
{
    struct errand *sweep;
    struct bytes seal = ticket_seal(write->order.call.ticket);
    HASH_FIND(hh, stager->sweeps, seal.data, seal.len, sweep);
    if (sweep)
        return;
    struct buf call = { 0 };
    stage_call_pack(&(struct stage_call){ .ticket = write->order.call.ticket }, &call);
    sweep = errand_new(stager, write->worker, buf_bytes(&call));
    buf_free(&call);
    sweep->chore.work = sweep_work;
    if (!stager->sweeps)
        uv_timer_start(&stager->timer, on_sweep, SWEEP_MS, 0);
    seal = ticket_seal(sweep->order.call.ticket);
    HASH_ADD_KEYPTR(hh, stager->sweeps, seal.data, seal.len, sweep);
}

static void serve_work(struct chore *chore)
{
    struct errand *errand = CONTAINER_OF(chore, struct errand, chore);
    stage_serve(&errand->order, &errand->answer);
}

/* A read is charged for its reply from the start, or a crowd of them would all be let in. */
static size_t errand_weight(const struct errand *errand)
{
    return errand->body.len + (errand->order.call.verb == STAGE_READ ? STAGE_CHUNK_BYTES : 0);
}

static void serve_done(struct chore *chore)
{
    struct errand *errand = CONTAINER_OF(chore, struct errand, chore);
    errand->stager->queued_bytes -= errand_weight(errand);
    errand->reply(errand->stager->link, errand->worker, errand->call, buf_bytes(&errand->answer));
}

void stager_serve(struct stager *stager, uint32_t worker, const struct message *call,
                  stage_reply_fn *reply)
{
    struct errand *errand = errand_new(stager, worker, call->stage.body);
    if (!errand || !errand_is_current(errand)) {
        struct buf refusal = { 0 };
        const char *why = errand ? "its files were not staged, since the attempt has been given up"
                                 : "its files were not staged, since the mount's key has changed";
        stage_reply_pack(&(struct stage_reply){ .answer = STAGE_FAILED, .data = bytes_of(why) },
                         &refusal);
        if (errand)
            errand_free(&errand->chore);
        reply(stager->link, worker, call->stage.call, buf_bytes(&refusal));
        buf_free(&refusal);
        return;
    }
    if (errand->order.call.verb == STAGE_WRITE)
        sweep_plan(stager, errand);
    errand->chore.work = serve_work;
    errand->chore.done = serve_done;
    errand->call = call->stage.call;
    errand->reply = reply;
    stager->queued_bytes += errand_weight(errand);
    lane_add(stager->lane, &errand->chore);
}

bool stager_is_full(const struct stager *stager)
{
    return stager->queued_bytes + peers_backlog(stager->link) + relays_backlog(stager->link) >
           MAX_HELD_BYTES;
}

struct stager *stager_open(struct link *link, const char *mount_path)
{
    struct stager *stager = xmalloc(sizeof *stager);
    *stager = (struct stager){ .link = link,
                               .lane = lane_open(link->loop),
                               .mount_path = xstrdup(mount_path) };
    randombytes_buf(&stager->epoch, sizeof stager->epoch);
    uv_timer_init(link->loop, &stager->timer);
    stager->timer.data = stager;
    struct errand *sweep = errand_blank(stager);
    sweep->chore.work = first_sweep_work;
    lane_add(stager->lane, &sweep->chore);
    return stager;
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void stager_close(struct stager *stager)
{
    struct errand *sweep = stager->sweeps;
    HASH_CLEAR(hh, stager->sweeps);
    for (struct errand *next; sweep; sweep = next) {
        next = sweep->hh.next;
        errand_free(&sweep->chore);
    }
    lane_close(stager->lane);
    free(stager->mount_path);
    uv_close((uv_handle_t *)&stager->timer, on_closed);
}
