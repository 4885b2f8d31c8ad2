/* Asks a batch system about its queues. */
#include "providers/batch/place.h"

#include <stdlib.h>

static void give_facts(struct place *place)
{
    struct providers *providers = place->providers;
    bool is_news = place->has_survey && place == place->site->current;
    if (place->wants_survey || !(place->owes_facts || is_news))
        return;
    place->owes_facts = false;
    providers->events.site_learned(providers->context, place->site->id, place->survey.queues.items,
                                   place->survey.queues.count);
}

static bool keep_survey(struct place *place, const char *text)
{
    struct survey survey = { 0 };
    char *copy = xstrdup(text);
    bool is_read = !place->driver->parse_survey || place->driver->parse_survey(copy, &survey);
    free(copy);
    survey_free(is_read ? &place->survey : &survey);
    if (is_read)
        place->survey = survey;
    place->has_survey |= is_read;
    return is_read;
}

static void on_surveyed(struct place *place, struct answer *answer)
{
    char *trouble = xstrdup(answer->failure);
    if (!trouble && !keep_survey(place, answer->text))
        trouble = answer_nonsense(place, answer);
    place_set_trouble(place, TROUBLE_SURVEY, trouble);
    free(trouble);
    give_facts(place);
}

bool survey_step(struct place *place)
{
    const struct command *command = &place->driver->survey;
    if (!place->wants_survey)
        return false;
    place->wants_survey = false;
    if (command->text) {
        struct buf body = { 0 };
        buf_puts(&body, command->text);
        place_run(place, command->tool, &body, bytes_of(""), on_surveyed);
    } else {
        keep_survey(place, "");
        give_facts(place);
    }
    return true;
}
