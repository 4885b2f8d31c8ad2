/*
 * Samples how busy the GPUs of running tasks are, with nvidia-smi. That can be slow, so it runs off
 * the loop, and apart from the sampling of memory, which kills.
 */
#include "providers/worker/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QUERY "nvidia-smi --query-gpu=index,uuid,utilization.gpu --format=csv,noheader,nounits"
#define ASK_SECONDS 5
#define INTERVAL_MS (10 * SECOND_MS)

struct gpu_sample {
    uv_work_t work;
    struct worker_process *worker;
    uint64_t last_serial; /* later tasks had not started */
    char *answer;
};

/* From 0 to 1; negative if it is not told, as for a MIG device. CUDA takes the start of a UUID. */
static double load_of(const char *answer, const struct granted_gpus *gpus, size_t position)
{
    struct word number;
    snprintf(number.text, sizeof number.text, "%zu", position);
    const char *name = position < gpus->names.count ? gpus->names.items[position] : number.text;
    for (const char *line = answer; *line; line += strcspn(line, "\n"), line += *line == '\n') {
        char index[16], uuid[96], percent[8];
        if (sscanf(line, "%15[^,], %95[^,], %7[0-9]", index, uuid, percent) == 3 &&
            (text_equal(index, name) || text_starts(uuid, name)))
            return (double)number_of(percent) / 100;
    }
    return -1;
}

static bool is_sampled(const struct worker_task *task)
{
    return task->phase == TASK_RUNNING && task->start.gpus;
}

/* Tasks that share a GPU are each taken to cause an equal part of its load. */
static void task_note_load(struct worker_task *task, const char *answer)
{
    double total = 0;
    for (size_t gpu = 0; gpu < MAX_GPUS; gpu++) {
        if (!(task->start.gpus >> gpu & 1))
            continue;
        double load = load_of(answer, &task->worker->node.gpus, gpu);
        if (load < 0)
            return;
        int sharers = 1;
        const struct worker_task *other;
        TAILQ_FOREACH(other, &task->worker->active, active_link)
            sharers += other != task && is_sampled(other) && other->start.gpus >> gpu & 1;
        total += load / sharers;
    }
    task->gpu_load_sum += total;
    task->gpu_samples++;
}

static void sample_take(uv_work_t *work)
{
    CONTAINER_OF(work, struct gpu_sample, work)->answer = shell_answer(QUERY, ASK_SECONDS);
}

static void sample_end(uv_work_t *work, int status)
{
    struct gpu_sample *sample = CONTAINER_OF(work, struct gpu_sample, work);
    struct worker_task *task;
    TAILQ_FOREACH(task, &sample->worker->active, active_link)
        if (is_sampled(task) && task->serial <= sample->last_serial)
            task_note_load(task, sample->answer);
    free(sample->answer);
    free(sample);
}

void gpu_meter_tick(struct worker_process *worker)
{
    uv_loop_t *loop = worker->meter.timer.loop;
    if (uv_now(loop) < worker->meter.gpus_due_ms)
        return;
    uint64_t last_serial = 0;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        if (is_sampled(task))
            last_serial = MAX(last_serial, task->serial);
    if (!last_serial)
        return;
    worker->meter.gpus_due_ms = uv_now(loop) + INTERVAL_MS;
    struct gpu_sample *sample = xmalloc(sizeof *sample);
    *sample = (struct gpu_sample){ .worker = worker, .last_serial = last_serial };
    uv_queue_work(loop, &sample->work, sample_take, sample_end);
}

void gpu_meter_finish(struct worker_task *task)
{
    struct outcome *outcome = &task->outcome;
    outcome->is_gpu_sampled = task->gpu_samples;
    if (task->gpu_samples)
        outcome->gpu_ms =
            (int64_t)(task->gpu_load_sum / task->gpu_samples * (double)outcome->elapsed_ms);
}
