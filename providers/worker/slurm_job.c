/* The Slurm job that a task sees: one of its own, on Slurm and for a batch script anywhere. */
#include "pilotfs/system.h"
#include "providers/worker/recipe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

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
    env_put(&draft->recipe.env, "SLURM_GTIDS=0");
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

static void srun_export(struct recipe_draft *draft, const char *block_job_id)
{
    const struct worker_task *task = draft->task;
    const struct worker_process *worker = task->worker;
    const char *path = env_get(&draft->recipe.env, "PATH");
    draft_export(draft, "PATH=%s/" SLURM_FOLDER ":%s", worker->scratch, path ?: SYSTEM_PATH);
    draft_export(draft, SRUN_VARIABLE "=%" PRIu64 " %" PRIu64 " %s", task->serial, task->start.gpus,
                 worker->scratch);
    if (block_job_id)
        draft_export(draft, BLOCK_JOB_VARIABLE "=%s", block_job_id);
    if (block_job_id && grant_number("unbound", NULL))
        env_put(&draft->recipe.env, UNBOUND_VARIABLE "=1");
    if (worker->inherited.real_srun)
        draft_export(draft, REAL_SRUN_VARIABLE "=%s", worker->inherited.real_srun);
}

void slurm_job_keep_commands_first(struct recipe_draft *draft)
{
    const char *theirs = env_get(&draft->recipe.env, "BASH_ENV");
    if (!env_get(&draft->recipe.env, SRUN_VARIABLE))
        return;
    draft_export(draft, USERS_BASH_ENV "=%s", theirs ?: "");
    draft_export(draft, "BASH_ENV=%s/" BASH_START_FILE, draft->task->worker->scratch);
}

/* ---- What it asked for ---- */

/* sbatch tells a script of these options as they were given. */
static const struct option_variable {
    const char *option, *variable;
} option_variables[] = {
    { "cpus-per-gpu", "SLURM_CPUS_PER_GPU" },
    { "dependency", "SLURM_JOB_DEPENDENCY" },
    { "distribution", "SLURM_DISTRIBUTION" },
    { "export", "SLURM_EXPORT_ENV" },
    { "gpu-bind", "SLURM_GPU_BIND" },
    { "gpus", "SLURM_GPUS" },
    { "gpus-per-node", "SLURM_GPUS_PER_NODE" },
    { "gpus-per-socket", "SLURM_GPUS_PER_SOCKET" },
    { "gpus-per-task", "SLURM_GPUS_PER_TASK" },
    { "hint", "SLURM_HINT" },
    { "ntasks-per-core", "SLURM_NTASKS_PER_CORE" },
    { "ntasks-per-gpu", "SLURM_NTASKS_PER_GPU" },
    { "ntasks-per-socket", "SLURM_NTASKS_PER_SOCKET" },
    { "overcommit", "SLURM_OVERCOMMIT" },
    { "threads-per-core", "SLURM_THREADS_PER_CORE" },
};

/* On Slurm the block's job has these, as the cluster has filled them in. */
static const struct option_variable route_variables[] = {
    { "account", "SLURM_JOB_ACCOUNT" },
    { "partition", "SLURM_JOB_PARTITION" },
    { "qos", "SLURM_JOB_QOS" },
    { "reservation", "SLURM_JOB_RESERVATION" },
};

