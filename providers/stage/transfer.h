/* Runs a worker's staging on a few threads, and passes their calls to and from the loop. */
#ifndef PROVIDERS_LINK_TRANSFER_H
#define PROVIDERS_LINK_TRANSFER_H

#include <uv.h>

#include "pilotfs/wire.h"

struct transfers;

/* It may drop the call, if transfers_call_again follows some time. */
typedef void send_call_fn(void *context, const struct message *call);

struct transfers *transfers_open(uv_loop_t *loop, send_call_fn *send, void *context);
struct transfer *transfers_add(struct transfers *all, const struct stage_request *request,
                               stage_done_fn *done, void *context);
void transfers_take_reply(struct transfers *all, const struct message *reply);
void transfers_call_again(struct transfers *all);
void transfers_close(struct transfers *all); /* it may be called from done */

#endif
