/* A block's life: requested, queued, running, draining, ended, and at last forgotten. */
#include "sched/core/target.h"

#include <errno.h>
#include <inttypes.h>

#define MAX_SPENT_BLOCKS 500

bool block_is_pending(const struct block *block)
{
    return block->state < BLOCK_DRAINING && !block->joined;
}

/* A node that has not joined within worker_timeout of the first is not counted on. */
bool block_awaits_nodes(const struct block *block, int64_t now_ms)
{
    return block->state < BLOCK_DRAINING && block->joined < block->nodes &&
           (!block->joined || now_ms < block->joined_ms + block->queue->worker_timeout_ms);
}

/* Batch systems end a job up to some seconds early, to give it notice. */
bool block_is_over(const struct block *block, int64_t now_ms)
{
    int64_t notice_ms = MIN(MAX(block->queue->reserve_ms, 2 * SECOND_MS), block->walltime_ms / 4);
    return block->ends_ms != NEVER_MS && now_ms >= block->ends_ms - MAX(notice_ms, SECOND_MS);
}

/* Takes over the record's strings. */
struct block *block_add(struct core *core, uint32_t id, const struct block_record *record)
{
    struct block *block = xcalloc(1, sizeof *block);
    block->entry.id = id;
    block->stored = *record;
    block->site = entry_find(&core->sites, record->site_id);
    block->settings = entry_find(&core->settings, record->settings_id);
    block->queue = &block->settings->spec.queues.items[record->queue_number];
    block->is_listed_live = true;
    block->settings->references++;
    block->site->blocks_listed++;
    TAILQ_INIT(&block->workers);
    TAILQ_INSERT_TAIL(&block->site->live, block, link);
    entry_add(core, &core->blocks, &block->entry);
    return block;
}

struct block *block_new(struct core *core, const struct target *target)
{
    struct block_record record = {
        .site_id = target->site->entry.id,
        .settings_id = target->site->settings->entry.id,
        .queue_number = (uint32_t)(target->queue - target->spec->queues.items),
        .queue_name = xstrdup(target->offer.queue_name),
        .ask = target->queue->node,
        .span = target->offer.span,
        .requested_ms = core->now_ms,
        .ends_ms = NEVER_MS,
        .end_state = BLOCK_DONE,
    };
    return block_add(core, ++edit_counters(core)->last_block, &record);
}

void block_record_free(struct block_record *record)
{
    free(record->queue_name);
    free(record->host);
    free(record->batch_id);
    free(record->words);
    free(record->cause);
}

void block_send(struct core *core, const struct block *block, enum effect_kind kind)
{
    struct effect *effect = effect_add(core, kind);
    effect->block = block->entry.id;
    effect->site = block->site->entry.id;
    effect->needs_sync = kind == EFFECT_SUBMIT_BLOCK;
    effect->repeated = block->was_restored;
}

void block_submit(struct core *core, struct block *block)
{
    edit_block(core, block)->is_at_provider = true;
    block_send(core, block, EFFECT_SUBMIT_BLOCK);
    log_id(core, OBJECT_BLOCK, block->entry.id, "submitting nodes=%d walltime=%s", block->nodes,
           block->walltime_ms ? duration_word(block->walltime_ms).text : "none");
    due_by(&core->due.tick_ms, core->now_ms);
}

void block_set_state(struct core *core, struct block *block, enum block_state state)
{
    edit_block(core, block)->state = state;
    log_id(core, OBJECT_BLOCK, block->entry.id, "%s", block_state_name(state));
    plan_soon(core);
}

void block_forget(struct core *core, struct block *block)
{
    struct worker *worker, *next;
    TAILQ_FOREACH_SAFE(worker, &core->lost, rest_link, next)
        if (worker->block == block)
            worker_forget(core, worker);
    if (block->is_listed_live)
        TAILQ_REMOVE(&block->site->live, block, link);
    else
        core->spent_blocks--;
    block_send(core, block, EFFECT_FORGET_BLOCK);
    entry_remove(core, &core->blocks, &block->entry);
    settings_release(core, block->settings);
    if (!--block->site->blocks_listed && block->site->is_removed)
        site_forget(core, block->site);
    block_record_free(&block->stored);
    free(block);
}

