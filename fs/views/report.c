/* report.html: its charts, text and tables. It has no script, and its policy forbids any request.
 */
#include "fs/views/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- The charts: each is one SVG element, and all share one axis of time ---- */

#define CHART_WIDTH 1100
#define PLOT_LEFT 150.0
#define PLOT_WIDTH 920.0
#define PLOT_TOP 8.0
#define PLOT_HEIGHT 130.0
#define AXIS_HEIGHT 24.0
#define MAX_TICKS 10

#define TIMELINE_HEIGHT 360.0 /* shared by the rows, within these two bounds */
#define MIN_ROW_HEIGHT 22.0
#define MAX_ROW_HEIGHT 72.0
#define ROW_GAP 6.0
#define LABEL_COLUMNS 18
#define MAX_LANES 64
#define MAX_DRAWN_TASKS 2000

/* A stripe of the plot, across its whole width. */
struct chart_band {
    double top, height;
};

/* Gives each point's mean, and returns the highest. */
static double series_means(const struct series *series, double means[SERIES_POINTS])
{
    double level = 0, highest = 0;
    for (int point = 0; point < SERIES_POINTS; point++) {
        level += series->steps[point];
        means[point] = MAX(level + series->parts[point], 0);
        highest = MAX(highest, means[point]);
    }
    return highest;
}

static double x_of(const struct report_data *data, int64_t ms)
{
    return PLOT_LEFT + PLOT_WIDTH * span_fraction(data->span, ms);
}

static int64_t tick_choose_ms(int64_t span_ms)
{
    static const int64_t ticks_ms[] = {
        200,
        500,
        SECOND_MS,
        2 * SECOND_MS,
        5 * SECOND_MS,
        10 * SECOND_MS,
        30 * SECOND_MS,
        MINUTE_MS,
        2 * MINUTE_MS,
        5 * MINUTE_MS,
        10 * MINUTE_MS,
        30 * MINUTE_MS,
        HOUR_MS,
        2 * HOUR_MS,
        6 * HOUR_MS,
        12 * HOUR_MS,
    };
    for (size_t i = 0; i < COUNT_OF(ticks_ms); i++)
        if (span_ms <= MAX_TICKS * ticks_ms[i])
            return ticks_ms[i];
    return howmany(span_ms, MAX_TICKS * DAY_MS) * DAY_MS;
}

/* Opens the element, and draws the axis of time under a plot of that height. */
static void chart_begin(const struct report_data *data, const char *id, double height,
                        struct buf *out)
{
    double bottom = PLOT_TOP + height;
    buf_printf(out, "<svg id=\"%s\" role=\"img\" viewBox=\"0 0 %d %.0f\">\n", id, CHART_WIDTH,
               bottom + AXIS_HEIGHT);
    int64_t span_ms = data->span.to_ms - data->span.from_ms;
    for (int64_t ms = 0; ms <= span_ms; ms += tick_choose_ms(span_ms)) {
        double x = x_of(data, data->span.from_ms + ms);
        buf_printf(out,
                   "<path class=\"grid\" d=\"M%.1f %.0fV%.0f\"/>"
                   "<text class=\"tick\" x=\"%.1f\" y=\"%.0f\">%s</text>\n",
                   x, PLOT_TOP, bottom + 4, x, bottom + 18, duration_word(ms).text);
    }
}

/* A step for each point, with none where the height stays the same. */
static void area_add(const struct series *series, double ceiling, struct chart_band band,
                     const char *class, struct buf *out)
{
    double means[SERIES_POINTS], bottom = band.top + band.height, drawn = 0;
    series_means(series, means);
    buf_printf(out, "<path class=\"%s\" d=\"M%.0f %.1f", class, PLOT_LEFT, bottom);
    for (int point = 0; point < SERIES_POINTS; point++) {
        double height = band.height * MIN(means[point] / ceiling, 1);
        if (fabs(height - drawn) < 0.1)
            continue;
        buf_printf(out, "H%.1fV%.1f", PLOT_LEFT + PLOT_WIDTH * point / SERIES_POINTS,
                   bottom - height);
        drawn = height;
    }
    buf_printf(out, "H%.0fV%.1fZ\"/>\n", PLOT_LEFT + PLOT_WIDTH, bottom);
}

static double series_highest(const struct series *series)
{
    double means[SERIES_POINTS];
    return series_means(series, means);
}

