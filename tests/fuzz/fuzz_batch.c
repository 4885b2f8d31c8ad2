/* What batch commands print, through every driver; and what was learned, into directives. */
#include "providers/drivers/driver.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_survey(const struct driver *driver, char *text)
{
    struct survey survey = { 0 };
    if (driver->parse_survey && driver->parse_survey(text, &survey)) {
        struct request request = { .nodes = 2, .least.memory_bytes = GIB, .walltime_ms = HOUR_MS };
        struct script script = { .request = &request, .survey = &survey, .prefix = driver->prefix };
        struct error error;
        script_shape(&script, driver, &error);
        buf_free(&script.directives);
    }
    VEC_FOREACH(queue, &survey.queues)
        if (queue->max_time_ms < 0 || queue->max_nodes < 0 || queue->node.gpus > MAX_GPUS)
            abort();
    survey_free(&survey);
}

static void try_id(const struct driver *driver, char *text)
{
    const char *id = driver->parse_id(text);
    if (id && (!*id || strpbrk(id, " \t\n")))
        abort();
}

static void try_poll(const struct driver *driver, char *text)
{
    struct sightings sightings = { 0 };
    driver->parse_poll(text, &sightings);
    VEC_FOREACH(job, &sightings)
        if (!job->id || job->state > BATCH_GONE)
            abort();
    sightings_free(&sightings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const tries[])(const struct driver *, char *) = { try_survey, try_id, try_poll };
    for (enum provider_kind kind = PROVIDER_SLURM; kind <= PROVIDER_COMMAND; kind++) {
        for (size_t i = 0; i < COUNT_OF(tries); i++) {
            char *text = xstrndup((const char *)data, size);
            tries[i](driver_of(kind), text);
            free(text);
        }
    }
    return 0;
}
