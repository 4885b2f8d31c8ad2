/* The inside of a journal. Functions that return nothing leave their failure in journal->db. */
#ifndef SCHED_STORE_JOURNAL_H
#define SCHED_STORE_JOURNAL_H

#include "pilotfs/store.h"
#include "pilotfs/system.h"
#include "sched/store/batches.h"
#include "sched/store/db.h"

#define DATABASE "journal.db"
#define DRAFT DATABASE ".new"

/* ---- files.c: small and numbered files. Each returns 0 or a negative errno. ---- */

/* For files of a few lines that need no sync. They are private; a taken name is -EEXIST. */
int small_file_create(int directory, const char *name, struct bytes text);
int small_file_read(int directory, const char *name, struct buf *text);

/* The greatest N among the files PREFIX + N, or 0; and the removal of all outside a range. */
int numbered_files_last(int directory, const char *prefix, uint64_t *last);
int numbered_files_keep(int directory, const char *prefix, uint64_t first, uint64_t last);
struct word numbered_file_name(const char *prefix, uint64_t number);

/* ---- lease.c: which process may use the directory ---- */

#define LEASE_RENEW_MS (5 * SECOND_MS)
#define LEASE_EXPIRY_MS (4 * LEASE_RENEW_MS)

struct lease {
    int directory; /* both borrowed */
    const char *path;
    uint64_t number; /* 0: not held */
    int64_t renewed_ms;
    int lock; /* a descriptor, or -1 */
};

/* It never goes back, and goes on while the machine sleeps. */
#define LEASE_CLOCK CLOCK_BOOTTIME

int lease_take(struct lease *lease, int directory, const char *path, const char *mount_path,
               struct error *error);

/* Does nothing until a renewal is due. Fails with -ESTALE if the lease has been taken over. */
int lease_renew(struct lease *lease, struct error *error);
void lease_release(struct lease *lease);

/* Fills in all but the jobs. */
int lease_glance(int directory, struct state_glance *glance);

/* ---- packs.c: the files that large output and lists share. Failures go to the database. ---- */

struct pack_place {
    uint64_t pack; /* from 1 */
    uint64_t at;
};

struct packs {
    struct db *db;
    int directory;
    struct kept_file last; /* end.pack, if it is open */
    struct pack_place end;
    uint64_t committed_at; /* where end was after the last commit */
    bool is_unsynced;
    uint64_t names_made, names_synced;
};

void packs_open(struct packs *packs, struct db *db, int state_directory);
void packs_recover(struct packs *packs); /* before writing: makes them agree with the database */
void packs_close(struct packs *packs);

/* All that a transaction appends goes to the disk in one write, at the flush. */
struct pack_place packs_append(struct packs *packs, struct bytes data);
void packs_flush(struct packs *packs);

/* Returns whether the bytes were there. */
bool packs_read(struct packs *packs, struct pack_place place, size_t len, struct buf *out);
void packs_sync(struct packs *packs);

/* Keeps what has been appended, or takes it back if the transaction failed. */
void packs_end_transaction(struct packs *packs);

/* Gives back the space of bytes that are still listed, which then read as damaged. */
void packs_free_range(struct packs *packs, uint64_t pack, uint64_t from, uint64_t to);

/* Frees the unused stretch around place. Whatever made it unused must have been synced. */
void packs_free_around(struct packs *packs, struct pack_place place);

/* ---- early_sync.c ---- */

struct early_sync {
    struct file_sync pack, log;
    int folder; /* of the packs, or -1 */
    bool has_worked;
    uint64_t names, commits; /* what it covers */
    int64_t generation;
};

/* If either returns false, call journal_sync. The second waits for the background. */
bool early_sync_begin(struct journal *journal, struct background *background);
bool early_sync_end(struct journal *journal);

/* ---- journal.c ---- */

/* A task of a joined output, and where its bytes begin there. */
struct bookmark {
    uint64_t run; /* 0: none */
    enum stream stream;
    uint32_t task;
    uint64_t offset;
};

/* A group of tasks. Most have neither, so that asking once spares each task its queries. */
struct task_group {
    uint64_t run; /* 0: none */
    uint32_t first;
    bool has_chunks, has_retries;
    int64_t grew[2]; /* what totals has yet to be told, by stream */
};

/* A page of a list, cut into its lines. */
struct list_page {
    uint64_t run; /* 0: none */
    uint32_t first;
    struct buf text;
    VEC(struct bytes) lines;
};

struct journal {
    char *path;
    int directory;
    struct lease lease;
    struct db db;
    struct packs packs;
    bool is_new;
    uint64_t commits;         /* since it was opened */
    int64_t checkpoint_at_ms; /* none is made before, unless the log is very long */
    struct early_sync early_sync;
    bool is_unsynced;
    uint64_t held_bytes;     /* about how much memory the next sync lets workers free */
    uint32_t watched_worker; /* whose results count toward that */
    bool is_untidy;          /* something removed may still take space */
    bool has_tidied;         /* since the log was last cut */
    bool has_reserve;        /* see journal_keep_reserve */
    int fatal;               /* -EBADMSG or -ESTALE: nothing more is ever written */
    struct error fatal_error;

    /* The damage that opening it found. */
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

    VEC(struct task_write) task_writes; /* of the commit in hand: see writes.c */

    /* Caches, each of which saves a query. A failed transaction empties them. */
    uint64_t live_run;
    uint64_t measured_run; /* whose tasks_per_item this is; or 0 */
    uint32_t tasks_per_item;
    struct bookmark bookmark;
    struct task_group group;
    struct list_page page;
    struct batch reports, heads;
    struct buf environment;
    int64_t environment_id;

