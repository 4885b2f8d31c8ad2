/*
 * The `allocation` provider: the batch job that the scheduler itself runs in. Its one block is a
 * process here, as for `local`, which starts a worker on each node as a batch block's script would.
 */
#include "providers/drivers/driver.h"

#include <errno.h>
#include <stdlib.h>

#define COUNT_NODES                                                                \
    "if [ \"$SLURM_JOB_ID\" ]; then echo \"${SLURM_JOB_NUM_NODES:-1}\"\n"          \
    "elif [ \"$PBS_NODEFILE\" ]; then sort -u \"$PBS_NODEFILE\" | wc -l\n"         \
    "elif [ \"$LSB_MCPU_HOSTS\" ]; then\n"                                         \
    "    printf '%s %s\\n' $LSB_MCPU_HOSTS | awk '!seen[$1]++' | wc -l\n"          \
    "elif [ \"$PE_HOSTFILE\" ]; then awk '!seen[$1]++' \"$PE_HOSTFILE\" | wc -l\n" \
    "else echo 1; fi"

/*
 * The job's options for its tasks are not for the step of workers. Slurm may count threads where it
 * hands out cores. Even one node gets a step, since salloc leaves its shell on the login node.
 */
#define LAUNCH_IN_SLURM                                                                         \
    "unset \"${!SLURM_NTASKS@}\" SLURM_NPROCS SLURM_GPUS_PER_TASK SLURM_CPUS_PER_GPU \\\n"      \
    "    SLURM_HINT SLURM_DISTRIBUTION SLURM_EXCLUSIVE SLURM_EXACT\n"                           \
    "export PILOTFS_THREADS_PER_CORE=$(sinfo -ahN -n \"$SLURM_JOB_NODELIST\" -o '%c %X %Y' |\n" \
    "    awk 'NR == 1 && $2 * $3 { print int($1 / ($2 * $3)) }')\n" SLURM_LAUNCH

/* In the order of COUNT_NODES. */
static const struct allocation_kind {
    const char *mark; /* a variable that its jobs have */
    const char *launch;
    bool launches_one_node;
} kinds[] = {
    { "SLURM_JOB_ID", LAUNCH_IN_SLURM, true },  { "PBS_NUM_PPN", TORQUE_LAUNCH, false },
    { "PBS_NODEFILE", PBS_LAUNCH, false },      { "LSB_MCPU_HOSTS", LSF_LAUNCH, false },
    { "SGE_JOB_SPOOL_DIR", SGE_LAUNCH, false },
};

/* A task's variables only imitate those of a batch job. */
static const struct allocation_kind *kind_here(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds) && !getenv("PILOTFS_JOB"); i++)
        if (*(getenv(kinds[i].mark) ?: ""))
            return &kinds[i];
    return NULL;
}

bool allocation_exists(void)
{
    return kind_here();
}

/* With no batch job it has no nodes, which the core says. */
static bool parse_nodes(char *text, struct queue_listing *listing)
{
    int nodes = text_count(text_trim(text));
    listing_add_queue(listing, NULL)->limits[LIMIT_NODES].value = kind_here() ? nodes : 0;
    return nodes > 0;
}

static int choose_launch(struct pilot_script *script, struct error *error)
{
    const struct allocation_kind *kind = kind_here();
    if (!kind)
        return error_set(error, EINVAL, "the scheduler does not run in a batch job");
    script->launch = kind->launch;
    script->launches_one_node = kind->launches_one_node;
    return 0;
}

const struct driver allocation_driver = {
    .list_queues = { "counting the batch job's nodes", COUNT_NODES },
    .submit = { "starting the workers", process_submit },
    .poll = { "looking for the workers", process_poll_here },
    .cancel = { "stopping the workers", process_cancel },
    .starts_at_once = true,
    .parse_queues = parse_nodes,
    .add_directives = choose_launch,
    .parse_id = plain_parse_id,
    .parse_poll = plain_parse_poll,
    .pid_here = process_pid_here,
};
