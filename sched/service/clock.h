/*
 * The core's clock goes by the machine's uptime, so no step of the wall clock reaches it. It starts
 * at the wall clock's time when a state directory is first mounted, and the file `clock` carries it
 * from one mount to the next. Times are turned into the wall clock's only to be shown.
 */
#ifndef PILOTFS_SERVICE_CLOCK_H
#define PILOTFS_SERVICE_CLOCK_H

#include "pilotfs/service.h"

struct timeline *timeline_open(const char *state_directory); /* waits for the disk */
void timeline_free(struct timeline *timeline);

/* Once the core is restored. It waits for the disk. */
void timeline_resume(struct timeline *timeline, const struct core *core);

/* Whether the wall clock has another time than the core. */
bool timeline_is_apart(const struct timeline *timeline);

#endif
