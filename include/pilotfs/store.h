/*
 * The state directory. A journal is its synchronous face: one thread at a time commits lists of
 * writes to it and reads it. A store is a thread that does so for a loop. docs/state-format.md
 * describes what is on disk.
 *
 *   journal_open(...); journal_each_source(...); journal_each_record(...);     restore
 *   store = store_start(loop, journal, ...);
 *   writes_put_record(store_writes(store), ...); store_then(store, ...);       in each loop turn
 *   store_flush(store);                                                        at its end
 */
#ifndef PILOTFS_STORE_H
#define PILOTFS_STORE_H

#include "pilotfs/core.h"

#define STATE_FORMAT 2

/* ---- What is kept ---- */

/* What a run lacks after damage to the database. The bits are stored: only append. */
enum loss {
    LOSS_FILE = 1 << 0,
    LOSS_KEYS = 1 << 1,  /* its changes */
    LOSS_STATE = 1 << 2, /* some of its records */
    LOSS_ENVIRONMENT = 1 << 3,
    LOSS_LIST = 1 << 4,
    LOSS_OUTPUT = 1 << 5,
    LOSS_HISTORY = 1 << 6,
    LOSS_CERTAINTY = 1 << 7, /* salvaged, so it may have got further; the next commit clears it */
};

/* Adds "the state directory was damaged where it kept ...", or nothing. */
void losses_describe(unsigned losses, struct buf *out);

/* One saving of a job's file. */
struct source {
    uint64_t run, previous;
    const char *name;
    enum suffix suffix;
    struct file_facts file;
    int64_t submitted_ms;
    uint32_t slurm_id;       /* 0 in a source of format 1 */
    const char *problem;     /* NULL if it is valid */
    const char *cwd;         /* may be NULL */
    bool is_whole;           /* it came by a rename, so no close is awaited */
    uint32_t item_count;     /* of a valid command list or each_line file; else 0 */
    uint32_t tasks_per_item; /* with a grid; else 0 */
    bool is_list_cut;        /* its list ends as one does whose generator was killed */
    struct writer writer;
    const char *submitted_as; /* the name that `pilotfs submit` found taken; else NULL */
    struct attempt_id parent; /* the task that submitted it, or zero */
    uint32_t depth;           /* for its needs */
    bool has_own_list;        /* it came with the job, so no file is read again */
    unsigned losses;          /* only read. With LOSS_FILE or LOSS_KEYS there is also a problem. */

    /*
     * Read back, a command list's text stops after its first command: parse that, then call
     * job_spec_set_item_count. journal_read_text gives all of it.
     */
    struct bytes text;
    struct pairs changes; /* for ALL_TASKS */

    /* These two are only written; journal_items and journal_environment read them. */
    struct bytes each_line;   /* the text of that file */
    struct bytes environment; /* the writer's, in any form; equal ones are stored once */
};

/* The numbers are stored: only append. */
enum stream {
    STREAM_STDOUT,
    STREAM_STDERR,
};

/* The numbers are stored: only append. */
enum log_kind {
    LOG_EVENTS,
    LOG_ERRORS,
};

/* ---- Writes ---- */

/*
 * A list of writes, applied in order and all or none; zero is empty. Arguments are copied. What
 * is written about a run that has no source (any longer) is dropped.
 */
struct writes {
    VEC(struct store_write) list;
    struct buf bytes;
    VEC(struct proposal) proposals;
};

void writes_put_record(struct writes *writes, const struct record *record);
void writes_put_report(struct writes *writes, const struct attempt_report *report);

/* For each EFFECT_START: the task's output starts anew. It costs nothing for a first attempt. */
void writes_begin_attempt(struct writes *writes, struct attempt_id id);

/*
 * Bytes that are there already are dropped, so repeats are harmless; those that a power cut took
 * are taken again. Reading bytes that are missing or damaged fails with -EIO.
 */
/*
 * An attempt that continues another is not begun, and gives this as its number: it adds to the
 * output of the last that was begun, which is also what is read for it.
 */
#define LATEST_OUTPUT UINT32_MAX

void writes_put_output(struct writes *writes, struct attempt_id id, enum stream stream,
                       uint64_t offset, struct bytes data);

/* Replaces the each_line text of a run, and its item_count. A line may be a single NUL. */
void writes_put_list(struct writes *writes, uint64_t run, struct bytes text, uint32_t item_count);
void writes_rename_job(struct writes *writes, uint32_t job, const char *name);
void writes_set_file(struct writes *writes, uint64_t run, struct file_facts file);
void writes_remove_job(struct writes *writes, uint32_t job); /* its runs, with all that they own */

