/* Workers, and their links: each way in order, but late, repeated, or cut at any moment. */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REDIAL_MS (5 * SECOND_MS)
#define GRACE_MS (10 * SECOND_MS)

struct sim_worker *worker_with_id(struct sim *sim, uint32_t id)
{
    struct worker_info info;
    return core_worker(sim->core, id, &info) ? &sim->workers.items[info.token - 1] : NULL;
}

struct sim_worker *worker_connected_as(struct sim *sim, uint32_t id)
{
    VEC_FOREACH(worker, &sim->workers) {
        if (worker->id == id)
            return worker;
    }
    return NULL;
}

struct execution *execution_with_id(struct sim_worker *worker, struct attempt_id id)
{
    VEC_FOREACH(execution, &worker->executions) {
        if (attempt_id_equal(execution->id, id))
            return execution;
    }
    return NULL;
}

int64_t worker_clock_ms(const struct sim *sim, const struct sim_worker *worker)
{
    return sim_now(sim) - (int64_t)worker->token * DAY_MS;
}

/* ---- The link ---- */

static void orders_add(struct sim *sim, struct orders *orders, struct order order)
{
    order.due_ms =
        sim_now(sim) + sim_below(sim, sim_fault(sim, sim->is_brisk ? 1 : 5) ? 5 * SECOND_MS
                                      : sim->is_brisk                       ? 20
                                                                            : 3);
    *VEC_PUSH(orders) = order;
    if (order.kind != MESSAGE_AHEAD && sim_fault(sim, 5))
        *VEC_PUSH(orders) = order;
}

static bool orders_take(struct sim *sim, struct orders *orders, struct order *order,
                        int64_t *next_ms)
{
    if (!orders->count || !sim_is_due(sim, orders->items[0].due_ms, next_ms))
        return false;
    *order = orders->items[0];
    VEC_REMOVE(orders, orders->items);
    return true;
}

void worker_send(struct sim *sim, struct sim_worker *worker, struct order order)
{
    orders_add(sim, &worker->inbox, order);
}

static void worker_tell(struct sim *sim, struct sim_worker *worker, enum message_kind kind,
                        const struct execution *execution)
{
    if (worker->id)
        orders_add(sim, &worker->outbox,
                   (struct order){ kind, *execution, .clock_ms = worker_clock_ms(sim, worker) });
}

static void worker_disconnect(struct sim *sim, struct sim_worker *worker, int64_t for_ms)
{
    worker->dials_ms = sim_now(sim) + sim_below(sim, for_ms);
    if (!worker->id)
        return;
    if (sim->core)
        hub_miss_worker(sim, worker);
    worker->id = 0;
    worker->inbox.count = worker->outbox.count = worker->lane.count = 0;
    VEC_FOREACH(execution, &worker->executions)
        execution->lane = 0;
    worker->alone_since_ms = sim_now(sim);
}

void workers_cut_off(struct sim *sim)
{
    hub_reset(sim);
    VEC_FOREACH(worker, &sim->workers) {
        worker->is_collected = false;
        VEC_FOREACH(execution, &worker->executions)
            execution->heard_in = 0;
        worker_disconnect(sim, worker, REDIAL_MS);
    }
}

/* ---- Leaving ---- */

static void worker_die(struct sim *sim, struct sim_worker *worker)
{
    worker_disconnect(sim, worker, 1);
    worker->has_left = true;
}

/* Its results go over the link if that is up, and to a spool in any case until they are safe. */
static void worker_leave(struct sim *sim, struct sim_worker *worker, enum departure how)
{
    sim_trace(sim, "%s leaves (%s)", worker->host,
              how == DEPARTURE_FINISHED ? "finished" : "killed");
    VEC_FOREACH(execution, &worker->executions) {
        if (!execution->has_ended)
            execution->outcome = (struct outcome){ .reason = REASON_LOST, .exit = 143 };
        execution->has_ended = true;
    }
    worker->lane.count = 0;
    worker->departure = how;
    worker->has_left = worker->has_spool = true;
    if (worker->id)
        hub_take_leave(sim, worker);
}

void workers_kill(struct sim *sim, const struct sim_block *block)
{
    bool knows_cause = block->cause == CAUSE_PREEMPTED && sim_chance(sim, 50);
    bool without_warning = sim_fault(sim, 30);
    VEC_FOREACH(worker, &sim->workers) {
        if (worker->block != block->id || worker->has_left)
            continue;
        if (without_warning)
            worker_die(sim, worker);
        else
            worker_leave(sim, worker, knows_cause ? DEPARTURE_PREEMPTED : DEPARTURE_KILLED);
    }
}

