/* A socket or pipe on the loop. */
#ifndef PROVIDERS_LINK_STREAM_H
#define PROVIDERS_LINK_STREAM_H

#include <uv.h>

#include "pilotfs/base.h"

struct rota;
struct stream;

/* Called from the loop only. After ended, whose code is 0 or an errno, the stream is to be closed.
 */
struct stream_events {
    void (*data)(void *context, struct bytes data);
    void (*ended)(void *context, int code);
};

/* Takes over fd, which may still be connecting. With no events it is only written to. */
struct stream *stream_open(uv_loop_t *loop, int fd, const struct stream_events *events,
                           void *context);

/*
 * Streams that share a rota are read a few to each turn of the loop, in the order that they became
 * ready, so that thousands of busy ones keep nothing else waiting. Close them before the rota.
 */
struct rota *rota_open(uv_loop_t *loop);
void rota_close(struct rota *rota);
void stream_join_rota(struct stream *stream, struct rota *rota); /* which may be NULL */

/* Writes at once what fits, and the rest when it can. A failure shows as the end of reading. */
void stream_write(struct stream *stream, struct bytes data);
size_t stream_backlog(const struct stream *stream);

void stream_set_paused(struct stream *stream, bool is_paused);
void stream_read_now(struct stream *stream);

/* No event follows either. Finishing gives the other end a moment to take what was written. */
void stream_finish(struct stream *stream);
void stream_abort(struct stream *stream);

#endif
