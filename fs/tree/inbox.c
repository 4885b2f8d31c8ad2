/* The names in jobs/ and sites/: which exist, which may be written, and what a file becomes. */
#include "fs/tree/internal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* vim makes this file to test a folder. Refused, it writes in place, so `errors` omits it. */
#define VIM_PROBE "4913"

struct inbox *inbox_at(struct tree *tree, enum node_id node)
{
    if (node == NODE_JOBS || node == NODE_FOLDER || node == NODE_JOB_FILE)
        return &tree->jobs;
    return node == NODE_SITES || node == NODE_SITE_FILE ? &tree->sites : NULL;
}

struct file_name stored_file_name(const struct stored_file *stored)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%s%s", stored->name, stored->suffix);
    return name;
}

static int name_of_file(const struct inbox *inbox, const char *file_name, struct file_name *name,
                        struct error *error)
{
    int len = inbox->ops->parse_name(file_name, error);
    if (len >= 0)
        snprintf(name->text, sizeof name->text, "%.*s", len, file_name);
    return len;
}

bool inbox_stored_file(struct inbox *inbox, const char *file_name, struct stored_file *stored)
{
    struct file_name name;
    struct error error;
    if (file_name_is_draft(file_name))
        return false;
    int len = name_of_file(inbox, file_name, &name, &error);
    return len >= 0 && inbox->ops->named(inbox->tree, name.text, stored) &&
           strcmp(stored->suffix, file_name + len) == 0;
}

bool inbox_stored_folder(struct inbox *inbox, const char *name, struct stored_file *stored)
{
    return !upload_named(inbox, name) && !inbox_stored_file(inbox, name, stored) &&
           inbox->ops->named(inbox->tree, name, stored);
}

bool inbox_stored_with_id(struct inbox *inbox, uint32_t id, struct stored_file *stored)
{
    return inbox->ops->with_id(inbox->tree, id, stored);
}

size_t inbox_max_bytes(const struct inbox *inbox, const char *file_name)
{
    enum suffix suffix = SUFFIX_JOB;
    struct error error;
    bool may_be_list =
        file_name_is_draft(file_name) ||
        (job_file_name_parse(file_name, &suffix, &error) > 0 && suffix == SUFFIX_CMDS);
    return may_be_list ? inbox->ops->max_list_bytes : MAX_SPEC_BYTES;
}

int inbox_refuse(struct inbox *inbox, const char *file_name, int code, const char *format, ...)
{
    struct error error = { 0 };
    va_list args;
    va_start(args, format);
    vsnprintf(error.text, sizeof error.text, format, args);
    va_end(args);
    return tree_refuse(inbox->tree, inbox->ops->folder, file_name, -code, &error);
}

int inbox_refuse_size(struct inbox *inbox, const char *file_name)
{
    return inbox_refuse(inbox, file_name, EFBIG, "the file is larger than the limit of %siB",
                        size_word((int64_t)inbox_max_bytes(inbox, file_name)).text);
}

int inbox_admit(struct inbox *inbox, const char *file_name)
{
    if (strcmp(job_own_name(file_name), VIM_PROBE) == 0)
        return -EINVAL;
    if (strlen(job_own_name(file_name)) > NAME_MAX)
        return -ENAMETOOLONG;
    if (file_name_is_draft(file_name))
        return 0;
    struct file_name name;
    struct error error = { 0 };
    int len = name_of_file(inbox, file_name, &name, &error);
    int status = len < 0 ? len : job_name_check(name.text, &error);
    if (status < 0)
        return tree_refuse(inbox->tree, inbox->ops->folder, file_name, status, &error);
    struct folder_info folder;
    if (inbox->ops == &job_inbox_ops && core_folder_named(inbox->tree->core, name.text, &folder))
        return inbox_refuse(inbox, file_name, EEXIST, "a folder has the name %s", name.text);
    struct stored_file stored;
    if (!inbox->ops->named(inbox->tree, name.text, &stored)) {
        if (upload_named(inbox, name.text) || inbox_stored_file(inbox, name.text, &stored))
            return inbox_refuse(inbox, file_name, EEXIST,
                                "its folder would be %s, and that is the name of a file",
                                name.text);
        return 0;
    }
    if (strcmp(stored.suffix, file_name + len) != 0)
        return inbox_refuse(inbox, file_name, EEXIST, "%s%s already has that name", stored.name,
                            stored.suffix);
    if (!stored.is_replaceable)
        return inbox_refuse(inbox, file_name, EBUSY,
                            "the job has not ended; wait for it, or write cancel to its ctl");
    return 0;
}

