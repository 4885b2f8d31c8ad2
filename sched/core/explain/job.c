/* The `why` of a job or a task: its state, and then whatever that state depends on. */
#include "sched/core/explain/explain.h"

#include <stdio.h>

/* ---- Dependencies and lists ---- */

#define MAX_EDGES_SHOWN 10
#define MAX_CHAIN_FOLLOWED 10000

static const char *edge_key(enum edge_kind kind)
{
    return kind == EDGE_AFTER ? "after" : kind == EDGE_AFTER_ANY ? "after_any" : "after_each";
}

static const char *state_phrase(enum state state)
{
    return state == STATE_FAILED ? "has" : state == STATE_CANCELLED ? "was" : "is";
}

/* One dependency of one task. */
struct task_dependency {
    const struct edge *edge;
    uint32_t task;
};

static void awaited_task_clause(struct buf *out, const struct job *target,
                                struct task_dependency dependency)
{
    const struct pairing *pairing = dependency.edge->pairing;
    uint32_t theirs;
    if (list_is_unsettled(target) || list_is_unsettled(dependency.edge->job) ||
        (pairing && !pairing->is_current)) {
        buf_printf(out, "job %s, which %s %s", target->name, state_phrase(target->state),
                   state_name(target->state));
    } else if (edge_their_task(dependency.edge, target, dependency.task, &theirs)) {
        enum state state = task_get(target, theirs).state;
        buf_printf(out, "task %" PRId64 " of job %s, which %s%s %s",
                   indexes_at(tasks_indexes(target), theirs), target->name,
                   !edge_pairs_by_item(dependency.edge)   ? ""
                   : pairing && pairing->pairs.axes.count ? "has the same parameters and "
                                                          : "has the same item and ",
                   state_phrase(state), state_name(state));
    } else {
        buf_printf(out, "task %" PRId64 " of job %s, which that job does not have",
                   indexes_at(tasks_indexes(dependency.edge->job), dependency.task), target->name);
    }
}

/* Any name may come later, so a likely slip can only be pointed out. */
static const char *name_hint(const struct core *core, const char *name)
{
    enum suffix suffix;
    struct error unused;
    if (job_file_name_parse(name, &suffix, &unused) > 0)
        return " (a job's name is its file's, without the suffix)";

    const char *own_name = job_own_name(name);
    if (folder_named(core, own_name, strlen(own_name)))
        return " (FOLDER/* means the jobs of a folder)";
    if (own_name != name && job_named(core, own_name))
        return " (../NAME means a job outside any folder)";
    return strchr(name, ' ') ? " (commas separate names, and blanks do not)" : "";
}

static void awaited_clause(struct buf *out, const struct core *core,
                           struct task_dependency dependency)
{
    const char *name = dependency.edge->awaited->name;
    const struct job *target = job_named(core, name);
    if (edge_is_glob(dependency.edge))
        buf_printf(out, "jobs that match %s, and there is none yet%s", name, name_hint(core, name));
    else if (!target && dependency.edge->verdict == VERDICT_PENDING)
        buf_printf(out, "job %s, which has not been submitted%s", name, name_hint(core, name));
    else if (!target)
        buf_printf(out, "job %s, which did not succeed and has been removed", name);
    else if (dependency.edge->verdict == VERDICT_BY_TASK)
        awaited_task_clause(out, target, dependency);
    else
        buf_printf(out, "job %s, which %s %s", name, state_phrase(target->state),
                   state_name(target->state));
}

/* Steps to the awaited task's own dependency, if that task is stuck in the same way. */
static bool dependency_follow(const struct core *core, struct task_dependency *dependency,
                              enum verdict verdict)
{
    const struct job *target = job_named(core, dependency->edge->awaited->name);
    enum state stuck = verdict == VERDICT_PENDING ? STATE_WAITING : STATE_CANCELLED;
    if (!target || !target->extras)
        return false;
    uint32_t task = ALL_TASKS;
    if (dependency->edge->verdict == VERDICT_BY_TASK) {
        if (!edge_their_task(dependency->edge, target, dependency->task, &task))
            return false;
    } else if (target->state == stuck) {
        task = tasks_find(target, 0, stuck);
    }
    if (task == ALL_TASKS || task_get(target, task).state != stuck ||
        task_get(target, task).reason == REASON_USER)
        return false;
    EDGE_FOREACH(edge, target) {
        if (edge_verdict(core, edge, task) == verdict) {
            *dependency = (struct task_dependency){ edge, task };
            return true;
        }
    }
    return false;
}

