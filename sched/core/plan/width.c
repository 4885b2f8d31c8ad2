/*
 * How many cpus the work is worth. Each costs its start-up, and each that is missing costs time.
 * The planner makes least the sum of what is paid, over the work, and of the time that it all
 * takes, over what one batch job a task would take. `thrift` weighs the second against the first.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

/* Until a queue has shown its own. */
#define ASSUMED_WAIT_MS (10 * MINUTE_MS)
#define ASSUMED_WALLTIME_MS (20 * MINUTE_MS)
#define ASSUMED_STARTUP_MS (10 * SECOND_MS)

#define USUAL_TIME_WEIGHT 0.6
#define FULL_START_TASKS 32 /* so many of unknown length are not worth holding back */

double queue_haste(const struct queue_spec *queue)
{
    return pow(100, 1 - 2 * queue->thrift);
}

struct terms terms_of(const struct target *target)
{
    const struct queue_memory *memory = &target->memory;
    int64_t startup_ms = MAX(memory->startup_ms ?: ASSUMED_STARTUP_MS, SECOND_MS);
    return (struct terms){
        .wait_ms = (memory->wait_ms ?: ASSUMED_WAIT_MS) + startup_ms,
        .startup_ms = startup_ms,
        .walltime_ms = memory->walltime_ms ?: ASSUMED_WALLTIME_MS,
        .time_weight = USUAL_TIME_WEIGHT * queue_haste(target->queue),
    };
}

static int64_t shown_again_ms(int64_t before_ms, int64_t shown_ms)
{
    return MAX(before_ms ? before_ms + (shown_ms - before_ms) / 4 : shown_ms, 1);
}

/* As its first worker joins. */
void terms_learn(struct queue_memory *memory, const struct worker *first)
{
    const struct block *block = first->block;
    if (block->node_share && block->node_share <= 0.25) /* as under a submit filter */
        memory->gives_whole_nodes = first->size.cpus * block->node_share >= block->ask.cpus - 0.5;
    if (block->is_by_hand || block->was_restored)
        return;
    memory->wait_ms = shown_again_ms(memory->wait_ms, block->started_ms - block->requested_ms);
    memory->startup_ms = shown_again_ms(memory->startup_ms, block->joined_ms - block->started_ms);
    memory->walltime_ms = shown_again_ms(memory->walltime_ms, block->walltime_ms);
}

/* Longer jobs fit fewer gaps, so they are taken to wait longer, but far less than in proportion. */
int64_t terms_wait_ms(struct terms terms, int64_t walltime_ms)
{
    double ratio = (double)(walltime_ms + HOUR_MS) / (double)(terms.walltime_ms + HOUR_MS);
    return (int64_t)((double)terms.wait_ms * sqrt(ratio));
}

/* The work that makes one more cpu worth its start-up. */
int64_t terms_stint_ms(struct terms terms, int64_t length_ms)
{
    double sbatch_ms = (double)(terms.wait_ms + length_ms);
    return (int64_t)sqrt((double)terms.startup_ms * sbatch_ms / terms.time_weight) + 1;
}

/* The demand of the site that would be asked first; NULL unless each site goes by the work. */
static const struct demand *load_lead(const struct plan *plan, const struct load *load)
{
    const struct demand *lead = NULL;
    if (load->shape->needs.nodes > 1 || load->shape->needs.limit.count)
        return NULL;
    VEC_FOREACH(site, plan) {
        const struct demand *demand = &site->demands.items[load->at];
        if (demand->veto.cause || !site_plan_takes_tasks(site))
            continue;
        if (!demand->target.provider->is_batch || demand->target.queue->sets_parallelism)
            return NULL;
        lead = lead ?: demand;
    }
    return lead;
}

static int64_t heap_length_ms(const struct heap *heap)
{
    return (int64_t)(heap->work_ms / heap->queued);
}

