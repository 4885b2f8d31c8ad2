/* A channel on the loop: whole frames, one write a loop turn, heartbeats, and an end to silence. */
#ifndef PROVIDERS_LINK_CONNECTION_H
#define PROVIDERS_LINK_CONNECTION_H

#include <uv.h>

#include "providers/link/channel.h"

struct connection;
struct rota;

struct connection_end {
    int code;          /* a positive errno: EPROTONOSUPPORT if the versions differ */
    int64_t silent_ms; /* 0 unless it fell silent */
    const char *why;
};

/* Called from the loop or from connection_receive. After ended, the connection is freed. */
struct connection_events {
    void (*opened)(void *context); /* may be NULL */
    void (*frame)(void *context, struct bytes frame);
    void (*ended)(void *context, const struct connection_end *end);

    /* For a connection with no descriptor: takes the bytes that are to be written. */
    void (*carry)(void *context, struct bytes data);
};

struct connection_options {
    enum channel_kind kind;
    bool is_dialler;
    const struct key *key;
    int read_fd, write_fd; /* taken over; the same for a socket; both -1 if it is carried */
    int64_t patience_ms;   /* as for connection_set_patience; it also bounds the whole opening */
    struct rota *rota;     /* see stream.h; may be NULL */
};

struct connection *connection_open(uv_loop_t *loop, const struct connection_options *options,
                                   const struct connection_events *events, void *context);

void connection_redirect(struct connection *connection, const struct connection_events *events,
                         void *context);

/* How long a silence ends it. Heartbeats go four times as often, so give both ends the same. */
void connection_set_patience(struct connection *connection, int64_t patience_ms);

/* The patience of both ends of a worker's link, which leaves it time to redial. */
int64_t connection_patience_for(int64_t worker_timeout_ms);

/* The buffer to add frames to, once it has opened. */
struct buf *connection_outbox(struct connection *connection);
size_t connection_backlog(const struct connection *connection);

/* Bytes that arrived for a carried connection. */
void connection_receive(struct connection *connection, struct bytes data);

/* Writes what is in the outbox and frees it. No event follows but carry, within the call. */
void connection_close(struct connection *connection);
void connection_abort(struct connection *connection); /* frees its descriptor at once */

#endif
