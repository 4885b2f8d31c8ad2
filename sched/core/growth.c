/*
 * memory and walltime as LOW..HIGH. A task that outgrows one gets twice as much, and keeps that.
 *
 * The job's other tasks start from there only once it has succeeded, since one that would outgrow
 * anything must not take them along. So that one large task does not make all later ones large,
 * their start is halved again after many in a row that needed far less.
 */
#include "sched/core/needs.h"

#define SMALL_TASKS_TO_HALVE 32
#define SMALL_SHARE 0.4 /* of what they got, so that half still leaves some room */
#define FIT_STEPS 10
#define LEAST_GAIN 1.1

static const int64_t units[RANGED_COUNT] = { [RANGED_MEMORY] = MIB, [RANGED_WALLTIME] = SECOND_MS };

static struct grown grown_of(const struct needs *needs)
{
    struct grown grown = { 0 };
    for (enum ranged_need need = 0; need < RANGED_COUNT; need++)
        grown.amounts[need] = needs->ranges[need].most ? needs_amount(needs, need) : 0;
    return grown;
}

static bool amount_fits_a_site(struct core *core, const struct shape *like, enum ranged_need need,
                               int64_t amount)
{
    struct shape_key key = like->stored;
    struct grown grown = grown_of(&key.needs);
    grown.amounts[need] = amount;
    needs_grow(&key.needs, grown);
    struct shape *shape = shape_of_key(core, key);
    bool fits = !shape->is_trimmed;
    shape_release(core, shape);
    return fits;
}

/* If no site has twice as much, the most that one has is tried first. */
static int64_t amount_after(struct core *core, const struct shape *like, enum ranged_need need,
                            int64_t had)
{
    int64_t twice = MIN(2 * had, like->needs.ranges[need].most), low = had, high = twice;
    if (amount_fits_a_site(core, like, need, twice))
        return twice;
    for (int step = 0; step < FIT_STEPS; step++) {
        int64_t middle = MAX((low + high) / 2 / units[need] * units[need], low);
        *(amount_fits_a_site(core, like, need, middle) ? &low : &high) = middle;
    }
    return (double)low >= LEAST_GAIN * (double)had ? low : twice;
}

static bool task_grow(struct core *core, struct job *job, uint32_t task, enum ranged_need need,
                      int64_t had)
{
    const struct shape *shape = entry_of_task(job, task)->shape;
    if (!had || had >= shape->needs.ranges[need].most)
        return false;
    struct grown grown = grown_of(&shape->needs);
    int64_t amount = amount_after(core, shape, need, had);
    amount = grown.amounts[need] = MAX(grown.amounts[need], amount);
    if (job->array) {
        task_set_grown(core, job, task, grown);
    } else {
        job_extras(job);
        edit_extras(core, job)->start = grown;
    }
    job_regrow(core, job, task);
    if (need == RANGED_MEMORY)
        log_job(core, job, task, "grown memory=%s", size_word(amount).text);
    else
        log_job(core, job, task, "grown walltime=%s", duration_word(amount).text);
    return true;
}

bool attempt_grow(struct core *core, const struct attempt *attempt, enum reason reason)
{
    if (reason != REASON_MEMORY && reason != REASON_TIMEOUT)
        return false;
    enum ranged_need need = reason == REASON_MEMORY ? RANGED_MEMORY : RANGED_WALLTIME;
    return task_grow(core, attempt->job, attempt->id.task, need,
                     needs_amount(&attempt->shape->needs, need));
}

/* Nothing tells which of them it was. */
void block_grow_lost_tasks(struct core *core, struct block *block)
{
    VEC_FOREACH(id, &block->losses) {
        struct job *job = job_of_task(core, id->run, id->task);
        struct task task = job ? task_get(job, id->task) : (struct task){ 0 };
        if (!job || state_is_ended(task.state) ||
            !task_grow(core, job, id->task, RANGED_MEMORY,
                       entry_of_task(job, id->task)->shape->needs.size.memory_bytes))
            continue;
        task.losses -= task.losses > 0;
        task_put(core, job, id->task, task);
        job_refresh(core, job);
    }
    block->losses.count = 0;
}

/* Gives what the job's tasks are to start from. */
static int64_t start_after(const struct attempt *attempt, enum ranged_need need, int64_t start,
                           int64_t used)
{
    const struct task_class *class = class_of_task(attempt->job, attempt->id.task);
    struct need_range range = attempt->shape->needs.ranges[need];
    int64_t had = needs_amount(&attempt->shape->needs, need);
    uint32_t *small = &attempt->job->array->small_in_a_row[need];
    if (!range.most || had <= range.least)
        return start;
    *small = (double)used <= SMALL_SHARE * (double)MIN(had, start) ? *small + 1 : 0;
    if (*small < SMALL_TASKS_TO_HALVE)
        return class && class->grown.amounts[need] && !*small ? MAX(start, had) : start;
    *small = 0;
    return start / 2;
}

void attempt_teach_needs(struct core *core, const struct attempt *attempt,
                         const struct outcome *success)
{
    struct job *job = attempt->job;
    if (!job->array || !needs_have_range(&attempt->shape->needs))
        return;
    const int64_t used[RANGED_COUNT] = {
        [RANGED_MEMORY] = success->usage.max_rss_bytes, [RANGED_WALLTIME] = success->elapsed_ms
    };
    for (enum ranged_need need = 0; need < RANGED_COUNT; need++) {
        int64_t old = job_extras(job)->start.amounts[need];
        int64_t start = start_after(attempt, need, old, used[need]);
        if (start == old)
            continue;
        edit_extras(core, job)->start.amounts[need] = start;
        job_regrow(core, job, ALL_TASKS);
    }
}
