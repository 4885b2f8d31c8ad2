/*
 * What the tree's files hold. A view of a subject is taken as a snapshot, whose size and bytes
 * never change, so that stat and read can agree. Views only read, and all calls are on the loop.
 */
#ifndef FS_VIEWS_VIEWS_H
#define FS_VIEWS_VIEWS_H

#include "pilotfs/inspect.h"
#include "pilotfs/store.h"

#include <jansson.h>

struct service;

/* What a directory of the tree stands for. Fields that its kind does not use are ignored. */
struct subject {
    enum object_kind kind;
    uint32_t id;      /* of a worker, block or site */
    uint64_t run;     /* of a job or task: job_info.run, or job_info.previous for previous/ */
    uint32_t task;    /* of a task: its position, from 0 */
    uint32_t attempt; /* of a task: N for attempts/N/, else 0 */
};

enum view {
    VIEW_STATE,       /* job, task, worker, block, site */
    VIEW_STATUS,      /* any, and an attempt */
    VIEW_STATUS_JSON, /* any */
    VIEW_WHY,         /* job, task, worker, block, site */
    VIEW_EVENTS,      /* any */
    VIEW_CTL,         /* any: the list of verbs */
    VIEW_STDOUT,      /* job, task, attempt */
    VIEW_STDERR,      /* job, task, attempt */
    VIEW_EXIT,        /* job, task */
    VIEW_ENV,         /* job, task */
    VIEW_TASKS_TSV,   /* job, task */
    VIEW_RESULTS_TSV, /* job, task */
    VIEW_SOURCE,      /* job, site: the file as it was written */
    VIEW_LOG,         /* worker, block */
    VIEW_SCRIPT,      /* block */
    VIEW_PLAN,        /* site */
    VIEW_JOIN,        /* site */
    VIEW_README,      /* root */
    VIEW_ERRORS,      /* root */
    VIEW_REPORT_HTML, /* root */
    VIEW_USAGE_TSV,   /* root, folder */
};

/* Free it after the service has stopped, when no callback is owed and no snapshot is held. */
struct views *views_new(struct service *service);
void views_free(struct views *views);
void views_task_restarted(struct views *views, struct attempt_id attempt);
void views_yield(struct views *views, store_done_fn *done, void *context); /* to the loop */

/*
 * Each request calls back exactly once: before it returns if the answer is in memory, else later.
 * status is 0, -ENOENT if the subject is gone, or the store's errno.
 */
struct snapshot;
typedef void snapshot_fn(void *context, int status, struct snapshot *snapshot); /* yours to drop */
typedef void snapshot_read_fn(void *context, int status, struct bytes data);    /* borrowed */

void view_take(struct views *views, struct subject subject, enum view view, snapshot_fn *done,
               void *context);

struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_drop(struct snapshot *snapshot); /* takes NULL; safe while a request is under way */
uint64_t snapshot_size(const struct snapshot *snapshot);
int64_t snapshot_mtime_ms(const struct snapshot *snapshot);

bool snapshot_is_final(const struct snapshot *snapshot); /* nothing was still to come */

/*
 * For a snapshot that is to be kept: if it has at most that many bytes, all are brought into memory
 * first. It takes over the snapshot, and gives it back through done.
 */
void snapshot_load(struct snapshot *snapshot, size_t most_bytes, snapshot_fn *done, void *context);
bool snapshot_text(const struct snapshot *snapshot, struct bytes *text); /* if it is in memory */
size_t snapshot_weight(const struct snapshot *snapshot);                 /* in bytes, once loaded */

/* Gives len bytes, or fewer at the end; -ESTALE if they are no longer to be had. */
void snapshot_read(struct snapshot *snapshot, uint64_t offset, size_t len, snapshot_read_fn *done,
                   void *context);

/* Output, events, errors and logs grow at their end, and `tail -f` follows them. */
bool view_is_live(enum view view);

/*
 * A later snapshot of a live view, for a reader that has reached the end of this one. It keeps the
 * offsets of this one even if old lines have been dropped since, where view_take starts at the
 * oldest line kept. run is the job's run now, or 0. Output stays with its attempt and run to their
 * end. Only then, and if it may start anew, is it empty once, so that tail goes back to its start.
 */
void snapshot_follow(struct snapshot *older, uint64_t run, bool may_start_anew, snapshot_fn *done,
                     void *context);

/*
 * Moves when the subject changes state. While it stays, a snapshot is at worst a little behind,
 * and may be shared for a moment between a stat and the open that follows. It answers from memory.
 */
uint64_t view_stamp(struct views *views, struct subject subject, enum view view);

/* The failed tasks of a run in order, each with a file name of its own that is made from its item.
 */
struct task_names {
    uint64_t run; /* 0 if they could not be fetched */
    struct task_name {
        uint32_t task;
        int64_t index;
        char *name;
    } * items, **by_name;
    size_t count, cap;
};

typedef void task_names_fn(void *context, struct task_names names); /* yours to free */

/* The run must have a failed task. It calls back later. */
void failed_names_take(struct views *views, const struct job_info *run, task_names_fn *done,
                       void *context);
const struct task_name *task_names_find(const struct task_names *names, const char *name);
void task_names_free(struct task_names *names);

/* Such as "12.5 paid, 11.9 used (95%), 11.9 with plain sbatch". */
void cost_describe(struct cost cost, struct buf *out);

/*
 * Takes an encoded slurm_question, and gives an encoded slurm_answer. With an ancestor, that tells
 * only of this job and of those that descend from it.
 */
void slurm_jobs_answer(struct views *views, struct bytes question, uint32_t ancestor,
                       snapshot_read_fn *done, void *context);

/* JSON has no way to hold bytes that are not UTF-8, so such text is escaped. NULL gives null. */
json_t *text_json(const char *text);

#endif
