/*
 * Forecasts: the real service and core, on a virtual cluster and clock. Nothing here does I/O, and
 * the same input always gives the same forecast.
 */
#ifndef PILOTFS_VIRTUAL_H
#define PILOTFS_VIRTUAL_H

#include "pilotfs/inspect.h"

/* A time, or else a share of the task's walltime. */
struct length {
    int64_t ms;
    double share;
};

/* Even from first to most. With a sigma, log-normal around first, and cut at most unless that is 0.
 */
struct distribution {
    struct length first, most;
    double sigma;
};

/* How long the tasks of some jobs really take. */
struct task_time {
    char *glob;
    struct distribution lengths;
};

/* What a forecast cannot read from job and site files. */
struct assumptions {
    struct distribution queue_wait;
    int64_t wait_per_hour_ms;          /* more, for each hour of walltime that a block asks for */
    int64_t wait_per_node_ms;          /* and for each node's worth of cpus */
    int64_t startup_ms;                /* from a batch job's start until its workers join */
    bool has_whole_nodes;              /* batch queues give no part of a node */
    struct node_size node, local_node; /* where the site does not say */
    VEC(struct task_time) task_times;  /* the last that matches; else tasks use their walltime */
    int seed;
    bool lists_attempts;
};

/* Times count from the submission of the jobs. */
struct block_forecast {
    uint32_t id;
    char *site, *queue;
    enum block_state state;
    int nodes, cpus;
    int64_t walltime_ms;                        /* 0: no end */
    int64_t requested_ms, started_ms, ended_ms; /* started_ms is negative if it never did */
    uint64_t tasks_run;
    int64_t busy_cpu_ms;
    int nodes_returned;
    struct cost cost;
};

struct attempt_forecast {
    char *job;
    int64_t index;
    uint32_t block;
    int64_t started_ms, ended_ms;
    bool is_cut_short;
};

struct site_forecast {
    char *name;
    uint32_t blocks;
    uint64_t tasks_run;
    double node_hours, idle_node_hours;
};

struct forecast {
    int64_t makespan_ms; /* until the last task that ran has ended */
    uint64_t tasks, tasks_done, tasks_failed;
    uint64_t attempts_cut_short; /* by a block's end or by preemption */
    double node_hours, idle_node_hours;
    struct cost cost;
    VEC(struct block_forecast) blocks;
    VEC(struct attempt_forecast) attempts; /* as they ended, if lists_attempts */
    VEC(struct site_forecast) sites;
    struct pairs unfinished; /* each job that does not end `done`, and its `why` */
};

struct forecaster;

/* The assumptions must outlive the forecaster. */
struct forecaster *forecaster_new(const struct assumptions *assumptions);
void forecaster_free(struct forecaster *forecaster);

/* Both fail with -EEXIST if the name is taken. */
int forecaster_add_site(struct forecaster *forecaster, const char *name, const char *text,
                        struct error *error);
int forecaster_add_job(struct forecaster *forecaster, const char *name, enum suffix suffix,
                       const struct job_spec *spec, struct error *error);

/* Runs, once, until nothing more can run and the blocks have gone. */
void forecaster_run(struct forecaster *forecaster, struct forecast *forecast);
void forecast_free(struct forecast *forecast);

#endif
