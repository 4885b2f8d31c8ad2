/*
 * Which of Slurm's limits bind a request. For each, Slurm takes the first that is set of the
 * partition's QOS, the job's QOS and the user's association, even if a later one is tighter. Only
 * the Grp limits of all the accounts above hold together.
 */
#include "providers/drivers/slurm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HOLDERS 12
#define HUGE_AMOUNT 1e12

/* The QOSes, then the associations from the user's upwards. */
struct limit_holders {
    const struct pairs *items[MAX_HOLDERS];
    size_t count, qos_count;
    const struct pairs *job_qos;
};

/* ---- Who holds limits ---- */

static const struct pairs *find_association(const struct slurm_survey *survey, const char *account,
                                            bool is_users, const char *partition)
{
    const char *cluster = pairs_get(&survey->settings, "ClusterName");
    VEC_FOREACH(each, &survey->associations)
        if (account && strcasecmp(slurm_field(each, "Account"), account) == 0 &&
            is_users == (pairs_get(each, "UserName") != NULL) &&
            strcasecmp(slurm_field(each, "Partition"), partition) == 0 &&
            (!cluster || strcasecmp(slurm_field(each, "ClusterName"), cluster) == 0))
            return each;
    return NULL;
}

static const struct pairs *find_job_qos(const struct slurm_survey *survey,
                                        const struct block_request *request,
                                        const struct pairs *association)
{
    char *name = slurm_choice(survey, request, "-q --qos", request->qos, "SBATCH_QOS");
    const char *allowed = association ? pairs_get(association, "QOS") : NULL;
    const char *usual = allowed ? pairs_get(association, "DefaultQOS") : NULL;
    if (allowed && !usual)
        usual = strchr(allowed, ',') ? "normal" : allowed;
    const struct pairs *qos = slurm_find(&survey->qoses, "QOS", name ? name : usual);
    free(name);
    return qos;
}

static void holders_add(struct limit_holders *holders, const struct pairs *record_or_null)
{
    if (record_or_null && holders->count < MAX_HOLDERS)
        holders->items[holders->count++] = record_or_null;
}

static bool job_qos_has_flag(const struct limit_holders *holders, const char *flag)
{
    return slurm_list_has(slurm_field(holders->job_qos, "Flags"), flag);
}

static struct limit_holders holders_of(const struct slurm_queue *queue,
                                       const struct block_request *request,
                                       const struct pairs *partition)
{
    const struct slurm_survey *survey = &queue->survey;
    char *named = slurm_choice(survey, request, "-A --account", request->account, "SBATCH_ACCOUNT");
    const char *account = named ? named : pairs_get(&survey->settings, "DefAccount");
    const struct pairs *own = find_association(survey, account, true, queue->partition);
    if (!own)
        own = find_association(survey, account, true, "");

    struct limit_holders holders = { .job_qos = find_job_qos(survey, request, own) };
    if (job_qos_has_flag(&holders, "OverPartQOS"))
        holders_add(&holders, holders.job_qos);
    if (*slurm_field(partition, "QoS"))
        holders_add(&holders, slurm_find(&survey->qoses, "QOS", slurm_field(partition, "QoS")));
    holders_add(&holders, holders.job_qos);
    holders.qos_count = holders.count;
    holders_add(&holders, own);
    for (const struct pairs *above;
         holders.count < MAX_HOLDERS && (above = find_association(survey, account, false, ""));) {
        holders_add(&holders, above);
        account = pairs_get(above, "ParentAccount");
    }
    free(named);
    return holders;
}

/* ---- Amounts ---- */

/* The text after NAME= in cpu=4,mem=8G. Without a name, all of it. NULL if no number is there. */
static const char *amount_in(const char *list, const char *name_or_null)
{
    size_t len = name_or_null ? strlen(name_or_null) : 0;
    while (len && list && (strncmp(list, name_or_null, len) != 0 || list[len] != '=')) {
        const char *comma = strchr(list, ',');
        list = comma ? comma + 1 : NULL;
    }
    const char *amount = list && len ? list + len + 1 : list;
    return amount && *amount >= '0' && *amount <= '9' ? amount : NULL;
}

