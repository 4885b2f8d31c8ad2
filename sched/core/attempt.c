/* Running attempts, and the shares of workers that they hold. */
#include "sched/core/target.h"

#include <inttypes.h>

struct attempt *attempt_find(const struct core *core, uint64_t run, uint32_t task)
{
    struct attempt_id id = { .run = run, .task = task };
    struct attempt *attempt;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it hashes id by bytes */
    HASH_FIND(hh, core->attempts, &id, ATTEMPT_KEY_BYTES, attempt);
    return attempt;
}

/* NULL unless that very attempt is running, with that worker as its first node. */
struct attempt *attempt_on_worker(const struct core *core, uint32_t worker, struct attempt_id id)
{
    struct attempt *attempt = attempt_find(core, id.run, id.task);
    bool is_there =
        attempt && attempt->id.number == id.number && attempt->holds[0].worker->entry.id == worker;
    return is_there ? attempt : NULL;
}

/* change is 1 as the attempt begins and -1 as it ends. */
static void attempt_count(struct core *core, struct attempt *attempt, int change)
{
    struct block *block = attempt->holds[0].worker->block;
    attempt->shape->running += change;
    core->preemptible_running += attempt->shape->policy.preemptible ? change : 0;
    block->tasks_running += change;
    block->site->tasks_running += change;
    edit_attempt(core, attempt);
}

static void hold_take(struct hold *hold, struct attempt *attempt, struct worker *worker)
{
    *hold = (struct hold){ .attempt = attempt, .worker = worker };
    if (!worker)
        return;
    TAILQ_INSERT_TAIL(&worker->holds, hold, link);
    room_take(&worker->free, worker->block->queue, attempt->shape, 1);
    worker->gpus_taken |= attempt->gpus;
    worker->tasks_running++;
}

void hold_release(struct core *core, struct hold *hold)
{
    struct worker *worker = hold->worker;
    if (!worker)
        return;
    TAILQ_REMOVE(&worker->holds, hold, link);
    room_take(&worker->free, worker->block->queue, hold->attempt->shape, -1);
    worker->gpus_taken &= ~hold->attempt->gpus;
    worker->tasks_running--;
    if (hold->attempt->holds[0].worker)
        edit_attempt(core, hold->attempt);
    hold->worker = NULL;
    worker_wake(core, worker);
}

/* Takes over the reference to shape. */
struct attempt *attempt_add(struct core *core, struct job *job, const struct attempt_fields *fields,
                            struct shape *shape, struct worker *const *workers)
{
    struct attempt *attempt =
        xcalloc(1, sizeof *attempt + shape->needs.nodes * sizeof(struct hold));
    attempt->stored = *fields;
    attempt->job = job;
    attempt->shape = shape;
    attempt->is_keeper = block_is_kept_for(workers[0]->block, shape);
    workers[0]->block->keepers_running += attempt->is_keeper;
    for (int node = 0; node < shape->needs.nodes; node++) {
        hold_take(&attempt->holds[node], attempt, workers[node]);
        workers[0]->block->has_gaps |= !workers[node];
    }
    HASH_ADD(hh, core->attempts, id, ATTEMPT_KEY_BYTES, attempt);
    LIST_INSERT_HEAD(&job->attempts, attempt, link);
    attempt_count(core, attempt, 1);
    return attempt;
}

void attempt_remove(struct core *core, struct attempt *attempt)
{
    struct shape *shape = attempt->shape;
    struct block *block = attempt->holds[0].worker->block;
    attempt_count(core, attempt, -1);
    if (attempt->is_keeper && !--block->keepers_running)
        block_begin_idle(core, block);
    for (int node = 0; node < shape->needs.nodes; node++)
        hold_release(core, &attempt->holds[node]);
    HASH_DEL(core->attempts, attempt);
    LIST_REMOVE(attempt, link);
    if (shape->needs.limit.count || site_task_limit(block->site)) {
        queue_offer_all(core); /* a limit may have lifted for other workers too */
        plan_later(core);
    }
    if (block->has_gaps && shape->needs.nodes > 1)
        queue_offer_all(core); /* for a node that came back, and waited for its ranks to end */
    preempt_soon(core);
    shape_release(core, shape);
    free(attempt);
}

static const char *attempt_hosts(struct core *core, const struct attempt *attempt)
{
    if (attempt->shape->needs.nodes == 1)
        return NULL;
    buf_clear(&core->scratch);
    for (int node = 0; node < attempt->shape->needs.nodes; node++)
        if (attempt->holds[node].worker)
            buf_printf(&core->scratch, "%s\n", attempt->holds[node].worker->host->name);
    return effect_keep(core, buf_text(&core->scratch));
}

void attempt_send(struct core *core, const struct attempt *attempt)
{
    struct effect *effect = effect_add_for_attempt(core, EFFECT_START, attempt);
    effect->needs_sync = !attempt->shape->policy.rerun;
    effect->start.index = indexes_at(tasks_indexes(attempt->job), attempt->id.task);
    effect->start.walltime_ms = attempt->walltime_ms;
    const struct job *job = attempt->job;
    effect->start.begun_ms =
        job->extras && job->extras->has_started_anew ? job->started_ms : job->submitted_ms;
    effect->start.gpus = attempt->gpus;
    effect->start.hosts = attempt_hosts(core, attempt);
}

void attempt_start(struct core *core, struct lane *lane, struct worker *const *workers,
                   uint64_t gpus)
{
    struct job *job = lane->job;
    struct shape *shape = lane->shape;
    uint32_t position = lane_task_for(lane, workers[0], core->now_ms);
    struct task task = task_get(job, position);
    task.state = STATE_RUNNING;
    job->epoch += task.attempts > 0;
    task.attempts++;
    task_put(core, job, position, task);

    struct attempt_id id = { job->run, position, task.attempts };
    struct offer offer = offer_of_worker(workers[0], core->now_ms);
    struct attempt_fields fields = { .id = id, .gpus = gpus, .started_ms = core->now_ms };
    fields.walltime_ms = MIN(shape->needs.walltime_ms, offer_time_ms(&offer, shape));
    fields.expected_end_ms = core->now_ms + (fields.walltime_ms ?: shape_need_ms(shape, &offer));
    struct attempt *attempt = attempt_add(core, job, &fields, shape_keep(shape), workers);
    shape->last_start_ms = core->now_ms;
    job_note_start(core, job);
    attempt_send(core, attempt);
    log_job(core, job, position, "started attempt=%" PRIu32 " worker=%" PRIu32, id.number,
            workers[0]->entry.id);
    fault_note_start(core, attempt);
    reservation_use(core, workers[0], shape);
    job_refresh(core, job);
    preempt_soon(core);
}

/* The attempt stays until its worker answers. What the user asked for overrides a fault. */
void attempt_stop(struct core *core, struct attempt *attempt, enum fate fate)
{
    if (attempt->fate == FATE_NONE)
        effect_add_for_attempt(core, EFFECT_STOP, attempt);
    bool is_asked = fate == FATE_CANCEL || fate == FATE_RESTART || fate == FATE_DROP;
    if (attempt->fate == FATE_NONE || (is_asked && attempt->fate != FATE_DROP))
        edit_attempt(core, attempt)->fate = fate;
}

void core_repeat_cancels(struct core *core, int64_t now_ms)
{
    core_begin_event(core, now_ms);
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        if (attempt->fate == FATE_CANCEL)
            effect_add_for_attempt(core, EFFECT_STOP, attempt);
}
