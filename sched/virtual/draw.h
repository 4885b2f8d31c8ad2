#ifndef SCHED_VIRTUAL_DRAW_H
#define SCHED_VIRTUAL_DRAW_H

#include "pilotfs/virtual.h"

/* Shares are of walltime_ms. */
int64_t draw_ms(const struct distribution *from, uint64_t key, int64_t walltime_ms);

#endif
