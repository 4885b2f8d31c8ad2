/* Tasks that one worker has failed: who may try each next, and when no one is left to. */
#include "sched/core/explain.h"
#include "sched/core/fault.h"

/* These bound what a mistake that fails everywhere costs. */
#define HOSTS_TRIED_A_SITE 8
#define WORKERS_TRIED_A_HOST 2
#define MAX_TRIALS 32 /* with those on workers that have tasks of its kin */
#define OPINIONS_AWAITED 2

#define COMPANY_MS (3 * SECOND_MS)
#define RETRY_PATIENCE_MS (10 * SECOND_MS)
#define REVIEW_SOON_MS 100

struct doubt *doubt_find(const struct core *core, uint64_t run, uint32_t task)
{
    struct attempt_id id = { .run = run, .task = task };
    struct doubt *doubt;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes id by bytes */
    HASH_FIND(hh, core->doubts, &id, ATTEMPT_KEY_BYTES, doubt);
    return doubt;
}

static struct trial *doubt_last_trial(const struct doubt *doubt)
{
    return &doubt->trials.items[doubt->trials.count - 1];
}

void doubt_forget(struct core *core, struct doubt *doubt)
{
    VEC_FOREACH(trial, &doubt->trials)
        free(trial->host);
    free(doubt->trials.items);
    free((char *)doubt->outcome.detail);
    LIST_REMOVE(doubt, link);
    HASH_DEL(core->doubts, doubt);
    free(doubt);
}

struct doubt *doubt_note(struct core *core, const struct attempt *attempt, enum fault fault,
                         const struct outcome *outcome)
{
    const struct worker *worker = attempt->holds[0].worker;
    struct doubt *doubt = doubt_find(core, attempt->id.run, attempt->id.task);
    if (!doubt) {
        doubt = xcalloc(1, sizeof *doubt);
        doubt->id = attempt->id;
        doubt->kin = kin_get(core, attempt->job);
        HASH_ADD(hh, core->doubts, id, ATTEMPT_KEY_BYTES, doubt);
        LIST_INSERT_HEAD(&doubt->kin->doubts, doubt, link);
    }
    doubt->id = attempt->id;
    doubt->fault = fault;
    free((char *)doubt->outcome.detail);
    doubt->outcome = *outcome;
    doubt->outcome.detail = xstrdup(outcome->detail);
    doubt->since_ms = core->now_ms;
    doubt->may_buy |= attempt->shape->eligible > 0;
    if (worker->block->is_by_hand)
        doubt->company_ms = worker->joined_ms + COMPANY_MS;
    *VEC_PUSH(&doubt->trials) = (struct trial){ worker->entry.id, worker->block->site->entry.id,
                                                xstrdup(worker->host->name) };
    queue_offer(core, lane_of_task(attempt->job, attempt->id.task)->shape);
    due_by(&core->due.fault_ms, core->now_ms + REVIEW_SOON_MS);
    return doubt;
}

/* The failure was not that of the workers which tried it, or it no longer matters. */
void doubt_acquit(struct core *core, const struct doubt *doubt)
{
    if (doubt->fault == FAULT_OWN)
        return;
    VEC_FOREACH(trial, &doubt->trials) {
        struct trouble *trouble = trouble_find(doubt->kin, trial->worker);
        if (!trouble)
            continue;
        trouble->streak -=
            trouble->streak && trouble->fault == FAULT_START && doubt->trials.count > 1;
        trouble_lift(core, trouble);
    }
}

/* The failure counts as the task's. If that leaves it a retry, its last host is remembered. */
void doubt_charge(struct core *core, struct doubt *doubt, bool is_retried)
{
    if (!is_retried) {
        doubt_forget(core, doubt);
        return;
    }
    struct trial last = doubt->trials.items[--doubt->trials.count];
    VEC_FOREACH(trial, &doubt->trials)
        free(trial->host);
    doubt->trials.count = 0;
    *VEC_PUSH(&doubt->trials) = last;
    doubt->fault = FAULT_OWN;
}

/* ---- Who may try it ---- */

static int doubt_hosts_tried(const struct doubt *doubt, const struct site *site)
{
    int hosts = 0;
    VEC_FOREACH(trial, &doubt->trials) {
        const struct trial *first = doubt->trials.items;
        while (first->site != trial->site || strcmp(first->host, trial->host) != 0)
            first++;
        hosts += first == trial && trial->site == site->entry.id;
    }
    return hosts;
}

/* Workers that have gone do not count, since a host may have been mended between two blocks. */
static int doubt_workers_tried(const struct doubt *doubt, const struct worker *worker)
{
    int workers = 0;
    VEC_FOREACH(trial, &doubt->trials)
        workers += trial->site == worker->block->site->entry.id &&
                   strcmp(trial->host, worker->host->name) == 0 &&
                   trouble_find(doubt->kin, trial->worker);
    return workers;
}

