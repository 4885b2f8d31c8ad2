/*
 * The state of pilotfs-worker, and the calls between its parts. It all lives on one libuv loop:
 *
 *   session.c  takes the mount's messages
 *   task.c     walks each attempt through its phases
 *   recipe.c   works out how to run it, with environment.c and share.c (see recipe.h)
 *   slots.c    hands the recipe to a shepherd, and meter.c watches its memory
 *   output.c   reads what it writes, and delivers that, then its result
 * resident.c has one program do many tasks (see resident.h)
 *   leave.c    ends it all, with a spool if the mount cannot be told
 */
#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include "pilotfs/wire.h"
#include "providers/worker/machine.h"
#include "providers/worker/shepherd.h"
#include "providers/worker/topology.h"

#include <bsd/sys/queue.h>
#include <sys/resource.h>
#include <uthash.h>
#include <uv.h>

#define WORKER_NAME "pilotfs-worker"

#define PROGRAM_FOLDER "path" /* within the worker's, for the program pilotfs */

/* Within the worker's folder: the BASH_ENV of a task that has Slurm's commands. It reads theirs. */
#define BASH_START_FILE SLURM_FOLDER "/bash-env"
#define USERS_BASH_ENV "PILOTFS_BASH_ENV"

struct worker_options {
    const char *join_path, *spool_dir;
    uint32_t block;
    int64_t deadline_ms; /* by CLOCK_BOOTTIME, which nobody sets; or NEVER_MS */
    struct node_options node;
};

/* A launch, kept for as long as the mount may name it or a task still runs by it. */
struct worker_job {
    UT_hash_handle hh;
    uint64_t id;
    int users;
    struct launch *launch;
    char *script_path;     /* named for its first task */
    struct strings needed; /* the variables that its text reads; for a list, the latest line's */
    bool is_scanned;
    bool has_limits; /* the next two have been worked out */
    mode_t umask;
    struct buf limits;
    uint64_t digest;        /* of its launch, once a resident program has needed that */
    int unfit_programs;     /* resident ones in a row that never answered */
    struct words env;       /* what all of its tasks get, once the first has needed that */
    struct strings own_env; /* those entries that are from an [env] */
};

/* What all of a worker's backlogs hold together. */
struct backlog_totals {
    int64_t memory_bytes;
    int64_t in_flight_bytes; /* sent and not acknowledged */
};

/* One stream's output, from when a task writes it until the mount has committed it. */
struct output_backlog {
    struct backlog_totals *totals;
    TAILQ_HEAD(chunk_list, output_chunk) chunks;
    struct output_chunk *unsent; /* the chunk that holds the offset sent */
    uint64_t acked, sent, end;
    int file; /* unlinked, with each spilled byte at its own offset; negative if none */
};

/*
 *   (START) -> STAGING_IN -> RUNNING    only a task with files to fetch stages in
 * AWAITING_ROOM -> RUNNING            an idle resident program must leave first
 *   RUNNING -> CLOSING -> RUNNING       a resident task's files are written, and then it exits
 *   RUNNING -> STAGING_OUT -> ENDED     likewise, if it succeeded
 *   RUNNING -> DELAYED                  a signal ended it, which may be meant for the whole block
 *   RUNNING -> DELAYED                  or it failed on several nodes, and Slurm may have taken one
 *   STAGING_OUT -> DELAYED              the node is short of something that the transfer needs
 *   DELAYED -> STAGING_OUT or ENDED     after a pause
 *   any -> ENDED                        it failed or was stopped; it is freed once acknowledged
 */
enum task_phase {
    TASK_STAGING_IN,
    TASK_AWAITING_ROOM,
    TASK_RUNNING,
    TASK_CLOSING,
    TASK_DELAYED,
    TASK_STAGING_OUT,
    TASK_ENDED,
};

/* Of a task that has submitted jobs. See waiting.c. */
struct task_watch {
    bool is_on, is_told, is_waiting;
    struct watch_window {
        uint64_t began_ms, cpu_ticks;
        uint32_t samples, working, asking;
    } window;
};

/* How a task takes room and passes it on. See lane.c. */
struct task_turn {
    uint64_t began_ns, gpus;
    int64_t held_us;
    uint32_t lane;                     /* that has its room next, or 0 */
    struct worker_task *before, *next; /* whose room it took, and who took its own */
    bool is_orphan;                    /* the one before it was dropped */
};

struct worker_task {
    UT_hash_handle hh;
    TAILQ_ENTRY(worker_task) active_link, outbox_link;
    struct worker_process *worker;
    struct attempt_id id;
    uint64_t serial; /* among this worker's tasks, from 1 */
    enum task_phase phase;
    bool is_dropped; /* it is forgotten as soon as its processes have gone */

