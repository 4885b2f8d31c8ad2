/*
 * failed/: a link to each failed task of a job. Items are on disk, and lookups answer from memory,
 * so a transport first has the names fetched. Those of one job are kept, for a while.
 */
#include "fs/tree/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_LIFE_MS MINUTE_MS

static struct tree_path link_of(const struct tree_path *folder, uint32_t task)
{
    return (struct tree_path){ NODE_FAILED_LINK,
                               { OBJECT_TASK, folder->object.id, task },
                               .is_previous = folder->is_previous };
}

static bool task_is_failed(const struct tree *tree, uint64_t run, uint32_t task)
{
    struct task_info info;
    return core_task(tree->core, run, task, &info) && info.state == STATE_FAILED;
}

/* NULL unless they are this run's. Tasks that have failed since are not among them. */
static const struct task_names *names_of(const struct tree *tree, const struct job_info *run)
{
    const struct failed_names *kept = &tree->failed_names;
    return kept->names.run == run->run ? &kept->names : NULL;
}

/* The first of them from that task on. */
static const struct task_name *names_from(const struct task_names *names, uint64_t task)
{
    size_t at = VEC_POSITION(names, task, task);
    return at < names->count ? &names->items[at] : NULL;
}

bool failed_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                  struct dir_entry *entry)
{
    struct job_info run;
    if (!folder_run(tree, folder, &run) || cookie >= run.task_count)
        return false;
    if (!run.has_items) {
        uint32_t task = core_failed_task(tree->core, run.run, (uint32_t)cookie);
        return task != ALL_TASKS && entry_give(entry, task + 1, link_of(folder, task), "%" PRId64,
                                               indexes_at(run.indexes, task));
    }
    const struct task_names *names = names_of(tree, &run);
    for (const struct task_name *at; names && (at = names_from(names, cookie));
         cookie = at->task + 1)
        if (task_is_failed(tree, run.run, at->task))
            return entry_give(entry, at->task + 1, link_of(folder, at->task), "%s", at->name);
    return false;
}

static bool run_find_failed(struct tree *tree, const struct job_info *run, const char *name,
                            uint32_t *task)
{
    if (run->has_items) {
        const struct task_names *names = names_of(tree, run);
        const struct task_name *found = names ? task_names_find(names, name) : NULL;
        *task = found ? found->task : ALL_TASKS;
    } else if (!run_find_task(run, name, task)) {
        return false;
    }
    return task_is_failed(tree, run->run, *task);
}

bool failed_find(struct tree *tree, const struct tree_path *folder, const char *name,
                 struct tree_path *path)
{
    struct job_info run;
    uint32_t task;
    if (!folder_run(tree, folder, &run) || !run_find_failed(tree, &run, name, &task))
        return false;
    *path = link_of(folder, task);
    return true;
}

void failed_target(const struct service *service, const struct tree_path *link, struct buf *out)
{
    struct path_info info;
    struct task_info task;
    if (path_describe(service, link, &info) &&
        core_task(service_core(service), info.subject.run, link->object.task, &task))
        buf_printf(out, "../tasks/%" PRId64, task.index);
}

/* ---- Fetching the names ---- */

/* A job that runs changes all the time, so only a new listing or a miss calls for fresh names. */
bool tree_lacks_names(struct tree *tree, uint64_t inode, const char *name, uint64_t cookie)
{
    struct tree_path folder = inode_path(tree, inode);
    struct job_info run;
    const struct failed_names *kept = &tree->failed_names;
    if (folder.node != NODE_FAILED || kept->are_new || !folder_run(tree, &folder, &run) ||
        !run.has_items || !run.tasks[STATE_FAILED])
        return false;
    if (!names_of(tree, &run) || kept->epoch != run.epoch)
        return true;
    uint32_t task;
    return kept->version != run.version &&
           (name ? !run_find_failed(tree, &run, name, &task) : !cookie);
}

struct names_wait {
    struct tree *tree;
    uint32_t epoch, version;
    void (*again)(void *context);
    void *context;
};

static void on_names(void *context, struct task_names names)
{
    struct names_wait *wait = context;
    struct tree *tree = wait->tree;
    task_names_free(&tree->failed_names.names);
    tree->failed_names = (struct failed_names){ names, wait->epoch, wait->version,
                                                service_now_ms(tree->service), .are_new = true };
    wait->again(wait->context);
    tree->failed_names.are_new = false;
    tree->pending_ops--;
    free(wait);
}

void tree_fetch_names(struct tree *tree, uint64_t inode, void (*again)(void *context),
                      void *context)
{
    struct tree_path folder = inode_path(tree, inode);
    struct job_info run;
    folder_run(tree, &folder, &run);
    struct names_wait *wait = xmalloc(sizeof *wait);
    *wait = (struct names_wait){ tree, run.epoch, run.version, again, context };
    tree->pending_ops++;
    failed_names_take(tree->views, &run, on_names, wait);
}

void failed_names_expire(struct tree *tree)
{
    struct failed_names *kept = &tree->failed_names;
    if (kept->names.count && tree->changed_ms > kept->taken_ms + NAMES_LIFE_MS)
        task_names_free(&kept->names);
}
