/* Virtual attempts: a task takes the time that is assumed of it, unless it is stopped first. */
#include "sched/virtual/world.h"

#include <fnmatch.h>
#include <signal.h>

/* A number in [0, 1) that a task has in every attempt and every forecast (SplitMix64's mixer). */
static double task_luck(struct attempt_id id)
{
    uint64_t bits = (id.run + id.task) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static double length_ms(struct length length, int64_t walltime_ms)
{
    return (double)length.ms + length.share * (double)walltime_ms;
}

static int64_t task_length_ms(const struct world *world, const struct effect *start)
{
    struct job_info job;
    struct worker_info worker;
    core_run(world->core, start->attempt.run, &job);
    int64_t walltime_ms = job.needs->walltime_ms;
    if (!walltime_ms && core_worker(world->core, start->worker, &worker))
        walltime_ms = worker.queue_spec->default_walltime_ms;
    const struct task_time *time = NULL;
    VEC_FOREACH(candidate, &world->assumptions->task_times)
        if (fnmatch(candidate->glob, job.name, 0) == 0)
            time = candidate;
    if (!time) /* a walltime that was trimmed to fit is taken to be enough */
        return start->start.walltime_ms ? start->start.walltime_ms : walltime_ms;
    double least = length_ms(time->least, walltime_ms), most = length_ms(time->most, walltime_ms);
    return (int64_t)(least + (most - least) * task_luck(start->attempt) + 0.5);
}

void attempts_start(struct world *world, const struct effect *effect)
{
    int64_t needed_ms = task_length_ms(world, effect);
    int64_t allowed_ms = effect->start.walltime_ms ? effect->start.walltime_ms : NEVER_MS;
    struct happening end = {
        .at_ms = world->now_ms + MIN(needed_ms, allowed_ms),
        .kind = ATTEMPT_ENDS,
        .id = effect->worker,
        .attempt = effect->attempt,
        .reason = needed_ms > allowed_ms ? REASON_TIMEOUT : REASON_NONE,
    };
    agenda_add(&world->agenda, end);
    world->attempts_running++;
}

/* An attempt that was stopped or lost leaves its planned end behind, which the core ignores. */
void attempts_finish(struct world *world, const struct happening *end)
{
    struct attempt_info attempt;
    if (!core_attempt(world->core, end->attempt.run, end->attempt.task, &attempt))
        return;
    struct outcome outcome = {
        .reason = end->reason,
        .exit = end->reason == REASON_NONE ? 0 : EXIT_SIGNAL_BASE + SIGTERM,
        .elapsed_ms = world->now_ms - attempt.started_ms,
    };
    core_attempt_end(world->core, world->now_ms, end->id, end->attempt, &outcome);
}

void attempts_count(struct world *world, const struct attempt_report *report)
{
    world->attempts_running--;
    world->last_result_ms = world->now_ms;
    world->forecast->attempts_cut_short +=
        report->preempted || report->outcome.reason == REASON_LOST;
}
