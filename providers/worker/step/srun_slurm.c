/* Hands an srun step to Slurm's own srun. */
#include "providers/worker/step/srun.h"

#include "pilotfs/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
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

/* A path by which the step's nodes can run this program, or NULL. */
static char *self_find(const struct strings *nodes)
{
    char *path;
    if (nodes->count == 1 && text_equal(nodes->items[0], getenv("SLURMD_NODENAME"))) {
        /* The link that this was started by leads to the worker's own copy, whatever became of its
         * file. */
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

/*
 * Slurm would choose a step's GPUs among all of the pilot's. So the step of a task that holds only
 * some asks for them all, and each rank first narrows its node's list to the task's part.
 */
static int gpus_add(struct strings *argv, const struct step *step, const struct strings *nodes,
                    struct error *error)
{
    const char *part = getenv(SRUN_GPUS_VARIABLE);
    if (!part) {
        words_add(argv, step->gpu_options.items);
        return 0;
    }
    if (step->is_multi_prog && strtoull(part, NULL, 10))
        return error_set(error, ENOTSUP,
                         "--multi-prog would use other tasks' GPUs: ask for all of a node's GPUs, "
                         "or run one script that chooses by $SLURM_PROCID");
    if (step->is_multi_prog) {
        strings_add(argv, "--gres=none");
        return 0;
    }
    char *self = self_find(nodes);
    if (!self)
        return error_set(error, ENOENT,
                         "pilotfs-worker has been removed, and other nodes need it to keep this "
                         "step to the task's GPUs");
    size_t mask_len = strcspn(part, " ");
    *VEC_PUSH(argv) = self;
    strings_add(argv, RANK_OPTION);
    *VEC_PUSH(argv) = xstrndup(part, mask_len);
    /* For a Slurm that does not manage GPUs, and so leaves the variable as it is. */
    setenv("CUDA_VISIBLE_DEVICES", part + mask_len + strspn(part + mask_len, " "), 1);
    return 0;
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
    int failure = gpus_add(&argv, step, nodes, error);
    words_add(&argv, step->program);
    setenv("SLURM_JOB_ID", pilot_job_id, 1);
    setenv("SLURM_JOBID", pilot_job_id, 1);
    unsetenv("SLURM_NTASKS_PER_NODE");
    if (!failure && execv(path, argv.items) < 0)
        failure = error_set(error, errno, "cannot run %s: %s", path, strerror(errno));
    strings_free(&argv);
    free(path);
    return failure;
}
