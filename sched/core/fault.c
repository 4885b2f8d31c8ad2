/*
 * Whose a failure is, and which task a worker may take next. A worker that fails task after task
 * pauses, but only until another has failed one of them too, so a mistake still fails at once.
 */
#include "sched/core/fault.h"

/* Each match on its host passes over every retry that prefers another. */
#define MAX_RETRIES_STEERED 1000

static bool finds_no_program(const struct outcome *outcome)
{
    return outcome->reason == REASON_EXIT &&
           (outcome->exit == EXIT_CANNOT_RUN || outcome->exit == EXIT_NOT_FOUND);
}

/* For an attempt that came to its own end. */
enum fault fault_of(const struct attempt *attempt, const struct outcome *outcome)
{
    if (outcome->reason == REASON_NONE)
        return FAULT_NONE;
    if (outcome->reason == REASON_START)
        return outcome->is_shortage ? FAULT_SHORTAGE : FAULT_START;
    /* Where nothing is copied, staging is only a look at the inputs before the start. */
    if (outcome->reason == REASON_STAGE)
        return attempt->holds[0].worker->block->settings->spec.shared_filesystem ? FAULT_START
                                                                                 : FAULT_OWN;
    if (outcome->elapsed_ms >= QUICK_MS ||
        (outcome->reason != REASON_EXIT && outcome->reason != REASON_SIGNAL))
        return FAULT_OWN;
    return finds_no_program(outcome) && attempt->shape->policy.rerun ? FAULT_START : FAULT_QUICK;
}

static void fault_note_good_start(struct core *core, const struct attempt *attempt,
                                  struct doubt *doubt)
{
    struct worker *worker = attempt->holds[0].worker;
    worker->good_kins[attempt->job->kin % COUNT_OF(worker->good_kins)] = attempt->job->kin;
    struct kin *kin = kin_find(core, attempt->job->kin);
    if (!kin)
        return;
    kin->has_worked = true;
    struct trouble *trouble = trouble_find(kin, worker->entry.id);
    if (trouble)
        trouble_end(core, kin, trouble);
    if (doubt) {
        kin->opinions = 0;
        doubt_forget(core, doubt);
    }
}

static bool start_is_excused(struct core *core, const struct attempt *attempt,
                             const struct outcome *outcome)
{
    const struct worker *worker = attempt->holds[0].worker;
    struct kin *kin = kin_get(core, attempt->job);
    struct trouble *trouble = trouble_note(core, kin, attempt, FAULT_START, outcome->detail);
    struct doubt *doubt = doubt_note(core, attempt, FAULT_START, outcome);
    bool is_witness = trouble->streak < MANY_FAILURES &&
                      worker_has_kin(worker, kin->id, attempt->started_ms - QUICK_MS);
    doubt->has_witness |= is_witness;
    if (!doubt_has_hope(core, doubt, lane_of_task(attempt->job, attempt->id.task))) {
        kin->has_worked &= doubt->has_witness;
        doubt_acquit(core, doubt);
        doubt_forget(core, doubt);
        return false;
    }
    if (!is_witness && trouble->streak >= FEW_FAILURES)
        trouble_slow(core, kin, trouble);
    return true;
}

/* A missing program is so often the host's that another need not have shown to do better. */
static bool another_does_better(const struct core *core, const struct attempt *attempt,
                                const struct kin *kin, const struct outcome *outcome)
{
    ENTRY_FOREACH(worker, other, &core->workers) {
        bool is_better = worker_is_sound(other, kin, NEVER_MS) ||
                         (finds_no_program(outcome) && !trouble_find(kin, other->entry.id));
        if (other != attempt->holds[0].worker && is_better &&
            worker_may_serve(other, attempt->shape, core->now_ms))
            return true;
    }
    return false;
}

static bool quick_is_excused(struct core *core, const struct attempt *attempt,
                             const struct outcome *outcome, struct doubt *earlier)
{
    if (earlier) { /* this worker was asked for a second opinion */
        earlier->kin->fails_by_itself = true;
        doubt_acquit(core, earlier);
        doubt_forget(core, earlier);
        return false;
    }
    if (core->worker_count == 1)
        return false;
    const struct worker *worker = attempt->holds[0].worker;
    bool may_rerun = attempt->shape->policy.rerun;
    struct kin *kin = kin_get(core, attempt->job);
    struct trouble *trouble = trouble_note(core, kin, attempt, FAULT_QUICK, NULL);
    bool is_usual = kin->fails_by_itself && trouble->streak < MANY_FAILURES &&
                    (!may_rerun || worker_has_kin(worker, kin->id, 0));
    if (is_usual || !another_does_better(core, attempt, kin, outcome)) {
        trouble_lift(core, trouble);
        return false;
    }
    bool is_shown_up = trouble->streak >= FEW_FAILURES;
    if (is_shown_up)
        trouble_slow(core, kin, trouble);
    bool may_fail_more = attempt->shape->eligible || worker->tasks_running > 1;
    if (!may_rerun || !(is_shown_up || may_fail_more))
        return false;
    doubt_note(core, attempt, FAULT_QUICK, outcome)->is_cleared = is_shown_up;
    return true;
}

