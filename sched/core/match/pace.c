/* How long a worker's tasks take, and how long its room would wait for the next. */
#include "sched/core/match/ahead.h"

#include <math.h>

#define LEAST_RESULTS 2   /* one short task says little of the next */
#define GAIN_PARTS 20     /* it pays if the delay is more than one part in so many of a task */
#define ALWAYS_PAYS_MS 50 /* since delays below a millisecond cannot be measured */
#define OUTCOMES_WEIGHED 4096
#define LONGEST_DELAY_MS (2.0 * SECOND_MS)
#define LONGEST_TASK_MS (5.0 * SECOND_MS)
#define DELAY_HALVES_MS (10.0 * SECOND_MS)

static double pace_pays_below_ms(const struct worker_pace *pace)
{
    return MIN(MAX(GAIN_PARTS * pace->usual_delay_ms, ALWAYS_PAYS_MS), LONGEST_TASK_MS);
}

/* A lane that is deep enough hides the delay, so a long one is not measured again, but fades. */
void pace_fade(struct worker_pace *pace, int64_t now_ms)
{
    double left = exp2((double)(pace->faded_ms - now_ms) / DELAY_HALVES_MS);
    pace->long_delay_ms =
        pace->usual_delay_ms + (pace->long_delay_ms - pace->usual_delay_ms) * left;
    pace->faded_ms = now_ms;
}

static void pace_note_delay(struct worker_pace *pace, double delay_ms, int64_t now_ms)
{
    pace_fade(pace, now_ms);
    if (pace->has_delay && delay_ms > pace->usual_delay_ms)
        pace->usual_delay_ms += (delay_ms - pace->usual_delay_ms) / WEIGHT;
    else
        pace->usual_delay_ms = delay_ms;
    pace->long_delay_ms = MAX(pace->long_delay_ms, delay_ms);
    pace->has_delay = true;
}

void pace_note(struct core *core, const struct attempt *attempt, struct result_times times,
               bool has_succeeded)
{
    struct worker_pace *pace = &attempt->shares[0].worker->pace;
    double held_ms = (double)times.held_us / 1000,
           passed_ms = (double)(core->now_ms - attempt->started_ms);
    pace->last_end_ms = attempt->started_ms + times.held_us / 1000;
    pace->clock_lead_ms = times.clock_ms - core->now_ms;
    if (attempt->was_sent)
        pace_note_delay(pace, MIN(MAX(passed_ms - held_ms, 0), LONGEST_DELAY_MS), core->now_ms);
    pace->successes += has_succeeded;
    pace->failures += !has_succeeded;
    if (pace->successes + pace->failures > OUTCOMES_WEIGHED || pace->failures > WEIGHT) {
        pace->successes /= 2;
        pace->failures /= 2;
    }
    pace->results = MIN(pace->results + 1, WEIGHT);
    pace->length_ms +=
        (MIN(held_ms, 2 * pace_pays_below_ms(pace)) - pace->length_ms) / pace->results;
}

bool pace_pays(const struct worker_pace *pace)
{
    return pace->results >= LEAST_RESULTS && pace->length_ms < pace_pays_below_ms(pace);
}

/* For how long a full lane keeps its leaders' room busy. */
double pace_horizon_ms(const struct worker_pace *pace)
{
    return 2 * (pace->long_delay_ms + RESULTS_GATHER_MS);
}

#define LEAST_LEASE_MS 250

/* If a lane has needed no more tasks for this long, they are not short after all. */
int64_t pace_lease_ms(const struct worker_pace *pace)
{
    return LEAST_LEASE_MS + (int64_t)(2 * pace_horizon_ms(pace) + 3 * pace->length_ms);
}
