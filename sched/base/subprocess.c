/* Runs one command on the loop. */
#include "pilotfs/life.h"
#include "pilotfs/system.h"

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#define READ_BYTES (64 * KIB)
#define MAX_DRAIN_READS (MAX_SUBPROCESS_OUTPUT_BYTES / READ_BYTES)
#define LAST_WORDS_BYTES 400
#define GRACE_MS 2000

struct subprocess {
    uv_process_t process;
    uv_pipe_t pipes[SUBPROCESS_DESCRIPTORS];
    uv_write_t write;
    uv_timer_t deadline;
    int open_handles;
    bool has_socket;
    struct buf input;
    struct subprocess_result result;
    subprocess_done_fn *done;
    void *context;
};

/* ---- The end ---- */

static void on_closed(uv_handle_t *handle)
{
    struct subprocess *child = handle->data;
    if (--child->open_handles)
        return;
    buf_free(&child->input);
    buf_free(&child->result.output);
    buf_free(&child->result.errors);
    free(child);
}

static void close_handle(void *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static void kill_child(const struct subprocess *child)
{
    pid_t pid = child->process.pid;
    if (uv_is_active((const uv_handle_t *)&child->process) && pid > 1)
        kill(child->has_socket ? pid : -pid, SIGKILL);
}

void subprocess_abandon(struct subprocess *child, bool kill_it)
{
    if (kill_it)
        kill_child(child);
    if (child->process.loop) /* else uv_spawn was not reached */
        close_handle(&child->process);
    close_handle(&child->deadline);
    for (size_t i = 0; i < COUNT_OF(child->pipes); i++)
        close_handle(&child->pipes[i]);
}

static void finish(struct subprocess *child)
{
    subprocess_abandon(child, false);
    if (child->done)
        child->done(child->context, &child->result);
}

static void on_deadline(uv_timer_t *timer)
{
    struct subprocess *child = timer->data;
    if (child->result.end == SUBPROCESS_UNSTARTED) {
        finish(child);
        return;
    }
    child->result.end = SUBPROCESS_TIMED_OUT;
    kill_child(child);
}

void subprocess_expect_end(struct subprocess *child)
{
    if (!uv_is_active((uv_handle_t *)&child->deadline))
        uv_timer_start(&child->deadline, on_deadline, GRACE_MS, 0);
}

void subprocess_disown(struct subprocess *child)
{
    child->done = NULL;
    subprocess_expect_end(child);
}

/* ---- Output ---- */

/* The words become part of one sentence. */
static void add_last_words(struct buf *words, struct bytes data)
{
    for (size_t i = 0; i < data.len; i++)
        if (data.data[i] != '\r')
            buf_add(words, iscntrl((unsigned char)data.data[i]) ? " " : &data.data[i], 1);
    if (words->len > LAST_WORDS_BYTES)
        buf_drop_front(words, words->len - LAST_WORDS_BYTES);
}

/* Gives what read gave. The pipe is closed once it has given too much. */
static ssize_t take_output(uv_pipe_t *pipe, const char *data, ssize_t len)
{
    struct subprocess *child = pipe->data;
    struct subprocess_result *result = &child->result;
    struct buf *buffer = pipe == &child->pipes[STDOUT_FILENO] ? &result->output : &result->errors;
    if (len > 0 && child->has_socket)
        add_last_words(buffer, (struct bytes){ data, len });
    else if (len > 0)
        buf_add(buffer, data, (size_t)len);
    if (buffer->len > MAX_SUBPROCESS_OUTPUT_BYTES) {
        result->end = SUBPROCESS_OVERFLOWED;
        kill_child(child);
        close_handle(pipe);
    }
    return len;
}

static void on_alloc(uv_handle_t *pipe, size_t suggested, uv_buf_t *room)
{
    *room = uv_buf_init(xmalloc(READ_BYTES), READ_BYTES);
}

static void on_read(uv_stream_t *pipe, ssize_t len, const uv_buf_t *room)
{
    if (take_output((uv_pipe_t *)pipe, room->base, len) < 0)
        close_handle(pipe);
    free(room->base);
}

/* The end of the pipe is not waited for: a daemon that the command left may hold it for ever. */
static void drain(uv_pipe_t *pipe)
{
    char data[READ_BYTES];
    uv_os_fd_t fd;
    for (int i = 0; i < MAX_DRAIN_READS && uv_fileno((uv_handle_t *)pipe, &fd) == 0; i++)
        if (take_output(pipe, data, read(fd, data, sizeof data)) <= 0)
            break;
}

static void on_exited(uv_process_t *process, int64_t status, int signal)
{
    struct subprocess *child = process->data;
    struct buf *errors = &child->result.errors;
    child->result.status = signal ? EXIT_SIGNAL_BASE + signal : (int)status;
    drain(&child->pipes[STDOUT_FILENO]);
    drain(&child->pipes[STDERR_FILENO]);
    if (child->has_socket && !errors->len && status)
        buf_printf(errors, "exit code %d", (int)status);
    while (child->has_socket && errors->len && errors->data[errors->len - 1] == ' ')
        errors->data[--errors->len] = '\0';
    finish(child);
}

/* ---- The start ---- */

/* A command that stops reading says why by how it ends. */
static void on_written(uv_write_t *write, int status)
{
    close_handle(write->handle);
}

/* socket is the child's end, or -1 for pipes. */
static int spawn(struct subprocess *child, const struct subprocess_options *options, int socket)
{
    uv_stdio_container_t streams[COUNT_OF(child->pipes)];
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        streams[i].flags = UV_CREATE_PIPE | (i ? UV_WRITABLE_PIPE : UV_READABLE_PIPE);
        streams[i].data.stream = (uv_stream_t *)&child->pipes[i];
        if (socket >= 0 && i != STDERR_FILENO)
            streams[i] = (uv_stdio_container_t){ .flags = UV_INHERIT_FD, .data.fd = socket };
    }
    uv_process_options_t process = {
        .exit_cb = on_exited,
        .file = options->argv[0],
        .args = (char **)options->argv,
        .env = options->env,
        .cwd = options->cwd,
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = COUNT_OF(streams),
        .stdio = streams,
    };
    child->open_handles++;
    return uv_spawn(child->deadline.loop, &child->process, &process);
}

