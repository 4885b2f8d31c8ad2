/* Reads Swift's sites.xml, and gives a site file for each <pool>. */
#include "sched/spec/keys.h"

#include <errno.h>
#include <expat.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_POOLS 1000

/* One <pool>, as far as it has been read. */
struct pool {
    char *handle; /* NULL between pools */
    char *provider, *jobmanager, *url;
    bool is_passive;
    struct pairs keys, env;
    struct buf unused; /* comments on the profiles that have no meaning here */
};

static void pool_free(struct pool *pool)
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
    const struct spec_key *key = key_find(&site_keys, bytes_of(profile->key ? profile->key : name));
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

static int pool_add_variable(struct pool *pool, const char *name, const char *value,
                             struct error *error)
{
    if (!variable_name_is_valid(bytes_of(name)) || pool->env.count == MAX_ENTRIES)
        return error_set(error, EINVAL, "%s cannot be a variable of the site", quote(name).text);
    pairs_set(&pool->env, name, value);
    return 0;
}

static int pool_add_profile(struct pool *pool, const char *name, const char *value,
                            struct error *error)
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

    /* The url is "host", "scheme://host:port/path" or the like. */
    const char *scheme_end = strstr(pool->url, "://"),
               *start = scheme_end ? scheme_end + 3 : pool->url;
    char *host = xstrndup(start, strcspn(start, ":/"));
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

static int pool_write_site(const struct pool *pool, struct buf *site, struct error *error)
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

/* ---- Reading the XML ---- */

struct converter {
    XML_Parser parser;
    int lines_before; /* in earlier documents of the same file */
    const struct pairs *env;
    struct pool pool;
    char *profile; /* the key whose element is open */
    bool profile_is_variable;
    struct buf text;
    struct pairs *sites;
    struct error *error;
    int rc;
};

/* The variable that "env.NAME}" or one of Java's properties stands for; the caller frees it. */
static char *variable_named(const char *text)
{
    if (text_starts(text, "user.home}"))
        return xstrdup("HOME");
    if (text_starts(text, "user.name}"))
        return xstrdup("USER");
    size_t len = strcspn(text, "{}");
    return text_starts(text, "env.") && text[len] == '}' ? xstrndup(text + 4, len - 4) : NULL;
}

static int variables_fill(const struct converter *converter, const char *text, struct buf *out)
{
    for (; *text && out->len <= MAX_COMMAND_BYTES; text++) {
        char *name = *text == '{' ? variable_named(text + 1) : NULL;
        if (!name) {
            buf_add(out, text, 1);
            continue;
        }
        const char *value = converter->env ? pairs_get(converter->env, name) : NULL;
        struct quoted quoted = quote(name);
        free(name);
        if (!value)
            return error_set(converter->error, EINVAL, "the variable %s is not set", quoted.text);
        buf_puts(out, value);
        text = strchr(text, '}');
    }
    return *text ? error_set(converter->error, E2BIG, "a value may hold at most 128 KiB") : 0;
}

/* Sets *value to text as Swift reads it. It must fit on one line of a site file. */
static int value_read(const struct converter *converter, const char *text, char **value)
{
    static const char spaces[] = BLANKS "\r\n";
    struct buf filled = { 0 };
    int rc = variables_fill(converter, text + strspn(text, spaces), &filled);
    while (filled.len && strchr(spaces, filled.data[filled.len - 1]))
        filled.data[--filled.len] = '\0';
    free(*value);
    *value = xstrndup(filled.data, filled.len);
    buf_free(&filled);
    if (rc == 0 && strpbrk(*value, "\r\n"))
        return error_set(converter->error, EINVAL, "%s must be on one line", quote(*value).text);
    return rc;
}

/* ---- Elements ---- */

static bool tag_is(const char *tag, const char *name)
{
    const char *colon = strchr(tag, ':');
    return strcasecmp(colon ? colon + 1 : tag, name) == 0;
}

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (tag_is(attributes[0], name))
            return attributes[1];
    return "";
}

static int pool_open(struct converter *converter, const char **attributes)
{
    pool_free(&converter->pool);
    char *name = NULL;
    int rc = value_read(converter, attribute(attributes, "handle"), &name);
    converter->pool.handle = name;
    if (rc < 0)
        return rc;
    if (!*name || *name == '.' || strchr(name, '/') || strlen(name) + strlen(".site") > NAME_MAX)
        return error_set(converter->error, EINVAL, "the handle %s cannot be the name of a site",
                         quote(name).text);
    if (pairs_get(converter->sites, name))
        return error_set(converter->error, EINVAL, "there is already a pool %s", quote(name).text);
    if (converter->sites->count == MAX_POOLS)
        return error_set(converter->error, E2BIG, "there may be at most 1,000 pools");
    return 0;
}

static int pool_close(struct converter *converter)
{
    struct buf site = { 0 };
    int rc = pool_write_site(&converter->pool, &site, converter->error);
    pairs_set(converter->sites, converter->pool.handle, buf_text(&site));
    buf_free(&site);
    pool_free(&converter->pool);
    return rc;
}

