/* pilotfs submit: writes a draft, and renames it to a name that is free. */
#include "fs/cmd/commands.h"
#include "fs/cmd/load.h"
#include "fs/cmd/wait.h"
#include "fs/ioctls.h"
#include "fs/mountpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPERAND 1 /* what getopt_long gives for one */

static const char usage[] =
    "Usage: pilotfs submit [--wait] [--timeout DURATION] DIR FILE [KEY=VALUE...] [-- ARG...]\n"
    "\n"
    "Submits FILE to the mount at DIR in one step, with this environment and directory,\n"
    "and prints the job's directory. If its name is taken, it gets NAME-2, NAME-3 and so\n"
    "on. Each KEY=VALUE wins over the file, and the ARGs are passed to a script.\n"
    "\n"
    "      --wait               then wait for it, as `pilotfs wait` does\n"
    "      --timeout DURATION   wait, but no longer than this\n";

struct submitting {
    const char *directory, *path;
    struct pairs changes;
    bool waits;
    int64_t timeout_ms;
    char *root, *name, *draft;
    const char *suffix;
    char *folder; /* of the job, once it has one */
};

/* ---- The command line ---- */

static int add_change(struct pairs *changes, const char *setting)
{
    const char *equals = strchr(setting, '=');
    if (!equals)
        return command_fail("'%s' is not KEY=VALUE; a script's arguments go after --", setting);
    char *key = xstrndup(setting, equals - setting);
    const char *known = job_key_name(key);
    pairs_set(changes, known ? known : key, equals + 1);
    free(key);
    return EXIT_SUCCESS;
}

static void add_arguments(struct pairs *changes, char **arguments)
{
    struct buf words = { 0 };
    for (; *arguments; arguments++) {
        buf_puts(&words, words.len ? " " : "");
        buf_add_shell_word(&words, *arguments);
    }
    if (words.len)
        pairs_set(changes, "args", words.data);
    buf_free(&words);
}

static int add_operand(struct submitting *submitting, const char *operand)
{
    if (submitting->path)
        return add_change(&submitting->changes, operand);
    *(submitting->directory ? &submitting->path : &submitting->directory) = operand;
    return EXIT_SUCCESS;
}

/* Returns an exit status, or -1 to go on. The "-" has operands come in order, up to "--". */
static int parse_options(struct submitting *submitting, int argc, char **argv)
{
    static const struct option options[] = { { "wait", no_argument, NULL, 'w' },
                                             { "timeout", required_argument, NULL, 't' },
                                             { "help", no_argument, NULL, 'h' },
                                             { 0 } };
    for (int option; (option = getopt_long(argc, argv, "-h", options, NULL)) != -1;) {
        if (option != OPERAND && option != 'w' && option != 't')
            return command_usage(usage, option);
        if (option == OPERAND && add_operand(submitting, optarg) != EXIT_SUCCESS)
            return EXIT_USAGE;
        if (option == 't' && !timeout_parse(optarg, &submitting->timeout_ms))
            return EXIT_USAGE;
        submitting->waits |= option != OPERAND;
    }
    add_arguments(&submitting->changes, argv + optind);
    return -1;
}

/* ---- The draft ---- */

static int send_changes(int draft, const struct pairs *changes)
{
    struct buf packed = { 0 };
    VEC_FOREACH(change, changes) {
        buf_add(&packed, change->name, strlen(change->name) + 1);
        buf_add(&packed, change->value, strlen(change->value) + 1);
    }
    int status = 0;
    struct changes_piece piece = { 0 };
    for (size_t sent = 0; sent < packed.len && status == 0; sent += piece.len) {
        piece.len = MIN(packed.len - sent, sizeof piece.data);
        memcpy(piece.data, packed.data + sent, piece.len);
        status = ioctl(draft, IOCTL_ADD_CHANGES, &piece) < 0 ? -errno : 0;
    }
    buf_free(&packed);
    return status;
}

