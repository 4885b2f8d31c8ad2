/* A worker's hello (who it is, what its block turned out to be, what it still runs) and going. */
#include "sched/core/plan/plan.h"

#include <errno.h>

/* A limit may have made the block smaller than its site's file says. */
static struct node_size size_offered(const struct worker_hello *hello, const struct block *block)
{
    struct node_size granted = hello->size, file = block->queue->node, ask = block->ask;
    struct node_size set = { MIN(file.cpus, ask.cpus), MIN(file.gpus, ask.gpus),
                             MIN(file.memory_bytes, ask.memory_bytes) };
    /* A worker that could not read its grant finds all of its host's memory. */
    int64_t told_bytes = target_of_block(block).memory.reported.memory_bytes;
    if (told_bytes && block->meant_nodes &&
        provider_traits(block->settings->spec.provider)->is_batch)
        granted.memory_bytes =
            MIN(granted.memory_bytes, MAX(told_bytes, block->least.memory_bytes));
    int gpus = set.gpus && (!granted.gpus || set.gpus < granted.gpus) ? set.gpus : granted.gpus;
    return (struct node_size){
        .cpus = set.cpus ? set.cpus : MAX(granted.cpus, 1),
        .gpus = hello->is_denied_gpus ? 0 : MIN(gpus, MAX_GPUS),
        .memory_bytes = set.memory_bytes ? set.memory_bytes : granted.memory_bytes,
    };
}

static void queue_learn_from(struct core *core, const struct worker *worker)
{
    struct block *block = worker->block;
    struct queue_memory *memory = edit_queue(core, block->site, block->queue->name);
    if (block->settings != block->site->settings)
        return;
    struct node_size before = memory->seen;
    if (size_equal(block->ask, block->queue->node)) /* else a limit has made it smaller */
        memory->seen = size_greater(before, worker->size);
    if (block->joined == 1)
        terms_learn(memory, worker);
    string_replace(&memory->host, worker->host->name);
    string_replace(&memory->arch, worker->arch);
    if (!size_holds(before, memory->seen))
        sites_changed(core, block->site);
}

static int64_t worker_end_ms(const struct block *block, int64_t time_left_ms, int64_t now_ms)
{
    if (block->walltime_ms)
        time_left_ms = MIN(time_left_ms, block->walltime_ms);
    return time_left_ms >= NEVER_MS - now_ms ? NEVER_MS : now_ms + time_left_ms;
}

static void block_fail_too_small(struct core *core, struct block *block, struct node_size size)
{
    if (size.cpus < block->least.cpus)
        learn_granted(core, block, LIMIT_NODE_CPUS, size.cpus);
    if (size.gpus < block->least.gpus)
        learn_granted(core, block, LIMIT_NODE_GPUS, size.gpus);
    if (size.memory_bytes < block->least.memory_bytes)
        learn_granted(core, block, LIMIT_NODE_MEMORY, size.memory_bytes);
    char *cause =
        xasprintf("its node has %d cpus, %s of memory and %d GPUs: less than its tasks need",
                  size.cpus, size_word(size.memory_bytes).text, size.gpus);
    block_end(core, block, BLOCK_FAILED, cause);
    free(cause);
}

static void block_fail_too_late(struct core *core, struct block *block, int64_t time_ms)
{
    struct site *site = block->site;
    int64_t startup_ms = block->walltime_ms - (block->ends_ms - core->now_ms);
    edit_site(core, site)->startup_ms = MAX(site->startup_ms, roundup(2 * startup_ms, SECOND_MS));
    char *cause =
        xasprintf("its worker took %s to start, which left %s for tasks that need %s; "
                  "the site now allows %s for start-up",
                  duration_word(startup_ms).text, duration_word(time_ms).text,
                  duration_word(block->meant_ms).text, duration_word(site->startup_ms).text);
    block_end(core, block, BLOCK_FAILED, cause);
    free(cause);
    sites_changed(core, site);
}

