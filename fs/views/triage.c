/* Finds the tasks that have failed, reads how, and counts them by cause. */
#include "fs/views/triage.h"
#include "pilotfs/failure_message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_TASKS 10000 /* that are failed now, and as many again that have been */
#define MOST_ATTEMPTS 8
#define SLICE_TASKS 256
#define SHOWN_CAUSES 5

/* ---- The tasks, on the loop ---- */

static void tasks_add_failed(struct triage *triage, const struct core *core,
                             const struct job_info *run)
{
    uint32_t task = 0, left = run->tasks[STATE_FAILED];
    struct task_info info;
    for (; left && triage->failed_count < MOST_TASKS; left--, task++, triage->failed_count++) {
        task = core_failed_task(core, run->run, task);
        core_task(core, run->run, task, &info);
        *VEC_PUSH(&triage->tasks) =
            (struct failed_task){ run->run, task, info.attempts, SEQUEL_FAILED };
    }
    triage->failed_left_out += left;
}

void triage_add_run(struct triage *triage, const struct core *core, const struct job_info *run,
                    bool is_replaced)
{
    if (!is_replaced)
        tasks_add_failed(triage, core, run);
    struct task_info info;
    for (uint32_t task = 0; triage->tasks.count - triage->failed_count < MOST_TASKS; task++) {
        task = core_troubled_task(core, run->run, task);
        if (!core_task(core, run->run, task, &info))
            break;
        if (info.state == STATE_FAILED && !is_replaced)
            continue;
        *VEC_PUSH(&triage->tasks) =
            (struct failed_task){ run->run, task, info.attempts - (info.state == STATE_RUNNING),
                                  is_replaced || state_is_ended(info.state) ? SEQUEL_RESOLVED
                                                                            : SEQUEL_RETRYING };
    }
}

/* ---- Their causes, on the store's thread ---- */

struct task_reading {
    struct triage *triage;
    struct journal *journal;
    const struct failed_task *task;
    char *item;
};

/* What a task had printed when it was stopped from outside says nothing of why. */
static int message_fetch(struct journal *journal, const struct attempt_report *report,
                         struct buf *tail, char **message)
{
    enum reason reason = report->outcome.reason;
    int status = output_tail_fetch(journal, report->id, STREAM_STDERR, FAILURE_TAIL_BYTES, tail);
    if (reason == REASON_TIMEOUT || reason == REASON_MEMORY || reason == REASON_LOST)
        return status;
    const char *detail = report->outcome.detail;
    if (detail && (!tail->len || (reason != REASON_EXIT && reason != REASON_SIGNAL))) {
        *message =
            xstrdup(detail + (text_starts(detail, FAILURE_IN_FILE) ? strlen(FAILURE_IN_FILE) : 0));
        return status;
    }
    bool is_merged = !tail->len; /* into its stdout, perhaps */
    if (is_merged && status == 0)
        status = output_tail_fetch(journal, report->id, STREAM_STDOUT, FAILURE_TAIL_BYTES, tail);
    *message = failure_message_pick(buf_text(tail), reason == REASON_EXIT && !is_merged);
    if (is_merged && !*message)
        buf_clear(tail);
    return status;
}

static struct failure_cause *cause_get(struct triage *triage, const struct outcome *outcome,
                                       const char *message, const char *item)
{
    /* A task that is stopped exits with any code. */
    bool has_own_exit = outcome->reason == REASON_EXIT || outcome->reason == REASON_SIGNAL;
    struct buf key = { 0 };
    buf_printf(&key, "%d %d", outcome->reason, has_own_exit ? outcome->exit : 0);
    if (message)
        failure_message_add_pattern(&key, message, item);
    struct failure_cause *cause;
    HASH_FIND_STR(triage->causes, key.data, cause);
    if (!cause) {
        cause = xmalloc(sizeof *cause);
        *cause = (struct failure_cause){ .key = buf_take(&key),
                                         .reason = outcome->reason,
                                         .exit = outcome->exit,
                                         .sequel = SEQUELS };
        HASH_ADD_KEYPTR(hh, triage->causes, cause->key, strlen(cause->key), cause);
    }
    buf_free(&key);
    return cause;
}

static void cause_clear_examples(struct failure_cause *cause)
{
    VEC_FOREACH(example, &cause->examples)
        free(example->item);
    cause->examples.count = 0;
    string_replace(&cause->message, NULL);
    string_replace(&cause->host, NULL);
    buf_free(&cause->tail);
}

