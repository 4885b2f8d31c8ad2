/*
 * Reading the core. Nothing here changes it. A function that fills in an info returns false if
 * there is no such thing; pointers in it are valid until the next event. A time of 0 is "not yet",
 * and an id of 0 is "none". Each *_after gives the least id above its argument, for listings.
 */
#ifndef PILOTFS_INSPECT_H
#define PILOTFS_INSPECT_H

#include "pilotfs/core.h"

/* ---- Jobs ---- */

/* What the attempts that have ended held, whether or not they used it. */
struct reserved {
    int64_t cpu_ms, gpu_ms;
    int64_t measured_cpu_ms; /* the part of cpu_ms whose use is known */
    double gpu_load;         /* the share of gpu_ms that was busy, where sampled; or negative */
    int64_t memory_bytes;    /* the most that one asked for, or that the job now does */
};

struct job_info {
    uint32_t id;
    const char *parent; /* the job whose present run submitted it, or NULL */
    uint32_t slurm_id;  /* of an array, this is also the id of its last task */
    uint64_t run, previous;
    uint64_t list_digest;   /* of its list's file, as that was when the job took it; or 0 */
    uint64_t next_previous; /* what previous would be if the job were written again now */
    const char *name;
    enum suffix suffix;
    struct file_facts file;
    enum state state;
    enum reason reason;
    int exit; /* -1 until the job has ended; 0 only for done */
    bool is_array, has_items;
    bool is_being_written;
    uint64_t writer;     /* as in struct writer */
    bool is_replaceable; /* ended, or held and never run: it may be edited, renamed or removed */
    uint32_t version;    /* moves whenever it or one of its tasks changes */
    uint32_t epoch;      /* moves when an ended task stops being so, or output starts anew */
    int64_t submitted_ms, started_ms, ended_ms;

    uint32_t task_count; /* with those that `update` has dropped, which core_task does not give */
    uint32_t dropped, tasks[STATE_COUNT];
    uint32_t first_failed; /* the lowest failed task, else the lowest cancelled, or ALL_TASKS */
    uint64_t attempts, preemptions;
    struct usage usage; /* of the attempts that have ended */
    struct reserved reserved;
    const struct needs *needs; /* NULL if its file is not valid */
    const struct policy *policy;
    const struct indexes *indexes;
    const char *problem; /* why it is invalid */
};

bool core_job(const struct core *core, uint32_t id, struct job_info *info);
bool core_job_named(const struct core *core, const char *name, struct job_info *info);
bool core_job_after(const struct core *core, uint32_t id, struct job_info *info);
bool core_run(const struct core *core, uint64_t run, struct job_info *info); /* or a previous */

/* The job, and the task in it, that has this slurm_id. */
bool core_find_slurm_id(const struct core *core, uint32_t slurm_id, uint32_t *job, uint32_t *task);

/* A current run's each_line file. */
struct list_info {
    uint64_t run, ticket; /* the ticket moves when a reading that is under way would be wrong */
    const char *path;
    bool may_renumber; /* no task has a result, or runs for one */
    bool is_cut;       /* the run is held for that */
};

bool core_list(const struct core *core, uint64_t run, struct list_info *info);

/* The run's own, then those of the jobs that follow it by after_each on the same file. */
typedef void list_fn(void *context, const struct list_info *list);
void core_list_followers(const struct core *core, uint64_t run, list_fn *each, void *context);

/* Such a program does not rewrite a list between two job files, nor means anything by their order.
 */
bool program_only_copies(const char *program);

struct attempt_info {
    struct attempt_id id;
    uint32_t continuations;
    int64_t used_ms; /* by the attempts that it continues */
    int64_t started_ms;
    uint32_t worker; /* of its first node */
    int cpus, nodes;
};

struct task_info {
    int64_t index;
    uint32_t first_attempt; /* of those that continue one another, up to the latest */
    uint32_t slurm_id;
    enum state state;
    enum reason reason;
    int exit;                       /* of its latest attempt, once it has ended */
    uint32_t attempts, preemptions; /* attempts is also the number of the latest */
};

bool core_task(const struct core *core, uint64_t run, uint32_t task, struct task_info *info);

/* What its next attempt would get. NULL if its job is not valid. */
const struct needs *core_task_needs(const struct core *core, uint64_t run, uint32_t task);
struct attempt_id core_next_attempt(const struct core *core, uint64_t run, uint32_t task);
uint32_t core_first_unended_task(const struct core *core, uint64_t run); /* else task_count */

