/* Fetching a task's inputs, and sending its results. */
#include "providers/stage/stage_client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

#include "providers/stage/stage_walk.h"
#include "sched/base/disk.h"

#define BUSY_PAUSE_NS 100000000
#define MAX_STARTS 50 /* each restart of the mount costs a stage-out one */

struct client {
    const struct stage_request *request;
    struct stage_cache *cache;
    stage_call_fn *call;
    void *context;
    struct buf packed, answer; /* of the latest call */
    struct stage_reply reply;  /* points into answer */
    struct error *error;
};

static int client_fail(struct client *client, const char *name, int code)
{
    return error_set(client->error, code, "%s: %s on the worker: %s",
                     client->request->direction == STAGE_IN ? "stage_in" : "stage_out", name,
                     strerror(code));
}

/* STAGE_ANEW is -ERESTART. */
static int client_call(struct client *client, struct stage_call call)
{
    struct stage_reply *reply = &client->reply;
    call.ticket = client->request->ticket;
    buf_clear(&client->packed);
    stage_call_pack(&call, &client->packed);
    for (;;) {
        buf_clear(&client->answer);
        int result = client->call(client->context, buf_bytes(&client->packed), &client->answer);
        if (result < 0)
            return client_fail(client, "a transfer", -result);
        free(reply->entries.items);
        if (!stage_reply_unpack(buf_bytes(&client->answer), reply))
            return client_fail(client, "the mount's reply", EBADMSG);
        if (reply->answer == STAGE_DONE)
            return 0;
        if (reply->answer != STAGE_BUSY)
            return error_set(client->error, reply->answer == STAGE_ANEW ? ERESTART : EIO, "%.*s",
                             (int)reply->data.len, reply->data.data);
        nanosleep(&(struct timespec){ .tv_nsec = BUSY_PAUSE_NS }, NULL);
    }
}

/* ---- Inputs ---- */

/* Goes on from wherever an earlier transfer of this input stopped. */
static int input_fetch(struct client *client, struct entry *input, int fd)
{
    struct stage_call call = { .verb = STAGE_READ, .entries = { .items = input, .count = 1 } };
    call.offset = lseek(fd, 0, SEEK_END);
    while (call.offset < input->size) {
        int result = client_call(client, call);
        if (result < 0)
            return result;
        struct bytes chunk = client->reply.data;
        result = chunk.len ? disk_write_at(fd, chunk, call.offset) : -ENODATA;
        if (result < 0)
            return client_fail(client, input->name, -result);
        call.offset += (int64_t)chunk.len;
    }
    return 0;
}

