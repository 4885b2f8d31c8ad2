/*
 * When tasks are sent ahead, and when they are taken back. A lane (see
 * state/lane.c) holds only what matching would give its worker next anyway, and is recalled as soon
 * as that is in doubt. So all that it changes is that no room waits for a commit and a round trip.
 */
#include "sched/core/match/ahead.h"

#define LANES_REVIEWED_A_MS 20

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
