/* Fills a worker's lane: with which tasks, and how many. */
#include "sched/core/match/ahead.h"

#define MOST_IN_A_LANE 16384
#define MOST_IN_ALL_LANES 200000
#define LEAST_IN_A_LANE 16
#define FIRST_IN_A_LANE 1024 /* more come only as tasks succeed, since all may have to go back */

/* Matching passes over each job whose tasks are all in lanes, so those must be few. */
#define MOST_JOBS_AHEAD 1024
#define MOST_RUNNING_FOR_SMALL_JOBS 256

struct feeding {
    struct core *core;
    struct worker *worker;
    struct shape *shape;
    uint64_t run; /* as in a lane */
    int64_t until_ms;
    const struct rivals *rivals;
    uint32_t wanted, sent;
    size_t effect;                  /* the position of the last EFFECT_AHEAD */
    const struct shape *last_shape; /* that was sent */
};

static bool attempt_may_lead(const struct attempt *attempt, const struct feeding *feeding)
{
    return shapes_share_lane(attempt->shape, feeding->shape) && !attempt->stop_reason &&
           (!feeding->run || attempt->id.run == feeding->run);
}

static uint32_t leaders_count(const struct feeding *feeding)
{
    uint32_t leaders = 0;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &feeding->worker->shares, link)
        leaders += attempt_may_lead(share->attempt, feeding);
    return leaders;
}

static void leaders_appoint(const struct feeding *feeding)
{
    const struct worker *worker = feeding->worker;
    int64_t spare_bytes = MAX(worker->free.size.memory_bytes, 0) - lane_kept_bytes(worker->lane);
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        int64_t growth = attempt_growth_bytes(share->attempt, worker->lane->most_memory_bytes);
        if (share->attempt->leads || !attempt_may_lead(share->attempt, feeding) ||
            growth > spare_bytes)
            continue;
        spare_bytes -= growth;
        share->attempt->leads = true;
        effect_add_for_attempt(feeding->core, EFFECT_LEAD, share->attempt)->lane =
            worker->lane->number;
    }
}

static uint64_t feeding_running(const struct feeding *feeding)
{
    return feeding->rivals->may_share_lane ? feeding->core->task_counts[STATE_RUNNING]
                                           : feeding->shape->running;
}

/* No worker gets more than its share of what is left, so that all finish together. */
static uint32_t lane_depth(const struct feeding *feeding, uint32_t leaders)
{
    const struct core *core = feeding->core;
    const struct worker_pace *pace = &feeding->worker->pace;
    const struct job *job = feeding->run ? job_of_run(core, feeding->run) : NULL;
    uint64_t queued = feeding->rivals->may_share_lane ? core->task_counts[STATE_QUEUED]
                                                      : feeding->shape->eligible;
    double left = job ? (double)tasks_count(job, STATE_QUEUED) / tasks_count(job, STATE_RUNNING)
                      : (double)queued / (double)MAX(feeding_running(feeding), 1);
    double each = MIN(1 + pace_horizon_ms(pace) / MAX(pace->length_ms, 0.001), left);
    if (pace->failures)
        each = MIN(each, 2.0 * pace->successes / pace->failures);
    uint32_t most = MAX(MOST_IN_ALL_LANES / core->worker_count, LEAST_IN_A_LANE * leaders);
    most = MIN(most, FIRST_IN_A_LANE + WEIGHT * pace->successes);
    return (uint32_t)MIN(each * leaders, MIN(most, MOST_IN_A_LANE));
}

/* Tasks share an effect if nothing need be read for each of them. */
static bool effect_extend(struct effect *effect, const struct job *job, struct attempt_id id)
{
    struct batch_ahead *batch = &effect->start.ahead;
    if (job_list(job) || id.number > 1 || effect->attempt.number > 1 ||
        effect->attempt.run != id.run || effect->attempt.task + batch->count != id.task ||
        effect->start.slurm_id + batch->count != slurm_id_of(job, id.task))
        return false;
    int64_t distance = indexes_at(tasks_indexes(job), id.task) - effect->start.index;
    if (batch->count == 1)
        batch->index_step = distance;
    if (distance != batch->index_step * batch->count)
        return false;
    batch->count++;
    return true;
}

