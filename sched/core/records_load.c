/*
 * Rebuilds the core from its records, through the functions that live events use. Each loader
 * returns false if its record is damaged, and leaves a core that is still fit to be freed. One
 * whose record depends on what has been lost changes nothing, and calls record_give_up.
 */
#include "pilotfs/recovery.h"
#include "sched/core/layout.h"

#include <errno.h>
#include <inttypes.h>

#define LOST_STATE "the state directory was damaged where it kept the state of its tasks"

struct loading {
    struct codec codec;
    const struct record *record;
    const char *lack; /* what it depends on, if that has been lost */
};

/* Has a record that is out of date written again, or deleted, once the core is running. */
static bool record_renew(struct core *core, const struct record *record)
{
    *VEC_PUSH(&core->dirty) = (struct record_key){ record->kind, record->key, record->part };
    return true;
}

static bool record_give_up(struct core *core, struct codec *codec, const char *lack)
{
    struct loading *loading = CONTAINER_OF(codec, struct loading, codec);
    loading->lack = lack;
    codec->in.rest.len = 0;
    return record_renew(core, loading->record);
}

static bool counters_load(struct core *core, struct codec *codec)
{
    uint32_t last_job = core->last_id.job;
    layout_counters(codec, core);
    core->last_id.job = MAX(core->last_id.job, last_job);
    return true;
}

/* Each id was counted in the commit that first used it, but the counters may have been lost. */
static bool id_count(struct core *core, uint64_t id, uint32_t *last_id)
{
    if (!id || id >= UINT32_MAX)
        return false;
    if (id > *last_id)
        record_renew(core, &(struct record){ .kind = RECORD_COUNTERS });
    *last_id = MAX(*last_id, (uint32_t)id);
    return true;
}

static bool settings_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct settings *settings;
    struct error error;
    return id_count(core, id, &core->last_id.settings) &&
           !settings_new(core, (uint32_t)id, unpack_bytes(&codec->in), &settings, &error);
}

/* Unless its last saving was refused, the site's own text is that of the settings that it lacks. */
static void site_replace_settings(struct core *core, struct site *site, uint32_t id)
{
    struct error error;
    if (!site->problem &&
        !settings_new(core, id, buf_bytes(&site->text), &site->settings, &error)) {
        site->settings->references++;
        record_renew(core, &(struct record){ .kind = RECORD_SETTINGS, .key = id });
    } else if (!site->problem) {
        site->problem =
            xasprintf("%s.site was valid, and now is refused: %s", site->name, error.text);
    }
}

static bool site_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct site_head head = { 0 };
    layout_site_head(codec, &head);
    struct settings *settings = entry_find(&core->settings, head.settings);
    if (!id_count(core, id, &core->last_id.site) || !head.name ||
        (head.settings && !id_count(core, head.settings, &core->last_id.settings)))
        return false;
    struct site *site = site_add(core, (uint32_t)id, head.name);
    site->settings = settings;
    if (settings)
        settings->references++;
    layout_site(codec, site);
    if (head.settings && !settings)
        site_replace_settings(core, site, head.settings);
    return site->settings || site->problem;
}

static bool block_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct block_head head = { 0 };
    layout_block_head(codec, &head);
    struct site *site = entry_find(&core->sites, head.site);
    struct settings *settings = entry_find(&core->settings, head.settings);
    if (!id_count(core, id, &core->last_id.block))
        return false;
    if (!site || !site->settings || !settings || head.queue >= settings->spec.queues.count)
        return record_give_up(core, codec, "site");
    struct block *block =
        block_add(core, (uint32_t)id, site, settings, &settings->spec.queues.items[head.queue]);
    layout_block(codec, block);
    block_retire(core, block);
    return block_state_is_ended(block->end_state);
}

static bool run_load(struct core *core, struct codec *codec, struct job *job)
{
    struct run_head head = { 0 };
    layout_run(codec, &head, job);
    if (!job->is_previous)
        job_set_phase(core, job, head.phase);
    job_set_estimate(core, job, head.estimate_ms);
    if (!job->array)
        task_put(core, job, 0, head.only);
    job_refresh(core, job);
    return job->lane.shape || job->state == STATE_HELD || state_is_ended(job->state);
}

static bool page_load(struct core *core, struct codec *codec, struct job *job, uint32_t page)
{
    if (!job->array || page >= howmany(job->array->size, PAGE_TASKS))
        return false;
    uint32_t size = page_size(job->array, page), task = page * PAGE_TASKS, end = task + size;
    while (task < end) {
        struct streak streak = { 0 };
        layout_streak(codec, &streak);
        if (!streak.count || streak.count > end - task)
            return false;
        if (streak.count == size)
            page_fill(core, job, page, streak.task);
        else
            for (uint32_t i = 0; i < streak.count; i++)
                task_put(core, job, task + i, streak.task);
        task += streak.count;
    }
    job_refresh(core, job);
    return true;
}

