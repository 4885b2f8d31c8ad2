/*
 * What PBS's queues allow, and which nodes they have. A routing queue has no nodes: it passes a job
 * to the first destination that takes it, and drops without a word one that none takes.
 */
#include "providers/drivers/driver.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SERVER "" /* where a queue's name would be */

/* ---- Attributes, which the listing's extras hold as "QUEUE NAME" ---- */

static const char *attribute(const struct queue_listing *listing, const char *queue,
                             const char *name)
{
    char *key = xasprintf("%s %s", queue, name);
    const char *value = pairs_get(&listing->extras, key);
    free(key);
    return value ? value : "";
}

/* An attribute with several values may be printed once for each. */
static void attribute_add(struct queue_listing *listing, const char *queue, const char *name,
                          const char *value)
{
    const char *old = attribute(listing, queue, name);
    char *key = xasprintf("%s %s", queue, name);
    char *all = xasprintf("%s%s%s", old, *old ? "," : "", value);
    pairs_set(&listing->extras, key, all);
    free(key);
    free(all);
}

void pbs_unwrap(char *text)
{
    char *to = text;
    for (; *text; text++) {
        if (text[0] == '\n' && text[1] == '\t')
            text++;
        else
            *to++ = *text;
    }
    *to = '\0';
}

/* The version, the user, the server, the queues, then the hosts. */
bool pbs_parse_queues(char *text, struct queue_listing *listing)
{
    const char *queue = SERVER;
    pbs_unwrap(text);
    char *hosts = strchr(text, '\f');
    if (hosts) {
        *hosts = '\0';
        attribute_add(listing, SERVER, "hosts", hosts + 1);
    }
    for (char *line, *fields[2]; (line = text_next_line(&text));) {
        if (text_starts(line, "Version:") || text_starts(line, "version:")) {
            pairs_set(&listing->extras, "torque", "yes");
        } else if (text_starts(line, "Queue: ")) {
            struct queue_facts *facts = listing_add_queue(listing, line + strlen("Queue: "));
            queue = facts->name;
            facts->is_default = strcmp(queue, attribute(listing, SERVER, "default_queue")) == 0;
        } else if (!text_split(line, '=', fields, COUNT_OF(fields))) {
            continue;
        } else if (text_starts(fields[0], "default_chunk.")) {
            char *setting = xasprintf("%s=%s", strchr(fields[0], '.') + 1, fields[1]);
            attribute_add(listing, queue, "default_chunk", setting);
            free(setting);
        } else {
            attribute_add(listing, queue, fields[0], fields[1]);
        }
    }
    return listing->queues.count;
}

/* ---- Limits ---- */

static int64_t parse_count(const char *text)
{
    return text_count(text);
}

/* Such as 16gb. */
static int64_t parse_bytes(const char *text)
{
    static const char units[] = "kKmMgGtT";
    char *end;
    int64_t count = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (1 + (int)(unit - units) / 2) : 0;
    return count > 0 && count < (INT64_C(1) << (55 - shift)) ? count << shift : 0;
}

static const struct pbs_limit {
    const char *name;
    enum limit_kind kind;
    int64_t (*parse)(const char *);
    enum batch_cause cause; /* of a block that is beyond it */
} job_limits[] = {
    /* Those that a block can most easily be changed to meet come last. */
    { "resources_min.ngpus", LIMIT_LEAST_GPUS, parse_count, CAUSE_NEEDS_GPU },
    { "resources_max.ngpus", LIMIT_GPUS, parse_count, CAUSE_TOO_MANY_GPUS },
    { "resources_min.nodect", LIMIT_LEAST_NODES, parse_count, CAUSE_TOO_FEW_NODES },
    { "resources_min.ncpus", LIMIT_LEAST_CPUS, parse_count, CAUSE_TOO_FEW_CPUS },
    { "resources_max.nodect", LIMIT_NODES, parse_count, CAUSE_TOO_MANY_NODES },
    { "resources_max.ncpus", LIMIT_CPUS, parse_count, CAUSE_TOO_MANY_CPUS },
    { "resources_max.mem", LIMIT_MEMORY, parse_bytes, CAUSE_TOO_MUCH_MEMORY },
    { "resources_min.walltime", LIMIT_LEAST_TIME, clock_parse_ms, CAUSE_TOO_SHORT },
    { "resources_max.walltime", LIMIT_TIME, clock_parse_ms, CAUSE_TOO_LONG },
}, user_limits[] = {
    { "max_run_res.ncpus", LIMIT_USER_CPUS, parse_count, CAUSE_NONE },
    { "max_run_res.nodect", LIMIT_USER_NODES, parse_count, CAUSE_NONE },
    { "max_run_res.ngpus", LIMIT_USER_GPUS, parse_count, CAUSE_NONE },
    { "max_run_res.mem", LIMIT_USER_MEMORY, parse_bytes, CAUSE_NONE },
    { "max_run", LIMIT_USER_RUNNING, parse_count, CAUSE_NONE },
    { "max_queued", LIMIT_USER_SUBMITTED, parse_count, CAUSE_NONE },
};

