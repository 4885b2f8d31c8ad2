/* The values of sbatch's and srun's options, in Slurm's own notations. */
#include "sched/spec/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_GRES 100
#define MAX_HOST_BYTES 255

int slurm_time_parse(const char *text, int64_t *ms, struct error *error)
{
    struct clock clock;
    *ms = 0;
    if (clock_parse(text, &clock))
        *ms = clock_ms(&clock, clock.days >= 0 || clock.count == 3 ? HOUR_MS : MINUTE_MS);
    else if (strcmp(text, "-1") != 0 && !names_include("infinite unlimited", bytes_of(text)))
        return error_set(error, EINVAL, "%s is not MM, MM:SS, HH:MM:SS or D-HH[:MM[:SS]]",
                         quote(text).text);
    if (*ms > MAX_DURATION_MS)
        return error_set(error, EINVAL, "%s is longer than %s", quote(text).text,
                         duration_word(MAX_DURATION_MS).text);
    *ms = roundup(*ms, MINUTE_MS); /* Slurm counts whole minutes */
    return 0;
}

/* Megabytes are the unit where none is given. */
int slurm_memory_parse(const char *text, int64_t *bytes, struct error *error)
{
    char *sized = xasprintf("%s%s", text, text[strspn(text, DIGITS ".")] ? "" : "M");
    int rc = size_parse(sized, bytes, error);
    free(sized);
    *bytes = roundup(*bytes, MIB);
    return rc;
}

int slurm_nodes_parse(const char *text, int *least, int *most, struct error *error)
{
    struct clock range;
    if (!clock_parse(text, &range) || range.count != 1)
        return error_set(error, EINVAL, "%s is not a count or MIN-MAX", quote(text).text);
    int64_t low = range.days >= 0 ? range.days : range.fields[0];
    if (low < 1 || low > MIN(range.fields[0], MAX_NODES))
        return error_set(error, EINVAL, "%s is reversed, or not between 1 and %d", quote(text).text,
                         MAX_NODES);
    *least = (int)low;
    *most = (int)MIN(range.fields[0], MAX_NODES);
    return 0;
}

/* ---- GPUs and other generic resources ---- */

static int gpu_type_take(const char *name, char **type, struct error *error)
{
    if (!type)
        return 0;
    if (*type && strcmp(*type, name) != 0)
        return error_set(error, EINVAL, "a task can have GPUs of only one type");
    string_replace(type, name);
    return 0;
}

int slurm_gpus_parse(const char *text, int *count, char **type, struct error *error)
{
    struct bytes rest = bytes_of(text), item;
    int rc = 0;
    for (*count = 0; rc == 0 && *count < MAX_TASKS && list_next(&rest, ",", &item);) {
        char *word = xstrndup(item.data, item.len), *colon = strrchr(word, ':');
        int64_t number = 0;
        rc = integer_parse(colon ? colon + 1 : word, 0, MAX_TASKS, &number, error);
        if (rc == 0 && colon) {
            *colon = '\0';
            rc = gpu_type_take(word, type, error);
        }
        *count += rc == 0 ? (int)number : 0;
        free(word);
    }
    return rc;
}

static int gres_add(char *name, int *gpus, char **gpu_type, struct amounts *others,
                    struct error *error)
{
    if (text_starts(name, "gres:") || text_starts(name, "gres/"))
        name += strlen("gres:");
    char *last = strrchr(name, ':');
    int64_t count = 1;
    if (last && strspn(last + 1, DIGITS) && size_parse(last + 1, &count, error) == 0)
        *last = '\0';
    char *type = strchr(name, ':');
    if (type)
        *type++ = '\0';
    if (!*name || others->count == MAX_GRES)
        return error_set(error, EINVAL, "expected up to %d of NAME[:TYPE][:COUNT]", MAX_GRES);
    entry_fold(name);
    if (strcmp(name, "gpu") == 0) {
        *gpus = (int)MIN(*gpus + count, MAX_TASKS);
        return type && *type ? gpu_type_take(type, gpu_type, error) : 0;
    }
    if (strcmp(name, "none") != 0)
        amounts_set(others, name, count);
    return 0;
}

int slurm_gres_parse(const char *text, int *gpus, char **type, struct amounts *others,
                     struct error *error)
{
    struct bytes rest = bytes_of(text), item;
    int rc = 0;
    for (*gpus = 0; rc == 0 && list_next(&rest, ",", &item);) {
        char *word = xstrndup(item.data, item.len);
        rc = gres_add(word, gpus, type, others, error);
        free(word);
    }
    return rc;
}

/* ---- Lists of hosts ---- */

/* Adds name, followed by each name that the pattern up to end stands for. */
/* NOLINTNEXTLINE(misc-no-recursion): each level makes name longer, and that is bounded */
static bool hosts_add(struct buf *name, const char *at, const char *end, struct strings *hosts)
{
    const char *open = memchr(at, '[', (size_t)(end - at));
    buf_add(name, at, (size_t)((open ?: end) - at));
    if (name->len > MAX_HOST_BYTES || hosts->count >= MAX_NODES || strchr(name->data, ']'))
        return false;
    if (!open) {
        strings_add(hosts, name->data);
        return true;
    }
    const char *close = memchr(open, ']', (size_t)(end - open));
    size_t len = name->len;
    for (at = open; close && at < close;) {
        const char *digits = ++at;
        int64_t first, last;
        if (!digits_take(&at, &first))
            return false;
        int width = (int)(at - digits);
        last = first;
        if ((*at == '-' && (at++, !digits_take(&at, &last))) || last < first || !strchr(",]", *at))
            return false;
        for (; first <= last; first++) {
            name->len = len;
            buf_printf(name, "%0*" PRId64, width, first);
            if (!hosts_add(name, close + 1, end, hosts))
                return false;
        }
    }
    return close;
}

int slurm_hosts_expand(const char *text, struct strings *hosts, struct error *error)
{
    struct buf name = { 0 };
    bool is_sound = true;
    for (const char *at = text, *end; is_sound && *(at += strspn(at, ", \t\n")); at = end) {
        for (end = at; *(end += strcspn(end, "[, \t\n")) == '[';)
            end = strchrnul(end, ']');
        buf_clear(&name);
        is_sound = hosts_add(&name, at, end, hosts);
    }
    buf_free(&name);
    if (is_sound)
        return 0;
    return error_set(error, EINVAL, "%s is not a list of up to %d hosts, such as a,n[01-04,7]",
                     quote(text).text, MAX_NODES);
}
