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

/* The id of the job whose folder or file has that name, or 0. */
static uint32_t job_of_entry(const struct served_call *served, const char *name, size_t len)
{
    const struct core *core = service_core(served->client->server->service);
    struct job_info job;
    enum suffix suffix;
    struct error unused;
    char *entry = xstrndup(name, len);
    bool is_found = core_job_named(core, entry, &job);
    int stem_length = is_found ? 0 : job_file_name_parse(entry, &suffix, &unused);
    if (stem_length > 0) {
        entry[stem_length] = '\0';
        is_found = core_job_named(core, entry, &job) && job.suffix == suffix;
    }
    free(entry);
    return is_found ? job.id : 0;
}

bool scope_shows(const struct served_call *served, const char *name)
{
    const char *folder = buf_text(&served->path);
    if (!*folder)
        return text_equal(name, JOBS);
    if (!text_equal(folder, JOBS))
        return !text_equal(name, "env"); /* the writer's variables never go to such a site */
    return core_job_descends(service_core(served->client->server->service),
                             job_of_entry(served, name, strlen(name)), served->client->scope.job);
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
    if (call->kind == CALL_SUBMIT)
        return text_equal(folder, JOBS);
    if (call->kind == CALL_REMOVE)
        return text_equal(folder, JOBS) &&
               job_of_entry(served, call->name, strlen(call->name)) != own;
    if (!text_starts(folder, JOBS "/") || !text_equal(call->name, "ctl") || call->handle ||
        call->flags & CALL_HAS_MORE)
        return false;
    const char *name = folder + strlen(JOBS "/");
    return verbs_are_allowed(call->data, job_of_entry(served, name, strcspn(name, "/")) == own);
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
