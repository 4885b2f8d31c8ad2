/* One stream's output, from when a task writes it until the mount has committed it. */
#ifndef WORKER_BACKLOG_H
#define WORKER_BACKLOG_H

#include "pilotfs/wire.h"

#include <bsd/sys/queue.h>

/* What all of a worker's backlogs hold together. */
struct backlog_totals {
    int64_t memory_bytes;
    int64_t in_flight_bytes; /* sent and not acknowledged */
};

struct backlog {
    struct backlog_totals *totals;
    TAILQ_HEAD(chunk_list, chunk) chunks;
    struct chunk *unsent; /* the chunk that holds the offset sent */
    uint64_t acked, sent, end;
    int file; /* unlinked, with each spilled byte at its own offset; negative if none */
};

void backlog_init(struct backlog *backlog, struct backlog_totals *totals);
void backlog_free(struct backlog *backlog);

/* Reads bytes that are known to be waiting in fd, into memory. */
void backlog_read(struct backlog *backlog, int fd, size_t len);

/* Moves what was last read to a file in folder. If that fails, it stays in memory. */
int backlog_spill(struct backlog *backlog, const char *folder);

/* Takes the next piece to send, which lasts until the backlog or spare is next used. */
int backlog_next(struct backlog *backlog, struct buf *spare, struct output *piece);
void backlog_ack(struct backlog *backlog, uint64_t offset);
void backlog_rewind(struct backlog *backlog); /* all that is not acknowledged is unsent again */

#endif
