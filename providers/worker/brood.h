/* One task's processes, from the first one's start until the last has gone. */
#ifndef WORKER_BROOD_H
#define WORKER_BROOD_H

#include "providers/worker/spawn.h"

#include <sys/types.h>

enum brood_phase {
    BROOD_GONE,
    BROOD_RUNNING,
    BROOD_LINGERING, /* the command has ended; a `>(tee log)` of its may still be writing */
    BROOD_STOPPING,  /* it has had SIGTERM */
    BROOD_KILLING,
};

struct brood {
    enum brood_phase phase;
    pid_t leader; /* 0 once reaped */
    int64_t started_ms, grace_ms;
    int64_t due_ms;                /* when to call brood_tick, or NEVER_MS */
    int64_t killed_ms;             /* when BROOD_KILLING began */
    bool had_sigcont, had_sigterm; /* the shepherd itself, while this task ran */
    int64_t cpu_us;
    uint64_t sent_signals;         /* bit n - 1: signal n was passed on */
    struct spawn_failure *failure; /* shared with the child */
    struct notice end;             /* complete in BROOD_GONE */
};

/* Times are CLOCK_MONOTONIC. */
void brood_start(struct brood *brood, const struct recipe *recipe, const int pipes[OUTPUT_COUNT]);
void brood_refuse(struct brood *brood, int failure, const struct error *cause); /* no start */
void brood_signal(struct brood *brood, int signal);
void brood_stop(struct brood *brood, enum reason reason);
void brood_kill(struct brood *brood, enum reason reason);
void brood_reap(struct brood *brood);
void brood_tick(struct brood *brood);

#endif
