/* The mount's end of the link: joins, results, spools, and workers that stay away. */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct word output_of(struct attempt_id id)
{
    struct word word;
    snprintf(word.text, sizeof word.text, "%" PRIx64 " %u %u\n", id.run, id.task, id.number);
    return word;
}

void mount_take_result(struct sim *sim, uint32_t worker, const struct execution *execution)
{
    struct attempt_id id = execution->id;
    struct attempt_info attempt;
    sim_trace(sim, "result of %" PRIx64 " %u %u from worker %u: %s", id.run, id.task, id.number,
              worker, reason_name(execution->outcome.reason) ?: "done");
    bool is_running = core_attempt(sim->core, id.run, id.task, &attempt);
    bool is_stale = is_running && !attempt_id_equal(attempt.id, id);
    if (is_running && !is_stale)
        writes_put_output(&sim->writes, id, STREAM_STDOUT, 0, bytes_of(output_of(id).text));
    core_attempt_end(mount_core(sim), sim->now_ms, worker, id, &execution->outcome);
    if (is_stale && !core_attempt(sim->core, id.run, id.task, &attempt))
        sim_fail(sim, "a stale result has ended a later attempt");
    struct task_info task;
    if (is_running && !is_stale && execution->outcome.is_shortage &&
        core_task(sim->core, id.run, id.task, &task) && task.reason == REASON_START)
        sim_fail(sim, "a worker's shortage has failed a task");
    *mount_after_commit(sim) =
        (struct action){ ACTION_ORDER, .effect.worker = worker,
                         .order = { .kind = ORDER_ACK, .execution.id = id } };
}

static void absence_end(struct sim *sim, uint32_t worker)
{
    VEC_FOREACH(absence, &sim->absences) {
        if (absence->worker == worker) {
            VEC_REMOVE(&sim->absences, absence);
            return;
        }
    }
}

void mount_miss_worker(struct sim *sim, uint32_t worker)
{
    absence_end(sim, worker);
    core_worker_away(mount_core(sim), sim->now_ms, worker);
    *VEC_PUSH(&sim->absences) = (struct absence){ worker, sim->now_ms + WORKER_TIMEOUT_MS };
}

bool mount_join(struct sim *sim, struct sim_worker *worker)
{
    VEC(struct attempt_id) attempts = { 0 };
    VEC_FOREACH(execution, &worker->executions)
        *VEC_PUSH(&attempts) = execution->id;
    struct worker_hello hello = {
        .token = worker->token,
        .block = worker->block,
        .site = worker->site->name,
        .host = worker->host,
        .arch = "x86_64",
        .size = worker->site->node,
        .time_left_ms = MAX(worker->ends_ms - sim->now_ms, 0),
        .attempts = attempts.items,
        .attempt_count = attempts.count,
    };
    struct error error;
    int status = core_worker_join(mount_core(sim), sim->now_ms, &hello, &worker->id, &error);
    free(attempts.items);
    if (status)
        worker->id = 0;
    sim_trace(sim, "%s joins as %u with %zu attempts %s", worker->host, worker->id,
              hello.attempt_count, status ? error.text : "");
    absence_end(sim, worker->id);
    return !status;
}

/* A spool stays until a commit has taken it in, so a crash replays it. */
void mount_collect_spools(struct sim *sim)
{
    VEC_FOREACH(worker, &sim->workers) {
        if (!worker->has_spool || worker->is_collected)
            continue;
        worker->is_collected = true;
        mount_plan_commit(sim);
        if (!mount_join(sim, worker))
            continue;
        VEC_FOREACH(execution, &worker->executions)
            mount_take_result(sim, worker->id, execution);
        core_worker_gone(mount_core(sim), sim->now_ms, worker->id, worker->departure);
        worker->id = 0;
    }
}

void mount_give_up_on_absent(struct sim *sim, int64_t *next_ms)
{
    if (!sim->absences.count || !sim_is_due(sim, sim->absences.items[0].lost_ms, next_ms))
        return;
    uint32_t id = sim->absences.items[0].worker;
    absence_end(sim, id);
    mount_collect_spools(sim);
    struct sim_worker *worker = worker_with_id(sim, id);
    if (worker)
        worker->was_given_up = true;
    sim_trace(sim, "worker %u has been silent too long", id);
    core_worker_gone(mount_core(sim), sim->now_ms, id, DEPARTURE_SILENT);
}
