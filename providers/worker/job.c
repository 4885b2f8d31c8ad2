/* The launches that the mount has described. */
#include "providers/worker/worker.h"

#include <stdlib.h>
#include <unistd.h>

static struct job *job_find(const struct worker *worker, uint64_t id)
{
    struct job *job;
    HASH_FIND(hh, worker->jobs, &id, sizeof id, job);
    return job;
}

void job_learn(struct worker *worker, uint64_t id, struct bytes packed)
{
    struct launch *launch = job_find(worker, id) ? NULL : launch_unpack(packed);
    if (!launch)
        return;
    struct job *job = xmalloc(sizeof *job);
    *job = (struct job){ .id = id, .users = 1, .launch = launch };
    HASH_ADD(hh, worker->jobs, id, sizeof id, job);
}

struct job *job_hold(struct worker *worker, uint64_t id)
{
    struct job *job = job_find(worker, id);
    if (job)
        job->users++;
    return job;
}

void job_release(struct job *job)
{
    if (!job || --job->users)
        return;
    if (job->script_path)
        unlink(job->script_path);
    free(job->script_path);
    strings_free(&job->needed);
    launch_free(job->launch);
    free(job);
}

void job_forget(struct worker *worker, uint64_t id)
{
    struct job *job = job_find(worker, id);
    if (job)
        HASH_DEL(worker->jobs, job);
    job_release(job);
}

void jobs_forget(struct worker *worker)
{
    while (worker->jobs)
        job_forget(worker, worker->jobs->id);
}
