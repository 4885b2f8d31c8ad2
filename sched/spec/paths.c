/* The patterns in a job's paths, and the names that they give. */
#include "sched/spec/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WIDTH 10
#define NO_INDEX (UINT32_MAX - 1) /* what Slurm prints for %a outside an array */

/* ---- {job}, {index} and {item} ---- */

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

/* ---- Slurm's %j and the like, in --output, --error and --input ---- */

/* False if letter stands for nothing. Without facts, it adds a wildcard. */
static bool symbol_add(struct buf *name, char letter, int width, const struct sbatch_facts *facts)
{
    static const char numeric[] = "AabJjnt";
    if (!letter || (!strchr(numeric, letter) && !strchr("Nsux", letter)))
        return false;
    if (!facts) {
        buf_puts(name, "*");
    } else if (letter == 'N') {
        buf_add(name, facts->host, strcspn(facts->host, "."));
    } else if (!strchr(numeric, letter)) {
        buf_puts(name, letter == 'u' ? facts->user : letter == 'x' ? facts->job_name : "batch");
    } else {
        bool is_array = facts->index >= 0;
        uint64_t index = is_array ? (uint64_t)facts->index : NO_INDEX;
        const uint64_t numbers[] = {
            ['A'] = is_array ? facts->array_job_id : facts->job_id,
            ['a'] = index,
            ['b'] = index % 10,
            ['J'] = facts->job_id,
            ['j'] = facts->job_id,
            ['n'] = 0,
            ['t'] = 0,
        };
        buf_printf(name, "%0*" PRIu64, width, numbers[(int)letter]);
    }
    return true;
}

/* Adds the symbol that starts at percent, and returns what follows it. */
static const char *percent_take(struct buf *name, const char *percent,
                                const struct sbatch_facts *facts)
{
    const char *letter = percent + 1;
    int64_t width = 0;
    digits_take(&letter, &width);
    if (symbol_add(name, *letter, (int)MIN(width, MAX_WIDTH), facts))
        return letter + 1;
    buf_puts(name, "%");
    return percent + 1 + (percent[1] == '%');
}

char *sbatch_file_name(const char *pattern, const struct sbatch_facts *facts)
{
    struct buf name = { 0 };
    /* One backslash anywhere turns all symbols off. */
    char special = strchr(pattern, '\\') ? '\\' : '%';
    while (*pattern) {
        if (*pattern == special && special == '%') {
            pattern = percent_take(&name, pattern, facts);
            continue;
        }
        if (*pattern == special && !*++pattern)
            break;
        buf_add(&name, pattern++, 1);
    }
    return buf_take(&name);
}

char *sbatch_file_glob(const char *pattern)
{
    return sbatch_file_name(pattern, NULL);
}

bool sbatch_file_is_per_task(const char *pattern)
{
    /* The indexes end alike, since %b is shared by every tenth task. */
    char *one = sbatch_file_name(pattern, &(struct sbatch_facts){ 1, 1, 1, "", "", "" });
    char *other = sbatch_file_name(pattern, &(struct sbatch_facts){ 2, 1, 11, "", "", "" });
    bool differs = strcmp(one, other) != 0;
    free(one);
    free(other);
    return differs;
}
