/* The life of a tree and of a request, and the operations that every kind of file shares. */
#include "fs/tree/internal.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define DOT_ENTRIES 2

static void on_settled(void *context)
{
    struct tree *tree = context;
    tree->changed_ms = service_now_ms(tree->service);
    failed_names_expire(tree);
    kept_review(tree);
    waiters_settled(tree);
}

static void on_task_restarted(void *context, struct attempt_id attempt)
{
    struct tree *tree = context;
    views_task_restarted(tree->views, attempt);
}

static void on_service_displaced(void *context)
{
    struct tree *tree = context;
    tree->on_displaced(tree->context);
}

struct tree *tree_new(uv_loop_t *loop, struct service *service, void (*on_displaced)(void *context),
                      void *context)
{
    struct tree *tree = xmalloc(sizeof *tree);
    *tree = (struct tree){
        .loop = loop,
        .service = service,
        .core = service_core(service),
        .views = views_new(service),
        .uid = getuid(),
        .gid = getgid(),
        .changed_ms = service_now_ms(service),
        .jobs = { .ops = &job_inbox_ops, .tree = tree },
        .sites = { .ops = &site_inbox_ops, .tree = tree },
        .on_displaced = on_displaced,
        .context = context,
    };
    uv_timer_init(loop, &tree->stat_snapshot_timer);
    kept_open(tree);
    promises_open(tree);
    service_observe(service, &(struct service_observer){ .job_changed = waiters_job_changed,
                                                         .settled = on_settled,
                                                         .displaced = on_service_displaced,
                                                         .task_restarted = on_task_restarted,
                                                         .context = tree });
    return tree;
}

bool tree_is_busy(const struct tree *tree)
{
    assert(tree->pending_ops >= 0);
    return tree->pending_ops > 0;
}

void tree_close(struct tree *tree, bool are_files_closed)
{
    tree->is_cut_off = !are_files_closed;
    waiters_fail(tree);
    promises_close(tree);
    kept_close(tree);
    uv_close((uv_handle_t *)&tree->stat_snapshot_timer, NULL);
    struct handle *handle, *next;
    LIST_FOREACH_SAFE(handle, &tree->handles, link, next)
        if (handle_upload(handle))
            tree_release(handle);
}

void tree_free(struct tree *tree)
{
    struct handle *handle, *next;
    LIST_FOREACH_SAFE(handle, &tree->handles, link, next)
        tree_release(handle);
    stat_snapshots_drop(tree);
    inbox_clear(&tree->jobs);
    inbox_clear(&tree->sites);
    task_names_free(&tree->failed_names.names);
    inodes_free(tree);
    views_free(tree->views);
    free(tree->spare_request);
    free(tree);
}

int tree_refuse(struct tree *tree, const char *folder, const char *name, int status,
                const struct error *error)
{
    char *path = xasprintf("%s%s%s", folder, *folder ? "/" : "", name);
    service_refuse(tree->service, path, error);
    free(path);
    return status;
}

/* ---- Attributes, names and links ---- */

static const mode_t type_modes[] = {
    [TYPE_FOLDER] = S_IFDIR | S_IRWXU, [TYPE_LINK] = S_IFLNK | ACCESSPERMS,
    [TYPE_VIEW] = S_IFREG | S_IRUSR,   [TYPE_CTL] = S_IFREG | S_IRUSR | S_IWUSR,
    [TYPE_WAIT] = S_IFREG | S_IRUSR,   [TYPE_SOURCE] = S_IFREG, /* its writer gives the rest */
};

