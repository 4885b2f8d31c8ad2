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

#include "providers/link/join.h"
#include "providers/link/listener.h"
#include "providers/link/spool.h"
#include "providers/link/stream.h"
#include "providers/link/tunnel.h"
#include "sched/base/disk.h"

#define MAX_BACKLOG_BYTES ((size_t)2 * MIB) /* toward the mount; past it, workers wait */
#define RESUME_MS 5

struct caller {
    uint32_t id;
    struct switchboard *board;
    struct stream *stream;
    bool is_admitted;
    size_t heard_bytes;
    UT_hash_handle hh;
};

struct switchboard {
    uv_loop_t loop;
    uv_timer_t resumer;
    struct connection *tunnel; /* NULL once it has ended */
    struct listener *listener;
    struct lane *lane;
    char *spool_dir;
    struct caller *callers;
    uint32_t callers_taken;
    size_t stranger_count;
    int status;
};

/* ---- Workers ---- */

static void caller_free(struct caller *caller)
{
    caller->board->stranger_count -= !caller->is_admitted;
    stream_finish(caller->stream);
    HASH_DEL(caller->board->callers, caller);
    free(caller);
}

/* Until the mount has admitted it, a caller is heard for no more than the opening takes. */
static void caller_pace(struct caller *caller)
{
    bool must_prove = !caller->is_admitted && caller->heard_bytes > CHANNEL_OPENING_BYTES;
    stream_set_paused(caller->stream, must_prove);
}

static void on_resume(uv_timer_t *resumer)
{
    struct switchboard *board = resumer->data;
    if (connection_backlog(board->tunnel) > MAX_BACKLOG_BYTES / 2)
        return;
    uv_timer_stop(resumer);
    for (struct caller *caller = board->callers; caller; caller = caller->hh.next)
        caller_pace(caller);
}

static void on_caller_data(void *context, struct bytes data)
{
    struct caller *caller = context;
    struct switchboard *board = caller->board;
    tunnel_send(board->tunnel,
                &(struct parcel){ .kind = PARCEL_DATA, .stream = caller->id, .data = data });
    caller->heard_bytes += data.len;
    caller_pace(caller);
    if (connection_backlog(board->tunnel) <= MAX_BACKLOG_BYTES)
        return;
    stream_set_paused(caller->stream, true);
    if (!uv_is_active((uv_handle_t *)&board->resumer))
        uv_timer_start(&board->resumer, on_resume, RESUME_MS, RESUME_MS);
}

static void on_caller_ended(void *context, int code)
{
    struct caller *caller = context;
    tunnel_send(caller->board->tunnel,
                &(struct parcel){ .kind = PARCEL_CLOSE, .stream = caller->id });
    caller_free(caller);
}

static const struct stream_events caller_events = { on_caller_data, on_caller_ended };

/* The mount drops the oldest strangers. The bound here is for the time that it takes to say so. */
static void on_call(void *context, int fd)
{
    struct switchboard *board = context;
    if (board->stranger_count >= (size_t)2 * MAX_STRANGERS) {
        close(fd);
        return;
    }
    struct caller *caller = xmalloc(sizeof *caller);
    *caller = (struct caller){ .id = ++board->callers_taken, .board = board };
    caller->stream = stream_open(&board->loop, fd, &caller_events, caller);
    HASH_ADD(hh, board->callers, id, sizeof caller->id, caller);
    board->stranger_count++;
    tunnel_send(board->tunnel, &(struct parcel){ .kind = PARCEL_OPEN, .stream = caller->id });
}

/* ---- Setting up ---- */

/* Workers start in other directories, so the join file names its spools absolutely. */
static int spool_dir_make(struct switchboard *board, const char *join_path, struct error *error)
{
    char *path = xasprintf("%s.spool", join_path);
    int result = disk_make_dirs(path, 0700);
    if (result == 0 && !(board->spool_dir = realpath(path, NULL)))
        result = -errno;
    if (result < 0)
        error_set(error, -result, "cannot make %s: %s", path, strerror(-result));
    free(path);
    return result;
}

static int join_write(struct switchboard *board, const struct parcel *setup, struct error *error)
{
    struct join join = { .site = xstrdup(setup->site), .spool_dir = xstrdup(board->spool_dir) };
    struct buf text = { 0 };
    memcpy(&join.key, setup->data.data, sizeof join.key);
    listener_add_addresses(board->listener, &join.addresses);
    join_format(&join, &text);
    int result = disk_replace_file(setup->join_path, buf_bytes(&text));
    if (result < 0)
        error_set(error, -result, "cannot write %s: %s", setup->join_path, strerror(-result));
    buf_free(&text);
    join_free(&join);
    return result;
}

