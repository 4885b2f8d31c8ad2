/*
 * A network file system, for LD_PRELOAD: under $SLOW_DIR a write takes 5 ms and a sync 30 ms. If
 * $SLOW_LOG is set, each adds a letter to that file: w or s.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define WRITE_US 5000
#define SYNC_US 30000

static void lag(int fd, useconds_t microseconds)
{
    const char *folder = getenv("SLOW_DIR"), *log = getenv("SLOW_LOG");
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!folder || readlink(link, path, sizeof path - 1) < 0 ||
        strncmp(path, folder, strlen(folder)) != 0)
        return;
    int out = log ? open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : -1;
    if (out >= 0) {
        syscall(SYS_write, out, microseconds == SYNC_US ? "s" : "w", 1);
        close(out);
    }
    usleep(microseconds);
}

#define SLOW(type, name, microseconds, parameters, arguments)           \
    type name parameters                                                \
    {                                                                   \
        __typeof__(name) *real = dlsym(RTLD_NEXT, #name);               \
        lag(fd, microseconds);                                          \
        return real arguments; /* NOLINT(bugprone-macro-parentheses) */ \
    }

SLOW(ssize_t, pwrite64, WRITE_US, (int fd, const void *data, size_t len, off64_t at),
     (fd, data, len, at))
SLOW(ssize_t, pwritev64, WRITE_US, (int fd, const struct iovec *parts, int count, off64_t at),
     (fd, parts, count, at))
SLOW(int, fsync, SYNC_US, (int fd), (fd))
SLOW(int, fdatasync, SYNC_US, (int fd), (fd))
