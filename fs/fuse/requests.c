/* Turns the kernel's requests into the tree's operations, and their answers into replies. */
#include "fs/fuse/internal.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* RELEASE waits behind this limit, and a writer's next open must not overtake it. */
#define MAX_BACKGROUND_REQUESTS 65535

_Static_assert(ROOT_INODE == FUSE_ROOT_ID, "the tree's inode numbers serve as the kernel's");

/* ---- Replies ---- */

static void reply_status(void *req, int status)
{
    fuse_reply_err(req, -status);
}

static void reply_data(void *req, struct bytes data)
{
    fuse_reply_buf(req, data.data, data.len);
}

static void reply_written(void *req, size_t len)
{
    fuse_reply_write(req, len);
}

static void reply_attributes(void *req, const struct stat *attributes)
{
    fuse_reply_attr(req, attributes, 0);
}

/*
 * A name that can vanish is looked up at each use: caching would save most of cp's requests, but
 * would show jobs that have gone. The lookup brings its attributes along, so the kernel may keep
 * those for the moment that it takes to stat it.
 */
static struct fuse_entry_param entry_of(const struct stat *attributes, int64_t name_life_ms)
{
    return (struct fuse_entry_param){ .ino = attributes->st_ino,
                                      .attr = *attributes,
                                      .entry_timeout = (double)name_life_ms / SECOND_MS,
                                      .attr_timeout = name_life_ms ? 0 : 1 };
}

bool reply_entry(fuse_req_t req, const struct stat *attributes, bool is_fixed)
{
    struct fuse_entry_param entry = entry_of(attributes, is_fixed ? FIXED_NAME_MS : 0);
    return fuse_reply_entry(req, &entry) == 0;
}

static bool reply_open(fuse_req_t req, struct fuse_file_info info, const struct stat *created,
                       bool needs_flush)
{
#if FUSE_MINOR_VERSION >= 11
    info.noflush = !needs_flush;
#endif
    if (!created)
        return fuse_reply_open(req, &info) == 0;
    struct fuse_entry_param entry = entry_of(created, 0);
    return fuse_reply_create(req, &entry, &info) == 0;
}

/* Sizes change behind the kernel's back, so only what is frozen goes through its page cache. */
bool reply_file(fuse_req_t req, void *file, const struct stat *created, bool needs_flush)
{
    struct fuse_file_info info = { .fh = (uintptr_t)file, .direct_io = true };
    return reply_open(req, info, created, needs_flush);
}

static bool reply_opened(void *req, struct handle *handle, const struct stat *created,
                         bool needs_flush)
{
    if (!cache_fill(fuse_req_userdata(req), handle))
        return reply_file(req, handle, created, needs_flush);
    struct fuse_file_info info = { .fh = (uintptr_t)handle, .keep_cache = true };
    return reply_open(req, info, created, needs_flush);
}

void reply_pid(fuse_req_t req)
{
    int32_t pid = getpid();
    fuse_reply_ioctl(req, 0, &pid, sizeof pid);
}

void reply_stopped(fuse_req_t req, int status, const struct error *error)
{
    struct stop_order answer = { .status = status };
    if (status < 0)
        answer.error = *error;
    fuse_reply_ioctl(req, 0, &answer, sizeof answer);
}

static void on_interrupt(fuse_req_t req, void *request)
{
    tree_interrupt(request);
}

static bool watch_interrupt(void *req, struct tree_request *request)
{
    /* libfuse would call on_interrupt at once, and then use the request that it had freed. */
    if (fuse_req_interrupted(req))
        return false;
    fuse_req_interrupt_func(req, on_interrupt, request);
    return true;
}

static const struct transport kernel_transport = {
    .status = reply_status,
    .data = reply_data,
    .written = reply_written,
    .attributes = reply_attributes,
    .opened = reply_opened,
    .process = caller_process,
    .process_number = caller_process_number,
    .is_killed = caller_is_killed,
    .origin = caller_origin,
    .watch_interrupt = watch_interrupt,
};

/* ---- Requests ---- */

static struct tree *tree_of(fuse_req_t req)
{
    const struct mounted_tree *mounted = fuse_req_userdata(req);
    return mounted->tree;
}

static struct tree_request *request_of(fuse_req_t req, fuse_ino_t inode)
{
    return tree_request_new(tree_of(req), &kernel_transport, req, fuse_req_ctx(req)->pid, inode);
}

/* NULL for a folder. */
static struct handle *handle_of(const struct fuse_file_info *info)
{
    return info ? (struct handle *)(uintptr_t)info->fh : NULL;
}

void op_init(void *context, struct fuse_conn_info *connection)
{
    connection->want = connection->capable &
                       (FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_IOCTL_DIR | FUSE_CAP_PARALLEL_DIROPS);
    connection->max_background = MAX_BACKGROUND_REQUESTS;
    connection->congestion_threshold = MAX_BACKGROUND_REQUESTS;
}

