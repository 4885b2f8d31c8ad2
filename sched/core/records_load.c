/*
 * Rebuilds the core from its records, through the functions that live events use. Each loader
 * returns false if its record is damaged, and leaves a core that is still fit to be freed.
 */
#include "sched/core/layout.h"

#include <errno.h>
#include <inttypes.h>

/* Has a record that is out of date written again, or deleted, once the core is running. */
static bool record_renew(struct core *core, const struct record *record)
{
    *VEC_PUSH(&core->dirty) = (struct record_key){ record->kind, record->key, record->part };
    return true;
}

static bool counters_load(struct core *core, struct codec *codec)
{
    uint32_t last_job = core->last_id.job;
    layout_counters(codec, core);
    core->last_id.job = MAX(core->last_id.job, last_job);
    return true;
}

/* The counters are restored first, and each id was counted in the commit that first used it. */
static bool id_is_valid(uint64_t id, uint32_t last_id)
{
    return id && id <= last_id;
}

static bool settings_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct settings *settings;
    struct error error;
    return id_is_valid(id, core->last_id.settings) &&
           !settings_new(core, (uint32_t)id, unpack_bytes(&codec->in), &settings, &error);
}

static bool site_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct site_head head = { 0 };
    layout_site_head(codec, &head);
    struct settings *settings = entry_find(&core->settings, head.settings);
    if (!id_is_valid(id, UINT32_MAX) || !head.name || (head.settings && !settings))
        return false;
    struct site *site = site_add(core, (uint32_t)id, head.name);
    site->settings = settings;
    if (settings)
        settings->references++;
    layout_site(codec, site);
    return settings || site->problem;
}

static bool block_load(struct core *core, struct codec *codec, uint64_t id)
{
    struct block_head head = { 0 };
    layout_block_head(codec, &head);
    struct site *site = entry_find(&core->sites, head.site);
    struct settings *settings = entry_find(&core->settings, head.settings);
    if (!id_is_valid(id, core->last_id.block) || !site || !site->settings || !settings ||
        head.queue >= settings->spec.queues.count)
        return false;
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
    if (!id_is_valid(id, core->last_id.worker) || !block || worker_with_token(core, head.token))
        return false;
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
    if (!job || job->is_previous) { /* a new run was stored, and the core never heard of it */
        layout_attempt(codec, &(struct attempt){ 0 });
        return record_renew(core, roster->record);
    }
    if (head.id.task >= tasks_size(job) || task_get(job, head.id.task).state != STATE_RUNNING ||
        attempt_find(core, head.id.run, head.id.task))
        return false;
    layout_attempt(codec, attempt_add(core, job, head.id, shape_keep(roster->shape),
                                      roster->nodes.items, head.gpus));
    return true;
}

static bool attempts_load(struct core *core, struct codec *codec, const struct record *record)
{
    struct roster roster = { .record = record };
    roster.worker = entry_find(&core->workers, (uint32_t)record->key);
    bool is_sound = roster.worker && !roster.worker->lost_ms;
    while (is_sound && codec->in.rest.len)
        is_sound = attempt_load(core, codec, &roster);
    shape_release(core, roster.shape);
    free(roster.nodes.items);
    return is_sound;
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
    return record->kind == RECORD_RUN ? run_load(core, codec, job)
                                      : page_load(core, codec, job, record->part);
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
    struct codec codec = { .in.rest = record->value };
    if (record_load(core, &codec, record) && codec_is_whole(&codec))
        return 0;
    return error_set(error, EBADMSG,
                     "the record of kind %d, key %" PRIu64 " and part %" PRIu32 " cannot be read",
                     record->kind, record->key, record->part);
}

static int attempt_compare_start(const struct attempt *a, const struct attempt *b)
{
    return COMPARE(a->started_ms, b->started_ms);
}

/* Nothing else would ever end a task that is running with no attempt. */
static void job_requeue_strays(struct core *core, struct job *job)
{
    for (uint32_t task = tasks_find(job, 0, STATE_RUNNING); task != ALL_TASKS;
         task = tasks_find(job, task + 1, STATE_RUNNING)) {
        if (!attempt_find(core, job->run, task)) {
            task_put(core, job, task, task_pending(job, task_get(job, task)));
            job_refresh(core, job);
        }
    }
}

void records_finish_restoring(struct core *core)
{
    HASH_SORT(core->attempts, attempt_compare_start);
    for (struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next) {
        LIST_REMOVE(attempt, link);
        LIST_INSERT_HEAD(&attempt->job->attempts, attempt, link);
    }
    ENTRY_FOREACH(job, job, &core->jobs)
        job_requeue_strays(core, job);
}
