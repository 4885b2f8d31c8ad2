/*
 * What the core knows, and the life cycles of its jobs, tasks, attempts, workers, blocks and sites.
 * This module decides nothing about where tasks go or which blocks to ask for. It leaves work for
 * the modules that do as data: the workers that are awake, the shapes that have been offered, and
 * the times in core->due. Functions that change the core take the time from core->now_ms.
 */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "pilotfs/inspect.h"

#include <assert.h>
#include <bsd/sys/queue.h>
#include <bsd/sys/tree.h>
#include <inttypes.h>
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

/* Jobs, workers, blocks, sites and settings begin with this, and are kept in order of id. */
struct object_base {
    RB_ENTRY(object_base) node;
    uint32_t id;
    bool is_dirty;      /* its record is waiting to be taken */
    bool has_new_tally; /* its record is to be saved when tallies next are */
};

RB_HEAD(objects, object_base);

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
    uint64_t preemptions : 9, ahead : 2, attempts : 20;
};

#define MAX_PREEMPTIONS_COUNTED 511

/* Whether a task is in a lane, and what has happened to it since. Stored. */
enum ahead {
    AHEAD_NOT,
    AHEAD_SENT,
    AHEAD_CANCELLED, /* it stays as it is until its worker has told whether it began */
    AHEAD_OUTDATED,  /* its line or its input has changed, so what has begun must start again */
};

#define MAX_LOSSES 5
#define UNFIT_PROGRAM_FAILURES \
    20 /* after which a resident program that never answers ends its job */
#define PAGE_TASKS 1024

/* Tasks that are all alike, as queued ones are, share one value. */
struct page {
    struct task *tasks; /* NULL if every one is `same` */
    struct task same;
    uint16_t queued, unended;
    bool is_dirty, has_grown;
};

/* A job's place in the queue, or that of a class of its tasks. */
struct queue_entry {
    RB_ENTRY(queue_entry) node;
    struct job *job;
    struct shape *shape;
    int64_t since_ms;  /* when it last went from having nothing to start to having something */
    uint32_t task;     /* if it is for only one; else ALL_TASKS */
    uint32_t eligible; /* tasks that may start now; it is in its shape's queue unless 0 */
};

/* How much of each range to ask for, as far as the range allows. 0 is its least. See growth.c. */
struct grown {
    int64_t amounts[RANGED_COUNT];
};

static inline bool grown_is_any(struct grown grown)
{
    return grown.amounts[RANGED_MEMORY] || grown.amounts[RANGED_WALLTIME];
}

/* Tasks of an array that have needs of their own. See classes.c. */
struct task_class {
    struct queue_entry entry;
    uint32_t number;      /* in the order in which they were made */
    uint32_t queued;      /* how many of its tasks are */
    uint32_t queued_from; /* none before this one is */
    unsigned varied;      /* for one task: the needs that still come from its placeholders */
    struct grown grown;   /* for one task; stored with its page */
    bool follows_job;     /* for one task: it has no keys of its own */
    bool has_changed;     /* its entry has yet to follow */
    bool is_in_window, is_hidden; /* see window.c */
};

struct classes {
    struct task_classes table;       /* what the job's placeholders give */
    VEC(struct task_class *) listed; /* for each class of that table */
    struct moved_task *moved;        /* by task: those that were put in another */
    VEC(struct task_class *) changed;
    uint32_t made, queued; /* over all classes */
    uint32_t allowed;      /* by max_running, when the entries last followed */
    VEC(uint64_t) lines;   /* of the table: each one's first class above its number, in order */

    /* See window.c. */
    VEC(struct task_class *) window, hidden;
    uint32_t allowed_each;
    LIST_ENTRY(classes) link;
    int64_t hiding_since_ms; /* while it is in the core's list; else 0 */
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
    uint32_t unsent_from; /* nor both queued and in no lane */
    uint32_t ahead;       /* how many tasks are in lanes */
    uint64_t attempts, preemptions;
    struct lengths lengths;
    VEC(struct queue_entry *) own_entries; /* of all its classes */
    uint32_t small_in_a_row[RANGED_COUNT]; /* done tasks that needed much less than they got */
    struct classes *classes;               /* NULL until it has one */
    unsigned varied;                       /* the needs that are placeholders */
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
    struct task_pairs pairs;
    char *mismatch;
    uint64_t ticket;  /* of the answer that is awaited, or 0 */
    bool is_made;     /* for these two runs, so it holds for the tasks that they had then */
    bool is_current;  /* neither list has changed since */
    bool is_restored; /* it is only being made again, so the tasks are as they should be */
};

struct edge {
    LIST_ENTRY(edge) link;
    struct job *job; /* the one that waits */
    struct awaited_name *awaited;
    enum edge_kind kind;
    STORED(edge_fields, {
        enum verdict verdict;
        uint64_t run; /* the one that the job's results, if any, came from; or 0 */
        bool is_kept; /* it was taken, and its job has since lost the name */
    });
    bool is_taken; /* by a glob; see glob.c */
    union {
        uint32_t glob;        /* if it is taken: the position of that glob's edge */
        uint32_t taken_count; /* of a glob */
    };
    uint64_t attempts;       /* that this run had made when it last lost the name; or 0 */
    struct pairing *pairing; /* NULL unless it has been between two lists */
};

struct kept_edge {
    const char *name;
    uint32_t glob;
    struct edge_fields fields;
};

/* The jobs that wait for a name, whether or not a job has it yet. */
struct awaited_name {
    UT_hash_handle hh;
    LIST_HEAD(, edge) edges;
    uint32_t followers; /* the edges that are after_each */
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
        uint64_t digest;      /* of the file when last read; 0 if it was missing or is not known */
        uint64_t file;        /* see list_reading */
        int64_t reordered_ms; /* since then its indexes are not its lines' numbers; or 0 */
    });
    uint64_t ticket;
    bool is_checking, has_been_reader, was_copied;
};

/* Of a task that has made a checkpoint since it last began anew. */
struct task_progress {
    uint32_t task, first_attempt, continuations;
    int64_t used_ms; /* of its walltime */
};

/* One thing that a script's --dependency names. Its verdict is in its job's term_verdicts. */
struct gate_term {
    LIST_ENTRY(gate_term) link;
    struct gate *gate;
    struct start_term asked;
    struct job *target; /* NULL if no run has that id */
    uint32_t task;      /* of target, or ALL_TASKS */
};

LIST_HEAD(gate_terms, gate_term);

struct gate {
    RB_ENTRY(gate) node; /* among the timed ones, unless due_ms is NEVER_MS */
    struct job *job;
    int64_t begin_ms, last_start_ms, due_ms;
    bool is_any_enough;
    size_t count;
    struct gate_term terms[];
};

/* The scripts that have one --job-name. */
struct namesakes {
    UT_hash_handle hh;
    char *name;
    size_t references;
    TAILQ_HEAD(namesake_list, namesake) unended;
};

