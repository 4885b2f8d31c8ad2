/* Decides which variables a task inherits, and from whom. */
#include "providers/worker/recipe.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BEFORE_SETUP "PILOTFS_BEFORE_SETUP"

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
    "_=",         "PILOTFS_ITEM=", "PILOTFS_SRUN",       "PILOTFS_THREADS_PER_CORE=",
    BEFORE_SETUP, GRANT_VARIABLE,  PROGRAM_VARIABLE "=", "PILOTFS_SCRIPT_HOST=",
    NULL,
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
    NULL,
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

static void setup_compare(struct inherited_env *inherited, const char *description)
{
    struct strings before = { 0 };
    char *text = xstrdup(description);
    for (char *rest = text, *entry; (entry = strsep(&rest, " "));) {
        if (!strchr(entry, '=') || is_shell_state(entry))
            continue;
        strings_add(&before, entry);
        entry[name_len(entry)] = '\0';
        if (!getenv(entry))
            strings_add(&inherited->unset, entry);
    }
    for (char **entry = environ; *entry; entry++) {
        char *now = entry_describe(*entry);
        if (!strings_has(&before, now) && !is_shell_state(*entry))
            *VEC_PUSH(&inherited->setup) = *entry;
        free(now);
    }
    strings_free(&before);
    free(text);
}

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
        setup_compare(inherited, description);
    if (home && !getenv("HOME"))
        *VEC_PUSH(&inherited->all) = inherited->home = xasprintf("HOME=%s", home);
}

void inherited_env_free(struct inherited_env *inherited)
{
    free(inherited->home);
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

static bool is_named_in(const struct strings *names, const char *entry)
{
    size_t len = name_len(entry);
    VEC_FOREACH(name, names)
        if (strlen(*name) == len && strncmp(*name, entry, len) == 0)
            return true;
    return false;
}

static void writer_add(struct words *env, const struct launch *launch, bool gives_all)
{
    struct bytes rest = launch->writer_env;
    for (const char *entry; (entry = entry_next(&rest));) {
        if (!strchr(entry, '=') || is_among(entry, of_the_node) || is_among(entry, of_a_process))
            continue;
        if (gives_all)
            *VEC_PUSH(env) = entry;
        else if (is_named_in(&launch->spec->inherit_only, entry))
            env_put(env, entry);
    }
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

void environment_inherit(struct words *env, const struct inherited_env *inherited,
                         const struct welcome *site, const struct launch *launch)
{
    bool from_writer =
        site->shared_filesystem && launch->spec->inherit_env && launch->writer_env.len;
    const struct words *own = from_writer ? &inherited->node : &inherited->all;
    VEC_FOREACH(entry, own)
        *VEC_PUSH(env) = *entry;
    writer_add(env, launch, from_writer);
    VEC_FOREACH(name, &inherited->unset)
        env_drop(env, *name);
    VEC_FOREACH(entry, &inherited->setup)
        env_put(env, *entry);
    struct bytes rest = site->env;
    for (const char *entry; (entry = entry_next(&rest));)
        env_put(env, entry);
}
