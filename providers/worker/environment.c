/* Decides which variables a task inherits, and from whom. */
#include "pilotfs/system.h"
#include "providers/worker/recipe.h"

#include <ctype.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define AT_SUBMIT "PILOTFS_AT_SUBMIT"
#define LOGIN_SECONDS 8
#define TASK_VARIABLES 24 /* about how many a task gets beside those that it inherits */

/* In these lists a name ends with '=', and anything else is the start of names. */

/* These describe one machine or batch job, so a task gets the node's and never the writer's. */
static const char *const of_the_node[] = {
    "SLURM_",
    "SLURMD_",
    "PBS_",
    "NCPUS=",
    "LSB_",
    "LS_JOBPID=",
    "SGE_",
    "NSLOTS=",
    "NHOSTS=",
    "PE_HOSTFILE=",
    "JOB_ID=",
    "_CONDOR_",
    "CUDA_VISIBLE_DEVICES=",
    "ROCR_VISIBLE_DEVICES=",
    "HIP_VISIBLE_DEVICES=",
    "ZE_AFFINITY_MASK=",
    "GPU_DEVICE_ORDINAL=",
    "TMPDIR=",
    "HOSTNAME=",
    "HOST=",
    "XDG_RUNTIME_DIR=",
    "KRB5CCNAME=",
    "PMI_",
    "PMIX_",
    NULL,
};

/* These describe one process or task, so they are never inherited. */
static const char *const of_a_process[] = {
    "_=",           "PILOTFS_ITEM=",    "PILOTFS_SRUN",         "PILOTFS_THREADS_PER_CORE=",
    BEFORE_SETUP,   GRANT_VARIABLE,     "PILOTFS_SCRIPT_HOST=", AT_SUBMIT,
    CORES_VARIABLE, BLOCK_JOB_VARIABLE, USERS_BASH_ENV,         PROGRAM_VARIABLE,
    "PILOTFS_END=", "PILOTFS_ITEMS=",   INDEX_FILE_VARIABLE,    NULL,
};

/* These describe the whole pilot, or the step that started this worker, and would mislead a task.
 */
static const char *const of_the_pilot[] = {
    "OMP_NUM_THREADS=",
    "PMI_",
    "PMIX_",
    "GPU_DEVICE_ORDINAL=",
    "SLURM_JOB_START_TIME=",
    "SLURM_JOB_END_TIME=",
    "SLURM_STEP",
    "SLURM_SRUN_",
    "SLURM_PMI",
    "SLURM_CPU_BIND",
    "SLURM_CPUS_PER_",
    "SLURM_TRES_",
    "SLURM_GPUS",
    "SLURM_NTASKS",
    "SLURM_NPROCS=",
    "SLURM_GTIDS=",
    "SLURM_TASK_PID=",
    "SLURM_DISTRIBUTION=",
    "SLURM_LAUNCH_",
    "SLURM_KILL_BAD_EXIT=",
    "SLURM_EXPORT_ENV=",
    "SLURM_OVERLAP=",
    "SLURM_OPEN_MODE=",
    "SLURM_UMASK=",
    "SLURM_JOB_CPUS_PER_NODE_PACK",
    "SLURM_MEM_PER_",
    "SLURM_JOB_GPUS=",
    "SLURM_JOB_DEPENDENCY=",
    "SLURM_ARRAY_",
    "SLURM_RESTART_COUNT=",
    "SLURM_THREADS_PER_CORE=",
    "SLURM_HINT=",
    "SLURM_GPU_BIND=",
    "SLURM_OVERCOMMIT=",
    "SLURMD_TRES_",
    "SRUN_DEBUG=",
    NULL,
};

/* Settings for srun, which sbatch passes on, and which no job or step sets by itself. */
static const char *const for_any_srun[] = {
    "SLURM_MPI_TYPE=",    "SLURM_PMIX_",
    "SLURM_PMI_",         "SLURM_EXACT=",
    "SLURM_WHOLE=",       "SLURM_WAIT=",
    "SLURM_PROLOG=",      "SLURM_EPILOG=",
    "SLURM_TASK_PROLOG=", "SLURM_TASK_EPILOG=",
    "SLURM_TIME_FORMAT=", "SLURM_UNBUFFEREDIO=",
    "SLURM_GRES_FLAGS=",  NULL,
};

