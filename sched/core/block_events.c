/* What providers and users tell of blocks. */
#include "sched/core/needs.h"

#include <errno.h>

/* What the batch system has told of a block's end replaces what the core took it for. */
static void block_name_end(struct core *core, struct block *block)
{
    static const char *const causes[] = {
        [CAUSE_HELD] = "the batch system held it",
        [CAUSE_NODE_LOST] = "the batch system took its node away",
        [CAUSE_TIME_UP] = "it reached the time limit that the batch system held for it",
        [CAUSE_OUT_OF_MEMORY] = "the batch system ended it for using too much memory",
        [CAUSE_KILLED] = "it was cancelled in the batch system, and not by this mount",
    };
    if (block->state == BLOCK_FAILED && block->batch_cause < COUNT_OF(causes) &&
        causes[block->batch_cause])
        string_replace(&edit_block(core, block)->cause, causes[block->batch_cause]);
}

static void block_note_gone(struct core *core, struct block *block, bool is_explained)
{
    edit_block(core, block)->is_at_provider = false;
    struct worker *worker;
    while ((worker = TAILQ_FIRST(&block->workers)))
        worker_depart(core, worker, DEPARTURE_KILLED);
    if (block->batch_cause == CAUSE_OUT_OF_MEMORY)
        block_grow_lost_tasks(core, block);
    if (!block_state_is_ended(block->state))
        block_end_without_workers(core, block);
    if (is_explained)
        block_name_end(core, block);
    block_retire(core, block);
}

static void block_note_refusal(struct core *core, struct block *block,
                               const struct block_news *news)
{
    if (!block_is_pending(block))
        return;
    edit_block(core, block)->is_excused = learn_from_refusal(core, block, news);
    char *cause =
        news->key && !block->queue->routed
            ? xasprintf("it was refused: set `%s` in sites/%s.site", news->key, block->site->name)
            : xstrdup("it was refused, or could never start");
    block_end(core, block, BLOCK_FAILED, cause);
    free(cause);
}

/* A worker knows its real end, unless that was changed after it had started. */
static void block_note_walltime(struct core *core, struct block *block, int64_t walltime_ms)
{
    if (!walltime_ms || walltime_ms >= block->walltime_ms || block_state_is_ended(block->state))
        return;
    block_shorten(core, block, walltime_ms);
    if (!block->joined)
        return;
    edit_block(core, block)->ends_ms = MIN(block->ends_ms, block->joined_ms + walltime_ms);
    struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        edit_worker(core, worker)->ends_ms = MIN(worker->ends_ms, block->ends_ms);
}

static void block_note_state(struct core *core, struct block *block, const struct block_news *news)
{
    switch (news->state) {
    case BATCH_QUEUED:
        if (block->state == BLOCK_SUBMITTING)
            block_set_state(core, block, BLOCK_QUEUED);
        block_note_walltime(core, block, news->walltime_ms);
        break;
    case BATCH_RUNNING:
        if (block->state < BLOCK_RUNNING) {
            edit_block(core, block)->started_ms = core->now_ms;
            block_set_state(core, block, BLOCK_RUNNING);
            learn_from_start(core, block);
        }
        block_note_walltime(core, block, news->walltime_ms);
        break;
    case BATCH_REFUSED:
        block_note_refusal(core, block, news);
        break;
    case BATCH_GONE:
        block_note_gone(core, block, news->cause != CAUSE_NONE);
        break;
    }
}

static void block_note_cause(struct core *core, struct block *block, const struct block_news *news)
{
    bool is_ending = news->state == BATCH_GONE || block->state >= BLOCK_DRAINING;
    if (news->cause == block->batch_cause || (!news->cause && is_ending))
        return;
    /* Nodes that fail before any worker joins may do so again, so that is a failure. */
    if (news->cause == CAUSE_PREEMPTED || (news->cause == CAUSE_NODE_LOST && block->joined))
        block_excuse(core, block, news->cause);
    else
        edit_block(core, block)->batch_cause = news->cause;
    plan_soon(core);
}

/* hosts has commas between its names. */
static void block_lose_nodes(struct core *core, struct block *block, const char *hosts)
{
    block_excuse(core, block, CAUSE_NODE_LOST);
    struct worker *worker, *next;
    TAILQ_FOREACH_SAFE(worker, &block->workers, block_link, next)
        if (require_accepts(hosts, worker->host->name))
            worker_depart(core, worker, DEPARTURE_KILLED);
    block_review(core, block);
}

void core_block_update(struct core *core, int64_t now_ms, uint32_t id,
                       const struct block_news *news)
{
    core_begin_event(core, now_ms);
    struct block *block = object_find(&core->blocks, id);
    if (!block)
        return;
    const char *words = news->words && *news->words ? news->words : NULL;
    bool is_ended = block_state_is_ended(block->state);
    /* Why it could not start says more than that it has been cancelled. */
    bool is_explained = is_ended && !block->started_ms && block->words &&
                        (block->state == BLOCK_FAILED || block->batch_cause);
    if (news->batch_id)
        string_replace(&edit_block(core, block)->batch_id, news->batch_id);
    if (news->notice && *news->notice)
        string_replace(&edit_block(core, block)->notice, news->notice);
    if (!block->queued_ms && (news->batch_id || news->state <= BATCH_RUNNING))
        edit_block(core, block)->queued_ms = block->joined ? block->started_ms : core->now_ms;
    if (!is_ended || (words && news->state == BATCH_GONE && !is_explained))
        string_replace(&edit_block(core, block)->words, words);
    if (!is_explained)
        block_note_cause(core, block, news);
    block_note_state(core, block, news);
    if (news->state == BATCH_RUNNING && news->lost_hosts && *news->lost_hosts && block->joined)
        block_lose_nodes(core, block, news->lost_hosts);
}

void core_block_lose_node(struct core *core, int64_t now_ms, uint32_t id, const char *host)
{
    core_begin_event(core, now_ms);
    struct block *block = object_find(&core->blocks, id);
    if (block && host && *host)
        block_lose_nodes(core, block, host);
}

void core_block_shrunk(struct core *core, int64_t now_ms, uint32_t id, int nodes,
                       const char *refusal)
{
    core_begin_event(core, now_ms);
    struct block *block = object_find(&core->blocks, id);
    if (block)
        block_note_shrink(core, block, nodes, refusal);
}

void core_block_reject(struct core *core, int64_t now_ms, uint32_t id, const char *cause)
{
    core_begin_event(core, now_ms);
    struct block *block = object_find(&core->blocks, id);
    if (block && block_is_pending(block))
        block_end(core, block, BLOCK_FAILED, cause);
}

int core_block_verb(struct core *core, int64_t now_ms, uint32_t id, const struct verb *verb,
                    struct error *error)
{
    core_begin_event(core, now_ms);
    struct block *block = object_find(&core->blocks, id);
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
