/* Making, removing and reading folders of jobs. */
#include "sched/core/state/state.h"

void core_folder_make(struct core *core, int64_t now_ms, const char *name)
{
    core_begin_event(core, now_ms);
    if (!folder_named(core, name, strlen(name)))
        folder_add(core, 0, name, strlen(name));
}

void core_folder_remove(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct folder *folder = object_find(&core->folders, id);
    if (folder && RB_EMPTY(&folder->members))
        folder_forget(core, folder);
}

static bool folder_describe(const struct folder *folder, struct folder_info *info)
{
    if (folder)
        *info = (struct folder_info){ folder->base.id, folder->name };
    return folder;
}

bool core_folder(const struct core *core, uint32_t id, struct folder_info *info)
{
    return folder_describe(object_find(&core->folders, id), info);
}

bool core_folder_named(const struct core *core, const char *name, struct folder_info *info)
{
    return folder_describe(folder_named(core, name, strlen(name)), info);
}

bool core_folder_after(const struct core *core, uint32_t id, struct folder_info *info)
{
    return folder_describe(object_after(&core->folders, id), info);
}

bool core_job_in_after(const struct core *core, uint32_t folder_id, uint32_t id,
                       struct job_info *info)
{
    const struct folder *folder = folder_id ? object_find(&core->folders, folder_id) : NULL;
    const struct job *job = folder      ? folder_job_after(core, folder, id)
                            : folder_id ? NULL
                                        : object_after(&core->jobs, id);
    while (job && !folder && job_folder_length(job->name))
        job = object_next(&job->base);
    return job && core_job(core, job->base.id, info);
}
