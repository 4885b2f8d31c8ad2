/* Puts a task's recipe together: what to execute, its files and its variables. */
#include "providers/worker/recipe.h"
#include "pilotfs/system.h"
#include "providers/stage/stage.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- A shell for the command, or a script's interpreter ---- */

#define BLANKS " \t"

/* A longer script is not likely to be one simple command. */
#define MAX_SIMPLE_SCRIPT_BYTES (4 * KIB)

static void argument_add(struct recipe_draft *draft, const char *word)
{
    *VEC_PUSH(&draft->recipe.argv) = word;
}

static void arguments_add(struct recipe_draft *draft, const struct strings *words)
{
    VEC_FOREACH(word, words)
        argument_add(draft, *word);
}

/* A shell or interpreter is found even if the job's PATH leaves out the system's folders. */
static void system_path_add(struct recipe_draft *draft)
{
    const char *path = draft->recipe.search_path;
    draft->recipe.search_path =
        path ? draft_keep(draft, xasprintf("%s:" SYSTEM_PATH, path)) : SYSTEM_PATH;
}

static int shell_add(struct recipe_draft *draft, struct error *error)
{
    const char *shell = draft_spec(draft)->shell;
    system_path_add(draft);
    if (!shell) {
        /* Without --norc, bash reads ~/.bashrc when it believes that sshd started it. */
        argument_add(draft, "bash");
        argument_add(draft, "--norc");
        return 0;
    }
    size_t first = draft->owned.count;
    int failure = words_split(shell, &draft->owned, error);
    for (size_t i = first; i < draft->owned.count; i++)
        argument_add(draft, draft->owned.items[i]);
    return failure;
}

static int command_add(struct recipe_draft *draft, const char *command, struct error *error)
{
    if (!draft_spec(draft)->shell)
        draft->recipe.shell_text = command;
    int failure = shell_add(draft, error);
    argument_add(draft, "-c");
    argument_add(draft, command);
    return failure;
}

/* As the kernel reads it: a program and at most one argument. Scratch space may forbid exec. */
static bool interpreter_add(struct recipe_draft *draft, struct bytes script)
{
    if (script.len < 2 || memcmp(script.data, "#!", 2) != 0)
        return false;
    const char *newline = memchr(script.data, '\n', script.len);
    size_t len = (newline ? (size_t)(newline - script.data) : script.len) - 2;
    while (len && strchr(BLANKS, script.data[2 + len - 1]))
        len--;
    char *rest = xstrndup(script.data + 2, len);
    draft_keep(draft, rest);
    rest += strspn(rest, BLANKS);
    if (!*rest)
        return false;
    argument_add(draft, strsep(&rest, BLANKS));
    if (rest)
        argument_add(draft, rest + strspn(rest, BLANKS));
    system_path_add(draft);
    return true;
}

static bool is_login_bash(const struct words *argv)
{
    if (argv->count != 2 || strcmp(basename(argv->items[0]), "bash") != 0)
        return false;
    const char *option = argv->items[1];
    return strcmp(option, "--login") == 0 ||
           (option[0] == '-' && option[1] != '-' && strchr(option, 'l'));
}

/* /etc/profile may set PATH anew, so the task's srun is put first again once that has been read. */
static void login_script_add(struct recipe_draft *draft)
{
    argument_add(draft, "-c");
    argument_add(draft, "PATH=$1/" SLURM_FOLDER ":$PATH; " USERS_BASH_ENV
                        "= . \"$1/" BASH_START_FILE "\"; shift; . \"$0\"");
    argument_add(draft, draft->task->job->script_path);
    argument_add(draft, draft->task->worker->scratch);
}

/* Whether its #! line, or the lack of one, asks for bash with no option. */
static bool is_bare_bash(const struct words *argv)
{
    const char *first = argv->items[0], *second = argv->items[1];
    return (!second && (text_equal(first, "/bin/bash") || text_equal(first, "/usr/bin/bash"))) ||
           (text_equal(first, "/usr/bin/env") && text_equal(second, "bash")) ||
           (text_equal(first, "bash") && text_equal(second, "--norc") && argv->count == 2);
}

static void script_text_offer(struct recipe_draft *draft)
{
    const struct worker_job *job = draft->task->job;
    struct bytes script = job->launch->script;
    if (!script.len || script.len > MAX_SIMPLE_SCRIPT_BYTES || !is_bare_bash(&draft->recipe.argv) ||
        memchr(script.data, '\0', script.len))
        return;
    draft->recipe.shell_text = draft_keep(draft, xstrndup(script.data, script.len));
    draft->recipe.script_path = job->script_path;
}

