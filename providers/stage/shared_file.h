/* A file that several tasks of one run, on any nodes, add their output to. */
#ifndef PROVIDERS_LINK_SHARED_FILE_H
#define PROVIDERS_LINK_SHARED_FILE_H

#include "pilotfs/base.h"

#include <fcntl.h>

#define SHARED_FILE_FLAGS (O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/*
 * Waits for the file's turn, and empties it if it was last written before since_ms. Write to it,
 * then release it, even if this failed. Returns 0 or a negative errno.
 */
int shared_file_take(int fd, int64_t since_ms);
void shared_file_release(int fd, int64_t since_ms);

#endif
