/*
 * The relay runs on a login node that the mount reaches by ssh. Workers dial it as they would the
 * mount, and it passes their bytes, still encrypted, over its stdin and stdout.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uthash.h>

#include "pilotfs/system.h"
#include "providers/link/connection.h"

#define MAX_BACKLOG_BYTES ((size_t)2 * MIB) /* toward the mount; past it, workers wait */
#define RESUME_MS 5

struct relay_caller {
    uint32_t id;
    struct relay_server *server;
    struct stream *stream;
    bool is_admitted;
    size_t heard_bytes;
    UT_hash_handle hh;
};

struct relay_server {
    uv_loop_t loop;
    uv_timer_t resumer;
    struct connection *tunnel; /* NULL once it has ended */
    struct listener *listener;
    struct work_queue *queue;
    char *spool_dir;
    struct relay_caller *callers;
    uint32_t callers_taken;
    size_t stranger_count;
    int status;
};

static void server_send(struct relay_server *server, const struct parcel *parcel)
{
    parcel_add_frame(parcel, connection_outbox(server->tunnel));
}

/* ---- Workers ---- */

static void caller_free(struct relay_caller *caller)
{
    caller->server->stranger_count -= !caller->is_admitted;
    stream_finish(caller->stream);
    HASH_DEL(caller->server->callers, caller);
    free(caller);
}

/* Until the mount has admitted it, a caller is heard for no more than the opening takes. */
static void caller_pace(struct relay_caller *caller)
{
    bool must_prove = !caller->is_admitted && caller->heard_bytes > CHANNEL_OPENING_BYTES;
    stream_set_paused(caller->stream, must_prove);
}

static void on_resume(uv_timer_t *resumer)
{
    struct relay_server *server = resumer->data;
    if (connection_backlog(server->tunnel) > MAX_BACKLOG_BYTES / 2)
        return;
    uv_timer_stop(resumer);
    for (struct relay_caller *caller = server->callers; caller; caller = caller->hh.next)
        caller_pace(caller);
}

static void on_caller_data(void *context, struct bytes data)
{
    struct relay_caller *caller = context;
    struct relay_server *server = caller->server;
    server_send(server,
                &(struct parcel){ .kind = PARCEL_DATA, .stream = caller->id, .data = data });
    caller->heard_bytes += data.len;
    caller_pace(caller);
    if (connection_backlog(server->tunnel) <= MAX_BACKLOG_BYTES)
        return;
    stream_set_paused(caller->stream, true);
    if (!uv_is_active((uv_handle_t *)&server->resumer))
        uv_timer_start(&server->resumer, on_resume, RESUME_MS, RESUME_MS);
}

static void on_caller_ended(void *context, int code)
{
    struct relay_caller *caller = context;
    server_send(caller->server, &(struct parcel){ .kind = PARCEL_CLOSE, .stream = caller->id });
    caller_free(caller);
}

static const struct stream_events caller_events = { on_caller_data, on_caller_ended };

/* The mount drops the oldest strangers. The bound here is for the time that it takes to say so. */
static void on_call(void *context, int fd)
{
    struct relay_server *server = context;
    if (server->stranger_count >= (size_t)2 * MAX_STRANGERS) {
        close(fd);
        return;
    }
    struct relay_caller *caller = xmalloc(sizeof *caller);
    *caller = (struct relay_caller){ .id = ++server->callers_taken, .server = server };
    caller->stream = stream_open(&server->loop, fd, &caller_events, caller);
    HASH_ADD(hh, server->callers, id, sizeof caller->id, caller);
    server->stranger_count++;
    server_send(server, &(struct parcel){ .kind = PARCEL_OPEN, .stream = caller->id });
}

/* ---- Setting up ---- */

/* Workers start in other directories, so the join file names its spools absolutely. */
static int spool_dir_make(struct relay_server *server, const char *join_path, struct error *error)
{
    char *path = xasprintf("%s.spool", join_path);
    int result = disk_make_dirs(path, 0700);
    if (result == 0 && !(server->spool_dir = realpath(path, NULL)))
        result = -errno;
    if (result < 0)
        error_set(error, -result, "cannot make %s: %s", path, strerror(-result));
    free(path);
    return result;
}

static int join_write(struct relay_server *server, const struct parcel *setup, struct error *error)
{
    struct join join = { .site = xstrdup(setup->site), .spool_dir = xstrdup(server->spool_dir) };
    struct buf text = { 0 };
    memcpy(&join.key, setup->data.data, sizeof join.key);
    listener_add_addresses(server->listener, &join.addresses);
    join_format(&join, &text);
    int result = disk_replace_file(setup->join_path, buf_bytes(&text));
    if (result < 0)
        error_set(error, -result, "cannot write %s: %s", setup->join_path, strerror(-result));
    buf_free(&text);
    join_free(&join);
    return result;
}