/* One link to a folder tells find that the count says nothing of its subfolders. */
static struct stat attributes_of(const struct tree *tree, const struct tree_path *path,
                                 uint64_t size, int64_t mtime_ns)
{
    struct timespec time = { mtime_ns / SECOND_NS, mtime_ns % SECOND_NS };
    return (struct stat){
        .st_ino = inode_of(path),
        .st_mode = type_modes[path_node(path)->type],
        .st_nlink = 1,
        .st_uid = tree->uid,
        .st_gid = tree->gid,
        .st_size = (off_t)size,
        .st_blocks = (blkcnt_t)howmany(size, DEV_BSIZE),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
}

static struct stat source_attributes(const struct tree *tree, const struct tree_path *path,
                                     struct file_facts file)
{
    struct stat attributes = attributes_of(tree, path, file.size, file.mtime_ns);
    attributes.st_mode |= file.mode;
    return attributes;
}

bool path_attributes(struct tree *tree, const struct tree_path *path, struct stat *attributes)
{
    enum node_type type = path_node(path)->type;
    const struct upload *upload = type == TYPE_SOURCE ? upload_behind(tree, path) : NULL;
    struct path_info info;
    if (upload)
        info.file = upload->file;
    else if (!path_describe(tree->service, path, &info))
        return false;
    if (type == TYPE_SOURCE) {
        *attributes = source_attributes(tree, path, info.file);
        return true;
    }
    int64_t changed_ms = info.changed_ms ? info.changed_ms : tree->changed_ms;
    struct buf target = { 0 };
    if (type == TYPE_LINK)
        path_node(path)->target(tree->service, path, &target);
    *attributes = attributes_of(tree, path, target.len,
                                service_wall_ms(tree->service, changed_ms) * MILLISECOND_NS);
    buf_free(&target);
    return true;
}

bool tree_lookup(struct tree *tree, uint64_t inode, const char *name, struct stat *attributes,
                 bool *is_fixed)
{
    struct tree_path folder = inode_path(tree, inode), path;
    if (!folder_find(tree, &folder, name, &path) || !path_attributes(tree, &path, attributes))
        return false;
    *is_fixed = path_node(&path)->name && path.node != NODE_PREVIOUS;
    inode_remember(tree, &path);
    return true;
}

bool tree_has_inode(struct tree *tree, uint64_t inode)
{
    struct tree_path path = inode_path(tree, inode);
    struct stat attributes;
    return path_attributes(tree, &path, &attributes);
}

int tree_read_link(struct tree *tree, uint64_t inode, struct buf *target)
{
    struct tree_path link = inode_path(tree, inode);
    assert(path_node(&link)->type == TYPE_LINK);
    path_node(&link)->target(tree->service, &link, target);
    return target->len ? 0 : -ESTALE;
}

void tree_list(struct tree *tree, uint64_t inode, uint64_t cookie, tree_entry_fn *visit,
               void *context)
{
    struct tree_path folder = inode_path(tree, inode);
    struct dir_entry entry;
    for (;;) {
        if (cookie < DOT_ENTRIES)
            entry_give(&entry, cookie + 1, folder, cookie ? ".." : ".");
        else if (folder_entry_after(tree, &folder, cookie - DOT_ENTRIES, &entry))
            entry.cookie += DOT_ENTRIES;
        else
            return;
        cookie = entry.cookie;
        struct stat kind = { .st_ino = inode_of(&entry.path),
                             .st_mode = type_modes[path_node(&entry.path)->type] };
        if (!visit(context, entry.name, &kind, entry.cookie))
            return;
    }
}

/* ---- Requests and their answers ---- */

struct tree_request *tree_request_new(struct tree *tree, const struct transport *transport,
                                      void *call, int64_t thread, uint64_t inode)
{
    struct tree_request *req = tree->spare_request ?: xmalloc(sizeof *req);
    tree->spare_request = NULL;
    *req = (struct tree_request){ tree,   transport, call,
                                  thread, inode,     .path = inode_path(tree, inode) };
    return req;
}

static void request_free(struct tree_request *req)
{
    req->tree->pending_ops -= req->is_pending;
    free(req->tree->spare_request);
    req->tree->spare_request = req;
}

struct tree_request *request_pending(struct tree_request *req)
{
    req->tree->pending_ops += !req->is_pending;
    req->is_pending = true;
    return req;
}

void answer_status_now(struct tree_request *req, int status)
{
    assert(status <= 0);
    req->transport->status(req->call, status);
    request_free(req);
}

static void give_status(struct tree_request *req)
{
    answer_status_now(req, req->status);
}

void answer_status(struct tree_request *req, int status)
{
    req->status = status;
    answer_when_shown(req, give_status);
}

void answer_when_done(void *req, int status, const struct error *error)
{
    answer_status(req, status);
}

void answer_data(struct tree_request *req, struct bytes data)
{
    req->transport->data(req->call, data);
    request_free(req);
}

void answer_part(struct tree_request *req, struct bytes text)
{
    size_t offset = MIN(req->offset, text.len);
    answer_data(req, (struct bytes){ text.data + offset, MIN(req->len, text.len - offset) });
}

static void give_written(struct tree_request *req)
{
    req->transport->written(req->call, req->len);
    request_free(req);
}

void answer_written(struct tree_request *req)
{
    answer_when_shown(req, give_written);
}

static void answer_attributes(struct tree_request *req, const struct stat *attributes)
{
    req->transport->attributes(req->call, attributes);
    request_free(req);
}

void answer_source_attributes(struct tree_request *req, struct tree_path path,
                              struct file_facts file)
{
    struct stat attributes = source_attributes(req->tree, &path, file);
    answer_attributes(req, &attributes);
}

struct stat view_attributes(const struct tree *tree, const struct tree_path *path,
                            const struct snapshot *snapshot)
{
    int64_t mtime_ms =
        snapshot ? snapshot_mtime_ms(snapshot) : service_wall_ms(tree->service, tree->changed_ms);
    return attributes_of(tree, path, snapshot ? snapshot_size(snapshot) : 0,
                         mtime_ms * MILLISECOND_NS);
}

void answer_view_attributes(struct tree_request *req, const struct snapshot *snapshot)
{
    struct stat attributes = view_attributes(req->tree, &req->path, snapshot);
    answer_attributes(req, &attributes);
}

void answer_opened(struct tree_request *req, struct handle *handle, const struct handle_ops *ops,
                   const struct stat *created)
{
    *handle = (struct handle){ .ops = ops, .tree = req->tree, .inode = req->inode };
    LIST_INSERT_HEAD(&req->tree->handles, handle, link);
    if (!req->transport->opened(req->call, handle, created, ops->flush != NULL))
        tree_release(handle);
    request_free(req);
}

/* ---- Passing a request on, by its node or its open file ---- */

/* What is gone may still be open, and then its reader's snapshot answers for it. */
void tree_get_attributes(struct tree_request *req)
{
    enum node_type type = path_node(&req->path)->type;
    struct stat attributes;
    if (type != TYPE_VIEW && type != TYPE_CTL &&
        path_attributes(req->tree, &req->path, &attributes))
        answer_attributes(req, &attributes);
    else
        view_get_attributes(req);
}

void tree_open(struct tree_request *req, int flags)
{
    const struct tree_node *node = path_node(&req->path);
    bool writes = (flags & O_ACCMODE) != O_RDONLY;
    kept_review(req->tree); /* what this file shows of a change, a stat of any other must show */
    stat_snapshot_drop_other(req);
    if (node->type == TYPE_SOURCE)
        source_open(req, flags);
    else if (node->type == TYPE_CTL && writes)
        ctl_open(req);
    else if (writes)
        answer_status(req, refuse_change(req->tree, &req->path, node->name));
    else if (node->type == TYPE_WAIT)
        wait_open(req);
    else
        view_open(req);
}

void tree_read(struct tree_request *req, struct handle *handle, size_t offset, size_t len)
{
    req->handle = handle;
    req->offset = offset;
    req->len = len;
    handle->ops->read(req);
}

void tree_write(struct tree_request *req, struct handle *handle, size_t offset, struct bytes data)
{
    req->handle = handle;
    req->offset = offset;
    req->len = data.len;
    handle->ops->write(req, data);
}

void tree_flush(struct tree_request *req, struct handle *handle)
{
    req->handle = handle;
    if (handle->ops->flush)
        handle->ops->flush(req);
    else
        answer_status(req, 0);
}

void tree_sync(struct tree_request *req, struct handle *handle)
{
    req->handle = handle;
    if (handle && handle->ops->sync)
        handle->ops->sync(req);
    else
        service_flush(req->tree->service, true, answer_when_done, req);
}

void tree_release(struct handle *handle)
{
    LIST_REMOVE(handle, link);
    handle->ops->release(handle);
}
