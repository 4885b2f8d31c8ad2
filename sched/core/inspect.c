/* Jobs, tasks, attempts, workers, blocks and sites, as inspect.h shows them. */
#include "sched/core/plan/plan.h"

#include <math.h>

static uint32_t job_first_failed(const struct job *job)
{
    uint32_t task = tasks_find(job, 0, STATE_FAILED);
    return task != ALL_TASKS ? task : tasks_find(job, 0, STATE_CANCELLED);
}

static void job_describe_end(const struct job *job, struct job_info *info)
{
    if (info->first_failed == ALL_TASKS) {
        info->exit = job->state != STATE_DONE;
        if (job->state == STATE_STALE)
            info->reason = REASON_DEPENDENCY;
        else if (!job->array && job->state == STATE_DONE)
            info->reason = job->only.reason;
        return;
    }
    info->exit = task_get(job, info->first_failed).exit;
    /* A job that was cancelled after some tasks had failed ended because it was cancelled. */
    info->reason = task_get(job, tasks_find(job, 0, job->state)).reason;
}

/* A file that was only being written, was held or was not valid does not push out a real run. */
static bool job_is_worth_keeping(const struct job *job)
{
    return job->started_ms || (state_is_ended(job->state) && job->state != STATE_INVALID);
}

static bool job_describe(const struct core *core, const struct job *job, struct job_info *info)
{
    if (!job)
        return false;
    const struct job *previous = job->extras ? job->extras->previous : NULL;
    const struct shape *shape = job->entry.shape;
    const struct job *parent =
        job->extras ? job_of_task(core, job->extras->parent.run, ALL_TASKS) : NULL;
    *info = (struct job_info){
        .id = job->base.id,
        .parent = parent ? parent->name : NULL,
        .run = job->run,
        .list_digest = job_list(job) ? job_list(job)->digest : 0,
        .slurm_id = job->slurm_id,
        .writer = job->writer,
        .previous = previous ? previous->run : 0,
        .name = job->name,
        .suffix = job->suffix,
        .file = job->file,
        .state = job->state,
        .exit = -1,
        .is_array = job->array != NULL,
        .is_being_written = job->phase == PHASE_WRITING,
        .version = job->version,
        .epoch = job->epoch,
        .submitted_ms = job->submitted_ms,
        .started_ms = job->started_ms,
        .ended_ms = job->ended_ms,
        .task_count = tasks_size(job),
        .dropped = tasks_count(job, STATE_DROPPED),
        .first_failed = job_first_failed(job),
        .attempts = tasks_attempts(job),
        .preemptions = job->array ? job->array->preemptions : job->only.preemptions,
        .usage = job->usage,
        .reserved = job_reserved(job),
        .has_items = job_list(job) != NULL,
        .needs = shape ? &shape->needs : NULL,
        .policy = shape ? &shape->policy : NULL,
        .indexes = tasks_indexes(job),
        .problem = job->extras && job->state == STATE_INVALID ? job->extras->problem : NULL,
    };
    info->next_previous = job_is_worth_keeping(job) ? job->run : info->previous;
    info->is_replaceable = state_is_ended(job->state) ||
                           (job->state == STATE_HELD && (!info->attempts || list_holds(job))) ||
                           (job->extras && job->extras->makes_way);
    for (enum state state = 0; state < STATE_COUNT; state++)
        info->tasks[state] = tasks_count(job, state);
    if (state_is_ended(job->state))
        job_describe_end(job, info);
    return true;
}

bool core_job(const struct core *core, uint32_t id, struct job_info *info)
{
    return job_describe(core, object_find(&core->jobs, id), info);
}

bool core_job_named(const struct core *core, const char *name, struct job_info *info)
{
    return job_describe(core, job_named(core, name), info);
}

bool core_job_after(const struct core *core, uint32_t id, struct job_info *info)
{
    return job_describe(core, object_after(&core->jobs, id), info);
}

bool core_run(const struct core *core, uint64_t run, struct job_info *info)
{
    return job_describe(core, job_of_run(core, run), info);
}

bool core_find_slurm_id(const struct core *core, uint32_t slurm_id, uint32_t *job, uint32_t *task)
{
    const struct job *found = job_with_slurm_id(core, slurm_id, task);
    *job = found ? found->base.id : 0;
    return found;
}

