/* The system's clocks. The core reads none: it is told the time. */
#ifndef SCHED_BASE_CLOCK_H
#define SCHED_BASE_CLOCK_H

#include "pilotfs/base.h"

#include <time.h>

int64_t clock_read_ns(clockid_t clock);
int64_t clock_read_ms(clockid_t clock);

#endif
