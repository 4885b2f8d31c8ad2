/* The `slurm` provider. */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Partitions ---- */

/* gpu:a100:4(S:0-1),gpu:2,mps:100 */
static int count_gpus(char *gres)
{
    int count = 0;
    for (char *item; (item = strsep(&gres, ","));) {
        item[strcspn(item, "(")] = '\0';
        if (text_starts(item, "gpu:"))
            count = MIN(count + text_count(strrchr(item, ':') + 1), MAX_GPUS);
    }
    return count;
}

enum {
    PARTITION,
    TIME_LIMIT,
    JOB_NODES,
    NODES,
    CPUS,
    MEGABYTES,
    GRES,
    PARTITION_FIELDS
};

/* A row is the nodes of one kind in one partition. Its extra is its smallest node's megabytes. */
static void add_row(struct queue_listing *listing, char **fields)
{
    char *star = strchr(fields[PARTITION], '*');
    if (star)
        *star = '\0';
    struct queue_facts *queue = listing_add_queue(listing, fields[PARTITION]);
    queue->is_default |= star != NULL;
    queue->limits[LIMIT_TIME].value = clock_parse_ms(fields[TIME_LIMIT]);

    const char *dash = strchr(fields[JOB_NODES], '-');
    int job_nodes = text_count(dash ? dash + 1 : fields[JOB_NODES]);
    int nodes = (int)MIN((int64_t)queue->limits[LIMIT_NODES].value + text_count(fields[NODES]),
                         INT32_MAX / 2);
    queue->limits[LIMIT_NODES].value = job_nodes ? MIN(nodes, job_nodes) : nodes;

    int megabytes = text_count(fields[MEGABYTES]);
    int64_t memory_bytes = megabytes > 1 ? megabytes * MIB : 0; /* 1 stands for "not set" */
    const char *fewest = pairs_get(&listing->extras, queue->name);
    if (!fewest || megabytes < text_count(fewest))
        pairs_set(&listing->extras, queue->name, fields[MEGABYTES]);
    int gpus = count_gpus(fields[GRES]);
    queue->node.cpus = MAX(queue->node.cpus, text_count(fields[CPUS]));
    queue->node.memory_bytes = MAX(queue->node.memory_bytes, memory_bytes);
    queue->node.gpus = MAX(queue->node.gpus, gpus);
}

static bool parse_queues(char *text, struct queue_listing *listing)
{
    for (char *line, *fields[PARTITION_FIELDS]; (line = text_next_line(&text));) {
        if (text_starts(line, "CLUSTER: "))
            continue;
        if (!text_split(line, '|', fields, COUNT_OF(fields)) || !text_is_number(fields[NODES]))
            return false;
        add_row(listing, fields);
    }
    return true;
}

/* ---- Submitting ---- */

/* Unless any node will do, only naming the least memory picks one that is large enough. */
static void ask_memory(struct pilot_script *script)
{
    const struct block_request *request = script->request;
    const struct queue_facts *queue = listing_find_queue(script->listing, request->queue);
    int64_t bytes = request_node(request).memory_bytes;
    bool any_will_do =
        queue && bytes <= text_count(pairs_get(&script->listing->extras, queue->name)) * MIB;
    bool takes_all = !request->ask.cpus && !request->ask.memory_bytes && any_will_do;
    if (queue && !queue->node.memory_bytes && !request->ask.memory_bytes)
        return; /* this Slurm does not count memory, and would refuse any amount */
    if (bytes)
        script_option(script, "--mem --mem-per-cpu --mem-per-gpu", "--mem=%" PRId64 "M",
                      takes_all ? 0 : howmany(bytes, MIB));
}

static void ask_node(struct pilot_script *script)
{
    static const char cpu_options[] = "-c --cpus-per-task --cpus-per-gpu --mincpus -n --ntasks "
                                      "--ntasks-per-node --exclusive --oversubscribe -s";
    const struct block_request *request = script->request;
    struct node_size node = request_node(request);
    script_option(script, "-n --ntasks --ntasks-per-node", "--ntasks-per-node=1");
    if (request->ask.cpus) {
        script_option(script, "-c --cpus-per-task --cpus-per-gpu", "--cpus-per-task=%d", node.cpus);
    } else {
        script_option(script, cpu_options, "--exclusive");
        if (node.cpus > 1)
            script_option(script, cpu_options, "--mincpus=%d", node.cpus);
    }
    ask_memory(script);
    if (node.gpus)
        script_option(script, "--gres -G --gpus --gpus-per-node --gpus-per-task", "--gres=gpu:%d",
                      node.gpus);
}

