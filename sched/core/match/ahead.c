/*
 * Which tasks are sent ahead, to whom and how many, and when they are taken back. A lane (see
 * state/lane.c) holds only what matching would give its worker next anyway, and is recalled as soon
 * as that is in doubt. So all that it changes is that no room waits for a commit and a round trip.
 */
#include "sched/core/match/match.h"

#include <math.h>

/* ---- What is left for matching ---- */

uint32_t entry_first_unsent(const struct queue_entry *entry)
{
    const struct job *job = entry->job;
    if (!tasks_count_ahead(job))
        return entry_next_task(entry);
    const struct task_class *class = class_of_entry(entry);
    for (uint32_t nth = 0, own = 0; class && nth < class->queued; nth++) {
        own = nth ? entry_find_task(entry, own + 1) : entry_next_task(entry);
        if (!task_get(job, own).ahead)
            return own;
    }
    uint32_t task = class ? ALL_TASKS : tasks_first_unsent(job);
    while (task != ALL_TASKS && (task_get(job, task).state != STATE_QUEUED ||
                                 task_get(job, task).ahead || entry_of_task(job, task) != entry))
        task = tasks_find(job, task + 1, STATE_QUEUED);
    return task;
}

bool entry_is_all_ahead(const struct queue_entry *entry)
{
    return tasks_count_ahead(entry->job) && entry_first_unsent(entry) == ALL_TASKS;
}

/* ---- Pace: how long a worker's tasks take, and how long its room would wait for the next ---- */

#define WEIGHT 8          /* of what was known, against a new measurement */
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
static void pace_fade(struct worker_pace *pace, int64_t now_ms)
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

static bool pace_pays(const struct worker_pace *pace)
{
    return pace->results >= LEAST_RESULTS && pace->length_ms < pace_pays_below_ms(pace);
}

/* For how long a full lane keeps its leaders' room busy. */
static double pace_horizon_ms(const struct worker_pace *pace)
{
    return 2 * (pace->long_delay_ms + RESULTS_GATHER_MS);
}

#define LEAST_LEASE_MS 250

/* If a lane has needed no more tasks for this long, they are not short after all. */
static int64_t pace_lease_ms(const struct worker_pace *pace)
{
    return LEAST_LEASE_MS + (int64_t)(2 * pace_horizon_ms(pace) + 3 * pace->length_ms);
}

/* ---- Whether matching would go on giving a shape to a worker ---- */

#define REVIEW_MS 50
#define LANES_REVIEWED_A_MS 20
#define RIVALS_SEEN_A_MS 1000

static struct room room_after_one(const struct worker *worker, const struct shape *shape)
{
    struct room room = worker->free;
    room_take(&room, worker->block->queue, shape, shape->needs.gpu_parts ? 0 : -1);
    return room;
}

static bool rival_starves(const struct worker *worker, const struct shape *rival,
                          const struct room *room, int64_t now_ms)
{
    const struct queue_spec *queue = worker->block->queue;
    return now_ms - MAX(rival->first->since_ms, rival->last_start_ms) >= queue->preempt_after_ms &&
           LIST_EMPTY(&rival->reservations) &&
           (rival->needs.nodes > 1 || !room_fits(room, queue, rival));
}

static bool rival_is_shut_out(const struct worker *worker, const struct shape *rival,
                              int64_t now_ms)
{
    struct offer offer = offer_of_worker(worker, now_ms);
    return veto_worker(worker, rival, now_ms).cause ||
           (!entry_next(rival->first) && veto_job_limit(&offer, rival->first).cause);
}

