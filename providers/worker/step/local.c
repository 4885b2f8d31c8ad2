/* Starts a step's ranks on this node, with no Slurm. */
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONE_STACK_BYTES (64 * KIB)

static void streams_take(const int fds[STREAM_COUNT])
{
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (fds[stream] != stream)
            dup2(fds[stream], stream);
}

static void rank_export(int rank)
{
    number_export("SLURM_PROCID", rank);
    number_export("SLURM_LOCALID", rank);
}

static pid_t rank_start(const struct step *step, struct step_watch *watch, int rank,
                        const int fds[STREAM_COUNT])
{
    pid_t pid = watch_fork(watch);
    if (pid)
        return pid;
    streams_take(fds);
    rank_export(rank);
    number_export("SLURM_TASK_PID", getpid());
    rank_become(&step->plan, step->program);
}

/*
 * Most steps are one plain rank, and a fork is a fifth of what srun costs. So srun itself takes on
 * that rank's variables and cores, and the child shares its memory until it executes the program.
 * srun stays awake meanwhile, to pass on signals and keep the time if a file system hangs.
 */
struct lone_rank {
    const struct step_watch *watch;
    char **program;
    int fds[STREAM_COUNT];
    char pid_entry[32], *stack;
};

/* An epilog must have srun's own variables and cores. */
static bool rank_is_lone(const struct step *step)
{
    return step->ranks == 1 && !step_has(step, "epilog") && rank_plan_is_plain(&step->plan);
}

static int lone_rank_become(void *context)
{
    struct lone_rank *lone = context;
    watch_enter(lone->watch);
    streams_take(lone->fds);
    snprintf(lone->pid_entry, sizeof lone->pid_entry, "SLURM_TASK_PID=%d", getpid());
    return rank_execute(lone->program, environ);
}

static pid_t lone_rank_start(const struct step *step, struct step_watch *watch,
                             const int fds[STREAM_COUNT])
{
    static struct lone_rank lone = { .pid_entry = "SLURM_TASK_PID=" };
    /* For a file with no #! line, the C library copies the arguments to the stack. */
    size_t size = LONE_STACK_BYTES;
    for (char **word = step->program; *word; word++)
        size += _Alignof(max_align_t);
    lone.watch = watch;
    lone.program = step->program;
    lone.stack = xmalloc(size);
    memcpy(lone.fds, fds, sizeof lone.fds);
    rank_export(0);
    putenv(lone.pid_entry);
    rank_settle(&step->plan);
    pid_t pid = child_make(lone_rank_become, &lone, lone.stack + size);
    if (pid > 0)
        watch_add(watch, pid);
    return pid;
}

static void node_export(const struct step *step)
{
    struct buf ranks = { 0 };
    for (int rank = 0; rank < step->ranks; rank++)
        buf_printf(&ranks, "%s%d", rank ? "," : "", rank);
    setenv("SLURM_GTIDS", buf_text(&ranks), 1);
    buf_free(&ranks);
    setenv("SLURM_STEP_NODELIST", step->places.items[0].host, 1);
    setenv("SLURM_NODEID", "0", 1);
    number_export("SLURM_STEP_TASKS_PER_NODE", step->ranks);
    number_export("SLURM_TASKS_PER_NODE", step->ranks);
    /* By this variable Open MPI 4 would look for Slurm's PMI, which one rank has no need of. */
    char *open_mpi = step->ranks == 1 ? path_find_program("orted", false) : NULL;
    if (open_mpi)
        unsetenv("SLURM_STEP_ID");
    free(open_mpi);
}

/* In the words of Slurm's srun, with a line for all the ranks that ended alike. */
static void failures_report(const struct step *step, const struct step_watch *watch)
{
    const struct watched *ranks = watch->children.items;
    bool *is_told = xcalloc(watch->children.count + 1, sizeof *is_told);
    for (size_t first = 0; first < watch->children.count; first++) {
        int status = ranks[first].status;
        if (!status || is_told[first])
            continue;
        struct numbers alike = { 0 };
        for (size_t rank = first; rank < watch->children.count; rank++) {
            is_told[rank] |= ranks[rank].status == status;
            if (ranks[rank].status == status)
                *VEC_PUSH(&alike) = (int)rank;
        }
        struct buf line = { 0 };
        buf_printf(&line, "%s: task%s ", step->places.items[0].host, plural((int64_t)alike.count));
        numbers_write(&alike, &line);
        if (WIFSIGNALED(status))
            buf_printf(&line, ": %s", strsignal(WTERMSIG(status)));
        else
            buf_printf(&line, ": Exited with exit code %d", WEXITSTATUS(status));
        fprintf(stderr, SRUN_NAME ": error: %s\n", line.data);
        buf_free(&line);
        free(alike.items);
    }
    free(is_told);
}

/* What the ranks left running ends with the step, and then so do the children that copy. */
static int step_conclude(const struct step *step, const struct step_watch *watch, pid_t feeder)
{
    int worst = 0;
    VEC_FOREACH(rank, &watch->children) {
        kill(-rank->pid, SIGKILL);
        worst = MAX(worst, exit_code_of(rank->status));
    }
    if (feeder > 0)
        kill(feeder, SIGKILL);
    bool is_output_lost = false;
    int status;
    for (pid_t pid; (pid = wait(&status)) > 0;)
        is_output_lost |= pid != feeder && status;
    if (watch->has_timed_out)
        fprintf(stderr, SRUN_NAME ": error: *** STEP %s.%u ON %s CANCELLED DUE TO TIME LIMIT ***\n",
                getenv("SLURM_JOB_ID"), step->id, step->places.items[0].host);
    failures_report(step, watch);
    if (is_output_lost)
        fputs(SRUN_NAME ": error: some of the step's output could not be written\n", stderr);
    return MAX(worst, is_output_lost);
}

int step_run_here(const struct step *step, struct error *error)
{
    struct step_watch watch = { .time_ms = step->time_ms,
                                .straggler_ms = step->straggler_ms,
                                .kills_on_failure = step->kills_on_failure };
    int(*fds)[STREAM_COUNT];
    pid_t feeder = 0;
    node_export(step);
    watch_begin(&watch);
    int failure = streams_open(step, &fds, &feeder, error);
    for (int rank = 0; rank < step->ranks && !failure; rank++) {
        pid_t pid = rank_is_lone(step) ? lone_rank_start(step, &watch, fds[rank])
                                       : rank_start(step, &watch, rank, fds[rank]);
        if (pid < 0) /* those that have started die with this process */
            failure = error_set(error, errno, "cannot make a process: %s", strerror(errno));
        for (int stream = 0; stream < STREAM_COUNT; stream++)
            if (fds[rank][stream] >= STREAM_COUNT)
                close(fds[rank][stream]);
    }
    free(fds);
    if (failure)
        return failure;
    watch_wait(&watch);
    return step_conclude(step, &watch, feeder);
}
