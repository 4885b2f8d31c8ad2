/* The moment that a date in Slurm's notation stands for, in this host's time zone. */
#include "sched/service/private.h"

#include <time.h>

int64_t slurm_date_ms(const struct slurm_date *date, int64_t now_ms, bool looks_back)
{
    bool has_day = date->month || date->is_by_today;
    if (!has_day && !date->has_time)
        return now_ms + date->offset_ms;
    time_t now = now_ms / SECOND_MS;
    struct tm at;
    localtime_r(&now, &at);
    bool has_passed = date->month
                          ? (date->month - 1) * 100 + date->day < at.tm_mon * 100 + at.tm_mday
                          : date->seconds <= at.tm_hour * 3600 + at.tm_min * 60 + at.tm_sec;
    if (date->month) {
        at.tm_year = date->year ? date->year - 1900 : at.tm_year + (has_passed && !looks_back);
        at.tm_mon = date->month - 1;
        at.tm_mday = date->day;
    } else {
        at.tm_mday += date->is_by_today ? date->day : has_passed && !looks_back;
    }
    at.tm_hour = date->seconds / 3600;
    at.tm_min = date->seconds / 60 % 60;
    at.tm_sec = date->seconds % 60;
    at.tm_isdst = -1;
    return (int64_t)mktime(&at) * SECOND_MS;
}
