/* Numbers, flags, durations and sizes. */
#include "sched/spec/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool digits_take(const char **cursor, int64_t *value)
{
    size_t len = strspn(*cursor, DIGITS);
    if (len == 0 || len > 15)
        return false;
    *value = strtoll(*cursor, NULL, 10);
    *cursor += len;
    return true;
}

int integer_parse(const char *text, int64_t min, int64_t max, int64_t *value, struct error *error)
{
    const char *digits = text + (*text == '-' || *text == '+');
    if (!*digits || digits[strspn(digits, DIGITS)])
        return error_set(error, EINVAL, "%s is not a whole number", quote(text).text);
    *value = strtoll(text, NULL, 10);
    if (*value < min || *value > max)
        return error_set(error, EINVAL, "%s is not between %" PRId64 " and %" PRId64,
                         quote(text).text, min, max);
    return 0;
}

int real_parse(const char *text, double min, double max, double *value, struct error *error)
{
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || text[strspn(text, DIGITS "+-.eE")])
        return error_set(error, EINVAL, "%s is not a number, such as 2 or 0.5", quote(text).text);
    if (*value < min || *value > max)
        return error_set(error, EINVAL, "%s is not between %.10g and %.10g", quote(text).text, min,
                         max);
    return 0;
}

int flag_parse(const char *text, bool *value, struct error *error)
{
    *value = names_include("yes true on 1", bytes_of(text));
    if (*text == '-' || (!*value && !names_include("no false off 0", bytes_of(text))))
        return error_set(error, EINVAL, "%s is neither yes nor no", quote(text).text);
    return 0;
}

/* ---- Quantities with units ---- */

struct unit {
    const char *names; /* NULL ends a table */
    int64_t scale;
};

static const struct unit time_units[] = {
    { "d day days", DAY_MS },
    { "h hr hrs hour hours", HOUR_MS },
    { "m min mins minute minutes", MINUTE_MS },
    { "s sec secs second seconds", SECOND_MS },
    { "ms msec millisecond milliseconds", 1 },
    { 0 },
};

static const struct unit size_units[] = {
    { "b byte bytes", 1 },  { "k kb ki kib", KIB },        { "m mb mi mib", MIB },
    { "g gb gi gib", GIB }, { "t tb ti tib", 1024 * GIB }, { 0 },
};

/* Reads "12", "1.5" or ".5", and the blanks after it. */
static bool decimal_take(const char **cursor, double *value)
{
    const char *at = *cursor;
    double digits = 0, scale = 1;
    for (; isdigit((unsigned char)*at); at++)
        digits = 10 * digits + (*at - '0');
    if (*at == '.' && isdigit((unsigned char)at[1]))
        for (at++; isdigit((unsigned char)*at); at++) {
            digits = 10 * digits + (*at - '0');
            scale *= 10;
        }
    if (at == *cursor || at - *cursor > 30)
        return false;
    *value = digits / scale;
    *cursor = at + strspn(at, BLANKS);
    return true;
}

/* Reads one of units, and the blanks after it. */
static const struct unit *unit_take(const char **cursor, const struct unit *units)
{
    struct bytes name = { *cursor, 0 };
    while (isalpha((unsigned char)name.data[name.len]))
        name.len++;
    for (; units->names; units++)
        if (names_include(units->names, name)) {
            *cursor += name.len + strspn(*cursor + name.len, BLANKS);
            return units;
        }
    return NULL;
}

int size_parse(const char *text, int64_t *bytes, struct error *error)
{
    const char *at = text;
    double count;
    bool is_number = decimal_take(&at, &count);
    const struct unit *unit = unit_take(&at, size_units);
    if (!is_number || *at)
        return error_set(error, EINVAL, "%s is not a size, such as 512M, 4G or 1.5GiB",
                         quote(text).text);
    count *= unit ? (double)unit->scale : 1;
    if (count > (double)MAX_SIZE_BYTES)
        return error_set(error, EINVAL, "%s is more than %s", quote(text).text,
                         size_word(MAX_SIZE_BYTES).text);
    *bytes = (int64_t)ceil(count);
    return 0;
}

/* ---- Durations ---- */

bool clock_parse(const char *text, struct clock *clock)
{
    *clock = (struct clock){ .days = -1, .count = 1 };
    if (!digits_take(&text, &clock->fields[0]))
        return false;
    if (*text == '-') {
        clock->days = clock->fields[0];
        text++;
        if (!digits_take(&text, &clock->fields[0]))
            return false;
    }
    while (*text == ':' && clock->count < 3) {
        text++;
        if (!digits_take(&text, &clock->fields[clock->count++]))
            return false;
    }
    return !*text;
}

int64_t clock_ms(const struct clock *clock, int64_t first_unit_ms)
{
    double ms = (double)MAX(clock->days, 0) * DAY_MS;
    for (int i = 0; i < clock->count; i++, first_unit_ms /= 60)
        ms += (double)clock->fields[i] * (double)first_unit_ms;
    return (int64_t)MIN(ms, (double)MAX_DURATION_MS + 1);
}

/* Units must get smaller, so that a slip such as "1m30m" is not added up. */
static bool units_sum(const char *text, double *ms)
{
    const struct unit *smaller = time_units;
    *ms = 0;
    do {
        double count;
        const struct unit *unit = decimal_take(&text, &count) ? unit_take(&text, smaller) : NULL;
        if (!unit)
            return false;
        *ms += count * (double)unit->scale;
        smaller = unit + 1;
    } while (*text);
    return true;
}

int duration_parse(const char *text, bool bare_is_minutes, int64_t *ms, struct error *error)
{
    const char *end = text;
    struct clock clock;
    bool is_clock = clock_parse(text, &clock);
    double exact;
    if (decimal_take(&end, &exact) && !*end) {
        if (!bare_is_minutes && exact > 0)
            return error_set(error, EINVAL, "%s needs a unit: write %ss, %sm or %sh",
                             quote(text).text, text, text, text);
        exact *= MINUTE_MS;
    } else if (is_clock && clock.count == 3) {
        exact = (double)clock_ms(&clock, HOUR_MS);
    } else if (is_clock && clock.days < 0) {
        return error_set(error, EINVAL,
                         "%s is %" PRId64 " minutes to Slurm and %" PRId64
                         " hours to Swift: write %s or %s",
                         quote(text).text, clock.fields[0], clock.fields[0],
                         duration_word(clock_ms(&clock, MINUTE_MS)).text,
                         duration_word(clock_ms(&clock, HOUR_MS)).text);
    } else if (!units_sum(text, &exact)) {
        return error_set(error, EINVAL,
                         "%s is not a duration, such as 90s, 5m, 1h30m, HH:MM:SS or D-HH:MM:SS",
                         quote(text).text);
    }
    if (exact > (double)MAX_DURATION_MS)
        return error_set(error, EINVAL, "%s is longer than %s", quote(text).text,
                         duration_word(MAX_DURATION_MS).text);
    *ms = exact > 0 ? MAX(llround(exact), 1) : 0;
    return 0;
}
