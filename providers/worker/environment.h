/* Lists of NAME=value, and the layers that a task's environment is made of. */
#ifndef WORKER_ENVIRONMENT_H
#define WORKER_ENVIRONMENT_H

#include "pilotfs/wire.h"
#include "providers/worker/shepherd.h"

/* The list borrows entry. A name may be a whole entry, whose value is then ignored. */
void env_put(struct words *env, const char *entry);
void env_drop(struct words *env, const char *name);
const char *env_get(const struct words *env, const char *name);

/* What the worker's own environment gives to tasks. */
struct heritage {
    struct words all;     /* for a task that does not get the writer's */
    struct words node;    /* for one that does: those that describe this node and batch job */
    struct words setup;   /* set or changed by the site's setup */
    struct strings unset; /* by the site's setup */
};

/* The names and digests of the process's variables, for a later worker to compare its own with. */
void environment_describe(struct buf *out);
bool environment_is_described(void); /* false if that was tried, and gave nothing */
void heritage_init(struct heritage *heritage);
void heritage_free(struct heritage *heritage);

/* Whether a task would have the variable of this name, if its writer had it. */
bool environment_takes_from_writer(const struct welcome *site, const struct launch *launch,
                                   const char *name);

/* The writer's, then the site's setup, then its [env]. */
void environment_inherit(struct words *env, const struct heritage *heritage,
                         const struct welcome *site, const struct launch *launch);

#endif
