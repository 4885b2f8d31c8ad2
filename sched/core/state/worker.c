/*
 * A worker once it has joined.
 *
 *   connected <-> away        away, it keeps its tasks and gets no more
 *   draining -> dismissed     when it has no task left, or on `stop`
 *   any -> forgotten          if its going was expected
 *   any -> lost -> forgotten  if not; the last MAX_LOST_WORKERS are kept
 *
 * For matching it is awake (to be looked at), asleep (it has room, but nothing fits) or neither.
 */
#include "sched/core/state/state.h"

void worker_move_to(struct worker *worker, struct worker_list *list)
{
    if (worker->list)
        TAILQ_REMOVE(worker->list, worker, list_link);
    worker->list = list;
    if (list)
        TAILQ_INSERT_TAIL(list, worker, list_link);
}

void worker_wake(struct core *core, struct worker *worker)
{
    if (worker->is_connected && worker->list != &core->awake)
        worker_move_to(worker, &core->awake);
}

/* A cpu that is lent counts once. */
int worker_cpus_busy(const struct worker *worker)
{
    return worker->size.cpus - MAX(worker->free.size.cpus, 0);
}

#define MAX_LOST_WORKERS 100

enum worker_state worker_state(const struct worker *worker)
{
    if (worker->lost_ms)
        return WORKER_LOST;
    if (worker->is_draining)
        return WORKER_DRAINING;
    return worker->tasks_running ? WORKER_BUSY : WORKER_IDLE;
}

struct worker *worker_with_token(const struct core *core, uint64_t token)
{
    struct worker *worker;
    HASH_FIND(hh, core->workers_by_token, &token, sizeof token, worker);
    return worker;
}

/* Copies the record's strings. The worker starts away. */
struct worker *worker_add(struct core *core, uint32_t id, const struct worker_record *record)
{
    struct block *block = object_find(&core->blocks, record->block_id);
    struct worker *worker = xcalloc(1, sizeof *worker);
    worker->base.id = id;
    worker->core = core;
    worker->block = block;
    worker->host = host_get(block->site, record->host_name ?: "");
    worker->stored = *record;
    worker->stored.host_name = worker->host->name;
    worker->stored.arch = xstrdup(record->arch ?: "");
    worker->free = room_of(worker->size, block->queue);
    TAILQ_INIT(&worker->shares);
    TAILQ_INSERT_TAIL(&block->workers, worker, block_link);
    object_add(core, &core->workers, &worker->base);
    HASH_ADD(hh, core->workers_by_token, stored.token, sizeof worker->token, worker);
    core->worker_count++;
    return worker;
}

void worker_forget(struct core *core, struct worker *worker)
{
    assert(TAILQ_EMPTY(&worker->shares) && !worker->reservation);
    if (worker->lane) /* only as the core is freed */
        lane_free(core, worker->lane);
    if (worker->lost_ms)
        core->lost_count--;
    else
        TAILQ_REMOVE(&worker->block->workers, worker, block_link);
    worker_move_to(worker, NULL);
    object_remove(core, &core->workers, &worker->base);
    HASH_DEL(core->workers_by_token, worker);
    core->worker_count--;
    host_release(worker->host);
    free(worker->shortage.words);
    free((char *)worker->arch);
    free(worker);
}

void worker_set_lost(struct core *core, struct worker *worker, int64_t lost_ms)
{
    assert(TAILQ_EMPTY(&worker->shares) && !worker->is_connected);
    edit_worker(core, worker)->lost_ms = lost_ms;
    TAILQ_REMOVE(&worker->block->workers, worker, block_link);
    worker_move_to(worker, &core->lost);
    if (++core->lost_count > MAX_LOST_WORKERS)
        worker_forget(core, TAILQ_FIRST(&core->lost));
}

static void worker_stop_matching(struct core *core, struct worker *worker)
{
    if (worker->reservation)
        reservation_drop(core, worker->reservation);
    lane_recall(core, worker->lane);
    worker_move_to(worker, NULL);
    plan_soon(core);
}

void worker_dismiss(struct core *core, struct worker *worker)
{
    if (worker->is_dismissed)
        return;
    edit_worker(core, worker)->is_dismissed = true;
    edit_worker(core, worker)->is_draining = true;
    effect_add(core, EFFECT_DISMISS)->worker = worker->base.id;
    worker_stop_matching(core, worker);
}

/* Lets it go if it has been waiting only for its tasks to end. */
void worker_review(struct core *core, struct worker *worker)
{
    if (!worker->tasks_running && !worker->lane && (worker->is_draining || core->is_stopping))
        worker_dismiss(core, worker);
}

void worker_drain(struct core *core, struct worker *worker)
{
    if (!worker->is_draining)
        log_id(core, OBJECT_WORKER, worker->base.id, "draining");
    edit_worker(core, worker)->is_draining = worker->block->has_draining_worker = true;
    worker_stop_matching(core, worker);
    if (worker->lenders)
        worker_wake(core, worker);
    worker_review(core, worker);
}

void worker_disconnect(struct core *core, struct worker *worker)
{
    worker->is_connected = false;
    if (worker->lane)
        lane_wake_claimants(core, worker->lane);
    worker_stop_matching(core, worker);
}

static void worker_release_shares(struct core *core, struct worker *worker, enum departure how)
{
    struct worker_share *share;
    while ((share = TAILQ_FIRST(&worker->shares))) {
        struct attempt *attempt = share->attempt;
        if (share != attempt->shares) {
            share_release(core, share);
            worker->block->has_gaps = true;
            if (how != DEPARTURE_FINISHED)
                attempt_stop(core, attempt, STOP_PEER_LOST);
        } else if (how == DEPARTURE_FINISHED) {
            attempt_undo(core, attempt);
        } else {
            if (how == DEPARTURE_SILENT)
                ranks_abandon(core, attempt);
            attempt_lose(core, attempt);
        }
    }
}

