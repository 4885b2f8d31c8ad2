/* The views that are read from the store range by range: captured output, and a job's own file. */
#include "fs/views/takers.h"

#include <stdlib.h>

/* Either one attempt's output, or that of a job's first tasks, joined. */
struct output {
    struct attempt_id id;
    uint32_t joined_tasks; /* 0 for one attempt */
    enum stream stream;
    uint64_t try; /* tells the attempts of one task apart; 0 for a job of many */
};

static void range_fetched(void *context, int status, const struct error *error)
{
    reading_finish(context, status);
}

static int output_fetch_range(void *context, struct journal *journal)
{
    struct reading *reading = context;
    const struct output *output = reading->snapshot->own;
    if (output->joined_tasks)
        return journal_read_joined(journal, output->id.run, output->joined_tasks, output->stream,
                                   reading->offset, reading->len, &reading->data);
    return journal_read_output(journal, output->id, output->stream, reading->offset, reading->len,
                               &reading->data);
}

static void output_read(struct reading *reading)
{
    views_fetch(reading->snapshot->views, output_fetch_range, range_fetched, reading);
}

static int output_fetch_size(void *context, struct journal *journal)
{
    struct snapshot *snapshot = context;
    const struct output *output = snapshot->own;
    if (output->joined_tasks)
        return journal_joined_size(journal, output->id.run, output->joined_tasks, output->stream,
                                   &snapshot->size);
    return journal_output_size(journal, output->id, output->stream, &snapshot->size);
}

static void size_fetched(void *context, int status, const struct error *error)
{
    snapshot_finish(context, status);
}

static struct output output_choose(const struct scene *scene, enum view view)
{
    struct subject subject = scene->subject;
    struct output output = {
        .id.run = subject.run,
        .stream = view == VIEW_STDOUT ? STREAM_STDOUT : STREAM_STDERR,
    };
    if (subject.kind == OBJECT_TASK) {
        output.id.task = subject.task;
        output.id.number = subject.attempt ? subject.attempt : scene->task.attempts;
        output.try = output.id.number;
    } else if (scene->job.attempts) {
        uint32_t first_unended = core_first_unended_task(scene->core, subject.run);
        output.joined_tasks = MIN(first_unended + 1, scene->job.task_count);
        output.try = scene->job.task_count == 1 ? scene->job.attempts : 0;
    }
    return output;
}

static bool output_starts_anew(const struct output *output, const struct snapshot *older)
{
    const struct output *before = older && snapshot_size(older) ? older->own : NULL;
    return before && (before->id.run != output->id.run || before->try != output->try);
}

void output_take(const struct scene *scene, struct snapshot *snapshot)
{
    static const struct snapshot_ops ops = { .read = output_read, .free = free };
    struct output chosen = output_choose(scene, snapshot->view);
    if ((!chosen.id.number && !chosen.joined_tasks) ||
        output_starts_anew(&chosen, snapshot->older)) {
        snapshot->mtime_ms = scene->since_ms;
        snapshot_finish(snapshot, 0);
        return;
    }
    struct output *output = xmalloc(sizeof *output);
    *output = chosen;
    snapshot->ops = &ops;
    snapshot->own = output;
    views_fetch(scene->views, output_fetch_size, size_fetched, snapshot);
}

static int source_fetch_range(void *context, struct journal *journal)
{
    struct reading *reading = context;
    return journal_read_text(journal, reading->snapshot->subject.run, reading->offset, reading->len,
                             &reading->data);
}

static void source_read(struct reading *reading)
{
    views_fetch(reading->snapshot->views, source_fetch_range, range_fetched, reading);
}

void job_source_take(const struct scene *scene, struct snapshot *snapshot)
{
    static const struct snapshot_ops ops = { .read = source_read, .free = free };
    snapshot->ops = &ops;
    snapshot->size = scene->job.file.size;
    snapshot->mtime_ms = scene->job.file.mtime_ns / MILLISECOND_NS;
    snapshot_finish(snapshot, 0);
}
