/*
 * Making a survey. A first walk over the jobs finds the span of time that it covers; a second
 * adds their attempts from the store.
 */
#include "fs/views/survey.h"

#include "fs/views/history.h"

#include <stdlib.h>

#define SLICE_JOBS 2048
#define SLICE_REPORTS 2048
#define STDERR_TAIL_BYTES 400

struct run_entry {
    uint64_t run;
    struct span unended; /* from its submission to its end, or to now */
    int64_t unstarted;   /* its tasks, less those seen to have started */
};

struct surveyor {
    struct survey survey;
    struct views *views;
    survey_fn *done;
    void *context;

    uint32_t last_job; /* that this walk has passed */
    VEC(struct run_entry) runs;

    struct journal *journal;
    size_t run_position;
    struct attempt_id last_seen;
    int64_t last_seen_ended_ms;
    int reports_left; /* in this slice */
};

static void surveyor_finish(struct surveyor *surveyor, int status)
{
    struct survey *survey = &surveyor->survey;
    surveyor->done(surveyor->context, status, survey);
    VEC_FOREACH(block, &survey->blocks)
        free(block->attempts.items);
    VEC_FOREACH(cause, &survey->causes) {
        free(cause->host);
        free(cause->detail);
        buf_free(&cause->stderr_tail);
    }
    free(survey->blocks.items);
    free(survey->causes.items);
    free(surveyor->runs.items);
    free(surveyor);
}

/* ---- Attempts ---- */

static void attempt_place(struct survey *survey, uint32_t block_id, struct placed_attempt attempt)
{
    series_add(&survey->busy_cpus, attempt.span, attempt.cpus);
    VEC_FOREACH(block, &survey->blocks) {
        if (block->id != block_id)
            continue;
        series_add(&block->busy_cpus, attempt.span, attempt.cpus);
        if (attempt.state == STATE_FAILED)
            series_add(&block->failed_cpus, attempt.span, attempt.cpus);
        if (++block->attempt_count <= SURVEY_BLOCK_TASKS)
            *VEC_PUSH(&block->attempts) = attempt;
        return;
    }
}

static int failure_count(struct surveyor *surveyor, const struct attempt_report *report)
{
    const struct outcome *outcome = &report->outcome;
    VEC_FOREACH(cause, &surveyor->survey.causes) {
        if (cause->reason == outcome->reason && cause->exit == outcome->exit) {
            cause->count++;
            return 0;
        }
    }
    struct cause *cause = VEC_PUSH(&surveyor->survey.causes);
    *cause = (struct cause){
        .reason = outcome->reason,
        .exit = outcome->exit,
        .count = 1,
        .example = report->id,
        .host = xstrdup(report->host),
        .detail = xstrdup(outcome->detail),
    };
    return stderr_tail_fetch(surveyor->journal, report->id, STDERR_TAIL_BYTES, &cause->stderr_tail);
}

/* A task waits from its job's submission to its first attempt, and between attempts. */
static void wait_count(struct surveyor *surveyor, const struct attempt_report *report)
{
    struct run_entry *entry = &surveyor->runs.items[surveyor->run_position];
    while (entry->run < report->id.run)
        entry = &surveyor->runs.items[++surveyor->run_position];
    if (entry->run != report->id.run)
        return;
    struct span waited = { surveyor->last_seen_ended_ms, report->started_ms };
    if (report->id.number == 1) {
        waited.from_ms = entry->unended.from_ms;
        entry->unstarted--;
    }
    series_add(&surveyor->survey.unstarted_tasks, waited, 1);
}

static int report_note(void *context, const struct attempt_report *report)
{
    struct surveyor *surveyor = context;
    if (surveyor->reports_left-- == 0)
        return STORE_AGAIN;
    surveyor->last_seen = report->id;
    if (report->ended_ms > surveyor->survey.span.to_ms)
        return 0; /* it was running when the survey began, and has been placed as that */
    wait_count(surveyor, report);
    surveyor->last_seen_ended_ms = report->ended_ms;
    attempt_place(&surveyor->survey, report->block,
                  (struct placed_attempt){ report->id,
                                           report->state,
                                           { report->started_ms, report->ended_ms },
                                           report->cpus * report->nodes });
    return report->state == STATE_FAILED ? failure_count(surveyor, report) : 0;
}

static int reports_fetch(void *context, struct journal *journal)
{
    struct surveyor *surveyor = context;
    struct attempt_id first = surveyor->last_seen;
    first.number++;
    uint64_t last_run = surveyor->runs.items[surveyor->runs.count - 1].run;
    surveyor->journal = journal;
    surveyor->reports_left = SLICE_REPORTS;
    return journal_reports(journal, first, (struct attempt_id){ last_run, UINT32_MAX, UINT32_MAX },
                           report_note, surveyor);
}

/* ---- The second walk ---- */

static void run_enter(struct surveyor *surveyor, const struct job_info *job)
{
    int64_t until_ms = state_is_ended(job->state) ? job->ended_ms : surveyor->survey.span.to_ms;
    *VEC_PUSH(&surveyor->runs) = (struct run_entry){
        .run = job->run,
        .unended = { job->submitted_ms, until_ms },
        .unstarted = (int64_t)job->task_count - job->tasks[STATE_RUNNING],
    };
}

typedef void run_fn(struct surveyor *surveyor, const struct job_info *job);

