/* Sites: their files, what is learned of their queues, and their verbs. */
#include "sched/core/target.h"

#include <errno.h>

struct site *site_named(const struct core *core, const char *name)
{
    ENTRY_FOREACH(site, site, &core->sites)
        if (!site->is_removed && strcmp(site->name, name) == 0)
            return site;
    return NULL;
}

enum site_state site_state(const struct site *site, int64_t now_ms)
{
    if (!site->settings)
        return SITE_INVALID;
    if (site->is_paused)
        return SITE_PAUSED;
    return site->retry_ms > now_ms ? SITE_BACKOFF : SITE_READY;
}

/* It has valid settings and has not been removed, though it may be paused. */
bool site_is_in_force(const struct site *site)
{
    return site->settings && !site->is_removed;
}

/* Whether tasks may run there without the user's doing anything. */
bool site_is_usable(const struct site *site)
{
    return site_is_in_force(site) && !site->is_paused;
}

uint32_t core_new_site_id(struct core *core)
{
    return ++edit_counters(core)->last_site;
}

struct site *site_add(struct core *core, uint32_t id, const char *name)
{
    struct site *site = xcalloc(1, sizeof *site);
    site->entry.id = id;
    site->stored.name = xstrdup(name);
    TAILQ_INIT(&site->live);
    entry_add(core, &core->sites, &site->entry);
    if (id > core->last_site)
        edit_counters(core)->last_site = id;
    return site;
}

void site_fields_free(struct site_fields *fields)
{
    VEC_FOREACH(memory, &fields->queues) {
        free(memory->name);
        free(memory->real_name);
        free(memory->host);
        free(memory->arch);
    }
    free(fields->queues.items);
    buf_free(&fields->text);
    free(fields->name);
    free(fields->problem);
}

void site_forget(struct core *core, struct site *site)
{
    entry_remove(core, &core->sites, &site->entry);
    settings_release(core, site->settings);
    hosts_pardon(core, site);
    site_fields_free(&site->stored);
    free(site->note);
    free(site);
}

/* Any veto may have lifted, and any task may have a new place to go. */
void sites_changed(struct core *core)
{
    shapes_assess(core);
    queue_offer_all(core);
    plan_soon(core);
    due_by(&core->due.tick_ms, core->now_ms);
}

void site_ask_provider(struct core *core, struct site *site)
{
    site->is_learning = site_is_in_force(site);
    effect_add(core, EFFECT_SITE_CHANGED)->site = site->entry.id;
}

static void site_cancel_pending(struct core *core, struct site *site, const char *cause)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        if (block_is_pending(block))
            block_drain(core, block, cause);
}

/* The user has stepped in, so what went wrong before may be mended. */
static void site_start_afresh(struct core *core, struct site *site)
{
    edit_site(core, site)->failures = 0;
    edit_site(core, site)->retry_ms = 0;
    site->next_pass_ms = 0;
    hosts_pardon(core, site);
    troubles_pardon(core, site);
}

static void site_pause(struct core *core, struct site *site)
{
    edit_site(core, site)->is_paused = true;
    log_site(core, site, "paused");
    site_cancel_pending(core, site, "its site was paused");
}

static void site_release_idle(struct core *core, struct site *site, const char *cause)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        if (!block->tasks_running)
            block_drain(core, block, cause);
}

/* Cluster work must not land on the login node by accident. It happens once. */
static void sites_pause_default(struct core *core)
{
    ENTRY_FOREACH(site, site, &core->sites) {
        if (site->is_default && !site->is_removed) {
            edit_site(core, site)->is_default = false;
            edit_site(core, site)->was_displaced = true;
            site_pause(core, site);
            site_release_idle(core, site, "another site was added");
        }
    }
}

static bool specs_share_batch_system(const struct site_spec *a, const struct site_spec *b)
{
    return a->provider == b->provider && text_equal(a->via, b->via);
}

static void queue_forget_facts(struct queue_memory *memory)
{
    string_replace(&memory->real_name, NULL);
    memory->max_time_ms = memory->max_nodes = 0;
    memory->reported = (struct node_size){ 0 };
}

static void site_take_settings(struct core *core, struct site *site, struct settings *settings)
{
    if (!site->settings || site->settings->spec.initial_score != settings->spec.initial_score)
        edit_site(core, site)->score = settings->spec.initial_score;
    if (!site->settings && !site->is_default)
        sites_pause_default(core);
    if (site->settings && !specs_share_batch_system(&site->settings->spec, &settings->spec))
        VEC_FOREACH(memory, &site->queues)
            queue_forget_facts(memory);
    settings->references++;
    settings_release(core, site->settings);
    edit_site(core, site)->settings = settings;
    edit_site(core, site)->startup_ms = 0;
    site->next_host = 0;
    VEC_FOREACH(memory, &site->queues) {
        memory->seen = (struct node_size){ 0 };
        string_replace(&memory->host, NULL);
        string_replace(&memory->arch, NULL);
    }
}

static bool site_has_settings(const struct site *site, struct bytes text)
{
    return site->settings && site->settings->text.len == text.len &&
           memcmp(buf_text(&site->settings->text), text.data, text.len) == 0;
}