struct namesake {
    TAILQ_ENTRY(namesake) link;
    struct job *job;
    struct namesakes *all;
    bool is_listed;
};

/* Slurm's ids of as many tasks in a row. */
struct id_span {
    uint32_t first, count;
};

struct id_entry {
    uint32_t first, job;
};

/* What few jobs have, kept apart so that a plain queued job stays small. */
struct extras {
    struct job *previous;
    struct attempt_id parent; /* that submitted it, or zero */
    bool has_submitted;       /* it is itself a parent */
    char *problem;
    bool lacks_state; /* damage, or a file that is now refused, has left its tasks unknown */
    char *damage; /* a sentence on what damage to the state directory cost it; see records/load.c */
    struct edge *edges;
    size_t edge_count;
    uint32_t edge_room, named_count;              /* those that its file names come first */
    uint32_t verdict_counts[VERDICT_BY_TASK + 1]; /* of its edges */
    bool has_shallower_target;
    bool is_doomed; /* see edge_judge */
    struct list *list;
    struct gate *gate;
    struct namesake *namesake;                  /* every batch script has one */
    struct gate_terms watched, watched_closely; /* by its state, and by its tasks */
    STORED(extras_fields, {
        char *rerun_job, *rerun_through; /* what last outdated it, and by way of which dependency */
        bool predates_rerun;             /* none of its tasks has been started or retried since */
        bool starts_anew, has_started_anew; /* all of it, with no result kept; see job_note_anew */
        struct buf term_verdicts;           /* a byte for each; those that it lacks are pending */
        VEC(struct task_progress) progress; /* by task */
        VEC(struct id_span) id_spans;       /* empty unless its list has grown */
        uint32_t cut_attempts, cut_task;    /* that passed max_output, and the task of the first */
        bool is_program_unfit;              /* its resident one, so the rest was cancelled */
        struct grown start;                 /* what its tasks start from */
        int64_t unmeasured_cpu_ms, reserved_gpu_ms, most_memory_bytes; /* see reserved.c */
        int64_t sampled_gpu_ms, busy_gpu_ms;
        bool has_failed_attempts; /* only of an array */
        bool has_closed_globs;    /* it has started, so they take in no job after these: */
        uint32_t last_taken_job;
        struct buf late_jobs;  /* nor these: ids of four bytes, little-endian */
        int64_t last_taken_ms; /* when the newest run that they know of was submitted */
    });

    uint64_t visit; /* of a walk through the dependencies */
    uint32_t visit_task;

    /* See cycle.c. Each is a graph_version. */
    uint64_t acyclic_at, on_cycle_at;

    /* See glob.c. */
    LIST_ENTRY(job) glob_link;
    struct positions downstream; /* the ids of the jobs that depend on it by name */
    uint32_t pending_taken;
    bool has_globs;

    /* See lineage.c. */
    uint64_t outdated_by;
    bool is_outdated;
    bool is_overtaken;   /* something upstream ran anew after it began, or by another writer */
    bool makes_way;      /* see core_job_make_way */
    uint32_t witness;    /* a job upstream that a search has lately found */
    uint64_t witness_at; /* the graph_version then */
};

/* How far its file has come. Stored. */
enum phase {
    PHASE_WRITING,
    PHASE_WRITER_KILLED,
    PHASE_MOUNT_DIED,
    PHASE_CLOSED
};

/* One run of a job. */
struct job {
    struct object_base base;
    UT_hash_handle hh;        /* by name */
    struct queue_entry entry; /* has no shape if the file is not valid */
    uint64_t run;
    char *name;
    uint64_t writer;
    int64_t submitted_ms;
    STORED(job_fields, {
        struct file_facts file;
        int64_t started_ms, ended_ms;
        struct usage usage;
        int64_t reserved_cpu_ms;
        struct task only; /* unless it is an array */
        uint32_t slurm_id;
        enum phase phase : 8;
        bool is_held, was_cancelled;
    });
    struct array *array;
    struct extras *extras;
    LIST_HEAD(, attempt) attempts; /* newest first */
    uint32_t version, epoch;
    uint32_t group;   /* of similar tasks; see match/avoid.c */
    uint32_t program; /* with its needs; see lengths.c */
    enum state state : 4, announced : 4;
    enum suffix suffix : 3;
    bool is_whole : 1, is_awaited : 1, is_previous : 1, needs_review : 1, needs_announcing : 1;
    char first_name[]; /* `name` is this unless it has been renamed, which saves an allocation */
};

struct folder {
    struct object_base base;
    UT_hash_handle hh; /* by name */
    char *name;
    struct objects members; /* bare ids, so that a job outside any folder carries nothing */
};

/* The amounts that the queue is searched by. See index.c. */
enum extent {
    EXTENT_CPUS,
    EXTENT_WHOLE_NODE,
    EXTENT_GPU_PARTS,
    EXTENT_NODES,
    EXTENT_MEMORY,
    EXTENT_WALLTIME,     /* or the guess that may stand in for it */
    EXTENT_GUESS,        /* of a task without a walltime */
    EXTENT_DEFAULT_TIME, /* 1 if it has neither */
    EXTENT_NAMED,        /* the first of those that [resources] share, by their names' hashes */
    EXTENT_COUNT = EXTENT_NAMED + 4
};

struct extents {
    int32_t levels[EXTENT_COUNT]; /* as extent_level gives them */
};

#define NODE_KINDS 256

/* A bit for each of the core's node_kinds. */
struct kind_set {
    uint64_t words[NODE_KINDS / 64];
};

/* Bounds on some queued shapes. */
struct shape_box {
    struct extents least, most;
    struct kind_set misfits;  /* that can run none of them */
    int64_t waiting_since_ms; /* the earliest */
    uint64_t sequence;        /* the latest */
    int priority;             /* the highest */
    bool has_nested;
};

/* The sites that could run a shape's tasks, each as the bit of its id modulo 64. */
struct holders {
    uint64_t whole, trimmed; /* the latter is 0 unless the former is */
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
        int64_t guess_ms;    /* what such tasks are unlikely to pass, or 0; see plan/work.c */
        int64_t path_ms;     /* of the longest chain of jobs from these on; 0 with no dependency */
    });

    bool has_partition; /* some site has needs.partition */
    bool is_trimmed;    /* no site holds all of its walltime */
    int best_nodes;     /* needs.nodes, unless its ranks should lie on more or fewer */
    struct holders holders;
    struct kind_set misfits; /* that have been found unable to run it; see match/search.c */

    RB_ENTRY(shape) node;    /* in the queue while it has a first entry */
    struct subtree *subtree; /* see index.c */
    bool has_fresh_subtree;
    struct band *band; /* see band.c */
    RB_ENTRY(shape) band_node;
    RB_HEAD(entries, queue_entry) entries;
    struct queue_entry *first;
    uint64_t eligible, running;
    uint64_t sequence; /* the queue's, when it last became worth offering to sleepers */
    int64_t last_start_ms;
    struct first_request {
        int64_t at_ms, walltime_ms;
    } unlearned; /* of blocks for it, while no length is known; else zero */
    LIST_ENTRY(shape) unlearned_link;
    LIST_HEAD(, reservation) reservations;
};

