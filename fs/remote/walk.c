/* Follows a call's path through the tree, with the checks that the kernel makes for a mount. */
#include "fs/remote/serving.h"
#include "pilotfs/spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LINKS 8
#define MAX_NAME_BYTES 1024 /* as FUSE has it; the tree refuses to make a long one */
#define MAX_PATH_BYTES (4 * MAX_NAME_BYTES)

static const struct stat root = { .st_ino = ROOT_INODE, .st_mode = S_IFDIR };

bool name_is_plain(const char *name)
{
    return name && *name && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0 && strlen(name) <= MAX_NAME_BYTES;
}

bool call_look_up(struct served_call *served, const char *name, bool *is_fixed)
{
    struct stat found;
    if ((!client_is_user(served->client) && !scope_shows(served, name)) ||
        call_lacks_names(served, name, 0) ||
        !tree_lookup(served->client->server->tree, served->target.st_ino, name, &found, is_fixed))
        return false;
    *VEC_PUSH(&served->held) = found.st_ino;
    served->target = found;
    buf_printf(&served->path, "%s%s", served->path.len ? "/" : "", name);
    return true;
}

/* Takes the last name off the way so far, and gives the path to walk anew from the root. */
static char *path_from_parent(const struct served_call *served, const char *more, const char *rest)
{
    const char *way = buf_text(&served->path), *slash = strrchr(way, '/');
    return xasprintf("%.*s/%s/%s", slash ? (int)(slash - way) : 0, way, more, rest ?: "");
}

/* A link or a ".." ends it, and *again is then the path to walk instead. */
static int walk_once(struct served_call *served, char *rest, bool follows_last, char **again,
                     int *links)
{
    served->target = root;
    buf_clear(&served->path);
    for (const char *name; (name = strsep(&rest, "/"));) {
        bool is_fixed;
        if (!*name)
            continue;
        if (!S_ISDIR(served->target.st_mode))
            return -ENOTDIR;
        if (strcmp(name, "..") == 0) {
            *again = path_from_parent(served, "", rest);
            return 0;
        }
        if (strcmp(name, ".") == 0)
            continue;
        if (!name_is_plain(name) || !call_look_up(served, name, &is_fixed))
            return -ENOENT;
        if (!S_ISLNK(served->target.st_mode) || !(rest || follows_last))
            continue;
        struct buf target = { 0 };
        int status = ++*links > MAX_LINKS ? -ELOOP
                                          : tree_read_link(served->client->server->tree,
                                                           served->target.st_ino, &target);
        if (status == 0)
            *again = path_from_parent(served, target.data, rest);
        buf_free(&target);
        return status;
    }
    return 0;
}

/* What has lost its name is still there for a client that has it open. */
static bool find_open(struct served_call *served, uint64_t inode)
{
    for (const struct client_file *file = served->client->files; file; file = file->hh.next) {
        if (file->inode != inode)
            continue;
        served->target = (struct stat){ .st_ino = inode, .st_mode = S_IFREG };
        served->file = (struct client_file *)file;
        served->file->call_count++;
        return true;
    }
    return false;
}

bool call_walk(struct served_call *served, const char *path, uint64_t inode)
{
    if (strlen(path) > MAX_PATH_BYTES)
        return call_fail(served, -ENAMETOOLONG);
    int status = 0, links = 0;
    for (char *again = xstrdup(path), *now; (now = again); free(now)) {
        again = NULL;
        status = walk_once(served, now, !inode, &again, &links);
    }
    if (served->awaits_names)
        return false;
    if (!inode || (status == 0 && served->target.st_ino == inode))
        return status == 0 || call_fail(served, status);
    enum call_kind kind = served->call.kind;
    bool asks_of_file = kind == CALL_GET_ATTRIBUTES || kind == CALL_SET_ATTRIBUTES;
    return (asks_of_file && find_open(served, inode)) || call_fail(served, -ESTALE);
}

bool call_walk_to_folder(struct served_call *served)
{
    if (!call_walk(served, served->call.path, served->call.inode))
        return false;
    if (!S_ISDIR(served->target.st_mode))
        return call_fail(served, -ENOTDIR);
    return name_is_plain(served->call.name) || call_fail(served, -EINVAL);
}

uint32_t job_at(const struct served_call *served, const char *path)
{
    const struct core *core = service_core(served->client->server->service);
    struct folder_info folder;
    struct job_info job;
    enum suffix suffix;
    struct error unused;
    char *entry = xstrndup(path, strcspn(path, "/"));
    size_t len = strlen(entry);
    if (path[len] && core_folder_named(core, entry, &folder)) {
        free(entry);
        entry = xstrndup(path, len + 1 + strcspn(path + len + 1, "/"));
    }
    bool is_found = core_job_named(core, entry, &job);
    int stem_length = is_found ? 0 : job_file_name_parse(entry, &suffix, &unused);
    if (stem_length > 0) {
        entry[stem_length] = '\0';
        is_found = core_job_named(core, entry, &job) && job.suffix == suffix;
    }
    free(entry);
    return is_found ? job.id : 0;
}
