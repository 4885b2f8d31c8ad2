/* `status`, `why`, `exit` and `env` of jobs, tasks and attempts. */
#include "fs/views/triage.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ERROR_LINE_BYTES 300

/* What the store knows of a job or a task, beyond what the core keeps in memory. */
struct history {
    struct snapshot *snapshot; /* that it is fetched for */
    struct journal *journal;
    uint32_t own_task; /* whose changes and item count, or ALL_TASKS */
    int status;        /* not 0 if the store could not be read; then what follows may be missing */
    struct error error;

    char *cwd, *env_from;
    bool has_spec;
    struct job_spec spec; /* with the changes of the job, and of the task */
    struct buf environment;
    char *item;

    /*
     * Of the subject's task or, for a job of several, the first that failed: its ended attempts,
     * up to the subject's if that is an attempt.
     */
    uint32_t task, attempts;
    int64_t first_started_ms;
    struct usage usage;
    struct attempt_report last;  /* id.number is 0 if there is none */
    struct strings last_strings; /* what last points to */
    struct buf last_error_line;  /* the end of its stderr, if it failed */

    /* Only for `why`. */
    struct named_tasks named;
    struct triage triage;
};

/* ---- status ---- */

/* What a job, a task and an attempt have in common. */
struct work_status {
    enum state state;
    enum reason reason;
    int exit;
    int64_t started_ms, ended_ms;
    const struct usage *usage; /* NULL until an attempt has ended */
    const char *site, *host;
    uint32_t block, worker;
};

static bool is_task_view(const struct view_context *ctx)
{
    return ctx->subject.kind == OBJECT_TASK;
}

/* The subject's running attempt, or else the one in its history. */
static struct work_status status_of_attempt(const struct view_context *ctx,
                                            const struct history *history)
{
    struct attempt_info attempt;
    struct worker_info worker;
    const struct attempt_report *last = &history->last;
    uint32_t number = ctx->subject.attempt;
    if (!core_attempt(ctx->core, ctx->job.run, view_task(ctx), &attempt) ||
        (number && number != attempt.id.number) || !core_worker(ctx->core, attempt.worker, &worker))
        return (struct work_status){
            .state = last->state,
            .reason = last->outcome.reason,
            .exit = task_exit(last->state, last->outcome.exit),
            .started_ms = last->started_ms,
            .ended_ms = last->ended_ms,
            .usage = last->id.number ? &last->outcome.usage : NULL,
            .site = last->site,
            .host = last->host,
            .block = last->block,
            .worker = last->worker,
        };
    return (struct work_status){
        .state = STATE_RUNNING,
        .exit = UNKNOWN,
        .started_ms = attempt.started_ms,
        .site = worker.site_name,
        .host = worker.host,
        .block = worker.block,
        .worker = worker.id,
    };
}

static struct work_status status_of_task(const struct view_context *ctx,
                                         const struct history *history)
{
    struct work_status work = status_of_attempt(ctx, history);
    bool is_judged_later = ctx->task.state == STATE_STALE || ctx->task.reason == REASON_ACCEPTED;
    bool ended_with_attempt = work.state == ctx->task.state || is_judged_later;
    work.state = ctx->task.state;
    work.reason = ctx->task.reason;
    work.exit = task_exit(work.state, history->last.outcome.exit);
    if (!state_is_ended(work.state) || !ended_with_attempt)
        work.ended_ms = 0;
    if (history->last.id.number) {
        work.started_ms = history->first_started_ms;
        work.usage = &history->usage;
    }
    return work;
}

static struct work_status status_of_job(const struct view_context *ctx,
                                        const struct history *history)
{
    const struct job_info *job = &ctx->job;
    struct work_status work = status_of_attempt(ctx, history);
    work.state = job->state;
    work.reason = job->reason;
    work.exit = job->exit;
    work.started_ms = job->started_ms;
    work.ended_ms = job->ended_ms;
    if (job->attempts > job->tasks[STATE_RUNNING])
        work.usage = &job->usage;
    return work;
}

