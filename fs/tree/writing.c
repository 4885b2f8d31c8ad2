/* Creates and opens the files of jobs/ and sites/, and turns their requests into operations. */
#include "fs/tree/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

struct upload_file {
    struct handle handle;
    struct upload *upload;
    int64_t opener;
};

static struct upload_file *file_of(const struct handle *handle)
{
    return CONTAINER_OF(handle, struct upload_file, handle);
}

static void file_read(struct tree_request *req)
{
    struct upload *upload = file_of(req->handle)->upload;
    upload_load(upload);
    upload_enqueue(upload, (struct upload_op){ .run = run_read, .req = req });
}

static void file_write(struct tree_request *req, struct bytes data)
{
    struct upload *upload = file_of(req->handle)->upload;
    struct upload_op op = { .run = run_write, .req = req };
    buf_add(&op.data, data.data, data.len);
    upload_load(upload);
    upload_enqueue(upload, op);
}

static void file_flush(struct tree_request *req)
{
    struct upload_file *file = file_of(req->handle);
    upload_enqueue(file->upload,
                   (struct upload_op){ .run = run_flush, .req = req, .opener = file->opener });
}

static void file_sync(struct tree_request *req)
{
    upload_enqueue(file_of(req->handle)->upload,
                   (struct upload_op){ .run = run_fsync, .req = req });
}

static void file_release(struct handle *handle)
{
    struct upload *upload = file_of(handle)->upload;
    if (handle->ops->write)
        upload_enqueue(upload, (struct upload_op){ .run = run_release });
    upload_drop(upload);
    free(file_of(handle));
}

static const struct handle_ops read_only_ops = { .read = file_read, .release = file_release };
static const struct handle_ops writable_ops = {
    .read = file_read,
    .write = file_write,
    .flush = file_flush,
    .sync = file_sync,
    .release = file_release,
};

struct upload *handle_upload(const struct handle *handle)
{
    return handle->ops->read == file_read ? file_of(handle)->upload : NULL;
}

struct upload *upload_behind(struct tree *tree, const struct tree_path *path)
{
    struct upload *upload = upload_at(tree, path);
    struct path_info info;
    if (upload || path_describe(tree->service, path, &info))
        return upload;
    uint64_t inode = inode_of(path);
    struct handle *handle;
    LIST_FOREACH(handle, &tree->handles, link)
        if (handle->inode == inode && handle_upload(handle))
            return handle_upload(handle);
    return NULL;
}

static void enqueue_set(struct upload *upload, struct upload_op op)
{
    if (op.fields & SET_SIZE && op.file.size > 0)
        upload_load(upload);
    else if (op.fields & SET_SIZE)
        upload->is_loaded = true;
    op.run = run_set;
    upload_enqueue(upload, op);
}

static void upload_open(struct upload *upload, struct tree_request *req, int flags,
                        const struct stat *created)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    struct upload_file *file = xmalloc(sizeof *file);
    *file = (struct upload_file){ .upload = upload, .opener = request_process(req) };
    upload->holds++;
    upload->writers += writes;
    if (writes && flags & O_TRUNC)
        enqueue_set(upload, (struct upload_op){ .fields = SET_SIZE });
    struct tree_path path = upload_path(upload);
    req->inode = inode_of(&path);
    answer_opened(req, &file->handle, writes ? &writable_ops : &read_only_ops, created);
}

static int admit_writer(struct inbox *inbox, const char *name, struct tree_request *req)
{
    inbox_make_way(inbox, name, req);
    return inbox_check_not_renaming(inbox, name) ?: inbox_admit(inbox, name);
}

/* *upload is the one at the path, if any. Else it becomes one that hides the stored file. */
static int upload_for_writing(struct tree_request *req, struct upload **upload)
{
    struct inbox *inbox = inbox_at(req->tree, req->path.node);
    if (*upload)
        return admit_writer(inbox, (*upload)->name, req);
    struct stored_file stored;
    if (!inbox_stored_with_id(inbox, req->path.object.id, &stored))
        return -ESTALE;
    struct file_name name = stored_file_name(&stored);
    *upload = upload_named(inbox, name.text);
    int status = admit_writer(inbox, name.text, req);
    if (status == 0 && !*upload)
        *upload = upload_over(inbox, &stored);
    return status;
}

