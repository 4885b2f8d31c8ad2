/* The options of sbatch, and what each means for a task within a block. */
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_EXPORTS 1000

static void *option_field(const struct sbatch_request *request)
{
    return (char *)request->spec + request->option->offset;
}

/* ---- Time and counts ---- */

static int apply_time(struct sbatch_request *request, const char *value, struct error *error)
{
    return slurm_time_parse(value, &request->spec->needs.walltime_ms, error);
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
    int most;
    return slurm_nodes_parse(value, &request->nodes, &most, error);
}

static int apply_array(struct sbatch_request *request, const char *value, struct error *error)
{
    struct job_spec *spec = request->spec;
    spec->is_array = true;
    return indexes_parse(value, &spec->indexes, &spec->policy.max_running, error);
}

/* ---- Memory and GPUs ---- */

static int apply_mem(struct sbatch_request *request, const char *value, struct error *error)
{
    request->has_mem = true;
    return slurm_memory_parse(value, &request->spec->needs.size.memory_bytes, error);
}

static int apply_mem_per_cpu(struct sbatch_request *request, const char *value, struct error *error)
{
    return slurm_memory_parse(value, &request->spec->sbatch.mem_per_cpu_bytes, error);
}

static int apply_gpus(struct sbatch_request *request, const char *value, struct error *error)
{
    return slurm_gpus_parse(value, &request->gpus_in_all, &request->spec->needs.route.gpu_type,
                            error);
}

static int apply_node_gpus(struct sbatch_request *request, const char *value, struct error *error)
{
    return slurm_gpus_parse(value, &request->gpus_per_node, &request->spec->needs.route.gpu_type,
                            error);
}

static int apply_gres(struct sbatch_request *request, const char *value, struct error *error)
{
    struct needs *needs = &request->spec->needs;
    amounts_free(&needs->resources);
    return slurm_gres_parse(value, &request->gpus_per_node, &needs->route.gpu_type,
                            &needs->resources, error);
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

static const struct sbatch_meaning meanings[] = {
    { "array", .apply = apply_array },
    { "chdir", .apply = apply_text, FIELD(cwd) },
    { "cpus-per-task", .apply = apply_count, FIELD(sbatch.cpus_per_task), .max = MAX_CPUS },
    { "error", .apply = apply_file, FIELD(sbatch.error) },
    { "export", .apply = apply_export },
    { "gpus", .apply = apply_gpus },
    { "gpus-per-node", .apply = apply_node_gpus },
    { "gres", .apply = apply_gres },
    { "hold", .apply = apply_flag, FIELD(hold) },
    { "input", .apply = apply_file, FIELD(sbatch.input) },
    { "job-name", .apply = apply_text, FIELD(sbatch.job_name) },
    { "mem", .apply = apply_mem },
    { "mem-per-cpu", .apply = apply_mem_per_cpu },
    { "no-requeue", .apply = apply_flag, FIELD(policy.rerun) },
    { "nodes", .apply = apply_nodes },
    { "ntasks", .apply = apply_count, FIELD(sbatch.ntasks), .max = MAX_TASKS },
    { "ntasks-per-node", .apply = apply_count, FIELD(sbatch.ntasks_per_node), .max = MAX_CPUS },
    { "open-mode", .apply = apply_open_mode },
    { "output", .apply = apply_file, FIELD(sbatch.output) },
    { "partition", .apply = apply_text, FIELD(needs.partition) },
    { "requeue", .apply = apply_flag, FIELD(policy.rerun) },
    { "tasks-per-node", .apply = apply_count, FIELD(sbatch.ntasks_per_node), .max = MAX_CPUS },
    { "time", .apply = apply_time },

    /* These do nothing within a block. */
    { .name = "account" },
    { .name = "acctg-freq" },
    { .name = "comment" },
    { .name = "distribution" },
    { .name = "extra" },
    { .name = "get-user-env" },
    { .name = "gpu-bind" },
    { .name = "gres-flags" },
    { .name = "ignore-pbs" },
    { .name = "kill-on-invalid-dep" },
    { .name = "mail-type" },
    { .name = "mail-user" },
    { .name = "mcs-label" },
    { .name = "mem-bind" },
    { .name = "no-kill" },
    { .name = "oversubscribe" },
    { .name = "parsable" },
    { .name = "profile" },
    { .name = "propagate" },
    { .name = "qos" },
    { .name = "quiet" },
    { .name = "signal" },
    { .name = "time-min" },
    { .name = "tres-bind" },
    { .name = "use-min-nodes" },
    { .name = "verbose" },
    { .name = "wait" },
    { .name = "wait-all-nodes" },
    { .name = "wckey" },

    /* These cannot be honoured. */
    { "batch", .instead = BY_ATTRIBUTE },
    { "bb", .instead = IN_SITE },
    { "bbf", .instead = IN_SITE },
    { "begin", .instead = "use --hold, and release the job when it is time" },
    { "cluster-constraint", .instead = "use #PILOTFS site = NAME" },
    { "clusters", .instead = "use #PILOTFS site = NAME" },
    { "constraint", .instead = BY_ATTRIBUTE },
    { "container", .instead = IN_SITE },
    { "container-id", .instead = IN_SITE },
    { "contiguous", .instead = IN_SITE },
    { "core-spec", .instead = IN_SITE },
    { "cores-per-socket", .instead = IN_SITE },
    { "cpu-freq", .instead = IN_SITE },
    { "cpus-per-gpu", .instead = BY_CPUS },
    { "deadline", .instead = REMOVE },
    { "delay-boot", .instead = IN_SITE },
    { "dependency", .instead = "use #PILOTFS after = NAME, after_any or after_each" },
    { "exclude", .instead = BY_HOST },
    { "exclusive", .instead = "ask for all of a node's cpus with --cpus-per-task" },
    { "export-file", .instead = "use --export, or #PILOTFS env.NAME = VALUE" },
    { "extra-node-info", .instead = IN_SITE },
    { "gid", .instead = REMOVE },
    { "gpu-freq", .instead = IN_SITE },
    { "gpus-per-socket", .instead = "ask with --gpus or --gres" },
    { "gpus-per-task", .instead = "ask with --gpus or --gres" },
    { "help", .instead = REMOVE },
    { "hint", .instead = IN_SITE },
    { "licenses", .instead = "use #PILOTFS resources.NAME = COUNT" },
    { "mem-per-gpu", .instead = "ask with --mem or --mem-per-cpu" },
    { "mincpus", .instead = BY_CPUS },
    { "network", .instead = IN_SITE },
    { "nice", .instead = BY_PRIORITY },
    { "nodefile", .instead = BY_HOST },
    { "nodelist", .instead = BY_HOST },
    { "ntasks-per-core", .instead = BY_CPUS },
    { "ntasks-per-gpu", .instead = BY_CPUS },
    { "ntasks-per-socket", .instead = BY_CPUS },
    { "overcommit", .instead = BY_CPUS },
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
    { "version", .instead = REMOVE },
    { "wrap", .instead = "put the command in the script" },
};

const struct sbatch_meaning *sbatch_meaning_of(const char *name)
{
    static const struct sbatch_meaning other = { .instead = IN_SITE };
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (strcmp(meanings[i].name, name) == 0)
            return &meanings[i];
    return &other;
}
