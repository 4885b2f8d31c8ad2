/* pilotfs simulate: runs job and site files through the scheduler on a virtual clock. */
#include "fs/cli/cli.h"
#include "fs/views/views.h"
#include "pilotfs/virtual.h"

#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <uv.h>

#define MAX_WAIT_MS (30 * DAY_MS)
#define MAX_PERCENT 10000
#define MAX_CPUS 1000000
#define MAX_SIGMA 5

static const char usage[] =
    "Usage: pilotfs simulate [OPTION...] FILE...\n"
    "\n"
    "Runs job and site files through the real scheduler on a virtual clock, and prints the\n"
    "blocks that it would request, the makespan and the node-hours. Nothing is submitted or\n"
    "run. With no site file, the site is this machine. Exits 1 unless every job would be done.\n"
    "\n"
    "      --queue-wait TIME         how long a block waits in a batch queue (1m)\n"
    "      --wait-per-hour DURATION  how much longer, for each hour of its walltime (0s)\n"
    "      --wait-per-node DURATION  and for each node's worth of its cpus (0s)\n"
    "      --startup DURATION        from a batch job's start until its workers join (10s)\n"
    "      --whole-nodes             batch queues give, and charge for, only whole nodes\n"
    "      --task-time [GLOB=]TIME   how long tasks really take, which may be a share of their\n"
    "                                walltime (100%). Repeat it with a glob of job names; the\n"
    "                                last that matches wins.\n"
    "      --cpus N                  of a node, where its site does not say (32)\n"
    "      --memory SIZE             likewise (128G)\n"
    "      --gpus N                  likewise (0)\n"
    "      --seed N                  other draws of the times that vary (0)\n"
    "      --json                    print JSON\n"
    "      --attempts                print JSON, with every attempt\n"
    "\n"
    "A TIME is fixed (90s), even over a range (1m..5m), or long-tailed: 5m~1 is log-normal\n"
    "with a median of 5m and a sigma of 1, and 5m~1..40m is the same, cut at 40m.\n";

static const struct option options[] = {
    { "queue-wait", required_argument, NULL, 'q' },
    { "wait-per-hour", required_argument, NULL, 'w' },
    { "wait-per-node", required_argument, NULL, 'n' },
    { "whole-nodes", no_argument, NULL, 'W' },
    { "seed", required_argument, NULL, 'S' },
    { "attempts", no_argument, NULL, 'a' },
    { "startup", required_argument, NULL, 's' },
    { "task-time", required_argument, NULL, 't' },
    { "cpus", required_argument, NULL, 'c' },
    { "memory", required_argument, NULL, 'm' },
    { "gpus", required_argument, NULL, 'g' },
    { "json", no_argument, NULL, 'j' },
    { "help", no_argument, NULL, 'h' },
    { 0 },
};

struct simulation {
    struct assumptions assumed;
    struct forecaster *forecaster;
    struct strings job_names;
    bool has_site, wants_json;
};

/* ---- The options that say what job and site files cannot ---- */

static int wait_check(int64_t ms, struct error *error)
{
    if (ms > MAX_WAIT_MS)
        return error_set(error, EINVAL, "the most is %s", duration_word(MAX_WAIT_MS).text);
    return 0;
}

static int wait_parse(const char *text, int64_t *ms, struct error *error)
{
    int status = duration_parse(text, false, ms, error);
    return status < 0 ? status : wait_check(*ms, error);
}

static int count_parse(const char *text, int least, int most, int *count, struct error *error)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        return error_set(error, EINVAL, "'%s' is not a number from %d to %d", text, least, most);
    *count = (int)value;
    return 0;
}

static int length_parse(const char *text, struct length *length, struct error *error)
{
    if (!strchr(text, '%'))
        return duration_parse(text, false, &length->ms, error);
    char *end;
    double percent = strtod(text, &end);
    if (end == text || strcmp(end, "%") != 0 || !(percent >= 0 && percent <= MAX_PERCENT))
        return error_set(error, EINVAL, "'%s' is not a share from 0%% to %d%%", text, MAX_PERCENT);
    length->share = percent / 100;
    return 0;
}

static int sigma_parse(const char *text, double *sigma, struct error *error)
{
    char *end;
    *sigma = strtod(text, &end);
    if (end == text || *end || !(*sigma > 0 && *sigma <= MAX_SIGMA))
        return error_set(error, EINVAL, "'%s' is not a sigma above 0 and up to %d", text,
                         MAX_SIGMA);
    return 0;
}

