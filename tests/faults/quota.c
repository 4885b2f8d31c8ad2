/*
 * An NFS home at its quota, for LD_PRELOAD. While the file $QUOTA_FLAG exists, a write that grows
 * the journal or a pack succeeds; the next sync reports EDQUOT, once, and the new bytes are gone.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FD 1024
static off_t good_size[MAX_FD];
static bool is_over[MAX_FD];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* one thread writes, and another syncs */

static bool is_watched(int fd)
{
    char link[64], path[512] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 &&
           (strstr(path, "/journal") || strstr(path, "/packs/"));
}

ssize_t pwrite64(int fd, const void *data, size_t len, off64_t offset)
{
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    const char *flag = getenv("QUOTA_FLAG");
    struct stat st;
    pthread_mutex_lock(&mutex);
    if (fd < MAX_FD && !is_over[fd] && flag && !access(flag, F_OK) && is_watched(fd) &&
        !fstat(fd, &st) && offset + (off_t)len > st.st_size) {
        is_over[fd] = true;
        good_size[fd] = st.st_size;
    }
    ssize_t result = real(fd, data, len, offset);
    pthread_mutex_unlock(&mutex);
    return result;
}

static int sync_or_lose(int fd, const char *name)
{
    int (*real)(int) = dlsym(RTLD_NEXT, name);
    pthread_mutex_lock(&mutex);
    bool loses = fd < MAX_FD && is_over[fd];
    if (loses) {
        is_over[fd] = false;
        if (ftruncate(fd, good_size[fd]) == 0)
            errno = EDQUOT;
    }
    pthread_mutex_unlock(&mutex);
    return loses ? -1 : real(fd);
}

int fsync(int fd)
{
    return sync_or_lose(fd, "fsync");
}
int fdatasync(int fd)
{
    return sync_or_lose(fd, "fdatasync");
}