/* Draws a scale that reaches highest and has a round number at its middle. Returns its top. */
static double scale_add(double highest, const char *unit, struct buf *out)
{
    double half = MAX(round(highest * 1000) / 1000, 2) / 2, digit = pow(10, floor(log10(half)));
    double step = digit >= 10 && half < 3 * digit ? digit / 5 : digit;
    half = ceil(half / step) * step;
    for (int line = 0; line <= 2; line++) {
        double y = PLOT_TOP + PLOT_HEIGHT * (2 - line) / 2;
        buf_printf(out,
                   "<path class=\"grid\" d=\"M%.0f %.0fh%.0f\"/>"
                   "<text class=\"label\" x=\"%.0f\" y=\"%.0f\">%.0f %s</text>\n",
                   PLOT_LEFT, y, PLOT_WIDTH, PLOT_LEFT - 8, y, half * line, line == 2 ? unit : "");
    }
    return 2 * half;
}

static void task_name_add(const struct view_context *ctx, struct attempt_id id, struct buf *out)
{
    struct job_info job;
    if (!core_run(ctx->core, id.run, &job)) {
        buf_puts(out, "a removed job");
        return;
    }
    text_add_html(out, job.name);
    if (job.is_array)
        buf_printf(out, ", task %" PRId64, indexes_at(job.indexes, id.task));
}

/* Leaves the element open, for its title. */
static void box_begin(const struct report_data *data, struct time_span span, struct chart_band band,
                      const char *class, struct buf *out)
{
    double left = x_of(data, span.from_ms);
    buf_printf(out,
               "<rect class=\"%s\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"><title>",
               class, left, band.top, MAX(x_of(data, span.to_ms) - left, 1.5), band.height);
}

static int attempt_compare_start(const void *a, const void *b)
{
    int64_t left = ((const struct charted_attempt *)a)->span.from_ms;
    int64_t right = ((const struct charted_attempt *)b)->span.from_ms;
    return COMPARE(left, right);
}

/* A lane for each cpu. Which cpus a task had is not recorded, so it takes the first free ones. */
static void tasks_add(const struct view_context *ctx, const struct report_data *data,
                      struct block_activity *block, int lanes, struct chart_band row,
                      struct buf *out)
{
    int64_t free_from_ms[MAX_LANES] = { 0 };
    double lane_height = row.height / lanes;
    qsort(block->attempts.items, block->attempts.count, sizeof *block->attempts.items,
          attempt_compare_start);
    VEC_FOREACH(attempt, &block->attempts) {
        for (int lane = 0, wanted = attempt->cpus; lane < lanes && wanted; lane++) {
            int first = lane;
            for (; lane < lanes && wanted && free_from_ms[lane] <= attempt->span.from_ms; wanted--)
                free_from_ms[lane++] = attempt->span.to_ms;
            if (lane == first)
                continue;
            struct chart_band band = { row.top + row.height - lane * lane_height,
                                       (lane - first) * lane_height };
            box_begin(data, attempt->span, band, state_name(attempt->state), out);
            task_name_add(ctx, attempt->id, out);
            buf_printf(out, ": %s, %s</title></rect>\n", state_name(attempt->state),
                       duration_word(attempt->span.to_ms - attempt->span.from_ms).text);
        }
    }
}

static void block_box_add(const struct report_data *data, const struct block_info *block,
                          struct time_span span, struct chart_band band, const char *class,
                          struct buf *out)
{
    if (span.to_ms <= span.from_ms)
        return;
    box_begin(data, span, band, class, out);
    buf_printf(out, "Block %" PRIu32 " of ", block->id);
    text_add_html(out, block->site_name);
    buf_printf(out, " (%s): %d node%s, %d cpu%s, %" PRIu64 " task%s; here for %s</title></rect>\n",
               block_state_name(block->state), block->nodes, plural(block->nodes), block->cpus,
               plural(block->cpus), block->tasks_run, plural((int64_t)block->tasks_run),
               duration_word(span.to_ms - span.from_ms).text);
}