/* Ends text at the mark, and gives what followed it, or NULL. */
static char *text_cut_at(char *text, const char *mark)
{
    char *at = strstr(text, mark);
    if (!at)
        return NULL;
    *at = '\0';
    return at + strlen(mark);
}

/* LENGTH[~SIGMA][..LENGTH] */
static int distribution_parse(const char *text, struct distribution *found, struct error *error)
{
    *found = (struct distribution){ 0 };
    char *first = xstrdup(text), *most = text_cut_at(first, ".."), *sigma = text_cut_at(first, "~");
    int status = length_parse(first, &found->first, error);
    if (status == 0 && sigma)
        status = sigma_parse(sigma, &found->sigma, error);
    if (status == 0 && (most || !sigma))
        status = length_parse(most ?: first, &found->most, error);
    free(first);
    return status;
}

static int queue_wait_parse(const char *text, struct distribution *wait, struct error *error)
{
    if (strchr(text, '%'))
        return error_set(error, EINVAL, "a wait cannot be a share; see --wait-per-hour");
    int status = distribution_parse(text, wait, error);
    return status < 0 ? status : wait_check(MAX(wait->first.ms, wait->most.ms), error);
}

/* [GLOB=]DISTRIBUTION */
static int task_time_parse(const char *text, struct task_time *time, struct error *error)
{
    const char *equals = strrchr(text, '=');
    time->glob = equals ? xstrndup(text, equals - text) : xstrdup("*");
    return distribution_parse(equals ? equals + 1 : text, &time->lengths, error);
}

/* The size of a node is given for this machine too. */
static int assume(struct assumptions *assumed, int option, const char *text, struct error *error)
{
    struct node_size *node = &assumed->node, *local = &assumed->local_node;
    int status = 0;
    switch (option) {
    case 'q':
        return queue_wait_parse(text, &assumed->queue_wait, error);
    case 'n':
        return wait_parse(text, &assumed->wait_per_node_ms, error);
    case 'W':
        assumed->has_whole_nodes = true;
        break;
    case 'S':
        return count_parse(text, 0, INT32_MAX, &assumed->seed, error);
    case 'w':
        return wait_parse(text, &assumed->wait_per_hour_ms, error);
    case 's':
        return wait_parse(text, &assumed->startup_ms, error);
    case 't':
        return task_time_parse(text, VEC_PUSH(&assumed->task_times), error);
    case 'c':
        status = count_parse(text, 1, MAX_CPUS, &node->cpus, error);
        local->cpus = node->cpus;
        break;
    case 'm':
        status = size_parse(text, &node->memory_bytes, error);
        local->memory_bytes = node->memory_bytes;
        break;
    case 'g':
        status = count_parse(text, 0, MAX_GPUS, &node->gpus, error);
        local->gpus = node->gpus;
        break;
    }
    return status;
}

/* ---- Printing the forecast, for people or for programs ---- */

#define MAX_ROWS 40
#define SITE_COLUMNS 11 /* at least */

static double block_busy_share(const struct block_forecast *block)
{
    return block->cost.paid > 0 ? (double)block->busy_cpu_ms / HOUR_MS / block->cost.paid : 0;
}

static void block_print(const struct block_forecast *block, int columns)
{
    struct buf site = { 0 };
    buf_puts(&site, block->site);
    if (block->queue)
        buf_printf(&site, "/%s", block->queue);
    printf("%5" PRIu32 " %-*s %5d %6d %8s %9s %8s %8s %7" PRIu64, block->id, columns, site.data,
           block->nodes, block->cpus,
           block->walltime_ms ? duration_word(block->walltime_ms).text : "none",
           duration_word(block->requested_ms).text,
           block->started_ms >= 0 ? duration_word(block->started_ms).text : "never",
           duration_word(block->ended_ms).text, block->tasks_run);
    if (block->state == BLOCK_FAILED)
        printf(" failed\n");
    else
        printf(" %3.0f%%\n", 100 * block_busy_share(block));
    buf_free(&site);
}

