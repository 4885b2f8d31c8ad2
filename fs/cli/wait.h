/* Waiting for jobs, for `pilotfs wait` and `pilotfs submit --wait`. */
#ifndef FS_CMD_WAIT_H
#define FS_CMD_WAIT_H

#include "pilotfs/base.h"

#define MOUNT_IS_GONE "the mount has stopped; `pilotfs mount` takes its jobs up again"

/* The value of --timeout: a duration, or a bare number of seconds. Says what is wrong with it. */
bool timeout_parse(const char *text, int64_t *timeout_ms);

/* Gives the exit status. Without a limit, timeout_ms is NEVER_MS. */
int jobs_await(char **directories, size_t count, int64_t timeout_ms);

#endif
