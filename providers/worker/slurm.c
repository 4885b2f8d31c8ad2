/* The Slurm job that a task sees: its share of the pilot's, or for a batch script, its own. */
#include "providers/worker/prepare.h"
#include "providers/worker/spawn.h"
#include "providers/worker/step/srun.h"

#include <inttypes.h>
#include <stdlib.h>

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

static void nodes_export(struct draft *draft, const struct share *share)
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

static void srun_export(struct draft *draft, const char *pilot_job_id)
{
    const char *path = env_get(&draft->recipe.env, "PATH");
    draft_export(draft, "PATH=%s/bin:%s", draft->task->worker->scratch, path ? path : SYSTEM_PATH);
    draft_export(draft, SRUN_VARIABLE "=%" PRIu64 " %s", draft->task->serial,
                 pilot_job_id ? pilot_job_id : "");
}

static void gpu_part_export(struct draft *draft)
{
    const struct worker *worker = draft->task->worker;
    if (draft->task->size.gpus >= MAX(worker->site.size.gpus, worker->node.size.gpus))
        return;
    struct buf list = { 0 };
    names_join(&list, &worker->node.gpus);
    draft_export(draft, SRUN_GPUS_VARIABLE "=%" PRIu64 " %s", draft->task->start.gpus,
                 buf_text(&list));
    buf_free(&list);
}

/* ---- Batch scripts ---- */

static void request_export(struct draft *draft, const struct share *share)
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

static void array_export(struct draft *draft, const struct sbatch_facts *facts)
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
static struct sbatch_facts facts_gather(struct draft *draft)
{
    const struct task *task = draft->task;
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

static void file_name_fill(struct draft *draft, const char **path, const char *pattern,
                           const struct sbatch_facts *facts)
{
    if (pattern)
        *path = draft_keep(draft, sbatch_file_name(pattern, facts));
}

static void files_name(struct draft *draft, const struct sbatch_facts *facts)
{
    const struct sbatch_spec *sbatch = &draft_spec(draft)->sbatch;
    struct recipe *recipe = &draft->recipe;
    file_name_fill(draft, &recipe->input_path, sbatch->input, facts);
    file_name_fill(draft, &recipe->output_paths[0], sbatch->output, facts);
    file_name_fill(draft, &recipe->output_paths[1], sbatch->error, facts);
    recipe->append = sbatch->append;
}

static int own_job_prepare(struct draft *draft, const struct share *share, struct error *error)
{
    const struct task *task = draft->task;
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

int slurm_prepare(struct draft *draft, const struct share *share, struct error *error)
{
    const char *pilot_job_id = env_get(&draft->task->worker->heritage.node, "SLURM_JOB_ID");
    bool is_script = draft_spec(draft)->sbatch.wanted;
    if (!pilot_job_id && !is_script)
        return 0;
    nodes_export(draft, share);
    srun_export(draft, pilot_job_id);
    gpu_part_export(draft);
    return is_script ? own_job_prepare(draft, share, error) : 0;
}