/* How much of the queued work the cpus that run such tasks can do, as far as their blocks last. */
static void loads_count_running(const struct core *core, struct plan *plan, int64_t now_ms)
{
    const struct shape *shape = NULL;
    const struct block *block = NULL;
    struct load *load = NULL;
    double left_ms = 0, stint_ms = 0;
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next) {
        const struct worker *worker = attempt->shares[0].worker;
        const struct queue_entry *entry = entry_of_task(attempt->job, attempt->id.task);
        if (entry->shape != shape) {
            load = work_load(&plan->work, shape = entry->shape);
            block = NULL;
        }
        if (!load || !load->lead || load->loose.tasks <= 0 ||
            (entry == &attempt->job->entry && job_is_linked(attempt->job)))
            continue;
        if (worker->block != block) {
            struct offer offer = offer_of_worker(worker, now_ms);
            block = worker->block;
            left_ms = (double)MAX(offer_time_ms(&offer, shape) - shape_need_ms(shape, &offer), 0);
            stint_ms = (double)terms_stint_ms(load->terms, heap_length_ms(&load->loose));
        }
        if (worker->is_draining || left_ms <= 0)
            continue;
        load->running++;
        load->soon_ms += fmin(left_ms, stint_ms);
        load->later_ms += fmin(left_ms, stint_ms + (double)load->terms.wait_ms);
    }
}

#define FIRST_NEWS_MS (15 * SECOND_MS) /* from a first result until blocks have been cancelled */
#define PROMPT_MS \
    (15 * SECOND_MS) /* after a task that runs longer, steps for its followers come too soon */
#define FIRST_FEAR_MS SECOND_MS
#define FIRST_LOOSE_FEAR_MS (5 * SECOND_MS) /* with no later stage to make up for a slow start */
#define MANY_BLOCKS 16                      /* with fewer, each step must be a large one */

/*
 * A queued block is cancelled at no cost. One that is requested t after the first starts about t
 * after it, and by then it is known whether tasks take less than t. So where no length is known,
 * cpus are requested for ever longer tasks as time passes, and only those that are needed start.
 */
static int64_t feared_length_ms(struct plan *plan, struct load *load, int64_t assumed_ms,
                                int64_t now_ms)
{
    const struct target *target = &load->lead->target;
    bool is_gradual = target->is_sliced && target->queue->max_blocks >= MANY_BLOCKS &&
                      !queue_told_limit(&target->memory, LIMIT_USER_SUBMITTED) &&
                      assumed_ms < terms_stint_ms(load->terms, assumed_ms);
    int64_t since_ms = load->shape->unlearned.at_ms ?: now_ms;
    since_ms += load->shape->eligible ? 0 : PROMPT_MS;
    int64_t limit_ms = load->shape->needs.walltime_ms ?: NEVER_MS;
    int64_t feared_ms =
        is_gradual ? MIN(assumed_ms, (load->loose.tasks > 0 ? FIRST_LOOSE_FEAR_MS : FIRST_FEAR_MS))
                   : assumed_ms;
    while (feared_ms < MIN(limit_ms, terms_stint_ms(load->terms, feared_ms))) {
        int64_t next_ms = MIN(is_gradual ? feared_ms * 4 / 3 + 1 : feared_ms * 3, limit_ms);
        int64_t when_ms = since_ms + load->terms.startup_ms + FIRST_NEWS_MS +
                          (next_ms > assumed_ms ? next_ms : next_ms / 2);
        if (when_ms > now_ms) {
            due_by(&plan->next_ms, when_ms);
            break;
        }
        feared_ms = next_ms;
    }
    return load->feared_ms = feared_ms;
}

