/* The mount: it drives the core as the service does, and commits after a delay. */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void journal_must(struct sim *sim, int status)
{
    if (status < 0)
        sim_fail(sim, "the journal fails: %s", journal_error(sim->journal)->text);
}

struct core *mount_core(struct sim *sim)
{
    sim->is_touched = true;
    return sim->core;
}

/* Now and then the disk stalls. */
void mount_plan_commit(struct sim *sim)
{
    if (sim->commit_ms == NEVER_MS)
        sim->commit_ms = sim->now_ms + sim_below(sim, sim_fault(sim, 10) ? 3 * SECOND_MS : 5);
}

struct action *mount_after_commit(struct sim *sim)
{
    mount_plan_commit(sim);
    return VEC_PUSH(&sim->actions);
}

/* ---- Taking records and effects ---- */

static void record_take(void *context, const struct record *record)
{
    struct sim *sim = context;
    writes_put_record(&sim->writes, record);
    mount_plan_commit(sim);
}

/* How the task will turn out is settled here, so that workers need no specs. */
static struct order start_order(struct sim *sim, const struct effect *effect)
{
    struct sim_job *job = job_with_run(sim, effect->attempt.run);
    struct job_spec spec;
    if (!job || !task_spec(job, effect->attempt.task, &spec))
        sim_fail(sim, "run %" PRIx64 " starts, but is not a valid job's", effect->attempt.run);
    check_start(sim, effect, &spec);
    lineage_note_start(sim, effect->attempt, &spec);
    int64_t limit_ms = effect->start.walltime_ms;
    int64_t elapsed_ms = sim_below(sim, limit_ms ? limit_ms : 5 * MINUTE_MS);
    struct execution execution = {
        .id = effect->attempt,
        .size = spec.needs.size,
        .gpus = effect->start.gpus,
        .outcome.elapsed_ms = elapsed_ms >> sim_below(sim, 4),
    };
    job_spec_free(&spec);
    snprintf(execution.hosts, sizeof execution.hosts, "%s", effect->start.hosts ?: "");
    if (sim_chance(sim, 8))
        execution.outcome = (struct outcome){ REASON_EXIT, 1, .elapsed_ms = 100 };
    else if (limit_ms && sim_chance(sim, 2))
        execution.outcome = (struct outcome){ REASON_TIMEOUT, 143, .elapsed_ms = limit_ms };
    return (struct order){ .kind = ORDER_START, .execution = execution };
}

static void effect_take(void *context, const struct effect *effect)
{
    struct sim *sim = context;
    struct action action = { ACTION_ORDER, *effect, .order.execution.id = effect->attempt };
    switch (effect->kind) {
    case EFFECT_LOG:
        sim_trace(sim, "  %s", strchr(effect->log.line, ' ') + 1);
        return;
    case EFFECT_SIGNAL:
    case EFFECT_FORGET_BLOCK:
    case EFFECT_CHECK_LIST:
    case EFFECT_PAIR_LISTS:
    case EFFECT_JOB_CHANGED:
        return;
    case EFFECT_START:
        writes_begin_attempt(&sim->writes, effect->attempt);
        action.order = start_order(sim, effect);
        break;
    case EFFECT_STOP:
        action.order.kind = ORDER_STOP;
        break;
    case EFFECT_DROP:
        action.order.kind = ORDER_DROP;
        break;
    case EFFECT_DISMISS:
        action.order.kind = ORDER_DISMISS;
        break;
    case EFFECT_REPORT:
        check_loss(sim, &effect->report);
        writes_put_report(&sim->writes, &effect->report);
        action.kind = ACTION_EFFECT;
        break;
    case EFFECT_SITE_CHANGED:
    case EFFECT_SUBMIT_BLOCK:
    case EFFECT_CANCEL_BLOCK:
        action.kind = ACTION_EFFECT;
        break;
    }
    *mount_after_commit(sim) = action;
}

static void mount_settle(struct sim *sim)
{
    sim->is_touched = false;
    sim->settle_ms = core_settle(sim->core, sim->now_ms);

    core_take_records(sim->core, record_take, sim);
    core_take_effects(sim->core, effect_take, sim);
}

/* ---- Committing, and then acting ---- */

static void effect_run(struct sim *sim, const struct effect *effect)
{
    if (effect->kind == EFFECT_SITE_CHANGED)
        batch_describe_site(sim, effect->site);
    else if (effect->kind == EFFECT_SUBMIT_BLOCK)
        batch_submit(sim, effect);
    else if (effect->kind == EFFECT_CANCEL_BLOCK)
        batch_cancel(sim, effect->block);
}

static bool action_is_stale_start(const struct sim *sim, const struct action *action)
{
    return action->order.kind == ORDER_START &&
           !core_worker_has_attempt(sim->core, action->effect.worker, action->effect.attempt);
}

/* A mount that has died carries nothing out, but what it committed is true all the same. */
static void action_run(struct sim *sim, struct action *action, bool is_alive)
{
    if (action->job)
        user_hear(sim, action, is_alive);
    else if (action->kind == ACTION_EFFECT && action->effect.kind == EFFECT_REPORT)
        check_report(sim, &action->effect.report);
    else if (is_alive && action->kind == ACTION_EFFECT)
        effect_run(sim, &action->effect);
    else if (is_alive && !action_is_stale_start(sim, action))
        workers_send(sim, action->effect.worker, action->order);
}

static void actions_free(struct actions *actions)
{
    VEC_FOREACH(action, actions) {
        if (action->job)
            action->job->is_busy = action->job->is_removing = false;
        free((char *)action->source.text.data);
    }
    free(actions->items);
}

/* Gives the actions that waited. Carrying them out may begin the next commit. */
static struct actions mount_end_commit(struct sim *sim)
{
    struct actions actions = sim->actions;
    sim->actions = (struct actions){ 0 };
    writes_clear(&sim->writes);
    sim->commit_ms = NEVER_MS;
    return actions;
}

void mount_drop_commit(struct sim *sim)
{
    struct actions actions = mount_end_commit(sim);
    actions_free(&actions);
}

/* The mount lives for only so many of the actions. */
void mount_commit(struct sim *sim, size_t alive_for)
{
    sim_trace(sim, "commit");
    journal_must(sim, journal_commit(sim->journal, &sim->writes));
    VEC_FOREACH(worker, &sim->workers)
        worker->has_spool &= !worker->is_collected;
    struct actions actions = mount_end_commit(sim);
    for (size_t i = 0; i < actions.count; i++)
        action_run(sim, &actions.items[i], i < alive_for);
    actions_free(&actions);
    if (sim_chance(sim, 5))
        journal_must(sim, journal_tidy(sim->journal));
    disk_maybe_sync(sim);
}

void mount_step(struct sim *sim, int64_t *next_ms)
{
    if (!sim->core && !sim_is_due(sim, sim->mount_ms, next_ms))
        return;
    if (!sim->core)
        mount_start(sim);
    mount_give_up_on_absent(sim, next_ms);
    if (sim_is_due(sim, sim->is_touched ? 0 : sim->settle_ms, next_ms))
        mount_settle(sim);
    if (sim->is_stopping && sim->commit_ms == NEVER_MS && core_is_stopped(sim->core)) {
        check_stop(sim);
        mount_crash(sim);
        *next_ms = sim->now_ms;
        return;
    }
    if (!sim_is_due(sim, sim->commit_ms, next_ms))
        return;
    /* Most crashes would otherwise fall in the long times when nothing happens. */
    if (sim_fault(sim, sim->crash_percent) && sim_chance(sim, 20))
        mount_crash(sim);
    else
        mount_commit(sim, SIZE_MAX);
}
