/* What must hold of tasks that are sent ahead: when they are sent, while they wait, as they begin.
 */
#include "tests/sim/sim.h"

#include <stdlib.h>
#include <string.h>

void check_sending_ahead(struct sim *sim, const struct effect *effect, const struct job_spec *spec)
{
    const struct sim_worker *worker = worker_with_id(sim, effect->worker);
    if (!spec->policy.rerun || spec->needs.nodes > 1 ||
        !site_may_try(worker->site, spec->needs, start_may_be_guess(sim, effect->worker, spec)))
        sim_fail(sim, "a task is sent ahead to %s that may not be", worker->host);
    check_may_run(sim, effect->attempt, spec);
}

/* ---- None begins after a hold or cancel has returned, or without the room and the time ---- */

struct halting {
    struct sim_job *job;
    uint64_t halts;
};

static void halt_answered(void *context, int status, const struct error *error)
{
    struct halting *halting = context;
    if (!status && !the_sim->is_dying && halting->halts == halting->job->halts)
        halting->job->is_still = true;
    free(halting);
}

/* For a verb that has just been given. */
void job_halt(struct sim *sim, struct sim_job *job, bool is_halted)
{
    job->halts++;
    job->is_halted &= is_halted;
    job->is_still &= is_halted;
    disk_then_note(sim, (struct fact){ is_halted ? FACT_HALTED : FACT_UNHALTED, .job = job });
    if (!is_halted)
        return;
    struct halting *halting = xmalloc(sizeof *halting);
    *halting = (struct halting){ job, job->halts };
    recalls_flush(sim->service, halt_answered, halting);
}

void check_beginning(struct sim *sim, const struct sim_worker *worker, const struct execution *new)
{
    const struct sim_job *job = job_with_run(sim, new->id.run);
    if (job && job->is_still)
        sim_fail(sim, "task %u of %s begins after a hold or cancel has returned", new->id.task,
                 job->name);
    if (new->needs_ms > worker->ends_ms - sim_now(sim) - RESERVE_MS)
        sim_fail(sim, "a task begins on %s without the time that it needs", worker->host);
    check_node(sim, worker, worker, new);
    sim->tally->begun_ahead++;
}

/* ---- None waits in a lane that should be elsewhere, or after another ---- */

static bool job_is_narrow(const struct sim_job *job, const struct job_info *info)
{
    for (uint32_t task = 0; task < info->task_count; task++)
        if (job->tasks[task].cpus)
            return false;
    return !strstr(job->text, "cpus") && !strstr(job->text, "nodes") &&
           !strstr(job->text, "gpus") && !strstr(job->text, "memory");
}

/* Any worker of any site can run it, and no failure may have tied its tasks to some. */
static bool job_is_plain(struct sim *sim, const struct sim_job *job, const struct job_info *info)
{
    const struct needs *needs = info->needs;
    return needs && sim_is_flawless(sim) && *job->text != '#' && job_is_narrow(job, info) &&
           !needs->sites.count && !needs->require.count && !needs->limit.count &&
           !info->policy->max_running && !needs->checkpoint_ms;
}

static bool worker_is_fit(struct sim *sim, const struct sim_worker *worker,
                          const struct job_info *job)
{
    struct worker_info info;
    return worker->id && core_worker(sim->core, worker->id, &info) && !info.queue_spec->routed &&
           !info.size.gpus && !worker->site->node.gpus && job->needs->walltime_ms &&
           job->needs->walltime_ms + 2 * RESERVE_MS < info.ends_ms - sim_now(sim);
}

static void check_priority(struct sim *sim, const struct sim_worker *worker,
                           const struct job_info *sent)
{
    for (const struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++) {
        struct job_info info;
        if (job->run && core_run(sim->core, job->run, &info) && info.tasks[STATE_QUEUED] &&
            job_is_plain(sim, job, &info) && info.policy->priority > sent->policy->priority &&
            worker_is_fit(sim, worker, &info))
            sim_fail(sim, "%s is more urgent than %s, which keeps its lane on %s", job->name,
                     sent->name, worker->host);
    }
}

/* Room may be kept for such a job, or its ranks may linger. */
static bool any_job_is_wide(struct sim *sim)
{
    for (const struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++) {
        struct job_info info;
        if (job->run && core_run(sim->core, job->run, &info) &&
            info.tasks[STATE_QUEUED] + info.tasks[STATE_RUNNING] && !job_is_narrow(job, &info))
            return true;
    }
    return false;
}

/* A lane that is on its way back may be enough for the worker that has room. */
static void check_binding(struct sim *sim, const struct sim_worker *worker,
                          const struct job_info *sent)
{
    if (core_lanes_may_begin(sim->core, 0, UINT64_MAX) ||
        strstr(worker->site->text.data, "throttle") || any_job_is_wide(sim))
        return;
    VEC_FOREACH(other, &sim->workers) {
        struct worker_info info;
        bool is_as_good = other->block == worker->block || worker_is_fit(sim, other, sent);
        if (other->id && other->site == worker->site && is_as_good &&
            core_worker(sim->core, other->id, &info) && info.state != WORKER_DRAINING &&
            info.free.cpus > 0)
            sim_fail(sim, "a task of %s waits on %s while %s has room", sent->name, worker->host,
                     other->host);
    }
}

static bool site_is_paused(struct sim *sim, const struct sim_worker *worker)
{
    struct worker_info info;
    struct site_info site;
    return !core_worker(sim->core, worker->id, &info) ||
           !core_site(sim->core, sim_now(sim), info.site, &site) || site.state == SITE_PAUSED;
}

#define LONGEST_RECALL_MS (20 * SECOND_MS)

void check_lanes(struct sim *sim)
{
    if (!sim->core || sim->service->needs_turn)
        return;
    VEC_FOREACH(worker, &sim->workers) {
        if (!worker->lane.count)
            continue;
        if (worker_clock_ms(sim, worker) > worker->lease_ends_ms + LONGEST_RECALL_MS)
            sim_fail(sim, "tasks stay on %s, which may not begin them", worker->host);
        if (!core_lane_is_open(sim->core, worker->id, worker->lane_number) ||
            site_is_paused(sim, worker))
            continue;
        const struct sim_job *job = job_with_run(sim, worker->lane.items[0].id.run);
        struct job_info sent;
        if (!job || !core_run(sim->core, job->run, &sent))
            sim_fail(sim, "%s keeps tasks of a job that has gone", worker->host);
        check_priority(sim, worker, &sent);
        if (job_is_plain(sim, job, &sent))
            check_binding(sim, worker, &sent);
    }
}
