/*
 * jobs/ and sites/, the folders that users write to. A file there is either stored, and then the
 * core knows it, or an upload in memory: a draft, an empty file, or one that is open for writing.
 * An upload hides the stored file of its name until its last close.
 */
#ifndef FS_INBOX_H
#define FS_INBOX_H

#include "fs/filesystem.h"
#include "fs/process.h"

#include <uthash.h>

/* One request about an upload. The steps of an upload take turns, so each may wait for the disk. */
struct step {
    void (*run)(struct upload *upload, struct step *step); /* leads to upload_step_done */
    fuse_req_t req;                                        /* NULL if nobody waits for it */
    pid_t opener, process; /* of a flush: who opened the file, and who closes it */
    size_t offset, len;
    struct buf data;
    int fields; /* FUSE_SET_ATTR_*: which of file's to set */
    struct file_facts file;
    struct snapshot *snapshot; /* of a load */
    const char *file_name;     /* of a step that saves: as what, */
    service_done_fn *saved;    /* and how it goes on */
    STAILQ_ENTRY(step) link;
};

struct upload {
    struct inbox *inbox;
    int holds;   /* its name, its open files and its steps */
    uint32_t id; /* gives its inode number, which the stored file keeps */
    bool is_id_unused;
    bool is_listed;
    char *name;
    struct file_facts file;
    struct text text;
    bool is_loaded; /* text does not lack that of the stored file */
    struct origin origin;
    struct buf changes; /* see IOCTL_ADD_CHANGES */
    size_t charged_bytes;
    int failure; /* a write was refused with this, so the text has a gap */

    /* From the first open for writing to the last close. */
    int writers;
    VEC(pid_t) authors; /* the processes that wrote to it */
    bool is_changed;    /* since it was opened */
    bool is_dirty;      /* since it was saved */
    bool is_saved;      /* the inbox is owed a close */
    bool is_author_killed;
    int verdict; /* of the last save */

    STAILQ_HEAD(, step) steps;
    bool is_stepping, is_step_done;
    RB_ENTRY(upload) by_id;
    UT_hash_handle by_name;
};

/* A job or site, as its folder lists it. */
struct stored {
    uint32_t id;
    const char *name, *suffix;
    struct file_facts file;
    bool is_replaceable;
};

struct file_name {
    char text[NAME_MAX + 1];
};

struct file_name stored_file_name(const struct stored *stored);

/* What differs between jobs and sites. */
struct inbox_ops {
    const char *folder;
    size_t max_draft_bytes;
    enum object_kind object;
    enum node_id folder_node, file_node;

    /* Gives the length of NAME in a file's name (0: none), and the most that it may hold. */
    int (*parse_name)(const char *file_name, size_t *max_bytes, struct error *error);
    bool (*named)(struct filesystem *fs, const char *name, struct stored *stored);
    bool (*after)(struct filesystem *fs, uint32_t id, struct stored *stored);
    uint32_t (*new_id)(struct service *service);

    /* Saves text as file_name. Unless it is whole, it takes effect only with close. */
    void (*save)(struct upload *upload, const char *file_name, struct bytes text, bool is_whole,
                 service_done_fn *done);
    void (*close)(struct upload *upload, bool is_complete);

    int (*rename)(struct service *service, uint32_t id, const char *name); /* may be NULL */
    int (*remove)(struct service *service, uint32_t id);
    void (*set_file)(struct service *service, uint32_t id, struct file_facts file);
};

/* ---- inbox.c, inbox_jobs.c and inbox_sites.c ---- */

extern const struct inbox_ops job_inbox_ops, site_inbox_ops;
extern const struct family inbox_family;

struct inbox *inbox_at(struct filesystem *fs, enum node_id node); /* of its folder or files */
bool inbox_stored_file(struct inbox *inbox, const char *file_name, struct stored *stored);
bool inbox_stored_folder(struct inbox *inbox, const char *name, struct stored *stored);
bool inbox_stored_with_id(struct inbox *inbox, uint32_t id, struct stored *stored);
size_t inbox_max_bytes(const struct inbox *inbox, const char *file_name);

/* Whether the file may be made, written over or removed now. Refusals here go to `errors`. */
int inbox_admit(struct inbox *inbox, const char *file_name);
int inbox_refuse(struct inbox *inbox, const char *file_name, int code, const char *format, ...)
    PRINTF_LIKE(4);
int inbox_refuse_size(struct inbox *inbox, const char *file_name);

/* A save with one of these has stored the text, as an invalid job or site. */
bool status_is_invalid_text(int status);
/* Call it before a request is judged that would write over the file, or remove it. */
void job_make_way(struct inbox *inbox, const char *file_name, fuse_req_t req);
bool job_is_being_replaced(struct filesystem *fs, const struct job_info *job);

/* ---- upload.c ---- */

struct upload *upload_new(struct inbox *inbox, const char *name, mode_t mode);
struct upload *upload_over(struct inbox *inbox, const struct stored *stored);
struct upload *upload_hold(struct upload *upload);
void upload_drop(struct upload *upload);
void upload_unlist(struct upload *upload);
void inbox_clear(struct inbox *inbox);

/* An upload that had the name is unlisted. */
void upload_rename(struct upload *upload, const char *name);
void upload_take_new_id(struct upload *upload);

struct upload *upload_named(const struct inbox *inbox, const char *name);
struct upload *upload_after(struct inbox *inbox, uint32_t id);
struct upload *upload_at(struct filesystem *fs, const struct place *place);

/* That upload, or else one that has lost its name but is still open. */
struct upload *upload_behind(struct filesystem *fs, const struct place *place);
struct place upload_place(const struct upload *upload);

/* Memory for uploads is bounded. Call upload_charge when one has grown or shrunk. */
int inbox_check_room(struct inbox *inbox, const char *file_name);
void upload_charge(struct upload *upload);

/* step is copied, and its data taken over. */
void upload_enqueue(struct upload *upload, struct step step);
struct step *upload_step(const struct upload *upload); /* the one under way */
void upload_step_done(struct upload *upload);
void upload_step_reply(struct upload *upload, int status); /* and is done */

/* ---- editing.c ---- */

/* The steps that follow see the text of the stored file, unless it has been truncated away. */
void upload_load(struct upload *upload);
int upload_note_origin(struct upload *upload, pid_t thread); /* a refusal goes to `errors` */
bool upload_has_author(const struct upload *upload, pid_t process);
void step_read(struct upload *upload, struct step *step);
void step_write(struct upload *upload, struct step *step);
void step_set(struct upload *upload, struct step *step);
void file_facts_apply(struct file_facts *file, const struct step *step);

/* ---- submitting.c ---- */

void step_flush(struct upload *upload, struct step *step);
void step_fsync(struct upload *upload, struct step *step);
void step_release(struct upload *upload, struct step *step);
void upload_start_rename(struct upload *upload, fuse_req_t req, const char *new_name);
bool inbox_is_renaming(const struct inbox *inbox, const char *name); /* from it, or to it */

/* ---- writing.c ---- */

struct upload *handle_upload(const struct handle *handle); /* NULL for another kind of file */
struct upload *upload_open_as(struct filesystem *fs, fuse_ino_t inode);

#endif
