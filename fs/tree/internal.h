/* What the files of the tree share. Those that deal with uploads also include inbox.h. */
#ifndef FS_TREE_INTERNAL_H
#define FS_TREE_INTERNAL_H

#include "fs/tree/tree.h"
#include "fs/views/views.h"

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>

/*
 * ---- nodes.c ----
 * A node is a kind of entry, such as "a stdout file"; a path is one such entry, such as the stdout
 * of task 7 of job 3.
 */

/* The nodes that code speaks of. The files that are views follow them in the table. */
enum node_id {
    NODE_ROOT,
    NODE_JOBS,
    NODE_JOB,
    NODE_PREVIOUS,
    NODE_TASKS,
    NODE_TASK,
    NODE_ATTEMPTS,
    NODE_ATTEMPT,
    NODE_WORKERS,
    NODE_WORKER,
    NODE_RUNNING,
    NODE_BLOCKS,
    NODE_BLOCK,
    NODE_BLOCK_WORKERS,
    NODE_SITES,
    NODE_SITE,
    NODE_SITE_BLOCKS,
    NODE_BY_STATE,
    NODE_STATE,
    NODE_JOB_FILE,
    NODE_SITE_FILE,
    NODE_JOB_LINK,
    NODE_TASK_LINK,
    NODE_WORKER_LINK,
    NODE_BLOCK_LINK,
};

enum node_type {
    TYPE_FOLDER,
    TYPE_LINK,
    TYPE_VIEW,
    TYPE_CTL,
    TYPE_WAIT,
    TYPE_SOURCE, /* a file that a user writes */
};

struct tree_path {
    enum node_id node;
    struct object object; /* in by-state/STATE, the root with the state as its id */
    uint32_t attempt;
    bool is_previous;
};

/* One entry of a folder. Cookies ascend, and stay good while others come and go. */
struct dir_entry {
    uint64_t cookie;
    struct tree_path path;
    char name[NAME_MAX + 32];
};

/* The entries of a folder that come and go. */
struct listing {
    bool (*after)(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                  struct dir_entry *entry);
    bool (*find)(struct tree *tree, const struct tree_path *folder, const char *name,
                 struct tree_path *path);
};

struct tree_node {
    const char *name; /* NULL for an entry of a listing */
    uint32_t in;      /* a bit for each folder that holds it under that name */
    enum node_type type;
    enum view view;
    struct listing listing;
    void (*target)(const struct service *service, const struct tree_path *link, struct buf *out);
};

const struct tree_node *path_node(const struct tree_path *path);

/* What is known of a path without taking a view. */
struct path_info {
    struct subject subject;
    int64_t changed_ms;     /* 0 if its object keeps no time */
    struct file_facts file; /* of its job or site */
};

/* Each answers from memory, and is false if there is no such path, or none any longer. */
bool path_describe(const struct service *service, const struct tree_path *path,
                   struct path_info *info);
bool folder_find(struct tree *tree, const struct tree_path *folder, const char *name,
                 struct tree_path *path);
bool folder_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                        struct dir_entry *entry);

static inline bool path_is_of_job(const struct tree_path *path)
{
    return path->object.kind == OBJECT_JOB || path->object.kind == OBJECT_TASK;
}

static inline struct tree_path path_of(enum node_id node, enum object_kind kind, uint32_t id)
{
    return (struct tree_path){ .node = node, .object = { .kind = kind, .id = id } };
}

/* ---- inodes.c ---- */

#define NODE_BITS 6
#define TASK_BITS 24

uint64_t inode_of(const struct tree_path *path);
void inode_remember(struct tree *tree, const struct tree_path *path); /* until tree_forget */
struct tree_path inode_path(const struct tree *tree, uint64_t inode);
void inodes_free(struct tree *tree);

/* ---- tree.c ---- */

