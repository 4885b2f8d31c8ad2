/* The answers to Slurm's commands. Only the history of tasks that have ended is on the disk. */
#include "fs/views/internal.h"

#include "pilotfs/slurm_jobs.h"
#include "schema/slurm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A page ends at whichever comes first. */
#define PAGE_LOOKS 200000
#define PAGE_ROWS 4096
#define PAGE_LABEL_BYTES (512 * KIB)

struct answering {
    struct service *service;
    const struct core *core;
    uint32_t ancestor;
    struct slurm_question question;
    struct slurm_answer answer;
    struct arena arena; /* the question, and the strings of the answer */
    struct bytes last_labels;
    const struct needs *judged; /* the last for which the sites were looked at */
    bool fits_no_site;
    size_t looks, label_bytes;
    int64_t wall_lead_ms;
    struct slurm_row *next_row, *end_row; /* that the history being read is for */
    snapshot_read_fn *done;
    void *context;
};

static const char *bytes_keep(struct answering *answering, struct bytes text)
{
    return memcpy(arena_array(&answering->arena, text.len + 1, 1), text.data, text.len);
}

static const char *text_keep(struct answering *answering, const char *text)
{
    return text ? bytes_keep(answering, bytes_of(text)) : NULL;
}

static int64_t wall_ms(const struct answering *answering, int64_t core_ms)
{
    return core_ms ? core_ms + answering->wall_lead_ms : 0;
}

/* ---- Rows, from the core ---- */

static const char *partition_keep(struct answering *answering, const struct needs *needs)
{
    if (!needs->queues.count)
        return text_keep(answering, needs->partition);
    struct buf names = { 0 };
    VEC_FOREACH(name, &needs->queues)
        buf_printf(&names, "%s%s", names.len ? "," : "", *name);
    const char *kept = text_keep(answering, names.data);
    buf_free(&names);
    return kept;
}

static bool job_fits_no_site(struct answering *answering, const struct job_info *job)
{
    if (answering->judged != job->needs)
        answering->fits_no_site =
            core_job_fits_no_site(answering->core, service_now_ms(answering->service), job->run);
    answering->judged = job->needs;
    return answering->fits_no_site;
}

/* What the rows of a job have in common. */
static struct slurm_row row_of_job(struct answering *answering, const struct job_info *job)
{
    struct slurm_row row = {
        .run = job->run,
        .array_id = job->is_array ? job->slurm_id : 0,
        .job = text_keep(answering, job->name),
        .suffix = job->suffix,
        .submitted_ms = wall_ms(answering, job->submitted_ms),
    };
    if (!job->needs)
        return row;
    row.nodes = job->needs->nodes;
    row.size = needs_size_on(job->needs, MAX(row.nodes, 1));
    row.walltime_ms = job->needs->walltime_ms;
    row.partition = partition_keep(answering, job->needs);
    row.fits_no_site = job->tasks[STATE_QUEUED] && job_fits_no_site(answering, job);
    row.priority = job->policy->priority;
    row.rerun = job->policy->rerun;
    row.max_running = job->policy->max_running;
    row.is_throttled = row.max_running && job->tasks[STATE_RUNNING] >= (uint32_t)row.max_running;
    return row;
}

static void row_set_labels(struct answering *answering, struct slurm_row *row)
{
    struct bytes labels = service_labels(answering->service, run_job(row->run));
    struct bytes last = answering->last_labels;
    row->has_same_labels =
        labels.len && labels.len == last.len && memcmp(labels.data, last.data, last.len) == 0;
    answering->last_labels = labels;
    if (labels.len && !row->has_same_labels)
        row->labels = (struct bytes){ bytes_keep(answering, labels), labels.len };
    answering->label_bytes += row->labels.len;
}

static void row_set_attempt(struct answering *answering, struct slurm_row *row)
{
    struct attempt_info attempt;
    if (!core_attempt(answering->core, row->run, row->task, &attempt))
        return;
    struct buf hosts = { 0 };
    core_attempt_hosts(answering->core, attempt.id, &hosts);
    row->hosts = text_keep(answering, hosts.data);
    row->started_ms = wall_ms(answering, attempt.started_ms);
    row->nodes = attempt.nodes;
    row->size.cpus = attempt.cpus;
    buf_free(&hosts);
}

