/* What the files of the FUSE transport share. */
#ifndef FS_FUSE_INTERNAL_H
#define FS_FUSE_INTERNAL_H

#include "fs/fuse/fuse.h"
#include "fs/remote/calls.h"
#include "fs/remote/server.h"

#include <bsd/sys/queue.h>
#include <fuse_lowlevel.h>

/* ---- kernel.c ---- */

struct kernel_link {
    struct fuse_session *fuse;
    const char *path;
    dev_t device; /* 0 if it is not known */
    struct fuse_buf request;
};

int kernel_mount(struct kernel_link *kernel, const char *path, const char *state_directory,
                 const struct fuse_lowlevel_ops *ops, void *context, struct error *error);
void kernel_unmount(struct kernel_link *kernel);
void kernel_free(struct kernel_link *kernel);

/* ---- requests.c ---- */

/* The user data of a FUSE session. */
struct mounted_tree {
    struct tree *tree;
    void (*on_stop_order)(struct mounted_tree *mounted, fuse_req_t req, bool cancel);
    struct server *server;
    struct fuse_session *fuse;
    LIST_HEAD(, exchange) exchanges;
};

extern const struct fuse_lowlevel_ops kernel_ops;

/* What an attached mount has in common with the scheduler's own. */
struct readdir_page {
    fuse_req_t req;
    char *data;
    size_t used, size;
};

void op_init(void *context, struct fuse_conn_info *connection);
int setattr_fields(const struct stat *wanted, int to_set, struct file_facts *file); /* SET_* */
bool page_add(void *page, const char *name, const struct stat *kind, uint64_t cookie);
bool listing_is_spared(fuse_req_t req, fuse_ino_t inode, off_t offset); /* and so is answered */
bool reply_entry(fuse_req_t req, const struct stat *attributes, bool is_fixed);
bool reply_file(fuse_req_t req, void *file, const struct stat *created, bool needs_flush);
void reply_pid(fuse_req_t req);
void reply_stopped(fuse_req_t req, int status, const struct error *error);

/* ---- cache.c ---- */

void cache_start(struct mounted_tree *mounted, struct fuse_conn_info *connection);

/* Each is false if the kernel may not keep the inode, and has then done nothing. */
bool cache_entry(struct tree *tree, uint64_t inode, struct fuse_entry_param *entry);
bool cache_reply_attributes(fuse_req_t req, uint64_t inode);
bool cache_fill(struct mounted_tree *mounted, struct handle *handle); /* before it is opened */

void cache_listing(struct tree *tree, uint64_t inode, struct fuse_file_info *info);
tree_entry_fn cache_page_add; /* as page_add, for READDIRPLUS */

/* Has the kernel pass the answer to a stat that is under way on, without taking it for itself. */
void cache_shield(struct mounted_tree *mounted, uint64_t inode);

/* ---- exchange.c ---- */

void exchange_serve(fuse_req_t req, const struct handle *handle, const struct exchange_piece *in);
void exchanges_end(struct mounted_tree *mounted, const struct handle *handle); /* NULL: all */

/* ---- process.c: the questions of struct transport, answered from /proc ---- */

/* FUSE names the thread that made a request, and gives 0 for one in another pid namespace. */
int64_t caller_process(void *req);
uint64_t caller_process_number(void *req);
bool caller_is_killed(void *req);
bool caller_only_removes(void *req); /* it is rm, and asks nobody what to keep */

/* It fails, and leaves origin empty, if what /proc does not hide cannot be read. */
int caller_origin(void *req, struct origin *origin, struct error *error);

#endif
