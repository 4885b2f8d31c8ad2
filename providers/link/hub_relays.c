/* The hub's end of a relay. Each stream that it carries becomes a peer like any other. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <uthash.h>

#include "providers/link/hub.h"

#define PARCEL_BYTES ((size_t)MIB)

struct relay_stream {
    uint32_t id;
    struct relay *relay;
    struct peer *peer;
    UT_hash_handle hh;
};

struct relay {
    uv_timer_t closer;
    struct link *link;
    TAILQ_ENTRY(relay) in_link;
    uint32_t id;
    struct subprocess *child;  /* NULL once it has ended */
    struct connection *tunnel; /* likewise */
    struct relay_stream *streams;
    char *site, *join_path;
    bool loopback_only, is_up;
    const struct spool_question *question; /* that it has yet to answer; sent once it is up */
    char *trouble;                         /* what was wrong with the tunnel, beyond its closing */
    const struct relay_events *events;     /* NULL once its owner has closed it */
    void *context;
};

static void relay_send(struct relay *relay, const struct parcel *parcel)
{
    if (relay->tunnel)
        parcel_add_frame(parcel, connection_outbox(relay->tunnel));
}

/* ---- Streams ---- */

void relay_stream_write(struct relay_stream *stream, struct bytes data)
{
    for (size_t done = 0; done < data.len; done += PARCEL_BYTES) {
        struct bytes piece = { data.data + done, MIN(data.len - done, PARCEL_BYTES) };
        relay_send(stream->relay,
                   &(struct parcel){ .kind = PARCEL_DATA, .stream = stream->id, .data = piece });
    }
}

void relay_stream_admit(struct relay_stream *stream)
{
    relay_send(stream->relay, &(struct parcel){ .kind = PARCEL_ADMIT, .stream = stream->id });
}

void relay_stream_close(struct relay_stream *stream)
{
    relay_send(stream->relay, &(struct parcel){ .kind = PARCEL_CLOSE, .stream = stream->id });
    HASH_DEL(stream->relay->streams, stream);
    free(stream);
}

static void relay_stream_open(struct relay *relay, uint32_t id)
{
    struct relay_stream *stream = xmalloc(sizeof *stream);
    *stream = (struct relay_stream){ .id = id, .relay = relay };
    stream->peer = peer_accept_relayed(relay->link, stream);
    HASH_ADD(hh, relay->streams, id, sizeof id, stream);
}

/* ---- Ending ---- */

static void relay_hang_up(struct relay *relay)
{
    if (relay->tunnel)
        connection_close(relay->tunnel);
    relay->tunnel = NULL;
    if (relay->child)
        subprocess_expect_end(relay->child);
    while (relay->streams)
        peer_lose(relay->streams->peer, 0);
    if (relay->question) {
        relay->question = NULL;
        collector_take_answer(relay->link, &(struct spool_answer){ 0 });
    }
}

static void on_closed(uv_handle_t *handle)
{
    struct relay *relay = handle->data;
    free(relay->site);
    free(relay->join_path);
    free(relay->trouble);
    free(relay);
}

static void relay_release(struct relay *relay)
{
    relay_hang_up(relay);
    if (relay->child)
        subprocess_disown(relay->child);
    descriptors_count(USE_LINK, -RELAY_DESCRIPTORS);
    TAILQ_REMOVE(&relay->link->relays, relay, in_link);
    uv_close((uv_handle_t *)&relay->closer, on_closed);
}

static void on_child_ended(void *context, struct subprocess_result *result)
{
    struct relay *relay = context;
    const char *words = buf_text(&result->errors);
    relay->child = NULL;
    relay_release(relay);
    if (!relay->events)
        return;
    struct buf why = { 0 };
    buf_puts(&why, relay->is_up ? "the relay ended" : "the relay did not start");
    if (relay->trouble)
        buf_printf(&why, ": %s", relay->trouble);
    if (*words)
        buf_printf(&why, ": %s", words);
    relay->events->down(relay->context, why.data);
    buf_free(&why);
}

static void on_closer(uv_timer_t *closer)
{
    relay_release(closer->data);
}

/* It lasts out the turn, so that a hub that is closing can still tell its workers so. */
void link_relay_close(struct relay *relay)
{
    relay->events = NULL;
    if (!uv_is_closing((uv_handle_t *)&relay->closer))
        uv_timer_start(&relay->closer, on_closer, 0, 0);
}

void relays_close(struct link *link)
{
    struct relay *relay, *next;
    TAILQ_FOREACH_SAFE(relay, &link->relays, in_link, next) {
        relay->question = NULL;
        relay_release(relay);
    }
}

/* ---- The tunnel ---- */

