/*
 * The launches of the jobs that started tasks lately. One is read and parsed on the store's thread,
 * in the batch of its first start, and never changes afterwards.
 */
#include "pilotfs/system.h"
#include "sched/service/private.h"

#include <sys/stat.h>

#define MAX_CACHED_LAUNCHES 64

struct cached_launch {
    const struct service *service;
    uint64_t run;
    uint32_t task; /* ALL_TASKS, unless it has changes of its own */
    int64_t begun_ms;
    size_t holders; /* the cache is one */
    bool is_cached;
    TAILQ_ENTRY(cached_launch) others;

    struct journal *journal; /* NULL until it is loaded */
    bool has_items;
    int status, refusal; /* it could not be read; it could, but cannot run */
    struct error error;
    struct launch launch;
    struct job_spec spec;
    char *job, *submit_dir, *cwd;
    struct buf writer_env, script;
};

void launch_release(struct cached_launch *cached)
{
    if (--cached->holders)
        return;
    if (cached->launch.spec)
        job_spec_free(&cached->spec);
    free(cached->job);
    free(cached->submit_dir);
    free(cached->cwd);
    buf_free(&cached->writer_env);
    buf_free(&cached->script);
    free(cached);
}

static void launch_evict(struct service *service, struct cached_launch *cached)
{
    TAILQ_REMOVE(&service->launches, cached, others);
    service->launch_count--;
    cached->is_cached = false;
    launch_release(cached);
}

static struct cached_launch *launch_new(struct service *service, uint64_t run, uint32_t task,
                                        int64_t begun_ms)
{
    if (service->launch_count == MAX_CACHED_LAUNCHES)
        launch_evict(service, TAILQ_LAST(&service->launches, launches));
    service->launch_count++;
    struct cached_launch *cached = xmalloc(sizeof *cached);
    *cached = (struct cached_launch){
        .service = service,
        .run = run,
        .task = task,
        .begun_ms = begun_ms,
        .holders = 1,
        .is_cached = true,
        .launch.id = ++service->launches_made,
    };
    return cached;
}

struct cached_launch *launch_hold(struct service *service, uint64_t run, uint32_t task,
                                  int64_t begun_ms)
{
    if (!changed_tasks_have(service, run, task))
        task = ALL_TASKS;
    struct cached_launch *cached = TAILQ_FIRST(&service->launches);
    while (cached && (cached->run != run || cached->task != task || cached->begun_ms != begun_ms))
        cached = TAILQ_NEXT(cached, others);
    if (cached)
        TAILQ_REMOVE(&service->launches, cached, others);
    else
        cached = launch_new(service, run, task, begun_ms);
    TAILQ_INSERT_HEAD(&service->launches, cached, others);
    cached->holders++;

    return cached;
}

void launches_forget_job(struct service *service, uint32_t job)
{
    struct cached_launch *cached, *older;
    TAILQ_FOREACH_SAFE(cached, &service->launches, others, older)
        if (run_job(cached->run) == job)
            launch_evict(service, cached);
}

void launches_free(struct service *service)
{
    struct cached_launch *cached, *older;
    TAILQ_FOREACH_SAFE(cached, &service->launches, others, older)
        launch_evict(service, cached);
}

int launch_get(struct service *service, struct cached_launch *cached,
               const struct task_inputs *inputs, struct launch *launch, struct error *error)
{
    int status = cached->status ?: cached->refusal;
    if (status) {
        error_set(error, -status, "%s%s",
                  cached->status ? "the job could not be read from the state directory: " : "",
                  cached->error.text);
        if (cached->is_cached)
            launch_evict(service, cached);
        return status;
    }
    if (cached->has_items && !inputs->has_line)
        return error_set(error, EIO, "the task's line could not be read from the state directory");
    *launch = cached->launch;
    return 0;
}

/* ---- On the store's thread ---- */

/* A job of an older release was not checked when it was saved, and the mount may have moved. */
static void launch_choose_directory(struct cached_launch *cached, const struct source *source)
{
    const struct service *service = cached->service;
    bool has_directory = source_has_directory(service, source);
    cached->cwd = source_directory(service, source, cached->spec.cwd);
    cached->submit_dir = xstrdup(has_directory ? source->cwd : cached->cwd);
    cached->launch.makes_cwd = !has_directory && !cached->spec.cwd;
    if (!source->writer.program || service_is_in_mount(service, cached->cwd))
        cached->refusal = job_paths_check(&(struct job_spec){ .cwd = cached->spec.cwd },
                                          source->cwd, service->mount_path, &cached->error);
    if (cached->refusal || !cached->launch.makes_cwd)
        return;
    /* It is needed on this host too, for what a site with no shared file system sends back. */
    int status = disk_make_dirs(cached->cwd, S_IRWXU);
    if (status)
        cached->refusal = error_set(&cached->error, -status, "cannot make its folder %s: %s",
                                    cached->cwd, strerror(-status));
}

