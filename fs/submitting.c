/*
 * The steps that submit an upload. Every close of a copy of the descriptor is a FLUSH, and only
 * RELEASE is the last, but its error reaches no one. So a file is checked and saved at FLUSH, and
 * takes effect at RELEASE. A rename does both at once.
 */
#include "fs/inbox.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static bool needs_saving(const struct upload *upload)
{
    return upload->is_listed && upload->is_dirty && !upload->failure && upload->text.size > 0 &&
           !file_name_is_draft(upload->name);
}

static void on_text_ready(void *context, int status, struct bytes text)
{
    struct upload *upload = context;
    struct step *step = upload_step(upload);
    if (status == 0 && !upload->origin.is_known)
        status = upload_note_origin(upload, request_thread(step->req));
    job_make_way(upload->inbox, step->file_name, step->req);
    status =
        status ?: inbox_admit(upload->inbox, step->file_name); /* others have had time to take it */
    if (status < 0)
        step->saved(upload, status, NULL);
    else
        upload->inbox->ops->save(upload, step->file_name, text, upload->writers == 0, step->saved);
}

static void save(struct upload *upload, const char *file_name, service_done_fn *saved)
{
    upload_step(upload)->file_name = file_name;
    upload_step(upload)->saved = saved;
    text_whole(&upload->text, on_text_ready, upload);
}

/* Returns the failure of the disk, if that is what status is. */
static int note_saved(struct upload *upload, int status)
{
    if (status < 0 && !status_is_invalid_text(status))
        return status;
    upload->is_saved = true;
    upload->is_dirty = false;
    upload->verdict = status;
    return 0;
}

/* ---- close and fsync ---- */

static bool closer_is_writer(const struct upload *upload, const struct step *step)
{
    return step->process == step->opener || upload_has_author(upload, step->process);
}

/*
 * A child of the opener may close a text that is not valid yet, and under `set -e` an error would
 * stop the script that is still writing it. A child that never wrote hears of nothing.
 */
static void reply_flush(struct upload *upload, int failure)
{
    struct step *step = upload_step(upload);
    bool is_opener = step->process == step->opener;
    if (failure < 0)
        upload_step_reply(upload, closer_is_writer(upload, step) ? failure : 0);
    else
        upload_step_reply(upload, is_opener && !upload->is_dirty ? upload->verdict : 0);
}

static void on_flush_saved(void *upload, int status, const struct error *error)
{
    reply_flush(upload, note_saved(upload, status));
}

void step_flush(struct upload *upload, struct step *step)
{
    pid_t thread = request_thread(step->req);
    step->process = thread == step->opener ? thread : process_of_thread(thread);
    if (closer_is_writer(upload, step) && thread_is_killed(thread))
        upload->is_author_killed = true;
    if (needs_saving(upload))
        save(upload, upload->name, on_flush_saved);
    else
        reply_flush(upload, upload->failure);
}

static void on_synced(void *upload, int status, const struct error *error)
{
    upload_step_reply(upload, status);
}

static void on_fsync_saved(void *context, int status, const struct error *error)
{
    struct upload *upload = context;
    if (note_saved(upload, status) < 0)
        upload_step_reply(upload, status);
    else
        service_flush(upload->inbox->fs->service, true, on_synced, upload);
}

void step_fsync(struct upload *upload, struct step *step)
{
    if (needs_saving(upload))
        save(upload, upload->name, on_fsync_saved);
    else if (upload->failure || file_name_is_draft(upload->name))
        upload_step_reply(upload, upload->failure);
    else
        service_flush(upload->inbox->fs->service, true, on_synced, upload);
}

/* ---- The last close ---- */

/* Drafts stay, and so does an empty file, unless it would hide a job or site. */
static void retire(struct upload *upload)
{
    struct filesystem *fs = upload->inbox->fs;
    struct stored stored;
    if (inbox_stored_file(upload->inbox, upload->name, &stored)) {
        upload_unlist(upload);
        waiters_job_changed(fs, stored.id);
    } else if (!file_name_is_draft(upload->name) && (upload->text.size || upload->failure)) {
        upload_unlist(upload);
    }
}

void step_release(struct upload *upload, struct step *step)
{
    if (--upload->writers == 0 && upload->is_listed) {
        if (upload->is_saved)
            upload->inbox->ops->close(upload, !upload->is_dirty && !upload->failure &&
                                                  !upload->is_author_killed &&
                                                  !upload->inbox->fs->is_cut_off);
        upload->authors.count = 0;
        upload->is_changed = upload->is_saved = upload->is_author_killed = false;
        upload->verdict = 0;
        retire(upload);
    }
    upload_step_done(upload);
}

/* ---- rename ---- */

static void reply_rename(struct upload *upload, int status)
{
    upload->inbox->renaming.upload = NULL;
    upload_step_reply(upload, status);
}

static void finish_rename(struct upload *upload)
{
    upload_rename(upload, upload->inbox->renaming.new_name);
    if (upload->writers == 0)
        retire(upload);
    reply_rename(upload, 0);
}

/* A draft that is refused stays, to be mended, and its id may have gone to an invalid job. */
static void on_whole_saved(void *context, int status, const struct error *error)
{
    struct upload *upload = context;
    if (status == 0) {
        finish_rename(upload);
        return;
    }
    upload_take_new_id(upload);
    reply_rename(upload, status);
}

static void on_open_saved(void *upload, int status, const struct error *error)
{
    if (note_saved(upload, status) < 0)
        reply_rename(upload, status);
    else
        finish_rename(upload);
}

/* A stored file that becomes a draft, as an editor's backup does, is a job or site no longer. */
static int withdraw(struct upload *upload)
{
    struct inbox *inbox = upload->inbox;
    struct stored stored;
    if (!inbox_stored_file(inbox, upload->name, &stored))
        return 0;
    int status = upload->failure ?: inbox->ops->remove(inbox->fs->service, stored.id);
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

static void step_rename(struct upload *upload, struct step *step)
{
    const char *name = upload->inbox->renaming.new_name;
    int status = check_rename(upload, name);
    if (status < 0)
        reply_rename(upload, status);
    else if (file_name_is_draft(name) || upload->text.size == 0)
        finish_rename(upload);
    else
        save(upload, name, upload->writers ? on_open_saved : on_whole_saved);
}

void upload_start_rename(struct upload *upload, fuse_req_t req, const char *new_name)
{
    struct inbox *inbox = upload->inbox;
    inbox->renaming.upload = upload;
    snprintf(inbox->renaming.new_name, sizeof inbox->renaming.new_name, "%s", new_name);
    upload_load(upload);
    upload_enqueue(upload, (struct step){ .run = step_rename, .req = req });
}

bool inbox_is_renaming(const struct inbox *inbox, const char *name)
{
    const struct upload *upload = inbox->renaming.upload;
    return upload &&
           (strcmp(name, upload->name) == 0 || strcmp(name, inbox->renaming.new_name) == 0);
}