/* Told of every attempt that came to its own end. Whether its task goes back at no cost. */
bool fault_is_excused(struct core *core, const struct attempt *attempt, enum fault fault,
                      const struct outcome *outcome)
{
    struct doubt *doubt = doubt_find(core, attempt->id.run, attempt->id.task);
    if (doubt && doubt->fault == FAULT_OWN) {
        doubt_forget(core, doubt);
        doubt = NULL;
    }
    switch (fault) {
    case FAULT_SHORTAGE:
        if (doubt)
            doubt->id = attempt->id;
        shortage_note(core, attempt, outcome->detail);
        return true;
    case FAULT_START:
        return start_is_excused(core, attempt, outcome);
    case FAULT_QUICK:
        return quick_is_excused(core, attempt, outcome, doubt);
    case FAULT_NONE:
    case FAULT_OWN:
        break;
    }
    fault_note_good_start(core, attempt, doubt);
    return false;
}

/* For a failure that has used one of the task's retries. */
void fault_note_retry(struct core *core, const struct attempt *attempt,
                      const struct outcome *outcome)
{
    if (core->worker_count == 1 || HASH_COUNT(core->doubts) >= MAX_RETRIES_STEERED)
        return;
    struct doubt *doubt = doubt_note(core, attempt, FAULT_OWN, outcome);
    if (!doubt_awaited_worker(core, doubt, attempt->shape))
        doubt_forget(core, doubt);
}

/* ---- Matching ---- */

static bool doubt_lets_start(const struct doubt *doubt, const struct worker *worker, int64_t now_ms)
{
    if (doubt->fault == FAULT_QUICK)
        return doubt->is_cleared && doubt_admits(doubt, worker, now_ms - QUICK_MS);
    return doubt_admits(doubt, worker, NEVER_MS);
}

static bool lane_has_queued(const struct lane *lane, uint32_t task)
{
    return task < tasks_size(lane->job) && task_get(lane->job, task).state == STATE_QUEUED &&
           lane_of_task(lane->job, task) == lane;
}

/* A worker that pauses still tries what others could not start: that is what ends their pauses. */
static uint32_t lane_task_in_doubt(const struct kin *kin, const struct lane *lane,
                                   const struct worker *worker, int64_t now_ms)
{
    const struct doubt *doubt;
    LIST_FOREACH(doubt, &kin->doubts, link)
        if (doubt->id.run == lane->job->run && lane_has_queued(lane, doubt->id.task) &&
            doubt_lets_start(doubt, worker, now_ms))
            return doubt->id.task;
    return ALL_TASKS;
}

/* Of a lane with an eligible task: the first that the worker may try, or ALL_TASKS. */
uint32_t lane_task_for(const struct lane *lane, const struct worker *worker, int64_t now_ms)
{
    const struct core *core = worker->core;
    const struct job *job = lane->job;
    const struct kin *kin = kin_find(core, job->kin);
    uint32_t task = lane_next_task(lane);
    if (!kin)
        return task;
    const struct trouble *trouble = trouble_find(kin, worker->entry.id);
    bool is_paused = trouble && trouble->paused_until_ms;
    if (is_paused && job->array)
        return lane_task_in_doubt(kin, lane, worker, now_ms);
    for (; task != ALL_TASKS; task = tasks_find(job, task + 1, STATE_QUEUED)) {
        const struct doubt *doubt = doubt_find(core, job->run, task);
        if (lane_of_task(job, task) == lane &&
            (doubt ? doubt_lets_start(doubt, worker, now_ms) : !is_paused))
            return task;
        if (lane->task != ALL_TASKS)
            break;
    }
    return ALL_TASKS;
}

/* Whether a worker that passes over every older lane of its shape might yet take this one. */
bool lane_stands_out(const struct core *core, struct lane *lane)
{
    if (!core->kins)
        return false;
    const struct lane *before = RB_PREV(lanes, NULL, lane);
    return !before || before->job->array || before->job->kin != lane->job->kin ||
           doubt_find(core, before->job->run, 0);
}

void fault_note_start(struct core *core, const struct attempt *attempt)
{
    struct kin *kin = kin_find(core, attempt->job->kin);
    struct trouble *trouble = trouble_find(kin, attempt->holds[0].worker->entry.id);
    if (trouble && trouble->is_slowed)
        trouble_slow(core, kin, trouble);
}

void faults_review(struct core *core)
{
    shortages_review(core);
    kins_review(core);
    doubts_review(core);
}
