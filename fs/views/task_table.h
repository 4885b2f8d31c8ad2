/* Tables with a row for each task: task_table.c makes their pages, and a format their text. */
#ifndef FS_VIEWS_TASK_TABLE_H
#define FS_VIEWS_TASK_TABLE_H

#include "fs/views/internal.h"

struct task_row {
    uint32_t position;
    struct task_info task;
    struct bytes line; /* of its job's list; may be empty */

    /* Of its latest attempt, if it has_attempt. */
    bool has_attempt, has_ended;
    int exit;
    int64_t elapsed_ms;
    struct usage usage;
    struct bytes host, results;
};

/* All but header and free are called on the store's thread. Only row and header must be set. */
struct table_format {
    bool wants_results;
    int (*begin)(void *own, struct journal *journal, uint64_t run);

    /*
     * A table may gain columns while its rows are first made. This returns how many the row has,
     * and each that it lacks must cost it one byte once it is made again.
     */
    size_t (*row)(void *own, const struct task_row *row, struct buf *out);
    size_t (*header)(void *own, struct buf *out); /* after all rows; returns the same count */
    void (*free)(void *own);
};

/* Takes over own. */
void table_take(const struct view_context *ctx, struct snapshot *snapshot,
                const struct table_format *format, void *own);

#endif
