/* Finds mounts in the kernel's table, clears stale ones, and explains why one was refused. */
#include "fs/fuse/fuse.h"

#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

int mountpoint_resolve(const char *directory, char **path, struct error *error)
{
    int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, errno, "%s: %m", directory);
    char link[32], target[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t len = readlink(link, target, sizeof target);
    int status = len < 0 ? error_set(error, errno, "%s: %m", link) : 0;
    close(fd);
    if (status == 0)
        *path = xstrndup(target, len);
    return status;
}

/* The kernel writes a blank or a backslash as \ooo. */
static bool field_equals(const char *field, const char *text)
{
    for (; *field; text++) {
        char character = *field++;
        if (character == '\\' && strspn(field, "01234567") >= 3) {
            character = (char)strtol((char[]){ field[0], field[1], field[2], '\0' }, NULL, 8);
            field += 3;
        }
        if (character != *text)
            return false;
    }
    return !*text;
}

struct mount_row {
    dev_t device;
    const char *path; /* escaped */
    bool is_pilotfs;
};

/* "ID PARENT MAJOR:MINOR ROOT PATH OPTIONS... - TYPE ...", as proc(5) has it. */
static bool row_take(char **table, struct mount_row *row)
{
    char *line = strsep(table, "\n"), *fields[5];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    if (!line)
        return false;
    char *colon;
    unsigned major = strtoul(fields[2], &colon, 10);
    *row = (struct mount_row){
        .device = makedev(major, strtoul(colon + (*colon == ':'), NULL, 10)),
        .path = fields[4],
        .is_pilotfs = strstr(line, " - fuse." MOUNT_SUBTYPE " "),
    };
    return true;
}

int mountpoint_find(const char *path, dev_t *device)
{
    struct buf table = { 0 };
    int status = disk_read_file(MOUNT_TABLE, GIB, &table);
    struct mount_row row, top = { 0 };
    for (char *rest = table.data; row_take(&rest, &row);)
        if (field_equals(row.path, path))
            top = row;
    buf_free(&table);
    *device = top.device;
    return status < 0 ? status : top.is_pilotfs;
}

bool mountpoint_is_listed(const char *path)
{
    dev_t unused;
    return mountpoint_find(path, &unused) > 0;
}

int mountpoint_count(dev_t device)
{
    struct buf table = { 0 };
    int status = disk_read_file(MOUNT_TABLE, GIB, &table), count = 0;
    struct mount_row row;
    for (char *rest = table.data; row_take(&rest, &row);)
        count += row.device == device;
    buf_free(&table);
    return status < 0 ? status : count;
}

/* ECONNABORTED is for a mount that died while it was being asked. */
bool mountpoint_is_stale(const char *path)
{
    struct statfs unused;
    return statfs(path, &unused) < 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

static void fusermount_detach(const char *path)
{
    char *argv[] = { "fusermount3", "-uz", "--", (char *)path, NULL };
    pid_t child;
    if (posix_spawnp(&child, argv[0], NULL, NULL, argv, environ) == 0)
        waitpid(child, NULL, 0);
}

int mountpoint_clear(const char *path, struct error *error)
{
    if (geteuid() == 0)
        umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
    else
        fusermount_detach(path);
    if (mountpoint_is_listed(path) && mountpoint_is_stale(path))
        return error_set(error, EBUSY, "cannot clear the stale mount at %s; try fusermount3 -uz",
                         path);
    return 0;
}

/*
 * libfuse tries the system's own, then PATH. Running it would not tell a file that may not be run
 * from a folder of PATH that may not be searched.
 */
static int fusermount_check(struct error *error)
{
    char *folders = xasprintf("/usr/bin:%s", getenv("PATH") ?: "");
    int status = error_set(error, ENOENT,
                           "fusermount3 is not in PATH. Ask the administrator to install the "
                           "package fuse3");
    for (char *rest = folders, *folder; status < 0 && (folder = strsep(&rest, ":"));) {
        char *program = xasprintf("%s/fusermount3", folder);
        if (access(program, X_OK) == 0)
            status = 0;
        else if (status == -ENOENT && access(program, F_OK) == 0)
            status = error_set(error, EACCES,
                               "you may not run %s. Ask the administrator for access, often given "
                               "by the group that owns it, or try another login node",
                               program);
        free(program);
    }
    free(folders);
    return status;
}

static int failure_explain(const char *path, struct error *error)
{
    if (access("/dev/fuse", F_OK) < 0)
        return error_set(error, ENODEV,
                         "this machine has no /dev/fuse. Ask its administrator to run `modprobe "
                         "fuse`, or start the container with --device /dev/fuse");
    if (access("/dev/fuse", R_OK | W_OK) < 0)
        return error_set(error, EACCES,
                         "you may not open /dev/fuse. Ask the administrator to give it mode 0666, "
                         "as most systems do, or try another login node");
    int status = geteuid() == 0 ? 0 : fusermount_check(error);
    if (status < 0)
        return status;
    return error_set(error, EPERM,
                     "FUSE refused to mount on %s. Use a directory that you own on a local disk, "
                     "such as one under /tmp: many machines allow no mounts on NFS, Lustre or "
                     "BeeGFS, though --state may be there. A container needs CAP_SYS_ADMIN",
                     path);
}

int mountpoint_explain_failure(const char *path, struct error *error)
{
    struct error cause;
    int status = failure_explain(path, &cause);
    return error_set(error, -status, "%s. `pilotfs serve` needs no FUSE", cause.text);
}
