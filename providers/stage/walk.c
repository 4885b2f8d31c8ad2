/*
 * From the paths and globs of stage_in or stage_out to the files and folders that they stand for.
 * Patterns are matched here, not by glob(3), which would look inside the mount.
 */
#include "pilotfs/system.h"
#include "providers/stage/stage.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENTRY_BYTES 80 /* what a file takes in a list, beside its paths */
#define WILDCARDS "*?["

bool staged_name_is_safe(const char *name)
{
    for (;; name++) {
        size_t len = strcspn(name, "/");
        if (len <= 2 && strspn(name, ".") == len)
            return false;
        name += len;
        if (!*name)
            return true;
    }
}

bool stage_path_in_mount(const char *path, const char *mount_path)
{
    char *resolved;
    int result = mount_path ? path_resolve_outside(path, mount_path, &resolved) : -ENOENT;
    if (result == 0)
        free(resolved);
    return result == -EXDEV;
}

/* Closes parent. */
static int descend(int parent, const char *name, size_t len)
{
    char *folder = xstrndup(name, len);
    int made = mkdirat(parent, folder, ACCESSPERMS) < 0 ? errno : 0;
    int fd = openat(parent, folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        fd = errno == ENOENT && made ? -made : -errno;
    close(parent);
    free(folder);
    return fd;
}

int stage_open_parent(int root, const char *name, const char **leaf)
{
    int fd = fcntl(root, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        fd = -errno;
    for (const char *slash; fd >= 0 && (slash = strchr(name, '/')); name = slash + 1)
        fd = descend(fd, name, (size_t)(slash - name));
    *leaf = name;
    return fd;
}

static const char *walk_key(const struct file_walk *walk)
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
        if (staged_name_is_safe(child->d_name) &&
            !text_starts(child->d_name, STAGE_FOLDER_PREFIX) &&
            !text_starts(child->d_name, SHARED_NOTE_PREFIX))
            strings_add(names, child->d_name);
    int result = -errno;
    closedir(folder);
    return result;
}

/* What is missing, or is not ours to read, has no matches; any other failure may hide some. */
static int add_matches_in(const struct file_walk *walk, const char *path, const char *part,
                          struct strings *matches)
{
    struct strings names = { 0 };
    char *source = path_below(walk->directory, path);
    int result = stage_path_in_mount(source, walk->mount_path) ? 0 : folder_list(source, &names);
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
static struct strings pattern_expand(const struct file_walk *walk, const char *pattern, int *result)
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

void staged_file_set_facts(struct staged_file *file, const struct stat *facts)
{
    file->mode = facts->st_mode & (S_IFMT | ACCESSPERMS);
    file->size = S_ISREG(facts->st_mode) ? facts->st_size : 0;
    /* Unsigned, since a file may carry a date past the year 2262. */
    file->mtime_ns =
        (int64_t)((uint64_t)facts->st_mtim.tv_sec * SECOND_NS + (uint64_t)facts->st_mtim.tv_nsec);
    file->ctime_ns =
        (int64_t)((uint64_t)facts->st_ctim.tv_sec * SECOND_NS + (uint64_t)facts->st_ctim.tv_nsec);
}

/* A result's folder on the node is not named: it is gone by the time that a user reads this. */
static int walk_fail(const struct file_walk *walk, const char *name, int code, const char *cause,
                     struct error *error)
{
    char *path = path_below(walk->direction == STAGE_IN ? walk->directory : "", name);
    error_set(error, code, "%s: %s: %s", walk_key(walk), path, cause ? cause : strerror(code));
    free(path);
    return -code;
}

/* Takes over name. What is in the mount fails with -EXDEV. */
static int walk_add(struct file_walk *walk, char *name, struct error *error)
{
    struct stat facts;
    char *source = path_below(walk->directory, name);
    *VEC_PUSH(&walk->texts) = name;
    *VEC_PUSH(&walk->texts) = source;
    walk->listed_bytes += strlen(name) + strlen(source) + ENTRY_BYTES;
    if (walk->listed_bytes > STAGE_MAX_LIST_BYTES)
        return error_set(error, E2BIG,
                         "%s: too many files, whose list passes %s: pack them with tar",
                         walk_key(walk), size_word(STAGE_MAX_LIST_BYTES).text);
    if (stage_path_in_mount(source, walk->mount_path))
        return walk_fail(walk, name, EXDEV, "it is inside the mount", error);
    if (stat(source, &facts) < 0)
        return walk_fail(walk, name, errno, NULL, error);
    if (!S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode))
        return walk_fail(walk, name, EINVAL, "it is neither a file nor a folder", error);
    struct staged_file *file = VEC_PUSH(&walk->files);
    *file = (struct staged_file){ .name = name, .source = source };
    staged_file_set_facts(file, &facts);
    return 0;
}

/* The job's parser has seen to it that no pattern leaves the directory. */
static int walk_add_pattern(struct file_walk *walk, const char *pattern, struct error *error)
{
    bool has_wildcard = strpbrk(pattern, WILDCARDS);
    int result = 0;
    struct strings names = pattern_expand(walk, pattern, &result);
    size_t before = walk->files.count;
    if (result < 0)
        walk_fail(walk, pattern, -result, NULL, error);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        result = walk_add(walk, xstrdup(names.items[i]), error);
        if (has_wildcard && (result == -ENOENT || result == -ENOTDIR || result == -EXDEV))
            result = 0;
    }
    strings_free(&names);
    if (result == 0 && walk->files.count == before)
        return walk_fail(walk, pattern, ENOENT, "nothing matches it", error);
    return result;
}

static int walk_add_children(struct file_walk *walk, struct staged_file folder, struct error *error)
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

static int name_compare(const void *a, const void *b)
{
    return strcmp(((const struct staged_file *)a)->name, ((const struct staged_file *)b)->name);
}

/* Patterns may overlap, and the directory itself is not listed. */
static void files_sort(struct staged_files *files)
{
    size_t kept = 0;
    if (files->items)
        qsort(files->items, files->count, sizeof *files->items, name_compare);
    VEC_FOREACH(file, files)
        if (strcmp(file->name, kept ? files->items[kept - 1].name : "") != 0)
            files->items[kept++] = *file;
    files->count = kept;
}

int walk_run(struct file_walk *walk, const struct strings *patterns, struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < patterns->count && result == 0; i++)
        result = walk_add_pattern(walk, patterns->items[i], error);
    for (size_t i = 0; walk->optional && i < walk->optional->count && result == 0; i++) {
        result = walk_add_pattern(walk, walk->optional->items[i], error);
        result = result == -ENOENT ? 0 : result;
    }
    for (size_t i = 0; i < walk->files.count && result == 0; i++)
        if (S_ISDIR(walk->files.items[i].mode))
            result = walk_add_children(walk, walk->files.items[i], error);
    files_sort(&walk->files);
    return result;
}

void walk_free(struct file_walk *walk)
{
    free(walk->files.items);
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
