/* Prints what `pilotfs simulate` found, for people or for programs. */
#include "fs/cli/forecast.h"

#include "fs/views/views.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define MAX_ROWS 40
#define PLACE_COLUMNS 11 /* at least */

static bool block_started(const struct block_forecast *block)
{
    return block->started_ms >= 0;
}

static double block_busy_share(const struct block_forecast *block)
{
    double cpu_ms = (double)block->cpus * (double)(block->ended_ms - block->started_ms);
    return cpu_ms > 0 ? (double)block->busy_cpu_ms / cpu_ms : 0;
}

static int place_columns(const struct block_forecast *block)
{
    return (int)(strlen(block->site) + (block->queue ? 1 + strlen(block->queue) : 0));
}

static void block_print(const struct block_forecast *block, int columns)
{
    struct buf place = { 0 };
    buf_puts(&place, block->site);
    if (block->queue)
        buf_printf(&place, "/%s", block->queue);
    printf("%5" PRIu32 " %-*s %5d %6d %8s %9s %8s %8s %7" PRIu64, block->id, columns, place.data,
           block->nodes, block->cpus,
           block->walltime_ms ? duration_word(block->walltime_ms).text : "none",
           duration_word(block->requested_ms).text,
           block_started(block) ? duration_word(block->started_ms).text : "never",
           duration_word(block->ended_ms).text, block->tasks_run);
    if (block->state == BLOCK_FAILED)
        printf(" failed\n");
    else
        printf(" %3.0f%%\n", 100 * block_busy_share(block));
    buf_free(&place);
}

static void blocks_print(const struct forecast *forecast)
{
    size_t rows = MIN(forecast->blocks.count, MAX_ROWS);
    int columns = PLACE_COLUMNS;
    for (size_t i = 0; i < rows; i++)
        columns = MAX(columns, place_columns(&forecast->blocks.items[i]));
    printf("%5s %-*s %5s %6s %8s %9s %8s %8s %7s %4s\n", "block", columns, "site", "nodes", "cpus",
           "walltime", "requested", "started", "ended", "tasks", "busy");
    for (size_t i = 0; i < rows; i++)
        block_print(&forecast->blocks.items[i], columns);
    if (forecast->blocks.count > MAX_ROWS)
        printf("and %zu more; --json lists all\n", forecast->blocks.count - MAX_ROWS);
    printf("\n");
}

static void sites_print(const struct forecast *forecast)
{
    printf("%-20s %6s %9s %11s %11s\n", "site", "blocks", "tasks", "node-hours", "idle");
    VEC_FOREACH(site, &forecast->sites)
        printf("%-20s %6" PRIu32 " %9" PRIu64 " %11.2f %11.2f\n", site->name, site->blocks,
               site->tasks_run, site->node_hours, site->idle_node_hours);
    printf("\n");
}

static void unfinished_print(const struct pairs *jobs)
{
    for (size_t i = 0; i < MIN(jobs->count, MAX_ROWS); i++) {
        printf("\njob %s would not be done:\n", jobs->items[i].name);
        for (const char *line = jobs->items[i].value; *line; line += *line == '\n') {
            int len = (int)strcspn(line, "\n");
            printf("  %.*s\n", len, line);
            line += len;
        }
    }
    if (jobs->count > MAX_ROWS)
        printf("\nand %zu more; --json lists all\n", jobs->count - MAX_ROWS);
}

void forecast_print(const struct forecast *forecast)
{
    if (forecast->blocks.count)
        blocks_print(forecast);
    if (forecast->sites.count > 1)
        sites_print(forecast);
    printf("tasks:      %" PRIu64 " of %" PRIu64 " done", forecast->tasks_done, forecast->tasks);
    if (forecast->tasks_failed)
        printf(", %" PRIu64 " failed", forecast->tasks_failed);
    if (forecast->attempts_cut_short)
        printf("; %" PRIu64 " attempt%s cut short by a block's end or by preemption",
               forecast->attempts_cut_short, plural((int64_t)forecast->attempts_cut_short));
    printf("\nblocks:     %zu\n", forecast->blocks.count);
    printf("makespan:   %s\n", duration_word(forecast->makespan_ms).text);
    printf("node-hours: %.2f, of which %.2f idle\n", forecast->node_hours,
           forecast->idle_node_hours);
    unfinished_print(&forecast->unfinished);
}

static json_t *seconds_if(bool is_known, int64_t ms)
{
    return is_known ? json_real((double)ms / SECOND_MS) : json_null();
}

static json_t *block_json(const struct block_forecast *block)
{
    return json_pack("{sI so so ss si si so so so so sI sf}", "id", (json_int_t)block->id, "site",
                     text_json(block->site), "queue", text_json(block->queue), "state",
                     block_state_name(block->state), "nodes", block->nodes, "cpus", block->cpus,
                     "walltime", seconds_if(block->walltime_ms, block->walltime_ms), "requested",
                     seconds_if(true, block->requested_ms), "started",
                     seconds_if(block_started(block), block->started_ms), "ended",
                     seconds_if(true, block->ended_ms), "tasks_run", (json_int_t)block->tasks_run,
                     "busy", block_busy_share(block));
}

static json_t *site_json(const struct site_forecast *site)
{
    return json_pack("{so sI sI sf sf}", "name", text_json(site->name), "blocks",
                     (json_int_t)site->blocks, "tasks_run", (json_int_t)site->tasks_run,
                     "node_hours", site->node_hours, "idle_node_hours", site->idle_node_hours);
}

void forecast_print_json(const struct forecast *forecast)
{
    json_t *blocks = json_array(), *sites = json_array(), *unfinished = json_array();
    VEC_FOREACH(block, &forecast->blocks)
        json_array_append_new(blocks, block_json(block));
    VEC_FOREACH(site, &forecast->sites)
        json_array_append_new(sites, site_json(site));
    VEC_FOREACH(job, &forecast->unfinished)
        json_array_append_new(unfinished, json_pack("{so so}", "name", text_json(job->name), "why",
                                                    text_json(job->value)));
    json_t *all = json_pack(
        "{so sf sf sI sI sI sI so so so}", "makespan", seconds_if(true, forecast->makespan_ms),
        "node_hours", forecast->node_hours, "idle_node_hours", forecast->idle_node_hours, "tasks",
        (json_int_t)forecast->tasks, "tasks_done", (json_int_t)forecast->tasks_done, "tasks_failed",
        (json_int_t)forecast->tasks_failed, "attempts_cut_short",
        (json_int_t)forecast->attempts_cut_short, "sites", sites, "blocks", blocks, "unfinished",
        unfinished);
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(all);
    printf("\n");
}
