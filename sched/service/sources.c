/* From a stored source to a spec, a submission and a directory: alike for new and restored jobs. */
#include "sched/base/fence.h"
#include "sched/service/private.h"

void pairs_set_all(struct pairs *list, const struct pairs *more)
{
    if (more)
        VEC_FOREACH(pair, more)
            pairs_set(list, pair->name, pair->value);
}

int source_parse(const struct source *source, const struct pairs *task_changes,
                 struct job_spec *spec, struct error *error)
{
    struct pairs changes = { 0 };
    pairs_set_all(&changes, &source->changes);
    pairs_set_all(&changes, task_changes);
    int status = job_spec_parse(source->suffix, source->text, &changes, spec, error);
    pairs_free(&changes);
    if (!status && source->item_count)
        job_spec_set_item_count(spec, source->item_count);
    return status;
}

int source_parse_stored(struct journal *journal, const struct source *source, uint32_t task,
                        struct job_spec *spec, struct error *error)
{
    struct pairs own = { 0 };
    int status = task == ALL_TASKS ? 0 : journal_changes(journal, source->run, task, &own);
    if (status)
        *error = *journal_error(journal);
    else
        status = source_parse(source, &own, spec, error);
    pairs_free(&own);
    return status;
}

void source_submit(struct service *service, const struct source *source,
                   const struct job_spec *spec)
{
    struct submission submission = {
        .run = source->run,
        .previous = source->previous,
        .name = source->name,
        .suffix = source->suffix,
        .file = source->file,
        .submitted_ms = source->submitted_ms,
        .writer = source->writer,
        .spec = source->problem ? NULL : spec,
        .problem = source->problem,
        .is_whole = source->is_whole,
    };
    core_job_put(service->core, service_now_ms(service), &submission);
}

char *service_path(const struct service *service, const char *writer_cwd, const char *path)
{
    if (*path == '/')
        return xstrdup(path);
    if (!writer_cwd)
        writer_cwd = service->home;
    char *joined = xasprintf("%s/%s", strcmp(writer_cwd, "/") != 0 ? writer_cwd : "", path);
    if (!path_is_fenced(writer_cwd, service->mount_path))
        return joined;
    /* From inside the mount, a path either leads out of it or starts at the stand-in. */
    char *outside = path_is_fenced(joined, service->mount_path)
                        ? xasprintf("%s/%s", service->home, path)
                        : path_tidy(joined);
    free(joined);
    return outside;
}

char *service_job_directory(const struct service *service, const char *writer_cwd,
                            const char *spec_cwd)
{
    char *directory = spec_cwd ? service_path(service, writer_cwd, spec_cwd) : xstrdup(writer_cwd);
    if (!directory || path_is_fenced(directory, service->mount_path))
        string_replace(&directory, service->home);
    return directory;
}
