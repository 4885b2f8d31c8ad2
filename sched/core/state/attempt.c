/*
 * Running attempts, the shares of workers that they hold, and what their ending does to a task.
 *
 *   running -> ended    with its worker's result, or as lost with its worker
 *   running -> undone   if it never reached its worker
 *
 * One that is told to stop keeps running, with a stop_reason, until one of those happens.
 */
#include "sched/core/state/state.h"

bool size_holds(struct node_size size, struct node_size need)
{
    return size.cpus >= need.cpus && size.gpus >= need.gpus &&
           size.memory_bytes >= need.memory_bytes;
}

struct node_size size_greater(struct node_size a, struct node_size b)
{
    return (struct node_size){ MAX(a.cpus, b.cpus), MAX(a.gpus, b.gpus),
                               MAX(a.memory_bytes, b.memory_bytes) };
}

bool size_equal(struct node_size a, struct node_size b)
{
    return size_holds(a, b) && size_holds(b, a);
}

struct attempt *attempt_find(const struct core *core, uint64_t run, uint32_t task)
{
    struct attempt_id id = { .run = run, .task = task };
    struct attempt *attempt;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes id by bytes */
    HASH_FIND(hh, core->attempts, &id, ATTEMPT_KEY_BYTES, attempt);
    return attempt;
}

/* NULL unless that very attempt is running, with that worker as its first node. */
struct attempt *attempt_on_worker(const struct core *core, uint32_t worker, struct attempt_id id)
{
    struct attempt *attempt = attempt_find(core, id.run, id.task);
    bool is_there =
        attempt && attempt->id.number == id.number && attempt->shares[0].worker->base.id == worker;
    return is_there ? attempt : NULL;
}

/* change is 1 as the attempt begins and -1 as it ends. */
static void attempt_count(struct core *core, struct attempt *attempt, int change)
{
    struct block *block = attempt->shares[0].worker->block;
    attempt->shape->running += change;
    core->preemptible_running += attempt->shape->policy.preemptible ? change : 0;
    block->tasks_running += change;
    block->site->tasks_running += change;
    edit_attempt(core, attempt);
}

static void share_take(struct worker_share *share, struct attempt *attempt, struct worker *worker)
{
    *share = (struct worker_share){ .attempt = attempt, .worker = worker };
    if (!worker)
        return;
    TAILQ_INSERT_TAIL(&worker->shares, share, link);
    room_hold(&worker->free, worker->block->queue, attempt, 1);
    worker->gpus_taken |= attempt->gpus;
    worker->tasks_running++;
}

void share_release(struct core *core, struct worker_share *share)
{
    struct worker *worker = share->worker;
    if (!worker)
        return;
    TAILQ_REMOVE(&worker->shares, share, link);
    room_hold(&worker->free, worker->block->queue, share->attempt, -1);
    if (share->attempt->gpus) { /* others may share them, or have lent them */
        worker->gpus_taken = 0;
        const struct worker_share *other;
        TAILQ_FOREACH(other, &worker->shares, link)
            worker->gpus_taken |= other->attempt->gpus;
    }
    worker->lenders -= share->attempt->is_waiting;
    worker->tasks_running--;
    if (share->attempt->shares[0].worker)
        edit_attempt(core, share->attempt);
    share->worker = NULL;
    worker_wake(core, worker);
}

/* Takes over the reference to shape. */
struct attempt *attempt_add(struct core *core, struct job *job, const struct attempt_fields *fields,
                            struct shape *shape, struct worker *const *workers)
{
    struct attempt *attempt =
        xcalloc(1, sizeof *attempt + shape->needs.nodes * sizeof(struct worker_share));
    attempt->stored = *fields;
    attempt->job = job;
    attempt->shape = shape;
    attempt->keeps_block = block_is_kept_for(workers[0]->block, shape);
    workers[0]->block->keeping_tasks += attempt->keeps_block;
    for (int node = 0; node < shape->needs.nodes; node++) {
        share_take(&attempt->shares[node], attempt, workers[node]);
        workers[0]->block->has_gaps |= !workers[node];
    }
    HASH_ADD(hh, core->attempts, id, ATTEMPT_KEY_BYTES, attempt);
    LIST_INSERT_HEAD(&job->attempts, attempt, link);
    attempt_count(core, attempt, 1);
    return attempt;
}

