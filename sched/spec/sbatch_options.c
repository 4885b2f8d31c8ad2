/* The options of sbatch, and what each means for a task within a block. */
#include "sched/spec/sbatch.h"

#include <errno.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_EXPORTS 1000
#define MAX_THREADS 1000 /* or sockets */

static void *option_field(struct sbatch_request *request)
{
    const struct sbatch_meaning *meaning = request->meaning;
    return (meaning->is_of_request ? (char *)request : (char *)request->spec) + meaning->offset;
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
    return count_parse(value, 1, request->meaning->max, option_field(request), error);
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
    struct buf text = { 0 };
    /* Slurm passes over empty items, as in a list that a loop has built. */
    for (const char *at = value; *at; at++)
        if (*at != ',' || (text.len && !strchr(",%", at[1])))
            buf_add(&text, at, 1);
    spec->is_array = true;
    int rc = indexes_parse(buf_text(&text), &spec->indexes, &spec->policy.max_running, error);
    buf_free(&text);
    return rc;
}

/* To keep other users off its nodes is a matter for its block. */
static int apply_exclusive(struct sbatch_request *request, const char *value, struct error *error)
{
    if (!value || names_include("exclusive", bytes_of(value)))
        request->spec->needs.is_whole_node = true;
    else if (names_include("user mcs topo", bytes_of(value)))
        slurm_options_add(&request->of_block, request->option->name, value);
    else if (!names_include("oversubscribe", bytes_of(value)))
        return error_set(error, EINVAL, "%s is not user, mcs or topo", quote(value).text);
    return 0;
}

/* A cpu is a whole core, and the task's steps decide how many of its threads they use. */
static int apply_hint(struct sbatch_request *request, const char *value, struct error *error)
{
    struct bytes rest = bytes_of(value), item;
    while (list_next(&rest, ",", &item)) {
        if (names_include("compute_bound memory_bound nomultithread", item))
            request->threads = 1;
        else if (!names_include("multithread", item))
            return error_set(error, EINVAL,
                             "%s is not compute_bound, memory_bound, multithread or nomultithread",
                             quote_bytes(item).text);
    }
    return 0;
}

/* ---- Memory and GPUs ---- */

static int apply_memory(struct sbatch_request *request, const char *value, struct error *error)
{
    request->has_mem |= strcmp(request->option->name, "mem") == 0;
    return slurm_memory_parse(value, option_field(request), error);
}

static int apply_tmp(struct sbatch_request *request, const char *value, struct error *error)
{
    int64_t bytes = 0;
    return slurm_memory_parse(value, &bytes, error);
}

static int apply_gpus(struct sbatch_request *request, const char *value, struct error *error)
{
    char **type = &request->spec->needs.route.gpu_type;
    return slurm_gpus_parse(value, option_field(request), type, error)
               ?: route_value_check(*type, error);
}

/* What is no GPU is a named resource, which blocks are asked for unless their site offers it. */
static int apply_gres(struct sbatch_request *request, const char *value, struct error *error)
{
    struct needs *needs = &request->spec->needs;
    struct bytes rest = bytes_of(value), item;
    struct buf others = { 0 };
    int rc = route_value_check(value, error), all = 0;
    while (rc == 0 && list_next(&rest, ",", &item)) {
        char *word = xstrndup(item.data, item.len);
        size_t before = needs->resources.count;
        int gpus = 0;
        rc = slurm_gres_parse(word, &gpus, &needs->route.gpu_type, &needs->resources, error);
        all = MIN(all + gpus, MAX_TASKS);
        if (needs->resources.count > before)
            buf_printf(&others, "%s%s", others.len ? "," : "", word);
        free(word);
    }
    request->gpus_per_node = MAX(request->gpus_per_node, all);
    string_replace(&needs->route.gres, others.data);
    buf_free(&others);
    return rc;
}

/* "cpu=N,gres/gpu[:TYPE]=N" */
static int apply_tres_per_task(struct sbatch_request *request, const char *value,
                               struct error *error)
{
    struct bytes rest = bytes_of(value), item;
    struct amounts others = { 0 };
    int rc = route_value_check(value, error);
    while (rc == 0 && list_next(&rest, ",", &item)) {
        char *word = xstrndup(item.data, item.len), *equals = strchr(word, '=');
        if (equals)
            *equals = ':';
        if (text_starts(word, "cpu:"))
            rc = count_parse(word + strlen("cpu:"), 1, MAX_CPUS,
                             &request->spec->sbatch.cpus_per_task, error);
        else
            rc = slurm_gres_parse(word, &request->gpus_per_task,
                                  &request->spec->needs.route.gpu_type, &others, error);
        free(word);
    }
    if (rc == 0 && others.count)
        rc = error_set(error, EINVAL,
                       "only cpu and gres/gpu can be asked for by the task: use --gres");
    amounts_free(&others);
    return rc;
}

/* ---- Where it runs ---- */

