/* The life of a place: its settings, what it does next, and its troubles. */
#include "providers/batch/place.h"

#include "pilotfs/system.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_WORK_DIRECTORY ".pilotfs"
#define RELAY_LINGER_MS (2 * MINUTE_MS) /* for the last spools, and for the next block */
#define MAX_NOTED_PLACES 3
#define PIPES_RETRY_MS 50
#define SEATS_RETRY_MS SECOND_MS

int64_t place_now_ms(const struct place *place)
{
    return (int64_t)uv_now(place->providers->loop) + DAY_MS;
}

/* ---- Settings ---- */

static void set_ssh(struct place *place, const struct site_spec *spec)
{
    static const char *const start[] = { "ssh", "-T", "-oBatchMode=yes",
                                         "-oClearAllForwardings=yes" };
    for (size_t i = 0; i < COUNT_OF(start); i++)
        strings_add(&place->ssh, start[i]);
    VEC_FOREACH(option, &spec->ssh_options)
        strings_add(&place->ssh, *option);
    if (spec->provider == PROVIDER_SSH && spec->via)
        *VEC_PUSH(&place->ssh) = xasprintf("-oProxyJump=%s", spec->via);
    strings_add(&place->ssh, "--");
    strings_add(&place->ssh, place->host);
}

static char *folder_word(const struct place *place, const struct site_spec *spec)
{
    struct buf word = { 0 };
    if (!place->host) {
        buf_add_shell_word(&word, place->providers->folder);
        return buf_take(&word);
    }
    const char *base = spec->work_directory ? spec->work_directory : DEFAULT_WORK_DIRECTORY;
    if (*base != '/')
        buf_puts(&word, "\"$HOME\"/");
    if (*base == '~' && strchr("/", base[1]))
        base++;
    buf_add_shell_word(&word, base);
    buf_printf(&word, "/mount-%s", place->providers->tag);
    return buf_take(&word);
}

static char *variables_text(const struct place *place, const struct site_spec *spec)
{
    struct buf text = { 0 };
    buf_printf(&text, "prefix=pilotfs-%s-\n", place->providers->tag);
    shell_set(&text, "site_submit", spec->submit);
    shell_set(&text, "site_poll", spec->poll);
    shell_set(&text, "site_cancel", spec->cancel);
    return buf_take(&text);
}

static char *key_text(const struct place *place)
{
    struct buf key = { 0 };
    buf_printf(&key, "%u %s %s\n%s", place->site->id, provider_name(place->provider), place->folder,
               place->variables);
    VEC_FOREACH(word, &place->ssh)
        buf_printf(&key, "%s\n", *word);
    return buf_take(&key);
}

static void settings_free(struct place *place)
{
    strings_free(&place->ssh);
    free(place->host);
    free(place->folder);
    free(place->variables);
    free(place->key);
    free(place);
}

struct place *place_for(struct providers *providers, struct site *site,
                        const struct site_spec *spec, const char *host)
{
    struct place *place = xmalloc(sizeof *place), *old;
    *place = (struct place){
        .providers = providers,
        .site = site,
        .provider = spec->provider,
        .driver = driver_of(spec->provider),
        .host = xstrdup(spec->provider == PROVIDER_SSH ? host : spec->via),
        .poll_interval_ms = spec->poll_interval_ms,
        .poll_due_ms = NEVER_MS,
    };
    if (place->host)
        set_ssh(place, spec);
    place->folder = folder_word(place, spec);
    place->variables = variables_text(place, spec);
    place->key = key_text(place);
    TAILQ_FOREACH(old, &site->places, entry) {
        if (strcmp(old->key, place->key) == 0) {
            settings_free(place);
            return old;
        }
    }
    TAILQ_INIT(&place->pilots);
    TAILQ_INSERT_TAIL(&site->places, place, entry);
    uv_timer_init(providers->loop, &place->timer);
    return place;
}

/* ---- Troubles ---- */

static const char *worst_trouble(const struct place *place)
{
    for (size_t kind = 0; kind < TROUBLE_COUNT; kind++)
        if (place->troubles[kind])
            return place->troubles[kind];
    return NULL;
}

static void renew_note(struct providers *providers, struct site *site)
{
    struct buf note = { 0 };
    struct place *place;
    int count = 0;
    TAILQ_FOREACH(place, &site->places, entry)
        if (worst_trouble(place) && ++count <= MAX_NOTED_PLACES)
            buf_printf(&note, "%s%s", note.len ? "; " : "", worst_trouble(place));
    if (count > MAX_NOTED_PLACES)
        buf_printf(&note, "; and trouble with %d more", count - MAX_NOTED_PLACES);
    if (strcmp(buf_text(&note), site->note ? site->note : "") != 0) {
        string_replace(&site->note, note.data);
        providers->events.site_noted(providers->context, site->id, site->note);
    }
    buf_free(&note);
}

