/*
 * What can be learned of a state directory without opening its database: the counts for `pilotfs
 * list`, and the generation that the database had at a sync. SQLite takes a damaged or missing log
 * for a shorter one, so only a database that is behind this shows that commits have been lost.
 */
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CENSUS_FILE "census"
#define CENSUS_DRAFT CENSUS_FILE ".new"
#define GENERATION "generation"

int census_write(int directory, const uint64_t jobs[STATE_COUNT], int64_t synced_generation)
{
    struct buf text = { 0 };
    for (enum state state = 0; state < STATE_COUNT; state++)
        buf_printf(&text, "%s %" PRIu64 "\n", state_name(state), jobs[state]);
    buf_printf(&text, GENERATION " %" PRId64 "\n", synced_generation);
    unlinkat(directory, CENSUS_DRAFT, 0);
    int status = small_file_create(directory, CENSUS_DRAFT, buf_bytes(&text));
    if (!status && renameat(directory, CENSUS_DRAFT, directory, CENSUS_FILE))
        status = -errno;
    buf_free(&text);
    return status;
}

/* Numbers that are missing, as before the first sync, are 0. */
static uint64_t census_number(const struct buf *text, const char *name)
{
    const char *line = strstr(buf_text(text), name);
    return line ? strtoull(line + strlen(name), NULL, 10) : 0;
}

void generation_check(const struct journal *journal, struct db *db, int64_t generation)
{
    struct buf text = { 0 };
    int status = small_file_read(journal->directory, CENSUS_FILE, &text);
    if (status && status != -ENOENT)
        db_fail(db, -status, "read");
    if ((uint64_t)generation < census_number(&text, GENERATION))
        db_damaged(db, DATABASE " and " DATABASE "-wal lack commits that were synced");
    buf_free(&text);
}

void generation_put(struct db *db, int64_t generation)
{
    char *sql = xasprintf("PRAGMA user_version = %" PRId64, generation);
    db_script(db, sql);
    free(sql);
}

/* It is a commit of its own, so that damage to any earlier one in the log takes it too. */
void generation_advance(struct journal *journal)
{
    if (!journal->is_ahead)
        return;
    journal_begin(journal);
    generation_put(&journal->db, journal->generation + 1);
    if (journal_end(journal))
        return;
    journal->generation++;
    journal->is_ahead = false;
}

void census_read(int directory, uint64_t jobs[STATE_COUNT])
{
    struct buf text = { 0 };
    small_file_read(directory, CENSUS_FILE, &text);
    for (enum state state = 0; state < STATE_COUNT; state++)
        jobs[state] = census_number(&text, state_name(state));
    buf_free(&text);
}

int state_glance(const char *path, struct state_glance *glance, struct error *error)
{
    *glance = (struct state_glance){ 0 };
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_set(error, errno == ENOTDIR ? ENOENT : errno, "cannot open %s: %s", path,
                         strerror(errno));
    int format = format_read(directory, path, error), status = MIN(format, 0);
    if (!status) {
        census_read(directory, glance->jobs);
        status = lease_glance(directory, glance);
        if (status)
            error_set(error, -status, "cannot read the lease in %s: %s", path, strerror(-status));
    }
    close(directory);
    return status;
}
