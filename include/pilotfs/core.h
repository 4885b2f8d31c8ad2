/*
 * The scheduler's decisions, with no I/O. The mount, the tests and `pilotfs simulate` drive it
 * alike:
 *
 *   1. tell it events, with the time (wall-clock milliseconds that never go back);
 *   2. call core_settle, which matches, plans, and says when to call it again;
 *   3. take the changed records and the effects; commit the records, then carry out the effects.
 *
 * Arguments are borrowed for the call. An event about something that no longer exists is ignored.
 * What the core knows is read through inspect.h.
 */
#ifndef PILOTFS_CORE_H
#define PILOTFS_CORE_H

#include "pilotfs/batch.h"
#include "pilotfs/spec.h"

struct core;

/* ---- Start and stop ---- */

/*
 * A new core is restoring: give it every stored run in ascending order (core_job_put, then
 * core_job_change for each task with changes of its own), then every record in the order of kind,
 * key and part, then call core_resume. With nothing stored, call core_resume at once.
 */
struct core *core_new(void);
void core_free(struct core *core);

/* The numbers are stored: only append. The key of a run's or a page's record is the run. */
enum record_kind {
    RECORD_COUNTERS,
    RECORD_SETTINGS,
    RECORD_SITE,
    RECORD_BLOCK,
    RECORD_RUN,
    RECORD_PAGE,
    RECORD_WORKER,
    RECORD_ATTEMPTS,
    RECORD_FOLDER,
};

struct record {
    enum record_kind kind;
    uint64_t key;
    uint32_t part;
    struct bytes value; /* empty: delete the record */
};

/* Once a job has been put back: there will be about so many in all. */
void core_restore_expect(struct core *core, size_t jobs);

/*
 * Fails with -EBADMSG if the record is damaged, which leaves the core only fit to be freed; with
 * -ENOENT, changing nothing, if it depends on one that is missing.
 */
int core_restore(struct core *core, const struct record *record, struct error *error);

/*
 * For a state directory that has lost something. Before the records, core_restore_loss gives a run
 * a sentence for its `why`. If it lacks records, every task that none speaks of is invalid, so that
 * it neither runs again nor looks done.
 */
void core_restore_loss(struct core *core, uint64_t run, const char *sentence, bool lacks_records);

/* In place of core_restore: has the record deleted, or for the counters written anew. */
void core_restore_nothing(struct core *core, const struct record *record);

/* After the records: holds what has not ended of a run, with a sentence for its `why`. */
void core_restore_hold(struct core *core, uint64_t run, const char *sentence);

/* Every worker is now away. Submissions and cancellations that were under way come as effects. */
void core_resume(struct core *core, int64_t now_ms);

/*
 * Starts nothing more, cancels queued blocks and dismisses idle workers. With cancel, also cancels
 * every job and block. core_is_stopped is true once all that was asked for has been confirmed.
 */
void core_stop(struct core *core, int64_t now_ms, bool cancel);
bool core_is_stopped(const struct core *core);

/* ---- Results of events ---- */

/* Returns when it must next be called if no event comes first, or NEVER_MS. */
int64_t core_settle(struct core *core, int64_t now_ms);

/* Gives each record that changed since the last call, once. save must not call into the core. */
typedef void record_fn(void *context, const struct record *record);
void core_take_records(struct core *core, record_fn *save, void *context);

enum effect_kind {
    EFFECT_START,   /* worker, attempt, start. Repeated if a worker rejoins without it. */
    EFFECT_STOP,    /* worker, attempt: SIGTERM, grace, SIGKILL; its result is awaited */
    EFFECT_SIGNAL,  /* worker, attempt, signal */
    EFFECT_WATCH,   /* worker, attempt: it has submitted a job; answer with core_attempt_waits */
    EFFECT_DROP,    /* worker, attempt: stale; kill it at once and forget it */
    EFFECT_REPORT,  /* report: for the history, in the same transaction as the records */
    EFFECT_DISMISS, /* worker: leave now, ending whatever it still runs */
    EFFECT_SITE_CHANGED, /* site: added, edited, removed or probed; answer with core_site_learn */
    EFFECT_SUBMIT_BLOCK, /* block, repeated */
    EFFECT_CANCEL_BLOCK, /* block; answer with BATCH_GONE once it is */
    EFFECT_FORGET_BLOCK, /* block: no longer listed, so its files may go */
    EFFECT_JOB_CHANGED,  /* attempt.run: its state changed, or it was replaced or removed */
    EFFECT_CHECK_LIST,   /* attempt.run: its dependencies are done; answer with core_list_check */
    EFFECT_PAIR_LISTS,   /* attempt.run, pairing; answer with core_lists_pair */
    EFFECT_LOG,          /* log */
    EFFECT_AHEAD,        /* worker, attempt, start, lane: as START, but they begin as leaders end */
    EFFECT_LEAD,         /* worker, attempt, lane: once it has succeeded, the lane has its room */
    EFFECT_BEGUN,        /* worker, attempt: it was in a lane */
    EFFECT_RECALL, /* worker, lane; answer with core_lane_return. It need not await the commit. */
};

