/* Cancels pilots, again and again, until a poll shows that they are gone. */
#include "providers/batch/place.h"

#define INSIST_AFTER_MS (30 * SECOND_MS)

/* After a failure, at the next poll. After a success, only once the job has had time to end. */
static bool is_due(const struct pilot *pilot)
{
    if (pilot->stage != PILOT_LISTED || !pilot->is_cancelled)
        return false;
    const struct providers *providers = pilot->place->providers;
    if (pilot->cancelled_ms && !pilot->failure &&
        (providers->events.block_runs_tasks
             ? providers->events.block_runs_tasks(providers->context, pilot->block)
             : pilot->runs_tasks))
        return false;
    int64_t wait_ms = pilot->failure ? 0 : INSIST_AFTER_MS;
    return !pilot->cancelled_ms || pilot->place->polled_ms > pilot->cancelled_ms + wait_ms;
}

/* A job that has just ended makes some of these commands fail, so only a poll can judge. */
static void on_cancelled(struct place *place, struct answer *answer)
{
    bool is_first = false;
    for (struct pilot *pilot; (pilot = place_asked_pilot(place));) {
        is_first |= !pilot->cancelled_ms || (pilot->failure && !answer->failure);
        pilot->cancelled_ms = place_now_ms(place);
        string_replace(&pilot->failure, answer->failure);
    }
    if (is_first)
        poll_hurry(place);
}

void cancel_note_failure(struct place *place)
{
    const char *failure = NULL;
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry)
        if (pilot->stage == PILOT_LISTED && pilot->failure)
            failure = pilot->failure;
    place_set_trouble(place, TROUBLE_CANCEL, failure);
}

static void add_id(struct buf *body, const char *id)
{
    buf_puts(body, body->len ? " " : "set -- ");
    buf_add_shell_word(body, id);
}

bool cancel_step(struct place *place)
{
    struct buf body = { 0 };
    bool insists = !place->strays.count;
    VEC_FOREACH(id, &place->strays)
        add_id(&body, *id);
    strings_free(&place->strays);
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &place->pilots, entry) {
        if (!is_due(pilot))
            continue;
        if (!pilot->live_ids.count)
            add_id(&body, pilot->batch_id);
        VEC_FOREACH(id, &pilot->live_ids)
            add_id(&body, *id);
        insists &= pilot->cancelled_ms && !pilot->failure;
        pilot->is_asked = true;
    }
    if (!body.len)
        return false;
    buf_printf(&body, "\ninsist=%s\n%s", insists ? "yes" : "", place->driver->cancel.text);
    place_run(place, place->driver->cancel.tool, &body, bytes_of(""), on_cancelled);
    return true;
}
