/* report.html: its text and tables. It has no script, and its policy forbids any request. */
#include "fs/views/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    queue_chart_add(data, out);
    buf_puts(out, "<h2>Utilisation</h2>\n<p class=\"note\">");
    buf_puts(out, KEY("busy", "cpus given to tasks") KEY("idle", "idle cpus") "</p>\n");
    utilisation_chart_add(data, out);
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

static void sites_add(const struct view_context *ctx, struct buf *out)
{
    buf_puts(out, "<h2>Sites</h2>\n<table id=\"sites\">\n<tr><th>site<th>provider<th>state"
                  "<th class=\"n\">tasks run<th class=\"n\">node-hours used"
                  "<th class=\"n\">of them idle<th class=\"n\">busy<th>\n");
    for (struct site_info site = { 0 }; core_site_after(ctx->core, ctx->now_ms, site.id, &site);)
        site_row_add(&site, out);
    buf_puts(out, "</table>\n");
}

static void cause_row_add(const struct view_context *ctx, const struct failure_cause *cause,
                          struct buf *out)
{
    const char *reason = reason_name(cause->reason);
    buf_printf(out, "<tr><td class=\"n\">%" PRIu64 "<td class=\"word\">%s<td class=\"n\">%d<td>",
               cause->count, reason ? reason : "", cause->exit);
    task_name_add(ctx, cause->example, out);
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
    uint64_t left = ((const struct failure_cause *)a)->count,
             right = ((const struct failure_cause *)b)->count;
    return COMPARE(right, left);
}

static void causes_add(const struct view_context *ctx, struct report_data *data, struct buf *out)
{
    size_t count = data->causes.count;
    buf_puts(out, "<h2>Failures by cause</h2>\n");
    if (!count) {
        buf_puts(out, "<p class=\"note\">No attempt has failed.</p>\n");
        return;
    }
    qsort(data->causes.items, count, sizeof *data->causes.items, cause_compare_count);
    buf_puts(out,
             "<table id=\"failures\">\n<tr><th class=\"n\">attempts<th>reason"
             "<th class=\"n\">exit<th style=\"width:75%\">the first, and the end of its stderr\n");
    for (size_t i = 0; i < MIN(count, SHOWN_CAUSES); i++)
        cause_row_add(ctx, &data->causes.items[i], out);
    buf_puts(out, "</table>\n");
    if (count > SHOWN_CAUSES)
        buf_printf(out, "<p class=\"note\">Rarer causes not shown: %zu.</p>\n",
                   count - SHOWN_CAUSES);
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

/*
 * ---- When the page is made ----
 * Every `ls -l` of the root needs its size, and making it reads the whole history, so readers share
 * one making, and a page that was costly is served for a while.
 */

#define CHEAP_MS 250     /* a page made faster than this is made anew after any change */
#define LIFE_PER_COST 20 /* so a slower one takes at most a twentieth of the store's time */
#define UNCHANGED_LIFE_MS (10 * SECOND_MS)

static void page_give(const struct report_cache *cache, struct snapshot *snapshot, int status)
{
    buf_add(&snapshot->text, cache->page.data, cache->page.len);
    snapshot->mtime_ms = cache->made_ms;
    snapshot_finish(snapshot, status);
}

static void on_data_gathered(void *context, int status, struct report_data *data)
{
    struct views *views = context;
    struct report_cache *cache = &views->report_cache;
    struct view_context ctx;
    view_context_find(views, (struct subject){ .kind = OBJECT_ROOT }, &ctx);
    cache->made_ms = ctx.now_ms;
    if (status == 0) {
        buf_puts(&cache->page, head);
        overview_add(&ctx, data, &cache->page);
        charts_add(&ctx, data, &cache->page);
        sites_add(&ctx, &cache->page);
        causes_add(&ctx, data, &cache->page);
        failed_blocks_add(&ctx, data, &cache->page);
        buf_puts(&cache->page, "</html>\n");
    }
    /* One that asks again from its callback joins the list, and is served by this loop. */
    for (size_t i = 0; i < cache->waiting.count; i++)
        page_give(cache, cache->waiting.items[i], status);
    cache->waiting.count = 0;
}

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
    report_data_gather(ctx->views, on_data_gathered, ctx->views);
}
