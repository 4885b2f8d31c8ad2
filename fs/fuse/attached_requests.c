/* Turns the kernel's requests into calls, and their replies into answers, for an attached mount. */
#include "fs/fuse/attached.h"
#include "pilotfs/system.h"
#include "schema/calls.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEAST_DIRENT_BYTES 32

/* ---- The inodes that the kernel knows. The root is not among them. ---- */

static struct known_inode *inode_find(const struct attachment *attachment, uint64_t inode)
{
    struct known_inode *known;
    HASH_FIND(hh, attachment->inodes, &inode, sizeof inode, known);
    return known;
}

static void inode_drop(struct attachment *attachment, struct known_inode *known, uint64_t times)
{
    while (known && (known->holds -= times) == 0) {
        struct known_inode *folder = known->folder;
        assert(attachment->inodes);
        HASH_DEL(attachment->inodes, known);
        free(known->name);
        free(known);
        known = folder;
        times = 1;
    }
}

static void inode_name(struct attachment *attachment, struct known_inode *known, uint64_t folder,
                       const char *name)
{
    struct known_inode *before = known->folder;
    known->folder = inode_find(attachment, folder);
    if (known->folder)
        known->folder->holds++;
    inode_drop(attachment, before, 1);
    string_replace(&known->name, name);
}

static struct known_inode *inode_note(const struct forwarded *request, uint64_t inode)
{
    struct attachment *attachment = request->attachment;
    struct known_inode *known = inode_find(attachment, inode);
    if (!known) {
        known = xcalloc(1, sizeof *known);
        known->inode = inode;
        HASH_ADD(hh, attachment->inodes, inode, sizeof inode, known);
    }
    known->holds++;
    inode_name(attachment, known, request->call.inode, request->name);
    return known;
}

static char *path_of_known(const struct known_inode *known)
{
    char *path = xstrdup("");
    for (; known && strlen(path) < PATH_MAX; known = known->folder) {
        char *longer = xasprintf("%s%s%s", known->name, *path ? "/" : "", path);
        free(path);
        path = longer;
    }
    return path;
}

/* ---- Open files ---- */

static struct attached_file *file_of(const struct fuse_file_info *info)
{
    return info ? (struct attached_file *)(uintptr_t)info->fh : NULL;
}

static void file_close(struct attachment *attachment, struct attached_file *file, bool is_whole)
{
    struct known_inode *known = inode_find(attachment, file->inode);
    if (known)
        known->readers -= !file->writes;
    if (is_whole && file->dials == attachment->dials)
        handle_release(attachment, file->handle);
    LIST_REMOVE(file, in_attachment);
    buf_free(&file->tail);
    free(file);
}

/* The scheduler takes files that are still open for incomplete, when the line ends. */
void attachment_forget_all(struct attachment *attachment)
{
    struct attached_file *file, *next;
    LIST_FOREACH_SAFE(file, &attachment->files, in_attachment, next)
        file_close(attachment, file, false);
    struct known_inode *known = attachment->inodes;
    HASH_CLEAR(hh, attachment->inodes);
    while (known) {
        struct known_inode *after = known->hh.next;
        free(known->name);
        free(known);
        known = after;
    }
}

bool request_is_of_reader(const struct forwarded *request)
{
    const struct known_inode *known = inode_find(request->attachment, request->call.inode);
    return known && known->readers &&
           (request->call.kind == CALL_READ || request->call.kind == CALL_GET_ATTRIBUTES);
}

/* ---- Sending ---- */

/*
 * A file whose handle has gone with its line. A reader goes on if what it has read is still the
 * start of the file, and a ctl needs no handle. The text of an upload is lost.
 */
static int call_reopen(struct call *call, const struct attached_file *file)
{
    if (file->is_ctl && call->kind == CALL_WRITE) {
        *call = (struct call){ call->id, CALL_PUT, .name = "ctl", .data = call->data };
        return 1;
    }
    if (file->writes && !file->is_ctl)
        return -ENOTCONN;
    if (call->kind != CALL_READ)
        return call->kind != CALL_FLUSH;
    bool goes_on = file->tail.len && call->offset == file->read_end;
    bool can_tell = !file->tail.len || !call->offset || (goes_on && call->offset == file->tail.len);
    call->kind = CALL_GET;
    call->flags = CALL_STAYS_OPEN;
    call->data = goes_on ? buf_bytes(&file->tail) : (struct bytes){ 0 };
    return file->grows || can_tell ? 1 : -ESTALE;
}

