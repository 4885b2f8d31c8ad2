/*
 * Whoever reads one file of many ended tasks will read that of the next. So the same file is
 * fetched for a whole group of tasks, in one visit to the store's thread. The groups are aligned,
 * since a shell's glob does not go in the order of numbers.
 */
#include "fs/tree/internal.h"

#include <stdlib.h>
#include <string.h>

#define MISSES_BEFORE_KEEPING 8
#define MAX_GROUP_TASKS 128
#define FETCHED_A_USE 4 /* which bounds the waste, if they are read at random */
#define MAX_LOADED_BYTES (32 * KIB)

struct group_file {
    struct group *group;
    struct tree_path path;
    struct snapshot *snapshot; /* NULL if it could not be taken */
};

struct group {
    struct tree *tree;
    uint32_t edition;
    size_t count, awaited;
    void (*again)(void *context);
    void *context;
    struct group_file files[];
};

/* Such as each task's `env`. One that is followed must stay with its own task. */
static bool files_are_alike(const struct group_file *file, const struct snapshot *other)
{
    struct bytes a, b;
    return other && !view_is_live(path_node(&file->path)->view) &&
           snapshot_text(file->snapshot, &a) && snapshot_text(other, &b) && a.len == b.len &&
           memcmp(a.data, b.data, a.len) == 0;
}

static void group_keep(struct group *group)
{
    struct tree *tree = group->tree;
    struct edition *edition = edition_of(tree, &group->files[0].path);
    bool is_current = edition && edition->number == group->edition;
    struct snapshot *last = NULL;
    for (struct group_file *file = group->files; file < group->files + group->count; file++) {
        if (!is_current || !file->snapshot || kept_has(tree, edition, &file->path))
            continue;
        bool is_alike = files_are_alike(file, last);
        last = is_alike ? last : file->snapshot;
        kept_add(tree, edition, &file->path, snapshot_hold(last),
                 is_alike ? 0 : snapshot_weight(last));
    }
}

static void group_end(struct group *group)
{
    group_keep(group);
    for (size_t i = 0; i < group->count; i++)
        snapshot_drop(group->files[i].snapshot);
    group->again(group->context);
    group->tree->pending_ops--;
    free(group);
}

static void on_loaded(void *context, int status, struct snapshot *snapshot)
{
    struct group_file *file = context;
    file->snapshot = snapshot;
    if (--file->group->awaited == 0)
        group_end(file->group);
}

static void on_taken(void *file, int status, struct snapshot *snapshot)
{
    if (status < 0)
        on_loaded(file, status, NULL);
    else
        snapshot_load(snapshot, MAX_LOADED_BYTES, on_loaded, file);
}

/* The `why` of a task that lacks a dependency tells of other jobs, as they are now. */
static bool path_move_to(const struct tree *tree, const struct edition *edition,
                         struct tree_path *path, uint32_t position)
{
    struct task_info task;
    if (!core_task(tree->core, edition->run, position, &task) || path->attempt > task.attempts ||
        (path_node(path)->view == VIEW_WHY && task.state == STATE_CANCELLED &&
         task.reason == REASON_DEPENDENCY))
        return false;
    path->object.task = position;
    path->index = task.index;
    return frozen_inode_of(path, edition->number) && !kept_has(tree, edition, path);
}

static struct group *group_new(struct tree *tree, struct edition *edition,
                               const struct tree_path *wanted)
{
    struct read_ahead *ahead = &edition->ahead[wanted->attempt > 0][wanted->node];
    uint32_t size = MAX_GROUP_TASKS;
    while (size > 1 && ahead->fetched + size > FETCHED_A_USE * (ahead->used + 1))
        size /= 2;
    struct group *group = xmalloc(sizeof *group + size * sizeof *group->files);
    *group = (struct group){ .tree = tree, .edition = edition->number };
    struct tree_path path = *wanted;
    for (uint32_t i = 0; i < size; i++)
        if (path_move_to(tree, edition, &path, wanted->object.task / size * size + i))
            group->files[group->count++] = (struct group_file){ group, .path = path };
    ahead->fetched += (int64_t)group->count;
    return group;
}

static void on_yielded(void *group, int status, const struct error *error)
{
    if (--((struct group *)group)->awaited == 0)
        group_end(group);
}

bool read_ahead(struct tree *tree, const struct tree_path *path, void (*again)(void *context),
                void *context)
{
    struct edition *edition = path_node(path)->type == TYPE_FOLDER ? NULL : edition_of(tree, path);
    struct tree_path own = *path;
    if (!edition || !path_move_to(tree, edition, &own, path->object.task) ||
        ++edition->misses <= MISSES_BEFORE_KEEPING)
        return false;
    struct group *group = group_new(tree, edition, path);
    group->again = again;
    group->context = context;
    group->awaited = group->count + 1;
    tree->pending_ops++;
    struct subject subject = { OBJECT_TASK, edition->job, edition->run, .attempt = path->attempt };
    for (struct group_file *file = group->files; file < group->files + group->count; file++) {
        subject.task = file->path.object.task;
        view_take(tree->views, subject, path_node(path)->view, on_taken, file);
    }
    views_yield(tree->views, on_yielded, group); /* even those from memory must end later */
    return true;
}

bool tree_read_ahead(struct tree *tree, uint64_t inode, const char *name,
                     void (*again)(void *context), void *context)
{
    struct tree_path folder = inode_path(tree, inode), path;
    return tree->promises.outdate && path_is_in_task(&folder) &&
           folder_find_fixed(tree, &folder, name, &path) && read_ahead(tree, &path, again, context);
}
