/* The mount: the real service, with its starts, stops and crashes, and what is seen of its core. */
#include "tests/sim/sim.h"

#include <stdio.h>

struct core *mount_core(struct sim *sim)
{
    return service_edit_core(sim->service);
}

/* ---- Effects, when they are taken and when they are carried out ---- */

/* How the task will turn out is settled here, so that workers need no specs. */
static struct execution execution_plan(struct sim *sim, const struct effect *effect)
{
    struct sim_job *job = job_with_run(sim, effect->attempt.run);
    struct job_spec spec;
    if (!job || !task_spec(job, effect->attempt.task, &spec))
        sim_fail(sim, "run %" PRIx64 " starts, but is not a valid job's", effect->attempt.run);
    bool is_ahead = effect->kind == EFFECT_AHEAD;
    (is_ahead ? check_sending_ahead : check_start)(sim, effect, &spec);
    lineage_note_start(sim, effect->attempt, &spec);
    job->tasks[effect->attempt.task].sent_ahead = is_ahead ? effect->attempt.number : 0;
    int64_t limit_ms = effect->start.walltime_ms;
    int64_t elapsed_ms = sim_below(sim, limit_ms ? limit_ms : 5 * MINUTE_MS);
    if (sim->is_brisk && sim_chance(sim, 98))
        elapsed_ms = sim_below(sim, 40);
    struct execution execution = {
        .needs_ms = start_may_be_guess(sim, effect->worker, &spec) ? 0 : limit_ms,
        .id = effect->attempt,
        .size = effect->start.has_memory_range ? effect->start.size : spec.needs.size,
        .gpu_parts = spec.needs.gpu_parts,
        .is_whole_node = spec.needs.is_whole_node,
        .outcome.elapsed_ms = elapsed_ms >> sim_below(sim, 4),
    };
    bool may_save = spec.needs.checkpoint_ms;
    bool has_time_range = spec.needs.ranges[RANGED_WALLTIME].most;
    job_spec_free(&spec);
    if (sim->is_brisk && sim_chance(sim, sim_is_flawless(sim) ? 100 : 70))
        return execution;
    if (may_save && sim_chance(sim, 50))
        execution.outcome.reason = REASON_CHECKPOINT;
    else if (sim_chance(sim, 8))
        execution.outcome = (struct outcome){ REASON_EXIT, 1, .elapsed_ms = 100 };
    else if (effect->start.has_memory_range && sim_chance(sim, 40))
        execution.outcome = (struct outcome){ REASON_MEMORY, 137, .elapsed_ms = elapsed_ms };
    else if (limit_ms && sim_chance(sim, has_time_range ? 40 : 2))
        execution.outcome = (struct outcome){ REASON_TIMEOUT, 143, .elapsed_ms = limit_ms };
    return execution;
}

static void batch_plan(struct sim *sim, struct effect effect, struct decision decision)
{
    decision.worker = effect.worker;
    decision.lane = effect.lane;
    for (uint32_t left = MAX(effect.start.ahead.count, 1); left; left--, effect.attempt.task++) {
        decision.execution = execution_plan(sim, &effect);
        *VEC_PUSH(&sim->decisions) = decision;
    }
}

static void check_begun(struct sim *sim, const struct effect *effect)
{
    const struct sim_job *job = job_with_run(sim, effect->attempt.run);
    struct job_spec spec;
    if (!job || !task_spec(job, ALL_TASKS, &spec))
        return;
    check_running_limits(sim, effect, &spec);
    job_spec_free(&spec);
}

