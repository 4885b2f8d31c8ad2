/*
 * A lane: the tasks that a worker has been sent ahead of need. They take the same room, but for
 * memory. Each begins in the very room of a leader, an attempt like them which has just succeeded,
 * and then leads. So a lane changes nothing in what a worker, a site or a job has running, only
 * which task has it. Memory is kept back for each leader to be followed by the lane's largest.
 *
 *   open -> recalled -> closed   it is closed as soon as it is empty
 *
 * A task in a lane stays queued, and so is still work for the planner, but starts nowhere else. It
 * leaves the lane when the worker says that it has begun, or that it has not and will not. Until
 * then either may be so: whatever happens to the task meanwhile recalls the lane, and is settled
 * with the answer. Matching gives out none of the worker's room while that is awaited. Each sending
 * renews a short lease, past which the worker begins none, even if no recall reaches it.
 */
#include "sched/core/state/state.h"

/* ---- Who may follow whom ---- */

/* If the worker of a lane is lost, nobody knows which of its tasks have run. */
bool shape_may_be_sent_ahead(const struct shape *shape)
{
    return shape->policy.rerun && shape->needs.nodes == 1 && !shape->needs.checkpoint_ms;
}

/* A leader passes its place within such a limit on, but only to a task of its own job. */
bool shape_has_job_limits(const struct shape *shape)
{
    return shape->policy.max_running || shape->needs.limit.count;
}

static bool shape_may_mix(const struct shape *shape)
{
    return shape_may_be_sent_ahead(shape) && !shape_has_job_limits(shape) &&
           !shape->needs.resources.count;
}

bool shapes_share_lane(const struct shape *a, const struct shape *b)
{
    const struct needs *ours = &a->needs, *theirs = &b->needs;
    return a == b ||
           (shape_may_mix(a) && shape_may_mix(b) && ours->size.cpus == theirs->size.cpus &&
            ours->size.gpus == theirs->size.gpus && ours->gpu_parts == theirs->gpu_parts &&
            ours->is_whole_node == theirs->is_whole_node && ours->depth == theirs->depth &&
            a->policy.priority == b->policy.priority);
}

/* How much more would be taken if a task with that memory followed it. */
int64_t attempt_growth_bytes(const struct attempt *attempt, int64_t memory_bytes)
{
    return MAX(memory_bytes - attempt->shape->needs.size.memory_bytes, 0);
}

/* Of its worker's free memory. */
int64_t lane_kept_bytes(const struct lane *lane)
{
    int64_t bytes = 0;
    const struct worker_share *share;
    if (lane && lane->most_memory_bytes)
        TAILQ_FOREACH(share, &lane->worker->shares, link)
            if (share->attempt->leads)
                bytes += attempt_growth_bytes(share->attempt, lane->most_memory_bytes);
    return bytes;
}

/* ---- Ranges ---- */

static bool range_has(const struct attempt_range *range, struct attempt_id id)
{
    return range->first.run == id.run && range->first.number == id.number &&
           id.task - range->first.task < range->count;
}

static struct attempt_range *ranges_find(const struct attempt_ranges *ranges, struct attempt_id id)
{
    VEC_FOREACH(range, ranges)
        if (range_has(range, id))
            return range;
    return NULL;
}

/* It has the memory and the walltime of like. */
static void ranges_add(struct attempt_ranges *ranges, struct attempt_id id,
                       struct attempt_range like)
{
    struct attempt_range *last = ranges->count ? &ranges->items[ranges->count - 1] : NULL;
    if (last && id.task && range_has(last, (struct attempt_id){ id.run, id.task - 1, id.number }) &&
        last->memory_bytes == like.memory_bytes && last->walltime_ms == like.walltime_ms)
        last->count++;
    else
        *VEC_PUSH(ranges) = (struct attempt_range){ id, 1, like.memory_bytes, like.walltime_ms };
}

static void ranges_take(struct attempt_ranges *ranges, struct attempt_range *range,
                        struct attempt_id id)
{
    struct attempt_range before = *range;
    before.count = id.task - range->first.task;
    range->first.task = id.task + 1;
    range->count -= before.count + 1;
    if (!range->count) {
        size_t after = (size_t)(ranges->items + --ranges->count - range);
        memmove(range, range + 1, after * sizeof *range);
    }
    if (before.count)
        *VEC_PUSH(ranges) = before;
}

static uint32_t ranges_size(const struct attempt_ranges *ranges)
{
    uint32_t size = 0;
    VEC_FOREACH(range, ranges)
        size += range->count;
    return size;
}

/* NULL if its job has been replaced or removed, or damage has taken the task's state. */
static struct job *job_with_task_ahead(const struct core *core, struct attempt_id id)
{
    struct job *job = job_of_task(core, id.run, id.task);
    return job && task_get(job, id.task).ahead ? job : NULL;
}

