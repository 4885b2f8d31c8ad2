/*
 * The `condor` provider: HTCondor. The script's #CONDOR lines are the submit description, so that
 * one file shows all that was submitted. It has no queues or whole nodes; several nodes are a job
 * of the parallel universe, which runs the script on each.
 */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define OWN_REMOVAL "pilotfs ended the block"
#define MEMORY_STEP (128 * MIB) /* requests are rounded up to it */
#define USUAL_CPU_MEMORY GIB    /* where the pool does not tell */

enum job_status {
    STATUS_IDLE = 1,
    STATUS_REMOVED = 3,
    STATUS_COMPLETED = 4,
    STATUS_HELD = 5,
};

enum hold_code {
    HOLD_BY_PERSON = 1,
    HOLD_DURATION = 46,
    HOLD_EXECUTE_DURATION = 47,
};

/* ---- The pool ---- */

/* Each line is COUNT CPUS MEGABYTES GPUS IS_DEDICATED, for slots before they are divided. */
static bool parse_queues(char *text, struct queue_listing *listing)
{
    struct queue_facts *pool = listing_add_queue(listing, NULL);
    bool has_dedicated = false;
    for (char *line; (line = text_next_line(&text));) {
        struct node_kind kind = { .count = text_count(text_next_word(&line)) };
        kind.size.cpus = text_count(text_next_word(&line));
        kind.size.memory_bytes = text_count(text_next_word(&line)) * MIB;
        kind.size.gpus = text_count(text_next_word(&line));
        kind.size.gpus = MIN(kind.size.gpus, MAX_GPUS);
        if (!kind.count || !*line)
            return false;
        has_dedicated |= strcmp(line, "true") == 0;
        if (kind.size.cpus)
            queue_add_nodes(pool, kind);
    }
    if (!pool->kind_count)
        return true;
    pool->sharing = SHARING_BY_CPU;
    strcpy(pool->nodes_source, "condor_status");
    if (!has_dedicated)
        limit_tighten(pool, LIMIT_NODES, 1, "no machine has a DedicatedScheduler");
    return true;
}

/* A site's `queue` is only a label here. */
static bool describe_queue(const struct queue_listing *listing, const struct block_request *request,
                           struct queue_facts *facts)
{
    const struct queue_facts *pool = listing_find_queue(listing, NULL);
    if (pool) {
        *facts = *pool;
        facts->name = request->queue;
        facts->is_default = !request->queue;
    }
    return pool;
}

#define LIST_MACHINES                                                                    \
    "# Jobs that flock may run on machines that are not listed here.\n"                  \
    "[ -z \"$(condor_config_val FLOCK_TO 2>/dev/null)\" ] || exit 0\n"                   \
    "set -o pipefail\n"                                                                  \
    "condor_status -constraint 'DynamicSlot =!= true' -af TotalSlotCpus TotalSlotMemory" \
    " TotalSlotGPUs 'DedicatedScheduler =!= undefined' | sort | uniq -c"

/* ---- Submitting ---- */

/* The cpus' share of their machine. Left to itself, HTCondor gives as little as 128M. */
static int64_t fair_memory_bytes(const struct pilot_script *script, struct node_size node)
{
    const struct node_kind *kind =
        queue_usual_kind(listing_find_queue(script->listing, NULL), node, 1);
    if (!kind || !kind->size.memory_bytes)
        return node.memory_bytes ? 0 : node.cpus * USUAL_CPU_MEMORY;
    int64_t share = kind->size.memory_bytes / kind->size.cpus * node.cpus;
    return share - share % MEMORY_STEP;
}

static void ask_node(struct pilot_script *script)
{
    struct node_size node = request_node(script->request);
    if (!script->request->ask.memory_bytes)
        node.memory_bytes = MAX(node.memory_bytes, fair_memory_bytes(script, node));
    if (!script_overrides(script, "request_cpus"))
        script->cpus = node.cpus;
    script_option(script, "request_cpus", "request_cpus = %d", node.cpus);
    if (node.memory_bytes)
        script_option(script, "request_memory", "request_memory = %" PRId64 "M",
                      howmany(node.memory_bytes, MIB));
    if (node.gpus)
        script_option(script, "request_gpus", "request_gpus = %d", node.gpus);
}

