/* The shepherd process: takes orders, watches its task, and tells the worker. */
#include "providers/worker/shepherd.h"
#include "pilotfs/system.h"
#include "providers/stage/stage.h"
#include "providers/worker/machine.h"
#include "schema/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Shared output files ---- */

#define MAX_LINE_BYTES MIB

/*
 * Copies one of a task's streams, in whole lines, to a file that other tasks write too. The task
 * has only a pipe, so not even its `>/dev/stdout` can empty the file. Zero is closed.
 */
struct shared_output {
    char *path;
    int file;
    struct buf line; /* the start of one whose end has not come */
    int failure;     /* the first, as a negative errno */
};

/* /dev/stdout and the like would be the shepherd's own, which may be a plain file. */
bool path_is_special(const char *path)
{
    struct stat facts;
    return text_starts(path, "/dev/std") || text_starts(path, "/dev/fd/") ||
           text_starts(path, "/proc/") || (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode));
}

static void shared_output_write(struct shared_output *output, size_t len)
{
    if (!output->failure) {
        shared_file_take(output->file);
        output->failure = fd_write_all(output->file, (struct bytes){ output->line.data, len });
        shared_file_release(output->file);
    }
    buf_drop_front(&output->line, len);
}

/* Fails if any output could not be written. */
static int shared_output_close(struct shared_output *output, struct error *error)
{
    if (!output->path)
        return 0;
    if (output->line.len)
        shared_output_write(output, output->line.len);
    int failure = close(output->file) < 0 && !output->failure ? -errno : output->failure;
    if (failure)
        error_set(error, -failure, "cannot write %s: %s", output->path, strerror(-failure));
    free(output->path);
    buf_free(&output->line);
    *output = (struct shared_output){ 0 };
    return failure;
}

/* Leaves it closed if the path is a device or a named pipe, which the task opens for itself. */
static int shared_output_open(struct shared_output *output, const struct recipe *recipe, int stream,
                              struct error *error)
{
    const char *name = recipe->output_paths[stream];
    if (access(recipe->cwd, X_OK) < 0) /* else it would be made, as a folder of the file's */
        return error_set(error, errno, "cannot enter %s: %s", recipe->cwd, strerror(errno));
    char *path = *name == '/' ? xstrdup(name) : xasprintf("%s/%s", recipe->cwd, name);
    bool is_special = path_is_special(path);
    int file = is_special ? 0 : file_open_with_folders(path, SHARED_FILE_FLAGS);
    if (is_special || file < 0) {
        free(path);
        return is_special ? 0
                          : error_set(error, -file, "cannot open %s for %s: %s", name,
                                      stream ? "stderr" : "stdout", strerror(-file));
    }
    *output = (struct shared_output){ .path = path, .file = file };
    if (!recipe->append) {
        shared_file_take(file);
        output->failure = shared_file_begin(file, AT_FDCWD, path, &recipe->run);
        shared_file_release(file);
    }
    return output->failure ? shared_output_close(output, error) : 0;
}

static bool shared_outputs_have_one_file(const struct shared_output *a,
                                         const struct shared_output *b)
{
    struct stat one, other;
    return a->path && b->path && fstat(a->file, &one) == 0 && fstat(b->file, &other) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* Takes all that is in the pipe now. */
static void shared_output_read(struct shared_output *output, int pipe, struct output_end *end)
{
    struct buf *line = &output->line;
    int waiting = 0;
    ioctl(pipe, FIONREAD, &waiting);
    char *fresh = buf_reserve(line, (size_t)waiting);
    ssize_t got = read(pipe, fresh, (size_t)waiting);
    if (got <= 0)
        return;
    buf_grew(line, (size_t)got);
    output_end_note(end, (struct bytes){ fresh, (size_t)got });
    const char *newline = memrchr(fresh, '\n', (size_t)got);
    if (newline)
        shared_output_write(output, (size_t)(newline + 1 - line->data));
    else if (line->len >= MAX_LINE_BYTES)
        shared_output_write(output, line->len);
}

/* ---- The shepherd ---- */

#define SIGTERM_PATIENCE_MS 200
#define HOLD_MS 20
#define OOM_SCORE_PATH "/proc/self/oom_score_adj"

enum {
    WATCH_SIGNALS,
    WATCH_WORKER,
    WATCH_OUTPUT,
    WATCH_COUNT = WATCH_OUTPUT + OUTPUT_COUNT
};

struct shepherd {
    struct pollfd watches[WATCH_COUNT]; /* fd is -1 for one that is closed */
    int write_ends[OUTPUT_COUNT];       /* kept, so that the task's exit is one wakeup, not two */
    struct shared_output outputs[OUTPUT_COUNT];
    struct buf held[OUTPUT_COUNT]; /* read from a pipe that the worker does not have yet */
    int64_t hold_ends_ms;          /* or NEVER_MS */
    struct buf orders;
    struct arena arena; /* of the latest recipe */
    struct words env;   /* likewise */
    mode_t umask;
    struct process_tree tree;
    struct creations creations;
    struct last_words last_words;
    bool has_task;
};

static void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* If this fails the worker has gone, which the next read shows. */
static void notice_send(struct shepherd *shepherd, struct shepherd_notice *notice, int fd)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof fd)];
    } control = { .header = { .cmsg_len = CMSG_LEN(sizeof fd),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS } };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct iovec parts[1 + OUTPUT_COUNT] = { { notice, sizeof *notice } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT_OF(parts) };
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct buf *held = &shepherd->held[stream];
        notice->held_bytes[stream] = (uint32_t)held->len;
        parts[1 + stream] = (struct iovec){ held->data, held->len };
    }
    if (fd >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    sendmsg(SHEPHERD_SOCKET, &message, MSG_NOSIGNAL);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        buf_clear(&shepherd->held[stream]);
    shepherd->hold_ends_ms = NEVER_MS;
}

