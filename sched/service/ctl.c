/* A write to a ctl file: its lines run one after another, and are committed before it returns. */
#include "sched/service/private.h"

#include <fnmatch.h>

/* After this many jobs the changes are committed, and the loop serves others. */
#define SLICE_JOBS 1024

/* ---- One verb on one job ---- */

static void job_verb_start(struct job_request *request)
{
    struct service *service = request->service;
    struct error error;
    int status = core_job_verb(service->core, service_now_ms(service), request->job, request->task,
                               request->verb, &error);
    request_end(request, status, &error);
    free(request);
}

static int job_remove_ended(struct service *service, uint32_t id, struct error *error)
{
    struct job_info job;
    int status = job_find(service, id, &job, error);
    if (status)
        return status;
    if (!state_is_ended(job.state))
        return error_set(error, EBUSY, "it is %s: only ended jobs are removed",
                         state_name(job.state));
    return job_remove(service, &job, error);
}

static void verb_run_on_job(struct service *service, uint32_t job, uint32_t task,
                            const struct verb *verb, service_done_fn *done, void *context)
{
    if (verb->kind == VERB_SET) {
        change_key(service, job, task, verb->key, verb->value, done, context);
        return;
    }
    if (verb->kind == VERB_UPDATE) {
        lists_update(service, job, verb->may_drop, done, context);
        return;
    }
    if (verb->kind == VERB_REMOVE) {
        struct error error;
        done(context, job_remove_ended(service, job, &error), &error);
        return;
    }
    request_add_copy((struct job_request){ service, job, job_verb_start, done, context,
                                           .verb = verb, .task = task });
}

/* ---- One verb on the jobs that globs match ---- */

/*
 * A glob that matches nothing refuses the whole line before anything is done. A job that the verb
 * does not suit is passed over, unless it was named outright or the verb suits none.
 */
struct glob_match {
    struct glob_verb *glob_verb;
    uint32_t job;
    bool is_named;
};

struct glob_verb {
    struct service *service;
    const struct verb *verb;
    struct strings globs; /* the verb's, with the folder that they were written in */
    service_done_fn *done;
    void *context;

    VEC(struct glob_match) jobs; /* those named outright come first */
    size_t named_count, next, awaited;
    bool has_succeeded, must_fail;
    int status; /* of the refusal to tell, if one is told */
    struct error error;
};

static bool globs_has_named(const struct glob_verb *glob_verb, uint32_t job)
{
    for (size_t i = 0; i < glob_verb->named_count; i++)
        if (glob_verb->jobs.items[i].job == job)
            return true;
    return false;
}

/* A job's own name always means that job, even if it holds a bracket or a star. */
static void globs_add_named(struct glob_verb *glob_verb, struct strings *patterns)
{
    VEC_FOREACH(glob, &glob_verb->globs) {
        struct job_info job;
        if (!core_job_named(glob_verb->service->core, *glob, &job)) {
            strings_add(patterns, *glob);
        } else if (!globs_has_named(glob_verb, job.id)) {
            *VEC_PUSH(&glob_verb->jobs) =
                (struct glob_match){ glob_verb, job.id, .is_named = true };
            glob_verb->named_count++;
        }
    }
}

