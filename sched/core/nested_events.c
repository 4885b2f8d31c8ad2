/* Tasks that submit jobs: which task is a job's parent, and whether it now waits for them. */
#include "sched/core/state/state.h"

/* A task of a lane may submit a job before its worker has told that it began. */
bool core_find_attempt(const struct core *core, uint32_t job_id, int64_t index,
                       struct attempt_id *id)
{
    const struct job *job = object_find(&core->jobs, job_id);
    uint32_t position = 0;
    if (!job || (job->array && !indexes_find(tasks_indexes(job), index, &position)))
        return false;
    struct task task = task_get(job, position);
    *id = (struct attempt_id){ job->run, position, task.attempts + (task.ahead != AHEAD_NOT) };
    return task.state == STATE_RUNNING || task.ahead;
}

bool core_parent(const struct core *core, struct attempt_id id, struct parent_info *info)
{
    const struct job *job = job_of_task(core, id.run, id.task);
    const struct attempt *attempt = attempt_find(core, id.run, id.task);
    const struct lane *lane = job ? lane_of_task(core, job, id.task) : NULL;
    if (!job || (attempt ? attempt->id.number != id.number : !lane || !lane_has(lane, id)))
        return false;
    const struct block *block = (attempt ? attempt->shares[0].worker : lane->worker)->block;
    *info = (struct parent_info){
        .index = indexes_at(tasks_indexes(job), id.task),
        .depth = (attempt ? attempt->shape : lane->shape)->needs.depth,
        .site_id = block->site->base.id,
        .site = block->site->name,
        .has_shared_filesystem = block->settings->spec.shared_filesystem,
    };
    return true;
}

/* A job is made after its parent, so the ids fall on the way up. */
bool core_job_descends(const struct core *core, uint32_t id, uint32_t ancestor)
{
    while (id > ancestor) {
        const struct job *job = object_find(&core->jobs, id);
        uint32_t parent = job && job->extras ? run_job(job->extras->parent.run) : 0;
        id = parent < id ? parent : 0;
    }
    return id == ancestor;
}

void core_attempt_waits(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                        bool is_waiting)
{
    core_begin_event(core, now_ms);
    struct attempt *attempt = attempt_on_worker(core, worker, id);
    if (!attempt || attempt->is_waiting == is_waiting)
        return;
    attempt->is_waiting = is_waiting;
    for (int node = 0; node < attempt->shape->needs.nodes; node++) {
        struct worker *holder = attempt->shares[node].worker;
        if (!holder)
            continue;
        holder->lenders += is_waiting ? 1 : -1;
        worker_wake(core, holder);
    }
}
