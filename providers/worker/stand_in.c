/* Does for a simple command what bash 5 would: its variables, its redirections and its program. */
#include "pilotfs/system.h"
#include "providers/worker/recipe.h"
#include "providers/worker/simple_command.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION_PREFIX "BASH_FUNC_"
#define SHEPHERD_FD_LIMIT 16        /* its socket, signals, pipes and files are all below this */
#define MAX_ENTRY_BYTES (128 * KIB) /* with a longer one, not even bash would start */
#define ADDED_VARIABLES 8
#define MAX_LEVEL_DIGITS 2 /* bash objects to a SHLVL of 1000 */

#ifndef FUSE_SUPER_MAGIC /* before Linux 5.17 */
#define FUSE_SUPER_MAGIC 0x65735546
#endif

/* ---- Before there is a process ---- */

/* bash's reserved words and built-ins. */
static const char shell_words[] =
    " ! . : [ [[ ]] { } alias bg bind break builtin caller case cd command compgen complete compopt"
    " continue coproc declare dirs disown do done echo elif else enable esac eval exec exit export"
    " false fc fg fi for function getopts hash help history if in jobs kill let local logout"
    " mapfile popd printf pushd pwd read readarray readonly return select set shift shopt source"
    " suspend test then time times trap true type typeset ulimit umask unalias unset until wait"
    " while ";

/* What an empty pipe always has room for. With options, echo is left to bash. */
static bool echo_prepare(struct stand_in *stand_in)
{
    const struct strings *argv = &stand_in->command.argv;
    for (size_t i = 1; i < argv->count; i++) {
        buf_puts(&stand_in->echoed, i > 1 ? " " : "");
        buf_puts(&stand_in->echoed, argv->items[i]);
    }
    buf_puts(&stand_in->echoed, "\n");
    return *stand_in->echoed.data != '-' && stand_in->echoed.len <= PIPE_BUF;
}

static bool program_prepare(struct stand_in *stand_in)
{
    const char *name = stand_in->command.argv.items[0];
    stand_in->builtin = text_equal(name, "true") || text_equal(name, ":") ? BUILTIN_TRUE
                        : text_equal(name, "false")                       ? BUILTIN_FALSE
                        : text_equal(name, "echo")                        ? BUILTIN_ECHO
                                                                          : BUILTIN_NONE;
    if (stand_in->builtin)
        return stand_in->builtin != BUILTIN_ECHO || echo_prepare(stand_in);
    /* It could be a job of the shell's, or an assignment such as A+=1. */
    return *name && *name != '%' && !strchr(name, '=') && !shell_list_has(shell_words, name);
}

/* After FUNCTION_PREFIX. The name ends with "%%", or in some distributions with "()". */
static bool function_is_named(const char *entry, const char *name)
{
    return text_starts(entry, name) && strchr("%(=", entry[strlen(name)]);
}

/* The worker's own file does nothing for a simple command but give it the pid. */
static bool start_file_is_ours(const struct words *env, const char *path)
{
    return strstr(path, "/" BASH_START_FILE) && text_equal(env_get(env, USERS_BASH_ENV), "");
}

/* Passes on one variable, if bash would do so without a change. False if it would act on it. */
static bool variable_pass(struct stand_in *stand_in, const struct words *given, const char *entry)
{
    if (!variable_concerns_bash(entry)) {
        *VEC_PUSH(&stand_in->env) = entry;
        return !stand_in->builtin || strlen(entry) < MAX_ENTRY_BYTES;
    }
    if (text_starts(entry, FUNCTION_PREFIX)) {
        const char *function = entry + strlen(FUNCTION_PREFIX);
        if (function_is_named(function, stand_in->command.argv.items[0]) ||
            function_is_named(function, "command_not_found_handle"))
            return false;
    } else if (text_starts(entry, "BASH_ENV=")) {
        const char *path = strchr(entry, '=') + 1;
        if (*path && !start_file_is_ours(given, path))
            return false;
        if (*path && !env_get(given, TASK_PID_VARIABLE))
            *VEC_PUSH(&stand_in->env) = strcpy(stand_in->task_pid, TASK_PID_VARIABLE "=");
    } else {
        return variable_is_among(entry, "_= OLDPWD= PS1= PS2= SHLVL=");
    }
    *VEC_PUSH(&stand_in->env) = entry;
    return true;
}

