/* Watches the kernel's table of mounts for the end of this one. */
#include "fs/tether.h"

#include "fs/mountpoint.h"

#include <fcntl.h>
#include <unistd.h>

#define SETTLE_MS 20 /* an automounter makes its changes in runs */
#define RETRY_MS SECOND_MS
#define MISSES_TO_BE_SURE 3 /* a table that changes while it is read may lack a row */

static void on_look(uv_timer_t *timer)
{
    struct tether *tether = CONTAINER_OF(timer, struct tether, timer);
    int count = mountpoint_count(tether->device);
    tether->misses = count == 0 ? tether->misses + 1 : 0;
    if (tether->misses == MISSES_TO_BE_SURE)
        tether->cut(tether);
    else if (count <= 0)
        uv_timer_start(timer, on_look, count < 0 ? RETRY_MS : SETTLE_MS, 0);
}

static void look_soon(struct tether *tether)
{
    if (!uv_is_active((uv_handle_t *)&tether->timer))
        uv_timer_start(&tether->timer, on_look, SETTLE_MS, 0);
}

static void on_changed(uv_poll_t *poll, int status, int events)
{
    look_soon(CONTAINER_OF(poll, struct tether, poll));
}

void tether_open(struct tether *tether, uv_loop_t *loop, dev_t device,
                 void (*cut)(struct tether *tether))
{
    *tether = (struct tether){ .device = device, .cut = cut };
    uv_timer_init(loop, &tether->timer);
    tether->fd = device ? open(MOUNT_TABLE, O_RDONLY | O_CLOEXEC) : -1;
    if (tether->fd >= 0 && uv_poll_init(loop, &tether->poll, tether->fd) < 0) {
        close(tether->fd);
        tether->fd = -1;
    }
    if (tether->fd < 0)
        return;
    uv_poll_start(&tether->poll, UV_PRIORITIZED, on_changed);
    look_soon(tether);
}

void tether_close(struct tether *tether)
{
    uv_close((uv_handle_t *)&tether->timer, NULL);
    if (tether->fd < 0)
        return;
    uv_close((uv_handle_t *)&tether->poll, NULL);
    close(tether->fd);
}
