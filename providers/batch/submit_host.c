/* The life of a submit host: its settings, what it does next, and its troubles. */
#include "providers/batch/batch.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_WORK_DIRECTORY ".pilotfs"
#define RELAY_LINGER_MS (2 * MINUTE_MS) /* for the last spools, and for the next block */
#define MAX_NOTED_HOSTS 3
#define PIPES_RETRY_MS 50
#define DESCRIPTORS_RETRY_MS SECOND_MS

int64_t batch_now_ms(const struct submit_host *host)
{
    return (int64_t)uv_now(host->providers->loop) + DAY_MS;
}

/* ---- Settings ---- */

static void set_ssh(struct submit_host *host, const struct site_spec *spec)
{
    static const char *const start[] = { "ssh", "-T", "-oBatchMode=yes",
                                         "-oClearAllForwardings=yes", "-oRemoteCommand=none" };
    for (size_t i = 0; i < COUNT_OF(start); i++)
        strings_add(&host->ssh, start[i]);
    VEC_FOREACH(option, &spec->ssh_options)
        strings_add(&host->ssh, *option);
    if (host->traits->has_host_list && spec->via)
        *VEC_PUSH(&host->ssh) = xasprintf("-oProxyJump=%s", spec->via);
    strings_add(&host->ssh, "--");
    strings_add(&host->ssh, host->ssh_target);
}

static char *folder_word(const struct submit_host *host, const struct site_spec *spec)
{
    struct buf word = { 0 };
    if (!host->ssh_target) {
        buf_add_shell_word(&word, host->providers->folder);
        return buf_take(&word);
    }
    const char *base = spec->work_directory ? spec->work_directory : DEFAULT_WORK_DIRECTORY;
    if (*base != '/')
        buf_puts(&word, "\"$HOME\"/");
    if (*base == '~' && strchr("/", base[1]))
        base++;
    buf_add_shell_word(&word, base);
    buf_printf(&word, "/mount-%s", host->providers->tag);
    return buf_take(&word);
}

static void settings_free(struct submit_host *host)
{
    strings_free(&host->ssh);
    free(host->ssh_target);
    free(host->folder);
    free(host->variables);
    free(host->key);
    free(host);
}

struct submit_host *submit_host_for(struct providers *providers, struct provider_site *site,
                                    const struct site_spec *spec, const char *listed_host,
                                    const char *cluster)
{
    struct submit_host *host = xmalloc(sizeof *host), *old;
    *host = (struct submit_host){
        .providers = providers,
        .site = site,
        .traits = provider_traits(spec->provider),
        .driver = driver_of(spec->provider),
        .ssh_target =
            xstrdup(provider_traits(spec->provider)->has_host_list ? listed_host : spec->via),
        .poll_interval_ms = spec->poll_interval_ms,
        .poll_due_ms = NEVER_MS,
    };
    if (host->ssh_target)
        set_ssh(host, spec);
    host->folder = folder_word(host, spec);

    struct buf variables = { 0 }, key = { 0 };
    buf_printf(&variables, "prefix=pilotfs-%s-\n", providers->tag);
    shell_set(&variables, "site_submit", spec->submit);
    shell_set(&variables, "site_poll", spec->poll);
    shell_set(&variables, "site_cancel", spec->cancel);
    if (cluster)
        shell_set(&variables, "pilotfs_cluster", cluster);
    host->variables = buf_take(&variables);

    buf_printf(&key, "%u %s %s\n%s", site->id, host->traits->name, host->folder, host->variables);
    VEC_FOREACH(word, &host->ssh)
        buf_printf(&key, "%s\n", *word);
    host->key = buf_take(&key);
    TAILQ_FOREACH(old, &site->hosts, entry) {
        if (strcmp(old->key, host->key) == 0) {
            settings_free(host);
            return old;
        }
    }
    TAILQ_INIT(&host->pilots);
    TAILQ_INSERT_TAIL(&site->hosts, host, entry);
    uv_timer_init(providers->loop, &host->timer);
    return host;
}

void submit_host_set_queues(struct submit_host *host, const struct site_spec *spec_or_null)
{
    VEC_FOREACH(queue, &host->queues)
        request_free(queue);
    free(host->queues.items);
    memset(&host->queues, 0, sizeof host->queues);
    if (spec_or_null)
        VEC_FOREACH(queue, &spec_or_null->queues)
            *VEC_PUSH(&host->queues) = request_for_queue(queue);
}

/* ---- Troubles ---- */

static const char *worst_trouble(const struct submit_host *host)
{
    for (size_t kind = 0; kind < TROUBLE_COUNT; kind++)
        if (host->troubles[kind])
            return host->troubles[kind];
    return NULL;
}

static void renew_note(struct providers *providers, struct provider_site *site)
{
    struct buf note = { 0 };
    struct submit_host *host;
    int count = 0;
    TAILQ_FOREACH(host, &site->hosts, entry)
        if (worst_trouble(host) && ++count <= MAX_NOTED_HOSTS)
            buf_printf(&note, "%s%s", note.len ? "; " : "", worst_trouble(host));
    if (count > MAX_NOTED_HOSTS)
        buf_printf(&note, "; and trouble with %d more", count - MAX_NOTED_HOSTS);
    if (strcmp(buf_text(&note), site->note ? site->note : "") != 0) {
        string_replace(&site->note, note.data);
        providers->events.site_noted(providers->context, site->id, site->note);
    }
    buf_free(&note);
}

