/* Removing and renaming, and the refusal of every other change to the tree's names. */
#include "fs/tree/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int refuse_change(struct tree *tree, const struct tree_path *folder, const char *name)
{
    struct job_info job;
    struct error error;
    if (!path_is_of_job(folder)) {
        error_set(&error, EACCES, "only ctl files and those in jobs/ and sites/ can be written");
        return tree_refuse(tree, "", name, -EACCES, &error);
    }
    if (!core_job(tree->core, folder->object.id, &job))
        return -ENOENT;
    int status = job.is_replaceable
                     ? error_set(&error, EACCES, "%s cannot be written: only its ctl can", name)
                     : error_set(&error, EBUSY, "%s cannot change: the job has not ended", name);
    return tree_refuse(tree, "jobs", job.name, status, &error);
}

int tree_refuse_special(struct tree *tree, uint64_t inode, const char *name)
{
    struct tree_path folder = inode_path(tree, inode);
    struct inbox *inbox = inbox_at(tree, folder.node);
    if (!inbox)
        return refuse_change(tree, &folder, name);
    char *whole = entry_name_in(tree, &folder, name);
    int status = inbox_refuse(inbox, whole ?: name, EPERM,
                              "only plain files can be made here; copy the file in");
    free(whole);
    return status;
}

/* ---- unlink and rmdir ---- */

static int refuse_open(struct upload *upload)
{
    return inbox_refuse(upload->inbox, upload->name, EBUSY, "it is still being written");
}

/* Removing a file before its last close takes the submission back. */
static int remove_file(struct inbox *inbox, const char *name)
{
    struct upload *upload = upload_named(inbox, name);
    if (upload && upload_current_op(upload) && !file_name_is_draft(name))
        return refuse_open(upload);
    if (inbox_is_renaming(inbox, name))
        return inbox_check_not_renaming(inbox, name);
    struct stored_file stored;
    int status = upload ? 0 : -ENOENT;
    if (inbox_stored_file(inbox, name, &stored))
        status = inbox->ops->remove(inbox->tree->service, stored.id);
    if (upload && status == 0)
        upload_unlist(upload);
    return status;
}

/* rm -r empties a folder first, so in one that may be removed, this succeeds and does nothing. */
static int remove_entry(struct tree *tree, const struct tree_path *folder, const char *name)
{
    struct inbox *inbox = inbox_at(tree, folder->node);
    struct stored_file stored;
    if (inbox && inbox_stored_folder(inbox, name, &stored))
        return remove_file(inbox, stored_file_name(&stored).text);
    if (inbox)
        return remove_file(inbox, name);
    struct job_info job;
    if (folder->object.kind == OBJECT_SITE ||
        (path_is_of_job(folder) && core_job(tree->core, folder->object.id, &job) &&
         job.is_replaceable))
        return 0;
    return refuse_change(tree, folder, name);
}

/* name is the inbox's. */
static int remove_in_jobs(struct tree_request *req, const char *name)
{
    struct tree *tree = req->tree;
    struct folder_info folder;
    struct tree_path own;
    struct stored_file stored;
    if (core_folder_named(tree->core, name, &folder))
        return folder_remove_if_empty(tree, &folder);
    if (folder_find_fixed(tree, &req->path, job_own_name(name), &own)) {
        folder_note_clearing(req);
        return 0;
    }
    if (folder_is_being_cleared(req) && inbox_stored_folder(&tree->jobs, name, &stored) &&
        stored.is_replaceable)
        return 0;
    inbox_make_way(&tree->jobs, name, req);
    return remove_entry(tree, &req->path, name);
}

void tree_remove(struct tree_request *req, const char *name)
{
    char *whole = entry_name_in(req->tree, &req->path, name);
    bool is_in_jobs = req->path.node == NODE_JOBS || req->path.node == NODE_FOLDER;
    answer_status(req, !whole       ? -ENOENT
                       : is_in_jobs ? remove_in_jobs(req, whole)
                                    : remove_entry(req->tree, &req->path, name));
    free(whole);
}

/* ---- rename ---- */

/* EXDEV makes mv copy the file and remove the old one, which is what such a rename means. */
static int rename_stored(struct inbox *inbox, const struct stored_file *stored,
                         const char *new_name)
{
    struct error error;
    int len = inbox->ops->parse_name(new_name, &error);
    if (!inbox->ops->rename || strcmp(new_name + len, stored->suffix) != 0)
        return -EXDEV;
    uint32_t id = stored->id;
    int status = remove_file(inbox, new_name);
    if (status < 0 && status != -ENOENT)
        return status;
    char *name = xstrndup(new_name, len);
    status = inbox->ops->rename(inbox->tree->service, id, name);
    free(name);
    return status;
}

