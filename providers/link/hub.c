/*
 * The hub: the mount's end of the link, with its keys and its connections.
 *
 * A peer is a connection that came in. It is first a stranger, a guest once it has proven the key,
 * and a worker once the service has accepted its HELLO. One that proves a client's key is
 * a client instead. It may be closed in any of these states, and the service hears only of a
 * worker's end.
 */
#include "providers/link/hub.h"
#include "schema/wire.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uthash.h>

/* ---- Peers ---- */

#define OPENING_PATIENCE_MS (8 * SECOND_MS)
#define KEPT_LAUNCHES 16
#define OUTDATED "its pilotfs-worker is older than this mount; use the one of the same release"

struct peer {
    struct link *link;
    struct connection *connection; /* NULL once it has ended by itself */
    struct relay_stream *stream;   /* NULL unless it came through a relay */
    bool is_stranger;
    TAILQ_ENTRY(peer) in_link;

    const struct client_events *client_events; /* NULL unless it is a client */
    void *client;
    bool is_kept; /* it is in no list, and its link may have gone */

    bool is_worker, shares_files;
    uint32_t site;
    bool is_format_1; /* of pilotfs 0.1.0, which could not read what is sent to it */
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
    if (!peer->is_format_1)
        message_add_frame(message, connection_outbox(peer->connection));
}

static bool peers_send(struct link *link, uint32_t worker, const struct message *message)
{
    struct peer *peer = worker_find(link, worker);
    if (peer)
        peer_send(peer, message);
    return peer;
}

static struct peer_list *peer_list_of(const struct peer *peer)
{
    struct link *link = peer->link;
    if (peer->client_events)
        return &link->clients;
    return peer->is_stranger ? &link->strangers : peer->is_worker ? &link->peers : &link->guests;
}

static void peer_count(const struct peer *peer, int change)
{
    peer->link->stranger_count += peer->is_stranger ? change : 0;
    if (!peer->stream)
        descriptors_count(peer->is_worker ? USE_LINK : USE_CALLER, change);
}

static void peer_add_to_list(struct peer *peer)
{
    TAILQ_INSERT_TAIL(peer_list_of(peer), peer, in_link);
    peer_count(peer, 1);
}

static void peer_remove_from_list(struct peer *peer)
{
    TAILQ_REMOVE(peer_list_of(peer), peer, in_link);
    peer_count(peer, -1);
}

static void peer_close(struct peer *peer)
{
    if (!peer->is_kept)
        peer_remove_from_list(peer);
    if (peer->client_events)
        peer->client_events->left(peer->client);
    if (peer->connection)
        connection_close(peer->connection);
    if (peer->stream)
        relay_stream_close(peer->stream);
    if (peer->is_worker)
        HASH_DEL(peer->link->workers, peer);
    free(peer);
}

void peer_lose(struct peer *peer, int64_t silent_ms)
{
    struct link *link = peer->link;
    bool is_worker = peer->is_worker;
    bool may_have_spooled = is_worker && peer->is_format_1;
    uint32_t worker = peer->worker;
    peer_close(peer);
    if (is_worker)
        link->events->away(link->context, worker, silent_ms);
    if (may_have_spooled)
        collector_request(link, NULL, NULL);
}

static void version_notice(struct link *link, const char *what, const char *why)
{
    if (uv_now(link->loop) < link->quiet_until_ms)
        return;
    link->quiet_until_ms = uv_now(link->loop) + MINUTE_MS;
    char *sentence = xasprintf("a worker %s: %s", what, why);
    link->events->notice(link->context, sentence);
    free(sentence);
}

/*
 * A worker of format 1 is never welcomed. While it has tasks it is kept connected, so that they do
 * not count as lost; when they have ended it gives up on the mount, and leaves a spool.
 */
static void peer_greet(struct peer *peer, const struct message *message)
{
    struct link *link = peer->link;
    const struct worker_hello *hello = &message->hello;
    bool is_outdated = message->known_fields < wire_known_fields();
    if (is_outdated && !hello->attempt_count && link->events->outdated_at_start)
        link->events->outdated_at_start(link->context, hello->block);
    if (peer->is_format_1 && !hello->attempt_count) {
        peer_close(peer);
        version_notice(link, "was turned away", OUTDATED);
        return;
    }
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
    assert(!peer->is_stranger && !peer->is_worker);
    peer_remove_from_list(peer);
    peer->is_worker = true;
    peer_add_to_list(peer);
    peer->worker = answer.welcome.worker;
    peer->shares_files = answer.welcome.shared_filesystem;
    peer->site = answer.welcome.site_id;
    answer.welcome.is_relayed = peer->stream;
    HASH_ADD(hh, link->workers, worker, sizeof peer->worker, peer);
    peer_send(peer, &answer);
    if (!peer->is_format_1)
        connection_set_patience(peer->connection,
                                connection_patience_for(answer.welcome.worker_timeout_ms));
    if (is_outdated && link->events->outdated) {
        link->events->outdated(link->context, answer.welcome.worker);
        version_notice(link, "gets no more tasks", OUTDATED);
    }
}