static void take_limit(struct queue_facts *facts, const struct pbs_limit *limit, const char *queue,
                       const char *value)
{
    limit_tighten(facts, limit->kind, value ? limit->parse(value) : 0, "%s of %s%s", limit->name,
                  *queue ? "queue " : "the server", queue);
}

/* In [u:PBS_GENERIC=8],[u:ann=64],[o:PBS_ALL=900], what follows the name; or NULL. */
static const char *value_for(const char *values, const char *type, const char *name)
{
    char *label = xasprintf("[%s:%s=", type, name);
    const char *at = strstr(values, label);
    at = at ? at + strlen(label) : NULL;
    free(label);
    return at;
}

static void take_limits(const struct queue_listing *listing, const char *queue,
                        struct queue_facts *facts)
{
    const char *user = attribute(listing, SERVER, "user");
    for (size_t i = 0; i < COUNT_OF(job_limits); i++)
        take_limit(facts, &job_limits[i], queue, attribute(listing, queue, job_limits[i].name));
    for (size_t i = 0; i < COUNT_OF(user_limits); i++) {
        const struct pbs_limit *limit = &user_limits[i];
        const char *values = attribute(listing, queue, limit->name);
        const char *own = value_for(values, "u", user);
        take_limit(facts, limit, queue, own ? own : value_for(values, "u", "PBS_GENERIC"));
        take_limit(facts, limit, queue, value_for(values, "o", "PBS_ALL"));
    }
}

/* A queue's own resources_max replaces the server's. The server's limits on users add to its. */
static void take_queue_limits(const struct queue_listing *listing, const char *queue,
                              struct queue_facts *facts)
{
    struct queue_facts server = { 0 };
    take_limits(listing, SERVER, &server);
    for (size_t i = 0; i < COUNT_OF(job_limits); i++)
        if (*attribute(listing, queue, job_limits[i].name))
            server.limits[job_limits[i].kind].value = 0;
    take_limits(listing, queue, facts);
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        limit_tighten(facts, kind, server.limits[kind].value, "%s", server.limits[kind].source);
}

/* ---- Routes ---- */

/* Whether the list, which has commas, holds one of the words, which have blanks. */
static bool list_has(const char *list, const char *words)
{
    char *copy = xstrdup(list), *rest = copy;
    bool has = false;
    for (char *item; !has && (item = strsep(&rest, ","));) {
        item[strcspn(item, "@")] = '\0';
        has = text_is_among(text_trim(item), words);
    }
    free(copy);
    return has;
}

/* A list with signs or wildcards is left to the server. */
static bool list_bars(const struct queue_listing *listing, const char *queue, const char *is_on,
                      const char *list_name, const char *whom)
{
    const char *list = attribute(listing, queue, list_name);
    return strcmp(attribute(listing, queue, is_on), "True") == 0 && *list && !strpbrk(list, "+*") &&
           *list != '-' && !strstr(list, ",-") && !list_has(list, attribute(listing, SERVER, whom));
}

