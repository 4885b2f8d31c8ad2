/* The process behind a relay. */
#include "providers/link/child.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "providers/link/stream.h"

#define MAX_WORDS_BYTES 400
#define GRACE_MS 2000

struct child {
    uv_process_t process;
    uv_timer_t timer;
    int open_handles;
    struct stream *errors; /* NULL if it never started */
    struct buf words;
    child_ended_fn *ended;
    void *context;
};

static void on_closed(uv_handle_t *handle)
{
    struct child *child = handle->data;
    if (--child->open_handles)
        return;
    buf_free(&child->words);
    free(child);
}

static void child_finish(struct child *child)
{
    uv_close((uv_handle_t *)&child->timer, on_closed);
    if (child->process.data)
        uv_close((uv_handle_t *)&child->process, on_closed);
    while (child->words.len && child->words.data[child->words.len - 1] == ' ')
        child->words.data[--child->words.len] = '\0';
    if (child->ended)
        child->ended(child->context, buf_text(&child->words));
}

/* The words become part of one sentence. */
static void on_words(void *context, struct bytes data)
{
    struct buf *words = &((struct child *)context)->words;
    for (size_t i = 0; i < data.len; i++)
        if (data.data[i] != '\r')
            buf_add(words, iscntrl((unsigned char)data.data[i]) ? " " : &data.data[i], 1);
    if (words->len > MAX_WORDS_BYTES)
        buf_drop_front(words, words->len - MAX_WORDS_BYTES);
}

static void on_words_ended(void *context, int code)
{
}

static const struct stream_events words_events = { on_words, on_words_ended };

static void on_exited(uv_process_t *process, int64_t status, int signal)
{
    struct child *child = process->data;
    stream_read_now(child->errors);
    stream_abort(child->errors);
    if (!child->words.len && status)
        buf_printf(&child->words, "exit code %d", (int)status);
    child_finish(child);
}

static void on_timer(uv_timer_t *timer)
{
    struct child *child = timer->data;
    if (child->errors)
        uv_process_kill(&child->process, SIGKILL);
    else
        child_finish(child);
}

/* A session of its own leaves ssh no terminal to ask for a password on. */
static int child_spawn(struct child *child, char *const *argv, int talk, int errors)
{
    uv_stdio_container_t stdio[] = {
        { .flags = UV_INHERIT_FD, .data.fd = talk },
        { .flags = UV_INHERIT_FD, .data.fd = talk },
        { .flags = UV_INHERIT_FD, .data.fd = errors },
    };
    uv_process_options_t options = {
        .exit_cb = on_exited,
        .file = argv[0],
        .args = (char **)argv,
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = COUNT_OF(stdio),
        .stdio = stdio,
    };
    child->process.data = child;
    child->open_handles++;
    return uv_spawn(child->timer.loop, &child->process, &options);
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

struct child *child_start(uv_loop_t *loop, char *const *argv, int *fd, child_ended_fn *ended,
                          void *context)
{
    struct child *child = xmalloc(sizeof *child);
    *child = (struct child){ .open_handles = 1, .ended = ended, .context = context };
    uv_timer_init(loop, &child->timer);
    child->timer.data = child;
    int talk[2] = { -1, -1 }, errors[2] = { -1, -1 };
    int result = uv_socketpair(SOCK_STREAM, 0, talk, 0, 0);
    if (result == 0)
        result = uv_pipe(errors, 0, 0);
    if (result == 0)
        result = child_spawn(child, argv, talk[1], errors[1]);
    close_if_open(talk[1]);
    close_if_open(errors[1]);
    *fd = result == 0 ? talk[0] : -1;
    if (result == 0) {
        child->errors = stream_open(loop, errors[0], &words_events, child);
        return child;
    }
    close_if_open(talk[0]);
    close_if_open(errors[0]);
    buf_printf(&child->words, "cannot run %s: %s", argv[0], strerror(-result));
    uv_timer_start(&child->timer, on_timer, 0, 0);
    return child;
}

void child_expect_end(struct child *child)
{
    if (!uv_is_active((uv_handle_t *)&child->timer))
        uv_timer_start(&child->timer, on_timer, GRACE_MS, 0);
}

void child_disown(struct child *child)
{
    child->ended = NULL;
    child_expect_end(child);
}
