/* `status`, `why`, `exit` and `env` of jobs, tasks and attempts. */
#include "fs/views/history.h"
#include "fs/views/takers.h"
#include "fs/views/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What a job, a task and an attempt have in common. */
struct progress {
    enum state state;
    enum reason reason;
    int exit;
    int64_t started_ms, ended_ms;
    const struct usage *usage; /* NULL until an attempt has ended */
    const char *site, *host;
    uint32_t block, worker;
};

static bool scene_is_task(const struct scene *scene)
{
    return scene->subject.kind == OBJECT_TASK;
}

static struct progress progress_of_report(const struct attempt_report *report)
{

    return (struct progress){
        .state = report->state,
        .reason = report->outcome.reason,
        .exit = task_exit(report->state, report->outcome.exit),
        .started_ms = report->started_ms,
        .ended_ms = report->ended_ms,
        .usage = report->id.number ? &report->outcome.usage : NULL,
        .site = report->site,
        .host = report->host,
        .block = report->block,
        .worker = report->worker,
    };
}

/* The subject's running attempt, or else the one in its history. */
static struct progress progress_of_attempt(const struct scene *scene, const struct history *history)
{
    struct attempt_info attempt;
    struct worker_info worker;
    uint32_t number = scene->subject.attempt;
    if (!core_attempt(scene->core, scene->job.run, scene_task(scene), &attempt) ||
        (number && number != attempt.id.number) ||
        !core_worker(scene->core, attempt.worker, &worker))
        return progress_of_report(&history->last);
    return (struct progress){
        .state = STATE_RUNNING,
        .exit = UNKNOWN,
        .started_ms = attempt.started_ms,
        .site = worker.site_name,
        .host = worker.host,
        .block = worker.block,
        .worker = worker.id,
    };
}

static struct progress progress_of_task(const struct scene *scene, const struct history *history)
{
    struct progress progress = progress_of_attempt(scene, history);
    bool is_judged_later =
        scene->task.state == STATE_STALE || scene->task.reason == REASON_ACCEPTED;
    bool ended_with_attempt = progress.state == scene->task.state || is_judged_later;
    progress.state = scene->task.state;
    progress.reason = scene->task.reason;
    progress.exit = task_exit(progress.state, history->last.outcome.exit);
    if (!state_is_ended(progress.state) || !ended_with_attempt)
        progress.ended_ms = 0;
    if (history->last.id.number) {
        progress.started_ms = history->first_started_ms;
        progress.usage = &history->usage;
    }
    return progress;
}

static struct progress progress_of_job(const struct scene *scene, const struct history *history)
{
    const struct job_info *job = &scene->job;
    struct progress progress = progress_of_attempt(scene, history);
    progress.state = job->state;
    progress.reason = job->reason;
    progress.exit = job->exit;
    progress.started_ms = job->started_ms;
    progress.ended_ms = job->ended_ms;
    if (job->attempts > job->tasks[STATE_RUNNING])
        progress.usage = &job->usage;
    return progress;
}

static void progress_facts_add(const struct scene *scene, struct progress progress,
                               struct facts *facts)
{
    int64_t until_ms = state_is_ended(progress.state) ? progress.ended_ms : scene->now_ms;
    fact_text(facts, "state", state_name(progress.state));
    fact_text(facts, "reason", reason_name(progress.reason));
    fact_count(facts, "exit", progress.exit);
    fact_time(facts, "submitted", service_wall_ms(scene->service, scene->job.submitted_ms));
    fact_time(facts, "started", service_wall_ms(scene->service, progress.started_ms));
    fact_time(facts, "ended", service_wall_ms(scene->service, progress.ended_ms));
    fact_duration(facts, "elapsed", progress.started_ms ? until_ms - progress.started_ms : UNKNOWN);
    fact_duration(facts, "cpu_time", progress.usage ? progress.usage->cpu_ms : UNKNOWN);
    fact_size(facts, "max_rss", progress.usage ? progress.usage->max_rss_bytes : UNKNOWN);
    fact_text(facts, "site", progress.site);
    fact_count(facts, "block", nonzero(progress.block));
    fact_count(facts, "worker", nonzero(progress.worker));
    fact_text(facts, "host", progress.host);
}

static void count_facts_add(const struct scene *scene, struct facts *facts)
{
    const struct job_info *job = &scene->job;
    const struct task_info *task = scene_is_task(scene) ? &scene->task : NULL;
    fact_count(facts, "attempts", task ? task->attempts : (int64_t)job->attempts);
    fact_count(facts, "preemptions", task ? task->preemptions : (int64_t)job->preemptions);
    fact_count(facts, "tasks", task ? 1 : job->task_count - job->dropped);
    for (enum state state = 0; state < STATE_COUNT; state++) {
        if (state == STATE_INVALID)
            continue;
        char *key = xasprintf("tasks_%s", state_name(state));
        fact_count(facts, key, task ? task->state == state : job->tasks[state]);
        free(key);
    }
}

static void request_facts_add(const struct scene *scene, const struct history *history,
                              struct facts *facts)
{
    const struct job_spec *spec = &history->spec;
    bool is_known = history->has_spec;
    fact_text(facts, "cwd", history->cwd);
    fact_text(facts, "env_from", history->env_from);
    fact_integer(facts, "priority", spec->policy.priority);
    fact_duration(facts, "walltime", nonzero(spec->needs.walltime_ms));
    bool is_laid_out = spec->needs.ranks.count && scene->job.needs;
    int nodes = is_laid_out ? scene->job.needs->nodes : MAX(spec->needs.nodes, 1);
    struct node_size size = needs_size_on(&spec->needs, nodes);
    fact_count(facts, "nodes", is_known ? nodes : UNKNOWN);
    fact_count(facts, "cpus", is_known ? size.cpus : UNKNOWN);
    fact_size(facts, "memory", is_known ? size.memory_bytes : UNKNOWN);
    fact_count(facts, "gpus", is_known ? size.gpus : UNKNOWN);
}

