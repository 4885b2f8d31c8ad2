/* The list of drivers, the values that they fill in, and the directives that they add. */
#include "providers/drivers/driver.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

const struct driver *driver_of(enum provider_kind provider)
{
    static const struct driver passive_driver = { 0 };
    static const struct driver *const drivers[PROVIDER_KINDS] = {
        [PROVIDER_LOCAL] = &local_driver,     [PROVIDER_SSH] = &ssh_driver,
        [PROVIDER_PASSIVE] = &passive_driver, [PROVIDER_SLURM] = &slurm_driver,
        [PROVIDER_SGE] = &sge_driver,         [PROVIDER_PBS] = &pbs_driver,
        [PROVIDER_LSF] = &lsf_driver,         [PROVIDER_CONDOR] = &condor_driver,
        [PROVIDER_COMMAND] = &command_driver, [PROVIDER_ALLOCATION] = &allocation_driver,
    };
    return drivers[provider];
}

struct queue_facts *listing_find_queue(const struct queue_listing *listing, const char *name)
{
    VEC_FOREACH(queue, &listing->queues)
        if (name ? queue->name && strcmp(queue->name, name) == 0 : queue->is_default)
            return queue;
    return NULL;
}

struct queue_facts *listing_add_queue(struct queue_listing *listing, const char *name)
{
    struct queue_facts *queue = listing_find_queue(listing, name);
    if (!queue) {
        queue = VEC_PUSH(&listing->queues);
        queue->name = xstrdup(name);
        queue->is_default = !name;
    }
    return queue;
}

void queue_listing_free(struct queue_listing *listing)
{
    VEC_FOREACH(queue, &listing->queues)
        free((char *)queue->name);
    free(listing->queues.items);
    pairs_free(&listing->extras);
    *listing = (struct queue_listing){ 0 };
}

struct batch_job_status *batch_jobs_add(struct batch_job_list *list, const char *id,
                                        const char *name, enum batch_state state)
{
    struct batch_job_status *job = VEC_PUSH(list);
    *job = (struct batch_job_status){ .id = xstrdup(id), .name = xstrdup(name), .state = state };
    return job;
}

void batch_jobs_free(struct batch_job_list *list)
{
    VEC_FOREACH(job, list) {
        free(job->id);
        free(job->name);
        free(job->words);
        free(job->lost_hosts);
    }
    free(list->items);
    *list = (struct batch_job_list){ 0 };
}

static void request_name(struct block_request *request, char **slot, const char *option,
                         const char *value)
{
    if (value && slot)
        string_replace(slot, value);
    if (value)
        slurm_options_add(&request->routed, option, value);
}

static void request_route(struct block_request *request, const struct queue_spec *queue)
{
    const struct route *route = &queue->routed->route;
    request_name(request, &request->queue, "partition", queue->routed->partition);
    request_name(request, &request->account, "account", route->account);
    request_name(request, &request->qos, "qos", route->qos);
    request_name(request, &request->constraint, "constraint", route->constraint);
    request_name(request, NULL, "reservation", route->reservation);
    request_name(request, NULL, "gres", queue->routed->resources.count ? route->gres : NULL);
    request->is_gpu_type_routed = route->gpu_type;
    if (route->gpu_type)
        string_replace(&request->gpu_type, route->gpu_type);
    struct strings words = { 0 };
    struct error unused; /* slurm_options_join made them */
    if (words_split(route->options ?: "", &words, &unused) == 0)
        slurm_options_parse(SLURM_SBATCH, words.items, &request->routed, &unused);
    strings_free(&words);
}

struct block_request request_for_queue(const struct queue_spec *queue)
{
    struct block_request request = {
        .ask = queue->node,
        .cpus_per_node = queue->node.cpus,
        .queue = xstrdup(queue_batch_name(queue)),
        .account = xstrdup(queue->account),
        .directives = xstrdup(queue->directives),
        .setup = xstrdup(queue->setup),
        .launcher = xstrdup(queue->launcher),
        .qos = xstrdup(queue->qos),
        .constraint = xstrdup(queue->constraint),
        .gpu_type = xstrdup(queue->gpu_type),
        .chunk_resources = xstrdup(queue->chunk_resources),
        .worker = xstrdup(queue->worker),
    };
    if (queue->routed)
        request_route(&request, queue);
    return request;
}

void request_free(struct block_request *request)
{
    free(request->host);
    free(request->queue);
    free(request->account);
    free(request->directives);
    free(request->setup);
    free(request->launcher);
    free(request->qos);
    free(request->constraint);
    free(request->gpu_type);
    free(request->chunk_resources);
    free(request->worker);
    slurm_options_free(&request->routed);
}

