/* Creates and opens the files of jobs/ and sites/, and turns their requests into steps. */
#include "fs/inbox.h"
#include "sched/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

struct upload_file {
    struct handle handle;
    struct upload *upload;
    pid_t opener;
};

static struct upload_file *file_of(const struct handle *handle)
{
    return CONTAINER_OF(handle, struct upload_file, handle);
}

static void file_read(struct handle *handle, fuse_req_t req, size_t offset, size_t len)
{
    struct upload *upload = file_of(handle)->upload;
    upload_load(upload);
    upload_enqueue(upload,
                   (struct step){ .run = step_read, .req = req, .offset = offset, .len = len });
}

static void file_write(struct handle *handle, fuse_req_t req, size_t offset, struct bytes data)
{
    struct upload *upload = file_of(handle)->upload;
    struct step step = { .run = step_write, .req = req, .offset = offset };
    buf_add(&step.data, data.data, data.len);
    upload_load(upload);
    upload_enqueue(upload, step);
}

static void file_flush(struct handle *handle, fuse_req_t req)
{
    struct upload_file *file = file_of(handle);
    upload_enqueue(file->upload,
                   (struct step){ .run = step_flush, .req = req, .opener = file->opener });
}

static void file_fsync(struct handle *handle, fuse_req_t req)
{
    upload_enqueue(file_of(handle)->upload, (struct step){ .run = step_fsync, .req = req });
}

static void file_free(struct handle *handle)
{
    upload_drop(file_of(handle)->upload);
    free(file_of(handle));
}

static void file_release(struct handle *handle)
{
    upload_enqueue(file_of(handle)->upload, (struct step){ .run = step_release });
    file_free(handle);
}

static const struct handle_ops read_only_ops = { .read = file_read, .release = file_free };
static const struct handle_ops writable_ops = {
    .read = file_read,
    .write = file_write,
    .flush = file_flush,
    .fsync = file_fsync,
    .release = file_release,
};

struct upload *handle_upload(const struct handle *handle)
{
    return handle->ops->read == file_read ? file_of(handle)->upload : NULL;
}

struct upload *upload_open_as(struct filesystem *fs, fuse_ino_t inode)
{
    struct handle *handle;
    LIST_FOREACH(handle, &fs->handles, link)
        if (handle->inode == inode && handle_upload(handle))
            return handle_upload(handle);
    return NULL;
}

static void enqueue_set(struct upload *upload, struct step step)
{
    if (step.fields & FUSE_SET_ATTR_SIZE && step.len > 0)
        upload_load(upload);
    else if (step.fields & FUSE_SET_ATTR_SIZE)
        upload->is_loaded = true;
    step.run = step_set;
    upload_enqueue(upload, step);
}

static void upload_open(struct upload *upload, fuse_req_t req, int flags,
                        const struct fuse_entry_param *entry)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    struct upload_file *file = xmalloc(sizeof *file);
    file->upload = upload_hold(upload);
    file->opener = process_of_thread(request_thread(req));
    upload->writers += writes;
    if (writes && flags & O_TRUNC)
        enqueue_set(upload, (struct step){ .fields = FUSE_SET_ATTR_SIZE });
    struct place place = upload_place(upload);
    handle_reply(&file->handle, writes ? &writable_ops : &read_only_ops, req, inode_of(&place),
                 entry);
}

static int admit_writer(struct inbox *inbox, const char *name, fuse_req_t req)
{
    job_make_way(inbox, name, req);
    if (inbox_is_renaming(inbox, name))
        return inbox_refuse(inbox, name, EBUSY, "another process is renaming it, or over it");
    return inbox_admit(inbox, name);
}

/* Gives the upload that hides the stored file, or makes one. */
static int upload_for_writing(struct inbox *inbox, const struct place *place, fuse_req_t req,
                              struct upload **out)
{
    struct upload *upload = upload_at(inbox->fs, place);
    if (upload) {
        *out = upload;
        return admit_writer(inbox, upload->name, req);
    }
    struct stored stored;
    if (!inbox_stored_with_id(inbox, place->object.id, &stored))
        return -ESTALE;
    struct file_name name = stored_file_name(&stored);
    *out = upload_named(inbox, name.text);
    int status = admit_writer(inbox, name.text, req);
    if (status == 0 && !*out)
        *out = upload_over(inbox, &stored);
    return status;
}

