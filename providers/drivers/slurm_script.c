/* The directives of a Slurm block, and how its workers are started. */
#include "providers/drivers/slurm.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CPU_OPTIONS SLURM_COUNT_OPTIONS " --exclusive --oversubscribe -s"

/* The nodes that a block is to choose from. */
struct node_choice {
    struct node_size want;
    bool spares_gpus;    /* it has no use for them, and some of the partition's nodes have none */
    bool has_enough;     /* without the nodes that it would rather not have */
    struct buf unfit;    /* those, with commas */
    bool some_are_small; /* in memory, of those that Slurm might give */
    int most_threads, fewest_threads;
    int most_gpus, fewest_gpus, fewest_cpus;
    int64_t least_memory_bytes, most_memory_bytes;
    bool memory_is_cut; /* on any node of the partition, which is how Slurm judges --mem=0 */
};

static bool names_gpus(const struct block_request *request)
{
    if (request->is_gpu_type_routed)
        return false;
    char *gres = slurm_site_directive(request, "--gres");
    bool does = request_overrides(request, SLURM_GPU_OPTIONS) || (gres && strstr(gres, "gpu"));
    free(gres);
    return does;
}

static int64_t least_set(int64_t so_far, int64_t value)
{
    return so_far && so_far < value ? so_far : value;
}

static struct node_choice choose(const struct slurm_queue *queue,
                                 const struct block_request *request, bool may_have_gpus)
{
    struct node_choice choice = { .want = request_node(request), .most_threads = 1 };
    int64_t count = 0;
    VEC_FOREACH(nodes, &queue->nodes) {
        const struct node_size *size = &nodes->kind.size;
        choice.memory_is_cut |= nodes->memory_is_cut;
        if (size->cpus < choice.want.cpus || size->gpus < choice.want.gpus)
            continue; /* Slurm passes these over by itself */
        bool is_small = size->memory_bytes && size->memory_bytes < choice.want.memory_bytes;
        choice.some_are_small |= is_small;
        if (is_small || (nodes->has_gpus && !may_have_gpus)) {
            buf_printf(&choice.unfit, "%s%s", choice.unfit.len ? "," : "", nodes->hosts);
            continue;
        }
        count += nodes->kind.count;
        choice.most_threads = MAX(choice.most_threads, nodes->threads);
        choice.fewest_threads = (int)least_set(choice.fewest_threads, nodes->threads);
        choice.fewest_cpus = (int)least_set(choice.fewest_cpus, size->cpus);
        choice.most_gpus = MAX(choice.most_gpus, size->gpus);
        choice.fewest_gpus = (int)least_set(choice.fewest_gpus, size->gpus);
        choice.least_memory_bytes = least_set(choice.least_memory_bytes, size->memory_bytes);
        choice.most_memory_bytes = MAX(choice.most_memory_bytes, size->memory_bytes);
    }
    choice.has_enough = count >= request->nodes;
    return choice;
}

static bool names_hosts(const struct block_request *request)
{
    return request_overrides(request, "-w --nodelist -F --nodefile") || request->host ||
           slurm_options_find(&request->routed, "nodelist");
}

static struct node_choice choose_nodes(const struct slurm_queue *queue,
                                       const struct block_request *request)
{
    bool has_plain = false, has_gpus = false;
    VEC_FOREACH(nodes, &queue->nodes) {
        has_plain |= !nodes->has_gpus;
        has_gpus |= nodes->has_gpus;
    }
    bool spares_gpus = has_plain && has_gpus && !request_node(request).gpus && !names_gpus(request);
    struct node_choice choice = choose(queue, request, !spares_gpus);
    if (spares_gpus && (!choice.has_enough || names_hosts(request))) {
        buf_free(&choice.unfit);
        choice = choose(queue, request, true);
    }
    choice.spares_gpus = spares_gpus;
    if (!choice.has_enough || names_hosts(request))
        buf_clear(&choice.unfit);
    return choice;
}

/* The tightest of a block's limits on one resource, for each of its nodes; 0 if there is none. */
static int64_t share_of_limits(const struct queue_facts *facts, int nodes, enum limit_kind block,
                               enum limit_kind user)
{
    int64_t least = facts->limits[block].value;
    if (facts->limits[user].value)
        least = least_set(least, facts->limits[user].value);
    return least ? MAX(least / MAX(nodes, 1), 1) : 0;
}

