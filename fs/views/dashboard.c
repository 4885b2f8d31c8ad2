/* The root `status`: one screen, from memory alone, at a cost that the queue does not change. */
#include "fs/views/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define SCREEN_ROWS 22 /* of a terminal's 24, `watch` takes two */
#define TABLE_MARGIN 2 /* a blank line and the heading */
#define NAME_COLUMNS 20
#define BAR_COLUMNS 20

/* Ended tasks of all, as # for done and x for failed, cancelled or stale, then > for running. */
struct tally {
    uint64_t all, done, bad, running;
};

static struct tally tally_of(const uint64_t tasks[STATE_COUNT])
{
    struct tally tally = {
        .done = tasks[STATE_DONE],
        .bad = tasks[STATE_FAILED] + tasks[STATE_CANCELLED] + tasks[STATE_INVALID] +
               tasks[STATE_STALE],
        .running = tasks[STATE_RUNNING],
    };
    for (int state = 0; state < STATE_COUNT; state++)
        tally.all += tasks[state];
    return tally;
}

/* A cell shows the task at its middle, but the last cell the last task: a full bar means done. */
static void bar_add(struct buf *out, struct tally tally)
{
    buf_puts(out, "[");
    for (uint64_t cell = 0; cell < BAR_COLUMNS; cell++) {
        uint64_t task = (2 * cell + 1) * tally.all / (2 * (uint64_t)BAR_COLUMNS);
        if (cell == BAR_COLUMNS - 1)
            task = tally.all - 1;
        buf_puts(out, task < tally.done                               ? "#"
                      : task < tally.done + tally.bad                 ? "x"
                      : task < tally.done + tally.bad + tally.running ? ">"
                                                                      : ".");
    }
    buf_puts(out, "]");
}

/* Its rows are in the order in which they matter, and the screen takes as many as it can. */
struct screen_table {
    const char *title, *headings;
    struct strings rows;
    size_t shown;
    bool is_counted; /* the title says so when rows are left out */
};

/* In the smallest unit of time in which a task ends. */
static void rate_add(struct buf *row, double per_second)
{
    double per_hour = per_second * HOUR_MS / SECOND_MS, per_minute = per_hour * MINUTE_MS / HOUR_MS;
    double rate = per_second >= 1 ? per_second : per_minute >= 1 ? per_minute : per_hour;
    buf_printf(row, " %7.*f/%c", rate < 1 ? 2 : rate < 100, rate,
               per_second >= 1   ? 's'
               : per_minute >= 1 ? 'm'
                                 : 'h');
}

static void progress_add(struct screen_table *table, const char *name, struct tally tally,
                         struct pace pace)
{
    struct buf row = { 0 };
    text_add_cell(&row, name, NAME_COLUMNS);
    buf_puts(&row, " ");
    bar_add(&row, tally);
    struct word count;
    snprintf(count.text, sizeof count.text, "%" PRIu64 "/%" PRIu64, tally.done + tally.bad,
             tally.all);
    buf_printf(&row, " %17s", count.text);
    if (pace.tasks_per_second > 0)
        rate_add(&row, pace.tasks_per_second);
    if (pace.to_finish_ms >= 0)
        buf_printf(&row, " %8s", duration_word(roundup(pace.to_finish_ms + 1, SECOND_MS)).text);
    *VEC_PUSH(&table->rows) = buf_take(&row);
}

static struct screen_table jobs_table(const struct view_context *ctx)
{
    const struct summary *summary = &ctx->summary;
    struct screen_table table = {
        .title = "JOB",
        .headings = "PROGRESS                     TASKS ENDED      RATE    TO GO",
    };
    struct tally all = tally_of(summary->tasks);
    if (all.all)
        progress_add(&table, "(all jobs)", all, core_pace(ctx->core, ctx->now_ms));
    uint32_t ids[SCREEN_ROWS];
    size_t count = core_running_jobs(ctx->core, ids, COUNT_OF(ids));
    struct job_info job;
    for (size_t i = 0; i < count; i++) {
        if (!core_job(ctx->core, ids[i], &job))
            continue;
        uint64_t tasks[STATE_COUNT];
        for (int state = 0; state < STATE_COUNT; state++)
            tasks[state] = job.tasks[state];
        progress_add(&table, job.name, tally_of(tasks),
                     core_job_pace(ctx->core, ctx->now_ms, job.id));
    }
    return table;
}