/* The first worker shows whether the block is what was asked for. This may end both. */
static void block_check(struct core *core, struct block *block, const struct worker *first)
{
    int64_t time_ms = offer_of_worker(first, core->now_ms).time_ms;
    const struct provider_traits *provider = provider_traits(block->settings->spec.provider);
    bool is_reported = target_of(block->site, block->settings, block->queue).memory.reported.cpus;
    bool was_promised =
        provider->sizes_node_to_ask ||
        (provider->is_batch && (is_reported || first->size.gpus < block->least.gpus));
    bool is_too_short = block->meant_ms && time_ms < block->meant_ms;
    if (was_promised && !size_holds(first->size, block->least))
        block_fail_too_small(core, block, first->size);
    else if (is_too_short && block->asked_ms && block_shortest_ms(block) > block->walltime_ms)
        block_end(core, block, BLOCK_DONE,
                  "the batch system gave it less time than its tasks need");
    else if (is_too_short && !block->was_restored)
        block_fail_too_late(core, block, time_ms);
}

#define LONGEST_UNSEEN_STARTUP_MS (30 * MINUTE_MS)

/* What a block's first worker lacks of its walltime was spent on starting, or was never granted. */
static void block_note_time_left(struct core *core, struct block *block, int64_t left_ms)
{
    int64_t possible_ms = core->now_ms - block->requested_ms + MINUTE_MS;
    int64_t running_ms = block->started_ms ? core->now_ms - block->started_ms : 0;
    if (!block->was_restored)
        possible_ms = MIN(possible_ms,
                          running_ms + block->queue->startup_time_ms + LONGEST_UNSEEN_STARTUP_MS);
    if (provider_traits(block->settings->spec.provider)->is_batch && !block->is_by_hand &&
        block->walltime_ms - left_ms > possible_ms)
        block_shorten(core, block, roundup(MAX(left_ms + running_ms, 1), MINUTE_MS));
}

static void block_note_join(struct core *core, struct block *block, const struct worker *worker)
{
    if (block->state < BLOCK_RUNNING) {
        block_set_state(core, block, BLOCK_RUNNING);
        learn_from_start(core, block);
    }
    if (!edit_block(core, block)->joined++) {
        edit_block(core, block)->joined_ms = core->now_ms;
        string_replace(&edit_block(core, block)->words,
                       NULL); /* they only explained why no worker had joined */
        edit_block(core, block)->ends_ms = worker->ends_ms;
        block_note_time_left(core, block, worker->ends_ms - core->now_ms);
        if (block->walltime_ms)
            edit_block(core, block)->started_ms = MAX(block->ends_ms - block->walltime_ms,
                                                      MAX(block->requested_ms, block->queued_ms));
        else if (!block->started_ms)
            edit_block(core, block)->started_ms = core->now_ms;
    }
    edit_block(core, block)->cpus += worker->size.cpus;
    if (!block->keeping_tasks)
        block_begin_idle(core, block);
}

static struct worker *worker_admit(struct core *core, struct block *block,
                                   const struct worker_hello *hello)
{
    struct worker_record record = {
        .token = hello->token,
        .block_id = block->base.id,
        .host_name = hello->host,
        .arch = hello->arch,
        .pid = hello->pid,
        .size = size_offered(hello, block),
        .joined_ms = core->now_ms,
        .ends_ms = worker_end_ms(block, hello->time_left_ms, core->now_ms),
        .is_draining = block->state == BLOCK_DRAINING,
        .is_returnable = hello->is_returnable,
    };
    if (provider_traits(block->settings->spec.provider)->has_host_list && block->host)
        record.host_name = block->host; /* the name that the user knows it by */
    uint32_t id = ++edit_counters(core)->last_worker;
    struct worker *worker = worker_add(core, id, &record);
    log_id(core, OBJECT_WORKER, id, "joined block=%" PRIu32 " host=%s cpus=%d", block->base.id,
           worker->host->name, worker->size.cpus);
    block_note_join(core, block, worker);
    queue_learn_from(core, worker);
    if (site_is_own_job(block->site))
        allocation_note_join(core, block);
    if (block->joined == 1 && !site_is_own_job(block->site))
        block_check(core, block, worker);
    return object_find(&core->workers, id);
}

