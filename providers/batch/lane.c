/* A lane takes one thread of libuv's pool at most, so a hung disk leaves the others free. */
#include "providers/batch/lane.h"

#include <stdlib.h>

#include "pilotfs/base.h"

struct lane {
    uv_loop_t *loop;
    uv_work_t request;
    struct chore *running;
    STAILQ_HEAD(, chore) waiting;
    bool is_finishing, is_closed;
};

static void lane_advance(struct lane *lane);

static void on_work(uv_work_t *request)
{
    struct lane *lane = request->data;
    lane->running->work(lane->running);
}

static void on_done(uv_work_t *request, int status)
{
    struct lane *lane = request->data;
    if (!lane->is_closed && lane->running->done)
        lane->running->done(lane->running);
    lane->running->free(lane->running);
    lane->running = NULL;
    lane_advance(lane);
}

static void lane_advance(struct lane *lane)
{
    if (lane->running)
        return;
    if ((lane->running = STAILQ_FIRST(&lane->waiting))) {
        STAILQ_REMOVE_HEAD(&lane->waiting, in_lane);
        uv_queue_work(lane->loop, &lane->request, on_work, on_done);
    } else if (lane->is_finishing) {
        free(lane);
    }
}

struct lane *lane_open(uv_loop_t *loop)
{
    struct lane *lane = xcalloc(1, sizeof *lane);
    lane->loop = loop;
    lane->request.data = lane;
    STAILQ_INIT(&lane->waiting);
    return lane;
}

void lane_add(struct lane *lane, struct chore *chore)
{
    STAILQ_INSERT_TAIL(&lane->waiting, chore, in_lane);
    lane_advance(lane);
}

void lane_finish(struct lane *lane)
{
    lane->is_finishing = true;
    lane_advance(lane);
}

void lane_close(struct lane *lane)
{
    for (struct chore *chore; (chore = STAILQ_FIRST(&lane->waiting));) {
        STAILQ_REMOVE_HEAD(&lane->waiting, in_lane);
        chore->free(chore);
    }
    lane->is_closed = true;
    lane_finish(lane);
}