/* With each further task, the position and Slurm's id grow by one. */
struct batch_ahead {
    uint32_t count;
    int64_t index_step;
    int64_t until_ms; /* the lease: by the worker's clock, no task of the lane may begin later */
};

struct effect {
    enum effect_kind kind;
    uint32_t worker, block, site;
    struct attempt_id attempt;
    uint32_t lane;
    bool needs_sync; /* a power cut must not take back the records that led to this */
    union {
        struct {
            int64_t index;
            uint32_t slurm_id, slurm_array_id;
            uint32_t continuations;
            int64_t walltime_ms;   /* 0: none. Less than the job's if it was trimmed to fit. */
            int64_t begun_ms;      /* when the job was submitted, or all of it last started over */
            uint64_t gpus;         /* bit i: the worker's i-th GPU; the same on every node */
            const char *hosts;     /* for several nodes, their names, one a line; else NULL */
            struct node_size size; /* if its needs are not the job's; else zero */
            bool is_whole_node;    /* likewise */
            bool has_memory_range;
            uint32_t failures; /* of the attempts that have led to this one */
            struct batch_ahead ahead;
        } start;
        struct {
            int signal;
            enum signal_scope scope;
        };
        bool lets_checkpoint;
        bool repeated; /* the mount restarted: the block may exist already, so look it up first */
        struct {
            uint64_t followed_run, ticket;
        } pairing;
        struct attempt_report report;
        struct {
            enum object_kind object;
            uint32_t id;      /* of the job, worker, block or site */
            uint32_t task;    /* for OBJECT_TASK */
            const char *line; /* whole, as `events` shows it, without the newline */
        } log;
    };
};

/* Gives each effect in order. It is valid during the call; take may only inspect the core. */
typedef void effect_fn(void *context, const struct effect *effect);
void core_take_effects(struct core *core, effect_fn *take, void *context);

/* ---- Checks, for tests: they take time in proportion to all that the core knows ---- */

/* Asserts every invariant. Call it after core_settle or core_take_records. */
void core_check(const struct core *core);

/* Counts of tasks run and the like are saved late. This adds them to the records to be taken. */
void core_save_tallies(struct core *core);

/*
 * Asserts that no change went unsaved, but for late tallies. All of live's records must have been
 * taken, and restored must have been given them all, and not yet have been resumed.
 */
void core_check_restored(const struct core *live, const struct core *restored);

/* ---- Jobs ---- */

/* What stat shows of a file that a user wrote. */
struct file_facts {
    int64_t mtime_ns;
    uint32_t size;
    uint16_t mode;
};

/* Who wrote a job's file. All is zero where that is not known. */
struct writer {
    uint64_t process;    /* stands for one process: no other, on any host or boot, has the same */
    const char *program; /* its name, such as "cp" or "bash" */
    bool is_shell;       /* a built-in wrote, so the environment is what that shell started with */
};

struct submission {
    uint64_t run;
    uint64_t previous; /* the run to keep as previous/, or 0; from job_info.next_previous */
    const char *name;
    enum suffix suffix;
    struct file_facts file;
    int64_t submitted_ms;
    uint32_t slurm_id;             /* from core_new_slurm_ids; with 0, the core gives it its ids */
    int64_t begin_ms, deadline_ms; /* of spec->start, on the core's clock; 0: none */
    struct writer writer;
    struct attempt_id parent;    /* the task that submitted it, or zero */
    const char *cwd;             /* where it runs; may be NULL */
    const struct job_spec *spec; /* NULL if the file is not valid */
    struct bytes text;           /* of its file; may be empty */
    const char *problem;         /* then "file:line: cause" */
    bool is_whole;               /* it came by a rename, so it needs no core_job_close */
    struct {
        bool exists;      /* its tasks have items or a grid, which the driver can read */
        bool may_be_cut;  /* see list_may_be_cut */
        const char *path; /* of each_line or each_row, absolute; else NULL */
        uint64_t digest;  /* of that file; 0 if it could not be read, or for a stored run */
        uint64_t file;    /* as in list_reading; 0 for a stored run */
    } list;
};

