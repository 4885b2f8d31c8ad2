/* The core as a whole: its start and stop, and the order in which it settles after events. */
#include "sched/core/needs.h"
#include "sched/core/records/records.h"

struct core *core_new(void)
{
    struct core *core = xcalloc(1, sizeof *core);
    core->is_restoring = true;
    TAILQ_INIT(&core->awake);
    TAILQ_INIT(&core->asleep);
    TAILQ_INIT(&core->lost);
    TAILQ_INIT(&core->lanes.open);
    TAILQ_INIT(&core->lanes.recalled);
    core->due.tick_ms = core->due.plan_ms = core->due.replan_ms = NEVER_MS;
    core->due.preempt_ms = core->due.tally_ms = core->due.fault_ms = NEVER_MS;
    return core;
}

void core_free(struct core *core)
{
    if (!core)
        return;
    core->is_restoring = true; /* so that tearing down is neither logged nor recorded */
    faults_free(core);
    while (!RB_EMPTY(&core->jobs))
        job_discard(core, (struct job *)RB_ROOT(&core->jobs));
    while (!RB_EMPTY(&core->folders))
        folder_forget(core, (struct folder *)RB_ROOT(&core->folders));
    while (!RB_EMPTY(&core->workers))
        worker_forget(core, (struct worker *)RB_ROOT(&core->workers));
    while (!RB_EMPTY(&core->blocks))
        block_forget(core, (struct block *)RB_ROOT(&core->blocks));
    while (!RB_EMPTY(&core->sites))
        site_forget(core, (struct site *)RB_ROOT(&core->sites));
    while (!RB_EMPTY(&core->settings))
        settings_forget(core, (struct settings *)RB_ROOT(&core->settings));
    free(core->reviews.items);
    free(core->node_kinds.items);
    free(core->lanes.filled.items);
    free(core->id_index.items);
    free(core->reruns.items);
    free(core->announcements.items);
    free(core->effects.items);
    free(core->dirty.items);
    strings_free(&core->full_effect_texts);
    buf_free(&core->effect_text);
    buf_free(&core->scratch);
    free(core);
}

static bool take_if_due(struct core *core, int64_t *due_ms)
{
    if (*due_ms > core->now_ms)
        return false;
    *due_ms = NEVER_MS;
    core->version++;
    return true;
}

static void core_schedule(struct core *core)
{
    match(core);
    if (take_if_due(core, &core->due.tick_ms)) {
        OBJECT_FOREACH(site, site, &core->sites) {
            blocks_tick(core, site);
            hosts_tick(core, site);
        }
        match(core);
    }
    if (take_if_due(core, &core->due.preempt_ms)) {
        preempt(core);
        match(core);
    }
    if (take_if_due(core, &core->due.plan_ms) || take_if_due(core, &core->due.replan_ms))
        plan_and_request(core);
    else if (core->is_head_start_due)
        plan_head_start(core);
    core->is_head_start_due = false;
}

int64_t core_settle(struct core *core, int64_t now_ms)
{
    core->now_ms = MAX(core->now_ms, now_ms);
    if (!core->is_stopping && take_if_due(core, &core->due.fault_ms)) {
        shortages_review(core);
        groups_review(core);
        retrials_review(core);
    }
    gates_tick(core);
    depend_review(core);
    if (!core->is_stopping)
        core_schedule(core);
    lanes_tend(core);
    jobs_announce(core);
    blocks_trim(core);
    if (take_if_due(core, &core->due.tally_ms) || core->is_stopping)
        core_save_tallies(core);
    if (core->is_stopping)
        return NEVER_MS;
    /* Matching may have started a task that a gate waits for. */
    if (!TAILQ_EMPTY(&core->awake) || core->reviews.count)
        return core->now_ms;
    return MIN(MIN(MIN(MIN(core->due.tick_ms, gates_due_ms(core)), core->due.plan_ms),
                   core->due.replan_ms),
               MIN(MIN(core->due.preempt_ms, core->due.tally_ms),
                   MIN(core->due.fault_ms, lanes_due_ms(core))));
}

static void job_resume(struct core *core, struct job *job)
{
    job->announced = job->state;
    job_resume_needs(core, job);
    gate_bind(core, job);
    pairings_restore(core, job);
    job_watch_parent(core, job);
    depth_pass_on(core, job);
    if (job->phase == PHASE_WRITING && job->entry.shape && !job->is_whole) {
        job_set_phase(core, job, PHASE_MOUNT_DIED);
        job_refresh(core, job);
    } else if (job->phase == PHASE_WRITING) {
        job_submit(core, job);
    }
    job->entry.since_ms = core->now_ms;
    if (job->extras && job->extras->previous)
        job_retire(core, job->extras->previous);
    if (job->is_awaited)
        depend_notify(core, job->name, job);
    lineage_note_run(core, job);
    depend_review_later(core, job, ALL_TASKS);
}

static void block_resume(struct core *core, struct block *block)
{
    block->was_restored = true;
    block->idle_since_ms = core->now_ms;
    if (block->is_at_provider && block->is_cancelling)
        block_send(core, block, EFFECT_CANCEL_BLOCK);
    else if (block->state == BLOCK_SUBMITTING)
        block_send(core, block, EFFECT_SUBMIT_BLOCK);
}

void core_resume(struct core *core, int64_t now_ms)
{
    core_begin_event(core, now_ms);
    core->is_restoring = false;
    records_finish_restoring(core);
    OBJECT_FOREACH(site, site, &core->sites)
        if (site_is_in_force(site))
            site_ask_provider(core, site);
    OBJECT_FOREACH(block, block, &core->blocks)
        block_resume(core, block);
    OBJECT_FOREACH(job, job, &core->jobs) {
        job_enter_folder(core, job);
        globs_resume(core, job);
    }
    OBJECT_FOREACH(job, job, &core->jobs)
        job_resume(core, job);
    sites_changed(core, NULL);
}

static void block_wind_down(struct core *core, struct block *block, bool cancel)
{
    if (cancel)
        block_cancel(core, block, "the mount was stopped with --cancel");
    else if (!block->tasks_running)
        block_drain(core, block, "the mount was stopped");
    else
        block_dismiss_idle(core, block);
}

void core_stop(struct core *core, int64_t now_ms, bool cancel)
{
    core_begin_event(core, now_ms);
    core->is_stopping = true;
    if (cancel)
        OBJECT_FOREACH(job, job, &core->jobs)
            if (!state_is_ended(job->state))
                job_cancel(core, job, ALL_TASKS);
    OBJECT_FOREACH(block, block, &core->blocks)
        block_wind_down(core, block, cancel);
}

bool core_is_stopped(const struct core *core)
{
    OBJECT_FOREACH(block, block, &core->blocks)
        if (block->is_at_provider && block->is_cancelling)
            return false;
    OBJECT_FOREACH(worker, worker, &core->workers)
        if (worker->is_dismissed && worker->is_connected)
            return false;
    return core->is_stopping;
}
