/*
 * The tables of objects, and the only ways to change what is stored: each notes the record that
 * must be saved for it. Also the times at which periodic work is next due.
 */
#include "sched/core/state/state.h"

/* Tallies change with every task, and little is lost if a crash takes the last few. */
#define TALLY_INTERVAL_MS (5 * SECOND_MS)

/* Has a record written again, or deleted, even while restoring. */
void record_renew(struct core *core, enum record_kind kind, uint64_t key, uint32_t part)
{
    *VEC_PUSH(&core->dirty) = (struct record_key){ kind, key, part };
}

static void record_changed(struct core *core, bool *is_dirty, enum record_kind kind, uint64_t key,
                           uint32_t part)
{
    if (*is_dirty || core->is_restoring)
        return;
    *is_dirty = true;
    record_renew(core, kind, key, part);
}

static int object_compare(const struct object_base *a, const struct object_base *b)
{
    return COMPARE(a->id, b->id);
}

RB_GENERATE(objects, object_base, node, object_compare)

/* A job is left out, since its records are by run, and come and go with the run in the store. */
static void object_changed(struct core *core, struct objects *objects, struct object_base *object)
{
    enum record_kind kind = objects == &core->workers   ? RECORD_WORKER
                            : objects == &core->blocks  ? RECORD_BLOCK
                            : objects == &core->sites   ? RECORD_SITE
                            : objects == &core->folders ? RECORD_FOLDER
                                                        : RECORD_SETTINGS;
    object->has_new_tally = false;
    if (objects != &core->jobs)
        record_changed(core, &object->is_dirty, kind, object->id, 0);
}

void object_add(struct core *core, struct objects *objects, struct object_base *object)
{
    RB_INSERT(objects, objects, object);
    object_changed(core, objects, object);
}

void object_remove(struct core *core, struct objects *objects, struct object_base *object)
{
    RB_REMOVE(objects, objects, object);
    object_changed(core, objects, object);
}

void *object_find(const struct objects *objects, uint32_t id)
{
    return RB_FIND(objects, (struct objects *)objects, &(struct object_base){ .id = id });
}

void *object_after(const struct objects *objects, uint32_t id)
{
    if (id == UINT32_MAX)
        return NULL;
    return RB_NFIND(objects, (struct objects *)objects, &(struct object_base){ .id = id + 1 });
}

void *object_next(const struct object_base *object)
{
    return RB_NEXT(objects, NULL, (struct object_base *)object);
}

struct counters_record *edit_counters(struct core *core)
{
    record_changed(core, &core->has_dirty_counters, RECORD_COUNTERS, 0, 0);
    return &core->stored;
}

struct job_fields *edit_job(struct core *core, struct job *job)
{
    record_changed(core, &job->base.is_dirty, RECORD_RUN, job->run, 0);
    return &job->stored;
}

struct extras_fields *edit_extras(struct core *core, struct job *job)
{
    edit_job(core, job);
    return &job_extras(job)->stored;
}

struct list_fields *edit_list(struct core *core, struct list *list)
{
    edit_job(core, list->job);
    return &list->stored;
}

struct edge_fields *edit_edge(struct core *core, struct edge *edge)
{
    edit_job(core, edge->job);
    return &edge->stored;
}

struct page *edit_page(struct core *core, struct job *job, uint32_t number)
{
    struct page *page = &job->array->pages[number];
    record_changed(core, &page->is_dirty, RECORD_PAGE, job->run, number);
    return page;
}

/* An attempt is saved with the others of its first worker. */
struct attempt_fields *edit_attempt(struct core *core, struct attempt *attempt)
{
    struct worker *first = attempt->shares[0].worker;
    record_changed(core, &first->has_dirty_attempts, RECORD_ATTEMPTS, first->base.id, 0);
    return &attempt->stored;
}

struct attempt_ranges *edit_lane(struct core *core, struct lane *lane)
{
    struct worker *worker = lane->worker;
    record_changed(core, &worker->has_dirty_attempts, RECORD_ATTEMPTS, worker->base.id, 0);
    return &lane->ranges;
}

struct worker_record *edit_worker(struct core *core, struct worker *worker)
{
    object_changed(core, &core->workers, &worker->base);
    return &worker->stored;
}

struct block_record *edit_block(struct core *core, struct block *block)
{
    object_changed(core, &core->blocks, &block->base);
    return &block->stored;
}

