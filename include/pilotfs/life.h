/* The life cycles of tasks, workers, blocks and sites. The numbers are stored: only append. */
#ifndef PILOTFS_LIFE_H
#define PILOTFS_LIFE_H

#include "pilotfs/base.h"

/* Of a job or a task. */
enum state {
    STATE_HELD,
    STATE_WAITING,
    STATE_QUEUED,
    STATE_RUNNING,
    STATE_DONE,
    STATE_FAILED,
    STATE_CANCELLED,
    STATE_INVALID,
    STATE_STALE, /* it was done, and something that it depends on has since been run anew */
};
#define STATE_COUNT (STATE_STALE + 1)

enum reason {
    REASON_NONE,
    REASON_EXIT,
    REASON_SIGNAL,
    REASON_TIMEOUT,
    REASON_MEMORY,
    REASON_START,
    REASON_STAGE,
    REASON_LOST,
    REASON_DEPENDENCY,
    REASON_USER,
    REASON_ACCEPTED,   /* done, because the user took a stale or failed result as it is */
    REASON_OUTBOX,     /* its command succeeded, but what it left to be submitted is refused */
    REASON_OUTPUT,     /* a path of `creates` is missing or old, or its results are too large */
    REASON_CHECKPOINT, /* it saved its work, to go on in another attempt */
    REASON_UNANSWERED, /* its resident program did not end it with a mark and a code */
};
#define REASON_COUNT (REASON_UNANSWERED + 1)

enum worker_state {
    WORKER_IDLE,
    WORKER_BUSY,
    WORKER_DRAINING,
    WORKER_LOST
};
#define WORKER_STATE_COUNT (WORKER_LOST + 1)

enum block_state {
    BLOCK_SUBMITTING,
    BLOCK_QUEUED,
    BLOCK_RUNNING,
    BLOCK_DRAINING,
    BLOCK_DONE,
    BLOCK_FAILED,
    BLOCK_CANCELLED,
};
#define BLOCK_STATE_COUNT (BLOCK_CANCELLED + 1)

enum site_state {
    SITE_READY,
    SITE_PAUSED,
    SITE_BACKOFF,
    SITE_INVALID
};

enum object_kind {
    OBJECT_ROOT,
    OBJECT_JOB,
    OBJECT_TASK,
    OBJECT_WORKER,
    OBJECT_BLOCK,
    OBJECT_SITE,
    OBJECT_FOLDER
};

const char *state_name(enum state state);
const char *reason_name(enum reason reason); /* NULL for REASON_NONE */
const char *worker_state_name(enum worker_state state);
const char *block_state_name(enum block_state state);
const char *site_state_name(enum site_state state);
const char *object_kind_name(enum object_kind kind);

static inline bool state_is_ended(enum state state)
{
    return state >= STATE_DONE;
}

static inline bool block_state_is_ended(enum block_state state)
{
    return state >= BLOCK_DONE;
}

/*
 * A job keeps its id for as long as its file exists, and no id is used twice. Each saving of the
 * file is a new run, numbered with the job's id above a serial, so the runs of a job sort together.
 */
#define RUN_SERIAL_BITS 24

static inline uint64_t run_first(uint32_t job)
{
    return (uint64_t)job << RUN_SERIAL_BITS | 1;
}

static inline uint32_t run_job(uint64_t run)
{
    return (uint32_t)(run >> RUN_SERIAL_BITS);
}

/* A "task" number is a position in the job, from 0; its "index" is the number that users see. */
#define ALL_TASKS UINT32_MAX

/*
 * The ids that Slurm's commands know jobs and tasks by. Slurm's own are below 2^26, and in a
 * federation have the cluster's number above that, so only a fifteenth cluster would reach these.
 */
#define SLURM_ID_FIRST UINT32_C(1000000001)
#define SLURM_ID_LAST UINT32_C(4200000000)

static inline bool slurm_id_is_ours(uint64_t id)
{
    return id >= SLURM_ID_FIRST && id <= SLURM_ID_LAST;
}

/* Whom a client acts for: a job's tasks on one site, or with both zero, the user. */
struct client_scope {
    uint32_t job, site;
};

struct attempt_id {
    uint64_t run;
    uint32_t task;
    uint32_t number; /* from 1 */
};

static inline bool attempt_id_equal(struct attempt_id a, struct attempt_id b)
{
    return a.run == b.run && a.task == b.task && a.number == b.number;
}

/* Exit codes, as a shell gives them. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

#define EXIT_CONTINUE 75 /* with `checkpoint`: it has saved its work, and is not finished */

/* What a worker measures of an attempt, and what adds up from those. */
struct usage {
    int64_t cpu_ms, max_rss_bytes;
};

void usage_add(struct usage *total, const struct usage *more);

/* How an attempt ended, as its worker saw it. */
struct outcome {
    enum reason reason; /* REASON_NONE is success; REASON_LOST, that the worker had to go */
    int exit;           /* the exit code, or 128 + signal */
    int64_t elapsed_ms;
    struct usage usage;
    const char *detail; /* a sentence, or NULL: why it could not start, what output was cut */
    bool is_shortage;   /* REASON_START: the node was short of processes, descriptors or memory */
    bool is_output_cut; /* it printed more than max_output */
    bool is_program_unfit; /* resident, and the last of several in a row that never answered */
    bool is_gpu_sampled;
    int64_t gpu_ms;      /* for which its GPUs were busy, as far as samples show */
    const char *results; /* as results_tidy gives them, or NULL */
    uint64_t created;    /* bit i: it changed path i of `creates` */
};

/* What a running task's `why` says of a resident program. The numbers are sent: only append. */
enum program_state {
    PROGRAM_AT_WORK,
    PROGRAM_STARTING,
    PROGRAM_SILENT,
    PROGRAM_NOT_READING,
    PROGRAM_IN_THE_WAY, /* another job's, which is idle and has yet to leave */
};

/* An attempt that has ended. A run's history is one of these for each. */
struct attempt_report {
    struct attempt_id id;
    enum state state; /* STATE_DONE, STATE_FAILED or STATE_CANCELLED */
    bool preempted;
    bool has_grown; /* it ran out of a range, so its task went on with more */
    bool continues; /* it went on from a checkpoint */
    struct outcome outcome;
    int64_t started_ms, ended_ms;
    uint32_t worker, block;
    int cpus, nodes;
    const char *site, *host;
};

/* What a node has, or what a task needs on one. */
struct node_size {
    int cpus, gpus;
    int64_t memory_bytes;
};

#define MAX_GPUS 64 /* a node's GPUs are the bits of one word */

#endif
