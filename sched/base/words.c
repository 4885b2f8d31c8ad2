/* Durations, sizes and times as people read them. */
#include "pilotfs/base.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

static struct word two_units(int64_t big, char big_unit, int64_t small, char small_unit)
{
    struct word word;
    int len = snprintf(word.text, sizeof word.text, "%" PRId64 "%c", big, big_unit);
    if (small)
        snprintf(word.text + len, sizeof word.text - len, "%d%c", (int)small, small_unit);
    return word;
}

struct word duration_word(int64_t ms)
{
    if (ms >= 2 * DAY_MS)
        return two_units(ms / DAY_MS, 'd', ms % DAY_MS / HOUR_MS, 'h');
    if (ms >= HOUR_MS)
        return two_units(ms / HOUR_MS, 'h', ms % HOUR_MS / MINUTE_MS, 'm');
    if (ms >= MINUTE_MS)
        return two_units(ms / MINUTE_MS, 'm', ms % MINUTE_MS / SECOND_MS, 's');
    struct word word;
    if (ms > 0 && ms < SECOND_MS)
        snprintf(word.text, sizeof word.text, "%dms", (int)ms);
    else
        snprintf(word.text, sizeof word.text, "%.2gs", (double)MAX(ms, 0) / SECOND_MS);
    return word;
}

struct word size_word(int64_t bytes)
{
    static const char *const units[] = { "", "K", "M", "G", "T", "P", "E" };
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    struct word word;
    snprintf(word.text, sizeof word.text, "%.*g%s", value < 999 ? 3 : 4, value, units[unit]);
    return word;
}

struct word time_word(int64_t ms)
{
    time_t seconds = ms / SECOND_MS;
    struct tm utc = { 0 };
    gmtime_r(&seconds, &utc);
    struct word word;
    size_t len = strftime(word.text, sizeof word.text, "%Y-%m-%dT%H:%M:%S", &utc);
    snprintf(word.text + len, sizeof word.text - len, ".%03dZ", (int)(ms % SECOND_MS));
    return word;
}

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}
