/*
 * A step is one call of srun. Its parts, in the order that they act:
 *
 *   options.c  reads what it asks for
 *   claim.c    finds it nodes, cpus and GPUs within the task's
 *   local.c    starts its ranks here, with streams.c; or else slurm.c has Slurm's srun do that
 *   rank.c     makes each rank what it is to be, on whichever node
 *   watch.c    waits for the ranks, and passes signals on
 *
 * The process is short-lived, so most of its memory is left for its exit to free.
 */
#ifndef WORKER_STEP_H
#define WORKER_STEP_H

#include "pilotfs/slurm_options.h"
#include "providers/worker/step/srun.h"

#include <signal.h>

#define EXIT_BAD_OPTION 255 /* as Slurm's srun gives */

/* A variable that Slurm would overwrite reaches a rank under its name with this in front. */
#define KEPT_PREFIX "PILOTFS_KEEP_"

/* What the task holds. */
struct step_task {
    struct strings hosts;
    int cpus, gpus;           /* on each */
    int64_t memory_bytes;     /* likewise; 0 if it named none */
    const char *block_job_id; /* NULL without a Slurm */
    const char *host;         /* where this srun runs */
    int64_t serial;
    int ledger; /* the worker's file in which steps count and lock; negative if it is not here */
};

/* What a step has on one node. The numbers are positions among the task's. */
struct step_place {
    const char *host;
    struct numbers cpus, gpus;
};

/* What each rank needs to know. It is all text, so that it can cross a command line. */
struct rank_plan {
    const char *places;    /* "HOST:CPUS:GPUS", with blanks between; no CPUS is all the task's */
    const char *cpus_each; /* "0": the ranks of a node share the step's */
    const char *cpu_map;   /* "map_cpu:...", "mask_cpu:...", "first_threads" or "" */
    const char *gpu_bind;  /* "per_task:N", "single:N", "map_gpu:...", "mask_gpu:..." or "" */
    const char *prolog, *epilog;
    const char *multi_prog;  /* if not "", the program is a file that names each rank's */
    const char *search_path; /* the PATH of srun, which the ranks may lack */
};
#define RANK_PLAN_WORDS (sizeof(struct rank_plan) / sizeof(const char *))

enum cpu_binding {
    BINDING_UNSAID,
    BINDING_NONE,
    BINDING_EACH
};

/* Counts are 0, and strings NULL, where nothing says. */
struct step {
    struct slurm_options options; /* those of its variables, and then of its command line */
    struct strings for_slurm;     /* the words that Slurm's srun is to get, if it is used */
    const char *needs_slurm;      /* an option that nothing else can honour */
    bool prefers_slurm;           /* for one that has no meaning on a site without it */
    bool may_enter_container;     /* where this program is not */
    char **program;

    int ranks, ranks_per_node, nodes, most_nodes, first_node;
    struct strings named_hosts, excluded_hosts;
    int cpus_per_rank, cpus_per_gpu;
    bool is_exact, is_whole, overlaps, overcommits;
    enum cpu_binding binding;
    int gpus, gpus_per_node, gpus_per_rank, ranks_per_gpu;
    bool refuses_gpus;
    int64_t memory_bytes;
    int64_t time_ms, patience_ms, straggler_ms; /* --time, --immediate and --wait */
    bool kills_on_failure;

    /* Once it has its room. */
    uint32_t id;
    VEC(struct step_place) places;
    struct rank_plan plan;
};

static inline bool step_has(const struct step *step, const char *option)
{
    return slurm_options_find(&step->options, option);
}

static inline const char *step_value(const struct step *step, const char *option)
{
    return slurm_options_value(&step->options, option);
}

/* ---- options.c ---- */

int step_parse(struct step *step, char **argv, struct error *error);
void step_inputs_unset(void); /* the variables that step_parse takes options from */

/* ---- claim.c ---- */

int task_read(struct step_task *task, struct error *error);

/* Waits until the task has room for the step, which holds that until this process ends. */
int step_claim(struct step *step, const struct step_task *task, struct error *error);

/* ---- local.c and slurm.c: each gives the step's exit code, or a negative errno ---- */

int step_run_here(const struct step *step, struct error *error);
int step_run_by_slurm(const struct step *step, const struct step_task *task, const char *srun,
                      struct error *error);

/* ---- streams.c ---- */

#define STREAM_COUNT 3

/* Fills in a pattern such as log-%j-%t. With a negative rank it stays a pattern, for Slurm. */
char *step_file_name(const struct step *step, const char *pattern, int rank);

/* Gives each rank its stdin, stdout and stderr. The caller frees *fds. */
int streams_open(const struct step *step, int (**fds)[STREAM_COUNT], pid_t *feeder,
                 struct error *error);

/* ---- rank.c ---- */

__attribute__((noreturn)) void rank_become(const struct rank_plan *plan, char **program);

/*
 * For a plain plan, the two halves of rank_become may be in two processes: the first cannot fail,
 * and the second allocates nothing. It returns only if it fails, with the exit code.
 */
bool rank_plan_is_plain(const struct rank_plan *plan);
void rank_settle(const struct rank_plan *plan);
int rank_execute(char **program, char **env);

/* Shows this process only those of the GPUs that it sees. */
void gpus_narrow(const struct numbers *positions);

/* ---- watch.c ---- */

struct step_watch {
    VEC(struct watched {
        pid_t pid;
        int status;
        bool has_ended;
    })
    children;
    int64_t time_ms, straggler_ms; /* 0: none */
    bool kills_on_failure, has_timed_out;
    bool had_sigterm;          /* from the shepherd, which repeats it as it kills */
    const char *signal_script; /* if set, sh sends a job's signal with this; $1 is its number */
    sigset_t old_mask;
};

/* From here on signals wait for watch_wait. A child is the leader of a process group. */
void watch_begin(struct step_watch *watch);
pid_t watch_fork(struct step_watch *watch);
void watch_wait(struct step_watch *watch);

/* What watch_fork does in the parent, and in the child. The second allocates nothing. */
void watch_add(struct step_watch *watch, pid_t pid);
void watch_enter(const struct step_watch *watch);

/* ---- support.c ---- */

int number_in(const char *variable); /* 0 if it is unset */
void number_export(const char *variable, int64_t value);

/* Unsets each variable for which it says so. */
void variables_drop(bool (*is_unwanted)(const char *entry, const void *context),
                    const void *context);

/* Runs a command line of words. out, which may be NULL, gets its output. Gives its exit code. */
int hook_run(const char *command, struct buf *out);

#endif
