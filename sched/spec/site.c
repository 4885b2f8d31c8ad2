/* The keys of a site, and the turning of a site file into a site_spec. */
#include "sched/spec/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_MAX_BLOCKS 20
#define MAX_BLOCKS 100000
#define MAX_HOSTS 10000

/* What the keys are applied to, once for the top of the file and once more for each queue. */
struct site_draft {
    struct site_spec site;
    struct queue_spec queue;
};

static const struct provider_traits providers[PROVIDER_KINDS] = {
    [PROVIDER_LOCAL] = { "local", .runs_here = true },
    [PROVIDER_SSH] = { "ssh", .has_host_list = true },
    [PROVIDER_PASSIVE] = { "passive", .starts_no_blocks = true },
    [PROVIDER_SLURM] = { "slurm",
                         .asks = "partition account qos reservation cluster constraint gpu_type "
                                 "gres options",
                         .own_keys = "qos constraint gpu_type", .is_batch = true,
                         .can_shrink = true },
    [PROVIDER_SGE] = { "sge", "gridengine", .asks = "partition account", .is_batch = true },
    [PROVIDER_PBS] = { "pbs", "pbspro torque", .asks = "partition account",
                       .own_keys = "chunk_resources", .is_batch = true },
    [PROVIDER_LSF] = { "lsf", .asks = "partition account", .is_batch = true },
    [PROVIDER_CONDOR] = { "condor", "htcondor", .asks = "account", .is_batch = true,
                          .sizes_node_to_ask = true },
    [PROVIDER_COMMAND] = { "command", .asks = "partition account qos constraint gpu_type",
                           .own_keys = "qos constraint gpu_type", .is_batch = true,
                           .uses_site_commands = true },
    [PROVIDER_ALLOCATION] = { "allocation", .is_own_job = true },
};

const struct provider_traits *provider_traits(enum provider_kind kind)
{
    return &providers[kind];
}

static int parse_provider(const char *value, void *target, struct error *error)
{
    struct site_draft *draft = target;
    for (enum provider_kind kind = 0; kind < COUNT_OF(providers); kind++)
        if (names_include(providers[kind].name, bytes_of(value)) ||
            names_include(providers[kind].aliases, bytes_of(value))) {
            draft->site.provider = kind;
            return 0;
        }
    if (strncmp(value, "gt", 2) == 0)
        return error_set(error, EINVAL,
                         "%s is Globus, which is gone: set provider to the site's batch system, "
                         "such as pbs, and via to its login node",
                         quote(value).text);
    struct buf names = { 0 };
    for (size_t i = 0; i < COUNT_OF(providers); i++)
        buf_printf(&names, "%s%s", i ? ", " : "", providers[i].name);
    int rc = error_set(error, EINVAL, "%s is not one of %s", quote(value).text, names.data);
    buf_free(&names);
    return rc;
}

/* ssh would take a leading "-" for an option. */
static int check_host(const char *host, struct error *error)
{
    if (host[0] == '-' || strpbrk(host, BLANKS))
        return error_set(error, EINVAL,
                         "%s is not HOST or USER@HOST; commas go between hosts, and options in "
                         "ssh_options",
                         quote(host).text);
    return 0;
}

static int check_queue(const char *name, struct error *error)
{
    if (strchr(name, ','))
        return error_set(error, EINVAL,
                         "for several queues, write a [queue NAME] section for each");
    return 0;
}

static int check_worker(const char *path, struct error *error)
{
    if (path[0] != '/')
        return error_set(error, EINVAL, "%s is not a whole path, as the nodes see it",
                         quote(path).text);
    return 0;
}

#define KEY(key_name, key_type, field) \
    .name = (key_name), .type = (key_type), .offset = offsetof(struct site_draft, queue.field)
#define SITE_KEY(key_name, key_type, field)                                                    \
    .name = (key_name), .type = (key_type), .offset = offsetof(struct site_draft, site.field), \
    .is_fixed = true

