/*
 * A block's life. It only moves forward, and may skip states:
 *
 *   submitting -> queued -> running -> draining -> done, failed or cancelled
 *
 * An ended block leaves its site's live list once the provider has let go of it too, and is
 * forgotten when MAX_SPENT_BLOCKS newer ones have.
 */
#include "sched/core/state/state.h"

bool shape_wants_gpu_site(const struct shape *shape)
{
    const struct needs *needs = &shape->needs;
    return needs->size.gpus || needs->sites.count || needs->queues.count || shape->has_partition;
}

bool block_is_kept_for(const struct block *block, const struct shape *shape)
{
    bool is_for_gpus =
        (block->ask.gpus && !block->is_by_hand) ||
        (block->least.gpus && provider_traits(block->settings->spec.provider)->is_batch);
    return !is_for_gpus || shape_wants_gpu_site(shape);
}

/* If the block was refused for its size, such a request would be too. */
bool block_asked_no_more_than(const struct block *block, const struct queue_spec *queue, int nodes,
                              struct node_size least, int64_t walltime_ms)
{
    return text_equal(block->queue->name, queue->name) && block->nodes <= nodes &&
           size_holds(least, block->least) && block->walltime_ms <= walltime_ms;
}

#define MAX_SPENT_BLOCKS 500

bool block_is_paid_for(const struct block *block)
{
    return provider_traits(block->settings->spec.provider)->is_batch && !block->is_by_hand;
}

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
    block->base.id = id;
    block->stored = *record;
    block->site = object_find(&core->sites, record->site_id);
    block->settings = object_find(&core->settings, record->settings_id);
    block->queue = &block->settings->spec.queues.items[record->queue_number];
    block->is_listed_live = true;
    block->settings->references++;
    block->site->blocks_listed++;
    TAILQ_INIT(&block->workers);
    TAILQ_INSERT_TAIL(&block->site->live, block, link);
    object_add(core, &core->blocks, &block->base);
    return block;
}

void block_record_free(struct block_record *record)
{
    free(record->queue_name);
    free(record->host);
    free(record->batch_id);
    free(record->words);
    free(record->cause);
    free(record->notice);
    free(record->returned_hosts);
    free(record->shrink_refusal);
}

void block_send(struct core *core, const struct block *block, enum effect_kind kind)
{
    struct effect *effect = effect_add(core, kind);
    effect->block = block->base.id;
    effect->site = block->site->base.id;
    effect->needs_sync = kind == EFFECT_SUBMIT_BLOCK;
    effect->repeated = block->was_restored;
}

void block_submit(struct core *core, struct block *block)
{
    assert(block->state == BLOCK_SUBMITTING && !block->is_at_provider);
    if (site_is_own_job(block->site))
        edit_block(core, block)->nodes =
            MAX(edit_queue(core, block->site, block->queue->name)->max_nodes, 1);
    edit_block(core, block)->is_at_provider = true;
    block_send(core, block, EFFECT_SUBMIT_BLOCK);
    log_id(core, OBJECT_BLOCK, block->base.id, "submitting nodes=%d walltime=%s", block->nodes,
           block->walltime_ms ? duration_word(block->walltime_ms).text : "none");
    due_by(&core->due.tick_ms, core->now_ms);
}

void block_set_state(struct core *core, struct block *block, enum block_state state)
{
    assert(state > block->state && !block_state_is_ended(block->state));
    edit_block(core, block)->state = state;
    log_id(core, OBJECT_BLOCK, block->base.id, "%s", block_state_name(state));
    plan_soon(core);
}

void block_forget(struct core *core, struct block *block)
{
    struct worker *worker, *next;
    TAILQ_FOREACH_SAFE(worker, &core->lost, list_link, next)
        if (worker->block == block)
            worker_forget(core, worker);
    if (block->is_listed_live)
        TAILQ_REMOVE(&block->site->live, block, link);
    else
        core->spent_blocks--;
    assert(TAILQ_EMPTY(&block->workers) && !block->tasks_running);
    block_send(core, block, EFFECT_FORGET_BLOCK);
    object_remove(core, &core->blocks, &block->base);
    settings_release(core, block->settings);
    if (!--block->site->blocks_listed && block->site->is_removed)
        site_forget(core, block->site);
    block_record_free(&block->stored);
    free(block->losses.items);
    free(block);
}