/* Memory is in megabytes unless it has a unit, and any count may be shortened to 2K. */
static double amount_value(const char *text, bool is_memory)
{
    static const char units[] = "KMGTP";
    char *end;
    double value = strtod(text, &end);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (unit)
        value *= pow(1024, (double)(unit - units) + (is_memory ? -1 : 1));
    return fmin(value, HUGE_AMOUNT);
}

/* The controller gives a limit with its use: 600(25). */
static double amount_spent(const char *text)
{
    const char *bracket = text + strcspn(text, "(,");
    return *bracket == '(' && amount_in(bracket + 1, NULL) ? amount_value(bracket + 1, false) : 0;
}

/* ---- The limits of QOSes and associations ---- */

static const struct limit_rule {
    enum limit_kind kind;
    const char *field, *resource;
    const char *shown;             /* as sacctmgr names it, if that differs */
    const char *association_field; /* if that differs */
} rules[] = {
    { LIMIT_TIME, "MaxWallPJ", .shown = "MaxWall" },
    { LIMIT_NODES, "MaxTRESPJ", "node", .shown = "MaxTRES" },
    { LIMIT_CPUS, "MaxTRESPJ", "cpu", .shown = "MaxTRES" },
    { LIMIT_GPUS, "MaxTRESPJ", "gres/gpu", .shown = "MaxTRES" },
    { LIMIT_MEMORY, "MaxTRESPJ", "mem", .shown = "MaxTRES" },
    { LIMIT_CPU_MINUTES, "MaxTRESMinsPJ", "cpu", .shown = "MaxTRESMins" },
    { LIMIT_LEAST_NODES, "MinTRESPJ", "node", .shown = "MinTRES" },
    { LIMIT_LEAST_CPUS, "MinTRESPJ", "cpu", .shown = "MinTRES" },
    { LIMIT_LEAST_GPUS, "MinTRESPJ", "gres/gpu", .shown = "MinTRES" },
    { LIMIT_NODE_CPUS, "MaxTRESPN", "cpu", .shown = "MaxTRESPerNode" },
    { LIMIT_NODE_GPUS, "MaxTRESPN", "gres/gpu", .shown = "MaxTRESPerNode" },
    { LIMIT_NODE_MEMORY, "MaxTRESPN", "mem", .shown = "MaxTRESPerNode" },
    { LIMIT_USER_CPUS, "MaxTRESPU", .resource = "cpu" },
    { LIMIT_USER_CPUS, "MaxTRESPA", .resource = "cpu" },
    { LIMIT_USER_CPUS, "GrpTRES", .resource = "cpu" },
    { LIMIT_USER_NODES, "MaxTRESPU", .resource = "node" },
    { LIMIT_USER_NODES, "MaxTRESPA", .resource = "node" },
    { LIMIT_USER_NODES, "GrpTRES", .resource = "node" },
    { LIMIT_USER_GPUS, "MaxTRESPU", .resource = "gres/gpu" },
    { LIMIT_USER_GPUS, "MaxTRESPA", .resource = "gres/gpu" },
    { LIMIT_USER_GPUS, "GrpTRES", .resource = "gres/gpu" },
    { LIMIT_USER_MEMORY, "MaxTRESPU", .resource = "mem" },
    { LIMIT_USER_MEMORY, "MaxTRESPA", .resource = "mem" },
    { LIMIT_USER_MEMORY, "GrpTRES", .resource = "mem" },
    { LIMIT_USER_CPU_MINUTES, "GrpTRESRunMins", .resource = "cpu" },
    { LIMIT_USER_RUNNING, "MaxJobsPU", .association_field = "MaxJobs" },
    { LIMIT_USER_RUNNING, .field = "MaxJobsPA" },
    { LIMIT_USER_RUNNING, .field = "GrpJobs" },
    { LIMIT_USER_SUBMITTED, "MaxSubmitJobsPU", .association_field = "MaxSubmitJobs" },
    { LIMIT_USER_SUBMITTED, .field = "MaxSubmitJobsPA" },
    { LIMIT_USER_SUBMITTED, .field = "GrpSubmitJobs" },
    { LIMIT_BUDGET, "GrpTRESMins", .resource = "cpu" },
    { LIMIT_BUDGET, "GrpTRESMins", .resource = "billing" },
};

