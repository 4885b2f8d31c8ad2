/* How the two ends of the link find each other, prove the key and exchange frames. */
#ifndef PROVIDERS_LINK_CONNECTION_H
#define PROVIDERS_LINK_CONNECTION_H

#include "providers/link/message.h"
#include "providers/link/socket.h"

#include <sodium.h>

/* ---- Channels ---- */

/*
 * The opening and the protection of one connection, with no I/O: bytes in, bytes and frames out.
 *
 *   worker:  greeting  magic, version, fresh public key, tag
 *   mount:   answer    version, fresh public key, stream header, tag
 *   worker:  proof     stream header, tag
 *
 * Each tag is a hash of all that came before it, keyed with the mount's key. The mount sends
 * nothing until the greeting's tag is right, and believes nothing until the proof's is, which no
 * recording can supply. These three keep their layout in every version, so that versions can be
 * compared.
 *
 * A client's greeting has another magic, and adds its scope. Its key is made from that scope and
 * the mount's secret, which no worker has. On a Unix socket, where only the user could record it,
 * the greeting is all of a client's opening, so that a command waits for no answer.
 */

/* More than a worker sends before the mount has its proof. */
#define CHANNEL_OPENING_BYTES 256

enum channel_kind {
    CHANNEL_ENCRYPTED, /* TCP */
    CHANNEL_PLAIN,     /* a Unix socket to the same user: the key is proven, and frames are bare */
    CHANNEL_TUNNEL,    /* within ssh: no key, and a marker in place of the opening */
};

enum channel_phase {
    CHANNEL_AWAITS_GREETING,
    CHANNEL_AWAITS_ANSWER,
    CHANNEL_AWAITS_PROOF,
    CHANNEL_AWAITS_MARKER,
    CHANNEL_OPEN,
};

struct channel {
    enum channel_kind kind;
    enum channel_phase phase;
    unsigned char version; /* at the mount: the one that was agreed on */
    struct crypto_key key;
    unsigned char public_key[crypto_kx_PUBLICKEYBYTES], secret_key[crypto_kx_SECRETKEYBYTES];
    const struct crypto_key *secret; /* at the mount; without it no client is let in */
    bool is_client;
    struct client_scope scope;
    struct crypto_key receive_key;
    crypto_secretstream_xchacha20poly1305_state push, pull;
    struct buf transcript;
    struct frames raw;    /* the opening so far, then encrypted records */
    struct frames frames; /* what the other end said */
};

/* In these, out takes what is to be written to the other end. key is NULL for a tunnel. */
void channel_init(struct channel *channel, enum channel_kind kind, bool is_dialler,
                  const struct crypto_key *key, struct buf *out);

void channel_init_client(struct channel *channel, enum channel_kind kind,
                         const struct crypto_key *key, struct client_scope scope, struct buf *out);
struct crypto_key client_key_of(const struct crypto_key *secret, struct client_scope scope);

/* Fails with -EPROTONOSUPPORT if the versions differ, else with -EACCES or -EBADMSG. */
int channel_receive(struct channel *channel, struct bytes data, struct buf *out,
                    struct error *error);

/* Encrypts frames for an open channel of CHANNEL_ENCRYPTED. */
void channel_encrypt(struct channel *channel, struct bytes frames, struct buf *out);
void channel_free(struct channel *channel);

/* ---- Connections: a channel on the loop, with one write a turn, heartbeats and a timeout ---- */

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
    const struct crypto_key *key;
    const struct crypto_key *secret; /* as in struct channel */
    int read_fd, write_fd; /* taken over; the same for a socket; both -1 if it is carried */
    int64_t patience_ms;   /* as for connection_set_patience; it also bounds the whole opening */
    struct stream_scheduler *scheduler; /* may be NULL */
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

/* Of one that came in and opened. The scope is NULL unless it is a client's. */
int connection_version(const struct connection *connection);
const struct client_scope *connection_client_scope(const struct connection *connection);

/* A client may be stopped, or stuck on its own output: it is sent heartbeats, and owes none. */
#define CLIENT_PATIENCE_MS (20 * SECOND_MS)
void connection_allow_silence(struct connection *connection);
void connection_leave_scheduler(struct connection *connection);

/* Bytes that arrived for a carried connection. */
void connection_receive(struct connection *connection, struct bytes data);

/* Writes what is in the outbox and frees it. No event follows but carry, within the call. */
void connection_close(struct connection *connection);
void connection_abort(struct connection *connection); /* frees its descriptor at once */

/* ---- The join file: all that a worker needs to find its mount and be let in ---- */

struct join {
    char *site;
    struct crypto_key key;
    struct strings addresses; /* as address_resolve reads them */
    char *spool_dir;
    char *original; /* where each mount rewrites it, which a copy can look at; may be NULL */
};

void join_format(const struct join *join, struct buf *out);

/* These leave nothing to free if they fail. join_read blocks, and its errors name the file. */
int join_parse(struct bytes text, struct join *join, struct error *error);
int join_read(const char *path, struct join *join, struct error *error);
void join_free(struct join *join);

/* ---- A credential: the same for a client. Only programs read it. ---- */

struct credential {
    struct client_scope scope;
    struct bytes key;
    struct strings addresses;
};

#endif
