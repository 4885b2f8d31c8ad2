/*
 * What a mount and its workers say to each other, and the worker's end of the link.
 *
 * A worker opens each connection with HELLO and is answered with WELCOME or REFUSAL. Messages
 * arrive in order while a connection lasts, and any of them may be lost with it: so every message
 * is safe to repeat, and a worker keeps output and results until they are acknowledged.
 */
#ifndef PILOTFS_WIRE_H
#define PILOTFS_WIRE_H

#include "pilotfs/core.h"

struct stage_request;
struct uv_loop_s;

/*
 * Ends that differ in it say so and part. Unknown fields and kinds of message are passed over, so
 * raise it only for a change that cannot be made by adding to schema/wire.proto.
 */
#define WIRE_VERSION 3

#define WIRE_MAX_FRAME_BYTES (16 * MIB)

/* Larger pieces or a larger window capture output no faster, and the window costs memory. */
#define WIRE_MAX_OUTPUT_BYTES (256 * KIB)  /* in one OUTPUT */
#define WIRE_OUTPUT_WINDOW_BYTES (8 * MIB) /* sent by one worker and not yet acknowledged */

/* ---- Launches ---- */

/* All that the tasks of one version of a job share. */
struct launch {
    uint64_t id; /* stands for this content for as long as the mount's process lives */
    const char *job;
    int64_t submitted_ms;
    int64_t begun_ms;        /* the same moment on the core's clock, which takes no step */
    const char *submit_dir;  /* the writer's directory */
    const char *cwd;         /* absolute, on the mount's host; may hold placeholders */
    struct bytes writer_env; /* NAME=value, each ended by a NUL */
    bool is_env_from_shell;  /* so it lacks what that shell has exported since it started */
    bool makes_cwd;          /* cwd is a folder of the job's own, made when a task first needs it */
    enum suffix suffix;
    struct bytes script;         /* the file's text, if it is a script */
    const struct job_spec *spec; /* only the keys of LaunchSpec in wire.proto cross the wire */
    bool has_own_output[2];      /* each task's parameters give it a file of its own */
};

/* The result owns all that it points to. NULL if packed is malformed. */
struct launch *launch_unpack(struct bytes packed);
void launch_free(struct launch *launch);

/* The paths of one task, with their placeholders filled in. */
struct task_paths {
    char *cwd, *input, *outputs[2]; /* all but cwd may be NULL */
    struct strings stage_in, stage_out, creates;
};

struct start;

/* Fails if a value leads out of a path; free the paths either way. */
int task_paths_fill_in(struct task_paths *paths, const struct launch *launch,
                       const struct start *start, struct error *error);
void task_paths_free(struct task_paths *paths);

/* Whether other tasks of the job may write to the file that stdout (0) or stderr (1) goes to. */
bool launch_shares_output(const struct launch *launch, int stream);

/* ---- Messages ---- */

/* The numbers are in spools: only append. Each names the members of struct message that it uses. */
enum message_kind {
    /* From a worker. */
    MESSAGE_HELLO,  /* hello */
    MESSAGE_OUTPUT, /* attempt, output. After a rejoin, sent again from the last OUTPUT_ACK. */
    MESSAGE_RESULT, /* attempt, outcome, left, times, next. Follows its output; kept until
                       RESULT_ACK. */
    MESSAGE_LOG,    /* text: one line for the worker's log, without the newline */
    MESSAGE_BYE,    /* departure; the last message */

    /* From the mount. */
    MESSAGE_WELCOME,    /* welcome */
    MESSAGE_REFUSAL,    /* text: why the worker must leave */
    MESSAGE_LAUNCH,     /* launch; known until its FORGET or the end of this connection */
    MESSAGE_FORGET,     /* launch.id: no START will name it again, but its tasks may still run */
    MESSAGE_START,      /* attempt, start; ignored if the worker has that attempt */
    MESSAGE_STOP,       /* attempt, cuts_output: SIGTERM, grace, SIGKILL, then its result */
    MESSAGE_SIGNAL,     /* attempt, signal */
    MESSAGE_DROP,       /* attempt: kill it at once, and send nothing more of it */
    MESSAGE_OUTPUT_ACK, /* attempt, output.stream, output.offset: all before it is synced */
    MESSAGE_RESULT_ACK, /* attempt: forget it, and all its output */
    MESSAGE_DISMISS,    /* leave now, ending whatever still runs */
    MESSAGE_STOPPING,   /* the mount stops cleanly: do not wait for it once the tasks have ended */

