/* The join file: all that a worker needs to find its mount and be let in. */
#ifndef PROVIDERS_LINK_JOIN_H
#define PROVIDERS_LINK_JOIN_H

#include "providers/link/channel.h"

struct join {
    char *site;
    struct key key;
    struct strings addresses; /* as address_resolve reads them */
    char *spool_dir;
    char *original; /* where each mount rewrites it, which a copy can look at; may be NULL */
};

void join_format(const struct join *join, struct buf *out);

/* These leave nothing to free if they fail. join_read blocks, and its errors name the file. */
int join_parse(struct bytes text, struct join *join, struct error *error);
int join_read(const char *path, struct join *join, struct error *error);
void join_free(struct join *join);

#endif