bool lane_has(const struct lane *lane, struct attempt_id id)
{
    return lane && ranges_find(&lane->ranges, id);
}

const struct lane *lane_of_task(const struct core *core, const struct job *job, uint32_t position)
{
    struct task task = task_get(job, position);
    struct attempt_id id = { job->run, position, task.attempts + 1 };
    const struct lane_list *lists[] = { &core->lanes.open, &core->lanes.recalled };
    const struct lane *lane;
    for (size_t i = 0; i < COUNT_OF(lists) && task.ahead; i++)
        TAILQ_FOREACH(lane, lists[i], link)
            if (lane_has(lane, id))
                return lane;
    return NULL;
}

/* ---- Opening and closing ---- */

struct lane *lane_open(struct core *core, struct worker *worker, struct shape *shape)
{
    struct lane *lane = worker->lane = xcalloc(1, sizeof *lane);
    lane->worker = worker;
    lane->shape = shape_keep(shape);
    lane->number = ++core->lanes.last_number ?: ++core->lanes.last_number;
    TAILQ_INSERT_TAIL(&core->lanes.open, lane, link);
    core->lanes.count++;
    return lane;
}

void lane_add(struct core *core, struct lane *lane, struct job *job, uint32_t position)
{
    struct task task = task_get(job, position);
    const struct needs *needs = &entry_of_task(job, position)->shape->needs;
    assert(task.state == STATE_QUEUED && !task.ahead && !lane->recall);
    task.ahead = AHEAD_SENT;
    task_put(core, job, position, task);
    ranges_add(edit_lane(core, lane), (struct attempt_id){ job->run, position, task.attempts + 1 },
               (struct attempt_range){ .memory_bytes = needs->size.memory_bytes,
                                       .walltime_ms = needs->walltime_ms });
    lane->most_memory_bytes = MAX(lane->most_memory_bytes, needs->size.memory_bytes);
    lane->count++;
    core->lanes.recalled_run = 0;
}

void lane_free(struct core *core, struct lane *lane)
{
    TAILQ_REMOVE(lane->recall ? &core->lanes.recalled : &core->lanes.open, lane, link);
    core->lanes.count--;
    lane->worker->lane = NULL;
    shape_release(core, lane->shape);
    free(lane->ranges.items);
    free(lane->claimants.items);
    free(lane);
}

/* Fewer tasks may come back than they counted on, so they look at the other lanes again. */
void lane_wake_claimants(struct core *core, struct lane *lane)
{
    VEC_FOREACH(id, &lane->claimants) {
        struct worker *claimant = object_find(&core->workers, *id);
        if (claimant)
            worker_wake(core, claimant);
    }
    lane->claimants.count = 0;
}

/* The worker needs no word of it, since a leader leads only for the lane of one number. */
static void lane_close_if_empty(struct core *core, struct lane *lane)
{
    struct worker *worker = lane->worker;
    if (lane->count && !lane->is_answered)
        return;
    lane_wake_claimants(core, lane);
    if (lane->count)
        return;
    lane_free(core, lane);
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link)
        share->attempt->leads = false;
    worker_wake(core, worker);
    preempt_soon(core);
    if (worker->is_connected)
        worker_review(core, worker);
}

/* ---- Taking back ---- */

static void lane_ask(struct core *core, const struct lane *lane)
{
    struct effect *effect = effect_add(core, EFFECT_RECALL);
    effect->worker = lane->worker->base.id;
    effect->lane = lane->number;
}

void lane_recall(struct core *core, struct lane *lane)
{
    if (!lane || lane->recall)
        return;
    TAILQ_REMOVE(&core->lanes.open, lane, link);
    TAILQ_INSERT_TAIL(&core->lanes.recalled, lane, link);
    lane->recall = ++core->lanes.recalls;
    if (!core->is_restoring && lane->worker->is_connected) /* else its next hello is the answer */
        lane_ask(core, lane);
}

static bool lane_has_run(const struct lane *lane, uint64_t run)
{
    VEC_FOREACH(range, &lane->ranges)
        if (range->first.run == run)
            return true;
    return false;
}

void lanes_recall_job(struct core *core, const struct job *job)
{
    if (!tasks_count_ahead(job) ||
        (core->lanes.recalled_run == job->run && core->lanes.recalled_version == core->version))
        return;
    core->lanes.recalled_run = job->run;
    core->lanes.recalled_version = core->version;
    struct lane *lane, *next;
    TAILQ_FOREACH_SAFE(lane, &core->lanes.open, link, next)
        if (lane_has_run(lane, job->run))
            lane_recall(core, lane);
}