/* Visits the runs of the next slice of jobs, in ascending order. False if there were none. */
static bool slice_walk(struct surveyor *surveyor, run_fn *visit)
{
    const struct core *core = service_core(surveyor->views->service);
    struct job_info job, previous;
    int count = 0;
    for (; count < SLICE_JOBS && core_job_after(core, surveyor->last_job, &job); count++) {
        if (job.previous && core_run(core, job.previous, &previous))
            visit(surveyor, &previous);
        visit(surveyor, &job);
        surveyor->last_job = job.id;
    }
    return count > 0;
}

static void attempts_walk(void *context, int status, const struct error *error)
{
    struct surveyor *surveyor = context;
    VEC_FOREACH(entry, &surveyor->runs)
        series_add(&surveyor->survey.unstarted_tasks, entry->unended,
                   (double)MAX(entry->unstarted, 0));
    surveyor->runs.count = surveyor->run_position = 0;
    if (status < 0 || !slice_walk(surveyor, run_enter)) {
        surveyor_finish(surveyor, status);
        return;
    }
    surveyor->last_seen = (struct attempt_id){ .run = surveyor->runs.items[0].run };
    views_fetch(surveyor->views, reports_fetch, attempts_walk, surveyor);
}

/* ---- What is in memory ---- */

struct span block_running_span(const struct block_info *block, int64_t now_ms)
{
    int64_t until_ms = block->ended_ms ? block->ended_ms : now_ms;
    return (struct span){ block->started_ms ? block->started_ms : until_ms, until_ms };
}

static void blocks_note(struct survey *survey, const struct core *core)
{
    struct block_info block;
    uint64_t left = 0;
    for (block.id = 0; core_block_after(core, block.id, &block);)
        left++;
    survey->blocks_left_out = left - MIN(left, SURVEY_BLOCKS);
    for (block.id = 0; core_block_after(core, block.id, &block); left--) {
        series_add(&survey->offered_cpus, block_running_span(&block, survey->span.to_ms),
                   block.cpus);
        if (left > SURVEY_BLOCKS)
            continue;
        struct block_survey *kept = VEC_PUSH(&survey->blocks);
        kept->id = block.id;
        kept->busy_cpus.whole = kept->failed_cpus.whole = survey->span;
    }
}

struct running {
    struct survey *survey;
    const struct core *core;
    struct worker_info worker;
};

static void running_attempt_note(void *context, const struct attempt_info *attempt)
{
    struct running *running = context;
    struct survey *survey = running->survey;
    struct job_info job;
    if (attempt->worker != running->worker.id || !core_run(running->core, attempt->id.run, &job))
        return;
    if (attempt->id.number == 1)
        series_add(&survey->unstarted_tasks, (struct span){ job.submitted_ms, attempt->started_ms },
                   1);
    attempt_place(survey, running->worker.block,
                  (struct placed_attempt){ attempt->id,
                                           STATE_RUNNING,
                                           { attempt->started_ms, survey->span.to_ms },
                                           attempt->cpus * attempt->nodes });
}

static void workers_note(struct survey *survey, const struct core *core)
{
    struct running running = { .survey = survey, .core = core };
    while (core_worker_after(core, running.worker.id, &running.worker))
        core_worker_attempts(core, running.worker.id, running_attempt_note, &running);
}

/* ---- The first walk ---- */

static void span_widen(struct span *span, int64_t from_ms, int64_t to_ms)
{
    span->from_ms = MIN(span->from_ms, from_ms);
    span->to_ms = MAX(span->to_ms, to_ms);
}

static void run_measure(struct surveyor *surveyor, const struct job_info *job)
{
    span_widen(&surveyor->survey.span, job->submitted_ms,
               state_is_ended(job->state) ? job->ended_ms : NEVER_MS);
}

/* It ends with the last thing that happened, so a campaign fills the page even a week later. */
static void span_settle(struct survey *survey, const struct core *core, int64_t now_ms)
{
    struct span *span = &survey->span;
    for (struct block_info block = { 0 }; core_block_after(core, block.id, &block);)
        span_widen(span, block.requested_ms, block.ended_ms ? block.ended_ms : NEVER_MS);
    span->to_ms = span->to_ms ? MIN(span->to_ms, now_ms) : now_ms;
    span->from_ms = MIN(span->from_ms, span->to_ms - SECOND_MS);
    survey->unstarted_tasks.whole = survey->busy_cpus.whole = survey->offered_cpus.whole = *span;
}

/* A visit to the store's thread is the way to let the loop go on. */
static int nothing_fetch(void *context, struct journal *journal)
{
    return 0;
}

static void span_walk(void *context, int status, const struct error *error)
{
    struct surveyor *surveyor = context;
    if (slice_walk(surveyor, run_measure)) {
        views_fetch(surveyor->views, nothing_fetch, span_walk, surveyor);
        return;
    }
    const struct service *service = surveyor->views->service;
    span_settle(&surveyor->survey, service_core(service), service_now_ms(service));
    blocks_note(&surveyor->survey, service_core(service));
    workers_note(&surveyor->survey, service_core(service));
    surveyor->last_job = 0;
    attempts_walk(surveyor, 0, NULL);
}

void survey_start(struct views *views, survey_fn *done, void *context)
{
    struct surveyor *surveyor = xcalloc(1, sizeof *surveyor);
    surveyor->survey.span.from_ms = NEVER_MS;
    surveyor->views = views;
    surveyor->done = done;
    surveyor->context = context;
    span_walk(surveyor, 0, NULL);
}
