/* From a recipe to a process. */
#include "pilotfs/system.h"
#include "providers/worker/machine.h"
#include "providers/worker/shepherd.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * task_become runs in a child that may share the shepherd's memory, so it writes only to its own
 * stack and to *failure. It allocates only for a recipe with files, which gets a child with memory
 * of its own.
 */

static int fd_redirect(int fd, const char *path, int flags, struct error *failure)
{
    static const char *const names[] = { "stdin", "stdout", "stderr" };
    flags |= O_CLOEXEC | O_NOCTTY;
    int opened = fd == STDIN_FILENO ? open(path, flags) : file_open_with_folders(path, flags);
    int code = opened < 0 && fd != STDIN_FILENO ? -opened : errno;
    if (opened < 0)
        return error_set(failure, code, "cannot open %s for %s: %s", path, names[fd],
                         strerror(code));
    dup2(opened, fd);
    return 0;
}

/* Opened twice, one file would have two offsets, and each stream would write over the other. */
static bool path_is_stdout(const char *path)
{
    struct stat named, out;
    return stat(path, &named) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
           named.st_dev == out.st_dev && named.st_ino == out.st_ino;
}

static int streams_connect(const struct recipe *recipe, const int pipes[], struct error *failure)
{
    const char *const *paths = recipe->output_paths;
    int flags = O_WRONLY | O_CREAT | (recipe->append ? O_APPEND : O_TRUNC);
    int result = 0;
    if (recipe->input_path)
        result = fd_redirect(STDIN_FILENO, recipe->input_path, O_RDONLY, failure);
    /* The pipes come first, for a path such as /dev/stderr. */
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        if (pipes[stream] >= 0)
            dup2(pipes[stream], STDOUT_FILENO + stream);
    if (!result && paths[0])
        result = fd_redirect(STDOUT_FILENO, paths[0], flags, failure);
    if (result || !paths[1])
        return result;
    if (strcmp(paths[1], OUTPUT_AS_STDOUT) != 0 && !path_is_stdout(paths[1]))
        return fd_redirect(STDERR_FILENO, paths[1], flags, failure);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    return 0;
}

static int is_glob_stopped(const char *folder, int code)
{
    return errno_is_shortage(code);
}

/* Nothing is staged on a shared file system, but what is missing is refused as it is elsewhere. */
static int inputs_check(const struct recipe *recipe, struct error *failure)
{
    VEC_FOREACH(pattern, &recipe->inputs) {
        if (access(*pattern, F_OK) == 0)
            continue;
        const char *cause = strpbrk(*pattern, "*?[") ? "nothing matches it" : strerror(errno);
        glob_t matches;
        int result = glob(*pattern, GLOB_NOSORT, is_glob_stopped, &matches);
        if (result && result != GLOB_NOMATCH)
            return error_set(failure, ENOMEM,
                             "stage_in: too little memory or too few descriptors to look for %s",
                             *pattern);
        if (result)
            return error_set(failure, ENOENT, "stage_in: %s/%s: %s", recipe->cwd, *pattern, cause);
        globfree(&matches);
    }
    return 0;
}

/* Returns only if it fails, with the errno. Unlike execvp, it never resorts to /bin/sh. */
static int program_exec(const char *const argv[], const char *const env[], const char *search_path)
{
    if (strchr(argv[0], '/')) {
        execve(argv[0], (char *const *)argv, (char *const *)env);
        return errno;
    }
    int code = ENOENT;
    for (const char *folder = search_path, *end;; folder = end + 1) {
        end = strchrnul(folder, ':');
        char path[PATH_MAX];
        int len = snprintf(path, sizeof path, "%.*s%s%s", (int)(end - folder), folder,
                           end > folder ? "/" : "", argv[0]);
        /* Asking first is much cheaper than an execve that fails. */
        if ((size_t)len < sizeof path && access(path, F_OK) == 0) {
            execve(path, (char *const *)argv, (char *const *)env);
            code = errno;
            if (code != EACCES)
                return code;
        }
        if (!*end)
            return code;
    }
}

