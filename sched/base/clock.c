/* The system's clocks. */
#include "pilotfs/system.h"

int64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t clock_read_ms(clockid_t clock)
{
    return clock_read_ns(clock) / MILLISECOND_NS;
}