/* Likewise, but a writer that is itself in a job may have these from that. */
static const char *const for_a_first_srun[] = {
    "SLURM_CPU_BIND=",         "SLURM_HINT=",       "SLURM_CPU_FREQ_REQ=", "SLURM_MEM_BIND=",
    "SLURM_GPU_BIND=",         "SLURM_GPU_FREQ=",   "SLURM_DISTRIBUTION=", "SLURM_OVERLAP=",
    "SLURM_KILL_BAD_EXIT=",    "SLURM_LABELIO=",    "SLURM_NETWORK=",      "SLURM_OVERCOMMIT=",
    "SLURM_THREADS_PER_CORE=", "SLURM_EXPORT_ENV=", "SLURM_OPEN_MODE=",    NULL,
};

/* The names that centres are known to give a job's scratch folders. */
static const char *const of_scratch[] = {
    "TMPDIR=",    "SLURM_TMPDIR=", "LOCAL_SCRATCH=", "SNIC_TMP=",
    "PBS_JOBFS=", "LSCRATCH=",     "L_SCRATCH_JOB=", NULL,
};

static bool is_among(const char *entry, const char *const *starts)
{
    for (; *starts; starts++)
        if (**starts == *entry && strncmp(entry, *starts, strlen(*starts)) == 0)
            return true;
    return false;
}

static size_t name_len(const char *entry)
{
    return strcspn(entry, "=");
}

static const char **entry_find(const struct words *env, const char *name)
{
    size_t len = name_len(name);
    VEC_FOREACH(entry, env)
        if (**entry == *name && strncmp(*entry, name, len) == 0 && (*entry)[len] == '=')
            return entry;
    return NULL;
}

void env_put(struct words *env, const char *entry)
{
    const char **slot = entry_find(env, entry);
    *(slot ? slot : VEC_PUSH(env)) = entry;
}

void env_drop(struct words *env, const char *name)
{
    const char **slot = entry_find(env, name);
    if (slot) {
        *slot = env->items[--env->count];
        env->items[env->count] = NULL;
    }
}

const char *env_get(const struct words *env, const char *name)
{
    const char **slot = entry_find(env, name);
    return slot ? *slot + name_len(name) + 1 : NULL;
}

/* "NAME=DIGEST", which shows that a value changed without holding the value. */
static char *entry_describe(const char *entry)
{
    static const unsigned char key[crypto_shorthash_KEYBYTES];
    unsigned char digest[crypto_shorthash_BYTES];
    char hex[2 * sizeof digest + 1];
    crypto_shorthash(digest, (const unsigned char *)entry, strlen(entry), key);
    return xasprintf("%.*s=%s", (int)name_len(entry), entry,
                     sodium_bin2hex(hex, sizeof hex, digest, sizeof digest));
}

void environment_describe(struct buf *out)
{
    for (char **entry = environ; *entry; entry++) {
        char *description = entry_describe(*entry);
        buf_printf(out, "%s ", description);
        free(description);
    }
    limits_describe(out);
}

/* A shell always has some variables. */
bool environment_is_described(void)
{
    const char *description = getenv(BEFORE_SETUP);
    return !description || *description;
}

/* The shell changes these by itself. */
static bool is_shell_state(const char *entry)
{
    static const char *const names[] = { "PWD=", "OLDPWD=", "SHLVL=", NULL };
    return is_among(entry, names) || is_among(entry, of_a_process);
}

/* Lists what has been set or changed since the description was made, and what has been unset. */
static void description_compare(const char *description, struct words *set, struct strings *unset)
{
    struct strings before = { 0 };
    char *text = xstrdup(description);
    for (char *rest = text, *entry; (entry = strsep(&rest, " "));) {
        if (!strchr(entry, '=') || is_shell_state(entry))
            continue;
        strings_add(&before, entry);
        entry[name_len(entry)] = '\0';
        if (unset && !getenv(entry))
            strings_add(unset, entry);
    }
    for (char **entry = environ; *entry; entry++) {
        char *now = entry_describe(*entry);
        if (!strings_has(&before, now) && !is_shell_state(*entry))
            *VEC_PUSH(set) = *entry;
        free(now);
    }
    strings_free(&before);
    free(text);
}