static int exec_explain(const struct recipe *recipe, int code, struct error *failure)
{
    const char *program = recipe->argv.items[0];
    bool is_path = strchr(program, '/');
    if (code == ENOENT && !is_path)
        error_set(failure, code, "%s: command not found in PATH (%s)", program,
                  recipe->search_path);
    else if (code == ENOENT && access(program, F_OK) == 0)
        error_set(failure, code,
                  "cannot run %s: its interpreter is missing (is its #! line wrong, or does it end "
                  "in a carriage return?)",
                  program);
    else if (code == E2BIG)
        error_set(failure, code,
                  "cannot run %s: its command, item or variables are too long for the kernel, "
                  "which takes each only below 128K",
                  program);
    else
        error_set(failure, code, "cannot run %s: %s", program, strerror(code));
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

/* A task that it depends on may have just made these, on another node. Fails as chdir does. */
static int cwd_enter(const struct recipe *recipe)
{
    if (chdir(recipe->cwd) < 0) {
        folders_refresh_above(recipe->cwd);
        if (chdir(recipe->cwd) < 0)
            return -1;
    }
    folder_refresh(".");
    if (recipe->input_path)
        folders_refresh_above(recipe->input_path);
    VEC_FOREACH(pattern, &recipe->inputs)
        folders_refresh_above(*pattern);
    return 0;
}

static void bounds_apply(const struct recipe *recipe)
{
    struct task_limit limit;
    for (size_t at = 0; at + sizeof limit <= recipe->limits.len; at += sizeof limit) {
        memcpy(&limit, recipe->limits.data + at, sizeof limit);
        setrlimit((int)limit.resource, &limit.value);
    }
    if (recipe->affinity.len)
        syscall(SYS_sched_setaffinity, 0, recipe->affinity.len, recipe->affinity.data);
}

/* Returns only if it fails, with the exit code that a shell would give. */
static __attribute__((noinline)) int task_become(const struct recipe *recipe, const int pipes[],
                                                 struct spawn_failure *failure)
{
    struct error *error = &failure->error;
    sigset_t none;
    sigemptyset(&none);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (cwd_enter(recipe) < 0) {
        failure->code =
            error_set(error, errno, "cannot enter %s: %s", recipe->cwd, strerror(errno));
        return EXIT_CANNOT_RUN;
    }
    failure->code = inputs_check(recipe, error);
    if (failure->code)
        return failure->code == -ENOENT ? EXIT_NO_INPUT : EXIT_CANNOT_RUN;
    failure->code = streams_connect(recipe, pipes, error);
    if (failure->code)
        return EXIT_CANNOT_RUN;
    bounds_apply(recipe);
    int code = program_exec(recipe->argv.items, recipe->env.items, recipe->search_path);
    if (code == ENOEXEC && recipe->shell_command) {
        /* bash runs a file with no #! line itself. */
        const char *const argv[] = { "bash", "--norc", "-c", recipe->shell_command, NULL };
        int again = program_exec(argv, recipe->env.items, SYSTEM_PATH);
        code = errno_is_shortage(again) ? again : code;
    }
    failure->code = -code;
    return exec_explain(recipe, code, error);
}

/* vfork copies no page table, but the shepherd sleeps until the child has reached exec. */
static pid_t child_start_quickly(const struct recipe *recipe, const int pipes[],
                                 struct spawn_failure *failure)
{
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();
    if (pid == 0)
        _exit(task_become(recipe, pipes, failure));
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    return pid;
}

static pid_t child_start(const struct recipe *recipe, const int pipes[],
                         struct spawn_failure *failure)
{
    pid_t pid = fork();
    if (pid == 0)
        _exit(task_become(recipe, pipes, failure));
    if (pid > 0)
        setpgid(pid, pid);
    return pid;
}

pid_t spawn_task(const struct recipe *recipe, const int pipes[OUTPUT_COUNT],
                 struct spawn_failure *failure)
{
    /* Opening a named pipe can block for ever, and the shepherd must be awake to end that. */
    bool may_block = recipe->input_path || recipe->output_paths[0] || recipe->output_paths[1];
    failure->code = 0;
    bool may_share = !may_block && !recipe->inputs.count;
    pid_t pid = (may_share ? child_start_quickly : child_start)(recipe, pipes, failure);
    return pid < 0 ? error_set(&failure->error, errno, "cannot make a process: %s", strerror(errno))
                   : pid;
}