static void work_facts_add(const struct view_context *ctx, struct work_status work,
                           struct facts *facts)
{
    int64_t until_ms = state_is_ended(work.state) ? work.ended_ms : ctx->now_ms;
    fact_text(facts, "state", state_name(work.state));
    fact_text(facts, "reason", reason_name(work.reason));
    fact_count(facts, "exit", work.exit);
    fact_time(facts, "submitted", service_wall_ms(ctx->service, ctx->job.submitted_ms));
    fact_time(facts, "started", service_wall_ms(ctx->service, work.started_ms));
    fact_time(facts, "ended", service_wall_ms(ctx->service, work.ended_ms));
    fact_duration(facts, "elapsed", work.started_ms ? until_ms - work.started_ms : UNKNOWN);
    /* What the worker measures: one line for each member of struct usage. */
    fact_duration(facts, "cpu_time", work.usage ? work.usage->cpu_ms : UNKNOWN);
    fact_size(facts, "max_rss", work.usage ? work.usage->max_rss_bytes : UNKNOWN);
    fact_text(facts, "site", work.site);
    fact_count(facts, "block", nonzero(work.block));
    fact_count(facts, "worker", nonzero(work.worker));
    fact_text(facts, "host", work.host);
}

static void count_facts_add(const struct view_context *ctx, struct facts *facts)
{
    const struct job_info *job = &ctx->job;
    const struct task_info *task = is_task_view(ctx) ? &ctx->task : NULL;
    fact_count(facts, "attempts", task ? task->attempts : (int64_t)job->attempts);
    fact_count(facts, "preemptions", task ? task->preemptions : (int64_t)job->preemptions);
    fact_count(facts, "tasks", task ? 1 : job->task_count - job->dropped);
    for (enum state state = 0; state < STATE_COUNT; state++) {
        if (state == STATE_INVALID)
            continue;
        struct word key = { "tasks_" };
        strncat(key.text, state_name(state), sizeof key.text - sizeof "tasks_");
        fact_count(facts, key.text, task ? task->state == state : job->tasks[state]);
    }
}

static void request_facts_add(const struct view_context *ctx, const struct history *history,
                              struct facts *facts)
{
    const struct job_spec *spec = &history->spec;
    bool is_known = history->has_spec;
    fact_text(facts, "cwd", history->cwd);
    fact_text(facts, "env_from", history->env_from);
    fact_text(facts, "parent", ctx->job.parent);
    struct word digest;
    snprintf(digest.text, sizeof digest.text, "%016" PRIx64, ctx->job.list_digest);
    fact_text(facts, "list_digest", ctx->job.list_digest ? digest.text : NULL);
    fact_integer(facts, "priority", spec->policy.priority);
    const struct needs *grown = is_known && needs_have_range(&spec->needs)
                                    ? core_task_needs(ctx->core, ctx->job.run, view_task(ctx))
                                    : NULL;
    fact_duration(facts, "walltime", nonzero((grown ?: &spec->needs)->walltime_ms));
    bool is_laid_out = spec->needs.ranks.count && ctx->job.needs;
    int nodes = is_laid_out ? ctx->job.needs->nodes : MAX(spec->needs.nodes, 1);
    struct node_size size = needs_size_on(&spec->needs, nodes);
    fact_count(facts, "nodes", is_known ? nodes : UNKNOWN);
    is_known &= is_task_view(ctx) || !(job_spec_varied_needs(spec) & ~(1U << VARIED_WALLTIME));
    if (spec->needs.is_whole_node)
        fact_text(facts, "cpus", "all");
    else
        fact_count(facts, "cpus", is_known ? size.cpus : UNKNOWN);
    fact_size(facts, "memory", is_known ? (grown ? grown->size : size).memory_bytes : UNKNOWN);
    if (spec->needs.gpu_parts)
        fact_real(facts, "gpus", (double)spec->needs.gpu_parts / GPU_PARTS);
    else
        fact_count(facts, "gpus", is_known ? size.gpus : UNKNOWN);
}

