/* The charts of report.html, as SVG with no script. */
#include "fs/views/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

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
struct band {
    double top, height;
};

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
static void area_add(const struct series *series, double ceiling, struct band band,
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

void queue_chart_add(const struct report_data *data, struct buf *out)
{
    chart_begin(data, "queue", PLOT_HEIGHT, out);
    double ceiling = scale_add(series_highest(&data->unstarted_tasks), "tasks", out);
    area_add(&data->unstarted_tasks, ceiling, (struct band){ PLOT_TOP, PLOT_HEIGHT }, "queued",
             out);
    buf_puts(out, "</svg>\n");
}

void utilisation_chart_add(const struct report_data *data, struct buf *out)
{
    chart_begin(data, "utilisation", PLOT_HEIGHT, out);
    double offered = series_highest(&data->offered_cpus);
    double ceiling = scale_add(fmax(offered, series_highest(&data->busy_cpus)), "cpus", out);
    struct band plot = { PLOT_TOP, PLOT_HEIGHT };
    area_add(&data->offered_cpus, ceiling, plot, "idle", out);
    area_add(&data->busy_cpus, ceiling, plot, "busy", out);
    buf_puts(out, "</svg>\n");
}

void task_name_add(const struct view_context *ctx, struct attempt_id id, struct buf *out)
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
static void box_begin(const struct report_data *data, struct time_span span, struct band band,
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
                      struct block_activity *block, int lanes, struct band row, struct buf *out)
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
            struct band band = { row.top + row.height - lane * lane_height,
                                 (lane - first) * lane_height };
            box_begin(data, attempt->span, band, state_name(attempt->state), out);
            task_name_add(ctx, attempt->id, out);
            buf_printf(out, ": %s, %s</title></rect>\n", state_name(attempt->state),
                       duration_word(attempt->span.to_ms - attempt->span.from_ms).text);
        }
    }
}

static void block_box_add(const struct report_data *data, const struct block_info *block,
                          struct time_span span, struct band band, const char *class,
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
                            struct band row, struct buf *out)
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
    block_box_add(data, block, queued, (struct band){ row.top + row.height / 2 - 2, 4 },
                  block->state == BLOCK_FAILED && !block->started_ms ? "failed" : "queued", out);
    block_box_add(data, block, running, row, "idle", out);
}

void timeline_add(const struct view_context *ctx, struct report_data *data, struct buf *out)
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
        struct band row = { PLOT_TOP + (double)i * pitch, pitch - ROW_GAP };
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
