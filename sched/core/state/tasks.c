/*
 * The states of a job's tasks.
 *
 *   held <-> waiting <-> queued -> running -> done, failed or cancelled
 *
 * A running task is pending again (held, waiting or queued) after a retry, a lost worker or a
 * preemption. A pending one may be cancelled or turn invalid. Done turns stale when something
 * upstream runs anew. `retry` and `redo` make an ended task pending, `accept` makes it done, and
 * `update` drops one whose line has gone. Follow each change with job_refresh.
 *
 * An array keeps its tasks in pages, and a page whose tasks are all alike keeps one value, so only
 * the part of an array that is under way costs memory.
 */
#include "sched/core/state/state.h"

bool task_equal(struct task a, struct task b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static uint32_t page_count(const struct array *array)
{
    return howmany(array->size, PAGE_TASKS);
}

uint32_t page_size(const struct array *array, uint32_t page)
{
    return MIN(PAGE_TASKS, array->size - page * PAGE_TASKS);
}

/* Every task starts held. indexes is NULL for a plain job. */
void tasks_create(struct core *core, struct job *job, const struct indexes *indexes)
{
    if (indexes) {
        struct array *array = job->array = xcalloc(1, sizeof *array);
        VEC_FOREACH(span, indexes)
            *VEC_PUSH(&array->indexes) = *span;
        array->size = array->counts[STATE_HELD] = indexes_size(indexes);
        array->pages = xcalloc(page_count(array), sizeof *array->pages);
        for (uint32_t page = 0; page < page_count(array); page++)
            array->pages[page].unended = (uint16_t)page_size(array, page);
    }
    core->task_counts[STATE_HELD] += tasks_size(job);
}

void tasks_uncount(struct core *core, const struct job *job)
{
    for (enum state state = 0; state < TASK_STATE_COUNT; state++)
        core->task_counts[state] -= tasks_count(job, state);
}

void tasks_free(struct job *job)
{
    struct array *array = job->array;
    if (!array)
        return;
    for (uint32_t page = 0; page < page_count(array); page++)
        free(array->pages[page].tasks);
    free(array->pages);
    free(array->indexes.items);
    free(array->own_entries.items);
    free(array);
}

uint32_t tasks_size(const struct job *job)
{
    return job->array ? job->array->size : 1;
}

uint32_t tasks_count(const struct job *job, enum state state)
{
    return job->array ? job->array->counts[state] : job->only.state == state;
}

const struct indexes *tasks_indexes(const struct job *job)
{
    static const struct indexes only_one = { 0 };
    return job->array ? &job->array->indexes : &only_one;
}

struct task task_get(const struct job *job, uint32_t task)
{
    if (!job->array)
        return job->only;
    const struct page *page = &job->array->pages[task / PAGE_TASKS];
    return page->tasks ? page->tasks[task % PAGE_TASKS] : page->same;
}

/* Keeps every count true as `count` tasks from `task` on, in one page, change. */
static void tasks_account(struct core *core, struct job *job, uint32_t task, int count,
                          struct task from, struct task to)
{
    assert(tasks_count(job, from.state) >= (uint32_t)count);
    if (!job->is_previous) {
        core->task_counts[from.state] -= count;
        core->task_counts[to.state] += count;
    }
    if (state_is_ended(from.state) && (!state_is_ended(to.state) || to.state == STATE_DROPPED)) {
        job->epoch++;
        lineage_note_rerun(core, job, task, (uint32_t)count);
    }
    if (state_is_ended(from.state) ? !state_is_ended(to.state)
                                   : state_is_ended(to.state) && job->array)
        progress_forget(core, job, task, (uint32_t)count);
    if (from.ahead && to.ahead && !job->is_previous && !core->is_restoring)
        lanes_recall_job(core, job);
    struct array *array = job->array;
    if (!array)
        return;
    array->ahead += count * (!from.ahead - !to.ahead);
    if (to.state == STATE_QUEUED && !to.ahead)
        array->unsent_from = MIN(array->unsent_from, task);
    array->counts[from.state] -= count;
    array->counts[to.state] += count;
    array->attempts += count * ((int64_t)to.attempts - (int64_t)from.attempts);
    array->preemptions += count * ((int64_t)to.preemptions - (int64_t)from.preemptions);
    if (to.state == STATE_QUEUED)
        array->queued_from = MIN(array->queued_from, task);
    if (array->classes && (from.state == STATE_QUEUED) != (to.state == STATE_QUEUED))
        classes_note_queued(job, task, (uint32_t)count, to.state == STATE_QUEUED);

    struct page *page = edit_page(core, job, task / PAGE_TASKS);
    page->queued += count * ((to.state == STATE_QUEUED) - (from.state == STATE_QUEUED));
    page->unended += count * (state_is_ended(from.state) - state_is_ended(to.state));
}

static void page_collapse(struct page *page, uint32_t size)
{
    for (uint32_t i = 1; i < size; i++)
        if (!task_equal(page->tasks[i], page->tasks[0]))
            return;
    page->same = page->tasks[0];
    free(page->tasks);
    page->tasks = NULL;
}

static void page_expand(struct page *page, uint32_t size)
{
    if (page->tasks)
        return;
    page->tasks = xmalloc(size * sizeof *page->tasks);
    for (uint32_t i = 0; i < size; i++)
        page->tasks[i] = page->same;
}

/* For a list, whose indexes are one span. */
void tasks_grow(struct core *core, struct job *job, uint32_t size)
{
    struct array *array = job->array;
    uint32_t old_size = array->size, last = page_count(array) - 1, kept = page_size(array, last);
    slurm_ids_grow(core, job, size - old_size);
    array->size = array->indexes.items[0].count = size;
    array->counts[STATE_HELD] += size - old_size;
    core->task_counts[STATE_HELD] += size - old_size;
    array->pages = xrealloc(array->pages, page_count(array) * sizeof *array->pages);

    struct page *page = edit_page(core, job, last);
    uint32_t added = page_size(array, last) - kept;
    page_expand(page, kept);
    page->tasks = xrealloc(page->tasks, (kept + added) * sizeof *page->tasks);
    memset(page->tasks + kept, 0, added * sizeof *page->tasks);
    page->unended += added;
    while (++last < page_count(array))
        array->pages[last] = (struct page){ .unended = (uint16_t)page_size(array, last) };
}

/* A task in a lane that is no longer simply to run may have begun on what it had then. */
static struct task task_note_outdated(struct task old, struct task new)
{
    if (old.ahead && new.ahead == AHEAD_SENT &&new.state != STATE_QUEUED &&new.state != STATE_HELD)
        new.ahead = AHEAD_OUTDATED;
    return new;
}

void task_put(struct core *core, struct job *job, uint32_t task, struct task value)
{
    struct task old = task_get(job, task);
    value = task_note_outdated(old, value);
    if (task_equal(old, value))
        return;
    tasks_account(core, job, task, 1, old, value);
    if (!job->array) {
        edit_job(core, job)->only = value;
        return;
    }
    struct page *page = &job->array->pages[task / PAGE_TASKS];
    uint32_t size = page_size(job->array, task / PAGE_TASKS);
    page_expand(page, size);
    page->tasks[task % PAGE_TASKS] = value;
    bool is_last = task % PAGE_TASKS == size - 1;
    bool is_all_queued = page->queued == size && old.state != STATE_QUEUED;
    if (is_last || is_all_queued || (!page->unended && !state_is_ended(old.state)))
        page_collapse(page, size);
}

/* For a page whose tasks are all alike. */
void page_fill(struct core *core, struct job *job, uint32_t page, struct task value)
{
    struct task *same = &job->array->pages[page].same;
    value = task_note_outdated(*same, value);
    tasks_account(core, job, page * PAGE_TASKS, (int)page_size(job->array, page), *same, value);
    *same = value;
}

static bool task_map(struct core *core, struct job *job, uint32_t task, task_fn *change,
                     const void *argument)
{
    struct task old = task_get(job, task), new = change(job, old, argument);
    task_put(core, job, task, new);
    return !task_equal(old, new);
}

static uint32_t page_map(struct core *core, struct job *job, uint32_t number, task_fn *change,
                         const void *argument)
{
    const struct page *page = &job->array->pages[number];
    uint32_t size = page_size(job->array, number), changed = 0;
    if (page->tasks) {
        for (uint32_t i = 0; i < size; i++)
            changed += task_map(core, job, number * PAGE_TASKS + i, change, argument);
        return changed;
    }
    struct task new = change(job, page->same, argument);
    if (task_equal(new, page->same))
        return 0;
    page_fill(core, job, number, new);
    return size;
}

/* Applies change to one task or to ALL_TASKS, and returns how many it changed. */
uint32_t tasks_map(struct core *core, struct job *job, uint32_t task, task_fn *change,
                   const void *argument)
{
    uint32_t changed = 0;
    if (task != ALL_TASKS || !job->array)
        changed = task_map(core, job, job->array ? task : 0, change, argument);
    else
        for (uint32_t page = 0; page < page_count(job->array); page++)
            changed += page_map(core, job, page, change, argument);
    if (changed)
        depend_notify_task(core, job, task);
    return changed;
}

static bool page_may_have(const struct page *page, enum state state)
{
    if (!page->tasks)
        return page->same.state == state;
    return state != STATE_QUEUED || page->queued;
}

/* The first task in that state at or after from, or ALL_TASKS. */
uint32_t tasks_find(const struct job *job, uint32_t from, enum state state)
{
    if (!tasks_count(job, state))
        return ALL_TASKS;
    for (uint32_t task = from; task < tasks_size(job);) {
        if (job->array && !page_may_have(&job->array->pages[task / PAGE_TASKS], state))
            task += PAGE_TASKS - task % PAGE_TASKS;
        else if (task_get(job, task).state == state)
            return task;
        else
            task++;
    }
    return ALL_TASKS;
}

uint32_t tasks_count_ahead(const struct job *job)
{
    return job->array ? job->array->ahead : job->only.ahead != AHEAD_NOT;
}

uint32_t tasks_first_unsent(const struct job *job)
{
    uint32_t task = tasks_find(job, job->array ? job->array->unsent_from : 0, STATE_QUEUED);
    while (task != ALL_TASKS && task_get(job, task).ahead)
        task = tasks_find(job, task + 1, STATE_QUEUED);
    if (job->array)
        job->array->unsent_from = task;
    return task;
}

/* Whether it has had an attempt that neither succeeded nor still runs. */
static bool task_is_troubled(struct task task)
{
    bool has_good_attempt = task.state == STATE_RUNNING || task.state == STATE_STALE ||
                            (task.state == STATE_DONE && task.reason != REASON_ACCEPTED);
    return task.state != STATE_DROPPED && task.attempts > has_good_attempt;
}

uint32_t tasks_find_troubled(const struct job *job, uint32_t from)
{
    if (job->array && !(job->extras && job->extras->has_failed_attempts))
        return ALL_TASKS;
    for (uint32_t task = from; task < tasks_size(job);) {
        if (task_is_troubled(task_get(job, task)))
            return task;
        bool are_alike = job->array && !job->array->pages[task / PAGE_TASKS].tasks;
        task += are_alike ? PAGE_TASKS - task % PAGE_TASKS : 1;
    }
    return ALL_TASKS;
}

uint32_t tasks_first_unended(const struct job *job)
{
    uint32_t task = 0;
    while (task < tasks_size(job)) {
        if (job->array && !job->array->pages[task / PAGE_TASKS].unended)
            task += PAGE_TASKS;
        else if (state_is_ended(task_get(job, task).state))
            task++;
        else
            return task;
    }
    return tasks_size(job);
}

/* A task that is to run. One that waits must be followed by depend_review_later. */
struct task task_pending(const struct job *job, struct task task)
{
    task.state = job->is_held || list_holds(job) ? STATE_HELD
                 : job_has_edges(job)            ? STATE_WAITING
                                                 : STATE_QUEUED;
    task.reason = REASON_NONE;
    task.exit = 0;
    return task;
}

/* Only a task that is done has the exit code 0. */
struct task task_ended(struct task task, enum state state, enum reason reason, int exit)
{
    task.state = state;
    task.reason = reason;
    task.exit = state == STATE_DONE ? 0 : MAX(exit & 0xff, 1);
    return task;
}

/* One that is to run as if for the first time. Until then, exit 0 means that it had succeeded. */
struct task task_anew(const struct job *job, struct task task)
{
    bool had_succeeded = task.state == STATE_DONE || task.state == STATE_STALE;
    task.failures = task.losses = 0;
    task = task_pending(job, task);
    task.exit = task.attempts && !had_succeeded;
    return task;
}

struct task task_held(const struct job *job, struct task task, const void *unused)
{
    if (task.state == STATE_QUEUED || task.state == STATE_WAITING)
        task.state = STATE_HELD;
    return task;
}

struct task task_released(const struct job *job, struct task task, const void *unused)
{
    if (task.state == STATE_HELD)
        task.state = job_has_edges(job) ? STATE_WAITING : STATE_QUEUED;
    return task;
}

/* Its reason, dependency, lets it return once the fault is mended. */
struct task task_invalid(const struct job *job, struct task task, const void *unused)
{
    if (task.state == STATE_RUNNING || (state_is_ended(task.state) && !task_may_return(task)))
        return task;
    return task_ended(task, STATE_INVALID, REASON_DEPENDENCY, 0);
}

/* Whether it was ended by a dependency, and so waits again when that changes. */
bool task_may_return(struct task task)
{
    return task.reason == REASON_DEPENDENCY &&
           (task.state == STATE_CANCELLED || task.state == STATE_INVALID);
}

uint64_t tasks_attempts(const struct job *job)
{
    return job->array ? job->array->attempts : job->only.attempts;
}

uint32_t tasks_count_pending(const struct job *job)
{
    return tasks_count(job, STATE_HELD) + tasks_count(job, STATE_WAITING) +
           tasks_count(job, STATE_QUEUED);
}

uint32_t tasks_count_accepted(const struct job *job)
{
    uint32_t count = 0;
    for (uint32_t task = 0; task < tasks_size(job) && tasks_count(job, STATE_DONE);) {
        bool is_alike = job->array && !job->array->pages[task / PAGE_TASKS].tasks;
        uint32_t alike = is_alike ? page_size(job->array, task / PAGE_TASKS) : 1;
        count += task_get(job, task).reason == REASON_ACCEPTED ? alike : 0;
        task += alike;
    }
    return count;
}
