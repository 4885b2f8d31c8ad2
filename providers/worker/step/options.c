/* What each option of srun means for a step. One that is named nowhere here needs Slurm itself. */
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The other parts of srun act on these, and Slurm's srun gets none of them as it stands. */
static const char honoured[] =
    " chdir cpu-bind cpus-per-gpu cpus-per-task epilog error exact exclude exclusive export"
    " external-launcher gpu-bind gpus gpus-per-node gpus-per-task gres hint immediate input jobid"
    " mem mem-per-cpu mem-per-gpu multi-prog nodefile nodelist nodes ntasks ntasks-per-gpu"
    " ntasks-per-node output overlap preserve-env prolog relative task-epilog task-prolog"
    " threads-per-core tres-bind tres-per-task whole ";

/* Slurm's srun gets these too. Without it they are honoured here, or have nothing to act on. */
static const char shared[] =
    " disable-status distribution gres-flags kill-on-bad-exit label mpi msg-timeout no-kill"
    " open-mode overcommit propagate quiet quit-on-interrupt threads time treewidth unbuffered"
    " verbose wait ";

/* These shape or label an allocation. Within one, Slurm's srun takes no notice of them either. */
static const char for_allocations[] =
    " account bb bbf begin cluster-constraint clusters comment contiguous core-spec"
    " cores-per-socket deadline delay-boot dependency extra extra-node-info gpus-per-socket hold"
    " job-name licenses mail-type mail-user mcs-label mincpus nice ntasks-per-core"
    " ntasks-per-socket oversubscribe partition prefer priority qos reboot reservation segment"
    " sockets-per-node spread-job switches thread-spec time-min tmp use-min-nodes wckey ";

/* The daemons by which mpirun starts its ranks, which then divide the task among themselves. */
static const char launchers[] = " hydra_pmi_proxy hydra_bstrap_proxy pmi_proxy orted prted ";

static const struct step_input {
    const char *variable, *option;
    bool is_flag;
} inputs[] = {
    { "SLURM_CPU_BIND", "cpu-bind", false },
    { "SLURM_CPUS_PER_GPU", "cpus-per-gpu", false },
    { "SLURM_DISTRIBUTION", "distribution", false },
    { "SLURM_EPILOG", "epilog", false },
    { "SLURM_EXACT", "exact", true },
    { "SLURM_EXCLUSIVE", "exclusive", true },
    { "SLURM_EXPORT_ENV", "export", false },
    { "SLURM_GPU_BIND", "gpu-bind", false },
    { "SLURM_GRES", "gres", false },
    { "SLURM_HINT", "hint", false },
    { "SLURM_KILL_BAD_EXIT", "kill-on-bad-exit", false },
    { "SLURM_LABELIO", "label", true },
    { "SLURM_OPEN_MODE", "open-mode", false },
    { "SLURM_OVERCOMMIT", "overcommit", true },
    { "SLURM_OVERLAP", "overlap", true },
    { "SLURM_PROLOG", "prolog", false },
    { "SLURM_STDERRMODE", "error", false },
    { "SLURM_STDINMODE", "input", false },
    { "SLURM_STDOUTMODE", "output", false },
    { "SLURM_TASK_EPILOG", "task-epilog", false },
    { "SLURM_TASK_PROLOG", "task-prolog", false },
    { "SLURM_THREADS_PER_CORE", "threads-per-core", false },
    { "SLURM_TIMELIMIT", "time", false },
    { "SLURM_UNBUFFEREDIO", "unbuffered", true },
    { "SLURM_WAIT", "wait", false },
    { "SLURM_WHOLE", "whole", true },
    { "SRUN_CPUS_PER_TASK", "cpus-per-task", false },
    { "SRUN_ERROR", "error", false },
    { "SRUN_EXPORT_ENV", "export", false },
    { "SRUN_INPUT", "input", false },
    { "SRUN_OUTPUT", "output", false },
};

static bool is_listed(const char *list, const char *name)
{
    size_t len = strlen(name);
    for (const char *at = list; len && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[len] == ' ')
            return true;
    return false;
}

void step_inputs_unset(void)
{
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        unsetenv(inputs[i].variable);
}

/* ---- Words ---- */

static void inputs_read(struct step *step)
{
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        const char *value = getenv(inputs[i].variable);
        if (value && *value && !(inputs[i].is_flag && (*value == '0' || *value == 'n')))
            slurm_options_add(&step->options, inputs[i].option, inputs[i].is_flag ? NULL : value);
    }
}

/* A long option that we do not know may be a plugin's, of which only Slurm's srun can tell. */
static int words_read(struct step *step, char **words, struct error *error)
{
    int used;
    while ((used = slurm_options_parse(SLURM_SRUN, words, &step->options, error)) < 0) {
        words += error->line;
        if (!getenv(BLOCK_JOB_VARIABLE) || !text_starts(words[-1], "--"))
            return used;
        strings_add(&step->for_slurm, words[-1]);
        step->needs_slurm = words[-1] + 2;
        step->may_enter_container = true;
        /* A value after a blank cannot be told from the program, but for these known ones. */
        bool has_value =
            *words && is_listed(" --container-image --container-mounts --container-name"
                                " --container-workdir --environment --uenv --view ",
                                words[-1]);
        if (has_value)
            strings_add(&step->for_slurm, *words++);
    }
    step->program = words + used;
    return 0;
}

