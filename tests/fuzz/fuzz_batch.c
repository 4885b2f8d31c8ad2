/* What batch commands print, through every driver; and what was learned, into directives. */
#include "providers/drivers/driver.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_facts(const struct queue_facts *queue)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        if (queue->limits[kind].value < 0)
            abort();
    if (queue->node.gpus > MAX_GPUS || queue->node.memory_bytes < 0)
        abort();
}

static void try_queues(const struct driver *driver, char *text)
{
    struct queue_listing listing = { 0 };
    if (driver->parse_queues && driver->parse_queues(text, &listing)) {
        struct block_request request = { .nodes = 2,
                                         .least.memory_bytes = GIB,
                                         .walltime_ms = HOUR_MS };
        struct pilot_script script = { .request = &request,
                                       .listing = &listing,
                                       .prefix = driver->prefix };
        struct error error;
        script_add_directives(&script, driver, &error);
        buf_free(&script.directives);
        struct queue_facts facts;
        if (driver->describe_queue && driver->describe_queue(&listing, &request, &facts))
            check_facts(&facts);
    }
    VEC_FOREACH(queue, &listing.queues)
        check_facts(queue);
    queue_listing_free(&listing);
}

static void try_id(const struct driver *driver, char *text)
{
    const char *id = driver->parse_id(text);
    if (id && (!*id || strpbrk(id, " \t\n")))
        abort();
}

static void try_poll(const struct driver *driver, char *text)
{
    struct batch_job_list jobs = { 0 };
    if (driver->judge_refusal)
        driver->judge_refusal(text, &(struct block_request){ .directives = text });
    driver->parse_poll(text, &jobs);
    VEC_FOREACH(job, &jobs)
        if (!job->id || job->state > BATCH_GONE)
            abort();
    batch_jobs_free(&jobs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const tries[])(const struct driver *, char *) = { try_queues, try_id, try_poll };
    for (enum provider_kind kind = 0; kind < PROVIDER_KINDS; kind++) {
        for (size_t i = 0; provider_traits(kind)->is_batch && i < COUNT_OF(tries); i++) {
            char *text = xstrndup((const char *)data, size);
            tries[i](driver_of(kind), text);
            free(text);
        }
    }
    return 0;
}
