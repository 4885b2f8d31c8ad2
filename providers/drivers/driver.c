/* The table of drivers, and the values that they fill in. */
#include "providers/drivers/driver.h"

#include <stdlib.h>
#include <string.h>

const struct driver *driver_of(enum provider_kind provider)
{
    static const struct driver passive_driver = { 0 };
    static const struct driver *const drivers[] = {
        [PROVIDER_LOCAL] = &local_driver,     [PROVIDER_SSH] = &ssh_driver,
        [PROVIDER_PASSIVE] = &passive_driver, [PROVIDER_SLURM] = &slurm_driver,
        [PROVIDER_SGE] = &sge_driver,         [PROVIDER_PBS] = &pbs_driver,
        [PROVIDER_LSF] = &lsf_driver,         [PROVIDER_CONDOR] = &condor_driver,
        [PROVIDER_COMMAND] = &command_driver,
    };
    return drivers[provider];
}

static struct queue_facts *find_queue(const struct survey *survey, const char *name)
{
    VEC_FOREACH(queue, &survey->queues)
        if (name ? queue->name && strcmp(queue->name, name) == 0 : queue->is_default)
            return queue;
    return NULL;
}

const struct queue_facts *survey_queue(const struct survey *survey, const char *name_or_null)
{
    return find_queue(survey, name_or_null);
}

struct queue_facts *survey_add_queue(struct survey *survey, const char *name)
{
    struct queue_facts *queue = find_queue(survey, name);
    if (!queue) {
        queue = VEC_PUSH(&survey->queues);
        queue->name = xstrdup(name);
        queue->is_default = !name;
    }
    return queue;
}

void survey_free(struct survey *survey)
{
    VEC_FOREACH(queue, &survey->queues)
        free((char *)queue->name);
    free(survey->queues.items);
    pairs_free(&survey->traits);
    *survey = (struct survey){ 0 };
}

struct sighting *sightings_add(struct sightings *list, const char *id, const char *name,
                               enum batch_state state)
{
    struct sighting *sighting = VEC_PUSH(list);
    *sighting = (struct sighting){ .id = xstrdup(id), .name = xstrdup(name), .state = state };
    return sighting;
}

void sightings_free(struct sightings *list)
{
    VEC_FOREACH(sighting, list) {
        free(sighting->id);
        free(sighting->name);
        free(sighting->words);
    }
    free(list->items);
    *list = (struct sightings){ 0 };
}

struct node_size request_node(const struct request *request)
{
    const struct node_size *ask = &request->ask, *least = &request->least;
    return (struct node_size){
        .cpus = ask->cpus ? ask->cpus : MAX(least->cpus, 1),
        .gpus = ask->gpus ? ask->gpus : least->gpus,
        .memory_bytes = ask->memory_bytes ? ask->memory_bytes : least->memory_bytes,
    };
}

const char *request_only_host(const struct request *request)
{
    return request->nodes == 1 ? request->host : NULL;
}