/* As with `rm -r`, a glob that matches a folder means all of its jobs. */
static int globs_add_matching(struct glob_verb *glob_verb, const struct strings *patterns)
{
    bool *has_matched = xcalloc(patterns->count, sizeof *has_matched);
    struct job_info job = { 0 };
    while (core_job_after(glob_verb->service->core, job.id, &job)) {
        bool matches = false;
        for (size_t i = 0; i < patterns->count; i++)
            if (fnmatch(patterns->items[i], job.name, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
                matches = has_matched[i] = true;
        if (matches && !globs_has_named(glob_verb, job.id))
            *VEC_PUSH(&glob_verb->jobs) =
                (struct glob_match){ glob_verb, job.id, .is_named = false };
    }
    int status = 0;
    for (size_t i = 0; i < patterns->count && !status; i++)
        if (!has_matched[i])
            status = error_set(&glob_verb->error, ENOENT, "no job matches %s", patterns->items[i]);
    free(has_matched);
    return status;
}

static void globs_end(struct glob_verb *glob_verb)
{
    bool has_failed = glob_verb->must_fail || !glob_verb->has_succeeded;
    glob_verb->done(glob_verb->context, has_failed ? glob_verb->status : 0, &glob_verb->error);
    free(glob_verb->jobs.items);
    strings_free(&glob_verb->globs);
    free(glob_verb);
}

static void globs_slice(void *context, int status, const struct error *error);

static void globs_release(struct glob_verb *glob_verb)
{
    if (--glob_verb->awaited)
        return;
    if (glob_verb->next == glob_verb->jobs.count)
        globs_end(glob_verb);
    else
        service_flush(glob_verb->service, false, globs_slice, glob_verb);
}

/* These errnos say that the verb does not suit the job; any other, that it could not be saved. */
static bool verb_is_unsuited(int status)
{
    return status == -EINVAL || status == -EBUSY || status == -ENOENT || status == -ESRCH;
}

static void match_done(void *context, int status, const struct error *error)
{
    const struct glob_match *match = context;
    struct glob_verb *glob_verb = match->glob_verb;
    bool is_fatal = match->is_named || !verb_is_unsuited(status);
    if (!status) {
        glob_verb->has_succeeded = true;
    } else if (!glob_verb->status || (is_fatal && !glob_verb->must_fail)) {
        struct job_info job;
        bool exists = core_job(glob_verb->service->core, match->job, &job);
        glob_verb->status = error_set(&glob_verb->error, -status, "%s%s%s", exists ? job.name : "",
                                      exists ? ": " : "", error->text);
        glob_verb->must_fail = is_fatal;
    }
    globs_release(glob_verb);
}

/* A failing disk commits nothing, so the rest is done at once: it may be what makes room. */
static void globs_slice(void *context, int status, const struct error *error)
{
    struct glob_verb *glob_verb = context;
    size_t end =
        status ? glob_verb->jobs.count : MIN(glob_verb->next + SLICE_JOBS, glob_verb->jobs.count);
    glob_verb->awaited = 1 + end - glob_verb->next;
    while (glob_verb->next < end) {
        struct glob_match *match = &glob_verb->jobs.items[glob_verb->next++];
        verb_run_on_job(glob_verb->service, match->job, ALL_TASKS, glob_verb->verb, match_done,
                        match);
    }
    globs_release(glob_verb);
}

static void verb_run_on_globs(struct service *service, const char *folder, const struct verb *verb,
                              service_done_fn *done, void *context)
{
    struct glob_verb *glob_verb = xmalloc(sizeof *glob_verb);
    *glob_verb =
        (struct glob_verb){ .service = service, .verb = verb, .done = done, .context = context };
    VEC_FOREACH(glob, &verb->globs)
        *VEC_PUSH(&glob_verb->globs) = xasprintf("%s%s%s", folder, *folder ? "/" : "", *glob);
    struct strings patterns = { 0 };
    globs_add_named(glob_verb, &patterns);
    if (patterns.count)
        glob_verb->status = globs_add_matching(glob_verb, &patterns);
    strings_free(&patterns);
    if (glob_verb->status)
        globs_end(glob_verb);
    else
        globs_slice(glob_verb, 0, NULL);
}

/* ---- The lines of one write ---- */

/* The verb must last until done. */
static void verb_run(struct service *service, struct object object, const struct verb *verb,
                     service_done_fn *done, void *context)
{
    int64_t now_ms = service_now_ms(service);
    struct error error;
    struct folder_info folder = { .name = "" };
    int status = 0;
    switch (object.kind) {
    case OBJECT_ROOT:
    case OBJECT_FOLDER:
        if (object.kind == OBJECT_FOLDER && !core_folder(service->core, object.id, &folder)) {
            status = error_set(&error, ENOENT, "the folder has been removed");
            break;
        }
        if (!verb->globs.count) {
            status = core_redo_stale(service->core, now_ms, folder.id, &error);
            break;
        }
        verb_run_on_globs(service, folder.name, verb, done, context);
        return;
    case OBJECT_JOB:
        verb_run_on_job(service, object.id, ALL_TASKS, verb, done, context);
        return;
    case OBJECT_TASK:
        verb_run_on_job(service, object.id, object.task, verb, done, context);
        return;
    case OBJECT_WORKER:
        status = core_worker_verb(service->core, now_ms, object.id, verb, &error);
        break;
    case OBJECT_BLOCK:
        status = core_block_verb(service->core, now_ms, object.id, verb, &error);
        break;
    case OBJECT_SITE:
        status = core_site_verb(service->core, now_ms, object.id, verb, &error);
        break;
    }
    service_wake(service);
    done(context, status, &error);
}

struct ctl_write {
    struct service *service;
    struct object object;
    struct buf text;
    service_done_fn *done;
    void *context;

    size_t offset;
    int line;
    bool is_running, is_looping;
    struct verb verb;
    int status;
    struct error error;
};

static char *ctl_path(const struct service *service, struct object object)
{
    struct buf path = { 0 };
    struct job_info job;
    struct task_info task;
    struct site_info site;
    struct folder_info folder;
    switch (object.kind) {
    case OBJECT_ROOT:
        break;
    case OBJECT_FOLDER:
        if (core_folder(service->core, object.id, &folder))
            buf_printf(&path, "jobs/%s/", folder.name);
        break;
    case OBJECT_JOB:
    case OBJECT_TASK:
        if (!core_job(service->core, object.id, &job))
            break;
        buf_printf(&path, "jobs/%s/", job.name);
        if (object.kind == OBJECT_TASK && core_task(service->core, job.run, object.task, &task))
            buf_printf(&path, "tasks/%" PRId64 "/", task.index);
        break;
    case OBJECT_WORKER:
    case OBJECT_BLOCK:
        buf_printf(&path, "%ss/%" PRIu32 "/", object_kind_name(object.kind), object.id);
        break;
    case OBJECT_SITE:
        if (core_site(service->core, service_now_ms(service), object.id, &site))
            buf_printf(&path, "sites/%s/", site.name);
        break;
    }
    buf_puts(&path, "ctl");
    return buf_take(&path);
}

static void ctl_flushed(void *context, int status, const struct error *error)
{
    struct ctl_write *ctl = context;
    struct service *service = ctl->service;
    if (status && !ctl->status)
        ctl->status = error_set(&ctl->error, -status,
                                "it has taken effect, but cannot be saved yet: %s", error->text);
    if (ctl->status) {
        char *path = ctl_path(service, ctl->object);
        ctl->error.line = ctl->line;
        service_refuse(service, path, &ctl->error);
        free(path);
    }
    service->requests_open--;
    service_wake(service);
    ctl->done(ctl->context, ctl->status, &ctl->error);
    buf_free(&ctl->text);
    free(ctl);
}

/* Gives the next line that is not blank. */
static bool ctl_next_line(struct ctl_write *ctl, struct bytes *line)
{
    while (ctl->offset < ctl->text.len) {
        const char *start = ctl->text.data + ctl->offset;
        const char *newline = memchr(start, '\n', ctl->text.len - ctl->offset);
        *line = (struct bytes){ start,
                                newline ? (size_t)(newline - start) : ctl->text.len - ctl->offset };
        ctl->offset += line->len + 1;
        ctl->line++;
        if (strspn(start, " \t\r") < line->len)
            return true;
    }
    return false;
}

static void ctl_go_on(struct ctl_write *ctl);

static void ctl_verb_done(void *context, int status, const struct error *error)
{
    struct ctl_write *ctl = context;
    verb_free(&ctl->verb);
    ctl->is_running = false;
    ctl->status = status;
    if (status)
        ctl->error = *error;
    if (!ctl->is_looping)
        ctl_go_on(ctl);
}

/* Most verbs end at once. Looping over those keeps the stack flat however many lines there are. */
static void ctl_go_on(struct ctl_write *ctl)
{
    struct service *service = ctl->service;
    struct bytes line;
    while (!ctl->status && ctl_next_line(ctl, &line)) {
        ctl->status = service->state == SERVICE_RUNNING
                          ? verb_parse(ctl->object.kind, line, &ctl->verb, &ctl->error)
                          : service_check_intake(service, &ctl->error);
        if (ctl->status)
            break;
        ctl->is_running = ctl->is_looping = true;
        verb_run(service, ctl->object, &ctl->verb, ctl_verb_done, ctl);
        ctl->is_looping = false;
        if (ctl->is_running)
            return;
    }
    recalls_flush(service, ctl_flushed, ctl);
}

void service_ctl(struct service *service, struct object object, struct bytes text,
                 service_done_fn *done, void *context)
{
    struct ctl_write *ctl = xmalloc(sizeof *ctl);
    *ctl = (struct ctl_write){
        .service = service, .object = object, .done = done, .context = context
    };
    buf_add(&ctl->text, text.data, text.len);
    service->requests_open++;
    ctl_go_on(ctl);
}
