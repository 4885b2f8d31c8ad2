/* Uploads: their table, the memory that they take, and the operations that read and change one. */
#include "fs/tree/internal.h"
#include "pilotfs/system.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_UPLOAD_BYTES (256 * MIB)

static int compare_ids(const struct upload *a, const struct upload *b)
{
    return COMPARE(a->id, b->id);
}

RB_GENERATE_INTERNAL(upload_tree, upload, by_id, compare_ids, __attribute__((unused)) static)

static void add_name(struct upload *upload)
{
    HASH_ADD_KEYPTR(by_name, upload->inbox->by_name, upload->name, strlen(upload->name), upload);
}

static struct upload *upload_list(struct inbox *inbox, uint32_t id, char *name,
                                  struct file_facts file)
{
    struct upload *upload = xmalloc(sizeof *upload);
    *upload = (struct upload){
        .inbox = inbox,
        .holds = 1,
        .id = id,
        .is_listed = true,
        .name = name,
        .file = file,
        .text.tree = inbox->tree,
    };
    STAILQ_INIT(&upload->ops);
    RB_INSERT(upload_tree, &inbox->by_id, upload);
    add_name(upload);
    upload_charge(upload);
    return upload;
}

struct upload *upload_new(struct inbox *inbox, const char *name, mode_t mode)
{
    struct file_facts file = { .mtime_ns = clock_read_ns(CLOCK_REALTIME),
                               .mode = mode & ACCESSPERMS };
    struct upload *upload =
        upload_list(inbox, inbox->ops->new_id(inbox->tree->service), xstrdup(name), file);
    upload->is_id_unused = true;
    upload->is_loaded = true;
    return upload;
}

struct upload *upload_over(struct inbox *inbox, const struct stored_file *stored)
{
    return upload_list(inbox, stored->id, xstrdup(stored_file_name(stored).text), stored->file);
}

void origin_free(struct origin *origin)
{
    free(origin->program);
    free(origin->cwd);
    buf_free(&origin->environment);
    *origin = (struct origin){ 0 };
}

void upload_drop(struct upload *upload)
{
    if (--upload->holds > 0)
        return;
    assert(!upload->is_listed && !upload_current_op(upload));
    upload->inbox->tree->upload_bytes -= upload->charged_bytes;
    text_free(&upload->text);
    origin_free(&upload->origin);
    buf_free(&upload->changes);
    free(upload->authors.items);
    free(upload->name);
    free(upload);
}

void upload_unlist(struct upload *upload)
{
    if (!upload->is_listed)
        return;
    upload->is_listed = false;
    RB_REMOVE(upload_tree, &upload->inbox->by_id, upload);
    HASH_DELETE(by_name, upload->inbox->by_name, upload);
    upload_drop(upload);
}

void inbox_clear(struct inbox *inbox)
{
    struct upload *upload, *next;
    RB_FOREACH_SAFE(upload, upload_tree, &inbox->by_id, next)
        upload_unlist(upload);
}

void upload_rename(struct upload *upload, const char *name)
{
    struct upload *replaced = upload_named(upload->inbox, name);
    if (replaced)
        upload_unlist(replaced);
    HASH_DELETE(by_name, upload->inbox->by_name, upload);
    string_replace(&upload->name, name);
    add_name(upload);
}

void upload_take_new_id(struct upload *upload)
{
    struct inbox *inbox = upload->inbox;
    RB_REMOVE(upload_tree, &inbox->by_id, upload);
    upload->id = inbox->ops->new_id(inbox->tree->service);
    upload->is_id_unused = true;
    RB_INSERT(upload_tree, &inbox->by_id, upload);
}

struct upload *upload_named(const struct inbox *inbox, const char *name)
{
    struct upload *upload;
    HASH_FIND(by_name, inbox->by_name, name, strlen(name), upload);
    return upload;
}

struct upload *upload_after(struct inbox *inbox, uint32_t id)
{
    if (RB_EMPTY(&inbox->by_id))
        return NULL;
    return RB_NFIND(upload_tree, &inbox->by_id, &(struct upload){ .id = id + 1 });
}

struct tree_path upload_path(const struct upload *upload)
{
    const struct inbox_ops *ops = upload->inbox->ops;
    return path_of(ops->file_node, ops->object, upload->id);
}

struct upload *upload_at(struct tree *tree, const struct tree_path *path)
{
    struct inbox *inbox = inbox_at(tree, path->node);
    struct upload *upload = upload_after(inbox, path->object.id - 1);
    return upload && upload->id == path->object.id ? upload : NULL;
}