void trouble_set(struct submit_host *host, enum trouble kind, const char *sentence)
{
    if (!sentence && !host->troubles[kind])
        return;
    string_replace(&host->troubles[kind], sentence);
    renew_note(host->providers, host->site);
}

/* ---- The end ---- */

static void on_closed(uv_handle_t *timer)
{
    settings_free(CONTAINER_OF(timer, struct submit_host, timer));
}

static void host_free(struct submit_host *host)
{
    struct pilot *pilot, *next;
    TAILQ_FOREACH_SAFE(pilot, &host->pilots, entry, next)
        pilot_free(pilot);
    if (host->command) {
        bool changes_blocks =
            host->tool == host->driver->submit.tool || host->tool == host->driver->cancel.tool;
        subprocess_abandon(host->command, !changes_blocks);
        descriptors_count(USE_COMMAND, -SUBPROCESS_DESCRIPTORS);
    }
    access_end(host);
    submit_host_set_queues(host, NULL);
    queue_listing_free(&host->listing);
    strings_free(&host->given_up);
    strings_free(&host->late_ids);
    for (size_t kind = 0; kind < TROUBLE_COUNT; kind++)
        free(host->troubles[kind]);
    TAILQ_REMOVE(&host->site->hosts, host, entry);
    uv_close((uv_handle_t *)&host->timer, on_closed);
}

void provider_site_free(struct providers *providers, struct provider_site *site)
{
    struct submit_host *host, *next;
    TAILQ_FOREACH_SAFE(host, &site->hosts, entry, next)
        host_free(host);
    TAILQ_REMOVE(&providers->sites, site, entry);
    free(site->name);
    free(site->note);
    free(site);
}

/* ---- What comes next ---- */

static bool take_step(struct submit_host *host)
{
    static bool (*const steps[])(struct submit_host *) = {
        access_step,       cancel_step,      shrink_step, logs_step,
        saved_answer_step, list_queues_step, submit_step, poll_step,
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i](host))
            return true;
    return false;
}

/* Lets go of what a submit host without pilots does not need. Gives when to look again. */
static int64_t release_unused(struct submit_host *host, int64_t now_ms)
{
    if (!host->unused_since_ms)
        host->unused_since_ms = now_ms;
    trouble_set(host, TROUBLE_POLL, NULL);
    if (host->relay && now_ms < host->unused_since_ms + RELAY_LINGER_MS)
        return host->unused_since_ms + RELAY_LINGER_MS;
    struct providers *providers = host->providers;
    struct provider_site *site = host->site;
    if (host == site->current && !host->ssh_target)
        return access_due_ms(host);
    if (host == site->current) {
        access_end(host);
        return NEVER_MS;
    }
    host_free(host);
    renew_note(providers, site);
    if (TAILQ_EMPTY(&site->hosts)) {
        link_unpublish(providers->link, site->id);
        provider_site_free(providers, site);
    }
    return NEVER_MS;
}

static void on_timer(uv_timer_t *timer)
{
    struct submit_host *host = CONTAINER_OF(timer, struct submit_host, timer);
    int64_t now_ms = batch_now_ms(host), due_ms;

    /* These need no command, so a hung one does not hold them up. */
    struct pilot *pilot, *next;
    TAILQ_FOREACH_SAFE(pilot, &host->pilots, entry, next)
        if (pilot->is_cancelled && (pilot->stage == PILOT_UNSENT || pilot->stage == PILOT_REFUSED))
            pilot_finish(pilot, (struct block_news){ 0 });

    bool lacks_pipes = descriptors_left(USE_COMMAND) < SUBPROCESS_DESCRIPTORS;
    while (!lacks_pipes && !host->command && host->access != ACCESS_PENDING && take_step(host))
        continue;
    if (!pilot_first_at(host, PILOT_UNSENT))
        trouble_set(host, TROUBLE_DESCRIPTORS, NULL);
    if (host->command)
        due_ms = batch_command_check_slow(host);
    else if (host->access == ACCESS_PENDING)
        due_ms = NEVER_MS;
    else if (lacks_pipes)
        due_ms = now_ms + PIPES_RETRY_MS;
    else if (TAILQ_EMPTY(&host->pilots))
        due_ms = release_unused(host, now_ms);
    else
        due_ms =
            MIN(MIN(access_due_ms(host), poll_due_ms(host)),
                host->troubles[TROUBLE_DESCRIPTORS] ? now_ms + DESCRIPTORS_RETRY_MS : NEVER_MS);
    if (due_ms != NEVER_MS && !uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, on_timer, MAX(due_ms - now_ms, 1), 0);
}

void submit_host_wake(struct submit_host *host)
{
    uv_timer_start(&host->timer, on_timer, 0, 0);
}
