/* Lengths that vary. A draw depends on its key alone, so it is the same in every forecast. */
#include "sched/virtual/draw.h"

#include <math.h>

/* So that a wide spread with no cut cannot overflow the clock. */
#define LONGEST_MS (365 * DAY_MS)

/* A number in [0, 1), by SplitMix64's mixer. */
static double even_random(uint64_t key)
{
    uint64_t bits = key * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* By Box and Muller. */
static double normal_random(uint64_t key)
{
    return sqrt(-2 * log(1 - even_random(2 * key))) * cos(2 * M_PI * even_random(2 * key + 1));
}

static double length_ms(struct length length, int64_t walltime_ms)
{
    return (double)length.ms + length.share * (double)walltime_ms;
}

int64_t draw_ms(const struct distribution *from, uint64_t key, int64_t walltime_ms)
{
    double first = length_ms(from->first, walltime_ms), most = length_ms(from->most, walltime_ms);
    if (!from->sigma)
        return llround(first + (most - first) * even_random(key));
    return llround(fmin(first * exp(from->sigma * normal_random(key)), most ?: LONGEST_MS));
}