static bool is_barred(const struct queue_listing *listing, const char *queue)
{
    return list_bars(listing, queue, "acl_user_enable", "acl_users", "user") ||
           list_bars(listing, queue, "acl_group_enable", "acl_groups", "groups");
}

/* Where a job may end up, each with the limits of all the queues on the way there. */
struct pbs_routes {
    VEC(struct queue_facts) ends; /* one on another server has no name */
    struct strings seen;
};

static void routes_follow(const struct queue_listing *listing, const char *name,
                          struct queue_facts way, struct pbs_routes *routes)
{
    const struct queue_facts *queue = listing_find_queue(listing, name);
    if (strings_has(&routes->seen, name))
        return;
    strings_add(&routes->seen, name);
    way.name = queue ? queue->name : NULL;
    if (queue)
        take_queue_limits(listing, name, &way);
    if (!queue || strcasecmp(attribute(listing, name, "queue_type"), "Route") != 0) {
        *VEC_PUSH(&routes->ends) = way;
        return;
    }
    char *copy = xstrdup(attribute(listing, name, "route_destinations")), *rest = copy;
    for (char *next; (next = strsep(&rest, ", "));)
        if (*next && !is_barred(listing, next))
            routes_follow(listing, next, way, routes);
    free(copy);
}

static struct pbs_routes routes_of(const struct queue_listing *listing, const char *name_or_null)
{
    const struct queue_facts *queue = listing_find_queue(listing, name_or_null);
    struct pbs_routes routes = { 0 };
    if (queue)
        routes_follow(listing, queue->name, (struct queue_facts){ 0 }, &routes);
    strings_free(&routes.seen);
    return routes;
}

/* ---- Hosts: lines of COUNT CPUS KILOBYTES GPUS, then NAME=VALUE for queue and each label ---- */

static bool host_has(const char *labels, const char *name, const char *value)
{
    char *copy = xstrdup(labels), *rest = copy, *fields[2];
    bool has = false;
    while (*rest && !has)
        has = text_split(text_next_word(&rest), '=', fields, COUNT_OF(fields)) &&
              strcasecmp(fields[0], name) == 0 &&
              (list_has(fields[1], value) || strcasecmp(fields[1], value) == 0);
    free(copy);
    return has;
}

/* Numbers, such as mpiprocs, are amounts and not labels. What `except` sets is passed over. */
static bool host_matches(const char *labels, const char *settings, const char *except)
{
    char *copy = xstrdup(settings), *rest = copy, *fields[2];
    bool matches = true;
    for (char *setting; matches && (setting = strsep(&rest, ":,"));)
        if (text_split(setting, '=', fields, COUNT_OF(fields)) &&
            !strspn(fields[1], "0123456789") && strcasecmp(fields[1], "false") != 0 &&
            !pbs_chunk_sets(except, fields[0]))
            matches = host_has(labels, fields[0], fields[1]);
    free(copy);
    return matches;
}

bool pbs_chunk_sets(const char *chunk, const char *name)
{
    for (const char *at = chunk; at; at = strpbrk(at, ":,")) {
        at += strspn(at, ":,");
        if (text_starts(at, name) && at[strlen(name)] == '=')
            return true;
    }
    return false;
}

/* A queue that has hosts of its own uses no others, and no other queue uses those. */
static bool queue_has_host(const struct queue_listing *listing, const char *queue,
                           const char *chunk, const char *labels)
{
    bool has_own = strcmp(attribute(listing, queue, "hasnodes"), "True") == 0;
    return (has_own ? host_has(labels, "queue", queue) : !text_starts(labels, "queue=")) &&
           host_matches(labels, chunk, NULL) &&
           host_matches(labels, attribute(listing, queue, "default_chunk"), chunk);
}

