/* pilotfs mount: prepares its two directories, leaves the login shell behind, and serves. */
#include "fs/cli/cli.h"
#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "pilotfs/system.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#define MAX_OWN_LOG_BYTES MIB
#define HOLDER_PATIENCE_MS (10 * SECOND_MS)
#define STOP_PATIENCE_MS MINUTE_MS /* a stop may wait for the batch system */
#define HOLDER_POLL_MS 20

static const char usage[] =
    "Usage: pilotfs mount [OPTION...] DIR\n"
    "\n"
    "Makes DIR if need be, mounts the scheduler on it, and returns once it answers.\n"
    "\n"
    "  -f, --foreground         stay in the foreground\n"
    "      --state DIR          where jobs, sites and output are kept; by default one\n"
    "                           for each mount path, under $XDG_STATE_HOME/pilotfs\n"
    "      --site FILE          add or update a site; may be repeated\n"
    "      --no-local           give a new state directory no site for this machine,\n"
    "                           as --site does too\n"
    "      --listen ADDR[:PORT] where remote workers connect; by default any address\n"
    "      --advertise HOST     the name by which workers reach this machine\n";

struct mounting {
    struct session_options options;
    bool is_foreground;
    const char *state_option;
    char *mount_path, *state_directory; /* absolute, with no symbolic link in them */
    int turn_fd;                        /* other mounts of the state wait while it is open */
    int ready_fd;                       /* the parent of a daemon waits for a byte here */
};

static int add_sites(struct pairs *sites, const char *path)
{
    struct loaded loaded;
    if (file_load(path, NULL, &loaded) < 0)
        return EXIT_FAILURE;
    int status =
        loaded.job_name ? command_fail("%s: --site takes a site file, not a job", path) : 0;
    VEC_FOREACH(site, &loaded.sites)
        pairs_set(sites, site->name, site->value);
    loaded_free(&loaded);
    return status;
}

/* Returns an exit status, or -1 to go on. */
static int parse_options(struct mounting *mounting, int argc, char **argv)
{
    static const struct option options[] = {
        { "foreground", no_argument, NULL, 'f' },   { "state", required_argument, NULL, 'd' },
        { "site", required_argument, NULL, 's' },   { "no-local", no_argument, NULL, 'n' },
        { "listen", required_argument, NULL, 'l' }, { "advertise", required_argument, NULL, 'a' },
        { "help", no_argument, NULL, 'h' },         { 0 },
    };
    struct service_options *service = &mounting->options.service;
    for (int option; (option = getopt_long(argc, argv, "fh", options, NULL)) != -1;) {
        if (option == 'f')
            mounting->is_foreground = true;
        else if (option == 'd')
            mounting->state_option = optarg;
        else if (option == 'l')
            service->listen = optarg;
        else if (option == 'a')
            service->advertise = optarg;
        else if (option != 's' && option != 'n')
            return command_usage(usage, option);
        else if (option == 's' && add_sites(&mounting->options.sites, optarg) != 0)
            return EXIT_FAILURE;
        else
            service->with_local = false;
    }
    return optind == argc - 1 ? -1 : command_usage(usage, '?');
}

/* ---- The mount path and the state directory ---- */

static int directories_make(const char *path, struct error *error)
{
    int status = disk_make_dirs(path, S_IRWXU);
    return status < 0 ? error_set(error, -status, "cannot make %s: %s", path, strerror(-status))
                      : 0;
}

static int resolve_state(struct mounting *mounting, const char *path, struct error *error)
{
    int status = path_in_mount(path, mounting->mount_path) ? -EXDEV : directories_make(path, error);
    if (status == 0)
        status = path_resolve_outside(path, mounting->mount_path, &mounting->state_directory);
    else if (status != -EXDEV)
        return status;
    if (status == -EXDEV)
        return error_set(error, EXDEV,
                         "the mount would hide its own state directory, %s; mount on an empty "
                         "directory, or give --state",
                         path);
    return status < 0 ? error_set(error, -status, "%s: %s", path, strerror(-status)) : 0;
}

