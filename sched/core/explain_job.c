/* The `why` of a job or a task: its state, and then whatever that state depends on. */
#include "sched/core/explain.h"

#include <stdio.h>

static void explain_hold(const struct job *job, const char *subject, struct buf *out)
{
    switch (job->phase) {
    case PHASE_WRITING:
        say(out, "it is held while its file is being written, and starts when the last descriptor "
                 "of the file closes");
        return;
    case PHASE_WRITER_KILLED:
    case PHASE_MOUNT_DIED:
        say(out, "it is held because its file may be incomplete: %s",
            job->phase == PHASE_WRITER_KILLED ? "a process that wrote to it died of a signal"
                                              : "the mount died before the file's last close");
        say(out, "`release` in its ctl runs it as it is, and writing the file again replaces it");
        return;
    case PHASE_CLOSED:
        if (list_holds(job))
            explain_list(job, out);
        else
            say(out,
                "%s is held, by `hold` in its file or its ctl; `release` in its ctl lets it run",
                subject);
        return;
    }
}

static void explain_setbacks(struct task task, const struct shape *shape, struct buf *out)
{
    if (task.failures)
        say(out, "it has failed before, and uses retry %d of %d", (int)task.failures,
            shape->policy.retries);
    if (task.losses)
        say(out, "it has lost its worker %d time%s, which uses no retries", (int)task.losses,
            plural(task.losses));
    if (task.preemptions)
        say(out, "it has been preempted %d time%s, which uses no retries", (int)task.preemptions,
            plural(task.preemptions));
}

static void explain_queued(const struct core *core, int64_t now_ms, const struct lane *lane,
                           const char *subject, struct buf *out)
{
    size_t start = out->len;
    buf_printf(out, "%s is queued, and needs ", subject);
    needs_clause(out, &lane->shape->needs);
    sentence_end(out, start);
    if (lane->shape->needs.partition && !lane->shape->has_partition)
        say(out, "its #SBATCH --partition is ignored, since no site has queue %s",
            lane->shape->needs.partition);
    int most = lane->job->lane.shape->policy.max_running;
    if (lane->eligible)
        explain_lane(core, now_ms, lane, out);
    else
        say(out, "it starts when another of its job ends: the %%%d of its array allows %d at once",
            most, most);
}

static const char *fate_phrase(enum fate fate)
{
    switch (fate) {
    case FATE_CANCEL:
        return "it was cancelled";
    case FATE_PREEMPT:
        return "a task of higher priority needs its room, and it will be queued again";
    case FATE_PEER_LOST:
        return "one of its nodes was lost";
    case FATE_RESTART:
        return "its input has changed, and it will start again";
    case FATE_DROP:
        return "it is no longer in its job's list";
    case FATE_NONE:
        break;
    }
    return NULL;
}

static void explain_attempt(const struct attempt *attempt, int64_t now_ms, const char *subject,
                            struct buf *out)
{
    const struct worker *worker = attempt->holds[0].worker;
    int64_t asked_ms = attempt->shape->needs.walltime_ms;
    say(out, "%s has been running for %s on %s: worker %" PRIu32 ", block %" PRIu32 ", site %s",
        subject, duration_word(now_ms - attempt->started_ms).text, worker->host->name,
        worker->entry.id, worker->block->entry.id, worker->block->site->name);
    if (attempt->walltime_ms < asked_ms)
        say(out, "its walltime of %s was trimmed to %s to fit its block",
            duration_word(asked_ms).text, duration_word(attempt->walltime_ms).text);
    if (attempt->fate)
        say(out, "it is being stopped, with SIGTERM and after its grace SIGKILL: %s",
            fate_phrase(attempt->fate));
    if (!attempt->fate && task_get(attempt->job, attempt->id.task).reason == REASON_DEPENDENCY) {
        size_t start = out->len;
        buf_puts(out, "it will end stale, since ");
        rerun_clause(out, attempt->job);
        buf_puts(out, "; `redo` starts it again");
        sentence_end(out, start);
    }
    if (!worker->is_connected)
        explain_absence(worker, out);
}

