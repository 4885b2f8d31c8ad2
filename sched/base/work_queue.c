/* A queue takes one thread of libuv's pool at most, so a hung disk leaves the others free. */
#include "pilotfs/system.h"

#include <stdlib.h>
#include <uv.h>

struct work_queue {
    uv_loop_t *loop;
    uv_work_t request;
    struct work_item *running;
    struct work_item *first, *last; /* of those that wait */
    bool is_finishing, is_closed;
};

static void work_queue_advance(struct work_queue *queue);

static void on_work(uv_work_t *request)
{
    struct work_queue *queue = request->data;
    queue->running->work(queue->running);
}

static void on_done(uv_work_t *request, int status)
{
    struct work_queue *queue = request->data;
    if (!queue->is_closed && queue->running->done)
        queue->running->done(queue->running);
    queue->running->free(queue->running);
    queue->running = NULL;
    work_queue_advance(queue);
}

static void work_queue_advance(struct work_queue *queue)
{
    if (queue->running)
        return;
    if ((queue->running = queue->first)) {
        queue->first = queue->running->next;
        uv_queue_work(queue->loop, &queue->request, on_work, on_done);
    } else if (queue->is_finishing) {
        free(queue);
    }
}

struct work_queue *work_queue_open(uv_loop_t *loop)
{
    struct work_queue *queue = xcalloc(1, sizeof *queue);
    queue->loop = loop;
    queue->request.data = queue;
    return queue;
}

void work_queue_add(struct work_queue *queue, struct work_item *item)
{
    item->next = NULL;
    if (queue->first)
        queue->last->next = item;
    else
        queue->first = item;
    queue->last = item;
    work_queue_advance(queue);
}

void work_queue_finish(struct work_queue *queue)
{
    queue->is_finishing = true;
    work_queue_advance(queue);
}

void work_queue_close(struct work_queue *queue)
{
    for (struct work_item *item; (item = queue->first);) {
        queue->first = item->next;
        item->free(item);
    }
    queue->is_closed = true;
    work_queue_finish(queue);
}
