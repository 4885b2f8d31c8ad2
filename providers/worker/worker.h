/*
 * The state of pilotfs-worker, and the calls between its parts. It all lives on one libuv loop:
 *
 *   session  takes the mount's messages, and
 *   task     walks each attempt through its phases: prepare makes its recipe,
 *   slot     hands that to a shepherd, and meter watches its memory;
 *   capture  reads what it writes, and outbox delivers that, then its result;
 *   leave    ends it all, with a spool if the mount cannot be told.
 */
#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include "providers/worker/backlog.h"
#include "providers/worker/environment.h"
#include "providers/worker/node.h"

#include <sys/resource.h>
#include <uthash.h>
#include <uv.h>

#define WORKER_NAME "pilotfs-worker"

struct options {
    const char *join_path, *spool_dir;
    uint32_t block;
    int64_t deadline_ms; /* by CLOCK_BOOTTIME, which nobody sets; or NEVER_MS */
    struct node_options node;
};

/* A launch, kept for as long as the mount may name it or a task still runs by it. */
struct job {
    UT_hash_handle hh;
    uint64_t id;
    int users;
    struct launch *launch;
    char *script_path;     /* named for its first task */
    struct strings needed; /* the variables that its text reads; for a list, the latest line's */
    bool is_scanned;
};

enum task_phase {
    TASK_STAGING_IN,
    TASK_RUNNING,
    TASK_IN_DOUBT, /* a signal ended it: was that meant for the whole block? */
    TASK_STAGING_OUT,
    TASK_ENDED,
};

struct task {
    UT_hash_handle hh;
    TAILQ_ENTRY(task) active_link, outbox_link;
    struct worker *worker;
    struct attempt_id id;
    uint64_t serial; /* among this worker's tasks, from 1 */
    enum task_phase phase;
    bool is_dropped; /* it is forgotten as soon as its processes have gone */

    /* Until it has ended. */
    struct job *job;
    struct start start; /* owns its strings */
    struct task_paths paths;
    struct node_size size; /* on each of its nodes */
    char *folder;          /* of files that are this attempt's alone, or NULL */
    char *fresh_cwd;       /* within folder, on a site without a shared file system */
    struct slot *slot;     /* TASK_RUNNING */
    struct transfer *transfer;
    uint64_t doubt_ends_ms;
    int64_t stop_at_ms; /* so that its grace ends by the deadline; 0 if there is no such time */
    int64_t peak_bytes; /* of its whole tree, when sampled */

    struct capture *captures[OUTPUT_COUNT]; /* NULL unless the pipe is open */
    struct backlog backlogs[OUTPUT_COUNT];
    int64_t output_room_bytes[OUTPUT_COUNT], output_cut_bytes[OUTPUT_COUNT];
    bool is_output_unwanted, is_output_rescued, is_output_lost;
    bool is_in_outbox, is_result_sent;
    struct outcome outcome; /* owns its detail */
};

TAILQ_HEAD(task_list, task);

struct outbox {
    struct task_list tasks; /* whose output waits for the window, or result for others */
    struct backlog_totals totals;
    LIST_HEAD(, capture) paused;
    uv_timer_t stall_timer, gather_timer;
    bool is_stalled;  /* no acknowledgement is coming, so tasks are not made to wait for one */
    bool is_disk_bad; /* spilling failed, so they wait after all */
    struct buf spare;
};

struct slots {
    LIST_HEAD(, slot) all;
    SLIST_HEAD(, slot) idle;
    struct buf order;
    struct rlimit task_files; /* the limit on descriptors, before the worker raised its own */
    uv_signal_t child_signal;
};

struct meter {
    uv_timer_t timer;
    bool is_sampling;
    int64_t rest_ms; /* the least time between samples, from what the last one cost */
};

enum stay {
    STAY_ON,
    STAY_ENDING, /* it ends its tasks, and then hands over their results */
    STAY_OVER,
};

#define LEAVE_SIGNAL_COUNT 6

struct leave {
    enum stay stay;
    enum departure how;
    bool is_mount_gone; /* it is no longer waited for */
    bool is_refused;    /* so no mount wants a spool */
    bool is_forced;     /* by a signal or the deadline, so it waits for nothing */
    bool has_interim_spool;
    int64_t lifetime_ms; /* from its start to its deadline */
    int64_t give_up_ms;  /* on a spool that cannot be written; 0 until that happens */
    int exit_status;
    uv_timer_t away_timer, deadline_timer, grace_timer, interim_timer, flush_timer;
    uv_idle_t review;
    uv_signal_t signals[LEAVE_SIGNAL_COUNT];
};