static void sites_add(const struct view_context *ctx, bool quiet_ones, struct screen_table *table)
{
    struct site_info site = { 0 };
    while (core_site_after(ctx->core, ctx->now_ms, site.id, &site)) {
        bool is_quiet = !site.blocks_queued && !site.blocks_running &&
                        (site.state == SITE_READY || site.state == SITE_PAUSED);
        if (is_quiet != quiet_ones)
            continue;
        struct buf row = { 0 };
        text_add_cell(&row, site.name, NAME_COLUMNS);
        buf_printf(&row, " %-8s %7" PRIu32 " %6" PRIu32 " %7" PRIu32 " %8" PRId64,
                   site_state_name(site.state), site.blocks_running, site.blocks_queued,
                   site.workers, site.cpus);
        if (site.cpus)
            buf_printf(&row, " %5" PRId64 "%%", 100 * site.cpus_busy / site.cpus);
        else
            buf_printf(&row, " %6s", "-");
        buf_printf(&row, " %11.2f", site.node_hours);
        *VEC_PUSH(&table->rows) = buf_take(&row);
    }
}

static struct screen_table sites_table(const struct view_context *ctx)
{
    struct screen_table table = {
        .title = "SITE",
        .headings = "STATE     BLOCKS QUEUED WORKERS     CPUS   BUSY  NODE-HOURS",
        .is_counted = true,
    };
    sites_add(ctx, false, &table);
    sites_add(ctx, true, &table);
    return table;
}

static struct screen_table failures_table(const struct view_context *ctx)
{
    struct screen_table table = {
        .title = "RECENT FAILURES",
        .headings = "TASK         REASON     EXIT         WHEN",
    };
    for (size_t i = 0; i < ctx->summary.failure_count; i++) {
        const struct failure *failure = &ctx->summary.failures[i];
        struct job_info job;
        if (!core_run(ctx->core, failure->id.run, &job))
            continue;
        struct buf row = { 0 };
        text_add_cell(&row, job.name, NAME_COLUMNS);
        buf_printf(&row, " %-12" PRId64 " %-10s %4d %8s ago",
                   indexes_at(job.indexes, failure->id.task), reason_name(failure->reason),
                   failure->exit,
                   duration_word((ctx->now_ms - failure->ended_ms) / SECOND_MS * SECOND_MS).text);
        *VEC_PUSH(&table.rows) = buf_take(&row);
    }
    return table;
}

/* The tables take a row in turn. Each gets its first, however little room there is. */
static void tables_share(struct screen_table *tables, size_t count, int spare_rows)
{
    for (size_t i = 0; i < count; i++) {
        tables[i].shown = MIN(tables[i].rows.count, 1);
        spare_rows -= tables[i].shown ? TABLE_MARGIN + 1 : 0;
    }
    for (size_t turn = 0; turn < SCREEN_ROWS * count && spare_rows > 0; turn++) {
        struct screen_table *table = &tables[turn % count];
        if (table->shown < table->rows.count) {
            table->shown++;
            spare_rows--;
        }
    }
}

/* Frees its rows. */
static void table_add(struct buf *out, struct screen_table *table)
{
    char *title = table->is_counted && table->shown < table->rows.count
                      ? xasprintf("%s (%zu of %zu)", table->title, table->shown, table->rows.count)
                      : xstrdup(table->title);
    if (table->shown)
        buf_printf(out, "\n%-*s %s\n", NAME_COLUMNS, title, table->headings);
    free(title);
    for (size_t i = 0; i < table->shown; i++)
        buf_printf(out, "%s\n", table->rows.items[i]);
    strings_free(&table->rows);
}

void dashboard_show(const struct view_context *ctx, struct buf *out)
{
    struct buf head = { 0 }, foot = { 0 }, folded_foot = { 0 };
    summary_facts(ctx, &(struct facts){ .out = &head });
    struct cost cost = core_batch_cost(ctx->core, ctx->now_ms);
    if (cost.paid > 0) {
        buf_puts(&head, "cpu_hours = ");
        cost_describe(cost, &head);
        buf_puts(&head, "\n");
    }
    buf_puts(&foot, "\n");
    const char *crowding = service_crowding(ctx->service);
    if (crowding)
        buf_printf(&foot, "Workers are kept out: %s.\n", crowding);
    if (service_trouble(ctx->service))
        trouble_explain(ctx, &foot);
    else
        core_explain_bottleneck(ctx->core, ctx->now_ms, &foot);
    int rows =
        text_add_folded(out, buf_text(&head)) + text_add_folded(&folded_foot, buf_text(&foot));
    struct screen_table tables[] = { jobs_table(ctx), sites_table(ctx), failures_table(ctx) };
    tables_share(tables, COUNT_OF(tables), SCREEN_ROWS - rows);
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        table_add(out, &tables[i]);
    buf_puts(out, buf_text(&folded_foot));
    buf_free(&head);
    buf_free(&foot);
    buf_free(&folded_foot);
}
