/*
 * Keeps a task's srun within the task's share. A step waits for free cpus in it, as it would in a
 * job of its own; then it runs here, or through the real srun on the nodes that it was given.
 */
#include "providers/worker/step/srun.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Ranks on this node ---- */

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

int srun_exec(char **program)
{
    execvp(program[0], program);
    /* Slurm finds a program in the working directory too. */
    if (errno == ENOENT)
        execv(program[0], program);
    return complain(program[0], errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* Returns only if it fails, with the exit code. */
static int rank_become(const struct srun_step *step, int rank)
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
    return srun_exec(step->program);
}

static int ranks_run(const struct srun_step *step)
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

/* Returns the highest exit code of the ranks. */
static int step_run_here(const struct srun_step *step)
{
    number_export("SLURM_NTASKS", step->ranks);
    number_export("SLURM_NPROCS", step->ranks);
    number_export("SLURM_STEP_NUM_TASKS", step->ranks);
    if (step->cpus_per_rank)
        number_export("SLURM_CPUS_PER_TASK", step->cpus_per_rank);
    /* With no PMI, MPICH would run each rank as a whole job. This makes it fail instead. */
    if (step->ranks > 1)
        setenv("PMI_PORT", "(outside Slurm, start an MPI program with mpirun and not srun)", 1);
    return step->ranks == 1 && !step->labels ? rank_become(step, 0) : ranks_run(step);
}

/* ---- Ranks through Slurm's own srun ---- */

/* The next srun in PATH that is not this program. */
static char *real_srun_find(void)
{
    struct stat self = { 0 }, other;
    char *folders = xstrdup(getenv("PATH")), *found = NULL;
    stat("/proc/self/exe", &self);
    for (char *rest = folders, *folder; !found && (folder = strsep(&rest, ":"));) {
        char *path = xasprintf("%s/" SRUN_NAME, folder);
        if (stat(path, &other) == 0 && (other.st_ino != self.st_ino || other.st_dev != self.st_dev))
            found = xstrdup(path);
        free(path);
    }
    free(folders);
    return found;
}

static void words_add(struct strings *argv, char *const *words)
{
    for (; words && *words; words++)
        strings_add(argv, *words);
}

/* Later options win, so ours follow the user's. --overlap, as the workers are a step themselves. */
static void placement_add(struct strings *argv, const struct srun_step *step,
                          const struct strings *nodes)
{
    struct buf nodelist = { 0 };
    VEC_FOREACH(host, nodes)
        buf_printf(&nodelist, "%s%s", nodelist.len ? "," : "--nodelist=", *host);
    strings_add(argv, "--overlap");
    *VEC_PUSH(argv) = xasprintf("--nodes=%d", step->nodes);
    *VEC_PUSH(argv) = xasprintf("--ntasks=%d", step->ranks);
    *VEC_PUSH(argv) = buf_take(&nodelist);
}

/*
 * Before Slurm 22.05, --overlap shares only cpus, and a step that names no memory holds all of the
 * block's. With 0 it may use as much, and holds none.
 */
static void memory_add(struct strings *argv, const struct srun_step *step, const char *pilot_job_id)
{
    bool is_named = !text_equal(getenv("SLURM_JOB_ID"), pilot_job_id) && /* a script's own */
                    (getenv("SLURM_MEM_PER_NODE") || getenv("SLURM_MEM_PER_CPU"));
    VEC_FOREACH(option, &step->options)
        is_named |= text_starts(*option, "--mem") && !text_starts(*option, "--mem-bind");
    VEC_FOREACH(option, &step->gpu_options)
        is_named |= text_starts(*option, "--mem");
    if (!is_named)
        strings_add(argv, "--mem=0");
}

/* A path by which the step's nodes can run this program, or NULL. */
static char *self_find(const struct strings *nodes)
{
    char *path;
    if (nodes->count == 1 && text_equal(nodes->items[0], getenv("SLURMD_NODENAME"))) {
        /* The link that started this leads to the running worker, even if its file has gone. */
        char target[PATH_MAX] = "";
        const char *link =
            (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
        if (link && readlink(link, target, sizeof target - 1) > 0 && text_starts(target, "/proc/"))
            return xstrdup(target);
    }
    if (proc_read_link(getpid(), "exe", &path) < 0)
        return NULL;
    /* An upgrade has put another file in its place. */
    char *mark = strstr(path, " (deleted)");
    if (mark && access(path, X_OK) < 0)
        *mark = '\0';
    if (access(path, X_OK) < 0)
        string_replace(&path, NULL);
    return path;
}

/*
 * Slurm would choose a step's GPUs among all of the pilot's. So the step of a task that holds only
 * some asks for them all, and each rank first narrows its node's list to the task's part.
 */
static int gpus_add(struct strings *argv, const struct srun_step *step, const struct strings *nodes,
                    struct error *error)
{
    const char *part = getenv(SRUN_GPUS_VARIABLE);
    if (!part) {
        words_add(argv, step->gpu_options.items);
        return 0;
    }
    if (step->is_multi_prog && strtoull(part, NULL, 10))
        return error_set(error, ENOTSUP,
                         "--multi-prog would use other tasks' GPUs: ask for all of a node's GPUs, "
                         "or run one script that chooses by $SLURM_PROCID");
    if (step->is_multi_prog) {
        strings_add(argv, "--gres=none");
        return 0;
    }
    char *self = self_find(nodes);
    if (!self)
        return error_set(error, ENOENT,
                         "pilotfs-worker has been removed, and other nodes need it to keep this "
                         "step to the task's GPUs");
    *VEC_PUSH(argv) = self;
    strings_add(argv, RANK_OPTION);
    *VEC_PUSH(argv) = xstrndup(part, strcspn(part, " "));
    /* Slurm sets only those that suit its GPUs, and the rest would mislead the rank. */
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("ROCR_VISIBLE_DEVICES");
    unsetenv("ZE_AFFINITY_MASK");
    return 0;
}

/* Becomes Slurm's srun, in the pilot's job and on these nodes. Returns only if it fails. */
static int step_run_by_slurm(const struct srun_step *step, const char *pilot_job_id,
                             const struct strings *nodes, struct error *error)
{
    char *path = real_srun_find();
    if (!path)
        return error_set(error, ENOENT, "Slurm's own srun is not in PATH");
    struct strings argv = { 0 };
    strings_add(&argv, SRUN_NAME);
    words_add(&argv, step->options.items);
    placement_add(&argv, step, nodes);
    memory_add(&argv, step, pilot_job_id);
    int failure = gpus_add(&argv, step, nodes, error);
    words_add(&argv, step->program);
    setenv("SLURM_JOB_ID", pilot_job_id, 1);
    setenv("SLURM_JOBID", pilot_job_id, 1);
    unsetenv("SLURM_NTASKS_PER_NODE");
    if (!failure && execv(path, argv.items) < 0)
        failure = error_set(error, errno, "cannot run %s: %s", path, strerror(errno));
    strings_free(&argv);
    free(path);
    return failure;
}

/* ---- The task's share, and the step's part of it ---- */

#define RETRY_US 50000

/* The cpus of a share are bytes of its host file, far past the end, which steps lock. */
#define LOCK_RANGE_BYTES ((off_t)1 << 28)

struct srun_allocation {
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

static int allocation_read(struct srun_allocation *allocation, struct error *error)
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

static int cpus_per_node(const struct srun_step *step)
{
    int64_t ranks = (step->ranks - 1) / step->nodes + 1;
    return (int)MIN(ranks * MAX(step->cpus_per_rank, 1), INT32_MAX);
}

/* Fills in what the command line left to the job, as Slurm does. */
static void step_complete(struct srun_step *step, int named_nodes, int job_nodes)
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

static int step_check(const struct srun_step *step, const struct srun_allocation *allocation,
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
static bool range_lock(const struct srun_allocation *allocation, short type, off_t first, off_t len)
{
    struct flock lock = { .l_type = type, .l_start = allocation->first_lock + first, .l_len = len };
    return fcntl(allocation->host_file, F_SETLK, &lock) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static bool node_claim(const struct srun_allocation *allocation, size_t node, int wanted)
{
    off_t first = (off_t)node * allocation->cpus;
    for (int cpu = 0; cpu < allocation->cpus && wanted; cpu++)
        wanted -= range_lock(allocation, F_WRLCK, first + cpu, 1);
    if (wanted)
        range_lock(allocation, F_UNLCK, first, allocation->cpus);
    return !wanted;
}

static bool nodes_claim(const struct srun_step *step, const struct srun_allocation *allocation,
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
static int step_run(const struct srun_step *step, const struct srun_allocation *allocation,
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
static int step_launch(struct srun_step *step, const struct srun_allocation *allocation,
                       struct error *error)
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
    struct srun_allocation allocation = { 0 };
    struct srun_step step;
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
