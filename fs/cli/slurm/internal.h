/* What Slurm's commands share. A function that gives an exit status has said why it failed. */
#ifndef FS_CLI_SLURM_INTERNAL_H
#define FS_CLI_SLURM_INTERNAL_H

#include "fs/remote/remote.h"
#include "pilotfs/schema.h"
#include "pilotfs/slurm_jobs.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For so long after its end a job is in squeue and scontrol: Slurm's default MinJobAge. */
#define JOB_AGE_MS (300 * SECOND_MS)

/* ---- commands.c ---- */

/* One run of a command. */
struct invocation {
    const char *name;
    char **argv; /* as typed */
    const char *usage;
    struct remote *remote; /* once queue_open has succeeded */

    /* From command_line_read. */
    struct slurm_options options; /* each by its first long name */
    struct strings operands;
    char *fault; /* what is wrong with the first option that is not supported, or NULL */

    /* From ids_read. */
    struct slurm_question question;
    struct strings foreign_ids;
    size_t ids_given;

    /* From control_apply. */
    char *refusal; /* of the last verb that was refused, or NULL */
    bool is_away;
};

typedef int command_fn(struct invocation *call);
command_fn sbatch_run, squeue_run, sacct_run, scancel_run, scontrol_run, srun_run, sbcast_run;
command_fn sinfo_run, sacctmgr_run, sshare_run;

/* Prints "NAME: error: " and the sentence on stderr, and returns EXIT_FAILURE. */
int slurm_fail(const struct invocation *call, const char *format, ...) PRINTF_LIKE(2);

/* Prints what --help, --usage or --version asks for, if one of them is among the options. */
bool help_show(const struct invocation *call);

int queue_open(struct invocation *call);

/* ---- real.c ---- */

/* Becomes the real command, with the words as typed. It returns only if there is none. */
void real_become(const struct invocation *call);

/* Likewise, or fails with a sentence that says what was for the real Slurm. */
int real_become_or_fail(const struct invocation *call, const char *what);

/* Runs the real command with the options that were given and then these words; -1 if none. */
int real_run(const struct invocation *call, const struct strings *words);

/* Has the real squeue or sacct print its rows for the foreign ids, if there are any. */
int foreign_list(const struct invocation *call);

/* Whether this process is in a job of the real Slurm, and not in a task. */
bool is_in_real_job(void);

/* Fails if a foreign id is that of the block that this task runs in. */
int block_protect(const struct invocation *call);

/* ---- command_line.c: of every command but sbatch and srun ---- */

#define LONG_ONLY 256 /* and above: the val of an option that has no letter */
#define HELP_OPTIONS                                                                  \
    { "help", no_argument, NULL, 1000 }, { "usage", no_argument, NULL, 1001 },        \
        { "version", no_argument, NULL, 'V' }, { "verbose", no_argument, NULL, 'v' }, \
    {                                                                                 \
        0                                                                             \
    }

/* Options with the same val are one. It goes on after a fault, which the real command may not see.
 */
void command_line_read(struct invocation *call, const struct option *options);
bool option_is_given(const struct invocation *call, const char *name);
const char *option_value(const struct invocation *call, const char *name); /* the last, or NULL */
void option_default(struct invocation *call, const char *name, const char *variable);

/* Appends the words between the commas. text may be NULL. */
void commas_split(const char *text, struct strings *words);

/* Sorts a list of N, N_I and N_[I-J] into targets and foreign ids. False if one is none of these.
 */
bool ids_read(struct invocation *call, const char *text);

/* ---- listing.c ---- */

struct listed_row {
    struct slurm_row row;
    const struct slurm_labels *labels; /* never NULL */
};

struct job_listing {
    VEC(struct listed_row) rows;
    VEC(struct slurm_partition) partitions;
    int64_t now_ms;
    struct arena arena;
};

/* Asks call->question, and gathers every page. Free the listing either way. */
int listing_fetch(struct invocation *call, struct job_listing *listing);
void listing_free(struct job_listing *listing);

/* One of the tasks that a row stands for. */
struct slurm_task {
    const struct slurm_row *row;
    const struct slurm_labels *labels;
    uint32_t id;
    int64_t index, now_ms;
    bool is_step; /* sacct's row for the batch script itself */
    char unit;    /* of sizes, such as 'G'; 0 for the one that fits */
};

struct slurm_task listing_task(const struct job_listing *listing, const struct listed_row *row,
                               uint32_t offset);

/* ---- filter.c ---- */

