/* The `lsf` provider: IBM Spectrum LSF 10.1. */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* ---- Queues ---- */

/* After each queue's name come lines of COUNT SLOTS MEMORY, for its hosts. */
#define LIST_QUEUES                                                                               \
    "queues=$(bqueues -l) || { status=$?; echo \"$queues\"; exit $status; }\n"                    \
    "printf '%s\\n\\f' \"$queues\"\n"                                                             \
    "set -f\n"                                                                                    \
    "memories=$(timeout 10 lshosts -w 2>/dev/null) began=$SECONDS\n"                              \
    "awk '$1 == \"QUEUE:\" { queue = $2 } $1 == \"HOSTS:\" && !/~/ {\n"                           \
    "    $1 = \"\"; gsub(/[+][0-9]*|[\\/!]/, \"\"); print queue, $0 }' <<<\"$queues\" |\n"        \
    "while ((SECONDS < began + 10)) && read -r queue hosts; do\n"                                 \
    "    [[ \" $hosts \" != *' all '* && \" $hosts \" != *' others '* ]] || hosts=\n"             \
    "    echo \"QUEUE: $queue\"\n"                                                                \
    "    { echo \"$memories\"; echo =; timeout 5 bhosts -w $hosts 2>/dev/null; } |\n"             \
    "        awk '$1 == \"=\" { slots = 1 } !slots { memory[$1] = $6 }\n"                         \
    "             slots && ($1 in memory) && $4 + 0 { print $4, memory[$1] }' | sort | uniq -c\n" \
    "done"

/* Such as "4 G" or "251.5G". */
static int64_t parse_bytes(const char *text)
{
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end) * KIB;
    end += *end == ' ';
    const char *unit = *end ? strchr(units, *end) : NULL;
    for (const char *at = units; unit && at < unit; at++)
        bytes *= KIB;
    return unit && bytes > 0 && bytes < 1e16 ? (int64_t)bytes : 0;
}

/* Limits are a line of names over a line of values. Gives the rest of that line, or "". */
static const char *value_under(const char *name, const char *names, const char *values)
{
    const char *at = strstr(names, name);
    size_t column = at ? (size_t)(at - names) : 0;
    if (!at || !values || column >= strcspn(values, "\n"))
        return "";
    while (column && values[column - 1] != ' ')
        column--;
    return values + column + strspn(values + column, " ");
}

/* MOST, LEAST MOST or LEAST DEFAULT MOST, with one blank between. */
static void read_slot_limits(struct queue_facts *queue, const char *name, const char *value)
{
    const char *last = value;
    for (size_t len;
         (len = strspn(last, "0123456789")) && last[len] == ' ' && text_count(last + len + 1);)
        last += len + 1;
    if (last != value && text_count(value) > 1)
        limit_tighten(queue, LIMIT_LEAST_CPUS, text_count(value), "%s of queue %s", name,
                      queue->name);
    limit_tighten(queue, LIMIT_CPUS, text_count(last), "%s of queue %s", name, queue->name);
}

static void read_limits(struct queue_facts *queue, const char *names, const char *values)
{
    limit_tighten(queue, LIMIT_TIME, text_count(value_under("RUNLIMIT", names, values)) * MINUTE_MS,
                  "RUNLIMIT of queue %s", queue->name);
    read_slot_limits(queue, "TASKLIMIT", value_under("TASKLIMIT", names, values));
    read_slot_limits(queue, "PROCLIMIT", value_under("PROCLIMIT", names, values));
}

/* The listing's extras are "QUEUE NAME". */
static void extra_set(struct queue_listing *listing, const char *queue, const char *name,
                      const char *value)
{
    char *key = xasprintf("%s %s", queue, name), *line = xstrndup(value, strcspn(value, "\n"));
    pairs_set(&listing->extras, key, line);
    free(key);
    free(line);
}

static const char *extra_get(const struct queue_listing *listing, const struct queue_facts *queue,
                             const char *name)
{
    char *key = xasprintf("%s %s", queue ? queue->name : "", name);
    const char *value = pairs_get(&listing->extras, key);
    free(key);
    return value ? value : "";
}

static void read_hosts(char *text, struct queue_listing *listing)
{
    struct queue_facts *queue = NULL;
    for (char *line; (line = text_next_line(&text));) {
        if (text_starts(line, "QUEUE: ")) {
            queue = listing_find_queue(listing, line + strlen("QUEUE: "));
            continue;
        }
        struct node_kind kind = { .count = text_count(text_next_word(&line)) };
        kind.size.cpus = text_count(text_next_word(&line));
        kind.size.memory_bytes = parse_bytes(line) / MIB * MIB;
        if (queue && kind.size.cpus) {
            queue_add_nodes(queue, kind);
            strcpy(queue->nodes_source, "bhosts and lshosts");
        }
    }
}

