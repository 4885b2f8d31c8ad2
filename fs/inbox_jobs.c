/* What a file in jobs/ becomes: saved at each close, and started at the last. */
#include "fs/inbox.h"
#include "fs/ioctls.h"

#include <stdlib.h>
#include <string.h>

static int parse_name(const char *file_name, size_t *max_bytes, struct error *error)
{
    enum suffix suffix = SUFFIX_JOB;
    int len = job_file_name_parse(file_name, &suffix, error);
    *max_bytes = suffix == SUFFIX_CMDS ? MAX_LIST_BYTES : MAX_SPEC_BYTES;
    return len;
}

static bool describe(const struct job_info *job, struct stored *stored)
{
    *stored = (struct stored){ job->id, job->name, suffix_text(job->suffix), job->file,
                               job->is_replaceable };
    return true;
}

static bool job_named(struct filesystem *fs, const char *name, struct stored *stored)
{
    struct job_info job;
    return core_job_named(fs->core, name, &job) && describe(&job, stored);
}

static bool job_after(struct filesystem *fs, uint32_t id, struct stored *stored)
{
    struct job_info job;
    return core_job_after(fs->core, id, &job) && describe(&job, stored);
}

static void unpack_changes(const struct buf *packed, struct pairs *changes, struct pairs *files)
{
    const char *end = buf_text(packed) + packed->len;
    for (const char *key = buf_text(packed); key < end;) {
        const char *value = MIN(key + strlen(key) + 1, end);
        if (text_starts(key, CHANGE_FILE_MARK))
            pairs_set(files, key + strlen(CHANGE_FILE_MARK), value);
        else
            pairs_set(changes, key, value);
        key = value + strlen(value) + 1;
    }
}

/* A job that is written over keeps its id. A new one takes its upload's, and so its inode. */
static uint32_t job_id_for(struct upload *upload, const char *name)
{
    struct filesystem *fs = upload->inbox->fs;
    struct stored stored;
    if (job_named(fs, name, &stored))
        return stored.id;
    bool is_unused = upload->is_id_unused;
    upload->is_id_unused = false;
    return is_unused ? upload->id : service_new_job_id(fs->service);
}

static void job_save(struct upload *upload, const char *file_name, struct bytes text, bool is_whole,
                     service_done_fn *done)
{
    struct pairs changes = { 0 }, files = { 0 };
    unpack_changes(&upload->changes, &changes, &files);
    struct job_file file = {
        .text = text,
        .file = upload->file,
        .writer = origin_writer(&upload->origin),
        .cwd = upload->origin.cwd,
        .environment = buf_bytes(&upload->origin.environment),
        .changes = changes.count ? &changes : NULL,
        .is_whole = is_whole,
        .is_start_chosen = upload->origin.is_start_chosen,
        .file_name = pairs_get(&files, ""),
        .siblings = &files,
    };
    struct error error;
    char *name = xstrndup(file_name, job_file_name_parse(file_name, &file.suffix, &error));
    file.name = name;
    file.id = job_id_for(upload, name);
    service_job_save(upload->inbox->fs->service, &file, done, upload);
    free(name);
    pairs_free(&changes);
    pairs_free(&files);
}

static void job_close(struct upload *upload, bool is_complete)
{
    struct stored stored;
    if (inbox_stored_file(upload->inbox, upload->name, &stored))
        service_job_close(upload->inbox->fs->service, stored.id, !is_complete);
}

void job_make_way(struct inbox *inbox, const char *file_name, fuse_req_t req)
{
    struct stored stored;
    if (inbox->ops == &job_inbox_ops && inbox_stored_file(inbox, file_name, &stored) &&
        !stored.is_replaceable)
        service_job_make_way(inbox->fs->service, stored.id, process_number(request_thread(req)));
}

bool job_is_being_replaced(struct filesystem *fs, const struct job_info *job)
{
    struct stored stored;
    describe(job, &stored);
    const struct upload *upload = upload_named(&fs->jobs, stored_file_name(&stored).text);
    return upload && upload->is_changed;
}

const struct inbox_ops job_inbox_ops = {
    .folder = "jobs",
    .max_draft_bytes = MAX_LIST_BYTES,
    .object = OBJECT_JOB,
    .folder_node = NODE_JOB,
    .file_node = NODE_JOB_FILE,
    .parse_name = parse_name,
    .named = job_named,
    .after = job_after,
    .new_id = service_new_job_id,
    .save = job_save,
    .close = job_close,
    .rename = service_job_rename,
    .remove = service_job_remove,
    .set_file = service_job_set_file,
};
