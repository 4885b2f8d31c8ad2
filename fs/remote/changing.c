/* What a command changes, in its own name: it tells its directory and environment itself. */
#include "fs/remote/asking.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define REPEAT_PATIENCE_MS MINUTE_MS
#define REPEAT_PAUSE_MS 20
#define MOST_TOGETHER 128 /* fewer than the repeats that the scheduler remembers */

struct remote_change {
    struct call call;
    char *path, *name; /* these four hold what the call points to */
    struct buf changes, text;
    bool is_verb; /* which may act twice if it is given twice */
    remote_done_fn *done;
    void *context;
};

void environment_pack(char *const *variables, struct buf *out)
{
    for (char *const *entry = variables; entry && *entry; entry++)
        buf_add(out, *entry, strlen(*entry) + 1);
    /* An empty entry tells `env -i` from a writer whose environment is not known. */
    if (!out->len)
        buf_add(out, "", 1);
    writer_settings_add(0, out);
}

static void caller_of_self(const struct remote *remote, char *const *environment,
                           const char *program, struct caller *caller)
{
    *caller = (struct caller){
        .has_origin = true,
        .origin = { .program = xstrdup(program ?: "pilotfs"),
                    .cwd = remote_working_directory(remote) },
    };
    environment_pack(environment ?: environ, &caller->origin.environment);
    while (getrandom(&caller->number, sizeof caller->number, 0) < 0 && errno == EINTR)
        continue;
}

static int put_pieces(struct remote *remote, const struct call *whole, struct error *error)
{
    struct call call = *whole;
    int status;
    do {
        size_t left = whole->data.len - call.offset;
        call.data = (struct bytes){ whole->data.data + call.offset, MIN(left, PIECE_BYTES) };
        call.flags = whole->flags | (call.data.len < left ? CALL_HAS_MORE : 0);
        status = remote_call(remote, &call, NEVER_MS, error);
        call.offset += call.data.len;
        call.handle = remote->reply.handle;
    } while (status == 0 && !remote->reply.is_end);
    return status;
}

/* status is that of a first try, or NOT_TRIED. */
static int put_once(struct remote *remote, struct call *call, int status, struct error *error)
{
    int64_t patience_ms = remote->patience_ms;
    if (status == NOT_TRIED)
        status = put_pieces(remote, call, error);
    if (status != -ECONNRESET)
        return status;
    remote->patience_ms = MAX(patience_ms, REPEAT_PATIENCE_MS);
    call->flags |= CALL_IS_REPEAT;
    int64_t lost_ms = clock_read_ms(CLOCK_MONOTONIC);
    while ((status == -ECONNRESET || status == -EAGAIN) &&
           clock_read_ms(CLOCK_MONOTONIC) - lost_ms < remote->patience_ms) {
        poll(NULL, 0, REPEAT_PAUSE_MS);
        status = put_pieces(remote, call, error);
    }
    remote->patience_ms = patience_ms;
    if (status != -ENOTCONN && status != -ECONNRESET && status != -EAGAIN)
        return status;
    return error_set(error, ECONNRESET,
                     "lost the scheduler of %s before it had answered, so look in jobs/ before "
                     "you submit this again",
                     remote->root);
}

/* Gives the folder, to be freed, with *name pointing into it. */
static char *path_split(const char *path, const char **name)
{
    char *folder = xasprintf("/%s", path), *slash;
    while ((slash = strrchr(folder, '/')) > folder && !slash[1])
        *slash = '\0';
    *slash = '\0';
    *name = slash + 1;
    if (slash > folder)
        memmove(folder, folder + 1, slash - folder);
    return folder;
}

/* No command makes a folder, so the first job that is put in one does. */
static int put_making_folder(struct remote *remote, struct call *call, int status,
                             struct error *error)
{
    const char *folder = job_own_name(call->path);
    struct call first = *call,
                making = { .kind = CALL_MAKE_FOLDER, .path = "jobs", .name = folder };
    status = put_once(remote, &first, status, error);
    if (status != -ENOENT || !text_starts(call->path, "jobs/") || strchr(folder, '/'))
        return status;
    status = remote_call(remote, &making, NEVER_MS, error);
    return status < 0 && status != -EEXIST ? status : put_once(remote, call, NOT_TRIED, error);
}

int remote_remove(struct remote *remote, const char *path, struct error *error)
{
    struct call call = { .kind = CALL_REMOVE };
    char *folder = path_split(path, &call.name);
    call.path = folder;
    int status = remote_call(remote, &call, NEVER_MS, error);
    free(folder);
    return status;
}

static void change_pack(struct buf *packed, const char *mark, const char *key, const char *value)
{
    buf_puts(packed, mark);
    buf_add(packed, key, strlen(key) + 1);
    buf_add(packed, value, strlen(value) + 1);
}

/* The scheduler's sentence begins "jobs/NAME.job:LINE: ", with a name that the user never gave. */
static void error_drop_place(struct error *error, const char *suffix)
{
    struct error whole = *error;
    char *mark = xasprintf("%s:", suffix), *rest = strstr(whole.text, mark);
    if (rest && text_starts(whole.text, "jobs/")) {
        int line = (int)strtol(rest + strlen(mark), &rest, 10);
        error_at(error, line, EINVAL, "%s", rest + strspn(rest, ": "));
    }
    free(mark);
}

int remote_open_for_jobs(const char *path, struct remote **remote, char **folder,
                         struct error *error)
{
    *folder = NULL;
    int status = remote_open(path, remote, error);
    struct error unused;
    char *within = NULL;
    if (status == 0 || remote_open_at(path, remote, &within, &unused) < 0)
        return status;
    const char *name;
    char *parent = path_split(within, &name);
    bool is_folder = text_equal(parent, "jobs"), is_jobs = !*parent && text_equal(name, "jobs");
    if (is_folder)
        *folder = xasprintf("jobs/%s", name);
    free(parent);
    free(within);
    if (is_folder || is_jobs)
        return 0;
    remote_close(*remote);
    *remote = NULL;
    return status;
}