static void block_frame_add(const struct report_data *data, const struct block_info *block,
                            struct chart_band row, struct buf *out)
{
    struct buf name = { 0 };
    text_add_cell(&name, block->site_name, LABEL_COLUMNS - 4);
    buf_printf(out, "<text class=\"label\" x=\"%.0f\" y=\"%.1f\">", PLOT_LEFT - 8,
               row.top + row.height / 2);
    text_add_html(out, buf_text(&name));
    buf_printf(out, " #%" PRIu32 "</text>\n", block->id);
    buf_free(&name);
    struct time_span running = block_running_span(block, data->span.to_ms);
    struct time_span queued = { block->requested_ms, running.from_ms };
    block_box_add(data, block, queued, (struct chart_band){ row.top + row.height / 2 - 2, 4 },
                  block->state == BLOCK_FAILED && !block->started_ms ? "failed" : "queued", out);
    block_box_add(data, block, running, row, "idle", out);
}

static void timeline_add(const struct view_context *ctx, struct report_data *data, struct buf *out)
{
    double count = (double)data->blocks.count;
    double pitch = fmin(fmax(TIMELINE_HEIGHT / count, MIN_ROW_HEIGHT), MAX_ROW_HEIGHT);
    chart_begin(data, "timeline", pitch * count, out);
    uint64_t drawable = MAX_DRAWN_TASKS;
    struct block_info block;
    for (size_t i = 0; i < data->blocks.count; i++) {
        struct block_activity *kept = &data->blocks.items[i];
        if (!core_block(ctx->core, kept->id, &block))
            continue;
        struct chart_band row = { PLOT_TOP + (double)i * pitch, pitch - ROW_GAP };
        block_frame_add(data, &block, row, out);
        if (!kept->attempt_count)
            continue;
        int cpus = MAX(block.cpus, 1);
        if (kept->attempt_count <= MIN(drawable, REPORT_BLOCK_TASKS) && cpus <= MAX_LANES) {
            tasks_add(ctx, data, kept, cpus, row, out);
            drawable -= kept->attempt_count;
        } else {
            area_add(&kept->busy_cpus, cpus, row, "busy", out);
            area_add(&kept->failed_cpus, cpus, row, "failed", out);
        }
    }
    buf_puts(out, "</svg>\n");
}

/* ---- The text and the tables ---- */

#define SHOWN_CAUSES 20
#define SHOWN_BLOCK_FAILURES 10

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\""
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n"
    "<title>pilotfs report</title>\n<style>\n"
    ":root { color-scheme: light dark; --paper: #fff; --ink: #1c2430; --soft: #5b6675;\n"
    "  --rule: #e2e6ec; --idle: #d5dde8; --busy: #2f6fd0; --running: #12a594;\n"
    "  --queued: #e8a317; --failed: #d6336c; --cancelled: #7d8796 }\n"
    "@media (prefers-color-scheme: dark) { :root { --paper: #14181f; --ink: #e4e8ee;\n"
    "  --soft: #9aa5b4; --rule: #2a313c; --idle: #364152; --busy: #5b96f0 } }\n"
    "body { max-width: 1100px; margin: 2em auto; padding: 0 1.5em; background: var(--paper);\n"
    "  color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }\n"
    "h1 { font-size: 1.5em; margin: 0 } h2 { font-size: 1.1em; margin: 1.8em 0 .2em }\n"
    "p { margin: .3em 0 .6em } .note, dt, th { color: var(--soft); font-size: .87em }\n"
    "dl { display: flex; flex-wrap: wrap; gap: .7em; margin: 1.2em 0 }\n"
    "dl div { flex: 1 0 7em; padding: .6em .9em; border: 1px solid var(--rule);\n"
    "  border-radius: 6px }\n"
    "dd { margin: 0; font-size: 1.6em; font-weight: 600 }\n"
    "table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .35em 1.2em .35em 0; border-bottom: 1px solid var(--rule);\n"
    "  text-align: left; vertical-align: top }\n"
    "th, .n, .word { white-space: nowrap } th { font-weight: 500 } .n { text-align: right }\n"
    "pre { margin: .2em 0; font-size: .85em; white-space: pre-wrap; color: var(--soft) }\n"
    "body > pre { margin: .6em 0 }\n"
    "i { display: inline-block; width: .8em; height: .8em; margin-right: .35em;\n"
    "  background: var(--fill) } .note span { margin-right: 1.2em }\n"
    ".share { width: 12em } .share div { height: .8em; margin-top: .3em; background: var(--fill) "
    "}\n"
    "svg { width: 100% } svg text { fill: var(--soft); font-size: 12px }\n"
    "rect, path { fill: var(--fill) } .grid { stroke: var(--rule) } .tick { text-anchor: middle }\n"
    ".label { text-anchor: end; dominant-baseline: middle }\n"
    "rect.done, rect.failed, rect.running, rect.cancelled { stroke: var(--paper);\n"
    "  stroke-width: .6 }\n"
    ".idle { --fill: var(--idle) } .busy, .done { --fill: var(--busy) }\n"
    ".running { --fill: var(--running) } .queued { --fill: var(--queued) }\n"
    ".failed { --fill: var(--failed) } .cancelled { --fill: var(--cancelled) }\n"
    "</style>\n";

