/* Messages as frames. */
#ifndef PROVIDERS_LINK_MESSAGE_H
#define PROVIDERS_LINK_MESSAGE_H

#include "pilotfs/wire.h"

void message_add_frame(const struct message *message, struct buf *out);

/* The message points into frame, and is to be released. False if the frame is malformed. */
bool message_unpack(struct bytes frame, struct message *message);
void message_release(struct message *message);

/* Whether it is one of those that the hub hands on, from a worker or its spool. */
bool message_is_for_service(const struct message *message);

#endif