static int parse_overallocation(const char *value, void *target, struct error *error)
{
    struct queue_spec *queue = &((struct site_draft *)target)->queue;
    int rc = real_parse(value, 1, 1e6, &queue->low_overallocation, error);
    queue->high_overallocation = queue->low_overallocation;
    return rc;
}

static const struct spec_key keys[] = {
    { SITE_KEY("provider", KEY_CUSTOM, provider), .parse = parse_provider,
      .mistakes = "type scheduler jobmanager" },
    { SITE_KEY("hosts", KEY_LIST, hosts), .check = check_host },
    { SITE_KEY("via", KEY_TEXT, via), .check = check_host, .mistakes = "login url" },
    { SITE_KEY("ssh_options", KEY_WORDS, ssh_options) },
    { SITE_KEY("submit", KEY_SHELL_TEXT, submit) },
    { SITE_KEY("poll", KEY_SHELL_TEXT, poll) },
    { SITE_KEY("cancel", KEY_SHELL_TEXT, cancel) },
    { SITE_KEY("job_throttle", KEY_REAL, job_throttle), .fallback = "none", .max = 1e6,
      .may_be_none = true },
    { SITE_KEY("initial_score", KEY_REAL, initial_score), .min = -10, .max = 1e9 },
    { SITE_KEY("poll_interval", KEY_DURATION, poll_interval_ms), .fallback = "60s", .min = 10 },
    { SITE_KEY("shared_filesystem", KEY_FLAG, shared_filesystem), .fallback = "yes" },
    { SITE_KEY("only_named", KEY_FLAG, only_named) },
    { SITE_KEY("work_directory", KEY_TEXT, work_directory), .mistakes = "workdir scratch" },

    { KEY("queue", KEY_TEXT, name), .check = check_queue, .mistakes = "partition" },
    { KEY("account", KEY_TEXT, account), .aliases = "project" },
    { KEY("directives", KEY_SHELL_TEXT, directives), .adds_up = true,
      .mistakes = "scheduler_options" },
    { KEY("qos", KEY_TEXT, qos) },
    { KEY("constraint", KEY_TEXT, constraint), .mistakes = "features" },
    { KEY("gpu_type", KEY_TEXT, gpu_type), .mistakes = "gpu_model" },
    { KEY("chunk_resources", KEY_TEXT, chunk_resources), .mistakes = "select select_options" },
    { KEY("worker", KEY_TEXT, worker), .check = check_worker },
    { KEY("setup", KEY_SHELL_TEXT, setup), .adds_up = true, .mistakes = "worker_init modules" },
    { KEY("launcher", KEY_SHELL_TEXT, launcher) },
    { KEY("cpus_per_node", KEY_INTEGER, node.cpus), .min = 1, .max = MAX_CPUS,
      .aliases = "jobsPerNode workersPerNode coastersPerNode", .mistakes = "cpus cores" },
    { KEY("memory_per_node", KEY_SIZE, node.memory_bytes), .min = MIB, .mistakes = "memory mem" },
    { KEY("gpus_per_node", KEY_INTEGER, node.gpus), .max = MAX_GPUS, .mistakes = "gpus gres" },
    { KEY("max_blocks", KEY_INTEGER, max_blocks), .max = MAX_BLOCKS, .aliases = "slots" },
    { KEY("min_blocks", KEY_INTEGER, min_blocks), .max = MAX_BLOCKS },
    { KEY("node_granularity", KEY_INTEGER, node_granularity), .fallback = "1", .min = 1,
      .max = MAX_NODES },
    { KEY("max_nodes", KEY_INTEGER, max_nodes), .min = 1, .max = MAX_NODES, .mistakes = "nodes" },
    { KEY("max_node_hours", KEY_REAL, max_node_hours), .min = 1e-6, .max = 1e9, .may_be_none = true,
      .mistakes = "budget" },
    { KEY("max_time", KEY_DURATION, max_time_ms), .min = 1, .may_be_none = true,
      .mistakes = "max_walltime" },
    { KEY("block_walltime", KEY_DURATION, block_walltime_ms), .min = 1, .may_be_none = true,
      .mistakes = "walltime time" },
    { KEY("overallocation", KEY_CUSTOM, low_overallocation), .parse = parse_overallocation },
    { KEY("low_overallocation", KEY_REAL, low_overallocation), .fallback = "10", .min = 1,
      .max = 1e6 },
    { KEY("high_overallocation", KEY_REAL, high_overallocation), .fallback = "1", .min = 1,
      .max = 1e6 },
    { KEY("overallocation_decay_factor", KEY_REAL, overallocation_decay_factor),
      .fallback = "0.001", .max = 1000 },
    { KEY("reserve", KEY_DURATION, reserve_ms), .fallback = "60s" },
    { KEY("startup_time", KEY_DURATION, startup_time_ms), .fallback = "60s" },
    { KEY("parallelism", KEY_REAL, parallelism), .max = 1 },
    { KEY("thrift", KEY_REAL, thrift), .fallback = "0.5", .max = 1 },
    { KEY("spread", KEY_REAL, spread), .fallback = "0.9", .max = 1 },
    { KEY("allocation_step_size", KEY_REAL, allocation_step_size), .fallback = "1", .min = 1e-6,
      .max = 1 },
    { KEY("default_walltime", KEY_DURATION, default_walltime_ms), .fallback = "10m", .min = 1 },
    { KEY("replicate_after", KEY_DURATION, replicate_after_ms), .fallback = "60s" },
    { KEY("preempt_after", KEY_DURATION, preempt_after_ms), .fallback = "10s" },
    { KEY("idle_timeout", KEY_DURATION, idle_timeout_ms), .fallback = "120s" },
    { KEY("worker_timeout", KEY_DURATION, worker_timeout_ms), .fallback = "120s", .min = 100 },
    { KEY("attributes", KEY_ATTRIBUTES, attributes) },
    { KEY("resources", KEY_AMOUNTS, resources) },
    { KEY("env", KEY_VARIABLES, env), .is_raw = true, .mistakes = "environment" },
};
_Static_assert(COUNT_OF(keys) <= MAX_KEYS, "raise MAX_KEYS");