bool core_task(const struct core *core, uint64_t run, uint32_t position, struct task_info *info)
{
    const struct job *job = job_of_run(core, run);
    if (!job || position >= tasks_size(job))
        return false;
    struct task task = task_get(job, position);
    if (task.state == STATE_DROPPED)
        return false;
    *info = (struct task_info){
        .index = indexes_at(tasks_indexes(job), position),
        .slurm_id = slurm_id_of(job, position),
        .first_attempt = progress_of(job, position).first_attempt,
        .state = task.state,
        .reason = task.state == STATE_RUNNING ? REASON_NONE : task.reason,
        .attempts = task.attempts,
        .exit = task.exit,
        .preemptions = task.preemptions,
    };
    return true;
}

const struct needs *core_task_needs(const struct core *core, uint64_t run, uint32_t task)
{
    const struct job *job = job_of_run(core, run);
    return job && job->entry.shape ? &entry_of_task(job, task)->shape->needs : NULL;
}

struct attempt_id core_next_attempt(const struct core *core, uint64_t run, uint32_t task)
{
    return (struct attempt_id){ run, task, task_get(job_of_run(core, run), task).attempts + 1 };
}

uint32_t core_failed_task(const struct core *core, uint64_t run, uint32_t from)
{
    const struct job *job = job_of_run(core, run);
    return job ? tasks_find(job, from, STATE_FAILED) : ALL_TASKS;
}

uint32_t core_troubled_task(const struct core *core, uint64_t run, uint32_t from)
{
    const struct job *job = job_of_run(core, run);
    return job ? tasks_find_troubled(job, from) : ALL_TASKS;
}

uint32_t core_first_unended_task(const struct core *core, uint64_t run)
{
    const struct job *job = job_of_run(core, run);
    return job ? tasks_first_unended(job) : 0;
}

static struct attempt_info attempt_info_of(const struct attempt *attempt)
{
    return (struct attempt_info){
        .id = attempt->id,
        .continuations = progress_of(attempt->job, attempt->id.task).continuations,
        .used_ms = progress_of(attempt->job, attempt->id.task).used_ms,
        .started_ms = attempt->started_ms,
        .worker = attempt->shares[0].worker->base.id,
        .cpus = attempt_cpus(attempt),
        .nodes = attempt->shape->needs.nodes,
    };
}

static const struct attempt *job_oldest_attempt(const struct job *job)
{
    const struct attempt *attempt, *oldest = NULL;
    LIST_FOREACH(attempt, &job->attempts, link)
        if (!oldest || attempt->started_ms <= oldest->started_ms)
            oldest = attempt;
    return oldest;
}

bool core_attempt(const struct core *core, uint64_t run, uint32_t task, struct attempt_info *info)
{
    const struct job *job = job_of_run(core, run);
    if (!job)
        return false;
    const struct attempt *attempt =
        task == ALL_TASKS ? job_oldest_attempt(job) : attempt_find(core, run, task);
    if (attempt)
        *info = attempt_info_of(attempt);
    return attempt != NULL;
}

void core_attempt_hosts(const struct core *core, struct attempt_id id, struct buf *out)
{
    const struct attempt *attempt = attempt_find(core, id.run, id.task);
    for (int node = 0; attempt && node < attempt->shape->needs.nodes; node++)
        if (attempt->shares[node].worker)
            buf_printf(out, "%s%s", node ? "," : "", attempt->shares[node].worker->host->name);
}

bool core_worker_has_attempt(const struct core *core, uint32_t worker, struct attempt_id id)
{
    return attempt_on_worker(core, worker, id) != NULL;
}

void core_worker_attempts(const struct core *core, uint32_t id, attempt_fn *each, void *context)
{
    const struct worker *worker = object_find(&core->workers, id);
    if (!worker)
        return;
    const struct worker_share *share;
    TAILQ_FOREACH(share, &worker->shares, link) {
        struct attempt_info info = attempt_info_of(share->attempt);
        each(context, &info);
    }
}

/* ---- Workers, blocks and sites ---- */

