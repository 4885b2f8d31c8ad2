/* The worker's shepherds: one is started when all are busy, and kept until the worker leaves. */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"
#include "schema/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- How many tasks the worker's limits can carry at once ---- */

/*
 * A task that starts with no room to fork fails with bash's "fork: retry", and that would count as
 * its own failure. So it must not start.
 */
#define SLOT_PROCESSES 6 /* a shepherd, a shell, and a pipeline or a few levels of scripts */
#define SLOT_DESCRIPTORS (1 + OUTPUT_COUNT)
#define OWN_DESCRIPTORS 40 /* the loop, the link, staging, /proc and a spool */
#define OWN_THREADS 10     /* the loop, libuv's pool and staging */

static int64_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? (int64_t)MIN(limit.rlim_cur, INT32_MAX) : INT32_MAX;
}

static int64_t threads_of_user(const struct process_list *list)
{
    int64_t threads = 0;
    struct stat facts;
    VEC_FOREACH(process, list)
        if (stat(proc_path(process->pid, "").text, &facts) == 0 && facts.st_uid == getuid())
            threads += process->threads;
    return threads;
}

/* The limit covers all that the user runs on this node, and root has none. */
static bool user_has_room(int64_t slots, int64_t limit)
{
    struct sysinfo machine;
    if (getuid() == 0 ||
        (sysinfo(&machine) == 0 && machine.procs + slots * SLOT_PROCESSES <= limit))
        return true;
    struct process_list all = { 0 }, tasks = { 0 };
    bool is_whole = processes_read(&all) == 0;
    processes_add_descendants(&all, getpid(), &tasks);
    int64_t used = threads_of_user(&all), by_tasks = threads_of_user(&tasks);
    processes_free(&all);
    processes_free(&tasks);
    /* Tasks that have just started have yet to take their part. */
    int64_t for_tasks = MAX(by_tasks, (slots - 1) * SLOT_PROCESSES) + SLOT_PROCESSES;
    return is_whole && used - by_tasks + for_tasks <= limit;
}

static int refuse(struct error *error, int code, const char *what, int64_t limit, int64_t slots)
{
    return error_set(error, code,
                     "the worker's limit of %" PRId64 " %s has room for only %" PRId64
                     " task%s at once",
                     limit, what, slots, plural(slots));
}

/* Whether the worker's limits allow another shepherd, all that it has being busy. */
static int headroom_check(const struct worker_process *worker, struct error *error)
{
    int64_t slots = 0;
    const struct worker_task *task;
    TAILQ_FOREACH(task, &worker->active, active_link)
        slots += task->slot != NULL;
    if (!slots) /* one task may always try */
        return 0;
    int64_t files = soft_limit(RLIMIT_NOFILE), processes = soft_limit(RLIMIT_NPROC);
    int64_t group = worker->node.group_processes;
    if (OWN_DESCRIPTORS + (slots + 1) * SLOT_DESCRIPTORS > files)
        return refuse(error, EMFILE, "descriptors (ulimit -n)", files, slots);
    if (group && OWN_THREADS + (slots + 1) * SLOT_PROCESSES > group)
        return refuse(error, EAGAIN, "processes (pids.max of its cgroup)", group, slots);
    if (!user_has_room(slots + 1, processes))
        return refuse(error, EAGAIN, "processes (ulimit -u)", processes, slots);
    return 0;
}

/* ---- Slots ---- */

#define ORPHAN_PASSES 20
#define ORPHAN_PAUSE_MS 5

struct slot {
    uv_poll_t poll;
    LIST_ENTRY(slot) all_link;
    SLIST_ENTRY(slot) idle_link;
    struct worker_process *worker;
    struct worker_task *task;  /* NULL while idle */
    struct resident *resident; /* if it runs one, in place of a task */
    int socket;
    pid_t pid;
    uint64_t born_ticks;
    bool is_ready;
};

pid_t slot_shepherd(const struct slot *slot)
{
    return slot->pid;
}

void slot_hand_to(struct slot *slot, struct resident *resident)
{
    slot->task = NULL;
    slot->resident = resident;
}

/* If the shepherd has died, that shows when its socket is read. */
void slot_order(struct slot *slot, enum order_kind kind, uint32_t value)
{
    struct shepherd_order order = { kind, value };
    fd_write_all(slot->socket, (struct bytes){ (const char *)&order, sizeof order });
    if (slot->resident && kind != ORDER_SIGNAL)
        resident_note_stop(slot->resident, (enum reason)value);
}

