/* Whether more blocks are coming from a site, and if not, what would change that. */
#include "sched/core/explain.h"

static void pause_clause(struct buf *out, const struct site *site)
{
    buf_printf(out, "site %s %s; `resume` in sites/%s/ctl lets it run tasks", site->name,
               site->was_displaced ? "was paused when another site was added, so that cluster work "
                                     "does not land on this machine"
                                   : "is paused",
               site->name);
}

void explain_pause(const struct site *site, struct buf *out)
{
    size_t start = out->len;
    pause_clause(out, site);
    sentence_end(out, start);
}

void backoff_clause(struct buf *out, const struct site *site, int64_t now_ms)
{
    buf_printf(out, "site %s is backing off because its blocks failed, and tries again in %s",
               site->name, duration_word(site->retry_ms - now_ms).text);
}

static void max_blocks_clause(struct buf *out, const struct target *target)
{
    int own = 0;
    const struct block *block;
    TAILQ_FOREACH(block, &target->site->live, link)
        own += target_has_block(target, block);
    bool is_queues = own >= target->queue->max_blocks;
    if (is_queues)
        target_clause(out, target);
    else
        buf_printf(out, "site %s", target->site->name);
    buf_printf(out, " has reached its max_blocks of %d",
               is_queues ? target->queue->max_blocks : target->spec->max_blocks);
}

static void budget_clause(struct buf *out, const struct target *target)
{
    double hours = target->queue->max_node_hours;
    buf_printf(out, " has too little left of its max_node_hours of %g for another block",
               hours > 0 ? hours : target->spec->max_node_hours);
}

/* These follow the target's name. */
static const char *hindrance_phrase(enum hindrance hindrance)
{
    static const char *const phrases[] = {
        [HINDRANCE_NONE] = "is asked for blocks as queued tasks need them: see its `plan`",
        [HINDRANCE_PASSIVE] = "is passive: `pilotfs-worker --join` with its `join` adds a worker",
        [HINDRANCE_LEARNING] = "is being asked for its limits, before any block is requested",
        [HINDRANCE_JOB_LIMIT] = "requests no block that the job's [limit] would leave unused",
        [HINDRANCE_NO_HOST] = "has no host left that would do: each is in use or set aside",
        [HINDRANCE_UNKNOWN_SIZE] = "requests one block until a worker shows what a node has",
        [HINDRANCE_TRIAL] = "requests one block at a time until one works again",
        [HINDRANCE_GAMBLE] = "requests one block at a time, as its node may not meet [require]",
        [HINDRANCE_STEP] = "requests more blocks with its next pass (allocation_step_size)",
    };
    return phrases[hindrance];
}

void hindrance_clause(struct buf *out, const struct target *target, enum hindrance hindrance,
                      int64_t now_ms)
{
    if (hindrance == HINDRANCE_PAUSED) {
        pause_clause(out, target->site);
    } else if (hindrance == HINDRANCE_BACKOFF) {
        backoff_clause(out, target->site, now_ms);
    } else if (hindrance == HINDRANCE_THROTTLE) {
        throttle_clause(out, target->site);
    } else if (hindrance == HINDRANCE_MAX_BLOCKS) {
        max_blocks_clause(out, target);
    } else {
        target_clause(out, target);
        if (hindrance == HINDRANCE_BUDGET)
            budget_clause(out, target);
        else
            buf_printf(out, " %s", hindrance_phrase(hindrance));
    }
}

/* The site must be paused, or have a target that could hold the shape. */
void supply_clause(struct buf *out, const struct prospect *prospect, const struct shape *shape,
                   int64_t now_ms)
{
    if (prospect->site->is_paused) {
        pause_clause(out, prospect->site);
    } else if (prospect->pending) {
        block_clause(out, prospect->pending, now_ms);
        if (prospect->pending_count > 1)
            buf_printf(out, ", and %" PRIu32 " more %s yet to start", prospect->pending_count - 1,
                       is_are(prospect->pending_count - 1));
    } else {
        hindrance_clause(out, &prospect->target, target_hindrance(&prospect->target, shape, now_ms),
                         now_ms);
    }
}
