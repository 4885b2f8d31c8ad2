/*
 * A transfer is plain blocking code on a thread of its own. It may wait for as long as the mount is
 * away, so it cannot use libuv's pool, which the uplink needs to find the mount again.
 *
 *   QUEUED -> WORKING            when it is among the first MAX_RUNNING
 *   WORKING -> CALLING           its thread has a call to make
 *   CALLING -> WAITING           the loop has sent it
 *   WAITING -> WORKING           the reply has come
 *   WAITING -> CALLING           there is a new connection
 *   WORKING -> FINISHED          a cancelled one gets here too, as its next call fails
 */
#include "providers/stage/stage.h"

#include <bsd/sys/queue.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define MAX_RUNNING 4

enum transfer_phase {
    TRANSFER_QUEUED,
    TRANSFER_WORKING,
    TRANSFER_CALLING, /* call is to be sent */
    TRANSFER_WAITING, /* for its reply */
    TRANSFER_FINISHED,
};

struct transfer {
    TAILQ_ENTRY(transfer) in_order;
    struct transfers *all;
    pthread_t thread;
    enum stage_direction direction;
    bool is_partial;
    struct buf ticket;
    char *folder, *cache;
    stage_done_fn *done;
    void *context;

    /* Under the lock. */
    enum transfer_phase phase;
    bool is_cancelled;
    uint64_t call_number;
    struct bytes call;
    struct buf *reply;
    int result;
    struct error error;
};

struct transfers {
    uv_async_t wake;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, transfer) list; /* the first MAX_RUNNING may run */
    uint64_t calls_made;
    bool is_closing;
    struct stage_cache *cache;
    send_call_fn *send;
    void *context;
};

/* ---- On a transfer's thread ---- */

static int transfer_call(void *context, struct bytes call, struct buf *reply)
{
    struct transfer *transfer = context;
    struct transfers *all = transfer->all;
    pthread_mutex_lock(&all->lock);
    transfer->phase = TRANSFER_CALLING;
    transfer->call_number = ++all->calls_made;
    transfer->call = call;
    transfer->reply = reply;
    uv_async_send(&all->wake);
    while (transfer->phase != TRANSFER_WORKING && !transfer->is_cancelled)
        pthread_cond_wait(&all->changed, &all->lock);
    transfer->phase = TRANSFER_WORKING;
    int result = transfer->is_cancelled ? -ECANCELED : 0;
    pthread_mutex_unlock(&all->lock);
    return result;
}

static void *transfer_run(void *argument)
{
    struct transfer *transfer = argument;
    struct transfers *all = transfer->all;
    struct stage_request request = { transfer->direction, buf_bytes(&transfer->ticket),
                                     transfer->folder, transfer->cache, transfer->is_partial };
    int result = stage_run(&request, all->cache, transfer_call, transfer, &transfer->error);
    pthread_mutex_lock(&all->lock);
    transfer->result = result;
    transfer->phase = TRANSFER_FINISHED;
    uv_async_send(&all->wake);
    pthread_mutex_unlock(&all->lock);
    return NULL;
}

/* ---- On the loop, with the lock held ---- */

static void transfer_begin(struct transfer *transfer)
{
    sigset_t every, old;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &old);
    int failure = transfer->is_cancelled
                      ? ECANCELED
                      : pthread_create(&transfer->thread, NULL, transfer_run, transfer);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    transfer->phase = failure ? TRANSFER_FINISHED : TRANSFER_WORKING;
    if (failure)
        transfer->result = error_set(&transfer->error, failure,
                                     "cannot start a thread for staging: %s", strerror(failure));
    else
        pthread_detach(transfer->thread);
}

/* Returns a transfer that has finished, if there is one. */
static struct transfer *transfers_advance(struct transfers *all)
{
    struct transfer *transfer = TAILQ_FIRST(&all->list);
    for (int i = 0; transfer && i < MAX_RUNNING; i++, transfer = TAILQ_NEXT(transfer, in_order)) {
        if (transfer->phase == TRANSFER_QUEUED)
            transfer_begin(transfer);
        if (transfer->phase == TRANSFER_CALLING && !transfer->is_cancelled) {
            transfer->phase = TRANSFER_WAITING;
            all->send(all->context, transfer->call_number, transfer->call);
        }
        if (transfer->phase == TRANSFER_FINISHED)
            return transfer;
    }
    return NULL;
}