static void pipe_hand_over(struct shepherd *shepherd, int stream)
{
    int *pipe = &shepherd->watches[WATCH_OUTPUT + stream].fd;
    notice_send(shepherd, &(struct shepherd_notice){ .kind = NOTICE_OUTPUT, .stream = stream },
                *pipe);
    fd_close(pipe);
}

static void holds_end(struct shepherd *shepherd)
{
    const bool was_written[] = { shepherd->held[0].len, shepherd->held[1].len };
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        if (was_written[stream])
            pipe_hand_over(shepherd, stream);
}

/* A task that writes little and ends soon costs the worker no descriptor, and only one wakeup. */
static void output_hold(struct shepherd *shepherd, int stream)
{
    struct buf *held = &shepherd->held[stream];
    size_t room = MAX_HELD_BYTES - held->len;
    ssize_t got = read(shepherd->watches[WATCH_OUTPUT + stream].fd, buf_reserve(held, room), room);
    if (got <= 0)
        return;
    buf_grew(held, (size_t)got);
    if (held->len == MAX_HELD_BYTES)
        pipe_hand_over(shepherd, stream);
    else if (shepherd->hold_ends_ms == NEVER_MS)
        shepherd->hold_ends_ms = clock_read_ms(CLOCK_MONOTONIC) + HOLD_MS;
}

static void outputs_read(struct shepherd *shepherd)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct pollfd *watch = &shepherd->watches[WATCH_OUTPUT + stream];
        if (watch->fd < 0 || !(watch->revents & POLLIN))
            continue;
        struct shared_output *output = &shepherd->outputs[stream];
        if (!output->path) {
            output_hold(shepherd, stream);
            continue;
        }
        shared_output_read(output, watch->fd, &shepherd->last_words.streams[stream]);
        if (output->failure && shepherd->tree.phase == TREE_RUNNING)
            process_tree_stop(&shepherd->tree, REASON_EXIT);
    }
}

/* Each task gets new pipes: a process that an earlier one passed them to could still write. */
static int pipes_open(struct shepherd *shepherd, const struct recipe *recipe, struct error *error)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        int ends[2] = { -1, -1 };
        if (!recipe->output_paths[stream] && pipe2(ends, O_CLOEXEC) < 0)
            return error_set(error, errno, "cannot make a pipe: %s", strerror(errno));
        shepherd->watches[WATCH_OUTPUT + stream].fd = ends[0];
        shepherd->write_ends[stream] = ends[1];
    }
    return 0;
}

/* A stream that goes to a shared file becomes a pipe, like one that is captured. */
static int shared_outputs_open(struct shepherd *shepherd, struct recipe *recipe,
                               struct error *error)
{
    struct shared_output *outputs = shepherd->outputs;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        bool is_wanted = recipe->is_shared[stream] && recipe->output_paths[stream];
        int failure = is_wanted ? shared_output_open(&outputs[stream], recipe, stream, error) : 0;
        if (failure)
            return failure;
        if (outputs[stream].path)
            recipe->output_paths[stream] = NULL;
    }
    if (!shared_outputs_have_one_file(&outputs[0], &outputs[1]))
        return 0;
    recipe->output_paths[1] = OUTPUT_AS_STDOUT; /* one pipe keeps their order */
    return shared_output_close(&outputs[1], error);
}