static void send_stage_reply(struct link *link, uint32_t worker, uint64_t call, struct bytes reply)
{
    peers_send(link, worker,
               &(struct message){ .kind = MESSAGE_STAGE_REPLY, .stage = { call, reply } });
}

static void peer_take(struct peer *peer, const struct message *message)
{
    struct link *link = peer->link;
    uint32_t worker = peer->worker;
    if (message->kind >= MESSAGE_KIND_COUNT)
        return; /* of a later version */
    if (!peer->is_worker && message->kind == MESSAGE_HELLO) {
        peer_greet(peer, message);
    } else if (peer->is_worker && message->kind == MESSAGE_STAGE_CALL) {
        if (staging_is_full(link->staging))
            staging_decline(link, worker, message, STAGE_BUSY, "", send_stage_reply);
        else
            staging_serve(link->staging, worker, message, send_stage_reply);
    } else if (peer->is_worker && message_is_for_service(message)) {
        if (message->kind == MESSAGE_BYE)
            peer_close(peer);
        link->events->message(link->context, worker, message);
    } else {
        peer_lose(peer, 0);
    }
}

bool hub_unpack(const struct link *link, bool is_format_1, struct bytes frame,
                struct message *message, struct arena *arena)
{
    return is_format_1 ? message_unpack_format_1(frame, &link->keys.secret, message, arena)
                       : message_unpack(frame, message, arena);
}

static void on_frame(void *context, struct bytes frame)
{
    struct peer *peer = context;
    if (peer->client_events) {
        peer->client_events->frame(peer->client, frame);
        return;
    }
    struct message message;
    struct arena arena;
    arena_init(&arena);
    if (hub_unpack(peer->link, peer->is_format_1, frame, &message, &arena))
        peer_take(peer, &message);
    else
        peer_lose(peer, 0);
    arena_free(&arena);
}