static void explain_task(const struct core *core, int64_t now_ms, const struct job *job,
                         uint32_t position, const char *subject, struct buf *out)
{
    struct task task = task_get(job, position);
    if (state_is_ended(task.state)) {
        explain_ended_task(core, job, position, subject, out);
        return;
    }
    const struct lane *lane = lane_of_task(job, position);
    const struct attempt *attempt = attempt_find(core, job->run, position);
    if (attempt) {
        explain_attempt(attempt, now_ms, subject, out);
    } else if (task.state == STATE_QUEUED) {
        explain_queued(core, now_ms, lane, subject, out);
        explain_doubt(core, lane, position, out);
    } else if (task.state == STATE_WAITING) {
        say(out, "%s is waiting for its dependencies", subject);
        explain_dependencies(core, job, position, VERDICT_PENDING, out);
        if (job_list(job))
            explain_list(job, out);
    } else {
        explain_hold(job, subject, out);
    }
    if (lane->shape)
        explain_setbacks(task, lane->shape, out);
}

static void explain_counts(const struct job *job, struct buf *out)
{
    size_t start = out->len, kinds = 0, position = 0;
    for (enum state state = 0; state < STATE_COUNT; state++)
        kinds += tasks_count(job, state) > 0;
    uint32_t size = tasks_size(job) - tasks_count(job, STATE_DROPPED);
    buf_printf(out, "it has %" PRIu32 " task%s: ", size, plural(size));
    for (enum state state = 0; state < STATE_COUNT; state++) {
        if (!tasks_count(job, state))
            continue;
        series_separate(out, position++, kinds, "and");
        buf_printf(out, "%" PRIu32 " %s", tasks_count(job, state), state_name(state));
    }
    sentence_end(out, start);
}

static uint32_t first_task_in(const struct job *job, enum state state)
{
    if (state == STATE_RUNNING)
        return LIST_EMPTY(&job->attempts) ? ALL_TASKS : LIST_FIRST(&job->attempts)->id.task;
    return tasks_find(job, state == STATE_QUEUED ? job->array->queued_from : 0, state);
}

/* One task speaks for each state. Failures come last: the view adds what their attempt said. */
static void explain_array(const struct core *core, int64_t now_ms, const struct job *job,
                          struct buf *out)
{
    static const enum state states[] = {
        STATE_INVALID, STATE_HELD,  STATE_WAITING,   STATE_QUEUED,
        STATE_RUNNING, STATE_STALE, STATE_CANCELLED, STATE_FAILED
    };
    explain_counts(job, out);
    uint32_t accepted = tasks_count_accepted(job);
    if (accepted)
        say(out,
            "%" PRIu32 " %s done because its user accepted a result that was stale or had failed",
            accepted, is_are(accepted));
    if (job->extras && job->extras->cut_attempts)
        say(out,
            "output has been cut: %" PRIu32 " attempt%s printed more than max_output, the first of "
            "them of task %" PRId64,
            job->extras->cut_attempts, plural(job->extras->cut_attempts),
            indexes_at(tasks_indexes(job), job->extras->cut_task));
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        uint32_t position = first_task_in(job, states[i]);
        if (position == ALL_TASKS)
            continue;
        struct word subject;
        snprintf(subject.text, sizeof subject.text, "task %" PRId64,
                 indexes_at(tasks_indexes(job), position));
        explain_task(core, now_ms, job, position, subject.text, out);
    }
}

void core_explain_job(const struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                      struct buf *out)
{
    const struct job *job = job_of_run(core, run);
    if (!job || (task != ALL_TASKS &&
                 (task >= tasks_size(job) || task_get(job, task).state == STATE_DROPPED)))
        return;
    if (job->extras && job->extras->damage)
        say(out, "%s", job->extras->damage);
    if (job->is_previous)
        say(out, "this run has been replaced by a later one");
    if (job->array && task == ALL_TASKS)
        explain_array(core, now_ms, job, out);
    else
        explain_task(core, now_ms, job, job->array ? task : 0, "it", out);
}
