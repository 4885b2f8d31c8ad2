/* A forecast: jobs run on a virtual cluster that behaves as the user assumes. */
#include "pilotfs/virtual.h"
#include "sched/virtual/cluster.h"
#include "sched/virtual/draw.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* The core reads a time of 0 as "not yet", so the clock cannot start there. */
#define START_MS DAY_MS

/* Blocks that keep failing, or that min_blocks keeps renewing, would otherwise go on for ever. */
#define GIVE_UP_MS (365 * DAY_MS)

struct forecaster {
    struct cluster cluster;
    const struct assumptions *assumptions;
    const struct core *core;
    struct forecast *forecast;
    int64_t last_result_ms, longest_idle_timeout_ms;
    uint64_t attempts_running;
};

/* ---- What the forecast tells: blocks as they go, then jobs and sites ---- */

static void forecast_note_block(struct forecaster *forecaster, uint32_t id)
{
    struct block_info block;
    core_block(forecaster->core, id, &block);
    *VEC_PUSH(&forecaster->forecast->blocks) = (struct block_forecast){
        .id = id,
        .site = xstrdup(block.site_name),
        .queue = xstrdup(block.queue),
        .state = block.state,
        .nodes = block.nodes,
        .cpus = block.cpus,
        .walltime_ms = block.walltime_ms,
        .requested_ms = block.requested_ms - START_MS,
        .started_ms = block.started_ms - START_MS,
        .ended_ms = block.ended_ms - START_MS,
        .tasks_run = block.tasks_run,
        .busy_cpu_ms = block.busy_cpu_ms,
        .nodes_returned = block.nodes_returned,
        .cost = core_block_cost(forecaster->core, forecaster->cluster.now_ms, id),
    };
}

static void forecast_note_jobs(struct forecaster *forecaster)
{
    struct forecast *forecast = forecaster->forecast;
    forecast->makespan_ms = forecaster->last_result_ms - START_MS;
    for (struct job_info job = { 0 }; core_job_after(forecaster->core, job.id, &job);) {
        forecast->tasks += job.task_count;
        forecast->tasks_done += job.tasks[STATE_DONE];
        forecast->tasks_failed += job.tasks[STATE_FAILED];
        if (job.state == STATE_DONE)
            continue;
        struct buf why = { 0 };
        core_explain_job(forecaster->core, forecaster->cluster.now_ms, job.run, ALL_TASKS, &why);
        *VEC_PUSH(&forecast->unfinished) = (struct pair){ xstrdup(job.name), buf_take(&why) };
    }
}

static int block_compare(const void *a, const void *b)
{
    uint32_t left = ((const struct block_forecast *)a)->id;
    uint32_t right = ((const struct block_forecast *)b)->id;
    return COMPARE(left, right);
}

