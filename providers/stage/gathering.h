/*
 * The hidden folder, in a job's directory, where one attempt's results gather until all are whole.
 * Each has a link in the ledger while it exists, so that a mount finds what the last one left.
 * These functions block.
 */
#ifndef PROVIDERS_LINK_GATHERING_H
#define PROVIDERS_LINK_GATHERING_H

#include "providers/stage/stage_server.h"

struct gathering {
    const struct stage_order *order;
    int root, folder; /* the job's directory, and the hidden folder in it */
};

/* Makes both folders if need be. -EXDEV: they would be in the mount. Close it even on failure. */
int gathering_open(struct gathering *gathering, const struct stage_order *order);
void gathering_close(const struct gathering *gathering);

/* Removes that of the call's ticket, with what it holds. */
void gathering_discard(const struct stage_order *order);

/* Removes all that the ledger names. Only the order's ledger and mount_path are used. */
void gatherings_discard_all(const struct stage_order *order);

#endif