/* The first task from that one on that is failed; or that has had an attempt which may have. */
uint32_t core_failed_task(const struct core *core, uint64_t run, uint32_t from); /* or ALL_TASKS */
uint32_t core_troubled_task(const struct core *core, uint64_t run, uint32_t from);

/* The attempt of a running task; for ALL_TASKS, the oldest running attempt of the run. */
bool core_attempt(const struct core *core, uint64_t run, uint32_t task, struct attempt_info *info);

/* Appends the hosts of a running attempt, with commas between. */
void core_attempt_hosts(const struct core *core, struct attempt_id id, struct buf *out);

/* Ask before a START is sent: while it awaited its commit, the task may have gone elsewhere. */
bool core_worker_has_attempt(const struct core *core, uint32_t worker, struct attempt_id id);

typedef void attempt_fn(void *context, const struct attempt_info *attempt);
void core_worker_attempts(const struct core *core, uint32_t id, attempt_fn *each, void *context);

/* ---- Folders ---- */

struct folder_info {
    uint32_t id; /* no job has the same */
    const char *name;
};

bool core_folder(const struct core *core, uint32_t id, struct folder_info *info);
bool core_folder_named(const struct core *core, const char *name, struct folder_info *info);
bool core_folder_after(const struct core *core, uint32_t id, struct folder_info *info);

/* As core_job_after, among the jobs of a folder, or with 0 those of none. */
bool core_job_in_after(const struct core *core, uint32_t folder, uint32_t id,
                       struct job_info *info);

/* ---- Tasks that submit ---- */

struct parent_info {
    int64_t index;
    uint32_t depth, site_id;
    const char *site;
    bool has_shared_filesystem;
};

/* Both are false unless that task, or that very attempt, is running. */
bool core_find_attempt(const struct core *core, uint32_t job_id, int64_t index,
                       struct attempt_id *id);
bool core_parent(const struct core *core, struct attempt_id id, struct parent_info *info);

/* Whether the job is that ancestor, or was submitted by it, directly or not. */
bool core_job_descends(const struct core *core, uint32_t id, uint32_t ancestor);

bool core_run_has_work(const struct core *core, uint64_t run); /* running, queued or waiting */

/* Whether the worker is one of the attempt's nodes, and not its first. */
bool core_attempt_is_guest_on(const struct core *core, struct attempt_id id, uint32_t worker);

/* ---- Workers, blocks and sites ---- */

/* A worker that left in good order is not listed; a lost one is, up to a bound. */
struct worker_info {
    uint32_t id, block, site;
    uint64_t token;
    enum worker_state state;
    bool is_connected;
    const char *site_name, *host, *arch;
    int pid;
    struct node_size size, free;
    int64_t joined_ms, lost_ms;
    int64_t ends_ms; /* NEVER_MS if it has no end */
    uint32_t tasks_running;
    uint64_t tasks_run, wakeups;
    const struct site_spec *site_spec; /* the settings that its block was made with */
    const struct queue_spec *queue_spec;
};

bool core_worker(const struct core *core, uint32_t id, struct worker_info *info);
bool core_worker_after(const struct core *core, uint32_t id, struct worker_info *info);

/* In cpu-hours. */
struct cost {
    double paid;   /* what blocks have held */
    double used;   /* what tasks had of that, but for attempts that were lost or preempted */
    double sbatch; /* what a batch job for each of those attempts would have held */
};

struct cost core_block_cost(const struct core *core, int64_t now_ms, uint32_t id);
struct cost core_batch_cost(const struct core *core, int64_t now_ms); /* of all batch sites */

struct block_info {
    uint32_t id, site;
    enum block_state state;
    bool is_at_provider; /* not yet seen BATCH_GONE, so keep watching it, even if it has ended */
    bool is_probe, is_by_hand;
    const char *site_name, *queue, *batch_id, *words;
    const char *host; /* for ssh: a block is one host */
    int nodes;
    int cpus;               /* over all nodes; 0 while unknown */
    struct node_size ask;   /* for each node; cpus 0 asks for a whole node */
    struct node_size least; /* what a whole node must have for the tasks that it is meant for */
    int64_t walltime_ms;    /* 0: no end */
    int64_t requested_ms, queued_ms, started_ms, ended_ms;
    int64_t ends_ms; /* NEVER_MS until it runs, or if it has no end */
    uint32_t workers, tasks_running;
    uint64_t tasks_run;
    int64_t busy_cpu_ms;               /* cpus times milliseconds, over ended attempts */
    const char *returned_hosts;        /* nodes to give back, with commas; it only grows */
    int nodes_listed, nodes_returned;  /* how many it names, and how many of them have gone */
    int meant_nodes;                   /* the fewest that would have done */
    const struct site_spec *site_spec; /* the settings that it was made with */
    const struct queue_spec *queue_spec;
};