struct shapes {
    struct shape **items;
    size_t count, cap;
};

/* ---- Attempts and workers ---- */

/* Why an attempt has been told to stop. Stored. */
enum stop_reason {
    STOP_NONE,
    STOP_CANCEL,
    STOP_PREEMPT,
    STOP_PEER_LOST,
    STOP_RESTART, /* its input or its line has changed */
    STOP_DROP,    /* its line has gone from the list */
    STOP_REQUEUE,
    STOP_REQUEUE_HELD,
};

/* An attempt's share of one worker. */
struct worker_share {
    TAILQ_ENTRY(worker_share) link;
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
        enum stop_reason stop_reason;
    });
    bool keeps_block; /* its block is kept for it */
    bool is_waiting;  /* it has submitted jobs, and is now idle; see match/loan.c */
    bool leads;       /* its worker's lane has its room next */
    bool was_sent;    /* by this mount, so its result shows the delay */
    enum program_state program_state;
    struct worker_share shares[]; /* one a node; the command runs on the first */
};

#define ATTEMPT_KEY_BYTES offsetof(struct attempt_id, number)

/* What is free on a node. named follows the order of its queue's [resources]. */
struct room {
    struct node_size size;
    int64_t named[MAX_NAMED_RESOURCES];
    int64_t all_cpus;            /* free or not */
    int16_t gpu_parts[MAX_GPUS]; /* taken, of each GPU that is shared */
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
    bool is_fresh; /* a start has failed during this pause */
};

/* Attempts of tasks in a row. They have one number. */
struct attempt_range {
    struct attempt_id first;
    uint32_t count;
    int64_t memory_bytes, walltime_ms; /* that they were sent with */
};

struct attempt_ranges {
    struct attempt_range *items;
    size_t count, cap;
};

/* The tasks that a worker has been sent ahead of need. See lane.c. */
struct lane {
    TAILQ_ENTRY(lane) link;
    struct worker *worker;
    struct shape *shape;
    struct attempt_ranges ranges; /* stored with the worker's attempts */
    uint32_t number, count;
    int64_t most_memory_bytes; /* of the tasks that it has had */
    uint64_t run;              /* if its job has limits, so that no other may share it; else 0 */
    int64_t until_ms;          /* the end of its lease; stored likewise */
    uint64_t recall;           /* in the order of all recalls, from 1; or 0 */
    VEC(uint32_t) claimants;   /* the workers with room that wait for it to come back */
    uint32_t claimed;          /* their free cpus */
    bool is_answered;
};

TAILQ_HEAD(lane_list, lane);

/* What shows whether sending ahead pays on a worker, and how many tasks. See match/pace.c. */
struct worker_pace {
    uint32_t results;             /* since it was last idle */
    uint32_t successes, failures; /* of late: a failure ends a leader's turn */
    double length_ms, usual_delay_ms, long_delay_ms;
    int64_t faded_ms, last_end_ms;
    int64_t clock_lead_ms; /* the least by which the worker's clock is ahead of the core's */
    bool has_delay, is_listed;
    struct rivals {
        const struct shape *shape; /* only to compare: the one that they are rivals of */
        uint64_t sequence;
        int64_t until_ms;
        bool may_share_lane; /* the first of them */
        bool come_first;
        int64_t submitted_ms; /* jobs that are younger than this run wait for one of them */
        uint64_t run;
    } rivals;
};

struct worker {
    struct object_base base;
    UT_hash_handle hh; /* by token */
    TAILQ_ENTRY(worker) block_link, list_link;
    struct worker_list *list; /* the core's list that list_link is in: awake, asleep or lost */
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
        bool is_returnable; /* its node can be given back; see shrink.c */
    });
    struct room free;
    uint64_t gpus_taken;
    TAILQ_HEAD(worker_shares, worker_share) shares;
    uint32_t tasks_running;
    uint32_t lenders; /* those of its tasks that wait for jobs of their own */
    uint64_t wakeups;
    int64_t idle_since_ms;
    uint64_t sequence; /* the queue's, when it last found nothing */
    struct reservation *reservation;
    struct shortage shortage;
    struct lane *lane; /* or NULL */
    struct worker_pace pace;
    uint32_t proven_groups[16]; /* that it has lately run well, each at its id modulo the length */
    bool is_connected, has_dirty_attempts;
};

enum fault {
    FAULT_NONE,
    FAULT_SHORTAGE, /* of processes, descriptors or memory */
    FAULT_START,    /* nothing ran, or its shell found no program */
    FAULT_QUICK,    /* it ran, and failed at once */
    FAULT_OWN,
};

struct trial {
    uint32_t worker, site;
    char *host;
};

/* A task that has failed, and is to be tried by another worker. */
struct retrial {
    UT_hash_handle hh; /* by run and task */
    LIST_ENTRY(retrial) link;
    struct attempt_id id; /* that failed last */
    struct similar_tasks *group;
    enum fault fault; /* with FAULT_OWN it has used a retry, and only prefers another host */
    struct outcome outcome;
    VEC(struct trial) trials;
    int64_t since_ms;
    int64_t peers_join_by_ms; /* until then, workers that were started with its last may yet join */
    bool failed_on_proven_worker; /* so no more hosts are waited for */
    bool may_request_block;       /* other tasks call for blocks too */
    bool is_cleared; /* FAULT_QUICK: its worker fails task after task, so it may run again */
};

/* ---- Blocks and sites ---- */

/* One version of a site's file. A block keeps the one that it was made with. */
struct settings {
    struct object_base base;
    size_t references;
    struct buf text;
    struct site_spec spec;
};

/* How long a queue's blocks can be; NEVER_MS where there is no bound. */
struct time_limits {
    int64_t limit_ms;      /* the most that a task may ask for and still be trimmed to fit */
    int64_t holds_ms;      /* the longest task that the longest block holds */
    int64_t open_holds_ms; /* the same, for a block meant for tasks without a walltime */
    bool takes_guesses;    /* tasks may start with less time left than their walltime */
};

struct block {
    struct object_base base;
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
        struct time_limits span;
        int64_t walltime_ms, meant_ms; /* meant_ms: the longest task that it was requested for */
        int64_t requested_ms, queued_ms, started_ms, joined_ms, ends_ms, ended_ms;
        uint64_t tasks_run;
        int64_t busy_cpu_ms;
        bool is_at_provider, is_cancelling, is_probe, is_by_hand, has_lost_worker;
        struct node_size charge; /* what each node counts as against the batch system's limits */
        int meant_nodes;         /* the fewest that would have done */
        int least_gpus;          /* on each node, since its queue demands them */
        int64_t asked_ms;        /* if the batch system has shortened it; else 0 */
        enum batch_cause batch_cause;
        char *notice;
        bool is_excused;                     /* its end is no fault of the site's */
        bool is_open_ended;                  /* it was asked to be as long as it could */
        double node_share;                   /* of each node that it asked for; 0: all */
        int64_t wasted_cpu_ms, task_node_ms; /* of attempts that were cut short; of the others */

