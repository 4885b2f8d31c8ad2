/* A directory as a mount point: whether pilotfs is on it, and how to clear what a crash left. */
#ifndef FS_MOUNTPOINT_H
#define FS_MOUNTPOINT_H

#include "pilotfs/base.h"

#include <sys/types.h>

#define MOUNT_SUBTYPE "pilotfs"
#define MOUNT_TABLE "/proc/self/mountinfo"

/* As realpath, which a stale mount would fail. The caller frees *path. */
int mountpoint_resolve(const char *directory, char **path, struct error *error);

/*
 * These ask the kernel's table, and so never wait for the mount. Paths from here on are resolved.
 * A negative errno means that the table could not be read.
 */
int mountpoint_find(const char *path, dev_t *device); /* 1 if pilotfs is on top there, else 0 */
int mountpoint_count(dev_t device);                   /* of the places where it is mounted */
bool mountpoint_is_listed(const char *path);          /* whether it is known to be on top */

bool mountpoint_is_stale(const char *path);
int mountpoint_clear(const char *path, struct error *error);

/* Says what to do about a mount that libfuse could not make. Returns a negative errno. */
int mountpoint_explain_failure(const char *path, struct error *error);

#endif
