/* The root `status`: one screen, from memory alone, at a cost that the queue does not change. */
#include "fs/views/takers.h"
#include "fs/views/text.h"

#include <inttypes.h>
#include <stdio.h>

#define SHOWN_JOBS 4
#define SHOWN_SITES 6
#define SHOWN_FAILURES 3
#define NAME_COLUMNS 20
#define BAR_COLUMNS 20

/* Ended tasks of all, as # for done and x for failed or cancelled, then > for running. */
struct tally {
    uint64_t all, done, bad, running;
};

static struct tally tally_of(const uint64_t tasks[STATE_COUNT])
{
    struct tally tally = {
        .done = tasks[STATE_DONE],
        .bad = tasks[STATE_FAILED] + tasks[STATE_CANCELLED] + tasks[STATE_INVALID],
        .running = tasks[STATE_RUNNING],
    };
    for (int state = 0; state < STATE_COUNT; state++)
        tally.all += tasks[state];
    return tally;
}

/* A cell shows the task at its middle. */
static void bar_add(struct buf *out, struct tally tally)
{
    buf_puts(out, "[");
    for (uint64_t cell = 0; cell < BAR_COLUMNS; cell++) {
        uint64_t task = (2 * cell + 1) * tally.all / (2 * (uint64_t)BAR_COLUMNS);
        buf_puts(out, task < tally.done                               ? "#"
                      : task < tally.done + tally.bad                 ? "x"
                      : task < tally.done + tally.bad + tally.running ? ">"
                                                                      : ".");
    }
    buf_puts(out, "]");
}

/* Ends the line. */
static void progress_add(struct buf *out, const char *name, struct tally tally, double per_second,
                         int64_t to_finish_ms)
{
    uint64_t ended = tally.done + tally.bad;
    text_add_cell(out, name, NAME_COLUMNS);
    buf_puts(out, " ");
    bar_add(out, tally);
    struct word count;
    snprintf(count.text, sizeof count.text, "%" PRIu64 "/%" PRIu64, ended, tally.all);
    buf_printf(out, " %17s", count.text);
    if (per_second > 0)
        buf_printf(out, " %7.*f/s", per_second < 1 ? 3 : per_second < 100, per_second);
    if (per_second > 0 && to_finish_ms >= 0)
        buf_printf(out, " %8s", duration_word(to_finish_ms).text);
    buf_puts(out, "\n");
}

/* A job's rate is its average since it started. */
static void job_progress_add(const struct scene *scene, const struct job_info *job, struct buf *out)
{
    uint64_t tasks[STATE_COUNT];
    for (int state = 0; state < STATE_COUNT; state++)
        tasks[state] = job->tasks[state];
    struct tally tally = tally_of(tasks);
    uint64_t ran = tasks[STATE_DONE] + tasks[STATE_FAILED];
    double ms_each = (double)MAX(scene->now_ms - job->started_ms, 1) / (double)MAX(ran, 1);
    progress_add(out, job->name, tally, ran ? SECOND_MS / ms_each : 0,
                 (int64_t)(ms_each * (double)(tally.all - tally.done - tally.bad)));
}

static void jobs_add(const struct scene *scene, struct buf *out)
{
    const struct summary *summary = &scene->summary;
    struct tally all = tally_of(summary->tasks);
    if (!all.all)
        return;
    buf_printf(out, "\n%-*s %-*s %17s %9s %8s\n", NAME_COLUMNS, "JOB", BAR_COLUMNS + 2, "PROGRESS",
               "TASKS ENDED", "RATE", "TO GO");
    uint32_t ids[SHOWN_JOBS];
    size_t count = core_running_jobs(scene->core, ids, SHOWN_JOBS);
    struct job_info job;
    for (size_t i = 0; i < count; i++)
        if (core_job(scene->core, ids[i], &job))
            job_progress_add(scene, &job, out);
    progress_add(out, "(all jobs)", all, summary->tasks_per_second,
                 root_time_to_finish_ms(summary));
}

static void site_add(const struct site_info *site, struct buf *out)
{
    text_add_cell(out, site->name, NAME_COLUMNS);
    buf_printf(out, " %-8s %7" PRIu32 " %6" PRIu32 " %7" PRIu32 " %7" PRId64,
               site_state_name(site->state), site->blocks_running, site->blocks_queued,
               site->workers, site->cpus);
    if (site->cpus)
        buf_printf(out, " %5" PRId64 "%%", 100 * site->cpus_busy / site->cpus);
    else
        buf_printf(out, " %6s", "-");
    buf_printf(out, " %11.2f\n", site->node_hours);
}

static void sites_add(const struct scene *scene, struct buf *out)
{
    struct site_info site = { 0 };
    int64_t count = 0;
    while (core_site_after(scene->core, scene->now_ms, site.id, &site)) {
        if (count == 0)
            buf_printf(out, "\n%-*s %-8s %7s %6s %7s %7s %6s %11s\n", NAME_COLUMNS, "SITE", "STATE",
                       "BLOCKS", "QUEUED", "WORKERS", "CPUS", "BUSY", "NODE-HOURS");
        if (++count <= SHOWN_SITES)
            site_add(&site, out);
    }
    if (count > SHOWN_SITES)
        buf_printf(out, "and %" PRId64 " more in sites/\n", count - SHOWN_SITES);
}

static void failure_add(const struct scene *scene, const struct job_info *job,
                        const struct failure *failure, struct buf *out)
{
    text_add_cell(out, job->name, NAME_COLUMNS);
    const char *reason = reason_name(failure->reason);
    buf_printf(out, " %-12" PRId64 " %-10s %4d %8s ago\n",
               indexes_at(job->indexes, failure->id.task), reason ? reason : "", failure->exit,
               duration_word((scene->now_ms - failure->ended_ms) / SECOND_MS * SECOND_MS).text);
}

static void failures_add(const struct scene *scene, struct buf *out)
{
    int shown = 0;
    for (size_t i = 0; i < scene->summary.failure_count && shown < SHOWN_FAILURES; i++) {
        const struct failure *failure = &scene->summary.failures[i];
        struct job_info job;
        if (!core_run(scene->core, failure->id.run, &job) || !job.indexes)
            continue;
        if (shown++ == 0)
            buf_printf(out, "\n%-*s %-12s %-10s %4s %12s\n", NAME_COLUMNS, "RECENT FAILURES",
                       "TASK", "REASON", "EXIT", "WHEN");
        failure_add(scene, &job, failure, out);
    }
}

void dashboard_show(const struct scene *scene, struct buf *out)
{
    struct buf screen = { 0 };
    struct facts facts = facts_begin(VIEW_STATUS, &screen);
    root_facts_add(scene, &facts);
    facts_end(&facts);
    jobs_add(scene, &screen);
    sites_add(scene, &screen);
    failures_add(scene, &screen);
    buf_puts(&screen, "\n");
    if (service_trouble(scene->service))
        trouble_explain(scene, &screen);
    else
        core_explain_bottleneck(scene->core, scene->now_ms, &screen);
    text_add_folded(out, buf_text(&screen));
    buf_free(&screen);
}
