/* How long a job's tasks are expected to take, from those that are done and those that run. */
#include "sched/core/plan/plan.h"

#include <math.h>

/* Users set a walltime far above the usual length, to be safe from the longest. */
#define LIMIT_OVER_LENGTH 10
#define USUAL_SPREAD 0.3
#define MOST_SPREAD 0.8
#define ENOUGH_TO_GUESS 10 /* done tasks, before a guess stands in for a walltime */
#define SURPRISE_FACTOR 4  /* over the longest run so far, while no such task has ended */

struct evidence {
    UT_hash_handle hh;
    struct seen_lengths seen;
    uint32_t running;
    int64_t running_ms, oldest_ms;
};

static struct evidence *evidence_find(struct evidence *table, uint32_t id)
{
    struct evidence *evidence;
    HASH_FIND(hh, table, &id, sizeof id, evidence);
    return evidence;
}

static struct evidence *evidence_get(struct evidence **table, uint32_t id)
{
    struct evidence *evidence = evidence_find(*table, id);
    if (!evidence) {
        evidence = xcalloc(1, sizeof *evidence);
        evidence->seen.id = id;
        HASH_ADD(hh, *table, seen.id, sizeof id, evidence);
    }
    return evidence;
}

static void evidence_add_seen(struct evidence *evidence, const struct seen_lengths *more)
{
    struct seen_lengths *seen = &evidence->seen;
    seen->done += more->done;
    if (more->done)
        seen->mean_ms += (more->mean_ms - seen->mean_ms) * more->done / seen->done;
    seen->longest_ms = MAX(seen->longest_ms, more->longest_ms);
    seen->cut_ms = MAX(seen->cut_ms, more->cut_ms);
}

static void evidence_add_running(struct evidence *evidence, int64_t age_ms)
{
    evidence->running++;
    evidence->running_ms += age_ms;
    evidence->oldest_ms = MAX(evidence->oldest_ms, age_ms);
}

struct evidence *evidence_gather(const struct core *core, int64_t now_ms)
{
    struct evidence *table = NULL, *of_program = NULL, *of_array = NULL;
    OBJECT_FOREACH(site, site, &core->sites)
        VEC_FOREACH(seen, &site->lengths)
            evidence_add_seen(evidence_get(&table, seen->id), seen);
    const struct job *job = NULL;
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next) {
        if (!of_program || attempt->job != job) {
            job = attempt->job;
            of_program = evidence_get(&table, job->program);
            of_array = job->array ? evidence_get(&table, array_lengths_id(job)) : NULL;
        }
        evidence_add_running(of_program, now_ms - attempt->started_ms);
        if (of_array)
            evidence_add_running(of_array, now_ms - attempt->started_ms);
    }
    return table;
}

void evidence_free(struct evidence *table)
{
    struct evidence *evidence = table;
    HASH_CLEAR(hh, table);
    while (evidence) {
        struct evidence *next = evidence->hh.next;
        free(evidence);
        evidence = next;
    }
}

/* An array's own tasks say more than other runs of its program, once they say anything. */
static const struct evidence *evidence_of(struct evidence *table, const struct job *job)
{
    static const struct evidence none;
    const struct evidence *shared = evidence_find(table, job->program) ?: &none;
    const struct evidence *own = job->array ? evidence_find(table, array_lengths_id(job)) : NULL;
    bool is_telling =
        own && (own->seen.done || own->seen.cut_ms || own->oldest_ms > 2 * shared->seen.longest_ms);
    return is_telling ? own : shared;
}

/* The first to end are the short ones, so the time of those that still run is counted in. */
static double evidence_mean_ms(const struct evidence *evidence)
{
    const struct seen_lengths *seen = &evidence->seen;
    if (seen->done >= LENGTHS_WEIGHED)
        return seen->mean_ms;
    double most_ms = (double)MAX(seen->longest_ms, evidence->oldest_ms);
    most_ms *= evidence->running > seen->done ? 3 : 1;
    return fmin(seen->mean_ms + (double)evidence->running_ms / seen->done, most_ms);
}

static int64_t evidence_guess_ms(const struct evidence *evidence, const struct shape *shape,
                                 int64_t limit_ms)
{
    const struct seen_lengths *seen = &evidence->seen;
    int64_t longest_ms = MAX(MAX(seen->longest_ms, seen->cut_ms), evidence->oldest_ms);

    int64_t guess_ms = MAX(longest_ms * (seen->done ? 2 : SURPRISE_FACTOR), MINUTE_MS);
    if (!shape->needs.walltime_ms)
        return seen->done || guess_ms > limit_ms ? guess_ms : 0;
    bool is_safe = !seen->cut_ms && seen->done >= MAX(ENOUGH_TO_GUESS, evidence->running);
    return is_safe && guess_ms < limit_ms / 2 ? guess_ms : 0;
}

struct estimate estimate_of(struct evidence *table, const struct job *job,
                            const struct shape *shape, int64_t default_walltime_ms)
{
    const struct evidence *evidence = evidence_of(table, job);
    int64_t limit_ms = shape->needs.walltime_ms ?: default_walltime_ms;
    int64_t unended_ms = MAX(evidence->oldest_ms, evidence->seen.cut_ms);
    int64_t length_ms = evidence->seen.done ? (int64_t)evidence_mean_ms(evidence)
                                            : MAX(limit_ms / LIMIT_OVER_LENGTH, 2 * unended_ms);
    length_ms = MAX(length_ms, job->array ? 0 : shape->estimate_ms);
    return (struct estimate){
        .length_ms = MAX(MIN(length_ms, shape->needs.walltime_ms ?: NEVER_MS), 1),
        .guess_ms = evidence_guess_ms(evidence, shape, limit_ms),
        .is_learned = evidence->seen.done > 0,
        .is_sure = evidence->seen.done >= ENOUGH_TO_GUESS && !evidence->seen.cut_ms,
        .was_cut = evidence->seen.cut_ms && !evidence->seen.done,
        .spread =
            evidence->seen.done > 1
                ? fmin((double)evidence->seen.longest_ms / fmax(evidence->seen.mean_ms, 1) - 1,
                       MOST_SPREAD)
                : USUAL_SPREAD,
    };
}
