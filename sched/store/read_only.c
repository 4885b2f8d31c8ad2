/* A journal that is only read, by a process that holds no lease and leaves no trace. */
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

static int format_bring_up_to_date(const char *directory, struct error *error)
{
    struct state_glance glance;
    struct journal *journal;
    int status = state_glance(directory, &glance, error);
    status = status ?: journal_open(directory, glance.mount_path, &journal, error);
    return status ?: journal_close(journal, error);
}

static int journal_load_to_read(struct journal *journal, struct error *error)
{
    if (journal->directory < 0)
        return error_set(error, errno, "cannot open %s: %m", journal->path);
    int format = format_read(journal->directory, journal->path, error);
    int status = format < 0 || format == STATE_FORMAT
                     ? MIN(format, 0)
                     : format_bring_up_to_date(journal->path, error);
    if (status < 0)
        return status;
    struct db *db = &journal->db;
    db_open(db, journal->path, DATABASE, PAGES_READ_ONLY);
    db_script(db, "PRAGMA temp_store = MEMORY");
    generation_check(journal, db, db_number(db, "PRAGMA user_version", NULL));
    journal->packs.db = db;
    journal->packs.directory =
        openat(journal->directory, "packs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    db_fail(db, journal->packs.directory < 0 && errno != ENOENT ? errno : 0, "read");
    *error = db->error;
    return db_status(db);
}

int journal_open_to_read(const char *directory, struct journal **opened, struct error *error)
{
    struct journal *journal = xmalloc(sizeof *journal);
    /* A store then finds no lease to renew, nothing to tidy and no reserve to make. */
    *journal = (struct journal){
        .path = xstrdup(directory),
        .lease.renewed_ms = clock_read_ms(LEASE_CLOCK) + 1000 * DAY_MS,
        .packs = { .directory = -1, .last.fd = -1 },
        .has_reserve = true,
    };
    journal->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = journal_load_to_read(journal, error);
    struct error lesser;
    if (status < 0)
        journal_close(journal, &lesser);
    *opened = status < 0 ? NULL : journal;
    return status;
}
