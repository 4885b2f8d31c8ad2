/* The options of sbatch, and what each means for a task within a block. */
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_EXPORTS 1000
#define MAX_GRES 100

static void *option_field(const struct sbatch_request *request)
{
    return (char *)request->spec + request->option->offset;
}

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

static int apply_count(struct sbatch_request *request, const char *value, struct error *error)
{
    return count_parse(value, 1, request->option->max, option_field(request), error);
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

static int apply_text(struct sbatch_request *request, const char *value, struct error *error)
{
    string_replace(option_field(request), value);
    return *value ? 0 : error_set(error, EINVAL, "the value is missing");
}

static int apply_file(struct sbatch_request *request, const char *value, struct error *error)
{
    return apply_text(request, strcasecmp(value, "none") == 0 ? "/dev/null" : value, error);
}

static int apply_open_mode(struct sbatch_request *request, const char *value, struct error *error)
{
    request->spec->sbatch.append = strspn(value, "aA");
    if (!strspn(value, "aAtT"))
        return error_set(error, EINVAL, "%s is neither append nor truncate", quote(value).text);
    return 0;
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
        char *equals = strchr(text, '=');
        if (equals && equals > text) {
            *equals = '\0';
            pairs_set(&spec->env, text, equals + 1);
        } else if (strcasecmp(text, "all") == 0) {
            spec->inherit_env = true;
        } else if (strcasecmp(text, "none") != 0 && strcasecmp(text, "nil") != 0) {
            strings_add(&spec->inherit_only, text);
        }
        free(text);
    }
    return 0;
}

static int apply_flag(struct sbatch_request *request, const char *value, struct error *error)
{
    *(bool *)option_field(request) = !text_starts(request->option->name, "no-");
    return 0;
}

/* ---- The options ---- */

#define FIELD(name) .offset = offsetof(struct job_spec, name)

#define IN_SITE "remove it, or put it in the site's directives"
#define BY_ATTRIBUTE "use #PILOTFS require.NAME = VALUE, or put it in the site's directives"
#define BY_HOST "use #PILOTFS require.host = NAME, or !NAME"
#define BY_CPUS "ask with --nodes, --ntasks and --cpus-per-task"
#define BY_PRIORITY "use #PILOTFS priority = N"
#define REMOVE "remove it"

