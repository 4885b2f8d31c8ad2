/* Patterns are matched here, not by glob(3), which would look inside the mount. */
#include "providers/stage/stage_walk.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "providers/stage/shared_file.h"

/* A listing goes in one frame, with this much beside the paths of each entry. */
#define MAX_LISTED_BYTES (WIRE_MAX_FRAME_BYTES - 2 * MIB)
#define ENTRY_BYTES 80

#define WILDCARDS "*?["

static const char *walk_key(const struct walk *walk)
{
    return walk->direction == STAGE_IN ? "stage_in" : "stage_out";
}

/* The empty name stands for the directory itself. */
static char *path_below(const char *folder, const char *name)
{
    return xasprintf("%s%s%s", folder, *folder && *name ? "/" : "", name);
}

/* The names in a pattern, but for `.`. */
static struct strings pattern_parts(const char *pattern)
{
    struct strings parts = { 0 };
    char *copy = xstrdup(pattern);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (*part && strcmp(part, ".") != 0)
            strings_add(&parts, part);
    free(copy);
    return parts;
}

/* A name such as a[1] also matches itself. */
static bool part_matches(const char *part, const char *name)
{
    return strcmp(part, name) == 0 || fnmatch(part, name, FNM_PERIOD) == 0;
}

static int folder_list(const char *path, struct strings *names)
{
    DIR *folder = opendir(path);
    if (!folder)
        return -errno;
    const struct dirent *child;
    for (errno = 0; (child = readdir(folder)); errno = 0)
        if (entry_name_is_safe(child->d_name) && !text_starts(child->d_name, STAGE_FOLDER_PREFIX) &&
            !text_starts(child->d_name, SHARED_NOTE_PREFIX))
            strings_add(names, child->d_name);
    int result = -errno;
    closedir(folder);
    return result;
}

/* What is missing, or is not ours to read, has no matches; any other failure may hide some. */
static int add_matches_in(const struct walk *walk, const char *path, const char *part,
                          struct strings *matches)
{
    struct strings names = { 0 };
    char *source = path_below(walk->directory, path);
    int result = stage_path_in_mount(source, walk->fence) ? 0 : folder_list(source, &names);
    VEC_FOREACH(name, &names)
        if (part_matches(part, *name))
            *VEC_PUSH(matches) = path_below(path, *name);
    strings_free(&names);
    free(source);
    return result == -ENOENT || result == -ENOTDIR || result == -EACCES || result == -ELOOP
               ? 0
               : result;
}

/* Paths that need not exist, for the parts with no wildcard are taken as they are. */
static struct strings pattern_expand(const struct walk *walk, const char *pattern, int *result)
{
    struct strings parts = pattern_parts(pattern), paths = { 0 };
    strings_add(&paths, "");
    VEC_FOREACH(part, &parts) {
        struct strings longer = { 0 };
        VEC_FOREACH(path, &paths) {
            if (!strpbrk(*part, WILDCARDS))
                *VEC_PUSH(&longer) = path_below(*path, *part);
            else if (*result == 0)
                *result = add_matches_in(walk, *path, *part, &longer);
        }
        strings_free(&paths);
        paths = longer;
    }
    strings_free(&parts);
    return paths;
}

void entry_set_facts(struct entry *entry, const struct stat *facts)
{
    entry->mode = facts->st_mode & (S_IFMT | ACCESSPERMS);
    entry->size = S_ISREG(facts->st_mode) ? facts->st_size : 0;
    /* Unsigned, since a file may carry a date past the year 2262. */
    entry->mtime_ns =
        (int64_t)((uint64_t)facts->st_mtim.tv_sec * SECOND_NS + (uint64_t)facts->st_mtim.tv_nsec);
    entry->ctime_ns =
        (int64_t)((uint64_t)facts->st_ctim.tv_sec * SECOND_NS + (uint64_t)facts->st_ctim.tv_nsec);
}

/* A result's folder on the node is gone by the time that anyone reads of it, so it goes unnamed. */
static int walk_fail(const struct walk *walk, const char *name, int code, const char *cause,
                     struct error *error)
{
    char *path = path_below(walk->direction == STAGE_IN ? walk->directory : "", name);
    error_set(error, code, "%s: %s: %s", walk_key(walk), path, cause ? cause : strerror(code));
    free(path);
    return -code;
}

