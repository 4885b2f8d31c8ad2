/* The state that the FUSE operations share, and the operations, by the file that holds them. */
#ifndef FS_FILESYSTEM_H
#define FS_FILESYSTEM_H

#include "fs/inodes.h"
#include "fs/text.h"

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <fuse_lowlevel.h>

/* An open file. Each kind embeds one. */
struct handle {
    const struct handle_ops *ops;
    struct filesystem *fs;
    fuse_ino_t inode;
    LIST_ENTRY(handle) link;
};

#define AT_END SIZE_MAX /* the offset of a write that appends */

/* Each replies to req, now or later. All but read and release may be NULL. */
struct handle_ops {
    void (*read)(struct handle *handle, fuse_req_t req, size_t offset, size_t len);
    void (*write)(struct handle *handle, fuse_req_t req, size_t offset, struct bytes data);
    void (*flush)(struct handle *handle, fuse_req_t req);
    void (*fsync)(struct handle *handle, fuse_req_t req);
    void (*release)(struct handle *handle); /* frees it */
};

/* A folder that users write to: jobs/ or sites/. */
struct inbox {
    const struct inbox_ops *ops;
    struct filesystem *fs;
    RB_HEAD(upload_tree, upload) by_id;
    struct upload *by_name;

    /* The rename that is under way, if upload is set. The kernel makes one a folder at a time. */
    struct {
        struct upload *upload;
        char new_name[NAME_MAX + 1];
    } renaming;
};

/* The snapshot that a thread's last stat was answered from, kept for the open that may follow. */
struct glimpse {
    pid_t thread;
    fuse_ino_t inode;
    uint64_t stamp, taken_ms;
    struct snapshot *snapshot;
};

struct filesystem {
    struct service *service;
    const struct core *core;
    struct views *views;
    struct inodes inodes;
    uid_t uid;
    gid_t gid;
    int64_t changed_ms; /* the time of the folders that keep none of their own */
    LIST_HEAD(, handle) handles;
    LIST_HEAD(, waiter) waiters;

    struct glimpse glimpses[64];
    uv_timer_t glimpse_timer;

    struct inbox jobs, sites;
    struct text_space text_space;
    size_t upload_bytes;
    int errands;     /* reads and steps under way, which the service must outlive */
    bool is_cut_off; /* the files still open were not closed by their writers */

    /* req is that of `pilotfs unmount`, or NULL if another mount has taken the state over. */
    void (*must_stop)(struct filesystem *fs, fuse_req_t req, bool cancel);
};

/* ---- filesystem.c ---- */

extern const struct fuse_lowlevel_ops filesystem_ops;

void filesystem_init(struct filesystem *fs, uv_loop_t *loop, struct service *service);

/* No more requests will come: fails the blocked readers, and closes what is being written. */
void filesystem_close(struct filesystem *fs, bool are_files_closed);
void filesystem_free(struct filesystem *fs); /* once the service has stopped */

static inline struct filesystem *filesystem_of(fuse_req_t req)
{
    return fuse_req_userdata(req);
}

static inline struct place request_place(fuse_req_t req, fuse_ino_t inode)
{
    return inodes_place(&filesystem_of(req)->inodes, inode);
}

static inline pid_t request_thread(fuse_req_t req)
{
    return fuse_req_ctx(req)->pid;
}

/* A service_done_fn whose context is a request. */
void request_finish(void *req, int status, const struct error *error);

/* Writes the refusal to `errors`, and returns status. */
int filesystem_refuse(struct filesystem *fs, const char *folder, const char *name, int status,
                      const struct error *error);

/* ---- browse.c ---- */

void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name);
void op_forget(fuse_req_t req, fuse_ino_t inode, uint64_t times);
void op_getattr(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info);
void op_readlink(fuse_req_t req, fuse_ino_t inode);
void op_readdir(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset,
                struct fuse_file_info *info);

/* Counts as a lookup. False if the place is gone. */
bool entry_describe(struct filesystem *fs, const struct place *place,
                    struct fuse_entry_param *entry);
void reply_source_attributes(fuse_req_t req, struct place place, struct file_facts file);

/* With no snapshot, the size is 0. */
void reply_view_attributes(fuse_req_t req, fuse_ino_t inode, const struct snapshot *snapshot);

/* ---- handle.c ---- */

void op_open(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info);
void op_read(fuse_req_t req, fuse_ino_t inode, size_t len, off_t offset,
             struct fuse_file_info *info);
void op_write(fuse_req_t req, fuse_ino_t inode, const char *data, size_t len, off_t offset,
              struct fuse_file_info *info);
void op_flush(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info);
void op_fsync(fuse_req_t req, fuse_ino_t inode, int data_only, struct fuse_file_info *info);
void op_release(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info);

/* Answers an open, or with entry a create. */
void handle_reply(struct handle *handle, const struct handle_ops *ops, fuse_req_t req,
                  fuse_ino_t inode, const struct fuse_entry_param *entry);
void handle_release(struct handle *handle);
struct handle *handle_of(const struct fuse_file_info *info); /* NULL for a folder */
void reply_part(fuse_req_t req, struct bytes text, size_t offset, size_t len);

/* ---- reading.c, waiting.c and ctl.c ---- */

void view_open(fuse_req_t req, fuse_ino_t inode);
void view_getattr(fuse_req_t req, fuse_ino_t inode);
void glimpse_drop_unless(struct filesystem *fs, pid_t thread, fuse_ino_t inode);
void glimpses_drop(struct filesystem *fs);

void wait_open(fuse_req_t req, fuse_ino_t inode);
void waiters_job_changed(struct filesystem *fs, uint32_t job);
void waiters_settled(struct filesystem *fs);
void waiters_fail(struct filesystem *fs);

void ctl_open(fuse_req_t req, fuse_ino_t inode);

/* ---- writing.c and naming.c ---- */

void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
               struct fuse_file_info *info);
void op_setattr(fuse_req_t req, fuse_ino_t inode, struct stat *wanted, int fields,
                struct fuse_file_info *info);
void source_open(fuse_req_t req, fuse_ino_t inode, int flags);
int source_add_changes(struct handle *handle, struct bytes piece);

void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name);
void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
               const char *new_name, unsigned flags);
void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode);
void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device);
void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name);
void op_link(fuse_req_t req, fuse_ino_t inode, fuse_ino_t parent, const char *name);

/* Refuses to make or change the entry of a folder that only the mount fills. */
int refuse_change(struct filesystem *fs, const struct place *folder, const char *name);

#endif
