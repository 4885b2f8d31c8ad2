/* pilotfs submit: writes each file as a draft, and renames that to a name that is free. */
#include "fs/cli/cli.h"
#include "fs/tree/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPERAND 1 /* what getopt_long gives for one */

static const char usage[] =
    "Usage: pilotfs submit [--wait] [--timeout DURATION] DIR FILE... [KEY=VALUE...] [-- ARG...]\n"
    "\n"
    "Checks every FILE, submits each to the mount at DIR in one step, with this environment\n"
    "and directory, and prints the jobs' directories. If a name is taken, the job gets NAME-2,\n"
    "NAME-3 and so on. Each KEY=VALUE wins over the files, and the ARGs are passed to scripts.\n"
    "A dependency means another FILE, or else the newest job from a file of that name.\n"
    "\n"
    "      --wait               then wait for them, as `pilotfs wait` does\n"
    "      --timeout DURATION   wait, but no longer than this\n";

struct submit_file {
    const char *path, *root, *suffix;
    char *name, *draft;
    struct strings dependencies;
    bool is_on_path, is_in_order; /* while the order is worked out */
    char *folder;                 /* of the job, once it has one */
};

struct submitting {
    const char *directory;
    VEC(struct submit_file) files;
    VEC(struct submit_file *) order; /* each after those that it depends on */
    struct submit_file **by_name;
    struct pairs changes;
    bool waits;
    int64_t timeout_ms;
    char *root;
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

/* A file may have "=" in its name, and a value may end as the name of a job file does. */
static bool operand_is_file(const struct submitting *submitting, const char *operand)
{
    enum suffix suffix;
    struct error error;
    bool has_suffix = job_file_name_parse(operand, &suffix, &error) > 0;
    if (strchr(operand, '='))
        return has_suffix && access(operand, F_OK) == 0;
    return has_suffix || !submitting->files.count;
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
        if (option == 't' && !timeout_parse(optarg, &submitting->timeout_ms))
            return EXIT_USAGE;
        if (option != OPERAND)
            submitting->waits = true;
        else if (!submitting->directory)
            submitting->directory = optarg;
        else if (operand_is_file(submitting, optarg))
            VEC_PUSH(&submitting->files)->path = optarg;
        else if (add_change(&submitting->changes, optarg) != EXIT_SUCCESS)
            return EXIT_USAGE;
    }
    add_arguments(&submitting->changes, argv + optind);
    return -1;
}

/* ---- The order ---- */

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct submit_file *const *)a)->name, (*(struct submit_file *const *)b)->name);
}

/* The slot in by_name of a file that has the name, or NULL. A job never means itself. */
static struct submit_file **sibling_find(const struct submitting *submitting,
                                         const struct submit_file *file, char *name)
{
    struct submit_file *wanted = &(struct submit_file){ .name = name };
    if (text_equal(file->name, name))
        return NULL;
    return bsearch(&wanted, submitting->by_name, submitting->files.count,
                   sizeof(struct submit_file *), compare_names);
}

static bool name_is_shared(const struct submitting *submitting, struct submit_file **slot)
{
    struct submit_file **first = submitting->by_name, **last = first + submitting->files.count - 1;
    return (slot > first && compare_names(slot, slot - 1) == 0) ||
           (slot < last && compare_names(slot, slot + 1) == 0);
}

static int order_add(struct submitting *submitting, struct submit_file *file)
{
    if (file->is_in_order)
        return EXIT_SUCCESS;
    if (file->is_on_path)
        return command_fail("%s: its dependencies lead back to it", file->path);
    file->is_on_path = true;
    VEC_FOREACH(name, &file->dependencies) {
        struct submit_file **sibling = sibling_find(submitting, file, *name);
        if (sibling && name_is_shared(submitting, sibling))
            return command_fail("%s depends on %s, and several of these files have that name",
                                file->path, *name);
        if (sibling && order_add(submitting, *sibling) != EXIT_SUCCESS)
            return EXIT_FAILURE;
    }
    file->is_in_order = true;
    *VEC_PUSH(&submitting->order) = file;
    return EXIT_SUCCESS;
}

/* A job's name is known only once it has been submitted, so its dependents come after it. */
static int order_files(struct submitting *submitting)
{
    size_t count = submitting->files.count;
    submitting->by_name = xcalloc(count, sizeof(struct submit_file *));
    for (size_t i = 0; i < count; i++)
        submitting->by_name[i] = &submitting->files.items[i];
    qsort(submitting->by_name, count, sizeof(struct submit_file *), compare_names);
    VEC_FOREACH(file, &submitting->files)
        if (order_add(submitting, file) != EXIT_SUCCESS)
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}

/* ---- The draft ---- */

static void pack_change(struct buf *packed, const char *mark, const char *key, const char *value)
{
    buf_puts(packed, mark);
    buf_add(packed, key, strlen(key) + 1);
    buf_add(packed, value, strlen(value) + 1);
}