static bool worker_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct worker_hello head = { 0 };
    layout_worker_head(codec, &head);
    struct block *block = entry_find(&core->blocks, head.block);
    if (!id_count(core, id, &core->last_id.worker) || worker_with_token(core, head.token))
        return false;
    if (!block)
        return record_give_up(core, codec, "block");
    struct worker *worker = worker_add(core, (uint32_t)id, block, &head);
    layout_worker(codec, worker);
    block->has_draining_worker |= worker->is_draining;
    if (worker->lost_ms)
        worker_set_lost(core, worker, worker->lost_ms);
    return true;
}

/* The reading of one worker's attempts. */
struct roster {
    const struct record *record;
    struct worker *worker;
    struct shape *shape; /* of the latest attempt */
    VEC(struct worker *) nodes;
};

static bool roster_read_shape(struct core *core, struct roster *roster, struct bytes key)
{
    if (key.len) {
        shape_release(core, roster->shape);
        roster->shape = shape_from_key(core, key);
    }
    return roster->shape;
}

static bool roster_read_nodes(struct core *core, struct codec *codec, struct roster *roster)
{
    roster->nodes.count = 0;
    *VEC_PUSH(&roster->nodes) = roster->worker;
    while (roster->nodes.count < (size_t)roster->shape->needs.nodes) {
        uint32_t id = (uint32_t)unpack_below(&codec->in, UINT32_MAX);
        struct worker *peer = entry_find(&core->workers, id);
        if (codec->in.bad || (id && (!peer || peer->lost_ms)))
            return false;
        *VEC_PUSH(&roster->nodes) = peer;
    }
    return true;
}

static bool attempt_load(struct core *core, struct codec *codec, struct roster *roster)
{
    struct attempt_head head = { 0 };
    layout_attempt_head(codec, &head);
    if (!roster_read_shape(core, roster, head.shape_key) || !roster_read_nodes(core, codec, roster))
        return false;
    struct job *job = job_of_run(core, head.id.run);
    /* A new run was stored and the core never heard of it, or damage has taken the task's state. */
    if (!job || job->is_previous || head.id.task >= tasks_size(job) ||
        task_get(job, head.id.task).state != STATE_RUNNING) {
        layout_attempt(codec, &(struct attempt){ 0 });
        for (size_t node = 1; node < roster->nodes.count; node++)
            if (roster->nodes.items[node])
                worker_abandon(core, roster->nodes.items[node]);
        return record_renew(core, roster->record);
    }
    if (attempt_find(core, head.id.run, head.id.task))
        return false;
    layout_attempt(codec, attempt_add(core, job, head.id, shape_keep(roster->shape),
                                      roster->nodes.items, head.gpus));
    return true;
}

static bool attempts_load(struct core *core, struct codec *codec, const struct record *record)
{
    struct roster roster = { .record = record };
    roster.worker = entry_find(&core->workers, (uint32_t)record->key);
    if (!roster.worker)
        return record_give_up(core, codec, "worker");
    bool is_sound = !roster.worker->lost_ms;
    while (is_sound && codec->in.rest.len)
        is_sound = attempt_load(core, codec, &roster);
    shape_release(core, roster.shape);
    free(roster.nodes.items);
    return is_sound;
}

/*
 * Makes the tasks of one page, or of ALL_TASKS, invalid. A retry would not do for them: it is not
 * known which attempts they have had, whose output is still stored.
 */
static void job_lose_state(struct core *core, struct job *job, uint32_t page)
{
    struct task unknown = task_ended((struct task){ 0 }, STATE_INVALID, REASON_NONE, 0);
    uint32_t pages = job->array ? howmany(job->array->size, PAGE_TASKS) : 0;
    job_extras(job)->lacks_state = true;
    if (!job->array)
        task_put(core, job, 0, unknown);
    else if (page == ALL_TASKS)
        for (uint32_t each = 0; each < pages; each++)
            page_fill(core, job, each, unknown);
    else if (page < pages)
        for (uint32_t i = 0; i < page_size(job->array, page); i++)
            task_put(core, job, page * PAGE_TASKS + i, unknown);
    job_set_phase(core, job, PHASE_CLOSED);
    job_refresh(core, job);
}

/* Records come in the order of their jobs, so the next job is tried before any is sought. */
static struct job *job_of_record(struct core *core, const struct record *record)
{
    struct job *job = core->restoring_next;
    if (!job || job->run != record->key)
        job = job_of_run(core, record->key);
    core->restoring_next = job && !job->is_previous ? entry_next(&job->entry) : NULL;
    return job;
}

static bool record_of_run_load(struct core *core, struct codec *codec, const struct record *record)
{
    struct job *job = job_of_record(core, record);
    if (!job) {
        codec->in.rest.len = 0;
        return record_renew(core, record);
    }
    bool is_sound = record->kind == RECORD_RUN ? run_load(core, codec, job)
                                               : page_load(core, codec, job, record->part);
    if (!is_sound || !codec_is_whole(codec)) {
        job_lose_state(core, job, record->kind == RECORD_RUN ? ALL_TASKS : record->part);
        codec->in = (struct unpack){ 0 };
    }
    return true;
}

