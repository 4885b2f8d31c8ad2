/*
 * Tasks of one array whose needs differ. A class is some of them, with an entry in the queue and so
 * a shape of its own; tasks in no class have the job's. A task's class follows from its position,
 * by the table that the job's placeholders give, unless the task has one to itself. So a
 * grid costs no memory for each task, and a change costs the same however many classes there are.
 *
 * Only what a task has grown to is stored; the rest follows from the keys. Follow each change with
 * job_refresh.
 */
#include "sched/core/state/state.h"

struct moved_task {
    uint32_t task;
    struct task_class *class;
    UT_hash_handle hh;
};

static struct classes *job_classes(struct job *job)
{
    if (!job->array->classes)
        job->array->classes = xcalloc(1, sizeof *job->array->classes);
    return job->array->classes;
}

static struct moved_task *moved_find(const struct classes *classes, uint32_t task)
{
    struct moved_task *moved;
    HASH_FIND(hh, classes->moved, &task, sizeof task, moved);
    return moved;
}

struct task_class *class_of_entry(const struct queue_entry *entry)
{
    return entry == &entry->job->entry ? NULL : CONTAINER_OF(entry, struct task_class, entry);
}

struct task_class *class_of_task(const struct job *job, uint32_t task)
{
    const struct classes *classes = job->array ? job->array->classes : NULL;
    if (!classes)
        return NULL;
    const struct moved_task *moved = moved_find(classes, task);
    if (moved)
        return moved->class;
    uint32_t number = task_classes_find(&classes->table, task);
    return number == NO_CLASS ? NULL : classes->listed.items[number];
}

static struct task_class *class_add(struct job *job, uint32_t task)
{
    struct task_class *class = xmalloc(sizeof *class);
    *class = (struct task_class){ .entry = { .job = job, .task = task },
                                  .number = job_classes(job)->made++,
                                  .queued_from = ALL_TASKS };
    *VEC_PUSH(&job->array->own_entries) = &class->entry;
    return class;
}

void class_note_change(struct task_class *class)
{
    if (!class || class->has_changed)
        return;
    class->has_changed = true;
    *VEC_PUSH(&class->entry.job->array->classes->changed) = class;
}

/* Tasks that become queued, or cease to be. */
void classes_note_queued(struct job *job, uint32_t first, uint32_t count, bool are_queued)
{
    int change = are_queued ? 1 : -1;
    for (uint32_t task = first; task < first + count; task++) {
        struct task_class *class = class_of_task(job, task);
        if (!class)
            continue;
        if (are_queued && (!class->queued || task < class->queued_from))
            class->queued_from = task;
        class->queued += change;
        job->array->classes->queued += change;
        class_note_change(class);
    }
}

static void task_move_to_class(struct job *job, uint32_t task, struct task_class *class)
{
    struct classes *classes = job_classes(job);
    uint32_t is_queued = task_get(job, task).state == STATE_QUEUED;
    classes_note_queued(job, task, is_queued, false);
    struct moved_task *moved = xmalloc(sizeof *moved);
    *moved = (struct moved_task){ .task = task, .class = class };
    HASH_ADD(hh, classes->moved, task, sizeof task, moved);
    classes_note_queued(job, task, is_queued, true);
}

/* A class of that task alone. A new one has the shape that the task had. */
struct task_class *task_own_class(struct core *core, struct job *job, uint32_t task)
{
    struct task_class *class = class_of_task(job, task);
    if (class && class->entry.task == task)
        return class;
    struct shape *shape = shape_keep(entry_of_task(job, task)->shape);
    class = class_add(job, task);
    class->follows_job = true;
    entry_set_shape(core, &class->entry, shape);
    task_move_to_class(job, task, class);
    return class;
}

void task_set_grown(struct core *core, struct job *job, uint32_t task, struct grown grown)
{
    task_own_class(core, job, task)->grown = grown;
    edit_page(core, job, task / PAGE_TASKS)->has_grown = true;
}