void place_set_trouble(struct place *place, enum trouble kind, const char *sentence)
{
    if (!sentence && !place->troubles[kind])
        return;
    string_replace(&place->troubles[kind], sentence);
    renew_note(place->providers, place->site);
}

/* ---- The end ---- */

static void on_closed(uv_handle_t *timer)
{
    settings_free(CONTAINER_OF(timer, struct place, timer));
}

static void place_free(struct place *place)
{
    struct pilot *pilot, *next;
    TAILQ_FOREACH_SAFE(pilot, &place->pilots, entry, next)
        pilot_free(pilot);
    if (place->run) {
        bool changes_blocks =
            place->tool == place->driver->submit.tool || place->tool == place->driver->cancel.tool;
        subprocess_abandon(place->run, !changes_blocks);
        descriptors_count(USE_COMMAND, -SUBPROCESS_DESCRIPTORS);
    }
    access_end(place);
    survey_free(&place->survey);
    strings_free(&place->given_up);
    strings_free(&place->strays);
    for (size_t kind = 0; kind < TROUBLE_COUNT; kind++)
        free(place->troubles[kind]);
    TAILQ_REMOVE(&place->site->places, place, entry);
    uv_close((uv_handle_t *)&place->timer, on_closed);
}

void site_free(struct providers *providers, struct site *site)
{
    struct place *place, *next;
    TAILQ_FOREACH_SAFE(place, &site->places, entry, next)
        place_free(place);
    TAILQ_REMOVE(&providers->sites, site, entry);
    free(site->name);
    free(site->note);
    free(site);
}

static void retire(struct place *place)
{
    struct providers *providers = place->providers;
    struct site *site = place->site;
    place_free(place);
    renew_note(providers, site);
    if (!TAILQ_EMPTY(&site->places))
        return;
    link_unpublish(providers->link, site->id);
    site_free(providers, site);
}

/* ---- What comes next ---- */

/* These need no command, so a hung one does not hold them up. */
static void drop_cancelled(struct place *place)
{
    struct pilot *pilot, *next;
    TAILQ_FOREACH_SAFE(pilot, &place->pilots, entry, next)
        if (pilot->is_cancelled && (pilot->stage == PILOT_UNSENT || pilot->stage == PILOT_REFUSED))
            pilot_finish(pilot, NULL);
}

static bool take_step(struct place *place)
{
    static bool (*const steps[])(struct place *) = {
        access_step, cancel_step, logs_step, recall_step, survey_step, submit_step, poll_step,
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i](place))
            return true;
    return false;
}

/* Lets go of what a place without pilots does not need. Gives when to look again. */
static int64_t rest(struct place *place, int64_t now_ms)
{
    if (!place->unused_since_ms)
        place->unused_since_ms = now_ms;
    place_set_trouble(place, TROUBLE_POLL, NULL);
    if (place->relay && now_ms < place->unused_since_ms + RELAY_LINGER_MS)
        return place->unused_since_ms + RELAY_LINGER_MS;
    if (place != place->site->current)
        retire(place);
    else if (place->host)
        access_end(place);
    else
        return access_due_ms(place);
    return NEVER_MS;
}

static void on_timer(uv_timer_t *timer)
{
    struct place *place = CONTAINER_OF(timer, struct place, timer);
    int64_t now_ms = place_now_ms(place), due_ms;
    drop_cancelled(place);
    bool lacks_pipes = descriptors_left(USE_COMMAND) < SUBPROCESS_DESCRIPTORS;
    while (!lacks_pipes && !place->run && place->access != ACCESS_PENDING && take_step(place))
        continue;
    if (!place_pilot_at(place, PILOT_UNSENT))
        place_set_trouble(place, TROUBLE_SEATS, NULL);
    if (place->run)
        due_ms = place_check_slow(place);
    else if (place->access == ACCESS_PENDING)
        due_ms = NEVER_MS;
    else if (lacks_pipes)
        due_ms = now_ms + PIPES_RETRY_MS;
    else if (TAILQ_EMPTY(&place->pilots))
        due_ms = rest(place, now_ms);
    else
        due_ms = MIN(MIN(access_due_ms(place), poll_due_ms(place)),
                     place->troubles[TROUBLE_SEATS] ? now_ms + SEATS_RETRY_MS : NEVER_MS);
    if (due_ms != NEVER_MS && !uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, on_timer, MAX(due_ms - now_ms, 1), 0);
}

void place_wake(struct place *place)
{
    uv_timer_start(&place->timer, on_timer, 0, 0);
}
