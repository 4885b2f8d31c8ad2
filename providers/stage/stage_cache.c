/* The cache never takes more than it leaves free; past that, the least recently used inputs go. */
#include "providers/stage/stage_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <uthash.h>

#include "sched/base/disk.h"

#define MAX_CACHED_FILES 200000

struct cached {
    struct key seal;
    int64_t size;
    bool is_taken;
    UT_hash_handle hh;
};

struct stage_cache {
    pthread_mutex_t lock;
    pthread_cond_t given_back;
    struct cached *files; /* by seal, in the order of their last use */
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
    struct cached *file = cache->files;
    HASH_CLEAR(hh, cache->files);
    for (struct cached *next; file; file = next) {
        next = file->hh.next;
        free(file);
    }
    pthread_cond_destroy(&cache->given_back);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static char *cached_path(const char *folder, const struct cached *file)
{
    char hex[2 * sizeof file->seal + 1];
    return xasprintf("%s/%s", folder,
                     sodium_bin2hex(hex, sizeof hex, file->seal.bytes, sizeof file->seal));
}

static struct cached *cache_find(struct stage_cache *cache, const struct entry *input)
{
    struct cached *file;
    HASH_FIND(hh, cache->files, input->seal.data, sizeof file->seal, file);
    return file;
}

/* A new input needs its size twice: here, and in the task's folder. */
static void cache_make_room(struct stage_cache *cache, const char *folder, int64_t size)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) < 0)
        return;
    double spare = (double)disk.f_bavail * (double)disk.f_frsize - 2 * (double)size;
    struct cached *file, *next;
    HASH_ITER(hh, cache->files, file, next) {
        if ((double)cache->bytes <= spare && HASH_COUNT(cache->files) < MAX_CACHED_FILES)
            return;
        if (file->is_taken)
            continue;
        char *path = cached_path(folder, file);
        unlink(path);
        free(path);
        cache->bytes -= file->size;
        spare += (double)file->size;
        HASH_DEL(cache->files, file);
        free(file);
    }
}

static struct cached *cache_claim(struct stage_cache *cache, const char *folder,
                                  const struct entry *input)
{
    struct cached *file;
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
    return file;
}

int stage_cache_take(struct stage_cache *cache, const char *folder, const struct entry *input)
{
    if (input->seal.len != sizeof(struct key))
        return -EBADMSG;
    pthread_mutex_lock(&cache->lock);
    char *path = cached_path(folder, cache_claim(cache, folder, input));
    pthread_mutex_unlock(&cache->lock);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        fd = -errno;
        stage_cache_give_back(cache, input);
    }
    free(path);
    return fd;
}

void stage_cache_give_back(struct stage_cache *cache, const struct entry *input)
{
    pthread_mutex_lock(&cache->lock);
    cache_find(cache, input)->is_taken = false;
    pthread_cond_broadcast(&cache->given_back);
    pthread_mutex_unlock(&cache->lock);
}
