/*
 * Rebuilds the core from its records, through the functions that live events use. Each loader
 * returns false if its record is damaged, and leaves a core that is still fit to be freed. One
 * whose record depends on what has been lost changes nothing, and calls record_give_up.
 */
#include "sched/core/records/records.h"
#include "schema/records.h"

#include <errno.h>

#define LOST_STATE "the state directory was damaged where it kept the state of its tasks"

struct record_loading {
    const struct record *record;
    struct arena arena;
    const char *lack; /* what it depends on, if that has been lost */
};

static bool record_give_up(struct core *core, struct record_loading *loading, const char *lack)
{
    loading->lack = lack;
    record_renew(core, loading->record->kind, loading->record->key, loading->record->part);
    return true;
}

static bool counters_load(struct core *core, struct record_loading *loading)
{
    uint32_t last_job = core->last_job;
    bool is_sound = counters_record_decode(loading->record->value, &core->stored, &loading->arena);
    core->stored.last_job = MAX(core->last_job, last_job);
    return is_sound;
}

/* Each id was counted in the commit that first used it, but the counters may have been lost. */
static bool id_count(struct core *core, uint64_t id, uint32_t *last_id)
{
    if (!id || id >= UINT32_MAX)
        return false;
    if (id > *last_id)
        record_renew(core, RECORD_COUNTERS, 0, 0);
    *last_id = MAX(*last_id, (uint32_t)id);
    return true;
}

static bool folder_load(struct core *core, struct record_loading *loading, uint64_t id)
{
    struct folder_record record = { 0 };
    bool is_sound = folder_record_decode(loading->record->value, &record, &loading->arena) &&
                    !folder_named(core, record.name, strlen(record.name)) &&
                    id_count(core, id, &core->stored.last_job);
    if (is_sound)
        folder_add(core, (uint32_t)id, record.name, strlen(record.name));
    return is_sound;
}

static bool settings_load(struct core *core, struct record_loading *loading, uint64_t id)
{
    struct settings_record record = { 0 };
    struct settings *settings;
    struct error error;
    bool is_sound = settings_record_decode(loading->record->value, &record, &loading->arena) &&
                    id_count(core, id, &core->stored.last_settings) &&
                    !settings_new(core, (uint32_t)id, record.text, &settings, &error);
    VEC_FOREACH(routed, &record.routed) {
        if (is_sound)
            site_spec_add_routed(record.text, &settings->spec, *routed);
        else
            queue_route_free(routed);
    }
    free(record.routed.items);
    return is_sound;
}

/* Unless its last saving was refused, the site's own text is that of the settings that it lacks. */
static void site_replace_settings(struct core *core, struct site_fields *site, uint32_t id)
{
    struct error error;
    if (site->problem)
        return;
    if (settings_new(core, id, buf_bytes(&site->text), &site->settings, &error) == 0)
        record_renew(core, RECORD_SETTINGS, id, 0);
    else
        site->problem =
            xasprintf("%s.site was valid, and now is refused: %s", site->name, error.text);
}

static void site_restore(struct core *core, uint32_t id, struct site_record *record)
{
    struct site *site = site_add(core, id, NULL);
    site->stored = record->site;
    site->stored.settings = object_find(&core->settings, record->settings);
    if (record->settings && !site->settings)
        site_replace_settings(core, &site->stored, record->settings);
    if (site->settings)
        site->settings->references++;
    VEC_FOREACH(saved, &record->hosts) {
        struct host *host = host_get(site, saved->name ?: "");
        host->stored.times_aside = saved->times_aside;
        host->stored.aside_until_ms = saved->aside_until_ms;
        host_release(host);
    }
}

static bool site_load(struct core *core, struct record_loading *loading, uint64_t id)
{
    struct site_record record = { 0 };
    bool is_sound =
        site_record_decode(loading->record->value, &record, &loading->arena) && record.site.name &&
        (record.settings || record.site.problem) && id_count(core, id, &core->stored.last_site) &&
        (!record.settings || id_count(core, record.settings, &core->stored.last_settings));
    if (is_sound)
        site_restore(core, (uint32_t)id, &record);
    else
        site_fields_free(&record.site);
    free(record.hosts.items);
    return is_sound;
}