static struct block *block_by_hand(struct core *core, const char *site_name, struct error *error)
{
    struct site *site = site_named(core, site_name ? site_name : "");
    if (!site || !site->settings) {
        error_set(error, ENOENT, "the mount has no valid site named %s",
                  site_name ? site_name : "");
        return NULL;
    }
    const struct queue_spec *queue = site->settings->spec.queues.items;
    struct target target = target_of(site, site->settings, queue);
    struct block *block = block_new(core, &target);
    edit_block(core, block)->is_by_hand = true;
    edit_block(core, block)->nodes = 1;
    if (queue->block_walltime_ms || queue->max_time_ms)
        edit_block(core, block)->walltime_ms = target.longest_ms;
    return block;
}

static struct block *block_to_join(struct core *core, const struct worker_hello *hello,
                                   struct error *error)
{
    if (core->is_stopping) {
        error_set(error, ESHUTDOWN, "the mount is stopping");
        return NULL;
    }
    if (!hello->block)
        return block_by_hand(core, hello->site, error);
    struct block *block = object_find(&core->blocks, hello->block);
    if (block && !block_state_is_ended(block->state) && !block->is_cancelling)
        return block;
    error_set(error, ESRCH, "block %" PRIu32 " has ended%s%s", hello->block,
              block && block->cause ? ": " : "", block && block->cause ? block->cause : "");
    return NULL;
}

static bool hello_has(const struct worker_hello *hello, struct attempt_id id)
{
    for (size_t i = 0; i < hello->attempt_count; i++)
        if (attempt_id_equal(hello->attempts[i], id))
            return true;
    return false;
}

/*
 * A power cut or a failed sync may have taken the record of a start. That attempt's output and
 * result are on their way, so no later one may get its number.
 */
static void task_count_unrecorded_attempt(struct core *core, struct attempt_id id)
{
    struct job *job = job_of_run(core, id.run);
    if (!job || job->is_previous || id.task >= tasks_size(job))
        return;
    struct task task = task_get(job, id.task);
    if (task.state == STATE_RUNNING || task.ahead || task.attempts >= id.number)
        return;
    task.attempts = id.number;
    task.losses += task.losses < MAX_LOSSES;
    task_put(core, job, id.task, task);
    job_refresh(core, job);
}

static void worker_drop_stale(struct core *core, const struct worker *worker,
                              const struct worker_hello *hello)
{
    for (size_t i = 0; i < hello->attempt_count; i++) {
        struct attempt_id id = hello->attempts[i];
        if (attempt_on_worker(core, worker->base.id, id) || lane_has(worker->lane, id))
            continue;
        task_count_unrecorded_attempt(core, id);
        struct effect *effect = effect_add(core, EFFECT_DROP);
        effect->worker = worker->base.id;
        effect->attempt = id;
        effect->needs_sync = true; /* it may be a result that was committed but not yet synced */
    }
}

/* It would be sent with the keys that its task has now, which must be those of its share. */
static bool attempt_may_still_start(const struct attempt *attempt, int64_t now_ms)
{
    const struct worker *worker = attempt->shares[0].worker;
    struct offer offer = offer_of_worker(worker, now_ms);
    bool is_as_asked = attempt->shape == entry_of_task(attempt->job, attempt->id.task)->shape;
    return !attempt->stop_reason && !worker->is_dismissed && is_as_asked &&
           MAX(shape_need_ms(attempt->shape, &offer), attempt->walltime_ms) <=
               offer_time_ms(&offer, attempt->shape);
}