uint32_t core_new_job_id(struct core *core);
uint32_t core_new_slurm_ids(struct core *core, uint32_t tasks); /* gives the first */

/*
 * Adds a run that has been stored, in place of whatever run the job had. It is held as "being
 * written" until core_job_close. If the mount dies first, it stays held as "may be incomplete".
 */
void core_job_put(struct core *core, int64_t now_ms, const struct submission *submission);
void core_job_close(struct core *core, int64_t now_ms, uint64_t run, bool writer_was_killed);

/* New needs and policy for attempts to come, of ALL_TASKS that have none of their own or of one. */
void core_job_change(struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                     const struct job_spec *spec);
void core_job_set_file(struct core *core, uint32_t job, struct file_facts file);

/*
 * Ask job_info.is_replaceable first, and that the new name is free. Removing does not list the
 * records of the job's runs for deletion: they go with the runs, in the store.
 */
void core_job_rename(struct core *core, int64_t now_ms, uint32_t job, const char *name);
void core_job_remove(struct core *core, int64_t now_ms, uint32_t job);

/*
 * A command that copies a pipeline again may have revived a job just before it comes to that job's
 * file. If that is so, or the job waits for a stale one, this makes it replaceable.
 */
void core_job_make_way(struct core *core, uint32_t job, uint64_t writer);

/* `redo` with no glob: in a folder, or with 0 at the root. */
int core_redo_stale(struct core *core, int64_t now_ms, uint32_t folder, struct error *error);

/* Ask first that the name is free, or that the folder is empty. */
void core_folder_make(struct core *core, int64_t now_ms, const char *name);
void core_folder_remove(struct core *core, int64_t now_ms, uint32_t folder);

/* cancel, hold, release, retry, redo, requeue, accept or signal, for ALL_TASKS or one. */
int core_job_verb(struct core *core, int64_t now_ms, uint32_t job, uint32_t task,
                  const struct verb *verb, struct error *error);

/* ---- Lists ---- */

/* An each_line file as it is now, compared with the list that a run keeps. */
struct list_reading {
    uint64_t run, ticket; /* from list_info */
    const char *problem;  /* why it cannot be used; then only its times may be set */
    bool may_be_cut;
    uint64_t digest;
    uint64_t file;               /* the same for every path that leads to it */
    int64_t changed_ms;          /* when the file last changed */
    int64_t precision_ms;        /* how much later that may have been */
    struct list_edit edit;       /* renumbered as list_info asked */
    struct task_classes classes; /* of the tasks that it leaves */
    uint64_t creator; /* the run whose `creates` names the file, if only one does; else 0 */
};

/* Returns whether the edit was made. Then store its text, in the same commit. */
bool core_list_check(struct core *core, int64_t now_ms, const struct list_reading *reading);

/* `update`, of a job and those that follow it. The tickets must be current; store each text. */
void core_lists_update(struct core *core, int64_t now_ms, const struct list_reading *readings,
                       size_t count);

/* The result of lists_pair: the pairs, which are taken over, or else the mismatch. False if it is
 * too late. */
bool core_lists_pair(struct core *core, int64_t now_ms, uint64_t run, uint64_t ticket,
                     struct task_pairs pairs, const char *mismatch);

/* ---- Sites ---- */

uint32_t core_new_site_id(struct core *core);

/*
 * Adds or edits the site of that name; id is used only for a new one. Text that is not valid is
 * kept and shown, and the error returned, while the old settings stay in force. is_default marks
 * the `local` site of a new state directory, which is kept for tasks that name it once
 * another site is added.
 */
struct site_file {
    uint32_t id;
    const char *name;
    struct bytes text;
    struct file_facts file;
    bool is_default;
};

int core_site_put(struct core *core, int64_t now_ms, const struct site_file *file,
                  struct error *error);
void core_site_set_file(struct core *core, uint32_t site, struct file_facts file);

/* The site drains; it is unlisted at once, and known by id until its blocks are forgotten. */
void core_site_remove(struct core *core, int64_t now_ms, uint32_t site);
int core_site_verb(struct core *core, int64_t now_ms, uint32_t site, const struct verb *verb,
                   struct error *error);

/*
 * No block is planned for a changed site until this has been called, with no facts if need be.
 * Closures are in the core's time.
 */
void core_site_learn(struct core *core, int64_t now_ms, uint32_t site,
                     const struct queue_facts *queues, size_t count);

/* A sentence for the site's `why`, such as that polling fails; NULL once the trouble is over. */
void core_site_note(struct core *core, int64_t now_ms, uint32_t site, const char *note);

/* ---- Blocks ---- */

