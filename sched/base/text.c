/* Strings, errors as sentences, and durations, sizes and times as people read them. */
#include "pilotfs/base.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SPACES " \t\r\n"

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

size_t text_cut_len(struct bytes text, size_t most_bytes)
{
    size_t len = MIN(text.len, most_bytes);
    while (len && len < text.len && (text.data[len] & 0xc0) == 0x80)
        len--;
    return len;
}

char *text_trim(char *text)
{
    text += strspn(text, SPACES);
    size_t len = strlen(text);
    while (len && strchr(SPACES, text[len - 1]))
        len--;
    text[len] = '\0';
    return text;
}

/* ---- Errors ---- */

/* Formats into a copy, so that the old sentence may be an argument of the new one. */
static void error_fill(struct error *error, int line, const char *format, va_list args)
{
    struct error filled = { .line = line };
    vsnprintf(filled.text, sizeof filled.text, format, args);
    *error = filled;
}

int error_set(struct error *error, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_fill(error, 0, format, args);
    va_end(args);
    return -code;
}

int error_at(struct error *error, int line, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_fill(error, line, format, args);
    va_end(args);
    return -code;
}

char *problem_text(const char *path, const struct error *error)
{
    if (!error->line)
        return xasprintf("%s: %s", path, error->text);
    return xasprintf("%s:%d: %s", path, error->line, error->text);
}

void error_place(struct error *error, const char *before, const char *path)
{
    char *problem = problem_text(path, error);
    error_set(error, 0, "%s%s", before, problem);
    free(problem);
}

/* ---- Durations, sizes and times ---- */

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
