/*
 * Tells a task what is its own. An MPI launcher takes its nodes from the batch system's variables,
 * which describe the whole block, so those are rewritten to describe the task.
 */
#include "providers/worker/prepare.h"

#include <errno.h>
#include <stdlib.h>

void share_init(struct share *share, const struct task *task)
{
    const struct job_spec *spec = task->job->launch->spec;
    *share = (struct share){ .cpus = spec->needs.size.cpus };
    char *hosts = xstrdup(task->start.hosts);
    for (char *rest = hosts, *host; (host = strsep(&rest, "\n"));)
        if (*host)
            strings_add(&share->hosts, host);
    free(hosts);
    if (!share->hosts.count)
        strings_add(&share->hosts, task->worker->node.host);
    int per_node = spec->sbatch.ntasks_per_node;
    if (!per_node)
        per_node = MAX(share->cpus / MAX(spec->sbatch.cpus_per_task, 1), 1);
    share->ranks = spec->sbatch.ntasks ? spec->sbatch.ntasks : per_node * (int)share->hosts.count;
}

int share_ranks_on(const struct share *share, size_t node)
{
    size_t ranks = (size_t)share->ranks, nodes = share->hosts.count;
    return (int)(ranks / nodes + (node < ranks % nodes));
}

/* ---- Host files ---- */

static void node_line_add(struct buf *out, const char *host, int ranks)
{
    buf_printf(out, "%s\n", host);
}

static void rank_lines_add(struct buf *out, const char *host, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        buf_printf(out, "%s\n", host);
}

static void sge_line_add(struct buf *out, const char *host, int ranks)
{
    buf_printf(out, "%s %d pilotfs UNDEFINED\n", host, ranks);
}

static const struct host_file {
    const char *name;
    void (*add)(struct buf *out, const char *host, int ranks);
} host_files[] = {
    { "hosts", node_line_add },
    { "ranks", rank_lines_add },
    { "pe_hostfile", sge_line_add },
};

static int host_file_write(const struct host_file *file, const struct share *share,
                           const char *folder, struct error *error)
{
    struct buf text = { 0 };
    for (size_t node = 0; node < share->hosts.count; node++)
        file->add(&text, share->hosts.items[node], share_ranks_on(share, node));
    char *path = xasprintf("%s/%s", folder, file->name);
    int failure = scratch_write(path, buf_bytes(&text), 0600, error);
    free(path);
    buf_free(&text);
    return failure;
}

/* Tasks with as many ranks on this node alone use the same files, which are written once. */
static const char *host_files_write(struct draft *draft, const struct share *share,
                                    struct error *error)
{
    struct worker *worker = draft->task->worker;
    bool is_common = share->hosts.count == 1;
    const char *folder =
        is_common ? draft_keep(draft, xasprintf("%s/share-%d", worker->scratch, share->ranks))
                  : draft->task->folder;
    if (is_common && strings_has(&worker->shares, folder))
        return folder;
    int failure = scratch_make_folder(folder, error);
    for (size_t i = 0; !failure && i < COUNT_OF(host_files); i++)
        failure = host_file_write(&host_files[i], share, folder, error);
    if (!failure && is_common)
        strings_add(&worker->shares, folder);
    return failure ? NULL : folder;
}

/* ---- Variables ---- */

static bool has(const struct draft *draft, const char *name)
{
    return env_get(&draft->recipe.env, name);
}

static void lsf_export(struct draft *draft, const struct share *share, const char *folder)
{
    struct buf counts = { 0 }, ranks = { 0 };
    for (size_t node = 0; node < share->hosts.count; node++) {
        const char *host = share->hosts.items[node];
        buf_printf(&counts, "%s%s %d", node ? " " : "", host, share_ranks_on(share, node));
        for (int rank = 0; rank < share_ranks_on(share, node); rank++)
            buf_printf(&ranks, "%s%s", ranks.len ? " " : "", host);
    }
    draft_export(draft, "LSB_MCPU_HOSTS=%s", buf_text(&counts));
    if (has(draft, "LSB_HOSTS"))
        draft_export(draft, "LSB_HOSTS=%s", buf_text(&ranks));
    draft_export(draft, "LSB_DJOB_HOSTFILE=%s/ranks", folder);
    draft_export(draft, "LSB_DJOB_NUMPROC=%d", share->ranks);
    env_drop(&draft->recipe.env, "LSB_AFFINITY_HOSTFILE");
    buf_free(&counts);
    buf_free(&ranks);
}