static int script_add(struct recipe_draft *draft, struct error *error)
{
    const struct worker_task *task = draft->task;
    struct worker_job *job = task->job;
    if (!job->script_path)
        job->script_path = xasprintf("%s/script-%" PRIu64 "%s", task->worker->scratch, task->serial,
                                     suffix_text(job->launch->suffix));
    int failure = scratch_provide(job->script_path, job->launch->script, 0700, error);
    if (!failure && !interpreter_add(draft, job->launch->script))
        failure = shell_add(draft, error);
    if (!failure)
        script_text_offer(draft);
    if (env_get(&draft->recipe.env, SRUN_VARIABLE) && is_login_bash(&draft->recipe.argv))
        login_script_add(draft);
    else
        argument_add(draft, job->script_path);
    arguments_add(draft, &job->launch->spec->args);
    return failure;
}

/* Fills in argv. The environment must be complete. */
static int command_prepare(struct recipe_draft *draft, struct error *error)
{
    const struct launch *launch = draft->task->job->launch;
    const char *command =
        launch->suffix == SUFFIX_CMDS ? draft->task->start.item : launch->spec->command;
    draft->recipe.search_path = env_get(&draft->recipe.env, "PATH");
    return command ? command_add(draft, command, error) : script_add(draft, error);
}

/* ---- Files and variables ---- */

const char *draft_keep(struct recipe_draft *draft, char *text)
{
    *VEC_PUSH(&draft->owned) = text;
    return text;
}

void draft_export(struct recipe_draft *draft, const char *format, ...)
{
    char *entry = draft->exported + draft->exported_len;
    size_t room = sizeof draft->exported - draft->exported_len;
    va_list args;
    va_start(args, format);
    size_t len = (size_t)vsnprintf(entry, room, format, args);
    va_end(args);
    if (len < room) {
        draft->exported_len += len + 1;
    } else {
        va_start(args, format);
        draft_keep(draft, entry = xvasprintf(format, args));
        va_end(args);
    }
    env_put(&draft->recipe.env, entry);
}

void draft_free(struct recipe_draft *draft)
{
    free(draft->recipe.argv.items);
    free(draft->recipe.env.items);
    free(draft->recipe.inputs.items);
    free(draft->recipe.creates.items);
    strings_free(&draft->owned);
}

static void files_prepare(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    const struct launch *launch = task->job->launch;
    struct recipe *recipe = &draft->recipe;
    recipe->cwd = task->fresh_cwd ? task->fresh_cwd : task->paths.cwd;
    recipe->makes_cwd = launch->makes_cwd;
    recipe->run = (struct sharing_run){ launch->job, launch->begun_ms, launch->submitted_ms };
    recipe->input_path = task->paths.input;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        recipe->output_paths[stream] = task->paths.outputs[stream];
        recipe->is_shared[stream] = launch_shares_output(launch, stream);
    }
    VEC_FOREACH(pattern, &task->paths.creates)
        *VEC_PUSH(&recipe->creates) = *pattern;
    recipe->created = task->start.created;
    recipe->unseen_since_ms = task->start.unseen_since_ms;
    if (!task->fresh_cwd)
        VEC_FOREACH(pattern, &task->paths.stage_in)
            *VEC_PUSH(&recipe->inputs) = *pattern;
}

/* A fresh folder is removed with all that is not staged out, so such output is captured instead. */
static void outputs_rescue(struct recipe_draft *draft)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        const char **path = &draft->recipe.output_paths[stream];
        if (*path && **path != '/' && !walk_could_name(&draft->task->paths.stage_out, *path)) {
            *path = NULL;
            draft->task->is_output_rescued = true;
        }
    }
}

void draft_name_files(struct recipe_draft *draft)
{
    files_prepare(draft);
    if (draft->task->fresh_cwd)
        outputs_rescue(draft);
}