/* A task's attempts come latest first, and it counts once for each of their causes. */
static int report_note(void *context, const struct attempt_report *report)
{
    const struct task_reading *reading = context;
    if (report->state != STATE_FAILED)
        return 0;
    struct buf tail = { 0 };
    char *message = NULL;
    int status = message_fetch(reading->journal, report, &tail, &message);
    struct failure_cause *cause =
        cause_get(reading->triage, &report->outcome, message, reading->item);
    if (cause->last_counted != reading->task) {
        bool is_latest = report->id.number == reading->task->attempts;
        enum sequel sequel = is_latest ? reading->task->sequel : SEQUEL_RESOLVED;
        cause->last_counted = reading->task;
        cause->tasks[sequel]++;
        if (sequel < cause->sequel) {
            cause_clear_examples(cause);
            cause->sequel = sequel;
            cause->message = xstrdup(message);
            cause->host = xstrdup(report->host);
            buf_puts(&cause->tail, buf_text(&tail));
        }
        if (sequel == cause->sequel && cause->examples.count < CAUSE_EXAMPLES)
            *VEC_PUSH(&cause->examples) =
                (struct cause_example){ report->id, xstrdup(reading->item) };
    }
    free(message);
    buf_free(&tail);
    return status;
}

/* The latest attempt, and then a few before it: a task may have had thousands. */
static int task_fetch(struct triage *triage, struct journal *journal,
                      const struct failed_task *task)
{
    struct task_reading reading = { triage, journal, .task = task };
    struct attempt_id id = { task->run, task->task, task->attempts };
    item_fetch(journal, task->run, task->task, &reading.item); /* or else its index will do */
    int status = 0;
    for (; status == 0 && id.number && task->attempts - id.number < MOST_ATTEMPTS; id.number--)
        status = journal_reports(journal, id, id, report_note, &reading);
    free(reading.item);
    return status;
}

static int cause_compare(const struct failure_cause *a, const struct failure_cause *b)
{
    return COMPARE(a->sequel, b->sequel) ?: COMPARE(b->tasks[b->sequel], a->tasks[a->sequel]);
}

int triage_fetch(struct triage *triage, struct journal *journal)
{
    for (int count = 0; triage->fetched < triage->tasks.count; count++) {
        if (count == SLICE_TASKS)
            return STORE_AGAIN;
        int status = task_fetch(triage, journal, &triage->tasks.items[triage->fetched++]);
        if (status < 0)
            return status;
    }
    HASH_SORT(triage->causes, cause_compare);
    return 0;
}

void triage_free(struct triage *triage)
{
    struct failure_cause *cause = triage->causes;
    HASH_CLEAR(hh, triage->causes);
    while (cause) {
        struct failure_cause *next = cause->hh.next;
        cause_clear_examples(cause);
        free(cause->examples.items);
        free(cause->key);
        free(cause);
        cause = next;
    }
    free(triage->tasks.items);
}

/* ---- In sentences ---- */

static void examples_add(const struct failure_cause *cause, const struct job_info *job,
                         struct buf *out)
{
    VEC_FOREACH(example, &cause->examples) {
        buf_puts(out, example == cause->examples.items ? " (" : ", ");
        if (example->item)
            text_add_item(out, example->item);
        else
            buf_printf(out, "%" PRId64, indexes_at(job->indexes, example->id.task));
    }
    uint64_t more = cause->tasks[cause->sequel] - cause->examples.count;
    if (more)
        buf_printf(out, " and %" PRIu64 " more", more);
    buf_puts(out, ")");
}

static void cause_explain(const struct failure_cause *cause, const struct job_info *job,
                          struct buf *out)
{
    static const char *const headings[] = { "Failed", "Being retried", "Resolved" };
    uint64_t count = cause->tasks[cause->sequel];
    buf_printf(out, "%s: %" PRIu64 " task%s", headings[cause->sequel], count,
               plural((int64_t)count));
    examples_add(cause, job, out);
    if (cause->reason == REASON_EXIT)
        buf_printf(out, " with exit code %d", cause->exit);
    else if (cause->reason == REASON_SIGNAL)
        buf_printf(out, " with signal %d", cause->exit - EXIT_SIGNAL_BASE);
    else
        buf_printf(out, " with reason %s", reason_name(cause->reason));
    if (cause->message) {
        buf_puts(out, ": ");
        text_add_escaped(out, bytes_of(cause->message));
    }
    buf_puts(out, cause->message ? "\n" : ".\n");
}

void triage_explain(const struct triage *triage, const struct job_info *job, struct buf *out)
{
    const struct failure_cause *cause = triage->causes;
    size_t count = HASH_COUNT(cause);
    if (!count)
        return;
    buf_printf(out, "Its failures have %zu cause%s%s.\n", count, plural((int64_t)count),
               job->tasks[STATE_FAILED] ? ", and failed/ links to each task that is failed" : "");
    for (int shown = 0; cause && shown < SHOWN_CAUSES; shown++, cause = cause->hh.next)
        cause_explain(cause, job, out);
    if (cause)
        buf_printf(out, "report.html shows more of the other %zu.\n", count - SHOWN_CAUSES);
    if (triage->failed_left_out)
        buf_printf(out, "These counts leave out the last %" PRIu64 " failed tasks.\n",
                   triage->failed_left_out);
}
