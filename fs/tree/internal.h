/* What the files of the tree share. */
#ifndef FS_TREE_INTERNAL_H
#define FS_TREE_INTERNAL_H

#include "fs/tree/tree.h"
#include "fs/views/views.h"

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <uthash.h>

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
    NODE_FAILED,
    NODE_FAILED_LINK,
    NODE_FOLDER,
    NODE_STATE_FOLDER,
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
    int64_t index; /* of a task's folder, and of all within it */
};

/* One entry of a folder. Cookies ascend, and stay good while others come and go. */
struct dir_entry {
    uint64_t cookie;
    struct tree_path path;
    char name[2 * NAME_MAX + 32];
};

/* Fills in the entry, and gives true. */
bool entry_give(struct dir_entry *entry, uint64_t cookie, struct tree_path path,
                const char *name_format, ...) PRINTF_LIKE(4);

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
bool folder_find_fixed(struct tree *tree, const struct tree_path *folder, const char *name,
                       struct tree_path *path);
bool folder_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                        struct dir_entry *entry);

bool folder_run(struct tree *tree, const struct tree_path *folder, struct job_info *run);
bool run_find_task(const struct job_info *run, const char *index, uint32_t *task);

static inline bool path_is_of_job(const struct tree_path *path)
{
    return path->object.kind == OBJECT_JOB || path->object.kind == OBJECT_TASK;
}

static inline bool path_is_in_task(const struct tree_path *path)
{
    return path->object.kind == OBJECT_TASK && path_node(path)->type != TYPE_LINK;
}

static inline struct tree_path path_of(enum node_id node, enum object_kind kind, uint32_t id)
{
    return (struct tree_path){ .node = node, .object = { .kind = kind, .id = id } };
}

/* ---- failed.c ---- */

struct failed_names {
    struct task_names names;
    uint32_t epoch, version; /* of the job, as they were taken */
    int64_t taken_ms;
    bool are_new; /* the call that waited for them is being answered */
};

bool failed_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                  struct dir_entry *entry);
bool failed_find(struct tree *tree, const struct tree_path *folder, const char *name,
                 struct tree_path *path);
void failed_target(const struct service *service, const struct tree_path *link, struct buf *out);
void failed_names_expire(struct tree *tree);

/* ---- inodes.c ---- */

#define NODE_BITS 6
#define TASK_BITS 24
#define ID_BITS 26

uint64_t inode_of(const struct tree_path *path);
uint64_t frozen_inode_of(const struct tree_path *path,
                         uint32_t edition); /* 0 if it can have none */
bool inode_is_hashed(uint64_t inode);
void inode_remember(struct tree *tree, const struct tree_path *path); /* until tree_forget */
struct tree_path inode_path(const struct tree *tree, uint64_t inode);
void inodes_free(struct tree *tree);

/* ---- kept.c ---- */

#define KNOWN_EDITIONS 4096

/* What is kept of one ended job, from one change of it to the next. */
struct edition {
    uint32_t number, job;
    uint64_t run, stamp, used_ms;
    uint32_t misses;
    struct read_ahead {
        int64_t used, fetched;
    } ahead[2][1 << NODE_BITS]; /* by whether it is of an attempt, and by node */
    TAILQ_HEAD(, kept_entry) entries;
    TAILQ_ENTRY(edition) by_use;
};

struct kept {
    TAILQ_HEAD(editions, edition) editions; /* the least recently used first */
    struct kept_entry *entries;
    size_t edition_count, bytes;
    uint64_t moment;                            /* at which the editions were last reviewed */
    uint32_t last_number, jobs[KNOWN_EDITIONS]; /* of the latest editions, by number */
    uv_timer_t timer;
};

void kept_open(struct tree *tree);
void kept_close(struct tree *tree);
void kept_review(struct tree *tree);      /* drops the editions of jobs that have changed */
void kept_review_anew(struct tree *tree); /* likewise, though the core has had no event */
void kept_drop(struct tree *tree, struct object object); /* all that a verb for it may change */
void kept_forget(struct tree *tree, uint64_t inode, uint64_t times);
uint32_t edition_job(const struct tree *tree, uint32_t number); /* 0 if it is forgotten */
bool job_is_large(const struct tree *tree, uint32_t job); /* enough to be kept once it has ended */

/* NULL if that path is not to be kept. It is valid until the next review. */
struct edition *edition_of(struct tree *tree, const struct tree_path *path);
bool kept_has(const struct tree *tree, const struct edition *edition, const struct tree_path *path);

