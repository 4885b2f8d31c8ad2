/* One task's processes: its time limit, its end, and the end of all that it leaves behind. */
#include "providers/worker/brood.h"

#include "pilotfs/system.h"
#include "providers/worker/census.h"
#include "providers/worker/system.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LINGER_MS SECOND_MS
#define KILL_AGAIN_MS 100
#define CENSUS_TRIES 20
#define CENSUS_PAUSE_US 50000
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

void brood_refuse(struct brood *brood, int failure, const struct error *cause)
{
    brood->phase = BROOD_GONE;
    brood->end = (struct notice){ .kind = NOTICE_END,
                                  .outcome = { .reason = REASON_START, .exit = EXIT_CANNOT_RUN },
                                  .detail = *cause };
    brood->end.outcome.is_shortage = errno_is_shortage(-failure);
}

void brood_start(struct brood *brood, const struct recipe *recipe, const int pipes[OUTPUT_COUNT])
{
    int64_t started_ms = now_ms();
    pid_t leader = spawn_task(recipe, pipes, brood->failure);
    if (leader < 0) {
        brood_refuse(brood, leader, &brood->failure->error);
        return;
    }
    *brood = (struct brood){
        .phase = BROOD_RUNNING,
        .leader = leader,
        .started_ms = started_ms,
        .grace_ms = recipe->grace_ms,
        .due_ms = recipe->walltime_ms ? started_ms + recipe->walltime_ms : NEVER_MS,
        .failure = brood->failure,
        .end.kind = NOTICE_END,
    };
}

static struct census tree_take(void)
{
    struct census all = { 0 }, tree = { 0 };
    for (int tries = 1; census_take(&all) < 0 && tries < CENSUS_TRIES; tries++) {
        census_free(&all);
        usleep(CENSUS_PAUSE_US);
    }
    census_descendants(&all, getpid(), &tree);
    census_free(&all);
    return tree;
}

/* The leader's group is signalled as one, which no fork can outrun; the others one by one. */
static void tree_signal(const struct brood *brood, const struct census *tree, int signal)
{
    bool has_group = brood->leader > 1;
    if (has_group)
        kill(-brood->leader, signal);
    VEC_FOREACH(process, tree)
        if (!has_group || process->group != brood->leader)
            process_signal(process, signal);
}

static bool tree_has_srun(const struct census *tree)
{
    VEC_FOREACH(process, tree)
        if (process->is_srun)
            return true;
    return false;
}

/* The ranks of Slurm's srun are not its descendants: only while it lives can it end them. */
static void tree_kill(const struct brood *brood, const struct census *tree, bool spares_srun)
{
    if (!spares_srun || !tree_has_srun(tree)) {
        tree_signal(brood, tree, SIGKILL);
        return;
    }
    VEC_FOREACH(process, tree)
        process_signal(process, process->is_srun ? SIGTERM : SIGKILL);
}

void brood_signal(struct brood *brood, int signal)
{
    brood->sent_signals |= signal_bit(signal);
    struct census tree = tree_take();
    if (signal == SIGKILL)
        tree_kill(brood, &tree, true);
    else
        tree_signal(brood, &tree, signal);
    census_free(&tree);
}

/* The first cause stands, and none counts once the command has ended by itself. */
static void reason_note(struct brood *brood, enum reason reason)
{
    if (brood->phase == BROOD_RUNNING)
        brood->end.outcome.reason = reason;
}

static size_t grace_begin(struct brood *brood)
{
    brood->phase = BROOD_STOPPING;
    brood->due_ms = now_ms() + brood->grace_ms;
    struct census tree = tree_take();
    size_t count = tree.count;
    /* Slurm has sent both to every process. A second SIGTERM would hit what the first one's trap
     * started. */
    if (!brood->had_sigcont || !brood->had_sigterm)
        tree_signal(brood, &tree, SIGTERM);
    tree_signal(brood, &tree, SIGCONT);
    census_free(&tree);
    return count;
}

void brood_stop(struct brood *brood, enum reason reason)
{
    reason_note(brood, reason);
    if (brood->phase < BROOD_STOPPING)
        grace_begin(brood);
}