bool request_encode(struct forwarded *request, struct buf *frame, int *status)
{
    const struct attachment *attachment = request->attachment;
    const struct attached_file *file = request->file;
    struct call call = request->call;
    if (file && file->dials == attachment->dials)
        call.handle = file->handle;
    else if (file && (*status = call_reopen(&call, file)) <= 0)
        return false;
    const struct known_inode *known = inode_find(attachment, request->call.inode);
    char *path = path_of_known(call.kind == CALL_PUT && known ? known->folder : known);
    char *new_path = path_of_known(inode_find(attachment, request->new_folder));
    call.path = path;
    call.new_path = call.new_name ? new_path : NULL;
    call_encode(&call, frame);
    free(path);
    free(new_path);
    return true;
}

/* ---- Answers ---- */

static void request_free(struct forwarded *request)
{
    TAILQ_REMOVE(&request->attachment->requests, request, in_attachment);
    origin_free(&request->call.caller.origin);
    buf_free(&request->data);
    free(request->name);
    free(request->new_name);
    free(request);
}

void request_fail(struct forwarded *request, int status)
{
    fuse_reply_err(request->req, -status);
    request_free(request);
}

static struct stat stat_of(struct attributes attributes)
{
    struct timespec time = { attributes.mtime_ns / SECOND_NS, attributes.mtime_ns % SECOND_NS };
    return (struct stat){
        .st_ino = attributes.inode,
        .st_mode = attributes.mode,
        .st_nlink = 1,
        .st_uid = getuid(),
        .st_gid = getgid(),
        .st_size = (off_t)attributes.size,
        .st_blocks = (blkcnt_t)howmany(attributes.size, DEV_BSIZE),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
}

static void answer_lookup(struct forwarded *request, const struct reply *reply)
{
    struct stat attributes = stat_of(reply->attributes);
    struct known_inode *known = inode_note(request, attributes.st_ino);
    if (!reply_entry(request->req, &attributes, reply->is_fixed))
        inode_drop(request->attachment, known, 1);
}

static void answer_attributes(struct forwarded *request, const struct reply *reply)
{
    struct stat attributes = stat_of(reply->attributes);
    fuse_reply_attr(request->req, &attributes, 0);
}

static void answer_link(struct forwarded *request, const struct reply *reply)
{
    char *target = xstrndup(reply->data.data, reply->data.len);
    fuse_reply_readlink(request->req, target);
    free(target);
}

static void answer_list(struct forwarded *request, const struct reply *reply)
{
    struct readdir_page page = { request->req, xmalloc(request->page_bytes), 0,
                                 request->page_bytes };
    VEC_FOREACH(entry, &reply->entries)
        if (!page_add(&page, entry->name,
                      &(struct stat){ .st_ino = entry->inode, .st_mode = entry->mode },
                      entry->cookie))
            break;
    fuse_reply_buf(request->req, page.data, page.used);
    free(page.data);
}

static void answer_open(struct forwarded *request, const struct reply *reply)
{
    struct attachment *attachment = request->attachment;
    bool is_new = request->call.kind == CALL_CREATE;
    struct stat created = stat_of(reply->attributes);
    struct known_inode *known =
        is_new ? inode_note(request, created.st_ino) : inode_find(attachment, request->call.inode);
    struct attached_file *file = xmalloc(sizeof *file);
    *file = (struct attached_file){
        .inode = known->inode,
        .handle = reply->handle,
        .dials = attachment->dials,
        .writes = reply->needs_flush,
        .is_ctl = !is_new && text_equal(known->name, "ctl"),
        .grows = reply->grows,
        .number = request->call.caller.number,
    };
    LIST_INSERT_HEAD(&attachment->files, file, in_attachment);
    known->readers += !file->writes;
    if (reply_file(request->req, file, is_new ? &created : NULL, reply->needs_flush))
        return;
    file_close(attachment, file, true);
    if (is_new)
        inode_drop(attachment, known, 1);
}

static void answer_read(struct forwarded *request, const struct reply *reply)
{
    struct attachment *attachment = request->attachment;
    struct attached_file *file = request->file;
    if (reply->handle && file->dials == attachment->dials) {
        handle_release(attachment, reply->handle); /* another thread has opened it again first */
    } else if (reply->handle) {
        file->handle = reply->handle;
        file->dials = attachment->dials;
    }
    if (reply->data.len) {
        if (request->call.offset != file->read_end)
            buf_clear(&file->tail);
        tail_note(&file->tail, reply->data);
        file->read_end = request->call.offset + reply->data.len;
    }
    fuse_reply_buf(request->req, reply->data.data, reply->data.len);
}

static void answer_write(struct forwarded *request, const struct reply *reply)
{
    request->file->has_written = true;
    fuse_reply_write(request->req, reply->len);
}

/* The kernel keeps the inode under its new name, and does not look it up if it is held. */
static void answer_rename(struct forwarded *request, const struct reply *reply)
{
    struct known_inode *moved = inode_find(request->attachment, reply->attributes.inode);
    if (moved)
        inode_name(request->attachment, moved, request->new_folder, request->new_name);
    fuse_reply_err(request->req, 0);
}

void request_answer(struct forwarded *request, const struct reply *reply)
{
    static void (*const answers[CALL_KIND_COUNT])(struct forwarded *, const struct reply *) = {
        [CALL_LOOKUP] = answer_lookup,
        [CALL_GET_ATTRIBUTES] = answer_attributes,
        [CALL_SET_ATTRIBUTES] = answer_attributes,
        [CALL_READ_LINK] = answer_link,
        [CALL_LIST] = answer_list,
        [CALL_OPEN] = answer_open,
        [CALL_CREATE] = answer_open,
        [CALL_READ] = answer_read,
        [CALL_WRITE] = answer_write,
        [CALL_RENAME] = answer_rename,
        [CALL_MAKE_FOLDER] = answer_lookup,
    };
    if (reply->failure || !answers[request->call.kind])
        fuse_reply_err(request->req, reply->failure);
    else
        answers[request->call.kind](request, reply);
    request_free(request);
}

/* ---- Requests ---- */

static struct forwarded *request_new(fuse_req_t req, enum call_kind kind, fuse_ino_t inode,
                                     const char *name, const struct fuse_file_info *info)
{
    struct forwarded *request = xmalloc(sizeof *request);
    *request = (struct forwarded){
        .attachment = fuse_req_userdata(req),
        .req = req,
        .call = { .kind = kind, .inode = inode, .caller.thread = fuse_req_ctx(req)->pid },
        .file = file_of(info),
        .name = xstrdup(name),
    };
    request->call.name = request->name;
    return request;
}

static struct forwarded *with_process(struct forwarded *request)
{
    request->call.caller.process = caller_process(request->req);
    return request;
}

static struct forwarded *with_number(struct forwarded *request)
{
    request->call.caller.number = caller_process_number(request->req);
    return request;
}

/* The scheduler does not know this mount, so a writer within it is dealt with here. */
static struct forwarded *with_origin(struct forwarded *request)
{
    struct caller *caller = &request->call.caller;
    struct origin *origin = &caller->origin;
    caller->failure = -caller_origin(request->req, origin, &request->error);
    caller->sentence = caller->failure ? request->error.text : NULL;
    caller->has_origin = true;
    caller->number = origin->process;
    const char *mount_path = request->attachment->kernel.path;
    if (origin->cwd && path_in_mount(origin->cwd, mount_path)) {
        free(origin->cwd);
        origin->cwd = origin->is_shell ? NULL
                                       : writer_starting_directory(mount_path, &origin->environment,
                                                                   origin->is_start_chosen);
    }
    return request;
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    request_forward(request_new(req, CALL_LOOKUP, parent, name, NULL));
}

static void op_forget(fuse_req_t req, fuse_ino_t inode, uint64_t times)
{
    struct attachment *attachment = fuse_req_userdata(req);
    inode_drop(attachment, inode_find(attachment, inode), times);
    fuse_reply_none(req);
}

static void op_getattr(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    request_forward(request_new(req, CALL_GET_ATTRIBUTES, inode, NULL, NULL));
}

static void op_setattr(fuse_req_t req, fuse_ino_t inode, struct stat *wanted, int to_set,
                       struct fuse_file_info *info)
{
    struct forwarded *request = request_new(req, CALL_SET_ATTRIBUTES, inode, NULL, info);
    request->call.flags = setattr_fields(wanted, to_set, &request->call.file);
    request_forward(request->file && request->call.flags & SET_SIZE ? with_origin(request)
                                                                    : request);
}

static void op_readlink(fuse_req_t req, fuse_ino_t inode)
{
    request_forward(request_new(req, CALL_READ_LINK, inode, NULL, NULL));
}

static void op_readdir(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
    if (listing_is_spared(req, inode, offset))
        return;
    struct forwarded *request = request_new(req, CALL_LIST, inode, NULL, NULL);
    request->page_bytes = size;
    request->call.offset = offset;
    request->call.len = size / LEAST_DIRENT_BYTES;
    request_forward(request);
}

static void open_forward(struct forwarded *request, int flags)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    request->call.flags = (writes ? CALL_WRITES : 0) | (flags & O_TRUNC ? CALL_TRUNCATES : 0);
    request_forward(writes ? with_number(with_process(request)) : request);
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct forwarded *request = request_new(req, CALL_CREATE, parent, name, NULL);
    request->call.file.mode = mode;
    open_forward(request, info->flags);
}