static void status_show(const struct view_context *ctx, const struct history *history,
                        enum view view, struct buf *out)
{
    if (history->status < 0)
        return;
    struct facts facts = facts_begin(view, out);
    fact_text(&facts, "name", ctx->job.name);
    if (is_task_view(ctx)) {
        fact_integer(&facts, "index", ctx->task.index);
        fact_text(&facts, "item", history->item);
    }
    if (ctx->subject.attempt) {
        fact_count(&facts, "attempt", ctx->subject.attempt);
        struct work_status work = status_of_attempt(ctx, history);
        work_facts_add(ctx, work, &facts);
        bool is_ended = state_is_ended(work.state);
        fact_flag(&facts, "preempted", is_ended && history->last.preempted);
        fact_text(&facts, "detail", is_ended ? history->last.outcome.detail : NULL);
    } else {
        work_facts_add(ctx, (is_task_view(ctx) ? status_of_task : status_of_job)(ctx, history),
                       &facts);
        count_facts_add(ctx, &facts);
        request_facts_add(ctx, history, &facts);
        fact_count(&facts, "slurm_id",
                   nonzero(is_task_view(ctx) ? ctx->task.slurm_id : ctx->job.slurm_id));
    }
    facts_end(&facts);
}

/* ---- why, exit and env ---- */

static void attempt_explain(const struct view_context *ctx, const struct history *history,
                            struct buf *out)
{
    const struct attempt_report *last = &history->last;
    if (!last->id.number || (last->state == STATE_DONE && !last->outcome.detail))
        return;
    buf_printf(out, "Attempt %" PRIu32, last->id.number);
    if (view_task(ctx) == ALL_TASKS)
        buf_printf(out, " of task %" PRId64, indexes_at(ctx->job.indexes, last->id.task));
    buf_printf(out, " ran for %s on ", duration_word(last->outcome.elapsed_ms).text);
    text_add_escaped(out, bytes_of(last->host ? last->host : "its worker"));
    /* Of a task that has failed, the core has already said how. */
    struct task_info task;
    bool has_failed =
        core_task(ctx->core, ctx->job.run, last->id.task, &task) && task.state == STATE_FAILED;
    if (last->preempted)
        buf_puts(out, " and was preempted");
    else if (last->state == STATE_FAILED && !has_failed)
        buf_printf(out, " and failed (reason %s, code %d)", reason_name(last->outcome.reason),
                   last->outcome.exit);
    buf_puts(out, ".\n");
    if (last->outcome.detail) {
        text_add_escaped(out, bytes_of(last->outcome.detail));
        buf_puts(out, "\n");
    }
    if (history->last_error_line.len) {
        buf_puts(out, "Its stderr ends: ");
        text_add_escaped(out, buf_bytes(&history->last_error_line));
        buf_puts(out, "\n");
    }
}

static void why_show(const struct view_context *ctx, const struct history *history, struct buf *out)
{
    uint32_t task = is_task_view(ctx) ? ctx->subject.task : ALL_TASKS;
    core_explain_named(ctx->core, ctx->now_ms, ctx->job.run, task, &history->named, out);
    attempt_explain(ctx, history, out);
    triage_explain(&history->triage, &ctx->job, out);
    VEC_FOREACH(note, &history->spec.notes)
        buf_printf(out, "%s\n", *note);
    if (history->status < 0)
        buf_printf(out, "Its history cannot be read: %s\n", history->error.text);
    trouble_explain(ctx, out);
}

static void exit_show(int exit, struct buf *out)
{
    if (exit >= 0)
        buf_printf(out, "%d\n", exit);
}

static bool variable_is_inherited(const struct job_spec *spec, const char *variable)
{
    char *name = xstrndup(variable, strcspn(variable, "="));
    bool is_inherited = (spec->inherit_env || strings_has(&spec->inherit_only, name)) &&
                        !pairs_get(&spec->env, name);
    free(name);
    return is_inherited;
}

