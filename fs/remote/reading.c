/* What a command reads: folders, files, files that grow, and the ends of jobs. */
#include "fs/remote/asking.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEAST_PAUSE_MS 10
#define MOST_PAUSE_MS 500

static enum entry_type type_of(mode_t mode)
{
    return S_ISDIR(mode) ? ENTRY_FOLDER : S_ISLNK(mode) ? ENTRY_LINK : ENTRY_FILE;
}

int remote_type(struct remote *remote, const char *path, enum entry_type *type, struct error *error)
{
    int status =
        remote_call(remote, &(struct call){ .kind = CALL_LOOKUP, .path = path }, NEVER_MS, error);
    *type = type_of(remote->reply.attributes.mode);
    return status;
}

int remote_list(struct remote *remote, const char *path, remote_entry_fn *each, void *context,
                struct error *error)
{
    struct call call = { .kind = CALL_LIST, .path = path, .len = MAX_LISTED_ENTRIES };
    int status;
    while ((status = remote_call(remote, &call, NEVER_MS, error)) == 0) {
        VEC_FOREACH(entry, &remote->reply.entries) {
            call.offset = entry->cookie;
            if (strcmp(entry->name, ".") != 0 && strcmp(entry->name, "..") != 0)
                each(context, entry->name, type_of(entry->mode));
        }
        if (remote->reply.is_end)
            break;
    }
    return status;
}

static void file_close(struct remote *remote, uint64_t handle)
{
    struct error unused;
    if (handle)
        remote_call(remote, &(struct call){ .kind = CALL_RELEASE, .handle = handle }, NEVER_MS,
                    &unused);
}

/* Reads to the end, and leaves the call ready to go on from there. */
static int file_drain(struct remote *remote, struct call *call, remote_piece_fn *take,
                      void *context, struct error *error)
{
    const struct reply *reply = &remote->reply;
    do {
        int status = remote_call(remote, call, NEVER_MS, error);
        call->handle = status < 0 ? 0 : reply->handle;
        if (status < 0)
            return status;
        call->data = (struct bytes){ 0 };
        call->offset += reply->data.len;
        if (reply->data.len && (status = take(context, reply->data)) < 0)
            return error_set(error, -status, "cannot write the output: %s", strerror(-status));
    } while (!reply->is_end);
    return 0;
}

int remote_stream(struct remote *remote, const char *path, uint64_t offset, remote_piece_fn *take,
                  void *context, struct error *error)
{
    struct call call = { .kind = CALL_GET, .path = path, .offset = offset, .len = PIECE_BYTES };
    int status = file_drain(remote, &call, take, context, error);
    file_close(remote, call.handle);
    return status;
}

int piece_print(void *context, struct bytes piece)
{
    int fd = *(const int *)context;
    while (piece.len) {
        ssize_t len = write(fd, piece.data, piece.len);
        if (len >= 0)
            piece = (struct bytes){ piece.data + len, piece.len - len };
        else if (errno == EAGAIN)
            poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, -1);
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}

static int piece_keep(void *out, struct bytes piece)
{
    buf_add(out, piece.data, piece.len);
    return 0;
}

int remote_read(struct remote *remote, const char *path, uint64_t offset, struct buf *out,
                struct error *error)
{
    return remote_stream(remote, path, offset, piece_keep, out, error);
}

int remote_check_awaited(const struct remote *remote, const char *folder, struct error *error)
{
    if (!remote->is_in_task)
        return 0;
    char *own =
        xasprintf("/jobs/%s/tasks/%s/", getenv("PILOTFS_JOB") ?: "", getenv("PILOTFS_INDEX") ?: "");
    char *awaited = xasprintf("/%s%s", folder, *folder ? "/" : "");
    bool holds_task = text_starts(own, awaited);
    free(awaited);
    free(own);
    if (!holds_task)
        return 0;
    return error_set(error, EDEADLK,
                     "%s%s%s cannot end while this task waits for it; wait for the jobs that "
                     "`pilotfs submit` has printed, or give that --wait",
                     remote->root, *folder ? "/" : "", folder);
}

static int wait_get(struct remote *remote, const char *folder, uint32_t flags, int64_t timeout_ms,
                    struct word *ending, struct error *error)
{
    char *path = xasprintf("%s%swait", folder, *folder ? "/" : "");
    struct call call = {
        .kind = CALL_GET, .path = path, .len = sizeof ending->text, .flags = flags
    };
    int status = remote_call(remote, &call, timeout_ms, error);
    struct bytes word = status == 0 && remote->reply.data.len ? remote->reply.data : bytes_of("\n");
    snprintf(ending->text, sizeof ending->text, "%.*s", (int)word.len - 1, word.data);
    free(path);
    return status;
}

int remote_wait(struct remote *remote, const char *folder, int64_t timeout_ms, struct word *ending,
                struct error *error)
{
    return wait_get(remote, folder, 0, timeout_ms, ending, error);
}

/* ---- Following ---- */

static int64_t pause_after_ms(int64_t last_ms, bool was_news)
{
    return was_news ? LEAST_PAUSE_MS : MIN(MAX(2 * last_ms, LEAST_PAUSE_MS), MOST_PAUSE_MS);
}

