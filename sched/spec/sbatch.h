/* The #SBATCH lines of a script. */
#ifndef SCHED_SPEC_SBATCH_H
#define SCHED_SPEC_SBATCH_H

#include "sched/spec/text.h"

/* Applies them to spec, which has its defaults. command_line is that of `sbatch`, or NULL. */
int sbatch_read(struct bytes script, const char *command_line, struct job_spec *spec,
                struct error *error);
void sbatch_free(struct job_spec *spec);

/* Drops what the job's own keys have since overridden. */
void sbatch_yield_to_keys(struct job_spec *spec);

/* What has been asked so far. Counts are 0 until they are given. */
struct sbatch_request {
    struct job_spec *spec;
    const struct sbatch_meaning *option; /* the one being applied */
    int nodes, gpus_in_all, gpus_per_node;
    bool has_mem;
};

/* With neither apply nor instead, an option does nothing here, and `why` says so. */
struct sbatch_meaning {
    const char *name;

    int (*apply)(struct sbatch_request *request, const char *value, struct error *error);
    const char *instead; /* it is refused, with this advice */
    size_t offset;       /* in struct job_spec, where options share an apply */
    int max;
};

const struct sbatch_meaning *sbatch_meaning_of(const char *name);

#endif
