/*
 * The tree over the link: a blocking client, for commands.
 *
 * A QUEUE is a mount's path or its state directory. Paths here are within the tree, such as
 * "jobs/a/why", and "" is its root. Each call is one round trip, and dials if it has to. It returns
 * 0, or a negative errno and a sentence that can be printed as it is:
 *
 *   -ENOTCONN    the scheduler is away, and the call has done nothing
 *   -ECONNRESET  it went away before it answered, so the call may have been carried out
 *   -EINTR       see remote_set_interrupt
 *   any other    the tree's own, as through a mount; the sentence is the one in `errors`
 */
#ifndef FS_REMOTE_REMOTE_H
#define FS_REMOTE_REMOTE_H

#include "pilotfs/base.h"

#include <signal.h>

struct remote;
struct line;

/* Neither dials. The second takes a path in a QUEUE, and gives the part within it, to be freed. */
int remote_open(const char *queue, struct remote **remote, struct error *error);
int remote_open_at(const char *path, struct remote **remote, char **within, struct error *error);

/* For a QUEUE, or a folder in its jobs/. *folder is as in struct remote_job, and is to be freed. */
int remote_open_for_jobs(const char *path, struct remote **remote, char **folder,
                         struct error *error);
void remote_close(struct remote *remote); /* NULL is fine */

const char *remote_root(const struct remote *remote); /* the QUEUE as an absolute path */
const char *remote_state_directory(const struct remote *remote);

/*
 * How long a call waits for a scheduler that is away, or NEVER_MS; at first, not at all, but
 * in a task of this queue it always does. A call that waits for over a second says so on stderr.
 */
void remote_set_patience(struct remote *remote, int64_t patience_ms);
bool remote_is_reached(const struct remote *remote); /* by the last call */

/* For a command that has begun to wait: it may be cron that starts the scheduler again. */
#define RESTART_PATIENCE_MS (15 * MINUTE_MS)

/* Calls fail with -EINTR while *flag is set, as by a signal's handler. It may be NULL. */
void remote_set_interrupt(struct remote *remote, const volatile sig_atomic_t *flag);

/* Lets calls that only read go to the state directory itself, if nothing serves it. */
void remote_read_at_rest(struct remote *remote);

/* ---- Reading. Links are followed. ---- */

enum entry_type {
    ENTRY_FILE,
    ENTRY_FOLDER,
    ENTRY_LINK,
};

int remote_type(struct remote *remote, const char *path, enum entry_type *type,
                struct error *error);

/* In the tree's order, without "." and "..". each must not call the remote. */
typedef void remote_entry_fn(void *context, const char *name, enum entry_type type);
int remote_list(struct remote *remote, const char *path, remote_entry_fn *each, void *context,
                struct error *error);

/* Fills an empty list with the names in a folder that match a glob, numbers in their order. */
int remote_names(struct remote *remote, const char *path, const char *glob, struct strings *names,
                 struct error *error);

/* Fills one with the paths that match, as a shell would in a mount: in order, or else the pattern
 * itself. */
void remote_expand(struct remote *remote, const char *pattern, struct strings *paths);

/* Appends a file from offset to its end, all from one snapshot. */
int remote_read(struct remote *remote, const char *path, uint64_t offset, struct buf *out,
                struct error *error);

/* The same, a piece at a time. take returns 0, or a negative errno that ends the call. */
typedef int remote_piece_fn(void *context, struct bytes piece);
int remote_stream(struct remote *remote, const char *path, uint64_t offset, remote_piece_fn *take,
                  void *context, struct error *error);

int piece_print(void *fd, struct bytes piece); /* such a function; fd points to an int */

/* As `tail -f` from its start, until the job or task that holds the file has ended. */
int remote_follow(struct remote *remote, const char *path, remote_piece_fn *take, void *context,
                  struct error *error);

/* Appends the slurm_answer to a slurm_question; both are encoded. */
int remote_ask(struct remote *remote, struct bytes question, struct buf *answer,
               struct error *error);