static void blocks_print(const struct forecast *forecast)
{
    size_t rows = MIN(forecast->blocks.count, MAX_ROWS);
    int columns = SITE_COLUMNS;
    for (size_t i = 0; i < rows; i++) {
        const struct block_forecast *block = &forecast->blocks.items[i];
        size_t len = strlen(block->site) + (block->queue ? 1 + strlen(block->queue) : 0);
        columns = MAX(columns, (int)len);
    }
    printf("%5s %-*s %5s %6s %8s %9s %8s %8s %7s %4s\n", "block", columns, "site", "nodes", "cpus",
           "walltime", "requested", "started", "ended", "tasks", "busy");
    for (size_t i = 0; i < rows; i++)
        block_print(&forecast->blocks.items[i], columns);
    if (forecast->blocks.count > MAX_ROWS)
        printf("and %zu more; --json lists all\n", forecast->blocks.count - MAX_ROWS);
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

static void forecast_print(const struct forecast *forecast)
{
    if (forecast->blocks.count)
        blocks_print(forecast);
    if (forecast->sites.count > 1) {
        printf("%-20s %6s %9s %11s %11s\n", "site", "blocks", "tasks", "node-hours", "idle");
        VEC_FOREACH(site, &forecast->sites)
            printf("%-20s %6" PRIu32 " %9" PRIu64 " %11.2f %11.2f\n", site->name, site->blocks,
                   site->tasks_run, site->node_hours, site->idle_node_hours);
        printf("\n");
    }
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
    struct buf cost = { 0 };
    cost_describe(forecast->cost, &cost);
    if (forecast->cost.paid > 0)
        printf("cpu-hours:  %s\n", buf_text(&cost));
    buf_free(&cost);
    unfinished_print(&forecast->unfinished);
}

static json_t *seconds_if(bool is_known, int64_t ms)
{
    return is_known ? json_real((double)ms / SECOND_MS) : json_null();
}

/* Over its life, so that this times its length is what it costs, though it gave nodes back. */
static json_t *mean_cpus_json(const struct block_forecast *block)
{
    int64_t ms = block->ended_ms - block->started_ms;
    double cpus = block->cost.paid > 0 ? block->cost.paid * HOUR_MS / (double)ms : block->cpus;
    return block->nodes_returned ? json_real(cpus) : json_integer(llround(cpus));
}

static json_t *block_json(const struct block_forecast *block)
{
    return json_pack("{sI so so ss si si so so so so so sI sf}", "id", (json_int_t)block->id,
                     "site", text_json(block->site), "queue", text_json(block->queue), "state",
                     block_state_name(block->state), "nodes", block->nodes, "nodes_given_back",
                     block->nodes_returned, "cpus", mean_cpus_json(block), "walltime",
                     seconds_if(block->walltime_ms, block->walltime_ms), "requested",
                     seconds_if(true, block->requested_ms), "started",
                     seconds_if(block->started_ms >= 0, block->started_ms), "ended",
                     seconds_if(true, block->ended_ms), "tasks_run", (json_int_t)block->tasks_run,
                     "busy", block_busy_share(block));
}

static json_t *attempt_json(const struct attempt_forecast *attempt)
{
    return json_pack("{so sI sI so so sb}", "job", text_json(attempt->job), "task",
                     (json_int_t)attempt->index, "block", (json_int_t)attempt->block, "started",
                     seconds_if(true, attempt->started_ms), "ended",
                     seconds_if(true, attempt->ended_ms), "cut_short", attempt->is_cut_short);
}

static json_t *site_json(const struct site_forecast *site)
{
    return json_pack("{so sI sI sf sf}", "name", text_json(site->name), "blocks",
                     (json_int_t)site->blocks, "tasks_run", (json_int_t)site->tasks_run,
                     "node_hours", site->node_hours, "idle_node_hours", site->idle_node_hours);
}

static void forecast_print_json(const struct forecast *forecast)
{
    json_t *blocks = json_array(), *sites = json_array(), *unfinished = json_array();
    json_t *attempts = json_array();
    VEC_FOREACH(attempt, &forecast->attempts)
        json_array_append_new(attempts, attempt_json(attempt));
    VEC_FOREACH(block, &forecast->blocks)
        json_array_append_new(blocks, block_json(block));
    VEC_FOREACH(site, &forecast->sites)
        json_array_append_new(sites, site_json(site));
    VEC_FOREACH(job, &forecast->unfinished)
        json_array_append_new(unfinished, json_pack("{so so}", "name", text_json(job->name), "why",
                                                    text_json(job->value)));
    json_t *all = json_pack(
        "{so sf sf sf sf sf sI sI sI sI so so so so}", "makespan",
        seconds_if(true, forecast->makespan_ms), "node_hours", forecast->node_hours,
        "idle_node_hours", forecast->idle_node_hours, "cpu_hours_paid", forecast->cost.paid,
        "cpu_hours_used", forecast->cost.used, "cpu_hours_sbatch", forecast->cost.sbatch, "tasks",
        (json_int_t)forecast->tasks, "tasks_done", (json_int_t)forecast->tasks_done, "tasks_failed",
        (json_int_t)forecast->tasks_failed, "attempts_cut_short",
        (json_int_t)forecast->attempts_cut_short, "sites", sites, "blocks", blocks, "unfinished",
        unfinished, "attempts", attempts);
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(all);
    printf("\n");
}

/* ---- Running ---- */

static bool file_add(struct simulation *simulation, const char *path)
{
    struct loaded loaded;
    if (file_load(path, NULL, &loaded) < 0)
        return false;
    struct error error;
    int status = 0;
    if (loaded.job_name) {
        strings_add(&simulation->job_names, loaded.job_name);
        status = forecaster_add_job(simulation->forecaster, loaded.job_name, loaded.suffix,
                                    &loaded.job, &error);
    }
    for (size_t i = 0; status == 0 && i < loaded.sites.count; i++) {
        const struct pair *site = &loaded.sites.items[i];
        simulation->has_site = true;
        status = forecaster_add_site(simulation->forecaster, site->name, site->value, &error);
    }
    if (status < 0)
        command_fail("%s: %s", path, error.text);
    loaded_free(&loaded);
    return status == 0;
}

static int simulation_run(struct simulation *simulation, char **paths)
{
    bool all_added = true;
    for (; *paths; paths++)
        all_added &= file_add(simulation, *paths);
    if (!all_added)
        return EXIT_FAILURE;
    if (!simulation->job_names.count)
        return command_fail("there is no job among the files");
    /* A mistyped glob would otherwise give a wrong forecast in silence. */
    VEC_FOREACH(time, &simulation->assumed.task_times) {
        bool is_used = false;
        VEC_FOREACH(name, &simulation->job_names)
            is_used = is_used || fnmatch(time->glob, *name, 0) == 0;
        if (!is_used)
            return command_fail("--task-time: no job's name matches '%s'", time->glob);
    }
    struct error error;
    if (!simulation->has_site)
        forecaster_add_site(simulation->forecaster, "local", "provider = local", &error);

    struct forecast forecast;
    forecaster_run(simulation->forecaster, &forecast);
    (simulation->wants_json ? forecast_print_json : forecast_print)(&forecast);
    int status = forecast.unfinished.count ? EXIT_FAILURE : EXIT_SUCCESS;
    forecast_free(&forecast);
    return status;
}

static int simulation_main(struct simulation *simulation, int argc, char **argv)
{
    for (int option, at; (option = getopt_long(argc, argv, "h", options, &at)) != -1;) {
        struct error error;
        if (option == 'j' || option == 'a') {
            simulation->wants_json = true;
            simulation->assumed.lists_attempts |= option == 'a';
        } else if (option == 'h' || option == '?') {
            return command_usage(usage, option);
        } else if (assume(&simulation->assumed, option, optarg, &error) < 0) {
            command_fail("--%s: %s", options[at].name, error.text);
            return EXIT_USAGE;
        }
    }
    return optind < argc ? simulation_run(simulation, argv + optind) : command_usage(usage, '?');
}

int simulate_main(int argc, char **argv)
{
    struct simulation simulation = {
        .assumed.queue_wait = { .first.ms = MINUTE_MS, .most.ms = MINUTE_MS },
        .assumed.startup_ms = 10 * SECOND_MS,
        .assumed.node = { .cpus = 32, .memory_bytes = 128 * GIB },
        .assumed.local_node = { .cpus = get_nprocs(),
                                .memory_bytes = (int64_t)uv_get_total_memory() },
    };
    simulation.forecaster = forecaster_new(&simulation.assumed);
    int status = simulation_main(&simulation, argc, argv);
    forecaster_free(simulation.forecaster);
    strings_free(&simulation.job_names);
    VEC_FOREACH(time, &simulation.assumed.task_times)
        free(time->glob);
    free(simulation.assumed.task_times.items);
    return status;
}
