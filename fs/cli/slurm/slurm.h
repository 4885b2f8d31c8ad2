/* sbatch, squeue and Slurm's other commands, as names of the pilotfs program. */
#ifndef FS_CLI_SLURM_SLURM_H
#define FS_CLI_SLURM_SLURM_H

#include "pilotfs/base.h"

/* False unless argv[0] names one of them. Otherwise it has run, and *status is its exit status. */
bool slurm_command_run(int argc, char **argv, int *status);

/* Makes the commands' folders for a QUEUE, and appends the lines of sh that put them on the PATH.
 */
int slurm_env_make(const char *queue, struct buf *lines, struct error *error);

#endif