/* A copy, not a link, since a task may change its inputs. */
static int input_copy(const struct entry *input, int cached, int parent, const char *leaf)
{
    int fd = openat(parent, leaf, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int result = 0;
    for (off_t offset = 0; offset < input->size && result == 0;) {
        ssize_t len = sendfile(fd, cached, &offset, (size_t)(input->size - offset));
        result = len > 0 ? 0 : -(len ? errno : ENODATA);
    }
    struct timespec mtime = { input->mtime_ns / SECOND_NS, MAX(input->mtime_ns % SECOND_NS, 0) };
    if (result == 0 && (fchmod(fd, input->mode & ACCESSPERMS) < 0 ||
                        futimens(fd, (struct timespec[]){ mtime, mtime }) < 0))
        result = -errno;
    return close(fd) < 0 && result == 0 ? -errno : result;
}

static int input_put_file(struct client *client, struct entry *input, int parent, const char *leaf)
{
    int cached = stage_cache_take(client->cache, client->request->cache, input);
    if (cached < 0)
        return client_fail(client, input->name, -cached);
    int result = input_fetch(client, input, cached);
    stage_cache_give_back(client->cache, input);
    if (result == 0) {
        unlinkat(parent, leaf, 0); /* a read-only copy from before a fresh start */
        if ((result = input_copy(input, cached, parent, leaf)) < 0)
            client_fail(client, input->name, -result);
    }
    close(cached);
    return result;
}

static int input_put(struct client *client, struct entry *input, int root)
{
    const char *leaf;
    int result = 0, parent = stage_open_parent(root, input->name, &leaf);
    if (parent < 0)
        return client_fail(client, input->name, -parent);
    if (!S_ISDIR(input->mode))
        result = input_put_file(client, input, parent, leaf);
    else if ((mkdirat(parent, leaf, S_IRWXU) < 0 && errno != EEXIST) ||
             fchmodat(parent, leaf, (input->mode & ACCESSPERMS) | S_IRWXU, 0) < 0)
        result = client_fail(client, input->name, errno);
    close(parent);
    return result;
}

static int inputs_put(struct client *client, int root)
{
    int result = client_call(client, (struct stage_call){ .verb = STAGE_LIST });
    if (result < 0)
        return result;
    char *listing = buf_take(&client->answer);
    struct entries inputs = client->reply.entries;
    client->reply.entries = (struct entries){ 0 };
    for (size_t i = 0; i < inputs.count && result == 0; i++)
        result = input_put(client, &inputs.items[i], root);
    free(inputs.items);
    free(listing);
    return result;
}

static int stage_in(struct client *client)
{
    int root = open(client->request->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return client_fail(client, client->request->folder, errno);
    int result = inputs_put(client, root);
    close(root);
    return result;
}

/* ---- Results ---- */

static int result_send(struct client *client, const struct entry *file, uint64_t number)
{
    int fd = open(file->source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return client_fail(client, file->name, errno);
    struct stage_call call = { .verb = STAGE_WRITE, .number = number };
    struct buf chunk = { 0 };
    int result;
    do {
        size_t len = (size_t)MIN(file->size - call.offset, STAGE_CHUNK_BYTES);
        buf_clear(&chunk);
        result = disk_read_at(fd, len, call.offset, &chunk);
        call.data = buf_bytes(&chunk);
        if (result < 0 || chunk.len < len)
            result = client_fail(client, file->name, result < 0 ? -result : ENODATA);
        else
            result = client_call(client, call);
        call.offset += (int64_t)len;
    } while (result == 0 && call.offset < file->size);
    buf_free(&chunk);
    close(fd);
    return result;
}

static int stage_out(struct client *client, const struct ticket *ticket)
{
    struct walk walk = { .direction = STAGE_OUT, .directory = client->request->folder };
    int result = walk_run(&walk, &ticket->stage_out, client->error);
    for (size_t i = 0; i < walk.entries.count && result == 0; i++)
        if (S_ISREG(walk.entries.items[i].mode))
            result = result_send(client, &walk.entries.items[i], i);
    struct stage_call place = { .verb = STAGE_PLACE, .entries = walk.entries };
    if (result == 0)
        result = client_call(client, place);
    walk_free(&walk);
    return result;
}

static int stage_once(struct client *client, const struct ticket *ticket)
{
    if (client->request->direction == STAGE_IN)
        return ticket->stage_in.count ? stage_in(client) : 0;
    return ticket->stage_out.count ? stage_out(client, ticket) : 0;
}

int stage_run(const struct stage_request *request, struct stage_cache *cache, stage_call_fn *call,
              void *context, struct error *error)
{
    struct client client = {
        .request = request, .cache = cache, .call = call, .context = context, .error = error
    };
    struct ticket ticket;
    if (!ticket_open(request->ticket, NULL, &ticket))
        return client_fail(&client, "the list of files", EBADMSG);
    int result = -ERESTART;
    for (int starts = 0; starts < MAX_STARTS && result == -ERESTART; starts++)
        result = stage_once(&client, &ticket);
    ticket_free(&ticket);
    buf_free(&client.packed);
    buf_free(&client.answer);
    free(client.reply.entries.items);
    return result;
}