const struct key_table site_keys = {
    .section = "site", .has_queues = true, .keys = keys, .count = COUNT_OF(keys)
};

int site_key_check_value(const struct spec_key *key, const char *value, struct error *error)
{
    struct site_draft scratch = { 0 };
    int rc = key_apply(key, NULL, value, &scratch, error);
    keys_free(&site_keys, &scratch);
    return rc;
}

void site_spec_free(struct site_spec *spec)
{
    VEC_FOREACH(queue, &spec->queues) {
        keys_free(&site_keys, &(struct site_draft){ .queue = *queue });
        if (queue->routed)
            queue_route_free(queue->routed);
        free(queue->routed);
    }
    free(spec->queues.items);
    keys_free(&site_keys, &(struct site_draft){ .site = *spec });
    *spec = (struct site_spec){ 0 };
}

/* ---- Keys that are each valid, but not together ---- */

static int site_check(const struct site_spec *site, const struct key_settings *settings,
                      struct error *error)
{
    const struct provider_traits *traits = provider_traits(site->provider);
    bool is_ssh = traits->has_host_list, is_own = traits->uses_site_commands;
    const struct rule rules[] = {
        { !settings_line(settings, 0, "provider"), "",
          "provider is missing: write provider = slurm, or another" },
        { is_ssh && !site->hosts.count, "provider", "provider ssh needs hosts = HOST, HOST..." },
        { !is_ssh && site->hosts.count, "hosts",
          "hosts is only for provider ssh; via names the login node of a batch system" },
        { site->hosts.count > MAX_HOSTS, "hosts", "a site may have at most 10,000 hosts" },
        { site->via && !is_ssh && !traits->is_batch, "via",
          "via is only for a batch system or provider ssh" },
        { is_own && !(site->submit && site->poll && site->cancel), "provider",
          "provider command needs submit, poll and cancel" },
        { traits->is_own_job && (site->max_blocks > 1 || settings->queues.count), "provider",
          "provider allocation is one batch job: it has one block, and no queues" },
        { !is_own && site->submit, "submit", "submit is only for provider command" },
        { !is_own && site->poll, "poll", "poll is only for provider command" },
        { !is_own && site->cancel, "cancel", "cancel is only for provider command" },
        { settings->queues.count && settings_line(settings, 0, "queue"), "queue",
          "with [queue NAME] sections, each queue needs one: remove this key" },
    };
    VEC_FOREACH(setting, &settings->list)
        if (setting->queue && setting->key->is_fixed)
            return error_at(error, setting->line, EINVAL,
                            "%s is for the whole site: move it above the first [queue NAME]",
                            setting->key->name);
    return rules_check(rules, COUNT_OF(rules), settings, 0, error);
}