        /* See shrink.c. */
        char *returned_hosts, *shrink_refusal;
        int nodes_listed, nodes_returned;
        int64_t returned_node_ms; /* how long it had them */
    });
    int64_t idle_since_ms, unneeded_since_ms;
    int64_t release_ms;                    /* if it is to go before idle_timeout */
    struct worker_list workers;            /* but not lost ones */
    uint32_t tasks_running, keeping_tasks; /* the latter: those that it is kept for */
    bool has_gaps;                         /* an attempt here has outlived one of its nodes */
    bool is_stale;                         /* it has waited for replicate_after */
    bool is_listed_live, was_restored, has_draining_worker;

    /* What its end has cost, in case the batch system then tells that it was no failure. */
    double score_lost;
    bool has_backed_off;
    VEC(struct attempt_id) losses;
};

/* Stored. */
enum lesson_origin {
    LESSON_FINAL,   /* a refusal that would be repeated */
    LESSON_PASSING, /* a wait or a refusal that may pass: it steers requests, and stops none */
    LESSON_GRANTED, /* a block got less than it asked for */
};

/* What a block has shown of a limit. With the kind LIMIT_KINDS it bars requests like the block's.
 */
struct lesson {
    enum limit_kind kind;
    enum lesson_origin origin;
    enum batch_cause cause;
    int64_t amount;         /* that was refused or granted; of a bar, the nodes */
    struct node_size least; /* of a bar */
    uint32_t steps;         /* how many blocks in a row have tightened it */
    uint32_t block;
    uint32_t last_block; /* the last that was requested without this knowledge */
    int64_t until_ms;
    char *words, *key;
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
    VEC(struct lesson) lessons;
    int64_t wait_ms, startup_ms, walltime_ms; /* that its blocks have lately had, or 0 */
    bool gives_whole_nodes;                   /* to blocks that asked for a small part */

    /* These are not stored. */
    struct queue_facts *told; /* or NULL; it has no name */
    bool is_on_trial;         /* limits may be hidden, so one block goes ahead of the others */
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

#define LENGTHS_WEIGHED 4096 /* older ones fade from the mean */

/* Of the tasks of one program, or of one array. */
struct seen_lengths {
    uint32_t id, done;
    double mean_ms;
    int64_t longest_ms, cut_ms; /* the latter: of those that a block's end cut short */
};

struct site {
    struct object_base base;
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
        VEC(struct seen_lengths) lengths; /* the latest first */
        uint64_t tasks_run;
        int64_t used_node_ms, idle_node_ms; /* of blocks that have ended */
        struct cost cost;                   /* likewise */
    });
    char *note;
    bool is_learning, wants_probe;
    int64_t next_pass_ms;
    int64_t released_ms; /* when a block that had run last gave its nodes back */
    int64_t fed_ms;      /* when a job last came while it had, or had just had, a running block */
    int64_t keeps_nodes_until_ms; /* it has refused to take some back */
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

struct pending_review {
    uint32_t job, task;
};

/* Tasks that had ended and are to run again, whose dependents have yet to learn of it. */
struct rerun {
    uint32_t job, first, count;
};

struct core {
    int64_t now_ms;
    int64_t logged_ms; /* the time of the last line of the log */
    struct word logged_word;
    bool is_restoring, is_stopping, is_outdating;
    struct job *restoring_next; /* whose record is likely to come next; only for core_restore */

    struct objects jobs, folders, workers, blocks, sites, settings;
    STORED(counters_record, {
        uint32_t last_job, last_worker, last_block, last_site, last_settings, last_slurm_id;
    });
    bool has_dirty_counters;
    struct job *jobs_by_name;
    struct folder *folders_by_name;
    VEC(struct id_entry) id_index; /* see slurm_ids.c */
    struct namesakes *namesakes;
    RB_HEAD(timed_gates, gate) timed_gates;
    struct awaited_name *awaited_names;
    LIST_HEAD(, job) glob_jobs;
    struct glob_prefix *glob_prefixes; /* see glob.c */
    struct readers *readers;
    struct shape *shapes, *last_shape;
    struct attempt *attempts;
    struct worker *workers_by_token;
    LIST_HEAD(, host) suspects;
    struct similar_tasks *groups; /* only those that have lately failed */
    struct retrial *retrials;

    RB_HEAD(queue, shape) queue;
    uint64_t sequence, offered; /* the queue's number, and the last that sleepers were offered */
    uint64_t all_offered;       /* the number at which every queued shape last was */
    uint32_t queued_shapes, band_coarseness;
    struct band *bands; /* NULL while few shapes are queued */
    LIST_HEAD(, shape) unlearned_shapes;
    VEC(struct node_kind_use {
        uint64_t key;
        int64_t used_ms;
    })
    node_kinds; /* see match/search.c */
    struct worker_list awake, asleep, lost;
    struct {
        struct lane_list open, recalled; /* from the longest unfed; in the order of recall */
        uint32_t count, last_number;
        uint64_t recalls;
        uint64_t recalled_run, recalled_version; /* by the last lanes_recall_job */
        VEC(uint32_t) filled;                    /* workers that matching has looked at */
        uint64_t sequence;                       /* the queue's, at the last review */
        int64_t reviewed_ms;
    } lanes;

    VEC(struct pending_review) reviews;
    VEC(struct rerun) reruns;
    VEC(uint32_t) announcements;
    VEC(struct effect) effects;
    struct buf effect_text;
    struct strings full_effect_texts;
    VEC(struct record_key) dirty;
    struct buf scratch;

    /* When each piece of periodic work is next worth doing, or NEVER_MS. */
    struct {
        int64_t tick_ms, plan_ms, replan_ms, preempt_ms, tally_ms, fault_ms;
    } due;
    int64_t plan_by_ms, planned_ms;
    int64_t head_start_ms; /* from when a burst that still goes on is worth another look */
    bool is_head_start_due;
    int64_t preempt_rest_ms;
    int64_t plan_rest_ms, next_labels_ms; /* more work to plan is planned less often */
    int64_t submitted_ms;                 /* of the last job */
    int64_t linked_since_ms;              /* when jobs with dependencies last began to be planned */
    double linked_cpu_ms;                 /* of the tasks that have been done since */

