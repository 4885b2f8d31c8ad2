/*
 * Sizes for jobs that depend on each other. They are played through at their expected lengths, on
 * the blocks that there are and on new ones, at several widths. The cheapest run, by the measure of
 * width.c, tells which cpus to request now and which idle ones to keep.
 */
#include "sched/core/plan/plan.h"

#include <math.h>

#define MAX_CELLS 65536    /* loads times pools */
#define MAX_ATTEMPTS 20000 /* of these jobs */
#define PLENTY (INT32_MAX / 4)

/* Cpus that have been idle since one time. */
struct lot {
    int64_t cpus, since_ms;
    bool is_unused; /* in this run */
};

/* The cpus of one block, or those that could be requested for one load. Times count from now. */
struct cpu_pool {
    const struct block *block;
    struct load *founder; /* if there is no block */
    struct offer offer;
    int64_t cpus, opens_ms, time_ms;
    int64_t idle_ms; /* that its idle nodes have been paid for already */
    bool is_held;

    VEC(struct lot) lots; /* the latest last */
    int64_t free, kept;
};

struct ending {
    int64_t at_ms, cpus;
    struct cpu_pool *pool; /* NULL if the tasks run on a site that does not go by the work */
    const struct piece *piece;
    uint32_t tasks, running;
};

struct progress {
    const struct piece *piece;
    struct progress *next;
    uint32_t ready, running, unended, awaited;
    bool is_in_line;
};

/* A load's tasks that are ready, and what they have had of cpus that are yet to come. */
struct ready_line {
    struct load *load;
    struct progress *first, *last;
    int *weights; /* the cpus that a task takes of each pool, or 0 if it cannot run there */
    double wanted, worth;
    int64_t span_ms;
};

struct rehearsal {
    const struct work *work;
    struct terms terms;
    VEC(struct cpu_pool) pools;
    VEC(struct ready_line) lines; /* in the order that matching would try them */
    struct ready_line **lines_by_load;
    VEC(struct ending) running;

    /* Of one run. */
    VEC(struct ending) agenda;
    struct progress *progress;
    int64_t width, busy, peak, now_ms, end_ms, next_request_ms;
    double waste_ms;   /* cpu time */
    double price;      /* of time, in cpus */
    int64_t free_cpus; /* that are held now */
};

#define RISK_FACTOR \
    2 /* on the start-up of cpus yet to be requested, which may come at a wrong time */

/* ---- The stage ---- */

static struct cpu_pool pool_of_block(const struct block *block, struct terms terms, int64_t now_ms)
{
    struct cpu_pool pool = { .block = block, .is_held = !block_awaits_nodes(block, now_ms) };
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        if (worker->is_draining || worker->host->aside_until_ms)
            continue;
        pool.offer = offer_of_worker(worker, now_ms);
        pool.cpus += worker->free.size.cpus;
        if (!worker->tasks_running && worker->idle_since_ms)
            pool.idle_ms = MAX(pool.idle_ms, now_ms - worker->idle_since_ms);
    }
    if (!pool.is_held) {
        pool.offer = offer_of_missing_nodes(block, now_ms);
        pool.cpus += (int64_t)(block->nodes - block->joined) * pool.offer.size.cpus;
    }
    int64_t waited_ms = now_ms - block->requested_ms;
    if (!block->joined)
        pool.opens_ms = MIN(MAX(terms.wait_ms - waited_ms, waited_ms / 8), terms.wait_ms);
    pool.time_ms = pool.offer.time_ms;
    return pool;
}

static int pool_compare(const void *first, const void *second)
{
    const struct cpu_pool *a = first, *b = second;
    if (a->is_held != b->is_held)
        return COMPARE(b->is_held, a->is_held);
    if (a->is_held && a->offer.size.cpus != b->offer.size.cpus)
        return COMPARE(a->offer.size.cpus, b->offer.size.cpus);
    return COMPARE(a->block->base.id, b->block->base.id);
}

