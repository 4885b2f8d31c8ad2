/*
 * The `sge` provider: Grid Engine and its descendants. It has no nodes, only slots; a parallel
 * environment says how they are spread, so a block uses one whose rule gives the shape it needs.
 */
#include "providers/drivers/driver.h"

#include <errno.h>
#include <expat.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ONE_HOST "$pe_slots"
#define MAX_SLOTS 4096 /* on one host; a queue's `slots` may be huge, meaning no limit */

/* ---- Queues ---- */

/* The extra "QUEUE RULE" is an environment of that queue with that rule; "" is any queue. */
static char *extra_name(const char *queue, const char *rule)
{
    return xasprintf("%s %s", queue ? queue : "", rule);
}

static const char *find_environment(const struct queue_listing *listing, const char *queue,
                                    const char *rule)
{
    char *name = extra_name(queue, rule);
    const char *environment = pairs_get(&listing->extras, name);
    free(name);
    return environment;
}

static void add_environment(struct queue_listing *listing, const char *queue, const char *rule,
                            const char *environment)
{
    char *name = extra_name(queue, rule);
    if (!pairs_get(&listing->extras, name))
        pairs_set(&listing->extras, name, environment);
    free(name);
}

static const char *environment_for(const struct queue_listing *listing, const char *queue,
                                   int nodes, int cpus)
{
    char *rule = xasprintf("%d", cpus);
    const char *environment = nodes == 1 ? find_environment(listing, queue, ONE_HOST) : NULL;
    if (!environment)
        environment = find_environment(listing, queue, rule);
    free(rule);
    return environment;
}

/* A value may be followed by others for some hosts: 1,[n1=8],[@big=64] */
static int64_t greatest(const char *values, int64_t (*parse)(const char *), bool zero_wins)
{
    int64_t most = 0;
    for (const char *value = values; value; value = strchr(value, '=')) {
        value += *value == '=';
        int64_t number = parse(value);
        if (!number && zero_wins)
            return 0;
        most = MAX(most, number);
    }
    return most;
}

static int64_t parse_slots(const char *text)
{
    return text_count(text);
}

static void read_queue_line(struct queue_listing *listing, struct queue_facts *queue,
                            const struct pairs *rules, const char *key, char *value)
{
    if (text_is_among(key, "h_rt s_rt"))
        limit_tighten(queue, LIMIT_TIME, greatest(value, clock_parse_ms, true), "%s of queue %s",
                      key, queue->name);
    else if (strcmp(key, "slots") == 0)
        queue->node.cpus = (int)greatest(value, parse_slots, false);
    else if (strcmp(key, "hosts") == 0)
        limit_tighten(queue, LIMIT_NODES, text_count(value), "the hosts of queue %s", queue->name);
    else if (strcmp(key, "pe_list") == 0)
        for (const char *name, *rule; (name = strsep(&value, " ,[]="));)
            if ((rule = pairs_get(rules, name))) {
                add_environment(listing, queue->name, rule, name);
                add_environment(listing, NULL, rule, name);
            }
}

/* ---- Resource quotas: in each set, the first rule that matches is the one that holds ---- */

enum quota_match {
    QUOTA_MISSES,
    QUOTA_MAY_MATCH,
    QUOTA_MATCHES
};

/* A list such as {*} or ann,!bob. Those that name sets of users or hosts are left to the server. */
static enum quota_match match_list(char *list, const char *name)
{
    enum quota_match match = QUOTA_MISSES;
    if (strpbrk(list, "@!"))
        return QUOTA_MAY_MATCH;
    for (const char *pattern; (pattern = strsep(&list, "{},"));)
        if (*pattern && fnmatch(pattern, name, 0) == 0)
            match = QUOTA_MATCHES;
    return match;
}

