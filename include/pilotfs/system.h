/*
 * The helpers that touch the system: clocks, files, paths, /proc, descriptors, commands and
 * threads. The core and the parsers do no I/O, so they include base.h and never this.
 */
#ifndef PILOTFS_SYSTEM_H
#define PILOTFS_SYSTEM_H

#include "pilotfs/base.h"

#include <sys/syscall.h>
#include <sys/types.h>
#include <time.h>

/* For the headers of old systems. Every architecture that clusters use has these numbers. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif

struct uv_loop_s;

int64_t clock_read_ns(clockid_t clock);
int64_t clock_read_ms(clockid_t clock);

/* Gives USER the login name if it has no value, as under cron and in containers. */
void variables_default_user(struct pairs *variables);

/* ---- Files. These block, so none is for the mount's loop. A failure is a negative errno. ---- */

int disk_write_at(int fd, struct bytes data, int64_t offset);

/* Adds len bytes to out, or fewer where the file ends. */
int disk_read_at(int fd, size_t len, int64_t offset, struct buf *out);

/* Both add all that is left of a file, which may be a pipe; -EFBIG if that is more than limit. */
int disk_read_rest(int fd, size_t limit, struct buf *out);
int disk_read_file(const char *path, size_t limit, struct buf *out);

/* Puts a file of mode 0600 in place, whole and synced. One that is the same already is left. */
int disk_replace_file(const char *path, struct bytes data);

/* Makes the names in the folder that holds path survive a power cut. */
int disk_sync_parent(const char *path);

/* Gives a descriptor of a new file in folder that has no name, or a negative errno. */
int disk_open_unnamed(const char *folder);

int disk_make_dirs(const char *path, mode_t mode); /* as mkdir -p; it allocates nothing */

/* ---- Paths, for a process that must never touch its own mount ---- */

/* Every path here is absolute, and mount has no symbolic link in it. The caller frees results. */

/* Drops ".", ".." and repeated slashes by the text alone. */
char *path_tidy(const char *path);

/* Whether the tidied path is the mount or lies below it. No I/O. */
bool path_in_mount(const char *path, const char *mount);

/* As realpath, but fails with -EXDEV where that would look at the mount or below it. */
int path_resolve_outside(const char *path, const char *mount, char **resolved);

/* ---- Slurm's commands ---- */

/* The last name of every folder on a PATH that holds pilotfs's own sbatch, srun and so on. */
#define SLURM_FOLDER "pilotfs-slurm"

/* The first on the PATH, in such a folder or else outside them, but never this program; or NULL. */
char *path_find_program(const char *name, bool in_slurm_folder);

/* ---- What the kernel tells of processes. Any thread may ask. ---- */

/* The fields of /proc/PID/stat, numbered as in proc(5). */
enum stat_field {
    STAT_PARENT = 4,
    STAT_GROUP = 5,
    STAT_FLAGS = 9,
    STAT_USER_TICKS = 14, /* then the system's, and both of children that it has waited for */
    STAT_CHILD_SYSTEM_TICKS = 17,
    STAT_THREADS = 20,
    STAT_BORN_TICKS = 22,
    STAT_EXIT_STATUS = 52,
};

struct word proc_path(pid_t pid, const char *name);

/*
 * Both read /proc/PID/NAME and give 0, even if it is empty; -ESRCH if it is hidden or the process
 * has gone; or another negative errno, such as -EMFILE, which says nothing about the process.
 * A failure adds nothing to out, and leaves *target NULL. The caller frees *target.
 */
int proc_read_file(pid_t pid, const char *name, struct buf *out);
int proc_read_link(pid_t pid, const char *name, char **target);

uint64_t proc_stat_field(const struct buf *stat, enum stat_field field); /* 0 if it has none */

/* The number after a label such as "\nTgid:", or 0. */
int64_t proc_labelled_number(const struct buf *text, const char *label);

/* The limits that sbatch passes on, by Slurm's names. */
#define PASSED_LIMIT_COUNT 10

struct passed_limit {
    const char *name;
    int resource;
};

extern const struct passed_limit passed_limits[PASSED_LIMIT_COUNT];