/* Its attempts are about to be dropped, and a task may already have taken the room of one. */
void lanes_forget_job(struct core *core, const struct job *job)
{
    lanes_recall_job(core, job);
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        if (attempt->leads)
            lane_recall(core, attempt->shares[0].worker->lane);
}

/* What it comes to if it does not run on this worker after all. */
static struct task task_out_of_lane(struct task task)
{
    if (task.ahead == AHEAD_CANCELLED && task.state != STATE_DROPPED)
        task = task_ended(task, STATE_CANCELLED, REASON_USER, 0);
    task.ahead = AHEAD_NOT;
    return task;
}

static void task_take_back(struct core *core, struct job *job, uint32_t position, struct task task)
{
    if (task.state == task_get(job, position).state)
        task_put(core, job, position, task);
    else
        task_move_on(core, job, position, task);
    if (task.state == STATE_QUEUED)
        queue_offer(core, entry_of_task(job, position)->shape);
}

/* An attempt that has begun, or may have, and whose result will not count. It costs nothing. */
static void attempt_write_off(struct core *core, const struct worker *worker, struct job *job,
                              uint32_t position, const char *detail)
{
    struct task task = task_out_of_lane(task_get(job, position));
    job->epoch++;
    task.attempts++;
    struct attempt_id id = { job->run, position, task.attempts };
    struct effect *effect = effect_add(core, EFFECT_REPORT);
    effect->attempt = id;
    effect->report = (struct attempt_report){
        .id = id,
        .state = STATE_CANCELLED,
        .outcome = { REASON_LOST, EXIT_FAILURE, .detail = detail },
        .started_ms = core->now_ms,
        .ended_ms = core->now_ms,
        .worker = worker->base.id,
        .block = worker->block->base.id,
        .nodes = 1,
        .site = effect_keep(core, worker->block->site->name),
        .host = effect_keep(core, worker->host->name),
    };
    task.exit = MAX((int)task.exit, 1); /* see task_anew */
    task_take_back(core, job, position, task);
    job_refresh(core, job);
}

static void attempt_drop(struct core *core, const struct worker *worker, struct attempt_id id)
{
    struct effect *effect = effect_add(core, EFFECT_DROP);
    effect->worker = worker->base.id;
    effect->attempt = id;
    effect->needs_sync = true; /* once the worker has forgotten it, only the mount knows it began */
}

/* Takes back all of the lane's tasks but those of kept, which it is left with. */
static void lane_cut_down(struct core *core, struct lane *lane, struct attempt_ranges kept,
                          bool may_have_begun)
{
    lane_recall(core, lane);
    struct attempt_ranges all = lane->ranges;
    *edit_lane(core, lane) = kept;
    if (lane->count > ranges_size(&kept))
        log_id(core, OBJECT_WORKER, lane->worker->base.id, "returned tasks=%" PRIu32,
               lane->count - ranges_size(&kept));
    lane->count = ranges_size(&kept);
    lane->is_answered = true;
    VEC_FOREACH(range, &all) {
        for (struct attempt_id id = range->first; range_has(range, id); id.task++) {
            struct job *job = ranges_find(&kept, id) ? NULL : job_with_task_ahead(core, id);
            if (job && may_have_begun)
                attempt_write_off(core, lane->worker, job, id.task,
                                  "it had been sent ahead to a worker that went away, and may "
                                  "never have begun");
            else if (job)
                task_take_back(core, job, id.task, task_out_of_lane(task_get(job, id.task)));
        }
    }
    free(all.items);
    lane_close_if_empty(core, lane);
}

void lane_keep_only(struct core *core, struct lane *lane, const struct attempt_id *begun,
                    size_t count)
{
    struct attempt_ranges kept = { 0 };
    for (size_t i = 0; i < count; i++)
        if (lane_has(lane, begun[i]) && !ranges_find(&kept, begun[i]))
            ranges_add(&kept, begun[i], *ranges_find(&lane->ranges, begun[i]));
    /* An earlier answer said that these had begun, and this one that no word of them is coming. */
    if (lane->is_answered && lane->worker->is_connected)
        VEC_FOREACH(range, &lane->ranges)
            for (struct attempt_id id = range->first; range_has(range, id); id.task++)
                if (!ranges_find(&kept, id))
                    attempt_drop(core, lane->worker, id);
    lane_cut_down(core, lane, kept, lane->is_answered);
}

/*
 * A power cut may have taken the record that a task left the lane, and was started like any other.
 * Its worker then lists it but will never say that it began, which only a second answer shows.
 */
void lane_take_hello(struct core *core, struct worker *worker, const struct worker_hello *hello)
{
    if (!worker->lane)
        return;
    bool is_asked = !worker->lane->recall; /* by what follows */
    lane_keep_only(core, worker->lane, hello->attempts, hello->attempt_count);
    if (worker->lane && !is_asked)
        lane_ask(core, worker->lane);
}

