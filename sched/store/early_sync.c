/*
 * A sync in the background, of the commits that were made before it began. It only ever succeeds:
 * whatever goes wrong is left to journal_sync, which knows how to write again what the disk
 * dropped.
 */
#include "sched/store/journal.h"

#include <errno.h>
#include <unistd.h>

static bool file_sync_in_turn(struct file_sync *file)
{
    if (file->fd >= 0)
        file->outcome = fdatasync(file->fd) ? SYNC_FAILED : SYNC_WORKED;
    return file->outcome != SYNC_FAILED;
}

/* In the order of journal_sync_files. */
static void early_sync_run(void *context)
{
    struct early_sync *sync = context;
    sync->has_worked = file_sync_in_turn(&sync->pack) &&
                       (sync->folder < 0 || !fsync(sync->folder) || errno == EINVAL) &&
                       file_sync_in_turn(&sync->log);
}

bool early_sync_begin(struct journal *journal, struct background *background)
{
    struct packs *packs = &journal->packs;
    struct db_files *files = &journal->db.files;
    if (!journal->is_unsynced || journal->fatal || journal_needs_rewrite(journal) ||
        !files->is_log_named)
        return false;
    struct early_sync *sync = &journal->early_sync;
    *sync = (struct early_sync){
        .pack.fd = -1,
        .folder = packs->names_synced < packs->names_made ? packs->directory : -1,
        .names = packs->names_made,
        .commits = journal->commits,
        .generation = journal->generation,
    };
    if (packs->is_unsynced && packs->last.fd >= 0)
        kept_file_begin_sync(&packs->last, &sync->pack, background);
    kept_file_begin_sync(files->log, &sync->log, background);
    journal->held_bytes = 0;
    background_run(background, early_sync_run, sync);
    return true;
}

bool early_sync_end(struct journal *journal)
{
    struct packs *packs = &journal->packs;
    struct db_files *files = &journal->db.files;
    const struct early_sync *sync = &journal->early_sync;
    kept_file_settle(&packs->last);
    kept_file_settle(files->log);
    if (!sync->has_worked || journal_needs_rewrite(journal) || journal_renew_lease(journal))
        return false;
    packs->names_synced = MAX(packs->names_synced, sync->names);
    packs->is_unsynced = packs->last.stretches.count;
    if (!packs->is_unsynced)
        files->log_mark = NO_MARK;
    else if (files->log_mark < MARK_NEXT_WRITE)
        files->log_mark = MAX(files->log_mark, kept_file_start(files->log, MARK_NEXT_WRITE));
    journal->is_unsynced &= journal->commits != sync->commits;
    journal->synced_generation = MAX(journal->synced_generation, sync->generation);
    return true;
}
