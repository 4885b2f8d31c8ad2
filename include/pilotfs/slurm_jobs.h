/*
 * What squeue, sacct and the other Slurm commands ask the scheduler, and what it answers. An answer
 * is one page of rows, so that neither a long queue nor a large array holds the loop up. Times are
 * the wall clock's, and 0 is "not yet".
 */
#ifndef PILOTFS_SLURM_JOBS_H
#define PILOTFS_SLURM_JOBS_H

#include "pilotfs/spec.h"

#define NO_INDEX (-1)

/* The id of a job or of one task; or with an index, that task of the array. */
struct slurm_target {
    uint32_t id;
    int64_t index;
};

/* Where a page starts: at the id of a job, or the position of a target, and at one of its tasks. */
struct slurm_cursor {
    uint32_t job, task;
};

struct slurm_question {
    VEC(struct slurm_target) targets; /* empty: every job */
    int64_t ended_since_ms;           /* what ended earlier is left out; NEVER_MS: all that has */
    int64_t ended_within_ms;          /* if not 0, it sets that time by the scheduler's clock */
    bool wants_history;               /* the host, times and usage of each task that has ended */
    bool wants_partitions;            /* and no rows */
    struct slurm_cursor from;
};

/* What only Slurm's commands show of a batch script. */
struct slurm_labels {
    const char *cwd;
    const char *command;                /* the script's path and arguments, if sbatch had them */
    const char *input, *output, *error; /* patterns for sbatch_file_name */
    struct slurm_options options;
};

/* A task, or several that have never run and differ only in their ids and indexes. */
struct slurm_row {
    uint32_t id, array_id; /* array_id is 0 unless it is of an array */
    uint32_t more;         /* so many follow, each with the next id and step more for its index */
    int64_t index, step;
    const char *job; /* its name in the tree */
    enum suffix suffix;
    enum state state;
    enum reason reason;
    int exit;
    uint32_t attempts;
    bool is_throttled; /* its job has max_running tasks running */
    bool fits_no_site;
    int64_t submitted_ms, started_ms, ended_ms;
    const char *hosts; /* with commas between */
    struct usage usage;

    int nodes;
    struct node_size size;
    int64_t walltime_ms;
    int priority, max_running;
    bool rerun;
    const char *partition;

    /* A slurm_labels, encoded; empty if it has none, or those of the row before. */
    struct bytes labels;
    bool has_same_labels;

    /* These are not sent. */
    uint64_t run;
    uint32_t task;
};

/* A queue of a site. */
struct slurm_partition {
    const char *name, *account; /* either may be NULL */
    int64_t max_time_ms;
    int max_nodes;
};

struct slurm_answer {
    VEC(struct slurm_row) rows;
    VEC(struct slurm_partition) partitions;
    int64_t now_ms;
    bool has_more;
    struct slurm_cursor next;
};

#endif
