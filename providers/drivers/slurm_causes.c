/* What Slurm's reasons and refusals mean for the next request. */
#include "providers/drivers/slurm.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define FINAL(the_cause)                       \
    {                                          \
        .cause = (the_cause), .is_final = true \
    }
#define FOR_NOW(the_cause)   \
    {                        \
        .cause = (the_cause) \
    }
#define KEY(name)                                                 \
    {                                                             \
        .cause = CAUSE_NEEDS_KEY, .is_final = true, .key = (name) \
    }

/* ---- Reasons for which a job is pending ---- */

/* Patterns, of which the first that matches decides. */
static const struct phrase reasons[] = {
    { "PartitionTimeLimit", FINAL(CAUSE_TOO_LONG) },
    { "*MaxWall*", FINAL(CAUSE_TOO_LONG) },
    { "PartitionNodeLimit", FOR_NOW(CAUSE_NODE_COUNT) }, /* also of nodes that are down */
    { "PartitionConfig", FINAL(CAUSE_UNKNOWN) },
    { "BadConstraints", FINAL(CAUSE_NO_SUCH_NODE) },
    { "MaxMemPerLimit", FINAL(CAUSE_TOO_MUCH_MEMORY) },
    { "InvalidAccount", KEY("account") },
    { "AccountNotAllowed", KEY("account") },
    { "InvalidQOS", KEY("qos") },
    { "QOSNotAllowed", KEY("qos") },
    { "Job's QOS not *", KEY("qos") }, /* permitted to use this partition, or known */
    { "Job's account not *", KEY("account") },
    { "Reservation[DI]*", KEY("directives") }, /* deleted, or invalid */
    { "DependencyNeverSatisfied", KEY("directives") },
    { "launch failed*", FINAL(CAUSE_UNKNOWN) },
    { "JobHeld*", FOR_NOW(CAUSE_HELD) },
    { "ReqNodeNotAvail*eserved*", FOR_NOW(CAUSE_RESERVATION) },
    { "QOSMinGRES", FINAL(CAUSE_NEEDS_GPU) },
    { "QOSMinNode", FINAL(CAUSE_TOO_FEW_NODES) },
    { "QOSMinCpu*", FINAL(CAUSE_TOO_FEW_CPUS) },
    { "QOSMinBilling", FINAL(CAUSE_TOO_FEW_CPUS) },
    { "QOSMinMemory", KEY("memory_per_node") },
    { "QOSMin*", KEY("qos") },
    { "*MinutesPerJob*", FINAL(CAUSE_BUDGET) },
    { "*Grp*Minutes*", FOR_NOW(CAUSE_BUDGET) },
    { "*GrpWall*", FOR_NOW(CAUSE_BUDGET) },
    { "Max*RunMins*", FOR_NOW(CAUSE_BUDGET) },
    { "*Submit*", FOR_NOW(CAUSE_TOO_MANY_JOBS) },
    { "*Jobs*", FOR_NOW(CAUSE_TOO_MANY_JOBS) },
    { 0 },
};

static bool names_a_limit(const char *word)
{
    return text_starts(word, "QOSMax") || text_starts(word, "QOSGrp") ||
           text_starts(word, "QOSMin") || text_starts(word, "AssocMax") ||
           text_starts(word, "AssocGrp") || fnmatch("Max*Per[AU]*", word, 0) == 0;
}

/* The rest are named WHOSE, Max or Grp, the resource, and then for whom it is counted. */
static struct batch_verdict judge_resource_limit(const char *reason)
{
    static const struct phrase resources[] = {
        { "Cpu", FOR_NOW(CAUSE_TOO_MANY_CPUS) },
        { "Billing", FOR_NOW(CAUSE_TOO_MANY_CPUS) },
        { "Mem", FOR_NOW(CAUSE_TOO_MUCH_MEMORY) },
        { "GRES", FOR_NOW(CAUSE_TOO_MANY_GPUS) },
        { "MaxNode", FOR_NOW(CAUSE_TOO_MANY_NODES) },
        { "GrpNode", FOR_NOW(CAUSE_TOO_MANY_NODES) },
        { 0 },
    };
    struct batch_verdict verdict = phrases_judge(resources, reason);
    verdict.is_final = strstr(reason, "PerJob") || strstr(reason, "PerNode");
    return verdict;
}

struct batch_verdict slurm_judge_reason(const char *reason)
{
    for (const struct phrase *each = reasons; each->words; each++)
        if (fnmatch(each->words, reason, 0) == 0)
            return each->verdict;
    return names_a_limit(reason) ? judge_resource_limit(reason) : (struct batch_verdict){ 0 };
}