void blocks_trim(struct core *core)
{
    struct block *block =
        core->spent_blocks > MAX_SPENT_BLOCKS ? object_after(&core->blocks, 0) : NULL;
    while (block && core->spent_blocks > MAX_SPENT_BLOCKS) {
        struct block *next = object_next(&block->base);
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
    if (block->started_ms)
        block->site->released_ms = core->now_ms;
    plan_soon(core);
}

static void block_withdraw(struct core *core, struct block *block)
{
    if (block->is_at_provider && !block->is_cancelling)
        block_send(core, block, EFFECT_CANCEL_BLOCK);
    edit_block(core, block)->is_cancelling = true;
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
    struct site *site = block->site;
    int64_t node_ms = block_node_ms(block, core->now_ms);
    edit_site(core, site)->used_node_ms += node_ms;
    edit_site(core, site)->idle_node_ms += block_idle_node_ms(block, core->now_ms);
    cost_add(&edit_site(core, site)->cost, block_cost(block, core->now_ms));
    edit_queue(core, site, queue_batch_name(block->queue))->used_node_ms += node_ms;
    block_withdraw(core, block);
    block_retire(core, block);
    if (state == BLOCK_FAILED)
        site_note_failed_block(core, block);
    else if (has_missed_its_host)
        block_set_host_aside(core, block, block->queue->idle_timeout_ms);
}

const char *block_excuse_text(const struct block *block)
{
    return block->batch_cause == CAUSE_PREEMPTED ? "the batch system preempted it"
                                                 : "the batch system took a node away from it";
}

void block_end_without_workers(struct core *core, struct block *block)
{
    bool is_over = block_is_over(block, core->now_ms);
    if (block->state == BLOCK_DRAINING)
        block_end(core, block, block->end_state, NULL);
    else if (block->is_excused && (block->has_lost_worker || !block->joined) && !is_over)
        block_end(core, block, BLOCK_DONE, block_excuse_text(block));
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

/* The planner asks again for what tasks need, but for a probe only if it is told to. */
void block_replace(struct core *core, struct block *block, const char *cause)
{
    struct site *site = block->site;
    site->wants_probe |=
        block->is_probe && !provider_traits(site->settings->spec.provider)->starts_no_blocks;
    block_drain(core, block, cause);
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

/* ---- As time passes ---- */

/* A block that stopped being needed is not cancelled at once, since demand often comes back. */
#define UNNEEDED_GRACE_MS (5 * SECOND_MS)

void block_begin_idle(struct core *core, struct block *block)
{
    block->idle_since_ms = core->now_ms;
    if (!RB_EMPTY(&core->queue) || block->site->wants_probe)
        plan_later(core); /* it may be in the way */
    due_by(&core->due.tick_ms, MIN(core->now_ms + block->queue->idle_timeout_ms, block->ends_ms));
}

/* Whether min_blocks lets it go. */
bool block_is_spare(const struct block *block)
{
    const struct site *site = block->site;
    if (block->settings != site->settings || site->is_paused || site->is_removed)
        return true;
    int others = 0;
    const struct block *other;
    TAILQ_FOREACH(other, &site->live, link) {
        if (others >= block->queue->min_blocks)
            break;
        others += other != block && other->state < BLOCK_DRAINING && other->queue == block->queue;
    }
    return others >= block->queue->min_blocks;
}

static bool has_come(struct core *core, int64_t when_ms)
{
    if (when_ms > core->now_ms)
        due_by(&core->due.tick_ms, when_ms);
    return when_ms <= core->now_ms;
}

static void block_tick_pending(struct core *core, struct block *block)
{
    const struct queue_spec *queue = block->queue;
    int64_t grace_ms = MIN(queue->idle_timeout_ms, UNNEEDED_GRACE_MS);
    if (block->unneeded_since_ms && has_come(core, block->unneeded_since_ms + grace_ms) &&
        block_is_spare(block)) {
        block_drain(core, block, "no queued task needed it any more");
    } else if (!block->is_stale &&
               has_come(core, block->requested_ms + queue->replicate_after_ms)) {
        block->is_stale = true;
        plan_soon(core);
    }
}

static void block_tick_running(struct core *core, struct block *block)
{
    bool awaits_nodes = block->joined < block->nodes && !block->unneeded_since_ms;
    int64_t patience_ms = awaits_nodes ? block->queue->worker_timeout_ms : 0;
    patience_ms = MAX(patience_ms, block->queue->idle_timeout_ms);
    if (block->keeping_tasks || !has_come(core, block->idle_since_ms + patience_ms) ||
        !block_is_spare(block))
        return;
    char *cause = xasprintf("it had no task%s for %s (idle_timeout)",
                            block->tasks_running ? " that needs its GPUs" : "",
                            duration_word(block->queue->idle_timeout_ms).text);
    block_drain(core, block, cause);
    free(cause);
}

void blocks_tick(struct core *core, struct site *site)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        if (block_state_is_ended(block->state))
            continue;
        /* No batch system ends a worker that was started by hand. */
        if (block->is_by_hand && block->walltime_ms && has_come(core, block->ends_ms))
            worker_dismiss(core, TAILQ_FIRST(&block->workers));
        if (block_is_pending(block))
            block_tick_pending(core, block);
        else if (block->state == BLOCK_RUNNING)
            block_tick_running(core, block);
    }
}