    /* Until it has ended. */
    struct worker_job *job;
    struct start start; /* owns its strings */
    struct task_paths paths;
    struct node_size size;    /* on each of its nodes */
    struct numbers cores;     /* in the worker's topology, while it runs */
    struct pairs own_folders; /* by the folder that each is in */
    char *folder;             /* of files that are this attempt's alone, or NULL */
    char *fresh_cwd;          /* within folder, on a site without a shared file system */
    struct slot *slot;        /* TASK_RUNNING */
    struct transfer *transfer;
    uint64_t delay_ends_ms;
    bool is_asking;     /* TASK_DELAYED lasts until Slurm has answered, too */
    int64_t stop_at_ms; /* so that its grace ends by the deadline; 0 if there is no such time */
    int64_t peak_bytes; /* of its whole tree, when sampled */
    int64_t oom_kills;  /* on its node when it began, if its memory is a range */
    double gpu_load_sum;
    int gpu_samples;

    struct capture *captures[OUTPUT_COUNT]; /* NULL unless the pipe is open */
    struct output_backlog backlogs[OUTPUT_COUNT];
    int64_t output_room_bytes[OUTPUT_COUNT], output_cut_bytes[OUTPUT_COUNT];
    bool is_output_unwanted, is_output_rescued, is_output_lost;
    bool is_in_outbox, is_result_sent;
    struct outcome outcome; /* owns its detail */

    struct outbox_folder *outbox_folder; /* until its command has ended */
    struct left_files left;              /* what it left there */
    struct task_watch watch;
    struct task_turn turn;

    struct resident *resident; /* the program that is doing it */
    struct resident_home *home;
    struct task_files *files;
    bool has_news; /* output that has yet to be passed on */
};

TAILQ_HEAD(task_list, worker_task);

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
    struct buf order, env;
    struct rlimit task_files; /* the limit on descriptors, before the worker raised its own */
    uv_signal_t child_signal;
};

struct residents {
    LIST_HEAD(, resident) all, idle;
    uint64_t started;
    uv_timer_t timer;              /* for tasks that await room */
    struct process_list processes; /* of the node */
    uint64_t listed_ms, list_due_ms;
    struct buf spare;
};

struct watcher {
    uv_timer_t timer;
    bool is_sampling;
    int64_t gap_ms, rest_ms;
};

struct meter {
    uv_timer_t timer;
    bool is_sampling;
    int64_t rest_ms; /* the least time between samples, from what the last one cost */
    uint64_t gpus_due_ms;
};

/*
 *   NOT_YET -> ENDING  dismissed, refused, signalled, near its deadline, or idle with no mount
 *   ENDING -> OVER     it has said BYE, written a spool, or given up on both
 */
enum leave_phase {
    LEAVE_NOT_YET,
    LEAVE_ENDING, /* it ends its tasks, and then hands over their results */
    LEAVE_OVER,
};

#define LEAVE_SIGNAL_COUNT 6

struct leave {
    enum leave_phase phase;
    enum departure how;
    bool is_mount_gone; /* it is no longer waited for */
    bool is_refused;    /* so no mount wants a spool */
    bool is_forced;     /* by a signal or the deadline, so it waits for nothing */
    bool was_signalled; /* and that is why it leaves */
    bool has_interim_spool;
    int64_t lifetime_ms; /* from its start to its deadline */
    int64_t give_up_ms;  /* on a spool that cannot be written; 0 until that happens */
    int exit_status;
    uv_timer_t away_timer, deadline_timer, grace_timer, interim_timer, flush_timer;
    uv_idle_t review;
    uv_signal_t signals[LEAVE_SIGNAL_COUNT];
};

/* What the worker's own environment gives to tasks. */
struct inherited_env {
    struct words all;     /* for a task that does not get the writer's */
    struct words node;    /* for one that does: those that describe this node and batch job */
    struct words setup;   /* set or changed by the site's setup */
    struct strings unset; /* by the site's setup */
    struct words centre;  /* set by the batch system, and so above the writer's */
    struct words spare;   /* which it may have set: for a writer that has no such variable */
    struct pairs folders; /* the variables among them that name scratch folders of the block's */
    struct strings login; /* what a login shell has, once a task has needed that */
    char *real_srun;      /* or NULL */
    char *home;           /* the entry in all, if the batch system set none */
};

/* How the worker's folder was when a task last began. */
struct scratch_sight {
    bool is_local;         /* no other machine changes it, or sets its times */
    int64_t changed_ns;    /* its ctime; 0 if another change might leave that the same */
    uint64_t since_serial; /* of the first task that began with it so */
    uint64_t mended_ms;
};

struct cores {
    bool is_read;
    struct topology topology; /* empty if tasks are not pinned */
    LIST_HEAD(, guest) guests;
};

