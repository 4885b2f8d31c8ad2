/*
 * Finds the queue that a path leads into. It asks no mount, which may be stale: the kernel's table
 * gives a mount's state directory as its source. Where there is no mount, a queue is a state
 * directory, or a path that one has been mounted on.
 */
#include "fs/remote/asking.h"
#include "pilotfs/system.h"
#include "pilotfs/wire.h"

#include <errno.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

/* A command is short, and the table of a login node is long. */
const struct pairs *mounts_here(void)
{
    static struct pairs mounts;
    static bool is_read;
    FILE *table = is_read ? NULL : setmntent("/proc/self/mounts", "re");
    is_read = true;
    if (!table)
        return &mounts;
    char line[4 * PATH_MAX];
    for (struct mntent row; getmntent_r(table, &row, line, sizeof line);)
        if (strcmp(row.mnt_type, "fuse." MOUNT_SUBTYPE) == 0)
            pairs_set(&mounts, row.mnt_dir, row.mnt_fsname);
    endmntent(table);
    return &mounts;
}

static bool folder_has(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool has = access(path, F_OK) == 0;
    free(path);
    return has;
}

bool state_is_at(const char *path)
{
    return folder_has(path, CREDENTIAL_FILE) ||
           (folder_has(path, "format") && folder_has(path, "journal.db"));
}

static bool path_stays_in_mount(const char *walked, const char *rest)
{
    /* Only the tree knows where ".." leads after one of its links. */
    if (!pairs_get(mounts_here(), walked) && !(strstr(rest, "..") && state_is_at(walked)))
        return false;
    char *whole = xasprintf("%s/%s", walked, rest);
    bool stays = path_in_mount(whole, walked);
    free(whole);
    return stays;
}

/*
 * Resolves an absolute path as far as a mount, or else to its end, which need not exist. Gives
 * what is left of it, to be freed.
 */
static char *path_walk_to_mount(const char *path, struct buf *walked)
{
    char *whole = xstrdup(path), target[PATH_MAX];
    const char *rest = whole;
    for (int links = 0;
         *(rest += strspn(rest, "/")) && !path_stays_in_mount(buf_text(walked), rest);) {
        int len = (int)strcspn(rest, "/");
        char *joined = xasprintf("%s/%.*s", buf_text(walked), len, rest), *next = path_tidy(joined);
        rest += len;
        bool may_be_link = links < MAX_LINKS && !pairs_get(mounts_here(), next);
        ssize_t got = may_be_link ? readlink(next, target, sizeof target) : -1;
        if (got > 0) {
            char *instead = xasprintf("%.*s/%s", (int)got, target, rest);
            free(whole);
            rest = whole = instead;
            links++;
        }
        if (got <= 0 || target[0] == '/')
            buf_clear(walked);
        if (got <= 0)
            buf_puts(walked, next);
        free(joined);
        free(next);
    }
    char *tidy = path_tidy(rest), *left = xstrdup(strstr(rest, "..") && tidy[1] ? rest : tidy + 1);
    free(tidy);
    free(whole);
    return left;
}

static char *state_itself(const char *path)
{
    return state_is_at(path) ? xstrdup(path) : NULL;
}

/* Cuts the path back to the longest start of it for which find gives a state directory. */
static char *state_above(char *path, char *(*find)(const char *))
{
    for (char *slash; *path; *slash = '\0') {
        char *state = find(path);
        if (state)
            return state;
        slash = strrchr(path, '/');
    }
    return NULL;
}

char *path_absolute(const char *path)
{
    char *cwd = *path == '/' ? NULL : getcwd(NULL, 0);
    char *absolute = cwd || *path == '/' ? xasprintf("%s/%s", cwd ?: "", path) : NULL;
    free(cwd);
    return absolute;
}

int remote_locate(struct remote *remote, const char *path, char **within, struct error *error)
{
    char *absolute = *path ? path_absolute(path) : NULL;
    if (!absolute)
        return error_set(error, ENOENT, "'%s': %s", path, strerror(ENOENT));
    struct buf walked = { 0 };
    *within = path_walk_to_mount(absolute, &walked);
    const char *resolved = buf_text(&walked), *source = pairs_get(mounts_here(), resolved);
    if (source) {
        remote->root = xstrdup(resolved);
        /* The C library leaves the kernel's escape for "#" as it is. */
        bool is_usable = *source == '/' && !strstr(source, "\\043");
        remote->state_directory = is_usable ? xstrdup(source) : state_of_mount_path(resolved);
    }
    char *(*const finders[])(const char *) = { state_itself, state_of_mount_path };
    for (size_t i = 0; i < COUNT_OF(finders) && !source && !remote->state_directory; i++) {
        string_replace(&remote->root, resolved);
        remote->state_directory = state_above(remote->root, finders[i]);
        const char *rest = resolved + strlen(remote->root);
        if (remote->state_directory && *rest)
            string_replace(within, rest + 1);
    }
    buf_free(&walked);
    free(absolute);
    if (remote->state_directory)
        return 0;
    string_replace(within, NULL);
    return error_set(error, ENOENT,
                     "pilotfs is not mounted on %s or above it, and no state directory is there; "
                     "`pilotfs list` shows yours",
                     path);
}

/* The scheduler knows of its own mount, and of no other. */
char *remote_working_directory(const struct remote *remote)
{
    char *cwd = getcwd(NULL, 0);
    VEC_FOREACH(mount, mounts_here()) {
        struct state_glance glance;
        struct error unused;
        if (cwd && path_in_mount(cwd, mount->name) &&
            (state_glance(remote->state_directory, &glance, &unused) < 0 ||
             strcmp(glance.mount_path, mount->name) != 0))
            string_replace(&cwd, NULL);
    }
    return cwd;
}
