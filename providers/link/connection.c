/* Connections. An empty frame is a heartbeat. */
#include "providers/link/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SILENT_BEATS 4
#define MIN_PATIENCE_MS 400
#define MAX_PATIENCE_MS (2 * MINUTE_MS)

struct connection {
    uv_idle_t flusher; /* runs after the turn's callbacks, in whatever phase they came */
    uv_timer_t pulse;
    int open_handles;
    int silent_beats; /* beats rather than time, so that a stall of this end blames no one */
    bool is_closed, allows_silence;
    struct stream *reader, *writer; /* NULL if it is carried */
    struct channel channel;
    struct buf outbox, encrypted;
    const struct connection_events *events;
    void *context;
};

static bool connection_is_open(const struct connection *connection)
{
    return connection->channel.phase == CHANNEL_OPEN;
}

/* Writes data, and empties it. */
static void connection_write(struct connection *connection, struct buf *data)
{
    if (!data->len)
        return;
    if (connection->writer)
        stream_write_buf(connection->writer, data);
    else
        connection->events->carry(connection->context, buf_bytes(data));
    buf_clear(data);
}

static void connection_flush(struct connection *connection)
{
    uv_idle_stop(&connection->flusher);
    if (connection->channel.kind == CHANNEL_ENCRYPTED) {
        channel_encrypt(&connection->channel, buf_bytes(&connection->outbox),
                        &connection->encrypted);
        buf_clear(&connection->outbox);
    }
    connection_write(connection, &connection->encrypted);
    connection_write(connection, &connection->outbox);
}

/* After a sync every worker is due a word, and writing them all at once would hold the loop up. */
static void on_flush(uv_idle_t *flusher)
{
    struct connection *connection = flusher->data;
    if (!connection->writer || stream_take_write_turn(connection->writer))
        connection_flush(connection);
}

struct buf *connection_outbox(struct connection *connection)
{
    uv_idle_start(&connection->flusher, on_flush);
    return &connection->outbox;
}

size_t connection_backlog(const struct connection *connection)
{
    return connection->outbox.len + (connection->writer ? stream_backlog(connection->writer) : 0);
}

int connection_version(const struct connection *connection)
{
    return connection->channel.version;
}

const struct client_scope *connection_client_scope(const struct connection *connection)
{
    return connection->channel.is_client ? &connection->channel.scope : NULL;
}

void connection_allow_silence(struct connection *connection)
{
    connection->allows_silence = true;
    connection_set_patience(connection, CLIENT_PATIENCE_MS);
}

void connection_leave_scheduler(struct connection *connection)
{
    stream_set_scheduler(connection->reader, NULL);
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    if (--connection->open_handles)
        return;
    channel_free(&connection->channel);
    buf_free(&connection->outbox);
    buf_free(&connection->encrypted);
    free(connection);
}

static void connection_release(struct connection *connection, void (*end)(struct stream *))
{
    connection->is_closed = true;
    if (connection->reader != connection->writer)
        stream_abort(connection->reader);
    if (connection->writer)
        end(connection->writer);
    uv_close((uv_handle_t *)&connection->flusher, on_closed);
    uv_close((uv_handle_t *)&connection->pulse, on_closed);
}

void connection_close(struct connection *connection)
{
    connection_flush(connection);
    connection_release(connection, connection_is_open(connection) ? stream_finish : stream_abort);
}

void connection_abort(struct connection *connection)
{
    connection_release(connection, stream_abort);
}

static void connection_fail(struct connection *connection, int code, int64_t silent_ms,
                            const char *why)
{
    connection_release(connection, stream_abort);
    connection->events->ended(connection->context,
                              &(struct connection_end){ code, silent_ms, why });
}

static void connection_deliver(struct connection *connection)
{
    while (!connection->is_closed) {
        struct bytes frame;
        int taken = frames_take(&connection->channel.frames, WIRE_MAX_FRAME_BYTES, &frame);
        if (taken < 0)
            connection_fail(connection, -taken, 0, "it sent a message past the limit of size");
        if (taken <= 0)
            return;
        if (frame.len)
            connection->events->frame(connection->context, frame);
    }
}

