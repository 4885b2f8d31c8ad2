/*
 * What a job gets from the task that submitted it, and what it may not have if that task runs on a
 * site with no shared file system. Such a site is trusted with its own jobs' files alone, so a job
 * from there must reach no file here that its parent could not.
 */
#include "sched/service/private.h"

#include <fnmatch.h>

/* ---- The parent's facts ---- */

static char *parent_fill_in(const char *path, enum path_kind kind, const struct path_facts *facts)
{
    return path_fill_in(path, kind, facts, NULL) ?: xstrdup(path);
}

static int parent_read(void *context, struct journal *journal)
{
    struct parent_task *parent = context;
    launch_load(parent->cached, journal);
    launch_read_task(parent->cached, journal, parent->id, 0, &parent->inputs);
    return 0;
}

static void parent_take_launch(struct parent_task *parent)
{
    const struct launch *launch = &parent->launch;
    struct path_facts facts = parent->inputs.task.facts;
    facts.job = launch->job;
    facts.index = parent->index;
    parent->cwd = parent_fill_in(launch->cwd, PATH_FILE, &facts);
    VEC_FOREACH(pattern, &launch->spec->stage_in)
        *VEC_PUSH(&parent->stage_in) = parent_fill_in(*pattern, PATH_STAGED_GLOB, &facts);
    VEC_FOREACH(pattern, &launch->spec->stage_out)
        *VEC_PUSH(&parent->stage_out) = parent_fill_in(*pattern, PATH_STAGED_GLOB, &facts);
}

static void parent_was_read(void *context, int status, const struct error *error)
{
    struct parent_task *parent = context;
    struct error own;
    if (!status) {
        status =
            launch_get(parent->service, parent->cached, &parent->inputs, &parent->launch, &own);
        error = &own;
    }
    if (!status)
        parent_take_launch(parent);
    parent->done(parent->context, status, error);
}

void parent_load(struct service *service, struct attempt_id id, struct parent_task *parent,
                 service_done_fn *done, void *context)
{
    struct parent_info info;
    struct error error;
    if (!core_parent(service->core, id, &info)) {
        done(context,
             error_set(&error, EACCES,
                       "the task that submits it is not running, or has unset PILOTFS_JOB or "
                       "PILOTFS_INDEX"),
             &error);
        return;
    }
    *parent = (struct parent_task){
        .service = service,
        .id = id,
        .index = info.index,
        .depth = info.depth,
        .confining_site = info.has_shared_filesystem ? NULL : xstrdup(info.site),
        .cached = launch_hold(service, id.run, id.task, 0),
        .done = done,
        .context = context,
    };
    store_then(service->store, STORE_COMMITTED, parent_read, parent_was_read, parent);
    service_wake(service);
}

void parent_free(struct parent_task *parent)
{
    if (parent->cached)
        launch_release(parent->cached);
    free(parent->confining_site);
    task_facts_free(&parent->inputs.task);
    free(parent->cwd);
    strings_free(&parent->stage_in);
    strings_free(&parent->stage_out);
    strings_free(&parent->batch_names);
}

/* ---- The environment of a task that submits ---- */

static void path_add_without_workers(struct buf *out, const char *entry, struct bytes scratch)
{
    char *path = xstrdup(entry + strlen("PATH="));
    const char *separator = "";
    buf_puts(out, "PATH=");
    for (char *rest = path, *folder; (folder = strsep(&rest, ":"));) {
        if (scratch.len && !strncmp(folder, scratch.data, scratch.len))
            continue;
        buf_printf(out, "%s%s", separator, folder);
        separator = ":";
    }
    free(path);
}

/* What its worker added would be wrong on another node, or with other cpus. */
void environment_drop_workers(struct buf *environment)
{
    if (!environment_variable(environment, "PILOTFS_INDEX="))
        return;
    const char *cpus = environment_variable(environment, "PILOTFS_CPUS=");
    const char *outbox = environment_variable(environment, "PILOTFS_OUTBOX=") ?: "";
    struct bytes scratch = { outbox,
                             (size_t)(basename(outbox) - outbox) }; /* the worker's folder */
    char *threads = xasprintf("OMP_NUM_THREADS=%s", cpus ?: "");
    struct buf kept = { 0 };
    for (size_t at = 0; at < environment->len; at += strlen(environment->data + at) + 1) {
        const char *entry = environment->data + at;
        if (text_equal(entry, threads))
            continue;
        if (text_starts(entry, "PATH="))
            path_add_without_workers(&kept, entry, scratch);
        else
            buf_puts(&kept, entry);
        buf_add(&kept, "", 1);
    }
    free(threads);
    buf_free(environment);
    *environment = kept;
}

/* A credential tells the job and the site, and is believed over the variables. */
void source_find_parent(const struct service *service, struct client_scope scope,
                        struct source *source, struct buf *environment)
{
    const char *name = environment_variable(environment, "PILOTFS_JOB=");
    const char *index = name ? environment_variable(environment, "PILOTFS_INDEX=") : NULL;
    if (!index)
        return;
    struct job_info job = { .id = scope.job };
    struct attempt_id id;
    struct parent_info info;
    if ((scope.job || core_job_named(service->core, name, &job)) &&
        core_find_attempt(service->core, job.id, strtoll(index, NULL, 10), &id) &&
        core_parent(service->core, id, &info) &&
        (!scope.job || (info.site_id == scope.site && !info.has_shared_filesystem))) {
        source->parent = id;
        source->depth = info.depth + 1;
    }
    environment_drop_workers(environment);
}

