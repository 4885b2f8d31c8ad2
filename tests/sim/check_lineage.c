/*
 * Nothing is done on a superseded run. What an attempt's dependencies were when it started is
 * noted, and they must be the same for as long as its task is done.
 */
#include "tests/sim/sim.h"

#include <string.h>

/* Stands for the run of that name, and the attempts of its tasks that matter. 0 if there is none.
 */
static uint64_t input_of(struct sim *sim, const char *name, uint32_t only, bool may_be_stale)
{
    struct job_info job;
    if (!core_job_named(sim->core, name, &job))
        return 0;
    uint64_t input = job.run;
    struct task_info task;
    for (uint32_t at = 0; core_task(sim->core, job.run, at, &task); at++) {
        bool stands = may_be_stale ? state_is_ended(task.state) : task.state == STATE_DONE;
        if (only == ALL_TASKS || only == at)
            input = input * 131 + 2 * task.attempts + stands;
    }
    return input;
}

/* A job here has at most one after or after_each, and one after_any. */
static void inputs_of(struct sim *sim, const struct job_spec *spec, uint32_t task, uint64_t *inputs)
{
    inputs[0] = spec->after.count        ? input_of(sim, *spec->after.items, ALL_TASKS, false)
                : spec->after_each.count ? input_of(sim, *spec->after_each.items, task, false)
                                         : 0;
    inputs[1] = spec->after_any.count ? input_of(sim, *spec->after_any.items, ALL_TASKS, true) : 0;
}

void lineage_note_start(struct sim *sim, struct attempt_id id, const struct job_spec *spec)
{
    struct attempt_info attempt;
    if (!core_attempt(sim->core, id.run, id.task, &attempt) || attempt.started_ms == sim_now(sim))
        inputs_of(sim, spec, id.task,
                  job_with_run(sim, id.run)->tasks[id.task].inputs[id.number % 64]);
}

void check_lineage(struct sim *sim, const struct sim_job *job)
{
    struct job_info info;
    struct job_spec spec;
    if (!job_has_dependencies(job) || !core_run(sim->core, job->run, &info) ||
        !info.tasks[STATE_DONE] || !task_spec(job, ALL_TASKS, &spec))
        return;
    struct task_info task;
    for (uint32_t at = 0; core_task(sim->core, job->run, at, &task); at++) {
        if (task.state != STATE_DONE || task.reason == REASON_ACCEPTED)
            continue;
        uint64_t now[2];
        inputs_of(sim, &spec, at, now);
        for (int i = 0; i < 2; i++)
            if (now[i] && now[i] != job->tasks[at].inputs[task.attempts % 64][i])
                sim_fail(sim, "task %u of %s is done on a superseded run", at, job->name);
    }
    job_spec_free(&spec);
}
