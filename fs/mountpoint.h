/* A directory as a mount point: whether pilotfs is on it, and how to clear what a crash left. */
#ifndef FS_MOUNTPOINT_H
#define FS_MOUNTPOINT_H

#include "pilotfs/base.h"

#define MOUNT_SUBTYPE "pilotfs"

/* As realpath, which a stale mount would fail. The caller frees *path. */
int mountpoint_resolve(const char *directory, char **path, struct error *error);

/* These take a resolved path. Only the first never waits for the mount. */
bool mountpoint_is_listed(const char *path);
bool mountpoint_is_stale(const char *path);
int mountpoint_clear(const char *path, struct error *error);

/* Says what to do about a mount that libfuse could not make. Returns a negative errno. */
int mountpoint_explain_failure(const char *path, struct error *error);

#endif