static int launch_take_source(void *context, const struct source *source)
{
    struct cached_launch *cached = context;
    int status =
        source_parse_stored(cached->journal, source, cached->task, &cached->spec, &cached->error);
    if (status)
        return status;
    cached->has_items = source->item_count > 0;
    cached->job = xstrdup(source->name);
    launch_choose_directory(cached, source);
    if (source->suffix != SUFFIX_JOB && source->suffix != SUFFIX_CMDS)
        script_tidy(source->text, &cached->script);

    struct launch *launch = &cached->launch;
    launch->job = cached->job;
    launch->submitted_ms = launch->begun_ms = cached->begun_ms;
    launch->submit_dir = cached->submit_dir;
    launch->cwd = cached->cwd;
    launch->is_env_from_shell = job_spec_inherits(&cached->spec) &&
                                (source->writer.is_shell || source_writer_is_hidden(source));
    launch->suffix = source->suffix;
    launch->script = buf_bytes(&cached->script);
    launch->spec = &cached->spec;
    return 0;
}

static bool output_is_own(const struct cached_launch *cached, const char *path, const char *option)
{
    const struct job_spec *spec = &cached->spec;
    if (!path && option && *option != '/' && !strstr(option, "../"))
        path = ".";
    if (!path || !(spec->each_line || spec->grid.count) ||
        (path_is_fixed(path) && path_is_fixed(spec->cwd)))
        return false;
    char *whole = path_from(cached->cwd, path, cached->service->mount_path);
    bool is_own =
        !path_has(path, "index") && path_differs_by_task(cached->journal, cached->run, spec, whole);
    free(whole);
    return is_own;
}

void launch_load(struct cached_launch *cached, struct journal *journal)
{
    if (cached->journal)
        return;
    cached->journal = journal;
    const struct job_spec *spec = &cached->spec;
    int status = journal_source(journal, cached->run, launch_take_source, cached);
    /* A script gets its writer's umask and limits whatever it exports. */
    if (!status && (job_spec_inherits(&cached->spec) || cached->spec.sbatch.wanted))
        status = journal_environment(journal, cached->run, &cached->writer_env);
    if (!status) {
        bool *is_own = cached->launch.has_own_output;
        is_own[0] = output_is_own(cached, spec->stdout_path, spec->sbatch.output);
        is_own[1] = output_is_own(cached, spec->stderr_path, spec->sbatch.error);
    }
    if (status && !cached->error.text[0])
        cached->error = *journal_error(journal);
    cached->launch.writer_env = buf_bytes(&cached->writer_env);
    cached->status = status;
}

/* ---- One start ---- */

struct earlier_reports {
    struct attempt_report *items; /* whose strings are gone */
    size_t count, cap;
};

static int report_keep(void *reports, const struct attempt_report *report)
{
    *VEC_PUSH((struct earlier_reports *)reports) = *report;
    return 0;
}

/* A run of a task goes on through its retries, and through attempts that were taken from it. */
static void run_note_created(struct journal *journal, struct attempt_id id, uint32_t failures,
                             struct task_inputs *inputs)
{
    struct attempt_id first = id, last = id;
    first.number = 1;
    last.number--;
    struct earlier_reports reports = { 0 };
    journal_reports(journal, first, last, report_keep, &reports);
    while (reports.count) {
        const struct attempt_report *report = &reports.items[--reports.count];
        if (report->outcome.reason == REASON_LOST)
            inputs->unseen_since_ms = report->started_ms;
        else if (!report->preempted && !report->has_grown &&
                 (report->outcome.reason != REASON_CHECKPOINT || report->state == STATE_FAILED) &&
                 (report->state != STATE_FAILED || !failures--))
            break;
        inputs->created |= report->outcome.created;
    }
    free(reports.items);
}

void launch_read_task(const struct cached_launch *cached, struct journal *journal,
                      struct attempt_id id, uint32_t failures, struct task_inputs *inputs)
{
    const struct job_spec *spec = &cached->spec;
    uint32_t position = id.task;
    if (cached->status)
        return;
    if (cached->has_items)
        inputs->has_line =
            task_facts_read(journal, cached->run, NULL, spec, position, &inputs->task) > 0;
    else if (spec->grid.count)
        task_facts_set(&inputs->task, spec, NULL, (struct bytes){ 0 }, position);
    if (spec->creates.count && id.number > 1)
        run_note_created(journal, id, failures, inputs);
}
