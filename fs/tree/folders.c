/*
 * Folders in jobs/. Their files are in the one inbox of jobs, under names such as "FOLDER/a.job",
 * so all that is done to a file is the same inside a folder and out.
 */
#include "fs/tree/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

char *entry_name_in(const struct tree *tree, const struct tree_path *folder, const char *name)
{
    struct folder_info info;
    if (folder->object.kind != OBJECT_FOLDER)
        return xstrdup(name);
    return core_folder(tree->core, folder->object.id, &info) ? xasprintf("%s/%s", info.name, name)
                                                             : NULL;
}

/* 0 for jobs/ itself. */
static uint32_t folder_id(const struct tree_path *folder)
{
    return folder->object.kind == OBJECT_FOLDER ? folder->object.id : 0;
}

static bool name_is_in(const struct tree *tree, uint32_t id, const char *name)
{
    struct folder_info folder = { .name = "" };
    size_t len = job_folder_length(name);
    return (!id || core_folder(tree->core, id, &folder)) && strlen(folder.name) == len &&
           strncmp(folder.name, name, len) == 0;
}

/* ---- Listing ---- */

/* An upload over a stored file is listed as that. */
const struct upload *new_upload_after(struct inbox *inbox, uint32_t folder, uint32_t id)
{
    struct stored_file stored;
    const struct upload *upload = upload_after(inbox, id);
    while (upload && (!name_is_in(inbox->tree, folder, upload->name) ||
                      inbox_stored_file(inbox, upload->name, &stored)))
        upload = upload_after(inbox, upload->id);
    return upload;
}

/* Folders have the ids of jobs, and so take their places among those. */
bool jobs_entry_after(struct tree *tree, const struct tree_path *jobs, uint64_t cookie,
                      struct dir_entry *entry)
{
    bool has_entry = inbox_entry_after(tree, jobs, cookie, entry);
    struct folder_info folder;
    if (!core_folder_after(tree->core, cookie / 2, &folder) ||
        (has_entry && entry->cookie / 2 < folder.id))
        return has_entry;
    return entry_give(entry, 2 * (uint64_t)folder.id + 1,
                      path_of(NODE_FOLDER, OBJECT_FOLDER, folder.id), "%s", folder.name);
}

bool jobs_find(struct tree *tree, const struct tree_path *folder, const char *name,
               struct tree_path *path)
{
    struct folder_info named;
    if (folder->node == NODE_JOBS && core_folder_named(tree->core, name, &named)) {
        *path = path_of(NODE_FOLDER, OBJECT_FOLDER, named.id);
        return true;
    }
    char *whole = entry_name_in(tree, folder, name);
    bool is_found = whole && inbox_find(tree, folder, whole, path);
    free(whole);
    return is_found;
}

/* A job's folder comes before its file, for `rm -r`; see folder_is_being_cleared. */
bool folder_job_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                            struct dir_entry *entry)
{
    struct job_info job;
    uint32_t before = cookie ? (cookie - 1) / 2 : 0;
    bool has_job = core_job_in_after(tree->core, folder->object.id, before, &job);
    const struct upload *upload = new_upload_after(&tree->jobs, folder->object.id, before);
    if (upload && (!has_job || upload->id < job.id))
        return entry_give(entry, 2 * (uint64_t)upload->id + 1, upload_path(upload), "%s",
                          job_own_name(upload->name));
    if (!has_job)
        return false;
    bool is_file = job.id == cookie / 2;
    return entry_give(entry, 2 * (uint64_t)job.id + is_file,
                      path_of(is_file ? NODE_JOB_FILE : NODE_JOB, OBJECT_JOB, job.id), "%s%s",
                      job_own_name(job.name), is_file ? suffix_text(job.suffix) : "");
}

/* ---- by-state/STATE/ and by-state/STATE/FOLDER/. The latter has the state as its task. ---- */

static enum state state_listed(const struct tree_path *folder)
{
    return folder->node == NODE_STATE ? folder->object.id : folder->object.task;
}

