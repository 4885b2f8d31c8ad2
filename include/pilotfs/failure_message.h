/* The line in which a task tells why it failed, and what that shares with other tasks'. */
#ifndef PILOTFS_FAILURE_MESSAGE_H
#define PILOTFS_FAILURE_MESSAGE_H

#include "pilotfs/base.h"

#define FAILURE_TAIL_BYTES 1000 /* of output, in which the message is looked for */

/* Starts the detail of an attempt whose message went to a file. The message follows. */
#define FAILURE_IN_FILE "its output file ends: "

/*
 * The last line of some output, after one just before it that tells of an error. If neither does,
 * NULL unless any will do.
 */
char *failure_message_pick(const char *tail, bool any_will_do);

/* Adds what the message has in common with those of other items. item may be NULL. */
void failure_message_add_pattern(struct buf *out, const char *message, const char *item);

#endif
