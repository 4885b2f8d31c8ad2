/* The tree as a FUSE mount: running one, finding one, and what a command can ask of one. */
#ifndef FS_FUSE_FUSE_H
#define FS_FUSE_FUSE_H

#include "pilotfs/service.h"

#include <sys/ioctl.h>

/* ---- One life of a mount: FUSE and the service on one loop, from mounting to a clean stop ---- */

struct session_options {
    struct service_options service; /* but for its loop */
    struct pairs sites;             /* to add or update: a name, and valid text */

    /* Called once, when all is in place and the mount is about to answer. */
    void (*ready)(void *context);
    void *context;
};

/* Returns when the mount has stopped, or could not start. If a thread hangs, it exits instead. */
int session_run(const struct session_options *options, struct error *error);

/* ---- A directory as a mount point ---- */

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

/* ---- What the pilotfs command asks of a mount beyond its files. No public interface ---- */

/* On the root. A stop is answered when all is on disk, just before the process ends. */
#define IOCTL_GET_PID _IOR('p', 0xf0, int32_t)
#define IOCTL_STOP _IOWR('p', 0xf1, struct stop_order)

struct stop_order {
    uint32_t cancel;
    int32_t status; /* these two are the answer */
    struct error error;
};

/* On a draft: see tree_add_changes. */
#define IOCTL_ADD_CHANGES _IOW('p', 0xf2, struct changes_piece)

struct changes_piece {
    uint32_t len;
    char data[4092];
};

#endif