int inbox_check_room(struct inbox *inbox, const char *file_name)
{
    if (inbox->tree->upload_bytes < MAX_UPLOAD_BYTES)
        return 0;
    return inbox_refuse(inbox, file_name, ENOSPC,
                        "drafts and open files have reached the limit of %siB; remove some drafts",
                        size_word(MAX_UPLOAD_BYTES).text);
}

void upload_charge(struct upload *upload)
{
    size_t bytes = sizeof *upload + upload->text.memory.cap + upload->origin.environment.cap +
                   upload->changes.cap;
    upload->inbox->tree->upload_bytes += bytes - upload->charged_bytes;
    upload->charged_bytes = bytes;
}

/* ---- The queue of operations ---- */

struct upload_op *upload_current_op(const struct upload *upload)
{
    return STAILQ_FIRST(&upload->ops);
}

/* A loop, so that operations which end at once do not nest. The queue holds the upload. */
static void run_ops(struct upload *upload)
{
    struct upload_op *op;
    while ((op = upload_current_op(upload))) {
        if (!upload->is_op_done) {
            upload->is_running_op = true;
            op->run(upload, op);
            upload->is_running_op = false;
        }
        if (!upload->is_op_done)
            return;
        upload->is_op_done = false;
        STAILQ_REMOVE_HEAD(&upload->ops, link);
        buf_free(&op->data);
        free(op);
    }
    upload->inbox->tree->pending_ops--;
    upload_drop(upload);
}

void upload_enqueue(struct upload *upload, struct upload_op op)
{
    struct upload_op *queued = xmalloc(sizeof *queued);
    *queued = op;
    STAILQ_INSERT_TAIL(&upload->ops, queued, link);
    if (upload_current_op(upload) != queued)
        return;
    upload->inbox->tree->pending_ops++;
    upload->holds++;
    run_ops(upload);
}

void upload_op_done(struct upload *upload)
{
    upload->is_op_done = true;
    if (!upload->is_running_op)
        run_ops(upload);
}

void upload_op_answer(struct upload *upload, int status)
{
    answer_status(upload_current_op(upload)->req, status);
    upload_op_done(upload);
}

static int refuse_disk(struct upload *upload, int status)
{
    if (status == -EMFILE)
        return inbox_refuse(upload->inbox, upload->name, EMFILE,
                            "too many long drafts and lists are open; remove some drafts");
    return inbox_refuse(upload->inbox, upload->name, -status,
                        "cannot keep it in the state directory: %s", strerror(-status));
}

/* ---- Loading the stored file, a piece at a time ---- */

static void load_end(struct upload *upload, int status)
{
    if (status < 0)
        upload->failure = refuse_disk(upload, status);
    snapshot_drop(upload_current_op(upload)->snapshot);
    upload_charge(upload);
    upload_op_done(upload);
}

static void on_piece_read(void *context, int status, struct bytes piece);

static void on_piece_kept(void *context, int status, struct bytes piece)
{
    struct upload *upload = context;
    struct snapshot *snapshot = upload_current_op(upload)->snapshot;
    if (status < 0 || upload->text.size >= snapshot_size(snapshot))
        load_end(upload, status);
    else
        snapshot_read(snapshot, upload->text.size, MAX_SPEC_BYTES, on_piece_read, upload);
}

static void on_piece_read(void *context, int status, struct bytes piece)
{
    struct upload *upload = context;
    if (status < 0 || piece.len == 0) {
        load_end(upload, status < 0 ? status : -EIO);
        return;
    }
    struct buf *copy = &upload_current_op(upload)->data;
    buf_clear(copy);
    buf_add(copy, piece.data, piece.len);
    size_t end = upload->text.size;
    text_change(&upload->text, end + copy->len, end, buf_bytes(copy), on_piece_kept, upload);
}

static void on_stored_taken(void *context, int status, struct snapshot *snapshot)
{
    struct upload *upload = context;
    if (status == 0)
        upload_current_op(upload)->snapshot = snapshot;
    on_piece_kept(upload, status, (struct bytes){ 0 });
}

static void run_load(struct upload *upload, struct upload_op *op)
{
    struct tree *tree = upload->inbox->tree;
    struct tree_path path = upload_path(upload);
    struct path_info info;
    if (path_describe(tree->service, &path, &info))
        view_take(tree->views, info.subject, VIEW_SOURCE, on_stored_taken, upload);
    else
        load_end(upload, -ENOENT);
}

