/*
 * One verb on the jobs that globs match. A glob that matches nothing refuses the whole line before
 * anything is done. A job that the verb does not suit is passed over, unless it was named outright
 * or the verb suits none.
 */
#include "sched/service/private.h"

#include <fnmatch.h>

/* After this many jobs the changes are committed, and the loop serves others. */
#define SLICE_JOBS 1024

struct swept {
    struct sweep *sweep;
    uint32_t job;
    bool is_named;
};

struct sweep {
    struct service *service;
    const struct verb *verb;
    service_done_fn *done;
    void *context;

    VEC(struct swept) jobs; /* those named outright come first */
    size_t named_count, next, awaited;
    bool has_succeeded, must_fail;
    int status; /* of the refusal to tell, if one is told */
    struct error error;
};

/* ---- Matching ---- */

static bool sweep_has_named(const struct sweep *sweep, uint32_t job)
{
    for (size_t i = 0; i < sweep->named_count; i++)
        if (sweep->jobs.items[i].job == job)
            return true;
    return false;
}

/* A job's own name always means that job, even if it holds a bracket or a star. */
static void sweep_add_named(struct sweep *sweep, struct strings *patterns)
{
    VEC_FOREACH(glob, &sweep->verb->globs) {
        struct job_info job;
        if (!core_job_named(sweep->service->core, *glob, &job)) {
            strings_add(patterns, *glob);
        } else if (!sweep_has_named(sweep, job.id)) {
            *VEC_PUSH(&sweep->jobs) = (struct swept){ sweep, job.id, .is_named = true };
            sweep->named_count++;
        }
    }
}

static int sweep_add_matching(struct sweep *sweep, const struct strings *patterns)
{
    bool *has_matched = xcalloc(patterns->count, sizeof *has_matched);
    struct job_info job = { 0 };
    while (core_job_after(sweep->service->core, job.id, &job)) {
        bool matches = false;
        for (size_t i = 0; i < patterns->count; i++)
            if (fnmatch(patterns->items[i], job.name, 0) == 0)
                matches = has_matched[i] = true;
        if (matches && !sweep_has_named(sweep, job.id))
            *VEC_PUSH(&sweep->jobs) = (struct swept){ sweep, job.id, .is_named = false };
    }
    int status = 0;
    for (size_t i = 0; i < patterns->count && !status; i++)
        if (!has_matched[i])
            status = error_set(&sweep->error, ENOENT, "no job matches %s", patterns->items[i]);
    free(has_matched);
    return status;
}

/* ---- Applying ---- */

static void sweep_end(struct sweep *sweep)
{
    bool has_failed = sweep->must_fail || !sweep->has_succeeded;
    sweep->done(sweep->context, has_failed ? sweep->status : 0, &sweep->error);
    free(sweep->jobs.items);
    free(sweep);
}

static void sweep_slice(void *context, int status, const struct error *error);

static void sweep_release(struct sweep *sweep)
{
    if (--sweep->awaited)
        return;
    if (sweep->next == sweep->jobs.count)
        sweep_end(sweep);
    else
        service_flush(sweep->service, false, sweep_slice, sweep);
}

/* These errnos say that the verb does not suit the job; any other, that it could not be saved. */
static bool verb_is_unsuited(int status)
{
    return status == -EINVAL || status == -EBUSY || status == -ENOENT || status == -ESRCH;
}

static void swept_done(void *context, int status, const struct error *error)
{
    const struct swept *swept = context;
    struct sweep *sweep = swept->sweep;
    bool is_grave = swept->is_named || !verb_is_unsuited(status);
    if (!status) {
        sweep->has_succeeded = true;
    } else if (!sweep->status || (is_grave && !sweep->must_fail)) {
        struct job_info job;
        bool exists = core_job(sweep->service->core, swept->job, &job);
        sweep->status = error_set(&sweep->error, -status, "%s%s%s", exists ? job.name : "",
                                  exists ? ": " : "", error->text);
        sweep->must_fail = is_grave;
    }
    sweep_release(sweep);
}

/* A failing disk commits nothing, so the rest is done at once: it may be what makes room. */
static void sweep_slice(void *context, int status, const struct error *error)
{
    struct sweep *sweep = context;
    size_t end = status ? sweep->jobs.count : MIN(sweep->next + SLICE_JOBS, sweep->jobs.count);
    sweep->awaited = 1 + end - sweep->next;
    while (sweep->next < end) {
        struct swept *swept = &sweep->jobs.items[sweep->next++];
        struct object job = { .kind = OBJECT_JOB, .id = swept->job };
        verb_run(sweep->service, job, sweep->verb, swept_done, swept);
    }
    sweep_release(sweep);
}

void verb_run_on_globs(struct service *service, const struct verb *verb, service_done_fn *done,
                       void *context)
{
    struct sweep *sweep = xmalloc(sizeof *sweep);
    *sweep = (struct sweep){ .service = service, .verb = verb, .done = done, .context = context };
    struct strings patterns = { 0 };
    sweep_add_named(sweep, &patterns);
    if (patterns.count)
        sweep->status = sweep_add_matching(sweep, &patterns);
    strings_free(&patterns);
    if (sweep->status)
        sweep_end(sweep);
    else
        sweep_slice(sweep, 0, NULL);
}