static void task_send_ahead(struct feeding *feeding, struct job *job, uint32_t position)
{
    struct core *core = feeding->core;
    struct worker *worker = feeding->worker;
    struct attempt_id id = { job->run, position, task_get(job, position).attempts + 1 };
    struct lane *lane = worker->lane ?: lane_open(core, worker, feeding->shape);
    lane_add(core, lane, job, position);
    const struct shape *shape = entry_of_task(job, position)->shape;
    feeding->sent++;
    if (shape == feeding->last_shape &&
        effect_extend(&core->effects.items[feeding->effect], job, id))
        return;
    /* Before the rest, or a short task might end while its worker still reads those. */
    if (feeding->sent == 1)
        leaders_appoint(feeding);
    feeding->last_shape = shape;
    feeding->effect = core->effects.count;
    struct effect *effect = effect_add(core, EFFECT_AHEAD);
    effect->worker = worker->base.id;
    effect->attempt = id;
    effect->lane = lane->number;
    start_describe(effect, job, shape);
    effect->start.walltime_ms = shape->needs.walltime_ms;
    effect->start.ahead =
        (struct batch_ahead){ .count = 1,
                              .until_ms = feeding->until_ms + worker->pace.clock_lead_ms };
}

/* The first start of a job may settle things that its tasks are told, or that it waits for. */
static bool job_may_be_sent_ahead(const struct feeding *feeding, const struct job *job)
{
    const struct extras *extras = job->extras;
    if (extras && (extras->starts_anew || extras->is_outdated ||
                   (extras->has_globs && !extras->has_closed_globs) ||
                   (extras->gate && extras->gate->due_ms != NEVER_MS)))
        return false;
    return job_is_before(job, feeding->rivals) && !worker_fails_job(feeding->worker, job);
}

/* One that is out of the ordinary waits for matching. */
static bool task_is_ordinary(const struct core *core, const struct job *job, uint32_t task)
{
    return !progress_of(job, task).continuations &&
           !(core->retrials && retrial_find(core, job->run, task));
}

/* Whether the job after it may follow. */
static bool job_send_ahead(struct feeding *feeding, struct job *job)
{
    if (!job_may_be_sent_ahead(feeding, job))
        return false;
    for (uint32_t task;
         feeding->sent < feeding->wanted && (task = tasks_first_unsent(job)) != ALL_TASKS;) {
        if (class_of_task(job, task) || !task_is_ordinary(feeding->core, job, task))
            return false;
        task_send_ahead(feeding, job, task);
    }
    return feeding->sent < feeding->wanted;
}

/* Likewise. A class of one task may have keys, and so a launch, that its shape does not show. */
static bool class_send_ahead(struct feeding *feeding, const struct task_class *class)
{
    struct job *job = class->entry.job;
    if (class->entry.task != ALL_TASKS || !job_may_be_sent_ahead(feeding, job))
        return false;
    for (uint32_t nth = 0, task = 0; nth < class->queued && feeding->sent < feeding->wanted;
         nth++) {
        task = nth ? entry_find_task(&class->entry, task + 1) : entry_next_task(&class->entry);
        if (task_get(job, task).ahead)
            continue;
        if (!task_is_ordinary(feeding->core, job, task))
            return false;
        task_send_ahead(feeding, job, task);
    }
    return feeding->sent < feeding->wanted;
}

/* Whether its tasks could follow every leader at once. */
static bool feeding_takes_shape(const struct feeding *feeding, const struct shape *shape)
{
    const struct worker *worker = feeding->worker;
    if (shape == feeding->last_shape)
        return true;
    if (!shapes_share_lane(shape, feeding->shape) ||
        !worker_has_time(worker, shape, feeding->until_ms))
        return false;
    int64_t growth = 0, memory_bytes = shape->needs.size.memory_bytes;
    if (worker->lane && memory_bytes <= worker->lane->most_memory_bytes)
        return true;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link)
        if (share->attempt->leads || attempt_may_lead(share->attempt, feeding))
            growth += attempt_growth_bytes(share->attempt, memory_bytes);
    return growth <= worker->free.size.memory_bytes;
}

