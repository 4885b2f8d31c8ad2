/* Turns away the workers that there is no descriptor for. One that is away keeps its seat. */
#include "sched/service/crowd.h"

#include "sched/base/descriptors.h"
#include "sched/service/private.h"

#define SHOWN_MS (5 * MINUTE_MS)

struct crowd {
    struct link_events events;
    struct error cause;
    int64_t shown_until_ms, quiet_until_ms;
};

static bool worker_is_relayed(const struct worker_info *worker)
{
    return worker->site_spec->via || worker->site_spec->provider == PROVIDER_SSH;
}

int64_t crowd_count_seats(void *context, int64_t wanted)
{
    const struct service *service = context;
    int64_t left = descriptors_left(USE_LINK);
    /* Each worker that is away has a watch, so far from the limit none need be looked at. */
    if (left - watches_count(service) >= wanted)
        return wanted;
    struct worker_info worker = { 0 };
    while (core_worker_after(service->core, worker.id, &worker))
        left -= worker.state != WORKER_LOST && !worker.is_connected && !worker_is_relayed(&worker);
    return MIN(left, wanted);
}

static void crowd_tell(struct service *service, const char *what)
{
    struct crowd *crowd = service->crowd;
    int64_t now_ms = service_now_ms(service), seats = descriptors_share(USE_LINK);
    error_set(&crowd->cause, EMFILE,
              "the mount's limit of %" PRId64 " open files leaves room for %" PRId64
              " worker%s; use fewer and larger nodes, or mount again with a higher `ulimit -Hn`",
              descriptors_limit(), seats, plural(seats));
    crowd->shown_until_ms = now_ms + SHOWN_MS;
    if (now_ms < crowd->quiet_until_ms)
        return;
    crowd->quiet_until_ms = now_ms + MINUTE_MS;
    logs_add_error(service, "workers: %s: %s", what, crowd->cause.text);
}

const char *crowd_note(void *context)
{
    struct service *service = context;
    crowd_tell(service, "a block is held back");
    return service->crowd->cause.text;
}

static bool worker_find_known(const struct service *service, uint64_t token,
                              struct worker_info *worker)
{
    *worker = (struct worker_info){ 0 };
    while (core_worker_after(service->core, worker->id, worker))
        if (worker->token == token && worker->state != WORKER_LOST)
            return true;
    return false;
}

/*
 * A refusal ends a worker's tasks, so one that is known is never refused. If this mount has fewer
 * seats than the last, it dials until one is free or it has spooled its results, and is not lost.
 */
static int crowd_admit(void *context, const struct worker_hello *hello, struct error *error)
{
    struct service *service = context;
    struct worker_info worker;
    if (crowd_count_seats(service, 1) > 0)
        return 0;
    if (!worker_find_known(service, hello->token, &worker)) {
        crowd_tell(service, "a worker was turned away");
        *error = service->crowd->cause;
        return -EMFILE;
    }
    if (worker.is_connected || descriptors_left(USE_LINK) > 0)
        return 0;
    crowd_tell(service, "a worker must wait to rejoin");
    watch_end_absence(service, worker.id);
    watch_absence(service, &worker, 0);
    return -EAGAIN;
}

struct crowd *crowd_new(void)
{
    struct crowd *crowd = xcalloc(1, sizeof *crowd);
    crowd->events = worker_events;
    crowd->events.admit = crowd_admit;
    return crowd;
}

const struct link_events *crowd_link_events(const struct crowd *crowd)
{
    return &crowd->events;
}

const char *service_crowding(const struct service *service)
{
    const struct crowd *crowd = service->crowd;
    return service_now_ms(service) < crowd->shown_until_ms ? crowd->cause.text : NULL;
}
