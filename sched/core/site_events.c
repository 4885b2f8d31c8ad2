/* What users and providers tell of sites. */
#include "sched/core/plan/plan.h"

#include <errno.h>

uint32_t core_new_site_id(struct core *core)
{
    return ++edit_counters(core)->last_site;
}

/* The user has edited or resumed the site, so the cause of its failures may be gone. */
static void site_clear_backoff(struct core *core, struct site *site)
{
    edit_site(core, site)->failures = 0;
    edit_site(core, site)->retry_ms = 0;
    site->next_pass_ms = 0;
    VEC_FOREACH(memory, &site->queues)
        queue_forget_lessons(memory);
    hosts_clear_backoff(core, site);
    streaks_clear_backoff(core, site);
}

static void site_pause(struct core *core, struct site *site)
{
    edit_site(core, site)->is_paused = true;
    log_site(core, site, "paused");
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next)
        if (block_is_pending(block))
            block_drain(core, block, "its site was paused");
}

/* Cluster work must not land on the login node by accident. It happens once. */
static void sites_displace_default(struct core *core, const struct site *added)
{
    OBJECT_FOREACH(site, site, &core->sites) {
        if (site != added && site->is_default && !site->is_removed) {
            edit_site(core, site)->is_default = false;
            edit_site(core, site)->was_displaced = true;
            log_site(core, site, "only_named");
            struct block *block, *next;
            TAILQ_FOREACH_SAFE(block, &site->live, link, next)
                if (!block->tasks_running)
                    block_drain(core, block, "another site was added");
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
    if (!site->settings)
        sites_displace_default(core, site);
    bool has_moved =
        site->settings && !specs_share_batch_system(&site->settings->spec, &settings->spec);
    settings->references++;
    settings_release(core, site->settings);
    edit_site(core, site)->settings = settings;
    edit_site(core, site)->startup_ms = 0;
    site->next_host = 0;
    VEC_FOREACH(memory, &site->queues) {
        if (has_moved)
            queue_forget_facts(memory);
        free(memory->told); /* it was for the old account and the like */
        memory->told = NULL;
        memory->is_on_trial = false;
        memory->seen = (struct node_size){ 0 };
        string_replace(&memory->host, NULL);
        string_replace(&memory->arch, NULL);
    }
}

static bool texts_equal(const struct strings *a, const struct strings *b)
{
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (!text_equal(a->items[i], b->items[i]))
            return false;
    return a->count == b->count;
}

static bool specs_submit_alike(const struct site_spec *a, const struct site_spec *b)
{
    return specs_share_batch_system(a, b) && texts_equal(&a->ssh_options, &b->ssh_options) &&
           text_equal(a->submit, b->submit) && a->shared_filesystem == b->shared_filesystem &&
           text_equal(a->work_directory, b->work_directory);
}

static bool queues_ask_alike(const struct queue_spec *a, const struct queue_spec *b)
{
    return text_equal(a->name, b->name) && text_equal(a->account, b->account) &&
           text_equal(a->qos, b->qos) && text_equal(a->constraint, b->constraint) &&
           text_equal(a->gpu_type, b->gpu_type) && text_equal(a->directives, b->directives) &&
           text_equal(a->chunk_resources, b->chunk_resources) && text_equal(a->setup, b->setup) &&
           text_equal(a->launcher, b->launcher) && text_equal(a->worker, b->worker) &&
           size_equal(a->node, b->node) && a->node_granularity == b->node_granularity &&
           a->block_walltime_ms == b->block_walltime_ms && a->reserve_ms == b->reserve_ms &&
           a->startup_time_ms == b->startup_time_ms &&
           a->low_overallocation == b->low_overallocation &&
           a->high_overallocation == b->high_overallocation &&
           a->overallocation_decay_factor == b->overallocation_decay_factor;
}

/* A block keeps its place in the batch system's queue unless it would now be asked otherwise. */
static bool block_is_outdated(const struct block *block)
{
    const struct site_spec *spec = &block->site->settings->spec;
    if (!specs_submit_alike(&block->settings->spec, spec))
        return true;
    VEC_FOREACH(queue, &spec->queues)
        if (queues_ask_alike(block->queue, queue))
            return block->walltime_ms > (queue->max_time_ms ?: NEVER_MS) ||
                   block->nodes > (queue->max_nodes ?: INT32_MAX) ||
                   (block->walltime_ms == block->queue->max_time_ms &&
                    block->walltime_ms != queue->max_time_ms);
    return true;
}

static void site_replace_blocks(struct core *core, struct site *site)
{
    struct block *block, *next;
    TAILQ_FOREACH_SAFE(block, &site->live, link, next) {
        if (block->state >= BLOCK_RUNNING || block->settings == site->settings ||
            !provider_traits(block->settings->spec.provider)->is_batch || !block_is_outdated(block))
            continue;
        block_replace(core, block, "its site was edited, so it is asked for anew");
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
        bool is_free = file->id && !object_find(&core->sites, file->id);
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
    routes_provide_all(core);
    site_replace_blocks(core, site);
    site_clear_backoff(core, site);
    site_ask_provider(core, site);
    sites_changed(core, site);
    return 0;
}

void core_site_set_file(struct core *core, uint32_t id, struct file_facts file)
{
    struct site *site = object_find(&core->sites, id);
    if (site)
        edit_site(core, site)->file = file;
}

void core_site_remove(struct core *core, int64_t now_ms, uint32_t id)
{
    core_begin_event(core, now_ms);
    struct site *site = object_find(&core->sites, id);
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
    sites_changed(core, NULL);
}

static const struct queue_facts *facts_for(const struct site_spec *spec,
                                           const struct queue_spec *queue,
                                           const struct queue_facts *queues, size_t count)
{
    static const struct queue_facts nothing = { 0 };
    const char *name = queue_batch_name(queue);
    if (queue->routed && queue->routed->route.cluster)
        return &nothing; /* these are of the site's own cluster */
    for (size_t i = 0; i < count; i++)
        if (queues[i].position ? queues[i].position == queue - spec->queues.items + 1
            : name             ? text_equal(queues[i].name, name)
                               : queues[i].is_default)
            return &queues[i];
    /* Without a batch system, queues are only names for the one machine. */
    return count == 1 && !queues->name ? queues : &nothing;
}

static void queue_take_facts(struct core *core, struct site *site, struct queue_memory *memory,
                             const struct queue_facts *facts)
{
    struct queue_facts *before = memory->told;
    string_replace(&memory->real_name, facts->name);
    memory->max_time_ms = facts->limits[LIMIT_TIME].value;
    memory->max_nodes = (int)MIN(facts->limits[LIMIT_NODES].value, INT32_MAX);
    memory->reported = facts->node;
    memory->told = xmalloc(sizeof *facts);
    *memory->told = *facts;
    memory->told->name = NULL;
    learn_from_facts(core, site, memory, before);
    free(before);
}

void core_site_learn(struct core *core, int64_t now_ms, uint32_t id,
                     const struct queue_facts *queues, size_t count)
{
    core_begin_event(core, now_ms);
    struct site *site = object_find(&core->sites, id);
    if (!site || !site->settings)
        return;
    site->is_learning = false;
    /* If it could not be asked, what was learned before still holds. */
    VEC_FOREACH(queue, &site->settings->spec.queues)
        if (count)
            queue_take_facts(core, site, edit_queue(core, site, queue->name),
                             facts_for(&site->settings->spec, queue, queues, count));
    sites_changed(core, site);
}

void core_site_note(struct core *core, int64_t now_ms, uint32_t id, const char *note)
{
    core_begin_event(core, now_ms);
    struct site *site = object_find(&core->sites, id);
    if (site)
        string_replace(&site->note, note);
}

static int site_probe(struct core *core, struct site *site, struct error *error)
{
    const struct block *running = object_find(&core->blocks, site->probe);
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
    struct site *site = object_find(&core->sites, id);
    if (!site || site->is_removed)
        return error_set(error, ENOENT, "there is no such site");
    if (!site->settings)
        return error_set(error, EINVAL, "the site is not valid: %s", site->problem);
    if (verb->kind == VERB_PROBE)
        return site_probe(core, site, error);
    if (verb->kind != VERB_PAUSE && verb->kind != VERB_RESUME)
        return error_set(error, EINVAL, "that is not a verb of a site");
    if (verb->kind == VERB_PAUSE) {
        site_pause(core, site);
    } else {
        edit_site(core, site)->was_displaced = false;
        edit_site(core, site)->is_paused = false;
        site_clear_backoff(core, site);
        log_site(core, site, "resumed");
        if (provider_traits(site->settings->spec.provider)->is_batch)
            site_ask_provider(core, site);
    }
    sites_changed(core, site);
    return 0;
}
