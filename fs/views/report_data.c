/*
 * Gathers what report.html shows. A first walk over the jobs finds the span of time that it
 * covers; a second adds their attempts from the store. Both work in slices, on the loop and the
 * store's thread in turn. Every `ls -l` of the root needs the size of the page, so readers share
 * one making, and a page that was costly is served for a while.
 */
#include "fs/views/report.h"

#include <stdlib.h>
#include <string.h>

/* ---- Series ---- */

static void series_step(struct series *series, int64_t ms, double amount)
{
    double position = span_fraction(series->whole, ms) * SERIES_POINTS;
    int point = (int)position;
    if (point < SERIES_POINTS)
        series->parts[point] += amount * (point + 1 - position);
    if (point + 1 < SERIES_POINTS)
        series->steps[point + 1] += amount;
}

/* The quantity was higher by amount during that span. The cost does not depend on its length. */
static void series_add(struct series *series, struct time_span span, double amount)
{
    if (span.to_ms <= span.from_ms)
        return;
    series_step(series, span.from_ms, amount);
    series_step(series, span.to_ms, -amount);
}

/* ---- The scan ---- */

#define SLICE_JOBS 2048
#define SLICE_REPORTS 2048

struct run_entry {
    uint64_t run;
    struct time_span unended; /* from its submission to its end, or to now */
    int64_t unstarted;        /* its tasks, less those seen to have started */
};

struct report_scan {
    struct report_data data;
    struct views *views;

    uint32_t last_job; /* that this walk has passed */
    VEC(struct run_entry) runs;
    struct worker_info worker; /* whose running attempts are being charted */

    size_t run_position;
    struct attempt_id last_seen;
    int64_t last_seen_ended_ms;
    int reports_left; /* in this slice */
};

static void page_give(const struct report_cache *cache, struct snapshot *snapshot, int status)
{
    buf_add(&snapshot->text, cache->page.data, cache->page.len);
    snapshot->mtime_ms = cache->made_ms;
    snapshot_finish(snapshot, status);
}

static void scan_finish(void *context, int status, const struct error *error)
{
    struct report_scan *scan = context;
    struct report_data *data = &scan->data;
    struct report_cache *cache = &scan->views->report_cache;
    struct view_context ctx;
    view_context_find(scan->views, (struct subject){ .kind = OBJECT_ROOT }, &ctx);
    cache->made_ms = ctx.now_ms;
    if (status == 0)
        report_page_add(&ctx, data, &cache->page);
    /* One that asks again from its callback joins the list, and is served by this loop. */
    for (size_t i = 0; i < cache->waiting.count; i++)
        page_give(cache, cache->waiting.items[i], status);
    cache->waiting.count = 0;

    VEC_FOREACH(block, &data->blocks)
        free(block->attempts.items);
    triage_free(&data->triage);
    free(data->blocks.items);
    free(scan->runs.items);
    free(scan);
}

/* ---- Attempts ---- */

static void attempt_chart(struct report_data *data, uint32_t block_id,
                          struct charted_attempt attempt)
{
    series_add(&data->busy_cpus, attempt.span, attempt.cpus);
    VEC_FOREACH(block, &data->blocks) {
        if (block->id != block_id)
            continue;
        series_add(&block->busy_cpus, attempt.span, attempt.cpus);
        if (attempt.state == STATE_FAILED)
            series_add(&block->failed_cpus, attempt.span, attempt.cpus);
        if (++block->attempt_count <= REPORT_BLOCK_TASKS)
            *VEC_PUSH(&block->attempts) = attempt;
        return;
    }
}

/* A task waits from its job's submission to its first attempt, and between attempts. */
static void wait_count(struct report_scan *scan, const struct attempt_report *report)
{
    struct run_entry *entry = &scan->runs.items[scan->run_position];
    while (entry->run < report->id.run)
        entry = &scan->runs.items[++scan->run_position];
    if (entry->run != report->id.run)
        return;
    struct time_span waited = { scan->last_seen_ended_ms, report->started_ms };
    if (report->id.number == 1) {
        waited.from_ms = entry->unended.from_ms;
        entry->unstarted--;
    }
    series_add(&scan->data.unstarted_tasks, waited, 1);
}

