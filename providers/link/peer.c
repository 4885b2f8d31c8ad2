/* A connection to the hub: first a stranger, then a holder of the key, then a worker. */
#include <errno.h>
#include <stdlib.h>
#include <uthash.h>

#include "providers/link/hub.h"
#include "providers/link/message.h"
#include "providers/link/stage.h"

#define OPENING_PATIENCE_MS (8 * SECOND_MS)
#define KEPT_LAUNCHES 16

struct peer {
    struct link *link;
    struct connection *connection; /* NULL once it has ended by itself */
    struct relay_stream *stream;   /* NULL unless it came through a relay */
    bool is_stranger;
    TAILQ_ENTRY(peer) in_link;

    bool is_worker, shares_files;
    uint32_t worker;
    UT_hash_handle hh;
    uint64_t launches[KEPT_LAUNCHES]; /* that the worker has, most recently used first */
    size_t launch_count;
};

static struct peer *worker_find(const struct link *link, uint32_t worker)
{
    struct peer *peer;
    HASH_FIND(hh, link->workers, &worker, sizeof worker, peer);
    return peer;
}

static void peer_send(struct peer *peer, const struct message *message)
{
    message_add_frame(message, connection_outbox(peer->connection));
}

static void peer_unlist(struct peer *peer)
{
    struct link *link = peer->link;
    TAILQ_REMOVE(peer->is_stranger ? &link->strangers : &link->peers, peer, in_link);
    link->stranger_count -= peer->is_stranger;
}

static void peer_close(struct peer *peer)
{
    if (peer->connection)
        connection_close(peer->connection);
    if (peer->stream)
        relay_stream_close(peer->stream);
    if (peer->is_worker)
        HASH_DEL(peer->link->workers, peer);
    peer_unlist(peer);
    free(peer);
}

static void peer_lose_after(struct peer *peer, int64_t silent_ms)
{
    struct link *link = peer->link;
    bool is_worker = peer->is_worker;
    uint32_t worker = peer->worker;
    peer_close(peer);
    if (is_worker)
        link->events->away(link->context, worker, silent_ms);
}

void peer_lose(struct peer *peer)
{
    peer_lose_after(peer, 0);
}

static void peer_greet(struct peer *peer, const struct worker_hello *hello)
{
    struct link *link = peer->link;
    struct message answer = { .kind = MESSAGE_WELCOME, .welcome = { 0 } };
    struct error error;
    if (link->events->hello(link->context, hello, &answer.welcome, &error) < 0) {
        peer_send(peer, &(struct message){ .kind = MESSAGE_REFUSAL, .text = error.text });
        peer_close(peer);
        return;
    }
    peers_disconnect(link, answer.welcome.worker);
    peer->is_worker = true;
    peer->worker = answer.welcome.worker;
    peer->shares_files = answer.welcome.shared_filesystem;
    HASH_ADD(hh, link->workers, worker, sizeof peer->worker, peer);
    peer_send(peer, &answer);
    connection_set_patience(peer->connection,
                            connection_patience_for(answer.welcome.worker_timeout_ms));
}

static void send_stage_reply(struct link *link, uint32_t worker, uint64_t call, struct bytes reply)
{
    peers_send(link, worker,
               &(struct message){ .kind = MESSAGE_STAGE_REPLY, .stage = { call, reply } });
}

static void peer_stage(struct peer *peer, const struct message *call)
{
    struct link *link = peer->link;
    if (!stager_is_full(link->stager)) {
        stager_serve(link->stager, peer->worker, call, send_stage_reply);
        return;
    }
    struct buf busy = { 0 };
    stage_reply_pack(&(struct stage_reply){ .answer = STAGE_BUSY }, &busy);
    send_stage_reply(link, peer->worker, call->stage.call, buf_bytes(&busy));
    buf_free(&busy);
}

static void peer_take(struct peer *peer, const struct message *message)
{
    struct link *link = peer->link;
    uint32_t worker = peer->worker;
    if (!peer->is_worker && message->kind == MESSAGE_HELLO) {
        peer_greet(peer, &message->hello);
    } else if (peer->is_worker && message->kind == MESSAGE_STAGE_CALL) {
        peer_stage(peer, message);
    } else if (peer->is_worker && message_is_for_service(message)) {
        if (message->kind == MESSAGE_BYE)
            peer_close(peer);
        link->events->message(link->context, worker, message);
    } else {
        peer_lose(peer);
    }
}

static void on_frame(void *context, struct bytes frame)
{
    struct message message;
    if (!message_unpack(frame, &message)) {
        peer_lose(context);
        return;
    }
    peer_take(context, &message);
    message_release(&message);
}

