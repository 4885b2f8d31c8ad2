/*
 * Copies one of a task's streams to a file that other tasks write too. The task has only a pipe, so
 * not even its `>/dev/stdout` can empty the file, and its lines are not mixed with theirs.
 */
#ifndef WORKER_SCRIBE_H
#define WORKER_SCRIBE_H

#include "providers/worker/shepherd.h"

/* Zero is closed. */
struct scribe {
    char *path;
    int file;
    struct buf line; /* the start of one whose end has not come */
    int failure;     /* the first, as a negative errno */
};

/* Leaves it closed if the path is a device or a named pipe, which the task opens for itself. */
int scribe_open(struct scribe *scribe, const struct recipe *recipe, int stream,
                struct error *error);
bool scribes_have_one_file(const struct scribe *a, const struct scribe *b);

/* Takes all that is in the pipe now. */
void scribe_read(struct scribe *scribe, int pipe);

/* Fails if any output could not be written. */
int scribe_close(struct scribe *scribe, struct error *error);

#endif
