/*
 * One query for all of a place's pilots, each poll_interval. While an answer is awaited they come
 * sooner, at gaps that double. A poll that fails or prints nonsense changes nothing: only a proper
 * answer without the job means that it is gone.
 */
#include "providers/batch/place.h"

#include <stdlib.h>
#include <string.h>

#define SETTLE_MS 200 /* lets a burst of news share one poll */
#define LEAST_GAP_MS (2 * SECOND_MS)
#define MAX_GIVEN_UP 16

static bool is_polled(const struct pilot *pilot)
{
    return pilot->stage == PILOT_LISTED || pilot->stage == PILOT_SOUGHT;
}

static bool is_awaited(const struct pilot *pilot)
{
    return pilot->stage == PILOT_SOUGHT ||
           (is_polled(pilot) && (pilot->is_cancelled || pilot->follow_ups || pilot->is_probe));
}

void poll_hurry(struct place *place)
{
    int64_t soonest_ms = MAX(place_now_ms(place) + SETTLE_MS, place->polled_ms + LEAST_GAP_MS);
    place->poll_gap_ms = LEAST_GAP_MS;
    place->poll_due_ms = MIN(place->poll_due_ms, soonest_ms);
    place_wake(place);
}

/* A pilot that is watched needs a poll only to begin with, and while it is being cancelled. */
int64_t poll_due_ms(const struct place *place)
{
    const struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        if (is_polled(pilot) && (!pilot->watch || !pilot->is_told || pilot->is_cancelled))
            return place->poll_due_ms;
    return NEVER_MS;
}

static void plan_next(struct place *place)
{
    int64_t gap_ms = place->poll_interval_ms;
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        if (is_awaited(pilot))
            gap_ms = MIN(gap_ms, MAX(place->poll_gap_ms, LEAST_GAP_MS));
    place->poll_gap_ms = 2 * gap_ms;
    place->poll_due_ms = MIN(place->poll_due_ms, place_now_ms(place) + gap_ms);
}

/* ---- Answers ---- */

static bool is_of(const struct sighting *sighting, const struct pilot *pilot)
{
    if (sighting->name)
        return strcmp(sighting->name, pilot->name) == 0;
    return pilot->batch_id && strcmp(sighting->id, pilot->batch_id) == 0;
}

static int liveliness(enum batch_state state)
{
    static const int ranks[] = { [BATCH_REFUSED] = 1, [BATCH_QUEUED] = 2, [BATCH_RUNNING] = 3 };
    return state == BATCH_GONE ? 0 : ranks[state];
}

/* Should a name have been submitted twice after all, the block is both jobs. */
static const struct sighting *find_sighting(struct pilot *pilot, const struct sightings *sightings)
{
    const struct sighting *best = NULL;
    strings_free(&pilot->live_ids);
    VEC_FOREACH(sighting, sightings) {
        if (!is_of(sighting, pilot))
            continue;
        if (sighting->state != BATCH_GONE && !strings_has(&pilot->live_ids, sighting->id))
            strings_add(&pilot->live_ids, sighting->id);
        if (!best || liveliness(sighting->state) > liveliness(best->state))
            best = sighting;
    }
    return best;
}

/* A controller that was slow may take the submission after it has answered the lookup. */
static void give_up(const struct pilot *pilot)
{
    struct strings *names = &pilot->place->given_up;
    if (names->count < MAX_GIVEN_UP)
        strings_add(names, pilot->name);
    else
        string_replace(&names->items[pilot->block % MAX_GIVEN_UP], pilot->name);
}

static void find_strays(struct place *place, const struct sightings *sightings)
{
    VEC_FOREACH(job, sightings)
        if (job->state != BATCH_GONE && job->name && strings_has(&place->given_up, job->name))
            strings_add(&place->strays, job->id);
}

/* A failure that the batch system was not there to confirm is tried again. */
static void settle_unsubmitted(struct pilot *pilot)
{
    pilot->stage = PILOT_UNSENT;
    if (pilot->failure || pilot->is_cancelled)
        give_up(pilot);
    if (pilot->failure && !pilot->is_cancelled) {
        pilot->stage = PILOT_ENDED; /* so that its files on another host are removed */
        pilot_tell(pilot, BATCH_REFUSED, pilot->failure);
        pilot->place->wants_survey = true; /* the queue's limits may have changed */
    }
    place_set_trouble(pilot->place, TROUBLE_SUBMIT, NULL);
}