/* Keeps a piece of a log under any ascending position, and drops those below keep_from. */
void writes_put_log(struct writes *writes, enum log_kind log, uint64_t position, struct bytes piece,
                    uint64_t keep_from);

/* status is 0, or a negative errno that error explains. */
typedef void store_done_fn(void *context, int status, const struct error *error);

/*
 * These two are proposals: a store that cannot commit one refuses it, where it would keep any
 * other write and try again. It calls done either way; a bare journal does not, so done may be
 * NULL there.
 *
 * A source deletes the job's other runs, but for source->previous. Its text, each_line and
 * environment are NOT copied: they must last until done. Changes replace those that the job
 * (ALL_TASKS) or the task had.
 */
void writes_put_source(struct writes *writes, const struct source *source, store_done_fn *done,
                       void *context);
void writes_put_changes(struct writes *writes, uint64_t run, uint32_t task,
                        const struct pairs *changes, store_done_fn *done, void *context);

/* A source that is kept like any other write. All of it must last until it is committed. */
void writes_impose_source(struct writes *writes, struct source *source);

void writes_clear(struct writes *writes);
void writes_free(struct writes *writes);

/* ---- The journal ---- */

struct journal;

/*
 * Makes the directory if need be, and takes its lease for mount_path. Fails with -EBUSY if a live
 * process holds it (watching one on another host takes up to 20 seconds), -EPROTO if its format
 * is newer, and -EBADMSG if it is damaged beyond repair. It migrates an older format. Other
 * components may keep files of their own in it.
 */
int journal_open(const char *directory, const char *mount_path, struct journal **opened,
                 struct error *error);

/* With no lease, and only for reading. An older format is migrated in a temporary copy. */
int journal_open_to_read(const char *directory, struct journal **opened, struct error *error);
bool journal_is_new(const struct journal *journal); /* nothing has ever been committed */

/* Adds a sentence on the damage that opening it has mended or worked around, if there was any. */
void journal_tell_repairs(const struct journal *journal, struct buf *out);

/* Syncs and gives up the lease. It frees the journal even if it fails. */
int journal_close(struct journal *journal, struct error *error);

/*
 * After a commit, writes survive the death of the process; after a sync, a power cut. If a sync
 * fails, the commits since the last good one are only in memory, and none is added until one works.
 */
int journal_commit(struct journal *journal, const struct writes *writes);
int journal_sync(struct journal *journal);

/* In one commit, each run that has the same environment as its origin gets this one instead. */
struct heir {
    uint64_t run, origin; /* which may be the same */
};
int journal_renew_environment(struct journal *journal, const struct heir *heirs, size_t count,
                              struct bytes environment);

/* Gives back a slice of the space of what was removed. Returns 1 while there is more to do. */
int journal_tidy(struct journal *journal);

/* Why the last function that takes no error failed. */
const struct error *journal_error(const struct journal *journal);

/*
 * Readers return 0 or a negative errno. What they pass to a callback lasts for that call. A
 * callback returns 0 to go on; anything else stops the walk, and the reader returns it. It may
 * call other readers, but not the one that called it.
 */
typedef int source_fn(void *context, const struct source *source);
typedef int changes_fn(void *context, uint64_t run, uint32_t task, const struct pairs *changes);
typedef int stored_record_fn(void *context, const struct record *record);
typedef int log_fn(void *context, uint64_t position, struct bytes piece);
typedef int item_fn(void *context, uint32_t task, struct bytes item);
typedef int report_fn(void *context, const struct attempt_report *report);

size_t journal_count_sources(struct journal *journal); /* a failure shows at the next reader */

/* Each in ascending order. Restore sources, then the changes of single tasks, then records. */
int journal_each_source(struct journal *journal, source_fn *each, void *context);
int journal_each_task_change(struct journal *journal, changes_fn *each, void *context);
int journal_each_record(struct journal *journal, stored_record_fn *each, void *context);
int journal_each_log(struct journal *journal, enum log_kind log, log_fn *each, void *context);

/* These three fail with -ENOENT if there is no such run. out is appended to, here and below. */
int journal_source(struct journal *journal, uint64_t run, source_fn *take, void *context);
int journal_environment(struct journal *journal, uint64_t run, struct buf *out);
int journal_read_text(struct journal *journal, uint64_t run, uint64_t offset, size_t len,
                      struct buf *out);

/* Sets in *changes those of the job (ALL_TASKS), or those that one task has of its own. */
int journal_changes(struct journal *journal, uint64_t run, uint32_t task, struct pairs *changes);

