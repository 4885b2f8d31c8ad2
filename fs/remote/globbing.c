/* Globs over the tree, for paths that the shell cannot see. */
#include "fs/remote/asking.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

struct name_search {
    const char *glob;
    struct strings *names;
};

static void name_try(void *context, const char *name, enum entry_type type)
{
    struct name_search *search = context;
    if (fnmatch(search->glob, name, FNM_PERIOD) == 0)
        strings_add(search->names, name);
}

static int names_compare(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

int remote_names(struct remote *remote, const char *path, const char *glob, struct strings *names,
                 struct error *error)
{
    int status = remote_list(remote, path, name_try, &(struct name_search){ glob, names }, error);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, names_compare);
    return status;
}

static bool path_exists(struct remote *remote, const char *path)
{
    enum entry_type type;
    struct error unused;
    return remote_type(remote, path, &type, &unused) == 0;
}

/* Replaces each path by those of its entries that match. `wait` is there, but is not listed. */
static void paths_descend(struct remote *remote, struct strings *paths, const char *glob)
{
    bool is_plain = !strpbrk(glob, "*?[");
    struct strings below = { 0 };
    VEC_FOREACH(path, paths) {
        struct strings names = { 0 };
        struct error unused;
        if (is_plain)
            strings_add(&names, glob);
        else
            remote_names(remote, *path, glob, &names, &unused);
        VEC_FOREACH(name, &names) {
            char *match = xasprintf("%s%s%s", *path, **path ? "/" : "", *name);
            if (!is_plain || path_exists(remote, match))
                strings_add(&below, match);
            free(match);
        }
        strings_free(&names);
        if (!remote_is_reached(remote)) {
            strings_free(&below); /* a part must not pass for the whole */
            break;
        }
    }
    strings_free(paths);
    *paths = below;
}

void remote_expand(struct remote *remote, const char *pattern, struct strings *paths)
{
    if (strpbrk(pattern, "*?[") && !path_exists(remote, pattern) && remote_is_reached(remote)) {
        char *copy = xstrdup(pattern), *rest = copy;
        strings_add(paths, "");
        for (const char *glob; (glob = strsep(&rest, "/"));)
            if (*glob)
                paths_descend(remote, paths, glob);
        free(copy);
    }
    if (!paths->count)
        strings_add(paths, pattern);
}
