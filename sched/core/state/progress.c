/*
 * What tasks with `checkpoint` have done in earlier attempts. Only those under way have an entry:
 * it goes when the task begins anew, and in an array when the task ends.
 */
#include "sched/core/state/state.h"

/* The position of the first entry for that task or a later one. */
static size_t progress_position(const struct extras *extras, uint64_t task)
{
    return VEC_POSITION(&extras->progress, task, task);
}

struct task_progress progress_of(const struct job *job, uint32_t task)
{
    const struct extras *extras = job->extras;
    size_t at = extras ? progress_position(extras, task) : 0;
    bool has_any = extras && at < extras->progress.count && extras->progress.items[at].task == task;
    return has_any ? extras->progress.items[at]
                   : (struct task_progress){ .task = task,
                                             .first_attempt = task_get(job, task).attempts };
}

static void progress_put(struct core *core, struct job *job, struct task_progress progress)
{
    struct extras_fields *extras = edit_extras(core, job);
    size_t at = progress_position(job->extras, progress.task), count = extras->progress.count;
    if (at == count || extras->progress.items[at].task != progress.task) {
        VEC_PUSH(&extras->progress);
        memmove(extras->progress.items + at + 1, extras->progress.items + at,
                (count - at) * sizeof progress);
    }
    extras->progress.items[at] = progress;
}

/* first may be ALL_TASKS. */
void progress_forget(struct core *core, struct job *job, uint32_t first, uint32_t count)
{
    if (!job->extras || !job->extras->progress.count || core->is_restoring)
        return;
    size_t all = job->extras->progress.count;
    size_t from = first == ALL_TASKS ? 0 : progress_position(job->extras, first);
    size_t to = first == ALL_TASKS ? all : progress_position(job->extras, (uint64_t)first + count);
    if (from == to)
        return;
    struct extras_fields *extras = edit_extras(core, job);
    memmove(extras->progress.items + from, extras->progress.items + to,
            (all - to) * sizeof *extras->progress.items);
    extras->progress.count -= to - from;
}

/* As the attempt ends, and before its task moves on. */
void progress_note(struct core *core, const struct attempt *attempt,
                   const struct attempt_report *report)
{
    struct job *job = attempt->job;
    struct task_progress progress = progress_of(job, attempt->id.task);
    enum reason reason = report->outcome.reason;
    /* What it saved was made from an input that has since been replaced. */
    bool is_outdated = task_get(job, attempt->id.task).reason == REASON_DEPENDENCY;
    if (attempt->stop_reason >= STOP_RESTART || is_outdated) {
        progress_forget(core, job, attempt->id.task, 1);
    } else if (reason == REASON_CHECKPOINT) {
        progress.continuations++;
        progress.used_ms += report->outcome.elapsed_ms;
        progress_put(core, job, progress);
    } else if (progress.used_ms && reason == REASON_TIMEOUT) {
        progress.used_ms = 0; /* a retry has its walltime again */
        progress_put(core, job, progress);
    }
}

struct task task_after_checkpoint(const struct attempt *attempt)
{
    const struct job *job = attempt->job;
    struct task task = task_get(job, attempt->id.task);
    int most = entry_of_task(job, attempt->id.task)->shape->policy.max_continuations;
    if (progress_of(job, attempt->id.task).continuations >= (uint32_t)most)
        return task_ended(task, STATE_FAILED, REASON_CHECKPOINT, EXIT_CONTINUE);
    task.losses = 0; /* they have cost it nothing for good */
    return task_pending(job, task);
}