/* The items of tasks first to end - 1, as far as there are any: see line_item. */
int journal_items(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
                  item_fn *each, void *context);

/* Likewise their whole lines; and all the lines of a run's list, each once. */
int journal_lines(struct journal *journal, uint64_t run, uint32_t first, uint32_t end,
                  item_fn *each, void *context);
int journal_list(struct journal *journal, uint64_t run, struct buf *out);

/* Ended attempts in the order of run, task and number, from first to last, both included. */
int journal_reports(struct journal *journal, struct attempt_id first, struct attempt_id last,
                    report_fn *each, void *context);

/* The output of one attempt. A read gives less than len only at the end. */
int journal_output_size(struct journal *journal, struct attempt_id id, enum stream stream,
                        uint64_t *size);
int journal_read_output(struct journal *journal, struct attempt_id id, enum stream stream,
                        uint64_t offset, size_t len, struct buf *out);

/* The outputs of the latest attempts of tasks 0 to end - 1, one after another. Neither scans. */
int journal_joined_size(struct journal *journal, uint64_t run, uint32_t end, enum stream stream,
                        uint64_t *size);
int journal_read_joined(struct journal *journal, uint64_t run, uint32_t end, enum stream stream,
                        uint64_t offset, size_t len, struct buf *out);

/* ---- The store: call it only from the loop, where its callbacks come too ---- */

struct store;
struct uv_loop_s;

/* Takes over the journal. trouble_changed is called when store_trouble's answer has changed. */
struct store *store_start(struct uv_loop_s *loop, struct journal *journal,
                          void (*trouble_changed)(void *context), void *context);

/*
 * Flushes, syncs, closes the journal, calls every callback that is still due (with the errno if
 * the disk is failing) and then done. The store is gone by then; nothing may be added after this.
 */
void store_stop(struct store *store, store_done_fn *done, void *context);

/* The list that the next store_flush hands over. */
struct writes *store_writes(struct store *store);

/*
 * Hands over what has been added since the last call, to be committed together with whatever else
 * gathers while the thread is busy. Call it only where a crash would leave a consistent state,
 * which is after taking the core's records and effects. It costs nothing if nothing was added.
 */
void store_flush(struct store *store);

enum store_wait {
    STORE_COMMITTED,
    STORE_SYNCED,       /* syncs now */
    STORE_SYNCED_LATER, /* waits for the sync that follows within a second; others overtake it */
};

/* Runs on the store's thread, and returns 0, a negative errno, or STORE_AGAIN. */
typedef int store_read_fn(void *context, struct journal *journal);
#define STORE_AGAIN 1 /* only for store_read: call it again once other work has had its turn */

/*
 * Once all that the next store_flush hands over is that safe, however long that takes, calls read
 * (which may be NULL) and then done with its result. These calls, and those for proposals that
 * were committed, come in the order in which they were asked for.
 */
void store_then(struct store *store, enum store_wait wait, store_read_fn *read, store_done_fn *done,
                void *context);

/*
 * A read that needs no flush and works while writes fail. Otherwise it sees all that was flushed
 * before it. The size of a run's output is the disk's errno while some of it cannot be stored. done
 * is never called before this returns.
 */
void store_read(struct store *store, store_read_fn *read, store_done_fn *done, void *context);

/*
 * 0, or the negative errno with which writes now fail, and then fills in *error if it is not
 * NULL. -ESTALE is for good: another mount has taken the directory over, so this one must end.
 */
int store_trouble(const struct store *store, struct error *error);

/* What `pilotfs list` shows. A change goes with the next flush, and is written at the next sync. */
void store_set_census(struct store *store, const uint64_t jobs[STATE_COUNT]);

/* ---- A state directory seen from outside ---- */

struct state_glance {
    char mount_path[PATH_MAX], host[256]; /* of its present or last holder */
    int pid;
    uint64_t lease; /* moves whenever the directory is taken */
    bool is_mounted;
    bool is_local; /* pid means something to this process */
    uint64_t jobs[STATE_COUNT];
};

/* Opens no database, and waits for nothing. -ENOENT: it is not a state directory. */
int state_glance(const char *path, struct state_glance *glance, struct error *error);

struct salvage {
    uint64_t flaws;       /* damaged rows, and stretches that could not be read */
    uint64_t jobs_before; /* as last counted in the old directory */
};

/* Makes the state directory new from what can be read of old, which it does not change. */
int state_salvage(const char *old, const char *new, struct salvage *salvage, struct error *error);

#endif
