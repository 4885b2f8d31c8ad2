/* Turns each kind of call into the tree's operations, but for those that write a whole file. */
#include "fs/remote/serving.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

static struct tree *tree_of(const struct served_call *served)
{
    return served->client->server->tree;
}

bool call_has_file(struct served_call *served, bool writes)
{
    struct client_file *file;
    HASH_FIND(hh, served->client->files, &served->call.handle, sizeof file->id, file);
    if (!file || (writes && !file->writes))
        return call_fail(served, -EBADF);
    file->call_count++;
    served->file = file;
    served->target = (struct stat){ .st_ino = file->inode, .st_mode = S_IFREG };
    return true;
}

static bool call_has_path(struct served_call *served)
{
    return call_walk(served, served->call.path, served->call.inode);
}

static bool call_has_target(struct served_call *served)
{
    return served->call.handle ? call_has_file(served, false) : call_has_path(served);
}

static bool call_has_type(struct served_call *served, mode_t type, int status)
{
    return (served->target.st_mode & S_IFMT) == type || call_fail(served, status);
}

static struct tree_request *ask_of_target(struct served_call *served, call_step_fn *next)
{
    return call_ask(served, served->target.st_ino, next);
}

/* ---- Names and attributes ---- */

static void serve_lookup(struct served_call *served)
{
    const char *name = served->call.name;
    if (!(name ? call_walk_to_folder(served) : call_has_path(served)))
        return;
    if (name && !call_look_up(served, name, &served->reply.is_fixed))
        call_fail(served, -ENOENT);
    else
        served->reply.attributes = attributes_from(&served->target);
}

static void serve_get_attributes(struct served_call *served)
{
    if (call_has_target(served))
        tree_get_attributes(ask_of_target(served, NULL));
}

static void serve_set_attributes(struct served_call *served)
{
    struct call *call = &served->call;
    if (!(call->handle ? call_has_file(served, call->flags & SET_SIZE) : call_has_path(served)))
        return;
    if (call->handle && call->caller.has_origin) {
        origin_free(&served->file->opener.origin);
        served->file->opener.number = call->caller.number;
        served->file->opener.origin = call->caller.origin;
        call->caller.origin = (struct origin){ 0 };
    }
    call->file.mode &= ACCESSPERMS;
    call->file.mtime_ns = MAX(call->file.mtime_ns, 0);
    if (call->flags & SET_SIZE && !call_has_type(served, S_IFREG, -EISDIR))
        return;
    tree_set_attributes(ask_of_target(served, NULL), call->handle ? served->file->handle : NULL,
                        (int)(call->flags & (SET_MODE | SET_SIZE | SET_MTIME)), call->file);
}

static void serve_read_link(struct served_call *served)
{
    if (call_has_path(served) && call_has_type(served, S_IFLNK, -EINVAL))
        served->reply.failure =
            -tree_read_link(tree_of(served), served->target.st_ino, &served->data);
}

static bool list_entry(void *context, const char *name, const struct stat *kind, uint64_t cookie)
{
    struct served_call *served = context;
    if (!client_is_user(served->client) && name_is_plain(name) && !scope_shows(served, name))
        return true;
    served->reply.is_end = served->reply.entries.count < MIN(served->call.len, MAX_LISTED_ENTRIES);
    if (served->reply.is_end)
        *VEC_PUSH(&served->reply.entries) =
            (struct listed_entry){ xstrdup(name), kind->st_ino, cookie, kind->st_mode };
    return served->reply.is_end;
}

static void serve_list(struct served_call *served)
{
    served->reply.is_end = true;
    if (call_has_path(served) && call_has_type(served, S_IFDIR, -ENOTDIR) &&
        !call_lacks_names(served, NULL, served->call.offset))
        tree_list(tree_of(served), served->target.st_ino, served->call.offset, list_entry, served);
}

static void serve_remove(struct served_call *served)
{
    if (!call_walk_to_folder(served))
        return;
    uint64_t folder = served->target.st_ino;
    bool is_fixed;
    if (call_look_up(served, served->call.name, &is_fixed))
        tree_remove(call_ask(served, folder, NULL), served->call.name);
    else
        call_fail(served, -ENOENT);
}

static void serve_rename(struct served_call *served)
{
    const struct call *call = &served->call;
    if (!call->new_path || !name_is_plain(call->new_name)) {
        call_fail(served, -EINVAL);
        return;
    }
    if (!call_walk(served, call->new_path, 0) || !call_has_type(served, S_IFDIR, -ENOTDIR))
        return;
    uint64_t new_folder = served->target.st_ino;
    if (!call_walk_to_folder(served))
        return;
    uint64_t folder = served->target.st_ino;
    bool is_fixed;
    if (!call_look_up(served, call->name, &is_fixed))
        call_fail(served, -ENOENT);
    else if (call->flags & CALL_KEEPS_OTHER &&
             tree_name_is_taken(tree_of(served), new_folder, call->new_name))
        call_fail(served, -EEXIST);
    else if (new_folder != folder || strcmp(call->name, call->new_name) != 0)
        tree_rename(call_ask(served, folder, NULL), call->name, new_folder, call->new_name);
    served->reply.attributes.inode = served->target.st_ino;
}

