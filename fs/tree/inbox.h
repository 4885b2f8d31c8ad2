/*
 * jobs/ and sites/, the folders that users write to. A file there is either stored, and then the
 * core knows it, or an upload in memory: a draft, an empty file, or one that is open for writing.
 * An upload hides the stored file of its name until its last close. Its states:
 *
 *   open      from a create, or an open for writing. A write makes it dirty, and a flush or a sync
 *             saves it. The last close puts what was saved in force, and leads to one of the
 * others. closed    a draft, or an empty file that hides nothing. It can be opened again, and a
 * draft is submitted by a rename. unlisted  stored, refused, removed or renamed over. It is freed
 * when nothing holds it.
 */
#ifndef FS_TREE_INBOX_H
#define FS_TREE_INBOX_H

#include "fs/tree/internal.h"

#include <uthash.h>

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

void text_write(struct upload_text *text, size_t offset, struct bytes data, text_fn *done,
                void *context);
void text_resize(struct upload_text *text, size_t size, text_fn *done, void *context);
void text_read(struct upload_text *text, size_t offset, size_t len, text_fn *done, void *context);

/* Gives all of the text, and that stays good until the next request. */
void text_whole(struct upload_text *text, text_fn *done, void *context);
void text_free(struct upload_text *text);

/* ---- Uploads and stored files ---- */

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
    struct file_facts file;
    struct upload_text text;
    bool is_loaded; /* text does not lack that of the stored file */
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
    char text[NAME_MAX + 1];
};

struct file_name stored_file_name(const struct stored_file *stored);

/* What differs between jobs and sites. */
struct inbox_ops {
    const char *folder;
    size_t max_draft_bytes;
    enum object_kind object;
    enum node_id folder_node, file_node;

    /* Gives the length of NAME in a file's name (0: none), and the most that it may hold. */
    int (*parse_name)(const char *file_name, size_t *max_bytes, struct error *error);
    bool (*named)(struct tree *tree, const char *name, struct stored_file *stored);
    bool (*after)(struct tree *tree, uint32_t id, struct stored_file *stored);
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

/* A save with one of these has stored the text, as an invalid job or site. */
bool status_is_invalid_text(int status);

/* See service_job_make_way. Call it before admitting a request to overwrite or remove the file. */
void inbox_make_way(struct inbox *inbox, const char *file_name, struct tree_request *req);
bool job_is_being_replaced(struct tree *tree, const struct job_info *job);

/* ---- upload.c ---- */

struct upload *upload_new(struct inbox *inbox, const char *name, mode_t mode);
struct upload *upload_over(struct inbox *inbox, const struct stored_file *stored);
struct upload *upload_hold(struct upload *upload);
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

/* ---- writing.c ---- */

struct upload *handle_upload(const struct handle *handle); /* NULL for another kind of file */

/* The upload at the path, or else one that has lost its name but is still open. */
struct upload *upload_behind(struct tree *tree, const struct tree_path *path);

#endif
