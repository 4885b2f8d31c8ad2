/* What must hold whenever a task starts or a block is requested. */
#include "tests/sim/sim.h"

#include <string.h>

/* ---- No task starts without the time, or against a constraint ---- */

bool site_suits(const struct sim_site *site, const struct needs *needs)
{
    const char *rack = pairs_get(&needs->require, "rack");
    return (!needs->sites.count || strings_has(&needs->sites, site->name)) &&
           (!rack || !strcmp(rack, site->rack)) && needs->size.cpus <= site->node.cpus &&
           needs->size.gpus <= site->node.gpus && needs->nodes <= site->max_nodes &&
           (needs->walltime_ms <= site->max_time_ms || needs->checkpoint_ms) &&
           !site->demands_key &&
           (!site->block_cpus || needs->size.cpus * needs->nodes <= site->block_cpus);
}

/* On a guess, a task may start even where its whole walltime could not be had. */
bool site_may_try(const struct sim_site *site, struct needs needs, bool is_guess)
{
    if (is_guess)
        needs.walltime_ms = 0;
    return site_suits(site, &needs);
}

/* A job that satisfied a dependency may since have been removed, and its name used again. */
static void check_dependencies(struct sim *sim, const struct strings *names, uint32_t task,
                               bool any_end)
{
    VEC_FOREACH(name, names) {
        const struct sim_job *job = &sim->jobs[**name - 'a'];
        struct job_info info;
        struct task_info about = { .state = STATE_WAITING };
        if (job->was_removed)
            continue;
        if (core_job_named(sim->core, *name, &info) &&
            (task >= info.task_count || !core_task(sim->core, info.run, task, &about)))
            about.state = info.state;
        if (any_end ? !state_is_ended(about.state) : about.state != STATE_DONE)
            sim_fail(sim, "a task starts while %s is %s", *name, state_name(about.state));
    }
}

void check_running_limits(struct sim *sim, const struct effect *effect, const struct job_spec *spec)
{
    int running = 0, here = 0;
    for (uint32_t task = 0; task < indexes_size(&spec->indexes); task++) {
        struct attempt_info attempt;
        if (core_attempt(sim->core, effect->attempt.run, task, &attempt)) {
            running++;
            here += attempt.worker == effect->worker;
        }
    }
    int64_t host_limit = amounts_get(&spec->needs.limit, "host");
    if ((spec->policy.max_running && running > spec->policy.max_running) ||
        (host_limit && here > host_limit))
        sim_fail(sim, "%d tasks of a job run, %d on one host: past its limit", running, here);
}

static void check_payer(struct sim *sim, uint32_t worker, const struct route *wanted)
{
    struct worker_info info;
    if (!core_worker(sim->core, worker, &info))
        return;
    struct route got =
        info.queue_spec->routed ? info.queue_spec->routed->route : (struct route){ 0 };
    if (!text_equal(got.account, wanted->account) || !text_equal(got.qos, wanted->qos) ||
        (wanted->constraint && !text_equal(got.constraint, wanted->constraint)))
        sim_fail(sim, "a task starts in a block that was not requested with its route");
}

void check_may_run(struct sim *sim, struct attempt_id id, const struct job_spec *spec)
{
    const struct sim_job *job = job_with_run(sim, id.run);
    if (job->is_halted)
        sim_fail(sim, "task %u of %s starts after a hold or cancel", id.task, job->name);
    if (job->tasks[id.task].is_done && !job->may_run_again)
        sim_fail(sim, "task %u of %s is done, and starts again", id.task, job->name);
    if (job->tasks[id.task].was_lost && !spec->policy.rerun && !job->was_retried &&
        !job->may_run_again)
        sim_fail(sim, "task %u of %s runs again despite rerun = no", id.task, job->name);
    check_dependencies(sim, &spec->after, ALL_TASKS, false);
    check_dependencies(sim, &spec->after_any, ALL_TASKS, true);
    check_dependencies(sim, &spec->after_each, id.task, false);
}

/* Only a task that may run again starts on a guess, and only where blocks are cheap. */
bool start_may_be_guess(struct sim *sim, uint32_t worker, const struct job_spec *spec)
{
    struct worker_info info;
    return spec->policy.rerun && core_worker(sim->core, worker, &info) &&
           site_with_id(sim, info.site)->shares_nodes;
}

