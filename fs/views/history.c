/* Fetching what the store knows of a job or a task. */
#include "fs/views/history.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ERROR_LINE_BYTES 300

struct inquiry {
    struct snapshot *snapshot;
    history_show_fn *show;
    const struct service *service;
    struct journal *journal;
    uint32_t own_task; /* whose changes and item count, or ALL_TASKS */
    struct history history;
    struct strings report_strings; /* what history.last points to */
};

int task_exit(enum state state, int last_exit)
{
    if (!state_is_ended(state))
        return -1;
    return state == STATE_DONE ? 0 : MAX(last_exit, 1);
}

int stderr_tail_fetch(struct journal *journal, struct attempt_id id, size_t max_bytes,
                      struct buf *out)
{
    uint64_t size = 0;
    int status = journal_output_size(journal, id, STREAM_STDERR, &size);
    if (status < 0 || size == 0)
        return status;
    struct buf tail = { 0 };
    status = journal_read_output(journal, id, STREAM_STDERR, size - MIN(size, max_bytes), max_bytes,
                                 &tail);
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

static int item_note(void *context, uint32_t task, struct bytes item)
{
    struct history *history = context;
    history->item = xstrndup(item.data, item.len);
    return 0;
}

static int source_note(void *context, const struct source *source)
{
    struct inquiry *inquiry = context;
    struct history *history = &inquiry->history;
    uint32_t task = inquiry->own_task;
    struct pairs changes = { 0 };
    int status = 0;
    if (task != ALL_TASKS)
        status = journal_changes(inquiry->journal, source->run, task, &changes);
    if (status == 0 && task != ALL_TASKS && source->item_count)
        status = journal_items(inquiry->journal, source->run, task, task + 1, item_note, history);
    struct error shown_by_the_core;
    history->has_spec =
        !source->problem && source_parse(source, &changes, &history->spec, &shown_by_the_core) == 0;
    pairs_free(&changes);
    if (history->has_spec) {
        history->cwd = source_directory(inquiry->service, source, history->spec.cwd);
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
    struct inquiry *inquiry = context;
    struct history *history = &inquiry->history;
    if (!history->last.id.number)
        history->first_started_ms = report->started_ms;
    usage_add(&history->usage, &report->outcome.usage);
    strings_free(&inquiry->report_strings);
    history->last = *report;
    history->last.site = string_keep(&inquiry->report_strings, report->site);
    history->last.host = string_keep(&inquiry->report_strings, report->host);
    history->last.outcome.detail = string_keep(&inquiry->report_strings, report->outcome.detail);
    return 0;
}

static int attempts_fetch(struct inquiry *inquiry, uint64_t run)
{
    struct history *history = &inquiry->history;
    struct attempt_id first = { run, history->task, 1 };
    struct attempt_id last = { run, history->task, history->attempts };
    int status = journal_reports(inquiry->journal, first, last, report_note, inquiry);
    if (status < 0 || history->last.state != STATE_FAILED || inquiry->snapshot->view != VIEW_WHY)
        return status;
    struct buf *line = &history->last_error_line;
    status = stderr_tail_fetch(inquiry->journal, history->last.id, ERROR_LINE_BYTES, line);
    const char *newline = memrchr(buf_text(line), '\n', line->len);
    if (newline)
        buf_drop_front(line, newline + 1 - line->data);
    return status;
}

static int history_fetch(void *context, struct journal *journal)
{
    struct inquiry *inquiry = context;
    uint64_t run = inquiry->snapshot->subject.run;
    inquiry->journal = journal;
    int status = journal_source(journal, run, source_note, inquiry);
    if (status == 0 && inquiry->snapshot->view == VIEW_ENV)
        status = journal_environment(journal, run, &inquiry->history.environment);
    else if (status == 0 && inquiry->history.attempts)
        status = attempts_fetch(inquiry, run);
    return status;
}

/* Sets the task whose attempts the scene calls for, and how many of them have ended. */
static void history_aim(const struct scene *scene, struct history *history)
{
    uint32_t task = scene_task(scene);
    history->task = task == ALL_TASKS ? scene->job.first_failed : task;
    struct task_info info;
    if (history->task == ALL_TASKS || !core_task(scene->core, scene->job.run, history->task, &info))
        return;
    history->attempts = info.attempts - (info.state == STATE_RUNNING);
    if (scene->subject.attempt)
        history->attempts = MIN(history->attempts, scene->subject.attempt);
}

static void inquiry_free(struct inquiry *inquiry)
{
    struct history *history = &inquiry->history;
    if (history->has_spec)
        job_spec_free(&history->spec);
    free(history->cwd);
    free(history->env_from);
    free(history->item);
    buf_free(&history->environment);
    buf_free(&history->last_error_line);
    strings_free(&inquiry->report_strings);
    free(inquiry);
}

static void inquiry_answer(struct inquiry *inquiry, const struct scene *scene)
{
    struct snapshot *snapshot = inquiry->snapshot;
    struct history wanted = { 0 };
    history_aim(scene, &wanted);
    /* An attempt may have ended while the store was being read. */
    if (wanted.task != inquiry->history.task || wanted.attempts != inquiry->history.attempts)
        history_take(scene, snapshot, inquiry->show);
    else
        snapshot_finish(snapshot,
                        inquiry->show(scene, &inquiry->history, snapshot->view, &snapshot->text));
}

static void history_fetched(void *context, int status, const struct error *error)
{
    struct inquiry *inquiry = context;
    struct snapshot *snapshot = inquiry->snapshot;
    inquiry->history.status = status;
    if (status < 0)
        inquiry->history.error = *error;
    struct scene scene;
    if (scene_find(snapshot->views, snapshot->subject, &scene))
        inquiry_answer(inquiry, &scene);
    else
        snapshot_finish(snapshot, -ENOENT);
    inquiry_free(inquiry);
}

void history_take(const struct scene *scene, struct snapshot *snapshot, history_show_fn *show)
{
    struct inquiry *inquiry = xcalloc(1, sizeof *inquiry);
    inquiry->snapshot = snapshot;
    inquiry->show = show;
    inquiry->service = scene->service;
    inquiry->own_task = scene_task(scene);
    history_aim(scene, &inquiry->history);
    views_fetch(scene->views, history_fetch, history_fetched, inquiry);
}