/* ---- What the centre sets in a job ---- */

static bool path_names_job(const char *path)
{
    const char *id = getenv("SLURM_JOB_ID") ?: getenv("PBS_JOBID") ?: getenv("LSB_JOBID") ?: getenv("JOB_ID") ?: "";
    size_t len = strspn(id, "0123456789");
    const char *name = basename(path);
    for (const char *at = name; len && *at; at++)
        if (strncmp(at, id, len) == 0 && !isdigit(at[len]) && (at == name || !isdigit(at[-1])))
            return true;
    return false;
}

/* A task's folder within it is removed, so a name such as SCRATCH, which may last, is not enough.
 */
static bool is_scratch_folder(const char *name, const char *path, const char *entry,
                              bool is_centres)
{
    bool is_named = strstr(name, "TMP") || strstr(name, "TEMPDIR") || text_equal(name, "TEMP") ||
                    strstr(name, "JOBFS") || (strstr(name, "SCRATCH") && strstr(name, "LOCAL"));
    bool is_jobs =
        path_names_job(path) && (strstr(name, "SCRATCH") || !is_among(entry, of_the_node));
    if (text_equal(name, "TMPDIR")) /* which every node has, and most tasks do not use */
        is_named = is_jobs = path_names_job(path) || (is_centres && !text_equal(path, "/tmp"));
    else if (is_among(entry, of_scratch))
        is_named = true;
    else if (!is_centres)
        return false;
    struct stat facts;
    return (is_named || is_jobs) && *path == '/' && stat(path, &facts) == 0 &&
           S_ISDIR(facts.st_mode) && access(path, W_OK) == 0;
}

/*
 * A batch system that passes on the submitter's variables passes their description too. With any
 * other, a variable may be the centre's or only a login's, so the writer's wins.
 */
static void centre_detect(struct inherited_env *inherited)
{
    static const char *const of_the_submitter[] = { "PILOTFS_", "SBATCH_", "HOME=", NULL };
    const char *description = getenv(AT_SUBMIT);
    struct words changed = { 0 };
    if (description && *description && getenv(GRANT_VARIABLE))
        description_compare(description, &changed, NULL);
    VEC_FOREACH(entry, &inherited->all) {
        if (env_get(&inherited->setup, *entry) || is_among(*entry, of_the_submitter) ||
            is_shell_state(*entry))
            continue;
        char *name = xstrndup(*entry, name_len(*entry));
        const char *value = *entry + strlen(name) + 1;
        bool is_centres = env_get(&changed, name);
        bool is_folder = is_scratch_folder(name, value, *entry, is_centres);
        if (is_folder)
            pairs_set(&inherited->folders, name, value);
        /* A search path that the centre has added to is still mostly the submitter's. */
        if (is_folder || (is_centres && !strstr(*entry, "PATH=")))
            *VEC_PUSH(&inherited->centre) = *entry;
        else if (is_centres || (!description && getenv(GRANT_VARIABLE)))
            *VEC_PUSH(&inherited->spare) = *entry;
        free(name);
    }
    free(changed.items);
    VEC_FOREACH(entry, &inherited->centre)
        env_put(&inherited->node, *entry);
}

/* ---- What a worker's tasks inherit from it ---- */

void inherited_env_init(struct inherited_env *inherited, const char *home)
{
    *inherited = (struct inherited_env){ 0 };
    for (char **entry = environ; *entry; entry++) {
        if (is_among(*entry, of_a_process) || is_among(*entry, of_the_pilot))
            continue;
        *VEC_PUSH(&inherited->all) = *entry;
        if (is_among(*entry, of_the_node))
            *VEC_PUSH(&inherited->node) = *entry;
    }
    const char *description = getenv(BEFORE_SETUP);
    if (description)
        description_compare(description, &inherited->setup, &inherited->unset);
    if (is_in_batch_job() || getenv(GRANT_VARIABLE))
        centre_detect(inherited);
    if (getenv("SLURM_JOB_ID"))
        inherited->real_srun = path_find_program(SRUN_NAME, false);
    if (home && !getenv("HOME"))
        *VEC_PUSH(&inherited->all) = inherited->home = xasprintf("HOME=%s", home);
}