static bool load_is_shut_out(const struct load *load, int64_t now_ms)
{
    const struct target *target = &load->lead->target;
    if (!TAILQ_EMPTY(&target->site->live))
        return false;
    enum hindrance hindrance = target_hindrance(target, load->shape, now_ms);
    return hindrance == HINDRANCE_BUDGET || hindrance == HINDRANCE_BACKOFF ||
           hindrance == HINDRANCE_MAX_BLOCKS;
}

static struct cpu_pool pool_of_load(struct load *load, int64_t now_ms)
{
    const struct target *target = &load->lead->target;
    struct cpu_pool pool = { .founder = load,
                             .offer = target->offer,
                             .cpus = load_is_shut_out(load, now_ms) ? 0 : PLENTY };
    pool.offer.size = target_node_size(target, load->shape->needs.size);
    pool.opens_ms = load->terms.wait_ms;
    pool.time_ms = NEVER_MS;
    if (target->is_sliced) {
        pool.offer.size = slice_size(target, load->shape);
        pool.offer.time_ms =
            MIN(pool.offer.time_ms, follower_most_ms(shape_need_ms(load->shape, &target->offer)));
    }
    return pool;
}

static void rehearsal_add_pools(struct rehearsal *rehearsal, const struct plan *plan,
                                int64_t now_ms)
{
    VEC_FOREACH(site, plan) {
        const struct block *block;
        TAILQ_FOREACH(block, &site->site->live, link) {
            if (block->state >= BLOCK_DRAINING || block->is_probe || !site_plan_takes_tasks(site))
                continue;
            struct cpu_pool pool = pool_of_block(block, rehearsal->terms, now_ms);
            if (pool.offer.site)
                *VEC_PUSH(&rehearsal->pools) = pool;
        }
    }
    if (rehearsal->pools.count)
        qsort(rehearsal->pools.items, rehearsal->pools.count, sizeof(struct cpu_pool),
              pool_compare);
    VEC_FOREACH(line, &rehearsal->lines)
        if (line->load->lead)
            *VEC_PUSH(&rehearsal->pools) = pool_of_load(line->load, now_ms);
}

/* Matching has offered an idle block to every queued task, so those have cause to avoid it. */
static int pool_weight(const struct cpu_pool *pool, const struct load *load)
{
    const struct shape *shape = load->shape;
    if (veto_offer(&pool->offer, shape).cause)
        return pool->founder == load ? shape->needs.size.cpus : 0;
    if (pool->block ? !block_is_kept_for(pool->block, shape) ||
                          (pool->is_held && !pool->block->tasks_running && shape->eligible)
                    : !pool->founder->shape->needs.size.gpus != !shape->needs.size.gpus)
        return 0;
    if (!pool->is_held && !text_equal(pool->offer.queue->name, load->lead->target.queue->name))
        return 0;
    struct room room = room_of(pool->offer.size, pool->offer.queue);
    return (int)(pool->offer.size.cpus / room_fits(&room, pool->offer.queue, shape));
}

static int line_compare(const void *first, const void *second)
{
    const struct load *a = ((const struct ready_line *)first)->load;
    const struct load *b = ((const struct ready_line *)second)->load;
    return shape_compare_rank(a->shape, b->shape) ?: COMPARE(a->at, b->at);
}

static void rehearsal_add_lines(struct rehearsal *rehearsal)
{
    LOAD_FOREACH(load, rehearsal->work)
    {
        if (load->linked.tasks > 0 || load->upcoming.tasks > 0)
            VEC_PUSH(&rehearsal->lines)->load = load;
    }
    if (rehearsal->lines.count)
        qsort(rehearsal->lines.items, rehearsal->lines.count, sizeof(struct ready_line),
              line_compare);
    rehearsal->lines_by_load =
        xcalloc(HASH_COUNT(rehearsal->work->loads), sizeof(struct ready_line *));
    VEC_FOREACH(line, &rehearsal->lines) {
        rehearsal->lines_by_load[line->load->at] = line;
        if (!rehearsal->terms.wait_ms)
            rehearsal->terms = line->load->terms;
    }
}

