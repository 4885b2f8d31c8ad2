/*
 * The store, without its thread: the real journal, with commits, syncs and answers that come late.
 * Syncs fail as those of NFS do: the data is dropped, and a later one succeeds.
 *
 * The service reaches it through the linker's --wrap, as rules.mk lists.
 */
#include "tests/sim/sim.h"
#include "tests/unit/failing_disk.h"

#define SYNC_DELAY_MS 500
#define RETRY_MS 250

void journal_must(struct sim *sim, int status)
{
    if (status < 0)
        sim_fail(sim, "the journal fails: %s", journal_error(sim->disk.journal)->text);
}

/* ---- Gathering ---- */

uint64_t disk_next_commit(const struct sim *sim)
{
    return sim->disk.committed + 1;
}

/* Now and then the disk stalls. */
static void disk_plan_commit(struct sim *sim)
{
    if (sim->disk.commit_ms == NEVER_MS)
        sim->disk.commit_ms = sim_now(sim) + sim_below(sim, sim_fault(sim, 10) ? 3 * SECOND_MS : 5);
}

static void disk_add(struct sim *sim, struct disk_waiter waiter)
{
    waiter.commit = disk_next_commit(sim);
    *VEC_PUSH(&sim->disk.waiters) = waiter;
    sim->disk.proposals += waiter.is_proposal;
    disk_plan_commit(sim);
}

void disk_then_note(struct sim *sim, struct fact fact)
{
    disk_add(sim, (struct disk_waiter){ .fact = fact });
}

WRAPPED(struct store *, store_start, struct uv_loop_s *loop, struct journal *journal,
        void (*trouble_changed)(void *context), void *context)
{
    failing_disk.error = EDQUOT;
    failing_disk.only_syncs = failing_disk.drops = true;
    the_sim->disk = (struct disk){ journal, trouble_changed, .commit_ms = NEVER_MS,
                                   .answer_ms = NEVER_MS, .sync_ms = NEVER_MS };
    return (struct store *)&the_sim->disk;
}

WRAPPED(void, store_stop, struct store *store, store_done_fn *done, void *context)
{
    the_sim->disk.is_stopping = true;
}

WRAPPED(struct writes *, store_writes, struct store *store)
{
    disk_plan_commit(the_sim);
    return &the_sim->disk.writes;
}

/* A commit takes all that there is, so disk_commit has the service hand over first. */
WRAPPED(void, store_flush, struct store *store)
{
}

WRAPPED(void, store_set_census, struct store *store, const uint64_t jobs[STATE_COUNT])
{
}

WRAPPED(void, store_then, struct store *store, enum store_wait wait, store_read_fn *read,
        store_done_fn *done, void *context)
{
    disk_add(the_sim,
             (struct disk_waiter){ .wait = wait, .read = read, .done = done, .context = context });
}

WRAPPED(void, store_read, struct store *store, store_read_fn *read, store_done_fn *done,
        void *context)
{
    disk_add(the_sim, (struct disk_waiter){ .read = read, .done = done, .context = context });
}

WRAPPED(int, store_trouble, const struct store *store, struct error *error)
{
    struct error unwanted;
    return the_sim->disk.failures_left ? error_set(error ?: &unwanted, EDQUOT, "syncs fail") : 0;
}

WRAPPED(void, writes_put_source, struct writes *writes, const struct source *source,
        store_done_fn *done, void *context)
{
    __real_writes_put_source(writes, source, NULL, NULL);
    disk_then_note(the_sim, (struct fact){ FACT_SAVED, &the_sim->jobs[*source->name - 'a'],
                                           .run = source->run });
    disk_add(the_sim,
             (struct disk_waiter){ .is_proposal = true, .done = done, .context = context });
}

WRAPPED(void, writes_put_changes, struct writes *writes, uint64_t run, uint32_t task,
        const struct pairs *changes, store_done_fn *done, void *context)
{
    __real_writes_put_changes(writes, run, task, changes, NULL, NULL);
    disk_then_note(the_sim, (struct fact){ FACT_CHANGED, .job = job_with_run(the_sim, run) });
    disk_add(the_sim,
             (struct disk_waiter){ .is_proposal = true, .done = done, .context = context });
}

/* ---- Committing and syncing ---- */

/* If a retry were believed, the next restart would lack commits that the checks know of. */
static void disk_fail_sync(struct sim *sim)
{
    failing_disk.fail_at = 1;
    if (journal_sync(sim->disk.journal) != -EDQUOT)
        sim_fail(sim, "a sync that failed is believed");
    if (journal_commit(sim->disk.journal, &(struct writes){ 0 }) != -EDQUOT)
        sim_fail(sim, "a commit is acknowledged after a sync has failed");
    failing_disk.fail_at = 0;
}

