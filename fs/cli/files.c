/* pilotfs ls, cat, write and rm: the tree without a mount. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ABOUT_PATHS                                                                      \
    "A PATH starts with a mount's path or a state directory, such as q/jobs/a/why. No\n" \
    "mount is needed, and the scheduler may be on another host. Globs work too.\n"

static const char ls_usage[] =
    "Usage: pilotfs ls PATH...\n"
    "\n"
    "Lists folders of a queue, a name a line. It also reads a queue that nothing serves.\n"
    "\n" ABOUT_PATHS;

static const char cat_usage[] =
    "Usage: pilotfs cat [-f] PATH...\n"
    "\n"
    "Prints files of a queue. It also reads a queue that nothing serves.\n"
    "\n" ABOUT_PATHS "\n"
    "  -f, --follow   go on printing what is added to each, until its job or task has ended\n";

static const char write_usage[] =
    "Usage: pilotfs write PATH...\n"
    "\n"
    "Writes stdin to each file of a queue: verbs to a ctl, or the text of a job or a site.\n"
    "\n" ABOUT_PATHS;

static const char rm_usage[] =
    "Usage: pilotfs rm [-f] [-r] PATH...\n"
    "\n"
    "Removes jobs that have ended, sites and drafts, by file or folder.\n"
    "\n" ABOUT_PATHS "\n"
    "  -f, --force       pass over what is not there\n"
    "  -r, --recursive   remove a folder of jobs with the jobs in it\n";

struct file_command {
    int (*act)(struct file_command *command, const char *within, struct error *error);
    bool reads_at_rest, has_several, has_listed;
    bool follows, is_forced, is_recursive;
    struct remote *remote;
    const char *operand;
    bool is_match; /* the operand is one that a glob has given */
    struct buf input;
    int exit_status;
    bool is_away; /* the scheduler is, so the other operands are not tried */
};

static void operand_act(struct file_command *command)
{
    struct error error;
    struct remote *remote;
    char *within;
    int status = remote_open_at(command->operand, &remote, &within, &error);
    if (status < 0) {
        command->exit_status = command_fail("%s", error.text);
        return;
    }
    bool is_same = command->remote && text_equal(remote_root(command->remote), remote_root(remote));
    if (!is_same && command->remote)
        remote_finish_changes(command->remote);
    remote_close(is_same ? remote : command->remote);
    command->remote = is_same ? command->remote : remote;
    if (command->reads_at_rest)
        remote_read_at_rest(command->remote);
    struct strings paths = { 0 };
    remote_expand(command->remote, within, &paths);
    command->has_several |= paths.count > 1;
    const char *operand = command->operand;
    for (size_t i = 0; i < paths.count && !command->is_away; i++) {
        char *match = xasprintf("%s/%s", remote_root(command->remote), paths.items[i]);
        command->is_match = !text_equal(paths.items[i], within);
        command->operand = command->is_match ? match : operand;
        status = command->act(command, paths.items[i], &error);
        if (status < 0)
            command->exit_status = command_fail("%s", error.text);
        command->is_away |= status == -ENOTCONN;
        free(match);
    }
    strings_free(&paths);
    free(within);
}

static int operands_act(struct file_command *command, char **operands)
{
    command->has_several = operands[1];
    while ((command->operand = *operands++) && !command->is_away)
        operand_act(command);
    if (command->remote)
        remote_finish_changes(command->remote);
    remote_close(command->remote);
    return command->exit_status;
}

/* Returns an exit status, or -1 to go on. */
static int no_flag_parse(const char *usage, int argc, char **argv)
{
    int option = command_help_option(argc, argv);
    return option != -1 || optind == argc ? command_usage(usage, option) : -1;
}

/* ---- ls ---- */

static int path_list(struct file_command *command, const char *within, struct error *error)
{
    struct strings names = { 0 };
    enum entry_type type;
    int status = remote_type(command->remote, within, &type, error);
    if (status == 0 && type != ENTRY_FOLDER)
        strings_add(&names, command->operand);
    else if (status == 0)
        status = remote_names(command->remote, within, "*", &names, error);
    if (status == 0 && type == ENTRY_FOLDER && command->has_several)
        printf("%s%s:\n", command->has_listed ? "\n" : "", command->operand);
    command->has_listed |= status == 0;
    for (size_t i = 0; status == 0 && i < names.count; i++)
        puts(names.items[i]);
    strings_free(&names);
    return status;
}

