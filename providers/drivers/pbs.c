/* The `pbs` provider: PBS Pro, OpenPBS and Torque, which `qstat --version` tells apart. */
#include "providers/drivers/driver.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define OWN_SELECT "select nodes ncpus" /* a site's directives with these replace the driver's */

/* A host may be several vnodes. Those that are alike become one line, as pbs_queues.c reads it. */
#define LIST_QUEUES                                                                              \
    "version=$(qstat --version 2>&1)\n"                                                          \
    "printf '%s\\n' \"$version\" \"user = $(id -un)\" \"groups = $(id -Gn)\"\n"                  \
    "qstat -Bf && qstat -Qf || exit\n"                                                           \
    "[[ $version == *pbs_version* ]] || exit 0\n"                                                \
    "printf '\\f'\n"                                                                             \
    "pbsnodes -av 2>/dev/null | awk '\n"                                                         \
    "    function end_vnode() {\n"                                                               \
    "        if (host != \"\") {\n"                                                              \
    "            cpus[host] += c; kb[host] += k; gpus[host] += g\n"                              \
    "            if (c) labels[host] = queue more\n"                                             \
    "        }\n"                                                                                \
    "        c = k = g = 0; queue = more = \"\"\n"                                               \
    "    }\n"                                                                                    \
    "    /^[^ \\t]/ { end_vnode(); host = $1 }\n"                                                \
    "    $1 == \"queue\" { queue = \" queue=\" $3 }\n"                                           \
    "    sub(/^ *resources_available[.]/, \"\") {\n"                                             \
    "        if ($1 == \"host\") host = $3\n"                                                    \
    "        else if ($1 == \"ncpus\") c = $3\n"                                                 \
    "        else if ($1 == \"ngpus\") g = $3\n"                                                 \
    "        else if ($1 == \"mem\") {\n"                                                        \
    "            unit = tolower($3); sub(/^[0-9]*/, \"\", unit)\n"                               \
    "            k = $3 * 1024 ^ (index(\"kmgt\", substr(unit \"b\", 1, 1)) - 1)\n"              \
    "        } else if ($1 != \"vnode\" && $3 !~ /^[0-9]/) more = more \" \" $1 \"=\" $3\n"      \
    "    }\n"                                                                                    \
    "    END {\n"                                                                                \
    "        end_vnode()\n"                                                                      \
    "        for (h in cpus) printf \"%d %.0fkb %d%s\\n\", cpus[h], kb[h], gpus[h], labels[h]\n" \
    "    }' | sort | uniq -c"

/* ---- Submitting ---- */

/* What each node may have of a limit on the whole block. */
static int64_t within(const struct queue_facts *queue, enum limit_kind kind, int nodes,
                      int64_t wanted)
{
    int64_t limit = queue->limits[kind].value;
    return limit ? MIN(wanted, limit / nodes) : wanted;
}

/*
 * PBS confines a job to the cpus and memory that it names, however exclusive it is. So a whole node
 * is all that one has, or as much as the limits allow, and then it is not kept from others.
 */
static struct node_size grow_to_whole_node(struct pilot_script *script,
                                           const struct queue_facts *queue,
                                           const struct node_kind *kind, struct node_size node)
{
    int nodes = script->request->nodes;
    int cpus = (int)howmany(queue->limits[LIMIT_LEAST_CPUS].value, nodes);
    if (kind)
        cpus = (int)within(queue, LIMIT_USER_CPUS, nodes,
                           within(queue, LIMIT_CPUS, nodes, kind->size.cpus));
    node.cpus = MAX(node.cpus, cpus);
    if (!kind)
        return node;
    script->is_whole_node = node.cpus == kind->size.cpus;
    if (node.gpus && !script->request->ask.gpus)
        node.gpus = MAX(node.gpus, (int)within(queue, LIMIT_USER_GPUS, nodes,
                                               within(queue, LIMIT_GPUS, nodes, kind->size.gpus)));
    return node;
}