static void options_export(struct recipe_draft *draft)
{
    const struct slurm_options *options = &draft_spec(draft)->sbatch.options;
    for (size_t i = 0; i < COUNT_OF(option_variables); i++) {
        const struct slurm_option *option = slurm_options_find(options, option_variables[i].option);
        if (option)
            draft_export(draft, "%s=%s", option_variables[i].variable, option->value ?: "1");
    }
    for (size_t i = 0; i < COUNT_OF(route_variables); i++) {
        const char *value = slurm_options_value(options, route_variables[i].option);
        if (value && !env_get(&draft->recipe.env, route_variables[i].variable))
            draft_export(draft, "%s=%s", route_variables[i].variable, value);
    }
    if (slurm_options_find(options, "open-mode"))
        draft_export(draft, "SLURM_OPEN_MODE=%c", draft_spec(draft)->sbatch.append ? 'a' : 't');
}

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
    if (size.gpus) {
        const struct granted_gpus *gpus = &draft->task->worker->node.gpus;
        draft_export(draft, "SLURM_GPUS_ON_NODE=%d", size.gpus);
        env_put(&draft->recipe.env,
                draft_keep(draft, gpus_slurm_entry(gpus, draft->task->start.gpus)));
    }
    if (size.memory_bytes && size.gpus && slurm_options_find(&sbatch->options, "mem-per-gpu"))
        draft_export(draft, "SLURM_MEM_PER_GPU=%" PRId64, size.memory_bytes / size.gpus / MIB);
    else if (size.memory_bytes && sbatch->mem_per_cpu_bytes)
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

static struct sbatch_facts facts_gather(struct recipe_draft *draft)
{
    const struct worker_task *task = draft->task;
    const struct launch *launch = task->job->launch;
    const struct job_spec *spec = launch->spec;
    const char *name = spec->sbatch.job_name;
    if (!name)
        name = draft_keep(
            draft, xasprintf("%s%s", job_own_name(launch->job), suffix_text(launch->suffix)));
    return (struct sbatch_facts){ .job_id = task->start.slurm_id,
                                  .array_job_id = task->start.slurm_array_id,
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

static void identity_export(struct recipe_draft *draft, const struct sbatch_facts *facts)
{
    const struct worker_task *task = draft->task;
    const struct launch *launch = task->job->launch;
    bool sees_submit_dir = !task->fresh_cwd && launch->submit_dir;
    draft_export(draft, "SLURM_JOB_ID=%" PRIu64, facts->job_id);
    draft_export(draft, "SLURM_JOBID=%" PRIu64, facts->job_id);
    draft_export(draft, "SLURM_JOB_NAME=%s", facts->job_name);
    draft_export(draft, "SLURM_JOB_USER=%s", facts->user);
    draft_export(draft, "SLURM_SUBMIT_DIR=%s",
                 sees_submit_dir ? launch->submit_dir : draft->recipe.cwd);
    if (task->id.number > 1)
        draft_export(draft, "SLURM_RESTART_COUNT=%" PRIu32, task->id.number - 1);
}

/* What Slurm would have told the block. */
static void cluster_export(struct recipe_draft *draft)
{
    const struct worker_process *worker = draft->task->worker;
    draft_export(draft, "SLURM_CLUSTER_NAME=%s", worker->site.site);
    draft_export(draft, "SLURM_SUBMIT_HOST=%s", worker->node.host);
    draft_export(draft, "SLURM_JOB_UID=%u", getuid());
    draft_export(draft, "SLURM_JOB_GID=%u", getgid());
    draft_export(draft, "HOSTNAME=%s", worker->node.host);
    env_put(&draft->recipe.env, "ENVIRONMENT=BATCH");
}

void slurm_job_prepare(struct recipe_draft *draft, const struct task_share *share)
{
    const char *block_job_id = env_get(&draft->task->worker->inherited.node, "SLURM_JOB_ID");
    const struct job_spec *spec = draft_spec(draft);
    if (!block_job_id && !spec->sbatch.wanted)
        return;
    struct sbatch_facts facts = facts_gather(draft);
    identity_export(draft, &facts);
    nodes_export(draft, share);
    times_export(draft);
    request_export(draft, share);
    srun_export(draft, block_job_id);
    if (!spec->sbatch.wanted)
        return;
    if (!block_job_id)
        cluster_export(draft);
    options_export(draft);
    if (spec->is_array)
        array_export(draft, &facts);
    files_name(draft, &facts);
}