static int report_note(void *context, const struct attempt_report *report)
{
    struct report_scan *scan = context;
    if (scan->reports_left-- == 0)
        return STORE_AGAIN;
    scan->last_seen = report->id;
    if (report->ended_ms > scan->data.span.to_ms)
        return 0; /* it was running when the scan began, and has been charted as that */
    wait_count(scan, report);
    scan->last_seen_ended_ms = report->ended_ms;
    attempt_chart(&scan->data, report->block,
                  (struct charted_attempt){ report->id,
                                            report->state,
                                            { report->started_ms, report->ended_ms },
                                            report->cpus * report->nodes });
    return 0;
}

static int reports_fetch(void *context, struct journal *journal)
{
    struct report_scan *scan = context;
    struct attempt_id first = scan->last_seen;
    first.number++;
    uint64_t last_run = scan->runs.items[scan->runs.count - 1].run;

    scan->reports_left = SLICE_REPORTS;
    return journal_reports(journal, first, (struct attempt_id){ last_run, UINT32_MAX, UINT32_MAX },
                           report_note, scan);
}

static int causes_fetch(void *context, struct journal *journal)
{
    struct report_scan *scan = context;
    return triage_fetch(&scan->data.triage, journal);
}

/* ---- The second walk ---- */

static void job_rank(struct report_data *data, const struct job_info *job)
{
    size_t at = MIN(data->job_count, REPORT_JOBS);
    for (; at && data->jobs[at - 1].reserved_cpu_ms < job->reserved.cpu_ms; at--)
        if (at < REPORT_JOBS)
            data->jobs[at] = data->jobs[at - 1];
    if (at < REPORT_JOBS)
        data->jobs[at] = (struct costly_job){ job->id, job->reserved.cpu_ms };
    data->job_count++;
}

static void run_enter(struct report_scan *scan, const struct job_info *job, bool is_previous)
{
    if (job->attempts)
        triage_add_run(&scan->data.triage, service_core(scan->views->service), job, is_previous);
    if (!is_previous)
        job_rank(&scan->data, job);
    int64_t until_ms = state_is_ended(job->state) ? job->ended_ms : scan->data.span.to_ms;
    *VEC_PUSH(&scan->runs) = (struct run_entry){
        .run = job->run,
        .unended = { job->submitted_ms, until_ms },
        .unstarted = (int64_t)job->task_count - job->tasks[STATE_RUNNING],
    };
}

typedef void run_fn(struct report_scan *scan, const struct job_info *job, bool is_previous);

/* Visits the runs of the next slice of jobs, in ascending order. False if there were none. */
static bool slice_walk(struct report_scan *scan, run_fn *visit)
{
    const struct core *core = service_core(scan->views->service);
    struct job_info job, previous;
    int count = 0;
    for (; count < SLICE_JOBS && core_job_after(core, scan->last_job, &job); count++) {
        if (job.previous && core_run(core, job.previous, &previous))
            visit(scan, &previous, true);
        visit(scan, &job, false);
        scan->last_job = job.id;
    }
    return count > 0;
}

static void attempts_walk(void *context, int status, const struct error *error)
{
    struct report_scan *scan = context;
    VEC_FOREACH(entry, &scan->runs)
        series_add(&scan->data.unstarted_tasks, entry->unended, (double)MAX(entry->unstarted, 0));
    scan->runs.count = scan->run_position = 0;
    if (status < 0) {
        scan_finish(scan, status, error);
        return;
    }
    if (!slice_walk(scan, run_enter)) {
        views_fetch(scan->views, causes_fetch, scan_finish, scan);
        return;
    }
    scan->last_seen = (struct attempt_id){ .run = scan->runs.items[0].run };
    views_fetch(scan->views, reports_fetch, attempts_walk, scan);
}

/* ---- What is in memory ---- */

static void blocks_note(struct report_data *data, const struct core *core)
{
    struct block_info block;
    uint64_t left = 0;
    for (block.id = 0; core_block_after(core, block.id, &block);)
        left++;
    data->blocks_left_out = left - MIN(left, REPORT_BLOCKS);
    for (block.id = 0; core_block_after(core, block.id, &block); left--) {
        series_add(&data->offered_cpus, block_running_span(&block, data->span.to_ms), block.cpus);
        if (left > REPORT_BLOCKS)
            continue;
        struct block_activity *kept = VEC_PUSH(&data->blocks);
        kept->id = block.id;
        kept->busy_cpus.whole = kept->failed_cpus.whole = data->span;
    }
}