struct site_fields *edit_site(struct core *core, struct site *site)
{
    object_changed(core, &core->sites, &site->base);
    return &site->stored;
}

struct host_fields *edit_host(struct core *core, struct host *host)
{
    edit_site(core, host->site);
    return &host->stored;
}

/* For counts and scores of a worker, its block and its site, which are saved some seconds late. */
struct tallies edit_tallies(struct core *core, struct worker *worker)
{
    struct block *block = worker->block;
    worker->base.has_new_tally = true;
    block->base.has_new_tally = true;
    block->site->base.has_new_tally = true;
    due_by(&core->due.tally_ms, core->now_ms + TALLY_INTERVAL_MS);
    return (struct tallies){ &worker->stored, &block->stored, &block->site->stored };
}

void core_save_tallies(struct core *core)
{
    struct objects *kinds[] = { &core->workers, &core->blocks, &core->sites };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (struct object_base *object = object_after(kinds[i], 0); object;
             object = object_next(object))
            if (object->has_new_tally)
                object_changed(core, kinds[i], object);
}

struct queue_memory *queue_memory_find(const struct site *site, const char *name)
{
    VEC_FOREACH(memory, &site->queues)
        if (text_equal(memory->name, name))
            return memory;
    return NULL;
}

struct queue_memory *edit_queue(struct core *core, struct site *site, const char *name)
{
    struct site_fields *fields = edit_site(core, site);
    struct queue_memory *memory = queue_memory_find(site, name);
    if (!memory) {
        memory = VEC_PUSH(&fields->queues);
        memory->name = xstrdup(name);
    }
    return memory;
}

/* ---- Due times ---- */

void core_begin_event(struct core *core, int64_t now_ms)
{
    core->now_ms = MAX(core->now_ms, now_ms);
    core->version++;
}

void due_by(int64_t *due_ms, int64_t when_ms)
{
    *due_ms = MIN(*due_ms, when_ms);
}

/* A batch system's blocks are sized once for a burst of submissions, not once for each file. */
#define QUIET_MS 200
#define LONGEST_BURST_MS (2 * SECOND_MS)
#define FIRST_LOOK_MS 20

bool sites_have_batch(const struct core *core)
{
    OBJECT_FOREACH(site, site, &core->sites)
        if (site_is_usable(site) && provider_traits(site->settings->spec.provider)->is_batch)
            return true;
    return false;
}

/* A pass walks shapes or their bands, and workers, so the more there are, the longer the rest after
 * it. */
static int64_t plan_earliest_ms(const struct core *core)
{
    return core->planned_ms + 20 + core->plan_rest_ms +
           (MIN(HASH_COUNT(core->shapes), MANY_SHAPES) + core->worker_count) / 10;
}

/* Something has happened that may call for a block. */
void plan_soon(struct core *core)
{
    if (core->due.plan_ms == NEVER_MS) {
        core->plan_by_ms = core->now_ms + LONGEST_BURST_MS;
        core->head_start_ms = MAX(core->now_ms + FIRST_LOOK_MS, plan_earliest_ms(core));
    } else if (core->now_ms >= core->head_start_ms) {
        int64_t lasted_ms = core->now_ms - (core->plan_by_ms - LONGEST_BURST_MS);
        core->head_start_ms = core->now_ms + lasted_ms / 2;
        core->is_head_start_due = true;
    }
    int64_t quiet_ms = core->now_ms + (sites_have_batch(core) ? QUIET_MS : 0);
    core->due.plan_ms = MAX(MIN(quiet_ms, core->plan_by_ms), plan_earliest_ms(core));
}

/* Something has happened that may leave a block unneeded. */
void plan_later(struct core *core)
{
    int64_t rested_ms = plan_earliest_ms(core) + 3 * core->plan_rest_ms;
    if (core->plan_rest_ms) /* a pass then looks at every running task */
        rested_ms += 2 * (int64_t)HASH_COUNT(core->attempts);
    due_by(&core->due.replan_ms, MAX(core->now_ms + SECOND_MS, rested_ms));
}

#define PREEMPT_PAUSE_MS 100

void preempt_soon(struct core *core)
{
    if (core->preemptible_running && !RB_EMPTY(&core->queue))
        due_by(&core->due.preempt_ms, core->now_ms + PREEMPT_PAUSE_MS + core->preempt_rest_ms);
}