void check_start(struct sim *sim, const struct effect *effect, const struct job_spec *spec)
{
    struct attempt_id id = effect->attempt;
    const struct sim_job *job = job_with_run(sim, id.run);
    const struct sim_worker *worker = worker_with_id(sim, effect->worker);
    struct attempt_info attempt;
    if (!worker || !core_attempt(sim->core, id.run, id.task, &attempt))
        return; /* it has been taken back already */
    bool is_repeat = attempt.started_ms != sim_now(sim);
    int64_t left_ms = worker->ends_ms - sim_now(sim) - (is_repeat ? 0 : RESERVE_MS);
    bool may_be_guess = start_may_be_guess(sim, effect->worker, spec) && left_ms >= MINUTE_MS;
    bool is_split = spec->needs.checkpoint_ms;
    if (is_split && spec->needs.walltime_ms &&
        effect->start.walltime_ms != MAX(spec->needs.walltime_ms - attempt.used_ms, 1) &&
        !is_repeat)
        sim_fail(sim, "task %u of %s does not get what is left of its walltime", id.task,
                 job->name);
    if (attempt.continuations > (uint32_t)spec->policy.max_continuations)
        sim_fail(sim, "task %u of %s is continued too often", id.task, job->name);
    if (!is_split && effect->start.walltime_ms > MAX(left_ms, 0) && !may_be_guess)
        sim_fail(sim, "task %u of %s needs %s, and starts on %s with %s", id.task, job->name,
                 duration_word(effect->start.walltime_ms).text, worker->host,
                 duration_word(MAX(left_ms, 0)).text);
    int64_t wanted_ms = spec->needs.walltime_ms;
    if (!is_repeat && !is_split && effect->start.walltime_ms != wanted_ms &&
        2 * wanted_ms < worker->site->max_time_ms)
        sim_fail(sim, "task %u of %s is trimmed, though its site could hold it", id.task,
                 job->name);
    if (!site_may_try(worker->site, spec->needs, may_be_guess))
        sim_fail(sim, "task %u of %s starts on site %s", id.task, job->name, worker->site->name);
    check_payer(sim, effect->worker, &spec->needs.route);
    if (is_repeat)
        return;
    check_may_run(sim, id, spec);
    check_running_limits(sim, effect, spec);
}

/* ---- No worker is oversubscribed ---- */

static bool execution_is_current(struct sim *sim, const struct execution *execution)
{
    struct attempt_info attempt;
    return core_attempt(sim->core, execution->id.run, execution->id.task, &attempt) &&
           attempt_id_equal(attempt.id, execution->id);
}

/*
 * On its first node a stale attempt counts only if its DROP would have come before the new one's
 * START. On its other nodes it counts for as long as it runs.
 */
void check_node(struct sim *sim, const struct sim_worker *node, const struct sim_worker *receiver,
                const struct execution *new)
{
    struct node_size used = new->size;
    int gpu_parts = new->gpu_parts ?: GPU_PARTS;
    VEC_FOREACH(worker, &sim->workers) {
        VEC_FOREACH(other, &worker->executions) {
            bool is_here = worker == node || strstr(other->hosts, node->host);
            if (!is_here || other->has_ended || worker->has_left ||
                !(worker != node || node == receiver || execution_is_current(sim, other)))
                continue;
            used.cpus += other->size.cpus;
            used.memory_bytes += other->size.memory_bytes;
            if (other->gpus & new->gpus && (gpu_parts += other->gpu_parts ?: GPU_PARTS) > GPU_PARTS)
                sim_fail(sim, "a GPU of %s is oversubscribed", node->host);
            if (other->is_whole_node || new->is_whole_node)
                sim_fail(sim, "a task does not have %s to itself", node->host);
        }
    }
    const struct node_size *size = &node->size;
    if (used.cpus > size->cpus || used.memory_bytes > size->memory_bytes ||
        new->gpus >> size->gpus || __builtin_popcountll(new->gpus) != new->size.gpus)
        sim_fail(sim, "%s is oversubscribed: %d cpus, %s", node->host, used.cpus,
                 size_word(used.memory_bytes).text);
}

