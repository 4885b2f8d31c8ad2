/* The worker's side of staging: it fetches a task's inputs, and sends its results. */
#include "pilotfs/system.h"
#include "providers/stage/stage.h"
#include "schema/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>
#include <uthash.h>

/* ---- The cache of inputs ---- */

#define MAX_CACHED_FILES 200000

/*
 * Each input is a file named by its seal. The cache never takes more of the disk than it leaves
 * free; past that, the least recently used inputs go.
 */
struct cached_input {
    struct crypto_key seal;
    int64_t size;
    bool is_taken;
    UT_hash_handle hh;
};

struct stage_cache {
    pthread_mutex_t lock;
    pthread_cond_t given_back;
    struct cached_input *files; /* by seal, in the order of their last use */
    int64_t bytes;
};

struct stage_cache *stage_cache_new(void)
{
    struct stage_cache *cache = xmalloc(sizeof *cache);
    *cache = (struct stage_cache){ .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .given_back = PTHREAD_COND_INITIALIZER };
    return cache;
}

void stage_cache_free(struct stage_cache *cache)
{
    struct cached_input *file = cache->files;
    HASH_CLEAR(hh, cache->files);
    for (struct cached_input *next; file; file = next) {
        next = file->hh.next;
        free(file);
    }
    pthread_cond_destroy(&cache->given_back);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static char *cached_path(const char *folder, const void *seal)
{
    char hex[2 * TAG_BYTES + 1];
    return xasprintf("%s/%s", folder, sodium_bin2hex(hex, sizeof hex, seal, TAG_BYTES));
}

static struct cached_input *cache_find(struct stage_cache *cache, const struct staged_file *input)
{
    struct cached_input *file;
    HASH_FIND(hh, cache->files, input->seal.data, sizeof file->seal, file);
    return file;
}

static void cache_remove(struct stage_cache *cache, const char *folder, struct cached_input *file)
{
    char *path = cached_path(folder, &file->seal);
    unlink(path);
    free(path);
    cache->bytes -= file->size;
    HASH_DEL(cache->files, file);
    free(file);
}

/* A new input needs its size twice: here, and in the task's folder. */
static void cache_make_room(struct stage_cache *cache, const char *folder, int64_t size)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) < 0)
        return;
    double spare = (double)disk.f_bavail * (double)disk.f_frsize - 2 * (double)size;
    struct cached_input *file, *next;
    HASH_ITER(hh, cache->files, file, next) {
        if ((double)cache->bytes <= spare && HASH_COUNT(cache->files) < MAX_CACHED_FILES)
            return;
        if (file->is_taken)
            continue;
        spare += (double)file->size;
        cache_remove(cache, folder, file);
    }
}

static void cache_claim(struct stage_cache *cache, const char *folder,
                        const struct staged_file *input)
{
    struct cached_input *file;
    while ((file = cache_find(cache, input)) && file->is_taken)
        pthread_cond_wait(&cache->given_back, &cache->lock);
    if (file) {
        HASH_DEL(cache->files, file);
    } else {
        if (!cache->files)
            disk_make_dirs(folder, 0700);
        cache_make_room(cache, folder, input->size);
        file = xcalloc(1, sizeof *file);
        memcpy(&file->seal, input->seal.data, sizeof file->seal);
        file->size = input->size;
        cache->bytes += file->size;
    }
    HASH_ADD(hh, cache->files, seal, sizeof file->seal, file);
    file->is_taken = true;
}

static void cache_give_back(struct stage_cache *cache, const struct staged_file *input)
{
    pthread_mutex_lock(&cache->lock);
    cache_find(cache, input)->is_taken = false;
    pthread_cond_broadcast(&cache->given_back);
    pthread_mutex_unlock(&cache->lock);
}

/* In place of giving it back, so that it is new to the next who wants it. */
static void cache_forget(struct stage_cache *cache, const char *folder,
                         const struct staged_file *input)
{
    pthread_mutex_lock(&cache->lock);
    cache_remove(cache, folder, cache_find(cache, input));
    pthread_cond_broadcast(&cache->given_back);
    pthread_mutex_unlock(&cache->lock);
}

/* As cache_take, but only for an input that is new to it, and so with no waiting. */
static bool cache_take_new(struct stage_cache *cache, const char *folder,
                           const struct staged_file *input)
{
    pthread_mutex_lock(&cache->lock);
    bool is_new = input->seal.len == sizeof(struct crypto_key) && !cache_find(cache, input);
    if (is_new)
        cache_claim(cache, folder, input);
    pthread_mutex_unlock(&cache->lock);
    return is_new;
}

static int cache_open(const char *folder, const struct staged_file *input)
{
    char *path = cached_path(folder, input->seal.data);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    fd = fd < 0 ? -errno : fd;
    free(path);
    return fd;
}

/*
 * Opens the file of an input, which holds as much of it as has been sent; or gives a negative
 * errno. Others who want that input wait until it is given back. The descriptor stays the caller's.
 */
