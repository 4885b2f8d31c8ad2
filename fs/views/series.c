/* A quantity over a span of time, in a fixed number of points however much is added to it. */
#include "fs/views/series.h"

double span_fraction(struct span span, int64_t ms)
{
    double fraction = (double)(ms - span.from_ms) / (double)MAX(span.to_ms - span.from_ms, 1);
    return MIN(MAX(fraction, 0), 1);
}

static void series_step(struct series *series, int64_t ms, double amount)
{
    double place = span_fraction(series->whole, ms) * SERIES_POINTS;
    int point = (int)place;
    if (point < SERIES_POINTS)
        series->parts[point] += amount * (point + 1 - place);
    if (point + 1 < SERIES_POINTS)
        series->steps[point + 1] += amount;
}

void series_add(struct series *series, struct span span, double amount)
{
    if (span.to_ms <= span.from_ms)
        return;
    series_step(series, span.from_ms, amount);
    series_step(series, span.to_ms, -amount);
}

double series_means(const struct series *series, double means[SERIES_POINTS])
{
    double level = 0, highest = 0;
    for (int point = 0; point < SERIES_POINTS; point++) {
        level += series->steps[point];
        means[point] = MAX(level + series->parts[point], 0);
        highest = MAX(highest, means[point]);
    }
    return highest;
}
