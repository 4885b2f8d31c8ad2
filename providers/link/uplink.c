/*
 * The worker's end of the link. It goes round three states:
 *
 *   waiting     for the time to redial, and then for the join file to be read
 *   dialling    its addresses in order, each as soon as the last has failed or been slow
 *   connected   through the first that proved the key, until that connection ends
 *
 * If every address fails it waits again, unless the failure is final.
 */
#include "providers/link/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "pilotfs/system.h"
#include "schema/client.h"

#define HEAD_START_MS 200
#define DIAL_PATIENCE_MS (8 * SECOND_MS) /* from dialling until the welcome */
#define ANSWER_FORMAT "; at %s: %s"
#define MIN_REDIAL_MS 40
#define MAX_REDIAL_MS (4 * SECOND_MS)

struct dial {
    struct uplink *uplink;
    struct address address;
    struct connection *connection; /* NULL before it is dialled, and once it has failed */
};

struct uplink {
    uv_timer_t timer;
    struct work_queue *queue;
    char *join_path;
    struct buf known; /* the join file as last read; it may since have gone with its mount */
    struct crypto_key key;
    VEC(struct dial) dials;
    size_t dialled, pending;
    struct buf answers; /* "; ADDRESS: what it answered", for each that failed */

    struct connection *connection; /* NULL while disconnected */
    struct transfers *transfers;
    bool is_welcome;
    uint64_t alone_since_ms;
    int64_t max_redial_ms;
    char *site, *spool_dir;
    struct strings addresses; /* those of the join file */
    const struct uplink_events *events;
    void *context;
};

struct join_lookup {
    struct work_item item;
    struct uplink *uplink;
    char *join_path;
    struct buf known;
    int result;
    struct error error;
    struct join join;
    struct addresses addresses;
    struct buf answers;
};

/* ---- The connection ---- */

void uplink_send(struct uplink *uplink, const struct message *message)
{
    if (!uplink->connection)
        return;
    struct message filled = *message;
    if (filled.kind == MESSAGE_HELLO) {
        filled.hello.site = filled.hello.site ? filled.hello.site : uplink->site;
        filled.known_fields = wire_known_fields();
    }
    message_add_frame(&filled, connection_outbox(uplink->connection));
}

static void send_stage_call(void *context, uint64_t number, struct bytes call)
{
    struct uplink *uplink = context;
    if (uplink->is_welcome)
        uplink_send(uplink,
                    &(struct message){ .kind = MESSAGE_STAGE_CALL, .stage = { number, call } });
}

/* Soon after a restart of the mount, seldom in a long absence, and never all workers at once. */
static int64_t redial_delay_ms(const struct uplink *uplink)
{
    int64_t alone_ms = (int64_t)(uv_now(uplink->timer.loop) - uplink->alone_since_ms);
    int64_t most_ms = MAX(MIN(alone_ms / 4, uplink->max_redial_ms), MIN_REDIAL_MS);
    return most_ms - randombytes_uniform((uint32_t)most_ms / 2);
}

static void on_redial(uv_timer_t *timer);

/* The event comes last, since it may close the uplink. */
static void uplink_lose(struct uplink *uplink, const char *why, bool is_final)
{
    if (!is_final)
        uv_timer_start(&uplink->timer, on_redial, (uint64_t)redial_delay_ms(uplink), 0);
    uplink->events->disconnected(uplink->context, why, is_final);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct uplink *uplink = context;
    if (uplink->is_welcome)
        uplink->alone_since_ms = uv_now(uplink->timer.loop);
    uplink->is_welcome = false;
    uplink->connection = NULL;
    char *why = xasprintf("lost the mount: %s", end->why);
    uplink_lose(uplink, why, false);
    free(why);
}

static void uplink_take(struct uplink *uplink, const struct message *message)
{
    if (message->kind == MESSAGE_WELCOME) {
        int64_t timeout_ms = message->welcome.worker_timeout_ms;
        uplink->is_welcome = true;
        /* The next mount waits only worker_timeout for it. */
        uplink->max_redial_ms = MIN(timeout_ms / 4, MAX_REDIAL_MS);
        connection_set_patience(uplink->connection, connection_patience_for(timeout_ms));
        transfers_call_again(uplink->transfers);
    }
    if (message->kind == MESSAGE_STAGE_REPLY)
        transfers_take_reply(uplink->transfers, message->stage.call, message->stage.body);
    else if (message->kind < MESSAGE_KIND_COUNT)
        uplink->events->message(uplink->context, message);
}