/*
 * Adds the umask and soft limits of a process, or of this one for 0, to its environment, in which
 * each entry ends with a NUL. They are the last entry, which starts with "=" and so is no variable.
 */
void writer_settings_add(pid_t pid, struct buf *environment);

/* name is UMASK, or that of a limit, whose value is -1 if it is unlimited. */
bool writer_setting_find(struct bytes environment, const char *name, int64_t *value);

/* Whether this is SIGHUP, and this process was started with that ignored. */
bool signal_is_under_nohup(int signal);

/* ---- Descriptors ---- */

/*
 * The process's descriptors are shared out, so that no one use can leave the others without. What
 * no share covers is kept for the store, /proc, lists, staging and spools, which each need a few at
 * a time. Only the loop's thread may call these.
 */
#define LEAST_DESCRIPTORS 64

enum descriptor_use {
    USE_DRAFT,   /* a long text that is being written */
    USE_COMMAND, /* the pipes of a batch command */
    USE_WATCH,   /* for the end of a block on this machine */
    USE_CALLER,  /* a connection that is not a worker's yet, or no longer */
    USE_LINK,    /* a worker's connection, or a relay's pipes */
    USE_COUNT
};

/* Raises the soft limit, which children inherit, and gives what it was before the first call. */
int64_t descriptors_raise_limit(void);
int64_t descriptors_limit(void);

int64_t descriptors_share(enum descriptor_use use);
int64_t descriptors_left(enum descriptor_use use);           /* of its share; may be negative */
void descriptors_count(enum descriptor_use use, int opened); /* negative for those closed */

/* ---- Commands, run on the loop ---- */

#define SUBPROCESS_DESCRIPTORS 3
#define MAX_SUBPROCESS_OUTPUT_BYTES (64 * MIB)

struct subprocess_options {
    char *const *argv;
    char **env;       /* NULL: this process's */
    const char *cwd;  /* likewise */
    struct buf input; /* taken over */
    int64_t limit_ms; /* 0: none. After it, the command is killed with its children */

    /*
     * For a command that the caller talks to: its stdin and stdout are one socket, and *socket is
     * set to the caller's end, or to -1 if it cannot start. Its errors are then only its last words
     * as one line, or else how it failed; and a kill spares its children.
     */
    int *socket;
};

enum subprocess_end {
    SUBPROCESS_EXITED,    /* status is the exit code, or 128 + signal */
    SUBPROCESS_UNSTARTED, /* status is a negative errno */
    SUBPROCESS_TIMED_OUT,
    SUBPROCESS_OVERFLOWED,
};

struct subprocess_result {
    enum subprocess_end end;
    int status;
    struct buf output, errors;
};

/* It comes once, from the loop. The subprocess and the result are freed after it. */
typedef void subprocess_done_fn(void *context, struct subprocess_result *result);

/* The command gets a session of its own, so it has no terminal to ask for a password on. */
struct subprocess *subprocess_start(struct uv_loop_s *loop,
                                    const struct subprocess_options *options,
                                    subprocess_done_fn *done, void *context);

/* Both kill a command that has no limit, unless it ends in a moment. After disown, no done comes.
 */
void subprocess_expect_end(struct subprocess *subprocess);
void subprocess_disown(struct subprocess *subprocess);

/* Frees it without waiting, and no done comes. The command carries on, unless it is to be killed.
 */
void subprocess_abandon(struct subprocess *subprocess, bool kill_it);

/* ---- Blocking work off the loop, one item at a time and in order ---- */

/* Part of a larger struct that holds all that work touches, since the queue's owner may be gone. */
struct work_item {
    void (*work)(struct work_item *item); /* on another thread */
    void (*done)(struct work_item *item); /* on the loop, unless the queue has closed; or NULL */
    void (*free)(struct work_item *item); /* always, and last */
    struct work_item *next;
};

/* Work that needs no order and no cancelling goes straight to uv_queue_work. */
struct work_queue *work_queue_open(struct uv_loop_s *loop);
void work_queue_add(struct work_queue *queue, struct work_item *item);
void work_queue_close(struct work_queue *queue);  /* drops items not begun; done may call it */
void work_queue_finish(struct work_queue *queue); /* closes it once every item has been done */

#endif
