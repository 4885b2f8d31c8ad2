/* What is yet to happen in a virtual world, soonest first. */
#ifndef SCHED_VIRTUAL_AGENDA_H
#define SCHED_VIRTUAL_AGENDA_H

#include "pilotfs/life.h"

/* At one instant they happen in this order, so a task may end just as its block does. */
enum happening_kind {
    SITE_ANSWERS,
    BLOCK_ENTERS_QUEUE,
    BLOCK_STARTS,
    WORKERS_JOIN,
    ATTEMPT_ENDS,
    WORKER_LEAVES,
    BLOCK_GOES,
};

struct happening {
    int64_t at_ms;
    enum happening_kind kind;
    uint32_t id; /* of the site, block or worker; for an attempt, of its worker */
    struct attempt_id attempt;
    enum reason reason;
};

/* A heap; zero is empty. */
struct agenda {
    struct happening *items;
    size_t count, cap;
};

void agenda_add(struct agenda *agenda, struct happening happening);
int64_t agenda_next_ms(const struct agenda *agenda); /* NEVER_MS if it is empty */
struct happening agenda_take(struct agenda *agenda);

#endif
