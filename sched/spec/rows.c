/*
 * A table's row, as a line of the list that its job keeps: ROW_MARK, and NAME=value and a NUL for
 * each column. No file may hold a NUL, so no other line looks like one.
 */
#include "sched/spec/parameters.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define ROW_MARK "R\0"
#define NEWLINE_MARK "\0+" /* within a value; no name starts so */
#define MARK_BYTES 2

void row_add(struct buf *list, const struct strings *names, const struct strings *cells)
{
    buf_add(list, ROW_MARK, MARK_BYTES);
    for (size_t i = 0; i < names->count; i++) {
        buf_puts(list, names->items[i]);
        buf_puts(list, "=");
        const char *rest = cells->items[i];
        for (const char *end; (end = strchr(rest, '\n')); rest = end + 1) {
            buf_add(list, rest, (size_t)(end - rest));
            buf_add(list, NEWLINE_MARK, MARK_BYTES);
        }
        buf_add(list, rest, strlen(rest) + 1);
    }
    buf_puts(list, "\n");
}

bool line_is_row(struct bytes line)
{
    return line.len > MARK_BYTES && memcmp(line.data, ROW_MARK, MARK_BYTES) == 0;
}

/* Gives NAME=value, with its newlines still marked. */
static bool cell_next(struct bytes *rest, struct bytes *cell)
{
    size_t len = strnlen(rest->data, rest->len);
    while (len + 1 < rest->len && memcmp(rest->data + len, NEWLINE_MARK, MARK_BYTES) == 0)
        len += 1 + strnlen(rest->data + len + 1, rest->len - len - 1);
    if (len == rest->len)
        return false;
    *cell = (struct bytes){ rest->data, len };
    *rest = bytes_after(*rest, len + 1);
    return true;
}

static void marked_text_add(struct buf *out, struct bytes text)
{
    for (const char *mark; (mark = memchr(text.data, 0, text.len));) {
        buf_add(out, text.data, (size_t)(mark - text.data));
        buf_puts(out, "\n");
        text = bytes_after(text, (size_t)(mark - text.data) + MARK_BYTES);
    }
    buf_add(out, text.data, text.len);
}

struct bytes row_key(struct bytes line)
{
    if (!line_is_row(line))
        return line;
    struct bytes rest = bytes_after(line, MARK_BYTES), cell = bytes_of("");
    cell_next(&rest, &cell);
    const char *equals = memchr(cell.data, '=', cell.len);
    return equals ? bytes_after(cell, (size_t)(equals + 1 - cell.data)) : cell;
}

struct bytes line_item(struct bytes line, struct buf *room)
{
    if (!line_is_row(line))
        return line;
    buf_clear(room);
    marked_text_add(room, row_key(line));
    return (struct bytes){ buf_text(room), room->len };
}

static uint64_t row_digest(struct bytes line)
{
    struct bytes rest = bytes_after(line, MARK_BYTES), cell;
    uint64_t digest = 0;
    for (bool is_first = true; cell_next(&rest, &cell); is_first = false)
        digest += XXH3_64bits_withSeed(cell.data, cell.len, is_first);
    return digest;
}

bool rows_are_alike(struct bytes a, struct bytes b)
{
    return a.len == b.len && line_is_row(a) && line_is_row(b) && row_digest(a) == row_digest(b);
}

void task_variables_add(struct buf *out, struct bytes line, const struct grid *grid, uint32_t task)
{
    if (line_is_row(line)) {
        for (struct bytes rest = bytes_after(line, MARK_BYTES), cell; cell_next(&rest, &cell);) {
            marked_text_add(out, cell);
            buf_add(out, "", 1);
        }
    }
    VEC_FOREACH(axis, grid) {
        buf_printf(out, "%s=%s", axis->name, axis->values.items[grid_position(axis, task)]);
        buf_add(out, "", 1);
    }
}

bool variable_next(struct bytes *rest, struct bytes *name, const char **value)
{
    size_t len = rest->len ? strnlen(rest->data, rest->len) : 0;
    const char *equals = len < rest->len ? memchr(rest->data, '=', len) : NULL;
    if (!equals)
        return false;
    *name = (struct bytes){ rest->data, (size_t)(equals - rest->data) };
    *value = equals + 1;
    *rest = bytes_after(*rest, len + 1);
    return true;
}

void task_facts_set(struct task_facts *task, const struct job_spec *spec, const char *job,
                    struct bytes line, uint32_t position)
{
    buf_clear(&task->variables);
    task_variables_add(&task->variables, line, &spec->grid, position);
    buf_clear(&task->item);
    if (line.len && *line.data)
        marked_text_add(&task->item, row_key(line));
    task->facts =
        (struct path_facts){ job, indexes_at(&spec->indexes, position),
                             line.len ? buf_text(&task->item) : NULL, buf_bytes(&task->variables) };
}

void task_facts_free(struct task_facts *task)
{
    buf_free(&task->item);
    buf_free(&task->variables);
}

uint32_t grid_size(const struct grid *grid)
{
    return grid->count ? grid->items->stride * (uint32_t)grid->items->values.count : 1;
}
