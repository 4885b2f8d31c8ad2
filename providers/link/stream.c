/* Streams are polled rather than left to libuv, to write with no SIGPIPE and no request a write. */
#include "providers/link/socket.h"

#include <bsd/sys/queue.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pilotfs/system.h"

#define READ_BYTES (128 * KIB)
#define READS_A_TURN 8
#define STREAMS_A_TURN 128
#define WRITES_A_TURN 512     /* several for each read, so that none waits for long */
#define BYTES_AS_A_STREAM 400 /* a read of many results takes as long as several of one */
#define HEAVIEST_READ 8
#define LINGER_MS 2000

struct stream_scheduler {
    uv_idle_t turn;
    int served, writes; /* in this turn of the loop */
    TAILQ_HEAD(, stream) waiting;
};

struct stream {
    uv_poll_t poll;
    uv_timer_t linger;
    int fd, open_handles;
    int watched; /* UV_READABLE and UV_WRITABLE */
    int write_errno;
    bool keeps_memory; /* of the backlog, while that is empty */
    bool is_socket, is_paused, has_ended, is_finishing, is_closed, is_waiting;
    struct stream_scheduler *scheduler;
    TAILQ_ENTRY(stream) in_scheduler;
    struct buf backlog;
    size_t written; /* of backlog */
    const struct stream_events *events;
    void *context;
};

static void on_ready(uv_poll_t *poll, int status, int ready);

size_t stream_backlog(const struct stream *stream)
{
    return stream->backlog.len - stream->written;
}

static void stream_watch(struct stream *stream)
{
    bool reads = !stream->is_paused && !stream->has_ended && !stream->is_waiting;
    int wanted = (reads ? UV_READABLE : 0) | (stream_backlog(stream) ? UV_WRITABLE : 0);
    if (wanted != stream->watched && !stream->is_closed)
        uv_poll_start(&stream->poll, wanted, on_ready);
    stream->watched = wanted;
}

/* Returns how much of data is dealt with: after a failure, all. */
static size_t stream_put(struct stream *stream, struct bytes data)
{
    if (stream->write_errno)
        return data.len;
    ssize_t len = stream->is_socket ? send(stream->fd, data.data, data.len, MSG_NOSIGNAL)
                                    : write(stream->fd, data.data, data.len);
    if (len >= 0)
        return (size_t)len;
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    stream->write_errno = errno;
    return data.len;
}

void stream_write(struct stream *stream, struct bytes data)
{
    size_t done = data.len && !stream_backlog(stream) ? stream_put(stream, data) : 0;
    if (done == data.len)
        return;
    if (stream->written >= stream_backlog(stream)) {
        buf_drop_front(&stream->backlog, stream->written);
        stream->written = 0;
    }
    buf_add(&stream->backlog, data.data + done, data.len - done);
    stream_watch(stream);
}

static void stream_write_backlog(struct stream *stream)
{
    struct bytes rest = { stream->backlog.data + stream->written, stream_backlog(stream) };
    stream->written += stream_put(stream, rest);
    if (stream_backlog(stream))
        return;
    stream->written = 0;
    buf_clear(&stream->backlog);
    if (!stream->keeps_memory)
        buf_free(&stream->backlog);
}

/* A flood of output comes by the megabyte, and a socket takes only a part of that at once. */
void stream_write_buf(struct stream *stream, struct buf *data)
{
    if (stream_backlog(stream) || data->len < READ_BYTES) {
        stream_write(stream, buf_bytes(data));
        buf_clear(data);
        return;
    }
    struct buf empty = stream->backlog;
    stream->backlog = *data;
    *data = empty;
    stream->keeps_memory = true;
    stream_write_backlog(stream);
    stream_watch(stream);
}

void stream_trim(struct stream *stream)
{
    stream->keeps_memory = false;
    if (!stream->backlog.len)
        buf_free(&stream->backlog);
}

static void stream_end(struct stream *stream, int code)
{
    stream->has_ended = true;
    if (stream->events)
        stream->events->ended(stream->context, code ? code : stream->write_errno);
}

static void stream_read_now(struct stream *stream)
{
    char data[READ_BYTES];
    for (int i = 0; i < READS_A_TURN; i++) {
        if (stream->is_paused || stream->has_ended || stream->is_closed)
            return;
        ssize_t len = read(stream->fd, data, sizeof data);
        if (len > 0 && stream->scheduler)
            stream->scheduler->served += (int)MIN(len / BYTES_AS_A_STREAM, HEAVIEST_READ);
        if (len > 0 && stream->events)
            stream->events->data(stream->context, (struct bytes){ data, (size_t)len });
        else if (len == 0 || (len < 0 && errno != EAGAIN && errno != EINTR))
            stream_end(stream, len ? errno : 0);
        if (len < (ssize_t)sizeof data)
            return;
    }
}

/* Closing with unread input would reset the connection, and with it what is still on its way. */
static void stream_wind_down(struct stream *stream)
{
    if (stream_backlog(stream))
        return;
    if (stream->has_ended || !stream->is_socket || shutdown(stream->fd, SHUT_WR) < 0)
        stream_abort(stream);
}

