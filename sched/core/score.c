/* How far a site is trusted: its score, the weight and task limit that follow, and back-off. */
#include "sched/core/target.h"

#include <math.h>

#define SCORE_LOSS 0.5
#define SCORE_FLOOR (-10.0)
#define FIRST_BACKOFF_MS (5 * SECOND_MS)
#define LONGEST_BACKOFF_MS (30 * MINUTE_MS)

/* 1 at a score of 0, tending to 100 above and to 0.01 below. */
double site_weight(const struct site *site)
{
    return exp(2.93174 * atan(0.2 * site->score));
}

int64_t site_task_limit(const struct site *site)
{
    if (!site->settings || site->settings->spec.job_throttle < 0)
        return 0;
    return (int64_t)fmin(ceil(site->settings->spec.job_throttle * site_weight(site) + 1),
                         INT32_MAX);
}

/* That an older block works does not show that new ones can start: the site may allow no more. */
static bool block_disproves_failure(const struct core *core, const struct block *block)
{
    const struct block *failed = entry_find(&core->blocks, block->site->last_failed_block);
    return !failed || failed->joined || failed->entry.id < block->entry.id;
}

/* Any result shows that its block works, whatever became of the task. */
void site_note_result(struct core *core, const struct block *block)
{
    struct site *site = block->site;
    if (!site->failures || !block_disproves_failure(core, block))
        return;
    edit_site(core, site)->failures = 0;
    plan_soon(core);
}

void site_penalize(struct core *core, struct site *site)
{
    edit_site(core, site)->score = fmax(site->score - SCORE_LOSS, fmin(site->score, SCORE_FLOOR));
}

int64_t backoff_ms(int64_t first_ms, uint32_t times_before)
{
    return MIN(first_ms << MIN(times_before, 16), LONGEST_BACKOFF_MS);
}

void block_set_host_aside(struct core *core, const struct block *block, int64_t first_ms)
{
    struct host *host = host_get(block->site, block->host);
    host_set_aside(core, host, MAX(first_ms, FIRST_BACKOFF_MS));
    host_release(host);
}

/* One dead host must not hold back a site's others. Whether some other may still work. */
static bool site_sets_host_aside(struct core *core, const struct block *block)
{
    block_set_host_aside(core, block, 0);
    VEC_FOREACH(name, &block->settings->spec.hosts) {
        const struct host *other = host_find(block->site, *name);
        if (!other || !other->times_aside)
            return true;
    }
    return !block->settings->spec.hosts.count;
}

static void site_cancel_unsent(struct core *core, struct site *site, const struct block *failed)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        if (block->state == BLOCK_SUBMITTING && !block->is_probe &&
            block_asked_no_more_than(failed, block->queue, block->nodes, block->least,
                                     block->walltime_ms))
            block_drain(core, block, "the block before it failed, so it was withdrawn");
}

void site_note_failed_block(struct core *core, const struct block *block)
{
    struct site *site = block->site;
    if (block->is_by_hand)
        return;
    if (!block->has_lost_worker)
        site_penalize(core, site);
    edit_site(core, site)->last_failed_block = block->entry.id;
    if (block->host && site_sets_host_aside(core, block))
        return;
    if (!block->joined)
        site_cancel_unsent(core, site, block);
    if (site->retry_ms > core->now_ms)
        return; /* blocks that were requested together fail together, and count once */
    int64_t wait_ms = backoff_ms(FIRST_BACKOFF_MS, edit_site(core, site)->failures++);
    edit_site(core, site)->retry_ms = core->now_ms + wait_ms;
    due_by(&core->due.replan_ms, site->retry_ms);
    log_site(core, site, "backoff for=%s", duration_word(wait_ms).text);
}
