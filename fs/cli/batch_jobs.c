/* The jobs in the queue of `pilotfs batch`, as its client sees them. */
#include "fs/cli/batch.h"

#include <stdlib.h>

int job_read(struct batching *batch, const char *name, const char *end, struct buf *out)
{
    char *path = xasprintf("jobs/%s%s", name, end);
    int status = remote_read(batch->remote, path, 0, out, &batch->error);
    free(path);
    return status;
}

static void on_written(void *context, int status, const char *name, const struct error *error)
{
    struct batching *batch = context;
    if (status == 0 || batch->refusal)
        return;
    batch->refusal = status;
    batch->refusal_error = *error;
}

void job_write(struct batching *batch, const char *name, const char *end, struct bytes text)
{
    char *path = xasprintf("jobs/%s%s", name, end);
    remote_write_soon(batch->remote, path, text, on_written, batch);
    free(path);
}

int writes_finish(struct batching *batch)
{
    remote_finish_changes(batch->remote);
    int status = batch->refusal;
    if (status)
        batch->error = batch->refusal_error;
    batch->refusal = 0;
    return status;
}

json_t *job_status(struct batching *batch, const char *name)
{
    struct buf text = { 0 };
    if (name)
        job_read(batch, name, "/status.json", &text);
    else
        remote_read(batch->remote, "status.json", 0, &text, &batch->error);
    json_t *status = json_loads(buf_text(&text), JSON_DECODE_INT_AS_REAL, NULL);
    buf_free(&text);
    return status;
}

const char *status_text(const json_t *status, const char *key)
{
    return json_string_value(json_object_get(status, key));
}

bool status_counts(const json_t *status, const char *key)
{
    return json_number_value(json_object_get(status, key)) > 0;
}

char *job_fact(struct batching *batch, const char *name, const char *key)
{
    json_t *status = job_status(batch, name);
    char *value = xstrdup(status_text(status, key));
    json_decref(status);
    return value;
}

void job_retry(struct batching *batch, const char *name)
{
    json_t *status = job_status(batch, name);
    if (status_counts(status, "tasks_failed") || status_counts(status, "tasks_cancelled"))
        job_write(batch, name, "/ctl", bytes_of("retry\n"));
    json_decref(status);
}

struct job_names {
    struct strings jobs, folders;
    const char *prefix;
};

static void name_add(void *context, const char *name, enum entry_type type)
{
    struct job_names *names = context;
    *VEC_PUSH(type == ENTRY_FOLDER ? &names->folders : &names->jobs) =
        xasprintf("%s%s", names->prefix, name);
}

static int jobs_list(struct batching *batch, enum state state, struct job_names *names)
{
    int status = 0;
    for (size_t i = 0; i <= names->folders.count && status == 0; i++) {
        char *prefix = i ? xasprintf("%s/", names->folders.items[i - 1]) : xstrdup("");
        char *path = xasprintf("by-state/%s/%s", state_name(state), prefix);
        names->prefix = prefix;
        status = remote_list(batch->remote, path, name_add, names, &batch->error);
        free(path);
        free(prefix);
    }
    strings_free(&names->folders);
    return status;
}

/* The job of our files that it is, or that submitted it, directly or not; or NULL. Free it. */
static char *job_origin(struct batching *batch, const char *name)
{
    char *origin = xstrdup(name);
    while (origin && !file_named(batch, origin)) {
        char *parent = job_fact(batch, origin, "parent");
        free(origin);
        origin = parent;
    }
    return origin;
}

int own_jobs_find(struct batching *batch, bool with_done, struct pairs *jobs)
{
    struct job_names names = { 0 };
    int status = 0;
    for (enum state state = STATE_COUNT; state-- > 0 && status == 0;)
        if (state != STATE_DONE || with_done)
            status = jobs_list(batch, state, &names);
    VEC_FOREACH(name, &names.jobs) {
        char *origin = job_origin(batch, *name);
        if (origin)
            *VEC_PUSH(jobs) = (struct pair){ xstrdup(*name), origin };
    }
    strings_free(&names.jobs);
    return status;
}
