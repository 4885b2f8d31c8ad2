/*
 * Names the shared files that an attempt's output has been added to, so that a stage-out which is
 * repeated adds nothing twice. It is in the ledger, and outlasts the mount. These functions block.
 */
#ifndef PROVIDERS_LINK_RECEIPT_H
#define PROVIDERS_LINK_RECEIPT_H

#include "providers/stage/stage_server.h"

bool receipt_has(const struct stage_order *order, const char *name);
void receipt_add(const struct stage_order *order, const char *name);
void receipt_discard(const struct stage_order *order); /* once the attempt has ended */

/* Removes those that mounts left long ago. Only the order's ledger is used. */
void receipts_discard_old(const struct stage_order *order);

#endif