/* Takes over the snapshot, which counts as that many bytes. */
struct kept_entry *kept_add(struct tree *tree, struct edition *edition,
                            const struct tree_path *path, struct snapshot *snapshot, size_t bytes);

/* Borrowed, or NULL. If the inode is frozen, it must be of the present edition. */
struct snapshot *kept_snapshot(struct tree *tree, const struct tree_path *path, uint64_t inode);

/* ---- read_ahead.c ---- */

/* True if the file is to be kept and is being fetched, with its like. `again` then comes later. */
bool read_ahead(struct tree *tree, const struct tree_path *path, void (*again)(void *context),
                void *context);

/* ---- promises.c ---- */

struct name_lease {
    uint64_t folder, inode, asked_ms, ends_ms;
    unsigned lookups; /* in one burst */
    char name[NAME_MAX + 1];
};

struct promises {
    tree_outdate_fn *outdate; /* NULL if no transport keeps anything */
    void *context;
    VEC(struct withdrawal) withdrawals; /* that the keeper has yet to take */
    struct name_lease leases[8];
    uint64_t leases_end_ms;
    LIST_HEAD(, tree_request) held;
    uv_timer_t timer;
};

void promises_open(struct tree *tree);
void promises_close(struct tree *tree);

/* The keeper must drop the inode's attributes. made_ms is 0 if it has since forgotten the inode. */
void promise_withdraw(struct tree *tree, uint64_t inode, uint64_t made_ms);
void promises_follow_up(struct tree *tree); /* after some have been withdrawn */

/* Calls answer, at once or later, when no reader can any longer be shown what has changed. */
void answer_when_shown(struct tree_request *req, void (*answer)(struct tree_request *req));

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
    bool has_read_ahead;
    int status; /* these two are of an answer that is held */
    void (*answer)(struct tree_request *req);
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
    LIST_HEAD(, upload) renaming; /* those whose rename is under way */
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
    struct failed_names failed_names;
    struct kept kept;
    struct promises promises;
    struct walker {
        int64_t thread;
        uint64_t inode;
    } walkers[64]; /* those who have been told to look a frozen file up again */

    struct inbox jobs, sites;
    struct clearing {
        int64_t thread;
        uint32_t folder;
    } clearing; /* see folder_note_clearing */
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

struct tree_request *request_pending(struct tree_request *req); /* a stop waits for its answer */

/* Each frees the request. */
void answer_status(struct tree_request *req, int status);
void answer_status_now(struct tree_request *req, int status);            /* it is never held */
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

struct stat view_attributes(const struct tree *tree, const struct tree_path *path,
                            const struct snapshot *snapshot_or_null);

/* Writes the refusal to `errors`, and returns status. */
int tree_refuse(struct tree *tree, const char *folder, const char *name, int status,
                const struct error *error);

/* ---- reading.c, waiting.c, ctl.c and naming.c ---- */

void view_open(struct tree_request *req);
void view_get_attributes(struct tree_request *req);
const struct snapshot *handle_snapshot(const struct handle *handle); /* NULL if it is no view */
void stat_snapshot_drop_other(const struct tree_request *req); /* the thread's, of another inode */
void stat_snapshots_drop(struct tree *tree);

void wait_open(struct tree_request *req);
void waiters_job_changed(void *tree, uint32_t job);
void waiters_settled(struct tree *tree);
void waiters_fail(struct tree *tree);

void ctl_open(struct tree_request *req);

/* Refuses to make or change the entry of a folder that only the scheduler fills. */
int refuse_change(struct tree *tree, const struct tree_path *folder, const char *name);

/* ---- upload_text.c ---- */

struct upload_text {
    struct tree *tree;
    size_t size;
    struct buf memory;
    bool is_spilled;
    int fd;
    struct bytes mapping;
};

/*
 * Make one request of a text at a time. Each calls back once, before it returns if the text is in
 * memory, with 0 or a negative errno. Arguments are borrowed until then, and data for the call.
 */
typedef void text_fn(void *context, int status, struct bytes data);

/* Gives the text that size, and puts data, which may be empty, within it at offset. */
void text_change(struct upload_text *text, size_t size, size_t offset, struct bytes data,
                 text_fn *done, void *context);
void text_read(struct upload_text *text, size_t offset, size_t len, text_fn *done, void *context);