static void op_init_own(void *context, struct fuse_conn_info *connection)
{
    op_init(context, connection);
    cache_start(context, connection);
}

/* A lookup, or with no name a listing, that waits for its folder's names. */
struct put_off {
    fuse_req_t req;
    fuse_ino_t folder;
    char *name;
    size_t size;
    off_t offset;
    bool is_plus, has_read_ahead;
};

static void put_off_resume(void *context);

static struct put_off *put_off_copy(struct put_off call)
{
    struct put_off *copy = xmalloc(sizeof *copy);
    *copy = call;
    copy->name = xstrdup(call.name);
    return copy;
}

static void put_off_free(struct put_off *call)
{
    free(call->name);
    free(call);
}

static bool is_put_off(struct put_off call)
{
    struct tree *tree = tree_of(call.req);
    if (tree_lacks_names(tree, call.folder, call.name, call.offset)) {
        tree_fetch_names(tree, call.folder, put_off_resume, put_off_copy(call));
        return true;
    }
    if (!call.name || call.has_read_ahead)
        return false;
    call.has_read_ahead = true;
    struct put_off *copy = put_off_copy(call);
    if (tree_read_ahead(tree, call.folder, call.name, put_off_resume, copy))
        return true;
    put_off_free(copy);
    return false;
}

static void look_up(struct put_off call)
{
    if (is_put_off(call))
        return;
    struct tree *tree = tree_of(call.req);
    struct stat attributes;
    bool is_fixed;
    if (!tree_lookup(tree, call.folder, call.name, &attributes, &is_fixed)) {
        fuse_reply_err(call.req, ENOENT);
        return;
    }
    struct fuse_entry_param entry;
    if (!cache_entry(tree, attributes.st_ino, &entry))
        entry = entry_of(&attributes, tree_name_life_ms(tree, call.folder, call.name,
                                                        attributes.st_ino, is_fixed));
    fuse_reply_entry(call.req, &entry);
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    look_up((struct put_off){ req, parent, .name = (char *)name });
}

static void op_forget(fuse_req_t req, fuse_ino_t inode, uint64_t times)
{
    tree_forget(tree_of(req), inode, times);
    fuse_reply_none(req);
}

static void op_getattr(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    if (cache_reply_attributes(req, inode))
        return;
    if (inode_is_frozen(inode) && info) {
        tree_get_frozen_attributes(request_of(req, inode), handle_of(info));
        return;
    }
    if (inode_is_frozen(inode))
        cache_shield(fuse_req_userdata(req), inode);
    tree_get_attributes(request_of(req, inode));
}

/* Modes are not enforced here. It only keeps a name that the kernel holds from showing as there. */
static void op_access(fuse_req_t req, fuse_ino_t inode, int mask)
{
    fuse_reply_err(req, tree_has_inode(tree_of(req), inode) ? 0 : ESTALE);
}

int setattr_fields(const struct stat *wanted, int to_set, struct file_facts *file)
{
    /* The stored time has nanoseconds in 64 bits, and so ends in 2262. */
    int64_t seconds = MIN(MAX(wanted->st_mtim.tv_sec, 0), INT64_MAX / SECOND_NS - 1);
    *file = (struct file_facts){
        .size = MIN(wanted->st_size, UINT32_MAX), /* which is over every limit */
        .mode = wanted->st_mode & ACCESSPERMS,
        .mtime_ns = to_set & FUSE_SET_ATTR_MTIME_NOW
                        ? clock_read_ns(CLOCK_REALTIME)
                        : seconds * SECOND_NS + wanted->st_mtim.tv_nsec,
    };
    return (to_set & FUSE_SET_ATTR_MODE ? SET_MODE : 0) |
           (to_set & FUSE_SET_ATTR_SIZE ? SET_SIZE : 0) |
           (to_set & FUSE_SET_ATTR_MTIME ? SET_MTIME : 0);
}

static void op_setattr(fuse_req_t req, fuse_ino_t inode, struct stat *wanted, int to_set,
                       struct fuse_file_info *info)
{
    struct file_facts file;
    int fields = setattr_fields(wanted, to_set, &file);
    tree_set_attributes(request_of(req, inode), handle_of(info), fields, file);
}

static void op_readlink(fuse_req_t req, fuse_ino_t inode)
{
    struct buf target = { 0 };
    int status = tree_read_link(tree_of(req), inode, &target);
    if (status < 0)
        reply_status(req, status);
    else
        fuse_reply_readlink(req, target.data);
    buf_free(&target);
}

bool page_add(void *context, const char *name, const struct stat *kind, uint64_t cookie)
{
    struct readdir_page *page = context;
    size_t room = page->size - page->used;
    size_t len =
        fuse_add_direntry(page->req, page->data + page->used, room, name, kind, (off_t)cookie);
    if (len <= room)
        page->used += len;
    return len <= room;
}

