/* Copies out of the core what a forecast tells: blocks as they go, then jobs and sites. */
#include "sched/virtual/world.h"

#include <stdlib.h>
#include <string.h>

void forecast_note_block(struct world *world, uint32_t id)
{
    struct block_info block;
    core_block(world->core, id, &block);
    *VEC_PUSH(&world->forecast->blocks) = (struct block_forecast){
        .id = id,
        .site = xstrdup(block.site_name),
        .queue = xstrdup(block.queue),
        .state = block.state,
        .nodes = block.nodes,
        .cpus = block.cpus,
        .walltime_ms = block.walltime_ms,
        .requested_ms = block.requested_ms - DAWN_MS,
        .started_ms = block.started_ms - DAWN_MS,
        .ended_ms = block.ended_ms - DAWN_MS,
        .tasks_run = block.tasks_run,
        .busy_cpu_ms = block.busy_cpu_ms,
    };
}

void forecast_note_jobs(struct world *world)
{
    struct forecast *forecast = world->forecast;
    forecast->makespan_ms = world->last_result_ms - DAWN_MS;
    for (struct job_info job = { 0 }; core_job_after(world->core, job.id, &job);) {
        forecast->tasks += job.task_count;
        forecast->tasks_done += job.tasks[STATE_DONE];
        forecast->tasks_failed += job.tasks[STATE_FAILED];
        if (job.state == STATE_DONE)
            continue;
        struct buf why = { 0 };
        core_explain_job(world->core, world->now_ms, job.run, ALL_TASKS, &why);
        *VEC_PUSH(&forecast->unfinished) = (struct pair){ xstrdup(job.name), buf_take(&why) };
    }
}

static int block_compare(const void *a, const void *b)
{
    uint32_t left = ((const struct block_forecast *)a)->id;
    uint32_t right = ((const struct block_forecast *)b)->id;
    return COMPARE(left, right);
}

void forecast_note_sites(struct world *world)
{
    struct forecast *forecast = world->forecast;
    if (forecast->blocks.count)
        qsort(forecast->blocks.items, forecast->blocks.count, sizeof *forecast->blocks.items,
              block_compare);
    struct site_info site = { 0 };
    while (core_site_after(world->core, world->now_ms, site.id, &site)) {
        struct site_forecast *row = VEC_PUSH(&forecast->sites);
        *row = (struct site_forecast){
            .name = xstrdup(site.name),
            .tasks_run = site.tasks_run,
            .node_hours = site.node_hours,
            .idle_node_hours = site.idle_node_hours,
        };
        VEC_FOREACH(block, &forecast->blocks)
            row->blocks += strcmp(block->site, site.name) == 0;
        forecast->node_hours += site.node_hours;
        forecast->idle_node_hours += site.idle_node_hours;
    }
}

void forecast_free(struct forecast *forecast)
{
    VEC_FOREACH(block, &forecast->blocks) {
        free(block->site);
        free(block->queue);
    }
    VEC_FOREACH(site, &forecast->sites)
        free(site->name);
    free(forecast->blocks.items);
    free(forecast->sites.items);
    pairs_free(&forecast->unfinished);
}