static void running_attempt_note(void *context, const struct attempt_info *attempt)
{
    struct report_scan *scan = context;
    struct report_data *data = &scan->data;
    struct job_info job;
    if (attempt->worker != scan->worker.id ||
        !core_run(service_core(scan->views->service), attempt->id.run, &job))
        return;
    if (attempt->id.number == 1)
        series_add(&data->unstarted_tasks,
                   (struct time_span){ job.submitted_ms, attempt->started_ms }, 1);
    attempt_chart(data, scan->worker.block,
                  (struct charted_attempt){ attempt->id,
                                            STATE_RUNNING,
                                            { attempt->started_ms, data->span.to_ms },
                                            attempt->cpus * attempt->nodes });
}

/* ---- The first walk ---- */

static void span_widen(struct time_span *span, int64_t from_ms, int64_t to_ms)
{
    span->from_ms = MIN(span->from_ms, from_ms);
    span->to_ms = MAX(span->to_ms, to_ms);
}

static void run_measure(struct report_scan *scan, const struct job_info *job, bool is_previous)
{
    span_widen(&scan->data.span, job->submitted_ms,
               state_is_ended(job->state) ? job->ended_ms : NEVER_MS);
}

/* It ends with the last thing that happened, so a campaign fills the page even a week later. */
static void span_settle(struct report_data *data, const struct core *core, int64_t now_ms)
{
    struct time_span *span = &data->span;
    for (struct block_info block = { 0 }; core_block_after(core, block.id, &block);)
        span_widen(span, block.requested_ms, block.ended_ms ? block.ended_ms : NEVER_MS);
    span->to_ms = span->to_ms ? MIN(span->to_ms, now_ms) : now_ms;
    span->from_ms = MIN(span->from_ms, span->to_ms - SECOND_MS);
    data->unstarted_tasks.whole = data->busy_cpus.whole = data->offered_cpus.whole = *span;
}

static void span_walk(void *context, int status, const struct error *error)
{
    struct report_scan *scan = context;
    if (slice_walk(scan, run_measure)) {
        views_yield(scan->views, span_walk, scan);
        return;
    }
    const struct core *core = service_core(scan->views->service);
    span_settle(&scan->data, core, service_now_ms(scan->views->service));
    blocks_note(&scan->data, core);
    while (core_worker_after(core, scan->worker.id, &scan->worker))
        core_worker_attempts(core, scan->worker.id, running_attempt_note, scan);
    scan->last_job = 0;
    attempts_walk(scan, 0, NULL);
}

/* ---- When the page is made ---- */

#define CHEAP_MS 250     /* a page made faster than this is made anew after any change */
#define LIFE_PER_COST 20 /* so a slower one takes at most a twentieth of the store's time */
#define UNCHANGED_LIFE_MS (10 * SECOND_MS)

static bool page_is_fresh(const struct report_cache *cache, const struct view_context *ctx)
{
    const struct summary *now = &ctx->summary, *then = &cache->summary;
    /* A page that is copied away once the work is over must tell of all of it. */
    if (!now->tasks[STATE_RUNNING] && memcmp(now->tasks, then->tasks, sizeof now->tasks) != 0)
        return false;
    int64_t cost_ms = cache->made_ms - cache->begun_ms;
    int64_t life_ms = cost_ms < CHEAP_MS ? 0 : LIFE_PER_COST * cost_ms;
    if (now->version == then->version)
        life_ms += UNCHANGED_LIFE_MS;
    return cache->page.len && ctx->now_ms < cache->made_ms + life_ms;
}

void report_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    struct report_cache *cache = &ctx->views->report_cache;
    if (page_is_fresh(cache, ctx)) {
        page_give(cache, snapshot, 0);
        return;
    }
    *VEC_PUSH(&cache->waiting) = snapshot;
    if (cache->waiting.count > 1)
        return;
    buf_clear(&cache->page);
    cache->begun_ms = ctx->now_ms;
    cache->summary = ctx->summary;
    struct report_scan *scan = xcalloc(1, sizeof *scan);
    scan->data.span.from_ms = NEVER_MS;
    scan->views = ctx->views;
    span_walk(scan, 0, NULL);
}