/* Of a task that starts now, or has just been found to have. It keeps its own reference. */
struct attempt *attempt_open(struct core *core, struct job *job,
                             const struct attempt_fields *fields, struct shape *shape,
                             struct worker *const *workers)
{
    struct task task = task_get(job, fields->id.task);
    job->epoch += task.attempts > 0;
    task.state = STATE_RUNNING;
    task.ahead = AHEAD_NOT;
    task.attempts = fields->id.number;
    task_put(core, job, fields->id.task, task);
    struct attempt *attempt = attempt_add(core, job, fields, shape_keep(shape), workers);
    for (int node = 0; node < shape->needs.nodes; node++)
        workers[node]->idle_since_ms = 0;
    shape->last_start_ms = core->now_ms;
    job_note_start(core, job, fields->started_ms);
    log_attempt(core, attempt, "started", "worker", workers[0]->base.id, NULL);
    return attempt;
}

void attempt_remove(struct core *core, struct attempt *attempt)
{
    struct shape *shape = attempt->shape;
    struct block *block = attempt->shares[0].worker->block;
    attempt_count(core, attempt, -1);
    if (attempt->keeps_block && !--block->keeping_tasks)
        block_begin_idle(core, block);
    for (int node = 0; node < shape->needs.nodes; node++)
        share_release(core, &attempt->shares[node]);
    HASH_DEL(core->attempts, attempt);
    LIST_REMOVE(attempt, link);
    if (shape->needs.limit.count || site_task_limit(block->site)) {
        queue_offer_all(core); /* a limit may have lifted for other workers too */
        plan_later(core);
    }
    if (block->has_gaps && shape->needs.nodes > 1)
        queue_offer_all(core); /* for a node that came back, and waited for its ranks to end */
    preempt_soon(core);
    shape_release(core, shape);
    free(attempt);
}

static const char *attempt_hosts(struct core *core, const struct attempt *attempt)
{
    if (attempt->shape->needs.nodes == 1)
        return NULL;
    buf_clear(&core->scratch);
    for (int node = 0; node < attempt->shape->needs.nodes; node++)
        if (attempt->shares[node].worker)
            buf_printf(&core->scratch, "%s\n", attempt->shares[node].worker->host->name);
    return effect_keep(core, buf_text(&core->scratch));
}

/* Fills in what follows from the effect's attempt, wherever that runs. */
void start_describe(struct effect *effect, const struct job *job, const struct shape *shape)
{
    uint32_t task = effect->attempt.task;
    effect->start.index = indexes_at(tasks_indexes(job), task);
    effect->start.begun_ms =
        job->extras && job->extras->has_started_anew ? job->started_ms : job->submitted_ms;
    effect->start.slurm_id = slurm_id_of(job, task);
    effect->start.slurm_array_id = job->slurm_id;
    effect->start.continuations = progress_of(job, task).continuations;
    effect->start.failures = task_get(job, task).failures;
    effect->start.has_memory_range = shape->needs.ranges[RANGED_MEMORY].most;
    if (effect->start.has_memory_range || class_of_task(job, task)) {
        effect->start.size = shape->needs.size;
        effect->start.is_whole_node = shape->needs.is_whole_node;
    }
}

void attempt_send(struct core *core, const struct attempt *attempt)
{
    const struct job *job = attempt->job;
    struct effect *effect = effect_add_for_attempt(core, EFFECT_START, attempt);
    effect->needs_sync = !attempt->shape->policy.rerun;
    start_describe(effect, job, attempt->shape);
    effect->start.walltime_ms = attempt->walltime_ms;
    effect->start.gpus = attempt->gpus;
    effect->start.hosts = attempt_hosts(core, attempt);
    if (attempt->id.number > 1 &&
        job_has_submitted(job)) /* it may wait for an earlier one's jobs */
        effect_add_for_attempt(core, EFFECT_WATCH, attempt);
}

/* If the task that submitted the job still runs, its worker is to tell when it waits. */
void job_watch_parent(struct core *core, const struct job *job)
{
    struct job *submitter =
        job->extras ? job_of_task(core, job->extras->parent.run, ALL_TASKS) : NULL;
    if (!submitter)
        return;
    job_extras(submitter)->has_submitted = true;
    const struct attempt *parent = attempt_find(core, submitter->run, job->extras->parent.task);
    if (parent && parent->shares[0].worker->is_connected)
        effect_add_for_attempt(core, EFFECT_WATCH, parent);
}

