/* The core's invariants. Each count that is kept as things change is here counted anew. */
#include "sched/core/records/records.h"

#include <fnmatch.h>

static void tasks_check(const struct job *job)
{
    const struct array *array = job->array;
    if (!array)
        return;
    uint32_t counts[TASK_STATE_COUNT] = { 0 };
    uint64_t attempts = 0, preemptions = 0, ahead = 0;
    for (uint32_t number = 0; number < howmany(array->size, PAGE_TASKS); number++) {
        const struct page *page = &array->pages[number];
        uint32_t size = page_size(array, number), alike = page->tasks ? 1 : size;
        uint32_t queued = 0, unended = 0;
        for (uint32_t i = 0; i < size; i += alike) {
            struct task task = task_get(job, number * PAGE_TASKS + i);
            counts[task.state] += alike;
            attempts += (uint64_t)alike * task.attempts;
            preemptions += (uint64_t)alike * task.preemptions;
            ahead += task.ahead ? alike : 0;
            assert(task.state != STATE_QUEUED || task.ahead ||
                   number * PAGE_TASKS + i >= array->unsent_from);
            queued += task.state == STATE_QUEUED ? alike : 0;
            unended += state_is_ended(task.state) ? 0 : alike;
            assert(task.state != STATE_QUEUED || number * PAGE_TASKS + i >= array->queued_from);
        }
        assert(queued == page->queued && unended == page->unended);
    }
    assert(memcmp(counts, array->counts, sizeof counts) == 0);
    assert(attempts == array->attempts && preemptions == array->preemptions &&
           ahead == array->ahead);
}

static void edge_check(const struct core *core, const struct edge *edge)
{
    const struct job *job = edge->job, *target = edge_target(core, edge);
    assert(edge->verdict != VERDICT_BY_TASK || edge->kind == EDGE_AFTER_EACH);
    if (!target)
        return;
    assert(target->is_awaited && edge->run == target->run);
    assert(edge->verdict == edge_judge(edge, target));
    /* No result stays done on top of one that is being made anew, unless its user accepted it. */
    if (edge->kind == EDGE_AFTER && !state_is_ended(target->state) && !core->reruns.count)
        assert(tasks_count(job, STATE_DONE) == tasks_count_accepted(job));
}

/* Returns how many of its tasks may start. */
static uint64_t entry_check(struct queue_entry *entry, uint32_t queued, uint32_t allowed)
{
    const struct task_class *class = class_of_entry(entry);
    assert(entry->eligible == (class ? class_count_eligible(class) : MIN(queued, allowed)));
    assert(allowed || !entry->eligible);
    assert(entry->eligible >= MIN(queued, allowed) ||
           (class && class->is_hidden && entry->job->array->classes->hiding_since_ms));
    assert(!entry->eligible || RB_FIND(entries, &entry->shape->entries, entry) == entry);
    return entry->eligible;
}

static uint64_t job_check_entries(struct job *job)
{
    uint32_t queued = tasks_count(job, STATE_QUEUED), allowed = queued;
    uint32_t most = job->entry.shape ? job->entry.shape->policy.max_running : 0;
    if (most)
        allowed = most - MIN(most, tasks_count(job, STATE_RUNNING));
    uint64_t eligible = 0;
    const struct classes *classes = job->array ? job->array->classes : NULL;
    if (!classes)
        return entry_check(&job->entry, queued, allowed);
    uint32_t *counts = xcalloc(classes->made + 1, sizeof *counts);
    for (uint32_t task = 0; (task = tasks_find(job, task, STATE_QUEUED)) != ALL_TASKS; task++) {
        const struct task_class *class = class_of_task(job, task);
        assert(!class || class->queued_from <= task);
        counts[class ? class->number : classes->made]++;
    }
    VEC_FOREACH(own, &job->array->own_entries) {
        assert(class_of_entry(*own)->queued == counts[class_of_entry(*own)->number]);
        eligible += entry_check(*own, class_of_entry(*own)->queued, allowed);
    }
    queued -= classes->queued;
    assert(queued == counts[classes->made]);
    free(counts);
    return eligible + entry_check(&job->entry, queued, allowed);
}

