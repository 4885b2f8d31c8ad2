/* JSON Lines. The keys of the first object are the header, and every value becomes text. */
#include "sched/spec/parameters.h"

#include <errno.h>
#include <float.h>
#include <jansson.h>
#include <stdlib.h>

/* With the fewest digits that mean the same, so that 0.1 stays 0.1. The caller frees it. */
static char *value_text(const json_t *value)
{
    if (json_is_string(value) || json_is_null(value))
        return xstrdup(json_string_value(value) ?: "");
    for (int digits = DBL_DIG;; digits++) {
        char *text =
            json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(digits));
        json_t *again = json_loads(text, JSON_DECODE_ANY, NULL);
        bool is_exact = json_equal(value, again);
        json_decref(again);
        if (is_exact || digits == DBL_DECIMAL_DIG)
            return text;
        free(text);
    }
}

static int object_take(struct table *table, struct strings *keys, json_t *object,
                       struct error *error)
{
    if (!json_object_size(object))
        return json_is_object(object) ? 0 : error_set(error, EINVAL, "expected an object: {...}");
    int rc = 0;
    const char *key;
    json_t *value;
    if (!keys->count) {
        json_object_foreach(object, key, value) strings_add(keys, key);
        rc = table_take_header(table, keys, error);
    }
    struct strings cells = { 0 };
    for (size_t i = 0; i < keys->count && rc == 0; i++) {
        value = json_object_get(object, keys->items[i]);
        if (value)
            *VEC_PUSH(&cells) = value_text(value);
        else
            rc = error_set(error, EINVAL, "the row lacks %s, which the first has; null is empty",
                           quote(keys->items[i]).text);
        json_object_del(object, keys->items[i]);
    }
    if (rc == 0 && json_object_size(object))
        rc = error_set(error, EINVAL, "the row has %s, which the first lacks",
                       quote(json_object_iter_key(json_object_iter(object))).text);
    rc = rc ?: table_take_row(table, &cells, error);
    strings_free(&cells);
    return rc;
}

int table_read_json(struct table *table, struct bytes text, struct error *error)
{
    struct item_reader reader = { .rest = text, .is_command_list = true }; /* which skips # lines */
    struct strings keys = { 0 };
    int rc = 0;
    for (struct bytes line; rc == 0 && item_reader_next(&reader, &line);) {
        if (line.len > MAX_COMMAND_BYTES) {
            rc = error_set(error, E2BIG, "the row is longer than the limit of 128 KiB");
            break;
        }
        json_error_t cause;
        json_t *object = json_loadb(line.data, line.len, JSON_REJECT_DUPLICATES, &cause);
        rc = object ? object_take(table, &keys, object, error)
                    : error_set(error, EINVAL, "expected one whole JSON object a line: %s",
                                cause.text);
        json_decref(object);
    }
    strings_free(&keys);
    if (rc < 0)
        error->line = reader.line;
    return rc;
}
