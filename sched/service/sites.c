/* Site files, Swift's sites.xml, and the site that a new state directory starts with. */
#include "pilotfs/system.h"
#include "sched/service/private.h"

static const char local_site[] = "# This machine.\nprovider = local\n";
static const char allocation_site[] =
    "# The batch job that the scheduler runs in.\nprovider = allocation\n";

uint32_t service_new_site_id(struct service *service)
{
    return core_new_site_id(service->core);
}

static void environment_split(struct bytes environment, struct pairs *variables)
{
    for (size_t at = 0; at < environment.len;) {
        char *entry =
            xstrndup(environment.data + at, strnlen(environment.data + at, environment.len - at));
        at += strlen(entry) + 1;
        char *equals = strchr(entry, '=');
        if (equals) {
            *equals = '\0';
            pairs_set(variables, entry, equals + 1);
        }
        free(entry);
    }
}

static int swift_convert(const struct site_source *source, struct pairs *sites, struct error *error)
{
    struct pairs variables = { 0 };
    environment_split(source->environment, &variables);
    variables_default_user(&variables);
    int status = swift_sites_convert(source->text, &variables, sites, error);
    pairs_free(&variables);
    return status;
}

int service_site_check(const struct service *service, const struct site_source *source,
                       struct error *error)
{
    bool is_swift_xml = false;
    int status = service_check_intake(service, error);
    if (!status)
        status = site_file_name_parse(source->file_name, &is_swift_xml, error);
    if (status < 0)
        return status;
    if (!is_swift_xml)
        return site_spec_check(source->text, error);
    struct pairs sites = { 0 };
    status = swift_convert(source, &sites, error);
    pairs_free(&sites);
    return status;
}

static int site_put(struct service *service, struct site_file file, struct error *error)
{
    if (!file.id)
        file.id = core_new_site_id(service->core);
    file.file.size = (uint32_t)file.text.len;
    service_wake(service);
    return core_site_put(service->core, service_now_ms(service), &file, error);
}

static void site_add_default(struct service *service, const char *name, const char *text)
{
    struct site_file file = {
        .name = name,
        .text = bytes_of(text),
        .file = { .mtime_ns = service_now_ms(service) * MILLISECOND_NS, .mode = 0600 },
        .is_default = true,
    };
    struct error error;
    site_put(service, file, &error);
}

static bool site_has_text(const struct site_info *site, const char *text)
{
    return site->text.len == strlen(text) && memcmp(site->text.data, text, site->text.len) == 0;
}

/* Until its user adds a site, a state directory runs its tasks wherever it is served. */
void sites_choose_default(struct service *service, bool is_new)
{
    if (is_new)
        site_add_default(service, "local", local_site);
    int64_t now_ms = service_now_ms(service);
    uint32_t local = 0, allocation = 0;
    for (struct site_info site = { 0 }; core_site_after(service->core, now_ms, site.id, &site);) {
        if (site_has_text(&site, local_site))
            local = site.id;
        else if (site_has_text(&site, allocation_site))
            allocation = site.id;
        else
            return;
    }
    bool is_in_job =
        service->provider_ops->has_allocation && service->provider_ops->has_allocation();
    if (local && is_in_job && !allocation)
        site_add_default(service, "allocation", allocation_site);
    if (local && !is_in_job && allocation) {
        core_site_remove(service_edit_core(service), now_ms, allocation);
        core_site_remove(service->core, now_ms, local);
        site_add_default(service, "local", local_site);
    }
}

static void site_refuse(struct service *service, const char *name, const char *suffix,
                        const struct error *error)
{
    char *path = xasprintf("sites/%s%s", name, suffix);
    service_refuse(service, path, error);
    free(path);
}

/* A pool that cannot be used becomes an invalid site, which says what to set instead. */
static int swift_put(struct service *service, const struct site_source *source, struct error *error)
{
    struct pairs sites = { 0 };
    int status = swift_convert(source, &sites, error);
    VEC_FOREACH(site, &sites) {
        struct site_file file = { .name = site->name,
                                  .text = bytes_of(site->value),
                                  .file = source->file };
        struct error problem;
        if (site_put(service, file, &problem))
            site_refuse(service, site->name, ".site", &problem);
    }
    pairs_free(&sites);
    return status;
}

static int source_put(struct service *service, const struct site_source *source,
                      struct error *error)
{
    bool is_swift_xml;
    int name_len = site_file_name_parse(source->file_name, &is_swift_xml, error);
    if (name_len < 0)
        return name_len;
    if (is_swift_xml)
        return swift_put(service, source, error);
    char *name = xstrndup(source->file_name, (size_t)name_len);
    struct site_file file = {
        .id = source->id, .name = name, .text = source->text, .file = source->file
    };
    int status = site_put(service, file, error);
    free(name);
    return status;
}

int service_site_put(struct service *service, const struct site_source *source, struct error *error)
{
    int status = service_check_intake(service, error);
    if (!status)
        status = source_put(service, source, error);
    if (status)
        site_refuse(service, source->file_name, "", error);
    return status;
}

int service_site_remove(struct service *service, uint32_t id)
{
    int64_t now_ms = service_now_ms(service);
    struct site_info site;
    if (service->state != SERVICE_RUNNING)
        return -ESHUTDOWN;
    if (!core_site(service->core, now_ms, id, &site) || site.is_removed)
        return -ENOENT;
    core_site_remove(service_edit_core(service), now_ms, id);
    return 0;
}

void service_site_set_file(struct service *service, uint32_t site, struct file_facts file)
{
    core_site_set_file(service_edit_core(service), site, file);
}

void service_join_file(const struct service *service, uint32_t site, struct buf *out)
{
    if (service->state != SERVICE_CLOSED)
        service->link_ops->join_text(service->link, site, out);
}