struct worker_lane {
    uint32_t number;
    int64_t until_ms; /* by lane_clock_ms */
    STAILQ_HEAD(, waiting_batch) batches;
};

struct worker_process {
    uv_loop_t *loop;
    struct worker_options options;
    struct worker_node node;
    struct inherited_env inherited;
    uint64_t token;

    struct uplink *uplink;
    bool is_joined;
    bool is_mount_stopping;
    struct welcome site; /* the latest, with its strings owned; worker is 0 before the first */
    char *last_failure;  /* the last reason for not being joined, which is logged once */
    struct worker_job *jobs;

    struct worker_task *tasks; /* by id */
    struct task_list active;   /* all that have not ended */
    uint64_t task_count;
    uint32_t dying_count; /* dropped, and not yet freed */
    uv_timer_t delay_timer;
    struct worker_lane lane;

    char *scratch;         /* the worker's own folder */
    bool has_queue_folder; /* in there, for PILOTFS_QUEUE */
    struct scratch_sight scratch_sight;
    unsigned spare_folders; /* in there, empty, that were tasks' TMPDIR */
    struct outbox outbox;
    struct slots slots;
    struct residents residents;
    struct cores cores;
    struct meter meter;
    struct watcher watcher;
    SLIST_HEAD(, outbox_folder) outbox_folders; /* empty, and no task's */
    struct leave leave;
};

/* ---- session.c ---- */

void session_open(struct worker_process *worker);
void session_close(struct worker_process *worker);

/* The caller frees hello.attempts. */
struct message session_hello(const struct worker_process *worker);
void worker_log(struct worker_process *worker, const char *format, ...) PRINTF_LIKE(2);

/* NULL if the launch is not known. */
struct worker_job *job_hold(struct worker_process *worker, uint64_t id);
void job_release(struct worker_job *job);

/* ---- environment.c ---- */

/* The names and digests of the process's variables, for a later worker to compare its own with. */
void environment_describe(struct buf *out);
bool environment_is_described(void); /* false if that was tried, and gave nothing */
void inherited_env_init(struct inherited_env *inherited, const char *home);
void inherited_env_free(struct inherited_env *inherited);

/* ---- task.c ---- */

struct worker_task *task_find(const struct worker_process *worker, struct attempt_id id);
/* Takes over the hold on job, which is NULL if the launch is not known. */
struct worker_task *task_new(struct worker_process *worker, struct attempt_id id,
                             struct worker_job *job, const struct start *start);
void task_begin(struct worker_task *task);
struct start start_copy(const struct start *start);
void start_free(struct start *start);

void task_run(struct worker_task *task); /* it has its folders and its inputs */

/* For a task of which nothing has run. */
void task_refuse(struct worker_task *task, int failure, const char *cause);
void task_cut_output(struct worker_task *task);

/* By the worker's fault, so the task must not end done. */
void task_lose_output(struct worker_task *task);
void task_stop(struct worker_task *task, enum order_kind how, enum reason reason);
void task_drop(struct worker_task *task);
void task_exited(struct worker_task *task, const struct shepherd_notice *end);
void task_explain(struct worker_task *task, const char *format, ...) PRINTF_LIKE(2);

/* Adds the files that it has yet to stage out, if any. */
int task_spool_files(const struct worker_task *task, struct spool *spool, struct error *error);

/* ---- lane.c ---- */

int64_t lane_clock_ms(void);
void lane_take(struct worker_process *worker, const struct message *ahead);
void lane_give_back(struct worker_process *worker, uint32_t number);
void lane_forget(struct worker_process *worker);
void lane_pass_room_on(struct worker_task *ended);
void lane_unlink(struct worker_task *task); /* as it is freed */
void lane_note_drop(struct worker_task *task);
bool lane_has_tasks(const struct worker_process *worker);

/* The mount has yet to hear that it began, so nothing of it may be sent. */
bool task_is_untold(const struct worker_task *task);
struct begun task_begun(const struct worker_task *task); /* task may be NULL */
bool task_needs_begun(const struct worker_task *task, struct message *begun);

/* ---- results.c ---- */

char *results_path(const struct worker_task *task); /* the caller frees it */
void results_take(struct worker_task *task);        /* into its outcome, however it has ended */

/* ---- scratch.c ---- */

int scratch_create(struct worker_process *worker, struct error *error);

/* A cleaner of /tmp, or a task's `rm -r $TMPDIR`, may remove any of it: so each task checks. */
int scratch_mend(struct worker_process *worker, struct error *error);
bool scratch_is_as_at_start(const struct worker_task *task); /* no name has come or gone */
int scratch_make_folder(const char *path, struct error *error);
int scratch_provide(const char *path, struct bytes text, int mode, struct error *error);