static int add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    script_option(script, "universe", "universe = %s", request->nodes > 1 ? "parallel" : "vanilla");
    if (request->nodes > 1) {
        script_option(script, "machine_count", "machine_count = %d", request->nodes);
        script_option(script, "", "+ParallelShutdownPolicy = \"WAIT_FOR_ALL\"");
    }
    script_option(script, "", "executable = %u.sh", script->block);
    script_option(script, "should_transfer_files", "should_transfer_files = NO");
    script_option(script, "", "error = %u.out", script->block);
    script_option(script, "getenv", "getenv = HOME, USER, LOGNAME");
    if (request_only_host(request))
        script_option(script, "requirements", "requirements = Machine == \"%s\"", request->host);
    ask_node(script);
    if (request->account)
        script_option(script, "accounting_group", "accounting_group = %s", request->account);
    script_option(script, "allowed_execute_duration", "allowed_execute_duration = %" PRId64,
                  howmany(request->walltime_ms + MINUTE_MS, SECOND_MS));
    /*
     * An evicted job would start again, with a worker that the mount has given up. JobStatus is no
     * guide: the shadow of a parallel job goes on seeing it as idle.
     */
    script_option(script, "periodic_remove", "periodic_remove = LastVacateTime =!= undefined");
    return 0;
}

/* CLUSTER.0 - CLUSTER.0 */
static const char *parse_id(char *text)
{
    char *id = text_last_line(text), *dot = strchr(id, '.');
    if (dot)
        *dot = '\0';
    return dot && text_is_number(id) ? id : NULL;
}

static struct batch_verdict judge_refusal(const char *words, const struct block_request *request)
{
    static const struct phrase phrases[] = {
        { "accounting_group", { CAUSE_NEEDS_KEY, true, "account" } },
        { "Parse error", { CAUSE_NEEDS_KEY, true, "directives" } },
        { "MAX_JOBS_PER_OWNER", { .cause = CAUSE_TOO_MANY_JOBS } },
        { "MAX_JOBS_SUBMITTED", { .cause = CAUSE_TOO_MANY_JOBS } },
        { 0 },
    };
    return phrases_judge(phrases, words);
}

/* ---- Polling ---- */

/* A job's line has these, between tabs. */
enum {
    ID,
    NAME,
    STATUS,
    LAST_STATUS,
    STARTS,
    VACATED,
    HOLD_CODE,
    HOLD_REASON,
    REMOVAL,
    FIELDS
};

#define JOB_FIELDS                                                                  \
    "ClusterId JobBatchName JobStatus LastJobStatus NumShadowStarts LastVacateTime" \
    " 'HoldReasonCode ?: LastHoldReasonCode' 'HoldReason ?: LastHoldReason' RemoveReason"

static enum batch_cause cause_of_hold(char **fields)
{
    int code = text_count(fields[HOLD_CODE]);
    if (code == HOLD_DURATION || code == HOLD_EXECUTE_DURATION)
        return CAUSE_TIME_UP;
    /* Pools enforce memory by policies of their own, which share no code. */
    return strcasestr(fields[HOLD_REASON], "memory") ? CAUSE_OUT_OF_MEMORY : CAUSE_HELD;
}

static void add_job(struct batch_job_list *jobs, char **fields, bool is_history)
{
    int status = text_count(fields[STATUS]);
    bool is_removed = status == STATUS_REMOVED, has_run = text_is_number(fields[VACATED]);
    int before = is_removed ? text_count(fields[LAST_STATUS]) : status;
    struct batch_job_status *job = batch_jobs_add(jobs, fields[ID], fields[NAME], BATCH_RUNNING);
    if (before == STATUS_HELD) {
        job->words = xasprintf("held: %s", fields[HOLD_REASON]);
        if (has_run || text_count(fields[HOLD_CODE]) == HOLD_BY_PERSON)
            job->verdict.cause = has_run ? cause_of_hold(fields) : CAUSE_HELD;
        /* A start that failed has no cause: the fault may be one machine's, and may pass. */
        if (!has_run)
            job->state = job->verdict.cause ? BATCH_QUEUED : BATCH_REFUSED;
    } else if (has_run && (before == STATUS_IDLE || text_count(fields[STARTS]) > 1 ||
                           strstr(fields[REMOVAL], "LastVacateTime"))) {
        job->words = xstrdup("evicted from its machine");
        job->verdict.cause = CAUSE_PREEMPTED;
    } else if (is_removed && !text_starts(fields[REMOVAL], OWN_REMOVAL)) {
        job->words = xasprintf("removed: %s", fields[REMOVAL]);
        job->verdict.cause = CAUSE_KILLED;
    }
    if (is_history || status == STATUS_COMPLETED)
        job->state = BATCH_GONE;
    else if (before == STATUS_IDLE && !has_run)
        job->state = BATCH_QUEUED;
}

/* What busy machines have handed out counts as missing, so a lack of these may pass. */
static bool is_about_free_resources(const char *condition)
{
    return strstr(condition, ">= Request") || *condition == '[';
}