void inherited_env_free(struct inherited_env *inherited)
{
    free(inherited->home);
    free(inherited->real_srun);
    free(inherited->centre.items);
    free(inherited->spare.items);
    pairs_free(&inherited->folders);
    strings_free(&inherited->login);
    free(inherited->all.items);
    free(inherited->node.items);
    free(inherited->setup.items);
    strings_free(&inherited->unset);
}

/* Walks entries that are each ended by a NUL. */
static const char *entry_next(struct bytes *rest)
{
    const char *entry = rest->data;
    size_t len = rest->len ? strnlen(entry, rest->len) : 0;
    if (len == rest->len)
        return NULL;
    *rest = (struct bytes){ entry + len + 1, rest->len - len - 1 };
    return entry;
}

void env_pack(const struct words *env, struct buf *out)
{
    VEC_FOREACH(entry, env)
        buf_add(out, *entry, strlen(*entry) + 1);
}

void env_unpack(struct bytes packed, struct words *env)
{
    for (const char *entry; (entry = entry_next(&packed));)
        *VEC_PUSH(env) = entry;
}

static bool is_named_in(const struct strings *names, const char *entry)
{
    size_t len = name_len(entry);
    VEC_FOREACH(name, names)
        if (strlen(*name) == len && strncmp(*name, entry, len) == 0)
            return true;
    return false;
}

/* ---- What a task inherits from its writer ---- */

static const char *writer_value(const struct launch *launch, const char *start)
{
    struct bytes rest = launch->writer_env;
    for (const char *entry; (entry = entry_next(&rest));)
        if (*entry == *start && text_starts(entry, start))
            return entry + strlen(start);
    return NULL;
}

/* A writer that is a task has its worker's BASH_ENV, in place of its own. */
static void bash_start_restore(struct words *env, const struct launch *launch)
{
    const char *theirs = writer_value(launch, USERS_BASH_ENV "=");
    if (!theirs || !strstr(env_get(env, "BASH_ENV") ?: "", BASH_START_FILE))
        return;
    env_drop(env, "BASH_ENV");
    if (*theirs)
        env_put(env, theirs - strlen("BASH_ENV=")); /* with which the longer name ends */
}

/* A name such as SLURM_LOGS is its user's own, unless the writer may have it from a job. */
static bool is_users_slurm_variable(const struct words *env, const struct launch *launch,
                                    const char *entry)
{
    return launch->spec->sbatch.wanted && text_starts(entry, "SLURM_") &&
           !text_starts(entry, "SLURM_JOB") && !is_among(entry, of_the_pilot) &&
           !env_get(env, entry) && !writer_value(launch, "SLURM_JOB_ID=");
}

static void writer_add(struct words *env, const struct inherited_env *inherited,
                       const struct launch *launch, bool gives_all)
{
    struct bytes rest = launch->writer_env;
    bool gives_settings = gives_all || launch->spec->sbatch.wanted;
    for (const char *entry; (entry = entry_next(&rest));) {
        if (*entry == '=' || !strchr(entry, '=') || is_among(entry, of_a_process))
            continue;
        if (is_among(entry, of_the_node)) {
            if (gives_settings &&
                (is_among(entry, for_any_srun) || is_users_slurm_variable(env, launch, entry) ||
                 (is_among(entry, for_a_first_srun) && !writer_value(launch, "SLURM_JOB_ID="))))
                env_put(env, entry);
        } else if (env_get(&inherited->centre, entry)) {
            continue;
        } else if (gives_all) {
            *VEC_PUSH(env) = entry;
        } else if (is_named_in(&launch->spec->inherit_only, entry)) {
            env_put(env, entry);
        }
    }
    bash_start_restore(env, launch);
}