void upload_load(struct upload *upload)
{
    if (upload->is_loaded)
        return;
    upload->is_loaded = true;
    upload_enqueue(upload, (struct upload_op){ .run = run_load });
}

/* ---- Reading ---- */

static void on_read(void *context, int status, struct bytes data)
{
    struct upload *upload = context;
    if (status < 0)
        answer_status(upload_current_op(upload)->req, status);
    else
        answer_data(upload_current_op(upload)->req, data);
    upload_op_done(upload);
}

void run_read(struct upload *upload, struct upload_op *op)
{
    text_read(&upload->text, op->req->offset, op->req->len, on_read, upload);
}

/* ---- Changing the text, its size, mode and time ---- */

static int check_growth(struct upload *upload, size_t size)
{
    if (size > inbox_max_bytes(upload->inbox, upload->name))
        return inbox_refuse_size(upload->inbox, upload->name);
    return size > upload->text.size ? inbox_check_room(upload->inbox, upload->name) : 0;
}

bool upload_has_author(const struct upload *upload, int64_t process)
{
    VEC_FOREACH(author, &upload->authors)
        if (*author == process)
            return true;
    return false;
}

int upload_note_origin(struct upload *upload, struct tree_request *req)
{
    struct error error;
    origin_free(&upload->origin);
    int status = req->transport->origin(req->call, &upload->origin, &error);
    upload->has_origin = status == 0;
    return status < 0 ? inbox_refuse(upload->inbox, upload->name, -status, "%s", error.text) : 0;
}

/* The job gets the directory and environment of the first process that writes. */
static int note_author(struct upload *upload, struct tree_request *req)
{
    int status = upload->authors.count == 0 ? upload_note_origin(upload, req) : 0;
    if (status < 0 || upload_has_author(upload, req->thread))
        return status;
    int64_t process = request_process(req);
    if (!upload_has_author(upload, process))
        *VEC_PUSH(&upload->authors) = process;
    return 0;
}

/* The text has a gap from now on. */
static void fail_write(struct upload *upload, int status)
{
    upload->failure = status;
    upload_op_answer(upload, status);
}

void file_facts_apply(struct file_facts *file, const struct upload_op *op)
{
    if (op->fields & SET_MODE)
        file->mode = op->file.mode;
    if (op->fields & SET_MTIME)
        file->mtime_ns = op->file.mtime_ns;
}

static void set_facts(struct upload *upload)
{
    struct upload_op *op = upload_current_op(upload);
    struct inbox *inbox = upload->inbox;
    file_facts_apply(&upload->file, op);
    struct stored_file stored;
    if (upload->is_listed && !upload->is_dirty && inbox_stored_file(inbox, upload->name, &stored)) {
        file_facts_apply(&stored.file, op);
        inbox->ops->set_file(inbox->tree->service, stored.id, stored.file);
    }
    if (op->req)
        answer_source_attributes(op->req, upload_path(upload), upload->file);
    upload_op_done(upload);
}

static void on_changed(void *context, int status, struct bytes data)
{
    struct upload *upload = context;
    struct upload_op *op = upload_current_op(upload);
    if (status < 0) {
        fail_write(upload, refuse_disk(upload, status));
        return;
    }
    upload->file.size = upload->text.size;
    upload->file.mtime_ns = clock_read_ns(CLOCK_REALTIME);
    upload->is_changed = upload->is_dirty = true;
    upload_charge(upload);
    if (op->run == run_set) {
        set_facts(upload);
        return;
    }
    answer_written(op->req);
    upload_op_done(upload);
}

void run_write(struct upload *upload, struct upload_op *op)
{
    size_t offset = op->req->offset == AT_END ? upload->text.size : op->req->offset;
    int status = upload->failure ? upload->failure : check_growth(upload, offset + op->data.len);
    status = status ?: note_author(upload, op->req);
    if (status < 0) {
        fail_write(upload, status);
        return;
    }
    size_t size = MAX(upload->text.size, offset + op->data.len);
    text_change(&upload->text, size, offset, buf_bytes(&op->data), on_changed, upload);
}

/* Without a request, it is the truncation of an open, which cannot fail. */
void run_set(struct upload *upload, struct upload_op *op)
{
    bool resizes = op->fields & SET_SIZE;
    if (resizes && op->file.size == 0)
        upload->failure = 0;
    if (!resizes || op->file.size == upload->file.size) {
        set_facts(upload);
        return;
    }
    int status = check_growth(upload, op->file.size);
    if (status < 0)
        upload_op_answer(upload, status);
    else
        text_change(&upload->text, op->file.size, 0, bytes_of(""), on_changed, upload);
}
