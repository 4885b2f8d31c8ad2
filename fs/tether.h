/*
 * After a lazy unmount the kernel keeps a mount going while anything inside it is held, and does
 * not say that no path leads to it any more. A tether notices.
 */
#ifndef FS_TETHER_H
#define FS_TETHER_H

#include <uv.h>

struct tether {
    uv_poll_t poll;
    uv_timer_t timer;
    int fd, misses;
    dev_t device;
    void (*cut)(struct tether *tether);
};

/* With a device of 0, it does nothing. */
void tether_open(struct tether *tether, uv_loop_t *loop, dev_t device,
                 void (*cut)(struct tether *tether));
void tether_close(struct tether *tether);

#endif
