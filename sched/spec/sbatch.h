/* The #SBATCH lines of a script, and the command line of the `sbatch` that it came through. */
#ifndef SCHED_SPEC_SBATCH_H
#define SCHED_SPEC_SBATCH_H

#include "sched/spec/text.h"

/*
 * Applies them to spec, which has its defaults. changes may be NULL. A stored script may have
 * values that were not looked at when it was accepted, and those are passed over if they are wrong.
 */
int sbatch_read(struct bytes script, const struct pairs *changes, bool is_stored,
                struct job_spec *spec, struct error *error);
void sbatch_free(struct job_spec *spec);

/* Whether a change is sbatch_read's: SBATCH_CHANGE, or one option, such as "--time". */
bool change_is_sbatch(const char *name);
int sbatch_change_check(const char *name, const char *value, struct error *error);

/* Drops what the job's own keys have since overridden. */
void sbatch_yield_to_keys(struct job_spec *spec);

/* What has been asked so far. Each is zero until it is given. */
struct sbatch_request {
    struct job_spec *spec;
    const struct slurm_option *option; /* the one being applied */
    const struct sbatch_meaning *meaning;
    int nodes, sockets, cores, threads, least_cpus;
    int gpus_in_all, gpus_per_node, gpus_per_socket, gpus_per_task;
    int cpus_per_gpu, ntasks_per_gpu;
    int64_t mem_per_gpu_bytes;
    bool has_mem, overcommits;
    struct strings hosts, excluded;
    struct slurm_options of_block;
};

/* With neither apply nor instead, an option does nothing here, and `why` says so. */
struct sbatch_meaning {
    const char *name;
    int (*apply)(struct sbatch_request *request, const char *value, struct error *error);
    const char *instead; /* it is refused, with this advice */
    size_t offset;       /* where options share an apply */
    bool is_of_request;  /* the offset is in struct sbatch_request, not struct job_spec */
    bool is_of_block;    /* its blocks are asked for with it */
    bool is_fixed;       /* `set` cannot change it */
    int max;
};

/* sbatch_options.c */
extern const struct sbatch_meaning sbatch_meanings[]; /* it ends with one that has no name */
const struct sbatch_meaning *sbatch_meaning_of(const char *name);

/* sbatch_needs.c: turns what was asked into the needs of the job. */
int sbatch_request_finish(struct sbatch_request *request, struct error *error);
void ranks_yield_to_keys(struct needs *needs);

/* sbatch_start.c */
int start_terms_parse(const char *text, struct start_rule *rule, struct error *error);

#endif
