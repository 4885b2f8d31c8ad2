/* Why queued tasks have not started: site by site, and who is ahead of them. */
#include "sched/core/explain/explain.h"

/* Past this the count says "at least", so that `why` costs no more in a longer queue. */
#define MAX_ENTRIES_COUNTED 1000

static void explain_trimming(const struct site_fit *fit, const struct shape *shape, struct buf *out)
{
    const struct target *target = &fit->target;
    int64_t need_ms = shape_limit_ms(shape, &target->offer);
    if (need_ms >= shape->needs.walltime_ms)
        return;
    if (shape->needs.checkpoint_ms) {
        say(out, "on site %s its blocks last %s, so it goes on by checkpoints", fit->site->name,
            duration_word(target->open_ms).text);
        return;
    }
    size_t start = out->len;
    buf_printf(out,
               "on site %s its walltime of %s is trimmed to %s: a block lasts %s at most, "
               "of which startup_time and reserve take %s",
               fit->site->name, duration_word(shape->needs.walltime_ms).text,
               duration_word(need_ms).text, duration_word(target->longest_ms).text,
               duration_word(target->overhead_ms).text);
    margin_clause(out, shape, &target->offer);
    sentence_end(out, start);
}

static void explain_workers(const struct site_fit *fit, const struct shape *shape, struct buf *out)
{
    if (!fit->worker || fit->site->is_paused)
        return;
    size_t start = out->len;
    buf_puts(out, "it ");
    worker_veto_clause(out, fit->worker, shape, fit->veto);
    sentence_end(out, start);
}

static void explain_supply(const struct core *core, int64_t now_ms, const struct site_fit *fit,
                           const struct shape *shape, struct buf *out)
{
    size_t start = out->len;
    if (fit->miss.cause) {
        buf_puts(out, "it ");
        miss_clause(out, &fit->target, shape, fit->miss);
    } else if (!site_fit_is_at_limit(fit)) {
        supply_clause(out, fit, shape, now_ms);
    }
    sentence_end(out, start);
    explain_miss(&fit->target, fit->miss, now_ms, out);
    if (fit->miss.cause || fit->site->is_paused)
        return;
    if (fit->pending) {
        explain_closure(fit->pending, now_ms, out);
        explain_block_words(fit->pending, out);
    }
    explain_site_failures(core, fit->site, now_ms, out);
    explain_trimming(fit, shape, out);
}

static void explain_invalid_sites(const struct core *core, const struct shape *shape,
                                  struct buf *out)
{
    const struct strings *named = &shape->needs.sites;
    OBJECT_FOREACH(site, site, &core->sites)
        if (!site->settings && !site->is_removed &&
            (!named->count || strings_has(named, site->name)))
            say(out, "site %s is not valid: %s", site->name, site->problem);
}

static void explain_site_fit(const struct core *core, int64_t now_ms, const struct site_fit *fit,
                             const struct shape *shape, struct buf *out)
{
    if (fit->miss.cause == VETO_SITE && shape->needs.sites.count)
        return;
    if (site_fit_is_open(fit))
        explain_workers(fit, shape, out);
    explain_supply(core, now_ms, fit, shape, out);
}

static void explain_place_in_queue(const struct queue_entry *entry, struct buf *out)
{
    if (!entry->eligible)
        return;
    uint64_t ahead = queue_tasks_before(entry->shape);
    const struct queue_entry *other = entry->shape->first;
    for (int count = 0; other != entry && count < MAX_ENTRIES_COUNTED; count++) {
        ahead += other->eligible;
        other = entry_next(other);
    }
    if (ahead)
        say(out, "%s%" PRIu64 " queued task%s %s ahead of it; a higher `priority` moves it up",
            other == entry ? "" : "at least ", ahead, plural((int64_t)ahead), is_are(ahead));
}

static void explain_reservation(const struct shape *shape, struct buf *out)
{
    const struct reservation *reservation = LIST_FIRST(&shape->reservations);
    if (!reservation)
        return;
    uint32_t worker = reservation->workers[0]->base.id;
    if (reservation->is_preemption)
        say(out, "tasks of lower priority are being evicted from worker %" PRIu32 " to make room",
            worker);
    else
        say(out, "worker %" PRIu32 " is reserved for it: no task that would delay it starts there",
            worker);
}

bool core_job_fits_no_site(const struct core *core, int64_t now_ms, uint64_t run)
{
    const struct job *job = job_of_run(core, run);
    struct site_fit best = site_fit_best(core, &job->entry, now_ms);
    return best.site && !site_fit_is_open(&best);
}

