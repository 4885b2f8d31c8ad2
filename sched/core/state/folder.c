/*
 * Folders of jobs. A job is in the folder that its name starts with, so only the folder itself has
 * a record. Its id is drawn from those of jobs, which lets jobs/ list both in one order.
 */
#include "sched/core/state/state.h"

struct folder *folder_named(const struct core *core, const char *name, size_t len)
{
    struct folder *folder;
    HASH_FIND(hh, core->folders_by_name, name, len, folder);
    return folder;
}

struct folder *folder_of_job(const struct core *core, const struct job *job)
{
    size_t len = job_folder_length(job->name);
    return len ? folder_named(core, job->name, len) : NULL;
}

/* With an id of 0, it gets a new one. */
struct folder *folder_add(struct core *core, uint32_t id, const char *name, size_t len)
{
    struct folder *folder = xcalloc(1, sizeof *folder);
    folder->base.id = id ?: ++edit_counters(core)->last_job;
    folder->name = xstrndup(name, len);
    object_add(core, &core->folders, &folder->base);
    HASH_ADD_KEYPTR(hh, core->folders_by_name, folder->name, len, folder);
    return folder;
}

void folder_forget(struct core *core, struct folder *folder)
{
    assert(RB_EMPTY(&folder->members));
    object_remove(core, &core->folders, &folder->base);
    HASH_DEL(core->folders_by_name, folder);
    free(folder->name);
    free(folder);
}

/* The folder may have been removed while the job was being saved, or lost to damage. */
void job_enter_folder(struct core *core, const struct job *job)
{
    size_t len = job_folder_length(job->name);
    if (!len || core->is_restoring)
        return;
    struct folder *folder = folder_of_job(core, job) ?: folder_add(core, 0, job->name, len);
    struct object_base *member = xcalloc(1, sizeof *member);
    member->id = job->base.id;
    RB_INSERT(objects, &folder->members, member);
}

void job_leave_folder(struct core *core, const struct job *job)
{
    struct folder *folder = folder_of_job(core, job);
    struct object_base *member = folder ? object_find(&folder->members, job->base.id) : NULL;
    if (member)
        free(RB_REMOVE(objects, &folder->members, member));
}

struct job *folder_job_after(const struct core *core, const struct folder *folder, uint32_t id)
{
    const struct object_base *member = object_after(&folder->members, id);
    return member ? object_find(&core->jobs, member->id) : NULL;
}
