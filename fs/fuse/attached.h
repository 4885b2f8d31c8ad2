/* What the files of an attached mount share. */
#ifndef FS_FUSE_ATTACHED_H
#define FS_FUSE_ATTACHED_H

#include "fs/fuse/internal.h"
#include "fs/remote/calls.h"

#include <bsd/sys/queue.h>
#include <uthash.h>

/* An inode that the kernel knows, and the name by which the next scheduler can find it. */
struct known_inode {
    uint64_t inode;
    uint64_t holds; /* the kernel's lookups, and the inodes that have it as their folder */
    struct known_inode *folder;
    char *name;
    int readers;
    UT_hash_handle hh;
};

struct attached_file {
    LIST_ENTRY(attached_file) in_attachment;
    uint64_t inode;
    uint64_t handle, dials; /* the handle is good while the attachment has that count */
    bool writes, is_ctl, grows, has_written;
    uint64_t number; /* of the process that opened it for writing */
    uint64_t read_end;
    struct buf tail;
};

/* A request of the kernel that has yet to be answered. */
struct forwarded {
    TAILQ_ENTRY(forwarded) in_attachment;
    struct attachment *attachment;
    fuse_req_t req;
    struct call call; /* but for its paths and its handle, which are found when it is sent */
    uint64_t new_folder;
    struct attached_file *file;
    char *name, *new_name;
    struct buf data;
    struct error error; /* on the caller's origin */
    size_t page_bytes;
    bool is_sent;
};

struct attachment {
    const char *state_directory;
    struct kernel_link kernel;
    struct known_inode *inodes;
    LIST_HEAD(, attached_file) files;
    TAILQ_HEAD(, forwarded) requests;
    uint64_t calls;

    struct line *line; /* NULL while the scheduler is away */
    uint64_t dials;
    bool is_refused;       /* the scheduler is stopping, so nothing more is sent on this line */
    int64_t away_since_ms; /* 0 while it is not */
    int64_t redial_ms;
    bool is_stopping;
    fuse_req_t stop_request;
};

/* ---- attached.c ---- */

/* Sends it now or later, and answers the kernel. It takes over the request. */
void request_forward(struct forwarded *request);
void handle_release(struct attachment *attachment, uint64_t handle);

/* ---- attached_requests.c ---- */

extern const struct fuse_lowlevel_ops attached_ops;

/* Adds its frame. False if it can be answered here and now, with *status. */
bool request_encode(struct forwarded *request, struct buf *frame, int *status);

/* Both answer the kernel, and free the request. */
void request_answer(struct forwarded *request, const struct reply *reply);
void request_fail(struct forwarded *request, int status);

bool request_is_of_reader(const struct forwarded *request); /* that has the file open */
void attachment_forget_all(struct attachment *attachment);

#endif
