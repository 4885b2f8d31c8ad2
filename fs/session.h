/* One life of a mount: FUSE and the service on one loop, from mounting to a clean stop. */
#ifndef FS_SESSION_H
#define FS_SESSION_H

#include "pilotfs/service.h"

struct session_options {
    struct service_options service; /* but for its loop */
    struct pairs sites;             /* to add or update: a name, and valid text */

    /* Called once, when all is in place and the mount is about to answer. */
    void (*ready)(void *context);
    void *context;
};

/* Returns when the mount has stopped, or could not start. If a thread hangs, it exits instead. */
int session_run(const struct session_options *options, struct error *error);

#endif