struct tree_request {
    struct tree *tree;
    const struct transport *transport;
    void *call;
    int64_t thread;
    uint64_t inode;
    struct tree_path path;
    struct handle *handle;
    size_t offset, len; /* of a read or a write */
    uint64_t stamp;     /* of the view that it waits for */
    bool is_pending;    /* it is counted in pending_ops */
    LIST_ENTRY(tree_request) in_waiters;
};

/* Each kind of open file embeds one. */
struct handle {
    const struct handle_ops *ops;
    struct tree *tree;
    uint64_t inode;
    LIST_ENTRY(handle) link;
};

/* All but read and release may be NULL. */
struct handle_ops {
    void (*read)(struct tree_request *req);
    void (*write)(struct tree_request *req, struct bytes data);
    void (*flush)(struct tree_request *req);
    void (*sync)(struct tree_request *req);
    void (*release)(struct handle *handle); /* frees it */
};

/* A folder that users write to: jobs/ or sites/. */
struct inbox {
    const struct inbox_ops *ops;
    struct tree *tree;
    RB_HEAD(upload_tree, upload) by_id;
    struct upload *by_name;

    /* The rename that is under way, if upload is set. */
    struct {
        struct upload *upload;
        char new_name[NAME_MAX + 1];
    } renaming;
};

/* The snapshot that a thread's last stat was answered from, kept for the open that may follow. */
struct stat_snapshot {
    int64_t thread;
    uint64_t inode, stamp, taken_ms;
    struct snapshot *snapshot;
};

struct tree {
    uv_loop_t *loop;
    struct service *service;
    const struct core *core;
    const char *state_directory;
    struct views *views;
    struct hashed_path *hashed_paths;
    uid_t uid;
    gid_t gid;
    int64_t changed_ms; /* the time of the folders that keep none of their own */
    LIST_HEAD(, handle) handles;
    LIST_HEAD(, tree_request) waiters;
    struct tree_request *spare_request; /* so that a run of requests allocates nothing */

    struct stat_snapshot stat_snapshots[64];
    uv_timer_t stat_snapshot_timer;

    struct inbox jobs, sites;
    size_t upload_bytes;
    int pending_ops; /* reads and uploads under way, which the service must outlive */
    bool is_cut_off; /* the files still open were not closed by their writers */

    void (*on_displaced)(void *context);
    void *context;
};

static inline int64_t request_process(const struct tree_request *req)
{
    return req->transport->process(req->call);
}

/* Each frees the request. */
void answer_status(struct tree_request *req, int status);
void answer_when_done(void *req, int status, const struct error *error); /* a service_done_fn */
void answer_data(struct tree_request *req, struct bytes data);
void answer_part(struct tree_request *req, struct bytes text); /* the part that was asked for */
void answer_written(struct tree_request *req);
void answer_source_attributes(struct tree_request *req, struct tree_path path,
                              struct file_facts file);
void answer_view_attributes(struct tree_request *req, const struct snapshot *snapshot_or_null);
void answer_opened(struct tree_request *req, struct handle *handle, const struct handle_ops *ops,
                   const struct stat *created);

/* Of a view, all but the size and time. False if the path is gone. */
bool path_attributes(struct tree *tree, const struct tree_path *path, struct stat *attributes);

/* Writes the refusal to `errors`, and returns status. */
int tree_refuse(struct tree *tree, const char *folder, const char *name, int status,
                const struct error *error);

/* ---- reading.c, waiting.c, ctl.c, writing.c and naming.c ---- */

void view_open(struct tree_request *req);
void view_get_attributes(struct tree_request *req);
void stat_snapshot_drop_other(const struct tree_request *req); /* the thread's, of another inode */
void stat_snapshots_drop(struct tree *tree);

void wait_open(struct tree_request *req);
void waiters_job_changed(void *tree, uint32_t job);
void waiters_settled(struct tree *tree);
void waiters_fail(struct tree *tree);

void ctl_open(struct tree_request *req);
void source_open(struct tree_request *req, int flags);

/* Refuses to make or change the entry of a folder that only the scheduler fills. */
int refuse_change(struct tree *tree, const struct tree_path *folder, const char *name);

#endif