static int board_set_up(struct switchboard *board, const struct parcel *setup, struct error *error)
{
    struct address loopback = {
        .v4 = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) },
        .len = sizeof loopback.v4,
    };
    struct address address = setup->loopback_only ? loopback : listener_any_address();
    int result = spool_dir_make(board, setup->join_path, error);
    if (result == 0)
        result = listener_open(&board->loop, &address, on_call, board, &board->listener, error);
    if (result == 0)
        result = join_write(board, setup, error);
    if (result == 0)
        tunnel_send(board->tunnel, &(struct parcel){ .kind = PARCEL_READY });
    return result;
}

/* ---- The mount ---- */

static void board_stop(struct switchboard *board, const char *failure)
{
    if (failure) {
        fprintf(stderr, "pilotfs-worker: %s\n", failure);
        board->status = EXIT_FAILURE;
    }
    if (board->tunnel)
        connection_close(board->tunnel);
    struct caller *caller, *next;
    HASH_ITER(hh, board->callers, caller, next)
        caller_free(caller);
    listener_close(board->listener);
    lane_close(board->lane);
    uv_close((uv_handle_t *)&board->resumer, NULL);
}

static void on_spool_answer(void *context, struct bytes answer)
{
    struct switchboard *board = context;
    tunnel_send(board->tunnel, &(struct parcel){ .kind = PARCEL_SPOOL, .data = answer });
}

static void caller_take(struct caller *caller, const struct parcel *parcel)
{
    if (parcel->kind == PARCEL_DATA) {
        stream_write(caller->stream, parcel->data);
    } else if (parcel->kind == PARCEL_CLOSE) {
        caller_free(caller);
    } else if (parcel->kind == PARCEL_ADMIT && !caller->is_admitted) {
        caller->is_admitted = true;
        caller->board->stranger_count--;
        caller_pace(caller);
    }
}

static void on_frame(void *context, struct bytes frame)
{
    struct switchboard *board = context;
    struct parcel parcel;
    struct error error;
    struct caller *caller;
    bool awaits_setup = !board->listener;
    if (!parcel_unpack(frame, &parcel) || awaits_setup != (parcel.kind == PARCEL_SETUP)) {
        board_stop(board, "the mount sent a malformed message");
    } else if (awaits_setup) {
        if (board_set_up(board, &parcel, &error) < 0)
            board_stop(board, error.text);
    } else if (parcel.kind == PARCEL_SPOOL) {
        spool_ask(board->lane, board->spool_dir, parcel.data, on_spool_answer, board);
    } else {
        HASH_FIND(hh, board->callers, &parcel.stream, sizeof parcel.stream, caller);
        if (caller)
            caller_take(caller, &parcel);
    }
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct switchboard *board = context;
    struct error error;
    board->tunnel = NULL;
    error_set(&error, end->code, "lost the mount: %s", end->why);
    board_stop(board, end->code == EPIPE ? NULL : error.text);
}

static const struct connection_events tunnel_events = { .frame = on_frame, .ended = on_ended };

static bool is_pipe_or_socket(int fd)
{
    struct stat facts;
    return fstat(fd, &facts) == 0 && (S_ISFIFO(facts.st_mode) || S_ISSOCK(facts.st_mode));
}

int relay_main(void)
{
    struct switchboard board = { .status = EXIT_SUCCESS };
    if (!is_pipe_or_socket(STDIN_FILENO) || !is_pipe_or_socket(STDOUT_FILENO)) {
        fputs("pilotfs-worker: --relay is started by a mount, through ssh with no terminal\n",
              stderr);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    if (uv_loop_init(&board.loop) < 0) {
        fputs("pilotfs-worker: the relay is out of descriptors\n", stderr);
        return EXIT_FAILURE;
    }
    uv_timer_init(&board.loop, &board.resumer);
    board.resumer.data = &board;
    board.lane = lane_open(&board.loop);
    struct connection_options options = {
        .kind = CHANNEL_TUNNEL,
        .read_fd = STDIN_FILENO,
        .write_fd = STDOUT_FILENO,
        .patience_ms = TUNNEL_PATIENCE_MS,
    };
    board.tunnel = connection_open(&board.loop, &options, &tunnel_events, &board);
    uv_run(&board.loop, UV_RUN_DEFAULT);
    uv_loop_close(&board.loop);
    free(board.spool_dir);
    return board.status;
}