#define KEY(class, words) "<span><i class=\"" class "\"></i>" words "</span>"

static void element_add(struct buf *out, const char *tag, const char *text)
{
    buf_printf(out, "<%s>", tag);
    text_add_html(out, text ? text : "");
    buf_printf(out, "</%s>", tag);
}

static void figure_add(struct buf *out, const char *name, uint64_t value)
{
    buf_printf(out, "<div><dt>%s</dt><dd>%" PRIu64 "</dd></div>\n", name, value);
}

static void overview_add(const struct view_context *ctx, const struct report_data *data,
                         struct buf *out)
{
    buf_puts(out, "<h1>pilotfs at ");
    text_add_html(out, service_mount_path(ctx->service));
    buf_printf(out, "</h1>\n<p class=\"note\">As of %s. The charts cover %s from %s.</p>\n<dl>\n",
               time_word(service_wall_ms(ctx->service, ctx->now_ms)).text,
               duration_word(data->span.to_ms - data->span.from_ms).text,
               time_word(service_wall_ms(ctx->service, data->span.from_ms)).text);
    const uint64_t *tasks = ctx->summary.tasks;
    uint64_t jobs = 0;
    for (int state = 0; state < STATE_COUNT; state++)
        jobs += ctx->summary.jobs[state];
    figure_add(out, "jobs", jobs);
    figure_add(out, "tasks done", tasks[STATE_DONE]);
    figure_add(out, "failed", tasks[STATE_FAILED]);
    figure_add(out, "cancelled", tasks[STATE_CANCELLED]);
    figure_add(out, "running", tasks[STATE_RUNNING]);
    figure_add(out, "not started", tasks[STATE_HELD] + tasks[STATE_WAITING] + tasks[STATE_QUEUED]);
    buf_puts(out, "</dl>\n");
    struct buf bottleneck = { 0 };
    core_explain_bottleneck(ctx->core, ctx->now_ms, &bottleneck);
    element_add(out, "p", buf_text(&bottleneck));
    buf_free(&bottleneck);
}

static void charts_add(const struct view_context *ctx, struct report_data *data, struct buf *out)
{
    buf_puts(out, "\n<h2>Blocks and their tasks</h2>\n");
    if (data->blocks.count) {
        buf_puts(out, "<p class=\"note\">" KEY("queued", "block queued") KEY("idle", "idle"));
        buf_puts(out, KEY("done", "done") KEY("running", "running") KEY("failed", "failed"));
        buf_puts(out, KEY("cancelled", "stopped") "A block with many tasks shows its busy cpus.");
        if (data->blocks_left_out)
            buf_printf(out, " Earlier blocks not shown: %" PRIu64 ".", data->blocks_left_out);
        buf_puts(out, "</p>\n");
        timeline_add(ctx, data, out);
    } else {
        buf_puts(out, "<p class=\"note\">No block has been requested.</p>\n");
    }

    buf_puts(out, "<h2>Queue depth</h2>\n<p class=\"note\">");
    buf_puts(out, KEY("queued", "tasks held, waiting or queued") "</p>\n");
    struct chart_band plot = { PLOT_TOP, PLOT_HEIGHT };
    chart_begin(data, "queue", PLOT_HEIGHT, out);
    double ceiling = scale_add(series_highest(&data->unstarted_tasks), "tasks", out);
    area_add(&data->unstarted_tasks, ceiling, plot, "queued", out);
    buf_puts(out, "</svg>\n");

    buf_puts(out, "<h2>Utilisation</h2>\n<p class=\"note\">");
    buf_puts(out, KEY("busy", "cpus given to tasks") KEY("idle", "idle cpus") "</p>\n");
    chart_begin(data, "utilisation", PLOT_HEIGHT, out);
    double offered = series_highest(&data->offered_cpus);
    ceiling = scale_add(fmax(offered, series_highest(&data->busy_cpus)), "cpus", out);
    area_add(&data->offered_cpus, ceiling, plot, "idle", out);
    area_add(&data->busy_cpus, ceiling, plot, "busy", out);
    buf_puts(out, "</svg>\n");
}

