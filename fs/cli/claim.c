/* Makes and checks the two directories of a mount, and clears what an earlier one left. */
#include "fs/cli/claim.h"

#include "fs/cli/states.h"
#include "fs/fuse/fuse.h"
#include "pilotfs/store.h"
#include "sched/base/disk.h"
#include "sched/base/fence.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define HOLDER_PATIENCE_MS (10 * SECOND_MS)
#define STOP_PATIENCE_MS MINUTE_MS /* a stop may wait for the batch system */
#define HOLDER_POLL_MS 20

static char *path_made_absolute(const char *path)
{
    char cwd[PATH_MAX];
    return path[0] != '/' && getcwd(cwd, sizeof cwd) ? xasprintf("%s/%s", cwd, path)
                                                     : xstrdup(path);
}

static int directories_make(const char *path, struct error *error)
{
    int status = disk_make_dirs(path, S_IRWXU);
    return status < 0 ? error_set(error, -status, "cannot make %s: %s", path, strerror(-status))
                      : 0;
}

static int resolve_state(struct claim *claim, const char *path, struct error *error)
{
    int status = path_in_mount(path, claim->mount_path) ? -EXDEV : directories_make(path, error);
    if (status == 0)
        status = path_resolve_outside(path, claim->mount_path, &claim->state_directory);
    else if (status != -EXDEV)
        return status;
    if (status == -EXDEV)
        return error_set(error, EXDEV,
                         "the mount would hide its own state directory, %s; mount on an empty "
                         "directory, or give --state",
                         path);
    return status < 0 ? error_set(error, -status, "%s: %s", path, strerror(-status)) : 0;
}

static int prepare_state(struct claim *claim, const char *state_option, struct error *error)
{
    char *path =
        state_option ? path_made_absolute(state_option) : state_default_for(claim->mount_path);
    int status = path ? resolve_state(claim, path, error)
                      : error_set(error, ENOENT, "you have no home directory; give --state DIR");
    free(path);
    return status;
}

static int check_program_outside(const char *mount_path, struct error *error)
{
    char program[PATH_MAX];
    size_t size = sizeof program;
    if (uv_exepath(program, &size) == 0 && path_in_mount(program, mount_path))
        return error_set(error, EXDEV, "the mount would hide %s; mount on an empty directory",
                         program);
    return 0;
}

/* After fusermount3 -u, the last mount of this path takes a moment to let go of the state. */
static void await_last_holder(const struct claim *claim)
{
    struct state_glance last;
    struct error unused;
    for (int64_t waited_ms = 0; waited_ms < STOP_PATIENCE_MS; waited_ms += HOLDER_POLL_MS) {
        if (state_glance(claim->state_directory, &last, &unused) < 0 || !last.is_mounted ||
            !last.is_local || strcmp(last.mount_path, claim->mount_path) != 0)
            return;
        uv_sleep(HOLDER_POLL_MS);
    }
}

/*
 * Commands that start together, as from two shells' start-up files, would mount on top of each
 * other. Where a file system has no locks, or one is held for too long, the lease still guards the
 * state.
 */
static void await_turn(struct claim *claim)
{
    claim->turn_fd = open(claim->state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int64_t waited_ms = 0; waited_ms < HOLDER_PATIENCE_MS; waited_ms += HOLDER_POLL_MS) {
        if (flock(claim->turn_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return;
        uv_sleep(HOLDER_POLL_MS);
    }
}

static int clear_mount_path(const char *path, struct error *error)
{
    int status = 0;
    while (status == 0 && mountpoint_is_listed(path))
        status = mountpoint_is_stale(path) ? mountpoint_clear(path, error)
                                           : error_set(error, EBUSY, "%s is mounted already", path);
    return status;
}

int claim_take(struct claim *claim, const char *directory, const char *state_option,
               struct error *error)
{
    *claim = (struct claim){ .turn_fd = -1 };
    int status = directories_make(directory, error);
    status = status ?: mountpoint_resolve(directory, &claim->mount_path, error);
    status = status ?: check_program_outside(claim->mount_path, error);
    status = status ?: prepare_state(claim, state_option, error);
    if (status < 0)
        return status;
    await_turn(claim);
    status = clear_mount_path(claim->mount_path, error);
    if (status == 0)
        await_last_holder(claim);
    return status;
}

void claim_end_turn(struct claim *claim)
{
    if (claim->turn_fd >= 0)
        close(claim->turn_fd);
    claim->turn_fd = -1;
}

void claim_free(struct claim *claim)
{
    claim_end_turn(claim);
    free(claim->mount_path);
    free(claim->state_directory);
}
