/* The steps that read and change an upload's text, mode and time. */
#include "fs/inbox.h"
#include "sched/base/clock.h"

#include <errno.h>
#include <string.h>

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
    snapshot_drop(upload_step(upload)->snapshot);
    upload_charge(upload);
    upload_step_done(upload);
}

static void on_piece_read(void *context, int status, struct bytes piece);

static void on_piece_kept(void *context, int status, struct bytes piece)
{
    struct upload *upload = context;
    struct snapshot *snapshot = upload_step(upload)->snapshot;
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
    struct buf *copy = &upload_step(upload)->data;
    buf_clear(copy);
    buf_add(copy, piece.data, piece.len);
    text_write(&upload->text, upload->text.size, buf_bytes(copy), on_piece_kept, upload);
}

static void on_stored_taken(void *context, int status, struct snapshot *snapshot)
{
    struct upload *upload = context;
    if (status == 0)
        upload_step(upload)->snapshot = snapshot;
    on_piece_kept(upload, status, (struct bytes){ 0 });
}

static void step_load(struct upload *upload, struct step *step)
{
    struct filesystem *fs = upload->inbox->fs;
    struct place place = upload_place(upload);
    struct standing standing;
    if (place_resolve(fs->service, &place, &standing))
        view_take(fs->views, standing.subject, VIEW_SOURCE, on_stored_taken, upload);
    else
        load_end(upload, -ENOENT);
}

void upload_load(struct upload *upload)
{
    if (upload->is_loaded)
        return;
    upload->is_loaded = true;
    upload_enqueue(upload, (struct step){ .run = step_load });
}

/* ---- Reading ---- */

static void on_read(void *context, int status, struct bytes data)
{
    struct upload *upload = context;
    if (status < 0) {
        upload_step_reply(upload, status);
        return;
    }
    fuse_reply_buf(upload_step(upload)->req, data.data, data.len);
    upload_step_done(upload);
}

void step_read(struct upload *upload, struct step *step)
{
    text_read(&upload->text, step->offset, step->len, on_read, upload);
}

/* ---- Changing the text ---- */

static int check_growth(struct upload *upload, size_t size)
{
    if (size > inbox_max_bytes(upload->inbox, upload->name))
        return inbox_refuse_size(upload->inbox, upload->name);
    return size > upload->text.size ? inbox_check_room(upload->inbox, upload->name) : 0;
}

static void note_change(struct upload *upload)
{
    upload->file.size = upload->text.size;
    upload->file.mtime_ns = clock_read_ns(CLOCK_REALTIME);
    upload->is_changed = upload->is_dirty = true;
    upload_charge(upload);
}

bool upload_has_author(const struct upload *upload, pid_t process)
{
    VEC_FOREACH(author, &upload->authors)
        if (*author == process)
            return true;
    return false;
}

int upload_note_origin(struct upload *upload, pid_t thread)
{
    struct inbox *inbox = upload->inbox;
    struct error error;
    int status = origin_read(&upload->origin, thread, &error);
    return status < 0 ? inbox_refuse(inbox, upload->name, -status, "%s", error.text) : 0;
}

/* The job runs where the first of them stood. */
static int note_author(struct upload *upload, pid_t thread)
{
    int status = upload->authors.count == 0 ? upload_note_origin(upload, thread) : 0;
    if (status < 0 || upload_has_author(upload, thread))
        return status;
    pid_t process = process_of_thread(thread);
    if (!upload_has_author(upload, process))
        *VEC_PUSH(&upload->authors) = process;
    return 0;
}

static void fail_write(struct upload *upload, int status)
{
    upload->failure = status;
    upload_step_reply(upload, status);
}

static void on_written(void *context, int status, struct bytes data)
{
    struct upload *upload = context;
    if (status < 0) {
        fail_write(upload, refuse_disk(upload, status));
        return;
    }
    note_change(upload);
    fuse_reply_write(upload_step(upload)->req, data.len);
    upload_step_done(upload);
}

void step_write(struct upload *upload, struct step *step)
{
    size_t offset = step->offset == AT_END ? upload->text.size : step->offset;
    int status = upload->failure ? upload->failure : check_growth(upload, offset + step->data.len);
    status = status ?: note_author(upload, request_thread(step->req));
    if (status < 0) {
        fail_write(upload, status);
        return;
    }
    text_write(&upload->text, offset, buf_bytes(&step->data), on_written, upload);
}

/* ---- Setting the size, mode and time ---- */

void file_facts_apply(struct file_facts *file, const struct step *step)
{
    if (step->fields & FUSE_SET_ATTR_MODE)
        file->mode = step->file.mode;
    if (step->fields & FUSE_SET_ATTR_MTIME)
        file->mtime_ns = step->file.mtime_ns;
}

static void set_facts(struct upload *upload)
{
    struct step *step = upload_step(upload);
    struct inbox *inbox = upload->inbox;
    file_facts_apply(&upload->file, step);
    struct stored stored;
    if (upload->is_listed && !upload->is_dirty && inbox_stored_file(inbox, upload->name, &stored)) {
        file_facts_apply(&stored.file, step);
        inbox->ops->set_file(inbox->fs->service, stored.id, stored.file);
    }
    if (step->req)
        reply_source_attributes(step->req, upload_place(upload), upload->file);
    upload_step_done(upload);
}

static void on_resized(void *context, int status, struct bytes data)
{
    struct upload *upload = context;
    if (status < 0) {
        fail_write(upload, refuse_disk(upload, status));
        return;
    }
    note_change(upload);
    set_facts(upload);
}

/* Without a request, it is the truncation of an open, which cannot fail. */
void step_set(struct upload *upload, struct step *step)
{
    bool resizes = step->fields & FUSE_SET_ATTR_SIZE;
    if (resizes && step->len == 0)
        upload->failure = 0;
    if (!resizes || step->len == upload->file.size) {
        set_facts(upload);
        return;
    }
    int status = check_growth(upload, step->len);
    if (status < 0)
        upload_step_reply(upload, status);
    else
        text_resize(&upload->text, step->len, on_resized, upload);
}
