/* Why queued tasks have not started: site by site, and who is ahead of them. */
#include "sched/core/explain.h"

/* Past this the count says "at least", so that `why` costs no more in a longer queue. */
#define MAX_LANES_COUNTED 1000

static void explain_trimming(const struct prospect *prospect, const struct shape *shape,
                             struct buf *out)
{
    const struct target *target = &prospect->target;
    int64_t need_ms = shape_need_ms(shape, &target->offer);
    if (need_ms >= shape->needs.walltime_ms)
        return;
    size_t start = out->len;
    buf_printf(out,
               "on site %s its walltime of %s is trimmed to %s: a block lasts %s at most, "
               "of which startup_time and reserve take %s",
               prospect->site->name, duration_word(shape->needs.walltime_ms).text,
               duration_word(need_ms).text, duration_word(target->longest_ms).text,
               duration_word(target->overhead_ms).text);
    margin_clause(out, shape, &target->offer);
    sentence_end(out, start);
}

static void explain_workers(const struct prospect *prospect, const struct shape *shape,
                            struct buf *out)
{
    if (!prospect->worker || prospect->site->is_paused)
        return;
    size_t start = out->len;
    buf_puts(out, "it ");
    worker_veto_clause(out, prospect->worker, shape, prospect->veto);
    sentence_end(out, start);
}

static void explain_supply(const struct core *core, int64_t now_ms, const struct prospect *prospect,
                           const struct shape *shape, struct buf *out)
{
    size_t start = out->len;
    if (prospect->miss.cause) {
        buf_puts(out, "it ");
        miss_clause(out, &prospect->target, shape, prospect->miss);
    } else if (!prospect_is_at_limit(prospect)) {
        supply_clause(out, prospect, shape, now_ms);
    }
    sentence_end(out, start);
    if (prospect->miss.cause || prospect->site->is_paused)
        return;
    if (prospect->pending)
        explain_block_words(prospect->pending, out);
    explain_site_trouble(core, prospect->site, now_ms, out);
    explain_trimming(prospect, shape, out);
}

static void explain_invalid_sites(const struct core *core, const struct shape *shape,
                                  struct buf *out)
{
    const struct strings *named = &shape->needs.sites;
    ENTRY_FOREACH(site, site, &core->sites)
        if (!site->settings && !site->is_removed &&
            (!named->count || strings_has(named, site->name)))
            say(out, "site %s is not valid: %s", site->name, site->problem);
}

static void explain_prospect(const struct core *core, int64_t now_ms,
                             const struct prospect *prospect, const struct shape *shape,
                             struct buf *out)
{
    if (prospect->miss.cause == VETO_SITE)
        return;
    if (prospect_is_open(prospect))
        explain_workers(prospect, shape, out);
    explain_supply(core, now_ms, prospect, shape, out);
}

static void explain_other_sites(const struct core *core, int64_t now_ms, const struct lane *lane,
                                const struct site *best, struct buf *out)
{
    ENTRY_FOREACH(site, site, &core->sites) {
        if (!site_is_in_force(site) || site == best)
            continue;
        struct prospect prospect = prospect_of(site, lane, now_ms);
        explain_prospect(core, now_ms, &prospect, lane->shape, out);
    }
}

static void explain_place_in_queue(const struct core *core, const struct lane *lane,
                                   struct buf *out)
{
    if (!lane->eligible)
        return;
    uint64_t ahead = 0;
    for (struct shape *shape = queue_first(core); shape != lane->shape; shape = queue_next(shape))
        ahead += shape->eligible;
    const struct lane *other = lane->shape->first;
    for (int count = 0; other != lane && count < MAX_LANES_COUNTED; count++) {
        ahead += other->eligible;
        other = lane_next(other);
    }
    if (ahead)
        say(out, "%s%" PRIu64 " queued task%s %s ahead of it; a higher `priority` moves it up",
            other == lane ? "" : "at least ", ahead, plural((int64_t)ahead), is_are(ahead));
}

static void explain_reservation(const struct shape *shape, struct buf *out)
{
    const struct reservation *reservation = LIST_FIRST(&shape->reservations);
    if (!reservation)
        return;
    uint32_t worker = reservation->workers[0]->entry.id;
    if (reservation->is_preemption)
        say(out, "tasks of lower priority are being evicted from worker %" PRIu32 " to make room",
            worker);
    else
        say(out, "worker %" PRIu32 " is reserved for it: no task that would delay it starts there",
            worker);
}

void explain_lane(const struct core *core, int64_t now_ms, const struct lane *lane, struct buf *out)
{
    if (core->is_stopping) {
        say(out, "the mount is stopping, so it waits for the next mount");
        return;
    }
    struct prospect best = prospect_best(core, lane, now_ms);
    if (prospect_is_open(&best)) {
        explain_reservation(lane->shape, out);
        explain_prospect(core, now_ms, &best, lane->shape, out);
        explain_other_sites(core, now_ms, lane, best.site, out);
        explain_faults(core, now_ms, (struct fault_scope){ .lane = lane }, out);
        explain_place_in_queue(core, lane, out);
    } else {
        size_t start = out->len;
        buf_puts(out, "no site can run it: ");
        no_site_clause(out, &best, lane->shape);
        sentence_end(out, start);
        say(out, "it stays queued until a site that fits is added, or `set KEY VALUE` in its ctl "
                 "changes what it needs");
    }
    explain_invalid_sites(core, lane->shape, out);
}
