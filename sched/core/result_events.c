/*
 * An attempt's result, and whether a failure is the task's fault or its worker's. A worker that
 * fails task after task pauses, but only until another has failed one of them too, so a mistake in
 * a job still fails at once.
 */
#include "sched/core/needs.h"

/* A match on a host must skip each retry that avoids that host, so their number is bounded. */
#define MAX_RETRIES_STEERED 1000

static bool finds_no_program(const struct outcome *outcome)
{
    return outcome->reason == REASON_EXIT &&
           (outcome->exit == EXIT_CANNOT_RUN || outcome->exit == EXIT_NOT_FOUND);
}

/* For an attempt that came to its own end. */
static enum fault fault_of(const struct attempt *attempt, const struct outcome *outcome)
{
    if (outcome->reason == REASON_NONE)
        return FAULT_NONE;
    if (outcome->reason == REASON_START)
        return outcome->is_shortage ? FAULT_SHORTAGE : FAULT_START;
    /* Where nothing is copied, staging is only a look at the inputs before the start. */
    if (outcome->reason == REASON_STAGE)
        return attempt->shares[0].worker->block->settings->spec.shared_filesystem ? FAULT_START
                                                                                  : FAULT_OWN;
    if (outcome->elapsed_ms >= QUICK_MS ||
        (outcome->reason != REASON_EXIT && outcome->reason != REASON_SIGNAL))
        return FAULT_OWN;
    return finds_no_program(outcome) && attempt->shape->policy.rerun ? FAULT_START : FAULT_QUICK;
}

static void fault_note_good_start(struct core *core, const struct attempt *attempt,
                                  struct retrial *retrial)
{
    struct worker *worker = attempt->shares[0].worker;
    worker->proven_groups[attempt->job->group % COUNT_OF(worker->proven_groups)] =
        attempt->job->group;
    struct similar_tasks *group = group_find(core, attempt->job->group);
    if (!group)
        return;
    group->has_worked = true;
    struct failure_streak *streak = streak_find(group, worker->base.id);
    if (streak)
        streak_end(core, group, streak);
    if (retrial) {
        group->hosts_failed = 0;
        retrial_forget(core, retrial);
    }
}

static bool start_is_excused(struct core *core, const struct attempt *attempt,
                             const struct outcome *outcome)
{
    const struct worker *worker = attempt->shares[0].worker;
    struct similar_tasks *group = group_get(core, attempt->job);
    struct failure_streak *streak = streak_note(core, group, attempt, FAULT_START, outcome->detail);
    struct retrial *retrial = retrial_note(core, attempt, FAULT_START, outcome);
    bool is_proven = streak->count < MANY_FAILURES &&
                     worker_has_group(worker, group->id, attempt->started_ms - QUICK_MS);
    retrial->failed_on_proven_worker |= is_proven;
    if (!retrial_is_possible(core, retrial, entry_of_task(attempt->job, attempt->id.task))) {
        group->has_worked &= retrial->failed_on_proven_worker;
        retrial_clear_workers(core, retrial);
        retrial_forget(core, retrial);
        return false;
    }
    if (!is_proven && streak->count >= FEW_FAILURES)
        streak_slow(core, group, streak);
    return true;
}

/* A missing program is so often the host's fault that any worker which has not failed will do. */
static bool another_does_better(const struct core *core, const struct attempt *attempt,
                                const struct similar_tasks *group, const struct outcome *outcome)
{
    OBJECT_FOREACH(worker, other, &core->workers) {
        bool is_better = worker_is_proven(other, group, NEVER_MS) ||
                         (finds_no_program(outcome) && !streak_find(group, other->base.id));
        if (other != attempt->shares[0].worker && is_better &&
            worker_may_serve(other, attempt->shape, core->now_ms))
            return true;
    }
    return false;
}

