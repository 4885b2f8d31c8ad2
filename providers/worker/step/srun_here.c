/* Starts the ranks of an srun step on this node. */
#include "providers/worker/gpus.h"
#include "providers/worker/shepherd.h"
#include "providers/worker/step/srun.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void number_export(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

static int complain(const char *what, int exit_code)
{
    fprintf(stderr, SRUN_NAME ": error: %s: %s\n", what, strerror(errno));
    return exit_code;
}

/* From here on, what this process writes to fd passes through a child that numbers the lines. */
static void label_attach(int fd, int rank, int ranks)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        _exit(complain("--label", 1));
    if (fork() == 0) {
        close(ends[1]);
        FILE *in = fdopen(ends[0], "r");
        int width = snprintf(NULL, 0, "%d", ranks - 1);
        char *line = NULL;
        for (size_t size = 0; in && getline(&line, &size, in) > 0;)
            dprintf(fd, "%*d: %.*s\n", width, rank, (int)strcspn(line, "\n"), line);
        _exit(0);
    }
    dup2(ends[1], fd);
    close(ends[0]);
    close(ends[1]);
}

/* These two return only if they fail, with the exit code. */
static int program_become(char **program)
{
    execvp(program[0], program);
    /* Slurm finds a program in the working directory too. */
    if (errno == ENOENT)
        execv(program[0], program);
    return complain(program[0], errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static int rank_become(const struct step *step, int rank)
{
    bool has_file = step->input && strcmp(step->input, "all") != 0;
    const char *input = has_file && strcmp(step->input, "none") != 0 ? step->input : "/dev/null";
    if (step->cwd && chdir(step->cwd) < 0)
        return complain(step->cwd, 1);
    if ((rank || has_file) && !freopen(input, "r", stdin))
        return complain(input, 1);
    if (step->labels) {
        label_attach(STDOUT_FILENO, rank, step->ranks);
        label_attach(STDERR_FILENO, rank, step->ranks);
    }
    number_export("SLURM_PROCID", rank);
    number_export("SLURM_LOCALID", rank);
    return program_become(step->program);
}

static int ranks_run(const struct step *step)
{
    int worst = 0;
    /* The children that label lines are waited for too, once their ranks have gone. */
    prctl(PR_SET_CHILD_SUBREAPER, step->labels);
    for (int rank = 0; rank < step->ranks && !worst; rank++) {
        pid_t pid = fork();
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGTERM);
            _exit(rank_become(step, rank));
        }
        if (pid < 0)
            worst = complain("cannot make a process", 1);
    }
    for (int status; wait(&status) > 0;)
        worst = MAX(worst, exit_code_of(status));
    return worst;
}

int step_run_here(const struct step *step)
{
    number_export("SLURM_NTASKS", step->ranks);
    number_export("SLURM_NPROCS", step->ranks);
    number_export("SLURM_STEP_NUM_TASKS", step->ranks);
    if (step->cpus_per_rank)
        number_export("SLURM_CPUS_PER_TASK", step->cpus_per_rank);
    /* With no PMI, MPICH would run each rank as a whole job. This makes it fail, quoting the text.
     */
    if (step->ranks > 1)
        setenv("PMI_PORT", "(outside Slurm, start an MPI program with mpirun and not srun)", 1);
    return step->ranks == 1 && !step->labels ? rank_become(step, 0) : ranks_run(step);
}

int rank_main(const char *mask_text, char **program)
{
    uint64_t mask = strtoull(mask_text, NULL, 10);
    struct strings gpus = { 0 }, entries = { 0 };
    gpus_detect(&gpus);
    bool is_covered = gpus_cover(&gpus, mask);
    if (is_covered)
        gpus_select(&gpus, mask, &entries);
    else
        fputs(SRUN_NAME ": error: Slurm gave this rank too few of the block's GPUs\n", stderr);
    VEC_FOREACH(entry, &entries)
        putenv(*entry);
    unsetenv("GPU_DEVICE_ORDINAL");
    _exit(is_covered ? program_become(program) : 1);
}