/* A chunk that names no memory gets the server's default, which may be as little as 256 MB. */
static int64_t memory_share(const struct queue_facts *queue, const struct node_kind *kind, int cpus,
                            int nodes)
{
    if (!kind || !kind->size.cpus)
        return 0;
    int64_t share = kind->size.memory_bytes / MIB * cpus / kind->size.cpus * MIB;
    share = within(queue, LIMIT_USER_MEMORY, nodes, within(queue, LIMIT_MEMORY, nodes, share));
    return share - share % MIB;
}

static struct node_size size_chunk(struct pilot_script *script, const struct queue_facts *queue)
{
    int nodes = script->request->nodes;
    struct node_size node = request_node(script->request);
    node.gpus = MAX(node.gpus, (int)howmany(queue->limits[LIMIT_LEAST_GPUS].value, nodes));
    const struct node_kind *kind = queue_usual_kind(queue, node, nodes);
    if (script->is_whole_node)
        node = grow_to_whole_node(script, queue, kind, node);
    if (!script->request->ask.memory_bytes)
        node.memory_bytes = MAX(node.memory_bytes, memory_share(queue, kind, node.cpus, nodes));
    if (node.memory_bytes && queue->name)
        node.memory_bytes =
            MAX(node.memory_bytes,
                howmany(pbs_least_memory_bytes(script->listing, queue->name), nodes));
    return node;
}

static void ask_pro(struct pilot_script *script, struct node_size node, bool is_size_known)
{
    const struct block_request *request = script->request;
    const char *more = request->chunk_resources;
    struct buf chunk = { 0 };
    buf_printf(&chunk, "%d:ncpus=%d", request->nodes, node.cpus);
    if (node.memory_bytes)
        buf_printf(&chunk, ":mem=%" PRId64 "mb", howmany(node.memory_bytes, MIB));
    if (node.gpus)
        buf_printf(&chunk, ":ngpus=%d", node.gpus);
    if (request_only_host(request))
        buf_printf(&chunk, ":host=%s", request->host);
    if (more)
        buf_printf(&chunk, ":%s", more + strspn(more, ":"));
    script_option(script, OWN_SELECT, "-l select=%s", chunk.data);
    buf_free(&chunk);
    if (script->is_whole_node) /* excl would be only the vnodes that the chunk is on */
        script_option(script, "place", "-l place=scatter:exclhost");
    else if (request->nodes > 1)
        script_option(script, "place", "-l place=scatter");

    /* The job's NCPUS is its ompthreads, which may be fewer. */
    script->is_whole_node &= !is_size_known;
    if (!script->is_whole_node && !script_overrides(script, OWN_SELECT))
        script->cpus = node.cpus;

    script->launch = PBS_LAUNCH;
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
    script->launch = TORQUE_LAUNCH;
}

static int check_chunk_resources(const struct pilot_script *script, bool is_torque,
                                 struct error *error)
{
    static const char *const sizes[][2] = { { "ncpus", "cpus_per_node" },
                                            { "mem", "memory_per_node" },
                                            { "ngpus", "gpus_per_node" } };
    const char *more = script->request->chunk_resources;
    if (more && (is_torque || script_overrides(script, OWN_SELECT)))
        return error_set(error, EINVAL, "chunk_resources has no effect, since %s",
                         is_torque ? "Torque has no chunks: use directives"
                                   : "`directives` asks for the nodes itself: remove one of them");
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (pbs_chunk_sets(more, sizes[i][0]))
            return error_set(error, EINVAL, "chunk_resources may not set %s: use %s", sizes[i][0],
                             sizes[i][1]);
    return 0;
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
    bool is_torque = pairs_get(&script->listing->extras, "torque");
    struct queue_facts queue = { 0 };
    if (!script_overrides(script, "-q"))
        pbs_describe_queue(script->listing, request, &queue);
    if (request_only_host(request) && queue.kind_count > 1)
        queue.kind_count = 0; /* it may be of any kind */
    struct node_size node = size_chunk(script, &queue);
    if (is_torque)
        ask_torque(script, node);
    else
        ask_pro(script, node, queue_usual_kind(&queue, node, request->nodes));
    script_option(script, "-S", "-S /bin/bash");
    script_option(script, "-o", "-o %u.out", script->block);
    script_option(script, "-j", "-j oe");
    script_option(script, "-r", "-r n");
    script_option(script, "-m", "-m n");
    int status = check_chunk_resources(script, is_torque, error);
    if (status < 0 || script_overrides(script, OWN_SELECT " procs mem walltime -q"))
        return status;
    node.cpus = is_torque ? 0 : node.cpus; /* it does not count ppn as ncpus */
    return pbs_check_fit(script->listing, request, node, error);
}

