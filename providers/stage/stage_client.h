/* The worker's side of staging, as blocking code. */
#ifndef PROVIDERS_LINK_STAGE_CLIENT_H
#define PROVIDERS_LINK_STAGE_CLIENT_H

#include "providers/stage/stage_cache.h"

/* Adds the hub's reply to a packed call; or fails with a negative errno, which ends the transfer.
 */
typedef int stage_call_fn(void *context, struct bytes call, struct buf *reply);

/* cache is for STAGE_IN only. */
int stage_run(const struct stage_request *request, struct stage_cache *cache, stage_call_fn *call,
              void *context, struct error *error);

#endif