static void serve_make_special(struct served_call *served)
{
    if (call_walk_to_folder(served))
        call_fail(served,
                  tree_refuse_special(tree_of(served), served->target.st_ino, served->call.name));
}

static void serve_make_folder(struct served_call *served)
{
    if (!call_walk_to_folder(served))
        return;
    int status = tree_make_folder(tree_of(served), served->target.st_ino, served->call.name);
    if (status < 0)
        call_fail(served, status);
    else
        serve_lookup(served);
}

/* ---- Open files ---- */

static int open_flags(const struct call *call)
{
    return (call->flags & CALL_WRITES ? O_RDWR : O_RDONLY) |
           (call->flags & CALL_TRUNCATES ? O_TRUNC : 0);
}

static void serve_open(struct served_call *served)
{
    if (call_has_path(served) && call_has_type(served, S_IFREG, -EISDIR))
        tree_open(ask_of_target(served, NULL), open_flags(&served->call));
}

static void serve_create(struct served_call *served)
{
    const struct call *call = &served->call;
    if (call_walk_to_folder(served))
        tree_create(ask_of_target(served, NULL), call->name, call->file.mode, open_flags(call));
}

static void serve_read(struct served_call *served)
{
    if (call_has_file(served, false))
        tree_read(ask_of_target(served, NULL), served->file->handle, served->call.offset,
                  served->call.len);
}

static void serve_write(struct served_call *served)
{
    const struct call *call = &served->call;
    if (call_has_file(served, true) && call->data.len)
        tree_write(ask_of_target(served, NULL), served->file->handle,
                   call->flags & CALL_APPENDS ? AT_END : call->offset, call->data);
}

static void serve_flush(struct served_call *served)
{
    if (call_has_file(served, false))
        tree_flush(ask_of_target(served, NULL), served->file->handle);
}

static void serve_sync(struct served_call *served)
{
    if (call_has_target(served))
        tree_sync(ask_of_target(served, NULL), served->file ? served->file->handle : NULL);
}

static void serve_release(struct served_call *served)
{
    if (call_has_file(served, false))
        call_release_file(served);
}

/* ---- Opening, reading and closing in one call ---- */

static void get_end(struct served_call *served)
{
    const struct call *call = &served->call;
    struct buf *data = &served->data;
    if (data->len < call->data.len || memcmp(buf_text(data), call->data.data, call->data.len) != 0)
        call_fail(served, -ESTALE);
    buf_drop_front(data, served->reply.failure ? data->len : call->data.len);
    served->reply.is_end = data->len < call->len;
    served->reply.handle = served->file->id;
    served->reply.grows = tree_file_grows(tree_of(served), served->file->inode);
    if (call->flags & CALL_WATCHES)
        watch_after_get(served);
    if (served->reply.failure || (served->reply.is_end && !(call->flags & CALL_STAYS_OPEN)))
        call_release_file(served);
}

static void get_read(struct served_call *served)
{
    const struct call *call = &served->call;
    if (call->flags & CALL_WATCHES)
        watch_before_get(served);
    if (!served->reply.failure)
        tree_read(ask_of_target(served, get_end), served->file->handle,
                  call->offset - call->data.len, call->len + call->data.len);
}

static void serve_get(struct served_call *served)
{
    if (served->call.data.len > served->call.offset)
        call_fail(served, -EINVAL);
    else if (served->call.handle && call_has_file(served, false))
        get_read(served);
    else if (!served->call.handle && call_has_path(served) &&
             call_has_type(served, S_IFREG, -EISDIR))
        tree_open(ask_of_target(served, get_read), O_RDONLY);
}

static void serve_ask(struct served_call *served)
{
    const struct client *client = served->client;
    tree_ask(call_ask(served, ROOT_INODE, NULL), served->call.data,
             client_is_user(client) ? 0 : client->scope.job ?: UINT32_MAX);
}

void call_start(struct served_call *served)
{
    static call_step_fn *const starts[CALL_KIND_COUNT] = {
        [CALL_LOOKUP] = serve_lookup,
        [CALL_GET_ATTRIBUTES] = serve_get_attributes,
        [CALL_SET_ATTRIBUTES] = serve_set_attributes,
        [CALL_READ_LINK] = serve_read_link,
        [CALL_LIST] = serve_list,
        [CALL_OPEN] = serve_open,
        [CALL_CREATE] = serve_create,
        [CALL_READ] = serve_read,
        [CALL_WRITE] = serve_write,
        [CALL_FLUSH] = serve_flush,
        [CALL_SYNC] = serve_sync,
        [CALL_RELEASE] = serve_release,
        [CALL_REMOVE] = serve_remove,
        [CALL_RENAME] = serve_rename,
        [CALL_MAKE_SPECIAL] = serve_make_special,
        [CALL_GET] = serve_get,
        [CALL_PUT] = put_start,
        [CALL_SUBMIT] = put_start,
        [CALL_ASK] = serve_ask,
        [CALL_MAKE_FOLDER] = serve_make_folder,
    };
    if (starts[served->call.kind])
        starts[served->call.kind](served);
    else
        call_fail(served, -EACCES);
}