static int server_set_up(struct relay_server *server, const struct parcel *setup,
                         struct error *error)
{
    struct address loopback = {
        .v4 = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) },
        .len = sizeof loopback.v4,
    };
    struct address address = setup->loopback_only ? loopback : listener_any_address();
    int result = spool_dir_make(server, setup->join_path, error);
    if (result == 0)
        result = listener_open(&server->loop, &address, on_call, server, &server->listener, error);
    if (result == 0)
        result = join_write(server, setup, error);
    if (result == 0)
        server_send(server, &(struct parcel){ .kind = PARCEL_READY });
    return result;
}

/* ---- The mount ---- */

static void server_stop(struct relay_server *server, const char *failure)
{
    if (failure) {
        fprintf(stderr, "pilotfs-worker: %s\n", failure);
        server->status = EXIT_FAILURE;
    }
    if (server->tunnel)
        connection_close(server->tunnel);
    struct relay_caller *caller, *next;
    HASH_ITER(hh, server->callers, caller, next)
        caller_free(caller);
    listener_close(server->listener);
    work_queue_close(server->queue);
    uv_close((uv_handle_t *)&server->resumer, NULL);
}

static void on_spool_answer(void *server, const struct spool_answer *answer)
{
    server_send(server, &(struct parcel){ .kind = PARCEL_ANSWER, .answer = *answer });
}

static void caller_take(struct relay_caller *caller, const struct parcel *parcel)
{
    if (parcel->kind == PARCEL_DATA) {
        stream_write(caller->stream, parcel->data);
    } else if (parcel->kind == PARCEL_CLOSE) {
        caller_free(caller);
    } else if (parcel->kind == PARCEL_ADMIT && !caller->is_admitted) {
        caller->is_admitted = true;
        caller->server->stranger_count--;
        caller_pace(caller);
    }
}

static void on_frame(void *context, struct bytes frame)
{
    struct relay_server *server = context;
    struct parcel parcel;
    struct error error;
    struct relay_caller *caller;
    struct arena arena;
    arena_init(&arena);
    bool awaits_setup = !server->listener;
    if (!parcel_unpack(frame, &parcel, &arena) || awaits_setup != (parcel.kind == PARCEL_SETUP)) {
        server_stop(server, "the mount sent a malformed message");
    } else if (awaits_setup) {
        if (server_set_up(server, &parcel, &error) < 0)
            server_stop(server, error.text);
    } else if (parcel.kind == PARCEL_QUESTION) {
        spool_ask(server->queue, server->spool_dir, &parcel.question, on_spool_answer, server);
    } else {
        HASH_FIND(hh, server->callers, &parcel.stream, sizeof parcel.stream, caller);
        if (caller)
            caller_take(caller, &parcel);
    }
    arena_free(&arena);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct relay_server *server = context;
    struct error error;
    server->tunnel = NULL;
    error_set(&error, end->code, "lost the mount: %s", end->why);
    server_stop(server, end->code == EPIPE ? NULL : error.text);
}

static const struct connection_events tunnel_events = { .frame = on_frame, .ended = on_ended };

static bool is_pipe_or_socket(int fd)
{
    struct stat facts;
    return fstat(fd, &facts) == 0 && (S_ISFIFO(facts.st_mode) || S_ISSOCK(facts.st_mode));
}

int relay_main(void)
{
    struct relay_server server = { .status = EXIT_SUCCESS };
    if (!is_pipe_or_socket(STDIN_FILENO) || !is_pipe_or_socket(STDOUT_FILENO)) {
        fputs("pilotfs-worker: --relay is started by a mount, through ssh with no terminal\n",
              stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    if (uv_loop_init(&server.loop) < 0) {
        fputs("pilotfs-worker: the relay is out of descriptors\n", stderr);
        return EXIT_FAILURE;
    }
    uv_timer_init(&server.loop, &server.resumer);
    server.resumer.data = &server;
    server.queue = work_queue_open(&server.loop);
    struct connection_options options = {
        .kind = CHANNEL_TUNNEL,
        .read_fd = STDIN_FILENO,
        .write_fd = STDOUT_FILENO,
        .patience_ms = TUNNEL_PATIENCE_MS,
    };
    server.tunnel = connection_open(&server.loop, &options, &tunnel_events, &server);
    uv_run(&server.loop, UV_RUN_DEFAULT);
    uv_loop_close(&server.loop);
    free(server.spool_dir);
    return server.status;
}
