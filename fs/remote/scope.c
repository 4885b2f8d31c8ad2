/*
 * What a client may do that acts for a job's tasks on a site with no shared file system, and not
 * for the user. It sees that job and what descends from it, and changes no key of any. The service
 * confines the jobs that it submits.
 */
#include "fs/remote/serving.h"
#include "pilotfs/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define JOBS "jobs"

static const struct core *core_of(const struct served_call *served)
{
    return service_core(served->client->server->service);
}

/* Of the entry of the folder at served->path, which is jobs/ or within it. */
static uint32_t job_of_entry(const struct served_call *served, const char *name)
{
    char *path = xasprintf("%s/%s", served->path.data, name);
    uint32_t job = job_at(served, path + strlen(JOBS "/"));
    free(path);
    return job;
}

static bool is_own_folder(const struct served_call *served, const char *name)
{
    struct job_info own;
    return core_job(core_of(served), served->client->scope.job, &own) && *name &&
           job_folder_length(own.name) == strlen(name) && text_starts(own.name, name);
}

/* The writer's variables never go to such a site. */
bool scope_shows(const struct served_call *served, const char *name)
{
    if (!served->path.len)
        return text_equal(name, JOBS);
    if (text_equal(served->path.data, JOBS) && is_own_folder(served, name))
        return true;
    return !text_equal(name, "env") &&
           core_job_descends(core_of(served), job_of_entry(served, name),
                             served->client->scope.job);
}

static bool scope_refuse(struct served_call *served)
{
    return call_refuse(served, EACCES,
                       "a task on a site with no shared file system may only submit jobs, read "
                       "those and its own, and stop or restart them");
}

static bool verb_is_allowed(enum verb_kind kind, bool is_of_own_job)
{
    if (kind == VERB_CANCEL || kind == VERB_SIGNAL || kind == VERB_REQUEUE)
        return true;
    return !is_of_own_job && (kind == VERB_HOLD || kind == VERB_RELEASE || kind == VERB_RETRY);
}

static bool verbs_are_allowed(struct bytes text, bool is_of_own_job)
{
    bool are_allowed = true;
    for (size_t at = 0, len; at < text.len && are_allowed; at += len + 1) {
        const char *end = memchr(text.data + at, '\n', text.len - at);
        len = end ? (size_t)(end - text.data) - at : text.len - at;
        struct verb verb;
        struct error unused;
        if (len && verb_parse(OBJECT_JOB, (struct bytes){ text.data + at, len }, &verb, &unused))
            return false;
        if (len) {
            are_allowed = verb_is_allowed(verb.kind, is_of_own_job);
            verb_free(&verb);
        }
    }
    return are_allowed;
}

/* For the calls that name an entry of the folder at served->path. */
static bool change_is_allowed(const struct served_call *served)
{
    const struct call *call = &served->call;
    const char *folder = buf_text(&served->path);
    uint32_t own = served->client->scope.job;
    bool holds_jobs = text_equal(folder, JOBS) || (text_starts(folder, JOBS "/") &&
                                                   is_own_folder(served, job_own_name(folder)));
    if (call->kind == CALL_SUBMIT)
        return holds_jobs;
    uint32_t job = *folder ? job_of_entry(served, call->name) : 0;
    if (call->kind == CALL_REMOVE)
        return holds_jobs && job && job != own;
    return !holds_jobs && job && text_equal(call->name, "ctl") && !call->handle &&
           !(call->flags & CALL_HAS_MORE) && verbs_are_allowed(call->data, job == own);
}

bool scope_admit(struct served_call *served)
{
    switch (served->call.kind) {
    case CALL_LOOKUP:
    case CALL_GET_ATTRIBUTES:
    case CALL_READ_LINK:
    case CALL_LIST:
    case CALL_READ:
    case CALL_RELEASE:
    case CALL_GET:
    case CALL_ASK: /* it keeps to the scope itself */
        return true;
    case CALL_SUBMIT:
    case CALL_REMOVE:
    case CALL_PUT:
        return call_walk_to_folder(served) && (change_is_allowed(served) || scope_refuse(served));
    default:
        return scope_refuse(served);
    }
}
