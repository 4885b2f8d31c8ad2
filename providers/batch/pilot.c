/* A block that is at its provider, and what the service is told about it. */
#include "providers/batch/place.h"

#include <stdlib.h>
#include <string.h>

/* A job that can never start, or whose `setup` fails, has no worker to say so. */
#define FIRST_POLL_MS (10 * SECOND_MS)

struct pilot *pilot_new(struct place *place, const struct block_info *block, enum pilot_stage stage)
{
    const struct queue_spec *queue = block->queue_spec;
    struct pilot *pilot = xmalloc(sizeof *pilot);
    *pilot = (struct pilot){
        .place = place,
        .block = block->id,
        .name = xasprintf("pilotfs-%s-%u", place->providers->tag, block->id),
        .stage = stage,
        .is_probe = block->is_probe,
    };
    pilot->request = (struct request){
        .nodes = block->nodes,
        .ask = block->ask,
        .least = block->least,
        .walltime_ms = block->walltime_ms,
        .host = xstrdup(block->host),
        .queue = xstrdup(queue->name),
        .account = xstrdup(queue->account),
        .directives = xstrdup(queue->directives),
        .setup = xstrdup(queue->setup),
        .launcher = xstrdup(queue->launcher),
    };
    TAILQ_INSERT_TAIL(&place->pilots, pilot, entry);
    place->unused_since_ms = 0;
    return pilot;
}

bool pilot_lacks_worker(const struct pilot *pilot)
{
    const struct providers *providers = pilot->place->providers;
    if (providers->events.block_lacks_worker)
        return providers->events.block_lacks_worker(providers->context, pilot->block);
    return pilot->lacks_worker;
}

void pilot_free(struct pilot *pilot)
{
    TAILQ_REMOVE(&pilot->place->pilots, pilot, entry);
    watch_stop(pilot);
    free(pilot->request.host);
    free(pilot->request.queue);
    free(pilot->request.account);
    free(pilot->request.directives);
    free(pilot->request.setup);
    free(pilot->request.launcher);
    strings_free(&pilot->live_ids);
    free(pilot->name);
    free(pilot->batch_id);
    free(pilot->failure);
    free(pilot->words);
    free(pilot);
}

struct pilot *place_pilot_at(struct place *place, enum pilot_stage stage)
{
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        if (pilot->stage == stage)
            return pilot;
    return NULL;
}

struct pilot *place_asked_pilot(struct place *place)
{
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry) {
        if (pilot->is_asked) {
            pilot->is_asked = false;
            return pilot;
        }
    }
    return NULL;
}

void pilot_list(struct pilot *pilot, const char *batch_id)
{
    struct place *place = pilot->place;
    pilot->stage = PILOT_LISTED;
    string_replace(&pilot->batch_id, batch_id);
    string_replace(&pilot->failure, NULL);
    int64_t wait_ms = MIN(place->poll_interval_ms, FIRST_POLL_MS);
    place->poll_due_ms = MIN(place->poll_due_ms, place_now_ms(place) + wait_ms);
    watch_start(pilot);
    if (pilot->is_probe)
        poll_hurry(place);
}

void pilot_tell(struct pilot *pilot, enum batch_state state, const char *words)
{
    if (pilot->is_told && pilot->state == state && text_equal(pilot->words, words))
        return;
    pilot->is_told = true;
    pilot->state = state;
    string_replace(&pilot->words, words);
    struct providers *providers = pilot->place->providers;
    providers->events.block_updated(providers->context, pilot->block, state, pilot->batch_id,
                                    pilot->words);
}

void pilot_refuse(struct pilot *pilot, const char *why)
{
    pilot->stage = PILOT_REFUSED;
    pilot_tell(pilot, BATCH_REFUSED, why);
}

void pilot_finish(struct pilot *pilot, const char *words)
{
    struct providers *providers = pilot->place->providers;
    uint32_t block = pilot->block;
    char *batch_id = xstrdup(pilot->batch_id);
    pilot_free(pilot);
    providers->events.block_updated(providers->context, block, BATCH_GONE, batch_id, words);
    free(batch_id);
}
