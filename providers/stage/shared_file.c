/*
 * O_APPEND alone loses data on NFS, where each node has its own idea of a file's end. Taking a lock
 * makes a node ask anew, and giving it up writes the data out. The file's own time of change says
 * whether this run has begun it, so no node needs to be the first.
 */
#include "providers/stage/shared_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* Some file systems have no locks. Those that clusters use, such as Lustre, append safely. */
static void lock_set(int fd, short type)
{
    while (fcntl(fd, F_SETLKW, &(struct flock){ .l_type = type }) < 0 && errno == EINTR)
        continue;
}

/* 1, 0, or a negative errno. */
static int is_older(int fd, int64_t since_ms)
{
    struct stat facts;
    if (fstat(fd, &facts) < 0)
        return -errno;
    return facts.st_mtim.tv_sec * SECOND_MS + facts.st_mtim.tv_nsec / MILLISECOND_NS < since_ms;
}

int shared_file_take(int fd, int64_t since_ms)
{
    lock_set(fd, F_WRLCK);
    int older = is_older(fd, since_ms);
    if (older <= 0)
        return older;
    return ftruncate(fd, 0) < 0 ? -errno : 0;
}

static void time_set(int fd, int64_t ms)
{
    struct timespec time = { ms / SECOND_MS, ms % SECOND_MS * MILLISECOND_NS };
    futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, time });
}

/* A file server's clock may be behind, or count whole seconds: the file must not look old. */
void shared_file_release(int fd, int64_t since_ms)
{
    if (is_older(fd, since_ms) > 0) {
        time_set(fd, since_ms);
        if (is_older(fd, since_ms) > 0)
            time_set(fd, since_ms + SECOND_MS);
    }
    lock_set(fd, F_UNLCK);
}
