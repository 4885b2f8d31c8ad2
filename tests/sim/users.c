/* Users act at random. A refusal is as good an answer as any. */
#include "tests/sim/sim.h"

typedef int object_verb_fn(struct core *core, int64_t now_ms, uint32_t id, const struct verb *verb,
                           struct error *error);

static void object_verb(struct sim *sim, object_verb_fn *apply, uint32_t id, enum verb_kind kind,
                        const char *words)
{
    struct error error;
    VEC_FOREACH(worker, &sim->workers)
        worker->was_stopped |= kind == VERB_STOP || (kind == VERB_CANCEL && worker->block == id);
    int status = apply(mount_core(sim), sim_now(sim), id, &(struct verb){ .kind = kind }, &error);
    sim_trace(sim, "%s %u: %s", words, id, status ? error.text : "done");
}

static void job_verb(struct sim *sim, struct sim_job *job, uint32_t task, const char *line)
{
    struct verb verb;
    struct error error;
    if (verb_parse(OBJECT_JOB, bytes_of(line), &verb, &error))
        sim_fail(sim, "%s", error.text);
    struct job_info info;
    bool had_ended = !core_run(sim->core, job->run, &info) || state_is_ended(info.state);
    int status =
        core_job_verb(mount_core(sim), sim_now(sim), run_job(job->run), task, &verb, &error);
    sim_trace(sim, "%s %s %d: %s", line, job->name, (int)task, status ? error.text : "done");
    job->was_retried |= verb.kind == VERB_RETRY;
    job->may_run_again |= verb.kind == VERB_REDO || verb.kind == VERB_REQUEUE;
    for (struct sim_job *other = sim->jobs; other < sim->jobs + MAX_SIM_NAMES; other++)
        other->may_run_again |= verb.goes_downstream && job_has_dependencies(other);
    if (!status && (verb.kind == VERB_RELEASE || verb.kind == VERB_RETRY ||
                    verb.kind == VERB_REDO || verb.kind == VERB_REQUEUE)) {
        job_halt(sim, job, false);
    } else if (!status && task == ALL_TASKS &&
               (verb.kind == VERB_HOLD || verb.kind == VERB_CANCEL) && !had_ended) {
        job_halt(sim, job, true);
    }
    verb_free(&verb);
}

static void user_redo_stale(struct sim *sim)
{
    struct error error;
    sim_trace(sim, "redo");
    for (struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++) {
        if (job_has_dependencies(job) && !job->is_busy) {
            job_halt(sim, job, false);
        } else if (job->is_busy) {
            return;
        }
    }
    for (struct sim_job *job = sim->jobs; job < sim->jobs + MAX_SIM_NAMES; job++)
        job->may_run_again |= job_has_dependencies(job);
    core_redo_stale(mount_core(sim), sim_now(sim), 0, &error);
}

static void user_act_on_job(struct sim *sim, struct sim_job *job)
{
    struct job_info info;
    if (job->is_busy)
        return;
    uint64_t writer = 1 + (uint64_t)sim_below(sim, 4);
    core_job_make_way(mount_core(sim), run_job(job->run), writer);
    if (!job->run || !core_job(sim->core, run_job(job->run), &info)) {
        job_save(sim, job, writer);
        return;
    }
    bool is_one = info.is_array && info.task_count && sim_chance(sim, 40);
    uint32_t task = is_one ? (uint32_t)sim_below(sim, info.task_count) : ALL_TASKS;
    if (info.is_replaceable && sim_chance(sim, 40))
        job_save(sim, job, writer);
    else if (info.is_replaceable && sim_chance(sim, 25))
        job_remove_file(sim, job);
    else if (info.needs && sim_chance(sim, 15))
        job_set(sim, job, task);
    else if (sim->is_brisk && state_is_ended(info.state) && sim_chance(sim, 50))
        job_verb(sim, job, ALL_TASKS, PICK(sim, "redo", "redo downstream", "retry"));
    else if (sim_chance(sim, 50))
        job_verb(sim, job, task,
                 PICK(sim, "cancel", "hold", "release", "release", "retry", "retry", "signal USR1",
                      "redo", "redo downstream", "requeue", "requeue hold", "accept"));
    else if (sim_chance(sim, 3))
        user_redo_stale(sim);
}