static int site_parse(struct core *core, struct site *site, struct error *error)
{
    string_replace(&edit_site(core, site)->problem, NULL);
    if (site_has_settings(site, buf_bytes(&site->text)))
        return 0;
    struct settings *settings;
    int status = settings_new(core, 0, buf_bytes(&site->text), &settings, error);
    if (status == 0) {
        site_take_settings(core, site, settings);
        return 0;
    }
    char *file_name = xasprintf("%s.site", site->name);
    edit_site(core, site)->problem = problem_text(file_name, error);
    free(file_name);
    return status;
}

int core_site_put(struct core *core, int64_t now_ms, const struct site_file *file,
                  struct error *error)
{
    core_begin_event(core, now_ms);
    struct site *site = site_named(core, file->name);
    bool is_new = !site;
    if (is_new) {
        bool is_free = file->id && !entry_find(&core->sites, file->id);
        site = site_add(core, is_free ? file->id : core_new_site_id(core), file->name);
        edit_site(core, site)->is_default = file->is_default;
    }
    struct buf text = { 0 };
    buf_add(&text, file->text.data, file->text.len);
    buf_free(&edit_site(core, site)->text);
    edit_site(core, site)->text = text;
    edit_site(core, site)->file = file->file;
    int status = site_parse(core, site, error);
    log_site(core, site, "%s", status < 0 ? "refused" : is_new ? "added" : "changed");
    if (status < 0)
        return status;
    site_start_afresh(core, site);
    site_ask_provider(core, site);
    sites_changed(core);
    return 0;
}

void core_site_set_file(struct core *core, uint32_t id, struct file_facts file)
{
    struct site *site = entry_find(&core->sites, id);
    if (!site)
        return;
    edit_site(core, site)->file = file;
}

void core_site_remove(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct site *site = entry_find(&core->sites, id);
    if (!site || site->is_removed)
        return;
    edit_site(core, site)->is_removed = true;
    log_site(core, site, "removed");
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        block_drain(core, block, "its site was removed");
    site_ask_provider(core, site);
    if (!site->blocks_listed)
        site_forget(core, site);
    sites_changed(core);
}

static const struct queue_facts *facts_for(const char *name, const struct queue_facts *queues,
                                           size_t count)
{
    static const struct queue_facts nothing = { 0 };
    for (size_t i = 0; i < count; i++)
        if (name ? text_equal(queues[i].name, name) : queues[i].is_default)
            return &queues[i];
    /* Without a batch system, queues are only names for the one machine. */
    return count == 1 && !queues->name ? queues : &nothing;
}

void core_site_learn(struct core *core, int64_t now_ms, uint32_t id,
                     const struct queue_facts *queues, size_t count)
{
    core_begin_event(core, now_ms);
    struct site *site = entry_find(&core->sites, id);
    if (!site || !site->settings)
        return;
    site->is_learning = false;
    VEC_FOREACH(queue, &site->settings->spec.queues) {
        const struct queue_facts *facts = facts_for(queue->name, queues, count);
        struct queue_memory *memory = edit_queue(core, site, queue->name);
        if (!count)
            break; /* it could not be asked: what was learned before still holds */
        string_replace(&memory->real_name, facts->name);
        memory->max_time_ms = facts->max_time_ms;
        memory->max_nodes = facts->max_nodes;
        memory->reported = facts->node;
    }
    sites_changed(core);
}

void core_site_note(struct core *core, int64_t now_ms, uint32_t id, const char *note)
{
    core_begin_event(core, now_ms);
    struct site *site = entry_find(&core->sites, id);
    if (site)
        string_replace(&site->note, note);
}

static int site_probe(struct core *core, struct site *site, struct error *error)
{
    const struct block *running = entry_find(&core->blocks, site->probe);
    if (provider_traits(site->settings->spec.provider)->starts_no_blocks)
        return error_set(error, EINVAL, "a passive site starts no block: join a worker by hand");
    if (site->wants_probe || (running && !block_state_is_ended(running->state)))
        return error_set(error, EBUSY, "a probe is under way");
    site->wants_probe = true;
    site_ask_provider(core, site);
    return 0;
}

int core_site_verb(struct core *core, int64_t now_ms, uint32_t id, const struct verb *verb,
                   struct error *error)
{
    core_begin_event(core, now_ms);
    struct site *site = entry_find(&core->sites, id);
    if (!site || site->is_removed)
        return error_set(error, ENOENT, "there is no such site");
    if (!site->settings)
        return error_set(error, EINVAL, "the site is not valid: %s", site->problem);
    if (verb->kind == VERB_PROBE)
        return site_probe(core, site, error);
    if (verb->kind != VERB_PAUSE && verb->kind != VERB_RESUME)
        return error_set(error, EINVAL, "that is not a verb of a site");
    edit_site(core, site)->was_displaced = false;
    if (verb->kind == VERB_PAUSE) {
        site_pause(core, site);
    } else {
        edit_site(core, site)->is_paused = false;
        site_start_afresh(core, site);
        log_site(core, site, "resumed");
    }
    sites_changed(core);
    return 0;
}
