/* Turns the counts that a script's #SBATCH lines ask for into the needs of its job. */
#include "sched/spec/sbatch.h"

#include <errno.h>

static int nodes_needed(const struct sbatch_request *request)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    if (request->nodes)
        return sbatch->ntasks ? MIN(request->nodes, sbatch->ntasks) : request->nodes;
    return sbatch->ntasks && sbatch->ntasks_per_node
               ? howmany(sbatch->ntasks, sbatch->ntasks_per_node)
               : 1;
}

/* nodes is 0 until ranks_yield_to_keys, which can so tell whether a key has set it. */
static void ranks_request(const struct sbatch_request *request)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    int cpus = MAX(sbatch->cpus_per_task, 1);
    request->spec->needs.nodes = 0;
    request->spec->needs.ranks = (struct ranks){
        .count = sbatch->ntasks,
        .cpus = cpus,
        .memory_bytes = sbatch->mem_per_cpu_bytes * cpus,
        .gpus = request->gpus_per_node ? 0 : request->gpus_in_all,
    };
}

int sbatch_request_finish(struct sbatch_request *request, struct error *error)
{
    struct job_spec *spec = request->spec;
    struct sbatch_spec *sbatch = &spec->sbatch;
    int nodes = nodes_needed(request);
    int64_t tasks = sbatch->ntasks ? howmany(sbatch->ntasks, nodes) : sbatch->ntasks_per_node;
    int64_t cpus = MAX(tasks, 1) * MAX(sbatch->cpus_per_task, 1);
    int gpus = MAX(request->gpus_per_node, howmany(request->gpus_in_all, nodes));
    if (sbatch->ntasks_per_node && tasks > sbatch->ntasks_per_node)
        return error_set(error, EINVAL, "#SBATCH --ntasks is more than --nodes can hold");
    if (request->has_mem && sbatch->mem_per_cpu_bytes)
        return error_set(error, EINVAL, "#SBATCH --mem and --mem-per-cpu exclude each other");
    if (cpus > MAX_CPUS || gpus > MAX_GPUS || nodes > MAX_NODES || nodes * tasks > MAX_TASKS ||
        sbatch->mem_per_cpu_bytes > MAX_SIZE_BYTES / cpus)
        return error_set(error, EINVAL,
                         "#SBATCH asks for more than %d nodes, or %d cpus, %d GPUs or %s on one",
                         MAX_NODES, MAX_CPUS, MAX_GPUS, size_word(MAX_SIZE_BYTES).text);
    if (request->has_mem && !spec->needs.size.memory_bytes)
        strings_add(&spec->notes, "#SBATCH --mem=0 sets no limit, and reserves no memory.");
    if (!sbatch->ntasks)
        sbatch->ntasks = nodes * sbatch->ntasks_per_node;
    spec->needs.nodes = nodes;
    spec->needs.size.cpus = (int)cpus;
    spec->needs.size.gpus = gpus;
    spec->needs.size.memory_bytes += sbatch->mem_per_cpu_bytes * cpus;
    if (tasks > 1 && !request->nodes && !sbatch->ntasks_per_node)
        ranks_request(request);
    return 0;
}

struct node_size needs_size_on(const struct needs *needs, int nodes)
{
    const struct ranks *ranks = &needs->ranks;
    struct node_size size = needs->size;
    int per_node = howmany(ranks->count, nodes);
    if (ranks->count)
        size.cpus = per_node * ranks->cpus;
    if (ranks->memory_bytes)
        size.memory_bytes = per_node * ranks->memory_bytes;
    if (ranks->gpus)
        size.gpus = howmany(ranks->gpus, nodes);
    return size;
}

void ranks_yield_to_keys(struct needs *needs)
{
    struct ranks *ranks = &needs->ranks;
    struct node_size asked = needs_size_on(needs, 1);
    bool has_own_cpus = needs->size.cpus != asked.cpus;
    if (needs->size.memory_bytes != asked.memory_bytes)
        ranks->memory_bytes = 0;
    if (needs->size.gpus != asked.gpus)
        ranks->gpus = 0;
    if (needs->nodes && !has_own_cpus)
        needs->size = needs_size_on(needs, needs->nodes);
    if (needs->nodes || has_own_cpus)
        *ranks = (struct ranks){ 0 };
    needs->nodes = MAX(needs->nodes, 1);
}
