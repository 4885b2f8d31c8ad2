/* The srun that tasks find first in their PATH. It is this same program under that name. */
#ifndef WORKER_SRUN_H
#define WORKER_SRUN_H

#include "pilotfs/base.h"

#define SRUN_NAME "srun"

/* "SERIAL JOB": the task's number on its worker, and the pilot's Slurm job if there is one. */
#define SRUN_VARIABLE "PILOTFS_SRUN"

/* "MASK LIST": for a task that holds only some of its worker's GPUs, which of them. */
#define SRUN_GPUS_VARIABLE "PILOTFS_SRUN_GPUS"

/* `pilotfs-worker --rank MASK PROGRAM...` stands before each rank of such a task. */
#define RANK_OPTION "--rank"

/* What an srun command line asks for; 0 or NULL where it does not say. */
struct step {
    int ranks, ranks_per_node, nodes, cpus_per_rank;
    const char *nodelist, *cwd, *input;
    bool overlaps, overcommits, labels, is_multi_prog;
    const char *needs_slurm;             /* an option that only the real srun can honour */
    struct strings options, gpu_options; /* to pass on to it */
    char **program;
};

int step_parse(struct step *step, char **argv, struct error *error);
void step_free(struct step *step);

/* Runs the ranks on this node, and returns the highest of their exit codes. */
int step_run_here(const struct step *step);

/* Becomes Slurm's srun, in the pilot's job and on these nodes. Returns only if it fails. */
int step_run_by_slurm(const struct step *step, const char *pilot_job_id,
                      const struct strings *nodes, struct error *error);

int rank_main(const char *mask, char **program);
int srun_main(char **argv);

#endif
