/* Rewrites what a <pool> of Swift's sites.xml says as a site file. */
#include "sched/spec/swift_pool.h"

#include "sched/spec/keys.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

void pool_free(struct pool *pool)
{
    free(pool->handle);
    free(pool->provider);
    free(pool->jobmanager);
    free(pool->url);
    pairs_free(&pool->keys);
    pairs_free(&pool->env);
    buf_free(&pool->unused);
    *pool = (struct pool){ 0 };
}

/* Adds "name = value" so that the value reads back as it is. */
static int line_add(struct buf *out, const char *name, const char *value, struct error *error)
{
    bool needs_quotes = strpbrk(value, "#;") || *value == '"' || *value == '\'';
    const char *mark = !needs_quotes ? "" : strchr(value, '"') ? "'" : "\"";
    if (needs_quotes && strchr(value, *mark))
        return error_set(error, EINVAL, "%s holds both kinds of quotes", quote(value).text);
    buf_printf(out, "%s = %s%s%s\n", name, mark, value, mark);
    return 0;
}

/* ---- Profiles ---- */

static const struct profile {
    const char *names;
    const char *key;      /* NULL: the site key of the same name */
    int64_t bare_unit_ms; /* of a duration that is one number; any other is HH:MM or HH:MM:SS */
} profiles[] = {
    { "maxwalltime", "default_walltime", MINUTE_MS },
    { "maxtime reserve", NULL, SECOND_MS },
    { "queue project slots jobsPerNode workersPerNode coastersPerNode nodeGranularity maxNodes "
      "lowOverallocation highOverallocation overallocationDecayFactor allocationStepSize spread "
      "parallelism jobThrottle initialScore workdirectory",
      NULL, 0 },
};

static int profile_convert(struct pool *pool, const struct profile *profile, const char *name,
                           const char *value, struct error *error)
{
    const struct key *key = key_find(&site_keys, bytes_of(profile->key ? profile->key : name));
    struct word duration;
    struct clock clock;
    if (profile->bare_unit_ms) {
        if (!clock_parse(value, &clock))
            return error_set(error, EINVAL, "%s: %s is not a number, HH:MM or HH:MM:SS", name,
                             quote(value).text);
        int64_t ms = clock_ms(&clock, clock.count == 1 ? profile->bare_unit_ms : HOUR_MS);
        bool is_minutes = ms % MINUTE_MS == 0;
        snprintf(duration.text, sizeof duration.text, "%" PRId64 "%c",
                 ms / (is_minutes ? MINUTE_MS : SECOND_MS), is_minutes ? 'm' : 's');
        value = duration.text;
    } else if (key->may_be_none && strcasecmp(value, "off") == 0) {
        value = "none";
    }
    pairs_set(&pool->keys, key->name, value);
    return site_key_check_value(key, value, error);
}

int pool_add_variable(struct pool *pool, const char *name, const char *value, struct error *error)
{
    if (!variable_name_is_valid(bytes_of(name)) || pool->env.count == MAX_ENTRIES)
        return error_set(error, EINVAL, "%s cannot be a variable of the site", quote(name).text);
    pairs_set(&pool->env, name, value);
    return 0;
}

int pool_add_profile(struct pool *pool, const char *name, const char *value, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(profiles) && *value; i++)
        if (names_include(profiles[i].names, bytes_of(name)))
            return profile_convert(pool, &profiles[i], name, value, error);
    if (strcasecmp(name, "workerManager") == 0)
        pool->is_passive = strcasecmp(value, "passive") == 0;
    else
        buf_printf(&pool->unused, "# %s = %s\n", name, value);
    return 0;
}

/* ---- Providers ---- */

/* The host of "host", "scheme://host:port/path" and the like; the caller frees it. */
static char *url_host(const char *url)
{
    const char *scheme_end = strstr(url, "://");
    url = scheme_end ? scheme_end + 3 : url;
    return xstrndup(url, strcspn(url, ":/"));
}

/* In a chain "a:b:c", a reaches the site and the last names its batch system. */
static int provider_add(const struct pool *pool, struct buf *out, struct error *error)
{
    bool is_coaster = strncasecmp(pool->provider, "coaster", 7) == 0;
    const char *chain = is_coaster ? pool->jobmanager : pool->provider;
    const char *colon = strrchr(chain, ':'), *system = colon ? colon + 1 : chain;
    bool is_ssh = strncasecmp(chain, "ssh", 3) == 0;
    bool is_plain = !*system || names_include("local fork ssh ssh-cl", bytes_of(system));
    if (pool->is_passive)
        return line_add(out, "provider", "passive", error);
    char *host = url_host(pool->url);
    int rc;
    if (strncasecmp(chain, "gt", 2) == 0) {
        buf_printf(out, "# Globus is gone. Set instead:\n#   provider = %s\n#   via = %s\n",
                   colon && !is_plain ? system : "BATCH_SYSTEM", host);
        rc = line_add(out, "provider", "gt2", error);
    } else {
        rc = line_add(out, "provider", !is_plain ? system : is_ssh ? "ssh" : "local", error);
        if (rc == 0 && is_ssh)
            rc = line_add(out, is_plain ? "hosts" : "via", host, error);
    }
    free(host);
    return rc;
}

int pool_write_site(const struct pool *pool, struct buf *site, struct error *error)
{
    if (!pool->provider)
        return error_set(error, EINVAL, "the pool %s has no <execution>", quote(pool->handle).text);
    buf_puts(site, "# Converted from a pool of Swift's sites.xml.\n");
    int rc = provider_add(pool, site, error);
    VEC_FOREACH(pair, &pool->keys)
        rc = rc < 0 ? rc : line_add(site, pair->name, pair->value, error);
    if (pool->unused.len)
        buf_printf(site, "\n# These have no meaning here:\n%s", pool->unused.data);
    if (pool->env.count)
        buf_puts(site, "\n[env]\n");
    VEC_FOREACH(pair, &pool->env)
        buf_printf(site, "%s = %s\n", pair->name, pair->value);
    return rc;
}