    uint64_t version, visit, tickets, victims_examined;
    uint64_t graph_version;     /* moves when dependencies may have come or gone */
    struct job_writer *writers; /* see lineage.c */
    struct way_search {
        uint64_t visit, writer, stale_tasks;
    } vain_search;               /* the last of job_makes_way, if it found nothing */
    LIST_HEAD(, classes) hiding; /* see window.c */
    uint64_t job_counts[STATE_COUNT], task_counts[TASK_STATE_COUNT];
    uint32_t jobs_being_written, preemptible_running, worker_count, lost_count, spent_blocks;
    struct lengths lengths; /* of plain jobs */
    struct failure failures[RECENT_FAILURES];
    size_t failure_count;
};

#define EVERY_WRITER UINT64_MAX

typedef struct task task_fn(const struct job *job, struct task task, const void *argument);
typedef bool job_test_fn(const struct job *job, void *argument);

RB_PROTOTYPE(objects, object_base, node, object_compare)
RB_PROTOTYPE(entries, queue_entry, node, entry_compare)

#define OBJECT_FOREACH(type, item, objects) \
    for (struct type *item = object_after(objects, 0); item; (item) = object_next(&(item)->base))
#define QUEUE_FOREACH(item, core) \
    for (struct shape *item = queue_first(core); item; (item) = queue_next(item))
#define EDGE_FOREACH(edge, job)                                           \
    for (struct edge *edge = (job)->extras ? (job)->extras->edges : NULL; \
         (edge) && (edge) < (job)->extras->edges + (job)->extras->edge_count; (edge)++)
#define DEPENDENT_FOREACH(edge, core, job) \
    for (struct edge *edge = job_first_dependent(core, job); edge; (edge) = LIST_NEXT(edge, link))

/* changes.c */
void record_renew(struct core *core, enum record_kind kind, uint64_t key, uint32_t part);
void object_add(struct core *core, struct objects *objects, struct object_base *object);
void object_remove(struct core *core, struct objects *objects, struct object_base *object);
void *object_find(const struct objects *objects, uint32_t id);
void *object_after(const struct objects *objects, uint32_t id);
void *object_next(const struct object_base *object);
struct counters_record *edit_counters(struct core *core);
struct job_fields *edit_job(struct core *core, struct job *job);
struct extras_fields *edit_extras(struct core *core, struct job *job);
struct list_fields *edit_list(struct core *core, struct list *list);
struct edge_fields *edit_edge(struct core *core, struct edge *edge);
struct page *edit_page(struct core *core, struct job *job, uint32_t number);
struct attempt_fields *edit_attempt(struct core *core, struct attempt *attempt);
struct attempt_ranges *edit_lane(struct core *core, struct lane *lane);
struct worker_record *edit_worker(struct core *core, struct worker *worker);
struct block_record *edit_block(struct core *core, struct block *block);
struct site_fields *edit_site(struct core *core, struct site *site);
struct host_fields *edit_host(struct core *core, struct host *host);
struct tallies edit_tallies(struct core *core, struct worker *worker);
struct queue_memory *queue_memory_find(const struct site *site, const char *name);
struct queue_memory *edit_queue(struct core *core, struct site *site, const char *name);
void core_begin_event(struct core *core, int64_t now_ms);
void due_by(int64_t *due_ms, int64_t when_ms);
bool sites_have_batch(const struct core *core);
void plan_soon(struct core *core);
void plan_later(struct core *core);
void preempt_soon(struct core *core);

/* effects.c */
struct effect *effect_add(struct core *core, enum effect_kind kind);
struct effect *effect_add_for_attempt(struct core *core, enum effect_kind kind,
                                      const struct attempt *attempt);
const char *effect_keep(struct core *core, const char *text);
void log_job(struct core *core, const struct job *job, uint32_t task, const char *format, ...)
    PRINTF_LIKE(4);

/* "EVENT attempt=NUMBER KEY=VALUE", and the reason unless it is NULL. */
void log_attempt(struct core *core, const struct attempt *attempt, const char *event,
                 const char *key, int64_t value, const char *reason);
void log_site(struct core *core, const struct site *site, const char *format, ...) PRINTF_LIKE(3);
void log_id(struct core *core, enum object_kind object, uint32_t id, const char *format, ...)
    PRINTF_LIKE(4);

/* tasks.c */
bool task_equal(struct task a, struct task b);
uint32_t page_size(const struct array *array, uint32_t page);
void tasks_create(struct core *core, struct job *job, const struct indexes *indexes);
void tasks_uncount(struct core *core, const struct job *job);
void tasks_free(struct job *job);
uint32_t tasks_size(const struct job *job);
uint32_t tasks_count(const struct job *job, enum state state);
const struct indexes *tasks_indexes(const struct job *job);
struct task task_get(const struct job *job, uint32_t task);
void tasks_grow(struct core *core, struct job *job, uint32_t size); /* the new ones are held */
void task_put(struct core *core, struct job *job, uint32_t task, struct task value);
void page_fill(struct core *core, struct job *job, uint32_t page, struct task value);
uint32_t tasks_map(struct core *core, struct job *job, uint32_t task, task_fn *change,
                   const void *argument);
uint32_t tasks_find(const struct job *job, uint32_t from, enum state state);
uint32_t tasks_find_troubled(const struct job *job, uint32_t from);
uint32_t tasks_first_unended(const struct job *job);
uint32_t tasks_count_ahead(const struct job *job);
uint32_t tasks_first_unsent(const struct job *job); /* queued, and in no lane; or ALL_TASKS */
struct task task_pending(const struct job *job, struct task task);
struct task task_ended(struct task task, enum state state, enum reason reason, int exit);
struct task task_anew(const struct job *job, struct task task);
struct task task_held(const struct job *job, struct task task, const void *unused);
struct task task_released(const struct job *job, struct task task, const void *unused);
struct task task_invalid(const struct job *job, struct task task, const void *unused);
bool task_may_return(struct task task);
uint64_t tasks_attempts(const struct job *job);
uint32_t tasks_count_pending(const struct job *job);
uint32_t tasks_count_accepted(const struct job *job);

/* queue.c */
struct shape *shape_keep(struct shape *shape);
struct shape *shape_from_key(struct core *core, struct bytes key);
struct shape *shape_get(struct core *core, struct shape_key key);
void shape_release(struct core *core, struct shape *shape);
struct reservation *reservation_add(struct core *core, struct shape *shape,
                                    struct worker *const *workers);
void reservation_drop(struct core *core, struct reservation *reservation);
void reservation_use(struct core *core, const struct worker *worker, const struct shape *shape);
uint64_t reservations_count(const struct shape *shape, bool only_preemption);
void reservations_trim(struct core *core, struct shape *shape);
struct retrial *retrial_find(const struct core *core, uint64_t run, uint32_t task);
int entry_compare(const struct queue_entry *a, const struct queue_entry *b);
int64_t shape_length_ms(const struct shape *shape);
int shape_compare_rank(const struct shape *a, const struct shape *b);
int shape_compare(const struct shape *a, const struct shape *b);
void shape_set_unlearned(struct core *core, struct shape *shape, struct first_request unlearned);
struct queue_entry *entry_next(const struct queue_entry *entry);
void queue_offer(struct core *core, struct shape *shape);
void queue_offer_all(struct core *core);
void entry_set_shape(struct core *core, struct queue_entry *entry, struct shape *shape);
void queue_refresh_job(struct core *core, struct job *job);
void queue_remove_job(struct core *core, struct job *job);
struct queue_entry *entry_of_task(const struct job *job, uint32_t task);
uint32_t entry_find_task(const struct queue_entry *entry, uint32_t from);
uint32_t entry_next_task(const struct queue_entry *entry);

