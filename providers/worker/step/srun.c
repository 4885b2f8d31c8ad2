/*
 * Keeps a task's srun within the task's share. A step waits for free cpus in it, as it would in a
 * job of its own; then it runs here, or through the real srun on the nodes that it was given.
 */
#include "providers/worker/step/srun.h"

#include "providers/worker/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RETRY_US 50000

/* The cpus of a share are bytes of its host file, far past the end, which steps lock. */
#define LOCK_RANGE_BYTES ((off_t)1 << 28)

struct allocation {
    struct strings hosts;
    int cpus;                 /* on each */
    const char *pilot_job_id; /* "" without a Slurm */
    int host_file;
    off_t first_lock;
};

static int number_in(const char *name)
{
    const char *value = getenv(name);
    return value ? (int)strtol(value, NULL, 10) : 0;
}

static void list_split(const char *list, struct strings *names)
{
    char *text = xstrdup(list);
    for (char *rest = text, *name; (name = strsep(&rest, ", "));)
        if (*name && !strings_has(names, name))
            strings_add(names, name);
    free(text);
}

static int allocation_read(struct allocation *allocation, struct error *error)
{
    const char *task = getenv(SRUN_VARIABLE), *host_file = getenv("PILOTFS_HOSTFILE");
    list_split(getenv("SLURM_JOB_NODELIST"), &allocation->hosts);
    allocation->cpus = number_in("PILOTFS_CPUS");
    if (!task || !host_file || !allocation->hosts.count || allocation->cpus < 1) {
        error_set(error, EINVAL,
                  "this is pilotfs's srun, which needs the PILOTFS_* and SLURM_* variables "
                  "that its task started with");
        return -EINVAL;
    }
    char *rest;
    allocation->first_lock = strtoll(task, &rest, 10) * LOCK_RANGE_BYTES;
    allocation->pilot_job_id = rest + strspn(rest, " ");
    /* It stays open across exec, so that the locks last for as long as the step. */
    allocation->host_file = open(host_file, O_RDWR);
    if (allocation->host_file < 0 && errno_is_shortage(errno))
        return error_set(error, errno, "cannot open %s: %s", host_file, strerror(errno));
    return 0;
}

static int cpus_per_node(const struct step *step)
{
    int64_t ranks = (step->ranks - 1) / step->nodes + 1;
    return (int)MIN(ranks * MAX(step->cpus_per_rank, 1), INT32_MAX);
}

/* Fills in what the command line left to the job, as Slurm does. */
static void step_complete(struct step *step, int named_nodes, int job_nodes)
{
    bool says_where = step->nodes || named_nodes || step->ranks_per_node;
    int nodes = step->nodes ? MAX(step->nodes, named_nodes) : named_nodes;
    if (!nodes)
        nodes = job_nodes;
    if (!step->ranks && step->ranks_per_node)
        step->ranks = (int)MIN((int64_t)step->ranks_per_node * nodes, INT32_MAX);
    if (!step->ranks && !(says_where && nodes < job_nodes))
        step->ranks = number_in("SLURM_NTASKS");
    if (step->ranks < 1)
        step->ranks = nodes;
    step->nodes = MIN(nodes, step->ranks);
    step->overlaps |= getenv("SLURM_OVERLAP") != NULL;
}

static int step_check(const struct step *step, const struct allocation *allocation,
                      const struct strings *named, struct error *error)
{
    const char *list = getenv("SLURM_JOB_NODELIST");
    VEC_FOREACH(host, named)
        if (!strings_has(&allocation->hosts, *host))
            return error_set(error, EINVAL, "%s is not one of this task's nodes (%s)", *host, list);
    if ((size_t)step->nodes > allocation->hosts.count)
        return error_set(error, EINVAL, "the step needs %d nodes, and this task has only %s",
                         step->nodes, list);
    if (cpus_per_node(step) > allocation->cpus && !step->overcommits)
        return error_set(error, EINVAL, "the step needs %d cpus on a node, and this task has %d",
                         cpus_per_node(step), allocation->cpus);
    return 0;
}

/* Where the file system has no locks, every cpu counts as free. */
static bool range_lock(const struct allocation *allocation, short type, off_t first, off_t len)
{
    struct flock lock = { .l_type = type, .l_start = allocation->first_lock + first, .l_len = len };
    return fcntl(allocation->host_file, F_SETLK, &lock) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static bool node_claim(const struct allocation *allocation, size_t node, int wanted)
{
    off_t first = (off_t)node * allocation->cpus;
    for (int cpu = 0; cpu < allocation->cpus && wanted; cpu++)
        wanted -= range_lock(allocation, F_WRLCK, first + cpu, 1);
    if (wanted)
        range_lock(allocation, F_UNLCK, first, allocation->cpus);
    return !wanted;
}

static bool nodes_claim(const struct step *step, const struct allocation *allocation,
                        const struct strings *named, struct strings *chosen)
{
    int wanted = step->overlaps ? 0 : MIN(cpus_per_node(step), allocation->cpus);
    size_t nodes = (size_t)step->nodes;
    for (size_t node = 0; node < allocation->hosts.count && chosen->count < nodes; node++) {
        const char *host = allocation->hosts.items[node];
        bool is_allowed = named->count < nodes || strings_has(named, host);
        if (is_allowed && node_claim(allocation, node, wanted))
            strings_add(chosen, host);
    }
    if (chosen->count == nodes)
        return true;
    range_lock(allocation, F_UNLCK, 0, LOCK_RANGE_BYTES);
    strings_free(chosen);
    return false;
}

/* Several ranks go through Slurm where there is one, since MPI programs need its PMI. */
static int step_run(const struct step *step, const struct allocation *allocation,
                    const struct strings *chosen, struct error *error)
{
    bool is_here = chosen->count == 1 && strcmp(chosen->items[0], allocation->hosts.items[0]) == 0;
    /* An srun within this step would otherwise wait for the cpus that this one holds. */
    setenv("SLURM_OVERLAP", "1", 1);
    if (*allocation->pilot_job_id && (!is_here || step->ranks > 1 || step->needs_slurm))
        return step_run_by_slurm(step, allocation->pilot_job_id, chosen, error);
    if (step->needs_slurm)
        return error_set(error, ENOTSUP, "--%s works only on a Slurm site", step->needs_slurm);
    if (!is_here)
        return error_set(error, ENOTSUP,
                         "other nodes are reached only on a Slurm site; use $PILOTFS_HOSTFILE");
    return step_run_here(step);
}

/* Returns the step's exit code, or a negative errno. */
static int step_launch(struct step *step, const struct allocation *allocation, struct error *error)
{
    struct strings named = { 0 }, chosen = { 0 };
    list_split(step->nodelist, &named);
    step_complete(step, (int)named.count, (int)allocation->hosts.count);
    int result = step_check(step, allocation, &named, error);
    /* Steps that collide wait for different times. */
    while (!result && !nodes_claim(step, allocation, &named, &chosen))
        usleep(RETRY_US + (useconds_t)(getpid() % 64) * 200);
    if (!result)
        result = step_run(step, allocation, &chosen, error);
    strings_free(&named);
    strings_free(&chosen);
    return result;
}

int srun_main(char **argv)
{
    struct allocation allocation = { 0 };
    struct step step;
    struct error error;
    int result = step_parse(&step, argv, &error);
    if (!result)
        result = allocation_read(&allocation, &error);
    if (!result)
        result = step_launch(&step, &allocation, &error);
    strings_free(&allocation.hosts);
    step_free(&step);
    if (result >= 0)
        return result;
    fprintf(stderr, SRUN_NAME ": error: %s\n", error.text);
    return 1;
}
