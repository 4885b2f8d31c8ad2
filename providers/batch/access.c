/*
 * Makes sure that a place's workers can start and reach the mount. Here, that is the site's join
 * file. On another host, it is a copy of the worker and a relay, kept up while there are pilots.
 */
#include "providers/batch/place.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_RETRY_MS SECOND_MS
#define LAST_RETRY_MS MINUTE_MS

struct word name_by_content(const char *stem, struct bytes content)
{
    uint64_t hash[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((unsigned char *)hash, sizeof hash, (const unsigned char *)content.data,
                       content.len, NULL, 0);
    struct word name;
    snprintf(name.text, sizeof name.text, "%s-%016" PRIx64, stem, hash[0]);
    return name;
}

/* Unique to the place and the same at each mount, since its workers find the relay through it. */
static struct word remote_join_name(const struct place *place)
{
    return name_by_content("join", bytes_of(place->key));
}

char *access_join_path(const struct place *place)
{
    if (!place->host)
        return link_join_path(place->providers->link, place->site->id);
    return xasprintf("%s/%s", place->remote_folder, remote_join_name(place).text);
}

char *access_worker_path(const struct place *place)
{
    if (!place->host)
        return xstrdup(place->providers->worker_path);
    return xasprintf("%s/%s", place->remote_folder, place->providers->worker_name.text);
}

static void succeed(struct place *place)
{
    place->access = ACCESS_READY;
    place_set_trouble(place, TROUBLE_ACCESS, NULL);
    place_wake(place);
}

static void fail(struct place *place, const char *why)
{
    bool was_ready = place->access == ACCESS_READY;
    int64_t now_ms = place_now_ms(place);
    if (now_ms > place->access_retry_ms + 2 * LAST_RETRY_MS)
        place->access_gap_ms = 0;
    place->access_gap_ms = MIN(MAX(2 * place->access_gap_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
    place->access_retry_ms = now_ms + place->access_gap_ms;
    place->access = ACCESS_NONE;
    string_replace(&place->remote_folder, NULL);
    place_set_trouble(place, TROUBLE_ACCESS, why);
    place_wake(place);
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        if (pilot->stage == PILOT_UNSENT && !was_ready)
            pilot_refuse(pilot, why);
}

/* ---- Here ---- */

static void on_published(void *place, const char *failure)
{
    if (failure)
        fail(place, failure);
    else
        succeed(place);
}

/* A local worker that an earlier mount started on another login node cannot use a Unix socket. */
static bool place_needs_tcp(const struct place *place)
{
    if (place->host || place->provider != PROVIDER_LOCAL)
        return !place->host;
    const struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        if (pilot->batch_id && !place->driver->pid_here(pilot->batch_id))
            return true;
    return false;
}

static void publish(struct place *place)
{
    bool needs_tcp = false;
    struct place *other;
    TAILQ_FOREACH(other, &place->site->places, entry)
        needs_tcp |= place_needs_tcp(other);
    link_publish(place->providers->link, place->site->id, place->site->name, needs_tcp,
                 on_published, place);
}

static bool place_has_spare(const struct place *place)
{
    return !place->host && !place->providers->worker_problem;
}

/* A block that starts at once needs it only if the worker has gone already. */
void access_add_spare_making(const struct place *place, struct buf *body)
{
    const struct providers *providers = place->providers;
    if (!place_has_spare(place))
        return;
    shell_set(body, "worker", providers->worker_path);
    shell_set(body, "spare", providers->worker_name.text);
    buf_printf(
        body,
        "[ -x \"$spare\" ] || %s{\n"
        "    cat /proc/%d/fd/%d >\"$spare.$$\" && chmod 700 \"$spare.$$\" &&\n"
        "        mv \"$spare.$$\" \"$spare\" || rm -f \"$spare.$$\"\n"
        "}\n"
        "[ -x \"$worker\" ] || [ -x \"$spare\" ] || {\n"
        "    echo \"$worker has gone, and no copy of it can be run in $PWD: put it back, or\""
        " 'mount again from where pilotfs is now' >&2\n"
        "    exit 126\n"
        "}\n",
        place->driver->starts_at_once ? "[ -x \"$worker\" ] || " : "", getpid(),
        providers->worker_fd);
}

void access_add_spare_use(const struct place *place, struct buf *script)
{
    if (place_has_spare(place))
        buf_printf(script,
                   "pilotfs_spare=${pilotfs_files%%/*}/%s\n"
                   "[ -x \"$pilotfs_worker\" ] || [ ! -x \"$pilotfs_spare\" ] ||"
                   " pilotfs_worker=$pilotfs_spare\n",
                   place->providers->worker_name.text);
}

/* ---- On another host ---- */

static void on_relay_up(void *context)
{
    struct place *place = context;
    place->relay_is_up = true;
    if (place->remote_folder)
        succeed(place);
}

static void on_relay_down(void *context, const char *why)
{
    struct place *place = context;
    place->relay = NULL;
    place->relay_is_up = false;
    if (!place->remote_folder)
        return; /* it was opened before the worker was known to be there, and will be again */
    char *sentence = xasprintf("the relay on %s is down: %s", place->host, why);
    fail(place, sentence);
    free(sentence);
}

static void open_relay(struct place *place)
{
    static const struct relay_events events = { .up = on_relay_up, .down = on_relay_down };
    struct strings argv = { 0 };
    VEC_FOREACH(word, &place->ssh)
        strings_add(&argv, *word);
    *VEC_PUSH(&argv) =
        xasprintf("cd %s && exec ./%s --relay", place->folder, place->providers->worker_name.text);
    struct word join_name = remote_join_name(place);
    struct relay_options options = {
        .argv = argv.items,
        .site = place->site->name,
        .join_path = join_name.text,
        .loopback_only = place->provider == PROVIDER_SSH,
    };
    place->relay = link_relay_open(place->providers->link, &options, &events, place);
    strings_free(&argv);
}

static void install(struct place *place, bool with_worker);

/* The answer is the folder, or nothing if the worker is not there. */
static void on_installed(struct place *place, struct answer *answer)
{
    if (answer->failure) {
        fail(place, answer->failure);
        return;
    }
    if (!answer->len) {
        install(place, true);
        return;
    }
    string_replace(&place->remote_folder, answer->text);
    if (place->relay_is_up)
        succeed(place);
    else if (!seats_allow_relay(place))
        fail(place, place->troubles[TROUBLE_SEATS]);
    else if (!place->relay)
        open_relay(place);
}

static void install(struct place *place, bool with_worker)
{
    struct bytes worker = with_worker ? buf_bytes(&place->providers->worker) : bytes_of("");
    struct buf body = { 0 };
    shell_set(&body, "worker", place->providers->worker_name.text);
    shell_set_number(&body, "bytes", (int64_t)worker.len);
    if (with_worker)
        buf_puts(&body, "part=$(mktemp \"$worker.XXXXXX\") || exit\n"
                        "trap 'rm -f \"$part\"' EXIT\n"
                        "cat >\"$part\" && [ \"$(wc -c <\"$part\")\" = \"$bytes\" ] &&\n"
                        "    chmod 700 \"$part\" && \"./$part\" --version >/dev/null &&\n"
                        "    { mv -n \"$part\" \"$worker\"; [ -x \"$worker\" ]; } || exit\n");
    buf_puts(&body, "[ ! -x \"$worker\" ] || printf %s \"$PWD\"");
    place_run(place, "putting the worker", &body, worker, on_installed);
}

void access_resume(struct place *place)
{
    if (place->host && !place->relay && seats_allow_relay(place))
        open_relay(place);
}

void access_end(struct place *place)
{
    if (place->relay)
        link_relay_close(place->relay);
    place->relay = NULL;
    place->relay_is_up = false;
    place->access = ACCESS_NONE;
    string_replace(&place->remote_folder, NULL);
}

/* ---- When ---- */

int64_t access_due_ms(const struct place *place)
{
    if (place->access != ACCESS_NONE)
        return NEVER_MS;
    const struct pilot *pilot;
    bool is_needed = !place->host && place->provider != PROVIDER_SSH;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        is_needed |= pilot->stage != PILOT_REFUSED;
    return is_needed ? place->access_retry_ms : NEVER_MS;
}

bool access_step(struct place *place)
{
    if (place_now_ms(place) < access_due_ms(place))
        return false;
    place->access = ACCESS_PENDING;
    if (!place->host)
        publish(place);
    else if (place->providers->worker_problem)
        fail(place, place->providers->worker_problem);
    else
        install(place, false);
    return true;
}
