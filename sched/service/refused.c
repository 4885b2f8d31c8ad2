/*
 * What is kept of a long command list that is not valid: its start, and the line at fault. A note
 * ends it, so that mending what is left does not run a part of the list for the whole.
 */
#include "sched/service/private.h"

#define KEPT_BYTES MIB
#define QUOTED_BYTES 200
#define CUT_NOTE "\n# pilotfs refused this list, and dropped the rest of it."

static struct bytes line_at(struct bytes text, int number)
{
    const char *start = text.data, *end = text.data + text.len, *stop;
    while ((stop = memchr(start, '\n', (size_t)(end - start))) && --number > 0)
        start = stop + 1;
    return (struct bytes){ start, (size_t)((stop ?: end) - start) };
}

bool refused_list_cut(struct bytes text, size_t replaced_bytes, struct error *error,
                      struct buf *kept)
{
    /* An append or an edit may hold the only copy of the file that it replaces. */
    size_t room = replaced_bytes + KEPT_BYTES;
    if (text.len <= room)
        return false;
    const char *last_break = memrchr(text.data, '\n', room);
    buf_add(kept, text.data, last_break ? (size_t)(last_break - text.data) : room);
    buf_printf(kept, CUT_NOTE " It had %zu bytes.\n", text.len);
    if (error->line) {
        struct bytes line = line_at(text, error->line);
        buf_printf(kept, "# Line %d began: ", error->line);
        buf_add_escaped(kept, (struct bytes){ line.data, MIN(line.len, QUOTED_BYTES) });
        buf_puts(kept, "\n");
    }
    struct error cause = *error;
    error_at(error, cause.line, EINVAL, "%s (only the first %siB of the list are kept)", cause.text,
             size_word((int64_t)room).text);
    return true;
}

int refused_list_check(struct bytes text, struct error *error)
{
    if (!memmem(text.data, text.len, CUT_NOTE, strlen(CUT_NOTE)))
        return 0;
    return error_set(error, EINVAL,
                     "this is only the start of a list that was refused: write all of it again");
}