bool workers_remain(const struct sim *sim, uint32_t block)
{
    VEC_FOREACH(worker, &sim->workers) {
        if (worker->block == block && !worker->has_left)
            return true;
    }
    return false;
}

/* ---- Running ---- */

void workers_launch(struct sim *sim, const struct sim_block *block, int64_t ends_ms)
{
    for (int node = 0; node < block->nodes; node++) {
        struct sim_worker *worker = VEC_PUSH(&sim->workers);
        *worker = (struct sim_worker){
            .token = sim->workers.count,
            .block = block->id,
            .site = block->site,
            .size = block->node,
            .is_returnable = node > 0,
            .ends_ms = ends_ms,
            .dials_ms =
                sim_now(sim) + sim_below(sim, sim_fault(sim, 5) ? 100 * SECOND_MS : REDIAL_MS),
            .alone_since_ms = sim_now(sim),
        };
        worker->has_left = sim_fault(sim, 3);
        snprintf(worker->host, sizeof worker->host, "n%04u", (unsigned)worker->token);
    }
}

/* One host in five fails one job in three, each in its own way. Any may run short for a moment. */
static void execution_spoil(struct sim *sim, const struct sim_worker *worker,
                            struct execution *execution)
{
    static const struct outcome failures[] = { { REASON_START, .exit = EXIT_CANNOT_RUN },
                                               { REASON_EXIT, .exit = EXIT_NOT_FOUND },
                                               { REASON_EXIT, .exit = 1 } };
    uint64_t job = run_job(execution->id.run) + sim->seed;
    bool is_mistake = job % 16 == 1;
    if (sim_is_flawless(sim))
        return;
    if (sim_fault(sim, 3))
        execution->outcome = (struct outcome){ REASON_START, EXIT_CANNOT_RUN, .is_shortage = true };
    else if (is_mistake || ((worker->token + sim->seed) % 5 == 0 && job % 3 == 0))
        execution->outcome = failures[job / 3 % COUNT_OF(failures)];
}

/* By chance alone, the nodes of a wider task would seldom be lost while it runs. */
static void nodes_cut_off(struct sim *sim, const char *hosts)
{
    VEC_FOREACH(node, &sim->workers) {
        if (strstr(hosts, node->host) && !node->has_left && sim_fault(sim, 30))
            worker_disconnect(sim, node, 3 * WORKER_TIMEOUT_MS);
    }
}

static void worker_start(struct sim *sim, struct sim_worker *worker, struct execution execution)
{
    struct attempt_id id = execution.id;
    sim_trace(sim, "%s starts %" PRIx64 " %u %u", worker->host, id.run, id.task, id.number);
    check_execution(sim, worker, &execution);
    execution_spoil(sim, worker, &execution);
    struct sim_block *block = block_with_id(sim, worker->block);
    block->used_ms = sim_now(sim) - block->starts_ms;
    execution.began_ms = sim_now(sim);
    execution.ends_ms = sim_now(sim) + execution.outcome.elapsed_ms;
    *VEC_PUSH(&worker->executions) = execution;
    nodes_cut_off(sim, execution.hosts);
}

/* ---- Its lane ---- */

static void lane_take(struct sim_worker *worker, const struct order *order)
{
    if (worker->lane_number != order->lane)
        worker->lane.count = 0;
    worker->lane_number = order->lane;
    worker->lease_ends_ms = order->clock_ms;
    *VEC_PUSH(&worker->lane) = order->execution;
}

/* Its answer may overtake results, as when those wait behind their output. */
static void lane_give_back(struct sim *sim, struct sim_worker *worker, uint32_t number)
{
    struct order answer = { MESSAGE_RETURNED, .lane = number };
    worker->lane.count = 0;
    if (worker->outbox.count > COUNT_OF(answer.untold) || sim_chance(sim, 50)) {
        orders_add(sim, &worker->outbox, answer);
        return;
    }
    VEC_FOREACH(order, &worker->outbox)
        answer.untold[answer.untold_count++] =
            order->kind == MESSAGE_BEGUN ? order->execution.id : order->execution.next;
    hub_take(sim, worker, &answer);
}

static void execution_end(struct sim *sim, struct sim_worker *worker, struct execution *ended)
{
    ended->has_ended = true;
    bool leads = worker->lane.count && ended->lane == worker->lane_number &&
                 ended->outcome.reason == REASON_NONE &&
                 worker_clock_ms(sim, worker) < worker->lease_ends_ms;
    if (leads)
        ended->next = worker->lane.items[0].id;
    worker_tell(sim, worker, MESSAGE_RESULT, ended);
    if (!leads)
        return;
    struct execution next = worker->lane.items[0];
    VEC_REMOVE(&worker->lane, worker->lane.items);
    next.lane = ended->lane;
    next.gpus = ended->gpus;
    check_beginning(sim, worker, &next);
    worker_start(sim, worker, next);
}