static void effect_taken(void *context, const struct effect *effect)
{
    struct sim *sim = context;
    struct decision decision = { .needs_sync = effect->needs_sync, disk_next_commit(sim) };
    if (effect->kind == EFFECT_LOG) {
        sim_trace(sim, "  %s", strchr(effect->log.line, ' ') + 1);
    } else if (effect->kind == EFFECT_REPORT) {
        check_loss(sim, &effect->report);
        disk_then_note(sim, (struct fact){ FACT_REPORTED, .report = effect->report });
    } else if (effect->kind == EFFECT_START || effect->kind == EFFECT_AHEAD) {
        batch_plan(sim, *effect, decision);
    } else if (effect->kind == EFFECT_BEGUN) {
        check_begun(sim, effect);
    } else if (effect->kind == EFFECT_RECALL) {
        sim->tally->recalls++;
    } else if (effect->kind == EFFECT_SUBMIT_BLOCK) {
        decision.block = effect->block;
        *VEC_PUSH(&sim->decisions) = decision;
    }
}

struct execution mount_carries_out(struct sim *sim, uint32_t block, uint32_t worker, uint32_t lane,
                                   struct attempt_id attempt)
{
    VEC_FOREACH(decision, &sim->decisions) {
        if (decision->block != block || decision->worker != worker || decision->lane != lane ||
            !attempt_id_equal(decision->execution.id, attempt))
            continue;
        if (decision->commit > (decision->needs_sync ? sim->disk.synced : sim->disk.committed))
            sim_fail(sim, "a %s before that is safe on disk",
                     block ? "block is submitted" : "task is started");
        struct execution execution = decision->execution;
        VEC_REMOVE(&sim->decisions, decision);
        return execution;
    }
    sim_fail(sim, "the mount does what its core has not decided");
}

bool mount_is_heard(struct sim *sim)
{
    return !sim->is_dying || sim->acts_left-- > 0;
}

/* ---- Restoring ---- */

/* Damage may pass for a sound record, or be refused, but the restoring must come to an end. */
WRAPPED(int, core_restore, struct core *core, const struct record *record, struct error *error)
{
    struct sim *sim = the_sim;
    if (!sim->damages_records)
        return __real_core_restore(core, record, error);
    struct record damaged = *record;
    struct buf value = { 0 };
    buf_add(&value, record->value.data, record->value.len);
    if (sim_chance(sim, 5)) {
        int64_t at = sim_below(sim, (int64_t)value.len);
        value.data[at] = (char)sim_below(sim, sim_chance(sim, 50) ? 8 : 256);
    }
    damaged.value = buf_bytes(&value);
    int status = sim_chance(sim, 1) ? 0 : __real_core_restore(core, &damaged, error);
    buf_free(&value);
    sim->damages_records = status != -EBADMSG;
    return status;
}

/* A second service, which goes no further than its restoring. */
static struct service *service_restored(struct sim *sim)
{
    struct service *copy = service_new(&(struct service_options){
        .state_directory = sim->directory,
        .mount_path = sim->service->mount_path,
        .virtual_now_ms = &sim->cluster.now_ms,
    });
    struct error error;
    if (service_restore(copy, sim->disk.journal, &error))
        sim_fail(sim, "%s", error.text);
    return copy;
}

static void check_restorable(struct sim *sim)
{
    if (!disk_holds_all(sim))
        return;
    struct service *copy = service_restored(sim);
    core_check_restored(sim->core, copy->core);
    service_free(copy);
}

static void mount_start(struct sim *sim)
{
    struct error error;
    sim_trace(sim, "mount");
    if (cluster_open_service(&sim->cluster, sim->directory, &error))
        sim_fail(sim, "%s", error.text);
    sim->service = sim->cluster.service;
    sim->core = service_core(sim->service);
    sim->mount_ms = sim_now(sim);
    service_observe(sim->service,
                    &(struct service_observer){ .effect_taken = effect_taken, .context = sim });
    /* What restoring has refused or mended is told under the directory's name. */
    const char *told = buf_text(&sim->service->errors.text);
    for (; (told = strstr(told, sim->directory)); told++)
        if (!text_starts(told + strlen(sim->directory), ": syncs fail"))
            sim_fail(sim, "%s", told);
    sim->damages_records = true;
    service_free(service_restored(sim));
    sim->damages_records = false;
    check_adopted(sim);
    check_restart(sim);
    sites_write(sim);
    check_core(sim);
}

