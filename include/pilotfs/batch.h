/*
 * What batch systems tell of their queues and of blocks, as providers pass it on to the core.
 * Nothing here depends on which batch system it is, and zero always means "not told".
 *
 * A cpu is what a task with `cpus = 1` gets. Where the batch system counts threads, the driver
 * converts every count, here and in requests, so that the core never has to.
 */
#ifndef PILOTFS_BATCH_H
#define PILOTFS_BATCH_H

#include "pilotfs/life.h"

/* ---- What a queue allows ---- */

/* The numbers are stored: only append. Each is a greatest value, unless it says LEAST. */
enum limit_kind {
    /* Of one block, over all its nodes. */
    LIMIT_TIME, /* ms */
    LIMIT_NODES,
    LIMIT_CPUS,
    LIMIT_GPUS,
    LIMIT_MEMORY,      /* bytes */
    LIMIT_CPU_MINUTES, /* its cpus times its minutes */
    LIMIT_LEAST_TIME,  /* ms */
    LIMIT_LEAST_NODES,
    LIMIT_LEAST_CPUS,
    LIMIT_LEAST_GPUS, /* even for tasks that use none */

    /* Of what a block may have of one node. Under the first, it must ask for cpus by number. */
    LIMIT_NODE_CPUS,
    LIMIT_NODE_GPUS,
    LIMIT_NODE_MEMORY, /* bytes */
    LIMIT_CPU_MEMORY,  /* bytes for each cpu that it has: more memory takes more cpus */

    /* Of all the user's running jobs, or the account's. One block beyond these never starts. */
    LIMIT_USER_CPUS,
    LIMIT_USER_NODES,
    LIMIT_USER_GPUS,
    LIMIT_USER_MEMORY,      /* bytes */
    LIMIT_USER_CPU_MINUTES, /* cpus times the minutes that they have left */
    LIMIT_USER_RUNNING,     /* jobs; more only wait */
    LIMIT_USER_SUBMITTED,   /* jobs, queued or running; one more is refused */

    /* Cpu-minutes of the account that are not spent; running blocks will take theirs from it. */
    LIMIT_BUDGET, /* at least 1, if there is a budget */
    LIMIT_KINDS,
};

struct limit {
    int64_t value;   /* the tightest of all that apply; 0: none is known */
    char source[72]; /* for people, such as "MaxWall of QOS debug"; may be empty */
};

/* Nodes that are alike, with as much of each as one block can be given. */
struct node_kind {
    struct node_size size; /* memory_bytes is 0 where memory is not counted */
    int threads;           /* hardware threads that come with each cpu; only to be shown */
    int count;             /* of such nodes, up or down */
};

enum node_sharing {
    SHARING_UNKNOWN,
    SHARING_BY_CPU, /* a block that asks for some cpus gets those, and pays for those */
    SHARING_NEVER,  /* it gets whole nodes, and they count in full against every limit */
};

/* A time in which the queue has no node for this user. A block starts only if it ends before. */
struct closure {
    int64_t start_ms, end_ms; /* since 1970; it may have begun */
    char name[40];            /* of the reservation */
};

#define MAX_NODE_KINDS 16
#define MAX_CLOSURES 4

/*
 * One queue, as it is for the site's account, qos, constraint and gpu_type. But for its name it is
 * a plain value. It is told when a site is added, edited or probed, after each refusal, when a
 * queued block gets a new cause, and every few minutes while blocks are asked for or queued. Each
 * telling replaces the last.
 */
struct queue_facts {
    const char *name;      /* may be NULL if is_default */
    bool is_default;       /* it is what a site that names no queue gets */
    int position;          /* among the site's queues, from 1, if it holds for just that one */
    struct node_size node; /* the most of each that any node has; no one node need have it all */
    struct limit limits[LIMIT_KINDS];

    /* A task can run only if one of these holds it. With none, there is only `node` to go by. */
    struct node_kind kinds[MAX_NODE_KINDS];
    size_t kind_count;
    enum node_sharing sharing;
    bool forbids_shrinking; /* a running block cannot give nodes back */
    char nodes_source[72];  /* of node, kinds and sharing, such as "sinfo"; may be empty */

    int64_t default_cpu_memory_bytes; /* for each cpu of a block that names no memory */

