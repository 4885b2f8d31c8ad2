/* Once nothing fails any more, all that can run ends, and no block is left. */
#include "tests/sim/sim.h"

#include <string.h>

/* A budget may be spent, and a site with GPUs is only for tasks that need them or name it. */
static bool task_can_run(struct sim *sim, const struct needs *needs)
{
    for (const struct sim_site *site = sim->sites; site < sim->sites + sim->site_count; site++) {
        if (site_suits(site, needs) && !site->max_node_hours &&
            (!site->node.gpus || needs->size.gpus || needs->sites.count))
            return true;
    }
    return false;
}

static bool jobs_have_ended(struct sim *sim, const struct strings *names)
{
    struct job_info info;
    VEC_FOREACH(name, names) {
        if (!core_job_named(sim->core, *name, &info) || !state_is_ended(info.state) ||
            info.tasks[STATE_STALE])
            return false;
    }
    return true;
}

static bool terms_have_ended(struct sim *sim, const struct start_rule *rule, uint32_t own_id)
{
    VEC_FOREACH(term, &rule->terms)
        for (struct job_info job = { 0 }; core_job_after(sim->core, job.id, &job);) {
            bool may_matter = term->kind == TERM_SINGLETON ? job.slurm_id < own_id
                                                           : job.slurm_id == term->slurm_id;
            if (may_matter && (!state_is_ended(job.state) || job.tasks[STATE_STALE]))
                return false;
        }
    return true;
}

static void check_task_end(struct sim *sim, const struct sim_job *job, uint32_t task,
                           struct buf *output)
{
    struct task_info info;
    struct job_spec spec;
    core_task(sim->core, job->run, task, &info);
    if (!task_spec(job, task, &spec))
        return;
    bool may_remain = info.state == STATE_QUEUED ? !task_can_run(sim, &spec.needs)
                      : info.state == STATE_WAITING
                          ? !jobs_have_ended(sim, &spec.after) ||
                                !jobs_have_ended(sim, &spec.after_any) ||
                                !jobs_have_ended(sim, &spec.after_each) ||
                                !terms_have_ended(sim, &spec.start, info.slurm_id)
                          : state_is_ended(info.state);
    job_spec_free(&spec);
    buf_clear(output);
    core_explain_job(sim->core, sim_now(sim), job->run, task, output);
    if (!may_remain || !output->len)
        sim_fail(sim, "task %u of %s stays %s: %s", task, job->name, state_name(info.state),
                 buf_text(output));
    if (info.state != STATE_DONE || info.reason == REASON_ACCEPTED)
        return;
    struct attempt_id id = { job->run, task, info.attempts };
    buf_clear(output);
    struct word own = output_of(id);
    bool is_read = !journal_read_output(sim->disk.journal, id, STREAM_STDOUT, 0, 9999, output);
    /* That of the attempts which it continues comes first. */
    size_t skipped =
        strstr(job->text, "checkpoint") ? output->len - MIN(output->len, strlen(own.text)) : 0;
    if (!is_read || strcmp(buf_text(output) + skipped, own.text) != 0 || !job->tasks[task].is_done)
        sim_fail(sim, "task %u of %s is done without its output or history", task, job->name);
}

void check_stop(struct sim *sim)
{
    VEC_FOREACH(block, &sim->blocks) {
        if (block->state == BATCH_QUEUED)
            sim_fail(sim, "block %u is left queued by a clean unmount", block->id);
    }
}

void check_end(struct sim *sim)
{
    struct buf text = { 0 };
    for (const struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++) {
        struct job_info info;
        bool exists = core_job_named(sim->core, job->name, &info);
        for (uint32_t task = 0; exists && task < info.task_count; task++)
            check_task_end(sim, job, task, &text);
    }
    buf_free(&text);
    if (core_outlook(sim->core, sim_now(sim)) == OUTLOOK_BUSY)
        sim_fail(sim, "nothing more will happen, and the root's wait would not return");
    VEC_FOREACH(block, &sim->blocks) {
        if (block->state != BATCH_GONE)
            sim_fail(sim, "block %u is left with the batch system", block->id);
    }
    struct block_info block = { 0 };
    while (core_block_after(sim->core, block.id, &block)) {
        if (!block_state_is_ended(block.state) || block.is_at_provider)
            sim_fail(sim, "block %u stays %s", block.id, block_state_name(block.state));
    }
}