/* index.c */
typedef bool box_test_fn(const struct shape_box *box, const void *argument);

int32_t extent_level(int64_t amount);
enum extent extent_of_resource(const char *name);
int64_t shape_waiting_since_ms(const struct shape *shape);
void queue_insert(struct core *core, struct shape *shape);
void queue_erase(struct core *core, struct shape *shape);
void index_note_change(struct shape *shape);
struct shape *queue_first(const struct core *core);
struct shape *queue_next(const struct shape *shape);
struct shape *queue_search(const struct core *core, const struct shape *after, box_test_fn *test,
                           const void *argument);
int64_t queue_longest_grace_ms(const struct core *core);
uint64_t queue_tasks_before(const struct shape *shape);

/* band.c */
#define MANY_SHAPES 256

struct buf band_key(const struct core *core, const struct shape *shape);
void band_join(struct core *core, struct shape *shape);
void band_leave(struct core *core, struct shape *shape);
bool shape_has_holder(const struct shape *shape);
void shape_set_holders(struct core *core, struct shape *shape, struct holders holders);
void band_add_member(struct shape *shape);
void band_remove_member(struct shape *shape);
void band_count_tasks(const struct shape *shape, int64_t change);
void envelope_shrink(struct shape *envelope);
const struct shape *shape_planned_as(const struct core *core, const struct shape *shape);
struct queue_entry *shape_next_entry(const struct shape *shape, const struct queue_entry *entry);
struct shapes queue_outline(const struct core *core);

/* classes.c */
struct task_class *class_of_entry(const struct queue_entry *entry);     /* NULL for the job's own */
struct task_class *class_of_task(const struct job *job, uint32_t task); /* likewise */
void class_note_change(struct task_class *class);
struct task_class *task_own_class(struct core *core, struct job *job, uint32_t task);
void task_set_grown(struct core *core, struct job *job, uint32_t task, struct grown grown);

void classes_set_table(struct core *core, struct job *job, const struct task_classes *table);
void classes_note_queued(struct job *job, uint32_t first, uint32_t count, bool are_queued);
uint32_t class_next_task(const struct task_class *class, uint32_t from);
void classes_free(struct core *core, struct job *job);

/* window.c */
void window_note_class(struct classes *classes, struct task_class *class);
void window_move(struct core *core, const struct job *job, uint32_t allowed);
uint32_t class_count_eligible(const struct task_class *class);
void window_clear(struct classes *classes);
bool windows_widen(struct core *core);

/* job.c */
struct job *job_named(const struct core *core, const char *name);
struct job *job_of_run(const struct core *core, uint64_t run);
struct job *job_of_task(const struct core *core, uint64_t run, uint32_t task);
struct extras *job_extras(struct job *job);
bool job_has_edges(const struct job *job);
enum state job_derive_state(const struct job *job);
void job_refresh(struct core *core, struct job *job);
void jobs_announce(struct core *core);
void job_note_anew(struct core *core, struct job *job);
void job_note_start(struct core *core, struct job *job, int64_t started_ms);
void job_set_phase(struct core *core, struct job *job, enum phase phase);
void job_free(struct core *core, struct job *job);
void job_free_name(struct job *job);
void job_unlist(struct core *core, struct job *job);
void job_discard(struct core *core, struct job *job);
void job_retire(struct core *core, struct job *job);
struct job *job_displace(struct core *core, struct job *old, uint64_t keep);
void job_submit(struct core *core, struct job *job);
struct shape *shape_like(struct core *core, const struct shape *shape, struct shape_key key);
void job_reshape(struct core *core, struct job *job, struct shape_key key);
void job_set_estimate(struct core *core, struct job *job, int64_t estimate_ms);
bool job_deepen(struct core *core, struct job *job, uint32_t depth);
bool attempt_is_of(const struct attempt *attempt, uint32_t task);
void job_cancel(struct core *core, struct job *job, uint32_t task);
void job_cancel_rest(struct core *core, struct job *job);

/* slurm_ids.c */
uint32_t slurm_id_of(const struct job *job, uint32_t task);
struct job *job_with_slurm_id(const struct core *core, uint32_t id, uint32_t *task);
uint32_t slurm_ids_take(struct core *core, uint32_t count);
void slurm_ids_attach(struct core *core, struct job *job);
void slurm_ids_grow(struct core *core, struct job *job, uint32_t added);
void slurm_ids_restore(struct core *core);

/* progress.c */
struct task_progress progress_of(const struct job *job, uint32_t task);
void progress_forget(struct core *core, struct job *job, uint32_t first, uint32_t count);
void progress_note(struct core *core, const struct attempt *attempt,
                   const struct attempt_report *report);
struct task task_after_checkpoint(const struct attempt *attempt);

/* gate.c */
struct gate *job_gate(const struct job *job);
const struct job *namesake_first(const struct job *job);
enum verdict term_verdict(const struct gate_term *term, uint32_t task);
enum verdict gate_verdict(const struct core *core, const struct job *job, uint32_t task);
void gates_tick(struct core *core);
int64_t gates_due_ms(const struct core *core);
bool gates_await_time(const struct core *core);
bool gate_review(struct core *core, struct job *job);
void gates_notify(struct core *core, struct job *job, bool has_new_state);
void gates_notify_task(struct core *core, const struct job *job, uint32_t task);
void gate_bind(struct core *core, struct job *job);
void gate_attach(struct core *core, struct job *job, const struct submission *submission);
void gate_detach(struct core *core, struct job *job);

/* depend.c */
struct edge *job_first_dependent(const struct core *core, const struct job *job);
struct job *edge_target(const struct core *core, const struct edge *edge);
bool edges_have_missing_job(const struct core *core);
enum verdict verdict_on(enum edge_kind kind, const struct job *target);
enum verdict edge_judge(const struct edge *edge, const struct job *target);
bool edge_is_derived(const struct edge *edge);
void edge_restore_verdict(struct edge *edge, enum verdict verdict);
void edge_set_verdict(struct core *core, struct edge *edge, enum verdict verdict);
struct edge *edge_add(struct core *core, struct job *job, enum edge_kind kind, const char *name,
                      bool is_taken);
