/* The text and tables of report.html. It has no script, and its policy forbids any request. */
#include "fs/views/report.h"
#include "fs/views/text.h"

#include <inttypes.h>
#include <stdlib.h>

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

void task_name_add(const struct scene *scene, struct attempt_id id, struct buf *out)
{
    struct job_info job;
    if (!core_run(scene->core, id.run, &job)) {
        buf_puts(out, "a removed job");
        return;
    }
    text_add_html(out, job.name);
    if (job.is_array)
        buf_printf(out, ", task %" PRId64, indexes_at(job.indexes, id.task));
}

static void figure_add(struct buf *out, const char *name, uint64_t value)
{
    buf_printf(out, "<div><dt>%s</dt><dd>%" PRIu64 "</dd></div>\n", name, value);
}

static void overview_add(const struct scene *scene, const struct survey *survey, struct buf *out)
{
    buf_puts(out, "<h1>pilotfs at ");
    text_add_html(out, service_mount_path(scene->service));
    buf_printf(out, "</h1>\n<p class=\"note\">As of %s. The charts cover %s from %s.</p>\n<dl>\n",
               time_word(service_wall_ms(scene->service, scene->now_ms)).text,
               duration_word(survey->span.to_ms - survey->span.from_ms).text,
               time_word(service_wall_ms(scene->service, survey->span.from_ms)).text);
    const uint64_t *tasks = scene->summary.tasks;
    uint64_t jobs = 0;
    for (int state = 0; state < STATE_COUNT; state++)
        jobs += scene->summary.jobs[state];
    figure_add(out, "jobs", jobs);
    figure_add(out, "tasks done", tasks[STATE_DONE]);
    figure_add(out, "failed", tasks[STATE_FAILED]);
    figure_add(out, "cancelled", tasks[STATE_CANCELLED]);
    figure_add(out, "running", tasks[STATE_RUNNING]);
    figure_add(out, "not started", tasks[STATE_HELD] + tasks[STATE_WAITING] + tasks[STATE_QUEUED]);
    buf_puts(out, "</dl>\n");
    struct buf bottleneck = { 0 };
    core_explain_bottleneck(scene->core, scene->now_ms, &bottleneck);
    element_add(out, "p", buf_text(&bottleneck));
    buf_free(&bottleneck);
}

static void charts_add(const struct scene *scene, struct survey *survey, struct buf *out)
{
    buf_puts(out, "\n<h2>Blocks and their tasks</h2>\n");
    if (survey->blocks.count) {
        buf_puts(out, "<p class=\"note\">" KEY("queued", "block queued") KEY("idle", "idle"));
        buf_puts(out, KEY("done", "done") KEY("running", "running") KEY("failed", "failed"));
        buf_puts(out, KEY("cancelled", "stopped") "A block with many tasks shows its busy cpus.");
        if (survey->blocks_left_out)
            buf_printf(out, " Earlier blocks not shown: %" PRIu64 ".", survey->blocks_left_out);
        buf_puts(out, "</p>\n");
        timeline_add(scene, survey, out);
    } else {
        buf_puts(out, "<p class=\"note\">No block has been requested.</p>\n");
    }
    buf_puts(out, "<h2>Queue depth</h2>\n<p class=\"note\">");
    buf_puts(out, KEY("queued", "tasks held, waiting or queued") "</p>\n");
    queue_chart_add(survey, out);
    buf_puts(out, "<h2>Utilisation</h2>\n<p class=\"note\">");
    buf_puts(out, KEY("busy", "cpus given to tasks") KEY("idle", "idle cpus") "</p>\n");
    utilisation_chart_add(survey, out);
}

