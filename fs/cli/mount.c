/* pilotfs mount and serve: prepare the directories, leave the login shell behind, and serve. */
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
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#define MAX_OWN_LOG_BYTES MIB
#define HOLDER_PATIENCE_MS (10 * SECOND_MS)
#define STOP_PATIENCE_MS MINUTE_MS /* a stop may wait for the batch system */
#define HOLDER_POLL_MS 20

#define COMMON_OPTIONS                                                                   \
    "  -f, --foreground         stay in the foreground\n"                                \
    "      --if-absent          do nothing, and exit 0, if it is running already\n"      \
    "      --state DIR          where jobs, sites and output are kept; by default one\n" \
    "                           for each mount path, under $XDG_STATE_HOME/pilotfs\n"    \
    "      --site FILE          add or update a site; may be repeated\n"                 \
    "      --no-local           give a new state directory no site for this machine,\n"  \
    "                           as --site does too\n"                                    \
    "      --listen ADDR[:PORT] where other hosts connect; by default any address\n"     \
    "      --advertise HOST     the name by which they reach this machine\n"

static const char mount_usage[] =
    "Usage: pilotfs mount [OPTION...] DIR\n"
    "       pilotfs mount --attach QUEUE DIR\n"
    "\n"
    "Makes DIR if need be, mounts the scheduler on it, and returns once it answers.\n"
    "\n" COMMON_OPTIONS
    "      --attach QUEUE       mount the tree of a scheduler that runs, on any host\n";

static const char serve_usage[] =
    "Usage: pilotfs serve [OPTION...] [QUEUE]\n"
    "\n"
    "Starts the scheduler with no mount and no FUSE, and returns once it answers. QUEUE is a\n"
    "state directory, which is made if need be, or a path that one has been mounted on. The\n"
    "default is " DEFAULT_QUEUE ". `pilotfs unmount QUEUE` stops it.\n"
    "\n" COMMON_OPTIONS;

struct mounting {
    struct session_options options;
    bool has_fuse, is_foreground, if_absent;
    const char *state_option, *attach_option;
    char *mount_path, *state_directory; /* absolute, with no symbolic link in them */
    char *known_as;                     /* with no FUSE: a mount path that is to lead to it */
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
        { "attach", required_argument, NULL, 't' }, { "if-absent", no_argument, NULL, 'i' },
        { "foreground", no_argument, NULL, 'f' },   { "state", required_argument, NULL, 'd' },
        { "site", required_argument, NULL, 's' },   { "no-local", no_argument, NULL, 'n' },
        { "listen", required_argument, NULL, 'l' }, { "advertise", required_argument, NULL, 'a' },
        { "help", no_argument, NULL, 'h' },         { 0 },
    };
    const char *usage = mounting->has_fuse ? mount_usage : serve_usage;
    const struct option *known = options + !mounting->has_fuse;
    struct service_options *service = &mounting->options.service;
    for (int option; (option = getopt_long(argc, argv, "fh", known, NULL)) != -1;) {
        if (option == 'f')
            mounting->is_foreground = true;
        else if (option == 'i')
            mounting->if_absent = true;
        else if (option == 't')
            mounting->attach_option = optarg;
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
    if (mounting->attach_option &&
        (mounting->state_option || service->listen || service->advertise || !service->with_local)) {
        command_fail("--attach starts no scheduler, so it takes only -f and --if-absent");
        return EXIT_USAGE;
    }
    bool has_operands = optind == argc - 1 || (optind == argc && !mounting->has_fuse);
    return has_operands ? -1 : command_usage(usage, '?');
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
    if (!option && !mountpoint_is_listed(mounting->mount_path) && state_is_at(mounting->mount_path))
        return error_set(error, EXDEV,
                         "%s is a state directory; mount on an empty directory, and give this one "
                         "with --state, or with --attach if it is being served",
                         mounting->mount_path);
    char *path = option ? path_absolute(option) : state_default_for(mounting->mount_path);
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
        status = mountpoint_is_stale(path)
                     ? mountpoint_clear(path, error)
                     : error_set(error, EEXIST, "%s is mounted already", path);
    return status;
}

static int prepare_attachment(struct mounting *mounting, struct error *error)
{
    struct remote *remote;
    enum entry_type type;
    int status = remote_open(mounting->attach_option, &remote, error);
    status = status ?: remote_type(remote, "", &type, error);
    status = status ?: resolve_state(mounting, remote_state_directory(remote), error);
    remote_close(remote);
    return status;
}

static int prepare_mount(struct mounting *mounting, const char *directory, struct error *error)
{
    int status = directories_make(directory, error);
    status = status ?: mountpoint_resolve(directory, &mounting->mount_path, error);
    status = status ?: check_program_outside(mounting->mount_path, error);
    status =
        status ?: (mounting->attach_option ? prepare_attachment : prepare_state)(mounting, error);
    if (status < 0)
        return status;
    await_turn(mounting);
    status = clear_mount_path(mounting->mount_path, error);
    if (status < 0 || mounting->attach_option)
        return status;
    /* After fusermount3 -u, the last mount of this path takes a moment to let go of the state. */
    for (int64_t waited_ms = 0; waited_ms < STOP_PATIENCE_MS &&
                                state_holder(mounting->state_directory, mounting->mount_path);
         waited_ms += HOLDER_POLL_MS)
        uv_sleep(HOLDER_POLL_MS);
    return 0;
}

/* ---- The state directory alone ---- */

bool glance_is_of_serve(const struct state_glance *glance, const char *directory)
{
    return text_starts(glance->mount_path, directory) &&
           strcmp(glance->mount_path + strlen(directory), SERVED_PATH_END) == 0;
}

