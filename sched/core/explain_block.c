/* The `why` of a block. */
#include "sched/core/explain.h"

static bool block_is_batch(const struct block *block)
{
    return provider_traits(block->settings->spec.provider)->is_batch && !block->is_by_hand;
}

static void block_name_clause(struct buf *out, const struct block *block)
{
    buf_printf(out, "block %" PRIu32 " of site %s", block->entry.id, block->site->name);
    if (block->batch_id && block_is_batch(block))
        buf_printf(out, " (%s job %s)", provider_traits(block->settings->spec.provider)->name,
                   block->batch_id);
    else if (block->host)
        buf_printf(out, " (on %s)", block->host);
}

static void block_running_clause(struct buf *out, const struct block *block, int64_t now_ms)
{
    if (!block->joined) {
        buf_printf(out, " started %s ago, and no worker has joined yet",
                   duration_word(now_ms - block->started_ms).text);
        return;
    }
    if (block->tasks_running)
        buf_printf(out, " is running %" PRIu32 " task%s", block->tasks_running,
                   plural(block->tasks_running));
    else
        buf_puts(out, " is idle");
    if (block->joined < block->nodes)
        buf_printf(out, "; workers have joined on %d of its %d nodes", block->joined, block->nodes);
}

/* Its name, its state, and the cause of that state. */
void block_clause(struct buf *out, const struct block *block, int64_t now_ms)
{
    block_name_clause(out, block);
    switch (block->state) {
    case BLOCK_SUBMITTING:
        buf_printf(out, " has been on its way to %s for %s",
                   block_is_batch(block) ? "the batch system" : "its machine",
                   duration_word(now_ms - block->requested_ms).text);
        break;
    case BLOCK_QUEUED:
        buf_printf(out, " has been queued for %s", duration_word(now_ms - block->queued_ms).text);
        break;
    case BLOCK_RUNNING:
        block_running_clause(out, block, now_ms);
        break;
    case BLOCK_DRAINING:
        buf_puts(out, " is draining");
        break;
    case BLOCK_DONE:
    case BLOCK_FAILED:
    case BLOCK_CANCELLED:
        buf_printf(out, " %s %s ago",
                   block->state == BLOCK_DONE     ? "ended"
                   : block->state == BLOCK_FAILED ? "failed"
                                                  : "was cancelled",
                   duration_word(now_ms - block->ended_ms).text);
        break;
    }
    if (block->cause)
        buf_printf(out, ": %s", block->cause);
}

/* Those of a block that ended well explain nothing. */
void explain_block_words(const struct block *block, struct buf *out)
{
    if (block->state == BLOCK_DONE)
        return;
    bool is_pilot =
        !block_is_batch(block) || (block->started_ms && (block->ended_ms || !block->joined));
    quote_words(out, is_pilot ? "Its last words" : "The batch system says", block->words);
}

void explain_block_briefly(const struct block *block, int64_t now_ms, struct buf *out)
{
    size_t start = out->len;
    block_clause(out, block, now_ms);
    sentence_end(out, start);
    explain_block_words(block, out);
}

static void explain_request(const struct block *block, struct buf *out)
{
    if (block->is_by_hand) {
        say(out, "it stands for a worker that was started by hand");
        return;
    }
    size_t start = out->len;
    buf_printf(out, "it was requested %swith %d node%s", block->is_probe ? "as a probe, " : "",
               block->nodes, plural(block->nodes));
    if (block->ask.cpus) {
        buf_puts(out, " of ");
        size_clause(out, block->ask);
    }
    if (block->queue_name)
        buf_printf(out, " in queue %s", block->queue_name);
    if (block->walltime_ms)
        buf_printf(out, " for %s", duration_word(block->walltime_ms).text);
    else
        buf_puts(out, " and no end");
    sentence_end(out, start);
}

static void explain_idleness(const struct block *block, int64_t now_ms, struct buf *out)
{
    int64_t left_ms = block->idle_since_ms + block->queue->idle_timeout_ms - now_ms;
    if (block_is_spare(block))
        say(out, "unless a task needs it, it is released in %s (idle_timeout)",
            duration_word(left_ms).text);
    else
        say(out, "it is kept while idle, because min_blocks is %d", block->queue->min_blocks);
}

static void explain_future(const struct block *block, int64_t now_ms, struct buf *out)
{
    if (block_state_is_ended(block->state)) {
        if (block->is_at_provider)
            say(out, "it counts against max_blocks until it is seen to be gone");
    } else if (block->state == BLOCK_DRAINING) {
        say(out, "it starts no more tasks, and ends when its workers have left");
    } else if (block->joined && !block->keepers_running) {
        explain_idleness(block, now_ms, out);
    } else if (block->unneeded_since_ms && !block->joined && block_is_spare(block)) {
        say(out, "no queued task needs it now, so it is about to be cancelled");
    } else if (block->is_stale && !block->joined) {
        say(out, "it has waited longer than replicate_after, so other sites are asked as well");
    } else if (block->state == BLOCK_RUNNING && !block->joined) {
        say(out, "its `log` shows how far the site's setup and the worker have come");
    }
    if (!block->ended_ms && block->ends_ms != NEVER_MS)
        say(out, "its walltime ends in %s", duration_word(block->ends_ms - now_ms).text);
}

void core_explain_block(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out)
{
    const struct block *block = entry_find(&core->blocks, id);
    if (!block)
        return;
    explain_block_briefly(block, now_ms, out);
    explain_request(block, out);
    explain_future(block, now_ms, out);
    if (block->site->note && block->is_at_provider)
        say(out, "%s", block->site->note);
}
