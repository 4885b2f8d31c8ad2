/* The parts of the hub, as they know each other. */
#ifndef PROVIDERS_LINK_HUB_H
#define PROVIDERS_LINK_HUB_H

#include <bsd/sys/queue.h>

#include "pilotfs/link.h"
#include "pilotfs/system.h"
#include "providers/link/connection.h"

struct relay_stream;
TAILQ_HEAD(peer_list, peer);

struct hub_keys {
    struct crypto_key shared; /* with workers */
    struct crypto_key secret; /* for tickets and clients; never leaves the state directory */
};

struct link {
    uv_loop_t *loop;
    const struct link_events *events;
    void *context;
    char *dir, *spool_dir;
    struct hub_keys keys;
    struct work_queue *files; /* for work on dir */

    struct listeners *listeners;
    struct staging *staging;
    struct collector *collector;

    struct peer_list strangers, guests, peers; /* without the key; with it; and welcomed */
    size_t stranger_count;
    struct peer_list clients;
    const struct client_events *client_events; /* NULL until clients are served */
    void *client_context;
    struct stream_scheduler *scheduler;
    struct peer *workers;    /* the peers that were welcomed, by worker id */
    uint64_t quiet_until_ms; /* about workers of other versions */

    TAILQ_HEAD(, relay) relays; /* in ascending order of id */
    uint32_t relays_opened;
};

/* ---- listeners.c: the listening sockets, and the join files that point to them ---- */

int listeners_open(struct link *link, const struct link_options *options, struct error *error);
void listeners_add_join_text(const struct link *link, uint32_t site, struct buf *out);
void listeners_close(struct link *link);

/* ---- hub.c: the connections that came in ---- */

void peer_accept(struct link *link, enum channel_kind kind, int fd);
struct peer *peer_accept_relayed(struct link *link, struct relay_stream *stream);
void peer_receive(struct peer *peer, struct bytes data);
void peer_lose(struct peer *peer, int64_t silent_ms); /* the service hears that it is away */

void peers_disconnect(struct link *link, uint32_t worker);

/* Frees a descriptor if need be, by dropping the oldest that is no worker. False if it cannot. */
bool peers_make_room(struct link *link);
size_t peers_backlog(const struct link *link);
bool hub_unpack(const struct link *link, bool is_format_1, struct bytes frame,
                struct message *message, struct arena *arena);

/* ---- hub_relays.c: the hub's end of each relay ---- */

void relay_stream_write(struct relay_stream *stream, struct bytes data);
void relay_stream_admit(struct relay_stream *stream);
void relay_stream_close(struct relay_stream *stream);

/* The id of the first relay after that one, or 0. */
uint32_t relays_next(const struct link *link, uint32_t id);

/* False if the relay has ended. Otherwise question must last until collector_take_answer. */
bool relays_ask(struct link *link, uint32_t id, const struct spool_question *question);
size_t relays_backlog(const struct link *link);
void relays_close(struct link *link);

/* ---- staging.c: staging calls, from the loop to a thread and back ---- */

/* It may be called at once. */
typedef void stage_reply_fn(struct link *link, uint32_t worker, uint64_t call, struct bytes reply);

struct staging *staging_open(struct link *link, const char *mount_path);
void staging_serve(struct staging *staging, uint32_t worker, const struct message *call,
                   stage_reply_fn *reply);
void staging_decline(struct link *link, uint32_t worker, const struct message *call,
                     enum stage_answer answer, const char *why, stage_reply_fn *reply);
bool staging_is_full(const struct staging *staging);
void staging_close(struct staging *staging);

/* ---- collector.c: the replay of spools ---- */

struct collector *collector_new(void);
void collector_request(struct link *link, link_done_fn *done,
                       void *argument); /* done may be NULL */
void collector_take_answer(void *context,
                           const struct spool_answer *answer); /* context: the link */
void collector_synced(struct link *link);
void collector_free(struct collector *collector);

#endif
