/* The srun that tasks find first in their PATH. It is this same program under that name. */
#ifndef WORKER_SRUN_H
#define WORKER_SRUN_H

#include "pilotfs/base.h"

#define SRUN_NAME "srun"

/* "SERIAL JOB": the task's number on its worker, and the pilot's Slurm job if there is one. */
#define SRUN_VARIABLE "PILOTFS_SRUN"

/* What an srun command line asks for; 0 or NULL where it does not say. */
struct step {
    int ranks, ranks_per_node, nodes, cpus_per_rank;
    const char *nodelist, *cwd, *input;
    bool overlaps, overcommits, labels;
    const char *needs_slurm; /* an option that only the real srun can honour */
    char **options, **program;
    size_t option_count;
};

int step_parse(struct step *step, char **argv, struct error *error);

/* Runs the ranks on this node, and returns the highest of their exit codes. */
int step_run_here(const struct step *step);

int srun_main(char **argv);

#endif