/* A task whose output was not written has failed, whatever its exit code. */
static void shared_outputs_close(struct shepherd *shepherd)
{
    struct shepherd_notice *end = &shepherd->tree.end;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        if (shared_output_close(&shepherd->outputs[stream], &end->detail) == 0)
            continue;
        if (end->outcome.reason == REASON_NONE || end->outcome.reason == REASON_CHECKPOINT)
            end->outcome.reason = REASON_EXIT;
        end->outcome.exit = MAX(end->outcome.exit, 1);
    }
}

static void task_begin(struct shepherd *shepherd, struct bytes packed)
{
    struct error error;
    struct recipe recipe = { 0 };
    arena_free(&shepherd->arena);
    if (!recipe_decode(packed, &recipe, &shepherd->arena))
        abort(); /* the worker is this same program */
    shepherd->has_task = true;
    shepherd->env.count = 0;
    env_unpack(recipe.packed_env, &shepherd->env);
    recipe.env = shepherd->env;
    if (recipe.umask != shepherd->umask)
        umask(shepherd->umask = recipe.umask);
    creations_watch(&shepherd->creations, &recipe);

    int failure = recipe.makes_cwd ? disk_make_dirs(recipe.cwd, 0700) : 0;
    if (failure)
        error_set(&error, -failure, "cannot make %s: %s", recipe.cwd, strerror(-failure));
    if (!failure)
        failure = shared_outputs_open(shepherd, &recipe, &error);
    if (!failure)
        failure = pipes_open(shepherd, &recipe, &error);
    last_words_watch(&shepherd->last_words, &recipe);
    if (failure)
        process_tree_refuse(&shepherd->tree, failure, &error);
    else
        process_tree_start(&shepherd->tree, &recipe, shepherd->write_ends);
}

static void task_finish(struct shepherd *shepherd)
{
    /* Processes other than the one whose end woke us may have written since. */
    if (poll(&shepherd->watches[WATCH_OUTPUT], OUTPUT_COUNT, 0) > 0)
        outputs_read(shepherd);
    shared_outputs_close(shepherd);
    creations_check(&shepherd->creations, &shepherd->tree.end);
    last_words_tell(&shepherd->last_words, &shepherd->tree.end);
    notice_send(shepherd, &shepherd->tree.end, -1);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        fd_close(&shepherd->watches[WATCH_OUTPUT + stream].fd);
        fd_close(&shepherd->write_ends[stream]);
    }
    shepherd->has_task = false;
}

static void signals_read(struct shepherd *shepherd)
{
    struct signalfd_siginfo signals[4];
    ssize_t len = read(shepherd->watches[WATCH_SIGNALS].fd, signals, sizeof signals);
    if (shepherd->tree.phase == TREE_GONE)
        return;
    for (ssize_t i = 0; i < len / (ssize_t)sizeof *signals; i++) {
        shepherd->tree.had_sigcont |= signals[i].ssi_signo == SIGCONT;
        shepherd->tree.had_sigterm |= signals[i].ssi_signo == SIGTERM;
        shepherd->tree.end.was_signalled |= signals[i].ssi_signo != SIGCHLD;
    }
    process_tree_reap(&shepherd->tree);
}

/* Slurm's SIGTERM follows its SIGCONT, and may reach the worker before it reaches this process. */
static void sigterm_await(struct shepherd *shepherd)
{
    if (shepherd->tree.had_sigcont && !shepherd->tree.had_sigterm &&
        poll(&shepherd->watches[WATCH_SIGNALS], 1, SIGTERM_PATIENCE_MS) > 0)
        signals_read(shepherd);
}

static void order_obey(struct shepherd *shepherd, struct shepherd_order order, const char *payload)
{
    struct process_tree *tree = &shepherd->tree;
    if (order.kind != ORDER_RUN && tree->phase == TREE_GONE)
        return;
    switch (order.kind) {
    case ORDER_RUN:
        task_begin(shepherd, (struct bytes){ payload, order.value });
        break;
    case ORDER_SIGNAL:
        process_tree_signal(tree, (int)(order.value % SIGNAL_SCOPE_STEP),
                            order.value / SIGNAL_SCOPE_STEP);
        break;
    case ORDER_STOP:
        sigterm_await(shepherd);
        if (tree->phase != TREE_GONE)
            process_tree_stop(tree, (enum reason)order.value);
        break;
    case ORDER_CHECKPOINT:
        sigterm_await(shepherd);
        if (tree->phase != TREE_GONE)
            process_tree_checkpoint(tree, (enum reason)order.value);
        break;
    case ORDER_KILL:
        process_tree_kill(tree, (enum reason)order.value);
        break;
    }
}

