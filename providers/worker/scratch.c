/* The worker's own folder: scripts, host files, spilled output, and the folders of tasks. */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <errno.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define TICK_NS (20 * MILLISECOND_NS) /* more than the kernel's, by which it dates files */
#define MEND_INTERVAL_MS 100          /* for the folders within, while the folder shows no change */

#ifndef XFS_SUPER_MAGIC /* before Linux 4.20 */
#define XFS_SUPER_MAGIC 0x58465342
#endif

int scratch_make_folder(const char *path, struct error *error)
{
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_set(error, errno, "cannot make the folder %s: %s", path, strerror(errno));
    return 0;
}

static bool entry_exists(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0;
}

int scratch_provide(const char *path, struct bytes text, int mode, struct error *error)
{
    int failure = entry_exists(path) ? 0 : file_create(path, text, mode);
    if (!failure)
        return 0;
    unlink(path);
    return error_set(error, -failure, "cannot write %s: %s", path, strerror(-failure));
}

/* A relative work_directory is in the home directory, as it is for ssh. */
static char *parent_choose(const struct welcome *site, const char *home)
{
    const char *work = site->shared_filesystem ? NULL : site->work_directory;
    const char *temporary = getenv("TMPDIR");
    if (!work)
        return xstrdup(temporary && *temporary == '/' ? temporary : "/tmp");
    if (*work == '/')
        return xstrdup(work);
    bool has_tilde = work[0] == '~' && (work[1] == '/' || !work[1]);
    return xasprintf("%s/%s", home ? home : "", work + has_tilde);
}

static int folder_renew(const char *path, struct error *error)
{
    char *parent = xstrdup(path);
    int failure = disk_make_dirs(dirname(parent), 0700);
    free(parent);
    if (!failure && mkdir(path, 0700) < 0)
        failure = -errno;
    if (failure)
        return error_set(error, -failure, "cannot make %s again: %s", path, strerror(-failure));
    return 0;
}

static int64_t changed_ns_of(const struct stat *facts)
{
    return facts->st_ctim.tv_sec * SECOND_NS + facts->st_ctim.tv_nsec;
}

/* Once its name is known, another user could make a folder of that name in /tmp. */
static int scratch_reclaim(const char *scratch, int64_t *changed_ns, struct error *error)
{
    struct stat facts;
    if (lstat(scratch, &facts) < 0)
        return folder_renew(scratch, error);
    if (!S_ISDIR(facts.st_mode) || facts.st_uid != geteuid())
        return error_set(error, EPERM, "the worker's folder %s is no longer its own", scratch);
    *changed_ns = changed_ns_of(&facts);
    return 0;
}

/*
 * A module for Slurm puts the real commands first in PATH, and a profile may set that anew. So bash
 * is told to pass over all others of their names, and where to look if it then finds none.
 */
static const char bash_start[] =
    "if {\n"
    "    _pilotfs_commands=${BASH_SOURCE%/*}\n"
    "    EXECIGNORE='*[!m]/srun:*[!m]/sbcast'\n"
    "    [ ! -x \"$_pilotfs_commands/sbatch\" ] ||\n"
    "        EXECIGNORE+=':*[!m]/sbatch:*[!m]/squeue:*[!m]/sacct:*[!m]/scancel:*[!m]/scontrol'\n"
    "    export SLURM_TASK_PID=${SLURM_TASK_PID-$$}\n"
    "    declare -F command_not_found_handle >&2 || command_not_found_handle() {\n"
    "        [ ! -x \"$_pilotfs_commands/${1:-none}\" ] || exec \"$_pilotfs_commands/$@\"\n"
    "        echo \"${BASH_SOURCE[1]-$0}: line $BASH_LINENO: $1: command not found\" >&2\n"
    "        return 127\n"
    "    }\n"
    "    [ -r \"${" USERS_BASH_ENV "-}\" ]\n"
    "} 2>/dev/null; then . \"$" USERS_BASH_ENV "\"; fi\n";

static int link_make(const char *folder, const char *name, const char *target, struct error *error)
{
    char *link = xasprintf("%s/%s", folder, name);
    int failure =
        symlink(target, link) < 0 && errno != EEXIST
            ? error_set(error, errno, "cannot make the link %s: %s", link, strerror(errno))
            : 0;
    free(link);
    return failure;
}