/* Starts and stops the clock of feared_length_ms. */
void loads_note_fears(struct core *core, const struct plan *plan)
{
    struct shape *shape, *next;
    LIST_FOREACH_SAFE(shape, &core->unlearned_shapes, unlearned_link, next) {
        const struct load *load = work_load(&plan->work, shape);
        if (!load || !load->feared_ms || load->shape != shape)
            shape_set_unlearned(core, shape, (struct first_request){ 0 });
    }
    LOAD_FOREACH(load, &plan->work)
    {
        VEC_FOREACH(site, plan) {
            const struct demand *demand = &site->demands.items[load->at];
            if (!load->feared_ms || load->shape->unlearned.at_ms ||
                demand->covered + demand->ordered <= 0)
                continue;
            int64_t walltime_ms = demand->ordered > 0 ? demand_walltime_ms(site, demand) : 0;
            shape_set_unlearned(core, (struct shape *)load->shape,
                                (struct first_request){ core->now_ms, walltime_ms });
        }
    }
}

static double heap_slots(const struct heap *heap, struct terms terms, int64_t length_ms)
{
    return heap->queued * fmin((double)length_ms / (double)terms_stint_ms(terms, length_ms), 1);
}

#define MOST_ALLOWED_FOR_MS (3 * HOUR_MS)
#define SURE_OVERFLOW \
    4 /* times what limits allow, so that even far shorter tasks would fill that */

/* For tasks that neither wait for others nor are waited for, the best width has a closed form. */
static void load_size_loose(struct plan *plan, struct load *load, int64_t now_ms)
{
    const struct heap *heap = &load->loose;
    int64_t length_ms = heap_length_ms(heap);
    double most = 0;
    VEC_FOREACH(site, plan)
        if (site_plan_takes_tasks(site))
            most += (double)demand_most_slots(site, &site->demands.items[load->at]);
    double overflow = most ? heap_slots(heap, load->terms, length_ms) / most : 0;
    bool is_unlearned = heap->unlearned > heap->tasks / 2 && overflow < SURE_OVERFLOW;
    int64_t sized_ms = is_unlearned ? feared_length_ms(plan, load, length_ms, now_ms) : length_ms;
    int64_t stint_ms = terms_stint_ms(load->terms, sized_ms);
    double slots = heap_slots(heap, load->terms, sized_ms), worth = slots, wanted = slots;
    if (sized_ms < stint_ms) {
        worth -= load->soon_ms / (double)stint_ms;
        wanted -= load->later_ms / (double)stint_ms;
    }
    double least = fmin(heap->unlearned, FULL_START_TASKS - load->running);
    load->worth = fmin(fmax(fmax(worth, least), 0), heap->tasks);
    load->wanted = fmin(fmax(fmax(wanted, least), 0), heap->tasks);
    double width =
        overflow >= 1 ? most : fmax(fmin(load->wanted + load->running, most ?: INFINITY), 1);
    if (overflow >= 1 || load->shape->policy.max_running)
        sized_ms = MAX(sized_ms, length_ms); /* no more blocks could make up for longer tasks */
    load->span_ms = MAX((int64_t)fmin(heap->queued * (double)sized_ms / width, 1e15) - sized_ms, 0);
    load->rounds = load->linked.tasks > 0 ? 0 : (double)load->span_ms / (double)sized_ms;
    if (overflow >= 1 && heap->unlearned > 0 && load->lead->target.is_sliced) {
        /* Nor could a block be replaced until it has ended, so it allows for their whole walltime.
         */
        double longest_ms = heap->queued * (double)load->shape->needs.walltime_ms / width;
        load->span_ms = MAX(load->span_ms, (int64_t)fmin(longest_ms, MOST_ALLOWED_FOR_MS) / 2);
    }
}

#define FEW_TASKS 6

/* When the tasks that run now began. */
struct starts {
    int64_t first_ms, last_ms;
};

static struct starts starts_of(const struct core *core)
{
    struct starts starts = { NEVER_MS, 0 };
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next) {
        starts.first_ms = MIN(starts.first_ms, attempt->started_ms);
        starts.last_ms = MAX(starts.last_ms, attempt->started_ms);
    }
    return starts;
}

#define SCOUTS_SHARE 0.005