static void options_sort(struct step *step)
{
    VEC_FOREACH(option, &step->options) {
        const char *name = option->name;
        if (is_listed(honoured, name) || is_listed(for_allocations, name))
            continue;
        *VEC_PUSH(&step->for_slurm) = slurm_option_text(option);
        step->may_enter_container |= text_starts(name, "container");
        if (text_equal(name, "constraint"))
            step->prefers_slurm = true;
        else if (!is_listed(shared, name))
            step->needs_slurm = name;
    }
}

/* ---- Values ---- */

static int count_read(const char *name, const char *value, int least, int *count,
                      struct error *error)
{
    char *end;
    long number = strtol(value, &end, 10);
    if (end == value || *end || number < least || number > INT_MAX)
        return error_set(error, EINVAL, "--%s takes a number from %d up, not \"%s\"", name, least,
                         value);
    *count = (int)number;
    return 0;
}

static int count_take(const struct step *step, const char *name, int least, int *count,
                      struct error *error)
{
    const char *value = step_value(step, name);
    return value ? count_read(name, value, least, count, error) : 0;
}

/* A value with a slash is a file of names. */
static int hosts_take(const struct step *step, const char *name, struct strings *hosts,
                      struct error *error)
{
    const char *value = step_value(step, name);
    if (!value || !*value)
        return 0;
    if (!strchr(value, '/') && !text_equal(name, "nodefile"))
        return slurm_hosts_expand(value, hosts, error);
    struct buf text = { 0 };
    int failure = disk_read_file(value, MIB, &text);
    if (failure)
        error_set(error, -failure, "cannot read %s: %s", value, strerror(-failure));
    for (char *rest = text.data, *word; !failure && (word = strsep(&rest, " \t\r\n"));)
        failure = *word ? slurm_hosts_expand(word, hosts, error) : 0;
    buf_free(&text);
    return failure;
}

static int layout_take(struct step *step, struct error *error)
{
    const char *nodes = step_value(step, "nodes");
    return (nodes ? slurm_nodes_parse(nodes, &step->nodes, &step->most_nodes, error) : 0)
               ?: count_take(step, "ntasks", 1, &step->ranks, error)
               ?: count_take(step, "ntasks-per-node", 1, &step->ranks_per_node, error)
               ?: count_take(step, "relative", 0, &step->first_node, error)
               ?: hosts_take(step, "nodelist", &step->named_hosts, error)
               ?: hosts_take(step, "nodefile", &step->named_hosts, error)
               ?: hosts_take(step, "exclude", &step->excluded_hosts, error);
}

static int cpu_bind_take(struct step *step, struct error *error)
{
    const char *hint = step_value(step, "hint"), *text = step_value(step, "cpu-bind") ?: "";
    if (hint && !is_listed(" multithread nomultithread compute_bound memory_bound ", hint))
        return error_set(error, EINVAL, "--hint=%s is not a hint", hint);
    if ((hint && !text_equal(hint, "multithread")) ||
        text_equal(step_value(step, "threads-per-core"), "1"))
        step->plan.cpu_map = "first_threads";
    while (*(text += strspn(text, ","))) {
        if (text_starts(text, "map_cpu:") || text_starts(text, "mask_cpu:")) {
            step->plan.cpu_map = text;
            return 0;
        }
        char *word = xstrndup(text, strcspn(text, ","));
        bool is_none = is_listed(" no none ", word);
        bool is_each =
            is_listed(" rank thread threads core cores socket sockets ldom ldoms ", word);
        bool is_known = is_none || is_each || is_listed(" q quiet v verbose ", word);
        step->binding = is_none ? BINDING_NONE : is_each ? BINDING_EACH : step->binding;
        free(word);
        if (!is_known)
            return error_set(error, EINVAL, "--cpu-bind=%s is not supported", text);
        text += strcspn(text, ",");
    }
    return 0;
}

/* Such as cpu=4,gres/gpu=1. */
static int per_task_take(struct step *step, struct error *error)
{
    char *text = xstrdup(step_value(step, "tres-per-task"));
    int failure = 0;
    for (char *rest = text, *item; !failure && (item = strsep(&rest, ","));) {
        const char *count = strrchr(item, '=') ?: strrchr(item, ':');
        bool is_gpu = strstr(item, "gpu");
        failure = count && (is_gpu || text_starts(item, "cpu"))
                      ? count_read("tres-per-task", count + 1, 1,
                                   is_gpu ? &step->gpus_per_rank : &step->cpus_per_rank, error)
                      : error_set(error, EINVAL, "--tres-per-task=%s is not supported", item);
    }
    free(text);
    return failure;
}

