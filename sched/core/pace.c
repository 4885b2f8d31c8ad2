/*
 * How fast tasks end, and when the last will. Counting the ends of the last minute cannot tell, as
 * long tasks end in waves. So this goes by Little's law: tasks running, over how long one takes.
 */
#include "sched/core/parts.h"

#include <math.h>

#define TASKS_REMEMBERED 256 /* older ones fade from the mean */
#define LONGEST_FORECAST_MS (9999.0 * DAY_MS)

void pace_note_done(struct core *core, const struct attempt *attempt)
{
    struct lengths *lengths = attempt->job->array ? &attempt->job->array->lengths : &core->lengths;
    lengths->count = MIN(lengths->count + 1, TASKS_REMEMBERED);
    lengths->mean_ms +=
        ((double)(core->now_ms - attempt->started_ms) - lengths->mean_ms) / lengths->count;
    /* The plain jobs that come after a lull may be of quite another kind. */
    if (core->task_counts[STATE_RUNNING] == 1 && !core->task_counts[STATE_QUEUED])
        core->lengths = (struct lengths){ 0 };
}

struct flow {
    double tasks_per_ms;
    double tasks_left; /* one that is running counts as the share of it that is yet to come */
    double longest_left_ms;
};

static void flow_add(struct flow *flow, const struct core *core, const struct attempt *attempt,
                     int64_t now_ms)
{
    struct lengths lengths = attempt->job->array ? attempt->job->array->lengths : core->lengths;
    if (!lengths.count) {
        flow->tasks_left++;
        return;
    }
    double mean_ms = fmax(lengths.mean_ms, 1), age_ms = (double)(now_ms - attempt->started_ms);
    double left_ms = fmax(mean_ms - age_ms, 0);
    flow->tasks_per_ms += 1 / fmax(mean_ms, age_ms / 2); /* one that is long overdue counts less */
    flow->tasks_left += left_ms / mean_ms;
    flow->longest_left_ms = fmax(flow->longest_left_ms, left_ms);
}

static struct pace flow_pace(struct flow flow)
{
    struct pace pace = { flow.tasks_per_ms * SECOND_MS, -1 };
    if (flow.tasks_per_ms > 0 && flow.tasks_left > 0)
        pace.to_finish_ms = (int64_t)fmin(
            fmax(flow.tasks_left / flow.tasks_per_ms, flow.longest_left_ms), LONGEST_FORECAST_MS);
    return pace;
}

struct pace core_pace(const struct core *core, int64_t now_ms)
{
    struct flow flow = { .tasks_left = (double)(core->task_counts[STATE_WAITING] +
                                                core->task_counts[STATE_QUEUED]) };
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        flow_add(&flow, core, attempt, now_ms);
    return flow_pace(flow);
}

struct pace core_job_pace(const struct core *core, int64_t now_ms, uint32_t id)
{
    const struct job *job = entry_find(&core->jobs, id);
    if (!job || !job->array)
        return flow_pace((struct flow){ 0 });
    struct flow flow = { .tasks_left =
                             tasks_count(job, STATE_WAITING) + tasks_count(job, STATE_QUEUED) };
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        flow_add(&flow, core, attempt, now_ms);
    return flow_pace(flow);
}