/* By the whole partition, which is right for whole nodes. Slurm before 22.05 does not say. */
static double billing_for_cpu(const struct pairs *partition)
{
    const char *billing = amount_in(slurm_field(partition, "TRES"), "billing");
    const char *cpus = amount_in(slurm_field(partition, "TRES"), "cpu");
    if (billing && cpus)
        return amount_value(billing, false) / fmax(amount_value(cpus, false), 1);
    return *slurm_field(partition, "TRESBillingWeights") ? 0 : 1;
}

/* In the units of the contract; 0 if it says nothing that can be used. */
static int64_t rule_value(const struct slurm_queue *queue, const struct pairs *partition,
                          const struct limit_rule *rule, const char *text)
{
    if (rule->kind == LIMIT_TIME) /* minutes from the controller, a clock from sacctmgr */
        return text_is_number(text) ? text_count(text) * MINUTE_MS : clock_parse_ms(text);
    bool is_memory = text_equal(rule->resource, "mem");
    double value = amount_value(text, is_memory);
    if (is_memory)
        return (int64_t)value * MIB;
    bool is_budget = rule->kind == LIMIT_BUDGET;
    if (is_budget)
        value -= amount_spent(text);
    double for_cpu = text_equal(rule->resource, "billing") ? billing_for_cpu(partition) : 1;
    if (for_cpu < 1e-3 || (value <= 0 && !is_budget))
        return 0;
    if (is_budget || text_equal(rule->resource, "cpu"))
        value /= for_cpu * queue->threads;
    return (int64_t)fmax(limit_is_least(rule->kind) ? ceil(value) : value, 1);
}

static void apply_rule(struct slurm_queue *queue, const struct pairs *partition,
                       const struct limit_holders *holders, const struct limit_rule *rule)
{
    for (size_t i = 0; i < holders->count; i++) {
        const struct pairs *holder = holders->items[i];
        bool is_qos = i < holders->qos_count;
        const char *field =
            !is_qos && rule->association_field ? rule->association_field : rule->field;
        const char *text = amount_in(slurm_field(holder, field), rule->resource);
        if (!text)
            continue;
        char source[sizeof queue->closed_by];
        snprintf(source, sizeof source, "%s of %s %s", rule->shown ? rule->shown : field,
                 is_qos ? "QOS" : "account", slurm_field(holder, is_qos ? "QOS" : "Account"));
        int64_t value = rule_value(queue, partition, rule, text);
        limit_tighten(&queue->facts, rule->kind, value, "%s", source);
        if (!value && (rule->kind == LIMIT_USER_RUNNING || rule->kind == LIMIT_USER_SUBMITTED))
            memcpy(queue->closed_by, source, sizeof source);
        if (is_qos || !text_starts(field, "Grp"))
            return;
    }
}

/* ---- The partition's own ---- */

/* From sinfo, which every centre allows. A QOS may be excused from each. */
static void read_sizes(struct slurm_queue *queue, const struct limit_holders *holders)
{
    struct queue_facts *facts = &queue->facts;
    const char *name = queue->partition;
    char *marked = xasprintf("%s*", name);
    const struct pairs *row = slurm_find(&queue->survey.nodes, "Partition", name);
    if (!row)
        row = slurm_find(&queue->survey.nodes, "Partition", marked);
    free(marked);
    const char *size = slurm_field(row, "JobSize"), *dash = strchr(size, '-');
    if (!job_qos_has_flag(holders, "PartitionTimeLimit"))
        limit_tighten(facts, LIMIT_TIME, clock_parse_ms(slurm_field(row, "MaxTime")),
                      "MaxTime of partition %s", name);
    if (!job_qos_has_flag(holders, "PartitionMaxNodes"))
        limit_tighten(facts, LIMIT_NODES, text_count(dash ? dash + 1 : size),
                      "MaxNodes of partition %s", name);
    if (!job_qos_has_flag(holders, "PartitionMinNodes") && text_count(size) > 1)
        limit_tighten(facts, LIMIT_LEAST_NODES, text_count(size), "MinNodes of partition %s", name);
}

