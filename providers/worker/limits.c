/* Which of its writer's limits a task gets, and its umask. */
#include "pilotfs/system.h"
#include "providers/worker/recipe.h"

#include <sys/stat.h>

/* Login nodes set the others to keep work off them, so they pass only where they are known to. */
#define HARMLESS_LIMITS "CORE,FSIZE,NOFILE,STACK"

unsigned limits_named(const char *list)
{
    unsigned named = 0;
    char *text = xstrdup(list);
    for (char *rest = text, *name; (name = strsep(&rest, ", "));) {
        name += strncasecmp(name, "RLIMIT_", 7) == 0 ? 7 : 0;
        for (size_t i = 0; i < PASSED_LIMIT_COUNT; i++)
            if (strcasecmp(name, "ALL") == 0 || strcasecmp(name, passed_limits[i].name) == 0)
                named |= 1U << i;
    }
    free(text);
    return named;
}

void limits_describe(struct buf *out)
{
    mode_t mask = umask(0);
    umask(mask);
    buf_printf(out, "UMASK:%u ", mask);
    for (size_t i = 0; i < PASSED_LIMIT_COUNT; i++) {
        struct rlimit limit;
        getrlimit(passed_limits[i].resource, &limit);
        buf_printf(out, "%s:%lld ", passed_limits[i].name, (long long)limit.rlim_cur);
    }
}

/* As with variables, what the site's setup has changed wins over the writer's. */
static bool setting_is_setups(const char *name, int64_t own)
{
    char *label = xasprintf(" %s:", name);
    const char *before = strstr(getenv(BEFORE_SETUP) ?: "", label);
    bool is_setups = before && strtoll(before + strlen(label), NULL, 10) != own;
    free(label);
    return is_setups;
}

/* What a shepherd starts with. */
struct own_settings {
    bool is_read, is_umask_setups;
    struct rlimit limits[PASSED_LIMIT_COUNT];
    unsigned of_setup, passing; /* bit i is passed_limits[i] */
};

/* Each job of one task would pay for reading them. */
static const struct own_settings *own_settings_get(const struct worker_process *worker)
{
    static struct own_settings own;
    if (own.is_read)
        return &own;
    own.is_read = true;
    own.is_umask_setups = setting_is_setups("UMASK", worker->node.umask);
    for (size_t i = 0; i < PASSED_LIMIT_COUNT; i++) {
        own.limits[i] = worker->slots.task_files;
        if (passed_limits[i].resource != RLIMIT_NOFILE)
            getrlimit(passed_limits[i].resource, &own.limits[i]);
        if (setting_is_setups(passed_limits[i].name, (int64_t)own.limits[i].rlim_cur))
            own.of_setup |= 1U << i;
    }
    bool is_writers_host =
        worker->options.block && !getenv(GRANT_VARIABLE) && !worker->options.node.host;
    own.passing = (unsigned)grant_number("limits", NULL)
                      ?: limits_named(is_writers_host ? "ALL" : HARMLESS_LIMITS);
    return &own;
}

static unsigned limits_that_pass(const struct own_settings *own, const struct job_spec *spec)
{
    const struct slurm_option *option = slurm_options_find(&spec->sbatch.options, "propagate");
    return (option ? limits_named(option->value ?: "ALL") : own->passing) & ~own->of_setup;
}

/* As under Slurm, the node's hard limits stay. Only what differs from the shepherd's is listed. */
static void limits_choose(struct worker_job *job, const struct worker_process *worker)
{
    const struct launch *launch = job->launch;
    int64_t value;
    job->umask = worker->node.umask;
    if (!launch->spec->sbatch.wanted &&
        !(worker->site.shared_filesystem && launch->spec->inherit_env))
        return;
    const struct own_settings *own = own_settings_get(worker);
    if (!own->is_umask_setups && writer_setting_find(launch->writer_env, "UMASK", &value))
        job->umask = (mode_t)value & ACCESSPERMS;
    unsigned passing = limits_that_pass(own, launch->spec);
    for (size_t i = 0; i < PASSED_LIMIT_COUNT; i++) {
        struct task_limit limit = { passed_limits[i].resource, own->limits[i] };
        if (!(passing >> i & 1) ||
            !writer_setting_find(launch->writer_env, passed_limits[i].name, &value))
            continue;
        limit.value.rlim_cur = MIN((rlim_t)value, limit.value.rlim_max);
        if (limit.value.rlim_cur != own->limits[i].rlim_cur)
            buf_add(&job->limits, &limit, sizeof limit);
    }
}

void limits_prepare(struct recipe_draft *draft)
{
    struct worker_job *job = draft->task->job;
    if (!job->has_limits)
        limits_choose(job, draft->task->worker);
    job->has_limits = true;
    draft->recipe.umask = job->umask;
    draft->recipe.limits = buf_bytes(&job->limits);
}
