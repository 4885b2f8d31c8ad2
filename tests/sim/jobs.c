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
                         "walltime = 20m\n", "walltime = 1m..7m\n", "walltime = 1h\n"));
    bool is_simple = sim->is_brisk && sim_chance(sim, 50);
    if (!is_simple)
        buf_puts(&text, PICK(sim, "", "", "", "", "", "cpus = 2\n", "cpus = 3\n", "memory = 3G\n",
                             "memory = 1G..3G\n", "gpus = 1\n", "nodes = 2\n", "gpus = 1/3\n",
                             "gpus = 0.5\n", "cpus = all\n"));
    if (!strstr(text.data, "cpus") && !strstr(text.data, "nodes") && sim_chance(sim, 10)) {
        buf_puts(&text,
                 PICK(sim, "cpus = {index}\narray = 1-3\n", "cpus = {index}\narray = 1-3%2\n"));
    } else if (sim_chance(sim, sim->is_brisk ? 80 : 60)) {
        buf_printf(&text, "array = 1-%d",
                   1 + (int)sim_below(sim, sim->is_brisk ? MAX_SIM_TASKS : USUAL_SIM_TASKS));
        buf_puts(&text, PICK(sim, "\n", "\n", "\n", "%2\n", "\nmax_failures = 2\n"));
    }
    buf_puts(&text, PICK(sim, "", "", "retries = 1\n", "rerun = no\n", "preemptible = yes\n"));
    if (!is_simple)
        buf_puts(&text, PICK(sim, "", "", "", "checkpoint = USR1@10s\nmax_continuations = 3\n"));
    buf_puts(&text, PICK(sim, "", "", "", "priority = 5\n", "priority = -1\n", "hold = yes\n"));
    if (sim_chance(sim, 15))
        buf_printf(&text, "site = s%d\n", (int)sim_below(sim, sim->site_count));
    for (int i = 0; i < 2 && sim_chance(sim, is_simple ? 20 : 40); i++) {
        const char *key = i ? "after_any" : PICK(sim, "after", "after_each");
        buf_printf(&text, "%s = %s\n", key, sim->jobs[sim_below(sim, MAX_SIM_NAMES)].name);
    }
    buf_puts(&text, PICK(sim, "", "", "", "", "", "[require]\nrack = r1\n", "[limit]\nhost = 1\n"));
    return buf_take(&text);
}

/* The same keys as #PILOTFS lines, up to the first section, and some #SBATCH lines. */
static char *script_invent(struct sim *sim)
{
    char *keys = job_invent(sim), *rest = keys;
    struct buf text = { 0 };
    buf_printf(&text, "#SBATCH %s %s\n", PICK(sim, "", "-A one", "-A two", "-q high", "-C new"),
               PICK(sim, "", "", "-J x", "-J x -d singleton", "--begin=now+90"));
    struct job_info other;
    if (core_job_named(sim->core, sim->jobs[sim_below(sim, MAX_SIM_NAMES)].name, &other) &&
        sim_chance(sim, 50))
        buf_printf(&text, "#SBATCH -d %s:%" PRIu32 "%s\n",
                   PICK(sim, "after", "afterany", "afterok", "afternotok", "aftercorr"),
                   other.slurm_id, PICK(sim, "", "", "_1", "+1"));
    for (const char *line; (line = strsep(&rest, "\n")) && *line && *line != '[';)
        if (!text_starts(line, "command"))
            buf_printf(&text, "#PILOTFS %s\n", line);
    buf_puts(&text, "work\n");
    free(keys);
    return buf_take(&text);
}

static enum suffix suffix_of(const char *text)
{
    return *text == '#' ? SUFFIX_SBATCH : SUFFIX_JOB;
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
    int status = job_spec_parse(suffix_of(job->text), bytes_of(job->text), &changes, spec, &error);
    if (!status && task != ALL_TASKS)
        task_needs_fill_in(&spec->needs, spec, &(struct path_facts){ .index = task + 1 }, &error);
    const struct needs *grown = status ? NULL : core_task_needs(the_sim->core, job->run, task);
    for (enum ranged_need need = 0; grown && need < RANGED_COUNT; need++) {
        struct need_range range = spec->needs.ranges[need];
        int64_t amount = needs_amount(grown, need);
        if (!range.most)
            continue;
        if (amount < range.least || amount > range.most)
            sim_fail(the_sim, "a task of %s has grown out of its range", job->name);
        *(need == RANGED_MEMORY ? &spec->needs.size.memory_bytes : &spec->needs.walltime_ms) =
            amount;
    }
    pairs_free(&changes);
    return !status;
}