static int cache_take(struct stage_cache *cache, const char *folder,
                      const struct staged_file *input)
{
    if (input->seal.len != sizeof(struct crypto_key))
        return -EBADMSG;
    pthread_mutex_lock(&cache->lock);
    cache_claim(cache, folder, input);
    pthread_mutex_unlock(&cache->lock);
    int fd = cache_open(folder, input);
    if (fd < 0)
        cache_give_back(cache, input);
    return fd;
}

/* ---- Calls ---- */

#define BUSY_PAUSE_NS 100000000
#define MAX_STARTS 50 /* each restart of the mount costs a stage-out one */

struct stage_client {
    const struct stage_request *request;
    struct stage_cache *cache;
    stage_call_fn *call;
    void *context;
    struct buf packed, answer; /* of the latest call */
    struct arena arena;
    struct stage_reply reply; /* points into answer and arena */
    struct error *error;
};

static void client_free(struct stage_client *client)
{
    buf_free(&client->packed);
    buf_free(&client->answer);
    arena_free(&client->arena);
}

static int client_fail(struct stage_client *client, const char *name, int code)
{
    return error_set(client->error, code, "%s: %s on the worker: %s",
                     client->request->direction == STAGE_IN ? "stage_in" : "stage_out", name,
                     strerror(code));
}

/* STAGE_ANEW is -ERESTART. */
static int client_call(struct stage_client *client, struct stage_call call)
{
    struct stage_reply *reply = &client->reply;
    call.ticket = client->request->ticket;
    buf_clear(&client->packed);
    stage_call_encode(&call, &client->packed);
    for (;;) {
        buf_clear(&client->answer);
        int result = client->call(client->context, buf_bytes(&client->packed), &client->answer);
        if (result < 0)
            return client_fail(client, "a transfer", -result);
        arena_free(&client->arena);
        if (!stage_reply_unpack(buf_bytes(&client->answer), reply, &client->arena))
            return client_fail(client, "the mount's reply", EBADMSG);
        if (reply->answer == STAGE_DONE)
            return 0;
        if (reply->answer != STAGE_BUSY)
            return error_set(client->error, reply->answer == STAGE_ANEW ? ERESTART : EIO, "%.*s",
                             (int)reply->data.len, reply->data.data);
        nanosleep(&(struct timespec){ .tv_nsec = BUSY_PAUSE_NS }, NULL);
    }
}

/* Small files go many to a call, since each call costs a round trip. */
static bool batch_has_room(size_t *bytes, const struct staged_file *file)
{
    *bytes += (size_t)file->size + strlen(file->name) + strlen(file->source);
    return file->size <= STAGE_CHUNK_BYTES && *bytes <= STAGE_BATCH_BYTES;
}

/* ---- Inputs ---- */

