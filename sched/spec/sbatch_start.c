/* What a script's start may wait for: the values of --dependency, --begin and --deadline. */
#include "sched/spec/sbatch.h"

#include <errno.h>

#include <string.h>
#include <strings.h>

#define MAX_TERMS 100000

/* Moves past the word, in any letter case, if it comes next. */
static bool text_take(const char **cursor, const char *word)
{
    bool is_next = strncasecmp(*cursor, word, strlen(word)) == 0;
    *cursor += is_next ? strlen(word) : 0;
    return is_next;
}

/* ---- Dependencies ---- */

const char *start_term_name(enum start_term_kind kind)
{
    static const char *const names[] = {
        [TERM_AFTER] = "after",          [TERM_AFTER_ANY] = "afterany",
        [TERM_AFTER_OK] = "afterok",     [TERM_AFTER_NOT_OK] = "afternotok",
        [TERM_AFTER_CORR] = "aftercorr", [TERM_AFTER_BUFFER] = "afterburstbuffer",
        [TERM_SINGLETON] = "singleton",
    };
    return names[kind];
}

/* "ID[_INDEX|_*][+MINUTES]" */
static bool term_take(const char **at, enum start_term_kind kind, struct start_rule *rule)
{
    int64_t id, index = -1, minutes = 0;
    if (!digits_take(at, &id) || !id || id > UINT32_MAX || rule->terms.count == MAX_TERMS)
        return false;
    if (!text_take(at, "_*") && text_take(at, "_") && !digits_take(at, &index))
        return false;
    if (text_take(at, "+") && (!digits_take(at, &minutes) || minutes > MAX_DURATION_MS / MINUTE_MS))
        return false;
    *VEC_PUSH(&rule->terms) = (struct start_term){ kind, (uint32_t)id, index,
                                                   kind == TERM_AFTER ? minutes * MINUTE_MS : 0 };
    return true;
}

static bool terms_take(const char **at, struct start_rule *rule)
{
    if (text_take(at, start_term_name(TERM_SINGLETON))) {
        *VEC_PUSH(&rule->terms) = (struct start_term){ .kind = TERM_SINGLETON };
        return true;
    }
    for (enum start_term_kind kind = 0; kind < TERM_SINGLETON; kind++) {
        const char *rest = *at;
        if (!text_take(&rest, start_term_name(kind)) || *rest != ':')
            continue;
        for (*at = rest; text_take(at, ":");)
            if (!term_take(at, kind, rule))
                return false;
        return true;
    }
    return term_take(at, TERM_AFTER_ANY, rule);
}

int start_terms_parse(const char *text, struct start_rule *rule, struct error *error)
{
    /* As in Slurm, one "?" makes any of them enough. */
    rule->is_any_enough = strchr(text, '?');
    if (!*text || strcmp(text, "0") == 0)
        return 0;
    const char *at = text;
    bool is_sound;
    while ((is_sound = terms_take(&at, rule)) && (*at == ',' || *at == '?') && *++at)
        continue;
    if (is_sound && !*at)
        return 0;
    return error_set(error, EINVAL,
                     "%s is not singleton or KIND:ID, with KIND one of after, afterany, afterok, "
                     "afternotok and aftercorr",
                     quote(text).text);
}

/* ---- Dates ---- */

/* "+COUNT[UNIT]" or "-COUNT[UNIT]" */
static bool offset_take(const char **at, struct slurm_date *date)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = { { "second", SECOND_MS },
                  { "minute", MINUTE_MS },
                  { "hour", HOUR_MS },
                  { "day", DAY_MS },
                  { "week", 7 * DAY_MS } };
    *at += strspn(*at, BLANKS);
    int sign = text_take(at, "+") ? 1 : text_take(at, "-") ? -1 : 0;
    int64_t count, unit_ms = SECOND_MS;
    if (!sign)
        return true;
    if (!digits_take(at, &count))
        return false;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (text_take(at, units[i].name)) {
            unit_ms = units[i].ms;
            text_take(at, "s");
        }
    date->offset_ms = sign * MIN(count, MAX_DURATION_MS / unit_ms) * unit_ms;
    return count <= MAX_DURATION_MS / unit_ms;
}

/* "HH:MM[:SS] [AM|PM]" */
static bool time_take(const char **at, struct slurm_date *date)
{
    int64_t hour, minute, second = 0;
    if (!digits_take(at, &hour) || !text_take(at, ":") || !digits_take(at, &minute) ||
        (text_take(at, ":") && !digits_take(at, &second)))
        return false;
    *at += strspn(*at, BLANKS);
    if (hour <= 12 && text_take(at, "pm"))
        hour = hour % 12 + 12;
    else if (hour <= 12 && text_take(at, "am"))
        hour %= 12;
    if (hour > 23 || minute > 59 || second > 59)
        return false;
    date->has_time = true;
    date->seconds = (int)(hour * 3600 + minute * 60 + second);
    return true;
}

/* "YYYY-MM-DD", "MM/DD[/YY]", "MM.DD[.YY]" or "MMDD[YY]" */
static bool day_take(const char **at, struct slurm_date *date)
{
    const char *start = *at;
    int64_t first, year = -1, month = 0, day = 0;
    if (!digits_take(at, &first))
        return false;
    size_t len = (size_t)(*at - start);
    if (len == 4 && text_take(at, "-")) {
        year = first;
        if (!digits_take(at, &month) || !text_take(at, "-") || !digits_take(at, &day))
            return false;
    } else if (len == 4 || len == 6) {
        year = len == 6 ? first % 100 : -1;
        month = (len == 6 ? first / 100 : first) / 100;
        day = (len == 6 ? first / 100 : first) % 100;
    } else {
        month = first;
        if (!(text_take(at, "/") || text_take(at, ".")) || !digits_take(at, &day) ||
            ((text_take(at, "/") || text_take(at, ".")) && !digits_take(at, &year)))
            return false;
    }
    if (year > 9999 || month < 1 || month > 12 || day < 1 || day > 31)
        return false;
    date->year = year < 0 ? 0 : (int)(year < 100 ? year + 2000 : year);
    date->month = (int)month;
    date->day = (int)day;
    return true;
}

static bool date_part_take(const char **at, struct slurm_date *date)
{
    static const struct amount hours[] = {
        { "midnight", 0 }, { "elevenses", 11 }, { "noon", 12 }, { "fika", 15 }, { "teatime", 16 }
    };
    for (size_t i = 0; i < COUNT_OF(hours); i++)
        if (text_take(at, hours[i].name)) {
            date->has_time = true;
            date->seconds = (int)hours[i].value * 3600;
            return true;
        }
    if (text_take(at, "now"))
        return offset_take(at, date);
    bool is_tomorrow = text_take(at, "tomorrow");
    if (is_tomorrow || text_take(at, "today")) {
        date->is_by_today = true;
        date->day = is_tomorrow;
        return true;
    }
    return (*at)[strspn(*at, DIGITS)] == ':' ? time_take(at, date) : day_take(at, date);
}

int slurm_date_parse(const char *text, struct slurm_date *date, struct error *error)
{
    *date = (struct slurm_date){ .is_set = true };
    const char *at = text;
    bool is_sound;
    while ((is_sound = date_part_take(&at, date)) && *(at += strspn(at, BLANKS "-T")))
        continue;
    if (is_sound)
        return 0;
    return error_set(error, EINVAL, "%s is not a time such as now+1hour, 16:00 or 2030-01-20T12:34",
                     quote(text).text);
}
