/* The `lsf` provider: IBM Spectrum LSF 10.1. */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* ---- Queues ---- */

/* Limits are a line of names over a line of values, and RUNLIMIT's is "720.0 min". */
static int64_t run_limit_ms(const char *names, const char *values)
{
    size_t column = (size_t)(strstr(names, "RUNLIMIT") - names);
    if (!values || column >= strcspn(values, "\n"))
        return 0;
    while (column && values[column - 1] != ' ')
        column--;
    return text_count(values + column + strspn(values + column, " ")) * MINUTE_MS;
}

static bool parse_queues(char *text, struct queue_listing *listing)
{
    struct queue_facts *queue = NULL;
    bool are_defaults = false;
    for (char *line; (line = strsep(&text, "\n"));) {
        if (text_starts(line, "QUEUE: ")) {
            queue = listing_add_queue(listing, text_trim(line + strlen("QUEUE: ")));
            are_defaults = false;
        } else if (strstr(line, " LIMITS:")) {
            are_defaults = strstr(line, "DEFAULT");
        } else if (queue && strstr(line, "This is the default queue")) {
            queue->is_default = true;
        } else if (queue && !are_defaults && text_starts(line, " ") && !strstr(line, "--") &&
                   strstr(line, "RUNLIMIT")) {
            queue->limits[LIMIT_TIME].value = run_limit_ms(line, text);
        }
    }
    return queue;
}

/* ---- Submitting ---- */

static void ask_node(struct pilot_script *script)
{
    const struct block_request *request = script->request;
    struct node_size node = request_node(request);
    if (!script_overrides(script, "-nnodes")) {
        script_option(script, "-n", "-n %" PRId64, (int64_t)request->nodes * node.cpus);
        script_option(script, "span", "-R \"span[ptile=%d]\"", node.cpus);
    }
    script->is_whole_node = !request->ask.cpus && !script_overrides(script, "-n span");
    if (script->is_whole_node)
        script_option(script, "-x", "-x");
    if (node.memory_bytes)
        script_option(script, "rusage", "-R \"rusage[mem=%" PRId64 "MB/host]\"",
                      howmany(node.memory_bytes, MIB));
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
    script->launch = "hosts=$(awk '{ for (i = 1; i < NF; i += 2) if (!seen[$i]++) print $i }'"
                     " <<<\"$LSB_MCPU_HOSTS\")\n"
                     "for host in $hosts; do\n"
                     "    blaunch -n -no-shell \"$host\" \"${pilot[@]}\" &\n"
                     "done\n"
                     "wait";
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
    const char *state = field(record, "STAT");
    struct batch_job_status *job =
        batch_jobs_add(jobs, field(record, "JOBID"), field(record, "JOB_NAME"), state_of(state));
    const char *reason = field(record, job->state == BATCH_GONE ? "EXIT_REASON" : "PEND_REASON");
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
    .list_queues = { "`bqueues`", "bqueues -l" },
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
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