static bool block_load(struct core *core, struct record_loading *loading, uint64_t id)
{
    struct block_record record = { 0 };
    bool is_sound = block_record_decode(loading->record->value, &record, &loading->arena) &&
                    block_state_is_ended(record.end_state) &&
                    id_count(core, id, &core->stored.last_block);
    const struct site *site = object_find(&core->sites, record.site_id);
    const struct settings *settings = object_find(&core->settings, record.settings_id);
    if (!is_sound || !site || !site->settings || !settings ||
        record.queue_number >= settings->spec.queues.count) {
        block_record_free(&record);
        return is_sound && record_give_up(core, loading, "site");
    }
    block_retire(core, block_add(core, (uint32_t)id, &record));
    return true;
}

/*
 * A run that has become the previous one has no edges, whatever its record says. A record that
 * comes from format 1 has no extras: it knew no edge's run, and read a list only once.
 */
static void extras_restore(struct job *job, struct run_record *record)
{
    for (size_t i = 0; job->extras && i < MIN(job->extras->edge_count, record->edges.count); i++) {
        edge_restore_verdict(&job->extras->edges[i], record->edges.items[i].verdict);
        if (record->extras)
            job->extras->edges[i].stored.run = record->edges.items[i].run;
    }
    if (record->extras) {
        job_extras(job)->stored = *record->extras;
        record->extras = NULL;
    }
    if (job_list(job) && record->list) {
        job_list(job)->stored = *record->list;
        record->list = NULL;
    } else if (job_list(job) && job->started_ms) {
        job_list(job)->stored.state = LIST_SETTLED;
    }
}

static bool run_load(struct core *core, struct record_loading *loading, struct job *job)
{
    struct run_record record = { 0 };
    bool is_sound = run_record_decode(loading->record->value, &record, &loading->arena);
    if (is_sound) {
        job_set_phase(core, job, job->is_previous ? PHASE_CLOSED : record.job.phase);
        job_set_estimate(core, job, record.estimate_ms);
        if (!job->array)
            task_put(core, job, 0, record.job.only);
        record.job.phase = job->phase;
        record.job.slurm_id = job->slurm_id ?: record.job.slurm_id;
        record.job.file = job->file; /* it is stored with its source */
        job->stored = record.job;
        extras_restore(job, &record);
        VEC_FOREACH(kept, &record.kept)
            glob_restore_kept(core, job, kept);
        job_refresh(core, job);
    }
    if (record.extras) {
        free(record.extras->rerun_job);
        free(record.extras->rerun_through);
        free(record.extras->id_spans.items);
        free(record.extras->progress.items);
        buf_free(&record.extras->term_verdicts);
        buf_free(&record.extras->late_jobs);
    }
    if (record.list)
        free(record.list->problem);
    free(record.edges.items);
    free(record.kept.items);
    return is_sound && (job->entry.shape || job->state == STATE_HELD || state_is_ended(job->state));
}

static bool page_take(struct core *core, struct job *job, uint32_t page,
                      const struct page_record *record)
{
    uint32_t size = page_size(job->array, page), task = page * PAGE_TASKS, end = task + size;
    for (uint32_t at = 0; record->picks.len == howmany(size, 2) && at < size; at++) {
        size_t pick = (unsigned char)record->picks.data[at / 2] >> at % 2 * 4 & 15;
        if (pick >= record->count)
            return false;
        task_put(core, job, task++, record->ranges[pick].task);
    }
    for (size_t i = 0; !record->picks.len && i < record->count; i++) {
        struct task_range range = record->ranges[i];
        if (!range.count || range.count > end - task)
            return false;
        if (range.count == size)
            page_fill(core, job, page, range.task);
        else
            for (uint32_t each = 0; each < range.count; each++)
                task_put(core, job, task + each, range.task);
        task += range.count;
    }
    VEC_FOREACH(own, &record->grown)
        if (own->task < size && job->entry.shape && !job->is_previous)
            task_set_grown(core, job, page * PAGE_TASKS + own->task, own->grown);
    job_refresh(core, job);
    return task == end;
}

