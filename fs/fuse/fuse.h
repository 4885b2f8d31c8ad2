/* The tree as a FUSE mount: running one, finding one, and what a command can ask of one. */
#ifndef FS_FUSE_FUSE_H
#define FS_FUSE_FUSE_H

#include "fs/remote/remote.h"
#include "fs/session/session.h"

#include <sys/ioctl.h>

/* ---- One life of a mount. Each returns when it has stopped, or could not start. ---- */

int mount_run(struct session_options *options, struct error *error); /* a session, with FUSE */

/* The tree of a scheduler that runs elsewhere. Of the options it takes the two paths, and ready. */
int attached_run(const struct session_options *options, struct error *error);

/* ---- A directory as a mount point ---- */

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

/* ---- What the pilotfs command asks of a mount beyond its files. No public interface ---- */

/* On the root. A stop is answered when all is on disk, just before the process ends;
 * or with -EALREADY if an attached mount refuses it. */
#define IOCTL_GET_PID _IOR('p', 0xf0, int32_t)
#define IOCTL_STOP _IOWR('p', 0xf1, struct stop_order)

struct stop_order {
    uint32_t cancel;
    int32_t status; /* these two are the answer */
    struct error error;
};

#endif