static void identity_export(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    const struct launch *launch = task->job->launch;
    int cpus = task->size.cpus;
    int threads = launch->spec->sbatch.cpus_per_task;
    draft_export(draft, "PWD=%s", draft->recipe.cwd);
    draft_export(draft, "PILOTFS_JOB=%s", launch->job);
    draft_export(draft, "PILOTFS_INDEX=%" PRId64, task->start.index);
    draft_export(draft, "PILOTFS_ATTEMPT=%" PRIu32, task->id.number);
    if (launch->spec->process.checkpoint.signal)
        draft_export(draft, "PILOTFS_CONTINUATION=%" PRIu32, task->start.continuations);
    draft_export(draft, "PILOTFS_SITE=%s", task->worker->site.site);
    draft_export(draft, "PILOTFS_CPUS=%d", cpus);
    if (task->start.item && launch->suffix != SUFFIX_CMDS)
        draft_export(draft, "PILOTFS_ITEM=%s", task->start.item);
    char *results = results_path(task);
    draft_export(draft, "PILOTFS_RESULT=%s", results);
    free(results);
    env_put_parameters(&draft->recipe.env, task->start.variables);
    /* A script that asks for several Slurm tasks divides its cpus among them. */
    if (!threads)
        threads = launch->spec->sbatch.ntasks || launch->spec->sbatch.ntasks_per_node ? 1 : cpus;
    if (!env_get(&draft->recipe.env, "OMP_NUM_THREADS"))
        draft_export(draft, "OMP_NUM_THREADS=%d", threads);
}

int draft_prepare(struct recipe_draft *draft, struct error *error)
{
    const struct worker_task *task = draft->task;
    draft->recipe.walltime_ms = task->start.walltime_ms;
    draft->recipe.process = draft_spec(draft)->process;
    if (draft->recipe.process.warning.signal || draft->recipe.process.checkpoint.signal)
        draft->recipe.time_ms = leave_task_time_ms(task);
    draft_name_files(draft);

    environment_inherit(&draft->recipe.env, task->worker, task->job);
    identity_export(draft);
    commands_export(draft);
    int failure = share_prepare(draft, error);
    draft->recipe.append |= task->start.continuations > 0;
    if (task->fresh_cwd) /* again, for the files of --output and --error */
        outputs_rescue(draft);
    failure = failure ?: command_prepare(draft, error);
    slurm_job_keep_commands_first(draft);
    return failure;
}

/* ---- Unset variables ---- */

/* Other shells have another syntax, and one that reads start-up files may set the variable. */
static bool runs_plain_shell(const struct recipe_draft *draft)
{
    const struct words *argv = &draft->recipe.argv;
    size_t at = argv->count > 1 && text_equal(basename(argv->items[0]), "env");
    const char *shell = basename(argv->items[at]);
    if (!text_equal(shell, "bash") && !text_equal(shell, "sh") && !text_equal(shell, "dash"))
        return false;
    while (++at < argv->count) {
        const char *word = argv->items[at];
        if (text_equal(word, "-c") || text_equal(word, draft->task->job->script_path))
            break;
        if (text_equal(word, "--login") ||
            (word[0] == '-' && word[1] != '-' && strpbrk(word, "li")))
            return false;
    }
    const struct words *env = &draft->recipe.env;
    return !*(env_get(env, USERS_BASH_ENV) ?: env_get(env, "BASH_ENV") ?: "");
}

static int unset_explain(const struct launch *launch, const char *name, struct error *error)
{
    const char *cause =
        launch->writer_env.len
            ? "A shell built-in such as echo wrote this job, so it lacks what that shell has "
              "exported since it started"
            : "The environment of this job's writer could not be seen";
    return error_set(error, EINVAL,
                     "it reads $%.80s, which is unset. %s. Submit it with cp or cat, or set the "
                     "variable under [env]",
                     name, cause);
}

static int names_check(const struct recipe_draft *draft, const struct strings *names,
                       struct error *error)
{
    const struct worker_task *task = draft->task;
    VEC_FOREACH(name, names)
        if (!env_get(&draft->recipe.env, *name) &&
            environment_takes_from_writer(&task->worker->site, task->job->launch, *name))
            return unset_explain(task->job->launch, *name, error);
    return 0;
}

/*
 * A job that a shell built-in wrote has the environment that its shell started with. A variable
 * that was exported since would expand to nothing, as in `rm -r $OUT/tmp`, so such a task is not
 * run.
 */
int unset_check(struct recipe_draft *draft, struct error *error)
{
    struct worker_job *job = draft->task->job;
    const struct launch *launch = job->launch;
    if (!launch->is_env_from_shell || !runs_plain_shell(draft))
        return 0;
    if (launch->suffix == SUFFIX_CMDS) {
        strings_free(&job->needed);
        shell_text_needs(bytes_of(draft->task->start.item), &job->needed);
    } else if (!job->is_scanned) {
        const char *command = launch->spec->command;
        shell_text_needs(command ? bytes_of(command) : launch->script, &job->needed);
        job->is_scanned = true;
    }
    return names_check(draft, &job->needed, error);
}