static bool job_depends_by_name(const struct core *core, const struct job *job,
                                const struct job *upstream)
{
    VEC(const struct job *) reached = { 0 };
    bool is_found = job == upstream;
    *VEC_PUSH(&reached) = job;
    for (size_t i = 0; i < reached.count; i++) {
        EDGE_FOREACH(edge, reached.items[i]) {
            const struct job *target = edge->is_taken ? NULL : edge_target(core, edge);
            bool is_new = target;
            VEC_FOREACH(known, &reached)
                is_new &= *known != target;
            if (is_new)
                *VEC_PUSH(&reached) = target;
            is_found |= target == upstream;
        }
    }
    free(reached.items);
    return is_found;
}

/* Until its job starts, a glob has taken just what the manual says, however that came about. */
static void glob_check(const struct core *core, const struct edge *glob)
{
    const struct job *job = glob->job;
    OBJECT_FOREACH(job, other, &core->jobs) {
        int taken = 0;
        DEPENDENT_FOREACH(edge, core, other)
            taken += edge->is_taken && edge->job == job && &job->extras->edges[edge->glob] == glob;
        assert(taken == (!fnmatch(glob->awaited->name, other->name, FNM_PATHNAME) &&
                         !job_has_globs(other) && !job_depends_by_name(core, other, job)));
    }
    assert(glob->verdict == (glob->taken_count ? VERDICT_MET : VERDICT_PENDING));
}

static void job_check(const struct core *core, const struct job *job)
{
    assert(!job->is_previous && job_named(core, job->name) == job);
    assert(job->state == job_derive_state(job));
    const struct folder *folder = folder_of_job(core, job);
    assert(!job_folder_length(job->name) ||
           (folder && object_find(&folder->members, job->base.id)));
    tasks_check(job);
    uint32_t running = 0;
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link) {
        struct task task = task_get(job, attempt->id.task);
        assert(task.state == STATE_RUNNING && task.attempts == attempt->id.number);
        assert(attempt_find(core, job->run, attempt->id.task) == attempt);
        running++;
    }
    assert(running == tasks_count(job, STATE_RUNNING));
    uint32_t pending_taken = 0, verdicts[VERDICT_BY_TASK + 1] = { 0 };
    EDGE_FOREACH(edge, job) {
        edge_check(core, edge);
        if (edge_is_glob(edge) && !job->extras->has_closed_globs)
            glob_check(core, edge);
        verdicts[edge->verdict]++;
        pending_taken += edge->is_taken && edge->verdict == VERDICT_PENDING;
        assert(!edge_is_derived(edge) || edge_target(core, edge));
    }
    assert(!job_has_edges(job) || pending_taken == job->extras->pending_taken);
    for (size_t i = 0; job_has_edges(job) && i < COUNT_OF(verdicts); i++)
        assert(verdicts[i] == job->extras->verdict_counts[i]);
}

/* Returns how many references it has to shapes. */
static size_t job_shape_references(const struct job *job)
{
    const struct job *previous = job->extras ? job->extras->previous : NULL;
    return (job->entry.shape != NULL) + (job->array ? job->array->own_entries.count : 0) +
           (previous && previous->entry.shape) + tasks_count(job, STATE_RUNNING);
}

/* Returns how many tasks of present jobs it has. */
static uint32_t lane_check(const struct core *core, const struct lane *lane)
{
    const struct worker *worker = lane->worker;
    assert(worker->lane == lane && !worker->lost_ms && lane->count);
    assert(lane->shape->policy.rerun && lane->shape->needs.nodes == 1);
    assert(lane->recall || (worker->is_connected && !worker->is_draining));
    uint32_t count = 0, present = 0;
    VEC_FOREACH(range, &lane->ranges) {
        count += range->count;
        const struct job *job = job_of_task(core, range->first.run, ALL_TASKS);
        assert(range->count && (job || lane->recall));
        for (uint32_t i = 0; job && i < range->count; i++, present++) {
            struct task task = task_get(job, range->first.task + i);
            assert(task.state != STATE_RUNNING && task.attempts + 1U == range->first.number);
            assert(lane_of_task(core, job, range->first.task + i) == lane);
            assert(lane->recall || (task.state == STATE_QUEUED && task.ahead == AHEAD_SENT));
        }
    }
    assert(count == lane->count);
    assert(lane->recall || lane_kept_bytes(lane) <= MAX(worker->free.size.memory_bytes, 0));
    return present;
}

