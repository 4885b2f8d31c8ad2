/* The random jobs that users write, and what they have been told is stored. */
#include "tests/sim/sim.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static char *job_invent(struct sim *sim)
{
    struct buf text = { 0 };
    buf_puts(&text, sim_chance(sim, 3) ? "commnad = work\n" : "command = work\n");
    buf_puts(&text, PICK(sim, "", "", "walltime = 1m\n", "walltime = 1m\n", "walltime = 5m\n",
                         "walltime = 20m\n", "walltime = 1h\n"));
    buf_puts(&text, PICK(sim, "", "", "", "", "", "cpus = 2\n", "cpus = 3\n", "memory = 3G\n",
                         "gpus = 1\n", "nodes = 2\n"));
    if (sim_chance(sim, 60)) {
        buf_printf(&text, "array = 1-%d", 1 + (int)sim_below(sim, MAX_SIM_TASKS));
        buf_puts(&text, PICK(sim, "\n", "\n", "\n", "%2\n", "\nmax_failures = 2\n"));
    }
    buf_puts(&text, PICK(sim, "", "", "retries = 1\n", "rerun = no\n", "preemptible = yes\n"));
    buf_puts(&text, PICK(sim, "", "", "", "priority = 5\n", "priority = -1\n", "hold = yes\n"));
    if (sim_chance(sim, 15))
        buf_printf(&text, "site = s%d\n", (int)sim_below(sim, sim->site_count));
    for (int i = 0; i < 2 && sim_chance(sim, 40); i++) {
        const char *key = i ? "after_any" : PICK(sim, "after", "after_each");
        buf_printf(&text, "%s = %s\n", key, sim->jobs[sim_below(sim, MAX_SIM_NAMES)].name);
    }
    buf_puts(&text, PICK(sim, "", "", "", "", "", "[require]\nrack = r1\n", "[limit]\nhost = 1\n"));
    return buf_take(&text);
}

struct sim_job *job_with_run(struct sim *sim, uint64_t run)
{
    for (int i = 0; i < MAX_SIM_NAMES; i++) {
        if (sim->jobs[i].run == run)
            return &sim->jobs[i];
    }
    return NULL;
}

bool job_has_dependencies(const struct sim_job *job)
{
    return job->text && strstr(job->text, "after");
}

bool task_spec(const struct sim_job *job, uint32_t task, struct job_spec *spec)
{
    struct pairs changes = { 0 };
    struct error error;
    if (job->priority)
        pairs_set(&changes, "priority", job->priority);
    if (task != ALL_TASKS && job->tasks[task].cpus)
        pairs_set(&changes, "cpus", job->tasks[task].cpus);
    int status = job_spec_parse(SUFFIX_JOB, bytes_of(job->text), &changes, spec, &error);
    pairs_free(&changes);
    return !status;
}

void job_forget(struct sim_job *job)
{
    free(job->text);
    memset(job->tasks, 0, sizeof job->tasks);
    job->priority = job->text = NULL;
    job->run = 0;
    job->is_halted = job->may_run_again = false;
}

void job_save(struct sim *sim, struct sim_job *job, const struct job_info *old, uint64_t writer)
{
    struct source source = {
        .run = old ? old->run + 1 : run_first(core_new_job_id(sim->core)),
        .previous = old ? old->next_previous : 0,
        .name = job->name,
        .submitted_ms = sim->now_ms,
        .writer.process = writer,
        .text = bytes_of(job_invent(sim)),
    };
    source.is_whole = sim_chance(sim, 30);
    if (strstr(source.text.data, "commnad"))
        source.problem = "it is misspelt";
    sim_trace(sim, "save %s as %" PRIx64 "%s:\n%s", job->name, source.run,
              source.is_whole ? ", whole" : "", source.text.data);
    writes_put_source(&sim->writes, &source, NULL, NULL);
    *mount_after_commit(sim) = (struct action){ ACTION_SAVE, .job = job, .source = source };
    job->is_busy = true;
}

void job_remove_file(struct sim *sim, struct sim_job *job)
{
    sim_trace(sim, "remove %s", job->name);
    writes_remove_job(&sim->writes, run_job(job->run));
    core_job_remove(mount_core(sim), sim->now_ms, run_job(job->run));
    *mount_after_commit(sim) = (struct action){ ACTION_REMOVE, .job = job };
    job->is_busy = job->is_removing = job->was_removed = true;
}

/* A job's keys and a task's are different ones, so that neither hides the other. */
void job_set(struct sim *sim, struct sim_job *job, uint32_t task)
{
    const char *key = task == ALL_TASKS ? "priority" : "cpus";
    const char *value = PICK(sim, "1", "2");
    struct pairs changes = { 0 };
    pairs_set(&changes, key, value);
    sim_trace(sim, "set %s %d %s %s", job->name, (int)task, key, value);
    writes_put_changes(&sim->writes, job->run, task, &changes, NULL, NULL);
    pairs_free(&changes);
    *mount_after_commit(sim) =
        (struct action){ ACTION_CHANGE, .job = job, .task = task, .value = value };
    job->is_busy = true;
}

static void job_saved(struct sim *sim, struct action *action, bool tell_core)
{
    struct sim_job *job = action->job;
    job_forget(job);
    job->run = action->source.run;
    job->text = xstrdup(action->source.text.data);
    job->writer = action->source.writer.process;
    for (struct sim_job *other = sim->jobs; other < sim->jobs + MAX_SIM_NAMES; other++)
        other->may_run_again |=
            other != job && other->writer == job->writer && job_has_dependencies(other);
    sim->tally->jobs++;
    if (!tell_core)
        return;
    mount_put_source(sim, &action->source);
    if (!action->source.is_whole)
        core_job_close(mount_core(sim), sim->now_ms, job->run, sim_fault(sim, 3));
}

static void job_changed(struct sim *sim, struct action *action, bool tell_core)
{
    struct sim_job *job = action->job;
    uint32_t task = action->task;
    *(task == ALL_TASKS ? &job->priority : &job->tasks[task].cpus) = action->value;
    for (uint32_t each = 0; tell_core && each <= MAX_SIM_TASKS; each++) {
        uint32_t changed = each - 1; /* ALL_TASKS comes first */
        bool has_own = changed == ALL_TASKS || job->tasks[changed].cpus;
        struct job_spec spec;
        if ((task == ALL_TASKS ? has_own : task == changed) && task_spec(job, changed, &spec)) {
            core_job_change(mount_core(sim), sim->now_ms, job->run, changed, &spec);
            job_spec_free(&spec);
        }
    }
}

void user_hear(struct sim *sim, struct action *action, bool tell_core)
{
    if (action->kind == ACTION_SAVE)
        job_saved(sim, action, tell_core);
    else if (action->kind == ACTION_CHANGE)
        job_changed(sim, action, tell_core);
    else if (action->kind == ACTION_REMOVE)
        job_forget(action->job);
    else
        action->job->is_halted = action->kind == ACTION_HALT;
}
