/*
 * Tells a task what is its own. An MPI launcher takes its nodes from the batch system's variables,
 * which describe the whole block, so those are rewritten to describe the task.
 */
#include "providers/worker/recipe.h"

#include <errno.h>
#include <stdlib.h>

#define OPEN_MPI_BINDING "OMPI_MCA_hwloc_base_binding_policy"

static void share_init(struct task_share *share, const struct worker_task *task)
{
    const struct job_spec *spec = task->job->launch->spec;
    *share = (struct task_share){ .cpus = task->size.cpus };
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

int share_ranks_on(const struct task_share *share, size_t node)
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

struct host_file {
    const char *name;
    void (*add)(struct buf *out, const char *host, int ranks);
    const char *inner_name; /* if set, name is that of a folder, which holds this file */
};

static const struct host_file node_file = { "hosts", node_line_add, NULL },
                              rank_file = { "ranks", rank_lines_add, NULL },
                              sge_file = { "pe_hostfile", sge_line_add, NULL };

/* Tasks with as many ranks on this node alone use the same file, which is written once. */
static int host_file_export(struct recipe_draft *draft, const struct task_share *share,
                            const char *variable, const struct host_file *file, struct error *error)
{
    const struct worker_task *task = draft->task;
    struct buf text = { 0 };
    for (size_t node = 0; node < share->hosts.count; node++)
        file->add(&text, share->hosts.items[node], share_ranks_on(share, node));
    char *path = share->hosts.count == 1
                     ? xasprintf("%s/%s-%d", task->worker->scratch, file->name, share->ranks)
                     : xasprintf("%s/%s", task->folder, file->name);
    int failure = 0;
    if (file->inner_name) {
        failure = scratch_make_folder(path, error);
        path = xasprintf("%s/%s", draft_keep(draft, path), file->inner_name);
    }
    if (!failure)
        failure = scratch_provide(path, buf_bytes(&text), 0600, error);
    draft_export(draft, "%s=%s", variable, path);
    free(path);
    buf_free(&text);
    return failure;
}

/* ---- Variables ---- */

static bool has(const struct recipe_draft *draft, const char *name)
{
    return env_get(&draft->recipe.env, name);
}

static int lsf_export(struct recipe_draft *draft, const struct task_share *share,
                      struct error *error)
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
    draft_export(draft, "LSB_DJOB_NUMPROC=%d", share->ranks);
    env_drop(&draft->recipe.env, "LSB_AFFINITY_HOSTFILE");
    buf_free(&counts);
    buf_free(&ranks);
    return host_file_export(draft, share, "LSB_DJOB_HOSTFILE", &rank_file, error);
}

/* Open MPI takes only the folder from PBS_NODEFILE, and opens the job's id there. */
static int pbs_export(struct recipe_draft *draft, const struct task_share *share,
                      struct error *error)
{
    const char *job = env_get(&draft->recipe.env, "PBS_JOBID");
    struct host_file file = { "pbs", rank_lines_add, job && *job ? basename(job) : NULL };
    draft_export(draft, "NCPUS=%d", share->cpus);
    /*
     * Through PBS, Open MPI would take a line of this file for that line of the block's. So would
     * pbs_tmrsh, which leaves ssh.
     */
    if (share->hosts.count > 1 && !has(draft, "OMPI_MCA_plm"))
        draft_export(draft, "OMPI_MCA_plm=^tm");
    return host_file_export(draft, share, "PBS_NODEFILE", &file, error);
}

static int sge_export(struct recipe_draft *draft, const struct task_share *share,
                      struct error *error)
{
    draft_export(draft, "NSLOTS=%d", share->ranks);
    draft_export(draft, "NHOSTS=%zu", share->hosts.count);
    return has(draft, "PE_HOSTFILE")
               ? host_file_export(draft, share, "PE_HOSTFILE", &sge_file, error)
               : 0;
}

/* With no batch system, each launcher has a variable of its own. */
static int launchers_export(struct recipe_draft *draft, const struct task_share *share,
                            struct error *error)
{
    static const char *const variables[] = { "HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile",
                                             "PRTE_MCA_prte_default_hostfile" };
    int failure = 0;
    for (size_t i = 0; !failure && i < COUNT_OF(variables); i++)
        if (!has(draft, variables[i]))
            failure = host_file_export(draft, share, variables[i], &rank_file, error);
    return failure;
}

static int mpi_export(struct recipe_draft *draft, const struct task_share *share,
                      struct error *error)
{
    /* Open MPI would pin the ranks of every task on a node to the same first cores. */
    if (share->ranks > 1 && share->cpus < draft->task->worker->site.size.cpus &&
        !has(draft, OPEN_MPI_BINDING))
        draft_export(draft, OPEN_MPI_BINDING "=none");
    if (has(draft, "PBS_NODEFILE"))
        return pbs_export(draft, share, error);
    if (has(draft, "LSB_MCPU_HOSTS"))
        return lsf_export(draft, share, error);
    if (has(draft, "NSLOTS"))
        return sge_export(draft, share, error);
    bool is_on_slurm = has(draft, "SLURM_JOB_ID");
    return is_on_slurm || share->hosts.count == 1 ? 0 : launchers_export(draft, share, error);
}

static int gpus_export(struct recipe_draft *draft, struct error *error)
{
    const struct worker_process *worker = draft->task->worker;
    const struct granted_gpus *gpus = &worker->node.gpus;
    if (!gpus_cover(gpus, draft->task->start.gpus))
        return error_set(error, ENODEV, "the site's gpus_per_node is %d, but %s was granted %zu",
                         worker->site.size.gpus, worker->node.host, gpus->names.count);
    size_t first = draft->owned.count;
    gpus_select(gpus, draft->task->start.gpus, &draft->owned);
    for (size_t i = first; i < draft->owned.count; i++)
        env_put(&draft->recipe.env, draft->owned.items[i]);
    return 0;
}

int share_prepare(struct recipe_draft *draft, struct error *error)
{
    const struct worker_process *worker = draft->task->worker;
    struct task_share share;
    share_init(&share, draft->task);
    int failure = host_file_export(draft, &share, "PILOTFS_HOSTFILE", &node_file, error);
    if (!failure)
        failure = mpi_export(draft, &share, error);
    if (!failure &&
        (worker->site.size.gpus || worker->node.size.gpus || worker->node.gpus.is_denied))
        failure = gpus_export(draft, error);
    if (!failure) {
        cores_prepare(draft);
        limits_prepare(draft);
        slurm_job_prepare(draft, &share);
        failure = own_folders_prepare(draft, error);
    }
    strings_free(&share.hosts);
    return failure;
}
