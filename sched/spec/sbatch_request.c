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
    if (tasks > 1 && !request->nodes && !sbatch->ntasks_per_node)
        strings_add(&spec->notes, "#SBATCH --ntasks is met on one node; --nodes would spread it.");
    if (request->has_mem && !spec->needs.size.memory_bytes)
        strings_add(&spec->notes, "#SBATCH --mem=0 sets no limit, and reserves no memory.");
    if (!sbatch->ntasks)
        sbatch->ntasks = nodes * sbatch->ntasks_per_node;
    spec->needs.nodes = nodes;
    spec->needs.size.cpus = (int)cpus;
    spec->needs.size.gpus = gpus;
    spec->needs.size.memory_bytes += sbatch->mem_per_cpu_bytes * cpus;
    return 0;
}
