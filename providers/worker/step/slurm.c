/*
 * Has Slurm's own srun start a step's ranks, in the block's job. Slurm would choose cores and GPUs
 * among all of the block's, and tell the ranks of the block. So its step takes the whole of each
 * node, and this program stands before each rank, to narrow that and to put the task's job back.
 */
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* The variables that describe the task. */
static const char of_the_task[] =
    "SLURM_ SRUN_ TMPDIR= CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES= HIP_VISIBLE_DEVICES= "
    "ZE_AFFINITY_MASK=";

/* Those of them that Slurm sets rightly for a rank. */
static const char of_the_rank[] =
    "SLURM_PROCID= SLURM_LOCALID= SLURM_NODEID= SLURM_GTIDS= SLURM_TASK_PID= SLURM_TASKS_PER_NODE= "
    "SLURM_STEP_NODELIST= SLURM_STEP_TASKS_PER_NODE= SLURM_STEP_RESV_PORTS= SLURM_STEP_LAUNCHER_ "
    "SLURM_SRUN_ SLURM_LAUNCH_ SLURM_TOPOLOGY_ SLURM_PMI SLURM_MPI_TYPE=";

/* Those that Slurm's srun would take for what its step is to have. */
static const char of_a_request[] =
    "SLURM_NTASKS SLURM_NPROCS= SLURM_CPUS_PER_ SLURM_GPUS SLURM_MEM_PER_ SLURM_TRES_ SLURM_ARRAY_ "
    "SLURM_CPU_BIND SLURM_STEP SLURM_TASKS_PER_NODE=";

static bool is_of_a_request(const char *entry, const void *context)
{
    return variable_is_among(entry, of_a_request);
}

static bool is_folder_variable(const char *entry)
{
    char *names = xasprintf(" %s ", getenv(SRUN_FOLDERS_VARIABLE) ?: "");
    char *name = xasprintf(" %.*s ", (int)strcspn(entry, "="), entry);
    bool is_named = strstr(names, name);
    free(name);
    free(names);
    return is_named;
}

static void kept_list(struct strings *kept)
{
    for (char **entry = environ; *entry; entry++)
        if (is_folder_variable(*entry) ||
            (variable_is_among(*entry, of_the_task) && !variable_is_among(*entry, of_the_rank)))
            strings_add(kept, *entry);
}

/* ---- The command line ---- */

static void words_add(struct strings *argv, char *const *words)
{
    for (; words && *words; words++)
        strings_add(argv, *words);
}

/* --overlap, as the workers are a step themselves. Before 22.05 that shares no memory. */
static void placement_add(struct strings *argv, const struct step *step)
{
    bool is_arbitrary = text_equal(step_value(step, "distribution"), "arbitrary");
    struct buf nodelist = { 0 };
    for (size_t i = 0; i < (is_arbitrary ? step->named_hosts.count : step->places.count); i++)
        buf_printf(&nodelist, "%s%s", i ? "," : "--nodelist=",
                   is_arbitrary ? step->named_hosts.items[i] : step->places.items[i].host);
    if (nodelist.len)
        *VEC_PUSH(argv) = buf_take(&nodelist);
    words_add(argv, (char *[]){ "--overlap", "--whole", "--export=ALL", NULL });
    if (!getenv(UNBOUND_VARIABLE))
        strings_add(argv, "--cpu-bind=none");
    *VEC_PUSH(argv) = xasprintf("--ntasks=%d", step->ranks);
    *VEC_PUSH(argv) = xasprintf("--mem=%" PRId64, step->memory_bytes / MIB);
    if (is_arbitrary)
        return;
    *VEC_PUSH(argv) = xasprintf("--nodes=%d", step->nodes);
    if (step->ranks % step->nodes == 0)
        *VEC_PUSH(argv) = xasprintf("--ntasks-per-node=%d", step->ranks / step->nodes);
}

static void files_add(struct strings *argv, const struct step *step)
{
    static const char *const options[] = { "input", "output", "error" };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *pattern = step_value(step, options[i]);
        char *name = pattern ? step_file_name(step, pattern, -1) : NULL;
        if (name)
            *VEC_PUSH(argv) = xasprintf("--%s=%s", options[i], name);
        free(name);
    }
}

