/*
 * Tables that keep one small value for each attempt, with many attempts in a row. A row's key is
 * that of its first entry, and it holds all of its run up to the next row's key.
 */
#ifndef SCHED_STORE_BATCHES_H
#define SCHED_STORE_BATCHES_H

#include "pilotfs/life.h"

struct db;

enum batch_table {
    BATCHES_OF_REPORTS,
    BATCHES_OF_HEADS,
    BATCH_TABLES,
};

struct batch_row {
    uint32_t *numbers;
    size_t count;
    struct bytes values;
};

/*
 * The stretch of a table that was last used, in memory. Neighbours are thus found and added with no
 * query, so callers come in the order of keys where they can.
 */
struct batch {
    enum batch_table table;
    bool is_open, is_changed;
    uint64_t run;
    uint64_t from, until; /* places: a task and a number in one */
    VEC(struct batch_entry) entries;
    struct buf values;
};

/* A value that is not there is empty. It lasts until the next call. */
struct bytes batch_get(struct db *db, struct batch *batch, struct attempt_id id);

/* The first task from this one on that has an entry, or ALL_TASKS. */
uint32_t batch_next_task(struct db *db, struct batch *batch, uint64_t run, uint32_t task);

/* Adds or replaces an entry. The table has it after batch_flush. */
void batch_put(struct db *db, struct batch *batch, struct attempt_id id, struct bytes value);
void batch_flush(struct db *db, struct batch *batch);

/* For when the table has changed behind it. What was not flushed is dropped. */
void batch_close(struct batch *batch);

/* The flushed entries from first to last, until each returns other than 0, which this returns. */
typedef int batch_entry_fn(void *context, struct attempt_id id, struct bytes value);
int batches_walk(struct db *db, enum batch_table table, struct attempt_id first,
                 struct attempt_id last, batch_entry_fn *each, void *context);

#endif