static void take_hosts(const struct queue_listing *listing, const struct pbs_routes *routes,
                       const char *chunk, struct queue_facts *facts)
{
    VEC_FOREACH(end, &routes->ends)
        if (!end->name)
            return;
    char *copy = xstrdup(attribute(listing, SERVER, "hosts")), *rest = copy;
    for (char *line; (line = text_next_line(&rest));) {
        struct node_kind kind = { .count = text_count(text_next_word(&line)) };
        kind.size.cpus = text_count(text_next_word(&line));
        kind.size.memory_bytes = parse_bytes(text_next_word(&line)) / MIB * MIB;
        kind.size.gpus = text_count(text_next_word(&line));
        kind.size.gpus = MIN(kind.size.gpus, MAX_GPUS);
        bool is_had = false;
        VEC_FOREACH(end, &routes->ends)
            is_had = is_had || queue_has_host(listing, end->name, chunk, line);
        if (is_had && kind.size.cpus) {
            queue_add_nodes(facts, kind);
            strcpy(facts->nodes_source, "pbsnodes");
        }
    }
    free(copy);
}

/* ---- What a site's queue allows ---- */

/* For a routing queue, the loosest of each limit: a block within them all may still fit nowhere. */
bool pbs_describe_queue(const struct queue_listing *listing, const struct block_request *request,
                        struct queue_facts *facts)
{
    const struct queue_facts *queue = listing_find_queue(listing, request->queue);
    if (!queue)
        return false;
    *facts = *queue;
    struct pbs_routes routes = routes_of(listing, queue->name);
    VEC_FOREACH(end, &routes.ends)
        queue_loosen_limits(facts, end, end == routes.ends.items);
    take_hosts(listing, &routes, request->chunk_resources, facts);
    free(routes.ends.items);
    return true;
}

int64_t pbs_least_memory_bytes(const struct queue_listing *listing, const char *queue)
{
    return parse_bytes(attribute(listing, queue, "resources_min.mem"));
}

/* The place in job_limits of the first that it is beyond, or their count. */
static size_t first_misfit(const struct queue_facts *end, const int64_t *amounts)
{
    for (size_t i = 0; i < COUNT_OF(job_limits); i++) {
        enum limit_kind kind = job_limits[i].kind;
        int64_t limit = end->limits[kind].value, amount = amounts[kind];
        if (limit && amount && (limit_is_least(kind) ? amount < limit : amount > limit))
            return i;
    }
    return COUNT_OF(job_limits);
}

static int refuse(const struct pbs_limit *rule, const struct limit *limit, struct error *error)
{
    struct word value =
        rule->parse == parse_bytes ? size_word(limit->value) : duration_word(limit->value);
    if (rule->parse == parse_count)
        snprintf(value.text, sizeof value.text, "%" PRId64, limit->value);
    return error_set(error, EINVAL, "no queue takes such a block: %s is %s", limit->source,
                     value.text);
}

int pbs_check_fit(const struct queue_listing *listing, const struct block_request *request,
                  struct node_size node, struct error *error)
{
    int64_t amounts[LIMIT_KINDS] = { 0 }, nodes = request->nodes;
    amounts[LIMIT_TIME] = amounts[LIMIT_LEAST_TIME] = request->walltime_ms;
    amounts[LIMIT_NODES] = amounts[LIMIT_LEAST_NODES] = nodes;
    amounts[LIMIT_CPUS] = amounts[LIMIT_LEAST_CPUS] = nodes * node.cpus;
    amounts[LIMIT_GPUS] = amounts[LIMIT_LEAST_GPUS] = nodes * node.gpus;
    amounts[LIMIT_MEMORY] = nodes * node.memory_bytes;

    struct pbs_routes routes = routes_of(listing, request->queue);
    const struct queue_facts *nearest = NULL;
    VEC_FOREACH(end, &routes.ends)
        if (!nearest || first_misfit(end, amounts) > first_misfit(nearest, amounts))
            nearest = end;
    size_t at = nearest ? first_misfit(nearest, amounts) : COUNT_OF(job_limits);
    int status = 0;
    if (at < COUNT_OF(job_limits))
        status = refuse(&job_limits[at], &nearest->limits[job_limits[at].kind], error);
    free(routes.ends.items);
    return status;
}

enum batch_cause pbs_cause_of_misfit(const char *words)
{
    for (size_t i = 0; i < COUNT_OF(job_limits); i++)
        if (strstr(words, job_limits[i].name))
            return job_limits[i].cause;
    return CAUSE_NONE;
}