/* How many cpus to start for tasks that may be tiny: their start-up is a trifle of the long tasks'
 * work. */
static double work_scouts(const struct work *work)
{
    double scouts = 0;
    LOAD_FOREACH(load, work)
    {
        const struct heap *heap = &load->upcoming;
        if (load->lead && heap->queued > 0 &&
            heap_length_ms(heap) >= terms_stint_ms(load->terms, heap_length_ms(heap)))
            scouts += SCOUTS_SHARE * heap->work_ms * load->shape->needs.size.cpus /
                      (double)load->terms.startup_ms;
    }
    return fmin(fmax(scouts, FEW_TASKS), FULL_START_TASKS);
}

/* The rehearsal has gone by assumed lengths, which may be far too long or too short. */
static void load_size_linked(struct plan *plan, struct load *load, struct starts starts,
                             double scouts, int64_t now_ms)
{
    const struct heap *ready = &load->linked, *later = &load->upcoming;
    struct heap all = { ready->tasks + later->tasks, ready->queued + later->queued,
                        ready->work_ms + later->work_ms, ready->unlearned + later->unlearned };
    double wanted = load->rehearsed_wanted, worth = load->rehearsed_worth;
    bool is_prompt = starts.first_ms > now_ms - PROMPT_MS && load->lead->target.is_sliced;
    if (all.unlearned > MAX(FEW_TASKS, all.tasks / 2) && (worth > 0 || ready->tasks > 0)) {
        int64_t assumed_ms = heap_length_ms(&all);
        bool is_short = assumed_ms < terms_stint_ms(load->terms, assumed_ms);
        int64_t feared_ms =
            is_prompt || ready->tasks > 0 ? feared_length_ms(plan, load, assumed_ms, now_ms) : 0;
        const struct heap *heap = is_prompt && ready->tasks <= 0 && wanted > 0 ? &all : ready;
        double held =
            (double)site_cpus_held(load->lead->target.site) / load->shape->needs.size.cpus;
        if (feared_ms >= assumed_ms)
            wanted = fmax(wanted, fmin(heap_slots(heap, load->terms, feared_ms), heap->tasks));
        else if (is_short) {
            double most = fmax(fmax(heap_slots(&all, load->terms, feared_ms), scouts) - held,
                               ready->tasks > 0);
            wanted = fmin(wanted, most);
            worth = fmin(worth, most);
        }
    }
    load->wanted += wanted;
    load->worth += fmax(worth, wanted);
}

#define LEAST_REVIEW_MS (10 * SECOND_MS)

void loads_size(const struct core *core, struct plan *plan, int64_t now_ms)
{
    bool has_lead = false;
    LOAD_FOREACH(load, &plan->work)
    {
        load->lead = load_lead(plan, load);
        load->is_bounded = !plan->work.has_unbounded;
        if (load->lead)
            load->terms = terms_of(&load->lead->target);
        else
            load->wanted = load->worth = (double)load->shape->eligible;
        has_lead |= load->lead && (load->shape->eligible || load->upcoming.tasks > 0);
    }
    if (!has_lead)
        return;
    loads_count_running(core, plan, now_ms);
    LOAD_FOREACH(load, &plan->work)
    if (load->lead && load->loose.tasks > 0)
        load_size_loose(plan, load, now_ms);
    rehearse(core, plan, now_ms);
    struct starts starts = starts_of(core);
    double scouts = work_scouts(&plan->work);
    LOAD_FOREACH(load, &plan->work)
    if (load->lead)
        load_size_linked(plan, load, starts, scouts, now_ms);
    /* Tasks that go on running turn out longer than they were taken for, with no event to say so.
     */
    int64_t least_ms = LEAST_REVIEW_MS + 2 * (int64_t)HASH_COUNT(core->attempts);
    if (starts.last_ms)
        due_by(&plan->next_ms, now_ms + MAX((now_ms - starts.last_ms) / 8, least_ms));
}