    struct closure closures[MAX_CLOSURES]; /* the soonest first */
    size_t closure_count;

    char unread[120]; /* what could not be asked, as a phrase, so that limits may be hidden */
};

/* Takes the value and its source if it is above 0, and tighter than what is there. */
void limit_tighten(struct queue_facts *queue, enum limit_kind kind, int64_t value,
                   const char *source_format, ...) PRINTF_LIKE(4);
bool limit_is_least(enum limit_kind kind);

/* Counts the nodes in with their kind, and raises queue->node. */
void queue_add_nodes(struct queue_facts *queue, struct node_kind nodes);

/* ---- What becomes of a block ---- */

enum batch_state {
    BATCH_QUEUED,
    BATCH_RUNNING,
    BATCH_REFUSED, /* rejected, or accepted but never able to start; the core cancels it */
    BATCH_GONE,    /* collect its workers' spools first: those still here are lost at once */
};

/* Only ever what the batch system has said, never a guess. The numbers are stored: only append. */
enum batch_cause {
    CAUSE_NONE, /* nothing is wrong, as with a block that waits its turn; or nothing was said */

    /* Why it was refused, or stays queued. The comments say what would do better. */
    CAUSE_UNKNOWN,  /* it was refused in words that are not understood: only quote them */
    CAUSE_TOO_LONG, /* a shorter one */
    CAUSE_TOO_SHORT,
    CAUSE_TOO_MANY_NODES,
    CAUSE_TOO_FEW_NODES,
    CAUSE_NODE_COUNT,    /* one of those two, and it does not say which */
    CAUSE_TOO_MANY_CPUS, /* fewer nodes, or part of a node */
    CAUSE_TOO_FEW_CPUS,
    CAUSE_TOO_MUCH_MEMORY,
    CAUSE_TOO_MANY_GPUS,
    CAUSE_NEEDS_GPU,     /* one with a GPU, though its tasks use none */
    CAUSE_TOO_MANY_JOBS, /* the same one, once another has ended */
    CAUSE_BUDGET,        /* one of fewer cpu-minutes */
    CAUSE_RESERVATION,   /* one that ends before the next closure */
    CAUSE_NO_SUCH_NODE,  /* no node has all that it asks for, or the host that it names */
    CAUSE_NEEDS_KEY,     /* none: the user must set or correct `key` */
    CAUSE_HELD,          /* none: someone has held it. Also of a block that was running. */

    /* What befell it after it started. With BATCH_RUNNING, its end is under way or to come. */
    CAUSE_PREEMPTED, /* no failure of the block, the site or a task */
    CAUSE_NODE_LOST, /* likewise; lost_hosts says which, if that is known */
    CAUSE_TIME_UP,   /* it reached the time limit that the batch system held for it */
    CAUSE_OUT_OF_MEMORY,
    CAUSE_KILLED, /* by a person or a policy, and not by this mount */

    /* With BATCH_GONE: it left no log, so its nodes may not see the folder that the words name. */
    CAUSE_NO_LOG,
};

/* All that is known of a block now. Any text may be NULL. */
struct block_news {
    enum batch_state state;
    const char *batch_id;
    const char *words; /* the batch system's own, and the end of the log where that helps */
    enum batch_cause cause;

    /*
     * With BATCH_REFUSED: the same request would be refused again, as long as the site and the
     * batch system's rules stay as they are. It is false where the cause may pass, as with too
     * many jobs or a server that is down. A block with a cause that is still BATCH_QUEUED may yet
     * start: the user's other jobs may end, or nodes come back.
     */
    bool is_final;

    /* The site key that the words are about: always with CAUSE_NEEDS_KEY, and else never. */
    const char *key;

    /* What a submit filter said as it accepted the block. On a refusal, that is in the words. */
    const char *notice;

    /* The time limit that the batch system holds for it, which need not be what was asked. */
    int64_t walltime_ms;

    /* Nodes that were taken from a running block, with commas, named as their workers are. */
    const char *lost_hosts;
};

struct block_news block_news_copy(const struct block_news *news);
void block_news_free(struct block_news *news); /* of a copy */
bool block_news_equal(const struct block_news *a, const struct block_news *b);

#endif