int ls_main(int argc, char **argv)
{
    struct file_command command = { path_list, .reads_at_rest = true };
    int status = no_flag_parse(ls_usage, argc, argv);
    return status < 0 ? operands_act(&command, argv + optind) : status;
}

/* ---- cat ---- */

static int path_print(struct file_command *command, const char *within, struct error *error)
{
    struct remote *remote = command->remote;
    int fd = STDOUT_FILENO;
    if (!command->follows && !text_equal(basename(within), "wait"))
        return remote_stream(remote, within, 0, piece_print, &fd, error);
    enum entry_type type;
    int status = remote_type(remote, within, &type, error);
    char *folder = xstrndup(within, MAX(basename(within) - within - 1, 0));
    if (status == 0 && text_equal(basename(within), "wait"))
        status = remote_check_awaited(remote, folder, error);
    free(folder);
    remote_set_patience(remote, RESTART_PATIENCE_MS);
    return status ?: remote_follow(remote, within, piece_print, &fd, error);
}

int cat_main(int argc, char **argv)
{
    struct file_command command = { path_print, .reads_at_rest = true };
    static const struct option options[] = { { "follow", no_argument, NULL, 'f' },
                                             { "help", no_argument, NULL, 'h' },
                                             { 0 } };
    int option;
    while ((option = getopt_long(argc, argv, "fh", options, NULL)) == 'f')
        command.follows = true;
    return option != -1 || optind == argc ? command_usage(cat_usage, option)
                                          : operands_act(&command, argv + optind);
}

/* ---- write and rm ---- */

static void on_written(void *context, int status, const char *name, const struct error *error)
{
    struct file_command *command = context;
    if (status < 0 && !command->is_away)
        command->exit_status = command_fail("%s", error->text);
    command->is_away |= status == -ENOTCONN;
}

static int path_write(struct file_command *command, const char *within, struct error *error)
{
    remote_write_soon(command->remote, within, buf_bytes(&command->input), on_written, command);
    return 0;
}

int write_main(int argc, char **argv)
{
    struct file_command command = { .act = path_write };
    int status = no_flag_parse(write_usage, argc, argv);
    if (status >= 0)
        return status;
    status = disk_read_rest(STDIN_FILENO, MAX_LIST_BYTES, &command.input);
    status = status < 0 ? command_fail("stdin: %s", strerror(-status))
                        : operands_act(&command, argv + optind);
    buf_free(&command.input);
    return status;
}

/* A job's folder goes with its file. */
static int folder_empty(struct remote *remote, const char *folder, struct error *error)
{
    struct strings names = { 0 };
    int status = remote_names(remote, folder, "*", &names, error);
    VEC_FOREACH(name, &names) {
        enum suffix suffix;
        struct error unused;
        char *path = xasprintf("%s/%s", folder, *name);
        if (status == 0 && job_file_name_parse(*name, &suffix, &unused) > 0)
            status = remote_remove(remote, path, error);
        free(path);
    }
    strings_free(&names);
    return status;
}

static int path_remove(struct file_command *command, const char *within, struct error *error)
{
    if (!*within)
        return error_set(error, EPERM, "%s is a whole queue; `pilotfs unmount` stops it",
                         command->operand);
    int status = remote_remove(command->remote, within, error);
    if (status == -ENOTEMPTY && command->is_recursive)
        status = folder_empty(command->remote, within, error)
                     ?: remote_remove(command->remote, within, error);
    /* For the sake of rm -r, the tree pretends to remove what is in the folder of an ended job. */
    enum entry_type type;
    if (status == 0 && remote_type(command->remote, within, &type, error) == 0)
        return error_set(error, EPERM, "%s goes only with the whole of its job or site",
                         command->operand);
    /* A glob matches both the folder and the file of a job, and they go together. */
    return status == -ENOENT && (command->is_forced || command->is_match) ? 0 : status;
}

int rm_main(int argc, char **argv)
{
    struct file_command command = { .act = path_remove };
    static const struct option options[] = { { "force", no_argument, NULL, 'f' },
                                             { "recursive", no_argument, NULL, 'r' },
                                             { "help", no_argument, NULL, 'h' },
                                             { 0 } };
    int option;
    while ((option = getopt_long(argc, argv, "frh", options, NULL)) == 'f' || option == 'r')
        *(option == 'f' ? &command.is_forced : &command.is_recursive) = true;
    return option != -1 || optind == argc ? command_usage(rm_usage, option)
                                          : operands_act(&command, argv + optind);
}
