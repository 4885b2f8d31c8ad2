/* The options of `pilotfs simulate` that say what job and site files cannot. */
#include "fs/cli/assume.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <uv.h>

#define MAX_WAIT_MS (30 * DAY_MS)
#define MAX_PERCENT 10000
#define MAX_CPUS 1000000

struct assumptions assumptions_default(void)
{
    return (struct assumptions){
        .queue_wait_ms = MINUTE_MS,
        .startup_ms = 10 * SECOND_MS,
        .node = { .cpus = 32, .memory_bytes = 128 * GIB },
        .local_node = { .cpus = get_nprocs(), .memory_bytes = (int64_t)uv_get_total_memory() },
    };
}

static int wait_parse(const char *text, int64_t *ms, struct error *error)
{
    int status = duration_parse(text, false, ms, error);
    if (status == 0 && *ms > MAX_WAIT_MS)
        return error_set(error, EINVAL, "the most is %s", duration_word(MAX_WAIT_MS).text);
    return status;
}

static int count_parse(const char *text, int least, int most, int *count, struct error *error)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        return error_set(error, EINVAL, "'%s' is not a number from %d to %d", text, least, most);
    *count = (int)value;
    return 0;
}

static int length_parse(const char *text, struct length *length, struct error *error)
{
    if (!strchr(text, '%'))
        return duration_parse(text, false, &length->ms, error);
    char *end;
    double percent = strtod(text, &end);
    if (end == text || strcmp(end, "%") != 0 || !(percent >= 0 && percent <= MAX_PERCENT))
        return error_set(error, EINVAL, "'%s' is not a share from 0%% to %d%%", text, MAX_PERCENT);
    length->share = percent / 100;
    return 0;
}

/* [GLOB=]LENGTH[..LENGTH] */
static int task_time_parse(const char *text, struct task_time *time, struct error *error)
{
    const char *equals = strrchr(text, '=');
    time->glob = equals ? xstrndup(text, equals - text) : xstrdup("*");
    const char *range = equals ? equals + 1 : text, *dots = strstr(range, "..");
    char *least = xstrndup(range, dots ? (size_t)(dots - range) : strlen(range));
    int status = length_parse(least, &time->least, error);
    free(least);
    return status < 0 ? status : length_parse(dots ? dots + 2 : range, &time->most, error);
}

/* The size of a node is given for this machine too. */
int assume(struct assumptions *assumed, enum assumption what, const char *text, struct error *error)
{
    struct node_size *node = &assumed->node, *local = &assumed->local_node;
    int status = 0;
    switch (what) {
    case ASSUME_QUEUE_WAIT:
        return wait_parse(text, &assumed->queue_wait_ms, error);
    case ASSUME_WAIT_PER_HOUR:
        return wait_parse(text, &assumed->wait_per_hour_ms, error);
    case ASSUME_STARTUP:
        return wait_parse(text, &assumed->startup_ms, error);
    case ASSUME_TASK_TIME:
        return task_time_parse(text, VEC_PUSH(&assumed->task_times), error);
    case ASSUME_CPUS:
        status = count_parse(text, 1, MAX_CPUS, &node->cpus, error);
        local->cpus = node->cpus;
        break;
    case ASSUME_MEMORY:
        status = size_parse(text, &node->memory_bytes, error);
        local->memory_bytes = node->memory_bytes;
        break;
    case ASSUME_GPUS:
        status = count_parse(text, 0, MAX_GPUS, &node->gpus, error);
        local->gpus = node->gpus;
        break;
    }
    return status;
}

void assumptions_free(struct assumptions *assumed)
{
    VEC_FOREACH(time, &assumed->task_times)
        free(time->glob);
    free(assumed->task_times.items);
}
