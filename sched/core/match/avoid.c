/*
 * Keeps tasks from workers that fail them. Similar tasks form a group. A worker that fails several
 * of a group in a row has a streak, and takes only one after each pause. A task that may have
 * failed through its worker's fault has a retrial, and waits for another. None of this is stored:
 * after a remount it is found out again, at the cost of a few attempts.
 */
#include "sched/core/match/match.h"

#define FIRST_PAUSE_MS SECOND_MS
#define LONGEST_PAUSE_MS (5 * MINUTE_MS)
#define KEPT_MS MINUTE_MS

static uint32_t hash_more(uint32_t before, const void *data, size_t len)
{
    unsigned hash;
    HASH_VALUE(data, len, hash);
    return before * 31 + hash;
}

static uint32_t hash_folder(uint32_t before, const char *path)
{
    const char *end = path ? strrchr(path, '/') : NULL;
    return end ? hash_more(before, path, (size_t)(end - path)) : before;
}

/* Never 0. Two groups that share a number only share their pauses. */
uint32_t group_of(const struct submission *submission)
{
    const struct job_spec *spec = submission->spec;
    if (spec->is_array)
        return hash_more(0, &submission->run, sizeof submission->run) ?: 1;
    uint32_t hash = submission->cwd ? hash_more(0, submission->cwd, strlen(submission->cwd)) : 0;
    if (spec->command)
        hash = hash_more(hash, spec->command, strcspn(spec->command, " \t\n"));
    hash = hash_folder(hash, spec->stdin_path);
    hash = hash_folder(hash, spec->stdout_path);
    hash = hash_folder(hash, spec->stderr_path);
    VEC_FOREACH(path, &spec->stage_in)
        hash = hash_folder(hash, *path);
    /* A job that has nowhere else to go must not wait out the pause that others have caused. */
    VEC_FOREACH(site, &spec->needs.sites)
        hash = hash_more(hash, *site, strlen(*site));
    VEC_FOREACH(rule, &spec->needs.require)
        hash = hash_more(hash, rule->value, strlen(rule->value));
    return hash ?: 1;
}

struct similar_tasks *group_find(const struct core *core, uint32_t id)
{
    struct similar_tasks *group;
    HASH_FIND(hh, core->groups, &id, sizeof id, group);
    return group;
}

struct similar_tasks *group_get(struct core *core, const struct job *job)
{
    struct similar_tasks *group = group_find(core, job->group);
    if (!group) {
        group = xcalloc(1, sizeof *group);
        group->id = job->group;
        group->has_worked = tasks_count(job, STATE_DONE);
        HASH_ADD(hh, core->groups, id, sizeof group->id, group);
    }
    group->kept_until_ms = MAX(group->kept_until_ms, core->now_ms + KEPT_MS);
    due_by(&core->due.fault_ms, core->now_ms + QUICK_MS);
    return group;
}

static bool worker_runs_group(const struct worker *worker, uint32_t group, int64_t from_ms,
                              int64_t to_ms)
{
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        const struct attempt *attempt = share->attempt;
        if (share == attempt->shares && attempt->job->group == group &&
            attempt->started_ms >= from_ms && attempt->started_ms <= to_ms)
            return true;
    }
    return false;
}

/* Whether it has lately run a task of the group well, or runs one that started by then. */
bool worker_has_group(const struct worker *worker, uint32_t group, int64_t started_by_ms)
{
    return worker->proven_groups[group % COUNT_OF(worker->proven_groups)] == group ||
           worker_runs_group(worker, group, 0, started_by_ms);
}

bool worker_is_proven(const struct worker *worker, const struct similar_tasks *group,
                      int64_t started_by_ms)
{
    const struct failure_streak *streak = streak_find(group, worker->base.id);
    return (!streak || streak->count < FEW_FAILURES) &&
           worker_has_group(worker, group->id, started_by_ms);
}

struct failure_streak *streak_find(const struct similar_tasks *group, uint32_t worker)
{
    struct failure_streak *streak = NULL;
    if (group)
        HASH_FIND(hh, group->streaks, &worker, sizeof worker, streak);
    return streak;
}

