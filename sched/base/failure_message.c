/* Finds the line in which a task tells why it failed, and what that shares with other tasks'. */
#include "pilotfs/failure_message.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define LINE_BYTES 200
#define MOST_LINES_AFTER_ERROR 2
#define BLANKS " \t"

static bool line_has_any(const char *line, const char *const *phrases)
{
    while (*phrases && !strcasestr(line, *phrases))
        phrases++;
    return *phrases;
}

/* What runs a program often has the last word, and that is the same whatever went wrong. */
static bool line_is_trailer(const char *line)
{
    static const char *const trailers[] = {
        "Execution halted", "srun: error:", "make: ***", "]: ***", "Calls: ", "\tat ", NULL,
    };
    return line_has_any(line, trailers);
}

static bool line_tells_of_error(const char *line)
{
    static const char *const phrases[] = {
        "error",   "exception", "fatal",  "fail",    "panic",  "abort",    "assert",
        "cannot",  "can't",     "unable", "invalid", "denied", "no such",  "not found",
        "missing", "out of ",   "killed", " fault",  " full",  "no space", NULL,
    };
    return line_has_any(line, phrases) && !strcasestr(line, "warning");
}

static void line_add(struct buf *message, char *line)
{
    line = text_trim(line);
    buf_puts(message, message->len ? " | " : "");
    buf_add(message, line, text_cut_len(bytes_of(line), LINE_BYTES));
}

/* An indented line is part of a trace, or goes on from another. */
char *failure_message_pick(const char *tail, bool any_will_do)
{
    char *text = xstrdup(tail), *rest = text, *last = NULL, *telling = NULL;
    int lines_since = 0;
    for (char *line; (line = strsep(&rest, "\r\n"));) {
        if (!line[strspn(line, BLANKS)] || (last && line_is_trailer(line)))
            continue;
        last = line;
        if (strchr(BLANKS, *line))
            continue;
        if (line_tells_of_error(line))
            telling = line;
        lines_since = telling == line ? 0 : lines_since + 1;
    }
    /* What was followed by much more, it had got past. */
    struct buf message = { 0 };
    if (telling && telling != last && lines_since <= MOST_LINES_AFTER_ERROR)
        line_add(&message, telling);
    if (last && (any_will_do || message.len || telling == last))
        line_add(&message, last);
    free(text);
    return message.data;
}

/* A number, an id, a path or a file's name. */
static bool word_varies(struct bytes word)
{
    for (size_t i = 0; i < word.len; i++) {
        bool is_within = i + 1 < word.len && isalpha((unsigned char)word.data[i + 1]);
        if (isdigit((unsigned char)word.data[i]) || word.data[i] == '/' ||
            (word.data[i] == '.' && is_within && word.data[word.len - 1] != ':'))
            return true;
    }
    return false;
}

/* The length of the item, or of a quotation, that starts at this place in the message; or 0. */
static size_t name_len(const char *message, const char *at, const char *item)
{
    if (at > message && isalnum((unsigned char)at[-1]))
        return 0;
    if (item && text_starts(at, item) && !isalnum((unsigned char)at[strlen(item)]))
        return strlen(item);
    const char *end = strchr("'\"", *at) ? strchr(at + 1, *at) : NULL;
    return end ? (size_t)(end + 1 - at) : 0;
}

void failure_message_add_pattern(struct buf *out, const char *message, const char *item)
{
    struct buf plain = { 0 };
    for (const char *at = message; *at;) {
        size_t len = name_len(message, at, item);
        buf_add(&plain, len ? "0" : at, 1);
        at += len ?: 1;
    }
    char *rest = plain.data;
    for (char *word; (word = strsep(&rest, BLANKS));)
        if (*word)
            buf_printf(out, " %s", word_varies(bytes_of(word)) ? "*" : word);
    buf_free(&plain);
}
