/*
 * srun and sbcast outside a task. srun submits a job whose script is one step, and shows that job's
 * output. Inside a task both are the worker's, and inside a real job the real Slurm's.
 */
#include "fs/cli/slurm/internal.h"

#include <dirent.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_INPUT_BYTES (200 * KIB) /* as octal escapes, it fits in a script */
#define INPUT_PATIENCE_MS 1000

/* sbatch knows these too, but here they are about the step. */
static const char *const step_options[] = {
    "chdir", "error", "export", "input", "open-mode", "output", "quiet", "verbose", "wait",
};

/* And these say only when and where the job runs. */
static const char *const job_options[] = {
    "account",     "begin",   "clusters",  "comment",   "constraint", "deadline",
    "dependency",  "exclude", "exclusive", "hold",      "licenses",   "mail-type",
    "mail-user",   "nice",    "nodelist",  "partition", "priority",   "qos",
    "reservation", "signal",  "time",      "time-min",  "tmp",        "wckey",
};

static bool name_is_among(const char *name, const char *const *names, size_t count)
{
    while (count && !text_equal(names[count - 1], name))
        count--;
    return count;
}

static void other_become(const struct invocation *call)
{
    if (is_in_real_job()) {
        real_become(call);
        return;
    }
    char *workers = getenv("SLURM_JOB_ID") ? path_find_program(call->name, true) : NULL;
    if (!workers)
        return;
    execv(workers, call->argv);
    exit(slurm_fail(call, "cannot run %s: %m", workers));
}

int sbcast_run(struct invocation *call)
{
    static const struct option options[] = { { "jobid", required_argument, NULL, 'j' },
                                             HELP_OPTIONS };
    other_become(call);
    command_line_read(call, options);
    if (help_show(call))
        return EXIT_SUCCESS;
    if (ids_read(call, option_value(call, "jobid")) && call->foreign_ids.count)
        return real_become_or_fail(call, "that id");
    return slurm_fail(call, "Command only valid from within a job's script");
}

static bool sbatch_knows(char *word)
{
    struct slurm_options parsed = { 0 };
    struct error error;
    bool knows = slurm_options_parse(SLURM_SBATCH, (char *[]){ word, NULL }, &parsed, &error) >= 0;
    slurm_options_free(&parsed);
    return knows;
}

/* Each option goes to the job, to its step or, like --ntasks, to both. */
static void options_share(const struct invocation *call, char *const *program,
                          struct pairs *changes)
{
    struct buf arguments = { 0 };
    pairs_set(changes, "--job-name", basename(*program));
    pairs_set(changes, "max_output", "1024T");
    pairs_set(changes, SBATCH_COMMAND_CHANGE, *program);
    VEC_FOREACH(option, &call->options) {
        char *word = slurm_option_text(option), *key = xasprintf("--%s", option->name);
        if (!name_is_among(option->name, step_options, COUNT_OF(step_options)) &&
            sbatch_knows(word))
            pairs_set(changes, key, option->value ?: "");
        if (!name_is_among(option->name, job_options, COUNT_OF(job_options))) {
            buf_add_shell_word(&arguments, word);
            buf_puts(&arguments, " ");
        }
        free(key);
        free(word);
    }
    buf_puts(&arguments, "--");
    for (; *program; program++) {
        buf_puts(&arguments, " ");
        buf_add_shell_word(&arguments, *program);
    }
    pairs_set(changes, "args", arguments.data);
    buf_free(&arguments);
}

/*
 * Whether the input is a pipe that was made for this command, as in `a | srun b`. One that the
 * caller holds too, to write to or because it is its own input, may never end.
 */
static bool input_will_end(void)
{
    struct stat own, theirs;
    if (fstat(STDIN_FILENO, &own) < 0 || !S_ISFIFO(own.st_mode))
        return false;
    DIR *fds = opendir(proc_path(getppid(), "fd").text);
    if (!fds)
        return false;
    bool is_shared = false;
    for (const struct dirent *fd; !is_shared && (fd = readdir(fds));)
        is_shared = fstatat(dirfd(fds), fd->d_name, &theirs, 0) == 0 &&
                    theirs.st_dev == own.st_dev && theirs.st_ino == own.st_ino;
    closedir(fds);
    return !is_shared;
}

/* A job cannot read this process's input as it comes, so it is given all of it beforehand. */
static int script_make(const struct invocation *call, struct buf *script)
{
    struct pollfd waiting = { .fd = STDIN_FILENO, .events = POLLIN };
    struct buf input = { 0 };
    int status = 0;
    if (!option_is_given(call, "input") && !isatty(STDIN_FILENO)) {
        if (poll(&waiting, 1, INPUT_PATIENCE_MS) == 0 && !input_will_end())
            fputs("srun: warning: no input has come, and none that comes later is passed on\n",
                  stderr);
        else if (!waiting.revents || waiting.revents & POLLIN)
            status = disk_read_rest(STDIN_FILENO, MAX_INPUT_BYTES, &input);
    }
    buf_puts(script, input.len ? "#!/bin/sh\nprintf '" : "#!/bin/sh\n");
    for (size_t i = 0; i < input.len; i++)
        buf_printf(script, "\\%03o", (unsigned char)input.data[i]);
    buf_printf(script, "%s srun \"$@\"\n", input.len ? "' |" : "exec");
    buf_free(&input);
    if (status == -EFBIG)
        return slurm_fail(call, "the input is longer than %siB: name a file with --input",
                          size_word(MAX_INPUT_BYTES).text);
    return EXIT_SUCCESS;
}

static int step_submit(struct invocation *call, const struct pairs *changes, struct bytes script)
{
    struct job_spec spec;
    struct error error;
    if (job_spec_parse(SUFFIX_SBATCH, script, changes, &spec, &error) < 0)
        return slurm_fail(call, "%s", error.text);
    job_spec_free(&spec);
    if (queue_open(call) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    char *name = tree_name_for(pairs_get(changes, "--job-name"));
    struct remote_job job = { name, suffix_text(SUFFIX_SBATCH), script, .changes = changes,
                              .program = call->name };
    int status = remote_run(call->remote, &job);
    free(name);
    return status;
}

int srun_run(struct invocation *call)
{
    other_become(call);
    struct error error;
    int used = slurm_options_parse(SLURM_SRUN, call->argv + 1, &call->options, &error);
    if (ids_read(call, option_value(call, "jobid")) && call->foreign_ids.count)
        return real_become_or_fail(call, "that id");
    if (used < 0)
        return slurm_fail(call, "srun %s", error.text);
    if (help_show(call))
        return EXIT_SUCCESS;
    static const char *const refused[] = { "immediate", "interactive", "jobid", "pty", "x11" };
    VEC_FOREACH(option, &call->options)
        if (name_is_among(option->name, refused, COUNT_OF(refused)))
            return slurm_fail(call, "--%s is not supported by pilotfs outside a job", option->name);
    if (!call->argv[1 + used])
        return slurm_fail(call, "No command given to execute.");
    struct pairs changes = { 0 };
    struct buf script = { 0 };
    options_share(call, call->argv + 1 + used, &changes);
    int status = script_make(call, &script) ?: step_submit(call, &changes, buf_bytes(&script));
    buf_free(&script);
    pairs_free(&changes);
    return status;
}
