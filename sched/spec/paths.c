/* The patterns in a job's paths, and the names that they give. */
#include "sched/spec/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WIDTH 10
#define NO_INDEX (UINT32_MAX - 1) /* what Slurm prints for %a outside an array */

/* ---- Placeholders ---- */

/* A placeholder with its braces, or else text that stands for itself. */
struct path_piece {
    bool is_placeholder;
    struct bytes text;
};

static bool piece_next(const char **rest, struct path_piece *piece)
{
    const char *at = *rest;
    if (!at || !*at)
        return false;
    *piece = (struct path_piece){ .text = { at, 1 } };
    if (text_starts(at, "{{") || text_starts(at, "}}")) {
        *rest += 2;
        return true;
    }
    size_t len = 1 + strcspn(at + 1, "{}");
    piece->is_placeholder = at[0] == '{' && at[len] == '}';
    piece->text.len = len + piece->is_placeholder;
    *rest += piece->text.len;
    return true;
}

static struct bytes piece_name(struct path_piece piece)
{
    return (struct bytes){ piece.text.data + 1, piece.text.len - 2 };
}

bool placeholder_next(const char **rest, struct bytes *name)
{
    for (struct path_piece piece; piece_next(rest, &piece);) {
        if (piece.is_placeholder) {
            *name = piece_name(piece);
            return true;
        }
    }
    return false;
}

bool placeholder_is_built_in(struct bytes name)
{
    struct word room;
    return placeholder_value(&(struct path_facts){ .job = "", .item = "" }, name, &room);
}

const char *variable_value(struct bytes variables, struct bytes name)
{
    struct bytes each;
    for (const char *value; variable_next(&variables, &each, &value);)
        if (bytes_equal(each, name))
            return value;
    return NULL;
}

const char *placeholder_value(const struct path_facts *facts, struct bytes name, struct word *room)
{
    if (bytes_equal(name, bytes_of("job")))
        return facts->job;
    if (bytes_equal(name, bytes_of("item")))
        return facts->item;
    if (!bytes_equal(name, bytes_of("index")))
        return variable_value(facts->variables, name);
    snprintf(room->text, sizeof room->text, "%" PRId64, facts->index);
    return room->text;
}

bool path_has(const char *path, const char *name)
{
    for (struct bytes each; placeholder_next(&path, &each);)
        if (bytes_equal(each, bytes_of(name)))
            return true;
    return false;
}

bool path_is_fixed(const char *path)
{
    for (struct bytes each; placeholder_next(&path, &each);)
        if (!bytes_equal(each, bytes_of("job")))
            return false;
    return true;
}

/* A wildcard within brackets stands for itself. */
void glob_add_text(struct buf *glob, const char *text)
{
    for (; *text; text++) {
        if (strchr("*?[\\", *text))
            buf_printf(glob, "[%s%c]", *text == '\\' ? "\\" : "", *text);
        else
            buf_add(glob, text, 1);
    }
}

/* Only the first `trusted` placeholders get their values, and the others a harmless one. */
static char *filled_in(const char *path, enum path_kind kind, const struct path_facts *facts,
                       size_t trusted)
{
    struct buf out = { 0 };
    struct word room;
    size_t count = 0;
    for (struct path_piece piece; piece_next(&path, &piece);) {
        const char *value =
            piece.is_placeholder ? placeholder_value(facts, piece_name(piece), &room) : NULL;
        if (piece.is_placeholder && count++ >= trusted)
            value = "x";
        if (value)
            (kind == PATH_FILE ? buf_puts : glob_add_text)(&out, value);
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

static int climbs_with(const char *path, const struct path_facts *facts, size_t trusted)
{
    char *filled = filled_in(path, PATH_FILE, facts, trusted);
    int climbs = path_climbs(filled);
    free(filled);
    return climbs;
}

/* Values are to blame only for steps out that the path would not take with harmless ones. */
static int values_check(const char *path, const struct path_facts *facts, int climbs,
                        struct error *error)
{
    int own = climbs ? climbs_with(path, facts, 0) : 0;
    struct bytes name;
    const char *rest = path;
    for (size_t count = 1; climbs > own && placeholder_next(&rest, &name); count++) {
        struct word room;
        if (climbs_with(path, facts, count) > own)
            return error_set(
                error, EINVAL, "the %.*s %s leads out of %s with its \"..\" or its first \"/\"",
                (int)name.len, name.data, quote(placeholder_value(facts, name, &room) ?: "").text,
                quote(path).text);
    }
    return 0;
}

char *path_fill_in(const char *path, enum path_kind kind, const struct path_facts *facts,
                   struct error *error)
{
    char *filled = filled_in(path, kind, facts, SIZE_MAX);
    struct path_piece first;
    const char *rest = path;
    bool is_whole = piece_next(&rest, &first) && first.is_placeholder && !*rest;
    if (error && (!is_whole || kind == PATH_STAGED_GLOB) &&
        values_check(path, facts, path_climbs(filled), error) < 0)
        string_replace(&filled, NULL);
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
