/* Notes which records have changed, and packs each once when the driver takes them. */
#include "sched/core/layout.h"

/* Tallies change with every task, and little is lost if a crash takes the last few. */
#define TALLY_INTERVAL_MS (5 * SECOND_MS)

void record_mark(struct core *core, bool *is_dirty, enum record_kind kind, uint64_t key,
                 uint32_t part)
{
    if (*is_dirty || core->is_restoring)
        return;
    *is_dirty = true;
    *VEC_PUSH(&core->dirty) = (struct record_key){ kind, key, part };
}

uint32_t record_new_id(struct core *core, uint32_t *last_id)
{
    record_mark(core, &core->last_id.is_dirty, RECORD_COUNTERS, 0, 0);
    return ++*last_id;
}

void job_mark(struct core *core, struct job *job)
{
    record_mark(core, &job->entry.is_dirty, RECORD_RUN, job->run, 0);
}

void worker_mark(struct core *core, struct worker *worker)
{
    worker->has_new_tally = false;
    record_mark(core, &worker->entry.is_dirty, RECORD_WORKER, worker->entry.id, 0);
}

void attempts_mark(struct core *core, struct worker *worker)
{
    record_mark(core, &worker->has_dirty_attempts, RECORD_ATTEMPTS, worker->entry.id, 0);
}

void block_mark(struct core *core, struct block *block)
{
    block->has_new_tally = false;
    record_mark(core, &block->entry.is_dirty, RECORD_BLOCK, block->entry.id, 0);
}

void site_mark(struct core *core, struct site *site)
{
    site->has_new_tally = false;
    record_mark(core, &site->entry.is_dirty, RECORD_SITE, site->entry.id, 0);
}

void tally_mark(struct core *core, struct worker *worker)
{
    worker->has_new_tally = true;
    worker->block->has_new_tally = true;
    worker->block->site->has_new_tally = true;
    due_by(&core->due.tally_ms, core->now_ms + TALLY_INTERVAL_MS);
}

void tally_flush(struct core *core)
{
    ENTRY_FOREACH(worker, worker, &core->workers)
        if (worker->has_new_tally)
            worker_mark(core, worker);
    ENTRY_FOREACH(block, block, &core->blocks)
        if (block->has_new_tally)
            block_mark(core, block);
    ENTRY_FOREACH(site, site, &core->sites)
        if (site->has_new_tally)
            site_mark(core, site);
}

/* Each of these writes nothing, which deletes the record, if its object has gone. */

static void *entry_take(const struct entries *entries, uint64_t key)
{
    struct entry *entry = entry_find(entries, (uint32_t)key);
    if (entry)
        entry->is_dirty = false;
    return entry;
}

static void settings_save(struct codec *codec, const struct settings *settings)
{
    if (settings)
        pack_bytes(codec->out, buf_bytes(&settings->text));
}

static void site_save(struct codec *codec, struct site *site)
{
    if (!site)
        return;
    struct site_head head = { site->name, site->settings ? site->settings->entry.id : 0 };
    layout_site_head(codec, &head);
    layout_site(codec, site);
}

static void block_save(struct codec *codec, struct block *block)
{
    if (!block)
        return;
    struct block_head head = {
        .site = block->site->entry.id,
        .settings = block->settings->entry.id,
        .queue = (uint32_t)(block->queue - block->settings->spec.queues.items),
    };
    layout_block_head(codec, &head);
    layout_block(codec, block);
}

static void run_save(struct codec *codec, struct job *job)
{
    if (!job)
        return;
    job->entry.is_dirty = false;
    struct run_head head = {
        .phase = job->phase,
        .estimate_ms = job->lane.shape ? job->lane.shape->estimate_ms : 0,
        .only = job->only,
    };
    layout_run(codec, &head, job);
}

static void page_save(struct codec *codec, const struct job *job, uint32_t number)
{
    if (!job)
        return;
    struct page *page = &job->array->pages[number];
    uint32_t size = page_size(job->array, number);
    page->is_dirty = false;
    if (!page->tasks) {
        layout_streak(codec, &(struct streak){ size, page->same });
        return;
    }
    for (uint32_t first = 0, end = 1; first < size; first = end++) {
        while (end < size && !memcmp(&page->tasks[end], &page->tasks[first], sizeof(struct task)))
            end++;
        layout_streak(codec, &(struct streak){ end - first, page->tasks[first] });
    }
}

static void worker_save(struct codec *codec, struct worker *worker)
{
    if (!worker)
        return;
    struct worker_hello head = {
        .token = worker->token,
        .block = worker->block->entry.id,
        .host = worker->host->name,
        .arch = worker->arch,
        .pid = worker->pid,
        .size = worker->size,
    };
    layout_worker_head(codec, &head);
    layout_worker(codec, worker);
}

/* An attempt carries its shape, because its job's may have been changed since it started. */
static void attempt_save(struct codec *codec, struct attempt *attempt, const struct shape *before)
{
    const struct shape *shape = attempt->shape;
    struct attempt_head head = { attempt->id, bytes_of(""), attempt->gpus };
    if (shape != before)
        head.shape_key = (struct bytes){ shape->key, shape->key_len };
    layout_attempt_head(codec, &head);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only before can be NULL */
    for (int node = 1; node < shape->needs.nodes; node++) {
        const struct worker *peer = attempt->holds[node].worker;
        pack_uint(codec->out, peer ? peer->entry.id : 0);
    }
    layout_attempt(codec, attempt);
}

static void attempts_save(struct codec *codec, struct worker *worker)
{
    if (!worker)
        return;
    worker->has_dirty_attempts = false;
    const struct shape *before = NULL;
    const struct hold *hold;
    TAILQ_FOREACH(hold, &worker->holds, link) {
        if (hold == hold->attempt->holds) {
            attempt_save(codec, hold->attempt, before);
            before = hold->attempt->shape;
        }
    }
}

static void record_save(struct core *core, struct codec *codec, const struct record_key *record)
{
    switch (record->kind) {
    case RECORD_COUNTERS:
        core->last_id.is_dirty = false;
        layout_counters(codec, core);
        break;
    case RECORD_SETTINGS:
        settings_save(codec, entry_take(&core->settings, record->key));
        break;
    case RECORD_SITE:
        site_save(codec, entry_take(&core->sites, record->key));
        break;
    case RECORD_BLOCK:
        block_save(codec, entry_take(&core->blocks, record->key));
        break;
    case RECORD_RUN:
        run_save(codec, job_of_run(core, record->key));
        break;
    case RECORD_PAGE:
        page_save(codec, job_of_run(core, record->key), record->part);
        break;
    case RECORD_WORKER:
        worker_save(codec, entry_take(&core->workers, record->key));
        break;
    case RECORD_ATTEMPTS:
        attempts_save(codec, entry_find(&core->workers, (uint32_t)record->key));
        break;
    }
}

void core_take_records(struct core *core, record_fn *save, void *context)
{
    lineage_spread(core, 0); /* or a crash could leave a result that is done on a replaced one */
    struct codec codec = { .out = &core->scratch };
    VEC_FOREACH(dirty, &core->dirty) {
        buf_clear(codec.out);
        record_save(core, &codec, dirty);
        save(context,
             &(struct record){ dirty->kind, dirty->key, dirty->part, buf_bytes(codec.out) });
    }
    core->dirty.count = 0;
}