static int status_show(const struct scene *scene, const struct history *history, enum view view,
                       struct buf *out)
{
    if (history->status < 0)
        return history->status;
    struct facts facts = facts_begin(view, out);
    fact_text(&facts, "name", scene->job.name);
    if (scene_is_task(scene)) {
        fact_integer(&facts, "index", scene->task.index);
        fact_text(&facts, "item", history->item);
    }
    if (scene->subject.attempt) {
        fact_count(&facts, "attempt", scene->subject.attempt);
        struct progress progress = progress_of_attempt(scene, history);
        progress_facts_add(scene, progress, &facts);
        bool is_ended = state_is_ended(progress.state);
        fact_flag(&facts, "preempted", is_ended && history->last.preempted);
        fact_text(&facts, "detail", is_ended ? history->last.outcome.detail : NULL);
    } else {
        progress_facts_add(
            scene, (scene_is_task(scene) ? progress_of_task : progress_of_job)(scene, history),
            &facts);
        count_facts_add(scene, &facts);
        request_facts_add(scene, history, &facts);
    }
    facts_end(&facts);
    return 0;
}

void job_status_take(const struct scene *scene, struct snapshot *snapshot)
{
    history_take(scene, snapshot, status_show);
}

/* Then the core has told how. */
static bool task_has_failed(const struct scene *scene, uint32_t task)
{
    struct task_info info;
    return core_task(scene->core, scene->job.run, task, &info) && info.state == STATE_FAILED;
}

static void attempt_explain(const struct scene *scene, const struct history *history,
                            struct buf *out)
{
    const struct attempt_report *last = &history->last;
    if (!last->id.number || (last->state == STATE_DONE && !last->outcome.detail))
        return;
    buf_printf(out, "Attempt %" PRIu32, last->id.number);
    if (scene_task(scene) == ALL_TASKS)
        buf_printf(out, " of task %" PRId64, indexes_at(scene->job.indexes, last->id.task));
    buf_printf(out, " ran for %s on ", duration_word(last->outcome.elapsed_ms).text);
    text_add_escaped(out, bytes_of(last->host ? last->host : "its worker"));
    if (last->preempted)
        buf_puts(out, " and was preempted");
    else if (last->state == STATE_FAILED && !task_has_failed(scene, last->id.task))
        buf_printf(out, " and failed (reason %s, code %d)", reason_name(last->outcome.reason),
                   last->outcome.exit);
    buf_puts(out, ".\n");
    if (last->outcome.detail)
        buf_printf(out, "%s\n", last->outcome.detail);
    if (history->last_error_line.len) {
        buf_puts(out, "Its stderr ends: ");
        text_add_escaped(out, buf_bytes(&history->last_error_line));
        buf_puts(out, "\n");
    }
}

/* It answers even if the store does not: that is when it is wanted most. */
static int why_show(const struct scene *scene, const struct history *history, enum view view,
                    struct buf *out)
{
    uint32_t task = scene_is_task(scene) ? scene->subject.task : ALL_TASKS;
    core_explain_job(scene->core, scene->now_ms, scene->job.run, task, out);
    attempt_explain(scene, history, out);
    VEC_FOREACH(note, &history->spec.notes)
        buf_printf(out, "%s\n", *note);
    if (history->status < 0)
        buf_printf(out, "Its history cannot be read: %s\n", history->error.text);
    trouble_explain(scene, out);
    return 0;
}

void job_why_take(const struct scene *scene, struct snapshot *snapshot)
{
    history_take(scene, snapshot, why_show);
}

static void exit_add(struct buf *out, int exit)
{
    if (exit >= 0)
        buf_printf(out, "%d\n", exit);
}

static int task_exit_show(const struct scene *scene, const struct history *history, enum view view,
                          struct buf *out)
{
    exit_add(out, task_exit(scene->task.state, history->last.outcome.exit));
    return history->status;
}

void job_exit_take(const struct scene *scene, struct snapshot *snapshot)
{
    if (scene_is_task(scene)) {
        history_take(scene, snapshot, task_exit_show);
        return;
    }
    exit_add(&snapshot->text, scene->job.exit);
    snapshot_finish(snapshot, 0);
}

static bool variable_is_inherited(const struct job_spec *spec, const char *variable)
{
    char *name = xstrndup(variable, strcspn(variable, "="));
    bool is_inherited = (spec->inherit_env || strings_has(&spec->inherit_only, name)) &&
                        !pairs_get(&spec->env, name);
    free(name);
    return is_inherited;
}

static int env_show(const struct scene *scene, const struct history *history, enum view view,
                    struct buf *out)
{
    struct bytes all = buf_bytes(&history->environment);
    for (const char *at = all.data; at < all.data + all.len; at += strlen(at) + 1) {
        if (*at && (!history->has_spec || variable_is_inherited(&history->spec, at))) {
            text_add_escaped(out, bytes_of(at));
            buf_puts(out, "\n");
        }
    }
    VEC_FOREACH(variable, &history->spec.env) {
        buf_printf(out, "%s=", variable->name);
        text_add_escaped(out, bytes_of(variable->value));
        buf_puts(out, "\n");
    }
    return history->status;
}

void job_env_take(const struct scene *scene, struct snapshot *snapshot)
{
    history_take(scene, snapshot, env_show);
}