static int own_keys_check(const struct site_spec *site, const struct key_settings *settings,
                          struct error *error)
{
    const struct provider_traits *traits = provider_traits(site->provider);
    const char *cure = traits->is_batch ? ": use directives" : "";
    if (names_include(traits->own_keys, bytes_of("chunk_resources")))
        cure = ": use chunk_resources or directives";
    VEC_FOREACH(setting, &settings->list) {
        struct bytes name = bytes_of(setting->key->name);
        if (names_include("qos constraint gpu_type chunk_resources", name) &&
            !names_include(traits->own_keys, name))
            return error_at(error, setting->line, EINVAL, "provider %s has no %s%s", traits->name,
                            name.data, cure);
    }
    return 0;
}

static int queue_check(const struct queue_spec *queue, const struct key_settings *settings,
                       int position, struct error *error)
{
    const struct rule rules[] = {
        { queue->min_blocks > queue->max_blocks, "min_blocks",
          "min_blocks is more than max_blocks" },
        { queue->max_nodes && queue->max_nodes < queue->node_granularity, "max_nodes",
          "max_nodes is less than node_granularity" },
        { queue->resources.count > MAX_NAMED_RESOURCES, "resources",
          "a site may offer at most 16 named resources" },
    };
    return rules_check(rules, COUNT_OF(rules), settings, position, error);
}

/* ---- Putting a site together ---- */

/* Its nodes are paid for until it ends, so its workers stay, and work to the last. */
static void own_job_set_defaults(struct queue_spec *queue, const struct key_settings *settings)
{
    if (queue->max_blocks < 0)
        queue->max_blocks = 1;
    queue->min_blocks = queue->max_blocks;
    if (!settings_line(settings, 0, "reserve"))
        queue->reserve_ms = 0;
}

static bool queue_sets(const struct key_settings *settings, int position, const char *names)
{
    VEC_FOREACH(setting, &settings->list)
        if ((!setting->queue || setting->queue == position) &&
            names_include(names, bytes_of(setting->key->name)))
            return true;
    return false;
}

static int draft_fill(struct site_draft *draft, const struct key_settings *settings, int position,
                      struct error *error)
{
    *draft = (struct site_draft){ .queue.max_blocks = -1 };
    keys_apply_defaults(&site_keys, draft);
    int rc = settings_apply(&site_keys, settings, 0, draft, error);
    if (provider_traits(draft->site.provider)->is_own_job)
        own_job_set_defaults(&draft->queue, settings);
    if (rc == 0 && position)
        rc = settings_apply(&site_keys, settings, position, draft, error);
    draft->queue.asks = provider_traits(draft->site.provider)->asks;
    draft->queue.sets_overallocation = queue_sets(
        settings, position,
        "overallocation low_overallocation high_overallocation overallocation_decay_factor");
    draft->queue.sets_parallelism = queue_sets(settings, position, "parallelism");
    draft->queue.sets_spread = queue_sets(settings, position, "spread");
    draft->queue.sets_idle_timeout = queue_sets(settings, position, "idle_timeout");
    draft->queue.sets_max_blocks = queue_sets(settings, position, "max_blocks");
    if (draft->queue.max_blocks < 0)
        draft->queue.max_blocks = provider_traits(draft->site.provider)->runs_here
                                      ? 1
                                      : MAX(DEFAULT_MAX_BLOCKS, (int)draft->site.hosts.count);
    return rc;
}

