/*
 * Sites, the versions of their files, and how far each is trusted.
 *
 *   invalid -> ready     with its first valid file
 *   ready <-> paused     by its verbs
 *   ready <-> backoff    when a block fails, until retry_ms
 *   any -> removed       it is forgotten with its last block
 */
#include "sched/core/state/state.h"

#include <math.h>

struct site *site_named(const struct core *core, const char *name)
{
    OBJECT_FOREACH(site, site, &core->sites)
        if (!site->is_removed && strcmp(site->name, name) == 0)
            return site;
    return NULL;
}

enum site_state site_state(const struct site *site, int64_t now_ms)
{
    if (!site->settings)
        return SITE_INVALID;
    if (site->is_paused)
        return SITE_PAUSED;
    return site->retry_ms > now_ms ? SITE_BACKOFF : SITE_READY;
}

/* It has valid settings and has not been removed, though it may be paused. */
bool site_is_in_force(const struct site *site)
{
    return site->settings && !site->is_removed;
}

/* Whether tasks may run there without the user's doing anything. */
bool site_is_usable(const struct site *site)
{
    return site_is_in_force(site) && !site->is_paused;
}

/* Whether it is kept for tasks that name it. */
bool site_is_only_named(const struct site *site)
{
    return site->was_displaced || (site->settings && site->settings->spec.only_named);
}

bool site_is_own_job(const struct site *site)
{
    return site->settings && provider_traits(site->settings->spec.provider)->is_own_job;
}

struct site *site_add(struct core *core, uint32_t id, const char *name)
{
    struct site *site = xcalloc(1, sizeof *site);
    site->base.id = id;
    site->stored.name = xstrdup(name);
    TAILQ_INIT(&site->live);
    object_add(core, &core->sites, &site->base);
    if (id > core->last_site)
        edit_counters(core)->last_site = id;
    return site;
}

void lesson_free(struct lesson *lesson)
{
    free(lesson->words);
    free(lesson->key);
}

void queue_forget_lessons(struct queue_memory *memory)
{
    VEC_FOREACH(lesson, &memory->lessons)
        lesson_free(lesson);
    memory->lessons.count = 0;
}

void site_fields_free(struct site_fields *fields)
{
    VEC_FOREACH(memory, &fields->queues) {
        free(memory->name);
        free(memory->real_name);
        free(memory->host);
        free(memory->arch);
        queue_forget_lessons(memory);
        free(memory->lessons.items);
        free(memory->told);
    }
    free(fields->queues.items);
    free(fields->lengths.items);
    buf_free(&fields->text);
    free(fields->name);
    free(fields->problem);
}

void site_forget(struct core *core, struct site *site)
{
    assert(!site->blocks_listed);
    object_remove(core, &core->sites, &site->base);
    settings_release(core, site->settings);
    hosts_clear_backoff(core, site);
    site_fields_free(&site->stored);
    free(site->note);
    free(site);
}

void site_ask_provider(struct core *core, struct site *site)
{
    site->is_learning = site_is_in_force(site);
    effect_add(core, EFFECT_SITE_CHANGED)->site = site->base.id;
}

/* ---- Settings, each kept while a site or a block has it ---- */

/* The caller takes a reference. */
int settings_new(struct core *core, uint32_t id, struct bytes text, struct settings **added,
                 struct error *error)
{
    struct site_spec spec;
    int status = site_spec_parse(text, &spec, error);
    if (status < 0)
        return status;
    struct settings *settings = *added = xcalloc(1, sizeof *settings);
    settings->base.id = id ? id : ++edit_counters(core)->last_settings;
    settings->spec = spec;
    buf_add(&settings->text, text.data, text.len);
    object_add(core, &core->settings, &settings->base);
    return 0;
}

void settings_forget(struct core *core, struct settings *settings)
{
    object_remove(core, &core->settings, &settings->base);
    site_spec_free(&settings->spec);
    buf_free(&settings->text);
    free(settings);
}

void settings_release(struct core *core, struct settings *settings)
{
    if (settings && !--settings->references)
        settings_forget(core, settings);
}

/* ---- Score, weight, task limit and back-off ---- */

#define SCORE_LOSS 0.5
#define SCORE_FLOOR (-10.0)
#define FIRST_BACKOFF_MS (5 * SECOND_MS)
#define LONGEST_BACKOFF_MS (30 * MINUTE_MS)

/* 1 at a score of 0, tending to 100 above and to 0.01 below. */
double site_weight(const struct site *site)
{
    return exp(2.93174 * atan(0.2 * site->score));
}

