/*
 * Scratch folders that are one task's alone: one within each that the centre gave the block, and a
 * batch script's TMPDIR. Their names are short, since a socket's path must fit in 108 bytes.
 */
#include "providers/worker/recipe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define LONGEST_ROOMY_PATH 40
#define REMOVAL_SECONDS 60

/*
 * Making and removing a folder holds the worker up for longer than all else that a task needs, so
 * within the worker's own, one that is left empty goes to a later task under another name.
 */

static char *spare_path(const struct worker_process *worker)
{
    return xasprintf("%s/spare-%u", worker->scratch, worker->spare_folders);
}

/* NULL if there is none. */
static char *spare_take(const struct worker_task *task)
{
    struct worker_process *worker = task->worker;
    if (!worker->spare_folders)
        return NULL;
    worker->spare_folders--;
    char *spare = spare_path(worker);
    char *path = xasprintf("%s/t%" PRIx64, worker->scratch, task->serial);
    /* A cleaner of /tmp goes by its times. */
    if (rename(spare, path) < 0 || utimensat(AT_FDCWD, path, NULL, 0) < 0)
        string_replace(&path, NULL);
    free(spare);
    return path;
}

/* A default ACL, for one, would reach all that the next task makes. Labels are the system's. */
static bool folder_has_attributes(const char *path)
{
    char names[256];
    ssize_t len = llistxattr(path, names, sizeof names);
    for (ssize_t at = 0; at < len; at += (ssize_t)strlen(names + at) + 1)
        if (!text_starts(names + at, "security."))
            return true;
    return len < 0 && errno != ENOTSUP;
}

static bool folder_is_as_new(const char *path)
{
    struct stat facts;
    if (lstat(path, &facts) < 0 || facts.st_mode != (S_IFDIR | S_IRWXU) ||
        facts.st_gid != getegid() || folder_has_attributes(path))
        return false;
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    int entries = 0;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    return entries == 2;
}

static bool spare_keep(struct worker_process *worker, const struct pair *folder)
{
    if (!text_equal(folder->name, worker->scratch) || !folder_is_as_new(folder->value))
        return false;
    char *spare = spare_path(worker);
    bool is_kept = rename(folder->value, spare) == 0;
    worker->spare_folders += is_kept;
    free(spare);
    return is_kept;
}

static int folder_make(struct worker_task *task, const char *parent, struct error *error)
{
    char *spare = text_equal(parent, task->worker->scratch) ? spare_take(task) : NULL;
    char *path = spare ?: xasprintf("%s/XXXXXX", parent);
    int failure = 0;
    if (spare || mkdtemp(path))
        pairs_set(&task->own_folders, parent, path);
    else
        failure =
            error_set(error, errno, "cannot make a folder in %s: %s", parent, strerror(errno));
    free(path);
    return failure;
}

static int folder_give(struct recipe_draft *draft, const char *variable, const char *parent,
                       struct error *error)
{
    struct pairs *folders = &draft->task->own_folders;
    int failure = pairs_get(folders, parent) ? 0 : folder_make(draft->task, parent, error);
    if (failure)
        return failure;
    const char *others = env_get(&draft->recipe.env, SRUN_FOLDERS_VARIABLE);
    draft_export(draft, SRUN_FOLDERS_VARIABLE "=%s%s%s", others ?: "", others ? " " : "", variable);
    draft_export(draft, "%s=%s", variable, pairs_get(folders, parent));
    return 0;
}

int own_folders_prepare(struct recipe_draft *draft, struct error *error)
{
    const struct worker_process *worker = draft->task->worker;
    const struct job_spec *spec = draft_spec(draft);
    bool wants_tmpdir = spec->sbatch.wanted && !pairs_get(&spec->env, "TMPDIR");
    int failure = 0;
    VEC_FOREACH(folder, &worker->inherited.folders) {
        if (failure || !text_equal(env_get(&draft->recipe.env, folder->name), folder->value))
            continue;
        failure = folder_give(draft, folder->name, folder->value, error);
        wants_tmpdir &= !text_equal(folder->name, "TMPDIR");
    }
    if (failure || !wants_tmpdir)
        return failure;
    /* Other nodes have the folder that the worker's is in, but not the worker's. */
    char *parent = xstrdup(worker->scratch);
    bool is_inside = strlen(parent) <= LONGEST_ROOMY_PATH && !draft->task->start.hosts;
    failure = folder_give(draft, "TMPDIR", is_inside ? parent : dirname(parent), error);
    free(parent);
    return failure;
}

static void removal_work(uv_work_t *work)
{
    free(shell_answer(work->data, REMOVAL_SECONDS));
}

static void removal_done(uv_work_t *work, int status)
{
    free(work->data);
    free(work);
}

/* Its steps made the same folders on its other nodes. */
static void others_clear(const struct worker_task *task)
{
    const char *others = strchr(task->start.hosts, '\n') + 1;
    struct buf command = { 0 }, hosts = { 0 };
    int count = 0;
    for (const char *at = others; *at; at++) {
        count += *at == '\n';
        buf_add(&hosts, *at == '\n' ? "," : at, at[1] ? 1 : 0);
    }
    buf_printf(&command, "srun --overlap --mem=0 --mpi=none -N %d -n %d -w ", count, count);
    buf_add_shell_word(&command, buf_text(&hosts));
    buf_puts(&command, " rm -rf --one-file-system --");
    VEC_FOREACH(folder, &task->own_folders) {
        buf_puts(&command, " ");
        buf_add_shell_word(&command, folder->value);
    }
    uv_work_t *work = xmalloc(sizeof *work);
    work->data = buf_take(&command);
    uv_queue_work(task->worker->loop, work, removal_work, removal_done);
    buf_free(&hosts);
}

void own_folders_discard(struct worker_task *task)
{
    if (task->own_folders.count && task->start.hosts && getenv("SLURM_JOB_ID") &&
        task->worker->leave.phase == LEAVE_NOT_YET)
        others_clear(task);
    VEC_FOREACH(folder, &task->own_folders)
        if (!spare_keep(task->worker, folder) && rmdir(folder->value) < 0)
            scratch_discard(task->worker, xstrdup(folder->value));
    pairs_free(&task->own_folders);
}