static bool page_load(struct core *core, struct record_loading *loading, struct job *job)
{
    struct page_record record = { 0 };
    uint32_t page = loading->record->part;
    bool is_sound = job->array && page < howmany(job->array->size, PAGE_TASKS) &&
                    page_record_decode(loading->record->value, &record, &loading->arena) &&
                    page_take(core, job, page, &record);
    free(record.grown.items);
    return is_sound;
}

static bool worker_load(struct core *core, struct record_loading *loading, uint64_t id)
{
    struct worker_record record = { 0 };
    if (!worker_record_decode(loading->record->value, &record, &loading->arena) ||
        !id_count(core, id, &core->stored.last_worker) || worker_with_token(core, record.token))
        return false;
    if (!object_find(&core->blocks, record.block_id))
        return record_give_up(core, loading, "block");
    struct worker *worker = worker_add(core, (uint32_t)id, &record);
    worker->block->has_draining_worker |= worker->is_draining;
    if (worker->lost_ms)
        worker_set_lost(core, worker, worker->lost_ms);
    return true;
}

/* nodes has room for the first worker and each peer. */
static bool attempt_restore(struct core *core, const struct saved_attempt *saved,
                            struct shape *shape, struct worker **nodes)
{
    for (size_t i = 0; i < saved->peers.count; i++) {
        struct worker *peer = nodes[i + 1] = object_find(&core->workers, saved->peers.items[i]);
        if (saved->peers.items[i] && (!peer || peer->lost_ms))
            return false;
    }
    struct attempt_id id = saved->attempt.id;
    struct job *job = job_of_run(core, id.run);
    /* A new run was stored and the core never heard of it, or damage has taken the task's state. */
    if (!job || job->is_previous || id.task >= tasks_size(job) ||
        task_get(job, id.task).state != STATE_RUNNING) {
        for (size_t node = 1; node <= saved->peers.count; node++)
            if (nodes[node])
                worker_abandon(core, nodes[node]);
        record_renew(core, RECORD_ATTEMPTS, nodes[0]->base.id, 0);
        return true;
    }
    return !attempt_find(core, id.run, id.task) &&
           attempt_add(core, job, &saved->attempt, shape_keep(shape), nodes);
}

static bool attempts_load(struct core *core, struct record_loading *loading, uint64_t id)
{
    struct worker *worker = object_find(&core->workers, (uint32_t)id);
    if (!worker)
        return record_give_up(core, loading, "worker");
    struct attempts_record record = { 0 };
    bool is_sound = attempts_record_decode(loading->record->value, &record, &loading->arena) &&
                    !worker->lost_ms;
    struct shape *shape = NULL;
    for (size_t i = 0; i < record.count; i++) {
        const struct saved_attempt *saved = &record.attempts[i];
        if (saved->shape_key.len) {
            shape_release(core, shape);
            shape = shape_assessed(core, shape_from_key(core, saved->shape_key));
        }
        size_t count = saved->peers.count + 1;
        struct worker **nodes = arena_array(&loading->arena, count, sizeof(struct worker *));
        nodes[0] = worker;
        is_sound = is_sound && shape && count == (size_t)shape->needs.nodes &&
                   attempt_restore(core, saved, shape, nodes);
        free(saved->peers.items);
    }
    shape_release(core, shape);
    struct attempt_ranges lane = { 0 };
    is_sound = is_sound && ranges_from_steps(&record.lane_steps, &lane);
    free(record.lane_steps.items);
    shape = is_sound && lane.count ? shape_from_key(core, record.lane_shape_key) : NULL;
    if (shape)
        lane_restore(core, worker, shape_assessed(core, shape), lane, record.lane_until_ms);
    else
        free(lane.items);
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
    core->restoring_next = job && !job->is_previous ? object_next(&job->base) : NULL;
    return job;
}