static bool worker_describe(const struct worker *worker, struct worker_info *info)
{
    if (!worker)
        return false;
    const struct block *block = worker->block;
    *info = (struct worker_info){
        .id = worker->base.id,
        .block = block->base.id,
        .site = block->site->base.id,
        .token = worker->token,
        .state = worker_state(worker),
        .is_connected = worker->is_connected,
        .site_name = block->site->name,
        .host = worker->host->name,
        .arch = worker->arch,
        .pid = worker->pid,
        .size = worker->size,
        .free = worker->free.size,
        .joined_ms = worker->joined_ms,
        .lost_ms = worker->lost_ms,
        .ends_ms = worker->ends_ms,
        .tasks_running = worker->tasks_running,
        .tasks_run = worker->tasks_run,
        .wakeups = worker->wakeups,
        .site_spec = &block->settings->spec,
        .queue_spec = block->queue,
    };
    return true;
}

bool core_worker(const struct core *core, uint32_t id, struct worker_info *info)
{
    return worker_describe(object_find(&core->workers, id), info);
}

bool core_worker_after(const struct core *core, uint32_t id, struct worker_info *info)
{
    return worker_describe(object_after(&core->workers, id), info);
}

/* Nodes that have not joined yet are taken to be like those that have. */
static int block_cpus(const struct block *block)
{
    if (!block->joined)
        return block->ask.cpus * block->nodes;
    return block->cpus + MAX(block->nodes - block->joined, 0) * (block->cpus / block->joined);
}

static bool block_describe(const struct block *block, struct block_info *info)
{
    if (!block)
        return false;
    *info = (struct block_info){
        .id = block->base.id,
        .site = block->site->base.id,
        .state = block->state,
        .is_at_provider = block->is_at_provider,
        .is_probe = block->is_probe,
        .is_by_hand = block->is_by_hand,
        .site_name = block->site->name,
        .queue = block->queue_name,
        .batch_id = block->batch_id,
        .words = block->words,
        .host = block->host,
        .nodes = block->nodes,
        .cpus = block_cpus(block),
        .ask = block->ask,
        .least = size_greater(block->least, (struct node_size){ .gpus = block->least_gpus }),
        .walltime_ms = block->walltime_ms,
        .requested_ms = block->requested_ms,
        .queued_ms = block->queued_ms,
        .started_ms = block->started_ms,
        .ended_ms = block->ended_ms,
        .ends_ms = block->ends_ms,
        .tasks_running = block->tasks_running,
        .tasks_run = block->tasks_run,
        .busy_cpu_ms = block->busy_cpu_ms,
        .nodes_listed = block->nodes_listed,
        .meant_nodes = block->meant_nodes,
        .nodes_returned = block->nodes_returned,
        .returned_hosts = block->returned_hosts,
        .site_spec = &block->settings->spec,
        .queue_spec = block->queue,
    };
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link)
        info->workers++;
    return true;
}

bool core_block(const struct core *core, uint32_t id, struct block_info *info)
{
    return block_describe(object_find(&core->blocks, id), info);
}

bool core_block_after(const struct core *core, uint32_t id, struct block_info *info)
{
    return block_describe(object_after(&core->blocks, id), info);
}

struct cost core_block_cost(const struct core *core, int64_t now_ms, uint32_t id)
{
    const struct block *block = object_find(&core->blocks, id);
    return block ? block_cost(block, now_ms) : (struct cost){ 0 };
}

struct cost core_batch_cost(const struct core *core, int64_t now_ms)
{
    struct cost cost = { 0 };
    OBJECT_FOREACH(site, site, &core->sites)
        if (site->settings && provider_traits(site->settings->spec.provider)->is_batch)
            cost_add(&cost, site_cost(site, now_ms));
    return cost;
}

static double hours_of(int64_t ms)
{
    return (double)ms / HOUR_MS;
}

static void site_count_block(const struct block *block, int64_t now_ms, struct site_info *info)
{
    info->blocks_queued += block->state < BLOCK_RUNNING;
    info->blocks_running += block->state >= BLOCK_RUNNING;
    info->node_hours += hours_of(block_node_ms(block, now_ms));
    info->idle_node_hours += hours_of(block_idle_node_ms(block, now_ms));
    const struct worker *worker;
    TAILQ_FOREACH(worker, &block->workers, block_link) {
        info->workers++;
        info->cpus += worker->size.cpus;
        info->cpus_busy += worker_cpus_busy(worker);
    }
}