static void classes_note_all_queued(struct job *job, bool are_queued)
{
    for (uint32_t task = tasks_find(job, 0, STATE_QUEUED); task != ALL_TASKS;
         task = tasks_find(job, task + 1, STATE_QUEUED))
        classes_note_queued(job, task, 1, are_queued);
}

/* The listed classes are in the order of their numbers, as all entries are. */
static void classes_drop_listed(struct core *core, struct job *job)
{
    struct array *array = job->array;
    struct classes *classes = array->classes;
    window_clear(classes);
    VEC_FOREACH(class, &classes->listed)
        entry_set_shape(core, &(*class)->entry, NULL);
    size_t kept = 0, next = 0;
    classes->changed.count = 0;
    VEC_FOREACH(entry, &array->own_entries) {
        struct task_class *class = class_of_entry(*entry);
        if (next < classes->listed.count && class == classes->listed.items[next]) {
            next++;
            free(class);
            continue;
        }
        class->has_changed = false;
        class_note_change(class);
        array->own_entries.items[kept++] = *entry;
    }
    array->own_entries.count = kept;
    classes->listed.count = 0;
    task_classes_free(&classes->table);
}

static int line_compare(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void classes_sort_lines(struct classes *classes)
{
    classes->lines.count = 0;
    for (size_t line = 0; line < classes->table.of_line.count; line++)
        *VEC_PUSH(&classes->lines) = (uint64_t)classes->table.of_line.items[line] << 32 | line;
    if (classes->lines.count)
        qsort(classes->lines.items, classes->lines.count, sizeof(uint64_t), line_compare);
}

/* The first task from there on whose line begins with that class. There must be one. */
static uint32_t lines_skip(const struct classes *classes, uint32_t first_class, uint32_t from)
{
    uint64_t wanted = (uint64_t)first_class << 32 | from / classes->table.width;
    size_t low = 0, high = classes->lines.count - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (classes->lines.items[middle] < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return MAX(from, (uint32_t)classes->lines.items[low] * classes->table.width);
}

/* The class has a task from there on, and none before the one that this gives. */
uint32_t class_next_task(const struct task_class *class, uint32_t from)
{
    if (class->entry.task != ALL_TASKS)
        return class->entry.task;
    const struct classes *classes = class->entry.job->array->classes;
    uint32_t number = class->number - classes->listed.items[0]->number, rest = number, span = 1;
    for (size_t i = classes->table.axis_count; i-- > 0;) {
        struct class_axis axis = classes->table.axes[i];
        uint32_t steps =
            (rest % axis.size + axis.size - from / axis.stride % axis.size) % axis.size;
        from += steps ? steps * axis.stride - from % axis.stride : 0;
        rest /= axis.size;
        span *= axis.size;
    }
    return lines_skip(classes, number - number % span, from);
}

/* In place of those of its last table, the job gets new classes, which have no shapes yet. */
void classes_set_table(struct core *core, struct job *job, const struct task_classes *table)
{
    struct classes *classes = job_classes(job);
    classes_note_all_queued(job, false);
    classes_drop_listed(core, job);
    classes->table = task_classes_copy(table);
    classes_sort_lines(classes);
    for (size_t i = 0; i < table->values.count; i++)
        *VEC_PUSH(&classes->listed) = class_add(job, ALL_TASKS);
    classes_note_all_queued(job, true);
}

void classes_free(struct core *core, struct job *job)
{
    struct classes *classes = job->array ? job->array->classes : NULL;
    if (!classes)
        return;
    window_clear(classes);
    VEC_FOREACH(entry, &job->array->own_entries) {
        entry_set_shape(core, *entry, NULL);
        free(class_of_entry(*entry));
    }
    job->array->own_entries.count = 0;
    struct moved_task *moved = classes->moved;
    HASH_CLEAR(hh, classes->moved);
    for (struct moved_task *next; moved; moved = next) {
        next = moved->hh.next;
        free(moved);
    }
    task_classes_free(&classes->table);
    free(classes->listed.items);
    free(classes->lines.items);
    free(classes->window.items);
    free(classes->hidden.items);
    free(classes->changed.items);
    free(classes);
    job->array->classes = NULL;
}
