/* From the counts that #SBATCH lines ask for to what a task needs on each of its nodes. */
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <stdlib.h>

static int conflicts_check(const struct sbatch_request *request, struct error *error)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    const char *conflict = NULL;
    if (request->has_mem && sbatch->mem_per_cpu_bytes)
        conflict = "--mem and --mem-per-cpu exclude each other";
    else if (request->mem_per_gpu_bytes && (request->has_mem || sbatch->mem_per_cpu_bytes))
        conflict = "--mem-per-gpu excludes --mem and --mem-per-cpu";
    else if (request->cpus_per_gpu && sbatch->cpus_per_task)
        conflict = "--cpus-per-gpu and --cpus-per-task exclude each other";
    else if (request->ntasks_per_gpu && (request->gpus_per_task || request->gpus_per_socket))
        conflict = "--ntasks-per-gpu excludes --gpus-per-task and --gpus-per-socket";
    else if (request->gpus_per_socket && !request->sockets)
        conflict = "--gpus-per-socket needs --sockets-per-node";
    return conflict ? error_set(error, EINVAL, "#SBATCH %s", conflict) : 0;
}

static int count_of(int64_t count)
{
    return (int)MIN(count, MAX_TASKS + 1);
}

/* The counts that Slurm takes others to imply. */
static void counts_complete(struct sbatch_request *request)
{
    struct sbatch_spec *sbatch = &request->spec->sbatch;
    request->nodes = MAX(request->nodes, (int)request->hosts.count);
    request->gpus_per_node =
        MAX(request->gpus_per_node, count_of((int64_t)request->gpus_per_socket * request->sockets));
    int64_t nodes = MAX(request->nodes, 1);
    int64_t gpus = count_of(request->gpus_in_all ?: nodes * request->gpus_per_node);
    if (sbatch->ntasks && request->ntasks_per_gpu && !gpus)
        request->gpus_in_all = howmany(sbatch->ntasks, request->ntasks_per_gpu);
    if (sbatch->ntasks || sbatch->ntasks_per_node)
        return;
    if (request->ntasks_per_gpu)
        sbatch->ntasks = count_of(gpus * request->ntasks_per_gpu);
    else if (request->gpus_per_task && request->gpus_in_all)
        sbatch->ntasks = request->gpus_in_all / request->gpus_per_task;
    else if (request->nodes && (request->sockets || request->cores || request->threads))
        sbatch->ntasks = count_of(nodes * MAX(request->sockets, 1) * MAX(request->cores, 1) *
                                  MAX(request->threads, 1));
}

static int nodes_needed(const struct sbatch_request *request)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    if (request->nodes)
        return sbatch->ntasks ? MIN(request->nodes, sbatch->ntasks) : request->nodes;
    return sbatch->ntasks && sbatch->ntasks_per_node
               ? howmany(sbatch->ntasks, sbatch->ntasks_per_node)
               : 1;
}

/* With --gpus and no count of tasks or nodes, it is the GPUs that are spread over the nodes. */
static struct ranks gpus_as_ranks(const struct sbatch_request *request)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    bool has_own_cpus = request->cpus_per_gpu && (sbatch->ntasks_per_node || request->least_cpus);
    if (request->gpus_in_all < 2 || request->gpus_per_node || request->gpus_per_task ||
        has_own_cpus)
        return (struct ranks){ 0 };
    double bytes = (double)sbatch->mem_per_cpu_bytes * request->cpus_per_gpu +
                   (double)request->mem_per_gpu_bytes;
    return (struct ranks){ .count = request->gpus_in_all,
                           .cpus = request->cpus_per_gpu,
                           .memory_bytes = (int64_t)MIN(bytes, MAX_SIZE_BYTES + 1.0),
                           .gpus = request->gpus_in_all,
                           .gpus_each = 1 };
}

/* Of a script that leaves the number of nodes open. The count is 0 for any other. */
static struct ranks ranks_of(const struct sbatch_request *request)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    if (!sbatch->ntasks && !request->nodes)
        return gpus_as_ranks(request);
    bool is_by_node =
        request->least_cpus || request->overcommits ||
        (request->gpus_per_node && (request->cpus_per_gpu || request->mem_per_gpu_bytes));
    if (sbatch->ntasks < 2 || request->nodes || sbatch->ntasks_per_node || is_by_node)
        return (struct ranks){ 0 };
    struct ranks ranks = { .count = sbatch->ntasks, .gpus_each = request->gpus_per_task };
    int64_t gpus =
        request->gpus_per_task ? (int64_t)ranks.count * ranks.gpus_each : request->gpus_in_all;
    ranks.gpus = request->gpus_per_node ? 0 : count_of(gpus);
    ranks.gpus_each = ranks.gpus ? ranks.gpus_each : 0;
    int64_t gpu_cpus = howmany((int64_t)ranks.gpus * request->cpus_per_gpu, ranks.count);
    ranks.cpus = count_of(MAX(MAX(sbatch->cpus_per_task, gpu_cpus), 1));
    double bytes = (double)sbatch->mem_per_cpu_bytes * ranks.cpus +
                   (double)request->mem_per_gpu_bytes * ranks.gpus / ranks.count;
    ranks.memory_bytes = roundup((int64_t)MIN(bytes, MAX_SIZE_BYTES + 1.0), MIB);
    return ranks;
}