static const struct phrase limit_phrases[] = {
    { "resource ncpus", { .cause = CAUSE_TOO_MANY_CPUS } },
    { "resource nodect", { .cause = CAUSE_TOO_MANY_NODES } },
    { "resource ngpus", { .cause = CAUSE_TOO_MANY_GPUS } },
    { "resource mem", { .cause = CAUSE_TOO_MUCH_MEMORY } },
    { "resource walltime", { .cause = CAUSE_TOO_LONG } },
    { 0 },
};

static struct batch_verdict judge_refusal(const char *words, const struct block_request *request)
{
    static const struct phrase phrases[] = {
        { "chunk_resources", { CAUSE_NEEDS_KEY, true, "chunk_resources" } },
        { "Unknown queue", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "No default queue", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "Access to queue is denied", { CAUSE_NEEDS_KEY, true, "queue" } },
        { "Invalid Account", { CAUSE_NEEDS_KEY, true, "account" } },
        { "violates queue and/or server resource limits",
          { .cause = CAUSE_UNKNOWN, .is_final = true } },
        { "rejected by all possible destinations", { .cause = CAUSE_UNKNOWN, .is_final = true } },
        { "Maximum number of jobs", { .cause = CAUSE_TOO_MANY_JOBS } },
        { "would exceed", { .cause = CAUSE_TOO_MANY_JOBS } },
        { 0 },
    };
    if (pbs_cause_of_misfit(words))
        return (struct batch_verdict){ .cause = pbs_cause_of_misfit(words), .is_final = true };
    if (strstr(words, "Unknown resource") || strstr(words, "Resource invalid in"))
        if (!request->chunk_resources != !request->directives)
            return (struct batch_verdict){ CAUSE_NEEDS_KEY, true,
                                           request->directives ? "directives" : "chunk_resources" };
    struct batch_verdict verdict = phrases_judge(limit_phrases, words);
    return verdict.cause && strstr(words, "would exceed") ? verdict : phrases_judge(phrases, words);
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

/* PBS's own exit codes are negative. */
static enum batch_cause cause_of_exit(const char *status)
{
    if (text_is_among(status, "-4 -14 -20"))
        return CAUSE_NODE_LOST;
    if (text_is_among(status, "-26 -27"))
        return CAUSE_OUT_OF_MEMORY;
    return strcmp(status, "-29") == 0 ? CAUSE_TIME_UP : CAUSE_NONE;
}

static void read_attribute(struct batch_job_status *job, const char *key, const char *value)
{
    if (strcmp(key, "Job_Name") == 0) {
        string_replace(&job->name, value);
    } else if (strcmp(key, "job_state") == 0) {
        job->state = state_of(value);
        if (text_is_among(value, "H S"))
            job->verdict.cause = *value == 'H' ? CAUSE_HELD : CAUSE_PREEMPTED;
    } else if (strcmp(key, "substate") == 0 && strcmp(value, "92") == 0) {
        job->state = BATCH_GONE; /* one that moved to another server stays M when it has ended */
    } else if (strcmp(key, "comment") == 0) {
        string_replace(&job->words, value);
    } else if (strcmp(key, "Resource_List.walltime") == 0) {
        job->walltime_ms = clock_parse_ms(value);
    } else if (strcmp(key, "Exit_status") == 0) {
        job->verdict.cause = cause_of_exit(value);
    }
}

static void judge_comment(struct batch_job_status *job)
{
    static const struct phrase for_ever[] = {
        { "Not enough total nodes", { .cause = CAUSE_TOO_MANY_NODES } },
        { "amount of resource", { .cause = CAUSE_NO_SUCH_NODE } },
        { "resource: ncpus", { .cause = CAUSE_TOO_MANY_CPUS } },
        { "resource: ngpus", { .cause = CAUSE_TOO_MANY_GPUS } },
        { "resource: mem", { .cause = CAUSE_TOO_MUCH_MEMORY } },
        { 0 },
    };
    static const struct phrase for_now[] = {
        { "cross dedicated time", { .cause = CAUSE_RESERVATION } },
        { "job limit", { .cause = CAUSE_TOO_MANY_JOBS } },
        { "running limit", { .cause = CAUSE_TOO_MANY_JOBS } },
        { 0 },
    };
    if (job->state != BATCH_QUEUED) {
        if (strcasestr(job->words, "preempted"))
            job->verdict.cause = CAUSE_PREEMPTED;
        return;
    }
    if (text_starts(job->words, "Can Never Run") ||
        strstr(job->words, "too many failed attempts")) {
        job->state = BATCH_REFUSED;
        job->verdict.cause = CAUSE_NONE; /* the latter is held, but for a node's fault */
    }
    if (!job->verdict.cause)
        job->verdict = phrases_judge(limit_phrases, job->words);
    if (!job->verdict.cause)
        job->verdict = phrases_judge(job->state == BATCH_REFUSED ? for_ever : for_now, job->words);
}

/* Within a job, a line may be anything: Torque prints variables with their newlines. */
static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    struct batch_job_status *job = NULL;
    pbs_unwrap(text);
    for (char *line, *fields[2]; (line = text_next_line(&text));) {
        if (text_starts(line, "Job Id: "))
            job = batch_jobs_add(jobs, line + strlen("Job Id: "), NULL, BATCH_QUEUED);
        else if (!job)
            return false;
        else if (text_split(line, '=', fields, COUNT_OF(fields)))
            read_attribute(job, fields[0], fields[1]);
    }
    VEC_FOREACH(each, jobs)
        if (each->words)
            judge_comment(each);
    return true;
}