static int prepare_state(struct mounting *mounting, struct error *error)
{
    const char *option = mounting->state_option;
    char cwd[PATH_MAX], *path;
    if (option && option[0] != '/' && getcwd(cwd, sizeof cwd))
        path = xasprintf("%s/%s", cwd, option);
    else
        path = option ? xstrdup(option) : state_default_for(mounting->mount_path);
    int status = path ? resolve_state(mounting, path, error)
                      : error_set(error, ENOENT, "you have no home directory; give --state DIR");
    free(path);
    return status;
}

static int check_program_outside(const char *mount_path, struct error *error)
{
    char program[PATH_MAX];
    size_t size = sizeof program;
    if (uv_exepath(program, &size) == 0 && path_in_mount(program, mount_path))
        return error_set(error, EXDEV, "the mount would hide %s; mount on an empty directory",
                         program);
    return 0;
}

/*
 * Commands that start together, as from two shells' start-up files, would mount on top of each
 * other. Where a file system has no locks, or one is held for too long, the lease still guards the
 * state.
 */
static void await_turn(struct mounting *mounting)
{
    assert(mounting->state_directory);
    mounting->turn_fd = open(mounting->state_directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int64_t waited_ms = 0; waited_ms < HOLDER_PATIENCE_MS; waited_ms += HOLDER_POLL_MS) {
        if (flock(mounting->turn_fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return;
        uv_sleep(HOLDER_POLL_MS);
    }
}

static int clear_mount_path(const char *path, struct error *error)
{
    int status = 0;
    while (status == 0 && mountpoint_is_listed(path))
        status = mountpoint_is_stale(path) ? mountpoint_clear(path, error)
                                           : error_set(error, EBUSY, "%s is mounted already", path);
    return status;
}

static int prepare_directories(struct mounting *mounting, const char *directory,
                               struct error *error)
{
    int status = directories_make(directory, error);
    status = status ?: mountpoint_resolve(directory, &mounting->mount_path, error);
    status = status ?: check_program_outside(mounting->mount_path, error);
    status = status ?: prepare_state(mounting, error);
    if (status < 0)
        return status;
    await_turn(mounting);
    status = clear_mount_path(mounting->mount_path, error);
    if (status < 0)
        return status;
    /* After fusermount3 -u, the last mount of this path takes a moment to let go of the state. */
    for (int64_t waited_ms = 0; waited_ms < STOP_PATIENCE_MS &&
                                state_holder(mounting->state_directory, mounting->mount_path);
         waited_ms += HOLDER_POLL_MS)
        uv_sleep(HOLDER_POLL_MS);
    return 0;
}

static void end_turn(struct mounting *mounting)
{
    if (mounting->turn_fd >= 0)
        close(mounting->turn_fd);
    mounting->turn_fd = -1;
}

/* ---- The process ---- */

/* Looking for a program in its own mount would stop the loop that has to answer. */
static void keep_path_outside(const char *mount_path)
{
    char *old = xstrdup(getenv("PATH"));
    struct buf kept = { 0 };
    for (char *rest = old, *entry; (entry = strsep(&rest, ":"));)
        if (entry[0] == '/' && !path_in_mount(entry, mount_path))
            buf_printf(&kept, "%s%s", kept.len ? ":" : "", entry);
    if (old)
        setenv("PATH", buf_text(&kept), true);
    buf_free(&kept);
    free(old);
}

/* Unlike SIG_IGN, a handler is not passed on to the programs that the mount starts. */
static void disregard(int number)
{
}

static int settle_process(const char *mount_path, struct error *error)
{
    struct sigaction action = { .sa_handler = disregard, .sa_flags = SA_RESTART };
    sigaction(SIGPIPE, &action, NULL);
    sigaction(SIGXFSZ, &action, NULL);
    signal(SIGCHLD, SIG_DFL);
    keep_path_outside(mount_path);
    descriptors_raise_limit();
    if (descriptors_limit() < LEAST_DESCRIPTORS)
        return error_set(error, EMFILE,
                         "a mount needs %d open files, and `ulimit -Hn` allows %" PRId64,
                         LEAST_DESCRIPTORS, descriptors_limit());
    return chdir("/") < 0 ? error_set(error, errno, "/: %m") : 0;
}

static void redirect(int fd, const char *path, int flags)
{
    int opened = open(path, flags, S_IRUSR | S_IWUSR);
    if (opened < 0)
        opened = open("/dev/null", O_RDWR);
    if (opened >= 0 && opened != fd) {
        dup2(opened, fd);
        close(opened);
    }
}

static void close_inherited(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fd != dirfd(folder))
            close(fd);
    }
    closedir(folder);
}

