/* One life of a scheduler: the service, the tree and its transports on one loop, to a clean stop.
 */
#ifndef FS_SESSION_SESSION_H
#define FS_SESSION_SESSION_H

#include "fs/remote/server.h"

struct session;

/* A transport beside the link. Each is called once, in this order; but only end is sure to be. */
struct session_mount {
    void (*open)(struct session_mount *mount, struct session *session, uv_loop_t *loop,
                 struct tree *tree, struct server *server);
    void (*start)(struct session_mount *mount);      /* to take requests */
    void (*serve_last)(struct session_mount *mount); /* those that are on their way */
    void (*close)(struct session_mount *mount);      /* to take no more, and close its handles */
    void (*end)(struct session_mount *mount, int status, const struct error *error);
};

struct session_options {
    struct service_options service; /* but for its loop */
    struct pairs sites;             /* to add or update: a name, and valid text */
    struct session_mount *mount;    /* may be NULL */

    /* Called once, when all is in place and it is about to answer. */
    void (*ready)(void *context);
    void *context;
};

/* Returns when it has stopped, or could not start. If a thread hangs, it exits instead. */
int session_run(const struct session_options *options, struct error *error);

/* are_files_closed is as for tree_close. With cancel, every job and block ends too. */
void session_stop(struct session *session, bool are_files_closed, bool cancel);

#endif