/* [FILTER LIST]... to RESOURCE=VALUE,... Tells whether it may be the one that holds. */
static bool take_quota_rule(struct queue_facts *queue, const char *user, const char *set,
                            char *rule)
{
    enum quota_match match = QUOTA_MATCHES;
    for (const char *filter; *rule && strcmp(filter = text_next_word(&rule), "to") != 0;) {
        char *list = text_next_word(&rule);
        enum quota_match part = QUOTA_MAY_MATCH;
        if (strcmp(filter, "name") == 0)
            continue;
        if (text_is_among(filter, "users queues"))
            part = match_list(list, *filter == 'u' ? user : queue->name);
        match = MIN(match, part);
    }
    for (const char *limit; match == QUOTA_MATCHES && (limit = strsep(&rule, ","));)
        if (text_starts(limit, "slots="))
            limit_tighten(queue, LIMIT_USER_CPUS, text_count(limit + strlen("slots=")),
                          "resource quota %s", set);
    return match != QUOTA_MISSES;
}

static void take_quotas(struct queue_facts *queue, const char *quotas)
{
    char *copy = xstrdup(quotas), *text = copy;
    const char *user = "", *set = "";
    bool is_open = false;
    for (char *value; (value = text_next_line(&text));) {
        const char *key = text_next_word(&value);
        if (strcmp(key, "user") == 0)
            user = value;
        else if (strcmp(key, "name") == 0)
            set = value;
        else if (strcmp(key, "enabled") == 0)
            is_open = strcasecmp(value, "true") == 0;
        else if (strcmp(key, "limit") == 0 && is_open)
            is_open = !take_quota_rule(queue, user, set, value);
        else if (text_is_among(key, "max_u_jobs maxujobs"))
            limit_tighten(queue, key[3] == '_' ? LIMIT_USER_SUBMITTED : LIMIT_USER_RUNNING,
                          text_count(value), "%s", key);
    }
    free(copy);
}

/* ---- The listing ---- */

/* With no queue named, any may take the job; and without an environment, a block is one slot. */
static void complete_listing(struct queue_listing *listing, const char *quotas)
{
    struct queue_facts any = { .is_default = true, .nodes_source = "qconf" };
    VEC_FOREACH(queue, &listing->queues) {
        take_quotas(queue, quotas);
        strcpy(queue->nodes_source, any.nodes_source);
        if (!environment_for(listing, queue->name, 1, queue->node.cpus))
            queue->node.cpus = 1;
        queue_loosen_limits(&any, queue, queue == listing->queues.items);
        any.node.cpus = MAX(any.node.cpus, queue->node.cpus);
    }
    if (listing->queues.count)
        *listing_add_queue(listing, NULL) = any;
}

/* The environments come first, then the queues; and after a form feed, the limits on users. */
static bool parse_queues(char *rest, struct queue_listing *listing)
{
    struct pairs rules = { 0 };
    struct queue_facts *queue = NULL;
    const char *environment = NULL;
    char *text = strsep(&rest, "\f");
    for (char *value; (value = text_next_line(&text));) {
        const char *key = text_next_word(&value);
        if (strcmp(key, "pe_name") == 0)
            environment = value;
        else if (strcmp(key, "allocation_rule") == 0 && environment)
            pairs_set(&rules, environment, value);
        else if (strcmp(key, "qname") == 0)
            queue = listing_add_queue(listing, value);
        else if (queue)
            read_queue_line(listing, queue, &rules, key, value);
    }
    pairs_free(&rules);
    complete_listing(listing, rest);
    return queue;
}

/* ---- Submitting ---- */

/* For a whole node, as many of its slots as some environment can give. */
static int slots_per_node(const struct pilot_script *script)
{
    const struct block_request *request = script->request;
    const struct queue_facts *queue = listing_find_queue(script->listing, request->queue);
    int least = request_node(request).cpus;
    int cpus = queue && !request->ask.cpus ? MIN(queue->node.cpus, MAX_SLOTS) : 0;
    if (queue && queue->limits[LIMIT_USER_CPUS].value)
        cpus = (int)MIN(cpus, queue->limits[LIMIT_USER_CPUS].value / request->nodes);
    while (cpus > least && !environment_for(script->listing, request->queue, request->nodes, cpus))
        cpus--;
    return MAX(cpus, least);
}