/*
 * To remove a task's files does nothing: they go with their job. So rm, which reads none of them,
 * is spared the list. Any other program might copy what it is shown before it removes the job.
 */
bool listing_is_spared(fuse_req_t req, fuse_ino_t inode, off_t offset)
{
    if (offset || !inode_lists_tasks(inode) || !caller_only_removes(req))
        return false;
    fuse_reply_buf(req, NULL, 0);
    return true;
}

static void op_opendir(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    if (!tree_has_inode(tree_of(req), inode)) {
        fuse_reply_err(req, ESTALE);
        return;
    }
    cache_listing(tree_of(req), inode, info);
    fuse_reply_open(req, info);
}

static void list(struct put_off call)
{
    if (listing_is_spared(call.req, call.folder, call.offset) || is_put_off(call))
        return;
    struct readdir_page page = { .req = call.req, .data = xmalloc(call.size), .size = call.size };
    tree_list(tree_of(call.req), call.folder, call.offset, call.is_plus ? cache_page_add : page_add,
              &page);
    fuse_reply_buf(call.req, page.data, page.used);
    free(page.data);
}

static void op_readdir(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
    list((struct put_off){ req, inode, NULL, size, .offset = offset });
}

static void op_readdirplus(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset,
                           struct fuse_file_info *info)
{
    list((struct put_off){ req, inode, NULL, size, offset, .is_plus = true });
}

static void put_off_resume(void *context)
{
    struct put_off *call = context;
    (call->name ? look_up : list)(*call);
    put_off_free(call);
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    tree_create(request_of(req, parent), name, mode, info->flags);
}

static void op_open(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    tree_open(request_of(req, inode), info->flags);
}

static void op_read(fuse_req_t req, fuse_ino_t inode, size_t len, off_t offset,
                    struct fuse_file_info *info)
{
    tree_read(request_of(req, inode), handle_of(info), offset, len);
}

static void op_write(fuse_req_t req, fuse_ino_t inode, const char *data, size_t len, off_t offset,
                     struct fuse_file_info *info)
{
    size_t at = info->flags & O_APPEND ? AT_END : (size_t)offset;
    tree_write(request_of(req, inode), handle_of(info), at, (struct bytes){ data, len });
}

static void op_flush(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    tree_flush(request_of(req, inode), handle_of(info));
}

static void op_fsync(fuse_req_t req, fuse_ino_t inode, int data_only, struct fuse_file_info *info)
{
    tree_sync(request_of(req, inode), handle_of(info));
}

static void op_release(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *info)
{
    exchanges_end(fuse_req_userdata(req), handle_of(info));
    tree_release(handle_of(info));
    reply_status(req, 0);
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    tree_remove(request_of(req, parent), name);
}

/* The kernel has just looked the new name up, but a client may have taken it since. */
static void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    if (flags & ~RENAME_NOREPLACE)
        fuse_reply_err(req, EINVAL);
    else if (flags && tree_name_is_taken(tree_of(req), new_parent, new_name))
        fuse_reply_err(req, EEXIST);
    else
        tree_rename(request_of(req, parent), name, new_parent, new_name);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    int status = tree_make_folder(tree_of(req), parent, name);
    if (status < 0)
        reply_status(req, status);
    else
        op_lookup(req, parent, name);
}

static void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
    reply_status(req, tree_refuse_special(tree_of(req), parent, name));
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    reply_status(req, tree_refuse_special(tree_of(req), parent, name));
}

static void op_link(fuse_req_t req, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
    reply_status(req, tree_refuse_special(tree_of(req), parent, name));
}

static void op_ioctl(fuse_req_t req, fuse_ino_t inode, unsigned command, void *address,
                     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_len,
                     size_t out_len)
{
    struct mounted_tree *mounted = fuse_req_userdata(req);
    if (command == IOCTL_GET_PID && inode == FUSE_ROOT_ID) {
        reply_pid(req);
    } else if (command == IOCTL_STOP && inode == FUSE_ROOT_ID) {
        const struct stop_order *stop = in;
        mounted->on_stop_order(mounted, req, stop->cancel);
    } else if (command == IOCTL_EXCHANGE && handle_of(info)) {
        exchange_serve(req, handle_of(info), in);
    } else {
        fuse_reply_err(req, command == IOCTL_EXCHANGE ? EISDIR : ENOTTY);
    }
}

const struct fuse_lowlevel_ops kernel_ops = {
    .init = op_init_own,
    .lookup = op_lookup,
    .forget = op_forget,
    .getattr = op_getattr,
    .setattr = op_setattr,
    .readlink = op_readlink,
    .access = op_access,
    .opendir = op_opendir,
    .readdir = op_readdir,
    .readdirplus = op_readdirplus,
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
    .ioctl = (__typeof__(kernel_ops.ioctl))op_ioctl, /* the command is an int before libfuse 3.5 */
};
