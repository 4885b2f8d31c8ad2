/* Runs one command on the loop, with its input given, its output gathered and a deadline. */
#ifndef PROVIDERS_BATCH_RUN_H
#define PROVIDERS_BATCH_RUN_H

#include "pilotfs/base.h"

#include <uv.h>

#define RUN_DESCRIPTORS 3
#define MAX_RUN_OUTPUT_BYTES (64 * MIB)

struct run;

enum run_end {
    RUN_EXITED,    /* status is the exit code, or 128 + signal */
    RUN_UNSTARTED, /* status is a negative errno */
    RUN_TIMED_OUT,
    RUN_OVERFLOWED,
};

struct run_result {
    enum run_end end;
    int status;
    struct buf output, errors;
};

/* It comes once, from the loop. The run is freed after it. */
typedef void run_done_fn(void *context, struct run_result *result);

struct run_options {
    char **argv, **env;
    struct buf input; /* taken over */
    int64_t limit_ms;
};

/* The command gets a session of its own, so it cannot prompt, and is killed with its children. */
struct run *run_start(uv_loop_t *loop, const struct run_options *options, run_done_fn *done,
                      void *context);

/* done does not come. The command carries on, unless it is to be killed. */
void run_abandon(struct run *run, bool kill_it);

#endif
