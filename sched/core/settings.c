/* The versions of sites' files, each kept for as long as a site or a block has it. */
#include "sched/core/parts.h"

#include <stdlib.h>

/* The caller takes a reference. */
int settings_new(struct core *core, uint32_t id, struct bytes text, struct settings **added,
                 struct error *error)
{
    struct site_spec spec;
    int status = site_spec_parse(text, &spec, error);
    if (status < 0)
        return status;
    struct settings *settings = *added = xcalloc(1, sizeof *settings);
    settings->entry.id = id ? id : ++edit_counters(core)->last_settings;
    settings->spec = spec;
    buf_add(&settings->text, text.data, text.len);
    entry_add(core, &core->settings, &settings->entry);
    return 0;
}

void settings_forget(struct core *core, struct settings *settings)
{
    entry_remove(core, &core->settings, &settings->entry);
    site_spec_free(&settings->spec);
    buf_free(&settings->text);
    free(settings);
}

void settings_release(struct core *core, struct settings *settings)
{
    if (settings && !--settings->references)
        settings_forget(core, settings);
}
