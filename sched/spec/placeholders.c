/* The {job}, {index} and {item} in a job's paths. */
#include "sched/spec/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *const names[] = {
    [PLACEHOLDER_JOB] = "{job}",
    [PLACEHOLDER_INDEX] = "{index}",
    [PLACEHOLDER_ITEM] = "{item}",
};

/* A placeholder, or else text that stands for itself. */
struct piece {
    enum placeholder kind;
    struct bytes text;
};

static bool piece_next(const char **rest, struct piece *piece)
{
    const char *at = *rest;
    if (!*at)
        return false;
    *piece = (struct piece){ PLACEHOLDER_NONE, { at, 1 } };
    if (text_starts(at, "{{") || text_starts(at, "}}")) {
        *rest += 2;
        return true;
    }
    size_t len = 1 + strcspn(at + 1, "{}");
    if (at[0] == '{' && at[len] == '}') {
        piece->kind = PLACEHOLDER_UNKNOWN;
        len++;
    }
    for (size_t kind = 0; kind < COUNT_OF(names); kind++)
        if (names[kind] && text_starts(at, names[kind]))
            piece->kind = (enum placeholder)kind;
    piece->text.len = len;
    *rest += len;
    return true;
}

bool path_has(const char *path, enum placeholder kind)
{
    for (struct piece piece; path && piece_next(&path, &piece);)
        if (piece.kind == kind)
            return true;
    return false;
}

int placeholders_check(const char *path, bool has_items, struct error *error)
{
    for (struct piece piece; path && piece_next(&path, &piece);) {
        if (piece.kind == PLACEHOLDER_UNKNOWN)
            return error_set(
                error, EINVAL,
                "%s is not {job}, {index} or {item}; for a brace itself write {{ or }}",
                quote_bytes(piece.text).text);
        if (piece.kind == PLACEHOLDER_ITEM && !has_items)
            return error_set(error, EINVAL,
                             "{item} is a line of each_line, which this job lacks; use {index}");
    }
    return 0;
}

/* In a glob, a wildcard within brackets stands for itself. */
static void value_add(struct buf *out, const char *value, bool is_glob)
{
    for (; *value; value++) {
        if (is_glob && strchr("*?[\\", *value))
            buf_printf(out, "[%s%c]", *value == '\\' ? "\\" : "", *value);
        else
            buf_add(out, value, 1);
    }
}

static char *filled_in(const char *path, bool is_glob, const struct path_facts *facts)
{
    struct buf out = { 0 };
    buf_puts(&out, "");
    for (struct piece piece; piece_next(&path, &piece);) {
        if (piece.kind == PLACEHOLDER_JOB)
            value_add(&out, facts->job, is_glob);
        else if (piece.kind == PLACEHOLDER_INDEX)
            buf_printf(&out, "%" PRId64, facts->index);
        else if (piece.kind == PLACEHOLDER_ITEM && facts->item)
            value_add(&out, facts->item, is_glob);
        else
            buf_add(&out, piece.text.data, piece.text.len);
    }
    return buf_take(&out);
}

int path_climbs(const char *path)
{
    int climbs = path[0] == '/';
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t len = strcspn(part, "/");
        climbs += len == 2 && text_starts(part, "..");
        part += len;
    }
    return climbs;
}

char *path_fill_in(const char *path, bool is_glob, const struct path_facts *facts,
                   struct error *error)
{
    char *filled = filled_in(path, is_glob, facts);
    if (!error || !facts->item || (!is_glob && strcmp(path, names[PLACEHOLDER_ITEM]) == 0))
        return filled;
    /* The item is to blame only for steps out that the path would not take with a harmless one. */
    char *harmless =
        filled_in(path, is_glob, &(struct path_facts){ facts->job, facts->index, "x" });
    if (path_climbs(filled) > path_climbs(harmless)) {
        error_set(error, EINVAL, "the item %s leads out of %s with its \"..\" or its first \"/\"",
                  quote(facts->item).text, quote(path).text);
        string_replace(&filled, NULL);
    }
    free(harmless);
    return filled;
}