int64_t site_task_limit(const struct site *site)
{
    if (!site->settings || site->settings->spec.job_throttle < 0)
        return 0;
    return (int64_t)fmin(ceil(site->settings->spec.job_throttle * site_weight(site) + 1),
                         INT32_MAX);
}

/* An older block that works does not prove that new ones can start: the site may allow no more. */
static bool block_disproves_failure(const struct core *core, const struct block *block)
{
    const struct block *failed = object_find(&core->blocks, block->site->last_failed_block);
    return !failed || failed->joined || failed->base.id < block->base.id;
}

/* Any result shows that its block works, whatever became of the task. */
void site_note_result(struct core *core, const struct block *block)
{
    struct site *site = block->site;
    if (!site->failures || !block_disproves_failure(core, block))
        return;
    edit_site(core, site)->failures = 0;
    plan_soon(core);
}

void block_penalize(struct core *core, struct block *block)
{
    struct site *site = block->site;
    if (block->is_excused)
        return;
    double score = fmax(site->score - SCORE_LOSS, fmin(site->score, SCORE_FLOOR));
    block->score_lost += site->score - score;
    edit_site(core, site)->score = score;
}

/* For a block that was preempted or has lost a node. Its workers may have gone before that is told.
 */
void block_excuse(struct core *core, struct block *block, enum batch_cause cause)
{
    struct site *site = block->site;
    edit_block(core, block)->is_excused = true;
    if (block->batch_cause != CAUSE_PREEMPTED)
        edit_block(core, block)->batch_cause = cause;
    edit_site(core, site)->score += block->score_lost;
    if (block->has_backed_off && site->failures) {
        edit_site(core, site)->failures--;
        edit_site(core, site)->retry_ms = 0;
    }
    if (site->last_failed_block == block->base.id)
        edit_site(core, site)->last_failed_block = 0;
    block->score_lost = 0;
    block->has_backed_off = false;
    if (block->batch_cause == CAUSE_PREEMPTED)
        block_refund_losses(core, block);
    if (block->state == BLOCK_FAILED) {
        edit_block(core, block)->state = BLOCK_DONE;
        string_replace(&edit_block(core, block)->cause, block_excuse_text(block));
        log_id(core, OBJECT_BLOCK, block->base.id, "%s", block_state_name(BLOCK_DONE));
    }
    plan_soon(core);
}

int64_t backoff_ms(int64_t first_ms, uint32_t times_before)
{
    return MIN(first_ms << MIN(times_before, 16), LONGEST_BACKOFF_MS);
}

static void host_clear_failures(struct host *host)
{
    if (host->failures)
        LIST_REMOVE(host, link);
    host->failures = host->strikes = 0;
    host->has_quick_failure = false;
}

static void host_set_aside(struct core *core, struct host *host, int64_t first_ms)
{
    int64_t wait_ms = backoff_ms(first_ms, edit_host(core, host)->times_aside++);
    edit_host(core, host)->aside_until_ms = core->now_ms + wait_ms;
    host_clear_failures(host);
    log_site(core, host->site, "set_aside host=%s for=%s", host->name, duration_word(wait_ms).text);
    due_by(&core->due.tick_ms, host->aside_until_ms);
    plan_soon(core);
}

void block_set_host_aside(struct core *core, const struct block *block, int64_t first_ms)
{
    struct host *host = host_get(block->site, block->host);
    host_set_aside(core, host, MAX(first_ms, FIRST_BACKOFF_MS));
    host_release(host);
}

/* One dead host must not hold back a site's others. Whether some other may still work. */
static bool site_sets_host_aside(struct core *core, const struct block *block)
{
    block_set_host_aside(core, block, 0);
    VEC_FOREACH(name, &block->settings->spec.hosts) {
        const struct host *other = host_find(block->site, *name);
        if (!other || !other->times_aside)
            return true;
    }
    return !block->settings->spec.hosts.count;
}

static void site_cancel_unsent(struct core *core, struct site *site, const struct block *failed)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        if (block->state == BLOCK_SUBMITTING && !block->is_probe &&
            block_asked_no_more_than(failed, block->queue, block->nodes, block->least,
                                     block->walltime_ms))
            block_drain(core, block, "the block before it failed, so it was withdrawn");
}