static bool parse_queues(char *rest, struct queue_listing *listing)
{
    struct queue_facts *queue = NULL;
    bool are_defaults = false;
    char *text = strsep(&rest, "\f");
    for (char *line; (line = strsep(&text, "\n"));) {
        if (text_starts(line, "QUEUE: ")) {
            queue = listing_add_queue(listing, text_trim(line + strlen("QUEUE: ")));
            are_defaults = false;
        } else if (strstr(line, " LIMITS:")) {
            are_defaults = strstr(line, "DEFAULT");
        } else if (queue && strstr(line, "This is the default queue")) {
            queue->is_default = true;
        } else if (queue && text_starts(line, "SCHEDULING POLICIES:")) {
            extra_set(listing, queue->name, "policies", line);
        } else if (queue && text_starts(line, " ") && !strstr(line, "--")) {
            if (strstr(line, "MEMLIMIT"))
                extra_set(listing, queue->name, are_defaults ? "default memory" : "most memory",
                          value_under("MEMLIMIT", line, text));
            if (!are_defaults)
                read_limits(queue, line, text);
        }
    }
    read_hosts(rest, listing);
    return queue;
}

/* ---- Submitting ---- */

/* A queue's default MEMLIMIT would hold for all the tasks together, so it is lifted. */
static void ask_memory(struct pilot_script *script, const struct queue_facts *queue,
                       struct node_size node)
{
    int64_t usual = parse_bytes(extra_get(script->listing, queue, "default memory"));
    int64_t most = parse_bytes(extra_get(script->listing, queue, "most memory"));
    const struct node_kind *kind = queue_usual_kind(queue, node, script->request->nodes);
    int64_t limit = node.memory_bytes;
    if (kind && !script->request->ask.memory_bytes)
        limit = MAX(limit, kind->size.memory_bytes / kind->size.cpus *
                               (script->is_whole_node ? kind->size.cpus : node.cpus));
    limit *= script->request->nodes;
    limit = most ? MIN(limit, most) : limit;
    bool lifts = usual && limit > usual;
    if (lifts)
        script_option(script, "-M", "-M %" PRId64 "MB", limit / MIB);

    /* With no rusage, LSF would reserve all of the limit. */
    int64_t reserved = node.memory_bytes || !lifts ? node.memory_bytes : usual;
    if (reserved)
        script_option(script, "rusage", "-R \"rusage[mem=%" PRId64 "MB/host]\"",
                      howmany(reserved, MIB));
}

/* Where a queue takes no exclusive jobs, which is the default, a whole node is all of its slots. */
static void ask_node(struct pilot_script *script)
{
    const struct block_request *request = script->request;
    const struct queue_facts *queue = listing_find_queue(script->listing, request->queue);
    struct node_size node = request_node(request);
    bool is_whole = !request->ask.cpus && !script_overrides(script, "-n span");
    script->is_whole_node =
        is_whole && (!queue || script_overrides(script, "-x -q") ||
                     text_is_among("EXCLUSIVE", extra_get(script->listing, queue, "policies")));
    if (is_whole && queue) {
        const struct node_kind *kind = queue_usual_kind(queue, node, request->nodes);
        int64_t slots = kind && !script->is_whole_node ? kind->size.cpus : 0;
        if (request_only_host(request) || script_overrides(script, "-m select"))
            for (size_t i = 0; i < queue->kind_count; i++) /* the chosen hosts may be of any kind */
                slots = MIN(slots, queue->kinds[i].size.cpus);
        if (queue->limits[LIMIT_CPUS].value)
            slots = MIN(slots, queue->limits[LIMIT_CPUS].value / request->nodes);
        slots = MAX(slots, howmany(queue->limits[LIMIT_LEAST_CPUS].value, request->nodes));
        node.cpus = MAX(node.cpus, (int)slots);
    }
    if (!script_overrides(script, "-nnodes")) {
        script_option(script, "-n", "-n %" PRId64, (int64_t)request->nodes * node.cpus);
        script_option(script, "span", "-R \"span[ptile=%d]\"", node.cpus);
    }
    if (script->is_whole_node)
        script_option(script, "-x", "-x");
    ask_memory(script, queue, node);
    if (node.gpus)
        script_option(script, "-gpu", "-gpu \"num=%d\"", node.gpus);
}

static int add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    if (request->queue)
        script_option(script, "-q", "-q %s", request->queue);
    if (request->account)
        script_option(script, "-P", "-P %s", request->account);
    script_option(script, "-W", "-W %" PRId64, howmany(request->walltime_ms, MINUTE_MS));
    if (request_only_host(request))
        script_option(script, "-m", "-m %s", request->host);
    ask_node(script);
    script_option(script, "-o", "-o %u.out", script->block);
    script_option(script, "-r", "-rn");
    script->launch = LSF_LAUNCH;
    return 0;
}

/* Job <123> is submitted to queue <normal>. */
static const char *parse_id(char *text)
{
    for (char *line; (line = text_next_line(&text));) {
        char *end = strstr(line, "> is submitted");
        if (!text_starts(line, "Job <") || !end)
            continue;
        *end = '\0';
        return text_is_number(line + strlen("Job <")) ? line + strlen("Job <") : NULL;
    }
    return NULL;
}

