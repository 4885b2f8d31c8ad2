/* pilotfs simulate: runs job and site files through the scheduler on a virtual clock. */
#include "fs/cli/assume.h"
#include "fs/cli/commands.h"
#include "fs/cli/forecast.h"
#include "fs/cli/load.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: pilotfs simulate [OPTION...] FILE...\n"
    "\n"
    "Runs job and site files through the real scheduler on a virtual clock, and prints the\n"
    "blocks that it would request, the makespan and the node-hours. Nothing is submitted or\n"
    "run. With no site file, the site is this machine. Exits 1 unless every job would be done.\n"
    "\n"
    "      --queue-wait DURATION     how long a block waits in a batch queue (1m)\n"
    "      --wait-per-hour DURATION  how much longer, for each hour of its walltime (0s)\n"
    "      --startup DURATION        from a batch job's start until its workers join (10s)\n"
    "      --task-time [GLOB=]TIME   how long tasks really take: 90s, 40% of their walltime,\n"
    "                                or a range such as 1m..5m or 20%..90% (100%). Repeat it\n"
    "                                with a glob of job names; the last that matches wins.\n"
    "      --cpus N                  of a node, where its site does not say (32)\n"
    "      --memory SIZE             likewise (128G)\n"
    "      --gpus N                  likewise (0)\n"
    "      --json                    print JSON\n";

static const struct option options[] = {
    [ASSUME_QUEUE_WAIT] = { "queue-wait", required_argument, NULL, ASSUME_QUEUE_WAIT },
    [ASSUME_WAIT_PER_HOUR] = { "wait-per-hour", required_argument, NULL, ASSUME_WAIT_PER_HOUR },
    [ASSUME_STARTUP] = { "startup", required_argument, NULL, ASSUME_STARTUP },
    [ASSUME_TASK_TIME] = { "task-time", required_argument, NULL, ASSUME_TASK_TIME },
    [ASSUME_CPUS] = { "cpus", required_argument, NULL, ASSUME_CPUS },
    [ASSUME_MEMORY] = { "memory", required_argument, NULL, ASSUME_MEMORY },
    [ASSUME_GPUS] = { "gpus", required_argument, NULL, ASSUME_GPUS },
    { "json", no_argument, NULL, 'j' },
    { "help", no_argument, NULL, 'h' },
    { 0 },
};

struct simulation {
    struct assumptions assumed;
    struct world *world;
    struct strings job_names;
    bool has_site, wants_json;
};

static bool file_add(struct simulation *simulation, const char *path)
{
    struct loaded loaded;
    if (file_load(path, NULL, &loaded) < 0)
        return false;
    struct error error;
    int status = 0;
    if (loaded.job_name) {
        strings_add(&simulation->job_names, loaded.job_name);
        status =
            world_add_job(simulation->world, loaded.job_name, loaded.suffix, &loaded.job, &error);
    }
    for (size_t i = 0; status == 0 && i < loaded.sites.count; i++) {
        const struct pair *site = &loaded.sites.items[i];
        simulation->has_site = true;
        status = world_add_site(simulation->world, site->name, site->value, &error);
    }
    if (status < 0)
        command_fail("%s: %s", path, error.text);
    loaded_free(&loaded);
    return status == 0;
}

/* A mistyped glob would otherwise give a wrong forecast in silence. */
static const char *glob_without_job(const struct simulation *simulation)
{
    VEC_FOREACH(time, &simulation->assumed.task_times) {
        bool is_used = false;
        VEC_FOREACH(name, &simulation->job_names)
            is_used = is_used || fnmatch(time->glob, *name, 0) == 0;
        if (!is_used)
            return time->glob;
    }
    return NULL;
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
    const char *glob = glob_without_job(simulation);
    if (glob)
        return command_fail("--task-time: no job's name matches '%s'", glob);
    struct error error;
    if (!simulation->has_site)
        world_add_site(simulation->world, "local", "provider = local", &error);

    struct forecast forecast;
    world_run(simulation->world, &forecast);
    (simulation->wants_json ? forecast_print_json : forecast_print)(&forecast);
    int status = forecast.unfinished.count ? EXIT_FAILURE : EXIT_SUCCESS;
    forecast_free(&forecast);
    return status;
}

static int simulation_main(struct simulation *simulation, int argc, char **argv)
{
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        struct error error;
        if (option == 'j') {
            simulation->wants_json = true;
        } else if (option >= ASSUMPTION_COUNT) {
            return command_usage(usage, option);
        } else if (assume(&simulation->assumed, option, optarg, &error) < 0) {
            command_fail("--%s: %s", options[option].name, error.text);
            return EXIT_USAGE;
        }
    }
    return optind < argc ? simulation_run(simulation, argv + optind) : command_usage(usage, '?');
}

int simulate_main(int argc, char **argv)
{
    struct simulation simulation = { .assumed = assumptions_default() };
    simulation.world = world_new(&simulation.assumed);
    int status = simulation_main(&simulation, argc, argv);
    world_free(simulation.world);
    strings_free(&simulation.job_names);
    assumptions_free(&simulation.assumed);
    return status;
}
