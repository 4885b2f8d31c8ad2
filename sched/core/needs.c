/* The shapes of a job's classes: the job's own, with their placeholders and ranges filled in. */
#include "sched/core/needs.h"

void needs_grow(struct needs *needs, struct grown grown)
{
    int64_t *amounts[RANGED_COUNT] = {
        [RANGED_MEMORY] = &needs->size.memory_bytes, [RANGED_WALLTIME] = &needs->walltime_ms
    };
    for (enum ranged_need need = 0; need < RANGED_COUNT; need++) {
        struct need_range range = needs->ranges[need];
        /* It need not fit in a block, and each step up would cost the work since the last save. */
        if (need == RANGED_WALLTIME && needs->checkpoint_ms)
            range.least = range.most;
        if (range.most)
            *amounts[need] = MIN(MAX(grown.amounts[need], range.least), range.most);
    }
}

static struct grown job_start(const struct job *job)
{
    return job->extras ? job->extras->start : (struct grown){ 0 };
}

/* number is a class of the job's table, or NO_CLASS. */
static void class_fill_in(struct core *core, struct task_class *class, const struct shape *like,
                          unsigned varied, uint32_t number)
{
    const struct job *job = class->entry.job;
    struct shape_key key = like->stored;
    struct error unused; /* the values were checked when the table was made */
    if (number != NO_CLASS)
        needs_fill_in(&key.needs, varied, &job->array->classes->table.values.items[number],
                      &unused);
    needs_grow(&key.needs, grown_is_any(class->grown) ? class->grown : job_start(job));
    key.estimate_ms = job->entry.shape->estimate_ms;
    entry_set_shape(core, &class->entry, shape_of_key(core, key));
}

static void task_fill_in(struct core *core, struct task_class *class)
{
    const struct job *job = class->entry.job;
    class_fill_in(core, class, class->follows_job ? job->entry.shape : class->entry.shape,
                  class->follows_job ? job->array->varied : class->varied,
                  task_classes_find(&job->array->classes->table, class->entry.task));
}

static void tasks_fill_in(struct core *core, struct job *job)
{
    if (job->array)
        VEC_FOREACH(entry, &job->array->own_entries)
            if ((*entry)->task != ALL_TASKS)
                task_fill_in(core, class_of_entry(*entry));
}

void job_regrow(struct core *core, struct job *job, uint32_t task)
{
    if (job->array && task != ALL_TASKS) {
        task_fill_in(core, class_of_task(job, task));
        return;
    }
    if (needs_have_range(&job->entry.shape->needs)) {
        struct shape_key key = job->entry.shape->stored;
        needs_grow(&key.needs, job_start(job));
        entry_set_shape(core, &job->entry, shape_of_key(core, key));
    }
    const struct classes *classes = job->array ? job->array->classes : NULL;
    for (uint32_t number = 0; classes && number < classes->listed.count; number++)
        class_fill_in(core, classes->listed.items[number], job->entry.shape, job->array->varied,
                      number);
}

void job_resume_needs(struct core *core, struct job *job)
{
    if (!job->entry.shape || !(grown_is_any(job_start(job)) || (job->array && job->array->classes)))
        return;
    job_regrow(core, job, ALL_TASKS);
    tasks_fill_in(core, job);
    job_refresh(core, job);
}

void job_set_classes(struct core *core, struct job *job, const struct task_classes *table)
{
    if (!job->array || !job->array->varied)
        return;
    classes_set_table(core, job, table);
    job_regrow(core, job, ALL_TASKS);
    tasks_fill_in(core, job);
}

void job_set_shape(struct core *core, struct job *job, uint32_t task, struct shape *shape,
                   unsigned varied)
{
    if (!job->array || task == ALL_TASKS) {
        entry_set_shape(core, &job->entry, shape);
        if (job->array)
            job->array->varied = varied;
        job_regrow(core, job, ALL_TASKS);
        tasks_fill_in(core, job);
        return;
    }
    struct task_class *class = task_own_class(core, job, task);
    class->follows_job = false;
    class->varied = varied;
    entry_set_shape(core, &class->entry, shape);
    task_fill_in(core, class);
}
