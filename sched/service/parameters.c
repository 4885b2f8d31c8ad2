/* The parameters of stored jobs: their lines are in the journal, and their grids in their specs. */
#include "pilotfs/system.h"
#include "sched/service/private.h"

/* Of a larger grid, only this many combinations are tried for two with the same path. */
#define MAX_COMBINATIONS_COMPARED 100000

int source_classify(struct journal *journal, const struct source *source, struct job_spec *spec,
                    struct error *error)
{
    if (!job_spec_varied_needs(spec))
        return 0;
    struct buf list = { 0 };
    int status = journal_list(journal, source->run, &list);
    if (status)
        *error = *journal_error(journal);
    else
        status = job_spec_classify(spec, source->name, buf_bytes(&list), error);
    buf_free(&list);
    return status;
}

/* ---- One task ---- */

struct facts_reading {
    const char *job;
    const struct job_spec *spec;
    struct task_facts *task;
};

static int line_take(void *context, uint32_t position, struct bytes line)
{
    struct facts_reading *reading = context;
    task_facts_set(reading->task, reading->spec, reading->job, line, position);
    return 1;
}

int task_facts_read(struct journal *journal, uint64_t run, const char *job,
                    const struct job_spec *spec, uint32_t position, struct task_facts *task)
{
    struct facts_reading reading = { job, spec, task };
    int found = journal_lines(journal, run, position, position + 1, line_take, &reading);
    if (!found)
        task_facts_set(task, spec, job, (struct bytes){ 0 }, position);
    return found;
}

int source_fill_in_task(struct journal *journal, const struct source *source, uint32_t position,
                        struct job_spec *spec)
{
    if (!spec->each_row && !spec->grid.count && !job_spec_varied_needs(spec))
        return 0;
    struct task_facts task = { 0 };
    struct error unused; /* the values were checked when the list was read */
    int found = task_facts_read(journal, source->run, source->name, spec, position, &task);
    if (found >= 0)
        task_needs_fill_in(&spec->needs, spec, &task.facts, &unused);
    struct bytes rest = task.facts.variables, name;
    for (const char *value; variable_next(&rest, &name, &value);)
        *VEC_PUSH(&spec->env) = (struct pair){ xstrndup(name.data, name.len), xstrdup(value) };
    task_facts_free(&task);
    return MIN(found, 0);
}

/* ---- `set` ---- */

static int row_take(void *context, uint32_t position, struct bytes line)
{
    return *line.data ? line_take(context, position, line) : 0;
}

int source_check_placeholders(struct journal *journal, const struct source *source,
                              const struct job_spec *spec, const char *key, struct error *error)
{
    if (job_spec_varies_key(spec, key))
        return error_set(error, EINVAL, "%s can be a placeholder only in the job's file", key);
    struct task_facts task = { 0 };
    struct facts_reading reading = { source->name, spec, &task };
    int status = 0;
    if (spec->each_row && journal_lines(journal, source->run, 0, MAX_TASKS, row_take, &reading) > 0)
        status = job_spec_check_placeholders(spec, task.facts.variables, error);
    task_facts_free(&task);
    return status;
}

/* ---- Paths that are one task's own ---- */

struct path_comparison {
    const struct job_spec *spec;
    const char *path;
    struct task_facts task;
    VEC(uint64_t) digests;
};

static void path_note(struct path_comparison *comparison, struct bytes line, uint32_t position)
{
    task_facts_set(&comparison->task, comparison->spec, "", line, position);
    char *filled = path_fill_in(comparison->path, PATH_FILE, &comparison->task.facts, NULL);
    char *tidy = path_tidy(filled);
    *VEC_PUSH(&comparison->digests) = list_digest(bytes_of(tidy));
    free(tidy);
    free(filled);
}

static bool paths_are_distinct(struct path_comparison *comparison)
{
    uint64_t *digests = comparison->digests.items;
    size_t count = comparison->digests.count;
    comparison->digests.count = 0;
    if (count)
        qsort(digests, count, sizeof *digests, uint64_compare);
    for (size_t i = 1; i < count; i++)
        if (digests[i] == digests[i - 1])
            return false;
    return true;
}

/* Lines and combinations are each compared among themselves, as their product may be huge. */
bool path_differs_by_task(struct journal *journal, uint64_t run, const struct job_spec *spec,
                          const char *path)
{
    VEC_FOREACH(axis, &spec->grid)
        if (axis->values.count > 1 && !path_has(path, axis->name))
            return false;
    struct path_comparison comparison = { .spec = spec, .path = path };
    for (uint32_t task = 0; task < MIN(grid_size(&spec->grid), MAX_COMBINATIONS_COMPARED); task++)
        path_note(&comparison, (struct bytes){ 0 }, task);
    struct buf list = { 0 };
    bool differs = paths_are_distinct(&comparison) && !journal_list(journal, run, &list);
    struct item_reader reader = { .rest = buf_bytes(&list) };
    for (struct bytes line; differs && item_reader_next(&reader, &line);)
        if (*line.data) /* else it is a gap that `update` has left */
            path_note(&comparison, line, 0);
    differs = differs && paths_are_distinct(&comparison);
    buf_free(&list);
    task_facts_free(&comparison.task);
    free(comparison.digests.items);
    return differs;
}
