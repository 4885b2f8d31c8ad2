/* The worker's end of the link. */
#include <stdlib.h>

#include "providers/link/dialler.h"
#include "providers/link/message.h"
#include "providers/stage/transfer.h"

#define MIN_REDIAL_MS 40
#define MAX_REDIAL_MS (4 * SECOND_MS)

struct uplink {
    uv_loop_t *loop;
    struct dialler *dialler;
    struct connection *connection; /* NULL while disconnected */
    struct transfers *transfers;
    bool is_welcome;
    uint64_t alone_since_ms;
    int64_t max_redial_ms;
    char *site, *spool_dir;
    const struct uplink_events *events;
    void *context;
};

void uplink_send(struct uplink *uplink, const struct message *message)
{
    if (!uplink->connection)
        return;
    struct message filled = *message;
    if (filled.kind == MESSAGE_HELLO && !filled.hello.site)
        filled.hello.site = uplink->site;
    message_add_frame(&filled, connection_outbox(uplink->connection));
}

static void send_stage_call(void *context, const struct message *call)
{
    struct uplink *uplink = context;
    if (uplink->is_welcome)
        uplink_send(uplink, call);
}

/* Soon after a restart of the mount, seldom in a long absence, and never all workers at once. */
static int64_t redial_delay_ms(const struct uplink *uplink)
{
    int64_t alone_ms = (int64_t)(uv_now(uplink->loop) - uplink->alone_since_ms);
    int64_t most_ms = MAX(MIN(alone_ms / 4, uplink->max_redial_ms), MIN_REDIAL_MS);
    return most_ms - randombytes_uniform((uint32_t)most_ms / 2);
}

/* The event comes last, since it may close the uplink. */
static void on_failed(void *context, const char *why, bool is_final)
{
    struct uplink *uplink = context;
    if (!is_final)
        dialler_start(uplink->dialler, redial_delay_ms(uplink));
    uplink->events->disconnected(uplink->context, why, is_final);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct uplink *uplink = context;
    if (uplink->is_welcome)
        uplink->alone_since_ms = uv_now(uplink->loop);
    uplink->is_welcome = false;
    uplink->connection = NULL;
    char *why = xasprintf("lost the mount: %s", end->why);
    on_failed(uplink, why, false);
    free(why);
}

static void on_frame(void *context, struct bytes frame)
{
    struct uplink *uplink = context;
    struct message message;
    if (!message_unpack(frame, &message)) {
        connection_close(uplink->connection);
        on_ended(uplink, &(struct connection_end){ .why = "it sent a malformed message" });
        return;
    }
    if (message.kind == MESSAGE_WELCOME) {
        uplink->is_welcome = true;
        /* The next mount waits only worker_timeout for it. */
        uplink->max_redial_ms = MIN(message.welcome.worker_timeout_ms / 4, MAX_REDIAL_MS);
        connection_set_patience(uplink->connection,
                                connection_patience_for(message.welcome.worker_timeout_ms));
        transfers_call_again(uplink->transfers);
    }
    if (message.kind == MESSAGE_STAGE_REPLY)
        transfers_take_reply(uplink->transfers, &message);
    else
        uplink->events->message(uplink->context, &message);
    message_release(&message);
}

static const struct connection_events connection_events = { .frame = on_frame, .ended = on_ended };

static void on_connected(void *context, struct connection *connection)
{
    struct uplink *uplink = context;
    uplink->connection = connection;
    connection_redirect(connection, &connection_events, uplink);
    uplink->events->connected(uplink->context);
}

static void on_read(void *context, const struct join *join)
{
    struct uplink *uplink = context;
    string_replace(&uplink->site, join->site);
    string_replace(&uplink->spool_dir, join->spool_dir);
}

static const struct dialler_events dialler_events = { on_read, on_connected, on_failed };

struct uplink *uplink_open(uv_loop_t *loop, const char *join_path,
                           const struct uplink_events *events, void *context)
{
    if (sodium_init() < 0)
        abort();
    struct uplink *uplink = xmalloc(sizeof *uplink);
    *uplink = (struct uplink){
        .loop = loop,
        .dialler = dialler_open(loop, join_path, &dialler_events, uplink),
        .transfers = transfers_open(loop, send_stage_call, uplink),
        .alone_since_ms = uv_now(loop),
        .max_redial_ms = MAX_REDIAL_MS,
        .events = events,
        .context = context,
    };
    dialler_start(uplink->dialler, 0);
    return uplink;
}

const char *uplink_spool_dir(const struct uplink *uplink)
{
    return uplink->spool_dir;
}

struct transfer *uplink_stage(struct uplink *uplink, const struct stage_request *request,
                              stage_done_fn *done, void *context)
{
    return transfers_add(uplink->transfers, request, done, context);
}

void uplink_close(struct uplink *uplink)
{
    if (uplink->connection)
        connection_close(uplink->connection);
    dialler_close(uplink->dialler);
    transfers_close(uplink->transfers);
    free(uplink->site);
    free(uplink->spool_dir);
    free(uplink);
}