static bool group_has_failed_on(const struct core *core, const struct similar_tasks *group,
                                const struct host *host)
{
    for (const struct failure_streak *streak = group->streaks; streak; streak = streak->hh.next) {
        const struct worker *worker = object_find(&core->workers, streak->worker);
        if (worker && !worker->lost_ms && worker->host == host)
            return true;
    }
    return false;
}

struct failure_streak *streak_note(struct core *core, struct similar_tasks *group,
                                   const struct attempt *attempt, enum fault fault,
                                   const char *words)
{
    const struct worker *worker = attempt->shares[0].worker;
    struct failure_streak *streak = streak_find(group, worker->base.id);
    if (!streak) {
        group->hosts_failed += !group_has_failed_on(core, group, worker->host);
        streak = xcalloc(1, sizeof *streak);
        streak->worker = worker->base.id;
        HASH_ADD(hh, group->streaks, worker, sizeof streak->worker, streak);
    }
    streak->count++;
    streak->fault = fault;
    streak->last_ms = core->now_ms;
    string_replace(&streak->job, attempt->job->name);
    string_replace(&streak->words, words);
    return streak;
}

void streak_slow(struct core *core, struct similar_tasks *group, struct failure_streak *streak)
{
    streak->is_slowed = true;
    if (streak->paused_until_ms)
        return;
    int64_t pause_ms = backoff_ms(FIRST_PAUSE_MS, streak->pauses++);
    streak->paused_until_ms = core->now_ms + MIN(pause_ms, LONGEST_PAUSE_MS);
    group->kept_until_ms = MAX(group->kept_until_ms, streak->paused_until_ms + KEPT_MS);
    due_by(&core->due.fault_ms, core->now_ms + QUICK_MS);
}

static void streak_end_pause(struct core *core, struct failure_streak *streak)
{
    if (!streak->paused_until_ms)
        return;
    streak->paused_until_ms = 0;
    struct worker *worker = object_find(&core->workers, streak->worker);
    if (worker)
        worker_wake(core, worker);
}

void streak_lift(struct core *core, struct failure_streak *streak)
{
    streak->is_slowed = false;
    streak->pauses = 0;
    streak_end_pause(core, streak);
}

static void streak_free(struct similar_tasks *group, struct failure_streak *streak)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow how the head moves on */
    HASH_DEL(group->streaks, streak);
    free(streak->job);
    free(streak->words);
    free(streak);
}

/* Its worker has run a task of the group well. */
void streak_end(struct core *core, struct similar_tasks *group, struct failure_streak *streak)
{
    group->fails_by_itself |= streak->fault == FAULT_QUICK;
    streak_lift(core, streak);
    streak_free(group, streak);
}

void streaks_clear_backoff(struct core *core, const struct site *site)
{
    for (struct similar_tasks *group = core->groups; group; group = group->hh.next) {
        for (struct failure_streak *streak = group->streaks; streak; streak = streak->hh.next) {
            const struct worker *worker = object_find(&core->workers, streak->worker);
            if (worker && worker->block->site == site)
                streak_lift(core, streak);
        }
    }
}

static void streak_review(struct core *core, struct similar_tasks *group,
                          struct failure_streak *streak)
{
    const struct worker *worker = object_find(&core->workers, streak->worker);
    if (!worker || worker->lost_ms)
        streak_free(group, streak);
    else if (worker_runs_group(worker, group->id, streak->last_ms, core->now_ms - QUICK_MS))
        streak_end(core, group, streak);
    else if (streak->paused_until_ms <= core->now_ms)
        streak_end_pause(core, streak);
    else
        due_by(&core->due.fault_ms, MIN(streak->paused_until_ms, core->now_ms + QUICK_MS));
}

static void group_forget(struct core *core, struct similar_tasks *group)
{
    struct failure_streak *streak, *next;
    HASH_ITER(hh, group->streaks, streak, next)
        streak_free(group, streak);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow how the head moves on */
    HASH_DEL(core->groups, group);
    free(group);
}

void groups_review(struct core *core)
{
    struct similar_tasks *group, *next_group;
    HASH_ITER(hh, core->groups, group, next_group) {
        struct failure_streak *streak, *next;
        HASH_ITER(hh, group->streaks, streak, next)
            streak_review(core, group, streak);
        if (group->kept_until_ms <= core->now_ms && LIST_EMPTY(&group->retrials))
            group_forget(core, group);
        else
            due_by(&core->due.fault_ms, MAX(group->kept_until_ms, core->now_ms + QUICK_MS));
    }
}