static void on_frame(void *context, struct bytes frame)
{
    struct uplink *uplink = context;
    struct message message;
    struct arena arena;
    arena_init(&arena);
    if (message_unpack(frame, &message, &arena)) {
        uplink_take(uplink, &message);
    } else {
        connection_close(uplink->connection);
        on_ended(uplink, &(struct connection_end){ .why = "it sent a malformed message" });
    }
    arena_free(&arena);
}

static const struct connection_events connection_events = { .frame = on_frame, .ended = on_ended };

/* ---- A round of dialling ---- */

static void round_clear(struct uplink *uplink)
{
    uv_timer_stop(&uplink->timer);
    VEC_FOREACH(dial, &uplink->dials)
        if (dial->connection)
            connection_close(dial->connection);
    uplink->dials.count = uplink->dialled = uplink->pending = 0;
    buf_free(&uplink->answers);
}

static void round_fail(struct uplink *uplink, bool is_final)
{
    char *why = xasprintf("cannot reach the mount%s", buf_text(&uplink->answers));
    round_clear(uplink);
    uplink_lose(uplink, why, is_final);
    free(why);
}

static void dial_note(struct dial *dial, const char *answer)
{
    char *text = address_text(&dial->address);
    buf_printf(&dial->uplink->answers, ANSWER_FORMAT, text, answer);
    free(text);
}

static void round_advance(struct uplink *uplink);

static void on_opened(void *context)
{
    struct dial *dial = context;
    struct uplink *uplink = dial->uplink;
    uplink->connection = dial->connection;
    dial->connection = NULL;
    round_clear(uplink);
    connection_redirect(uplink->connection, &connection_events, uplink);
    uplink->events->connected(uplink->context);
}

static void on_dial_ended(void *context, const struct connection_end *end)
{
    struct dial *dial = context;
    dial->connection = NULL;
    dial->uplink->pending--;
    dial_note(dial, end->why);
    if (end->code == EPROTONOSUPPORT)
        round_fail(dial->uplink, true);
    else
        round_advance(dial->uplink);
}

static const struct connection_events dial_events = { .opened = on_opened, .ended = on_dial_ended };

static bool dial_begin(struct dial *dial)
{
    int fd = socket_dial(&dial->address);
    if (fd < 0) {
        dial_note(dial, strerror(-fd));
        return false;
    }
    struct connection_options options = {
        .kind = dial->address.any.sa_family == AF_UNIX ? CHANNEL_PLAIN : CHANNEL_ENCRYPTED,
        .is_dialler = true,
        .key = &dial->uplink->key,
        .read_fd = fd,
        .write_fd = fd,
        .patience_ms = DIAL_PATIENCE_MS,
    };
    dial->connection = connection_open(dial->uplink->timer.loop, &options, &dial_events, dial);
    return true;
}

static void on_slow(uv_timer_t *timer)
{
    round_advance(timer->data);
}

static void round_advance(struct uplink *uplink)
{
    while (uplink->dialled < uplink->dials.count) {
        if (dial_begin(&uplink->dials.items[uplink->dialled++])) {
            uplink->pending++;
            uv_timer_start(&uplink->timer, on_slow, HEAD_START_MS, 0);
            return;
        }
    }
    if (!uplink->pending)
        round_fail(uplink, false);
}

/* ---- Reading the join file, off the loop ---- */

/* A copy goes stale when the mount moves, but the original that it names does not. */
static void add_addresses_of_original(struct join *join, const char *path)
{
    struct join original;
    struct error ignored;
    if (!join->original || strcmp(join->original, path) == 0 ||
        join_read(join->original, &original, &ignored) < 0)
        return;
    if (sodium_memcmp(&original.key, &join->key, sizeof join->key) == 0)
        VEC_FOREACH(address, &original.addresses)
            if (!strings_has(&join->addresses, *address))
                strings_add(&join->addresses, *address);
    join_free(&original);
}

/* Another key is another state directory in the same place, whose blocks have the same numbers. */
static int lookup_read(struct join_lookup *lookup)
{
    struct join known;
    int result = join_read(lookup->join_path, &lookup->join, &lookup->error);
    if (!lookup->known.len || join_parse(buf_bytes(&lookup->known), &known, &lookup->error) < 0)
        return result;
    if (result == 0 && sodium_memcmp(&known.key, &lookup->join.key, sizeof known.key) == 0) {
        join_free(&known);
        return 0;
    }
    join_free(&lookup->join);
    lookup->join = known;
    return 0;
}