void source_open(struct tree_request *req, int flags)
{
    struct upload *upload = upload_at(req->tree, &req->path);
    int status = 0;
    if ((flags & O_ACCMODE) != O_RDONLY)
        status = upload_for_writing(req, &upload);
    if (status < 0)
        answer_status(req, status);
    else if (upload)
        upload_open(upload, req, flags, NULL);
    else
        view_open(req);
}

/* The caller has just looked the name up, but a site may since have come from a sites.xml. */
static int check_create(struct inbox *inbox, const char *name)
{
    struct stored_file stored;
    if (upload_named(inbox, name) || inbox_stored_file(inbox, name, &stored))
        return -ESTALE;
    return inbox_check_not_renaming(inbox, name) ?: inbox_admit(inbox, name) ?: inbox_check_room(inbox, name);
}

void tree_create(struct tree_request *req, const char *name, mode_t mode, int flags)
{
    struct inbox *inbox = inbox_at(req->tree, req->path.node);
    char *whole = entry_name_in(req->tree, &req->path, name);
    int status = !whole  ? -ENOENT
                 : inbox ? check_create(inbox, whole)
                         : refuse_change(req->tree, &req->path, name);
    struct upload *upload = status < 0 ? NULL : upload_new(inbox, whole, mode);
    free(whole);
    if (!upload) {
        answer_status(req, status);
        return;
    }
    stat_snapshot_drop_other(req);
    struct tree_path path = upload_path(upload);
    struct stat attributes;
    path_attributes(req->tree, &path, &attributes);
    inode_remember(req->tree, &path);
    upload_open(upload, req, flags, &attributes);
}

int tree_add_changes(struct handle *handle, struct bytes piece)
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

/* ---- Setting the size, mode and time ---- */

static int refuse_truncate(struct inbox *inbox, const char *name)
{
    return inbox_admit(inbox, name)
               ?: inbox_refuse(inbox, name, EPERM, "open the file to truncate it");
}

static void set_stored(struct inbox *inbox, struct tree_path path, const struct upload_op *op)
{
    struct stored_file stored;
    if (!inbox_stored_with_id(inbox, path.object.id, &stored)) {
        answer_status(op->req, -ESTALE);
    } else if (op->fields & SET_SIZE && op->file.size != stored.file.size) {
        answer_status(op->req, refuse_truncate(inbox, stored_file_name(&stored).text));
    } else {
        file_facts_apply(&stored.file, op);
        inbox->ops->set_file(inbox->tree->service, stored.id, stored.file);
        answer_source_attributes(op->req, path, stored.file);
    }
}

/* Only what users wrote keeps a mode and time. The rest ignore them, for `rsync -a`. */
void tree_set_attributes(struct tree_request *req, struct handle *handle, int fields,
                         struct file_facts wanted)
{
    struct tree *tree = req->tree;
    const struct tree_node *node = path_node(&req->path);
    if (node->type != TYPE_SOURCE) {
        if (fields & SET_SIZE && node->type != TYPE_CTL)
            answer_status(req, refuse_change(tree, &req->path, node->name));
        else
            tree_get_attributes(req);
        return;
    }
    struct upload_op op = { .req = req, .fields = fields, .file = wanted };
    struct upload *upload = handle ? handle_upload(handle) : upload_behind(tree, &req->path);
    if (!upload)
        set_stored(inbox_at(tree, req->path.node), req->path, &op);
    else if (fields & SET_SIZE && !upload->writers && wanted.size != upload->file.size &&
             !file_name_is_draft(upload->name))
        answer_status(req, refuse_truncate(upload->inbox, upload->name));
    else
        enqueue_set(upload, op);
}