    /* The link's own, which its users never see. */
    MESSAGE_STAGE_CALL,  /* stage */
    MESSAGE_STAGE_REPLY, /* stage */

    /* From the worker, before the result of a task that ran there too. */
    MESSAGE_NODE_TAKEN, /* text: a host that the batch system has taken from its block */

    MESSAGE_WATCH,   /* attempt, from the mount: it has submitted a job, so send WAITING */
    MESSAGE_WAITING, /* attempt, is_waiting, from the worker: at each change */
    MESSAGE_LEAVING, /* from a worker whose tasks are saving their work: send it no more */

    /* Tasks that are sent ahead of need. A worker forgets its lane with its connection. */
    MESSAGE_AHEAD,    /* lane, attempt, start, from the mount: they wait in the lane, in order */
    MESSAGE_LEAD,     /* lane, attempt, likewise: once it has succeeded, the lane has its room */
    MESSAGE_RECALL,   /* lane, likewise: begin no more of it, and send RETURNED */
    MESSAGE_RETURNED, /* lane, untold: only those have begun, but for any told of already */
    MESSAGE_BEGUN,    /* next, from the worker: for one whose leader has been dropped */

    MESSAGE_RESIDENT,      /* attempt.run, from the worker: it has a resident program of that run */
    MESSAGE_RETIRE,        /* attempt.run, from the mount: end those, each once it has no task */
    MESSAGE_PROGRAM_STATE, /* attempt, program_state, from the worker: at each change */
};
#define MESSAGE_KIND_COUNT (MESSAGE_PROGRAM_STATE + 1)

struct welcome {
    uint32_t worker, block;
    const char *site;
    struct node_size size; /* what the mount counts on, with the site's settings applied */
    int64_t worker_timeout_ms;
    bool shared_filesystem;
    const char *work_directory; /* or NULL */
    const char *queue;          /* the state directory */
    uint32_t site_id;
    bool is_relayed;  /* filled in by the hub */
    struct bytes env; /* the site's [env]: NAME=value, each ended by a NUL */
};

struct start {
    uint64_t launch;
    int64_t index;
    uint32_t slurm_id, slurm_array_id; /* the task's, and its job's */
    uint32_t continuations;  /* checkpoints that the task has made since it last began anew */
    uint64_t output_from[2]; /* with those, the offsets at which stdout and stderr go on */
    const char *item;        /* the line of a command list or each_line, or a row's first cell */
    struct bytes variables;  /* as in path_facts */
    struct node_size size;   /* if its needs are not the launch's; else zero */
    bool is_whole_node;      /* likewise */
    bool has_memory_range;
    uint64_t created;         /* by earlier attempts of this run of the task, as in an outcome */
    int64_t unseen_since_ms;  /* when the first of those began that gave no outcome; or 0 */
    int64_t walltime_ms;      /* 0: none */
    uint64_t gpus;            /* bit i: the worker's i-th GPU */
    const char *hosts;        /* for several nodes, their names, one a line; else NULL */
    struct bytes ticket;      /* made by the hub; empty unless there are files to stage */
    struct bytes client_key;  /* likewise, for its job and site; empty with a shared file system */
    struct batch_ahead ahead; /* only in AHEAD */
};

/* Moves on to the next task of a batch that was sent ahead. */
static inline void batch_advance(struct attempt_id *id, struct start *start)
{
    id->task++;
    start->slurm_id++;
    start->index += start->ahead.index_step;
    start->ahead.count--;
}

struct output {
    int stream; /* STDOUT_FILENO or STDERR_FILENO */
    uint64_t offset;
    struct bytes data;
};

#define MAX_OUTBOX_BYTES (8 * MIB)
#define MAX_OUTBOX_FILES 1000

/* What a task that succeeded has left in its PILOTFS_OUTBOX. */
struct left_file {
    const char *name;
    struct bytes text;
};

struct left_files {
    const char *folder;
    const struct left_file *files;
    size_t count;
};

/* A message borrows all that it points to: one that is received lasts for the callback. */
struct message {
    enum message_kind kind;
    struct attempt_id attempt;
    union {
        struct {
            const struct attempt_id *untold;
            size_t untold_count;
        };
        struct {
            struct worker_hello hello;
            uint32_t known_fields; /* shows how new the worker is; the uplink fills it in */
        };
        struct output output;
        struct {
            struct outcome outcome;
            struct left_files left;
            struct result_times times;
            struct begun next; /* the task of the lane that took its room, or zero */
        };
        bool is_waiting;
        enum program_state program_state;
        const char *text;
        enum departure departure;
        struct welcome welcome;
        struct {
            uint64_t id;
            struct bytes packed; /* for launch_unpack */
        } launch;
        struct start start;
        struct {
            int signal;
            enum signal_scope scope;
        };
        struct {
            bool cuts_output; /* the mount cannot store it, so the result must not wait behind it */
            bool lets_checkpoint; /* a task with `checkpoint` first gets its signal, and its time */
        };
        struct {
            uint64_t call;
            struct bytes body;
        } stage;
    };
    uint32_t lane;
};