static bool entry_send_ahead(struct feeding *feeding, const struct queue_entry *entry)
{
    const struct task_class *class = class_of_entry(entry);
    if (entry_is_all_ahead(entry))
        return true;
    return feeding_takes_shape(feeding, entry->shape) &&
           (class ? class_send_ahead(feeding, class) : job_send_ahead(feeding, entry->job));
}

static bool entry_goes_before(const struct queue_entry *a, const struct queue_entry *b)
{
    return (shape_compare_rank(a->shape, b->shape) ?: entry_compare(a, b)) < 0;
}

/* In the order in which matching would come to them, up to the first that may not follow. */
static void entries_send_ahead(struct feeding *feeding)
{
    struct search search = search_for_rivals(feeding->core, feeding->worker, feeding->shape);
    struct shape *unmet = search_next(&search, NULL);
    VEC(const struct queue_entry *) fronts = { 0 }; /* what is left of the shapes that it has met */
    int left = feeding_running(feeding) <= MOST_RUNNING_FOR_SMALL_JOBS ? MOST_JOBS_AHEAD : WEIGHT;
    while (left && (unmet || fronts.count)) {
        const struct queue_entry **front = fronts.items;
        VEC_FOREACH(each, &fronts)
            front = entry_goes_before(*each, *front) ? each : front;
        if (unmet && (!fronts.count || entry_goes_before(unmet->first, *front))) {
            if (!rival_is_shut_out(feeding->worker, unmet, feeding->core->now_ms))
                *VEC_PUSH(&fronts) = unmet->first;
            unmet = search_next(&search, unmet);
        } else if (entry_send_ahead(feeding, *front)) {
            left--;
            if (!(*front = entry_next(*front)))
                *front = fronts.items[--fronts.count];
        } else {
            break;
        }
    }
    free(fronts.items);
}

static void jobs_send_ahead(struct feeding *feeding)
{
    const struct queue_entry *entry = feeding->shape->first;
    if (!feeding->run) {
        entries_send_ahead(feeding);
        return;
    }
    struct job *job = job_of_run(feeding->core, feeding->run);
    bool is_next = !entry || entry->job == job || entry->job->run > job->run;
    if (is_next && job->entry.shape == feeding->shape)
        job_send_ahead(feeding, job);
}

/* A new lane is for the shape that matching gave the worker last. */
static bool feeding_prepare(struct feeding *feeding)
{
    const struct worker *worker = feeding->worker;
    if (worker->lane) {
        feeding->shape = worker->lane->shape;
        feeding->run = worker->lane->run;
        return !worker->lane->recall;
    }
    const struct worker_share *last = TAILQ_LAST(&worker->shares, worker_shares);
    if (!last)
        return false;
    feeding->shape = last->attempt->shape;
    feeding->run = shape_has_job_limits(feeding->shape) ? last->attempt->id.run : 0;
    return shape_may_be_sent_ahead(feeding->shape);
}

void worker_feed(struct core *core, struct worker *worker)
{
    struct feeding feeding = { .core = core, .worker = worker };
    if (!feeding_prepare(&feeding))
        return;
    uint32_t leaders = leaders_count(&feeding), count = worker->lane ? worker->lane->count : 0;
    if (worker->lane && (!leaders || !worker_suits(core, worker, feeding.shape))) {
        lane_recall(core, worker->lane);
        return;
    }
    pace_fade(&worker->pace, core->now_ms);
    if (leaders && pace_pays(&worker->pace))
        feeding.rivals = rivals_of(core, worker, feeding.shape);
    uint32_t depth = feeding.rivals ? lane_depth(&feeding, leaders) : 0;
    feeding.until_ms =
        MAX(core->now_ms + pace_lease_ms(&worker->pace), worker->lane ? worker->lane->until_ms : 0);
    if (count < depth - depth / 4 && worker_suits(core, worker, feeding.shape) &&
        worker_has_time(worker, feeding.shape, feeding.until_ms)) {
        feeding.wanted = depth - count;
        jobs_send_ahead(&feeding);
    }
    struct lane *lane = worker->lane;
    if (lane)
        leaders_appoint(&feeding);
    if (!feeding.sent)
        return;
    lane->run = feeding.run;
    lane->until_ms = feeding.until_ms;
    TAILQ_REMOVE(&core->lanes.open, lane, link);
    TAILQ_INSERT_TAIL(&core->lanes.open, lane, link);
}