/* A path by which the step's nodes can run this program, or NULL. */
static char *self_find(const struct step *step, const struct step_task *task)
{
    char *path;
    if (step->nodes == 1 && text_equal(step->places.items[0].host, task->host)) {
        /* The link that started this leads to the running worker, even if its file has gone. */
        char target[PATH_MAX] = "";
        const char *link =
            (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
        if (link && readlink(link, target, sizeof target - 1) > 0 && text_starts(target, "/proc/"))
            return xstrdup(target);
    }
    if (proc_read_link(getpid(), "exe", &path) < 0)
        return NULL;
    /* An upgrade has put another file in its place. */
    char *mark = strstr(path, " (deleted)");
    if (mark && access(path, X_OK) < 0)
        *mark = '\0';
    if (access(path, X_OK) < 0)
        string_replace(&path, NULL);
    return path;
}

static void wrapper_add(struct strings *argv, const struct step *step, const char *self)
{
    struct strings kept = { 0 };
    kept_list(&kept);
    VEC_FOREACH(entry, &kept)
        putenv(xasprintf(KEPT_PREFIX "%s", *entry));
    strings_free(&kept);
    const char *words[RANK_PLAN_WORDS];
    memcpy(words, &step->plan, sizeof words);
    strings_add(argv, self);
    strings_add(argv, RANK_OPTION);
    for (size_t i = 0; i < RANK_PLAN_WORDS; i++)
        strings_add(argv, words[i]);
}

/* Where this program cannot be run, env puts the variables back, and the ranks are not pinned. */
static int env_add(struct strings *argv, const struct step *step, struct error *error)
{
    const struct rank_plan *plan = &step->plan;
    bool divides_gpus = *plan->gpu_bind && step->ranks > step->nodes;
    VEC_FOREACH(place, &step->places)
        divides_gpus |=
            place->gpus.count && place->gpus.items[0] != step->places.items->gpus.items[0];
    if (divides_gpus || strchr(plan->cpu_map, ':') || *plan->prolog || *plan->epilog ||
        *plan->multi_prog || strchr(*step->program, '='))
        return error_set(error, ENOTSUP,
                         "binding ranks to GPUs or cpus, --multi-prog and task prologs need "
                         "pilotfs-worker beside each rank, and %s",
                         step->may_enter_container ? "this step may run in a container"
                                                   : "it has been removed");
    gpus_narrow(&step->places.items[0].gpus);
    strings_add(argv, "/usr/bin/env");
    kept_list(argv);
    return 0;
}

static int command_build(struct strings *argv, const struct step *step,
                         const struct step_task *task, struct error *error)
{
    strings_add(argv, SRUN_NAME);
    words_add(argv, step->for_slurm.items);
    *VEC_PUSH(argv) = xasprintf("--job-name=%s.%u", getenv("SLURM_JOB_ID"), step->id);
    placement_add(argv, step);
    files_add(argv, step);
    if (step->may_enter_container && step_has(step, "chdir"))
        *VEC_PUSH(argv) = xasprintf("--chdir=%s", step_value(step, "chdir"));
    char *self = step->may_enter_container ? NULL : self_find(step, task);
    int failure = self ? 0 : env_add(argv, step, error);
    if (self)
        wrapper_add(argv, step, self);
    free(self);
    words_add(argv, step->program);
    return failure;
}

/* ---- Running it ---- */

/* The step is found by its name. */
static char *signal_script_write(const struct step *step, const struct step_task *task,
                                 const char *srun)
{
    struct buf script = { 0 };
    buf_puts(&script, "srun=");
    buf_add_shell_word(&script, srun);
    buf_printf(&script,
               "\n\"${srun%%/*}/squeue\" -h -s -j %d -o '%%i %%j' | while read -r id name; do\n"
               "[ \"$name\" != %d.%u ] || \"${srun%%/*}/scancel\" --signal=\"$1\" \"$id\"; done",
               (int)strtol(task->block_job_id, NULL, 10), number_in("SLURM_JOB_ID"), step->id);
    return buf_take(&script);
}

int step_run_by_slurm(const struct step *step, const struct step_task *task, const char *srun,
                      struct error *error)
{
    struct strings argv = { 0 };
    int failure = command_build(&argv, step, task, error);
    if (failure)
        return failure;
    struct step_watch watch = { .signal_script = signal_script_write(step, task, srun) };
    step_inputs_unset();
    variables_drop(is_of_a_request, NULL);
    setenv("SLURM_JOB_ID", task->block_job_id, 1);
    setenv("SLURM_JOBID", task->block_job_id, 1);
    watch_begin(&watch);
    pid_t pid = watch_fork(&watch);
    if (pid == 0) {
        execv(srun, argv.items);
        fprintf(stderr, SRUN_NAME ": error: cannot run %s: %s\n", srun, strerror(errno));
        _exit(1);
    }
    strings_free(&argv);
    if (pid < 0)
        return error_set(error, errno, "cannot make a process: %s", strerror(errno));
    watch_wait(&watch);
    return exit_code_of(watch.children.items[0].status);
}
