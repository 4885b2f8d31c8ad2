/* The options of sbatch that are honoured, and what each means for a task within a block. */
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_EXPORTS 1000
#define MAX_GRES 100

/* ---- Time and counts ---- */

static int apply_time(struct sbatch_request *request, const char *value, struct error *error)
{
    struct clock clock;
    int64_t ms = 0;
    if (clock_parse(value, &clock))
        ms = clock_ms(&clock, clock.days >= 0 || clock.count == 3 ? HOUR_MS : MINUTE_MS);
    else if (strcmp(value, "-1") != 0 && !names_include("infinite unlimited", bytes_of(value)))
        return error_set(error, EINVAL, "%s is not MM, MM:SS, HH:MM:SS or D-HH[:MM[:SS]]",
                         quote(value).text);
    if (ms > MAX_DURATION_MS)
        return error_set(error, EINVAL, "%s is longer than %s", quote(value).text,
                         duration_word(MAX_DURATION_MS).text);
    request->spec->needs.walltime_ms = roundup(ms, MINUTE_MS); /* Slurm counts whole minutes */
    return 0;
}

static int count_parse(const char *value, int min, int max, int *count, struct error *error)
{
    int64_t number = 0;
    int rc = integer_parse(value, min, max, &number, error);
    *count = (int)number;
    return rc;
}

static int apply_cpus(struct sbatch_request *request, const char *value, struct error *error)
{
    return count_parse(value, 1, MAX_CPUS, &request->spec->sbatch.cpus_per_task, error);
}

static int apply_ntasks(struct sbatch_request *request, const char *value, struct error *error)
{
    return count_parse(value, 1, MAX_TASKS, &request->spec->sbatch.ntasks, error);
}

static int apply_per_node(struct sbatch_request *request, const char *value, struct error *error)
{
    return count_parse(value, 1, MAX_CPUS, &request->spec->sbatch.ntasks_per_node, error);
}

/* Of MIN-MAX, the least will do. */
static int apply_nodes(struct sbatch_request *request, const char *value, struct error *error)
{
    struct clock range;
    if (!clock_parse(value, &range) || range.count != 1)
        return error_set(error, EINVAL, "%s is not a count or MIN-MAX", quote(value).text);
    int64_t least = range.days >= 0 ? range.days : range.fields[0];
    if (least < 1 || least > MIN(range.fields[0], MAX_NODES))
        return error_set(error, EINVAL, "%s is reversed, or not between 1 and %d",
                         quote(value).text, MAX_NODES);
    request->nodes = (int)least;
    return 0;
}

static int apply_array(struct sbatch_request *request, const char *value, struct error *error)
{
    struct job_spec *spec = request->spec;
    spec->is_array = true;
    return indexes_parse(value, &spec->indexes, &spec->policy.max_running, error);
}

/* ---- Memory and GPUs ---- */

/* Slurm counts whole megabytes, and they are the unit where none is given. */
static int megabytes_parse(const char *value, int64_t *bytes, struct error *error)
{
    char *text = xasprintf("%s%s", value, value[strspn(value, DIGITS ".")] ? "" : "M");
    int rc = size_parse(text, bytes, error);
    free(text);
    *bytes = roundup(*bytes, MIB);
    return rc;
}

static int apply_mem(struct sbatch_request *request, const char *value, struct error *error)
{
    request->has_mem = true;
    return megabytes_parse(value, &request->spec->needs.size.memory_bytes, error);
}

static int apply_mem_per_cpu(struct sbatch_request *request, const char *value, struct error *error)
{
    return megabytes_parse(value, &request->spec->sbatch.mem_per_cpu_bytes, error);
}

static void note_gpu_type(struct job_spec *spec)
{
    static const char note[] =
        "The type of GPU that #SBATCH names is not checked: choose by site, queue or [require].";
    if (!strings_has(&spec->notes, note))
        strings_add(&spec->notes, note);
}

/* "[TYPE:]COUNT", or several with commas between. */
static int gpus_parse(struct job_spec *spec, const char *value, int *gpus, struct error *error)
{
    struct bytes rest = bytes_of(value), item;
    int rc = 0;
    for (*gpus = 0; rc == 0 && *gpus < MAX_TASKS && list_next(&rest, ",", &item);) {
        char *text = xstrndup(item.data, item.len), *colon = strrchr(text, ':');
        int count;
        if (colon)
            note_gpu_type(spec);
        rc = count_parse(colon ? colon + 1 : text, 0, MAX_TASKS, &count, error);
        *gpus += rc == 0 ? count : 0;
        free(text);
    }
    return rc;
}

static int apply_gpus(struct sbatch_request *request, const char *value, struct error *error)
{
    return gpus_parse(request->spec, value, &request->gpus_in_all, error);
}

static int apply_node_gpus(struct sbatch_request *request, const char *value, struct error *error)
{
    return gpus_parse(request->spec, value, &request->gpus_per_node, error);
}

