/* The mount's end of the link: joins, results, spools, and workers that stay away. */
#include "tests/sim/sim.h"

#include <stdio.h>
#include <unistd.h>

struct word output_of(struct attempt_id id)
{
    struct word word;
    snprintf(word.text, sizeof word.text, "%" PRIx64 " %u %u\n", id.run, id.task, id.number);
    return word;
}

/* ---- From workers ---- */

static struct begun begun_of(struct sim *sim, struct sim_worker *worker, struct attempt_id id)
{
    const struct execution *execution = execution_with_id(worker, id);
    return execution ? (struct begun){ id, sim_now(sim) - execution->began_ms, execution->gpus }
                     : (struct begun){ 0 };
}

static void hub_hear(struct sim *sim, const struct sim_worker *worker,
                     const struct message *message)
{
    sim->cluster.link_events->message(sim->service, worker->id, message);
}

void hub_take_result(struct sim *sim, struct sim_worker *worker, const struct execution *execution,
                     int64_t clock_ms)
{
    struct attempt_id id = execution->id;
    struct attempt_info attempt;
    sim_trace(sim, "result of %" PRIx64 " %u %u from worker %u: %s", id.run, id.task, id.number,
              worker->id, reason_name(execution->outcome.reason) ?: "done");
    bool is_running = core_attempt(sim->core, id.run, id.task, &attempt);
    bool is_stale = is_running && !attempt_id_equal(attempt.id, id);
    struct execution *kept = execution_with_id(worker, id);
    if (kept && !kept->heard_in)
        kept->heard_in = disk_next_commit(sim);
    struct word text = output_of(id);
    struct message output = { MESSAGE_OUTPUT, id,
                              .output = { STDOUT_FILENO, execution->output_from,
                                          .data = bytes_of(text.text) } };
    hub_hear(sim, worker, &output);
    struct message result = { MESSAGE_RESULT, id, .outcome = execution->outcome,
                              .next = begun_of(sim, worker, execution->next) };
    if (worker->token % 8) /* the others are too old to take tasks ahead */
        result.times = (struct result_times){ 1000 * execution->outcome.elapsed_ms + 1, clock_ms };
    hub_hear(sim, worker, &result);
    if (is_stale && !core_attempt(sim->core, id.run, id.task, &attempt))
        sim_fail(sim, "a stale result has ended a later attempt");
    struct task_info task;
    if (is_running && !is_stale && execution->outcome.is_shortage &&
        core_task(sim->core, id.run, id.task, &task) && task.reason == REASON_START)
        sim_fail(sim, "a worker's shortage has failed a task");
    check_core(sim);
}

void hub_take(struct sim *sim, struct sim_worker *worker, const struct order *order)
{
    if (order->kind == MESSAGE_RESULT) {
        hub_take_result(sim, worker, &order->execution, order->clock_ms);
        return;
    }
    sim_trace(sim, "%s %s", worker->host,
              order->kind == MESSAGE_BEGUN ? "tells of a start" : "returns its lane");
    if (order->kind == MESSAGE_BEGUN)
        hub_hear(
            sim, worker,
            &(struct message){ MESSAGE_BEGUN, .next = begun_of(sim, worker, order->execution.id) });
    else
        hub_hear(sim, worker,
                 &(struct message){ MESSAGE_RETURNED, .untold = order->untold,
                                    .untold_count = order->untold_count, .lane = order->lane });
    check_core(sim);
}

void hub_miss_worker(struct sim *sim, const struct sim_worker *worker)
{
    sim->cluster.link_events->away(sim->service, worker->id, 0);
    check_core(sim);
}

bool hub_join(struct sim *sim, struct sim_worker *worker)
{
    VEC(struct attempt_id) attempts = { 0 };
    VEC_FOREACH(execution, &worker->executions)
        *VEC_PUSH(&attempts) = execution->id;
    struct worker_hello hello = {
        .token = worker->token,
        .block = worker->block,
        .site = worker->site->name,
        .host = worker->host,
        .size = worker->size,
        .is_returnable = worker->is_returnable,
        .time_left_ms = MAX(worker->ends_ms - sim_now(sim), 0),
        .attempts = attempts.items,
        .attempt_count = attempts.count,
    };
    worker->id = cluster_say_hello(&sim->cluster, hello);
    free(attempts.items);
    sim_trace(sim, "%s joins as %u with %zu attempts", worker->host, worker->id,
              hello.attempt_count);
    check_core(sim);
    return worker->id;
}

/* ---- Spools: one stays until what it holds is synced, so a crash replays it ---- */

static void hub_ask_for_sync(struct sim *sim)
{
    if (sim->awaits_sync)
        return;
    VEC_FOREACH(worker, &sim->workers) {
        worker->is_syncing = worker->has_spool && worker->is_collected;
        sim->awaits_sync |= worker->is_syncing;
    }
    if (sim->awaits_sync)
        sim->cluster.link_events->sync(sim->service);
}

static void hub_synced(struct link *link)
{
    struct sim *sim = the_sim;
    VEC_FOREACH(worker, &sim->workers)
        worker->has_spool &= !worker->is_syncing;
    sim->awaits_sync = false;
    hub_ask_for_sync(sim);
}