/* Each task that is marked as ahead is in one lane, and an open lane has only tasks to be run. */
static void lanes_check(const struct core *core)
{
    uint64_t lanes = 0, tasks = 0;
    OBJECT_FOREACH(worker, worker, &core->workers) {
        lanes += worker->lane != NULL;
        tasks += worker->lane ? lane_check(core, worker->lane) : 0;
    }
    OBJECT_FOREACH(job, job, &core->jobs)
        tasks -= tasks_count_ahead(job);
    assert(!tasks && lanes == core->lanes.count);
}

static void jobs_check(const struct core *core)
{
    uint64_t jobs[STATE_COUNT] = { 0 }, tasks[TASK_STATE_COUNT] = { 0 };
    uint64_t being_written = 0, eligible = 0, references = 0;
    OBJECT_FOREACH(job, job, &core->jobs) {
        job_check(core, job);
        eligible += job_check_entries(job);
        references += job_shape_references(job);
        being_written += job->phase == PHASE_WRITING;
        jobs[job->state]++;
        for (enum state state = 0; state < TASK_STATE_COUNT; state++)
            tasks[state] += tasks_count(job, state);
    }
    assert(memcmp(jobs, core->job_counts, sizeof jobs) == 0);
    assert(memcmp(tasks, core->task_counts, sizeof tasks) == 0);
    assert(being_written == core->jobs_being_written);
    assert(HASH_COUNT(core->attempts) == tasks[STATE_RUNNING]);

    uint64_t running = 0, preemptible = 0;
    for (struct shape *shape = core->shapes; shape; shape = shape->hh.next) {
        assert(shape->first == RB_MIN(entries, &shape->entries) &&
               !shape->first == !shape->eligible);
        assert(reservations_count(shape, false) <= shape->eligible);
        references -= shape->references;
        running += shape->running;
        preemptible += shape->policy.preemptible ? shape->running : 0;
    }
    QUEUE_FOREACH(shape, core)
        eligible -= shape->eligible;
    assert(references + core->lanes.count == 0 && !eligible);
    assert(running == tasks[STATE_RUNNING] && preemptible == core->preemptible_running);
}

/* Returns how many attempts have it as their first node. */
static uint32_t worker_check(const struct worker *worker)
{
    bool may_have_loan = false;
    uint32_t lenders = 0;
    struct room room = room_of(worker->size, worker->block->queue);
    uint64_t gpus = 0, whole_gpus = 0;
    uint32_t shares = 0, firsts = 0;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        bool is_shared = share->attempt->shape->needs.gpu_parts;
        may_have_loan |= share->attempt->shape->needs.depth;
        assert(share->worker == worker &&
               (may_have_loan || !((is_shared ? whole_gpus : gpus) & share->attempt->gpus)));
        assert(!share->attempt->leads ||
               (worker->lane && shapes_share_lane(worker->lane->shape, share->attempt->shape)));
        lenders += share->attempt->is_waiting;
        whole_gpus |= is_shared ? 0 : share->attempt->gpus;
        room_hold(&room, worker->block->queue, share->attempt, 1);
        gpus |= share->attempt->gpus;
        shares++;
        firsts += share == share->attempt->shares;
    }
    assert(memcmp(&room, &worker->free, sizeof room) == 0 &&
           (may_have_loan || size_holds(room.size, (struct node_size){ 0 })));
    assert(lenders == worker->lenders);
    for (int gpu = 0; gpu < worker->size.gpus; gpu++)
        assert(may_have_loan || room.gpu_parts[gpu] <= GPU_PARTS);
    assert(gpus == worker->gpus_taken && shares == worker->tasks_running);
    return firsts;
}

static void block_check(const struct block *block)
{
    uint32_t running = 0;
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        assert(worker->block == block && !worker->lost_ms && !block_state_is_ended(block->state));
        running += worker_check(worker);
    }
    assert(running == block->tasks_running && block->keeping_tasks <= running);
    assert(block->nodes_returned <= block->nodes_listed &&
           block->nodes_listed < MAX(block->nodes, 1));
    assert(!block->returned_hosts == !block->nodes_listed &&
           block->wasted_cpu_ms <= block->busy_cpu_ms);
    assert(!block->asked_ms || block->asked_ms > block->walltime_ms);
    assert(block->meant_nodes <= block->nodes && !(block->is_excused && block->score_lost));
    assert(block->is_listed_live == (block->is_at_provider || !block_state_is_ended(block->state)));
}

