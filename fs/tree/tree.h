/*
 * The tree of files as operations, whatever carries them. A transport turns what it receives into
 * these calls, passes the answers on, and says who is asking. All calls are on the service's loop.
 * Every status is 0 or a negative errno. -ESTALE asks the caller to look the name up again.
 */
#ifndef FS_TREE_TREE_H
#define FS_TREE_TREE_H

#include "pilotfs/service.h"

#include <sys/stat.h>

struct tree;
struct tree_request;
struct handle; /* an open file */

/* on_displaced is called if another mount takes the state directory over. */
struct tree *tree_new(uv_loop_t *loop, struct service *service, void (*on_displaced)(void *context),
                      void *context);

/* To stop: send no more requests, wait while it is busy, close it, stop the service, free it. */
bool tree_is_busy(const struct tree *tree);
void tree_close(struct tree *tree, bool are_files_closed); /* if not, open ones are incomplete */
void tree_free(struct tree *tree);

/* ---- What a transport provides ---- */

/* Where a writer runs. What cannot be told of it, as of sshd, is left empty. */
struct origin {
    uint64_t process; /* as from process_number */
    char *program;
    bool is_shell;
    char *cwd;
    bool is_start_chosen;      /* as in struct job_file */
    struct client_scope scope; /* likewise */
    struct buf environment;
};

void origin_free(struct origin *origin);

/* call is the transport's own name for a request. What it is given is borrowed. */
struct transport {
    /* Exactly one of these answers each request, at once or later. Any may fail with status. */
    void (*status)(void *call, int status);
    void (*data)(void *call, struct bytes data);
    void (*written)(void *call, size_t len);
    void (*attributes)(void *call, const struct stat *attributes);
    /* created is NULL but for tree_create. False if the caller has gone, which closes the file. */
    bool (*opened)(void *call, struct handle *handle, const struct stat *created, bool needs_flush);

    /* These are asked only before the answer, and only when they matter, as they may be slow. */
    int64_t (*process)(void *call);         /* the number of the first thread of its process */
    uint64_t (*process_number)(void *call); /* one that is never used again, or 0 if unknown */
    bool (*is_killed)(void *call);          /* it closes its files because it dies, or may do */
    int (*origin)(void *call, struct origin *empty, struct error *error);
    /* False if the caller has given up. Else it is to call tree_interrupt if the caller does. */
    bool (*watch_interrupt)(void *call, struct tree_request *req);
};

/* ---- Operations that return their answer ---- */

/* An inode is good from the lookup or create that gave it, until each of those is forgotten. */
#define ROOT_INODE 1

#define FIXED_NAME_MS HOUR_MS

/* A name that is fixed lasts as long as its folder. False if there is no such name. */
bool tree_lookup(struct tree *tree, uint64_t folder, const char *name, struct stat *attributes,
                 bool *is_fixed);
void tree_forget(struct tree *tree, uint64_t inode, uint64_t times);
int tree_read_link(struct tree *tree, uint64_t inode, struct buf *target);
bool tree_name_is_taken(struct tree *tree, uint64_t folder, const char *name); /* or about to be */
bool tree_file_grows(struct tree *tree, uint64_t inode); /* at its end, as output does */

/* Visits the entries after cookie, 0 at first, until visit gives false. kind has inode and mode. */
typedef bool tree_entry_fn(void *context, const char *name, const struct stat *kind,
                           uint64_t cookie);
void tree_list(struct tree *tree, uint64_t folder, uint64_t cookie, tree_entry_fn *visit,
               void *context);

/*
 * Some names are on disk. Ask before a lookup, or with no name before a listing. If they are
 * lacking, fetch them, and begin the operation anew from `again`, which comes later.
 */
bool tree_lacks_names(struct tree *tree, uint64_t folder, const char *name, uint64_t cookie);
void tree_fetch_names(struct tree *tree, uint64_t folder, void (*again)(void *context),
                      void *context);

/* A folder can be made only in jobs/. Look it up afterwards. */
int tree_make_folder(struct tree *tree, uint64_t parent, const char *name);

/* Nobody can make a link or a device. Gives the status, and says why in `errors`. */
int tree_refuse_special(struct tree *tree, uint64_t folder, const char *name);