/* Sends again whatever the worker may have missed while it was away. */
static void worker_catch_up(struct core *core, struct worker *worker,
                            const struct worker_hello *hello)
{
    bool was_dismissed = worker->is_dismissed;
    worker_drop_stale(core, worker, hello);
    lane_take_hello(core, worker, hello);
    struct worker_share *share, *next;
    TAILQ_FOREACH_SAFE(share, &worker->shares, link, next) {
        struct attempt *attempt = share->attempt;
        if (share != attempt->shares)
            continue;
        attempt->was_sent = false;
        if (hello_has(hello, attempt->id)) {
            if (attempt->stop_reason)
                effect_add_for_attempt(core, EFFECT_STOP, attempt)->lets_checkpoint =
                    attempt->stop_reason == STOP_PREEMPT;
            if (job_has_submitted(attempt->job))
                effect_add_for_attempt(core, EFFECT_WATCH, attempt);
        } else if (attempt_may_still_start(attempt, core->now_ms)) {
            attempt_send(core, attempt);
        } else {
            attempt_undo(core, attempt);
        }
    }
    if (was_dismissed)
        effect_add(core, EFFECT_DISMISS)->worker = worker->base.id;
}

int core_worker_join(struct core *core, int64_t now_ms, const struct worker_hello *hello,
                     uint32_t *id, struct error *error)
{
    core_begin_event(core, now_ms);
    struct worker *worker = worker_with_token(core, hello->token);
    if (worker && !worker->lost_ms) {
        log_id(core, OBJECT_WORKER, worker->base.id, "rejoined");
    } else {
        struct block *block = block_to_join(core, hello, error);
        if (!block)
            return core->is_stopping ? -ESHUTDOWN : -ESRCH;
        /* One that is too many for its block was lost so long ago that nothing is known of it. */
        bool may_have_ranks =
            worker ? worker->is_draining
                   : block->has_lost_worker && block->nodes > 1 && block->joined >= block->nodes;
        if (worker) { /* given up as lost, it comes as a newcomer: all that it runs is stale */
            edit_block(core, worker->block)->joined -= worker->block == block && block->joined > 1;
            edit_block(core, worker->block)->cpus -= worker->block == block ? worker->size.cpus : 0;
            worker_forget(core, worker);
        }
        worker = worker_admit(core, block, hello);
        if (!worker)
            return error_set(error, ESRCH, "%s", block->cause);
        if (may_have_ranks)
            worker_drain(core, worker);
    }
    *id = worker->base.id;
    worker->is_connected = true;
    worker_catch_up(core, worker, hello);
    worker_review(core, worker);
    worker_wake(core, worker);
    plan_soon(core);
    block_review(core, worker->block);
    return 0;
}

void core_worker_away(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct worker *worker = object_find(&core->workers, id);
    if (!worker || !worker->is_connected)
        return;
    log_id(core, OBJECT_WORKER, id, "away");
    worker_disconnect(core, worker);
    block_review(core, worker->block);
}

void core_worker_gone(struct core *core, int64_t now_ms, uint32_t id, enum departure how)
{
    core_begin_event(core, now_ms);
    struct worker *worker = object_find(&core->workers, id);
    if (!worker || worker->lost_ms)
        return;
    struct block *block = worker->block;
    if (how == DEPARTURE_PREEMPTED)
        block_excuse(core, block, CAUSE_PREEMPTED);
    worker_depart(core, worker, how);
    if (how == DEPARTURE_PREEMPTED)
        block_drain(core, block, block_excuse_text(block));
    block_review(core, block);
}

int core_worker_verb(struct core *core, int64_t now_ms, uint32_t id, const struct verb *verb,
                     struct error *error)
{
    core_begin_event(core, now_ms);
    struct worker *worker = object_find(&core->workers, id);
    if (!worker || worker->lost_ms)
        return error_set(error, ESRCH, "worker %" PRIu32 " is gone", id);
    if (verb->kind != VERB_DRAIN && verb->kind != VERB_STOP)
        return error_set(error, EINVAL, "that is not a verb of a worker");
    worker_drain(core, worker);
    if (verb->kind == VERB_STOP)
        worker_dismiss(core, worker);
    block_review(core, worker->block);
    return 0;
}