static void orders_read(struct shepherd *shepherd)
{
    struct buf *orders = &shepherd->orders;
    ssize_t len = read(SHEPHERD_SOCKET, buf_reserve(orders, 64 * KIB), 64 * KIB);
    if (len <= 0) {
        shepherd->watches[WATCH_WORKER].fd = -1;
        order_obey(shepherd, (struct shepherd_order){ ORDER_KILL, REASON_LOST }, NULL);
        return;
    }
    buf_grew(orders, (size_t)len);
    for (struct shepherd_order order; orders->len >= sizeof order;) {
        memcpy(&order, orders->data, sizeof order);
        size_t size = sizeof order + (order.kind == ORDER_RUN ? order.value : 0);
        if (orders->len < size)
            return;
        order_obey(shepherd, order, orders->data + sizeof order);
        buf_drop_front(orders, size);
    }
}

static int64_t tree_due_ms(const struct process_tree *tree)
{
    return tree->phase == TREE_GONE ? NEVER_MS : tree->due_ms;
}

static int timeout_ms(int64_t due_ms)
{
    if (due_ms == NEVER_MS)
        return -1;
    int64_t left_ms = due_ms - clock_read_ms(CLOCK_MONOTONIC);
    return (int)MIN(MAX(left_ms, 0), INT_MAX);
}

static void shepherd_turn(struct shepherd *shepherd)
{
    int64_t due_ms = MIN(tree_due_ms(&shepherd->tree), shepherd->hold_ends_ms);
    if (poll(shepherd->watches, WATCH_COUNT, timeout_ms(due_ms)) < 0)
        return;
    outputs_read(shepherd);
    if (shepherd->watches[WATCH_SIGNALS].revents)
        signals_read(shepherd);
    if (shepherd->watches[WATCH_WORKER].revents)
        orders_read(shepherd);
    if (timeout_ms(tree_due_ms(&shepherd->tree)) == 0)
        process_tree_tick(&shepherd->tree);
    if (shepherd->has_task && shepherd->tree.phase == TREE_GONE)
        task_finish(shepherd);
    else if (timeout_ms(shepherd->hold_ends_ms) == 0)
        holds_end(shepherd);
}

/* Tasks inherit all of this but the subreaping. */
static void process_prepare(void)
{
    prctl(PR_SET_NAME, SHEPHERD_NAME);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    fcntl(SHEPHERD_SOCKET, F_SETFD, FD_CLOEXEC);
    /* When memory runs out, the kernel is to take a task and not the worker. */
    char score[16];
    if (file_head_read(OOM_SCORE_PATH, score, sizeof score) < 0 || strtol(score, NULL, 10) < 500)
        file_create(OOM_SCORE_PATH, bytes_of("500"), 0);
    /* A task that prompts must fail, not stop. setsid would hide it from PBS's accounting. */
    int terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0)
        ioctl(terminal, TIOCNOTTY);
    fd_close(&terminal);
}

/*
 * Every signal is blocked: only the worker ends a shepherd. Slurm sends SIGCONT and then SIGTERM
 * to all of a job's processes, so either warns that the task's end may not be its own doing.
 */
static int signals_open(void)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGCONT);
    sigaddset(&wanted, SIGTERM);
    return signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
}

int shepherd_main(const char *scratch)
{
    process_prepare();
    struct shepherd shepherd = {
        .watches = { { signals_open(), POLLIN, 0 },
                     { SHEPHERD_SOCKET, POLLIN, 0 },
                     { -1, POLLIN, 0 },
                     { -1, POLLIN, 0 } },
        .write_ends = { -1, -1 },
        .umask = (mode_t)-1,
        .tree.failure = mmap(NULL, sizeof(struct spawn_failure), PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0),
    };
    if (shepherd.watches[WATCH_SIGNALS].fd < 0 || shepherd.tree.failure == MAP_FAILED) {
        perror(SHEPHERD_NAME);
        return 1;
    }
    notice_send(&shepherd, &(struct shepherd_notice){ .kind = NOTICE_READY }, -1);
    const int *worker = &shepherd.watches[WATCH_WORKER].fd;
    while (shepherd.has_task || (*worker >= 0 && !shepherd.tree.end.is_last))
        shepherd_turn(&shepherd);
    if (*worker < 0)
        folder_remove(scratch);
    buf_free(&shepherd.orders);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        buf_free(&shepherd.held[stream]);
    arena_free(&shepherd.arena);
    free(shepherd.env.items);
    return 0;
}
