/* A log in memory. Half of it goes at once, so that those who follow it seldom start over. */
#include "sched/service/log.h"

#include <stdlib.h>
#include <string.h>

static struct bytes line_text(const struct log *log, size_t at)
{
    size_t start = log->lines.items[at].offset;
    size_t end = at + 1 < log->lines.count ? log->lines.items[at + 1].offset : log->text.len;
    return (struct bytes){ log->text.data + start, end - start };
}

static void line_chain(struct log *log, size_t at)
{
    struct log_line *line = &log->lines.items[at];
    uint32_t *newest = &log->newest[line->about.id % LOG_CHAINS];
    line->older = *newest;
    *newest = (uint32_t)at + 1;
}

static void log_drop_older_half(struct log *log)
{
    size_t dropped = log->lines.count / 2;
    uint32_t bytes = log->lines.items[dropped].offset;
    buf_drop_front(&log->text, bytes);
    log->lines.count -= dropped;
    memset(log->newest, 0, sizeof log->newest);
    for (size_t at = 0; at < log->lines.count; at++) {
        log->lines.items[at] = log->lines.items[at + dropped];
        log->lines.items[at].offset -= bytes;
        line_chain(log, at);
    }
    log->first_serial += dropped;
    log->dropped_bytes += bytes;
}

void log_add(struct log *log, struct object about, struct bytes line)
{
    while (log->text.len + line.len >= log->max_bytes && log->lines.count > 1)
        log_drop_older_half(log);
    *VEC_PUSH(&log->lines) = (struct log_line){ .about = about, .offset = (uint32_t)log->text.len };
    line_chain(log, log->lines.count - 1);
    buf_add(&log->text, line.data, line.len);
    buf_puts(&log->text, "\n");
}

static bool line_is_about(const struct log_line *line, struct object about)
{
    if (line->about.id != about.id)
        return false;
    if (line->about.kind != OBJECT_TASK)
        return line->about.kind == about.kind;
    return about.kind == OBJECT_JOB ||
           (about.kind == OBJECT_TASK && about.task == line->about.task);
}

void log_select(const struct log *log, struct object about, struct buf *out)
{
    VEC(uint32_t) found = { 0 };
    for (uint32_t n = log->newest[about.id % LOG_CHAINS]; n; n = log->lines.items[n - 1].older)
        if (line_is_about(&log->lines.items[n - 1], about))
            *VEC_PUSH(&found) = n - 1;
    while (found.count) {
        struct bytes line = line_text(log, found.items[--found.count]);
        buf_add(out, line.data, line.len);
    }
    free(found.items);
}

/* A piece is lines, each as kind, id, task and text. Its position is its first line's serial. */
void log_save(struct log *log, struct writes *writes)
{
    uint64_t from = MAX(log->unsaved_serial, log->first_serial);
    struct buf piece = { 0 };
    for (size_t at = from - log->first_serial; at < log->lines.count; at++) {
        struct object about = log->lines.items[at].about;
        struct bytes line = line_text(log, at);
        pack_uint(&piece, about.kind);
        pack_uint(&piece, about.id);
        pack_uint(&piece, about.task);
        pack_bytes(&piece, (struct bytes){ line.data, line.len - 1 });
    }
    if (piece.len)
        writes_put_log(writes, log->kind, from, buf_bytes(&piece), log->first_serial);
    log->unsaved_serial = log->first_serial + log->lines.count;
    buf_free(&piece);
}

/* Nothing depends on a log, so what cannot be read of it is passed over. */
static int log_restore_piece(void *context, uint64_t position, struct bytes piece)
{
    struct log *log = context;
    struct unpack in = { .rest = piece };
    uint64_t serial = position;
    while (in.rest.len) {
        struct object about;
        about.kind = (enum object_kind)unpack_below(&in, OBJECT_SITE + 1);
        about.id = (uint32_t)unpack_uint(&in);
        about.task = (uint32_t)unpack_uint(&in);
        struct bytes line = unpack_bytes(&in);
        if (in.bad)
            break;
        log_add(log, about, line);
        serial++;
    }
    log->unsaved_serial = MAX(serial, position + 1);
    log->first_serial = log->unsaved_serial - log->lines.count;
    return 0;
}

int log_restore(struct log *log, struct journal *journal)
{
    return journal_each_log(journal, log->kind, log_restore_piece, log);
}

void log_free(struct log *log)
{
    buf_free(&log->text);
    free(log->lines.items);
}