void site_note_failed_block(struct core *core, struct block *block)
{
    struct site *site = block->site;
    bool was_earlier_job = block->was_restored && site_is_own_job(site);
    if (block->is_by_hand || block->is_excused || was_earlier_job)
        return;
    if (!block->has_lost_worker)
        block_penalize(core, block);
    edit_site(core, site)->last_failed_block = block->base.id;
    if (block->host && site_sets_host_aside(core, block))
        return;
    if (!block->joined)
        site_cancel_unsent(core, site, block);
    if (site->retry_ms > core->now_ms)
        return; /* blocks that were requested together fail together, and count once */
    int64_t wait_ms = backoff_ms(FIRST_BACKOFF_MS, edit_site(core, site)->failures++);
    edit_site(core, site)->retry_ms = core->now_ms + wait_ms;
    block->has_backed_off = true;
    due_by(&core->due.replan_ms, site->retry_ms);
    log_site(core, site, "backoff for=%s", duration_word(wait_ms).text);
}

/*
 * ---- Hosts ----
 * Hosts that fail tasks which succeed elsewhere. One is set aside when several of the very tasks
 * that it failed have then succeeded on others, or when it fails task after task of a job that
 * another host meanwhile runs without a failure.
 */

#define STRIKES_ALLOWED 3
#define FIRST_ASIDE_MS (5 * MINUTE_MS)

struct host *host_find(const struct site *site, const char *name)
{
    struct host *host;
    HASH_FIND_STR(site->hosts, name, host);
    return host;
}

struct host *host_get(struct site *site, const char *name)
{
    struct host *host = host_find(site, name);
    if (!host) {
        host = xcalloc(1, sizeof *host);
        host->stored.name = xstrdup(name);
        host->site = site;
        HASH_ADD_KEYPTR(hh, site->hosts, host->name, strlen(name), host);
    }
    host->references++;
    return host;
}

/* One that has been set aside is remembered after its workers have gone. */
static void host_forget_if_unused(struct host *host)
{
    if (host->references || host->times_aside)
        return;
    host_clear_failures(host);
    HASH_DEL(host->site->hosts, host);
    free((char *)host->name);
    free(host);
}

void host_release(struct host *host)
{
    host->references--;
    host_forget_if_unused(host);
}

void hosts_clear_backoff(struct core *core, struct site *site)
{
    struct host *host, *next;
    HASH_ITER(hh, site->hosts, host, next) {
        edit_host(core, host)->times_aside = 0;
        edit_host(core, host)->aside_until_ms = 0;
        host_forget_if_unused(host);
    }
}

void hosts_tick(struct core *core, struct site *site)
{
    for (struct host *host = site->hosts; host; host = host->hh.next) {
        if (host->aside_until_ms > core->now_ms) {
            due_by(&core->due.tick_ms, host->aside_until_ms);
        } else if (host->aside_until_ms) {
            edit_host(core, host)->aside_until_ms = 0;
            queue_offer_all(core);
            plan_soon(core);
        }
    }
}

void host_note_failure(struct core *core, struct host *host, struct attempt_id id, bool is_quick)
{
    host->last_failure_ms = core->now_ms;
    if (host->aside_until_ms)
        return;
    if (!host->failures) {
        host->first_failure_ms = core->now_ms;
        LIST_INSERT_HEAD(&core->suspects, host, link);
    }
    host->has_quick_failure |= is_quick;
    host->failed[host->failures++ % HOST_MEMORY] = id;
}

static bool host_is_at_fault(struct host *suspect, const struct host *good,
                             struct attempt_id success)
{
    size_t of_this_job = 0;
    bool is_same_task = false;
    for (size_t i = 0; i < MIN(suspect->failures, HOST_MEMORY); i++) {
        of_this_job += suspect->failed[i].run == success.run;
        is_same_task |=
            suspect->failed[i].run == success.run && suspect->failed[i].task == success.task;
    }
    suspect->strikes += is_same_task;
    /* Quick failures prove nothing: one host may simply have taken a row of bad items. */
    return suspect->strikes >= STRIKES_ALLOWED ||
           (of_this_job == HOST_MEMORY && !suspect->has_quick_failure &&
            good->last_failure_ms < suspect->first_failure_ms);
}

void host_note_success(struct core *core, struct host *host, struct attempt_id id)
{
    host_clear_failures(host);
    if (host->times_aside && !host->aside_until_ms)
        edit_host(core, host)->times_aside = 0;
    struct host *suspect, *next;
    LIST_FOREACH_SAFE(suspect, &core->suspects, link, next)
        if (strcmp(suspect->name, host->name) != 0 && host_is_at_fault(suspect, host, id))
            host_set_aside(core, suspect, FIRST_ASIDE_MS);
}