enum slurm_state {
    SLURM_PENDING,
    SLURM_RUNNING,
    SLURM_COMPLETED,
    SLURM_CANCELLED,
    SLURM_FAILED,
    SLURM_TIMEOUT,
    SLURM_NODE_FAIL,
    SLURM_OUT_OF_MEMORY,
    SLURM_STATE_COUNT
};

#define UNENDED_STATES (1U << SLURM_PENDING | 1U << SLURM_RUNNING)
#define ALL_STATES UINT32_MAX

enum slurm_state slurm_state_of(const struct slurm_row *row);
const char *slurm_state_name(enum slurm_state state, bool is_short);

/* What the options --state, --name, --user, --partition and their like let through. */
struct task_filter {
    uint32_t states;
    VEC(struct filter_test) tests;
};

int filter_make(const struct invocation *call, uint32_t default_states, struct task_filter *filter);
bool filter_passes(const struct task_filter *filter, const struct slurm_task *task);
void filter_free(struct task_filter *filter);

/* ---- control.c ---- */

#define STARTABLE (1U << STATE_WAITING | 1U << STATE_QUEUED)
#define NOT_STARTED (STARTABLE | 1U << STATE_HELD)
#define NOT_ENDED (NOT_STARTED | 1U << STATE_RUNNING)

/* A verb for those tasks that pass the filter. */
struct control {
    const char *verb;
    uint32_t acts_on; /* a bit for each enum state; a job's verb leaves its other tasks alone */
    bool is_moot_once_ended; /* so a refusal for that is no failure */
    struct task_filter filter;
    uint32_t states_seen; /* set to those of all the tasks that the id stands for */
    bool is_verbose;      /* without an id, each job is named as scancel -v does */
};

/* id is one of pilotfs's, as typed and valid; or NULL for every job. Its verbs are sent by the
 * finish. */
int control_apply(struct invocation *call, const char *id, struct control *control);
int control_finish(struct invocation *call);

/* Appends pilotfs's own among these ids, and notes the others as foreign. Fails for a bad one. */
int ids_sort(struct invocation *call, char *const *words, struct strings *own);

/* ---- values.c ---- */

typedef void value_fn(const struct slurm_task *task, struct buf *out);

enum field_flag {
    FIELD_HISTORY = 1 << 0,   /* of a task that has ended, it is read from the disk */
    FIELD_UNCUT = 1 << 1,     /* it may overflow its column */
    FIELD_JOB_ONLY = 1 << 2,  /* empty in the row of a step */
    FIELD_STEP_ONLY = 1 << 3, /* and the other way round */
};

struct field {
    const char *name;
    value_fn *value;
    const char *option; /* without value: the option of sbatch that gives it */
    const char *none;   /* shown in place of nothing */
    unsigned flags;
    char letter;        /* squeue's, for -o */
    const char *header; /* squeue's */
    int width;          /* sacct's; negative for text at the left */
};

void field_add(const struct field *field, const struct slurm_task *task, struct buf *out);

/* Pads what has been added to out since start. width is negative for text at the left. */
void cell_pad(struct buf *out, size_t start, int width);

void clock_text_add(struct buf *out, int64_t ms); /* [D-]HH:MM:SS */
void date_text_add(struct buf *out, int64_t ms);  /* nothing for 0 */

value_fn value_id, value_raw_id, value_array_id, value_index, value_name, value_state,
    value_short_state, value_reason, value_reason_or_hosts, value_hosts, value_first_host,
    value_partition, value_cluster, value_user, value_uid, value_group, value_gid, value_nodes,
    value_cpus, value_cpus_per_task, value_ranks, value_node_memory, value_memory, value_tres,
    value_gres, value_priority, value_requeue, value_restarts, value_exit, value_wait_status,
    value_cwd, value_command, value_input, value_output, value_error, value_submitted,
    value_started, value_ended, value_expected_end, value_time_used, value_time_limit,
    value_time_left, value_elapsed, value_elapsed_seconds, value_limit, value_limit_minutes,
    value_cpu_time, value_cpu_seconds, value_cpu_used, value_max_rss;

/* ---- sbatch.c, for srun ---- */

/* The name in jobs/ for a --job-name. The caller frees it. */
char *tree_name_for(const char *job_name);

/* ---- show.c, for scontrol ---- */

int job_show(struct invocation *call);
int partitions_show(struct invocation *call, const char *name_or_null);
int config_show(struct invocation *call);

/* The named queues of the sites, each once, after SLURM_NO_NAME. Free the listing either way. */
int partitions_fetch(struct invocation *call, struct job_listing *listing);

#endif