static void on_slot_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct slot, poll));
}

static void slot_close(struct slot *slot)
{
    LIST_REMOVE(slot, all_link);
    uv_close((uv_handle_t *)&slot->poll, on_slot_closed);
    close(slot->socket);
}

static void children_reap(void)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static bool is_shepherd(const struct worker_process *worker, pid_t pid)
{
    const struct slot *slot;
    LIST_FOREACH(slot, &worker->slots.all, all_link)
        if (slot->pid == pid)
            return true;
    return false;
}

/* Older children are not the task's: the site's setup started them before it ran the worker. */
static bool orphans_kill(const struct worker_process *worker, uint64_t since_ticks)
{
    struct process_list all = { 0 }, orphans = { 0 };
    pid_t self = getpid();
    bool is_whole = processes_read(&all) == 0;
    VEC_FOREACH(process, &all) {
        if (process->parent != self || process->born_ticks < since_ticks ||
            is_shepherd(worker, process->pid))
            continue;
        *VEC_PUSH(&orphans) = *process;
        processes_add_descendants(&all, process->pid, &orphans);
    }
    VEC_FOREACH(process, &orphans)
        process_signal(process, SIGKILL);
    bool found = orphans.count || !is_whole;
    processes_free(&orphans);
    processes_free(&all);
    return found;
}

static void slot_tell_end(struct slot *slot, const struct shepherd_notice *end)
{
    struct worker_task *task = slot->task;
    struct resident *resident = slot->resident;
    slot->task = NULL;
    slot->resident = NULL;
    if (resident)
        resident_exited(resident, end);
    else
        task_exited(task, end);
}

/* The worker is a subreaper too, so the task of a shepherd that was killed falls to it. */
static void on_shepherd_died(struct slot *slot)
{
    struct worker_process *worker = slot->worker;
    slot_close(slot);
    if (!slot->task && !slot->resident) {
        SLIST_REMOVE(&worker->slots.idle, slot, slot, idle_link);
        return;
    }
    waitpid(slot->pid, NULL, 0);
    if (!slot->is_ready && slot->task) {
        task_refuse(slot->task, -EAGAIN, "the worker's " SHEPHERD_NAME " process could not start");
        return;
    }
    for (int pass = 0; pass < ORPHAN_PASSES && orphans_kill(worker, slot->born_ticks); pass++) {
        uv_sleep(ORPHAN_PAUSE_MS);
        children_reap();
    }
    struct shepherd_notice end = {
        .outcome = { .reason = REASON_LOST, .exit = EXIT_SIGNAL_BASE + SIGKILL },
        .detail.text = "the " SHEPHERD_NAME " process that ran it was killed",
        .was_signalled = true
    };
    slot_tell_end(slot, &end);
}

static ssize_t notice_receive(int socket, struct shepherd_notice *notice, int *fd)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof *fd)];
    } control;
    struct iovec body = { notice, sizeof *notice };
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    ssize_t len = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (len > 0 && CMSG_FIRSTHDR(&message))
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    return len;
}

/* It was sent with the notice, in one piece, so this does not wait. */
static void held_output_take(const struct slot *slot, const struct shepherd_notice *notice)
{
    char text[OUTPUT_COUNT * MAX_HELD_BYTES];
    size_t len = notice->held_bytes[0] + notice->held_bytes[1];
    if (!len)
        return;
    if (recv(slot->socket, text, len, MSG_WAITALL) != (ssize_t)len) {
        task_lose_output(slot->task);
        return;
    }
    capture_take(slot->task, 0, (struct bytes){ text, notice->held_bytes[0] });
    capture_take(slot->task, 1,
                 (struct bytes){ text + notice->held_bytes[0], notice->held_bytes[1] });
}

static void slot_vacate(struct slot *slot, const struct shepherd_notice *end)
{
    if (end->is_last)
        slot_close(slot);
    else
        SLIST_INSERT_HEAD(&slot->worker->slots.idle, slot, idle_link);
    slot_tell_end(slot, end);
}

