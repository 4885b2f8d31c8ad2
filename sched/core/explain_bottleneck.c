/* The one sentence on what limits throughput now. It walks shapes and workers, never jobs. */
#include "sched/core/explain.h"

#define MAX_SHAPES_TRIED 100

static void cpus_clause(struct buf *out, const struct summary *summary)
{
    int64_t cpus = summary->cpus, idle = cpus - summary->cpus_busy;
    if (!cpus)
        buf_puts(out, "no worker is up");
    else if (idle)
        buf_printf(out, "%" PRId64 " of %" PRId64 " cpu%s %s idle", idle, cpus, plural(cpus),
                   is_are(idle));
    else if (cpus == 1)
        buf_puts(out, "the one cpu is busy");
    else
        buf_printf(out, "all %" PRId64 " cpus are busy", cpus);
}

static void tasks_clause(struct buf *out, const char *before, uint64_t count, const char *after)
{
    if (count)
        buf_printf(out, "%s%" PRIu64 " task%s %s %s", before, count, plural((int64_t)count),
                   is_are(count), after);
}

static void no_demand_clause(struct buf *out, const struct summary *summary)
{
    cpus_clause(out, summary);
    buf_puts(out, summary->cpus && summary->cpus == summary->cpus_busy ? ", and " : " because ");
    if (summary->tasks[STATE_QUEUED])
        tasks_clause(out, "", summary->tasks[STATE_QUEUED], "kept back by an array's %N");
    else
        buf_puts(out, "nothing is queued");
    tasks_clause(out, "; ", summary->tasks[STATE_WAITING], "waiting for dependencies");
    tasks_clause(out, "; ", summary->tasks[STATE_HELD], "held");
}

static void obstacle_clause(struct buf *out, const struct prospect *prospect,
                            const struct shape *shape, int64_t now_ms)
{
    const struct worker *worker = prospect->worker;
    if (prospect->veto.cause == VETO_THROTTLE) {
        throttle_clause(out, prospect->site);
        return;
    }
    bool has_supply =
        prospect->site->is_paused || (!prospect->miss.cause && !prospect_is_at_limit(prospect));
    bool has_idle_cpus = worker && worker->free.size.cpus > 0 && !prospect->site->is_paused;
    if (has_idle_cpus || !has_supply) {
        buf_printf(out, "job %s ", shape->first->job->name);
        worker_veto_clause(out, worker, shape, prospect->veto);
        buf_puts(out, has_supply ? ", and " : "");
    }
    if (has_supply)
        supply_clause(out, prospect, shape, now_ms);
}

/* Having added a site, the user wants to hear why it will not do, more than that `local` would. */
static bool added_site_clause(struct buf *out, const struct core *core, const struct lane *lane,
                              int64_t now_ms)
{
    struct prospect nearest = { 0 };
    ENTRY_FOREACH(site, site, &core->sites) {
        if (!site_is_usable(site))
            continue;
        struct prospect prospect = prospect_of(site, lane, now_ms);
        if (prospect.miss.cause != VETO_SITE &&
            (!nearest.site || veto_is_nearer(prospect.miss, nearest.miss)))
            nearest = prospect;
    }
    if (!nearest.site)
        return false;
    buf_printf(out, "job %s ", lane->job->name);
    miss_clause(out, &nearest.target, lane->shape, nearest.miss);
    return true;
}

/* The first queued task that some site could run speaks for the rest. */
static void demand_clause(struct buf *out, const struct core *core, int64_t now_ms)
{
    int tried = 0;
    QUEUE_FOREACH(shape, core) {
        if (++tried > MAX_SHAPES_TRIED)
            break;
        struct prospect best = prospect_best(core, shape->first, now_ms);
        if (prospect_is_open(&best)) {
            bool is_displaced = best.site->is_paused && best.site->was_displaced;
            if (!is_displaced || !added_site_clause(out, core, shape->first, now_ms))
                obstacle_clause(out, &best, shape, now_ms);
            return;
        }
    }
    const struct lane *first = queue_first(core)->first;
    struct prospect best = prospect_best(core, first, now_ms);
    buf_printf(out, "no site can run job %s, because ", first->job->name);
    no_site_clause(out, &best, first->shape);
}

void core_explain_bottleneck(const struct core *core, int64_t now_ms, struct buf *out)
{
    struct summary summary;
    core_summary(core, &summary);
    size_t start = out->len;
    if (core->is_stopping) {
        buf_puts(out, "the mount is stopping, so no task starts");
    } else if (!queue_first(core)) {
        no_demand_clause(out, &summary);
    } else {
        cpus_clause(out, &summary);
        tasks_clause(out, " and ", summary.tasks[STATE_QUEUED], "queued: ");
        demand_clause(out, core, now_ms);
    }
    sentence_end(out, start);
}