static int ask_slots(struct pilot_script *script, int cpus, struct error *error)
{
    const struct block_request *request = script->request;
    if (script_overrides(script, "-pe") || (request->nodes == 1 && cpus == 1))
        return 0;
    const char *environment =
        environment_for(script->listing, request->queue, request->nodes, cpus);
    if (!environment)
        return error_set(error, EINVAL,
                         "no parallel environment of %s%s has the allocation_rule for %d cpu%s on "
                         "each of %d node%s: change cpus_per_node or max_nodes, or put -pe under "
                         "`directives`",
                         request->queue ? "queue " : "any queue",
                         request->queue ? request->queue : "", cpus, plural(cpus), request->nodes,
                         plural(request->nodes));
    script_option(script, "", "-pe %s %" PRId64, environment, (int64_t)request->nodes * cpus);
    script->cpus = cpus;
    return 0;
}

static int add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    struct node_size node = request_node(request);
    int cpus = slots_per_node(script);
    if (request->queue)
        script_option(script, "-q", "-q %s", request->queue);
    if (request->account)
        script_option(script, "-A", "-A %s", request->account);
    if (request_only_host(request))
        script_option(script, "hostname", "-l hostname=%s", request->host);
    script_option(script, "h_rt", "-l h_rt=%s", clock_word(request->walltime_ms).text);
    if (node.memory_bytes)
        script_option(script, "mem_free m_mem_free h_vmem h_data virtual_free mem",
                      "-l mem_free=%" PRId64 "M", howmany(node.memory_bytes, MAX(cpus, 1) * MIB));
    if (node.gpus)
        script_option(script, "gpu gpus ngpus gpu_card", "-l gpu=%d", node.gpus);
    script_option(script, "-S", "-S /bin/bash");
    script_option(script, "-wd", "-cwd");
    script_option(script, "-o", "-o %u.log -j y", script->block);
    script_option(script, "-r", "-r n");
    /* Else an impossible job waits for ever. But this check refuses any load value that varies. */
    if (!node.memory_bytes)
        script_option(script, "-w mem_free mf virtual_free vf swap_free sf", "-w e");
    script_option(script, "", "-notify"); /* else the end is SIGKILL, with no warning */

    script->launch = SGE_LAUNCH;
    return ask_slots(script, cpus, error);
}

static const char *parse_id(char *text)
{
    char *id = text_last_line(text);
    return text_is_number(id) ? id : NULL;
}

static struct batch_verdict judge_refusal(const char *words, const struct block_request *request)
{
    static const struct phrase phrases[] = {
        { "unknown queue", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "jobs are allowed per", { .cause = CAUSE_TOO_MANY_JOBS } },
        { "no parallel environment of", { .cause = CAUSE_UNKNOWN, .is_final = true } },
        { "unknown resource \"gpu\"", { CAUSE_NEEDS_KEY, true, "directives" } },
        { 0 },
    };
    return phrases_judge(phrases, words);
}

/* ---- Polling ---- */

struct qstat_reader {
    struct batch_job_list *jobs;
    struct buf text;
    char *id, *name, *state;
    bool is_whole;
};

static enum batch_state state_of(const char *letters)
{
    if (strchr(letters, 'E'))
        return BATCH_REFUSED;
    return strchr(letters, 'q') ? BATCH_QUEUED : BATCH_RUNNING;
}

/* S is for a queue that is suspended, as when another takes its hosts; T, for a host's load. */
static enum batch_cause cause_of(const char *letters)
{
    if (strpbrk(letters, "ST"))
        return CAUSE_PREEMPTED;
    if (strchr(letters, 'd'))
        return CAUSE_KILLED;
    return strpbrk(letters, "hs") ? CAUSE_HELD : CAUSE_NONE;
}

