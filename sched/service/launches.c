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

int launch_get(struct service *service, struct cached_launch *cached, const char *item,
               struct launch *launch, struct error *error)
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
    if (cached->has_items && !item)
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

struct digests {
    uint64_t *items;
    size_t count, cap;
};

static int digest_take(void *context, uint32_t task, struct bytes item)
{
    struct digests *digests = context;
    if (item.len && *item.data) /* else it is a gap that `update` has left */
        *VEC_PUSH(digests) = list_digest(item);
    return 0;
}

static int launch_compare_items(struct cached_launch *cached, struct journal *journal)
{
    struct digests digests = { 0 };
    int status = journal_items(journal, cached->run, 0, MAX_TASKS, digest_take, &digests);
    if (digests.count)
        qsort(digests.items, digests.count, sizeof *digests.items, uint64_compare);
    bool are_distinct = true;
    for (size_t i = 1; i < digests.count; i++)
        are_distinct &= digests.items[i] != digests.items[i - 1];
    cached->launch.has_distinct_items = are_distinct;
    free(digests.items);
    return status;
}

void launch_load(struct cached_launch *cached, struct journal *journal)
{
    if (cached->journal)
        return;
    cached->journal = journal;
    int status = journal_source(journal, cached->run, launch_take_source, cached);
    /* A script gets its writer's umask and limits whatever it exports. */
    if (!status && (job_spec_inherits(&cached->spec) || cached->spec.sbatch.wanted))
        status = journal_environment(journal, cached->run, &cached->writer_env);
    if (!status && cached->has_items && job_spec_names_output_by_item(&cached->spec))
        status = launch_compare_items(cached, journal);
    if (status && !cached->error.text[0])
        cached->error = *journal_error(journal);
    cached->launch.writer_env = buf_bytes(&cached->writer_env);
    cached->status = status;
}

static int item_take(void *context, uint32_t task, struct bytes item)
{
    *(char **)context = xstrndup(item.data, item.len);
    return 0;
}

char *launch_read_item(const struct cached_launch *cached, struct journal *journal, uint32_t task)
{
    char *item = NULL;
    if (cached->has_items)
        journal_items(journal, cached->run, task, task + 1, item_take, &item);
    return item;
}