/* A partition's rule of memory, in either form, replaces the cluster's. */
static void read_memory(struct slurm_queue *queue, const struct pairs *partition)
{
    struct queue_facts *facts = &queue->facts;
    const struct pairs *settings = &queue->survey.settings;
    bool is_own = text_count(slurm_field(partition, "MaxMemPerCPU")) ||
                  text_count(slurm_field(partition, "MaxMemPerNode"));
    const struct pairs *rule = is_own ? partition : settings;
    const char *of = is_own ? "partition " : "the cluster", *name = is_own ? queue->partition : "";
    limit_tighten(facts, LIMIT_NODE_MEMORY, text_count(slurm_field(rule, "MaxMemPerNode")) * MIB,
                  "MaxMemPerNode of %s%s", of, name);
    limit_tighten(facts, LIMIT_CPU_MEMORY,
                  text_count(slurm_field(rule, "MaxMemPerCPU")) * MIB * queue->threads,
                  "MaxMemPerCPU of %s%s", of, name);
    is_own = text_count(slurm_field(partition, "DefMemPerCPU")) ||
             text_count(slurm_field(partition, "DefMemPerNode"));
    facts->default_cpu_memory_bytes =
        text_count(slurm_field(is_own ? partition : settings, "DefMemPerCPU")) * MIB *
        queue->threads;
}

/* From 26.05, Exclusive=NODE stands for OverSubscribe=EXCLUSIVE. */
static enum node_sharing sharing_of(const struct slurm_survey *survey,
                                    const struct pairs *partition)
{
    if (strcmp(slurm_field(&survey->settings, "SelectType"), "select/linear") == 0 ||
        strcmp(slurm_field(partition, "OverSubscribe"), "EXCLUSIVE") == 0 ||
        text_is_among(slurm_field(partition, "Exclusive"), "NODE TOPO"))
        return SHARING_NEVER;
    return partition ? SHARING_BY_CPU : SHARING_UNKNOWN;
}

/* Before 24.11, a job that has shrunk takes no other update until slurmdbd has recorded it. */
static bool forbids_shrinking(const struct pairs *settings)
{
    return strcasestr(slurm_field(settings, "SchedulerParameters"), "disable_job_shrink") ||
           (!strstr(slurm_field(settings, "AccountingStorageType"), "slurmdbd") &&
            strverscmp(slurm_field(settings, "SLURM_VERSION"), "24.11") < 0);
}

void slurm_read_limits(struct slurm_queue *queue, const struct block_request *request)
{
    const struct slurm_survey *survey = &queue->survey;
    const struct pairs *partition =
        slurm_find(&survey->partitions, "PartitionName", queue->partition);
    struct limit_holders holders = holders_of(queue, request, partition);
    read_sizes(queue, &holders);
    read_memory(queue, partition);
    int node_cpus = text_count(slurm_field(partition, "MaxCPUsPerNode"));
    limit_tighten(&queue->facts, LIMIT_NODE_CPUS,
                  node_cpus ? MAX(node_cpus / queue->threads, 1) : 0,
                  "MaxCPUsPerNode of partition %s", queue->partition);
    queue->facts.sharing = sharing_of(survey, partition);
    /* What the site's own directives ask for is not the planner's to cut down. */
    if (queue->facts.sharing == SHARING_BY_CPU &&
        request_overrides(request, "--exclusive --mem " SLURM_COUNT_OPTIONS " " SLURM_GPU_OPTIONS))
        queue->facts.sharing = SHARING_UNKNOWN;
    queue->facts.forbids_shrinking = forbids_shrinking(&survey->settings);

    if (slurm_enforces_limits(survey))
        for (size_t i = 0; i < COUNT_OF(rules); i++)
            apply_rule(queue, partition, &holders, &rules[i]);
}
