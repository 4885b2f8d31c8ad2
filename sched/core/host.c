/*
 * Hosts that fail tasks which succeed elsewhere. One is set aside when several of the very tasks
 * that it failed have then succeeded on others, or when it fails task after task of a job that
 * another host meanwhile runs without a failure.
 */
#include "sched/core/parts.h"

#define STRIKES_ALLOWED 3
#define FIRST_ASIDE_MS (5 * MINUTE_MS)

struct host *host_find(const struct site *site, const char *name)
{
    struct host *host;
    HASH_FIND_STR(site->hosts, name, host);
    return host;
}

struct host *host_get(struct site *site, const char *name)
{
    struct host *host = host_find(site, name);
    if (!host) {
        host = xcalloc(1, sizeof *host);
        host->stored.name = xstrdup(name);
        host->site = site;
        HASH_ADD_KEYPTR(hh, site->hosts, host->name, strlen(name), host);
    }
    host->references++;
    return host;
}

static void host_clear_failures(struct host *host)
{
    if (host->failures)
        LIST_REMOVE(host, link);
    host->failures = host->strikes = 0;
    host->has_quick_failure = false;
}

/* One that has been set aside is remembered after its workers have gone. */
static void host_forget_if_unused(struct host *host)
{
    if (host->references || host->times_aside)
        return;
    host_clear_failures(host);
    HASH_DEL(host->site->hosts, host);
    free((char *)host->name);
    free(host);
}

void host_release(struct host *host)
{
    host->references--;
    host_forget_if_unused(host);
}

void hosts_pardon(struct core *core, struct site *site)
{
    struct host *host, *next;
    HASH_ITER(hh, site->hosts, host, next) {
        edit_host(core, host)->times_aside = 0;
        edit_host(core, host)->aside_until_ms = 0;
        host_forget_if_unused(host);
    }
}

void host_set_aside(struct core *core, struct host *host, int64_t first_ms)
{
    int64_t wait_ms = backoff_ms(first_ms, edit_host(core, host)->times_aside++);
    edit_host(core, host)->aside_until_ms = core->now_ms + wait_ms;
    host_clear_failures(host);
    log_site(core, host->site, "set_aside host=%s for=%s", host->name, duration_word(wait_ms).text);
    due_by(&core->due.tick_ms, host->aside_until_ms);
    plan_soon(core);
}

void hosts_tick(struct core *core, struct site *site)
{
    for (struct host *host = site->hosts; host; host = host->hh.next) {
        if (host->aside_until_ms > core->now_ms) {
            due_by(&core->due.tick_ms, host->aside_until_ms);
        } else if (host->aside_until_ms) {
            edit_host(core, host)->aside_until_ms = 0;
            queue_offer_all(core);
            plan_soon(core);
        }
    }
}

void host_note_failure(struct core *core, struct host *host, struct attempt_id id, bool is_quick)
{
    host->last_failure_ms = core->now_ms;
    if (host->aside_until_ms)
        return;
    if (!host->failures) {
        host->first_failure_ms = core->now_ms;
        LIST_INSERT_HEAD(&core->suspects, host, link);
    }
    host->has_quick_failure |= is_quick;
    host->failed[host->failures++ % HOST_MEMORY] = id;
}

static bool host_is_shown_up(struct host *suspect, const struct host *good,
                             struct attempt_id success)
{
    size_t of_this_job = 0;
    bool is_same_task = false;
    for (size_t i = 0; i < MIN(suspect->failures, HOST_MEMORY); i++) {
        of_this_job += suspect->failed[i].run == success.run;
        is_same_task |=
            suspect->failed[i].run == success.run && suspect->failed[i].task == success.task;
    }
    suspect->strikes += is_same_task;
    /* A row of bad items fails at once, so all of it goes to whichever host came to it first. */
    return suspect->strikes >= STRIKES_ALLOWED ||
           (of_this_job == HOST_MEMORY && !suspect->has_quick_failure &&
            good->last_failure_ms < suspect->first_failure_ms);
}

void host_note_success(struct core *core, struct host *host, struct attempt_id id)
{
    host_clear_failures(host);
    if (host->times_aside && !host->aside_until_ms)
        edit_host(core, host)->times_aside = 0;
    struct host *suspect, *next;
    LIST_FOREACH_SAFE(suspect, &core->suspects, link, next)
        if (strcmp(suspect->name, host->name) != 0 && host_is_shown_up(suspect, host, id))
            host_set_aside(core, suspect, FIRST_ASIDE_MS);
}
