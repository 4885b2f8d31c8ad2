/*
 * Samples the memory of every running task's tree, and kills those that outgrow their job's. One
 * pass over /proc, off the loop, serves them all: a pass for each would swamp a large node.
 */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <stdlib.h>

#define LIMITED_INTERVAL_MS 100
#define UNLIMITED_INTERVAL_MS 2000 /* only to learn the peak */
#define REST_PER_WORK 25           /* so sampling takes at most 4% of one cpu */

struct memory_reading {
    struct attempt_id id;
    pid_t shepherd;
    int64_t peak_bytes;
};

struct memory_sample {
    uv_work_t work;
    struct worker_process *worker;
    VEC(struct memory_reading) readings;
    int64_t cost_ms;
};

/* Negative if some process could not be read, and such a sample sets no peak. */
static int64_t tree_bytes(const struct process_list *tree,
                          int64_t (*measure)(const struct process *))
{
    int64_t bytes = 0;
    VEC_FOREACH(process, tree) {
        int64_t own = measure(process);
        if (own < 0)
            return own;
        bytes += own;
    }
    return bytes;
}

/* Forked processes share pages. Dividing those is costly, so it is done only for a new peak. */
int64_t meter_tree_bytes(const struct process_list *tree, int64_t known_bytes)
{
    int64_t bytes = tree_bytes(tree, process_resident_bytes);
    return bytes > known_bytes && tree->count > 1 ? tree_bytes(tree, process_proportional_bytes)
                                                  : bytes;
}

static void reading_take(struct memory_reading *reading, const struct process_list *all)
{
    struct process_list tree = { 0 };
    processes_add_descendants(all, reading->shepherd, &tree);
    int64_t bytes = meter_tree_bytes(&tree, reading->peak_bytes);
    reading->peak_bytes = MAX(reading->peak_bytes, bytes);
    processes_free(&tree);
}

static void sample_take(uv_work_t *work)
{
    struct memory_sample *sample = CONTAINER_OF(work, struct memory_sample, work);
    int64_t before_ms = clock_read_ms(CLOCK_THREAD_CPUTIME_ID);
    struct process_list all = { 0 };
    processes_read(&all);
    VEC_FOREACH(reading, &sample->readings)
        reading_take(reading, &all);
    processes_free(&all);
    sample->cost_ms = clock_read_ms(CLOCK_THREAD_CPUTIME_ID) - before_ms;
}

static void reading_apply(struct worker_process *worker, const struct memory_reading *reading)
{
    struct worker_task *task = task_find(worker, reading->id);
    if (!task || task->phase != TASK_RUNNING)
        return;
    task->peak_bytes = reading->peak_bytes;
    if (task->size.memory_bytes && task->peak_bytes > task->size.memory_bytes)
        task_stop(task, ORDER_KILL, REASON_MEMORY);
}

static void sample_end(uv_work_t *work, int status)
{
    struct memory_sample *sample = CONTAINER_OF(work, struct memory_sample, work);
    struct worker_process *worker = sample->worker;
    VEC_FOREACH(reading, &sample->readings)
        reading_apply(worker, reading);
    worker->meter.is_sampling = false;
    worker->meter.rest_ms = sample->cost_ms * REST_PER_WORK;
    struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (task->phase == TASK_RUNNING)
            meter_watch(task);
    free(sample->readings.items);
    free(sample);
}

static void sample_begin(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, meter.timer);
    if (TAILQ_EMPTY(&worker->active))
        return;
    gpu_meter_tick(worker);
    struct memory_sample *sample = xcalloc(1, sizeof *sample);
    sample->worker = worker;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (task->phase == TASK_RUNNING)
            *VEC_PUSH(&sample->readings) =
                (struct memory_reading){ task->id, slot_shepherd(task->slot), task->peak_bytes };
    worker->meter.is_sampling = true;
    uv_queue_work(worker->loop, &sample->work, sample_take, sample_end);
}

void meter_watch(struct worker_task *task)
{
    struct meter *meter = &task->worker->meter;
    int64_t wanted_ms = task->size.memory_bytes ? LIMITED_INTERVAL_MS : UNLIMITED_INTERVAL_MS;
    uint64_t delay_ms = (uint64_t)MAX(wanted_ms, meter->rest_ms);
    bool is_due_sooner = uv_is_active((uv_handle_t *)&meter->timer) &&
                         uv_timer_get_due_in(&meter->timer) <= delay_ms;
    if (!meter->is_sampling && !is_due_sooner)
        uv_timer_start(&meter->timer, sample_begin, delay_ms, 0);
}

/*
 * A batch system's cgroup may run out before a sample shows it. The kernel's victim may be any of a
 * task's processes, so any failure counts. That is a guess, which is made only where it lets a task
 * go on with more.
 */
void meter_note_kills(struct worker_task *task)
{
    task->oom_kills = task->start.has_memory_range ? node_oom_kills(&task->worker->node) : -1;
}

void meter_blame_kills(struct worker_task *task)
{
    enum reason reason = task->outcome.reason;
    if (task->oom_kills < 0 || (reason != REASON_EXIT && reason != REASON_SIGNAL) ||
        node_oom_kills(&task->worker->node) <= task->oom_kills)
        return;
    task->outcome.reason = REASON_MEMORY;
    task_explain(task, "while it ran, its block ran out of memory and the kernel killed a process");
}