/* Gives all of the text, and that stays good until the next request. */
void text_whole(struct upload_text *text, text_fn *done, void *context);
void text_free(struct upload_text *text);

/*
 * ---- Uploads and stored files ----
 * A file in jobs/ or sites/ is either stored, and then the core knows it, or an upload in memory.
 * An upload hides the stored file of its name until its last close. Its states:
 *
 *   open      after a create, or an open for writing. A write makes it dirty, and a flush saves it.
 *             The last close puts what was saved in force, and leaves it closed or unlisted.
 *   closed    a draft, or an empty file that hides nothing. A rename submits a draft.
 *   unlisted  stored, refused, removed or renamed over. It is freed when nothing holds it.
 */

/* One request about an upload. Those of an upload take turns, so each may wait for the disk. */
struct upload_op {
    void (*run)(struct upload *upload, struct upload_op *op); /* leads to upload_op_done */
    struct tree_request *req;                                 /* NULL if nobody waits for it */
    int64_t opener, process; /* of a flush: who opened the file, and who closes it */
    struct buf data;
    int fields; /* SET_*: which of file's to set */
    struct file_facts file;
    struct snapshot *snapshot; /* of a load */
    const char *file_name;     /* of one that saves: as what, */
    service_done_fn *saved;    /* and how it goes on */
    STAILQ_ENTRY(upload_op) link;
};

struct upload {
    struct inbox *inbox;
    int holds;   /* its name, its open files and its queue */
    uint32_t id; /* gives its inode number, which the stored file keeps */
    bool is_id_unused;
    bool is_listed;
    char *name;
    char *new_name; /* while it is being renamed */
    LIST_ENTRY(upload) in_renaming;
    struct file_facts file;
    struct upload_text text;
    bool is_loaded; /* text holds the stored file, or needs none of it */
    bool has_origin;
    struct origin origin;
    struct buf changes; /* see tree_add_changes */
    size_t charged_bytes;
    int failure; /* a write was refused with this, so the text has a gap */

    /* From the first open for writing to the last close. */
    int writers;
    VEC(int64_t) authors; /* the processes that wrote to it */
    bool is_changed;      /* since it was opened */
    bool is_dirty;        /* since it was saved */
    bool is_saved;        /* so the last close must call inbox_ops.close */
    bool is_author_killed;
    int save_status;

    STAILQ_HEAD(, upload_op) ops;
    bool is_running_op, is_op_done;
    RB_ENTRY(upload) by_id;
    UT_hash_handle by_name;
};

/* A job or site, as its folder lists it. */
struct stored_file {
    uint32_t id;
    const char *name, *suffix;
    struct file_facts file;
    bool is_replaceable;
};

struct file_name {
    char text[2 * (NAME_MAX + 1)]; /* with its folder */
};

struct file_name stored_file_name(const struct stored_file *stored);

/* What differs between jobs and sites. */
struct inbox_ops {
    const char *folder;
    size_t max_list_bytes; /* which a draft may hold too */
    enum object_kind object;
    enum node_id folder_node, file_node;

    int (*parse_name)(const char *file_name, struct error *error); /* NAME's length; 0: none */
    bool (*named)(struct tree *tree, const char *name, struct stored_file *stored);
    bool (*after)(struct tree *tree, uint32_t id, struct stored_file *stored); /* in no folder */
    bool (*with_id)(struct tree *tree, uint32_t id, struct stored_file *stored);
    uint32_t (*new_id)(struct service *service);

    /* Saves text as file_name. Unless it is whole, it takes effect only with close. */
    void (*save)(struct upload *upload, const char *file_name, struct bytes text, bool is_whole,
                 service_done_fn *done);
    void (*close)(struct upload *upload, bool is_complete);

    int (*rename)(struct service *service, uint32_t id, const char *name); /* may be NULL */
    int (*remove)(struct service *service, uint32_t id);
    void (*set_file)(struct service *service, uint32_t id, struct file_facts file);
};

/* ---- inbox.c ---- */

extern const struct inbox_ops job_inbox_ops, site_inbox_ops;

bool inbox_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                       struct dir_entry *entry);
bool inbox_find(struct tree *tree, const struct tree_path *folder, const char *name,
                struct tree_path *path);