static void site_row_add(const struct site_info *site, struct buf *out)
{
    double used = MAX(site->node_hours - site->idle_node_hours, 0);
    double percent = site->node_hours > 0 ? 100 * used / site->node_hours : 0;
    int decimals = site->node_hours < 1 ? 4 : 2;
    buf_puts(out, "<tr>");
    element_add(out, "td", site->name);
    element_add(out, "td", site->spec ? provider_traits(site->spec->provider)->name : NULL);
    element_add(out, "td", site_state_name(site->state));
    buf_printf(out,
               "<td class=\"n\">%" PRIu64 "<td class=\"n\">%.*f<td class=\"n\">%.*f"
               "<td class=\"n\">%.0f%%<td class=\"share\"><div class=\"idle\">"
               "<div class=\"busy\" style=\"width:%.0f%%\"></div></div>\n",
               site->tasks_run, decimals, site->node_hours, decimals, site->idle_node_hours,
               percent, percent);
}

static void sites_add(const struct scene *scene, struct buf *out)
{
    buf_puts(out, "<h2>Sites</h2>\n<table id=\"sites\">\n<tr><th>site<th>provider<th>state"
                  "<th class=\"n\">tasks run<th class=\"n\">node-hours used"
                  "<th class=\"n\">of them idle<th class=\"n\">busy<th>\n");
    for (struct site_info site = { 0 };
         core_site_after(scene->core, scene->now_ms, site.id, &site);)
        site_row_add(&site, out);
    buf_puts(out, "</table>\n");
}

static void cause_row_add(const struct scene *scene, const struct cause *cause, struct buf *out)
{
    const char *reason = reason_name(cause->reason);
    buf_printf(out, "<tr><td class=\"n\">%" PRIu64 "<td class=\"word\">%s<td class=\"n\">%d<td>",
               cause->count, reason ? reason : "", cause->exit);
    task_name_add(scene, cause->example, out);
    if (cause->host) {
        buf_puts(out, ", on ");
        text_add_html(out, cause->host);
    }
    if (cause->detail)
        element_add(out, "div", cause->detail);
    if (cause->stderr_tail.len)
        element_add(out, "pre", cause->stderr_tail.data);
    buf_puts(out, "\n");
}

static int cause_compare_count(const void *a, const void *b)
{
    uint64_t left = ((const struct cause *)a)->count, right = ((const struct cause *)b)->count;
    return COMPARE(right, left);
}

static void causes_add(const struct scene *scene, struct survey *survey, struct buf *out)
{
    size_t count = survey->causes.count;
    buf_puts(out, "<h2>Failures by cause</h2>\n");
    if (!count) {
        buf_puts(out, "<p class=\"note\">No attempt has failed.</p>\n");
        return;
    }
    qsort(survey->causes.items, count, sizeof *survey->causes.items, cause_compare_count);
    buf_puts(out,
             "<table id=\"failures\">\n<tr><th class=\"n\">attempts<th>reason"
             "<th class=\"n\">exit<th style=\"width:75%\">the first, and the end of its stderr\n");
    for (size_t i = 0; i < MIN(count, SHOWN_CAUSES); i++)
        cause_row_add(scene, &survey->causes.items[i], out);
    buf_puts(out, "</table>\n");
    if (count > SHOWN_CAUSES)
        buf_printf(out, "<p class=\"note\">Rarer causes not shown: %zu.</p>\n",
                   count - SHOWN_CAUSES);
}

static void failed_blocks_add(const struct scene *scene, const struct survey *survey,
                              struct buf *out)
{
    int shown = 0;
    struct block_info block;
    for (size_t i = survey->blocks.count; i-- && shown < SHOWN_BLOCK_FAILURES;) {
        if (!core_block(scene->core, survey->blocks.items[i].id, &block) ||
            block.state != BLOCK_FAILED)
            continue;
        if (shown++ == 0)
            buf_puts(out, "<h2>The latest blocks that failed</h2>\n");
        struct buf why = { 0 };
        core_explain_block(scene->core, scene->now_ms, block.id, &why);
        element_add(out, "pre", buf_text(&why));
        buf_free(&why);
    }
}

void report_page_add(const struct scene *scene, struct survey *survey, struct buf *out)
{
    buf_puts(out, head);
    overview_add(scene, survey, out);
    charts_add(scene, survey, out);
    sites_add(scene, out);
    causes_add(scene, survey, out);
    failed_blocks_add(scene, survey, out);
    buf_puts(out, "</html>\n");
}
