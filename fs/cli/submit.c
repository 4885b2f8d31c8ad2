/* pilotfs submit: checks files, and submits each after those that it depends on. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STDIN_OPERAND "-"
#define OPERAND 1 /* what getopt_long gives for one */

static const char usage[] =
    "Usage: pilotfs submit [--wait] [--timeout DURATION] QUEUE FILE... [KEY=VALUE...] [-- ARG...]\n"
    "\n"
    "Checks every FILE, submits each to the queue in one step, with this environment\n"
    "and directory, and prints the jobs' directories. If a name is taken, the job gets NAME-2,\n"
    "NAME-3 and so on. Each KEY=VALUE wins over the files, and the ARGs are passed to scripts.\n"
    "A dependency means another FILE, or else the newest job from a file of that name.\n"
    "A FILE of - is a spec on stdin, or a script if it starts with #!. Its job is named stdin.\n"
    "\n"
    "      --wait               then wait for them, as `pilotfs wait` does\n"
    "      --timeout DURATION   wait, but no longer than this\n";

/* In this order, so that a glob's job does not start before all that it takes in is there. */
enum glob_role {
    NO_GLOB,
    FOLLOWS_GLOB,
    HAS_GLOB,
};

struct submit_file {
    const char *path, *suffix;
    char *name;
    struct buf text; /* of stdin; a file is read when its turn comes */
    struct strings dependencies;
    bool is_on_path, is_in_order; /* while the order is worked out */
    enum glob_role role;
    char *folder; /* of the job, once it has one */
    struct submitting *submitting;
};

struct submitting {
    const char *directory;
    char *folder; /* that it names, or NULL */
    VEC(struct submit_file) files;
    VEC(struct submit_file *) order; /* each after those that it depends on */
    struct submit_file **by_name;
    struct pairs changes;
    bool waits;
    int64_t timeout_ms;
    struct remote *remote;
    bool has_failed, has_lost_scheduler;
};

/* ---- The command line ---- */

bool setting_add(struct pairs *changes, const char *setting)
{
    const char *equals = strchr(setting, '=');
    if (!equals) {
        command_fail("'%s' is not KEY=VALUE; a script's arguments go after --", setting);
        return false;
    }
    char *key = xstrndup(setting, equals - setting);
    const char *known = job_key_name(key);
    pairs_set(changes, known ? known : key, equals + 1);
    free(key);
    return true;
}

char *words_quoted(char **words)
{
    struct buf text = { 0 };
    for (; *words; words++) {
        buf_puts(&text, text.len ? " " : "");
        buf_add_shell_word(&text, *words);
    }
    return buf_take(&text);
}

/* Before the queue, whose path may have "=" in it too. */
static bool operand_is_key(const char *operand)
{
    char *first = xstrndup(operand, strcspn(operand, "/"));
    bool is_key = strchr(first, '=') && access(first, F_OK) < 0;
    free(first);
    return is_key;
}

/* A file may have "=" in its name, and a value may end as the name of a job file does. */
static bool operand_is_file(const struct submitting *submitting, const char *operand)
{
    enum suffix suffix;
    struct error error;
    bool has_suffix = job_file_name_parse(operand, &suffix, &error) > 0;
    if (strchr(operand, '='))
        return has_suffix && access(operand, F_OK) == 0;
    return has_suffix || text_equal(operand, STDIN_OPERAND) || !submitting->files.count;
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
        else if (!submitting->directory && !operand_is_key(optarg))
            submitting->directory = optarg;
        else if (submitting->directory && operand_is_file(submitting, optarg))
            VEC_PUSH(&submitting->files)->path = optarg;
        else if (!setting_add(&submitting->changes, optarg))
            return EXIT_USAGE;
    }
    char *arguments = words_quoted(argv + optind);
    if (optind < argc)
        pairs_set(&submitting->changes, "args", arguments);
    free(arguments);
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
        if (!sibling && strpbrk(*name, "*?["))
            file->role = HAS_GLOB;
        else if (sibling && (*sibling)->role != NO_GLOB)
            file->role = MAX(file->role, FOLLOWS_GLOB);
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
    /* Once more, now that their roles are known. */
    submitting->order.count = 0;
    VEC_FOREACH(file, &submitting->files)
        file->is_on_path = file->is_in_order = false;
    for (enum glob_role role = NO_GLOB; role <= HAS_GLOB; role++)
        VEC_FOREACH(file, &submitting->files)
            if (file->role == role)
                order_add(submitting, file);
    return EXIT_SUCCESS;
}

/* ---- The whole ---- */

static int stdin_load(const struct pairs *changes, struct buf *text, struct loaded *loaded)
{
    int status = disk_read_rest(STDIN_FILENO, MAX_SPEC_BYTES, text);
    if (status < 0) {
        command_fail("stdin: %s", strerror(-status));
        return status;
    }
    const char *name = text_starts(buf_text(text), "#!") ? "stdin.sh" : "stdin.job";
    return file_load_text(name, buf_bytes(text), changes, loaded);
}

