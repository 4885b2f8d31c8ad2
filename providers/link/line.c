/* A client's end of the link. It blocks, since a command has nothing else to do and starts anew. */
#include "pilotfs/system.h"
#include "providers/link/connection.h"
#include "schema/client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CREDENTIAL_BYTES (64 * KIB)
#define READ_BYTES (128 * KIB)
#define DIAL_PATIENCE_MS (8 * SECOND_MS)

/* Each command pays this for each address that leads nowhere, so it is less than a worker's. */
#define HEAD_START_MS 10

struct line {
    int fd;
    struct address address;
    struct channel channel;
    struct buf unsent;
    int64_t heard_ms;
};

void line_close(struct line *line)
{
    if (!line)
        return;
    close(line->fd);
    channel_free(&line->channel);
    buf_free(&line->unsent);
    free(line);
}

bool line_has_input(const struct line *line)
{
    struct frames copy = line->channel.frames;
    struct bytes frame;
    return frames_take(&copy, WIRE_MAX_FRAME_BYTES, &frame) != 0;
}

int line_descriptor(const struct line *line)
{
    return line->fd;
}

/* ---- Bytes in and out, as far as they go without waiting ---- */

static int line_write(struct line *line, struct error *error)
{
    ssize_t len = send(line->fd, line->unsent.data, line->unsent.len, MSG_NOSIGNAL);
    if (len < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : error_set(error, errno, "%m");
    buf_drop_front(&line->unsent, (size_t)len);
    return 0;
}

static int line_read(struct line *line, struct error *error)
{
    char data[READ_BYTES];
    ssize_t len = read(line->fd, data, sizeof data);
    if (len < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : error_set(error, errno, "%m");
    if (len == 0)
        return error_set(error, ECONNRESET, "it closed the connection");
    line->heard_ms = clock_read_ms(CLOCK_MONOTONIC);
    return channel_receive(&line->channel, (struct bytes){ data, (size_t)len }, &line->unsent,
                           error);
}

static struct pollfd line_watch(const struct line *line)
{
    return (struct pollfd){ line->fd, POLLIN | (line->unsent.len ? POLLOUT : 0), 0 };
}

static int line_serve(struct line *line, int ready, struct error *error)
{
    if (ready & ~POLLOUT)
        return line_read(line, error);
    return ready ? line_write(line, error) : 0;
}

/* Gives 1 if it made headway, and 0 if the time passed or a signal came. */
static int line_await(struct line *line, int64_t timeout_ms, struct error *error)
{
    int64_t left_ms = line->heard_ms + CLIENT_PATIENCE_MS - clock_read_ms(CLOCK_MONOTONIC);
    struct pollfd watch = line_watch(line);
    int count = poll(&watch, 1, (int)MAX(MIN(timeout_ms, left_ms), 0));
    if (count > 0)
        return line_serve(line, watch.revents, error) ?: 1;
    if (count == 0 && left_ms <= timeout_ms)
        return error_set(error, ETIMEDOUT, "it said nothing for %s",
                         duration_word(CLIENT_PATIENCE_MS).text);
    return 0;
}

/* ---- Frames ---- */

int line_send(struct line *line, struct bytes frame, struct error *error)
{
    struct buf plain = { 0 };
    struct buf *out = line->channel.kind == CHANNEL_ENCRYPTED ? &plain : &line->unsent;
    size_t begun = frame_begin(out);
    buf_add(out, frame.data, frame.len);
    frame_end(out, begun);
    channel_encrypt(&line->channel, buf_bytes(&plain), &line->unsent);
    buf_free(&plain);
    int status = line_write(line, error);
    while (status >= 0 && line->unsent.len)
        status = line_await(line, NEVER_MS, error);
    return MIN(status, 0);
}

int line_receive(struct line *line, int64_t timeout_ms, struct bytes *frame, struct error *error)
{
    int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC);
    for (;;) {
        int taken = frames_take(&line->channel.frames, WIRE_MAX_FRAME_BYTES, frame);
        if (taken < 0)
            return error_set(error, -taken, "it sent a message past the limit of size");
        if (taken && frame->len)
            return 1;
        int64_t waited_ms = clock_read_ms(CLOCK_MONOTONIC) - began_ms;
        int status = taken ? 1 : line_await(line, timeout_ms - waited_ms, error);
        if (status <= 0)
            return status;
    }
}

/* ---- Dialling: each address as soon as the last has failed or been slow ---- */

struct dialling {
    struct credential credential;
    struct crypto_key key;
    size_t resolved, dialled;
    struct addresses addresses;
    VEC(struct line *) lines;
    struct buf answers;
    int status; /* -ECONNREFUSED unless some address has answered otherwise */
};

static void dialling_note(struct dialling *dialling, const struct address *address, int status,
                          const char *answer)
{
    if (status != -ECONNREFUSED)
        dialling->status = status;
    /* A client on another host is always refused there. */
    if (address->any.sa_family == AF_UNIX && status == -ECONNREFUSED)
        return;
    char *text = address_text(address);
    buf_printf(&dialling->answers, "%sat %s: %s", dialling->answers.len ? "; " : "", text, answer);
    free(text);
}

/* False if no address is left. A name is looked up only when its turn comes. */
static bool dial_next(struct dialling *dialling)
{
    const struct strings *texts = &dialling->credential.addresses;
    struct error unused;
    while (dialling->dialled == dialling->addresses.count && dialling->resolved < texts->count)
        address_resolve(texts->items[dialling->resolved++], &dialling->addresses, &unused);
    if (dialling->dialled == dialling->addresses.count)
        return false;
    const struct address *address = &dialling->addresses.items[dialling->dialled++];
    bool is_local = address->any.sa_family == AF_UNIX;
    int fd = !is_local && sodium_init() < 0 ? -EIO : socket_dial(address);
    if (fd < 0) {
        dialling_note(dialling, address, fd, strerror(-fd));
        return true;
    }
    struct line *line = xmalloc(sizeof *line);
    *line = (struct line){ fd, *address, .heard_ms = clock_read_ms(CLOCK_MONOTONIC) };
    channel_init_client(&line->channel, is_local ? CHANNEL_PLAIN : CHANNEL_ENCRYPTED,
                        &dialling->key, dialling->credential.scope, &line->unsent);
    *VEC_PUSH(&dialling->lines) = line;
    return true;
}

static struct line *dialling_take(struct dialling *dialling, size_t at)
{
    struct line *line = dialling->lines.items[at];
    dialling->lines.items[at] = dialling->lines.items[--dialling->lines.count];
    return line;
}

static void dialling_serve(struct dialling *dialling, int64_t timeout_ms)
{
    size_t count = dialling->lines.count;
    struct pollfd *watches = xcalloc(count, sizeof *watches);
    for (size_t i = 0; i < count; i++)
        watches[i] = line_watch(dialling->lines.items[i]);
    poll(watches, count, (int)timeout_ms);
    int64_t now_ms = clock_read_ms(CLOCK_MONOTONIC);
    while (count--) {
        struct line *line = dialling->lines.items[count];
        struct error error;
        int status = line_serve(line, watches[count].revents, &error);
        if (status == -ECONNRESET)
            error_set(&error, ECONNRESET, "it hung up with no answer, as at a wrong key");
        else if (status == 0 && now_ms - line->heard_ms >= DIAL_PATIENCE_MS)
            status = error_set(&error, ETIMEDOUT, "no answer");
        if (status < 0) {
            dialling_note(dialling, &line->address, status, error.text);
            line_close(dialling_take(dialling, count));
        }
    }
    free(watches);
}

static struct line *dialling_opened(struct dialling *dialling)
{
    for (size_t i = 0; i < dialling->lines.count; i++)
        if (dialling->lines.items[i]->channel.phase == CHANNEL_OPEN)
            return dialling_take(dialling, i);
    return NULL;
}

static struct line *dialling_run(struct dialling *dialling)
{
    struct line *line;
    for (int64_t next_ms = 0; !(line = dialling_opened(dialling));) {
        int64_t now_ms = clock_read_ms(CLOCK_MONOTONIC);
        if (dialling->lines.count && now_ms < next_ms)
            dialling_serve(dialling, next_ms - now_ms);
        else if (dial_next(dialling))
            next_ms = now_ms + HEAD_START_MS;
        else if (dialling->lines.count)
            next_ms = now_ms + SECOND_MS;
        else
            break;
    }
    return line;
}

int line_dial(const char *credential_path, struct line **line, struct error *error)
{
    struct dialling dialling = { .status = -ECONNREFUSED };
    struct buf text = { 0 };
    struct arena arena;
    arena_init(&arena);
    int status = disk_read_file(credential_path, MAX_CREDENTIAL_BYTES, &text);
    if (status < 0) {
        error_set(error, -status, "cannot read %s: %s", credential_path, strerror(-status));
    } else if (!credential_decode(buf_bytes(&text), &dialling.credential, &arena) ||
               dialling.credential.key.len != sizeof dialling.key) {
        status = error_set(error, EBADMSG, "%s is damaged; the scheduler writes it at its start",
                           credential_path);
    } else {
        memcpy(&dialling.key, dialling.credential.key.data, sizeof dialling.key);
        if (!(*line = dialling_run(&dialling)))
            status = error_set(error, -dialling.status, "%s",
                               dialling.answers.len ? dialling.answers.data : "nothing listens");
    }
    VEC_FOREACH(other, &dialling.lines)
        line_close(*other);
    free(dialling.lines.items);
    free(dialling.addresses.items);
    buf_free(&dialling.answers);
    strings_free(&dialling.credential.addresses);
    buf_free(&text);
    arena_free(&arena);
    return status;
}