/*
 * Adds to an open draft a piece of "KEY\0VALUE\0" pairs, which are to win over its text. No job's
 * key starts with a slash. That of the slash alone gives the NAME of the submitted file, and
 * "/OTHER" the job that the file OTHER of the same command has become.
 */
#define CHANGE_FILE_MARK "/"
int tree_add_changes(struct handle *handle, struct bytes piece);

void tree_release(struct handle *handle); /* the last close, at which a written file takes effect */

/*
 * ---- What a transport may keep ----
 * One transport, the keeper, may hold on to the tasks of ended jobs. A file that it keeps has a
 * frozen inode, whose content never changes: once the job does, its open files read on, an open
 * fails with -ESTALE, and a lookup gives another. No change is answered until it has been told.
 */

/* Drops the attributes of an inode, and may not wait. False if it does not know that inode. */
typedef bool tree_outdate_fn(void *context, uint64_t inode);
void tree_set_keeper(struct tree *tree, tree_outdate_fn *outdate, void *context);

#define KEPT_MS (5 * MINUTE_MS) /* for a name and its attributes */

/* Ask before a lookup. If it is true, look the name up from `again`, and do not ask again. */
bool tree_read_ahead(struct tree *tree, uint64_t folder, const char *name,
                     void (*again)(void *context), void *context);

/* The inode under which this one may be kept, or 0. For a name, that counts as a lookup. */
uint64_t tree_keep_name(struct tree *tree, uint64_t inode, struct stat *attributes);
bool tree_keep_attributes(struct tree *tree, uint64_t inode, struct stat *attributes);

/* How long a name that a lookup has just given may be trusted, though it is not kept. */
int64_t tree_name_life_ms(struct tree *tree, uint64_t folder, const char *name, uint64_t inode,
                          bool is_fixed);

/* Whether an open folder's listing may be kept, and whether what was kept of it is still good. */
bool tree_keep_listing(struct tree *tree, uint64_t inode, bool *is_current);

/*
 * Whether the content of a file that has just been opened may be kept. *lacking is all of it if the
 * keeper may not have it yet, and can have no read of it under way.
 */
bool tree_keep_content(struct handle *handle, uint64_t *inode, struct bytes *lacking);

bool inode_is_frozen(uint64_t inode);
bool tree_has_inode(struct tree *tree, uint64_t inode); /* its name may have outlasted it */

/* Whether it is a job's tasks/ or failed/, whose entries can be removed only with the job. */
bool inode_lists_tasks(uint64_t inode);

/* ---- Operations that answer through the transport ---- */

/*
 * Pass each request to one operation; its answer frees it. inode is the file, or the folder of an
 * operation that takes a name. thread tells callers apart, across all transports.
 */
struct tree_request *tree_request_new(struct tree *tree, const struct transport *transport,
                                      void *call, int64_t thread, uint64_t inode);
void tree_interrupt(struct tree_request *req);

enum {
    SET_MODE = 1,
    SET_SIZE = 2,
    SET_MTIME = 4,
};

void tree_get_attributes(struct tree_request *req);
void tree_get_frozen_attributes(struct tree_request *req, struct handle *handle); /* for its read */
void tree_set_attributes(struct tree_request *req, struct handle *handle_or_null, int fields,
                         struct file_facts wanted);

void tree_open(struct tree_request *req, int flags); /* those of open(2) */
void tree_create(struct tree_request *req, const char *name, mode_t mode, int flags);

/* Answers with data. See slurm_jobs_answer: its filters make it a question, and not a file. */
void tree_ask(struct tree_request *req, struct bytes question, uint32_t ancestor);

#define AT_END SIZE_MAX /* the offset of a write that appends */
void tree_read(struct tree_request *req, struct handle *handle, size_t offset, size_t len);
void tree_write(struct tree_request *req, struct handle *handle, size_t offset, struct bytes data);
void tree_flush(struct tree_request *req, struct handle *handle); /* each close of a descriptor */
void tree_sync(struct tree_request *req, struct handle *handle_or_null);

/* While a rename is under way, all other changes to its two names are refused with -EBUSY. */
void tree_remove(struct tree_request *req, const char *name);
void tree_rename(struct tree_request *req, const char *name, uint64_t new_folder,
                 const char *new_name);

#endif