static int add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    if (request->queue)
        script_option(script, "-p --partition", "--partition=%s", request->queue);
    if (request->account)
        script_option(script, "-A --account", "--account=%s", request->account);
    script_option(script, "-t --time", "--time=%" PRId64, howmany(request->walltime_ms, MINUTE_MS));
    script_option(script, "-N --nodes", "--nodes=%d", request->nodes);
    if (request->host)
        script_option(script, "-w --nodelist -F --nodefile", "--nodelist=%s", request->host);
    ask_node(script);
    script_option(script, "-o --output", "--output=%u.log", script->block);
    script_option(script, "--open-mode", "--open-mode=append");
    script_option(script, "--requeue", "--no-requeue");
    if (request->nodes > 1)
        script_option(script, "-k --no-kill", "--no-kill");

    /* One worker's leaving must not end the others, and tasks' own steps run beside this one. */
    script->launch = "unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK\n"
                     "SLURM_OVERLAP=1 exec srun --ntasks=\"$SLURM_JOB_NUM_NODES\""
                     " --ntasks-per-node=1 --export=ALL \\\n"
                     "    --cpu-bind=none --mpi=none --no-kill --kill-on-bad-exit=0 --wait=0"
                     " \"${pilot[@]}\"";
    return 0;
}

/* ID, or ID;CLUSTER */
static const char *parse_id(char *text)
{
    char *id = text_last_line(text);
    id[strcspn(id, ";")] = '\0';
    return text_is_number(id) ? id : NULL;
}

/* ---- Polling ---- */

/* Slurm accepts such a job, and leaves it pending for ever. */
static bool never_starts(const char *reason)
{
    return text_is_among(reason, "PartitionTimeLimit PartitionNodeLimit PartitionConfig "
                                 "BadConstraints InvalidQOS AccountNotAllowed QOSNotAllowed "
                                 "MaxMemPerLimit DependencyNeverSatisfied") ||
           text_starts(reason, "QOSMin") || text_starts(reason, "launch failed") ||
           ((text_starts(reason, "QOSMax") || text_starts(reason, "AssocMax")) &&
            (strstr(reason, "PerJob") || strstr(reason, "PerNode")));
}

static enum batch_state state_of(const char *state, const char *reason)
{
    if (text_is_among(state, "PENDING CONFIGURING REQUEUED REQUEUE_HOLD RESV_DEL_HOLD"))
        return never_starts(reason) ? BATCH_REFUSED : BATCH_QUEUED;
    if (text_is_among(state, "COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL "
                             "DEADLINE OUT_OF_MEMORY REVOKED"))
        return BATCH_GONE;
    return BATCH_RUNNING;
}

static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    enum {
        ID,
        NAME,
        STATE,
        REASON,
        FIELDS
    };
    for (char *line, *fields[FIELDS]; (line = text_next_line(&text));) {
        if (text_starts(line, "CLUSTER: "))
            continue;
        if (!text_split(line, '|', fields, FIELDS) || !text_count(fields[ID]))
            return false;
        struct batch_job_status *job =
            batch_jobs_add(jobs, fields[ID], fields[NAME], state_of(fields[STATE], fields[REASON]));
        if (strcmp(fields[REASON], "None") != 0)
            job->words = xasprintf("%s (%s)", fields[STATE], fields[REASON]);
        else if (strcmp(fields[STATE], "RUNNING") != 0)
            job->words = xstrdup(fields[STATE]);
    }
    return true;
}

/* ---- Commands ---- */

/*
 * A mount that runs inside a job must not pass that job's size and GPUs on to its blocks. Slurm
 * reads the whole path of the log as a pattern, in which a backslash turns off % and quotes itself.
 */
static const char submit[] =
    "[ -z \"$SLURM_JOB_ID\" ] || for variable in \"${!SLURM_@}\" \"${!SRUN_@}\"; do\n"
    "    [[ $variable =~ ^SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)$ ]] || unset \"$variable\"\n"
    "done\n"
    "unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES\n"
    "unset SBATCH_WAIT SBATCH_ARRAY_INX SBATCH_OUTPUT SBATCH_ERROR SBATCH_TIMELIMIT\n"
    "[ -z \"$queue\" ] || unset SBATCH_PARTITION\n"
    "[ -z \"$account\" ] || unset SBATCH_ACCOUNT\n"
    "case $PWD in\n"
    "*\\\\*) set -- --output=\"${PWD//\\\\/\\\\\\\\}/$log\" ;;\n"
    "*%*) set -- --output=\"${PWD//%/%%}/$log\" ;;\n"
    "esac\n"
    "sbatch --parsable --job-name=\"$name\" \"$@\" \"$script\"";

/* The variables that users set for these tools would hide jobs, or change what is printed. */
const struct driver slurm_driver = {
    .list_queues = { "`sinfo`", "unset \"${!SINFO_@}\"\nsinfo -h -a -e -o '%P|%l|%s|%D|%c|%m|%G'" },
    .submit = { "`sbatch`", submit },
    .fatal_words = "sbatch: fatal: ",
    .poll = { "`squeue`", "unset \"${!SQUEUE_@}\"\n"
                          "squeue -h -a -t all -u \"$UID\" --name=\"$names\" -o '%i|%j|%T|%r'" },
    .cancel = { "`scancel`", "unset \"${!SCANCEL_@}\"\nscancel \"$@\"" },
    .prefix = "#SBATCH",
    .parse_queues = parse_queues,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