bool job_has_submitted(const struct job *job)
{
    return job->extras && job->extras->has_submitted;
}

/* The attempt stays until its worker answers. What the user asked for overrides a fault. */
void attempt_stop(struct core *core, struct attempt *attempt, enum stop_reason stop_reason)
{
    assert(stop_reason != STOP_NONE);
    bool may_be_saving =
        attempt->stop_reason == STOP_PREEMPT && attempt->shape->needs.checkpoint_ms;
    if (attempt->stop_reason == STOP_NONE || (may_be_saving && stop_reason != STOP_PREEMPT))
        effect_add_for_attempt(core, EFFECT_STOP, attempt)->lets_checkpoint =
            stop_reason == STOP_PREEMPT;
    bool is_asked = stop_reason == STOP_CANCEL || stop_reason >= STOP_RESTART;
    if (attempt->stop_reason == STOP_NONE || (is_asked && attempt->stop_reason != STOP_DROP))
        edit_attempt(core, attempt)->stop_reason = stop_reason;
}

/* ---- Endings ---- */

#define TASKS_REMEMBERED 256 /* older ones fade from the mean */

/* while it still runs */
static void pace_note_done(struct core *core, const struct attempt *attempt)
{
    struct lengths *lengths = attempt->job->array ? &attempt->job->array->lengths : &core->lengths;
    lengths->count = MIN(lengths->count + 1, TASKS_REMEMBERED);
    lengths->mean_ms +=
        ((double)(core->now_ms - attempt->started_ms) - lengths->mean_ms) / lengths->count;
    /* The plain jobs that come after a lull may be of quite another kind. */
    if (core->task_counts[STATE_RUNNING] == 1 && !core->task_counts[STATE_QUEUED])
        core->lengths = (struct lengths){ 0 };
}

#define SCORE_GAIN 0.1

bool is_own_ending(enum reason reason)
{
    return reason != REASON_USER && reason != REASON_LOST && reason != REASON_CHECKPOINT;
}

static struct task task_after_loss(const struct attempt *attempt, struct task task, int exit)
{
    bool counts = attempt->shares[0].worker->block->batch_cause != CAUSE_PREEMPTED;
    if (!attempt->shape->policy.rerun || (counts && task.losses >= MAX_LOSSES))
        return task_ended(task, STATE_FAILED, REASON_LOST, exit);
    task.losses += counts;
    return task_pending(attempt->job, task);
}

static struct task task_after_failure(const struct job *job, uint32_t position,
                                      const struct outcome *outcome)
{
    struct task task = task_get(job, position);
    if ((int)task.failures >= entry_of_task(job, position)->shape->policy.retries)
        return task_ended(task, STATE_FAILED, outcome->reason, outcome->exit);
    task.failures++;
    return task_pending(job, task);
}

static bool attempt_is_requeued(const struct attempt *attempt)
{
    return attempt->stop_reason == STOP_REQUEUE || attempt->stop_reason == STOP_REQUEUE_HELD;
}

struct task task_after_attempt(const struct attempt *attempt, const struct outcome *outcome)
{
    struct task task = task_get(attempt->job, attempt->id.task);
    if (attempt->stop_reason == STOP_DROP)
        return task_ended(task, STATE_DROPPED, REASON_NONE, 0);
    if (attempt->stop_reason == STOP_REQUEUE_HELD)
        return task_held(attempt->job, task_anew(attempt->job, task), NULL);
    if (attempt->stop_reason == STOP_RESTART || attempt->stop_reason == STOP_REQUEUE)
        return task_anew(attempt->job, task);
    if (outcome->reason == REASON_NONE && task.reason == REASON_DEPENDENCY)
        return task_ended(task, STATE_STALE, REASON_DEPENDENCY, 0);
    if (outcome->reason == REASON_NONE)
        return task_ended(task, STATE_DONE, REASON_NONE, 0);
    if (outcome->reason == REASON_CHECKPOINT && attempt->stop_reason != STOP_CANCEL)
        return task_after_checkpoint(attempt);
    if (is_own_ending(outcome->reason) && attempt->stop_reason != STOP_PEER_LOST &&
        !outcome->is_shortage)
        return attempt->stop_reason == STOP_CANCEL
                   ? task_ended(task, STATE_FAILED, outcome->reason, outcome->exit)
                   : task_after_failure(attempt->job, attempt->id.task, outcome);
    switch (attempt->stop_reason) {
    case STOP_CANCEL:
        return task_ended(task, STATE_CANCELLED, REASON_USER, outcome->exit);
    case STOP_PREEMPT:
        task.preemptions += task.preemptions < MAX_PREEMPTIONS_COUNTED;
        return task_pending(attempt->job, task);
    case STOP_NONE:
    case STOP_PEER_LOST:
    case STOP_RESTART:
    case STOP_DROP:
    case STOP_REQUEUE:
    case STOP_REQUEUE_HELD:
        break;
    }
    return task_after_loss(attempt, task, outcome->exit);
}