static void forecast_note_sites(struct forecaster *forecaster)
{
    struct forecast *forecast = forecaster->forecast;
    if (forecast->blocks.count)
        qsort(forecast->blocks.items, forecast->blocks.count, sizeof *forecast->blocks.items,
              block_compare);
    forecast->cost = core_batch_cost(forecaster->core, forecaster->cluster.now_ms);
    struct site_info site = { 0 };
    while (core_site_after(forecaster->core, forecaster->cluster.now_ms, site.id, &site)) {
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
    VEC_FOREACH(attempt, &forecast->attempts)
        free(attempt->job);
    free(forecast->attempts.items);
    free(forecast->blocks.items);
    free(forecast->sites.items);
    pairs_free(&forecast->unfinished);
}

static void forecast_note_attempt(struct forecaster *forecaster,
                                  const struct attempt_report *report, bool is_cut_short)
{
    struct job_info job;
    struct task_info task;
    core_run(forecaster->core, report->id.run, &job);
    core_task(forecaster->core, report->id.run, report->id.task, &task);
    *VEC_PUSH(&forecaster->forecast->attempts) = (struct attempt_forecast){
        .job = xstrdup(job.name),
        .index = task.index,
        .block = report->block,
        .started_ms = report->started_ms - START_MS,
        .ended_ms = report->ended_ms - START_MS,
        .is_cut_short = is_cut_short,
    };
}

static void effect_count(void *context, const struct effect *effect)
{
    struct forecaster *forecaster = context;
    forecaster->attempts_running += effect->kind == EFFECT_START;
    if (effect->kind != EFFECT_REPORT)
        return;
    forecaster->attempts_running--;
    forecaster->last_result_ms = forecaster->cluster.now_ms;
    bool is_cut_short = effect->report.preempted || effect->report.outcome.reason == REASON_LOST;
    forecaster->forecast->attempts_cut_short += is_cut_short;
    if (forecaster->assumptions->lists_attempts)
        forecast_note_attempt(forecaster, &effect->report, is_cut_short);
}

/* ---- The assumptions ---- */

static struct node_size node_assumed(const struct forecaster *forecaster,
                                     const struct site_spec *site)
{
    const struct assumptions *assumed = forecaster->assumptions;
    return provider_traits(site->provider)->runs_here ? assumed->local_node : assumed->node;
}

/* As with real sites, the hosts of ssh and passive tell their size only by joining. */
static void describe_site(struct cluster *cluster, uint32_t id)
{
    const struct forecaster *forecaster = CONTAINER_OF(cluster, struct forecaster, cluster);
    struct site_info site;
    if (!core_site(forecaster->core, cluster->now_ms, id, &site))
        return;
    VEC(struct queue_facts) facts = { 0 };
    const struct provider_traits *provider = provider_traits(site.spec->provider);
    enum node_sharing sharing =
        forecaster->assumptions->has_whole_nodes ? SHARING_NEVER : SHARING_BY_CPU;
    if (provider->is_batch || provider->runs_here) {
        VEC_FOREACH(queue, &site.spec->queues) {
            *VEC_PUSH(&facts) = (struct queue_facts){
                .name = queue->name,
                .is_default = !queue->name,
                .node = node_assumed(forecaster, site.spec),
                .sharing = provider->is_batch ? sharing : SHARING_UNKNOWN,
            };
        }
    }
    cluster->provider_events->site_learned(cluster->service, id, facts.items, facts.count);
    free(facts.items);
}

/* Each seed moves the keys of all draws far from those of the others. */
static uint64_t draw_key(const struct forecaster *forecaster, uint64_t key)
{
    return key + (uint64_t)forecaster->assumptions->seed * UINT64_C(0xd1b54a32d192ed03);
}

/* Part of a node comes with the memory that it asks for, or else with its cpus' share. */
static struct node_size part_granted(struct node_size node, const struct block_info *request)
{
    int cpus = request->ask.cpus;
    int64_t share_bytes = node.memory_bytes / node.cpus * MIN(cpus, node.cpus);
    return (struct node_size){
        .cpus = cpus,
        .gpus = request->least.gpus,
        .memory_bytes = request->ask.memory_bytes ?: request->least.memory_bytes ?: share_bytes,
    };
}

static void plan_block(struct cluster *cluster, struct virtual_block *block,
                       const struct block_info *request)
{
    const struct forecaster *forecaster = CONTAINER_OF(cluster, struct forecaster, cluster);
    const struct assumptions *assumed = forecaster->assumptions;
    block->node = node_assumed(forecaster, request->site_spec);
    if (!provider_traits(request->site_spec->provider)->is_batch)
        return;
    if (request->ask.cpus && !assumed->has_whole_nodes)
        block->node = part_granted(block->node, request);
    /* A batch system grants the GPUs that were asked for, and no others. */
    if (request->ask.gpus || !request->least.gpus)
        block->node.gpus = request->ask.gpus;
    double hours = (double)block->walltime_ms / HOUR_MS;
    double nodes = block->nodes * MIN((double)block->node.cpus / assumed->node.cpus, 1);
    double more_ms =
        hours * (double)assumed->wait_per_hour_ms + nodes * (double)assumed->wait_per_node_ms;
    block->wait_ms =
        draw_ms(&assumed->queue_wait, draw_key(forecaster, block->id), 0) + (int64_t)more_ms;
    block->startup_ms = assumed->startup_ms;
}

static void block_changed(struct cluster *cluster, const struct virtual_block *block)
{
    struct forecaster *forecaster = CONTAINER_OF(cluster, struct forecaster, cluster);
    struct block_info info;
    if (!core_block(forecaster->core, block->id, &info) || !info.is_at_provider)
        return;
    struct block_news news = { .state = block->state };
    cluster->provider_events->block_updated(cluster->service, block->id, &news);
    if (block->state == BATCH_GONE)
        forecast_note_block(forecaster, block->id);
}

static int64_t task_ms(struct cluster *cluster, uint32_t worker_id, const struct message *start)
{
    const struct forecaster *forecaster = CONTAINER_OF(cluster, struct forecaster, cluster);
    struct job_info job;
    struct worker_info worker;
    core_run(forecaster->core, start->attempt.run, &job);
    int64_t walltime_ms = job.needs->walltime_ms;
    if (!walltime_ms && core_worker(forecaster->core, worker_id, &worker))
        walltime_ms = worker.queue_spec->default_walltime_ms;
    const struct task_time *time = NULL;
    VEC_FOREACH(candidate, &forecaster->assumptions->task_times)
        if (fnmatch(candidate->glob, job.name, 0) == 0)
            time = candidate;
    if (!time) /* a walltime that was trimmed to fit is taken to be enough */
        return start->start.walltime_ms ?: walltime_ms;
    uint64_t key = draw_key(forecaster, start->attempt.run + start->attempt.task);
    return draw_ms(&time->lengths, key, walltime_ms);
}

/* ---- Setting up and running ---- */

struct forecaster *forecaster_new(const struct assumptions *assumptions)
{
    static const struct cluster_hooks hooks = { describe_site, plan_block, block_changed,
                                                cluster_join_workers, task_ms };
    struct forecaster *forecaster = xmalloc(sizeof *forecaster);
    *forecaster = (struct forecaster){ .assumptions = assumptions, .last_result_ms = START_MS };
    struct error none; /* only a state directory can fail to open */
    cluster_init(&forecaster->cluster, START_MS, &hooks);
    cluster_open_service(&forecaster->cluster, NULL, &none);
    service_observe(
        forecaster->cluster.service,
        &(struct service_observer){ .effect_taken = effect_count, .context = forecaster });
    forecaster->core = service_core(forecaster->cluster.service);
    return forecaster;
}

void forecaster_free(struct forecaster *forecaster)
{
    cluster_free(&forecaster->cluster);
    free(forecaster);
}

int forecaster_add_site(struct forecaster *forecaster, const char *name, const char *text,
                        struct error *error)
{
    struct core *core = service_edit_core(forecaster->cluster.service);
    struct site_info site;
    if (core_site_named(core, START_MS, name, &site))
        return error_set(error, EEXIST, "there is already a site named %s", name);
    struct site_file file = { core_new_site_id(core), name, .text = bytes_of(text) };
    int status = core_site_put(core, START_MS, &file, error);
    if (status < 0)
        return status;
    core_site(core, START_MS, file.id, &site);
    VEC_FOREACH(queue, &site.spec->queues)
        forecaster->longest_idle_timeout_ms =
            MAX(forecaster->longest_idle_timeout_ms, queue->idle_timeout_ms);
    return 0;
}

int forecaster_add_job(struct forecaster *forecaster, const char *name, enum suffix suffix,
                       const struct job_spec *spec, struct error *error)
{
    struct core *core = service_edit_core(forecaster->cluster.service);
    struct job_info other;
    if (core_job_named(core, name, &other))
        return error_set(error, EEXIST, "there is already a job named %s", name);
    struct submission submission = {
        .run = run_first(core_new_job_id(core)),
        .name = name,
        .suffix = suffix,
        .submitted_ms = START_MS,
        .spec = spec,
        .is_whole = true,
    };
    core_job_put(core, START_MS, &submission);
    return 0;
}

static bool forecaster_has_work_at(const struct forecaster *forecaster, int64_t next_ms)
{
    return forecaster->attempts_running ||
           (next_ms < forecaster->last_result_ms + GIVE_UP_MS &&
            core_outlook(forecaster->core, forecaster->cluster.now_ms) == OUTLOOK_BUSY);
}

void forecaster_run(struct forecaster *forecaster, struct forecast *forecast)
{
    struct cluster *cluster = &forecaster->cluster;
    *forecast = (struct forecast){ 0 };
    forecaster->forecast = forecast;
    int64_t next_ms = cluster_settle(cluster);
    for (; forecaster_has_work_at(forecaster, next_ms); next_ms = cluster_settle(cluster))
        cluster->now_ms = next_ms;
    forecast_note_jobs(forecaster);

    /* Idle blocks cost node-hours until they time out. Those of min_blocks then stop too. */
    int64_t end_ms = cluster->now_ms + forecaster->longest_idle_timeout_ms;
    for (; next_ms <= end_ms; next_ms = cluster_settle(cluster))
        cluster->now_ms = next_ms;
    cluster->now_ms = end_ms;
    core_stop(service_edit_core(cluster->service), end_ms, true);
    cluster_settle(cluster);
    forecast_note_sites(forecaster);
}