/* Goes on from wherever an earlier transfer of this input stopped. */
static int input_fetch(struct stage_client *client, struct staged_file *input, int fd)
{
    struct stage_call call = { .verb = STAGE_READ, .files = { .items = input, .count = 1 } };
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

static int batch_store(struct stage_client *client, const struct staged_files *batch)
{
    struct bytes rest = client->reply.data;
    VEC_FOREACH(input, batch) {
        struct bytes content = { rest.data, (size_t)input->size };
        int fd = content.len <= rest.len ? cache_open(client->request->cache, input) : -ENODATA;
        int result = fd < 0 ? fd : disk_write_at(fd, content, 0);
        if (fd >= 0)
            close(fd);
        if (result < 0)
            return client_fail(client, input->name, -result);
        rest = (struct bytes){ rest.data + content.len, rest.len - content.len };
    }
    return 0;
}

/*
 * Brings the small inputs from *next on into the cache, as many as one call holds, and moves *next
 * past them. Those that it has or is being sent are passed over.
 */
static int batch_fetch(struct stage_client *client, const struct staged_files *inputs, size_t *next)
{
    struct stage_call call = { .verb = STAGE_READ };
    for (size_t bytes = 0; *next < inputs->count; ++*next) {
        const struct staged_file *input = &inputs->items[*next];
        size_t with_it = bytes;
        if (!input->size || input->size > STAGE_CHUNK_BYTES)
            continue;
        if (!batch_has_room(&with_it, input) && call.files.count)
            break;
        if (!cache_take_new(client->cache, client->request->cache, input))
            continue;
        *VEC_PUSH(&call.files) = *input;
        bytes = with_it;
    }
    int result =
        call.files.count ? client_call(client, call) ?: batch_store(client, &call.files) : 0;
    VEC_FOREACH(input, &call.files) {
        if (result == 0)
            cache_give_back(client->cache, input);
        else
            cache_forget(client->cache, client->request->cache, input);
    }
    free(call.files.items);
    return result;
}

/* A copy, not a link, since a task may change its inputs. */
static int input_copy(const struct staged_file *input, int cached, int parent, const char *leaf)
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

static int input_put_file(struct stage_client *client, struct staged_file *input, int parent,
                          const char *leaf)
{
    int cached = cache_take(client->cache, client->request->cache, input);
    if (cached < 0)
        return client_fail(client, input->name, -cached);
    int result = input_fetch(client, input, cached);
    cache_give_back(client->cache, input);
    if (result == 0) {
        unlinkat(parent, leaf, 0); /* a read-only copy from before a fresh start */
        if ((result = input_copy(input, cached, parent, leaf)) < 0)
            client_fail(client, input->name, -result);
    }
    close(cached);
    return result;
}

static int input_put(struct stage_client *client, struct staged_file *input, int root)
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

static int stage_in(struct stage_client *client)
{
    int root = open(client->request->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return client_fail(client, client->request->folder, errno);
    /* The list has a client of its own, so that it outlasts the replies that follow. */
    struct stage_client lister = { .request = client->request,
                                   .call = client->call,
                                   .context = client->context,
                                   .error = client->error };
    int result = client_call(&lister, (struct stage_call){ .verb = STAGE_LIST });
    const struct staged_files *inputs = &lister.reply.files;
    for (size_t i = 0, fetched = 0; result == 0 && i < inputs->count; i++) {
        if (i == fetched)
            result = batch_fetch(client, inputs, &fetched);
        if (result == 0)
            result = input_put(client, &inputs->items[i], root);
    }
    client_free(&lister);
    close(root);
    return result;
}

/* ---- Results ---- */

static int result_read(struct stage_client *client, const struct staged_file *file, int64_t offset,
                       struct buf *out)
{
    size_t len = (size_t)MIN(file->size - offset, STAGE_CHUNK_BYTES), before = out->len;
    int fd = open(file->source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return client_fail(client, file->name, errno);
    int result = disk_read_at(fd, len, offset, out);
    close(fd);
    if (result < 0 || out->len - before < len)
        return client_fail(client, file->name, result < 0 ? -result : ENODATA);
    return 0;
}

static int result_send(struct stage_client *client, const struct staged_file *file, uint64_t number)
{
    struct stage_call call = { .verb = STAGE_WRITE, .number = number };
    struct buf chunk = { 0 };
    int result = 0;
    for (; result == 0 && call.offset < file->size; call.offset += STAGE_CHUNK_BYTES) {
        buf_clear(&chunk);
        result = result_read(client, file, call.offset, &chunk);
        call.data = buf_bytes(&chunk);
        result = result ?: client_call(client, call);
    }
    buf_free(&chunk);
    return result;
}

/* Sends results from *next on, as many as one call holds or else one, and moves *next past them. */
static int results_send(struct stage_client *client, const struct staged_files *results,
                        size_t *next)
{
    struct stage_call call = { STAGE_WRITE, .files.items = results->items + *next,
                               .number = *next };
    struct buf data = { 0 };
    int result = 0;
    for (size_t bytes = 0;
         result == 0 && *next < results->count && batch_has_room(&bytes, &results->items[*next]);
         ++*next, call.files.count++)
        if (S_ISREG(results->items[*next].mode))
            result = result_read(client, &results->items[*next], 0, &data);
    call.data = buf_bytes(&data);
    if (call.files.count)
        result = result ?: client_call(client, call);
    else
        result = result_send(client, call.files.items, (*next)++);
    buf_free(&data);
    return result;
}

static int stage_out(struct stage_client *client, const struct ticket *ticket)
{
    struct file_walk walk = { .direction = STAGE_OUT, .directory = client->request->folder };
    walk.optional = client->request->is_partial ? &ticket->stage_out : NULL;
    int result =
        walk_run(&walk, walk.optional ? &(struct strings){ 0 } : &ticket->stage_out, client->error);
    for (size_t next = 0; next < walk.files.count && result == 0;)
        result = results_send(client, &walk.files, &next);
    struct stage_call place = { .verb = STAGE_PLACE, .files = walk.files };
    if (result == 0)
        result = client_call(client, place);
    walk_free(&walk);
    return result;
}

int stage_run(const struct stage_request *request, struct stage_cache *cache, stage_call_fn *call,
              void *context, struct error *error)
{
    struct stage_client client = {
        .request = request, .cache = cache, .call = call, .context = context, .error = error
    };
    struct ticket ticket;
    if (!ticket_open(request->ticket, NULL, &ticket))
        return client_fail(&client, "the list of files", EBADMSG);
    int result = -ERESTART;
    for (int starts = 0; starts < MAX_STARTS && result == -ERESTART; starts++) {
        if (request->direction == STAGE_IN)
            result = ticket.stage_in.count || ticket.continues ? stage_in(&client) : 0;
        else
            result = ticket.stage_out.count ? stage_out(&client, &ticket) : 0;
    }
    ticket_free(&ticket);
    client_free(&client);
    return result;
}
