/* The `pbs` provider: PBS Pro, OpenPBS and Torque, which `qstat --version` tells apart. */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* qstat -f wraps a long value, and goes on after a tab. */
static void unwrap(char *text)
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

/* ---- Queues ---- */

static void read_limit(struct queue_facts *queue, const char *key, const char *value)
{
    if (strcmp(key, "resources_max.walltime") == 0)
        queue->limits[LIMIT_TIME].value = clock_parse_ms(value);
    else if (strcmp(key, "resources_max.nodect") == 0)
        queue->limits[LIMIT_NODES].value = text_count(value);
}

/* The version, the server, then the queues, whose limits replace the server's. */
static bool parse_queues(char *text, struct queue_listing *listing)
{
    struct queue_facts server = { 0 }, *queue = NULL;
    const char *default_name = "";
    unwrap(text);
    for (char *line, *fields[2]; (line = text_next_line(&text));) {
        if (text_starts(line, "Version:") || text_starts(line, "version:")) {
            pairs_set(&listing->extras, "torque", "yes");
        } else if (text_starts(line, "Queue: ")) {
            queue = listing_add_queue(listing, line + strlen("Queue: "));
            queue->is_default = strcmp(queue->name, default_name) == 0;
            queue->limits[LIMIT_TIME].value = server.limits[LIMIT_TIME].value;
            queue->limits[LIMIT_NODES].value = server.limits[LIMIT_NODES].value;
        } else if (text_split(line, '=', fields, COUNT_OF(fields))) {
            if (strcmp(fields[0], "default_queue") == 0)
                default_name = fields[1];
            read_limit(queue ? queue : &server, fields[0], fields[1]);
        }
    }
    return queue;
}

/* ---- Submitting ---- */

static void ask_pro(struct pilot_script *script, struct node_size node)
{
    struct buf chunk = { 0 };
    buf_printf(&chunk, "%d:ncpus=%d", script->request->nodes, node.cpus);
    if (node.memory_bytes)
        buf_printf(&chunk, ":mem=%" PRId64 "mb", howmany(node.memory_bytes, MIB));
    if (node.gpus)
        buf_printf(&chunk, ":ngpus=%d", node.gpus);
    if (request_only_host(script->request))
        buf_printf(&chunk, ":host=%s", script->request->host);
    script_option(script, "select nodes ncpus", "-l select=%s", chunk.data);
    buf_free(&chunk);
    if (script->is_whole_node)
        script_option(script, "place", "-l place=scatter:excl");
    else if (script->request->nodes > 1)
        script_option(script, "place", "-l place=scatter");

    /* pbsdsh counts the lines of the node file, where a host may stand several times. */
    script->launch = "for line in $(awk '!seen[$1]++ { print NR - 1 }' \"$PBS_NODEFILE\"); do\n"
                     "    pbsdsh -n \"$line\" -- /bin/bash -l \"${pilot[@]:1}\" &\n"
                     "done\n"
                     "wait";
}

static void ask_torque(struct pilot_script *script, struct node_size node)
{
    int nodes = script->request->nodes;
    struct buf list = { 0 };
    if (request_only_host(script->request))
        buf_printf(&list, "%s:ppn=%d", script->request->host, node.cpus);
    else
        buf_printf(&list, "%d:ppn=%d", nodes, node.cpus);
    if (node.gpus)
        buf_printf(&list, ":gpus=%d", node.gpus);
    script_option(script, "nodes procs", "-l nodes=%s", list.data);
    buf_free(&list);
    if (node.memory_bytes)
        script_option(script, "mem pmem vmem pvmem", "-l mem=%" PRId64 "mb",
                      nodes * howmany(node.memory_bytes, MIB));
    if (script->is_whole_node)
        script_option(script, "naccesspolicy", "-n");
    script->launch = "pbsdsh -u /bin/bash -l \"${pilot[@]:1}\"";
}

static int add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    if (request->queue)
        script_option(script, "-q", "-q %s", request->queue);
    if (request->account)
        script_option(script, "-A", "-A %s", request->account);
    script_option(script, "walltime", "-l walltime=%s", clock_word(request->walltime_ms).text);
    script->is_whole_node =
        !request->ask.cpus && !script_overrides(script, "select nodes ncpus procs place");
    if (pairs_get(&script->listing->extras, "torque"))
        ask_torque(script, request_node(request));
    else
        ask_pro(script, request_node(request));
    script_option(script, "-S", "-S /bin/bash");
    script_option(script, "-o", "-o %u.out", script->block);
    script_option(script, "-j", "-j oe");
    script_option(script, "-r", "-r n");
    script_option(script, "-m", "-m n");
    return 0;
}

/* NUMBER.SERVER */
static const char *parse_id(char *text)
{
    const char *id = plain_parse_id(text);
    return id && *id >= '0' && *id <= '9' ? id : NULL;
}

/* ---- Polling ---- */

static enum batch_state state_of(const char *letter)
{
    if (text_is_among(letter, "Q H W T M"))
        return BATCH_QUEUED;
    return text_is_among(letter, "C F X") ? BATCH_GONE : BATCH_RUNNING;
}

static void read_attribute(struct batch_job_status *job, const char *key, const char *value)
{
    if (strcmp(key, "Job_Name") == 0)
        string_replace(&job->name, value);
    else if (strcmp(key, "job_state") == 0)
        job->state = state_of(value);
    else if (strcmp(key, "comment") == 0)
        string_replace(&job->words, value);
}

static bool never_starts(const struct batch_job_status *job)
{
    return job->state == BATCH_QUEUED && job->words &&
           (text_starts(job->words, "Can Never Run") ||
            strstr(job->words, "too many failed attempts"));
}

/* Within a job, a line may be anything: Torque prints variables with their newlines. */
static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    struct batch_job_status *job = NULL;
    unwrap(text);
    for (char *line, *fields[2]; (line = text_next_line(&text));) {
        if (text_starts(line, "Job Id: "))
            job = batch_jobs_add(jobs, line + strlen("Job Id: "), NULL, BATCH_QUEUED);
        else if (!job)
            return false;
        else if (text_split(line, '=', fields, COUNT_OF(fields)))
            read_attribute(job, fields[0], fields[1]);
    }
    VEC_FOREACH(each, jobs)
        if (never_starts(each))
            each->state = BATCH_REFUSED;
    return true;
}

/* 153 and 35 are PBSE_UNKJOBID and PBSE_HISTJOBID in one byte: a job ended between the two. */
const struct driver pbs_driver = {
    .list_queues = { "`qstat`", "qstat --version 2>&1\nqstat -Bf && qstat -Qf" },
    .submit = { "`qsub`", "qsub -N \"$name\" \"$script\"" },
    .poll = { "`qstat`",
              "ids=$(qselect -u \"$(id -un)\") || exit\n"
              "[ -n \"$ids\" ] || exit 0\n"
              "set -f\n"
              "qstat -f $ids || { status=$?; [[ $status =~ ^(153|35)$ ]] || exit $status; }" },
    .cancel = { "`qdel`", "qdel \"$@\"" },
    .prefix = "#PBS",
    .writes_own_log = true,
    .parse_queues = parse_queues,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