void faults_free(struct core *core)
{
    while (core->retrials)
        retrial_forget(core, core->retrials);
    struct similar_tasks *group, *next;
    HASH_ITER(hh, core->groups, group, next)
        group_forget(core, group);
}

/* ---- Retrials ---- */

/* These limit the attempts that are wasted on a task which fails everywhere. */
#define WORKERS_TRIED_A_HOST 2
#define MAX_TRIALS 32 /* with those on workers that have tasks of its group */
#define PEERS_JOIN_MS (3 * SECOND_MS)
#define REVIEW_SOON_MS 100

struct trial *retrial_last_trial(const struct retrial *retrial)
{
    return &retrial->trials.items[retrial->trials.count - 1];
}

void retrial_forget(struct core *core, struct retrial *retrial)
{
    VEC_FOREACH(trial, &retrial->trials)
        free(trial->host);
    free(retrial->trials.items);
    free((char *)retrial->outcome.detail);
    LIST_REMOVE(retrial, link);
    HASH_DEL(core->retrials, retrial);
    free(retrial);
}

struct retrial *retrial_note(struct core *core, const struct attempt *attempt, enum fault fault,
                             const struct outcome *outcome)
{
    const struct worker *worker = attempt->shares[0].worker;
    struct retrial *retrial = retrial_find(core, attempt->id.run, attempt->id.task);
    if (!retrial) {
        retrial = xcalloc(1, sizeof *retrial);
        retrial->id = attempt->id;
        retrial->group = group_get(core, attempt->job);
        HASH_ADD(hh, core->retrials, id, ATTEMPT_KEY_BYTES, retrial);
        LIST_INSERT_HEAD(&retrial->group->retrials, retrial, link);
    }
    retrial->id = attempt->id;
    retrial->fault = fault;
    free((char *)retrial->outcome.detail);
    retrial->outcome = *outcome;
    retrial->outcome.detail = xstrdup(outcome->detail);
    retrial->outcome.results = NULL;
    retrial->since_ms = core->now_ms;
    retrial->may_request_block |= attempt->shape->eligible > 0;
    if (worker->block->is_by_hand)
        retrial->peers_join_by_ms = worker->joined_ms + PEERS_JOIN_MS;
    *VEC_PUSH(&retrial->trials) = (struct trial){ worker->base.id, worker->block->site->base.id,
                                                  xstrdup(worker->host->name) };
    queue_offer(core, entry_of_task(attempt->job, attempt->id.task)->shape);
    due_by(&core->due.fault_ms, core->now_ms + REVIEW_SOON_MS);
    return retrial;
}

/* Ends the pauses of the workers that tried it: it was not their fault, or no longer matters. */
void retrial_clear_workers(struct core *core, const struct retrial *retrial)
{
    if (retrial->fault == FAULT_OWN)
        return;
    VEC_FOREACH(trial, &retrial->trials) {
        struct failure_streak *streak = streak_find(retrial->group, trial->worker);
        if (!streak)
            continue;
        streak->count -= streak->count && streak->fault == FAULT_START && retrial->trials.count > 1;
        streak_lift(core, streak);
    }
}

/* The failure counts as the task's. If that leaves it a retry, its last host is remembered. */
void retrial_count_failure(struct core *core, struct retrial *retrial, bool is_retried)
{
    if (!is_retried) {
        retrial_forget(core, retrial);
        return;
    }
    struct trial last = retrial->trials.items[--retrial->trials.count];
    VEC_FOREACH(trial, &retrial->trials)
        free(trial->host);
    retrial->trials.count = 0;
    *VEC_PUSH(&retrial->trials) = last;
    retrial->fault = FAULT_OWN;
}

int retrial_hosts_tried(const struct retrial *retrial, const struct site *site)
{
    int hosts = 0;
    VEC_FOREACH(trial, &retrial->trials) {
        const struct trial *first = retrial->trials.items;
        while (first->site != trial->site || strcmp(first->host, trial->host) != 0)
            first++;
        hosts += first == trial && trial->site == site->base.id;
    }
    return hosts;
}

