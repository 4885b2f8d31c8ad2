/* The text between a worker and a resident program: the line of an item, and the end of a task. */
#include "providers/worker/resident.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* ---- Items ---- */

/* Bytes that are no UTF-8 pass as they are, as they would in a variable. */
static void json_text_add(struct buf *out, struct bytes text)
{
    buf_puts(out, "\"");
    for (const char *at = text.data; at < text.data + text.len; at++) {
        if ((unsigned char)*at < ' ')
            buf_printf(out, "\\u%04x", *at);
        else if (*at == '"' || *at == '\\')
            buf_printf(out, "\\%c", *at);
        else
            buf_add(out, at, 1);
    }
    buf_puts(out, "\"");
}

static void json_member_add(struct buf *out, char before, struct bytes name, const char *value)
{
    buf_add(out, &before, 1);
    json_text_add(out, name);
    buf_puts(out, ":");
    json_text_add(out, bytes_of(value));
}

static void row_add(struct buf *out, const char *line, struct bytes variables)
{
    size_t start = out->len;
    struct bytes name;
    if (line)
        json_member_add(out, '{', bytes_of("item"), line);
    for (const char *value; variable_next(&variables, &name, &value);)
        json_member_add(out, out->len == start ? '{' : ',', name, value);
    buf_puts(out, "}");
}

void item_line_add(struct buf *out, const struct job_spec *spec, const struct start *start)
{
    if (start->variables.len)
        row_add(out, spec->each_row ? NULL : start->item, start->variables);
    else if (start->item)
        buf_puts(out, start->item);
    else
        buf_printf(out, "%" PRId64, start->index);
    buf_puts(out, "\n");
}

/* ---- Answers ---- */

#define BLANKS " \t\r"
#define QUOTED_BYTES 40

void notice_explain(struct shepherd_notice *end, const char *format, ...)
{
    char *text = end->detail.text;
    size_t len = strlen(text), size = sizeof end->detail.text;
    if (len && len + 2 < size)
        len = (size_t)(stpcpy(text + len, "; ") - text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + len, size - len, format, args);
    va_end(args);
}

void notice_fail(struct shepherd_notice *end, enum reason reason)
{
    if (end->outcome.reason != REASON_NONE)
        return;
    end->outcome.reason = reason;
    end->outcome.exit = MAX(end->outcome.exit, EXIT_FAILURE);
}

static void word_complain(struct shepherd_notice *end, const char *word, const char *complaint)
{
    struct bytes whole = { word, strcspn(word, BLANKS) };
    struct buf shown = { 0 };
    buf_add_escaped(&shown, (struct bytes){ word, text_cut_len(whole, QUOTED_BYTES) });
    notice_explain(end, "`%s` after its $" END_VARIABLE " %s", buf_text(&shown), complaint);
    buf_free(&shown);
}

/* A value with blanks is in quotes, and ends at the first such quote that ends a word. */
static const char *value_take(const char *at, struct bytes *value)
{
    if (*at == '"' || *at == '\'')
        for (const char *quote = at; (quote = strchr(quote + 1, *at));)
            if (strchr(BLANKS, quote[1])) {
                *value = (struct bytes){ at + 1, (size_t)(quote - at - 1) };
                return quote + 1;
            }
    *value = (struct bytes){ at, strcspn(at, BLANKS) };
    return at + value->len;
}

static void pairs_take(const char *at, struct buf *pairs, struct shepherd_notice *end)
{
    bool has_complained = false;
    while (*(at += strspn(at, BLANKS))) {
        size_t key_len = strcspn(at, BLANKS "=");
        if (!key_len || at[key_len] != '=') {
            if (!has_complained)
                word_complain(end, at, "is left out: it is not key=value, nor within quotes");
            has_complained = true;
            at += strcspn(at, BLANKS);
            continue;
        }
        struct bytes value;
        buf_add(pairs, at, key_len + 1);
        at = value_take(at + key_len + 1, &value);
        buf_add(pairs, value.data, value.len);
        buf_puts(pairs, "\n");
    }
}

void answer_parse(const struct answer *answer, struct buf *pairs, struct shepherd_notice *end)
{
    const char *words = buf_text(&answer->words), *code = words + strspn(words, BLANKS);
    size_t digits = strspn(code, "0123456789");
    long exit = digits && strchr(BLANKS, code[digits]) ? strtol(code, NULL, 10) : -1;
    if (exit < 0 || exit > UINT8_MAX || strlen(words) < answer->words.len) {
        notice_fail(end, REASON_UNANSWERED);
        word_complain(end, code, "is not an exit code from 0 to 255, followed by text");
        return;
    }
    end->outcome.exit = (int)exit;
    end->outcome.reason = exit ? REASON_EXIT : REASON_NONE;
    if (!answer->is_too_long) {
        pairs_take(code + digits, pairs, end);
        return;
    }
    notice_fail(end, REASON_OUTPUT);
    notice_explain(end, "its results are larger than the limit of %siB, so none is kept",
                   size_word(MAX_RESULT_BYTES).text);
}