/* No answer will come. Any of its tasks may have begun, so none gets that attempt's number again.
 */
void lane_lose(struct core *core, struct lane *lane)
{
    lane_cut_down(core, lane, (struct attempt_ranges){ 0 }, true);
}

/* ---- Beginning ---- */

/* Gives a reference. Its task's keys may have been changed since it was sent. */
static struct shape *shape_as_sent(struct core *core, const struct lane *lane, struct shape *own,
                                   struct attempt_range sent)
{
    if (shapes_share_lane(own, lane->shape) && own->needs.size.memory_bytes == sent.memory_bytes &&
        own->needs.walltime_ms == sent.walltime_ms)
        return shape_keep(own);
    struct shape_key key = lane->shape->stored;
    key.needs.size.memory_bytes = sent.memory_bytes;
    key.needs.walltime_ms = sent.walltime_ms;
    return shape_like(core, lane->shape, key);
}

static struct attempt *attempt_take_up(struct core *core, const struct lane *lane, struct job *job,
                                       const struct begun *begun, struct attempt_range sent,
                                       int64_t started_ms)
{
    enum ahead ahead = task_get(job, begun->id.task).ahead;
    struct shape *shape =
        shape_as_sent(core, lane, entry_of_task(job, begun->id.task)->shape, sent);
    int64_t walltime_ms = sent.walltime_ms;
    struct attempt_fields fields = {
        .id = begun->id,
        .gpus = begun->gpus,
        .started_ms = started_ms,
        .walltime_ms = walltime_ms,
        .expected_end_ms = started_ms + (walltime_ms ?: MAX(shape->estimate_ms, SECOND_MS)),
    };
    struct attempt *attempt = attempt_open(core, job, &fields, shape, &lane->worker);
    shape_release(core, shape);
    attempt->leads = true;
    effect_add_for_attempt(core, EFFECT_BEGUN, attempt);
    if (ahead != AHEAD_SENT)
        attempt_stop(core, attempt, ahead == AHEAD_CANCELLED ? STOP_CANCEL : STOP_RESTART);
    if (job_has_submitted(job))
        effect_add_for_attempt(core, EFFECT_WATCH, attempt);
    job_refresh(core, job);
    return attempt;
}

/* NULL unless it is now running. */
struct attempt *lane_begin(struct core *core, struct lane *lane, const struct begun *begun,
                           int64_t started_ms)
{
    struct attempt_range *range = ranges_find(&lane->ranges, begun->id);
    if (!range)
        return NULL;
    struct attempt_range sent = *range;
    ranges_take(edit_lane(core, lane), range, begun->id);
    lane->count--;
    struct job *job = job_with_task_ahead(core, begun->id);
    struct attempt *attempt = NULL;
    if (job && !state_is_ended(task_get(job, begun->id.task).state))
        attempt = attempt_take_up(core, lane, job, begun, sent, started_ms);
    else if (job)
        attempt_write_off(core, lane->worker, job, begun->id.task,
                          "it had just begun when its line or its input was withdrawn");
    if (!attempt) {
        lane_recall(core, lane);
        attempt_drop(core, lane->worker, begun->id);
    }
    lane_close_if_empty(core, lane);
    return attempt;
}

/* ---- Restoring ---- */

/* Takes over the ranges and the reference to shape. */
void lane_restore(struct core *core, struct worker *worker, struct shape *shape,
                  struct attempt_ranges ranges, int64_t until_ms)
{
    struct lane *lane = lane_open(core, worker, shape);
    shape_release(core, shape);
    lane->ranges = ranges;
    lane->until_ms = until_ms;
    lane->count = ranges_size(&ranges);
    lane_recall(core, lane);
}

/* Damage may have taken the record of a lane, and left its tasks waiting for an answer. */
void lanes_finish_restoring(struct core *core)
{
    int64_t strays = 0;
    OBJECT_FOREACH(job, job, &core->jobs)
        strays += tasks_count_ahead(job);
    const struct lane *lane;
    TAILQ_FOREACH(lane, &core->lanes.recalled, link)
        VEC_FOREACH(range, &lane->ranges)
            for (struct attempt_id id = range->first; range_has(range, id); id.task++)
                strays -= job_with_task_ahead(core, id) != NULL;
    if (!strays)
        return;
    OBJECT_FOREACH(job, job, &core->jobs) {
        for (uint32_t position = 0; tasks_count_ahead(job) && position < tasks_size(job);
             position++) {
            struct task task = task_get(job, position);
            if (!task.ahead || lane_of_task(core, job, position))
                continue;
            task.attempts++; /* it may have begun */
            task_put(core, job, position, task_out_of_lane(task));
            job_refresh(core, job);
        }
    }
}
