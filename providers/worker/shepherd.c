/* The shepherd process: takes orders, watches its task, and tells the worker. */
#include "providers/worker/shepherd.h"

#include "pilotfs/system.h"
#include "providers/worker/brood.h"
#include "providers/worker/scribe.h"
#include "providers/worker/system.h"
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
#include <unistd.h>

#define SIGTERM_PATIENCE_MS 200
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
    struct scribe scribes[OUTPUT_COUNT];
    struct buf orders;
    struct brood brood;
    bool has_task;
};

static void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* If this fails the worker has gone, which the next read shows. */
static void notice_send(struct notice *notice, int fd)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof fd)];
    } control = { .header = { .cmsg_len = CMSG_LEN(sizeof fd),
                              .cmsg_level = SOL_SOCKET,
                              .cmsg_type = SCM_RIGHTS } };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct iovec body = { notice, sizeof *notice };
    struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };
    if (fd >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    sendmsg(SHEPHERD_SOCKET, &message, MSG_NOSIGNAL);
}

/* A pipe goes to the worker at its first byte, so a silent task costs the worker no descriptor. */
static void outputs_hand_over(struct shepherd *shepherd)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct pollfd *watch = &shepherd->watches[WATCH_OUTPUT + stream];
        if (watch->fd < 0 || !(watch->revents & POLLIN))
            continue;
        struct scribe *scribe = &shepherd->scribes[stream];
        if (scribe->path) {
            scribe_read(scribe, watch->fd);
            if (scribe->failure && shepherd->brood.phase == BROOD_RUNNING)
                brood_stop(&shepherd->brood, REASON_EXIT);
        } else {
            notice_send(&(struct notice){ .kind = NOTICE_OUTPUT, .stream = stream }, watch->fd);
            fd_close(&watch->fd);
        }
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

/* A stream that has a scribe is from then on a pipe, as one that is captured. */
static int scribes_open(struct shepherd *shepherd, struct recipe *recipe, struct error *error)
{
    struct scribe *scribes = shepherd->scribes;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        bool is_wanted = recipe->is_shared[stream] && recipe->output_paths[stream];
        int failure = is_wanted ? scribe_open(&scribes[stream], recipe, stream, error) : 0;
        if (failure)
            return failure;
        if (scribes[stream].path)
            recipe->output_paths[stream] = NULL;
    }
    if (!scribes_have_one_file(&scribes[0], &scribes[1]))
        return 0;
    recipe->output_paths[1] = OUTPUT_AS_STDOUT; /* one pipe keeps their order */
    return scribe_close(&scribes[1], error);
}

/* A task whose output was not written has failed, whatever it believes. */
static void scribes_close(struct shepherd *shepherd)
{
    struct notice *end = &shepherd->brood.end;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        if (scribe_close(&shepherd->scribes[stream], &end->detail) == 0)
            continue;
        if (end->outcome.reason == REASON_NONE)
            end->outcome.reason = REASON_EXIT;
        end->outcome.exit = MAX(end->outcome.exit, 1);
    }
}

static void task_begin(struct shepherd *shepherd, struct bytes packed)
{
    struct error error;
    struct recipe recipe = { 0 };
    struct arena arena;
    arena_init(&arena);
    if (!recipe_decode(packed, &recipe, &arena))
        abort(); /* the worker is this same program */
    shepherd->has_task = true;

    int failure = recipe.makes_cwd ? disk_make_dirs(recipe.cwd, 0700) : 0;
    if (failure)
        error_set(&error, -failure, "cannot make %s: %s", recipe.cwd, strerror(-failure));
    if (!failure)
        failure = scribes_open(shepherd, &recipe, &error);
    if (!failure)
        failure = pipes_open(shepherd, &recipe, &error);
    if (failure)
        brood_refuse(&shepherd->brood, failure, &error);
    else
        brood_start(&shepherd->brood, &recipe, shepherd->write_ends);
    arena_free(&arena);
}