bool environment_takes_from_writer(const struct welcome *site, const struct launch *launch,
                                   const char *name)
{
    char *entry = xasprintf("%s=", name);
    bool is_passed = (site->shared_filesystem && launch->spec->inherit_env) ||
                     is_named_in(&launch->spec->inherit_only, entry);
    is_passed &= !is_among(entry, of_the_node) && !is_among(entry, of_a_process);
    free(entry);
    return is_passed;
}

/* As Slurm does, it asks a login shell. That holds the worker up, but only once. */
static void login_read(struct inherited_env *inherited)
{
    char *answer = shell_answer(
        "env -i HOME=\"${HOME:-$(echo ~)}\" USER=\"$(id -un)\" LOGNAME=\"$(id -un)\" "
        "SHELL=\"${SHELL:-/bin/bash}\" bash -lc 'printf \"\\0\"; env -0' | tr '\\0' '\\1'",
        LOGIN_SECONDS);
    char *rest = answer;
    strsep(&rest, "\1"); /* what the profile printed */
    for (char *entry; (entry = strsep(&rest, "\1"));)
        if (strchr(entry, '=') && !is_shell_state(entry))
            strings_add(&inherited->login, entry);
    if (!inherited->login.count)
        strings_add(&inherited->login, "PATH=" SYSTEM_PATH);
    free(answer);
}

static void missing_add(struct words *env, const char *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!env_get(env, entries[i]))
            *VEC_PUSH(env) = entries[i];
}

/* It borrows from the launch and the worker, which outlast the job. */
static void layers_gather(struct words *env, struct inherited_env *inherited,
                          const struct welcome *site, const struct launch *launch)
{
    const struct job_spec *spec = launch->spec;
    bool from_writer = site->shared_filesystem && spec->inherit_env && launch->writer_env.len;
    /* The worker's own variables may be the mount's, which --export is there to keep out. */
    const char *exports =
        spec->inherit_env ? NULL : slurm_options_value(&spec->sbatch.options, "export");
    const struct words *own = from_writer || exports ? &inherited->node : &inherited->all;
    VEC_FOREACH(entry, own)
        *VEC_PUSH(env) = *entry;
    writer_add(env, inherited, launch, from_writer);
    if (exports && strcasecmp(exports, "NIL") != 0) {
        if (!inherited->login.count)
            login_read(inherited);
        missing_add(env, (const char *const *)inherited->login.items, inherited->login.count);
    }
    if (own == &inherited->node)
        missing_add(env, inherited->spare.items, inherited->spare.count);
    VEC_FOREACH(name, &inherited->unset)
        env_drop(env, *name);
    VEC_FOREACH(entry, &inherited->setup)
        env_put(env, *entry);
}

/* A job is forgotten with the connection that brought it, so it never meets another site's [env].
 */
static void sections_add(struct worker_job *job, const struct welcome *site)
{
    struct bytes rest = site->env;
    for (const char *entry; (entry = entry_next(&rest));)
        strings_add(&job->own_env, entry);
    VEC_FOREACH(pair, &job->launch->spec->env)
        *VEC_PUSH(&job->own_env) = xasprintf("%s=%s", pair->name, pair->value);
    VEC_FOREACH(entry, &job->own_env)
        env_put(&job->env, *entry);
}

void environment_inherit(struct words *env, struct worker_process *worker, struct worker_job *job)
{
    if (!job->env.count) {
        layers_gather(&job->env, &worker->inherited, &worker->site, job->launch);
        sections_add(job, &worker->site);
    }
    env->count = job->env.count;
    env->cap = env->count + TASK_VARIABLES;
    env->items = xcalloc(env->cap, sizeof *env->items);
    if (job->env.items)
        memcpy(env->items, job->env.items, env->count * sizeof *env->items);
}

/* No two have one name, so each is looked for only among the older entries. */
void env_put_parameters(struct words *env, struct bytes variables)
{
    size_t older = env->count;
    struct bytes name;
    for (const char *value; variable_next(&variables, &name, &value);) {
        const char **slot = entry_find(&(struct words){ env->items, older, 0 }, name.data);
        *(slot ? slot : VEC_PUSH(env)) = name.data;
    }
}
