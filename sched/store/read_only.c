/* A journal that is only read, by a process that holds no lease and leaves no trace. */
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

static void journal_load_to_read(struct journal *journal, const char *database_folder)
{
    struct db *db = &journal->db;
    db_open(db, database_folder, DATABASE, PAGES_READ_ONLY);
    db->directory = journal->path;
    db_script(db, "PRAGMA temp_store = MEMORY");
    generation_check(journal, db, db_number(db, "PRAGMA user_version", NULL));
    journal->packs.db = db;
    journal->packs.directory =
        openat(journal->directory, "packs", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    db_fail(db, journal->packs.directory < 0 && errno != ENOENT ? errno : 0, "read");
}

/* ---- An older format. The release that wrote it must still be able to mount it. ---- */

static void file_copy(const struct journal *journal, struct journal *copy, const char *name)
{
    char *from = xasprintf("%s/%s", journal->path, name),
         *to = xasprintf("%s/%s", copy->path, name);
    uv_fs_t request;
    int status = uv_fs_copyfile(NULL, &request, from, to, 0, NULL);
    uv_fs_req_cleanup(&request);
    if (status == 0 && chmod(to, S_IRUSR | S_IWUSR) < 0)
        status = -errno;
    db_fail(&copy->db, status == UV_ENOENT ? 0 : -status, "write to");
    free(to);
    free(from);
}

static void copy_migrate(const struct journal *journal, struct journal *copy, int format)
{
    file_copy(journal, copy, DATABASE);
    file_copy(journal, copy, DATABASE "-wal");
    char *packs = xasprintf("%s/packs", journal->path);
    db_fail(&copy->db, symlinkat(packs, copy->directory, "packs") < 0 ? errno : 0, "write to");
    free(packs);
    if (!copy->db.status)
        format_replace_database(copy, format, false);
}

static int entry_remove(const char *path, const struct stat *facts, int type, struct FTW *place)
{
    return remove(path);
}

/* The copy is removed at once, and lasts as long as it is open. */
static void journal_load_copy(struct journal *journal, int format)
{
    char *folder = xasprintf("%s/pilotfs-XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
    struct journal copy = journal_blank();
    copy.db.directory = copy.path = folder;
    bool is_made = mkdtemp(folder);
    copy.directory = is_made ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (copy.directory < 0) {
        db_fail(&copy.db, errno, "make");
    } else {
        copy_migrate(journal, &copy, format);
        close(copy.directory);
    }
    if (copy.db.status)
        journal->db.status = error_set(&journal->db.error, -copy.db.status,
                                       "%s has an older format, so it is read from a copy: %s",
                                       journal->path, copy.db.error.text);
    else
        journal_load_to_read(journal, folder);
    if (is_made)
        nftw(folder, entry_remove, 1, FTW_DEPTH | FTW_PHYS);
    free(folder);
}

static int journal_load_any_format(struct journal *journal, struct error *error)
{
    if (journal->directory < 0)
        return error_set(error, errno, "cannot open %s: %m", journal->path);
    int format = format_read(journal->directory, journal->path, error);
    if (format < 0)
        return format;
    if (format == STATE_FORMAT)
        journal_load_to_read(journal, journal->path);
    else
        journal_load_copy(journal, format);
    *error = journal->db.error;
    return db_status(&journal->db);
}

int journal_open_to_read(const char *directory, struct journal **opened, struct error *error)
{
    struct journal *journal = xmalloc(sizeof *journal);
    /* A store then finds no lease to renew, nothing to tidy and no reserve to make. */
    *journal = journal_blank();
    journal->path = xstrdup(directory);
    journal->lease.renewed_ms = clock_read_ms(LEASE_CLOCK) + 1000 * DAY_MS;
    journal->has_reserve = true;
    journal->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = journal_load_any_format(journal, error);
    struct error lesser;
    if (status < 0)
        journal_close(journal, &lesser);
    *opened = status < 0 ? NULL : journal;
    return status;
}
