/* The mount's start from the journal, and its ends. */
#include "tests/sim/sim.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void mount_put_source(struct sim *sim, const struct source *source)
{
    struct job_spec spec;
    struct error error;
    if (!source->problem &&
        job_spec_parse(SUFFIX_JOB, source->text, &source->changes, &spec, &error))
        sim_fail(sim, "job %s is refused: %s", source->name, error.text);
    struct submission submission = {
        .run = source->run,
        .previous = source->previous,
        .name = source->name,
        .submitted_ms = source->submitted_ms,
        .writer = source->writer,
        .spec = source->problem ? NULL : &spec,
        .problem = source->problem,
        .is_whole = source->is_whole,
    };
    core_job_put(mount_core(sim), sim->now_ms, &submission);

    if (!source->problem)
        job_spec_free(&spec);
}

static int restore_source(void *context, const struct source *source)
{
    mount_put_source(context, source);
    return 0;
}

static int restore_change(void *context, uint64_t run, uint32_t task, const struct pairs *changes)
{
    struct sim *sim = context;
    struct sim_job *job = job_with_run(sim, run);
    struct job_spec spec;
    if (job && task_spec(job, task, &spec)) {
        core_job_change(sim->core, sim->now_ms, run, task, &spec);
        job_spec_free(&spec);
    }
    return 0;
}

static int restore_record(void *context, const struct record *record)
{
    struct sim *sim = context;
    struct error error;
    if (core_restore(sim->core, record, &error))
        sim_fail(sim, "record %d %" PRIx64 " is refused: %s", record->kind, record->key,
                 error.text);
    return 0;
}

/* Damage may pass for a sound record, or be refused, but the core must stay fit to be freed. */
static int restore_damaged_record(void *context, const struct record *record)
{
    struct sim *sim = context;
    struct record damaged = *record;
    struct buf value = { 0 };
    struct error error;
    buf_add(&value, record->value.data, record->value.len);
    if (sim_chance(sim, 5)) {
        int64_t at = sim_below(sim, (int64_t)value.len);
        value.data[at] = (char)sim_below(sim, sim_chance(sim, 50) ? 8 : 256);
    }
    damaged.value = buf_bytes(&value);
    int status = sim_chance(sim, 1) ? 0 : core_restore(sim->core, &damaged, &error);
    buf_free(&value);
    return status == -EBADMSG;
}

static void core_load(struct sim *sim, stored_record_fn *restore)
{
    sim->core = core_new();
    journal_must(sim, journal_each_source(sim->journal, restore_source, sim));
    journal_must(sim, journal_each_task_change(sim->journal, restore_change, sim));
    journal_must(sim, journal_each_record(sim->journal, restore, sim));
}

static void mount_restore(struct sim *sim)
{
    struct error error;
    if (journal_open(sim->directory, "/mnt/q", &sim->journal, &error))
        sim_fail(sim, "%s", error.text);
    core_load(sim, restore_damaged_record);
    core_free(sim->core);
    core_load(sim, restore_record);
    core_resume(mount_core(sim), sim->now_ms);
}

void mount_start(struct sim *sim)
{
    sim_trace(sim, "mount");
    sim->commit_ms = NEVER_MS;
    mount_restore(sim);
    check_restart(sim);
    struct site_info site = { 0 };
    while (core_site_after(sim->core, sim->now_ms, site.id, &site))
        batch_describe_site(sim, site.id);
    sites_write(sim);
    struct worker_info worker = { 0 };
    while (core_worker_after(sim->core, worker.id, &worker)) {
        if (worker.state != WORKER_LOST)
            mount_miss_worker(sim, worker.id);
    }
    batch_adopt(sim);
    mount_collect_spools(sim);
}

void mount_close(struct sim *sim)
{
    struct error error;
    mount_drop_commit(sim);
    core_free(sim->core);
    if (journal_close(sim->journal, &error))
        sim_fail(sim, "%s", error.text);
    writes_free(&sim->writes);
    free(sim->absences.items);
    memset(&sim->absences, 0, sizeof sim->absences);
    sim->core = NULL;
    sim->is_stopping = false;
}

void mount_stop(struct sim *sim)
{
    sim_trace(sim, "unmount");
    sim->is_stopping = true;
    core_stop(mount_core(sim), sim->now_ms, false);
}

/* It dies before the commit that was due, or after it with only some of the actions done. */
void mount_crash(struct sim *sim)
{
    bool is_at_rest = sim->commit_ms == NEVER_MS && !sim->is_touched;
    if (is_at_rest)
        check_before_restart(sim);
    else if (sim->commit_ms != NEVER_MS && sim_chance(sim, 50))
        mount_commit(sim, (size_t)sim_below(sim, (int64_t)sim->actions.count + 1));
    sim_trace(sim, "crash");
    mount_close(sim);
    workers_cut_off(sim);
    sim->mount_ms =
        sim->now_ms + sim_below(sim, sim_chance(sim, 25) ? 20 * MINUTE_MS : 5 * SECOND_MS);
    sim->tally->restarts++;
}
