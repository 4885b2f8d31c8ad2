/* The pilotfs command: finds the subcommand and runs it. */
#include "fs/cli/cli.h"
#include "fs/cli/slurm/slurm.h"
#include "pilotfs/system.h"
#include "pilotfs/wire.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct subcommand {
    const char *name, *operands, *purpose;
    int (*run)(int argc, char **argv);
} commands[] = {
    { "mount", "DIR", "mount the scheduler on DIR", mount_main },
    { "serve", "[QUEUE]", "run the scheduler with no mount", serve_main },
    { "unmount", "QUEUE", "stop it; running tasks go on", unmount_main },
    { "list", "", "list your state directories", list_main },
    { "submit", "QUEUE FILE...", "submit jobs under free names", submit_main },
    { "run", "QUEUE -- CMD", "run a command as a task, and show its output", run_main },
    { "batch", "FILE...", "run jobs to their end, on the nodes of this batch job", batch_main },
    { "check", "FILE...", "validate job and site files", check_main },
    { "wait", "JOBDIR...", "wait until jobs have ended", wait_main },
    { "ls", "PATH...", "list folders of a queue, with or without a mount", ls_main },
    { "cat", "PATH...", "print its files", cat_main },
    { "write", "PATH...", "write stdin to a ctl, a job file or a site file", write_main },
    { "rm", "PATH...", "remove jobs and sites", rm_main },
    { "slurm-env", "QUEUE", "have sbatch, squeue and the like use the queue", slurm_env_main },
    { "simulate", "FILE...", "foresee blocks, makespan and node-hours", simulate_main },
    { "salvage", "OLD NEW", "save what is readable of a damaged state directory", salvage_main },
};

int command_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char sentence[2 * PATH_MAX];
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "pilotfs: %s\n", sentence); /* one write, as others may share the stream */
    return EXIT_FAILURE;
}

int command_usage(const char *usage, int option)
{
    fputs(usage, option == 'h' ? stdout : stderr);
    return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
}

int command_help_option(int argc, char **argv)
{
    static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
    return getopt_long(argc, argv, "h", options, NULL);
}

static int overview(int option)
{
    FILE *out = option == 'h' ? stdout : stderr;
    fputs("Usage: pilotfs COMMAND [OPTION...] [OPERAND...]\n\n"
          "A pilot-job scheduler whose interface is a file system.\n\n",
          out);
    for (const struct subcommand *each = commands; each < commands + COUNT_OF(commands); each++)
        fprintf(out, "  %-9s %-14s %s\n", each->name, each->operands, each->purpose);
    return command_usage(
        "\nA QUEUE is a mount's path or its state directory, and a PATH is one within a QUEUE.\n"
        "`pilotfs COMMAND --help` tells more, and `pilotfs --version` the version.\n"
        "Once it is mounted, start with: cat DIR/README\n",
        option);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2)
        return overview('?');
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        return overview('h');
    if (strcmp(argv[1], "--version") == 0) {
        puts("pilotfs " PILOTFS_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    command_fail("there is no command '%s'", argv[1]);
    return overview('?');
}

/* So a job that a resident program submits has its current task for a parent. */
static void index_recover(void)
{
    const char *path = getenv(INDEX_FILE_VARIABLE);
    struct buf text = { 0 };
    if (path && disk_read_file(path, KIB, &text) == 0 && text.len)
        setenv("PILOTFS_INDEX", text_trim(text.data), false);
    buf_free(&text);
}

int main(int argc, char **argv)
{
    int status;
    index_recover();
    if (slurm_command_run(argc, argv, &status))
        return status;
    status = dispatch(argc, argv);
    return fflush(stdout) == 0 ? status : command_fail("cannot write the output: %m");
}