void brood_kill(struct brood *brood, enum reason reason)
{
    reason_note(brood, reason);
    if (brood->phase != BROOD_KILLING)
        brood->killed_ms = now_ms();
    brood->phase = BROOD_KILLING;
    brood->due_ms = now_ms() + KILL_AGAIN_MS;
    struct census tree = tree_take();
    tree_kill(brood, &tree, now_ms() - brood->killed_ms < SRUN_PATIENCE_MS);
    census_free(&tree);
}

/* What batch systems end a job with; a shell passes them on as exit codes. */
static bool signal_ends_jobs(int signal)
{
    return signal == SIGTERM || signal == SIGKILL || signal == SIGINT || signal == SIGHUP ||
           signal == SIGXCPU || signal == SIGUSR1 || signal == SIGUSR2;
}

/* The command ended with no help from here. */
static void leader_judge(struct brood *brood, int status)
{
    struct notice *end = &brood->end;
    int signal = end->outcome.exit - EXIT_SIGNAL_BASE;
    if (brood->failure->code) {
        end->outcome.reason = end->outcome.exit == EXIT_NO_INPUT ? REASON_STAGE : REASON_START;
        end->outcome.is_shortage = errno_is_shortage(-brood->failure->code);
        end->detail = brood->failure->error;
    } else if (end->outcome.exit) {
        end->outcome.reason = WIFSIGNALED(status) ? REASON_SIGNAL : REASON_EXIT;
    }
    if (!signal_ends_jobs(signal) || brood->sent_signals & signal_bit(signal))
        return;
    end->was_signalled = true;
    if (signal == SIGKILL)
        error_set(&end->detail, 0,
                  "pilotfs did not send that SIGKILL; the kernel sends one when the node or the "
                  "batch job runs out of memory");
}

static void leader_end(struct brood *brood, int status)
{
    struct outcome *outcome = &brood->end.outcome;
    int64_t ended_ms = now_ms();
    brood->leader = 0;
    outcome->elapsed_ms = ended_ms - brood->started_ms;
    outcome->exit = exit_code_of(status);
    if (brood->phase != BROOD_RUNNING)
        return;
    leader_judge(brood, status);
    brood->phase = BROOD_LINGERING;
    brood->due_ms = ended_ms + LINGER_MS;
}

static void rusage_add(struct brood *brood, const struct rusage *usage)
{
    struct outcome *outcome = &brood->end.outcome;
    brood->cpu_us += (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * INT64_C(1000000) +
                     usage->ru_utime.tv_usec + usage->ru_stime.tv_usec;
    outcome->usage.cpu_ms = (brood->cpu_us + 500) / 1000;
    outcome->usage.max_rss_bytes = MAX(outcome->usage.max_rss_bytes, usage->ru_maxrss * KIB);
}

void brood_reap(struct brood *brood)
{
    int status;
    struct rusage usage;
    pid_t pid;
    while ((pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0) {
        rusage_add(brood, &usage);
        if (pid == brood->leader)
            leader_end(brood, status);
    }
    /* Orphans come to a subreaper, so one with no child has no descendant. */
    if (pid < 0)
        brood->phase = BROOD_GONE;
}

static void leftovers_stop(struct brood *brood)
{
    int64_t count = (int64_t)grace_begin(brood);
    if (count && !brood->end.detail.text[0])
        error_set(&brood->end.detail, 0,
                  "the command left %lld process%s running, which pilotfs ended; `wait` for what "
                  "is started with &",
                  (long long)count, count == 1 ? "" : "es");
}

/* A process stuck in the kernel, or one that became another user's, must not hold the result. */
static void unkillable_abandon(struct brood *brood)
{
    if (brood->leader)
        leader_end(brood, SIGKILL);
    error_set(&brood->end.detail, 0, "some of its processes outlived SIGKILL by %s, and were left",
              duration_word(UNKILLABLE_MS).text);
    brood->end.is_spent = true;
    brood->phase = BROOD_GONE;
}

void brood_tick(struct brood *brood)
{
    switch (brood->phase) {
    case BROOD_GONE:
        break;
    case BROOD_RUNNING:
        brood_stop(brood, REASON_TIMEOUT);
        break;
    case BROOD_LINGERING:
        leftovers_stop(brood);
        break;
    case BROOD_STOPPING:
        brood_kill(brood, REASON_NONE);
        break;
    case BROOD_KILLING:
        if (now_ms() - brood->killed_ms < UNKILLABLE_MS)
            brood_kill(brood, REASON_NONE);
        else
            unkillable_abandon(brood);
        break;
    }
}
