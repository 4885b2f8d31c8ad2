/* One <pool> of Swift's sites.xml, as far as it has been read. */
#ifndef SCHED_SPEC_SWIFT_POOL_H
#define SCHED_SPEC_SWIFT_POOL_H

#include "pilotfs/base.h"

struct pool {
    char *handle; /* NULL between pools */
    char *provider, *jobmanager, *url;
    bool is_passive;
    struct pairs keys, env;
    struct buf unused; /* comments on the profiles that have no meaning here */
};

int pool_add_profile(struct pool *pool, const char *name, const char *value, struct error *error);
int pool_add_variable(struct pool *pool, const char *name, const char *value, struct error *error);
int pool_write_site(const struct pool *pool, struct buf *site, struct error *error);
void pool_free(struct pool *pool);

#endif
