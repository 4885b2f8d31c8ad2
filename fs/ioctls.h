/* What the pilotfs command asks of a mount beyond its files. These are no public interface. */
#ifndef FS_IOCTLS_H
#define FS_IOCTLS_H

#include "pilotfs/base.h"

#include <sys/ioctl.h>

/* On the root. A stop is answered when all is on disk, just before the process ends. */
#define IOCTL_GET_PID _IOR('p', 0xf0, int32_t)
#define IOCTL_STOP _IOWR('p', 0xf1, struct stop_order)

struct stop_order {
    uint32_t cancel;
    int32_t status; /* these two are the answer */
    struct error error;
};

/*
 * On a draft: a further piece of "KEY\0VALUE\0" pairs, which are to win over its text. No job's key
 * starts with a slash. That of the slash alone gives the NAME of the submitted file, and "/OTHER"
 * the job that the file OTHER of the same command has become.
 */
#define CHANGE_FILE_MARK "/"
#define IOCTL_ADD_CHANGES _IOW('p', 0xf2, struct changes_piece)

struct changes_piece {
    uint32_t len;
    char data[4092];
};

#endif
