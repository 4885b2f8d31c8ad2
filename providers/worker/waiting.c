/*
 * Tells the mount whether a task that has submitted jobs is now waiting for them, so that they may
 * have its cpus. It may wait in any way, such as by polling for a file, so its processes decide:
 *
 *   at once       one of pilotfs's commands is asking about the queue, and nothing else is at work
 *   over a while  it has mostly been asleep, or mostly been asking
 *
 * Only the tasks that the mount names are sampled.
 */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_GAP_MS 10
#define LONGEST_GAP_MS 250
#define WINDOW_MS 600
#define REST_PER_WORK 10

struct activity {
    struct attempt_id id;
    pid_t shepherd;
    uint64_t cpu_ticks;
    bool is_working, is_asking;
};

struct activity_sample {
    uv_work_t work;
    struct worker_process *worker;
    VEC(struct activity) tasks;
    int64_t cost_ms;
};

/* ---- Off the loop ---- */

static bool word_is_among(const char *word, const char *const *words)
{
    while (*words && !text_equal(word, *words))
        words++;
    return *words;
}

static bool process_is_asking(pid_t pid)
{
    static const char *const askers[] = { "squeue", "sacct", "scontrol", NULL };
    static const char *const clients[] = { "pilotfs", "sbatch", NULL };
    static const char *const commands[] = { "wait", "run", "cat", "ls", NULL };
    static const char *const options[] = { "--wait", "-w", "-W", NULL };
    struct buf line = { 0 };
    proc_read_file(pid, "cmdline", &line);
    const char *program = basename(buf_text(&line));
    bool is_asking = word_is_among(program, askers);
    size_t first = strlen(buf_text(&line)) + 1;
    for (size_t at = first; at < line.len && word_is_among(program, clients);
         at += strlen(line.data + at) + 1)
        is_asking |= word_is_among(line.data + at, options) ||
                     (at == first && word_is_among(line.data + at, commands));
    buf_free(&line);
    return is_asking;
}

/* The ranks of an srun may be on other nodes, or another's children. */
static void activity_add(struct activity *activity, const struct process *process)
{
    struct buf stat = { 0 };
    proc_read_file(process->pid, "stat", &stat);
    for (int field = STAT_USER_TICKS; field <= STAT_CHILD_SYSTEM_TICKS; field++)
        activity->cpu_ticks += proc_stat_field(&stat, field);
    const char *name_end = strrchr(buf_text(&stat), ')');
    bool is_running = name_end && (text_starts(name_end, ") R") || text_starts(name_end, ") D"));
    if (process_is_asking(process->pid))
        activity->is_asking = true;
    else
        activity->is_working |= is_running || process->is_srun;
    buf_free(&stat);
}

static void sample_take(uv_work_t *work)
{
    struct activity_sample *sample = CONTAINER_OF(work, struct activity_sample, work);
    int64_t before_ms = clock_read_ms(CLOCK_THREAD_CPUTIME_ID);
    struct process_list all = { 0 };
    processes_read(&all);
    VEC_FOREACH(activity, &sample->tasks) {
        struct process_list tree = { 0 };
        processes_add_descendants(&all, activity->shepherd, &tree);
        VEC_FOREACH(process, &tree)
            activity_add(activity, process);
        processes_free(&tree);
    }
    processes_free(&all);
    sample->cost_ms = clock_read_ms(CLOCK_THREAD_CPUTIME_ID) - before_ms;
}

/* ---- On the loop ---- */

static void watch_tell(struct worker_task *task, bool is_waiting)
{
    struct task_watch *watch = &task->watch;
    if ((watch->is_told && watch->is_waiting == is_waiting) || !task->worker->is_joined)
        return;
    watch->is_told = true;
    watch->is_waiting = is_waiting;
    uplink_send(task->worker->uplink, &(struct message){ .kind = MESSAGE_WAITING,
                                                         .attempt = task->id,
                                                         .is_waiting = is_waiting });
}

static void watch_note(struct worker_task *task, const struct activity *activity, uint64_t now_ms)
{
    struct watch_window *window = &task->watch.window;
    if (!window->samples++) {
        window->began_ms = now_ms;
        window->cpu_ticks = activity->cpu_ticks;
    }
    window->working += activity->is_working;
    window->asking += activity->is_asking;
    if (activity->is_asking && !activity->is_working)
        watch_tell(task, true);
    int64_t window_ms = (int64_t)(now_ms - window->began_ms);
    if (window_ms < WINDOW_MS)
        return;
    int64_t cpu_ms =
        (int64_t)(activity->cpu_ticks - window->cpu_ticks) * SECOND_MS / sysconf(_SC_CLK_TCK);
    bool has_slept = 2 * cpu_ms < window_ms && 2 * window->working < window->samples;
    watch_tell(task, has_slept || 2 * window->asking >= window->samples);
    *window = (struct watch_window){ 0 };
}

static void sample_begin(uv_timer_t *timer);

static void sample_end(uv_work_t *work, int status)
{
    struct activity_sample *sample = CONTAINER_OF(work, struct activity_sample, work);
    struct worker_process *worker = sample->worker;
    struct watcher *watcher = &worker->watcher;
    VEC_FOREACH(activity, &sample->tasks) {
        struct worker_task *task = task_find(worker, activity->id);
        if (task && task->phase == TASK_RUNNING)
            watch_note(task, activity, uv_now(worker->loop));
    }
    watcher->is_sampling = false;
    watcher->rest_ms = sample->cost_ms * REST_PER_WORK;
    watcher->gap_ms = MIN(2 * watcher->gap_ms, LONGEST_GAP_MS);
    if (!TAILQ_EMPTY(&worker->active))
        uv_timer_start(&watcher->timer, sample_begin, MAX(watcher->gap_ms, watcher->rest_ms), 0);
    free(sample->tasks.items);
    free(sample);
}

static void sample_begin(uv_timer_t *timer)
{
    struct worker_process *worker = CONTAINER_OF(timer, struct worker_process, watcher.timer);
    struct activity_sample *sample = xcalloc(1, sizeof *sample);
    sample->worker = worker;
    bool is_any_staging = false;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link) {
        is_any_staging |= task->watch.is_on && task->phase == TASK_STAGING_IN;
        if (task->watch.is_on && task->phase == TASK_RUNNING)
            *VEC_PUSH(&sample->tasks) =
                (struct activity){ .id = task->id, .shepherd = slot_shepherd(task->slot) };
    }
    worker->watcher.is_sampling = sample->tasks.count;
    if (sample->tasks.count) {
        uv_queue_work(worker->loop, &sample->work, sample_take, sample_end);
        return;
    }
    free(sample);
    if (is_any_staging)
        uv_timer_start(timer, sample_begin, LONGEST_GAP_MS, 0);
}

void task_watch(struct worker_task *task)
{
    struct watcher *watcher = &task->worker->watcher;
    task->watch.is_on = true;
    task->watch.is_told = false;
    watcher->gap_ms = FIRST_GAP_MS;
    uint64_t delay_ms = MAX(FIRST_GAP_MS, watcher->rest_ms);
    bool is_due_sooner = uv_is_active((uv_handle_t *)&watcher->timer) &&
                         uv_timer_get_due_in(&watcher->timer) <= delay_ms;
    if (!watcher->is_sampling && !is_due_sooner)
        uv_timer_start(&watcher->timer, sample_begin, delay_ms, 0);
}
