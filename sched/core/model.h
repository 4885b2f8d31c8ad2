/* What the core knows. core.h and inspect.h are its outside; parts.h lists what works on it. */
#ifndef CORE_MODEL_H
#define CORE_MODEL_H

#include "pilotfs/inspect.h"

#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <uthash.h>

/*
 * The fields of an object that are saved in its record. They are read in place, and are const: the
 * edit_* functions give them for writing, as a struct of that name, and note the record as changed.
 */
#define STORED(name, ...)               \
    union {                             \
        const struct __VA_ARGS__;       \
        struct name __VA_ARGS__ stored; \
    }

/* Jobs, workers, blocks and sites begin with one of these, and are kept in order of id. */
struct entry {
    RB_ENTRY(entry) node;
    uint32_t id;
    bool is_dirty;      /* its record is waiting to be taken */
    bool has_new_tally; /* its record is to be saved when tallies next are */
};

RB_HEAD(entries, entry);

/* ---- Tasks and jobs ---- */

/* The state of a task that is no longer in its job's list. Nothing shows or counts it. */
#define STATE_DROPPED ((enum state)STATE_COUNT)
#define TASK_STATE_COUNT (STATE_COUNT + 1)

/*
 * All that is kept of a task that is not running. It has no padding, so memcmp compares it. One
 * that runs on a result which has since been replaced has the reason `dependency`.
 */
struct task {
    uint64_t state : 4, reason : 4, exit : 8;
    uint64_t losses : 3, failures : 14; /* since the last `retry` */
    uint64_t preemptions : 11, attempts : 20;
};

#define PAGE_TASKS 1024

/* Tasks that are all alike, as queued ones are, share one value. */
struct page {
    struct task *tasks; /* NULL if every one is `same` */
    struct task same;
    uint16_t queued, unended;
    bool is_dirty;
};

/* A job's place in the queue, or that of one task with needs of its own. */
struct lane {
    RB_ENTRY(lane) node;
    struct job *job;
    struct shape *shape;
    int64_t since_ms;  /* when it last went from having nothing to start to having something */
    uint32_t task;     /* or ALL_TASKS */
    uint32_t eligible; /* tasks that may start now; it is in its shape's queue unless 0 */
};

/* How long the tasks that are done have lately taken. It is not stored. */
struct lengths {
    double mean_ms;
    uint32_t count;
};

struct array {
    struct indexes indexes;
    struct page *pages;
    uint32_t size, counts[TASK_STATE_COUNT];
    uint32_t queued_from; /* no task before this one is queued */
    uint64_t attempts, preemptions;
    struct lengths lengths;
    VEC(struct lane *) own_lanes;
};

enum edge_kind {
    EDGE_AFTER,
    EDGE_AFTER_ANY,
    EDGE_AFTER_EACH
};

/* Stored, since a verdict outlasts the removal of the job that it is about. */
enum verdict {
    VERDICT_MET,
    VERDICT_PENDING,
    VERDICT_BROKEN,
    VERDICT_BY_TASK
};

/* Which task of a list each task of the list that follows it by after_each waits for. */
struct pairing {
    struct task_map to_theirs, to_own; /* empty: by index */
    char *mismatch;
    uint64_t ticket;  /* of the answer that is awaited, or 0 */
    bool is_made;     /* for these two runs, so it holds for the tasks that they had then */
    bool is_current;  /* neither list has changed since */
    bool is_restored; /* it is only being made again, so the tasks are as they should be */
};

struct edge {
    LIST_ENTRY(edge) link;
    struct job *job; /* the one that waits */
    struct watch *watch;
    enum edge_kind kind;
    STORED(edge_fields, {
        enum verdict verdict;
        uint64_t run; /* the one that the job's results, if any, came from; or 0 */
    });
    uint64_t attempts;       /* that this run had made when it last lost the name; or 0 */
    struct pairing *pairing; /* NULL unless it has been between two lists */
};

/* The jobs that wait for a name, whether or not a job has it yet. */
struct watch {
    UT_hash_handle hh;
    LIST_HEAD(, edge) edges;
    char name[];
};