/* No other request would do better where the site's own directives set what is at fault. */
static struct batch_verdict blame_directives(struct batch_verdict verdict,
                                             const struct block_request *request)
{
    static const char *const options[] = {
        [CAUSE_TOO_LONG] = SLURM_TIME_OPTIONS,
        [CAUSE_TOO_MANY_NODES] = SLURM_NODES_OPTIONS,
        [CAUSE_TOO_FEW_NODES] = SLURM_NODES_OPTIONS,
        [CAUSE_NODE_COUNT] = SLURM_NODES_OPTIONS,
        [CAUSE_TOO_MANY_CPUS] = SLURM_COUNT_OPTIONS,
        [CAUSE_TOO_FEW_CPUS] = SLURM_COUNT_OPTIONS,
        [CAUSE_TOO_MUCH_MEMORY] = SLURM_MEMORY_OPTIONS,
        [CAUSE_TOO_MANY_GPUS] = SLURM_GPU_OPTIONS,
    };
    if (verdict.is_final && verdict.cause < COUNT_OF(options) && options[verdict.cause] &&
        request_overrides(request, options[verdict.cause]))
        return (struct batch_verdict)KEY("directives");
    return verdict;
}

/* Which of the partition's limits a job breaks, where Slurm says only that it may break one. */
static enum batch_cause broken_limit(const struct queue_facts *facts, int nodes,
                                     int64_t walltime_ms)
{
    const struct limit *limits = facts->limits;
    if (limits[LIMIT_NODES].value && nodes > limits[LIMIT_NODES].value)
        return CAUSE_TOO_MANY_NODES;
    if (nodes < limits[LIMIT_LEAST_NODES].value)
        return CAUSE_TOO_FEW_NODES;
    bool is_too_long = limits[LIMIT_TIME].value && walltime_ms > limits[LIMIT_TIME].value;
    return is_too_long ? CAUSE_TOO_LONG : CAUSE_NONE;
}

void slurm_review_job(const struct queue_listing *listing, const struct block_request *request,
                      struct batch_job_status *job)
{
    struct queue_facts facts;
    bool is_vague = job->verdict.cause == CAUSE_NODE_COUNT ||
                    text_equal(job->words, "PENDING (PartitionConfig)");
    if (is_vague && slurm_describe_queue(listing, request, &facts) && facts.kind_count) {
        char *own_nodes = slurm_directive(request, SLURM_NODES_OPTIONS);
        int nodes = own_nodes ? text_count(own_nodes) : request->nodes;
        free(own_nodes);
        enum batch_cause cause = broken_limit(&facts, nodes, job->walltime_ms);
        if (cause) {
            job->state = BATCH_REFUSED;
            job->verdict = (struct batch_verdict)FINAL(cause);
        } else if (job->state == BATCH_QUEUED) {
            job->verdict.cause = CAUSE_NONE; /* it keeps its place until the nodes are back */
        }
    }
    /* A shorter job gains nothing from a reservation that has begun, or is of other nodes. */
    if (job->verdict.cause == CAUSE_RESERVATION && strstr(job->words, "May be reserved")) {
        struct slurm_queue queue;
        slurm_queue_open(&queue, listing, request);
        if (!slurm_awaits_reservation(&queue))
            job->verdict.cause = CAUSE_NONE;
        slurm_queue_close(&queue);
    }
    job->verdict = blame_directives(job->verdict, request);
}

/* ---- Refusals by sbatch ---- */

static const struct phrase errors[] = {
    { "Invalid partition name", KEY("queue") },
    { "No partition specified", KEY("queue") },
    { "group not permitted to use this partition", KEY("queue") },
    { "Invalid account or account/partition", KEY("account") },
    { "Invalid qos specification", KEY("qos") },
    { "Invalid feature specification", KEY("constraint") },
    { "has no GPU of type", KEY("gpu_type") },
    { "Jobs of account ", KEY("account") }, /* of a limit that allows no job */
    { "no job is allowed by", KEY("qos") },
    { "Invalid wckey", KEY("directives") },
    { "Invalid generic resource", KEY("directives") },
    { "known by database", KEY("directives") },
    { "Invalid license", KEY("directives") },
    { "requested reservation", KEY("directives") },
    { "Requested reservation is invalid", KEY("directives") },
    { "unrecognized option", KEY("directives") },
    { "Invalid directive found", KEY("directives") },
    { "Requested time limit is invalid", FINAL(CAUSE_TOO_LONG) },
    { "Node count specification invalid", FINAL(CAUSE_NODE_COUNT) },
    { "Memory specification can not be satisfied", FINAL(CAUSE_TOO_MUCH_MEMORY) },
    { "Memory required by task is not available", FINAL(CAUSE_TOO_MUCH_MEMORY) },
    { "CPU count per node can not be satisfied", FINAL(CAUSE_TOO_MANY_CPUS) },
    { "More processors requested than permitted", FINAL(CAUSE_TOO_MANY_CPUS) },
    { "Requested node configuration is not available", FINAL(CAUSE_NO_SUCH_NODE) },
    { "Invalid node name specified", FINAL(CAUSE_NO_SUCH_NODE) },
    { "Requested nodes not in this partition", FINAL(CAUSE_NO_SUCH_NODE) },
    { "due to maintenance reservation", FOR_NOW(CAUSE_RESERVATION) },
    { "Unable to contact slurm controller", FOR_NOW(CAUSE_UNKNOWN) },
    { "Socket timed out", FOR_NOW(CAUSE_UNKNOWN) },
    { "temporarily", FOR_NOW(CAUSE_UNKNOWN) },
    { "partition not available", FOR_NOW(CAUSE_UNKNOWN) },
    { 0 },
};

