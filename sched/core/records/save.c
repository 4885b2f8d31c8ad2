/* Encodes each changed record once, when the driver takes them. */
#include "sched/core/records/records.h"
#include "schema/records.h"

static void settings_save(const struct settings *settings, struct buf *out)
{
    struct settings_record record = { .text = buf_bytes(&settings->text) };
    VEC_FOREACH(queue, &settings->spec.queues)
        if (queue->routed)
            *VEC_PUSH(&record.routed) = *queue->routed;
    settings_record_encode(&record, out);
    free(record.routed.items);
}

static void site_save(const struct site *site, struct buf *out)
{
    struct site_record record = { .site = site->stored };
    if (site->settings)
        record.settings = site->settings->base.id;
    for (const struct host *host = site->hosts; host; host = host->hh.next)
        if (host->times_aside)
            *VEC_PUSH(&record.hosts) = host->stored;
    site_record_encode(&record, out);
    free(record.hosts.items);
}

static void run_save(const struct job *job, struct buf *out)
{
    struct run_record record = {
        .job = job->stored,
        .estimate_ms = job->entry.shape ? job->entry.shape->estimate_ms : 0,
        .extras = job->extras ? &job->extras->stored : NULL,
        .list = job_list(job) ? &job_list(job)->stored : NULL,
    };
    EDGE_FOREACH(edge, job) {
        if (!edge->is_taken)
            *VEC_PUSH(&record.edges) = edge->stored;
        else if (edge->is_kept)
            *VEC_PUSH(&record.kept) =
                (struct kept_edge){ edge->awaited->name, edge->glob, edge->stored };
    }
    run_record_encode(&record, out);
    free(record.edges.items);
    free(record.kept.items);
}

#define MANY_RANGES 24
#define MAX_PICKED 16

/* Tasks that start out of order make many short ranges of a few values, which are dear to encode.
 */
static void page_pick(struct page_record *record, unsigned char picks[PAGE_TASKS / 2])
{
    struct task_range values[MAX_PICKED];
    size_t count = 0, task = 0;
    memset(picks, 0, PAGE_TASKS / 2);
    for (const struct task_range *range = record->ranges; range < record->ranges + record->count;
         range++) {
        size_t pick = 0;
        while (pick < count && !task_equal(values[pick].task, range->task))
            pick++;
        if (pick == MAX_PICKED)
            return;
        if (pick == count)
            values[count++] = (struct task_range){ .task = range->task };
        for (size_t end = task + range->count; task < end; task++)
            picks[task / 2] |= pick << task % 2 * 4;
    }
    memcpy(record->ranges, values, count * sizeof *values);
    record->count = count;
    record->picks = (struct bytes){ (const char *)picks, howmany(task, 2) };
}

static void page_save(const struct job *job, uint32_t number, struct buf *out)
{
    const struct array *array = job->array;
    const struct page *page = &array->pages[number];
    uint32_t size = page_size(array, number);
    struct task_range ranges[PAGE_TASKS];
    struct page_record record = { .ranges = ranges };
    if (!page->tasks)
        ranges[record.count++] = (struct task_range){ size, page->same };
    for (uint32_t first = 0, end = 1; page->tasks && first < size; first = end++) {
        while (end < size && task_equal(page->tasks[end], page->tasks[first]))
            end++;
        ranges[record.count++] = (struct task_range){ end - first, page->tasks[first] };
    }
    unsigned char picks[PAGE_TASKS / 2];
    if (record.count > MANY_RANGES)
        page_pick(&record, picks);
    for (uint32_t task = 0; page->has_grown && task < size; task++) {
        const struct task_class *class = class_of_task(job, number * PAGE_TASKS + task);
        if (class && grown_is_any(class->grown))
            *VEC_PUSH(&record.grown) = (struct grown_task){ task, class->grown };
    }
    page_record_encode(&record, out);
    free(record.grown.items);
}

/* Repeated fields may be joined, so each attempt is encoded as a record of its own. */
static void attempts_save(const struct worker *worker, struct buf *out)
{
    const struct shape *before = NULL;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        const struct attempt *attempt = share->attempt;
        if (share != attempt->shares)
            continue;
        struct saved_attempt saved = { .attempt = attempt->stored };
        for (int node = 1; node < attempt->shape->needs.nodes; node++) {
            const struct worker *peer = attempt->shares[node].worker;
            *VEC_PUSH(&saved.peers) = peer ? peer->base.id : 0;
        }
        if (attempt->shape != before)
            saved.shape_key = (struct bytes){ attempt->shape->key, attempt->shape->key_len };
        before = attempt->shape;
        attempts_record_encode(&(struct attempts_record){ &saved, .count = 1 }, out);
        free(saved.peers.items);
    }
    const struct lane *lane = worker->lane;
    if (!lane)
        return;
    struct attempts_record record = { .lane_shape_key = { lane->shape->key, lane->shape->key_len },
                                      .lane_steps = steps_of_ranges(&lane->ranges),
                                      .lane_until_ms = lane->until_ms };
    attempts_record_encode(&record, out);
    free(record.lane_steps.items);
}

/* Writes nothing, which deletes the record, if its object has gone. Else returns its is_dirty. */
bool *record_encode(struct core *core, struct record_key key, struct buf *out)
{
    uint32_t id = (uint32_t)key.key;
    struct settings *settings;
    struct site *site;
    struct block *block;
    struct job *job;
    struct worker *worker;
    if (key.kind == RECORD_COUNTERS) {
        counters_record_encode(&core->stored, out);
        return &core->has_dirty_counters;
    }
    if (key.kind == RECORD_SETTINGS && (settings = object_find(&core->settings, id))) {
        settings_save(settings, out);
        return &settings->base.is_dirty;
    }
    struct folder *folder;
    if (key.kind == RECORD_FOLDER && (folder = object_find(&core->folders, id))) {
        folder_record_encode(&(struct folder_record){ folder->name }, out);
        return &folder->base.is_dirty;
    }
    if (key.kind == RECORD_SITE && (site = object_find(&core->sites, id))) {
        site_save(site, out);
        return &site->base.is_dirty;
    }
    if (key.kind == RECORD_BLOCK && (block = object_find(&core->blocks, id))) {
        block_record_encode(&block->stored, out);
        return &block->base.is_dirty;
    }
    if (key.kind == RECORD_RUN && (job = job_of_run(core, key.key))) {
        run_save(job, out);
        return &job->base.is_dirty;
    }
    if (key.kind == RECORD_PAGE && (job = job_of_run(core, key.key))) {
        page_save(job, key.part, out);
        return &job->array->pages[key.part].is_dirty;
    }
    if (key.kind == RECORD_WORKER && (worker = object_find(&core->workers, id))) {
        worker_record_encode(&worker->stored, out);
        return &worker->base.is_dirty;
    }
    if (key.kind == RECORD_ATTEMPTS && (worker = object_find(&core->workers, id))) {
        attempts_save(worker, out);
        return &worker->has_dirty_attempts;
    }
    return NULL;
}

void core_take_records(struct core *core, record_fn *save, void *context)
{
    lineage_spread(core, 0); /* or a crash could leave a result that is done on a replaced one */
    struct buf *out = &core->scratch;
    VEC_FOREACH(dirty, &core->dirty) {
        buf_clear(out);
        bool *is_dirty = record_encode(core, *dirty, out);
        if (is_dirty)
            *is_dirty = false;
        save(context, &(struct record){ dirty->kind, dirty->key, dirty->part, buf_bytes(out) });
    }
    core->dirty.count = 0;
}