static void execution_drop(struct sim *sim, struct sim_worker *worker, struct execution *execution)
{
    struct execution *next = execution_with_id(worker, execution->next);
    if (next) {
        next->is_orphan = true;
        worker_tell(sim, worker, MESSAGE_BEGUN, next);
    }
    VEC_REMOVE(&worker->executions, execution);
}

/* ---- Its life ---- */

static void worker_obey(struct sim *sim, struct sim_worker *worker, const struct order *order)
{
    struct execution *execution = execution_with_id(worker, order->execution.id);
    if (order->kind == MESSAGE_DISMISS) {
        worker_leave(sim, worker, DEPARTURE_FINISHED);
    } else if (order->kind == MESSAGE_START && !execution) {
        worker_start(sim, worker, order->execution);
    } else if (order->kind == MESSAGE_STOP && execution && !execution->has_ended) {
        execution->lane = 0;
        int64_t dies_ms = sim_now(sim) + sim_below(sim, GRACE_MS);
        if (dies_ms < execution->ends_ms)
            execution->outcome = (struct outcome){ .reason = REASON_SIGNAL, .exit = 143 };
        execution->ends_ms = MIN(execution->ends_ms, dies_ms);
    } else if (order->kind == MESSAGE_AHEAD) {
        lane_take(worker, order);
    } else if (order->kind == MESSAGE_LEAD && execution) {
        execution->lane = order->lane;
    } else if (order->kind == MESSAGE_RECALL) {
        lane_give_back(sim, worker, order->lane);
    } else if (order->kind == MESSAGE_DROP && execution) {
        execution_drop(sim, worker, execution);
    } else if (order->kind == MESSAGE_RESULT_ACK && execution) {
        VEC_REMOVE(&worker->executions, execution);
    }
}

static void worker_dial(struct sim *sim, struct sim_worker *worker)
{
    if (!hub_join(sim, worker)) {
        worker_die(sim, worker);
        return;
    }
    VEC_FOREACH(execution, &worker->executions) {
        if (execution->is_orphan)
            worker_tell(sim, worker, MESSAGE_BEGUN, execution);
        if (execution->has_ended)
            worker_tell(sim, worker, MESSAGE_RESULT, execution);
    }
}

static void worker_step(struct sim *sim, struct sim_worker *worker, int64_t *next_ms)
{
    bool is_busy = false;
    for (size_t i = 0; i < worker->executions.count; i++) { /* which may grow */
        struct execution *execution = &worker->executions.items[i];
        if (!execution->has_ended && sim_is_due(sim, execution->ends_ms, next_ms))
            execution_end(sim, worker, execution);
        is_busy |= !worker->executions.items[i].has_ended;
    }
    struct order order;
    while (orders_take(sim, &worker->outbox, &order, next_ms))
        hub_take(sim, worker, &order);
    while (worker->id && orders_take(sim, &worker->inbox, &order, next_ms))
        worker_obey(sim, worker, &order);
    if (worker->id || worker->has_left)
        return;
    if (sim->core && sim_is_due(sim, worker->dials_ms, next_ms))
        worker_dial(sim, worker);
    else if (!is_busy && sim_is_due(sim, worker->alone_since_ms + WORKER_TIMEOUT_MS, next_ms))
        worker_leave(sim, worker, DEPARTURE_FINISHED);
}

void workers_step(struct sim *sim, int64_t *next_ms)
{
    VEC_FOREACH(worker, &sim->workers) {
        if (!worker->has_left)
            worker_step(sim, worker, next_ms);
    }
}

void workers_break(struct sim *sim)
{
    size_t back = (size_t)sim_below(sim, 5);
    struct sim_worker *worker =
        back < sim->workers.count ? &sim->workers.items[sim->workers.count - 1 - back] : NULL;
    if (sim->stirred_run)
        worker = &sim->workers.items[sim->stirred_worker - 1];
    if (!worker || worker->has_left)
        return;
    sim_trace(sim, "%s is hit", worker->host);
    if (sim_chance(sim, 20))
        worker_die(sim, worker);
    else if (sim_chance(sim, 15))
        worker_leave(sim, worker, DEPARTURE_KILLED);
    else
        worker_disconnect(sim, worker, sim_chance(sim, 40) ? 3 * WORKER_TIMEOUT_MS : REDIAL_MS);
}

void workers_free(struct sim *sim)
{
    VEC_FOREACH(worker, &sim->workers) {
        free(worker->executions.items);
        free(worker->lane.items);
        free(worker->inbox.items);
        free(worker->outbox.items);
    }
    free(sim->workers.items);
}
