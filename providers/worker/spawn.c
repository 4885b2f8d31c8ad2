/* From a recipe to a process. */
#include "pilotfs/system.h"
#include "providers/worker/machine.h"
#include "providers/worker/simple_command.h"
#include "providers/worker/step/srun.h"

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
 * A fork copies page tables, and a vfork would leave the shepherd asleep for as long as a named
 * pipe or a file system holds the child up. So the child shares the shepherd's memory, on a stack
 * of its own, while the shepherd goes on to wait. Until it executes a program it writes only to
 * that stack, to the start and to *failure, and it allocates nothing.
 */
#define CHILD_STACK_BYTES (128 * KIB)

struct process_start {
    struct recipe recipe;
    int pipes[OUTPUT_COUNT];
    struct spawn_failure *failure;
    bool skips_shell;
    struct stand_in stand_in;
};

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

static bool needs_glob(const char *pattern)
{
    return strpbrk(pattern, "*?[\\");
}

/* Nothing is staged on a shared file system, but what is missing is refused as it is elsewhere. */
static int inputs_check(const struct recipe *recipe, struct error *failure)
{
    VEC_FOREACH(pattern, &recipe->inputs) {
        if (access(*pattern, F_OK) == 0)
            continue;
        const char *cause = strpbrk(*pattern, "*?[") ? "nothing matches it" : strerror(errno);
        glob_t matches;
        int result = needs_glob(*pattern) ? glob(*pattern, GLOB_NOSORT, is_glob_stopped, &matches)
                                          : GLOB_NOMATCH;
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

int program_execute(const char *const argv[], const char *const env[], const char *search_path,
                    char *path)
{
    if (strchr(argv[0], '/')) {
        snprintf(path, PATH_MAX, "%s", argv[0]);
        execve(argv[0], (char *const *)argv, (char *const *)env);
        return errno;
    }
    int code = ENOENT;
    for (const char *folder = search_path, *end;; folder = end + 1) {
        end = strchrnul(folder, ':');
        int len = snprintf(path, PATH_MAX, "%.*s%s%s", (int)(end - folder), folder,
                           end == folder    ? "./"
                           : end[-1] == '/' ? ""
                                            : "/",
                           argv[0]);
        /* Asking first is much cheaper than an execve that fails. */
        if (len < PATH_MAX && access(path, F_OK) == 0) {
            execve(path, (char *const *)argv, (char *const *)env);
            code = errno;
            if (code != EACCES)
                return code;
        }
        if (!*end)
            return code;
    }
}

static int exec_explain(const char *program, const char *search_path, int code,
                        struct spawn_failure *spawn)
{
    struct error *failure = &spawn->error;
    bool is_path = strchr(program, '/');
    spawn->code = -code;
    if (code == ENOENT && !is_path)
        error_set(failure, code, "%s: command not found in PATH (%s)", program, search_path);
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
static int command_execute(struct process_start *start)
{
    const struct recipe *recipe = &start->recipe;
    struct stand_in *stand_in = &start->stand_in;
    int code = start->skips_shell ? stand_in_run(stand_in) : ENOEXEC;
    /* bash runs a file with no #! line itself. */
    if (code != ENOEXEC && stand_in->command.is_plain)
        return exec_explain(stand_in->command.argv.items[0], stand_in->search_path, code,
                            start->failure);
    char path[PATH_MAX];
    code = program_execute(recipe->argv.items, recipe->env.items, recipe->search_path, path);
    return exec_explain(recipe->argv.items[0], recipe->search_path, code, start->failure);
}

/* Likewise. */
static int task_become(void *context)
{
    struct process_start *start = context;
    const struct recipe *recipe = &start->recipe;
    struct spawn_failure *failure = start->failure;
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
    failure->code = streams_connect(recipe, start->pipes, error);
    if (failure->code)
        return EXIT_CANNOT_RUN;
    bounds_apply(recipe);
    return command_execute(start);
}

static bool child_may_share(const struct process_start *start)
{
    VEC_FOREACH(pattern, &start->recipe.inputs)
        if (needs_glob(*pattern)) /* which allocates */
            return false;
    return !start->stand_in.stays;
}

static pid_t child_start(struct process_start *start)
{
    static _Alignas(max_align_t) char stack[CHILD_STACK_BYTES];
    return child_make(task_become, start, child_may_share(start) ? stack + sizeof stack : NULL);
}

pid_t spawn_task(const struct recipe *recipe, const int pipes[OUTPUT_COUNT],
                 struct spawn_failure *failure)
{
    static struct process_start start; /* a shepherd has one child at a time */
    stand_in_free(&start.stand_in);
    start.recipe = *recipe;
    memcpy(start.pipes, pipes, sizeof start.pipes);
    start.failure = failure;
    start.skips_shell = stand_in_prepare(&start.stand_in, recipe);
    failure->code = 0;
    pid_t pid = child_start(&start);
    if (pid < 0)
        return error_set(&failure->error, errno, "cannot make a process: %s", strerror(errno));
    setpgid(pid, pid);
    return pid;
}