static void env_show(const struct history *history, struct buf *out)
{
    struct bytes all = buf_bytes(&history->environment);
    for (const char *at = all.data; at < all.data + all.len; at += strlen(at) + 1) {
        if (*at && *at != '=' &&
            (!history->has_spec || variable_is_inherited(&history->spec, at))) {
            text_add_escaped(out, bytes_of(at));
            buf_puts(out, "\n");
        }
    }
    VEC_FOREACH(variable, &history->spec.env) {
        buf_printf(out, "%s=", variable->name);
        text_add_escaped(out, bytes_of(variable->value));
        buf_puts(out, "\n");
    }
}

/* ---- Fetching the history ---- */

int task_exit(enum state state, int last_exit)
{
    if (!state_is_ended(state))
        return -1;
    return state == STATE_DONE ? 0 : MAX(last_exit, 1);
}

int output_tail_fetch(struct journal *journal, struct attempt_id id, enum stream stream,
                      size_t max_bytes, struct buf *out)
{
    uint64_t size = 0;
    int status = journal_output_size(journal, id, stream, &size);
    if (status < 0 || size == 0)
        return status;
    struct buf tail = { 0 };
    status =
        journal_read_output(journal, id, stream, size - MIN(size, max_bytes), max_bytes, &tail);
    /* Start at a whole UTF-8 character, and end at the last that shows. */
    struct bytes kept = buf_bytes(&tail);
    if (status == -EIO) {
        kept = bytes_of("(the state directory was damaged where it kept this output)");
        status = 0;
    }
    for (; size > max_bytes && kept.len && (*kept.data & 0xc0) == 0x80; kept.len--)
        kept.data++;
    while (kept.len && strchr(" \t\r\n", kept.data[kept.len - 1]))
        kept.len--;
    buf_add(out, kept.data, kept.len);
    buf_free(&tail);
    return status;
}

static int source_note(void *context, const struct source *source)
{
    struct history *history = context;
    uint32_t task = history->own_task;
    struct pairs changes = { 0 };
    int status = 0;
    if (task != ALL_TASKS)
        status = journal_changes(history->journal, source->run, task, &changes);
    if (status == 0 && task != ALL_TASKS && source->item_count)
        status = item_fetch(history->journal, source->run, task, &history->item);
    struct error shown_by_the_core;
    history->has_spec =
        !source->problem && source_parse(source, &changes, &history->spec, &shown_by_the_core) == 0;
    pairs_free(&changes);
    if (status == 0 && history->has_spec && task != ALL_TASKS)
        status = source_fill_in_task(history->journal, source, task, &history->spec);
    if (history->has_spec) {
        history->cwd =
            source_directory(history->snapshot->views->service, source, history->spec.cwd);
        history->env_from = source_environment_origin(source, &history->spec);
    }
    return status;
}

static const char *string_keep(struct strings *kept, const char *text)
{
    if (!text)
        return NULL;
    strings_add(kept, text);
    return kept->items[kept->count - 1];
}

static int report_note(void *context, const struct attempt_report *report)
{
    struct history *history = context;
    if (!history->last.id.number)
        history->first_started_ms = report->started_ms;
    usage_add(&history->usage, &report->outcome.usage);
    strings_free(&history->last_strings);
    history->last = *report;
    history->last.site = string_keep(&history->last_strings, report->site);
    history->last.host = string_keep(&history->last_strings, report->host);
    history->last.outcome.detail = string_keep(&history->last_strings, report->outcome.detail);
    return 0;
}

static int attempts_fetch(struct history *history, uint64_t run)
{
    struct attempt_id first = { run, history->task, 1 };
    struct attempt_id last = { run, history->task, history->attempts };
    int status = journal_reports(history->journal, first, last, report_note, history);
    if (status < 0 || history->last.state != STATE_FAILED || history->snapshot->view != VIEW_WHY)
        return status;
    struct buf *line = &history->last_error_line;
    status = output_tail_fetch(history->journal, history->last.id, STREAM_STDERR, ERROR_LINE_BYTES,
                               line);
    const char *newline = memrchr(buf_text(line), '\n', line->len);
    if (newline)
        buf_drop_front(line, newline + 1 - line->data);
    return status;
}

