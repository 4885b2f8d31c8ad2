/* Opens a file as its node says, and passes each request about an open file to its handle. */
#include "fs/filesystem.h"

#include <errno.h>
#include <fcntl.h>

struct handle *handle_of(const struct fuse_file_info *info)
{
    return (struct handle *)(uintptr_t)info->fh;
}

/* Sizes change behind the kernel's back, so nothing goes through its page cache. */
void handle_reply(struct handle *handle, const struct handle_ops *ops, fuse_req_t req,
                  fuse_ino_t inode, const struct fuse_entry_param *entry)
{
    *handle = (struct handle){ .ops = ops, .fs = filesystem_of(req), .inode = inode };
    LIST_INSERT_HEAD(&handle->fs->handles, handle, link);
    struct fuse_file_info info = { .fh = (uintptr_t)handle, .direct_io = true };
#if FUSE_MINOR_VERSION >= 11
    info.noflush = !ops->flush;
#endif
    if ((entry ? fuse_reply_create(req, entry, &info) : fuse_reply_open(req, &info)) < 0)
        handle_release(handle);
}

void handle_release(struct handle *handle)
{
    LIST_REMOVE(handle, link);
    handle->ops->release(handle);
}

void op_open(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(req);
    struct place place = request_place(req, inode);
    const struct node *node = place_node(&place);
    bool writes = (info->flags & O_ACCMODE) != O_RDONLY;
    glimpse_drop_unless(fs, request_thread(req), inode);
    if (node->type == TYPE_SOURCE)
        source_open(req, inode, info->flags);
    else if (node->type == TYPE_CTL && writes)
        ctl_open(req, inode);
    else if (writes)
        fuse_reply_err(req, -refuse_change(fs, &place, node->name));
    else if (node->type == TYPE_WAIT)
        wait_open(req, inode);
    else
        view_open(req, inode);
}

void op_read(fuse_req_t req, fuse_ino_t inode, size_t len, off_t offset,
             struct fuse_file_info *info)
{
    struct handle *handle = handle_of(info);
    handle->ops->read(handle, req, offset, len);
}

void op_write(fuse_req_t req, fuse_ino_t inode, const char *data, size_t len, off_t offset,
              struct fuse_file_info *info)
{
    struct handle *handle = handle_of(info);
    size_t at = info->flags & O_APPEND ? AT_END : (size_t)offset;
    handle->ops->write(handle, req, at, (struct bytes){ data, len });
}

void op_flush(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    struct handle *handle = handle_of(info);
    if (handle->ops->flush)
        handle->ops->flush(handle, req);
    else
        fuse_reply_err(req, 0);
}

void op_fsync(fuse_req_t req, fuse_ino_t inode, int data_only, struct fuse_file_info *info)
{
    struct handle *handle = handle_of(info);
    if (handle && handle->ops->fsync)
        handle->ops->fsync(handle, req);
    else
        service_flush(filesystem_of(req)->service, true, request_finish, req);
}

void op_release(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    handle_release(handle_of(info));
    fuse_reply_err(req, 0);
}

void reply_part(fuse_req_t req, struct bytes text, size_t offset, size_t len)
{
    offset = MIN(offset, text.len);
    fuse_reply_buf(req, text.data + offset, MIN(len, text.len - offset));
}