static struct batch_verdict judge_refusal(const char *words, const struct block_request *request)
{
    static const struct phrase phrases[] = {
        { "No such queue", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "User cannot use the queue", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "Queue only accepts interactive", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "does not accept EXCLUSIVE", { CAUSE_NEEDS_KEY, true, "cpus_per_node" } },
        { "RUNLIMIT: Cannot exceed", { .cause = CAUSE_TOO_LONG, .is_final = true } },
        { "MEMLIMIT: Cannot exceed", { .cause = CAUSE_TOO_MUCH_MEMORY, .is_final = true } },
        { "exceed queue's resource reservation",
          { .cause = CAUSE_TOO_MUCH_MEMORY, .is_final = true } },
        { "Too many processors", { .cause = CAUSE_TOO_MANY_CPUS, .is_final = true } },
        { "Too many tasks", { .cause = CAUSE_TOO_MANY_CPUS, .is_final = true } },
        { "not have enough per-user job slots",
          { .cause = CAUSE_TOO_MANY_CPUS, .is_final = true } },
        { "not have enough job slots", { .cause = CAUSE_TOO_MANY_CPUS, .is_final = true } },
        { "Too few processors", { .cause = CAUSE_TOO_FEW_CPUS, .is_final = true } },
        { "Too few tasks", { .cause = CAUSE_TOO_FEW_CPUS, .is_final = true } },
        { "Bad host name", { .cause = CAUSE_NO_SUCH_NODE, .is_final = true } },
        { "not used by the queue", { .cause = CAUSE_NO_SUCH_NODE, .is_final = true } },
        { "Pending job threshold", { .cause = CAUSE_TOO_MANY_JOBS } },
        { 0 },
    };
    return phrases_judge(phrases, words);
}

/* ---- Polling ---- */

static enum batch_state state_of(const char *state)
{
    if (text_is_among(state, "PEND PSUSP WAIT PROV"))
        return BATCH_QUEUED;
    return text_is_among(state, "DONE EXIT ZOMBI") ? BATCH_GONE : BATCH_RUNNING;
}

static const char *field(const json_t *record, const char *name)
{
    const char *value = json_string_value(json_object_get(record, name));
    return value ? value : "";
}

static void add_record(struct batch_job_list *jobs, const json_t *record)
{
    static const struct phrase endings[] = {
        { "TERM_PREEMPT", { .cause = CAUSE_PREEMPTED } },
        { "TERM_REQUEUE", { .cause = CAUSE_PREEMPTED } },
        { "TERM_RUNLIMIT", { .cause = CAUSE_TIME_UP } },
        { "TERM_MEMLIMIT", { .cause = CAUSE_OUT_OF_MEMORY } },
        { "TERM_ZOMBIE", { .cause = CAUSE_NODE_LOST } },
        { "OWNER", { .cause = CAUSE_KILLED } },
        { "ADMIN", { .cause = CAUSE_KILLED } },
        { 0 },
    };
    const char *state = field(record, "STAT");
    struct batch_job_status *job =
        batch_jobs_add(jobs, field(record, "JOBID"), field(record, "JOB_NAME"), state_of(state));
    const char *reason = field(record, job->state == BATCH_GONE ? "EXIT_REASON" : "PEND_REASON");
    if (job->state == BATCH_GONE)
        job->verdict = phrases_judge(endings, reason);
    else if (text_is_among(state, "PSUSP USUSP"))
        job->verdict.cause = CAUSE_HELD;
    else if (strcmp(state, "SSUSP") == 0)
        job->verdict.cause = CAUSE_PREEMPTED;
    if (*reason)
        job->words = xasprintf("%s (%s)", state, reason);
    else if (strcmp(state, "RUN") != 0)
        job->words = xstrdup(state);
}

/* JSON, since a reason may run over several lines. */
static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    const char *start = strchr(text, '{'); /* after "LSF is processing your request" */
    json_t *answer = json_loads(start ? start : text, JSON_DISABLE_EOF_CHECK, NULL), *record;
    const json_t *records = json_object_get(answer, "RECORDS");
    bool is_read = json_is_array(records);
    for (size_t i = 0; (record = json_array_get(records, i)); i++)
        if (text_is_number(field(record, "JOBID")) && *field(record, "STAT"))
            add_record(jobs, record);
    json_decref(answer);
    return is_read;
}

/* With no job to list, bjobs complains, and some versions fail. */
const struct driver lsf_driver = {
    .list_queues = { "`bqueues`", LIST_QUEUES },
    .submit = { "`bsub`", "bsub -J \"$name\" <\"$script\"" },
    .poll = { "`bjobs`", "fields='jobid job_name stat exit_reason pend_reason'\n"
                         "said=$(bjobs -a -json -J \"$prefix*\" -o \"$fields\" 2>&1)\n"
                         "status=$?\n"
                         "case $said in\n"
                         "*'\"RECORDS\"'*) ;;\n"
                         "*'> is not found'* | *'No '*'job found'*) said='{\"RECORDS\": []}' ;;\n"
                         "*) echo \"$said\"; exit $status ;;\n"
                         "esac\n"
                         "echo \"$said\"" },
    .cancel = { "`bkill`", "bkill \"$@\"" },
    .prefix = "#BSUB",
    .writes_own_log = true,
    .parse_queues = parse_queues,
    .judge_refusal = judge_refusal,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