static void explain_dependency(const struct core *core, struct task_dependency dependency,
                               enum verdict verdict, struct buf *out)
{
    size_t start = out->len;
    buf_printf(out, verdict == VERDICT_PENDING ? "it waits (%s) for " : "it depends (%s) on ",
               edge_key(dependency.edge->kind));
    awaited_clause(out, core, dependency);
    int steps = 0;
    while (steps < MAX_CHAIN_FOLLOWED && dependency_follow(core, &dependency, verdict))
        steps++;
    if (steps) {
        buf_puts(out, "; that goes back to ");
        awaited_clause(out, core, dependency);
    }
    sentence_end(out, start);
    const struct job *cause = edge_target(core, dependency.edge);
    if (cause && verdict == VERDICT_PENDING && tasks_count(cause, STATE_STALE))
        say(out, "`redo` or `accept` in the ctl of job %s lets it go ahead", cause->name);
    if (cause && verdict == VERDICT_PENDING && cause->extras && cause->extras->lacks_state)
        say(out, "how job %s ended is no longer known, as its `why` explains; write it again",
            cause->name);
}

/* One sentence for each dependency that has that verdict, followed back to its first cause. */
static void explain_dependencies(const struct core *core, const struct job *job, uint32_t task,
                                 enum verdict verdict, struct buf *out)
{
    size_t count = 0;
    EDGE_FOREACH(edge, job)
        if (edge_verdict(core, edge, task) == verdict && ++count <= MAX_EDGES_SHOWN)
            explain_dependency(core, (struct task_dependency){ edge, task }, verdict, out);
    if (count > MAX_EDGES_SHOWN)
        say(out, "the same goes for %zu more", count - MAX_EDGES_SHOWN);
    explain_gate(core, job, task, verdict, out);
}

static void explain_list(const struct job *job, struct buf *out)
{
    const struct list *list = job_list(job);
    switch (list->state) {
    case LIST_SETTLED:
    case LIST_PROVISIONAL:
    case LIST_REFUSED:
        return;
    case LIST_UNCHECKED:
    case LIST_AWAITS_END:
        if (list->is_checking)
            say(out, "its list %s is being read", list->path);
        else
            say(out, "its list %s is %s when they are done", list->path,
                list->digest ? "looked at again" : "read");
        return;
    case LIST_CHANGED:
        say(out,
            "it is held because its list %s has changed since it was read, and not while a "
            "dependency ran",
            list->path);
        break;
    case LIST_CONTESTED:
        say(out,
            "it is held because other jobs read its list %s with other contents, or wait for "
            "another job to write it, so there is no telling which is meant",
            list->path);
        break;
    case LIST_CUT:
        say(out,
            "it is held because its list%s%s may be incomplete: it lacks its last newline and ends "
            "on a multiple of 4,096 bytes, as when its generator is killed",
            list->path ? " " : "", list->path ? list->path : "");
        break;
    }
    if (list->path && !list->digest)
        say(out, "`update` in its ctl reads it as it is now");
    else
        say(out, "`release` in its ctl runs the list as it was read, and %s",
            list->path ? "`update` reads it again" : "writing the file again replaces it");
}

/* ---- Ended tasks ---- */

