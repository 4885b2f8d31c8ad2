/* The pack files, which many runs' large output and lists share. Failures go to the database. */
#ifndef SCHED_STORE_PACKS_H
#define SCHED_STORE_PACKS_H

#include "sched/store/db.h"

struct place {
    uint64_t pack; /* from 1 */
    uint64_t at;
};

struct packs {
    struct db *db;
    int directory;
    struct kept_file last; /* end.pack, if it is open */
    struct place end;
    uint64_t committed_at; /* where end was after the last commit */
    bool is_unsynced, has_new_name;
};

/* Makes the files agree with the database, after a crash too. */
void packs_open(struct packs *packs, struct db *db, int state_directory);
void packs_open_for_reading(struct packs *packs, struct db *db, int state_directory);
void packs_close(struct packs *packs);

struct place packs_append(struct packs *packs, struct bytes data);

/* Returns whether the bytes were there. */
bool packs_read(struct packs *packs, struct place place, size_t len, struct buf *out);
void packs_sync(struct packs *packs);

/* Keeps what has been appended, or takes it back if the transaction failed. */
void packs_end_transaction(struct packs *packs);

/* Gives back the space of bytes that are still listed, which then read as damaged. */
void packs_free_range(struct packs *packs, uint64_t pack, uint64_t from, uint64_t to);

/* Frees the unused stretch around place. Whatever made it unused must have been synced. */
void packs_free_around(struct packs *packs, struct place place);

#endif
