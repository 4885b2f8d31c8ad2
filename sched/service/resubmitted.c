/*
 * The jobs that `pilotfs submit` made from files of one name: s1-2, s1-3 and so on. A dependency
 * of a job that it submits means the newest of them, and is bound to that one for good.
 */
#include "sched/service/private.h"

struct resubmission {
    uint32_t job;
    struct resubmitted_file *group;
    LIST_ENTRY(resubmission) others;
    UT_hash_handle hh;
};

struct resubmitted_file {
    char *name;
    LIST_HEAD(, resubmission) jobs; /* newest first, and never empty */
    UT_hash_handle hh;
};

static struct resubmission *resubmission_of(const struct service *service, uint32_t job)
{
    struct resubmission *resubmission;
    HASH_FIND(hh, service->resubmissions, &job, sizeof job, resubmission);
    return resubmission;
}

static struct resubmitted_file *group_named(const struct service *service, const char *name)
{
    struct resubmitted_file *group;
    HASH_FIND_STR(service->resubmitted_files, name, group);
    return group;
}

void resubmissions_forget_job(struct service *service, uint32_t job)
{
    struct resubmission *resubmission = resubmission_of(service, job);
    if (!resubmission)
        return;
    struct resubmitted_file *group = resubmission->group;
    HASH_DEL(service->resubmissions, resubmission);
    LIST_REMOVE(resubmission, others);
    free(resubmission);
    if (!LIST_EMPTY(&group->jobs))
        return;
    HASH_DEL(service->resubmitted_files, group);
    free(group->name);
    free(group);
}

void resubmissions_note(struct service *service, const struct source *source)
{
    resubmissions_forget_job(service, run_job(source->run));
    if (!source->submitted_as)
        return;
    struct resubmitted_file *group = group_named(service, source->submitted_as);
    if (!group) {
        group = xcalloc(1, sizeof *group);
        group->name = xstrdup(source->submitted_as);
        HASH_ADD_KEYPTR(hh, service->resubmitted_files, group->name, strlen(group->name), group);
    }
    struct resubmission *resubmission = xmalloc(sizeof *resubmission);
    *resubmission = (struct resubmission){ .job = run_job(source->run), .group = group };
    LIST_INSERT_HEAD(&group->jobs, resubmission, others);
    HASH_ADD(hh, service->resubmissions, job, sizeof resubmission->job, resubmission);
}

void resubmissions_free(struct service *service)
{
    while (service->resubmissions)
        resubmissions_forget_job(service, service->resubmissions->job);
}

/* A job with that very name counts too, unless it was made from a file of another name. */
static const char *newest_job_from(const struct service *service, const char *name)
{
    const struct resubmitted_file *group = group_named(service, name);
    struct job_info newest, named;
    if (!group || !core_job(service->core, LIST_FIRST(&group->jobs)->job, &newest))
        return name;
    if (core_job_named(service->core, name, &named) && !resubmission_of(service, named.id) &&
        named.submitted_ms > newest.submitted_ms)
        return name;
    return newest.name;
}

/* They are whole names, and are written so that they mean the same from any folder. */
int dependencies_store(const char *key, const struct strings *names, struct pairs *changes,
                       struct error *error)
{
    struct buf list = { 0 };
    int status = 0;
    VEC_FOREACH(name, names) {
        char quote = strchr(*name, '"') ? '\'' : '"';
        if (strchr(*name, quote))
            status = error_set(error, EINVAL, "%s: a list cannot hold the name %s", key, *name);
        buf_printf(&list, "%s%c%s%s%c", list.len ? ", " : "", quote,
                   job_folder_length(*name) ? "" : "../", *name, quote);
    }
    pairs_set(changes, key, buf_text(&list));
    buf_free(&list);
    return status;
}

static int names_bind(const struct service *service, const struct pairs *siblings, const char *key,
                      struct strings *names, struct pairs *changes, struct error *error)
{
    bool has_changed = false;
    VEC_FOREACH(name, names) {
        const char *bound = pairs_get(siblings, *name) ?: newest_job_from(service, *name);
        if (text_equal(bound, *name))
            continue;
        string_replace(name, bound);
        has_changed = true;
    }
    return has_changed ? dependencies_store(key, names, changes, error) : 0;
}

int dependencies_bind(const struct service *service, const struct pairs *siblings,
                      struct job_spec *spec, struct pairs *changes, struct error *error)
{
    int status = names_bind(service, siblings, "after", &spec->after, changes, error);
    if (!status)
        status = names_bind(service, siblings, "after_any", &spec->after_any, changes, error);
    if (!status)
        status = names_bind(service, siblings, "after_each", &spec->after_each, changes, error);
    return status;
}
