/* The key=value lines that a task writes to $PILOTFS_RESULT. */
#include "sched/spec/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

struct result {
    struct bytes key, value;
    UT_hash_handle hh;
};

static bool line_split(struct bytes line, struct bytes *key, struct bytes *value)
{
    const char *equals = memchr(line.data, '=', line.len);
    if (!equals || memchr(line.data, 0, line.len))
        return false;
    *key = bytes_trim((struct bytes){ line.data, (size_t)(equals - line.data) });
    *value = bytes_trim(bytes_after(line, (size_t)(equals + 1 - line.data)));
    return key->len > 0;
}

int results_tidy(struct bytes text, struct buf *results, struct error *error)
{
    struct result *room = xcalloc(text.len / 2 + 1, sizeof *room), *next = room, *by_key = NULL;
    struct lines lines = { .rest = text };
    int rc = 0;
    for (struct bytes line, key, value; lines_next(&lines, &line);) {
        if (!line_is_command(line))
            continue;
        if (!line_split(line, &key, &value)) {
            rc = rc
                     ?: error_at(error, lines.number, EINVAL, "%s is not key=value",
                                 quote_bytes(line).text);
            continue;
        }
        struct result *result;
        HASH_FIND(hh, by_key, key.data, key.len, result);
        if (!result) {
            result = next++;
            result->key = key;
            HASH_ADD_KEYPTR(hh, by_key, key.data, key.len, result);
        }
        result->value = value;
    }
    for (const struct result *result = room; result < next; result++)
        buf_printf(results, "%.*s=%.*s\n", (int)result->key.len, result->key.data,
                   (int)result->value.len, result->value.data);
    HASH_CLEAR(hh, by_key);
    free(room);
    return rc;
}

bool result_next(struct bytes *rest, struct bytes *key, struct bytes *value)
{
    struct lines lines = { .rest = *rest };
    bool is_found = false;
    for (struct bytes line; !is_found && lines_next(&lines, &line);)
        is_found = line_split(line, key, value);
    *rest = lines.rest;
    return is_found;
}