static int queue_add(struct site_spec *site, const struct key_settings *settings, int position,
                     struct error *error)
{
    struct site_draft draft;
    int rc = draft_fill(&draft, settings, position, error);
    *VEC_PUSH(&site->queues) = draft.queue;
    site_spec_free(&draft.site);
    return rc < 0 ? rc : queue_check(&draft.queue, settings, position, error);
}

/* Unless the top sets max_blocks, the site leaves room for what its queues ask. */
static int blocks_for_queues(const struct site_spec *site, const struct key_settings *settings)
{
    int blocks = 0;
    for (size_t i = 0; i < settings->queues.count; i++) {
        const struct queue_spec *queue = &site->queues.items[i];
        blocks += settings_line(settings, (int)i + 1, "max_blocks") ? queue->max_blocks
                                                                    : MAX(queue->min_blocks, 1);
    }
    return MAX(blocks, site->max_blocks);
}

static int site_build(const struct key_settings *settings, struct site_spec *site,
                      struct error *error)
{
    struct site_draft top;
    int rc = draft_fill(&top, settings, 0, error);
    *site = top.site;
    site->max_blocks = top.queue.max_blocks;
    site->max_node_hours = top.queue.max_node_hours;
    keys_free(&site_keys, &(struct site_draft){ .queue = top.queue });
    if (rc == 0)
        rc = site_check(site, settings, error);
    if (rc == 0)
        rc = own_keys_check(site, settings, error);
    int count = (int)settings->queues.count;
    for (int position = MIN(count, 1); position <= count && rc == 0; position++)
        rc = queue_add(site, settings, position, error);
    if (rc == 0 && !settings_line(settings, 0, "max_blocks"))
        site->max_blocks = blocks_for_queues(site, settings);
    if (site->via && !settings_line(settings, 0, "shared_filesystem"))
        site->shared_filesystem = false;
    return rc;
}

void site_spec_add_routed(struct bytes text, struct site_spec *spec, struct queue_route routed)
{
    struct key_settings settings = { 0 };
    struct error unused; /* the text has been parsed before */
    settings_read(&site_keys, text, false, &settings, &unused);
    queue_add(spec, &settings, (int)MIN(routed.base, settings.queues.count), &unused);
    settings_free(&settings);

    struct queue_spec *queue = &spec->queues.items[spec->queues.count - 1];
    struct buf name = { 0 };
    free(routed.base_name);
    routed.base_name = queue->name;
    buf_printf(&name, "%s %d ", queue->name ?: "", routed.cpus);
    route_describe(&routed.route, routed.partition, &name);
    queue->name = buf_take(&name);
    queue->min_blocks = 0;
    if (routed.cpus) {
        queue->node.cpus = routed.cpus;
        queue->max_nodes = 0;
    }
    VEC_FOREACH(named, &routed.resources)
        if (queue->resources.count < MAX_NAMED_RESOURCES)
            amounts_set(&queue->resources, named->name, named->value);
    queue->routed = xmalloc(sizeof routed);
    *queue->routed = routed;
}

int site_spec_parse(struct bytes text, struct site_spec *spec, struct error *error)
{
    struct key_settings settings = { 0 };
    *spec = (struct site_spec){ 0 };
    int rc = text_check(text, MAX_SPEC_BYTES, "a site file", error);
    if (rc == 0)
        rc = settings_read(&site_keys, text, false, &settings, error);
    if (rc == 0)
        rc = site_build(&settings, spec, error);
    settings_free(&settings);
    if (rc < 0)
        site_spec_free(spec);
    return rc;
}

int site_spec_check(struct bytes text, struct error *error)
{
    struct site_spec spec;
    int rc = site_spec_parse(text, &spec, error);
    if (rc == 0)
        site_spec_free(&spec);
    return rc;
}
