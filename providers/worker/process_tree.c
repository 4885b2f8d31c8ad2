/*
 * One task's processes, from the first one's start until the last has gone.
 *
 *   GONE -> RUNNING                 the command is started
 *   RUNNING -> LINGERING            it ends by itself, and has left other processes
 *   RUNNING, LINGERING -> STOPPING  an order to stop, its walltime, or a second of lingering
 *   any -> KILLING                  an order to kill, or the end of the grace
 *   any -> GONE                     no process is left, or SIGKILL has been ignored for too long
 */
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
#include <sys/wait.h>
#include <unistd.h>

/* ---- From a recipe to a process ---- */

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

/*
 * Returns the pid of the leader of a new process group, or a negative errno. pipes are the write
 * ends for the streams that are captured. A process that cannot become the task exits, and leaves
 * the cause in *failure.
 */
static pid_t spawn_task(const struct recipe *recipe, const int pipes[OUTPUT_COUNT],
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

/* ---- Signalling and reaping ---- */

#define LINGER_MS SECOND_MS
#define KILL_AGAIN_MS 100
#define PROC_TRIES 20
#define PROC_PAUSE_US 50000
#define SRUN_PATIENCE_MS (10 * SECOND_MS)
#define UNKILLABLE_MS (30 * SECOND_MS)

static int64_t now_ms(void)
{
    return clock_read_ms(CLOCK_MONOTONIC);
}

static uint64_t signal_bit(int signal)
{
    return UINT64_C(1) << ((unsigned)(signal - 1) % 64);
}

void process_tree_refuse(struct process_tree *tree, int failure, const struct error *cause)
{
    tree->phase = TREE_GONE;
    tree->end =
        (struct shepherd_notice){ .kind = NOTICE_END,
                                  .outcome = { .reason = REASON_START, .exit = EXIT_CANNOT_RUN },
                                  .detail = *cause };
    tree->end.outcome.is_shortage = errno_is_shortage(-failure);
}

#define TRAP_SETTING_MS (10 * SECOND_MS)

static void due_choose(struct process_tree *tree)
{
    tree->due_ms = MIN(MIN(tree->warn_ms, tree->ask_ms), tree->stop_ms);
}

static void times_set(struct process_tree *tree, const struct recipe *recipe)
{
    const struct process_spec *process = &recipe->process;
    int64_t walltime_ms = recipe->walltime_ms ?: NEVER_MS, block_ms = recipe->time_ms ?: NEVER_MS;
    int64_t time_ms = MIN(walltime_ms, block_ms), after_ms = time_ms - process->warning.before_ms;
    tree->warn_ms = tree->ask_ms = NEVER_MS;
    /* A warning that is due at once, which Slurm sends within half a minute, waits for its trap. */
    if (process->warning.signal && time_ms != NEVER_MS)
        tree->warn_ms =
            tree->started_ms + (after_ms > 0 ? after_ms : MIN(TRAP_SETTING_MS, time_ms / 2));
    /* In a short block, half of the time is for work, or the task would never get further. */
    if (process->checkpoint.signal && block_ms < walltime_ms)
        tree->ask_ms =
            tree->started_ms + MAX(block_ms - process->checkpoint.before_ms, block_ms / 2);
    due_choose(tree);
}

void process_tree_start(struct process_tree *tree, const struct recipe *recipe,
                        const int pipes[OUTPUT_COUNT])
{
    int64_t started_ms = now_ms();
    pid_t leader = spawn_task(recipe, pipes, tree->failure);
    if (leader < 0) {
        process_tree_refuse(tree, leader, &tree->failure->error);
        return;
    }
    *tree = (struct process_tree){
        .phase = TREE_RUNNING,
        .leader = leader,
        .started_ms = started_ms,

        .stop_ms = recipe->walltime_ms ? started_ms + recipe->walltime_ms : NEVER_MS,
        .process = recipe->process,
        .stop_reason = REASON_TIMEOUT,
        .failure = tree->failure,
        .end.kind = NOTICE_END,
    };
    times_set(tree, recipe);
}

static struct process_list members_read(void)
{
    struct process_list all = { 0 }, members = { 0 };
    for (int tries = 1; processes_read(&all) < 0 && tries < PROC_TRIES; tries++) {
        processes_free(&all);
        usleep(PROC_PAUSE_US);
    }
    processes_add_descendants(&all, getpid(), &members);
    processes_free(&all);
    return members;
}

/* A parent comes before its children. */
static bool is_below_srun(const struct process_list *members, const struct process *process)
{
    for (const struct process *other = members->items; other < process; other++)
        if (other->pid == process->parent)
            return other->is_srun;
    return false;
}

/* The leader's group is signalled as one, which no fork can outrun; the others one by one. */
static void members_signal(const struct process_tree *tree, const struct process_list *members,
                           int signal)
{
    bool has_group = tree->leader > 1;
    if (has_group)
        kill(-tree->leader, signal);
    VEC_FOREACH(process, members)
        if ((!has_group || process->group != tree->leader) &&
            !(process->is_srun && signal_kills_ranks(signal) && is_below_srun(members, process)))
            process_signal(process, signal);
}

static bool members_include_srun(const struct process_list *members)
{
    VEC_FOREACH(process, members)
        if (process->is_srun)
            return true;
    return false;
}

/* The ranks of Slurm's srun are not its descendants: only while it lives can it end them. */
static void members_kill(const struct process_tree *tree, const struct process_list *members,
                         bool spares_srun)
{
    if (!spares_srun || !members_include_srun(members)) {
        members_signal(tree, members, SIGKILL);
        return;
    }
    VEC_FOREACH(process, members)
        process_signal(process, process->is_srun ? SIGTERM : SIGKILL);
}

/* The first srun of each step passes on a signal that is queued. Those below it are its own. */
static void steps_signal(const struct process_list *members, int signal)
{
    VEC_FOREACH(process, members)
        if (process->is_srun && !is_below_srun(members, process))
            sigqueue(process->pid, signal, (union sigval){ 0 });
}

void process_tree_signal(struct process_tree *tree, int signal, enum signal_scope scope)
{
    tree->sent_signals |= signal_bit(signal);
    if (scope == SIGNAL_TO_COMMAND) {
        if (tree->leader > 1)
            kill(tree->leader, signal);
        return;
    }
    struct process_list members = members_read();
    if (scope == SIGNAL_TO_STEPS)
        steps_signal(&members, signal);
    else if (signal == SIGKILL)
        members_kill(tree, &members, true);
    else
        members_signal(tree, &members, signal);
    processes_free(&members);
}

/* Only the first reason to stop is reported, and none once the command has ended by itself. */
static void reason_note(struct process_tree *tree, enum reason reason)
{
    if (tree->phase == TREE_RUNNING)
        tree->end.outcome.reason = reason;
}

static size_t grace_begin(struct process_tree *tree)
{
    tree->phase = TREE_STOPPING;
    tree->due_ms = now_ms() + tree->process.grace_ms;
    struct process_list members = members_read();
    size_t count = members.count;
    /* If Slurm has sent both, a second SIGTERM would hit what the first one's trap started. */
    if (!tree->had_sigcont || !tree->had_sigterm)
        members_signal(tree, &members, SIGTERM);
    members_signal(tree, &members, SIGCONT);
    processes_free(&members);
    return count;
}

void process_tree_stop(struct process_tree *tree, enum reason reason)
{
    reason_note(tree, reason);
    if (tree->phase < TREE_STOPPING)
        grace_begin(tree);
}

static void checkpoint_ask(struct process_tree *tree)
{
    if (!tree->was_asked)
        process_tree_signal(tree, tree->process.checkpoint.signal, SIGNAL_TO_ALL);
    tree->was_asked = true;
    tree->ask_ms = NEVER_MS;
}

void process_tree_checkpoint(struct process_tree *tree, enum reason reason)
{
    if (!tree->process.checkpoint.signal || tree->phase != TREE_RUNNING) {
        process_tree_stop(tree, reason);
        return;
    }
    checkpoint_ask(tree);
    int64_t stop_ms = now_ms() + tree->process.checkpoint.before_ms;
    if (stop_ms < tree->stop_ms) {
        tree->stop_ms = stop_ms;
        tree->stop_reason = reason;
    }
    due_choose(tree);
}

void process_tree_kill(struct process_tree *tree, enum reason reason)
{
    reason_note(tree, reason);
    if (tree->phase != TREE_KILLING)
        tree->killed_ms = now_ms();
    tree->phase = TREE_KILLING;
    tree->due_ms = now_ms() + KILL_AGAIN_MS;
    struct process_list members = members_read();
    members_kill(tree, &members, now_ms() - tree->killed_ms < SRUN_PATIENCE_MS);
    processes_free(&members);
}

/* The signals that batch systems end a job with. A shell passes them on as exit codes. */
static bool signal_ends_jobs(int signal)
{
    return signal == SIGTERM || signal == SIGKILL || signal == SIGINT || signal == SIGHUP ||
           signal == SIGXCPU || signal == SIGUSR1 || signal == SIGUSR2;
}

/* Gives the reason for a command that ended without being stopped. */
static void leader_explain(struct process_tree *tree, int status)
{
    struct shepherd_notice *end = &tree->end;
    int signal = end->outcome.exit - EXIT_SIGNAL_BASE;
    if (tree->failure->code) {
        end->outcome.reason = end->outcome.exit == EXIT_NO_INPUT ? REASON_STAGE : REASON_START;
        end->outcome.is_shortage = errno_is_shortage(-tree->failure->code);
        end->detail = tree->failure->error;
    } else if (end->outcome.exit) {
        end->outcome.reason = WIFSIGNALED(status) ? REASON_SIGNAL : REASON_EXIT;
    }
    if (!signal_ends_jobs(signal) || tree->sent_signals & signal_bit(signal))
        return;
    end->was_signalled = true;
    if (signal == SIGKILL)
        error_set(&end->detail, 0,
                  "pilotfs did not send that SIGKILL; the kernel sends one when the node or the "
                  "batch job runs out of memory");
}

/* It may have saved its work only at SIGTERM. That does not excuse too much time or memory. */
static void checkpoint_judge(struct process_tree *tree)
{
    struct outcome *outcome = &tree->end.outcome;
    int signal = tree->process.checkpoint.signal;
    if (!signal || outcome->reason == REASON_TIMEOUT || outcome->reason == REASON_MEMORY ||
        tree->failure->code)
        return;
    if (outcome->exit == EXIT_CONTINUE || (!outcome->exit && tree->was_asked))
        outcome->reason = REASON_CHECKPOINT;
    else if (tree->was_asked && tree->phase == TREE_RUNNING &&
             outcome->exit == EXIT_SIGNAL_BASE + signal)
        error_set(&tree->end.detail, 0,
                  "it died of the signal for its checkpoint, which it must catch, and so must any "
                  "shell that runs it");
}

static void leader_end(struct process_tree *tree, int status)
{
    struct outcome *outcome = &tree->end.outcome;
    int64_t ended_ms = now_ms();
    tree->leader = 0;
    outcome->elapsed_ms = ended_ms - tree->started_ms;
    outcome->exit = exit_code_of(status);
    if (tree->phase == TREE_RUNNING)
        leader_explain(tree, status);
    checkpoint_judge(tree);
    if (tree->phase != TREE_RUNNING)
        return;
    tree->phase = TREE_LINGERING;
    tree->due_ms = ended_ms + LINGER_MS;
}

static void rusage_add(struct process_tree *tree, const struct rusage *usage)
{
    struct outcome *outcome = &tree->end.outcome;
    tree->cpu_us += (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * INT64_C(1000000) +
                    usage->ru_utime.tv_usec + usage->ru_stime.tv_usec;
    outcome->usage.cpu_ms = (tree->cpu_us + 500) / 1000;
    outcome->usage.max_rss_bytes = MAX(outcome->usage.max_rss_bytes, usage->ru_maxrss * KIB);
}

void process_tree_reap(struct process_tree *tree)
{
    int status;
    struct rusage usage;
    pid_t pid;
    while ((pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0) {
        rusage_add(tree, &usage);
        if (pid == tree->leader)
            leader_end(tree, status);
    }
    /* Orphans come to a subreaper, so one with no child has no descendant. */
    if (pid < 0)
        tree->phase = TREE_GONE;
}

static void leftovers_stop(struct process_tree *tree)
{
    int64_t count = (int64_t)grace_begin(tree);
    if (count && !tree->end.detail.text[0])
        error_set(&tree->end.detail, 0,
                  "the command left %lld process%s running, which pilotfs ended; `wait` for what "
                  "is started with &",
                  (long long)count, count == 1 ? "" : "es");
}

/* A process stuck in the kernel, or one that became another user's, must not hold the result. */
static void unkillable_abandon(struct process_tree *tree)
{
    if (tree->leader)
        leader_end(tree, SIGKILL);
    error_set(&tree->end.detail, 0, "some of its processes outlived SIGKILL by %s, and were left",
              duration_word(UNKILLABLE_MS).text);
    tree->end.is_last = true;
    tree->phase = TREE_GONE;
}

static void running_tick(struct process_tree *tree)
{
    if (tree->due_ms == tree->stop_ms) {
        process_tree_stop(tree, tree->stop_reason);
        return;
    }
    if (tree->due_ms == tree->ask_ms) {
        checkpoint_ask(tree);
    } else {
        process_tree_signal(tree, tree->process.warning.signal, tree->process.warning.scope);
        tree->warn_ms = NEVER_MS;
    }
    due_choose(tree);
}

void process_tree_tick(struct process_tree *tree)
{
    switch (tree->phase) {
    case TREE_GONE:
        break;
    case TREE_RUNNING:
        running_tick(tree);
        break;
    case TREE_LINGERING:
        leftovers_stop(tree);
        break;
    case TREE_STOPPING:
        process_tree_kill(tree, REASON_NONE);
        break;
    case TREE_KILLING:
        if (now_ms() - tree->killed_ms < UNKILLABLE_MS)
            process_tree_kill(tree, REASON_NONE);
        else
            unkillable_abandon(tree);
        break;
    }
}