/* A daemon lets go of the terminal, and of any pipe that its caller waits to see the end of. */
static void on_ready(void *context)
{
    struct mounting *mounting = context;
    end_turn(mounting);
    if (mounting->state_option)
        state_register(mounting->state_directory);
    if (mounting->is_foreground)
        return;
    char *log = xasprintf("%s/mount.log", mounting->state_directory);
    struct stat old;
    bool is_long = stat(log, &old) == 0 && old.st_size > MAX_OWN_LOG_BYTES;
    redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    redirect(STDOUT_FILENO, "/dev/null", O_WRONLY);
    redirect(STDERR_FILENO, log, O_WRONLY | O_CREAT | O_APPEND | (is_long ? O_TRUNC : 0));
    free(log);
    if (write(mounting->ready_fd, "", 1) != 1)
        command_fail("the command that started this mount has gone: %m");
    close(mounting->ready_fd);
}

static int serve(struct mounting *mounting)
{
    struct error error;
    mounting->options.service.mount_path = mounting->mount_path;
    mounting->options.service.state_directory = mounting->state_directory;
    if (settle_process(mounting->mount_path, &error) < 0 ||
        session_run(&mounting->options, &error) < 0)
        return command_fail("%s", error.text);
    return EXIT_SUCCESS;
}

/* A daemon that cannot start says why itself, on the stderr that it still shares. */
static int await_daemon(const struct mounting *mounting, pid_t daemon, int ready_fd)
{
    char byte;
    if (read(ready_fd, &byte, 1) == 1)
        return mountpoint_is_stale(mounting->mount_path)
                   ? command_fail("the mount has died; see %s/mount.log", mounting->state_directory)
                   : EXIT_SUCCESS;
    int status;
    if (waitpid(daemon, &status, 0) == daemon && WIFSIGNALED(status))
        command_fail("the mount died as it started: %s", strsignal(WTERMSIG(status)));
    return EXIT_FAILURE;
}

static int serve_as_daemon(struct mounting *mounting)
{
    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (daemon < 0)
        return command_fail("cannot start the mount's process: %m");
    close(ends[daemon ? 1 : 0]);
    if (daemon)
        return await_daemon(mounting, daemon, ends[0]);
    setsid();
    mounting->ready_fd = ends[1];
    return serve(mounting);
}

static int mount_on(struct mounting *mounting, const char *directory)
{
    /* Otherwise the next file opened would become a standard stream that the caller had closed. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            redirect(fd, "/dev/null", O_RDWR);
    if (!mounting->is_foreground)
        close_inherited();
    struct error error;
    int status;
    if (prepare_directories(mounting, directory, &error) < 0) {
        status = command_fail("%s", error.text);
    } else {
        logout_warn();
        status = mounting->is_foreground ? serve(mounting) : serve_as_daemon(mounting);
    }
    end_turn(mounting);
    free(mounting->mount_path);
    free(mounting->state_directory);
    return status;
}

int mount_main(int argc, char **argv)
{
    struct mounting mounting = {
        .options.service = { .with_local = true, .link = &link_ops, .providers = &provider_ops },
        .options.ready = on_ready,
        .options.context = &mounting,
        .turn_fd = -1,
    };
    int status = parse_options(&mounting, argc, argv);
    if (status < 0)
        status = mount_on(&mounting, argv[optind]);
    pairs_free(&mounting.options.sites);
    return status;
}
