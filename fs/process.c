/* Reads a writer's directory, environment and fate from /proc. */
#include "fs/process.h"

#include "sched/base/fence.h"
#include "sched/base/proc.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PF_SIGNALED 0x400 /* of the kernel's include/linux/sched.h */

pid_t process_of_thread(pid_t thread)
{
    /* Signal 0 sends nothing: it only asks whether the thread leads its process. */
    if (thread <= 1 || tgkill(thread, thread, 0) == 0)
        return thread;
    struct buf status = { 0 };
    proc_read(thread, "status", &status);
    pid_t process = (pid_t)proc_labelled_number(&status, "\nTgid:");
    buf_free(&status);
    return process ? process : thread;
}

/* NULL for a process that /proc hides. The caller frees it. */
static char *thread_directory(pid_t thread)
{
    char cwd[PATH_MAX];
    ssize_t len = readlink(proc_path(thread, "cwd").text, cwd, sizeof cwd);
    return len > 0 && len < (ssize_t)sizeof cwd ? xstrndup(cwd, len) : NULL;
}

/*
 * When one thread calls exit, the kernel ends the others with a signal, and any of them may be the
 * one to close the files. The exit status tells that apart, unless /proc hides it.
 */
static bool thread_died_of_signal(pid_t thread)
{
    struct buf stat = { 0 };
    proc_read(thread, "stat", &stat);
    char *visible = thread_directory(thread);
    bool is_killed = proc_stat_field(&stat, STAT_FLAGS) & PF_SIGNALED &&
                     (!visible || WIFSIGNALED(proc_stat_field(&stat, STAT_EXIT_STATUS)));
    free(visible);
    buf_free(&stat);
    return is_killed;
}

/*
 * A dying thread gives up its memory before its files. Asking that first is cheaper, and safer:
 * exec closes files too, under a lock for which some kernels make a reader of stat wait.
 */
bool thread_is_killed(pid_t thread)
{
    struct buf sizes = { 0 };
    proc_read(thread, "statm", &sizes);
    bool is_dying = buf_text(&sizes)[0] == '0';
    buf_free(&sizes);
    return is_dying && thread_died_of_signal(thread);
}

static const char *starting_directory(const struct buf *environment)
{
    const char *text = buf_text(environment), prefix[] = "PWD=/";
    for (size_t at = 0; at < environment->len; at += strlen(text + at) + 1)
        if (strncmp(text + at, prefix, strlen(prefix)) == 0)
            return strchr(text + at, '/');
    return NULL;
}

void origin_read(struct origin *origin, pid_t thread, const char *mount_path)
{
    origin_free(origin);
    origin->cwd = thread_directory(thread);
    proc_read(thread, "environ", &origin->environment);
    /* An empty entry tells `env -i` from a process that /proc hides. */
    if (origin->cwd && !origin->environment.len)
        buf_add(&origin->environment, "", 1);
    if (!origin->cwd || !path_is_fenced(origin->cwd, mount_path))
        return;
    const char *start = starting_directory(&origin->environment);
    if (start && !path_is_fenced(start, mount_path))
        string_replace(&origin->cwd, start);
}

void origin_free(struct origin *origin)
{
    free(origin->cwd);
    origin->cwd = NULL;
    buf_free(&origin->environment);
}