static int size_settle(struct sbatch_request *request, struct error *error)
{
    struct needs *needs = &request->spec->needs;
    struct sbatch_spec *sbatch = &request->spec->sbatch;
    struct ranks ranks = ranks_of(request);
    int nodes = nodes_needed(request);
    int64_t tasks =
        MAX(sbatch->ntasks ? howmany(sbatch->ntasks, nodes) : sbatch->ntasks_per_node, 1);
    int64_t gpus = MAX(request->gpus_per_node, howmany(request->gpus_in_all, nodes));
    gpus = count_of(MAX(gpus, tasks * request->gpus_per_task));
    int64_t cpus = (request->overcommits ? 1 : tasks) * MAX(sbatch->cpus_per_task, 1);
    cpus =
        MAX(MAX(cpus, request->least_cpus), MAX(gpus * request->cpus_per_gpu, tasks * ranks.cpus));
    double bytes = (double)sbatch->mem_per_cpu_bytes * (double)cpus +
                   (double)request->mem_per_gpu_bytes * (double)gpus;
    if (sbatch->ntasks_per_node && tasks > sbatch->ntasks_per_node)
        return error_set(error, EINVAL, "#SBATCH --ntasks is more than --nodes can hold");
    if (!gpus && (request->cpus_per_gpu || request->mem_per_gpu_bytes || request->ntasks_per_gpu))
        return error_set(error, EINVAL, "#SBATCH asks for something for each GPU, but for no GPU");
    if (cpus > MAX_CPUS || gpus > MAX_GPUS * (ranks.gpus ? MIN(ranks.count, MAX_NODES) : 1) ||
        nodes > MAX_NODES || nodes * tasks > MAX_TASKS || bytes > MAX_SIZE_BYTES)
        return error_set(error, EINVAL,
                         "#SBATCH asks for more than %d nodes, or %d cpus, %d GPUs or %s on one",
                         MAX_NODES, MAX_CPUS, MAX_GPUS, size_word(MAX_SIZE_BYTES).text);
    if (!sbatch->ntasks && !ranks.count)
        sbatch->ntasks = nodes * sbatch->ntasks_per_node;
    needs->size.cpus = (int)cpus;
    needs->size.gpus = (int)gpus;
    needs->size.memory_bytes += (int64_t)bytes;
    needs->ranks = ranks;
    needs->size = needs_size_on(needs, nodes);
    /* With ranks, nodes is 0 until ranks_yield_to_keys, which so can tell if a key has set it. */
    needs->nodes = ranks.count ? 0 : nodes;
    return 0;
}

/* A list that names fewer hosts than the task has nodes says nothing of its others. */
static void hosts_require(const struct sbatch_request *request)
{
    struct needs *needs = &request->spec->needs;
    struct buf choices = { 0 };
    if ((int)request->hosts.count >= needs->nodes)
        VEC_FOREACH(host, &request->hosts)
            buf_printf(&choices, ",%s", *host);
    VEC_FOREACH(host, &request->excluded)
        buf_printf(&choices, ",!%s", *host);
    if (choices.len)
        pairs_set(&needs->require, "host", choices.data + 1);
    buf_free(&choices);
}

int sbatch_request_finish(struct sbatch_request *request, struct error *error)
{
    struct job_spec *spec = request->spec;
    counts_complete(request);
    int rc = conflicts_check(request, error) ?: size_settle(request, error);
    if (rc < 0)
        return rc;
    if (request->has_mem && !spec->needs.size.memory_bytes)
        strings_add(&spec->notes, "#SBATCH --mem=0 sets no limit, and reserves no memory.");
    hosts_require(request);
    if (request->of_block.count)
        spec->needs.route.options = slurm_options_join(&request->of_block);
    if (!spec->needs.size.gpus)
        string_replace(&spec->needs.route.gpu_type, NULL);
    return 0;
}

struct node_size needs_size_on(const struct needs *needs, int nodes)
{
    const struct ranks *ranks = &needs->ranks;
    struct node_size size = needs->size;
    int per_node = howmany(ranks->count, nodes);
    if (ranks->cpus)
        size.cpus = per_node * ranks->cpus;
    if (ranks->memory_bytes)
        size.memory_bytes = per_node * ranks->memory_bytes;
    if (ranks->gpus_each)
        size.gpus = per_node * ranks->gpus_each;
    else if (ranks->gpus)
        size.gpus = howmany(ranks->gpus, nodes);
    return size;
}

/* A key that sets nodes or cpus fixes how the ranks are spread. */
void ranks_yield_to_keys(struct needs *needs)
{
    struct ranks *ranks = &needs->ranks;
    struct node_size asked = needs_size_on(needs, 1);
    bool has_own_cpus = needs->size.cpus != asked.cpus;
    if (needs->size.memory_bytes != asked.memory_bytes || needs->ranges[RANGED_MEMORY].most)
        ranks->memory_bytes = 0;
    if (needs->size.gpus != asked.gpus)
        ranks->gpus = ranks->gpus_each = 0;
    if (needs->nodes && !has_own_cpus)
        needs->size = needs_size_on(needs, needs->nodes);
    if (needs->nodes || has_own_cpus)
        *ranks = (struct ranks){ 0 };
    needs->nodes = MAX(needs->nodes, 1);
}
