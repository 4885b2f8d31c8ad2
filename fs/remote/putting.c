/*
 * The calls that write a whole file. A job or a site is written as a draft and then renamed, so
 * that it takes effect in one commit or not at all. Its caller's number is stored with a job, by
 * which a call whose reply was lost finds what it had made, even after a restart.
 */
#include "fs/remote/serving.h"
#include "pilotfs/spec.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FILE_MODE (S_IRUSR | S_IWUSR)

static struct server *server_of(const struct served_call *served)
{
    return served->client->server;
}

/* ---- A call that is repeated ---- */

static void reply_with_job(struct served_call *served, const struct job_info *job)
{
    string_replace(&served->name, job->name);
    served->reply.slurm_id = job->slurm_id;
}

static bool first_is_under_way(const struct served_call *served)
{
    const struct client *client;
    const struct served_call *other;
    LIST_FOREACH(client, &server_of(served)->clients, in_server)
        LIST_FOREACH(other, &client->calls, in_client)
            if (other != served && other->call.caller.number == served->call.caller.number)
                return true;
    return false;
}

/* A repeat may also overtake the first, on a connection that its client has given up. */
static bool put_is_needed(struct served_call *served)
{
    struct server *server = server_of(served);
    uint64_t number = served->call.caller.number;
    if (!number)
        return true;
    if (!(served->call.flags & CALL_IS_REPEAT)) {
        for (size_t i = 0; i < MIN(server->repeat_count, COUNT_OF(server->repeats)); i++)
            if (server->repeats[i] == number)
                return call_fail(served, -EALREADY);
        return true;
    }
    if (first_is_under_way(served))
        return call_fail(served, -EAGAIN);
    server->repeats[server->repeat_count++ % COUNT_OF(server->repeats)] = number;
    struct job_info job = { 0 };
    while (core_job_after(service_core(server->service), job.id, &job)) {
        if (job.writer != number)
            continue;
        reply_with_job(served, &job);
        served->reply.is_end = true;
        return job.problem && call_refuse(served, EINVAL, "%s", job.problem);
    }
    return true;
}

/* ---- A free name ---- */

static bool number_is_taken(struct served_call *served, uint64_t number)
{
    const struct call *call = &served->call;
    free(served->name);
    served->name = number == 1 ? xstrdup(call->name) : xasprintf("%s-%" PRIu64, call->name, number);
    char *file_name = xasprintf("%s%s", served->name, call->suffix);
    struct tree *tree = server_of(served)->tree;
    bool is_taken = tree_name_is_taken(tree, served->file->folder, served->name) ||
                    tree_name_is_taken(tree, served->file->folder, file_name);
    free(file_name);
    return is_taken;
}

/* Doubling, then halving, finds the end of ten thousand earlier submissions in a few lookups. */
static void name_choose(struct served_call *served)
{
    uint64_t *last = &server_of(served)->last_name_number;
    /* In a loop of submissions, the search can start where the last one ended. */
    bool goes_on = *last && number_is_taken(served, 1) && number_is_taken(served, *last);
    uint64_t taken = goes_on ? *last : 0, stride = 1;
    for (; number_is_taken(served, taken + stride); stride *= 2)
        taken += stride;
    for (stride /= 2; stride > 0; stride /= 2)
        if (number_is_taken(served, taken + stride))
            taken += stride;
    while (number_is_taken(served, ++taken))
        continue;
    *last = taken;
}

/* ---- The steps, from the last to the first ---- */

static void put_close(struct served_call *served)
{
    struct client_file *file = served->file;
    call_release_file(served);
    if (file->draft)
        tree_remove(call_ask(served, file->folder, NULL), file->draft);
}

void file_abandon(struct served_call *served)
{
    const struct caller *opener = &served->file->opener;
    served->call.caller = (struct caller){ opener->thread, opener->process, .is_killed = true };
    tree_flush(call_ask(served, served->file->inode, put_close), served->file->handle);
}