static int spawn_with_socket(struct subprocess *child, const struct subprocess_options *options)
{
    int ends[2], status = uv_socketpair(SOCK_STREAM, 0, ends, 0, 0);
    if (status == 0) {
        status = spawn(child, options, ends[1]);
        close(ends[1]);
        if (status < 0)
            close(ends[0]);
    }
    *options->socket = status < 0 ? -1 : ends[0];
    if (status < 0)
        buf_printf(&child->result.errors, "cannot run %s: %s", options->argv[0], strerror(-status));
    return status;
}

struct subprocess *subprocess_start(uv_loop_t *loop, const struct subprocess_options *options,
                                    subprocess_done_fn *done, void *context)
{
    struct subprocess *child = xmalloc(sizeof *child);
    *child = (struct subprocess){
        .open_handles = 1 + COUNT_OF(child->pipes),
        .has_socket = options->socket,
        .input = options->input,
        .done = done,
        .context = context,
    };
    uv_timer_init(loop, &child->deadline);
    child->process.data = child->deadline.data = child;
    for (size_t i = 0; i < COUNT_OF(child->pipes); i++) {
        uv_pipe_init(loop, &child->pipes[i], false);
        child->pipes[i].data = child;
    }
    int status = child->has_socket ? spawn_with_socket(child, options) : spawn(child, options, -1);
    if (status < 0) {
        child->result.end = SUBPROCESS_UNSTARTED;
        child->result.status = status;
        uv_timer_start(&child->deadline, on_deadline, 0, 0);
        return child;
    }
    if (options->limit_ms)
        uv_timer_start(&child->deadline, on_deadline, options->limit_ms, 0);
    uv_read_start((uv_stream_t *)&child->pipes[STDERR_FILENO], on_alloc, on_read);
    if (!child->has_socket) {
        uv_buf_t input = { .base = child->input.data, .len = child->input.len };
        /* Even a write of nothing raises SIGPIPE if the command has ended already. */
        if (input.len)
            uv_write(&child->write, (uv_stream_t *)&child->pipes[STDIN_FILENO], &input, 1,
                     on_written);
        else
            close_handle((uv_handle_t *)&child->pipes[STDIN_FILENO]);
        uv_read_start((uv_stream_t *)&child->pipes[STDOUT_FILENO], on_alloc, on_read);
    }
    return child;
}