static void stream_serve(struct stream *stream, int ready)
{
    if (ready & UV_READABLE)
        stream_read_now(stream);
    if (stream->is_closed)
        return;
    if ((ready & UV_WRITABLE) && stream_backlog(stream))
        stream_write_backlog(stream);
    if (stream->is_finishing)
        stream_wind_down(stream);
    stream_watch(stream);
}

static void stream_stop_waiting(struct stream *stream)
{
    if (stream->is_waiting)
        TAILQ_REMOVE(&stream->scheduler->waiting, stream, in_scheduler);
    stream->is_waiting = false;
}

static void on_scheduler_turn(uv_idle_t *turn)
{
    struct stream_scheduler *scheduler = CONTAINER_OF(turn, struct stream_scheduler, turn);
    struct stream *stream;
    scheduler->writes = 0;
    for (scheduler->served = 0; scheduler->served < STREAMS_A_TURN; scheduler->served++) {
        if (!(stream = TAILQ_FIRST(&scheduler->waiting)))
            break;
        stream_stop_waiting(stream);
        stream_serve(stream, UV_READABLE);
    }
    if (!scheduler->served)
        uv_idle_stop(turn);
}

/* Returns whether it may be read now; otherwise it waits in line. */
static bool stream_take_turn(struct stream *stream)
{
    struct stream_scheduler *scheduler = stream->scheduler;
    if (!scheduler)
        return true;
    uv_idle_start(&scheduler->turn, on_scheduler_turn);
    if (scheduler->served++ < STREAMS_A_TURN)
        return true;
    if (!stream->is_waiting)
        TAILQ_INSERT_TAIL(&scheduler->waiting, stream, in_scheduler);
    stream->is_waiting = true;
    return false;
}

bool stream_take_write_turn(struct stream *stream)
{
    struct stream_scheduler *scheduler = stream->scheduler;
    if (!scheduler)
        return true;
    uv_idle_start(&scheduler->turn, on_scheduler_turn);
    return scheduler->writes++ < WRITES_A_TURN;
}

static void on_ready(uv_poll_t *poll, int status, int ready)
{
    struct stream *stream = poll->data;
    if (status < 0) {
        /* libuv has stopped the watch, and leaves it to a read or write to say why. */
        stream->watched = 0;
        ready = UV_READABLE | UV_WRITABLE;
    } else if ((ready & UV_READABLE) && !stream_take_turn(stream)) {
        ready &= ~UV_READABLE;
    }
    stream_serve(stream, ready);
}

struct stream_scheduler *stream_scheduler_open(uv_loop_t *loop)
{
    struct stream_scheduler *scheduler = xcalloc(1, sizeof *scheduler);
    uv_idle_init(loop, &scheduler->turn);
    TAILQ_INIT(&scheduler->waiting);
    return scheduler;
}

static void on_scheduler_closed(uv_handle_t *turn)
{
    free(CONTAINER_OF(turn, struct stream_scheduler, turn));
}

void stream_scheduler_close(struct stream_scheduler *scheduler)
{
    uv_close((uv_handle_t *)&scheduler->turn, on_scheduler_closed);
}

void stream_set_scheduler(struct stream *stream, struct stream_scheduler *scheduler)
{
    stream_stop_waiting(stream);
    stream->scheduler = scheduler;
}

struct stream *stream_open(uv_loop_t *loop, int fd, const struct stream_events *events,
                           void *context)
{
    struct stream *stream = xmalloc(sizeof *stream);
    struct stat facts;
    *stream = (struct stream){
        .fd = fd,
        .open_handles = 2,
        .is_socket = fstat(fd, &facts) == 0 && S_ISSOCK(facts.st_mode),
        .has_ended = !events,
        .events = events,
        .context = context,
    };
    if (uv_poll_init(loop, &stream->poll, fd) < 0)
        abort(); /* for a socket or pipe, only the kernel's running out of memory */
    uv_timer_init(loop, &stream->linger);
    stream->poll.data = stream->linger.data = stream;
    stream_watch(stream);
    return stream;
}

void stream_set_paused(struct stream *stream, bool is_paused)
{
    stream->is_paused = is_paused;
    stream_watch(stream);
}

static void on_closed(uv_handle_t *handle)
{
    struct stream *stream = handle->data;
    if (--stream->open_handles)
        return;
    buf_free(&stream->backlog);
    free(stream);
}

void stream_abort(struct stream *stream)
{
    stream_set_scheduler(stream, NULL);
    stream->is_closed = true;
    uv_close((uv_handle_t *)&stream->poll, on_closed);
    uv_close((uv_handle_t *)&stream->linger, on_closed);
    close(stream->fd);
    descriptors_count(USE_CALLER, -stream->is_finishing);
}

static void on_lingered(uv_timer_t *timer)
{
    stream_abort(timer->data);
}

void stream_finish(struct stream *stream)
{
    stream_set_scheduler(stream, NULL);
    stream->events = NULL;
    stream->is_finishing = true;
    descriptors_count(USE_CALLER, 1);
    uv_update_time(stream->linger.loop);
    uv_timer_start(&stream->linger, on_lingered, LINGER_MS, 0);
    stream_set_paused(stream, false);
    stream_wind_down(stream);
}