static struct attempt_report attempt_describe(struct core *core, const struct attempt *attempt,
                                              const struct outcome *outcome)
{
    const struct worker *worker = attempt->shares[0].worker;
    struct attempt_report report = {
        .id = attempt->id,
        .state = outcome->reason == REASON_NONE ? STATE_DONE : STATE_FAILED,
        .continues = progress_of(attempt->job, attempt->id.task).continuations > 0,
        .outcome = *outcome,
        .started_ms = attempt->started_ms,
        .ended_ms = MIN(attempt->started_ms + outcome->elapsed_ms, core->now_ms),
        .worker = worker->base.id,
        .block = worker->block->base.id,
        .cpus = attempt_cpus(attempt),
        .nodes = attempt->shape->needs.nodes,
        .site = effect_keep(core, worker->block->site->name),
        .host = effect_keep(core, worker->host->name),
    };
    report.outcome.detail = effect_keep(core, outcome->detail);
    report.outcome.results = effect_keep(core, outcome->results);
    if (report.state == STATE_DONE)
        return report;
    report.outcome.exit = MAX(outcome->exit, 1);
    if (outcome->reason == REASON_CHECKPOINT && attempt->stop_reason != STOP_CANCEL) {
        report.state = task_after_attempt(attempt, outcome).state == STATE_FAILED ? STATE_FAILED
                                                                                  : STATE_CANCELLED;
        return report;
    }
    if (is_own_ending(outcome->reason) && attempt->stop_reason != STOP_PEER_LOST)
        return report;
    report.preempted = attempt->stop_reason == STOP_PREEMPT;
    if (attempt->stop_reason == STOP_CANCEL || report.preempted || attempt_is_requeued(attempt))
        report.state = STATE_CANCELLED;
    report.outcome.reason = report.state == STATE_CANCELLED ? REASON_USER : REASON_LOST;
    if (attempt->stop_reason == STOP_RESTART || attempt->stop_reason == STOP_DROP) {
        report.state = STATE_CANCELLED;
        report.outcome.reason = attempt->stop_reason == STOP_DROP ? REASON_USER : REASON_DEPENDENCY;
    }
    return report;
}

