/* `status` and `status.json` of a folder of jobs. */
#include "fs/views/internal.h"

void folder_facts(const struct view_context *ctx, struct facts *facts)
{
    const char *states[STATE_COUNT];
    uint64_t jobs[STATE_COUNT] = { 0 }, tasks[STATE_COUNT] = { 0 };
    for (struct job_info job = { 0 }; core_job_in_after(ctx->core, ctx->folder.id, job.id, &job);) {
        jobs[job.state]++;
        for (int state = 0; state < STATE_COUNT; state++)
            tasks[state] += job.tasks[state];
    }
    for (int state = 0; state < STATE_COUNT; state++)
        states[state] = state_name(state);
    fact_text(facts, "name", ctx->folder.name);
    fact_counts(facts, "jobs", states, jobs, STATE_COUNT);
    fact_counts(facts, "tasks", states, tasks, STATE_COUNT);
}