/* The cpus to ask for by number, or 0 for --exclusive, which takes and counts all of a node's GPUs.
 */
static int cpus_by_number(const struct slurm_queue *queue, const struct block_request *request,
                          const struct node_choice *choice)
{
    if (request->ask.cpus)
        return request->ask.cpus;
    if (choice->spares_gpus && choice->most_gpus)
        return choice->want.cpus;
    int64_t gpus = share_of_limits(&queue->facts, request->nodes, LIMIT_GPUS, LIMIT_USER_GPUS);
    if (queue->facts.limits[LIMIT_NODE_GPUS].value)
        gpus = least_set(gpus, queue->facts.limits[LIMIT_NODE_GPUS].value);
    if (!gpus || gpus >= choice->most_gpus)
        return 0;
    int64_t share = (int64_t)choice->fewest_cpus * MAX(choice->want.gpus, 1) / choice->most_gpus;
    return (int)MAX(share, choice->want.cpus);
}

static void ask_cpus(struct pilot_script *script, const struct node_choice *choice, int cpus)
{
    /* With these, Slurm counts cores by itself. */
    char *hint = slurm_directive(script->request, "--hint --threads-per-core");
    bool counts_cores = hint && text_is_among(hint, "nomultithread compute_bound 1");
    free(hint);
    int64_t threads = counts_cores ? 1 : choice->most_threads;
    script_option(script, "-n --ntasks --ntasks-per-node", "--ntasks-per-node=1");
    if (cpus) {
        script_option(script, "-c --cpus-per-task --cpus-per-gpu", "--cpus-per-task=%" PRId64,
                      cpus * threads);
    } else {
        script_option(script, CPU_OPTIONS, "--exclusive");
        if (choice->want.cpus > 1)
            script_option(script, CPU_OPTIONS, "--mincpus=%" PRId64, choice->want.cpus * threads);
    }
    script->threads_per_cpu = counts_cores ? 1 : choice->fewest_threads;
}

/*
 * --exclusive gives only the default memory. Only --mem=0 is sure to give the rest, since a node
 * may keep some of what sinfo shows for itself; but it is refused where a rule allows less.
 */
static void ask_memory(struct pilot_script *script, const struct slurm_queue *queue,
                       const struct node_choice *choice, bool is_whole)
{
    const struct block_request *request = script->request;
    int64_t bytes = choice->want.memory_bytes;
    if (queue->partition && !queue->facts.node.memory_bytes && !request->ask.memory_bytes)
        return; /* this Slurm does not count memory, and would refuse any amount */
    bool any_will_do = !choice->some_are_small || choice->unfit.len;
    if (is_whole && !request->ask.memory_bytes && choice->least_memory_bytes && any_will_do) {
        int64_t share =
            share_of_limits(&queue->facts, request->nodes, LIMIT_MEMORY, LIMIT_USER_MEMORY);
        if (!choice->memory_is_cut && (!share || share >= choice->most_memory_bytes)) {
            script_option(script, SLURM_MEMORY_OPTIONS, "--mem=0M");
            return;
        }
        bytes = MAX(bytes, least_set(share / MIB * MIB, choice->least_memory_bytes));
    }
    if (bytes)
        script_option(script, SLURM_MEMORY_OPTIONS, "--mem=%" PRId64 "M", howmany(bytes, MIB));
}

/* After the site's directives, since sbatch keeps only the last of an option. */
static void add_last(struct pilot_script *script, const char *name, const char *value)
{
    struct buf *out = &script->last_directives;
    buf_printf(out, "%s --%s%s", script->prefix, name, value ? "=" : "");
    bool needs_quotes = value && strpbrk(value, " \"'#\\");
    buf_puts(out, needs_quotes ? "\"" : "");
    for (const char *at = value; at && *at; at++)
        buf_printf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    buf_puts(out, needs_quotes ? "\"\n" : "\n");
}