const struct sbatch_option sbatch_options[] = {
    { "array", 'a', .apply = apply_array },
    { "chdir", 'D', .apply = apply_text, FIELD(cwd) },
    { "cpus-per-task", 'c', .apply = apply_count, FIELD(sbatch.cpus_per_task), .max = MAX_CPUS },
    { "error", 'e', .apply = apply_file, FIELD(sbatch.error) },
    { "export", .apply = apply_export },
    { "gpus", 'G', .apply = apply_gpus },
    { "gpus-per-node", .apply = apply_node_gpus },
    { "gres", .apply = apply_gres },
    { "hold", 'H', ARGUMENT_NONE, .apply = apply_flag, FIELD(hold) },
    { "input", 'i', .apply = apply_file, FIELD(sbatch.input) },
    { "job-name", 'J', .apply = apply_text, FIELD(sbatch.job_name) },
    { "mem", .apply = apply_mem },
    { "mem-per-cpu", .apply = apply_mem_per_cpu },
    { "no-requeue", .argument = ARGUMENT_NONE, .apply = apply_flag, FIELD(policy.rerun) },
    { "nodes", 'N', .apply = apply_nodes },
    { "ntasks", 'n', .apply = apply_count, FIELD(sbatch.ntasks), .max = MAX_TASKS },
    { "ntasks-per-node", .apply = apply_count, FIELD(sbatch.ntasks_per_node), .max = MAX_CPUS },
    { "open-mode", .apply = apply_open_mode },
    { "output", 'o', .apply = apply_file, FIELD(sbatch.output) },
    { "partition", 'p', .apply = apply_text, FIELD(needs.partition) },
    { "requeue", .argument = ARGUMENT_NONE, .apply = apply_flag, FIELD(policy.rerun) },
    { "tasks-per-node", .apply = apply_count, FIELD(sbatch.ntasks_per_node), .max = MAX_CPUS },
    { "time", 't', .apply = apply_time },

    /* These do nothing within a block. */
    { .name = "account", 'A' },
    { .name = "acctg-freq" },
    { .name = "comment" },
    { .name = "distribution", 'm' },
    { .name = "extra" },
    { .name = "get-user-env", .argument = ARGUMENT_OPTIONAL },
    { .name = "gpu-bind" },
    { .name = "gres-flags" },
    { .name = "ignore-pbs", .argument = ARGUMENT_NONE },
    { .name = "kill-on-invalid-dep" },
    { .name = "mail-type" },
    { .name = "mail-user" },
    { .name = "mcs-label" },
    { .name = "mem-bind" },
    { .name = "no-kill", 'k', ARGUMENT_OPTIONAL },
    { .name = "oversubscribe", 's', ARGUMENT_NONE },
    { .name = "parsable", .argument = ARGUMENT_NONE },
    { .name = "profile" },
    { .name = "propagate", .argument = ARGUMENT_OPTIONAL },
    { .name = "qos", 'q' },
    { .name = "quiet", 'Q', ARGUMENT_NONE },
    { .name = "signal" },
    { .name = "time-min" },
    { .name = "tres-bind" },
    { .name = "use-min-nodes", .argument = ARGUMENT_NONE },
    { .name = "verbose", 'v', ARGUMENT_NONE },
    { .name = "wait", 'W', ARGUMENT_NONE },
    { .name = "wait-all-nodes" },
    { .name = "wckey" },

    /* These cannot be honoured. */
    { "batch", .instead = BY_ATTRIBUTE },
    { "bb", .instead = IN_SITE },
    { "bbf", .instead = IN_SITE },
    { "begin", 'b', .instead = "use --hold, and release the job when it is time" },
    { "cluster-constraint", .instead = "use #PILOTFS site = NAME" },
    { "clusters", 'M', .instead = "use #PILOTFS site = NAME" },
    { "constraint", 'C', .instead = BY_ATTRIBUTE },
    { "container", .instead = IN_SITE },
    { "container-id", .instead = IN_SITE },
    { "contiguous", .instead = IN_SITE },
    { "core-spec", 'S', .instead = IN_SITE },
    { "cores-per-socket", .instead = IN_SITE },
    { "cpu-freq", .instead = IN_SITE },
    { "cpus-per-gpu", .instead = BY_CPUS },
    { "deadline", .instead = REMOVE },
    { "delay-boot", .instead = IN_SITE },
    { "dependency", 'd', .instead = "use #PILOTFS after = NAME, after_any or after_each" },
    { "exclude", 'x', .instead = BY_HOST },
    { "exclusive", .instead = "ask for all of a node's cpus with --cpus-per-task" },
    { "export-file", .instead = "use --export, or #PILOTFS env.NAME = VALUE" },
    { "extra-node-info", 'B', .instead = IN_SITE },
    { "gid", .instead = REMOVE },
    { "gpu-freq", .instead = IN_SITE },
    { "gpus-per-socket", .instead = "ask with --gpus or --gres" },
    { "gpus-per-task", .instead = "ask with --gpus or --gres" },
    { "help", 'h', .instead = REMOVE },
    { "hint", .instead = IN_SITE },
    { "licenses", 'L', .instead = "use #PILOTFS resources.NAME = COUNT" },
    { "mem-per-gpu", .instead = "ask with --mem or --mem-per-cpu" },
    { "mincpus", .instead = BY_CPUS },
    { "network", .instead = IN_SITE },
    { "nice", .instead = BY_PRIORITY },
    { "nodefile", 'F', .instead = BY_HOST },
    { "nodelist", 'w', .instead = BY_HOST },
    { "ntasks-per-core", .instead = BY_CPUS },
    { "ntasks-per-gpu", .instead = BY_CPUS },
    { "ntasks-per-socket", .instead = BY_CPUS },
    { "overcommit", 'O', .instead = BY_CPUS },
    { "power", .instead = IN_SITE },
    { "prefer", .instead = BY_ATTRIBUTE },
    { "priority", .instead = BY_PRIORITY },
    { "reboot", .instead = IN_SITE },
    { "reservation", .instead = IN_SITE },
    { "sockets-per-node", .instead = IN_SITE },
    { "spread-job", .instead = BY_CPUS },
    { "switches", .instead = IN_SITE },
    { "test-only", .instead = "remove it, and try the script with pilotfs check" },
    { "thread-spec", .instead = IN_SITE },
    { "threads-per-core", .instead = IN_SITE },
    { "tmp", .instead = IN_SITE },
    { "tres-per-task", .instead = BY_CPUS },
    { "uid", .instead = REMOVE },
    { "usage", .instead = REMOVE },
    { "version", 'V', .instead = REMOVE },
    { "wrap", .instead = "put the command in the script" },
    { 0 },
};
