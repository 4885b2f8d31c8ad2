/* The inside of a snapshot, for the files that make one. */
#ifndef PILOTFS_FS_VIEWS_SNAPSHOT_H
#define PILOTFS_FS_VIEWS_SNAPSHOT_H

#include "fs/views/scene.h"
#include "pilotfs/store.h"

/* A read under way. It is for the bytes from offset up to offset + len, all within the snapshot. */
struct reading {
    struct snapshot *snapshot;
    uint64_t offset;
    size_t len;
    struct buf data;
    snapshot_read_fn *done;
    void *context;
};

/* For a snapshot too large to hold as text: its bytes are made or fetched as they are read. */
struct snapshot_ops {
    void (*read)(struct reading *reading);
    void (*free)(void *own);
};

struct snapshot {
    struct views *views;
    struct subject subject;
    enum view view;
    unsigned holders;
    int64_t mtime_ms;
    bool is_final; /* its subject had ended */

    struct buf text;
    uint64_t text_offset; /* not 0 if it follows a log whose oldest lines have gone */

    const struct snapshot_ops *ops; /* if set, these three stand in for text */
    void *own;
    uint64_t size;

    /* While it is being taken. */
    struct snapshot *older;
    uint64_t next_run; /* for output: not 0 if it may start anew, with this run */
    snapshot_fn *done;
    void *context;
};

/* Each ends its request. A snapshot that failed is dropped. */
void snapshot_finish(struct snapshot *snapshot, int status);
void reading_finish(struct reading *reading, int status);

/* Runs read on the store's thread, where it sees all that the core knows now, and then done. */
void views_fetch(struct views *views, store_read_fn *read, store_done_fn *done, void *context);

#endif