/* The other shapes that the worker could run, and that are not to wait for all of this one. */
static const struct rivals *rivals_of(struct core *core, struct worker *worker,
                                      const struct shape *shape)
{
    struct rivals *rivals = &worker->pace.rivals;
    if (rivals->shape == shape && rivals->sequence == core->sequence &&
        core->now_ms < rivals->until_ms)
        return rivals;
    *rivals = (struct rivals){ shape, core->sequence, .submitted_ms = NEVER_MS };
    struct room room = room_after_one(worker, shape);
    struct search search = search_for_rivals(core, worker, shape);
    int64_t seen = 0;
    SEARCH_FOREACH(rival, &search)
    {
        if (rivals->come_first || rival->policy.priority < shape->policy.priority)
            break;
        seen++;
        if (rival == shape || rival_is_shut_out(worker, rival, core->now_ms))
            continue;
        bool shares = shapes_share_lane(rival, shape);
        rivals->may_share_lane |= shares;
        if (shares && entry_is_all_ahead(rival->first))
            continue;
        int rank = shape_compare_rank(rival, shape);
        rivals->come_first = rank < 0;
        if (!rank && !shares && rivals->submitted_ms == NEVER_MS) {
            rivals->submitted_ms = rival->first->job->submitted_ms;
            rivals->run = rival->first->job->run;
        }
        if (rank >= 0)
            break;
    }
    search = search_for_starving(core, worker, shape);
    for (struct shape *rival = NULL; !rivals->come_first && (rival = search_next(&search, rival)) &&
                                     rival->policy.priority >= shape->policy.priority;
         seen++)
        rivals->come_first = rival != shape && rival_starves(worker, rival, &room, core->now_ms) &&
                             !rival_is_shut_out(worker, rival, core->now_ms);
    rivals->until_ms = core->now_ms + REVIEW_MS + seen * core->worker_count / RIVALS_SEEN_A_MS;
    return rivals;
}

static bool job_is_before(const struct job *job, const struct rivals *rivals)
{
    return (COMPARE(job->submitted_ms, rivals->submitted_ms) ?: COMPARE(job->run, rivals->run)) < 0;
}

/* Each task must get all of its walltime, however late in the lease it begins. */
static bool worker_has_time(const struct worker *worker, const struct shape *shape, int64_t when_ms)
{
    struct offer offer = offer_of_worker(worker, when_ms);
    return !veto_worker(worker, shape, when_ms).cause &&
           shape_limit_ms(shape, &offer) == shape->needs.walltime_ms;
}

/* Room that is lent, kept for another or no longer allowed must go back to matching. */
static bool worker_may_pass_room_on(const struct worker *worker, const struct shape *shape,
                                    int64_t now_ms)
{
    const struct site *site = worker->block->site;
    struct room room = room_after_one(worker, shape);
    return !worker->reservation && !worker->lenders && !worker->shortage.until_ms &&
           !worker->is_draining && !veto_worker(worker, shape, now_ms).cause &&
           size_holds(worker->free.size, (struct node_size){ 0 }) &&
           (shape->needs.gpu_parts || room_fits(&room, worker->block->queue, shape)) &&
           (!site_task_limit(site) || site->tasks_running <= site_task_limit(site));
}

static bool worker_suits(struct core *core, struct worker *worker, const struct shape *shape)
{
    return !core->is_stopping && worker_may_pass_room_on(worker, shape, core->now_ms) &&
           !rivals_of(core, worker, shape)->come_first;
}

static bool worker_fails_job(const struct worker *worker, const struct job *job)
{
    return worker->core->groups &&
           streak_find(group_find(worker->core, job->group), worker->base.id);
}

/* ---- Feeding ---- */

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

static void worker_feed(struct core *core, struct worker *worker)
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

/* ---- Taking back ---- */

static const struct queue_entry *lane_first_entry(const struct core *core, const struct lane *lane)
{
    struct attempt_id id = lane->ranges.items[0].first;
    const struct job *job = job_of_task(core, id.run, id.task);
    return job ? entry_of_task(job, id.task) : NULL;
}

static bool worker_could_take(const struct worker *worker, const struct lane *lane, int64_t now_ms)
{
    const struct queue_entry *entry = lane_first_entry(worker->core, lane);
    return entry && entry->eligible && !veto_share(worker, entry, now_ms).cause &&
           !worker_fails_job(worker, entry->job);
}