void job_forget(struct sim_job *job)
{
    free(job->text);
    memset(job->tasks, 0, sizeof job->tasks);
    job->priority = job->text = NULL;
    job->run = 0;
    job->halts++;
    job->is_halted = job->is_still = job->may_run_again = false;
}

/* ---- Asking the mount ---- */

/* A text that is not valid is saved all the same. */
static void job_save_done(void *context, int status, const struct error *error)
{
    struct sim *sim = the_sim;
    struct sim_job *job = context;
    bool is_saved = !job->new_text;
    if (is_saved != (!status || status == -EINVAL))
        sim_fail(sim, "job %s is %s, and its writer is told: %s", job->name,
                 is_saved ? "saved" : "not saved", strerror(-status));
    if (is_saved && !status != !strstr(job->text, "commnad"))
        sim_fail(sim, "job %s is %s", job->name, status ? error->text : "misspelt, and valid");
    if (is_saved && !job->is_whole)
        service_job_close(sim->service, run_job(job->run), sim_fault(sim, 3));
    string_replace(&job->new_text, NULL);
    job->is_busy = false;
}

void job_save(struct sim *sim, struct sim_job *job, uint64_t writer)
{
    job->is_busy = true;
    job->new_text = (sim_chance(sim, 25) ? script_invent : job_invent)(sim);
    job->new_writer = writer;
    job->is_whole = sim_chance(sim, 30);
    struct job_file file = {
        .id = job->run ? run_job(job->run) : service_new_job_id(sim->service),
        .name = job->name,
        .suffix = suffix_of(job->new_text),
        .text = bytes_of(job->new_text),
        .writer.process = writer,
        .cwd = "/",
        .is_whole = job->is_whole,
    };
    sim_trace(sim, "save %s as job %u%s:\n%s", job->name, file.id, file.is_whole ? ", whole" : "",
              job->new_text);
    service_job_save(sim->service, &file, job_save_done, job);
}

void job_remove_file(struct sim *sim, struct sim_job *job)
{
    sim_trace(sim, "remove %s", job->name);
    if (service_job_remove(sim->service, run_job(job->run)))
        sim_fail(sim, "job %s is replaceable, and cannot be removed", job->name);
    disk_then_note(sim, (struct fact){ FACT_REMOVED, .job = job });
    job->is_busy = job->is_removing = job->was_removed = true;
}

static void job_set_done(void *job, int status, const struct error *error)
{
    ((struct sim_job *)job)->is_busy = false;
}

/* A job's keys and a task's are different ones, so that neither hides the other. */
void job_set(struct sim *sim, struct sim_job *job, uint32_t task)
{
    job->is_busy = true;
    job->new_task = task;
    job->new_value = PICK(sim, "1", "2");
    char *line = xasprintf("set %s %s", task == ALL_TASKS ? "priority" : "cpus", job->new_value);
    struct object object = { task == ALL_TASKS ? OBJECT_JOB : OBJECT_TASK, run_job(job->run),
                             task };
    sim_trace(sim, "%s %d: %s", job->name, (int)task, line);
    service_ctl(sim->service, object, bytes_of(line), job_set_done, job);
    free(line);
}

/* ---- What has been committed ---- */

static void job_saved(struct sim *sim, struct sim_job *job, uint64_t run)
{
    job_forget(job);
    job->run = run;
    job->text = job->new_text;
    job->new_text = NULL;
    job->writer = job->new_writer;
    for (struct sim_job *other = sim->jobs; other < sim->jobs + MAX_SIM_NAMES; other++)
        other->may_run_again |=
            other != job && other->writer == job->writer && job_has_dependencies(other);
    sim->tally->jobs++;
}

void fact_note(struct sim *sim, const struct fact *fact)
{
    struct sim_job *job = fact->job;
    switch (fact->kind) {
    case FACT_REPORTED:
        check_report(sim, &fact->report);
        break;
    case FACT_SAVED:
        job_saved(sim, job, fact->run);
        break;
    case FACT_CHANGED:
        *(job->new_task == ALL_TASKS ? &job->priority : &job->tasks[job->new_task].cpus) =
            job->new_value;
        break;
    case FACT_REMOVED:
        job_forget(job);
        job->is_busy = job->is_removing = false;
        break;
    case FACT_HALTED:
    case FACT_UNHALTED:
        job->is_halted = fact->kind == FACT_HALTED;
        break;
    }
}
