/* The tables of format 2. Each row of these ends with a checksum of all its other columns. */
#ifndef SCHED_STORE_TABLES_H
#define SCHED_STORE_TABLES_H

#include "sched/store/db.h"

enum table_id {
    TABLE_SOURCES,
    TABLE_ENVIRONMENTS,
    TABLE_CHANGES,
    TABLE_ITEMS,
    TABLE_RECORDS,
    TABLE_ATTEMPTS,
    TABLE_CHUNKS,
    TABLE_RETRIES,
    TABLE_TOTALS,
    TABLE_LOGS,
};
#define TABLE_COUNT (TABLE_LOGS + 1)
#define MAX_COLUMNS 24

extern const struct table tables[TABLE_COUNT];

#define SOURCE_COLUMNS                                                                   \
    "run, previous, name, suffix, mtime_ns, size, mode, submitted_ms, problem, cwd,"     \
    " is_whole, item_count, environment, text, writer, program, is_shell, submitted_as," \
    " is_list_cut, losses"

/* Must follow every UPDATE of sources, with the same WHERE. */
#define RESUM_SOURCES "UPDATE sources SET sum = checksum(" SOURCE_COLUMNS ")"

void tables_create(struct db *db); /* in a new, empty database */

#endif
