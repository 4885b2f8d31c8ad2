/* A connection to the hub: first a stranger, then a holder of the key, then a worker. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <uthash.h>

#include "providers/link/hub.h"
#include "providers/link/message.h"
#include "providers/stage/stage.h"
#include "sched/base/descriptors.h"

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

static struct peer_list *peer_list_of(const struct peer *peer)
{
    struct link *link = peer->link;
    return peer->is_stranger ? &link->strangers : peer->is_worker ? &link->peers : &link->guests;
}

static void peer_count(const struct peer *peer, int change)
{
    peer->link->stranger_count += peer->is_stranger ? change : 0;
    if (!peer->stream)
        descriptors_count(peer->is_worker ? USE_LINK : USE_CALLER, change);
}

static void peer_list(struct peer *peer)
{
    TAILQ_INSERT_TAIL(peer_list_of(peer), peer, in_link);
    peer_count(peer, 1);
}

static void peer_unlist(struct peer *peer)
{
    TAILQ_REMOVE(peer_list_of(peer), peer, in_link);
    peer_count(peer, -1);
}

static void peer_close(struct peer *peer)
{
    peer_unlist(peer);
    if (peer->connection)
        connection_close(peer->connection);
    if (peer->stream)
        relay_stream_close(peer->stream);
    if (peer->is_worker)
        HASH_DEL(peer->link->workers, peer);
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
    int status = peer->stream || !link->events->admit
                     ? 0
                     : link->events->admit(link->context, hello, &error);
    if (status == -EAGAIN) {
        peer_close(peer);
        return;
    }
    if (status < 0 || link->events->hello(link->context, hello, &answer.welcome, &error) < 0) {
        peer_send(peer, &(struct message){ .kind = MESSAGE_REFUSAL, .text = error.text });
        peer_close(peer);
        return;
    }
    peers_disconnect(link, answer.welcome.worker);
    peer_unlist(peer);
    peer->is_worker = true;
    peer_list(peer);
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
    peer_list(peer);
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

static struct peer *peer_open(struct link *link, enum channel_kind kind, int fd,
                              struct relay_stream *stream)
{
    struct peer *peer = xmalloc(sizeof *peer);
    *peer = (struct peer){ .link = link, .stream = stream, .is_stranger = true };
    peer_list(peer);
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

static struct peer *oldest_with_descriptor(const struct peer_list *list)
{
    struct peer *peer;
    TAILQ_FOREACH(peer, list, in_link)
        if (!peer->stream)
            break;
    return peer;
}

static void strangers_bound(struct link *link)
{
    if (link->stranger_count >= MAX_STRANGERS)
        peer_close(TAILQ_FIRST(&link->strangers));
}

/* Callers may borrow what workers do not use: one that is welcomed keeps the same descriptor. */
bool peers_make_room(struct link *link)
{
    if (descriptors_left(USE_CALLER) + MAX(descriptors_left(USE_LINK), 0) > 0) {
        strangers_bound(link);
        return true;
    }
    struct peer *peer =
        oldest_with_descriptor(&link->strangers) ?: oldest_with_descriptor(&link->guests);
    if (!peer)
        return false;
    connection_abort(peer->connection);
    peer->connection = NULL;
    peer_close(peer);
    return true;
}

void peer_accept(struct link *link, enum channel_kind kind, int fd)
{
    if (peers_make_room(link))
        peer_open(link, kind, fd, NULL);
    else
        close(fd);
}

struct peer *peer_accept_relayed(struct link *link, struct relay_stream *stream)
{
    strangers_bound(link);
    return peer_open(link, CHANNEL_ENCRYPTED, -1, stream);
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
        ticket_issue_for(&link->keys.secret, launch, start->attempt, &start->start, &ticket);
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
    TAILQ_FOREACH_SAFE(peer, &link->guests, in_link, next)
        peer_close(peer);
    TAILQ_FOREACH_SAFE(peer, &link->peers, in_link, next) {
        peer_send(peer, &(struct message){ .kind = MESSAGE_STOPPING });
        peer_close(peer);
    }
}
