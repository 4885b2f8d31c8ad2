/* What the subcommands of pilotfs share. */
#ifndef FS_CLI_CLI_H
#define FS_CLI_CLI_H

#include "fs/fuse/fuse.h"
#include "pilotfs/spec.h"

#define EXIT_USAGE 2
#define DEFAULT_QUEUE ".pilotfs-state" /* of serve and batch */

/* argv[0] is the subcommand's name. Each returns the exit status. */
int mount_main(int argc, char **argv);
int serve_main(int argc, char **argv);
int unmount_main(int argc, char **argv);
int list_main(int argc, char **argv);
int submit_main(int argc, char **argv);
int run_main(int argc, char **argv);
int batch_main(int argc, char **argv);
int ls_main(int argc, char **argv);
int cat_main(int argc, char **argv);
int write_main(int argc, char **argv);
int rm_main(int argc, char **argv);
int check_main(int argc, char **argv);
int wait_main(int argc, char **argv);
int slurm_env_main(int argc, char **argv);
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
int file_load_text(const char *path, struct bytes text, const struct pairs *changes,
                   struct loaded *loaded); /* as if path held it */
void loaded_free(struct loaded *loaded);

/* ---- mount.c ---- */

int serve_renewing(int argc, char **argv, const struct renewal *renewal); /* as serve_main */

/* What stands for the mount path of a scheduler that has no mount, within its state directory. */
#define SERVED_PATH_END "/serve"
bool glance_is_of_serve(const struct state_glance *glance, const char *directory);

/* ---- logout.c ---- */

/* Says on stderr if systemd is known to end this process at logout, and how to prevent that. */
void logout_warn(void);

/* ---- submit.c ---- */

/* Adds a KEY=VALUE of the command line, or says what is wrong with it. */
bool setting_add(struct pairs *changes, const char *setting);
char *words_quoted(char **words); /* for sh, to be freed */

/* ---- wait.c: for `pilotfs wait` and `pilotfs submit --wait` ---- */

/* The value of --timeout: a duration, or a bare number of seconds. Says what is wrong with it. */
bool timeout_parse(const char *text, int64_t *timeout_ms);

/* Gives the exit status. timeout_ms may be NEVER_MS. The patience is for its first contact. */
int jobs_await(char **directories, size_t count, int64_t timeout_ms, int64_t patience_ms);

#endif