static int check_closed(struct inbox *inbox, const char *name)
{
    struct upload *upload = upload_named(inbox, name);
    bool is_open = upload && upload->writers && !file_name_is_draft(name);
    return is_open ? refuse_open(upload) : inbox_check_not_renaming(inbox, name);
}

/*
 * Emacs saves by renaming a file to its backup, which here would forget a job's results or drain a
 * site. Refused, it copies the backup elsewhere and writes in place.
 */
static int check_withdrawal(struct tree_request *req, struct inbox *inbox, const char *name)
{
    struct origin origin = { 0 };
    struct error error;
    int status = req->transport->origin(req->call, &origin, &error);
    if (status == 0 && origin.program && text_starts(origin.program, "emacs"))
        status = error_set(&error, EPERM, "Emacs may not move it to a backup, and saves in place");
    origin_free(&origin);
    return status < 0 ? inbox_refuse(inbox, name, -status, "%s", error.text) : 0;
}

static void rename_file(struct tree_request *req, struct inbox *inbox, const char *name,
                        const char *new_name)
{
    struct upload *upload = upload_named(inbox, name);
    struct stored_file stored;
    bool is_stored = inbox_stored_file(inbox, name, &stored);
    inbox_make_way(inbox, new_name, req);
    int status = upload || is_stored ? 0 : -ENOENT;
    status = status ?: check_closed(inbox, name) ?: check_closed(inbox, new_name);
    status = status ?: (is_stored ? inbox_admit(inbox, name) : 0) ?: inbox_admit(inbox, new_name);
    if (status == 0 && is_stored && file_name_is_draft(new_name))
        status = check_withdrawal(req, inbox, name);
    if (status == 0 && is_stored && !file_name_is_draft(new_name))
        status = rename_stored(inbox, &stored, new_name);
    else if (status == 0) {
        upload_start_rename(upload ?: upload_over(inbox, &stored), req, new_name);
        return;
    }
    answer_status(req, status);
}

static void rename_folder(struct tree_request *req, struct inbox *inbox,
                          const struct stored_file *stored, const char *new_name)
{
    char *new_file = xasprintf("%s%s", new_name, stored->suffix);
    struct stored_file other;
    if (!inbox->ops->rename || file_name_is_draft(new_file))
        answer_status(req, inbox_refuse(inbox, stored->name, EPERM, "rename its file instead"));
    else if (inbox->ops->named(inbox->tree, new_name, &other))
        answer_status(req, -ENOTEMPTY);
    else
        rename_file(req, inbox, stored_file_name(stored).text, new_file);
    free(new_file);
}

/* Both names are the inbox's. */
static void rename_within(struct tree_request *req, struct inbox *inbox, const char *name,
                          const char *new_name)
{
    struct stored_file stored;
    if (inbox_stored_folder(inbox, name, &stored))
        rename_folder(req, inbox, &stored, new_name);
    else
        rename_file(req, inbox, name, new_name);
}

/* mv would copy these entry by entry, and a job's folder cannot be made so. */
static int check_move(struct tree_request *req, struct inbox *inbox, const char *name, bool leaves)
{
    struct tree_path path;
    if (!folder_find(req->tree, &req->path, job_own_name(name), &path))
        return -ENOENT;
    if (path.object.kind == OBJECT_FOLDER)
        return inbox_refuse(inbox, name, EPERM, "a folder and its own files cannot be renamed");
    if (leaves && path.node == NODE_JOB)
        return inbox_refuse(inbox, name, EPERM, "move its file instead, which submits it anew");
    return leaves ? -EXDEV : 0;
}

void tree_rename(struct tree_request *req, const char *name, uint64_t new_inode,
                 const char *new_name)
{
    struct tree *tree = req->tree;
    struct tree_path new_folder = inode_path(tree, new_inode);
    struct inbox *inbox = inbox_at(tree, req->path.node);
    char *whole = entry_name_in(tree, &req->path, name);
    char *new_whole = entry_name_in(tree, &new_folder, new_name);
    int status;
    if (!whole || !new_whole)
        status = -ENOENT;
    else if (!inbox)
        status = refuse_change(tree, &req->path, name);
    else if (!inbox_at(tree, new_folder.node))
        status = refuse_change(tree, &new_folder, new_name);
    else
        status = check_move(req, inbox, whole, req->inode != new_inode);
    if (inbox && status == 0)
        rename_within(req, inbox, whole, new_whole);
    else
        answer_status(req, status);
    free(whole);
    free(new_whole);
}

bool tree_name_is_taken(struct tree *tree, uint64_t inode, const char *name)
{
    struct tree_path folder = inode_path(tree, inode), path;
    const struct inbox *inbox = inbox_at(tree, folder.node);
    char *whole = entry_name_in(tree, &folder, name);
    bool is_taken = folder_find(tree, &folder, name, &path) ||
                    (inbox && whole && inbox_is_renaming(inbox, whole));
    free(whole);
    return is_taken;
}
