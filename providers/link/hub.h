/* The parts of the hub, as they know each other. */
#ifndef PROVIDERS_LINK_HUB_H
#define PROVIDERS_LINK_HUB_H

#include <bsd/sys/queue.h>

#include "pilotfs/link.h"
#include "providers/batch/lane.h"
#include "providers/link/connection.h"
#include "providers/link/listener.h"
#include "providers/link/stream.h"

struct peer;
struct relay_stream;
TAILQ_HEAD(peer_list, peer);

struct keys {
    struct key shared; /* with workers */
    struct key secret; /* seals what staging allows, and never leaves the state directory */
};

struct link {
    uv_loop_t *loop;
    const struct link_events *events;
    void *context;
    char *dir, *spool_dir;
    struct keys keys;
    struct lane *files; /* for work on dir */

    struct doors *doors;
    struct stager *stager;
    struct collector *collector;

    struct peer_list strangers, guests, peers; /* without the key; with it; and welcomed */
    size_t stranger_count;
    struct rota *rota;
    struct peer *workers;    /* the peers that were welcomed, by worker id */
    uint64_t quiet_until_ms; /* about workers of other versions */

    TAILQ_HEAD(, relay) relays; /* in ascending order of id */
    uint32_t relays_opened;
};

/* ---- doors.c: the listening sockets, and the join files that point to them ---- */

int doors_open(struct link *link, const struct link_options *options, struct error *error);
void doors_add_join_text(const struct link *link, uint32_t site, struct buf *out);
void doors_close(struct link *link);

/* ---- peer.c: a connection that came in ---- */

void peer_accept(struct link *link, enum channel_kind kind, int fd);
struct peer *peer_accept_relayed(struct link *link, struct relay_stream *stream);
void peer_receive(struct peer *peer, struct bytes data);
void peer_lose(struct peer *peer); /* the service hears that its worker is away */

bool peers_send(struct link *link, uint32_t worker, const struct message *message);
bool peers_start(struct link *link, uint32_t worker, const struct launch *launch,
                 const struct message *start);
void peers_disconnect(struct link *link, uint32_t worker);

/* For one more descriptor: drops the oldest that is not a worker, if it must. False if it cannot.
 */
bool peers_make_room(struct link *link);
size_t peers_backlog(const struct link *link);
void peers_close(struct link *link);

/* ---- relays.c: the hub's end of each relay ---- */

void relay_stream_write(struct relay_stream *stream, struct bytes data);
void relay_stream_admit(struct relay_stream *stream);
void relay_stream_close(struct relay_stream *stream);

/* The id of the first relay after that one, or 0. */
uint32_t relays_next(const struct link *link, uint32_t id);

/* False if the relay has ended. Otherwise collector_take_answer follows. */
bool relays_ask(struct link *link, uint32_t id, struct bytes question);
size_t relays_backlog(const struct link *link);
void relays_close(struct link *link);

/* ---- stager.c: staging calls, from the loop to a thread and back ---- */

/* It may be called at once. */
typedef void stage_reply_fn(struct link *link, uint32_t worker, uint64_t call, struct bytes reply);

struct stager *stager_open(struct link *link, const char *mount_path);
void stager_serve(struct stager *stager, uint32_t worker, const struct message *call,
                  stage_reply_fn *reply);
bool stager_is_full(const struct stager *stager);
void stager_close(struct stager *stager);

/* ---- collector.c: the replay of spools ---- */

struct collector *collector_new(void);
void collector_request(struct link *link, link_done_fn *done,
                       void *argument);                                    /* done may be NULL */
void collector_take_answer(struct link *link, const struct bytes *packed); /* NULL: none comes */
void collector_synced(struct link *link);
void collector_free(struct collector *collector);

#endif
