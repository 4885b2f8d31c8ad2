/* The inside of a journal. Functions that return nothing leave their failure in journal->db. */
#ifndef SCHED_STORE_JOURNAL_H
#define SCHED_STORE_JOURNAL_H

#include "sched/store/lease.h"
#include "sched/store/packs.h"
#include "sched/store/tables.h"

#define DATABASE "journal.db"

/* A task of a joined output, and where its bytes begin there. */
struct bookmark {
    uint64_t run; /* 0: none */
    enum stream stream;
    uint32_t task;
    uint64_t offset;
};

struct journal {
    char *path;
    int directory;
    struct lease lease;
    struct db db;
    struct packs packs;
    bool is_new;
    bool has_committed; /* since it was opened */
    bool is_unsynced;
    uint64_t unsynced_output_bytes;
    bool is_untidy;   /* something removed may still take space */
    bool has_reserve; /* see journal_keep_reserve */
    int fatal;        /* -EBADMSG or -ESTALE: nothing more is ever written */
    struct error fatal_error;

    /* What opening it met. */
    int pages_mended;
    uint64_t flaws;
    bool was_repaired;
    bool has_uncertain_runs; /* see LOSS_CERTAINTY */

    /* See census.c. */
    int64_t generation, synced_generation;
    bool is_ahead; /* there have been commits since the generation was raised */

    /* While a store cannot commit: what it keeps trying to, and the errno. */
    const struct writes *unstored;
    int unstored_code;

    /* What saves a query while it is true. A failed transaction forgets them all. */
    uint64_t live_run;
    struct bookmark bookmark;
    struct buf environment;
    int64_t environment_id;

    /* The chunk that was last read from a pack, since a list's is read for task after task. */
    struct buf chunk;
    uint64_t chunk_sum;
};

/* ---- journal.c ---- */

void journal_begin(struct journal *journal);
int journal_end(struct journal *journal);
int journal_renew_lease(struct journal *journal);
void journal_lacks(struct journal *journal, const char *what); /* fails a read with -EIO */
bool journal_is_in_doubt(const struct journal *journal);       /* the disk may lack some commits */
void journal_sync_files(struct journal *journal);

/* ---- format.c ---- */

/* Gives the format, -EPROTO for a newer one, -EBADMSG, or -ENOENT if the directory has none yet. */
int format_read(int directory, const char *path, struct error *error);
int format_of_database(const struct journal *journal); /* for when that file cannot tell */

/* Opens and checks the database. It is made, migrated or repaired first if need be. */
void format_open_database(struct journal *journal, int format);
void format_replace_database(struct journal *journal, int format, bool is_salvage);

/* ---- census.c ---- */

int journal_put_census(struct journal *journal, const uint64_t jobs[STATE_COUNT]);
void census_read(int directory, uint64_t jobs[STATE_COUNT]);

/* These two fail if the database is behind the census. */
void generation_load(struct journal *journal);
void generation_check(const struct journal *journal, struct db *db, int64_t generation);
void generation_put(struct db *db, int64_t generation);
void generation_advance(struct journal *journal); /* before a sync; a failure does no harm */

/* ---- sources.c ---- */

bool journal_has_run(struct journal *journal, uint64_t run);
void journal_put_source(struct journal *journal, const struct source *source, struct bytes changes);
void journal_put_source_row(struct journal *journal, const struct source *source,
                            int64_t environment, struct bytes text);
void journal_clear_uncertainty(struct journal *journal);
void journal_put_changes(struct journal *journal, uint64_t run, uint32_t task,
                         struct bytes changes);
void journal_rename_job(struct journal *journal, uint32_t job, const char *name);
void journal_set_file(struct journal *journal, uint64_t run, struct file_facts file);
void changes_pack(struct buf *out, const struct pairs *changes);
bool changes_unpack(struct bytes packed, struct pairs *changes); /* which may be NULL */

/* The runs of a job are those from job_runs_from(job) up to job_runs_from(job + 1). */
static inline uint64_t job_runs_from(uint64_t job)
{
    return job << RUN_SERIAL_BITS;
}

/* ---- lists.c ---- */

/* Stores the source's command list or each_line file. Gives what its own row keeps of its text. */
struct bytes journal_put_list(struct journal *journal, const struct source *source);
void journal_replace_list(struct journal *journal, uint64_t run, struct bytes text,
                          uint32_t item_count);
void journal_read_list(struct journal *journal, uint64_t run, uint64_t offset, size_t len,
                       struct buf *out);

/* ---- records.c ---- */

void journal_put_record(struct journal *journal, const struct record *record);
void journal_put_report(struct journal *journal, const struct attempt_report *report);
void journal_put_log(struct journal *journal, enum log_kind log, uint64_t position,
                     struct bytes piece, uint64_t keep_from);

/* ---- chunks.c ---- */

/* Names a sequence of bytes: an attempt's output, or with STREAM_LIST a run's list. */
struct sequence {
    struct attempt_id attempt;
    int stream;
};

#define STREAM_LIST (-1)
#define MAX_CHUNK_BYTES (64 * KIB) /* a read checks each chunk that it touches as a whole */

/* The columns that chunk_read needs first in its row. */
#define CHUNK_COLUMNS "start, length, pack, at, data, pack_sum"

/* Returns by how much the sequence grew. */
int64_t chunks_append(struct journal *journal, struct sequence sequence, uint64_t offset,
                      struct bytes data);
uint64_t chunks_size(struct journal *journal, struct sequence sequence);
void chunks_read(struct journal *journal, struct sequence sequence, uint64_t offset, size_t len,
                 struct buf *out);

/* Adds the sequence's bytes from offset to the end of the row's chunk, or the first len of them. */
void chunk_read(struct journal *journal, const struct rows *row, uint64_t offset, size_t len,
                struct buf *out);

/* ---- output.c ---- */

#define GROUP_TASKS 256

void journal_begin_attempt(struct journal *journal, struct attempt_id id);
void journal_put_output(struct journal *journal, struct attempt_id id, enum stream stream,
                        uint64_t offset, struct bytes data);

/* ---- removal.c ---- */

void journal_remove_job(struct journal *journal, uint32_t job, uint64_t but_run);
void journal_finish_removal(struct journal *journal,
                            uint64_t run); /* before its number is reused */

/*
 * On a full disk even a removal cannot commit. So a reserve file is kept, which journal_make_room
 * spends on freeing, ahead of their turn, the output of the jobs that writes remove.
 */
void journal_keep_reserve(struct journal *journal);
void journal_spend_reserve(struct journal *journal);
void journal_make_room(struct journal *journal, struct writes *writes);

#endif
