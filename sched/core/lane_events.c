/* What workers tell of the tasks that they were sent ahead, and what the driver asks of those. */
#include "sched/core/match/match.h"

static struct lane *lane_of_worker(const struct core *core, uint32_t id)
{
    const struct worker *worker = object_find(&core->workers, id);
    return worker ? worker->lane : NULL;
}

void core_attempt_timed(struct core *core, int64_t now_ms, uint32_t worker, struct attempt_id id,
                        struct result_times times, bool has_succeeded)
{
    core_begin_event(core, now_ms);
    const struct attempt *attempt = attempt_on_worker(core, worker, id);
    if (attempt)
        pace_note(core, attempt, times, has_succeeded);
}

void core_lane_begin(struct core *core, int64_t now_ms, uint32_t worker, const struct begun *begun)
{
    core_begin_event(core, now_ms);
    const struct job *job = job_of_task(core, begun->id.run, ALL_TASKS);
    if (job && job_has_edges(job)) { /* it may have been outdated earlier in this turn */
        lineage_spread(core, 0);
        depend_review(core);
    }
    struct lane *lane = lane_of_worker(core, worker);
    if (!lane)
        return;
    /* A spool does not say how old it is, but its task began as the one before it ended. */
    int64_t before_ms = lane->worker->pace.last_end_ms, told_ms = core->now_ms - begun->ago_ms;
    int64_t started_ms =
        lane->worker->is_connected || !before_ms ? MAX(told_ms, before_ms) : before_ms;
    if (job)
        started_ms = MAX(started_ms, job->submitted_ms);
    const struct attempt *attempt = lane_begin(core, lane, begun, MIN(started_ms, core->now_ms));
    if (attempt)
        fault_note_start(core, attempt);
}

void core_lane_return(struct core *core, int64_t now_ms, uint32_t worker, uint32_t number,
                      const struct attempt_id *begun, size_t count)
{
    core_begin_event(core, now_ms);
    struct lane *lane = lane_of_worker(core, worker);
    if (lane && (number == ANY_LANE || number == lane->number))
        lane_keep_only(core, lane, begun, count);
}

bool core_lane_is_open(const struct core *core, uint32_t worker, uint32_t number)
{
    const struct lane *lane = lane_of_worker(core, worker);
    return lane && lane->number == number && !lane->recall;
}

bool core_lane_has(const struct core *core, uint32_t worker, struct attempt_id id)
{
    return lane_has(lane_of_worker(core, worker), id);
}

uint64_t core_lanes_review(struct core *core, int64_t now_ms)
{
    if (!TAILQ_EMPTY(&core->lanes.open)) {
        core_begin_event(core, now_ms);
        depend_review(core);
        lanes_review(core);
    }
    return core->lanes.recalls;
}

bool core_lanes_may_begin(const struct core *core, int64_t now_ms, uint64_t ticket)
{
    const struct lane *lane;
    TAILQ_FOREACH(lane, &core->lanes.recalled, link)
        if (lane->recall <= ticket && !lane->is_answered && now_ms < lane->until_ms)
            return true;
    return false;
}