void edge_remove(struct core *core, struct edge *edge);
bool depend_is_unchanged(const struct job *old, const struct job_spec *spec);
void depend_attach(struct core *core, struct job *job, const struct job_spec *spec);
void depend_detach(struct core *core, struct job *job);
void depend_review_later(struct core *core, struct job *job, uint32_t task);
void depend_conclude(struct core *core, const struct job *job);
void depend_notify(struct core *core, const char *name, struct job *job);
void depend_notify_task(struct core *core, const struct job *job, uint32_t task);
enum verdict edge_verdict(const struct core *core, const struct edge *edge, uint32_t task);
void depend_review(struct core *core);

/* depth.c */
void depth_pass_on(struct core *core, struct job *job);
void depth_note_target(struct job *waiting, const struct job *target);
void depth_review(struct core *core, struct job *job);

/* cycle.c */
bool cycle_is_ruled_out(struct core *core, const struct job *old, const struct job_spec *spec);
void cycle_note_state(struct core *core, struct job *job);
bool cycle_check(struct core *core, struct job *job);

/* pairing.c */
bool pairing_is_ready(struct core *core, struct edge *edge, const struct job *target);
void pairing_clear(struct pairing *pairing);
void pairing_free(struct edge *edge);
void pairings_outdate(struct core *core, const struct job *job);
void pairings_restore(struct core *core, const struct job *job);
bool edge_pairs_by_item(const struct edge *edge);
bool edge_their_task(const struct edge *edge, const struct job *target, uint32_t own,
                     uint32_t *theirs);
bool edge_own_task(const struct edge *edge, const struct job *target, uint32_t theirs, uint32_t nth,
                   uint32_t *own);

/* folder.c */
struct folder *folder_named(const struct core *core, const char *name, size_t len);
struct folder *folder_of_job(const struct core *core, const struct job *job);
struct folder *folder_add(struct core *core, uint32_t id, const char *name, size_t len);
void folder_forget(struct core *core, struct folder *folder);
void job_enter_folder(struct core *core, const struct job *job);
void job_leave_folder(struct core *core, const struct job *job);
struct job *folder_job_after(const struct core *core, const struct folder *folder, uint32_t id);

/* glob.c */
bool edge_is_glob(const struct edge *edge);
bool job_has_globs(const struct job *job);
void globs_forget(struct core *core, struct job *job);
void globs_note_job(struct core *core, struct job *job, bool has_lost_edges);
void globs_note_leaving(struct core *core, const struct job *job);
struct positions globs_above(struct core *core, const struct job *job);
void globs_note_gap(struct core *core, struct positions above);
void globs_close(struct core *core, struct job *job);
void globs_reopen(struct core *core, struct job *job);
void glob_restore_kept(struct core *core, struct job *job, const struct kept_edge *kept);
void globs_resume(struct core *core, struct job *job);

/* lineage.c */
void lineage_note_run(struct core *core, struct job *job);
void lineage_note_rerun(struct core *core, const struct job *job, uint32_t first, uint32_t count);
void lineage_spread(struct core *core, uint64_t writer);
void lineage_renew(struct core *core, struct job *job);
void lineage_count_writer(struct core *core, const struct job *job, int change);
bool job_makes_way(struct core *core, const struct job *job, uint64_t writer);
bool upstream_any(struct core *core, const struct job *job, job_test_fn *test, void *argument);

/* list.c */
struct list *job_list(const struct job *job);
void list_attach(struct core *core, struct job *job, const struct submission *submission);
void list_free(struct job *job);
bool list_is_provisional(const struct job *job);
bool lists_share_file(const struct job *job, const struct job *other);
bool list_holds(const struct job *job);
bool list_is_unsettled(const struct job *job);
void list_leave_readers(struct core *core, const struct job *job);
void list_set_state(struct core *core, struct job *job, enum list_state state);
void list_settle(struct core *core, struct job *job);
void list_unsettle(struct core *core, struct job *job);
bool job_follows_unended(const struct core *core, const struct job *job, bool may_write);
void list_review(struct core *core, const struct job *job);
enum verdict list_verdict(struct core *core, struct job *job, enum verdict whole);

/* attempt.c */
bool size_holds(struct node_size size, struct node_size need);
struct node_size size_greater(struct node_size a, struct node_size b);
bool size_equal(struct node_size a, struct node_size b);
struct room room_of(struct node_size size, const struct queue_spec *queue);
int room_cpus_for(const struct room *room, const struct needs *needs);
int attempt_cpus(const struct attempt *attempt);              /* on each node */
int64_t room_shares_left(const struct room *room, int parts); /* of GPUs */
int room_fullest_gpu(const struct room *room, int parts);     /* of the shared that fit, or -1 */

/* room_hold takes (1) or gives back (-1) what an attempt has; room_take is for tasks to come. */
void room_hold(struct room *room, const struct queue_spec *queue, const struct attempt *attempt,
               int change);
void room_take(struct room *room, const struct queue_spec *queue, const struct shape *shape,
               int64_t tasks); /* negative gives it back */
struct attempt *attempt_find(const struct core *core, uint64_t run, uint32_t task);
struct attempt *attempt_on_worker(const struct core *core, uint32_t worker, struct attempt_id id);
void share_release(struct core *core, struct worker_share *share);
struct attempt *attempt_add(struct core *core, struct job *job, const struct attempt_fields *fields,
                            struct shape *shape, struct worker *const *workers);
void attempt_remove(struct core *core, struct attempt *attempt);
struct attempt *attempt_open(struct core *core, struct job *job,
                             const struct attempt_fields *fields, struct shape *shape,
                             struct worker *const *workers);
void start_describe(struct effect *effect, const struct job *job, const struct shape *shape);
void attempt_send(struct core *core, const struct attempt *attempt);
void job_watch_parent(struct core *core, const struct job *job);
bool job_has_submitted(const struct job *job);
void attempt_stop(struct core *core, struct attempt *attempt, enum stop_reason stop_reason);
bool is_own_ending(enum reason reason);
struct task task_after_attempt(const struct attempt *attempt, const struct outcome *outcome);
bool task_fail_after_all(struct core *core, struct job *job, struct attempt_id id,
                         const struct outcome *outcome);
void attempt_end(struct core *core, struct attempt *attempt, const struct outcome *outcome,
                 enum fault fault, struct task task);
void attempt_lose(struct core *core, struct attempt *attempt);
void block_refund_losses(struct core *core, struct block *block);
void attempt_undo(struct core *core, struct attempt *attempt);
void task_move_on(struct core *core, struct job *job, uint32_t position, struct task task);