static int names_fetch(struct history *history, uint64_t run)
{
    struct named_tasks *named = &history->named;
    int status = 0;
    for (size_t i = 0; status == 0 && i < named->count; i++) {
        char *item = NULL;
        status = item_fetch(history->journal, run, named->tasks[i], &item);
        if (!item)
            continue;
        struct buf shown = { 0 };
        text_add_item(&shown, item);
        named->items[i] = buf_take(&shown);
        free(item);
    }
    return status;
}

static int history_fetch(void *context, struct journal *journal)
{
    struct history *history = context;
    uint64_t run = history->snapshot->subject.run;
    history->journal = journal;
    int status = triage_fetch(&history->triage, journal);
    if (status == 0)
        status = names_fetch(history, run);
    if (status == 0)
        status = journal_source(journal, run, source_note, history);
    if (status == 0 && history->snapshot->view == VIEW_ENV)
        status = journal_environment(journal, run, &history->environment);
    else if (status == 0 && history->attempts)
        status = attempts_fetch(history, run);
    return status;
}

/* Sets the task whose attempts the view calls for, and how many of them have ended. */
static void history_choose_attempts(const struct view_context *ctx, struct history *history)
{
    uint32_t task = view_task(ctx);
    history->task = task == ALL_TASKS ? ctx->job.first_failed : task;
    struct task_info info;
    if (history->task == ALL_TASKS || !core_task(ctx->core, ctx->job.run, history->task, &info))
        return;
    history->attempts = info.attempts - (info.state == STATE_RUNNING);
    if (ctx->subject.attempt)
        history->attempts = MIN(history->attempts, ctx->subject.attempt);
}

static int history_show(const struct view_context *ctx, const struct history *history)
{
    struct snapshot *snapshot = history->snapshot;
    switch (snapshot->view) {
    case VIEW_WHY:
        why_show(ctx, history, &snapshot->text);
        return 0; /* even if the store has failed: that is when it is wanted most */
    case VIEW_EXIT:
        exit_show(task_exit(ctx->task.state, history->last.outcome.exit), &snapshot->text);
        break;
    case VIEW_ENV:
        env_show(history, &snapshot->text);
        break;
    default:
        status_show(ctx, history, snapshot->view, &snapshot->text);
    }
    return history->status;
}

static void history_fetched(void *context, int status, const struct error *error)
{
    struct history *history = context;
    struct snapshot *snapshot = history->snapshot;
    struct history wanted = { 0 };
    history->status = status;
    if (status < 0)
        history->error = *error;
    struct view_context ctx;
    if (view_context_find(snapshot->views, snapshot->subject, &ctx)) {
        history_choose_attempts(&ctx, &wanted);
        /* An attempt may have ended while the store was being read. */
        if (wanted.task != history->task || wanted.attempts != history->attempts)
            job_take(&ctx, snapshot);
        else
            snapshot_finish(snapshot, history_show(&ctx, history));
    } else {
        snapshot_finish(snapshot, -ENOENT);
    }
    if (history->has_spec)
        job_spec_free(&history->spec);
    for (size_t i = 0; i < history->named.count; i++)
        free(history->named.items[i]);
    triage_free(&history->triage);
    free(history->cwd);
    free(history->env_from);
    free(history->item);
    buf_free(&history->environment);
    buf_free(&history->last_error_line);
    strings_free(&history->last_strings);
    free(history);
}

void job_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    if (snapshot->view == VIEW_EXIT && !is_task_view(ctx)) {
        exit_show(ctx->job.exit, &snapshot->text);
        snapshot_finish(snapshot, 0);
        return;
    }
    struct history *history = xcalloc(1, sizeof *history);
    history->snapshot = snapshot;
    history->own_task = view_task(ctx);
    if (snapshot->view == VIEW_WHY)
        history->named = core_tasks_to_name(ctx->core, ctx->job.run,
                                            is_task_view(ctx) ? ctx->subject.task : ALL_TASKS);
    if (snapshot->view == VIEW_WHY && history->own_task == ALL_TASKS)
        triage_add_run(&history->triage, ctx->core, &ctx->job, false);
    history_choose_attempts(ctx, history);
    views_fetch(ctx->views, history_fetch, history_fetched, history);
}
