/* Removing and renaming, and the refusal of every other change to the tree's names. */
#include "fs/inbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool job_around(struct filesystem *fs, const struct place *place, struct job_info *job)
{
    return place_is_of_job(place) && core_job(fs->core, place->object.id, job);
}

int refuse_change(struct filesystem *fs, const struct place *folder, const char *name)
{
    struct job_info job;
    struct error error;
    if (!place_is_of_job(folder)) {
        error_set(&error, EACCES, "only ctl files and those in jobs/ and sites/ can be written");
        return filesystem_refuse(fs, "", name, -EACCES, &error);
    }
    if (!job_around(fs, folder, &job))
        return -ENOENT;
    int status = job.is_replaceable
                     ? error_set(&error, EACCES, "%s cannot be written: only its ctl can", name)
                     : error_set(&error, EBUSY, "%s cannot change: the job has not ended", name);
    return filesystem_refuse(fs, "jobs", job.name, status, &error);
}

static void refuse_kind(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    struct filesystem *fs = filesystem_of(req);
    struct place folder = request_place(req, parent);
    struct inbox *inbox = inbox_at(fs, folder.node);
    fuse_reply_err(req, inbox ? -inbox_refuse(inbox, name, EPERM,
                                              "only plain files can be made here; copy the file in")
                              : -refuse_change(fs, &folder, name));
}

void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    refuse_kind(req, parent, name);
}

void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    refuse_kind(req, parent, name);
}

void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    refuse_kind(req, parent, name);
}

void op_link(fuse_req_t req, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
    refuse_kind(req, parent, name);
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
    if (upload && upload_step(upload) && !file_name_is_draft(name))
        return refuse_open(upload);
    struct stored stored;
    int status = upload ? 0 : -ENOENT;
    if (inbox_stored_file(inbox, name, &stored))
        status = inbox->ops->remove(inbox->fs->service, stored.id);
    if (upload && status == 0)
        upload_unlist(upload);
    return status;
}

/* rm -r empties a folder first, so within one that may be removed, removing succeeds unheeded. */
static int remove_entry(struct filesystem *fs, const struct place *folder, const char *name)
{
    struct inbox *inbox = inbox_at(fs, folder->node);
    struct stored stored;
    if (inbox && inbox_stored_folder(inbox, name, &stored))
        return remove_file(inbox, stored_file_name(&stored).text);
    if (inbox)
        return remove_file(inbox, name);
    struct job_info job;
    if (folder->object.kind == OBJECT_SITE || (job_around(fs, folder, &job) && job.is_replaceable))
        return 0;
    return refuse_change(fs, folder, name);
}

void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    struct filesystem *fs = filesystem_of(req);
    struct place folder = request_place(req, parent);
    if (folder.node == NODE_JOBS)
        job_make_way(&fs->jobs, name, req);
    fuse_reply_err(req, -remove_entry(fs, &folder, name));
}

/* ---- rename ---- */

/* EXDEV makes mv copy the file and remove the old one, which is what such a rename means. */
static int rename_stored(struct inbox *inbox, const struct stored *stored, const char *new_name)
{
    size_t max_bytes;
    struct error error;
    int len = inbox->ops->parse_name(new_name, &max_bytes, &error);
    if (!inbox->ops->rename || strcmp(new_name + len, stored->suffix) != 0)
        return -EXDEV;
    uint32_t id = stored->id;
    int status = remove_file(inbox, new_name);
    if (status < 0 && status != -ENOENT)
        return status;
    char *name = xstrndup(new_name, len);
    status = inbox->ops->rename(inbox->fs->service, id, name);
    free(name);
    return status;
}

static int check_closed(struct inbox *inbox, const char *name)
{
    struct upload *upload = upload_named(inbox, name);
    return upload && upload->writers && !file_name_is_draft(name) ? refuse_open(upload) : 0;
}

/*
 * Emacs saves by renaming a file to its backup, which here would forget a job's results or drain a
 * site. Refused, it copies the backup elsewhere and writes in place.
 */
static int check_withdrawal(fuse_req_t req, struct inbox *inbox, const char *name)
{
    struct origin origin = { 0 };
    struct error error;
    int status = origin_read(&origin, request_thread(req), &error);
    if (status == 0 && origin.program && text_starts(origin.program, "emacs"))
        status = error_set(&error, EPERM, "Emacs may not move it to a backup, and saves in place");
    origin_free(&origin);
    return status < 0 ? inbox_refuse(inbox, name, -status, "%s", error.text) : 0;
}

static void rename_file(fuse_req_t req, struct inbox *inbox, const char *name, const char *new_name)
{
    struct upload *upload = upload_named(inbox, name);
    struct stored stored;
    bool is_stored = inbox_stored_file(inbox, name, &stored);
    job_make_way(inbox, new_name, req);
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
    fuse_reply_err(req, -status);
}

static void rename_folder(fuse_req_t req, struct inbox *inbox, const struct stored *stored,
                          const char *new_name)
{
    char *new_file = xasprintf("%s%s", new_name, stored->suffix);
    struct stored other;
    if (!inbox->ops->rename || file_name_is_draft(new_file))
        fuse_reply_err(req, -inbox_refuse(inbox, stored->name, EPERM, "rename its file instead"));
    else if (inbox->ops->named(inbox->fs, new_name, &other))
        fuse_reply_err(req, ENOTEMPTY);
    else
        rename_file(req, inbox, stored_file_name(stored).text, new_file);
    free(new_file);
}

/* The kernel itself honours RENAME_NOREPLACE, as it has just looked the new name up. */
void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
               const char *new_name, unsigned flags)
{
    struct filesystem *fs = filesystem_of(req);
    struct place folder = request_place(req, parent), new_folder = request_place(req, new_parent);
    struct inbox *inbox = inbox_at(fs, folder.node);
    struct stored stored;
    if (flags & ~RENAME_NOREPLACE)
        fuse_reply_err(req, EINVAL);
    else if (!inbox)
        fuse_reply_err(req, -refuse_change(fs, &folder, name));
    else if (!inbox_at(fs, new_folder.node))
        fuse_reply_err(req, -refuse_change(fs, &new_folder, new_name));
    else if (parent != new_parent)
        fuse_reply_err(req, EXDEV);
    else if (inbox_stored_folder(inbox, name, &stored))
        rename_folder(req, inbox, &stored, new_name);
    else
        rename_file(req, inbox, name, new_name);
}
