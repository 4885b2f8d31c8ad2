/*
 * A job that a shell built-in wrote has the environment that its shell started with. A variable
 * that was exported since would expand to nothing, as in `rm -r $OUT/tmp`, so such a task is not
 * run.
 */
#include "providers/worker/prepare.h"

#include <errno.h>

/* Other shells have another syntax, and one that reads start-up files may find the variable there.
 */
static bool runs_plain_shell(const struct draft *draft)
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
    return !env_get(&draft->recipe.env, "BASH_ENV");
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

static int names_check(const struct draft *draft, const struct strings *names, struct error *error)
{
    const struct task *task = draft->task;
    VEC_FOREACH(name, names)
        if (!env_get(&draft->recipe.env, *name) &&
            environment_takes_from_writer(&task->worker->site, task->job->launch, *name))
            return unset_explain(task->job->launch, *name, error);
    return 0;
}

int unset_check(struct draft *draft, struct error *error)
{
    struct job *job = draft->task->job;
    const struct launch *launch = job->launch;
    if (!launch->is_env_from_shell || draft->recipe.shell_command || !runs_plain_shell(draft))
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