static void task_finish(struct shepherd *shepherd)
{
    /* Processes other than the one whose end woke us may have written since. */
    if (poll(&shepherd->watches[WATCH_OUTPUT], OUTPUT_COUNT, 0) > 0)
        outputs_hand_over(shepherd);
    scribes_close(shepherd);
    notice_send(&shepherd->brood.end, -1);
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
    if (shepherd->brood.phase == BROOD_GONE)
        return;
    for (ssize_t i = 0; i < len / (ssize_t)sizeof *signals; i++) {
        shepherd->brood.had_sigcont |= signals[i].ssi_signo == SIGCONT;
        shepherd->brood.had_sigterm |= signals[i].ssi_signo == SIGTERM;
        shepherd->brood.end.was_signalled |= signals[i].ssi_signo != SIGCHLD;
    }
    brood_reap(&shepherd->brood);
}

/* Slurm's SIGTERM follows its SIGCONT, and may reach the worker before it reaches this process. */
static void sigterm_await(struct shepherd *shepherd)
{
    if (shepherd->brood.had_sigcont && !shepherd->brood.had_sigterm &&
        poll(&shepherd->watches[WATCH_SIGNALS], 1, SIGTERM_PATIENCE_MS) > 0)
        signals_read(shepherd);
}

static void order_obey(struct shepherd *shepherd, struct order order, const char *payload)
{
    struct brood *brood = &shepherd->brood;
    if (order.kind != ORDER_RUN && brood->phase == BROOD_GONE)
        return;
    switch (order.kind) {
    case ORDER_RUN:
        task_begin(shepherd, (struct bytes){ payload, order.value });
        break;
    case ORDER_SIGNAL:
        brood_signal(brood, (int)order.value);
        break;
    case ORDER_STOP:
        sigterm_await(shepherd);
        if (brood->phase != BROOD_GONE)
            brood_stop(brood, (enum reason)order.value);
        break;
    case ORDER_KILL:
        brood_kill(brood, (enum reason)order.value);
        break;
    }
}

static void orders_read(struct shepherd *shepherd)
{
    struct buf *orders = &shepherd->orders;
    ssize_t len = read(SHEPHERD_SOCKET, buf_reserve(orders, 64 * KIB), 64 * KIB);
    if (len <= 0) {
        shepherd->watches[WATCH_WORKER].fd = -1;
        order_obey(shepherd, (struct order){ ORDER_KILL, REASON_LOST }, NULL);
        return;
    }
    buf_grew(orders, (size_t)len);
    for (struct order order; orders->len >= sizeof order;) {
        memcpy(&order, orders->data, sizeof order);
        size_t size = sizeof order + (order.kind == ORDER_RUN ? order.value : 0);
        if (orders->len < size)
            return;
        order_obey(shepherd, order, orders->data + sizeof order);
        buf_drop_front(orders, size);
    }
}

static int timeout_ms(const struct brood *brood)
{
    if (brood->phase == BROOD_GONE || brood->due_ms == NEVER_MS)
        return -1;
    int64_t left_ms = brood->due_ms - clock_read_ms(CLOCK_MONOTONIC);
    return (int)MIN(MAX(left_ms, 0), INT_MAX);
}

static void shepherd_turn(struct shepherd *shepherd)
{
    if (poll(shepherd->watches, WATCH_COUNT, timeout_ms(&shepherd->brood)) < 0)
        return;
    outputs_hand_over(shepherd);
    if (shepherd->watches[WATCH_SIGNALS].revents)
        signals_read(shepherd);
    if (shepherd->watches[WATCH_WORKER].revents)
        orders_read(shepherd);
    if (timeout_ms(&shepherd->brood) == 0)
        brood_tick(&shepherd->brood);
    if (shepherd->has_task && shepherd->brood.phase == BROOD_GONE)
        task_finish(shepherd);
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
        .brood.failure = mmap(NULL, sizeof(struct spawn_failure), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0),
    };
    if (shepherd.watches[WATCH_SIGNALS].fd < 0 || shepherd.brood.failure == MAP_FAILED) {
        perror(SHEPHERD_NAME);
        return 1;
    }
    notice_send(&(struct notice){ .kind = NOTICE_READY }, -1);
    const int *worker = &shepherd.watches[WATCH_WORKER].fd;
    while (shepherd.has_task || (*worker >= 0 && !shepherd.brood.end.is_spent))
        shepherd_turn(&shepherd);
    if (*worker < 0)
        folder_remove(scratch);
    buf_free(&shepherd.orders);
    return 0;
}