/* Whether the last row can stand for this task too. */
static bool row_extend(struct slurm_answer *answer, uint64_t run, const struct task_info *task)
{
    struct slurm_row *last =
        answer->rows.count ? &answer->rows.items[answer->rows.count - 1] : NULL;
    if (!last || last->run != run || last->attempts || task->attempts ||
        last->state != task->state || last->reason != task->reason ||
        task->slurm_id != last->id + last->more + 1)
        return false;
    int64_t step = task->index - (last->index + last->more * last->step);
    if (last->more && step != last->step)
        return false;
    last->step = step;
    last->more++;
    return true;
}

static void row_add(struct answering *answering, const struct job_info *job,
                    const struct slurm_row *common, uint32_t position, const struct task_info *task)
{
    struct slurm_row *row = VEC_PUSH(&answering->answer.rows);
    *row = *common;
    row->task = position;
    row->id = task->slurm_id;
    row->index = task->index;
    row->state = task->state;
    row->reason = task->reason;
    row->attempts = task->attempts;
    row_set_labels(answering, row);
    if (task->state == STATE_RUNNING)
        row_set_attempt(answering, row);
    if (!state_is_ended(task->state))
        return;
    row->exit = task->exit;
    row->started_ms = task->attempts ? wall_ms(answering, job->started_ms) : 0;
    row->ended_ms = wall_ms(answering, job->ended_ms);
}

static bool page_is_full(const struct answering *answering)
{
    return answering->looks >= PAGE_LOOKS || answering->answer.rows.count >= PAGE_ROWS ||
           answering->label_bytes >= PAGE_LABEL_BYTES;
}

/* Adds the tasks from first up to end. If the page fills, it notes the task to go on with. */
static void tasks_add(struct answering *answering, const struct job_info *job, uint32_t first,
                      uint32_t end)
{
    int64_t since_ms = answering->question.ended_since_ms;
    answering->looks++;
    if ((state_is_ended(job->state) && wall_ms(answering, job->ended_ms) < since_ms) ||
        (answering->ancestor && !core_job_descends(answering->core, job->id, answering->ancestor)))
        return;
    if (since_ms == NEVER_MS && job->is_array)
        first = MAX(first, core_first_unended_task(answering->core, job->run));
    struct slurm_row common = row_of_job(answering, job);
    for (uint32_t position = first; position < end; position++, answering->looks++) {
        struct task_info task;
        if (page_is_full(answering)) {
            answering->answer.has_more = true;
            answering->answer.next.task = position;
            return;
        }
        if (core_task(answering->core, job->run, position, &task) &&
            !(since_ms == NEVER_MS && state_is_ended(task.state)) &&
            !row_extend(&answering->answer, job->run, &task))
            row_add(answering, job, &common, position, &task);
    }
}

static void target_add(struct answering *answering, struct slurm_target target, uint32_t from)
{
    uint32_t id, task;
    struct job_info job;
    if (!core_find_slurm_id(answering->core, target.id, &id, &task) ||
        !core_job(answering->core, id, &job))
        return;
    bool is_whole = target.id == job.slurm_id;
    if (target.index != NO_INDEX &&
        !(is_whole && job.is_array && indexes_find(job.indexes, target.index, &task)))
        return;
    if (is_whole && target.index == NO_INDEX)
        tasks_add(answering, &job, from, job.task_count);
    else
        tasks_add(answering, &job, task, task + 1);
}

static void rows_add(struct answering *answering)
{
    const struct slurm_question *question = &answering->question;
    struct slurm_answer *answer = &answering->answer;
    struct slurm_cursor at = question->from;
    for (; !answer->has_more; at = (struct slurm_cursor){ at.job + 1, 0 }) {
        struct job_info job;
        if (question->targets.count) {
            if (at.job >= question->targets.count)
                return;
            target_add(answering, question->targets.items[at.job], at.task);
        } else {
            if (!core_job_after(answering->core, MAX(at.job, 1) - 1, &job))
                return;
            tasks_add(answering, &job, job.id == at.job ? at.task : 0, job.task_count);
            at.job = job.id;
        }
        answer->next.job = answer->has_more ? at.job : at.job + 1;
        answer->has_more |= page_is_full(answering);
    }
}

