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
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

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

bool signal_ends_jobs(int signal)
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