/* lane.c */
bool shape_may_be_sent_ahead(const struct shape *shape);
bool shape_has_job_limits(const struct shape *shape);
bool shapes_share_lane(const struct shape *a, const struct shape *b);
int64_t attempt_growth_bytes(const struct attempt *attempt, int64_t memory_bytes);
int64_t lane_kept_bytes(const struct lane *lane); /* lane may be NULL */
struct lane *lane_open(struct core *core, struct worker *worker, struct shape *shape);
void lane_add(struct core *core, struct lane *lane, struct job *job, uint32_t position);
bool lane_has(const struct lane *lane, struct attempt_id id); /* lane may be NULL */
const struct lane *lane_of_task(const struct core *core, const struct job *job, uint32_t task);
void lane_recall(struct core *core, struct lane *lane); /* likewise */
void lane_wake_claimants(struct core *core, struct lane *lane);
void lanes_recall_job(struct core *core, const struct job *job);
void lanes_forget_job(struct core *core, const struct job *job);
void lane_keep_only(struct core *core, struct lane *lane, const struct attempt_id *begun,
                    size_t count);
void lane_take_hello(struct core *core, struct worker *worker, const struct worker_hello *hello);
void lane_lose(struct core *core, struct lane *lane);
struct attempt *lane_begin(struct core *core, struct lane *lane, const struct begun *begun,
                           int64_t started_ms);
void lane_restore(struct core *core, struct worker *worker, struct shape *shape,
                  struct attempt_ranges ranges, int64_t until_ms);
void lanes_finish_restoring(struct core *core);
void lane_free(struct core *core, struct lane *lane);

/* lengths.c */
uint32_t program_of(const struct submission *submission);
uint32_t array_lengths_id(const struct job *job);
void lengths_note(struct core *core, const struct attempt *attempt, int64_t elapsed_ms,
                  bool was_cut_short);

/* worker.c */
void worker_move_to(struct worker *worker, struct worker_list *list);
void worker_wake(struct core *core, struct worker *worker);
enum worker_state worker_state(const struct worker *worker);
int worker_cpus_busy(const struct worker *worker);
struct worker *worker_with_token(const struct core *core, uint64_t token);
struct worker *worker_add(struct core *core, uint32_t id, const struct worker_record *record);
void worker_forget(struct core *core, struct worker *worker);
void worker_set_lost(struct core *core, struct worker *worker, int64_t lost_ms);
void worker_dismiss(struct core *core, struct worker *worker);
void worker_review(struct core *core, struct worker *worker);
void worker_drain(struct core *core, struct worker *worker);
void worker_disconnect(struct core *core, struct worker *worker);
void worker_depart(struct core *core, struct worker *worker, enum departure how);
bool worker_may_have_ranks(const struct worker *worker);
void worker_abandon(struct core *core, struct worker *worker);
void ranks_abandon(struct core *core, const struct attempt *attempt);
void shortage_note(struct core *core, const struct attempt *attempt, const char *words);
void shortages_review(struct core *core);

/* block.c */
bool shape_wants_gpu_site(const struct shape *shape);
bool block_is_kept_for(const struct block *block, const struct shape *shape);
bool block_asked_no_more_than(const struct block *block, const struct queue_spec *queue, int nodes,
                              struct node_size least, int64_t walltime_ms);
bool block_is_paid_for(const struct block *block);
bool block_is_pending(const struct block *block);
bool block_awaits_nodes(const struct block *block, int64_t now_ms);
bool block_is_over(const struct block *block, int64_t now_ms);
struct block *block_add(struct core *core, uint32_t id, const struct block_record *record);
void block_record_free(struct block_record *record);
void block_send(struct core *core, const struct block *block, enum effect_kind kind);
void block_submit(struct core *core, struct block *block);
void block_set_state(struct core *core, struct block *block, enum block_state state);
void block_forget(struct core *core, struct block *block);
void blocks_trim(struct core *core);
void block_retire(struct core *core, struct block *block);
void block_end(struct core *core, struct block *block, enum block_state state, const char *cause);
const char *block_excuse_text(const struct block *block);
void block_end_without_workers(struct core *core, struct block *block);
void block_review(struct core *core, struct block *block);
void block_dismiss_idle(struct core *core, struct block *block);
void block_drain(struct core *core, struct block *block, const char *cause);
void block_replace(struct core *core, struct block *block, const char *cause);
void block_cancel(struct core *core, struct block *block, const char *cause);
void block_begin_idle(struct core *core, struct block *block);
bool block_is_spare(const struct block *block);
void blocks_tick(struct core *core, struct site *site);

/* reserved.c */
void job_tally_attempt(struct core *core, const struct attempt *attempt,
                       const struct attempt_report *report);
struct reserved job_reserved(const struct job *job);

/* shrink.c */
int block_nodes_held(const struct block *block);
bool queue_can_shrink(const struct site *site, const struct settings *settings,
                      const struct queue_spec *queue, int64_t now_ms);
bool worker_may_be_given_back(const struct worker *worker, int64_t now_ms); /* by worker_drain */
void worker_return_node(struct core *core, const struct worker *worker, enum departure how);
void block_note_shrink(struct core *core, struct block *block, int nodes, const char *refusal);

/* cost.c */
int64_t block_running_ms(const struct block *block, int64_t now_ms);
int64_t block_node_ms(const struct block *block, int64_t now_ms);
int64_t block_idle_node_ms(const struct block *block, int64_t now_ms);
void block_tally_attempt(struct block_record *tally, const struct attempt_report *report);
struct cost block_cost(const struct block *block, int64_t now_ms);
void cost_add(struct cost *total, struct cost more);
struct cost site_cost(const struct site *site, int64_t now_ms);

/* site.c */
struct site *site_named(const struct core *core, const char *name);
enum site_state site_state(const struct site *site, int64_t now_ms);
bool site_is_in_force(const struct site *site);
bool site_is_usable(const struct site *site);
bool site_is_only_named(const struct site *site);
bool site_is_own_job(const struct site *site);
struct site *site_add(struct core *core, uint32_t id, const char *name);
void lesson_free(struct lesson *lesson);
void queue_forget_lessons(struct queue_memory *memory);
void site_fields_free(struct site_fields *fields);
void site_forget(struct core *core, struct site *site);
void site_ask_provider(struct core *core, struct site *site);
int settings_new(struct core *core, uint32_t id, struct bytes text, struct settings **added,
                 struct error *error);
void settings_forget(struct core *core, struct settings *settings);
void settings_release(struct core *core, struct settings *settings);
double site_weight(const struct site *site);
int64_t site_task_limit(const struct site *site); /* 0: none */
void site_note_result(struct core *core, const struct block *block);
void block_penalize(struct core *core, struct block *block);
void block_excuse(struct core *core, struct block *block, enum batch_cause cause);
int64_t backoff_ms(int64_t first_ms, uint32_t times_before);
void block_set_host_aside(struct core *core, const struct block *block, int64_t first_ms);
void site_note_failed_block(struct core *core, struct block *block);
struct host *host_find(const struct site *site, const char *name);
struct host *host_get(struct site *site, const char *name);
void host_release(struct host *host);
void hosts_clear_backoff(struct core *core, struct site *site);
void hosts_tick(struct core *core, struct site *site);
void host_note_failure(struct core *core, struct host *host, struct attempt_id id, bool is_quick);
void host_note_success(struct core *core, struct host *host, struct attempt_id id);

#endif
