/*
 * What a worker and one of its shepherds say to each other. A shepherd is this same program under
 * another name. It runs one task at a time, is the subreaper of that task's whole tree, and kills
 * the tree when its socket closes, as it does when the worker dies.
 */
#ifndef WORKER_SHEPHERD_H
#define WORKER_SHEPHERD_H

#include "pilotfs/spec.h"
#include "providers/stage/stage.h"

#include <sys/resource.h>
#include <sys/types.h>

#define SHEPHERD_NAME "pilotfs-shepherd"
#define SHEPHERD_SOCKET 3

#define EXIT_NO_INPUT 1

/* Standard output and standard error, in that order. */
#define OUTPUT_COUNT 2

/* Borrowed strings, with NULL after the last unless there are none. */
struct words {
    const char **items;
    size_t count, cap;
};

/* Each entry with its NUL, which is much cheaper to send than a string for each. */
void env_pack(const struct words *env, struct buf *out);
void env_unpack(struct bytes packed, struct words *env); /* which borrows them */

struct task_limit {
    int64_t resource;
    struct rlimit value;
};

/* Everything that it takes to run a task. */
struct recipe {
    struct words argv, env;
    struct bytes packed_env; /* env, on its way to the shepherd */
    struct words inputs;     /* paths or globs within cwd, each of which must match something */
    struct words creates;    /* likewise, once it has run; the next two are as in struct start */
    uint64_t created;
    int64_t unseen_since_ms;
    const char *search_path; /* for argv[0] */
    const char *shell_text;  /* what argv has bash run, if bash may be left out; else NULL */
    const char *script_path; /* if that text is a script's */
    const char *cwd;
    bool makes_cwd;
    const char *input_path, *output_paths[OUTPUT_COUNT]; /* NULL: /dev/null, and capture */
    bool is_shared[OUTPUT_COUNT];                        /* other tasks write to that path too */
    bool append;
    struct sharing_run run;
    int64_t walltime_ms;
    struct process_spec process;
    struct bytes affinity; /* a cpu_set_t, unless it is empty */
    struct bytes limits;   /* each a struct task_limit */
    mode_t umask;
    int64_t
        time_ms; /* until its block's end brings SIGTERM; 0 if it never does, or is not needed */
};

#define SIGNAL_SCOPE_STEP 256

/* From the worker. One that comes after its task has ended is ignored. */
enum order_kind {
    ORDER_RUN,        /* value bytes of a packed recipe follow */
    ORDER_SIGNAL,     /* value is the signal, plus its scope times SIGNAL_SCOPE_STEP */
    ORDER_STOP,       /* SIGTERM, grace, SIGKILL; value is the enum reason to report */
    ORDER_KILL,       /* likewise, with no grace */
    ORDER_CHECKPOINT, /* as ORDER_STOP, once a task with `checkpoint` has had its signal and time */
};

struct shepherd_order {
    enum order_kind kind;
    uint32_t value;
};

/* From the shepherd. */
enum notice_kind {
    NOTICE_READY,  /* sent once, first: a shepherd that died before it has run nothing */
    NOTICE_OUTPUT, /* the task goes on writing to this stream, whose pipe is attached */
    NOTICE_END,    /* the tree is gone, so the rest of its output is in the pipes */
};

/* The start of a stream goes with a notice. For most short tasks that is all of it. */
#define MAX_HELD_BYTES (8 * KIB)

struct shepherd_notice {
    enum notice_kind kind;
    int stream;
    uint32_t held_bytes[OUTPUT_COUNT]; /* of each stream, which follow the notice */
    struct outcome outcome;            /* but for its detail, which follows */
    struct error detail;
    bool was_signalled; /* someone else signalled the task: the batch system may be ending us all */
    bool is_last;       /* some process cannot be killed, so the shepherd leaves */
};

/* The signals that batch systems end a job with. A shell passes them on as exit codes. */
bool signal_ends_jobs(int signal);

/* scratch is the worker's folder, which the shepherd removes once the worker has gone. */
int shepherd_main(const char *scratch);

/* ---- Within a shepherd: what its task must create ---- */

struct creations {
    struct expected_path *items;
    size_t count, cap;
    uint64_t created;
    int64_t unseen_since_ms;
};

/* Before the task starts, and after it has ended. The second empties creations again. */
void creations_watch(struct creations *creations, const struct recipe *recipe);
void creations_check(struct creations *creations, struct shepherd_notice *end);

/* ---- Within a shepherd: how output that goes to files ends ---- */

struct output_end {
    char *path;  /* if the task writes the file itself */
    off_t start; /* what lies before this is not the attempt's */
    struct buf text;
};

struct last_words {
    struct output_end streams[OUTPUT_COUNT];
};

/* Before the task starts, and after it has ended. The second empties words again. */
void last_words_watch(struct last_words *words, const struct recipe *recipe);
void last_words_tell(struct last_words *words, struct shepherd_notice *end);
void output_end_note(struct output_end *end, struct bytes text); /* on its way to a shared file */
bool path_is_special(const char *path);                          /* a device or a named pipe */

/* ---- Within a shepherd: its task's processes ---- */

/* Where a shell is found even if the task's PATH has none. */
#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin"

/* As the path of stderr, makes it a copy of stdout. No real path is empty. */
#define OUTPUT_AS_STDOUT ""

/* Why a process could not become its task. It must be in memory that is shared across fork. */
struct spawn_failure {
    int code; /* a negative errno, or 0 */
    struct error error;
};

/*
 * Returns the pid of the leader of a new process group, or a negative errno. pipes are the write
 * ends for the streams that are captured. A process that cannot become the task exits, and leaves
 * the cause in *failure. What the recipe points to must last until the process has gone.
 */
pid_t spawn_task(const struct recipe *recipe, const int pipes[OUTPUT_COUNT],
                 struct spawn_failure *failure);

enum tree_phase {
    TREE_GONE,
    TREE_RUNNING,
    TREE_LINGERING, /* the command has ended; a `>(tee log)` of its may still be writing */
    TREE_STOPPING,  /* it has had SIGTERM */
    TREE_KILLING,
};

struct process_tree {
    enum tree_phase phase;
    pid_t leader; /* 0 once reaped */
    int64_t started_ms;
    int64_t due_ms; /* when to call process_tree_tick, or NEVER_MS */
    struct process_spec process;
    int64_t warn_ms, ask_ms, stop_ms; /* for its warning, its checkpoint and SIGTERM; or NEVER_MS */
    enum reason stop_reason;          /* to give at stop_ms */
    bool was_asked;                   /* for a checkpoint */
    int64_t killed_ms;                /* when TREE_KILLING began */
    bool had_sigcont, had_sigterm;    /* the shepherd itself, while this task ran */
    int64_t cpu_us;
    uint64_t sent_signals;         /* bit n - 1: signal n was passed on */
    struct spawn_failure *failure; /* shared with the child */
    struct shepherd_notice end;    /* complete in TREE_GONE */
};

/* Times are CLOCK_MONOTONIC. */
void process_tree_start(struct process_tree *tree, const struct recipe *recipe,
                        const int pipes[OUTPUT_COUNT]);
void process_tree_refuse(struct process_tree *tree, int failure, const struct error *cause);
void process_tree_signal(struct process_tree *tree, int signal, enum signal_scope scope);
void process_tree_stop(struct process_tree *tree, enum reason reason);
void process_tree_kill(struct process_tree *tree, enum reason reason);
void process_tree_checkpoint(struct process_tree *tree, enum reason reason);
void process_tree_reap(struct process_tree *tree);
void process_tree_tick(struct process_tree *tree);

#endif