/* Fails if this process is part of a task that FOLDER/wait waits for. */
int remote_check_awaited(const struct remote *remote, const char *folder, struct error *error);

/* Gives the word in FOLDER/wait, such as "done", or -ETIMEDOUT. timeout_ms may be NEVER_MS. */
int remote_wait(struct remote *remote, const char *folder, int64_t timeout_ms, struct word *ending,
                struct error *error);

/* ---- Changing. A job gets this process's directory, environment, umask and limits. ---- */

/* Fills out with the variables, and this process's umask and limits, as a job keeps them. */
void environment_pack(char *const *variables, struct buf *out);

/* Verbs to a ctl, or the whole of a job file or site file. */
int remote_write(struct remote *remote, const char *path, struct bytes text, struct error *error);
int remote_remove(struct remote *remote, const char *path, struct error *error);

struct remote_job {
    const char *name, *suffix; /* "a" and ".job". If the name is taken, it gets a-2 and so on. */
    struct bytes text;
    const struct pairs *changes;  /* keys that win over the text, or NULL */
    const struct pairs *siblings; /* a dependency's name, and the job that it means; or NULL */
    char *const *environment;     /* in place of this process's, or NULL */
    const char *program;          /* what `env_from` names; NULL for "pilotfs" */
    uint32_t *slurm_id;           /* gets the job's from remote_submit, unless it is NULL */
    const char *folder;           /* "jobs/FOLDER", which is made if need be; or NULL */
    bool is_followed;             /* its output is about to be read as it comes */
};

/*
 * Gives the job's name, to be freed, once the job survives a crash. If the answer is lost it asks
 * again, for a minute at least, and the job is still made only once. A text that is not valid
 * fails with -EINVAL and leaves an invalid job, so check it first.
 */
int remote_submit(struct remote *remote, const struct remote_job *submission, char **name,
                  struct error *error);

/*
 * The same two, for many changes: they go in order, and share their round trips and commits. done
 * is called for each, within one of these three, and must not change anything itself. name is NULL
 * but for a job that was submitted. One that fails keeps back no other, unless the scheduler is
 * away.
 */
typedef void remote_done_fn(void *context, int status, const char *name, const struct error *error);
void remote_write_soon(struct remote *remote, const char *path, struct bytes text,
                       remote_done_fn *done, void *context);
void remote_submit_soon(struct remote *remote, const struct remote_job *submission,
                        remote_done_fn *done, void *context);
void remote_finish_changes(struct remote *remote);

/*
 * Submits a job of one task, streams its output, and gives its exit status. It says on stderr what
 * goes wrong. A signal that would end this process cancels the job first.
 */
int remote_run(struct remote *remote, const struct remote_job *submission);

/* Returns once all is on disk. With cancel, every job and block ends too. */
int remote_stop(struct remote *remote, bool cancel, struct error *error);

/* For a client that makes its own calls: see calls.h. */
int line_dial_queue(const char *state_directory, struct line **line, struct error *error);

/* ---- Where queues are. The caller frees each path that these give. ---- */

#define MOUNT_SUBTYPE "pilotfs"

/* Each mount's path and source, as they were when this was first called. */
const struct pairs *mounts_here(void);

char *path_absolute(const char *path); /* NULL if the current directory has gone */
bool state_is_at(const char *path);

/* $XDG_STATE_HOME/pilotfs holds each state directory, or a link to it. NULL with no home. */
char *states_home(void);
char *state_default_for(const char *mount_path);
char *state_of_mount_path(const char *mount_path); /* the last that was mounted there, or NULL */

/* Lets commands find a state directory, and by mount_path unless that is NULL. */
int state_register(const char *directory, const char *mount_path, struct error *error);

/* Adds the resolved path of all that may be a state directory. */
void states_find(struct strings *directories);

/* The process on this machine that holds the state directory for a mount on path, or 0. */
pid_t state_holder(const char *directory, const char *mount_path);

#endif
