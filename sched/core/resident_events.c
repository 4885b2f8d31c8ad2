/* What the core hears of resident programs, and what their workers need to know from it. */
#include "sched/core/state/state.h"

void core_attempt_program_is(struct core *core, uint32_t worker, struct attempt_id id,
                             enum program_state state)
{
    struct attempt *attempt = attempt_on_worker(core, worker, id);
    if (attempt)
        attempt->program_state = state;
}

bool core_run_has_work(const struct core *core, uint64_t run)
{
    const struct job *job = job_of_run(core, run);
    return job && !job->is_previous &&
           (tasks_count(job, STATE_RUNNING) || tasks_count(job, STATE_QUEUED) ||
            tasks_count(job, STATE_WAITING));
}

bool core_attempt_is_guest_on(const struct core *core, struct attempt_id id, uint32_t worker)
{
    const struct attempt *attempt = attempt_find(core, id.run, id.task);
    for (int node = 1; attempt && node < attempt->shape->needs.nodes; node++)
        if (attempt->shares[node].worker && attempt->shares[node].worker->base.id == worker)
            return true;
    return false;
}
