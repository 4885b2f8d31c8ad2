/* What the subcommands of pilotfs share. */
#ifndef FS_CLI_CLI_H
#define FS_CLI_CLI_H

#include "fs/fuse/fuse.h"
#include "pilotfs/spec.h"

#define EXIT_USAGE 2

/* argv[0] is the subcommand's name. Each returns the exit status. */
int mount_main(int argc, char **argv);
int unmount_main(int argc, char **argv);
int list_main(int argc, char **argv);
int submit_main(int argc, char **argv);
int check_main(int argc, char **argv);
int wait_main(int argc, char **argv);
int simulate_main(int argc, char **argv);
int salvage_main(int argc, char **argv);

/* Prints "pilotfs: " and the sentence on stderr, and returns EXIT_FAILURE. */
int command_fail(const char *format, ...) PRINTF_LIKE(1);

/*
 * Ends option parsing with getopt_long: for 'h', prints usage on stdout and returns EXIT_SUCCESS;
 * for anything else, prints it on stderr and returns EXIT_USAGE.
 */
int command_usage(const char *usage, int option);

/* For a subcommand with no option but --help: what to give command_usage, or -1 for none. */
int command_help_option(int argc, char **argv);

/* ---- load.c: job and site files on disk ---- */

/* A job, or else the sites of a site file: one, or one for each pool of Swift's sites.xml. */
struct loaded {
    char *job_name; /* NULL unless it is a job */
    enum suffix suffix;
    struct job_spec job; /* with its each_line file counted */
    struct pairs sites;  /* a site's name, and its text, which is valid */
};

/*
 * changes, which may be NULL, win over the text of a job. If it fails, it prints "file:line: cause"
 * on stderr and leaves *loaded empty.
 */
int file_load(const char *path, const struct pairs *changes, struct loaded *loaded);
void loaded_free(struct loaded *loaded);

/* ---- states.c: $XDG_STATE_HOME/pilotfs holds each state directory, or a link to it ---- */

/* The caller frees these. Both are NULL if the user has no home directory. */
char *states_home(void);
char *state_default_for(const char *mount_path);

/* Lets `pilotfs list` find a state directory that is elsewhere, as far as that can be done. */
void state_register(const char *directory);

/* Adds the resolved path of all that may be a state directory. */
void states_find(struct strings *directories);

/* The process on this machine that holds the state directory for a mount on path, or 0. */
pid_t state_holder(const char *directory, const char *mount_path);

/* ---- logout.c ---- */

/* Says on stderr if systemd is known to end this process at logout, and how to prevent that. */
void logout_warn(void);

/* ---- wait.c: for `pilotfs wait` and `pilotfs submit --wait` ---- */

#define MOUNT_IS_GONE "the mount has stopped; `pilotfs mount` takes its jobs up again"

/* The value of --timeout: a duration, or a bare number of seconds. Says what is wrong with it. */
bool timeout_parse(const char *text, int64_t *timeout_ms);

/* Gives the exit status. Without a limit, timeout_ms is NEVER_MS. */
int jobs_await(char **directories, size_t count, int64_t timeout_ms);

#endif
