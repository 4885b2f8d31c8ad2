/* What the hub and a relay say to each other, as frames of a CHANNEL_TUNNEL. */
#ifndef PROVIDERS_LINK_TUNNEL_H
#define PROVIDERS_LINK_TUNNEL_H

#include "providers/link/connection.h"

#define TUNNEL_PATIENCE_MS (40 * SECOND_MS)

enum parcel_kind {
    PARCEL_SETUP, /* to the relay, first: data is the key; site, join_path, loopback_only */
    PARCEL_READY, /* from it: the join file is written */
    PARCEL_OPEN,  /* from it: stream is a new connection */
    PARCEL_ADMIT, /* to it: stream has proven the key, and may send what it likes */
    PARCEL_DATA,  /* stream, data */
    PARCEL_CLOSE, /* stream */
    PARCEL_SPOOL, /* data is a question about spools, or its answer */
};

struct parcel {
    enum parcel_kind kind;
    uint32_t stream;
    struct bytes data;
    const char *site, *join_path;
    bool loopback_only;
};

void tunnel_send(struct connection *tunnel, const struct parcel *parcel);
bool parcel_unpack(struct bytes frame, struct parcel *parcel); /* it points into frame */

#endif
