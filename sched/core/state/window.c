/*
 * A job at its max_running has nothing in the queue. Were all its classes to come back whenever a
 * task ends, each start would cost as much as there are classes. So where there are many, only a
 * window on the first few comes back, and the rest stay hidden. Those few nearly always bring the
 * job to its limit again. If they do not, the window widens: at once while a worker has room, and
 * else after a second.
 */
#include "sched/core/state/state.h"

#define MANY_CLASSES 64
#define SPARE_CLASSES 1
#define HIDING_MS SECOND_MS

/* The class has changed. */
void window_note_class(struct classes *classes, struct task_class *class)
{

    if (class->is_in_window || class->is_hidden || !class->queued)
        return;
    class->is_in_window = true;
    *VEC_PUSH(&classes->window) = class;
}

static void window_stop_hiding(struct classes *classes)
{
    if (classes->hiding_since_ms)
        LIST_REMOVE(classes, link);
    classes->hiding_since_ms = 0;
}

/* Brings back that many of those that have queued tasks. */
static void window_show(struct classes *classes, size_t count)
{
    while (count && classes->hidden.count) {
        struct task_class *class = classes->hidden.items[--classes->hidden.count];
        class->is_hidden = false;
        window_note_class(classes, class);
        class_note_change(class);
        count -= class->queued > 0;
    }
    if (!classes->hidden.count)
        window_stop_hiding(classes);
}

/* In the queue's order, but with those last that no site can run. */
static int class_compare(const void *left, const void *right)
{
    const struct queue_entry *a = &(*(struct task_class *const *)left)->entry;
    const struct queue_entry *b = &(*(struct task_class *const *)right)->entry;
    return COMPARE(shape_has_holder(b->shape), shape_has_holder(a->shape))
               ?: shape_compare_rank(a->shape, b->shape) ?: entry_compare(a, b);
}

static void window_hide(struct classes *classes)
{
    window_stop_hiding(classes);
    if (classes->window.count)
        qsort(classes->window.items, classes->window.count, sizeof(struct task_class *),
              class_compare);
    while (classes->window.count) {
        struct task_class *class = classes->window.items[--classes->window.count];
        class->is_in_window = false;
        class->is_hidden = class->queued;
        class_note_change(class);
        if (class->is_hidden)
            *VEC_PUSH(&classes->hidden) = class;
    }
}

/* allowed is how many more tasks may start. The classes that this touches are noted as changed. */
void window_move(struct core *core, const struct job *job, uint32_t allowed)
{
    struct classes *classes = job->array->classes;
    bool has_many = job->array->own_entries.count > MANY_CLASSES;
    uint32_t before = classes->allowed, most = job->entry.shape->policy.max_running;
    /* Many classes do not follow each start. They are hidden in time, so none starts too many. */
    uint32_t each = has_many && allowed && most ? most : allowed;
    if (each != classes->allowed_each)
        VEC_FOREACH(class, &classes->window)
            class_note_change(*class);
    classes->allowed = allowed;
    classes->allowed_each = each;
    if (!allowed && has_many)
        window_hide(classes);

    if (allowed > before)
        window_show(classes, (size_t)(allowed - before) + (before ? 0 : SPARE_CLASSES));
    if (allowed && classes->hidden.count && !classes->hiding_since_ms) {
        classes->hiding_since_ms = MAX(core->now_ms, 1);
        LIST_INSERT_HEAD(&core->hiding, classes, link);
    }
}

uint32_t class_count_eligible(const struct task_class *class)
{
    return class->is_hidden ? 0
                            : MIN(class->queued, class->entry.job->array->classes->allowed_each);
}

/* Before classes go. */
void window_clear(struct classes *classes)
{
    window_show(classes, SIZE_MAX);
    VEC_FOREACH(class, &classes->window)
        (*class)->is_in_window = false;
    classes->window.count = 0;
}

/* After matching. Whether more has come into the queue. */
bool windows_widen(struct core *core)
{
    bool has_widened = false;
    struct classes *classes, *next;
    LIST_FOREACH_SAFE(classes, &core->hiding, link, next) {
        int64_t due_ms = classes->hiding_since_ms + HIDING_MS;
        if (due_ms > core->now_ms && TAILQ_EMPTY(&core->asleep)) {
            due_by(&core->due.tick_ms, due_ms);
            continue;
        }
        struct job *job = classes->hidden.items[0]->entry.job;
        window_show(classes, due_ms > core->now_ms ? classes->window.count + 1 : SIZE_MAX);
        queue_refresh_job(core, job);
        has_widened = true;
    }
    return has_widened;
}
