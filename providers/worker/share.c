/*
 * Tells a task what is its own. An MPI launcher takes its nodes from the batch system's variables,
 * which describe the whole block, so those are rewritten to describe the task.
 */
#include "providers/worker/recipe.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#define OPEN_MPI_BINDING "OMPI_MCA_hwloc_base_binding_policy"

/* The nodes that a task holds. */
struct task_share {
    struct strings hosts;
    int cpus;  /* on each */
    int ranks; /* over all: how many processes an MPI launcher may start */
};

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

static int share_ranks_on(const struct task_share *share, size_t node)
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

/* ---- The Slurm job that a task sees ---- */

/* Above any id that a cluster gives out, so `scancel $SLURM_JOB_ID` cannot hit a real job. */
#define JOB_ID_STRIDE UINT64_C(100000000)

static void names_join(struct buf *out, const struct strings *names)
{
    VEC_FOREACH(name, names)
        buf_printf(out, "%s%s", out->len ? "," : "", *name);
}

/* Slurm writes equal counts on several nodes as COUNT(xNODES). */
static void counts_add(struct buf *out, int count, size_t nodes)
{
    if (nodes)
        buf_printf(out, "%s%d", out->len ? "," : "", count);
    if (nodes > 1)
        buf_printf(out, "(x%zu)", nodes);
}

static void nodes_export(struct recipe_draft *draft, const struct task_share *share)
{
    size_t nodes = share->hosts.count, fuller = (size_t)share->ranks % nodes;
    struct buf list = { 0 }, ranks = { 0 }, cpus = { 0 };
    names_join(&list, &share->hosts);
    counts_add(&ranks, share_ranks_on(share, 0), fuller);
    counts_add(&ranks, share_ranks_on(share, nodes - 1), nodes - fuller);
    counts_add(&cpus, share->cpus, nodes);
    draft_export(draft, "SLURM_NODELIST=%s", buf_text(&list));
    draft_export(draft, "SLURM_JOB_NODELIST=%s", buf_text(&list));
    draft_export(draft, "SLURM_NNODES=%zu", nodes);
    draft_export(draft, "SLURM_JOB_NUM_NODES=%zu", nodes);
    draft_export(draft, "SLURM_TASKS_PER_NODE=%s", buf_text(&ranks));
    draft_export(draft, "SLURM_JOB_CPUS_PER_NODE=%s", buf_text(&cpus));
    draft_export(draft, "SLURM_CPUS_ON_NODE=%d", share->cpus);
    draft_export(draft, "SLURMD_NODENAME=%s", share->hosts.items[0]);
    env_put(&draft->recipe.env, "SLURM_NODEID=0");
    env_put(&draft->recipe.env, "SLURM_PROCID=0");
    env_put(&draft->recipe.env, "SLURM_LOCALID=0");
    buf_free(&list);
    buf_free(&ranks);
    buf_free(&cpus);
}

/* A program sets its last checkpoint by these. The end is when the task will get SIGTERM. */
static void times_export(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    int64_t now = time(NULL);
    int64_t time_ms = MIN(leave_task_time_ms(task), leave_time_left_ms(task->worker));
    time_ms = limit_min(time_ms, task->start.walltime_ms);
    draft_export(draft, "SLURM_JOB_START_TIME=%" PRId64, now);
    if (time_ms != NEVER_MS)
        draft_export(draft, "SLURM_JOB_END_TIME=%" PRId64, now + time_ms / SECOND_MS);
}

static void srun_export(struct recipe_draft *draft, const char *pilot_job_id)
{
    const char *path = env_get(&draft->recipe.env, "PATH");
    draft_export(draft, "PATH=%s/bin:%s", draft->task->worker->scratch, path ? path : SYSTEM_PATH);
    draft_export(draft, SRUN_VARIABLE "=%" PRIu64 " %s", draft->task->serial,
                 pilot_job_id ? pilot_job_id : "");
}

static void gpu_part_export(struct recipe_draft *draft)
{
    const struct worker_process *worker = draft->task->worker;
    if (draft->task->size.gpus >= MAX(worker->site.size.gpus, worker->node.size.gpus))
        return;
    struct buf list = { 0 };
    names_join(&list, &worker->node.gpus.names);
    draft_export(draft, SRUN_GPUS_VARIABLE "=%" PRIu64 " %s", draft->task->start.gpus,
                 buf_text(&list));
    buf_free(&list);
}

/* ---- Batch scripts ---- */

static void request_export(struct recipe_draft *draft, const struct task_share *share)
{
    const struct sbatch_spec *sbatch = &draft_spec(draft)->sbatch;
    struct node_size size = draft->task->size;
    if (sbatch->ntasks || sbatch->ntasks_per_node) {
        draft_export(draft, "SLURM_NTASKS=%d", share->ranks);
        draft_export(draft, "SLURM_NPROCS=%d", share->ranks);
    }
    if (sbatch->ntasks_per_node)
        draft_export(draft, "SLURM_NTASKS_PER_NODE=%d", sbatch->ntasks_per_node);
    if (sbatch->cpus_per_task)
        draft_export(draft, "SLURM_CPUS_PER_TASK=%d", sbatch->cpus_per_task);
    if (size.gpus)
        draft_export(draft, "SLURM_GPUS_ON_NODE=%d", size.gpus);
    env_drop(&draft->recipe.env, "SLURM_MEM_PER_CPU");
    env_drop(&draft->recipe.env, "SLURM_MEM_PER_NODE");
    if (size.memory_bytes && sbatch->mem_per_cpu_bytes)
        draft_export(draft, "SLURM_MEM_PER_CPU=%" PRId64, size.memory_bytes / size.cpus / MIB);
    else if (size.memory_bytes)
        draft_export(draft, "SLURM_MEM_PER_NODE=%" PRId64, size.memory_bytes / MIB);
}

