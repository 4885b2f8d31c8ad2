/* Works out a task's recipe: its command line, its files and its environment. */
#ifndef WORKER_PREPARE_H
#define WORKER_PREPARE_H

#include "providers/worker/worker.h"

/* A recipe in the making. Start with only task set. */
struct draft {
    struct task *task;
    struct recipe recipe;
    struct strings owned; /* what the recipe borrows from nobody else */
};

/* ---- prepare.c ---- */

int draft_prepare(struct draft *draft, struct error *error);
void draft_free(struct draft *draft);

const char *draft_keep(struct draft *draft, char *text); /* takes text, and returns it */
void draft_export(struct draft *draft, const char *format, ...) PRINTF_LIKE(2); /* NAME=value */

static inline const struct job_spec *draft_spec(const struct draft *draft)
{
    return draft->task->job->launch->spec;
}

/* ---- command.c ---- */

/* Fills in argv. The environment must be complete. */
int command_prepare(struct draft *draft, struct error *error);

/* ---- unset.c ---- */

/* Fails if the command reads a variable that its writer could not pass on. argv must be complete.
 */
int unset_check(struct draft *draft, struct error *error);

/* ---- share.c ---- */

/* The nodes that a task holds. */
struct share {
    struct strings hosts;
    int cpus;  /* on each */
    int ranks; /* over all: how many processes an MPI launcher may start */
};

void share_init(struct share *share, const struct task *task);
int share_ranks_on(const struct share *share, size_t node);

/* Tells the task, and whatever MPI launcher it runs, which nodes and GPUs are its own. */
int share_prepare(struct draft *draft, const struct share *share, struct error *error);

/* ---- slurm.c ---- */

/* Shows a task on Slurm only its share, and gives a batch script anywhere a job of its own. */
int slurm_prepare(struct draft *draft, const struct share *share, struct error *error);

#endif
