/*
 * The operations that submit an upload. Every close of a copy of the descriptor is a flush, and
 * only the release is the last, but its error reaches no one. So a file is checked and saved at a
 * flush, and takes effect at the release. A rename does both at once.
 */
#include "fs/tree/internal.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

static bool needs_saving(const struct upload *upload)
{
    return upload->is_listed && upload->is_dirty && !upload->failure && upload->text.size > 0 &&
           !file_name_is_draft(upload->name);
}

static void on_text_ready(void *context, int status, struct bytes text)
{
    struct upload *upload = context;
    struct upload_op *op = upload_current_op(upload);
    if (status == 0 && !upload->has_origin)
        status = upload_note_origin(upload, op->req);
    inbox_make_way(upload->inbox, op->file_name, op->req);
    /* Another process may have taken the name since the file was opened. */
    status = status ?: inbox_admit(upload->inbox, op->file_name);
    if (status < 0)
        op->saved(upload, status, NULL);
    else
        upload->inbox->ops->save(upload, op->file_name, text, upload->writers == 0, op->saved);
}

static void save(struct upload *upload, const char *file_name, service_done_fn *saved)
{
    upload_current_op(upload)->file_name = file_name;
    upload_current_op(upload)->saved = saved;
    text_whole(&upload->text, on_text_ready, upload);
}

/* Returns the failure of the disk, if that is what status is. */
static int note_saved(struct upload *upload, int status)
{
    /* With one of these the text has been stored, as an invalid job or site. */
    if (status < 0 && status != -EINVAL && status != -EFBIG && status != -E2BIG)
        return status;
    upload->is_saved = true;
    upload->is_dirty = false;
    upload->save_status = status;
    return 0;
}

/* ---- close and fsync ---- */

static bool closer_is_writer(const struct upload *upload, const struct upload_op *op)
{
    return op->process == op->opener || upload_has_author(upload, op->process);
}

/*
 * A child of the opener may close a text that is not valid yet, and under `set -e` an error would
 * stop the script that is still writing it. A child that never wrote hears of nothing.
 */
static void answer_flush(struct upload *upload, int failure)
{
    struct upload_op *op = upload_current_op(upload);
    bool is_opener = op->process == op->opener;
    if (failure < 0)
        upload_op_answer(upload, closer_is_writer(upload, op) ? failure : 0);
    else
        upload_op_answer(upload, is_opener && !upload->is_dirty ? upload->save_status : 0);
}

static void on_flush_saved(void *upload, int status, const struct error *error)
{
    answer_flush(upload, note_saved(upload, status));
}

void run_flush(struct upload *upload, struct upload_op *op)
{
    struct tree_request *req = op->req;
    op->process = req->thread == op->opener ? op->opener : request_process(req);
    if (closer_is_writer(upload, op) && req->transport->is_killed(req->call))
        upload->is_author_killed = true;
    if (needs_saving(upload))
        save(upload, upload->name, on_flush_saved);
    else
        answer_flush(upload, upload->failure);
}

static void on_synced(void *upload, int status, const struct error *error)
{
    upload_op_answer(upload, status);
}

static void on_fsync_saved(void *context, int status, const struct error *error)
{
    struct upload *upload = context;
    if (note_saved(upload, status) < 0)
        upload_op_answer(upload, status);
    else
        service_flush(upload->inbox->tree->service, true, on_synced, upload);
}

void run_fsync(struct upload *upload, struct upload_op *op)
{
    if (needs_saving(upload))
        save(upload, upload->name, on_fsync_saved);
    else if (upload->failure || file_name_is_draft(upload->name))
        upload_op_answer(upload, upload->failure);
    else
        service_flush(upload->inbox->tree->service, true, on_synced, upload);
}

/* ---- The last close ---- */

