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
    int fd; /* of end.pack, or -1 */
    struct place end;
    uint64_t committed_at; /* where end was after the last commit */
    bool is_unsynced, has_new_name;
};

/* Makes the files agree with the database, after a crash too. */
void packs_open(struct packs *packs, struct db *db, int state_directory);
void packs_close(struct packs *packs);

struct place packs_append(struct packs *packs, struct bytes data);
void packs_read(struct packs *packs, struct place place, size_t len, struct buf *out);
void packs_sync(struct packs *packs);

/* Keeps what has been appended, or takes it back if the transaction failed. */
void packs_end_transaction(struct packs *packs);

/* Frees the unused stretch around place. Whatever made it unused must have been synced. */
void packs_free_around(struct packs *packs, struct place place);

#endif