/* Checked here first, a bad file leaves no invalid job behind. */
static int check_file(const struct submitting *submitting, struct submit_file *file)
{
    struct loaded loaded;
    int status = text_equal(file->path, STDIN_OPERAND)
                     ? stdin_load(&submitting->changes, &file->text, &loaded)
                     : file_load(file->path, &submitting->changes, &loaded);
    if (status < 0)
        return EXIT_FAILURE;
    file->name = xstrdup(loaded.job_name);
    file->suffix = suffix_text(loaded.suffix);
    const struct strings *lists[] = { &loaded.job.after, &loaded.job.after_any,
                                      &loaded.job.after_each };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        VEC_FOREACH(name, lists[i])
            strings_add(&file->dependencies, *name);
    loaded_free(&loaded);
    if (!file->name)
        return command_fail("%s is a site file; copy it to %s/sites/", file->path,
                            remote_root(submitting->remote));
    if (file_name_is_draft(basename(file->path)))
        return command_fail("%s has the name of a draft, which is never submitted", file->path);
    return EXIT_SUCCESS;
}

static void on_submitted(void *context, int status, const char *name, const struct error *error)
{
    struct submit_file *file = context;
    struct submitting *submitting = file->submitting;
    submitting->has_failed |= status < 0;
    if (status == 0) {
        file->folder = xasprintf("%s/jobs/%s", remote_root(submitting->remote), name);
        remote_set_patience(submitting->remote, MINUTE_MS); /* half a pipeline is of no use */
    } else if (status != -ENOTCONN && status != -ECONNRESET) {
        char *problem = problem_text(file->path, error);
        fprintf(stderr, "%s\n", problem);
        free(problem);
    } else if (!submitting->has_lost_scheduler) {
        submitting->has_lost_scheduler = command_fail("%s", error->text);
    }
}

/* It needs the names of those that it depends on, and a glob must find all that came before. */
static void siblings_await(struct submitting *submitting, const struct submit_file *file,
                           struct pairs *siblings)
{
    VEC_FOREACH(name, &file->dependencies) {
        struct submit_file **sibling = sibling_find(submitting, file, *name);
        if (sibling ? !(*sibling)->folder : strpbrk(*name, "*?[") != NULL)
            remote_finish_changes(submitting->remote);
        if (sibling && (*sibling)->folder)
            pairs_set(siblings, *name, basename((*sibling)->folder));
    }
}

static void submit_file(struct submitting *submitting, struct submit_file *file)
{
    struct pairs siblings = { 0 };
    siblings_await(submitting, file, &siblings);
    int status = file->text.len ? 0 : disk_read_file(file->path, MAX_LIST_BYTES, &file->text);
    if (status < 0)
        submitting->has_failed = command_fail("%s: %s", file->path, strerror(-status));
    struct remote_job submission = {
        file->name,           file->suffix,          buf_bytes(&file->text),
        &submitting->changes, .siblings = &siblings, .folder = submitting->folder
    };
    file->submitting = submitting;
    if (!submitting->has_failed)
        remote_submit_soon(submitting->remote, &submission, on_submitted, file);
    pairs_free(&siblings);
    buf_free(&file->text);
}

/*
 * The first goes alone, since what refuses one file mostly refuses them all. If the scheduler
 * refuses a later one, those that it has taken are still printed.
 */
static int submit_files(struct submitting *submitting)
{
    for (size_t i = 0; i < submitting->order.count && !submitting->has_failed; i++) {
        submit_file(submitting, submitting->order.items[i]);
        if (i == 0)
            remote_finish_changes(submitting->remote);
    }
    remote_finish_changes(submitting->remote);
    int status = submitting->has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
    struct strings folders = { 0 };
    VEC_FOREACH(file, &submitting->files) {
        if (file->folder) {
            puts(file->folder);
            strings_add(&folders, file->folder);
        }
    }
    fflush(stdout);
    if (status == EXIT_SUCCESS && submitting->waits)
        status =
            jobs_await(folders.items, folders.count, submitting->timeout_ms, RESTART_PATIENCE_MS);
    strings_free(&folders);
    return status;
}

static int submit(struct submitting *submitting)
{
    struct error error;
    if (remote_open_for_jobs(submitting->directory, &submitting->remote, &submitting->folder,
                             &error) < 0)
        return command_fail("%s", error.text);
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
        buf_free(&file->text);
        free(file->folder);
        strings_free(&file->dependencies);
    }
    free(submitting.files.items);
    free(submitting.order.items);
    free(submitting.by_name);
    free(submitting.folder);
    pairs_free(&submitting.changes);
    remote_close(submitting.remote);
    return status;
}