bool core_block(const struct core *core, uint32_t id, struct block_info *info);
bool core_block_after(const struct core *core, uint32_t id, struct block_info *info);

struct site_info {
    uint32_t id;
    const char *name;
    bool is_removed; /* core_site_named and core_site_after pass over such a site */
    enum site_state state;
    struct bytes text;
    struct file_facts file;
    const struct site_spec *spec; /* in force; NULL if it has never been valid */
    const char *problem;          /* what is wrong with text */
    double score;
    int64_t task_limit; /* 0: none */
    int64_t retry_ms;   /* when a back-off ends */
    uint32_t blocks_queued, blocks_running, workers, tasks_running;
    int64_t cpus, cpus_busy;
    uint64_t tasks_run;
    double node_hours, idle_node_hours; /* since the site was added, up to now */
    struct cost cost;                   /* likewise */
};

bool core_site(const struct core *core, int64_t now_ms, uint32_t id, struct site_info *info);
bool core_site_named(const struct core *core, int64_t now_ms, const char *name,
                     struct site_info *info);
bool core_site_after(const struct core *core, int64_t now_ms, uint32_t id, struct site_info *info);

/* ---- The whole ---- */

#define RECENT_FAILURES 5

/* Costs the same however many jobs there are. */
struct summary {
    uint64_t jobs[STATE_COUNT], tasks[STATE_COUNT];
    uint64_t workers[WORKER_STATE_COUNT], blocks[BLOCK_STATE_COUNT];
    int64_t cpus, cpus_busy;
    uint64_t version; /* moves whenever anything changes */
    size_t failure_count;
    struct failure {
        struct attempt_id id; /* its run may be gone by now */
        enum reason reason;
        int exit;
        int64_t ended_ms;
    } failures[RECENT_FAILURES]; /* newest first */
    uint64_t victims_examined;
};

void core_summary(const struct core *core, struct summary *summary);

/* An estimate from the tasks that are done, for as many at once as run now. Held ones are left out.
 */
struct pace {
    double tasks_per_second;
    int64_t to_finish_ms; /* negative if there is no telling */
};

struct pace core_pace(const struct core *core, int64_t now_ms);
struct pace core_job_pace(const struct core *core, int64_t now_ms, uint32_t id);

/* Up to max jobs that have running tasks, oldest first. Returns how many it gave. */
size_t core_running_jobs(const struct core *core, uint32_t *jobs, size_t max);

/* What the root `wait` says. Ask after core_settle. */
enum outlook {
    OUTLOOK_BUSY,
    OUTLOOK_DONE,
    OUTLOOK_STUCK,
    OUTLOOK_FAILED,
    OUTLOOK_STALE
};
enum outlook core_outlook(const struct core *core, int64_t now_ms);

/* The same for a folder. *busy_job starts as 0, and makes the next call quick. */
enum outlook core_folder_outlook(const struct core *core, int64_t now_ms, uint32_t folder,
                                 uint32_t *busy_job);

/* Whether a job that has not ended will get no further with no help. */
bool core_job_is_stuck(const struct core *core, int64_t now_ms, uint32_t job);

/*
 * Sentences, one a line, appended to out. For an ended task they give its state and reason; the
 * attempt's own detail is in the history. The bottleneck is one sentence.
 */
void core_explain_job(const struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                      struct buf *out);

/* The same for a job with items, which the core does not know: it says which it would name. */
struct named_tasks {
    uint32_t tasks[STATE_COUNT];
    char *items[STATE_COUNT]; /* as they are to be shown, or NULL */
    size_t count;
};

struct named_tasks core_tasks_to_name(const struct core *core, uint64_t run, uint32_t task);
void core_explain_named(const struct core *core, int64_t now_ms, uint64_t run, uint32_t task,
                        const struct named_tasks *named, struct buf *out);

/* Of a job with queued tasks: whether there are sites, and none could ever run it. */
bool core_job_fits_no_site(const struct core *core, int64_t now_ms, uint64_t run);

void core_explain_worker(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out);
void core_explain_block(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out);
void core_explain_site(const struct core *core, int64_t now_ms, uint32_t id, struct buf *out);
void core_explain_plan(const struct core *core, int64_t now_ms, uint32_t site, struct buf *out);
void core_explain_bottleneck(const struct core *core, int64_t now_ms, struct buf *out);

#endif