void check_execution(struct sim *sim, const struct sim_worker *worker, const struct execution *new)
{
    struct sim_job *job = job_with_run(sim, new->id.run);
    struct sim_task *task = job ? &job->tasks[new->id.task] : NULL;
    if (task && new->id.number < 64 && task->executions >> new->id.number & 1)
        sim_fail(sim, "attempt %u of task %u of %s runs twice", new->id.number, new->id.task,
                 job->name);
    if (task) {
        task->executed = MAX(task->executed, new->id.number);
        task->executions |= UINT64_C(1) << new->id.number % 64;
    }
    if (!execution_is_current(sim, new))
        return;
    VEC_FOREACH(node, &sim->workers) {
        if (node == worker || strstr(new->hosts, node->host))
            check_node(sim, node, worker, new);
    }
}

/* ---- No limit of a site is passed ---- */

void check_request(struct sim *sim, const struct sim_block *block)
{
    const struct sim_site *site = block->site;
    bool is_beyond = block->nodes > site->max_nodes || block->walltime_ms > site->max_time_ms ||
                     (site->block_cpus && block->nodes * block->node.cpus > site->block_cpus);
    if (block->nodes < 1 || block->nodes % site->granularity || block->walltime_ms <= 0 ||
        (is_beyond && !site->hides_limits))
        sim_fail(sim, "block %u asks site %s for %d nodes and %s", block->id, site->name,
                 block->nodes, duration_word(block->walltime_ms).text);
    int blocks = 0;
    int64_t node_ms = 0;
    VEC_FOREACH(other, &sim->blocks) {
        if (other->site_id != block->site_id)
            continue;
        bool is_live = other->state <= BATCH_RUNNING && !other->is_cancelled;
        blocks += is_live;
        node_ms += other->nodes * (is_live ? other->walltime_ms : other->used_ms);
    }
    if (blocks > site->max_blocks)
        sim_fail(sim, "site %s has %d blocks, past max_blocks", site->name, blocks);
    if (site->max_node_hours && (double)node_ms > site->max_node_hours * HOUR_MS)
        sim_fail(sim, "site %s may use %s of nodes, past its budget", site->name,
                 duration_word(node_ms).text);
}

/* ---- Refusals teach, and preemption is no failure ---- */

#define MAX_REFUSED_ROUNDS 12 /* for all of a site's hidden limits, and all shapes of task */

/* Blocks that are requested together are refused together. */
void check_refusal(struct sim *sim, const struct sim_block *block)
{
    int refused = 0, alike = 0;
    VEC_FOREACH(other, &sim->blocks) {
        if (!other->is_counted || other->site != block->site ||
            strcmp(other->route.text, block->route.text) != 0 ||
            !(other->is_final || other->cause == CAUSE_TOO_MANY_CPUS))
            continue;
        refused++;
        /* One that was cancelled before the mount could hear of it has taught nothing. */
        struct block_info info;
        if (core_block(sim->core, other->id, &info) && info.state == BLOCK_CANCELLED)
            continue;
        /* Slices for several tasks may be refused where one task that needs as many nodes is not.
         */
        alike += other->is_final &&
                 (other->meant_nodes == block->meant_nodes || !block->site->shares_nodes) &&
                 other->nodes == block->nodes && other->walltime_ms == block->walltime_ms &&
                 other->node.cpus == block->node.cpus &&
                 other->node.memory_bytes == block->node.memory_bytes;
    }
    /* A demand may be only of blocks with GPUs, so those without try once more. */
    if (alike > block->site->max_blocks * (1 + block->site->demands_key) ||
        refused > MAX_REFUSED_ROUNDS)
        sim_fail(sim, "block %u is refused after %d others, %d of them alike", block->id,
                 refused - 1, alike - 1);
}

void check_preemption(struct sim *sim, const struct sim_block *block)
{
    struct block_info info;
    if (block->cause == CAUSE_PREEMPTED && core_block(sim->core, block->id, &info) &&
        !info.is_at_provider && info.state == BLOCK_FAILED)
        sim_fail(sim, "block %u was preempted, and is called failed", block->id);
}