void source_open(fuse_req_t req, fuse_ino_t inode, int flags)
{
    struct filesystem *fs = filesystem_of(req);
    struct place place = request_place(req, inode);
    struct upload *upload = upload_at(fs, &place);
    int status = 0;
    if ((flags & O_ACCMODE) != O_RDONLY)
        status = upload_for_writing(inbox_at(fs, place.node), &place, req, &upload);
    if (status < 0)
        fuse_reply_err(req, -status);
    else if (upload)
        upload_open(upload, req, flags, NULL);
    else
        view_open(req, inode);
}

/* The kernel has just looked the name up, but a site may since have come from a sites.xml. */
static int check_create(struct inbox *inbox, const char *name)
{
    struct stored stored;
    if (upload_named(inbox, name) || inbox_stored_file(inbox, name, &stored))
        return -ESTALE;
    return inbox_admit(inbox, name) ?: inbox_check_room(inbox, name);
}

void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
               struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(req);
    struct place folder = request_place(req, parent);
    struct inbox *inbox = inbox_at(fs, folder.node);
    int status = inbox ? check_create(inbox, name) : refuse_change(fs, &folder, name);
    if (status < 0) {
        fuse_reply_err(req, -status);
        return;
    }
    glimpse_drop_unless(fs, request_thread(req), parent);
    struct upload *upload = upload_new(inbox, name, mode);
    struct place place = upload_place(upload);
    struct fuse_entry_param entry;
    entry_describe(fs, &place, &entry);
    upload_open(upload, req, info->flags, &entry);
}

int source_add_changes(struct handle *handle, struct bytes piece)
{
    struct upload *upload = handle_upload(handle);
    if (!upload || !file_name_is_draft(upload->name))
        return -ENOTTY;
    if (upload->changes.len + piece.len > MAX_SPEC_BYTES)
        return -E2BIG;
    buf_add(&upload->changes, piece.data, piece.len);
    upload_charge(upload);
    return 0;
}

/* ---- setattr ---- */

static struct step step_of_attributes(fuse_req_t req, const struct stat *wanted, int fields)
{
    /* The stored time has nanoseconds in 64 bits, and so ends in 2262. */
    int64_t seconds = MIN(MAX(wanted->st_mtim.tv_sec, 0), INT64_MAX / SECOND_NS - 1);
    return (struct step){
        .req = req,
        .fields = fields,
        .len = wanted->st_size,
        .file.mode = wanted->st_mode & ACCESSPERMS,
        .file.mtime_ns = fields & FUSE_SET_ATTR_MTIME_NOW
                             ? clock_read_ns(CLOCK_REALTIME)
                             : seconds * SECOND_NS + wanted->st_mtim.tv_nsec,
    };
}

static int refuse_truncate(struct inbox *inbox, const char *name)
{
    return inbox_admit(inbox, name)
               ?: inbox_refuse(inbox, name, EPERM, "open the file to truncate it");
}

static void set_stored(struct inbox *inbox, struct place place, const struct step *step)
{
    struct stored stored;
    if (!inbox_stored_with_id(inbox, place.object.id, &stored)) {
        fuse_reply_err(step->req, ESTALE);
    } else if (step->fields & FUSE_SET_ATTR_SIZE && step->len != stored.file.size) {
        fuse_reply_err(step->req, -refuse_truncate(inbox, stored_file_name(&stored).text));
    } else {
        file_facts_apply(&stored.file, step);
        inbox->ops->set_file(inbox->fs->service, stored.id, stored.file);
        reply_source_attributes(step->req, place, stored.file);
    }
}

/* Only what users wrote keeps a mode and time. The rest ignore them, for `rsync -a`. */
void op_setattr(fuse_req_t req, fuse_ino_t inode, struct stat *wanted, int fields,
                struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(req);
    struct place place = request_place(req, inode);
    const struct node *node = place_node(&place);
    if (node->type != TYPE_SOURCE) {
        if (fields & FUSE_SET_ATTR_SIZE && node->type != TYPE_CTL)
            fuse_reply_err(req, -refuse_change(fs, &place, node->name));
        else
            op_getattr(req, inode, info);
        return;
    }
    struct step step = step_of_attributes(req, wanted, fields);
    struct upload *upload = info ? handle_upload(handle_of(info)) : upload_behind(fs, &place);
    if (!upload)
        set_stored(inbox_at(fs, place.node), place, &step);
    else if (fields & FUSE_SET_ATTR_SIZE && !upload->writers && step.len != upload->file.size &&
             !file_name_is_draft(upload->name))
        fuse_reply_err(req, -refuse_truncate(upload->inbox, upload->name));
    else
        enqueue_set(upload, step);
}
