/* What must hold of jobs and results, whatever has failed. */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- No accepted job is missing, and none forgets a result ---- */

static void check_job(struct sim *sim, const struct sim_job *job)
{
    struct job_info info;
    if (!core_job_named(sim->core, job->name, &info) || info.run != job->run)
        sim_fail(sim, "job %s was accepted, and is missing", job->name);
    uint32_t tasks[STATE_COUNT] = { 0 };
    for (uint32_t task = 0; task < info.task_count; task++) {
        struct task_info about;
        if (!core_task(sim->core, job->run, task, &about))
            sim_fail(sim, "job %s has no task %u", job->name, task);
        bool keeps_result =
            about.state == STATE_DONE || (about.state == STATE_STALE && job_has_dependencies(job));
        if (job->tasks[task].is_done && !keeps_result && !job->may_run_again)
            sim_fail(sim, "task %u of %s was done, and is %s", task, job->name,
                     state_name(about.state));
        tasks[about.state]++;
    }
    if (memcmp(tasks, info.tasks, sizeof tasks) != 0)
        sim_fail(sim, "the counts of job %s are not those of its tasks", job->name);
}

void check_jobs(struct sim *sim)
{
    if (!sim->core || sim->service->needs_turn)
        return;
    uint64_t expected = 0, found = 0;
    for (const struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++) {
        if (job->run && !job->is_removing) {
            check_job(sim, job);
            check_lineage(sim, job);
            expected++;
        }
    }
    struct summary summary;
    core_summary(sim->core, &summary);
    for (enum state state = 0; state < STATE_COUNT; state++)
        found += summary.jobs[state];
    if (found != expected)
        sim_fail(sim, "there are %" PRIu64 " jobs, not %" PRIu64, found, expected);
}

/* ---- A restart changes nothing that was committed ---- */

static void describe_job(struct sim *sim, const struct job_info *job, struct buf *text)
{
    buf_printf(text, "%s %" PRIx64 " %" PRIx64 " %s %s %d %" PRId64 " %" PRId64 ":", job->name,
               job->run, job->previous, state_name(job->state), reason_name(job->reason) ?: "-",
               job->exit, job->started_ms, job->ended_ms);
    struct task_info task;
    for (uint32_t at = 0; core_task(sim->core, job->run, at, &task); at++)
        buf_printf(text, " %s/%u/%u", state_name(task.state), task.attempts, task.preemptions);
    buf_puts(text, "\n");
}

static void describe_worker(const struct worker_info *worker, struct buf *text)
{
    buf_printf(text, "worker %u %s %s %u %d %d %" PRId64 " %" PRId64 "\n", worker->id,
               worker_state_name(worker->state), worker->host, worker->block, worker->free.cpus,
               worker->free.gpus, worker->free.memory_bytes, worker->ends_ms);
}

static void describe_block(const struct block_info *block, struct buf *text)
{
    buf_printf(text, "block %u %s %s %d %d %u %" PRId64 " %" PRId64 "\n", block->id,
               block_state_name(block->state), block->site_name, block->is_at_provider,
               block->nodes, block->tasks_running, block->walltime_ms, block->ends_ms);
}

/* Its time may come while the mount is away. */
static bool job_awaits_time(struct sim *sim, uint64_t run)
{
    const struct sim_job *job = job_with_run(sim, run);
    return job && (strstr(job->text, "--begin") || strstr(job->text, "+1"));
}

static char *describe_jobs(struct sim *sim)
{
    struct buf text = { 0 };
    for (struct job_info job = { 0 }; core_job_after(sim->core, job.id, &job);)
        if (!job_awaits_time(sim, job.run))
            describe_job(sim, &job, &text);
    return buf_take(&text);
}

static char *describe_sites(struct sim *sim)
{
    struct buf text = { 0 };
    for (struct worker_info worker = { 0 }; core_worker_after(sim->core, worker.id, &worker);)
        describe_worker(&worker, &text);
    for (struct block_info block = { 0 }; core_block_after(sim->core, block.id, &block);)
        describe_block(&block, &text);
    for (struct site_info site = { 0 }; core_site_after(sim->core, 0, site.id, &site);)
        buf_printf(&text, "site %s %s %" PRId64 "\n", site.name, site_state_name(site.state),
                   site.retry_ms);
    return buf_take(&text);
}

void check_before_restart(struct sim *sim)
{
    sim->jobs_before = describe_jobs(sim);
    sim->sites_before = describe_sites(sim);
}

static void check_same(struct sim *sim, char **before, char *after)
{
    if (*before && strcmp(*before, after) != 0)
        sim_fail(sim, "a restart changed\n%sto\n%s", *before, after);
    string_replace(before, NULL);
    free(after);
}

void check_adopted(struct sim *sim)
{
    struct block_info info;
    VEC_FOREACH(block, &sim->blocks)
        if (core_block(sim->core, block->id, &info) && info.is_at_provider && !block->is_watched)
            sim_fail(sim, "block %u is not watched after a restart", block->id);
}

/* Settling may request blocks, but gives no job a new state while every worker is away. */
void check_restart(struct sim *sim)
{
    check_same(sim, &sim->sites_before, describe_sites(sim));
    core_settle(mount_core(sim), sim_now(sim));
    check_same(sim, &sim->jobs_before, describe_jobs(sim));
}

/* ---- No task has two results ---- */

void check_report(struct sim *sim, const struct attempt_report *report)
{
    struct attempt_id id = report->id;
    struct sim_job *job = job_with_run(sim, id.run);
    sim->tally->attempts++;
    if (!job)
        return;
    struct sim_task *task = &job->tasks[id.task];
    if ((task->is_done && !job->may_run_again) || id.number <= task->reported)
        sim_fail(sim, "task %u of %s has a second result, of attempt %u", id.task, job->name,
                 id.number);
    if (report->state == STATE_DONE && task->executed < id.number)
        sim_fail(sim, "task %u of %s is done, and never ran", id.task, job->name);
    if (report->state == STATE_FAILED && task->sent_ahead == id.number &&
        task->executed < id.number)
        sim_fail(sim, "task %u of %s was only sent ahead, and has failed", id.task, job->name);
    task->reported = id.number;
    task->is_done = report->state == STATE_DONE;
    task->was_lost = report->outcome.reason == REASON_LOST && task->executed >= id.number;
    sim->tally->losses += task->was_lost;
}

/* A crash of the mount is no reason to lose a task whose worker lives. */
void check_loss(struct sim *sim, const struct attempt_report *report)
{
    if (report->outcome.reason != REASON_LOST || report->nodes > 1)
        return;
    VEC_FOREACH(worker, &sim->workers) {
        VEC_FOREACH(execution, &worker->executions) {
            if (attempt_id_equal(execution->id, report->id) && !worker->has_left &&
                !worker->was_given_up && !worker->was_stopped)
                sim_fail(sim, "an attempt is called lost while it is safe on %s", worker->host);
        }
    }
}

/* ---- No worker is given up on too soon, or with its results unread ---- */

void check_spool_collected(struct sim *sim, const struct sim_worker *worker)
{
    if (worker->has_spool && !worker->is_collected)
        sim_fail(sim, "%s is lost before its spool is collected", worker->host);
}

void check_giving_up(struct sim *sim, const struct sim_worker *worker)
{
    if (worker->id || sim_now(sim) < MAX(worker->alone_since_ms, sim->mount_ms) + WORKER_TIMEOUT_MS)
        sim_fail(sim, "%s is given up on before its worker_timeout", worker->host);
    check_spool_collected(sim, worker);
}