static void lane_claim(struct core *core, struct lane *lane, const struct worker *worker)
{
    *VEC_PUSH(&lane->claimants) = worker->base.id;
    lane->claimed += (uint32_t)MAX(worker->free.size.cpus, 1);
    lane_recall(core, lane);
}

/* It has room that nothing in the queue fits, so no task may wait in a lane that would. */
static void worker_claim_lane(struct core *core, const struct worker *worker)
{
    struct lane *lane = TAILQ_LAST(&core->lanes.recalled, lane_list);
    if (lane && lane->claimants.count && lane->claimed < lane->count &&
        worker_could_take(worker, lane, core->now_ms)) {
        lane_claim(core, lane, worker);
        return;
    }
    const struct shape *unfit = NULL;
    TAILQ_FOREACH(lane, &core->lanes.open, link) {
        if (lane->shape == unfit)
            continue;
        if (worker_could_take(worker, lane, core->now_ms)) {
            lane_claim(core, lane, worker);
            return;
        }
        unfit = lane->run ? NULL : lane->shape;
    }
}

static void lane_review(struct core *core, struct lane *lane)
{
    struct worker *worker = lane->worker;
    const struct queue_entry *first = lane_first_entry(core, lane);
    const struct job *job = first->job;
    /* Its rivals are those of what it is to run next. */
    if (first->shape != lane->shape && shapes_share_lane(first->shape, lane->shape)) {
        shape_release(core, lane->shape);
        lane->shape = shape_keep(first->shape);
        edit_lane(core, lane);
    }
    bool has_stalled = core->now_ms >= lane->until_ms;
    if (has_stalled)
        worker->pace.results = 0;
    if (has_stalled || !worker_suits(core, worker, lane->shape) || worker_fails_job(worker, job) ||
        !job_is_before(job, rivals_of(core, worker, lane->shape)))
        lane_recall(core, lane);
}

void lanes_review(struct core *core)
{
    struct lane *lane, *next;
    TAILQ_FOREACH_SAFE(lane, &core->lanes.open, link, next)
        lane_review(core, lane);
    core->lanes.sequence = core->sequence;
    core->lanes.reviewed_ms = core->now_ms;
}

/* At once when the queue has something new to offer, unless lanes are many. */
int64_t lanes_due_ms(const struct core *core)
{
    if (TAILQ_EMPTY(&core->lanes.open))
        return NEVER_MS;
    bool has_news = core->lanes.sequence != core->sequence || core->is_stopping;
    return core->lanes.reviewed_ms + core->lanes.count / LANES_REVIEWED_A_MS +
           (has_news ? 0 : REVIEW_MS);
}

/* ---- Before and after matching ---- */

/* With no leader left, none of its tasks can have begun. They then keep their turn. */
void lane_close_if_unled(struct core *core, struct lane *lane)
{
    if (!lane || lane->recall)
        return;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &lane->worker->shares, link)
        if (share->attempt->leads)
            return;
    lane_keep_only(core, lane, NULL, 0);
}

void ahead_note_filled(struct core *core, struct worker *worker)
{
    /* What comes after a lull may be of quite another kind. */
    if (!worker->tasks_running && !worker->lane)
        worker->pace.results = worker->pace.successes = worker->pace.failures = 0;
    if (worker->pace.is_listed || !(core->lanes.count || pace_pays(&worker->pace)))
        return;
    worker->pace.is_listed = true;
    *VEC_PUSH(&core->lanes.filled) = worker->base.id;
}

void lanes_tend(struct core *core)
{
    if (lanes_due_ms(core) <= core->now_ms)
        lanes_review(core);
    VEC_FOREACH(id, &core->lanes.filled) {
        struct worker *worker = object_find(&core->workers, *id);
        if (!worker)
            continue;
        worker->pace.is_listed = false;
        if (worker->list == &core->asleep)
            worker_claim_lane(core, worker);
        worker_feed(core, worker);
    }
    core->lanes.filled.count = 0;
}
