/* A list of facts, told once and written as either `status` or `status.json`. */
#include "fs/views/internal.h"

#include <inttypes.h>
#include <stdio.h>

struct facts facts_begin(enum view view, struct buf *out)
{
    return (struct facts){ out, view == VIEW_STATUS_JSON ? json_object() : NULL };
}

static int json_add_to_buf(const char *data, size_t len, void *out)
{
    buf_add(out, data, len);
    return 0;
}

void facts_end(struct facts *facts)
{
    if (!facts->object)
        return;
    json_dump_callback(facts->object, json_add_to_buf, facts->out,
                       JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    buf_puts(facts->out, "\n");
    json_decref(facts->object);
}

static void line_add(struct facts *facts, const char *key, const char *text)
{
    buf_puts(facts->out, key);
    buf_puts(facts->out, " = ");
    text_add_escaped(facts->out, bytes_of(text));
    buf_puts(facts->out, "\n");
}

/* Only the one that is wanted is made, of value and text. */
#define FACT_ADD(facts, key, value, text)                                             \
    ((facts)->object ? (void)json_object_set_new_nocheck((facts)->object, key, value) \
                     : line_add(facts, key, text))

void fact_text(struct facts *facts, const char *key, const char *text)
{
    FACT_ADD(facts, key, text_json(text), text ?: "");
}

void fact_integer(struct facts *facts, const char *key, int64_t value)
{
    struct word word;
    if (!facts->object)
        snprintf(word.text, sizeof word.text, "%" PRId64, value);
    FACT_ADD(facts, key, json_integer(value), word.text);
}

void fact_count(struct facts *facts, const char *key, int64_t count)
{
    if (count < 0)
        fact_text(facts, key, NULL);
    else
        fact_integer(facts, key, count);
}

void fact_duration(struct facts *facts, const char *key, int64_t ms)
{
    if (ms < 0)
        fact_text(facts, key, NULL);
    else
        FACT_ADD(facts, key,
                 ms % SECOND_MS ? json_real((double)ms / SECOND_MS) : json_integer(ms / SECOND_MS),
                 duration_word(ms).text);
}

void fact_size(struct facts *facts, const char *key, int64_t bytes)
{
    if (bytes < 0)
        fact_text(facts, key, NULL);
    else
        FACT_ADD(facts, key, json_integer(bytes), size_word(bytes).text);
}

void fact_time(struct facts *facts, const char *key, int64_t ms)
{
    struct word word = time_word(ms);
    fact_text(facts, key, ms ? word.text : NULL);
}

void fact_real(struct facts *facts, const char *key, double value)
{
    struct word word;
    snprintf(word.text, sizeof word.text, "%.6g", value);
    FACT_ADD(facts, key, json_real(value), word.text);
}

void fact_flag(struct facts *facts, const char *key, bool value)
{
    FACT_ADD(facts, key, json_boolean(value), value ? "yes" : "no");
}

void fact_counts(struct facts *facts, const char *key, const char *const *names,
                 const uint64_t *counts, size_t count)
{
    json_t *object = json_object();
    struct buf text = { 0 };
    for (size_t i = 0; i < count; i++) {
        json_object_set_new(object, names[i], json_integer((json_int_t)counts[i]));
        if (counts[i])
            buf_printf(&text, "%s%" PRIu64 " %s", text.len ? ", " : "", counts[i], names[i]);
    }
    FACT_ADD(facts, key, json_incref(object), text.len ? text.data : "0");
    json_decref(object);
    buf_free(&text);
}
