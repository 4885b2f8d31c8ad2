/* sbatch. Its options travel with the script, and the scheduler reads both as one command line. */
#include "fs/cli/slurm/internal.h"

#include <ctype.h>
#include <unistd.h>

#define MAX_NAME_LEN 100

/* The colon is a first command, after which nothing in the wrapped text is a directive. */
#define WRAPPED "#!/bin/sh\n# This script was created by sbatch --wrap.\n:\n%s\n"

/* Those that are about this command, and not about the job. */
static const char *const own_options[] = { "parsable", "quiet", "test-only",
                                           "verbose",  "wait",  "wrap" };

/* ---- Submitting ---- */

/* A --job-name may be any text, and the name in jobs/ is to be safe in a path, a list and a glob.
 */
char *tree_name_for(const char *job_name)
{
    enum suffix suffix;
    struct error error;
    int stem = job_file_name_parse(job_name, &suffix, &error);
    char *name = xstrndup(job_name, MIN(stem > 0 ? (size_t)stem : strlen(job_name), MAX_NAME_LEN));
    for (char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && (*at != '-' || at == name))
            *at = '_';
    if (!*name)
        string_replace(&name, "sbatch");
    return name;
}

struct batch_script {
    struct buf text;
    const char *label; /* for messages, and the job's name unless it is given one */
    struct pairs changes;
    struct slurm_options own;
    struct strings environment; /* from --export-file; empty for this process's own */
};

