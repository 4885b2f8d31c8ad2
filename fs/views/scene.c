/* Looking a subject up in the core. */
#include "fs/views/scene.h"

static bool root_find(struct scene *scene)
{
    core_summary(scene->core, &scene->summary);
    return true;
}

static bool job_find(struct scene *scene)
{
    struct job_info *job = &scene->job;
    if (!core_run(scene->core, scene->subject.run, job))
        return false;
    scene->state = state_name(job->state);
    scene->is_ended = state_is_ended(job->state);
    scene->since_ms = MAX(MAX(job->submitted_ms, job->started_ms), job->ended_ms);
    return true;
}

static bool task_find(struct scene *scene)
{
    struct subject subject = scene->subject;
    if (!job_find(scene) || !core_task(scene->core, subject.run, subject.task, &scene->task))
        return false;
    scene->state = state_name(scene->task.state);
    return subject.attempt <= scene->task.attempts;
}

static bool worker_find(struct scene *scene)
{
    struct worker_info *worker = &scene->worker;
    if (!core_worker(scene->core, scene->subject.id, worker))
        return false;
    scene->state = worker_state_name(worker->state);
    scene->is_ended = worker->state == WORKER_LOST;
    scene->since_ms = MAX(worker->joined_ms, worker->lost_ms);
    return true;
}

static bool block_find(struct scene *scene)
{
    struct block_info *block = &scene->block;
    if (!core_block(scene->core, scene->subject.id, block))
        return false;
    scene->state = block_state_name(block->state);
    scene->is_ended = block_state_is_ended(block->state);
    scene->since_ms =
        MAX(MAX(block->requested_ms, block->queued_ms), MAX(block->started_ms, block->ended_ms));
    return true;
}

static bool site_find(struct scene *scene)
{
    if (!core_site(scene->core, scene->now_ms, scene->subject.id, &scene->site))
        return false;
    scene->state = site_state_name(scene->site.state);
    scene->since_ms =
        MAX(scene->since_ms,
            service_core_ms(scene->service, scene->site.file.mtime_ns / MILLISECOND_NS));
    return true;
}

bool scene_find(struct views *views, struct subject subject, struct scene *scene)
{
    static bool (*const finders[])(struct scene *) = {
        [OBJECT_ROOT] = root_find,     [OBJECT_JOB] = job_find,     [OBJECT_TASK] = task_find,
        [OBJECT_WORKER] = worker_find, [OBJECT_BLOCK] = block_find, [OBJECT_SITE] = site_find,
    };
    if (subject.kind != OBJECT_TASK)
        subject.attempt = 0;
    *scene = (struct scene){
        .views = views,
        .service = views->service,
        .core = service_core(views->service),
        .now_ms = service_now_ms(views->service),
        .subject = subject,
        .since_ms = views->mounted_ms,
    };
    return finders[subject.kind](scene);
}

uint32_t scene_task(const struct scene *scene)
{
    if (scene->subject.kind == OBJECT_TASK)
        return scene->subject.task;
    return scene->job.task_count == 1 ? 0 : ALL_TASKS;
}
