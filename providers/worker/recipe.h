/* Works out a task's recipe: its command line, its files and its environment. */
#ifndef WORKER_RECIPE_H
#define WORKER_RECIPE_H

#include "providers/worker/worker.h"

/* From a block's script: what environment_describe gave before the site's setup. */
#define BEFORE_SETUP "PILOTFS_BEFORE_SETUP"

/* A recipe in the making. Start with only task set. */
struct recipe_draft {
    struct worker_task *task;
    struct recipe recipe;
    struct strings owned;   /* what the recipe borrows from nobody else */
    char exported[2 * KIB]; /* likewise, for as many of its variables as fit */
    size_t exported_len;
};

#define TASK_PID_VARIABLE "SLURM_TASK_PID"

/* ---- recipe.c ---- */

int draft_prepare(struct recipe_draft *draft, struct error *error);
void draft_name_files(struct recipe_draft *draft); /* the part of that which gives its paths */

/* Fails if the prepared command reads a variable that its writer could not pass on. */
int unset_check(struct recipe_draft *draft, struct error *error);
void draft_free(struct recipe_draft *draft);

const char *draft_keep(struct recipe_draft *draft, char *text); /* takes text, and returns it */
void draft_export(struct recipe_draft *draft, const char *format, ...)
    PRINTF_LIKE(2); /* NAME=value */

static inline const struct job_spec *draft_spec(const struct recipe_draft *draft)
{
    return draft->task->job->launch->spec;
}

/* ---- environment.c: lists of NAME=value ---- */

/* The list borrows entry. A name may be a whole entry, whose value is then ignored. */
void env_put(struct words *env, const char *entry);
void env_put_parameters(struct words *env, struct bytes variables); /* as in struct start */
void env_drop(struct words *env, const char *name);
const char *env_get(const struct words *env, const char *name);

/* Whether a task would have the variable of this name, if its writer had it. */
bool environment_takes_from_writer(const struct welcome *site, const struct launch *launch,
                                   const char *name);

/* The writer's, then the site's setup, then its [env], then the job's. env must be empty. */
void environment_inherit(struct words *env, struct worker_process *worker, struct worker_job *job);

/* ---- share.c ---- */

/* The nodes that a task holds. */
struct task_share {
    struct strings hosts;
    int cpus;  /* on each */
    int ranks; /* over all: how many processes an MPI launcher may start */
};

int share_ranks_on(const struct task_share *share, size_t node);

/* Tells the task, and any MPI launcher or srun that it runs, which nodes and GPUs are its own. */
int share_prepare(struct recipe_draft *draft, struct error *error);

/* ---- Its parts, each in the file of that name ---- */

void cores_prepare(struct recipe_draft *draft);
void limits_describe(struct buf *out); /* the process's own, as words with no "=" */
void limits_prepare(struct recipe_draft *draft);
int own_folders_prepare(struct recipe_draft *draft, struct error *error);
void slurm_job_prepare(struct recipe_draft *draft, const struct task_share *share);

/* Has bash run pilotfs's Slurm commands whatever becomes of PATH. Call it once argv is known. */
void slurm_job_keep_commands_first(struct recipe_draft *draft);

/* ---- commands.c ---- */

void commands_export(struct recipe_draft *draft);

#endif
