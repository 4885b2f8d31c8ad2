/* A task's sbcast: a step with one rank on each of the task's nodes, which each write the file. */
#include "providers/worker/step/step.h"

#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file appears whole, so nodes that share its folder, or its source, do no harm. */
static const char copy_script[] =
    "to=$1 mode=$2 time=$3 part=$1.part$SLURM_PROCID\n"
    "cat >\"$part\" && chmod \"$mode\" \"$part\" && { [ -z \"$time\" ] || touch -d \"@$time\" "
    "\"$part\"; } &&\n"
    "    mv -f \"$part\" \"$to\" || { rm -f \"$part\"; exit 1; }";

static __attribute__((noreturn)) void sbcast_fail(const char *what, const char *cause)
{
    fprintf(stderr, SBCAST_NAME ": error: %s: %s\n", what, cause);
    _exit(1);
}

/* Compression, block size, fanout and patience only tune Slurm's own transfer. */
static void options_read(int argc, char **argv, bool *forces, bool *preserves)
{
    static const struct option known[] = {
        { "force", no_argument, NULL, 'f' },           { "preserve", no_argument, NULL, 'p' },
        { "jobid", required_argument, NULL, 'j' },     { "compress", optional_argument, NULL, 'C' },
        { "fanout", required_argument, NULL, 'F' },    { "size", required_argument, NULL, 's' },
        { "timeout", required_argument, NULL, 't' },   { "verbose", no_argument, NULL, 'v' },
        { "treewidth", required_argument, NULL, 'F' }, { 0 },
    };
    for (int letter; (letter = getopt_long(argc, argv, "fpj:C::F:s:t:v", known, NULL)) != -1;) {
        *forces |= letter == 'f';
        *preserves |= letter == 'p';
        if (letter == 'j' && !text_equal(optarg, getenv("SLURM_JOB_ID")))
            sbcast_fail(optarg, "not this task's job");
        if (letter == '?')
            sbcast_fail(argv[optind - 1], "not supported");
    }
    if (argc - optind != 2)
        sbcast_fail("usage", SBCAST_NAME " [-f] [-p] SOURCE DEST");
}

void sbcast_main(int argc, char **argv)
{
    bool forces = getenv("SBCAST_FORCE"), preserves = getenv("SBCAST_PRESERVE");
    options_read(argc, argv, &forces, &preserves);
    const char *source = argv[optind], *target = argv[optind + 1];
    struct stat facts, other;
    int fd = open(source, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &facts) < 0 || dup2(fd, STDIN_FILENO) < 0)
        sbcast_fail(source, strerror(errno));
    bool is_folder = stat(target, &other) == 0 && S_ISDIR(other.st_mode);
    char *to = xasprintf("%s%s%s%s", *target == '/' ? "" : "./", target, is_folder ? "/" : "",
                         is_folder ? basename(source) : "");
    if (!forces && access(to, F_OK) == 0)
        sbcast_fail(to, "it exists; -f replaces it");
    step_inputs_unset();
    srun_main((char *[]){ SRUN_NAME, "--overlap", "--mpi=none", "--ntasks-per-node=1", "/bin/sh",
                          "-c", (char *)copy_script, SBCAST_NAME, to,
                          xasprintf("%o", facts.st_mode & ACCESSPERMS),
                          preserves ? xasprintf("%lld", (long long)facts.st_mtime) : "", NULL });
}