void blocks_trim(struct core *core)
{
    struct block *block =
        core->spent_blocks > MAX_SPENT_BLOCKS ? entry_after(&core->blocks, 0) : NULL;
    while (block && core->spent_blocks > MAX_SPENT_BLOCKS) {
        struct block *next = entry_next(&block->entry);
        if (!block->is_listed_live)
            block_forget(core, block);
        block = next;
    }
}

/* An ended block counts against max_blocks until the batch system has let go of it too. */
void block_retire(struct core *core, struct block *block)
{
    if (!block->is_listed_live || block->is_at_provider || !block_state_is_ended(block->state))
        return;
    block->is_listed_live = false;
    TAILQ_REMOVE(&block->site->live, block, link);
    core->spent_blocks++;
    plan_soon(core);
}

static void block_withdraw(struct core *core, struct block *block)
{
    if (block->is_at_provider && !block->is_cancelling)
        block_send(core, block, EFFECT_CANCEL_BLOCK);
    edit_block(core, block)->is_cancelling = true;
}

static void block_account(struct core *core, const struct block *block)
{
    struct site *site = block->site;
    int64_t node_ms = block_node_ms(block, core->now_ms);
    edit_site(core, site)->used_node_ms += node_ms;
    edit_site(core, site)->idle_node_ms += block_idle_node_ms(block, core->now_ms);
    edit_queue(core, site, block->queue->name)->used_node_ms += node_ms;
}

/* Its workers must be gone, or have nothing to lose. A cause that was given earlier stands. */
void block_end(struct core *core, struct block *block, enum block_state state, const char *cause)
{
    /* A batch system that cannot be told the host may never pick it. */
    bool has_missed_its_host = state == BLOCK_DONE && block->host && !block->tasks_run &&
                               provider_traits(block->settings->spec.provider)->is_batch;
    struct worker *worker;
    while ((worker = TAILQ_FIRST(&block->workers))) {
        worker_dismiss(core, worker);
        worker_depart(core, worker, DEPARTURE_KILLED);
    }
    if (!block->cause || state == BLOCK_FAILED)
        string_replace(&edit_block(core, block)->cause, cause);
    edit_block(core, block)->ended_ms = core->now_ms;
    block_set_state(core, block, state);
    block_account(core, block);
    block_withdraw(core, block);
    block_retire(core, block);
    if (state == BLOCK_FAILED)
        site_note_failed_block(core, block);
    else if (has_missed_its_host)
        block_set_host_aside(core, block, block->queue->idle_timeout_ms);
}

static void block_end_without_workers(struct core *core, struct block *block)
{
    bool is_over = block_is_over(block, core->now_ms);
    if (block->state == BLOCK_DRAINING)
        block_end(core, block, block->end_state, NULL);
    else if (!block->joined)
        block_end(core, block, BLOCK_FAILED, "it ended before any worker had joined");
    else if (block->has_lost_worker && !is_over)
        block_end(core, block, BLOCK_FAILED, "its worker was killed or fell silent");
    else
        block_end(core, block, BLOCK_DONE,
                  is_over ? "it reached its walltime" : "its workers left");
}

static bool block_has_connected_worker(const struct block *block)
{
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        if (worker->is_connected)
            return true;
    return false;
}

/* A batch system may kill what it is told to cancel at once, so tasks have their grace first. */
static bool block_is_stopping_tasks(const struct block *block)
{
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        if (worker->is_connected && worker->tasks_running)
            return true;
    return false;
}

/* Takes the step that a change in its workers calls for. */
void block_review(struct core *core, struct block *block)
{
    if (block_state_is_ended(block->state))
        return;
    if (TAILQ_EMPTY(&block->workers) && (block->joined || block->state == BLOCK_DRAINING)) {
        block_end_without_workers(core, block);
    } else if (block->is_probe && block->state == BLOCK_RUNNING && block->joined >= block->nodes) {
        site_note_result(core, block);
        block_drain(core, block, "it was a probe, and a worker joined on each of its nodes");
    } else if (block->end_state == BLOCK_CANCELLED
                   ? !block_is_stopping_tasks(block)
                   : block->state == BLOCK_DRAINING && !block->tasks_running &&
                         !block_has_connected_worker(block)) {
        block_withdraw(core, block);
    }
}