static int copy_file(const char *path, int draft)
{
    int source = open(path, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return -errno;
    char piece[128 * KIB];
    ssize_t got;
    while ((got = read(source, piece, sizeof piece)) > 0 && write(draft, piece, got) == got)
        continue;
    int status = got == 0 ? 0 : -errno;
    close(source);
    return status;
}

static int write_draft(struct submitting *submitting, const char *path)
{
    submitting->draft = xasprintf("%s/jobs/.submit.XXXXXX", submitting->root);
    int draft = mkostemp(submitting->draft, O_CLOEXEC);
    if (draft < 0)
        return -errno;
    int status = copy_file(path, draft);
    if (status == 0)
        status = send_changes(draft, &submitting->changes);
    return close(draft) < 0 && status == 0 ? -errno : status;
}

/* ---- The name ---- */

static void name_folder(struct submitting *submitting, uint64_t number)
{
    free(submitting->folder);
    const char *root = submitting->root, *name = submitting->name;
    submitting->folder = number == 1 ? xasprintf("%s/jobs/%s", root, name)
                                     : xasprintf("%s/jobs/%s-%ju", root, name, (uintmax_t)number);
}

static bool is_taken(struct submitting *submitting, uint64_t number)
{
    name_folder(submitting, number);
    return access(submitting->folder, F_OK) == 0;
}

/* Doubling, then halving, finds the end of ten thousand earlier submissions in a few lookups. */
static uint64_t free_number_after(struct submitting *submitting, uint64_t taken)
{
    uint64_t stride = 1;
    for (; is_taken(submitting, taken + stride); stride *= 2)
        taken += stride;
    for (stride /= 2; stride > 0; stride /= 2)
        if (is_taken(submitting, taken + stride))
            taken += stride;
    return taken + 1;
}

static int rename_draft(struct submitting *submitting)
{
    int status = -EEXIST;
    for (uint64_t number = 0; status == -EEXIST;) {
        number = free_number_after(submitting, number);
        name_folder(submitting, number);
        char *file = xasprintf("%s%s", submitting->folder, submitting->suffix);
        status = renameat2(AT_FDCWD, submitting->draft, AT_FDCWD, file, RENAME_NOREPLACE);
        status = status < 0 ? -errno : 0;
        free(file);
    }
    return status;
}

/* Only an errno comes back through the kernel. Its sentence is in `errors`. */
static int explain_refusal(const struct submitting *submitting, const char *path, int status)
{
    char *errors_path = xasprintf("%s/errors", submitting->root);
    const char *refused = basename(submitting->folder ? submitting->folder : submitting->draft);
    char *mark = xasprintf(" jobs/%s%s:", refused, submitting->folder ? submitting->suffix : "");
    char *cause = xasprintf(" %s", strerror(-status)), *line = NULL;
    size_t size = 0;
    FILE *errors = fopen(errors_path, "re");
    while (errors && getline(&line, &size, errors) > 0)
        if (strstr(line, mark))
            string_replace(&cause, strstr(line, mark) + strlen(mark));
    fprintf(stderr, "%s:%.*s\n", path, (int)strcspn(cause, "\n"), cause);
    if (errors)
        fclose(errors);
    free(line);
    free(cause);
    free(mark);
    free(errors_path);
    return EXIT_FAILURE;
}

/* ---- The whole ---- */

/* Checked here first, a bad file leaves no invalid job behind. */
static int check_file(struct submitting *submitting, const char *path)
{
    struct loaded loaded;
    if (file_load(path, &submitting->changes, &loaded) < 0)
        return EXIT_FAILURE;
    submitting->name = xstrdup(loaded.job_name);
    submitting->suffix = suffix_text(loaded.suffix);
    loaded_free(&loaded);
    if (!submitting->name)
        return command_fail("%s is a site file; copy it to %s/sites/", path, submitting->root);
    if (file_name_is_draft(basename(path)))
        return command_fail("%s has the name of a draft, which is never submitted", path);
    return EXIT_SUCCESS;
}

static int submit(struct submitting *submitting)
{
    const char *directory = submitting->directory, *path = submitting->path;
    struct error error;
    if (mountpoint_resolve(directory, &submitting->root, &error) < 0)
        return command_fail("%s", error.text);
    if (!mountpoint_is_listed(submitting->root))
        return command_fail("pilotfs is not mounted on %s", directory);
    if (mountpoint_is_stale(submitting->root))
        return command_fail("%s: " MOUNT_IS_GONE, directory);
    if (check_file(submitting, path) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    int status = write_draft(submitting, path);
    if (status == 0)
        status = rename_draft(submitting);
    if (status < 0) {
        unlink(submitting->draft);
        return explain_refusal(submitting, path, status);
    }
    puts(submitting->folder);
    fflush(stdout);
    return submitting->waits ? jobs_await(&submitting->folder, 1, submitting->timeout_ms) : 0;
}

int submit_main(int argc, char **argv)
{
    struct submitting submitting = { .timeout_ms = NEVER_MS };
    int status = parse_options(&submitting, argc, argv);
    if (status < 0)
        status = submitting.path ? submit(&submitting) : command_usage(usage, '?');
    pairs_free(&submitting.changes);
    free(submitting.root);
    free(submitting.name);
    free(submitting.draft);
    free(submitting.folder);
    return status;
}