/* ---- Confinement ---- */

static char *pattern_tidy(const char *pattern)
{
    while (text_starts(pattern, "./"))
        pattern += 2;
    size_t len = strlen(pattern);
    while (len && pattern[len - 1] == '/')
        len--;
    return xstrndup(pattern, len);
}

/* The length of the folders at its start in which nothing could stand for a dot or a slash. */
static size_t pattern_plain_length(const char *pattern)
{
    const char *at = pattern;
    while (*(at += strcspn(at, "{[\\")) && text_starts(at, "{index}"))
        at++;
    const char *slash = *at ? memrchr(pattern, '/', (size_t)(at - pattern)) : at;
    return slash ? (size_t)(slash - pattern) : 0;
}

/*
 * Whether `wide` matches all that `narrow` can. A wildcard of narrow is taken as a character, which
 * only a star of wide may stand for. A folder brings all that it holds.
 */
static bool pattern_covers(const char *wide_text, const char *narrow_text)
{
    char *wide = pattern_tidy(wide_text), *narrow = pattern_tidy(narrow_text);
    bool covers =
        !*wide || text_equal(wide, ".") || (text_equal(wide, narrow) && !strchr(wide, '{'));
    narrow[pattern_plain_length(narrow)] = '\0';
    if (!covers && *narrow && !(strpbrk(narrow, "*?{") && strpbrk(wide, "?[{\\")))
        covers = !fnmatch(wide, narrow, FNM_PATHNAME | FNM_PERIOD | FNM_LEADING_DIR);
    free(wide);
    free(narrow);
    return covers;
}

static bool patterns_cover(const struct strings *patterns, const char *narrow)
{
    VEC_FOREACH(wide, patterns)
        if (pattern_covers(*wide, narrow))
            return true;
    return false;
}

#define CONFINED "a task on a site with no shared file system "

static int pattern_refuse(const char *key, const char *pattern, struct error *error)
{
    return error_set(error, EINVAL,
                     "%s: " CONFINED "submits only jobs that stage what its own patterns match, "
                     "and they do not match %s",
                     key, pattern);
}

static bool cwd_is_unchanged(const struct parent_task *parent, const char *cwd)
{
    return !cwd || text_equal(cwd, ".") || text_equal(cwd, parent->cwd);
}

int parent_check_job(const struct parent_task *parent, const struct job_spec *spec,
                     bool has_own_list, struct error *error)
{
    const struct strings *sites = &spec->needs.sites;
    if (sites->count != 1 || !strings_has(sites, parent->confining_site))
        return error_set(error, EINVAL, "site: " CONFINED "submits only to its own site, %s",
                         parent->confining_site);
    if (!cwd_is_unchanged(parent, spec->cwd))
        return error_set(error, EINVAL, "cwd: " CONFINED "submits only jobs that keep its own cwd");
    if (spec->each_line && !has_own_list)
        return error_at(error, spec->each_line_at, EINVAL,
                        CONFINED "takes lists only from $PILOTFS_OUTBOX: leave the job file and "
                                 "%s there",
                        spec->each_line);
    VEC_FOREACH(pattern, &spec->stage_in)
        if (!patterns_cover(&parent->stage_in, *pattern) &&
            !patterns_cover(&parent->stage_out, *pattern))
            return pattern_refuse("stage_in", *pattern, error);
    VEC_FOREACH(pattern, &spec->stage_out)
        if (!patterns_cover(&parent->stage_out, *pattern))
            return pattern_refuse("stage_out", *pattern, error);
    VEC_FOREACH(pattern, &spec->creates) /* which is staged out too */
        if (!patterns_cover(&parent->stage_out, *pattern))
            return pattern_refuse("creates", *pattern, error);
    return 0;
}

static int dependency_refuse(const char *name, struct error *error)
{
    return error_set(error, EINVAL,
                     CONFINED "submits only jobs that depend on its own job or on what that has "
                              "submitted, and %s is neither",
                     name);
}

/* Its `why` would tell how any other job is doing. */
int parent_check_dependencies(const struct parent_task *parent, const struct job_spec *spec,
                              struct error *error)
{
    const struct core *core = parent->service->core;
    uint32_t own = run_job(parent->id.run), id, task;
    const struct strings *lists[] = { &spec->after, &spec->after_any, &spec->after_each };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        VEC_FOREACH(name, lists[i]) {
            struct job_info job;
            if (core_job_named(core, *name, &job) ? !core_job_descends(core, job.id, own)
                                                  : !strings_has(&parent->batch_names, *name))
                return dependency_refuse(*name, error);
        }
    }
    VEC_FOREACH(term, &spec->start.terms)
        if (core_find_slurm_id(core, term->slurm_id, &id, &task) &&
            !core_job_descends(core, id, own))
            return dependency_refuse("a job of its --dependency", error);
    return 0;
}