/* ---- Ending ---- */

void mount_close(struct sim *sim)
{
    sim->is_dying = true;
    sim->acts_left = 0;
    service_close(sim->service);
    disk_close(sim);
    service_free(sim->service);
    sim->service = NULL;
    sim->core = NULL;
    sim->decisions.count = 0;
    for (struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++)
        job->is_busy = job->is_removing = false;
    sim->is_dying = false;
}

static void mount_restart_later(struct sim *sim)
{
    mount_close(sim);
    workers_cut_off(sim);
    batch_forget_mount(sim);
    sim->mount_ms =
        sim_now(sim) + sim_below(sim, sim_chance(sim, 25) ? 20 * MINUTE_MS : 5 * SECOND_MS);
    sim->tally->restarts++;
}

/* It dies before the commit that was due, or after it with only some of the effects carried out. */
void mount_crash(struct sim *sim)
{
    sim->is_dying = true;
    sim->acts_left = (int)sim_below(sim, 2 * (int64_t)sim->decisions.count + 3);
    disk_mend(sim);
    service_store(sim->service);
    if (disk_holds_all(sim) && !sim->service->needs_turn)
        check_before_restart(sim);
    else if (sim->disk.commit_ms != NEVER_MS && sim_chance(sim, 50))
        disk_commit(sim);
    check_restorable(sim);
    /* What it has committed is true, whether or not anyone hears of it. */
    disk_answer(sim);
    sim_trace(sim, "crash");
    mount_restart_later(sim);
}

void mount_stop(struct sim *sim)
{
    sim_trace(sim, "unmount");
    if (sim->service->state == SERVICE_RUNNING)
        sim->stop_met_trouble = sim->disk.failures_left;
    service_stop(sim->service, false, NULL, NULL);
}

static void record_count(void *count, const struct record *record)
{
    ++*(size_t *)count;
}

static void mount_finish_stop(struct sim *sim)
{
    disk_mend(sim);
    disk_commit(sim);
    check_restorable(sim);
    if (!sim->stop_met_trouble)
        check_stop(sim);
    /* Events may have come since the last turn. If they change nothing, a restart must not. */
    size_t changed = 0;
    bool holds_all = disk_holds_all(sim);
    core_settle(mount_core(sim), sim_now(sim));
    core_take_records(mount_core(sim), record_count, &changed);
    if (holds_all && !changed)
        check_before_restart(sim);
    sim->is_dying = true;
    disk_answer(sim);
    mount_restart_later(sim);
}

/* ---- Running ---- */

void check_core(struct sim *sim)
{
    if (!sim->cluster.service)
        return;
    service_store(sim->service);
    core_check(sim->core);
}

void mount_step(struct sim *sim, int64_t *next_ms)
{
    if (!sim->service && !sim_is_due(sim, sim->mount_ms, next_ms))
        return;
    if (!sim->service)
        mount_start(sim);
    hub_step(sim, next_ms);
    bool has_turn = sim->service->needs_turn;
    int64_t collects_ms = sim->collects_ms;
    int64_t step_ms = service_step(sim->service);
    if (has_turn || step_ms != sim->step_ms)
        check_core(sim);
    sim_is_due(sim, sim->step_ms = step_ms, next_ms);
    if (has_turn || sim->collects_ms != collects_ms)
        *next_ms = sim_now(sim);
    bool commits = !sim->disk.is_stopping && disk_step(sim, next_ms);
    if (sim->disk.is_stopping) {
        mount_finish_stop(sim);
        *next_ms = sim_now(sim);
    } else if (commits && sim_fault(sim, sim->crash_percent) && sim_chance(sim, 10)) {
        /* Most crashes would otherwise fall in the long times when nothing happens. */
        mount_crash(sim);
    } else if (commits) {
        disk_commit(sim);
        if (sim_chance(sim, 1))
            check_restorable(sim);
    }
}
