/* The srun that tasks find first in their PATH. It is this same program under that name. */
#ifndef WORKER_SRUN_H
#define WORKER_SRUN_H

#include "pilotfs/life.h"

#include <errno.h>
#include <sys/wait.h>

#define SRUN_NAME "srun"

/* "SERIAL JOB": the task's number on its worker, and the pilot's Slurm job if there is one. */
#define SRUN_VARIABLE "PILOTFS_SRUN"

/* "MASK LIST": for a task that holds only some of its worker's GPUs, which of them. */
#define SRUN_GPUS_VARIABLE "PILOTFS_SRUN_GPUS"

/* `pilotfs-worker --rank MASK PROGRAM...` stands before each rank of such a task. */
#define RANK_OPTION "--rank"

/* What an srun command line asks for; 0 or NULL where it does not say. */
struct srun_step {
    int ranks, ranks_per_node, nodes, cpus_per_rank;
    const char *nodelist, *cwd, *input;
    bool overlaps, overcommits, labels, is_multi_prog;
    const char *needs_slurm;             /* an option that only the real srun can honour */
    struct strings options, gpu_options; /* to pass on to it */
    char **program;
};

int step_parse(struct srun_step *step, char **argv, struct error *error);
void step_free(struct srun_step *step);

int srun_main(char **argv);
int srun_exec(char **program); /* as srun would; returns only if it fails, with the exit code */

/* Whether this errno says that the node is short of processes, descriptors or memory. */
static inline bool errno_is_shortage(int code)
{
    return code == EAGAIN || code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;
}

static inline int exit_code_of(int status)
{
    return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

#endif
