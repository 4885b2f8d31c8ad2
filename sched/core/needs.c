/* The shapes of a job's classes: the job's own, with the values of their placeholders. */
#include "sched/core/needs.h"

static void class_fill_in(struct core *core, struct task_class *class, const struct shape *like,
                          unsigned varied, uint32_t number)
{
    struct shape_key key = like->stored;
    struct error unused; /* the values were checked when the table was made */
    if (number != NO_CLASS)
        needs_fill_in(&key.needs, varied,
                      &class->entry.job->array->classes->table.values.items[number], &unused);
    key.estimate_ms = class->entry.job->entry.shape->estimate_ms;
    entry_set_shape(core, &class->entry, shape_of_key(core, key));
}

static void task_fill_in(struct core *core, struct task_class *class)
{
    const struct classes *classes = class->entry.job->array->classes;
    if (class->varied)
        class_fill_in(core, class, class->entry.shape, class->varied,
                      task_classes_find(&classes->table, class->entry.task));
}

static void listed_fill_in(struct core *core, struct job *job)
{
    const struct classes *classes = job->array->classes;
    for (uint32_t number = 0; classes && number < classes->listed.count; number++)
        class_fill_in(core, classes->listed.items[number], job->entry.shape, job->array->varied,
                      number);
}

void job_set_classes(struct core *core, struct job *job, const struct task_classes *table)
{
    if (!job->array || !job->array->varied)
        return;
    classes_set_table(core, job, table);
    listed_fill_in(core, job);
    VEC_FOREACH(entry, &job->array->own_entries)
        task_fill_in(core, class_of_entry(*entry));
}

void job_set_shape(struct core *core, struct job *job, uint32_t task, struct shape *shape,
                   unsigned varied)
{
    if (!job->array || task == ALL_TASKS) {
        entry_set_shape(core, &job->entry, shape);
        if (job->array) {
            job->array->varied = varied;
            listed_fill_in(core, job);
        }
        return;
    }
    struct task_class *class = class_of_task(job, task);
    if (!class || class->entry.task != task) {
        class = class_add(job, task);
        task_move_to_class(job, task, class);
    }
    class->varied = varied;
    entry_set_shape(core, &class->entry, shape);
    task_fill_in(core, class);
}