static int send_changes(int draft, const struct submitting *submitting,
                        const struct submit_file *file)
{
    struct buf packed = { 0 };
    VEC_FOREACH(change, &submitting->changes)
        pack_change(&packed, "", change->name, change->value);
    pack_change(&packed, CHANGE_FILE_MARK, "", file->name);
    VEC_FOREACH(name, &file->dependencies) {
        struct submit_file **sibling = sibling_find(submitting, file, *name);
        if (sibling)
            pack_change(&packed, CHANGE_FILE_MARK, *name, basename((*sibling)->folder));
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

static int write_draft(const struct submitting *submitting, struct submit_file *file)
{
    file->draft = xasprintf("%s/jobs/.submit.XXXXXX", file->root);
    int draft = mkostemp(file->draft, O_CLOEXEC);
    if (draft < 0)
        return -errno;
    int status = copy_file(file->path, draft);
    if (status == 0)
        status = send_changes(draft, submitting, file);
    return close(draft) < 0 && status == 0 ? -errno : status;
}

/* ---- The name ---- */

static void name_folder(struct submit_file *file, uint64_t number)
{
    free(file->folder);
    const char *root = file->root, *name = file->name;
    file->folder = number == 1 ? xasprintf("%s/jobs/%s", root, name)
                               : xasprintf("%s/jobs/%s-%ju", root, name, (uintmax_t)number);
}

static bool is_taken(struct submit_file *file, uint64_t number)
{
    name_folder(file, number);
    return access(file->folder, F_OK) == 0;
}

/* Doubling, then halving, finds the end of ten thousand earlier submissions in a few lookups. */
static uint64_t free_number_after(struct submit_file *file, uint64_t taken)
{
    uint64_t stride = 1;
    for (; is_taken(file, taken + stride); stride *= 2)
        taken += stride;
    for (stride /= 2; stride > 0; stride /= 2)
        if (is_taken(file, taken + stride))
            taken += stride;
    return taken + 1;
}

static int rename_draft(struct submit_file *file)
{
    int status = -EEXIST;
    for (uint64_t number = 0; status == -EEXIST;) {
        number = free_number_after(file, number);
        name_folder(file, number);
        char *target = xasprintf("%s%s", file->folder, file->suffix);
        status = renameat2(AT_FDCWD, file->draft, AT_FDCWD, target, RENAME_NOREPLACE);
        status = status < 0 ? -errno : 0;
        free(target);
    }
    return status;
}

/* Only an errno comes back through the kernel. Its sentence is in `errors`. */
static int explain_refusal(const struct submit_file *file, int status)
{
    char *errors_path = xasprintf("%s/errors", file->root);
    const char *refused = basename(file->folder ? file->folder : file->draft);
    char *mark = xasprintf(" jobs/%s%s:", refused, file->folder ? file->suffix : "");
    char *cause = xasprintf(" %s", strerror(-status)), *line = NULL;
    size_t size = 0;
    FILE *errors = fopen(errors_path, "re");
    while (errors && getline(&line, &size, errors) > 0)
        if (strstr(line, mark))
            string_replace(&cause, strstr(line, mark) + strlen(mark));
    fprintf(stderr, "%s:%.*s\n", file->path, (int)strcspn(cause, "\n"), cause);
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
static int check_file(const struct submitting *submitting, struct submit_file *file)
{
    struct loaded loaded;
    if (file_load(file->path, &submitting->changes, &loaded) < 0)
        return EXIT_FAILURE;
    file->root = submitting->root;
    file->name = xstrdup(loaded.job_name);
    file->suffix = suffix_text(loaded.suffix);
    const struct strings *lists[] = { &loaded.job.after, &loaded.job.after_any,
                                      &loaded.job.after_each };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        VEC_FOREACH(name, lists[i])
            strings_add(&file->dependencies, *name);
    loaded_free(&loaded);
    if (!file->name)
        return command_fail("%s is a site file; copy it to %s/sites/", file->path, file->root);
    if (file_name_is_draft(basename(file->path)))
        return command_fail("%s has the name of a draft, which is never submitted", file->path);
    return EXIT_SUCCESS;
}

/* If the mount refuses one, those that it has taken are still printed. */
static int submit_files(const struct submitting *submitting)
{
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < submitting->order.count && status == EXIT_SUCCESS; i++) {
        struct submit_file *file = submitting->order.items[i];
        int refusal = write_draft(submitting, file) ?: rename_draft(file);
        if (refusal) {
            unlink(file->draft);
            status = explain_refusal(file, refusal);
            string_replace(&file->folder, NULL);
        }
    }
    struct strings folders = { 0 };
    VEC_FOREACH(file, &submitting->files) {
        if (file->folder) {
            puts(file->folder);
            strings_add(&folders, file->folder);
        }
    }
    fflush(stdout);
    if (status == EXIT_SUCCESS && submitting->waits)
        status = jobs_await(folders.items, folders.count, submitting->timeout_ms);
    strings_free(&folders);
    return status;
}

static int submit(struct submitting *submitting)
{
    const char *directory = submitting->directory;
    struct error error;
    if (mountpoint_resolve(directory, &submitting->root, &error) < 0)
        return command_fail("%s", error.text);
    if (!mountpoint_is_listed(submitting->root))
        return command_fail("pilotfs is not mounted on %s", directory);
    if (mountpoint_is_stale(submitting->root))
        return command_fail("%s: " MOUNT_IS_GONE, directory);
    bool all_valid = true;
    VEC_FOREACH(file, &submitting->files)
        all_valid &= check_file(submitting, file) == EXIT_SUCCESS;
    if (!all_valid || order_files(submitting) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    return submit_files(submitting);
}

int submit_main(int argc, char **argv)
{
    struct submitting submitting = { .timeout_ms = NEVER_MS };
    int status = parse_options(&submitting, argc, argv);
    if (status < 0)
        status = submitting.files.count ? submit(&submitting) : command_usage(usage, '?');
    VEC_FOREACH(file, &submitting.files) {
        free(file->name);
        free(file->draft);
        free(file->folder);
        strings_free(&file->dependencies);
    }
    free(submitting.files.items);
    free(submitting.order.items);
    free(submitting.by_name);
    pairs_free(&submitting.changes);
    free(submitting.root);
    return status;
}