static void on_start(void *context, const char *element, const char **attributes)
{
    struct qstat_reader *reader = context;
    buf_clear(&reader->text);
}

static void on_text(void *context, const char *text, int len)
{
    struct qstat_reader *reader = context;
    buf_add(&reader->text, text, (size_t)len);
}

static void on_end(void *context, const char *element)
{
    struct qstat_reader *reader = context;
    if (strcmp(element, "JB_job_number") == 0) {
        string_replace(&reader->id, buf_text(&reader->text));
    } else if (strcmp(element, "JB_name") == 0) {
        string_replace(&reader->name, buf_text(&reader->text));
    } else if (strcmp(element, "state") == 0) {
        string_replace(&reader->state, buf_text(&reader->text));
    } else if (strcmp(element, "job_list") == 0 && reader->id && reader->name && reader->state) {
        struct batch_job_status *job =
            batch_jobs_add(reader->jobs, reader->id, reader->name, state_of(reader->state));
        if (strcmp(reader->state, "r") != 0)
            job->words = xasprintf("state %s", reader->state);
        job->verdict.cause = cause_of(reader->state);
    }
    reader->is_whole = strcmp(element, "job_info") == 0;
}

/* The lines of `qstat -j` that say why jobs are in error. */
static void add_reasons(char *text, struct batch_job_list *jobs)
{
    const char *id = "";
    for (char *line, *fields[2]; (line = text_next_line(&text));) {
        if (!text_split(line, ':', fields, COUNT_OF(fields)))
            continue;
        if (strcmp(fields[0], "job_number") == 0)
            id = fields[1];
        else
            VEC_FOREACH(job, jobs)
                if (job->state == BATCH_REFUSED && strcmp(job->id, id) == 0)
                    string_replace(&job->words, fields[1]);
    }
}

static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    const char *xml = strsep(&text, "\f");
    struct qstat_reader reader = { .jobs = jobs };
    XML_Parser parser = XML_ParserCreate("ISO-8859-1"); /* no byte of a job's name can spoil it */
    XML_SetUserData(parser, &reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    bool is_read = XML_Parse(parser, xml, (int)strlen(xml), true) == XML_STATUS_OK;
    XML_ParserFree(parser);
    buf_free(&reader.text);
    free(reader.id);
    free(reader.name);
    free(reader.state);
    add_reasons(text, jobs);
    return is_read && reader.is_whole;
}

const struct driver sge_driver = {
    .list_queues = { "`qconf`",
                     "export SGE_SINGLE_LINE=1\n"
                     "queues=$(qconf -sql) || exit\n"
                     "for pe in $(qconf -spl 2>/dev/null); do qconf -sp \"$pe\"; done\n"
                     "for queue in $queues; do\n"
                     "    qconf -sq \"$queue\" || exit\n"
                     "    echo \"hosts $(qselect -q \"$queue\" 2>/dev/null | wc -l)\"\n"
                     "done\n"
                     "printf '\\fuser %s\\n' \"$(id -un)\"\n"
                     "{ qconf -sconf; qconf -ssconf; } 2>/dev/null | grep '^max_*u_*jobs'\n"
                     "qconf -srqs 2>/dev/null || true" },
    .submit = { "`qsub`", "qsub -terse -N \"$name\" \"$script\"" },
    .poll = { "`qstat`", "jobs=$(qstat -xml -s prs -u \"$(id -un)\") || {\n"
                         "    status=$?; echo \"$jobs\"; exit $status\n"
                         "}\n"
                         "printf '%s\\f' \"$jobs\"\n"
                         "[[ $jobs != *'<state>E'* ]] ||\n"
                         "    qstat -j \"$names\" 2>&1 | grep -E '^(job_number|error reason)'\n"
                         "true" },
    .cancel = { "`qdel`", "qdel \"$@\"" },
    .prefix = "#$",
    .parse_queues = parse_queues,
    .judge_refusal = judge_refusal,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
