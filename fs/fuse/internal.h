/* What the files of the FUSE transport share. */
#ifndef FS_FUSE_INTERNAL_H
#define FS_FUSE_INTERNAL_H

#include "fs/fuse/fuse.h"
#include "fs/tree/tree.h"

#include <fuse_lowlevel.h>

/* ---- requests.c ---- */

/* The user data of a FUSE session. */
struct mounted_tree {
    struct tree *tree;
    void (*on_stop_order)(struct mounted_tree *mounted, fuse_req_t req, bool cancel);
};

extern const struct fuse_lowlevel_ops kernel_ops;

/* ---- process.c: the questions of struct transport, answered from /proc ---- */

/* FUSE names the thread that made a request, and gives 0 for one in another pid namespace. */
int64_t caller_process(void *req);
uint64_t caller_process_number(void *req);
bool caller_is_killed(void *req);

/* It fails, and leaves origin empty, if what /proc does not hide cannot be read. */
int caller_origin(void *req, struct origin *origin, struct error *error);

#endif