static void disk_sync_well(struct sim *sim)
{
    struct disk *disk = &sim->disk;
    journal_must(sim, journal_sync(disk->journal));
    disk->synced = disk->committed;
    disk->sync_ms = NEVER_MS;
    disk->answer_ms = MIN(disk->answer_ms, sim_now(sim));
    disk->has_unsynced_writes = false;
}

static void disk_sync(struct sim *sim)
{
    struct disk *disk = &sim->disk;
    bool was_failing = disk->failures_left;
    if (was_failing)
        disk->failures_left--;
    else if (disk->has_unsynced_writes && !sim->is_dying && sim_fault(sim, 5))
        disk->failures_left = 1 + (int)sim_below(sim, 3);
    if (disk->failures_left) {
        sim_trace(sim, "a sync fails");
        disk_fail_sync(sim);
        disk->sync_ms = sim_now(sim) + RETRY_MS;
        sim->stop_met_trouble = true;
    } else {
        disk_sync_well(sim);
    }
    if (was_failing != (disk->failures_left > 0))
        disk->trouble_changed(sim->service);
}

void disk_mend(struct sim *sim)
{
    if (sim->disk.failures_left)
        disk_sync_well(sim);
    sim->disk.failures_left = 0;
}

void disk_commit(struct sim *sim)
{
    struct disk *disk = &sim->disk;
    service_store(sim->service);
    sim_trace(sim, "commit");
    if (disk->writes.list.count) {
        journal_must(sim, journal_commit(disk->journal, &disk->writes));
        disk->has_unsynced_writes = true;
    }
    writes_clear(&disk->writes);
    disk->committed++;
    disk->commit_ms = NEVER_MS;
    int64_t answer_ms = sim_now(sim) + sim_below(sim, sim_fault(sim, 3) ? SECOND_MS : 2);
    disk->answer_ms = MIN(disk->answer_ms, answer_ms);
    if (sim_chance(sim, 5))
        journal_must(sim, journal_tidy(disk->journal));
}

/* ---- Answering ---- */

static void waiter_answer(struct sim *sim, struct disk_waiter *slot, int status)
{
    struct disk *disk = &sim->disk;
    struct disk_waiter waiter = *slot;
    VEC_REMOVE(&disk->waiters, slot);
    disk->proposals -= waiter.is_proposal;
    if (!status && waiter.read)
        status = waiter.read(waiter.context, disk->journal);
    if (waiter.done)
        waiter.done(waiter.context, status, journal_error(disk->journal));
    else if (!status)
        fact_note(sim, &waiter.fact);
}

void disk_answer(struct sim *sim)
{
    struct disk *disk = &sim->disk;
    disk->answer_ms = NEVER_MS;
    for (size_t at = 0; at < disk->waiters.count;) {
        struct disk_waiter waiter = disk->waiters.items[at];
        if (waiter.commit > disk->committed)
            return;
        if (waiter.wait == STORE_SYNCED && waiter.commit > disk->synced && !disk->failures_left)
            disk_sync(sim);
        if (waiter.wait == STORE_COMMITTED || waiter.commit <= disk->synced) {
            waiter_answer(sim, &disk->waiters.items[at], 0);
        } else if (waiter.wait == STORE_SYNCED_LATER) {
            disk->sync_ms = MIN(disk->sync_ms, sim_now(sim) + SYNC_DELAY_MS);
            at++;
        } else {
            return;
        }
    }
}

bool disk_holds_all(const struct sim *sim)
{
    return sim->disk.commit_ms == NEVER_MS && !sim->disk.proposals;
}

/* Returns whether a commit is due. */
bool disk_step(struct sim *sim, int64_t *next_ms)
{
    struct disk *disk = &sim->disk;
    if (sim_is_due(sim, disk->sync_ms, next_ms))
        disk_sync(sim);
    if (sim_is_due(sim, disk->answer_ms, next_ms)) {
        disk_answer(sim);
        check_core(sim);
    }
    return !disk->failures_left && sim_is_due(sim, disk->commit_ms, next_ms);
}

/* What has not been committed is lost. */
void disk_close(struct sim *sim)
{
    struct disk *disk = &sim->disk;
    struct error error;
    while (disk->waiters.count)
        waiter_answer(sim, disk->waiters.items, -EIO);
    if (journal_close(disk->journal, &error))
        sim_fail(sim, "%s", error.text);
    writes_free(&disk->writes);
    free(disk->waiters.items);
}