/* The job has just had tasks sent ahead. Its input may be made anew under them. */
static void user_act_on_lane(struct sim *sim, struct sim_job *job)
{
    const char *after = *job->text == '#' ? NULL : strstr(job->text, "after");
    struct sim_job *upstream = after ? &sim->jobs[strchr(after, '=')[2] - 'a'] : NULL;
    if (upstream && upstream->run && !upstream->is_busy)
        job_verb(sim, upstream, ALL_TASKS, "redo");
    else
        user_act_on_job(sim, job);
}

static void user_act_on_site(struct sim *sim, const struct sim_site *site)
{
    struct site_info info;
    if (!core_site_named(sim->core, sim_now(sim), site->name, &info) || sim_chance(sim, 20))
        site_write(sim, site);
    else if (sim_chance(sim, 15))
        core_site_remove(mount_core(sim), sim_now(sim), info.id);
    else if (sim_chance(sim, 20))
        object_verb(sim, core_site_verb, info.id, VERB_PROBE, "probe site");
    else if (sim_chance(sim, 30))
        object_verb(sim, core_site_verb, info.id, VERB_PAUSE, "pause site");
    else
        object_verb(sim, core_site_verb, info.id, VERB_RESUME, "resume site");
}

/* Every `why` must cope with any state that the core can be in. */
static void user_look(struct sim *sim)
{
    struct buf text = { 0 };
    for (struct job_info job = { 0 }; core_job_after(sim->core, job.id, &job);) {
        buf_clear(&text);
        core_explain_job(sim->core, sim_now(sim), job.run, ALL_TASKS, &text);
        if (!text.len)
            sim_fail(sim, "job %s is %s, and has no why", job.name, state_name(job.state));
    }
    for (struct worker_info worker = { 0 }; core_worker_after(sim->core, worker.id, &worker);)
        core_explain_worker(sim->core, sim_now(sim), worker.id, &text);
    for (struct block_info block = { 0 }; core_block_after(sim->core, block.id, &block);)
        core_explain_block(sim->core, sim_now(sim), block.id, &text);
    for (struct site_info site = { 0 }; core_site_after(sim->core, sim_now(sim), site.id, &site);) {
        core_explain_site(sim->core, sim_now(sim), site.id, &text);
        core_explain_plan(sim->core, sim_now(sim), site.id, &text);
    }
    core_explain_bottleneck(sim->core, sim_now(sim), &text);
    buf_free(&text);
}

void user_act(struct sim *sim)
{
    if (sim_chance(sim, 5))
        user_look(sim);
    uint32_t after = (uint32_t)sim_below(sim, (int64_t)sim->workers.count + 1);
    struct worker_info worker;
    struct block_info block;
    if (sim_chance(sim, 5))
        user_act_on_site(sim, &sim->sites[sim_below(sim, sim->site_count)]);
    else if (sim_chance(sim, 3) && core_worker_after(sim->core, after, &worker))
        object_verb(sim, core_worker_verb, worker.id, sim_chance(sim, 50) ? VERB_DRAIN : VERB_STOP,
                    "drain or stop worker");
    else if (sim_chance(sim, 3) && core_block_after(sim->core, after, &block))
        object_verb(sim, core_block_verb, block.id, sim_chance(sim, 50) ? VERB_DRAIN : VERB_CANCEL,
                    "drain or cancel block");
    else if (sim->stirred_run && job_with_run(sim, sim->stirred_run) && sim_chance(sim, 40))
        user_act_on_lane(sim, job_with_run(sim, sim->stirred_run));
    else
        user_act_on_job(sim, &sim->jobs[sim_below(sim, MAX_SIM_NAMES)]);
}

void user_release_all(struct sim *sim)
{
    sites_write(sim);
    struct site_info site = { 0 };
    while (core_site_after(sim->core, sim_now(sim), site.id, &site))
        object_verb(sim, core_site_verb, site.id, VERB_RESUME, "resume site");
    for (int i = 0; i < MAX_SIM_NAMES; i++) {
        if (sim->jobs[i].run)
            job_verb(sim, &sim->jobs[i], ALL_TASKS, "release");
    }
}

void users_free(struct sim *sim)
{
    for (int i = 0; i < MAX_SIM_NAMES; i++)
        job_forget(&sim->jobs[i]);
    for (int i = 0; i < sim->site_count; i++)
        buf_free(&sim->sites[i].text);
}
