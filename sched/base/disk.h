/* Blocking work on files. A failure is a negative errno. None is for the mount's loop. */
#ifndef SCHED_BASE_DISK_H
#define SCHED_BASE_DISK_H

#include <sys/types.h>

#include "pilotfs/base.h"

int disk_write_at(int fd, struct bytes data, int64_t offset);

/* Adds len bytes to out, or fewer where the file ends. */
int disk_read_at(int fd, size_t len, int64_t offset, struct buf *out);

/* Both add all that is left of a file, which may be a pipe; -EFBIG if that is more than limit. */
int disk_read_rest(int fd, size_t limit, struct buf *out);
int disk_read_file(const char *path, size_t limit, struct buf *out);

/* Puts a file of mode 0600 in place, whole and synced. One that is the same already is left. */
int disk_replace_file(const char *path, struct bytes data);

/* Makes the names in the folder that holds path survive a power cut. */
int disk_sync_parent(const char *path);

/* Gives a descriptor of a new file in folder that has no name, or a negative errno. */
int disk_open_unnamed(const char *folder);

int disk_make_dirs(const char *path, mode_t mode); /* as mkdir -p */

#endif