static void signal_clause(struct buf *out, int exit)
{
    const char *name = signal_name(exit - EXIT_SIGNAL_BASE);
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
    case REASON_OUTBOX:
        buf_puts(out, "a file in its outbox was refused, so none was submitted");
        break;
    case REASON_OUTPUT:
        buf_puts(out, "it exited with 0, but did not leave what it should");
        break;
    case REASON_CHECKPOINT:
        buf_puts(out, "it was still not finished after its max_continuations");
        break;
    case REASON_UNANSWERED:
        buf_puts(out, "its resident program did not answer");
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

static const char *const ranged_keys[RANGED_COUNT] = {
    [RANGED_MEMORY] = "memory", [RANGED_WALLTIME] = "walltime"
};

static struct word ranged_word(enum ranged_need need, int64_t amount)
{
    return need == RANGED_MEMORY ? size_word(amount) : duration_word(amount);
}

static void explain_growth(const struct needs *needs, struct buf *out)
{
    for (enum ranged_need need = 0; need < RANGED_COUNT; need++) {
        struct need_range range = needs->ranges[need];
        if (range.most && needs_amount(needs, need) > range.least)
            say(out,
                "its %s of %s..%s has grown to %s, since less was not enough; that uses no retries",
                ranged_keys[need], ranged_word(need, range.least).text,
                ranged_word(need, range.most).text,
                ranged_word(need, needs_amount(needs, need)).text);
    }
}

static void explain_remedy(const struct job *job, uint32_t position, struct buf *out)
{
    const struct shape *shape = entry_of_task(job, position)->shape;
    enum reason reason = task_get(job, position).reason;
    enum ranged_need need = reason == REASON_MEMORY ? RANGED_MEMORY : RANGED_WALLTIME;
    bool is_trimmed = shape->is_trimmed && !shape->needs.checkpoint_ms;
    int64_t most = shape->needs.ranges[need].most;
    if ((reason == REASON_MEMORY || (reason == REASON_TIMEOUT && !is_trimmed)) && most &&
        needs_amount(&shape->needs, need) == most)
        say(out,
            "its %s has grown to %s, the top of its range; `set %s LOW..HIGH` in its ctl raises "
            "that",
            ranged_keys[need], ranged_word(need, most).text, ranged_keys[need]);
    else if (reason == REASON_CHECKPOINT)
        say(out, "its max_continuations is %d; `set max_continuations N` in its ctl changes that",
            shape->policy.max_continuations);
    else if (reason == REASON_TIMEOUT && is_trimmed)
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

static void rerun_clause(struct buf *out, const struct job *job)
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
    if (job->extras && job->extras->predates_rerun) {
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
    uint32_t most = job->entry.shape ? job->entry.shape->policy.max_failures : 0;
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
            job->entry.shape->policy.max_failures);
    else if (job->extras && job->extras->is_program_unfit && !job->was_cancelled &&
             tasks_count(job, STATE_FAILED) >= UNFIT_PROGRAM_FAILURES)
        say(out,
            "%s was cancelled, because the job's resident program keeps failing before its first "
            "answer",
            subject);
    else
        say(out, "%s was cancelled by its user", subject);
    if (!job->is_previous && job->entry.shape)
        say(out, "`retry` in its ctl queues %s again", job->array ? "what was cancelled" : "it");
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
static void explain_ended_task(const struct core *core, const struct job *job, uint32_t position,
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

/* ---- Any task, and whole jobs ---- */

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
    explain_growth(&shape->needs, out);
    if (task.losses)
        say(out, "it has lost its worker %d time%s, which uses no retries", (int)task.losses,
            plural(task.losses));
    if (task.preemptions)
        say(out, "it has been preempted %d time%s, which uses no retries", (int)task.preemptions,
            plural(task.preemptions));
}

static void explain_queued(const struct core *core, int64_t now_ms, const struct queue_entry *entry,
                           const char *subject, struct buf *out)
{
    size_t start = out->len;
    buf_printf(out, "%s is queued, and needs ", subject);
    needs_clause(out, &entry->shape->needs);
    sentence_end(out, start);
    int most = entry->job->entry.shape->policy.max_running;
    if (entry->eligible)
        explain_entry(core, now_ms, entry, out);
    else
        say(out, "it starts when another of its job ends: the %%%d of its array allows %d at once",
            most, most);
}

static void explain_lane(const struct lane *lane, struct task task, const char *subject,
                         struct buf *out)
{
    say(out, "%s is queued, and has been sent ahead to worker %" PRIu32, subject,
        lane->worker->base.id);
    if (!lane->recall)
        say(out, "it begins when the tasks before it there have ended, unless room opens elsewhere "
                 "first");
    else
        say(out, "it is %s once that worker has said whether it began%s",
            task.ahead == AHEAD_CANCELLED ? "cancelled" : "taken back",
            lane->worker->is_connected ? "" : ", or has been away for all of `worker_timeout`");
}

static const char *stop_reason_phrase(enum stop_reason stop_reason)
{
    switch (stop_reason) {
    case STOP_CANCEL:
        return "it was cancelled";
    case STOP_PREEMPT:
        return "a task of higher priority needs its room, and it will be queued again";
    case STOP_PEER_LOST:
        return "one of its nodes was lost";
    case STOP_RESTART:
        return "its input has changed, and it will start again";
    case STOP_REQUEUE:
    case STOP_REQUEUE_HELD:
        return "it was requeued";
    case STOP_DROP:
        return "it is no longer in its job's list";
    case STOP_NONE:
        break;
    }
    return NULL;
}

static const char *const program_sentences[] = {
    [PROGRAM_STARTING] = "its resident program has not read an item from stdin yet, nor answered; "
                         "the walltime counts from when it does",
    [PROGRAM_SILENT] =
        "its resident program has read the item and has not answered; when it has finished, it "
        "must print $PILOTFS_END, a blank, a code and a newline on stdout, and flush that",
    [PROGRAM_NOT_READING] = "its resident program has ended the task before, and has not read this "
                            "one's item from stdin",
    [PROGRAM_IN_THE_WAY] = "it waits for an idle resident program to leave the room that it needs",
};

static void explain_attempt(const struct attempt *attempt, int64_t now_ms, const char *subject,
                            struct buf *out)
{
    const struct worker *worker = attempt->shares[0].worker;
    int64_t asked_ms = attempt->shape->needs.walltime_ms;
    say(out, "%s has been running for %s on %s: worker %" PRIu32 ", block %" PRIu32 ", site %s",
        subject, duration_word(now_ms - attempt->started_ms).text, worker->host->name,
        worker->base.id, worker->block->base.id, worker->block->site->name);
    if (attempt->program_state)
        say(out, "%s", program_sentences[attempt->program_state]);
    if (attempt->is_waiting)
        say(out, "it has submitted jobs and is idle, so they may use its cpus");
    if (attempt->walltime_ms < asked_ms && !attempt->shape->needs.checkpoint_ms)
        say(out, "its walltime of %s was trimmed to %s to fit its block",
            duration_word(asked_ms).text, duration_word(attempt->walltime_ms).text);
    if (attempt->stop_reason)
        say(out, "it is being stopped, with SIGTERM and after its grace SIGKILL: %s",
            stop_reason_phrase(attempt->stop_reason));
    if (!attempt->stop_reason &&
        task_get(attempt->job, attempt->id.task).reason == REASON_DEPENDENCY) {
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
    const struct queue_entry *entry = entry_of_task(job, position);
    const struct attempt *attempt = attempt_find(core, job->run, position);
    if (attempt) {
        explain_attempt(attempt, now_ms, subject, out);
    } else if (task.state == STATE_QUEUED && task.ahead && !job->is_previous) {
        explain_lane(lane_of_task(core, job, position), task, subject, out);
    } else if (task.state == STATE_QUEUED) {
        explain_queued(core, now_ms, entry, subject, out);
        explain_retrial(core, entry, position, out);
    } else if (task.state == STATE_WAITING) {
        say(out, "%s is waiting for its dependencies", subject);
        explain_dependencies(core, job, position, VERDICT_PENDING, out);
        if (job_list(job))
            explain_list(job, out);
    } else {
        explain_hold(job, subject, out);
    }
    if (entry->shape)
        explain_setbacks(task, entry->shape, out);
    struct task_progress progress = progress_of(job, position);
    if (progress.continuations)
        say(out, "it goes on from checkpoint %" PRIu32 ", after %s of work", progress.continuations,
            duration_word(progress.used_ms).text);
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
static const char *item_of(const struct named_tasks *named, uint32_t position)
{
    for (size_t i = 0; i < named->count; i++)
        if (named->tasks[i] == position)
            return named->items[i];
    return NULL;
}

static void explain_named_task(const struct core *core, int64_t now_ms, const struct job *job,
                               uint32_t position, const char *item, struct buf *out)
{
    char *subject = xasprintf("task %" PRId64 "%s%s%s", indexes_at(tasks_indexes(job), position),
                              item ? " (" : "", item ?: "", item ? ")" : "");
    explain_task(core, now_ms, job, position, subject, out);
    free(subject);
}

static void explain_array(const struct core *core, int64_t now_ms, const struct job *job,
                          const struct named_tasks *named, struct buf *out)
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
        if (position != ALL_TASKS)
            explain_named_task(core, now_ms, job, position, item_of(named, position), out);
    }
}

struct named_tasks core_tasks_to_name(const struct core *core, uint64_t run, uint32_t task)
{
    const struct job *job = job_of_run(core, run);
    struct named_tasks named = { 0 };
    if (!job || !job->array || !job_list(job))
        return named;
    if (task != ALL_TASKS)
        return (struct named_tasks){ .tasks = { task }, .count = 1 };
    for (enum state state = 0; state < STATE_COUNT; state++) {
        named.tasks[named.count] = first_task_in(job, state);
        named.count += state != STATE_DONE && named.tasks[named.count] != ALL_TASKS;
    }
    return named;
}

void core_explain_job(const struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                      struct buf *out)
{
    core_explain_named(core, now_ms, run, task, &(struct named_tasks){ 0 }, out);
}

void core_explain_named(const struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                        const struct named_tasks *named, struct buf *out)
{
    const struct job *job = job_of_run(core, run);
    if (!job || (task != ALL_TASKS &&
                 (task >= tasks_size(job) || task_get(job, task).state == STATE_DROPPED)))
        return;
    if (job->extras && job->extras->damage)
        say(out, "%s", job->extras->damage);
    if (job->is_previous)
        say(out, "this run has been replaced by a later one");
    if (job->entry.shape)
        explain_idle_route(core, job->entry.shape, out);
    if (job->array && task == ALL_TASKS)
        explain_array(core, now_ms, job, named, out);
    else if (item_of(named, task))
        explain_named_task(core, now_ms, job, task, item_of(named, task), out);
    else
        explain_task(core, now_ms, job, job->array ? task : 0, "it", out);
    if (task == ALL_TASKS)
        explain_waste(job, out);
}