static void sites_add(const struct view_context *ctx, struct buf *out)
{
    buf_puts(out, "<h2>Sites</h2>\n<table id=\"sites\">\n<tr><th>site<th>provider<th>state"
                  "<th class=\"n\">tasks run<th class=\"n\">node-hours used"
                  "<th class=\"n\">of them idle<th class=\"n\">busy<th>\n");
    for (struct site_info site = { 0 }; core_site_after(ctx->core, ctx->now_ms, site.id, &site);) {
        double used = MAX(site.node_hours - site.idle_node_hours, 0);
        double percent = site.node_hours > 0 ? 100 * used / site.node_hours : 0;
        int decimals = hours_decimals(site.node_hours);
        buf_puts(out, "<tr>");
        element_add(out, "td", site.name);
        element_add(out, "td", site.spec ? provider_traits(site.spec->provider)->name : NULL);
        element_add(out, "td", site_state_name(site.state));
        buf_printf(out,
                   "<td class=\"n\">%" PRIu64 "<td class=\"n\">%.*f<td class=\"n\">%.*f"
                   "<td class=\"n\">%.0f%%<td class=\"share\"><div class=\"idle\">"
                   "<div class=\"busy\" style=\"width:%.0f%%\"></div></div>\n",
                   site.tasks_run, decimals, site.node_hours, decimals, site.idle_node_hours,
                   percent, percent);
    }
    buf_puts(out, "</table>\n");
}

static void cost_note_add(const struct view_context *ctx, struct buf *out)
{
    struct cost cost = core_batch_cost(ctx->core, ctx->now_ms);
    if (cost.paid <= 0)
        return;
    buf_puts(out, "<p id=\"cost\">Cpu-hours in batch systems: ");
    cost_describe(cost, out);
    buf_puts(out,
             ".</p>\n<p class=\"note\">Paid is what blocks held, and used is what tasks had of "
             "that. The last figure is for one batch job a task, without the time that each "
             "would take to start.</p>\n");
}

static void hours_cell_add(int64_t ms, struct buf *out)
{
    double hours = (double)ms / HOUR_MS;
    buf_puts(out, "<td class=\"n\">");
    if (ms >= 0)
        buf_printf(out, "%.*f", ms ? hours_decimals(hours) : 0, hours);
}

static void job_row_add(const struct job_info *job, struct buf *out)
{
    struct job_usage usage = job_usage_of(job);
    buf_puts(out, "<tr>");
    element_add(out, "td", job->name);
    buf_printf(out, "<td class=\"word\">%s<td class=\"n\">%" PRIu32 "<td class=\"n\">%" PRIu32,
               state_name(job->state), job->task_count - job->dropped, job->tasks[STATE_FAILED]);
    hours_cell_add(usage.cpu_reserved_ms, out);
    hours_cell_add(usage.cpu_used_ms, out);
    hours_cell_add(usage.gpu_reserved_ms, out);
    hours_cell_add(usage.gpu_used_ms, out);
    const int64_t sizes[] = { usage.memory_asked_bytes, usage.memory_needed_bytes };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        buf_printf(out, "<td class=\"n\">%s", sizes[i] < 0 ? "" : size_word(sizes[i]).text);
    buf_puts(out, "\n");
}

static void jobs_add(const struct view_context *ctx, const struct report_data *data,
                     struct buf *out)
{
    if (!data->job_count)
        return;
    buf_puts(out, "<h2>Jobs</h2>\n<table id=\"jobs\">\n<tr><th>job<th>state<th class=\"n\">tasks"
                  "<th class=\"n\">failed<th class=\"n\">cpu-hours reserved<th class=\"n\">used"
                  "<th class=\"n\">GPU-hours reserved<th class=\"n\">used"
                  "<th class=\"n\">memory asked<th class=\"n\">needed\n");
    struct job_info job;
    for (size_t i = 0; i < MIN(data->job_count, REPORT_JOBS); i++)
        if (core_job(ctx->core, data->jobs[i].id, &job))
            job_row_add(&job, out);
    buf_puts(out, "</table>\n");
    if (data->job_count > REPORT_JOBS)
        buf_printf(
            out, "<p class=\"note\">Jobs that reserved less: %" PRIu64 ". usage.tsv has all.</p>\n",
            data->job_count - REPORT_JOBS);
}

