/* The views that are read from the store range by range: captured output, and a job's own file. */
#include "fs/views/internal.h"

#include <errno.h>
#include <stdlib.h>

/*
 * The output of a job's first tasks, which have ended, and then that of one attempt. An attempt's
 * output only grows, and stays when the next begins; but the store joins the latest of each task.
 */
struct output_view {
    uint32_t joined_tasks;
    uint64_t joined_size;
    struct attempt_id last; /* its number is 0 if the task has had none */
    enum stream stream;
    bool is_torn;                     /* one of the joined tasks has begun anew since */
    bool is_outdated;                 /* the file would have other bytes if it were opened now */
    LIST_ENTRY(output_view) in_views; /* if it has joined tasks */
};

void views_task_restarted(struct views *views, struct attempt_id attempt)
{
    struct output_view *output;
    LIST_FOREACH(output, &views->joined_outputs, in_views)
        output->is_torn |= output->last.run == attempt.run && attempt.task < output->joined_tasks;
}

static void output_free(void *own)
{
    struct output_view *output = own;
    if (output->joined_tasks)
        LIST_REMOVE(output, in_views);
    free(output);
}

static void range_fetched(void *context, int status, const struct error *error)
{
    struct range_read *reading = context;
    if (status == -EIO)
        service_note_damage(reading->snapshot->views->service, reading->snapshot->subject.run,
                            error->text);
    reading_finish(reading, status);
}

static int output_fetch_range(void *context, struct journal *journal)
{
    struct range_read *reading = context;
    const struct output_view *output = reading->snapshot->own;
    uint64_t start = MAX(reading->offset, output->joined_size);
    size_t joined_len = MIN(start - reading->offset, reading->len);
    int status = 0;
    if (joined_len)
        status = journal_read_joined(journal, output->last.run, output->joined_tasks,
                                     output->stream, reading->offset, joined_len, &reading->data);
    if (status == 0 && joined_len < reading->len)
        status =
            journal_read_output(journal, output->last, output->stream, start - output->joined_size,
                                reading->len - joined_len, &reading->data);
    return status;
}

static void output_read(struct range_read *reading)
{
    const struct output_view *output = reading->snapshot->own;
    service_store(reading->snapshot->views->service); /* which tells of any restart that is due */
    if (output->is_torn && reading->offset < output->joined_size)
        reading_finish(reading, -ESTALE);
    else
        views_fetch(reading->snapshot->views, output_fetch_range, range_fetched, reading);
}

static int output_fetch_size(void *context, struct journal *journal)
{
    struct snapshot *snapshot = context;
    struct output_view *output = snapshot->own;
    int status = 0;
    if (output->joined_tasks && !output->is_outdated)
        status = journal_joined_size(journal, output->last.run, output->joined_tasks,
                                     output->stream, &output->joined_size);
    if (status == 0 && output->last.number)
        status = journal_output_size(journal, output->last, output->stream, &snapshot->size);
    snapshot->size += output->joined_size;
    return status;
}

void output_start_anew(struct snapshot *snapshot)
{
    if (snapshot->own)
        output_free(snapshot->own);
    snapshot->ops = NULL;
    snapshot->own = NULL;
    snapshot->subject.run = snapshot->next_run;
    snapshot->is_final = false;
    snapshot_finish(snapshot, 0);
}

static void size_fetched(void *context, int status, const struct error *error)
{
    struct snapshot *snapshot = context;
    const struct output_view *output = snapshot->own;
    bool is_over = snapshot->next_run && snapshot->size == snapshot_size(snapshot->older) &&
                   (output->is_outdated || snapshot->next_run != output->last.run);
    if (status == 0 && is_over)
        output_start_anew(snapshot);
    else
        snapshot_finish(snapshot, status);
}

static struct task_info task_of(const struct view_context *ctx, uint32_t task)
{
    struct task_info info = { 0 };
    core_task(ctx->core, ctx->subject.run, task, &info);
    return info;
}

static struct output_view output_choose(const struct view_context *ctx, enum view view)
{
    struct subject subject = ctx->subject;
    struct output_view output = {
        .last = { subject.run, subject.task, subject.attempt },
        .stream = view == VIEW_STDOUT ? STREAM_STDOUT : STREAM_STDERR,
    };
    if (subject.kind == OBJECT_JOB) {
        uint32_t unended = core_first_unended_task(ctx->core, subject.run);
        output.joined_tasks = ctx->job.attempts ? MIN(unended, ctx->job.task_count - 1) : 0;
        output.last = (struct attempt_id){ subject.run, output.joined_tasks, 0 };
    }
    if (!output.last.number)
        output.last.number = task_of(ctx, output.last.task).attempts;
    return output;
}

/* Whether the older's bytes are no longer the start of the output. */
static bool output_has_begun_anew(const struct view_context *ctx, const struct output_view *chosen,
                                  const struct snapshot *older)
{
    const struct output_view *before = older->own;
    struct task_info last = task_of(ctx, before->last.task);
    bool is_last_replaced =
        !ctx->subject.attempt && older->size > before->joined_size &&
        (last.first_attempt > before->last.number || last.attempts < before->last.number);
    return before->is_outdated || before->is_torn || chosen->joined_tasks < before->joined_tasks ||
           is_last_replaced;
}

void output_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    static const struct snapshot_ops ops = { .read = output_read, .free = output_free };
    struct output_view chosen = output_choose(ctx, snapshot->view);
    const struct snapshot *older = snapshot->older;
    if (older && snapshot_size(older) && output_has_begun_anew(ctx, &chosen, older)) {
        chosen = *(const struct output_view *)older->own;
        chosen.is_outdated = true;
    }
    if (ctx->subject.kind == OBJECT_TASK)
        snapshot->is_final |=
            state_is_ended(ctx->task.state) || chosen.last.number < ctx->task.attempts;
    if (!chosen.last.number && !chosen.joined_tasks) {
        snapshot->mtime_ms = ctx->since_ms;
        snapshot_finish(snapshot, 0);
        return;
    }
    struct output_view *output = xmalloc(sizeof *output);
    *output = chosen;
    if (output->joined_tasks)
        LIST_INSERT_HEAD(&ctx->views->joined_outputs, output, in_views);
    snapshot->ops = &ops;
    snapshot->own = output;
    views_fetch(ctx->views, output_fetch_size, size_fetched, snapshot);
}

static int source_fetch_range(void *context, struct journal *journal)
{
    struct range_read *reading = context;
    return journal_read_text(journal, reading->snapshot->subject.run, reading->offset, reading->len,
                             &reading->data);
}

static void source_read(struct range_read *reading)
{
    views_fetch(reading->snapshot->views, source_fetch_range, range_fetched, reading);
}

void job_source_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    static const struct snapshot_ops ops = { .read = source_read, .free = free };
    snapshot->ops = &ops;
    snapshot->size = ctx->job.file.size;
    snapshot->mtime_ms = service_core_ms(ctx->service, ctx->job.file.mtime_ns / MILLISECOND_NS);
    snapshot_finish(snapshot, 0);
}