static bool record_of_run_load(struct core *core, struct record_loading *loading)
{
    const struct record *record = loading->record;
    struct job *job = job_of_record(core, record);
    if (!job)
        record_renew(core, record->kind, record->key, record->part);
    else if (record->kind == RECORD_RUN && !run_load(core, loading, job))
        job_lose_state(core, job, ALL_TASKS);
    else if (record->kind == RECORD_PAGE && !page_load(core, loading, job))
        job_lose_state(core, job, record->part);
    return true;
}

static bool record_load(struct core *core, struct record_loading *loading)
{
    const struct record *record = loading->record;
    if (record->part && record->kind != RECORD_PAGE)
        return false;
    switch (record->kind) {
    case RECORD_COUNTERS:
        return counters_load(core, loading);
    case RECORD_SETTINGS:
        return settings_load(core, loading, record->key);
    case RECORD_FOLDER:
        return folder_load(core, loading, record->key);
    case RECORD_SITE:
        return site_load(core, loading, record->key);
    case RECORD_BLOCK:
        return block_load(core, loading, record->key);
    case RECORD_RUN:
    case RECORD_PAGE:
        return record_of_run_load(core, loading);
    case RECORD_WORKER:
        return worker_load(core, loading, record->key);
    case RECORD_ATTEMPTS:
        return attempts_load(core, loading, record->key);
    }
    return false;
}

#define NAMES_A_BUCKET 4 /* at most; a table that has grown by itself has about as many */

/* Each doubling of a full table goes through all its jobs in no order, and so misses every cache.
 */
void core_restore_expect(struct core *core, size_t jobs)
{
    UT_hash_table *names = core->jobs_by_name ? core->jobs_by_name->hh.tbl : NULL;
    while (names && names->num_buckets < jobs / NAMES_A_BUCKET)
        HASH_EXPAND_BUCKETS(hh, names, unused);
}

int core_restore(struct core *core, const struct record *record, struct error *error)
{
    static const char *const names[] = {
        [RECORD_COUNTERS] = "counters", [RECORD_SETTINGS] = "site text",
        [RECORD_SITE] = "site",         [RECORD_BLOCK] = "block",
        [RECORD_WORKER] = "worker",     [RECORD_ATTEMPTS] = "the tasks of worker",
        [RECORD_FOLDER] = "folder",
    };
    struct record_loading loading;
    loading.record = record;
    loading.lack = NULL;
    arena_init(&loading.arena);
    bool is_sound = record_load(core, &loading);
    arena_free(&loading.arena);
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
        record_renew(core, record->kind, record->key, record->part);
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

void core_restore_hold(struct core *core, uint64_t run, const char *sentence)
{
    struct job *job = job_of_task(core, run, ALL_TASKS);
    if (!job || state_is_ended(job->state))
        return;
    job_note_damage(job, sentence);
    core->is_restoring = false; /* so that it is stored */
    edit_job(core, job)->is_held = true;
    tasks_map(core, job, ALL_TASKS, task_held, NULL);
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
    uint32_t task = job->entry.shape ? tasks_find(job, 0, STATE_INVALID) : ALL_TASKS;
    if (task != ALL_TASKS && task_get(job, task).reason == REASON_NONE && !job_extras(job)->problem)
        job->extras->problem = xstrdup(LOST_STATE);
}

void records_finish_restoring(struct core *core)
{
    slurm_ids_restore(core);
    lanes_finish_restoring(core);
    HASH_SORT(core->attempts, attempt_compare_start);
    for (struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next) {
        LIST_REMOVE(attempt, link);
        LIST_INSERT_HEAD(&attempt->job->attempts, attempt, link);
    }
    OBJECT_FOREACH(job, job, &core->jobs) {
        job_fail_strays(core, job);
        job_explain_lost_state(job);
        if (job->extras && job->extras->previous)
            job_explain_lost_state(job->extras->previous);
    }
}