/* The words and the cause of BATCH_GONE are heeded even if the block has already ended. */
void core_block_update(struct core *core, int64_t now_ms, uint32_t block,
                       const struct block_news *news);

/* The first nodes of returned_hosts have been given back; or, with a refusal, could not be. */
void core_block_shrunk(struct core *core, int64_t now_ms, uint32_t block, int nodes,
                       const char *refusal);
int core_block_verb(struct core *core, int64_t now_ms, uint32_t block, const struct verb *verb,
                    struct error *error);

/* ---- Workers ---- */

struct worker_hello {
    uint64_t token;   /* random, and the same each time that this process joins */
    uint32_t block;   /* 0 for a worker started by hand, which becomes a block of its own */
    const char *site; /* used if block is 0 */
    const char *host, *arch;
    int pid;
    struct node_size size; /* what it was granted; the site's settings override it */
    bool is_denied_gpus;   /* its batch system gives out the node's GPUs, and gave it none */
    bool is_returnable;    /* its block can give this node back, and run on */
    int64_t time_left_ms;  /* NEVER_MS if it has no end */
    const struct attempt_id *attempts; /* all that it runs or holds a result for */
    size_t attempt_count;
};

/* A first or later joining. If it fails, tell the worker why, and to leave. */
int core_worker_join(struct core *core, int64_t now_ms, const struct worker_hello *hello,
                     uint32_t *worker, struct error *error);

/* Its link is down: it gets no tasks, and keeps those it has. The driver times worker_timeout. */
void core_worker_away(struct core *core, int64_t now_ms, uint32_t worker);

enum departure {
    DEPARTURE_FINISHED,  /* dismissed, or gave up on the mount. Tasks with no result never began. */
    DEPARTURE_KILLED,    /* by a signal or by its block's end */
    DEPARTURE_PREEMPTED, /* likewise, and the batch system told it that it wants the nodes back */
    DEPARTURE_SILENT,    /* worker_timeout passed */
};

void core_worker_gone(struct core *core, int64_t now_ms, uint32_t worker, enum departure how);

/* The batch system has taken this host from the block, so its worker need not be waited for. */
void core_block_lose_node(struct core *core, int64_t now_ms, uint32_t block, const char *host);

/* Fails a block whose worker is unfit to join, unless one has joined already. */
void core_block_reject(struct core *core, int64_t now_ms, uint32_t block, const char *cause);
int core_worker_verb(struct core *core, int64_t now_ms, uint32_t worker, const struct verb *verb,
                     struct error *error);

/* A stale or repeated result changes nothing. Either way the worker may drop it once synced. */
void core_attempt_end(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                      const struct outcome *outcome);

/* Whether a task that has submitted jobs is now idle, so that they may use its cpus. */
void core_attempt_waits(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                        bool is_waiting);

/* For its `why`. It is not stored: a worker that rejoins tells it again. */
void core_attempt_program_is(struct core *core, uint32_t worker, struct attempt_id id,
                             enum program_state state);

/* ---- Tasks that are sent ahead of need; see state/lane.c ---- */

#define RESULTS_GATHER_MS 8 /* for which a worker with a lane may keep a result back */

struct result_times {
    int64_t held_us;  /* for how long the attempt had its room */
    int64_t clock_ms; /* when the result was sent, by a clock of the worker's own */
};

/* Before core_attempt_end. A worker that never tells these gets no lane. */
void core_attempt_timed(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                        struct result_times times, bool has_succeeded);

struct begun {
    struct attempt_id id;
    int64_t ago_ms;
    uint64_t gpus;
};

/* Right after the end of the attempt whose room it took, if that had not been dropped. */
void core_lane_begin(struct core *core, int64_t now_ms, uint32_t worker, const struct begun *begun);

/* Of the lane's tasks only these have begun, and no more will. ANY_LANE is for a last word. */
#define ANY_LANE 0
void core_lane_return(struct core *core, int64_t now_ms, uint32_t worker, uint32_t lane,
                      const struct attempt_id *begun, size_t count);

/* Ask before EFFECT_AHEAD or EFFECT_LEAD is carried out. */
bool core_lane_is_open(const struct core *core, uint32_t worker, uint32_t lane);
bool core_lane_has(const struct core *core, uint32_t worker, struct attempt_id id);

/* Recalls at once each lane that no longer suits. Gives a ticket for all recalls up to now. */
uint64_t core_lanes_review(struct core *core, int64_t now_ms);
bool core_lanes_may_begin(const struct core *core, int64_t now_ms, uint64_t ticket);

/* Gives EFFECT_STOP again for each attempt that was cancelled and has not ended. */
void core_repeat_cancels(struct core *core, int64_t now_ms);

#endif
