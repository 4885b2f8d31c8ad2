/* Text as people save it, cut into lines, words and items; and names, compared and quoted. */
#include "sched/spec/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"
#define QUOTED_BYTES 60

/* ---- Lines ---- */

int line_number_at(struct bytes text, const char *at)
{
    struct lines lines = { .rest = { text.data, at - text.data + 1 } };
    struct bytes line;
    while (lines_next(&lines, &line))
        continue;
    return lines.number;
}

int text_check(struct bytes text, int64_t max_bytes, const char *what, struct error *error)
{
    if (text.len > (size_t)max_bytes)
        return error_set(error, EFBIG, "%s may hold at most %s", what,
                         max_bytes == GIB ? "1 GiB" : "1 MiB");
    if (!text.len)
        return 0;
    const char *nul = memchr(text.data, 0, text.len);
    if (nul)
        return error_at(error, line_number_at(text, nul), EINVAL,
                        "there is a NUL byte, so this is binary or UTF-16: save it as UTF-8 text");
    if (!memchr(text.data, '\n', text.len) && memchr(text.data, '\r', text.len - 1))
        return error_at(error, 1, EINVAL,
                        "lines end with a carriage return alone: save it with LF or CRLF");
    return 0;
}

bool lines_next(struct lines *lines, struct bytes *line)
{
    if (!lines->rest.len)
        return false;
    const char *end = memchr(lines->rest.data, '\n', lines->rest.len);
    *line = lines->rest;
    if (end)
        line->len = end - line->data;
    lines->rest = bytes_after(lines->rest, line->len + (end != NULL));
    lines->number++;
    /* Files that were joined with cat have marks past their first line. */
    if (bytes_start_with(*line, BYTE_ORDER_MARK))
        *line = bytes_after(*line, strlen(BYTE_ORDER_MARK));
    while (line->len && line->data[line->len - 1] == '\r')
        line->len--;
    return true;
}

bool line_is_command(struct bytes line)
{
    line = bytes_skip_blanks(line);
    return line.len && line.data[0] != '#';
}

bool char_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

struct bytes bytes_after(struct bytes text, size_t len)
{
    return len ? (struct bytes){ text.data + len, text.len - len } : text;
}

struct bytes bytes_skip_blanks(struct bytes text)
{
    while (text.len && char_is_blank(text.data[0]))
        text = bytes_after(text, 1);
    return text;
}

struct bytes bytes_trim(struct bytes text)
{
    text = bytes_skip_blanks(text);
    while (text.len && char_is_blank(text.data[text.len - 1]))
        text.len--;
    return text;
}

struct bytes bytes_unquote(struct bytes text)
{
    if (text.len < 2 || (text.data[0] != '"' && text.data[0] != '\''))
        return text;
    if (memchr(text.data + 1, text.data[0], text.len - 1) != text.data + text.len - 1)
        return text;
    return (struct bytes){ text.data + 1, text.len - 2 };
}

bool bytes_start_with(struct bytes text, const char *prefix)
{
    size_t len = strlen(prefix);
    return text.len >= len && memcmp(text.data, prefix, len) == 0;
}

bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}

/* ---- Names and quoting ---- */

/* The next letter that counts, in lower case, or -1. */
static int name_take(struct bytes *name)
{
    while (name->len) {
        unsigned char c = (unsigned char)name->data[0];
        *name = bytes_after(*name, 1);
        if (c != '_' && c != '-')
            return tolower(c);
    }
    return -1;
}

bool names_match(struct bytes a, struct bytes b)
{
    if (a.len && a.len == b.len && !memcmp(a.data, b.data, a.len))
        return true;
    int letter;
    do {
        letter = name_take(&a);
        if (letter != name_take(&b))
            return false;
    } while (letter >= 0);
    return true;
}

void entry_fold(char *name)
{
    for (; *name; name++)
        *name = (char)(*name == '-' ? '_' : tolower((unsigned char)*name));
}

bool names_include(const char *names, struct bytes name)
{
    if (!names)
        return false;
    struct bytes rest = bytes_of(names), item;
    while (list_next(&rest, BLANKS, &item))
        if (names_match(item, name))
            return true;
    return false;
}

struct quoted quote_bytes(struct bytes text)
{
    struct buf escaped = { 0 };
    text.len = MIN(text.len, QUOTED_BYTES + 1);
    /* Text that is pasted from a page often has no-break spaces, which look like blanks. */
    while (text.len) {
        bool is_space = bytes_start_with(text, NO_BREAK_SPACE);
        buf_add_escaped(&escaped,
                        is_space ? bytes_of("<no-break space>") : (struct bytes){ text.data, 1 });
        text = bytes_after(text, is_space ? strlen(NO_BREAK_SPACE) : 1);
    }
    size_t len = MIN(escaped.len, QUOTED_BYTES);
    while (len && len < escaped.len && (escaped.data[len] & 0xc0) == 0x80)
        len--; /* not within a UTF-8 character */
    struct quoted quoted;
    snprintf(quoted.text, sizeof quoted.text, "\"%.*s%s\"", (int)len, buf_text(&escaped),
             len < escaped.len ? "..." : "");
    buf_free(&escaped);
    return quoted;
}

struct quoted quote(const char *text)
{
    return quote_bytes(bytes_of(text));
}

/* ---- Words and list items, minding quotes ---- */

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

bool list_next_quoted(struct bytes *rest, const char *separators, struct bytes *item)
{
    while (rest->len) {
        size_t len = 0;
        while (len < rest->len && !strchr(separators, rest->data[len]))
            len = step_over(*rest, len);
        *item = bytes_trim((struct bytes){ rest->data, len });
        *rest = bytes_after(*rest, MIN(len + 1, rest->len));
        if (item->len)
            return true;
    }
    return false;
}

bool list_next(struct bytes *rest, const char *separators, struct bytes *item)
{
    while (list_next_quoted(rest, separators, item)) {
        *item = bytes_unquote(*item);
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
