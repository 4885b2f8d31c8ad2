/* What the store knows of a job or a task, beyond what the core keeps in memory. */
#ifndef PILOTFS_FS_VIEWS_HISTORY_H
#define PILOTFS_FS_VIEWS_HISTORY_H

#include "fs/views/snapshot.h"

struct history {
    int status; /* not 0 if the store could not be read; then what follows may be missing */
    struct error error;

    char *cwd, *env_from;
    bool has_spec;
    struct job_spec spec; /* with the changes of the job, and of the task */
    struct buf environment;
    char *item;

    /*
     * Of the subject's task or, for a job of several, the first that failed: its ended attempts,
     * up to the subject's if that is an attempt.
     */
    uint32_t task, attempts;
    int64_t first_started_ms;
    struct usage usage;
    struct attempt_report last; /* id.number is 0 if there is none */
    struct buf last_error_line; /* the end of its stderr, if it failed */
};

/* Appends the view's text. scene is as of now, and history agrees with it. */
typedef int history_show_fn(const struct scene *scene, const struct history *history,
                            enum view view, struct buf *out);

/* Fetches the history, calls show, and finishes the snapshot with what that returns. */
void history_take(const struct scene *scene, struct snapshot *snapshot, history_show_fn *show);

/* On the store's thread: appends up to max_bytes of the end of an attempt's stderr. */
int stderr_tail_fetch(struct journal *journal, struct attempt_id id, size_t max_bytes,
                      struct buf *out);

/* What `exit` holds for a task whose last attempt, if any, exited so; negative until it ends. */
int task_exit(enum state state, int last_exit);

#endif
