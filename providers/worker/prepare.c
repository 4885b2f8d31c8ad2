/* Puts a task's recipe together. */
#include "providers/worker/prepare.h"

#include "providers/stage/stage.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

const char *draft_keep(struct draft *draft, char *text)
{
    *VEC_PUSH(&draft->owned) = text;
    return text;
}

void draft_export(struct draft *draft, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *entry = xvasprintf(format, args);
    va_end(args);
    env_put(&draft->recipe.env, draft_keep(draft, entry));
}

void draft_free(struct draft *draft)
{
    free(draft->recipe.argv.items);
    free(draft->recipe.env.items);
    free(draft->recipe.inputs.items);
    strings_free(&draft->owned);
}

static void files_prepare(struct draft *draft)
{
    const struct task *task = draft->task;
    const struct launch *launch = task->job->launch;
    struct recipe *recipe = &draft->recipe;
    recipe->cwd = task->fresh_cwd ? task->fresh_cwd : task->paths.cwd;
    recipe->makes_cwd = launch->makes_cwd;
    recipe->run = (struct sharing_run){ launch->job, launch->begun_ms, launch->submitted_ms };
    recipe->input_path = task->paths.input;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        recipe->output_paths[stream] = task->paths.outputs[stream];
        recipe->is_shared[stream] = launch_shares_output(launch, stream);
    }
    if (!task->fresh_cwd)
        VEC_FOREACH(pattern, &task->paths.stage_in)
            *VEC_PUSH(&recipe->inputs) = *pattern;
}

/* A fresh folder is removed with all that is not staged out, so such output is captured instead. */
static void outputs_rescue(struct draft *draft)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        const char **path = &draft->recipe.output_paths[stream];
        if (*path && **path != '/' && !walk_could_name(&draft->task->paths.stage_out, *path)) {
            *path = NULL;
            draft->task->is_output_rescued = true;
        }
    }
}

static void identity_export(struct draft *draft)
{
    const struct task *task = draft->task;
    const struct launch *launch = task->job->launch;
    int cpus = task->size.cpus;
    int threads = launch->spec->sbatch.cpus_per_task;
    draft_export(draft, "PWD=%s", draft->recipe.cwd);
    draft_export(draft, "PILOTFS_JOB=%s", launch->job);
    draft_export(draft, "PILOTFS_INDEX=%" PRId64, task->start.index);
    draft_export(draft, "PILOTFS_ATTEMPT=%" PRIu32, task->id.number);
    draft_export(draft, "PILOTFS_SITE=%s", task->worker->site.site);
    draft_export(draft, "PILOTFS_CPUS=%d", cpus);
    if (task->start.item && launch->suffix != SUFFIX_CMDS)
        draft_export(draft, "PILOTFS_ITEM=%s", task->start.item);
    /* A script that asks for several Slurm tasks divides its cpus among them. */
    if (!threads)
        threads = launch->spec->sbatch.ntasks || launch->spec->sbatch.ntasks_per_node ? 1 : cpus;
    if (!env_get(&draft->recipe.env, "OMP_NUM_THREADS"))
        draft_export(draft, "OMP_NUM_THREADS=%d", threads);
}

static int environment_prepare(struct draft *draft, struct error *error)
{
    const struct task *task = draft->task;
    const struct worker *worker = task->worker;
    environment_inherit(&draft->recipe.env, &worker->heritage, &worker->site, task->job->launch);
    VEC_FOREACH(pair, &draft_spec(draft)->env)
        draft_export(draft, "%s=%s", pair->name, pair->value);
    identity_export(draft);

    struct share share;
    share_init(&share, task);
    int failure = share_prepare(draft, &share, error);
    if (!failure)
        failure = slurm_prepare(draft, &share, error);
    strings_free(&share.hosts);
    return failure;
}

int draft_prepare(struct draft *draft, struct error *error)
{
    draft->recipe.walltime_ms = draft->task->start.walltime_ms;
    draft->recipe.grace_ms = draft_spec(draft)->grace_ms;
    files_prepare(draft);
    int failure = environment_prepare(draft, error);
    if (draft->task->fresh_cwd)
        outputs_rescue(draft);
    return failure ? failure : command_prepare(draft, error);
}
