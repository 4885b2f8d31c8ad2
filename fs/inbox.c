/* The names in jobs/ and sites/: which exist, and which may be written. */
#include "fs/inbox.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* vim makes this file to test a folder. Refused, it writes in place; no user needs to hear of it.
 */
#define VIM_PROBE "4913"

struct inbox *inbox_at(struct filesystem *fs, enum node_id node)
{
    if (node == NODE_JOBS || node == NODE_JOB_FILE)
        return &fs->jobs;
    return node == NODE_SITES || node == NODE_SITE_FILE ? &fs->sites : NULL;
}

struct file_name stored_file_name(const struct stored *stored)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%s%s", stored->name, stored->suffix);
    return name;
}

static int name_of_file(const struct inbox *inbox, const char *file_name, struct file_name *name,
                        struct error *error)
{
    size_t max_bytes;
    int len = inbox->ops->parse_name(file_name, &max_bytes, error);
    if (len >= 0)
        snprintf(name->text, sizeof name->text, "%.*s", len, file_name);
    return len;
}

bool inbox_stored_file(struct inbox *inbox, const char *file_name, struct stored *stored)
{
    struct file_name name;
    struct error error;
    if (file_name_is_draft(file_name))
        return false;
    int len = name_of_file(inbox, file_name, &name, &error);
    return len >= 0 && inbox->ops->named(inbox->fs, name.text, stored) &&
           strcmp(stored->suffix, file_name + len) == 0;
}

bool inbox_stored_folder(struct inbox *inbox, const char *name, struct stored *stored)
{
    return !upload_named(inbox, name) && !inbox_stored_file(inbox, name, stored) &&
           inbox->ops->named(inbox->fs, name, stored);
}

bool inbox_stored_with_id(struct inbox *inbox, uint32_t id, struct stored *stored)
{
    return inbox->ops->after(inbox->fs, id - 1, stored) && stored->id == id;
}

size_t inbox_max_bytes(const struct inbox *inbox, const char *file_name)
{
    size_t max_bytes = inbox->ops->max_draft_bytes;
    struct error error;
    if (!file_name_is_draft(file_name))
        inbox->ops->parse_name(file_name, &max_bytes, &error);
    return max_bytes;
}

int inbox_refuse(struct inbox *inbox, const char *file_name, int code, const char *format, ...)
{
    struct error error = { 0 };
    va_list args;
    va_start(args, format);
    vsnprintf(error.text, sizeof error.text, format, args);
    va_end(args);
    return filesystem_refuse(inbox->fs, inbox->ops->folder, file_name, -code, &error);
}

int inbox_refuse_size(struct inbox *inbox, const char *file_name)
{
    return inbox_refuse(inbox, file_name, EFBIG, "the file is larger than the limit of %siB",
                        size_word((int64_t)inbox_max_bytes(inbox, file_name)).text);
}

int inbox_admit(struct inbox *inbox, const char *file_name)
{
    if (strcmp(file_name, VIM_PROBE) == 0)
        return -EINVAL;
    if (strlen(file_name) > NAME_MAX)
        return -ENAMETOOLONG;
    if (file_name_is_draft(file_name))
        return 0;
    struct file_name name;
    struct error error = { 0 };
    int len = name_of_file(inbox, file_name, &name, &error);
    if (len < 0)
        return filesystem_refuse(inbox->fs, inbox->ops->folder, file_name, len, &error);
    struct stored stored;
    if (!inbox->ops->named(inbox->fs, name.text, &stored)) {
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

bool status_is_invalid_text(int status)
{
    return status == -EINVAL || status == -EFBIG || status == -E2BIG;
}

static bool inbox_find(struct filesystem *fs, const struct place *folder, const char *name,
                       struct place *place)
{
    struct inbox *inbox = inbox_at(fs, folder->node);
    const struct inbox_ops *ops = inbox->ops;
    const struct upload *upload = upload_named(inbox, name);
    struct stored stored;
    if (upload)
        *place = upload_place(upload);
    else if (inbox_stored_file(inbox, name, &stored))
        *place = place_of(ops->file_node, ops->object, stored.id);
    else if (ops->named(fs, name, &stored))
        *place = place_of(ops->folder_node, ops->object, stored.id);
    else
        return false;
    return true;
}

/* An upload over a stored file is listed as that. */
static const struct upload *new_upload_after(struct inbox *inbox, uint32_t id)
{
    struct stored stored;
    const struct upload *upload = upload_after(inbox, id);
    while (upload && inbox_stored_file(inbox, upload->name, &stored))
        upload = upload_after(inbox, upload->id);
    return upload;
}

/* A file's cookie is twice its id, and its folder's the next, so an upload keeps its position. */
static bool inbox_after(struct filesystem *fs, const struct place *folder, uint64_t cookie,
                        struct entry *entry)
{
    struct inbox *inbox = inbox_at(fs, folder->node);
    const struct inbox_ops *ops = inbox->ops;
    struct stored stored;
    bool has_stored = ops->after(fs, cookie ? (cookie - 1) / 2 : 0, &stored);
    const struct upload *upload = new_upload_after(inbox, cookie / 2);
    if (upload && (!has_stored || upload->id < stored.id)) {
        entry->cookie = 2 * (uint64_t)upload->id;
        entry->place = upload_place(upload);
        snprintf(entry->name, sizeof entry->name, "%s", upload->name);
        return true;
    }
    if (!has_stored)
        return false;
    bool is_folder = stored.id == cookie / 2;
    entry->cookie = 2 * (uint64_t)stored.id + is_folder;
    entry->place = place_of(is_folder ? ops->folder_node : ops->file_node, ops->object, stored.id);
    snprintf(entry->name, sizeof entry->name, "%s%s", stored.name, is_folder ? "" : stored.suffix);
    return true;
}

const struct family inbox_family = { inbox_after, inbox_find };
