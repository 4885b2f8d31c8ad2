/* One round of dialling: the join file is read, and its addresses are tried until one answers. */
#ifndef PROVIDERS_LINK_DIALLER_H
#define PROVIDERS_LINK_DIALLER_H

#include "providers/link/connection.h"
#include "providers/link/join.h"

/* Of a worker from its dialling until it is welcomed. */
#define DIAL_PATIENCE_MS (8 * SECOND_MS)

struct dialler;

/* A round ends with connected or failed, after which the next may start. */
struct dialler_events {
    void (*read)(void *context, const struct join *join);

    /* The connection is open, and its events are to be taken with connection_redirect. */
    void (*connected)(void *context, struct connection *connection);
    void (*failed)(void *context, const char *why, bool is_final);
};

struct dialler *dialler_open(uv_loop_t *loop, const char *join_path,
                             const struct dialler_events *events, void *context);
void dialler_start(struct dialler *dialler, int64_t delay_ms);
void dialler_close(struct dialler *dialler);

#endif