void block_dismiss_idle(struct core *core, struct block *block)
{
    struct worker *worker;
    if (block->has_draining_worker || core->is_stopping)
        TAILQ_FOREACH(worker, &block->workers, block_link)
            worker_review(core, worker);
}

void block_drain(struct core *core, struct block *block, const char *cause)
{
    if (block->state >= BLOCK_DRAINING)
        return;
    if (!block->joined) {
        block_end(core, block, BLOCK_CANCELLED, cause);
        return;
    }
    string_replace(&edit_block(core, block)->cause, cause);
    block_set_state(core, block, BLOCK_DRAINING);
    struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        worker_drain(core, worker);
    if (!block->tasks_running && !block_has_connected_worker(block))
        block_withdraw(core, block);
}

/* Its tasks return to the queue only when their workers have gone, so none runs twice at once. */
void block_cancel(struct core *core, struct block *block, const char *cause)
{
    if (block_state_is_ended(block->state))
        return;
    edit_block(core, block)->end_state = BLOCK_CANCELLED;
    block_drain(core, block, cause);
    string_replace(&edit_block(core, block)->cause, cause);
    struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        worker_dismiss(core, worker);
    if (!block_is_stopping_tasks(block))
        block_withdraw(core, block);
}

static void block_note_gone(struct core *core, struct block *block)
{
    edit_block(core, block)->is_at_provider = false;
    struct worker *worker;
    while ((worker = TAILQ_FIRST(&block->workers)))
        worker_depart(core, worker, DEPARTURE_KILLED);
    if (!block_state_is_ended(block->state))
        block_end_without_workers(core, block);
    block_retire(core, block);
}

static void block_note_state(struct core *core, struct block *block, enum batch_state state)
{
    switch (state) {
    case BATCH_QUEUED:
        if (block->state == BLOCK_SUBMITTING)
            block_set_state(core, block, BLOCK_QUEUED);
        break;
    case BATCH_RUNNING:
        if (block->state < BLOCK_RUNNING) {
            edit_block(core, block)->started_ms = core->now_ms;
            block_set_state(core, block, BLOCK_RUNNING);
        }
        break;
    case BATCH_REFUSED:
        if (block_is_pending(block))
            block_end(core, block, BLOCK_FAILED, "it was refused, or could never start");
        break;
    case BATCH_GONE:
        block_note_gone(core, block);
        break;
    }
}

void core_block_update(struct core *core, int64_t now_ms, uint32_t id, enum batch_state state,
                       const char *batch_id, const char *words)
{
    core_begin_event(core, now_ms);
    struct block *block = entry_find(&core->blocks, id);
    if (!block)
        return;
    bool was_refused = block->state == BLOCK_FAILED && !block->started_ms && block->words;
    if (batch_id)
        string_replace(&edit_block(core, block)->batch_id, batch_id);
    if (!block->queued_ms && (batch_id || state <= BATCH_RUNNING))
        edit_block(core, block)->queued_ms = block->joined ? block->started_ms : core->now_ms;
    if (block_state_is_ended(block->state) ? words && state == BATCH_GONE && !was_refused : true)
        string_replace(&edit_block(core, block)->words, words && *words ? words : NULL);
    block_note_state(core, block, state);
}

int core_block_verb(struct core *core, int64_t now_ms, uint32_t id, const struct verb *verb,
                    struct error *error)
{
    core_begin_event(core, now_ms);
    struct block *block = entry_find(&core->blocks, id);
    if (!block || block_state_is_ended(block->state))
        return error_set(error, ESRCH, "block %" PRIu32 " has ended", id);
    if (verb->kind == VERB_DRAIN)
        block_drain(core, block, "it was told to drain");
    else if (verb->kind == VERB_CANCEL)
        block_cancel(core, block, "it was cancelled through its ctl");
    else
        return error_set(error, EINVAL, "that is not a verb of a block");
    return 0;
}
