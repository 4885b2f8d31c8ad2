/* Hands an srun step to Slurm's own srun. */
#include "providers/worker/srun.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The next srun in PATH that is not this program. */
static char *real_srun_find(void)
{
    struct stat self = { 0 }, other;
    char *folders = xstrdup(getenv("PATH")), *found = NULL;
    stat("/proc/self/exe", &self);
    for (char *rest = folders, *folder; !found && (folder = strsep(&rest, ":"));) {
        char *path = xasprintf("%s/" SRUN_NAME, folder);
        if (stat(path, &other) == 0 && (other.st_ino != self.st_ino || other.st_dev != self.st_dev))
            found = xstrdup(path);
        free(path);
    }
    free(folders);
    return found;
}

static void words_add(struct strings *argv, char *const *words)
{
    for (; words && *words; words++)
        strings_add(argv, *words);
}

/* Later options win, so ours follow the user's. --overlap, as the workers are a step themselves. */
static void placement_add(struct strings *argv, const struct step *step,
                          const struct strings *nodes)
{
    struct buf nodelist = { 0 };
    VEC_FOREACH(host, nodes)
        buf_printf(&nodelist, "%s%s", nodelist.len ? "," : "--nodelist=", *host);
    strings_add(argv, "--overlap");
    *VEC_PUSH(argv) = xasprintf("--nodes=%d", step->nodes);
    *VEC_PUSH(argv) = xasprintf("--ntasks=%d", step->ranks);
    *VEC_PUSH(argv) = buf_take(&nodelist);
}

/*
 * Slurm would choose a step's GPUs among all of the pilot's. So the step of a task that holds only
 * some asks for them all, and each rank first narrows its node's list to the task's part.
 */
static void gpus_add(struct strings *argv, const struct step *step)
{
    const char *part = getenv(SRUN_GPUS_VARIABLE);
    char *self = part && !step->is_multi_prog ? realpath("/proc/self/exe", NULL) : NULL;
    if (!self) {
        words_add(argv, step->gpu_options.items);
        return;
    }
    size_t mask_len = strcspn(part, " ");
    *VEC_PUSH(argv) = self;
    strings_add(argv, RANK_OPTION);
    *VEC_PUSH(argv) = xstrndup(part, mask_len);
    /* For a Slurm that does not manage GPUs, and so leaves the variable as it is. */
    setenv("CUDA_VISIBLE_DEVICES", part + mask_len + strspn(part + mask_len, " "), 1);
}

int step_run_by_slurm(const struct step *step, const char *pilot_job_id,
                      const struct strings *nodes, struct error *error)
{
    char *path = real_srun_find();
    if (!path)
        return error_set(error, ENOENT, "Slurm's own srun is not in PATH");
    struct strings argv = { 0 };
    strings_add(&argv, SRUN_NAME);
    words_add(&argv, step->options.items);
    placement_add(&argv, step, nodes);
    gpus_add(&argv, step);
    words_add(&argv, step->program);
    setenv("SLURM_JOB_ID", pilot_job_id, 1);
    setenv("SLURM_JOBID", pilot_job_id, 1);
    unsetenv("SLURM_NTASKS_PER_NODE");
    execv(path, argv.items);
    int failure = error_set(error, errno, "cannot run %s: %s", path, strerror(errno));
    strings_free(&argv);
    free(path);
    return failure;
}
