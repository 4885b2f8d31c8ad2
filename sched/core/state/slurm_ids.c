/*
 * The ids by which Slurm's commands know jobs and tasks. A run is given one for each of its tasks,
 * in a row, so nothing is kept for a task. As in Slurm, an array's own id is also that of its last
 * task. A list that grows gets a further span of ids for its new tasks.
 */
#include "sched/core/state/state.h"

static size_t spans_count(const struct job *job)
{
    return job->extras ? MAX(job->extras->id_spans.count, 1) : 1;
}

static struct id_span span_at(const struct job *job, size_t position)
{
    if (job->extras && job->extras->id_spans.count)
        return job->extras->id_spans.items[position];
    return (struct id_span){ job->slurm_id, job->slurm_id ? tasks_size(job) : 0 };
}

uint32_t slurm_id_of(const struct job *job, uint32_t task)
{
    for (size_t i = 0; i < spans_count(job); i++) {
        struct id_span span = span_at(job, i);
        if (task < span.count)
            return span.first + (task + 1) % span.count;
        task -= span.count;
    }
    return 0;
}

/* How many ids from this one on the job has in a row; 0 if it has not that one. */
static uint32_t job_ids_from(const struct job *job, uint32_t id, uint32_t *task)
{
    *task = 0;
    for (size_t i = 0; job && i < spans_count(job); i++) {
        struct id_span span = span_at(job, i);
        if (id - span.first < span.count) {
            *task += (id - span.first + span.count - 1) % span.count;
            return span.count - (id - span.first);
        }
        *task += span.count;
    }
    return 0;
}

/* ---- The index: where each span starts. That of a run which has gone stays until a sweep. ---- */

/* The position of the first entry above id. */
static size_t index_above(const struct core *core, uint32_t id)
{
    return VEC_POSITION(&core->id_index, first, (uint64_t)id + 1);
}

static uint32_t entry_size(const struct core *core, const struct id_entry *entry)
{
    uint32_t task;
    return job_ids_from(object_find(&core->jobs, entry->job), entry->first, &task);
}

static void index_sweep(struct core *core)
{
    size_t kept = 0;
    VEC_FOREACH(entry, &core->id_index)
        if (entry_size(core, entry))
            core->id_index.items[kept++] = *entry;
    core->id_index.count = kept;
}

static void index_add(struct core *core, uint32_t first, const struct job *job)
{
    if (core->id_index.count > 2 * (size_t)HASH_COUNT(core->jobs_by_name) + PAGE_TASKS &&
        core->id_index.count == core->id_index.cap)
        index_sweep(core);
    size_t at = index_above(core, first);
    VEC_PUSH(&core->id_index);
    struct id_entry *entries = core->id_index.items;
    memmove(entries + at + 1, entries + at, (core->id_index.count - 1 - at) * sizeof *entries);
    entries[at] = (struct id_entry){ first, job->base.id };
}

struct job *job_with_slurm_id(const struct core *core, uint32_t id, uint32_t *task)
{
    size_t above = index_above(core, id);
    struct job *job = above ? object_find(&core->jobs, core->id_index.items[above - 1].job) : NULL;
    return job_ids_from(job, id, task) && *task < tasks_size(job) ? job : NULL;
}

/* ---- Giving them out ---- */

/* Once the range has been used up, the ids of runs that have gone are given again. */
static uint32_t ids_find_free(struct core *core, uint32_t count, uint64_t first)
{
    size_t next = index_above(core, (uint32_t)first - 1);
    if (next < core->id_index.count && core->id_index.items[next].first < first + count)
        index_sweep(core);
    for (size_t i = index_above(core, (uint32_t)first - 1); i < core->id_index.count; i++) {
        const struct id_entry *entry = &core->id_index.items[i];
        if (entry->first >= first + count)
            break;
        first = (uint64_t)entry->first + entry_size(core, entry);
    }
    return first + count - 1 <= SLURM_ID_LAST ? (uint32_t)first : 0;
}

/* The first of count in a row, or 0 if all are in use. */
uint32_t slurm_ids_take(struct core *core, uint32_t count)
{
    uint32_t first = ids_find_free(core, count, MAX(core->last_slurm_id + 1, SLURM_ID_FIRST));
    if (!first)
        first = ids_find_free(core, count, SLURM_ID_FIRST);
    if (first)
        edit_counters(core)->last_slurm_id = first + count - 1;
    return first;
}

/* For a run that is new, and has been listed. It may have been given its ids already. */
void slurm_ids_attach(struct core *core, struct job *job)
{
    if (!job->slurm_id)
        edit_job(core, job)->slurm_id = slurm_ids_take(core, tasks_size(job));
    if (job->slurm_id)
        index_add(core, job->slurm_id, job);
}

/* Before the job gets that many more tasks. */
void slurm_ids_grow(struct core *core, struct job *job, uint32_t added)
{
    struct id_span own = span_at(job, 0), more = { slurm_ids_take(core, added), added };
    if (!own.count || !more.first)
        return;
    struct extras_fields *extras = edit_extras(core, job);
    if (!extras->id_spans.count)
        *VEC_PUSH(&extras->id_spans) = own;
    *VEC_PUSH(&extras->id_spans) = more;
    index_add(core, more.first, job);
}

static int entry_compare_first(const void *a, const void *b)
{
    return COMPARE(((const struct id_entry *)a)->first, ((const struct id_entry *)b)->first);
}

/* A run's first ids are stored with its source, which may have been committed before the count. */
void slurm_ids_restore(struct core *core)
{
    bool have_all = true;
    OBJECT_FOREACH(job, job, &core->jobs) {
        have_all &= job->slurm_id != 0;
        for (size_t i = 0; job->slurm_id && i < spans_count(job); i++) {
            struct id_span span = span_at(job, i);
            *VEC_PUSH(&core->id_index) = (struct id_entry){ span.first, job->base.id };
            if (span.first + span.count - 1 > core->last_slurm_id)
                edit_counters(core)->last_slurm_id = span.first + span.count - 1;
        }
    }
    if (core->id_index.count)
        qsort(core->id_index.items, core->id_index.count, sizeof(struct id_entry),
              entry_compare_first);
    if (have_all)
        return;
    OBJECT_FOREACH(job, job, &core->jobs)
        if (!job->slurm_id)
            slurm_ids_attach(core, job);
}