/* Takes over name. What is fenced fails with -EXDEV. */
static int walk_add(struct walk *walk, char *name, struct error *error)
{
    struct stat facts;
    char *source = path_below(walk->directory, name);
    *VEC_PUSH(&walk->texts) = name;
    *VEC_PUSH(&walk->texts) = source;
    walk->listed_bytes += strlen(name) + strlen(source) + ENTRY_BYTES;
    if (walk->listed_bytes > MAX_LISTED_BYTES)
        return error_set(error, E2BIG,
                         "%s: too many files, whose list passes %s: pack them with tar",
                         walk_key(walk), size_word(MAX_LISTED_BYTES).text);
    if (stage_path_in_mount(source, walk->fence))
        return walk_fail(walk, name, EXDEV, "it is inside the mount", error);
    if (stat(source, &facts) < 0)
        return walk_fail(walk, name, errno, NULL, error);
    if (!S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode))
        return walk_fail(walk, name, EINVAL, "it is neither a file nor a folder", error);
    struct entry *entry = VEC_PUSH(&walk->entries);
    *entry = (struct entry){ .name = name, .source = source };
    entry_set_facts(entry, &facts);
    return 0;
}

/* The job's parser has seen to it that no pattern leaves the directory. */
static int walk_add_pattern(struct walk *walk, const char *pattern, struct error *error)
{
    bool has_wildcard = strpbrk(pattern, WILDCARDS);
    int result = 0;
    struct strings names = pattern_expand(walk, pattern, &result);
    size_t before = walk->entries.count;
    if (result < 0)
        walk_fail(walk, pattern, -result, NULL, error);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        result = walk_add(walk, xstrdup(names.items[i]), error);
        if (has_wildcard && (result == -ENOENT || result == -ENOTDIR || result == -EXDEV))
            result = 0;
    }
    strings_free(&names);
    if (result == 0 && walk->entries.count == before)
        return walk_fail(walk, pattern, ENOENT, "nothing matches it", error);
    return result;
}

static int walk_add_children(struct walk *walk, struct entry folder, struct error *error)
{
    struct strings names = { 0 };
    int result = folder_list(folder.source, &names);
    if (result < 0)
        walk_fail(walk, folder.name, -result, NULL, error);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        result = walk_add(walk, path_below(folder.name, names.items[i]), error);
        if (result == -EXDEV)
            result = 0;
    }
    strings_free(&names);
    return result;
}

static int entry_compare(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

/* Patterns may overlap, and the directory itself is no entry. */
static void entries_sort(struct entries *entries)
{
    size_t kept = 0;
    if (entries->items)
        qsort(entries->items, entries->count, sizeof *entries->items, entry_compare);
    VEC_FOREACH(entry, entries)
        if (strcmp(entry->name, kept ? entries->items[kept - 1].name : "") != 0)
            entries->items[kept++] = *entry;
    entries->count = kept;
}

int walk_run(struct walk *walk, const struct strings *patterns, struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < patterns->count && result == 0; i++)
        result = walk_add_pattern(walk, patterns->items[i], error);
    for (size_t i = 0; i < walk->entries.count && result == 0; i++)
        if (S_ISDIR(walk->entries.items[i].mode))
            result = walk_add_children(walk, walk->entries.items[i], error);
    entries_sort(&walk->entries);
    return result;
}

void walk_free(struct walk *walk)
{
    free(walk->entries.items);
    strings_free(&walk->texts);
}

bool walk_could_name(const struct strings *patterns, const char *name)
{
    struct strings names = pattern_parts(name);
    bool could = false;
    for (size_t i = 0; i < patterns->count && !could; i++) {
        struct strings parts = pattern_parts(patterns->items[i]);
        could = parts.count <= names.count;
        for (size_t at = 0; at < parts.count && could; at++)
            could = part_matches(parts.items[at], names.items[at]);
        strings_free(&parts);
    }
    strings_free(&names);
    return could;
}
