/* Sockets and pipes on the loop. */
#ifndef PROVIDERS_LINK_SOCKET_H
#define PROVIDERS_LINK_SOCKET_H

#include "pilotfs/base.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <uv.h>

/* ---- Addresses: HOST:PORT, [IPV6]:PORT, or @NAME for an abstract Unix socket ---- */

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t len;
};

struct addresses {
    struct address *items;
    size_t count, cap;
};

/* Adds what one address of a join file, or of --listen, stands for. It may block on a name. */
int address_resolve(const char *text, struct addresses *found, struct error *error);
char *address_text(const struct address *address); /* the caller frees it */
int address_port(const struct address *address);
void address_set_port(struct address *address, int port);

/* The host of HOST[:PORT] or [HOST][:PORT], to be freed; port is 0 if absent. NULL if malformed. */
char *address_split(const char *text, int *port);
char *address_join(const char *host, int port);

int socket_open(const struct address *address); /* a descriptor, or a negative errno */

/* Readies a connected socket. False if it is a Unix socket to a process of another user. */
bool socket_prepare(int fd, const struct address *address);

/* Opens, starts to connect and prepares one. */
int socket_dial(const struct address *address);

/* ---- A listening socket, which takes connections no faster than the loop can afford ---- */

/* Of the connections that have yet to prove the key; past it, the oldest is dropped. */
#define MAX_STRANGERS 512

struct listener;
typedef void accept_fn(void *context, int fd);

/* The wildcard address of IPv6, which takes IPv4 too; or of IPv4 where there is no IPv6. */
struct address listener_any_address(void);

int listener_open(uv_loop_t *loop, const struct address *address, accept_fn *take, void *context,
                  struct listener **listener, struct error *error);
int listener_port(const struct listener *listener);

/* Adds the text of each address at which it can be dialled. */
void listener_add_addresses(const struct listener *listener, struct strings *out);
void listener_close(struct listener *listener); /* NULL is fine */

/* ---- Streams ---- */

/* Called from the loop only. After ended, whose code is 0 or an errno, close the stream. */
struct stream_events {
    void (*data)(void *context, struct bytes data);
    void (*ended)(void *context, int code);
};

/* Takes over fd, which may still be connecting. With no events it is only written to. */
struct stream *stream_open(uv_loop_t *loop, int fd, const struct stream_events *events,
                           void *context);

/*
 * Streams that share a scheduler are read a few to each turn of the loop, in the order that they
 * became ready, so that thousands of busy ones keep nothing else waiting. Close them first.
 */
struct stream_scheduler *stream_scheduler_open(uv_loop_t *loop);
void stream_scheduler_close(struct stream_scheduler *scheduler);
void stream_set_scheduler(struct stream *stream,
                          struct stream_scheduler *scheduler); /* which may be NULL */

/* Writes at once what fits, and the rest when it can. A failure shows as the end of reading. */
void stream_write(struct stream *stream, struct bytes data);
size_t stream_backlog(const struct stream *stream);

/* The same, and empties data, whose memory it may exchange for its own until stream_trim. */
void stream_write_buf(struct stream *stream, struct buf *data);
void stream_trim(struct stream *stream);
/* False once many streams of its scheduler have written in this turn; ask again in the next. */
bool stream_take_write_turn(struct stream *stream);

void stream_set_paused(struct stream *stream, bool is_paused);

/* No event follows either. Finishing gives the other end a moment to take what was written. */
void stream_finish(struct stream *stream);
void stream_abort(struct stream *stream);

#endif
