/* The only ways to change what is stored. Each notes the record that must be saved for it. */
#include "sched/core/parts.h"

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

static int entry_compare(const struct entry *a, const struct entry *b)
{
    return COMPARE(a->id, b->id);
}

RB_GENERATE(entries, entry, node, entry_compare)

/* A job is left out, since its records are by run, and come and go with the run in the store. */
static void entry_changed(struct core *core, struct entries *entries, struct entry *entry)
{
    enum record_kind kind = entries == &core->workers  ? RECORD_WORKER
                            : entries == &core->blocks ? RECORD_BLOCK
                            : entries == &core->sites  ? RECORD_SITE
                                                       : RECORD_SETTINGS;
    entry->has_new_tally = false;
    if (entries != &core->jobs)
        record_changed(core, &entry->is_dirty, kind, entry->id, 0);
}

void entry_add(struct core *core, struct entries *entries, struct entry *entry)
{
    RB_INSERT(entries, entries, entry);
    entry_changed(core, entries, entry);
}

void entry_remove(struct core *core, struct entries *entries, struct entry *entry)
{
    RB_REMOVE(entries, entries, entry);
    entry_changed(core, entries, entry);
}

void *entry_find(const struct entries *entries, uint32_t id)
{
    return RB_FIND(entries, (struct entries *)entries, &(struct entry){ .id = id });
}

void *entry_after(const struct entries *entries, uint32_t id)
{
    if (id == UINT32_MAX)
        return NULL;
    return RB_NFIND(entries, (struct entries *)entries, &(struct entry){ .id = id + 1 });
}

void *entry_next(const struct entry *entry)
{
    return RB_NEXT(entries, NULL, (struct entry *)entry);
}

struct counters_record *edit_counters(struct core *core)
{
    record_changed(core, &core->has_dirty_counters, RECORD_COUNTERS, 0, 0);
    return &core->stored;
}

struct job_fields *edit_job(struct core *core, struct job *job)
{
    record_changed(core, &job->entry.is_dirty, RECORD_RUN, job->run, 0);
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
    struct worker *first = attempt->holds[0].worker;
    record_changed(core, &first->has_dirty_attempts, RECORD_ATTEMPTS, first->entry.id, 0);
    return &attempt->stored;
}

struct worker_record *edit_worker(struct core *core, struct worker *worker)
{
    entry_changed(core, &core->workers, &worker->entry);
    return &worker->stored;
}

struct block_record *edit_block(struct core *core, struct block *block)
{
    entry_changed(core, &core->blocks, &block->entry);
    return &block->stored;
}

struct site_fields *edit_site(struct core *core, struct site *site)
{
    entry_changed(core, &core->sites, &site->entry);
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
    worker->entry.has_new_tally = true;
    block->entry.has_new_tally = true;
    block->site->entry.has_new_tally = true;
    due_by(&core->due.tally_ms, core->now_ms + TALLY_INTERVAL_MS);
    return (struct tallies){ &worker->stored, &block->stored, &block->site->stored };
}

void core_save_tallies(struct core *core)
{
    struct entries *kinds[] = { &core->workers, &core->blocks, &core->sites };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        for (struct entry *entry = entry_after(kinds[i], 0); entry; entry = entry_next(entry))
            if (entry->has_new_tally)
                entry_changed(core, kinds[i], entry);
}
