/* How a task ended, and what would run it again. */
#include "sched/core/explain.h"

static void signal_clause(struct buf *out, int exit)
{
    const char *name = sigabbrev_np(exit - EXIT_SIGNAL_BASE);
    buf_printf(out, "it was killed by signal %d", exit - EXIT_SIGNAL_BASE);
    if (name)
        buf_printf(out, " (SIG%s)", name);
}

static void loss_clause(struct buf *out, struct task task)
{
    if (task.losses >= MAX_LOSSES)
        buf_printf(out, "its worker was lost %d times", task.losses + 1);
    else
        buf_puts(out, "its worker was lost, and `rerun = no` forbids another attempt");
}

/* It gives no figures from the shape, which `set` may have changed since. */
static void failure_clause(struct buf *out, struct task task)
{
    switch ((enum reason)task.reason) {
    case REASON_SIGNAL:
        signal_clause(out, task.exit);
        break;
    case REASON_TIMEOUT:
        buf_puts(out, "it passed its walltime");
        break;
    case REASON_MEMORY:
        buf_puts(out, "it outgrew its memory and was killed");
        break;
    case REASON_START:
        buf_puts(out, "its command could not be started");
        break;
    case REASON_STAGE:
        buf_puts(out, "its files could not be staged");
        break;
    case REASON_LOST:
        loss_clause(out, task);
        break;
    case REASON_NONE:
    case REASON_EXIT:
    case REASON_DEPENDENCY:
    case REASON_USER:
    case REASON_ACCEPTED:
        buf_printf(out, "its command exited with code %d", (int)task.exit);
        break;
    }
}

static void explain_remedy(const struct job *job, uint32_t position, struct buf *out)
{
    const struct shape *shape = lane_of_task(job, position)->shape;
    enum reason reason = task_get(job, position).reason;
    if (reason == REASON_TIMEOUT && shape->is_trimmed)
        say(out, "its walltime of %s was trimmed to fit the longest block that a site allows",
            duration_word(shape->needs.walltime_ms).text);
    else if (reason == REASON_TIMEOUT)
        say(out, "its walltime is %s; `set walltime DURATION` in its ctl changes that",
            duration_word(shape->needs.walltime_ms).text);
    else if (reason == REASON_MEMORY)
        say(out, "its memory is %s; `set memory SIZE` in its ctl changes that",
            size_word(shape->needs.size.memory_bytes).text);
    say(out, "`retry` in its ctl runs %s again", job->array ? "what failed" : "it");
}

static void explain_failure(const struct job *job, uint32_t position, const char *subject,
                            struct buf *out)
{
    struct task task = task_get(job, position);
    size_t start = out->len;
    buf_printf(out, "%s failed", subject);
    if (task.failures)
        buf_printf(out, " after %d retr%s", (int)task.failures, task.failures == 1 ? "y" : "ies");
    buf_puts(out, ": ");
    failure_clause(out, task);
    sentence_end(out, start);
    if (job->extras && job->extras->is_outdated && job->extras->rerun_job) {
        start = out->len;
        buf_puts(out, "since then, ");
        rerun_clause(out, job);
        sentence_end(out, start);
    }
    if (!job->is_previous)
        explain_remedy(job, position, out);
}

static bool job_has_given_up(const struct job *job)
{
    uint32_t most = job->lane.shape ? job->lane.shape->policy.max_failures : 0;
    return most && tasks_count(job, STATE_FAILED) >= most && !job->was_cancelled;
}

static void explain_cancellation(const struct core *core, const struct job *job, uint32_t position,
                                 const char *subject, struct buf *out)
{
    if (task_get(job, position).reason == REASON_DEPENDENCY) {
        say(out, "%s was cancelled, because a dependency can no longer be met", subject);
        explain_dependencies(core, job, position, VERDICT_BROKEN, out);
        if (!job->is_previous)
            say(out, "it waits again when that job is retried or written anew");
        return;
    }
    if (job_has_given_up(job))
        say(out, "%s was cancelled, because the job reached its max_failures of %d", subject,
            job->lane.shape->policy.max_failures);
    else
        say(out, "%s was cancelled by its user", subject);
    if (!job->is_previous && job->lane.shape)
        say(out, "`retry` in its ctl queues %s again", job->array ? "what was cancelled" : "it");
}

void rerun_clause(struct buf *out, const struct job *job)
{
    const struct extras *extras = job->extras;
    if (!extras || !extras->rerun_job) {
        buf_puts(out, "something that it depends on has been run anew");
        return;
    }
    buf_printf(out, "job %s, which it depends on", extras->rerun_job);
    if (!text_equal(extras->rerun_job, extras->rerun_through))
        buf_printf(out, " through job %s", extras->rerun_through);
    buf_puts(out, ", has been run anew");
}

static void explain_stale(const struct job *job, const char *subject, struct buf *out)
{
    size_t start = out->len;
    buf_printf(out, "%s is stale: it succeeded, but ", subject);
    rerun_clause(out, job);
    sentence_end(out, start);
    if (!job->is_previous)
        say(out, "`redo` in the root's ctl runs all that is stale again, and in its own ctl just "
                 "this; `accept` takes its result as it is");
}

static void explain_invalid(const struct job *job, struct task task, struct buf *out)
{
    const char *problem = job->extras ? job->extras->problem : NULL;
    say(out, "it is invalid: %s", problem ? problem : "its dependencies form a cycle");
    if (job->is_previous)
        return;
    if (task.reason != REASON_DEPENDENCY)
        say(out, "writing its file again submits it anew");
    else if (problem && !strstr(problem, "form a cycle"))
        say(out, "mend the list, then write `update` to the job's ctl, or write its file again");
    else
        say(out, "writing one of those jobs again, without that dependency, breaks it");
}

/* subject is "it" or "task 7". */
void explain_ended_task(const struct core *core, const struct job *job, uint32_t position,
                        const char *subject, struct buf *out)
{
    struct task task = task_get(job, position);
    if (task.state == STATE_FAILED) {
        explain_failure(job, position, subject, out);
    } else if (task.state == STATE_CANCELLED) {
        explain_cancellation(core, job, position, subject, out);
    } else if (task.state == STATE_INVALID) {
        explain_invalid(job, task, out);
    } else if (task.state == STATE_STALE) {
        explain_stale(job, subject, out);
    } else if (task.reason == REASON_ACCEPTED) {
        say(out, "%s is done because its user accepted a result that was stale or had failed",
            subject);
    } else if (task.attempts > 1) {
        say(out, "%s is done: attempt %d succeeded", subject, (int)task.attempts);
    } else {
        say(out, "%s is done: its command exited with code 0", subject);
    }
}