/* ---- One change ---- */

static struct remote_change *write_new(const struct remote *remote, const char *path,
                                       struct bytes text)
{
    struct remote_change *change = xcalloc(1, sizeof *change);
    struct call *call = &change->call;
    *call = (struct call){ .kind = CALL_PUT, .data = text };
    call->path = change->path = path_split(path, &call->name);
    change->is_verb = strcmp(call->name, "ctl") == 0;
    if (!change->is_verb)
        caller_of_self(remote, NULL, NULL, &call->caller);
    return change;
}

static struct remote_change *submission_new(const struct remote *remote,
                                            const struct remote_job *submission)
{
    static const struct pairs none;
    struct remote_change *change = xcalloc(1, sizeof *change);
    VEC_FOREACH(key, (submission->changes ?: &none))
        change_pack(&change->changes, "", key->name, key->value);
    change_pack(&change->changes, CHANGE_FILE_MARK, "", submission->name);
    VEC_FOREACH(sibling, (submission->siblings ?: &none))
        change_pack(&change->changes, CHANGE_FILE_MARK, sibling->name, sibling->value);
    change->path = xstrdup(submission->folder ?: "jobs");
    change->name = xstrdup(submission->name);
    change->call = (struct call){
        .kind = CALL_SUBMIT,
        .path = change->path,
        .name = change->name,
        .suffix = submission->suffix,
        .flags = submission->is_followed ? CALL_WATCHES : 0,
        .changes = buf_bytes(&change->changes),
        .data = submission->text,
    };
    caller_of_self(remote, submission->environment, submission->program, &change->call.caller);
    return change;
}

static void change_free(struct remote_change *change)
{
    origin_free(&change->call.caller.origin);
    buf_free(&change->changes);
    buf_free(&change->text);
    free(change->path);
    free(change->name);
    free(change);
}

/* status is that of a first try, or NOT_TRIED. */
static int change_make(struct remote *remote, struct remote_change *change, int status,
                       struct error *error)
{
    struct call *call = &change->call;
    if (change->is_verb)
        return status == NOT_TRIED ? put_pieces(remote, call, error) : status;
    if (call->kind == CALL_SUBMIT && !call->data.len)
        return error_set(error, EINVAL, "the file is empty, so it submits nothing");
    status = put_making_folder(remote, call, status, error);
    if (status < 0 && call->kind == CALL_SUBMIT)
        error_drop_place(error, call->suffix);
    return status;
}

int remote_write(struct remote *remote, const char *path, struct bytes text, struct error *error)
{
    struct remote_change *change = write_new(remote, path, text);
    int status = change_make(remote, change, NOT_TRIED, error);
    change_free(change);
    return status;
}

int remote_submit(struct remote *remote, const struct remote_job *submission, char **name,
                  struct error *error)
{
    struct remote_change *change = submission_new(remote, submission);
    int status = change_make(remote, change, NOT_TRIED, error);
    *name = status < 0 ? NULL : xstrdup(remote->reply.name ?: "");
    if (submission->slurm_id)
        *submission->slurm_id = remote->reply.slurm_id;
    change_free(change);
    return status;
}

/* ---- Many changes ---- */

void remote_finish_changes(struct remote *remote)
{
    struct flight flights[MOST_TOGETHER] = { 0 };
    size_t count = remote->changes.count;
    for (size_t i = 0; i < count; i++)
        flights[i].call = &remote->changes.items[i]->call;
    flights_make(remote, flights, count);
    struct error absence;
    int away = 0;
    for (size_t i = 0; i < count; i++) {
        struct remote_change *change = remote->changes.items[i];
        struct error error;
        int status = flight_land(remote, &flights[i], &error);
        if (away && status != 0) {
            status = away;
            error = absence;
        } else {
            status = change_make(remote, change, status, &error);
        }
        if (status == -ENOTCONN || status == -EINTR ||
            (status == -ECONNRESET && !change->is_verb)) {
            away = status;
            absence = error;
        }
        change->done(change->context, status, status ? NULL : remote->reply.name, &error);
        change_free(change);
    }
    remote->changes.count = remote->change_bytes = 0;
}

/* A text that is empty, or too long for one call, goes alone. */
static void change_add(struct remote *remote, struct remote_change *change, remote_done_fn *done,
                       void *context)
{
    struct bytes *text = &change->call.data;
    bool goes_alone = !text->len || text->len > PIECE_BYTES;
    if (goes_alone) {
        remote_finish_changes(remote);
    } else {
        buf_add(&change->text, text->data, text->len);
        *text = buf_bytes(&change->text);
    }
    change->done = done;
    change->context = context;
    *VEC_PUSH(&remote->changes) = change;
    remote->change_bytes += text->len;
    if (goes_alone || remote->changes.count == MOST_TOGETHER || remote->change_bytes >= PIECE_BYTES)
        remote_finish_changes(remote);
}

void remote_write_soon(struct remote *remote, const char *path, struct bytes text,
                       remote_done_fn *done, void *context)
{
    change_add(remote, write_new(remote, path, text), done, context);
}

void remote_submit_soon(struct remote *remote, const struct remote_job *submission,
                        remote_done_fn *done, void *context)
{
    change_add(remote, submission_new(remote, submission), done, context);
}

int remote_stop(struct remote *remote, bool cancel, struct error *error)
{
    struct call call = { .kind = CALL_STOP, .flags = cancel ? CALL_CANCELS : 0 };
    return remote_call(remote, &call, NEVER_MS, error);
}