static void put_renamed(struct served_call *served)
{
    if (served->reply.failure)
        put_close(served);
    if (served->reply.failure || !served->name)
        return;
    const char *folder = job_own_name(served->call.path); /* of "jobs/FOLDER" */
    char *name = folder == served->call.path ? xstrdup(served->name)
                                             : xasprintf("%s/%s", folder, served->name);
    struct job_info job;
    if (core_job_named(service_core(server_of(served)->service), name, &job)) {
        reply_with_job(served, &job);
        if (served->call.flags & CALL_WATCHES && !job.attempts)
            client_watch(served->client, job.id);
    }
    free(name);
}

static void put_rename(struct served_call *served)
{
    const struct call *call = &served->call;
    struct client_file *file = served->file;
    int status = tree_add_changes(file->handle, call->changes);
    if (status < 0) {
        call_refuse(served, -status, "its keys and arguments are too long");
        put_close(served);
        return;
    }
    call_release_file(served);
    if (call->kind == CALL_SUBMIT)
        name_choose(served);
    char *name = served->name ? xasprintf("%s%s", served->name, call->suffix) : xstrdup(call->name);
    tree_rename(call_ask(served, file->folder, put_renamed), file->draft, file->folder, name);
    free(name);
}

static void put_written(struct served_call *served)
{
    struct client_file *file = served->file;
    served->reply.handle = file->id;
    served->reply.is_end = !(served->call.flags & CALL_HAS_MORE);
    if (file->is_released)
        call_fail(served, -EBADF);
    else if (served->reply.failure)
        put_close(served);
    else if (served->reply.is_end && file->draft)
        put_rename(served);
    else if (served->reply.is_end)
        tree_flush(call_ask(served, file->inode, put_close), file->handle);
}

static void put_write(struct served_call *served)
{
    const struct call *call = &served->call;
    if (!served->file)
        return;
    if (call->data.len)
        tree_write(call_ask(served, served->file->inode, put_written), served->file->handle,
                   call->offset, call->data);
    else
        put_written(served);
}

static void put_draft_made(struct served_call *served)
{
    if (served->file) {
        served->file->draft = served->name;
        served->name = NULL;
    }
    put_write(served);
}

static bool name_is_of_source(const char *name)
{
    enum suffix suffix;
    bool is_swift_xml;
    struct error error;
    return !file_name_is_draft(name) && (job_file_name_parse(name, &suffix, &error) > 0 ||
                                         site_file_name_parse(name, &is_swift_xml, &error) > 0);
}

static bool put_names_are_sound(struct served_call *served)
{
    const struct call *call = &served->call;
    if (!name_is_plain(call->name))
        return call_fail(served, -EINVAL);
    if (call->kind == CALL_PUT)
        return true;
    char *file_name = xasprintf("%s%s", call->name, call->suffix ?: "");
    bool is_sound = call->suffix && name_is_plain(file_name) && name_is_of_source(file_name);
    free(file_name);
    return is_sound ||
           call_refuse(served, EINVAL, "%s is not a name that a job can have", call->name);
}

static void put_open(struct served_call *served)
{
    const struct call *call = &served->call;
    uint64_t folder = served->target.st_ino;
    bool is_fixed;
    if (call->kind == CALL_SUBMIT || (call->data.len && name_is_of_source(call->name))) {
        if (!put_is_needed(served))
            return;
        served->name = xasprintf(".submit.%" PRIu32 ".%" PRIu64, served->client->serial,
                                 served->client->files_opened);
        tree_create(call_ask(served, folder, put_draft_made), served->name, FILE_MODE, O_WRONLY);
    } else if (!call_look_up(served, call->name, &is_fixed)) {
        tree_create(call_ask(served, folder, put_write), call->name, FILE_MODE, O_WRONLY);
    } else if (S_ISREG(served->target.st_mode)) {
        tree_open(call_ask(served, served->target.st_ino, put_write), O_WRONLY | O_TRUNC);
    } else {
        call_fail(served, -EISDIR);
    }
}

void put_start(struct served_call *served)
{
    if (!put_names_are_sound(served))
        return;
    if (served->call.handle && call_has_file(served, true))
        put_write(served);
    else if (!served->call.handle && call_walk_to_folder(served) &&
             !call_lacks_names(served, served->call.name, 0))
        put_open(served);
}