static void on_opened(void *context)
{
    struct relay *relay = context;
    const struct crypto_key *key = &relay->link->keys.shared;
    relay_send(relay, &(struct parcel){ .kind = PARCEL_SETUP,
                                        .data = { (const char *)key, sizeof *key },
                                        .site = relay->site,
                                        .join_path = relay->join_path,
                                        .loopback_only = relay->loopback_only });
}

static void relay_send_question(struct relay *relay)
{
    relay_send(relay, &(struct parcel){ .kind = PARCEL_QUESTION, .question = *relay->question });
}

static void relay_come_up(struct relay *relay)
{
    relay->is_up = true;
    if (relay->question)
        relay_send_question(relay);
    else
        collector_request(relay->link, NULL, NULL);
    if (relay->events)
        relay->events->up(relay->context);
}

/* A parcel about a stream that this end has closed may still have been on its way. */
static bool relay_take(struct relay *relay, const struct parcel *parcel)
{
    struct relay_stream *stream;
    HASH_FIND(hh, relay->streams, &parcel->stream, sizeof parcel->stream, stream);
    switch (parcel->kind) {
    case PARCEL_READY:
        if (!relay->is_up)
            relay_come_up(relay);
        return true;
    case PARCEL_OPEN:
        if (!stream)
            relay_stream_open(relay, parcel->stream);
        return !stream;
    case PARCEL_DATA:
        if (stream)
            peer_receive(stream->peer, parcel->data);
        return true;
    case PARCEL_CLOSE:
        if (stream)
            peer_lose(stream->peer, 0);
        return true;
    case PARCEL_ANSWER:
        if (!relay->question)
            return false;
        relay->question = NULL;
        collector_take_answer(relay->link, &parcel->answer);
        return true;
    case PARCEL_SETUP:
    case PARCEL_ADMIT:
    case PARCEL_QUESTION:
        return false;
    }
    return true; /* of a later version */
}

static void on_frame(void *context, struct bytes frame)
{
    struct relay *relay = context;
    struct parcel parcel;
    struct arena arena;
    arena_init(&arena);
    if (!parcel_unpack(frame, &parcel, &arena) || !relay_take(relay, &parcel)) {
        string_replace(&relay->trouble, "it sent a malformed message");
        relay_hang_up(relay);
    }
    arena_free(&arena);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct relay *relay = context;
    relay->tunnel = NULL;
    if (end->code != EPIPE && end->code != ECONNRESET)
        string_replace(&relay->trouble, end->why);
    relay_hang_up(relay);
}

static const struct connection_events tunnel_events = { on_opened, on_frame, on_ended, NULL };

struct relay *link_relay_open(struct link *link, const struct relay_options *options,
                              const struct relay_events *events, void *context)
{
    struct relay *relay = xmalloc(sizeof *relay);
    *relay = (struct relay){
        .link = link,
        .id = ++link->relays_opened,
        .site = xstrdup(options->site),
        .join_path = xstrdup(options->join_path),
        .loopback_only = options->loopback_only,
        .events = events,
        .context = context,
    };
    uv_timer_init(link->loop, &relay->closer);
    relay->closer.data = relay;
    TAILQ_INSERT_TAIL(&link->relays, relay, in_link);
    for (int i = 0; i < RELAY_DESCRIPTORS; i++) {
        peers_make_room(link);
        descriptors_count(USE_LINK, 1);
    }
    struct connection_options tunnel = { .kind = CHANNEL_TUNNEL,
                                         .patience_ms = TUNNEL_PATIENCE_MS };
    struct subprocess_options command = { .argv = options->argv, .socket = &tunnel.read_fd };
    relay->child = subprocess_start(link->loop, &command, on_child_ended, relay);
    tunnel.write_fd = tunnel.read_fd;
    if (tunnel.read_fd >= 0)
        relay->tunnel = connection_open(link->loop, &tunnel, &tunnel_events, relay);
    return relay;
}

/* ---- For the rest of the hub ---- */

static struct relay *relay_from(const struct link *link, uint32_t id)
{
    struct relay *relay;
    TAILQ_FOREACH(relay, &link->relays, in_link)
        if (relay->id >= id && relay->tunnel)
            break;
    return relay;
}

uint32_t relays_next(const struct link *link, uint32_t id)
{
    const struct relay *relay = relay_from(link, id + 1);
    return relay ? relay->id : 0;
}

bool relays_ask(struct link *link, uint32_t id, const struct spool_question *question)
{
    struct relay *relay = relay_from(link, id);
    if (!relay || relay->id != id)
        return false;
    assert(!relay->question);
    relay->question = question;
    if (relay->is_up)
        relay_send_question(relay);
    return true;
}

size_t relays_backlog(const struct link *link)
{
    size_t bytes = 0;
    const struct relay *relay;
    TAILQ_FOREACH(relay, &link->relays, in_link)
        bytes += relay->tunnel ? connection_backlog(relay->tunnel) : 0;
    return bytes;
}
