/* Files, as the worker and its shepherds both need them. */
#include "providers/worker/machine.h"

#include "pilotfs/system.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int file_head_read(const char *path, char *text, size_t size)
{
    text[0] = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    ssize_t len = read(fd, text, size - 1);
    int result = len < 0 ? -errno : (int)len;
    close(fd);
    text[MAX(len, 0)] = '\0';
    return result;
}

bool setting_read(const char *path, char *text, size_t size)
{
    int code = -file_head_read(path, text, size);
    if (errno_is_shortage(code) || code == EIO || code == ESTALE)
        errx(EXIT_FAILURE, "cannot start: cannot read %s: %s", path, strerror(code));
    return code < 0;
}

int64_t condor_ad_number(const char *variable, const char *attribute)
{
    const char *path = getenv(variable);
    if (!path)
        return 0;
    char *text = xmalloc(MIB), *label = xasprintf("\n%s = ", attribute);
    text[0] = '\n';
    const char *line = setting_read(path, text + 1, MIB - 1) ? strcasestr(text, label) : NULL;
    int64_t value = line ? number_of(line + strlen(label)) : 0;
    free(label);
    free(text);
    return value;
}

int fd_write_all(int fd, struct bytes data)
{
    for (size_t done = 0; done < data.len;) {
        ssize_t len = write(fd, data.data + done, data.len - done);
        if (len < 0 && errno != EINTR)
            return -errno;
        done += (size_t)MAX(len, 0);
    }
    return 0;
}

int file_create(const char *path, struct bytes text, int mode)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    if (fd < 0)
        return -errno;
    int failure = fd_write_all(fd, text);
    return close(fd) < 0 && !failure ? -errno : failure;
}

int file_open_with_folders(const char *path, int flags)
{
    int fd = open(path, flags, DEFFILEMODE);
    if (fd >= 0 || errno != ENOENT)
        return fd < 0 ? -errno : fd;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int failure = disk_make_dirs(dirname(copy), ACCESSPERMS);
    if (failure)
        return failure;
    fd = open(path, flags, DEFFILEMODE);
    return fd < 0 ? -errno : fd;
}

void folder_refresh(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        close(fd);
}

void folders_refresh_above(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash = folder; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        folder_refresh(folder);
        *slash = '/';
    }
}

static int entry_remove(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    remove(path);
    return 0;
}

void folder_remove(const char *path)
{
    nftw(path, entry_remove, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
