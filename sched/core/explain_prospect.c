/* How near each site comes to starting a queued task, by the filter that matching uses. */
#include "sched/core/explain.h"

static void prospect_consider(struct prospect *prospect, const struct worker *worker,
                              struct veto veto)
{
    bool is_nearer = prospect->veto.cause && (!veto.cause || veto_is_nearer(veto, prospect->veto));
    if (prospect->worker && !is_nearer)
        return;
    prospect->worker = worker;
    prospect->veto = veto;
}

/* A task of several nodes needs that many workers of one block to have room at once. */
static void prospect_visit_workers(struct prospect *prospect, const struct block *block,
                                   const struct lane *lane, int64_t now_ms)
{
    const struct worker *worker, *ready = NULL;
    int ready_count = 0, nodes = lane->shape->needs.nodes;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        struct veto veto = veto_start(worker, lane, now_ms);
        if (veto.cause) {
            prospect_consider(prospect, worker, veto);
        } else {
            ready = worker;
            ready_count++;
        }
    }
    if (!ready)
        return;
    prospect->worker = ready;
    prospect->veto = ready_count < nodes ? (struct veto){ VETO_TAKEN, "nodes", nodes, ready_count }
                                         : (struct veto){ .cause = VETO_NONE };
}

static bool pending_block_may_hold(const struct block *block, const struct prospect *prospect,
                                   const struct shape *shape, int64_t now_ms)
{
    struct offer offer = offer_of_block(block, now_ms);
    offer.size = prospect->target.offer.size;
    return block_is_pending(block) && !block->is_probe && !veto_offer(&offer, shape).cause;
}

/* The site must be valid. */
struct prospect prospect_of(const struct site *site, const struct lane *lane, int64_t now_ms)
{
    struct prospect prospect = { .site = site };
    prospect.miss = target_choose(site, lane->shape, &prospect.target);
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link) {
        prospect_visit_workers(&prospect, block, lane, now_ms);
        if (pending_block_may_hold(block, &prospect, lane->shape, now_ms) &&
            !prospect.pending_count++)
            prospect.pending = block;
    }
    return prospect;
}

/* Whether one of its workers will do once other tasks have ended. */
bool prospect_has_worker(const struct prospect *prospect)
{
    return prospect->worker && (!prospect->veto.cause || prospect->veto.cause >= VETO_JOB_LIMIT);
}

/* Whether its worker's veto also tells why the site asks for no more blocks. */
bool prospect_is_at_limit(const struct prospect *prospect)
{
    return !prospect->pending &&
           (prospect->veto.cause == VETO_THROTTLE || prospect->veto.cause == VETO_JOB_LIMIT);
}

/* Whether the site could ever run it. */
bool prospect_is_open(const struct prospect *prospect)
{
    return prospect->site && (!prospect->miss.cause || prospect_has_worker(prospect));
}

static int prospect_rank(const struct prospect *prospect)
{
    if (!prospect_is_open(prospect))
        return 0;
    if (prospect->site->is_paused)
        return 1;
    return prospect_has_worker(prospect) ? 4 : prospect->pending ? 3 : 2;
}

/* Of the site that is likeliest to run it, or else the nearest miss. Without a site it is zero. */
struct prospect prospect_best(const struct core *core, const struct lane *lane, int64_t now_ms)
{
    struct prospect best = { 0 };
    ENTRY_FOREACH(site, site, &core->sites) {
        if (!site_is_in_force(site))
            continue;
        struct prospect prospect = prospect_of(site, lane, now_ms);
        int rank = prospect_rank(&prospect), best_rank = prospect_rank(&best);
        if (!best.site || rank > best_rank ||
            (!rank && !best_rank && veto_is_nearer(prospect.miss, best.miss)))
            best = prospect;
    }
    return best;
}

/* For a best prospect that is not open. */
void no_site_clause(struct buf *out, const struct prospect *best, const struct shape *shape)
{
    if (!best->site) {
        buf_puts(out, "there is no valid site; `echo 'provider = local' > sites/local.site` "
                      "adds this machine");
        return;
    }
    buf_puts(out, "it ");
    miss_clause(out, &best->target, shape, best->miss);
}
