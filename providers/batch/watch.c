/* Notices at once the end of a pilot on this very host. Before Linux 5.3, polls notice it. */
#include "pilotfs/system.h"
#include "providers/batch/place.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct watch {
    uv_poll_t poll;
    int fd;
};

static void on_closed(uv_handle_t *poll)
{
    struct watch *watch = CONTAINER_OF(poll, struct watch, poll);
    close(watch->fd);
    descriptors_count(USE_WATCH, -1);
    free(watch);
}

void watch_stop(struct pilot *pilot)
{
    if (pilot->watch)
        uv_close((uv_handle_t *)&pilot->watch->poll, on_closed);
    pilot->watch = NULL;
}

static void poll_now(struct place *place)
{
    place->poll_due_ms = 0;
    place_wake(place);
}

static void on_ended(uv_poll_t *poll, int status, int events)
{
    struct pilot *pilot = poll->data;
    watch_stop(pilot);
    poll_now(pilot->place);
}

void watch_start(struct pilot *pilot)
{
    struct place *place = pilot->place;
    pid_t pid = place->driver->pid_here ? place->driver->pid_here(pilot->batch_id) : 0;
    if (!pid)
        return;
    int fd = descriptors_left(USE_WATCH) <= 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    if (fd < 0) {
        poll_now(place); /* it may have ended already */
        return;
    }
    pilot->watch = xmalloc(sizeof *pilot->watch);
    descriptors_count(USE_WATCH, 1);
    pilot->watch->fd = fd;
    uv_poll_init(place->providers->loop, &pilot->watch->poll, fd);
    pilot->watch->poll.data = pilot;
    uv_poll_start(&pilot->watch->poll, UV_READABLE, on_ended);
}
