/* pilotfs slurm-env: prints the lines of sh that put pilotfs's Slurm commands first on the PATH. */
#include "fs/cli/cli.h"
#include "fs/cli/slurm/slurm.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: eval \"$(pilotfs slurm-env QUEUE)\"\n"
    "\n"
    "Puts pilotfs's sbatch, squeue, sacct, scancel, scontrol, sbcast and srun first on this\n"
    "shell's PATH, so that scripts and workflow tools submit to QUEUE. An id that is not\n"
    "pilotfs's still goes to the real Slurm.\n";

int slurm_env_main(int argc, char **argv)
{
    int option = command_help_option(argc, argv);
    if (option != -1 || argc - optind != 1)
        return command_usage(usage, option);
    struct buf lines = { 0 };
    struct error error;
    int status = slurm_env_make(argv[optind], &lines, &error);
    /* eval succeeds on an empty text, and the script would go on to submit to the real Slurm. */
    fputs(status < 0 ? "false\n" : lines.data, stdout);
    buf_free(&lines);
    return status < 0 ? command_fail("%s", error.text) : EXIT_SUCCESS;
}
