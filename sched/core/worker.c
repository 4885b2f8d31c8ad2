/* A worker's life once it has joined: draining, being away, and going. */
#include "sched/core/target.h"

#include <errno.h>
#include <inttypes.h>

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
    struct block *block = entry_find(&core->blocks, record->block_id);
    struct worker *worker = xcalloc(1, sizeof *worker);
    worker->entry.id = id;
    worker->core = core;
    worker->block = block;
    worker->host = host_get(block->site, record->host_name ?: "");
    worker->stored = *record;
    worker->stored.host_name = worker->host->name;
    worker->stored.arch = xstrdup(record->arch ?: "");
    worker->free = room_of(worker->size, block->queue);
    TAILQ_INIT(&worker->holds);
    TAILQ_INSERT_TAIL(&block->workers, worker, block_link);
    entry_add(core, &core->workers, &worker->entry);
    HASH_ADD(hh, core->workers_by_token, stored.token, sizeof worker->token, worker);
    core->worker_count++;
    return worker;
}

/* It must hold nothing. */
void worker_forget(struct core *core, struct worker *worker)
{
    if (worker->lost_ms)
        core->lost_count--;
    else
        TAILQ_REMOVE(&worker->block->workers, worker, block_link);
    worker_rest(worker, NULL);
    entry_remove(core, &core->workers, &worker->entry);
    HASH_DEL(core->workers_by_token, worker);
    core->worker_count--;
    host_release(worker->host);
    free(worker->shortage.words);
    free((char *)worker->arch);
    free(worker);
}

void worker_set_lost(struct core *core, struct worker *worker, int64_t lost_ms)
{
    edit_worker(core, worker)->lost_ms = lost_ms;
    TAILQ_REMOVE(&worker->block->workers, worker, block_link);
    worker_rest(worker, &core->lost);
    if (++core->lost_count > MAX_LOST_WORKERS)
        worker_forget(core, TAILQ_FIRST(&core->lost));
}

static void worker_stop_matching(struct core *core, struct worker *worker)
{
    if (worker->reservation)
        reservation_drop(core, worker->reservation);
    worker_rest(worker, NULL);
    plan_soon(core);
}

void worker_dismiss(struct core *core, struct worker *worker)
{
    if (worker->is_dismissed)
        return;
    edit_worker(core, worker)->is_dismissed = true;
    edit_worker(core, worker)->is_draining = true;
    effect_add(core, EFFECT_DISMISS)->worker = worker->entry.id;
    worker_stop_matching(core, worker);
}

/* Lets it go if it has been waiting only for its tasks to end. */
void worker_review(struct core *core, struct worker *worker)
{
    if (!worker->tasks_running && (worker->is_draining || core->is_stopping))
        worker_dismiss(core, worker);
}

void worker_drain(struct core *core, struct worker *worker)
{
    if (!worker->is_draining)
        log_id(core, OBJECT_WORKER, worker->entry.id, "draining");
    edit_worker(core, worker)->is_draining = worker->block->has_draining_worker = true;
    worker_stop_matching(core, worker);
    worker_review(core, worker);
}

static void worker_disconnect(struct core *core, struct worker *worker)
{
    worker->is_connected = false;
    worker_stop_matching(core, worker);
}

void core_worker_away(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct worker *worker = entry_find(&core->workers, id);
    if (!worker || !worker->is_connected)
        return;
    log_id(core, OBJECT_WORKER, id, "away");
    worker_disconnect(core, worker);
    block_review(core, worker->block);
}

static void worker_release_holds(struct core *core, struct worker *worker, enum departure how)
{
    struct hold *hold;
    while ((hold = TAILQ_FIRST(&worker->holds))) {
        struct attempt *attempt = hold->attempt;
        if (hold != attempt->holds) {
            hold_release(core, hold);
            worker->block->has_gaps = true;
            if (how != DEPARTURE_FINISHED)
                attempt_stop(core, attempt, FATE_PEER_LOST);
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
    bool is_expected =
        how == DEPARTURE_FINISHED || worker->is_dismissed || block_is_over(block, core->now_ms);
    worker_disconnect(core, worker);
    worker_release_holds(core, worker, how);
    log_id(core, OBJECT_WORKER, worker->entry.id, "%s", is_expected ? "left" : "lost");
    if (is_expected) {
        worker_forget(core, worker);
        return;
    }
    edit_worker(core, worker)->is_silent = how == DEPARTURE_SILENT;
    edit_block(core, block)->has_lost_worker = true;
    site_penalize(core, block->site);
    worker_set_lost(core, worker, core->now_ms);
}

void core_worker_gone(struct core *core, int64_t now_ms, uint32_t id, enum departure how)
{
    core_begin_event(core, now_ms);
    struct worker *worker = entry_find(&core->workers, id);
    if (!worker || worker->lost_ms)
        return;
    struct block *block = worker->block;
    worker_depart(core, worker, how);
    block_review(core, block);
}

int core_worker_verb(struct core *core, int64_t now_ms, uint32_t id, const struct verb *verb,
                     struct error *error)
{
    core_begin_event(core, now_ms);
    struct worker *worker = entry_find(&core->workers, id);
    if (!worker || worker->lost_ms)
        return error_set(error, ESRCH, "worker %" PRIu32 " is gone", id);
    if (verb->kind != VERB_DRAIN && verb->kind != VERB_STOP)
        return error_set(error, EINVAL, "that is not a verb of a worker");
    worker_drain(core, worker);
    if (verb->kind == VERB_STOP)
        worker_dismiss(core, worker);
    block_review(core, worker->block);
    return 0;
}
