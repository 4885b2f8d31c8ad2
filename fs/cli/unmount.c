/* pilotfs unmount: asks the mount to stop, and returns when its process has ended. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_PATIENCE_MS (30 * SECOND_MS)
#define STOP_PATIENCE_MS MINUTE_MS
#define LOOK_AGAIN_MS 20

static const char usage[] =
    "Usage: pilotfs unmount [--cancel] QUEUE\n"
    "\n"
    "Stops the scheduler cleanly, even while files are open. Queued blocks are cancelled and\n"
    "idle workers leave. Running tasks finish, and the next mount collects them.\n"
    "Given the path of an attached mount, it removes only that mount.\n"
    "\n"
    "      --cancel   end every job and block too\n";

static int clear_stale(const char *path, bool cancel)
{
    struct error error;
    if (mountpoint_clear(path, &error) < 0)
        return command_fail("%s", error.text);
    if (cancel)
        return command_fail("the mount at %s had died, so nothing was cancelled; mount it again, "
                            "then repeat this",
                            path);
    printf("Cleared %s, whose mount had died.\n", path);
    return EXIT_SUCCESS;
}

static int stop(int root, const char *path, bool cancel)
{
    int32_t pid;
    if (ioctl(root, IOCTL_GET_PID, &pid) < 0)
        return command_fail("%s: %m", path);
    struct pollfd process = { .fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN };
    struct stop_order order = { .cancel = cancel };
    if (ioctl(root, IOCTL_STOP, &order) < 0)
        order.status = error_set(&order.error, errno, "%s did not stop cleanly: %m", path);
    if (process.fd >= 0) {
        poll(&process, 1, order.status == -EALREADY ? 0 : EXIT_PATIENCE_MS);
        close(process.fd);
    }
    struct error error;
    if (mountpoint_is_listed(path) && mountpoint_is_stale(path) &&
        mountpoint_clear(path, &error) < 0)
        return command_fail("%s", error.text);
    return order.status < 0 ? command_fail("%s", order.error.text) : EXIT_SUCCESS;
}

static int stop_detached(const char *directory, const char *path, pid_t pid, bool cancel)
{
    struct pollfd process = { .fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN };
    kill(pid, SIGTERM);
    for (int64_t ms = 0; ms < STOP_PATIENCE_MS && state_holder(directory, path) == pid;
         ms += LOOK_AGAIN_MS)
        poll(NULL, 0, LOOK_AGAIN_MS);
    bool has_stopped = state_holder(directory, path) != pid;
    if (process.fd >= 0) {
        poll(&process, 1, has_stopped ? EXIT_PATIENCE_MS : 0);
        close(process.fd);
    }
    if (!has_stopped)
        return command_fail("%s is unmounted, but its scheduler, process %d, has not stopped after "
                            "%s",
                            path, pid, duration_word(STOP_PATIENCE_MS).text);
    if (cancel)
        return command_fail("%s had been unmounted, so nothing was cancelled; mount it again, then "
                            "repeat this",
                            path);
    printf("Stopped the scheduler of %s, which had been unmounted.\n", path);
    return EXIT_SUCCESS;
}

/* A scheduler with no mount, or one on another host. Its lease is the last thing to go. */
static int stop_by_link(const char *queue, bool cancel)
{
    struct remote *remote;
    struct error error;
    struct state_glance glance = { .is_mounted = true };
    if (remote_open(queue, &remote, &error) < 0)
        return command_fail("pilotfs is not mounted on %s; `pilotfs list` shows where it is",
                            queue);
    bool is_local =
        state_glance(remote_state_directory(remote), &glance, &error) == 0 && glance.is_local;
    int process = is_local ? (int)syscall(SYS_pidfd_open, glance.pid, 0) : -1;
    int status = remote_stop(remote, cancel, &error);
    remote_close(remote); /* the scheduler waits for its last client to leave */
    if (process >= 0) {
        poll(&(struct pollfd){ process, POLLIN, 0 }, 1, status == -ENOTCONN ? 0 : EXIT_PATIENCE_MS);
        close(process);
    }
    if (status == -ENOTCONN && !glance.is_mounted)
        return command_fail("pilotfs is not mounted on %s, and does not serve it; `pilotfs list` "
                            "shows where it is",
                            queue);
    return status < 0 ? command_fail("%s", error.text) : EXIT_SUCCESS;
}

/* No path leads to a mount that was unmounted lazily, but its state directory names it. */
static int unmount_unlisted(const char *path, bool cancel)
{
    struct strings directories = { 0 };
    states_find(&directories);
    int status = -1;
    VEC_FOREACH(directory, &directories) {
        pid_t pid = state_holder(*directory, path);
        if (pid > 0 && status != EXIT_FAILURE)
            status = stop_detached(*directory, path, pid, cancel);
    }
    strings_free(&directories);
    return status < 0 ? stop_by_link(path, cancel) : status;
}

static int unmount(const char *path, bool cancel)
{
    dev_t unused;
    int found = mountpoint_find(path, &unused);
    if (found < 0)
        return command_fail("cannot read " MOUNT_TABLE ": %s", strerror(-found));
    if (!found)
        return unmount_unlisted(path, cancel);
    if (mountpoint_is_stale(path))
        return clear_stale(path, cancel);
    int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return command_fail("%s: %m", path);
    int status = stop(root, path, cancel);
    close(root);
    return status;
}

int unmount_main(int argc, char **argv)
{
    static const struct option options[] = { { "cancel", no_argument, NULL, 'c' },
                                             { "help", no_argument, NULL, 'h' },
                                             { 0 } };
    bool cancel = false;
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'c')
        cancel = true;
    if (option != -1 || optind != argc - 1)
        return command_usage(usage, option);
    char *path;
    struct error error;
    if (mountpoint_resolve(argv[optind], &path, &error) < 0)
        return stop_by_link(argv[optind], cancel); /* the path may be on another host */
    int status = unmount(path, cancel);
    free(path);
    return status;
}