/* ---- The worker's end ---- */

/* What a shell script prints within so many seconds, which may be nothing. It blocks. */
char *shell_answer(const char *script, int seconds);

/*
 * An uplink keeps a worker connected: it reads the join file anew at each try, dials every address,
 * proves the key, heartbeats, and redials when the mount closes or falls silent. Blocking work is
 * done on other threads, so a process forked later must close the descriptors that it inherits.
 */
struct uplink;

/* Called from the loop, never from within an uplink function. Each may call any of those. */
struct uplink_events {
    /* Send HELLO now. A NULL hello.site is filled in from the join file. */
    void (*connected)(void *context);
    void (*message)(void *context, const struct message *message);

    /*
     * The connection ended, or a round of dialling failed; the sentence names each address and what
     * it answered. It keeps trying, unless is_final: the versions differ, or the join file could
     * never be read.
     */
    void (*disconnected)(void *context, const char *why, bool is_final);
};

struct uplink *uplink_open(struct uv_loop_s *loop, const char *join_path,
                           const struct uplink_events *events, void *context);

/* Messages of one loop turn leave in one write. Does nothing while disconnected. */
void uplink_send(struct uplink *uplink, const struct message *message);

/* Where the join file says that spools go; NULL until it has been read. */
const char *uplink_spool_dir(const struct uplink *uplink);

/* For transfers_add of providers/stage. */
struct transfers *uplink_transfers(const struct uplink *uplink);

/*
 * No event follows, and transfers under way are cancelled. What was sent is still written, for a
 * few seconds at most: let uv_run return before the process exits.
 */
void uplink_close(struct uplink *uplink);

/* ---- A client's end ---- */

/* In a state directory, or in a folder that stands for one. */
#define CREDENTIAL_FILE "link/client"

/* Adds the text of a credential that leads where the worker's own join file does. */
void uplink_add_credential(const struct uplink *uplink, struct client_scope scope, struct bytes key,
                           struct buf *out);

bool user_key_read(const char *state_directory, struct buf *key); /* appends it. It blocks. */

/* A client's connection. These block. After a failure, all that is left is to close it. */
struct line;

/* -ECONNREFUSED if nothing listens at any of its addresses, and -ENOENT if it has no file. */
int line_dial(const char *credential_path, struct line **line, struct error *error);
int line_send(struct line *line, struct bytes frame, struct error *error);

/* 1 and a frame, which lasts until the next call; or 0 after timeout_ms, or at a signal. */
int line_receive(struct line *line, int64_t timeout_ms, struct bytes *frame, struct error *error);
bool line_has_input(const struct line *line); /* a frame that no poll would show */
int line_descriptor(const struct line *line); /* to poll */
void line_close(struct line *line);           /* NULL is fine */

/* ---- Spools ---- */

/*
 * A spool holds what a worker that must leave would have sent: HELLO, each attempt's OUTPUT and
 * RESULT, then BYE. These functions block. The first failure is kept for spool_commit to report.
 */
struct spool;

/* An interim one is for a worker that may be killed before it can leave. It ends with STOPPING. */
struct spool *spool_create(const char *dir, uint64_t token, bool is_interim);
void spool_remove_interim(const char *dir, uint64_t token);

void spool_add(struct spool *spool, const struct message *message);

/* In place of an unfinished STAGE_OUT, before the RESULT. Fails if a result is not there. */
int spool_add_stage_out(struct spool *spool, const struct stage_request *request,
                        struct error *error);

/* Syncs it, makes it visible to the next mount, and frees it. */
int spool_commit(struct spool *spool, struct error *error);

/* ---- The program that a worker gives to its tasks ---- */

#define PROGRAM_VARIABLE "PILOTFS_PROGRAM" /* from a block's script, where it has been copied */

/* A resident program has this in place of PILOTFS_INDEX: a file with the index of its task. */
#define INDEX_FILE_VARIABLE "PILOTFS_INDEX_FILE"

/* ---- The relay ---- */

/* All of `pilotfs-worker --relay`, which takes its orders on stdin. Returns the exit status. */
int relay_main(void);

#endif