/* Returns whether a batch system's variables now say it all. */
static bool batch_export(struct draft *draft, const struct share *share, const char *folder)
{
    bool is_pbs = has(draft, "PBS_NODEFILE"), is_lsf = has(draft, "LSB_MCPU_HOSTS");
    bool is_sge = has(draft, "PE_HOSTFILE");
    if (is_pbs) {
        draft_export(draft, "PBS_NODEFILE=%s/ranks", folder);
        draft_export(draft, "NCPUS=%d", share->cpus);
    }
    if (is_lsf)
        lsf_export(draft, share, folder);
    if (is_sge)
        draft_export(draft, "PE_HOSTFILE=%s/pe_hostfile", folder);
    if (has(draft, "NSLOTS")) {
        draft_export(draft, "NSLOTS=%d", share->ranks);
        draft_export(draft, "NHOSTS=%zu", share->hosts.count);
    }
    return is_pbs || is_lsf || is_sge || has(draft, "SLURM_JOB_ID");
}

static void default_export(struct draft *draft, const char *name, const char *value)
{
    if (!has(draft, name))
        draft_export(draft, "%s=%s", name, value);
}

static void mpi_export(struct draft *draft, const struct share *share, const char *folder)
{
    if (!batch_export(draft, share, folder) && share->hosts.count > 1) {
        const char *ranks = draft_keep(draft, xasprintf("%s/ranks", folder));
        default_export(draft, "HYDRA_HOST_FILE", ranks);
        default_export(draft, "OMPI_MCA_orte_default_hostfile", ranks);
        default_export(draft, "PRTE_MCA_prte_default_hostfile", ranks);
    }
    /* Open MPI would pin the ranks of every task on a node to the same first cores. */
    if (share->ranks > 1 && share->cpus < draft->task->worker->site.size.cpus)
        default_export(draft, "OMPI_MCA_hwloc_base_binding_policy", "none");
}

/* A site may declare GPUs that the worker could not detect; those go by their positions. */
static int gpus_export(struct draft *draft, struct error *error)
{
    const struct worker *worker = draft->task->worker;
    const struct strings *names = &worker->node.gpus;
    uint64_t mask = draft->task->start.gpus;
    if (names->count && names->count < MAX_GPUS && mask >> names->count)
        return error_set(error, ENODEV, "the site's gpus_per_node is %d, but %s was granted %zu",
                         worker->site.size.gpus, worker->node.host, names->count);
    struct buf own = { 0 }, positions = { 0 };
    for (unsigned gpu = 0, count = 0; gpu < MAX_GPUS; gpu++) {
        if (!(mask >> gpu & 1))
            continue;
        const char *comma = count ? "," : "";
        buf_printf(&positions, "%s%u", comma, count++);
        if (names->count)
            buf_printf(&own, "%s%s", comma, names->items[gpu]);
        else
            buf_printf(&own, "%s%u", comma, gpu);
    }
    draft_export(draft, "CUDA_VISIBLE_DEVICES=%s", buf_text(&own));
    draft_export(draft, "ROCR_VISIBLE_DEVICES=%s", buf_text(&own));
    /* Without this, HIP would apply CUDA's list to what is left after ROCR's. */
    draft_export(draft, "HIP_VISIBLE_DEVICES=%s", buf_text(&positions));
    buf_free(&own);
    buf_free(&positions);
    return 0;
}

int share_prepare(struct draft *draft, const struct share *share, struct error *error)
{
    const struct worker *worker = draft->task->worker;
    const char *folder = host_files_write(draft, share, error);
    if (!folder)
        return -EIO;
    draft_export(draft, "PILOTFS_HOSTFILE=%s/hosts", folder);
    mpi_export(draft, share, folder);
    return worker->site.size.gpus || worker->node.size.gpus ? gpus_export(draft, error) : 0;
}