/* A limit that refuses at once is named on a line of its own. Other jobs do not count for it. */
static struct batch_verdict judge_named_limit(const char *words)
{
    struct batch_verdict verdict = { 0 };
    char *copy = xstrdup(words), *rest = copy;
    for (const char *word; !verdict.cause && *(word = text_next_word(&rest));)
        if (names_a_limit(word))
            verdict = slurm_judge_reason(word);
    verdict.is_final = verdict.cause && verdict.cause != CAUSE_TOO_MANY_JOBS;
    free(copy);
    return verdict;
}

/* How a submit filter refuses. If it does so for what one script names, others may still pass. */
static const struct phrase by_a_filter[] = {
    { "failed: Unspecified error", KEY("directives") },
    { "failed: Access/permission denied", KEY("directives") },
    { "cli_filter", KEY("directives") },
    { 0 },
};

static bool says_one_of(const char *line, const char *choices_with_bars)
{
    char *copy = xstrdup(choices_with_bars), *rest = copy;
    const char *choice;
    while ((choice = strsep(&rest, "|")) && !strcasestr(line, choice))
        continue;
    bool does = choice;
    free(copy);
    return does;
}

/* A line of a filter that says both what is wrong with the request, and in which direction. */
static enum batch_cause complaint_in(const char *line)
{
    static const char too_much[] = "exceed|too l|too m|maximum|at most|more than|longer than";
    static const struct {
        const char *subject, *fault;
        enum batch_cause cause;
    } complaints[] = {
        { "time", too_much, CAUSE_TOO_LONG },
        { "mem", too_much, CAUSE_TOO_MUCH_MEMORY },
        { "gpu", too_much, CAUSE_TOO_MANY_GPUS },
        { "gpu", "must request|at least|without|no gpu", CAUSE_NEEDS_GPU },
        { "cpus|cores", too_much, CAUSE_TOO_MANY_CPUS },
        { "nodes", too_much, CAUSE_TOO_MANY_NODES },
        { "nodes", "at least|minimum|too few", CAUSE_TOO_FEW_NODES },
    };
    for (size_t i = 0; i < COUNT_OF(complaints); i++)
        if (says_one_of(line, complaints[i].subject) && says_one_of(line, complaints[i].fault))
            return complaints[i].cause;
    return CAUSE_NONE;
}

/* A submit filter speaks in its own words. One that names an option with a key asks for that key.
 */
static struct batch_verdict judge_filter(const char *words)
{
    static const struct phrase options[] = {
        { "constraint", KEY("constraint") },
        { " -C ", KEY("constraint") },
        { "--qos", KEY("qos") },
        { "--account", KEY("account") },
        { " -A ", KEY("account") },
        { "--partition", KEY("queue") },
        { "GPU type", KEY("gpu_type") },
        { "gpu type", KEY("gpu_type") },
        { 0 },
    };
    if (!strstr(words, "submission failed") && !strstr(words, "cli_filter"))
        return (struct batch_verdict){ 0 };
    struct batch_verdict verdict = phrases_judge(options, words);
    char *copy = xstrdup(words), *rest = copy;
    for (const char *line; !verdict.cause && (line = strsep(&rest, "|"));) {
        verdict.cause = complaint_in(line);
        verdict.is_final = verdict.cause != CAUSE_NONE;
    }
    free(copy);
    return verdict;
}

struct batch_verdict slurm_judge_refusal(const char *words, const struct block_request *request)
{
    struct batch_verdict verdict = judge_named_limit(words);
    if (!verdict.cause)
        verdict = phrases_judge(errors, words);
    if (!verdict.cause)
        verdict = judge_filter(words);
    if (!verdict.cause && request->routed.count)
        verdict = phrases_judge(by_a_filter, words);
    if (text_equal(verdict.key, "constraint") && request_overrides(request, "-C --constraint"))
        verdict.key = "directives";
    return blame_directives(verdict, request);
}