/*
 * After it has been woken it rests, so that a flood is read in large pieces. The rests grow while
 * what wakes it is the output of the job's other tasks.
 */
int output_await(struct remote *remote, const char *folder, struct lookout *lookout, bool was_news,
                 struct error *error)
{
    lookout->rest_ms = lookout->woken_ms ? pause_after_ms(lookout->rest_ms, was_news) : 0;
    int64_t left_ms = lookout->woken_ms + lookout->rest_ms - clock_read_ms(CLOCK_MONOTONIC);
    int status =
        left_ms > 0 ? remote_wait(remote, folder, left_ms, &lookout->ending, error) : -ETIMEDOUT;
    bool watches = status == -ETIMEDOUT;
    if (watches)
        status = wait_get(remote, folder, CALL_WATCHES, MOST_PAUSE_MS, &lookout->ending, error);
    bool is_answered = watches && remote_is_reached(remote);
    lookout->has_ended = status == 0;
    lookout->is_quiet = is_answered && remote->reply.is_quiet;
    lookout->is_stuck = is_answered && remote->reply.is_stuck;
    lookout->woken_ms = lookout->is_quiet ? 0 : clock_read_ms(CLOCK_MONOTONIC);
    return status == -ETIMEDOUT ? 0 : status;
}

struct following {
    struct remote *remote;
    struct call call;
    uint64_t dials;
    struct buf tail;
    bool grows, has_news;
    remote_piece_fn *take;
    void *context;
};

static int piece_follow(void *context, struct bytes piece)
{
    struct following *following = context;
    following->has_news = true;
    tail_note(&following->tail, piece);
    return following->take(following->context, piece);
}

static void follow_anew(struct following *following)
{
    fprintf(stderr, "pilotfs: %s/%s has started anew\n", following->remote->root,
            following->call.path);
    following->call.offset = 0;
    buf_clear(&following->tail);
}

/* Only a question about its size lets an open file go on to the output of the next attempt. */
static int follow_ask_size(struct following *following, uint64_t *size, struct error *error)
{
    struct call call = { .kind = CALL_GET_ATTRIBUTES,
                         .path = following->call.path,
                         .handle = following->call.handle };
    int status = remote_call(following->remote, &call, NEVER_MS, error);
    *size = status == 0 ? following->remote->reply.attributes.size : *size;
    return status;
}

static int follow_to_end(struct following *following, struct error *error)
{
    struct remote *remote = following->remote;
    struct call *call = &following->call;
    for (;;) {
        if (following->dials != remote->dials)
            call->handle = 0;
        bool reopens = !call->handle && call->offset;
        call->data = reopens ? buf_bytes(&following->tail) : (struct bytes){ 0 };
        int status = file_drain(remote, call, piece_follow, following, error);
        following->dials = remote->dials;
        following->grows |= remote->reply.grows;
        uint64_t size = call->offset;
        if (status == 0 && following->grows)
            status = follow_ask_size(following, &size, error);
        if (size < call->offset || (reopens && status == -ESTALE))
            follow_anew(following);
        else if (size == call->offset && status != -ECONNRESET)
            return status;
    }
}

/* The job or task whose end is that of the file. The root's own files never end. */
static char *folder_to_await(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return NULL;
    char *folder = xstrndup(path, slash - path);
    char *last = strrchr(folder, '/'), *attempts = last ? last - strlen("/attempts") : NULL;
    if (last && attempts > folder && text_starts(attempts, "/attempts/"))
        *attempts = '\0';
    return folder;
}

int remote_follow(struct remote *remote, const char *path, remote_piece_fn *take, void *context,
                  struct error *error)
{
    struct following following = {
        .remote = remote,
        .call = { .kind = CALL_GET, .path = path, .len = PIECE_BYTES, .flags = CALL_STAYS_OPEN },
        .take = take,
        .context = context,
    };
    char *folder = folder_to_await(path);
    bool is_output = text_equal(basename(path), "stdout") || text_equal(basename(path), "stderr");
    int status = follow_to_end(&following, error);
    struct lookout lookout = { .has_ended = !following.grows };
    for (int64_t pause_ms = 0; status == 0 && !lookout.has_ended;) {
        pause_ms = pause_after_ms(pause_ms, following.has_news);
        if (!folder)
            status = -ENOENT;
        else if (is_output)
            status = output_await(remote, folder, &lookout, following.has_news, error);
        else
            lookout.has_ended =
                !(status = remote_wait(remote, folder, pause_ms, &lookout.ending, error));
        following.has_news = false;
        if (status == -ENOENT)
            poll(NULL, 0, (int)pause_ms);
        if (status == 0 || status == -ENOENT || status == -ETIMEDOUT)
            status = follow_to_end(&following, error);
    }
    file_close(remote, following.dials == remote->dials ? following.call.handle : 0);
    buf_free(&following.tail);
    free(folder);
    return status;
}

int remote_ask(struct remote *remote, struct bytes question, struct buf *answer,
               struct error *error)
{
    struct call call = { .kind = CALL_ASK, .path = "", .data = question };
    int status = remote_call(remote, &call, NEVER_MS, error);
    if (status == 0)
        buf_add(answer, remote->reply.data.data, remote->reply.data.len);
    return status;
}
