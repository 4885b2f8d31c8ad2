/*
 * A task's srun. A step waits for room in the task's share, as it would in a job of its own; then
 * it runs here, or through Slurm's srun on the nodes that it was given.
 */
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- The ranks' variables ---- */

static bool is_not_exported(const char *entry, const void *named)
{
    return !variable_is_among(entry, named) &&
           !variable_is_among(entry,
                              "SLURM SRUN_ PILOTFS_ TMPDIR= CUDA_VISIBLE_DEVICES= "
                              "ROCR_VISIBLE_DEVICES= HIP_VISIBLE_DEVICES= ZE_AFFINITY_MASK=");
}

/* ALL, NONE, names and NAME=value, with commas between. */
static void exports_apply(const char *value)
{
    char *text = xstrdup(value);
    struct buf named = { 0 };
    bool is_all = false;
    for (char *rest = text, *item; (item = strsep(&rest, ","));) {
        const char *name = strsep(&item, "=");
        is_all |= strcasecmp(name, "ALL") == 0;
        buf_printf(&named, "%s= ", name);
        if (item)
            setenv(name, item, 1);
    }
    char *folders = xstrdup(getenv(SRUN_FOLDERS_VARIABLE));
    for (char *rest = folders, *name; (name = strsep(&rest, " "));)
        buf_printf(&named, "%s= ", name);
    if (!is_all)
        variables_drop(is_not_exported, buf_text(&named));
    free(folders);
    buf_free(&named);
    free(text);
}

static void step_export(const struct step *step)
{
    if (step_value(step, "export"))
        exports_apply(step_value(step, "export"));
    number_export("SLURM_STEP_ID", step->id);
    number_export("SLURM_STEPID", step->id);
    number_export("SLURM_STEP_NUM_NODES", step->nodes);
    number_export("SLURM_STEP_NUM_TASKS", step->ranks);
    if (step_has(step, "cpus-per-task"))
        number_export("SLURM_CPUS_PER_TASK", step->cpus_per_rank);
    if (step->cpus_per_rank || step->is_exact)
        number_export("SLURM_CPUS_ON_NODE", (int64_t)step->places.items[0].cpus.count);
    if (step_has(step, "preserve-env"))
        return;
    number_export("SLURM_NTASKS", step->ranks);
    number_export("SLURM_NPROCS", step->ranks);
    number_export("SLURM_NNODES", step->nodes);
}

/* ---- Running it ---- */

/* Several ranks go through Slurm where there is one, since MPI programs need its PMI. */
static bool step_wants_slurm(const struct step *step, bool is_here)
{
    const char *mpi = step_value(step, "mpi") ?: getenv("SLURM_MPI_TYPE");
    return !is_here || step->needs_slurm || step->prefers_slurm ||
           (step->ranks > 1 && !text_equal(mpi, "none"));
}

static void hook_call(const struct step *step, const char *option)
{
    const char *command = step_value(step, option);
    if (command && strcasecmp(command, "none") != 0)
        hook_run(command, NULL);
}

/* Gives the step's exit code, or a negative errno. */
static int step_run(const struct step *step, const struct step_task *task, struct error *error)
{
    bool is_here = step->nodes == 1 && text_equal(step->places.items[0].host, task->host);
    if (!is_here && !task->block_job_id)
        return error_set(error, ENOTSUP,
                         "other nodes are reached only on a Slurm site; use $PILOTFS_HOSTFILE");
    char *srun = NULL;
    if (task->block_job_id && step_wants_slurm(step, is_here) &&
        !(srun = path_find_program(SRUN_NAME, false) ?: xstrdup(getenv(REAL_SRUN_VARIABLE))))
        return error_set(error, ENOENT, "Slurm's own srun is not in PATH");
    hook_call(step, "prolog");
    step_export(step);
    const char *cwd = step->may_enter_container ? NULL : step_value(step, "chdir");
    int result = cwd && chdir(cwd) < 0 ? error_set(error, errno, "%s: %s", cwd, strerror(errno))
                 : srun                ? step_run_by_slurm(step, task, srun, error)
                                       : step_run_here(step, error);
    hook_call(step, "epilog");
    free(srun);
    return result;
}

static __attribute__((noreturn)) void srun_fail(int code, const struct error *error)
{
    fprintf(stderr, SRUN_NAME ": error: %s\n", error->text);
    _exit(code);
}

/* --help and its kin start no step. */
static void question_answer(const struct step *step, char **argv)
{
    if (!step_has(step, "help") && !step_has(step, "usage") && !step_has(step, "version") &&
        !text_equal(step_value(step, "mpi"), "list"))
        return;
    char *srun = getenv(BLOCK_JOB_VARIABLE) ? path_find_program(SRUN_NAME, false) : NULL;
    if (srun)
        execv(srun, argv);
    dprintf(STDOUT_FILENO, "%s\n",
            step_has(step, "version") ? SLURM_VERSION_LINE
                                      : "pilotfs " PILOTFS_VERSION
                                        ": srun [OPTION...] PROGRAM [ARG...]");
    _exit(0);
}

void srun_main(char **argv)
{
    struct step step;
    struct step_task task;
    struct error error;
    /* Without the task's id this is no step of it, but a job of its own, or a step of a real one.
     */
    if (!slurm_id_is_ours(strtoull(getenv("SLURM_JOB_ID") ?: "", NULL, 10)))
        execvp("pilotfs", argv);
    if (step_parse(&step, argv, &error) < 0)
        srun_fail(EXIT_BAD_OPTION, &error);
    question_answer(&step, argv);
    int result = task_read(&task, &error);
    if (!result && step.needs_slurm && !task.block_job_id)
        result = error_set(&error, ENOTSUP, "--%s works only on a Slurm site", step.needs_slurm);
    if (!result && !*step.program)
        result = error_set(&error, EINVAL, "no program was given");
    result = result ?: step_claim(&step, &task, &error) ?: step_run(&step, &task, &error);
    if (result < 0)
        srun_fail(1, &error);
    _exit(result);
}
