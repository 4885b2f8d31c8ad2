/* Runs one command on the loop: see run.h. */
#include "providers/batch/run.h"

#include "pilotfs/life.h"
#include "sched/base/descriptors.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)

struct run {
    uv_process_t process;
    uv_pipe_t pipes[RUN_DESCRIPTORS];
    uv_write_t write;
    uv_timer_t deadline;
    int open_handles;
    struct buf input;
    struct run_result result;
    run_done_fn *done;
    void *context;
};

static void on_closed(uv_handle_t *handle)
{
    struct run *run = handle->data;
    if (--run->open_handles)
        return;
    descriptors_count(USE_COMMAND, -RUN_DESCRIPTORS);
    buf_free(&run->input);
    buf_free(&run->result.output);
    buf_free(&run->result.errors);
    free(run);
}

static void close_handle(void *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static void kill_group(const struct run *run)
{
    if (uv_is_active((const uv_handle_t *)&run->process) && run->process.pid > 1)
        kill(-run->process.pid, SIGKILL);
}

void run_abandon(struct run *run, bool kill_it)
{
    if (kill_it)
        kill_group(run);
    close_handle(&run->process);
    close_handle(&run->deadline);
    for (size_t i = 0; i < COUNT_OF(run->pipes); i++)
        close_handle(&run->pipes[i]);
}

static void finish(struct run *run)
{
    run_abandon(run, false);
    run->done(run->context, &run->result);
}

static void cut_short(struct run *run, enum run_end end)
{
    run->result.end = end;
    kill_group(run);
}

static struct buf *buffer_of(uv_handle_t *pipe)
{
    struct run *run = pipe->data;
    return pipe == (uv_handle_t *)&run->pipes[STDOUT_FILENO] ? &run->result.output
                                                             : &run->result.errors;
}

/* Returns whether more may be read. */
static bool take_read(uv_handle_t *pipe, ssize_t len)
{
    struct buf *buffer = buffer_of(pipe);
    if (len <= 0)
        return false;
    buf_grew(buffer, (size_t)len);
    if (buffer->len > MAX_RUN_OUTPUT_BYTES)
        cut_short(pipe->data, RUN_OVERFLOWED);
    return buffer->len <= MAX_RUN_OUTPUT_BYTES;
}

static void on_alloc(uv_handle_t *pipe, size_t suggested, uv_buf_t *room)
{
    *room = uv_buf_init(buf_reserve(buffer_of(pipe), READ_BYTES), READ_BYTES);
}

static void on_read(uv_stream_t *pipe, ssize_t len, const uv_buf_t *room)
{
    if (len && !take_read((uv_handle_t *)pipe, len))
        close_handle(pipe);
}

/* The end of the pipe is not waited for: a daemon that the command left may hold it for ever. */
static void drain(uv_handle_t *pipe)
{
    uv_os_fd_t fd;
    if (uv_fileno(pipe, &fd) < 0)
        return;
    while (take_read(pipe, read(fd, buf_reserve(buffer_of(pipe), READ_BYTES), READ_BYTES)))
        continue;
}

static void on_exit_seen(uv_process_t *process, int64_t status, int signal)
{
    struct run *run = process->data;
    run->result.status = signal ? EXIT_SIGNAL_BASE + signal : (int)status;
    drain((uv_handle_t *)&run->pipes[STDOUT_FILENO]);
    drain((uv_handle_t *)&run->pipes[STDERR_FILENO]);
    finish(run);
}

static void on_deadline(uv_timer_t *timer)
{
    struct run *run = timer->data;
    if (run->result.end == RUN_UNSTARTED)
        finish(run);
    else
        cut_short(run, RUN_TIMED_OUT);
}

/* A command that stops reading says why by how it ends. */
static void on_written(uv_write_t *write, int status)
{
    close_handle(write->handle);
}

static int spawn(uv_loop_t *loop, struct run *run, const struct run_options *options)
{
    uv_stdio_container_t streams[COUNT_OF(run->pipes)];
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        uv_pipe_init(loop, &run->pipes[i], false);
        run->pipes[i].data = run;
        streams[i].flags = UV_CREATE_PIPE | (i ? UV_WRITABLE_PIPE : UV_READABLE_PIPE);
        streams[i].data.stream = (uv_stream_t *)&run->pipes[i];
    }
    uv_process_options_t process = {
        .exit_cb = on_exit_seen,
        .file = options->argv[0],
        .args = options->argv,
        .env = options->env,
        .cwd = "/",
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = COUNT_OF(streams),
        .stdio = streams,
    };
    return uv_spawn(loop, &run->process, &process);
}

struct run *run_start(uv_loop_t *loop, const struct run_options *options, run_done_fn *done,
                      void *context)
{
    struct run *run = xmalloc(sizeof *run);
    *run = (struct run){ .input = options->input, .done = done, .context = context };
    descriptors_count(USE_COMMAND, RUN_DESCRIPTORS);
    int status = spawn(loop, run, options);
    uv_timer_init(loop, &run->deadline);
    run->process.data = run->deadline.data = run;
    run->open_handles = 2 + COUNT_OF(run->pipes);
    uv_timer_start(&run->deadline, on_deadline, status < 0 ? 0 : options->limit_ms, 0);
    if (status < 0) {
        run->result = (struct run_result){ .end = RUN_UNSTARTED, .status = status };
        return run;
    }
    uv_buf_t input = { .base = run->input.data, .len = run->input.len };
    uv_write(&run->write, (uv_stream_t *)&run->pipes[STDIN_FILENO], &input, 1, on_written);
    uv_read_start((uv_stream_t *)&run->pipes[STDOUT_FILENO], on_alloc, on_read);
    uv_read_start((uv_stream_t *)&run->pipes[STDERR_FILENO], on_alloc, on_read);
    return run;
}
