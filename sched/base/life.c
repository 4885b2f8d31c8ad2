/* The interface's words for states and reasons, and how usage adds up. */
#include "pilotfs/life.h"

const char *state_name(enum state state)
{
    static const char *const names[STATE_COUNT] = {
        [STATE_HELD] = "held",           [STATE_WAITING] = "waiting", [STATE_QUEUED] = "queued",
        [STATE_RUNNING] = "running",     [STATE_DONE] = "done",       [STATE_FAILED] = "failed",
        [STATE_CANCELLED] = "cancelled", [STATE_INVALID] = "invalid", [STATE_STALE] = "stale",
    };
    return names[state];
}

const char *reason_name(enum reason reason)
{
    static const char *const names[REASON_COUNT] = {
        [REASON_EXIT] = "exit",
        [REASON_SIGNAL] = "signal",
        [REASON_TIMEOUT] = "timeout",
        [REASON_MEMORY] = "memory",
        [REASON_START] = "start",
        [REASON_STAGE] = "stage",
        [REASON_LOST] = "lost",
        [REASON_DEPENDENCY] = "dependency",
        [REASON_USER] = "user",
        [REASON_ACCEPTED] = "accepted",
        [REASON_OUTBOX] = "outbox",
        [REASON_OUTPUT] = "output",
        [REASON_CHECKPOINT] = "checkpoint",
        [REASON_UNANSWERED] = "unanswered",
    };
    return names[reason];
}

const char *worker_state_name(enum worker_state state)
{
    static const char *const names[WORKER_STATE_COUNT] = {
        [WORKER_IDLE] = "idle",
        [WORKER_BUSY] = "busy",
        [WORKER_DRAINING] = "draining",
        [WORKER_LOST] = "lost",
    };
    return names[state];
}

const char *block_state_name(enum block_state state)
{
    static const char *const names[BLOCK_STATE_COUNT] = {
        [BLOCK_SUBMITTING] = "submitting", [BLOCK_QUEUED] = "queued", [BLOCK_RUNNING] = "running",
        [BLOCK_DRAINING] = "draining",     [BLOCK_DONE] = "done",     [BLOCK_FAILED] = "failed",
        [BLOCK_CANCELLED] = "cancelled",
    };
    return names[state];
}

const char *site_state_name(enum site_state state)
{
    static const char *const names[] = {
        [SITE_READY] = "ready",
        [SITE_PAUSED] = "paused",
        [SITE_BACKOFF] = "backoff",
        [SITE_INVALID] = "invalid",
    };
    return names[state];
}

const char *object_kind_name(enum object_kind kind)
{
    static const char *const names[] = {
        [OBJECT_ROOT] = "mount",    [OBJECT_JOB] = "job",     [OBJECT_TASK] = "task",
        [OBJECT_WORKER] = "worker", [OBJECT_BLOCK] = "block", [OBJECT_SITE] = "site",
        [OBJECT_FOLDER] = "folder",
    };
    return names[kind];
}

void usage_add(struct usage *total, const struct usage *more)
{
    total->cpu_ms += more->cpu_ms;
    total->max_rss_bytes = MAX(total->max_rss_bytes, more->max_rss_bytes);
}
