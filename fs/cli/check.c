/* pilotfs check: validates files, and says what each asks for. */
#include "fs/cli/cli.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: pilotfs check FILE...\n"
    "\n"
    "Validates job files (.job .cmds .sh .sbatch .slurm) and site files (.site .xml), with no\n"
    "mount and no network. Says what each valid file asks for, and prints file:line: cause on\n"
    "stderr for each that is not. Exits 1 if any is not.\n";

static void size_print(struct node_size size)
{
    if (size.cpus)
        printf(", %d cpu%s", size.cpus, plural(size.cpus));
    if (size.memory_bytes)
        printf(", memory %s", size_word(size.memory_bytes).text);
    if (size.gpus)
        printf(", %d GPU%s", size.gpus, plural(size.gpus));
}

static void job_print(const char *path, const struct job_spec *job)
{
    uint32_t tasks = indexes_size(&job->indexes);
    printf("%s: ok: %u task%s", path, tasks, plural(tasks));
    struct node_size size = job->needs.size;
    if (job->needs.is_whole_node) {
        printf(", a whole node");
        size.cpus = 0;
    }
    size.gpus -= job->needs.gpu_parts > 0;
    if (job->classes.values.count)
        printf(", with %zu different need%s", job->classes.values.count,
               plural((int64_t)job->classes.values.count));
    else
        size_print(size);
    if (job->needs.gpu_parts)
        printf(", %s of a GPU", gpu_share_word(job->needs.gpu_parts).text);
    if (job->needs.nodes > 1)
        printf(", on each of %d nodes", job->needs.nodes);
    if (job->needs.walltime_ms)
        printf(", walltime %s", duration_word(job->needs.walltime_ms).text);
    if (job->needs.ranges[RANGED_MEMORY].most)
        printf(", memory up to %s", size_word(job->needs.ranges[RANGED_MEMORY].most).text);
    if (job->needs.ranges[RANGED_WALLTIME].most)
        printf(", walltime up to %s", duration_word(job->needs.ranges[RANGED_WALLTIME].most).text);
    printf("\n");
    VEC_FOREACH(note, &job->notes)
        printf("%s: note: %s\n", path, *note);
}

static void site_print(const char *path, const struct pair *file)
{
    struct site_spec site;
    struct error unused;
    site_spec_parse(bytes_of(file->value), &site, &unused);
    VEC_FOREACH(queue, &site.queues) {
        int blocks = MIN(queue->max_blocks, site.max_blocks);
        printf("%s: ok: site %s, %s", path, file->name, provider_traits(site.provider)->name);
        if (site.via)
            printf(" via %s", site.via);
        if (queue->name)
            printf(", queue %s", queue->name);
        printf(", up to %d block%s", blocks, plural(blocks));
        size_print(queue->node);
        if (queue->max_time_ms)
            printf(", max_time %s", duration_word(queue->max_time_ms).text);
        printf("\n");
    }
    site_spec_free(&site);
}

int check_main(int argc, char **argv)
{
    int option = command_help_option(argc, argv);
    if (option != -1 || optind == argc)
        return command_usage(usage, option);
    bool all_valid = true;
    for (char **path = argv + optind; *path; path++) {
        struct loaded loaded;
        all_valid &= file_load(*path, NULL, &loaded) == 0;
        if (loaded.job_name)
            job_print(*path, &loaded.job);
        VEC_FOREACH(site, &loaded.sites)
            site_print(*path, site);
        loaded_free(&loaded);
    }
    return all_valid ? EXIT_SUCCESS : EXIT_FAILURE;
}