struct inbox *inbox_at(struct tree *tree, enum node_id node); /* of its folder or files */
bool inbox_stored_file(struct inbox *inbox, const char *file_name, struct stored_file *stored);
bool inbox_stored_folder(struct inbox *inbox, const char *name, struct stored_file *stored);
bool inbox_stored_with_id(struct inbox *inbox, uint32_t id, struct stored_file *stored);
size_t inbox_max_bytes(const struct inbox *inbox, const char *file_name);

/* Whether the file may be made, written over or removed now. Refusals here go to `errors`. */
int inbox_admit(struct inbox *inbox, const char *file_name);
int inbox_refuse(struct inbox *inbox, const char *file_name, int code, const char *format, ...)
    PRINTF_LIKE(4);
int inbox_refuse_size(struct inbox *inbox, const char *file_name);

/* See service_job_make_way. Call it before admitting a request to overwrite or remove the file. */
void inbox_make_way(struct inbox *inbox, const char *file_name, struct tree_request *req);
bool job_is_being_replaced(struct tree *tree, const struct job_info *job);

/* ---- folders.c ---- */

/* The name that the inbox has for an entry, to be freed. NULL if the folder has been removed. */
char *entry_name_in(const struct tree *tree, const struct tree_path *folder, const char *name);
const struct upload *new_upload_after(struct inbox *inbox, uint32_t folder, uint32_t id);

bool jobs_entry_after(struct tree *tree, const struct tree_path *jobs, uint64_t cookie,
                      struct dir_entry *entry);
bool folder_job_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                            struct dir_entry *entry);
bool jobs_find(struct tree *tree, const struct tree_path *folder, const char *name,
               struct tree_path *path);
bool state_entry_after(struct tree *tree, const struct tree_path *listed, uint64_t cookie,
                       struct dir_entry *entry);
bool state_entry_find(struct tree *tree, const struct tree_path *listed, const char *name,
                      struct tree_path *path);

int folder_remove_if_empty(struct tree *tree, const struct folder_info *folder);
void folder_note_clearing(const struct tree_request *req);
bool folder_is_being_cleared(const struct tree_request *req);

/* ---- upload.c ---- */

struct upload *upload_new(struct inbox *inbox, const char *name, mode_t mode);
struct upload *upload_over(struct inbox *inbox, const struct stored_file *stored);
void upload_drop(struct upload *upload);
void upload_unlist(struct upload *upload);
void inbox_clear(struct inbox *inbox);

/* An upload that had the name is unlisted. */
void upload_rename(struct upload *upload, const char *name);
void upload_take_new_id(struct upload *upload);

struct upload *upload_named(const struct inbox *inbox, const char *name);
struct upload *upload_after(struct inbox *inbox, uint32_t id);
struct upload *upload_at(struct tree *tree, const struct tree_path *path);
struct tree_path upload_path(const struct upload *upload);

/* Memory for uploads is bounded. Call upload_charge when one has grown or shrunk. */
int inbox_check_room(struct inbox *inbox, const char *file_name);
void upload_charge(struct upload *upload);

/* op is copied, and its data taken over. */
void upload_enqueue(struct upload *upload, struct upload_op op);
struct upload_op *upload_current_op(const struct upload *upload); /* the one under way */
void upload_op_done(struct upload *upload);
void upload_op_answer(struct upload *upload, int status); /* and is done */

/* The operations that follow see the text of the stored file, unless it has been truncated away. */
void upload_load(struct upload *upload);
int upload_note_origin(struct upload *upload, struct tree_request *req);
bool upload_has_author(const struct upload *upload, int64_t process);
void run_read(struct upload *upload, struct upload_op *op);
void run_write(struct upload *upload, struct upload_op *op);
void run_set(struct upload *upload, struct upload_op *op);
void file_facts_apply(struct file_facts *file, const struct upload_op *op);

/* ---- submitting.c ---- */

void run_flush(struct upload *upload, struct upload_op *op);
void run_fsync(struct upload *upload, struct upload_op *op);
void run_release(struct upload *upload, struct upload_op *op);
void upload_start_rename(struct upload *upload, struct tree_request *req, const char *new_name);
bool inbox_is_renaming(const struct inbox *inbox, const char *name); /* from it, or to it */
int inbox_check_not_renaming(struct inbox *inbox, const char *name);

/* ---- writing.c ---- */

void source_open(struct tree_request *req, int flags);
struct upload *handle_upload(const struct handle *handle); /* NULL for another kind of file */

/* The upload at the path, or else one that has lost its name but is still open. */
struct upload *upload_behind(struct tree *tree, const struct tree_path *path);

#endif
