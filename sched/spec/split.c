/* Cuts a value into words or list items, minding quotes. */
#include "sched/spec/text.h"

#include <errno.h>
#include <string.h>

static bool char_is_quote(char c)
{
    return c == '"' || c == '\'';
}

/* Whether a backslash, within that quote or none, takes the meaning from the character after it. */
static bool backslash_escapes(enum dialect dialect, char quote, char next)
{
    if (!quote || dialect == DIALECT_SBATCH)
        return true;
    return quote == '"' && strchr("\"\\$`", next);
}

int word_next(struct bytes *rest, enum dialect dialect, struct buf *word, struct error *error)
{
    struct bytes text = bytes_skip_blanks(*rest);
    buf_clear(word);
    if (!text.len || (text.data[0] == '#' && dialect != DIALECT_GLOB))
        return 0;
    char quote = 0;
    size_t i = 0;
    for (; i < text.len; i++) {
        char c = text.data[i];
        if (c == '\\' && i + 1 < text.len && backslash_escapes(dialect, quote, text.data[i + 1])) {
            if (dialect == DIALECT_GLOB)
                buf_add(word, &c, 1);
            buf_add(word, &text.data[++i], 1);
        } else if (quote && c == quote) {
            quote = 0;
        } else if (!quote && char_is_quote(c)) {
            quote = c;
        } else if (!quote && (char_is_blank(c) || (c == '#' && dialect == DIALECT_SBATCH))) {
            break;
        } else {
            buf_add(word, &c, 1);
        }
    }
    *rest = bytes_after(text, i);
    return quote ? error_set(error, EINVAL, "a %c quote is not closed", quote) : 1;
}

int words_split_as(struct bytes text, enum dialect dialect, struct strings *words,
                   struct error *error)
{
    struct buf word = { 0 };
    int rc;
    while ((rc = word_next(&text, dialect, &word, error)) > 0)
        strings_add(words, buf_text(&word));
    buf_free(&word);
    return rc;
}

int words_split(const char *text, struct strings *words, struct error *error)
{
    int rc = words_split_as(bytes_of(text), DIALECT_SH, words, error);
    if (rc < 0)
        strings_free(words);
    return rc;
}

/*
 * The position after the character at i, or after the quoted text that it opens. A quote within a
 * word, as in "bob's", opens nothing.
 */
static size_t step_over(struct bytes text, size_t i)
{
    if (!char_is_quote(text.data[i]) || (i && !strchr(BLANKS ",=", text.data[i - 1])))
        return i + 1;
    const char *close = memchr(text.data + i + 1, text.data[i], text.len - i - 1);
    return close ? (size_t)(close - text.data) + 1 : i + 1;
}

bool list_next(struct bytes *rest, const char *separators, struct bytes *item)
{
    while (rest->len) {
        size_t len = 0;
        while (len < rest->len && !strchr(separators, rest->data[len]))
            len = step_over(*rest, len);
        *item = bytes_unquote(bytes_trim((struct bytes){ rest->data, len }));
        *rest = bytes_after(*rest, MIN(len + 1, rest->len));
        if (item->len)
            return true;
    }
    return false;
}

struct bytes value_without_comment(struct bytes value)
{
    for (size_t i = 0; i < value.len; i = step_over(value, i))
        if (i && char_is_blank(value.data[i - 1]) && (value.data[i] == '#' || value.data[i] == ';'))
            return bytes_trim((struct bytes){ value.data, i });
    return bytes_trim(value);
}
