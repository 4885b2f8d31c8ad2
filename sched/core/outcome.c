/* What becomes of a task when one of its attempts ends. */
#include "sched/core/fault.h"

#include <inttypes.h>

#define MAX_PREEMPTIONS_COUNTED 2047
#define SCORE_GAIN 0.1

static bool is_own_ending(enum reason reason)
{
    return reason != REASON_USER && reason != REASON_LOST;
}

static struct task task_after_loss(const struct attempt *attempt, struct task task, int exit)
{
    if (!attempt->shape->policy.rerun || task.losses >= MAX_LOSSES)
        return task_ended(task, STATE_FAILED, REASON_LOST, exit);
    task.losses++;
    return task_pending(attempt->job, task);
}

static struct task task_after_failure(const struct job *job, uint32_t position,
                                      const struct outcome *outcome)
{
    struct task task = task_get(job, position);
    if ((int)task.failures >= lane_of_task(job, position)->shape->policy.retries)
        return task_ended(task, STATE_FAILED, outcome->reason, outcome->exit);
    task.failures++;
    return task_pending(job, task);
}

static struct task task_after(const struct attempt *attempt, const struct outcome *outcome)
{
    struct task task = task_get(attempt->job, attempt->id.task);
    if (attempt->fate == FATE_DROP)
        return task_ended(task, STATE_DROPPED, REASON_NONE, 0);
    if (attempt->fate == FATE_RESTART)
        return task_anew(attempt->job, task);
    if (outcome->reason == REASON_NONE && task.reason == REASON_DEPENDENCY)
        return task_ended(task, STATE_STALE, REASON_DEPENDENCY, 0);
    if (outcome->reason == REASON_NONE)
        return task_ended(task, STATE_DONE, REASON_NONE, 0);
    if (is_own_ending(outcome->reason) && attempt->fate != FATE_PEER_LOST && !outcome->is_shortage)
        return attempt->fate == FATE_CANCEL
                   ? task_ended(task, STATE_FAILED, outcome->reason, outcome->exit)
                   : task_after_failure(attempt->job, attempt->id.task, outcome);
    switch (attempt->fate) {
    case FATE_CANCEL:
        return task_ended(task, STATE_CANCELLED, REASON_USER, outcome->exit);
    case FATE_PREEMPT:
        task.preemptions += task.preemptions < MAX_PREEMPTIONS_COUNTED;
        return task_pending(attempt->job, task);
    case FATE_NONE:
    case FATE_PEER_LOST:
    case FATE_RESTART:
    case FATE_DROP:
        break;
    }
    return task_after_loss(attempt, task, outcome->exit);
}

static struct attempt_report attempt_describe(struct core *core, const struct attempt *attempt,
                                              const struct outcome *outcome)
{
    const struct worker *worker = attempt->holds[0].worker;
    struct attempt_report report = {
        .id = attempt->id,
        .state = outcome->reason == REASON_NONE ? STATE_DONE : STATE_FAILED,
        .outcome = *outcome,
        .started_ms = attempt->started_ms,
        .ended_ms = MIN(attempt->started_ms + outcome->elapsed_ms, core->now_ms),
        .worker = worker->entry.id,
        .block = worker->block->entry.id,
        .cpus = attempt->shape->needs.size.cpus,
        .nodes = attempt->shape->needs.nodes,
        .site = effect_keep(core, worker->block->site->name),
        .host = effect_keep(core, worker->host->name),
    };
    report.outcome.detail = effect_keep(core, outcome->detail);
    if (report.state == STATE_DONE)
        return report;
    report.outcome.exit = MAX(outcome->exit, 1);
    if (is_own_ending(outcome->reason) && attempt->fate != FATE_PEER_LOST)
        return report;
    report.preempted = attempt->fate == FATE_PREEMPT;
    if (attempt->fate == FATE_CANCEL || report.preempted)
        report.state = STATE_CANCELLED;
    report.outcome.reason = report.state == STATE_CANCELLED ? REASON_USER : REASON_LOST;
    if (attempt->fate == FATE_RESTART || attempt->fate == FATE_DROP) {
        report.state = STATE_CANCELLED;
        report.outcome.reason = attempt->fate == FATE_DROP ? REASON_USER : REASON_DEPENDENCY;
    }
    return report;
}

static void report_log(struct core *core, const struct job *job,
                       const struct attempt_report *report)
{
    const char *reason = report->preempted ? NULL : reason_name(report->outcome.reason);
    log_job(core, job, report->id.task, "%s attempt=%" PRIu32 " exit=%d%s%s",
            report->preempted ? "preempted" : state_name(report->state), report->id.number,
            report->outcome.exit, reason ? " reason=" : "", reason ? reason : "");
}

static void report_tally(struct core *core, struct worker *worker,
                         const struct attempt_report *report, enum fault fault)
{
    struct block *block = worker->block;
    struct tallies tallies = edit_tallies(core, worker);
    tallies.worker->tasks_run++;
    tallies.block->tasks_run++;
    tallies.site->tasks_run++;
    tallies.block->busy_cpu_ms +=
        (report->ended_ms - report->started_ms) * report->cpus * report->nodes;
    if (report->state == STATE_DONE)
        tallies.site->score += SCORE_GAIN;
    if (report->state == STATE_CANCELLED || !is_own_ending(report->outcome.reason))
        return;
    site_note_result(core, block);
    if (report->state == STATE_DONE)
        host_note_success(core, worker->host, report->id);
    else if (fault >= FAULT_QUICK)
        host_note_failure(core, worker->host, report->id, fault == FAULT_QUICK);
}

