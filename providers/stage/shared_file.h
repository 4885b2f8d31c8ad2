/* A file that several tasks of one run, on any nodes, add their output to. */
#ifndef PROVIDERS_LINK_SHARED_FILE_H
#define PROVIDERS_LINK_SHARED_FILE_H

#include "pilotfs/base.h"

#include <fcntl.h>

#define SHARED_FILE_FLAGS (O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* Starts the name of a shared file's note, where that cannot be an extended attribute. */
#define SHARED_NOTE_PREFIX ".pilotfs-runs-"

struct sharer {
    const char *job;
    int64_t begun_ms;     /* on the core's clock, so it names the run for good */
    int64_t submitted_ms; /* the same moment on the wall clock */
};

/* Waits for the file's turn, which is needed to begin it or to write to it. */
void shared_file_take(int fd);
void shared_file_release(int fd);

/*
 * Empties the file for the first task of a run, unless another job is adding to it. path leads to
 * it from folder. Returns 0 or a negative errno.
 */
int shared_file_begin(int fd, int folder, const char *path, const struct sharer *run);

#endif