/* ---- Directives: the driver's, unless the site's own override them ---- */

struct node_size request_node(const struct block_request *request)
{
    const struct node_size *ask = &request->ask, *least = &request->least;
    return (struct node_size){
        .cpus = ask->cpus ? ask->cpus : MAX(least->cpus, 1),
        .gpus = ask->gpus ? ask->gpus : least->gpus,
        .memory_bytes = ask->memory_bytes ? ask->memory_bytes : least->memory_bytes,
    };
}

const char *request_only_host(const struct block_request *request)
{
    return request->nodes == 1 ? request->host : NULL;
}

static bool is_option_character(char c)
{
    return isalnum((unsigned char)c) || c == '-' || c == '_';
}

static bool mentions(const char *text, struct bytes option)
{
    bool is_letter = option.len == 2 && option.data[0] == '-'; /* its value may follow at once */
    for (const char *at = text; *at; at++)
        if (strncasecmp(at, option.data, option.len) == 0 &&
            (*at != '-' || strncmp(at, option.data, option.len) == 0) &&
            (at == text || !is_option_character(at[-1])) &&
            (is_letter || !is_option_character(at[option.len])))
            return true;
    return false;
}

bool request_overrides(const struct block_request *request, const char *spellings)
{
    const char *directives = request->directives;
    while (directives && *spellings) {
        struct bytes option = { spellings, strcspn(spellings, " ") };
        if (mentions(directives, option))
            return true;
        spellings += option.len + strspn(spellings + option.len, " ");
    }
    return false;
}

bool script_overrides(const struct pilot_script *script, const char *spellings)
{
    return request_overrides(script->request, spellings);
}

void script_option(struct pilot_script *script, const char *spellings, const char *format, ...)
{
    if (script_overrides(script, spellings))
        return;
    va_list args;
    va_start(args, format);
    char *directive = xvasprintf(format, args);
    va_end(args);
    buf_printf(&script->directives, "%s %s\n", script->prefix, directive);
    free(directive);
}

/* Batch systems differ in how they quote, and none has names that need it. */
static int check_name(const char *key, const char *name, struct error *error)
{
    for (const char *at = name; at && *at; at++)
        if ((unsigned char)*at <= ' ' || strchr("\"'\\#$`;", *at))
            return error_set(error, EINVAL,
                             "the %s \"%s\" has a blank, a quote or one of \\#$`; and cannot go in "
                             "a directive: write it under `directives`",
                             key, name);
    return 0;
}

/* A driver leaves out what the site's own directives set, and the block would then get theirs. */
static int check_routed(const struct pilot_script *script, const char *option, struct error *error)
{
    const char *value = slurm_options_value(&script->request->routed, option);
    const char *ours =
        buf_text(script->last_directives.len ? &script->last_directives : &script->directives);
    for (const char *at = ours; value && (at = strstr(at, value)); at++)
        if (at > ours && strchr(" =", at[-1]) && at[strlen(value)] == '\n')
            return 0;
    return value ? error_set(error, EINVAL,
                             "a script names the %s %s, but the site's `directives` set one: use "
                             "its key instead",
                             option, value)
                 : 0;
}

int script_add_directives(struct pilot_script *script, const struct driver *driver,
                          struct error *error)
{
    const struct block_request *request = script->request;
    int status = 0;
    if (driver->add_directives && (status = check_name("queue", request->queue, error)) == 0 &&
        (status = check_name("account", request->account, error)) == 0 &&
        (status = check_name("qos", request->qos, error)) == 0 &&
        (status = check_name("constraint", request->constraint, error)) == 0 &&
        (status = check_name("gpu_type", request->gpu_type, error)) == 0 &&
        (status = check_name("chunk_resources", request->chunk_resources, error)) == 0 &&
        (status = check_name("host", request->host, error)) == 0)
        status = driver->add_directives(script, error);
    if (driver->add_directives && !status)
        status = check_routed(script, "account", error) ?: check_routed(script, "partition", error);

    /* Every line of the site's own is a comment to bash, whatever it holds. */
    char *text = xstrdup(script->request->directives), *rest = text;
    for (char *line; (line = text_next_line(&rest));)
        if (*line == '#')
            buf_printf(&script->directives, "%s\n", line);
        else
            buf_printf(&script->directives, "%s %s\n", script->prefix, line);
    free(text);
    buf_puts(&script->directives, buf_text(&script->last_directives));
    buf_free(&script->last_directives);
    return status;
}
