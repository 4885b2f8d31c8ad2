/* The options of `pilotfs simulate` that say what job and site files cannot. */
#ifndef FS_CMD_ASSUME_H
#define FS_CMD_ASSUME_H

#include "pilotfs/virtual.h"

enum assumption {
    ASSUME_QUEUE_WAIT,
    ASSUME_WAIT_PER_HOUR,
    ASSUME_STARTUP,
    ASSUME_TASK_TIME,
    ASSUME_CPUS,
    ASSUME_MEMORY,
    ASSUME_GPUS,
};
#define ASSUMPTION_COUNT (ASSUME_GPUS + 1)

struct assumptions assumptions_default(void);
int assume(struct assumptions *assumed, enum assumption what, const char *text,
           struct error *error);
void assumptions_free(struct assumptions *assumed);

#endif
