/* The `lsf` provider: IBM Spectrum LSF 10.1. */
#include "providers/driver.h"

#include <inttypes.h>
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

static bool parse_survey(char *text, struct survey *survey)
{
    struct queue_facts *queue = NULL;
    bool are_defaults = false;
    for (char *line; (line = strsep(&text, "\n"));) {
        if (text_starts(line, "QUEUE: ")) {
            queue = survey_add_queue(survey, text_trim(line + strlen("QUEUE: ")));
            are_defaults = false;
        } else if (strstr(line, " LIMITS:")) {
            are_defaults = strstr(line, "DEFAULT");
        } else if (queue && strstr(line, "This is the default queue")) {
            queue->is_default = true;
        } else if (queue && !are_defaults && text_starts(line, " ") && !strstr(line, "--") &&
                   strstr(line, "RUNLIMIT")) {
            queue->max_time_ms = run_limit_ms(line, text);
        }
    }
    return queue;
}

/* ---- Submitting ---- */

static void direct_node(struct script *script)
{
    const struct request *request = script->request;
    struct node_size node = request_node(request);
    if (!script_overrides(script, "-nnodes")) {
        script_direct(script, "-n", "-n %" PRId64, (int64_t)request->nodes * node.cpus);
        script_direct(script, "span", "-R \"span[ptile=%d]\"", node.cpus);
    }
    script->is_whole_node = !request->ask.cpus && !script_overrides(script, "-n span");
    if (script->is_whole_node)
        script_direct(script, "-x", "-x");
    if (node.memory_bytes)
        script_direct(script, "rusage", "-R \"rusage[mem=%" PRId64 "MB/host]\"",
                      howmany(node.memory_bytes, MIB));
    if (node.gpus)
        script_direct(script, "-gpu", "-gpu \"num=%d\"", node.gpus);
}

static int shape(struct script *script, struct error *error)
{
    const struct request *request = script->request;
    if (request->queue)
        script_direct(script, "-q", "-q %s", request->queue);
    if (request->account)
        script_direct(script, "-P", "-P %s", request->account);
    script_direct(script, "-W", "-W %" PRId64, howmany(request->walltime_ms, MINUTE_MS));
    direct_node(script);
    script_direct(script, "-o", "-o %u.out", script->block);
    script_direct(script, "-r", "-rn");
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

static bool parse_poll(char *text, struct sightings *sightings)
{
    enum {
        ID,
        NAME,
        STATE,
        EXIT_REASON,
        PENDING_REASON,
        FIELDS
    };
    for (char *line, *fields[FIELDS]; (line = text_next_line(&text));) {
        if (!text_split(line, '|', fields, FIELDS) || !text_is_number(fields[ID]))
            return false;
        struct sighting *job =
            sightings_add(sightings, fields[ID], fields[NAME], state_of(fields[STATE]));
        const char *reason = fields[job->state == BATCH_GONE ? EXIT_REASON : PENDING_REASON];
        if (*reason && strcmp(reason, "-") != 0)
            job->words = xasprintf("%s (%s)", fields[STATE], reason);
        else if (strcmp(fields[STATE], "RUN") != 0)
            job->words = xstrdup(fields[STATE]);
    }
    return true;
}

/* With no job to list, bjobs complains, and some versions fail. */
const struct driver lsf_driver = {
    .survey = { "bqueues", "bqueues -l" },
    .submit = { "bsub", "bsub -J \"$name\" <\"$script\"" },
    .poll = { "bjobs",
              "{ errors=$(bjobs -a -noheader -J \"$prefix*\""
              " -o \"jobid job_name stat exit_reason pend_reason delimiter='|'\" 2>&1 >&3); } "
              "3>&1\n"
              "status=$?\n"
              "[[ $errors != *'is not found'* && $errors != *'No '*'job found'* ]] || exit 0\n"
              "echo \"$errors\" >&2\n"
              "exit $status" },
    .cancel = { "bkill", "bkill \"$@\"" },
    .prefix = "#BSUB",
    .writes_own_log = true,
    .parse_survey = parse_survey,
    .shape = shape,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