/* Stored. From LIST_CHANGED on, the job is held until `release` or `update`. */
enum list_state {
    LIST_SETTLED,
    LIST_PROVISIONAL, /* in use, but looked at again when what it follows by after_each has ended */
    LIST_UNCHECKED,   /* its file is looked at again when the dependencies are done */
    LIST_AWAITS_END,  /* and once more when the jobs that it follows by after_each have ended */
    LIST_REFUSED,     /* it could not be used then, so the job is invalid */
    LIST_CHANGED,     /* but not while a dependency ran */
    LIST_CONTESTED,   /* waiting jobs read it with different contents */
    LIST_CUT,
};

/* The waiting jobs that have read one file, newest first. */
struct readers {
    UT_hash_handle hh;
    LIST_HEAD(, list) lists;
    uint64_t file;
};

/* Of a job whose tasks have items. */
struct list {
    LIST_ENTRY(list) link;
    struct readers *readers; /* NULL unless it is among them */
    struct job *job;
    char *path; /* NULL for a command list */
    STORED(list_fields, {
        enum list_state state;
        bool is_contested;
        char *problem;
        uint64_t
            digest;    /* of the file when it was last read; 0 if it was missing or is not known */
        uint64_t file; /* see list_reading */
        int64_t reordered_ms; /* since then its indexes are not its lines' numbers; or 0 */
    });
    uint64_t ticket;
    bool is_checking, has_been_reader, was_copied;
};

/* What few jobs have, kept apart so that a plain queued job stays small. */
struct extras {
    struct job *previous;
    char *problem;
    bool lacks_state; /* damage, or a file that is now refused, has left its tasks unknown */
    char *damage; /* a sentence on what damage to the state directory cost it; see records_load.c */
    struct edge *edges;
    size_t edge_count;
    struct list *list;
    STORED(extras_fields, {
        char *rerun_job, *rerun_through; /* what last outdated it, and by way of which dependency */
        bool starts_anew, has_started_anew; /* all of it, with no result kept; see job_note_anew */
        uint32_t cut_attempts, cut_task;    /* that passed max_output, and the task of the first */
    });

    uint64_t visit; /* of a walk through the dependencies, */
    uint32_t visit_task;

    /* See lineage.c. */
    uint64_t outdated_by;
    bool is_outdated, is_overtaken, makes_way;
};

enum phase {
    PHASE_WRITING,
    PHASE_WRITER_KILLED,
    PHASE_MOUNT_DIED,
    PHASE_CLOSED
};

/* One run of a job. */
struct job {
    struct entry entry;
    UT_hash_handle hh; /* by name */
    struct lane lane;  /* has no shape if the file is not valid */
    uint64_t run;
    char *name;
    uint64_t writer;
    int64_t submitted_ms;
    STORED(job_fields, {
        struct file_facts file;
        int64_t started_ms, ended_ms;
        struct usage usage;
        struct task only; /* unless it is an array */
        enum phase phase;
        bool is_held, was_cancelled;
    });
    struct array *array;
    struct extras *extras;
    LIST_HEAD(, attempt) attempts; /* newest first */
    uint32_t version, epoch;
    uint32_t kin; /* see fault.h */
    enum state state : 4, announced : 4;
    enum suffix suffix : 3;
    bool is_whole : 1, is_watched : 1, is_previous : 1, needs_review : 1, needs_announcing : 1;
};

/* What tasks that are matched alike have in common. There is one for each distinct key. */
struct shape {
    UT_hash_handle hh;
    char *key;
    size_t key_len, references;
    STORED(shape_key, {
        struct needs needs;
        struct policy policy;
        int64_t grace_ms;
        int64_t estimate_ms; /* for tasks without a walltime: what was learned, or 0 */
    });

    bool has_partition; /* some site has needs.partition */
    bool is_trimmed;    /* no site holds all of its walltime */
    int best_nodes;     /* needs.nodes, unless its ranks should lie on more or fewer */

    RB_ENTRY(shape) node; /* in the queue while it has a first lane */
    RB_HEAD(lanes, lane) lanes;
    struct lane *first;
    uint64_t eligible, running;
    uint64_t sequence; /* the queue's, when it last became worth offering to sleepers */
    int64_t last_start_ms;
    LIST_HEAD(, reservation) reservations;
};

/* ---- Attempts and workers ---- */