static void on_notice(uv_poll_t *poll, int status, int events)
{
    struct slot *slot = CONTAINER_OF(poll, struct slot, poll);
    struct shepherd_notice notice;
    int pipe = -1;
    ssize_t len = notice_receive(slot->socket, &notice, &pipe);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len != sizeof notice) {
        on_shepherd_died(slot);
        return;
    }
    /* libuv stops polling at an error, which the notices before it must not hide. */
    if (status < 0)
        uv_poll_start(poll, UV_READABLE, on_notice);
    held_output_take(slot, &notice);
    if (notice.kind == NOTICE_READY) {
        slot->is_ready = true;
    } else if (notice.kind == NOTICE_END) {
        slot_vacate(slot, &notice);
    } else {
        capture_begin(slot->task, notice.stream, pipe);
        outbox_post(slot->task);
    }
}

/* In a group of its own, so that what kills the worker's group leaves it to clean up. */
static void attributes_init(posix_spawnattr_t *attributes)
{
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &all);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                             POSIX_SPAWN_SETSIGDEF);
}

/* Returns an errno. */
static int shepherd_spawn(const struct worker_process *worker, int socket, pid_t *pid)
{
    char *const argv[] = { SHEPHERD_NAME, worker->scratch, NULL };
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    attributes_init(&attributes);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, SHEPHERD_SOCKET);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int code = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (!code)
        prlimit(*pid, RLIMIT_NOFILE, &worker->slots.task_files, NULL);
    return code;
}

static int slot_add(struct worker_process *worker, struct error *error)
{
    int failure = headroom_check(worker, error);
    if (failure)
        return failure;
    int ends[2];
    pid_t pid;
    uint64_t born_ticks =
        (uint64_t)(clock_read_ms(CLOCK_BOOTTIME) * sysconf(_SC_CLK_TCK) / SECOND_MS);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, errno, "the worker cannot make a socket: %s", strerror(errno));
    int code = shepherd_spawn(worker, ends[1], &pid);
    close(ends[1]);
    if (code) {
        close(ends[0]);
        return error_set(error, code, "the worker cannot make a process: %s", strerror(code));
    }
    struct slot *slot = xmalloc(sizeof *slot);
    *slot =
        (struct slot){ .worker = worker, .socket = ends[0], .pid = pid, .born_ticks = born_ticks };
    uv_poll_init(worker->loop, &slot->poll, slot->socket);
    uv_poll_start(&slot->poll, UV_READABLE, on_notice);
    /* Writing may block: a recipe goes only to an idle shepherd, which does nothing but read. */
    fcntl(slot->socket, F_SETFL, 0);
    LIST_INSERT_HEAD(&worker->slots.all, slot, all_link);
    SLIST_INSERT_HEAD(&worker->slots.idle, slot, idle_link);
    return 0;
}

int slot_run(struct worker_task *task, const struct recipe *recipe, struct error *error)
{
    struct slots *slots = &task->worker->slots;
    int failure = SLIST_EMPTY(&slots->idle) ? slot_add(task->worker, error) : 0;
    struct slot *slot = SLIST_FIRST(&slots->idle);
    if (!slot)
        return failure;
    SLIST_REMOVE_HEAD(&slots->idle, idle_link);
    slot->task = task;
    task->slot = slot;

    struct shepherd_order order = { .kind = ORDER_RUN };
    buf_clear(&slots->order);
    buf_add(&slots->order, &order, sizeof order);
    struct recipe sent = *recipe;
    buf_clear(&slots->env);
    env_pack(&recipe->env, &slots->env);
    sent.packed_env = buf_bytes(&slots->env);
    recipe_encode(&sent, &slots->order);
    order.value = (uint32_t)(slots->order.len - sizeof order);
    memcpy(slots->order.data, &order, sizeof order);
    fd_write_all(slot->socket, buf_bytes(&slots->order));
    return 0;
}

static void on_child(uv_signal_t *handle, int signal)
{
    children_reap();
}

void slots_open(struct worker_process *worker)
{
    struct slots *slots = &worker->slots;
    getrlimit(RLIMIT_NOFILE, &slots->task_files);
    rlim_t most = slots->task_files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most });
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    uv_signal_init(worker->loop, &slots->child_signal);
    uv_signal_start(&slots->child_signal, on_child, SIGCHLD);
}

void slots_close(struct worker_process *worker)
{
    struct slot *slot, *next;
    LIST_FOREACH(slot, &worker->slots.all, all_link)
        shutdown(slot->socket, SHUT_WR);
    LIST_FOREACH_SAFE(slot, &worker->slots.all, all_link, next) {
        while (waitpid(slot->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
        slot_close(slot);
    }
    uv_close((uv_handle_t *)&worker->slots.child_signal, NULL);
    buf_free(&worker->slots.order);
    buf_free(&worker->slots.env);
}
