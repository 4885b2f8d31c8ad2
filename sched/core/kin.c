/* Which workers run a kin of tasks well, and the slowing down of those that fail it. */
#include "sched/core/fault.h"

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

/* Never 0. Two kins that share a number only share their pauses. */
uint32_t kin_of(const struct submission *submission)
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

struct kin *kin_find(const struct core *core, uint32_t id)
{
    struct kin *kin;
    HASH_FIND(hh, core->kins, &id, sizeof id, kin);
    return kin;
}

struct kin *kin_get(struct core *core, const struct job *job)
{
    struct kin *kin = kin_find(core, job->kin);
    if (!kin) {
        kin = xcalloc(1, sizeof *kin);
        kin->id = job->kin;
        kin->has_worked = tasks_count(job, STATE_DONE);
        HASH_ADD(hh, core->kins, id, sizeof kin->id, kin);
    }
    kin->kept_until_ms = MAX(kin->kept_until_ms, core->now_ms + KEPT_MS);
    due_by(&core->due.fault_ms, core->now_ms + QUICK_MS);
    return kin;
}

static bool worker_runs_kin(const struct worker *worker, uint32_t kin, int64_t from_ms,
                            int64_t to_ms)
{
    const struct hold *hold;
    TAILQ_FOREACH(hold, &worker->holds, link) {
        const struct attempt *attempt = hold->attempt;
        if (hold == attempt->holds && attempt->job->kin == kin && attempt->started_ms >= from_ms &&
            attempt->started_ms <= to_ms)
            return true;
    }
    return false;
}

/* Whether it has lately run a task of the kin well, or runs one that started by then. */
bool worker_has_kin(const struct worker *worker, uint32_t kin, int64_t started_by_ms)
{
    return worker->good_kins[kin % COUNT_OF(worker->good_kins)] == kin ||
           worker_runs_kin(worker, kin, 0, started_by_ms);
}

bool worker_is_sound(const struct worker *worker, const struct kin *kin, int64_t started_by_ms)
{
    const struct trouble *trouble = trouble_find(kin, worker->entry.id);
    return (!trouble || trouble->streak < FEW_FAILURES) &&
           worker_has_kin(worker, kin->id, started_by_ms);
}

struct trouble *trouble_find(const struct kin *kin, uint32_t worker)
{
    struct trouble *trouble = NULL;
    if (kin)
        HASH_FIND(hh, kin->troubles, &worker, sizeof worker, trouble);
    return trouble;
}

static bool kin_has_failed_on(const struct core *core, const struct kin *kin,
                              const struct host *host)
{
    for (const struct trouble *trouble = kin->troubles; trouble; trouble = trouble->hh.next) {
        const struct worker *worker = entry_find(&core->workers, trouble->worker);
        if (worker && !worker->lost_ms && worker->host == host)
            return true;
    }
    return false;
}

struct trouble *trouble_note(struct core *core, struct kin *kin, const struct attempt *attempt,
                             enum fault fault, const char *words)
{
    const struct worker *worker = attempt->holds[0].worker;
    struct trouble *trouble = trouble_find(kin, worker->entry.id);
    if (!trouble) {
        kin->opinions += !kin_has_failed_on(core, kin, worker->host);
        trouble = xcalloc(1, sizeof *trouble);
        trouble->worker = worker->entry.id;
        HASH_ADD(hh, kin->troubles, worker, sizeof trouble->worker, trouble);
    }
    trouble->streak++;
    trouble->fault = fault;
    trouble->last_ms = core->now_ms;
    string_replace(&trouble->job, attempt->job->name);
    string_replace(&trouble->words, words);
    return trouble;
}

void trouble_slow(struct core *core, struct kin *kin, struct trouble *trouble)
{
    trouble->is_slowed = true;
    if (trouble->paused_until_ms)
        return;
    int64_t pause_ms = backoff_ms(FIRST_PAUSE_MS, trouble->pauses++);
    trouble->paused_until_ms = core->now_ms + MIN(pause_ms, LONGEST_PAUSE_MS);
    kin->kept_until_ms = MAX(kin->kept_until_ms, trouble->paused_until_ms + KEPT_MS);
    due_by(&core->due.fault_ms, core->now_ms + QUICK_MS);
}

static void trouble_end_pause(struct core *core, struct trouble *trouble)
{
    if (!trouble->paused_until_ms)
        return;
    trouble->paused_until_ms = 0;
    struct worker *worker = entry_find(&core->workers, trouble->worker);
    if (worker)
        worker_wake(core, worker);
}

void trouble_lift(struct core *core, struct trouble *trouble)
{
    trouble->is_slowed = false;
    trouble->pauses = 0;
    trouble_end_pause(core, trouble);
}

static void trouble_free(struct kin *kin, struct trouble *trouble)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow how the head moves on */
    HASH_DEL(kin->troubles, trouble);
    free(trouble->job);
    free(trouble->words);
    free(trouble);
}

/* Its worker has run a task of the kin well. */
void trouble_end(struct core *core, struct kin *kin, struct trouble *trouble)
{
    kin->fails_by_itself |= trouble->fault == FAULT_QUICK;
    trouble_lift(core, trouble);
    trouble_free(kin, trouble);
}

void troubles_pardon(struct core *core, const struct site *site)
{
    for (struct kin *kin = core->kins; kin; kin = kin->hh.next) {
        for (struct trouble *trouble = kin->troubles; trouble; trouble = trouble->hh.next) {
            const struct worker *worker = entry_find(&core->workers, trouble->worker);
            if (worker && worker->block->site == site)
                trouble_lift(core, trouble);
        }
    }
}

static void trouble_review(struct core *core, struct kin *kin, struct trouble *trouble)
{
    const struct worker *worker = entry_find(&core->workers, trouble->worker);
    if (!worker || worker->lost_ms)
        trouble_free(kin, trouble);
    else if (worker_runs_kin(worker, kin->id, trouble->last_ms, core->now_ms - QUICK_MS))
        trouble_end(core, kin, trouble);
    else if (trouble->paused_until_ms <= core->now_ms)
        trouble_end_pause(core, trouble);
    else
        due_by(&core->due.fault_ms, MIN(trouble->paused_until_ms, core->now_ms + QUICK_MS));
}

static void kin_forget(struct core *core, struct kin *kin)
{
    struct trouble *trouble, *next;
    HASH_ITER(hh, kin->troubles, trouble, next)
        trouble_free(kin, trouble);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow how the head moves on */
    HASH_DEL(core->kins, kin);
    free(kin);
}

void kins_review(struct core *core)
{
    struct kin *kin, *next_kin;
    HASH_ITER(hh, core->kins, kin, next_kin) {
        struct trouble *trouble, *next;
        HASH_ITER(hh, kin->troubles, trouble, next)
            trouble_review(core, kin, trouble);
        if (kin->kept_until_ms <= core->now_ms && LIST_EMPTY(&kin->doubts))
            kin_forget(core, kin);
        else
            due_by(&core->due.fault_ms, MAX(kin->kept_until_ms, core->now_ms + QUICK_MS));
    }
}

void faults_free(struct core *core)
{
    while (core->doubts)
        doubt_forget(core, core->doubts);
    struct kin *kin, *next;
    HASH_ITER(hh, core->kins, kin, next)
        kin_forget(core, kin);
}