struct worker {
    uv_loop_t *loop;
    struct options options;
    struct node node;
    struct heritage heritage;
    uint64_t token;

    struct uplink *uplink;
    bool is_joined;
    bool is_mount_stopping;
    struct welcome site; /* the latest, with its strings owned; worker is 0 before the first */
    char *trouble;       /* the last reason for not being joined, which is logged once */
    struct job *jobs;

    struct task *tasks;      /* by id */
    struct task_list active; /* all that have not ended */
    uint64_t task_count;
    uv_timer_t doubt_timer;

    char *scratch; /* the worker's own folder */
    struct outbox outbox;
    struct slots slots;
    struct meter meter;
    struct leave leave;
};

/* ---- session.c ---- */

void session_open(struct worker *worker);
void session_close(struct worker *worker);
struct message session_hello(const struct worker *worker); /* the caller frees hello.attempts */
void worker_log(struct worker *worker, const char *format, ...) PRINTF_LIKE(2);

/* ---- job.c ---- */

void job_learn(struct worker *worker, uint64_t id, struct bytes packed);
struct job *job_hold(struct worker *worker, uint64_t id); /* NULL if it is not known */
void job_release(struct job *job);
void job_forget(struct worker *worker, uint64_t id);
void jobs_forget(struct worker *worker);

/* ---- task.c ---- */

struct task *task_find(const struct worker *worker, struct attempt_id id);
void task_begin(struct worker *worker, struct attempt_id id, const struct start *start);
void task_refuse(struct task *task, int failure, const char *cause); /* nothing of it has run */
void task_cut_output(struct task *task);
void task_lose_output(struct task *task); /* by the worker's fault, so it must not end done */
void task_stop(struct task *task, enum order_kind how, enum reason reason);
void task_drop(struct task *task);
void task_exited(struct task *task, const struct notice *end);
void task_explain(struct task *task, const char *format, ...) PRINTF_LIKE(2);

/* Adds the files that it has yet to stage out, if any. */
int task_spool_files(const struct task *task, struct spool *spool, struct error *error);

/* ---- scratch.c ---- */

int scratch_create(struct worker *worker, struct error *error);

/* A cleaner of /tmp, or a task's `rm -r $TMPDIR`, may remove any of it: so each task checks. */
int scratch_mend(const struct worker *worker, struct error *error);
int scratch_make_folder(const char *path, struct error *error);
int scratch_provide(const char *path, struct bytes text, int mode, struct error *error);

void scratch_discard(struct worker *worker, char *folder); /* takes folder; works off the loop */
void scratch_remove(struct worker *worker);

/* ---- slot.c ---- */

void slots_open(struct worker *worker);
void slots_close(struct worker *worker); /* every task must have ended */
int slot_run(struct task *task, const struct recipe *recipe, struct error *error);
void slot_order(struct slot *slot, enum order_kind kind, uint32_t value);
pid_t slot_shepherd(const struct slot *slot);

/* ---- headroom.c ---- */

/* Whether the worker's limits allow another shepherd, all that it has being busy. */
int headroom_check(const struct worker *worker, struct error *error);

/* ---- meter.c ---- */

void meter_watch(struct task *task); /* it has started to run */

/* ---- capture.c ---- */

void capture_begin(struct task *task, int stream, int pipe);
void captures_finish(struct task *task);

/* The mount has taken some output, or has gone. */
void captures_resume(struct worker *worker, bool is_stalled);

/* ---- outbox.c ---- */

void outbox_post(struct task *task); /* it has new output, or has ended */
void outbox_withdraw(struct task *task);
void outbox_flush(struct worker *worker);                  /* the window has opened */
void outbox_resend(struct worker *worker);                 /* on a new connection */
void outbox_spool(struct task *task, struct spool *spool); /* to send it after all, resend */

/* The results that wait for the worker's BYE. */
bool task_is_lost_with_worker(const struct task *task);
struct message task_result(const struct task *task);

/* ---- leave.c ---- */

void leave_open(struct worker *worker);
void leave_begin(struct worker *worker, enum departure how);
void leave_at_once(struct worker *worker); /* having failed, with nothing worth keeping */
void leave_watch(struct task *task);       /* it has started to run */
int64_t leave_time_left_ms(const struct worker *worker); /* or NEVER_MS */
void leave_on_joined(struct worker *worker);
void leave_on_parted(struct worker *worker, bool is_for_good);
void leave_review(struct worker *worker); /* a task has ended, or the mount has taken something */

#endif