static bool site_describe(const struct site *site, int64_t now_ms, struct site_info *info)
{
    if (!site)
        return false;
    *info = (struct site_info){
        .id = site->base.id,
        .name = site->name,
        .is_removed = site->is_removed,
        .state = site_state(site, now_ms),
        .text = buf_bytes(&site->text),
        .file = site->file,
        .spec = site->settings ? &site->settings->spec : NULL,
        .problem = site->problem,
        .score = site->score,
        .task_limit = site_task_limit(site),
        .retry_ms = site->retry_ms,
        .tasks_running = site->tasks_running,
        .tasks_run = site->tasks_run,
        .node_hours = hours_of(site->used_node_ms),
        .idle_node_hours = hours_of(site->idle_node_ms),
        .cost = site_cost(site, now_ms),
    };
    const struct block *block;
    TAILQ_FOREACH(block, &site->live, link)
        if (!block_state_is_ended(block->state))
            site_count_block(block, now_ms, info);
    return true;
}

bool core_site(const struct core *core, int64_t now_ms, uint32_t id, struct site_info *info)
{
    return site_describe(object_find(&core->sites, id), now_ms, info);
}

bool core_site_named(const struct core *core, int64_t now_ms, const char *name,
                     struct site_info *info)
{
    return site_describe(site_named(core, name), now_ms, info);
}

bool core_site_after(const struct core *core, int64_t now_ms, uint32_t id, struct site_info *info)
{
    const struct site *site = object_after(&core->sites, id);
    while (site && site->is_removed)
        site = object_next(&site->base);
    return site_describe(site, now_ms, info);
}

/*
 * ---- Pace ----
 * How fast tasks end, and when the last will. Counting the ends of the last minute cannot tell, as
 * long tasks end in waves. So this goes by Little's law: tasks running, over how long one takes.
 */

#define LONGEST_FORECAST_MS (9999.0 * DAY_MS)

struct flow {
    double tasks_per_ms;
    double tasks_left; /* one that is running counts as the share of it that is yet to come */
    double longest_left_ms;
};

static void flow_add(struct flow *flow, const struct core *core, const struct attempt *attempt,
                     int64_t now_ms)
{
    struct lengths lengths = attempt->job->array ? attempt->job->array->lengths : core->lengths;
    if (!lengths.count) {
        flow->tasks_left++;
        return;
    }
    double mean_ms = fmax(lengths.mean_ms, 1), age_ms = (double)(now_ms - attempt->started_ms);
    double left_ms = fmax(mean_ms - age_ms, 0);
    flow->tasks_per_ms += 1 / fmax(mean_ms, age_ms / 2); /* one that is long overdue counts less */
    flow->tasks_left += left_ms / mean_ms;
    flow->longest_left_ms = fmax(flow->longest_left_ms, left_ms);
}

static struct pace flow_pace(struct flow flow)
{
    struct pace pace = { flow.tasks_per_ms * SECOND_MS, -1 };
    if (flow.tasks_per_ms > 0 && flow.tasks_left > 0)
        pace.to_finish_ms = (int64_t)fmin(
            fmax(flow.tasks_left / flow.tasks_per_ms, flow.longest_left_ms), LONGEST_FORECAST_MS);
    return pace;
}

struct pace core_pace(const struct core *core, int64_t now_ms)
{
    struct flow flow = { .tasks_left = (double)(core->task_counts[STATE_WAITING] +
                                                core->task_counts[STATE_QUEUED]) };
    for (const struct attempt *attempt = core->attempts; attempt; attempt = attempt->hh.next)
        flow_add(&flow, core, attempt, now_ms);
    return flow_pace(flow);
}

struct pace core_job_pace(const struct core *core, int64_t now_ms, uint32_t id)
{
    const struct job *job = object_find(&core->jobs, id);
    if (!job || !job->array)
        return flow_pace((struct flow){ 0 });
    struct flow flow = { .tasks_left =
                             tasks_count(job, STATE_WAITING) + tasks_count(job, STATE_QUEUED) };
    const struct attempt *attempt;
    LIST_FOREACH(attempt, &job->attempts, link)
        flow_add(&flow, core, attempt, now_ms);
    return flow_pace(flow);
}
