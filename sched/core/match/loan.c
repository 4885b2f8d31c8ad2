/*
 * A task that waits for jobs which it has submitted must not keep them from running. So while its
 * worker finds it idle, tasks that are nested deeper may use its cpus, and a worker's free room may
 * then be negative. Memory and devices are really held, so they are lent only when nothing else on
 * the worker would ever end. Tasks that are no deeper get no loan, which bounds the waiting
 * processes by the depth times the slots.
 */
#include "sched/core/match/match.h"

enum loan worker_loan(const struct worker *worker, const struct shape *shape)
{
    if (!worker->lenders || !shape->needs.depth)
        return LOAN_NONE;
    struct room room = worker->free;
    uint32_t lenders = 0;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        const struct attempt *attempt = share->attempt;
        if (attempt->is_waiting && attempt->shape->needs.depth < shape->needs.depth) {
            room.size.cpus += room_cpus_for(&room, &attempt->shape->needs);
            lenders++;
        }
    }
    if (lenders == worker->tasks_running)
        return LOAN_ALL;
    return lenders && room_fits(&room, worker->block->queue, shape) ? LOAN_CPUS : LOAN_NONE;
}