static int script_submit(struct invocation *call, const char *job_name,
                         const struct batch_script *script, char **job, uint32_t *id)
{
    if (queue_open(call) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    char *name = tree_name_for(job_name);
    struct remote_job submission = {
        .name = name,
        .suffix = suffix_text(SUFFIX_SBATCH),
        .text = buf_bytes(&script->text),
        .changes = &script->changes,
        .environment = script->environment.items,
        .program = call->name,
        .slurm_id = id,
    };
    struct error error;
    int status = remote_submit(call->remote, &submission, job, &error);
    free(name);
    return status < 0 ? slurm_fail(call, "Batch job submission failed: %s", error.text)
                      : EXIT_SUCCESS;
}

static int job_outcome(struct invocation *call, uint32_t id, int *worst)
{
    struct job_listing listing;
    *VEC_PUSH(&call->question.targets) = (struct slurm_target){ id, NO_INDEX };
    int status = listing_fetch(call, &listing);
    *worst = listing.rows.count ? EXIT_SUCCESS : EXIT_FAILURE;
    VEC_FOREACH(each, &listing.rows) {
        const struct slurm_row *row = &each->row;
        if (slurm_state_of(row) != SLURM_COMPLETED)
            *worst = MAX(*worst, row->reason == REASON_EXIT ? row->exit : EXIT_FAILURE);
    }
    listing_free(&listing);
    return status;
}

/* The job goes on without the scheduler, and so does the wait. */
static int job_await(struct invocation *call, const char *job, uint32_t id)
{
    char *folder = xasprintf("jobs/%s", job);
    struct word ending;
    struct error error;
    int worst;
    fflush(stdout);
    remote_set_patience(call->remote, NEVER_MS);
    int status = remote_wait(call->remote, folder, NEVER_MS, &ending, &error);
    free(folder);
    if (status < 0)
        return slurm_fail(call, "%s", error.text);
    return job_outcome(call, id, &worst) ?: worst;
}

/* ---- The script ---- */

static int script_read(const struct invocation *call, char *const *words,
                       struct batch_script *script)
{
    char *path =
        access(*words, F_OK) < 0 && !strchr(*words, '/') ? path_find_program(*words, false) : NULL;
    if (!path)
        path = xstrdup(*words);
    /* What a program gives its child as stdin may be a socket, which cannot be opened by name. */
    bool is_stdin = text_equal(path, "/dev/stdin");
    int status = is_stdin ? disk_read_rest(STDIN_FILENO, MAX_SPEC_BYTES, &script->text)
                          : disk_read_file(path, MAX_SPEC_BYTES, &script->text);
    char *cwd = *path == '/' ? NULL : getcwd(NULL, 0);
    struct buf command = { 0 }, arguments = { 0 };
    buf_printf(&command, "%s%s%s", cwd ?: "", cwd ? "/" : "", path);
    for (words++; *words; words++) {
        buf_printf(&command, " %s", *words);
        buf_puts(&arguments, arguments.len ? " " : "");
        buf_add_shell_word(&arguments, *words);
    }
    pairs_set(&script->changes, SBATCH_COMMAND_CHANGE, command.data);
    if (arguments.len)
        pairs_set(&script->changes, "args", arguments.data);
    buf_free(&arguments);
    buf_free(&command);
    free(cwd);
    free(path);
    return status;
}

static int script_take(const struct invocation *call, char *const *words,
                       struct batch_script *script)
{
    const char *wrapped = option_value(call, "wrap");
    int status = 0;
    script->label = wrapped ? "wrap" : *words ?: "sbatch";
    if (wrapped && *words)
        return slurm_fail(call, "Script arguments not permitted with --wrap option");
    if (wrapped) {
        buf_printf(&script->text, WRAPPED, wrapped);
    } else if (*words) {
        status = script_read(call, words, script);
    } else {
        status = disk_read_rest(STDIN_FILENO, MAX_SPEC_BYTES, &script->text);
    }
    if (!pairs_get(&script->changes, SBATCH_COMMAND_CHANGE))
        pairs_set(&script->changes, SBATCH_COMMAND_CHANGE, "(null)");
    if (status == -EFBIG)
        return slurm_fail(call, "the script is larger than %siB", size_word(MAX_SPEC_BYTES).text);
    if (status < 0)
        return slurm_fail(call, "Unable to open file %s: %s", script->label, strerror(-status));
    struct buf tidy = { 0 };
    script_tidy(buf_bytes(&script->text), &tidy);
    if (!tidy.len)
        status = slurm_fail(call, "Batch script is empty!");
    else if (!text_starts(tidy.data, "#!"))
        status = slurm_fail(call, "This does not look like a batch script. The first line must "
                                  "start with #! followed by the path to an interpreter.");
    buf_free(&tidy);
    return status;
}

/* The scheduler may not see the file, so its hosts travel as --nodelist. */
static int nodefile_read(struct invocation *call)
{
    const char *path = option_value(call, "nodefile");
    if (!path)
        return EXIT_SUCCESS;
    struct buf text = { 0 }, hosts = { 0 };
    int status = disk_read_file(path, MAX_SPEC_BYTES, &text);
    for (char *rest = text.data, *host; (host = strsep(&rest, ", \t\r\n"));)
        if (*host)
            buf_printf(&hosts, "%s%s", hosts.len ? "," : "", host);
    if (status < 0)
        status = slurm_fail(call, "--nodefile: cannot read %s: %s", path, strerror(-status));
    slurm_options_drop(&call->options, "nodefile");
    slurm_options_add(&call->options, "nodelist", buf_text(&hosts));
    buf_free(&text);
    buf_free(&hosts);
    return status;
}

/* Its entries, with a NUL between them, take the place of this process's variables. */
static int export_file_read(struct invocation *call, struct strings *environment)
{
    const char *path = option_value(call, "export-file");
    if (!path)
        return EXIT_SUCCESS;
    struct buf text = { 0 };
    char *end;
    long fd = strtol(path, &end, 10);
    int status = !*end && fd > STDERR_FILENO && fd <= INT_MAX
                     ? disk_read_rest((int)fd, MAX_SPEC_BYTES, &text)
                     : disk_read_file(path, MAX_SPEC_BYTES, &text);
    if (status < 0)
        status = slurm_fail(call, "--export-file: cannot read %s: %s", path, strerror(-status));
    strings_add(environment, "");
    for (size_t at = 0; at < text.len; at += strlen(text.data + at) + 1)
        if (text.data[at] != '=')
            strings_add(environment, text.data + at);
    slurm_options_drop(&call->options, "export-file");
    buf_free(&text);
    return status;
}

static void options_record(const struct invocation *call, struct pairs *changes)
{
    char *joined = slurm_options_join(&call->options);
    pairs_set(changes, SBATCH_CHANGE, joined);
    free(joined);
}

static void own_options_keep(const struct slurm_options *options, struct batch_script *script)
{
    for (size_t i = 0; i < COUNT_OF(own_options); i++)
        if (slurm_options_find(options, own_options[i]))
            slurm_options_add(&script->own, own_options[i], NULL);
}

/* Checked here first, a bad script leaves no invalid job behind. */
static int script_check(struct invocation *call, struct batch_script *script, struct job_spec *spec)
{
    struct error error = { 0 };
    own_options_keep(&call->options, script);
    for (size_t i = 0; i < COUNT_OF(own_options); i++)
        slurm_options_drop(&call->options, own_options[i]);
    options_record(call, &script->changes);
    if (job_spec_parse(SUFFIX_SBATCH, buf_bytes(&script->text), &script->changes, spec, &error) < 0)
        return error.line ? slurm_fail(call, "%s:%d: %s", script->label, error.line, error.text)
                          : slurm_fail(call, "%s", error.text);
    VEC_FOREACH(term, &spec->start.terms) {
        uint32_t id = term->slurm_id;
        if (term->kind == TERM_SINGLETON || slurm_id_is_ours(id))
            continue;
        job_spec_free(spec);
        return slurm_fail(call,
                          "Batch job submission failed: Job dependency problem: %" PRIu32
                          " is not one of pilotfs's jobs",
                          id);
    }
    own_options_keep(&spec->sbatch.options, script);
    if (!spec->sbatch.job_name) {
        slurm_options_add(&call->options, "job-name", basename(script->label));
        options_record(call, &script->changes);
    }
    return EXIT_SUCCESS;
}

/* ---- The whole ---- */

static void id_print(const struct batch_script *script, const struct job_spec *spec, uint32_t id)
{
    const char *cluster = slurm_options_value(&spec->sbatch.options, "clusters");
    bool is_parsable = slurm_options_find(&script->own, "parsable");
    if (slurm_options_find(&script->own, "quiet"))
        return;
    if (cluster && (text_equal(cluster, "all") || strchr(cluster, ',')))
        cluster = SLURM_NO_NAME;
    printf("%s%" PRIu32, is_parsable ? "" : "Submitted batch job ", id);
    if (cluster)
        printf("%s%s", is_parsable ? ";" : " on cluster ", cluster);
    puts("");
}

static int script_send(struct invocation *call, const struct batch_script *script,
                       const struct job_spec *spec)
{
    if (slurm_options_find(&script->own, "test-only")) {
        fputs("sbatch: the job is valid, and has not been submitted\n", stderr);
        return EXIT_SUCCESS;
    }
    char *job = NULL;
    uint32_t id;
    int status =
        script_submit(call, spec->sbatch.job_name ?: basename(script->label), script, &job, &id);
    if (!status)
        id_print(script, spec, id);
    if (!status && slurm_options_find(&script->own, "wait"))
        status = job_await(call, job, id);
    free(job);
    return status;
}

int sbatch_run(struct invocation *call)
{
    struct error error;
    slurm_options_from_env(SLURM_SBATCH, environ, &call->options);
    int used = slurm_options_parse(SLURM_SBATCH, call->argv + 1, &call->options, &error);
    if (used < 0)
        return slurm_fail(call, "sbatch %s", error.text);
    if (help_show(call))
        return EXIT_SUCCESS;
    struct batch_script script = { 0 };
    struct job_spec spec;
    int status = nodefile_read(call) ?: export_file_read(call, &script.environment);
    status = status ?: script_take(call, call->argv + 1 + used, &script);
    status = status ?: script_check(call, &script, &spec);
    if (!status) {
        status = script_send(call, &script, &spec);
        job_spec_free(&spec);
    }
    buf_free(&script.text);
    pairs_free(&script.changes);
    slurm_options_free(&script.own);
    strings_free(&script.environment);
    return status;
}