static void settle_ended(struct pilot *pilot, const char *words)
{
    struct place *place = pilot->place;
    bool keeps_words = pilot->is_told && pilot->state == BATCH_REFUSED;
    pilot->stage = PILOT_ENDED;
    if (!keeps_words)
        string_replace(&pilot->words, words);
    if (place->host && place->access == ACCESS_NONE)
        place->access_retry_ms = MIN(place->access_retry_ms, place_now_ms(place)); /* for spools */
}

static void settle(struct pilot *pilot, const struct sighting *sighting)
{
    if (pilot->stage == PILOT_SOUGHT && !sighting) {
        settle_unsubmitted(pilot);
        return;
    }
    if (pilot->stage == PILOT_SOUGHT) {
        pilot_list(pilot, sighting->id);
        place_set_trouble(pilot->place, TROUBLE_SUBMIT, NULL);
    }
    if (!sighting || sighting->state == BATCH_GONE) {
        settle_ended(pilot, sighting ? sighting->words : NULL);
        return;
    }
    pilot->place->wants_survey |= sighting->state == BATCH_REFUSED && pilot->state != BATCH_REFUSED;
    bool is_running = sighting->state == BATCH_RUNNING;
    if (!is_running || !logs_are_quoted(pilot)) /* else its log says more */
        pilot_tell(pilot, sighting->state, sighting->words);
    pilot->place->wants_logs |= is_running && (pilot->place->host || logs_are_quoted(pilot));
}

static void endure(struct pilot *pilot, const struct answer *answer)
{
    if (pilot->stage != PILOT_SOUGHT)
        return;
    if (answer->is_tool_missing)
        pilot_refuse(pilot, pilot->failure ? pilot->failure : answer->failure);
    string_replace(&pilot->failure, NULL);
}

static void on_polled(struct place *place, struct answer *answer)
{
    struct sightings sightings = { 0 };
    char *trouble = xstrdup(answer->failure), *copy = xstrdup(answer->text);
    if (!trouble && (strlen(copy) != answer->len || !place->driver->parse_poll(copy, &sightings)))
        trouble = answer_nonsense(place, answer);
    place_set_trouble(place, TROUBLE_POLL, trouble);
    for (struct pilot *pilot; (pilot = place_asked_pilot(place));) {
        if (trouble)
            endure(pilot, answer);
        else
            settle(pilot, find_sighting(pilot, &sightings));
    }
    if (!trouble)
        find_strays(place, &sightings);
    cancel_note_failure(place);
    plan_next(place);
    sightings_free(&sightings);
    free(trouble);
    free(copy);
}

/* ---- The query ---- */

bool poll_step(struct place *place)
{
    if (place_now_ms(place) < poll_due_ms(place))
        return false;
    struct buf body = { 0 }, names = { 0 }, cancelled = { 0 };
    struct pilot *pilot;
    buf_puts(&body, "set --");
    TAILQ_FOREACH(pilot, &place->pilots, entry) {
        pilot->is_asked = is_polled(pilot);
        pilot->follow_ups -= pilot->follow_ups > 0;
        if (pilot->is_asked)
            buf_printf(&names, "%s%s", names.len ? "," : "", pilot->name);
        if (pilot->stage != PILOT_LISTED)
            continue;
        buf_puts(&body, " ");
        buf_add_shell_word(&body, pilot->batch_id);
        if (pilot->is_cancelled)
            buf_printf(&cancelled, " %s ", pilot->batch_id);
    }
    VEC_FOREACH(name, &place->given_up)
        buf_printf(&names, ",%s", *name);
    buf_puts(&body, "\n");
    shell_set(&body, "names", names.data);
    shell_set(&body, "cancelled", cancelled.data);
    buf_puts(&body, place->driver->poll.text);
    buf_free(&names);
    buf_free(&cancelled);
    place->polled_ms = place_now_ms(place);
    place->poll_due_ms = NEVER_MS;
    place_run(place, place->driver->poll.tool, &body, bytes_of(""), on_polled);
    return true;
}
