/*
 * Reads INI text into settings.
 *
 * inih finds the sections and the keys. Left to itself it would cut a value at " ;" or at 200 bytes
 * and join an indented key to the one above, and its switches differ between distributions. So it
 * is fed the unindented head of each line, and values are taken from the text itself.
 */
#include "sched/spec/keys.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DIRECTIVE "#PILOTFS"
#define MAX_SECTION_NAME 49 /* inih cuts a longer one */
#define MAX_QUEUES 64
#define MAX_NOTES 5

/* BETWEEN_LINES -> AWAITS_KEY, or HEADER_FED -> AWAITS_HEADER; and back when inih calls on_key. */
enum ini_stage {
    STAGE_BETWEEN_LINES,
    STAGE_HEADER_FED,
    STAGE_AWAITS_HEADER, /* an empty key was fed, since inih reports a section only with a key */
    STAGE_AWAITS_KEY,
};

struct ini_input {
    const struct key_table *table;
    struct lines lines;
    bool is_script;
    struct bytes line; /* the one that inih was fed, whole */
    enum ini_stage stage;
    const struct spec_key *section; /* NULL among the main keys */
    int queue;
    struct key_settings *settings;
    struct error *error;
    int rc;
};

/* ---- Lines ---- */

bool line_is_directive(struct bytes line, struct bytes *rest)
{
    size_t len = strlen(DIRECTIVE);
    line = bytes_skip_blanks(line);
    if (line.len <= len || strncasecmp(line.data, DIRECTIVE, len) != 0 ||
        !char_is_blank(line.data[len]))
        return false;
    *rest = bytes_after(line, len);
    /* "#pilotfs runs this" is a comment. */
    return bytes_start_with(line, DIRECTIVE) || memchr(line.data, '=', line.len);
}

static bool line_is_empty_or_comment(struct bytes line)
{
    line = bytes_skip_blanks(line);
    return !line.len || line.data[0] == '#' || line.data[0] == ';';
}

static bool reader_advance(struct ini_input *reader)
{
    while (lines_next(&reader->lines, &reader->line)) {
        if (reader->is_script && line_is_command(reader->line))
            return false;
        if (reader->is_script && !line_is_directive(reader->line, &reader->line))
            continue;
        if (!line_is_empty_or_comment(reader->line))
            return true;
    }
    return false;
}

static struct bytes indent_of(struct bytes line)
{
    return (struct bytes){ line.data, line.len - bytes_skip_blanks(line).len };
}

static size_t indent_width(struct bytes line)
{
    size_t width = 0;
    for (size_t i = 0; i < line.len && char_is_blank(line.data[i]); i++)
        width = line.data[i] == '\t' ? width / 8 * 8 + 8 : width + 1;
    return width;
}

/* What stands before the first "=" or ":", or the whole line. */
static struct bytes line_head(struct bytes line)
{
    size_t len = 0;
    while (len < line.len && line.data[len] != '=' && line.data[len] != ':')
        len++;
    return (struct bytes){ line.data, len };
}

static void reader_note(struct ini_input *reader, int line, const struct spec_key *key,
                        const char *cause)
{
    if (reader->settings->notes.count < MAX_NOTES)
        *VEC_PUSH(&reader->settings->notes) =
            xasprintf("Line %d does not set %s: %s.", line, key->name, cause);
}

/* ---- Shell text over several lines ---- */

/* Moves past the lines that continue the current one. Gives the indentation that they share. */
static struct bytes continuation_skip(struct ini_input *reader)
{
    size_t depth = indent_width(reader->line);
    struct bytes line, shared = { 0 };
    struct lines ahead = reader->lines;
    while (lines_next(&ahead, &line)) {
        struct bytes indent = indent_of(line);
        if (indent.len < line.len && indent_width(line) > depth) {
            if (!shared.data)
                shared = indent;
            size_t same = 0;
            while (same < MIN(shared.len, indent.len) && shared.data[same] == indent.data[same])
                same++;
            shared.len = same;
            reader->lines = ahead;
        } else if (!line_is_empty_or_comment(line)) {
            break;
        }
    }
    return shared;
}

static void note_swallowed_key(struct ini_input *reader, int number, struct bytes line)
{
    struct bytes head = line_head(line);
    bool is_spaced = head.len && head.len < line.len && char_is_blank(head.data[head.len - 1]);
    const struct spec_key *key = is_spaced ? key_find(reader->table, bytes_trim(head)) : NULL;
    if (key)
        reader_note(reader, number, key, "it is indented, so it continues the shell text above");
}

static void continuation_add(struct ini_input *reader, struct buf *text)
{
    struct lines lines = reader->lines;
    struct bytes line, shared = continuation_skip(reader);
    while (lines.number < reader->lines.number && lines_next(&lines, &line)) {
        bool is_blank = indent_of(line).len == line.len;
        if (!is_blank && indent_width(line) <= indent_width(reader->line))
            continue; /* a comment of the file, not of the shell text */
        if (text->len)
            buf_puts(text, "\n");
        line = bytes_after(line, MIN(shared.len, line.len));
        buf_add(text, line.data, line.len);
        note_swallowed_key(reader, lines.number, line);
    }
}

/* ---- Sections and keys ---- */

