/* The virtual clock: the core's effects become happenings, and those become its events. */
#include "sched/virtual/world.h"

#include <errno.h>
#include <stdlib.h>

/* Blocks that keep failing, or that min_blocks keeps renewing, would otherwise go on for ever. */
#define PATIENCE_MS (365 * DAY_MS)

struct world *world_new(const struct assumptions *assumptions)
{
    struct world *world = xcalloc(1, sizeof *world);
    world->assumptions = assumptions;
    world->now_ms = world->last_result_ms = DAWN_MS;
    world->core = core_new();
    core_resume(world->core, world->now_ms);
    return world;
}

void world_free(struct world *world)
{
    core_free(world->core);
    free(world->agenda.items);
    free(world);
}

int world_add_site(struct world *world, const char *name, const char *text, struct error *error)
{
    struct site_info site;
    if (core_site_named(world->core, world->now_ms, name, &site))
        return error_set(error, EEXIST, "there is already a site named %s", name);
    struct site_file file = { core_new_site_id(world->core), name, .text = bytes_of(text) };
    int status = core_site_put(world->core, world->now_ms, &file, error);
    if (status < 0)
        return status;
    core_site(world->core, world->now_ms, file.id, &site);
    VEC_FOREACH(queue, &site.spec->queues)
        world->longest_idle_timeout_ms =
            MAX(world->longest_idle_timeout_ms, queue->idle_timeout_ms);
    return 0;
}

int world_add_job(struct world *world, const char *name, enum suffix suffix,
                  const struct job_spec *spec, struct error *error)
{
    struct job_info other;
    if (core_job_named(world->core, name, &other))
        return error_set(error, EEXIST, "there is already a job named %s", name);
    struct submission submission = {
        .run = run_first(core_new_job_id(world->core)),
        .name = name,
        .suffix = suffix,
        .submitted_ms = world->now_ms,
        .spec = spec,
        .is_whole = true,
    };
    core_job_put(world->core, world->now_ms, &submission);
    return 0;
}

static void answer_at_once(struct world *world, enum happening_kind kind, uint32_t id,
                           const struct effect *effect)
{
    struct happening answer = { world->now_ms, kind, id, effect->attempt, REASON_USER };
    agenda_add(&world->agenda, answer);
}

static void effect_carry_out(void *context, const struct effect *effect)
{
    struct world *world = context;
    switch (effect->kind) {
    case EFFECT_START:
        attempts_start(world, effect);
        break;
    case EFFECT_STOP:
        answer_at_once(world, ATTEMPT_ENDS, effect->worker, effect);
        break;
    case EFFECT_REPORT:
        attempts_count(world, &effect->report);
        break;
    case EFFECT_DISMISS:
        answer_at_once(world, WORKER_LEAVES, effect->worker, effect);
        break;
    case EFFECT_SITE_CHANGED:
        answer_at_once(world, SITE_ANSWERS, effect->site, effect);
        break;
    case EFFECT_SUBMIT_BLOCK:
        answer_at_once(world, BLOCK_ENTERS_QUEUE, effect->block, effect);
        break;
    case EFFECT_CANCEL_BLOCK:
        answer_at_once(world, BLOCK_GOES, effect->block, effect);
        break;
    case EFFECT_SIGNAL:
    case EFFECT_DROP:
    case EFFECT_FORGET_BLOCK:
    case EFFECT_CHECK_LIST:
    case EFFECT_PAIR_LISTS:
    case EFFECT_JOB_CHANGED:
    case EFFECT_LOG:
        break;
    }
}

static void happen(struct world *world, struct happening happening)
{
    switch (happening.kind) {
    case SITE_ANSWERS:
        cluster_answer(world, happening.id);
        break;
    case BLOCK_ENTERS_QUEUE:
        cluster_queue_block(world, happening.id);
        break;
    case BLOCK_STARTS:
        cluster_start_block(world, happening.id);
        break;
    case WORKERS_JOIN:
        cluster_join_workers(world, happening.id);
        break;
    case ATTEMPT_ENDS:
        attempts_finish(world, &happening);
        break;
    case WORKER_LEAVES:
        core_worker_gone(world->core, world->now_ms, happening.id, DEPARTURE_KILLED);
        break;
    case BLOCK_GOES:
        cluster_end_block(world, happening.id);
        break;
    }
}

/* Plays out the present instant, and gives the next at which anything happens. */
static int64_t world_settle(struct world *world)
{
    int64_t due_ms;
    do {
        while (agenda_next_ms(&world->agenda) <= world->now_ms)
            happen(world, agenda_take(&world->agenda));
        due_ms = core_settle(world->core, world->now_ms);
        core_take_effects(world->core, effect_carry_out, world);
        due_ms = MIN(due_ms, agenda_next_ms(&world->agenda));
    } while (due_ms <= world->now_ms);
    return due_ms;
}

static bool world_has_work_at(const struct world *world, int64_t next_ms)
{
    return world->attempts_running || (next_ms < world->last_result_ms + PATIENCE_MS &&
                                       core_outlook(world->core, world->now_ms) == OUTLOOK_BUSY);
}

void world_run(struct world *world, struct forecast *forecast)
{
    *forecast = (struct forecast){ 0 };
    world->forecast = forecast;
    int64_t next_ms = world_settle(world);
    for (; world_has_work_at(world, next_ms); next_ms = world_settle(world))
        world->now_ms = next_ms;
    forecast_note_jobs(world);

    /* Idle blocks cost node-hours until they time out. Those that min_blocks keeps then stop too.
     */
    int64_t end_ms = world->now_ms + world->longest_idle_timeout_ms;
    for (; next_ms <= end_ms; next_ms = world_settle(world))
        world->now_ms = next_ms;
    world->now_ms = end_ms;
    core_stop(world->core, world->now_ms, true);
    world_settle(world);
    forecast_note_sites(world);
}