/* bash counts itself only if it stays, as it does for a script or a redirection. */
static bool level_prepare(struct stand_in *stand_in, const char *level)
{
    bool counts = stand_in->script_path || stand_in->command.redirections.count;
    if (level[strspn(level, "0123456789")] || strlen(level) > MAX_LEVEL_DIGITS)
        return false;
    snprintf(stand_in->level, sizeof stand_in->level, "SHLVL=%d",
             (int)strtol(level, NULL, 10) + counts);
    *VEC_PUSH(&stand_in->env) = stand_in->level;
    return true;
}

static bool environment_prepare(struct stand_in *stand_in, const struct words *given)
{
    /* bash has a PATH of its own, expands a ~ in one, and works out a PWD that is not absolute. */
    stand_in->search_path = env_get(given, "PATH");
    stand_in->env.cap = given->count + ADDED_VARIABLES;
    stand_in->env.items = xcalloc(stand_in->env.cap, sizeof *stand_in->env.items);
    if (!stand_in->search_path || strchr(stand_in->search_path, '~') ||
        *(env_get(given, "PWD") ?: "") != '/' ||
        !level_prepare(stand_in, env_get(given, "SHLVL") ?: ""))
        return false;
    VEC_FOREACH(entry, given)
        if (!variable_pass(stand_in, given, *entry))
            return false;
    VEC_FOREACH(entry, &stand_in->command.assignments)
        env_put(&stand_in->env, *entry);
    *VEC_PUSH(&stand_in->env) = strcpy(stand_in->program, "_=");
    const char *oldpwd = env_get(given, "OLDPWD");
    if (oldpwd)
        *VEC_PUSH(&stand_in->env) = oldpwd - strlen("OLDPWD=");
    stand_in->ends_with_oldpwd = oldpwd;
    return true;
}

bool stand_in_prepare(struct stand_in *stand_in, const struct recipe *recipe)
{
    stand_in->script_path = recipe->script_path;
    if (!recipe->shell_text ||
        !simple_command_read(&stand_in->command, recipe->shell_text, recipe->script_path,
                             &recipe->env) ||
        !program_prepare(stand_in) || !environment_prepare(stand_in, &recipe->env))
        return false;
    /* A task's own srun is first in its PATH, and is this same program. */
    if (text_equal(stand_in->command.argv.items[0], SRUN_NAME) && *stand_in->task_pid &&
        !stand_in->command.redirections.count)
        stand_in->builtin = BUILTIN_SRUN;
    stand_in->stays =
        stand_in->builtin == BUILTIN_SRUN || (recipe->script_path && !stand_in->builtin);
    return true;
}

void stand_in_free(struct stand_in *stand_in)
{
    simple_command_free(&stand_in->command);
    buf_free(&stand_in->echoed);
    free(stand_in->env.items);
    memset(stand_in, 0, offsetof(struct stand_in, program));
}

/* ---- In the task's process ---- */

/* bash may have to open it again, which a named pipe or a device would notice. */
static bool redirection_apply(const struct redirection *redirection)
{
    const char *path = redirection->path;
    if (path && !text_equal(path, "/dev/null") && path_is_special(path))
        return false;
    int source =
        path ? open(path, redirection->flags | O_CLOEXEC, DEFFILEMODE) : redirection->source;
    bool is_done = source >= 0 && dup2(source, redirection->fd) >= 0;
    if (path && source >= 0)
        close(source);
    return is_done;
}

/* Each descriptor that it replaces is first copied into saved. */
static bool redirections_apply(const struct simple_command *command, int saved[STANDARD_FD_COUNT])
{
    VEC_FOREACH(redirection, &command->redirections) {
        int *copy = &saved[redirection->fd];
        if (*copy < 0)
            *copy = fcntl(redirection->fd, F_DUPFD_CLOEXEC, STANDARD_FD_COUNT);
        if (*copy < 0 || !redirection_apply(redirection))
            return false;
    }
    return true;
}

static void complain(const struct stand_in *stand_in, const char *text)
{
    struct error line;
    error_set(&line, 0, "%.200s: line %d: %.200s\n", stand_in->script_path ?: "bash",
              stand_in->command.line, text);
    fd_write_all(STDERR_FILENO, bytes_of(line.text));
}

/* What an execve would have done. */
static void shepherd_fds_close(void)
{
    for (int fd = STANDARD_FD_COUNT; fd < SHEPHERD_FD_LIMIT; fd++)
        close(fd);
}

static __attribute__((noreturn)) void srun_become(struct stand_in *stand_in)
{
    snprintf(stand_in->program, sizeof stand_in->program, "_=%.*s/" SRUN_NAME,
             (int)strcspn(stand_in->search_path, ":"), stand_in->search_path);
    environ = (char **)stand_in->env.items;
    prctl(PR_SET_NAME, SRUN_NAME);
    srun_main(stand_in->command.argv.items);
}

