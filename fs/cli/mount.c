/* pilotfs mount: reads the options, leaves the login shell behind, and runs the session. */
#include "fs/cli/claim.h"
#include "fs/cli/commands.h"
#include "fs/cli/load.h"
#include "fs/cli/states.h"
#include "fs/fuse/fuse.h"
#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "sched/base/descriptors.h"
#include "sched/base/fence.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_OWN_LOG_BYTES MIB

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
    struct claim claim;
    int ready_fd; /* the parent of a daemon waits for a byte here */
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

/* A daemon lets go of the terminal, and of any pipe that its caller waits to see the end of. */
static void on_ready(void *context)
{
    struct mounting *mounting = context;
    claim_end_turn(&mounting->claim);
    if (mounting->state_option)
        state_register(mounting->claim.state_directory);
    if (mounting->is_foreground)
        return;
    char *log = xasprintf("%s/mount.log", mounting->claim.state_directory);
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
    mounting->options.service.mount_path = mounting->claim.mount_path;
    mounting->options.service.state_directory = mounting->claim.state_directory;
    if (settle_process(mounting->claim.mount_path, &error) < 0 ||
        session_run(&mounting->options, &error) < 0)
        return command_fail("%s", error.text);
    return EXIT_SUCCESS;
}

/* A daemon that cannot start says why itself, on the stderr that it still shares. */
static int await_daemon(const struct mounting *mounting, pid_t daemon, int ready_fd)
{
    char byte;
    if (read(ready_fd, &byte, 1) == 1)
        return mountpoint_is_stale(mounting->claim.mount_path)
                   ? command_fail("the mount has died; see %s/mount.log",
                                  mounting->claim.state_directory)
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
        closefrom(STDERR_FILENO + 1);
    struct error error;
    int status;
    if (claim_take(&mounting->claim, directory, mounting->state_option, &error) < 0)
        status = command_fail("%s", error.text);
    else
        status = mounting->is_foreground ? serve(mounting) : serve_as_daemon(mounting);
    claim_free(&mounting->claim);
    return status;
}

int mount_main(int argc, char **argv)
{
    struct mounting mounting = {
        .options.service = { .with_local = true, .link = &link_ops, .providers = &provider_ops },
        .options.ready = on_ready,
        .options.context = &mounting,
    };
    int status = parse_options(&mounting, argc, argv);
    if (status < 0)
        status = mount_on(&mounting, argv[optind]);
    pairs_free(&mounting.options.sites);
    return status;
}