static void example_add(const struct view_context *ctx, const struct cause_example *example,
                        struct buf *out)
{
    task_name_add(ctx, example->id, out);
    if (!example->item)
        return;
    struct buf item = { 0 };
    text_add_item(&item, example->item);
    buf_puts(out, " (");
    text_add_html(out, item.data);
    buf_puts(out, ")");
    buf_free(&item);
}

static void cause_row_add(const struct view_context *ctx, const struct failure_cause *cause,
                          struct buf *out)
{
    buf_puts(out, "<tr>");
    for (enum sequel sequel = 0; sequel < SEQUELS; sequel++)
        buf_printf(out, "<td class=\"n\">%" PRIu64, cause->tasks[sequel]);
    buf_printf(out, "<td class=\"word\">%s<td class=\"n\">%d<td>", reason_name(cause->reason),
               cause->exit);
    if (cause->message)
        element_add(out, "b", cause->message);
    buf_puts(out, "<div>");
    VEC_FOREACH(example, &cause->examples) {
        buf_puts(out, example == cause->examples.items ? "" : "; ");
        example_add(ctx, example, out);
        if (example == cause->examples.items && cause->host) {
            buf_puts(out, ", on ");
            text_add_html(out, cause->host);
        }
    }
    buf_puts(out, "</div>");
    if (cause->tail.len && !text_equal(cause->tail.data, cause->message))
        element_add(out, "pre", cause->tail.data);
    buf_puts(out, "\n");
}

static void causes_add(const struct view_context *ctx, const struct triage *triage, struct buf *out)
{
    const struct failure_cause *cause = triage->causes;
    buf_puts(out, "<h2>Failures by cause</h2>\n");
    if (!cause) {
        buf_puts(out, "<p class=\"note\">No attempt has failed.</p>\n");
        return;
    }
    buf_puts(out,
             "<table id=\"failures\">\n<tr><th class=\"n\">failed<th class=\"n\">retrying"
             "<th class=\"n\">resolved<th>reason<th class=\"n\">exit"
             "<th style=\"width:65%\">message, some tasks, and the end of the first's output\n");
    for (int shown = 0; cause && shown < SHOWN_CAUSES; shown++, cause = cause->hh.next)
        cause_row_add(ctx, cause, out);
    buf_puts(out, "</table>\n");
    if (cause)
        buf_printf(out, "<p class=\"note\">Rarer causes not shown: %u.</p>\n",
                   HASH_COUNT(triage->causes) - SHOWN_CAUSES);
    if (triage->failed_left_out)
        buf_printf(out, "<p class=\"note\">Failed tasks not counted here: %" PRIu64 ".</p>\n",
                   triage->failed_left_out);
}

static void failed_blocks_add(const struct view_context *ctx, const struct report_data *data,
                              struct buf *out)
{
    int shown = 0;
    struct block_info block;
    for (size_t i = data->blocks.count; i-- && shown < SHOWN_BLOCK_FAILURES;) {
        if (!core_block(ctx->core, data->blocks.items[i].id, &block) || block.state != BLOCK_FAILED)
            continue;
        if (shown++ == 0)
            buf_puts(out, "<h2>The latest blocks that failed</h2>\n");
        struct buf why = { 0 };
        core_explain_block(ctx->core, ctx->now_ms, block.id, &why);
        element_add(out, "pre", buf_text(&why));
        buf_free(&why);
    }
}

void report_page_add(const struct view_context *ctx, struct report_data *data, struct buf *out)
{
    buf_puts(out, head);
    overview_add(ctx, data, out);
    charts_add(ctx, data, out);
    sites_add(ctx, out);
    cost_note_add(ctx, out);
    causes_add(ctx, &data->triage, out);
    jobs_add(ctx, data, out);
    failed_blocks_add(ctx, data, out);
    buf_puts(out, "</html>\n");
}
