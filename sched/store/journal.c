/* Opening and closing a state directory, and the frame of every transaction. */
#include "sched/store/journal.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * The log is folded into the database when it has this many pages. Commits wait for that, and its
 * syncs, so it may grow longer until there has been time for that to be a small part.
 */
#define CHECKPOINT_PAGES 2000
#define MAX_LOG_PAGES 8000
#define TIME_PER_CHECKPOINT 30

static int journal_load(struct journal *journal, const char *path, const char *mount_path,
                        struct error *error)
{
    errno = -disk_make_dirs(path, 0700);
    journal->path = errno ? NULL : realpath(path, NULL);
    if (journal->path)
        journal->directory = open(journal->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (journal->directory < 0)
        return error_set(error, errno, "cannot use %s as a state directory: %s", path,
                         strerror(errno));

    /* A directory that cannot be used is refused before the lease changes anything in it. */
    int format = format_read(journal->directory, journal->path, error);
    if (format < 0 && format != -ENOENT)
        return format;
    int status = lease_take(&journal->lease, journal->directory, journal->path, mount_path, error);
    if (status == -ENOSPC || status == -EDQUOT) {
        journal_spend_reserve(journal);
        status = lease_take(&journal->lease, journal->directory, journal->path, mount_path, error);
    }
    if (status)
        return status;
    format = format_read(journal->directory, journal->path, error);
    if (format < 0 && format != -ENOENT)
        return format;

    struct db *db = &journal->db;
    format_open_database(journal, MAX(format, 0));
    journal->is_new = !db_number(
        db, "SELECT EXISTS (SELECT 1 FROM records) OR EXISTS (SELECT 1 FROM sources)", NULL);
    /* Packs are cut to fit the database, so a power cut must not take that back to an older one. */
    db_sync(db);
    packs_open(&journal->packs, db, journal->directory);
    packs_recover(&journal->packs);
    packs_sync(&journal->packs);
    *error = db->error;
    return db_status(db);
}

struct journal journal_blank(void)
{
    return (struct journal){
        .directory = -1,
        .packs = { .directory = -1, .last.fd = -1 },
        .reports.table = BATCHES_OF_REPORTS,
        .heads.table = BATCHES_OF_HEADS,
    };
}

void journal_forget_runs(struct journal *journal)
{
    journal->live_run = journal->bookmark.run = journal->page.run = 0;
    journal->group = (struct task_group){ 0 };
    batch_close(&journal->reports);
    batch_close(&journal->heads);
}

static void journal_free(struct journal *journal, bool checkpoint)
{
    packs_close(&journal->packs);
    db_close(&journal->db, checkpoint);
    lease_release(&journal->lease);
    if (journal->directory >= 0)
        close(journal->directory);
    buf_free(&journal->environment);
    buf_free(&journal->chunk);
    journal_forget_runs(journal);
    buf_free(&journal->page.text);
    free(journal->page.lines.items);
    free(journal->task_writes.items);
    free(journal->path);
    free(journal);
}

/* A checkpoint makes commits last, so the pack bytes that they speak of must last first. */
static int journal_checkpoint_if_due(void *context, sqlite3 *handle, const char *name, int pages)
{
    struct journal *journal = context;
    if (pages < CHECKPOINT_PAGES)
        return SQLITE_OK;
    int64_t began_ms = clock_read_ms(LEASE_CLOCK);
    if (pages < MAX_LOG_PAGES && began_ms < journal->checkpoint_at_ms)
        return SQLITE_OK;
    packs_sync(&journal->packs);
    if (!db_status(&journal->db))
        sqlite3_wal_checkpoint(handle, name);
    journal->checkpoint_at_ms =
        began_ms + TIME_PER_CHECKPOINT * (clock_read_ms(LEASE_CLOCK) - began_ms);
    return SQLITE_OK; /* the commit stands; a failure here shows at the next sync or commit */
}

static void error_offer_salvage(struct error *error, const char *path)
{
    struct buf word = { 0 };
    struct error cause = *error;
    buf_add_shell_word(&word, path);
    error_set(error, EBADMSG,
              "%s; it is left as it is. To save what can be read, run: pilotfs salvage %s NEW-DIR",
              cause.text, word.data);
    buf_free(&word);
}

int journal_open(const char *directory, const char *mount_path, struct journal **opened,
                 struct error *error)
{
    struct journal *journal = xmalloc(sizeof *journal);
    *journal = journal_blank();
    journal->is_untidy = true;
    int status = journal_load(journal, directory, mount_path, error);
    if (status == -EBADMSG)
        error_offer_salvage(error, journal->path);
    if (status) {
        journal_free(journal, false);
        return status;
    }
    sqlite3_wal_hook(journal->db.handle, journal_checkpoint_if_due, journal);
    *opened = journal;
    return 0;
}

int journal_close(struct journal *journal, struct error *error)
{
    int status = journal_sync(journal);
    if (status == -ENOSPC || status == -EDQUOT) { /* it is the last chance for what is in memory */
        journal_spend_reserve(journal);
        status = journal_sync(journal);
    }
    if (status)
        *error = journal->db.error;
    journal_free(journal, !status && journal->commits);
    return status;
}

bool journal_is_new(const struct journal *journal)
{
    return journal->is_new;
}

void journal_tell_repairs(const struct journal *journal, struct buf *out)
{
    if (journal->was_repaired)
        buf_puts(out, DATABASE " was damaged, and has been written anew from what could be read; "
                               "the old one is kept as " DATABASE ".damaged");
    else if (journal->pages_mended)
        buf_printf(out, DATABASE " was damaged in %d single bit%s, which its checksums have mended",
                   journal->pages_mended, plural(journal->pages_mended));
}

const struct error *journal_error(const struct journal *journal)
{
    return &journal->db.error;
}

/* Fails the work in hand unless this process may still write. */
static void journal_guard(struct journal *journal)
{
    struct db *db = &journal->db;
    if (db->status)
        return;
    if (journal->fatal)
        db->error = journal->fatal_error;
    db->status = journal->fatal ? journal->fatal : lease_renew(&journal->lease, &db->error);
}

static int journal_write_status(struct journal *journal)
{
    int status = db_status(&journal->db);
    if (status == -EBADMSG || status == -ESTALE) {
        journal->fatal = status;
        journal->fatal_error = journal->db.error;
    }
    return status;
}

int journal_renew_lease(struct journal *journal)
{
    journal_guard(journal);
    return journal_write_status(journal);
}

void journal_lacks(struct journal *journal, const char *what)
{
    struct db *db = &journal->db;
    if (!db->status)
        db->status =
            error_set(&db->error, EIO, "the state directory %s was damaged where it kept %s",
                      journal->path, what);
}

bool journal_needs_rewrite(const struct journal *journal)
{
    const struct kept_file *log = journal->db.files.log;
    return journal->packs.last.may_have_lost || (log && log->may_have_lost);
}

void journal_sync_files(struct journal *journal)
{
    packs_sync(&journal->packs);
    db_sync(&journal->db);
}

void journal_begin(struct journal *journal)
{
    assert(sqlite3_get_autocommit(journal->db.handle)); /* transactions do not nest */
    journal_guard(journal);
    if (journal_needs_rewrite(journal))
        journal_sync_files(journal);
    db_run(&journal->db, "BEGIN", NULL);
}

int journal_end(struct journal *journal)
{
    packs_flush(&journal->packs);
    journal_guard(journal); /* again, as the transaction may have stalled for longer than a lease */
    db_end_transaction(&journal->db);
    if (!journal->fatal && journal->db.status != -ESTALE)
        packs_end_transaction(&journal->packs);
    int status = journal_write_status(journal);
    if (status) {
        journal_forget_runs(journal);
        journal->environment_id = 0;
    } else {
        journal->commits++;
        journal->is_unsynced = journal->is_ahead = true;
    }
    return status;
}

int journal_commit(struct journal *journal, const struct writes *writes)
{
    journal_begin(journal);
    if (journal->has_uncertain_runs)
        journal_clear_uncertainty(journal);
    writes_apply(writes, journal);
    int status = journal_end(journal);
    journal->is_new &= status != 0;
    journal->has_uncertain_runs &= status != 0;
    return status;
}

int journal_sync(struct journal *journal)
{
    journal_guard(journal);
    if (journal->is_unsynced)
        journal_sync_files(journal);
    int status = journal_write_status(journal);
    journal->is_unsynced &= status != 0;
    journal->held_bytes = 0;
    if (!status)
        journal->synced_generation = journal->generation;
    return status;
}