static bool job_in_state_after(const struct tree *tree, uint32_t folder, enum state state,
                               uint32_t id, struct job_info *job)
{
    for (job->id = id; core_job_in_after(tree->core, folder, job->id, job);)
        if (job->state == state)
            return true;
    return false;
}

static struct tree_path state_folder_path(uint32_t folder, enum state state)
{
    return (struct tree_path){ NODE_STATE_FOLDER, .object = { OBJECT_FOLDER, folder, state } };
}

/* Folders come after all jobs. */
#define FOLDER_COOKIES (UINT64_C(1) << 32)

bool state_entry_after(struct tree *tree, const struct tree_path *listed, uint64_t cookie,
                       struct dir_entry *entry)
{
    enum state state = state_listed(listed);
    if (cookie == 0) {
        struct summary summary;
        core_summary(tree->core, &summary);
        if (summary.jobs[state] == 0)
            return false;
    }
    struct job_info job;
    if (cookie < FOLDER_COOKIES && job_in_state_after(tree, folder_id(listed), state, cookie, &job))
        return entry_give(entry, job.id, path_of(NODE_JOB_LINK, OBJECT_JOB, job.id), "%s",
                          job_own_name(job.name));
    struct folder_info folder = { .id = MAX(cookie, FOLDER_COOKIES) - FOLDER_COOKIES };
    while (!folder_id(listed) && core_folder_after(tree->core, folder.id, &folder))
        if (job_in_state_after(tree, folder.id, state, 0, &job))
            return entry_give(entry, FOLDER_COOKIES + folder.id,
                              state_folder_path(folder.id, state), "%s", folder.name);
    return false;
}

bool state_entry_find(struct tree *tree, const struct tree_path *listed, const char *name,
                      struct tree_path *path)
{
    struct job_info job;
    struct folder_info folder;
    if (!folder_id(listed) && core_folder_named(tree->core, name, &folder)) {
        *path = state_folder_path(folder.id, state_listed(listed));
        return true;
    }
    char *whole = entry_name_in(tree, listed, name);
    bool is_found =
        whole && core_job_named(tree->core, whole, &job) && job.state == state_listed(listed);
    if (is_found)
        *path = path_of(NODE_JOB_LINK, OBJECT_JOB, job.id);
    free(whole);
    return is_found;
}

/* ---- Making and removing ---- */

int tree_make_folder(struct tree *tree, uint64_t inode, const char *name)
{
    struct tree_path parent = inode_path(tree, inode);
    if (parent.node == NODE_FOLDER) {
        char *whole = entry_name_in(tree, &parent, name);
        int status =
            whole ? inbox_refuse(&tree->jobs, whole, EPERM, "a folder holds no folders") : -ENOENT;
        free(whole);
        return status;
    }
    if (parent.node != NODE_JOBS)
        return tree_refuse_special(tree, inode, name);
    return tree_name_is_taken(tree, inode, name) ? -EEXIST
                                                 : service_folder_make(tree->service, name);
}

int folder_remove_if_empty(struct tree *tree, const struct folder_info *folder)
{
    tree->clearing.folder = 0;
    const struct upload *upload = new_upload_after(&tree->jobs, folder->id, 0);
    if (upload)
        return inbox_refuse(&tree->jobs, folder->name, ENOTEMPTY, "it holds %s",
                            job_own_name(upload->name));
    return service_folder_remove(tree->service, folder->id);
}

/*
 * `rm -r` lists a job's folder and its file, and fails if removing the one takes the other away. It
 * begins with the own files of the folder that holds them. From then on, the job goes with its
 * file.
 */
void folder_note_clearing(const struct tree_request *req)
{
    req->tree->clearing = (struct clearing){ req->thread, req->path.object.id };
}

bool folder_is_being_cleared(const struct tree_request *req)
{
    const struct clearing *clearing = &req->tree->clearing;
    return req->path.node == NODE_FOLDER && clearing->folder == req->path.object.id &&
           clearing->thread == req->thread;
}