/* Workers that have gone do not count, since a host may have been mended between two blocks. */
static int retrial_workers_tried(const struct retrial *retrial, const struct worker *worker)
{
    int workers = 0;
    VEC_FOREACH(trial, &retrial->trials)
        workers += trial->site == worker->block->site->base.id &&
                   strcmp(trial->host, worker->host->name) == 0 &&
                   streak_find(retrial->group, trial->worker);
    return workers;
}

/* A similar task that still runs on the worker proves it, if it started by started_by_ms. */
static bool retrial_admits(const struct retrial *retrial, const struct worker *worker,
                           int64_t started_by_ms)
{
    if (retrial->fault == FAULT_OWN) {
        const struct failure_streak *streak = streak_find(retrial->group, worker->base.id);
        return strcmp(retrial_last_trial(retrial)->host, worker->host->name) != 0 &&
               !(streak && streak->is_slowed);
    }
    VEC_FOREACH(trial, &retrial->trials)
        if (trial->worker == worker->base.id)
            return false;
    if (retrial->trials.count < MAX_TRIALS &&
        worker_is_proven(worker, retrial->group, started_by_ms))
        return true;
    return retrial->fault == FAULT_START &&
           retrial_hosts_tried(retrial, worker->block->site) < HOSTS_TRIED_A_SITE &&
           retrial_workers_tried(retrial, worker) < WORKERS_TRIED_A_HOST;
}

/* One that will try it once it has room, or NULL. */
const struct worker *retrial_awaited_worker(const struct core *core, const struct retrial *retrial,
                                            const struct shape *shape)
{
    OBJECT_FOREACH(worker, worker, &core->workers)
        if (retrial_admits(retrial, worker, NEVER_MS) &&
            worker_may_serve(worker, shape, core->now_ms))
            return worker;
    return NULL;
}

/* ---- Matching ---- */

static bool retrial_lets_start(const struct retrial *retrial, const struct worker *worker,
                               int64_t now_ms)
{
    if (retrial->fault == FAULT_QUICK)
        return retrial->is_cleared && retrial_admits(retrial, worker, now_ms - QUICK_MS);
    return retrial_admits(retrial, worker, NEVER_MS);
}

static bool entry_has_queued(const struct queue_entry *entry, uint32_t task)
{
    return task < tasks_size(entry->job) && task_get(entry->job, task).state == STATE_QUEUED &&
           !task_get(entry->job, task).ahead && entry_of_task(entry->job, task) == entry;
}

/* A paused worker still tries what others could not start: if it fails too, their pauses end. */
static uint32_t entry_task_for_retrial(const struct similar_tasks *group,
                                       const struct queue_entry *entry, const struct worker *worker,
                                       int64_t now_ms)
{
    const struct retrial *retrial;
    LIST_FOREACH(retrial, &group->retrials, link)
        if (retrial->id.run == entry->job->run && entry_has_queued(entry, retrial->id.task) &&
            retrial_lets_start(retrial, worker, now_ms))
            return retrial->id.task;
    return ALL_TASKS;
}

/* Of an entry with an eligible task: the first that the worker may try, or ALL_TASKS. */
uint32_t entry_task_for(const struct queue_entry *entry, const struct worker *worker,
                        int64_t now_ms)
{
    const struct core *core = worker->core;
    const struct job *job = entry->job;
    const struct similar_tasks *group = group_find(core, job->group);
    uint32_t task = entry_first_unsent(entry);
    if (!group)
        return task;
    const struct failure_streak *streak = streak_find(group, worker->base.id);
    bool is_paused = streak && streak->paused_until_ms;
    if (is_paused && job->array)
        return entry_task_for_retrial(group, entry, worker, now_ms);
    for (; task != ALL_TASKS; task = tasks_find(job, task + 1, STATE_QUEUED)) {
        const struct retrial *retrial = retrial_find(core, job->run, task);
        if (entry_has_queued(entry, task) &&
            (retrial ? retrial_lets_start(retrial, worker, now_ms) : !is_paused))
            return task;
        if (entry->task != ALL_TASKS)
            break;
    }
    return ALL_TASKS;
}

void fault_note_start(struct core *core, const struct attempt *attempt)
{
    struct similar_tasks *group = group_find(core, attempt->job->group);
    struct failure_streak *streak = streak_find(group, attempt->shares[0].worker->base.id);
    if (streak && streak->is_slowed)
        streak_slow(core, group, streak);
}