/* Slurm's commands show SLURM_NO_NAME for a job that names none, and tools hand that back. */
static int apply_route(struct sbatch_request *request, const char *value, struct error *error)
{
    const char *name = request->option->name;
    bool is_cluster = strcmp(name, "clusters") == 0;
    bool is_none =
        !*value || (is_cluster && strcmp(value, "all") == 0) ||
        ((is_cluster || strcmp(name, "partition") == 0) && strcmp(value, SLURM_NO_NAME) == 0);
    int rc = route_value_check(value, error);
    if (rc == 0 && !is_none)
        *(char **)option_field(request) = xstrndup(value, strcspn(value, is_cluster ? "," : ""));
    return rc;
}

static int apply_hosts(struct sbatch_request *request, const char *value, struct error *error)
{
    if (strchr(value, '/'))
        return error_set(error, EINVAL, "%s is a file: list the hosts themselves",
                         quote(value).text);
    return slurm_hosts_expand(value, option_field(request), error);
}

/* A block has such a thing as a whole, so its tasks must not share it. */
static int apply_own_block(struct sbatch_request *request, const char *value, struct error *error)
{
    request->spec->needs.route.is_unshared |= *value != '\0';
    return 0;
}

/* ---- When it starts, and its warning ---- */

static int apply_dependency(struct sbatch_request *request, const char *value, struct error *error)
{
    return start_terms_parse(value, &request->spec->start, error);
}

static int apply_date(struct sbatch_request *request, const char *value, struct error *error)
{
    return slurm_date_parse(value, option_field(request), error);
}

#define DEFAULT_NICE "100"
#define MAX_PRIORITY 1000000000

static int apply_nice(struct sbatch_request *request, const char *value, struct error *error)
{
    int64_t nice = 0;
    int rc = integer_parse(value ?: DEFAULT_NICE, -INT32_MAX, INT32_MAX, &nice, error);
    request->spec->policy.priority = (int)MAX(MIN(-nice, MAX_PRIORITY), -MAX_PRIORITY);
    return rc;
}

static int apply_priority(struct sbatch_request *request, const char *value, struct error *error)
{
    int64_t priority = MAX_PRIORITY;
    int rc = names_include("top", bytes_of(value))
                 ? 0
                 : integer_parse(value, 0, UINT32_MAX, &priority, error);
    request->spec->policy.priority = (int)MIN(priority, MAX_PRIORITY);
    return rc;
}

#define DEFAULT_WARNING "60"