static int execution_read(struct converter *converter, const char *provider,
                          const char **attributes)
{
    struct pool *pool = &converter->pool;
    int rc = value_read(converter, provider, &pool->provider);
    if (rc == 0)
        rc = value_read(converter, attribute(attributes, "jobmanager"), &pool->jobmanager);
    return rc < 0 ? rc : value_read(converter, attribute(attributes, "url"), &pool->url);
}

static int element_open(struct converter *converter, const char *tag, const char **attributes)
{
    if (tag_is(tag, "pool"))
        return pool_open(converter, attributes);
    if (!converter->pool.handle)
        return 0;
    if (tag_is(tag, "execution"))
        return execution_read(converter, attribute(attributes, "provider"), attributes);
    if (tag_is(tag, "jobmanager")) /* the older spelling, which always meant Globus */
        return execution_read(converter, "gt2", attributes);
    bool is_profile = tag_is(tag, "profile");
    if (!is_profile && !tag_is(tag, "workdirectory"))
        return 0;
    buf_clear(&converter->text);
    converter->profile_is_variable = strcasecmp(attribute(attributes, "namespace"), "env") == 0;
    return value_read(converter, is_profile ? attribute(attributes, "key") : "workdirectory",
                      &converter->profile);
}

static int element_close(struct converter *converter, const char *tag)
{
    if (!converter->pool.handle)
        return 0;
    if (!converter->profile)
        return tag_is(tag, "pool") ? pool_close(converter) : 0;
    char *value = NULL;
    int rc = value_read(converter, buf_text(&converter->text), &value);
    if (rc == 0)
        rc = (converter->profile_is_variable ? pool_add_variable : pool_add_profile)(
            &converter->pool, converter->profile, value, converter->error);
    free(value);
    string_replace(&converter->profile, NULL);
    return rc;
}

/* ---- Expat ---- */

static int current_line(const struct converter *converter)
{
    return converter->lines_before + (int)XML_GetCurrentLineNumber(converter->parser);
}

static void converter_settle(struct converter *converter, int rc)
{
    converter->rc = rc;
    if (rc < 0) {
        converter->error->line = current_line(converter);
        XML_StopParser(converter->parser, XML_FALSE);
    }
}

static void on_open(void *context, const char *tag, const char **attributes)
{
    struct converter *converter = context;
    if (converter->rc == 0)
        converter_settle(converter, element_open(converter, tag, attributes));
}

static void on_close(void *context, const char *tag)
{
    struct converter *converter = context;
    if (converter->rc == 0)
        converter_settle(converter, element_close(converter, tag));
}

static void on_text(void *context, const char *text, int len)
{
    struct converter *converter = context;
    if (converter->profile && converter->text.len <= MAX_SPEC_BYTES)
        buf_add(&converter->text, text, len);
}

/* Reads one root element and moves past it: pools without a <config> around them are several. */
static int document_read(struct converter *converter, struct bytes *xml)
{
    XML_ParserReset(converter->parser, NULL);
    XML_SetUserData(converter->parser, converter);
    XML_SetElementHandler(converter->parser, on_open, on_close);
    XML_SetCharacterDataHandler(converter->parser, on_text);
    size_t before = converter->sites->count;
    XML_Parse(converter->parser, xml->data, (int)xml->len, XML_TRUE);
    enum XML_Error code = XML_GetErrorCode(converter->parser);
    if (converter->rc < 0 || code == XML_ERROR_NONE) {
        xml->len = 0;
        return converter->rc;
    }
    if (code != XML_ERROR_JUNK_AFTER_DOC_ELEMENT || converter->sites->count == before)
        return error_at(converter->error, current_line(converter), EINVAL, "bad XML: %s",
                        XML_ErrorString(code));
    converter->lines_before = current_line(converter) - 1;
    *xml = bytes_after(*xml, XML_GetCurrentByteIndex(converter->parser));
    return 0;
}

int swift_sites_convert(struct bytes xml, const struct pairs *env, struct pairs *sites,
                        struct error *error)
{
    *sites = (struct pairs){ 0 };
    if (xml.len > MAX_SPEC_BYTES)
        return error_set(error, EFBIG, "a site file may hold at most 1 MiB");
    struct converter converter = {
        .parser = XML_ParserCreate(NULL), .env = env, .sites = sites, .error = error
    };
    int rc = converter.parser ? 0 : error_set(error, ENOMEM, "out of memory");
    while (rc == 0 && xml.len)
        rc = document_read(&converter, &xml);
    if (rc == 0 && !sites->count)
        rc = error_at(error, 1, EINVAL, "there is no <pool>, so this is not Swift's sites.xml");
    XML_ParserFree(converter.parser);
    pool_free(&converter.pool);
    free(converter.profile);
    buf_free(&converter.text);
    if (rc < 0)
        pairs_free(sites);
    return rc;
}
