/* Turns a recipe into a process. */
#ifndef WORKER_SPAWN_H
#define WORKER_SPAWN_H

#include "providers/worker/shepherd.h"

#include <sys/types.h>

/* Where a shell is found even if the task's PATH has none. */
#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin"

/* As the path of stderr, makes it a copy of stdout. No real path is empty. */
#define OUTPUT_AS_STDOUT ""

/* Why a process could not become its task. */
struct spawn_failure {
    int code; /* a negative errno, or 0 */
    struct error error;
};

/*
 * Returns the pid of the leader of a new process group, or a negative errno. pipes are the write
 * ends for the streams that are captured. A process that cannot become the task exits, and leaves
 * the cause in *failure, which must be in memory that is shared across fork.
 */
pid_t spawn_task(const struct recipe *recipe, const int pipes[OUTPUT_COUNT],
                 struct spawn_failure *failure);

#endif