/* "[{R|B}:]SIGNAL[@SECONDS]". R is about reservations, whose end a block's own end stands for. */
static int apply_signal(struct sbatch_request *request, const char *value, struct error *error)
{
    size_t flags = strspn(value, "BbRr");
    const char *name = value[flags] == ':' ? value + flags + 1 : value, *at = strchrnul(name, '@');
    char *word = xstrndup(name, (size_t)(at - name));
    struct warning warning = {
        .signal = signal_number(word),
        .scope =
            strcspn(value, "Bb") < (size_t)(name - value) ? SIGNAL_TO_COMMAND : SIGNAL_TO_STEPS,
    };
    free(word);
    int seconds = 0;
    if (!warning.signal ||
        count_parse(*at ? at + 1 : DEFAULT_WARNING, 0, UINT16_MAX, &seconds, error) < 0)
        return error_set(error, EINVAL, "%s is not [B:]SIGNAL[@SECONDS], such as B:USR1@90",
                         quote(value).text);
    warning.before_ms = seconds * SECOND_MS;
    request->spec->process.warning = warning;
    return 0;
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

/* For what the task's steps, or the `sbatch` command, find among the options that are kept. */
static int apply_later(struct sbatch_request *request, const char *value, struct error *error)
{
    return 0;
}

/* ---- The options ---- */

#define FIELD(name) .offset = offsetof(struct job_spec, name)
#define ASKED(name) .offset = offsetof(struct sbatch_request, name), .is_of_request = true
#define OF_BLOCK .is_of_block = true
#define FIXED .is_fixed = true

#define IN_SCRIPT "start the container within the script"
#define REMOVE "remove it"

const struct sbatch_meaning sbatch_meanings[] = {
    { "account", apply_route, FIELD(needs.route.account) },
    { "array", apply_array, FIXED },
    { "begin", apply_date, FIELD(start.begin), FIXED },
    { "chdir", apply_text, FIELD(cwd) },
    { "clusters", apply_route, FIELD(needs.route.cluster) },
    { "constraint", apply_route, FIELD(needs.route.constraint) },
    { "cpus-per-gpu", apply_count, ASKED(cpus_per_gpu), .max = MAX_CPUS },
    { "cpus-per-task", apply_count, FIELD(sbatch.cpus_per_task), .max = MAX_CPUS },
    { "deadline", apply_date, FIELD(start.deadline), FIXED },
    { "dependency", apply_dependency, FIXED },
    { "error", apply_file, FIELD(sbatch.error) },
    { "exclusive", .apply = apply_exclusive },
    { "export", .apply = apply_export },
    { "gpus", apply_gpus, ASKED(gpus_in_all) },
    { "gpus-per-node", apply_gpus, ASKED(gpus_per_node) },
    { "gpus-per-socket", apply_gpus, ASKED(gpus_per_socket) },
    { "gpus-per-task", apply_gpus, ASKED(gpus_per_task) },
    { "gres", .apply = apply_gres },
    { "hint", .apply = apply_hint },
    { "hold", apply_flag, FIELD(hold), FIXED },
    { "input", apply_file, FIELD(sbatch.input) },
    { "job-name", apply_text, FIELD(sbatch.job_name) },
    { "mem", apply_memory, FIELD(needs.size.memory_bytes) },
    { "mem-per-cpu", apply_memory, FIELD(sbatch.mem_per_cpu_bytes) },
    { "mem-per-gpu", apply_memory, ASKED(mem_per_gpu_bytes) },
    { "mincpus", apply_count, ASKED(least_cpus), .max = MAX_CPUS },
    { "nice", .apply = apply_nice },
    { "no-requeue", apply_flag, FIELD(policy.rerun) },
    { "nodes", .apply = apply_nodes },
    { "ntasks", apply_count, FIELD(sbatch.ntasks), .max = MAX_TASKS },
    { "ntasks-per-gpu", apply_count, ASKED(ntasks_per_gpu), .max = MAX_CPUS },
    { "ntasks-per-node", apply_count, FIELD(sbatch.ntasks_per_node), .max = MAX_CPUS },
    { "open-mode", .apply = apply_open_mode },
    { "output", apply_file, FIELD(sbatch.output) },
    { "overcommit", apply_flag, ASKED(overcommits) },
    { "partition", apply_route, FIELD(needs.partition) },
    { "priority", .apply = apply_priority },
    { "qos", apply_route, FIELD(needs.route.qos) },
    { "requeue", apply_flag, FIELD(policy.rerun) },
    { "reservation", apply_route, FIELD(needs.route.reservation) },
    { "signal", .apply = apply_signal },
    { "threads-per-core", apply_count, ASKED(threads), .max = MAX_THREADS },
    { "time", .apply = apply_time },
    { "tres-per-task", .apply = apply_tres_per_task },

    /* Its blocks are asked for with these, as with any that this table does not have. */
    { "bb", apply_own_block, OF_BLOCK },
    { "cores-per-socket", apply_count, ASKED(cores), .max = MAX_CPUS, OF_BLOCK },
    { "exclude", apply_hosts, ASKED(excluded), OF_BLOCK },
    { "licenses", apply_own_block, OF_BLOCK },
    { "nodelist", apply_hosts, ASKED(hosts), OF_BLOCK },
    { "sockets-per-node", apply_count, ASKED(sockets), .max = MAX_THREADS, OF_BLOCK },
    { "tmp", apply_tmp, OF_BLOCK },

    { "comment", .apply = apply_later },
    { "distribution", .apply = apply_later },
    { "gpu-bind", .apply = apply_later },
    { "ntasks-per-core", .apply = apply_later },
    { "ntasks-per-socket", .apply = apply_later },
    { "parsable", .apply = apply_later },
    { "propagate", .apply = apply_later },
    { "quiet", .apply = apply_later },
    { "wait", .apply = apply_later },

    /* These do nothing within a block. */
    { .name = "acctg-freq" },
    { .name = "extra" },
    { .name = "get-user-env" },
    { .name = "gres-flags" },
    { .name = "ignore-pbs" },
    { .name = "kill-on-invalid-dep" },
    { .name = "mail-type" },
    { .name = "mail-user" },
    { .name = "mcs-label" },
    { .name = "mem-bind" },
    { .name = "mem-update" },
    { .name = "no-kill" },
    { .name = "oversubscribe" },
    { .name = "profile" },
    { .name = "spread-job" },
    { .name = "time-min" },
    { .name = "tres-bind" },
    { .name = "use-min-nodes" },
    { .name = "verbose" },
    { .name = "wait-all-nodes" },
    { .name = "wckey" },

    /* These cannot be honoured. */
    { "bbf", .instead = "give what the file holds with --bb" },
    { "container", .instead = IN_SCRIPT },
    { "container-id", .instead = IN_SCRIPT },
    { "export-file", .instead = "use --export, or #PILOTFS env.NAME = VALUE" },
    { "gid", .instead = REMOVE },
    { "help", .instead = REMOVE },
    { "nodefile", .instead = "list the hosts with --nodelist" },
    { "runtime", .instead = IN_SCRIPT },
    { "test-only", .instead = "remove it, and try the script with pilotfs check" },
    { "uid", .instead = REMOVE },
    { "usage", .instead = REMOVE },
    { "version", .instead = REMOVE },
    { "wrap", .instead = "put the command in the script" },
    { 0 },
};

const struct sbatch_meaning *sbatch_meaning_of(const char *name)
{
    static const struct sbatch_meaning other = { OF_BLOCK };
    for (const struct sbatch_meaning *each = sbatch_meanings; each->name; each++)
        if (each->name[0] == name[0] && strcmp(each->name, name) == 0)
            return each;
    return &other;
}