/* Why an attempt has been told to stop. Stored. */
enum fate {
    FATE_NONE,
    FATE_CANCEL,
    FATE_PREEMPT,
    FATE_PEER_LOST,
    FATE_RESTART, /* its input or its line has changed */
    FATE_DROP,    /* its line has gone from the list */
};

struct hold {
    TAILQ_ENTRY(hold) link;
    struct attempt *attempt;
    struct worker *worker; /* NULL once a node other than the first has gone */
};

struct attempt {
    UT_hash_handle hh; /* by run and task */
    LIST_ENTRY(attempt) link;
    struct job *job;
    struct shape *shape;
    STORED(attempt_fields, {
        struct attempt_id id;
        int64_t started_ms, walltime_ms, expected_end_ms;
        uint64_t gpus;
        enum fate fate;
    });
    bool is_keeper;      /* its block is kept for it */
    struct hold holds[]; /* one a node; the command runs on the first */
};

#define ATTEMPT_KEY_BYTES offsetof(struct attempt_id, number)

/* What is free on a node. named follows the order of its queue's [resources]. */
struct room {
    struct node_size size;
    int64_t named[MAX_NAMED_RESOURCES];
};

/* Room kept for tasks of one shape, on as many workers as one of them has nodes. */
struct reservation {
    LIST_ENTRY(reservation) link;
    struct shape *shape;
    uint32_t tasks;
    bool is_preemption;
    struct worker *workers[];
};

TAILQ_HEAD(worker_list, worker);

/* Of processes, descriptors or memory. All is zero while a worker has none. */
struct shortage {
    uint32_t most_tasks, pauses;
    int64_t until_ms; /* when it may try more */
    char *words;
    bool is_fresh; /* a start has failed in this pause */
};

struct worker {
    struct entry entry;
    UT_hash_handle hh; /* by token */
    TAILQ_ENTRY(worker) block_link, rest_link;
    struct worker_list *rest; /* the core's list that rest_link is in: awake, asleep or lost */
    const struct core *core;
    struct block *block;
    struct host *host;
    STORED(worker_record, {
        uint64_t token;
        uint32_t block_id;
        const char *host_name, *arch;
        int pid;
        struct node_size size;
        int64_t joined_ms, ends_ms, lost_ms;
        uint64_t tasks_run;
        bool is_draining, is_dismissed, is_silent;
    });
    struct room free;
    uint64_t gpus_taken;
    TAILQ_HEAD(, hold) holds;
    uint32_t tasks_running;
    uint64_t wakeups;
    uint64_t sequence; /* the queue's, when it last found nothing */
    struct reservation *reservation;
    struct shortage shortage;
    uint32_t good_kins[16]; /* that it has lately run well, each at its number modulo the length */
    bool is_connected, has_dirty_attempts;
};

/* ---- Blocks and sites ---- */

/* One version of a site's file. A block keeps the one that it was made with. */
struct settings {
    struct entry entry;
    size_t references;
    struct buf text;
    struct site_spec spec;
};

/* How long a queue's blocks can be; NEVER_MS where there is no bound. */
struct span {
    int64_t limit_ms;      /* the most that a task may ask for and still be trimmed to fit */
    int64_t holds_ms;      /* the longest task that the longest block holds */
    int64_t open_holds_ms; /* the same, for a block meant for tasks without a walltime */
};

struct block {
    struct entry entry;
    TAILQ_ENTRY(block) link; /* in its site's live list, until it has ended and is gone */
    struct site *site;
    struct settings *settings;
    const struct queue_spec *queue;
    STORED(block_record, {
        uint32_t site_id, settings_id, queue_number;
        char *queue_name, *host;
        enum block_state state, end_state; /* end_state: what draining leads to */
        char *batch_id, *words, *cause;    /* cause: our own sentence on its draining or end */
        int nodes, joined, cpus;
        struct node_size ask, least;
        struct span span;
        int64_t walltime_ms, meant_ms; /* meant_ms: the longest task that it was requested for */
        int64_t requested_ms, queued_ms, started_ms, joined_ms, ends_ms, ended_ms;
        uint64_t tasks_run;
        int64_t busy_cpu_ms;
        bool is_at_provider, is_cancelling, is_probe, is_by_hand, has_lost_worker;
    });
    int64_t idle_since_ms, unneeded_since_ms;
    struct worker_list workers;              /* but not lost ones */
    uint32_t tasks_running, keepers_running; /* keepers: tasks that it is kept for */
    bool has_gaps;                           /* an attempt here has outlived one of its nodes */
    bool is_stale;                           /* it has waited for replicate_after */
    bool is_listed_live, was_restored, has_draining_worker;
};