static void lookup_work(struct work_item *item)
{
    struct join_lookup *lookup = CONTAINER_OF(item, struct join_lookup, item);
    lookup->result = lookup_read(lookup);
    if (lookup->result < 0)
        return;
    buf_clear(&lookup->known);
    join_format(&lookup->join, &lookup->known);
    add_addresses_of_original(&lookup->join, lookup->join_path);
    VEC_FOREACH(address, &lookup->join.addresses)
        if (address_resolve(*address, &lookup->addresses, &lookup->error) < 0)
            buf_printf(&lookup->answers, ANSWER_FORMAT, *address, lookup->error.text);
}

static void lookup_done(struct work_item *item)
{
    struct join_lookup *lookup = CONTAINER_OF(item, struct join_lookup, item);
    struct uplink *uplink = lookup->uplink;
    if (lookup->result < 0) {
        uplink_lose(uplink, lookup->error.text, true);
        return;
    }
    uplink->known = lookup->known;
    uplink->answers = lookup->answers;
    lookup->known = lookup->answers = (struct buf){ 0 };
    uplink->key = lookup->join.key;
    VEC_FOREACH(address, &lookup->addresses)
        *VEC_PUSH(&uplink->dials) = (struct dial){ uplink, *address, NULL };
    string_replace(&uplink->site, lookup->join.site);
    string_replace(&uplink->spool_dir, lookup->join.spool_dir);
    strings_free(&uplink->addresses);
    uplink->addresses = lookup->join.addresses;
    lookup->join.addresses = (struct strings){ 0 };
    round_advance(uplink);
}

static void lookup_free(struct work_item *item)
{
    struct join_lookup *lookup = CONTAINER_OF(item, struct join_lookup, item);
    free(lookup->join_path);
    buf_free(&lookup->known);
    join_free(&lookup->join);
    free(lookup->addresses.items);
    buf_free(&lookup->answers);
    free(lookup);
}

static void on_redial(uv_timer_t *timer)
{
    struct uplink *uplink = timer->data;
    struct join_lookup *lookup = xmalloc(sizeof *lookup);
    *lookup = (struct join_lookup){
        .item = { .work = lookup_work, .done = lookup_done, .free = lookup_free },
        .uplink = uplink,
        .join_path = xstrdup(uplink->join_path),
        .known = uplink->known,
    };
    uplink->known = (struct buf){ 0 };
    work_queue_add(uplink->queue, &lookup->item);
}

/* ---- Opening and closing ---- */

struct uplink *uplink_open(uv_loop_t *loop, const char *join_path,
                           const struct uplink_events *events, void *context)
{
    if (sodium_init() < 0)
        abort();
    struct uplink *uplink = xmalloc(sizeof *uplink);
    *uplink = (struct uplink){
        .queue = work_queue_open(loop),
        .join_path = xstrdup(join_path),
        .transfers = transfers_open(loop, send_stage_call, uplink),
        .alone_since_ms = uv_now(loop),
        .max_redial_ms = MAX_REDIAL_MS,
        .events = events,
        .context = context,
    };
    uv_timer_init(loop, &uplink->timer);
    uplink->timer.data = uplink;
    uv_timer_start(&uplink->timer, on_redial, 0, 0);
    return uplink;
}

const char *uplink_spool_dir(const struct uplink *uplink)
{
    return uplink->spool_dir;
}

void uplink_add_credential(const struct uplink *uplink, struct client_scope scope, struct bytes key,
                           struct buf *out)
{
    credential_encode(&(struct credential){ scope, key, uplink->addresses }, out);
}

struct transfers *uplink_transfers(const struct uplink *uplink)
{
    return uplink->transfers;
}

static void on_closed(uv_handle_t *handle)
{
    struct uplink *uplink = handle->data;
    free(uplink->join_path);
    free(uplink->site);
    free(uplink->spool_dir);
    strings_free(&uplink->addresses);
    buf_free(&uplink->known);
    free(uplink->dials.items);
    free(uplink);
}

void uplink_close(struct uplink *uplink)
{
    if (uplink->connection)
        connection_close(uplink->connection);
    transfers_close(uplink->transfers);
    round_clear(uplink);
    work_queue_close(uplink->queue);
    uv_close((uv_handle_t *)&uplink->timer, on_closed);
}