void connection_receive(struct connection *connection, struct bytes data)
{
    struct error error;
    bool was_open = connection_is_open(connection);
    int result = channel_receive(&connection->channel, data, &connection->encrypted, &error);
    connection_write(connection, &connection->encrypted);
    if (result < 0) {
        connection_fail(connection, -result, 0, error.text);
        return;
    }
    if (!connection_is_open(connection))
        return;
    connection->silent_beats = 0;
    if (!was_open && connection->events->opened)
        connection->events->opened(connection->context);
    connection_deliver(connection);
}

static void on_data(void *context, struct bytes data)
{
    connection_receive(context, data);
}

static void on_stream_ended(void *context, int code)
{
    struct connection *connection = context;
    const char *why = code ? strerror(code) : "it closed the connection";
    if (connection->channel.phase == CHANNEL_AWAITS_ANSWER && (!code || code == ECONNRESET))
        why = "it hung up with no answer, as a mount does if the key is wrong";
    connection_fail(connection, code ? code : EPIPE, 0, why);
}

static const struct stream_events stream_events = { on_data, on_stream_ended };

/* Thousands of quiet connections must not each keep the memory of their busiest moment. */
static void connection_trim(struct connection *connection)
{
    if (frames_is_empty(&connection->channel.raw))
        frames_free(&connection->channel.raw);
    if (frames_is_empty(&connection->channel.frames))
        frames_free(&connection->channel.frames);
    if (connection->writer)
        stream_trim(connection->writer);
    buf_free(&connection->outbox);
    buf_free(&connection->encrypted);
}

static void on_pulse(uv_timer_t *pulse)
{
    struct connection *connection = pulse->data;
    if (!connection->allows_silence && ++connection->silent_beats > SILENT_BEATS) {
        struct error error;
        int64_t silent_ms = SILENT_BEATS * (int64_t)uv_timer_get_repeat(pulse);
        error_set(&error, ETIMEDOUT, "it said nothing for %s", duration_word(silent_ms).text);
        connection_fail(connection, ETIMEDOUT, silent_ms, error.text);
    } else if (connection_is_open(connection)) {
        frame_begin(&connection->outbox);
        connection_flush(connection);
        connection_trim(connection);
    }
}

void connection_set_patience(struct connection *connection, int64_t patience_ms)
{
    uint64_t beat_ms = (uint64_t)patience_ms / SILENT_BEATS;
    uv_timer_start(&connection->pulse, on_pulse, beat_ms, beat_ms);
}

int64_t connection_patience_for(int64_t worker_timeout_ms)
{
    return MIN(MAX(worker_timeout_ms / 2, MIN_PATIENCE_MS), MAX_PATIENCE_MS);
}

struct connection *connection_open(uv_loop_t *loop, const struct connection_options *options,
                                   const struct connection_events *events, void *context)
{
    struct connection *connection = xmalloc(sizeof *connection);
    *connection = (struct connection){ .open_handles = 2, .events = events, .context = context };
    uv_idle_init(loop, &connection->flusher);
    uv_timer_init(loop, &connection->pulse);
    connection->flusher.data = connection->pulse.data = connection;
    if (options->read_fd >= 0) {
        connection->reader = stream_open(loop, options->read_fd, &stream_events, connection);
        stream_set_scheduler(connection->reader, options->scheduler);
    }
    connection->writer = options->write_fd == options->read_fd
                             ? connection->reader
                             : stream_open(loop, options->write_fd, NULL, NULL);
    connection_set_patience(connection, options->patience_ms);
    channel_init(&connection->channel, options->kind, options->is_dialler, options->key,
                 &connection->encrypted);
    connection->channel.secret = options->secret;
    connection_write(connection, &connection->encrypted);
    return connection;
}

void connection_redirect(struct connection *connection, const struct connection_events *events,
                         void *context)
{
    connection->events = events;
    connection->context = context;
}