static void on_opened(void *context)
{
    struct peer *peer = context;
    struct link *link = peer->link;
    const struct client_scope *scope = connection_client_scope(peer->connection);
    peer_remove_from_list(peer);
    peer->is_stranger = false;
    peer->is_format_1 = connection_version(peer->connection) == WIRE_VERSION_FORMAT_1;
    if (scope) {
        connection_allow_silence(peer->connection);
        peer->client_events = link->client_events;
        peer->client = link->client_events->joined(link->client_context, peer, *scope);
    }
    peer_add_to_list(peer);
    if (peer->stream)
        relay_stream_admit(peer->stream);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct peer *peer = context;
    struct link *link = peer->link;
    peer->connection = NULL;
    peer_lose(peer, end->silent_ms);
    if (end->code == EPROTONOSUPPORT)
        version_notice(link, "was turned away", end->why);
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
    peer_add_to_list(peer);
    struct connection_options options = {
        .kind = kind,
        .key = &link->keys.shared,
        .secret = link->client_events ? &link->keys.secret : NULL,
        .read_fd = fd,
        .write_fd = fd,
        .patience_ms = OPENING_PATIENCE_MS,
        .scheduler = link->scheduler,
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
        oldest_with_descriptor(&link->strangers) ?: oldest_with_descriptor(&link->guests) ?: oldest_with_descriptor(&link->clients);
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

static void peer_use_launch(struct peer *peer, const struct launch *launch)
{
    size_t at = 0;
    while (at < peer->launch_count && peer->launches[at] != launch->id)
        at++;
    if (at == peer->launch_count) {
        if (at == KEPT_LAUNCHES)
            peer_send(peer, &(struct message){ .kind = MESSAGE_FORGET,
                                               .launch.id = peer->launches[--at] });
        peer->launch_count = at + 1;
        struct buf packed = { 0 };
        launch_encode(launch, &packed);
        peer_send(peer, &(struct message){ .kind = MESSAGE_LAUNCH,
                                           .launch = { launch->id, buf_bytes(&packed) } });
        buf_free(&packed);
    }
    memmove(peer->launches + 1, peer->launches, at * sizeof *peer->launches);
    peer->launches[0] = launch->id;
}

/* Each task has a ticket of its own, so a batch goes one by one. */
static void peer_send_with_tickets(struct peer *peer, const struct launch *launch,
                                   struct message batch)
{
    struct buf ticket = { 0 }, key = { 0 };
    link_client_key(peer->link, (struct client_scope){ run_job(batch.attempt.run), peer->site },
                    &key);
    for (uint32_t left = MAX(batch.start.ahead.count, 1); left; left--) {
        struct message one = batch;
        buf_clear(&ticket);
        ticket_issue_for(&peer->link->keys.secret, launch, one.attempt, &one.start, &ticket);
        one.start.ticket = buf_bytes(&ticket);
        one.start.client_key = buf_bytes(&key);
        one.start.ahead.count = 1;
        peer_send(peer, &one);
        batch_advance(&batch.attempt, &batch.start);
    }
    buf_free(&key);
    buf_free(&ticket);
}

static bool peers_start(struct link *link, uint32_t worker, const struct launch *launch,
                        const struct message *start)
{
    struct peer *peer = worker_find(link, worker);
    if (!peer)
        return false;
    peer_use_launch(peer, launch);
    struct message filled = *start;
    filled.start.launch = launch->id;
    if (peer->shares_files)
        peer_send(peer, &filled);
    else
        peer_send_with_tickets(peer, launch, filled);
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

static void peers_close(struct link *link)
{
    struct peer *peer, *next;
    TAILQ_FOREACH_SAFE(peer, &link->strangers, in_link, next)
        peer_close(peer);
    TAILQ_FOREACH_SAFE(peer, &link->guests, in_link, next)
        peer_close(peer);
    TAILQ_FOREACH_SAFE(peer, &link->clients, in_link, next)
        peer_close(peer);
    TAILQ_FOREACH_SAFE(peer, &link->peers, in_link, next) {
        peer_send(peer, &(struct message){ .kind = MESSAGE_STOPPING });
        peer_close(peer);
    }
}

/* ---- Clients ---- */

void link_client_key(const struct link *link, struct client_scope scope, struct buf *out)
{
    struct crypto_key key = client_key_of(&link->keys.secret, scope);
    buf_add(out, &key, sizeof key);
}

void link_client_send(struct peer *peer, struct bytes frame)
{
    struct buf *outbox = connection_outbox(peer->connection);
    size_t begun = frame_begin(outbox);
    buf_add(outbox, frame.data, frame.len);
    frame_end(outbox, begun);
}

void link_client_close(struct peer *peer)
{
    peer_close(peer);
}

void link_client_keep(struct peer *peer)
{
    if (peer->stream || peer->is_kept)
        return;
    peer_remove_from_list(peer);
    connection_leave_scheduler(peer->connection);
    peer->is_kept = true;
}

/* ---- Opening and closing ---- */

/* The keys last as long as the state directory, or workers could not rejoin. */
static int keys_load(const char *path, struct hub_keys *keys, struct error *error)
{
    struct buf stored = { 0 };
    int result = disk_read_file(path, sizeof *keys, &stored);
    bool is_damaged = result == -EFBIG || (result == 0 && stored.len != sizeof *keys);
    if (result == 0 && !is_damaged)
        memcpy(keys, stored.data, sizeof *keys);
    buf_free(&stored);
    if (is_damaged)
        return error_set(error, EBADMSG,
                         "%s is damaged; remove it to have a new key made, which shuts out the "
                         "workers that are running now",
                         path);
    if (result == -ENOENT) {
        randombytes_buf(keys, sizeof *keys);
        result = disk_replace_file(path, (struct bytes){ (const char *)keys, sizeof *keys });
    }
    return result < 0 ? error_set(error, -result, "%s: %s", path, strerror(-result)) : 0;
}

static int link_prepare(struct link *link, struct error *error)
{
    if (sodium_init() < 0)
        return error_set(error, EIO, "libsodium finds no source of random numbers");
    int result = disk_make_dirs(link->spool_dir, 0700);
    if (result < 0)
        return error_set(error, -result, "cannot make %s: %s", link->spool_dir, strerror(-result));
    char *path = xasprintf("%s/key", link->dir);
    result = keys_load(path, &link->keys, error);
    free(path);
    return result;
}

static void link_free(struct link *link)
{
    free(link->dir);
    free(link->spool_dir);
    sodium_memzero(&link->keys, sizeof link->keys);
    free(link);
}

static int link_open(uv_loop_t *loop, const struct link_options *options,
                     const struct link_events *events, void *context, struct link **opened,
                     struct error *error)
{
    struct link *link = xmalloc(sizeof *link);
    *link = (struct link){
        .loop = loop,
        .events = events,
        .context = context,
        .dir = xasprintf("%s/link", options->state_dir),
        .spool_dir = xasprintf("%s/link/spool", options->state_dir),
    };
    TAILQ_INIT(&link->strangers);
    TAILQ_INIT(&link->guests);
    TAILQ_INIT(&link->peers);
    TAILQ_INIT(&link->clients);
    TAILQ_INIT(&link->relays);
    int result = link_prepare(link, error);
    if (result == 0)
        result = listeners_open(link, options, error);
    if (result < 0) {
        link_free(link);
        return result;
    }
    link->scheduler = stream_scheduler_open(loop);
    link->files = work_queue_open(loop);
    link->staging = staging_open(link, options->mount_path);
    link->collector = collector_new();
    *opened = link;
    return 0;
}

static void link_close(struct link *link)
{
    work_queue_close(link->files);
    listeners_close(link);
    peers_close(link);
    relays_close(link);
    stream_scheduler_close(link->scheduler);
    staging_close(link->staging);
    collector_free(link->collector);
    link_free(link);
}

const struct link_ops link_ops = {
    .open = link_open,
    .close = link_close,
    .send = peers_send,
    .start = peers_start,
    .disconnect = peers_disconnect,
    .collect = collector_request,
    .synced = collector_synced,
    .join_text = listeners_add_join_text,
};