bool inbox_find(struct tree *tree, const struct tree_path *folder, const char *name,
                struct tree_path *path)
{
    struct inbox *inbox = inbox_at(tree, folder->node);
    const struct inbox_ops *ops = inbox->ops;
    const struct upload *upload = upload_named(inbox, name);
    struct stored_file stored;
    if (upload)
        *path = upload_path(upload);
    else if (inbox_stored_file(inbox, name, &stored))
        *path = path_of(ops->file_node, ops->object, stored.id);
    else if (ops->named(tree, name, &stored))
        *path = path_of(ops->folder_node, ops->object, stored.id);
    else
        return false;
    return true;
}

/* A file's cookie is twice its id, and its folder's the next, so an upload keeps its position. */
bool inbox_entry_after(struct tree *tree, const struct tree_path *folder, uint64_t cookie,
                       struct dir_entry *entry)
{
    struct inbox *inbox = inbox_at(tree, folder->node);
    const struct inbox_ops *ops = inbox->ops;
    struct stored_file stored;
    bool has_stored = ops->after(tree, cookie ? (cookie - 1) / 2 : 0, &stored);
    const struct upload *upload = new_upload_after(inbox, 0, cookie / 2);
    if (upload && (!has_stored || upload->id < stored.id))
        return entry_give(entry, 2 * (uint64_t)upload->id, upload_path(upload), "%s", upload->name);
    if (!has_stored)
        return false;
    bool is_folder = stored.id == cookie / 2;
    enum node_id node = is_folder ? ops->folder_node : ops->file_node;
    return entry_give(entry, 2 * (uint64_t)stored.id + is_folder,
                      path_of(node, ops->object, stored.id), "%s%s", stored.name,
                      is_folder ? "" : stored.suffix);
}

/* ---- A job is saved at each close, and starts at the last ---- */

static int job_parse_name(const char *file_name, struct error *error)
{
    enum suffix suffix;
    return job_file_name_parse(file_name, &suffix, error);
}

static bool job_describe(const struct job_info *job, struct stored_file *stored)
{
    *stored = (struct stored_file){ job->id, job->name, suffix_text(job->suffix), job->file,
                                    job->is_replaceable };
    return true;
}

static bool job_named(struct tree *tree, const char *name, struct stored_file *stored)
{
    struct job_info job;
    return core_job_named(tree->core, name, &job) && job_describe(&job, stored);
}

static bool job_after(struct tree *tree, uint32_t id, struct stored_file *stored)
{
    struct job_info job;
    return core_job_in_after(tree->core, 0, id, &job) && job_describe(&job, stored);
}

static bool job_with_id(struct tree *tree, uint32_t id, struct stored_file *stored)
{
    struct job_info job;
    return core_job(tree->core, id, &job) && job_describe(&job, stored);
}

/* A job that is written over keeps its id. A new one takes its upload's, and so its inode. */
static uint32_t job_id_for(struct upload *upload, const char *name)
{
    struct tree *tree = upload->inbox->tree;
    struct stored_file stored;
    if (job_named(tree, name, &stored))
        return stored.id;
    bool is_unused = upload->is_id_unused;
    upload->is_id_unused = false;
    return is_unused ? upload->id : service_new_job_id(tree->service);
}

static void job_save(struct upload *upload, const char *file_name, struct bytes text, bool is_whole,
                     service_done_fn *done)
{
    /* tree_add_changes tells how they are packed. */
    struct pairs changes = { 0 }, files = { 0 };
    const char *end = buf_text(&upload->changes) + upload->changes.len;
    for (const char *key = buf_text(&upload->changes); key < end;) {
        const char *value = MIN(key + strlen(key) + 1, end);
        if (text_starts(key, CHANGE_FILE_MARK))
            pairs_set(&files, key + strlen(CHANGE_FILE_MARK), value);
        else
            pairs_set(&changes, key, value);
        key = value + strlen(value) + 1;
    }
    struct job_file file = {
        .text = text,
        .file = upload->file,
        .writer = { upload->origin.process, upload->origin.program, upload->origin.is_shell },
        .cwd = upload->origin.cwd,
        .environment = buf_bytes(&upload->origin.environment),
        .changes = changes.count ? &changes : NULL,
        .is_whole = is_whole,
        .is_start_chosen = upload->origin.is_start_chosen,
        .scope = upload->origin.scope,
        .file_name = pairs_get(&files, ""),
        .siblings = &files,
    };
    struct error error;
    char *name = xstrndup(file_name, job_file_name_parse(file_name, &file.suffix, &error));
    file.name = name;
    file.id = job_id_for(upload, name);
    service_job_save(upload->inbox->tree->service, &file, done, upload);
    free(name);
    pairs_free(&changes);
    pairs_free(&files);
}