static struct cpu_pool *rehearsal_pool(const struct rehearsal *rehearsal, const struct block *block)
{
    VEC_FOREACH(pool, &rehearsal->pools)
        if (pool->block == block)
            return pool;
    return NULL;
}

/* One that has outlasted its estimate is expected to go on for longer, the longer it has run. */
static void rehearsal_add_running(struct rehearsal *rehearsal, const struct piece *piece,
                                  int64_t now_ms)
{
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &piece->job->attempts, link) {
        const struct worker *worker = attempt->shares[0].worker;
        int64_t age_ms = now_ms - attempt->started_ms;
        int64_t left_ms = MAX(piece->estimate.length_ms - age_ms, age_ms / 4);
        *VEC_PUSH(&rehearsal->running) = (struct ending){
            .at_ms = MAX(MIN(left_ms, (attempt->walltime_ms ?: NEVER_MS) - age_ms), 1),
            .cpus = attempt->shape->needs.size.cpus,
            .pool = worker->is_draining ? NULL : rehearsal_pool(rehearsal, worker->block),
            .piece = piece,
            .tasks = 1,
            .running = 1,
        };
    }
}

/* ---- One run ---- */

static void agenda_add(struct rehearsal *rehearsal, struct ending ending)
{
    VEC_PUSH(&rehearsal->agenda);
    struct ending *items = rehearsal->agenda.items;
    size_t at = rehearsal->agenda.count - 1;
    for (; at && ending.at_ms < items[(at - 1) / 2].at_ms; at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = ending;
    rehearsal->busy += ending.pool ? ending.cpus : 0;
    rehearsal->peak = MAX(rehearsal->peak, rehearsal->busy);
    if (ending.piece)
        rehearsal->progress[ending.piece->at].running += ending.running;
}

static struct ending agenda_take(struct rehearsal *rehearsal)
{
    struct ending *items = rehearsal->agenda.items;
    size_t count = --rehearsal->agenda.count, at = 0;
    struct ending first = items[0], last = items[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && items[child + 1].at_ms < items[child].at_ms;
        if (items[child].at_ms >= last.at_ms)
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return first;
}

/* There is no telling when a job begins that is not sized here, so nothing is requested for its
 * followers. */
static void progress_line_up(struct rehearsal *rehearsal, struct progress *progress)
{
    const struct piece *piece = progress->piece;
    struct ready_line *line = rehearsal->lines_by_load[piece->load->at];
    if (!progress->ready || progress->is_in_line || !line ||
        (!piece->load->lead && LIST_EMPTY(&piece->job->attempts)))
        return;
    progress->is_in_line = true;
    progress->next = NULL;
    *(line->first ? &line->last->next : &line->first) = progress;
    line->last = progress;
}

/* Cpus are let go, and asked for again, where their idling would cost more than a wait. */
static void pool_take(struct rehearsal *rehearsal, struct cpu_pool *pool, struct ready_line *line,
                      int64_t cpus, int weight)
{
    struct terms terms = rehearsal->terms;
    int64_t now_ms = rehearsal->now_ms;
    pool->free -= cpus;
    while (cpus) {
        struct lot *lot = &pool->lots.items[pool->lots.count - 1];
        int64_t part = MIN(cpus, lot->cpus), idle_ms = now_ms - lot->since_ms;
        bool is_new = lot->is_unused && !pool->is_held;
        double keep_ms =
            (double)terms.wait_ms *
            fmin(rehearsal->price / (double)MIN(rehearsal->width, rehearsal->free_cpus + 1), 1);
        bool is_kept = !is_new && (idle_ms <= terms.startup_ms ||
                                   idle_ms + (lot->is_unused ? pool->idle_ms : 0) <= keep_ms);
        double cost_ms = (double)(is_kept ? idle_ms : terms.startup_ms);
        rehearsal->waste_ms +=
            (double)part * cost_ms * (is_kept || (is_new && pool->block) ? 1 : RISK_FACTOR);
        pool->kept += lot->is_unused && is_kept ? part : 0;
        int64_t early_ms = now_ms - MAX(terms.wait_ms, pool->opens_ms);
        if (is_new && early_ms <= terms.startup_ms)
            line->wanted += (double)part / weight;
        else if (is_new && (line->load->lead->target.is_sliced || line->load->linked.tasks > 0))
            due_by(&rehearsal->next_request_ms, early_ms);
        if (is_new && early_ms <= terms.wait_ms)
            line->worth += (double)part / weight;
        cpus -= part;
        lot->cpus -= part;
        pool->lots.count -= !lot->cpus;
    }
}

/* Where tasks differ, cpus wait for the last of a stage. A job is always off by the same share. */
static int64_t piece_length_ms(const struct piece *piece)
{
    double place = fmod(piece->job->base.id * 0.6180339887, 1);
    return (int64_t)((double)piece->estimate.length_ms *
                     (1 + piece->estimate.spread * (2 * place - 1))) +
           1;
}

#define ROUNDS_PLAYED 8 /* a long array's tasks are played several in a row */

static void line_start(struct rehearsal *rehearsal, struct ready_line *line, struct cpu_pool *pool,
                       int64_t most, int weight)
{
    struct progress *progress = line->first;
    const struct piece *piece = progress->piece;
    int64_t allowed =
        (line->load->shape->policy.max_running ?: INT32_MAX) - (int64_t)progress->running;
    int64_t tasks = MIN(MIN(most, progress->ready), allowed);
    if (tasks > 0) {
        int64_t rounds = MAX(progress->ready / (progress->running + tasks) / ROUNDS_PLAYED, 1);
        int64_t length_ms = tasks == 1 ? piece_length_ms(piece) : piece->estimate.length_ms;
        if (pool)
            pool_take(rehearsal, pool, line, tasks * weight, weight);
        if (pool && pool->founder) {
            struct ready_line *founder = rehearsal->lines_by_load[pool->founder->at];
            founder->span_ms = rehearsal->now_ms + (rounds - 1) * length_ms - pool->opens_ms;
        }
        progress->ready -= (uint32_t)(tasks * rounds);
        agenda_add(rehearsal,
                   (struct ending){ rehearsal->now_ms + rounds * length_ms, tasks * weight, pool,
                                    piece, (uint32_t)(tasks * rounds), (uint32_t)tasks });
    }
    if (!progress->ready || tasks >= allowed) {
        progress->is_in_line = false;
        line->first = progress->next;
    }
}

/* With used_only, on cpus that cost no start-up. */
static void line_fill(struct rehearsal *rehearsal, struct ready_line *line, bool used_only)
{
    for (size_t at = 0; at < rehearsal->pools.count && line->first; at++) {
        struct cpu_pool *pool = &rehearsal->pools.items[at];
        int weight = line->weights[at];
        if (!weight || pool->free < weight || pool->opens_ms > rehearsal->now_ms)
            continue;
        const struct shape *shape = line->load->shape;
        if (pool->time_ms - (rehearsal->now_ms - pool->opens_ms) <
            shape_need_ms(shape, &pool->offer))
            continue;
        bool takes_no_new = used_only || (pool->founder && pool->founder != line->load);
        while (line->first) {
            int64_t spare = MAX(rehearsal->width - rehearsal->busy, rehearsal->busy ? 0 : weight);
            bool has_new = !pool->is_held && pool->lots.count && pool->lots.items->is_unused;
            int64_t cpus = pool->free - (takes_no_new && has_new ? pool->lots.items->cpus : 0);
            if (MIN(spare, cpus) < weight)
                break;
            line_start(rehearsal, line, pool, MIN(spare, cpus) / weight, weight);
        }
    }
}

static void rehearsal_start_tasks(struct rehearsal *rehearsal)
{
    VEC_FOREACH(line, &rehearsal->lines) {
        while (line->first && !line->load->lead)
            line_start(rehearsal, line, NULL, PLENTY, 0);
        if (!line->first || rehearsal->busy >= rehearsal->width)
            continue;
        line_fill(rehearsal, line, true);
        line_fill(rehearsal, line, false);
    }
}

static void rehearsal_end_tasks(struct rehearsal *rehearsal, struct ending ending)
{
    if (!ending.piece)
        return;
    if (ending.pool) {
        *VEC_PUSH(&ending.pool->lots) = (struct lot){ ending.cpus, ending.at_ms, false };
        ending.pool->free += ending.cpus;
        rehearsal->busy -= ending.cpus;
    }
    struct progress *progress = &rehearsal->progress[ending.piece->at];
    rehearsal->end_ms = ending.at_ms;
    progress->running -= ending.running;
    progress->unended -= ending.tasks;
    progress_line_up(rehearsal, progress);
    if (progress->unended)
        return;
    FOLLOWER_FOREACH(follower, rehearsal->work, ending.piece)
    {
        struct progress *next = &rehearsal->progress[(*follower)->at];
        if (--next->awaited)
            continue;
        next->ready += tasks_count((*follower)->job, STATE_WAITING);
        progress_line_up(rehearsal, next);
    }
}

/* Tasks with needs of their own are sized apart from their job. */
static uint32_t job_count_ready(const struct job *job)
{
    return job->array && job->array->own_entries.count ? job->entry.eligible
                                                       : tasks_count(job, STATE_QUEUED);
}

static void rehearsal_reset(struct rehearsal *rehearsal, int64_t width)
{
    rehearsal->width = width;
    rehearsal->busy = rehearsal->peak = rehearsal->now_ms = rehearsal->end_ms = 0;
    rehearsal->waste_ms = 0;
    rehearsal->next_request_ms = NEVER_MS;
    VEC_FOREACH(line, &rehearsal->lines)
        *line = (struct ready_line){ .load = line->load, .weights = line->weights };
    VEC_FOREACH(pool, &rehearsal->pools) {
        pool->free = pool->cpus;
        pool->kept = 0;
        pool->lots.count = 0;
        if (pool->cpus)
            *VEC_PUSH(&pool->lots) = (struct lot){ pool->cpus, pool->opens_ms, true };
        if (pool->opens_ms)
            agenda_add(rehearsal, (struct ending){ .at_ms = pool->opens_ms });
    }
    for (const struct piece *piece = rehearsal->work->pieces; piece; piece = piece->hh.next) {
        const struct job *job = piece->job;
        struct progress *progress = &rehearsal->progress[piece->at];
        *progress = (struct progress){ .piece = piece,
                                       .ready = job_count_ready(job),
                                       .awaited = piece->awaited };
        progress->unended =
            progress->ready + tasks_count(job, STATE_RUNNING) + tasks_count(job, STATE_WAITING);
        progress_line_up(rehearsal, progress);
    }
    VEC_FOREACH(ending, &rehearsal->running)
        agenda_add(rehearsal, *ending);
}

static void rehearsal_run(struct rehearsal *rehearsal, int64_t width)
{
    rehearsal_reset(rehearsal, width);
    for (rehearsal_start_tasks(rehearsal); rehearsal->agenda.count;
         rehearsal_start_tasks(rehearsal)) {
        rehearsal->now_ms = rehearsal->agenda.items->at_ms;
        while (rehearsal->agenda.count && rehearsal->agenda.items->at_ms == rehearsal->now_ms)
            rehearsal_end_tasks(rehearsal, agenda_take(rehearsal));
    }
}

/* ---- The choice ---- */

/* The cpu time that is left to do, and how long it would take with one batch job a task. */
static void rehearsal_measure(const struct rehearsal *rehearsal, struct rehearsed *ahead)
{
    const struct work *work = rehearsal->work;
    int64_t *starts_ms = xcalloc(HASH_COUNT(work->pieces), sizeof *starts_ms);
    VEC_FOREACH(each, &work->sorted) {
        const struct piece *piece = *each;
        uint32_t tasks =
            tasks_count(piece->job, STATE_QUEUED) + tasks_count(piece->job, STATE_WAITING);
        int64_t length_ms = piece->estimate.length_ms;
        int64_t end_ms =
            starts_ms[piece->at] +
            (tasks ? terms_wait_ms(rehearsal->terms, shape_length_ms(piece->load->shape)) : 0) +
            length_ms;
        ahead->work_ms += (double)tasks * (double)length_ms * piece->load->shape->needs.size.cpus;
        ahead->sbatch_ms = MAX(ahead->sbatch_ms, end_ms);
        FOLLOWER_FOREACH(follower, work, piece)
        starts_ms[(*follower)->at] = MAX(starts_ms[(*follower)->at], end_ms);
    }
    VEC_FOREACH(ending, &rehearsal->running)
        ahead->work_ms += (double)ending->at_ms * (double)ending->cpus;
    free(starts_ms);
}

static int64_t rehearsal_most_cpus(const struct rehearsal *rehearsal, const struct plan *plan)
{
    int64_t most = 0;
    VEC_FOREACH(line, &rehearsal->lines) {
        int64_t slots = 0;
        VEC_FOREACH(site, plan)
            slots += demand_most_slots(site, &site->demands.items[line->load->at]);
        most = MAX(most, slots * line->load->shape->needs.size.cpus);
    }
    return MIN(most, PLENTY) ?: PLENTY;
}

/* Fewer cpus must be asked for longer, and so come later. */
static int64_t rehearsal_delay_ms(const struct rehearsal *rehearsal)
{
    int64_t span_ms = 0;
    VEC_FOREACH(line, &rehearsal->lines)
        span_ms = MAX(span_ms, line->span_ms);
    return terms_wait_ms(rehearsal->terms, 2 * span_ms) - terms_wait_ms(rehearsal->terms, 0);
}

#define SQUARE_FACTOR 1.3 /* on the square of the time, which stands in for the time itself */
#define WORSE_WIDTHS_TRIED 3

/* Widths are tried from a fixed ladder, so that one pass does not undo the choice of the last. */
static int64_t width_below(int64_t width)
{
    int64_t power = INT64_C(1) << (63 - __builtin_clzll((uint64_t)MAX(width - 1, 1)));
    return width <= 1 ? 0 : width > power + power / 2 ? power + power / 2 : power;
}

static void rehearsal_choose(struct rehearsal *rehearsal, const struct core *core,
                             struct plan *plan, int64_t now_ms)
{
    struct rehearsed *ahead = &plan->ahead;
    rehearsal_measure(rehearsal, ahead);
    /* With what is past counted in, the last few tasks are no less urgent than the first. */
    int64_t past_ms = core->linked_since_ms ? now_ms - core->linked_since_ms : 0;
    double price = rehearsal->terms.time_weight *
                   (ahead->work_ms + (past_ms ? core->linked_cpu_ms : 0)) /
                   (double)MAX(ahead->sbatch_ms + past_ms, 1);
    rehearsal->price = price;
    VEC_FOREACH(pool, &rehearsal->pools)
        if (pool->is_held)
            rehearsal->free_cpus += pool->cpus;
    double least = INFINITY;
    int64_t width = rehearsal_most_cpus(rehearsal, plan), best = width;
    for (int worse = 0; width && worse < WORSE_WIDTHS_TRIED; worse++) {
        rehearsal_run(rehearsal, width);
        /* Time counts for less, the further ahead of one batch job a task the work is anyway. */
        double taken_ms = (double)(past_ms + rehearsal->end_ms + rehearsal_delay_ms(rehearsal));
        double cost = rehearsal->waste_ms + SQUARE_FACTOR * price * taken_ms * taken_ms /
                                                (double)MAX(ahead->sbatch_ms + past_ms, 1);
        if (cost < least) {
            least = cost;
            best = width;
            worse = -1;
        }
        width = width_below(MIN(width, rehearsal->peak));
    }
    rehearsal_run(rehearsal, best);
    ahead->cpus = rehearsal->peak;
    ahead->end_ms = rehearsal->end_ms;
}

static bool line_has_block(const struct rehearsal *rehearsal, const struct ready_line *line)
{
    for (size_t at = 0; at < rehearsal->pools.count; at++)
        if (line->weights[at] && rehearsal->pools.items[at].block)
            return true;
    return false;
}

/* Whole nodes cost too much to be requested for tasks that may not be ready when they come. */
static void rehearsal_conclude(const struct rehearsal *rehearsal, struct plan *plan, int64_t now_ms)
{
    VEC_FOREACH(line, &rehearsal->lines) {
        struct load *load = line->load;
        if (!load->lead)
            continue;
        double most = load->lead->target.is_sliced ? INFINITY : load->linked.tasks;
        /* What would run before them may itself be held up, so tasks with no block get one. */
        double least = load->linked.tasks > 0 && !line_has_block(rehearsal, line);
        load->rehearsed_wanted = fmax(fmin(line->wanted, most), least);
        load->rehearsed_worth = fmax(fmin(line->worth, most), least);
        /* Any of these cpus may turn out to be of use until the end. */
        int64_t rest_ms = MIN(rehearsal->end_ms - load->terms.wait_ms, HOUR_MS) / 2;
        load->span_ms = MAX(load->span_ms, MAX(line->span_ms, rest_ms));
    }
    VEC_FOREACH(pool, &rehearsal->pools)
        if (pool->is_held && pool->kept)
            *VEC_PUSH(&plan->keeps) = (struct keep){ pool->block, pool->kept };
    if (rehearsal->next_request_ms != NEVER_MS)
        due_by(&plan->next_ms, now_ms + rehearsal->next_request_ms);
}

static bool rehearsal_prepare(struct rehearsal *rehearsal, const struct core *core,
                              const struct plan *plan, int64_t now_ms)
{
    rehearsal_add_lines(rehearsal);
    if (!rehearsal->terms.wait_ms || HASH_COUNT(core->attempts) > MAX_ATTEMPTS)
        return false;
    rehearsal_add_pools(rehearsal, plan, now_ms);
    if (rehearsal->pools.count * rehearsal->lines.count > MAX_CELLS)
        return false;
    VEC_FOREACH(line, &rehearsal->lines) {
        line->weights = xcalloc(rehearsal->pools.count, sizeof *line->weights);
        for (size_t at = 0; line->load->lead && at < rehearsal->pools.count; at++)
            line->weights[at] = pool_weight(&rehearsal->pools.items[at], line->load);
    }
    for (const struct piece *piece = rehearsal->work->pieces; piece; piece = piece->hh.next)
        rehearsal_add_running(rehearsal, piece, now_ms);
    rehearsal->progress = xcalloc(HASH_COUNT(rehearsal->work->pieces), sizeof(struct progress));
    return true;
}

/* Where there is too much to play through, each task that is ready gets a cpu. */
void rehearse(const struct core *core, struct plan *plan, int64_t now_ms)
{
    struct rehearsal rehearsal = { .work = &plan->work };
    plan->is_rehearsed = rehearsal_prepare(&rehearsal, core, plan, now_ms);
    if (plan->is_rehearsed) {
        rehearsal_choose(&rehearsal, core, plan, now_ms);
        rehearsal_conclude(&rehearsal, plan, now_ms);
    }
    VEC_FOREACH(line, &rehearsal.lines) {
        if (!plan->is_rehearsed)
            line->load->rehearsed_wanted = line->load->linked.tasks;
        free(line->weights);
    }
    VEC_FOREACH(pool, &rehearsal.pools)
        free(pool->lots.items);
    free(rehearsal.pools.items);
    free(rehearsal.lines.items);
    free(rehearsal.lines_by_load);
    free(rehearsal.running.items);
    free(rehearsal.agenda.items);
    free(rehearsal.progress);
}
