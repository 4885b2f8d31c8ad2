/* Chooses what to execute: the command itself, a shell for it, or a script's interpreter. */
#include "providers/worker/prepare.h"
#include "providers/worker/spawn.h"
#include "providers/worker/step/srun.h"

#include <inttypes.h>
#include <stdlib.h>

#define BLANKS " \t"

/* Only what no shell gives a meaning to: a command of these is nothing but words. */
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@%="

/* bash's reserved words and built-ins, but for true and false, whose programs do the same. */
static const char shell_words[] =
    " . : alias bg bind break builtin caller case cd command compgen complete compopt continue"
    " coproc declare dirs disown do done echo elif else enable esac eval exec exit export fc fg fi"
    " for function getopts hash help history if in jobs kill let local logout mapfile popd printf"
    " pushd pwd read readarray readonly return select set shift shopt source suspend test then time"
    " times trap type typeset ulimit umask unalias unset until wait while ";

static void argument_add(struct draft *draft, const char *word)
{
    *VEC_PUSH(&draft->recipe.argv) = word;
}

static void arguments_add(struct draft *draft, const struct strings *words)
{
    VEC_FOREACH(word, words)
        argument_add(draft, *word);
}

static bool is_shell_word(struct bytes word)
{
    const char *end = shell_words + sizeof shell_words - 1;
    for (const char *at = shell_words; (at = memmem(at, (size_t)(end - at), word.data, word.len));
         at++)
        if (at[-1] == ' ' && at[word.len] == ' ')
            return true;
    return false;
}

/* Whether this environment would make bash do more than look the program up and run it. */
static bool environment_needs_shell(const struct words *env, struct bytes program)
{
    char *function = xasprintf("BASH_FUNC_%.*s%%%%", (int)program.len, program.data);
    bool needs = env_get(env, function) || env_get(env, "BASH_ENV") || env_get(env, "SHELLOPTS") ||
                 env_get(env, "BASH_FUNC_command_not_found_handle%%") || !env_get(env, "PATH");
    free(function);
    return needs;
}

static bool command_needs_shell(const struct draft *draft, const char *command)
{
    if (draft_spec(draft)->shell || command[strspn(command, PLAIN_CHARACTERS BLANKS)])
        return true;
    command += strspn(command, BLANKS);
    struct bytes program = { command, strcspn(command, BLANKS) };
    bool is_assignment_or_job = strcspn(command, "=%") < program.len;
    return !program.len || is_assignment_or_job || is_shell_word(program) ||
           environment_needs_shell(&draft->recipe.env, program);
}

static void words_add(struct draft *draft, const char *command)
{
    char *rest = xstrdup(command);
    draft_keep(draft, rest);
    for (char *word; (word = strsep(&rest, BLANKS));)
        if (*word)
            argument_add(draft, word);
}

/* A shell or interpreter is found even if the job's PATH leaves out the system's folders. */
static void system_path_add(struct draft *draft)
{
    const char *path = draft->recipe.search_path;
    draft->recipe.search_path =
        path ? draft_keep(draft, xasprintf("%s:" SYSTEM_PATH, path)) : SYSTEM_PATH;
}

static int shell_add(struct draft *draft, struct error *error)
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

static int command_add(struct draft *draft, const char *command, struct error *error)
{
    if (!command_needs_shell(draft, command)) {
        words_add(draft, command);
        draft->recipe.shell_command = command;
        return 0;
    }
    int failure = shell_add(draft, error);
    argument_add(draft, "-c");
    argument_add(draft, command);
    return failure;
}

/* As the kernel reads it: a program and at most one argument. Scratch space may forbid exec. */
static bool interpreter_add(struct draft *draft, struct bytes script)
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
static void login_script_add(struct draft *draft)
{
    argument_add(draft, "-c");
    argument_add(draft, "PATH=$1/bin:$PATH; shift; . \"$0\"");
    argument_add(draft, draft->task->job->script_path);
    argument_add(draft, draft->task->worker->scratch);
}

static int script_add(struct draft *draft, struct error *error)
{
    const struct task *task = draft->task;
    struct job *job = task->job;
    if (!job->script_path)
        job->script_path = xasprintf("%s/script-%" PRIu64 "%s", task->worker->scratch, task->serial,
                                     suffix_text(job->launch->suffix));
    int failure = scratch_provide(job->script_path, job->launch->script, 0700, error);
    if (!failure && !interpreter_add(draft, job->launch->script))
        failure = shell_add(draft, error);
    if (env_get(&draft->recipe.env, SRUN_VARIABLE) && is_login_bash(&draft->recipe.argv))
        login_script_add(draft);
    else
        argument_add(draft, job->script_path);
    arguments_add(draft, &job->launch->spec->args);
    return failure;
}

int command_prepare(struct draft *draft, struct error *error)
{
    const struct launch *launch = draft->task->job->launch;
    const char *command =
        launch->suffix == SUFFIX_CMDS ? draft->task->start.item : launch->spec->command;
    draft->recipe.search_path = env_get(&draft->recipe.env, "PATH");
    return command ? command_add(draft, command, error) : script_add(draft, error);
}