static bool quick_is_excused(struct core *core, const struct attempt *attempt,
                             const struct outcome *outcome, struct retrial *earlier)
{
    if (earlier) { /* this worker was asked for a second opinion */
        earlier->group->fails_by_itself = true;
        retrial_clear_workers(core, earlier);
        retrial_forget(core, earlier);
        return false;
    }
    if (core->worker_count == 1)
        return false;
    const struct worker *worker = attempt->shares[0].worker;
    bool may_rerun = attempt->shape->policy.rerun;
    struct similar_tasks *group = group_get(core, attempt->job);
    struct failure_streak *streak = streak_note(core, group, attempt, FAULT_QUICK, NULL);
    bool is_usual = group->fails_by_itself && streak->count < MANY_FAILURES &&
                    (!may_rerun || worker_has_group(worker, group->id, 0));
    if (is_usual || !another_does_better(core, attempt, group, outcome)) {
        streak_lift(core, streak);
        return false;
    }
    bool is_at_fault = streak->count >= FEW_FAILURES;
    if (is_at_fault)
        streak_slow(core, group, streak);
    bool may_fail_more = attempt->shape->eligible || worker->tasks_running > 1;
    if (!may_rerun || !(is_at_fault || may_fail_more))
        return false;
    retrial_note(core, attempt, FAULT_QUICK, outcome)->is_cleared = is_at_fault;
    return true;
}

/* Called for every attempt that ended by itself. Whether its task is queued without a retry. */
static bool fault_is_excused(struct core *core, const struct attempt *attempt, enum fault fault,
                             const struct outcome *outcome)
{
    struct retrial *retrial = retrial_find(core, attempt->id.run, attempt->id.task);
    if (retrial && retrial->fault == FAULT_OWN) {
        retrial_forget(core, retrial);
        retrial = NULL;
    }
    switch (fault) {
    case FAULT_SHORTAGE:
        if (retrial)
            retrial->id = attempt->id;
        shortage_note(core, attempt, outcome->detail);
        return true;
    case FAULT_START:
        return start_is_excused(core, attempt, outcome);
    case FAULT_QUICK:
        return quick_is_excused(core, attempt, outcome, retrial);
    case FAULT_NONE:
    case FAULT_OWN:
        break;
    }
    fault_note_good_start(core, attempt, retrial);
    return false;
}

/* For a failure that has used one of the task's retries. */
static void fault_note_retry(struct core *core, const struct attempt *attempt,
                             const struct outcome *outcome)
{
    if (core->worker_count == 1 || HASH_COUNT(core->retrials) >= MAX_RETRIES_STEERED)
        return;
    struct retrial *retrial = retrial_note(core, attempt, FAULT_OWN, outcome);
    if (!retrial_awaited_worker(core, retrial, attempt->shape))
        retrial_forget(core, retrial);
}

/* The task's next state, once it has been weighed whether a failure is its worker's. */
static struct task task_after_weighing(struct core *core, const struct attempt *attempt,
                                       enum fault fault, const struct outcome *outcome)
{
    bool is_judged = is_own_ending(outcome->reason) &&
                     (attempt->stop_reason == STOP_NONE || attempt->stop_reason == STOP_PREEMPT);
    if (is_judged && outcome->reason == REASON_NONE)
        attempt_teach_needs(core, attempt, outcome);
    if (is_judged && (fault_is_excused(core, attempt, fault, outcome) ||
                      attempt_grow(core, attempt, outcome->reason)))
        return task_pending(attempt->job, task_get(attempt->job, attempt->id.task));
    struct task task = task_after_attempt(attempt, outcome);
    if (is_judged && !state_is_ended(task.state))
        fault_note_retry(core, attempt, outcome);
    return task;
}

void core_attempt_end(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                      const struct outcome *outcome)
{
    core_begin_event(core, now_ms);
    struct attempt *attempt = attempt_on_worker(core, worker, id);
    if (!attempt)
        return;
    enum fault fault = fault_of(attempt, outcome);
    attempt_end(core, attempt, outcome, fault, task_after_weighing(core, attempt, fault, outcome));
}