static int builtin_run(const struct stand_in *stand_in)
{
    int failure = fd_write_all(STDOUT_FILENO, buf_bytes(&stand_in->echoed));
    if (failure) {
        struct error cause;
        error_set(&cause, 0, "echo: write error: %s", strerror(-failure));
        complain(stand_in, cause.text);
    }
    return failure || stand_in->builtin == BUILTIN_FALSE;
}

/* bash passes on only one that names a folder. */
static void oldpwd_check(struct stand_in *stand_in)
{
    const char **last = &stand_in->env.items[stand_in->env.count - 1];
    struct stat facts;
    if (stat(strchr(*last, '=') + 1, &facts) < 0 || !S_ISDIR(facts.st_mode))
        *last = NULL;
}

/* A link that leads nowhere yet could lead anywhere. */
static bool path_may_be_in_mount(const char *path)
{
    struct statfs facts;
    struct stat link;
    char folder[PATH_MAX];
    if (statfs(path, &facts) == 0)
        return facts.f_type == FUSE_SUPER_MAGIC;
    snprintf(folder, sizeof folder, "%s", path);
    return lstat(path, &link) == 0 || statfs(dirname(folder), &facts) < 0 ||
           facts.f_type == FUSE_SUPER_MAGIC;
}

/*
 * A queue gives a job the environment that its writer was executed with. Ours is the shepherd's,
 * so the job would lack the task's variables, and would have no parent.
 */
static bool echo_may_submit(const struct stand_in *stand_in)
{
    VEC_FOREACH(redirection, &stand_in->command.redirections)
        if (stand_in->builtin == BUILTIN_ECHO && redirection->path &&
            path_may_be_in_mount(redirection->path))
            return true;
    return false;
}

static __attribute__((noinline)) int command_become(struct stand_in *stand_in)
{
    int saved[STANDARD_FD_COUNT] = { -1, -1, -1 }, code = ENOEXEC;
    if (!echo_may_submit(stand_in) && redirections_apply(&stand_in->command, saved)) {
        if (stand_in->builtin == BUILTIN_SRUN)
            srun_become(stand_in);
        if (stand_in->builtin)
            _exit(builtin_run(stand_in));
        code =
            program_execute((const char *const *)stand_in->command.argv.items, stand_in->env.items,
                            stand_in->search_path, stand_in->program + strlen("_="));
    }
    for (int fd = 0; fd < STANDARD_FD_COUNT; fd++)
        if (saved[fd] >= 0)
            dup2(saved[fd], fd);
    return code;
}

/* Ends as bash does once the command has. */
static __attribute__((noreturn)) void script_end(const struct stand_in *stand_in, pid_t pid,
                                                 int status)
{
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (number == SIGINT) {
        sigset_t interrupt;
        sigemptyset(&interrupt);
        sigaddset(&interrupt, SIGINT);
        sigprocmask(SIG_UNBLOCK, &interrupt, NULL); /* it dies too, if it had one too */
    } else if (number && number != SIGPIPE) {
        struct error cause;
        error_set(&cause, 0, "%5d %s%s %s", pid, strsignal(number),
                  WCOREDUMP(status) ? " (core dumped)" : "", stand_in->command.argv.items[0]);
        complain(stand_in, cause.text);
    }
    _exit(exit_code_of(status));
}

/* Slurm's users signal a script's shell and read its exit code, so a process takes its place. */
static int script_run(struct stand_in *stand_in)
{
    static volatile int code; /* the child's */
    sigset_t held, before;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGQUIT);
    sigprocmask(SIG_BLOCK, &held, &before);
    prctl(PR_SET_NAME, "pilotfs-script");
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = stand_in->builtin ? fork() : vfork();
    if (pid == 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        code = command_become(stand_in);
        _exit(EXIT_CANNOT_RUN);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    int status = 0;
    if (pid > 0 && waitpid(pid, &status, 0) == pid && !code)
        script_end(stand_in, pid, status);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return ENOEXEC;
}

int stand_in_run(struct stand_in *stand_in)
{
    if (*stand_in->task_pid)
        snprintf(stand_in->task_pid, sizeof stand_in->task_pid, TASK_PID_VARIABLE "=%d", getpid());
    if (stand_in->ends_with_oldpwd)
        oldpwd_check(stand_in);
    if (stand_in->stays)
        shepherd_fds_close();
    return stand_in->stays && stand_in->script_path ? script_run(stand_in)
                                                    : command_become(stand_in);
}