/* A task of the kin that the worker runs speaks for it if it started by started_by_ms. */
bool doubt_admits(const struct doubt *doubt, const struct worker *worker, int64_t started_by_ms)
{
    if (doubt->fault == FAULT_OWN) {
        const struct trouble *trouble = trouble_find(doubt->kin, worker->entry.id);
        return strcmp(doubt_last_trial(doubt)->host, worker->host->name) != 0 &&
               !(trouble && trouble->is_slowed);
    }
    VEC_FOREACH(trial, &doubt->trials)
        if (trial->worker == worker->entry.id)
            return false;
    if (doubt->trials.count < MAX_TRIALS && worker_is_sound(worker, doubt->kin, started_by_ms))
        return true;
    return doubt->fault == FAULT_START &&
           doubt_hosts_tried(doubt, worker->block->site) < HOSTS_TRIED_A_SITE &&
           doubt_workers_tried(doubt, worker) < WORKERS_TRIED_A_HOST;
}

/* One that will try it once it has room, or NULL. */
const struct worker *doubt_awaited_worker(const struct core *core, const struct doubt *doubt,
                                          const struct shape *shape)
{
    ENTRY_FOREACH(worker, worker, &core->workers)
        if (doubt_admits(doubt, worker, NEVER_MS) && worker_may_serve(worker, shape, core->now_ms))
            return worker;
    return NULL;
}

static bool site_has_missing_nodes(const struct site *site, int64_t now_ms)
{
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        if (block->joined && !block->is_probe && block_awaits_nodes(block, now_ms))
            return true;
    return false;
}

static bool site_may_bring_host(const struct site *site, const struct doubt *doubt,
                                const struct lane *lane, int64_t now_ms)
{
    const struct provider_traits *provider = provider_traits(site->settings->spec.provider);
    int tried = doubt_hosts_tried(doubt, site);
    uint32_t awaited = doubt->kin->has_worked ? HOSTS_TRIED_A_SITE : OPINIONS_AWAITED;
    /* What the hosts of one site lack says nothing of another's. */
    if (tried &&
        (provider->runs_here || tried >= HOSTS_TRIED_A_SITE || doubt->kin->opinions >= awaited))
        return false;
    struct prospect prospect = prospect_of(site, lane, now_ms);
    if (prospect.miss.cause)
        return false;
    if (prospect.pending || site_has_missing_nodes(site, now_ms))
        return true;
    switch (target_hindrance(&prospect.target, lane->shape, now_ms)) {
    case HINDRANCE_NONE:
    case HINDRANCE_LEARNING:
    case HINDRANCE_STEP:
        return doubt->may_buy || doubt->kin->has_worked || !provider->is_batch;
    case HINDRANCE_BACKOFF:
        return doubt->kin->has_worked;
    case HINDRANCE_MAX_BLOCKS:
        return doubt->kin->has_worked && provider->is_batch && !TAILQ_EMPTY(&site->live);
    default:
        return false;
    }
}

/* Whether another worker will try it: one that is there, or one that is to come. */
bool doubt_has_hope(const struct core *core, const struct doubt *doubt, const struct lane *lane)
{
    if (doubt_awaited_worker(core, doubt, lane->shape))
        return true;
    if (doubt->fault != FAULT_START || doubt->has_witness)
        return false;
    if (core->now_ms < doubt->company_ms)
        return true;
    ENTRY_FOREACH(site, site, &core->sites)
        if (site_is_usable(site) && site_may_bring_host(site, doubt, lane, core->now_ms))
            return true;
    return false;
}

/* ---- As time passes ---- */

/* One that failed at once runs again only if its worker goes on to fail others. */
static bool doubt_stands(const struct core *core, struct doubt *doubt, const struct lane *lane)
{
    if (doubt->fault == FAULT_QUICK && !doubt->is_cleared) {
        const struct trouble *trouble = trouble_find(doubt->kin, doubt_last_trial(doubt)->worker);
        doubt->is_cleared = trouble && trouble->streak >= FEW_FAILURES;
        if (!doubt->is_cleared && (!trouble || core->now_ms >= trouble->last_ms + QUICK_MS))
            return false;
    }
    bool keeps_host_idle = doubt->fault == FAULT_OWN &&
                           core->now_ms >= doubt->since_ms + RETRY_PATIENCE_MS &&
                           lane->shape->eligible <= HASH_COUNT(core->doubts);
    return !keeps_host_idle && doubt_has_hope(core, doubt, lane);
}

static void doubt_review(struct core *core, struct doubt *doubt)
{
    struct job *job = job_of_run(core, doubt->id.run);
    struct task task = { .state = STATE_CANCELLED };
    if (job && !job->is_previous && doubt->id.task < tasks_size(job))
        task = task_get(job, doubt->id.task);
    if (task.state == STATE_RUNNING)
        return;
    if (task.state != STATE_QUEUED || task.attempts != doubt->id.number) {
        doubt_acquit(core, doubt);
        doubt_forget(core, doubt);
    } else if (doubt_stands(core, doubt, lane_of_task(job, doubt->id.task))) {
        return;
    } else if (doubt->fault == FAULT_OWN) {
        doubt_forget(core, doubt);
    } else {
        doubt_acquit(core, doubt);
        doubt_charge(core, doubt, task_fail_after_all(core, job, doubt->id, &doubt->outcome));
    }
}

void doubts_review(struct core *core)
{
    if (!core->doubts)
        return;
    struct doubt *doubt, *next;
    HASH_ITER(hh, core->doubts, doubt, next)
        doubt_review(core, doubt);
    queue_offer_all(core);
    due_by(&core->due.fault_ms, core->now_ms + QUICK_MS);
}