static void job_close(struct upload *upload, bool is_complete)
{
    struct stored_file stored;
    if (inbox_stored_file(upload->inbox, upload->name, &stored))
        service_job_close(upload->inbox->tree->service, stored.id, !is_complete);
}

void inbox_make_way(struct inbox *inbox, const char *file_name, struct tree_request *req)
{
    struct stored_file stored;
    if (inbox->ops == &job_inbox_ops && inbox_stored_file(inbox, file_name, &stored) &&
        !stored.is_replaceable)
        service_job_make_way(inbox->tree->service, stored.id,
                             req->transport->process_number(req->call));
}

bool job_is_being_replaced(struct tree *tree, const struct job_info *job)
{
    struct stored_file stored;
    job_describe(job, &stored);
    const struct upload *upload = upload_named(&tree->jobs, stored_file_name(&stored).text);
    return upload && upload->is_changed;
}

const struct inbox_ops job_inbox_ops = {
    .folder = "jobs",
    .max_list_bytes = MAX_LIST_BYTES,
    .object = OBJECT_JOB,
    .folder_node = NODE_JOB,
    .file_node = NODE_JOB_FILE,
    .parse_name = job_parse_name,
    .named = job_named,
    .after = job_after,
    .with_id = job_with_id,
    .new_id = service_new_job_id,
    .save = job_save,
    .close = job_close,
    .rename = service_job_rename,
    .remove = service_job_remove,
    .set_file = service_job_set_file,
};

/* ---- A site is checked at each close, and put in force at the last ---- */

static int site_parse_name(const char *file_name, struct error *error)
{
    bool is_swift_xml;
    int len = site_file_name_parse(file_name, &is_swift_xml, error);
    return len > 0 && is_swift_xml ? 0 : len; /* its pools give the names */
}

static bool site_describe(const struct site_info *site, struct stored_file *stored)
{
    *stored = (struct stored_file){ site->id, site->name, ".site", site->file, true };
    return true;
}

static bool site_named(struct tree *tree, const char *name, struct stored_file *stored)
{
    struct site_info site;
    return core_site_named(tree->core, service_now_ms(tree->service), name, &site) &&
           site_describe(&site, stored);
}

static bool site_after(struct tree *tree, uint32_t id, struct stored_file *stored)
{
    struct site_info site;
    return core_site_after(tree->core, service_now_ms(tree->service), id, &site) &&
           site_describe(&site, stored);
}

static bool site_with_id(struct tree *tree, uint32_t id, struct stored_file *stored)
{
    return site_after(tree, id - 1, stored) && stored->id == id;
}

static struct site_source source_of(const struct upload *upload, const char *file_name,
                                    struct bytes text)
{
    return (struct site_source){
        .id = upload->is_id_unused ? upload->id : 0,
        .file_name = file_name,
        .text = text,
        .file = upload->file,
        .environment = buf_bytes(&upload->origin.environment),
    };
}

static void site_save(struct upload *upload, const char *file_name, struct bytes text,
                      bool is_whole, service_done_fn *done)
{
    struct service *service = upload->inbox->tree->service;
    struct site_source source = source_of(upload, file_name, text);
    struct error error = { 0 };
    int status = is_whole ? service_site_put(service, &source, &error)
                          : service_site_check(service, &source, &error);
    if (is_whole && status == 0)
        service_flush(service, false, done, upload);
    else
        done(upload, status, &error);
}

/* Nothing in sites/ may be long enough to leave memory. */
static void site_close(struct upload *upload, bool is_complete)
{
    struct site_source source = source_of(upload, upload->name, buf_bytes(&upload->text.memory));
    struct error error;
    if (is_complete)
        service_site_put(upload->inbox->tree->service, &source, &error);
    else
        inbox_refuse(upload->inbox, upload->name, EIO,
                     "it may be incomplete, as its writing was cut short, so nothing was changed");
}

const struct inbox_ops site_inbox_ops = {
    .folder = "sites",
    .max_list_bytes = MAX_SPEC_BYTES,
    .object = OBJECT_SITE,
    .folder_node = NODE_SITE,
    .file_node = NODE_SITE_FILE,
    .parse_name = site_parse_name,
    .named = site_named,
    .after = site_after,
    .with_id = site_with_id,
    .new_id = service_new_site_id,
    .save = site_save,
    .close = site_close,
    .remove = service_site_remove,
    .set_file = service_site_set_file,
};
