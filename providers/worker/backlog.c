/* Keeps a stream's unacknowledged output as a list of chunks, each in memory or on disk. */
#include "providers/worker/backlog.h"

#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct chunk {
    TAILQ_ENTRY(chunk) link;
    uint64_t offset, len;
    bool is_on_disk;
    char data[];
};

void backlog_init(struct backlog *backlog, struct backlog_totals *totals)
{
    *backlog = (struct backlog){ .totals = totals, .file = -1 };
    TAILQ_INIT(&backlog->chunks);
}

static int64_t chunk_memory_bytes(const struct chunk *chunk)
{
    return (int64_t)(sizeof *chunk + (chunk->is_on_disk ? 0 : chunk->len));
}

static void chunk_append(struct backlog *backlog, struct chunk *chunk)
{
    TAILQ_INSERT_TAIL(&backlog->chunks, chunk, link);
    backlog->totals->memory_bytes += chunk_memory_bytes(chunk);
    if (!backlog->unsent)
        backlog->unsent = chunk;
}

static void chunk_remove(struct backlog *backlog, struct chunk *chunk)
{
    if (backlog->unsent == chunk)
        backlog->unsent = TAILQ_NEXT(chunk, link);
    TAILQ_REMOVE(&backlog->chunks, chunk, link);
    backlog->totals->memory_bytes -= chunk_memory_bytes(chunk);
    free(chunk);
}

void backlog_free(struct backlog *backlog)
{
    backlog_ack(backlog, backlog->end);
}

void backlog_read(struct backlog *backlog, int fd, size_t len)
{
    struct chunk *chunk = xmalloc(sizeof *chunk + len);
    *chunk = (struct chunk){ .offset = backlog->end };
    ssize_t got = read(fd, chunk->data, len);
    if (got <= 0) {
        free(chunk);
        return;
    }
    chunk->len = (uint64_t)got;
    backlog->end += chunk->len;
    chunk_append(backlog, chunk);
}

int backlog_spill(struct backlog *backlog, const char *folder)
{
    struct chunk *last = TAILQ_LAST(&backlog->chunks, chunk_list);
    if (!last || last->is_on_disk || last->offset < backlog->sent)
        return 0;
    if (backlog->file < 0)
        backlog->file = disk_open_unnamed(folder);
    if (backlog->file < 0)
        return backlog->file;
    int failure = disk_write_at(backlog->file, (struct bytes){ last->data, last->len },
                                (int64_t)last->offset);
    if (failure)
        return failure;

    struct chunk *extent = TAILQ_PREV(last, chunk_list, link);
    struct chunk spilled = { .offset = last->offset, .len = last->len, .is_on_disk = true };
    chunk_remove(backlog, last);
    if (extent && extent->is_on_disk && backlog->unsent) {
        extent->len += spilled.len;
        return 0;
    }
    extent = xmalloc(sizeof *extent);
    *extent = spilled;
    chunk_append(backlog, extent);
    return 0;
}

static void cursors_move(struct backlog *backlog, uint64_t acked, uint64_t sent)
{
    backlog->totals->in_flight_bytes -= (int64_t)(backlog->sent - backlog->acked);
    backlog->totals->in_flight_bytes += (int64_t)(sent - acked);
    backlog->acked = acked;
    backlog->sent = sent;
}

int backlog_next(struct backlog *backlog, struct buf *spare, struct output *piece)
{
    struct chunk *chunk = backlog->unsent;
    uint64_t left = chunk->offset + chunk->len - backlog->sent;
    piece->offset = backlog->sent;
    piece->data.len = MIN(left, WIRE_MAX_OUTPUT_BYTES);
    if (chunk->is_on_disk) {
        char *room = buf_reserve(spare, piece->data.len);
        ssize_t got = pread(backlog->file, room, piece->data.len, (off_t)piece->offset);
        if (got <= 0)
            return got ? -errno : -EIO;
        piece->data = (struct bytes){ room, (size_t)got };
    } else {
        piece->data.data = chunk->data + (piece->offset - chunk->offset);
    }
    if (piece->data.len == left)
        backlog->unsent = TAILQ_NEXT(chunk, link);
    cursors_move(backlog, backlog->acked, backlog->sent + piece->data.len);
    return 0;
}

void backlog_ack(struct backlog *backlog, uint64_t offset)
{
    /* After a rejoin, the mount may have more than has been sent again. */
    offset = MAX(MIN(offset, backlog->end), backlog->acked);
    cursors_move(backlog, offset, MAX(backlog->sent, offset));
    struct chunk *chunk, *next;
    TAILQ_FOREACH_SAFE(chunk, &backlog->chunks, link, next) {
        if (chunk->offset + chunk->len > offset)
            return;
        chunk_remove(backlog, chunk);
    }
    if (backlog->file >= 0)
        close(backlog->file);
    backlog->file = -1;
}

void backlog_rewind(struct backlog *backlog)
{
    cursors_move(backlog, backlog->acked, backlog->acked);
    backlog->unsent = TAILQ_FIRST(&backlog->chunks);
}