/* This program's links lead through /proc, so they hold when its file is replaced or removed. */
static int slurm_commands_install(const char *scratch, struct error *error)
{
    static const char *const clients[] = { "sbatch", "squeue", "sacct", "scancel", "scontrol" };
    char pid[16] = ""; /* as /proc knows it, which may be of another pid namespace */
    if (readlink("/proc/self", pid, sizeof pid - 1) < 0)
        return error_set(error, errno, "cannot read /proc/self: %s", strerror(errno));
    char *folder = xasprintf("%s/" SLURM_FOLDER, scratch), *self = xasprintf("/proc/%s/exe", pid);
    char *start = xasprintf("%s/" BASH_START_FILE, scratch);
    int failure = scratch_make_folder(folder, error)
                      ?: scratch_provide(start, bytes_of(bash_start), 0600, error);
    for (size_t i = 0; i < COUNT_OF(clients) && !failure; i++)
        failure = link_make(folder, clients[i], "../" PROGRAM_FOLDER "/pilotfs", error);
    failure = failure ?: link_make(folder, SBCAST_NAME, self, error)
                  ?: link_make(folder, SRUN_NAME, self, error);
    free(start);
    free(self);
    free(folder);
    return failure;
}

/* A second change would not show within the same tick, or where times are whole seconds. */
static void sight_note(struct worker_process *worker, int64_t changed_ns)
{
    struct scratch_sight *sight = &worker->scratch_sight;
    bool is_settled = sight->is_local && changed_ns % SECOND_NS &&
                      changed_ns + TICK_NS < clock_read_ms(CLOCK_REALTIME) * MILLISECOND_NS;
    sight->changed_ns = is_settled ? changed_ns : 0;
    sight->since_serial = worker->task_count;
}

bool scratch_is_as_at_start(const struct worker_task *task)
{
    const struct scratch_sight *sight = &task->worker->scratch_sight;
    struct stat facts;
    return sight->changed_ns && task->serial >= sight->since_serial &&
           lstat(task->worker->scratch, &facts) == 0 && changed_ns_of(&facts) == sight->changed_ns;
}

int scratch_mend(struct worker_process *worker, struct error *error)
{
    struct scratch_sight *sight = &worker->scratch_sight;
    int64_t changed_ns = 0;
    int failure = scratch_reclaim(worker->scratch, &changed_ns, error);
    if (!changed_ns || changed_ns != sight->changed_ns)
        sight_note(worker, changed_ns);
    else if (uv_now(worker->loop) < sight->mended_ms + MEND_INTERVAL_MS)
        return 0;
    char *link = xasprintf("%s/" SLURM_FOLDER "/" SRUN_NAME, worker->scratch);
    if (!failure && !entry_exists(link))
        failure = commands_install(worker->scratch, error)
                      ?: slurm_commands_install(worker->scratch, error);
    sight->mended_ms = failure ? 0 : uv_now(worker->loop);
    free(link);
    return failure;
}

static bool folder_is_local(const char *path)
{
    struct statfs facts;
    uint32_t type = statfs(path, &facts) == 0 ? (uint32_t)facts.f_type : 0;
    return type == TMPFS_MAGIC || type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC ||
           type == BTRFS_SUPER_MAGIC || type == OVERLAYFS_SUPER_MAGIC;
}

int scratch_create(struct worker_process *worker, struct error *error)
{
    char *parent = parent_choose(&worker->site, worker->node.home);
    char *path = xasprintf("%s/pilotfs-XXXXXX", parent);
    int failure = disk_make_dirs(parent, 0700);
    if (!failure && !mkdtemp(path))
        failure = -errno;
    worker->scratch_sight.is_local = folder_is_local(path);
    if (!failure)
        worker->scratch = xstrdup(path);
    else
        failure = error_set(error, -failure,
                            "cannot make a folder in %s: %s; set TMPDIR in the site's setup, or "
                            "its work_directory if it has no shared file system",
                            parent, strerror(-failure));
    free(path);
    free(parent);
    return failure;
}

static void discard_work(uv_work_t *work)
{
    folder_remove(work->data);
}

static void discard_done(uv_work_t *work, int status)
{
    free(work->data);
    free(work);
}

void scratch_discard(struct worker_process *worker, char *folder)
{
    uv_work_t *work = xmalloc(sizeof *work);
    work->data = folder;
    uv_queue_work(worker->loop, work, discard_work, discard_done);
}
