/*
 * Writing a database anew from the rows of an old one, which is only read. That is how one is
 * migrated, repaired and salvaged, and with no old one how it is made.
 */
#ifndef SCHED_STORE_REBUILD_H
#define SCHED_STORE_REBUILD_H

#include "sched/store/journal.h"

#define DRAFT DATABASE ".new"

struct rebuild {
    struct journal *journal; /* whose db is the new one */
    struct db old;
    int format; /* of the old one */
    bool is_salvage;
    uint64_t flaws; /* rows that were damaged, and stretches that could not be read */

    /* Of damaged rows of sources: what may be the name of a job that is otherwise unknown. */
    VEC(struct remnant {
        uint64_t run;
        char *file_name;
    })
    remnants;
};

/* ---- rebuild.c ---- */

/*
 * Writes DRAFT, and leaves journal->db closed. format is 0 if there is no old database. Returns
 * whether the old one was damaged.
 */
bool database_rebuild(struct journal *journal, int format, bool is_salvage);

/* ---- losses.c ---- */

void losses_mark(struct db *db, int64_t first_run, int64_t last_run, enum loss loss);

/* Makes the tables agree with each other, so that no missing row can pass for one never written. */
void losses_settle(struct rebuild *rebuild);

/* ---- migration.c ---- */

/* What to select from a table of format 1 to get the columns of format 2. */
const char *migration_columns(enum table_id table);

/* Stores such a row in the new database. */
void migration_put(struct rebuild *rebuild, enum table_id table, struct cell *row);

#endif
