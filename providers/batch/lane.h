/* Blocking work off the loop, one chore at a time and in order. */
#ifndef PROVIDERS_LANE_H
#define PROVIDERS_LANE_H

#include <bsd/sys/queue.h>
#include <stdbool.h>
#include <uv.h>

/* Part of a larger struct that holds all that work touches, since the lane's owner may be gone. */
struct chore {
    void (*work)(struct chore *chore); /* on another thread */
    void (*done)(struct chore *chore); /* on the loop, unless the lane has closed; may be NULL */
    void (*free)(struct chore *chore); /* always, and last */
    STAILQ_ENTRY(chore) in_lane;
};

struct lane *lane_open(uv_loop_t *loop);
void lane_add(struct lane *lane, struct chore *chore);

/* Drops the chores that have not begun. It may be called from done. */
void lane_close(struct lane *lane);

/* Closes it once every chore has been done. */
void lane_finish(struct lane *lane);

#endif
