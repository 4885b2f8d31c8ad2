/* The `why` of a site, of its blocks and of their workers. */
#include "sched/core/explain/explain.h"

/* ---- Blocks ---- */

static bool block_is_batch(const struct block *block)
{
    return provider_traits(block->settings->spec.provider)->is_batch && !block->is_by_hand;
}

static void block_name_clause(struct buf *out, const struct block *block)
{
    buf_printf(out, "block %" PRIu32 " of site %s", block->base.id, block->site->name);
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
    if (block->nodes_returned)
        buf_printf(out, "; it has given back %d of its %d nodes", block->nodes_returned,
                   block->nodes);
    if (block->shrink_refusal)
        buf_printf(out, "; an idle node could not be given back (%s)", block->shrink_refusal);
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
    quote_words(out, "As it accepted the block, the batch system said", block->notice);
    if (block->asked_ms)
        say(out, "the batch system gave it %s of the %s that it asked for",
            duration_word(block->walltime_ms).text, duration_word(block->asked_ms).text);
    if (block->batch_cause == CAUSE_HELD && !block->ended_ms)
        say(out, "it is held: release it in the batch system, or `cancel` in its ctl replaces it");
    if (block->state == BLOCK_DONE && !block->is_excused)
        return;
    bool is_pilot = !block_is_batch(block) || (block->started_ms && !block->is_excused &&
                                               (block->ended_ms || !block->joined));
    quote_words(out, is_pilot ? "Its last words" : "The batch system says", block->words);
}

static void explain_block_briefly(const struct block *block, int64_t now_ms, struct buf *out)
{
    size_t start = out->len;
    block_clause(out, block, now_ms);
    sentence_end(out, start);
    explain_closure(block, now_ms, out);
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
    routed_clause(out, block->queue);
    if (block->walltime_ms)
        buf_printf(out, " for %s", duration_word(block->asked_ms ?: block->walltime_ms).text);
    else
        buf_puts(out, " and no end");
    sentence_end(out, start);
}