static int queue_open(struct ini_input *reader, struct bytes name)
{
    struct strings *queues = &reader->settings->queues;
    if (!name.len)
        return error_set(reader->error, EINVAL, "a queue needs a name: write [queue NAME]");
    if (queues->count == MAX_QUEUES)
        return error_set(reader->error, E2BIG, "a site may have at most %d queues", MAX_QUEUES);
    char *text = xstrndup(name.data, name.len);
    bool is_repeated = strings_has(queues, text);
    *VEC_PUSH(queues) = text;
    if (is_repeated)
        return error_set(reader->error, EINVAL, "there is already a [queue %s]", text);
    reader->queue = (int)queues->count;
    struct setting setting = { .key = key_find(reader->table, bytes_of("queue")),
                               .line = reader->lines.number,
                               .queue = reader->queue };
    return settings_add(reader->settings, setting, name, name, reader->error);
}

static int section_open(struct ini_input *reader, const char *header)
{
    struct bytes line = bytes_skip_blanks(reader->line);
    size_t len = strlen(header);
    if (line.len < len + 2 || memcmp(line.data + 1, header, len) != 0 || line.data[len + 1] != ']')
        return error_set(reader->error, EINVAL, "expected [section], with a name of up to %d bytes",
                         MAX_SECTION_NAME);
    if (!line_is_empty_or_comment(bytes_after(line, len + 2)))
        return error_set(reader->error, EINVAL, "[%s] must be alone on its line", header);
    struct bytes name = bytes_trim(bytes_of(header)), rest = name, first;
    reader->section = NULL;
    reader->queue = 0;
    if (names_include(reader->table->section, name))
        return 0;
    if (reader->table->has_queues && list_next(&rest, BLANKS, &first) &&
        names_include("queue", first))
        return queue_open(reader, bytes_unquote(bytes_trim(rest)));
    reader->section = key_find(reader->table, name);
    if (reader->section && key_is_section(reader->section))
        return 0;
    const struct spec_key *nearest = key_nearest(reader->table, name, true);
    return error_set(reader->error, EINVAL,
                     "unknown section [%s]%s%s%s The main keys go first, or under [%s]", header,
                     nearest ? "; did you mean [" : "", nearest ? nearest->name : "",
                     nearest ? "]?" : ".", reader->table->section);
}

/* A main key that was added at the end of a file falls into whichever section is last. */
static int entry_check_misplaced(struct ini_input *reader, const char *name)
{
    const struct spec_key *key = key_find(reader->table, bytes_of(name));
    if (!key || key_is_section(key))
        return 0;
    if (strcmp(reader->section->name, "resources") == 0)
        return error_set(reader->error, EINVAL, "%s is a main key: move it above [%s]", key->name,
                         reader->section->name);
    if (strcmp(reader->section->name, "env") == 0 && strcmp(name, key->name) == 0)
        reader_note(reader, reader->lines.number, key, "it is under [env], so it is a variable");
    return 0;
}

static int key_take(struct ini_input *reader, const char *name)
{
    struct setting setting = { .key = reader->section,
                               .line = reader->lines.number,
                               .queue = reader->queue };
    struct bytes entry = bytes_of(name);
    int rc = setting.key ? entry_check_misplaced(reader, name)
                         : key_resolve(reader->table, entry, &setting.key, &entry, reader->error);
    if (rc < 0)
        return rc;
    struct bytes rest = bytes_after(reader->line, line_head(reader->line).len + 1);
    struct bytes first = key_value_in(setting.key, rest);
    struct buf value = { 0 };
    buf_add(&value, first.data, first.len);
    if (setting.key->type == KEY_SHELL_TEXT && !reader->is_script)
        continuation_add(reader, &value);
    rc = settings_add(reader->settings, setting, entry, buf_bytes(&value), reader->error);
    buf_free(&value);
    return rc;
}

/* ---- inih ---- */

static int on_key(void *context, const char *section, const char *name, const char *cut_value)
{
    struct ini_input *reader = context;
    reader->rc = reader->stage == STAGE_AWAITS_HEADER ? section_open(reader, section)
                                                      : key_take(reader, name);
    reader->stage = STAGE_BETWEEN_LINES;
    return reader->rc == 0;
}

static char *feed(char *room, int size, void *context)
{
    struct ini_input *reader = context;
    if (reader->stage == STAGE_HEADER_FED) {
        reader->stage = STAGE_AWAITS_HEADER;
        snprintf(room, size, "=\n");
        return room;
    }
    if (reader->stage != STAGE_BETWEEN_LINES)
        reader->rc = error_set(reader->error, EINVAL, "expected key = value or [section], not %s",
                               quote_bytes(bytes_trim(reader->line)).text);
    if (reader->rc < 0 || !reader_advance(reader))
        return NULL;
    struct bytes line = reader->line;
    while (line.len > 1 && isspace((unsigned char)line.data[0]))
        line = bytes_after(line, 1);
    reader->stage = line.data[0] == '[' ? STAGE_HEADER_FED : STAGE_AWAITS_KEY;
    memcpy(mempcpy(room, line.data, MIN(line.len, (size_t)size - 3)), "\n", sizeof "\n");
    return room;
}

int settings_read(const struct key_table *table, struct bytes text, bool is_script,
                  struct key_settings *settings, struct error *error)
{
    struct ini_input reader = {
        .table = table,
        .lines.rest = text,
        .is_script = is_script,
        .settings = settings,
        .error = error,
    };
    ini_parse_stream(feed, &reader, on_key, &reader);
    if (reader.rc < 0)
        error->line = reader.lines.number;
    return reader.rc;
}