/* The caller then reviews its block. */
void worker_depart(struct core *core, struct worker *worker, enum departure how)
{
    struct block *block = worker->block;
    assert(!worker->lost_ms);
    bool is_expected = how == DEPARTURE_FINISHED || how == DEPARTURE_PREEMPTED ||
                       worker->is_dismissed || block_is_over(block, core->now_ms);
    worker_disconnect(core, worker);
    if (worker->lane)
        lane_lose(core, worker->lane);
    worker_release_shares(core, worker, how);
    log_id(core, OBJECT_WORKER, worker->base.id, "%s", is_expected ? "left" : "lost");
    if (is_expected) {
        worker_return_node(core, worker, how);
        worker_forget(core, worker);
        return;
    }
    edit_worker(core, worker)->is_silent = how == DEPARTURE_SILENT;
    edit_block(core, block)->has_lost_worker = true;
    block_penalize(core, block);
    worker_set_lost(core, worker, core->now_ms);
}

/*
 * ---- Ranks left behind ----
 * Ranks that a task of several nodes may have left behind. Only its first worker knows of them and
 * can end them, so a node where they may still run takes no task.
 */

/* Whether the worker may be one of the attempt's nodes that was lost, and has come back. */
static bool attempt_may_miss(const struct attempt *attempt, const struct worker *worker)
{
    if (MAX(worker->joined_ms, worker->lost_ms) < attempt->started_ms)
        return false;
    bool has_gap = false;
    for (int node = 0; node < attempt->shape->needs.nodes; node++) {
        if (attempt->shares[node].worker == worker)
            return false;
        has_gap |= !attempt->shares[node].worker;
    }
    return has_gap;
}

bool worker_may_have_ranks(const struct worker *worker)
{
    if (!worker->block->has_gaps)
        return false;
    const struct worker *other;
    const struct worker_share *share;
    TAILQ_FOREACH(other, &worker->block->workers, block_link)
        TAILQ_FOREACH(share, &other->shares, link)
            if (share == share->attempt->shares && attempt_may_miss(share->attempt, worker))
                return true;
    return false;
}

/* A lost worker that is marked so drains if it comes back. */
void worker_abandon(struct core *core, struct worker *worker)
{
    if (!worker->lost_ms && !core->is_restoring) {
        worker_drain(core, worker);
        return;
    }
    edit_worker(core, worker)->is_draining = worker->block->has_draining_worker = true;
    if (core->is_restoring)
        record_renew(core, RECORD_WORKER, worker->base.id, 0);
}

/* For an attempt that is forgotten with no word that it has ended: none will ever come. */
void ranks_abandon(struct core *core, const struct attempt *attempt)
{
    if (attempt->shape->needs.nodes == 1)
        return;
    for (int node = 1; node < attempt->shape->needs.nodes; node++)
        if (attempt->shares[node].worker)
            worker_abandon(core, attempt->shares[node].worker);
    OBJECT_FOREACH(worker, worker, &core->workers)
        if (worker->block == attempt->shares[0].worker->block && attempt_may_miss(attempt, worker))
            worker_abandon(core, worker);
}

/*
 * ---- Shortages ----
 * A worker that lacked processes, descriptors or memory to start a task runs no more at once than
 * it did then. After each pause it may try more.
 */

#define FIRST_SHORTAGE_PAUSE_MS 250
#define LONGEST_SHORTAGE_PAUSE_MS (30 * SECOND_MS)

static void shortage_pause(struct core *core, struct shortage *shortage)
{
    shortage->until_ms = core->now_ms + MIN(backoff_ms(FIRST_SHORTAGE_PAUSE_MS, shortage->pauses),
                                            LONGEST_SHORTAGE_PAUSE_MS);
    due_by(&core->due.fault_ms, shortage->until_ms);
}

/* While the attempt still holds its share. */
void shortage_note(struct core *core, const struct attempt *attempt, const char *words)
{
    struct worker *worker = attempt->shares[0].worker;
    struct shortage *shortage = &worker->shortage;
    uint32_t others = worker->tasks_running - 1;
    shortage->most_tasks = shortage->until_ms ? MIN(shortage->most_tasks, others) : others;
    string_replace(&shortage->words, words);
    if (shortage->is_fresh)
        return;
    shortage->is_fresh = true;
    shortage_pause(core, shortage);
    shortage->pauses++;
}

static void shortage_ease(struct core *core, struct worker *worker)
{
    struct shortage *shortage = &worker->shortage;
    if (!shortage->is_fresh) {
        shortage->most_tasks *= 2;
        shortage->pauses /= 2;
    }
    shortage->most_tasks++;
    if (!shortage->is_fresh && shortage->most_tasks > (uint32_t)worker->size.cpus) {
        free(shortage->words);
        *shortage = (struct shortage){ 0 };
    } else {
        shortage->is_fresh = false;
        shortage_pause(core, shortage);
    }
    worker_wake(core, worker);
}

void shortages_review(struct core *core)
{
    OBJECT_FOREACH(worker, worker, &core->workers) {
        if (worker->shortage.until_ms > core->now_ms)
            due_by(&core->due.fault_ms, worker->shortage.until_ms);
        else if (worker->shortage.until_ms)
            shortage_ease(core, worker);
    }
}
