/* Waits for a step's processes, and passes on the signals that are meant for them. */
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KILL_WAIT_MS (30 * SECOND_MS) /* Slurm's default */

void watch_begin(struct step_watch *watch)
{
    sigset_t all;
    sigfillset(&all);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &all, &watch->old_mask);
}

void watch_add(struct step_watch *watch, pid_t pid)
{
    setpgid(pid, pid);
    VEC_PUSH(&watch->children)->pid = pid;
}

void watch_enter(const struct step_watch *watch)
{
    setpgid(0, 0);
    /* Slurm's srun must live to end its ranks. */
    prctl(PR_SET_PDEATHSIG, watch->signal_script ? SIGTERM : SIGKILL);
    /* A shell ignores these in what it starts with &, and Slurm's ranks do not. */
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    sigprocmask(SIG_SETMASK, &watch->old_mask, NULL);
}

pid_t watch_fork(struct step_watch *watch)
{
    pid_t pid = fork();
    if (pid > 0)
        watch_add(watch, pid);
    else if (pid == 0)
        watch_enter(watch);
    return pid;
}

static void children_signal(const struct step_watch *watch, int signal)
{
    VEC_FOREACH(child, &watch->children)
        if (!child->has_ended)
            kill(watch->signal_script ? child->pid : -child->pid, signal);
}

static bool is_sent_by(const siginfo_t *info, const char *program)
{
    struct buf name = { 0 };
    proc_read_file(info->si_pid, "comm", &name);
    bool is = info->si_code != SI_QUEUE && text_starts(buf_text(&name), program);
    buf_free(&name);
    return is;
}

/* A shepherd, and Slurm, signal every process of a task; the shepherd queues one for steps alone.
 */
static void signal_pass(struct step_watch *watch, const siginfo_t *info)
{
    int signal = info->si_signo;
    if (signal == SIGPIPE || is_sent_by(info, "slurmstepd"))
        return;
    bool is_to_all = is_sent_by(info, "pilotfs-sheph");
    if (is_to_all && (!watch->signal_script || !signal_kills_ranks(signal) ||
                      (signal == SIGTERM && watch->had_sigterm)))
        return;
    watch->had_sigterm |= is_to_all && signal == SIGTERM;
    /* Slurm's srun passes on only these two. At most others it kills its ranks. */
    if (!watch->signal_script || (info->si_code != SI_QUEUE && !is_to_all) || signal == SIGUSR1 ||
        signal == SIGUSR2) {
        children_signal(watch, signal);
    } else if (fork() == 0) {
        sigprocmask(SIG_SETMASK, &watch->old_mask, NULL);
        execl("/bin/sh", "sh", "-c", watch->signal_script, SRUN_NAME, xasprintf("%d", signal),
              NULL);
        _exit(EXIT_CANNOT_RUN);
    }
}

/* Gives how many are left. kill_ms is when they are to be killed. */
static size_t children_reap(struct step_watch *watch, int64_t now_ms, int64_t *kill_ms)
{
    size_t left = 0;
    VEC_FOREACH(child, &watch->children) {
        if (!child->has_ended && waitpid(child->pid, &child->status, WNOHANG) == child->pid) {
            child->has_ended = true;
            if (watch->straggler_ms)
                *kill_ms = MIN(*kill_ms, now_ms + watch->straggler_ms);
            if (watch->kills_on_failure && child->status)
                *kill_ms = now_ms;
        }
        left += !child->has_ended;
    }
    return left;
}

void watch_wait(struct step_watch *watch)
{
    sigset_t all;
    sigfillset(&all);
    int64_t now_ms = clock_read_ms(CLOCK_MONOTONIC), kill_ms = NEVER_MS;
    int64_t end_ms = watch->time_ms ? now_ms + watch->time_ms : NEVER_MS;
    while (children_reap(watch, now_ms, &kill_ms)) {
        if (now_ms >= end_ms) {
            watch->has_timed_out = true;
            children_signal(watch, SIGTERM);
            end_ms = NEVER_MS;
            kill_ms = MIN(kill_ms, now_ms + KILL_WAIT_MS);
        }
        if (now_ms >= kill_ms) {
            children_signal(watch, SIGKILL);
            kill_ms = NEVER_MS;
        }
        int64_t wait_ms = MIN(MIN(end_ms, kill_ms) - now_ms, DAY_MS);
        struct timespec wait = { wait_ms / SECOND_MS, wait_ms % SECOND_MS * MILLISECOND_NS };
        siginfo_t info;
        if (sigtimedwait(&all, &info, &wait) > 0 && info.si_signo != SIGCHLD)
            signal_pass(watch, &info);
        now_ms = clock_read_ms(CLOCK_MONOTONIC);
    }
}
