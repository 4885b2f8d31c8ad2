/* What `pilotfs list` can learn of a state directory without opening its database. */
#include "sched/store/files.h"
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CENSUS_FILE "census"

int journal_put_census(struct journal *journal, const uint64_t jobs[STATE_COUNT])
{
    if (journal->fatal)
        return journal->fatal;
    struct buf text = { 0 };
    for (enum state state = 0; state < STATE_COUNT; state++)
        buf_printf(&text, "%s %" PRIu64 "\n", state_name(state), jobs[state]);
    int status = note_replace(journal->directory, CENSUS_FILE, buf_bytes(&text));
    buf_free(&text);
    return status;
}

/* Counts that are missing, as before the first sync, are 0. */
static void census_read(int directory, uint64_t jobs[STATE_COUNT])
{
    struct buf text = { 0 };
    note_read(directory, CENSUS_FILE, &text);
    for (enum state state = 0; state < STATE_COUNT; state++) {
        const char *line = strstr(buf_text(&text), state_name(state));
        jobs[state] = line ? strtoull(line + strlen(state_name(state)), NULL, 10) : 0;
    }
    buf_free(&text);
}

int state_glance(const char *path, struct state_glance *glance, struct error *error)
{
    *glance = (struct state_glance){ 0 };
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return error_set(error, errno == ENOTDIR ? ENOENT : errno, "cannot open %s: %s", path,
                         strerror(errno));
    int status = format_check(directory, path, error);
    if (!status) {
        census_read(directory, glance->jobs);
        status = lease_glance(directory, glance);
        if (status)
            error_set(error, -status, "cannot read the lease in %s: %s", path, strerror(-status));
    }
    close(directory);
    return status;
}