/* What has been learned of a queue, from the batch system and from workers. */
struct queue_memory {
    char *name; /* NULL for the default queue of a site that names none */
    char *real_name;
    int64_t max_time_ms;
    int max_nodes;
    struct node_size reported, seen;
    char *host, *arch; /* of the latest worker */
    int64_t used_node_ms;
};

#define HOST_MEMORY 8

struct host {
    UT_hash_handle hh;
    LIST_ENTRY(host) link; /* among the suspects, while failures is not 0 */
    struct site *site;
    size_t references;
    STORED(host_fields, {
        const char *name;
        uint32_t times_aside; /* since its last success */
        int64_t aside_until_ms;
    });
    uint32_t failures, strikes; /* since its last success */
    struct attempt_id failed[HOST_MEMORY];
    int64_t first_failure_ms, last_failure_ms;
    bool has_quick_failure;
};

struct site {
    struct entry entry;
    STORED(site_fields, {
        char *name, *problem;
        struct buf text;
        struct file_facts file;
        struct settings *settings; /* NULL if it has never been valid */
        bool is_default, is_paused, was_displaced, is_removed;
        double score;
        uint32_t failures; /* rounds of failed blocks since one was last shown to work */
        uint32_t last_failed_block, probe;
        int64_t retry_ms;
        int64_t startup_ms; /* what it allows once a block has joined too late, else 0 */
        VEC(struct queue_memory) queues;
        uint64_t tasks_run;
        int64_t used_node_ms, idle_node_ms; /* of blocks that have ended */
    });
    char *note;
    bool is_learning, wants_probe;
    int64_t next_pass_ms;
    struct host *hosts;
    size_t next_host;
    TAILQ_HEAD(block_list, block) live;
    uint32_t blocks_listed, tasks_running;
};

/* ---- The whole ---- */

struct record_key {
    enum record_kind kind;
    uint64_t key;
    uint32_t part;
};

struct tallies {
    struct worker_record *worker;
    struct block_record *block;
    struct site_fields *site;
};

struct review {
    uint32_t job, task;
};

/* Tasks that had ended and are to run again, whose dependents have yet to learn of it. */
struct rerun {
    uint32_t job, first, count;
};

struct core {
    int64_t now_ms;
    bool is_restoring, is_stopping, is_outdating;
    struct job *restoring_next; /* whose record is likely to come next; only for core_restore */

    struct entries jobs, workers, blocks, sites, settings;
    STORED(counters_record,
           { uint32_t last_job, last_worker, last_block, last_site, last_settings; });
    bool has_dirty_counters;
    struct job *jobs_by_name;
    struct watch *watches;
    struct readers *readers;
    struct shape *shapes;
    struct attempt *attempts;
    struct worker *workers_by_token;
    LIST_HEAD(, host) suspects;
    struct kin *kins; /* only those that have lately failed */
    struct doubt *doubts;

    RB_HEAD(queue, shape) queue;
    uint64_t sequence, offered; /* the queue's number, and the last that sleepers were offered */
    struct worker_list awake, asleep, lost;

    VEC(struct review) reviews;
    VEC(struct rerun) reruns;
    VEC(uint32_t) announcements;
    VEC(struct effect) effects;
    struct strings effect_texts;
    VEC(struct record_key) dirty;
    struct buf scratch;

    /* When each piece of periodic work is next worth doing, or NEVER_MS. */
    struct {
        int64_t tick_ms, plan_ms, replan_ms, preempt_ms, tally_ms, fault_ms;
    } due;
    int64_t plan_by_ms, planned_ms;

    uint64_t version, visit, tickets, victims_examined;
    uint64_t job_counts[STATE_COUNT], task_counts[TASK_STATE_COUNT];
    uint32_t jobs_being_written, preemptible_running, worker_count, lost_count, spent_blocks;
    struct lengths lengths; /* of plain jobs */
    struct failure failures[RECENT_FAILURES];
    size_t failure_count;
};

#endif