/* Takes over folder, and removes it off the loop. */
void scratch_discard(struct worker_process *worker, char *folder);

/* ---- own_folders.c and cores.c ---- */

void own_folders_discard(struct worker_task *task);
void guests_open(struct worker_process *worker); /* once it has its folder */
void cores_close(struct worker_process *worker); /* once its loop has stopped */

/* ---- slots.c ---- */

void slots_open(struct worker_process *worker);
void slots_close(struct worker_process *worker); /* every task must have ended */
int slot_run(struct worker_task *task, const struct recipe *recipe, struct error *error);
void slot_order(struct slot *slot, enum order_kind kind, uint32_t value);
pid_t slot_shepherd(const struct slot *slot);
void slot_hand_to(struct slot *slot, struct resident *resident); /* in place of its task */

/* ---- resident.c and residents.c ---- */

struct recipe_draft;

bool resident_resume(struct worker_task *task); /* whether an idle program has taken it */
int resident_start(struct recipe_draft *draft, struct error *error);
void resident_note_stop(struct resident *resident, enum reason reason);
void resident_exited(struct resident *resident, const struct shepherd_notice *notice);
void resident_forget_task(struct worker_task *task); /* it ends, and has a home or files */

/* If it returns false, the task awaits room, and task_run is called again. */
bool residents_make_room(struct worker_task *task);
void residents_on_joined(struct worker_process *worker);
void residents_retire(struct worker_process *worker, uint64_t run);
void residents_end(struct worker_process *worker, enum order_kind how);
void residents_close(struct worker_process *worker);

/* ---- meter.c ---- */

void meter_watch(struct worker_task *task); /* it has started to run */

/* Exact only if it is above known_bytes. Negative if a process could not be read. */
int64_t meter_tree_bytes(const struct process_list *tree, int64_t known_bytes);

/* Before it starts, and with its outcome. */
void meter_note_kills(struct worker_task *task);
void meter_blame_kills(struct worker_task *task);

/* ---- commands.c, left_files.c and waiting.c: for tasks that submit ---- */

int commands_install(const char *scratch, struct error *error);
int task_write_credential(const struct worker_task *task, struct error *error);
void credentials_renew(struct worker_process *worker); /* at each welcome */
int task_take_outbox(struct worker_task *task, struct error *error);
const char *task_outbox_path(const struct worker_task *task);
void task_close_outbox(struct worker_task *task); /* reads it, or fails the task */
void left_files_free(struct left_files *left);
int left_files_read(const char *folder, struct left_files *left, struct error *error);
time_t folder_backdate(const char *path); /* gives its mtime, until something changes it */
void outbox_folders_forget(struct worker_process *worker);
void task_watch(struct worker_task *task);

/* ---- gpu_meter.c ---- */

void gpu_meter_tick(struct worker_process *worker); /* with each sample of memory */
void gpu_meter_finish(struct worker_task *task);    /* fills in its outcome */

/* ---- output.c ---- */

void backlog_init(struct output_backlog *backlog, struct backlog_totals *totals, uint64_t from);
void capture_begin(struct worker_task *task, int stream, int pipe);
void capture_take(struct worker_task *task, int stream, struct bytes text); /* and posts nothing */
void captures_finish(struct worker_task *task);
bool captures_must_wait(struct worker_process *worker); /* for memory; ask again soon */

/* The mount has taken some output, or has gone. */
void captures_resume(struct worker_process *worker, bool is_stalled);

void outbox_post(struct worker_task *task); /* it has new output, or has ended */
void outbox_acknowledge(struct worker_task *task, const struct output *ack);
void outbox_withdraw(struct worker_task *task);
void outbox_flush(struct worker_process *worker);                 /* the window has opened */
void outbox_resend(struct worker_process *worker);                /* on a new connection */
void outbox_spool(struct worker_task *task, struct spool *spool); /* to send it after all, resend */

/* The results that wait for the worker's BYE. */
bool task_is_lost_with_worker(const struct worker_task *task);
struct message task_result(const struct worker_task *task);

/* ---- leave.c ---- */

void leave_open(struct worker_process *worker);
void leave_begin(struct worker_process *worker, enum departure how);
void leave_at_once(struct worker_process *worker); /* having failed, with nothing worth keeping */
void leave_watch(struct worker_task *task);        /* it has started to run */

/* How long a task that starts now has until it is sent SIGTERM for the deadline; or NEVER_MS. */
int64_t leave_task_time_ms(const struct worker_task *task);
int64_t leave_time_left_ms(const struct worker_process *worker); /* or NEVER_MS */
void leave_on_joined(struct worker_process *worker);
void leave_on_parted(struct worker_process *worker, bool is_for_good);

/* Call it when a task has ended, or the mount has taken something. */
void leave_review(struct worker_process *worker);

#endif