void hub_take_leave(struct sim *sim, struct sim_worker *worker)
{
    VEC_FOREACH(execution, &worker->executions) {
        if (execution->is_orphan)
            hub_take(sim, worker, &(struct order){ MESSAGE_BEGUN, .execution = *execution });
        hub_take_result(sim, worker, execution, worker_clock_ms(sim, worker));
    }
    cluster_say_bye(&sim->cluster, worker->id, worker->departure);
    worker->id = 0;
    worker->is_collected = true;
    hub_ask_for_sync(sim);
    check_core(sim);
}

static void hub_collect(struct link *link, link_done_fn *done, void *argument)
{
    struct sim *sim = the_sim;
    *VEC_PUSH(&sim->collections) = (struct collection){ done, argument };
    if (sim->collects_ms == NEVER_MS)
        sim->collects_ms = sim_now(sim) + sim_below(sim, sim_fault(sim, 10) ? 3 * SECOND_MS : 3);
}

void hub_step(struct sim *sim, int64_t *next_ms)
{
    if (!sim_is_due(sim, sim->collects_ms, next_ms))
        return;
    VEC_FOREACH(worker, &sim->workers) {
        if (!worker->has_spool || worker->is_collected)
            continue;
        worker->is_collected = true;
        if (hub_join(sim, worker)) {
            hub_miss_worker(sim, worker);
            hub_take_leave(sim, worker);
        }
    }
    hub_ask_for_sync(sim);
    VEC_FOREACH(collection, &sim->collections) {
        collection->done(collection->argument);
        check_core(sim);
    }
    sim->collections.count = 0;
    sim->collects_ms = NEVER_MS;
}

WRAPPED(void, core_worker_gone, struct core *core, int64_t now_ms, uint32_t id, enum departure how)
{
    struct sim *sim = the_sim;
    struct sim_worker *worker = how == DEPARTURE_SILENT ? worker_with_id(sim, id) : NULL;
    if (worker) {
        sim_trace(sim, "worker %u has been silent too long", id);
        check_giving_up(sim, worker);
        worker->was_given_up = true;
    }
    __real_core_worker_gone(core, now_ms, id, how);
}

/* ---- To workers ---- */

static bool hub_send(struct link *link, uint32_t id, const struct message *message)
{
    struct sim *sim = the_sim;
    struct sim_worker *worker = worker_connected_as(sim, id);
    if (!worker || !mount_is_heard(sim))
        return false;
    const struct execution *kept = execution_with_id(worker, message->attempt);
    bool is_ack = message->kind == MESSAGE_RESULT_ACK || message->kind == MESSAGE_OUTPUT_ACK;
    if (is_ack && kept && kept->heard_in > sim->disk.synced)
        sim_fail(sim, "%s is told that a result is safe, before it is synced", worker->host);
    if (message->kind != MESSAGE_OUTPUT_ACK)
        worker_send(sim, worker,
                    (struct order){ .kind = message->kind,
                                    .execution.id = message->attempt,
                                    .lane = message->lane });
    return true;
}

static bool hub_send_ahead(struct sim *sim, uint32_t id, struct message batch)
{
    struct sim_worker *worker = worker_connected_as(sim, id);
    bool is_heard = worker && mount_is_heard(sim);
    for (; batch.start.ahead.count; batch_advance(&batch.attempt, &batch.start)) {
        struct order order = { MESSAGE_AHEAD,
                               mount_carries_out(sim, 0, id, batch.lane, batch.attempt),
                               .lane = batch.lane, .clock_ms = batch.start.ahead.until_ms };
        if (is_heard)
            worker_send(sim, worker, order);
    }
    if (is_heard && sim_chance(sim, 50)) {
        int64_t within_ms = sim_below(sim, 30);
        sim->stirs_ms = MIN(sim->stirs_ms, sim_now(sim) + within_ms);
        sim->stirred_run = batch.attempt.run;
        sim->stirred_worker = worker->token;
    }
    return is_heard;
}

static bool hub_start(struct link *link, uint32_t id, const struct launch *launch,
                      const struct message *start)
{
    struct sim *sim = the_sim;
    if (start->kind == MESSAGE_AHEAD)
        return hub_send_ahead(sim, id, *start);
    struct order order = { .kind = MESSAGE_START,
                           mount_carries_out(sim, 0, id, 0, start->attempt) };
    struct sim_worker *worker = worker_connected_as(sim, id);
    if (!core_worker_has_attempt(sim->core, id, start->attempt))
        sim_fail(sim, "a task is started that was taken back while it awaited its commit");
    if (!worker || !mount_is_heard(sim))
        return false;
    order.execution.gpus = start->start.gpus;
    order.execution.output_from = start->start.output_from[0];
    snprintf(order.execution.hosts, sizeof order.execution.hosts, "%s", start->start.hosts ?: "");
    worker_send(sim, worker, order);
    return true;
}

void hub_reset(struct sim *sim)
{
    struct link_ops *link = &sim->cluster.link_ops;
    link->send = hub_send;
    link->start = hub_start;
    link->collect = hub_collect;
    link->synced = hub_synced;
    sim->awaits_sync = false;
    sim->collections.count = 0;
    sim->collects_ms = NEVER_MS;
}
