/* Walks a path one name at a time, so that it can stop short of the mount. */
#include "pilotfs/system.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

static void path_go_up(struct buf *walked)
{
    char *slash = walked->len ? strrchr(walked->data, '/') : NULL;
    if (!slash)
        return;
    *slash = '\0';
    walked->len = (size_t)(slash - walked->data);
}

/* Moves the first name of *rest to walked, where the root is empty. True if that went down. */
static bool path_step(struct buf *walked, const char **rest)
{
    const char *name = *rest + strspn(*rest, "/");
    size_t len = strcspn(name, "/");
    *rest = name + len;
    if (len == 2 && name[0] == '.' && name[1] == '.') {
        path_go_up(walked);
        return false;
    }
    if (len == 0 || (len == 1 && name[0] == '.'))
        return false;
    buf_puts(walked, "/");
    buf_add(walked, name, len);
    return true;
}

static char *path_finish(struct buf *walked)
{
    if (!walked->len)
        buf_puts(walked, "/");
    return buf_take(walked);
}

char *path_tidy(const char *path)
{
    struct buf walked = { 0 };
    while (*path)
        path_step(&walked, &path);
    return path_finish(&walked);
}

bool path_in_mount(const char *path, const char *mount)
{
    char *tidy = path_tidy(path);
    size_t len = strlen(mount);
    bool is_within = strncmp(tidy, mount, len) == 0 && (tidy[len] == '\0' || tidy[len] == '/');
    free(tidy);
    return is_within;
}

static int path_walk(struct buf *walked, const char *rest, const char *mount, int *links)
{
    while (*rest) {
        if (!path_step(walked, &rest))
            continue;
        if (strcmp(walked->data, mount) == 0)
            return -EXDEV;
        char target[PATH_MAX];
        ssize_t len = readlink(walked->data, target, sizeof target - 1);
        if (len < 0 && errno == EINVAL)
            continue;
        if (len < 0)
            return -errno;
        if (++*links > MAX_LINKS)
            return -ELOOP;
        target[len] = '\0';
        if (target[0] == '/')
            buf_clear(walked);
        else
            path_go_up(walked);
        int status = path_walk(walked, target, mount, links);
        if (status)
            return status;
    }
    return 0;
}

int path_resolve_outside(const char *path, const char *mount, char **resolved)
{
    struct buf walked = { 0 };
    int links = 0;
    int status = path_walk(&walked, path, mount, &links);
    if (!status)
        *resolved = path_finish(&walked);
    buf_free(&walked);
    return status;
}
