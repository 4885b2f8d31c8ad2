/* What a file in sites/ becomes: checked at each close, and put in force at the last. */
#include "fs/inbox.h"

#include <errno.h>

static int parse_name(const char *file_name, size_t *max_bytes, struct error *error)
{
    bool is_swift_xml;
    *max_bytes = MAX_SPEC_BYTES;
    int len = site_file_name_parse(file_name, &is_swift_xml, error);
    return len > 0 && is_swift_xml ? 0 : len; /* its pools give the names */
}

static bool describe(const struct site_info *site, struct stored *stored)
{
    *stored = (struct stored){ site->id, site->name, ".site", site->file, true };
    return true;
}

static bool site_named(struct filesystem *fs, const char *name, struct stored *stored)
{
    struct site_info site;
    return core_site_named(fs->core, service_now_ms(fs->service), name, &site) &&
           describe(&site, stored);
}

static bool site_after(struct filesystem *fs, uint32_t id, struct stored *stored)
{
    struct site_info site;
    return core_site_after(fs->core, service_now_ms(fs->service), id, &site) &&
           describe(&site, stored);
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
    struct service *service = upload->inbox->fs->service;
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
        service_site_put(upload->inbox->fs->service, &source, &error);
    else
        inbox_refuse(upload->inbox, upload->name, EIO,
                     "it may be incomplete, as its writing was cut short, so nothing was changed");
}

const struct inbox_ops site_inbox_ops = {
    .folder = "sites",
    .max_draft_bytes = MAX_SPEC_BYTES,
    .object = OBJECT_SITE,
    .folder_node = NODE_SITE,
    .file_node = NODE_SITE_FILE,
    .parse_name = parse_name,
    .named = site_named,
    .after = site_after,
    .new_id = service_new_site_id,
    .save = site_save,
    .close = site_close,
    .remove = service_site_remove,
    .set_file = service_site_set_file,
};