static void lessons_check(const struct queue_memory *memory)
{
    VEC_FOREACH(lesson, &memory->lessons) {
        assert(lesson->steps && lesson->block <= lesson->last_block && lesson->until_ms);
        assert(!lesson->key || lesson->kind == LIMIT_KINDS);
        for (const struct lesson *other = memory->lessons.items; other < lesson; other++)
            assert(other->kind != lesson->kind || other->origin != lesson->origin ||
                   lesson->kind == LIMIT_KINDS);
    }
}

static void site_check(const struct core *core, const struct site *site)
{
    uint32_t blocks = 0, live = 0, running = 0;
    OBJECT_FOREACH(block, block, &core->blocks) {
        blocks += block->site == site;
        live += block->site == site && block->is_listed_live;
    }
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link) {
        running += block->tasks_running;
        live--;
    }
    assert(blocks == site->blocks_listed && !live && running == site->tasks_running);
    VEC_FOREACH(memory, &site->queues)
        lessons_check(memory);
    for (const struct host *host = site->hosts; host; host = host->hh.next) {
        size_t references = 0;
        OBJECT_FOREACH(worker, worker, &core->workers)
            references += worker->host == host;
        assert(references == host->references && (references || host->times_aside));
    }
}

void core_check(const struct core *core)
{
    jobs_check(core);
    lanes_check(core);
    uint64_t workers = 0, lost = 0, spent = 0, settings_references = 0;
    OBJECT_FOREACH(worker, worker, &core->workers) {
        assert(!worker->lost_ms == (worker->list != &core->lost));
        workers++;
        lost += worker->lost_ms != 0;
    }
    OBJECT_FOREACH(block, block, &core->blocks) {
        block_check(block);
        spent += !block->is_listed_live;
        settings_references++;
    }
    OBJECT_FOREACH(site, site, &core->sites) {
        site_check(core, site);
        settings_references += site->settings != NULL;
    }
    OBJECT_FOREACH(settings, settings, &core->settings)
        settings_references -= settings->references;
    assert(workers == core->worker_count && lost == core->lost_count);
    assert(spent == core->spent_blocks && !settings_references);
}

/* ---- A restored core against the live one ---- */

/* Comparing encodings covers every stored field, also those that are added later. */
static void record_check(const struct core *live, const struct core *restored,
                         struct record_key key)
{
    struct buf ours = { 0 }, theirs = { 0 };
    record_encode((struct core *)live, key, &ours);
    record_encode((struct core *)restored, key, &theirs);
    assert(ours.len == theirs.len && memcmp(buf_text(&ours), buf_text(&theirs), ours.len) == 0);
    buf_free(&ours);
    buf_free(&theirs);
}

static void objects_check(const struct core *live, const struct core *restored,
                          enum record_kind kind, const struct objects *ours,
                          const struct objects *theirs)
{
    for (const struct object_base *object = object_after(ours, 0); object;
         object = object_next(object))
        if (!object->has_new_tally || kind == RECORD_ATTEMPTS)
            record_check(live, restored, (struct record_key){ kind, object->id, 0 });
    for (const struct object_base *object = object_after(theirs, 0); object;
         object = object_next(object))
        assert(object_find(ours, object->id));
}

void core_check_restored(const struct core *live, const struct core *restored)
{
    assert(!live->dirty.count);
    record_check(live, restored, (struct record_key){ RECORD_COUNTERS, 0, 0 });
    objects_check(live, restored, RECORD_SETTINGS, &live->settings, &restored->settings);
    objects_check(live, restored, RECORD_FOLDER, &live->folders, &restored->folders);
    objects_check(live, restored, RECORD_SITE, &live->sites, &restored->sites);
    objects_check(live, restored, RECORD_BLOCK, &live->blocks, &restored->blocks);
    objects_check(live, restored, RECORD_WORKER, &live->workers, &restored->workers);
    objects_check(live, restored, RECORD_ATTEMPTS, &live->workers, &restored->workers);
    OBJECT_FOREACH(job, job, &live->jobs) {
        record_check(live, restored, (struct record_key){ RECORD_RUN, job->run, 0 });
        for (uint32_t page = 0; job->array && page * PAGE_TASKS < job->array->size; page++)
            record_check(live, restored, (struct record_key){ RECORD_PAGE, job->run, page });
    }
    assert(memcmp(live->task_counts, restored->task_counts, sizeof live->task_counts) == 0);
}