/* "NAME[:TYPE][:COUNT]". What is not a GPU is a named resource. */
static int gres_add(struct sbatch_request *request, char *name, struct error *error)
{
    struct amounts *resources = &request->spec->needs.resources;
    if (strncmp(name, "gres:", 5) == 0 || strncmp(name, "gres/", 5) == 0)
        name += 5;
    char *last = strrchr(name, ':');
    int64_t count = 1;
    if (last && strspn(last + 1, DIGITS) && size_parse(last + 1, &count, error) == 0)
        *last = '\0';
    char *type = strchrnul(name, ':');
    bool is_typed = *type;
    *type = '\0';
    if (!*name || resources->count == MAX_GRES)
        return error_set(error, EINVAL, "expected up to %d of NAME[:TYPE][:COUNT]", MAX_GRES);
    entry_fold(name);
    if (strcmp(name, "gpu") == 0 && is_typed)
        note_gpu_type(request->spec);
    if (strcmp(name, "gpu") == 0)
        request->gpus_per_node = (int)MIN(request->gpus_per_node + count, MAX_TASKS);
    else if (strcmp(name, "none") != 0)
        amounts_set(resources, name, count);
    return 0;
}

static int apply_gres(struct sbatch_request *request, const char *value, struct error *error)
{
    struct bytes rest = bytes_of(value), item;
    int rc = 0;
    request->gpus_per_node = 0;
    amounts_free(&request->spec->needs.resources);
    while (rc == 0 && list_next(&rest, ",", &item)) {
        char *text = xstrndup(item.data, item.len);
        rc = gres_add(request, text, error);
        free(text);
    }
    return rc;
}

/* ---- Files, names and the environment ---- */

static int text_set(char **field, const char *value, struct error *error)
{
    string_replace(field, value);
    return *value ? 0 : error_set(error, EINVAL, "the value is missing");
}

static int file_set(char **field, const char *value, struct error *error)
{
    return text_set(field, strcasecmp(value, "none") == 0 ? "/dev/null" : value, error);
}

static int apply_input(struct sbatch_request *request, const char *value, struct error *error)
{
    return file_set(&request->spec->sbatch.input, value, error);
}

static int apply_output(struct sbatch_request *request, const char *value, struct error *error)
{
    return file_set(&request->spec->sbatch.output, value, error);
}

static int apply_error(struct sbatch_request *request, const char *value, struct error *error)
{
    return file_set(&request->spec->sbatch.error, value, error);
}

static int apply_open_mode(struct sbatch_request *request, const char *value, struct error *error)
{
    request->spec->sbatch.append = strspn(value, "aA");
    if (!strspn(value, "aAtT"))
        return error_set(error, EINVAL, "%s is neither append nor truncate", quote(value).text);
    return 0;
}

static int apply_chdir(struct sbatch_request *request, const char *value, struct error *error)
{
    return text_set(&request->spec->cwd, value, error);
}

static int apply_job_name(struct sbatch_request *request, const char *value, struct error *error)
{
    return text_set(&request->spec->sbatch.job_name, value, error);
}

static int apply_partition(struct sbatch_request *request, const char *value, struct error *error)
{
    return text_set(&request->spec->needs.partition, value, error);
}

static void export_add(struct job_spec *spec, char *item)
{
    char *equals = strchr(item, '=');
    if (equals && equals > item) {
        *equals = '\0';
        pairs_set(&spec->env, item, equals + 1);
    } else if (strcasecmp(item, "all") == 0) {
        spec->inherit_env = true;
    } else if (strcasecmp(item, "none") != 0 && strcasecmp(item, "nil") != 0) {
        strings_add(&spec->inherit_only, item);
    }
}

static int apply_export(struct sbatch_request *request, const char *value, struct error *error)
{
    struct job_spec *spec = request->spec;
    struct bytes rest = bytes_of(value), item;
    spec->inherit_env = false;
    strings_free(&spec->inherit_only);
    pairs_free(&spec->env);
    for (int count = 0; list_next(&rest, ",", &item); count++) {
        if (count == MAX_EXPORTS)
            return error_set(error, E2BIG, "it may name at most 1,000 variables");
        char *text = xstrndup(item.data, item.len);
        export_add(spec, text);
        free(text);
    }
    return 0;
}

static int apply_hold(struct sbatch_request *request, const char *value, struct error *error)
{
    request->spec->hold = true;
    return 0;
}

static int apply_requeue(struct sbatch_request *request, const char *value, struct error *error)
{
    request->spec->policy.rerun = true;
    return 0;
}

static int apply_no_requeue(struct sbatch_request *request, const char *value, struct error *error)
{
    request->spec->policy.rerun = false;
    return 0;
}

const struct sbatch_option sbatch_options[] = {
    { "array", 'a', .apply = apply_array },
    { "chdir", 'D', .apply = apply_chdir },
    { "cpus-per-task", 'c', .apply = apply_cpus },
    { "error", 'e', .apply = apply_error },
    { "export", .apply = apply_export },
    { "gpus", 'G', .apply = apply_gpus },
    { "gpus-per-node", .apply = apply_node_gpus },
    { "gres", .apply = apply_gres },
    { "hold", 'H', ARGUMENT_NONE, .apply = apply_hold },
    { "input", 'i', .apply = apply_input },
    { "job-name", 'J', .apply = apply_job_name },
    { "mem", .apply = apply_mem },
    { "mem-per-cpu", .apply = apply_mem_per_cpu },
    { "no-requeue", .argument = ARGUMENT_NONE, .apply = apply_no_requeue },
    { "nodes", 'N', .apply = apply_nodes },
    { "ntasks", 'n', .apply = apply_ntasks },
    { "ntasks-per-node", .apply = apply_per_node },
    { "open-mode", .apply = apply_open_mode },
    { "output", 'o', .apply = apply_output },
    { "partition", 'p', .apply = apply_partition },
    { "requeue", .argument = ARGUMENT_NONE, .apply = apply_requeue },
    { "tasks-per-node", .apply = apply_per_node },
    { "time", 't', .apply = apply_time },
    { 0 },
};