void explain_entry(const struct core *core, int64_t now_ms, const struct queue_entry *entry,
                   struct buf *out)
{
    if (core->is_stopping) {
        say(out, "the mount is stopping, so it waits for the next mount");
        return;
    }
    struct site_fit best = site_fit_best(core, entry, now_ms);
    if (site_fit_is_open(&best)) {
        explain_reservation(entry->shape, out);
        explain_site_fit(core, now_ms, &best, entry->shape, out);
        OBJECT_FOREACH(site, site, &core->sites) {
            if (!site_is_in_force(site) || site == best.site)
                continue;
            struct site_fit fit = site_fit_of(site, entry, now_ms);
            explain_site_fit(core, now_ms, &fit, entry->shape, out);
        }
        explain_faults(core, now_ms, (struct fault_scope){ .entry = entry }, out);
        explain_place_in_queue(entry, out);
    } else {
        size_t start = out->len;
        buf_puts(out, "no site can run it: ");
        no_site_clause(out, &best, entry->shape);
        sentence_end(out, start);
        if (best.site)
            explain_miss(&best.target, best.miss, now_ms, out);
        say(out, "it stays queued until a site that fits is added, or `set KEY VALUE` in its ctl "
                 "changes what it needs");
    }
    explain_invalid_sites(core, entry->shape, out);
}

/*
 * ---- Failing workers ----
 * Workers that fail to start tasks, and the tasks that wait for another, in words.
 */

static void words_end(struct buf *out, size_t start, const char *words)
{
    if (words && *words)
        buf_printf(out, ": %s", words);
    sentence_end(out, start);
}

static size_t worker_subject(struct buf *out, const struct worker *worker)
{
    size_t start = out->len;
    buf_printf(out, "worker %" PRIu32 " on %s ", worker->base.id, worker->host->name);
    return start;
}

static void explain_shortage(const struct worker *worker, struct buf *out)
{
    size_t start = worker_subject(out, worker);
    buf_printf(out,
               "is short of processes, descriptors or memory, so it runs at most %" PRIu32
               " task%s for now; tasks wait that out, and use no retries",
               worker->shortage.most_tasks, plural(worker->shortage.most_tasks));
    words_end(out, start, worker->shortage.words);
}

static void explain_streak(const struct worker *worker, const struct failure_streak *streak,
                           int64_t now_ms, struct buf *out)
{
    size_t start = worker_subject(out, worker);
    buf_printf(out, "is slowed down for job %s and its like", streak->job);
    if (streak->paused_until_ms > now_ms)
        buf_printf(out, ", and tries another task in %s",
                   duration_word(streak->paused_until_ms - now_ms).text);
    buf_puts(out, streak->fault == FAULT_START
                      ? ", because it could not start several in a row"
                      : ", because several in a row failed there at once, and not elsewhere");
    words_end(out, start, streak->words);
}

static bool worker_is_meant(const struct worker *worker, const struct fault_scope *scope)
{
    return worker && !worker->lost_ms && (!scope->worker || worker == scope->worker) &&
           (!scope->site || worker->block->site == scope->site) &&
           (!scope->entry || worker_may_serve(worker, scope->entry->shape, worker->core->now_ms));
}

static void explain_group(const struct core *core, int64_t now_ms,
                          const struct similar_tasks *group, const struct fault_scope *scope,
                          size_t *count, struct buf *out)
{
    for (const struct failure_streak *streak = group->streaks; streak; streak = streak->hh.next) {
        const struct worker *worker = object_find(&core->workers, streak->worker);
        if (streak->is_slowed && worker_is_meant(worker, scope) && ++*count <= MAX_LISTED)
            explain_streak(worker, streak, now_ms, out);
    }
}

void explain_faults(const struct core *core, int64_t now_ms, struct fault_scope scope,
                    struct buf *out)
{
    size_t count = 0;
    OBJECT_FOREACH(worker, worker, &core->workers)
        if (worker->shortage.until_ms && worker_is_meant(worker, &scope) && ++count <= MAX_LISTED)
            explain_shortage(worker, out);
    for (const struct similar_tasks *group = core->groups; group; group = group->hh.next)
        if (!scope.entry || group->id == scope.entry->job->group)
            explain_group(core, now_ms, group, &scope, &count, out);
    if (count > MAX_LISTED)
        say(out, "there %s %zu more such", is_are(count - MAX_LISTED), count - MAX_LISTED);
}

/* For a queued task. */
void explain_retrial(const struct core *core, const struct queue_entry *entry, uint32_t task,
                     struct buf *out)
{
    const struct retrial *retrial = retrial_find(core, entry->job->run, task);
    if (!retrial)
        return;
    const char *host = retrial->trials.items[retrial->trials.count - 1].host;
    if (retrial->fault == FAULT_OWN) {
        say(out, "it failed on %s, so its retry prefers another host", host);
        return;
    }
    size_t start = out->len;
    buf_printf(out, "it %s on %s, which may be that host's fault and uses no retries",
               retrial->fault == FAULT_START ? "could not start" : "failed at once", host);
    words_end(out, start, retrial->outcome.detail);
    const struct worker *other = retrial_awaited_worker(core, retrial, entry->shape);
    if (other)
        say(out, "it waits for room on another, such as worker %" PRIu32 " on %s", other->base.id,
            other->host->name);
    else
        say(out, "it waits for another host to join, and fails if none is to come");
}
