/*
 * What a worker and one of its shepherds say to each other. A shepherd is this same program under
 * another name. It runs one task at a time, is the subreaper of that task's whole tree, and kills
 * the tree when its socket closes, as it does when the worker dies.
 */
#ifndef WORKER_SHEPHERD_H
#define WORKER_SHEPHERD_H

#include "pilotfs/life.h"
#include "providers/stage/stage.h"

#include <sys/wait.h>

#define SHEPHERD_NAME "pilotfs-shepherd"
#define SHEPHERD_SOCKET 3

#define EXIT_NO_INPUT 1

static inline int exit_code_of(int status)
{
    return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

/* Standard output and standard error, in that order. */
#define OUTPUT_COUNT 2

/* Borrowed strings, with NULL after the last unless there are none. */
struct words {
    const char **items;
    size_t count, cap;
};

/* Everything that it takes to run a task. */
struct recipe {
    struct words argv, env;
    struct words inputs;       /* paths or globs within cwd, each of which must match something */
    const char *search_path;   /* for argv[0] */
    const char *shell_command; /* if argv stands in for bash running this; else NULL */
    const char *cwd;
    bool makes_cwd;
    const char *input_path, *output_paths[OUTPUT_COUNT]; /* NULL: /dev/null, and capture */
    bool is_shared[OUTPUT_COUNT];                        /* other tasks write to that path too */
    bool append;
    struct sharing_run run;
    int64_t walltime_ms, grace_ms;
};

/* From the worker. One that comes after its task has ended is ignored. */
enum order_kind {
    ORDER_RUN,    /* value bytes of a packed recipe follow */
    ORDER_SIGNAL, /* value is the signal */
    ORDER_STOP,   /* SIGTERM, grace, SIGKILL; value is the enum reason to report */
    ORDER_KILL,   /* likewise, with no grace */
};

struct order {
    enum order_kind kind;
    uint32_t value;
};

/* From the shepherd. */
enum notice_kind {
    NOTICE_READY,  /* sent once, first: a shepherd that died before it has run nothing */
    NOTICE_OUTPUT, /* the task wrote to this stream, whose pipe is attached for the worker to read
                    */
    NOTICE_END,    /* the tree is gone, so all of its output is in the pipes */
};

struct notice {
    enum notice_kind kind;
    int stream;
    struct outcome outcome; /* but for its detail, which follows */
    struct error detail;
    bool was_signalled; /* someone else signalled the task: the batch system may be ending us all */
    bool is_spent;      /* some process cannot be killed, so the shepherd leaves */
};

/* scratch is the worker's folder, which the shepherd removes once the worker has gone. */
int shepherd_main(const char *scratch);

#endif