static void partitions_add(struct answering *answering)
{
    int64_t now_ms = service_now_ms(answering->service);
    for (struct site_info site = { 0 }; core_site_after(answering->core, now_ms, site.id, &site);)
        if (site.spec)
            VEC_FOREACH(queue, &site.spec->queues)
                *VEC_PUSH(&answering->answer.partitions) =
                    (struct slurm_partition){ queue->name, queue->account, queue->max_time_ms,
                                              queue->max_nodes };
}

/* ---- History, on the store's thread ---- */

static bool row_has_history(const struct slurm_row *row)
{
    return row->attempts && state_is_ended(row->state);
}

static int report_note(void *context, const struct attempt_report *report)
{
    struct answering *answering = context;
    struct slurm_row *row = answering->next_row;
    while (row + 1 < answering->end_row &&
           (COMPARE(row->run, report->id.run) ?: COMPARE(row->task, report->id.task)) < 0)
        answering->next_row = ++row;
    if (row_has_history(row) &&
        attempt_id_equal(report->id, (struct attempt_id){ row->run, row->task, row->attempts })) {
        row->hosts = text_keep(answering, report->host);
        row->started_ms = wall_ms(answering, report->started_ms);
        row->ended_ms = wall_ms(answering, report->ended_ms);
        row->usage = report->outcome.usage;
        row->nodes = report->nodes;
        row->size.cpus = report->cpus;
    }
    return 0;
}

/* Whether little history lies between the two, so that one pass serves both. */
static bool rows_are_neighbours(const struct slurm_row *row, const struct slurm_row *next)
{
    if (next->run == row->run)
        return next->task == row->task + row->more + 1;
    return run_job(next->run) == run_job(row->run) + 1 && !row->array_id && !next->task;
}

static int history_fetch(void *context, struct journal *journal)
{
    struct answering *answering = context;
    struct slurm_row *first = answering->answer.rows.items, *last;
    const struct slurm_row *end = first + answering->answer.rows.count;
    int status = 0;
    for (; first < end && status == 0; first = last + 1) {
        last = first;
        if (!row_has_history(first))
            continue;
        while (last + 1 < end && rows_are_neighbours(last, last + 1))
            last++;
        answering->next_row = first;
        answering->end_row = last + 1;
        status = journal_reports(journal, (struct attempt_id){ first->run, first->task, 0 },
                                 (struct attempt_id){ last->run, last->task, UINT32_MAX },
                                 report_note, answering);
    }
    return status;
}

/* ---- The whole ---- */

static void answering_end(void *context, int status, const struct error *error)
{
    struct answering *answering = context;
    struct buf encoded = { 0 };
    slurm_answer_encode(&answering->answer, &encoded);
    answering->done(answering->context, status, buf_bytes(&encoded));
    buf_free(&encoded);
    free(answering->answer.rows.items);
    free(answering->answer.partitions.items);
    arena_free(&answering->arena);
    free(answering);
}

void slurm_jobs_answer(struct views *views, struct bytes question, uint32_t ancestor,
                       snapshot_read_fn *done, void *context)
{
    struct answering *answering = xmalloc(sizeof *answering);
    int64_t now_ms = service_now_ms(views->service);
    *answering = (struct answering){
        .service = views->service,
        .core = service_core(views->service),
        .ancestor = ancestor,
        .answer.now_ms = service_wall_ms(views->service, now_ms),
        .done = done,
        .context = context,
    };
    answering->wall_lead_ms = answering->answer.now_ms - now_ms;
    struct slurm_question *asked = &answering->question;
    if (!slurm_question_decode(question, asked, &answering->arena)) {
        answering_end(answering, -EINVAL, NULL);
        return;
    }
    if (asked->ended_within_ms)
        asked->ended_since_ms = answering->answer.now_ms - asked->ended_within_ms;
    if (!asked->wants_partitions)
        rows_add(answering);
    else if (!ancestor)
        partitions_add(answering);
    bool needs_disk = false;
    VEC_FOREACH(row, &answering->answer.rows)
        needs_disk |= asked->wants_history && row_has_history(row);
    if (needs_disk)
        views_fetch(views, history_fetch, answering_end, answering);
    else
        answering_end(answering, 0, NULL);
}