static bool record_load(struct core *core, struct codec *codec, const struct record *record)
{
    if (record->part && record->kind != RECORD_PAGE)
        return false;
    switch (record->kind) {
    case RECORD_COUNTERS:
        return counters_load(core, codec);
    case RECORD_SETTINGS:
        return settings_load(core, codec, record->key);
    case RECORD_SITE:
        return site_load(core, codec, record->key);
    case RECORD_BLOCK:
        return block_load(core, codec, record->key);
    case RECORD_RUN:
    case RECORD_PAGE:
        return record_of_run_load(core, codec, record);
    case RECORD_WORKER:
        return worker_load(core, codec, record->key);
    case RECORD_ATTEMPTS:
        return attempts_load(core, codec, record);
    }
    return false;
}

int core_restore(struct core *core, const struct record *record, struct error *error)
{
    static const char *const names[] = {
        [RECORD_COUNTERS] = "counters", [RECORD_SETTINGS] = "site text",
        [RECORD_SITE] = "site",         [RECORD_BLOCK] = "block",
        [RECORD_WORKER] = "worker",     [RECORD_ATTEMPTS] = "the tasks of worker",
    };
    struct loading loading = { .codec.in.rest = record->value, .record = record };
    bool is_sound = record_load(core, &loading.codec, record) && codec_is_whole(&loading.codec);
    if (is_sound && !loading.lack)
        return 0;
    const char *name = (size_t)record->kind < COUNT_OF(names) ? names[record->kind] : NULL;
    if (loading.lack)
        return error_set(error, ENOENT,
                         "the record of %s %" PRIu64 " is dropped, since its %s was lost", name,
                         record->key, loading.lack);
    return error_set(error, EBADMSG,
                     "the record of %s %" PRIu64 " is dropped, since it cannot be read",
                     name ?: "something with the key", record->key);
}

/* ---- After damage ---- */

void core_restore_nothing(struct core *core, const struct record *record)
{
    if (record->kind != RECORD_RUN && record->kind != RECORD_PAGE)
        record_renew(core, record);
}

static void job_note_damage(struct job *job, const char *sentence)
{
    if (sentence && !job_extras(job)->damage)
        job->extras->damage = xstrdup(sentence);
}

void core_restore_loss(struct core *core, uint64_t run, const char *sentence, bool lacks_records)
{
    struct job *job = job_of_run(core, run);
    job_note_damage(job, sentence);
    if (lacks_records)
        job_lose_state(core, job, ALL_TASKS);
}

static struct task task_hold_back(const struct job *job, struct task task, const void *unused)
{
    if (task.state == STATE_QUEUED || task.state == STATE_WAITING)
        task.state = STATE_HELD;
    return task;
}

void core_restore_hold(struct core *core, uint64_t run, const char *sentence)
{
    struct job *job = job_of_run(core, run);
    if (!job || job->is_previous || state_is_ended(job->state))
        return;
    job_note_damage(job, sentence);
    job->is_held = true;
    core->is_restoring = false; /* so that it is stored */
    tasks_map(core, job, ALL_TASKS, task_hold_back, NULL);
    job_refresh(core, job);
    core->is_restoring = true;
}

/* ---- The end ---- */

static int attempt_compare_start(const struct attempt *a, const struct attempt *b)
{
    return COMPARE(a->started_ms, b->started_ms);
}

/* A task that runs with no attempt has lost its worker's record. It may have finished since. */
static void job_fail_strays(struct core *core, struct job *job)
{
    for (uint32_t task = tasks_find(job, 0, STATE_RUNNING); task != ALL_TASKS;
         task = tasks_find(job, task + 1, STATE_RUNNING)) {
        if (!attempt_find(core, job->run, task)) {
            task_put(core, job, task,
                     task_ended(task_get(job, task), STATE_FAILED, REASON_LOST, 0));
            job_note_damage(job, "the state directory was damaged where it kept a running task's "
                                 "worker, or that worker's site is no longer valid");
            job_refresh(core, job);
        }
    }
}

/* Only damage makes a task of a valid file invalid without a reason. */
static void job_explain_lost_state(struct job *job)
{
    uint32_t task = job->lane.shape ? tasks_find(job, 0, STATE_INVALID) : ALL_TASKS;
    if (task != ALL_TASKS && task_get(job, task).reason == REASON_NONE && !job_extras(job)->problem)
        job->extras->problem = xstrdup(LOST_STATE);
}

void records_finish_restoring(struct core *core)
{
    HASH_SORT(core->attempts, attempt_compare_start);
    for (struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next) {
        LIST_REMOVE(attempt, link);
        LIST_INSERT_HEAD(&attempt->job->attempts, attempt, link);
    }
    ENTRY_FOREACH(job, job, &core->jobs) {
        job_fail_strays(core, job);
        job_explain_lost_state(job);
        if (job->extras && job->extras->previous)
            job_explain_lost_state(job->extras->previous);
    }
}