/* The lock is the first thing that a scheduler leaves, and another may be starting now. */
static bool may_become_state(const char *path)
{
    DIR *folder = opendir(path);
    bool is_empty = true, has_lock = false;
    for (const struct dirent *entry; folder && !has_lock && (entry = readdir(folder));) {
        is_empty &= text_equal(entry->d_name, ".") || text_equal(entry->d_name, "..");
        has_lock = text_equal(entry->d_name, "lock");
    }
    if (folder)
        closedir(folder);
    return is_empty || has_lock;
}

static int served_state_find(struct mounting *mounting, const char *queue, char **state,
                             struct error *error)
{
    struct remote *remote;
    if (mounting->state_option) {
        *state = xstrdup(mounting->state_option);
        if (!queue)
            return 0;
        return directories_make(queue, error)
                   ?: mountpoint_resolve(queue, &mounting->known_as, error);
    }
    queue = queue ?: DEFAULT_QUEUE;
    bool is_known = remote_open(queue, &remote, error) == 0;
    *state = xstrdup(is_known ? remote_state_directory(remote) : queue);
    remote_close(remote);
    if (is_known || may_become_state(queue))
        return 0;
    return error_set(error, ENOTEMPTY,
                     "%s holds other files, and is not a state directory; give a new or empty one",
                     queue);
}

static int prepare_serve(struct mounting *mounting, const char *queue, struct error *error)
{
    char *state;
    int status = served_state_find(mounting, queue, &state, error);
    status = status ?: directories_make(state, error);
    status = status ?: mountpoint_resolve(state, &mounting->state_directory, error);
    free(state);
    if (status < 0)
        return status;
    mounting->mount_path = xasprintf("%s" SERVED_PATH_END, mounting->state_directory);
    await_turn(mounting);
    return 0;
}

/* A lease on another host is in doubt until the scheduler answers, or is seen to renew it. */
static bool scheduler_is_running(const char *state_directory, bool was_renewed)
{
    struct state_glance glance;
    struct error unused;
    struct line *line = NULL;
    bool is_running = state_glance(state_directory, &glance, &unused) == 0 && glance.is_mounted &&
                      (was_renewed || line_dial_queue(state_directory, &line, &unused) == 0);
    line_close(line);
    return is_running;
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
    struct error error;
    const char *path = mounting->has_fuse ? mounting->mount_path : mounting->known_as;
    if (!mounting->attach_option && state_register(mounting->state_directory, path, &error) < 0)
        command_fail("`pilotfs list` will not show this queue: %s", error.text);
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
    int status = settle_process(mounting->mount_path, &error);
    if (status == 0 && mounting->attach_option)
        status = attached_run(&mounting->options, &error);
    else if (status == 0 && mounting->has_fuse)
        status = mount_run(&mounting->options, &error);
    else if (status == 0)
        status = session_run(&mounting->options, &error);
    if (status == -EBUSY && mounting->if_absent &&
        scheduler_is_running(mounting->state_directory, true))
        return EXIT_SUCCESS;
    if (status == -EBUSY && mounting->has_fuse &&
        scheduler_is_running(mounting->state_directory, true))
        return command_fail("%s; `pilotfs mount --attach` mounts that one here", error.text);
    return status < 0 ? command_fail("%s", error.text) : EXIT_SUCCESS;
}

/* A daemon that cannot start says why itself, on the stderr that it still shares. */
static int await_daemon(const struct mounting *mounting, pid_t daemon, int ready_fd)
{
    char byte;
    if (read(ready_fd, &byte, 1) == 1)
        return mounting->has_fuse && mountpoint_is_stale(mounting->mount_path)
                   ? command_fail("the mount has died; see %s/mount.log", mounting->state_directory)
                   : EXIT_SUCCESS;
    int status;
    if (waitpid(daemon, &status, 0) != daemon)
        return EXIT_FAILURE;
    if (WIFSIGNALED(status))
        return command_fail("the mount died as it started: %s", strsignal(WTERMSIG(status)));
    return mounting->if_absent ? WEXITSTATUS(status) : EXIT_FAILURE;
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
    int status = (mounting->has_fuse ? prepare_mount : prepare_serve)(mounting, directory, &error);
    bool is_mounted = status == -EEXIST && mounting->state_directory;
    if (mounting->if_absent &&
        (is_mounted || (status == 0 && !mounting->attach_option &&
                        scheduler_is_running(mounting->state_directory, false)))) {
        status = EXIT_SUCCESS;
    } else if (status < 0) {
        status = command_fail("%s", error.text);
    } else {
        logout_warn();
        status = mounting->is_foreground ? serve(mounting) : serve_as_daemon(mounting);
    }
    end_turn(mounting);
    free(mounting->known_as);
    free(mounting->mount_path);
    free(mounting->state_directory);
    return status;
}

static int scheduler_main(int argc, char **argv, bool has_fuse, const struct renewal *renewal)
{
    struct mounting mounting = {
        .options.service = { .with_local = true,
                             .link = &link_ops,
                             .providers = &provider_ops,
                             .renewal = renewal },
        .options.ready = on_ready,
        .options.context = &mounting,
        .has_fuse = has_fuse,
        .turn_fd = -1,
    };
    prctl(PR_SET_NAME, "pilotfs"); /* for pgrep and top, whatever the program's file is called */
    int status = parse_options(&mounting, argc, argv);
    if (status < 0)
        status = mount_on(&mounting, argv[optind]);
    pairs_free(&mounting.options.sites);
    return status;
}

int mount_main(int argc, char **argv)
{
    return scheduler_main(argc, argv, true, NULL);
}

int serve_main(int argc, char **argv)
{
    return serve_renewing(argc, argv, NULL);
}

int serve_renewing(int argc, char **argv, const struct renewal *renewal)
{
    return scheduler_main(argc, argv, false, renewal);
}