static int cpus_take(struct step *step, struct error *error)
{
    bool is_launcher = step_has(step, "external-launcher") ||
                       (*step->program && is_listed(launchers, basename(*step->program)));
    step->is_whole = is_launcher || step_has(step, "whole");
    step->is_exact = step_has(step, "exact") || step_has(step, "exclusive");
    step->overcommits = step_has(step, "overcommit");
    /* An srun within a step would wait for the cpus that this step holds. */
    step->overlaps = is_launcher || step_has(step, "overlap") || getenv("SLURM_STEPID");
    return per_task_take(step, error)
               ?: count_take(step, "cpus-per-task", 1, &step->cpus_per_rank, error)
               ?: count_take(step, "cpus-per-gpu", 1, &step->cpus_per_gpu, error)
               ?: cpu_bind_take(step, error);
}

static int gpu_count_take(struct step *step, const char *name, int *count, struct error *error)
{
    const char *value = step_value(step, name);
    int failure = value ? slurm_gpus_parse(value, count, NULL, error) : 0;
    step->refuses_gpus |= value && !*count;
    return failure;
}

static int gres_take(struct step *step, struct error *error)
{
    const char *value = step_value(step, "gres");
    struct amounts others = { 0 };
    int failure = !value || strcasecmp(value, "none") == 0
                      ? 0
                      : slurm_gres_parse(value, &step->gpus_per_node, NULL, &others, error);
    step->refuses_gpus = value && !step->gpus_per_node;
    amounts_free(&others); /* the task has these whole, and they are not divided among steps */
    return failure;
}

static int gpu_bind_take(struct step *step, struct error *error)
{
    const char *all = step_value(step, "tres-bind"), *text = step_value(step, "gpu-bind");
    if (all && !text_starts(all, "gres/gpu:"))
        return error_set(error, EINVAL, "--tres-bind=%s is not supported", all);
    text = all ? strchr(all, ':') + 1 : text;
    if (text && text_starts(text, "verbose"))
        text += strlen("verbose") + (text[strlen("verbose")] == ',');
    step->plan.gpu_bind = text && *text ? text : NULL;
    if (step->plan.gpu_bind && !is_listed(" none closest ", text) &&
        !variable_is_among(text, "per_task: single: map_gpu: mask_gpu:"))
        return error_set(error, EINVAL, "--gpu-bind=%s is not supported", text);
    return 0;
}

static int gpus_take(struct step *step, struct error *error)
{
    return gres_take(step, error) ?: gpu_count_take(step, "gpus", &step->gpus, error)
               ?: gpu_count_take(step, "gpus-per-node", &step->gpus_per_node, error)
               ?: gpu_count_take(step, "gpus-per-task", &step->gpus_per_rank, error)
               ?: count_take(step, "ntasks-per-gpu", 1, &step->ranks_per_gpu, error)
               ?: gpu_bind_take(step, error);
}

static int endings_take(struct step *step, struct error *error)
{
    const char *time = step_value(step, "time"), *kills = step_value(step, "kill-on-bad-exit");
    int straggler = 0, patience = step_has(step, "immediate");
    int failure = (time ? slurm_time_parse(time, &step->time_ms, error) : 0)
                      ?: count_take(step, "wait", 0, &straggler, error)
                      ?: count_take(step, "immediate", 0, &patience, error);
    step->time_ms = roundup(step->time_ms, MINUTE_MS);
    step->straggler_ms = straggler * SECOND_MS;
    step->patience_ms = patience * SECOND_MS;
    step->kills_on_failure = step_has(step, "kill-on-bad-exit") && !text_equal(kills, "0");
    return failure;
}

static int rest_check(const struct step *step, struct error *error)
{
    const char *job = step_value(step, "jobid"), *mode = step_value(step, "open-mode");
    if (job && !text_equal(job, getenv("SLURM_JOB_ID")))
        return error_set(error, EINVAL, "--jobid=%s is not this task's job", job);
    if (mode && !strspn(mode, "aAtT"))
        return error_set(error, EINVAL, "--open-mode takes append or truncate, not \"%s\"", mode);
    if (step_has(step, "no-allocate"))
        return error_set(error, EINVAL, "--no-allocate would leave this task's share");
    for (char **word = step->program; *word; word++)
        if (text_equal(*word, ":"))
            return error_set(error, EINVAL,
                             "steps of several parts, with \":\", are not supported");
    return 0;
}

int step_parse(struct step *step, char **argv, struct error *error)
{
    *step = (struct step){ 0 };
    inputs_read(step);
    int failure = words_read(step, argv + 1, error);
    if (failure)
        return failure;
    options_sort(step);
    const char *mpi = step_value(step, "mpi");
    step->prefers_slurm |= mpi && !text_equal(mpi, "none");
    return layout_take(step, error) ?: cpus_take(step, error) ?: gpus_take(step, error)
               ?: endings_take(step, error) ?: rest_check(step, error);
}