static void array_export(struct recipe_draft *draft, const struct sbatch_facts *facts)
{
    const struct indexes *indexes = &draft_spec(draft)->indexes;
    uint32_t count = indexes_size(indexes);
    bool has_step = indexes->count == 1 && count > 1;
    draft_export(draft, "SLURM_ARRAY_JOB_ID=%" PRIu64, facts->array_job_id);
    draft_export(draft, "SLURM_ARRAY_TASK_ID=%" PRId64, facts->index);
    draft_export(draft, "SLURM_ARRAY_TASK_COUNT=%" PRIu32, count);
    draft_export(draft, "SLURM_ARRAY_TASK_MIN=%" PRId64, indexes_at(indexes, 0));
    draft_export(draft, "SLURM_ARRAY_TASK_MAX=%" PRId64, indexes_at(indexes, count - 1));
    draft_export(draft, "SLURM_ARRAY_TASK_STEP=%" PRId64, has_step ? indexes->items[0].step : 1);
}

/* No worker's number is used twice, and every task of a run agrees on the run's. */
static struct sbatch_facts facts_gather(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    const struct launch *launch = task->job->launch;
    const struct job_spec *spec = launch->spec;
    uint32_t job = run_job(task->id.run);
    uint64_t job_id = task->worker->site.worker * JOB_ID_STRIDE + task->serial % JOB_ID_STRIDE;
    uint64_t run_id = (task->id.run - run_first(job) + 1) * JOB_ID_STRIDE - job % JOB_ID_STRIDE;
    const char *name = spec->sbatch.job_name;
    if (!name)
        name = draft_keep(draft, xasprintf("%s%s", launch->job, suffix_text(launch->suffix)));
    return (struct sbatch_facts){ .job_id = job_id,
                                  .array_job_id = spec->is_array ? run_id : job_id,
                                  .index = spec->is_array ? task->start.index : -1,
                                  .job_name = name,
                                  .user = task->worker->node.user,
                                  .host = task->worker->node.host };
}

static void file_name_fill(struct recipe_draft *draft, const char **path, const char *pattern,
                           const struct sbatch_facts *facts)
{
    if (pattern)
        *path = draft_keep(draft, sbatch_file_name(pattern, facts));
}

static void files_name(struct recipe_draft *draft, const struct sbatch_facts *facts)
{
    const struct sbatch_spec *sbatch = &draft_spec(draft)->sbatch;
    struct recipe *recipe = &draft->recipe;
    file_name_fill(draft, &recipe->input_path, sbatch->input, facts);
    file_name_fill(draft, &recipe->output_paths[0], sbatch->output, facts);
    file_name_fill(draft, &recipe->output_paths[1], sbatch->error, facts);
    recipe->append = sbatch->append;
}

static int own_job_prepare(struct recipe_draft *draft, const struct task_share *share,
                           struct error *error)
{
    const struct worker_task *task = draft->task;
    const struct launch *launch = task->job->launch;
    struct sbatch_facts facts = facts_gather(draft);
    bool sees_submit_dir = !task->fresh_cwd && launch->submit_dir;
    draft_export(draft, "SLURM_JOB_ID=%" PRIu64, facts.job_id);
    draft_export(draft, "SLURM_JOBID=%" PRIu64, facts.job_id);
    draft_export(draft, "SLURM_JOB_NAME=%s", facts.job_name);
    draft_export(draft, "SLURM_JOB_USER=%s", facts.user);
    draft_export(draft, "SLURM_SUBMIT_DIR=%s",
                 sees_submit_dir ? launch->submit_dir : draft->recipe.cwd);
    if (task->id.number > 1)
        draft_export(draft, "SLURM_RESTART_COUNT=%" PRIu32, task->id.number - 1);
    request_export(draft, share);
    if (launch->spec->is_array)
        array_export(draft, &facts);
    files_name(draft, &facts);
    if (pairs_get(&launch->spec->env, "TMPDIR"))
        return 0;
    draft_export(draft, "TMPDIR=%s/tmp", task->folder);
    return scratch_make_folder(env_get(&draft->recipe.env, "TMPDIR"), error);
}

/* Shows a task on Slurm only its share, and gives a batch script anywhere a job of its own. */
static int slurm_prepare(struct recipe_draft *draft, const struct task_share *share,
                         struct error *error)
{
    const char *pilot_job_id = env_get(&draft->task->worker->inherited.node, "SLURM_JOB_ID");
    bool is_script = draft_spec(draft)->sbatch.wanted;
    if (!pilot_job_id && !is_script)
        return 0;
    nodes_export(draft, share);
    times_export(draft);
    srun_export(draft, pilot_job_id);
    gpu_part_export(draft);
    return is_script ? own_job_prepare(draft, share, error) : 0;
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
    if (!failure)
        failure = slurm_prepare(draft, &share, error);
    strings_free(&share.hosts);
    return failure;
}