static void report_tally(struct core *core, struct worker *worker,
                         const struct attempt_report *report, enum fault fault)
{
    struct block *block = worker->block;
    struct tallies tallies = edit_tallies(core, worker);
    tallies.worker->tasks_run++;
    tallies.block->tasks_run++;
    tallies.site->tasks_run++;
    block_tally_attempt(tallies.block, report);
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

void task_move_on(struct core *core, struct job *job, uint32_t position, struct task task)
{
    task_put(core, job, position, task);
    if (state_is_ended(task.state))
        depend_notify_task(core, job, position);
    else
        depend_review_later(core, job, position);
    uint32_t max_failures = job->entry.shape->policy.max_failures;
    if (task.state == STATE_FAILED && max_failures &&
        tasks_count(job, STATE_FAILED) >= max_failures)
        job_cancel_rest(core, job);
    job_refresh(core, job);
}

/* Every other task would fail in the same way, each after the program's start. */
static void job_judge_program(struct core *core, struct job *job, const struct outcome *outcome,
                              struct task task)
{
    if (!outcome->is_program_unfit || task.state != STATE_FAILED ||
        tasks_count(job, STATE_FAILED) < UNFIT_PROGRAM_FAILURES)
        return;
    edit_extras(core, job)->is_program_unfit = true;
    job_cancel_rest(core, job);
    job_refresh(core, job);
}

/* Puts the task in its next state, and frees what the attempt held. */
static void attempt_close(struct core *core, struct attempt *attempt, struct task task)
{
    struct job *job = attempt->job;
    struct block *block = attempt->shares[0].worker->block;
    uint32_t position = attempt->id.task;
    assert(task_get(job, position).state == STATE_RUNNING && task.state != STATE_RUNNING);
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
    job_judge_program(core, job, outcome, task);
    return task.state != STATE_FAILED;
}

/* task is the state that it leaves its task in. */
void attempt_end(struct core *core, struct attempt *attempt, const struct outcome *outcome,
                 enum fault fault, struct task task)
{
    struct worker *worker = attempt->shares[0].worker;
    struct attempt_report report = attempt_describe(core, attempt, outcome);
    report.has_grown = (outcome->reason == REASON_MEMORY || outcome->reason == REASON_TIMEOUT) &&
                       report.state == STATE_FAILED && !state_is_ended(task.state) &&
                       task.failures == task_get(attempt->job, attempt->id.task).failures &&
                       (attempt->stop_reason == STOP_NONE || attempt->stop_reason == STOP_PREEMPT);
    struct effect *effect = effect_add_for_attempt(core, EFFECT_REPORT, attempt);
    effect->report = report;
    bool is_continued = report.outcome.reason == REASON_CHECKPOINT && report.state != STATE_FAILED;
    const char *reason =
        report.preempted || is_continued ? NULL : reason_name(report.outcome.reason);
    log_attempt(core, attempt,
                report.preempted ? "preempted"
                : is_continued   ? "continued"
                                 : state_name(report.state),
                "exit", report.outcome.exit, reason);
    report_tally(core, worker, &report, report.has_grown ? FAULT_NONE : fault);
    if (task.state == STATE_DONE)
        pace_note_done(core, attempt);
    else if (task.state == STATE_FAILED)
        summary_note_failure(core, attempt->id, task);
    int64_t early_ms = attempt->shape->grace_ms +
                       (is_continued ? attempt->shape->needs.checkpoint_ms + MINUTE_MS : 0);
    bool was_cut_short = (report.outcome.reason == REASON_LOST || is_continued) &&
                         block_is_over(worker->block, report.ended_ms + early_ms);
    progress_note(core, attempt, &report);
    job_tally_attempt(core, attempt, &report);
    if (was_cut_short || report.state == STATE_DONE)
        lengths_note(core, attempt, report.ended_ms - report.started_ms, was_cut_short);
    job_learn(core, attempt->job, &report, was_cut_short);
    if (task.losses > task_get(attempt->job, attempt->id.task).losses)
        *VEC_PUSH(&worker->block->losses) = attempt->id;
    struct job *job = attempt->job;
    attempt_close(core, attempt, task);
    job_judge_program(core, job, outcome, task);
}

void attempt_lose(struct core *core, struct attempt *attempt)
{
    int64_t ended_ms = MIN(core->now_ms, attempt->shares[0].worker->ends_ms);
    struct outcome outcome = {
        .reason = REASON_LOST,
        .elapsed_ms = MAX(ended_ms - attempt->started_ms, 0),
        .detail = "its worker went away without a result",
    };
    attempt_end(core, attempt, &outcome, FAULT_OWN, task_after_attempt(attempt, &outcome));
}

/* The block turns out to have been preempted. */
void block_refund_losses(struct core *core, struct block *block)
{
    VEC_FOREACH(id, &block->losses) {
        struct job *job = job_of_task(core, id->run, id->task);
        if (!job)
            continue;
        struct task task = task_get(job, id->task);
        task.losses -= task.losses && !state_is_ended(task.state);
        task_put(core, job, id->task, task);
        job_refresh(core, job);
    }
    block->losses.count = 0;
}

/* For an attempt that never reached its worker: it does not count, and its number is free again. */
void attempt_undo(struct core *core, struct attempt *attempt)
{
    struct task task = task_get(attempt->job, attempt->id.task);
    task.attempts--;
    if (attempt->stop_reason == STOP_DROP)
        task = task_ended(task, STATE_DROPPED, REASON_NONE, 0);
    else if (attempt->stop_reason == STOP_CANCEL)
        task = task_ended(task, STATE_CANCELLED, REASON_USER, 0);
    else if (attempt->stop_reason == STOP_REQUEUE_HELD)
        task = task_held(attempt->job, task_pending(attempt->job, task), NULL);
    else
        task = task_pending(attempt->job, task);
    attempt_close(core, attempt, task);
}
