/* Keeps room for a task that narrower ones would starve, and lets those in that do not delay it. */
#include "sched/core/match/match.h"

static bool worker_could_run(const struct worker *worker, const struct shape *shape,
                             int64_t when_ms)
{
    struct offer offer = offer_of_worker(worker, when_ms);
    return !veto_worker(worker, shape, when_ms).cause &&
           !veto_job_limit(&offer, shape->first).cause &&
           !worker_avoids(worker, shape->first, when_ms);
}

/* Gives up a reservation that has become hopeless, as when too little time is left. */
void reservation_review(struct core *core, const struct worker *worker)
{
    struct reservation *reservation = worker->reservation;
    for (int node = 0; reservation && node < reservation->shape->needs.nodes; node++) {
        if (!worker_could_run(reservation->workers[node], reservation->shape, core->now_ms)) {
            reservation_drop(core, reservation);
            return;
        }
    }
}

static int64_t attempt_expected_end_ms(const struct attempt *attempt, int64_t now_ms)
{
    return attempt->stop_reason ? now_ms : MAX(attempt->expected_end_ms, now_ms);
}

/* The room that a worker is expected to have at when_ms, and the next time that it will grow. */
static struct room room_at(const struct worker *worker, int64_t when_ms, int64_t now_ms,
                           int64_t *next_ms)
{
    struct room room = worker->free;
    *next_ms = NEVER_MS;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        int64_t end_ms = attempt_expected_end_ms(share->attempt, now_ms);
        if (end_ms <= when_ms)
            room_hold(&room, worker->block->queue, share->attempt, -1);
        else
            *next_ms = MIN(*next_ms, end_ms);
    }
    return room;
}

static int64_t worker_ready_ms(const struct worker *worker, const struct shape *shape,
                               uint32_t tasks, int64_t now_ms)
{
    for (int64_t when_ms = now_ms, next_ms;; when_ms = next_ms) {
        struct room room = room_at(worker, when_ms, now_ms, &next_ms);
        if (next_ms == NEVER_MS || room_fits(&room, worker->block->queue, shape) >= tasks)
            return when_ms;
    }
}

/* When the task that the worker is reserved for could start, and the room that it then has. */
struct room reservation_room(const struct worker *worker, int64_t now_ms, int64_t *start_ms)
{
    const struct reservation *reservation = worker->reservation;
    int64_t next_ms;
    *start_ms = now_ms;
    for (int node = 0; node < reservation->shape->needs.nodes; node++)
        *start_ms = MAX(*start_ms, worker_ready_ms(reservation->workers[node], reservation->shape,
                                                   reservation->tasks, now_ms));
    return room_at(worker, *start_ms, now_ms, &next_ms);
}

/* A task may backfill if it ends before the reserved one could start, or leaves it room anyway. */
bool reservation_allows(const struct worker *worker, const struct shape *shape, int64_t now_ms)
{
    const struct reservation *reservation = worker->reservation;
    if (!reservation || reservation->shape == shape)
        return true;
    const struct shape *owner = reservation->shape;
    if (!reservation->is_preemption && shape->policy.priority > owner->policy.priority)
        return true;
    int64_t start_ms;
    struct room room = reservation_room(worker, now_ms, &start_ms);
    struct offer offer = offer_of_worker(worker, now_ms);
    if (now_ms + shape_need_ms(shape, &offer) <= start_ms)
        return true;
    room_take(&room, offer.queue, shape, 1);
    return room_fits(&room, offer.queue, owner) >= reservation->tasks;
}

static bool worker_may_be_reserved(const struct worker *worker, const struct shape *shape,
                                   int64_t now_ms)
{
    return !worker->reservation && worker_could_run(worker, shape, now_ms) &&
           worker_could_run(worker, shape, worker_ready_ms(worker, shape, 1, now_ms));
}

static bool reserve_around(struct core *core, struct worker *first, struct shape *shape)
{
    if (!worker_may_be_reserved(first, shape, core->now_ms))
        return false;
    VEC(struct worker *) workers = { 0 };
    *VEC_PUSH(&workers) = first;
    struct worker *peer;
    TAILQ_FOREACH(peer, &first->block->workers, block_link)
        if (workers.count < (size_t)shape->needs.nodes && peer != first &&
            worker_may_be_reserved(peer, shape, core->now_ms))
            *VEC_PUSH(&workers) = peer;
    bool is_complete = workers.count == (size_t)shape->needs.nodes;
    if (is_complete)
        reservation_add(core, shape, workers.items);
    free(workers.items);
    return is_complete;
}

static bool shape_is_starving(const struct shape *shape, const struct worker *worker,
                              const struct shape *rival, int64_t now_ms)
{
    const struct queue_spec *queue = worker->block->queue;
    if (shape == rival || now_ms - shape_waiting_since_ms(shape) < queue->preempt_after_ms)
        return false;
    /* One that ranks below the rival gets a turn now and then; one above, all that it can use. */
    uint64_t most = shape_compare(shape, rival) < 0 ? shape->eligible : 1;
    return reservations_count(shape, false) < most &&
           (shape->needs.nodes > 1 || !room_fits(&worker->free, queue, shape));
}

/* Called as rival is about to take room. Returns whether it made a reservation that rival must
 * respect. */
bool reserve_for_starving(struct core *core, struct worker *worker, const struct shape *rival)
{
    if (worker->reservation)
        return false;
    struct search search = search_for_starving(core, worker, rival, &worker->free);
    SEARCH_FOREACH(shape, &search)
    {
        if (shape->policy.priority < rival->policy.priority)
            break;
        if (shape_is_starving(shape, worker, rival, core->now_ms) &&
            reserve_around(core, worker, shape))
            return true;
    }
    return false;
}