/* Drafts stay, and so does an empty file, unless it would hide a job or site. */
static void retire(struct upload *upload)
{
    struct tree *tree = upload->inbox->tree;
    struct stored_file stored;
    if (inbox_stored_file(upload->inbox, upload->name, &stored)) {
        upload_unlist(upload);
        waiters_job_changed(tree, stored.id);
    } else if (!file_name_is_draft(upload->name) && (upload->text.size || upload->failure)) {
        upload_unlist(upload);
    }
}

void run_release(struct upload *upload, struct upload_op *op)
{
    assert(upload->writers > 0);
    if (--upload->writers == 0 && upload->is_listed) {
        if (upload->is_saved)
            upload->inbox->ops->close(upload, !upload->is_dirty && !upload->failure &&
                                                  !upload->is_author_killed &&
                                                  !upload->inbox->tree->is_cut_off);
        upload->authors.count = 0;
        upload->is_changed = upload->is_saved = upload->is_author_killed = false;
        upload->save_status = 0;
        retire(upload);
    }
    upload_op_done(upload);
}

/* ---- rename ---- */

static void end_rename(struct upload *upload, int status)
{
    if (status == 0)
        upload_rename(upload, upload->new_name);
    if (status == 0 && upload->writers == 0)
        retire(upload);
    LIST_REMOVE(upload, in_renaming);
    string_replace(&upload->new_name, NULL);
    upload_op_answer(upload, status);
}

/* A draft that is refused stays, to be mended, and its id may have gone to an invalid job. */
static void on_whole_saved(void *context, int status, const struct error *error)
{
    struct upload *upload = context;
    if (status)
        upload_take_new_id(upload);
    end_rename(upload, status);
}

static void on_open_saved(void *upload, int status, const struct error *error)
{
    end_rename(upload, note_saved(upload, status));
}

/* A stored file that becomes a draft, as an editor's backup does, is a job or site no longer. */
static int withdraw(struct upload *upload)
{
    struct inbox *inbox = upload->inbox;
    struct stored_file stored;
    if (!inbox_stored_file(inbox, upload->name, &stored))
        return 0;
    int status = upload->failure ?: inbox->ops->remove(inbox->tree->service, stored.id);
    if (status < 0)
        upload_unlist(upload);
    else
        upload_take_new_id(upload);
    return status;
}

static int check_rename(struct upload *upload, const char *name)
{
    if (!upload->is_listed)
        return -ENOENT;
    if (file_name_is_draft(name))
        return withdraw(upload);
    if (upload->failure)
        return inbox_refuse(upload->inbox, name, -upload->failure,
                            "the draft is incomplete, as a write to it failed");
    if (upload->text.size > inbox_max_bytes(upload->inbox, name))
        return inbox_refuse_size(upload->inbox, name);
    return 0;
}

static void run_rename(struct upload *upload, struct upload_op *op)
{
    const char *name = upload->new_name;
    int status = check_rename(upload, name);
    if (status < 0 || file_name_is_draft(name) || upload->text.size == 0)
        end_rename(upload, status);
    else
        save(upload, name, upload->writers ? on_open_saved : on_whole_saved);
}

void upload_start_rename(struct upload *upload, struct tree_request *req, const char *new_name)
{
    assert(!upload->new_name);
    upload->new_name = xstrdup(new_name);
    LIST_INSERT_HEAD(&upload->inbox->renaming, upload, in_renaming);
    upload_load(upload);
    upload_enqueue(upload, (struct upload_op){ .run = run_rename, .req = req });
}

bool inbox_is_renaming(const struct inbox *inbox, const char *name)
{
    const struct upload *upload;
    LIST_FOREACH(upload, &inbox->renaming, in_renaming)
        if (strcmp(name, upload->name) == 0 || strcmp(name, upload->new_name) == 0)
            return true;
    return false;
}

int inbox_check_not_renaming(struct inbox *inbox, const char *name)
{
    if (!inbox_is_renaming(inbox, name))
        return 0;
    return inbox_refuse(inbox, name, EBUSY, "another process is renaming it, or over it");
}