static void explain_wait(struct batch_job_status *job, char *line)
{
    if (*line == '[') { /* [STEP] SLOTS CONDITION */
        text_next_word(&line);
        if (strcmp(text_next_word(&line), "0") != 0)
            return;
        bool may_pass = is_about_free_resources(line);
        job->words = xasprintf("no %smachine matches %s", may_pass ? "free " : "", line);
        job->verdict.cause = may_pass ? CAUSE_NONE : CAUSE_NO_SUCH_NODE;
    } else if (text_count(line) && strstr(line, "because of their own requirements")) {
        job->words = xasprintf("of the pool's machines, %s", line);
    }
}

/* The answer of condor_q -better-analyze. */
static void add_analysis(char *text, struct batch_job_list *jobs)
{
    static const char title[] = "The Requirements expression for job ";
    struct batch_job_status *job = NULL;
    for (char *line; (line = text_next_line(&text));) {
        if (text_starts(line, title)) {
            char *id = line + strlen(title);
            id[strcspn(id, ".")] = '\0';
            job = NULL;
            VEC_FOREACH(each, jobs)
                if (each->state == BATCH_QUEUED && strcmp(each->id, id) == 0)
                    job = each;
        } else if (job && !job->words) {
            explain_wait(job, line);
        }
    }
}

static bool add_jobs(char *text, struct batch_job_list *jobs, bool is_history)
{
    for (char *line, *fields[FIELDS]; (line = text_next_line(&text));) {
        if (text_split(line, '\t', fields, FIELDS) && text_is_number(fields[ID]) &&
            text_is_number(fields[STATUS]))
            add_job(jobs, fields, is_history);
        else if (!jobs->count && !is_history) /* later, it may be the rest of a reason */
            return false;
    }
    return true;
}

/* The queue, the history and the analysis, with form feeds between them. */
static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    if (!add_jobs(strsep(&text, "\f"), jobs, false))
        return false;
    add_jobs(strsep(&text, "\f"), jobs, true);
    add_analysis(text, jobs);
    return true;
}

/*
 * Only the history says why a job left. An analysis fetches every machine of the pool, so it is
 * kept for five minutes, unless other jobs wait by then.
 */
#define POLL                                                                                  \
    "ours=\"regexp(\\\"^$prefix\\\", JobBatchName)\" left= kept=$prefix.analysis\n"           \
    "jobs=$(condor_q -constraint \"$ours\" -af:t " JOB_FIELDS ") || {\n"                      \
    "    status=$?; echo \"$jobs\"; exit $status\n"                                           \
    "}\n"                                                                                     \
    "printf '%s\\n\\f' \"$jobs\"\n"                                                           \
    "for id; do [[ $'\\n'$jobs == *$'\\n'$id$'\\t'* ]] || left+=${left:+,}$id; done\n"        \
    "[ -z \"$left\" ] || timeout 10 condor_history -scanlimit 5000"                           \
    " -constraint \"member(ClusterId, {$left}) && $ours\" -af:t " JOB_FIELDS " 2>/dev/null\n" \
    "printf '\\f'\n"                                                                          \
    "idle=$(awk -F '\\t' '$3 == 1 && ++n <= 20 { printf \"%d \", $1 }' <<<\"$jobs\")\n"       \
    "[ -n \"$idle\" ] || { rm -f \"$kept\"; exit 0; }\n"                                      \
    "[ -n \"$(find \"$kept\" -mmin -5 2>/dev/null)\" ] &&"                                    \
    " [ \"$(head -n 1 \"$kept\")\" = \"$idle\" ] ||\n"                                        \
    "    { echo \"$idle\"; timeout 10 condor_q -better-analyze $idle; } >\"$kept\" 2>&1\n"    \
    "cat \"$kept\" || true"

/* An eviction is recorded a moment after the worker has left, and not if the job is removed first.
 */
#define CANCEL                                                                          \
    "ids=$(IFS=,; echo \"$*\")\n"                                                       \
    "for _ in 1 2 3 4; do\n"                                                            \
    "    [ -n \"$(condor_q -constraint \"member(ClusterId, {$ids}) && JobStatus == 2\"" \
    " -af ClusterId)\" ] || break\n"                                                    \
    "    sleep 0.5\n"                                                                   \
    "done\n"                                                                            \
    "condor_rm ${insist:+-forcex} -reason '" OWN_REMOVAL "' \"$@\""

const struct driver condor_driver = {
    .list_queues = { "`condor_status`", LIST_MACHINES },
    .submit = { "`condor_submit`", "{ sed -n 's/^#CONDOR //p' \"$script\"; echo queue; } |\n"
                                   "    condor_submit -terse -batch-name \"$name\" -" },
    .poll = { "`condor_q`", POLL },
    .cancel = { "`condor_rm`", CANCEL },
    .prefix = "#CONDOR",
    .writes_own_log = true,
    .parse_queues = parse_queues,
    .describe_queue = describe_queue,
    .judge_refusal = judge_refusal,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
