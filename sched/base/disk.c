/* Blocking work on files. */
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int disk_write_at(int fd, struct bytes data, int64_t offset)
{
    for (size_t done = 0; done < data.len;) {
        ssize_t len = pwrite(fd, data.data + done, data.len - done, offset + (int64_t)done);
        if (len < 0 && errno != EINTR)
            return -errno;
        done += (size_t)MAX(len, 0);
    }
    return 0;
}

int disk_read_at(int fd, size_t len, int64_t offset, struct buf *out)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = pread(fd, buf_reserve(out, len - done), len - done, offset + (int64_t)done);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return got ? -errno : 0;
        buf_grew(out, (size_t)got);
        done += (size_t)got;
    }
    return 0;
}

int disk_read_rest(int fd, size_t limit, struct buf *out)
{
    for (size_t done = 0; done <= limit;) {
        char *room = buf_reserve(out, BUFSIZ);
        ssize_t got = read(fd, room, out->cap - out->len - 1);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return got ? -errno : 0;
        buf_grew(out, (size_t)got);
        done += (size_t)got;
    }
    return -EFBIG;
}

int disk_read_file(const char *path, size_t limit, struct buf *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = disk_read_rest(fd, limit, out);
    close(fd);
    return result;
}

static bool file_holds(const char *path, struct bytes data)
{
    struct buf old = { 0 };
    bool is_same = disk_read_file(path, data.len, &old) == 0 && old.len == data.len &&
                   memcmp(buf_text(&old), data.data, data.len) == 0;
    buf_free(&old);
    return is_same;
}

int disk_replace_file(const char *path, struct bytes data)
{
    if (file_holds(path, data))
        return 0;
    char *draft = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    int result = fd < 0 ? -errno : disk_write_at(fd, data, 0);
    if (result == 0 && (fsync(fd) < 0 || rename(draft, path) < 0))
        result = -errno;
    if (fd >= 0 && result < 0)
        unlink(draft);
    if (fd >= 0)
        close(fd);
    free(draft);
    return result < 0 ? result : disk_sync_parent(path);
}

int disk_sync_parent(const char *path)
{
    char *copy = xstrdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* EINVAL is from file systems whose folders need no syncing. */
    int result = fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -errno : 0;
    if (fd >= 0)
        close(fd);
    free(copy);
    return result;
}

int disk_open_unnamed(const char *folder)
{
    char *path = xasprintf("%s/spill.XXXXXX", folder);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        fd = -errno;
    else
        unlink(path);
    free(path);
    return fd;
}

int disk_make_dirs(const char *path, mode_t mode)
{
    char copy[PATH_MAX];
    if (snprintf(copy, sizeof copy, "%s/", path) >= (int)sizeof copy)
        return -ENAMETOOLONG;
    int result = 0;
    for (char *slash = strchr(copy + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        /* A folder above that exists may still answer EROFS or EACCES: only the last one counts. */
        int made = mkdir(copy, mode) < 0 && errno != EEXIST ? -errno : 0;
        result = made == -ENOENT && result < 0 ? result : made;
        *slash = '/';
    }
    return result;
}