static void op_open(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    open_forward(request_new(req, CALL_OPEN, inode, NULL, NULL), info->flags);
}

static void op_read(fuse_req_t req, fuse_ino_t inode, size_t len, off_t offset,
                    struct fuse_file_info *info)
{
    struct forwarded *request = request_new(req, CALL_READ, inode, NULL, info);
    request->call.offset = offset;
    request->call.len = MIN(len, MAX_CALL_BYTES);
    request_forward(request);
}

static void op_write(fuse_req_t req, fuse_ino_t inode, const char *data, size_t len, off_t offset,
                     struct fuse_file_info *info)
{
    struct forwarded *request = with_process(request_new(req, CALL_WRITE, inode, NULL, info));
    buf_add(&request->data, data, MIN(len, MAX_CALL_BYTES));
    request->call.data = buf_bytes(&request->data);
    request->call.offset = offset;
    request->call.flags = info->flags & O_APPEND ? CALL_APPENDS : 0;
    bool needs_origin = !request->file->is_ctl && !request->file->has_written;
    request_forward(needs_origin ? with_origin(request) : request);
}

/* A process that is in exec may not be looked at closely, so the number is its opener's. */
static void op_flush(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    if (!file_of(info)->writes) {
        fuse_reply_err(req, 0);
        return;
    }
    struct forwarded *request = with_process(request_new(req, CALL_FLUSH, inode, NULL, info));
    request->call.caller.number = request->file->number;
    request->call.caller.is_killed = caller_is_killed(req);
    request_forward(request);
}