static void explain_future(const struct block *block, int64_t now_ms, struct buf *out)
{
    if (block_state_is_ended(block->state)) {
        if (block->is_at_provider)
            say(out, "it counts against max_blocks until it is seen to be gone");
    } else if (block->state == BLOCK_DRAINING) {
        say(out, "it starts no more tasks, and ends when its workers have left");
    } else if (block->joined && !block->keeping_tasks) {
        int64_t left_ms = block->idle_since_ms + block->queue->idle_timeout_ms - now_ms;
        if (block->release_ms > now_ms)
            say(out, "no work ahead has a use for it, so it is released in %s",
                duration_word(block->release_ms - now_ms).text);
        else if (block_is_spare(block))
            say(out, "unless a task needs it, it is released in %s (idle_timeout)",
                duration_word(left_ms).text);
        else
            say(out, "it is kept while idle, because min_blocks is %d", block->queue->min_blocks);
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
    const struct block *block = object_find(&core->blocks, id);
    if (!block)
        return;
    explain_block_briefly(block, now_ms, out);
    explain_request(block, out);
    explain_future(block, now_ms, out);
    if (block->site->note && block->is_at_provider)
        say(out, "%s", block->site->note);
}

/* ---- Sites ---- */

static void explain_host_aside(const struct host *host, int64_t now_ms, struct buf *out)
{
    say(out,
        "host %s is set aside for %s more, because its blocks or tasks came to nothing; "
        "`resume` in the site's ctl ends that",
        host->name, duration_word(host->aside_until_ms - now_ms).text);
}

static bool block_host_is_suspect(const struct block *block)
{
    const struct host *host = block && block->host ? host_find(block->site, block->host) : NULL;
    return host && host->times_aside;
}

/* A failed block stays in view until a task has had a result on the site. */
void explain_site_failures(const struct core *core, const struct site *site, int64_t now_ms,
                           struct buf *out)
{
    const struct block *failed = object_find(&core->blocks, site->last_failed_block);
    if (!site->failures && site->retry_ms <= now_ms && !block_host_is_suspect(failed))
        failed = NULL;
    if (failed)
        explain_block_briefly(failed, now_ms, out);
    size_t count = 0;
    for (const struct host *host = site->hosts; host; host = host->hh.next)
        if (host->aside_until_ms > now_ms && ++count <= MAX_LISTED)
            explain_host_aside(host, now_ms, out);
    if (count > MAX_LISTED)
        say(out, "so are %zu more hosts", count - MAX_LISTED);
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

static void explain_probe(const struct core *core, const struct site *site, int64_t now_ms,
                          struct buf *out)
{
    const struct block *probe = object_find(&core->blocks, site->probe);
    if (site->wants_probe) {
        struct target target = target_of_probe(site);
        struct site_plan plan = site_plan_of(site, now_ms);
        struct allowance allowance = allowance_of(&plan, &target, NULL);
        size_t start = out->len;
        if (allowance.blocks) {
            buf_puts(out, "probe: its block is about to be requested");
        } else {
            buf_puts(out, "probe: its block cannot be requested yet: ");
            hindrance_clause(out, &plan, &target, NULL, allowance.hindrance);
        }
        sentence_end(out, start);
        return;
    }
    if (!probe)
        return;
    say(out, "probe: block %" PRIu32 " was requested %s ago", probe->base.id,
        duration_word(now_ms - probe->requested_ms).text);
    explain_probe_steps(probe, out);
    if (probe->joined >= probe->nodes && probe->state != BLOCK_FAILED) {
        say(out, "probe: it succeeded");
        return;
    }
    say(out, "probe: it %s %s", probe->ended_ms ? "failed at" : "waits for",
        probe_next_step(probe));
    if (probe->base.id != site->last_failed_block || !site->failures)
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

static const struct queue_entry *site_first_open_entry(const struct core *core,
                                                       const struct site *site, int64_t now_ms)
{
    struct shapes outline = queue_outline(core);
    const struct queue_entry *entry = NULL;
    for (size_t i = 0; i < outline.count && !entry; i++) {
        struct site_fit fit = site_fit_of(site, outline.items[i]->first, now_ms);
        entry = site_fit_is_open(&fit) ? outline.items[i]->first : NULL;
    }
    free(outline.items);
    return entry;
}

/* What keeps the site from doing more for the first queued task that it could run. */
static void explain_demand(const struct core *core, const struct site *site, int64_t now_ms,
                           struct buf *out)
{
    size_t start = out->len;
    const struct queue_entry *entry = site_first_open_entry(core, site, now_ms);
    if (entry) {
        struct site_fit fit = site_fit_of(site, entry, now_ms);
        if (fit.veto.cause == VETO_THROTTLE)
            throttle_clause(out, site);
        else if (!fit.miss.cause && !fit.pending)
            supply_clause(out, &fit, entry->shape, now_ms);
        sentence_end(out, start);
        return;
    }
    const struct shape *first = queue_first(core);
    if (!first) {
        say(out, "nothing is queued, so it needs no new block");
        return;
    }
    struct site_fit fit = site_fit_of(site, first->first, now_ms);
    buf_printf(out, "it can run none of the queued tasks: job %s ", first->first->job->name);
    if (fit.miss.cause == VETO_SITE)
        buf_puts(out, "asks for another site");
    else
        miss_clause(out, &fit.target, first, fit.miss);
    sentence_end(out, start);
    explain_miss(&fit.target, fit.miss, now_ms, out);
}

void core_explain_site(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out)
{
    const struct site *site = object_find(&core->sites, id);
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
    if (site_is_only_named(site)) {
        start = out->len;
        only_named_clause(out, site);
        sentence_end(out, start);
    }
    explain_blocks(site, now_ms, out);
    explain_probe(core, site, now_ms, out);
    explain_site_failures(core, site, now_ms, out);
    explain_faults(core, now_ms, (struct fault_scope){ .site = site }, out);
    if (site->startup_ms)
        say(out, "a block joined too late for its tasks, so %s is now allowed for start-up",
            duration_word(site->startup_ms).text);
}

/* ---- Workers ---- */

/* Of the queued tasks, the one that it comes nearest to starting. */
static void explain_spare_room(const struct core *core, int64_t now_ms, const struct worker *worker,
                               struct buf *out)
{
    const struct queue_entry *nearest = NULL;
    struct veto nearest_veto = { 0 };
    struct shapes outline = queue_outline(core);
    VEC_FOREACH(each, &outline) {
        const struct shape *shape = (*each)->first->shape;
        struct veto veto = veto_start(worker, shape->first, now_ms);
        if (!veto.cause && shape->needs.nodes > 1)
            veto = (struct veto){ VETO_TAKEN, "nodes", shape->needs.nodes, 1 };
        if (!nearest || veto_is_nearer(veto, nearest_veto)) {
            nearest = shape->first;
            nearest_veto = veto;
        }
    }
    free(outline.items);
    if (!nearest) {
        say(out, "nothing is queued that could start");
        return;
    }
    size_t start = out->len;
    buf_printf(out, "no queued task fits; the nearest, of job %s, ", nearest->job->name);
    if (nearest_veto.cause == VETO_TAKEN) {
        needed_clause(out, nearest_veto);
        buf_puts(out, "this worker has ");
        amount_clause(out, nearest_veto.name, nearest_veto.have);
        buf_puts(out, " free");
    } else {
        worker_veto_clause(out, worker, nearest->shape, nearest_veto);
    }
    sentence_end(out, start);
}

static void explain_living_worker(const struct core *core, int64_t now_ms,
                                  const struct worker *worker, struct buf *out)
{
    if (worker->tasks_running)
        say(out, "it is running %" PRIu32 " task%s, on %d of its %d cpu%s", worker->tasks_running,
            plural(worker->tasks_running), worker_cpus_busy(worker), worker->size.cpus,
            plural(worker->size.cpus));
    else
        say(out, "it is idle");
    if (worker->reservation)
        say(out, "it keeps room for job %s", worker->reservation->shape->first->job->name);
    explain_faults(core, now_ms, (struct fault_scope){ .worker = worker }, out);
    if (!worker->is_connected)
        explain_absence(worker, out);
    else if (worker->is_dismissed)
        say(out, "it has been told to leave");
    else if (worker->is_draining)
        say(out, "it is draining: it takes no more tasks, and leaves when its own have ended");
    else if (worker->host->aside_until_ms > now_ms)
        explain_host_aside(worker->host, now_ms, out);
    else if (worker->block->site->is_paused)
        explain_pause(worker->block->site, out);
    else if (worker->free.size.cpus > 0)
        explain_spare_room(core, now_ms, worker, out);
}

void explain_absence(const struct worker *worker, struct buf *out)
{
    say(out,
        "worker %" PRIu32 " is not connected: it keeps its tasks, and is lost unless it rejoins "
        "within %s of going (worker_timeout)",
        worker->base.id, duration_word(worker->block->queue->worker_timeout_ms).text);
}

void core_explain_worker(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out)
{
    const struct worker *worker = object_find(&core->workers, id);
    if (!worker)
        return;
    if (!worker->lost_ms)
        explain_living_worker(core, now_ms, worker, out);
    else if (worker->is_silent)
        say(out, "it was lost %s ago: nothing was heard from it for %s (worker_timeout)",
            duration_word(now_ms - worker->lost_ms).text,
            duration_word(worker->block->queue->worker_timeout_ms).text);
    else
        say(out, "it was lost %s ago: it was killed, or its block ended under it",
            duration_word(now_ms - worker->lost_ms).text);
    explain_block_briefly(worker->block, now_ms, out);
}