static void summary_note_failure(struct core *core, struct attempt_id id, struct task task)
{
    core->failure_count = MIN(core->failure_count + 1, RECENT_FAILURES);
    memmove(core->failures + 1, core->failures, (core->failure_count - 1) * sizeof *core->failures);
    core->failures[0] = (struct failure){ id, task.reason, task.exit, core->now_ms };
}

/* Tasks without a walltime are taken to need twice what has been seen of them. */
static void job_learn(struct core *core, struct job *job, const struct attempt_report *report,
                      bool was_cut_short)
{
    int64_t elapsed_ms = report->ended_ms - report->started_ms;
    usage_add(&edit_job(core, job)->usage, &report->outcome.usage);
    if (report->outcome.is_output_cut && !edit_extras(core, job)->cut_attempts++)
        edit_extras(core, job)->cut_task = report->id.task;

    if (was_cut_short || (job->array && report->state == STATE_DONE))
        job_set_estimate(core, job, roundup(2 * elapsed_ms + 1, SECOND_MS));
}

static void task_move_on(struct core *core, struct job *job, uint32_t position, struct task task)
{
    task_put(core, job, position, task);
    if (state_is_ended(task.state))
        depend_notify_task(core, job, position);
    else
        depend_review_later(core, job, position);
    uint32_t max_failures = job->lane.shape->policy.max_failures;
    if (task.state == STATE_FAILED && max_failures &&
        tasks_count(job, STATE_FAILED) >= max_failures)
        job_give_up(core, job);
    job_refresh(core, job);
}

/* Puts the task in its next state, and frees what the attempt held. */
static void attempt_close(struct core *core, struct attempt *attempt, struct task task)
{
    struct job *job = attempt->job;
    struct block *block = attempt->holds[0].worker->block;
    uint32_t position = attempt->id.task;
    attempt_remove(core, attempt);
    task_move_on(core, job, position, task);
    block_dismiss_idle(core, block);
}

/* For a task that went back at no cost, but that no one else will try. Whether it has a retry. */
bool task_fail_after_all(struct core *core, struct job *job, struct attempt_id id,
                         const struct outcome *outcome)
{
    struct task task = task_after_failure(job, id.task, outcome);
    if (task.state == STATE_FAILED)
        summary_note_failure(core, id, task);
    task_move_on(core, job, id.task, task);
    return task.state != STATE_FAILED;
}

/* The task's next state, once it has been weighed whether a failure is its worker's. */
static struct task task_judge(struct core *core, const struct attempt *attempt, enum fault fault,
                              const struct outcome *outcome)
{
    bool is_judged = is_own_ending(outcome->reason) &&
                     (attempt->fate == FATE_NONE || attempt->fate == FATE_PREEMPT);
    if (is_judged && fault_is_excused(core, attempt, fault, outcome))
        return task_pending(attempt->job, task_get(attempt->job, attempt->id.task));
    struct task task = task_after(attempt, outcome);
    if (is_judged && !state_is_ended(task.state))
        fault_note_retry(core, attempt, outcome);
    return task;
}

static void attempt_end(struct core *core, struct attempt *attempt, const struct outcome *outcome)
{
    struct worker *worker = attempt->holds[0].worker;
    struct attempt_report report = attempt_describe(core, attempt, outcome);
    enum fault fault = fault_of(attempt, outcome);
    struct task task = task_judge(core, attempt, fault, outcome);
    struct effect *effect = effect_add_for_attempt(core, EFFECT_REPORT, attempt);
    effect->report = report;
    report_log(core, attempt->job, &report);
    report_tally(core, worker, &report, fault);
    if (task.state == STATE_DONE)
        pace_note_done(core, attempt);
    else if (task.state == STATE_FAILED)
        summary_note_failure(core, attempt->id, task);
    bool was_cut_short = report.outcome.reason == REASON_LOST &&
                         block_is_over(worker->block, report.ended_ms + attempt->shape->grace_ms);
    job_learn(core, attempt->job, &report, was_cut_short);
    attempt_close(core, attempt, task);
}

void core_attempt_end(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                      const struct outcome *outcome)
{
    core_begin_event(core, now_ms);
    struct attempt *attempt = attempt_on_worker(core, worker, id);
    if (attempt)
        attempt_end(core, attempt, outcome);
}

void attempt_lose(struct core *core, struct attempt *attempt)
{
    int64_t ended_ms = MIN(core->now_ms, attempt->holds[0].worker->ends_ms);
    struct outcome outcome = {
        .reason = REASON_LOST,
        .elapsed_ms = MAX(ended_ms - attempt->started_ms, 0),
        .detail = "its worker went away without a result",
    };
    attempt_end(core, attempt, &outcome);
}

/* For an attempt that never reached its worker: it does not count, and its number is free again. */
void attempt_undo(struct core *core, struct attempt *attempt)
{
    struct task task = task_get(attempt->job, attempt->id.task);
    task.attempts--;
    if (attempt->fate == FATE_DROP)
        task = task_ended(task, STATE_DROPPED, REASON_NONE, 0);
    else if (attempt->fate == FATE_CANCEL)
        task = task_ended(task, STATE_CANCELLED, REASON_USER, 0);
    else
        task = task_pending(attempt->job, task);
    attempt_close(core, attempt, task);
}