static void op_fsync(fuse_req_t req, fuse_ino_t inode, int data_only, struct fuse_file_info *info)
{
    request_forward(with_number(request_new(req, CALL_SYNC, inode, NULL, info)));
}

static void op_release(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    file_close(fuse_req_userdata(req), file_of(info), true);
    fuse_reply_err(req, 0);
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    request_forward(with_number(request_new(req, CALL_REMOVE, parent, name, NULL)));
}

static void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    if (flags & ~RENAME_NOREPLACE) {
        fuse_reply_err(req, EINVAL);
        return;
    }
    struct forwarded *request = request_new(req, CALL_RENAME, parent, name, NULL);
    request->call.new_name = request->new_name = xstrdup(new_name);
    request->new_folder = new_parent;
    request->call.flags = flags ? CALL_KEEPS_OTHER : 0;
    request_forward(with_origin(request));
}

static void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    request_forward(request_new(req, CALL_MAKE_FOLDER, parent, name, NULL));
}

static void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    request_forward(request_new(req, CALL_MAKE_SPECIAL, parent, name, NULL));
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    request_forward(request_new(req, CALL_MAKE_SPECIAL, parent, name, NULL));
}

static void op_link(fuse_req_t req, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
    request_forward(request_new(req, CALL_MAKE_SPECIAL, parent, name, NULL));
}

static void op_ioctl(fuse_req_t req, fuse_ino_t inode, unsigned command, void *address,
                     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_len,
                     size_t out_len)
{
    struct attachment *attachment = fuse_req_userdata(req);
    struct error error;
    if (inode != FUSE_ROOT_ID || (command != IOCTL_GET_PID && command != IOCTL_STOP)) {
        fuse_reply_err(req, ENOTTY);
    } else if (command == IOCTL_GET_PID) {
        reply_pid(req);
    } else if (((const struct stop_order *)in)->cancel) {
        error_set(&error, EALREADY, "this mount is only attached; to end every job, give %s",
                  attachment->state_directory);
        reply_stopped(req, -EALREADY, &error);
    } else {
        attachment->stop_request = req;
        attachment->is_stopping = true;
    }
}

const struct fuse_lowlevel_ops attached_ops = {
    .init = op_init,
    .lookup = op_lookup,
    .forget = op_forget,
    .getattr = op_getattr,
    .setattr = op_setattr,
    .readlink = op_readlink,
    .readdir = op_readdir,
    .create = op_create,
    .open = op_open,
    .read = op_read,
    .write = op_write,
    .flush = op_flush,
    .fsync = op_fsync,
    .fsyncdir = op_fsync,
    .release = op_release,
    .unlink = op_unlink,
    .rmdir = op_unlink,
    .rename = op_rename,
    .mkdir = op_mkdir,
    .mknod = op_mknod,
    .symlink = op_symlink,
    .link = op_link,
    .ioctl = (__typeof__(attached_ops.ioctl))op_ioctl,
};