/* ---- On the loop ---- */

static void transfer_finish(struct transfer *transfer)
{
    TAILQ_REMOVE(&transfer->all->list, transfer, in_order);
    if (!transfer->is_cancelled)
        transfer->done(transfer->context, transfer->result, transfer->error.text);
    buf_free(&transfer->ticket);
    free(transfer->folder);
    free(transfer->cache);
    free(transfer);
}

static void on_closed(uv_handle_t *handle)
{
    struct transfers *all = handle->data;
    stage_cache_free(all->cache);
    pthread_cond_destroy(&all->changed);
    pthread_mutex_destroy(&all->lock);
    free(all);
}

static void on_wake(uv_async_t *wake)
{
    struct transfers *all = wake->data;
    for (;;) {
        pthread_mutex_lock(&all->lock);
        struct transfer *finished = transfers_advance(all);
        pthread_mutex_unlock(&all->lock);
        if (!finished)
            break;
        transfer_finish(finished);
    }
    if (all->is_closing && TAILQ_EMPTY(&all->list))
        uv_close((uv_handle_t *)wake, on_closed);
}

struct transfers *transfers_open(uv_loop_t *loop, send_call_fn *send, void *context)
{
    struct transfers *all = xmalloc(sizeof *all);
    *all = (struct transfers){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .cache = stage_cache_new(),
        .send = send,
        .context = context,
    };
    TAILQ_INIT(&all->list);
    uv_async_init(loop, &all->wake, on_wake);
    all->wake.data = all;
    return all;
}

struct transfer *transfers_add(struct transfers *all, const struct stage_request *request,
                               stage_done_fn *done, void *context)
{
    struct transfer *transfer = xmalloc(sizeof *transfer);
    *transfer = (struct transfer){
        .all = all,
        .direction = request->direction,
        .is_partial = request->is_partial,
        .folder = xstrdup(request->folder),
        .cache = xstrdup(request->cache),
        .done = done,
        .context = context,
    };
    buf_add(&transfer->ticket, request->ticket.data, request->ticket.len);
    TAILQ_INSERT_TAIL(&all->list, transfer, in_order);
    uv_async_send(&all->wake);
    return transfer;
}

void transfers_take_reply(struct transfers *all, uint64_t number, struct bytes reply)
{
    struct transfer *transfer;
    pthread_mutex_lock(&all->lock);
    TAILQ_FOREACH(transfer, &all->list, in_order) {
        if (transfer->phase == TRANSFER_WAITING && transfer->call_number == number) {
            buf_add(transfer->reply, reply.data, reply.len);
            transfer->phase = TRANSFER_WORKING;
            pthread_cond_broadcast(&all->changed);
            break;
        }
    }
    pthread_mutex_unlock(&all->lock);
}

void transfers_call_again(struct transfers *all)
{
    struct transfer *transfer;
    pthread_mutex_lock(&all->lock);
    TAILQ_FOREACH(transfer, &all->list, in_order)
        if (transfer->phase == TRANSFER_WAITING)
            transfer->phase = TRANSFER_CALLING;
    pthread_mutex_unlock(&all->lock);
    uv_async_send(&all->wake);
}

void transfer_cancel(struct transfer *transfer)
{
    pthread_mutex_lock(&transfer->all->lock);
    transfer->is_cancelled = true;
    pthread_cond_broadcast(&transfer->all->changed);
    pthread_mutex_unlock(&transfer->all->lock);
}

void transfers_close(struct transfers *all)
{
    struct transfer *transfer;
    TAILQ_FOREACH(transfer, &all->list, in_order)
        transfer_cancel(transfer);
    all->is_closing = true;
    uv_async_send(&all->wake);
}
