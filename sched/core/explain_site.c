/* The `why` of a site: its state, its troubles, its probe, and what it does for the queue. */
#include "sched/core/explain.h"
#include "sched/core/order.h"

#define MAX_LISTED 5

void explain_host_aside(const struct host *host, int64_t now_ms, struct buf *out)
{
    say(out,
        "host %s is set aside for %s more, because its blocks or tasks came to nothing; "
        "`resume` in the site's ctl ends that",
        host->name, duration_word(host->aside_until_ms - now_ms).text);
}

static void explain_hosts_aside(const struct site *site, int64_t now_ms, struct buf *out)
{
    size_t count = 0;
    for (const struct host *host = site->hosts; host; host = host->hh.next)
        if (host->aside_until_ms > now_ms && ++count <= MAX_LISTED)
            explain_host_aside(host, now_ms, out);
    if (count > MAX_LISTED)
        say(out, "so are %zu more hosts", count - MAX_LISTED);
}

static bool block_host_is_suspect(const struct block *block)
{
    const struct host *host = block && block->host ? host_find(block->site, block->host) : NULL;
    return host && host->times_aside;
}

/* A failed block stays in view until a task has had a result on the site. */
void explain_site_trouble(const struct core *core, const struct site *site, int64_t now_ms,
                          struct buf *out)
{
    const struct block *failed = entry_find(&core->blocks, site->last_failed_block);
    if (!site->failures && site->retry_ms <= now_ms && !block_host_is_suspect(failed))
        failed = NULL;
    if (failed)
        explain_block_briefly(failed, now_ms, out);
    explain_hosts_aside(site, now_ms, out);
    if (site->note && !(failed && failed->words && strcmp(failed->words, site->note) == 0))
        say(out, "%s", site->note);
}

static void explain_probe_steps(const struct block *probe, struct buf *out)
{
    if (probe->queued_ms)
        say(out, "probe: it was accepted after %s",
            duration_word(probe->queued_ms - probe->requested_ms).text);
    if (probe->started_ms)
        say(out, "probe: it started after %s",
            duration_word(probe->started_ms - probe->requested_ms).text);
    if (probe->joined)
        say(out, "probe: a worker joined after %s, on %d of %d node%s, with %d cpu%s in all",
            duration_word(probe->joined_ms - probe->requested_ms).text, probe->joined, probe->nodes,
            plural(probe->nodes), probe->cpus, plural(probe->cpus));
}

static const char *probe_next_step(const struct block *probe)
{
    if (probe->started_ms)
        return "a worker's joining";
    return probe->queued_ms ? "the block's start" : "submission";
}

static void explain_probe_wish(const struct site *site, int64_t now_ms, struct buf *out)
{
    struct target target = target_of(site, site->settings, site->settings->spec.queues.items);
    struct site_plan plan = site_plan_of(site, now_ms);
    struct allowance allowance = allowance_of(&plan, &target, NULL);
    size_t start = out->len;
    if (allowance.blocks) {
        buf_puts(out, "probe: its block is about to be requested");
    } else {
        buf_puts(out, "probe: its block cannot be requested yet: ");
        hindrance_clause(out, &target, allowance.hindrance, now_ms);
    }
    sentence_end(out, start);
}

static void explain_probe(const struct core *core, const struct site *site, int64_t now_ms,
                          struct buf *out)
{
    const struct block *probe = entry_find(&core->blocks, site->probe);
    if (site->wants_probe) {
        explain_probe_wish(site, now_ms, out);
        return;
    }
    if (!probe)
        return;
    say(out, "probe: block %" PRIu32 " was requested %s ago", probe->entry.id,
        duration_word(now_ms - probe->requested_ms).text);
    explain_probe_steps(probe, out);
    if (probe->joined >= probe->nodes && probe->state != BLOCK_FAILED) {
        say(out, "probe: it succeeded");
        return;
    }
    say(out, "probe: it %s %s", probe->ended_ms ? "failed at" : "waits for",
        probe_next_step(probe));
    if (probe->entry.id != site->last_failed_block || !site->failures)
        explain_block_briefly(probe, now_ms, out);
}

static void explain_blocks(const struct site *site, int64_t now_ms, struct buf *out)
{
    size_t count = 0;
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        if (!block->is_probe && !block->ended_ms && ++count <= MAX_LISTED)
            explain_block_briefly(block, now_ms, out);
    if (count > MAX_LISTED)
        say(out, "it has %zu more block%s", count - MAX_LISTED,
            plural((int64_t)count - MAX_LISTED));
}

/* What keeps the site from doing more for the first queued task that it could run. */
static void explain_demand(const struct core *core, const struct site *site, int64_t now_ms,
                           struct buf *out)
{
    size_t start = out->len;
    QUEUE_FOREACH(shape, core) {
        struct prospect prospect = prospect_of(site, shape->first, now_ms);
        if (!prospect_is_open(&prospect))
            continue;
        if (prospect.veto.cause == VETO_THROTTLE)
            throttle_clause(out, site);
        else if (!prospect.miss.cause && !prospect.pending)
            supply_clause(out, &prospect, shape, now_ms);
        sentence_end(out, start);
        return;
    }
    const struct shape *first = queue_first(core);
    if (!first) {
        say(out, "nothing is queued, so it needs no new block");
        return;
    }
    struct prospect prospect = prospect_of(site, first->first, now_ms);
    buf_printf(out, "it can run none of the queued tasks: job %s ", first->first->job->name);
    if (prospect.miss.cause == VETO_SITE)
        buf_puts(out, "asks for another site");
    else
        miss_clause(out, &prospect.target, first, prospect.miss);
    sentence_end(out, start);
}

static void explain_state(const struct core *core, const struct site *site, int64_t now_ms,
                          struct buf *out)
{
    size_t start = out->len;
    if (site->is_paused) {
        explain_pause(site, out);
    } else if (site->retry_ms > now_ms) {
        backoff_clause(out, site, now_ms);
        sentence_end(out, start);
    } else {
        say(out, "site %s is ready", site->name);
        explain_demand(core, site, now_ms, out);
    }
}

void core_explain_site(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out)
{
    const struct site *site = entry_find(&core->sites, id);
    if (!site)
        return;
    if (!site->settings) {
        say(out, "it is not valid: %s", site->problem);
        say(out, "writing its file again replaces it");
        return;
    }
    if (site->problem)
        say(out, "its last edit was refused, so the settings before it are in force: %s",
            site->problem);
    explain_state(core, site, now_ms, out);
    explain_blocks(site, now_ms, out);
    explain_probe(core, site, now_ms, out);
    explain_site_trouble(core, site, now_ms, out);
    explain_faults(core, now_ms, (struct fault_scope){ .site = site }, out);
    if (site->startup_ms)
        say(out, "a block joined too late for its tasks, so %s is now allowed for start-up",
            duration_word(site->startup_ms).text);
}