/*
 * 153 and 35 are PBSE_UNKJOBID and PBSE_HISTJOBID in one byte. A routing queue drops a job that
 * none of its destinations takes, even from the history. Torque's -x means XML.
 */
#define SUBMIT                                                                                   \
    "id=$(qsub -N \"$name\" \"$script\") || { status=$?; echo \"$id\"; exit $status; }\n"        \
    "qstat -f \"${id##*$'\\n'}\" >/dev/null 2>&1\n"                                              \
    "if [ $? = 153 ] && [ ! -s \"$log\" ]; then\n"                                               \
    "    echo \"PBS accepted job $id and dropped it at once, as a routing queue does with one\"" \
    " 'that none of its destinations takes' >&2\n"                                               \
    "    exit 1\n"                                                                               \
    "fi\n"                                                                                       \
    "echo \"$id\""

#define POLL                                                                      \
    "ids=$(qselect -u \"$(id -un)\") || exit\n"                                   \
    "set -f\n"                                                                    \
    "[ -z \"$ids\" ] || qstat -f $ids ||"                                         \
    " { status=$?; [[ $status =~ ^(153|35)$ ]] || exit $status; }\n"              \
    "left=\n"                                                                     \
    "for id; do [[ $'\\n'$ids == *$'\\n'${id%%.*}.* ]] || left+=\" $id\"; done\n" \
    "[ -z \"$left\" ] || [[ $(qstat --version 2>&1) != *pbs_version* ]] ||"       \
    " qstat -xf $left 2>/dev/null || true"

const struct driver pbs_driver = {
    .list_queues = { "`qstat`", LIST_QUEUES },
    .submit = { "`qsub`", SUBMIT },
    .poll = { "`qstat`", POLL },
    .cancel = { "`qdel`", "qdel \"$@\"" },
    .prefix = "#PBS",
    .writes_own_log = true,
    .parse_queues = pbs_parse_queues,
    .describe_queue = pbs_describe_queue,
    .judge_refusal = judge_refusal,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