    /* The chunk that was last read from a pack, since a list's is read for task after task. */
    struct buf chunk;
    uint64_t chunk_sum;
};

struct journal journal_blank(void);
void journal_forget_runs(struct journal *journal); /* empties the caches of what they own */
void journal_begin(struct journal *journal);
int journal_end(struct journal *journal);
int journal_renew_lease(struct journal *journal);
void journal_lacks(struct journal *journal, const char *what); /* fails a read with -EIO */
bool journal_needs_rewrite(const struct journal *journal);     /* the disk may lack some commits */
void journal_sync_files(struct journal *journal);

/* ---- writes.c ---- */

/* One write of a list. It uses as many of the arguments as it needs. */
struct store_write {
    /* NULL once it has been dropped. */
    void (*apply)(struct journal *journal, const struct store_write *write, struct bytes bytes);
    struct attempt_id id;
    size_t end;      /* of its bytes, which follow those of the write before */
    bool is_of_task; /* it keeps its order only among those of its task */
    union {
        struct source *source; /* owned, with its name; its other strings are in the bytes */
        struct record record;
        struct file_facts file;
        uint32_t job, item_count, worker;
        struct {
            enum stream stream;
            uint64_t offset;
        } output;
        struct {
            enum log_kind kind;
            uint64_t position, keep_from;
        } log;
    };
};

/* Who waits to hear whether a source or changes were committed or refused. */
struct proposal {
    store_done_fn *done;
    void *context;
};

void writes_add(struct writes *writes, struct store_write write); /* after adding its bytes */
void writes_move(struct writes *to, struct writes *from); /* to the end; from is left empty */
void writes_apply(const struct writes *writes, struct journal *journal);
void journal_apply_task_writes(struct journal *journal); /* before a run comes or goes */

/* ---- format.c ---- */

extern const char database_schema[];

/* Gives the format, -EPROTO for a newer one, -EBADMSG, or -ENOENT if the directory has none yet. */
int format_read(int directory, const char *path, struct error *error);

/* Opens and checks the database. It is made, migrated or repaired first if need be. */
void format_open_database(struct journal *journal, int format);
void format_replace_database(struct journal *journal, int format, bool is_salvage);

/* ---- rebuild.c ---- */

/*
 * Writes DRAFT, and leaves journal->db closed. format is 0 if there is no old database. Returns
 * whether the old one was damaged.
 */
bool database_rebuild(struct journal *journal, int format, bool is_salvage);

/* ---- migration.c ---- */

int format_of_database(const struct journal *journal); /* for when the format file cannot tell */

/* Stores a row of format 1, unless it makes no sense. Returns whether it did. */
bool migration_put(struct journal *journal, const char *table, const struct cell *row);

/* ---- census.c ---- */

int census_write(int directory, const uint64_t jobs[STATE_COUNT], int64_t synced_generation);
void census_read(int directory, uint64_t jobs[STATE_COUNT]);

/* Fails if the database is behind the census. */
void generation_check(const struct journal *journal, struct db *db, int64_t generation);
void generation_put(struct db *db, int64_t generation);
void generation_advance(struct journal *journal); /* before a sync; a failure does no harm */

/* ---- sources.c ---- */

/* Must follow every UPDATE of sources, with the same WHERE. */
#define RESUM_SOURCES                                                                      \
    "UPDATE sources SET sum = checksum(run, previous, name, suffix, mtime_ns, size, mode," \
    " item_count, environment, losses, facts, text)"

bool journal_has_run(struct journal *journal, uint64_t run);
struct chunk_sequence list_sequence(uint64_t run);
void journal_put_source_row(struct journal *journal, const struct source *source,
                            int64_t environment, struct bytes text, struct bytes facts);
void journal_clear_uncertainty(struct journal *journal);
void writes_drop_proposals(struct writes *writes);

/* The runs of a job are those from job_runs_from(job) up to job_runs_from(job + 1). */
static inline uint64_t job_runs_from(uint64_t job)
{
    return job << RUN_SERIAL_BITS;
}

#define JOB_RUNS(job) NUMBER(job_runs_from(job)), NUMBER(job_runs_from((job) + 1ULL))

/* ---- output.c ---- */

/* Names a sequence of bytes: an attempt's output, or with STREAM_LIST a run's list. */
struct chunk_sequence {
    struct attempt_id attempt;
    int stream;
};

#define STREAM_LIST (-1)
#define GROUP_TASKS 256
#define LAST_ATTEMPT ((struct attempt_id){ UINT64_MAX, UINT32_MAX, UINT32_MAX })
#define MAX_CHUNK_BYTES (64 * KIB) /* a read checks each chunk that it touches as a whole */

/* Returns by how much the sequence grew. */
int64_t chunks_append(struct journal *journal, struct chunk_sequence sequence, uint64_t offset,
                      struct bytes data);
void chunks_read(struct journal *journal, struct chunk_sequence sequence, uint64_t offset,
                 size_t len, struct buf *out);
void writes_drop_output(struct writes *writes, uint32_t job);
void output_flush(struct journal *journal);

/* Makes a chunk of each head, so that SQL alone can see all output. */
void heads_dissolve(struct journal *journal);

/* ---- removal.c ---- */

void journal_remove_job(struct journal *journal, uint32_t job, uint64_t but_run);
void journal_finish_removal(struct journal *journal, uint64_t run); /* before it is reused */

/*
 * On a full disk even a removal cannot commit. So a reserve file is kept, and is spent on freeing
 * a job's output ahead of its removal, and on tidying.
 */
void journal_keep_reserve(struct journal *journal);
void journal_spend_reserve(struct journal *journal);
void journal_free_removed_output(struct journal *journal, struct writes *writes);
void journal_make_room(struct journal *journal);

#endif