static void on_opened(void *context)
{
    struct peer *peer = context;
    peer_unlist(peer);
    peer->is_stranger = false;
    TAILQ_INSERT_TAIL(&peer->link->peers, peer, in_link);
    if (peer->stream)
        relay_stream_admit(peer->stream);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct peer *peer = context;
    struct link *link = peer->link;
    peer->connection = NULL;
    peer_lose_after(peer, end->silent_ms);
    if (end->code != EPROTONOSUPPORT || uv_now(link->loop) < link->quiet_until_ms)
        return;
    link->quiet_until_ms = uv_now(link->loop) + MINUTE_MS;
    char *sentence = xasprintf("a worker was turned away: %s", end->why);
    link->events->notice(link->context, sentence);
    free(sentence);
}

static void on_carry(void *context, struct bytes data)
{
    struct peer *peer = context;
    relay_stream_write(peer->stream, data);
}

static const struct connection_events peer_events = { on_opened, on_frame, on_ended, on_carry };

static struct peer *peer_open(struct link *link, enum channel_kind kind, int fd)
{
    if (link->stranger_count == MAX_STRANGERS)
        peer_close(TAILQ_FIRST(&link->strangers));
    struct peer *peer = xmalloc(sizeof *peer);
    *peer = (struct peer){ .link = link, .is_stranger = true };
    TAILQ_INSERT_TAIL(&link->strangers, peer, in_link);
    link->stranger_count++;
    struct connection_options options = {
        .kind = kind,
        .key = &link->keys.shared,
        .read_fd = fd,
        .write_fd = fd,
        .patience_ms = OPENING_PATIENCE_MS,
        .rota = link->rota,
    };
    peer->connection = connection_open(link->loop, &options, &peer_events, peer);
    return peer;
}

void peer_accept(struct link *link, enum channel_kind kind, int fd)
{
    peer_open(link, kind, fd);
}

struct peer *peer_accept_relayed(struct link *link, struct relay_stream *stream)
{
    struct peer *peer = peer_open(link, CHANNEL_ENCRYPTED, -1);
    peer->stream = stream;
    return peer;
}

void peer_receive(struct peer *peer, struct bytes data)
{
    connection_receive(peer->connection, data);
}

bool peers_send(struct link *link, uint32_t worker, const struct message *message)
{
    struct peer *peer = worker_find(link, worker);
    if (peer)
        peer_send(peer, message);
    return peer;
}

static void peer_send_launch(struct peer *peer, const struct launch *launch)
{
    if (peer->launch_count == KEPT_LAUNCHES)
        peer_send(peer, &(struct message){ .kind = MESSAGE_FORGET,
                                           .launch.id = peer->launches[--peer->launch_count] });
    peer->launch_count++;
    struct buf packed = { 0 };
    launch_pack(launch, &packed);
    peer_send(peer, &(struct message){ .kind = MESSAGE_LAUNCH,
                                       .launch = { launch->id, buf_bytes(&packed) } });
    buf_free(&packed);
}

static void peer_use_launch(struct peer *peer, const struct launch *launch)
{
    size_t at = 0;
    while (at < peer->launch_count && peer->launches[at] != launch->id)
        at++;
    if (at == peer->launch_count) {
        peer_send_launch(peer, launch);
        at = peer->launch_count - 1;
    }
    memmove(peer->launches + 1, peer->launches, at * sizeof *peer->launches);
    peer->launches[0] = launch->id;
}

bool peers_start(struct link *link, uint32_t worker, const struct launch *launch,
                 const struct message *start)
{
    struct peer *peer = worker_find(link, worker);
    if (!peer)
        return false;
    peer_use_launch(peer, launch);
    struct buf ticket = { 0 };
    if (!peer->shares_files)
        ticket_issue(&link->keys.secret, launch, start->attempt, start->start.index, &ticket);
    struct message filled = *start;
    filled.start.launch = launch->id;
    filled.start.ticket = buf_bytes(&ticket);
    peer_send(peer, &filled);
    buf_free(&ticket);
    return true;
}

void peers_disconnect(struct link *link, uint32_t worker)
{
    struct peer *peer = worker_find(link, worker);
    if (peer)
        peer_close(peer);
}

size_t peers_backlog(const struct link *link)
{
    size_t bytes = 0;
    const struct peer *peer;
    TAILQ_FOREACH(peer, &link->peers, in_link)
        bytes += connection_backlog(peer->connection);
    return bytes;
}

void peers_close(struct link *link)
{
    struct peer *peer, *next;
    TAILQ_FOREACH_SAFE(peer, &link->strangers, in_link, next)
        peer_close(peer);
    TAILQ_FOREACH_SAFE(peer, &link->peers, in_link, next) {
        if (peer->is_worker)
            peer_send(peer, &(struct message){ .kind = MESSAGE_STOPPING });
        peer_close(peer);
    }
}
