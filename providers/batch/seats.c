/* Holds back blocks whose workers the mount would have to turn away for want of descriptors. */
#include "pilotfs/system.h"
#include "providers/batch/place.h"

#define MOST_OVERDRAWN 6

/* A worker needs none of its own behind a relay. */
static bool pilot_is_promised_seats(const struct pilot *pilot)
{
    bool is_sent = pilot->stage == PILOT_DOUBTFUL || pilot->stage == PILOT_SOUGHT ||
                   pilot->stage == PILOT_LISTED;
    return is_sent && !pilot->is_cancelled && !pilot->place->host;
}

static int64_t nodes_sent(const struct providers *providers, bool only_without_workers)
{
    int64_t nodes = 0;
    const struct site *site;
    const struct place *place;
    const struct pilot *pilot;
    TAILQ_FOREACH(site, &providers->sites, entry)
        TAILQ_FOREACH(place, &site->places, entry)
            TAILQ_FOREACH(pilot, &place->pilots, entry)
                if (pilot_is_promised_seats(pilot) &&
                    (!only_without_workers || pilot_lacks_worker(pilot)))
                    nodes += pilot->request.nodes;
    return nodes;
}

static bool seats_allow(struct place *place, int64_t seats)
{
    const struct providers *providers = place->providers;
    int64_t most = seats + nodes_sent(providers, false);
    int64_t left = providers->events.count_seats(providers->context, most);
    bool is_allowed = left >= most || left >= seats + nodes_sent(providers, true);
    place_set_trouble(place, TROUBLE_SEATS,
                      is_allowed ? NULL : providers->events.lacks_seats(providers->context));
    return is_allowed;
}

bool seats_allow_block(struct pilot *pilot)
{
    return pilot->place->host || seats_allow(pilot->place, pilot->request.nodes);
}

/* Running tasks hang on the relay of a place that has blocks, so that may dip into the reserve. */
bool seats_allow_relay(struct place *place)
{
    bool may_overdraw = place_pilot_at(place, PILOT_LISTED) &&
                        descriptors_left(USE_LINK) - RELAY_DESCRIPTORS >= -MOST_OVERDRAWN;
    return place->relay || may_overdraw || seats_allow(place, RELAY_DESCRIPTORS);
}