/* Joins what the site, a script and this driver each want in one option. Any may be NULL. */
static void add_list(struct pilot_script *script, const char *name, const char *theirs,
                     const char *ours)
{
    const char *lists[] = { theirs, slurm_options_value(&script->request->routed, name), ours };
    if (!lists[1] && !ours)
        return;
    if (!lists[1] && !theirs) {
        buf_printf(&script->directives, "%s --%s=%s\n", script->prefix, name, ours);
        return;
    }
    struct buf all = { 0 };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (lists[i] && *lists[i] && strcasecmp(lists[i], "none") != 0)
            buf_printf(&all, "%s%s", all.len ? "," : "", lists[i]);
    add_last(script, name, buf_text(&all));
    buf_free(&all);
}

static void ask_gres(struct pilot_script *script, const struct slurm_queue *queue, int gpus)
{
    const struct block_request *request = script->request;
    const char *type = request->gpu_type;
    char *theirs = slurm_site_directive(request, "--gres")
                       ?: xstrdup(pairs_get(&queue->survey.settings, "SBATCH_GRES"));
    if (theirs && ((gpus && strstr(theirs, "gpu")) || strpbrk(theirs, " \t\"'#")))
        string_replace(&theirs, NULL);
    char *ours = gpus ? xasprintf("gpu:%s%s%d", type ? type : "", type ? ":" : "", gpus) : NULL;
    add_list(script, "gres", theirs, ours);
    free(theirs);
    free(ours);
}

static int ask_nodes(struct pilot_script *script, const struct slurm_queue *queue,
                     struct error *error)
{
    const struct block_request *request = script->request;
    int gpus = names_gpus(request) ? 0 : request_node(request).gpus;
    if (*queue->closed_by)
        return error_set(error, EINVAL, "no job is allowed by %s", queue->closed_by);
    if (gpus && queue->lacks_gpu_type)
        return error_set(error, EINVAL,
                         "partition %s has no GPU of type %s: `sinfo -p %s -o %%G` shows its types",
                         queue->partition, request->gpu_type, queue->partition);
    struct node_choice choice = choose_nodes(queue, request);
    char *excluded = slurm_site_directive(request, "-x --exclude");

    int cpus = cpus_by_number(queue, request, &choice);
    ask_cpus(script, &choice, cpus);
    ask_memory(script, queue, &choice, !cpus);
    /* Whole nodes come with all their GPUs, but the workers' step has only those asked for. */
    if (gpus && !cpus && !request->ask.gpus && request->nodes > 1)
        gpus = MAX(gpus, choice.fewest_gpus);
    ask_gres(script, queue, gpus);
    bool spares_unfit = choice.unfit.len && (choice.spares_gpus || !cpus);
    if (!excluded || !strchr(excluded, '/')) /* else it names a file */
        add_list(script, "exclude", excluded, spares_unfit ? choice.unfit.data : NULL);
    free(excluded);
    buf_free(&choice.unfit);
    return 0;
}

int slurm_add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    if (request->queue)
        script_option(script, "-p --partition", "--partition=%s", request->queue);
    if (request->account)
        script_option(script, "-A --account", "--account=%s", request->account);
    if (request->qos)
        script_option(script, "-q --qos", "--qos=%s", request->qos);
    if (request->constraint)
        script_option(script, "-C --constraint", "--constraint=%s", request->constraint);
    script_option(script, SLURM_TIME_OPTIONS, "--time=%" PRId64,
                  howmany(request->walltime_ms, MINUTE_MS));
    script_option(script, SLURM_NODES_OPTIONS, "--nodes=%d", request->nodes);
    if (request->host)
        script_option(script, "-w --nodelist -F --nodefile", "--nodelist=%s", request->host);
    VEC_FOREACH(option, &request->routed)
        if (!text_is_among(option->name, "gres exclude"))
            add_last(script, option->name, option->value);
    struct slurm_queue queue;
    slurm_queue_open(&queue, script->listing, request);
    int status = ask_nodes(script, &queue, error);
    slurm_queue_close(&queue);
    script_option(script, "-o --output", "--output=%u.log", script->block);
    script_option(script, "--open-mode", "--open-mode=append");
    script_option(script, "--requeue", "--no-requeue");
    if (request->nodes > 1)
        script_option(script, "-k --no-kill", "--no-kill");

    /* A job can give back any node but the one that runs its script. */
    script->launch = "export PILOTFS_SCRIPT_HOST=$SLURMD_NODENAME\n" SLURM_LAUNCH;
    return status;
}
