/* Whether another worker is there, or is to come, for a task that one has failed. */
#include "sched/core/plan/plan.h"

#define RETRY_PATIENCE_MS (10 * SECOND_MS)
#define HOSTS_TRIED_IF_NEVER_WORKED 2 /* hosts that must fail a task which has never worked */

static bool site_has_missing_nodes(const struct site *site, int64_t now_ms)
{
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        if (block->joined && !block->is_probe && block_awaits_nodes(block, now_ms))
            return true;
    return false;
}

static bool site_may_bring_host(const struct site *site, const struct retrial *retrial,
                                const struct queue_entry *entry, int64_t now_ms)
{
    const struct provider_traits *provider = provider_traits(site->settings->spec.provider);
    int tried = retrial_hosts_tried(retrial, site);
    uint32_t awaited =
        retrial->group->has_worked ? HOSTS_TRIED_A_SITE : HOSTS_TRIED_IF_NEVER_WORKED;
    /* The limits are by site, since another site's hosts may have what these lack. */
    if (tried && (provider->runs_here || tried >= HOSTS_TRIED_A_SITE ||
                  retrial->group->hosts_failed >= awaited))
        return false;
    struct site_fit fit = site_fit_of(site, entry, now_ms);
    if (fit.miss.cause)
        return false;
    if (fit.pending || site_has_missing_nodes(site, now_ms))
        return true;
    switch (target_hindrance(&fit.target, entry->shape, now_ms)) {
    case HINDRANCE_NONE:
    case HINDRANCE_LEARNING:
    case HINDRANCE_TRIAL:
    case HINDRANCE_STEP:
        return retrial->may_request_block || retrial->group->has_worked || !provider->is_batch;
    case HINDRANCE_BACKOFF:
        return retrial->group->has_worked;
    case HINDRANCE_CAP:
    case HINDRANCE_MAX_BLOCKS:
        return retrial->group->has_worked && provider->is_batch && !TAILQ_EMPTY(&site->live);
    default:
        return false;
    }
}

/* Whether another worker will try it: one that is there, or one that is to come. */
bool retrial_is_possible(const struct core *core, const struct retrial *retrial,
                         const struct queue_entry *entry)
{
    if (retrial_awaited_worker(core, retrial, entry->shape))
        return true;
    if (retrial->fault != FAULT_START || retrial->failed_on_proven_worker)
        return false;
    if (core->now_ms < retrial->peers_join_by_ms)
        return true;
    OBJECT_FOREACH(site, site, &core->sites)
        if (site_is_usable(site) && site_may_bring_host(site, retrial, entry, core->now_ms))
            return true;
    return false;
}

/* ---- As time passes ---- */

/* One that failed at once runs again only if its worker goes on to fail others. */
static bool retrial_is_still_due(const struct core *core, struct retrial *retrial,
                                 const struct queue_entry *entry)
{
    if (retrial->fault == FAULT_QUICK && !retrial->is_cleared) {
        const struct failure_streak *streak =
            streak_find(retrial->group, retrial_last_trial(retrial)->worker);
        retrial->is_cleared = streak && streak->count >= FEW_FAILURES;
        if (!retrial->is_cleared && (!streak || core->now_ms >= streak->last_ms + QUICK_MS))
            return false;
    }
    bool keeps_host_idle = retrial->fault == FAULT_OWN &&
                           core->now_ms >= retrial->since_ms + RETRY_PATIENCE_MS &&
                           entry->shape->eligible <= HASH_COUNT(core->retrials);
    return !keeps_host_idle && retrial_is_possible(core, retrial, entry);
}

static void retrial_review(struct core *core, struct retrial *retrial)
{
    struct job *job = job_of_run(core, retrial->id.run);
    struct task task = { .state = STATE_CANCELLED };
    if (job && !job->is_previous && retrial->id.task < tasks_size(job))
        task = task_get(job, retrial->id.task);
    if (task.state == STATE_RUNNING)
        return;
    if (task.state != STATE_QUEUED || task.attempts != retrial->id.number) {
        retrial_clear_workers(core, retrial);
        retrial_forget(core, retrial);
    } else if (retrial_is_still_due(core, retrial, entry_of_task(job, retrial->id.task))) {
        return;
    } else if (retrial->fault == FAULT_OWN) {
        retrial_forget(core, retrial);
    } else {
        retrial_clear_workers(core, retrial);
        retrial_count_failure(core, retrial,
                              task_fail_after_all(core, job, retrial->id, &retrial->outcome));
    }
}

void retrials_review(struct core *core)
{
    if (!core->retrials)
        return;
    struct retrial *retrial, *next;
    HASH_ITER(hh, core->retrials, retrial, next)
        retrial_review(core, retrial);
    queue_offer_all(core);
    due_by(&core->due.fault_ms, core->now_ms + QUICK_MS);
}
