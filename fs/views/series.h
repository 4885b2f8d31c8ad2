/* A quantity over a span of time, in a fixed number of points however much is added to it. */
#ifndef PILOTFS_FS_VIEWS_SERIES_H
#define PILOTFS_FS_VIEWS_SERIES_H

#include "pilotfs/base.h"

#define SERIES_POINTS 240

struct span {
    int64_t from_ms, to_ms;
};

/* Start with whole set, and the rest zero. */
struct series {
    struct span whole;
    double parts[SERIES_POINTS]; /* what covers only a part of that point's time */
    double steps[SERIES_POINTS]; /* what is added to that point and to all after it */
};

/* Where a time lies in the span, from 0 to 1. */
double span_fraction(struct span span, int64_t ms);

/* The quantity was higher by amount during that span. The cost does not depend on its length. */
void series_add(struct series *series, struct span span, double amount);

/* Gives each point's mean, and returns the highest. */
double series_means(const struct series *series, double means[SERIES_POINTS]);

#endif
